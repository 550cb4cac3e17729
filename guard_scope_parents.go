package main

import (
	"context"
	"slices"
)

// This file goes up a path by value, one table at a time. A write needs that: it can lock what it finds, and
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
