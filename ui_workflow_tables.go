//go:build !minimal

package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"
)

// This file holds a tool that is being edited to its real tables, as the reader sees them.

// catalogCache spares a database from being inspected, or a broken credential from being tried, at every keystroke.
type catalogCache struct {
	mu       sync.Mutex // held while inspecting, so that requests share the answer
	bySource map[catalogKey]cachedCatalog
}

type catalogKey struct {
	source  string
	isWhole bool // so the blacklist hides nothing in it, and it must not reach the page
}

type cachedCatalog struct {
	found *inspection
	err   error
	cfg   *config // whose blacklist it was made with
	at    time.Time
}

const catalogLifetime = 10 * time.Second

func (r *uiRequest) catalogOf(source string) (*inspection, error) {
	if err := r.checkHasSource(source); err != nil {
		return nil, err
	}
	return r.catalogAt(catalogKey{source: source})
}

// tenantCatalogs gives those of the sources that answer, by the variable of their URL. They are whole, since a foreign
// key that the blacklist hides still tells what a tenant column means.
func (r *uiRequest) tenantCatalogs() map[string]*inspection {
	hasBlacklist := len(r.cfg.Blacklist.Tables)+len(r.cfg.Blacklist.Columns) > 0
	found := map[string]*inspection{}
	for name, source := range r.cfg.Sources {
		found[source.ReadURLEnv] = valueOf(r.catalogAt(catalogKey{name, hasBlacklist}))
	}
	return found
}

func (r *uiRequest) catalogAt(key catalogKey) (*inspection, error) {
	r.catalogs.mu.Lock()
	defer r.catalogs.mu.Unlock()
	if r.catalogs.bySource == nil {
		r.catalogs.bySource = map[catalogKey]cachedCatalog{}
	}
	cached := r.catalogs.bySource[key]
	if cached.cfg != r.cfg || time.Since(cached.at) > catalogLifetime {
		cached.found, cached.err = inspectTablesFor(r.cfg, key)
		cached.cfg, cached.at = r.cfg, time.Now()
		r.catalogs.bySource[key] = cached
	}
	return cached.found, cached.err
}

// inspectTablesFor outlives the request that asks for it, since others get its answer too.
func inspectTablesFor(cfg *config, key catalogKey) (*inspection, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	reader, err := openReaderOf(ctx, cfg, key.source)
	if err != nil {
		return nil, err
	}
	defer reader.close()
	schemas := schemasOf(cfg.stepsOn(key.source))
	if key.isWhole {
		return inspectForTenants(ctx, reader, schemas)
	}
	return inspectSchemas(ctx, reader, schemas, cfg.Blacklist)
}

func openReaderOf(ctx context.Context, cfg *config, source string) (*link, error) {
	at, err := readAddress(cfg.Sources[source], cfg.dir)
	if err != nil {
		return nil, err
	}
	return openLink(ctx, at, timeoutOf(cfg.Sources[source].TimeoutMS))
}

// catalog gives the page the tables that its fields offer.
func (r *uiRequest) catalog() (any, error) {
	found, err := r.catalogOf(r.PathValue("source"))
	if err != nil {
		return nil, err
	}
	return map[string]any{"tables": found.Tables}, nil
}

// tryAsReader runs doctor's checks of one tool, for what no catalog shows, such as a grant that is missing.
func tryAsReader(ctx context.Context, cfg *config, place int) (warnings []violation) {
	c := &cfg.Capabilities[place]
	reader, err := openReaderOf(ctx, cfg, c.Source)
	if err != nil {
		return []violation{{Tool: c.Name, Message: err.Error()}}
	}
	defer reader.close()
	d := &doctor{ctx: ctx, cfg: cfg}
	for _, step := range c.steps() {
		d.mapping(reader, step) // which notes its error among the checks
	}
	for _, check := range d.Checks {
		if !check.OK {
			message := strings.TrimPrefix(check.Name, "capability:"+c.Name) + ": " + check.Message + ". " + check.Fix
			warnings = append(warnings, violation{Tool: c.Name, Message: "doctor would fail " + message[1:]})
		}
	}
	return warnings
}

// tableCheck holds a tool, or one of its steps, to its table.
type tableCheck struct {
	*capability
	verdict *toolVerdict
	prefix  string // of the paths of its own fields
	table   *inspectedTable
}

func (v *toolVerdict) checkTables(c *capability, found *inspection, hidden blacklist) {
	v.MetItsTables = true
	for i, step := range c.steps() {
		k := tableCheck{capability: step, verdict: v}
		if c.Steps != nil {
			k.prefix = fmt.Sprintf("steps[%d].", i)
		}
		k.table = k.find(found, "target.table", step.Target.Schema, step.Target.Table)
		if k.table == nil {
			continue
		}
		k.checkScope(found, hidden)
		k.checkReading()
		if c.proposes() {
			k.checkChange()
		}
	}
}

func (k tableCheck) refuse(path, format string, args ...any) {
	k.verdict.refuse(k.prefix+path, format, args...)
}

func (k tableCheck) find(found *inspection, path, schema, name string) *inspectedTable {
	t := found.tableAt(columnPath{schema: schema, table: name})
	if t != nil {
		return t
	}
	var names []string
	for i := range found.Tables {
		names = append(names, found.Tables[i].Name)
	}
	k.refuse(path, "The reader finds no table %s in %s%s", quoteName(name), schema, suggestion(name, names))
	return nil
}

// column returns nil, having refused the field, unless the table has it.
func (k tableCheck) column(path, name string) *column {
	c := k.table.described.column(name)
	if c == nil {
		k.refuse(path, "%s has no column %s%s", k.table.Name, quoteName(name), suggestion(name, k.table.columnNames()))
	}
	return c
}

func (k tableCheck) columns(path string, names ...string) {
	for _, name := range names {
		if name != "" {
			k.column(path, name)
		}
	}
}

// holds takes a path from the top of the tool, since the steps share their arguments.
func (k tableCheck) holds(path string, c *column, values ...scalar) {
	for _, value := range values {
		if _, flaw := c.fit(value); flaw != "" {
			k.verdict.refuse(path, "%s does not fit %s, which takes %s.", value, c.name, flaw)
		}
	}
}

func (k tableCheck) checkScope(found *inspection, hidden blacklist) {
	for _, name := range sortedKeys(k.Target.Scope) {
		k.column("target.scope."+name, name)
	}
	for _, name := range sortedKeys(k.Target.Where) {
		path, value := "target.where."+name, k.Target.Where[name]
		if c := k.column(path, name); c != nil {
			k.holds(k.prefix+path, c, value)
		}
	}
	const path = "target.tenant_via"
	for _, hop := range k.Target.TenantVia {
		k.columns(path, hop.Column...)
		schema := cmp.Or(hop.Schema, k.Target.Schema)
		if hidden.hidesTable(schema, hop.Table) { // so the catalog lacks it
			return
		}
		k.table = k.find(found, path, schema, hop.Table)
		if k.table == nil {
			return
		}
		k.columns(path, hop.Key...)
	}
	k.columns("target.tenant_key", k.Target.TenantKey)
}

func (k tableCheck) checkReading() {
	k.columns("target.primary_key", k.Target.PrimaryKey...)
	k.columns("visible_columns", k.VisibleColumns...)
	k.columns("translation", k.Translation.columns()...)
	isUnique := k.table.described.isUniqueBy(uniqueNames(k.Target.PrimaryKey, k.scopeColumns())...)
	if !isUnique && !k.table.described.isView && !k.searches() {
		k.refuse("target.primary_key", "No unique index covers this key, so it could name two rows.")
	}
}

func (k tableCheck) checkChange() {
	k.columns("conflict_guard.column", k.ConflictGuard.Column)
	k.columns("operation.aggregate_bounds", k.Operation.AggregateBounds.columns()...)
	for _, name := range sortedKeys(k.Patch) {
		if c := k.column("patch."+name, name); c != nil {
			k.checkBinding(name, c)
			k.checkLimits(name, c)
		}
	}
	k.columns("allowed_columns", withoutNames(k.AllowedColumns, sortedKeys(k.Patch))...)
	if k.operationKind() == opInsert {
		k.checkNewRow()
	}
}

// checkNewRow only warns on PostgreSQL, where a trigger may fill a required column.
func (k tableCheck) checkNewRow() {
	for _, c := range k.table.Columns {
		if !c.Required || k.alwaysGives(c.Name) {
			continue
		}
		lack := violation{Path: k.prefix + "patch", Message: "A new row needs a value for " + c.Name + "."}
		if c.described.engine == enginePostgres {
			k.verdict.Warnings = append(k.verdict.Warnings, lack)
			continue
		}
		k.verdict.refuse(lack.Path, "%s", lack.Message)
	}
}

func (k tableCheck) checkBinding(name string, c *column) {
	path, binding := "patch."+name, k.Patch[name]
	_, timeFlaw := c.timeOfApply(time.Now())
	_, uuidFlaw := c.fit(stringScalar(newUUID()))
	switch {
	case c.generated || c.opaque:
		k.refuse(path, "%s is generated, or of a type that cannot be written.", name)
	case binding.isFixed():
		k.holds(k.prefix+path+".fixed", c, binding.Fixed)
	case binding.Clearable && !c.nullable:
		k.refuse(path+".clearable", "%s cannot be null.", name)
	case binding.Generate == generateNow && timeFlaw != "", binding.Generate == generateUUID && uuidFlaw != "":
		k.refuse(path, "%s is of type %s, and cannot hold that.", name, c.typeName)
	case binding.differenceArg() != "" && holdsNoNumber(c):
		k.refuse(path, "%s is of type %s, and holds no number to add to.", name, c.typeName)
	case binding.isChosen():
		k.checkArgument(name, c)
	}
}

func (k tableCheck) checkArgument(name string, c *column) {
	binding, rules := k.Patch[name], k.argumentOf(name)
	path := "args." + binding.FromArg
	if binding.FromItem != "" {
		path = "args." + k.listArgument() + ".fields." + binding.FromItem
	}
	if rules.Type == "number" && takesNoNumber(c) {
		k.verdict.refuse(path+".type", "%s is of type %s, so this must be text.", name, c.typeName)
	}
	if rules.Type == "boolean" {
		k.holds(path+".type", c, boolScalar(true))
	}
	k.holds(path+".enum", c, rules.Enum...)
	for _, stored := range sortedKeys(rules.Labels) {
		k.holds(path+".labels", c, stringScalar(stored))
	}
}

func holdsNoNumber(c *column) bool {
	return takesNoNumber(c) || c.kind == kindBool || c.kind == kindEnum
}

func (k tableCheck) checkLimits(name string, c *column) {
	if _, isBounded := k.NumericBounds[name]; isBounded && holdsNoNumber(c) {
		k.refuse("numeric_bounds."+name, "%s is of type %s, and holds no number to limit.", name, c.typeName)
	}
	guard, path := k.TransitionGuards[name], "transition_guards."+name
	from := k.column(path+".from_column", cmp.Or(guard.FromColumn, name))
	if from == nil {
		return
	}
	for _, state := range sortedKeys(guard.Allowed) {
		k.holds(k.prefix+path, from, stringScalar(state))
		for _, next := range guard.Allowed[state] {
			k.holds(k.prefix+path, c, stringScalar(next))
		}
	}
}
