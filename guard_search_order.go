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

func (p *searchPlan) checkSort(sort []sortTerm) error {
	for _, by := range sort {
		if err := p.translation.checkProperty(by.Property); err != nil {
			return err
		}
		if o := p.properties[by.Property]; o.isUnordered() || o.hasNoKnownOrder() {
			return errRule.saying("%s has no order to sort by", by.Property)
		}
	}
	return nil
}

// orderFor ends in the key, so that no two rows are level. The key goes in the direction of the last term.
func (p *searchPlan) orderFor(sort []sortTerm) (terms []orderTerm) {
	descending := false
	add := func(o operand) {
		term := p.termFor(o, descending)
		isSame := func(other orderTerm) bool { return other.sql.text == term.sql.text }
		if o.column == nil || !slices.ContainsFunc(terms, isSame) {
			terms = append(terms, term)
		}
	}
	for _, by := range sort {
		o := p.properties[by.Property]
		descending = by.Direction == "desc"
		if o.class != classJSON {
			add(o)
			continue
		}
		for _, class := range jsonClasses {
			add(p.jsonAs(class, o))
		}
	}
	for _, name := range p.key {
		add(p.columnOperand(name))
	}
	for _, name := range p.key {
		o := p.columnOperand(name)
		if p.keepsOwnOrder(o) && p.mayTie(o.column) {
			terms = append(terms, orderTerm{
				sql:        p.comparable(o),
				bare:       o.sql,
				column:     p.madeUp(classText),
				given:      p.template("text"),
				descending: descending,
				nullable:   o.column.nullable,
			})
		}
	}
	return terms
}

func (p *searchPlan) termFor(o operand, descending bool) orderTerm {
	mayBeUnreadable := p.engine == engineSQLite && (o.class == classMoment || o.class == classDay)
	form := p.comparable(o)
	term := orderTerm{
		sql:        form,
		bare:       form,
		column:     o.column,
		given:      "{0}",
		descending: descending,
		nullable:   o.column == nil || o.column.nullable || mayBeUnreadable,
	}
	if o.class == classText {
		term.bare = o.sql
	}
	switch {
	case p.keepsOwnOrder(o):
		term.sql = o.sql
	case o.sortsAsStored():
		term.sql, term.bare = o.sql, o.sql
	case o.class == classFlag && p.engine == engineSQLite:
		term.column = p.madeUp(classFlag)
		term.nullable = true
	case o.is(kindEnum):
		term.sql = p.rank(o)
		if p.engine == engineMySQL {
			term.column = p.madeUp(classNumber)
		}
	case o.class == classText || o.column == nil && o.class == classNumber:
		term.column = p.madeUp(o.class)
		term.given = p.template(string(o.class))
	case o.column == nil:
		term.column = p.madeUp(o.class)
	case o.column.kind == kindDecimal && p.engine == engineMySQL:
		term.given = fmt.Sprintf("CAST({0} AS DECIMAL(%d,%d))", o.column.precision, o.column.scale)
	}
	return term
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

// narrow gives a selection the stretch's conditions and order.
func (s stretch) narrow(selection sqlPart) sqlPart {
	statement := fillSQL("{0} WHERE {1}", selection, joinSQL(s.where, " AND "))
	if s.order == nil {
		return statement
	}
	return fillSQL("{0} ORDER BY {1}", statement, joinSQL(s.order, ", "))
}

// These test a term at the start of a stretch: {0} is its SQL, {1} the cursor's value, and {2} its bare form.
const (
	termIsAny     = ""
	termIsNull    = "{2} IS NULL"
	termIsNotNull = "{2} IS NOT NULL"
	termIsGreater = "{0} > {1}"
	termIsLess    = "{0} < {1}"
)

// stretchesAfter lists, in order, the runs that follow a cursor, or with none all of them. One condition with
// ORs would say the same, but the engines would then read every row that ties with the cursor's first term.
func (p *searchPlan) stretchesAfter(terms []orderTerm, cursor []driver.Value) (stretches []stretch) {
	if cursor == nil {
		for _, test := range testsFromTheStart(terms) {
			stretches = append(stretches, p.stretchOf(terms, nil, test, nil))
		}
		return stretches
	}
	for at, value := range slices.Backward(cursor) {
		for _, test := range terms[at].testsAfter(value) {
			stretches = append(stretches, p.stretchOf(terms, cursor[:at], test, value))
		}
	}
	return stretches
}

func testsFromTheStart(terms []orderTerm) []string {
	switch {
	case terms == nil || !terms[0].nullable:
		return []string{termIsAny}
	case terms[0].descending:
		return []string{termIsNotNull, termIsNull}
	}
	return []string{termIsNull, termIsNotNull}
}

// testsAfter finds, in order, the values of a term that follow one.
func (t orderTerm) testsAfter(value driver.Value) []string {
	switch {
	case value == nil && t.descending:
		return nil
	case value == nil:
		return []string{termIsNotNull}
	case !t.descending:
		return []string{termIsGreater}
	case t.nullable:
		return []string{termIsLess, termIsNull}
	}
	return []string{termIsLess}
}

// stretchOf is the rows whose first terms have the tied values, and whose next term passes the test.
func (p *searchPlan) stretchOf(terms []orderTerm, tied []driver.Value, test string, value driver.Value) (s stretch) {
	at := len(tied)
	for i, term := range terms {
		switch {
		case i < at && tied[i] == nil:
			s.where = append(s.where, fillSQL("{0} IS NULL", term.bare))
		case i < at:
			s.where = append(s.where, fillSQL("{0} = {1}", term.sql, term.parameter(tied[i])))
		case i == at && test != termIsAny:
			s.where = append(s.where, fillSQL(test, term.sql, term.parameter(value), term.bare))
		}
		if i > at || i == at && test != termIsNull {
			placesNulls := i > at && term.nullable && p.engine == enginePostgres // where null is the greatest
			s.order = append(s.order, concatSQL(term.sql, sqlOf(term.direction(placesNulls))))
		}
	}
	return s
}

func (t orderTerm) parameter(value driver.Value) sqlPart { return fillSQL(t.given, parameter(value)) }

func (t orderTerm) direction(placesNulls bool) string {
	switch {
	case t.descending && placesNulls:
		return " DESC NULLS LAST"
	case t.descending:
		return " DESC"
	case placesNulls:
		return " NULLS FIRST"
	}
	return ""
}

// maxSortBytes is below the length at which MySQL stops sorting.
const maxSortBytes = 1000

// cursorOf takes a row's values of the terms.
func (s *compiledSearch) cursorOf(raw []driver.Value) ([]string, error) {
	cursor := make([]string, len(s.terms))
	for i, term := range s.terms {
		cursor[i] = term.cursorCell(raw[i])
		if len(cursor[i]) > maxSortBytes+1 { // after the letter of its type
			const tooLong = "a value to sort or group by is over the limit of %d bytes; use another property"
			return nil, errTooComplex.saying(tooLong, maxSortBytes)
		}
	}
	return cursor, nil
}

func (s *compiledSearch) parseCursor(cells []string) (cursor []driver.Value, err error) {
	if cells != nil && len(cells) != len(s.terms) {
		return nil, errPageToken
	}
	for _, cell := range cells {
		value, err := cursorValue(cell)
		if err != nil {
			return nil, errPageToken
		}
		cursor = append(cursor, value)
	}
	return cursor, nil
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
	case string:
		return "s" + value
	case int64:
		return "i" + strconv.FormatInt(value, 10)
	}
	typeName := fmt.Sprintf("%T", raw)
	return fmt.Sprintf("%c%v", typeName[0], raw)
}

func cursorValue(cell string) (driver.Value, error) {
	typeLetter, text := cell[0], cell[1:]
	switch typeLetter {
	case 'x':
		return hex.AppendDecode([]byte{}, []byte(text))
	case 'i':
		return strconv.ParseInt(text, 10, 64)
	case 'u':
		return strconv.ParseUint(text, 10, 64)
	case 'f':
		return strconv.ParseFloat(text, 64)
	case 'b':
		return text == "true", nil
	case 's':
		return text, nil
	}
	return nil, nil
}
