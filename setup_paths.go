//go:build !minimal

package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// This file works out how each table of a database belongs to a tenant: by a column of its own, or by its one
// shortest path of NOT NULL foreign keys. Where it would have to guess, it gives the flags that would decide.

// mostParents is the longest path that a target can have.
const mostParents = 3

// scopeChoices say what the tenant is. With neither TenantKey nor TenantTable, it is what the config's tools take.
type scopeChoices struct {
	TenantKey   string            `json:"tenant_key"`
	TenantTable string            `json:"tenant_table"`
	Via         []referenceChoice `json:"tenant_via"` // the first step from each of these tables
	Links       []referenceChoice `json:"links"`      // references that the database does not declare
}

// tableScope is how a table belongs to the tenant or, with no TenantKey, why that is open.
type tableScope struct {
	TenantKey string     `json:"tenant_key,omitempty"`
	TenantVia tenantPath `json:"tenant_via,omitempty"`
	Reason    string     `json:"reason,omitempty"`
	Flags     []string   `json:"flags,omitempty"` // any one of them would decide it

	mayHaveTenant bool // though no column says so, and so no wildcard shares it
}

// pathText gives the columns from a row to its tenant, as in order_id > orders.tenant_id.
func pathText(via tenantPath, tenantKey string) string {
	var text strings.Builder
	for _, hop := range via {
		text.WriteString(strings.Join(hop.Column, ",") + " > " + hop.Table + ".")
	}
	return text.String() + tenantKey
}

// scopePlan has the scope of every table in an inspection.
type scopePlan struct {
	found     *inspection
	tenant    tenantMeaning
	column    string   // the tenant column, if a person has named it
	names     []string // plain names that say outright that a column holds the tenant
	relations map[*inspectedTable][]relation
	chosen    map[*inspectedTable]relation
	scopes    map[*inspectedTable]tableScope
	distance  map[*inspectedTable]int      // in parents, of each table that leads to the tenant, decided or not
	called    map[string][]*inspectedTable // see namedParents
}

func newScopePlan(found *inspection, choices scopeChoices) (*scopePlan, error) {
	p := &scopePlan{
		found:     found,
		relations: found.relations(),
		chosen:    map[*inspectedTable]relation{},
		scopes:    map[*inspectedTable]tableScope{},
		distance:  map[*inspectedTable]int{},
	}
	for n, choice := range slices.Concat(choices.Links, choices.Via) {
		r, err := found.resolve(choice, p.relations)
		if err != nil {
			return nil, err
		}
		if n >= len(choices.Links) {
			p.chosen[r.child] = r
		}
		if !slices.ContainsFunc(p.relations[r.child], r.repeats) {
			p.relations[r.child] = append(p.relations[r.child], r)
		}
	}
	return p, nil
}

// follow finds the tenant, and keeps the scope of each table that has tools for the same tenant value as the spec.
func (p *scopePlan) follow(uses []tenantUse, s *spec, choices scopeChoices) error {
	earlier := slices.DeleteFunc(slices.Clone(uses), func(use tenantUse) bool {
		return use.source != s.source().ReadURLEnv
	})
	for _, use := range earlier {
		t := p.found.tableAt(columnPath{schema: use.reach.Schema, table: use.reach.Table})
		_, isChosen := p.chosen[t]
		if t != nil && !isChosen && !p.leadsToTenant(t) && use.reach.TenantKey != "" {
			p.scopes[t] = tableScope{TenantKey: use.reach.TenantKey, TenantVia: use.reach.TenantVia}
			p.distance[t] = len(use.reach.TenantVia)
		}
	}
	if err := p.findTenant(choices, earlier); err != nil {
		return err
	}
	use := tenantUse{source: s.source().ReadURLEnv, origin: s.tenantVariable(), meaning: p.tenant}
	if refusal := use.check(earlier); refusal != nil {
		return refusal
	}
	return nil
}

func (p *scopePlan) findTenant(choices scopeChoices, earlier []tenantUse) error {
	switch {
	case choices.TenantTable != "":
		return p.takeTenantTable(choices.TenantTable, choices.TenantKey)
	case choices.TenantKey != "":
		return p.takeTenantColumn(choices.TenantKey, earlier)
	case len(earlier) == 0:
		return errSetup.saying("nothing says whose rows the agent may reach").
			advising("%sAdd --tenant-key COLUMN or --tenant-table TABLE. "+
				"If there are no tenants, add --single-tenant-dev.", p.commonestReference())
	}
	p.tenant = earlier[0].meaning
	for _, use := range earlier {
		m := use.meaning
		if m.identifies.table != "" {
			p.tenant = m
			p.names = uniqueNames(p.names, []string{nounOf(m.identifies.table) + "_id"})
		}
		// A column that was taken for its foreign key, such as owner_id, says nothing of its namesakes.
		wasTakenByName := m.end == m.columnPath && !m.isOwnKey
		if wasTakenByName || plainName(m.column) == plainTenantName {
			p.names = uniqueNames(p.names, []string{portableName(m.column)})
		}
	}
	return nil
}

// commonestReference is a sentence that helps a person to find the tenant column, or is "".
func (p *scopePlan) commonestReference() string {
	counts := map[string]int{}
	best := ""
	for _, t := range p.found.tables() {
		for _, c := range t.Columns {
			if lastWord(c.Name) != "id" || nounOf(c.Name) == "" {
				continue
			}
			counts[c.Name]++
			if counts[c.Name] > counts[best] || counts[c.Name] == counts[best] && c.Suggestions.Tenant {
				best = c.Name
			}
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("The commonest reference is %s, in %s. ", best, plural(counts[best], "table"))
}

// nearestTenantColumn is the one that init would take for t's nearest parents, or "" if they do not agree on one.
func (p *scopePlan) nearestTenantColumn(t *inspectedTable) string {
	generation := []*inspectedTable{t}
	for range mostParents {
		var parents []*inspectedTable
		var columns []string
		for _, child := range generation {
			for _, r := range p.relations[child] {
				column, _ := p.found.suggestTenant(r.parent, r.parent.Suggestions.Tenant, "", nil)
				columns = withoutNames(uniqueNames(columns, []string{column}), []string{""})
				parents = append(parents, r.parent)
			}
		}
		if len(columns) > 1 {
			return ""
		}
		if len(columns) == 1 {
			return columns[0]
		}
		generation = parents
	}
	return ""
}

// takeTenantTable takes a column too, where the tables that lack a foreign key have that name for it.
func (p *scopePlan) takeTenantTable(name, column string) error {
	t, err := p.found.table("", name)
	if err != nil {
		return err
	}
	key := t.likelyKey()
	if len(key) != 1 {
		return errSetup.saying("%s has no key of one column, which could name a tenant", t.Name).
			advising("Name the tenant column with --tenant-key instead.")
	}
	p.tenant = p.found.meaningOf(t.pathOf(key[0]))
	p.names = []string{nounOf(t.Name) + "_id", portableName(singular(t.Name)) + "_id"}
	if column != "" {
		p.names = append(p.names, portableName(column))
		p.leadToTenantTable(t, column)
	}
	if p.tenant.isOwnKey && nounOf(key[0]) != "" {
		p.names = append(p.names, portableName(key[0]))
	}
	for _, other := range p.found.tables() {
		if valueOf(p.found.followKeys(other.pathOf(plainTenantName))) == p.tenant.end {
			p.names = uniqueNames(p.names, []string{plainTenantName})
		}
	}
	return nil
}

// leadToTenantTable makes a path of a column where only a person's word says that it names a tenant. The config then
// keeps that word, for doctor and for the next init.
func (p *scopePlan) leadToTenantTable(tenants *inspectedTable, column string) {
	var unproven []relation
	for _, t := range p.found.tables() {
		c := t.columnLike(column)
		if c == nil || t == tenants {
			continue
		}
		m := p.found.meaningOf(t.pathOf(c.Name))
		if m.end == p.tenant.end { // a foreign key vouches for its namesakes
			return
		}
		_, isChosen := p.chosen[t]
		if !isChosen && !m.agrees(p.tenant, true) && !m.contradicts(p.tenant, true) {
			key := []string{p.tenant.column}
			unproven = append(unproven, relation{child: t, parent: tenants, columns: []string{c.Name}, key: key})
		}
	}
	for _, r := range unproven {
		p.chosen[r.child] = r
		p.relations[r.child] = append(p.relations[r.child], r)
	}
}

// takeTenantColumn settles what the column means where tables disagree: as in the config, or else as in most.
func (p *scopePlan) takeTenantColumn(name string, earlier []tenantUse) error {
	p.column = name
	p.names = []string{portableName(name), nounOf(name) + "_id"}
	var meanings []tenantMeaning
	var known []string
	for _, t := range p.found.tables() {
		known = append(known, t.columnNames()...)
		c := t.columnLike(name)
		if c == nil {
			continue
		}
		if m := p.found.meaningOf(t.pathOf(c.Name)); !p.namesTenantsRow(m) {
			meanings = append(meanings, m)
		}
	}
	if meanings == nil {
		return errSetup.saying("no table has a column %s%s", quoteName(name), suggestion(name, uniqueNames(known))).
			advising("List the tables with `countersign inspect`. %s", lacksGrant)
	}
	bestScore := -1
	for _, m := range meanings {
		if score := supportFor(m, meanings, earlier); score > bestScore {
			p.tenant, bestScore = m, score
		}
	}
	return nil
}

// supportFor prefers, of two meanings that are as common, the one that a foreign key bears out.
func supportFor(m tenantMeaning, all []tenantMeaning, earlier []tenantUse) (score int) {
	for _, other := range all {
		if m.agrees(other, true) {
			score += 2
		}
	}
	if len(earlier) > 0 && m.agrees(earlier[0].meaning, true) {
		score += 2 * len(all)
	}
	if m.end != m.columnPath {
		score++
	}
	return score
}

// namesTenantsRow reports whether a column that has the tenant's name refers to a row which has a tenant itself,
// as an account_id may refer to ledger_accounts.
func (p *scopePlan) namesTenantsRow(m tenantMeaning) bool {
	parent := p.found.tableAt(m.end)
	owner := parent.columnLike(m.column)
	if m.end == m.columnPath || owner == nil {
		return false
	}
	return valueOf(p.found.followKeys(parent.pathOf(owner.Name))) != m.end
}

// decide fills in the scope of every table but those that all tenants share, which no path may pass through.
func (p *scopePlan) decide(shared []*inspectedTable) {
	open := slices.DeleteFunc(p.found.tables(), func(t *inspectedTable) bool {
		return p.leadsToTenant(t) || slices.Contains(shared, t)
	})
	for _, t := range open {
		p.tryOwnColumn(t)
	}
	owned := p.ownedAmong(open)
	for _, t := range open {
		p.doubtOwnColumn(t, owned)
	}
	for distance := 1; distance <= mostParents; distance++ {
		open = slices.DeleteFunc(open, p.leadsToTenant)
		for _, t := range open {
			p.tryParents(t, distance, owned)
		}
	}
	open = slices.DeleteFunc(open, p.leadsToTenant)
	for _, t := range open {
		p.explain(t)
	}
	for changed := true; changed; {
		changed = false
		for _, t := range open {
			changed = p.awaitParent(t) || changed
		}
	}
}

func (p *scopePlan) leadsToTenant(t *inspectedTable) bool {
	_, leads := p.distance[t]
	return leads
}

// tenantKeyIn gives the column of t that is the tenant's own key, if t is the table of tenants.
func (p *scopePlan) tenantKeyIn(t *inspectedTable) string {
	if p.found.tableAt(p.tenant.end) == t {
		return p.tenant.end.column
	}
	if p.isCalledLikeTenant(t) {
		return t.PrimaryKey[0]
	}
	return ""
}

// isCalledLikeTenant is true of a table that, with no foreign key to say so, seems to be the table of tenants.
func (p *scopePlan) isCalledLikeTenant(t *inspectedTable) bool {
	if p.tenant.identifies.table != "" || len(t.PrimaryKey) != 1 {
		return false
	}
	noun := nounOf(t.Name)
	isCalledSo := slices.Contains(p.names, noun+"_id") || slices.Contains(p.tenant.nouns, noun)
	return isCalledSo && p.found.meaningOf(t.pathOf(t.PrimaryKey[0])).agrees(p.tenant, true)
}

// ownColumns gives those that could be t's tenant column. One that is named for the tenant beats any other that
// refers to the table of tenants, such as partner_id. A misnamed column has that name and another meaning.
func (p *scopePlan) ownColumns(t *inspectedTable) (columns []string, misnamed string) {
	if key := p.tenantKeyIn(t); key != "" {
		return []string{key}, ""
	}
	var named, referring []string
	for _, c := range t.Columns {
		isNamed := p.isNamedForTenant(t, c.Name)
		if parent, _ := t.parentOf(c.Name); parent == "" && !isNamed {
			continue
		}
		m := p.found.meaningOf(t.pathOf(c.Name))
		switch {
		case isNamed && !m.contradicts(p.tenant, true) && !p.namesTenantsRow(m):
			named = append(named, c.Name)
		case isNamed:
			misnamed = m.String() + " does not mean what " + p.tenant.String() + " does"
		case m.end == p.tenant.end && t.neverNull([]string{c.Name}):
			referring = append(referring, c.Name)
		}
	}
	if c := t.columnLike(p.column); c != nil && slices.Contains(named, c.Name) {
		return []string{c.Name}, ""
	}
	if named != nil {
		return named, misnamed
	}
	return referring, misnamed
}

func (p *scopePlan) isNamedForTenant(t *inspectedTable, column string) bool {
	noun := nounOf(column)
	switch {
	case slices.Contains(p.names, portableName(column)):
		return true
	case lastWord(column) != "id" || noun == "":
		return false
	case slices.Contains(p.names, noun+"_id"):
		return true
	}
	isPrefixed := slices.Contains(p.names, withPrefixOf(t.Name, noun)+"_id")
	return isPrefixed && slices.Equal(p.namedParents(t, column), []*inspectedTable{p.found.tableAt(p.tenant.end)})
}

func (p *scopePlan) tryOwnColumn(t *inspectedTable) {
	columns, misnamed := p.ownColumns(t)
	if r, isChosen := p.chosen[t]; isChosen {
		columns = nil
		if len(r.columns) == 1 && p.found.meaningOf(t.pathOf(r.columns[0])).end == p.tenant.end {
			columns = r.columns
		}
	}
	switch len(columns) {
	case 0:
		p.scopes[t] = tableScope{Reason: misnamed}
		return
	case 1:
		p.scopes[t] = tableScope{TenantKey: columns[0]}
	default:
		scope := tableScope{Reason: "its tenant column could be " + strings.Join(columns, " or ")}
		for _, column := range columns {
			scope.Flags = append(scope.Flags, p.viaFlag(t, []string{column}, p.found.tableAt(p.tenant.end)))
		}
		p.scopes[t] = scope
	}
	p.distance[t] = 0
}

// tryParents scopes t if its nearest parents are that many steps from the tenant, counting the step to them.
func (p *scopePlan) tryParents(t *inspectedTable, distance int, owned tableSet) {
	options := slices.DeleteFunc(slices.Clone(p.relations[t]), func(r relation) bool { return !r.isRequired() })
	if r, isChosen := p.chosen[t]; isChosen {
		options = []relation{r}
	}
	options = slices.DeleteFunc(options, func(r relation) bool {
		return !p.leadsToTenant(r.parent) || p.distance[r.parent] != distance-1
	})
	if len(options) == 0 {
		return
	}
	p.distance[t] = distance
	if len(options) == 1 {
		p.scopes[t] = p.through(options[0])
		p.doubtReference(options[0], owned)
		return
	}
	reason := fmt.Sprintf("it has %d paths to a tenant, and they may disagree", len(options))
	p.scopes[t] = tableScope{Reason: reason, Flags: p.viaFlags(options)}
}

func (p *scopePlan) through(r relation) tableScope {
	above := p.scopes[r.parent]
	if above.TenantKey == "" {
		return undecidedBelow(r.parent, above)
	}
	first := parentReference{Column: r.columns, Table: r.parent.Name, Key: r.key}
	path := append(tenantPath{first}, above.TenantVia...)
	for n := range path { // a step's schema is the target's, unless it is given
		path[n].Schema = cmp.Or(path[n].Schema, r.parent.Schema)
		if path[n].Schema == r.child.Schema {
			path[n].Schema = ""
		}
	}
	return tableScope{TenantKey: above.TenantKey, TenantVia: path}
}

func (p *scopePlan) viaFlags(options []relation) (flags []string) {
	for _, r := range options {
		flags = append(flags, p.viaFlag(r.child, r.columns, r.parent))
	}
	return flags
}

// viaFlag names the parent only where the columns alone would not say which it is.
func (p *scopePlan) viaFlag(t *inspectedTable, columns []string, parent *inspectedTable) string {
	choice := p.found.label(t) + "=" + strings.Join(columns, ",")
	if _, err := p.found.soleRelation(t, columns, p.relations[t]); err != nil && parent != nil {
		choice += ":" + p.found.label(parent)
	}
	return "--tenant-via " + shellWord(choice)
}

func (s tableScope) mayOnlyBeShared() bool { return strings.HasPrefix(cmp.Or(s.Flags...), "--share") }

// refusal is the error for a single table whose scope is open.
func (s tableScope) refusal(table string) error {
	advice := "Add " + strings.Join(s.Flags, " or ") + "."
	if s.mayOnlyBeShared() || s.Flags == nil {
		advice = "Name its parent with --tenant-via COLUMN:PARENT. " +
			"If every tenant may reach every row, add --single-tenant-dev."
	}
	return errSetup.saying("%s cannot be scoped yet: %s", table, s.Reason).advising("%s", advice)
}
