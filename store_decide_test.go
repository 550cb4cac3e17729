package main

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"
)

func TestPromise6LedgerLosesEachReply(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addCounters(100)
		store := w.store()
		for step := int64(1); ; step++ {
			var replies atomic.Int64
			wire := newProxy(w.shared, func(fromClient bool, _ []byte) proxyAction {
				return choose(!fromClient && replies.Add(1) == step, hangUp, forward)
			})
			id := w.approved("app.count", int(step), -1)
			w.run("LEDGER_URL="+wire.reroute(w.env["LEDGER_URL"]), "apply", id)
			if replies.Load() < step {
				break
			}
			w.wantTrueLedger(id, int(step))
			p, _ := store.proposal(id)
			equal(w, fmt.Sprint("starts and receipts, losing reply ", step), fmt.Sprint(len(p.eventsOf(eventStarted)), len(p.receipts())), "1 1")
		}
		w.ok("ledger", "verify")
	}, sharedLedger)
}

func TestOfRivalDecisionsOneIsSaved(t *testing.T) {
	onEngines(t, func(w *workspace) {
		serialize := func() {
			w.shared.sql("ALTER DATABASE " + w.shared.rows("SELECT current_database()") + " SET default_transaction_isolation = serializable")
		}
		if w.engine == "pgbouncer" {
			w.shareLedger(w.engine)
			serialize()
		}
		store := w.store()
		if w.shared != nil {
			serialize() // for the connections that it has yet to open
		}
		known, _ := store.proposal(w.propose("app.fee", "A", 0))
		reject := func(d *decision) error { return d.add(eventRejected, "dana", eventPayload{}) }
		late := make(chan error)
		_, err := store.decide(known.ID, func(d *decision) error {
			go func() { _, err := store.decideFrom(known, 0, reject); late <- err }()
			time.Sleep(200 * time.Millisecond)
			return reject(d)
		})
		equal(w, "the first", err, nil)
		equal(w, "one that waited for it", asFault(<-late).code, errState.code)

		known, _ = store.proposal(w.propose("app.fee", "B", 0))
		var batch []any
		for _, actor := range list("dana", "erin") {
			d := &decision{proposal: new(*known), loaded: 1}
			d.Events = d.Events[:1:1]
			d.add(eventRejected, actor, eventPayload{})
			batch = append(batch, d)
		}
		store.commitDecisions(batch)
		equal(w, "one of two in a batch", batch[0].(*decision).saved != batch[1].(*decision).saved, true)
		w.ok("ledger", "verify")
	}, fileLedger, sharedLedger, "pgbouncer")
}
