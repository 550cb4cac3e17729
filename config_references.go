package main

import (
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
	column := c.tenantColumn()
	if slices.Equal(c.Target.PrimaryKey, nameList{column}) && len(nameWords(column)) == 1 {
		return noTenantColumn
	}
	return column
}

// otherScopes lists the tools that confine their table to this one's tenant. Where one does so by the same
// column and no more, it stands for all on its table.
func (cfg *config) otherScopes(c *capability) (tools []*capability) {
	common := c.commonTenantColumn()
	sameColumn := func(other *capability) bool { return other.Target.TenantKey == common && other.Target.Scope == nil }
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

// referenceBindings finds the trusted values that other tables' scopes need, and that a proposal would not
// otherwise keep.
func (cfg *config) referenceBindings(c *capability, who identity) (values cells) {
	var others []*capability
	for _, step := range c.steps() {
		others = append(others, cfg.otherScopes(step)...)
	}
	for _, other := range others {
		for _, name := range other.Target.Scope {
			value := who.value(name)
			isKept := slices.Contains(c.trustedNames(), name)
			if name == principalValue { // a revert has the scope of its original, and another principal
				isKept = value.text == who.principal
			}
			if !isKept && usableBinding(value.text) {
				put((*map[string]scalar)(&values), name, value)
			}
		}
	}
	return values
}

func (cfg *config) referenceRules(c *capability, who identity) referenceRules {
	tenant := columnValue{c.commonTenantColumn(), who.value(tenantValue)}
	rules := referenceRules{Chosen: c.chosenColumns(), Tenant: tenant}
	if len(rules.Chosen) == 0 {
		return rules
	}
	for _, other := range cfg.otherScopes(c) {
		table := scopedTable{other.Target.Schema, other.Target.Table, other.scopeFor(who), other.Target.PrimaryKey}
		if !slices.ContainsFunc(rules.Tables, table.equals) {
			rules.Tables = append(rules.Tables, table)
		}
	}
	return rules
}

// unboundReferenceRules are for asking what the checks need, with no caller.
func (cfg *config) unboundReferenceRules(c *capability) referenceRules {
	return cfg.referenceRules(c, identity{})
}

func (t scopedTable) equals(other scopedTable) bool {
	return t.Schema == other.Schema && t.Table == other.Table && slices.Equal(t.Scope, other.Scope)
}

// scopesOf ignores case, so that it errs towards checking.
func (r referenceRules) scopesOf(schema, table string) (scopes []rowKey) {
	for _, t := range r.Tables {
		if strings.EqualFold(t.Schema, schema) && strings.EqualFold(t.Table, table) {
			scopes = append(scopes, t.Scope)
		}
	}
	return scopes
}

// mayMatter is false where no foreign key could need a check.
func (r referenceRules) mayMatter() bool {
	return len(r.Chosen) > 0 && (r.Tenant.Column != noTenantColumn || len(r.Tables) > 0)
}
