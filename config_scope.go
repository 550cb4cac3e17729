package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// This file says which rows of its table a capability can reach for a caller.

// bindings are the trusted values that a capability uses, apart from the tenant. Its records keep them.
func (c *capability) bindings(who identity) (values cells) {
	for _, name := range c.boundNames() {
		if values == nil {
			values = cells{}
		}
		values[name] = who.value(name)
	}
	return values
}

// ownTenantKey is "" unless the table itself has the tenant column.
func (t *target) ownTenantKey() string {
	if t.TenantVia != nil {
		return ""
	}
	return t.TenantKey
}

// reach names the schema of every hop.
func (t *target) reach() reach {
	r := reach{Where: t.Where}
	for _, hop := range t.TenantVia {
		hop.Schema = cmp.Or(hop.Schema, t.Schema)
		r.TenantVia = append(r.TenantVia, hop)
		r.TenantKey = t.TenantKey
	}
	return r
}

// reachColumns are those of the table that its path and its fixed values go by.
func (t *target) reachColumns() []string {
	return slices.Concat(t.reach().parentColumns(), sortedKeys(t.Where))
}

// scopeFor gives the scope's columns with their values. A tenant that lies in a parent comes last.
func (c *capability) scopeFor(who identity) rowKey { return c.scopeWith(who.value) }

func (c *capability) scopeWith(trusted func(name string) scalar) (scope rowKey) {
	if column := c.Target.ownTenantKey(); column != "" {
		scope = append(scope, columnValue{column, trusted(tenantValue)})
	}
	for _, column := range sortedKeys(c.Target.Scope) {
		scope = append(scope, columnValue{column, trusted(c.Target.Scope[column])})
	}
	if c.Target.TenantVia != nil {
		scope = append(scope, columnValue{tenantViaColumn, trusted(tenantValue)})
	}
	return scope
}

// boundNames lists the trusted values that shape what the capability reads or writes, apart from the tenant.
func (c *capability) boundNames() []string {
	var names []string
	for _, step := range c.steps() {
		for _, name := range step.Target.Scope {
			names = append(names, name)
		}
		for _, binding := range step.Patch {
			if binding.FromContext != "" {
				names = append(names, binding.FromContext)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (c *capability) trustedNames() []string {
	return uniqueNames([]string{tenantValue, principalValue}, c.boundNames())
}

// scopeColumns are those of its own table that must hold the caller's values.
func (c *capability) scopeColumns() []string {
	if c.Target.ownTenantKey() == "" {
		return sortedKeys(c.Target.Scope)
	}
	return append([]string{c.Target.TenantKey}, sortedKeys(c.Target.Scope)...)
}

// isScope reports whether the trusted context gives a column's value.
func (c *capability) isScope(column string) bool {
	return column == c.Target.ownTenantKey() || c.Target.Scope[column] != ""
}

// openKey is the key's columns that the trusted context does not give.
func (c *capability) openKey() []string {
	return slices.DeleteFunc(slices.Clone(c.Target.PrimaryKey), c.isScope)
}

// trustedValues checks what a capability takes from its context. It turns id_from_context into a scope on the key.
func (c *configCheck) trustedValues(path string, capability *capability) {
	target, context := &capability.Target, c.cfg.contextFor(capability)
	bound := func(at, name string) {
		_, isArgument := capability.Args[name]
		switch {
		case !context.binds(name) && context.Provider != "":
			c.fail(at, "TRUSTED_VALUE_NOT_BOUND",
				"%s is not bound by the context; add %s to its values", quoteName(name), context.bindingKey(name))
		case isArgument:
			c.fail(path+".args."+name, "MODEL_CONTROLLED_RESERVED_ARG",
				"is the name of a trusted value, which the model never sends")
		}
	}
	for _, column := range sortedKeys(target.Scope) {
		bound(path+".target.scope."+column, target.Scope[column])
	}
	for _, column := range sortedKeys(capability.Patch) {
		if name := capability.Patch[column].FromContext; name != "" {
			bound(path+".patch."+column+".from_context", name)
		}
	}
	at, name := path+".lookup.id_from_context", capability.Lookup.IDFromContext
	if name == "" {
		return
	}
	bound(at, name)
	switch open := capability.openKey(); {
	case capability.Lookup.IDFromArg != nil || len(open) > 1:
		c.fail(at, "LOOKUP_KEY_MISMATCH", "gives the whole key; for part of one, put that column in target.scope")
	case len(open) == 1:
		target.Scope = maps.Collect(maps.All(target.Scope))
		target.Scope[open[0]] = name
	}
}

// afterItsChanges is a copy that also finds the rows which its own updates have taken out of target.where.
func (c *capability) afterItsChanges() *capability {
	wider := *c
	wider.Steps = slices.Clone(c.Steps)
	for _, step := range wider.steps() {
		step.Target.Where = step.Target.reach().apartFrom(sortedKeys(step.Patch)).Where
	}
	return &wider
}

// soleTenant names the tenant in the records of a config that needs none.
const soleTenant = "single_tenant_dev"

// needsTenant is false of a config in which no tool finds or writes anything by the tenant.
func (cfg *config) needsTenant() bool {
	usesTenant := func(step *capability) bool {
		return step.Target.TenantKey != "" || slices.Contains(step.boundNames(), tenantValue)
	}
	return len(cfg.Capabilities) == 0 || slices.ContainsFunc(cfg.allSteps(), usesTenant)
}

// checkReach checks tenant_via and where.
func (s stepCheck) checkReach() {
	target := &s.Target
	if target.TenantVia != nil && target.TenantKey == "" && target.SingleTenantDev {
		s.failAt("target.tenant_via", "INVALID_TENANT_PATH", "needs tenant_key, a column of its last table")
	}
	for i, hop := range target.TenantVia {
		at := fmt.Sprintf("target.tenant_via[%d]", i)
		if len(hop.Column) != len(hop.Key) && hop.Column != nil && hop.Key != nil {
			s.failAt(at+".key", "INVALID_TENANT_PATH", "must name as many columns as column does, in the same order")
		}
		if s.cfg.Sources[s.Source].Engine == engineSQLite && cmp.Or(hop.Schema, "main") != "main" {
			s.failAt(at+".schema", "INVALID_TARGET_IDENTIFIER", `must be "main" for SQLite`)
		}
	}
	for _, column := range sortedKeys(target.Where) {
		at := "target.where." + column
		switch {
		case containsFold(s.scopeColumns(), column):
			s.failAt(at, "INVALID_WHERE", "is the tenant or a scope column, whose value comes from the trusted context")
		case mayBeRounded(target.Where[column]):
			s.failAt(at, "INVALID_WHERE", "is a number that a reader of JSON may round; write it as a string")
		case s.operationKind() == opInsert && containsFold(s.AllowedColumns, column):
			s.failAt(at, "INVALID_WHERE", "gives a new row its value, so remove it from patch and allowed_columns")
		}
	}
	if s.proposes() {
		s.checkParentColumns()
	}
}

// checkParentColumns sees to it that a change can tell which parent its row will have.
func (s stepCheck) checkParentColumns() {
	for _, column := range s.Target.reach().parentColumns() {
		binding, isPatched := s.Patch[column]
		_, isFixed := s.Target.Where[column]
		isSpeltOtherwise := func(name string) bool { return name != column && strings.EqualFold(name, column) }
		minds := s.cfg.Sources[s.Source].Engine == enginePostgres
		namesNoRow := binding.isFixed() && binding.Fixed.isNull() || binding.Clearable ||
			binding.Generate != "" || binding.differenceArg() != ""
		switch {
		case !minds && slices.ContainsFunc(sortedKeys(s.Patch), isSpeltOtherwise):
			s.failAt("patch", "INVALID_TENANT_PATH", "must spell %s as tenant_via does", column)
		case isPatched && namesNoRow:
			s.failAt("patch."+column, "INVALID_TENANT_PATH",
				"must name the row's parent, so it cannot be null, cleared, generated or relative")
		case s.operationKind() == opInsert && !isPatched && !isFixed && !s.isScope(column):
			s.failAt("patch", "INVALID_TENANT_PATH", "must set %s, by which a new row has its tenant", column)
		case strings.EqualFold(s.ConflictGuard.Column, column):
			s.failAt("conflict_guard.column", "INVALID_CONFLICT_COLUMN", "cannot be the column that names the parent")
		}
	}
}
