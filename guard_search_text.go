package main

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// These are the rules on text. A column's own collation says what is equal and what a pattern matches, as it
// does for the application, and so its indexes serve. Computed text has no collation, and goes by code point.

func (p *searchPlan) textCondition(o operand, operator string, values []jsonValue) (sqlPart, string) {
	for i, value := range values {
		if value.kind == jsonBool || value.kind == jsonNumber && testsOrder(operator) { // as text, 10 is less than 9
			return sqlPart{}, "text, since the property is text"
		}
		values[i].scalar = stringScalar(value.text)
	}
	if o.is(kindUUID) {
		flaw := o.column.fitAll(values)
		if flaw != "" {
			return sqlPart{}, flaw
		}
	}
	switch {
	case testsEquality(operator) && o.column != nil:
		return o.matched(operator, p.equalText(o, values)), ""
	case p.keepsOwnOrder(o): // so that what is greater than a row is also what is sorted after it
		return o.compared(o.sql, operator, textParameters(values)), ""
	}
	return o.compared(p.comparable(o), operator, p.exactTexts(values)), ""
}

func (p *searchPlan) exactTexts(values []jsonValue) (given []sqlPart) {
	for _, text := range textParameters(values) {
		given = append(given, p.sqlFor("text", text))
	}
	return given
}

// equalText is the condition that a column equals one of the values.
func (p *searchPlan) equalText(o operand, values []jsonValue) sqlPart {
	c := o.column
	if p.engine == enginePostgres && c.maxBytes > 0 { // name and "char" would cut a longer value short
		values = slices.DeleteFunc(slices.Clone(values), func(v jsonValue) bool { return len(v.text) > c.maxBytes })
	}
	collated := among(o.sql, textParameters(values))
	schema := citextSchema(c)
	if schema != "" {
		var each []sqlPart
		for _, text := range textParameters(values) {
			each = append(each, fillSQL("{0} OPERATOR({1}.=) {2}", o.sql, sqlOf(schema), text))
		}
		collated = fillSQL("({0})", combinePieces(each, combineOr))
	}
	if !p.matchesExactly(o) || p.engine == enginePostgres && !c.loose {
		return collated
	}
	return fillSQL("({0} AND {1})", collated, among(p.comparable(o), p.exactTexts(values)))
}

// citextSchema names citext's schema if that is off the search path, where a bare operator would be text's own.
func citextSchema(c *column) string {
	schema, qualified := strings.CutSuffix(c.typeName, ".citext")
	if !qualified {
		return ""
	}
	return schema
}

func (p *searchPlan) patternCondition(o operand, operator string, values []jsonValue) (sqlPart, string) {
	mayBeText := o.column != nil && o.column.isUntyped() && !o.keepsBytes()
	if o.class != classText && !mayBeText || values[0].kind == jsonBool {
		return sqlPart{}, "text, and a property that is text"
	}
	text := values[0].text
	values[0].scalar = stringScalar(text)
	if operator == "like" {
		return p.likeCondition(o, text)
	}
	if o.is(kindOther) { // of a range or a network, the word would promise more than a piece of its text
		return sqlPart{}, "a property that is text or an array; like matches this one as it is shown"
	}
	return p.holdsText(o.sql, text), flawUnless(text != "", "some text")
}

func (p *searchPlan) likeCondition(o operand, pattern string) (sqlPart, string) {
	if o.is(kindUUID) {
		pattern = strings.ToLower(pattern)
	}
	glob, prefix, complete := globOf(pattern)
	if !complete {
		return sqlPart{}, `a pattern in which % is any text, _ is one character and \ escapes the next`
	}
	c := o.column
	given := parameter(pattern)
	switch {
	case p.engine == engineSQLite && c != nil:
		return sqliteLike(o, pattern, glob, prefix), ""
	case p.engine == engineSQLite:
		return p.sqlFor("like", o.sql, parameter(glob)), ""
	case o.is(kindOther) && p.engine == enginePostgres:
		return p.sqlFor("like", p.comparable(o), given), ""
	case !o.is(kindText):
		return p.sqlFor("like", o.sql, given), ""
	case citextSchema(c) != "":
		return fillSQL("{0} OPERATOR({1}.~~) {2}", o.sql, sqlOf(citextSchema(c)), given), ""
	case c.loose && c.typeName != "citext":
		return sqlPart{}, "a property whose collation can match a pattern; use contains or eq"
	case c.padded && p.engine == enginePostgres: // whose LIKE would see the padding, which is not shown
		return fillSQL("CAST({0} AS text) LIKE {1}", o.sql, given), ""
	}
	return fillSQL("{0} LIKE {1}", o.sql, given), ""
}

// sqliteLike follows a collation that no catalog tells: SQLite's LIKE always ignores case, and its GLOB never does.
// A value equals both its upper and its lower case if its collation is NOCASE, or else if it has no letter, and
// then the two operators agree.
func sqliteLike(o operand, pattern, glob, prefix string) sqlPart {
	const template = `({0} LIKE {1} ESCAPE '\' AND ({0} GLOB {2} OR {0} = upper({0}) AND {0} = lower({0})))`
	matches := fillSQL(template, o.sql, parameter(pattern), parameter(glob))
	if prefix == "" || !o.is(kindText) {
		return matches
	}
	indexed := o.compared(o.sql, "between", []sqlPart{parameter(prefix), parameter(prefix + string(unicode.MaxRune))})
	return fillSQL("({0} AND {1})", indexed, matches)
}

// globOf respells a LIKE pattern for SQLite's GLOB. Every match starts with prefix.
func globOf(pattern string) (glob, prefix string, complete bool) {
	var out, start strings.Builder
	escaped, wild := false, false
	for _, r := range pattern {
		switch {
		case !escaped && r == '\\':
			escaped = true
			continue
		case !escaped && r == '%':
			out.WriteString("*")
			wild = true
		case !escaped && r == '_':
			out.WriteString("?")
			wild = true
		default:
			out.WriteString(globLiteral(r))
		}
		if !wild {
			start.WriteRune(r)
		}
		escaped = false
	}
	return out.String(), start.String(), !escaped
}

func globLiteral(r rune) string {
	if strings.ContainsRune("*?[", r) {
		return "[" + string(r) + "]"
	}
	return string(r)
}

// holdsText finds a piece of text in any letter case. What an engine's own lower() knows depends on its locale
// and its build, so the pattern lists the cases of each letter.
func (p *searchPlan) holdsText(text sqlPart, wanted string) sqlPart {
	var pattern strings.Builder
	for _, r := range wanted {
		pattern.WriteString(p.anyCasePattern(r))
	}
	if p.engine == engineSQLite {
		return p.sqlFor("contains", text, parameter("*"+pattern.String()+"*"))
	}
	return p.sqlFor("contains", text, parameter(pattern.String()))
}

func (p *searchPlan) anyCasePattern(r rune) string {
	cases := casesOf(r)
	switch {
	case len(cases) == 1 && p.engine == engineSQLite:
		return globLiteral(r)
	case len(cases) == 1:
		return regexpLiteral(r)
	case p.engine != enginePostgres:
		return "[" + string(cases) + "]"
	}
	// PostgreSQL's encoding may go byte by byte, or lack such a letter as the Kelvin sign, which is a case of k.
	var spellings []string
	for _, other := range cases {
		spelling := string(other)
		if mayLack := r < utf8.RuneSelf && other >= utf8.RuneSelf; mayLack {
			spelling = fmt.Sprintf(`\u%04x`, other)
		}
		spellings = append(spellings, spelling)
	}
	if r < utf8.RuneSelf {
		return "[" + strings.Join(spellings, "") + "]"
	}
	return "(?:" + strings.Join(spellings, "|") + ")"
}

func casesOf(r rune) []rune {
	const dottedOrNot = "iIİı" // Turkish pairs these otherwise than the rest of the world
	if strings.ContainsRune(dottedOrNot, r) {
		return []rune(dottedOrNot)
	}
	cases := []rune{r}
	for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
		cases = append(cases, other)
	}
	return cases
}

// regexpLiteral means the same to PostgreSQL, to MySQL's ICU and to MariaDB's PCRE.
func regexpLiteral(r rune) string {
	if r >= utf8.RuneSelf || unicode.IsLetter(r) || unicode.IsDigit(r) {
		return string(r)
	}
	return `\` + string(r)
}
