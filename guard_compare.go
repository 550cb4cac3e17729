package main

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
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
		return orderBySign(moment.Time.Compare(seenMoment.Time))
	}
	number, isNumber := version.decimal()
	seenNumber, seenIsNumber := seen.decimal()
	if isNumber && seenIsNumber {
		return orderBySign(number.compare(seenNumber))
	}
	return versionUnordered
}

func orderBySign(sign int) versionOrder {
	switch {
	case sign < 0:
		return versionOlder
	case sign > 0:
		return versionNewer
	}
	return versionSame
}

// wentBack reports whether a version may have returned to one that the row had before, which would let a stale
// change through. A time that lay in the future is the exception: a trigger that stores the present corrects it.
func (c *column) wentBack(old, stored scalar) bool {
	moment, isMoment := parseTimestamp(old.text)
	wasAhead := isMoment && moment.After(time.Now())
	return c.orderOf(stored, old) == versionOlder && !wasAhead
}

// writeSign is what a row tells of whether an operation has been made.
type writeSign int

const (
	signNone writeSign = iota // it would look the same either way
	signWritten
	signUnwritten
)

// rowFinding is one operation's row as a credential sees it now, against the one that was read.
type rowFinding struct {
	now     cells // nil for an insert, and for a row that is gone
	version versionOrder
	sign    writeSign

	// Apply would refuse for any of these.
	gone      bool
	taken     bool     // a row has the key that an insert gives
	orphaned  bool     // the parent that it chooses is not the tenant's
	guarded   []string // the columns that differ, of those that apply compares
	pastLimit error    // by today's result of a difference

	unguarded []string // the other columns that were read, and differ
	tolerated []string // the same, for an operation that holds for any version
}

func (f rowFinding) refuses() bool {
	return f.gone || f.taken || f.orphaned || f.guarded != nil || f.pastLimit != nil
}

// rowComparison has a finding for each of a change's operations.
type rowComparison struct {
	findings  []rowFinding
	pastTotal error // today's results would break a limit on a step's total
	// version is that of the refused row which says most: a newer one, or else an older one.
	version versionOrder
}

// rowAt is an operation's row as it is now, or nil.
func (c rowComparison) rowAt(place int) cells {
	if place >= len(c.findings) {
		return nil
	}
	return c.findings[place].now
}

func (c rowComparison) refusesAt(place int) bool {
	return place < len(c.findings) && c.findings[place].refuses()
}

// looksWritten reports whether some row shows the change's effect, and none shows that it has not been made.
func (c rowComparison) looksWritten() bool {
	shows := func(sign writeSign) bool {
		return slices.ContainsFunc(c.findings, func(f rowFinding) bool { return f.sign == sign })
	}
	return shows(signWritten) && !shows(signUnwritten)
}

// compareRows compares the columns that each operation guards, and any others that were read for it.
func (l *link) compareRows(ctx context.Context, c *change, read []cells, rules writeRules) (rowComparison, error) {
	var found rowComparison
	var telling []rowFinding
	for first, operations := range c.steps() {
		limits := rules[operations[0].Step]
		findings, err := l.compareStep(ctx, operations, read[first:], limits)
		if err != nil {
			return rowComparison{}, err
		}
		if err := l.lookForNewParents(ctx, operations, c.Operations[:first], findings); err != nil {
			return rowComparison{}, err
		}
		found.findings = append(found.findings, findings...)
		pastTotal := checkTotalsNow(limits.Totals, operations, findings)
		found.pastTotal = cmp.Or(found.pastTotal, pastTotal)
		for _, finding := range findings {
			if finding.refuses() || pastTotal != nil {
				telling = append(telling, finding)
			}
		}
	}
	found.version = mostTellingVersion(telling)
	return found, nil
}

func mostTellingVersion(findings []rowFinding) versionOrder {
	for _, order := range []versionOrder{versionNewer, versionOlder, versionSame, versionUnordered} {
		if slices.ContainsFunc(findings, func(f rowFinding) bool { return f.version == order }) {
			return order
		}
	}
	return versionSame
}

func (l *link) compareStep(ctx context.Context, step []operation, read []cells, rules stepRules) ([]rowFinding, error) {
	if step[0].Kind == opInsert {
		return l.lookForNewRows(ctx, step)
	}
	plan, rows, err := l.findOperations(ctx, step, read)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(rows, storedRow.isMissing) {
		err := l.missingRowFault(ctx, plan.table, errDenied.because("row security hides the row, or it is gone"))
		if !errors.Is(err, errRowNotFound) {
			return nil, err
		}
	}
	findings := make([]rowFinding, len(step))
	for i := range step {
		findings[i] = compareRow(plan, &step[i], read[i], rows[i], rules)
	}
	return findings, nil
}

// lookForNewRows can tell nothing of a row whose key the database gives, or that the credential may not read.
func (l *link) lookForNewRows(ctx context.Context, inserts []operation) ([]rowFinding, error) {
	findings := make([]rowFinding, len(inserts))
	if slices.ContainsFunc(inserts, func(op operation) bool { return !op.PrimaryKey.isWhole() }) {
		return findings, nil
	}
	plan, rows, err := l.findOperations(ctx, inserts, make([]cells, len(inserts)))
	if err != nil {
		return findings, ignoring(err, errDenied)
	}
	for i, row := range rows {
		findings[i] = rowFinding{taken: !row.isMissing(), sign: signUnwritten}
		if findings[i].taken && plan.differences(inserts[i].Patch, row.values) == nil {
			findings[i].sign = signWritten
		}
	}
	return findings, nil
}

// lookForNewParents notes one operation whose chosen parent has gone, or gone to another tenant.
func (l *link) lookForNewParents(ctx context.Context, step, earlier []operation, findings []rowFinding) error {
	if !slices.ContainsFunc(step, func(op operation) bool { return op.choosesParent() }) {
		return nil
	}
	path, err := l.pathOf(ctx, &step[0])
	if err != nil {
		return err
	}
	stray, err := l.strayParent(ctx, path, step, earlier)
	if stray != noRow {
		findings[stray].orphaned = true
	}
	return err
}

func (l *link) findOperations(ctx context.Context, step []operation, read []cells) (*rowPlan, []storedRow, error) {
	compared := cells{}
	keys := make([]rowKey, len(step))
	for i := range step {
		keys[i] = step[i].PrimaryKey.within(step[i].Tenant)
		if step[i].TenantVia != nil {
			keys[i] = append(slices.Clip(keys[i]), step[i].Tenant)
		}
		maps.Copy(compared, step[i].after())
		maps.Copy(compared, read[i])
	}
	first := &step[0]
	within := first.apartFrom(first.assigned()) // a row that has been written must still be found
	plan, err := l.planWithin(ctx, first.Schema, first.Table, keys[0].columns(), sortedKeys(compared), within)
	if err != nil {
		return nil, nil, err
	}
	scopes, err := plan.fitScopes(keys)
	if err != nil {
		return nil, nil, err
	}
	rows, err := l.selectEach(ctx, plan, scopes, "")
	return plan, rows, err
}

func compareRow(plan *rowPlan, op *operation, read cells, row storedRow, rules stepRules) rowFinding {
	if row.isMissing() && op.Kind == opDelete {
		return rowFinding{gone: true, sign: signWritten}
	}
	if row.isMissing() {
		return rowFinding{gone: true, sign: signUnwritten}
	}
	found := rowFinding{
		now:       row.values,
		sign:      signOf(plan, op, row.values),
		guarded:   conflictingColumns(plan, op, op.Before, row.values),
		pastLimit: checkResultsNow(plan, op, row, rules),
	}
	if op.Version.Column != rowHashColumn {
		found.version = plan.column(op.Version.Column).orderOf(row.values[op.Version.Column], op.Version.Value)
	}
	changed := uniqueNames(plan.differences(op.Before, row.values), plan.differences(read, row.values))
	for _, name := range changed {
		switch {
		case slices.Contains(found.guarded, name):
		case op.AnyVersion:
			found.tolerated = append(found.tolerated, name)
		default:
			found.unguarded = append(found.unguarded, name)
		}
	}
	return found
}

// signOf takes a number that is neither the old one nor the result for no sign, since others may have added to it.
func signOf(plan *rowPlan, op *operation, row cells) writeSign {
	if op.Kind == opDelete {
		return signUnwritten
	}
	sign := signNone
	for name, proposed := range op.appliedTo(op.Before) {
		same := plan.column(name).same
		_, isRelative := op.Add[name]
		holdsNew, holdsOld := same(row[name], proposed), same(row[name], op.Before[name])
		switch {
		case holdsNew && !holdsOld:
			sign = signWritten
		case !holdsNew && (holdsOld || !isRelative):
			return signUnwritten
		}
	}
	return sign
}

// checkResultsNow holds what a difference makes of the row today to all that apply would.
func checkResultsNow(plan *rowPlan, op *operation, row storedRow, rules stepRules) error {
	if op.Add == nil {
		return nil
	}
	results := op.appliedTo(row.values)
	for _, name := range sortedKeys(op.Add) {
		result, isNumber := results[name]
		if !isNumber {
			return errPatchNotNumber.saying("%s no longer holds a number", name)
		}
		if _, flaw := plan.column(name).beside(row.raw[plan.place[name]]).fit(result); flaw != "" {
			return errValueMisfit.saying("%s must be %s", name, flaw)
		}
	}
	byPolicy := valueLimits{NumericBounds: rules.PolicyBounds}
	return cmp.Or(rules.Limits.checkPatch(results, row.values), byPolicy.checkPatch(results, nil))
}

// checkTotalsNow is for a step that holds for newer rows. In any other, a total can move only with a guarded column.
func checkTotalsNow(limits totalLimits, step []operation, findings []rowFinding) error {
	if !step[0].AnyVersion || slices.ContainsFunc(findings, rowFinding.refuses) {
		return nil
	}
	rows := make([]rowValuesPair, len(step))
	for i := range step {
		rows[i] = step[i].valuesOn(findings[i].now)
	}
	return limits.check(rows)
}
