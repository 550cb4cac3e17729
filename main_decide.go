package main

import (
	"cmp"
	"slices"
	"sync"
)

// This file approves, rejects, cancels and resolves proposals. Each of several is decided as one alone would be.

// present puts a proposal in front of the person who is to decide, beside any data on stdout.
func (inv *invocation) present(cfg *config, p *proposal, checkRow bool) {
	if inv.has("yes") && inv.has("json") {
		return
	}
	aside := inv.asides()
	defer aside.out.Flush()
	if checkRow {
		aside.printWithRowsNow(inv.ctx, cfg, p)
	} else {
		aside.printProposal(cfg, p, rowStatus{})
	}
}

func (inv *invocation) printDecision(cfg *config, p *proposal) {
	if inv.has("json") {
		inv.printJSON(p)
		return
	}
	inv.say("%s is %s", p.ID, inv.paintState(p))
	if p.State == statePending {
		inv.note("Approvals so far: %s", describeTally(cfg, p))
	} else {
		inv.noteNext(p)
	}
}

// pick is a proposal that the command line names or a filter finds.
type pick struct {
	id   string // in full, unless there is an err
	hash string // what it must have, if that is known before it is loaded
	head string // its last event, if it was listed
	err  error
}

// decider decides on a proposal whose hash is bound already, and returns it as it is afterwards.
type decider func(p *proposal, hash string) (*proposal, error)

func (pick pick) decide(store *ledger, decide decider) (*proposal, error) {
	if pick.err != nil {
		return nil, pick.err
	}
	p, err := store.proposal(pick.id)
	if err != nil {
		return nil, err
	}
	if err := (verdict{lastEvent: pick.head}).checkIsCurrent(p); err != nil {
		return nil, err
	}
	return decide(p, cmp.Or(pick.hash, p.hash()))
}

// namedPicks resolves every id before the first question, since what `latest` stands for can change meanwhile.
func (inv *invocation) namedPicks(store *ledger) (picks []pick) {
	for i, given := range inv.operands {
		id, err := store.resolveID(given)
		named := pick{id: cmp.Or(id, given), err: err}
		if inv.has("hash") {
			named.hash = inv.values["hash"][i]
		}
		picks = append(picks, named)
	}
	return picks
}

func (inv *invocation) decideNamed(cfg *config, store *ledger, decide decider) error {
	picks := inv.namedPicks(store)
	if len(picks) > 1 {
		return inv.decideEach(cfg, store, picks, decide)
	}
	p, err := picks[0].decide(store, decide)
	if err != nil {
		return err
	}
	inv.printDecision(cfg, p)
	return nil
}

// decisionResult is what became of one of several proposals.
type decisionResult struct {
	ID    string        `json:"proposal_id"`
	OK    bool          `json:"ok"`
	State proposalState `json:"state,omitempty"`
	Error *fault        `json:"error,omitempty"`
}

// decideEach goes on past a failure. After an interruption, it reports the rest as not done.
func (inv *invocation) decideEach(cfg *config, store *ledger, picks []pick, decide decider) error {
	results := []decisionResult{}
	seen := map[pick]bool{}
	var failures []*fault
	for _, next := range picks {
		if seen[next] {
			continue
		}
		seen[next] = true
		if inv.ctx.Err() != nil {
			next.err = errInterrupted
		}
		result := inv.decideAndReport(cfg, store, next, decide)
		results = append(results, result)
		if !result.OK {
			failures = append(failures, result.Error)
		}
	}
	if inv.has("json") {
		inv.printJSON(struct {
			OK      bool             `json:"ok"`
			Results []decisionResult `json:"results"`
		}{failures == nil, results})
	}
	if failures == nil {
		return nil
	}
	summary := failures[0].saying("%d of %s failed", len(failures), plural(len(results), "proposal"))
	return reported{summary.because("the first because %v", failures[0])}
}

func (inv *invocation) decideAndReport(cfg *config, store *ledger, next pick, decide decider) decisionResult {
	p, err := next.decide(store, decide)
	if err != nil {
		failure := asFault(err)
		if !inv.has("json") {
			inv.say("%s %s: %s [%s]", next.id, inv.paint(red, "failed"), failure, failure.code)
		}
		return decisionResult{ID: next.id, Error: failure}
	}
	if !inv.has("json") {
		inv.printDecision(cfg, p)
	}
	return decisionResult{ID: p.ID, OK: true, State: p.State}
}

func runApprove(inv *invocation) error {
	if inv.has("hash") && len(inv.values["hash"]) != len(inv.operands) {
		return errUsage.saying("give --hash once for each id, in the same order")
	}
	cfg, store, err := inv.openWorkspace()
	if err != nil {
		return err
	}
	signer := sync.OnceValues(func() (verdict, error) { return inv.signer(cfg, inv.actor()) }) // one passphrase for all
	return inv.decideNamed(cfg, store, func(p *proposal, hash string) (*proposal, error) {
		v, err := signer()
		if err != nil {
			return nil, err
		}
		v.id = p.ID
		v.hash = hash
		v.reason = inv.value("reason")
		return inv.approve(cfg, store, p, v)
	})
}

func (inv *invocation) approve(cfg *config, store *ledger, p *proposal, v verdict) (*proposal, error) {
	if _, err := nextApproval(cfg, p, v, nil); err != nil {
		return nil, err
	}
	inv.present(cfg, p, true)
	// This is only a warning, since the config that counts is apply's, which may be another.
	if _, err := stillAllows(cfg, &p.Change); err != nil && cfg.Capabilities != nil {
		inv.warn("apply would refuse, since " + err.Error())
	}
	if err := inv.confirm("Approve this change as " + v.actor + "?"); err != nil {
		return nil, err
	}
	return approveProposal(cfg, store, v)
}

// unsignedVerdict holds only while the proposal is as it was shown, since a question may wait for any time.
func (inv *invocation) unsignedVerdict(p *proposal, hash string) verdict {
	return verdict{id: p.ID, hash: hash, actor: inv.actor(), reason: inv.value("reason"), lastEvent: p.head}
}

// decline shows each proposal that is named, and asks.
func (inv *invocation) decline(kind, question string) error {
	cfg, store, err := inv.openWorkspace()
	if err != nil {
		return err
	}
	return inv.decideNamed(cfg, store, func(p *proposal, hash string) (*proposal, error) {
		if err := p.allows(kind); err != nil {
			return nil, err
		}
		inv.present(cfg, p, false)
		if err := inv.confirm(question); err != nil {
			return nil, err
		}
		return declineProposal(store, inv.unsignedVerdict(p, hash), kind)
	})
}

func runCancel(inv *invocation) error {
	return inv.decline(eventCanceled, "Cancel this proposal?")
}

func runReject(inv *invocation) error {
	given := func(f flag) bool { return inv.has(f.name) }
	hasFilter := slices.ContainsFunc(filterFlags, given)
	hasIDs := len(inv.operands) > 0
	kind := eventRejected
	if inv.has("request-changes") {
		kind = eventChangesAsked
	}
	switch {
	case !hasIDs && !hasFilter:
		return errUsage.saying("proposals reject needs its ID, or a filter").
			advising("For all that are waiting, the filter is --state pending_review.")
	case hasIDs && (hasFilter || inv.has("limit") || inv.has("after")):
		return errUsage.saying("give ids or a filter, and not both")
	case !inv.has("reason"):
		return errUsage.saying("a rejection needs --reason")
	case hasIDs:
		return inv.decline(kind, "Reject this change?")
	}
	return inv.rejectMatching(kind)
}

// rejectMatching lists what the filter finds, asks once, and rejects only what it listed.
func (inv *invocation) rejectMatching(kind string) error {
	filter, err := inv.proposalFilter()
	if err != nil {
		return err
	}
	cfg, store, err := inv.openWorkspace()
	if err != nil {
		return err
	}
	picks, listing, err := inv.matchingPicks(store, filter)
	if err != nil {
		return err
	}
	if err := inv.confirmListed(listing); err != nil {
		return err
	}
	return inv.decideEach(cfg, store, picks, func(p *proposal, hash string) (*proposal, error) {
		return declineProposal(store, inv.unsignedVerdict(p, hash), kind)
	})
}

// matchingPicks takes every page, unless there is a --limit. Only --state reaches beyond what waits for review.
func (inv *invocation) matchingPicks(store *ledger, filter proposalFilter) (picks []pick, rows [][]string, err error) {
	filter.state = cmp.Or(filter.state, string(statePending))
	filter.mode = changeForReview
	filter.after, err = inv.pageStart(store)
	if err != nil {
		return nil, nil, err
	}
	for {
		page, err := store.listProposals(filter)
		if err != nil {
			return nil, nil, err
		}
		for _, p := range page.Proposals {
			picks = append(picks, pick{id: p.ID, hash: p.hash(), head: p.head})
			rows = append(rows, listRow(p))
		}
		if inv.has("limit") {
			filter.limit -= len(page.Proposals)
		}
		if page.Next == "" || filter.limit == 0 {
			return picks, rows, nil
		}
		filter.after = page.Next
	}
}

func (inv *invocation) confirmListed(rows [][]string) error {
	if rows == nil {
		inv.note("No proposals match.")
		return nil
	}
	if !inv.has("yes") || !inv.has("json") {
		aside := inv.asides()
		aside.table(append([][]string{listHeadings()}, rows...))
		aside.out.Flush()
	}
	return inv.confirm("Reject " + plural(len(rows), "proposal") + "?")
}

func runResolve(inv *invocation) error {
	status, err := inv.choice("outcome", "", statusApplied, statusNotApplied, statusConflict, statusFailed)
	if err != nil {
		return err
	}
	if status == "" || !inv.has("reason") {
		return errUsage.saying("resolve needs --outcome, and a --reason that says how you know")
	}
	cfg, store, err := inv.openWorkspace()
	if err != nil {
		return err
	}
	return inv.decideNamed(cfg, store, func(p *proposal, hash string) (*proposal, error) {
		if err := checkResolvable(p, status); err != nil {
			return nil, err
		}
		keys, err := inv.keysOfNewRows(p)
		if err != nil {
			return nil, err
		}
		inv.present(cfg, p, true)
		if err := inv.confirm("Record this change as " + status + "?"); err != nil {
			return nil, err
		}
		return resolveProposal(inv.ctx, cfg, store, inv.unsignedVerdict(p, hash), status, keys)
	})
}

func (inv *invocation) keysOfNewRows(p *proposal) ([]jsonValue, error) {
	if !inv.has("keys") {
		return nil, nil
	}
	keys, err := parseJSON([]byte(inv.value("keys")))
	if err != nil {
		return nil, errUsage.saying("--keys takes a JSON list, such as [41]")
	}
	if err := p.Change.checkKeys(keys.items); err != nil {
		return nil, errUsage.saying("--%v", err)
	}
	return keys.items, nil
}
