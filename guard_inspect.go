package main

import (
	"context"
	"regexp"
	"slices"
	"strings"
)

// survey is what a credential can learn of a database without reading a row. It takes a fixed number of queries.
type survey struct {
	version, user string
	tables        []*table
	defaults      map[[3]string]string // by schema, table and column
	foreignKeys   map[[2]string][]foreignKey
	writeAccess   string // how the credential could write, or ""
}

type foreignKey struct {
	Name              string   `json:"name"`
	Columns           []string `json:"columns"`
	ReferencedSchema  string   `json:"referenced_schema"`
	ReferencedTable   string   `json:"referenced_table"`
	ReferencedColumns []string `json:"referenced_columns"`
}

// addKeyColumn takes a key's name, its next column, and the referenced schema, table and column.
func addKeyColumn(keys []foreignKey, row []string) []foreignKey {
	if len(keys) == 0 || keys[len(keys)-1].Name != row[0] {
		keys = append(keys, foreignKey{Name: row[0], ReferencedSchema: row[2], ReferencedTable: row[3]})
	}
	last := &keys[len(keys)-1]
	last.Columns = append(last.Columns, row[1])
	last.ReferencedColumns = append(last.ReferencedColumns, row[4])
	return keys
}

// surveyQueries each take the schema, or "" for all.
var surveyQueries = map[string]struct{ identity, defaults, foreignKeys string }{
	enginePostgres: {
		`SELECT pg_catalog.current_setting('server_version'), current_user`,
		`SELECT n.nspname, r.relname, a.attname, pg_catalog.pg_get_expr(d.adbin, d.adrelid) FROM pg_catalog.pg_attrdef d
		JOIN pg_catalog.pg_attribute a ON a.attrelid = d.adrelid AND a.attnum = d.adnum
		JOIN pg_catalog.pg_class r ON r.oid = d.adrelid JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace WHERE $1::text IN ('', n.nspname)`,
		`SELECT n.nspname, r.relname, k.conname, a.attname, fn.nspname, f.relname, fa.attname FROM pg_catalog.pg_constraint k
		JOIN pg_catalog.pg_class r ON r.oid = k.conrelid JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace
		JOIN pg_catalog.pg_class f ON f.oid = k.confrelid JOIN pg_catalog.pg_namespace fn ON fn.oid = f.relnamespace
		CROSS JOIN pg_catalog.generate_subscripts(k.conkey, 1) place
		JOIN pg_catalog.pg_attribute a ON a.attrelid = r.oid AND a.attnum = k.conkey[place]
		JOIN pg_catalog.pg_attribute fa ON fa.attrelid = f.oid AND fa.attnum = k.confkey[place]
		WHERE k.contype = 'f' AND $1::text IN ('', n.nspname) ORDER BY k.oid, place`,
	},
	engineMySQL: {
		`SELECT VERSION(), CURRENT_USER()`,
		`SELECT table_schema, table_name, column_name, column_default FROM information_schema.columns
		WHERE table_schema = COALESCE(NULLIF(?, ''), DATABASE()) AND column_default <> 'NULL'`,
		`SELECT table_schema, table_name, constraint_name, column_name, referenced_table_schema, referenced_table_name, referenced_column_name
		FROM information_schema.key_column_usage WHERE table_schema = COALESCE(NULLIF(?, ''), DATABASE()) AND referenced_table_name IS NOT NULL
		ORDER BY constraint_name, ordinal_position`,
	},
	engineSQLite: {
		`SELECT sqlite_version(), ''`,
		`SELECT 'main', t.name, c.name, c.dflt_value FROM sqlite_schema t, pragma_table_info(t.name) c
		WHERE ? IN ('', 'main') AND t.type = 'table' AND t.rootpage > 0 AND c.dflt_value IS NOT NULL`,
		`SELECT 'main', t.name, 'fk_' || k.id, k."from", 'main', k."table", k."to" FROM sqlite_schema t, pragma_foreign_key_list(t.name) k
		WHERE ? IN ('', 'main') AND t.type = 'table' ORDER BY t.name, k.id, k.seq`,
	},
}

func (l *link) survey(ctx context.Context, schema string) (*survey, error) {
	queries := surveyQueries[l.engine]
	s := &survey{defaults: map[[3]string]string{}, foreignKeys: map[[2]string][]foreignKey{}}
	found, err := l.catalog(ctx, l, schema, "")
	if err != nil {
		return nil, err
	}
	s.tables = found.tables
	if s.version, s.user, err = l.whoami(ctx); err != nil {
		return nil, err
	}
	rows, err := l.queryTexts(ctx, queries.defaults, schema)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		s.defaults[[3]string(row)] = row[3]
	}
	if rows, err = l.queryTexts(ctx, queries.foreignKeys, schema); err != nil {
		return nil, err
	}
	for _, row := range rows {
		table := [2]string(row)
		s.foreignKeys[table] = addKeyColumn(s.foreignKeys[table], row[2:])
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

// postgresWriteAccess also sees column grants, roles that are not inherited, and an owner who could grant again.
const postgresWriteAccess = `
WITH mine AS (SELECT oid, rolname, rolsuper, rolcreaterole FROM pg_catalog.pg_roles WHERE pg_catalog.pg_has_role(oid, 'MEMBER'))
(SELECT 'it is, or can become, the administrator ' || rolname FROM mine WHERE rolsuper OR rolcreaterole LIMIT 1)
UNION ALL
(SELECT 'it can change ' || n.nspname || '.' || r.relname
FROM mine, pg_catalog.pg_class r JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace
WHERE r.relkind IN ('r', 'p', 'v', 'f') AND n.nspname !~ '^(pg_|information_schema$)' AND (mine.oid = r.relowner
	OR pg_catalog.has_any_column_privilege(mine.oid, r.oid, 'INSERT, UPDATE') OR pg_catalog.has_table_privilege(mine.oid, r.oid, 'DELETE, TRUNCATE'))
LIMIT 1)`

// SHOW GRANTS lists the rights of active roles too, but not those of a role that is granted and switched off.
const mysqlInactiveRoles = `SELECT role_name FROM information_schema.applicable_roles
	WHERE role_name NOT IN (SELECT role_name FROM information_schema.enabled_roles WHERE role_name IS NOT NULL)`

// writeAccess says how this credential could change data, or returns "". SQLite has no credentials.
func (l *link) writeAccess(ctx context.Context) (string, error) {
	query := map[string]string{enginePostgres: postgresWriteAccess, engineMySQL: mysqlInactiveRoles}[l.engine]
	if query == "" {
		return "", nil
	}
	rows, err := l.queryTexts(ctx, query)
	if len(rows) > 0 && l.engine == engineMySQL {
		return "it can switch on the role " + rows[0][0] + ", whose rights cannot be seen", nil
	} else if len(rows) > 0 {
		return rows[0][0], nil
	} else if err != nil || l.engine != engineMySQL {
		return "", err
	}
	grants, err := l.queryTexts(ctx, "SHOW GRANTS")
	grant, columns := regexp.MustCompile(`^GRANT (.+?) ON (\S+) TO (\S+)`), regexp.MustCompile(` \([^)]*\)`)
	writing := []string{"ALL PRIVILEGES", "INSERT", "UPDATE", "DELETE", "DROP", "ALTER", "TRIGGER", "SUPER", "FILE", "CREATE USER"}
	for _, row := range grants { // which may hold a password's hash, so only these parts are used
		part := grant.FindStringSubmatch(row[0])
		if part == nil || part[3] == "PUBLIC" && strings.HasPrefix(part[2], "`test") { // MariaDB's playground, open to all
			continue
		}
		for right := range strings.SplitSeq(columns.ReplaceAllString(part[1], ""), ", ") {
			if slices.Contains(writing, right) {
				return "it has " + right + " on " + part[2], nil
			}
		}
	}
	return "", err
}

// tryRead runs the plan's own SELECT, with all of its columns, on no row.
func (l *link) tryRead(ctx context.Context, plan *rowPlan) error {
	_, err := l.query(ctx, plan.prefix+" WHERE 1 = 0")
	return err
}
