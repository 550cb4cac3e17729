package main

import (
	"cmp"
	"context"
	"database/sql/driver"
	"fmt"
	"maps"
	"slices"
)

// This file makes one step of a change, inside the transaction of guard_write.go. A step is one or more
// operations of one kind on one table. Its values are worked out and checked here, and guard_write_sql.go sends them.

type stepWrite struct {
	*transaction
	stepRules
	kind  string
	table *tableWrite
	rows  []*rowWrite

	// stuck is set once the version is left to the database. It is the fault if that does not move it either.
	stuck         *fault
	learntVersion *column // see versionAfter
}

// rowWrite is one operation on its way.
type rowWrite struct {
	*operation
	place int // among the change's operations
	step  *stepWrite
	scope []scalar  // its key and tenant, in their columns' types
	old   storedRow // as it was locked

	values      cells                   // what it must hold afterwards
	parameters  map[string]driver.Value // those values and the next version, as they are sent
	nextVersion driver.Value            // nil unless it is among them
	stored      cells                   // as it was read back
}

func scopesOf(rows []*rowWrite) [][]scalar {
	scopes := make([][]scalar, len(rows))
	for i, row := range rows {
		scopes[i] = row.scope
	}
	return scopes
}

// findBy takes the row's key, and its values, of which those that name its parent matter.
func (r *rowWrite) findBy(key rowKey, values cells) (err error) {
	r.scope, err = r.step.table.plan.fitScope(r.placedBy(key, values).values(), nil)
	return err
}

func findAsReviewed(rows []*rowWrite) error {
	for _, row := range rows {
		if err := row.findBy(row.PrimaryKey, row.Before); err != nil {
			return err
		}
	}
	return nil
}

// key is the row's own, once it has been found or inserted.
func (r *rowWrite) key(values cells) rowKey {
	key := slices.Clone(r.PrimaryKey)
	for i := range key {
		key[i].Value = values[key[i].Column]
	}
	return key
}

func (r *rowWrite) versionColumn() string {
	if r.Version.Column == rowHashColumn {
		return ""
	}
	return r.Version.Column
}

// expected is the old values with the version, which a job has without them.
func (r *rowWrite) expected() cells {
	expected := maps.Collect(maps.All(r.Before))
	if name := r.versionColumn(); name != "" {
		expected[name] = r.Version.Value
	}
	return expected
}

// limited lists the old values that the step's limits look at.
func (s *stepWrite) limited(row *rowWrite) (columns []string) {
	for _, column := range row.assigned() {
		if guard, guarded := s.Limits.TransitionGuards[column]; guarded {
			columns = append(columns, cmp.Or(guard.FromColumn, column))
		}
	}
	return append(columns, s.Totals.columns()...)
}

// compare refuses a locked row that has changed since it was reviewed.
func (r *rowWrite) compare() error {
	now := r.old.values
	changed := conflictingColumns(r.step.table.plan, r.operation, r.expected(), now)
	if changed == nil && r.step.hashed != nil && r.Version.Column == rowHashColumn {
		hashed := maps.Clone(now)
		maps.DeleteFunc(hashed, func(name string, _ scalar) bool { return !slices.Contains(r.step.hashed, name) })
		if rowHash(hashed) != r.Version.Value.text {
			changed = []string{"the row's hash"}
		}
	}
	r.step.noteVersion(r, nil)
	if changed == nil {
		return nil
	}
	r.step.noteVersion(r, now)
	return errVersionConflict.because("changed: %s%s", joinNames(changed), r.naming())
}

// conflictingColumns lists those whose change stands in an operation's way.
func conflictingColumns(plan *rowPlan, op *operation, expected, now cells) []string {
	changed := plan.differences(expected, now)
	if !op.AnyVersion {
		return changed
	}
	// A difference holds for any value, and nothing is lost by assigning what a column holds already.
	changed = slices.DeleteFunc(changed, func(name string) bool {
		_, isRelative := op.Add[name]
		assigned, isPatched := op.Patch[name]
		isReplaced := slices.Contains(op.SetToNow, name) || slices.Contains(op.Generated, name)
		isAsAssigned := isPatched && plan.column(name).same(assigned, now[name])
		return name == op.Version.Column || isRelative || isReplaced || isAsAssigned
	})
	if len(changed) == 0 {
		return nil
	}
	return changed
}

// naming says which of several rows a fault is about. It gives its place, since a key is a value.
func (r *rowWrite) naming() string {
	if len(r.step.Operations) == 1 {
		return ""
	}
	return fmt.Sprintf(" (row %d of %d)", r.place+1, len(r.step.Operations))
}

func (r *rowWrite) advancesVersion() bool {
	name := r.versionColumn()
	return r.Kind == opUpdate && name != "" && r.step.Advance && !slices.Contains(r.assigned(), name)
}

func (r *rowWrite) setsVersion() bool { return r.nextVersion != nil }

func (s *stepWrite) advancesVersions() bool {
	return slices.ContainsFunc(s.rows, (*rowWrite).advancesVersion)
}

// make checks what the step would do to the rows as they are now, and then does it.
func (s *stepWrite) make(ctx context.Context) error {
	if err := s.readAgainToAdd(ctx); err != nil {
		return err
	}
	for _, row := range s.rows {
		if err := s.workOutValues(ctx, row); err != nil {
			return err
		}
	}
	if err := s.checkLimits(); err != nil {
		return err
	}
	if s.kind == opDelete {
		return s.deleteRows(ctx)
	}
	if err := s.checkNewParents(ctx); err != nil {
		return err
	}
	references := referenceCheck{link: s.link, t: s.table.plan.table, rules: s.References}
	if _, err := references.check(ctx, s.workedOut()); err != nil {
		return err
	}
	if s.kind == opInsert {
		return s.inChunks(ctx, s.insertRuns(), s.insert)
	}
	if err := s.checkNoRowFollows(ctx, s.table.plan.table, s.workedOut(), nil); err != nil {
		return err
	}
	return s.inChunks(ctx, s.updateGroups(), s.update)
}

// readAgainToAdd keeps a difference from overwriting what an earlier step's trigger has done to the locked row.
func (s *stepWrite) readAgainToAdd(ctx context.Context) error {
	if s == s.steps[0] || !slices.ContainsFunc(s.rows, func(row *rowWrite) bool { return row.Add != nil }) {
		return nil
	}
	now, err := s.selectRows(ctx, s.table.plan, s.rows, "")
	if err != nil {
		return err
	}
	for i, row := range s.rows {
		if now[i].isMissing() {
			return errReadBack.because("an earlier step's trigger removed or moved a row%s", row.naming())
		}
		row.old = now[i]
	}
	return nil
}

// workedOut gives the operations with all of their new values in their patches.
func (s *stepWrite) workedOut() []operation {
	operations := make([]operation, len(s.rows))
	for i, row := range s.rows {
		operations[i] = *row.operation
		operations[i].Patch = row.values
	}
	return operations
}

// workOutValues gives each value its column's present type, and works out those that depend on the moment.
func (s *stepWrite) workOutValues(ctx context.Context, row *rowWrite) error {
	row.values = cells{}
	row.parameters = map[string]driver.Value{}
	row.nextVersion = nil
	given := row.appliedTo(row.old.values)
	for column, step := range row.FromStep {
		given[column] = s.newKeyOf(step)
	}
	columns := row.assigned()
	if row.Kind == opInsert && row.Tenant.isOwnTenant() {
		given[row.Tenant.Column] = row.Tenant.Value
		columns = append(columns, row.Tenant.Column)
	}
	for _, name := range columns {
		c := s.table.plan.column(name).beside(s.rawOld(row, name))
		value, isGiven := given[name]
		fitted, flaw := c.fit(value)
		switch {
		case slices.Contains(row.SetToNow, name):
			fitted, flaw = c.timeOfApply(s.now)
		case !isGiven:
			return errVersionConflict.because("%s no longer holds a number%s", name, row.naming())
		}
		if flaw != "" {
			return errValueMisfit.saying("%s must be %s", name, flaw)
		}
		if err := s.checkRequested(ctx, row, c, name); err != nil {
			return err
		}
		row.values[name] = fitted
		row.parameters[name] = c.bind(fitted)
		if form := row.RestoredForms[name]; form != "" && form != c.hashStored(row.parameters[name]) {
			return cannotRestore(name)
		}
	}
	return s.addNextVersion(ctx, row)
}

// checkRequested sees to it that a value is its column's spelling of the requested one, which is what
// was held to the config. Only the column's type can tell.
func (s *stepWrite) checkRequested(ctx context.Context, row *rowWrite, c *column, name string) (err error) {
	requested, respelt := row.Requested[name]
	approved, isPatched := row.Patch[name]
	if !respelt || !isPatched || sameMeaning(requested, approved) || c.spellsByHabit(requested, approved) {
		return nil
	}
	fitted, flaw := c.fit(requested)
	if flaw == "" && c.probe != "" && !fitted.isNull() {
		fitted, flaw, err = s.probeValue(ctx, c, fitted)
	}
	if err == nil && (flaw != "" || !c.same(fitted, approved)) {
		return errConfigChanged.because("%s would not be written as it was asked for", name)
	}
	return err
}

func (s *stepWrite) rawOld(row *rowWrite, name string) driver.Value {
	if row.old.isMissing() {
		return nil
	}
	return row.old.raw[s.table.plan.place[name]]
}

// newKeyOf is the part of an earlier step's new key that was not known when it was proposed.
func (s *stepWrite) newKeyOf(name string) scalar {
	for _, step := range s.steps {
		row := step.rows[0]
		at := slices.IndexFunc(row.PrimaryKey, func(part columnValue) bool { return part.Value.isNull() })
		if row.Step == name && at >= 0 && row.scope != nil {
			return row.scope[at]
		}
	}
	return scalar{}
}

// checkLimits holds the results to the config, and to the policy if that approved them.
func (s *stepWrite) checkLimits() error {
	pairs := make([]rowValuesPair, len(s.rows))
	for i, row := range s.rows {
		if s.Totals != nil {
			pairs[i] = row.valuesOn(row.old.values)
		}
		results := row.appliedTo(row.old.values)
		err := cmp.Or(
			s.Limits.checkPatch(results, row.old.values),
			valueLimits{NumericBounds: s.PolicyBounds}.checkPatch(results, nil),
		)
		if err != nil {
			return s.pastLimit(err, row.naming())
		}
	}
	if err := s.Totals.check(pairs); err != nil {
		return s.pastLimit(err, "")
	}
	return nil
}

// pastLimit is a conflict where the rows have moved since the limits were last checked. A job that carries no
// old values has never been checked.
func (s *stepWrite) pastLimit(err error, which string) error {
	if s.rows[0].Before == nil {
		return errConfigChanged.because("%v", err)
	}
	return errVersionConflict.saying("on the row as it is now, the change would break a limit").
		because("%v%s", err, which)
}

// overtaken lists the patched columns that no longer held their reviewed values, which a difference allows.
func (r *rowWrite) overtaken() []string {
	if !r.AnyVersion {
		return nil
	}
	return slices.DeleteFunc(sortedKeys(r.Patch), func(name string) bool {
		return r.step.table.plan.column(name).same(r.Before[name], r.old.values[name])
	})
}

// addResults gives the receipt what nobody knew when the row was proposed.
func (r *rowWrite) addResults(results *writeResults) {
	if r.Kind == opInsert {
		results.Keys = append(results.Keys, r.key(r.stored).asResult())
	}
	computed := computedValues{Operation: r.place, After: cells{}}
	for _, name := range slices.Concat(sortedKeys(r.Add), r.SetToNow, sortedKeys(r.FromStep), r.overtaken()) {
		computed.After[name] = r.stored[name]
		if r.Kind == opUpdate {
			put(&computed.Before, name, r.old.values[name])
		}
	}
	if len(computed.After) > 0 {
		results.Computed = append(results.Computed, computed)
	}
}
