package main

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"
)

// This file makes a proposal: it reads the rows, checks the operations against them, and records both.
// It writes nothing to the source.

// draft is a change as it is asked for.
type draft struct {
	operations []operation
	arguments  jsonValue
	cited      []evidenceItem
	// A revert names its original, and has for each operation the values that the original left in the row.
	reverts string
	written []cells
}

// proposer is one attempt to make a change set of a draft.
type proposer struct {
	*toolCall
	draft
	set   *toolset
	steps []*stepRead
	read  *evidence // nil until the database has answered
}

// stepRead is one step's operations, each with its row.
type stepRead struct {
	*tool
	first      int // the place of its first operation in the change
	operations []operation
	plan       *readPlan
	lookups    []*rowLookup // an insert's have no row
	fitter     valueFitter
	likenesses []likeness // of each witness's rows to its own
}

func (s *stepRead) kind() string { return s.operations[0].Kind }

func (b *toolset) propose(ctx context.Context, t *toolCall, d draft) (*newProposal, error) {
	for _, op := range d.operations {
		if err := t.step(op.Step).checkPatch(op.Patch, nil); err != nil {
			return nil, err
		}
	}
	ctx = t.bound(ctx)
	p := &proposer{toolCall: t, draft: d, set: b}
	change, err := p.makeChangeSet(ctx)
	if isAny(err, errValueMisfit, errColumnRequired) { // a column may have grown, or got a default, since it was read
		for _, step := range p.steps {
			step.reader.forget(step.plan)
		}
		if err := b.recordRead(p.read, nil, nil); err != nil {
			return nil, err
		}
		p = &proposer{toolCall: t, draft: d, set: b}
		change, err = p.makeChangeSet(ctx)
	}
	if err == nil && ctx.Err() != nil {
		err = errInterrupted
	}
	if err != nil {
		return nil, b.recordRead(p.read, nil, err)
	}
	p.noteProposal()
	made := sealProposal(change, p.read, t.Approval.ExpiresAfter)
	if d.reverts == "" && change.Mode == changeForReview { // a revert is a reviewer's, and nobody decides in shadow
		made.limit = b.pendingLimitOf(t.caller)
	}
	return made, b.recordRead(p.read, made, nil)
}

func (b *toolset) pendingLimitOf(by *caller) pendingLimit {
	var proposers []sightingSubject
	for _, t := range b.proposing {
		if call, err := t.calledBy(by); err == nil {
			proposers = append(proposers, proposerSubject(call.newEvidence(""), by.task))
		}
	}
	slices.Sort(proposers)
	return pendingLimit{b.cfg.Limits.mostPending(), slices.Compact(proposers)}
}

// makeChangeSet builds all of it but its id, its hash and the evidence that it cites.
func (p *proposer) makeChangeSet(ctx context.Context) (*changeSet, error) {
	p.operations = slices.Clone(p.operations) // the draft may be needed again
	stages := []func(context.Context) error{
		p.readRows, p.completeSteps, p.checkRowsDiffer, p.checkKeysLast, p.checkUnchanged, p.checkSteps,
	}
	for _, stage := range stages {
		if err := stage(ctx); err != nil {
			return nil, err
		}
	}
	change := p.set.cfg.changeSet(p.capability, p.who, p.operations)
	change.Evidence.ReferenceBindings = p.referenceBindings(p.who)
	change.Evidence.Items = p.cited
	change.Evidence.Rationale, change.Evidence.Arguments = p.withoutRationale(p.arguments)
	change.Evidence.Reverts = p.reverts
	change.Evidence.Task = p.caller.task
	change.Evidence.Claims = p.seen.claims
	if p.reverts != "" && p.policies != nil {
		change.Evidence.ActsFor = p.seen.principal
	}
	return change, nil
}

func (p *proposer) readRows(ctx context.Context) error {
	for first, operations := range (&change{Operations: p.operations}).steps() {
		part := p.parts[operations[0].Step]
		step := &stepRead{tool: part, first: first, operations: operations, fitter: valueFitter{pool: part.reader.pool}}
		if err := step.read(ctx, p.who); err != nil {
			return err
		}
		p.steps = append(p.steps, step)
		last := step.lookups[len(step.lookups)-1]
		switch {
		case p.findsOneRow():
			p.read = p.evidenceOfRow(last)
			return last.err
		case last.err == nil:
			continue
		case last.wasAnswered():
			p.read = p.newEvidence(p.fingerprint())
		}
		return step.naming(len(step.lookups)-1, last.err)
	}
	p.read = p.evidenceOfSteps()
	return nil
}

// read stops at the first row that it cannot have, and leaves the error in that lookup.
func (s *stepRead) read(ctx context.Context, who identity) (err error) {
	if s.kind() == opInsert {
		s.plan, err = s.reader.checkedPlan(ctx)
		s.lookups = slices.Repeat([]*rowLookup{{plan: s.plan}}, len(s.operations))
		return err
	}
	keys := make([]rowKey, len(s.operations))
	for i := range s.operations {
		keys[i] = s.operations[i].PrimaryKey
	}
	s.lookups = s.reader.readMany(ctx, keys, s.scopeFor(who))
	s.plan = s.lookups[0].plan
	return nil
}

// naming says which step or item a refusal is about.
func (s *stepRead) naming(item int, err error) error {
	if err == nil {
		return nil
	}
	refusal := asFault(err)
	switch {
	case s.isSet() && item != noRow:
		return refusal.saying("%s[%d]: %s", s.listArgument(), item, refusal.message)
	case s.stepName != "":
		return refusal.saying("%s: %s", s.stepName, refusal.message)
	}
	return err
}

func (p *proposer) fingerprint() string {
	var queries []string
	for _, step := range p.steps {
		queries = append(queries, step.plan.fingerprint)
	}
	return hashFields(queries...)
}

func (p *proposer) evidenceOfSteps() *evidence {
	read := p.newEvidence(p.fingerprint())
	var steps []stepRows[jsonText]
	for _, step := range p.steps {
		rows := []jsonText{}
		for _, lookup := range step.lookups {
			if lookup.row != nil {
				rows = append(rows, jsonText(appendVisible(nil, step.capability, lookup.row, math.MaxInt)))
			}
		}
		steps = append(steps, stepRows[jsonText]{step.stepName, rows})
		read.RowCount += len(rows)
	}
	read.Data = jsonText(marshal(steps))
	return read
}

func (p *proposer) completeSteps(ctx context.Context) error {
	for _, step := range p.steps {
		if len(step.operations) > 1 {
			step.fitter.probeTogether(ctx, step.plan.rowPlan, step.operations)
		}
		for i := range step.operations {
			if err := p.complete(ctx, step, i); err != nil {
				return step.naming(i, err)
			}
		}
	}
	return nil
}

// complete gives an operation its row's key and old values, and its new values as the table would store them.
func (p *proposer) complete(ctx context.Context, step *stepRead, item int) (err error) {
	op := &step.operations[item]
	lookup := step.lookups[item]
	p.takeKnownKeys(op)
	op.PrimaryKey = slices.Clone(op.PrimaryKey)
	if op.Kind != opInsert {
		for i, part := range op.PrimaryKey {
			op.PrimaryKey[i].Value = lookup.value(part.Column)
		}
		op.Before = lookup.plan.cells(lookup.row, step.guardsOf(op))
		op.Version = step.expectedVersion(op.Before)
	}
	if p.reverts != "" {
		changed := lookup.plan.differences(p.written[step.first+item], op.Before)
		if changed != nil {
			return errVersionConflict.saying("a revert would overwrite a later change").
				because("changed: %s", joinNames(changed)).
				advising("Revert the later change first. `countersign proposals list --object KEY` finds it, " +
					"if it was a proposal.")
		}
	}
	if op.Kind == opDelete {
		return nil
	}
	if err := p.fitValues(ctx, step, op, lookup); err != nil {
		return err
	}
	if op.Kind == opInsert {
		op.PrimaryKey = op.keyFromPatch()
		return step.reader.pool.checkInsert(ctx, lookup.plan.table, op, step.isChosen)
	}
	op.StoredForms, err = step.fitter.storedForms(ctx, lookup, op.replaced())
	return err
}

// takeKnownKeys leaves in FromStep only the keys that the database has yet to give.
func (p *proposer) takeKnownKeys(op *operation) {
	fromStep := op.FromStep
	if fromStep == nil {
		return
	}
	op.Patch = maps.Clone(op.Patch)
	op.FromStep = nil
	for column, name := range fromStep {
		key := p.keyOfStep(name, p.operations)
		if key.isNull() {
			put(&op.FromStep, column, name)
		} else {
			op.Patch[column] = key
		}
	}
}

func (p *proposer) fitValues(ctx context.Context, step *stepRead, op *operation, lookup *rowLookup) (err error) {
	asked := op.Patch
	if p.reverts != "" {
		op.Patch, err = step.fitter.fitRevert(ctx, lookup, op)
	} else {
		op.Patch, err = step.fitter.fitPatch(ctx, lookup, asked)
	}
	if err != nil {
		return err
	}
	for column, value := range asked {
		if op.Patch[column] != value {
			put(&op.Requested, column, value)
		}
	}
	return step.checkComputed(ctx, op, lookup)
}

// checkComputed tries the values that apply will work out, as they would be today.
func (s *stepRead) checkComputed(ctx context.Context, op *operation, lookup *rowLookup) error {
	for _, column := range op.SetToNow {
		if _, flaw := lookup.plan.column(column).timeOfApply(time.Now()); flaw != "" {
			return errValueMisfit.saying("%s must be %s", column, flaw)
		}
	}
	for _, column := range sortedKeys(op.Add) {
		sum, isNumber := addScalars(op.Before[column], op.Add[column])
		if !isNumber {
			return errPatchNotNumber.saying("%s holds no number to add to", column)
		}
		if _, err := s.fitter.fitPatch(ctx, lookup, cells{column: sum}); err != nil {
			return err
		}
	}
	return nil
}

// checkRowsDiffer goes by the keys as they are stored, since two spellings may name one row.
func (p *proposer) checkRowsDiffer(context.Context) error {
	if len(p.operations) == 1 {
		return nil
	}
	seen := map[sightingSubject]bool{}
	for _, step := range p.steps {
		for i, op := range step.operations {
			row := subjectOf(tableSubject(step.capability, 0), op.PrimaryKey.values()...)
			if op.PrimaryKey.isWhole() && seen[row] {
				return step.naming(i, errRowRepeated)
			}
			seen[row] = true
		}
	}
	return nil
}

// checkKeysLast refuses a change whose row apply could not read back, since only a value of target.where that the
// change replaces tells it from another with its key.
func (p *proposer) checkKeysLast(ctx context.Context) error {
	for _, step := range p.steps {
		first := step.operations[0]
		lasting := first.reach
		for _, op := range p.operations {
			if len(lasting.Where) > 0 && op.Kind == opUpdate && op.isOn(first.Schema, first.Table) {
				lasting = lasting.apartFrom(op.assigned())
			}
		}
		if len(lasting.Where) == len(first.Where) || !first.PrimaryKey.isWhole() {
			continue
		}
		err := step.findWithin(ctx, lasting, step.scopeFor(p.who))
		if isAny(err, errKeyAmbiguous) {
			err = errKeyAmbiguous.saying("this change takes a row out of target.where, where another has its key; " +
				"the operator must key this tool on the table's real primary key")
		}
		if err != nil {
			return step.naming(noRow, err)
		}
	}
	return nil
}

// findWithin looks the step's keys up in another reach than its own.
func (s *stepRead) findWithin(ctx context.Context, within reach, scope rowKey) error {
	return s.reader.pool.with(ctx, func(l *link) error {
		plan, err := l.planWithin(ctx, s.Target.Schema, s.Target.Table, s.plan.scopeNames(), nil, within)
		if err != nil {
			return err
		}
		scopes := make([][]scalar, len(s.operations))
		for i, op := range s.operations {
			scopes[i] = s.lookups[i].scope
			if op.Kind == opInsert {
				scopes[i], err = plan.fitScope(op.PrimaryKey.values(), scope.values())
			}
			if err != nil {
				return err
			}
		}
		_, err = l.selectEach(ctx, plan, scopes, "")
		return err
	})
}

// checkSteps holds each step to its limits, and to what the foreign keys on either side of it allow.
func (p *proposer) checkSteps(ctx context.Context) error {
	for _, step := range p.steps {
		if item, err := step.checkStep(step.operations); err != nil {
			return step.naming(item, err)
		}
		earlier := p.operations[:step.first]
		if item, err := step.reader.pool.checkNewParents(ctx, step.plan.path, step.operations, earlier); err != nil {
			return step.naming(item, err)
		}
		checked, err := step.reader.pool.checkRelations(ctx, step.plan.table, stepInChange{
			operations: step.operations,
			earlier:    earlier,
			later:      p.operations[step.first+len(step.operations):],
			rules:      step.referenceRules(p.who),
			bySQL:      p.set.cfg.executorFor(p.capability).Type == executorSQL,
		})
		if err != nil {
			return step.naming(noRow, err)
		}
		step.operations[0].References = checked
	}
	return nil
}
