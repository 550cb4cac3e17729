package main

// resolveProposal records what an operator found out about a write whose outcome the ledger cannot know.
func resolveProposal(store *ledger, v verdict, status string) (*proposal, error) {
	return store.decide(v.id, func(d *decision) error {
		if d.State != stateUnknown && d.State != stateIssued {
			return errState.saying("%s is %s, so there is nothing to resolve", d.ID, d.State)
		} else if claim := d.Events[len(d.Events)-1].Payload.Dispatch; claim != nil && claim.Until > nowInstant() && (status != statusApplied || underWay(d.proposal)) {
			// The handler may be at work even though the apply that called it has been killed.
			return errState.saying("the handler may still be at work").advising("Wait until %s.", claim.Until)
		}
		if leased, err := d.isLeased(); err != nil {
			return err
		} else if leased && d.State == stateIssued && status != statusApplied {
			return errState.saying("a runner holds this job, and may be committing it").advising("Stop the runner, and wait for its lease to run out.")
		} else if err := d.reschedule(noticeUnknown, 0); err != nil { // so that the next unknown outcome is news again
			return err
		}
		payload := v.payload()
		if status != statusNotApplied {
			receipt := executionReceipt{Status: status, SafeErrorCode: "RESOLVED_BY_OPERATOR", SourceDatabaseMutated: status == statusApplied}
			if status == statusApplied {
				receipt.RowsAffected, receipt.SafeErrorCode = 1, ""
			}
			payload.Receipt = receipt.sealed(d.receiptJob(), v.actor)
		}
		return d.add("writeback_"+status, v.actor, payload)
	})
}
