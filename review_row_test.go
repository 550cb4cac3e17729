package main

import (
	"fmt"
	"testing"
)

func TestPromise7OnlyANewerVersionEndsAHandlersProposal(t *testing.T) {
	onEngines(t, func(w *workspace) {
		tool := w.addCounters(9)
		w.sql("UPDATE counters SET version = 10")
		w.commandHandler(saysApplied)
		tool["executor"] = "own"
		for row, c := range []struct {
			readerSees, rowNow string
			byHash             bool
			want               proposalState
		}{
			{"UPDATE counters SET n = 77, version = 9", "older version", false, stateApplied},
			{"UPDATE counters SET version = NULL", "older version", false, stateApplied},
			{"DELETE FROM counters", "its handler should refuse", false, stateApplied},
			{"UPDATE counters SET n = 77", "apply would refuse", false, stateApproved},
			{"UPDATE counters SET version = 100", "apply would refuse", false, stateConflict},
			{"UPDATE counters SET n = 77", "its handler should refuse", true, stateApplied},
		} {
			if c.byHash {
				tool["conflict_guard"] = object{"weak_guard_ack": true}
			}
			id, calls := w.propose("app.count", row, -1), len(w.calls())
			w.sql(fmt.Sprint(c.readerSees, " WHERE id = ", row))
			contains(w, w.ok("proposals", "approve", id, "--actor", "dana", "--yes").err, c.rowNow)
			w.run("apply", id)
			equal(w, c.readerSees, w.state(id), c.want)
			equal(w, "the handler was asked", len(w.calls()) > calls, c.want == stateApplied)
		}
	})
}

func TestRowNowComparesAllThatTheAgentRead(t *testing.T) {
	onEngines(t, func(w *workspace) {
		id := w.propose("app.fee", "A", 0)
		shown := func() string { return w.fails(errNotConfirmed, "proposals", "approve", id).err }
		w.sql("UPDATE invoices SET memo = 'never read'")
		contains(w, shown(), "Row now: unchanged since it was proposed\n")
		w.sql("UPDATE invoices SET status = 'paid', note = 'disputed'")
		contains(w, shown(), "apply would still write; changed: note, status")
		contains(w, w.fails(errVersionConflict, "proposals", "check", id).err, "note, status")
		w.sql("UPDATE invoices SET fee = 56")
		contains(w, shown(), "apply would refuse; changed: fee, note, status")
		w.sql("UPDATE invoices SET fee = 55")
		w.fee["visible_columns"] = list("id", "fee", "status", "updated_at")
		contains(w, shown(), "changed: status; now hidden, and not compared: note")
		w.applies(w.approve(id), statusApplied)
	})
}

func TestDiffShowsThatTheVersionWillMove(t *testing.T) {
	onEngines(t, func(w *workspace) {
		tool := w.addCounters(1)
		id := w.propose("app.count", 0, 5)
		contains(w, w.ok("proposals", "show", id).out, "  version\n    - 0\n    + (the next version, set by apply)")
		tool["conflict_guard"] = object{"column": "version", "advance": false}
		lacks(w, w.ok("proposals", "show", id).out, "next version")
	}, fileLedger)
}

func TestPageIsToldOfTheVersionAndOfEveryChangedColumn(t *testing.T) {
	onEngines(t, func(w *workspace) {
		id := w.propose("app.fee", "A", 0)
		w.sql("UPDATE invoices SET status = 'paid'")
		page := w.ui()
		contains(w, text(page.api(200, "proposals/"+id, nil).get("view")), "the next version, set by apply")
		checks := text(page.api(200, "proposals/"+id+"/checks", nil))
		contains(w, checks, "changed: status", `"stale":true`, `"unchanged":false`)
	}, fileLedger)
}
