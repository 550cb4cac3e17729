package main

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// This file finds a caller's proposals, and waits for any process to add to them. It only reads.

// proposerSubject is the hash by which a caller's latest proposals are found.
func proposerSubject(made *evidence, task string) sightingSubject {
	return subjectOf(0, stringScalar(made.Tenant), stringScalar(made.Principal),
		stringScalar(string(made.Bindings)), stringScalar(task))
}

// latestProposals gives the ids of what those proposers have made with those tools, newest first.
func (l *ledger) latestProposals(actions map[sightingSubject][]string, limit int) (ids []string, err error) {
	var latest []proposal
	fields := func(p *proposal) []any { return []any{&p.seq, &p.ID} }
	for proposer, names := range actions {
		found, err := selectRows(l.db, fields, l.sql(sqlLatestOfProposer),
			int64(proposer), jsonColumn(names), int64(limit))
		if err != nil {
			return nil, err
		}
		latest = append(latest, found...)
	}
	slices.SortFunc(latest, func(a, b proposal) int { return cmp.Compare(b.seq, a.seq) })
	for _, p := range latest[:min(len(latest), limit)] {
		ids = append(ids, p.ID)
	}
	return ids, nil
}

// rejectionLife is how long a rejection is news to the agent that proposes the same again.
const rejectionLife = 24 * time.Hour

// rejectedSince counts back from when the change was proposed, so that waiting does not outlast a rejection.
func rejectedSince(change *changeSet) string {
	proposed, _ := parseTimestamp(change.CreatedAt)
	return formatInstant(proposed.Add(-rejectionLife))
}

// latelyRejected gives the last few rejected proposals of the same tool to the same rows, newest first.
func latelyRejected(q querier, change *changeSet) ([]string, error) {
	return selectValues[string](q, sqlLatelyRejected,
		change.Scope.ObjectID, rejectedSince(change), change.Scope.TenantID, change.Action)
}

// latelyRejectedOfTool gives those to any of the tenant's rows.
func latelyRejectedOfTool(q querier, change *changeSet, limit int64) ([]string, error) {
	return selectValues[string](q, sqlLatelyRejectedOfTool,
		rejectedSince(change), change.Scope.TenantID, change.Action, limit)
}

// storedChange does not verify the change, and gives an empty one for a damaged record.
func storedChange(q querier, id string) (*changeSet, error) {
	texts, err := selectValues[string](q, `SELECT change_set FROM proposals WHERE id = ?`, id)
	return new(changeOrEmpty(cmp.Or(texts...))), err
}

// verdict is the last decision that a person or the policy made, or no event.
func (p *proposal) verdict() event {
	for _, e := range slices.Backward(p.Events) {
		switch e.Kind {
		case eventApproved, eventRejected, eventChangesAsked, eventCanceled:
			return e
		}
	}
	return event{}
}

// proposalHead is a proposal as far as one of its events.
type proposalHead struct {
	seq  int64
	hash string
}

// headPollInterval is how often the ledger is asked while anyone waits. One query serves them all.
const headPollInterval = 100 * time.Millisecond

type headWatch struct {
	mu      sync.Mutex
	waiters map[*headWaiter]bool
	polling bool
}

type headWaiter struct {
	heads []proposalHead
	moved chan []proposalHead
}

// awaitEvents returns the heads that an event has followed, or none at that time or when ctx ends.
func (l *ledger) awaitEvents(ctx context.Context, heads []proposalHead, until time.Time) []proposalHead {
	waiter := &headWaiter{heads, make(chan []proposalHead, 1)}
	if isFirst := l.watch.add(waiter); isFirst {
		go l.pollHeads()
	}
	defer l.watch.remove(waiter)
	select {
	case moved := <-waiter.moved:
		return moved
	case <-time.After(time.Until(until)):
	case <-ctx.Done():
	}
	return nil
}

func (w *headWatch) add(waiter *headWaiter) (startsPolling bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiters == nil {
		w.waiters = map[*headWaiter]bool{}
	}
	w.waiters[waiter] = true
	startsPolling = !w.polling
	w.polling = true
	return startsPolling
}

func (w *headWatch) remove(waiter *headWaiter) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.waiters, waiter)
}

// nextRound ends the polling if nobody waits.
func (w *headWatch) nextRound() []*headWaiter {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.polling = len(w.waiters) > 0
	return slices.Collect(maps.Keys(w.waiters))
}

func (l *ledger) pollHeads() {
	for {
		time.Sleep(headPollInterval)
		waiters := l.watch.nextRound()
		if len(waiters) == 0 {
			return
		}
		present := l.presentHeads(waiters)
		isPresent := func(head proposalHead) bool { return present[head] }
		for _, waiter := range waiters {
			moved := slices.DeleteFunc(slices.Clone(waiter.heads), isPresent)
			if len(moved) > 0 {
				l.watch.remove(waiter)
				waiter.moved <- moved
			}
		}
	}
}

// presentHeads has none after a fault, so that each waiter loads its proposal, and meets the fault itself.
func (l *ledger) presentHeads(waiters []*headWaiter) map[proposalHead]bool {
	var seqs []int64
	for _, waiter := range waiters {
		for _, head := range waiter.heads {
			seqs = append(seqs, head.seq)
		}
	}
	slices.Sort(seqs)
	fields := func(head *proposalHead) []any { return []any{&head.seq, &head.hash} }
	heads, _ := selectRows(l.db, fields, l.sql(sqlSelectHeads), jsonColumn(slices.Compact(seqs)))
	present := map[proposalHead]bool{}
	for _, head := range heads {
		present[head] = true
	}
	return present
}

const (
	sqlSelectHeads      = `SELECT seq, head FROM proposals WHERE seq` + amongNumbers
	sqlLatestOfProposer = `SELECT seq, id FROM proposals WHERE proposer = ? AND proposer <> 0
		AND coalesce(action` + amongTexts + `, false) ORDER BY seq DESC LIMIT ?`
	// The index holds only the start of an object's id, since PostgreSQL limits the size of an entry.
	sqlLatelyRejected = `SELECT id FROM proposals WHERE state = 'rejected'
		AND substr(object_id, 1, 200) = substr(CAST(? AS VARCHAR), 1, 200) AND updated_at >= ?
		AND tenant_id = ? AND action = ? ORDER BY updated_at DESC LIMIT 8`
	sqlLatelyRejectedOfTool = `SELECT id FROM proposals WHERE state = 'rejected' AND updated_at >= ?
		AND tenant_id = ? AND action = ? ORDER BY updated_at DESC LIMIT ?`
)
