package main

import (
	"context"
	"database/sql/driver"
	"errors"
	"slices"
	"strings"
)

func (d *dialect) tableName(t *table) string { return d.name(t.schema) + "." + d.name(t.name) }

// rowPlan selects some columns of one row, by key and tenant. Reads and the write share it.
type rowPlan struct {
	*dialect
	table   *table
	names   []string  // as the config spells them
	columns []*column // in the order of names
	place   map[string]int
	scope   []int // the places of the key's columns, then of the tenant's and any others that must match
	prefix  string
	path    *pathPlan // nil unless the tenant lies in a parent
	fixed   []sqlPart // the conditions of target.where
	// A prepared statement keeps its old types, so new types must make a new statement.
	typeMark string
	// hexParts is how many of the scope's first parts also find text by the hex that it is shown as. Only a read
	// has any, which are its key's. A change could not find such a row's parents and children.
	hexParts int
}

// planRow checks the names against the catalog. The given columns come first in a row.
func (l *link) planRow(ctx context.Context, schema, name string, scope, columns []string) (*rowPlan, error) {
	t, err := l.describeTable(ctx, schema, name)
	if err != nil {
		return nil, err
	}
	p := &rowPlan{dialect: l.dialect, table: t, names: uniqueNames(columns, scope), place: map[string]int{}}
	var selections, types []string
	for i, name := range p.names {
		c, err := l.plannedColumn(ctx, t, name)
		if err != nil {
			return nil, err
		}
		p.columns = append(p.columns, c)
		p.place[name] = i
		selections = append(selections, l.selection(c, l.name(name)))
		types = append(types, c.typeName)
	}
	for _, name := range scope {
		p.scope = append(p.scope, p.place[name])
	}
	p.typeMark = "/* " + shortHash(hashFields(types...), 8) + " */"
	p.prefix = "SELECT " + p.typeMark + " " + strings.Join(selections, ", ") + " FROM " + l.tableName(t)
	return p, nil
}

func (l *link) plannedColumn(ctx context.Context, t *table, name string) (*column, error) {
	c := t.column(name)
	if c == nil {
		hint := suggestion(name, t.columnNames())
		return nil, errSchema.because("the credential sees no column %s in %s.%s%s", name, t.schema, t.name, hint)
	}
	if c.followsHabits() {
		return l.withHabits(ctx, t, c)
	}
	return c, nil
}

func (p *rowPlan) column(name string) *column { return p.columns[p.place[name]] }

// fitScope gives the key and tenant their columns' types. A value that a column
// cannot hold matches no row, so the database never gets the chance to coerce it.
func (p *rowPlan) fitScope(key, bound []scalar) ([]scalar, error) {
	scope := slices.Concat(key, bound)
	for i := range p.scopeWidth() {
		if p.hexMatchesAt(scope, i) != nil { // which may be longer than the column
			continue
		}
		value, flaw := p.scopeColumn(i).fitKey(scope[i])
		if flaw != "" || value.isNull() {
			return nil, errRowNotFound
		}
		scope[i] = value
	}
	return scope, nil
}

// readFault explains a data error in a read. For some types of key it means that the
// column cannot even spell the value; otherwise the fault is in a view or in the data.
func (p *rowPlan) readFault(err error) error {
	if !errors.Is(err, errRefusedValue) {
		return err
	}
	for part := range p.scopeWidth() {
		c := p.scopeColumn(part)
		takesAnyText := c.engine == enginePostgres && c.kind == kindText // that its encoding has
		if c.probe != "" && (!takesAnyText || isOutsideEncoding(asFault(err))) {
			return errRowNotFound
		}
	}
	return errDatabase.because("%s", asFault(err).detail)
}

// exactly is the condition that a column holds exactly the value that each ? takes.
func (p *rowPlan) exactly(place int) string {
	return p.holdsExactly(p.columns[place], p.name(p.names[place]))
}

// matchPart is the condition on one part of the scope.
func (p *rowPlan) matchPart(scope []scalar, part int) sqlPart {
	asSpelt := eachTaking(p.scopePart(part), p.scopeColumn(part).bind(scope[part]))
	return orAnyOf(asSpelt, p.hexMatchesAt(scope, part))
}

// selectRow asks for two rows, so that a key that is not unique shows itself.
func (p *rowPlan) selectRow(scope []scalar) sqlPart {
	if p.hasHexKey(scope) {
		return fillSQL("{0} WHERE {1} LIMIT 2", sqlOf(p.prefix), p.matchAny([][]scalar{scope}))
	}
	return p.selectRowBy(func(part int) driver.Value { return p.scopeColumn(part).bind(scope[part]) })
}

func (p *rowPlan) selectRowBy(valueOf func(part int) driver.Value) sqlPart {
	return concatSQL(sqlOf(p.prefix), sqlOf(" WHERE "), p.wholeScope(valueOf), sqlOf(" LIMIT 2"))
}

func (p *rowPlan) decode(raw []driver.Value) []scalar {
	row := make([]scalar, len(raw))
	for i, value := range raw {
		row[i] = p.columns[i].decode(value)
	}
	return row
}

// holds compares a row with a scope again, so that no collation or coercion has the last word.
// A type that only the database knows is left to it, and so is a tenant that lies in a parent: every query has
// those conditions, for one caller.
func (p *rowPlan) holds(row, scope []scalar) bool {
	for i, place := range p.scope {
		c := p.columns[place]
		if c.kind != kindOther && !c.same(row[place], scope[i]) {
			return false
		}
	}
	return true
}

// pick returns the one row that is in scope.
func (p *rowPlan) pick(rows [][]scalar, scope []scalar) (found []scalar, err error) {
	for _, row := range rows {
		if !p.holds(row, scope) {
			continue
		}
		if found != nil {
			return nil, errKeyAmbiguous
		}
		found = row
	}
	if found == nil {
		return nil, errRowNotFound
	}
	return found, nil
}

func (p *rowPlan) decodeAll(result resultSet) [][]scalar {
	rows := make([][]scalar, len(result.rows))
	for i, raw := range result.rows {
		rows[i] = p.decode(raw)
	}
	return rows
}

// cells names the given columns of a row.
func (p *rowPlan) cells(row []scalar, names []string) cells {
	named := make(cells, len(names))
	for _, name := range names {
		named[name] = row[p.place[name]]
	}
	return named
}

// differences lists the columns in which a row is not as expected.
func (p *rowPlan) differences(expected, row cells) (changed []string) {
	for _, name := range sortedKeys(expected) {
		if !p.column(name).same(row[name], expected[name]) {
			changed = append(changed, name)
		}
	}
	return changed
}

// planFor plans a capability's reads, unless its table turns out to be part of a hidden one.
func (l *link) planFor(ctx context.Context, c *capability, scope []string) (*rowPlan, error) {
	hidden, err := l.widen(c.hidden)
	if err != nil {
		return nil, err
	}
	if found := hidden.violations("", c); found != nil {
		return nil, errConfigInvalid.because("%s", found[0].Message)
	}
	if err := l.followViews(ctx, c.database); err != nil {
		return nil, err
	}
	scope = slices.Concat(c.Target.PrimaryKey, scope)
	return l.planWithin(ctx, c.Target.Schema, c.Target.Table, scope, c.columnsRead(), c.Target.reach())
}

// What follows finds many rows of one table in one statement, each by its own key.

// maxParameters is within every engine's limit on one statement.
const maxParameters = 30_000

// varyingParts gives the places in the scope at which the rows' values are not all the same.
func varyingParts(scopes [][]scalar) (parts []int) {
	for part := range scopes[0] {
		differs := func(scope []scalar) bool { return scope[part] != scopes[0][part] }
		if slices.ContainsFunc(scopes, differs) {
			parts = append(parts, part)
		}
	}
	return parts
}

// canBeListed reports whether IN finds all that an exact match would. It may find more.
func (c *column) canBeListed() bool {
	return c.kind == kindText || c.kind == kindInteger || c.kind == kindUUID
}

// canList reports whether IN finds, for one part of the scope, the rows that an exact match would. Under a collation
// it also finds other spellings, but a unique key leaves room for only one of them.
func (p *rowPlan) canList(part int) bool {
	c := p.columns[p.scope[part]]
	if c.kind != kindText {
		return c.canBeListed()
	}
	comparesBytes := c.engine == enginePostgres && !c.loose
	return comparesBytes || p.table.isUniqueBy(p.scopeNames()...)
}

func (p *rowPlan) scopeNames() []string {
	names := make([]string, len(p.scope))
	for part, place := range p.scope {
		names[part] = p.names[place]
	}
	return names
}

// matchAny is the condition for all of the rows. Whoever uses it matches each row exactly afterwards,
// or counts them. What the rows share, such as the tenant, is always matched exactly here.
// They must share a tenant that lies in a parent, since no row shows it.
func (p *rowPlan) matchAny(scopes [][]scalar) sqlPart {
	varying := varyingParts(scopes)
	var conditions []sqlPart
	switch {
	case len(varying) == 1 && p.canList(varying[0]) && !slices.ContainsFunc(scopes, p.hasHexKey):
		conditions = append(conditions, p.listed(scopes, varying[0]))
	case len(varying) > 0:
		conditions = append(conditions, p.anyOf(scopes, varying))
	}
	for part := range p.scopeWidth() {
		if !slices.Contains(varying, part) {
			conditions = append(conditions, p.matchPart(scopes[0], part))
		}
	}
	return joinSQL(append(conditions, p.fixed...), " AND ")
}

func (p *rowPlan) listed(scopes [][]scalar, part int) sqlPart {
	place := p.scope[part]
	values := make([]driver.Value, len(scopes))
	for i, scope := range scopes {
		values[i] = p.columns[place].bind(scope[part])
	}
	return fillSQL("{0} IN ({1})", sqlOf(p.name(p.names[place])), parameters(values))
}

// anyOf halves the list, since SQLite refuses a deep expression.
func (p *rowPlan) anyOf(scopes [][]scalar, parts []int) sqlPart {
	if len(scopes) == 1 {
		return fillSQL("({0})", p.matchParts(scopes[0], parts))
	}
	half := len(scopes) / 2
	return fillSQL("({0} OR {1})", p.anyOf(scopes[:half], parts), p.anyOf(scopes[half:], parts))
}

func (p *rowPlan) matchParts(scope []scalar, parts []int) sqlPart {
	conditions := make([]sqlPart, len(parts))
	for i, part := range parts {
		conditions[i] = p.matchPart(scope, part)
	}
	return joinSQL(conditions, " AND ")
}

// rowsPerStatement is how many rows one statement can match, so many times over.
func (p *rowPlan) rowsPerStatement(times int) int {
	parameters := 1
	for _, place := range p.scope {
		parameters += countParameters(p.exactly(place))
	}
	return max(maxParameters/(parameters*times), 1)
}

// pickEach is pick for the reply to matchAny. It gives each scope's place among the rows, or noRow.
func (p *rowPlan) pickEach(rows, scopes [][]scalar) ([]int, error) {
	varying := varyingParts(scopes)
	spelling := func(valueAt func(part int) scalar) string {
		var text []byte
		for _, part := range varying {
			text = appendJSONString(text, valueAt(part).text)
		}
		return string(text)
	}
	var all []int
	bySpelling := map[string][]int{}
	for i, row := range rows {
		spelt := spelling(func(part int) scalar { return row[p.scope[part]] })
		bySpelling[spelt] = append(bySpelling[spelt], i)
		all = append(all, i)
	}
	// Only its spelling tells one value from another of a type that we do not know.
	isUnknownType := func(part int) bool { return p.columns[p.scope[part]].kind == kindOther }
	onlyBySpelling := slices.ContainsFunc(varying, isUnknownType)
	places := make([]int, len(scopes))
	for i, scope := range scopes {
		candidates := bySpelling[spelling(func(part int) scalar { return scope[part] })]
		if candidates == nil && !onlyBySpelling {
			candidates = all
		}
		places[i] = noRow
		for _, candidate := range candidates {
			if !p.holds(rows[candidate], scope) {
				continue
			}
			if places[i] != noRow {
				return nil, errKeyAmbiguous
			}
			places[i] = candidate
		}
	}
	return places, nil
}

// storedRow is a row both as the driver gave it and decoded. Both are nil if there is none.
type storedRow struct {
	raw    []driver.Value
	values cells
}

// selectEach finds each scope's row. With a lock, it takes them in the order of their keys.
func (l *link) selectEach(ctx context.Context, p *rowPlan, scopes [][]scalar, lock string) ([]storedRow, error) {
	var found []storedRow
	for some := range slices.Chunk(scopes, p.rowsPerStatement(1)) {
		ending := " LIMIT 2" // enough to show that a key is not unique
		if len(some) > 1 {
			ending = p.keyOrder(lock)
		}
		statement := concatSQL(sqlOf(p.prefix), sqlOf(" WHERE "), p.matchAny(some), sqlOf(ending+lock))
		result, err := l.queryShaped(ctx, statement, len(some))
		if err != nil {
			return nil, p.readFault(err)
		}
		rows := p.decodeAll(result)
		places, err := p.pickEach(rows, some)
		if err != nil {
			return nil, err
		}
		for _, place := range places {
			var row storedRow
			if place != noRow {
				row = storedRow{result.rows[place], p.cells(rows[place], p.names)}
			}
			found = append(found, row)
		}
	}
	return found, nil
}

func (p *rowPlan) keyOrder(lock string) string {
	if lock == "" {
		return ""
	}
	var columns []string
	for _, place := range p.scope {
		columns = append(columns, p.tableName(p.table)+"."+p.name(p.names[place]))
	}
	return " ORDER BY " + joinNames(uniqueNames(columns))
}

// queryShaped keeps few of the statements whose text depends on the number of rows.
func (l *link) queryShaped(ctx context.Context, statement sqlPart, rows int) (resultSet, error) {
	sql := l.number(statement.text)
	if rows > 1 {
		defer l.keepFew(sql)
	}
	return l.query(ctx, sql, statement.args...)
}

// fitScopes is fitScope for many rows.
func (p *rowPlan) fitScopes(keys []rowKey) (scopes [][]scalar, err error) {
	scopes = make([][]scalar, len(keys))
	for i, key := range keys {
		scopes[i], err = p.fitScope(key.values(), nil)
		if err != nil {
			return nil, err
		}
	}
	return scopes, nil
}

// findAll is selectEach for rows that must all be there.
func (l *link) findAll(ctx context.Context, p *rowPlan, keys []rowKey) ([]storedRow, error) {
	scopes, err := p.fitScopes(keys)
	if err != nil {
		return nil, err
	}
	rows, err := l.selectEach(ctx, p, scopes, "")
	if err == nil && slices.ContainsFunc(rows, storedRow.isMissing) {
		return nil, errRowNotFound
	}
	return rows, err
}

func (r storedRow) isMissing() bool { return r.raw == nil }

// maxSetBytes bounds what one call reads for all of its rows together.
const maxSetBytes = 8 << 20

// readMany reads the rows of a set, in a few statements. It stops at the first lookup that fails, which is the last.
func (r *rowReader) readMany(ctx context.Context, keys []rowKey, within rowKey) []*rowLookup {
	const rowsAtOnce = 250
	var lookups []*rowLookup
	bytes := 0
	for some := range slices.Chunk(keys, rowsAtOnce) {
		shared := r.readSome(ctx, some, within)
		for i, key := range some {
			lookup := shared[i]
			if lookup == nil {
				lookup = r.read(ctx, key.values(), within)
			}
			for _, value := range lookup.row {
				bytes += len(value.text)
			}
			if bytes > maxSetBytes && len(keys) > 1 {
				lookup.err = errTooComplex.saying("the rows hold over 8 MiB in all; propose fewer at a time")
			}
			lookups = append(lookups, lookup)
			if lookup.err != nil {
				return lookups
			}
		}
	}
	return lookups
}

// readSome leaves nil for whatever one shared query does not settle, such as a missing or a large row.
func (r *rowReader) readSome(ctx context.Context, keys []rowKey, within rowKey) []*rowLookup {
	lookups := make([]*rowLookup, len(keys))
	if len(keys) == 1 {
		return lookups
	}
	plan, err := r.checkedPlan(ctx)
	if err != nil {
		return lookups
	}
	scopes := make([][]scalar, len(keys))
	for i, key := range keys {
		scopes[i], err = plan.fitScope(key.values(), within.values())
		if err != nil {
			return lookups
		}
	}
	limit := parameter(int64(2 * len(keys))) // a key that is not unique must not fetch a whole table
	query := fillSQL("{0} WHERE {1} LIMIT {2}", sqlOf(plan.ordinary.prefix), plan.matchAny(scopes), limit)
	rows, err := r.fetch(ctx, plan, plan.numbering(query), true)
	if err != nil || len(rows) == 2*len(keys) {
		return lookups
	}
	places, err := plan.pickEach(rows, scopes)
	if err != nil {
		return lookups
	}
	for i, place := range places {
		if place == noRow {
			continue
		}
		row, err := plan.pickWhole(rows[place:place+1], scopes[i])
		if !errors.Is(err, errRowTooLarge) {
			lookups[i] = &rowLookup{plan: plan, scope: scopes[i], row: row, err: err}
		}
	}
	return lookups
}

// checkedPlan is currentPlan for a proposal, which relies on the labels of the enums that it assigns.
func (r *rowReader) checkedPlan(ctx context.Context) (*readPlan, error) {
	if plan := r.plan.Load(); plan != nil {
		if err := r.checkLabels(ctx, plan, plan.patched); err != nil {
			return nil, err
		}
	}
	return r.currentPlan(ctx)
}
