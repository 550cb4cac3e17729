package main

import "maps"

// caller is who a call is for. It comes from the operator, never from the model, and it is passed to
// every call: no plan, pool or cache holds one.
type caller struct {
	task     string                     // of the queue, if it works for one
	contexts map[string]resolvedContext // by name, with "" for trusted_context
}

type resolvedContext struct {
	identity
	origins map[string]string // where each value was looked for
}

// identity is a caller as one of the config's contexts sees it.
type identity struct {
	tenant, principal, provider string
	values                      cells // by name; one that was not given is blank
}

// valueSource finds one of a context's trusted values, and says where it looked.
type valueSource func(context contextConfig, name string) (value, origin string)

// resolveCaller is the one place where a caller is made. A value that the source lacks stays missing,
// so that the calls that need it are refused. Nothing else stands in for it.
func (cfg *config) resolveCaller(find valueSource) *caller {
	by := &caller{contexts: map[string]resolvedContext{}}
	for _, name := range append(sortedKeys(cfg.Contexts), "") {
		context := cfg.contextNamed(name)
		values, origins := cells{}, map[string]string{}
		for _, name := range context.names() {
			value, origin := find(context, name)
			values[name] = stringScalar(value)
			origins[name] = origin
		}
		who := identity{values[tenantValue].text, values[principalValue].text, context.Provider, values}
		by.contexts[name] = resolvedContext{who, origins}
	}
	return by
}

// environmentCaller is the caller of a process on stdio or the command line.
func (cfg *config) environmentCaller() *caller { return cfg.resolveCaller(contextConfig.find) }

// A server that works for a task takes its tenant and principal from these.
const taskTenantEnv, taskPrincipalEnv = "COUNTERSIGN_TASK_TENANT", "COUNTERSIGN_TASK_PRINCIPAL"

// taskCaller leaves without a tenant any context that takes its own from elsewhere than the usual one
// does. The same value could be another tenant's there.
func (cfg *config) taskCaller(task string) *caller {
	ofTask := contextConfig{Values: cells{
		tenantValue + "_env":    stringScalar(taskTenantEnv),
		principalValue + "_env": stringScalar(taskPrincipalEnv),
	}}
	by := cfg.resolveCaller(func(context contextConfig, name string) (value, origin string) {
		if name == tenantValue && !context.sharesTenantWith(cfg.contextNamed(cfg.usualContext())) {
			return "", "the tenant of a context other than the task's"
		}
		if name == tenantValue || name == principalValue {
			return ofTask.find(name)
		}
		return context.find(name)
	})
	by.task = task
	return by
}

// identityIn refuses a caller that has no tenant, no principal, or not all of the further values.
func (by *caller) identityIn(context string, further ...string) (identity, error) {
	resolved := by.contexts[context]
	if resolved.provider != "environment" && resolved.provider != "static_dev" {
		return identity{}, errNoProvider.because("%s", resolved.provider)
	}
	for _, name := range append([]string{tenantValue, principalValue}, further...) {
		if !usableBinding(resolved.values[name].text) {
			origin := resolved.origins[name]
			return identity{}, errNoBinding.because("%s is unset, blank or an unexpanded placeholder", origin)
		}
	}
	return resolved.identity, nil
}

func (by *caller) identityFor(c *capability) (identity, error) {
	return by.identityIn(c.Context, c.boundNames()...)
}

// usualContext is the first capability's.
func (cfg *config) usualContext() string {
	if len(cfg.Capabilities) == 0 {
		return ""
	}
	return cfg.Capabilities[0].Context
}

func (who identity) value(name string) scalar {
	if name == tenantValue {
		return stringScalar(who.tenant)
	}
	if value, bound := who.values[name]; bound || name != principalValue {
		return value
	}
	return stringScalar(who.principal)
}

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

// proposerOf is the identity under which a change was proposed, as far as its record keeps that.
func proposerOf(change *changeSet) identity {
	values := cells{}
	maps.Copy(values, change.Evidence.ReferenceBindings)
	maps.Copy(values, change.Evidence.Bindings)
	return identity{change.Scope.TenantID, change.Principal.ID, change.Principal.Source, values}
}
