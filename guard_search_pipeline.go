package main

import (
	"cmp"
)

// This file compiles a property's pipeline to SQL, one operation at a time.

const maxPropertySQL = 64 << 10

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
