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
	const mostAttempts = 5
	outcome := a.applyOnce(ctx, p)
	for attempt := 1; outcome.fault == errRaced && attempt < mostAttempts; attempt++ {
		now, err := a.store.proposal(p.ID) // to see what the rival did
		if err != nil {
			return notApplied(p.ID, err)
		}
		p = now
		outcome = a.applyOnce(ctx, now)
	}
	if outcome.status == statusNotApplied && !a.dryRun && p.State == stateUnknown && !a.settled(p.ID) {
		const cause = "an earlier apply may have written it, and this one could not settle it: %v"
		return notApplied(p.ID, errOutcomeUnknown.because(cause, outcome.fault))
	}
	return outcome
}

func (a *applier) settled(id string) bool {
	p, err := a.store.proposal(id)
	return err == nil && p.State != stateUnknown
}

func (a *applier) applyOnce(ctx context.Context, p *proposal) applyOutcome {
	if outcome, answered := a.mendLateWrite(ctx, p); answered {
		return outcome
	}
	if outcome, ended := a.recordedOutcome(p); ended {
		return outcome
	}
	capability, approvers, err := a.authorize(p, a.store.proposal)
	if err != nil {
		return notApplied(p.ID, err)
	}
	if a.cfg.executorFor(capability).Type != executorSQL {
		return a.dispatch(ctx, p, capability, approvers)
	}
	return a.applyBySQL(ctx, p, writeRulesFor(capability, proposerOf(&p.Change), approvers))
}

func (a *applier) applyBySQL(ctx context.Context, p *proposal, rules writeRules) applyOutcome {
	// starts counts the applies that got as far as COMMIT. While it stands still, no rival can have written.
	starts := len(p.eventsOf(eventStarted))
	started := false
	write := guardedWriteOf(&p.Change, rules)
	write.inDoubt = p.State == stateUnknown || p.State == stateIssued && p.eventsOf(eventPrepared) != nil
	write.beforeCreate = func() error { return a.checkNoReceiptIsMissed(p) }
	write.beforeCommit = func(results writeResults) error {
		// A rejection that came in meanwhile fails this, and so rolls the change back. So does a lost lease.
		now, err := a.store.decideFrom(p, a.fence, func(d *decision) error {
			if err := checkInTime(a.cfg, &d.Change); err != nil {
				return err
			}
			return d.add(eventStarted, a.runner, eventPayload{Results: results.worthKeeping()})
		})
		if err != nil {
			return err
		}
		p = now
		starts = len(now.eventsOf(eventStarted))
		started = true
		return nil
	}
	outcome := a.writeSettled(ctx, write)
	if late := checkInTime(a.cfg, &p.Change); outcome.would == statusApplied && late != nil {
		return notApplied(p.ID, late)
	}
	disproved := p.State == stateUnknown && outcome.ranOutOfTime()
	if outcome.receipt == nil && !started && !disproved {
		return outcome
	}
	return a.finish(p, outcome, starts)
}

// checkNoReceiptIsMissed keeps one change from making a new, empty receipts table while another is in doubt
// that only the old table could keep from being written again.
func (a *applier) checkNoReceiptIsMissed(p *proposal) error {
	for other, err := range a.store.eachProposal(proposalFilter{state: string(stateUnknown)}) {
		if err != nil {
			return err
		}
		c, ours := &other.Change, &p.Change
		if other.ID == p.ID || c.Source != ours.Source || !c.couldBeMadeTwice() {
			continue
		}
		if a.cfg.writesBySQL(c.Writeback.Executor) && c.Operations[0].Schema == ours.Operations[0].Schema {
			return errNoReceipts.because("there is none, and a new one would say that %s was never written", other.ID).
				advising("Restore the table, or record that outcome with `countersign proposals resolve %s`.", other.ID)
		}
	}
	return nil
}

// ranOutOfTime is found only by an apply that holds the receipt, which proves that no earlier one has written.
func (o applyOutcome) ranOutOfTime() bool { return o.fault != nil && o.fault.Is(errExpired) }

func guardedWriteOf(c *changeSet, rules writeRules) guardedWrite {
	return guardedWrite{change: c.change, job: c.job("", jobLease{}), rules: rules, proposer: proposerSeenByPolicies(c)}
}

func writeRulesFor(c *capability, who identity, approvers []approver) writeRules {
	var policyBounds map[string]bounds
	if slices.ContainsFunc(approvers, func(by approver) bool { return by.ByPolicy }) {
		for column, limits := range c.Approval.Policy.Columns {
			put(&policyBounds, column, limits.bounds)
		}
	}
	rules := writeRules{}
	for _, step := range c.steps() {
		rules[step.stepName] = stepRules{
			Advance:      step.advancesVersion(),
			References:   step.referenceRules(who),
			Limits:       step.valueLimits,
			Totals:       step.Operation.AggregateBounds,
			PolicyBounds: policyBounds,
		}
	}
	return rules
}

// authorize is the one gate before any executor. find gives the proposal that a revert undoes.
func (a *applier) authorize(p *proposal, find func(id string) (*proposal, error)) (*capability, []approver, error) {
	approvers, err := checkApproved(a.cfg, p)
	if err != nil {
		return nil, nil, err
	}
	isVouchedFor := func(by approver) bool { return by.Identity == identitySigned || by.ByPolicy }
	if a.signedOnly && !slices.ContainsFunc(approvers, isVouchedFor) {
		return nil, nil, errUnsigned
	}
	c, err := stillAllows(a.cfg, &p.Change)
	if err == nil && p.Change.Evidence.Reverts != "" {
		err = checkRevert(a.cfg, find, c, &p.Change)
	}
	if err == nil && a.store != nil { // a runner has no ledger, and its control plane has asked
		err = checkNotRevertedMeanwhile(a.store, p)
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
	if p.State != stateApplied {
		outcome.fault = receiptFault(last)
		return a.reported(outcome), true
	}
	again := executionReceipt{
		Status:          statusAlreadyApplied,
		PreviousVersion: last.PreviousVersion,
		NewVersion:      last.NewVersion,
		writeResults:    p.results(),
	}
	outcome.status = statusAlreadyApplied
	outcome.receipt = again.sealed(receiptJob(p), a.runner)
	return a.reported(outcome), true
}

// These are the verdicts on a change itself, which end its proposal.
var (
	conflictFaults = []*fault{errVersionConflict, errRowNotFound, errWouldCascade}
	refusalFaults  = []*fault{errRefusedValue, errValueMisfit, errReadBack, errManyRows, errNoReference}
)

// receiptFault is nil for a change that took effect. A handler or an operator may have chosen the code.
func receiptFault(receipt *executionReceipt) *fault {
	var general *fault
	switch receipt.Status {
	case statusConflict:
		general = errVersionConflict
	case statusFailed:
		general = errHandlerFailed
	default:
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
		outcome.would = outcome.status
		outcome.status = statusDryRun
		outcome.receipt = nil
	}
	return outcome
}

// write runs the guarded write. Only a verdict on the change itself gets a receipt:
// any other fault says nothing about the change, and leaves its approval standing.
func (a *applier) write(ctx context.Context, change guardedWrite) applyOutcome {
	job := change.job
	source, err := a.writersFor(job.RunnerScope.SourceID, job.Engine)
	if err != nil {
		return notApplied(job.ProposalID, err)
	}
	change.dryRun = a.dryRun
	change.receipts = cmp.Or(a.receipts, receiptsTableName)
	receipt, err := source.apply(ctx, change)
	outcome := applyOutcome{proposalID: job.ProposalID}
	switch {
	case isAny(err, conflictFaults...):
		receipt.Status = statusConflict
	case isAny(err, refusalFaults...):
		receipt.Status = statusFailed
		receipt.NewVersion = scalar{}
	case err != nil:
		return notApplied(job.ProposalID, err)
	}
	if err != nil {
		outcome.fault = asFault(err)
		receipt.SafeErrorCode = outcome.fault.code
		receipt.RowsAffected = 0
		receipt.SourceDatabaseMutated = false
		receipt.writeResults = writeResults{} // a COMMIT that was refused leaves no row with those keys
	}
	outcome.status = receipt.Status
	outcome.receipt = receipt.sealed(job, a.runner)
	return a.reported(outcome)
}

// writeSettled settles a lost COMMIT at once. The same write again either finds its receipt, or makes the change.
func (a *applier) writeSettled(ctx context.Context, change guardedWrite) applyOutcome {
	outcome := a.write(ctx, change)
	if outcome.status != statusUnknown {
		return outcome
	}
	change.inDoubt = true
	if again := a.write(ctx, change); again.receipt != nil || again.ranOutOfTime() {
		return again
	}
	return outcome
}

// finish puts an outcome in the ledger. That a change was written is always
// recorded; that it was not, only if no rival has since got as far as COMMIT.
func (a *applier) finish(p *proposal, outcome applyOutcome, starts int) applyOutcome {
	if a.dryRun {
		return a.reported(outcome)
	}
	written := outcome.receipt != nil && outcome.receipt.tookEffect()
	_, err := a.store.decideFrom(p, 0, func(d *decision) error {
		if written && outcome.receipt.Attempt != "" && outcome.receipt.isEmpty() {
			outcome.receipt = d.withResults(*outcome.receipt).sealed(receiptJob(d.proposal), a.runner)
		}
		kind := "writeback_" + outcome.status
		payload := eventPayload{Receipt: outcome.receipt, Details: outcome.details}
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
		unrecorded := errOutcomeUnknown.saying("the change is in the database, but the ledger could not record that")
		return notApplied(p.ID, unrecorded.because("%v", err))
	}
	return notApplied(p.ID, err)
}
