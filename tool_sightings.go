package main

import (
	"context"
	"slices"
	"strings"
)

// This file keeps an agent from overwriting a change that was made after it read the row.

// subjectFor covers the caller and some names.
func (t *toolCall) subjectFor(names ...string) sightingSubject {
	parts := make([]scalar, 0, 8)
	for _, name := range append([]string{t.who.tenant, t.who.principal, t.caller.task}, names...) {
		parts = append(parts, stringScalar(name))
	}
	return subjectOf(0, parts...)
}

// tableSubject is the same for all that name one table, however they spell it.
func tableSubject(c *capability, parent sightingSubject, within ...string) sightingSubject {
	for _, name := range within {
		parent = subjectOf(parent, stringScalar(name))
	}
	table := c.neighbours[0].Target
	return subjectOf(parent, stringScalar(table.Schema), stringScalar(table.Table))
}

// sightingPlace is where one caller's sightings through one witness are kept.
type sightingPlace struct {
	*capability
	ofTool, ofTable sightingSubject
}

// reachNames tell apart the rows that may have one key. They take in the caller's value of a scope column only if
// every proposal on the table has that value too, and so can find the sighting.
func (t *toolCall) reachNames(c *capability) []string {
	names := []string{c.reachName}
	for _, column := range sortedKeys(c.Target.Scope) {
		name := c.Target.Scope[column]
		lacksIt := func(other *capability) bool { return other.proposes() && other.Target.Scope[column] != name }
		if slices.ContainsFunc(c.neighbours, (*capability).proposes) && !slices.ContainsFunc(c.neighbours, lacksIt) {
			names = append(names, t.who.value(name).text)
		}
	}
	return names
}

// placeOf is one for all the tools that find a row of a table by one key and within one reach, so that a proposal
// asks once for them all.
func (t *toolCall) placeOf(c *capability) sightingPlace {
	if c.findsOneRow() {
		ofKey := t.subjectFor(append([]string{"", c.neighbours[0].Source}, c.Target.PrimaryKey...)...)
		return sightingPlace{capability: c, ofTable: tableSubject(c, ofKey, t.reachNames(c)...)}
	}
	ofTool := t.subjectFor(c.Name, c.Source)
	return sightingPlace{c, ofTool, tableSubject(c, ofTool, t.reachNames(c)...)}
}

// of takes the names by which the row knows the key.
func (at sightingPlace) of(row rowValues, keyNames []string) sightedRow {
	key := make([]scalar, 0, 4)
	for _, column := range keyNames {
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
		at := place.of(row.key, through.Target.PrimaryKey)
		read.subject = at.subject
		text = append(appendJSONString(append(text, ','), at.row.rowName()), ':')
		separator := byte('{')
		for _, column := range through.watched {
			text = append(appendJSONString(append(text, separator), through.database.spelling(column)), ':')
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
	p.read.subject = p.subjectFor(p.Name, p.Source)
	if p.findsOneRow() {
		p.read.subject = p.placeOf(p.capability).of(p.steps[0].lookups[0].value, p.Target.PrimaryKey).subject
	}
}

// likeness says whether the rows that two tools find under one key are one row.
type likeness int

const (
	sameRow likeness = iota
	perhapsSameRow
	otherRow
)

// likenessOf compares a witness with a tool on the table that it is a witness for.
func likenessOf(w witness, c *capability, who identity, t *table) likeness {
	own, theirs := c.confinement(who), w.tools[0].confinement(who)
	if w.names != nil { // a view may have another name for the tenant column
		delete(own, c.database.spelling(c.Target.ownTenantKey()))
		delete(theirs, c.database.spelling(w.tools[0].Target.ownTenantKey()))
	}
	shared, isApart := cells{}, false
	for name, value := range own {
		other, isHeld := theirs[name]
		isKnown := !strings.HasPrefix(value.text, unknownMark) && !strings.HasPrefix(other.text, unknownMark)
		switch {
		case !isHeld:
		case value == other || isKnown && t.column(name) != nil && t.column(name).sameKey(value, other):
			shared[name] = value
		case isKnown:
			isApart = true
		}
	}
	// The wider of two tools finds the other's row, or fails. Only a search can show a row's twin in its place.
	isNested := len(shared) == len(own) || len(shared) == len(theirs) && !w.tools[0].searches()
	switch {
	case isNested || t.isUniqueBy(slices.Concat(w.key, sortedKeys(shared))...):
		return sameRow
	case isApart && !t.isView: // a view does not say which of its keys are unique
		return otherRow
	}
	return perhapsSameRow
}

// changedRow has columns that a change relies on, and that no longer hold what the caller last saw.
type changedRow struct {
	step    *stepRead
	item    int
	places  []sightedRow // of each of the step's witnesses
	columns map[string]seenValue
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
		shown[i] = shownRow{row.step.stepName, row.item, row.visible(limit, i < mostShownWhole)}
	}
	if r.rows[0].step.findsOneRow() {
		return shown[0].Row
	}
	return jsonText(marshal(shown))
}

const mostShownWhole = 50

// visible gives the whole row, or else its key and the columns that a proposal may rely on.
func (r changedRow) visible(limit int, isWhole bool) jsonText {
	c := r.step.capability
	whole := appendVisible(nil, c, c.labelledRow(r.lookup().row), limit)
	if isWhole {
		return jsonText(whole)
	}
	row, _ := parseStored(string(whole))
	row.items = slices.DeleteFunc(row.items, func(column jsonValue) bool {
		return !slices.Contains(c.watched, column.name) && !slices.Contains(c.Target.PrimaryKey, column.name)
	})
	return jsonText(row.appendTo(nil, false))
}

// thatFit gives as many rows as a result has room for, once their long cells are cut.
func thatFit(rows []changedRow) []changedRow {
	const shortCell, aroundRow = 64, 32
	room := maxResultBytes - 16<<10 // the rest is for the message
	for i, row := range rows {
		room -= len(row.visible(shortCell, i < mostShownWhole)) + len(row.step.stepName) + aroundRow
		if room < 0 && i > 0 {
			return rows[:i]
		}
	}
	return rows
}

// checkUnchanged refuses values that were worked out from what the rows no longer hold. The refusal
// shows those rows, and so counts as a read of them.
func (p *proposer) checkUnchanged(context.Context) error {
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
	shown := thatFit(changed)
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
		refusal = refusal.saying("%s. These are the first %d; the next try shows more", refusal.message, len(shown))
	}
	return &refusalWithRows{refusal, shown, p.read.ID}
}

func (p *proposer) changedSinceSeen(step *stepRead) (changed []changedRow, err error) {
	overwritten := step.overwritten(sortedKeys(step.Patch))
	if len(overwritten) == 0 {
		return nil, nil
	}
	rows := make([]changedRow, len(step.operations))
	var wanted []soughtRow
	for _, w := range step.witnesses {
		step.likenesses = append(step.likenesses, likenessOf(w, step.capability, p.who, step.plan.table))
		var columns []string
		for _, name := range overwritten {
			if slices.Contains(w.watched, w.nameFor(name)) {
				columns = append(columns, w.nameFor(name))
			}
		}
		place := p.placeOf(w.tools[0])
		for i, lookup := range step.lookups {
			at := place.of(lookup.value, w.key)
			rows[i].places = append(rows[i].places, at)
			if columns != nil {
				wanted = append(wanted, soughtRow{at, columns})
			}
		}
	}
	sightings, err := p.set.store.lastSightings(wanted)
	if len(sightings) == 0 || err != nil {
		return nil, err
	}
	var assigned []string
	for i, row := range rows {
		row.step, row.item = step, i
		own := step.operations[i].assigned() // an item may leave some out
		if i == 0 || !slices.Equal(own, assigned) {
			assigned = own
			overwritten = step.overwritten(own)
		}
		for _, name := range overwritten {
			seen := row.lastSeen(sightings, name)
			if seen.at != "" && !row.stillHolds(name, seen) {
				put(&row.columns, name, seen)
			}
		}
		if row.columns != nil {
			changed = append(changed, row)
		}
	}
	return changed, nil
}

func (r changedRow) stillHolds(column string, seen seenValue) bool {
	now := r.lookup().value(column)
	return seen.value == sightedForm(now) || r.lookup().plan.column(column).same(seen.value, now)
}

// lastSeen has no time if none of the row's sightings has the column. One that may be of another row can refuse a
// proposal, and never excuse it.
func (r changedRow) lastSeen(sightings map[sightedCell]seenValue, column string) (last seenValue) {
	for i, place := range r.places {
		seen := sightings[sightedCell{place.row, r.step.witnesses[i].nameFor(column)}]
		likeness := r.step.likenesses[i]
		counts := likeness == sameRow || likeness == perhapsSameRow && !r.stillHolds(column, seen)
		if counts && seen.at >= last.at {
			last = seen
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
		for i, place := range row.places {
			if row.step.likenesses[i] != sameRow {
				continue
			}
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
	through   witness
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
		for _, w := range rows[0].step.witnesses {
			for _, op := range made.Change.Operations {
				isMaker := func(c *capability) bool { return c.Name == made.Change.Action && c.stepName == op.Step }
				if op.Kind != opUpdate || !slices.ContainsFunc(w.tools, isMaker) {
					continue
				}
				key := op.PrimaryKey.cells()
				valueIn := func(column string) scalar { return key[column] }
				row := p.placeOf(w.tools[0]).of(valueIn, w.tools[0].Target.PrimaryKey).row
				own[row] = append(own[row], writtenOperation{op, w, made.UpdatedAt, made.State == stateApplied})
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
		name := op.through.nameFor(c.name)
		patched, isPatched := valueFor(op.Patch, name, c.engine)
		difference, isRelative := valueFor(op.Add, name, c.engine)
		isTimed := containsFold(op.SetToNow, name)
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
