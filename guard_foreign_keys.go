package main

import (
	"cmp"
	"context"
	"slices"
)

// This file finds the foreign keys that a chosen value goes into, and the scope of the table that each points at.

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
		if r.scopes == nil {
			continue
		}
		if key.generatedFrom != "" { // whose value only the write itself would tell
			const message = "%s cannot be chosen, since a foreign key is generated from it"
			return nil, errNoReference.saying(message, key.generatedFrom).
				because("%s refers to %s, which is scoped", joinNames(key.Columns), key.ReferencedTable).
				advising("Give it a fixed value in the patch, or take it out.")
		}
		references = append(references, r)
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
		keys, err := tracer{l, ctx, cache}.keysUnder(t)
		if err != nil {
			return nil, err
		}
		cache.keys = append([]foreignKey{}, keys...)
	}
	isChosen := func(name string) bool { return containsFold(rules.Chosen, name) }
	return slices.DeleteFunc(slices.Clone(cache.keys), func(key foreignKey) bool {
		return !isChosen(key.generatedFrom) && !slices.ContainsFunc(key.Columns, isChosen)
	}), nil
}

// keysUnder gives the foreign keys that the columns of a table or view lead to, by its names for them.
func (tr tracer) keysUnder(t *table) ([]foreignKey, error) {
	// With grants on columns alone, MariaDB lists no foreign key, and MySQL only parts of one.
	if tr.engine == engineMySQL && !t.isView {
		if _, err := tr.cache.wholeTable(tr.ctx, tr.link, t.schema, t.name); err != nil {
			return nil, errReferenceGrant.because("the foreign keys of %s.%s cannot be seen: %v", t.schema, t.name, err)
		}
	}
	origins, err := tr.originsOf(t)
	if err != nil {
		return nil, err
	}
	var plain, generated []foreignKey
	for _, below := range origins.tables() {
		keys, err := tr.foreignKeysOf(tr.ctx, below.schema, below.table)
		if err != nil {
			return nil, err
		}
		own := origins.in(tr.engine, below.schema, below.table)
		for _, key := range keys {
			for _, o := range own { // a view may show a column twice
				shown := key
				switch {
				case !containsFold(key.Columns, o.column):
				case o.isGenerated:
					shown.generatedFrom = o.shown
					generated = append(generated, shown)
				default:
					shown.Columns = append(originList{o}, own...).shownNames(tr.engine, key.Columns)
					plain = append(plain, shown)
				}
			}
		}
	}
	return append(distinctKeys(plain), generated...), nil
}

// scopeReference gives no scopes to a table that every tenant shares.
func (l *link) scopeReference(ctx context.Context, t *table, key foreignKey, rules referenceRules) (reference, error) {
	r := reference{foreignKey: key}
	t.relations.Lock()
	defer t.relations.Unlock()
	target, err := t.relations.wholeTable(ctx, l, key.ReferencedSchema, key.ReferencedTable)
	if err != nil {
		return r, err
	}
	if r.ReferencedColumns[0] == "" { // SQLite's way to name the primary key
		r.ReferencedColumns = target.primaryKey()
	}
	if len(r.ReferencedColumns) != len(r.Columns) {
		const cause = "the foreign key on %s does not match a key of %s"
		return r, errDatabase.because(cause, joinNames(r.Columns), target.name)
	}
	referenced := columnsOfTable{key.ReferencedSchema, key.ReferencedTable, r.ReferencedColumns}
	scopes := rules.scopesOf(key.ReferencedSchema, key.ReferencedTable)
	if scopes == nil && target.column(rules.Tenant.Column) != nil {
		scopes = []scopedTable{{Scope: rowKey{rules.Tenant}}}
	}
	for _, scoped := range scopes {
		r.scopes = append(r.scopes, referenceScope{referenced, scoped.Scope, scoped.reach})
	}
	if scopes == nil {
		r.scopes, err = tracer{l, ctx, &t.relations}.scopesThroughViews(referenced, rules.Tables)
	}
	return r, err
}

// scopesThroughViews finds the views that give a table its scope: those that take their scope columns
// from it, or else their key. A table that a view merely joins stays shared.
func (tr tracer) scopesThroughViews(referenced columnsOfTable, all []scopedTable) (scopes []referenceScope, err error) {
	for _, view := range all {
		origins, failed := tr.originsOfView(view.Schema, view.Table)
		err = cmp.Or(err, failed) // and go on, so that the grants learn of every view
		origins = origins.in(tr.engine, referenced.schema, referenced.table)
		scope := rowKey(slices.Clone(view.Scope))
		stored := origins.storedNames(tr.engine, scope.columns())
		hasScope := cmp.Or(stored...) != ""
		hasKey := cmp.Or(origins.storedNames(tr.engine, view.Key)...) != ""
		shown := origins.shownNames(tr.engine, referenced.columns)
		switch {
		case !hasScope && !hasKey:
		case !slices.Contains(stored, ""):
			for i := range scope {
				scope[i].Column = stored[i]
			}
			scopes = append(scopes, referenceScope{referenced, scope, reach{}})
		case !slices.Contains(shown, ""):
			scopes = append(scopes, referenceScope{columnsOfTable{view.Schema, view.Table, shown}, scope, view.reach})
		default:
			return nil, errNoReference.saying("the row that a value refers to cannot be checked").
				because("%s is scoped only by the view %s", referenced.table, view.Table).
				advising("Add %s to that view.", joinNames(referenced.columns))
		}
	}
	return scopes, err
}

// viewQueries name a schema's views.
var viewQueries = map[string]string{
	enginePostgres: `SELECT relname FROM pg_catalog.pg_class JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
		WHERE n.nspname = $1 AND relkind IN ('v', 'm')`,
	engineMySQL:  `SELECT table_name FROM information_schema.tables WHERE table_schema = ? AND table_type = 'VIEW'`,
	engineSQLite: `SELECT name FROM sqlite_schema WHERE ? = 'main' AND type = 'view'`,
}

// originsOfView gives none for a table, and asks nothing about it, since a config may name hundreds.
func (tr tracer) originsOfView(schema, name string) (originList, error) {
	cache := tr.cache
	if _, isListed := cache.views[schema]; !isListed {
		rows, err := tr.queryTexts(tr.ctx, viewQueries[tr.engine], schema)
		if err != nil {
			return nil, err
		}
		put(&cache.views, schema, slices.Concat(rows...))
	}
	known, isKnown := cache.origins[[2]string{schema, name}]
	if isKnown || !containsFold(cache.views[schema], name) {
		return known, nil
	}
	origins, err := tr.originsOf(&table{schema: schema, name: name, isView: true})
	if err != nil {
		return nil, err
	}
	if cache.origins == nil {
		cache.origins = map[[2]string]originList{}
	}
	cache.origins[[2]string{schema, name}] = origins
	return origins, nil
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
	enginePostgres: postgresFamily + `
	SELECT k.oid::text, own.attname, n.nspname, f.relname, a.attname
	FROM pg_catalog.pg_constraint k CROSS JOIN pg_catalog.generate_subscripts(k.conkey, 1) place
	JOIN pg_catalog.pg_attribute own ON own.attrelid = k.conrelid AND own.attnum = k.conkey[place]
	JOIN pg_catalog.pg_class f ON f.oid = k.confrelid JOIN pg_catalog.pg_namespace n ON n.oid = f.relnamespace
	JOIN pg_catalog.pg_attribute a ON a.attrelid = f.oid AND a.attnum = k.confkey[place]
	WHERE k.contype = 'f' AND k.conrelid IN (SELECT oid FROM family)
		AND NOT EXISTS (SELECT FROM pg_catalog.pg_constraint p
			WHERE p.oid = k.conparentid AND p.confrelid <> k.confrelid)
	ORDER BY k.oid, place`,
	engineMySQL: `SELECT constraint_name, column_name,
			referenced_table_schema, referenced_table_name, referenced_column_name
		FROM information_schema.key_column_usage
		WHERE table_schema = ? AND table_name = ? AND referenced_table_name IS NOT NULL
		ORDER BY constraint_name, ordinal_position`,
	engineSQLite: `SELECT id, "from", ?1, "table", "to" FROM pragma_foreign_key_list(?2) ORDER BY id, seq`,
}

// postgresFamily is a table with its partitions, which may have keys of their own.
const postgresFamily = `WITH RECURSIVE family AS (
		SELECT r.oid FROM pg_catalog.pg_class r JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace
		WHERE n.nspname = $1 AND r.relname = $2
		UNION SELECT inhrelid FROM family JOIN pg_catalog.pg_inherits ON inhparent = family.oid)`

func (l *link) foreignKeysOf(ctx context.Context, schema, name string) (keys []foreignKey, err error) {
	rows, err := l.queryTexts(ctx, foreignKeyQueries[l.engine], schema, name)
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

// columnsOfTable is what a statement selects.
type columnsOfTable struct {
	schema, table string
	columns       []string
}

// reads lists all that the check selects.
func (r reference) reads(t *table) []columnsOfTable {
	reads := []columnsOfTable{{t.schema, t.name, r.Columns}}
	for _, within := range r.scopes {
		columns := uniqueNames(within.columns, within.scope.columns(), within.parentColumns())
		columns = slices.DeleteFunc(columns, func(name string) bool { return name == tenantViaColumn })
		reads = append(reads, columnsOfTable{within.schema, within.table, columns})
		reads = append(reads, parentsRead(within.reach)...)
	}
	return reads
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

	generatedFrom string // a column that one of Columns is generated from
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
