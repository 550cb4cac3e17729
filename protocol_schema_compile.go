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
	byID map[string]*jsonValue
	refs map[*jsonValue]*url.URL
	err  error
}

// compileSchema refuses what it does not implement, since a keyword that is skipped is a check that passes.
func compileSchema(root jsonValue) (*jsonSchema, error) {
	s := &jsonSchema{root: root, targets: map[*jsonValue]*jsonValue{}, patterns: map[string]*regexp.Regexp{},
		readsSiblings: strings.Contains(root.get("$schema").text, "/draft/20")}
	c := schemaCompiler{jsonSchema: s, refs: map[*jsonValue]*url.URL{}}
	base := &url.URL{Scheme: "schema", Path: "/"}
	c.byID = map[string]*jsonValue{base.String(): &s.root}
	schemas := map[*jsonValue]bool{}
	c.walk(&s.root, base, schemas)
	for from, to := range c.refs {
		if s.targets[from] = c.find(*to); !schemas[s.targets[from]] {
			c.fail("refers to %s, which is not a schema in the same file", quoteName(from.get("$ref").text))
		}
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
		} else if i, err := strconv.Atoi(step); v.kind == jsonArray && err == nil && i >= 0 && i < len(v.items) {
			v = &v.items[i]
		} else {
			v = v.member(strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~"))
		}
	}
	return v
}

func (c *schemaCompiler) walk(schema *jsonValue, base *url.URL, schemas map[*jsonValue]bool) {
	if schemas[schema] = true; schema.kind != jsonObject && schema.kind != jsonBool {
		c.fail("has a %s where a schema belongs", schema.kind)
		return
	}
	resolve := func(key string) *url.URL {
		address, err := base.Parse(schema.get(key).text)
		if err != nil || schema.get(key).kind != jsonString {
			c.fail("has a %s that is not a URI", key)
			return base
		}
		return address
	}
	if schema.member("$id") != nil && (c.readsSiblings || schema.member("$ref") == nil) {
		base = resolve("$id")
		c.byID[base.String()] = schema
	}
	for i := range schema.items {
		rule, ok := &schema.items[i], true
		each := func(kind jsonKind) {
			ok = rule.kind == kind
			for j := range rule.items {
				if item := &rule.items[j]; rule.name != "dependencies" || item.kind != jsonArray {
					c.walk(item, base, schemas)
				}
			}
		}
		switch rule.name {
		case "$ref":
			c.refs[schema] = resolve("$ref")
		case "properties", "definitions", "$defs", "dependencies":
			each(jsonObject)
		case "patternProperties":
			each(jsonObject)
			c.compilePatterns(rule.names()...)
		case "allOf", "anyOf", "oneOf":
			each(jsonArray)
		case "items", "additionalItems", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else":
			if rule.name == "items" && rule.kind == jsonArray {
				each(jsonArray)
			} else {
				c.walk(rule, base, schemas)
			}
		case "pattern":
			ok = rule.kind == jsonString
			c.compilePatterns(rule.text)
		case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties":
			number, isNumber := rule.decimal()
			ok = isNumber && rule.kind == jsonNumber && (rule.name != "multipleOf" || number.compare(decimal{}) > 0)
		case "type":
			for _, name := range append(rule.texts(), rule.text)[:max(len(rule.items), 1)] {
				ok = ok && slices.Contains([]string{"null", "boolean", "number", "integer", "string", "array", "object", "any"}, name)
			}
		case "required", "enum":
			ok = rule.kind == jsonArray
		case "uniqueItems":
			ok = rule.kind == jsonBool
		case "format":
			ok = rule.kind == jsonString
		case "const", "$schema", "$id", "$comment", "title", "description", "default", "examples", "readOnly", "writeOnly", "deprecated":
		default:
			if !strings.HasPrefix(rule.name, "x-") {
				c.fail("uses the keyword %s, which is not implemented", quoteName(rule.name))
			}
		}
		if !ok {
			c.fail("has a value that %s does not take", quoteName(rule.name))
		}
	}
}

func (c *schemaCompiler) compilePatterns(patterns ...string) {
	for _, pattern := range patterns {
		var err error
		if c.patterns[pattern] != nil {
			continue
		} else if c.patterns[pattern], err = regexp.Compile(pattern); err != nil {
			c.fail("has the pattern %s, which is not in RE2 syntax", quoteName(pattern))
		}
	}
}

func hasFormat(text, format string) (ok, implemented bool) {
	var err error
	switch ip, _ := netip.ParseAddr(text); format {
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
		return ip.Is4(), true
	case "ipv6":
		return ip.Is6() && ip.Zone() == "", true
	default:
		return false, false
	}
	return err == nil, true
}
