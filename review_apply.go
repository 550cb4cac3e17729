package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
)

// applier applies approved proposals. It keeps its connections between them.
type applier struct {
	cfg      *config
	store    *ledger
	runner   string
	dryRun   bool
	retry    bool   // may send a handler a request whose outcome is unknown again
	receipts string // set by the benchmark, which keeps out of the real receipts table
	writers  *writerPool

	signedOnly bool  // refuses an approval that is neither signed nor the policy's
	fence      int64 // the number of a worker's lease
}

// writerPool lends so many connections to each source.
type writerPool struct {
	size     int
	mu       sync.Mutex
	bySource map[string]*writers
}

func (a *applier) writersFor(source, engine string) (*writers, error) {
	if a.writers == nil {
		a.writers = &writerPool{size: 1}
	}
	pool := a.writers
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if pool.bySource[source] == nil {
		at, err := writeAddress(a.cfg, source, engine)
		if err != nil {
			return nil, err
		}
		put(&pool.bySource, source, newWriters(at, timeoutOf(a.cfg.Sources[source].TimeoutMS), pool.size))
	}
	return pool.bySource[source], nil
}

func (a *applier) close() {
	for _, source := range cmp.Or(a.writers, new(writerPool)).bySource {
		source.close()
	}
	a.writers = nil
}

// applyOutcome is how an apply ended. It has a receipt, a fault, or both.
type applyOutcome struct {
	status     string
	proposalID string
	receipt    *executionReceipt
	would      string // what a dry run found that a real apply would do
	fault      *fault
	code       string // a handler's fault, more exactly
	details    jsonText
	// settleable marks a lost COMMIT, which the receipt in the source can settle at once.
	settleable bool
}

// MarshalJSON gives the receipt where there is one.
func (o applyOutcome) MarshalJSON() ([]byte, error) {
	if o.receipt != nil {
		return marshal(o.receipt), nil
	}
	report := struct {
		Status     string `json:"status"`
		ProposalID string `json:"proposal_id,omitempty"`
		Would      string `json:"would_be,omitempty"`
		Mutated    *bool  `json:"source_database_mutated"`
		ErrorCode  string `json:"safe_error_code,omitempty"`
		Error      *fault `json:"error,omitempty"`
	}{Status: o.status, ProposalID: o.proposalID, Would: o.would, Error: o.fault}
	if o.status != statusUnknown {
		report.Mutated = new(false)
	}
	if o.fault != nil {
		report.ErrorCode = cmp.Or(o.code, o.fault.code)
	}
	return marshal(report), nil
}

func notApplied(id string, err error) applyOutcome {
	if errors.Is(err, errOutcomeUnknown) {
		return applyOutcome{status: statusUnknown, proposalID: id, fault: asFault(err)}
	}
	return applyOutcome{status: statusNotApplied, proposalID: id, fault: asFault(err)}
}

// errRaced means that another apply moved the proposal while this one was at the source.
var errRaced = errState.saying("another apply is at work on this proposal").advising("Run the same apply again.")

// applyProposal applies a proposal once, however often it is called.
func (a *applier) applyProposal(ctx context.Context, id string) applyOutcome {
	p, err := a.store.proposal(id)
	if err != nil {
		return notApplied(id, err)
	}
	return a.applyLoaded(ctx, p)
}

func (a *applier) applyLoaded(ctx context.Context, p *proposal) applyOutcome {
	id, lostCommit := p.ID, false
	for attempt := 1; ; attempt++ {
		outcome := a.attempt(ctx, p)
		lostCommit = lostCommit || outcome.settleable
		// A second attempt settles a lost COMMIT through its receipt, and sees what a rival did.
		if outcome.fault == errRaced && attempt < 5 || outcome.settleable && attempt == 1 {
			var err error
			p, err = a.store.proposal(id)
			if err != nil && outcome.settleable {
				return outcome
			}
			if err != nil {
				return notApplied(id, err)
			}
			continue
		}
		if outcome.status != statusNotApplied || a.dryRun {
			return outcome
		}
		onlyAWord := lostCommit && p.State == stateApproved && p.wasResolved()
		if onlyAWord || p.State == stateUnknown && !a.settled(id) {
			const cause = "an earlier apply may have written it, and this one could not settle it: %v"
			return notApplied(id, errOutcomeUnknown.because(cause, outcome.fault))
		}
		return outcome
	}
}

func (a *applier) settled(id string) bool {
	p, err := a.store.proposal(id)
	return err == nil && p.State != stateUnknown
}

func (a *applier) attempt(ctx context.Context, p *proposal) applyOutcome {
	if outcome, answered := a.mendLateWrite(ctx, p); answered {
		return outcome
	}
	if outcome, ended := a.recordedOutcome(p); ended {
		return outcome
	}
	capability, approvers, err := a.authorize(p, a.store.proposal)
	if err != nil {
		return notApplied(p.ID, err)
	} else if a.cfg.executorFor(capability).Type != executorSQL {
		return a.dispatch(ctx, p, capability, approvers)
	}
	// starts counts the applies that got as far as COMMIT. While it stands still, no rival can have written.
	starts, started := len(p.eventsOf(eventStarted)), false
	change := rowChangeOf(&p.Change, writeRulesFor(a.cfg, capability, &p.Change))
	change.inDoubt = p.State == stateUnknown
	change.beforeCommit = func() error {
		// A rejection that came in meanwhile fails this, and so rolls the change back. So does a lost lease.
		now, err := a.store.decideFrom(p, a.fence, func(d *decision) error {
			if err := checkInTime(a.cfg, &d.Change); err != nil {
				return err
			}
			return d.add(eventStarted, a.runner, eventPayload{})
		})
		if started = err == nil; started {
			p, starts = now, len(now.eventsOf(eventStarted))
		}
		return err
	}
	outcome := a.write(ctx, change)
	if late := checkInTime(a.cfg, &p.Change); outcome.would == statusApplied && late != nil {
		return notApplied(p.ID, late)
	}
	// Only an apply that holds the receipt finds that time is up, which proves that no earlier one has written.
	disproved := p.State == stateUnknown && outcome.fault != nil && outcome.fault.Is(errExpired)
	outcome.settleable = outcome.status == statusUnknown
	if outcome.receipt == nil && !started && !disproved {
		return outcome
	}
	return a.finish(p, outcome, starts)
}

func rowChangeOf(c *changeSet, rules writeRules) rowChange {
	return rowChange{job: c.job("", jobLease{}), before: c.Before, hashed: sortedKeys(c.Before), writeRules: rules,
		restoredForms: c.Evidence.RestoredForms}
}

func writeRulesFor(cfg *config, c *capability, change *changeSet) writeRules {
	return writeRules{c.advancesVersion(), cfg.referenceRules(c, proposerOf(change))}
}

// authorize is the one gate before any executor. find gives the proposal that a revert undoes.
func (a *applier) authorize(p *proposal, find func(id string) (*proposal, error)) (*capability, []approver, error) {
	approvers, err := checkApproved(a.cfg, p)
	if err != nil {
		return nil, nil, err
	} else if a.signedOnly && !slices.ContainsFunc(approvers, func(by approver) bool { return by.Identity == identitySigned || by.ByPolicy }) {
		return nil, nil, errUnsigned
	}
	c, err := stillAllows(a.cfg, &p.Change)
	if err == nil && p.Change.Evidence.Reverts != "" {
		err = checkRevert(a.cfg, find, c, &p.Change)
	}
	return c, approvers, err
}

// recordedOutcome answers from the ledger for a proposal whose apply has ended.
func (a *applier) recordedOutcome(p *proposal) (outcome applyOutcome, ended bool) {
	receipts := p.receipts()
	if len(receipts) == 0 {
		return outcome, false
	}
	last := receipts[len(receipts)-1]
	outcome = applyOutcome{status: last.Status, proposalID: p.ID, receipt: last}
	if p.State == stateApplied {
		again := executionReceipt{Status: statusAlreadyApplied, PreviousVersion: last.PreviousVersion, NewVersion: last.NewVersion}
		outcome.status, outcome.receipt = statusAlreadyApplied, again.sealed(receiptJob(p), a.runner)
	} else {
		outcome.fault = receiptFault(last)
	}
	return a.reported(outcome), true
}

// These are the verdicts on a change itself, which end its proposal.
var (
	conflictFaults = []*fault{errVersionConflict, errRowNotFound}
	refusalFaults  = []*fault{errRefusedValue, errValueMisfit, errReadBack, errManyRows, errNoReference}
)

// receiptFault is nil for a change that took effect. A handler or an operator may have chosen the code.
func receiptFault(receipt *executionReceipt) *fault {
	general := map[string]*fault{statusConflict: errVersionConflict, statusFailed: errHandlerFailed}[receipt.Status]
	if general == nil {
		return nil
	}
	for _, known := range slices.Concat(conflictFaults, refusalFaults) {
		if known.code == receipt.SafeErrorCode && known.exit == general.exit {
			return known
		}
	}
	return general.saying("the change ended as %s", receipt.Status).because("%s", receipt.SafeErrorCode)
}

// reported withholds the receipt from a dry run, which has none.
func (a *applier) reported(outcome applyOutcome) applyOutcome {
	if a.dryRun && outcome.receipt != nil {
		outcome.status, outcome.would, outcome.receipt = statusDryRun, outcome.status, nil
	}
	return outcome
}

// write runs the guarded write. Only a verdict on the change itself gets a receipt:
// any other fault says nothing about the change, and leaves its approval standing.
func (a *applier) write(ctx context.Context, change rowChange) applyOutcome {
	job := change.job
	source, err := a.writersFor(job.RunnerScope.SourceID, job.Engine)
	if err != nil {
		return notApplied(job.ProposalID, err)
	}
	change.dryRun, change.receipts = a.dryRun, cmp.Or(a.receipts, receiptsTableName)
	receipt, err := source.apply(ctx, change)
	outcome := applyOutcome{proposalID: job.ProposalID}
	switch {
	case isAny(err, conflictFaults...):
		receipt.Status = statusConflict
	case isAny(err, refusalFaults...):
		receipt.Status, receipt.NewVersion = statusFailed, scalar{}
	case err != nil:
		return notApplied(job.ProposalID, err)
	}
	if err != nil {
		outcome.fault = asFault(err)
		receipt.SafeErrorCode, receipt.RowsAffected, receipt.SourceDatabaseMutated = outcome.fault.code, 0, false
	}
	outcome.status, outcome.receipt = receipt.Status, receipt.sealed(job, a.runner)
	return a.reported(outcome)
}

// finish puts an outcome in the ledger. That a change was written is always
// recorded; that it was not, only if no rival has since got as far as COMMIT.
func (a *applier) finish(p *proposal, outcome applyOutcome, starts int) applyOutcome {
	if a.dryRun {
		return a.reported(outcome)
	}
	id, written := p.ID, outcome.receipt != nil && outcome.receipt.tookEffect()
	_, err := a.store.decideFrom(p, 0, func(d *decision) error {
		kind, payload := "writeback_"+outcome.status, eventPayload{Receipt: outcome.receipt, Details: outcome.details}
		if outcome.receipt == nil {
			payload.ErrorCode = cmp.Or(outcome.code, outcome.fault.code)
		}
		if written {
			return d.addWrite(a.runner, payload)
		}
		if len(d.eventsOf(eventStarted)) != starts || d.allows(kind) != nil {
			return errRaced
		}
		return d.add(kind, a.runner, payload)
	})
	switch {
	case err == nil || outcome.status == statusUnknown:
		return outcome
	case written:
		return notApplied(id, errOutcomeUnknown.saying("the change is in the database, but the ledger could not record that").because("%v", err))
	}
	return notApplied(id, err)
}
