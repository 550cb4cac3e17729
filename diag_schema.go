//go:build !minimal

package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// schemaPicture is a source's tables, less all that the blacklist hides. It is also the cache's format.
type schemaPicture struct {
	Metadata struct {
		LastRefreshed string `json:"lastRefreshed"`
		TotalTables   int    `json:"totalTables"`
		Version       string `json:"serverVersion"`
		// Database is a hash of where it is, so that another database's cache is not taken for this one's.
		Database string `json:"database"`
	} `json:"metadata"`
	Tables []tableView `json:"tables"`
}

func (p *schemaPicture) names() []string {
	names := []string{}
	for _, t := range p.Tables {
		names = append(names, t.Name)
	}
	return names
}

func (p *schemaPicture) isOld() bool { return ageOf(p.Metadata.LastRefreshed) > 7*24*time.Hour }

// ageOf takes a time that cannot be read for one long ago.
func ageOf(instant string) time.Duration {
	return time.Since(valueOf(parseTimestamp(instant)).Time)
}

func (p *schemaPicture) hide(b blacklist) *schemaPicture {
	p.Tables = withoutHidden(p.Tables, b)
	p.Metadata.TotalTables = len(p.Tables)
	return p
}

func addressFingerprint(at *address) string {
	return hashFields(at.engine, at.host, fmt.Sprint(at.port), at.database, at.path)
}

func (d *diagnosis) liveSchema(ctx context.Context, timeout time.Duration) (*schemaPicture, error) {
	l, err := d.connect(ctx, timeout)
	if err != nil {
		return nil, err
	}
	defer l.close()
	p := new(schemaPicture)
	p.Metadata.Version, _, err = l.whoami(ctx)
	if err != nil {
		return nil, err
	}
	schemas := []string{""}
	for _, c := range d.cfg.stepsOn(d.source) {
		if l.engine == engineMySQL && c.Target.Schema != l.at.database { // where no schema means only the URL's
			schemas = append(schemas, c.Target.Schema)
		}
	}
	for _, schema := range uniqueNames(schemas) {
		found, err := l.wholeCatalog(ctx, schema)
		if err != nil {
			return nil, err
		}
		p.Tables = append(p.Tables, viewsOf(found.tables)...)
	}
	p.Metadata.LastRefreshed = nowInstant()
	p.Metadata.Database = addressFingerprint(l.at)
	hidden, err := l.widen(d.cfg.Blacklist)
	return p.hide(hidden), err
}

func (d *diagnosis) cacheName() string { return filepath.Join("schemas", d.source, "index.json") }

// cachedSchema returns nil for a cache that is missing, unreadable or another database's.
func (d *diagnosis) cachedSchema() *schemaPicture {
	data, err := os.ReadFile(filepath.Join(d.cfg.dir, diagFolder, d.cacheName()))
	if err != nil || d.configErr != nil {
		return nil
	}
	p := new(schemaPicture)
	if decodeJSON(string(withoutBOM(data)), p) != nil || p.Metadata.LastRefreshed == "" {
		return nil
	}
	if at, err := d.address(); err == nil && addressFingerprint(at) != p.Metadata.Database {
		return nil
	}
	return p.hide(d.cfg.Blacklist)
}

// drift is a difference between the cache and the live schema or, with a capability, something that this needs and
// the schema lacks.
type drift struct {
	Kind       string `json:"kind"`
	Table      string `json:"table"`
	Name       string `json:"name,omitempty"` // of a column or an index
	Capability string `json:"capability,omitempty"`
	Message    string `json:"message"`
}

// tablePart is a column or an index.
type tablePart struct{ kind, name string }

// tableParts describes each in words that change when it does.
type tableParts map[tablePart]string

func (p *schemaPicture) partsByTable() map[string]tableParts {
	tables := map[string]tableParts{}
	for _, t := range p.Tables {
		parts := tableParts{}
		for _, c := range t.Columns {
			described := c.Type
			if !c.Nullable {
				described += " not null"
			}
			parts[tablePart{"column", c.Name}] = described
		}
		for _, i := range t.Indexes {
			described := "(" + joinNames(i.Columns) + ")"
			if i.Unique {
				described = "unique " + described
			}
			parts[tablePart{"index", i.Name}] = described
		}
		tables[t.fullName()] = parts
	}
	return tables
}

// driftBetween takes nil for a picture that is not at hand.
func (d *diagnosis) driftBetween(cached, live *schemaPicture) []drift {
	found := []drift{}
	if cached != nil && live != nil {
		was := cached.partsByTable()
		is := live.partsByTable()
		for _, table := range uniqueNames(sortedKeys(is), sortedKeys(was)) {
			found = append(found, driftOfTable(table, was[table], is[table])...)
		}
	}
	if known := cmp.Or(live, cached); known != nil {
		for _, c := range d.cfg.stepsOn(d.source) {
			found = append(found, d.unmet(c, known)...)
		}
	}
	return found
}

// driftOfTable takes nil for the side on which there is no such table.
func driftOfTable(table string, was, is tableParts) (found []drift) {
	if was == nil || is == nil {
		change := changeOf(was != nil, is != nil)
		message := table + " was " + change + " since the cache was made"
		return []drift{{Kind: "table_" + change, Table: table, Message: message}}
	}
	both := maps.Clone(was)
	maps.Copy(both, is)
	inOrder := func(a, b tablePart) int { return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.name, b.name)) }
	for _, part := range slices.SortedFunc(maps.Keys(both), inOrder) {
		old, existed := was[part]
		now, exists := is[part]
		if old == now && existed == exists {
			continue
		}
		change := changeOf(existed, exists)
		message := fmt.Sprintf("the %s %s of %s was %s since the cache was made", part.kind, part.name, table, change)
		if existed && exists {
			message += ", from " + old + " to " + now
		}
		found = append(found, drift{Kind: part.kind + "_" + change, Table: table, Name: part.name, Message: message})
	}
	return found
}

func changeOf(existed, exists bool) string {
	switch {
	case !existed:
		return "added"
	case !exists:
		return "removed"
	}
	return "changed"
}

func (d *diagnosis) unmet(c *capability, p *schemaPicture) (found []drift) {
	const isUnseen = ", which the credential does not see"
	engine := d.dialect().engine
	name := c.Target.Schema + "." + c.Target.Table
	at := slices.IndexFunc(p.Tables, func(t tableView) bool {
		return t.fullName() == name || engine == engineSQLite && strings.EqualFold(t.fullName(), name)
	})
	if at < 0 {
		message := c.label() + " needs " + name + isUnseen
		return []drift{{Kind: "capability_table_missing", Table: name, Capability: c.Name, Message: message}}
	}
	hidden := d.cfg.Blacklist.hiddenColumns(c.Target.Schema, c.Target.Table)
	finding := slices.Concat(c.Target.PrimaryKey, c.scopeColumns(), c.Target.reachColumns())
	for _, needed := range uniqueNames(finding, c.columnsRead(), c.AllowedColumns) {
		isIt := func(has columnView) bool {
			return has.Name == needed || engine != enginePostgres && strings.EqualFold(has.Name, needed)
		}
		if slices.ContainsFunc(p.Tables[at].Columns, isIt) || containsFold(hidden, needed) {
			continue
		}
		found = append(found, drift{
			Kind:       "capability_column_missing",
			Table:      name,
			Name:       needed,
			Capability: c.Name,
			Message:    c.label() + " needs the column " + needed + " of " + name + isUnseen,
		})
	}
	return found
}

type schemaReport struct {
	SchemaVersion int         `json:"schemaVersion"`
	From          string      `json:"from"` // live or cache
	Refreshed     bool        `json:"refreshed"`
	Tables        []tableView `json:"tables"`
	Drift         []drift     `json:"drift"`
}

// schema describes one table or, with no name, all.
func (d *diagnosis) schema(name string, connect, refresh bool) (schemaReport, error) {
	schema, table := splitTableName(name)
	about := faultSubject{Table: name}
	if d.cfg.Blacklist.hidesTable(schema, table) {
		return schemaReport{}, errHiddenTable.concerning(about)
	}
	cached := d.cachedSchema()
	live, err := d.liveSchemaIfAsked(connect, refresh)
	if err != nil {
		return schemaReport{}, err
	}
	known := cmp.Or(live, cached)
	if known == nil {
		return schemaReport{}, errNoSchemaCache
	}
	report := schemaReport{
		SchemaVersion: 1,
		From:          "cache",
		Refreshed:     refresh,
		Tables:        known.Tables,
		Drift:         d.driftBetween(cached, live),
	}
	if connect {
		report.From = "live"
	}
	if name == "" {
		return report, nil
	}
	hint := suggestion(table, known.names())
	isAnothersDrift := func(found drift) bool { return !namesTable(found.Table, schema, table) }
	isAnother := func(t tableView) bool { return !namesTable(name, t.Schema, t.Name) }
	report.Drift = slices.DeleteFunc(report.Drift, isAnothersDrift)
	report.Tables = slices.DeleteFunc(report.Tables, isAnother)
	if len(report.Tables) == 0 {
		return report, errSchema.saying("the credential sees no table %s%s", quoteName(name), hint).
			advising("List them with `countersign list`.").
			concerning(about)
	}
	return report, nil
}

// liveSchemaIfAsked returns nil without connect. With refresh, it also replaces the cache.
func (d *diagnosis) liveSchemaIfAsked(connect, refresh bool) (*schemaPicture, error) {
	if !connect {
		return nil, nil
	}
	live, err := d.liveSchema(d.ctx, time.Minute)
	if err != nil || !refresh {
		return live, err
	}
	return live, saveLocal(d.cfg.dir, d.cacheName(), live)
}
