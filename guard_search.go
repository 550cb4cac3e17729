package main

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"slices"
	"strconv"
	"time"
)

// searchPlan is a search capability compiled against its table, for any caller.
type searchPlan struct {
	*rowPlan
	translation *translation
	properties  map[string]operand
	key         []string
	uniqueKey   bool
	inScope     sqlPart // its arguments are of type scopeArgument
	shapes      *knownShapes

	// A sighting needs these columns, whatever the properties make of them. With none watched, it needs no key.
	sightedKey, watched []string

	// PostgreSQL fails a statement that parses broken JSON, and SQLite one whose sum it cannot make exactly. The wary
	// plan looks at each value first, which is slow, and so is used only after such a failure.
	checksJSON, addsSlowly bool
	wary                   *searchPlan
}

// newSearchPlan takes a row plan whose scope is the key, and then the columns that the trusted values fix.
func newSearchPlan(row *rowPlan, c *capability) (p *searchPlan, err error) {
	scoped := *row
	scoped.scope = row.scope[len(c.Target.PrimaryKey):]
	p = &searchPlan{
		rowPlan:     &scoped,
		translation: &c.Translation,
		key:         c.openKey(),
		shapes:      new(knownShapes),
	}
	p.uniqueKey = row.table.isUniqueBy(slices.Concat(c.Target.PrimaryKey, c.scopeColumns())...)
	p.inScope = p.scopeCondition()
	if len(c.watched) > 0 {
		p.sightedKey = c.Target.PrimaryKey
		p.watched = c.watched
	}
	err = p.compileProperties()
	if err != nil || p.engine == engineMySQL {
		return p, err
	}
	wary := *p
	wary.checksJSON = p.engine == enginePostgres
	wary.addsSlowly = p.engine == engineSQLite
	if wary.compileProperties() == nil { // its longer SQL can be over the limit
		p.wary = &wary
	}
	return p, nil
}

// scopeArgument stands for the caller's value of the scope column at that place, until a query is compiled.
type scopeArgument int

func (p *searchPlan) scopeCondition() sqlPart {
	return fillSQL("({0})", p.wholeScope(func(part int) driver.Value { return scopeArgument(part) }))
}

func (p *searchPlan) compileProperties() (err error) {
	p.properties = map[string]operand{}
	for _, name := range p.translation.order {
		p.properties[name], err = p.compileProperty(p.translation, name)
		if err != nil {
			return err
		}
	}
	return nil
}

// identifiesRow is true of the columns of the key and of the scope, which are always matched exactly.
func (p *searchPlan) identifiesRow(name string) bool {
	inKey := slices.ContainsFunc(p.key, func(key string) bool { return p.column(key).name == name })
	return inKey || slices.ContainsFunc(p.scope, func(place int) bool { return p.columns[place].name == name })
}

type searchQuery struct {
	within rowKey // the caller's scope
	rules  *rule
	sort   []sortTerm
	limit  int
	now    time.Time
	after  []string // the cursor of the last row that was shown

	summary *summary // nil for plain rows

	links   []string      // columns whose values each row must bring, since its related rows are found by them
	related *relatedQuery // in place of rules and a cursor
}

type foundRow struct {
	shown  jsonValue // encoded, since the page, the evidence and the result all need its text
	bytes  int       // about that of its values, without their names and escapes
	cursor []string
	seen   searchSighting
	links  []scalar // as the query lists them
	parent int      // its place in the relatedQuery
}

// compiledSearch is the statements that give one page, to be sent in order until it is full.
type compiledSearch struct {
	*searchPlan
	bound       []scalar // the scope's values in their columns' types
	terms       []orderTerm
	statements  []sqlPart // each lacks the value of its LIMIT, unless it spells that out
	spellsLimit bool
	conditions  []rule
	trials      []valueTrial
	limit       int
	layout      rowLayout
	summary     *summaryLayout
	links       []string
	related     *relatedSearch
}

// compile puts the trusted scope outside whatever the model built.
func (p *searchPlan) compile(q searchQuery) (*compiledSearch, error) {
	compiler := ruleCompiler{searchPlan: p, flat: []rule{}}
	condition, err := compiler.compile(q.rules, false)
	if err != nil {
		return nil, err
	}
	search := &compiledSearch{
		searchPlan: p,
		conditions: compiler.flat,
		trials:     compiler.trials,
		limit:      q.limit,
		links:      q.links,
	}
	search.bound, err = p.fitScope(nil, q.within.values())
	if err != nil { // the columns cannot hold those values, and null matches no row
		search.bound = make([]scalar, p.scopeWidth())
	}
	if q.summary != nil {
		return search, search.compileSummary(q, joinSQL([]sqlPart{p.inScope, condition}, " AND "))
	}
	if err := p.checkSort(q.sort); err != nil {
		return nil, err
	}
	search.terms = p.orderFor(q.sort)
	if q.related != nil {
		search.relateTo(q.related, q.now)
		return search, nil
	}
	cursor, err := search.parseCursor(q.after)
	if err != nil {
		return nil, err
	}
	search.spellsLimit = search.hasOneGoodPlan(q)
	selections := joinSQL(search.selections(), ", ")
	from := fillSQL("SELECT {0} {1} FROM {2}", sqlOf(p.typeMark), selections, sqlOf(p.tableName(p.table)))
	for _, s := range p.stretchesAfter(search.terms, cursor) {
		s.where = append([]sqlPart{p.inScope, condition}, s.where...)
		if search.sortsKeysFirst(q) {
			s.where = append(s.where, search.amongFirstKeys(s))
		}
		search.addStatement(s.narrow(from), q.now)
	}
	return search, nil
}

// hasOneGoodPlan is true of a page in the order of the key, with rules on nothing else, where no other index could
// suit some tenants better. PostgreSQL keeps a plan only if it can see the LIMIT. Any other search is
// better planned each time, for its own values.
func (s *compiledSearch) hasOneGoodPlan(q searchQuery) bool {
	if s.engine != enginePostgres || q.limit == 0 || len(q.sort) > 0 || !s.comparesOnlyKey(q) {
		return false
	}
	if !s.uniqueKey || s.path != nil || s.fixed != nil {
		return false
	}
	key, scope := s.column(s.key[0]).name, s.scopeNames()
	hasRival := false
	for _, i := range s.table.indexes {
		at := slices.IndexFunc(i.columns, func(name string) bool { return !slices.Contains(scope, name) })
		if !i.partial && at == len(scope) && i.columns[at] == key {
			return true
		}
		hasRival = hasRival || at != 0
	}
	return !hasRival
}

// comparesOnlyKey is true where the key is one column, and a query filters and sorts by no other.
func (s *compiledSearch) comparesOnlyKey(q searchQuery) bool {
	if len(s.key) != 1 {
		return false
	}
	key := s.column(s.key[0]).name
	isOther := func(c *column) bool { return c == nil || c.name != key }
	return !slices.ContainsFunc(s.compared(q), isOther)
}

// rowLayout says where each part of a found row is among the selections. One selection may serve several parts.
type rowLayout struct {
	shown                      []shownProperty
	terms, scope               []placedColumn
	sightedKey, watched, links []placedColumn

	// These are used again for each row.
	text       []byte
	sortValues []driver.Value
}

type shownProperty struct {
	operand
	key string // its name as JSON, and a colon
	at  int
}

type placedColumn struct {
	*column
	at int
}

func (c placedColumn) valueIn(raw []driver.Value) scalar { return c.decode(raw[c.at]) }

// selections lays out a row: the properties, the terms of the order, the scope, the sighted columns, the witnesses.
func (s *compiledSearch) selections() (selections []sqlPart) {
	selections = make([]sqlPart, 0, 2*len(s.properties))
	selected := make([]string, 0, cap(selections))
	add := func(c *column, sql sqlPart) (at int) {
		selection := s.selection(cmp.Or(c, computedColumn), sql.text)
		selected = append(selected, selection)
		selections = append(selections, s.unnamed(selection, sql.args))
		return len(selections) - 1
	}
	place := func(c *column, sql sqlPart) placedColumn {
		at := slices.Index(selected, s.selection(c, sql.text))
		if at < 0 || len(sql.args) > 0 { // the same text may have other arguments
			at = add(c, sql)
		}
		return placedColumn{c, at}
	}
	placeAll := func(names []string) (placed []placedColumn) {
		for _, name := range names {
			placed = append(placed, place(s.column(name), sqlOf(s.name(name))))
		}
		return placed
	}
	layout := &s.layout
	layout.shown = make([]shownProperty, 0, len(s.translation.order))
	for _, name := range s.translation.order {
		o := s.properties[name]
		at := add(o.column, o.sql)
		if s.related == nil || !slices.Contains(s.related.withheld, name) {
			layout.shown = append(layout.shown, shownProperty{o, string(appendJSONString(nil, name)) + ":", at})
		}
	}
	for _, term := range s.terms {
		layout.terms = append(layout.terms, place(term.column, term.sql))
	}
	layout.scope = placeAll(s.scopeNames())
	layout.sightedKey = placeAll(s.sightedKey)
	layout.watched = placeAll(s.watched)
	layout.links = placeAll(s.links)
	for _, witness := range s.witnesses(selected) {
		add(nil, sqlOf(witness))
	}
	return selections
}

// addStatement puts the time and the caller's scope in place of the arguments that stand for them.
func (s *compiledSearch) addStatement(statement sqlPart, now time.Time) {
	for i, arg := range statement.args {
		switch arg := arg.(type) {
		case clockArgument:
			statement.args[i] = s.clockValue(valueClass(arg), now)
		case scopeArgument:
			statement.args[i] = s.scopeColumn(int(arg)).bind(s.bound[arg])
		}
	}
	// SQLite compares each bare parameter with all before it, in time that grows as their square.
	if s.engine == engineSQLite {
		statement.text = replaceParameters(statement.text, "ifnull(?, NULL)")
	}
	limit := "?"
	if s.spellsLimit {
		limit = strconv.Itoa(s.limit + 1)
	}
	statement.text = s.number(statement.text + " LIMIT " + limit)
	s.statements = append(s.statements, statement)
}

func (p *searchPlan) selected(c *column, sql sqlPart) sqlPart {
	return p.unnamed(p.selection(cmp.Or(c, computedColumn), sql.text), sql.args)
}

// computedColumn stands in where a selection is of no column. It is never changed.
var computedColumn = new(column)

func (p *searchPlan) unnamed(selection string, args []driver.Value) sqlPart {
	if p.engine == enginePostgres { // which names a cast after its column, and in ORDER BY could mean either
		selection += ` AS " "`
	}
	return sqlPart{selection, args}
}

// fingerprint covers the statements, and none of their values.
func (s *compiledSearch) fingerprint() string {
	return hashBytes([]byte(joinSQL(s.statements, ";").text))
}

// run returns more rows than a page can hold, if there are so many, and stops there.
// Unless it has its turn, it also stops at a large row.
func (s *compiledSearch) run(ctx context.Context, l *link, inTurn bool) (found []foundRow, err error) {
	limited, cancel := context.WithTimeout(ctx, l.timeout+stallGrace/2)
	defer cancel()
	defer func() { s.layout.text, s.layout.sortValues = nil, nil }() // a search may yet wait long for its turn
	const usualRows = 256
	found = make([]foundRow, 0, min(s.limit+1, usualRows))
	var unreadable error
	bytes := 0
	needsTurn := false
	wantsMore := func() bool { return s.hasRoomAfter(len(found), bytes) && unreadable == nil && !needsTurn }
	take := func(raw []driver.Value) bool {
		var row foundRow
		row, unreadable = s.decodeFound(raw, inTurn)
		found = append(found, row)
		bytes += row.bytes
		needsTurn = !inTurn && row.isLarge()
		return wantsMore()
	}
	for _, statement := range s.statements {
		if !wantsMore() {
			break
		}
		if !s.spellsLimit {
			statement.args = append(slices.Clip(statement.args), int64(s.limit+1-len(found)))
		}
		shape, err := l.stream(limited, statement.text, statement.args, take)
		if err == nil {
			err = s.shapes.check(limited, l, s.rowPlan, shape)
		}
		l.keepFew(statement.text)
		if errors.Is(err, errInterrupted) && ctx.Err() == nil {
			return nil, errTimeout
		}
		if err != nil {
			return nil, err
		}
	}
	return found, unreadable
}

// hasRoomAfter reports whether a search reads on, once it has found so much.
func (s *compiledSearch) hasRoomAfter(rows, bytes int) bool {
	return rows <= s.limit && (bytes <= maxResultBytes || rows < 2)
}

func (s *compiledSearch) decodeFound(raw []driver.Value, inTurn bool) (row foundRow, err error) {
	if s.summary != nil {
		return s.decodeSummary(raw)
	}
	layout := &s.layout
	for i, c := range layout.scope { // as in a read, no collation or coercion has the last word
		if c.kind != kindOther && !c.same(c.valueIn(raw), s.bound[i]) {
			return row, errSchema.because("the database gave a row from outside the scope")
		}
	}
	row.shown, row.bytes = s.encodeShown(raw, inTurn)
	row.seen = s.sightingOf(raw)
	s.addRelations(&row, raw)
	layout.sortValues = layout.sortValues[:0]
	for _, term := range layout.terms {
		layout.sortValues = append(layout.sortValues, raw[term.at])
	}
	row.cursor, err = s.cursorOf(layout.sortValues)
	return row, err
}

// encodeShown only measures a large row that is out of turn, since it will be read again.
func (s *compiledSearch) encodeShown(raw []driver.Value, inTurn bool) (shown jsonValue, bytes int) {
	text := append(s.layout.text[:0], '{')
	var value jsonValue
	for i := range s.layout.shown {
		property := &s.layout.shown[i]
		if property.column != nil && property.labels == nil { // as most are, which are spared the copies of show
			value = jsonValue{scalar: property.column.decode(raw[property.at])}
		} else {
			value = s.show(property.operand, raw[property.at])
		}
		bytes += value.leastBytes() + 1
		if bytes > maxResultBytes && !inTurn {
			return jsonValue{}, bytes
		}
		if i > 0 {
			text = append(text, ',')
		}
		text = value.appendTo(append(text, property.key...), false)
	}
	s.layout.text = append(text, '}')
	return encodedJSON(s.layout.text), bytes
}

// prepareSearch compiles a query, and reads no row.
func (r *rowReader) prepareSearch(ctx context.Context, q searchQuery) (*compiledSearch, error) {
	search, err := r.compileCurrent(ctx, q)
	if err == nil {
		search, err = r.fromCheaperEnd(ctx, q, search)
	}
	if err != nil || len(search.trials) == 0 {
		return search, err
	}
	return search, r.pool.with(ctx, func(l *link) error { return search.tryValues(ctx, l) })
}

// runSearch asks the catalog again before it gives up, since the table may have changed.
// It leaves in search the statements that were sent last, for the evidence to name.
func (r *rowReader) runSearch(ctx context.Context, q searchQuery, search *compiledSearch) ([]foundRow, error) {
	var found []foundRow
	run := func(next *compiledSearch, err error) error {
		if err != nil {
			return err
		}
		*search = *next
		found, err = r.runWithinMemory(ctx, search)
		return err
	}
	runOrBeWary := func(next *compiledSearch, err error) error {
		err = run(next, err)
		if errors.Is(err, errRefusedValue) && search.wary != nil {
			return run(search.wary.compile(q))
		}
		return err
	}
	err := runOrBeWary(search, nil)
	if isAny(err, errSchema, errRefusedValue, errDatabase) {
		r.startAfresh(r.plan.Load(), err)
		err = runOrBeWary(r.prepareSearch(ctx, q))
	}
	if errors.Is(err, errRefusedValue) {
		return nil, errDatabase.saying("a row holds a value that a property or a measure cannot be computed from").
			because("%s", asFault(err).detail)
	}
	return found, err
}

// rowValues gives a column's value in one row.
type rowValues func(column string) scalar

// seenRow is a row that a read or a search has found, as far as a sighting needs it.
type seenRow struct {
	key     rowValues
	watched rowValues // each in its sightedForm
}

// sightedForm is a value as a sighting keeps it. Only its equality matters, so a long one is hashed.
func sightedForm(value scalar) scalar {
	if len(value.text) > 64 {
		return stringScalar(hashBytes([]byte(value.text)))
	}
	return value
}

// value is any column of the row that was found.
func (lookup *rowLookup) value(column string) scalar { return lookup.row[lookup.plan.place[column]] }

func (lookup *rowLookup) sighted(column string) scalar { return sightedForm(lookup.value(column)) }

func (lookup *rowLookup) seen() seenRow { return seenRow{key: lookup.value, watched: lookup.sighted} }

// searchSighting is all that is kept of a row's columns as they stand. A search may show only a small part of a
// huge one, and a page's limit on bytes counts only what is shown.
type searchSighting struct {
	plan    *searchPlan
	key     []scalar
	watched []scalar // each in its sightedForm
}

func (s *compiledSearch) sightingOf(raw []driver.Value) searchSighting {
	values := make([]scalar, 0, len(s.sightedKey)+len(s.watched))
	for _, c := range s.layout.sightedKey {
		values = append(values, c.valueIn(raw))
	}
	for _, c := range s.layout.watched {
		values = append(values, sightedForm(c.valueIn(raw)))
	}
	return searchSighting{plan: s.searchPlan, key: values[:len(s.sightedKey)], watched: values[len(s.sightedKey):]}
}

func (s *searchSighting) value(column string) scalar {
	return s.key[slices.Index(s.plan.sightedKey, column)]
}

func (s *searchSighting) sighted(column string) scalar {
	return s.watched[slices.Index(s.plan.watched, column)]
}

func (s *compiledSearch) sightedIn(found []foundRow) []seenRow {
	if s.summary != nil { // which shows no row
		return nil
	}
	rows := make([]seenRow, len(found))
	for i := range found {
		rows[i] = seenRow{key: found[i].seen.value, watched: found[i].seen.sighted}
	}
	return rows
}
