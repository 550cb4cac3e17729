package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"
)

// This file tells the page how a proposal stands now, and takes its decisions. Each names what the reviewer saw.

// standing is all about a proposal that can change while someone looks at it.
type standing struct {
	ID        string `json:"id"`
	LastEvent string `json:"last_event"`
	// Staleness names which rows have changed, and in which columns. It is "" if none is known to have.
	Staleness string `json:"staleness"`
	// Look changes whenever the page would show anything else, such as today's result of a difference.
	Look string `json:"look"`
}

func statusOf(p *proposal) string {
	return shownStatus(p.State, p.Change.Mode, p.eventsOf(eventChangesAsked) != nil)
}

func standingOf(p *proposal, rows rowStatus) standing {
	now := standing{ID: p.ID, LastEvent: p.head}
	if rows.changed() {
		now.Staleness = hashFields(rows.String(), fmt.Sprint(rows.reports()))
	}
	shown := []string{p.head, string(p.State), now.Staleness, rows.String()}
	for place, op := range p.Change.Operations {
		for _, column := range sortedKeys(op.Add) {
			shown = append(shown, rows.rowAt(place)[column].text)
		}
	}
	now.Look = hashFields(shown...)
	return now
}

// awaitsWrite is false once a write may have begun, since the rows would then seem stale for having been written.
func awaitsWrite(p *proposal) bool { return isOpen(p) && p.Change.Mode == changeForReview }

// rowsNow is the zero status for a proposal whose rows no longer matter.
func (r *uiRequest) rowsNow(checker *rowChecker, p *proposal) rowStatus {
	if !awaitsWrite(p) {
		return rowStatus{}
	}
	return checker.statusOf(r.Context(), p)
}

type checksReply struct {
	standing
	Heading       string   `json:"heading,omitempty"` // of Row
	Row           string   `json:"row,omitempty"`
	Stale         bool     `json:"stale"`
	Unchanged     bool     `json:"unchanged"`
	Unchecked     bool     `json:"unchecked"`
	CannotApprove error    `json:"cannot_approve"`
	Rows          []string `json:"rows,omitempty"` // which are meant, where there are several
	// View replaces the detail's, since it has today's results and marks the stale rows.
	View *changeView `json:"view,omitempty"`
}

// checks are apart from detail because they go to the source, which may be slow.
func (r *uiRequest) checks() (any, error) {
	_, p, err := r.proposal()
	if err != nil {
		return nil, err
	}
	checker := newRowChecker(r.cfg)
	defer checker.close()
	rows := r.rowsNow(checker, p)
	reply := checksReply{standing: standingOf(p, rows)}
	if awaitsWrite(p) {
		reply.Heading = rows.heading()
		reply.Row = rows.String()
		reply.Stale = rows.changed()
		reply.Unchanged = rows.unchanged()
		reply.Unchecked = rows.fault != nil && !rows.stale()
		reply.View = new(pageView(r.cfg, p, rows))
		for _, report := range rows.reports() {
			reply.Rows = append(reply.Rows, report.String())
		}
	}
	_, reply.CannotApprove = r.approval(p, p.hash())
	return reply, nil
}

func (r *uiRequest) reason() string { return strings.TrimSpace(r.body.get("reason").text) }

func (r *uiRequest) seenEvent() string { return r.body.get("last_event").text }

// approval returns the verdict that would approve once it is signed, or why there can be none.
// The button and the request share it.
func (r *uiRequest) approval(p *proposal, hash string) (verdict, error) {
	if err := p.allows(eventCosigned); err != nil {
		return verdict{}, err
	}
	if r.configErr != nil {
		return verdict{}, r.configErr
	}
	v, err := r.reviewer()
	if err != nil {
		return verdict{}, err
	}
	v.id = p.ID
	v.hash = hash
	v.reason = r.reason()
	v.lastEvent = r.seenEvent()
	if err := checkCouldApprove(r.cfg, p, v); err != nil {
		return verdict{}, err
	}
	c, err := stillAllows(r.cfg, &p.Change)
	if err != nil {
		return verdict{}, err
	}
	if r.appliedElsewhere {
		return v, nil
	}
	return v, r.ready(c, p.Change.Evidence.Reverts != "")
}

// readiness is what a check of a capability's writer found.
type readiness struct {
	err     error
	checked time.Time
}

// ready remembers its answer briefly, so that walking through a queue does not hammer the source.
func (r *uiRequest) ready(c *capability, isRevert bool) error {
	key := toJSON([]any{c, isRevert, r.cfg.Sources[c.Source], r.cfg.executorFor(c)}).canonicalHash()
	r.mu.Lock()
	known := r.readiness[key]
	r.mu.Unlock()
	if time.Since(known.checked) > 10*time.Second {
		known.err = writebackReady(context.WithoutCancel(r.Context()), r.cfg, c, isRevert)
		known.checked = time.Now()
		r.mu.Lock()
		r.readiness[key] = known
		r.mu.Unlock()
	}
	if known.err != nil {
		return errNotReady.because("%v", known.err)
	}
	return nil
}

// decisionEvents gives the event of each decision, by its name in the path.
var decisionEvents = map[string]string{
	"approve":         eventApproved,
	"reject":          eventRejected,
	"request-changes": eventChangesAsked,
}

func (r *uiRequest) decide() (any, error) {
	which := r.PathValue("which")
	kind, known := decisionEvents[which]
	if !known || r.body.get("confirm").text != which {
		return nil, errUsage.saying("confirm must repeat the decision: approve, reject or request-changes")
	}
	store, p, err := r.proposal()
	if err != nil {
		return nil, err
	}
	// What "latest" or a prefix stands for can change between looking and deciding.
	if r.PathValue("id") != p.ID {
		return nil, errUsage.saying("a decision needs the proposal's full id")
	}
	// This comes first for the sake of its words. The ledger checks it again, under a lock.
	if err := (verdict{lastEvent: r.seenEvent()}).checkIsCurrent(p); err != nil {
		return nil, err
	}
	hash := r.body.get("proposal_hash").text
	if kind == eventApproved {
		return r.approve(store, p, hash)
	}
	return r.decline(store, p, hash, kind)
}

func (r *uiRequest) approve(store *ledger, p *proposal, hash string) (any, error) {
	if hash == "" {
		return nil, errUsage.saying("an approval needs the proposal_hash of the change that was reviewed").
			advising("Send the one that GET /api/proposals/ID gave with that change.")
	}
	v, err := r.approval(p, hash)
	if err != nil {
		return nil, err
	}
	if err := r.checkStalenessWasSeen(p); err != nil {
		return nil, err
	}
	if r.passkeyIDs() != nil {
		v.byPasskey, err = passkeySignatureOf(r.body.get("passkey"))
		if err != nil {
			return nil, err
		}
	}
	approved, err := approveProposal(r.cfg, store, v)
	if isAny(err, errBadSignature, errNeedsSignature) {
		return nil, asFault(err).advising("Approve it again, with a passkey that the config lists for you.")
	}
	return approved, err
}

func passkeySignatureOf(given jsonValue) (*passkeySignature, error) {
	signature := new(passkeySignature)
	if err := given.decodeInto(signature); err != nil {
		return nil, errUsage.saying("the passkey's answer cannot be read").because("%v", err)
	}
	return signature, nil
}

type challengeReply struct {
	Challenge string       `json:"challenge"`
	Places    []batchPlace `json:"places"` // in the order of the proposals
}

// challenge says what a passkey must sign to approve some proposals. It reads nothing and keeps nothing: each
// approval is checked when it arrives.
func (r *uiRequest) challenge() (any, error) {
	v, err := r.reviewer()
	if err != nil {
		return nil, err
	}
	asked := r.body.get("proposals").items
	if len(asked) == 0 || len(asked) > maxBatch {
		return nil, errUsage.saying("a passkey approves from 1 to %d proposals at a time", maxBatch).
			advising("Select fewer.")
	}
	v.reason = r.reason()
	if len(v.reason)*len(asked) > 16*maxMessageBytes { // each proposal would keep a copy
		return nil, errUsage.saying("the reason is too long for so many proposals").advising("Shorten it.")
	}
	var texts []string
	for _, one := range asked {
		v.hash = one.get("proposal_hash").text
		texts = append(texts, signedText(one.get("id").text, v.actor, v.payload()))
	}
	challenge, places := newBatch(texts)
	return challengeReply{encodeChallenge(challenge), places}, nil
}

// checkStalenessWasSeen lets a reviewer approve a stale change only knowingly. It is for a client that has looked.
func (r *uiRequest) checkStalenessWasSeen(p *proposal) error {
	seen := r.body.member("staleness")
	if seen == nil || !awaitsWrite(p) {
		return nil
	}
	rows := rowStatusOf(r.Context(), r.cfg, p)
	if !rows.changed() || standingOf(p, rows).Staleness == seen.text {
		return nil
	}
	return errVersionConflict.saying("a row has changed since you looked").
		advising("Look at it again, and decide anew.")
}

func (r *uiRequest) decline(store *ledger, p *proposal, hash, kind string) (any, error) {
	v, _ := r.reviewer() // saying no needs no key
	v.id = p.ID
	v.hash = cmp.Or(hash, p.hash())
	v.reason = r.reason()
	v.lastEvent = cmp.Or(r.seenEvent(), p.head)
	if v.reason == "" {
		return nil, errUsage.saying("give a reason, which the agent can read")
	}
	if p.State == stateApproved && r.seenEvent() == "" {
		return nil, errState.saying("%s has been approved", p.ID).
			advising("To overturn that, send the last_event that GET /api/proposals/ID gives.")
	}
	return declineProposal(store, v, kind)
}
