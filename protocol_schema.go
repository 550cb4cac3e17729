package main

import (
	"cmp"
	"embed"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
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
	walker := jsonWalker{text: string(schemaText(name))}
	return validateSchema(walker.value(1), document)
}

// validateSchema returns every violation. Besides JSON Schema's keywords it reads
// three notes: x-code names the error, x-missing names it for an absent or empty
// value, and x-expect says a pattern in words.
func validateSchema(schema jsonValue, document *jsonValue) []violation {
	check := schemaCheck{root: schema, patterns: map[string]*regexp.Regexp{}}
	check.value(schema, document, "$", "INVALID_VALUE")
	return check.found
}

type schemaCheck struct {
	root     jsonValue
	patterns map[string]*regexp.Regexp
	found    []violation
}

func (c *schemaCheck) value(schema jsonValue, v *jsonValue, path, code string) {
	code = cmp.Or(schema.get("x-code").text, code)
	if schema.scalar == boolScalar(false) {
		c.found = append(c.found, violation{path, code, "is not allowed", v})
	}
	empty := v.kind == jsonString && v.text == "" || v.kind >= jsonArray && len(v.items) == 0
	for _, rule := range schema.items {
		if problem := c.keyword(schema, rule, v, path, code); problem != "" {
			if empty {
				code = cmp.Or(schema.get("x-missing").text, code)
			}
			c.found = append(c.found, violation{path, code, problem, v})
			return
		}
	}
	switch v.kind {
	case jsonObject:
		c.members(schema, v, path, code)
	case jsonArray:
		if each := schema.member("items"); each != nil {
			for i := range v.items {
				c.value(*each, &v.items[i], path+"["+strconv.Itoa(i)+"]", code)
			}
		}
	}
}

// keyword says what is wrong with v under one rule, or "".
func (c *schemaCheck) keyword(schema, rule jsonValue, v *jsonValue, path, code string) string {
	unless := func(ok bool, problem string) string {
		if ok {
			return ""
		}
		return problem
	}
	atLeast := func(kind jsonKind, size int, unit string) string {
		if limit, _ := strconv.Atoi(rule.text); v.kind != kind || size >= limit {
			return ""
		}
		return cmp.Or(unless(size > 0, "must not be empty"), "must have at least "+rule.text+" "+unit)
	}
	switch rule.name {
	case "$ref":
		target := c.root
		for _, step := range strings.Split(rule.text, "/")[1:] {
			target = target.get(step)
		}
		if target.isNull() {
			return "has a schema that refers to nothing: " + rule.text
		}
		c.value(target, v, path, code)
	case "type":
		types := []string{rule.text}
		if rule.kind == jsonArray {
			types = rule.texts()
		}
		number, isNumber := v.decimal()
		isInteger := v.kind == jsonNumber && isNumber && number.fraction == ""
		if isInteger && slices.Contains(types, "integer") {
			v.text = number.String() // so that 500.0 can go into an int
		} else if !slices.Contains(types, v.kind.String()) {
			return "must be of type " + strings.Join(types, " or ") + ", not " + v.kind.String()
		}
	case "const":
		if !sameJSON(rule, *v) {
			return "must be " + rule.scalar.String()
		}
	case "enum":
		if !slices.ContainsFunc(rule.items, func(option jsonValue) bool { return sameJSON(option, *v) }) {
			return "must be one of " + strings.Join(rule.texts(), ", ") + suggestion(v.text, rule.texts())
		}
	case "minLength":
		return atLeast(jsonString, utf8.RuneCountInString(v.text), "characters")
	case "minItems":
		return atLeast(jsonArray, len(v.items), "items")
	case "minProperties":
		return atLeast(jsonObject, len(v.items), "keys")
	case "uniqueItems":
		seen := map[string]bool{}
		for _, item := range v.items {
			seen[string(item.appendTo(nil, true))] = true
		}
		return unless(v.kind != jsonArray || rule.text != "true" || len(seen) == len(v.items), "lists an item twice")
	case "pattern":
		if c.patterns[rule.text] == nil {
			c.patterns[rule.text] = regexp.MustCompile(rule.text)
		}
		if v.kind == jsonString && !c.patterns[rule.text].MatchString(v.text) {
			return "must be " + cmp.Or(schema.get("x-expect").text, "text that matches "+rule.text)
		}
	case "format":
		_, err := time.Parse(time.RFC3339Nano, v.text)
		return unless(v.kind != jsonString || rule.text != "date-time" || err == nil, "must be an RFC 3339 time, such as 2027-01-15T09:30:00Z")
	case "minimum", "maximum":
		limit, _ := rule.decimal()
		number, ok := v.decimal()
		if rule.name == "minimum" {
			return unless(v.kind != jsonNumber || ok && number.compare(limit) >= 0, "must be at least "+rule.text)
		}
		return unless(v.kind != jsonNumber || ok && number.compare(limit) <= 0, "must be at most "+rule.text)
	case "oneOf":
		fits := 0
		for _, option := range rule.items {
			trial := schemaCheck{root: c.root, patterns: c.patterns}
			if trial.value(option, v, path, code); len(trial.found) == 0 {
				fits++
			}
		}
		return unless(fits == 1, "must be "+cmp.Or(schema.get("x-expect").text, "exactly one of its allowed forms"))
	case "properties", "required", "additionalProperties", "propertyNames", "items": // see value and members
	case "$schema", "$id", "$defs", "title", "description", "default", "x-code", "x-missing", "x-expect":
	default:
		return fmt.Sprintf("has a schema that uses %q, which is not implemented", rule.name)
	}
	return ""
}

func (c *schemaCheck) members(schema jsonValue, object *jsonValue, path, code string) {
	known := schema.get("properties")
	for _, name := range schema.get("required").texts() {
		if object.member(name) == nil {
			rules := known.get(name)
			missing := cmp.Or(rules.get("x-missing").text, rules.get("x-code").text, code)
			c.found = append(c.found, violation{path + "." + name, missing, "is required", nil})
		}
	}
	names, others := schema.member("propertyNames"), schema.member("additionalProperties")
	if known.isNull() && names == nil && others == nil {
		return
	}
	for i := range object.items {
		member := &object.items[i]
		memberPath := path + "." + member.name
		if names != nil {
			c.value(*names, &jsonValue{scalar: stringScalar(member.name)}, memberPath, code)
		}
		if rules := known.member(member.name); rules != nil {
			c.value(*rules, member, memberPath, code)
		} else if others != nil && others.scalar == boolScalar(false) {
			c.found = append(c.found, violation{memberPath, codeUnknownField, "is not a known key" + suggestion(member.name, known.names()), member})
		} else if others != nil {
			c.value(*others, member, memberPath, code)
		}
	}
}

func (v jsonValue) texts() (texts []string) {
	for _, item := range v.items {
		texts = append(texts, item.text)
	}
	return texts
}

func (v jsonValue) names() (names []string) {
	for _, member := range v.items {
		names = append(names, member.name)
	}
	return names
}

// sameJSON compares by value: 1 and 1.0 are the same, 1 and "1" are not.
func sameJSON(a, b jsonValue) bool {
	if a.kind == jsonNumber && b.kind == jsonNumber && a.text != b.text {
		x, xOK := a.decimal()
		y, yOK := b.decimal()
		return xOK && yOK && x == y
	}
	return a.scalar == b.scalar && slices.EqualFunc(a.inCanonicalOrder(), b.inCanonicalOrder(), func(x, y jsonValue) bool {
		return x.name == y.name && sameJSON(x, y)
	})
}
