package main

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"
)

// dispatch hands a change to its handler. No transaction spans the two, so the
// intent is on the disk first, and of several racing applies only one gets to record it.
func (a *applier) dispatch(ctx context.Context, p *proposal, c *capability, approvers []approver) applyOutcome {
	if underWay(p) && !a.dryRun {
		return a.await(ctx, p)
	}
	wasUnknown := p.State == stateUnknown
	if wasUnknown && !a.retry {
		return notApplied(p.ID, errHandlerUnknown.because("an earlier call to the handler got no clear answer"))
	}
	h, err := openHandler(a.cfg.executorFor(c))
	if err != nil {
		return notApplied(p.ID, err)
	}
	request := newHandlerRequest(&p.Change, c, approvers, a.runner)
	if outcome, refused := a.lookBeforeCall(ctx, p, request); refused {
		return outcome
	}
	if err := a.checkSendable(ctx, p, c); err != nil {
		return notApplied(p.ID, err)
	}
	if a.dryRun {
		return applyOutcome{status: statusDryRun, proposalID: p.ID, would: "sent to the handler"}
	}
	starts := len(p.eventsOf(eventStarted))
	now, err := a.recordIntent(p, h)
	if errors.Is(err, errRaced) && len(now.eventsOf(eventStarted)) > starts {
		return a.await(ctx, now)
	}
	if err != nil {
		return notApplied(p.ID, err)
	}
	answer := h.call(ctx, request)
	return a.finish(now, a.outcomeOfCall(now, h, answer, wasUnknown), starts+1)
}

func (a *applier) checkSendable(ctx context.Context, p *proposal, c *capability) error {
	if err := a.checkParents(ctx, c, p); err != nil {
		return err
	}
	if err := a.checkRelations(ctx, c, &p.Change); err != nil {
		return err
	}
	err := checkInTime(a.cfg, &p.Change)
	if err != nil && p.State == stateUnknown {
		return errOutcomeUnknown.because("it has expired, so it cannot be sent again").
			advising("Find out what happened, and record it with `countersign proposals resolve ID`.")
	}
	return err
}

// recordIntent fails with errRaced if the proposal has moved since it was loaded.
func (a *applier) recordIntent(p *proposal, h *handler) (*proposal, error) {
	host, _ := os.Hostname()
	until := time.Now().Add(timeoutOf(h.TimeoutMS) + 4*stopGrace)
	claim := &dispatchClaim{host, os.Getpid(), formatInstant(until)}
	return a.store.decideFenced(p.ID, a.fence, func(d *decision) error {
		if d.head != p.head {
			return errRaced
		}
		return d.add(eventStarted, a.runner, eventPayload{Dispatch: claim})
	})
}

func (a *applier) outcomeOfCall(p *proposal, h *handler, answer handlerAnswer, wasUnknown bool) applyOutcome {
	outcome := applyOutcome{proposalID: p.ID, fault: answer.fault, code: answer.code, details: answer.details}
	status := answer.receipt.Status
	// A failure speaks only for this call. A conflict may be with the handler's own work, unless it remembers its keys.
	leavesDoubt := status == statusFailed || status == statusConflict && !h.Idempotent
	switch {
	case wasUnknown && leavesDoubt:
		const cause = "the earlier call is still in doubt, and this one ended as %s (%s)"
		outcome.status = statusUnknown
		outcome.code = answer.receipt.SafeErrorCode
		outcome.fault = errHandlerUnknown.because(cause, status, outcome.code)
	case answer.fault == nil:
		outcome.status = status
		outcome.receipt = answer.receipt.sealed(handlerJob(&p.Change), a.runner)
		outcome.fault = receiptFault(outcome.receipt)
	case answer.fault.Is(errOutcomeUnknown):
		outcome.status = statusUnknown
	case wasUnknown:
		outcome.status = statusUnknown
		outcome.fault = errHandlerUnknown.because("the earlier call is still in doubt, and now %v", answer.fault)
	default:
		outcome.status = statusNotApplied
	}
	return outcome
}

// lookBeforeCall spares the handler, which checks under its own lock, a request that is known to be wrong.
func (a *applier) lookBeforeCall(ctx context.Context, p *proposal, r *handlerRequest) (_ applyOutcome, refused bool) {
	// Once a call has had no clear answer, whatever the rows hold may be the handler's own work.
	if p.State == stateUnknown {
		return applyOutcome{}, false
	}
	now := rowStatus{operations: p.Change.Operations}
	now.settle(now.look(ctx, a.cfg, &p.Change, make([]cells, len(now.operations)), r.Approval.Approvers))
	switch {
	case now.fault == nil:
	// An operator's word that it was not written is no proof, so it does not let a changed row end the proposal.
	case now.stale() && !now.leftToHandler() && !p.wasResolved():
		return a.refuseStale(p, now), true
	// A handler's check of the version says nothing about a difference's result.
	case now.merged().pastLimit != nil, r.limitsDifferences():
		return notApplied(p.ID, now.fault.advising(adviceOnReader)), true
	}
	return applyOutcome{}, false
}

// refuseStale ends the proposal only for a newer version, since the reader may be a replica that lags.
func (a *applier) refuseStale(p *proposal, now rowStatus) applyOutcome {
	if now.version != versionNewer { // nothing says which values came first, and a check of the version would pass
		return notApplied(p.ID, now.fault.advising(adviceOnLag))
	}
	receipt := executionReceipt{Status: statusConflict, SafeErrorCode: now.fault.code}
	outcome := applyOutcome{status: statusConflict, proposalID: p.ID, fault: now.fault}
	outcome.receipt = receipt.sealed(handlerJob(&p.Change), a.runner)
	return a.finish(p, outcome, len(p.eventsOf(eventStarted)))
}

// checkParents sends no row whose parents lead elsewhere, since a handler may know nothing of them. After a call
// that is in doubt, a deleted row's parent may have gone with it.
func (a *applier) checkParents(ctx context.Context, c *capability, p *proposal) error {
	pool := newReadPool(a.cfg.Sources[c.Source], a.cfg.dir)
	defer pool.close()
	ctx = forCaller(ctx, proposerSeenByPolicies(&p.Change))
	for first, step := range p.Change.steps() {
		if step[0].TenantVia == nil || step[0].Kind == opDelete && p.State == stateUnknown {
			continue
		}
		err := pool.with(ctx, func(l *link) error { return l.checkAllParents(ctx, step, p.Change.Operations[:first]) })
		if errors.Is(err, errParentMoved) {
			return errParentMoved.advising(adviceOnLag)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkRelations looks with the read credential, which may lag, so its refusal leaves the approval standing.
// Only a delete, or a change that is known to have a reference, needs that credential. A retry is checked
// too, since the handler knows nothing of either, and its own work leaves nothing that would be refused.
func (a *applier) checkRelations(ctx context.Context, c *capability, change *changeSet) error {
	pool := newReadPool(a.cfg.Sources[c.Source], a.cfg.dir)
	defer pool.close()
	ctx = forCaller(ctx, proposerSeenByPolicies(change))
	needsReader := func(op operation) bool { return op.References != nil || op.Kind == opDelete }
	for first, operations := range change.steps() {
		_, err := pool.checkRelations(ctx, nil, stepInChange{
			operations: operations,
			earlier:    change.Operations[:first],
			later:      change.Operations[first+len(operations):],
			rules:      c.step(operations[0].Step).referenceRules(proposerOf(change)),
		})
		if isAny(err, errNoReference, errWouldCascade) {
			return asFault(err).advising(adviceOnLag)
		}
		if err != nil && slices.ContainsFunc(operations, needsReader) {
			return err
		}
	}
	return nil
}

const adviceOnReader = "Nothing was sent, and the approval stands. " +
	"A difference is sent only once the read credential finds its result within the limits."

const adviceOnLag = "Nothing was sent, and the approval stands. If the reader lags, apply again; if not, reject it."

// underWay reports whether some apply is still waiting for this proposal's handler.
func underWay(p *proposal) bool {
	claim := p.Events[len(p.Events)-1].Payload.Dispatch
	if claim == nil {
		return false
	}
	host, _ := os.Hostname()
	return claim.Until > nowInstant() && (claim.Host != host || processExists(claim.PID))
}

// await reports the result of a rival's call, and never makes one of its own.
func (a *applier) await(ctx context.Context, p *proposal) applyOutcome {
	for underWay(p) && ctx.Err() == nil {
		time.Sleep(20 * time.Millisecond)
		now, err := a.store.proposal(p.ID)
		if err != nil {
			return notApplied(p.ID, err)
		}
		p = now
	}
	if outcome, ended := a.recordedOutcome(p); ended {
		return outcome
	}
	if p.State == stateUnknown {
		return notApplied(p.ID, errHandlerUnknown.because("another apply called the handler, and got no clear answer"))
	}
	return notApplied(p.ID, errHandlerUnreachable.because("another apply has just tried"))
}

// receiptJob is the job that the proposal's receipts name.
func receiptJob(p *proposal) *writebackJob {
	if p.wasDispatched() {
		return handlerJob(&p.Change)
	}
	return p.Change.job("", jobLease{})
}
