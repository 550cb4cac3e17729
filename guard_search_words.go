package main

import (
	"encoding/hex"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"
)

// searchWord is one step of a search in each engine's SQL, as a template for fillSQL.
type searchWord struct{ postgres, mysql, sqlite string }

// searchWords spells each step of a search for PostgreSQL, MySQL and SQLite, so that it means the same on all:
// text is ordered by code point, arithmetic is decimal, and what has no answer is null and not an error,
// since an error could come from a row that the model may not see.
var searchWords = map[string]searchWord{
	"text": {
		postgres: `(CAST({0} AS text) COLLATE "C")`,
		mysql:    `CAST(CONVERT({0} USING utf8mb4) AS BINARY)`,
		sqlite:   `({0} COLLATE BINARY)`,
	},
	"number": {
		postgres: `CAST({0} AS numeric)`,
		mysql:    `CAST({0} AS DECIMAL(65,30))`,
		sqlite:   `{0}`,
	},
	"day": {
		postgres: `CAST({0} AS date)`,
		mysql:    `CAST({0} AS DATE)`,
		sqlite:   `{0}`,
	},
	"moment": {
		postgres: `CAST({0} AS timestamptz)`,
		mysql:    `CAST({0} AS DATETIME(6))`,
		sqlite:   `{0}`,
	},
	"like": {
		postgres: `CAST({0} AS text) COLLATE "C" LIKE {1}`,
		mysql:    `CONVERT({0} USING utf8mb4) COLLATE utf8mb4_bin LIKE {1}`,
		sqlite:   `{0} GLOB {1}`,
	},

	"contains": {
		postgres: `CAST({0} AS text) COLLATE "C" ~ {1}`,
		mysql:    `CONVERT({0} USING utf8mb4) COLLATE utf8mb4_bin REGEXP {1}`,
		sqlite:   `{0} GLOB {1}`,
	},
	// SQLite holds a moment as text in any zone, as Unix time in a unit that its size tells, or as a Julian day.
	// This gives microseconds.
	"stored moment": {
		postgres: `{0}`,
		mysql:    `{0}`,
		sqlite: `iif(typeof({0}) = 'text', coalesce(unixepoch({0}) * 1000000 + ` +
			`CAST(round(('0' || substr({0}, 20, 7)) * 1e6) AS INTEGER), countersign_moment({0})), ` +
			`CAST(CASE WHEN {0} NOT BETWEEN -1e17 AND 1e17 THEN {0} / 1000 ` +
			`WHEN {0} NOT BETWEEN -3e14 AND 3e14 THEN {0} ` +
			`WHEN {0} NOT BETWEEN -1e11 AND 1e11 THEN {0} * 1000 ` +
			`ELSE round(unixepoch({0}, 'auto', 'subsec') * 1e3) * 1000 END AS INTEGER))`,
	},
	"stored date": {
		postgres: `{0}`,
		mysql:    `{0}`,
		sqlite:   `iif(typeof({0}) = 'text', date(substr({0}, 1, 10)), {1})`,
	},
	"day at": {
		postgres: `CASE WHEN isfinite({0}) THEN CAST({0} AS date) END`,
		mysql:    `DATE({0})`,
		sqlite:   `date({0} / 1000000 - ({0} % 1000000 < 0), 'unixepoch')`,
	},
	// A float counts as the digits that it is shown with. MySQL can print only six of a FLOAT's.
	"stored float": {
		postgres: `CAST({0} AS text)`,
		mysql:    `IF(CAST(CAST({0} AS CHAR) AS FLOAT) = {0}, CAST(CAST({0} AS CHAR) AS DOUBLE), {0})`,
		sqlite:   `{0}`,
	},
	// MySQL would give its greatest decimal in place of one that is greater still.
	"operand": {
		postgres: `CAST({0} AS numeric)`,
		mysql:    `NULLIF(NULLIF(CAST({0} AS DECIMAL(65,30)), ` + greatestDecimal + `), -` + greatestDecimal + `)`,
		sqlite:   `{0}`,
	},
	"written day": {
		postgres: `CASE WHEN {0} ~ {1} THEN CAST(left({0}, 10) AS date) END`,
		mysql:    `IF(CONVERT({0} USING utf8mb4) REGEXP {1}, CAST(LEFT({0}, 10) AS DATE), NULL)`,
		sqlite:   `iif({0} >= '0001' AND date(substr({0}, 1, 10)) = substr({0}, 1, 10), substr({0}, 1, 10), NULL)`,
	},

	"year": {
		postgres: `EXTRACT(YEAR FROM {0})`,
		mysql:    `YEAR({0})`,
		sqlite:   `CAST(substr({0}, 1, 4) AS INTEGER)`,
	},
	"month": {
		postgres: `EXTRACT(MONTH FROM {0})`,
		mysql:    `MONTH({0})`,
		sqlite:   `CAST(substr({0}, 6, 2) AS INTEGER)`,
	},
	"day of": {
		postgres: `EXTRACT(DAY FROM {0})`,
		mysql:    `DAY({0})`,
		sqlite:   `CAST(substr({0}, 9, 2) AS INTEGER)`,
	},
	"quarter": {
		postgres: `EXTRACT(QUARTER FROM {0})`,
		mysql:    `QUARTER({0})`,
		sqlite:   `((substr({0}, 6, 2) + 2) / 3)`,
	},
	// These give the first day of a period, at midnight on PostgreSQL. A week starts on Monday.
	"start of day": {
		postgres: `date_trunc('day', {0})`,
		mysql:    `(DATE({0}) - INTERVAL 0 DAY)`, // which makes a zero date null, as below
		sqlite:   `date({0})`,
	},
	"start of week": {
		postgres: `date_trunc('week', {0})`,
		mysql:    `(DATE({0}) - INTERVAL WEEKDAY({0}) DAY)`,
		sqlite:   `date({0}, '-6 days', 'weekday 1')`,
	},
	"start of month": {
		postgres: `date_trunc('month', {0})`,
		mysql:    `(DATE({0}) - INTERVAL (DAYOFMONTH({0}) - 1) DAY)`,
		sqlite:   `date({0}, 'start of month')`,
	},
	"start of quarter": {
		postgres: `date_trunc('quarter', {0})`,
		mysql:    `(DATE({0}) - INTERVAL (DAYOFMONTH({0}) - 1) DAY - INTERVAL ((MONTH({0}) - 1) % 3) MONTH)`,
		sqlite:   `date({0}, 'start of year', ((strftime('%m', {0}) - 1) / 3 * 3) || ' months')`,
	},
	"start of year": {
		postgres: `date_trunc('year', {0})`,
		mysql:    `(DATE({0}) - INTERVAL (DAYOFYEAR({0}) - 1) DAY)`,
		sqlite:   `date({0}, 'start of year')`,
	},
	"date_diff": {
		postgres: `({1} - {0})`,
		mysql:    `DATEDIFF({1}, {0})`,
		sqlite:   `CAST(julianday({1}) - julianday({0}) AS INTEGER)`,
	},

	"add": {
		postgres: `round({0} + {1}, 9)`,
		mysql:    `ROUND({0} + {1}, 9)`,
		sqlite:   `countersign_math('add', {0}, {1})`,
	},
	"sub": {
		postgres: `round({0} - {1}, 9)`,
		mysql:    `ROUND({0} - {1}, 9)`,
		sqlite:   `countersign_math('sub', {0}, {1})`,
	},
	"mul": {
		postgres: `round({0} * {1}, 9)`,
		mysql:    `ROUND({0} * {1}, 9)`,
		sqlite:   `countersign_math('mul', {0}, {1})`,
	},
	"div": {
		postgres: `round(round({0}, 30) / NULLIF({1}, 0), 9)`,
		mysql:    `ROUND({0} / NULLIF({1}, 0), 9)`,
		sqlite:   `countersign_math('div', {0}, {1})`,
	},
	"mod": {
		postgres: `round({0} % NULLIF({1}, 0), 9)`,
		mysql:    `ROUND({0} % NULLIF({1}, 0), 9)`,
		sqlite:   `countersign_math('mod', {0}, {1})`,
	},
	"exp": {
		postgres: `round(power(` + powerBase + `, {1}), 9)`,
		mysql:    `ROUND(CAST(POWER(` + powerBase + `, {1}) AS DECIMAL(65,30)), 9)`,
		sqlite:   `countersign_math('exp', {0}, {1})`,
	},

	// PostgreSQL 15 cannot try a cast, so it parses only rows in scope ({1}) that start as JSON does ({2}).
	"json_parse": {
		postgres: `CASE WHEN {1} AND CAST({0} AS text) COLLATE "C" ~ {2} ` +
			`THEN CAST({0} AS jsonb) END`,
		mysql:  `IF(JSON_VALID({0}), {0}, NULL)`,
		sqlite: `iif(json_valid({0}), {0}, NULL)`,
	},
	"json key": {
		postgres: `({0} -> CAST({1} AS text))`,
		mysql:    `JSON_EXTRACT({0}, {1})`,
		sqlite:   `({0} -> {1})`,
	},
	"json index": {
		postgres: `CASE WHEN jsonb_typeof({0}) = 'array' THEN {0} -> CAST({1} AS integer) END`,
		mysql:    `IF(JSON_TYPE({0}) = 'ARRAY', JSON_EXTRACT({0}, {1}), NULL)`,
		sqlite:   `({0} -> {1})`,
	},
	"json kind": {
		postgres: `NULLIF(jsonb_typeof({0}), 'null')`,
		mysql:    `NULLIF(JSON_TYPE({0}), 'NULL')`,
		sqlite:   `NULLIF(json_type({0}), 'null')`,
	},
	"json text": {
		postgres: `CASE WHEN jsonb_typeof({0}) = 'string' THEN {0} #>> ARRAY[]::text[] END`,
		mysql:    `IF(JSON_TYPE({0}) = 'STRING', JSON_UNQUOTE({0}), NULL)`,
		sqlite:   `iif(json_type({0}) = 'text', {0} ->> '$', NULL)`,
	},
	"json number": {
		postgres: `CASE WHEN jsonb_typeof({0}) = 'number' THEN CAST({0} AS numeric) END`,
		mysql: `IF(JSON_TYPE({0}) IN ('INTEGER', 'UNSIGNED INTEGER', 'DOUBLE', 'DECIMAL'), ` +
			`CAST(JSON_UNQUOTE({0}) AS DECIMAL(65,30)), NULL)`,
		sqlite: `iif(json_type({0}) IN ('integer', 'real'), {0} ->> '$', NULL)`,
	},
	// Some element of the array {0} meets the condition {1}, in which it is called as below.
	"json some": {
		postgres: `CASE WHEN jsonb_typeof({0}) = 'array' THEN ` +
			`EXISTS (SELECT 1 FROM jsonb_array_elements({0}) element(item) WHERE {1}) END`,
		mysql: `(SELECT COUNT(*) FROM JSON_TABLE(IF(JSON_TYPE({0}) = 'ARRAY', {0}, '[]'), ` +
			`'$[*]' COLUMNS (item JSON PATH '$')) element WHERE {1}) > 0`,
		sqlite: `EXISTS (SELECT 1 FROM (SELECT {0} AS items) list, json_each(list.items) element ` +
			`WHERE json_type(list.items) = 'array' AND {1})`,
	},
	"json element": {
		postgres: `element.item`,
		mysql:    `element.item`,
		sqlite:   `(list.items -> element.fullkey)`,
	},
	// An object's text with no escapes left: it is quoted as one JSON string, and that is read.
	"json object text": {
		postgres: `CASE WHEN jsonb_typeof({0}) = 'object' THEN ` +
			`CAST('"' || replace(replace(replace(CAST({0} AS text), ` +
			`E'\\\\', E'\\u005c'), E'\\"', '"'), '"', E'\\"') || '"' AS jsonb) #>> ARRAY[]::text[] END`,
		mysql: `IF(JSON_TYPE({0}) = 'OBJECT', ` +
			`JSON_UNQUOTE(CONCAT('"', REPLACE(REPLACE(REPLACE(JSON_EXTRACT({0}, '$'), ` +
			`'\\\\', '\\u005c'), '\\"', '"'), '"', '\\"'), '"')), NULL)`,
		sqlite: `iif(json_type({0}) = 'object', ('"' || replace(replace(replace(json({0}), ` +
			`'\\', '\u005c'), '\"', '"'), '"', '\"') || '"') ->> '$', NULL)`,
	},
	"json flag": {
		postgres: `CASE WHEN jsonb_typeof({0}) = 'boolean' THEN CAST({0} AS boolean) END`,
		mysql:    `IF(JSON_TYPE({0}) = 'BOOLEAN', JSON_UNQUOTE({0}) = 'true', NULL)`,
		sqlite:   `CASE json_type({0}) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END`,
	},
}

const (
	greatestDecimal = "99999999999999999999999999999999999.999999999999999999999999999999"

	// powerBase is null where the power is undefined, or has more than the 15 digits that a float gets right.
	powerBase = `CASE WHEN {0} = 0 AND {1} >= 0 ` +
		`OR ({0} > 0 OR {1} = FLOOR({1})) AND {1} * LN(NULLIF(ABS({0}), 0)) < 34 THEN {0} END`

	calendarDay = `^(?!0000)([0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|` +
		`(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|` +
		`([0-9]{2}(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29)`
	startOfJSON = `^\s*([[{"]|(-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?|true|false)\s*$)`
)

func (d *dialect) template(name string) string {
	word := searchWords[name]
	switch d.engine {
	case enginePostgres:
		return word.postgres
	case engineMySQL:
		return word.mysql
	}
	return word.sqlite
}

func (d *dialect) sqlFor(name string, parts ...sqlPart) sqlPart {
	return fillSQL(d.template(name), parts...)
}

// sqliteMoment reads the zones that SQLite cannot: +00, +0000, and Go's "+0000 UTC".
func sqliteMoment(text string) any {
	fields := strings.Fields(strings.Replace(text, "T", " ", 1))
	for _, layout := range []string{time.DateTime + "-07", time.DateTime + "-0700", time.DateTime + " -0700"} {
		count := min(len(fields), 1+strings.Count(layout, " "))
		if moment, err := time.Parse(layout, strings.Join(fields[:count], " ")); err == nil {
			return moment.UnixMicro()
		}
	}
	return nil
}

// sqliteMath gives SQLite, which has only integers and floats, the decimal arithmetic of the others.
func sqliteMath(op string, left, right any) any {
	a, b := sqliteRational(left), sqliteRational(right)
	if a == nil || b == nil {
		return nil
	}
	result := calculate(op, a, b)
	if result == nil {
		return nil
	}
	if result.IsInt() && result.Num().IsInt64() {
		return result.Num().Int64()
	}
	rounded, _ := strconv.ParseFloat(result.FloatString(9), 64) // too great a number is infinity, as in SQLite
	return rounded
}

// sqliteRational takes a float for the digits that it is shown with. It gives nil for all but a finite number.
func sqliteRational(value any) *big.Rat {
	switch number := value.(type) {
	case int64:
		return new(big.Rat).SetInt64(number)
	case float64:
		rational, _ := new(big.Rat).SetString(strconv.FormatFloat(number, 'g', -1, 64))
		return rational
	}
	return nil
}

// calculate gives nil where there is no answer. It overwrites its arguments.
func calculate(op string, a, b *big.Rat) *big.Rat {
	if b.Sign() == 0 && (op == "div" || op == "mod") {
		return nil
	}
	switch op {
	case "add":
		return a.Add(a, b)
	case "sub":
		return a.Sub(a, b)
	case "mul":
		return a.Mul(a, b)
	case "div":
		return a.Quo(a, b)
	case "mod":
		times := new(big.Rat).Quo(a, b)
		wholeTimes := new(big.Int).Quo(times.Num(), times.Denom())
		return a.Sub(a, b.Mul(b, times.SetInt(wholeTimes)))
	}
	base, _ := a.Float64()
	exponent, _ := b.Float64()
	power := math.Pow(base, exponent)
	if math.IsNaN(power) || math.Log(math.Abs(power)) >= 34 { // see powerBase
		return nil
	}
	return sqliteRational(power)
}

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
