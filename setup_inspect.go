package main

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"
)

type inspection struct {
	Engine        string           `json:"engine"`
	ServerVersion string           `json:"server_version"`
	CurrentUser   string           `json:"current_user"`
	InspectedAt   string           `json:"inspected_at"`
	WriteAccess   string           `json:"credential_can_write,omitempty"`
	Schemas       []string         `json:"schemas"`
	Tables        []inspectedTable `json:"tables"`
	Warnings      []string         `json:"warnings"`

	mayLackForeignKeys bool
}

type inspectedTable struct {
	Schema      string            `json:"schema"`
	Name        string            `json:"name"`
	Type        string            `json:"type"`
	Writable    bool              `json:"writable"` // whether a guarded write is possible, given the grants
	Columns     []inspectedColumn `json:"columns"`
	PrimaryKey  []string          `json:"primary_key"`
	Uniques     []inspectedIndex  `json:"unique_constraints"`
	ForeignKeys []foreignKey      `json:"foreign_keys"`
	Indexes     []inspectedIndex  `json:"indexes"`
	Suggestions struct {
		Tenant      []string `json:"tenant_columns"`
		Conflict    []string `json:"conflict_columns"`
		Sensitive   []string `json:"sensitive_columns"`
		Unsupported []string `json:"unsupported_columns"`
		Visible     []string `json:"default_visible_columns"`
	} `json:"suggestions"`
}

type inspectedIndex struct {
	Name    string   `json:"name"`
	Columns []string `json:"columns"`
	Unique  bool     `json:"unique"`
}

// mentions reports whether the index is, or through an expression may be, on one of the columns, or is named after one.
func (i inspectedIndex) mentions(columns []string) bool {
	return slices.ContainsFunc(columns, func(name string) bool {
		return containsFold(i.Columns, name) || slices.Contains(i.Columns, "") || strings.Contains(strings.ToLower(i.Name), strings.ToLower(name))
	})
}

type inspectedColumn struct {
	Name        string    `json:"name"`
	DataType    string    `json:"data_type"`
	Nullable    bool      `json:"nullable"`
	Default     string    `json:"default,omitempty"`
	Generated   bool      `json:"generated"`
	Position    int       `json:"ordinal_position"`
	Argument    *argument `json:"argument,omitempty"` // how a tool would take a value for it
	Suggestions struct {
		Tenant        bool `json:"tenant"`
		Conflict      bool `json:"conflict"`
		Sensitive     bool `json:"sensitive"`
		Immutable     bool `json:"immutable"`
		LargeOrBinary bool `json:"large_or_binary"`
	} `json:"suggestions"`

	described *column // nil in an inspection that was read from a file
}

var (
	// These may be a document's own edition, or a flag.
	unclearVersionNames = strings.Fields("version modified updated etag")
	// conflictNames are in the order of preference. A lock counter beats a time, since the application's own
	// optimistic locking checks it.
	conflictNames = append(strings.Fields(`lock_version row_version updated_at modified_at updated_on modified_on
		last_update last_updated last_updated_at last_modified last_modified_at date_modified date_updated modified_date
		update_time`), unclearVersionNames...)
)

// inspectDatabase reads the catalog and no row. Markers add to the default ones.
func inspectDatabase(ctx context.Context, at *address, schema string, markers []string, hidden blacklist) (*inspection, error) {
	l, err := openLink(ctx, at, time.Minute)
	if err != nil {
		return nil, err
	}
	defer l.close()
	return inspectThrough(ctx, l, schema, markers, hidden)
}

func inspectThrough(ctx context.Context, l *link, schema string, markers []string, hidden blacklist) (
	*inspection, error) {
	found, err := l.survey(ctx, schema)
	if err != nil {
		return nil, err
	}
	hidden, err = l.widen(hidden)
	if err != nil {
		return nil, err
	}
	report := &inspection{Engine: l.engine, ServerVersion: found.version, CurrentUser: found.user,
		InspectedAt: nowInstant(), WriteAccess: found.writeAccess,
		Schemas: []string{}, Tables: []inspectedTable{}, Warnings: []string{}}
	var ownMarkers []string
	for _, marker := range markers {
		ownMarkers = append(ownMarkers, cmp.Or(plainName(marker), marker))
	}
	for _, t := range found.tables {
		if t.name != receiptsTableName && !hidden.hidesTable(t.schema, t.name) {
			hideFromSurvey(found, t, hidden)
			report.Tables = append(report.Tables, inspectTable(t, found, ownMarkers))
		}
		if !slices.Contains(report.Schemas, t.schema) {
			report.Schemas = append(report.Schemas, t.schema)
		}
	}
	if found.writeAccess != "" {
		report.Warnings = append(report.Warnings, "This credential is not read-only: "+found.writeAccess+".")
	}
	if len(report.Tables) == 0 {
		report.Warnings = append(report.Warnings, "It can read no table. Check the database in the URL, --schema, and its SELECT grants.")
	}
	return report, nil
}

// hideFromSurvey takes the blacklist's columns out of a table, with each index and foreign key that would name something hidden.
func hideFromSurvey(s *survey, t *table, b blacklist) {
	hidden, key := b.hiddenColumns(t.schema, t.name), [2]string{t.schema, t.name}
	t.columns = slices.DeleteFunc(t.columns, func(c *column) bool { return containsFold(hidden, c.name) })
	t.indexes = slices.DeleteFunc(t.indexes, func(i index) bool { return inspectedIndex{Name: i.name, Columns: i.columns}.mentions(hidden) })
	s.foreignKeys[key] = slices.DeleteFunc(s.foreignKeys[key], func(k foreignKey) bool {
		return b.hidesTable(k.ReferencedSchema, k.ReferencedTable) || inspectedIndex{Name: k.Name, Columns: k.Columns}.mentions(hidden) ||
			inspectedIndex{Columns: k.ReferencedColumns}.mentions(b.hiddenColumns(k.ReferencedSchema, k.ReferencedTable))
	})
}

func inspectTable(t *table, found *survey, ownMarkers []string) inspectedTable {
	it := inspectedTable{Schema: t.schema, Name: t.name, Type: "table", Writable: t.canRollBack, PrimaryKey: []string{},
		Uniques: []inspectedIndex{}, Indexes: []inspectedIndex{}, ForeignKeys: append([]foreignKey{}, found.foreignKeys[[2]string{t.schema, t.name}]...)}
	if t.isView {
		it.Type = "view"
	}
	for _, i := range t.indexes {
		if it.Indexes = append(it.Indexes, inspectedIndex{i.name, i.columns, i.unique}); i.primary {
			it.PrimaryKey = i.columns
		} else if i.unique {
			it.Uniques = append(it.Uniques, inspectedIndex{i.name, i.columns, true})
		}
	}
	s := &it.Suggestions
	s.Tenant, s.Conflict, s.Sensitive, s.Unsupported, s.Visible = []string{}, []string{}, []string{}, []string{}, []string{}
	listIf := func(list *[]string, name string, belongs bool) bool {
		if belongs {
			*list = append(*list, name)
		}
		return belongs
	}
	for position, c := range t.columns {
		ic := inspectedColumn{Name: c.name, DataType: c.typeName, Nullable: c.nullable, Generated: c.generated, Position: position + 1,
			Default: found.defaults[[3]string{t.schema, t.name, c.name}], Argument: argumentFor(c), described: c}
		name, kind, flags := plainName(c.name), strings.ToLower(c.typeName), &ic.Suggestions
		unsupported := listIf(&s.Unsupported, c.name, c.opaque || !isIdentifier(c.name) || strings.HasPrefix(kind, "geo") || strings.HasPrefix(kind, "vector"))
		flags.Tenant = listIf(&s.Tenant, c.name, slices.Contains(tenantNames, name))
		isVersion := slices.Contains(conflictNames, name) && mayBeVersion(c, name)
		flags.Conflict = listIf(&s.Conflict, c.name, isVersion && !slices.Contains(it.PrimaryKey, c.name))
		if flags.Sensitive = listIf(&s.Sensitive, c.name, it.isSensitive(c, ownMarkers)); flags.Sensitive {
			ic.Default = "" // it may be a secret itself
		}
		flags.Immutable = c.generated || flags.Tenant || slices.Contains(it.PrimaryKey, c.name) || name == "created_at"
		flags.LargeOrBinary = c.kind == kindBinary || strings.Contains(kind, "json") || strings.Contains(kind, "vector") || kind == "xml" || kind == "hstore" || c.mayBeJSON
		listIf(&s.Visible, c.name, !flags.Sensitive && !flags.LargeOrBinary && !unsupported)
		it.Columns = append(it.Columns, ic)
	}
	for list, order := range map[*[]string][]string{&s.Tenant: tenantNames, &s.Conflict: conflictNames} {
		slices.SortFunc(*list, func(a, b string) int { return slices.Index(order, plainName(a)) - slices.Index(order, plainName(b)) })
	}
	return it
}

// mayBeVersion keeps out a text column called version, which is more often a product's, and a flag called updated.
func mayBeVersion(c *column, name string) bool {
	return c.kind == kindTimestamp || c.kind == kindInteger && !c.flag || c.kind == kindText && (name == "etag" || strings.HasSuffix(name, "_at"))
}

// argumentFor takes exact numbers as text, since a client may round a JSON number.
func argumentFor(c *column) *argument {
	switch {
	case c.kind == kindBool || c.flag:
		return &argument{Type: "boolean"}
	case c.kind == kindFloat || c.kind == kindInteger && (!c.wide || c.engine == engineSQLite):
		return &argument{Type: "number"}
	case c.kind == kindEnum:
		labels := make([]scalar, len(c.labels))
		for i, label := range c.labels {
			labels[i] = stringScalar(label)
		}
		return &argument{Type: "string", Enum: labels}
	}
	return &argument{Type: "string", MaxLength: min(cmp.Or(c.maxChars, 500), 500)}
}

// table finds name or schema.name. It forgives case, when that leaves one table.
func (i *inspection) table(schema, name string) (*inspectedTable, error) {
	if before, after, qualified := strings.Cut(name, "."); qualified {
		schema, name = before, after
	}
	var names []string
	var exact, loose []*inspectedTable
	for n := range i.Tables {
		if t := &i.Tables[n]; schema == "" || t.Schema == schema {
			if names = append(names, t.Name); t.Name == name {
				exact = append(exact, t)
			} else if strings.EqualFold(t.Name, name) {
				loose = append(loose, t)
			}
		}
	}
	if exact == nil {
		exact = loose
	}
	if len(exact) == 0 {
		return nil, errSetup.saying("the credential can read no table %s%s", quoteName(name), suggestion(name, names)).advising("List them with `countersign inspect`. %s", lacksGrant)
	} else if len(exact) > 1 {
		return nil, errSetup.saying("%s could be %s.%s or %s.%s", name, exact[0].Schema, exact[0].Name, exact[1].Schema, exact[1].Name).advising("Give it as schema.table.")
	}
	return exact[0], nil
}

func (t *inspectedTable) columnNames() (names []string) {
	for _, c := range t.Columns {
		names = append(names, c.Name)
	}
	return names
}

func (t *inspectedTable) column(name string) *inspectedColumn {
	if at := slices.Index(t.columnNames(), name); at >= 0 {
		return &t.Columns[at]
	}
	return nil
}

// tableAt returns nil for a table that was not inspected, and where there is no inspection.
func (i *inspection) tableAt(at columnPath) *inspectedTable {
	if i == nil {
		return nil
	}
	for n := range i.Tables {
		t := &i.Tables[n]
		sameName := t.Name == at.table || i.Engine == engineSQLite && strings.EqualFold(t.Name, at.table)
		if sameName && t.Schema == at.schema {
			return t
		}
	}
	return nil
}

// columnLike forgives case, as MySQL and SQLite do, and takes a table that was not inspected.
func (t *inspectedTable) columnLike(name string) *inspectedColumn {
	if t == nil {
		return nil
	}
	if exact := t.column(name); exact != nil {
		return exact
	}
	for n := range t.Columns {
		if strings.EqualFold(t.Columns[n].Name, name) {
			return &t.Columns[n]
		}
	}
	return nil
}

func (t *inspectedTable) hasSoleKey(name string) bool {
	return t != nil && len(t.PrimaryKey) == 1 && strings.EqualFold(t.PrimaryKey[0], name)
}

func (t *inspectedTable) pathOf(column string) columnPath {
	return columnPath{t.Schema, t.Name, column}
}
