package main

import (
	"cmp"
	"slices"
	"strings"
)

const locatorFile, locatorURL, locatorScript = "file", "remote_url", "adapter"

// locator says where a schema or a validator is. With no type, the schema stands in the config itself.
type locator struct {
	Type      string            `json:"_type"`
	Path      string            `json:"path"`
	URL       string            `json:"url"`
	Headers   map[string]string `json:"headers"`
	TTLMS     *int              `json:"ttl_ms"`
	TimeoutMS int               `json:"timeout_ms"`
	Options   struct {
		Script  string   `json:"script_path"`
		Runtime string   `json:"runtime_path"`
		PassEnv []string `json:"pass_env"`
	} `json:"options"`
}

func locatorOf(written jsonValue) (at locator) {
	if written.member("_type") != nil {
		written.decodeInto(&at) // the config's schema has checked it
	}
	return at
}

var (
	envMention  = lazyPattern(`\benv:[A-Za-z_]\w*`)
	placeholder = lazyPattern(`\{[A-Za-z_]\w*\}`)
)

// variables are all that a locator takes from the environment.
func (at locator) variables() []string {
	texts := []string{at.Path, at.URL, at.Options.Script, at.Options.Runtime}
	for _, name := range sortedKeys(at.Headers) {
		texts = append(texts, at.Headers[name])
	}
	names := slices.Clone(at.Options.PassEnv)
	for _, mention := range envMention().FindAllString(strings.Join(texts, " "), -1) {
		names = append(names, strings.TrimPrefix(mention, "env:"))
	}
	return names
}

func (cfg *config) locators() (all []locator) {
	for i := range cfg.Capabilities {
		if written := cfg.Capabilities[i].Validator; !written.isNull() {
			all = append(all, locatorOf(written))
		}
	}
	for _, types := range []map[string]draftType{cfg.Objects, cfg.EventLists} {
		for _, name := range sortedKeys(types) {
			all = append(all, locatorOf(types[name].Schema))
		}
	}
	return all
}

func (c *configCheck) locator(path string, written jsonValue, context contextConfig) {
	at := locatorOf(written)
	if _, err := compileSchema(written); at.Type == "" && !written.isNull() && err != nil {
		c.fail(path, "INVALID_SCHEMA", "%v", err)
	}
	if needs := map[string][2]string{locatorFile: {"path", at.Path}, locatorURL: {"url", at.URL}, locatorScript: {"options.script_path", at.Options.Script}}[at.Type]; needs[0] != "" && needs[1] == "" {
		c.fail(path+"."+needs[0], "INVALID_LOCATOR", "is required for the type %s", at.Type)
	}
	if placeholderInHost(at.URL) {
		c.fail(path+".url", "INVALID_LOCATOR", "has a {name} before its path, where it could choose the host")
	}
	for _, name := range placeholder().FindAllString(at.URL+" "+at.Path, -1) {
		if variable, literal := context.source(strings.Trim(name, "{}")); cmp.Or(variable, literal) == "" {
			c.fail(path, "TRUSTED_VALUE_NOT_BOUND", "%s is not bound by the context; add %s_env to its values", name, strings.Trim(name, "{}"))
		}
	}
	for _, variable := range at.variables() {
		if c.isCredential(variable) {
			c.fail(path, "INVALID_LOCATOR", "names %s, a credential that a validator must not get", variable)
		}
	}
}

// placeholderInHost reports whether a {name} comes before the end of a URL's host.
func placeholderInHost(address string) bool {
	before, _, found := strings.Cut(address, "{")
	if _, rest, hasScheme := strings.Cut(before, "://"); hasScheme {
		before = rest
	}
	return found && !strings.ContainsAny(before, "/?")
}

// draftType describes a kind of object, or the events of a kind of list.
type draftType struct {
	Description string       `json:"description,omitzero"`
	Context     string       `json:"context,omitzero"`
	Schema      jsonValue    `json:"schema,omitzero"` // a JSON Schema, or a locator of one
	Constraints []constraint `json:"constraints,omitzero"`
}

// constraint compares one field with another, or with a value.
type constraint struct {
	Field    string `json:"field"`
	Operator string `json:"operator"`
	Other    string `json:"other_field,omitzero"`
	Value    scalar `json:"value,omitzero"`
	Message  string `json:"message,omitzero"`
	Severity string `json:"severity,omitzero"`
}
