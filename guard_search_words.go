package main

import (
	"math"
	"math/big"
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
