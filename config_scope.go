package main

import (
	"maps"
	"slices"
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

// scopeFor gives the scope's columns with their values.
func (c *capability) scopeFor(who identity) (scope rowKey) {
	if c.Target.TenantKey != "" {
		scope = append(scope, columnValue{c.Target.TenantKey, stringScalar(who.tenant)})
	}
	for _, column := range sortedKeys(c.Target.Scope) {
		scope = append(scope, columnValue{column, who.value(c.Target.Scope[column])})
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

// scopeColumns are those that every read must match besides the key.
func (c *capability) scopeColumns() []string {
	if c.Target.TenantKey == "" {
		return sortedKeys(c.Target.Scope)
	}
	return append([]string{c.Target.TenantKey}, sortedKeys(c.Target.Scope)...)
}

// isScope reports whether the trusted context gives a column's value.
func (c *capability) isScope(column string) bool {
	return column == c.Target.TenantKey || c.Target.Scope[column] != ""
}

// openKey is the key's columns that the trusted context does not give.
func (c *capability) openKey() []string {
	return slices.DeleteFunc(slices.Clone(c.Target.PrimaryKey), c.isScope)
}

// trustedValues checks what a capability takes from its context. It turns id_from_context into a scope on the key.
func (c *configCheck) trustedValues(path string, capability *capability) {
	target, context := &capability.Target, c.cfg.contextFor(capability)
	bound := func(at, name string) {
		variable, literal := context.source(name)
		_, isArgument := capability.Args[name]
		switch {
		case variable == "" && literal == "" && context.Provider != "":
			c.fail(at, "TRUSTED_VALUE_NOT_BOUND",
				"%s is not bound by the context; add %s_env to its values", quoteName(name), name)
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
