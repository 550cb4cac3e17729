package main

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A key is only looked for, so it may be any value that a row can be shown with, even one that no proposal could write.

// fitKey is fit for a key or a tenant.
func (c *column) fitKey(value scalar) (scalar, string) {
	if c.engine == engineSQLite && !value.isNull() {
		return c.fitSQLiteKey(value)
	}
	fitted, flaw := c.fit(value)
	switch {
	case flaw == "" || value.isNull():
	case c.engine == enginePostgres && c.holdsTimes() && c.isFarTime(value.text),
		c.engine == engineMySQL && c.holdsTimes() && isZeroDate(value.text):
		return stringScalar(value.text), ""
	case c.engine == engineMySQL && strings.HasPrefix(c.typeName, "year") && value.text == "0":
		return numberScalar("0"), ""
	}
	return fitted, flaw
}

// sameKey reports whether two values would find the same rows.
func (c *column) sameKey(a, b scalar) bool {
	a, flawOfA := c.fitKey(a)
	b, flawOfB := c.fitKey(b)
	return flawOfA == "" && flawOfB == "" && c.same(a, b)
}

var (
	farTime  = lazyPattern(`^(\d{4,7})(-\d\d-\d\d(?:T[\d:.]+Z?)?)( BC)?$`)
	zeroDate = lazyPattern(`^\d{4}-(?:00-(?:[0-2]\d|3[01])|(?:0\d|1[0-2])-00)` +
		`(?: (?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,6})?)?$`)
)

// isFarTime knows PostgreSQL's days before the year 1 and after 9999. The calendar repeats every 400 years.
func (c *column) isFarTime(text string) bool {
	const earliest, latest, cycle = -4712, 294276, 400
	part := farTime().FindStringSubmatch(text)
	if part == nil {
		return false
	}
	year, _ := strconv.Atoi(part[1])
	if year == 0 {
		return false
	}
	if part[3] != "" {
		year = 1 - year
	}
	_, flaw := c.fit(stringScalar(fmt.Sprint(2000+year%cycle) + part[2]))
	return flaw == "" && year >= earliest && year <= latest
}

// isZeroDate is true of MySQL's dates that lack a month or a day.
func isZeroDate(text string) bool { return zeroDate().MatchString(text) }

// hexMatches are the conditions under which a text column is shown as this hex, though it holds other bytes.
// They are never for a tenant, since two tenants could then have one name.
func (d *dialect) hexMatches(c *column, quoted string, shown scalar) (matches []sqlPart) {
	digits, isPrefixed := strings.CutPrefix(shown.text, `\x`)
	if !isPrefixed || c.kind != kindText {
		return nil
	}
	bytes, err := hex.AppendDecode([]byte{}, []byte(digits))
	if err != nil || hexScalar(bytes) != shown {
		return nil
	}
	text, exact := string(bytes), d.holdsExactly(c, quoted)
	if c.engine == enginePostgres && strings.Contains(text, "\x00") {
		return nil
	}
	if c.undefinedBytes != "" {
		const template = `{0} = pg_catalog.convert_from({1}, pg_catalog.getdatabaseencoding()) COLLATE "default" ` +
			`AND {2} COLLATE "C" = {3}`
		selection := sqlOf(d.selection(c, quoted))
		return []sqlPart{fillSQL(template, sqlOf(quoted), parameter(bytes), selection, parameter(shown.text))}
	}
	if c.engine == engineSQLite { // whose text may be a blob
		matches = append(matches, eachTaking(exact, bytes))
	}
	if !utf8.ValidString(text) && c.takesMalformed(text) {
		matches = append(matches, eachTaking(exact, text))
	}
	return matches
}

// takesMalformed is for text that is not UTF-8. A MySQL server lets only surrogates pass, and those would be
// characters if their first byte were one less.
func (c *column) takesMalformed(text string) bool {
	if c.engine == engineMySQL {
		return strings.HasPrefix(c.collation, "utf8") && utf8.ValidString(strings.ReplaceAll(text, "\xed", "\xec"))
	}
	return c.engine == engineSQLite || c.unencoded
}

// orAnyOf widens a condition.
func orAnyOf(condition sqlPart, others []sqlPart) sqlPart {
	if others == nil {
		return condition
	}
	return fillSQL("({0} OR {1})", condition, joinSQL(others, " OR "))
}

// hexMatchesAt is hexMatches for one part of a scope.
func (p *rowPlan) hexMatchesAt(scope []scalar, part int) []sqlPart {
	if part >= p.hexParts {
		return nil
	}
	place := p.scope[part]
	return p.hexMatches(p.columns[place], p.name(p.names[place]), scope[part])
}

func (p *rowPlan) hasHexKey(scope []scalar) bool {
	for part := range p.hexParts {
		if p.hexMatchesAt(scope, part) != nil {
			return true
		}
	}
	return false
}

// fitSQLiteKey ignores habits, since sqliteExact finds a row however it is kept.
func (c *column) fitSQLiteKey(value scalar) (scalar, string) {
	plain := *c
	plain.kept = habits{}
	fitted, flaw := plain.fit(value)
	switch {
	case c.kind == kindAny:
		return plain.fitAny(value)
	case flaw == "" || c.flag:
		return fitted, flaw
	case c.kind == kindBinary: // such a column may hold anything
		return value, ""
	case value.kind == jsonBool || strings.Contains(value.text, "\x00"):
		return fitted, flaw
	}
	// A column of numbers or times also keeps what it cannot convert. fitAny refuses text that it would convert.
	return plain.fitAny(value)
}

// sqliteTwin returns the value of another storage class that reads as the very same characters, or nil:
// '7' for 7 and 7 for '7', but nothing for '07' or '7.0'. A key or tenant is found in either class.
func sqliteTwin(stored any) any {
	text, isText := stored.(string)
	if !isText {
		return (&column{engine: engineSQLite}).decode(stored).text
	}
	twin, err := numberOrBytes(text)
	if err != nil || sqliteTwin(twin) != text {
		return nil
	}
	return twin
}

func numberOrBytes(text string) (any, error) {
	if digits, isHex := strings.CutPrefix(text, `\x`); isHex {
		return hex.AppendDecode([]byte{}, []byte(digits))
	}
	if strings.ContainsAny(text, ".e") {
		return strconv.ParseFloat(text, 64)
	}
	return strconv.ParseInt(text, 10, 64)
}

// sqliteFlag gives 1 or 0 for a boolean in any of flagSpellings, and any other value as it is.
func sqliteFlag(stored any) any {
	truth, _, isFlag := parseFlag(stored)
	if isFlag {
		return truth
	}
	return stored
}
