package main

import (
	"context"
	"slices"
	"strings"
)

// This file keeps an agent from overwriting a change that was made after it read the row.

// toolSubject covers the caller and a tool.
func (t *toolCall) toolSubject(c *capability) sightingSubject {
	return subjectOf(0, stringScalar(t.who.tenant), stringScalar(t.who.principal), stringScalar(t.caller.task),
		stringScalar(c.Name), stringScalar(c.Source))
}

// tableSubject is the same for all that name one table, however they spell it.
func tableSubject(c *capability, parent sightingSubject) sightingSubject {
	table := c.neighbours[0].Target
	return subjectOf(parent, stringScalar(table.Schema), stringScalar(table.Table))
}

// sightingPlace is where one caller's sightings through one tool or step are kept.
type sightingPlace struct {
	*capability
	ofTool, ofTable sightingSubject
}

func (t *toolCall) placeOf(c *capability) sightingPlace {
	ofTool := t.toolSubject(c)
	return sightingPlace{c, ofTool, tableSubject(c, ofTool)}
}

func (at sightingPlace) of(row rowValues) sightedRow {
	key := make([]scalar, 0, 4)
	for _, column := range at.Target.PrimaryKey {
		key = append(key, row(column))
	}
	ofRow := subjectOf(at.ofTable, key...)
	if at.findsOneRow() {
		return sightedRow{subject: ofRow, row: ofRow}
	}
	return sightedRow{subject: at.ofTool, row: ofRow}
}

// noteSighting adds to a call's evidence what it shows of these rows, through the tool or one of its steps.
func (t *toolCall) noteSighting(read *evidence, through *capability, rows ...seenRow) {
	if len(through.watched) == 0 || len(rows) == 0 {
		return
	}
	place := t.placeOf(through)
	text := append(make([]byte, 0, 128*len(rows)), strings.TrimSuffix(read.sighted, "}")...)
	for _, row := range rows {
		at := place.of(row.key)
		read.subject = at.subject
		text = append(appendJSONString(append(text, ','), at.row.rowName()), ':')
		separator := byte('{')
		for _, column := range through.watched {
			text = append(appendJSONString(append(text, separator), column), ':')
			text = row.watched(column).appendTo(text)
			separator = ','
		}
		text = append(text, '}')
	}
	text[0] = '{'
	read.sighted = string(append(text, '}'))
}

// noteProposal lets the caller's own proposals be found again.
func (p *proposer) noteProposal() {
	p.read.subject = p.toolSubject(p.capability)
	if p.findsOneRow() {
		p.read.subject = p.placeOf(p.capability).of(p.steps[0].lookups[0].value).subject
	}
}

// changedRow has columns that a change relies on, and that no longer hold what the caller last saw.
type changedRow struct {
	step    *stepRead
	item    int
	places  []sightedRow // of each tool on its table
	columns map[string]seenValue
}

type seenValue struct {
	value scalar
	at    string
}

func (r changedRow) lookup() *rowLookup { return r.step.lookups[r.item] }

// refusalWithRows gives the model the rows beside a fault, which itself never holds a value.
type refusalWithRows struct {
	fault      *fault
	rows       []changedRow
	evidenceID string
}

func (r *refusalWithRows) Error() string { return r.fault.Error() }
func (r *refusalWithRows) Unwrap() error { return r.fault }

// visibleData is the one row of a tool that finds one, and otherwise a list that says which each is.
func (r *refusalWithRows) visibleData(limit int) jsonText {
	type shownRow struct {
		Step string   `json:"step,omitempty"`
		Item int      `json:"item"`
		Row  jsonText `json:"row"`
	}
	shown := make([]shownRow, len(r.rows))
	for i, row := range r.rows {
		visible := appendVisible(nil, row.step.capability, row.step.labelledRow(row.lookup().row), limit)
		shown[i] = shownRow{row.step.stepName, row.item, jsonText(visible)}
	}
	if r.rows[0].step.findsOneRow() {
		return shown[0].Row
	}
	return jsonText(marshal(shown))
}

// checkUnchanged refuses values that were worked out from what the rows no longer hold. The refusal
// shows those rows, and so counts as a read of them.
func (p *proposer) checkUnchanged(context.Context) error {
	const mostShown = 50
	if p.reverts != "" {
		return nil
	}
	var changed []changedRow
	for _, step := range p.steps {
		rows, err := p.changedSinceSeen(step)
		if err == nil {
			rows, err = p.withoutOwnWork(rows)
		}
		if err != nil {
			return err
		}
		changed = append(changed, rows...)
	}
	if changed == nil {
		return nil
	}
	shown := changed[:min(len(changed), mostShown)]
	var columns []string
	for _, row := range shown {
		columns = uniqueNames(columns, sortedKeys(row.columns))
		p.noteSighting(p.read, row.step.capability, row.lookup().seen())
	}
	const advice = "work out the change again from"
	refusal := errRowChanged.saying("%s changed after you read this row; %s the row as it is now",
		joinNames(columns), advice)
	if !p.findsOneRow() {
		refusal = errRowChanged.saying("%s changed in %s after you read them; %s the rows as they are now",
			joinNames(columns), plural(len(changed), "row"), advice)
	}
	if len(shown) < len(changed) {
		refusal = refusal.saying("%s. Here are the first %d; read the others again", refusal.message, len(shown))
	}
	return &refusalWithRows{refusal, shown, p.read.ID}
}

func (p *proposer) changedSinceSeen(step *stepRead) (changed []changedRow, err error) {
	if len(step.overwritten(sortedKeys(step.Patch))) == 0 {
		return nil, nil
	}
	rows := make([]changedRow, len(step.operations))
	var wanted []sightedRow
	for _, other := range step.neighbours {
		if len(other.watched) == 0 {
			continue
		}
		place := p.placeOf(other)
		for i, lookup := range step.lookups {
			at := place.of(lookup.value)
			rows[i].places = append(rows[i].places, at)
			wanted = append(wanted, at)
		}
	}
	sightings, err := p.set.store.lastSightings(wanted)
	if err != nil {
		return nil, err
	}
	for i, row := range rows {
		row.step, row.item = step, i
		for _, name := range step.overwritten(step.operations[i].assigned()) {
			column, now := row.lookup().plan.column(name), row.lookup().value(name)
			seen := lastSeen(sightings, row.places, column)
			if seen.at != "" && seen.value != sightedForm(now) && !column.same(seen.value, now) {
				put(&row.columns, name, seen)
			}
		}
		if row.columns != nil {
			changed = append(changed, row)
		}
	}
	return changed, nil
}

// lastSeen has no time if none of a row's sightings has the column.
func lastSeen(sightings map[sightingSubject]sighting, places []sightedRow, c *column) (last seenValue) {
	for _, place := range places {
		sighting := sightings[place.row]
		value, shown := valueFor(sighting.values, c.name, c.engine)
		if shown && sighting.at >= last.at {
			last = seenValue{value, sighting.at}
		}
	}
	return last
}

// withoutOwnWork drops the changes that the caller's own proposals account for. The rows are of one step.
func (p *proposer) withoutOwnWork(rows []changedRow) ([]changedRow, error) {
	if rows == nil {
		return nil, nil
	}
	own, err := p.ownOperations(rows)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		var onRow []writtenOperation
		for _, place := range row.places {
			onRow = append(onRow, own[place.row]...)
			delete(own, place.row) // two steps of a tool may share a place
		}
		slices.SortStableFunc(onRow, func(a, b writtenOperation) int { return strings.Compare(a.at, b.at) })
		for name, seen := range row.columns {
			if accountsFor(onRow, row.lookup().plan.column(name), seen, row.lookup().value(name)) {
				delete(row.columns, name)
			}
		}
	}
	return slices.DeleteFunc(rows, func(row changedRow) bool { return len(row.columns) == 0 }), nil
}

// writtenOperation is one that may have been made, at the latest by that time.
type writtenOperation struct {
	operation
	at        string
	isCertain bool // that it was made
}

// ownOperations gives the caller's updates since it saw any of the rows, by where a sighting of their row would be.
func (p *proposer) ownOperations(rows []changedRow) (map[sightingSubject][]writtenOperation, error) {
	since := nowInstant()
	var subjects []sightingSubject
	for _, row := range rows {
		for _, place := range row.places {
			subjects = append(subjects, place.subject)
		}
		for _, seen := range row.columns {
			since = min(since, seen.at)
		}
	}
	slices.Sort(subjects)
	written, err := p.set.store.writtenSince(slices.Compact(subjects), since)
	own := map[sightingSubject][]writtenOperation{}
	for _, made := range written {
		for _, other := range rows[0].step.neighbours {
			place := p.placeOf(other)
			for _, op := range made.Change.Operations {
				if other.Name != made.Change.Action || other.stepName != op.Step || op.Kind != opUpdate {
					continue
				}
				key := op.PrimaryKey.cells()
				row := place.of(func(column string) scalar { return key[column] }).row
				own[row] = append(own[row], writtenOperation{op, made.UpdatedAt, made.State == stateApplied})
			}
		}
	}
	return own, err
}

// accountsFor reports whether the operations, in turn, lead from the value that was seen to the present one.
// They may stop short of one that is in doubt, and of no other: a return to an earlier value is someone else's work.
func accountsFor(operations []writtenOperation, c *column, seen seenValue, now scalar) (isAccounted bool) {
	value := seen.value
	for _, op := range operations {
		patched, isPatched := valueFor(op.Patch, c.name, c.engine)
		difference, isRelative := valueFor(op.Add, c.name, c.engine)
		isTimed := containsFold(op.SetToNow, c.name)
		if op.at < seen.at || !isPatched && !isRelative && !isTimed {
			continue
		}
		if isPatched {
			value = patched
		}
		if isRelative {
			value, _ = addScalars(value, difference)
		}
		leadsToNow := isTimed || c.same(value, now)
		isAccounted = leadsToNow || isAccounted && !op.isCertain
	}
	return isAccounted
}
