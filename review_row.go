package main

import (
	"context"
	"time"
)

// rowStatus is how a proposal's row stands now. With no fault, it is as the proposer saw it.
type rowStatus struct{ fault *fault }

func (s rowStatus) stale() bool { return s.fault != nil && s.fault.exit == exitConflict }

func (s rowStatus) String() string {
	switch {
	case s.fault == nil:
		return "unchanged since it was proposed"
	case s.fault.Is(errRowNotFound):
		return "STALE: the row is gone, so apply would refuse"
	case s.stale():
		return "STALE, so apply would refuse; " + s.fault.detail
	}
	return "not checked: " + s.fault.Error()
}

// rowStatus looks with the read credential, and waits only briefly. It is advice: the check that counts is apply's, under a lock.
func (cfg *config) rowStatus(ctx context.Context, p *proposal) rowStatus {
	change := &p.Change
	source, known := cfg.Sources[change.Source.SourceID]
	if c := cfg.capability(change.Action); !known || c == nil {
		return rowStatus{errConfigMissing.saying("no config with its capability was given")}
	} else if c.Target.Schema != change.Source.Schema || c.Target.Table != change.Source.Table {
		return rowStatus{errConfigChanged}
	}
	source.TimeoutMS = int(min(timeoutOf(source.TimeoutMS), 2*time.Second).Milliseconds())
	pool := newReadPool(source, cfg.dir)
	defer pool.close()
	if err := pool.with(ctx, func(l *link) error { return l.compareRow(ctx, change) }); err != nil {
		return rowStatus{asFault(err)}
	}
	return rowStatus{}
}

// stillStands says why a proposal needs someone's attention: its outcome is unknown, or its row has changed.
func (cfg *config) stillStands(ctx context.Context, p *proposal) error {
	switch {
	case p.State == stateUnknown:
		return errOutcomeUnknown
	case p.State == stateConflict:
		return errVersionConflict
	case p.State == statePending || p.State == stateApproved:
		if status := cfg.rowStatus(ctx, p); status.fault != nil {
			return status.fault
		}
	}
	return nil
}

// revert proposes to restore the values that an applied proposal replaced. The actor is its proposer.
func (cfg *config) revert(ctx context.Context, store *ledger, original *proposal, actor string) (*proposal, error) {
	change := &original.Change
	if original.State != stateApplied {
		return nil, errState.saying("%s is %s, and only an applied change can be reverted", original.ID, original.State)
	}
	c, err := cfg.stillTargets(change)
	if err != nil {
		return nil, err
	} else if err := cfg.checkRevertible(c, original); err != nil {
		return nil, err
	}
	box := newToolbox(cfg, store)
	defer box.close()
	_, key := change.Source.PrimaryKey.split()
	t := box.toolFor(c, identity{change.Scope.TenantID, actor, "environment", change.Evidence.Bindings})
	made, err := box.propose(ctx, t, draft{key: key, patch: change.replaced(), undoes: change}, false)
	if err != nil {
		return nil, err
	}
	return store.proposal(made.id)
}

// checkRevertible keeps a revert from a handler that may take it for the original action, and do that twice.
// Where approvals are signed, the original's must be, or its old values could have been made up.
func (cfg *config) checkRevertible(c *capability, original *proposal) error {
	if t := cfg.tally(original, c.Approval); cfg.Reviewers != nil && len(t.approvers) == 0 {
		return errNeedsSignature.saying("no approval of %s verifies today, so it cannot be reverted", original.ID).advising("Have the old values proposed through a tool.")
	}
	if executor := cfg.executorFor(c); executor.Type != executorSQL && !executor.AcceptsReverts {
		return errConfigChanged.because("the handler %s has not declared accepts_reverts", c.Executor).advising("Set it once the handler writes whatever patch it is given.")
	}
	return nil
}

// checkRevert makes sure that a revert, which no tool's arguments bound, restores just what its original replaced.
func (cfg *config) checkRevert(find func(id string) (*proposal, error), c *capability, change *changeSet) error {
	original, err := find(change.Evidence.Reverts)
	if err != nil {
		return err
	}
	was := &original.Change
	if original.State != stateApplied || !sameJSON(toJSON([]any{was.Action, was.Source, was.Scope, was.replaced(), was.Patch}),
		toJSON([]any{change.Action, change.Source, change.Scope, change.requested(), change.replaced()})) {
		return errTampered.because("it does not restore what %s replaced", original.ID)
	}
	return cfg.checkRevertible(c, original)
}
