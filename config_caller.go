package main

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strings"
)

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

const tenantValue, principalValue = "tenant_id", "principal"

// contextConfig binds named values. The key NAME_env names the variable that holds NAME, and under static_dev
// the key NAME holds it outright.
type contextConfig struct {
	Provider string `json:"provider"`
	Values   cells  `json:"values"`
}

func (cfg *config) contextFor(c *capability) contextConfig { return cfg.contextNamed(c.Context) }

func (cfg *config) contextNamed(name string) contextConfig {
	if name != "" {
		return cfg.Contexts[name]
	}
	return cfg.TrustedContext
}

// names lists every value that the context binds.
func (c contextConfig) names() []string {
	names := []string{tenantValue, principalValue}
	for _, key := range sortedKeys(c.Values) {
		if name, isVariable := strings.CutSuffix(key, "_env"); isVariable || c.Provider == "static_dev" {
			names = append(names, name)
		}
	}
	return uniqueNames(names)
}

// find returns a value, and where it was looked for.
func (c contextConfig) find(name string) (value, origin string) {
	variable, literal := c.source(name)
	return cmp.Or(os.Getenv(variable), literal), cmp.Or(variable, "values."+name)
}

// source says where a value comes from: a variable, and failing that a literal.
func (c contextConfig) source(name string) (variable, literal string) {
	variable = c.Values[name+"_env"].text
	switch {
	case c.Provider == "static_dev":
		return variable, c.Values[name].text
	case name == tenantValue:
		return cmp.Or(variable, "SYNAPSOR_TENANT_ID"), ""
	case name == principalValue:
		return cmp.Or(variable, "SYNAPSOR_PRINCIPAL"), ""
	}
	return variable, ""
}

// sharesTenantWith reports whether two contexts mean the same thing by their tenant.
func (c contextConfig) sharesTenantWith(other contextConfig) bool {
	variable, literal := c.source(tenantValue)
	otherVariable, otherLiteral := other.source(tenantValue)
	return variable == otherVariable && literal == otherLiteral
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

// serverVariables are all that the MCP server reads from its environment.
func (cfg *config) serverVariables() (variables []string) {
	variables = strings.Fields(cfg.Storage.PostgresURLEnv)
	for _, name := range sortedKeys(cfg.Sources) {
		variables = append(variables, cfg.Sources[name].ReadURLEnv)
	}
	bind := func(context contextConfig, names []string) {
		for _, name := range names {
			variables = append(variables, strings.Fields(valueOf(context.source(name)))...)
		}
	}
	for i := range cfg.Capabilities {
		bind(cfg.contextFor(&cfg.Capabilities[i]), cfg.Capabilities[i].trustedNames())
	}
	for _, context := range cfg.statefulContexts() {
		bind(cfg.contextNamed(context), cfg.contextNamed(context).names())
		variables = append(variables, tokenSecretEnv)
	}
	for _, at := range cfg.locators() {
		variables = append(variables, at.variables()...)
	}
	return uniqueNames(variables)
}

// tokenSecretEnv may hold the key of page tokens.
const tokenSecretEnv = "LOG_SERVICE_SECRET"

// statefulContexts names the contexts under which checkpoints are made or validators called.
func (cfg *config) statefulContexts() (names []string) {
	for i := range cfg.Capabilities {
		if c := &cfg.Capabilities[i]; c.searches() || !c.Validator.isNull() {
			names = append(names, c.Context)
		}
	}
	for _, types := range []map[string]draftType{cfg.Objects, cfg.EventLists} {
		for _, name := range sortedKeys(types) {
			names = append(names, types[name].Context)
		}
	}
	return uniqueNames(names)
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
