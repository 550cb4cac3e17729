package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"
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
	long        []int    // the places of the columns that may have one
	patched     []*column
	// shareable means that the key is a unique index's, so that many lookups cost little more than one.
	shareable bool
	search    *searchPlan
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
	r.lookups.run = r.readByScope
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
	if plan == nil || plan.shareable {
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
	if plan := r.plan.Load(); plan != nil && (r.capability.Kind == "read" || time.Since(plan.loaded) < 10*time.Second) {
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
	key := plan.columns[plan.scope[0]]
	isUnique := plan.table.isUniqueBy(append([]string{key.name}, c.scopeColumns()...)...)
	plan.shareable = len(c.Target.PrimaryKey) == 1 && isUnique && key.canBeListed()
	plan.fingerprint = hashBytes([]byte(plan.selectRow(make([]scalar, len(plan.scope))).text))
	plan.long = plan.longPlaces()
	plan.ordinary = plan.withholding(max(ordinaryRowBytes/max(len(plan.long), 1), ordinaryCellBytes))
	for name := range c.Patch {
		plan.patched = append(plan.patched, plan.table.column(name))
	}
	r.plan.Store(plan)
	return plan, nil
}

// forget drops a plan that may be out of date.
func (r *rowReader) forget(plan *readPlan) { r.plan.CompareAndSwap(plan, nil) }

// fetch runs a query of the plan's, and gives errSchema if the columns' types have changed.
func (r *rowReader) fetch(
	ctx context.Context, plan *readPlan, statement sqlPart, shaped bool,
) (rows [][]scalar, err error) {
	var result resultSet
	err = r.pool.with(ctx, func(l *link) (err error) {
		sql := l.number(statement.text)
		if shaped {
			defer l.keepFew(sql)
		}
		result, err = l.query(ctx, sql, statement.args...)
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
	rows, err := r.fetch(lookup.ctx, plan, plan.ordinary.selectRow(lookup.scope), false)
	if err != nil {
		return nil, err
	}
	row, err := plan.pickWhole(rows, lookup.scope)
	if mayWait && errors.Is(err, errRowTooLarge) {
		return r.readLarge(lookup.ctx, plan, lookup.scope)
	}
	return row, err
}

// readByScope lets lookups share a query only if their scopes are the same, since a query has one scope.
func (r *rowReader) readByScope(lookups []*rowLookup) {
	for len(lookups) > 0 {
		var alike, others []*rowLookup
		for _, lookup := range lookups {
			if slices.Equal(lookup.bound, lookups[0].bound) {
				alike = append(alike, lookup)
			} else {
				others = append(others, lookup)
			}
		}
		r.readTogether(alike)
		lookups = others
	}
}

// readTogether answers many lookups of one scope with one query. It leaves to readAlone any that
// it cannot settle, so that one caller's bad key or slow row does not fail another's read.
func (r *rowReader) readTogether(lookups []*rowLookup) {
	ctx := lookups[0].ctx
	if len(lookups) > 1 {
		ctx = context.WithoutCancel(ctx)
	}
	plan, err := r.currentPlan(ctx)
	if err == nil && !plan.shareable {
		return
	}
	if err == nil && len(lookups) == 1 {
		r.readAlone(lookups[0], false)
		lookups[0].done = true
		return
	}
	var rows [][]scalar
	if err == nil {
		lookups = slices.DeleteFunc(lookups, func(lookup *rowLookup) bool {
			lookup.scope, lookup.err = plan.fitScope(lookup.key, lookup.bound)
			return lookup.err != nil
		})
		if len(lookups) == 0 {
			return
		}
		s, limit := plan.selectRows(lookups)
		rows, err = r.fetch(ctx, plan, s, false)
		if len(rows) == limit || isAny(err, errSchema, errRefusedValue, errDatabase, errTimeout) {
			return
		}
	}
	for _, lookup := range lookups {
		lookup.plan, lookup.err, lookup.done = plan, err, true
		if err == nil {
			lookup.row, lookup.err = plan.pickWhole(rows, lookup.scope)
		}
	}
}

// selectRows matches the keys loosely, and leaves it to pick to match each exactly.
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
	return concatSQL(sqlOf(p.ordinary.prefix), sqlOf(" WHERE "), p.matchAny(scopes), ending), limit
}
