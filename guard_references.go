package main

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
)

// A foreign key accepts any tenant's row. This file holds a value that the model chose to the caller's scope.

// reference is a foreign key whose table is scoped.
type reference struct {
	foreignKey
	scopes []rowKey // the row must be within one
}

// relationCache lives as long as its table's description, and holds no caller's values.
type relationCache struct {
	sync.Mutex
	keys     []foreignKey // nil until they are read
	fillings map[string]filling
	tables   map[[2]string]*table
	plans    map[string]*rowPlan
}

// referenceCheck is for one step's operations on the table t.
type referenceCheck struct {
	*link
	t     *table
	rules referenceRules
	// earlier are the operations of the steps before it, when those have yet to be made.
	earlier []operation
}

// check refuses a value that points outside the scope, in the same way whether or not the row exists.
// Each operation's patch has all that is known of its new values. It returns the columns that needed the check.
func (c referenceCheck) check(ctx context.Context, operations []operation) (checked []string, err error) {
	isUnused := func(name string) bool {
		return !slices.ContainsFunc(operations, func(op operation) bool { return !op.Patch[name].isNull() })
	}
	c.rules.Chosen = slices.DeleteFunc(slices.Clone(c.rules.Chosen), isUnused)
	references, err := c.referencesFrom(ctx, c.t, c.rules)
	if err != nil {
		return nil, err
	}
	for _, r := range references {
		keys, err := c.referencedKeys(ctx, r, operations)
		if err != nil {
			return nil, err
		}
		if err := c.findReferenced(ctx, r, keys); err != nil {
			return nil, err
		}
		checked = uniqueNames(checked, r.Columns)
	}
	return checked, nil
}

// referencedKeys gives what a foreign key will hold, under the referenced table's names. It leaves out
// a key that the model had no part in, and one with a null, which refers to nothing.
func (c referenceCheck) referencedKeys(
	ctx context.Context, r reference, operations []operation,
) (keys []rowKey, err error) {
	rest, err := c.unassignedParts(ctx, r, operations)
	if err != nil {
		return nil, err
	}
	seen := map[string]bool{}
	for i := range operations {
		op := &operations[i]
		known := maps.Collect(maps.All(rest[i].values))
		maps.Copy(known, op.keyWithTenant().cells())
		maps.Copy(known, op.Patch)
		isChosen := false
		var key rowKey
		for part, name := range r.Columns {
			_, isPatched := valueFor(op.Patch, name, c.engine)
			isChosen = isChosen || isPatched && containsFold(c.rules.Chosen, name)
			value, _ := valueFor(known, name, c.engine)
			if containsFold(sortedKeys(op.FromStep), name) && !isPatched { // which only the apply can check
				value = scalar{}
			}
			key = append(key, columnValue{r.ReferencedColumns[part], value})
		}
		if id := key.objectID(); isChosen && key.isWhole() && !seen[id] {
			keys = append(keys, key)
			seen[id] = true
		}
	}
	return keys, nil
}

// unassignedParts reads, for each operation, the columns of a foreign key that not all of them assign.
func (c referenceCheck) unassignedParts(ctx context.Context, r reference, operations []operation) ([]storedRow, error) {
	var missing []string
	var rows []rowKey
	for i := range operations {
		op := &operations[i]
		given := slices.Concat(op.assigned(), op.keyWithTenant().columns())
		for _, name := range r.Columns {
			if !containsFold(given, name) {
				missing = uniqueNames(missing, []string{name})
			}
		}
		rows = append(rows, op.keyWithTenant())
	}
	nothing := make([]storedRow, len(operations))
	switch {
	case missing == nil || len(r.Columns) == 1:
		return nothing, nil
	case operations[0].Kind == opInsert:
		return nothing, c.checkNoDefaults(ctx, c.t, missing)
	}
	plan, err := c.t.relations.plan(ctx, c.link, c.t.schema, c.t.name, rows[0].columns(), missing)
	if err != nil {
		return nil, err
	}
	return c.findAll(ctx, plan, rows)
}

func (c referenceCheck) findReferenced(ctx context.Context, r reference, keys []rowKey) (err error) {
	keys = c.notInsertedEarlier(r, keys)
	var target *table
	for _, scope := range r.scopes {
		if len(keys) == 0 {
			return nil
		}
		names := slices.Concat(r.ReferencedColumns, scope.columns())
		plan, err := c.t.relations.plan(ctx, c.link, r.ReferencedSchema, r.ReferencedTable, names, nil)
		if err == nil {
			target = plan.table
			keys, err = c.notWithin(ctx, plan, keys, scope)
		}
		if err != nil {
			return r.explain(err)
		}
	}
	if len(keys) == 0 {
		return nil
	}
	if c.writable { // under row security, absence is no verdict on the change
		hidden := errDenied.because("row security hides the row that %s refers to, or it is gone", joinNames(r.Columns))
		if err := c.missingRowFault(ctx, target, hidden); !errors.Is(err, errRowNotFound) {
			return err
		}
	}
	return errNoReference.saying("%s must name an existing row", joinNames(r.Columns))
}

// notInsertedEarlier leaves out the keys of the rows that earlier steps will have inserted.
func (c referenceCheck) notInsertedEarlier(r reference, keys []rowKey) []rowKey {
	spelling := func(valueAt func(part int) scalar) string {
		var text []byte
		for part := range r.ReferencedColumns {
			text = appendJSONString(text, valueAt(part).text)
		}
		return string(text)
	}
	inserted := map[string]bool{}
	for i := range c.earlier {
		op := &c.earlier[i]
		if op.Kind != opInsert || !op.isOn(r.ReferencedSchema, r.ReferencedTable) {
			continue
		}
		row := cells{op.Tenant.Column: op.Tenant.Value}
		maps.Copy(row, op.Patch)
		inserted[spelling(func(part int) scalar {
			value, _ := valueFor(row, r.ReferencedColumns[part], c.engine)
			return value
		})] = true
	}
	return slices.DeleteFunc(keys, func(key rowKey) bool {
		return inserted[spelling(func(part int) scalar { return key[part].Value })]
	})
}

// notWithin returns the keys that name no row of the scope.
func (c referenceCheck) notWithin(
	ctx context.Context, plan *rowPlan, keys []rowKey, scope rowKey,
) (outside []rowKey, err error) {
	var asked []rowKey
	var scopes [][]scalar
	for _, key := range keys {
		fitted, err := plan.fitScope(key.values(), scope.values())
		if err != nil {
			outside = append(outside, key)
			continue
		}
		asked = append(asked, key)
		scopes = append(scopes, fitted)
	}
	rows, err := c.selectEach(ctx, plan, scopes, "")
	switch {
	case errors.Is(err, errRowNotFound): // the column's type cannot spell one of them
		return keys, nil
	case errors.Is(err, errKeyAmbiguous) && len(asked) == 1: // MySQL lets a foreign key name several rows
		return outside, nil
	case errors.Is(err, errKeyAmbiguous):
		half := len(asked) / 2
		first, firstErr := c.notWithin(ctx, plan, asked[:half], scope)
		second, secondErr := c.notWithin(ctx, plan, asked[half:], scope)
		return slices.Concat(outside, first, second), cmp.Or(firstErr, secondErr)
	case err != nil:
		return nil, err
	}
	for i, row := range rows {
		if row.isMissing() {
			outside = append(outside, asked[i])
		}
	}
	return outside, nil
}

func (c *relationCache) plan(
	ctx context.Context, l *link, schema, name string, scope, columns []string,
) (*rowPlan, error) {
	c.Lock()
	defer c.Unlock()
	id := string(marshal([]any{schema, name, scope, columns}))
	if c.plans[id] == nil {
		plan, err := l.planRow(ctx, schema, name, scope, columns)
		if err != nil {
			return nil, err
		}
		put(&c.plans, id, plan)
	}
	return c.plans[id], nil
}

// explain turns a table that cannot be seen or read into the grant that is missing.
func (k foreignKey) explain(err error) error {
	if !isAny(err, errDenied, errSchema) {
		return err
	}
	return errReferenceGrant.because("%s refers to %s.%s, so that table has to be checked: %v",
		joinNames(k.Columns), k.ReferencedSchema, k.ReferencedTable, err)
}

var errReferenceGrant = errDenied.advising("Have an administrator run what `countersign writeback grants` prints.")

// referencesFrom lists the foreign keys that a chosen column is part of, and whose tables are scoped.
func (l *link) referencesFrom(ctx context.Context, t *table, rules referenceRules) (references []reference, err error) {
	keys, err := l.chosenKeys(ctx, t, rules)
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		r, err := l.scopeReference(ctx, t, key, rules)
		if err != nil {
			return nil, key.explain(err)
		}
		if r.scopes != nil {
			references = append(references, r)
		}
	}
	return references, nil
}

func (l *link) chosenKeys(ctx context.Context, t *table, rules referenceRules) ([]foreignKey, error) {
	if !rules.mayMatter() {
		return nil, nil
	}
	cache := &t.relations
	cache.Lock()
	defer cache.Unlock()
	if cache.keys == nil {
		keys, err := l.foreignKeysOf(ctx, t)
		if err != nil {
			return nil, err
		}
		cache.keys = append([]foreignKey{}, keys...)
	}
	isChosen := func(name string) bool { return containsFold(rules.Chosen, name) }
	notChosen := func(key foreignKey) bool { return !slices.ContainsFunc(key.Columns, isChosen) }
	keys := slices.DeleteFunc(slices.Clone(cache.keys), notChosen)
	// With grants on columns alone, MariaDB lists no foreign key, and MySQL only parts of one.
	if l.mariadb && !t.isView || len(keys) > 0 {
		if _, err := cache.wholeTable(ctx, l, t.schema, t.name); err != nil {
			return nil, errReferenceGrant.because("the foreign keys of %s.%s cannot be seen: %v", t.schema, t.name, err)
		}
	}
	return keys, nil
}

// scopeReference gives no scopes to a table that every tenant shares.
func (l *link) scopeReference(ctx context.Context, t *table, key foreignKey, rules referenceRules) (reference, error) {
	r := reference{key, rules.scopesOf(key.ReferencedSchema, key.ReferencedTable)}
	t.relations.Lock()
	defer t.relations.Unlock()
	target, err := t.relations.wholeTable(ctx, l, key.ReferencedSchema, key.ReferencedTable)
	if err != nil {
		return r, err
	}
	if r.scopes == nil && target.column(rules.Tenant.Column) != nil {
		r.scopes = []rowKey{{rules.Tenant}}
	}
	if r.ReferencedColumns[0] == "" { // SQLite's way to name the primary key
		r.ReferencedColumns = target.primaryKey()
	}
	if len(r.ReferencedColumns) != len(r.Columns) {
		const cause = "the foreign key on %s does not match a key of %s"
		return r, errDatabase.because(cause, joinNames(r.Columns), target.name)
	}
	return r, nil
}

// wholeTable describes a table, and fails if the catalog may have left out columns. The caller holds the lock.
func (c *relationCache) wholeTable(ctx context.Context, l *link, schema, name string) (*table, error) {
	if known := c.tables[[2]string{schema, name}]; known != nil {
		return known, nil
	}
	t, err := l.describeTable(ctx, schema, name)
	if err != nil {
		return nil, err
	}
	if l.engine == engineMySQL { // which shows this only to those with some grant on the table as a whole
		if _, err := l.query(ctx, "SHOW CREATE TABLE "+l.tableName(t)); err != nil {
			return nil, err
		}
	}
	if c.tables == nil {
		c.tables = map[[2]string]*table{}
	}
	c.tables[[2]string{schema, name}] = t
	return t, nil
}

// foreignKeyQueries give each key's name, column, and referenced schema, table and column, in the order of its columns.
var foreignKeyQueries = map[string]string{
	// A column of a view is traced to the one that it shows, and a partitioned table's to its partitions'.
	// A key comes once for each name of each of its parts, since a view may show a column twice.
	// Only the stored form of a view says where a renamed column comes from.
	enginePostgres: `WITH RECURSIVE origin AS (
		SELECT attname AS given, attrelid, attnum, attname FROM pg_catalog.pg_attribute
		WHERE attrelid = pg_catalog.to_regclass($1) AND attnum > 0
		UNION
		SELECT o.given, a.attrelid, a.attnum, a.attname FROM origin o, LATERAL (
			SELECT shown[3]::oid, shown[4]::int2
			FROM pg_catalog.pg_rewrite w, pg_catalog.regexp_matches(w.ev_action::text,
				$$:resno (\d+) :resname ((?:\\.|\S)+) :ressortgroupref \d+ :resorigtbl (\d+) :resorigcol (\d+)$$,
				'g') shown
			WHERE w.ev_class = o.attrelid AND w.rulename = '_RETURN' AND shown[1]::int = o.attnum
				AND pg_catalog.regexp_replace(shown[2], $$\\(.)$$, $$\1$$, 'g') = o.attname
			UNION ALL
			SELECT attrelid, attnum FROM pg_catalog.pg_inherits JOIN pg_catalog.pg_attribute ON attrelid = inhrelid
			WHERE inhparent = o.attrelid AND attname = o.attname
		) below (relation, number)
		JOIN pg_catalog.pg_attribute a ON a.attrelid = below.relation AND a.attnum = below.number)
	SELECT pg_catalog.concat_ws(' ', k.oid, part.attnum, part.given),
		CASE WHEN part.attnum = k.conkey[place] THEN part.given::text
			ELSE (SELECT min(given::text) FROM origin WHERE attrelid = k.conrelid AND attnum = k.conkey[place]) END,
		n.nspname, f.relname, a.attname
	FROM pg_catalog.pg_constraint k CROSS JOIN pg_catalog.generate_subscripts(k.conkey, 1) place
	JOIN origin part ON part.attrelid = k.conrelid AND part.attnum = ANY (k.conkey)
	JOIN pg_catalog.pg_class f ON f.oid = k.confrelid JOIN pg_catalog.pg_namespace n ON n.oid = f.relnamespace
	JOIN pg_catalog.pg_attribute a ON a.attrelid = f.oid AND a.attnum = k.confkey[place]
	WHERE k.contype = 'f'
		AND NOT EXISTS (SELECT FROM pg_catalog.pg_constraint p
			WHERE p.oid = k.conparentid AND p.confrelid <> k.confrelid)
	ORDER BY k.oid, part.attnum, part.given, place`,
	engineMySQL: `SELECT constraint_name, column_name,
			referenced_table_schema, referenced_table_name, referenced_column_name
		FROM information_schema.key_column_usage
		WHERE table_schema = ? AND table_name = ? AND referenced_table_name IS NOT NULL
		ORDER BY constraint_name, ordinal_position`,
	engineSQLite: `SELECT id, "from", 'main', "table", "to" FROM pragma_foreign_key_list(?) ORDER BY id, seq`,
}

func (l *link) foreignKeysOf(ctx context.Context, t *table) (keys []foreignKey, err error) {
	var rows [][]string
	switch query := foreignKeyQueries[l.engine]; l.engine {
	case enginePostgres:
		rows, err = l.queryTexts(ctx, query, l.tableName(t))
	case engineMySQL:
		rows, err = l.queryTexts(ctx, query, t.schema, t.name)
	default:
		rows, err = l.queryTexts(ctx, query, t.name)
	}
	for _, row := range rows {
		keys = addKeyColumn(keys, row)
	}
	return distinctKeys(keys), err
}

// distinctKeys drops the copies that each partition has, and the columns that a view leaves out.
func distinctKeys(all []foreignKey) (keys []foreignKey) {
	seen := map[string]bool{}
	for _, whole := range all {
		key := foreignKey{ReferencedSchema: whole.ReferencedSchema, ReferencedTable: whole.ReferencedTable}
		for i, column := range whole.Columns {
			if column != "" {
				key.Columns = append(key.Columns, column)
				key.ReferencedColumns = append(key.ReferencedColumns, whole.ReferencedColumns[i])
			}
		}
		if id := string(marshal(key)); !seen[id] {
			keys = append(keys, key)
			seen[id] = true
		}
	}
	return keys
}

// checkRelations is what the read credential can check of a step: where its references point, and
// what its deletes would take along. With no table, it asks the catalog.
func (p *readPool) checkRelations(
	ctx context.Context, t *table, step, earlier []operation, rules referenceRules,
) (checked []string, err error) {
	if !rules.mayMatter() && step[0].Kind != opDelete {
		return nil, nil
	}
	var refusal error
	err = p.with(ctx, func(l *link) (err error) {
		if t == nil {
			t, err = l.describeTable(ctx, step[0].Schema, step[0].Table)
		}
		switch {
		case err != nil:
			return err
		case step[0].Kind == opDelete:
			refusal = l.checkNothingRefersTo(ctx, t, step, earlier)
		default:
			checked, refusal = referenceCheck{l, t, rules, earlier}.check(ctx, withResults(step))
		}
		return ignoring(refusal, errNoReference, errWouldCascade) // which are no reason to close the connection
	})
	return checked, cmp.Or(err, refusal)
}

// withResults puts into each patch what its differences come to today.
func withResults(operations []operation) []operation {
	operations = slices.Clone(operations)
	for i := range operations {
		operations[i].Patch = operations[i].appliedTo(operations[i].Before)
	}
	return operations
}

// columnsOfTable is what a statement selects.
type columnsOfTable struct {
	schema, table string
	columns       []string
}

// reads lists all that the check selects.
func (r reference) reads(t *table) []columnsOfTable {
	columns := r.ReferencedColumns
	for _, scope := range r.scopes {
		columns = uniqueNames(columns, scope.columns())
	}
	return []columnsOfTable{{t.schema, t.name, r.Columns}, {r.ReferencedSchema, r.ReferencedTable, columns}}
}

func (t *table) primaryKey() []string {
	for _, index := range t.indexes {
		if index.primary {
			return index.columns
		}
	}
	return nil
}

// foreignKey is what the catalog says of one, for the check of references and for inspect.
type foreignKey struct {
	Name              string   `json:"name"`
	Columns           []string `json:"columns"`
	ReferencedSchema  string   `json:"referenced_schema"`
	ReferencedTable   string   `json:"referenced_table"`
	ReferencedColumns []string `json:"referenced_columns"`
}

// addKeyColumn takes the catalog's rows one at a time, each key's together and in the order of its columns.
func addKeyColumn(keys []foreignKey, row []string) []foreignKey {
	name, column := row[0], row[1]
	parentSchema, parentTable, parentColumn := row[2], row[3], row[4]
	if len(keys) == 0 || keys[len(keys)-1].Name != name {
		keys = append(keys, foreignKey{Name: name, ReferencedSchema: parentSchema, ReferencedTable: parentTable})
	}
	last := &keys[len(keys)-1]
	last.Columns = append(last.Columns, column)
	last.ReferencedColumns = append(last.ReferencedColumns, parentColumn)
	return keys
}
