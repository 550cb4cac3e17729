package main

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
)

// This file makes one step of a change, inside the transaction of guard_write.go. A step is one or more
// operations of one kind on one table, and costs a few statements however many those are.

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

// rowsWriter makes one statement for some of a step's rows.
type rowsWriter func(context.Context, []*rowWrite) error

// inChunks keeps a statement within every engine's limit on parameters, and its CASE lists short.
func (s *stepWrite) inChunks(ctx context.Context, groups [][]*rowWrite, write rowsWriter) error {
	const mostAtOnce = 250
	size := min(mostAtOnce, s.table.plan.rowsPerStatement(len(s.table.plan.names)+1))
	for _, group := range groups {
		for rows := range slices.Chunk(group, size) {
			if err := write(ctx, rows); err != nil {
				return err
			}
		}
	}
	return nil
}

// updateGroups puts together the rows that assign the same columns. To assign a column to itself in the
// others would fire its triggers, and on MySQL could convert its value.
func (s *stepWrite) updateGroups() (groups [][]*rowWrite) {
	for _, row := range s.rows {
		if s.losesItsRow(row) {
			groups = append(groups, []*rowWrite{row})
			continue
		}
		at := slices.IndexFunc(groups, func(group []*rowWrite) bool { return row.setsSameColumns(group[0]) })
		if at < 0 {
			at = len(groups)
			groups = append(groups, nil)
		}
		groups[at] = append(groups[at], row)
	}
	return groups
}

// losesItsRow is true of an update that moves a row to another parent on MySQL. That assigns from left to right, so
// a CASE further on would no longer know the row.
func (s *stepWrite) losesItsRow(row *rowWrite) bool {
	isAssigned := func(name string) bool { return containsFold(row.assigned(), name) }
	return s.engine == engineMySQL && slices.ContainsFunc(s.table.plan.scopeNames(), isAssigned)
}

func (r *rowWrite) setsSameColumns(other *rowWrite) bool {
	return maps.EqualFunc(r.parameters, other.parameters, func(_, _ driver.Value) bool { return true })
}

// insertRuns keeps the rows in their order, and parts them where one statement cannot take the next.
func (s *stepWrite) insertRuns() (runs [][]*rowWrite) {
	for i, row := range s.rows {
		if i == 0 || !s.canInsertTogether(s.rows[i-1], row) {
			runs = append(runs, nil)
		}
		runs[len(runs)-1] = append(runs[len(runs)-1], row)
	}
	return runs
}

func (s *stepWrite) canInsertTogether(a, b *rowWrite) bool {
	switch {
	case s.engine == engineSQLite: // which has no DEFAULT in VALUES
		return a.setsSameColumns(b) && len(a.parameters) > 0
	case !s.returnsRows(): // a key that is given moves the numbering of the rows after it
		return a.key(a.values).isWhole() == b.key(b.values).isWhole()
	}
	return true
}

// verb starts an UPDATE or an INSERT. A SQLite table's own ON CONFLICT REPLACE would delete another row.
// Overriding it overrides its triggers' too.
func (s *stepWrite) verb(word string) sqlPart {
	if s.table.plan.table.resolvesConflicts {
		word += " OR ABORT"
	}
	return sqlOf(word)
}

func (s *stepWrite) tableSQL() sqlPart { return sqlOf(s.tableName(s.table.plan.table)) }

// execOn returns the number of rows that a statement for these rows matched.
func (s *stepWrite) execOn(ctx context.Context, rows []*rowWrite, statement sqlPart) (int, error) {
	sql := s.number(statement.text)
	if len(rows) > 1 {
		defer s.keepFew(sql)
	}
	matched, err := s.exec(ctx, sql, statement.args...)
	if err == nil && int(matched) > len(rows) {
		return 0, errManyRows
	}
	return int(matched), err
}

var errRowSkipped = errReadBack.because("a trigger or policy skipped the row")

func assignedColumns(rows []*rowWrite) []string {
	columns := map[string]driver.Value{}
	for _, row := range rows {
		maps.Copy(columns, row.parameters)
	}
	return sortedKeys(columns)
}

func (s *stepWrite) update(ctx context.Context, rows []*rowWrite) error {
	var assignments []sqlPart
	for _, name := range sortedKeys(rows[0].parameters) {
		assignments = append(assignments, concatSQL(sqlOf(s.name(name)+" = "), s.valueOfEach(rows, name)))
	}
	statement := fillSQL("{0} {1} SET {2} WHERE {3}",
		s.verb("UPDATE"), s.tableSQL(), joinSQL(assignments, ", "), s.table.plan.matchAny(scopesOf(rows)))
	matched, err := s.execOn(ctx, rows, statement)
	switch {
	case errors.Is(err, errDenied) && slices.ContainsFunc(rows, (*rowWrite).setsVersion):
		s.stuck = asFault(err).because("UPDATE on the version column %s", rows[0].versionColumn())
		return errDatabaseKeepsVersion
	case err == nil && matched < len(rows):
		return errRowSkipped
	}
	return err
}

// valueOfEach is the one value that all of the rows get, or else a CASE that gives each its own.
func (s *stepWrite) valueOfEach(rows []*rowWrite, name string) sqlPart {
	plan := s.table.plan
	placeholder := plan.column(name).placeholder()
	differs := func(row *rowWrite) bool { return !reflect.DeepEqual(row.parameters[name], rows[0].parameters[name]) }
	if !slices.ContainsFunc(rows[1:], differs) {
		return eachTaking(placeholder, rows[0].parameters[name])
	}
	varying := varyingParts(scopesOf(rows))
	cases := make([]sqlPart, len(rows))
	for i, row := range rows {
		value := eachTaking(placeholder, row.parameters[name])
		cases[i] = fillSQL("WHEN {0} THEN {1}", plan.matchParts(row.scope, varying), value)
	}
	// No row gets as far as ELSE, but it gives the parameters the column's type.
	return fillSQL("CASE {0} ELSE {1} END", joinSQL(cases, " "), sqlOf(s.name(name)))
}

// deleteRows counts what it deletes, since the read-back cannot tell a row that is gone from one that a trigger hid.
func (s *stepWrite) deleteRows(ctx context.Context) error {
	t := s.table.plan.table
	referrers, err := s.referrersOf(ctx, t)
	if err != nil {
		return err
	}
	if err := s.checkNoneRefers(ctx, referrers, t, s.workedOut(), nil); err != nil {
		return err
	}
	oneMayTakeAnother := len(s.rows) > 1 &&
		slices.ContainsFunc(referrers, func(r referrer) bool { return s.rows[0].isOn(r.schema, r.table) })
	return s.inChunks(ctx, [][]*rowWrite{s.rows}, func(ctx context.Context, rows []*rowWrite) error {
		statement := fillSQL("DELETE FROM {0} WHERE {1}", s.tableSQL(), s.table.plan.matchAny(scopesOf(rows)))
		deleted, err := s.execOn(ctx, rows, statement)
		if err == nil && deleted < len(rows) && !oneMayTakeAnother {
			return errRowSkipped
		}
		return blamingDelete(err, s.workedOut())
	})
}

// insert learns each row's key. Were keys given back in another order, the read-back would refuse the change.
func (s *stepWrite) insert(ctx context.Context, rows []*rowWrite) error {
	statement := fillSQL("{0} INTO {1} {2}", s.verb("INSERT"), s.tableSQL(), s.valuesClause(rows))
	insertAndLearn := s.insertNumbering
	if s.returnsRows() {
		insertAndLearn = s.insertReturning
	}
	keys, err := insertAndLearn(ctx, rows, statement)
	if err != nil {
		return err
	}
	if len(keys) != len(rows) {
		return errRowSkipped
	}
	for i, row := range rows {
		if row.findBy(keys[i], row.values) != nil {
			return errReadBack.because("the new row has no key")
		}
	}
	return nil
}

func (s *stepWrite) valuesClause(rows []*rowWrite) sqlPart {
	columns := assignedColumns(rows)
	if columns == nil && s.engine == engineSQLite {
		return sqlOf("DEFAULT VALUES")
	}
	if columns == nil {
		columns = rows[0].PrimaryKey.columns()
	}
	lists := make([]sqlPart, len(rows))
	for i, row := range rows {
		values := make([]sqlPart, len(columns))
		for j, name := range columns {
			values[j] = sqlOf("DEFAULT")
			if value, assigned := row.parameters[name]; assigned {
				values[j] = eachTaking(s.table.plan.column(name).placeholder(), value)
			}
		}
		lists[i] = fillSQL("({0})", joinSQL(values, ", "))
	}
	return fillSQL("{0} VALUES {1}", sqlOf(s.columnList(columns)), joinSQL(lists, ", "))
}

func (s *stepWrite) insertReturning(ctx context.Context, rows []*rowWrite, insert sqlPart) (keys []rowKey, err error) {
	plan := s.table.plan
	names := rows[0].PrimaryKey.columns()
	selections := make([]string, len(names))
	for i, name := range names {
		selections[i] = plan.selection(plan.column(name), s.name(name))
	}
	returning := sqlOf(" RETURNING " + plan.typeMark + " " + joinNames(selections))
	result, err := s.queryShaped(ctx, concatSQL(insert, returning), len(rows))
	for _, raw := range result.rows {
		key := make(rowKey, len(names))
		for i, name := range names {
			key[i] = columnValue{name, plan.column(name).decode(raw[i])}
		}
		keys = append(keys, key)
	}
	return keys, err
}

// insertNumbering is for MySQL, which has no RETURNING. It numbers the rows of one statement in a run.
func (s *stepWrite) insertNumbering(ctx context.Context, rows []*rowWrite, insert sqlPart) (keys []rowKey, err error) {
	inserted, err := s.execOn(ctx, rows, insert)
	if err != nil {
		return nil, err
	}
	run, err := s.queryTexts(ctx, "SELECT LAST_INSERT_ID(), @@auto_increment_increment")
	if err != nil {
		return nil, err
	}
	next, badStart := strconv.ParseUint(run[0][0], 10, 64)
	stride, badStride := strconv.ParseUint(run[0][1], 10, 64)
	if badStart != nil || badStride != nil {
		return nil, errReadBack.because("the server did not say how it numbered the new rows")
	}
	for _, row := range rows[:inserted] {
		key := row.key(row.values)
		at := slices.IndexFunc(key, func(part columnValue) bool { return part.Value.isNull() })
		if at >= 0 {
			key[at].Value = stringScalar(strconv.FormatUint(next, 10))
			next += stride
		}
		keys = append(keys, key)
	}
	return keys, nil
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
