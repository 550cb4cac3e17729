package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
)

// This file works out the least that a source's reader and writer must be granted.

// columnsLocked are those that the writer reads to make an operation of a step. The revert of an insert is a delete.
func columnsLocked(c *capability, kind string) []string {
	op := c.newOperation(kind, nil, identity{})
	op.Patch = c.blankPatch()
	patched := op.assigned()
	return uniqueNames(c.Target.PrimaryKey, c.scopeColumns(), c.Target.reachColumns(), c.guardsOf(&op),
		c.reliedOn(patched), patched)
}

// columnsWritten are those that a step's UPDATE or INSERT may name.
func columnsWritten(c *capability) []string {
	patched := sortedKeys(c.Patch)
	if c.operationKind() == opInsert {
		return uniqueNames(patched, c.scopeColumns(), sortedKeys(c.Target.Where))
	}
	if c.ConflictGuard.Column == "" || !c.advancesVersion() {
		return patched
	}
	return uniqueNames(patched, []string{c.ConflictGuard.Column})
}

// writtenSchemas lists the schemas in which a source's SQL capabilities leave their receipts.
func writtenSchemas(cfg *config, source string) (schemas []string) {
	for _, name := range cfg.writtenBySQL(source) {
		schemas = append(schemas, receiptSchemas(cfg.capability(name))...)
	}
	return uniqueNames(schemas)
}

// receiptSchemas go by a change's first row, and a revert starts with the last.
func receiptSchemas(c *capability) []string {
	steps := c.steps()
	schemas := []string{steps[0].Target.Schema}
	if c.deletes() {
		return schemas
	}
	return uniqueNames(schemas, []string{steps[len(steps)-1].Target.Schema})
}

// isRevertedByDelete holds for an insert, unless its change can never be reverted.
func isRevertedByDelete(cfg *config, step *capability) bool {
	executor := cfg.executorFor(step)
	takesReverts := executor.Type == executorSQL || executor.AcceptsReverts
	return step.operationKind() == opInsert && takesReverts && !cfg.capability(step.Name).deletes()
}

func receiptsDDL(engine, schema string) string {
	name := receiptsTableName
	if schema != "" {
		name = dialectFor(engine).name(schema) + "." + name
	}
	return "CREATE TABLE IF NOT EXISTS " + name + " " + writeDialects[engine].receiptColumns + ";"
}

func (d *dialect) columnList(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = d.name(name)
	}
	return "(" + joinNames(quoted) + ")"
}

// grant is one privilege of one user. on and to are SQL.
type grant struct {
	privilege, on, to string
	columns           []string // nil for the whole object
}

type grantList []grant

// index is -1 if the user has no such privilege on any part of the object.
func (list grantList) index(like grant) int {
	return slices.IndexFunc(list, func(g grant) bool {
		return g.privilege == like.privilege && g.on == like.on && g.to == like.to
	})
}

func (list *grantList) add(privilege, on string, columns []string, users ...string) {
	for _, user := range users {
		wanted := grant{privilege: privilege, on: on, to: user, columns: columns}
		at := list.index(wanted)
		switch {
		case at < 0:
			*list = append(*list, wanted)
		case columns != nil:
			(*list)[at].columns = uniqueNames((*list)[at].columns, columns)
		}
	}
}

// beyond leaves out what has been granted already.
func (list grantList) beyond(granted grantList) (rest grantList) {
	for _, g := range list {
		at := granted.index(g)
		if at < 0 {
			rest = append(rest, g)
			continue
		}
		isGranted := func(column string) bool { return slices.Contains(granted[at].columns, column) }
		g.columns = slices.DeleteFunc(slices.Clone(g.columns), isGranted)
		if len(g.columns) > 0 {
			rest = append(rest, g)
		}
	}
	return rest
}

// statements has one for each object and user.
func (list grantList) statements(d *dialect) (statements []string) {
	var endings []string
	privileges := map[string][]string{}
	for _, g := range list {
		ending := " ON " + g.on + " TO " + g.to + ";"
		if privileges[ending] == nil {
			endings = append(endings, ending)
		}
		privilege := g.privilege
		if g.columns != nil {
			privilege += " " + d.columnList(g.columns)
		}
		privileges[ending] = append(privileges[ending], privilege)
	}
	for _, ending := range endings {
		statements = append(statements, "GRANT "+joinNames(privileges[ending])+ending)
	}
	return statements
}

// grantPlan collects a source's grants. Foreign keys and defaults come from the catalog, as the reader sees it.
type grantPlan struct {
	*dialect
	ctx     context.Context
	cfg     *config
	catalog *readPool
	// These are quoted. The reader and the writer are the logins, or the roles that a database_scope has them take.
	reader, writer string
	logins         grantees
	receiptSchemas []string

	needed, forReverts, forOtherDatabases grantList
	incomplete                            bool // the catalog did not show all that was asked of it
}

// grantsSQL gives a reader and a writer just what the source's capabilities use.
func grantsSQL(cfg *config, source, reader, writer string, createUsers bool) []string {
	if cfg.Sources[source].Engine == engineSQLite {
		return []string{"-- SQLite has no users. Let the MCP server's account read the file, " +
			"and only the account that runs apply write it and its folder."}
	}
	p := planGrants(cfg, source, grantees{reader, writer}, cfg.Sources[source])
	return slices.Concat(p.userStatements(createUsers, createUsers && p.receiptSchemas != nil), p.statements())
}

// userBehind gives the user in a variable's URL, or "" if it has none.
func userBehind(cfg *config, variable string) string {
	at, err := addressFromEnv(variable, "", cfg.dir)
	if err != nil {
		return ""
	}
	return at.user
}

type grantees struct{ reader, writer string }

// planGrants reads the catalog through the given source, which may be an administrator's.
func planGrants(cfg *config, source string, users grantees, catalog sourceConfig) *grantPlan {
	d := dialectFor(catalog.Engine)
	p := &grantPlan{dialect: d, ctx: forNobody(context.Background()), cfg: cfg, catalog: newReadPool(catalog, cfg.dir)}
	defer p.catalog.close()
	scope := cfg.Sources[source].DatabaseScope
	p.logins = grantees{d.name(users.reader), d.name(users.writer)}
	p.reader = d.name(cmp.Or(scope.role(), users.reader))
	p.writer = d.name(cmp.Or(scope.forWriter().role(), users.writer))
	steps := cfg.stepsOn(source)
	for _, step := range steps {
		p.addStep(step)
	}
	for _, step := range steps {
		p.addLock(step)
	}
	p.receiptSchemas = writtenSchemas(cfg, source)
	return p
}

func (p *grantPlan) statements() []string {
	d := p.dialect
	statements := append(p.memberships(), p.withoutCovered(p.needed).statements(d)...)
	for _, schema := range p.receiptSchemas {
		login := p.logins.writer
		if login != p.writer {
			statements = append(statements, fmt.Sprintf("GRANT USAGE ON SCHEMA %s TO %s;", d.name(schema), login))
		}
		receipts := fmt.Sprintf("GRANT SELECT, INSERT ON %s.%s TO %s;", d.name(schema), receiptsTableName, login)
		statements = append(statements, receiptsDDL(p.engine, schema), receipts)
	}
	if optional := p.withoutCovered(p.forReverts).beyond(p.needed); optional != nil {
		statements = append(statements, "-- Optional: reverting an insert deletes its row, which takes these.")
		statements = append(statements, optional.statements(d)...)
	}
	if p.forOtherDatabases != nil {
		statements = append(statements, "-- A delete could cascade, unseen, to a table in another database. "+
			"These show every table's keys, and no rows.")
		statements = append(statements, p.forOtherDatabases.statements(d)...)
	}
	if p.incomplete {
		statements = append(statements, "-- Not every foreign key or default could be seen. "+
			"Apply these grants, set the read URL, and print them again.")
	}
	return statements
}

// memberships let each login take its role.
func (p *grantPlan) memberships() (statements []string) {
	writes := p.receiptSchemas != nil
	if writes && p.reader == p.writer && p.reader != p.logins.reader {
		statements = append(statements, "-- The reader could write by taking this role. A write_role prevents that.")
	}
	if p.reader != p.logins.reader {
		statements = append(statements, "GRANT "+p.reader+" TO "+p.logins.reader+";")
	}
	if writes && p.writer != p.logins.writer {
		statements = append(statements, "GRANT "+p.writer+" TO "+p.logins.writer+";")
	}
	return statements
}

// These stand for two passwords. With one for both, whoever has the read URL would have the write URL too.
const readerPasswordMark, writerPasswordMark = "CHANGE_ME_READER", "CHANGE_ME_WRITER"

// userStatements leave a user who exists as they are, since all the databases of a server share its users.
func (p *grantPlan) userStatements(withReader, withWriter bool) (statements []string) {
	create := "DO $$ BEGIN CREATE ROLE %s LOGIN PASSWORD '%s'; " +
		"EXCEPTION WHEN duplicate_object THEN RAISE NOTICE '%%, and keeps its password', SQLERRM; END $$;"
	if p.engine == engineMySQL {
		create = "CREATE USER IF NOT EXISTS %s IDENTIFIED BY '%s';"
	}
	if withReader || withWriter {
		statements = []string{"-- Give each new user a password of its own. One who exists keeps theirs."}
	}
	add := func(login, role, password string) {
		const createRole = "DO $$ BEGIN CREATE ROLE %s NOLOGIN; EXCEPTION WHEN duplicate_object THEN NULL; END $$;"
		statements = append(statements, fmt.Sprintf(create, login, password))
		if role != login {
			statements = uniqueNames(statements, []string{fmt.Sprintf(createRole, role)})
		}
	}
	if withReader {
		add(p.logins.reader, p.reader, readerPasswordMark)
	}
	if withWriter {
		add(p.logins.writer, p.writer, writerPasswordMark)
	}
	return statements
}

func (p *grantPlan) qualified(schema, table string) string {
	return p.name(schema) + "." + p.name(table)
}

func (p *grantPlan) targetOf(c *capability) string {
	return p.qualified(c.Target.Schema, c.Target.Table)
}

func (p *grantPlan) isWritten(c *capability) bool {
	return c.proposes() && p.cfg.executorFor(c).Type == executorSQL
}

// checkers are those who check a step: the reader when it is proposed, and the writer again when it is applied.
func (p *grantPlan) checkers(c *capability) []string {
	if p.isWritten(c) {
		return []string{p.reader, p.writer}
	}
	return []string{p.reader}
}

// ask hands a step's table to a question for the catalog.
func (p *grantPlan) ask(c *capability, question func(*link, *table) error) {
	err := p.catalog.with(p.ctx, func(l *link) error {
		t, err := l.describeTable(p.ctx, c.Target.Schema, c.Target.Table)
		if err != nil {
			return err
		}
		return question(l, t)
	})
	if err != nil {
		p.incomplete = true
	}
}

func (p *grantPlan) addSelect(list *grantList, read columnsOfTable, users ...string) {
	if p.engine == enginePostgres {
		list.add("USAGE", "SCHEMA "+p.name(read.schema), nil, users...)
	}
	list.add("SELECT", p.qualified(read.schema, read.table), read.columns, users...)
}

// reveal lets users see a table's columns and keys, and none of its rows.
func (p *grantPlan) reveal(schema, table string, users ...string) {
	if p.engine == engineMySQL {
		p.needed.add("REFERENCES", p.qualified(schema, table), nil, users...)
		return
	}
	p.needed.add("USAGE", "SCHEMA "+p.name(schema), nil, users...)
}

// withoutCovered drops REFERENCES on a table from a user who has it on the whole database.
func (p *grantPlan) withoutCovered(list grantList) grantList {
	return slices.DeleteFunc(slices.Clone(list), func(g grant) bool {
		return slices.ContainsFunc(list, func(wide grant) bool {
			database, isWide := strings.CutSuffix(wide.on, ".*")
			isWithin := isWide && g.on != wide.on && strings.HasPrefix(g.on, database+".")
			return isWithin && g.privilege == wide.privilege && g.to == wide.to
		})
	})
}

func columnsOfTarget(c *capability, columns []string) columnsOfTable {
	return columnsOfTable{c.Target.Schema, c.Target.Table, columns}
}

func (p *grantPlan) addStep(c *capability) {
	read := uniqueNames(c.columnsRead(), c.Target.PrimaryKey, c.scopeColumns(), c.Target.reachColumns())
	p.addSelect(&p.needed, columnsOfTarget(c, read), p.reader)
	p.addParents(c)
	if !c.proposes() {
		return
	}
	switch c.operationKind() {
	case opInsert:
		p.addInsert(c)
	case opDelete:
		p.addDelete(&p.needed, c)
	default:
		p.addUpdate(c)
	}
	p.addReferences(c)
	if isRevertedByDelete(p.cfg, c) {
		p.addDelete(&p.forReverts, c)
	}
}

// addParents lets the users follow a step's path to its tenant, and see nothing else of the tables along it.
func (p *grantPlan) addParents(c *capability) {
	for _, followed := range parentsRead(c.Target.reach()) {
		p.addSelect(&p.needed, followed, p.checkers(c)...)
	}
}

func (p *grantPlan) addUpdate(c *capability) {
	if p.isWritten(c) {
		p.addSelect(&p.needed, columnsOfTarget(c, columnsLocked(c, opUpdate)), p.writer)
		p.needed.add("UPDATE", p.targetOf(c), columnsWritten(c), p.writer)
		p.addFollowers(c)
	}
}

// addFollowers lets the users find the keys that would carry an update to other rows. MariaDB shows none without.
func (p *grantPlan) addFollowers(c *capability) {
	if p.engine != engineMySQL {
		return
	}
	p.ask(c, func(l *link, t *table) error {
		update := []operation{{Kind: opUpdate, Patch: c.blankPatch()}}
		if t.mayBeFollowed(update) && !l.listsEveryKey(p.ctx) {
			p.revealDatabase(&p.needed, c)
			p.forOtherDatabases.add("REFERENCES", "*.*", nil, p.checkers(c)...)
		}
		return nil
	})
}

// revealDatabase is for MySQL, whose catalog leaves out the tables that a user has no grant on.
func (p *grantPlan) revealDatabase(list *grantList, c *capability) {
	database := strings.NewReplacer(`\`, `\\`, "%", `\%`).Replace(c.Target.Schema) // here it is a pattern
	list.add("REFERENCES", p.name(database)+".*", nil, p.checkers(c)...)
}

func (p *grantPlan) addInsert(c *capability) {
	p.reveal(c.Target.Schema, c.Target.Table, p.reader) // who must know of every column that needs a value
	if !p.isWritten(c) {
		return
	}
	p.addSelect(&p.needed, columnsOfTarget(c, columnsLocked(c, opInsert)), p.writer)
	p.needed.add("INSERT", p.targetOf(c), columnsWritten(c), p.writer)
	p.ask(c, func(l *link, t *table) error {
		if l.mariadb { // which takes the columns after RETURNING for inserted ones
			p.needed.add("INSERT", p.targetOf(c), c.Target.PrimaryKey, p.writer)
		}
		uses, err := l.usedByDefaults(p.ctx, t, c)
		for _, use := range uses {
			if !use.isPublic {
				p.needed.add(use.privilege, use.object, nil, p.writer)
			}
		}
		return err
	})
}

// addDelete includes the check that no foreign key would carry the delete to other rows.
func (p *grantPlan) addDelete(list *grantList, c *capability) {
	if p.isWritten(c) {
		p.addSelect(list, columnsOfTarget(c, columnsLocked(c, opDelete)), p.writer)
		list.add("DELETE", p.targetOf(c), nil, p.writer)
	}
	users := p.checkers(c)
	if p.engine == engineMySQL {
		p.revealDatabase(list, c)
	}
	isNeeded := list == &p.needed
	p.ask(c, func(l *link, t *table) error {
		if t.isView { // no grant would help, as doctor says
			return nil
		}
		if !l.listsEveryKey(p.ctx) {
			p.forOtherDatabases.add("REFERENCES", "*.*", nil, users...)
			if isNeeded && !l.seesOtherDatabases(p.ctx) {
				p.incomplete = true
			}
		}
		referrers, err := l.referrersOf(p.ctx, t)
		for _, r := range referrers {
			p.addSelect(list, columnsOfTarget(c, r.pointedAt), users...)
			p.addSelect(list, columnsOfTable{r.schema, r.table, r.columns}, users...)
		}
		return err
	})
}

// addLock is for PostgreSQL, where FOR UPDATE takes UPDATE on some column. MySQL is content with DELETE.
func (p *grantPlan) addLock(c *capability) {
	if p.engine != enginePostgres || !p.isWritten(c) {
		return
	}
	list := &p.needed
	switch {
	case isRevertedByDelete(p.cfg, c):
		list = &p.forReverts
	case c.operationKind() != opDelete:
		return
	}
	update := grant{privilege: "UPDATE", on: p.targetOf(c), to: p.writer}
	if p.needed.index(update) < 0 && list.index(update) < 0 {
		column := cmp.Or(c.ConflictGuard.Column, cmp.Or(c.openKey()...), c.Target.PrimaryKey[0])
		list.add(update.privilege, update.on, []string{column}, p.writer)
	}
}

// addReferences lets the users check where a step's foreign keys point.
func (p *grantPlan) addReferences(c *capability) {
	rules := c.unboundReferenceRules()
	if !rules.mayMatter() {
		return
	}
	users := p.checkers(c)
	p.reveal(c.Target.Schema, c.Target.Table, users...)
	p.ask(c, func(l *link, t *table) error {
		keys, err := l.chosenKeys(p.ctx, t, rules)
		for _, key := range keys {
			p.reveal(key.ReferencedSchema, key.ReferencedTable, users...)
		}
		var references []reference
		if err == nil {
			references, err = l.referencesFrom(p.ctx, t, rules)
		}
		for _, r := range references {
			for _, read := range r.reads(t) {
				p.addSelect(&p.needed, read, users...)
			}
		}
		for _, traced := range t.relations.traced {
			p.revealTraced(l, traced, users)
		}
		return ignoring(err, errNoReference) // which no grant would help, as doctor says
	})
}

// revealTraced lets users follow a MySQL view down to its tables. A view's definition is shown only to
// those who may also select from it: on MySQL any column, and on MariaDB all.
func (p *grantPlan) revealTraced(l *link, traced columnsOfTable, users []string) {
	on := p.qualified(traced.schema, traced.table)
	switch {
	case traced.columns == nil:
		p.reveal(traced.schema, traced.table, users...)
	case l.mariadb:
		p.needed.add("SELECT, SHOW VIEW", on, nil, users...)
	default:
		p.needed.add("SHOW VIEW", on, nil, users...)
		p.needed.add("SELECT", on, traced.columns[:1], users...)
	}
}

// defaultUse is a sequence or a function that a column's default uses, with the rights of whoever inserts.
type defaultUse struct {
	privilege, object string // as GRANT spells them
	isHeld, isPublic  bool   // by this link's user, and by everyone
	runsStatements    bool   // which may need further grants
}

// postgresRunsStatements is the condition that the function p may use other objects with its caller's rights.
const postgresRunsStatements = `NOT p.prosecdef
	AND p.prosrc ~* '\m(insert|update|delete|select|perform|execute|nextval)\M'`

// postgresDefaultUses follows views, and the defaults of domains. An identity column has no default, and needs nothing.
const postgresDefaultUses = postgresUnderViews + `,
used AS (
	SELECT CASE WHEN a.attrelid = pg_catalog.to_regclass($1) THEN a.attname::text ELSE '' END AS name, d.refclassid,
		d.refobjid
	FROM reached JOIN pg_catalog.pg_attribute a ON a.attrelid = reached.relation AND NOT a.attisdropped
	JOIN pg_catalog.pg_type t ON t.oid = a.atttypid
	LEFT JOIN pg_catalog.pg_attrdef own ON own.adrelid = a.attrelid AND own.adnum = a.attnum
	JOIN pg_catalog.pg_depend d ON d.classid = COALESCE(own.tableoid, t.tableoid) AND d.objid = COALESCE(own.oid, t.oid)
	WHERE own.oid IS NOT NULL OR t.typdefaultbin IS NOT NULL)
SELECT used.name, 'USAGE', pg_catalog.format('SEQUENCE %I.%I', n.nspname, s.relname),
	pg_catalog.has_sequence_privilege(q.seqrelid, 'USAGE, UPDATE'),
	pg_catalog.has_sequence_privilege('public', q.seqrelid, 'USAGE, UPDATE'), false
FROM used JOIN pg_catalog.pg_class s ON s.tableoid = used.refclassid AND s.oid = used.refobjid
JOIN pg_catalog.pg_sequence q ON q.seqrelid = s.oid JOIN pg_catalog.pg_namespace n ON n.oid = s.relnamespace
UNION
SELECT used.name, 'EXECUTE',
	pg_catalog.format('FUNCTION %I.%I(%s)', n.nspname, p.proname, pg_catalog.oidvectortypes(p.proargtypes)),
	pg_catalog.has_function_privilege(p.oid, 'EXECUTE'), pg_catalog.has_function_privilege('public', p.oid, 'EXECUTE'),
	` + postgresRunsStatements + `
FROM used JOIN pg_catalog.pg_proc p ON p.tableoid = used.refclassid AND p.oid = used.refobjid
JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace
ORDER BY 3`

// usedByDefaults leaves out the columns to which an insert always gives a value. Only PostgreSQL has any.
func (l *link) usedByDefaults(ctx context.Context, t *table, insert *capability) (uses []defaultUse, err error) {
	if l.engine != enginePostgres {
		return nil, nil
	}
	rows, err := l.queryTexts(ctx, postgresDefaultUses, l.tableName(t))
	for _, row := range rows {
		var column string
		var use defaultUse
		scanTexts(row, &column, &use.privilege, &use.object, &use.isHeld, &use.isPublic, &use.runsStatements)
		if column == "" || !insert.alwaysGives(column) {
			uses = append(uses, use)
		}
	}
	return uses, err
}
