package main

import (
	"cmp"
	"context"
	"database/sql/driver"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
	"sync/atomic"
)

// This file confines a plan to its reach: the rows that hold some fixed values, and whose parents lead to the
// caller's tenant. Where a plan has a path, each of its scopes ends in one more value, which is that tenant.

// pathPlan is a path of parents, checked against the catalog.
type pathPlan struct {
	hops   []plannedHop
	tenant *column // of the last table
	// leadsToTenant is the condition on a row of the first table. Each ? takes the tenant.
	leadsToTenant string

	// These are for fromCheaperEnd. The first two say the same as leadsToTenant.
	fromRows, fromParents string
	sizes                 *tenantSizes
}

type plannedHop struct {
	*rowPlan           // finds the parent by its key alone, and selects its onward columns
	from     []*column // the child's columns, one for each of the key's
	onward   []string
	alias    string
	child    string // qualifies the child's columns, unless they are the target's
	isUnique bool
}

// planWithin is planRow for the rows of a reach.
func (l *link) planWithin(
	ctx context.Context, schema, name string, scope, columns []string, within reach,
) (*rowPlan, error) {
	if within.TenantVia != nil {
		scope = slices.DeleteFunc(slices.Clone(scope), func(name string) bool { return name == tenantViaColumn })
	}
	p, err := l.planRow(ctx, schema, name, scope, columns)
	if err != nil {
		return nil, err
	}
	p.fixed, err = l.fixedConditions(ctx, p.table, within.Where)
	if err != nil || within.TenantVia == nil {
		return p, err
	}
	p.path, err = l.planPath(ctx, p.table, within)
	if err != nil {
		return nil, err
	}
	return p, l.writeConditions(ctx, p.path)
}

// fixedConditions refuses a value that its column cannot hold, which would otherwise look like an empty table.
func (l *link) fixedConditions(ctx context.Context, t *table, where cells) (conditions []sqlPart, err error) {
	for _, name := range sortedKeys(where) {
		c, err := l.plannedColumn(ctx, t, name)
		if err != nil {
			return nil, err
		}
		if where[name].isNull() {
			conditions = append(conditions, sqlOf(l.name(name)+" IS NULL"))
			continue
		}
		value, flaw := c.fit(where[name])
		if c.followsHabits() { // and so is found however it is kept
			value, flaw = c.fitKey(where[name])
		}
		if flaw != "" {
			return nil, errConfigInvalid.because("target.where.%s of %s must be %s", name, t.name, flaw).
				advising("Correct that value in the config.")
		}
		conditions = append(conditions, eachTaking(l.holdsExactly(c, l.name(name)), c.bind(value)))
	}
	return conditions, nil
}

// holdsExactly is the condition that a column holds exactly the value that each ? takes.
func (d *dialect) holdsExactly(c *column, quoted string) string {
	return replaceParameters(d.exact(c, quoted), c.placeholder())
}

func (l *link) planPath(ctx context.Context, child *table, within reach) (*pathPlan, error) {
	path := new(pathPlan)
	for i, reference := range within.TenantVia {
		hop := plannedHop{onward: within.onwardColumns(i), alias: fmt.Sprint("countersign_parent_", i)}
		if i > 0 {
			hop.child = path.hops[i-1].alias + "."
		}
		for _, name := range reference.Column {
			c, err := l.plannedColumn(ctx, child, name)
			if err != nil {
				return nil, err
			}
			hop.from = append(hop.from, c)
		}
		parent, err := l.planRow(ctx, reference.Schema, reference.Table, reference.Key, hop.onward)
		if err != nil {
			return nil, err
		}
		hop.rowPlan = parent
		path.hops = append(path.hops, hop)
		child = parent.table
	}
	path.tenant = path.hops[len(path.hops)-1].column(within.TenantKey)
	return path, nil
}

// scopeWidth is the number of values in one of the plan's scopes.
func (p *rowPlan) scopeWidth() int {
	if p.path == nil {
		return len(p.scope)
	}
	return len(p.scope) + 1
}

// scopeColumn is the column that holds one part of a scope, in whichever table.
func (p *rowPlan) scopeColumn(part int) *column {
	if part == len(p.scope) {
		return p.path.tenant
	}
	return p.columns[p.scope[part]]
}

// scopePart is the condition on one part of a scope. Each ? takes that part's value.
func (p *rowPlan) scopePart(part int) string {
	if part == len(p.scope) {
		return p.path.leadsToTenant
	}
	return p.exactly(p.scope[part])
}

// wholeScope is all that a row must meet to be within one scope. It names the table's columns without a qualifier.
func (p *rowPlan) wholeScope(valueOf func(part int) driver.Value) sqlPart {
	conditions := make([]sqlPart, 0, p.scopeWidth()+len(p.fixed))
	for part := range p.scopeWidth() {
		conditions = append(conditions, eachTaking(p.scopePart(part), valueOf(part)))
	}
	conditions = append(conditions, p.fixed...)
	if len(conditions) == 0 {
		return sqlOf("1 = 1")
	}
	return joinSQL(conditions, " AND ")
}

// equality is two expressions, on a child's row and on its parent's, that must be equal.
type equality struct{ child, parent string }

func (l *link) writeConditions(ctx context.Context, path *pathPlan) (err error) {
	for i := range path.hops {
		path.hops[i].isUnique, err = l.hasUniqueKey(ctx, path.hops[i])
		if err != nil {
			return err
		}
	}
	path.fromRows = path.condition(0, plannedHop.lookUp)
	path.fromParents = path.condition(0, plannedHop.amongAll)
	path.sizes = new(tenantSizes)
	path.leadsToTenant = path.fromParents
	if l.engine == engineSQLite { // which would list all of the tenant's parents to find one row
		path.leadsToTenant = path.fromRows
	}
	return nil
}

// condition says that the parent which a row names at one hop leads to the tenant.
func (path *pathPlan) condition(at int, someParent func(hop plannedHop, parents string) string) string {
	hop, onward := path.hops[at], path.tenantCondition()
	if at+1 < len(path.hops) {
		onward = path.condition(at+1, someParent)
	}
	if !hop.isUnique {
		onward += " AND " + hop.aloneHasItsKey()
	}
	return someParent(hop, hop.tableName(hop.table)+" "+hop.alias+" WHERE "+onward)
}

func (path *pathPlan) tenantCondition() string {
	last := path.hops[len(path.hops)-1]
	quoted := last.alias + "." + last.name(path.tenant.name)
	condition := last.holdsExactly(path.tenant, quoted)
	// A parent's tenant is not compared again in Go, so this must outlive a change of collation. CASE keeps the
	// planner from counting the same condition twice.
	if last.engine == enginePostgres && path.tenant.kind == kindText && !path.tenant.loose {
		condition += " AND CASE WHEN " + quoted + `::text COLLATE "C" = ? THEN true END`
	}
	return condition
}

// equalities tie a child to its parent.
func (hop plannedHop) equalities() (all []equality) {
	for part, from := range hop.from {
		key := hop.scopeColumn(part)
		plain := equality{hop.child + hop.name(from.name), hop.alias + "." + hop.name(key.name)}
		all = append(all, exactJoin(from, key, plain)...)
	}
	return all
}

// amongAll is a semi-join, which a server may make from either end. SQLite starts from the parents.
func (hop plannedHop) amongAll(parents string) string {
	var children, keys []string
	for _, equal := range hop.equalities() {
		children = append(children, equal.child)
		keys = append(keys, equal.parent)
	}
	return "(" + joinNames(children) + ") IN (SELECT " + joinNames(keys) + " FROM " + parents + ")"
}

// lookUp finds the parent of each row. Its derived table hides the parent's columns, so that the target's need
// no qualifier. An engine would make a semi-join of EXISTS.
func (hop plannedHop) lookUp(parents string) string {
	var keys, tests []string
	for i, equal := range hop.equalities() {
		name := fmt.Sprint("countersign_key_", i)
		keys = append(keys, equal.parent+" AS "+name)
		tests = append(tests, name+" = "+equal.child)
	}
	return "(SELECT 1 FROM (SELECT " + joinNames(keys) + " FROM " + parents + ") found" +
		" WHERE " + hop.askedAfresh(tests) + " LIMIT 1) = 1"
}

// askedAfresh joins the conditions of a correlated subquery. MariaDB would reuse its answer for 'a' as that for 'A'.
func (d *dialect) askedAfresh(tests []string) string {
	if d == &mariadbDialect {
		tests = append(tests, "RAND() >= 0")
	}
	return strings.Join(tests, " AND ")
}

func (c *column) isExactNumber() bool { return c.kind == kindInteger || c.kind == kindDecimal }

// comparesByValue reports whether two columns' values are of one kind. Any others must be spelt alike.
func comparesByValue(from, key *column) bool {
	return from.kind == key.kind || from.isExactNumber() && key.isExactNumber()
}

// exactJoin gives the plain equality, which an index serves, and whatever else keeps a collation or a coercion
// from making a child belong to a parent that it does not name.
func exactJoin(from, key *column, plain equality) []equality {
	around := func(before, after string) equality {
		return equality{before + plain.child + after, before + plain.parent + after}
	}
	byValue := comparesByValue(from, key)
	switch key.engine {
	case enginePostgres:
		bytes := around("", `::text COLLATE "C"`)
		switch {
		case !byValue || key.kind == kindEnum:
			return []equality{bytes}
		case from.loose || key.loose || from.padded != key.padded:
			return []equality{plain, bytes}
		}
	case engineMySQL:
		bytes := equality{mysqlBytes(from, plain.child), mysqlBytes(key, plain.parent)}
		if from.collation != key.collation && from.collation != "" && key.collation != "" { // which may not mix
			charset, _, _ := strings.Cut(key.collation, "_")
			plain.child = "CONVERT(" + plain.child + " USING " + charset + ") COLLATE " + key.collation
		}
		if key.collation != "" || !byValue {
			return []equality{plain, bytes}
		}
	default:
		if from.kind == kindInteger && key.kind == kindInteger {
			return []equality{{plain.child + " COLLATE BINARY", plain.parent}}
		}
		unconverted := equality{"+" + plain.child, plain.parent} // an untyped key may hold both 7 and '7'
		return []equality{plain, unconverted, around("CAST(", " AS BLOB)")}
	}
	return []equality{plain}
}

func mysqlBytes(c *column, quoted string) string {
	if c.kind == kindBinary {
		return quoted
	}
	return "CAST(CONVERT(" + quoted + " USING utf8mb4) AS BINARY)"
}

// postgresHasHeirs finds a table that is read together with others, whose rows its indexes do not cover.
const postgresHasHeirs = `SELECT 1 FROM pg_catalog.pg_class
	WHERE oid = pg_catalog.to_regclass($1) AND relkind = 'r' AND relhassubclass`

func (l *link) hasUniqueKey(ctx context.Context, hop plannedHop) (bool, error) {
	isUnique := hop.table.isUniqueBy(hop.scopeNames()...)
	if !isUnique || l.engine != enginePostgres {
		return isUnique, nil
	}
	heirs, err := l.query(ctx, postgresHasHeirs, l.tableName(hop.table))
	return len(heirs.rows) == 0, err
}

// aloneHasItsKey is for a key that no index keeps unique. A row that names two parents belongs to nobody.
func (hop plannedHop) aloneHasItsKey() string {
	const twin = "countersign_twin"
	var tests []string
	for part := range hop.scope {
		key := hop.scopeColumn(part)
		quoted := "." + hop.name(key.name)
		for _, equal := range exactJoin(key, key, equality{hop.alias + quoted, twin + quoted}) {
			tests = append(tests, equal.parent+" = "+equal.child)
		}
	}
	twins := hop.tableName(hop.table) + " " + twin + " WHERE " + hop.askedAfresh(tests)
	return "(SELECT count(*) FROM " + twins + ") = 1"
}

// witness is a selection that costs nothing, and shows in a reply's shape the type of the tenant column.
func (path *pathPlan) witness() string {
	last := path.hops[len(path.hops)-1]
	return "(SELECT " + last.name(path.tenant.name) + " FROM " + last.tableName(last.table) + " WHERE 1 = 0)"
}

// What follows chooses the end of a path from which a search starts. A small tenant's rows are best listed and
// sorted. A large tenant's page fills sooner by going through an index and looking up each row's parent.
// Only PostgreSQL's planner weighs that.

// largeTenantRows is about where the two cost the same, in a table of a million.
const largeTenantRows = 5000

// tenantSizes remembers, for as long as its plan lasts, whether some tenants are large. Each slot has a tenant's
// hash, with the answer in its lowest bit. A wrong answer costs only time.
type tenantSizes [64]atomic.Uint64

var tenantSizeSeed = maphash.MakeSeed()

func (r *rowReader) isLargeTenant(ctx context.Context, p *rowPlan, tenant scalar) (bool, error) {
	hash := maphash.String(tenantSizeSeed, tenant.text) >> 1
	slot := &p.path.sizes[hash%uint64(len(p.path.sizes))]
	if known := slot.Load(); known>>1 == hash {
		return known&1 == 1, nil
	}
	var beyond resultSet
	statement := eachTaking(p.rowBeyond(largeTenantRows), p.path.tenant.bind(tenant))
	err := r.pool.with(ctx, func(l *link) (err error) {
		beyond, err = l.query(ctx, l.number(statement.text), statement.args...)
		return err
	})
	if err != nil {
		return false, err
	}
	slot.Store(hash<<1 | uint64(len(beyond.rows)))
	return len(beyond.rows) == 1, nil
}

// rowBeyond gives one row if the tenant has more than so many, and stops there.
func (p *rowPlan) rowBeyond(count int) string {
	const target = "countersign_target"
	tables, tests := []string{p.tableName(p.table) + " " + target}, []string{p.path.tenantCondition()}
	for _, hop := range p.path.hops {
		hop.child = cmp.Or(hop.child, target+".")
		tables = append(tables, hop.tableName(hop.table)+" "+hop.alias)
		for _, equal := range hop.equalities() {
			tests = append(tests, equal.parent+" = "+equal.child)
		}
	}
	const query = "SELECT 1 FROM %s WHERE %s LIMIT 1 OFFSET %d"
	return fmt.Sprintf(query, joinNames(tables), strings.Join(tests, " AND "), count)
}

// fromCheaperEnd compiles a search again, if its path is better followed from the other end.
func (r *rowReader) fromCheaperEnd(ctx context.Context, q searchQuery, s *compiledSearch) (*compiledSearch, error) {
	if s.path == nil || s.engine == enginePostgres || q.related != nil {
		return s, nil
	}
	condition := s.path.fromParents
	if s.hasIndexFor(q) {
		isLarge, err := r.isLargeTenant(ctx, s.rowPlan, s.bound[len(s.scope)])
		if err != nil { // the search itself finds out what is wrong, and whether to plan again
			return s, ignoring(err, errSchema, errRefusedValue, errDatabase)
		}
		if isLarge {
			condition = s.path.fromRows
		}
	}
	if condition == s.path.leadsToTenant {
		return s, nil
	}
	return s.searchPlan.followingPathBy(condition).compile(q)
}

// hasIndexFor reports whether an index may give a page's rows in order or, on SQLite, find the few that a rule
// asks for. The servers see that for themselves.
func (s *compiledSearch) hasIndexFor(q searchQuery) bool {
	leadsAnIndex := func(c *column) bool {
		return c != nil && slices.ContainsFunc(s.table.indexes, func(i index) bool { return i.columns[0] == c.name })
	}
	isSelective := func(condition rule) bool {
		return (condition.Operator == "eq" || condition.Operator == "in") &&
			leadsAnIndex(s.properties[condition.Property].column)
	}
	switch {
	case slices.ContainsFunc(s.conditions, isSelective):
		return s.engine == engineSQLite
	case q.summary != nil:
		return false
	case len(q.sort) > 0:
		return leadsAnIndex(s.properties[q.sort[0].Property].column)
	}
	return len(s.key) > 0 && leadsAnIndex(s.column(s.key[0]))
}

// sortsKeysFirst is true of a small tenant's plain page on MySQL, which would fetch all of the tenant's rows only to
// sort them. The index on their parent holds their keys too.
func (s *compiledSearch) sortsKeysFirst(q searchQuery) bool {
	if s.engine != engineMySQL || s.path == nil || s.path.leadsToTenant != s.path.fromParents {
		return false
	}
	isPlain := len(s.conditions) == 0 && len(q.sort) == 0 && s.fixed == nil
	return isPlain && len(s.key) == 1 && !s.column(s.key[0]).nullable && s.hasIndexFor(q)
}

// amongFirstKeys goes beside a stretch's own conditions, so it cannot widen the scope.
func (s *compiledSearch) amongFirstKeys(within stretch) sqlPart {
	key := sqlOf(s.name(s.key[0]))
	keys := within.narrow(fillSQL("SELECT {0} FROM {1}", key, sqlOf(s.tableName(s.table))))
	const test = "{0} IN (SELECT {0} FROM ({1} LIMIT {2}) countersign_page)"
	return fillSQL(test, key, keys, parameter(int64(s.limit+1)))
}

func (p searchPlan) followingPathBy(condition string) *searchPlan {
	row, path := *p.rowPlan, *p.path
	path.leadsToTenant = condition
	row.path = &path
	p.rowPlan = &row
	p.inScope = p.scopeCondition()
	if p.wary != nil {
		p.wary = p.wary.followingPathBy(condition)
	}
	return &p
}

// What follows goes up a path by value, one table at a time. A write needs that: it can lock what it finds, and
// MySQL forbids a trigger to change a table that its statement reads.

// strayRow is the first row whose parents do not lead to the tenant.
type strayRow struct {
	place   int    // among the rows that were followed, or noRow
	lacking *table // in which its parent was not found, if that is why
}

// followPath takes rows of the path's first table. locks has an ending for each hop's SELECT, or is nil.
func (l *link) followPath(
	ctx context.Context, path *pathPlan, rows []cells, columns []string, tenant scalar, locks []string,
) (strayRow, error) {
	rows = slices.Clone(rows)
	for i, hop := range path.hops {
		keys := make([][]scalar, len(rows))
		for place, row := range rows {
			keys[place] = hop.keyIn(row, columns)
			if keys[place] == nil {
				return strayRow{place: place}, nil
			}
		}
		lock := ""
		if locks != nil {
			lock = locks[i]
		}
		parents, err := l.selectEach(ctx, hop.rowPlan, keys, lock)
		if isAny(err, errKeyAmbiguous, errRowNotFound) {
			return strayRow{}, nil
		}
		if err != nil {
			return strayRow{}, err
		}
		if place := slices.IndexFunc(parents, storedRow.isMissing); place >= 0 {
			return strayRow{place, hop.table}, nil
		}
		for place, parent := range parents {
			rows[place] = parent.values
		}
		columns = hop.onward
	}
	tenant, flaw := path.tenant.fitKey(tenant)
	isAnothers := func(row cells) bool { return flaw != "" || !path.tenant.same(row[columns[0]], tenant) }
	return strayRow{place: slices.IndexFunc(rows, isAnothers)}, nil
}

// keyIn gives the parent's key as a child's columns hold it, or nil if they can name no parent.
func (hop plannedHop) keyIn(child cells, columns []string) (key []scalar) {
	for part, name := range columns {
		held, c := child[name], hop.scopeColumn(part)
		value, flaw := c.fitKey(held)
		isCoerced := value.text != held.text && !comparesByValue(hop.from[part], c)
		if held.isNull() || flaw != "" || isCoerced {
			return nil
		}
		key = append(key, value)
	}
	return key
}

// strayParent gives the place of an operation that would put its row under no parent of the tenant's, or noRow.
// It passes over a parent that one of the earlier operations has yet to insert, which only the apply can check.
func (l *link) strayParent(ctx context.Context, path *pathPlan, step, earlier []operation) (int, error) {
	var rows []cells
	var places []int
	for i := range step {
		op := &step[i]
		if op.choosesParent() && !awaitsParent(op, earlier, l.engine) {
			rows = append(rows, op.after())
			places = append(places, i)
		}
	}
	if rows == nil {
		return noRow, nil
	}
	stray, err := l.followPath(ctx, path, rows, step[0].parentColumns(), step[0].Tenant.Value, nil)
	if err != nil || stray.place == noRow {
		return noRow, err
	}
	return places[stray.place], nil
}

func awaitsParent(op *operation, earlier []operation, engine string) bool {
	hop, row := op.TenantVia[0], op.after()
	if slices.ContainsFunc(hop.Column, func(name string) bool { return op.FromStep[name] != "" }) {
		return true
	}
	return slices.ContainsFunc(earlier, func(other operation) bool {
		if other.Kind != opInsert || !other.isOn(hop.Schema, hop.Table) {
			return false
		}
		inserted := other.after()
		inserted[other.Tenant.Column] = other.Tenant.Value
		for part, name := range hop.Key {
			value, isGiven := valueFor(inserted, name, engine)
			if !isGiven || value.text != row[hop.Column[part]].text {
				return false
			}
		}
		return true
	})
}

// checkNewParents refuses another tenant's parent exactly as it does a missing one. It says which operation it means.
func (p *readPool) checkNewParents(ctx context.Context, path *pathPlan, step, earlier []operation) (int, error) {
	if path == nil {
		return noRow, nil
	}
	stray := noRow
	err := p.with(ctx, func(l *link) (err error) {
		stray, err = l.strayParent(ctx, path, step, earlier)
		return err
	})
	if err != nil || stray == noRow {
		return noRow, err
	}
	return stray, errNoReference.saying("%s must name an existing row", joinNames(step[0].parentColumns()))
}

// pathOf plans the path of an operation's row.
func (l *link) pathOf(ctx context.Context, op *operation) (*pathPlan, error) {
	t, err := l.describeTable(ctx, op.Schema, op.Table)
	if err != nil {
		return nil, err
	}
	return l.planPath(ctx, t, op.reach)
}

// checkAllParents looks at the parents that a step's rows had when they were reviewed, and at those that it chooses.
func (l *link) checkAllParents(ctx context.Context, step, earlier []operation) error {
	first := &step[0]
	path, err := l.pathOf(ctx, first)
	if err != nil {
		return err
	}
	stray := strayRow{}
	stray.place, err = l.strayParent(ctx, path, step, earlier)
	if err == nil && stray.place == noRow && first.Kind != opInsert {
		reviewed := make([]cells, len(step))
		for i := range step {
			reviewed[i] = step[i].Before
		}
		stray, err = l.followPath(ctx, path, reviewed, first.parentColumns(), first.Tenant.Value, nil)
	}
	if err == nil && stray.place != noRow {
		return errParentMoved
	}
	return err
}

var errParentMoved = errVersionConflict.saying("the row's parent is gone, or is no longer this tenant's")

// parentsRead lists all that following a path selects from other tables.
func parentsRead(within reach) (reads []columnsOfTable) {
	for i, hop := range within.TenantVia {
		reads = append(reads, columnsOfTable{hop.Schema, hop.Table, uniqueNames(hop.Key, within.onwardColumns(i))})
	}
	return reads
}

// tryParents makes those reads, on no row.
func (l *link) tryParents(ctx context.Context, within reach) error {
	for _, read := range parentsRead(within) {
		plan, err := l.planRow(ctx, read.schema, read.table, nil, read.columns)
		if err == nil {
			err = l.tryRead(ctx, plan)
		}
		if isAny(err, errDenied, errSchema) {
			const cause = "tenant_via takes SELECT of %s on %s.%s: %v"
			return asFault(err).because(cause, joinNames(read.columns), read.schema, read.table, err)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
