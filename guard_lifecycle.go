package main

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// This file asks the catalog what an insert must give, and what a delete would take along.

// filling is what the database does for a column that an insert leaves out.
type filling string

const (
	fillsNull    filling = "null"
	fillsDefault filling = "default" // or a trigger may
	fillsNumber  filling = "number"  // MySQL's AUTO_INCREMENT
	fillsNothing filling = "nothing" // so the insert would fail
)

// fillingQueries give each column's name and filling.
var fillingQueries = map[string]string{
	// Bits 1, 2 and 4 of tgtype are: for each row, before, and insert.
	enginePostgres: `SELECT a.attname, CASE
			WHEN a.atthasdef OR a.attidentity <> '' OR t.typdefault IS NOT NULL OR r.relkind = 'v'
				OR EXISTS (SELECT FROM pg_catalog.pg_trigger
					WHERE tgrelid = r.oid AND tgtype & 7 = 7 AND tgenabled <> 'D')
			THEN 'default' WHEN a.attnotnull OR t.typnotnull THEN 'nothing' ELSE 'null' END
		FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_type t ON t.oid = a.atttypid
		JOIN pg_catalog.pg_class r ON r.oid = a.attrelid JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace
		WHERE n.nspname = $1 AND r.relname = $2 AND a.attnum > 0 AND NOT a.attisdropped`,
	engineMySQL: `SELECT column_name, CASE WHEN extra LIKE '%auto_increment%' THEN 'number'
			WHEN extra LIKE '%GENERATED%' OR column_default <> 'NULL' THEN 'default'
			WHEN is_nullable = 'NO' AND column_default IS NULL THEN 'nothing' ELSE 'null' END
		FROM information_schema.columns WHERE table_schema = ? AND table_name = ?`,
	// An INTEGER PRIMARY KEY that has no index is the table's own numbering.
	engineSQLite: `SELECT name, CASE WHEN dflt_value IS NOT NULL OR hidden > 0 THEN 'default'
			WHEN pk > 0 AND NOT EXISTS (SELECT 1 FROM pragma_index_list(?2, ?1) WHERE origin = 'pk') THEN 'default'
			WHEN "notnull" THEN 'nothing' ELSE 'null' END
		FROM pragma_table_xinfo(?2, ?1)`,
}

func (l *link) fillingsOf(ctx context.Context, t *table) (map[string]filling, error) {
	cache := &t.relations
	cache.Lock()
	defer cache.Unlock()
	if cache.fillings != nil {
		return cache.fillings, nil
	}
	if _, err := cache.wholeTable(ctx, l, t.schema, t.name); err != nil {
		return nil, errReferenceGrant.because("not all of the columns of %s.%s can be seen: %v", t.schema, t.name, err)
	}
	rows, err := l.queryTexts(ctx, fillingQueries[l.engine], t.schema, t.name)
	if err != nil {
		return nil, err
	}
	cache.fillings = map[string]filling{}
	for _, row := range rows {
		cache.fillings[row[0]] = filling(row[1])
	}
	return cache.fillings, nil
}

// checkInsert refuses an insert that the table would, or whose key could not be learnt afterwards.
// It names only the columns that the model has a say in.
func (p *readPool) checkInsert(ctx context.Context, t *table, op *operation, isChosen func(column string) bool) error {
	var fillings map[string]filling
	var returnsRows bool
	err := p.with(ctx, func(l *link) (err error) {
		fillings, err = l.fillingsOf(ctx, t)
		returnsRows = l.returnsRows()
		return err
	})
	if err != nil {
		return err
	}
	given := append(op.assigned(), op.Tenant.Column)
	for _, column := range sortedKeys(fillings) {
		isKey := containsFold(op.PrimaryKey.columns(), column)
		fills := fillings[column]
		givesKey := fills == fillsNumber || fills == fillsDefault && returnsRows
		switch {
		case containsFold(given, column), isKey && givesKey, !isKey && fills != fillsNothing:
		case isChosen(column):
			return errColumnRequired.saying("a new row needs a value for %s", column)
		case isKey:
			const cause = "the database would not say what it puts in %s, which is part of the key"
			return errColumnRequired.because(cause, column).
				advising(`Add it to the patch, for example with {"generate": "uuid"}.`)
		default:
			return errColumnRequired.because("%s.%s has no default", t.name, column)
		}
	}
	return nil
}

// returnsRows reports whether INSERT takes RETURNING.
func (l *link) returnsRows() bool { return l.engine != engineMySQL || l.mariadb }

// checkNoDefaults keeps a default from completing a foreign key that nobody could check.
func (l *link) checkNoDefaults(ctx context.Context, t *table, columns []string) error {
	fillings, err := l.fillingsOf(ctx, t)
	if err != nil {
		return err
	}
	for _, column := range columns {
		if fills := fillings[column]; fills != fillsNull {
			return errColumnRequired.because("%s is part of a foreign key with a column that the model chooses", column)
		}
	}
	return nil
}

// timeOfApply is what "generate": "now" writes to a column.
func (c *column) timeOfApply(now time.Time) (scalar, string) {
	now = now.UTC()
	text := formatTimestamp(now.Truncate(time.Second), true)
	switch {
	case c.kind == kindDate:
		text = now.Format(time.DateOnly)
	case c.kind == kindTimestamp && c.engine == engineSQLite:
		text = formatTimestamp(now.Truncate(time.Second), c.kept.styles != nil)
	case c.kind == kindTimestamp:
		tick := time.Second
		for range c.scale {
			tick /= 10
		}
		text = formatTimestamp(now.Truncate(tick), c.zoned)
	case c.kind != kindText:
		return scalar{}, "a time, a date or text, to be set to now"
	}
	return c.fit(stringScalar(text))
}

// Each of these takes a condition on the foreign key, and ends each row with its deleteEffect.
const postgresReferrers = postgresFamily + `
	SELECT k.oid::text, a.attname, n.nspname, r.relname, parent.attname, CASE
		WHEN k.confdeltype IN ('c', 'n', 'd') THEN 'may change'
		WHEN NOT pg_catalog.has_schema_privilege(n.oid, 'USAGE') OR pg_catalog.row_security_active(r.oid)
			OR EXISTS (SELECT FROM pg_catalog.generate_subscripts(k.conkey, 1) part
				WHERE NOT pg_catalog.has_column_privilege(k.conrelid, k.conkey[part], 'SELECT')
				OR NOT pg_catalog.has_column_privilege(k.confrelid, k.confkey[part], 'SELECT')) THEN 'refuses unseen'
		WHEN k.condeferred AND k.confdeltype = 'a' THEN 'refuses last' ELSE 'refuses' END
	FROM pg_catalog.pg_constraint k CROSS JOIN pg_catalog.generate_subscripts(k.conkey, 1) place
	JOIN pg_catalog.pg_class r ON r.oid = k.conrelid JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace
	JOIN pg_catalog.pg_attribute a ON a.attrelid = r.oid AND a.attnum = k.conkey[place]
	JOIN pg_catalog.pg_attribute parent ON parent.attrelid = k.confrelid AND parent.attnum = k.confkey[place]
	WHERE k.contype = 'f' AND k.confrelid IN (SELECT oid FROM family) AND %s
		AND NOT EXISTS (SELECT FROM pg_catalog.pg_constraint p WHERE p.oid = k.conparentid AND p.conrelid <> k.conrelid)
	ORDER BY k.oid, place`

const mysqlReferrers = `SELECT CONCAT_WS('.', table_schema, table_name, constraint_name), column_name,
		table_schema, table_name, referenced_column_name, 'may change'
	FROM information_schema.key_column_usage WHERE referenced_table_schema = ? AND referenced_table_name = ? AND %s
	ORDER BY table_schema, table_name, constraint_name, ordinal_position`

const sqliteReferrers = `SELECT t.name || '.' || k.id, k."from", ?1, t.name, k."to", 'may change'
	FROM sqlite_schema t, pragma_foreign_key_list(t.name) k
	WHERE t.type = 'table' AND t.rootpage > 0 AND k."table" = ?2 COLLATE NOCASE AND %s ORDER BY t.name, k.id, k.seq`

// referrerQueries give the foreign keys that point at a table, with the table that has the key in the place of the
// referenced one.
var referrerQueries = map[string]string{
	enginePostgres: fmt.Sprintf(postgresReferrers, "TRUE"),
	engineMySQL:    fmt.Sprintf(mysqlReferrers, "TRUE"),
	engineSQLite:   fmt.Sprintf(sqliteReferrers, "TRUE"),
}

// deleteEffect is what a foreign key does about the delete of a row that it points at. Only on PostgreSQL
// are the keys that refuse it told apart, so that their tables need no grant.
type deleteEffect string

const (
	mayChangeRows deleteEffect = "may change"
	refusesAtOnce deleteEffect = "refuses"
	refusesLast   deleteEffect = "refuses last" // after the last step
)

// referrer is a foreign key, seen from the table that it points at.
type referrer struct {
	schema, table string
	columns       []string
	pointedAt     []string
	onDelete      deleteEffect
}

func withEffect(referrers []referrer, effect deleteEffect) (kept []referrer) {
	for _, r := range referrers {
		if r.onDelete == effect {
			kept = append(kept, r)
		}
	}
	return kept
}

var errCannotTell = errReferenceGrant.
	saying("the change could reach other rows, and the database credential cannot tell")

// referrersOf gives the keys that may carry a delete to other rows.
func (l *link) referrersOf(ctx context.Context, t *table) ([]referrer, error) {
	all, err := l.allReferrersOf(ctx, t)
	return withEffect(all, mayChangeRows), err
}

// allReferrersOf is never cached, since a key that it missed could cost rows.
func (l *link) allReferrersOf(ctx context.Context, t *table) ([]referrer, error) {
	if t.isView {
		return nil, errCannotTell.because("%s is a view", t.name).advising("Target the table itself.")
	}
	if err := l.checkSeesAllTables(ctx, t.schema); err != nil {
		return nil, err
	}
	referrers, err := l.queryReferrers(ctx, t, referrerQueries[l.engine])
	if err != nil {
		return nil, err
	}
	unlisted, err := l.unlistedReferrers(ctx, t, innodbActsOnDelete, referrers)
	return append(referrers, unlisted...), err
}

func (l *link) queryReferrers(ctx context.Context, t *table, query string, more ...driver.Value) ([]referrer, error) {
	rows, err := l.queryTexts(ctx, query, append([]driver.Value{t.schema, t.name}, more...)...)
	if err != nil {
		return nil, err
	}
	var keys []foreignKey
	effects := map[string]deleteEffect{}
	for _, row := range rows {
		keys = addKeyColumn(keys, row)
		effects[row[0]] = deleteEffect(row[5])
	}
	var referrers []referrer
	for _, key := range keys {
		r := referrer{key.ReferencedSchema, key.ReferencedTable, key.Columns, key.ReferencedColumns, effects[key.Name]}
		if r.pointedAt[0] == "" { // SQLite's way to name the primary key
			r.pointedAt = t.primaryKey()
		}
		if len(r.pointedAt) != len(r.columns) {
			return nil, errDatabase.because("a foreign key of %s does not match a key of %s", r.table, t.name)
		}
		if !slices.ContainsFunc(referrers, r.equals) { // each partition has a copy
			referrers = append(referrers, r)
		}
	}
	return referrers, nil
}

func (r referrer) equals(other referrer) bool {
	return r.schema == other.schema && r.table == other.table && r.onDelete == other.onDelete &&
		slices.Equal(r.columns, other.columns) && slices.Equal(r.pointedAt, other.pointedAt)
}

// InnoDB's own list has a key whatever the grants on its table. These bits of its type are CASCADE and SET NULL.
const (
	innodbActsOnDelete = 1 | 2
	innodbActsOnUpdate = 4 | 8
	innodbReferrers    = `SELECT k.id, c.for_col_name,
			SUBSTRING_INDEX(k.for_name, '/', 1), SUBSTRING(k.for_name, LOCATE('/', k.for_name) + 1),
			c.ref_col_name, 'may change'
		FROM information_schema.innodb_foreign k JOIN information_schema.innodb_foreign_cols c ON c.id = k.id
		WHERE k.ref_name = CONCAT(?, '/', ?) AND k.type & ? <> 0 ORDER BY k.id, c.pos`
)

// unlistedReferrers finds the keys that MySQL's catalog leaves out for want of a grant, such as those of another
// database. MariaDB, and some versions of MySQL, do not show them.
func (l *link) unlistedReferrers(ctx context.Context, t *table, acts int64, listed []referrer) ([]referrer, error) {
	if l.engine != engineMySQL || l.mariadb {
		return nil, nil
	}
	all, err := l.queryReferrers(ctx, t, innodbReferrers, acts)
	if err != nil && asFault(err).detail == "MySQL error 1109" { // there is no such list
		return nil, nil
	}
	isListed := func(r referrer) bool { return slices.ContainsFunc(listed, r.equals) }
	return slices.DeleteFunc(all, isListed), ignoring(err, errDenied)
}

// listsEveryKey reports whether the server shows a foreign key to a user who has no grant on its table.
func (l *link) listsEveryKey(ctx context.Context) bool {
	if l.engine != engineMySQL {
		return true
	}
	_, err := l.queryReferrers(ctx, &table{}, innodbReferrers, int64(0))
	return err == nil
}

// seesOtherDatabases reports whether a foreign key from another database would be found.
func (l *link) seesOtherDatabases(ctx context.Context) bool {
	if l.listsEveryKey(ctx) {
		return true
	}
	const query = `SELECT 1 FROM information_schema.user_privileges WHERE privilege_type IN ('REFERENCES', 'SELECT')
		AND REPLACE(grantee, '''', '') = CURRENT_USER()`
	rows, _ := l.queryTexts(ctx, query)
	return len(rows) > 0
}

// checkSeesAllTables is for MySQL, whose catalog hides a table that the credential has no grant on. It admits
// that a table does not exist only to those who have a grant on the whole database.
func (l *link) checkSeesAllTables(ctx context.Context, schema string) error {
	if l.engine != engineMySQL {
		return nil
	}
	_, err := l.query(ctx, "SHOW CREATE TABLE "+l.name(schema)+"."+l.name("countersign_"+randomHex(8)))
	if isAny(err, errDenied, errLogin) {
		return errCannotTell.because("it has no grant on all of %s", schema)
	}
	return ignoring(err, errSchema)
}

// checkNothingRefersTo refuses deletes that a foreign key would carry to a row that nobody reviewed. It also
// spares the reviewer one that PostgreSQL would refuse, where the reader can foresee that.
func (l *link) checkNothingRefersTo(ctx context.Context, t *table, step stepInChange) error {
	all, err := l.allReferrersOf(ctx, t)
	if err != nil {
		return err
	}
	if err := l.checkNoneRefers(ctx, withEffect(all, mayChangeRows), t, step.operations, step.earlier); err != nil {
		return err
	}
	err = l.checkNoneRefers(ctx, withEffect(all, refusesAtOnce), t, step.operations, step.earlier)
	mayReplaceRow := func(op operation) bool { return op.Kind != opDelete && op.isOn(t.schema, t.name) }
	if err == nil && !slices.ContainsFunc(step.later, mayReplaceRow) {
		others := slices.Concat(step.earlier, step.later)
		err = l.checkNoneRefers(ctx, withEffect(all, refusesLast), t, step.operations, others)
	}
	return ignoring(err, errCannotTell)
}

// checkNoneRefers takes as earlier the operations that will have been made by then, and have not been yet.
func (l *link) checkNoneRefers(ctx context.Context, keys []referrer, t *table, deletes, earlier []operation) error {
	if keys == nil {
		return nil
	}
	doomed, err := l.matchOperations(ctx, t, deletes)
	if err != nil {
		return err
	}
	for _, r := range keys {
		refers, err := l.refersTo(ctx, r, t, doomed, slices.Concat(earlier, deletes))
		if isAny(err, errDenied, errSchema) {
			return errCannotTell.because("%s.%s refers to %s: %v", r.schema, r.table, t.name, err)
		}
		if err != nil {
			return err
		}
		if refers {
			return errWouldCascade.because("in %s.%s, by %s", r.schema, r.table, joinNames(r.columns))
		}
	}
	return nil
}

// followerQueries are referrerQueries for the keys that have an ON UPDATE action.
var followerQueries = map[string]string{
	enginePostgres: fmt.Sprintf(postgresReferrers, `k.confupdtype IN ('c', 'n', 'd')`),
	engineMySQL: fmt.Sprintf(mysqlReferrers, `(table_schema, table_name, constraint_name) NOT IN (
		SELECT constraint_schema, table_name, constraint_name FROM information_schema.referential_constraints
		WHERE update_rule IN ('RESTRICT', 'NO ACTION'))`),
	engineSQLite: fmt.Sprintf(sqliteReferrers, `k.on_update NOT IN ('RESTRICT', 'NO ACTION')`),
}

// mayBeFollowed spares most updates a question to the catalog, since a foreign key points at an index: on MySQL
// any, and elsewhere a unique one. The indexes under a view, and those of partitions, are not known.
func (t *table) mayBeFollowed(updates []operation) bool {
	if updates[0].Kind != opUpdate {
		return false
	}
	onlyUnique := t.columns[0].engine != engineMySQL // whose foreign keys may point at any index
	return t.isView || t.isPartitioned || t.movesKey(updates, onlyUnique)
}

func (t *table) movesKey(updates []operation, onlyUnique bool) bool {
	isGenerated := func(name string) bool { return t.column(name) != nil && t.column(name).generated }
	return slices.ContainsFunc(t.indexes, func(key index) bool {
		mayMove := slices.ContainsFunc(key.columns, isGenerated) || moving(updates, key.columns) != nil
		return mayMove && (key.unique || !onlyUnique)
	})
}

// moving keeps the updates that change one of the columns. Each moves its version.
func moving(updates []operation, columns []string) (kept []operation) {
	for _, op := range updates {
		if op.alters(columns) || op.Version.Column != "" && containsFold(columns, op.Version.Column) {
			kept = append(kept, op)
		}
	}
	return kept
}

// checkNoRowFollows refuses updates that a foreign key would carry to a row that nobody reviewed.
func (l *link) checkNoRowFollows(ctx context.Context, t *table, updates, earlier []operation) error {
	if !t.mayBeFollowed(updates) {
		return nil
	}
	origins, err := tracer{l, ctx, new(relationCache)}.originsOf(t)
	if err != nil {
		return err
	}
	for _, below := range origins.tables() {
		if t.movesKey(updates, true) && !l.listsEveryKey(ctx) {
			if err := l.checkSeesAllTables(ctx, below.schema); err != nil {
				return err
			}
		}
		followers, err := l.followersOf(ctx, t, below)
		if err != nil {
			return err
		}
		for _, r := range followers {
			own := origins.in(l.engine, below.schema, below.table)
			if err := l.checkFollower(ctx, r, t, own, updates, earlier); err != nil {
				return err
			}
		}
	}
	return nil
}

// followersOf gives the keys that act on an update of t, or of a table under it.
func (l *link) followersOf(ctx context.Context, t *table, below origin) ([]referrer, error) {
	if t.isView {
		t = &table{schema: below.schema, name: below.table}
	}
	followers, err := l.queryReferrers(ctx, t, followerQueries[l.engine])
	if err != nil {
		return nil, err
	}
	unlisted, err := l.unlistedReferrers(ctx, t, innodbActsOnUpdate, followers)
	return append(followers, unlisted...), err
}

func (l *link) checkFollower(
	ctx context.Context, r referrer, t *table, origins originList, updates, earlier []operation,
) error {
	var causes []string
	for _, o := range origins {
		if containsFold(r.pointedAt, o.column) {
			causes = append(causes, o.shown)
		}
	}
	updates = moving(updates, causes)
	if updates == nil {
		return nil
	}
	shown := origins.shownNames(l.engine, r.pointedAt)
	if slices.Contains(shown, "") {
		return errCannotTell.because("%s.%s refers to a column that %s does not show", r.schema, r.table, t.name).
			advising("Show all of %s there, or target the table itself.", joinNames(r.pointedAt))
	}
	r.pointedAt = shown
	err := l.checkNoneRefers(ctx, []referrer{r}, t, updates, earlier)
	switch {
	case errors.Is(err, errWouldCascade):
		return asFault(err).saying("other rows refer to a value that would change, and would change with it")
	case errors.Is(err, errCannotTell):
		return asFault(err).advising("Grant the reader and the writer SELECT on %s of %s.%s, and on %s.",
			joinNames(r.columns), r.schema, r.table, joinNames(r.pointedAt))
	}
	return err
}

// blamingDelete gives a foreign key's refusal the words for a delete, unless the change wrote to that key's table.
func blamingDelete(err error, operations []operation) error {
	refusal, isFault := errors.AsType[*fault](err)
	if !isFault || refusal.keyHolder == "" {
		return err
	}
	isDelete := func(op operation) bool { return op.Kind == opDelete }
	writesHolder := func(op operation) bool { return !isDelete(op) && op.tableName() == refusal.keyHolder }
	if !slices.ContainsFunc(operations, isDelete) || slices.ContainsFunc(operations, writesHolder) {
		return err
	}
	return errWouldCascade.because("in %s (%s)", refusal.keyHolder, refusal.detail)
}

// refersTo leaves out the rows that the change itself deletes, or points elsewhere.
func (l *link) refersTo(
	ctx context.Context, r referrer, t *table, doomed sqlPart, operations []operation,
) (bool, error) {
	child, err := l.describeTable(ctx, r.schema, r.table)
	if err != nil {
		return false, err
	}
	if child.rowSecurity {
		return false, errDenied.because("row security may hide its rows")
	}
	dealtWith := slices.DeleteFunc(operations, func(op operation) bool {
		repoints := slices.ContainsFunc(op.assigned(), func(name string) bool { return containsFold(r.columns, name) })
		return !op.isOn(r.schema, r.table) || op.Kind != opDelete && !(op.Kind == opUpdate && repoints)
	})
	spared := sqlOf("1 = 0")
	if len(dealtWith) > 0 {
		spared, err = l.matchOperations(ctx, child, dealtWith)
	}
	if err != nil {
		return false, err
	}
	var keys, joins []string
	for i, column := range r.columns {
		alias := fmt.Sprint("countersign_", i)
		keys = append(keys, l.name(r.pointedAt[i])+" AS "+alias)
		joins = append(joins, alias+" = "+l.name(column)) // in this order, SQLite compares as the key does
	}
	const query = "SELECT 1 FROM (SELECT {0} FROM {1} WHERE {2}) doomed JOIN {3} ON {4} WHERE ({5}) IS NOT TRUE LIMIT 1"
	statement := fillSQL(query, sqlOf(joinNames(keys)), sqlOf(l.tableName(t)), doomed,
		sqlOf(l.tableName(child)), sqlOf(strings.Join(joins, " AND ")), spared)
	found, err := l.queryShaped(ctx, statement, len(operations)+1)
	return len(found.rows) > 0, err
}

// matchOperations is the condition for the rows of operations on one table.
func (l *link) matchOperations(ctx context.Context, t *table, operations []operation) (sqlPart, error) {
	keys := make([]rowKey, len(operations))
	for i := range operations {
		keys[i] = operations[i].keyWithTenant()
	}
	plan, err := t.relations.plan(ctx, l, t.schema, t.name, keys[0].columns(), nil, reach{})
	if err != nil {
		return sqlPart{}, err
	}
	scopes, err := plan.fitScopes(keys)
	if err != nil {
		return sqlPart{}, err
	}
	return plan.matchAny(scopes), nil
}
