package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// This file works out what a reviewer sees of a change. The terminal and the page only lay it out.
// Every value is whole, and spelt by scalar.String, so that no text can pass for a number, a null or our own words.

type changeView struct {
	changeLabel
	Warning string `json:"warning,omitempty"`
	// OneRow is set for a plain update. Its only step then has no heading and no guards.
	OneRow *oneRowView `json:"one_row,omitempty"`
	Steps  []stepView  `json:"steps"`

	// The agent's words, which nobody has checked.
	Rationale string       `json:"rationale,omitempty"`
	Arguments []namedValue `json:"arguments,omitempty"`

	Net []string `json:"net,omitempty"` // see addGlance
}

type namedValue struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type oneRowView struct {
	Table  string       `json:"table"`
	Key    []namedValue `json:"key"`
	Guards []namedValue `json:"guards,omitempty"`
}

type stepView struct {
	Heading string        `json:"heading,omitempty"`
	Notes   []string      `json:"notes,omitempty"`
	Totals  []columnTotal `json:"totals,omitempty"`
	// Headings are set if the rows make a table. They name each row's Key, Columns and Guards, in that order.
	Headings []string  `json:"headings,omitempty"`
	Rows     []rowView `json:"rows"`

	// See addGlance.
	Context []string       `json:"context,omitempty"`
	Digest  []columnDigest `json:"digest,omitempty"`
}

type rowView struct {
	Key     []namedValue `json:"key,omitempty"` // a new row's is among its columns
	Columns []valueView  `json:"columns,omitempty"`
	Guards  []namedValue `json:"guards,omitempty"` // what else the row must still hold
	Stale   bool         `json:"stale,omitempty"`
	Context []string     `json:"context,omitempty"` // a value for each of the step's
}

// valueView has no Before in an insert, no After in a delete, and neither where a set's row leaves the column out.
type valueView struct {
	Name   string `json:"name"`
	Before string `json:"before,omitempty"`
	After  string `json:"after,omitempty"`
	Note   string `json:"note,omitempty"`
	// Shared counts the characters that two long values have in common, at their start and at their end.
	Shared [2]int `json:"shared,omitzero"`
}

type columnTotal struct {
	Column string `json:"column"`
	Before string `json:"before"`
	After  string `json:"after"`
	Change string `json:"change"`
}

const hiddenValue = "(hidden)"

// viewer holds all that is known of a change's rows.
type viewer struct {
	cfg      *config
	change   *changeSet
	now      rowStatus
	applied  bool
	keys     map[int]jsonValue // from the receipt, by the operation's place
	computed map[int]computedValues
	// forModel withholds the old values that the model may not see.
	forModel bool
}

// reviewersView takes the rows as they are now, or the zero status if nobody has looked.
func reviewersView(cfg *config, p *proposal, now rowStatus) changeView {
	v := viewer{cfg: cfg, change: &p.Change, now: now, applied: p.State == stateApplied}
	v.takeResults(p.results())
	return v.view()
}

// proposersView is what whoever has just made a change may see of it.
func proposersView(cfg *config, change *changeSet) changeView {
	v := viewer{cfg: cfg, change: change, forModel: true}
	return v.view()
}

func (v *viewer) takeResults(results writeResults) {
	v.keys = map[int]jsonValue{}
	for place, op := range v.change.Operations {
		if op.Kind == opInsert && len(v.keys) < len(results.Keys) {
			v.keys[place] = results.Keys[len(v.keys)]
		}
	}
	v.computed = map[int]computedValues{}
	for _, values := range results.Computed {
		v.computed[values.Operation] = values
	}
}

func (v *viewer) view() changeView {
	view := changeView{changeLabel: labelOf(v.cfg, v.change)}
	if deletes := v.change.count(opDelete); deletes > 0 {
		view.Warning = "This change deletes " + plural(deletes, "row") + ", and cannot be reverted."
	}
	if rationale := v.change.Evidence.Rationale; rationale != "" {
		view.Rationale = stringScalar(rationale).String()
	}
	for _, argument := range v.change.Evidence.Arguments.items {
		view.Arguments = append(view.Arguments, namedValue{argument.name, spellArgument(argument)})
	}
	for first, operations := range v.change.steps() {
		view.Steps = append(view.Steps, v.step(first, operations))
	}
	if op := v.change.plainUpdate(); op != nil {
		row := &view.Steps[0].Rows[0]
		view.OneRow = &oneRowView{op.tableName(), row.Key, row.Guards}
		view.Steps[0].Heading = ""
		row.Guards = nil
	}
	if len(view.Steps) == 1 {
		return view
	}
	for i := range view.Steps {
		view.Steps[i].Heading = fmt.Sprintf("Step %d of %d, %s", i+1, len(view.Steps), view.Steps[i].Heading)
	}
	return view
}

// spellArgument puts a space between a list's items, where a long line can break.
func spellArgument(argument jsonValue) string {
	if argument.kind != jsonArray {
		return escapeUnseen(string(marshal(argument)))
	}
	items := make([]string, len(argument.items))
	for i, item := range argument.items {
		items[i] = spellArgument(item)
	}
	return "[" + joinNames(items) + "]"
}

// configOf is nil where today's config lacks the operation's step.
func (v *viewer) configOf(op *operation) *capability {
	c := v.cfg.capability(v.change.Action)
	if c == nil {
		return nil
	}
	return c.step(op.Step)
}

func (v *viewer) labelsOf(op *operation, column string) valueLabels {
	return labelsIn(v.cfg, v.change.Action, op.Step)[column]
}

func (v *viewer) hides(op *operation, column string) bool {
	return v.forModel && !v.configOf(op).shows(column)
}

func (v *viewer) step(first int, operations []operation) stepView {
	op := &operations[0]
	columns := writtenColumns(operations)
	guarded := v.guardedColumns(operations, columns)
	var step stepView
	values := make([]rowValuesPair, len(operations))
	for i := range operations {
		values[i] = v.valuesOf(first + i)
		step.Rows = append(step.Rows, v.row(first+i, values[i], columns, guarded))
	}
	step.Heading = stepHeading(operations, step.Rows[0].Key)
	step.Notes = v.notes(first, operations)
	if op.TenantVia != nil && !v.forModel {
		step.Notes = append(step.Notes, fmt.Sprintf("Belongs to the tenant through %s = %s.",
			op.describePath(), op.Tenant.Value))
	}

	var move *versionMove
	if !v.forModel {
		move = versionMoveOf(v.cfg, v.change, op)
	}
	if move != nil && len(operations) == 1 {
		step.Rows[0].Columns = append(step.Rows[0].Columns, v.versionColumn(op, move))
	}
	if len(operations) == 1 {
		return step
	}
	if move != nil {
		step.Notes = append(step.Notes, fmt.Sprintf("In each row, %s becomes %s.", move.Column, move.After))
	}
	step.Headings = tableHeadings(step.Rows[0])
	for _, column := range columns {
		total, isNumeric := totalOf(column, operations, values)
		if isNumeric && !v.hides(op, column) && v.labelsOf(op, column) == nil {
			step.Totals = append(step.Totals, total)
		}
	}
	return step
}

func stepHeading(operations []operation, key []namedValue) string {
	op := &operations[0]
	heading := describeRows(op.Kind, len(operations), op.tableName())
	if op.Step != "" {
		heading = op.Step + ": " + heading
	}
	if len(operations) == 1 && key != nil {
		heading += ", " + joinEqualities(key)
	}
	return heading
}

func joinEqualities(values []namedValue) string {
	var parts []string
	for _, value := range values {
		parts = append(parts, value.Name+" = "+value.Value)
	}
	return joinNames(parts)
}

func tableHeadings(row rowView) (headings []string) {
	for _, part := range row.Key {
		headings = append(headings, part.Name)
	}
	for _, column := range row.Columns {
		headings = append(headings, column.Name)
	}
	for _, guard := range row.Guards {
		headings = append(headings, "only if "+guard.Name)
	}
	return headings
}

// writtenColumns are those that any of a step's operations writes, or in a delete removes.
func writtenColumns(operations []operation) []string {
	op := &operations[0]
	written := map[string]bool{}
	for i := range operations {
		names := operations[i].assigned()
		if op.Kind == opDelete {
			names = sortedKeys(operations[i].Before)
		}
		for _, name := range names {
			written[name] = true
		}
	}
	switch op.Kind {
	case opInsert:
		return uniqueNames(op.keyWithTenant().columns(), sortedKeys(written))
	case opDelete:
		for _, name := range op.PrimaryKey.columns() {
			delete(written, name)
		}
	}
	return sortedKeys(written)
}

// guardedColumns are those that apply compares and does not write.
func (v *viewer) guardedColumns(operations []operation, written []string) []string {
	if v.forModel {
		return nil
	}
	guarded := map[string]bool{}
	for i := range operations {
		op := &operations[i]
		for name := range op.Before {
			isFree := op.AnyVersion && name == op.Version.Column
			if op.Kind == opUpdate && !isFree && !slices.Contains(written, name) {
				guarded[name] = true
			}
		}
	}
	return sortedKeys(guarded)
}

// valuesOf gives an operation's old and new values, by the best that is known: the receipt, then for a difference the
// row as it is now, then the proposal. It leaves out a value that only the apply will give.
func (v *viewer) valuesOf(place int) rowValuesPair {
	op := &v.change.Operations[place]
	before := cells(maps.Collect(maps.All(op.Before)))
	if now := v.now.rowAt(place); now != nil {
		for column := range op.Add {
			before[column] = now[column]
		}
	}
	after := op.appliedTo(before)
	if op.Kind == opInsert {
		key := op.PrimaryKey
		if given, known := v.keys[place]; known {
			key = key.withResult(given)
		}
		for _, part := range key.within(op.Tenant) {
			if !part.Value.isNull() {
				after[part.Column] = part.Value
			}
		}
	}
	maps.Copy(before, v.computed[place].Before)
	maps.Copy(after, v.computed[place].After)
	return rowValuesPair{before, after}
}

func (v *viewer) row(place int, values rowValuesPair, columns, guarded []string) rowView {
	op := &v.change.Operations[place]
	row := rowView{Stale: v.now.refusesAt(place)}
	if op.Kind != opInsert {
		row.Key = keyValues(op.PrimaryKey, labelsIn(v.cfg, v.change.Action, op.Step))
	}
	for _, name := range columns {
		column := columnOf(op, name, values, v.labelsOf(op, name))
		if _, hasOld := values.before[name]; hasOld && v.hides(op, name) {
			column = column.withOldValueHidden(op)
		}
		row.Columns = append(row.Columns, column)
	}
	for _, name := range guarded {
		guard := namedValue{name, "(any)"}
		if value, isGuarded := op.Before[name]; isGuarded {
			guard.Value = v.labelsOf(op, name).beside(value)
		}
		row.Guards = append(row.Guards, guard)
	}
	return row
}

func keyValues(key rowKey, labels map[string]valueLabels) (values []namedValue) {
	for _, part := range key {
		values = append(values, namedValue{part.Column, labels[part.Column].beside(part.Value)})
	}
	return values
}

func columnOf(op *operation, name string, values rowValuesPair, labels valueLabels) valueView {
	column := valueView{Name: name}
	if op.Kind == opDelete {
		column.Before = labels.beside(values.before[name])
		return column
	}
	after, isKnown := values.after[name]
	column.After = labels.beside(after)
	if !isKnown {
		column.After = awaitedValue(op, name)
	}
	old, isGuarded := values.before[name]
	if isGuarded && column.After == "" { // only other rows of the set write it
		column.Note = "only if still " + labels.beside(old)
		return column
	}
	if isGuarded {
		column.Before = labels.beside(old)
	}
	difference, isRelative := op.Add[name].decimal()
	switch {
	case isRelative && difference.negative:
		column.Note = "subtract " + difference.magnitude().String()
	case isRelative:
		column.Note = "add " + difference.String()
	case slices.Contains(op.Generated, name):
		column.Note = "a new UUID"
	case isKnown && after.isNull() && !values.before[name].isNull():
		column.Note = "cleared"
	case isKnown:
		column.Shared = sharedEnds(column.Before, column.After)
	}
	return column
}

// awaitedValue says where a value that is not known will come from. It is "" if the operation gives none.
func awaitedValue(op *operation, column string) string {
	_, isRelative := op.Add[column]
	switch {
	case slices.Contains(op.SetToNow, column):
		return "(the time of apply)"
	case op.FromStep[column] != "":
		return "(the key of the new row of step " + op.FromStep[column] + ")"
	case isRelative:
		return "(no result, since that is no number)"
	case op.Kind == opInsert && slices.Contains(op.PrimaryKey.columns(), column):
		return "(given by the database)"
	}
	return ""
}

// withOldValueHidden also drops all that would give it away.
func (c valueView) withOldValueHidden(op *operation) valueView {
	if c.Before == "" {
		return valueView{Name: c.Name}
	}
	if _, isRelative := op.Add[c.Name]; isRelative {
		return valueView{Name: c.Name, Before: hiddenValue, After: "(the result)", Note: c.Note}
	}
	return valueView{Name: c.Name, Before: hiddenValue, After: c.After}
}

func sharedEnds(before, after string) [2]int {
	const worthMarking = 12
	a, b := []rune(before), []rune(after)
	shorter := min(len(a), len(b))
	start, end := 0, 0
	for start < shorter && a[start] == b[start] {
		start++
	}
	for start+end < shorter && a[len(a)-1-end] == b[len(b)-1-end] {
		end++
	}
	if start+end < worthMarking {
		return [2]int{}
	}
	return [2]int{start, end}
}

func (v *viewer) versionColumn(op *operation, move *versionMove) valueView {
	column := valueView{Name: move.Column, Before: move.Before.String(), After: move.After}
	if op.AnyVersion {
		column.Before = "(any version)"
	}
	return column
}

// notes say what holds for all of a step's rows.
func (v *viewer) notes(first int, operations []operation) (notes []string) {
	op := &operations[0]
	isRelative := slices.ContainsFunc(operations, func(op operation) bool { return op.Add != nil })
	switch {
	case v.change.plainUpdate() != nil:
		return nil
	case op.Kind == opInsert:
		notes = append(notes, "Any column without a value here gets the database's default.")
	case op.Kind == opDelete:
		notes = append(notes, "Only if it still holds these values, and no foreign key would carry it to other rows.")
	case isRelative:
		notes = append(notes, v.basisOfResults(first, len(operations)))
	}
	for _, column := range op.References {
		notes = append(notes, "Only if "+column+" still names a row in the proposer's scope.")
	}
	if step := v.configOf(op); step != nil && isRelative && !v.applied {
		notes = append(notes, limitNotes(step, op)...)
	}
	return notes
}

// basisOfResults says which old values the results of a step's differences were worked out from.
func (v *viewer) basisOfResults(first, rows int) string {
	const approved = "What is approved is the difference. "
	if _, known := v.computed[first]; known {
		return approved + "The old and new values are the true ones, from the receipt."
	}
	if v.applied {
		return approved + "The receipt has no values, so these are as proposed, and the true ones may differ."
	}
	for place := first; place < first+rows; place++ {
		if v.now.rowAt(place) != nil {
			return approved + "The result shown is today's, and apply works it out again."
		}
	}
	return approved + "The result shown is as of the proposal, and apply works it out again."
}

// limitNotes give the limits that apply holds a difference's result to.
func limitNotes(step *capability, op *operation) (notes []string) {
	for _, column := range sortedKeys(op.Add) {
		limits := step.NumericBounds[column]
		if !limits.Minimum.isNull() {
			notes = append(notes, fmt.Sprintf("Only if %s ends at %s or more.", column, limits.Minimum.text))
		}
		if !limits.Maximum.isNull() {
			notes = append(notes, fmt.Sprintf("Only if %s ends at %s or less.", column, limits.Maximum.text))
		}
		if _, guarded := step.TransitionGuards[column]; guarded {
			notes = append(notes, "Only if the transition guard of "+column+" allows the result.")
		}
	}
	for _, limit := range step.Operation.AggregateBounds {
		const note = "Only if %s (%s) adds up to %s or less."
		notes = append(notes, fmt.Sprintf(note, limit.Column, limit.Measure, limit.Maximum.text))
	}
	return notes
}

// totalOf adds a column up exactly, over the rows that write it. Null counts as nothing, and so does a row that is
// not there. A column that names a row or a version has no total.
func totalOf(column string, operations []operation, values []rowValuesPair) (total columnTotal, isNumeric bool) {
	op := &operations[0]
	identifying := slices.Concat(op.keyWithTenant().columns(), op.References, sortedKeys(op.FromStep))
	if slices.Contains(identifying, column) || column == op.Version.Column {
		return total, false
	}
	var before, after exactSum
	for _, row := range values {
		value, isWritten := row.after[column]
		if isWritten || op.Kind == opDelete {
			before.add(row.before[column])
			after.add(value)
		}
	}
	if before.spoilt || after.spoilt || before.terms+after.terms == 0 {
		return total, false
	}
	places := max(before.places, after.places)
	change := after.sum.plus(before.sum.negated())
	total = columnTotal{column, before.sum.format(places), after.sum.format(places), change.format(places)}
	if change.compare(decimal{}) > 0 {
		total.Change = "+" + total.Change
	}
	return total, true
}

type exactSum struct {
	sum    decimal
	terms  int
	places int  // the most that a term was written with
	spoilt bool // by a value that is no number
}

func (s *exactSum) add(value scalar) {
	if value.isNull() {
		return
	}
	number, isNumber := value.decimal()
	if !isNumber {
		s.spoilt = true
		return
	}
	s.sum = s.sum.plus(number)
	s.terms++
	if _, fraction, _ := strings.Cut(value.text, "."); allDigits(fraction) {
		s.places = max(s.places, len(fraction))
	}
}
