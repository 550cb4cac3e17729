package main

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"
)

// table is what the catalog says of a table or view.
type table struct {
	schema, name  string
	isView        bool
	isPartitioned bool
	canRollBack   bool
	rowSecurity   bool // PostgreSQL's policies apply to this credential
	// SQLite tells these only in a table's CREATE statement.
	resolvesConflicts, defersKeys bool
	storedOrder                   string // what a SQLite table's rows can be walked by from either end, with no sorting
	columns                       []*column
	indexes                       []index
	described                     time.Time
	relations                     relationCache
}

type index struct {
	name    string
	columns []string // "" stands for an expression
	unique  bool     // over all rows
	primary bool
	partial bool // or not valid
}

// catalog collects tables from rows that name them.
type catalog struct {
	tables []*table
	//lint:ignore U1000 only the extras read it
	skipped []skippedTable
	byName  map[[2]string]*table
}

// skippedTable is one that cannot be read, and must not keep the others from being listed.
type skippedTable struct {
	Schema string `json:"schema"`
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

func (t skippedTable) String() string { return t.Schema + "." + t.Name + " is skipped: " + t.Reason }

func (c *catalog) table(schema, name string) *table {
	key := [2]string{schema, name}
	if c.byName == nil {
		c.byName = map[[2]string]*table{}
	}
	if c.byName[key] == nil {
		c.byName[key] = &table{schema: schema, name: name, described: time.Now()}
		c.tables = append(c.tables, c.byName[key])
	}
	return c.byName[key]
}

// addIndexes takes a row for each column of each index, in the order of that index's columns.
func (c *catalog) addIndexes(rows [][]string) {
	for _, row := range rows {
		var schema, tableName, columnName string
		var found index
		scanTexts(row, &schema, &tableName, &found.name, &columnName, &found.unique, &found.primary, &found.partial)
		t := c.byName[[2]string{schema, tableName}]
		if t == nil {
			continue
		}
		if len(t.indexes) == 0 || t.indexes[len(t.indexes)-1].name != found.name {
			t.indexes = append(t.indexes, found)
		}
		last := &t.indexes[len(t.indexes)-1]
		last.columns = append(last.columns, columnName)
	}
}

func isTrue(cell string) bool { return cell == "true" || cell == "1" }

// recentTables spares a run of applies from asking the catalog each time.
// While one writer asks, the others wait for its answer.
type recentTables struct {
	sync.Mutex
	byName  map[[2]string]*table
	lasting bool // for one pass of doctor, to which any moment of the catalog will do
}

func (r *recentTables) clear() {
	r.Lock()
	defer r.Unlock()
	clear(r.byName)
}

// findTable returns nil when there is no such table.
func (l *link) findTable(ctx context.Context, schema, name string) (*table, error) {
	if l.recent != nil {
		l.recent.Lock()
		defer l.recent.Unlock()
		t := l.recent.byName[[2]string{schema, name}]
		if t != nil && (l.recent.lasting || time.Since(t.described) < time.Second) {
			return t, nil
		}
	}
	found, err := l.catalog(ctx, l, schema, name)
	if err != nil || len(found.tables) == 0 || len(found.tables[0].columns) == 0 {
		return nil, err
	}
	if l.recent != nil {
		l.recent.byName[[2]string{schema, name}] = found.tables[0]
	}
	return found.tables[0], nil
}

func (l *link) describeTable(ctx context.Context, schema, name string) (*table, error) {
	t, err := l.findTable(ctx, schema, name)
	if err == nil && t == nil {
		qualified := strings.TrimPrefix(schema+"."+name, ".")
		return nil, errSchema.because("the credential sees no table %s (names are case-sensitive)", qualified)
	}
	return t, err
}

// column returns nil when there is none. Only PostgreSQL minds the case of a column's name.
func (t *table) column(name string) (alike *column) {
	for _, c := range t.columns {
		if c.name == name { // SQLite folds only ASCII, so a table may have both Ä and ä
			return c
		}
		if alike == nil && c.engine != enginePostgres && strings.EqualFold(c.name, name) {
			alike = c
		}
	}
	return alike
}

func (t *table) columnNames() (names []string) {
	for _, c := range t.columns {
		names = append(names, c.name)
	}
	return names
}

// isUniqueBy reports whether an index sees to it that at most one row has given values in these columns.
func (t *table) isUniqueBy(columns ...string) bool {
	isOther := func(name string) bool {
		isIt := func(given string) bool { return t.column(given) == t.column(name) }
		return t.column(name) == nil || !slices.ContainsFunc(columns, isIt)
	}
	return slices.ContainsFunc(t.indexes, func(i index) bool {
		return i.unique && !slices.ContainsFunc(i.columns, isOther)
	})
}
