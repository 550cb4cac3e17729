package main

import (
	"context"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// This file has the rules on columns that are shown as text and do not compare as text: enums, sets, arrays,
// and the types that only the database knows.

// rank is an enum in the form that compares and sorts in its declared order.
func (p *searchPlan) rank(o operand) sqlPart {
	if p.engine == engineMySQL { // which compares an enum with text as text
		return fillSQL("({0} + 0)", o.sql)
	}
	return o.sql
}

// labelPlace counts from 1, as MySQL does. It gives 0 if two labels look alike in MySQL's catalog.
func (c *column) labelPlace(label string) int {
	if c.engine == engineMySQL && !slices.Contains(c.labels, label) {
		label = fourByteCharacter.ReplaceAllString(label, "?")
	}
	place := slices.Index(c.labels, label) + 1
	return choose(slices.Contains(c.labels[place:], label), 0, place)
}

func (p *searchPlan) enumCondition(o operand, operator string, values []jsonValue) (sqlPart, string) {
	flaw := o.column.fitAll(values)
	if flaw != "" {
		return sqlPart{}, flaw
	}
	given := textParameters(values)
	if testsEquality(operator) {
		// A collation can take one four-byte character for another, and the catalog cannot say which a label has.
		if p.engine == engineMySQL && slices.ContainsFunc(values, hasFourByteCharacter) {
			return o.compared(p.comparable(o), operator, p.exactTexts(values)), ""
		}
		return o.compared(o.sql, operator, given), ""
	}
	var places []int
	for i, value := range values {
		places = append(places, o.column.labelPlace(value.text))
		if p.engine == engineMySQL {
			given[i] = parameter(int64(places[i]))
		}
	}
	if slices.Contains(places, 0) || !slices.IsSorted(places) {
		return sqlPart{}, "labels that can be placed, the lower first, in the order " + string(marshal(o.column.labels))
	}
	return o.compared(p.rank(o), operator, given), ""
}

func hasFourByteCharacter(value jsonValue) bool { return fourByteCharacter.MatchString(value.text) }

// setCondition tests a MySQL SET for one member, or for all of its members in any order.
func (p *searchPlan) setCondition(o operand, operator string, values []jsonValue) (sqlPart, string) {
	if operator == "contains" {
		values[0].scalar = stringScalar(values[0].text)
		known := slices.Contains(o.column.labels, values[0].text)
		sql := fillSQL("FIND_IN_SET({1}, {0}) > 0", o.sql, parameter(values[0].text))
		return sql, flawUnless(known, "one of "+string(marshal(o.column.labels)))
	}
	if !testsEquality(operator) {
		return sqlPart{}, "a property that is not a set; use contains to find a member"
	}
	flaw := o.column.fitAll(values)
	return o.compared(p.comparable(o), operator, p.exactTexts(values)), flaw
}

func (o operand) isArray() bool { return o.is(kindOther) && strings.HasSuffix(o.column.typeName, "[]") }

func arrayCondition(o operand, operator string, values []jsonValue) (sqlPart, string) {
	if operator != "contains" {
		return sqlPart{}, "a property that is not an array; use contains to find an element"
	}
	element := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(values[0].text)
	return fillSQL("{0} @> {1}", o.sql, parameter(`{"`+element+`"}`)), ""
}

// foreignTypeCondition leaves it to the database to read a value and to say what equals it: 24 hours are a day.
func foreignTypeCondition(o operand, operator string, values []jsonValue) (sqlPart, string) {
	if slices.Contains([]string{"box", "circle", "path"}, o.column.typeName) { // = compares their areas or lengths
		return sqlPart{}, "a property that is not a shape; like matches this one as it is shown"
	}
	if !testsEquality(operator) {
		return sqlPart{}, "a property that has an order; this one takes eq, neq, in or like"
	}
	isBare := func(value jsonValue) bool { return !strings.ContainsFunc(value.text, isUnitOrColon) }
	if o.column.typeName == "interval" && slices.ContainsFunc(values, isBare) {
		return sqlPart{}, `text with a unit, such as "30 days"` // a bare number would count as seconds
	}
	return o.compared(o.sql, operator, textParameters(values)), ""
}

func isUnitOrColon(r rune) bool { return r == ':' || unicode.IsLetter(r) }

// valueTrial is a question to the database about a rule's values, which only it can judge. Without one, a bad
// value would find no rows, or fail the search as if a row were at fault.
type valueTrial struct {
	rule      *rule
	operand   operand
	condition sqlPart // PostgreSQL reads a statement's values even if it reads no row
	text      string  // MySQL does not, so there the column's probe judges this
}

func (p *searchPlan) trialsFor(r *rule, condition sqlPart) (trials []valueTrial) {
	o := p.properties[r.Property]
	if o.column == nil || o.column.probe == "" || o.isDocument() || testsNull(r.Operator) {
		return nil
	}
	var texts []string
	for _, value := range r.values() {
		texts = append(texts, value.text)
	}
	all := strings.Join(texts, "")
	switch {
	case o.is(kindOther) && r.Operator == "like":
	case o.is(kindOther) && p.engine == enginePostgres:
		trials = append(trials, valueTrial{rule: r, operand: o, condition: condition})
	case o.is(kindOther):
		for _, text := range texts {
			trials = append(trials, valueTrial{rule: r, operand: o, text: text})
		}
	case p.engine == engineMySQL && r.Operator != "contains" && utf8.RuneCountInString(all) < len(all):
		trials = append(trials, valueTrial{rule: r, operand: o, text: all}) // its character set may lack a character
	}
	return trials
}

func (s *compiledSearch) tryValues(ctx context.Context, l *link) error {
	for _, trial := range s.trials {
		flaw, err := s.tryValue(ctx, l, trial)
		if err != nil {
			return err
		}
		if flaw != "" {
			return errRule.saying("%s %s takes %s", trial.rule.Property, trial.rule.Operator, flaw)
		}
	}
	return nil
}

func (p *searchPlan) tryValue(ctx context.Context, l *link, trial valueTrial) (flaw string, err error) {
	if p.engine == engineMySQL {
		_, flaw, err = l.probeValue(ctx, trial.operand.column, stringScalar(trial.text))
		return flaw, err
	}
	noRows := " FROM " + p.tableName(p.table) + " WHERE 1 = 0"
	statement := p.number("SELECT " + p.typeMark + " 1" + noRows + " AND " + trial.condition.text)
	_, err = l.query(ctx, statement, trial.condition.args...)
	l.keepFew(statement)
	if !isAny(err, errRefusedValue, errSchema, errDatabase) { // some types report bad input as bad syntax
		return "", err
	}
	if !trial.operand.isArray() {
		return "a value written as the property's are shown, of a type that can be compared; like matches its text", nil
	}
	element := "(SELECT " + trial.operand.sql.text + "[1]" + noRows + ")"
	labels, err := l.queryTexts(ctx, "SELECT pg_catalog.to_json(pg_catalog.enum_range("+element+"))")
	if err != nil { // its elements are no enum
		return "one value of the type of the array's elements", nil
	}
	return "one of " + labels[0][0], nil
}
