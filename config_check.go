package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

type configReport struct {
	OK       bool        `json:"ok"`
	Errors   []violation `json:"errors"`
	Warnings []violation `json:"warnings"`
}

// configCheck finds every error in one pass: the published schema checks the
// shape, and the methods here check that the parts agree with each other.
type configCheck struct {
	configReport
	cfg       *config
	misshapen map[string]bool // paths that already have an error of shape
}

// checkConfig empties the parts of the document that it refuses.
func checkConfig(document jsonValue) (*config, configReport) {
	c := configCheck{configReport{Errors: []violation{}, Warnings: []violation{}}, new(config), map[string]bool{}}
	if document.get("mode").text == "cloud" {
		c.fail("$.mode", "CLOUD_MODE_UNSUPPORTED", "cloud mode hands the tools to a hosted service, which countersign does not do; use read_only, shadow or review")
		return c.cfg, c.configReport
	}
	c.forbiddenKeys(document, "$")
	lenient := document.get("strict").scalar == boolScalar(false)
	for _, found := range checkSchema("config.v1", &document) {
		if found.Code == codeUnknownField && lenient {
			c.Warnings = append(c.Warnings, found)
		} else if !c.misshapen[found.Path] {
			c.Errors, c.misshapen[found.Path] = append(c.Errors, found), true
		}
		// What is left decodes cleanly.
		if found.Code == codeUnknownField {
			*found.node = jsonValue{}
		} else if found.node != nil {
			*found.node = jsonValue{name: found.node.name}
		}
	}
	if err := document.decodeInto(c.cfg); err != nil {
		c.fail("$", "INVALID_VALUE", "%s", err)
	}
	if document.member("cloud") != nil {
		c.fail("$.cloud", "CLOUD_CONFIG_ONLY_FOR_CLOUD_MODE", "belongs to cloud mode; remove it")
	}
	c.sources(document.get("sources"))
	c.context("$.trusted_context", c.cfg.TrustedContext)
	for _, name := range sortedKeys(c.cfg.Contexts) {
		c.context("$.contexts."+name, c.cfg.Contexts[name])
	}
	c.executors()
	c.reviewers()
	c.fleet()
	taken := map[string]bool{}
	for i := range c.cfg.Capabilities {
		path, capability := fmt.Sprintf("$.capabilities[%d]", i), &c.cfg.Capabilities[i]
		if name := underscoreName(capability.Name); taken[name] {
			c.fail(path+".name", "DUPLICATE_CAPABILITY_NAME", "is the name of an earlier capability, counting . and _ as the same")
		} else {
			taken[name] = true
		}
		c.capability(path, capability, document.get("capabilities").items[i])
	}
	c.OK = len(c.Errors) == 0
	return c.cfg, c.configReport
}

// underscoreName is a tool's name for clients that reject dots.
func underscoreName(name string) string { return strings.ReplaceAll(name, ".", "_") }

// fail records an error, unless it only follows from one of shape at or above its path.
func (c *configCheck) fail(path, code, format string, args ...any) {
	for above := path; above != ""; above = above[:max(strings.LastIndexAny(above, ".["), 0)] {
		if c.misshapen[above] {
			return
		}
	}
	c.Errors = append(c.Errors, violation{Path: path, Code: code, Message: fmt.Sprintf(format, args...)})
}

func (c *configCheck) warn(path, code, message string) {
	c.Warnings = append(c.Warnings, violation{Path: path, Code: code, Message: message})
}

// forbiddenKey names the error for a key that would hold a database URL or SQL.
func forbiddenKey(name string) (code, message string) {
	switch snakeCase(name) {
	case "url", "database_url", "read_url", "write_url", "connection_string":
		return "INLINE_DATABASE_URL_FORBIDDEN", "a config holds no URL; name an environment variable in read_url_env or write_url_env"
	case "sql", "statement", "raw_sql", "query_sql":
		return "ARBITRARY_SQL_FORBIDDEN", "a config holds no SQL; describe the row with target and visible_columns"
	}
	return "", ""
}

func (c *configCheck) forbiddenKeys(v jsonValue, path string) {
	for i, item := range v.items {
		if code, message := forbiddenKey(item.name); code != "" {
			c.fail(path+"."+item.name, code, "%s", message)
			c.misshapen[path+"."+item.name] = true
		} else if item.kind >= jsonArray && v.kind == jsonArray {
			c.forbiddenKeys(item, fmt.Sprintf("%s[%d]", path, i))
		} else if item.kind >= jsonArray {
			c.forbiddenKeys(item, path+"."+item.name)
		}
	}
}

func (c *configCheck) sources(written jsonValue) {
	writeVariables := map[string]bool{fallbackWriteURLEnv: c.cfg.Mode == modeReview}
	for _, source := range c.cfg.Sources {
		writeVariables[source.WriteURLEnv] = true
	}
	for _, member := range written.items {
		path, source := "$.sources."+member.name, c.cfg.Sources[member.name]
		// A SQLite URL is a path and no credential; the MCP server opens it read-only.
		if writeVariables[source.ReadURLEnv] && source.Engine != engineSQLite && source.Engine != "" {
			c.fail(path+".read_url_env", "SHARED_CREDENTIAL", "is also a variable that apply writes with, and the MCP server must never hold a write credential")
		}
		if source.WriteURLEnv == "" && c.cfg.Mode == modeReview {
			c.warn(path+".write_url_env", "WRITEBACK_DISABLED", "is not set, so apply needs SYNAPSOR_DATABASE_URL or a handler")
		}
		if member.member("ssl") != nil {
			c.warn(path+".ssl", "SSL_KEY_IGNORED", "has no effect; a remote database gets verified TLS unless its URL says otherwise")
		}
	}
}

func (c *configCheck) context(path string, context contextConfig) {
	c.contextVariables(path, context)
	switch context.Provider {
	case "static_dev":
		c.warn(path+".provider", "STATIC_DEV_CONTEXT", "static_dev fixes the tenant in this file; use environment in production")
	case "http_claims", "cloud_session":
		c.warn(path+".provider", "TRUSTED_CONTEXT_UNSUPPORTED", "does not work over stdio, so every call will be refused")
	}
}

// contextVariables keeps a pasted secret out of the config, and a credential out of the trusted values.
func (c *configCheck) contextVariables(path string, context contextConfig) {
	for _, key := range sortedKeys(context.Values) {
		if variable := context.Values[key].text; !strings.HasSuffix(key, "_env") {
			continue
		} else if !isIdentifier(variable) {
			c.fail(path+".values."+key, "INVALID_CONTEXT_VALUES", "must be the name of a variable, not its value")
		} else if slices.ContainsFunc(slices.Collect(maps.Values(c.cfg.Sources)), func(s sourceConfig) bool { return variable == s.ReadURLEnv || variable == s.WriteURLEnv }) || variable == defaultWriteURLEnv {
			c.fail(path+".values."+key, "INVALID_CONTEXT_VALUES", "names a database credential, which is no trusted value")
		}
	}
}

func (c *configCheck) fleet() {
	if ledger := c.cfg.Storage.PostgresURLEnv; ledger != "" && c.cfg.Storage.SQLitePath != "" {
		c.fail("$.storage", "INVALID_STORAGE", "takes sqlite_path or postgres_url_env, not both")
	} else if ledger != "" && slices.ContainsFunc(slices.Collect(maps.Values(c.cfg.Sources)), func(s sourceConfig) bool { return ledger == cmp.Or(s.WriteURLEnv, fallbackWriteURLEnv) }) {
		c.fail("$.storage.postgres_url_env", "INVALID_STORAGE", "is also a variable that apply writes with, and the MCP server must never hold a write credential")
	}
	for i, runner := range c.cfg.Runners {
		path := fmt.Sprintf("$.runners[%d]", i)
		checkDeclared(c, path+".source", "UNKNOWN_SOURCE", runner.Source, "sources", c.cfg.Sources)
		if slices.ContainsFunc(c.cfg.Runners[:i], func(other runnerConfig) bool { return other.Name == runner.Name || other.TokenHash == runner.TokenHash }) {
			c.fail(path, "INVALID_RUNNER", "has the name or the token of an earlier runner")
		}
	}
}

func (c *configCheck) executors() {
	executors := map[string]executorConfig{}
	for name, executor := range c.cfg.Executors {
		executors["$.executors."+name] = executor
	}
	if notify := c.cfg.Notify; notify.Type == executorSQL || notify.Type == executorHTTP && notify.SigningSecretEnv == "" {
		c.fail("$.notify", "INVALID_NOTIFY", "is a command_handler, or an http_handler with signing_secret_env")
	} else if notify.Type != "" {
		executors["$.notify"] = notify
	}
	for _, path := range sortedKeys(executors) {
		executor := executors[path]
		if executor.Type == executorHTTP && executor.URLEnv == "" {
			c.fail(path+".url_env", "HANDLER_URL_ENV_REQUIRED", "is required for an http_handler")
		}
		if executor.Type == executorCommand && executor.CommandEnv == "" {
			c.fail(path+".command_env", "COMMAND_ENV_REQUIRED", "is required for a command_handler")
		}
		if executor.Type == executorCommand && executor.SigningSecretEnv != "" || executor.Type == executorHTTP && executor.PassEnv != nil {
			c.fail(path, "INVALID_EXECUTOR_TYPE", "has a key of the other type: pass_env is for a command_handler, signing_secret_env for an http_handler")
		}
		if executor.Type != executorSQL && c.cfg.Mode == modeReadOnly {
			c.fail(path+".type", "EXECUTOR_INVALID_IN_READ_ONLY", "a handler has no use in read_only mode")
		}
	}
}

// checkDeclared fails when a capability refers to a name that its list lacks.
func checkDeclared[V any](c *configCheck, path, code, name, list string, declared map[string]V) {
	if _, ok := declared[name]; !ok {
		c.fail(path, code, "%s is not declared in %s%s", quoteName(name), list, suggestion(name, sortedKeys(declared)))
	}
}

func (c *configCheck) capability(path string, capability *capability, written jsonValue) {
	if !c.misshapen["$.sources"] {
		checkDeclared(c, path+".source", "UNKNOWN_SOURCE", capability.Source, "sources", c.cfg.Sources)
	}
	if capability.Context != "" {
		checkDeclared(c, path+".context", "UNKNOWN_CONTEXT", capability.Context, "contexts", c.cfg.Contexts)
	} else if c.cfg.TrustedContext.Provider == "" && !c.misshapen["$.trusted_context.provider"] {
		c.fail("$.trusted_context", "TRUSTED_CONTEXT_REQUIRED", "is required unless every capability names a context")
		c.misshapen["$.trusted_context"] = true
	}
	if capability.Executor = cmp.Or(capability.Executor, executorSQL); capability.Executor != executorSQL {
		checkDeclared(c, path+".executor", "UNKNOWN_EXECUTOR", capability.Executor, "executors", c.cfg.Executors)
	}
	target := capability.Target
	if target.TenantKey == "" && !target.SingleTenantDev {
		c.fail(path+".target.tenant_key", "TENANT_GUARD_REQUIRED", "is required, unless single_tenant_dev is true")
	} else if target.TenantKey == "" {
		c.warn(path+".target.single_tenant_dev", "SINGLE_TENANT_DEV_EXCEPTION", "every row of this table is in reach of every tenant")
	}
	if c.cfg.Sources[capability.Source].Engine == engineSQLite && target.Schema != "main" {
		c.fail(path+".target.schema", "INVALID_TARGET_IDENTIFIER", `must be "main" for SQLite`)
	}
	c.trustedValues(path, capability)
	c.arguments(path, capability)
	if capability.proposes() {
		c.patch(path, capability, written)
		c.patchGuards(path, capability, written)
		c.approval(path+".approval", capability, written.get("approval"))
	} else if capability.Kind != "" {
		for _, key := range []string{"patch", "allowed_columns", "numeric_bounds", "transition_guards"} {
			if len(written.get(key).items) > 0 {
				c.fail(path+"."+key, "PROPOSAL_FIELD_ON_READ", `belongs to a capability of kind "proposal"`)
			}
		}
	}
}

func (c *configCheck) arguments(path string, capability *capability) {
	lookup, key := capability.Lookup.IDFromArg, capability.Target.PrimaryKey
	used := slices.Clone(lookup)
	for _, binding := range capability.Patch {
		used = append(used, binding.FromArg)
	}
	for _, name := range lookup {
		if len(capability.Args) == 0 {
			c.fail(path+".args", "ARGS_REQUIRED", "must declare the lookup's argument")
		} else {
			checkDeclared(c, path+".lookup.id_from_arg", "LOOKUP_ARG_NOT_DECLARED", name, "args", capability.Args)
		}
	}
	open := len(capability.openKey())
	if at := path + ".lookup.id_from_arg"; lookup == nil && open > 0 && capability.Lookup.IDFromContext == "" {
		c.fail(at, "LOOKUP_ARG_REQUIRED", "is required, unless id_from_context is given")
	} else if key != nil && lookup != nil && len(lookup) != len(key) && len(lookup) != open {
		c.fail(at, "LOOKUP_KEY_MISMATCH", "must name one argument for each column of primary_key, in order, leaving out the tenant and scope columns")
	}
	for _, name := range sortedKeys(capability.Args) {
		at, rules := path+".args."+name, capability.Args[name]
		if reservedArgument(name) {
			c.fail(at, "MODEL_CONTROLLED_RESERVED_ARG", "is reserved: the model never chooses scope, identifiers or versions")
		} else if !slices.Contains(used, name) {
			c.warn(at, "ARG_UNUSED", "is used by neither lookup nor patch, so its value is dropped")
		}
		if rules.Type == "" {
			continue
		}
		if rules.Type != "number" && rules.bounds != (bounds{}) {
			c.fail(at, "NUMERIC_BOUNDS_REQUIRE_NUMBER", "has a minimum or maximum, so its type must be number")
		}
		c.bounds(at, rules.bounds)
		if slices.ContainsFunc(rules.Enum, func(option scalar) bool { return option.kind.String() != rules.Type }) {
			c.fail(at+".enum", "INVALID_ENUM", "must list only values of type %s", rules.Type)
		}
	}
}

func (c *configCheck) bounds(path string, b bounds) {
	minimum, hasMinimum := b.Minimum.decimal()
	maximum, hasMaximum := b.Maximum.decimal()
	if hasMinimum == b.Minimum.isNull() || hasMaximum == b.Maximum.isNull() {
		c.fail(path, "INVALID_NUMERIC_RANGE", "has a bound whose exponent is beyond ±%d", maxExponent)
	} else if hasMinimum && hasMaximum && minimum.compare(maximum) > 0 {
		c.fail(path, "INVALID_NUMERIC_RANGE", "has a minimum above its maximum")
	}
}

func (c *configCheck) patch(path string, capability *capability, written jsonValue) {
	if capability.Patch == nil {
		c.fail(path+".patch", "PATCH_REQUIRED", "is required for a proposal")
	}
	if capability.AllowedColumns == nil {
		c.fail(path+".allowed_columns", "ALLOWED_COLUMNS_REQUIRED", "is required for a proposal")
	}
	for i, column := range capability.AllowedColumns {
		at := fmt.Sprintf("%s.allowed_columns[%d]", path, i)
		switch {
		case containsFold(capability.Target.PrimaryKey, column):
			c.fail(at, "PRIMARY_KEY_WRITABLE", "%s is part of the key, which is never writable", column)
		case strings.EqualFold(capability.Target.TenantKey, column):
			c.fail(at, "TENANT_KEY_WRITABLE", "%s is the tenant column, which is never writable", column)
		case containsFold(sortedKeys(capability.Target.Scope), column):
			c.fail(at, "SCOPE_COLUMN_WRITABLE", "%s is in target.scope, so it is never writable", column)
		case strings.EqualFold(capability.ConflictGuard.Column, column) && capability.advancesVersion():
			c.fail(at, "VERSION_COLUMN_WRITABLE", "%s is the version column, which apply advances; remove it, or set conflict_guard.advance to false", column)
		}
	}
	for _, member := range written.get("patch").items {
		at, binding := path+".patch."+member.name, capability.Patch[member.name]
		if capability.AllowedColumns != nil && !slices.Contains(capability.AllowedColumns, member.name) {
			c.fail(at, "PATCH_COLUMN_NOT_ALLOWED", "is not listed in allowed_columns%s", suggestion(member.name, capability.AllowedColumns))
		}
		if len(member.items)-len(member.without("fixed", "from_arg", "from_context").items) != 1 {
			c.fail(at, "INVALID_PATCH_BINDING", "needs exactly one of fixed, from_arg and from_context")
		} else if member.member("from_arg") != nil {
			checkDeclared(c, at+".from_arg", "INVALID_PATCH_ARG", binding.FromArg, "args", capability.Args)
		} else if err := capability.checkPatch(cells{member.name: binding.Fixed}, nil); err != nil {
			c.fail(at+".fixed", "PATCH_FIXED_OUT_OF_BOUNDS", "breaks numeric_bounds: %v", err)
		}
	}
}

func (c *configCheck) patchGuards(path string, capability *capability, written jsonValue) {
	if guard := capability.ConflictGuard; written.member("conflict_guard") == nil {
		c.fail(path+".conflict_guard", "CONFLICT_GUARD_REQUIRED", `is required for a proposal, for example {"column": "updated_at"}`)
	} else if guard.Column == "" && !guard.WeakGuardAck {
		c.fail(path+".conflict_guard.column", "CONFLICT_GUARD_COLUMN_REQUIRED", "is required, unless weak_guard_ack is true")
	} else if guard.Column == "" {
		c.warn(path+".conflict_guard", "WEAK_CONFLICT_GUARD", "with no version column, only a change to a visible or patched column is noticed")
	} else if containsFold(capability.Target.PrimaryKey, guard.Column) || containsFold(append(sortedKeys(capability.Target.Scope), capability.Target.TenantKey), guard.Column) {
		c.fail(path+".conflict_guard.column", "INVALID_CONFLICT_COLUMN", "cannot be a key, tenant or scope column")
	}
	for _, column := range sortedKeys(capability.NumericBounds) {
		at := path + ".numeric_bounds." + column
		checkDeclared(c, at, "NUMERIC_BOUND_PATCH_COLUMN_REQUIRED", column, "patch", capability.Patch)
		if len(written.get("numeric_bounds").get(column).items) == 0 {
			c.fail(at, "NUMERIC_BOUND_EMPTY", "needs a minimum or a maximum")
		}
		c.bounds(at, capability.NumericBounds[column])
	}
	for _, column := range sortedKeys(capability.TransitionGuards) {
		at, guard := path+".transition_guards."+column, capability.TransitionGuards[column]
		checkDeclared(c, at, "TRANSITION_PATCH_COLUMN_REQUIRED", column, "patch", capability.Patch)
		if from := cmp.Or(guard.FromColumn, column); !capability.shows(from) {
			c.fail(at, "TRANSITION_FROM_COLUMN_NOT_VISIBLE", "needs %s in visible_columns, since a refusal would give its value away", from)
		}
		binding, patched := capability.Patch[column]
		reachable := !patched || binding.FromArg+binding.FromContext != "" || guard.Allowed == nil
		for _, states := range guard.Allowed {
			reachable = reachable || !binding.Fixed.isNull() && slices.Contains(states, binding.Fixed.text)
		}
		if !reachable {
			c.fail(at+".allowed", "TRANSITION_NEVER_ALLOWED", "has no state that may become the patch's fixed value")
		}
	}
}

// redactConfig hides the values that nothing checks, where someone may have left
// a secret: unknown keys and ssl. With identities, it hides static_dev's too.
func redactConfig(document jsonValue, identities bool) jsonValue {
	hide := func(v *jsonValue) {
		if v != nil && v.kind != jsonBool {
			*v = jsonValue{name: v.name, scalar: stringScalar("(hidden)")}
		}
	}
	for _, found := range checkSchema("config.v1", &document) {
		hide(found.node)
	}
	for _, source := range document.get("sources").items {
		hide(source.member("ssl"))
	}
	for _, context := range append(slices.Clip(document.get("contexts").items), document.get("trusted_context")) {
		values := context.get("values").items
		for i, value := range values {
			isIdentity := value.name == tenantValue || value.name == principalValue
			if (identities || !isIdentity) && !strings.HasSuffix(value.name, "_env") {
				hide(&values[i])
			}
		}
	}
	return document
}
