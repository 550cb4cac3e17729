package main

import (
	"database/sql/driver"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
)

// orderTerm is one step of a search's order. Null is the least value.
type orderTerm struct {
	sql, bare            sqlPart // bare is null when sql is, and has no collation to keep an index from saying so
	column               *column // decodes and binds its value in a cursor
	given                string  // the template of that value as a parameter
	descending, nullable bool
}

// orderFor ends in the key, so that no two rows are level.
func (p *searchPlan) orderFor(sort []sortTerm) (terms []orderTerm) {
	descending := false
	add := func(o operand) {
		term := orderTerm{p.comparable(o), p.comparable(o), o.column, "{0}", descending, o.column == nil || o.column.nullable || p.engine == engineSQLite && (o.class == classMoment || o.class == classDay)}
		if o.class == classText {
			term.bare = o.sql
		}
		switch {
		case p.keepsOwnOrder(o):
			term.sql = o.sql
		case o.sortsAsStored():
			term.sql, term.bare = o.sql, o.sql
		case o.class == classFlag && p.engine == engineSQLite:
			term.column, term.nullable = p.madeUp(classFlag), true
		case o.is(kindEnum):
			term.sql = p.rank(o)
			term.column = choose(p.engine == engineMySQL, p.madeUp(classNumber), o.column)
		case o.class == classText || o.column == nil && o.class == classNumber:
			term.column, term.given = p.madeUp(o.class), p.template(string(o.class))
		case o.column == nil:
			term.column = p.madeUp(o.class)
		case o.column.kind == kindDecimal && p.engine == engineMySQL:
			term.given = fmt.Sprintf("CAST({0} AS DECIMAL(%d,%d))", o.column.precision, o.column.scale)
		}
		if o.column == nil || !slices.ContainsFunc(terms, func(other orderTerm) bool { return other.sql.text == term.sql.text }) {
			terms = append(terms, term)
		}
	}
	for _, by := range sort {
		o := p.properties[by.Property]
		if descending = by.Direction == "desc"; o.class != classJSON {
			add(o)
			continue
		}
		for _, class := range []valueClass{classText, classNumber, classFlag} {
			add(operand{class: class, sql: p.sqlFor("json "+string(class), o.sql)})
		}
	}
	for _, name := range p.key {
		add(p.columnOperand(name))
	}
	for _, name := range p.key {
		o := p.columnOperand(name)
		if p.keepsOwnOrder(o) && p.mayTie(o.column) {
			term := orderTerm{sql: p.comparable(o), bare: o.sql, descending: descending, nullable: o.column.nullable}
			term.column, term.given = p.madeUp(classText), p.template("text")
			terms = append(terms, term)
		}
	}
	return terms
}

// keepsOwnOrder is true of a text or UUID key on a server, whose index can give no order but the database's own.
func (p *searchPlan) keepsOwnOrder(o operand) bool {
	isText := o.is(kindText) || o.is(kindUUID)
	return isText && p.engine != engineSQLite && p.uniqueKey && containsFold(p.key, o.column.name)
}

// mayTie is true of a key whose collation can make two values level. On PostgreSQL any unique index but the
// primary key's can have a stricter collation than its column.
func (p *searchPlan) mayTie(key *column) bool {
	return key.loose && !slices.ContainsFunc(p.table.indexes, func(i index) bool {
		return i.primary && !slices.ContainsFunc(i.columns, func(name string) bool { return !p.identifiesRow(name) })
	})
}

// stretch is a run of consecutive rows that one range of an index can give.
type stretch struct {
	where []sqlPart
	order []sqlPart
}

// stretchesAfter lists, in order, the runs that follow a cursor, or with none all of them. One condition with
// ORs would say the same, but the engines would then read every row that ties with the cursor's first term.
func (p *searchPlan) stretchesAfter(terms []orderTerm, cursor []driver.Value) (stretches []stretch) {
	const isNull, isNotNull = "{2} IS NULL", "{2} IS NOT NULL"
	add := func(at int, test string, value driver.Value) {
		var s stretch
		for i, term := range terms {
			given := func(value driver.Value) sqlPart { return fillSQL(term.given, parameter(value)) }
			switch {
			case i < at && cursor[i] == nil:
				s.where = append(s.where, fillSQL("{0} IS NULL", term.bare))
			case i < at:
				s.where = append(s.where, fillSQL("{0} = {1}", term.sql, given(cursor[i])))
			case i == at && test != "":
				s.where = append(s.where, fillSQL(test, term.sql, given(value), term.bare))
			}
			direction := choose(term.descending, " DESC", "")
			if i > at && term.nullable && p.engine == enginePostgres {
				direction += choose(term.descending, " NULLS LAST", " NULLS FIRST")
			}
			if i > at || i == at && test != isNull {
				s.order = append(s.order, fillSQL("{0}"+direction, term.sql))
			}
		}
		stretches = append(stretches, s)
	}
	if cursor == nil && (terms == nil || !terms[0].nullable) {
		add(0, "", nil)
	} else if cursor == nil {
		add(0, isNull, nil)
		if add(0, isNotNull, nil); terms[0].descending {
			slices.Reverse(stretches)
		}
	}
	for at, value := range slices.Backward(cursor) {
		switch term := terms[at]; {
		case value == nil && !term.descending:
			add(at, isNotNull, nil)
		case !term.descending:
			add(at, "{0} > {1}", value)
		case value != nil:
			if add(at, "{0} < {1}", value); term.nullable {
				add(at, isNull, nil)
			}
		}
	}
	return stretches
}

// cursorCell keeps a sort value as text, led by a letter for the type in which it is bound again.
func (t orderTerm) cursorCell(raw driver.Value) string {
	if t.column.engine != engineSQLite { // where a value's type is its own, whatever the column's
		raw = t.column.bind(t.column.decode(raw))
	}
	switch value := raw.(type) {
	case nil:
		return "null"
	case []byte:
		return "x" + hex.EncodeToString(value)
	}
	return fmt.Sprintf("%.1s%v", fmt.Sprintf("%T", raw), raw)
}

func cursorValue(cell string) driver.Value {
	switch text := cell[1:]; cell[0] {
	case 'x':
		return valueOf(hex.AppendDecode([]byte{}, []byte(text)))
	case 'i':
		return valueOf(strconv.ParseInt(text, 10, 64))
	case 'u':
		return valueOf(strconv.ParseUint(text, 10, 64))
	case 'f':
		return valueOf(strconv.ParseFloat(text, 64))
	case 'b':
		return text == "true"
	case 's':
		return text
	}
	return nil
}
