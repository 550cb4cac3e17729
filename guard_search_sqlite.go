package main

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A SQLite column can hold any value, and SQLite puts every number before any text. This file compares like with
// like. Each row's own value decides where it can, and else the column's habits; where neither can, it refuses.

const (
	sqliteIsNumber = `typeof({0}) IN ('integer', 'real')`
	// Beside a cast, SQLite reads text as a number only if all of it is one.
	sqliteAsNumber = `iif(CAST({0} AS NUMERIC) = {0}, CAST({0} AS NUMERIC), NULL)`
)

// sqliteCondition takes a column that is not declared as text.
func (p *searchPlan) sqliteCondition(o operand, operator string, values []jsonValue) (sqlPart, string) {
	switch {
	case o.class == classFlag:
		return p.sqliteFlagCondition(o, operator, values)
	case o.column.holdsTimes():
		return p.sqliteTimeCondition(o, operator, values)
	case o.class == classNumber:
		return p.sqliteNumberCondition(o, operator, values)
	case o.column.typeName == "UUID" && testsEquality(operator) && !p.identifiesRow(o.column.name):
		return sqliteUUIDCondition(o, operator, values)
	case o.column.typeName == "TIME" && !o.kept.numbers():
		return sqliteClockCondition(o, operator, values)
	case o.keepsBytes():
		o.column = &column{engine: engineSQLite, kind: kindBinary}
		sql, flaw := p.valueCondition(o, operator, values)
		return o.onlyWhere(`typeof({0}) = 'blob'`, operator, sql), flaw
	case testsEquality(operator):
		return p.sqliteOpenEquality(o, operator, values)
	}
	return p.sqliteOpenRange(o, operator, values)
}

func (o operand) keepsBytes() bool {
	return (o.is(kindBinary) || o.kept.blob) && !o.kept.numbers() && !o.kept.text()
}

// onlyWhere keeps values of another storage class out of a range. They can never be equal.
func (o operand) onlyWhere(isAlike, operator string, condition sqlPart) sqlPart {
	if !testsOrder(operator) {
		return condition
	}
	return fillSQL("({1} AND "+isAlike+")", o.sql, condition)
}

func (p *searchPlan) sqliteNumberCondition(o operand, operator string, values []jsonValue) (sqlPart, string) {
	if o.hasUnreadableNumbers() {
		return sqlPart{}, "another property, since this one's numbers are kept as text that cannot be read"
	}
	sql, flaw := p.valueCondition(o, operator, values)
	return o.onlyWhere(sqliteIsNumber, operator, sql), flaw
}

func (o operand) hasUnreadableNumbers() bool {
	return o.class == classNumber && o.kept.word && o.kept.notTimes && !o.kept.numbers()
}

// spellingsOf lists every way in which a boolean is known to be stored.
func spellingsOf(truth bool) sqlPart {
	var spelt []string
	for _, spelling := range flagSpellings {
		switch stored := spelling.spell(truth).(type) {
		case string:
			spelt = append(spelt, "'"+stored+"'")
		default:
			spelt = append(spelt, fmt.Sprint(stored))
		}
	}
	return sqlOf(strings.Join(spelt, ", "))
}

// sqliteFlagAsNumber is 1 or 0 for a boolean in any spelling, any other number as it is, and else null.
func sqliteFlagAsNumber(stored sqlPart) sqlPart {
	const template = "CASE WHEN " + sqliteIsNumber + " THEN {0} WHEN {0} IN ({1}) THEN 1 WHEN {0} IN ({2}) THEN 0 END"
	return fillSQL(template, stored, spellingsOf(true), spellingsOf(false))
}

func (p *searchPlan) sqliteFlagCondition(o operand, operator string, values []jsonValue) (sqlPart, string) {
	if o.kept.word && o.kept.notFlags && !o.kept.numbers() {
		return sqlPart{}, "another property, since this one is kept in words that are not known to mean true or false"
	}
	if !testsEquality(operator) {
		return p.valueCondition(o, operator, values)
	}
	flaw := o.column.fitAll(values)
	var stored []sqlPart
	for _, value := range values {
		if value.kind == jsonBool {
			stored = append(stored, spellingsOf(value.text == "true"))
		} else {
			stored = append(stored, parameter(o.column.bind(value.scalar)))
		}
	}
	return o.compared(o.sql, operator, stored), flaw
}

// sqliteTimeCondition also takes the numbers that a column of Unix times is shown as.
func (p *searchPlan) sqliteTimeCondition(o operand, operator string, values []jsonValue) (sqlPart, string) {
	isUnlike := func(value jsonValue) bool { // such as a year, or seconds among milliseconds
		unit, _ := unitOfNumeral(value.text)
		return isNotNumeral(value) || o.kept.units != nil && !slices.Equal(o.kept.units, []timeUnit{unit})
	}
	if o.kept.numbers() && !o.kept.text() && !slices.ContainsFunc(values, isUnlike) {
		o.class = classNumber
		o.column = p.madeUp(classNumber)
		return p.sqliteNumberCondition(o, operator, values)
	}
	if o.hasUnreadableTimes() {
		return sqlPart{}, "another property, since this one's times are kept in a form that cannot be read"
	}
	inOtherZone := o.is(kindDate) && o.kept.timesOfDay
	if o.countsUnknownUnit() || inOtherZone {
		return sqlPart{}, "a number, as the property is shown, since its unit or its zone cannot be told"
	}
	return p.valueCondition(o, operator, values)
}

func isNotNumeral(value jsonValue) bool {
	_, isNumeral := value.decimal()
	return !isNumeral
}

func (o operand) hasUnreadableTimes() bool {
	return o.column != nil && o.column.holdsTimes() && o.kept.notTimes && o.kept.styles == nil && !o.kept.numbers()
}

func (o operand) countsUnknownUnit() bool {
	return o.column != nil && o.column.holdsTimes() && o.kept.numbers() && o.kept.units == nil && o.kept.styles == nil
}

// sqliteMicroseconds reads a column's numbers in the one unit that it is known to have, since by its size alone
// a time near 1970 would be taken for another. It gives false if there is no such unit.
func (o operand) sqliteMicroseconds() (sqlPart, bool) {
	if len(o.kept.units) != 1 || o.kept.units[0] == julianDays {
		return sqlPart{}, false
	}
	counted := "{0} / 1000"
	tick := o.kept.units[0].tick
	if tick >= time.Microsecond {
		counted = fmt.Sprint("{0} * ", tick.Microseconds())
	}
	template := "CASE typeof({0}) WHEN 'integer' THEN " + counted +
		" WHEN 'real' THEN CAST(round(" + counted + ") AS INTEGER) ELSE {1} END"
	return fillSQL(template, o.sql, sqliteDialect.sqlFor("stored moment", o.sql)), true
}

// sqliteUUIDCondition finds a UUID in either case, with or without its dashes, or as bytes.
func sqliteUUIDCondition(o operand, operator string, values []jsonValue) (sqlPart, string) {
	var stored []sqlPart
	for _, value := range values {
		digits := strings.ReplaceAll(strings.TrimPrefix(value.text, `\x`), "-", "")
		bytes, err := hex.DecodeString(digits)
		if err != nil || len(bytes) != 16 {
			return sqlPart{}, aUUID
		}
		dashed := fmt.Sprintf("%x-%x-%x-%x-%x", bytes[:4], bytes[4:6], bytes[6:8], bytes[8:10], bytes[10:])
		for _, text := range []string{dashed, digits} {
			stored = append(stored, parameter(strings.ToLower(text)), parameter(strings.ToUpper(text)))
		}
		stored = append(stored, parameter(bytes))
	}
	return o.compared(o.sql, operator, stored), ""
}

// sqliteClockCondition compares times of day to the millisecond, however many places are stored.
func sqliteClockCondition(o operand, operator string, values []jsonValue) (sqlPart, string) {
	const clock = `strftime('%H:%M:%f', {0})`
	var given []sqlPart
	for _, value := range values {
		if !timeOfDay[enginePostgres].MatchString(value.text) {
			return sqlPart{}, "a time such as 09:30:00"
		}
		given = append(given, fillSQL(clock, parameter(value.text)))
	}
	return o.compared(fillSQL(clock, o.sql), operator, given), ""
}

// sqliteOpenEquality is for a column whose type says nothing. There 7 is also found as '7', and true as 't'.
func (p *searchPlan) sqliteOpenEquality(o operand, operator string, values []jsonValue) (sqlPart, string) {
	exact := p.matchesExactly(o)
	var stored []sqlPart
	for _, value := range values {
		if value.kind == jsonBool {
			stored = append(stored, spellingsOf(value.text == "true"))
			if o.kept.flags == nil && !o.kept.empty() {
				return sqlPart{}, "a value like those that are shown, which are not booleans"
			}
			continue
		}
		twin := sqliteTwin(value.text)
		number, _, flaw := p.given(operand{class: classNumber}, value.scalar)
		stored = append(stored, parameter(value.text))
		switch {
		case twin != nil:
			stored = append(stored, parameter(twin))
		case flaw == "" && (value.kind == jsonNumber || !exact):
			stored = append(stored, number)
		case flaw != "" && o.kept.numbers() && !o.kept.text() && value.text != "":
			return sqlPart{}, "a number, since the property holds numbers"
		}
	}
	equal := among(o.sql, stored)
	if exact {
		equal = fillSQL("({0} AND {1})", equal, among(p.sqlFor("text", o.sql), stored))
	}
	return o.matched(operator, equal), ""
}

// sqliteOpenRange compares numbers with numbers, and text with text. A string such as "12" can mean either.
func (p *searchPlan) sqliteOpenRange(o operand, operator string, values []jsonValue) (sqlPart, string) {
	isNotText := func(value jsonValue) bool { return value.kind != jsonString }
	areText := !slices.ContainsFunc(values, isNotText)
	onlyText := o.kept.text() && !o.kept.numbers()
	// With no affinity left, the column cannot turn a value into a number.
	text := o.compared(p.sqlFor("text", fillSQL("+{0}", o.sql)), operator, textParameters(values))
	if slices.ContainsFunc(values, isNotNumeral) {
		if !areText || o.kept.numbers() && !o.kept.text() {
			return sqlPart{}, "a value like those that are shown: a number for numbers, and text for text"
		}
		if !slices.ContainsFunc(values, func(value jsonValue) bool { return !isNotNumeral(value) }) {
			text = o.compared(p.sqlFor("text", o.sql), operator, textParameters(values)) // which an index serves
		}
		return o.onlyWhere(`typeof({0}) = 'text'`, operator, text), ""
	}
	text = o.onlyWhere(`typeof({0}) = 'text'`, operator, text)
	switch {
	case onlyText && areText:
		return text, ""
	case onlyText && !o.kept.numeral:
		return sqlPart{}, "text, since the property is text"
	}
	number := operand{class: classNumber, sql: fillSQL(sqliteAsNumber, o.sql)}
	if o.kept.numbers() && !o.kept.numeral || areText && o.kept.empty() {
		number.sql = o.sql // which an index serves
	}
	sql, flaw := p.sqliteNumberCondition(number, operator, values)
	if areText && o.kept.empty() {
		sql = combinePieces([]sqlPart{sql, text}, combineOr)
	}
	return sql, flaw
}

// sortsAsStored is true of booleans and times that are all kept as numbers, with nothing to convert.
func (o operand) sortsAsStored() bool {
	return o.class == classFlag && o.kept.numbers() && !o.kept.text() || o.countsUnknownUnit()
}

// hasNoKnownOrder is true of a column in which 10 would come before 9, or August before May.
func (o operand) hasNoKnownOrder() bool {
	return o.hasUnreadableTimes() || o.column != nil && o.column.isUntyped() && o.kept.numbers() && o.kept.numeral
}
