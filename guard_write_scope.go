package main

import (
	"context"
	"errors"
	"maps"
	"slices"
)

// This file keeps a change within its reach. A row's parents are checked before it is written, and again
// afterwards under a lock that lasts until COMMIT. Were they locked first, two changes under one parent would
// deadlock whenever a trigger updates that parent.

// planReach completes the plan of a table's rows.
func (tx *transaction) planReach(ctx context.Context, table *tableWrite) (err error) {
	within := table.rows[0].reach
	afterwards := *table.plan
	afterwards.fixed = nil
	table.afterwards = &afterwards
	if !afterwards.table.isUniqueBy(afterwards.scopeNames()...) { // the fixed values tell the row from its twins
		lasting := within
		for _, row := range table.rows {
			lasting = lasting.apartFrom(row.assigned())
		}
		afterwards.fixed, err = tx.fixedConditions(ctx, afterwards.table, lasting.Where)
	}
	if err != nil || within.TenantVia == nil {
		return err
	}
	table.parents, err = tx.planPath(ctx, table.plan.table, within)
	if err != nil {
		return err
	}
	for _, hop := range table.parents.hops {
		lock, err := tx.lockFor(ctx, hop.table)
		if err != nil {
			return err
		}
		table.parentLocks = append(table.parentLocks, lock)
	}
	return nil
}

// lockFor is "" for a parent that the credential cannot lock. PostgreSQL asks for UPDATE on some column of it,
// and would hide its rows by the policies for UPDATE.
func (tx *transaction) lockFor(ctx context.Context, parent *table) (string, error) {
	if tx.engine != enginePostgres {
		return tx.shareLock, nil
	}
	if parent.isView || parent.rowSecurity {
		return "", nil
	}
	const mayLock = "SELECT 1 WHERE pg_catalog.has_any_column_privilege($1::text, 'UPDATE')"
	granted, err := tx.query(ctx, mayLock, tx.tableName(parent))
	if len(granted.rows) == 0 {
		return "", err
	}
	return tx.shareLock, nil
}

func (r *rowWrite) oldValues() cells { return r.old.values }

func (r *rowWrite) newValues() cells {
	values := maps.Collect(maps.All(r.old.values))
	maps.Copy(values, r.values)
	return values
}

// checkParents refuses rows whose parents, as the given values name them, do not lead to the tenant.
func (tx *transaction) checkParents(
	ctx context.Context, table *tableWrite, rows []*rowWrite, valuesOf func(*rowWrite) cells, locks []string,
) error {
	if table.parents == nil || len(rows) == 0 {
		return nil
	}
	values := make([]cells, len(rows))
	for i, row := range rows {
		values[i] = valuesOf(row)
	}
	stray, err := tx.followPath(ctx, table.parents, values, rows[0].parentColumns(), rows[0].Tenant.Value, locks)
	if err != nil || stray.place == noRow {
		return err
	}
	if stray.lacking != nil {
		hidden := errDenied.because("row security hides the parent in %s, or it is gone", stray.lacking.name)
		if err := tx.missingRowFault(ctx, stray.lacking, hidden); !errors.Is(err, errRowNotFound) {
			return err
		}
	}
	return errParentMoved.because("by %s%s", rows[0].describePath(), rows[stray.place].naming())
}

func (s *stepWrite) checkNewParents(ctx context.Context) error {
	staysPut := func(row *rowWrite) bool { return !row.choosesParent() }
	return s.checkParents(ctx, s.table, slices.DeleteFunc(slices.Clone(s.rows), staysPut), (*rowWrite).newValues, nil)
}

// holdFormerParents locks the parents that a step's rows have left. It cannot wait for the end, since a later
// step may delete them. From here on, a row that has moved is found under its new parent.
func (s *stepWrite) holdFormerParents(ctx context.Context) error {
	var left []*rowWrite
	for _, row := range s.rows {
		hasMoved := row.Kind == opUpdate && row.choosesParent()
		if hasMoved || row.Kind == opDelete {
			left = append(left, row)
		}
		if hasMoved && row.findBy(row.PrimaryKey, row.newValues()) != nil {
			return errParentMoved
		}
	}
	return s.checkParents(ctx, s.table, left, (*rowWrite).oldValues, s.table.parentLocks)
}

// holdParents locks the parents of the rows as they have been read back.
func (tx *transaction) holdParents(ctx context.Context, table *tableWrite) error {
	kept := slices.DeleteFunc(slices.Clone(table.rows), func(row *rowWrite) bool { return row.Kind == opDelete })
	return tx.checkParents(ctx, table, kept, func(row *rowWrite) cells { return row.stored }, table.parentLocks)
}
