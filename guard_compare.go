package main

import (
	"context"
	"errors"
)

// compareRow returns errVersionConflict or errRowNotFound if a proposal's row is no longer as it was read.
func (l *link) compareRow(ctx context.Context, change *changeSet) error {
	columns, values := change.Source.PrimaryKey.within(change.Guards.Tenant).split()
	plan, err := l.planRow(ctx, change.Source.Schema, change.Source.Table, columns, sortedKeys(change.Before))
	if err != nil {
		return err
	}
	scope, err := plan.fitScope(values, nil)
	if err != nil {
		return err
	}
	s := plan.selectRow(scope)
	result, err := l.query(ctx, s.text.String(), s.args...)
	if err != nil {
		return err
	}
	row, err := plan.pick(plan.decodeAll(result), scope)
	if errors.Is(err, errRowNotFound) && plan.table.rowSecurity {
		return errDenied.because("row security hides the row, or it is gone")
	} else if err != nil {
		return err
	}
	if changed := plan.differences(change.Before, plan.cells(row, plan.names)); changed != nil {
		return errVersionConflict.because("changed: %s", joinNames(changed))
	}
	return nil
}
