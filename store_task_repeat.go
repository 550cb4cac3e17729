package main

import (
	"cmp"
	"slices"
)

// This file keeps a task's turn that is run again from making its change a second time. A version guards an update or
// a delete too, but nothing else guards an insert or a difference.

// earlierWork is a task's proposal that may yet be written, or has been.
type earlierWork struct {
	proposal
	repeatKey string
}

func (w *earlierWork) fields() []any {
	return []any{&w.ID, &w.State, &w.indexed.objectID, &w.indexed.evidenceID, &w.repeatKey, &w.changeText}
}

// insertForTask checks and inserts in one transaction, so that neither a second server of the task nor an approval
// can come in between. A refusal leaves the transaction sound.
func (l *ledger) insertForTask(tx querier, p *newProposal) (refusal, err error) {
	c := p.change
	if err := l.lockName(tx, "proposals of the task "+c.Evidence.Task); err != nil {
		return nil, err
	}
	mayOverlap := "% +% #%" // the object id of a change to several rows
	if len(c.Operations) > 1 {
		mayOverlap = "%"
	}
	earlier, err := selectRows(tx, (*earlierWork).fields, sqlEarlierWork,
		c.Evidence.Task, c.Action, c.Scope.ObjectID, mayOverlap, nowInstant())
	if err != nil {
		return nil, err
	}
	for i := range earlier {
		refusal = cmp.Or(refusal, earlier[i].checkNotRepeatedBy(c))
	}
	if refusal != nil {
		return refusal, nil
	}
	twin := slices.IndexFunc(earlier, func(w earlierWork) bool { return w.repeatKey == p.repeatKey })
	if twin >= 0 { // an insert would find it only for as long as nobody approves it
		p.id = earlier[twin].ID
		p.evidenceID = earlier[twin].indexed.evidenceID
	} else if err := p.insert(tx); err != nil {
		return nil, err
	}
	return nil, execute(tx, sqlLinkProposal, c.Evidence.Task, p.id)
}

// checkNotRepeatedBy lets a change stand beside a pending one if only one of the two can be applied: because they
// guard the same version, or because they name the same rows, so that the scheduler withdraws one.
func (w *earlierWork) checkNotRepeatedBy(c *changeSet) error {
	hasSameRows := w.indexed.objectID == c.Scope.ObjectID
	if w.State == statePending && (hasSameRows || slices.ContainsFunc(c.Operations, operation.stopsARepeat)) {
		return nil
	}
	if !hasSameRows {
		if decodeJSON(w.changeText, &w.Change) != nil {
			return errTampered.because("%s cannot be read", w.ID)
		}
		if !overlaps(&c.change, &w.Change.change) {
			return nil
		}
	}
	return errTaskRepeat.saying("this task has already proposed a change to that row with this tool: %s is %s",
		w.ID, w.State)
}

// overlaps reports whether each step has a row in common with the earlier change. A new row is known only by
// its values, which a model may word otherwise next time, so it counts only where no step has an existing row.
func overlaps(c, earlier *change) bool {
	type stepRow struct{ step, row string }
	rowOf := func(op operation) stepRow {
		if op.Kind == opInsert {
			return stepRow{op.Step, string(marshal(op.intent().Patch))}
		}
		return stepRow{op.Step, op.PrimaryKey.objectID()}
	}
	touched := map[stepRow]bool{}
	for _, op := range earlier.Operations {
		touched[rowOf(op)] = true
	}
	onlyInserts := c.count(opInsert) == len(c.Operations)
	for _, operations := range c.steps() {
		counts := onlyInserts || operations[0].Kind != opInsert
		if counts && !slices.ContainsFunc(operations, func(op operation) bool { return touched[rowOf(op)] }) {
			return false
		}
	}
	return true
}

const (
	sqlLinkProposal = `INSERT INTO task_proposals (task, proposal) VALUES (?, ?)`
	sqlEarlierWork  = `SELECT p.id, p.state, p.object_id, p.evidence_id, coalesce(p.repeat_key, ''), p.change_set
		FROM task_proposals link CROSS JOIN proposals p
		WHERE link.task = ? AND p.id = link.proposal AND p.action = ? AND (p.object_id = ? OR p.object_id LIKE ?)
		AND p.state || '' IN ('pending_review', 'approved', 'pending_worker', 'outcome_unknown', 'applied')
		AND NOT ` + isExpired
)
