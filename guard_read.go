package main

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/mattn/go-sqlite3"
)

// rowReader reads rows for one capability, and for any caller. It remembers the table's types, and never a row.
type rowReader struct {
	pool       *readPool
	capability *capability
	plan       atomic.Pointer[readPlan]
	lookups    batcher[*rowLookup]
}

type readPlan struct {
	*rowPlan
	fingerprint string
	shapes      knownShapes
	loaded      time.Time
	ordinary    *rowPlan // selects a row without its long cells
	alone       sqlPart  // ordinary's statement for one row, whose arguments are of type scopeArgument
	long        []int    // the places of the columns that may have one
	patched     []*column
	// shareable means that the key is a unique index's, so that many lookups cost little more than one.
	shareable bool
	// mixesScopes means that those lookups may be different callers'.
	mixesScopes bool
	search      *searchPlan
}

// rowLookup is one call's read. With errRowNotFound or errKeyAmbiguous, plan is still set.
type rowLookup struct {
	ctx   context.Context
	key   []scalar
	bound []scalar // the caller's values of the capability's scope columns
	plan  *readPlan
	scope []scalar // the key and those values, in their columns' types
	row   []scalar
	err   error
	done  bool
}

// wasAnswered reports whether the database said something about the row, if only that there is none.
func (lookup *rowLookup) wasAnswered() bool {
	return lookup.err == nil || isAny(lookup.err, errRowNotFound, errKeyAmbiguous)
}

func newRowReader(pool *readPool, capability *capability) *rowReader {
	r := &rowReader{pool: pool, capability: capability}
	r.lookups.run = r.readBatch
	r.lookups.fail = func(lookup *rowLookup, err error) { lookup.row, lookup.err, lookup.done = nil, err, true }
	return r
}

func (r *rowReader) read(ctx context.Context, key []scalar, within rowKey) *rowLookup {
	lookup := &rowLookup{ctx: ctx, key: key, bound: within.values()}
	plan := r.plan.Load()
	if plan != nil {
		lookup.err = r.checkLabels(ctx, plan, plan.patched)
	}
	if lookup.err != nil {
		return lookup
	}
	isBoundToCaller := r.pool.source.DatabaseScope != nil // so its query can serve no other
	if !isBoundToCaller && (plan == nil || plan.shareable) {
		r.lookups.do(lookup)
	}
	// Outside the batch, where waiting for a turn holds up nobody else.
	if !lookup.done || errors.Is(lookup.err, errRowTooLarge) {
		r.readAlone(lookup, true)
	}
	return lookup
}

// currentPlan asks the catalog unless it has a plan.
func (r *rowReader) currentPlan(ctx context.Context) (*readPlan, error) {
	// A reply does not show all that a proposal or a search goes by, such as NOT NULL or a collation.
	// Nor does it show whether a parent's key is still unique, or a view has come to read what the blacklist hides.
	lasts := r.capability.Kind == "read" && r.capability.Target.TenantVia == nil && r.capability.hidden.isEmpty()
	if plan := r.plan.Load(); plan != nil && (lasts || time.Since(plan.loaded) < 10*time.Second) {
		return plan, nil
	}
	c, plan := r.capability, &readPlan{loaded: time.Now()}
	err := r.pool.with(ctx, func(l *link) (err error) {
		plan.rowPlan, err = l.planFor(ctx, c, c.scopeColumns())
		return err
	})
	if err == nil && c.searches() {
		plan.search, err = newSearchPlan(plan.rowPlan, c)
	}
	if err != nil {
		return nil, err
	}
	if !c.searches() && !c.proposes() {
		plan.hexParts = len(c.Target.PrimaryKey)
	}
	key := plan.columns[plan.scope[0]]
	isUnique := plan.table.isUniqueBy(append([]string{key.name}, c.scopeColumns()...)...)
	plan.shareable = len(c.Target.PrimaryKey) == 1 && isUnique && key.canBeListed()
	plan.mixesScopes = plan.rowShowsItsScope()
	plan.fingerprint = hashBytes([]byte(plan.selectRow(make([]scalar, plan.scopeWidth())).text))
	plan.long = plan.longPlaces()
	plan.ordinary = plan.withholding(max(ordinaryRowBytes/max(len(plan.long), 1), ordinaryCellBytes))
	standIn := func(part int) driver.Value { return scopeArgument(part) }
	plan.alone = plan.numbering(plan.ordinary.selectRowBy(standIn))
	for name := range c.Patch {
		plan.patched = append(plan.patched, plan.table.column(name))
	}
	r.plan.Store(plan)
	return plan, nil
}

// forget drops a plan that may be out of date.
func (r *rowReader) forget(plan *readPlan) { r.plan.CompareAndSwap(plan, nil) }

// fetch runs a query of the plan's, which has the dialect's placeholders.
// It gives errSchema if the columns' types have changed.
func (r *rowReader) fetch(
	ctx context.Context, plan *readPlan, statement sqlPart, shaped bool,
) (rows [][]scalar, err error) {
	var result resultSet
	err = r.pool.with(ctx, func(l *link) (err error) {
		if shaped {
			defer l.keepFew(statement.text)
		}
		result, err = l.query(ctx, statement.text, statement.args...)
		if err != nil {
			return err
		}
		return plan.shapes.check(ctx, l, plan.rowPlan, result.shape)
	})
	if err != nil {
		return nil, err
	}
	rows = make([][]scalar, len(result.rows))
	for i, raw := range result.rows {
		rows[i] = plan.decodeOrdinary(raw)
	}
	return rows, nil
}

// readAlone asks the catalog again before it gives up on a key or a query, since the table may have changed.
// Unless it may wait for a turn, it leaves a large row with errRowTooLarge.
func (r *rowReader) readAlone(lookup *rowLookup, mayWait bool) {
	for fresh := r.plan.Load() == nil; ; fresh = true {
		lookup.plan, lookup.err = r.currentPlan(lookup.ctx)
		if lookup.err != nil {
			return
		}
		plan := lookup.plan
		lookup.scope, lookup.err = plan.fitScope(lookup.key, lookup.bound)
		keyMisfits := lookup.err != nil
		if !keyMisfits {
			lookup.row, lookup.err = r.readRow(lookup, mayWait)
		}
		if fresh || !keyMisfits && !isAny(lookup.err, errSchema, errRefusedValue, errDatabase) {
			lookup.err = plan.readFault(lookup.err)
			return
		}
		r.startAfresh(plan, lookup.err)
	}
}

// startAfresh also drops the idle connections after a change of schema. PostgreSQL goes on
// refusing a statement that was prepared before one, and the new plan's may have the same text.
func (r *rowReader) startAfresh(plan *readPlan, cause error) {
	r.forget(plan)
	if errors.Is(cause, errSchema) {
		r.pool.close()
	}
}

func (r *rowReader) readRow(lookup *rowLookup, mayWait bool) ([]scalar, error) {
	plan := lookup.plan
	rows, err := r.fetch(lookup.ctx, plan, plan.selectAlone(lookup.scope), false)
	if err != nil {
		return nil, err
	}
	row, err := plan.pickWhole(rows, lookup.scope)
	if mayWait && errors.Is(err, errRowTooLarge) {
		return r.readLarge(lookup.ctx, plan, lookup.scope)
	}
	return row, err
}

// selectAlone is ordinary.selectRow, without making its text again.
func (p *readPlan) selectAlone(scope []scalar) sqlPart {
	if p.hasHexKey(scope) {
		return p.numbering(p.ordinary.selectRow(scope))
	}
	args := slices.Clone(p.alone.args)
	for i, arg := range args {
		if part, isScope := arg.(scopeArgument); isScope {
			args[i] = p.scopeColumn(int(part)).bind(scope[part])
		}
	}
	return sqlPart{p.alone.text, args}
}

func (p *readPlan) numbering(statement sqlPart) sqlPart {
	return sqlPart{p.number(statement.text), statement.args}
}

// rowShowsItsScope reports whether pick alone can tell whose a row is. It cannot see a tenant that lies in a parent,
// and is sure of no type that has several spellings of one value.
func (p *rowPlan) rowShowsItsScope() bool {
	isUnsure := func(place int) bool { return !p.columns[place].canBeListed() }
	return p.path == nil && !slices.ContainsFunc(p.scope, isUnsure)
}

// readBatch leaves to readAlone each lookup that it does not mark as done.
func (r *rowReader) readBatch(lookups []*rowLookup) {
	ctx := lookups[0].ctx
	if len(lookups) > 1 {
		ctx = context.WithoutCancel(ctx)
	}
	plan, err := r.currentPlan(ctx)
	switch {
	case err != nil:
		for _, lookup := range lookups {
			lookup.err, lookup.done = err, true
		}
	case !plan.shareable:
	case len(lookups) == 1:
		r.readAlone(lookups[0], false)
		lookups[0].done = true
	case plan.mixesScopes:
		r.readTogether(ctx, plan, lookups)
	default:
		r.readByScope(ctx, plan, lookups)
	}
}

// readByScope gives each scope a query of its own. Those with one lookup are better read side by side, and so left.
func (r *rowReader) readByScope(ctx context.Context, plan *readPlan, lookups []*rowLookup) {
	for len(lookups) > 0 {
		var alike, others []*rowLookup
		for _, lookup := range lookups {
			if slices.Equal(lookup.bound, lookups[0].bound) {
				alike = append(alike, lookup)
			} else {
				others = append(others, lookup)
			}
		}
		if len(alike) > 1 {
			r.readTogether(ctx, plan, alike)
		}
		lookups = others
	}
}

// readTogether answers many lookups with one query, in which each key goes with its own scope. It leaves
// any that it cannot settle, so that one caller's bad value or slow row does not fail another's read.
func (r *rowReader) readTogether(ctx context.Context, plan *readPlan, lookups []*rowLookup) {
	lookups = slices.DeleteFunc(lookups, func(lookup *rowLookup) bool {
		lookup.scope, lookup.err = plan.fitScope(lookup.key, lookup.bound)
		return lookup.err != nil
	})
	if len(lookups) == 0 {
		return
	}
	statement, limit := plan.selectRows(lookups)
	rows, err := r.fetch(ctx, plan, plan.numbering(statement), false)
	if len(rows) == limit || isAny(err, errSchema, errRefusedValue, errDatabase, errTimeout) {
		return
	}
	for _, lookup := range lookups {
		lookup.plan, lookup.err, lookup.done = plan, err, true
		if err == nil {
			lookup.row, lookup.err = plan.pickWhole(rows, lookup.scope)
		}
	}
}

// selectRows may match loosely, and leaves it to pick to give each lookup its own row.
// A result that reaches the limit may be incomplete.
func (p *readPlan) selectRows(lookups []*rowLookup) (statement sqlPart, limit int) {
	size := 4 // a few sizes only, so that few statements are prepared
	for size < len(lookups) {
		size *= 2
	}
	scopes := make([][]scalar, size)
	for i := range scopes {
		scopes[i] = lookups[min(i, len(lookups)-1)].scope
	}
	limit = size + 1
	ending := sqlOf(fmt.Sprint(" LIMIT ", limit))
	condition := p.matchAny(scopes)
	if p.needsKeyList(scopes) {
		condition = fillSQL("{0} AND {1}", p.listed(scopes, 0), condition)
	}
	return concatSQL(sqlOf(p.ordinary.prefix), sqlOf(" WHERE "), condition, ending), limit
}

// needsKeyList reports whether matchAny gives a condition for each row, since their tenants differ too. A list of the
// keys beside it changes no result, and lets the database scan its index once in place of once for each row.
func (p *readPlan) needsKeyList(scopes [][]scalar) bool {
	return len(varyingParts(scopes)) > 1 && p.canList(0) && !slices.ContainsFunc(scopes, p.hasHexKey)
}

// What follows keeps a plan from outliving the types that it was made for.

// knownShapes holds the shapes of replies that a plan was found to fit.
type knownShapes struct{ list atomic.Pointer[[]uint64] }

func (k *knownShapes) all() []uint64 {
	list := k.list.Load()
	if list == nil {
		return nil
	}
	return *list
}

// add may lose to a rival, and forgets the oldest. Either costs one more question to the catalog.
func (k *knownShapes) add(shape uint64) {
	const most = 64
	known := k.all()
	k.list.Store(new(append([]uint64{shape}, known[:min(len(known), most-1)]...)))
}

var errTypeChanged = errSchema.because("a column's type changed during the read")

// check lets a reply be decoded by the plan. The first of each shape is checked against the catalog, and
// after the query: a table that changed just after the plan was made would otherwise pass for the planned one.
func (k *knownShapes) check(ctx context.Context, l *link, p *rowPlan, shape uint64) error {
	if slices.Contains(k.all(), shape) {
		return nil
	}
	err := p.checkCatalog(ctx, l)
	if err == nil {
		k.add(shape)
	}
	return err
}

func (p *rowPlan) checkCatalog(ctx context.Context, l *link) error {
	now, err := l.describeTable(ctx, p.table.schema, p.table.name)
	if err != nil {
		return err
	}
	for _, name := range p.names {
		was, is := p.table.column(name), now.column(name)
		sameType := is != nil && is.typeName == was.typeName && slices.Equal(is.labels, was.labels)
		if !sameType || is.nullable != was.nullable || is.loose != was.loose || is.probe != was.probe {
			return errTypeChanged
		}
	}
	if p.path == nil {
		return nil
	}
	for _, hop := range p.path.hops {
		if err := hop.checkCatalog(ctx, l); err != nil {
			return err
		}
	}
	return nil
}

// witnesses are further selections, which show the types of the columns that are not selected as they are.
// Without one, float4send(price) would go on rounding a price that has become a decimal.
func (p *rowPlan) witnesses(selections []string) (more []string) {
	if p.engine == engineSQLite {
		return nil
	}
	for i, name := range p.names {
		quoted := p.name(name)
		switch {
		case slices.Contains(selections, quoted):
		case p.columns[i].mayBeLarge() || p.columns[i].undefinedBytes != "":
			more = append(more, "CASE WHEN 1 = 0 THEN "+quoted+" END")
		default:
			more = append(more, quoted)
		}
	}
	if p.path != nil {
		more = append(more, p.path.witness())
	}
	return more
}

// checkLabels is for a call that is about to rely on the labels of an enum or a set, which no reply shows.
// A read never does: it gives the label that the server sent.
func (r *rowReader) checkLabels(ctx context.Context, plan *readPlan, relied []*column) error {
	if !slices.ContainsFunc(relied, func(c *column) bool { return c != nil && c.labels != nil }) {
		return nil
	}
	return r.forgetIfChanged(ctx, plan)
}

func (r *rowReader) forgetIfChanged(ctx context.Context, plan *readPlan) error {
	err := r.pool.with(ctx, func(l *link) error { return plan.checkCatalog(ctx, l) })
	if !errors.Is(err, errSchema) {
		return err
	}
	r.forget(plan)
	return nil
}

// compileCurrent asks the catalog before it refuses a query, or goes by an enum's labels.
func (r *rowReader) compileCurrent(ctx context.Context, q searchQuery) (*compiledSearch, error) {
	known := r.plan.Load()
	plan, err := r.currentPlan(ctx)
	if err != nil {
		return nil, err
	}
	search, refusal := plan.search.compile(q)
	switch {
	case plan == known && plan.awaitsRows() && (refusal != nil || r.reliesOnHabits(search, q)):
		r.forget(plan)
	case refusal != nil:
		err = r.forgetIfChanged(ctx, plan)
	default:
		err = r.checkLabels(ctx, plan, search.compared(q))
	}
	if err != nil {
		return nil, err
	}
	if r.plan.Load() == plan {
		return search, refusal
	}
	plan, err = r.currentPlan(ctx)
	if err != nil {
		return nil, err
	}
	return plan.search.compile(q)
}

// compared lists the columns that a query filters or sorts by. A computed property has nil.
func (s *compiledSearch) compared(q searchQuery) (columns []*column) {
	for _, condition := range s.conditions {
		columns = append(columns, s.properties[condition.Property].column)
	}
	for _, by := range q.sort {
		columns = append(columns, s.properties[by.Property].column)
	}
	return columns
}

// A reply's shape is a number that changes when the type of one of its columns does. It costs no round trip: a server
// describes the columns of every reply, and SQLite compiles a statement again after any change to the schema.

// driverField reads what a server has said and its driver keeps to itself. It changes nothing.
// go.mod pins the drivers, and every test of a read fails if one of them renames a field.
func driverField(owner any, path ...string) reflect.Value {
	field := reflect.ValueOf(owner).Elem()
	for _, name := range path {
		field = field.FieldByName(name)
	}
	return field
}

// describedShape folds every number in a server's description of the columns: type, length, scale and so on.
// The drivers' own methods would not tell tinyint(1) from tinyint, or one enum type from another.
func (l *link) describedShape(rows driver.Rows) uint64 {
	var columns reflect.Value
	switch l.engine {
	case enginePostgres:
		columns = driverField(rows, "rowsHeader", "colTyps")
	case engineMySQL:
		columns = driverField(rows, "mysqlRows", "rs", "columns")
	default:
		return 0
	}
	const offset, prime = 14695981039346656037, 1099511628211 // FNV's
	shape := uint64(offset)
	for i := range columns.Len() {
		column := columns.Index(i)
		for j := range column.NumField() {
			switch field := column.Field(j); {
			case field.CanInt():
				shape = (shape ^ uint64(field.Int())) * prime
			case field.CanUint():
				shape = (shape ^ field.Uint()) * prime
			}
		}
	}
	return shape
}

// schemaWatch gives the shape of all of a SQLite connection's replies.
type schemaWatch struct {
	file     uint64 // random, since a file that replaces another may have the same version
	version  int64
	compiled bool // something was compiled since the version was read
}

// watchSchema uses the authorizer, which SQLite calls only while it compiles.
func watchSchema(conn driver.Conn) *schemaWatch {
	watch := &schemaWatch{file: rand.Uint64()}
	any(conn).(*sqlite3.SQLiteConn).RegisterAuthorizer(func(int, string, string, string) int {
		const allow = 0
		watch.compiled = true
		return allow
	})
	return watch
}

func (w *schemaWatch) shape(conn driver.Conn) (uint64, error) {
	if !w.compiled {
		return w.file + uint64(w.version), nil
	}
	rows, err := conn.(driver.QueryerContext).QueryContext(context.Background(), "PRAGMA schema_version", nil)
	if err != nil {
		return 0, err
	}
	row := make([]driver.Value, 1)
	if err := errors.Join(rows.Next(row), rows.Close()); err != nil {
		return 0, err
	}
	w.version = row[0].(int64)
	w.compiled = false
	return w.shape(conn)
}
