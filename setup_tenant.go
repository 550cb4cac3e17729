//go:build !minimal

package main

import (
	"slices"
	"strings"
)

// This file keeps one meaning for each trusted tenant value. If the value 1 is an organisation in one tool
// and a customer in another, then organisation 1 reaches the rows of customer 1, whose organisation may be any.

// tenantNames are in the order of preference.
var tenantNames = strings.Fields(`tenant_id account_id organization_id organisation_id org_id workspace_id company_id
	team_id shop_id store_id customer_id`)

const (
	// plainTenantName says outright what it is.
	plainTenantName = "tenant_id"
	// weakTenantName is more often a tenant's own customer, or its number at a payment provider.
	weakTenantName = "customer_id"
)

// tenantMeaning is what is known of the thing that a column's values identify.
type tenantMeaning struct {
	columnPath
	end        columnPath // where its foreign keys end, or itself if it has none
	identifies columnPath // where its foreign keys end, or itself if it is its table's key; else empty
	nouns      []string   // what its own name, and that of the place it identifies, call the thing
	valueType  string     // "number", "uuid", "text", or "" for unknown
	isOwnKey   bool
}

// nounOf reads organization_id, orgId and organisations alike. It is "" for a plain id.
func nounOf(name string) string {
	words := nameWords(name)
	if last := len(words) - 1; last >= 0 && slices.Contains([]string{"id", "uuid", "guid"}, words[last]) {
		words = words[:last]
	}
	for i, word := range words {
		words[i] = singular(word)
		if words[i] == "org" || words[i] == "organisation" {
			words[i] = "organization"
		}
	}
	return strings.Join(words, "_")
}

// tableIsCalled allows for the prefix that a framework gives a table, as in shop_organization.
func tableIsCalled(table, noun string) bool {
	return noun != "" && strings.HasSuffix("_"+nounOf(table), "_"+noun)
}

// withPrefixOf is what a table's own application may mean by a noun: in spree_orders, a store is a spree_store.
func withPrefixOf(table, noun string) string {
	words := nameWords(table)
	if len(words) < 2 {
		return noun
	}
	return nounOf(words[0] + "_" + noun)
}

var integerType = lazyPattern(`(?i)^((tiny|small|medium|big)?int(eger|\d)?|numeric|decimal)\b`)

func (c *inspectedColumn) valueType() string {
	name := strings.ToLower(c.DataType)
	switch {
	case integerType().MatchString(name):
		return "number"
	case name == "uuid":
		return "uuid"
	case strings.Contains(name, "char") || strings.Contains(name, "text"):
		return "text"
	}
	return ""
}

// meaningOf follows foreign keys as far as they go. For a table that was not inspected, it has only the name to go by.
func (i *inspection) meaningOf(start columnPath) tenantMeaning {
	m := tenantMeaning{columnPath: start}
	if noun := nounOf(start.column); noun != "" {
		m.nouns = []string{noun}
	}
	if c := i.tableAt(start).columnLike(start.column); c != nil {
		m.valueType = c.valueType()
	}
	end, followed := i.followKeys(start)
	m.end = end
	endTable := i.tableAt(end)
	endNoun := nounOf(end.column)
	namesItsTable := endNoun == "" || tableIsCalled(end.table, endNoun)
	isKey := endTable.hasSoleKey(end.column)
	switch {
	case endNoun == "" && endTable != nil && endTable.Type == "view": // it has no keys, so active_orgs.id must do
		for _, word := range nameWords(end.table) {
			m.nouns = append(m.nouns, nounOf(word))
		}
	case namesItsTable && (followed || isKey || endNoun == ""):
		m.identifies = end
		m.isOwnKey = !followed
		m.nouns = append(m.nouns, nounOf(end.table))
	case followed && !slices.Contains(tenantNames, plainName(end.column)):
		m.identifies = end // a natural key, such as a slug
		m.nouns = append(m.nouns, nounOf(end.table)+"_"+endNoun)
	case followed:
		m.nouns = append(m.nouns, endNoun)
	case endNoun != "":
		m.nouns = uniqueNames(m.nouns, []string{withPrefixOf(end.table, endNoun)})
	}
	return m
}

func (i *inspection) followKeys(start columnPath) (end columnPath, followed bool) {
	visited := []columnPath{start}
	for {
		end = visited[len(visited)-1]
		next, found := i.referencedBy(end)
		if !found || slices.Contains(visited, next) {
			return end, len(visited) > 1
		}
		visited = append(visited, next)
	}
}

// referencedBy gives the column to which a foreign key leads. A key of that column alone beats one that it is part of.
func (i *inspection) referencedBy(from columnPath) (to columnPath, found bool) {
	t := i.tableAt(from)
	c := t.columnLike(from.column)
	if c == nil {
		return to, false
	}
	keys := slices.Clone(t.ForeignKeys)
	slices.SortStableFunc(keys, func(a, b foreignKey) int { return len(a.Columns) - len(b.Columns) })
	for _, key := range keys {
		place := slices.Index(key.Columns, c.Name)
		if place < 0 || place >= len(key.ReferencedColumns) {
			continue
		}
		to = columnPath{key.ReferencedSchema, key.ReferencedTable, key.ReferencedColumns[place]}
		parent := i.tableAt(to)
		if parent == nil {
			return to, true
		}
		if to.column == "" && place < len(parent.PrimaryKey) { // SQLite leaves the parent's key unnamed
			to.column = parent.PrimaryKey[place]
		}
		if spelt := parent.columnLike(to.column); spelt != nil {
			to = parent.pathOf(spelt.Name)
		}
		if to != t.pathOf(c.Name) { // as in (tenant_id, parent_id), which refers to its own table
			return to, true
		}
	}
	return columnPath{}, false
}

// agrees trusts foreign keys first. Without them, both the types and the names must match.
func (m tenantMeaning) agrees(other tenantMeaning, sameSource bool) bool {
	if sameSource && m.end == other.end {
		return true
	}
	if m.contradicts(other, sameSource) {
		return false
	}
	return slices.ContainsFunc(m.nouns, func(noun string) bool { return slices.Contains(other.nouns, noun) })
}

// contradicts reports whether keys or types show that two columns differ, whatever their names.
func (m tenantMeaning) contradicts(other tenantMeaning, sameSource bool) bool {
	if sameSource && m.identifies.table != "" && other.identifies.table != "" {
		return m.identifies != other.identifies
	}
	bothTyped := m.valueType != "" && other.valueType != ""
	return bothTyped && (m.valueType == "number") != (other.valueType == "number") // text may well hold a uuid
}

func (m tenantMeaning) String() string {
	name := m.table + "." + m.column
	switch {
	case m.isOwnKey:
		return name + " (that table's own key)"
	case m.identifies.table != "":
		parent := strings.TrimSuffix(m.identifies.table+"."+m.identifies.column, ".")
		return name + " (which refers to " + parent + ")"
	case m.valueType != "":
		return name + " (" + m.valueType + ", with no foreign key to a tenant table)"
	}
	return name
}

// ownerOf names the column by which the thing that m identifies itself belongs to a tenant, as a customer does to an
// organisation. It is "" if the thing belongs to nobody, as far as can be seen.
func (i *inspection) ownerOf(m tenantMeaning) string {
	if slices.Contains(m.nouns, nounOf(plainTenantName)) {
		return ""
	}
	for n := range i.Tables {
		t := &i.Tables[n]
		isItsTable := t.Schema == m.identifies.schema && t.Name == m.identifies.table
		if m.identifies.table == "" {
			isItsTable = t.Name != m.table && len(m.nouns) > 0 && tableIsCalled(t.Name, m.nouns[0])
		}
		if !isItsTable {
			continue
		}
		for _, name := range t.Suggestions.Tenant {
			if plainName(name) != weakTenantName && !i.meaningOf(t.pathOf(name)).agrees(m, true) {
				return t.Name + "." + name
			}
		}
	}
	return ""
}

// tenantUse is one column that a tool holds to a tenant value.
type tenantUse struct {
	tool, source string
	origin       string // the value's variable, or the value where the config holds it outright
	reach        target
	meaning      tenantMeaning
	owner        string // of a table that is held to its own key; see ownerOf
}

func (i *inspection) useOf(at columnPath) tenantUse {
	use := tenantUse{meaning: i.meaningOf(at)}
	if use.meaning.isOwnKey && i != nil {
		use.owner = i.ownerOf(use.meaning)
	}
	return use
}

// tenantUsesOf takes the inspections that are at hand, by the variable of their URL.
func tenantUsesOf(cfg *config, inspections map[string]*inspection) (uses []tenantUse) {
	for _, c := range cfg.allSteps() {
		column := c.Target.TenantKey
		for _, scoped := range sortedKeys(c.Target.Scope) {
			if column == "" && c.Target.Scope[scoped] == tenantValue {
				column = scoped
			}
		}
		if column == "" {
			continue
		}
		source := cfg.Sources[c.Source].ReadURLEnv
		use := inspections[source].useOf(tenantPlace(c.Target, column))
		use.tool = c.Name
		use.reach = c.Target
		use.source = source
		use.origin = tenantOriginIn(cfg.contextFor(c))
		uses = append(uses, use)
	}
	return uses
}

// tenantPlace is a column of the target's table or, where a path leads to the tenant, of that path's last table.
func tenantPlace(t target, column string) columnPath {
	schema, table := t.tenantTable()
	return columnPath{schema, table, column}
}

func (use tenantUse) agrees(other tenantUse) bool {
	return use.meaning.agrees(other.meaning, use.source == other.source)
}

// agreesThrough lets a third column vouch for two whose names differ: a tenant_id that refers to organizations.id
// does so for that key and for a tenant_id with no foreign key.
func (use tenantUse) agreesThrough(other tenantUse, uses []tenantUse) bool {
	if use.meaning.contradicts(other.meaning, use.source == other.source) {
		return false
	}
	return slices.ContainsFunc(uses, func(third tenantUse) bool {
		return third.origin == use.origin && third.agrees(use) && third.agrees(other)
	})
}

// repeats reports whether two uses hold the same column to the same value.
func (use tenantUse) repeats(other tenantUse) bool {
	sameColumn := use.source == other.source && use.meaning.columnPath == other.meaning.columnPath
	return sameColumn && use.origin == other.origin
}

// checkTenants refuses the first of the named tools whose tenant value means something else in the other uses.
// Whatever adds or edits a tool comes through here.
func checkTenants(uses []tenantUse, tools []string) error {
	var checked tenantUse // a table's tools come together, and one speaks for all
	for _, use := range uses {
		if use.repeats(checked) || !slices.Contains(tools, use.tool) {
			continue
		}
		checked = use
		if refusal := use.check(uses); refusal != nil {
			return refusal
		}
	}
	return nil
}

// check refuses a use that gives its value another meaning than one of the others does.
func (use tenantUse) check(others []tenantUse) *fault {
	confirmed := false // another table takes the same thing for its tenant
	for _, other := range others {
		if other.origin != use.origin {
			continue
		}
		if !use.repeats(other) && !use.agrees(other) && !use.agreesThrough(other, others) {
			return errTenantMeaning.because("%s holds it to %s, and %s means something else",
				other.tool, other.meaning, use.meaning)
		}
		confirmed = confirmed || other.meaning.table != use.meaning.table
	}
	if use.owner != "" && !confirmed {
		return errTenantMeaning.saying("%s is no tenant column, as each row belongs to %s", use.meaning, use.owner).
			advising("Make that the tenant column. To hold the agent to one row as well, add a scope on %s.",
				use.meaning.column)
	}
	return nil
}

// suggestTenant gives the column of t that means what the value means in the earlier uses. With none of those, it
// gives the one column that can only be a tenant. Otherwise it says why a person must choose.
func (i *inspection) suggestTenant(t *inspectedTable, candidates []string, source string, earlier []tenantUse) (
	column, whyNot string) {
	if len(earlier) > 0 {
		return i.matchTenant(t, candidates, source, earlier)
	}
	var plausible []string
	for _, name := range candidates {
		m := i.meaningOf(t.pathOf(name))
		owner := i.ownerOf(m)
		switch {
		case plainName(name) == plainTenantName:
			return name, ""
		case owner != "":
			whyNot = t.Name + "." + name + " is not taken for the tenant, since what it names belongs to " + owner
		case m.isOwnKey:
			whyNot = m.String() + " is not taken for the tenant unless you name it"
		case plainName(name) != weakTenantName || plausible == nil:
			plausible = append(plausible, name)
		}
	}
	if len(plausible) > 1 {
		return "", "the tenant column of " + t.Name + " could be " + strings.Join(plausible, " or ")
	}
	if len(plausible) == 0 {
		return "", whyNot
	}
	return plausible[0], ""
}

func (i *inspection) matchTenant(t *inspectedTable, candidates []string, source string, earlier []tenantUse) (
	column, whyNot string) {
	// Any other column that refers to the tenant table, such as partner_id, need not name the row's owner.
	var names []string
	for _, use := range earlier {
		if use.meaning.table == t.Name {
			names = append(names, use.meaning.column)
		}
	}
	names = append(names, candidates...)
	for _, use := range earlier {
		names = append(names, use.meaning.column)
		if use.meaning.identifies.table == t.Name || slices.Contains(use.meaning.nouns, nounOf(t.Name)) {
			names = append(names, t.PrimaryKey...)
		}
	}
	for _, name := range uniqueNames(names) {
		if t.column(name) == nil {
			continue
		}
		use := i.useOf(t.pathOf(name))
		use.source = source
		use.origin = earlier[0].origin
		if use.check(earlier) == nil {
			return name, ""
		}
	}
	whyNot = "the tenant is " + earlier[0].meaning.String() + ", and no column of " + t.Name + " is known to mean that"
	return "", whyNot
}
