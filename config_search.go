package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const (
	defaultMaxRows, mostRows = 100, 1000
)

// translation gives the only names that a search's model can see, filter on or sort by.
type translation struct {
	Properties map[string]property `json:"properties,omitzero"`
	order      []string            // as the config lists them
}

type property struct {
	Internal    string   `json:"internal,omitzero"` // a column, and after each dot a step into its JSON
	Description string   `json:"description,omitzero"`
	Operators   []string `json:"allowed_operators,omitzero"`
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
	steps := strings.Split(cmp.Or(t.Properties[name].Internal, name), ".")
	return steps[0], steps[1:]
}

func (t *translation) columns() (columns []string) {
	for _, name := range t.order {
		columns = append(columns, valueOf(t.column(name)))
	}
	return uniqueNames(columns)
}

func (p property) allows(operator string) bool {
	return p.Operators == nil || slices.Contains(p.Operators, operator) || operator == "eq" && slices.Contains(p.Operators, "is")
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
			c.fail(path+"."+key, "READ_FIELD_ON_SEARCH", "has no place in a search, which takes rules and shows translation.properties")
		}
	}
	if capability.MaxRows = cmp.Or(capability.MaxRows, defaultMaxRows); capability.MaxRows > mostRows {
		c.fail(path+".max_rows", "INVALID_MAX_ROWS", "must be at most %d; a longer result is read in pages", mostRows)
	}
	t := &capability.Translation
	if t.order = written.get("translation").get("properties").names(); t.order == nil {
		c.fail(path+".translation", "TRANSLATION_REQUIRED", "is required for a search")
	}
	for _, name := range t.order {
		at, variables := path+".translation.properties."+name, map[string]bool{}
		if !isIdentifier(valueOf(t.column(name))) {
			c.fail(at+".internal", "INVALID_TRANSLATION", "must name a column")
		}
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
	if step.Op != "" && len(step.Args) != takes && (step.Op != "get" || len(step.Args) < takes) {
		c.fail(path+".args", "INVALID_PIPELINE", "must be %s for %s", plural(takes, "argument"), step.Op)
	}
	for i, arg := range step.Args {
		at := fmt.Sprintf("%s.args[%d]", path, i)
		isStep := arg.kind == jsonNumber && allDigits(arg.text) && len(arg.text) < 10 || arg.kind == jsonString && !strings.ContainsFunc(arg.text, func(r rune) bool { return r < ' ' || r == '"' || r == '\\' })
		if name := arg.member("$var"); name != nil {
			checkDeclared(c, at, "INVALID_PIPELINE", name.text, "an earlier step's return_var", variables)
		}
		if step.Op == "get" && i > 0 && !isStep {
			c.fail(at, "INVALID_PIPELINE", "must be an index, or a key with no quote or backslash")
		} else if number, ok := arg.decimal(); arg.kind == jsonNumber && !(ok && fitsSearch(number)) {
			c.fail(at, "INVALID_PIPELINE", "must be %s", searchNumber)
		}
	}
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
		c, v, d := inner.measure()
		conditions, values, depth = conditions+c, values+v, max(depth, d)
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

func (t *translation) parseGroup(combine string, list jsonValue) (group *rule, err error) {
	group = &rule{Rules: make([]*rule, len(list.items))}
	if group.Combine, err = parseCombine(combine); err != nil {
		return nil, err
	}
	for i, item := range list.items {
		if group.Rules[i], err = t.parseRule(item); err != nil {
			return nil, err
		}
	}
	return group, nil
}

func (t *translation) parseRule(given jsonValue) (*rule, error) {
	if inner := given.get("rules"); inner.kind == jsonArray && len(inner.items) > 0 && len(given.without("combine", "rules").items) == 0 && given.get("combine").kind < jsonArray {
		return t.parseGroup(given.get("combine").text, inner)
	} else if given.kind != jsonObject || len(given.without("property", "operator", "value").items) > 0 {
		return nil, errRule.saying(`a rule is {"property", "operator", "value"}, or a group {"combine": "AND" or "OR", "rules": [one or more]}`)
	}
	r := &rule{Property: given.get("property").text, Operator: given.get("operator").text, Value: given.get("value").named("")}
	if r.Operator == "is" {
		r.Operator = "eq"
	}
	return r, t.checkCondition(r)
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
	p, count, isList := t.Properties[r.Property], len(r.values()), r.Value.kind == jsonArray
	if err := t.checkProperty(r.Property); err != nil {
		return err
	} else if !slices.Contains(ruleOperators, r.Operator) || !p.allows(r.Operator) {
		allowed := slices.DeleteFunc(slices.Clone(ruleOperators), func(operator string) bool { return !p.allows(operator) })
		return errRule.saying("%s does not take the operator %s, only %s", r.Property, quoteName(r.Operator), joinNames(allowed))
	}
	flaw := flawUnless(count == 1 && !isList, "one value; use is_null to find nulls")
	switch r.Operator {
	case "in":
		flaw = flawUnless(isList && count <= maxListValues, "a list of at most 1000 values")
	case "between":
		flaw = flawUnless(isList && count == 2, "a list of two values, the lower first")
	case "is_null", "is_not_null":
		flaw = flawUnless(r.Value.isNull(), "no value")
	}
	for _, value := range r.values() {
		if value.isNull() || value.kind >= jsonArray || len(value.text) > maxRuleText || strings.Contains(value.text, "\x00") {
			flaw = cmp.Or(flaw, "numbers, booleans, or text of at most 1000 bytes with no NUL")
		}
	}
	if flaw != "" {
		return errRule.saying("%s %s takes %s", r.Property, r.Operator, flaw)
	}
	return nil
}

type sortTerm struct {
	Property  string `json:"property"`
	Direction string `json:"direction"`
}

func (t *translation) parseSort(list jsonValue) (terms []sortTerm, err error) {
	if len(list.items) > maxSortTerms {
		return nil, errTooComplex.saying("sort takes at most %d properties", maxSortTerms)
	}
	for _, item := range list.items {
		var term sortTerm
		err := item.decodeInto(&term)
		if term.Direction = strings.ToLower(cmp.Or(term.Direction, "asc")); err != nil || len(item.without("property", "direction").items) > 0 || term.Direction != "asc" && term.Direction != "desc" {
			return nil, errRule.saying(`sort is a list of {"property", "direction": "asc" or "desc"}`)
		}
		if terms, err = append(terms, term), t.checkProperty(term.Property); err != nil {
			return nil, err
		}
	}
	return terms, nil
}

// String is the compiled form, in public names.
func (r *rule) String() string {
	if !r.isGroup() {
		words := r.Property + " " + cmp.Or(comparisons[r.Operator], strings.ToUpper(strings.ReplaceAll(r.Operator, "_", " ")))
		if r.Value.isNull() {
			return words
		}
		return words + " " + string(r.Value.appendTo(nil, false))
	}
	var parts []string
	for _, inner := range r.Rules {
		if parts = append(parts, inner.String()); inner.isGroup() && len(r.Rules) > 1 {
			parts[len(parts)-1] = "(" + parts[len(parts)-1] + ")"
		}
	}
	return cmp.Or(strings.Join(parts, " "+r.Combine+" "), "TRUE")
}
