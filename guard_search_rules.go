package main

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// ruleCompiler turns a tree of rules into one condition.
type ruleCompiler struct {
	*searchPlan
	// flat lists the conditions as a validator gets them: out of their groups, and with values in their property's type.
	flat       []rule
	text, args int
}

const maxSearchSQL, maxSearchArgs = 2 << 20, 30_000

func (c *ruleCompiler) compile(r *rule, withinOr bool) (piece, error) {
	if r.isGroup() {
		parts := make([]piece, len(r.Rules))
		for i, inner := range r.Rules {
			var err error
			if parts[i], err = c.compile(inner, withinOr || r.Combine == combineOr && len(r.Rules) > 1); err != nil {
				return piece{}, err
			}
		}
		return combinePieces(parts, r.Combine), nil
	} else if err := c.translation.checkCondition(r); err != nil {
		return piece{}, err
	}
	values := slices.Clone(r.values())
	sql, flaw := c.condition(c.properties[r.Property], r.Operator, values)
	if flaw != "" {
		return sql, errRule.saying("%s %s takes %s", r.Property, r.Operator, flaw)
	} else if c.text, c.args = c.text+len(sql.text), c.args+len(sql.args); c.text > maxSearchSQL || c.args > maxSearchArgs {
		return sql, errTooComplex.saying("the rules are over the limit of 2 MiB of SQL or %d parameters", maxSearchArgs)
	}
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
func (p *searchPlan) condition(o operand, operator string, values []jsonValue) (sql piece, flaw string) {
	if o.class == classJSON {
		return p.jsonCondition(o, operator, values)
	}
	if operator == "like" && o.class != classText {
		return sql, "a property that is text"
	} else if o.isUnordered() && slices.Contains([]string{"lt", "leq", "gt", "geq", "between"}, operator) {
		return sql, "a property that has an order; this one can only be matched as it is shown"
	}
	given := make([]piece, len(values))
	for i := range values {
		if given[i], values[i].scalar, flaw = p.given(o, values[i].scalar); flaw != "" {
			return sql, flaw
		}
	}
	switch operator {
	case "is_null":
		if p.engine == engineMySQL && o.column != nil && !o.column.nullable { // where a zero date would count
			return piece{text: "1 = 0"}, ""
		}
		return phrase("{0} IS NULL", o.sql), ""
	case "is_not_null":
		return phrase("{0} IS NOT NULL", o.sql), ""
	case "eq", "in":
		return p.among(o, values, given), ""
	case "neq":
		return phrase("({0} IS NOT NULL AND NOT {1})", o.sql, p.among(o, values, given)), ""
	case "between":
		return phrase("({0} >= {1} AND {0} <= {2})", p.comparable(o), given[0], given[1]), ""
	case "like":
		pattern, ok := globOf(values[0].text)
		if p.engine != engineSQLite {
			pattern = values[0].text
		}
		return p.sqlFor("like", o.sql, parameter(pattern)), flawUnless(ok, `a pattern in which % is any text, _ is one character and \ escapes the next`)
	}
	return phrase("{0} "+comparisons[operator]+" {1}", p.comparable(o), given[0]), ""
}

// among leaves out the values that a column cannot hold, so that the database gets no chance to coerce them.
func (p *searchPlan) among(o operand, values []jsonValue, given []piece) piece {
	var exact, native []piece
	c := o.column
	indexed := c != nil && slices.Contains([]columnKind{kindText, kindEnum, kindUUID}, c.kind)
	for i, value := range values {
		if !indexed && (c == nil || o.class != classNumber) {
			exact = append(exact, given[i])
		} else if fitted, flaw := c.fit(value.scalar); flaw == "" && indexed {
			exact, native = append(exact, p.sqlFor("text", parameter(fitted.text))), append(native, parameter(fitted.text))
		} else if flaw == "" {
			exact = append(exact, given[i])
		}
	}
	if exact == nil {
		return piece{text: "(1 = 0)"}
	}
	sql, inOwnCollation := phrase("({0} IN ({1}))", p.comparable(o), joinPieces(exact, ", ")), phrase("({0} IN ({1}))", o.sql, joinPieces(native, ", "))
	beyondASCII := func(v jsonValue) bool { return utf8.RuneCountInString(v.text) < len(v.text) }
	switch {
	case !indexed || p.engine == engineMySQL && (c.probe != "" || c.kind == kindEnum) && slices.ContainsFunc(values, beyondASCII): // which its character set may lack
		return sql
	case p.engine == enginePostgres && !c.loose:
		return inOwnCollation
	}
	return phrase("({0} AND {1})", inOwnCollation, sql)
}

// jsonCondition compares each value with what has that value's type in JSON.
func (p *searchPlan) jsonCondition(o operand, operator string, values []jsonValue) (sql piece, flaw string) {
	typed := func(value jsonValue) operand {
		return operand{class: classOf(value.scalar), sql: p.sqlFor("json "+string(classOf(value.scalar)), o.sql)}
	}
	switch kind := p.sqlFor("json kind", o.sql); operator {
	case "is_null", "is_not_null":
		return p.condition(operand{sql: kind}, operator, nil)
	case "neq":
		sql, flaw = p.condition(typed(values[0]), "eq", values)
		return phrase("({0} IS NOT NULL AND {1} IS NOT TRUE)", kind, sql), flaw
	case "in":
		var parts []piece
		for _, kind := range []jsonKind{jsonString, jsonNumber, jsonBool} {
			if alike := slices.DeleteFunc(slices.Clone(values), func(v jsonValue) bool { return v.kind != kind }); len(alike) > 0 && flaw == "" {
				sql, flaw = p.condition(typed(alike[0]), operator, alike)
				parts = append(parts, sql)
			}
		}
		return combinePieces(parts, combineOr), flaw
	}
	return p.condition(typed(values[0]), operator, values)
}

// globOf respells a LIKE pattern for SQLite, whose LIKE ignores case.
func globOf(pattern string) (glob string, complete bool) {
	var out strings.Builder
	escaped := false
	for _, r := range pattern {
		switch {
		case !escaped && r == '\\':
			escaped = true
			continue
		case !escaped && r == '%':
			out.WriteByte('*')
		case !escaped && r == '_':
			out.WriteByte('?')
		case strings.ContainsRune("*?[", r):
			out.WriteString("[" + string(r) + "]")
		default:
			out.WriteRune(r)
		}
		escaped = false
	}
	return out.String(), !escaped
}
