package main

import (
	"cmp"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// A proposal is refused if the row has changed since the agent saw it. This file says which
// tools can have shown it the row, and which of their columns matter.

// testedColumns are those whose present values an agent relies on when it proposes a patch.
func (c *capability) testedColumns(patched []string) []string {
	columns := slices.Clone(patched)
	for _, column := range patched {
		if guard, ok := c.TransitionGuards[column]; ok {
			columns = append(columns, cmp.Or(guard.FromColumn, column))
		}
	}
	return uniqueNames(columns)
}

// overwritten leaves out the columns that a step sets whatever the agent saw: by a difference, to a generated
// value, or in a new row. A delete takes away all that it shows of the row.
func (c *capability) overwritten(assigned []string) []string {
	switch c.operationKind() {
	case opInsert:
		return nil
	case opDelete:
		return slices.DeleteFunc(slices.Clone(c.VisibleColumns), func(column string) bool {
			return column == c.ConflictGuard.Column || slices.Contains(c.Target.PrimaryKey, column)
		})
	}
	return slices.DeleteFunc(c.testedColumns(assigned), func(column string) bool {
		binding := c.Patch[column]
		return binding.differenceArg() != "" || binding.Generate != ""
	})
}

// sameColumnName gives one spelling to all the names by which the engine knows a column.
func sameColumnName(engine, column string) string {
	if engine == enginePostgres {
		return column
	}
	return strings.ToLower(column)
}

// valueFor finds a column however a tool's config spells it.
func valueFor(row cells, column, engine string) (scalar, bool) {
	for name, value := range row {
		if sameColumnName(engine, name) == sameColumnName(engine, column) {
			return value, true
		}
	}
	return scalar{}, false
}

// toolLinks tie a tool or step to the others that show the same rows.
type toolLinks struct {
	database      *sharedDatabase
	neighbours    []*capability // all the tools and steps on its table, itself too
	neighbourKeys []string      // the columns by which any of them finds a row
	// reachName keeps its sightings apart from those of tools that reach other rows.
	reachName string
	// scopedTables is worked out at its first use, since it takes a look at every other tool.
	scopedTables func() []scopedTable
	// These two grow once, when the database has said what its views show, and before any row is read.
	watched   []string  // the columns that it shows, and that a proposal on those rows relies on
	witnesses []witness // the tools that may have shown one of its rows
}

// sharedDatabase is one for all the sources whose read URLs name it.
type sharedDatabase struct {
	engine string
	tables []linkedTable

	sync.Mutex
	knowsViews bool
}

// linkedTable is the tools on one table or view.
type linkedTable struct {
	tools []*capability
	// For a view, stored has the table's column behind each of its own. It is nil if that cannot be seen.
	isView bool
	stored map[string][]storedColumn
}

// storedColumn has each name as the engine compares it.
type storedColumn struct{ schema, table, column string }

// witness is tools whose sightings are kept in one place: one tool, or all that find a row of one table by one key
// and within one reach.
type witness struct {
	tools   []*capability
	watched []string
	key     []string          // by the names of the table that it is a witness for
	names   map[string]string // its names for that table's columns; nil if it is on that table
}

func (w witness) nameFor(column string) string {
	column = w.tools[0].database.spelling(column)
	if w.names == nil {
		return column
	}
	return w.names[column]
}

func (d *sharedDatabase) spelling(column string) string { return sameColumnName(d.engine, column) }

func (d *sharedDatabase) stored(schema, table, column string) storedColumn {
	if d.engine == engineSQLite {
		table = strings.ToLower(table)
	}
	return storedColumn{schema, table, d.spelling(column)}
}

// databaseNamedBy is the same for two URLs of one database, whatever their users and options. A source whose URL
// is not set, or cannot be read, is known by its variable.
func (cfg *config) databaseNamedBy(source sourceConfig) string {
	raw := strings.TrimSpace(os.Getenv(source.ReadURLEnv))
	if source.Engine == engineSQLite && raw != "" {
		_, path, _ := strings.Cut(raw, ":")
		path, _, _ = strings.Cut(strings.TrimPrefix(path, "//"), "?")
		path = resolvePath(cfg.dir, cmp.Or(valueOf(url.PathUnescape(path)), path))
		return "file " + cmp.Or(valueOf(filepath.EvalSymlinks(path)), path)
	}
	at, err := url.Parse(raw)
	if err != nil || raw == "" {
		return "variable " + source.ReadURLEnv
	}
	options := at.Query()
	host := strings.ToLower(cmp.Or(options.Get("host"), options.Get("socket"), at.Hostname()))
	if host == "127.0.0.1" || host == "::1" {
		host = "localhost"
	}
	port := cmp.Or(options.Get("port"), at.Port())
	if source.Engine == engineMySQL { // where a target names its own database
		return "mysql " + host + " " + cmp.Or(port, "3306")
	}
	name := cmp.Or(options.Get("dbname"), strings.TrimPrefix(at.Path, "/"), at.User.Username())
	return "postgres " + host + " " + cmp.Or(port, "5432") + " " + name
}

// linkToolsOnOneTable sets each capability's links, as far as the config alone can tell.
func (c *configCheck) linkToolsOnOneTable() {
	byName, bySource := map[string]*sharedDatabase{}, map[string]*sharedDatabase{}
	for key, source := range c.cfg.Sources {
		name := c.cfg.databaseNamedBy(source)
		byName[name] = cmp.Or(byName[name], &sharedDatabase{engine: source.Engine})
		bySource[key] = byName[name]
	}
	for _, tool := range c.cfg.allSteps() {
		tool.database = cmp.Or(bySource[tool.Source], new(sharedDatabase))
		tool.database.add(tool)
		tool.scopedTables = sync.OnceValue(func() []scopedTable { return c.cfg.findScopedTables(tool) })
	}
	for _, d := range byName {
		for _, t := range d.tables {
			t.watch(t.tested())
			t.linkNeighbours()
		}
	}
}

func (d *sharedDatabase) add(tool *capability) {
	place := func(c *capability) storedColumn { return d.stored(c.Target.Schema, c.Target.Table, "") }
	tool.toolLinks = toolLinks{database: d, neighbours: []*capability{tool}}
	for i, t := range d.tables {
		if place(t.tools[0]) == place(tool) {
			d.tables[i].tools = append(t.tools, tool)
			return
		}
	}
	d.tables = append(d.tables, linkedTable{tools: tool.neighbours})
}

// tested are the columns that a proposal on the table relies on.
func (t linkedTable) tested() (columns []string) {
	for _, tool := range t.tools {
		for _, column := range tool.overwritten(sortedKeys(tool.Patch)) {
			columns = append(columns, tool.database.spelling(column))
		}
	}
	return uniqueNames(columns)
}

func (t linkedTable) watch(tested []string) {
	for _, tool := range t.tools {
		if tool.operationKind() == opInsert { // which is never refused for a change, and so shows no row
			continue
		}
		// A refusal tells of a change even to a patched column that is not visible.
		for _, column := range uniqueNames(tool.VisibleColumns, tool.Translation.columns(), sortedKeys(tool.Patch)) {
			if slices.Contains(tested, tool.database.spelling(column)) && !slices.Contains(tool.watched, column) {
				tool.watched = append(tool.watched, column)
			}
		}
	}
}

func (t linkedTable) linkNeighbours() {
	var keys []string
	for _, tool := range t.tools {
		if len(tool.watched) > 0 || tool.proposes() {
			keys = uniqueNames(keys, tool.Target.PrimaryKey)
		}
	}
	for _, tool := range t.tools {
		tool.reachName = string(marshal(tool.confinement(identity{})))
	}
	witnesses := t.witnesses()
	for _, tool := range t.tools {
		tool.neighbours = t.tools
		tool.neighbourKeys = keys
		tool.witnesses = witnesses
	}
}

// unknownMark begins what stands for a value that is not known here. It is the same wherever the value must be.
const unknownMark = "\x00"

// confinement is the values that all the rows hold which a tool reaches for a caller.
func (c *capability) confinement(who identity) cells {
	held := cells{}
	for column, value := range c.Target.Where {
		held[c.database.spelling(column)] = value
	}
	for _, column := range c.scopeColumns() {
		name := cmp.Or(c.Target.Scope[column], tenantValue)
		value := who.value(name)
		if value.isNull() || value.text == "" {
			value = stringScalar(unknownMark + name)
		}
		held[c.database.spelling(column)] = value
	}
	if c.Target.TenantVia != nil {
		held[tenantViaColumn] = stringScalar(unknownMark + string(marshal(c.Target.reach().path())))
	}
	return held
}

func (t linkedTable) witnesses() (witnesses []witness) {
	for _, tool := range t.tools {
		if len(tool.watched) == 0 {
			continue
		}
		at := slices.IndexFunc(witnesses, func(w witness) bool {
			findsAlike := slices.Equal(w.key, tool.Target.PrimaryKey) && w.tools[0].reachName == tool.reachName
			return tool.findsOneRow() && w.tools[0].findsOneRow() && findsAlike
		})
		if at < 0 {
			at = len(witnesses)
			witnesses = append(witnesses, witness{key: tool.Target.PrimaryKey})
		}
		w := &witnesses[at]
		w.tools = append(w.tools, tool)
		for _, column := range tool.watched {
			if name := tool.database.spelling(column); !slices.Contains(w.watched, name) {
				w.watched = append(w.watched, name)
			}
		}
	}
	return witnesses
}

// linkThroughViews makes the tools on a view witnesses for those on its table or on another view of that, and back.
func (d *sharedDatabase) linkThroughViews() {
	type pair struct {
		own, other linkedTable
		names      map[string]string
	}
	var pairs []pair
	for i, own := range d.tables {
		for j, other := range d.tables {
			if i == j || !own.isView && !other.isView {
				continue
			}
			names := map[string]string{}
			for _, column := range slices.Concat(own.tested(), own.tools[0].neighbourKeys) {
				names[d.spelling(column)] = own.nameIn(other, d.spelling(column))
			}
			var tested []string
			for _, column := range own.tested() {
				tested = append(tested, names[column])
			}
			other.watch(tested)
			pairs = append(pairs, pair{own, other, names})
		}
	}
	for _, p := range pairs {
		for _, w := range p.other.witnesses() {
			p.own.addWitness(w, p.names)
		}
	}
}

// nameIn gives another table's name for a column, or "". Where a view cannot be seen into, it goes by the name.
func (t linkedTable) nameIn(other linkedTable, column string) (name string) {
	if t.isView && t.stored == nil || other.isView && other.stored == nil {
		return column
	}
	for _, stored := range t.storedAs(column) {
		for _, candidate := range append([]string{stored.column}, sortedKeys(other.stored)...) {
			if name == "" && slices.Contains(other.storedAs(candidate), stored) {
				name = candidate
			}
		}
	}
	return name
}

func (t linkedTable) storedAs(column string) []storedColumn {
	if t.isView {
		return t.stored[column]
	}
	first := t.tools[0]
	return []storedColumn{first.database.stored(first.Target.Schema, first.Target.Table, column)}
}

// addWitness leaves out one whose key the table's own tools do not read.
func (t linkedTable) addWitness(w witness, names map[string]string) {
	d, keys := t.tools[0].database, t.tools[0].neighbourKeys
	w.names = names
	w.key = slices.Clone(w.key)
	for i, theirs := range w.key {
		at := slices.IndexFunc(keys, func(own string) bool { return w.nameFor(own) == d.spelling(theirs) })
		if at < 0 {
			return
		}
		w.key[i] = keys[at]
	}
	witnesses := append(slices.Clip(t.tools[0].witnesses), w)
	for _, tool := range t.tools {
		tool.witnesses = witnesses
	}
}

// origins has a hash of how each property is made, unless it is simply the column of its name.
func (t *translation) origins() map[string]string {
	origins := map[string]string{}
	for name, p := range t.Properties {
		made := []string{cmp.Or(p.Internal, name), string(marshal(p.Transform))}
		if p.Labels != nil {
			made = append(made, string(marshal(p.Labels)))
		}
		if made[0] != name || p.Transform.Pipeline != nil || p.Labels != nil {
			origins[name] = shortHash(hashFields(made...), 16)
		}
	}
	return origins
}
