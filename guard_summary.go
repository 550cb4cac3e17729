package main

import (
	"cmp"
	"database/sql/driver"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A summary is one statement. Its inner query groups the rows that a search's own condition finds, so it has the
// search's scope. Its outer query orders the groups and finds the page.

// summaryCompiler collects the inner query's columns.
type summaryCompiler struct {
	*searchPlan
	columns []sqlPart
	groupBy []string // the places of some of those, from 1
	doubts  []summaryDoubt
}

// summaryDoubt is a condition on a group under which its answer would be wrong. If one meets it, the call is refused.
type summaryDoubt struct {
	condition sqlPart
	refusal   string
}

// summaryCell is one key of a summary's rows, in terms of the inner query's columns.
type summaryCell struct {
	summaryTerm
	values []operand // the first that is not null is shown
	order  []operand
}

func cellOf(values ...operand) summaryCell { return summaryCell{values: values, order: values} }

// summaryLayout decodes a row: each cell's values, the terms of the order, and the number of a doubt.
type summaryLayout struct {
	cells  []summaryCell
	doubts []summaryDoubt
}

// compileSummary takes the rows that meet the condition, which holds the caller's scope.
func (s *compiledSearch) compileSummary(q searchQuery, condition sqlPart) error {
	c := &summaryCompiler{searchPlan: s.searchPlan}
	cells, err := c.cells(q.summary)
	if err != nil {
		return err
	}
	s.summary = &summaryLayout{cells, c.doubts}
	s.terms, err = c.orderOf(q, cells)
	if err != nil {
		return err
	}
	cursor, err := s.parseCursor(q.after)
	if err != nil {
		return err
	}
	selections := s.summarySelections(c.doubtNumber())
	groups := fillSQL("SELECT {0} FROM {1} WHERE {2}", joinSQL(c.columns, ", "), sqlOf(s.tableName(s.table)), condition)
	if c.groupBy != nil {
		groups = concatSQL(groups, sqlOf(" GROUP BY "+joinNames(c.groupBy)))
	}
	statement := fillSQL("SELECT {0} {1} FROM ({2}) summary", sqlOf(s.typeMark), joinSQL(selections, ", "), groups)
	s.addStatement(concatSQL(statement, s.pageOfGroups(cursor)), q.now)

	// A total's type does not show its column's, so no shape is taken as known, and each reply is checked.
	unchecked := *s.searchPlan
	unchecked.shapes = new(knownShapes)
	s.searchPlan = &unchecked
	return nil
}

func (c *summaryCompiler) cells(asked *summary) (cells []summaryCell, err error) {
	for i, term := range asked.terms() {
		compile := c.measure
		if i < len(asked.groups) {
			compile = c.group
		}
		cell, flaw := compile(term, c.properties[term.property])
		if flaw != "" {
			return nil, errRule.saying("%s takes %s", term.key, flaw)
		}
		cell.summaryTerm = term
		cells = append(cells, cell)
	}
	return cells, nil
}

// orderOf ends in the groups, so that no two rows are level.
func (c *summaryCompiler) orderOf(q searchQuery, cells []summaryCell) (terms []orderTerm, err error) {
	isUsed := make([]bool, len(cells))
	add := func(place int, descending bool) {
		for _, o := range cells[place].order {
			if !isUsed[place] && len(q.summary.groups) > 0 {
				terms = append(terms, c.termFor(o, descending))
			}
		}
		isUsed[place] = true
	}
	for _, by := range q.sort {
		place, err := q.summary.placeOf(by.Property)
		if err != nil {
			return nil, err
		}
		o := c.properties[cells[place].property]
		if cells[place].function == "" && (o.isUnordered() || o.hasNoKnownOrder()) {
			return nil, errRule.saying("%s has no order to sort by", by.Property)
		}
		add(place, by.Direction == "desc")
	}
	for place := range q.summary.groups {
		add(place, false)
	}
	return terms, nil
}

func (s *compiledSearch) summarySelections(doubt sqlPart) (selections []sqlPart) {
	for _, cell := range s.summary.cells {
		for _, value := range cell.values {
			selections = append(selections, s.selected(value.column, value.sql))
		}
	}
	for _, term := range s.terms {
		selections = append(selections, s.selected(term.column, term.sql))
	}
	return append(selections, doubt)
}

// pageOfGroups joins the stretches after a cursor by OR, since each statement would compute every group again.
func (s *compiledSearch) pageOfGroups(cursor []driver.Value) (clauses sqlPart) {
	if cursor != nil {
		var after []sqlPart
		for _, stretch := range s.stretchesAfter(s.terms, cursor) {
			after = append(after, combinePieces(stretch.where, combineAnd))
		}
		clauses = fillSQL(" WHERE {0}", combinePieces(after, combineOr))
	}
	separator := " ORDER BY "
	for _, term := range s.terms {
		clauses = concatSQL(clauses, sqlOf(separator), term.sql, sqlOf(term.direction(s.engine == enginePostgres)))
		separator = ", "
	}
	return clauses
}

// computed adds a column to the inner query, and gives its name in the outer one.
func (c *summaryCompiler) computed(sql sqlPart) sqlPart {
	name := "v" + strconv.Itoa(len(c.columns))
	c.columns = append(c.columns, concatSQL(sql, sqlOf(" AS "+name)))
	return sqlOf("summary." + name)
}

// groupedBy goes by place, since PostgreSQL cannot tell that two expressions with parameters are the same.
func (c *summaryCompiler) groupedBy(sql sqlPart) sqlPart {
	c.groupBy = append(c.groupBy, strconv.Itoa(len(c.columns)+1))
	return c.computed(sql)
}

func (c *summaryCompiler) doubt(condition sqlPart, term summaryTerm, why string) {
	c.doubts = append(c.doubts, summaryDoubt{condition, term.key + " has no answer, since " + why})
}

// doubtNumber counts from 1. It looks at the groups beyond the page too, which a wrong value may have put there.
func (c *summaryCompiler) doubtNumber() sqlPart {
	if c.doubts == nil {
		return sqlOf("0")
	}
	var cases []sqlPart
	for i, doubt := range c.doubts {
		cases = append(cases, fillSQL("WHEN {0} THEN "+strconv.Itoa(i+1), doubt.condition))
	}
	return fillSQL("MAX({0}) OVER ()", c.computed(fillSQL("CASE {0} ELSE 0 END", joinSQL(cases, " "))))
}

// heldIn is an operand's values as a column of the inner query holds them.
func (o operand) heldIn(sql sqlPart) operand {
	held := operand{class: o.class, sql: sql, labels: o.labels}
	if o.column != nil {
		held.column = new(*o.column)
		held.column.name = ""
		held.column.nullable = true
		held.column.bits = false // see withoutBits
	}
	return held
}

// withoutBits makes a number of MySQL's BIT, which an aggregate gives now as bytes and now as digits.
func (o operand) withoutBits() sqlPart {
	if o.column != nil && o.column.bits {
		return fillSQL("({0} + 0)", o.sql)
	}
	return o.sql
}

// textCell is ordered by code point.
func (c *summaryCompiler) textCell(o operand, sql sqlPart) summaryCell {
	shown := o.heldIn(sql)
	shown.column = cmp.Or(shown.column, c.madeUp(classText))
	return summaryCell{values: []operand{shown}, order: []operand{{class: classText, sql: sql}}}
}

// hasReadableTimes is true of a SQLite column of dates or times whose many spellings can be made one.
func (p *searchPlan) hasReadableTimes(o operand) bool {
	inOtherZone := o.is(kindDate) && o.kept.timesOfDay
	isUnclear := o.hasUnreadableTimes() || o.countsUnknownUnit() || inOtherZone
	return p.engine == engineSQLite && o.column != nil && o.column.holdsTimes() && !isUnclear
}

// sqliteCell holds a SQLite column's values in the form that identity gives. They need no converting to be ordered.
func (c *summaryCompiler) sqliteCell(o operand, sql sqlPart) summaryCell {
	shown := o.heldIn(sql)
	if o.class == classMoment && c.hasReadableTimes(o) {
		isZoned := func(style timeStyle) bool { return style.zone != "" }
		shown.column.zoned = o.kept.numbers() || slices.ContainsFunc(o.kept.styles, isZoned)
		shown.inMicroseconds = true
	}
	return summaryCell{values: []operand{shown}, order: []operand{{class: classNumber, sql: sql}}}
}

// identity is the form in which two of a property's values are equal just when the rule eq says so.
func (c *summaryCompiler) identity(o operand) sqlPart {
	switch {
	case o.class == classText && (o.isUnordered() || c.matchesExactly(o) && c.mayBeLoose(o)):
		return c.comparable(o)
	case c.hasReadableTimes(o), c.engine == engineSQLite && o.class == classFlag && o.column != nil:
		return fillSQL("coalesce({0}, {1})", c.comparable(o), o.sql) // what cannot be read stands for itself
	}
	return o.withoutBits()
}

// mayBeLoose is true of text whose collation may take two spellings for one.
func (p *searchPlan) mayBeLoose(o operand) bool {
	return o.class == classText && !o.is(kindEnum) && (p.engine != enginePostgres || o.column.loose)
}

// distinctFlaw refuses a property whose values cannot be told apart.
func (c *summaryCompiler) distinctFlaw(term summaryTerm, o operand) string {
	if o.class == classJSON {
		const isCollection = "COUNT(CASE WHEN lower({0}) IN ('array', 'object') THEN 1 END) > 0"
		c.doubt(fillSQL(isCollection, c.sqlFor("json kind", o.sql)), term, "some row holds an array or an object there")
		c.doubtJSONNumbers(term, o)
	}
	return flawUnless(!o.isDocument() && (o.column == nil || !o.column.opaque), "a property with plain values")
}

// doubtJSONNumbers is for MySQL, which clips a number to its widest decimal, and says nothing.
func (c *summaryCompiler) doubtJSONNumbers(term summaryTerm, o operand) {
	if c.engine != engineMySQL {
		return
	}
	const isClipped = "COUNT(CASE WHEN {0} IS NULL THEN NULL WHEN {0} + 0e0 <> JSON_UNQUOTE({1}) + 0e0 THEN 1 END) > 0"
	c.doubt(fillSQL(isClipped, c.jsonAs(classNumber, o).sql, o.sql), term,
		"some row holds a number there with over 35 digits before its point, or over 30 after it")
}

var jsonClasses = []valueClass{classText, classNumber, classFlag}

func (c *summaryCompiler) group(term summaryTerm, o operand) (summaryCell, string) {
	if term.function != "" {
		return c.period(term, o)
	}
	flaw := c.distinctFlaw(term, o)
	if flaw != "" {
		return summaryCell{}, "no grouping; group_by takes " + flaw
	}
	if o.class == classJSON {
		return c.jsonGroup(o), ""
	}
	value := c.groupedBy(c.identity(o))
	switch {
	case o.is(kindEnum) && c.engine == engineMySQL:
		rank := operand{class: classNumber, sql: c.computed(fillSQL("MIN({0})", c.rank(o)))}
		return summaryCell{values: []operand{o.heldIn(value)}, order: []operand{rank}}, ""
	case o.is(kindEnum):
		return cellOf(o.heldIn(value)), ""
	case c.mayBeLoose(o) && !c.matchesExactly(o): // of a group's spellings, every page must pick the same
		return c.textCell(o, c.computed(fillSQL("MIN({0})", c.comparable(o)))), ""
	case o.class == classText:
		return c.textCell(o, value), ""
	case c.engine == engineSQLite:
		return c.sqliteCell(o, value), ""
	}
	return cellOf(o.heldIn(value)), ""
}

// jsonGroup keeps 5 apart from "5", and not from 5.0.
func (c *summaryCompiler) jsonGroup(o operand) (cell summaryCell) {
	for _, class := range jsonClasses {
		value := operand{class: class, sql: c.groupedBy(c.comparable(c.jsonAs(class, o))), labels: o.labels}
		cell.order = append(cell.order, value)
		if class == classText {
			value.column = c.madeUp(classText)
		}
		cell.values = append(cell.values, value)
	}
	return cell
}

// period groups by the first day of a period, in UTC. Every session is in that zone.
func (c *summaryCompiler) period(term summaryTerm, o operand) (summaryCell, string) {
	word := "start of " + term.function
	var start sqlPart
	switch isTime := o.class == classDay || o.class == classMoment; {
	case c.engine == engineSQLite && o.column != nil:
		return c.sqlitePeriod(term, o)
	case !isTime:
		return summaryCell{}, "a property that is a date or a timestamp"
	case c.engine == enginePostgres && o.class == classDay: // which would take the slower way, through a zone
		start = c.sqlFor(word, fillSQL("CAST({0} AS timestamp)", o.sql))
	default:
		start = c.sqlFor(word, o.sql)
	}
	day := operand{class: classDay, sql: c.sqlFor("day", c.groupedBy(start))}
	day.column = &column{engine: c.engine, kind: kindDate, nullable: true}
	return cellOf(day), ""
}

// sqlitePeriod also takes text, since SQLite has no type for a time. Its own functions read most text, and quickly.
func (c *summaryCompiler) sqlitePeriod(term summaryTerm, o operand) (summaryCell, string) {
	isText := o.class == classText || o.class == classNative
	if !isText && !c.hasReadableTimes(o) {
		return summaryCell{}, "a property that is a date or a timestamp, in a form that can be read"
	}
	word := "start of " + term.function
	text := o.sql
	if o.class == classDay {
		text = fillSQL("substr({0}, 1, 10)", o.sql)
	}
	anyForm := c.sqlFor(word, c.sqlFor("day at", c.moment(o)))
	start := fillSQL("coalesce(iif(typeof({0}) = 'text', {1}, NULL), {2})", o.sql, c.sqlFor(word, text), anyForm)
	if isText {
		start = fillSQL("iif(substr({0}, 5, 1) = '-', coalesce({1}, {2}), NULL)", o.sql, c.sqlFor(word, text), anyForm)
		c.doubt(fillSQL("{0} IS NULL AND max({1} <> '')", start, o.sql), term, "some row holds no date there")
	}
	return c.textCell(operand{class: classText}, c.groupedBy(start)), ""
}

// periodName spells a period by its first day. It leaves alone such a day as infinity.
func periodName(function string, start scalar) scalar {
	day, err := time.Parse(time.DateOnly, start.text)
	switch {
	case err != nil:
		return start
	case function == "year":
		return stringScalar(day.Format("2006"))
	case function == "quarter":
		return stringScalar(fmt.Sprintf("%04d-Q%d", day.Year(), (day.Month()+2)/3))
	case function == "month":
		return stringScalar(day.Format("2006-01"))
	}
	return start
}

func (c *summaryCompiler) measure(term summaryTerm, o operand) (summaryCell, string) {
	switch {
	case term.countsRows():
		return c.numberCell(sqlOf("COUNT(*)")), ""
	case term.function == measureCount && o.class == classJSON:
		return c.numberCell(fillSQL("COUNT({0})", c.sqlFor("json kind", o.sql))), ""
	case term.function == measureCount:
		return c.numberCell(fillSQL("COUNT({0})", o.sql)), ""
	case term.function == measureDistinct:
		return c.distinctCount(o), c.distinctFlaw(term, o)
	}
	if o.class == classJSON {
		number := c.jsonAs(classNumber, o)
		number.labels = o.labels
		hasOthers := fillSQL("COUNT({0}) > COUNT({1})", c.sqlFor("json kind", o.sql), number.sql)
		c.doubt(hasOthers, term, "some row holds a value there that is no number")
		c.doubtJSONNumbers(term, o)
		o = number
	}
	if term.function == measureSum || term.function == measureAverage {
		return c.total(term, o)
	}
	return c.extreme(term, o)
}

func (c *summaryCompiler) numberCell(sql sqlPart) summaryCell {
	return cellOf(operand{class: classNumber, sql: c.computed(sql)})
}

func (c *summaryCompiler) distinctCount(o operand) summaryCell {
	if o.class != classJSON {
		return c.numberCell(fillSQL("COUNT(DISTINCT {0})", c.identity(o)))
	}
	var counts []sqlPart
	for _, class := range jsonClasses {
		counts = append(counts, fillSQL("COUNT(DISTINCT {0})", c.comparable(c.jsonAs(class, o))))
	}
	return c.numberCell(joinSQL(counts, " + "))
}

// extreme is the first or the last value in the order of a sort.
func (c *summaryCompiler) extreme(term summaryTerm, o operand) (summaryCell, string) {
	if o.isUnordered() || o.hasNoKnownOrder() || o.hasUnreadableNumbers() || o.is(kindBinary) {
		return summaryCell{}, "a property that has an order"
	}
	of := func(sql sqlPart) sqlPart { return fillSQL(strings.ToUpper(term.function)+"({0})", sql) }
	switch {
	case o.is(kindEnum) && c.engine == engineMySQL: // whose MIN would go by the label's text
		ranked := fillSQL("CONCAT(LPAD({0}, 5, '0'), {1})", c.rank(o), c.comparable(o))
		cell := c.textCell(o, c.computed(of(ranked)))
		cell.values[0].sql = fillSQL("SUBSTRING({0}, 6)", cell.values[0].sql)
		return cell, ""
	case o.class == classText && !o.is(kindEnum):
		return c.textCell(o, c.computed(of(c.comparable(o)))), ""
	case o.class == classFlag && c.engine == enginePostgres:
		return cellOf(o.heldIn(c.computed(fillSQL("CAST({0} AS boolean)", of(fillSQL("CAST({0} AS int)", o.sql)))))), ""
	case c.engine != engineSQLite:
		return cellOf(o.heldIn(c.computed(of(o.withoutBits())))), ""
	case o.class == classFlag || c.hasReadableTimes(o):
		return c.sqliteCell(o, c.computed(of(c.comparable(o)))), ""
	case o.class == classNative && !o.kept.numbers():
		return c.sqliteCell(o, c.computed(of(o.sql))), ""
	}
	// All text is greater than any number, and the empty text is the least.
	return c.sqliteCell(o, c.computed(fillSQL("{0} FILTER (WHERE {1} < '')", of(o.sql), o.sql))), ""
}

// total is a sum or an average. Both count a float as the digits that it is shown with.
func (c *summaryCompiler) total(term summaryTerm, o operand) (summaryCell, string) {
	mayBeNumbers := o.class == classNative && o.is(kindAny) && (o.kept.numbers() || !o.kept.word)
	switch {
	case o.labels != nil:
		return summaryCell{}, "a property that is a number, and not one with labels"
	case o.class != classNumber && !mayBeNumbers:
		return summaryCell{}, "a property that is a number"
	case c.engine == engineSQLite:
		total := c.computed(c.sqliteTotal(term.function, o))
		return cellOf(operand{class: classNumber, sql: concatSQL(total, sqlOf(" COLLATE countersign_decimal"))}), ""
	}
	const mysqlDigits, computedScale = 65, 30
	number, scale := o.sql, computedScale
	switch {
	case o.is(kindFloat):
		number = c.sqlFor("number", c.floatAsShown(o.column, o.sql))
	case o.column != nil:
		scale = max(o.column.scale, 0)
	}
	total := fillSQL("SUM({0})", number)
	if term.function == measureAverage {
		total = c.sqlFor("div", c.sqlFor("number", total), fillSQL("COUNT({0})", o.sql))
		scale = computedScale
	}
	cell := c.numberCell(total)
	if c.engine != engineMySQL {
		return cell, ""
	}
	// MySQL gives its greatest decimal in place of a greater one. No table has the rows to get there from 22 digits.
	isNarrow := o.is(kindInteger) || o.is(kindDecimal) && o.column.precision-o.column.scale <= 22
	if !isNarrow {
		isTooGreat := fmt.Sprintf("SUM(ABS({0} + 0e0)) > %e", 0.99*math.Pow10(mysqlDigits-scale))
		c.doubt(fillSQL(isTooGreat, o.sql), term, "it has more digits than this database can add up exactly")
	}
	cell.order = []operand{cell.values[0]}
	cell.order[0].column = &column{engine: c.engine, kind: kindDecimal, nullable: true}
	cell.order[0].column.precision, cell.order[0].column.scale = mysqlDigits, scale
	return cell, ""
}

func (s *compiledSearch) decodeSummary(raw []driver.Value) (row foundRow, err error) {
	doubt, _ := strconv.Atoi(textOf(raw[len(raw)-1]))
	if doubt > 0 {
		return row, errRule.saying("%s; leave such rows out with a rule", s.summary.doubts[doubt-1].refusal)
	}
	shown := jsonRecord()
	for _, cell := range s.summary.cells {
		shown.items = append(shown.items, s.showCell(cell, raw).named(cell.key))
		raw = raw[len(cell.values):]
	}
	row.shown, row.bytes = encodedJSON(shown.appendTo(nil, false)), shown.leastBytes()
	row.cursor, err = s.cursorOf(raw)
	return row, err
}

func (s *compiledSearch) showCell(cell summaryCell, raw []driver.Value) (shown jsonValue) {
	for i, o := range cell.values {
		value := raw[i]
		microseconds, isCount := value.(int64)
		if o.inMicroseconds && isCount {
			value = time.UnixMicro(microseconds)
		}
		if value != nil {
			shown = s.show(o, value)
		}
	}
	shown.scalar = periodName(cell.function, shown.scalar)
	return shown
}
