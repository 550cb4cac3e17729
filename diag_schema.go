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
		Database      string `json:"database"` // a hash of where it is, so that another database's cache is not taken for this one's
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

func (p *schemaPicture) isOld() bool {
	return time.Since(valueOf(parseTimestamp(p.Metadata.LastRefreshed)).Time) > 7*24*time.Hour
}

func (p *schemaPicture) hide(b blacklist) *schemaPicture {
	p.Tables = withoutHidden(p.Tables, b)
	p.Metadata.TotalTables = len(p.Tables)
	return p
}

func addressFingerprint(at *address) string {
	return hashFields(at.engine, at.host, fmt.Sprint(at.port), at.database, at.path)
}

func (d *diagnosis) capabilities() (own []*capability) {
	for i := range d.cfg.Capabilities {
		if d.cfg.Capabilities[i].Source == d.source {
			own = append(own, &d.cfg.Capabilities[i])
		}
	}
	return own
}

func (d *diagnosis) liveSchema(ctx context.Context, timeout time.Duration) (*schemaPicture, error) {
	l, err := d.connect(ctx, timeout)
	if err != nil {
		return nil, err
	}
	defer l.close()
	p, schemas := new(schemaPicture), []string{""}
	if p.Metadata.Version, _, err = l.whoami(ctx); err != nil {
		return nil, err
	}
	for _, c := range d.capabilities() {
		if l.engine == engineMySQL && c.Target.Schema != l.at.database { // where no schema means only the URL's
			schemas = append(schemas, c.Target.Schema)
		}
	}
	for _, schema := range uniqueNames(schemas) {
		found, err := l.catalog(ctx, l, schema, "")
		if err != nil {
			return nil, err
		}
		p.Tables = append(p.Tables, viewsOf(found.tables)...)
	}
	p.Metadata.LastRefreshed, p.Metadata.Database = nowInstant(), addressFingerprint(l.at)
	hidden, err := l.widen(d.cfg.Blacklist)
	return p.hide(hidden), err
}

func (d *diagnosis) cacheName() string { return filepath.Join("schemas", d.source, "index.json") }

// cachedSchema returns nil for a cache that is missing, unreadable or another database's.
func (d *diagnosis) cachedSchema() *schemaPicture {
	p := new(schemaPicture)
	data, err := os.ReadFile(filepath.Join(d.cfg.dir, diagFolder, d.cacheName()))
	if err != nil || d.configErr != nil || decodeJSON(string(withoutBOM(data)), p) != nil || p.Metadata.LastRefreshed == "" {
		return nil
	} else if at, err := d.address(); err == nil && addressFingerprint(at) != p.Metadata.Database {
		return nil
	}
	return p.hide(d.cfg.Blacklist)
}

// drift is a difference between the cache and the live schema or, with a capability, something that this needs and the schema lacks.
type drift struct {
	Kind       string `json:"kind"`
	Table      string `json:"table"`
	Name       string `json:"name,omitempty"` // of a column or an index
	Capability string `json:"capability,omitempty"`
	Message    string `json:"message"`
}

// parts describes each table, and under a table's name each of its columns and indexes.
func (p *schemaPicture) parts() map[string]map[[2]string]string {
	tables := map[string]map[[2]string]string{}
	for _, t := range p.Tables {
		parts := map[[2]string]string{}
		for _, c := range t.Columns {
			parts[[2]string{"column", c.Name}] = c.Type + choose(c.Nullable, "", " not null")
		}
		for _, i := range t.Indexes {
			parts[[2]string{"index", i.Name}] = choose(i.Unique, "unique ", "") + "(" + joinNames(i.Columns) + ")"
		}
		tables[t.fullName()] = parts
	}
	return tables
}

// driftBetween takes nil for a picture that is not at hand.
func (d *diagnosis) driftBetween(cached, live *schemaPicture) []drift {
	found := []drift{}
	if cached != nil && live != nil {
		was, is := cached.parts(), live.parts()
		for _, table := range uniqueNames(sortedKeys(is), sortedKeys(was)) {
			if change := changeOf(was[table] != nil, is[table] != nil); change != "changed" {
				found = append(found, drift{Kind: "table_" + change, Table: table, Message: table + " was " + change + " since the cache was made"})
				continue
			}
			both := maps.Clone(was[table])
			maps.Copy(both, is[table])
			for _, part := range slices.SortedFunc(maps.Keys(both), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
				old, existed := was[table][part]
				if now, exists := is[table][part]; old != now || existed != exists {
					change := changeOf(existed, exists)
					found = append(found, drift{Kind: part[0] + "_" + change, Table: table, Name: part[1],
						Message: fmt.Sprintf("the %s %s of %s was %s since the cache was made%s", part[0], part[1], table, change, map[string]string{"changed": ", from " + old + " to " + now}[change])})
				}
			}
		}
	}
	if known := cmp.Or(live, cached); known != nil {
		for _, c := range d.capabilities() {
			found = append(found, d.unmet(c, known)...)
		}
	}
	return found
}

func changeOf(existed, exists bool) string {
	return map[[2]bool]string{{false, true}: "added", {true, false}: "removed", {true, true}: "changed"}[[2]bool{existed, exists}]
}

func (d *diagnosis) unmet(c *capability, p *schemaPicture) (found []drift) {
	engine, name := d.dialect().engine, c.Target.Schema+"."+c.Target.Table
	at := slices.IndexFunc(p.Tables, func(t tableView) bool {
		return t.fullName() == name || engine == engineSQLite && strings.EqualFold(t.fullName(), name)
	})
	if at < 0 {
		return []drift{{"capability_table_missing", name, "", c.Name, c.Name + " needs " + name + ", which the credential does not see"}}
	}
	for _, needed := range uniqueNames(c.Target.PrimaryKey, c.scopeColumns(), c.columnsRead(), c.AllowedColumns) {
		isIt := func(has columnView) bool {
			return has.Name == needed || engine != enginePostgres && strings.EqualFold(has.Name, needed)
		}
		if !slices.ContainsFunc(p.Tables[at].Columns, isIt) && !containsFold(d.cfg.Blacklist.hiddenColumns(c.Target.Schema, c.Target.Table), needed) {
			found = append(found, drift{"capability_column_missing", name, needed, c.Name, c.Name + " needs the column " + needed + " of " + name + ", which the credential does not see"})
		}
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
func (d *diagnosis) schema(name string, connect, refresh bool) (report schemaReport, err error) {
	schema, table := "", name
	if before, after, qualified := strings.Cut(name, "."); qualified {
		schema, table = before, after
	}
	if d.cfg.Blacklist.hidesTable(schema, table) {
		return report, errHiddenTable.concerning(faultSubject{Table: name})
	}
	var live *schemaPicture
	cached := d.cachedSchema()
	if connect {
		live, err = d.liveSchema(d.ctx, time.Minute)
	} else if cached == nil {
		err = errNoSchemaCache
	}
	if err == nil && refresh {
		err = saveLocal(d.cfg.dir, d.cacheName(), live)
	}
	if err != nil {
		return report, err
	}
	known := cmp.Or(live, cached)
	report = schemaReport{1, choose(connect, "live", "cache"), refresh, known.Tables, d.driftBetween(cached, live)}
	if name != "" {
		hint := suggestion(table, known.names())
		report.Drift = slices.DeleteFunc(report.Drift, func(found drift) bool { return !namesTable(found.Table, schema, table) })
		if report.Tables = slices.DeleteFunc(report.Tables, func(t tableView) bool { return !namesTable(name, t.Schema, t.Name) }); len(report.Tables) == 0 {
			return report, errSchema.saying("the credential sees no table %s%s", quoteName(name), hint).advising("List them with `countersign list`.").concerning(faultSubject{Table: name})
		}
	}
	return report, nil
}
