// The review family is the human side: deciding on proposals, applying them and
// replaying their history. It may use the write credential, and no MCP server can reach it.

package main

import (
	"strings"
	"time"
)

// unverifiedIdentity marks a decision whose actor is only a name that someone typed.
const unverifiedIdentity = "unverified"

// verdict is a person's decision on the proposal that they were shown.
type verdict struct {
	id, hash      string
	actor, reason string
}

func (v verdict) payload() eventPayload {
	return eventPayload{ProposalHash: v.hash, Identity: unverifiedIdentity, Reason: v.reason}
}

// checkApprovable says why this actor could not approve the proposal.
func checkApprovable(p *proposal, actor string) error {
	switch {
	case p.Change.Mode != changeForReview:
		return errShadow
	case samePerson(actor, p.Change.Principal.ID):
		return errSelfApproval.because("%s made this proposal", p.Change.Principal.ID)
	}
	return p.allows(eventApproved)
}

func samePerson(a, b string) bool {
	visible := func(name string) string {
		return strings.TrimSpace(strings.Map(func(r rune) rune {
			if unseen(r) {
				return -1
			}
			return r
		}, name))
	}
	return strings.EqualFold(visible(a), visible(b))
}

func approveProposal(store *ledger, v verdict) (*proposal, error) {
	return store.decide(v.id, func(d *decision) error {
		if d.hash() != v.hash {
			return errHashChanged
		}
		if err := checkApprovable(d.proposal, v.actor); err != nil {
			return err
		}
		return d.add(eventApproved, v.actor, v.payload())
	})
}

func rejectProposal(store *ledger, v verdict) (*proposal, error) {
	return store.decide(v.id, func(d *decision) error { return d.add(eventRejected, v.actor, v.payload()) })
}

// checkApproved refuses a proposal that nobody but its proposer approved under its present hash.
func checkApproved(p *proposal) error {
	if p.Change.Mode != changeForReview {
		return errShadow
	}
	if p.State == statePending {
		return errNotApproved.advising("Review it with `countersign proposals approve %s`.", p.ID)
	}
	if err := p.allows(eventStarted); err != nil {
		return err
	}
	for _, approval := range p.eventsOf(eventApproved) {
		if approval.Payload.ProposalHash == p.hash() && !samePerson(approval.Actor, p.Change.Principal.ID) {
			return nil
		}
	}
	return errNotApproved.because("no approval by a second person names its hash")
}

// issueJob hands out an approved change as a job, and records exactly what it handed out.
func issueJob(store *ledger, id, project, runner string, lease time.Duration) (job *writebackJob, err error) {
	_, err = store.decide(id, func(d *decision) error {
		if err := checkApproved(d.proposal); err != nil {
			return err
		}
		job = d.Change.job(project, jobLease{"lease_" + id, len(d.eventsOf(eventJobIssued)) + 1, formatInstant(time.Now().Add(lease))})
		return d.add(eventJobIssued, runner, eventPayload{Project: project, Lease: &job.Lease})
	})
	return job, err
}
