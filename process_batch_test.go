package main

import (
	"errors"
	"sync"
	"testing"
	"time"
)

func TestAPanicInABatchFailsItsCallersAndNoLaterOne(t *testing.T) {
	var b batcher[*error]
	b.fail = func(outcome *error, err error) { *outcome = err }
	waiting := func() int {
		b.mu.Lock()
		defer b.mu.Unlock()
		return len(b.waiting)
	}
	var callers sync.WaitGroup
	outcomes := make([]error, 5)
	b.run = func([]*error) {
		b.run = func(items []*error) {
			clear(items)
			panic("a row's value")
		}
		for i := range outcomes {
			callers.Go(func() { b.do(&outcomes[i]) })
		}
		eventually(t, "all are waiting", func() bool { return waiting() == len(outcomes) })
	}
	b.do(new(error))
	callers.Wait()
	for _, outcome := range outcomes {
		equal(t, "an error", errors.Is(outcome, errInternal), true)
		lacks(t, outcome.Error(), "a row's value")
	}
	ran := false
	b.run = func([]*error) { ran = true }
	b.do(new(error))
	equal(t, "a later caller's batch ran", ran, true)
}

func TestAPanicInTheLedgerIsNoSuccessAndLeavesNoTransactionOpen(t *testing.T) {
	onEngines(t, func(w *workspace) {
		id, store := w.propose("app.fee", "A", 1), w.store()
		newRead := func() *evidence { return &evidence{ID: newEvidenceID(time.Now()), Data: "null"} }
		lost, kept := newRead(), newRead()
		// A proposal with no change set makes the commit panic, once its evidence is inserted.
		equal(w, "an error", errors.Is(store.record(lost, new(newProposal)), errInternal), true)
		equal(w, "the next record", store.record(kept, nil), nil)
		stored := queryText(w, w.ledgerDB(), "SELECT id FROM evidence WHERE data = 'null'")
		equal(w, "what another process sees", stored, kept.ID)

		store.makeCommitter.Do(func() {
			store.decisions.run = func(waiting []any) {
				waiting[0].(*decision).saved = true
				panic("before the commit")
			}
		})
		_, err := store.decideFrom(valueOf(store.proposal(id)), 0, func(d *decision) error {
			return d.add(eventRejected, "dana", eventPayload{})
		})
		equal(w, "a decision's error", errors.Is(err, errInternal), true)
	}, "sqlite")
}
