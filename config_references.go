package main

import (
	"maps"
	"slices"
	"strings"
)

// referenceRules say which rows one caller's proposal may point a foreign key at.
type referenceRules struct {
	Chosen []string    `json:"chosen_columns"` // those whose values the model gives
	Tenant columnValue `json:"tenant"`         // scopes any other table that has a column of this name
	// Tables are those that the config scopes otherwise. A row must be within one of its table's entries.
	Tables []scopedTable `json:"scoped_tables,omitempty"`
}

type scopedTable struct {
	Schema string        `json:"schema"`
	Table  string        `json:"table"`
	Scope  []columnValue `json:"scope"`
}

// chosenColumns are the patched columns whose values come from the model.
func (c *capability) chosenColumns() []string {
	return slices.DeleteFunc(sortedKeys(c.Patch), func(column string) bool { return c.Patch[column].FromArg == "" })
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

// otherScopes lists the tools that confine their table to this one's tenant by more than the same column.
func (cfg *config) otherScopes(c *capability) (tools []*capability) {
	sameColumn := func(other *capability) bool {
		return other.Target.TenantKey == c.commonTenantColumn() && other.Target.Scope == nil
	}
	for i := range cfg.Capabilities {
		other := &cfg.Capabilities[i]
		scoped := other.Target.TenantKey != "" || other.Target.Scope != nil
		if other.Source != c.Source || !scoped || slices.ContainsFunc(other.neighbours, sameColumn) {
			continue
		}
		if other.Target.TenantKey == "" || cfg.sharesTenant(c, other) {
			tools = append(tools, other)
		}
	}
	return tools
}

// sharesTenant reports whether two tools mean the same thing by their tenant.
func (cfg *config) sharesTenant(a, b *capability) bool {
	variable, literal := cfg.contextFor(a).source(tenantValue)
	otherVariable, otherLiteral := cfg.contextFor(b).source(tenantValue)
	return variable == otherVariable && literal == otherLiteral
}

// referenceBindings finds the trusted values that other tables' scopes need, and that a proposal would not otherwise keep.
func (cfg *config) referenceBindings(c *capability, who identity) (values cells) {
	for _, other := range cfg.otherScopes(c) {
		for _, name := range other.Target.Scope {
			value, _ := cfg.contextFor(other).find(name)
			if who.value(name).isNull() && name != principalValue && usableBinding(value) {
				put((*map[string]scalar)(&values), name, stringScalar(value))
			}
		}
	}
	return values
}

// referenceRules holds a change to today's config.
func (cfg *config) referenceRules(c *capability, change *changeSet) referenceRules {
	who := change.proposer()
	rules := referenceRules{Chosen: c.chosenColumns(), Tenant: columnValue{c.commonTenantColumn(), who.value(tenantValue)}}
	who.bound = cells{principalValue: stringScalar(who.principal)}
	maps.Copy(who.bound, change.Evidence.ReferenceBindings)
	maps.Copy(who.bound, change.Evidence.Bindings)
	for _, other := range cfg.otherScopes(c) {
		table := scopedTable{other.Target.Schema, other.Target.Table, other.scopeFor(who)}
		if !slices.ContainsFunc(rules.Tables, table.equals) {
			rules.Tables = append(rules.Tables, table)
		}
	}
	return rules
}

// unboundReferenceRules are for asking what the checks need, with no caller.
func (cfg *config) unboundReferenceRules(c *capability) referenceRules {
	return cfg.referenceRules(c, new(changeSet))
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
