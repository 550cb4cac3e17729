package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const defaultMaxRows, mostRows = 100, 1000

// translation gives the only names that a search's model can see, filter on or sort by.
type translation struct {
	Properties map[string]property `json:"properties,omitzero"`
	order      []string            // as the config lists them
}

type property struct {
	Internal    string      `json:"internal,omitzero"` // a column, and after each dot a step into its JSON
	Type        string      `json:"type,omitzero"`     // only for the model, since listing the tools touches no source
	Description string      `json:"description,omitzero"`
	Operators   []string    `json:"allowed_operators,omitzero"`
	Labels      valueLabels `json:"labels,omitzero"`
	Transform   struct {
		Pipeline []pipelineStep `json:"pipeline,omitzero"`
	} `json:"transform,omitzero"`
}

type pipelineStep struct {
	Op        string      `json:"op"`
	Args      []jsonValue `json:"args"`
	ReturnVar string      `json:"return_var,omitzero"`
}

func (c *capability) searches() bool { return c.Kind == "search" }

func (t *translation) column(name string) (column string, path []string) {
	steps := splitPath(cmp.Or(t.Properties[name].Internal, name))
	return steps[0], steps[1:]
}

func (t *translation) columns() (columns []string) {
	for _, name := range t.order {
		columns = append(columns, valueOf(t.column(name)))
	}
	return uniqueNames(columns)
}

// typeOf is what the config says of a property's values, or else what its pipeline shows. It may be "".
func (t *translation) typeOf(name string) string {
	p := t.Properties[name]
	steps := p.Transform.Pipeline
	if _, path := t.column(name); p.Type != "" || len(steps) == 0 && len(path) == 0 {
		return p.Type
	}
	switch {
	case len(steps) == 0 || steps[len(steps)-1].Op == "get" || steps[len(steps)-1].Op == "json_parse":
		return "json"
	case comparisons[steps[len(steps)-1].Op] != "":
		return "boolean"
	}
	return "number"
}

func (t *translation) holdsJSON(name string) bool {
	_, path := t.column(name)
	return len(path) > 0 || strings.HasPrefix(strings.ToLower(t.typeOf(name)), "json")
}

func (p property) allows(operator string) bool {
	byOtherName := operator == "eq" && slices.Contains(p.Operators, "is")
	return p.Operators == nil || slices.Contains(p.Operators, operator) || byOtherName
}

// shown names what the model sees of a row.
func (c *capability) shown() []string {
	if c.searches() {
		return c.Translation.order
	}
	return c.VisibleColumns
}

func (c *configCheck) search(path string, capability *capability, written jsonValue) {
	for _, key := range []string{"args", "lookup", "visible_columns"} {
		if written.member(key) != nil {
			c.fail(path+"."+key, "READ_FIELD_ON_SEARCH",
				"has no place in a search, which takes rules and shows translation.properties")
		}
	}
	capability.MaxRows = cmp.Or(capability.MaxRows, defaultMaxRows)
	if capability.MaxRows > mostRows {
		c.fail(path+".max_rows", "INVALID_MAX_ROWS", "must be at most %d; a longer result is read in pages", mostRows)
	}
	t := &capability.Translation
	t.order = written.get("translation").get("properties").names()
	if t.order == nil {
		c.fail(path+".translation", "TRANSLATION_REQUIRED", "is required for a search")
	}
	for _, name := range t.order {
		at := path + ".translation.properties." + name
		column, keys := t.column(name)
		isOddKey := func(key string) bool { return key == "" || !isPathStep(stringScalar(key)) }
		if column == "" || slices.ContainsFunc(keys, isOddKey) {
			c.fail(at+".internal", "INVALID_TRANSLATION", "must name a column, in double quotes if it holds a dot")
		}
		c.labels(at, t.Properties[name].Labels)
		variables := map[string]bool{}
		for i, step := range t.Properties[name].Transform.Pipeline {
			c.pipelineStep(fmt.Sprintf("%s.transform.pipeline[%d]", at, i), step, variables)
			variables[step.ReturnVar] = true
		}
	}
}

func (c *configCheck) pipelineStep(path string, step pipelineStep, variables map[string]bool) {
	takes := 2
	if slices.Contains([]string{"year", "month", "day", "quarter", "json_parse"}, step.Op) {
		takes = 1
	}
	hasEnough := len(step.Args) == takes || step.Op == "get" && len(step.Args) > takes
	if step.Op != "" && !hasEnough {
		c.fail(path+".args", "INVALID_PIPELINE", "must be %s for %s", plural(takes, "argument"), step.Op)
	}
	for i, arg := range step.Args {
		at := fmt.Sprintf("%s.args[%d]", path, i)
		if name := arg.member("$var"); name != nil {
			checkDeclared(c, at, "INVALID_PIPELINE", name.text, "an earlier step's return_var", variables)
		}
		number, inRange := arg.decimal()
		switch {
		case step.Op == "get" && i > 0 && !isPathStep(arg.scalar):
			c.fail(at, "INVALID_PIPELINE", "must be an index, or a key with no quote or backslash")
		case arg.kind == jsonNumber && !(inRange && fitsSearch(number)):
			c.fail(at, "INVALID_PIPELINE", "must be %s", searchNumber)
		}
	}
}

// isPathStep accepts an index, or a key that needs no escape in a JSON path.
func isPathStep(arg scalar) bool {
	if arg.kind == jsonNumber {
		return allDigits(arg.text) && len(arg.text) < 10
	}
	isSpecial := func(r rune) bool { return r < ' ' || r == '"' || r == '\\' }
	return arg.kind == jsonString && !strings.ContainsFunc(arg.text, isSpecial)
}

// MySQL's widest decimal bounds the numbers of a search on every engine.
const searchNumber = "a number with at most 35 digits before the point and 30 after it"

func fitsSearch(d decimal) bool { return len(d.whole) <= 35 && len(d.fraction) <= 30 }

const (
	combineAnd, combineOr = "AND", "OR"

	maxCallRules    = 200    // conditions in one call
	maxListValues   = 1000   // after one "in"
	maxFilterValues = 12_000 // in a whole filter, so that its parameters fit every engine
	maxRuleDepth    = 16
	maxRuleText     = 1000
	maxSortTerms    = 4
)

var ruleOperators = []string{
	"eq", "neq", "lt", "leq", "gt", "geq", "in", "between", "like", "contains", "is_null", "is_not_null",
}

func testsEquality(operator string) bool {
	return operator == "eq" || operator == "neq" || operator == "in"
}

func testsOrder(operator string) bool {
	return slices.Contains([]string{"lt", "leq", "gt", "geq", "between"}, operator)
}

func testsNull(operator string) bool { return operator == "is_null" || operator == "is_not_null" }

var comparisons = map[string]string{"eq": "=", "neq": "<>", "lt": "<", "leq": "<=", "gt": ">", "geq": ">="}

// rule is a condition on one public property or, when Combine is set, a group of rules.
type rule struct {
	Property string    `json:"property,omitzero"`
	Operator string    `json:"operator,omitzero"`
	Value    jsonValue `json:"value,omitzero"`
	Combine  string    `json:"combine,omitzero"`
	Rules    []*rule   `json:"rules,omitzero"`
}

func (r *rule) isGroup() bool { return r.Property == "" }

func (r *rule) values() []jsonValue {
	if r.Value.kind == jsonArray || r.Value.isNull() {
		return r.Value.items
	}
	return []jsonValue{r.Value}
}

// measure counts a condition as its values, or as one if it has none.
func (r *rule) measure() (conditions, values, depth int) {
	if !r.isGroup() {
		return 1, max(len(r.Value.items), 1), 0
	}
	for _, inner := range r.Rules {
		innerConditions, innerValues, innerDepth := inner.measure()
		conditions += innerConditions
		values += innerValues
		depth = max(depth, innerDepth)
	}
	return conditions, values, depth + 1
}

func (r *rule) checkSize(mostConditions int) error {
	switch conditions, values, depth := r.measure(); {
	case conditions > mostConditions:
		return errTooComplex.saying("there are %d rules, over the limit of %d", conditions, mostConditions)
	case values > maxFilterValues:
		return errTooComplex.saying("the rules hold %d values, over the limit of %d", values, maxFilterValues)
	case depth > maxRuleDepth:
		return errTooComplex.saying("the groups are nested beyond the limit of %d", maxRuleDepth)
	}
	return nil
}

// parseRules checks the model's rules against the public names. A list means all of them.
func (t *translation) parseRules(list jsonValue) (*rule, error) {
	root, err := t.parseGroup(combineAnd, list)
	if err != nil {
		return nil, err
	}
	return root, root.checkSize(maxCallRules)
}

func parseCombine(text string) (string, error) {
	if combine := strings.ToUpper(cmp.Or(text, combineAnd)); combine == combineAnd || combine == combineOr {
		return combine, nil
	}
	return "", errRule.saying("combine must be AND or OR")
}

func (t *translation) parseGroup(combine string, list jsonValue) (*rule, error) {
	combine, err := parseCombine(combine)
	if err != nil {
		return nil, err
	}
	group := &rule{Combine: combine, Rules: make([]*rule, len(list.items))}
	for i, item := range list.items {
		group.Rules[i], err = t.parseRule(item)
		if err != nil {
			return nil, err
		}
	}
	return group, nil
}

func (t *translation) parseRule(given jsonValue) (*rule, error) {
	given, err := ruleAsMeant(given)
	if err != nil {
		return nil, err
	}
	inner, combine := given.get("rules"), given.get("combine")
	hasRules := inner.kind == jsonArray && len(inner.items) > 0
	if hasRules && combine.kind < jsonArray && hasOnlyKeys(given, "combine", "rules") {
		return t.parseGroup(combine.text, inner)
	}
	if given.kind != jsonObject || !hasOnlyKeys(given, "property", "operator", "value") {
		return nil, errRule.saying(`a rule is {"property", "operator", "value"}, ` +
			`or a group {"combine": "AND" or "OR", "rules": [one or more]}`)
	}
	r := &rule{
		Property: given.get("property").text,
		Operator: given.get("operator").text,
		Value:    given.get("value").named(""),
	}
	if r.Operator == "is" {
		r.Operator = "eq"
	}
	return r, t.checkCondition(r)
}

// valueAsJSON is the key of a rule's value as JSON text. The schema can give value only one type, and inside
// a JSON column no column's type says whether "5" is meant as a number.
const valueAsJSON = "value_json"

// ruleAsMeant drops the fields that a client has filled only because they are there, and reads what it has quoted.
func ruleAsMeant(given jsonValue) (jsonValue, error) {
	given = unquoted(given).mapItems(func(field jsonValue) jsonValue {
		if field.name == "rules" {
			return unquoted(field)
		}
		return field
	})
	operator, written := given.get("operator").text, given.get(valueAsJSON)
	takesValue := operator != "" && !testsNull(operator) && isBlank(written)
	given.items = slices.DeleteFunc(given.items, func(field jsonValue) bool {
		joinsAsUsual := field.name == "combine" && strings.EqualFold(field.text, combineAnd)
		return joinsAsUsual || isBlank(field) && !(field.name == "value" && takesValue)
	})
	if written.kind == jsonString && written.text != "" {
		var err error
		written, err = parseJSON([]byte(written.text))
		if err != nil {
			return given, errRule.saying("%s must be JSON, such as 5 or true", valueAsJSON)
		}
	}
	switch {
	case given.member(valueAsJSON) != nil && given.member("value") != nil:
		return given, errRule.saying("a rule takes value or %s, not both", valueAsJSON)
	case given.member(valueAsJSON) != nil:
		given = given.without(valueAsJSON)
		given.set("value", written)
	case operator == "in" || operator == "between":
		given.set("value", unquoted(given.get("value")))
	}
	return given, nil
}

func hasOnlyKeys(object jsonValue, names ...string) bool {
	return len(object.without(names...).items) == 0
}

// anyProperty reads rules that may be older than the config. A search checks them again.
var anyProperty = new(translation)

func (t *translation) checkProperty(name string) error {
	if _, public := t.Properties[name]; !public && (t != anyProperty || name == "") {
		return errRule.saying("there is no property %s; this tool has %s", quoteName(name), joinNames(t.order))
	}
	return nil
}

// checkCondition also holds a stored rule to today's config.
func (t *translation) checkCondition(r *rule) error {
	if err := t.checkProperty(r.Property); err != nil {
		return err
	}
	p := t.Properties[r.Property]
	if !slices.Contains(ruleOperators, r.Operator) || !p.allows(r.Operator) {
		isRefused := func(operator string) bool { return !p.allows(operator) }
		allowed := joinNames(slices.DeleteFunc(slices.Clone(ruleOperators), isRefused))
		return errRule.saying("%s does not take the operator %s, only %s", r.Property, quoteName(r.Operator), allowed)
	}
	if flaw := cmp.Or(r.countFlaw(), r.valueFlaw()); flaw != "" {
		return errRule.saying("%s %s takes %s", r.Property, r.Operator, flaw)
	}
	return nil
}

// countFlaw says how many values the operator takes, unless the condition has that many.
func (r *rule) countFlaw() string {
	count, isList := len(r.values()), r.Value.kind == jsonArray
	switch r.Operator {
	case "in":
		return flawUnless(isList && count <= maxListValues, "a list of at most 1000 values")
	case "between":
		return flawUnless(isList && count == 2, "a list of two values, the lower first")
	case "is_null", "is_not_null":
		return flawUnless(r.Value.isNull(), "no value")
	}
	return flawUnless(count == 1 && !isList, "one value; use is_null to find nulls")
}

func (r *rule) valueFlaw() string {
	for _, value := range r.values() {
		isScalar := !value.isNull() && value.kind < jsonArray
		if !isScalar || len(value.text) > maxRuleText || strings.Contains(value.text, "\x00") {
			return "numbers, booleans, or text of at most 1000 bytes with no NUL"
		}
	}
	return ""
}

type sortTerm struct {
	Property  string `json:"property"`
	Direction string `json:"direction"`
}

// parseSort leaves the names to the search, since a summary has its own.
func parseSort(list jsonValue) (terms []sortTerm, err error) {
	if len(list.items) > maxSortTerms {
		return nil, errTooComplex.saying("sort takes at most %d properties", maxSortTerms)
	}
	for _, item := range list.items {
		var term sortTerm
		err := item.decodeInto(&term)
		term.Direction = strings.ToLower(cmp.Or(term.Direction, "asc"))
		hasDirection := term.Direction == "asc" || term.Direction == "desc"
		if err != nil || !hasOnlyKeys(item, "property", "direction") || !hasDirection {
			return nil, errRule.saying(`sort is a list of {"property", "direction": "asc" or "desc"}`)
		}
		terms = append(terms, term)
	}
	return terms, nil
}

// String is the compiled form, in public names.
func (r *rule) String() string {
	if !r.isGroup() {
		inWords := strings.ToUpper(strings.ReplaceAll(r.Operator, "_", " "))
		test := r.Property + " " + cmp.Or(comparisons[r.Operator], inWords)
		if r.Value.isNull() {
			return test
		}
		return test + " " + string(r.Value.appendTo(nil, false))
	}
	var parts []string
	for _, inner := range r.Rules {
		part := inner.String()
		if inner.isGroup() && len(r.Rules) > 1 {
			part = "(" + part + ")"
		}
		parts = append(parts, part)
	}
	return cmp.Or(strings.Join(parts, " "+r.Combine+" "), "TRUE")
}

// The rest says where validators and schemas are. It also holds the shape of a draft's type,
// so that a build without drafts can read a config that has one, and refuse it.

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
	if at.Type == "" && !written.isNull() {
		if _, err := compileSchema(written); err != nil {
			c.fail(path, "INVALID_SCHEMA", "%v", err)
		}
	}
	if key := at.missingKey(); key != "" {
		c.fail(path+"."+key, "INVALID_LOCATOR", "is required for the type %s", at.Type)
	}
	if placeholderInHost(at.URL) {
		c.fail(path+".url", "INVALID_LOCATOR", "has a {name} before its path, where it could choose the host")
	}
	for _, mention := range placeholder().FindAllString(at.URL+" "+at.Path, -1) {
		name := strings.Trim(mention, "{}")
		if !context.binds(name) {
			c.fail(path, "TRUSTED_VALUE_NOT_BOUND",
				"%s is not bound by the context; add %s to its values", mention, context.bindingKey(name))
		}
	}
	for _, variable := range at.variables() {
		if c.isCredential(variable) {
			c.fail(path, "INVALID_LOCATOR", "names %s, a credential that a validator must not get", variable)
		}
	}
}

// missingKey names the key that a locator of its type needs, if it lacks it.
func (at locator) missingKey() string {
	switch {
	case at.Type == locatorFile && at.Path == "":
		return "path"
	case at.Type == locatorURL && at.URL == "":
		return "url"
	case at.Type == locatorScript && at.Options.Script == "":
		return "options.script_path"
	}
	return ""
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
