package main

import (
	"slices"
)

// ruleCompiler turns a tree of rules into one condition.
type ruleCompiler struct {
	*searchPlan
	// flat lists the conditions as a validator gets them: out of their groups, and with values in their property's type.
	flat       []rule
	trials     []valueTrial
	text, args int
}

const maxSearchSQL, maxSearchArgs = 2 << 20, 30_000

func (c *ruleCompiler) compile(r *rule, withinOr bool) (sqlPart, error) {
	if r.isGroup() {
		parts := make([]sqlPart, len(r.Rules))
		for i, inner := range r.Rules {
			var err error
			if parts[i], err = c.compile(inner, withinOr || r.Combine == combineOr && len(r.Rules) > 1); err != nil {
				return sqlPart{}, err
			}
		}
		return combinePieces(parts, r.Combine), nil
	} else if err := c.translation.checkCondition(r); err != nil {
		return sqlPart{}, err
	}
	values := slices.Clone(r.values())
	sql, flaw := c.condition(c.properties[r.Property], r.Operator, values)
	if flaw != "" {
		return sql, errRule.saying("%s %s takes %s", r.Property, r.Operator, flaw)
	} else if c.text, c.args = c.text+len(sql.text), c.args+len(sql.args); c.text > maxSearchSQL || c.args > maxSearchArgs {
		return sql, errTooComplex.saying("the rules are over the limit of 2 MiB of SQL or %d parameters", maxSearchArgs)
	}
	c.trials = append(c.trials, c.trialsFor(r, sql)...)
	typed := rule{Property: r.Property, Operator: r.Operator, Value: r.Value}
	if r.Value.kind == jsonArray {
		typed.Value.items = values
	} else if len(values) == 1 {
		typed.Value = values[0]
	}
	if withinOr {
		typed.Combine = combineOr
	}
	if c.flat = append(c.flat, typed); r.Operator == "in" { // so that a limit on eq holds for each value
		for _, value := range values {
			c.flat = append(c.flat, rule{Property: r.Property, Operator: "eq", Value: value, Combine: choose(withinOr || len(values) > 1, combineOr, "")})
		}
	}
	return sql, nil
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
		return sqlPart{text: "1 = 0"}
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
		return sqlPart{text: "(1 = 0)"}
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
