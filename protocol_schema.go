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

	node *jsonValue // the offending value, if it is there
}

func (v violation) String() string { return v.Path + ": " + v.Message }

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
	if check.value(&s.root, document, "$", "INVALID_VALUE"); check.gaveUp != "" {
		return []violation{{"$", "INVALID_VALUE", "could not be checked: " + check.gaveUp, nil}}
	} else if len(check.found) == 0 {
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
	if c.steps++; c.depth > maxSchemaDepth || c.steps > maxSchemaSteps {
		c.gaveUp = "the schema loops, or takes too many steps"
	}
	if c.gaveUp != "" {
		return
	}
	c.depth++
	defer func() { c.depth-- }()
	code = cmp.Or(schema.get("x-code").text, code)
	if schema.scalar == boolScalar(false) {
		c.found = append(c.found, violation{path, code, "is not allowed", v})
	} else if target := c.targets[schema]; target != nil {
		if c.value(target, v, path, code); !c.readsSiblings {
			return
		}
	}
	for i := range schema.items {
		problem := c.keyword(schema, &schema.items[i], v, path, code)
		if problem == "" {
			continue
		} else if v.kind == jsonString && v.text == "" || v.kind >= jsonArray && len(v.items) == 0 {
			code = cmp.Or(schema.get("x-missing").text, code)
		}
		if reason := schema.get("description").text; reason != "" && !c.ours {
			problem += " (" + reason + ")"
		}
		c.found = append(c.found, violation{path, code, problem, v})
		return
	}
	if v.kind == jsonObject {
		c.members(schema, v, path, code)
	} else if each := schema.member("items"); v.kind == jsonArray && each != nil {
		for i := range v.items {
			rules := each
			if each.kind == jsonArray && i < len(each.items) {
				rules = &each.items[i]
			} else if each.kind == jsonArray {
				rules = cmp.Or(schema.member("additionalItems"), new(jsonValue))
			}
			c.value(rules, &v.items[i], path+"["+strconv.Itoa(i)+"]", code)
		}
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
		types := []string{rule.text}
		if rule.kind == jsonArray {
			types = rule.texts()
		}
		if number, ok := v.decimal(); ok && v.kind == jsonNumber && number.fraction == "" && slices.Contains(types, "integer") {
			if c.ours {
				v.text = number.String() // so that 500.0 can go into an int
			}
		} else if !slices.Contains(types, v.kind.String()) && !slices.Contains(types, "any") {
			return "must be of type " + strings.Join(types, " or ") + ", not " + v.kind.String()
		}
	case "const":
		if !sameJSON(*rule, *v) {
			return "must be " + string(marshal(rule))
		}
	case "enum":
		if !slices.ContainsFunc(rule.items, func(option jsonValue) bool { return sameJSON(option, *v) }) {
			return "must be one of " + strings.Join(rule.texts(), ", ") + suggestion(v.text, rule.texts())
		}
	case "minLength", "maxLength":
		return sizeFlaw(rule, v.kind == jsonString, utf8.RuneCountInString(v.text), "characters")
	case "minItems", "maxItems":
		return sizeFlaw(rule, v.kind == jsonArray, len(v.items), "items")
	case "minProperties", "maxProperties":
		return sizeFlaw(rule, v.kind == jsonObject, len(v.items), "keys")
	case "uniqueItems":
		seen := map[string]bool{}
		for _, item := range v.items {
			seen[string(item.normalized().appendTo(nil, true))] = true
		}
		return flawUnless(v.kind != jsonArray || rule.text != "true" || len(seen) == len(v.items), "lists an item twice")
	case "contains":
		return flawUnless(v.kind != jsonArray || slices.ContainsFunc(v.items, func(item jsonValue) bool { return c.fits(rule, &item) }), "lacks a required kind of item")
	case "pattern":
		if v.kind == jsonString && !c.patterns[rule.text].MatchString(v.text) {
			return "must be " + cmp.Or(schema.get("x-expect").text, "text that matches "+rule.text)
		}
	case "format":
		if v.kind != jsonString {
			return ""
		} else if ok, implemented := hasFormat(v.text, rule.text); !implemented {
			c.gaveUp = "the format " + quoteName(rule.text) + " is not implemented"
		} else if !ok {
			return cmp.Or(flawUnless(rule.text != "date-time", "must be an RFC 3339 time, such as 2027-01-15T09:30:00Z"), "must have the format "+rule.text)
		}
	case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf":
		if v.kind == jsonNumber {
			return c.numberFlaw(rule, v)
		}
	case "allOf":
		for i := range rule.items {
			c.value(&rule.items[i], v, path, code)
		}
	case "anyOf", "oneOf":
		fits := 0
		for i := range rule.items {
			if c.fits(&rule.items[i], v) {
				fits++
			}
		}
		if rule.name == "anyOf" {
			return flawUnless(fits > 0, "must be in one of its allowed forms")
		}
		return flawUnless(fits == 1, "must be "+cmp.Or(schema.get("x-expect").text, "exactly one of its allowed forms"))
	case "not":
		return flawUnless(!c.fits(rule, v), "is not allowed")
	case "if":
		if branch := schema.member(choose(c.fits(rule, v), "then", "else")); branch != nil {
			c.value(branch, v, path, code)
		}
	case "dependencies":
		for i := range rule.items {
			if needs := &rule.items[i]; v.member(needs.name) != nil && needs.kind == jsonArray {
				c.required(schema, needs.texts(), v, path, code)
			} else if v.member(needs.name) != nil {
				c.value(needs, v, path, code)
			}
		}
	}
	return ""
}

func sizeFlaw(rule *jsonValue, applies bool, size int, unit string) string {
	limit, _ := rule.decimal()
	switch order := valueOf(parseDecimal(strconv.Itoa(size))).compare(limit); {
	case applies && order < 0 && strings.HasPrefix(rule.name, "min"):
		return cmp.Or(flawUnless(size > 0, "must not be empty"), "must have at least "+rule.text+" "+unit)
	case applies && order > 0 && strings.HasPrefix(rule.name, "max"):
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
			c.found = append(c.found, violation{path + "." + name, missing, "is required", nil})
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
		memberPath, rules := path+"."+member.name, known.member(member.name)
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
		if rules != nil || others == nil {
			continue
		} else if others.scalar == boolScalar(false) {
			c.found = append(c.found, violation{memberPath, codeUnknownField, "is not a known key" + suggestion(member.name, known.names()), member})
		} else {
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
