package main

import (
	"cmp"
	"embed"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"
)

//go:embed schemas/*.json
var schemaFiles embed.FS

func schemaText(name string) []byte {
	data, err := schemaFiles.ReadFile("schemas/" + name + ".schema.json")
	if err != nil {
		panic(err)
	}
	return data
}

// violation is one way in which a document breaks its rules. It quotes no value.
type violation struct {
	Path    string `json:"path"`
	Code    string `json:"code"`
	Message string `json:"message"`
	Tool    string `json:"tool,omitempty"` // the capability that a config's warning is about

	node *jsonValue // the offending value, if it is there
}

func (v violation) String() string {
	if v.Tool == "" {
		return v.Path + ": " + v.Message
	}
	_, key, _ := strings.Cut(v.Path, "].")
	return strings.TrimSpace(v.Tool+" "+key) + ": " + v.Message
}

const codeUnknownField = "UNKNOWN_FIELD"

// checkSchema validates a document against one of the embedded schemas.
func checkSchema(name string, document *jsonValue) []violation {
	return embeddedSchema(name).validate(document)
}

var compiledSchemas sync.Map

func embeddedSchema(name string) *jsonSchema {
	if s, ok := compiledSchemas.Load(name); ok {
		return s.(*jsonSchema)
	}
	walker := jsonWalker{text: string(schemaText(name)), room: maxValues, nesting: maxNesting}
	s, err := compileSchema(walker.value(1))
	if err != nil {
		panic(err)
	}
	s.ours = true
	compiledSchemas.Store(name, s)
	return s
}

// validate returns every violation. Besides draft-07's keywords it reads three notes: x-code
// names the error, x-missing names it for an absent or empty value, and x-expect says a pattern in words.
func (s *jsonSchema) validate(document *jsonValue) []violation {
	check := schemaCheck{jsonSchema: s}
	check.value(&s.root, document, "$", "INVALID_VALUE")
	if check.gaveUp != "" {
		return []violation{{Path: "$", Code: "INVALID_VALUE", Message: "could not be checked: " + check.gaveUp}}
	}
	if len(check.found) == 0 {
		return nil
	}
	return check.found
}

type schemaCheck struct {
	*jsonSchema
	found        []violation
	depth, steps int
	gaveUp       string // kept apart from found, which a "not" would turn into a pass
}

const maxSchemaDepth, maxSchemaSteps = 1000, 5_000_000

func (c *schemaCheck) value(schema, v *jsonValue, path, code string) {
	c.steps++
	if c.depth > maxSchemaDepth || c.steps > maxSchemaSteps {
		c.gaveUp = "the schema loops, or takes too many steps"
	}
	if c.gaveUp != "" {
		return
	}
	c.depth++
	defer func() { c.depth-- }()
	code = cmp.Or(schema.get("x-code").text, code)
	if schema.scalar == boolScalar(false) {
		c.report(v, path, code, "is not allowed")
		return
	}
	if target := c.targets[schema]; target != nil {
		c.value(target, v, path, code)
		if !c.readsSiblings {
			return
		}
	}
	for i := range schema.items {
		if problem := c.keyword(schema, &schema.items[i], v, path, code); problem != "" {
			c.reportWithNotes(schema, v, path, code, problem)
			return
		}
	}
	switch v.kind {
	case jsonObject:
		c.members(schema, v, path, code)
	case jsonArray:
		c.listItems(schema, v, path, code)
	}
}

func (c *schemaCheck) report(v *jsonValue, path, code, problem string) {
	c.found = append(c.found, violation{Path: path, Code: code, Message: problem, node: v})
}

// reportWithNotes uses the schema's code for an empty value, and the description in a schema that is not ours.
func (c *schemaCheck) reportWithNotes(schema, v *jsonValue, path, code, problem string) {
	isEmpty := v.kind == jsonString && v.text == "" || v.kind >= jsonArray && len(v.items) == 0
	if isEmpty {
		code = cmp.Or(schema.get("x-missing").text, code)
	}
	if reason := schema.get("description").text; reason != "" && !c.ours {
		problem += " (" + reason + ")"
	}
	c.report(v, path, code, problem)
}

func (c *schemaCheck) listItems(schema, list *jsonValue, path, code string) {
	each := schema.member("items")
	if each == nil {
		return
	}
	for i := range list.items {
		var rules *jsonValue
		switch {
		case each.kind != jsonArray:
			rules = each
		case i < len(each.items):
			rules = &each.items[i]
		default:
			rules = cmp.Or(schema.member("additionalItems"), new(jsonValue))
		}
		c.value(rules, &list.items[i], path+"["+strconv.Itoa(i)+"]", code)
	}
}

// fits tries a schema and reports nothing.
func (c *schemaCheck) fits(schema, v *jsonValue) bool {
	before := len(c.found)
	c.value(schema, v, "", "")
	defer func() { c.found = c.found[:before] }()
	return len(c.found) == before
}

func flawUnless(ok bool, flaw string) string {
	if ok {
		return ""
	}
	return flaw
}

// keyword says what is wrong with v under one rule, or "".
func (c *schemaCheck) keyword(schema, rule, v *jsonValue, path, code string) string {
	switch rule.name {
	case "type":
		return c.typeFlaw(rule, v)
	case "const":
		if !sameJSON(*rule, *v) {
			return "must be " + string(marshal(rule))
		}
	case "enum":
		if !slices.ContainsFunc(rule.items, func(option jsonValue) bool { return sameJSON(option, *v) }) {
			return "must be one of " + joinNames(rule.texts()) + suggestion(v.text, rule.texts())
		}
	case "minLength", "maxLength":
		return sizeFlaw(rule, v.kind == jsonString, utf8.RuneCountInString(v.text), "characters")
	case "minItems", "maxItems":
		return sizeFlaw(rule, v.kind == jsonArray, len(v.items), "items")
	case "minProperties", "maxProperties":
		return sizeFlaw(rule, v.kind == jsonObject, len(v.items), "keys")
	case "uniqueItems":
		if v.kind == jsonArray && rule.text == "true" && repeatsAnItem(v) {
			return "lists an item twice"
		}
	case "contains":
		fits := func(item jsonValue) bool { return c.fits(rule, &item) }
		if v.kind == jsonArray && !slices.ContainsFunc(v.items, fits) {
			return "lacks a required kind of item"
		}
	case "pattern":
		if v.kind == jsonString && !c.patterns[rule.text].MatchString(v.text) {
			return "must be " + cmp.Or(schema.get("x-expect").text, "text that matches "+rule.text)
		}
	case "format":
		if v.kind == jsonString {
			return c.formatFlaw(rule.text, v.text)
		}
	case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf":
		if v.kind == jsonNumber {
			return c.numberFlaw(rule, v)
		}
	case "allOf":
		for i := range rule.items {
			c.value(&rule.items[i], v, path, code)
		}
	case "anyOf":
		return flawUnless(c.countFits(rule.items, v) > 0, "must be in one of its allowed forms")
	case "oneOf":
		if c.countFits(rule.items, v) != 1 {
			return "must be " + cmp.Or(schema.get("x-expect").text, "exactly one of its allowed forms")
		}
	case "not":
		return flawUnless(!c.fits(rule, v), "is not allowed")
	case "if":
		branch := schema.member("else")
		if c.fits(rule, v) {
			branch = schema.member("then")
		}
		if branch != nil {
			c.value(branch, v, path, code)
		}
	case "dependencies":
		c.dependencies(schema, rule, v, path, code)
	}
	return ""
}

func (c *schemaCheck) typeFlaw(rule, v *jsonValue) string {
	types := rule.textOrTexts()
	if v.kind == jsonNumber && slices.Contains(types, "integer") {
		if number, ok := v.decimal(); ok && number.fraction == "" {
			if c.ours {
				v.text = number.String() // so that 500.0 can go into an int
			}
			return ""
		}
	}
	if slices.Contains(types, v.kind.String()) || slices.Contains(types, "any") {
		return ""
	}
	return "must be of type " + strings.Join(types, " or ") + ", not " + v.kind.String()
}

func (v *jsonValue) textOrTexts() []string {
	if v.kind == jsonArray && len(v.items) > 0 {
		return v.texts()
	}
	return []string{v.text}
}

func repeatsAnItem(list *jsonValue) bool {
	seen := map[string]bool{}
	for _, item := range list.items {
		seen[string(item.normalized().appendTo(nil, true))] = true
	}
	return len(seen) < len(list.items)
}

func (c *schemaCheck) formatFlaw(format, text string) string {
	ok, implemented := hasFormat(text, format)
	switch {
	case !implemented:
		c.gaveUp = "the format " + quoteName(format) + " is not implemented"
		return ""
	case ok:
		return ""
	case format == "date-time":
		return "must be an RFC 3339 time, such as 2027-01-15T09:30:00Z"
	}
	return "must have the format " + format
}

func (c *schemaCheck) countFits(schemas []jsonValue, v *jsonValue) (count int) {
	for i := range schemas {
		if c.fits(&schemas[i], v) {
			count++
		}
	}
	return count
}

func (c *schemaCheck) dependencies(schema, rule, object *jsonValue, path, code string) {
	for i := range rule.items {
		needs := &rule.items[i]
		if object.member(needs.name) == nil {
			continue
		}
		if needs.kind == jsonArray {
			c.required(schema, needs.texts(), object, path, code)
		} else {
			c.value(needs, object, path, code)
		}
	}
}

func sizeFlaw(rule *jsonValue, applies bool, size int, unit string) string {
	if !applies {
		return ""
	}
	limit, _ := rule.decimal() // compileSchema has checked it
	order := valueOf(parseDecimal(strconv.Itoa(size))).compare(limit)
	isMinimum := strings.HasPrefix(rule.name, "min")
	switch {
	case isMinimum && order < 0 && size == 0:
		return "must not be empty"
	case isMinimum && order < 0:
		return "must have at least " + rule.text + " " + unit
	case !isMinimum && order > 0:
		return "must have at most " + rule.text + " " + unit
	}
	return ""
}

func (c *schemaCheck) numberFlaw(rule, v *jsonValue) string {
	limit, _ := rule.decimal()
	number, ok := v.decimal()
	if !ok || len(v.text) > 2*maxExponent {
		c.gaveUp = "a number is out of range"
		return ""
	}
	switch order := number.compare(limit); rule.name {
	case "minimum":
		return flawUnless(order >= 0, "must be at least "+rule.text)
	case "maximum":
		return flawUnless(order <= 0, "must be at most "+rule.text)
	case "exclusiveMinimum":
		return flawUnless(order > 0, "must be more than "+rule.text)
	case "exclusiveMaximum":
		return flawUnless(order < 0, "must be less than "+rule.text)
	}
	return flawUnless(new(big.Rat).Quo(number.rat(), limit.rat()).IsInt(), "must be a multiple of "+rule.text)
}

func (c *schemaCheck) required(schema *jsonValue, names []string, object *jsonValue, path, code string) {
	for _, name := range names {
		if object.member(name) == nil {
			rules := schema.get("properties").get(name)
			missing := cmp.Or(rules.get("x-missing").text, rules.get("x-code").text, code)
			c.report(nil, path+"."+name, missing, "is required")
		}
	}
}

func (c *schemaCheck) members(schema, object *jsonValue, path, code string) {
	c.required(schema, schema.get("required").texts(), object, path, code)
	known, patterned := schema.get("properties"), schema.get("patternProperties").items
	names, others := schema.member("propertyNames"), schema.member("additionalProperties")
	if known.isNull() && patterned == nil && names == nil && others == nil {
		return
	}
	for i := range object.items {
		member := &object.items[i]
		memberPath := path + "." + member.name
		rules := known.member(member.name)
		if names != nil {
			c.value(names, &jsonValue{scalar: stringScalar(member.name)}, memberPath, code)
		}
		if rules != nil {
			c.value(rules, member, memberPath, code)
		}
		for j := range patterned {
			if c.patterns[patterned[j].name].MatchString(member.name) {
				rules = &patterned[j]
				c.value(rules, member, memberPath, code)
			}
		}
		switch {
		case rules != nil || others == nil:
		case others.scalar == boolScalar(false):
			c.report(member, memberPath, codeUnknownField, "is not a known key"+suggestion(member.name, known.names()))
		default:
			c.value(others, member, memberPath, code)
		}
	}
}

func joinViolations(found []violation) string {
	var parts []string
	for _, v := range found[:min(len(found), 10)] {
		parts = append(parts, v.String())
	}
	if len(found) > len(parts) {
		parts = append(parts, "and more")
	}
	return strings.Join(parts, "; ")
}
