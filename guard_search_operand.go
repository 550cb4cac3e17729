package main

import (
	"cmp"
	"strconv"
	"strings"
	"time"
)

// This file says how a search compares, binds and shows a value of each class.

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
