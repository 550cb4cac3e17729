//go:build !minimal

package main

import (
	"cmp"
	"context"
	"database/sql/driver"
	"slices"
	"strings"
)

// This file learns what set-up and the diagnostics show of a database. It reads the catalog, and no row.

// tableView is what is shown of a table. `schema` prints and caches it as it is, and `inspect` adds its judgements.
type tableView struct {
	tableHeading
	Columns []columnView     `json:"columns"`
	Indexes []inspectedIndex `json:"indexes"`

	described *table // nil in a view that was read from a file
}

type tableHeading struct {
	Schema string `json:"schema"`
	Name   string `json:"name"`
	Type   string `json:"type"` // table or view
}

func (t tableHeading) fullName() string { return t.Schema + "." + t.Name }

type columnView struct {
	Name       string `json:"name"`
	Type       string `json:"type"`
	Nullable   bool   `json:"nullable"`
	PrimaryKey bool   `json:"primaryKey"`

	described *column // nil in a view that was read from a file
}

type inspectedIndex struct {
	Name    string   `json:"name"`
	Columns []string `json:"columns"` // "" stands for an expression
	Unique  bool     `json:"unique"`

	primary bool
}

// mentions reports whether the index is named after one of the columns, is on one, or through an expression may be.
func (i inspectedIndex) mentions(columns []string) bool {
	hasExpression := slices.Contains(i.Columns, "")
	return slices.ContainsFunc(columns, func(name string) bool {
		isNamedAfter := strings.Contains(strings.ToLower(i.Name), strings.ToLower(name))
		return isNamedAfter || containsFold(i.Columns, name) || hasExpression
	})
}

// viewsOf leaves out our own table of receipts.
func viewsOf(tables []*table) (views []tableView) {
	for _, t := range tables {
		if t.name != receiptsTableName {
			views = append(views, viewOf(t))
		}
	}
	return views
}

func viewOf(t *table) tableView {
	view := tableView{
		tableHeading: tableHeading{Schema: t.schema, Name: t.name, Type: "table"},
		Columns:      []columnView{},
		Indexes:      []inspectedIndex{},
		described:    t,
	}
	if t.isView {
		view.Type = "view"
	}
	var key []string
	for _, i := range t.indexes {
		shown := inspectedIndex{Name: i.name, Columns: i.columns, Unique: i.unique, primary: i.primary}
		view.Indexes = append(view.Indexes, shown)
		if i.primary {
			key = i.columns
		}
	}
	for _, c := range t.columns {
		view.Columns = append(view.Columns, columnView{
			Name:       c.name,
			Type:       c.typeName,
			Nullable:   c.nullable,
			PrimaryKey: slices.Contains(key, c.name),
			described:  c,
		})
	}
	return view
}

// withoutHidden takes out the blacklist's tables and columns, and each index that would name one of those columns.
// It uses up the views that it is given, and never returns nil.
func withoutHidden(views []tableView, b blacklist) []tableView {
	shown := []tableView{}
	for _, t := range views {
		if b.hidesTable(t.Schema, t.Name) {
			continue
		}
		hidden := b.hiddenColumns(t.Schema, t.Name)
		t.Columns = slices.DeleteFunc(t.Columns, func(c columnView) bool { return containsFold(hidden, c.Name) })
		t.Indexes = slices.DeleteFunc(t.Indexes, func(i inspectedIndex) bool { return i.mentions(hidden) })
		shown = append(shown, t)
	}
	return shown
}

// survey is what a credential can learn of a database. It takes a fixed number of queries.
type survey struct {
	version, user string
	tables        []*table
	skipped       []skippedTable
	defaults      map[columnPath]string
	comments      map[columnPath]string // a table's own is under the column ""
	foreignKeys   map[tablePath][]foreignKey
	writeAccess   writeAccess
}

type tablePath struct{ schema, table string }

type columnPath struct{ schema, table, column string }

// numberedDefault stands for the default of a column that the database numbers without an expression to show for it.
const numberedDefault = "(the next number)"

// surveyQueries are by engine. All but identity take the schema, or "" for all.
var surveyQueries = map[string]struct{ identity, defaults, comments, foreignKeys string }{
	enginePostgres: {
		identity: `SELECT pg_catalog.current_setting('server_version'), current_user`,
		defaults: `SELECT n.nspname, r.relname, a.attname, pg_catalog.pg_get_expr(d.adbin, d.adrelid)
			FROM pg_catalog.pg_attrdef d
			JOIN pg_catalog.pg_attribute a ON a.attrelid = d.adrelid AND a.attnum = d.adnum
			JOIN pg_catalog.pg_class r ON r.oid = d.adrelid
			JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace
			WHERE $1::text IN ('', n.nspname)
			UNION ALL SELECT n.nspname, r.relname, a.attname, COALESCE(t.typdefault, '` + numberedDefault + `')
			FROM pg_catalog.pg_attribute a
			JOIN pg_catalog.pg_type t ON t.oid = a.atttypid
			JOIN pg_catalog.pg_class r ON r.oid = a.attrelid
			JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace
			WHERE $1::text IN ('', n.nspname) AND NOT a.atthasdef
				AND (a.attidentity <> '' OR t.typdefault IS NOT NULL)`,
		comments: `SELECT n.nspname, r.relname, a.attname, d.description
			FROM pg_catalog.pg_description d
			JOIN pg_catalog.pg_class r ON r.tableoid = d.classoid AND r.oid = d.objoid
			JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace
			LEFT JOIN pg_catalog.pg_attribute a ON a.attrelid = r.oid AND a.attnum = d.objsubid
			WHERE $1::text IN ('', n.nspname)`,
		foreignKeys: `SELECT n.nspname, r.relname, k.conname, a.attname, fn.nspname, f.relname, fa.attname
			FROM pg_catalog.pg_constraint k
			JOIN pg_catalog.pg_class r ON r.oid = k.conrelid
			JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace
			JOIN pg_catalog.pg_class f ON f.oid = k.confrelid
			JOIN pg_catalog.pg_namespace fn ON fn.oid = f.relnamespace
			CROSS JOIN pg_catalog.generate_subscripts(k.conkey, 1) place
			JOIN pg_catalog.pg_attribute a ON a.attrelid = r.oid AND a.attnum = k.conkey[place]
			JOIN pg_catalog.pg_attribute fa ON fa.attrelid = f.oid AND fa.attnum = k.confkey[place]
			WHERE k.contype = 'f' AND NOT (k.conparentid <> 0 AND f.relispartition) AND $1::text IN ('', n.nspname)
			ORDER BY k.oid, place`,
	},
	engineMySQL: {
		identity: `SELECT VERSION(), CURRENT_USER()`,
		defaults: `SELECT table_schema, table_name, column_name,
				CASE WHEN extra LIKE '%auto_increment%' THEN '` + numberedDefault + `' ELSE column_default END
			FROM information_schema.columns
			WHERE table_schema = COALESCE(NULLIF(?, ''), DATABASE())
				AND (column_default <> 'NULL' OR extra LIKE '%auto_increment%')`,
		comments: `SELECT table_schema, table_name, '', table_comment FROM information_schema.tables
			WHERE table_schema = COALESCE(NULLIF(?, ''), DATABASE()) AND table_comment <> '' AND table_type <> 'VIEW'
			UNION ALL SELECT table_schema, table_name, column_name, column_comment FROM information_schema.columns
			WHERE table_schema = COALESCE(NULLIF(?, ''), DATABASE()) AND column_comment <> ''`,
		foreignKeys: `SELECT table_schema, table_name, constraint_name, column_name,
				referenced_table_schema, referenced_table_name, referenced_column_name
			FROM information_schema.key_column_usage
			WHERE table_schema = COALESCE(NULLIF(?, ''), DATABASE()) AND referenced_table_name IS NOT NULL
			ORDER BY table_name, constraint_name, ordinal_position`,
	},
	engineSQLite: {
		identity: `SELECT sqlite_version(), ''`,
		defaults: `SELECT 'main', t.name, c.name, COALESCE(c.dflt_value, '` + numberedDefault + `')
			FROM sqlite_schema t, pragma_table_info(t.name) c
			WHERE ? IN ('', 'main') AND t.type = 'table' AND t.rootpage > 0 AND (c.dflt_value IS NOT NULL
				OR c.pk > 0 AND NOT EXISTS (SELECT 1 FROM pragma_index_list(t.name) WHERE origin = 'pk'))`,
		foreignKeys: `SELECT 'main', t.name, 'fk_' || k.id, k."from", 'main', k."table", k."to"
			FROM sqlite_schema t, pragma_foreign_key_list(t.name) k
			WHERE ? IN ('', 'main') AND t.type = 'table'
			ORDER BY t.name, k.id, k.seq`,
	},
}

func (l *link) survey(ctx context.Context, schema string) (*survey, error) {
	found, err := l.wholeCatalog(ctx, schema)
	if err != nil {
		return nil, err
	}
	s := &survey{tables: found.tables, skipped: found.skipped}
	if err := l.setAsideUnreadable(ctx, s); err != nil {
		return nil, err
	}
	s.version, s.user, err = l.whoami(ctx)
	if err != nil {
		return nil, err
	}
	s.defaults, err = l.surveyColumns(ctx, surveyQueries[l.engine].defaults, schema)
	if err != nil {
		return nil, err
	}
	s.comments, err = l.surveyColumns(ctx, surveyQueries[l.engine].comments, schema)
	if err != nil {
		return nil, err
	}
	s.foreignKeys, err = l.surveyForeignKeys(ctx, schema)
	if err != nil {
		return nil, err
	}
	s.writeAccess, err = l.writeAccess(ctx)
	return s, err
}

func (l *link) whoami(ctx context.Context) (version, user string, err error) {
	rows, err := l.queryTexts(asLogin(ctx), surveyQueries[l.engine].identity)
	if err != nil {
		return "", "", err
	}
	return rows[0][0], rows[0][1], nil
}

const sqliteObjects = `SELECT name FROM pragma_table_list WHERE schema = 'main' AND type IN ('table', 'view')
	AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY name`

// wholeCatalog takes a schema, or "" for all. SQLite fails the whole query over one view that it cannot make sense of,
// so then each object is asked about alone.
func (l *link) wholeCatalog(ctx context.Context, schema string) (*catalog, error) {
	found, err := l.catalog(ctx, l, schema, "")
	if l.engine != engineSQLite || !isAny(err, errSchema, errDatabase) {
		return found, err
	}
	names, err := l.queryTexts(ctx, sqliteObjects)
	if err != nil {
		return nil, err
	}
	found = new(catalog)
	for _, row := range names {
		one, err := l.catalog(ctx, l, schema, row[0])
		switch {
		case err == nil:
			found.tables = append(found.tables, one.tables...)
		case isAny(err, errSchema, errDatabase):
			const reason = "it uses a table, column, function or collation that is missing"
			found.skipped = append(found.skipped, skippedTable{Schema: "main", Name: row[0], Reason: reason})
		default:
			return nil, err
		}
	}
	return found, nil
}

const postgresEmptyViews = `SELECT schemaname, matviewname FROM pg_catalog.pg_matviews WHERE NOT ispopulated`

// setAsideUnreadable moves to skipped the views that the catalog lists, and that every query would fail on.
func (l *link) setAsideUnreadable(ctx context.Context, s *survey) (err error) {
	var unpopulated [][]string
	if l.engine == enginePostgres {
		unpopulated, err = l.queryTexts(ctx, postgresEmptyViews)
	}
	s.tables = slices.DeleteFunc(s.tables, func(t *table) bool {
		var reason string
		isIt := func(row []string) bool { return row[0] == t.schema && row[1] == t.name }
		switch {
		case len(t.columns) == 0:
			reason = "it shows no column; a view may refer to something that is gone"
		case slices.ContainsFunc(unpopulated, isIt):
			reason = "this materialized view has never been refreshed"
		default:
			return false
		}
		s.skipped = append(s.skipped, skippedTable{Schema: t.schema, Name: t.name, Reason: reason})
		return true
	})
	return err
}

// surveyColumns runs a query that gives a text for some columns. An engine may have no such query.
func (l *link) surveyColumns(ctx context.Context, query, schema string) (map[columnPath]string, error) {
	if query == "" {
		return nil, nil
	}
	args := slices.Repeat([]driver.Value{schema}, max(strings.Count(query, "?"), 1))
	rows, err := l.queryTexts(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	texts := map[columnPath]string{}
	for _, row := range rows {
		texts[columnPath{schema: row[0], table: row[1], column: row[2]}] = row[3]
	}
	return texts, nil
}

func (l *link) surveyForeignKeys(ctx context.Context, schema string) (map[tablePath][]foreignKey, error) {
	rows, err := l.queryTexts(ctx, surveyQueries[l.engine].foreignKeys, schema)
	if err != nil {
		return nil, err
	}
	keys := map[tablePath][]foreignKey{}
	for _, row := range rows {
		child := tablePath{schema: row[0], table: row[1]}
		keys[child] = addKeyColumn(keys[child], row[2:])
	}
	return keys, nil
}

// writeAccess says how a credential could change data.
type writeAccess struct {
	own string // by a right that another user need not have, or ""
	// Everyone may change these tables, which are named as in SQL, so a new reader would do no better.
	// An extension's are told apart: they hold none of the application's rows, and on a hosted
	// database no customer can revoke their grants.
	public, ofExtensions []string
}

// blocking says why the credential will not do for an agent, or is "".
func (a writeAccess) blocking() string {
	if a.own != "" || a.public == nil {
		return a.own
	}
	return openToEveryone(a.public)
}

// notice names what is open to everyone and is tolerated, or is "".
func (a writeAccess) notice() string {
	if a.ofExtensions == nil {
		return ""
	}
	return "an extension's grants are accepted, though " + openToEveryone(a.ofExtensions)
}

func openToEveryone(tables []string) string {
	return "every user can change " + joinNames(tables) + " through PUBLIC, until the owner runs `" +
		revokeFromPublic(tables) + "`"
}

func revokeFromPublic(tables []string) string {
	return "REVOKE INSERT, UPDATE, DELETE, TRUNCATE ON " + joinNames(tables) + " FROM PUBLIC;"
}

// writeAccess finds none on SQLite, which has no credentials.
func (l *link) writeAccess(ctx context.Context) (access writeAccess, err error) {
	switch l.engine {
	case enginePostgres:
		return l.postgresWriteAccess(asLogin(ctx))
	case engineMySQL:
		access.own, err = l.mysqlWriteAccess(ctx)
	}
	return access, err
}

func (l *link) postgresWriteAccess(ctx context.Context) (access writeAccess, err error) {
	rows, err := l.queryTexts(ctx, postgresWriteRights)
	for _, row := range rows {
		kind, text := row[0], row[1]
		switch kind {
		case "public":
			access.public = append(access.public, text)
		case "extension":
			access.ofExtensions = append(access.ofExtensions, text)
		default:
			access.own = cmp.Or(access.own, text)
		}
	}
	return access, err
}

// postgresWriteRights also sees column grants, roles that are not inherited, and an owner who could grant again.
// A grant is of no use in a schema that cannot be entered, or on a view that takes no write.
const postgresWriteRights = `
WITH mine AS (SELECT oid, rolname, rolsuper, rolcreaterole FROM pg_catalog.pg_roles
	WHERE pg_catalog.pg_has_role(oid, 'MEMBER')),
reached AS (SELECT r.oid, r.tableoid AS class, r.relowner, pg_catalog.format('%I.%I', n.nspname, r.relname) AS name
	FROM pg_catalog.pg_class r JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace
	WHERE r.relkind IN ('r', 'p', 'v', 'f') AND n.nspname !~ '^(pg_|information_schema$)'
		AND CASE WHEN r.relkind = 'v' THEN pg_catalog.pg_relation_is_updatable(r.oid, true) <> 0 ELSE true END
		AND EXISTS (SELECT FROM mine WHERE mine.oid = n.nspowner
			OR pg_catalog.has_schema_privilege(mine.oid, n.oid, 'USAGE'))),
rights AS (SELECT reached.*, who.name = 'public' AS everyone, kind, who.oid = relowner AS owns
	FROM reached, (SELECT oid, rolname FROM mine UNION ALL SELECT 0, 'public') who (oid, name),
		pg_catalog.unnest(ARRAY['INSERT', 'UPDATE', 'DELETE', 'TRUNCATE']) kind
	WHERE who.oid = relowner OR CASE WHEN kind IN ('INSERT', 'UPDATE')
		THEN pg_catalog.has_any_column_privilege(who.name, reached.oid, kind)
		ELSE pg_catalog.has_table_privilege(who.name, reached.oid, kind) END)
(SELECT 'own', 'it is, or can become, the administrator ' || rolname FROM mine WHERE rolsuper OR rolcreaterole LIMIT 1)
UNION ALL
(SELECT 'own', 'it can change ' || name FROM rights GROUP BY name, kind
	HAVING pg_catalog.bool_or(owns) OR NOT pg_catalog.bool_or(everyone) ORDER BY name LIMIT 1)
UNION ALL
(SELECT DISTINCT CASE WHEN d.objid IS NULL THEN 'public' ELSE 'extension' END, name FROM rights
	LEFT JOIN pg_catalog.pg_depend d ON d.classid = rights.class AND d.objid = rights.oid AND d.deptype = 'e'
	WHERE everyone ORDER BY name)`

// SHOW GRANTS lists the rights of active roles too, but not those of a role that is granted and switched off.
const mysqlInactiveRoles = `SELECT role_name FROM information_schema.applicable_roles
	WHERE role_name NOT IN (SELECT role_name FROM information_schema.enabled_roles WHERE role_name IS NOT NULL)`

func (l *link) mysqlWriteAccess(ctx context.Context) (string, error) {
	roles, err := l.queryTexts(ctx, mysqlInactiveRoles)
	if len(roles) > 0 {
		return "it can switch on the role " + roles[0][0] + ", whose rights cannot be seen", nil
	}
	if err != nil {
		return "", err
	}
	grants, err := l.queryTexts(ctx, "SHOW GRANTS")
	for _, row := range grants {
		if access := writeAccessIn(row[0]); access != "" {
			return access, nil
		}
	}
	return "", err
}

// mysqlWords matches a quoted name as a whole, whatever it holds, or else one character.
const mysqlWords = "(?:`[^`]*`|\"[^\"]*\"|[^`\"])"

var (
	mysqlGrantParts    = lazyPattern(`^GRANT (` + mysqlWords + `+?) ON (` + mysqlWords + `+?) TO (\S+)`)
	mysqlGrantColumns  = lazyPattern(` \(` + mysqlWords + `*?\)`)
	mysqlWritingRights = []string{
		"ALL PRIVILEGES", "INSERT", "UPDATE", "DELETE", "DROP", "ALTER", "TRIGGER", "SUPER", "FILE", "CREATE USER",
	}
)

// writeAccessIn repeats only the right and its object, since the rest of a grant may hold a password's hash.
func writeAccessIn(grant string) string {
	parts := mysqlGrantParts().FindStringSubmatch(grant)
	if parts == nil {
		return ""
	}
	rights, object, grantee := parts[1], parts[2], parts[3]
	if grantee == "PUBLIC" && strings.HasPrefix(object, "`test") { // MariaDB's playground, open to all
		return ""
	}
	for right := range strings.SplitSeq(mysqlGrantColumns().ReplaceAllString(rights, ""), ", ") {
		if slices.Contains(mysqlWritingRights, right) {
			return "it has " + right + " on " + object
		}
	}
	return ""
}

// selectableColumns are by engine. Each gives the schema, table and name of every column that this user may select.
var selectableColumns = map[string]string{
	enginePostgres: `SELECT n.nspname, r.relname, a.attname FROM pg_catalog.pg_namespace n
		LEFT JOIN (pg_catalog.pg_class r JOIN pg_catalog.pg_attribute a ON a.attrelid = r.oid AND a.attnum > 0
			AND r.relkind IN ('r', 'p', 'v', 'm', 'f') AND pg_catalog.has_column_privilege(r.oid, a.attnum, 'SELECT'))
		ON r.relnamespace = n.oid
		WHERE n.nspname !~ '^(pg_|information_schema$)' AND pg_catalog.has_schema_privilege(n.oid, 'USAGE')`,
	engineMySQL: `SELECT table_schema, table_name, column_name FROM information_schema.columns
		WHERE privileges LIKE '%select%' AND table_schema NOT IN ('information_schema', 'performance_schema')`,
}

// heldReadGrants gives the SELECT and USAGE that this link's user has, as a grantPlan would write them for grantee.
func (l *link) heldReadGrants(ctx context.Context, grantee string) (held grantList, err error) {
	rows, err := l.queryTexts(ctx, selectableColumns[l.engine])
	var schemas []string
	columns := map[string][]string{}
	for _, row := range rows {
		schemas = append(schemas, row[0])
		on := l.name(row[0]) + "." + l.name(row[1])
		columns[on] = append(columns[on], row[2])
	}
	for _, schema := range uniqueNames(schemas) {
		held = append(held, grant{privilege: "USAGE", on: "SCHEMA " + l.name(schema), to: grantee})
	}
	for _, on := range sortedKeys(columns) {
		held = append(held, grant{privilege: "SELECT", on: on, to: grantee, columns: columns[on]})
	}
	return held, err
}

func usualSchema(engine, database string) string {
	switch engine {
	case enginePostgres:
		return "public"
	case engineMySQL:
		return database
	case engineSQLite:
		return "main"
	}
	return ""
}

// readerThrough is a source that reads through a variable, with the password's command and the role of the
// config's that does.
func readerThrough(cfg *config, variable, engine string) sourceConfig {
	reader := sourceConfig{Engine: engine, ReadURLEnv: variable}
	for _, name := range sortedKeys(cfg.Sources) {
		source := cfg.Sources[name]
		if source.ReadURLEnv == variable && source.DatabaseScope != nil { // whose login may see no table by itself
			reader.DatabaseScope = source.DatabaseScope
		}
		if source.ReadURLEnv == variable && source.ReadPasswordCommandEnv != "" {
			reader.ReadPasswordCommandEnv = source.ReadPasswordCommandEnv
			reader.ReadPasswordPassEnv = source.ReadPasswordPassEnv
		}
	}
	return reader
}
