package main

import (
	"maps"
	"slices"
	"strings"
)

// This file says which rows a read showed. A call records no list of them, which would slow it down,
// so they are worked out from its evidence and today's config.

// tracedRow is one row of a read or a change, with as many of its columns as the record tells.
type tracedRow struct {
	table string   // as evidence names it, which for steps of a tool that is gone is a list
	key   []string // its columns, if the tool is known
	known cells
}

// name is the row's key as `--object` takes it, or "" if the record lacks some of it.
func (r tracedRow) name() string {
	var key rowKey
	for _, column := range r.key {
		key = append(key, columnValue{column, r.known[column]})
	}
	if key == nil || !key.isWhole() {
		return ""
	}
	return key.objectID()
}

// tracedRead is a read's rows, and what today's config lets anyone be told of them.
type tracedRead struct {
	kind  string
	rows  []tracedRow
	shown []jsonValue
}

const readOfRows, readBySearch, readBySummary = "read", "search", "summary"

// toolBehind is nil if the config no longer has the tool that made the evidence, on the same tables.
func toolBehind(cfg *config, e *evidence) *capability {
	c := cfg.capability(e.Action)
	if c == nil || c.Source != e.SourceID {
		return nil
	}
	var tables []string
	for _, step := range c.steps() {
		tables = append(tables, recordedTable(step))
	}
	if joinNames(uniqueNames(tables)) != e.Table {
		return nil
	}
	return c
}

func recordedTable(step *capability) string { return step.Target.Schema + "." + step.Target.Table }

// isAmongTables takes TABLE or SCHEMA.TABLE, and the tables as evidence names them.
func isAmongTables(entry, tables string) bool {
	for name := range strings.SplitSeq(tables, ", ") {
		schema, table, _ := strings.Cut(name, ".")
		if strings.EqualFold(entry, name) || namesTable(entry, schema, table) {
			return true
		}
	}
	return false
}

// blacklistsAny reports whether the blacklist hides one of the tables, or that column of one. "" is any column.
func blacklistsAny(cfg *config, tables, column string) bool {
	for entry, columns := range cfg.Blacklist.Columns {
		if isAmongTables(entry, tables) && (column == "" || containsFold(columns, column)) {
			return true
		}
	}
	return slices.ContainsFunc(cfg.Blacklist.Tables, func(entry string) bool { return isAmongTables(entry, tables) })
}

func traceRead(cfg *config, e *evidence) (tracedRead, error) {
	c := toolBehind(cfg, e)
	if isOfSearch(e) {
		return traceSearch(cfg, c, e)
	}
	read := tracedRead{kind: readOfRows}
	steps, err := e.steps()
	for _, recorded := range steps {
		var step *capability
		if c != nil && !c.searches() {
			step = c.step(recorded.Step)
		}
		for _, values := range recorded.Rows {
			if values != nil { // they are nil when no row was found
				read.addRow(cfg, e, step, values)
			}
		}
	}
	return read, err
}

func (r *tracedRead) addRow(cfg *config, e *evidence, step *capability, values cells) {
	shown := jsonRecord()
	for _, column := range sortedKeys(values) {
		if !isHiddenToday(cfg, step, e.Table, column) {
			shown.items = append(shown.items, jsonValue{scalar: values[column], name: column})
		}
	}
	r.shown = append(r.shown, shown)
	r.rows = append(r.rows, rowThrough(step, e, values))
}

// isHiddenToday goes by the blacklist alone where the step is no longer in the config.
func isHiddenToday(cfg *config, step *capability, tables, column string) bool {
	if step != nil {
		return !step.shows(column)
	}
	return blacklistsAny(cfg, tables, column)
}

// rowThrough adds what the tool's scope says of the row. A key may include the tenant, and not show it.
func rowThrough(step *capability, e *evidence, known cells) tracedRow {
	if step == nil {
		return tracedRow{table: e.Table, known: known}
	}
	var bindings cells
	if e.Bindings != "" {
		_ = decodeJSON(string(e.Bindings), &bindings) // without them, the row has no name
	}
	addMissing := func(column string, value scalar) {
		if _, isKnown := known[column]; !isKnown && !value.isNull() && column != "" {
			known[column] = value
		}
	}
	addMissing(step.Target.ownTenantKey(), stringScalar(e.Tenant))
	for column, name := range step.Target.Scope {
		addMissing(column, bindings[name])
	}
	return tracedRow{table: recordedTable(step), key: step.Target.PrimaryKey, known: known}
}

func traceSearch(cfg *config, c *capability, e *evidence) (read tracedRead, err error) {
	var recorded struct {
		Query recordedQuery `json:"query"`
		Rows  []jsonValue   `json:"rows"`
	}
	if decodeJSON(string(e.Data), &recorded) != nil {
		return read, errTampered.because("the evidence %s cannot be read", e.ID)
	}
	if c != nil && !c.searches() {
		c = nil
	}
	query := recorded.Query
	read.kind = readBySearch
	if query.GroupBy != nil || query.Measures != nil {
		read.kind = readBySummary
	}
	var today map[string]string
	if c != nil {
		today = c.Translation.origins()
	}
	for _, row := range recorded.Rows {
		known := cells{}
		for _, cell := range row.items {
			isMeasure := read.kind == readBySummary && !slices.Contains(query.GroupBy, cell.name)
			origin := query.Origins[cell.name]
			switch {
			case isMeasure || query.Origins == nil:
			case origin == "": // which says that the property was the column of its name
				known[cell.name] = cell.scalar
			case origin == today[cell.name]:
				addStoredValue(known, &c.Translation, cell)
			}
		}
		read.rows = append(read.rows, rowThrough(c, e, known))
	}
	if c != nil {
		shown, err := visibleRows(c, e)
		read.shown = shown.items
		return read, err
	}
	if !blacklistsAny(cfg, e.Table, "") { // a property of a search that is gone may have been any column
		read.shown = recorded.Rows
	}
	return read, nil
}

// addStoredValue undoes a property's name and labels. One that was computed tells nothing of its column.
func addStoredValue(known cells, t *translation, cell jsonValue) {
	column, path := t.column(cell.name)
	p := t.Properties[cell.name]
	if len(path) > 0 || p.Transform.Pipeline != nil {
		return
	}
	stored, isLabel := p.Labels.storedAs(cell.text)
	unmarked, isMarked := strings.CutPrefix(cell.text, storedMark)
	switch {
	case isLabel:
		known[column] = stringScalar(stored)
	case isMarked && p.Labels != nil:
		known[column] = stringScalar(unmarked)
	default:
		known[column] = cell.scalar
	}
}

// traceChange gives a proposal's rows, with the keys that its apply gave to new ones.
func traceChange(p *proposal) (rows []tracedRow) {
	for i, key := range p.rowKeys(p.results().Keys) {
		op := &p.Change.Operations[i]
		known := cells{op.Tenant.Column: op.Tenant.Value}
		maps.Copy(known, op.Before)
		if op.Kind == opInsert {
			maps.Copy(known, op.Patch)
		}
		maps.Copy(known, key.cells())
		rows = append(rows, tracedRow{table: op.tableName(), key: key.columns(), known: known})
	}
	return rows
}

// rowFilter selects a table, and in it a row by its key or by the values of some columns.
type rowFilter struct {
	Table  string            `json:"table,omitempty"`
	Object string            `json:"object,omitempty"`
	Row    map[string]string `json:"row,omitempty"`
}

func (f rowFilter) namesRow() bool { return f.Object != "" || f.Row != nil }

// rowMatch is ordered, so that the best of several is their maximum.
type rowMatch int

const (
	matchNo    rowMatch = iota
	matchMaybe          // the record lacks a column that would tell
	matchYes
)

func (m rowMatch) String() string { return [...]string{"no", "maybe", "yes"}[m] }

// rowFinder applies a rowFilter.
type rowFinder struct {
	rowFilter
	cfg         *config
	parts       []string              // of Object, if it is a list
	keysOfTable map[string][][]string // a cache
}

func newRowFinder(cfg *config, filter rowFilter) (*rowFinder, error) {
	f := &rowFinder{rowFilter: filter, cfg: cfg, keysOfTable: map[string][][]string{}}
	if list, err := parseJSON([]byte(filter.Object)); err == nil && list.kind == jsonArray {
		for _, part := range list.items {
			f.parts = append(f.parts, part.text)
		}
	}
	for _, step := range cfg.allSteps() {
		table := recordedTable(step)
		isNamed := filter.Table != "" && isAmongTables(filter.Table, table)
		if isNamed && filter.Object != "" && !slices.ContainsFunc(f.keysOf(table), f.fits) {
			key := joinNames(step.Target.PrimaryKey)
			return nil, errUsage.saying("--object does not fit the key of %s, which is %s", table, key).
				advising("Give each column as --row COLUMN=VALUE.")
		}
	}
	return f, nil
}

// keysOf lists all by which tools find a row of the table, since one may find it by its code and show its id.
func (f *rowFinder) keysOf(tables string) [][]string {
	keys, isCached := f.keysOfTable[tables]
	if isCached {
		return keys
	}
	for _, step := range f.cfg.allSteps() {
		if isAmongTables(recordedTable(step), tables) {
			keys = append(keys, step.Target.PrimaryKey, step.openKey())
		}
	}
	f.keysOfTable[tables] = keys
	return keys
}

func (f *rowFinder) fits(key []string) bool { return len(key) > 0 && len(key) == len(f.valuesFor(key)) }

func (f *rowFinder) valuesFor(key []string) []string {
	if len(key) == 1 && len(f.parts) != 1 {
		return []string{f.Object}
	}
	return f.parts
}

func (f *rowFinder) coversTable(tables string) bool {
	return f.Table == "" || isAmongTables(f.Table, tables)
}

func (f *rowFinder) matchAny(rows []tracedRow) (best rowMatch) {
	for _, row := range rows {
		if f.coversTable(row.table) {
			best = max(best, f.match(row))
		}
	}
	return best
}

func (f *rowFinder) match(row tracedRow) rowMatch {
	worst := matchYes
	for column, wanted := range f.Row {
		worst = min(worst, row.holds(column, wanted))
	}
	if f.Object == "" {
		return worst
	}
	keys := f.keysOf(row.table)
	if keys == nil && row.key == nil { // any of its columns may have been its key
		return min(worst, matchMaybe)
	}
	best := f.matchKey(row, row.key)
	for _, key := range keys {
		best = max(best, f.matchKey(row, key))
	}
	return min(worst, best)
}

func (f *rowFinder) matchKey(row tracedRow, key []string) rowMatch {
	if !f.fits(key) {
		return matchNo
	}
	worst := matchYes
	for i, wanted := range f.valuesFor(key) {
		worst = min(worst, row.holds(key[i], wanted))
	}
	return worst
}

var spelledUUID = lazyPattern(`^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$`)

func (r tracedRow) holds(column, wanted string) rowMatch {
	value, isKnown := r.known[column]
	switch {
	case !isKnown:
		return matchMaybe
	case value.text == wanted && !value.isNull():
		return matchYes
	case value.kind == jsonNumber && sameMeaning(value, stringScalar(wanted)):
		return matchYes
	case strings.EqualFold(value.text, wanted) && spelledUUID().MatchString(wanted):
		return matchYes
	case value.isNull() && wanted == "null":
		return matchYes
	case mayMeanTheSame(value, wanted):
		return matchMaybe
	}
	return matchNo
}

// mayMeanTheSame is for a value that is spelt otherwise. The record does not say whether "1.50" was a decimal or text.
func mayMeanTheSame(value scalar, wanted string) bool {
	if truth, _, isFlag := parseFlag(wanted); isFlag && value.kind == jsonBool {
		return value == boolScalar(truth)
	}
	asBytes := `\x` + strings.ReplaceAll(strings.TrimPrefix(wanted, `\x`), "-", "")
	if strings.EqualFold(value.text, asBytes) { // such as a UUID in a binary column
		return true
	}
	moment, _, isMoment := parseStyled(wanted)
	if isMoment {
		shown, _, isShownMoment := parseStyled(value.text)
		return isShownMoment && shown.Equal(moment)
	}
	return sameNumber(value, stringScalar(wanted))
}

// namesOfRows leaves out the rows that have none.
func namesOfRows(rows []tracedRow) []string {
	names := []string{}
	for _, row := range rows {
		if name := row.name(); name != "" {
			names = append(names, name)
		}
	}
	return names
}

func tablesOfRows(rows []tracedRow) string {
	var tables []string
	for _, row := range rows {
		tables = append(tables, row.table)
	}
	return joinNames(uniqueNames(tables))
}
