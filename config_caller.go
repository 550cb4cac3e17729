package main

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strings"
)

// caller is who a call is for. It comes from the operator or a verified token, never from the model, and it is
// passed to every call: no plan or pool holds one. It is not changed once it is made.
type caller struct {
	task     string                     // of the queue, if it works for one
	contexts map[string]resolvedContext // by name, with "" for trusted_context
	claims   jsonText                   // of the token that it was made from, if any
	key      string                     // of its tenants and principals, by which limits are kept
}

func (by *caller) signedIn() bool { return by.claims != "" }

type resolvedContext struct {
	identity
	origins map[string]string // where each value was looked for
	refusal *fault            // why this caller cannot use the context at all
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
			isFromOperator := context.Provider == "environment" || context.Provider == "static_dev"
			if name == tenantValue && isFromOperator && !usableBinding(value) && !cfg.needsTenant() {
				value = soleTenant
			}
			values[name] = stringScalar(value)
			origins[name] = origin
		}
		who := identity{values[tenantValue].text, values[principalValue].text, context.Provider, values}
		if context.takesClaims() {
			who.provider = claimsSource
		}
		by.contexts[name] = resolvedContext{identity: who, origins: origins}
		by.key += who.tenant + "\x00" + who.principal + "\x00"
	}
	return by
}

func (by *caller) refuseIn(context string, refusal *fault) {
	by.contexts[context] = resolvedContext{refusal: refusal}
}

var errNeedsToken = errNoProvider.saying("this tool takes its caller from a token, and there is none here").
	because("its context is " + providerClaims).
	advising("Call it through `mcp serve --transport streamable-http`. " +
		"For stdio, tasks or the command line, use a copy of the config whose context's provider is environment.")

// withoutToken refuses a caller who has not signed in every context that takes claims.
func (by *caller) withoutToken() *caller {
	for name, context := range by.contexts {
		if context.provider == claimsSource {
			by.refuseIn(name, errNeedsToken)
		}
	}
	return by
}

// environmentCaller is the caller of a process on stdio or the command line.
func (cfg *config) environmentCaller() *caller {
	return cfg.resolveCaller(contextConfig.find).withoutToken()
}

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
	return by.withoutToken()
}

// identityIn refuses a caller that has no tenant, no principal, or not all of the further values.
func (by *caller) identityIn(context string, further ...string) (identity, error) {
	resolved := by.contexts[context]
	if resolved.refusal != nil {
		return identity{}, resolved.refusal
	}
	if !slices.Contains([]string{"environment", "static_dev", claimsSource}, resolved.provider) {
		return identity{}, errNoProvider.because("%s", resolved.provider)
	}
	for _, name := range append([]string{tenantValue, principalValue}, further...) {
		if usableBinding(resolved.values[name].text) {
			continue
		}
		origin := resolved.origins[name]
		if by.signedIn() {
			return identity{}, errNoBinding.saying("the token lacks %s, as one text or whole number", origin)
		}
		return identity{}, errNoBinding.because("%s is unset, blank, an unexpanded placeholder or not UTF-8", origin)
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

// proposerOf is the identity under which a change was proposed, as far as its record keeps that.
func proposerOf(change *changeSet) identity {
	values := cells{}
	maps.Copy(values, change.Evidence.ReferenceBindings)
	maps.Copy(values, change.Evidence.Bindings)
	return identity{change.Scope.TenantID, change.Principal.ID, change.Principal.Source, values}
}

const tenantValue, principalValue = "tenant_id", "principal"

// contextConfig binds named values. The key NAME_env names the variable that holds NAME. Under static_dev
// the key NAME holds it outright, and under http_claims the key NAME_key names its claim.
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
	suffix := c.bindingKey("")
	for _, key := range sortedKeys(c.Values) {
		if name, isBinding := strings.CutSuffix(key, suffix); isBinding || c.Provider == "static_dev" {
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
	case c.takesClaims():
		return "", ""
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
	return variable == otherVariable && literal == otherLiteral && c.claim(tenantValue) == other.claim(tenantValue)
}

// ledgerVariables are a shared ledger's URL, its password's command, and those that the command gets.
func (cfg *config) ledgerVariables() []string {
	storage := cfg.Storage
	return append(strings.Fields(storage.PostgresURLEnv+" "+storage.PasswordCommandEnv), storage.PasswordPassEnv...)
}

// serverVariables are all that the MCP server reads from its environment.
func (cfg *config) serverVariables() (variables []string) {
	variables = cfg.ledgerVariables()
	for _, name := range sortedKeys(cfg.Sources) {
		source := cfg.Sources[name]
		variables = append(variables, source.ReadURLEnv)
		variables = slices.Concat(variables, strings.Fields(source.ReadPasswordCommandEnv), source.ReadPasswordPassEnv)
	}
	bind := func(context contextConfig, names []string) {
		for _, name := range names {
			variables = append(variables, strings.Fields(valueOf(context.source(name)))...)
		}
	}
	for i := range cfg.Capabilities {
		c := &cfg.Capabilities[i]
		bind(cfg.contextFor(c), c.trustedNames())
		if cfg.Sources[c.Source].DatabaseScope.bindsClaims() {
			bind(cfg.contextFor(c), cfg.contextFor(c).names())
		}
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
