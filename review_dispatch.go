package main

import (
	"context"
	"errors"
	"os"
	"time"
)

// dispatch hands a change to its handler. No transaction spans the two, so the
// intent is on the disk first, and of several racing applies only one gets to record it.
func (a *applier) dispatch(ctx context.Context, p *proposal, c *capability, approvers []approver) applyOutcome {
	if underWay(p) && !a.dryRun {
		return a.await(ctx, p)
	} else if p.State == stateUnknown && !a.retry {
		return notApplied(p.ID, errHandlerUnknown.because("an earlier call to the handler got no clear answer"))
	}
	h, err := openHandler(a.cfg.executorFor(c))
	if err != nil {
		return notApplied(p.ID, err)
	}
	job, starts, wasUnknown := handlerJob(&p.Change), len(p.eventsOf(eventStarted)), p.State == stateUnknown
	// Once a call has had no clear answer, a changed row may be the handler's own work.
	if !wasUnknown && !p.wasResolved() {
		if outcome, refused := a.refuseStale(ctx, p); refused {
			return outcome
		}
	}
	if err := a.checkRelations(ctx, c, &p.Change); err != nil {
		return notApplied(p.ID, err)
	}
	if err := checkInTime(a.cfg, &p.Change); err != nil && wasUnknown {
		return notApplied(p.ID, errOutcomeUnknown.because("it has expired, so it cannot be sent again").advising("Find out what happened, and record it with `countersign proposals resolve ID`."))
	} else if err != nil {
		return notApplied(p.ID, err)
	} else if a.dryRun {
		return applyOutcome{status: statusDryRun, proposalID: p.ID, would: "sent to the handler"}
	}
	host, _ := os.Hostname()
	claim := &dispatchClaim{host, os.Getpid(), formatInstant(time.Now().Add(timeoutOf(h.TimeoutMS) + 4*stopGrace))}
	now, err := a.store.decideFenced(p.ID, a.fence, func(d *decision) error {
		if d.head != p.head {
			return errRaced
		}
		return d.add(eventStarted, a.runner, eventPayload{Dispatch: claim})
	})
	if errors.Is(err, errRaced) && len(now.eventsOf(eventStarted)) > starts {
		return a.await(ctx, now)
	} else if err != nil {
		return notApplied(p.ID, err)
	}

	answer := h.call(ctx, newHandlerRequest(&p.Change, c, approvers, a.runner))
	outcome := applyOutcome{proposalID: p.ID, fault: answer.fault, code: answer.code, details: answer.details}
	switch {
	// A failure speaks only for this call, and a conflict may be with the handler's own work, unless it remembers its keys.
	case wasUnknown && (answer.receipt.Status == statusFailed || answer.receipt.Status == statusConflict && !h.Idempotent):
		outcome.status, outcome.code = statusUnknown, answer.receipt.SafeErrorCode
		outcome.fault = errHandlerUnknown.because("the earlier call is still in doubt, and this one ended as %s (%s)", answer.receipt.Status, outcome.code)
	case answer.fault == nil:
		outcome.status, outcome.receipt = answer.receipt.Status, answer.receipt.sealed(job, a.runner)
		outcome.fault = receiptFault(outcome.receipt)
	case answer.fault.Is(errOutcomeUnknown):
		outcome.status = statusUnknown
	case wasUnknown:
		outcome.status, outcome.fault = statusUnknown, errHandlerUnknown.because("the earlier call is still in doubt, and now %v", answer.fault)
	default:
		outcome.status = statusNotApplied
	}
	return a.finish(now, outcome, starts+1)
}

// refuseStale spares the handler, which checks under its own lock, a request that is known to be stale.
// The reader may be a replica that lags, so only a newer version ends the proposal. An older or unordered
// one, a row hash that differs and a missing row are all left to the handler.
func (a *applier) refuseStale(ctx context.Context, p *proposal) (outcome applyOutcome, refused bool) {
	row := lookAtRows(ctx, a.cfg, &p.Change, make([]cells, len(p.Change.Operations)))
	if !row.stale() || row.leftToHandler() {
		return outcome, false
	}
	if row.version == versionSame { // nothing says which values came first, and a check of the version would pass
		return notApplied(p.ID, row.fault.advising(adviceOnLag)), true
	}
	receipt := executionReceipt{Status: statusConflict, SafeErrorCode: row.fault.code}
	outcome = applyOutcome{status: statusConflict, proposalID: p.ID, fault: row.fault}
	outcome.receipt = receipt.sealed(handlerJob(&p.Change), a.runner)
	return a.finish(p, outcome, len(p.eventsOf(eventStarted))), true
}

// checkRelations looks with the read credential, which may lag, so its refusal leaves the approval standing.
// Only a delete, or a change that is known to have a reference, needs that credential.
func (a *applier) checkRelations(ctx context.Context, c *capability, change *changeSet) error {
	pool := newReadPool(a.cfg.Sources[c.Source], a.cfg.dir)
	defer pool.close()
	for first, operations := range change.steps() {
		rules := a.cfg.referenceRules(c.step(operations[0].Step), proposerOf(change))
		_, err := pool.checkRelations(ctx, nil, operations, change.Operations[:first], rules)
		switch {
		case isAny(err, errNoReference, errWouldCascade):
			return asFault(err).advising(adviceOnLag)
		case err != nil && (operations[0].References != nil || operations[0].Kind == opDelete):
			return err
		}
	}
	return nil
}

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
	for id, err := p.ID, error(nil); underWay(p) && ctx.Err() == nil; {
		time.Sleep(20 * time.Millisecond)
		if p, err = a.store.proposal(id); err != nil {
			return notApplied(id, err)
		}
	}
	if outcome, ended := a.recordedOutcome(p); ended {
		return outcome
	} else if p.State == stateUnknown {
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
