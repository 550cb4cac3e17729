package main

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"
)

// versionOrder is how one version stands to another.
type versionOrder int

const (
	versionUnordered versionOrder = iota // they differ, as two hashes or UUIDs do
	versionOlder
	versionSame
	versionNewer
)

// orderOf says how a version stands to an earlier sighting of it. NULL comes before every value.
func (c *column) orderOf(version, seen scalar) versionOrder {
	bySign := map[int]versionOrder{-1: versionOlder, 0: versionSame, 1: versionNewer}
	switch {
	case c.same(version, seen):
		return versionSame
	case version.isNull():
		return versionOlder
	case seen.isNull():
		return versionNewer
	case c.kind == kindEnum:
		return versionUnordered
	}
	moment, isMoment := parseTimestamp(version.text)
	seenMoment, seenIsMoment := parseTimestamp(seen.text)
	if isMoment && seenIsMoment {
		return bySign[moment.Time.Compare(seenMoment.Time)]
	}
	number, isNumber := version.decimal()
	seenNumber, seenIsNumber := seen.decimal()
	if isNumber && seenIsNumber {
		return bySign[cmp.Compare(number.compare(seenNumber), 0)]
	}
	return versionUnordered
}

// wentBack reports whether a version may have returned to one that the row had before, which would let a stale
// change through. A time that lay in the future is the exception: a trigger that stores the present corrects it.
func (c *column) wentBack(old, stored scalar) bool {
	moment, isMoment := parseTimestamp(old.text)
	wasAhead := isMoment && moment.After(time.Now())
	return c.orderOf(stored, old) == versionOlder && !wasAhead
}

// rowComparison is a change's rows as one credential sees them now, against those that were read.
type rowComparison struct {
	guarded   []string // the columns that differ, of those that apply compares
	unguarded []string // and of the others that were read
	// version is that of the row which says most: one that is newer and stands in the way, or else an older one.
	version    versionOrder
	holdsPatch bool  // the change would alter something, and the rows have all its values
	stale      []int // the places of the operations that apply would refuse
	// rows has each operation's row as it is now, or nil for an insert.
	rows []cells
}

// compareRows compares the columns that each operation guards, and any others that were read for it.
func (l *link) compareRows(ctx context.Context, c *change, read []cells) (found rowComparison, err error) {
	found.version, found.rows = versionSame, make([]cells, len(c.Operations))
	holdsAll, altersAny := true, false
	for first, operations := range c.steps() {
		if operations[0].Kind == opInsert {
			continue
		}
		plan, rows, err := l.findOperations(ctx, operations, read[first:][:len(operations)])
		if err != nil {
			return rowComparison{}, err
		}
		for i := range operations {
			op, row := &operations[i], rows[i].values
			found.rows[first+i] = row
			found.add(plan, op, first+i, read[first+i], row)
			proposed := op.appliedTo(op.Before)
			altersAny = altersAny || plan.differences(proposed, op.Before) != nil
			holdsAll = holdsAll && op.Kind == opUpdate && plan.differences(proposed, row) == nil
		}
	}
	found.holdsPatch = holdsAll && altersAny
	return found, nil
}

func (l *link) findOperations(ctx context.Context, operations []operation, read []cells) (*rowPlan, []storedRow, error) {
	compared := map[string]scalar{}
	keys := make([]rowKey, len(operations))
	for i := range operations {
		keys[i] = operations[i].scope()
		maps.Copy(compared, operations[i].after())
		maps.Copy(compared, read[i])
	}
	plan, err := l.planRow(ctx, operations[0].Schema, operations[0].Table, keys[0].columns(), sortedKeys(compared))
	if err != nil {
		return nil, nil, err
	}
	rows, err := l.findAll(ctx, plan, keys)
	if errors.Is(err, errRowNotFound) {
		err = l.missingRowFault(ctx, plan.table, errDenied.because("row security hides the row, or it is gone"))
	}
	return plan, rows, err
}

func (found *rowComparison) add(plan *rowPlan, op *operation, place int, read, row cells) {
	conflicting := conflictingColumns(plan, op, op.Before, row)
	for _, name := range plan.differences(read, row) {
		if _, isGuarded := op.Before[name]; !isGuarded && !op.AnyVersion {
			found.unguarded = uniqueNames(found.unguarded, []string{name})
		}
	}
	if conflicting == nil {
		return
	}
	found.guarded = uniqueNames(found.guarded, conflicting)
	found.stale = append(found.stale, place)
	version := versionUnordered
	if op.Version.Column != rowHashColumn {
		version = plan.column(op.Version.Column).orderOf(row[op.Version.Column], op.Version.Value)
	}
	if len(found.stale) == 1 || version == versionNewer || version == versionOlder && found.version != versionNewer {
		found.version = version
	}
}
