package main

import (
	"cmp"
	"context"
	"errors"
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

// rowComparison is a proposal's row as one credential sees it now, against the row that was read.
type rowComparison struct {
	guarded    []string // the columns that differ, of those that apply compares
	unguarded  []string // and of the others that were read
	version    versionOrder
	holdsPatch bool // the patch would change something, and the row has all its values
}

// compareRow compares the columns that the change guards, and any others that were read.
func (l *link) compareRow(ctx context.Context, change *changeSet, read cells) (found rowComparison, err error) {
	columns, values := change.Source.PrimaryKey.within(change.Guards.Tenant).split()
	compared := uniqueNames(sortedKeys(change.Before), sortedKeys(change.Patch), sortedKeys(read))
	plan, err := l.planRow(ctx, change.Source.Schema, change.Source.Table, columns, compared)
	if err != nil {
		return found, err
	}
	scope, err := plan.fitScope(values, nil)
	if err != nil {
		return found, err
	}
	s := plan.selectRow(scope)
	result, err := l.query(ctx, s.text.String(), s.args...)
	if err != nil {
		return found, err
	}
	picked, err := plan.pick(plan.decodeAll(result), scope)
	if errors.Is(err, errRowNotFound) {
		return found, l.missingRowFault(ctx, plan.table, errDenied.because("row security hides the row, or it is gone"))
	}
	if err != nil {
		return found, err
	}
	row := plan.cells(picked, plan.names)
	found.guarded = plan.differences(change.Before, row)
	for _, name := range plan.differences(read, row) {
		if _, isGuarded := change.Before[name]; !isGuarded {
			found.unguarded = append(found.unguarded, name)
		}
	}
	changesSomething := plan.differences(change.Patch, change.Before) != nil
	found.holdsPatch = changesSomething && plan.differences(change.Patch, row) == nil
	if expected := change.Guards.ExpectedVersion; expected.Column != rowHashColumn {
		found.version = plan.column(expected.Column).orderOf(row[expected.Column], expected.Value)
	}
	return found, nil
}
