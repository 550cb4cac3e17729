package main

import "context"

// proposeRevert proposes to restore the values that an applied proposal replaced. The actor is its proposer.
func proposeRevert(ctx context.Context, cfg *config, store *ledger, original *proposal, actor string) (*proposal, error) {
	change := &original.Change
	if original.State != stateApplied {
		return nil, errState.saying("%s is %s, and only an applied change can be reverted", original.ID, original.State)
	}
	c, err := stillTargets(cfg, change)
	if err != nil {
		return nil, err
	} else if err := checkRevertible(cfg, c, original); err != nil {
		return nil, err
	}
	tools := newToolset(cfg, store)
	defer tools.close()
	who := proposerOf(change)
	who.principal, who.provider = actor, "environment"
	call := &toolCall{tool: tools.tools[c.Name], caller: new(caller), who: who}
	made, err := tools.propose(ctx, call, draft{key: change.Source.PrimaryKey.values(), patch: change.replaced(), undoes: change})
	if err != nil {
		return nil, err
	}
	return store.proposal(made.id)
}

// checkRevertible keeps a revert from a handler that may take it for the original action, and do that twice.
// Where approvals are signed, the original's must be, or its old values could have been made up.
func checkRevertible(cfg *config, c *capability, original *proposal) error {
	if t := tallyApprovals(cfg, original, c.Approval); cfg.Reviewers != nil && len(t.approvers) == 0 {
		return errNeedsSignature.saying("no approval of %s verifies today, so it cannot be reverted", original.ID).advising("Have the old values proposed through a tool.")
	}
	if executor := cfg.executorFor(c); executor.Type != executorSQL && !executor.AcceptsReverts {
		return errConfigChanged.because("the handler %s has not declared accepts_reverts", c.Executor).advising("Set it once the handler writes whatever patch it is given.")
	}
	return nil
}

// checkRevert makes sure that a revert, which no tool's arguments bound, restores just what its original replaced.
func checkRevert(cfg *config, find func(id string) (*proposal, error), c *capability, change *changeSet) error {
	original, err := find(change.Evidence.Reverts)
	if err != nil {
		return err
	}
	was := &original.Change
	if original.State != stateApplied || !sameJSON(toJSON([]any{was.Action, was.Source, was.Scope, was.replaced(), was.Patch}),
		toJSON([]any{change.Action, change.Source, change.Scope, change.requested(), change.replaced()})) {
		return errTampered.because("it does not restore what %s replaced", original.ID)
	}
	return checkRevertible(cfg, c, original)
}
