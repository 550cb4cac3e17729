package main

import (
	"cmp"
	"slices"
)

// decision is a change to one proposal. It is the only way in which a
// proposal's state changes, and no MCP server can reach it.
type decision struct {
	*proposal
	store  *ledger
	tx     querier // nil when the proposal is not locked
	loaded int     // how many of its events the ledger has already
	fence  int64   // a lease's number, which must still be the latest
	saved  bool
	err    error
}

// decide gives work the proposal as it is now, verified and locked. What work adds
// is on the disk when decide returns; if work fails, nothing is added.
func (l *ledger) decide(id string, work func(*decision) error) (*proposal, error) {
	return l.decideFenced(id, 0, work)
}

// decideFenced is decide for the holder of a lease, or with 0 for anyone.
func (l *ledger) decideFenced(id string, fence int64, work func(*decision) error) (*proposal, error) {
	var p *proposal
	err := l.write(true, func(tx querier) (err error) {
		p, err = l.lockProposal(tx, id)
		if err != nil {
			return err
		}
		d := &decision{proposal: p, store: l, tx: tx, loaded: len(p.Events), fence: fence}
		if err := work(d); err != nil {
			return err
		}
		if d.addsNothing() {
			return nil
		}
		if err := l.saveDecisions(tx, []*decision{d}); err != nil {
			return err
		}
		if !d.saved {
			return errLeaseLost
		}
		return nil
	})
	return p, err
}

// lockProposal has nothing to lock in SQLite, where the transaction is the only writer.
func (l *ledger) lockProposal(tx querier, id string) (*proposal, error) {
	if l.shared() {
		if err := execute(tx, sqlLockProposal, id); err != nil {
			return nil, err
		}
	}
	return l.selectProposal(tx, id)
}

func (d *decision) addsNothing() bool { return len(d.Events) == d.loaded }

// decideFrom is decide for a caller that has read the proposal lately. While nothing has changed
// it, it is not read again, and decisions that wait at the same time share one commit.
func (l *ledger) decideFrom(known *proposal, fence int64, work func(*decision) error) (*proposal, error) {
	p := *known
	p.Events = slices.Clip(p.Events)
	p.expire()
	d := &decision{proposal: &p, loaded: len(p.Events), fence: fence}
	if work(d) != nil || d.addsNothing() { // which may be only because what is known is out of date
		return l.decideFenced(known.ID, fence, work)
	}
	l.makeCommitter.Do(l.setUpCommitters)
	l.decisions.do(d)
	if d.err != nil || d.saved {
		return &p, d.err
	}
	return l.decideFenced(known.ID, fence, func(now *decision) error {
		if slices.ContainsFunc(now.Events, func(e event) bool { return e.Hash == d.head }) {
			return nil // it was saved by a statement whose reply was lost, and which was sent again
		}
		return work(now)
	})
}

func (l *ledger) setUpCommitters() {
	l.decisions.run = l.commitDecisions
	l.renewals.run = l.commitRenewals
	l.renewals.fail = func(waiting any, _ error) { waiting.(*renewal).renewed = false }
	l.renewals.expectsCompany = true
}

func (l *ledger) commitDecisions(waiting []any) {
	decisions := make([]*decision, len(waiting))
	for i := range waiting {
		decisions[i] = waiting[i].(*decision)
	}
	// One order of locks for all. A second decision on a proposal would follow a head that is gone.
	slices.SortFunc(decisions, func(a, b *decision) int { return cmp.Compare(a.seq, b.seq) })
	decisions = slices.CompactFunc(decisions, func(a, b *decision) bool { return a.seq == b.seq })
	write := l.write
	if l.shared() {
		write = l.writeStatement
	}
	err := write(true, func(tx querier) error { return l.saveDecisions(tx, decisions) })
	for _, d := range decisions {
		d.err = err
	}
}

// saveDecisions appends the new events of each proposal whose head is still the one that they follow.
// On PostgreSQL it is one statement, since a source's row stays locked for each round trip.
func (l *ledger) saveDecisions(tx querier, decisions []*decision) error {
	var moves, events [][]any
	bySeq := map[int64]*decision{}
	byHash := map[string]*event{}
	for _, d := range decisions {
		bySeq[d.seq] = d
		oldHead := d.Events[d.loaded-1].Hash
		moves = append(moves, []any{d.seq, oldHead, d.State, d.head, d.UpdatedAt, d.fence})
		for i := d.loaded; i < len(d.Events); i++ {
			e := &d.Events[i]
			byHash[e.Hash] = e
			events = append(events, []any{d.seq, e.Kind, e.Actor, e.payloadText, e.CreatedAt, e.Hash, e.usageKey})
		}
	}
	moved, rows := sqlUpdateProposal, jsonRows(moves)
	if !l.shared() { // SQLite takes no UPDATE inside WITH
		seqs, err := selectValues[int64](tx, l.sql(moved), rows)
		if err != nil {
			return err
		}
		moved, rows = sqlListedNumbers, jsonColumn(seqs)
	}
	fields := func(e *event) []any { return []any{&e.proposalSeq, &e.ID, &e.Hash} }
	numbered, err := selectRows(tx, fields, l.sql("WITH moved AS ("+moved+") "+sqlAppendEvents), rows, jsonRows(events))
	for _, e := range numbered {
		bySeq[e.proposalSeq].saved = true
		byHash[e.Hash].ID = e.ID
	}
	return err
}

// add appends an event, if the state machine allows it.
func (d *decision) add(kind, actor string, payload eventPayload) error {
	if err := d.allows(kind); err != nil {
		return err
	}
	if (event{Kind: kind}).beginsAttempt() {
		if err := d.checkNoRivalRevert(); err != nil {
			return err
		}
	}
	if d.State == stateExpired { // which is never stored
		d.State = stateApproved
	}
	e := event{
		ProposalID: d.ID,
		Kind:       kind,
		Actor:      actor,
		Payload:    payload,
		CreatedAt:  nowInstant(),
		usageKey:   payload.usageKey(),
	}
	e.link(d.head)
	d.State, _ = d.State.after(kind, d.wasAttempted())
	d.head = e.Hash
	d.UpdatedAt = e.CreatedAt
	d.Events = append(d.Events, e)
	return nil
}

// isUnsafeToUndoTwice holds for a revert's difference, which no old value in its row would stop, and for its
// delete, since a row that has the key by then is someone else's.
func isUnsafeToUndoTwice(op operation) bool { return op.Add != nil || op.Kind == opDelete }

const sqlRivalReverts = `SELECT id, state, change_set FROM proposals
	WHERE seq > (SELECT seq FROM proposals WHERE id = ?) AND object_id = ? AND id <> ?
	AND state || '' IN ('applied', 'outcome_unknown', 'pending_worker')`

// checkNoRivalRevert lets only one revert of a change begin, whichever writer it goes to. No rival can begin
// before this decision ends.
func (d *decision) checkNoRivalRevert() error {
	c := &d.Change
	if c.Evidence.Reverts == "" || !slices.ContainsFunc(c.Operations, isUnsafeToUndoTwice) {
		return nil
	}
	if d.tx == nil { // decideFrom then comes again, with the proposal locked
		return errState
	}
	if err := d.store.lockName(d.tx, "reverts of "+c.Evidence.Reverts); err != nil {
		return err
	}
	fields := func(p *proposal) []any { return []any{&p.ID, &p.State, &p.changeText} }
	rivals, err := selectRows(d.tx, fields, sqlRivalReverts, c.Evidence.Reverts, c.Scope.ObjectID, d.ID)
	for _, rival := range rivals {
		if decodeJSON(rival.changeText, &rival.Change) != nil {
			return errTampered.because("%s cannot be read", rival.ID)
		}
		if rival.Change.Evidence.Reverts == c.Evidence.Reverts {
			return rival.refusalOfAnotherRevert()
		}
	}
	return err
}

func (p *proposal) refusalOfAnotherRevert() error {
	return errState.saying("%s has a revert already: %s is %s", p.Change.Evidence.Reverts, p.ID, p.State).
		advising("See it with `countersign proposals show %s`.", p.ID)
}

// addWrite records that the change took effect, whatever has been decided meanwhile. The payload has its receipt.
func (d *decision) addWrite(actor string, payload eventPayload) error {
	kind := "writeback_" + payload.Receipt.Status
	if d.State == stateApplied && kind == eventAlreadyApplied {
		return nil
	}
	if d.mayBeWrittenLate() || d.allows(kind) != nil {
		kind = eventAppliedLate
	}
	return d.add(kind, actor, payload)
}

// usage returns what the policy has approved under a key so far. No rival can add to it before this decision ends.
func (d *decision) usage(key string) (policyUsage, error) {
	if err := d.store.lockName(d.tx, key); err != nil {
		return policyUsage{}, err
	}
	payloads, err := selectValues[string](d.tx, sqlLastUsage, key)
	if len(payloads) == 0 {
		return policyUsage{Key: key}, err
	}
	var last eventPayload
	if decodeJSON(payloads[0], &last) != nil || last.usageKey() != key {
		return policyUsage{}, errTampered.because("the policy's totals cannot be read")
	}
	return *last.Usage, nil
}

// Fail is for a decision whose batch ended in a panic, perhaps after it was marked as saved and before its commit.
// The ledger calls it through an interface, since what opens a ledger must not name a decision.
func (d *decision) Fail(err error) {
	d.saved = false
	d.err = err
}
