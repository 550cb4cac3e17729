package main

import (
	"context"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// ruleCompiler turns a tree of rules into one condition.
type ruleCompiler struct {
	*searchPlan
	// flat lists the conditions as a validator gets them: out of their groups,
	// and with values in their property's type.
	flat       []rule
	trials     []valueTrial
	text, args int
}

const maxSearchSQL, maxSearchArgs = 2 << 20, 30_000

func (c *ruleCompiler) compile(r *rule, withinOr bool) (sqlPart, error) {
	if r.isGroup() {
		return c.compileGroup(r, withinOr)
	}
	if err := c.translation.checkCondition(r); err != nil {
		return sqlPart{}, err
	}
	values := slices.Clone(r.values())
	sql, flaw := c.ruleCondition(c.properties[r.Property], r.Operator, values)
	if flaw != "" {
		return sql, errRule.saying("%s %s takes %s", r.Property, r.Operator, flaw)
	}
	c.text += len(sql.text)
	c.args += len(sql.args)
	if c.text > maxSearchSQL || c.args > maxSearchArgs {
		return sql, errTooComplex.saying("the rules are over the limit of 2 MiB of SQL or %d parameters", maxSearchArgs)
	}
	c.trials = append(c.trials, c.trialsFor(r, sql)...)
	c.addFlat(r, values, withinOr)
	return sql, nil
}

func (c *ruleCompiler) compileGroup(group *rule, withinOr bool) (sqlPart, error) {
	offersChoice := group.Combine == combineOr && len(group.Rules) > 1
	parts := make([]sqlPart, len(group.Rules))
	for i, inner := range group.Rules {
		part, err := c.compile(inner, withinOr || offersChoice)
		if err != nil {
			return sqlPart{}, err
		}
		parts[i] = part
	}
	return combinePieces(parts, group.Combine), nil
}

// addFlat lists a condition with its typed values. It also lists each value of an in as an eq,
// so that a limit on eq holds for each.
func (c *ruleCompiler) addFlat(r *rule, values []jsonValue, withinOr bool) {
	typed := rule{Property: r.Property, Operator: r.Operator, Value: r.Value}
	if r.Value.kind == jsonArray {
		typed.Value.items = values
	} else if len(values) == 1 {
		typed.Value = values[0]
	}
	if withinOr {
		typed.Combine = combineOr
	}
	c.flat = append(c.flat, typed)
	if r.Operator != "in" {
		return
	}
	for _, value := range values {
		equal := rule{Property: r.Property, Operator: "eq", Value: value}
		if withinOr || len(values) > 1 {
			equal.Combine = combineOr
		}
		c.flat = append(c.flat, equal)
	}
}

// combinePieces nests a long list by halves, since SQLite limits the depth of an expression.
func combinePieces(parts []sqlPart, combine string) sqlPart {
	if len(parts) == 0 && combine == combineAnd {
		return sqlOf("1 = 1")
	}
	if len(parts) == 0 {
		return sqlOf("1 = 0")
	}
	if half := len(parts) / 2; half > 16 {
		parts = []sqlPart{combinePieces(parts[:half], combine), combinePieces(parts[half:], combine)}
	}
	return fillSQL("({0})", joinSQL(parts, " "+combine+" "))
}

// ruleCondition takes the values as the model sent them. Labels stay in place, since a validator gets those.
func (p *searchPlan) ruleCondition(o operand, operator string, values []jsonValue) (sql sqlPart, flaw string) {
	if o.labels == nil {
		return p.condition(o, operator, values)
	}
	if operator == "like" || operator == "contains" {
		return sql, "a property with no labels; use eq or in, with " + string(marshal(o.labels.inOrder()))
	}
	var stored []jsonValue
	for i, value := range values {
		meant, flaw := o.labels.meant(value.scalar)
		if flaw != "" {
			return sql, flaw
		}
		values[i].scalar = o.labels.shown(typedValue(meant.text)) // one spelling for each
		if o.class == classJSON && testsEquality(operator) {      // where 2 and "2" have the same label
			stored = append(stored, jsonValue{scalar: meant})
		}
		if o.class == classJSON || o.class == classFlag {
			meant = typedValue(meant.text)
		}
		stored = append(stored, jsonValue{scalar: meant})
	}
	return p.condition(o, operator, stored)
}

// matchesExactly is true of text that no collation may take for another, since it names a row or has a label.
func (p *searchPlan) matchesExactly(o operand) bool {
	return o.labels != nil || o.column != nil && p.identifiesRow(o.column.name)
}

// condition gives the values their property's type as it goes. A null meets no condition but is_null.
// Where a rule can mean nothing, flaw says what the operator takes.
func (p *searchPlan) condition(o operand, operator string, values []jsonValue) (sql sqlPart, flaw string) {
	switch {
	case o.class == classJSON:
		return p.jsonCondition(o, operator, values)
	case testsNull(operator):
		return p.nullCondition(o, operator), ""
	case o.isDocument():
		return p.documentCondition(o, operator, values)
	case o.isArray():
		return arrayCondition(o, operator, values)
	case o.is(kindSet):
		return p.setCondition(o, operator, values)
	case o.column != nil && o.column.opaque:
		return sql, "another property; this one takes only is_null and is_not_null"
	case operator == "like" || operator == "contains":
		return p.patternCondition(o, operator, values)
	case p.engine == engineSQLite && o.column != nil && !o.is(kindText):
		return p.sqliteCondition(o, operator, values)
	case o.is(kindOther):
		return foreignTypeCondition(o, operator, values)
	case o.is(kindEnum):
		return p.enumCondition(o, operator, values)
	case o.class == classText:
		return p.textCondition(o, operator, values)
	}
	return p.valueCondition(o, operator, values)
}

func (p *searchPlan) nullCondition(o operand, operator string) sqlPart {
	if operator == "is_not_null" {
		return fillSQL("{0} IS NOT NULL", o.sql)
	}
	if p.engine == engineMySQL && o.column != nil && !o.column.nullable { // where a zero date would count
		return sqlOf("1 = 0")
	}
	return fillSQL("{0} IS NULL", o.sql)
}

// valueCondition compares numbers, booleans, dates, times and bytes.
func (p *searchPlan) valueCondition(o operand, operator string, values []jsonValue) (sqlPart, string) {
	var given []sqlPart
	for i := range values {
		sql, typed, flaw := p.given(o, values[i].scalar)
		if flaw != "" {
			return sqlPart{}, flaw
		}
		values[i].scalar = typed
		// A number that the column cannot hold equals none of its values, and the database gets no chance to coerce it.
		if testsEquality(operator) && o.column != nil && o.class == classNumber {
			_, flaw = o.column.fit(typed)
		}
		if flaw == "" {
			given = append(given, sql)
		}
	}
	return o.compared(p.comparable(o), operator, given), ""
}

// compared tests one form of an operand, such as its text or its rank, against values in the same form.
func (o operand) compared(form sqlPart, operator string, given []sqlPart) sqlPart {
	switch {
	case testsEquality(operator):
		return o.matched(operator, among(form, given))
	case operator == "between":
		return fillSQL("({0} >= {1} AND {0} <= {2})", form, given[0], given[1])
	}
	return fillSQL("{0} "+comparisons[operator]+" {1}", form, given[0])
}

// matched turns the condition that an operand equals one of a rule's values into that rule's own.
func (o operand) matched(operator string, equal sqlPart) sqlPart {
	if operator == "neq" {
		return fillSQL("({0} IS NOT NULL AND NOT {1})", o.sql, equal)
	}
	return equal
}

func among(form sqlPart, given []sqlPart) sqlPart {
	if len(given) == 0 {
		return sqlOf("(1 = 0)")
	}
	return fillSQL("({0} IN ({1}))", form, joinSQL(given, ", "))
}

// textParameters leaves it to the database to read each value in the type of what it is compared with.
func textParameters(values []jsonValue) (given []sqlPart) {
	for _, value := range values {
		given = append(given, parameter(value.text))
	}
	return given
}

// fitAll gives each value the form in which a column holds it.
func (c *column) fitAll(values []jsonValue) (flaw string) {
	for i := range values {
		values[i].scalar, flaw = c.fit(values[i].scalar)
		if flaw != "" {
			return flaw
		}
	}
	return ""
}

// These are the rules on columns that are shown as text and do not compare as text: enums, sets, arrays,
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
	label = c.listedLabel(label)
	place := slices.Index(c.labels, label) + 1
	if slices.Contains(c.labels[place:], label) {
		return 0
	}
	return place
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
		if o.labels != nil {
			value.scalar, _ = o.labels.meant(value.scalar)
		}
		texts = append(texts, value.text)
	}
	all := strings.Join(texts, "")
	switch {
	case o.is(kindOther) && r.Operator == "like": // a pattern is only text
	case o.is(kindOther) && p.engine == enginePostgres:
		trials = append(trials, valueTrial{rule: r, operand: o, condition: condition})
	case o.is(kindOther):
		for _, text := range texts {
			trials = append(trials, valueTrial{rule: r, operand: o, text: text})
		}
	case p.engine == engineMySQL && r.Operator != "contains" && utf8.RuneCountInString(all) < len(all):
		trials = append(trials, valueTrial{rule: r, operand: o, text: all}) // its character set may lack a character
	case p.engine == enginePostgres && o.is(kindText) && utf8.RuneCountInString(all) < len(all):
		trials = append(trials, valueTrial{rule: r, operand: o, condition: condition}) // and so may the database's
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
	if trial.operand.is(kindText) {
		return trial.operand.column.refusedFor(asFault(err)), nil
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
