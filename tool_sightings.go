package main

import "slices"

// This file keeps an agent from overwriting a change that was made after it read the row.

// toolSubject covers the caller, and a tool on the table of the one that was called.
func (t *toolCall) toolSubject(c *capability) sightingSubject {
	var parts []scalar
	for _, text := range []string{t.who.tenant, t.who.principal, t.caller.task, c.Name, c.Source, c.Target.Schema, c.Target.Table} {
		parts = append(parts, stringScalar(text))
	}
	return subjectOf(0, parts...)
}

// sightedRow says where this caller's sightings of a row through some tool are kept.
func (t *toolCall) sightedRow(c *capability, ofTool sightingSubject, row rowValues) sightedRow {
	key := make([]scalar, 0, 4)
	for _, column := range c.Target.PrimaryKey {
		key = append(key, row(column))
	}
	ofRow := subjectOf(ofTool, key...)
	if c.searches() {
		return sightedRow{subject: ofTool, row: ofRow}
	}
	return sightedRow{subject: ofRow, row: ofRow}
}

// noteSighting adds to a call's evidence what the call shows of these rows.
func (t *toolCall) noteSighting(read *evidence, rows ...seenRow) {
	if len(t.watched) == 0 || len(rows) == 0 {
		return
	}
	ofTool := t.toolSubject(t.capability)
	text := make([]byte, 0, 128*len(rows))
	for _, row := range rows {
		at := t.sightedRow(t.capability, ofTool, row.key)
		read.subject = at.subject
		text = append(appendJSONString(append(text, ','), at.row.rowName()), ':')
		separator := byte('{')
		for _, column := range t.watched {
			text = append(appendJSONString(append(text, separator), column), ':')
			text = row.watched(column).appendTo(text)
			separator = ','
		}
		text = append(text, '}')
	}
	text[0] = '{'
	read.sighted = string(append(text, '}'))
}

// noteProposal lets the caller's own proposals to a row be found again.
func (t *toolCall) noteProposal(read *evidence, row rowValues) {
	read.subject = t.sightedRow(t.capability, t.toolSubject(t.capability), row).subject
}

// changedSinceSeen names the columns that a patch relies on, and that someone else has changed since the caller last saw them.
func (b *toolset) changedSinceSeen(t *toolCall, lookup *rowLookup, patch cells) (changed []string, err error) {
	var rows []sightedRow
	var own []sightingSubject
	for _, other := range t.neighbours {
		if len(other.watched) == 0 {
			continue
		}
		at := t.sightedRow(other, t.toolSubject(other), lookup.value)
		rows = append(rows, at)
		if other.proposes() {
			own = append(own, at.subject)
		}
	}
	sightings, err := b.store.lastSightings(rows)
	if err != nil {
		return nil, err
	}
	for _, name := range t.testedColumns(sortedKeys(patch)) {
		column, now := lookup.plan.column(name), lookup.value(name)
		seen, seenAt := lastSeen(sightings, column)
		if seenAt == "" || seen == sightedForm(now) || column.same(seen, now) {
			continue
		}
		patches, err := b.store.patchesWrittenSince(own, seenAt)
		if err != nil {
			return nil, err
		}
		isOwnWork := slices.ContainsFunc(patches, func(patch cells) bool {
			written, patched := valueFor(patch, column.name, column.engine)
			return patched && column.same(written, now)
		})
		if !isOwnWork {
			changed = append(changed, name)
		}
	}
	return changed, nil
}

// lastSeen returns no time if none of the sightings has the column.
func lastSeen(sightings []sighting, c *column) (value scalar, at string) {
	for _, s := range slices.Backward(sightings) {
		if value, shown := valueFor(s.values, c.name, c.engine); shown {
			return value, s.at
		}
	}
	return scalar{}, ""
}
