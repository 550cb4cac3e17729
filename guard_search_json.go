package main

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf16"
)

// This file looks inside JSON documents, for a search's rules and pipelines.

// isDocument is true of a JSON column as it stands, with no path into it.
func (o operand) isDocument() bool {
	return o.column != nil && containsFold([]string{"json", "jsonb"}, o.column.typeName)
}

// documentCondition never compares a document's text, which has many spellings.
func (p *searchPlan) documentCondition(o operand, operator string, values []jsonValue) (sqlPart, string) {
	if operator != "contains" {
		return sqlPart{}, "a property that is not a JSON document; use contains to find an element or a piece of text"
	}
	return p.jsonContains(p.document(o), values[0])
}

// document is a column, or text, as JSON. It is null where the text is not JSON.
func (p *searchPlan) document(o operand) sqlPart {
	switch {
	case o.column != nil && o.column.typeName == "jsonb":
		return o.sql
	case p.checksJSON:
		return postgresCheckedJSON(o.sql)
	}
	return p.sqlFor("json_parse", o.sql, p.inScope, parameter(startOfJSON))
}

// postgresCheckedJSON decides by patterns whether a cast would succeed, which PostgreSQL 15 cannot be asked. Each
// string becomes the character 1 and every other value 2; then the innermost lists and objects become 2, for as
// long as there are any. JSON, in which neither character can stand, ends as one of them.
func postgresCheckedJSON(text sqlPart) sqlPart {
	const (
		hex       = `[0-9a-fA-F]`
		character = `u(?!0000|[dD][89a-fA-F])` + hex + `{4}|u[dD][89abAB]` + hex + `{2}\\u[dD][c-fC-F]` + hex + `{2}`
		quoted    = `"(?:[^"\\\x01-\x1f]|\\(?:["\\/bfnrt]|` + character + `))*"`
		bare      = `-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,4})?|true|false|null`
		innermost = `\[(?:[\x01\x02](?:,[\x01\x02])*)?\]|\{(?:\x01:[\x01\x02](?:,\x01:[\x01\x02])*)?\}`
	)
	tokens := fillSQL(`regexp_replace(given.source, {0}, chr(1), 'g')`, parameter(quoted))
	tokens = fillSQL(`regexp_replace({0}, {1}, chr(2), 'g')`, tokens, parameter(bare))
	tokens = fillSQL(`translate({0}, E' \t\n\r', '')`, tokens)
	isJSON := fillSQL(`EXISTS (WITH RECURSIVE shape(rest, depth) AS (`+
		`SELECT {0}, 0 WHERE translate(given.source, chr(1) || chr(2), '') = given.source UNION ALL `+
		`SELECT regexp_replace(rest, {1}, chr(2), 'g'), depth + 1 FROM shape WHERE rest ~ {1} AND depth < 1000) `+
		`SELECT 1 FROM shape WHERE rest IN (chr(1), chr(2)))`, tokens, parameter(innermost))
	return fillSQL(`(SELECT CASE WHEN {1} THEN CAST(given.source AS jsonb) END `+
		`FROM (SELECT CAST({0} AS text) COLLATE "C" AS source OFFSET 0) given)`, text, isJSON)
}

// jsonPart is what keys and indexes lead to in a document, which was read from source.
func (p *searchPlan) jsonPart(source operand, document sqlPart, steps []operand) sqlPart {
	part := document
	for _, step := range steps {
		part = p.jsonStep(part, step.constant)
	}
	if p.dialect != &mariadbDialect {
		return part
	}
	// MariaDB finds a key only as the path spells it, so the document is respelt first.
	respelt := fillSQL("CONVERT({0} USING utf8mb4)", document)
	for _, step := range steps {
		key := step.constant
		if key.kind == jsonString {
			plain := parameter(`"` + key.text + `"`)
			respelt = fillSQL("REGEXP_REPLACE({0}, {1}, {2})", respelt, parameter(escapedSpellings(key.text)), plain)
		}
		respelt = p.jsonStep(respelt, key)
	}
	if source.column == nil {
		return respelt
	}
	// Most rows have no escape, and are spared the cost.
	return fillSQL(`IF(LOCATE('\\', CAST({0} AS BINARY)) = 0, {1}, {2})`, source.sql, part, respelt)
}

func (p *searchPlan) jsonStep(value sqlPart, step scalar) sqlPart {
	word := "json key"
	path := `$."` + step.text + `"`
	if step.kind == jsonNumber {
		word = "json index"
		path = "$[" + step.text + "]"
	}
	if p.engine == enginePostgres {
		path = step.text
	}
	return p.sqlFor(word, value, parameter(path))
}

// escapedSpellings is a pattern for a JSON string that means key, and has an escape in it.
func escapedSpellings(key string) string {
	var pattern strings.Builder
	for _, r := range key {
		pattern.WriteString("(?:" + regexpLiteral(r) + "|")
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&pattern, `\\u(?i:%04x)`, unit)
		}
		if r == '/' {
			pattern.WriteString(`|\\/`)
		}
		pattern.WriteString(")")
	}
	return `(?-i)"(?=[^"\\]*+\\)` + pattern.String() + `"`
}

// jsonCondition compares each value with what has that value's type in JSON.
func (p *searchPlan) jsonCondition(o operand, operator string, values []jsonValue) (sqlPart, string) {
	typed := func(value jsonValue) operand { return p.jsonAs(classOf(value.scalar), o) }
	kind := p.sqlFor("json kind", o.sql)
	switch {
	case testsNull(operator):
		return p.nullCondition(operand{sql: kind}, operator), ""
	case operator == "contains":
		return p.jsonContains(o.sql, values[0])
	case operator == "neq":
		equal, flaw := p.jsonCondition(o, "eq", values)
		return fillSQL("({0} IS NOT NULL AND {1} IS NOT TRUE)", kind, equal), flaw
	case operator == "between" && values[0].kind != values[1].kind:
		return sqlPart{}, "two values of one type"
	case !testsEquality(operator) || len(values) == 1:
		return p.condition(typed(values[0]), operator, values)
	}
	var parts []sqlPart
	for _, kind := range []jsonKind{jsonString, jsonNumber, jsonBool} {
		alike := slices.DeleteFunc(slices.Clone(values), func(v jsonValue) bool { return v.kind != kind })
		if len(alike) == 0 {
			continue
		}
		part, flaw := p.condition(typed(alike[0]), "in", alike)
		if flaw != "" {
			return sqlPart{}, flaw
		}
		parts = append(parts, part)
	}
	return combinePieces(parts, combineOr), ""
}

// jsonContains finds an element of an array, or a piece of the text of a string or an object.
func (p *searchPlan) jsonContains(document sqlPart, wanted jsonValue) (sqlPart, string) {
	if wanted.text == "" {
		return sqlPart{}, "some text, a number or a boolean"
	}
	isWanted, flaw := p.jsonCondition(operand{sql: p.sqlFor("json element")}, "eq", []jsonValue{wanted})
	isWanted.text = p.askedAfresh([]string{"(" + isWanted.text + ")"})
	text := fillSQL("COALESCE({0}, {1})", p.sqlFor("json text", document), p.sqlFor("json object text", document))
	return fillSQL("({0} OR {1})", p.sqlFor("json some", document, isWanted), p.holdsText(text, wanted.text)), flaw
}
