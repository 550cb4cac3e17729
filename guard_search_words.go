package main

import (
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"
)

// combinePieces nests a long list by halves, since SQLite limits the depth of an expression.
func combinePieces(parts []sqlPart, combine string) sqlPart {
	if half := len(parts) / 2; half > 16 {
		parts = []sqlPart{combinePieces(parts[:half], combine), combinePieces(parts[half:], combine)}
	} else if len(parts) == 0 {
		return sqlPart{text: map[string]string{combineAnd: "1 = 1", combineOr: "1 = 0"}[combine]}
	}
	return fillSQL("({0})", joinSQL(parts, " "+combine+" "))
}

// searchWords spells each step of a search for PostgreSQL, MySQL and SQLite, so that it means the same on all:
// text is ordered by code point, arithmetic is decimal, and what has no answer is null and not an error,
// since an error could come from a row that the model may not see.
var searchWords = map[string][3]string{
	"text":   {`(CAST({0} AS text) COLLATE "C")`, `CAST(CONVERT({0} USING utf8mb4) AS BINARY)`, `({0} COLLATE BINARY)`},
	"number": {`CAST({0} AS numeric)`, `CAST({0} AS DECIMAL(65,30))`, `{0}`},
	"day":    {`CAST({0} AS date)`, `CAST({0} AS DATE)`, `{0}`},
	"moment": {`CAST({0} AS timestamptz)`, `CAST({0} AS DATETIME(6))`, `{0}`},
	"like":   {`CAST({0} AS text) COLLATE "C" LIKE {1}`, `CONVERT({0} USING utf8mb4) COLLATE utf8mb4_bin LIKE {1}`, `{0} GLOB {1}`},

	"contains": {`CAST({0} AS text) COLLATE "C" ~ {1}`,
		`CONVERT({0} USING utf8mb4) COLLATE utf8mb4_bin REGEXP {1}`, `{0} GLOB {1}`},
	// SQLite holds a moment as text in any zone, as Unix time in a unit that its size tells, or as a Julian day.
	// This gives microseconds.
	"stored moment": {`{0}`, `{0}`, `iif(typeof({0}) = 'text', coalesce(unixepoch({0}) * 1000000 + CAST(round(('0' || substr({0}, 20, 7)) * 1e6) AS INTEGER), countersign_moment({0})), ` +
		`CAST(CASE WHEN {0} NOT BETWEEN -1e17 AND 1e17 THEN {0} / 1000 WHEN {0} NOT BETWEEN -3e14 AND 3e14 THEN {0} ` +
		`WHEN {0} NOT BETWEEN -1e11 AND 1e11 THEN {0} * 1000 ` +
		`ELSE round(unixepoch({0}, 'auto', 'subsec') * 1e3) * 1000 END AS INTEGER))`},
	"stored date": {`{0}`, `{0}`, `iif(typeof({0}) = 'text', date(substr({0}, 1, 10)), {1})`},
	"day at":      {`CASE WHEN isfinite({0}) THEN CAST({0} AS date) END`, `DATE({0})`, `date({0} / 1000000 - ({0} % 1000000 < 0), 'unixepoch')`},
	// A float counts as the digits that it is shown with. MySQL can print only six of a FLOAT's.
	"stored float": {`CAST({0} AS text)`, `IF(CAST(CAST({0} AS CHAR) AS FLOAT) = {0}, CAST(CAST({0} AS CHAR) AS DOUBLE), {0})`, `{0}`},
	// MySQL would give its greatest decimal in place of one that is greater still.
	"operand": {`CAST({0} AS numeric)`, `NULLIF(NULLIF(CAST({0} AS DECIMAL(65,30)), ` + greatestDecimal + `), -` + greatestDecimal + `)`, `{0}`},
	"written day": {`CASE WHEN {0} ~ {1} THEN CAST(left({0}, 10) AS date) END`, `IF(CONVERT({0} USING utf8mb4) REGEXP {1}, CAST(LEFT({0}, 10) AS DATE), NULL)`,
		`iif({0} >= '0001' AND date(substr({0}, 1, 10)) = substr({0}, 1, 10), substr({0}, 1, 10), NULL)`},

	"year":      {`EXTRACT(YEAR FROM {0})`, `YEAR({0})`, `CAST(substr({0}, 1, 4) AS INTEGER)`},
	"month":     {`EXTRACT(MONTH FROM {0})`, `MONTH({0})`, `CAST(substr({0}, 6, 2) AS INTEGER)`},
	"day of":    {`EXTRACT(DAY FROM {0})`, `DAY({0})`, `CAST(substr({0}, 9, 2) AS INTEGER)`},
	"quarter":   {`EXTRACT(QUARTER FROM {0})`, `QUARTER({0})`, `((substr({0}, 6, 2) + 2) / 3)`},
	"date_diff": {`({1} - {0})`, `DATEDIFF({1}, {0})`, `CAST(julianday({1}) - julianday({0}) AS INTEGER)`},

	"add": {`round({0} + {1}, 9)`, `ROUND({0} + {1}, 9)`, `countersign_math('add', {0}, {1})`},
	"sub": {`round({0} - {1}, 9)`, `ROUND({0} - {1}, 9)`, `countersign_math('sub', {0}, {1})`},
	"mul": {`round({0} * {1}, 9)`, `ROUND({0} * {1}, 9)`, `countersign_math('mul', {0}, {1})`},
	"div": {`round(round({0}, 30) / NULLIF({1}, 0), 9)`, `ROUND({0} / NULLIF({1}, 0), 9)`, `countersign_math('div', {0}, {1})`},
	"mod": {`round({0} % NULLIF({1}, 0), 9)`, `ROUND({0} % NULLIF({1}, 0), 9)`, `countersign_math('mod', {0}, {1})`},
	"exp": {`round(power(` + powerBase + `, {1}), 9)`, `ROUND(CAST(POWER(` + powerBase + `, {1}) AS DECIMAL(65,30)), 9)`, `countersign_math('exp', {0}, {1})`},

	// PostgreSQL 15 cannot try a cast, so it parses only rows in scope ({1}) that start as JSON does ({2}).
	"json_parse": {`CASE WHEN {1} AND CAST({0} AS text) COLLATE "C" ~ {2} THEN CAST({0} AS jsonb) END`, `IF(JSON_VALID({0}), {0}, NULL)`, `iif(json_valid({0}), {0}, NULL)`},
	"json key":   {`({0} -> CAST({1} AS text))`, `JSON_EXTRACT({0}, {1})`, `({0} -> {1})`},
	"json index": {`CASE WHEN jsonb_typeof({0}) = 'array' THEN {0} -> CAST({1} AS integer) END`, `IF(JSON_TYPE({0}) = 'ARRAY', JSON_EXTRACT({0}, {1}), NULL)`, `({0} -> {1})`},
	"json kind":  {`NULLIF(jsonb_typeof({0}), 'null')`, `NULLIF(JSON_TYPE({0}), 'NULL')`, `NULLIF(json_type({0}), 'null')`},
	"json text": {`CASE WHEN jsonb_typeof({0}) = 'string' THEN {0} #>> ARRAY[]::text[] END`, `IF(JSON_TYPE({0}) = 'STRING', JSON_UNQUOTE({0}), NULL)`,
		`iif(json_type({0}) = 'text', {0} ->> '$', NULL)`},
	"json number": {`CASE WHEN jsonb_typeof({0}) = 'number' THEN CAST({0} AS numeric) END`,
		`IF(JSON_TYPE({0}) IN ('INTEGER', 'UNSIGNED INTEGER', 'DOUBLE', 'DECIMAL'), CAST(JSON_UNQUOTE({0}) AS DECIMAL(65,30)), NULL)`,
		`iif(json_type({0}) IN ('integer', 'real'), {0} ->> '$', NULL)`},
	// Some element of the array {0} meets the condition {1}, in which it is called as below.
	"json some": {
		`CASE WHEN jsonb_typeof({0}) = 'array' THEN ` +
			`EXISTS (SELECT 1 FROM jsonb_array_elements({0}) element(item) WHERE {1}) END`,
		`(SELECT COUNT(*) FROM JSON_TABLE(IF(JSON_TYPE({0}) = 'ARRAY', {0}, '[]'), ` +
			`'$[*]' COLUMNS (item JSON PATH '$')) element WHERE {1}) > 0`,
		`EXISTS (SELECT 1 FROM (SELECT {0} AS items) list, json_each(list.items) element ` +
			`WHERE json_type(list.items) = 'array' AND {1})`},
	"json element": {`element.item`, `element.item`, `(list.items -> element.fullkey)`},
	// An object's text with no escapes left: it is quoted as one JSON string, and that is read.
	"json object text": {
		`CASE WHEN jsonb_typeof({0}) = 'object' THEN CAST('"' || replace(replace(replace(CAST({0} AS text), ` +
			`E'\\\\', E'\\u005c'), E'\\"', '"'), '"', E'\\"') || '"' AS jsonb) #>> ARRAY[]::text[] END`,
		`IF(JSON_TYPE({0}) = 'OBJECT', JSON_UNQUOTE(CONCAT('"', REPLACE(REPLACE(REPLACE(JSON_EXTRACT({0}, '$'), ` +
			`'\\\\', '\\u005c'), '\\"', '"'), '"', '\\"'), '"')), NULL)`,
		`iif(json_type({0}) = 'object', ('"' || replace(replace(replace(json({0}), ` +
			`'\\', '\u005c'), '\"', '"'), '"', '\"') || '"') ->> '$', NULL)`},
	"json flag": {`CASE WHEN jsonb_typeof({0}) = 'boolean' THEN CAST({0} AS boolean) END`, `IF(JSON_TYPE({0}) = 'BOOLEAN', JSON_UNQUOTE({0}) = 'true', NULL)`,
		`CASE json_type({0}) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END`},
}

const (
	greatestDecimal = "99999999999999999999999999999999999.999999999999999999999999999999"

	// powerBase is null where the power is undefined, or has more than the 15 digits that a float gets right.
	powerBase = `CASE WHEN {0} = 0 AND {1} >= 0 OR ({0} > 0 OR {1} = FLOOR({1})) AND {1} * LN(NULLIF(ABS({0}), 0)) < 34 THEN {0} END`

	calendarDay = `^(?!0000)([0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|` +
		`([0-9]{2}(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29)`
	startOfJSON = `^\s*([[{"]|(-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?|true|false)\s*$)`
)

func (d *dialect) template(name string) string {
	return searchWords[name][map[string]int{enginePostgres: 0, engineMySQL: 1, engineSQLite: 2}[d.engine]]
}

func (d *dialect) sqlFor(name string, parts ...sqlPart) sqlPart {
	return fillSQL(d.template(name), parts...)
}

// sqliteMoment reads the zones that SQLite cannot: +00, +0000, and Go's "+0000 UTC".
func sqliteMoment(text string) any {
	fields := strings.Fields(strings.Replace(text, "T", " ", 1))
	for _, layout := range []string{time.DateTime + "-07", time.DateTime + "-0700", time.DateTime + " -0700"} {
		if moment, err := time.Parse(layout, strings.Join(fields[:min(len(fields), 1+strings.Count(layout, " "))], " ")); err == nil {
			return moment.UnixMicro()
		}
	}
	return nil
}

// sqliteMath gives SQLite, which has only integers and floats, the decimal arithmetic of the others.
func sqliteMath(op string, left, right any) any {
	var operands [2]*big.Rat
	for i, value := range []any{left, right} {
		switch number := value.(type) {
		case int64:
			operands[i] = new(big.Rat).SetInt64(number)
		case float64:
			operands[i], _ = new(big.Rat).SetString(strconv.FormatFloat(number, 'g', -1, 64))
		}
	}
	a, b := operands[0], operands[1]
	switch {
	case a == nil || b == nil || b.Sign() == 0 && (op == "div" || op == "mod"):
		return nil
	case op == "add":
		a.Add(a, b)
	case op == "sub":
		a.Sub(a, b)
	case op == "mul":
		a.Mul(a, b)
	case op == "div":
		a.Quo(a, b)
	case op == "mod":
		times := new(big.Rat).Quo(a, b)
		a.Sub(a, b.Mul(b, times.SetInt(new(big.Int).Quo(times.Num(), times.Denom()))))
	default:
		power := math.Pow(valueOf(a.Float64()), valueOf(b.Float64()))
		if math.IsNaN(power) || math.Log(math.Abs(power)) >= 34 {
			return nil
		}
		a.SetString(strconv.FormatFloat(power, 'g', -1, 64))
	}
	if a.IsInt() && a.Num().IsInt64() {
		return a.Num().Int64()
	}
	return valueOf(strconv.ParseFloat(a.FloatString(9), 64))
}
