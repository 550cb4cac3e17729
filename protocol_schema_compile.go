package main

import (
	"cmp"
	"fmt"
	"net/mail"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// jsonSchema is a schema whose every keyword is understood, and whose every reference leads somewhere.
type jsonSchema struct {
	root          jsonValue
	targets       map[*jsonValue]*jsonValue // for each schema that has a $ref
	patterns      map[string]*regexp.Regexp
	readsSiblings bool // from 2019 on, the keywords beside a $ref count
	ours          bool
}

type schemaCompiler struct {
	*jsonSchema
	byID     map[string]*jsonValue
	refs     map[*jsonValue]*url.URL
	isSchema map[*jsonValue]bool
	err      error
}

// compileSchema refuses what it does not implement, since a keyword that is skipped is a check that passes.
func compileSchema(root jsonValue) (*jsonSchema, error) {
	s := &jsonSchema{
		root:          root,
		targets:       map[*jsonValue]*jsonValue{},
		patterns:      map[string]*regexp.Regexp{},
		readsSiblings: strings.Contains(root.get("$schema").text, "/draft/20"),
	}
	base := &url.URL{Scheme: "schema", Path: "/"}
	c := schemaCompiler{
		jsonSchema: s,
		byID:       map[string]*jsonValue{base.String(): &s.root},
		refs:       map[*jsonValue]*url.URL{},
		isSchema:   map[*jsonValue]bool{},
	}
	c.walk(&s.root, base)
	for from, to := range c.refs {
		target := c.find(*to)
		if !c.isSchema[target] {
			c.fail("refers to %s, which is not a schema in the same file", quoteName(from.get("$ref").text))
		}
		s.targets[from] = target
	}
	return s, c.err
}

func (c *schemaCompiler) fail(format string, args ...any) {
	c.err = cmp.Or(c.err, fmt.Errorf(format, args...))
}

func (c *schemaCompiler) find(address url.URL) *jsonValue {
	pointer := address.Fragment
	if !strings.HasPrefix(pointer, "/") {
		return c.byID[address.String()]
	}
	address.Fragment = ""
	return c.byID[address.String()].at(pointer)
}

// at follows a JSON pointer, and returns nil where it leads nowhere.
func (v *jsonValue) at(pointer string) *jsonValue {
	for _, step := range strings.Split(pointer, "/")[1:] {
		if v == nil {
			break
		}
		if i, err := strconv.Atoi(step); v.kind == jsonArray && err == nil && i >= 0 && i < len(v.items) {
			v = &v.items[i]
		} else {
			v = v.member(strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~"))
		}
	}
	return v
}

func (c *schemaCompiler) walk(schema *jsonValue, base *url.URL) {
	c.isSchema[schema] = true
	if schema.kind != jsonObject && schema.kind != jsonBool {
		c.fail("has a %s where a schema belongs", schema.kind)
		return
	}
	if id := schema.member("$id"); id != nil && (c.readsSiblings || schema.member("$ref") == nil) {
		base = c.resolve(id, base)
		c.byID[base.String()] = schema
	}
	for i := range schema.items {
		if rule := &schema.items[i]; !c.keyword(schema, rule, base) {
			c.fail("has a value that %s does not take", quoteName(rule.name))
		}
	}
}

func (c *schemaCompiler) resolve(rule *jsonValue, base *url.URL) *url.URL {
	address, err := base.Parse(rule.text)
	if err != nil || rule.kind != jsonString {
		c.fail("has a %s that is not a URI", rule.name)
		return base
	}
	return address
}

var schemaTypes = []string{"null", "boolean", "number", "integer", "string", "array", "object", "any"}

// keyword compiles one rule, and reports whether its value has the form that it needs.
func (c *schemaCompiler) keyword(schema, rule *jsonValue, base *url.URL) bool {
	switch rule.name {
	case "$ref":
		c.refs[schema] = c.resolve(rule, base)
	case "properties", "definitions", "$defs", "dependencies":
		c.walkEach(rule, base)
		return rule.kind == jsonObject
	case "patternProperties":
		c.walkEach(rule, base)
		c.compilePatterns(rule.names()...)
		return rule.kind == jsonObject
	case "allOf", "anyOf", "oneOf":
		c.walkEach(rule, base)
		return rule.kind == jsonArray
	case "items":
		if rule.kind == jsonArray {
			c.walkEach(rule, base)
		} else {
			c.walk(rule, base)
		}
	case "additionalItems", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else":
		c.walk(rule, base)
	case "pattern":
		c.compilePatterns(rule.text)
		return rule.kind == jsonString
	case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf",
		"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties":
		number, isNumber := rule.decimal()
		return isNumber && rule.kind == jsonNumber && (rule.name != "multipleOf" || number.compare(decimal{}) > 0)
	case "type":
		isUnknown := func(name string) bool { return !slices.Contains(schemaTypes, name) }
		return !slices.ContainsFunc(rule.textOrTexts(), isUnknown)
	case "required", "enum":
		return rule.kind == jsonArray
	case "uniqueItems":
		return rule.kind == jsonBool
	case "format":
		return rule.kind == jsonString
	case "const", "$schema", "$id", "$comment", "title", "description", "default", "examples",
		"readOnly", "writeOnly", "deprecated":
	default:
		if !strings.HasPrefix(rule.name, "x-") {
			c.fail("uses the keyword %s, which is not implemented", quoteName(rule.name))
		}
	}
	return true
}

func (c *schemaCompiler) walkEach(rule *jsonValue, base *url.URL) {
	for i := range rule.items {
		item := &rule.items[i]
		if listsNames := rule.name == "dependencies" && item.kind == jsonArray; !listsNames {
			c.walk(item, base)
		}
	}
}

func (c *schemaCompiler) compilePatterns(patterns ...string) {
	for _, pattern := range patterns {
		if c.patterns[pattern] != nil {
			continue
		}
		compiled, err := regexp.Compile(pattern)
		if err != nil {
			c.fail("has the pattern %s, which is not in RE2 syntax", quoteName(pattern))
		}
		c.patterns[pattern] = compiled
	}
}

func hasFormat(text, format string) (ok, implemented bool) {
	var err error
	switch format {
	case "date-time":
		_, err = time.Parse(time.RFC3339Nano, text)
	case "date":
		_, err = time.Parse(time.DateOnly, text)
	case "time":
		_, err = time.Parse(time.RFC3339Nano, "2000-01-01T"+text)
	case "email":
		address, err := mail.ParseAddress(text)
		return err == nil && address.Address == text, true
	case "uri":
		address, err := url.Parse(text)
		return err == nil && address.IsAbs() && !strings.Contains(text, " "), true
	case "uuid":
		return uuidPattern.MatchString(text), true
	case "ipv4":
		ip, err := netip.ParseAddr(text)
		return err == nil && ip.Is4(), true
	case "ipv6":
		ip, err := netip.ParseAddr(text)
		return err == nil && ip.Is6() && ip.Zone() == "", true
	default:
		return false, false
	}
	return err == nil, true
}
