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

// referenceCache lives as long as its table's description, and holds no caller's values.
type referenceCache struct {
	sync.Mutex
	keys   []foreignKey // nil until they are read
	tables map[[2]string]*table
	plans  map[string]*rowPlan
}

// checkReferences refuses a patch that points outside the scope, in the same way whether or not the row exists.
// row is the patched row's key and tenant. It returns the columns that needed the check.
func (l *link) checkReferences(ctx context.Context, t *table, row rowKey, patch cells, rules referenceRules) (checked []string, err error) {
	rules.Chosen = slices.DeleteFunc(slices.Clone(rules.Chosen), func(name string) bool { return patch[name].isNull() })
	references, err := l.referencesFrom(ctx, t, rules)
	if err != nil {
		return nil, err
	}
	for _, r := range references {
		key, err := l.referencedKey(ctx, t, r, row, patch)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(key, func(part columnValue) bool { return part.Value.isNull() }) {
			continue // it refers to nothing
		}
		if err := l.findReferenced(ctx, t, r, key); err != nil {
			return nil, err
		}
		checked = uniqueNames(checked, r.Columns)
	}
	return checked, nil
}

// referencedKey is what a foreign key will hold after the patch, under the referenced table's names.
func (l *link) referencedKey(ctx context.Context, t *table, r reference, row rowKey, patch cells) (key rowKey, err error) {
	known := maps.Clone(patch)
	for _, part := range row {
		known[part.Column] = part.Value
	}
	for i, name := range r.Columns {
		value, isKnown := valueFor(known, name, l.engine)
		if !isKnown {
			rest, _, err := l.findRow(ctx, t, t.schema, t.name, row, name)
			if err != nil {
				return nil, err
			}
			value = rest[name]
		}
		key = append(key, columnValue{r.ReferencedColumns[i], value})
	}
	return key, nil
}

func (l *link) findReferenced(ctx context.Context, t *table, r reference, key rowKey) error {
	refusal := errNoReference.saying("%s must name an existing row", joinNames(r.Columns))
	for _, scope := range r.scopes {
		_, found, err := l.findRow(ctx, t, r.ReferencedSchema, r.ReferencedTable, slices.Concat(key, scope))
		switch {
		case err == nil, errors.Is(err, errKeyAmbiguous): // MySQL lets a foreign key name several rows
			return nil
		case !errors.Is(err, errRowNotFound):
			return r.explain(err)
		case l.writable: // under row security, absence is no verdict on the change
			hidden := errDenied.because("row security hides the row that %s refers to, or it is gone", joinNames(r.Columns))
			if err := l.missingRowFault(ctx, found, hidden); !errors.Is(err, errRowNotFound) {
				return err
			}
		}
	}
	return refusal
}

// findRow reads some columns of the row that matches. It keeps its plans with the table that is being changed.
func (l *link) findRow(ctx context.Context, owner *table, schema, name string, match rowKey, columns ...string) (cells, *table, error) {
	names, values := match.split()
	plan, err := owner.references.plan(ctx, l, schema, name, names, columns)
	if err != nil {
		return nil, nil, err
	}
	scope, err := plan.fitScope(values, nil)
	if err != nil {
		return nil, plan.table, err
	}
	s := plan.selectRow(scope)
	result, err := l.query(ctx, s.text.String(), s.args...)
	if err != nil {
		return nil, plan.table, plan.readFault(err)
	}
	row, err := plan.pick(plan.decodeAll(result), scope)
	if err != nil {
		return nil, plan.table, err
	}
	return plan.cells(row, columns), plan.table, nil
}

func (c *referenceCache) plan(ctx context.Context, l *link, schema, name string, scope, columns []string) (*rowPlan, error) {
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
	cache := &t.references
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
	t.references.Lock()
	defer t.references.Unlock()
	target, err := t.references.wholeTable(ctx, l, key.ReferencedSchema, key.ReferencedTable)
	if err != nil {
		return r, err
	}
	if r.scopes == nil && target.column(rules.Tenant.Column) != nil {
		r.scopes = []rowKey{{rules.Tenant}}
	}
	if r.ReferencedColumns[0] == "" { // SQLite's way to name the primary key
		r.ReferencedColumns = nil
		for _, i := range target.indexes {
			if i.primary {
				r.ReferencedColumns = i.columns
			}
		}
	}
	if len(r.ReferencedColumns) != len(r.Columns) {
		return r, errDatabase.because("the foreign key on %s does not match a key of %s", joinNames(r.Columns), target.name)
	}
	return r, nil
}

// wholeTable describes a table, and fails if the catalog may have left out columns. The caller holds the lock.
func (c *referenceCache) wholeTable(ctx context.Context, l *link, schema, name string) (*table, error) {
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
	// Only the stored form of a view says where a renamed column comes from.
	enginePostgres: `WITH RECURSIVE origin AS (
		SELECT attname AS given, attrelid, attnum, attname FROM pg_catalog.pg_attribute
		WHERE attrelid = pg_catalog.to_regclass($1) AND attnum > 0
		UNION
		SELECT o.given, a.attrelid, a.attnum, a.attname FROM origin o, LATERAL (
			SELECT shown[3]::oid, shown[4]::int2 FROM pg_catalog.pg_rewrite w, pg_catalog.regexp_matches(w.ev_action::text,
				$$:resno (\d+) :resname ((?:\\.|\S)+) :ressortgroupref \d+ :resorigtbl (\d+) :resorigcol (\d+)$$, 'g') shown
			WHERE w.ev_class = o.attrelid AND w.rulename = '_RETURN' AND shown[1]::int = o.attnum
				AND pg_catalog.regexp_replace(shown[2], $$\\(.)$$, $$\1$$, 'g') = o.attname
			UNION ALL
			SELECT attrelid, attnum FROM pg_catalog.pg_inherits JOIN pg_catalog.pg_attribute ON attrelid = inhrelid
			WHERE inhparent = o.attrelid AND attname = o.attname
		) below (relation, number) JOIN pg_catalog.pg_attribute a ON a.attrelid = below.relation AND a.attnum = below.number)
	SELECT k.oid::text, (SELECT min(given::text) FROM origin WHERE attrelid = k.conrelid AND attnum = k.conkey[place]),
		n.nspname, f.relname, a.attname
	FROM pg_catalog.pg_constraint k CROSS JOIN pg_catalog.generate_subscripts(k.conkey, 1) place
	JOIN pg_catalog.pg_class f ON f.oid = k.confrelid JOIN pg_catalog.pg_namespace n ON n.oid = f.relnamespace
	JOIN pg_catalog.pg_attribute a ON a.attrelid = f.oid AND a.attnum = k.confkey[place]
	WHERE k.contype = 'f' AND k.conrelid IN (SELECT attrelid FROM origin)
		AND NOT EXISTS (SELECT FROM pg_catalog.pg_constraint p WHERE p.oid = k.conparentid AND p.confrelid <> k.confrelid)
	ORDER BY k.oid, place`,
	engineMySQL: `SELECT constraint_name, column_name, referenced_table_schema, referenced_table_name, referenced_column_name
		FROM information_schema.key_column_usage WHERE table_schema = ? AND table_name = ? AND referenced_table_name IS NOT NULL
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

// checkReferences is the check with the read credential. With no table, it asks the catalog.
func (p *readPool) checkReferences(ctx context.Context, t *table, change *changeSet, rules referenceRules) (checked []string, err error) {
	if !rules.mayMatter() {
		return nil, nil
	}
	var refusal error
	err = p.with(ctx, func(l *link) (err error) {
		if t == nil {
			if t, err = l.describeTable(ctx, change.Source.Schema, change.Source.Table); err != nil {
				return err
			}
		}
		checked, refusal = l.checkReferences(ctx, t, change.Source.PrimaryKey.within(change.Guards.Tenant), change.Patch, rules)
		return ignoring(refusal, errNoReference) // which is no reason to close the connection
	})
	return checked, cmp.Or(err, refusal)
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
		names, _ := scope.split()
		columns = uniqueNames(columns, names)
	}
	return []columnsOfTable{{t.schema, t.name, r.Columns}, {r.ReferencedSchema, r.ReferencedTable, columns}}
}
