package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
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
func checkConfig(document jsonValue) (*config, configReport) { return checkConfigIn("", document) }

// checkConfigIn takes the folder against which a source's relative path is resolved.
func checkConfigIn(dir string, document jsonValue) (*config, configReport) {
	c := configCheck{cfg: &config{dir: dir}, misshapen: map[string]bool{}}
	c.Errors, c.Warnings = []violation{}, []violation{}
	if document.get("mode").text == "cloud" {
		c.fail("$.mode", "CLOUD_MODE_UNSUPPORTED", "cloud mode hands the tools to a hosted service, "+
			"which countersign does not do; use read_only, shadow or review")
		return c.cfg, c.configReport
	}
	c.forbiddenKeys(document, "$")
	c.shape(&document)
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
	c.sessionAuth()
	c.executors()
	c.reviewers()
	c.reviewURL()
	c.storage()
	c.runners()
	c.capabilities(document.get("capabilities"))
	c.draftTypes("$.objects", c.cfg.Objects)
	c.draftTypes("$.event_lists", c.cfg.EventLists)
	c.nameToolsInWarnings()
	c.OK = len(c.Errors) == 0
	return c.cfg, c.configReport
}

// nameToolsInWarnings spares a person from counting capabilities.
func (c *configCheck) nameToolsInWarnings() {
	for i, warning := range c.Warnings {
		rest, isOfTool := strings.CutPrefix(warning.Path, "$.capabilities[")
		digits, _, _ := strings.Cut(rest, "]")
		place, err := strconv.Atoi(digits)
		if isOfTool && err == nil && place < len(c.cfg.Capabilities) {
			c.Warnings[i].Tool = c.cfg.Capabilities[place].Name
		}
	}
}

// shape holds the document to the published schema, and leaves of it only what decodes cleanly.
func (c *configCheck) shape(document *jsonValue) {
	lenient := document.get("strict").scalar == boolScalar(false)
	for _, found := range checkSchema("config.v1", document) {
		switch {
		case found.Code == codeUnknownField && lenient:
			c.Warnings = append(c.Warnings, found)
		case !c.misshapen[found.Path]:
			c.Errors = append(c.Errors, found)
			c.misshapen[found.Path] = true
		}
		switch {
		case found.Code == codeUnknownField:
			*found.node = jsonValue{}
		case found.node != nil:
			*found.node = jsonValue{name: found.node.name}
		}
	}
}

func (c *configCheck) capabilities(written jsonValue) {
	taken := map[string]bool{}
	for i := range c.cfg.Capabilities {
		path, capability := fmt.Sprintf("$.capabilities[%d]", i), &c.cfg.Capabilities[i]
		name := underscoreName(capability.Name)
		if taken[name] {
			c.fail(path+".name", "DUPLICATE_CAPABILITY_NAME",
				"is the name of an earlier capability, counting . and _ as the same")
		}
		taken[name] = true
		c.labelledArguments(path+".args", capability.Args)
		c.capability(path, capability, written.items[i])
	}
	c.includes()
	c.linkToolsOnOneTable()
	c.linkLabels()
}

// longestToolName leaves room for what clients put before a name, such as mcp__synapsor__, within 60 characters.
const longestToolName = 45

// underscoreName is a tool's name for clients that reject dots or long names. A long one keeps both of
// its ends, which say where it belongs and what it acts on, with a hash of the whole between them.
func underscoreName(name string) string {
	name = strings.ReplaceAll(name, ".", "_")
	if len(name) <= longestToolName {
		return name
	}
	middle := "_" + shortHash(hashFields(name), 6) + "_"
	tail := (longestToolName - len(middle)) / 2
	return name[:longestToolName-len(middle)-tail] + middle + name[len(name)-tail:]
}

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
	switch plainName(name) {
	case "url", "database_url", "read_url", "write_url", "connection_string":
		return "INLINE_DATABASE_URL_FORBIDDEN",
			"a config holds no URL; name an environment variable in read_url_env or write_url_env"
	case "sql", "statement", "raw_sql", "query_sql":
		return "ARBITRARY_SQL_FORBIDDEN", "a config holds no SQL; describe the row with target and visible_columns"
	}
	return "", ""
}

// freelyNamed are the parts whose keys are the user's own names, or a locator's url.
var freelyNamed = []string{"translation", "validation_engine", "objects", "event_lists", "blacklist"}

// keyedByData are the parts whose own keys are columns or their values. What lies below those is ours again.
var keyedByData = []string{
	"patch", "numeric_bounds", "transition_guards", "allowed", "scope", "where", "labels", "columns", "include", "on",
}

func (c *configCheck) forbiddenKeys(v jsonValue, path string) {
	for i, item := range v.items {
		code, message := forbiddenKey(item.name)
		isLinkArgument := (v.name == "args" || v.name == "fields") && plainName(item.name) == "url"
		switch {
		case code != "" && !slices.Contains(keyedByData, v.name) && !isLinkArgument:
			c.fail(path+"."+item.name, code, "%s", message)
			c.misshapen[path+"."+item.name] = true
		case item.kind < jsonArray || slices.Contains(freelyNamed, item.name):
		case v.kind == jsonArray:
			c.forbiddenKeys(item, fmt.Sprintf("%s[%d]", path, i))
		default:
			c.forbiddenKeys(item, path+"."+item.name)
		}
	}
}

const alsoAWriteVariable = "is also a variable that apply writes with, " +
	"and the MCP server must never hold a write credential"

func (c *configCheck) sources(written jsonValue) {
	writeVariables := map[string]bool{fallbackWriteURLEnv: c.cfg.Mode == modeReview}
	for _, source := range c.cfg.Sources {
		writeVariables[source.WriteURLEnv] = true
		writeVariables[source.WritePasswordCommandEnv] = true
	}
	storage := c.cfg.Storage
	c.passwordCommand("$.storage.postgres", storage.PasswordCommandEnv, storage.PasswordPassEnv, writeVariables)
	for _, member := range written.items {
		path, source := "$.sources."+member.name, c.cfg.Sources[member.name]
		// A SQLite URL is a path and no credential; the MCP server opens it read-only.
		if writeVariables[source.ReadURLEnv] && source.Engine != engineSQLite && source.Engine != "" {
			c.fail(path+".read_url_env", "SHARED_CREDENTIAL", alsoAWriteVariable)
		}
		c.passwordCommand(path+".read", source.ReadPasswordCommandEnv, source.ReadPasswordPassEnv, writeVariables)
		c.passwordCommand(path+".write", source.WritePasswordCommandEnv, source.WritePasswordPassEnv, nil)
		if source.Engine == engineSQLite && source.ReadPasswordCommandEnv+source.WritePasswordCommandEnv != "" {
			c.fail(path, "INVALID_PASSWORD_COMMAND", "has a password's command, and SQLite takes no password")
		}
		c.databaseScope(path+".database_scope", source)
		if source.WriteURLEnv == "" && c.cfg.Mode == modeReview {
			c.warn(path+".write_url_env", "WRITEBACK_DISABLED",
				"is not set, so apply needs SYNAPSOR_DATABASE_URL or a handler")
		}
		if member.member("ssl") != nil {
			c.warn(path+".ssl", "SSL_KEY_IGNORED",
				"has no effect; a remote database gets verified TLS unless its URL says otherwise")
		}
	}
}

// passwordCommand takes the start that its two keys share, and the variables that the MCP server must not read.
func (c *configCheck) passwordCommand(keyStart, variable string, passed []string, forbidden map[string]bool) {
	switch {
	case variable == "" && passed != nil:
		c.fail(keyStart+"_password_pass_env", "INVALID_PASSWORD_COMMAND", "has no command to pass them to")
	case variable != "" && forbidden[variable]:
		c.fail(keyStart+"_password_command_env", "SHARED_CREDENTIAL", alsoAWriteVariable)
	case slices.ContainsFunc(passed, func(name string) bool { return forbidden[name] }):
		c.fail(keyStart+"_password_pass_env", "SHARED_CREDENTIAL", "names one that %s", alsoAWriteVariable)
	}
}

func (c *configCheck) context(path string, context contextConfig) {
	c.contextVariables(path, context)
	switch context.Provider {
	case "static_dev":
		c.warn(path+".provider", "STATIC_DEV_CONTEXT",
			"static_dev fixes the tenant in this file; use environment in production")
	case providerClaims:
		c.claimsContext(path, context)
	case "cloud_session":
		c.warn(path+".provider", "TRUSTED_CONTEXT_UNSUPPORTED",
			"is not supported, so every call will be refused")
	}
}

// contextVariables keeps a pasted secret out of the config, and a credential out of the trusted values.
func (c *configCheck) contextVariables(path string, context contextConfig) {
	for _, key := range sortedKeys(context.Values) {
		switch variable := context.Values[key].text; {
		case !strings.HasSuffix(key, "_env"):
		case !isIdentifier(variable):
			c.fail(path+".values."+key, "INVALID_CONTEXT_VALUES", "must be the name of a variable, not its value")
		case c.isCredential(variable):
			c.fail(path+".values."+key, "INVALID_CONTEXT_VALUES", "names a credential, which is no trusted value")
		}
	}
}

// credentials names the variables that hold a database's URL, or a handler's address or secret. Only their
// names are compared here.
func (cfg *config) credentials() []string {
	credentials := []string{defaultWriteURLEnv, fallbackWriteURLEnv, cfg.Storage.PostgresURLEnv, tokenSecretEnv}
	for _, source := range cfg.Sources {
		credentials = append(credentials, source.ReadURLEnv, source.WriteURLEnv)
		credentials = append(credentials, source.ReadPasswordCommandEnv, source.WritePasswordCommandEnv)
	}
	credentials = append(credentials, cfg.Storage.PasswordCommandEnv)
	for _, executor := range append(slices.Collect(maps.Values(cfg.Executors)), cfg.Notify) {
		credentials = append(credentials, executor.URLEnv, executor.CommandEnv)
		credentials = append(credentials, executor.Auth.TokenEnv, executor.SigningSecretEnv)
	}
	return append(credentials, cfg.SessionAuth.variables()...)
}

func (c *configCheck) isCredential(variable string) bool {
	return slices.Contains(c.cfg.credentials(), variable)
}

func (c *configCheck) storage() {
	ledger := c.cfg.Storage.PostgresURLEnv
	writesWithIt := func(source sourceConfig) bool {
		return ledger == cmp.Or(source.WriteURLEnv, fallbackWriteURLEnv) || ledger == source.WritePasswordCommandEnv
	}
	switch {
	case ledger == "" && c.cfg.Storage.PasswordCommandEnv != "":
		c.fail("$.storage.postgres_password_command_env", "INVALID_STORAGE", "goes with postgres_url_env")
	case ledger == "":
	case c.cfg.Storage.SQLitePath != "":
		c.fail("$.storage", "INVALID_STORAGE", "takes sqlite_path or postgres_url_env, not both")
	case slices.ContainsFunc(slices.Collect(maps.Values(c.cfg.Sources)), writesWithIt):
		c.fail("$.storage.postgres_url_env", "INVALID_STORAGE", alsoAWriteVariable)
	}
}

func (c *configCheck) runners() {
	for i, runner := range c.cfg.Runners {
		path := fmt.Sprintf("$.runners[%d]", i)
		checkDeclared(c, path+".source", "UNKNOWN_SOURCE", runner.Source, "sources", c.cfg.Sources)
		clashes := func(other runnerConfig) bool {
			return other.Name == runner.Name || other.TokenHash == runner.TokenHash
		}
		if slices.ContainsFunc(c.cfg.Runners[:i], clashes) {
			c.fail(path, "INVALID_RUNNER", "has the name or the token of an earlier runner")
		}
	}
}

func (c *configCheck) executors() {
	executors := map[string]executorConfig{}
	for name, executor := range c.cfg.Executors {
		executors["$.executors."+name] = executor
	}
	switch notify := c.cfg.Notify; {
	case notify.Type == executorSQL, notify.Type == executorHTTP && notify.SigningSecretEnv == "":
		c.fail("$.notify", "INVALID_NOTIFY", "is a command_handler, or an http_handler with signing_secret_env")
	case notify.Type != "":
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
		signsCommand := executor.Type == executorCommand && executor.SigningSecretEnv != ""
		if signsCommand || executor.Type == executorHTTP && executor.PassEnv != nil {
			c.fail(path, "INVALID_EXECUTOR_TYPE",
				"has a key of the other type: pass_env is for a command_handler, "+
					"signing_secret_env for an http_handler")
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
