//go:build !minimal

package main

import (
	"context"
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
	defaults      map[columnPath]string
	foreignKeys   map[tablePath][]foreignKey
	writeAccess   string // how the credential could write, or ""
}

type tablePath struct{ schema, table string }

type columnPath struct{ schema, table, column string }

// numberedDefault stands for the default of a column that the database numbers without an expression to show for it.
const numberedDefault = "(the next number)"

// surveyQueries are by engine. All but identity take the schema, or "" for all.
var surveyQueries = map[string]struct{ identity, defaults, foreignKeys string }{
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
		foreignKeys: `SELECT n.nspname, r.relname, k.conname, a.attname, fn.nspname, f.relname, fa.attname
			FROM pg_catalog.pg_constraint k
			JOIN pg_catalog.pg_class r ON r.oid = k.conrelid
			JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace
			JOIN pg_catalog.pg_class f ON f.oid = k.confrelid
			JOIN pg_catalog.pg_namespace fn ON fn.oid = f.relnamespace
			CROSS JOIN pg_catalog.generate_subscripts(k.conkey, 1) place
			JOIN pg_catalog.pg_attribute a ON a.attrelid = r.oid AND a.attnum = k.conkey[place]
			JOIN pg_catalog.pg_attribute fa ON fa.attrelid = f.oid AND fa.attnum = k.confkey[place]
			WHERE k.contype = 'f' AND $1::text IN ('', n.nspname)
			ORDER BY k.oid, place`,
	},
	engineMySQL: {
		identity: `SELECT VERSION(), CURRENT_USER()`,
		defaults: `SELECT table_schema, table_name, column_name,
				CASE WHEN extra LIKE '%auto_increment%' THEN '` + numberedDefault + `' ELSE column_default END
			FROM information_schema.columns
			WHERE table_schema = COALESCE(NULLIF(?, ''), DATABASE())
				AND (column_default <> 'NULL' OR extra LIKE '%auto_increment%')`,
		foreignKeys: `SELECT table_schema, table_name, constraint_name, column_name,
				referenced_table_schema, referenced_table_name, referenced_column_name
			FROM information_schema.key_column_usage
			WHERE table_schema = COALESCE(NULLIF(?, ''), DATABASE()) AND referenced_table_name IS NOT NULL
			ORDER BY constraint_name, ordinal_position`,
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
	found, err := l.catalog(ctx, l, schema, "")
	if err != nil {
		return nil, err
	}
	s := &survey{tables: found.tables}
	s.version, s.user, err = l.whoami(ctx)
	if err != nil {
		return nil, err
	}
	s.defaults, err = l.surveyDefaults(ctx, schema)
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
	rows, err := l.queryTexts(ctx, surveyQueries[l.engine].identity)
	if err != nil {
		return "", "", err
	}
	return rows[0][0], rows[0][1], nil
}

func (l *link) surveyDefaults(ctx context.Context, schema string) (map[columnPath]string, error) {
	rows, err := l.queryTexts(ctx, surveyQueries[l.engine].defaults, schema)
	if err != nil {
		return nil, err
	}
	defaults := map[columnPath]string{}
	for _, row := range rows {
		defaults[columnPath{schema: row[0], table: row[1], column: row[2]}] = row[3]
	}
	return defaults, nil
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

// writeAccess says how this credential could change data, or returns "". SQLite has no credentials.
func (l *link) writeAccess(ctx context.Context) (string, error) {
	switch l.engine {
	case enginePostgres:
		rows, err := l.queryTexts(ctx, postgresWriteAccess)
		if len(rows) == 0 {
			return "", err
		}
		return rows[0][0], nil
	case engineMySQL:
		return l.mysqlWriteAccess(ctx)
	}
	return "", nil
}

// postgresWriteAccess also sees column grants, roles that are not inherited, and an owner who could grant again.
const postgresWriteAccess = `
WITH mine AS (SELECT oid, rolname, rolsuper, rolcreaterole FROM pg_catalog.pg_roles
	WHERE pg_catalog.pg_has_role(oid, 'MEMBER'))
(SELECT 'it is, or can become, the administrator ' || rolname FROM mine WHERE rolsuper OR rolcreaterole LIMIT 1)
UNION ALL
(SELECT 'it can change ' || n.nspname || '.' || r.relname
FROM mine, pg_catalog.pg_class r JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace
WHERE r.relkind IN ('r', 'p', 'v', 'f') AND n.nspname !~ '^(pg_|information_schema$)' AND (mine.oid = r.relowner
	OR pg_catalog.has_any_column_privilege(mine.oid, r.oid, 'INSERT, UPDATE')
	OR pg_catalog.has_table_privilege(mine.oid, r.oid, 'DELETE, TRUNCATE'))
LIMIT 1)`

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

var (
	mysqlGrantParts    = lazyPattern(`^GRANT (.+?) ON (\S+) TO (\S+)`)
	mysqlGrantColumns  = lazyPattern(` \([^)]*\)`)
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
