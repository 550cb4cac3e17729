package main

import (
	"iter"
	"slices"
	"strings"
)

// proposal is a change set with its present state.
type proposal struct {
	ID        string
	State     proposalState
	UpdatedAt string
	Change    changeSet
	// These are loaded for one proposal, and not for a list.
	Events   []event
	Evidence *evidence

	seq        int64
	head       string // the last event's hash
	indexed    indexedColumns
	changeText string
	decisions  []listedDecision // set only in a list
	flaw       error            // set when it was loaded among others, and does not verify
}

// listedDecision is what the ledger claims. It is verified when its proposal is opened.
type listedDecision struct {
	Kind      string `json:"kind"`
	Actor     string `json:"actor"`
	CreatedAt string `json:"created_at"`
}

// indexedColumns repeat parts of the change set, so that queries can find it. No hash covers them, so verify does.
type indexedColumns struct {
	mode, tenant, action, objectID, evidenceID, expiresAt, createdAt string
}

func indexedColumnsOf(c *changeSet) indexedColumns {
	return indexedColumns{
		mode:       c.Mode,
		tenant:     c.Scope.TenantID,
		action:     c.Action,
		objectID:   c.Scope.ObjectID,
		evidenceID: c.Evidence.BundleID,
		expiresAt:  c.Approval.ExpiresAt,
		createdAt:  c.CreatedAt,
	}
}

func (p *proposal) fields() []any {
	c := &p.indexed
	return []any{
		&p.seq, &p.ID, &p.State, &p.head,
		&c.mode, &c.tenant, &c.action, &c.objectID, &c.evidenceID, &c.expiresAt, &c.createdAt,
		&p.UpdatedAt, &p.changeText,
	}
}

func (p *proposal) hash() string { return p.Change.Integrity.ProposalHash }

func (p *proposal) MarshalJSON() ([]byte, error) {
	c := &p.Change
	var first rowTarget // a damaged record in a list has none
	if len(c.Operations) > 0 {
		first = c.Operations[0].rowTarget
	}
	return marshal(struct {
		ID             string        `json:"proposal_id"`
		Version        int           `json:"proposal_version"`
		Hash           string        `json:"proposal_hash"`
		Action         string        `json:"action"`
		State          proposalState `json:"state"`
		Tenant         string        `json:"tenant_id"`
		BusinessObject string        `json:"business_object"`
		ObjectID       string        `json:"object_id"`
		SourceKind     string        `json:"source_kind"`
		SourceID       string        `json:"source_id"`
		Schema         string        `json:"source_schema"`
		Table          string        `json:"source_table"`
		Mutated        *bool         `json:"source_database_mutated"`
		Change         *changeSet    `json:"change_set"`
		CreatedAt      string        `json:"created_at"`
		UpdatedAt      string        `json:"updated_at"`

		Decisions []listedDecision `json:"decisions,omitzero"`
	}{
		ID:             p.ID,
		Version:        c.ProposalVersion,
		Hash:           p.hash(),
		Action:         c.Action,
		State:          p.State,
		Tenant:         c.Scope.TenantID,
		BusinessObject: c.Scope.BusinessObject,
		ObjectID:       c.Scope.ObjectID,
		SourceKind:     c.Source.Kind,
		SourceID:       c.Source.SourceID,
		Schema:         first.Schema,
		Table:          first.Table,
		Mutated:        p.mutated(),
		Change:         c,
		CreatedAt:      c.CreatedAt,
		UpdatedAt:      p.UpdatedAt,
		Decisions:      p.decisions,
	}), nil
}

// mutated is nil while the ledger cannot know.
func (p *proposal) mutated() *bool {
	if p.State == stateUnknown || p.State == stateIssued {
		return nil
	}
	return new(p.State == stateApplied)
}

// expire ends a proposal whose time is up, unless a write may have happened.
func (p *proposal) expire() { p.State = p.State.unlessOverdue(p.Change.Approval.ExpiresAt) }

func (s proposalState) unlessOverdue(expiresAt string) proposalState {
	return s.unlessOverdueAt(expiresAt, nowInstant())
}

func (s proposalState) unlessOverdueAt(expiresAt, instant string) proposalState {
	if (s == statePending || s == stateApproved) && expiresAt != "" && expiresAt <= instant {
		return stateExpired
	}
	return s
}

// jobIsOut reports whether an exported job may still be applied elsewhere. Only an operator's word ends that.
func (p *proposal) jobIsOut() (out bool) {
	for _, e := range p.Events {
		byOperator := e.Kind == eventNotApplied && e.Payload.Identity != ""
		switch {
		case e.Kind == eventJobIssued:
			out = true
		case e.Payload.Receipt != nil || byOperator:
			out = false
		}
	}
	return out
}

// allows says why an event of this kind cannot happen now.
func (p *proposal) allows(kind string) error {
	next, allowed := p.State.after(kind, p.wasAttempted())
	withdraws := next == stateRejected || next == stateCanceled
	if allowed && !(withdraws && p.jobIsOut()) {
		return nil
	}
	if p.State == stateExpired {
		return errExpired.because("%s ran out at %s", p.ID, p.Change.Approval.ExpiresAt)
	}
	refusal := errState.saying("%s is %s, so that cannot be done", p.ID, p.State)
	if p.jobIsOut() || p.State == stateUnknown {
		return refusal.advising("The change may have been written. "+
			"Settle it with `countersign apply %s`, or with `countersign proposals resolve`.", p.ID)
	}
	return refusal.advising("See its history with `countersign replay show %s`.", p.ID)
}

// eventsOf returns the events of one kind, oldest first.
func (p *proposal) eventsOf(kind string) (found []event) {
	for _, e := range p.Events {
		if e.Kind == kind {
			found = append(found, e)
		}
	}
	return found
}

func (p *proposal) receipts() (found []*executionReceipt) {
	for _, e := range p.Events {
		if e.Payload.Receipt != nil {
			found = append(found, e.Payload.Receipt)
		}
	}
	return found
}

// results are what the apply that took effect learnt. There are none if only an operator's word says that it did.
func (p *proposal) results() writeResults {
	for _, receipt := range p.receipts() {
		if receipt.tookEffect() && !receipt.isEmpty() {
			return receipt.writeResults
		}
	}
	return writeResults{}
}

// withResults completes a receipt that names only its attempt, from what that attempt recorded before its COMMIT.
func (p *proposal) withResults(receipt executionReceipt) executionReceipt {
	for _, e := range p.Events {
		if results := e.Payload.Results; results != nil && results.Attempt == receipt.Attempt {
			receipt.writeResults = *results
		}
	}
	return receipt
}

// proposal loads one proposal by its full id, and refuses it unless its record verifies.
func (l *ledger) proposal(id string) (p *proposal, err error) {
	err = l.read(func(tx querier) error {
		p, err = l.selectProposal(tx, id)
		return err
	})
	return p, err
}

func (l *ledger) selectProposal(tx querier, id string) (*proposal, error) {
	found, err := l.selectWhole(tx, sqlSelectProposal, id)
	switch {
	case err != nil:
		return nil, err
	case len(found) == 0:
		return nil, errProposalNotFound
	case found[0].flaw != nil:
		return nil, found[0].flaw
	}
	return found[0], nil
}

// selectWhole loads a query's proposals with their events and evidence, and verifies each.
func (l *ledger) selectWhole(tx querier, query string, arg any) (whole []*proposal, err error) {
	found, err := selectRows(tx, (*proposal).fields, l.sql(query), arg)
	if err != nil || len(found) == 0 {
		return nil, err
	}
	var seqs []int64
	var citedIDs []string
	for i := range found {
		p := &found[i]
		whole = append(whole, p)
		seqs = append(seqs, p.seq)
		citedIDs = append(citedIDs, p.indexed.evidenceID)
	}

	events, err := selectRows(tx, (*event).fields, l.sql(sqlSelectEvents), jsonColumn(seqs))
	if err != nil {
		return nil, err
	}
	bySeq := proposalsBySeq(whole)
	for _, e := range events {
		p := bySeq[e.proposalSeq]
		p.Events = append(p.Events, e)
	}

	cited, err := selectRows(tx, (*evidence).fields, l.sql(sqlSelectCited), jsonColumn(citedIDs))
	if err != nil {
		return nil, err
	}
	byID := map[string]*evidence{}
	for i := range cited {
		byID[cited[i].ID] = &cited[i]
	}

	for _, p := range whole {
		flaw := p.verify()
		if flaw == "" {
			p.Evidence = byID[p.Change.Evidence.BundleID]
			flaw = p.verifyEvidence()
		}
		if flaw != "" {
			p.flaw = errTampered.because("%s: %s", p.ID, flaw)
		}
		p.expire()
	}
	return whole, nil
}

func proposalsBySeq(proposals []*proposal) map[int64]*proposal {
	bySeq := make(map[int64]*proposal, len(proposals))
	for _, p := range proposals {
		bySeq[p.seq] = p
	}
	return bySeq
}

func (p *proposal) verifyEvidence() string {
	isAsCited := p.Evidence != nil &&
		slices.Contains(p.Change.Evidence.Items, evidenceItem{Kind: "row", Hash: p.Evidence.hash()})
	return flawUnless(isAsCited, "its evidence was edited or removed")
}

// verify decodes the stored text, recomputes every hash from it, replays the
// events through the state machine, and says what does not agree.
func (p *proposal) verify() string {
	document, err := parseStored(p.changeText)
	if err != nil || document.decodeInto(&p.Change) != nil || proposalHash(document) != p.hash() {
		return "its content does not match its hash"
	}
	c := &p.Change
	if p.ID != c.ProposalID || p.indexed != indexedColumnsOf(c) {
		return "its columns do not match its content"
	}
	if !c.isWellFormed() {
		return "it names no row or no change"
	}
	return p.verifyEvents()
}

func (p *proposal) verifyEvents() string {
	var state proposalState
	head := p.hash()
	for i := range p.Events {
		e := &p.Events[i]
		e.ProposalID = p.ID
		isIntact := e.hashAfter(head) == e.Hash &&
			decodeJSON(e.payloadText, &e.Payload) == nil &&
			e.usageKey == e.Payload.usageKey()
		if !isIntact {
			return "an event was edited, removed or moved"
		}
		next, allowed := state.after(e.Kind, slices.ContainsFunc(p.Events[:i], event.beginsAttempt))
		if !allowed {
			return "its events are in an impossible order"
		}
		state = next
		head = e.Hash
	}
	if state != p.State || head != p.head || len(p.Events) == 0 || p.UpdatedAt != p.Events[len(p.Events)-1].CreatedAt {
		return "its state does not follow from its events"
	}
	return ""
}

// resolveID turns `latest` or a unique prefix, with or without wrp_, into a full id.
func (l *ledger) resolveID(given string) (string, error) {
	prefix := "wrp_" + strings.TrimPrefix(strings.TrimPrefix(given, "replay_"), "wrp_")
	query, args := sqlSelectIDRange, []any{prefix, prefix + "g"} // g follows every hex digit
	if given == "latest" {
		query, args = sqlSelectLatestID, nil
	}
	ids, err := selectValues[string](l.db, query, args...)
	switch {
	case err != nil:
		return "", err
	case len(ids) == 0 || prefix == "wrp_":
		return "", errProposalNotFound.saying("no proposal matches %s", quoteName(given))
	case len(ids) > 1:
		return "", errIDAmbiguous.because("%s and %s", ids[0], ids[1])
	}
	return ids[0], nil
}

// findProposal loads the proposal that a person named.
func (l *ledger) findProposal(given string) (*proposal, error) {
	id, err := l.resolveID(given)
	if err != nil {
		return nil, err
	}
	return l.proposal(id)
}

// proposalFilter selects proposals; an empty field selects all.
type proposalFilter struct {
	state, mode, tenant, action, object, since, search string
	event                                              string // the kind of one that it has
	after                                              string // the last id of the page before
	limit                                              int
	oldestFirst                                        bool
	outlines                                           bool     // each change is only as outlineOf gives it
	tenants                                            []string // unless it is nil, all that the asker may see
}

func (f proposalFilter) read(changeText string) changeSet {
	if f.outlines {
		return outlineOf(changeText)
	}
	return changeOrEmpty(changeText)
}

type proposalPage struct {
	Proposals []*proposal `json:"proposals"`
	Next      string      `json:"next_after,omitempty"`
}

const usualChangeBytes = 2 << 10

// listProposals gives fewer than the limit where the changes are large, and then says where to go on.
func (l *ledger) listProposals(filter proposalFilter) (proposalPage, error) {
	if filter.object != "" || filter.searchesRows() {
		return l.listByRow(filter)
	}
	return l.listCandidates(filter)
}

// listCandidates gives a page of what the filter's SQL selects.
func (l *ledger) listCandidates(filter proposalFilter) (proposalPage, error) {
	page := proposalPage{Proposals: []*proposal{}}
	var found []proposal
	err := l.read(func(tx querier) error {
		query, args := l.listQuery(filter)
		sizes, err := selectRows(tx, (*sizedKey[int64]).fields, query, args...)
		if len(sizes) == 0 {
			return err
		}
		for i := range sizes {
			sizes[i].bytes = max(sizes[i].bytes-usualChangeBytes, 0) // the limit alone bounds that much of each
		}
		seqs := keysWithin(sizes[:min(len(sizes), filter.limit)], pageBytes)
		found, err = selectRows(tx, (*proposal).fields, l.sql(sqlProposalsAt), jsonColumn(seqs))
		if !filter.oldestFirst {
			slices.Reverse(found)
		}
		if len(found) > 0 && len(sizes) > len(seqs) {
			page.Next = found[len(found)-1].ID
		}
		return err
	})
	for i := range found {
		found[i].Change = filter.read(found[i].changeText)
		found[i].expire()
		page.Proposals = append(page.Proposals, &found[i])
	}
	return page, err
}

// eachProposal lists all that match, oldest first, a page at a time.
func (l *ledger) eachProposal(filter proposalFilter) iter.Seq2[*proposal, error] {
	filter.oldestFirst = true
	filter.limit = pageRecords
	return func(yield func(*proposal, error) bool) {
		for {
			page, err := l.listProposals(filter)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, p := range page.Proposals {
				if !yield(p, nil) {
					return
				}
			}
			filter.after = page.Next
			if filter.after == "" {
				return
			}
		}
	}
}
