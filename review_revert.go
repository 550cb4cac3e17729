package main

import (
	"context"
	"maps"
	"slices"
)

// proposeRevert proposes to undo an applied proposal. The actor is its proposer.
func proposeRevert(
	ctx context.Context, cfg *config, store *ledger, original *proposal, actor string,
) (*proposal, error) {
	if original.State != stateApplied {
		return nil, errState.saying("%s is %s, and only an applied change can be reverted", original.ID, original.State)
	}
	c, err := stillTargets(cfg, &original.Change)
	if err != nil {
		return nil, err
	}
	if err := checkRevertible(cfg, c, original); err != nil {
		return nil, err
	}
	undo, err := undoing(c, original)
	if err != nil {
		return nil, err
	}
	if err := checkFirstRevert(store, &original.Change, original.ID, undo.operations, ""); err != nil {
		return nil, err
	}
	tools := newToolset(cfg, store)
	defer tools.close()
	who := proposerOf(&original.Change)
	who.values[principalValue] = who.value(principalValue) // which scopes go by
	who.principal = actor
	who.provider = "environment"
	reverting := newTool(c.afterItsChanges(), tools.pools[c.Source])
	call := &toolCall{tool: reverting, caller: new(caller), who: who, seen: proposerSeenByPolicies(&original.Change)}
	made, err := tools.propose(ctx, call, undo)
	if err != nil {
		return nil, err
	}
	return store.proposal(made.id)
}

// checkFirstRevert looks ahead at what checkNoRivalRevert will decide, and also refuses a second one that waits.
// undo are the operations of a revert of the proposal named original, and self is that revert if it exists.
func checkFirstRevert(store *ledger, like *changeSet, original string, undo []operation, self string) error {
	if original == "" || !slices.ContainsFunc(undo, isUnsafeToUndoTwice) {
		return nil
	}
	onSameRows := proposalFilter{
		tenant: like.Scope.TenantID,
		action: like.Action,
		object: (&change{Operations: undo}).objectID(),
	}
	for other, err := range store.eachProposal(onSameRows) {
		if err != nil {
			return err
		}
		written := other.mutated()
		isWaiting := other.State == statePending || other.State == stateApproved
		standsInTheWay := written == nil || *written || isWaiting && self == ""
		if other.Change.Evidence.Reverts == original && other.ID != self && standsInTheWay {
			return other.refusalOfAnotherRevert()
		}
	}
	return nil
}

// checkNotRevertedMeanwhile is checkFirstRevert for a proposal that is about to take effect.
func checkNotRevertedMeanwhile(store *ledger, p *proposal) error {
	return checkFirstRevert(store, &p.Change, p.Change.Evidence.Reverts, p.Change.Operations, p.ID)
}

// undoing is the draft that takes back an applied change, last operation first.
func undoing(c *capability, original *proposal) (draft, error) {
	was := &original.Change
	results := original.results()
	undo := draft{reverts: original.ID}
	if was.count(opDelete) > 0 {
		return undo, errState.saying("%s deleted a row, and a delete cannot be reverted", original.ID)
	}
	computed := map[int]computedValues{}
	for _, values := range results.Computed {
		computed[values.Operation] = values
	}
	keys := results.Keys
	for place, op := range was.Operations {
		if op.Kind == opInsert && len(keys) > 0 {
			op.PrimaryKey = op.PrimaryKey.withResult(keys[0])
			keys = keys[1:]
		}
		if !op.PrimaryKey.isWhole() {
			return undo, errState.saying("the ledger does not have the key of the row that %s inserted", original.ID).
				advising("Delete it by hand.")
		}
		written := maps.Collect(maps.All(op.Patch))
		for _, column := range op.replaced() {
			value, known := computed[place].After[column]
			if _, isPatched := op.Patch[column]; known && !isPatched {
				written[column] = value
			}
		}
		op.takeTrueOldValues(computed[place].Before)
		undo.operations = append(undo.operations, opposite(c.step(op.Step), &op, proposerOf(was)))
		undo.written = append(undo.written, written)
	}
	slices.Reverse(undo.operations)
	slices.Reverse(undo.written)
	return undo, nil
}

// opposite deletes an inserted row. For an update, it restores old values and subtracts what was added.
func opposite(step *capability, op *operation, who identity) operation {
	if op.Kind == opInsert {
		return step.newOperation(opDelete, op.PrimaryKey, who)
	}
	undo := step.newOperation(opUpdate, op.PrimaryKey, who)
	undo.reach = undo.apartFrom(op.assigned())
	undo.Patch = cells{}
	undo.RestoredForms = op.StoredForms
	replaced := op.replaced()
	for _, column := range op.assigned() {
		difference, isRelative := op.Add[column].decimal()
		switch {
		case slices.Contains(replaced, column):
			undo.Patch[column] = op.Before[column]
		case isRelative:
			put(&undo.Add, column, stringScalar(difference.negated().String()))
		default:
			undo.SetToNow = append(undo.SetToNow, column)
		}
	}
	return undo
}

// checkRevertible keeps a revert from a handler that may take it for the original action, and do that twice.
// Where approvals are signed, the original's must be, or its old values could have been made up.
func checkRevertible(cfg *config, c *capability, original *proposal) error {
	if cfg.Reviewers != nil && len(tallyApprovals(cfg, original, c.Approval).approvers) == 0 {
		return errNeedsSignature.saying("no approval of %s verifies today, so it cannot be reverted", original.ID).
			advising("Have the old values proposed through a tool.")
	}
	if executor := cfg.executorFor(c); executor.Type != executorSQL && !executor.AcceptsReverts {
		return errConfigChanged.because("the handler %s has not declared accepts_reverts", c.Executor).
			advising("Set it once the handler writes whatever patch it is given.")
	}
	return nil
}

// checkRevert makes sure that a revert, which no tool's arguments bound, undoes just what its original did.
func checkRevert(cfg *config, find func(id string) (*proposal, error), c *capability, change *changeSet) error {
	original, err := find(change.Evidence.Reverts)
	if err != nil {
		return err
	}
	was := &original.Change
	forged := errTampered.because("it does not restore what %s replaced", original.ID)
	isAlike := was.Action == change.Action && was.Source == change.Source && was.Scope.TenantID == change.Scope.TenantID
	if original.State != stateApplied || !isAlike {
		return forged
	}
	hasPolicies := cfg.Sources[c.Source].DatabaseScope != nil
	if hasPolicies && proposerSeenByPolicies(change) != proposerSeenByPolicies(was) {
		return errConfigChanged.because("row security would not see the revert as it saw %s", original.ID)
	}
	if _, err := stillTargets(cfg, was); err != nil {
		return err
	}
	undo, err := undoing(c, original)
	if err != nil || len(undo.operations) != len(change.Operations) {
		return forged
	}
	for i := range change.Operations {
		if !undoesAs(&change.Operations[i], &undo.operations[i], undo.written[i]) {
			return forged
		}
	}
	return checkRevertible(cfg, c, original)
}

// undoesAs reports whether an operation is the expected one, on a row that holds what the original wrote.
func undoesAs(op, expected *operation, written cells) bool {
	for column, value := range written {
		if !sameMeaning(value, op.Before[column]) {
			return false
		}
	}
	effect := func(op *operation) jsonValue {
		patch := maps.Collect(maps.All(op.requested())) // never nil
		return toJSON([]any{op.Kind, op.Step, op.rowTarget, patch, op.Add, op.SetToNow, op.FromStep})
	}
	return sameJSON(effect(op), effect(expected))
}
