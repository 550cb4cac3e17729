package main

import (
	"cmp"
	"context"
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

// Each of these takes a condition on the foreign key.
const postgresReferrers = `WITH RECURSIVE family AS (
		SELECT r.oid FROM pg_catalog.pg_class r JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace
		WHERE n.nspname = $1 AND r.relname = $2
		UNION SELECT inhrelid FROM family JOIN pg_catalog.pg_inherits ON inhparent = family.oid)
	SELECT k.oid::text, a.attname, n.nspname, r.relname, parent.attname
	FROM pg_catalog.pg_constraint k CROSS JOIN pg_catalog.generate_subscripts(k.conkey, 1) place
	JOIN pg_catalog.pg_class r ON r.oid = k.conrelid JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace
	JOIN pg_catalog.pg_attribute a ON a.attrelid = r.oid AND a.attnum = k.conkey[place]
	JOIN pg_catalog.pg_attribute parent ON parent.attrelid = k.confrelid AND parent.attnum = k.confkey[place]
	WHERE k.contype = 'f' AND k.confrelid IN (SELECT oid FROM family) AND %s
		AND NOT EXISTS (SELECT FROM pg_catalog.pg_constraint p WHERE p.oid = k.conparentid AND p.conrelid <> k.conrelid)
	ORDER BY k.oid, place`

const mysqlReferrers = `SELECT CONCAT_WS('.', table_schema, table_name, constraint_name), column_name,
		table_schema, table_name, referenced_column_name
	FROM information_schema.key_column_usage WHERE referenced_table_schema = ? AND referenced_table_name = ? AND %s
	ORDER BY table_schema, table_name, constraint_name, ordinal_position`

const sqliteReferrers = `SELECT t.name || '.' || k.id, k."from", ?1, t.name, k."to"
	FROM sqlite_schema t, pragma_foreign_key_list(t.name) k
	WHERE t.type = 'table' AND t.rootpage > 0 AND k."table" = ?2 COLLATE NOCASE AND %s ORDER BY t.name, k.id, k.seq`

// referrerQueries give the foreign keys that point at a table, with the table that has the key in the place of the
// referenced one. PostgreSQL's leaves out those that only refuse a delete, so that their tables need no grant.
var referrerQueries = map[string]string{
	enginePostgres: fmt.Sprintf(postgresReferrers, `k.confdeltype IN ('c', 'n', 'd')`),
	engineMySQL:    fmt.Sprintf(mysqlReferrers, "TRUE"),
	engineSQLite:   fmt.Sprintf(sqliteReferrers, "TRUE"),
}

// referrer is a foreign key, seen from the table that it points at.
type referrer struct {
	schema, table string
	columns       []string
	pointedAt     []string
}

var errCannotTell = errReferenceGrant.
	saying("the change could reach other rows, and the database credential cannot tell")

// referrersOf is never cached, since a key that it missed could cost rows.
func (l *link) referrersOf(ctx context.Context, t *table) ([]referrer, error) {
	if t.isView {
		return nil, errCannotTell.because("%s is a view", t.name).advising("Target the table itself.")
	}
	if err := l.checkSeesAllTables(ctx, t.schema); err != nil {
		return nil, err
	}
	return l.queryReferrers(ctx, t, referrerQueries[l.engine])
}

func (l *link) queryReferrers(ctx context.Context, t *table, query string) (referrers []referrer, err error) {
	rows, err := l.queryTexts(ctx, query, t.schema, t.name)
	if err != nil {
		return nil, err
	}
	var keys []foreignKey
	for _, row := range rows {
		keys = addKeyColumn(keys, row)
	}
	for _, key := range distinctKeys(keys) {
		r := referrer{key.ReferencedSchema, key.ReferencedTable, key.Columns, key.ReferencedColumns}
		if r.pointedAt[0] == "" { // SQLite's way to name the primary key
			r.pointedAt = t.primaryKey()
		}
		if len(r.pointedAt) != len(r.columns) {
			return nil, errDatabase.because("a foreign key of %s does not match a key of %s", r.table, t.name)
		}
		referrers = append(referrers, r)
	}
	return referrers, nil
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

// checkNothingRefersTo refuses deletes that a foreign key would carry to a row that nobody reviewed.
// earlier are the operations that will have been made by then, and have not been yet.
func (l *link) checkNothingRefersTo(ctx context.Context, t *table, deletes, earlier []operation) error {
	referrers, err := l.referrersOf(ctx, t)
	if err != nil {
		return err
	}
	return l.checkNoneRefers(ctx, referrers, t, deletes, earlier)
}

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

// mayBeFollowed spares most updates a question to the catalog, since a foreign key points at a unique one.
func (t *table) mayBeFollowed(updates []operation) bool {
	return slices.ContainsFunc(t.indexes, func(key index) bool {
		return key.unique && slices.ContainsFunc(updates, func(op operation) bool { return op.alters(key.columns) })
	})
}

// checkNoRowFollows refuses updates that a foreign key would carry to a row that nobody reviewed.
func (l *link) checkNoRowFollows(ctx context.Context, t *table, updates, earlier []operation) error {
	if !t.mayBeFollowed(updates) {
		return nil
	}
	followers, err := l.queryReferrers(ctx, t, followerQueries[l.engine])
	if err != nil {
		return err
	}
	for _, r := range followers {
		moving := slices.DeleteFunc(slices.Clone(updates), func(op operation) bool { return !op.alters(r.pointedAt) })
		if len(moving) == 0 {
			continue
		}
		switch err := l.checkNoneRefers(ctx, []referrer{r}, t, moving, earlier); {
		case errors.Is(err, errWouldCascade):
			return asFault(err).saying("other rows refer to a value that would change, and would change with it")
		case errors.Is(err, errCannotTell):
			return asFault(err).advising("Grant the reader and the writer SELECT on %s of %s.%s, and on %s.",
				joinNames(r.columns), r.schema, r.table, joinNames(r.pointedAt))
		case err != nil:
			return err
		}
	}
	return nil
}

// checkNoRowFollows is the reader's look ahead at what the writer will check under its locks.
func (p *readPool) checkNoRowFollows(ctx context.Context, t *table, updates, earlier []operation) error {
	if !t.mayBeFollowed(updates) {
		return nil
	}
	return p.with(ctx, func(l *link) error { return l.checkNoRowFollows(ctx, t, updates, earlier) })
}

// These give the rest of PostgreSQL's keys, as far as the credential may read both of their ends.
const (
	isReadableRefusal = `k.confdeltype IN ('a', 'r') AND pg_catalog.has_schema_privilege(n.oid, 'USAGE')
		AND NOT pg_catalog.row_security_active(r.oid)
		AND NOT EXISTS (SELECT FROM pg_catalog.generate_subscripts(k.conkey, 1) part
			WHERE NOT pg_catalog.has_column_privilege(k.conrelid, k.conkey[part], 'SELECT')
			OR NOT pg_catalog.has_column_privilege(k.confrelid, k.confkey[part], 'SELECT'))`
	isDeferredRefusal = `(k.condeferred AND k.confdeltype = 'a')`
)

// checkNoKeyRefuses spares the reviewer a delete that PostgreSQL would refuse, where the reader can foresee that.
// A deferred key is judged after the last step, so the later operations may satisfy it too.
func (p *readPool) checkNoKeyRefuses(ctx context.Context, t *table, deletes, earlier, later []operation) error {
	if p.source.Engine != enginePostgres || deletes[0].Kind != opDelete {
		return nil
	}
	var refusal error
	err := p.with(ctx, func(l *link) error {
		check := func(timing string, others []operation) error {
			keys, err := l.queryReferrers(ctx, t, fmt.Sprintf(postgresReferrers, isReadableRefusal+" AND "+timing))
			if err != nil {
				return err
			}
			return l.checkNoneRefers(ctx, keys, t, deletes, others)
		}
		refusal = check("NOT "+isDeferredRefusal, earlier)
		mayReplaceRow := func(op operation) bool { return op.Kind != opDelete && op.isOn(t.schema, t.name) }
		if refusal == nil && !slices.ContainsFunc(later, mayReplaceRow) {
			refusal = check(isDeferredRefusal, slices.Concat(earlier, later))
		}
		return ignoring(refusal, errWouldCascade)
	})
	return ignoring(cmp.Or(err, refusal), errCannotTell)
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
	plan, err := t.relations.plan(ctx, l, t.schema, t.name, keys[0].columns(), nil)
	if err != nil {
		return sqlPart{}, err
	}
	scopes, err := plan.fitScopes(keys)
	if err != nil {
		return sqlPart{}, err
	}
	return plan.matchAny(scopes), nil
}
