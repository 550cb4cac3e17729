package main

import (
	"cmp"
	"slices"
	"strings"
)

// referenceRules say which rows one caller's proposal may point a foreign key at.
type referenceRules struct {
	Chosen []string    `json:"chosen_columns"` // those whose values the model gives
	Tenant columnValue `json:"tenant"`         // scopes any other table that has a column of this name
	// Tables are the tables and views that the config scopes. A row must be within one of its table's entries.
	Tables []scopedTable `json:"scoped_tables,omitempty"`
}

type scopedTable struct {
	Schema string        `json:"schema"`
	Table  string        `json:"table"`
	Scope  []columnValue `json:"scope"`
	Key    []string      `json:"key"`
	reach                // its path. One tool's fixed values do not take a row out of the caller's scope.
}

// chosenColumns are the patched columns whose values come from the model.
func (c *capability) chosenColumns() []string {
	return slices.DeleteFunc(sortedKeys(c.Patch), func(column string) bool {
		return !c.Patch[column].isChosen() && c.Patch[column].differenceArg() == ""
	})
}

// commonTenantColumn is the name that marks another table as the tenant's. The key of the table of
// tenants, such as id, means something else elsewhere.
func (c *capability) commonTenantColumn() string {
	column, key := cmp.Or(c.Target.TenantKey, noTenantColumn), c.Target.PrimaryKey
	if path := c.Target.TenantVia; path != nil {
		key = path[len(path)-1].Key
	}
	if slices.Equal(key, nameList{column}) && len(nameWords(column)) == 1 {
		return noTenantColumn
	}
	return column
}

// otherScopes lists the tools that confine their table to this one's tenant. Where one does so by the same
// column and no more, it stands for all on its table.
func (cfg *config) otherScopes(c *capability) (tools []*capability) {
	common := c.commonTenantColumn()
	sameColumn := func(other *capability) bool {
		return other.Target.ownTenantKey() == common && other.Target.Scope == nil
	}
	for _, other := range cfg.allSteps() {
		scoped := other.Target.TenantKey != "" || other.Target.Scope != nil
		if other.database != c.database || !scoped {
			continue
		}
		widest := slices.IndexFunc(other.neighbours, sameColumn)
		if widest >= 0 && other.neighbours[widest] != other {
			continue
		}
		if widest >= 0 || other.Target.TenantKey == "" || cfg.contextFor(c).sharesTenantWith(cfg.contextFor(other)) {
			tools = append(tools, other)
		}
	}
	return tools
}

// findScopedTables gives the tables of a step's rules, with the name of each trusted value in the place of that value.
func (cfg *config) findScopedTables(c *capability) []scopedTable {
	var rules referenceRules
	for _, other := range cfg.otherScopes(c) {
		target := &other.Target
		scope, path := other.scopeWith(stringScalar), target.reach().path()
		rules.add(scopedTable{target.Schema, target.Table, scope, target.PrimaryKey, path})
	}
	byTools := rules
	for _, parent := range cfg.scopedParents(c) {
		if byTools.scopesOf(parent.Schema, parent.Table) == nil {
			rules.add(parent)
		}
	}
	return rules.Tables
}

// referenceBindings finds the trusted values that other tables' scopes need, and that a proposal would not
// otherwise keep.
func (c *capability) referenceBindings(who identity) (values cells) {
	var names []string
	for _, step := range c.steps() {
		for _, table := range step.scopedTables() {
			for _, held := range table.Scope {
				if held.Value.text != tenantValue {
					names = append(names, held.Value.text)
				}
			}
		}
	}
	for _, name := range uniqueNames(names) {
		value := who.value(name)
		isKept := slices.Contains(c.trustedNames(), name)
		if name == principalValue { // a revert has the scope of its original, and another principal
			isKept = value.text == who.principal
		}
		if !isKept && usableBinding(value.text) {
			put(&values, name, value)
		}
	}
	return values
}

func (c *capability) referenceRules(who identity) referenceRules {
	tenant := columnValue{c.commonTenantColumn(), who.value(tenantValue)}
	rules := referenceRules{Chosen: c.chosenColumns(), Tenant: tenant}
	if len(rules.Chosen) == 0 {
		return rules
	}
	rules.Tables = slices.Clone(c.scopedTables())
	for i, table := range rules.Tables {
		scope := slices.Clone(table.Scope)
		for j, held := range scope {
			scope[j].Value = who.value(held.Value.text)
		}
		rules.Tables[i].Scope = scope
	}
	return rules
}

func (r *referenceRules) add(table scopedTable) {
	if !slices.ContainsFunc(r.Tables, table.equals) {
		r.Tables = append(r.Tables, table)
	}
}

// scopedParents are the tables on any path to this tool's tenant. The rest of that path scopes each of them.
func (cfg *config) scopedParents(c *capability) (parents []scopedTable) {
	tenant := stringScalar(tenantValue)
	for _, other := range cfg.allSteps() {
		if other.database != c.database || !cfg.contextFor(c).sharesTenantWith(cfg.contextFor(other)) {
			continue
		}
		whole := other.Target.reach()
		for i, hop := range whole.TenantVia {
			parent := scopedTable{hop.Schema, hop.Table, rowKey{{whole.TenantKey, tenant}}, hop.Key, reach{}}
			if rest := whole.TenantVia[i+1:]; len(rest) > 0 {
				parent.Scope[0].Column = tenantViaColumn
				parent.reach = reach{TenantVia: rest, TenantKey: whole.TenantKey}
			}
			parents = append(parents, parent)
		}
	}
	return parents
}

// unboundReferenceRules are for asking what the checks need, with no caller.
func (c *capability) unboundReferenceRules() referenceRules { return c.referenceRules(identity{}) }

func (t scopedTable) equals(other scopedTable) bool {
	return t.Schema == other.Schema && t.Table == other.Table && slices.Equal(t.Scope, other.Scope) &&
		t.reach.equals(other.reach)
}

// scopesOf ignores case, so that it errs towards checking.
func (r referenceRules) scopesOf(schema, table string) (scopes []scopedTable) {
	for _, t := range r.Tables {
		if strings.EqualFold(t.Schema, schema) && strings.EqualFold(t.Table, table) {
			scopes = append(scopes, t)
		}
	}
	return scopes
}

// mayMatter is false where no foreign key could need a check.
func (r referenceRules) mayMatter() bool {
	return len(r.Chosen) > 0 && (r.Tenant.Column != noTenantColumn || len(r.Tables) > 0)
}
