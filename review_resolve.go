package main

import (
	"cmp"
	"context"
	"slices"
)

// This file settles writes whose outcome the ledger does not know, or has wrong.

// sourceAnswer is what the receipts in a source say of a change. With neither set, it cannot say.
type sourceAnswer struct {
	hasReceipt   bool
	lacksReceipt bool // and no write is in flight
	// results name the attempt that left the receipt, and have its keys if it was applied on trust.
	results writeResults
}

// askSource waits for a write that is in flight. An error means that the source should know, and did not answer.
func (a *applier) askSource(ctx context.Context, p *proposal) (sourceAnswer, error) {
	job := receiptJob(p)
	if _, known := a.cfg.Sources[job.RunnerScope.SourceID]; !known || p.wasDispatched() {
		return sourceAnswer{}, nil
	}
	var receipt executionReceipt
	source, err := a.writersFor(job.RunnerScope.SourceID, job.Engine)
	if err == nil {
		question := guardedWrite{change: p.Change.change, job: job, onlyAsk: true}
		question.receipts = cmp.Or(a.receipts, receiptsTableName)
		receipt, err = source.apply(ctx, question)
	}
	switch {
	case isAny(err, errNoCredential, errNoReceipts, errKeyReused):
		return sourceAnswer{}, nil
	case err != nil:
		return sourceAnswer{}, err
	case receipt.tookEffect():
		return sourceAnswer{hasReceipt: true, results: receipt.writeResults}, nil
	}
	return sourceAnswer{lacksReceipt: true}, nil
}

// mendLateWrite looks for the receipt of a change that has ended as not written. It needs no approval,
// since it writes nothing. For one that is still approved, the write itself does the looking.
func (a *applier) mendLateWrite(ctx context.Context, p *proposal) (outcome applyOutcome, answered bool) {
	if !p.mayBeWrittenLate() || p.State == stateApproved {
		return outcome, false
	}
	answer, err := a.askSource(ctx, p)
	if err != nil && p.wasResolved() {
		const cause = "it is %s on an operator's word, and the database could not confirm that: %v"
		return notApplied(p.ID, errOutcomeUnknown.because(cause, p.State, err)), true
	}
	if !answer.hasReceipt {
		return outcome, false
	}
	found := executionReceipt{Status: statusAlreadyApplied}
	found.writeResults = answer.results
	receipt := found.sealed(receiptJob(p), a.runner)
	return a.finish(p, applyOutcome{status: receipt.Status, proposalID: p.ID, receipt: receipt}, 0), true
}

// checkResolvable also lets an operator say that a change which was given up has been written after all.
func checkResolvable(p *proposal, status string) error {
	if p.State == stateUnknown || p.State == stateIssued || status == statusApplied && p.mayBeWrittenLate() {
		return nil
	}
	return errState.saying("%s is %s, so there is nothing to resolve", p.ID, p.State)
}

// resolveProposal records what an operator found out about a write. Where the source can be asked, it must agree.
// keys are the new rows', which count only where neither the source nor the ledger has them.
func resolveProposal(
	ctx context.Context, cfg *config, store *ledger, v verdict, status string, keys []jsonValue,
) (*proposal, error) {
	asked, err := store.proposal(v.id)
	if err != nil {
		return nil, err
	}
	if err := checkResolvable(asked, status); err != nil {
		return nil, err
	}
	answer, err := checkWithSource(ctx, cfg, asked, status)
	if err != nil {
		return nil, err
	}
	return store.decide(v.id, func(d *decision) error {
		if d.head != asked.head {
			return errState.saying("%s changed while it was being resolved", d.ID)
		}
		if !answer.hasReceipt {
			if err := checkNoWriterAtWork(d, status); err != nil {
				return err
			}
		}
		if err := d.reschedule(noticeUnknown, 0); err != nil { // so that the next unknown outcome is news again
			return err
		}
		payload := v.payload()
		switch status {
		case statusApplied:
			receipt := executionReceipt{Status: status, SourceDatabaseMutated: true}
			receipt.RowsAffected = len(d.Change.Operations)
			receipt.writeResults = answer.results
			if !answer.hasReceipt && keys == nil {
				receipt.Attempt = onlyAttempt(d.proposal)
			}
			receipt = d.withResults(receipt)
			for _, known := range [][]jsonValue{keys, d.Change.knownKeys()} {
				if receipt.Keys == nil {
					receipt.Keys = known
				}
			}
			payload.Receipt = receipt.sealed(receiptJob(d.proposal), v.actor)
			return d.addWrite(v.actor, payload)
		case statusConflict, statusFailed:
			receipt := executionReceipt{Status: status, SafeErrorCode: "RESOLVED_BY_OPERATOR"}
			payload.Receipt = receipt.sealed(receiptJob(d.proposal), v.actor)
		}
		return d.add("writeback_"+status, v.actor, payload)
	})
}

// onlyAttempt names the attempt that must be the one that wrote a change, if no other was ever begun.
func onlyAttempt(p *proposal) string {
	recorded := slices.DeleteFunc(slices.Clone(p.Events), func(e event) bool { return e.Payload.Results == nil })
	if len(recorded) != 1 || len(p.eventsOf(eventStarted))+len(p.eventsOf(eventJobIssued)) != 1 {
		return ""
	}
	return recorded[0].Payload.Results.Attempt
}

// checkWithSource refuses an outcome that the receipt contradicts, and any while a write may be in flight.
func checkWithSource(ctx context.Context, cfg *config, p *proposal, status string) (sourceAnswer, error) {
	a := &applier{cfg: cfg}
	defer a.close()
	answer, err := a.askSource(ctx, p)
	switch {
	case err != nil:
		return answer, errState.saying("a write may be in flight, and the database could not rule that out").
			because("%v", err).advising("Try again. With the write URL unset, resolve takes your word for it.")
	case answer.hasReceipt && status != statusApplied:
		return answer, errState.saying("the database holds this change's receipt, so it was written").
			advising("Record that with `countersign apply %s`.", p.ID)
	case answer.lacksReceipt && status == statusApplied:
		return answer, errState.saying("the database holds no receipt of this change, so no apply has written it").
			advising("Run `countersign apply %s`, or resolve it as not_applied.", p.ID)
	}
	return answer, nil
}

func checkNoWriterAtWork(d *decision, status string) error {
	claim := d.Events[len(d.Events)-1].Payload.Dispatch
	// The handler may be at work even though the apply that called it has been killed.
	if claim != nil && claim.Until > nowInstant() && (status != statusApplied || underWay(d.proposal)) {
		return errState.saying("the handler may still be at work").advising("Wait until %s.", claim.Until)
	}
	leased, err := d.isLeased()
	if leased {
		return errState.saying("a worker or runner holds this proposal, and may be committing it").
			advising("Let it finish, or stop it and wait for its lease to run out.")
	}
	return err
}
