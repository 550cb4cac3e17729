package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
)

// valueClass says how a property compares, whichever type an engine stores it in.
type valueClass string

const (
	classNumber valueClass = "number"
	classText   valueClass = "text"
	classFlag   valueClass = "flag"
	classDay    valueClass = "day"
	classMoment valueClass = "moment"
	classJSON   valueClass = "json"
	classNative valueClass = "value" // times of day, bytes and SQLite's untyped columns
)

// operand is a column, a constant, the clock, or what a pipeline has made of them.
type operand struct {
	class    valueClass
	sql      sqlPart
	column   *column // when it is a column as it stands
	kept     habits  // that column's, on SQLite
	constant scalar
	clock    bool
	labels   valueLabels // a property's
	// inMicroseconds marks a SQLite column's times once a summary has made numbers of them.
	inMicroseconds bool
}

// clockArgument stands for the time of a search's first page until the statement is sent.
type clockArgument valueClass

const maxPropertySQL = 64 << 10

func (p *searchPlan) columnOperand(name string) operand {
	c := new(*p.column(name))
	o := operand{class: classText, sql: sqlOf(p.name(name)), column: c, kept: c.kept}
	c.kept = habits{} // by which fit and bind would spell a value for writing, in one way only
	switch declared := strings.ToUpper(c.typeName); {
	case c.money && c.kind == kindOther:
		o.sql = fillSQL("CAST({0} AS numeric[])", o.sql)
	case c.money: // which the server would read and print as lc_monetary says
		o.class = classNumber
		o.sql = fillSQL("CAST({0} AS numeric)", o.sql)
	case p.engine == enginePostgres && declared == "OID":
		return operand{class: classNumber, sql: fillSQL("CAST({0} AS bigint)", o.sql)}
	case p.engine == engineMySQL && strings.HasPrefix(declared, "YEAR"): // which would take 20 for 2020
		return operand{class: classNumber, sql: fillSQL("({0} + 0)", o.sql)}
	case c.kind == kindEnum:
		o.sql = sqlOf(c.withOperators(o.sql.text))
	case c.kind == kindBool || c.flag:
		o.class = classFlag
	case c.kind == kindInteger || c.kind == kindDecimal || c.kind == kindFloat,
		c.kind == kindAny && (strings.HasPrefix(declared, "DEC") || strings.HasPrefix(declared, "NUM")),
		c.kind == kindAny && declared == "MONEY":
		o.class = classNumber
	case c.kind == kindDate:
		o.class = classDay
	case c.kind == kindTimestamp:
		o.class = classMoment
	case c.kind == kindTime || c.kind == kindBinary || c.kind == kindAny && declared == "":
		o.class = classNative
	}
	return o
}

func classOf(value scalar) valueClass {
	switch value.kind {
	case jsonNumber:
		return classNumber
	case jsonString:
		return classText
	case jsonBool:
		return classFlag
	}
	return ""
}

// compileProperty follows a property's path, and then its pipeline.
func (p *searchPlan) compileProperty(t *translation, name string) (operand, error) {
	uncomputable := func(why string) error {
		return errSchema.because("the property %s cannot be computed: %s", name, why)
	}
	initial, err := p.followPath(t.column(name))
	if err != nil {
		return operand{}, uncomputable(asFault(err).detail)
	}
	result := initial
	variables := map[string]operand{}
	for _, step := range t.Properties[name].Transform.Pipeline {
		args := make([]operand, len(step.Args))
		for i, arg := range step.Args {
			args[i] = pipelineArgument(arg, initial, variables)
		}
		result, err = p.operate(step.Op, args)
		if err != nil {
			return operand{}, uncomputable(asFault(err).detail)
		}
		if len(result.sql.text) > maxPropertySQL {
			return operand{}, uncomputable("it is over the limit of 64 KiB of SQL")
		}
		variables[step.ReturnVar] = result
	}
	result.labels = t.Properties[name].Labels
	if result.labels != nil && (result.isDocument() || result.isArray() || result.is(kindSet)) {
		return operand{}, uncomputable("labels are for single values, and this is a collection")
	}
	return result, nil
}

// followPath is a column, or what a path leads to in its JSON.
func (p *searchPlan) followPath(column string, path []string) (operand, error) {
	whole := p.columnOperand(column)
	if len(path) == 0 {
		return whole, nil
	}
	args := []operand{whole}
	for _, step := range path {
		key := stringScalar(step)
		if isIndex := allDigits(step) && len(step) < 10; isIndex {
			key.kind = jsonNumber
		}
		args = append(args, operand{constant: key})
	}
	return p.operate("get", args)
}

func pipelineArgument(arg jsonValue, initial operand, variables map[string]operand) operand {
	switch {
	case arg.member("$init") != nil:
		return initial
	case arg.member("$var") != nil:
		return variables[arg.get("$var").text]
	case arg.member("$fn") != nil && arg.get("$fn").text == "now":
		return operand{class: classDay, clock: true}
	case arg.member("$fn") != nil: // utc_time
		return operand{class: classMoment, clock: true}
	}
	return operand{class: classOf(arg.scalar), constant: arg.scalar}
}

// operate is one step of a pipeline.
func (p *searchPlan) operate(op string, args []operand) (operand, error) {
	switch op {
	case "json_parse", "get":
		return p.operateOnJSON(op, args[0], args[1:])
	case "year", "month", "day", "quarter", "date_diff":
		days, err := p.allAs(classDay, op, args...)
		if err != nil {
			return operand{}, err
		}
		if op == "day" { // among the search's words, that is a date
			op = "day of"
		}
		return operand{class: classNumber, sql: p.sqlFor("number", p.sqlFor(op, days...))}, nil
	case "add", "sub", "mul", "div", "mod", "exp":
		numbers, err := p.allAs(classNumber, op, args...)
		if err != nil {
			return operand{}, err
		}
		return operand{class: classNumber, sql: p.sqlFor("operand", p.sqlFor(op, numbers...))}, nil
	}
	if args[0].hasOwnComparison() || args[1].hasOwnComparison() {
		return p.compareAsRule(op, args[0], args[1])
	}
	return p.compareOperands(op, args[0], args[1])
}

// compareOperands compares two values inside JSON in the type that both have. If they have none, it gives null.
func (p *searchPlan) compareOperands(op string, a, b operand) (operand, error) {
	classes := []valueClass{sharedClass(a, b)}
	if a.class == classJSON && b.class == classJSON {
		classes = jsonClasses
	}
	var results []sqlPart
	for _, class := range classes {
		sides, err := p.allAs(class, op, a, b)
		if err != nil {
			return operand{}, err
		}
		results = append(results, fillSQL("({0} "+comparisons[op]+" {1})", sides...))
	}
	if len(results) == 1 {
		return operand{class: classFlag, sql: results[0]}, nil
	}
	return operand{class: classFlag, sql: fillSQL("COALESCE({0})", joinSQL(results, ", "))}, nil
}

func (p *searchPlan) operateOnJSON(op string, source operand, steps []operand) (operand, error) {
	if op == "json_parse" && source.class == classJSON { // a string within JSON
		source = p.jsonAs(classText, source)
	}
	documents, err := p.allAs(classJSON, op, source)
	if err != nil {
		return operand{}, err
	}
	if op == "json_parse" {
		return operand{class: classJSON, sql: documents[0]}, nil
	}
	return operand{class: classJSON, sql: p.jsonPart(source, documents[0], steps)}, nil
}

// allAs gives a step's arguments in the class that it takes.
func (p *searchPlan) allAs(class valueClass, op string, args ...operand) (parts []sqlPart, err error) {
	for _, o := range args {
		part, ok := p.as(class, o)
		if !ok {
			return nil, errSchema.because("%s cannot take a %s as a %s", op, o.class, class)
		}
		if class == classNumber && o.is(kindFloat) {
			part = p.floatAsShown(o.column, part)
		}
		if class == classNumber {
			part = p.sqlFor("operand", part)
		}
		parts = append(parts, part)
	}
	return parts, nil
}

// floatAsShown prepares a float for a cast to a decimal. MySQL's DOUBLE needs no help, and may be too great for it.
func (p *searchPlan) floatAsShown(c *column, sql sqlPart) sqlPart {
	if p.engine == engineMySQL && c.wide {
		return sql
	}
	return p.sqlFor("stored float", sql)
}

// jsonAs is a value inside JSON if it is a text, a number or a flag as asked, and otherwise null.
func (p *searchPlan) jsonAs(class valueClass, o operand) operand {
	return operand{class: class, sql: p.sqlFor("json "+string(class), o.sql)}
}

// hasOwnComparison is true of a column whose text would compare wrongly.
func (o operand) hasOwnComparison() bool { return o.is(kindEnum) || o.isUnordered() }

// compareAsRule is a pipeline's comparison of such a column. It means what a rule would, or is refused.
func (p *searchPlan) compareAsRule(op string, a, b operand) (operand, error) {
	if !a.hasOwnComparison() {
		a, b = b, a
		op = cmp.Or(mirroredComparisons[op], op)
	}
	var sql sqlPart
	var flaw string
	switch {
	case !b.constant.isNull():
		sql, flaw = p.condition(a, op, []jsonValue{{scalar: b.constant}})
		sql = fillSQL("CASE WHEN {0} IS NOT NULL THEN {1} END", a.sql, sql)
	case testsEquality(op) && b.class == classText:
		sql = fillSQL("{0} "+comparisons[op]+" {1}", p.comparable(a), p.comparable(b))
	case a.is(kindEnum) && b.is(kindEnum) && a.column.typeName == b.column.typeName:
		sql = fillSQL("{0} "+comparisons[op]+" {1}", p.rank(a), p.rank(b))
	default:
		flaw = "a constant, or an enum of the same type, beside this column"
	}
	if flaw != "" {
		return operand{}, errSchema.because("%s takes %s", op, flaw)
	}
	return operand{class: classFlag, sql: fillSQL("({0})", sql)}, nil
}

var mirroredComparisons = map[string]string{"lt": "gt", "leq": "geq", "gt": "lt", "geq": "leq"}

// sharedClass is the class in which two operands are compared. A moment beside a day counts as its day.
func sharedClass(a, b operand) valueClass {
	for _, class := range []valueClass{classDay, classMoment, classNumber, classFlag, classText} {
		if class == a.class || class == b.class {
			return class
		}
	}
	return classDay
}

// as gives an operand in the form in which a class is compared and sorted.
func (p *searchPlan) as(class valueClass, o operand) (sql sqlPart, ok bool) {
	switch {
	case !o.constant.isNull():
		sql, _, flaw := p.given(operand{class: class}, o.constant)
		return sql, flaw == ""
	case o.clock:
		return p.sqlFor(string(class), parameter(clockArgument(class))), class == classDay || class == o.class
	case o.class == classJSON && (class == classNumber || class == classFlag):
		return p.as(class, p.jsonAs(class, o))
	case o.class == classJSON && class != classJSON:
		return p.as(class, p.jsonAs(classText, o))
	case class == classJSON && (o.class == classText || o.class == classNative):
		return p.document(o), true
	case o.hasUnreadableTimes() || o.countsUnknownUnit():
		return sql, false
	case class == classDay && o.class == classDay && p.engine == engineSQLite:
		return p.comparable(o), true
	case class == classDay && (o.class == classDay || o.class == classMoment):
		return p.sqlFor("day at", p.comparable(o)), true
	case class == classDay && (o.class == classText || o.class == classNative):
		return p.sqlFor("written day", p.sqlFor("text", o.sql), parameter(calendarDay)), true
	case class == classNumber && p.engine == engineSQLite && o.column != nil:
		return fillSQL(sqliteAsNumber, o.sql), o.class == classNumber || o.class == classNative
	}
	return p.comparable(o), class == o.class
}

// is tells whether an operand is a column of that kind, as it stands.
func (o operand) is(kind columnKind) bool { return o.column != nil && o.column.kind == kind }

// isUnordered is true of a collection, a shape, or a type that only the database knows. Its text is in no true order.
func (o operand) isUnordered() bool {
	return o.is(kindOther) || o.is(kindSet) || o.isDocument() || o.column != nil && o.column.opaque
}

func (p *searchPlan) comparable(o operand) sqlPart {
	switch o.class {
	case classText:
		if o.isUnordered() && p.engine == enginePostgres { // whose cast to text may differ from what is shown
			return p.sqlFor("text", fillSQL("CASE WHEN {0} IS NOT NULL THEN concat({0}) END", o.sql))
		}
		return p.sqlFor("text", o.sql)
	case classFlag:
		if p.engine == engineSQLite && o.column != nil {
			return sqliteFlagAsNumber(o.sql)
		}
	case classDay:
		if p.engine == engineSQLite {
			return p.sqlFor("stored date", o.sql, p.sqlFor("day at", p.moment(o)))
		}
	case classMoment:
		return p.moment(o)
	}
	return o.sql
}

func (p *searchPlan) moment(o operand) sqlPart {
	if counted, hasUnit := o.sqliteMicroseconds(); hasUnit {
		return counted
	}
	return p.sqlFor("stored moment", o.sql)
}

// given binds a value for comparison with an operand. It also returns the value in that operand's type.
func (p *searchPlan) given(o operand, value scalar) (sql sqlPart, typed scalar, flaw string) {
	switch o.class {
	case classText:
		return p.sqlFor("text", parameter(value.text)), stringScalar(value.text), ""
	case classDay:
		typed, flaw = (&column{kind: kindDate}).fit(value)
		return p.sqlFor("day", parameter(value.text)), typed, flaw
	case classMoment:
		return p.givenMoment(value)
	case classNumber:
		return p.givenNumber(o, value)
	}
	c := cmp.Or(o.column, p.madeUp(o.class))
	typed, flaw = c.fit(value)
	if flaw != "" || o.class == classJSON {
		return sql, typed, cmp.Or(flaw, "a column")
	}
	return parameter(c.bind(typed)), typed, ""
}

func (p *searchPlan) givenMoment(value scalar) (sql sqlPart, typed scalar, flaw string) {
	moment, ok := parseMoment(value.text)
	year := moment.UTC().Year()
	if !ok || fractionDigits(moment.Time) > 6 || year < 1 || year > 9999 {
		return sql, value, "a date, or a time such as 2027-01-15T09:30:00Z with at most 6 decimal places"
	}
	sql = p.sqlFor("moment", parameter(p.clockValue(classMoment, moment.Time)))
	return sql, stringScalar(formatTimestamp(moment.Time, true)), ""
}

func (p *searchPlan) givenNumber(o operand, value scalar) (sql sqlPart, typed scalar, flaw string) {
	number, ok := value.decimal()
	if !ok || !fitsSearch(number) {
		return sql, value, searchNumber
	}
	typed = numberScalar(number.String())
	if o.column != nil && o.column.kind != kindDecimal {
		if fitted, flaw := o.column.fit(typed); flaw == "" { // in the column's own type, an index serves
			return parameter(o.column.bind(fitted)), typed, ""
		}
	}
	if p.engine == engineSQLite {
		return parameter(p.madeUp(classNumber).bind(typed)), typed, ""
	}
	return p.sqlFor("number", parameter(typed.text)), typed, ""
}

// madeUp is a column that decodes and binds what an expression of that class gives.
func (p *searchPlan) madeUp(class valueClass) *column {
	c := &column{engine: p.engine, kind: kindOther, nullable: true, precision: -1, scale: -1}
	switch class {
	case classNumber:
		c.kind = kindDecimal
	case classFlag:
		c.kind = kindBool
		c.flag = true
	}
	return c
}

func (p *searchPlan) clockValue(class valueClass, moment time.Time) any {
	moment = moment.UTC()
	switch {
	case class == classDay:
		return moment.Format(time.DateOnly)
	case p.engine == engineSQLite:
		return moment.UnixMicro()
	}
	return moment.Format("2006-01-02 15:04:05.000000") // every session is in UTC
}

// show decodes a property for the model.
func (p *searchPlan) show(o operand, raw any) jsonValue {
	shown := p.decodeOperand(o, raw)
	if o.labels == nil || shown.kind >= jsonArray {
		return shown
	}
	label, isLabelled := o.labels.labelOf(typedValue(shown.text))
	if isLabelled && o.class == classNumber { // a decimal is shown as text, with all its places
		return jsonValue{scalar: stringScalar(label)}
	}
	return jsonValue{scalar: o.labels.shown(shown.scalar)}
}

// decodeOperand gives what the database computes as a JSON number, unless a float would round it.
func (p *searchPlan) decodeOperand(o operand, raw any) jsonValue {
	if o.column != nil {
		return jsonValue{scalar: o.column.decode(raw)}
	}
	shown := jsonValue{scalar: p.madeUp(o.class).decode(raw)}
	if shown.isNull() {
		return shown
	}
	if o.class == classJSON {
		parsed, err := parseStored(shown.text)
		if err != nil || parsed.depth() > maxNesting {
			return shown
		}
		return parsed.normalized().sorted()
	}
	number, isNumber := shown.decimal()
	if !isNumber {
		return shown
	}
	digits := number.String()
	nearest, err := strconv.ParseFloat(digits, 64)
	if err != nil || strconv.FormatFloat(nearest, 'f', -1, 64) != digits || !number.exactInFloat() {
		return jsonValue{scalar: stringScalar(digits)}
	}
	return jsonValue{scalar: numberScalar(digits)}
}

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
