//go:build !minimal

package main

import (
	"slices"
	"testing"
)

func TestATurnIsToldOfItsTasksWorkAndLeavesOneDifference(t *testing.T) {
	onEngines(t, func(w *workspace) {
		asDifference(w.fee, "fee")
		w.env["SYMPHIFO_AGENT_COMMAND"] = `cp "$SYMPHIFO_TURN_PROMPT_FILE" ` + shellWord(w.path("prompt"))
		// These are left by a turn whose scheduler was killed.
		s := w.session(taskTenantEnv+"=acme", taskPrincipalEnv+"=agent", "mcp", "serve", "--task", "T1")
		raise := func(id string, by int) string { return s.proposeID("app.fee", object{"id": id, "value": by}) }
		corrected, correction := raise("A", 1), raise("A", 2)
		approved, tooLate := raise("B", 3), raise("B", 4)
		w.approve(approved)

		w.ok(`SYMPHIFO_ISSUES_JSON=[{"id":"T1","title":"raise"}]`, "tasks", "run")
		contains(w, w.load("prompt"), approved+` is approved: app.fee {"id":"B","value":3}`)
		w.wantState(corrected, stateCanceled)
		w.wantState(correction, statePending)
		w.wantState(approved, stateApproved)
		w.wantState(tooLate, stateCanceled)
	}, "sqlite")
}

func TestASnapshotLeavesOutExportsOfAnyKindOfChange(t *testing.T) {
	onEngines(t, func(w *workspace) {
		asDifference(w.fee, "fee")
		id := w.approved("app.fee", "A", 1)
		for _, export := range [][]string{
			{"proposals", "show", id, "--json"}, {"proposals", "writeback-job", id}, {"apply", id, "--json"},
			{"ledger", "export"}, {"ledger", "export", "--format", "csv"},
		} {
			equal(w, export[1]+" is private", isPrivate("out.json", []byte(w.ok(export...).out), privateMarks), true)
		}
	}, fileLedger)
}

func TestADraftHoldsListsAndARationale(t *testing.T) {
	onEngines(t, func(w *workspace) {
		asSetOfIDs(w.note)["accepts_object"] = true
		w.note["patch"].(object)["note"].(object)["clearable"] = true
		w.sql("UPDATE invoices SET note = 'old'")
		s := w.serve()
		draft := s.call("object_init", object{"type": "app.note", "data": object{"ids": "A"}})
		contains(w, text(draft), "ids must be a list of strings")
		patch := object{"ids": list("A", "B"), "clear": list("value"), "rationale": "of the draft"}
		draft = s.call("object_patch", object{"object_id": draft.get("object_id").text, "patch": patch})
		equal(w, "valid", draft.get("valid").text, "true")
		id := s.proposeID("app.note", object{"object_id": draft.get("object_id").text, "rationale": "of the call"})
		contains(w, text(w.ok("proposals", "show", id, "--json").json()), `"rationale":"of the call"`)
		w.applies(w.approve(id), statusApplied)
		w.wantRows("SELECT note FROM invoices ORDER BY id", "NULL; NULL; old")
	}, fileLedger)
}

func TestATaskRepeatsNoKindOfChange(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addMemoWriter("app.memo", "id")
		w.addTwoInvoiceTool("app.move", "id fee", "subtract_from_arg", "add_from_arg")
		asDifference(asSetOfIDs(w.add("app.raise", "invoices", "id fee", "fee")), "fee")
		w.sql("INSERT INTO invoices (id, tenant_id, status, fee, updated_at) VALUES ('C', 'acme', 'open', 1, '2026-01-01')")
		turn := func() *session {
			return w.session(taskTenantEnv+"=acme", taskPrincipalEnv+"=agent", "mcp", "serve", "--task", "T1")
		}
		first, second := turn(), turn()

		memo := first.proposeID("app.memo", object{"value": "x"})
		equal(w, "a pending insert", second.proposeID("app.memo", object{"value": "x"}), memo)
		w.applies(w.approve(memo), statusApplied)
		second.refuses(errTaskRepeat, "app.memo", object{"value": "x"})
		second.call("app.memo", object{"value": "y"})

		w.approve(first.proposeID("app.move", object{"giver": "A", "taker": "B", "value": 1}))
		second.refuses(errTaskRepeat, "app.move", object{"giver": "A", "taker": "B", "value": 2})
		second.call("app.move", object{"giver": "A", "taker": "C", "value": 1})

		raise := first.proposeID("app.raise", object{"ids": list("A", "B"), "value": 1})
		reordered := second.proposeID("app.raise", object{"ids": list("B", "A"), "value": 1})
		store := w.store()
		replaced, err := taskTables{ledger: store, q: store.db}.corrections("T1")
		equal(w, "reading the corrections", err, nil)
		equal(w, "the same rows in another order replace it", slices.Contains(replaced, correction{raise, reordered}), true)
		for range 2 { // pending, and then approved
			for _, ids := range [][]string{{"B", "C"}, {"B"}} {
				second.refuses(errTaskRepeat, "app.raise", object{"ids": ids, "value": 1})
			}
			w.run("proposals", "approve", raise, "--actor", "dana", "--yes")
		}
		second.refuses(errTaskRepeat, "app.raise", object{"ids": list("B", "A"), "value": 1})
		second.call("app.raise", object{"ids": list("C"), "value": 1})
		equal(w, "its latest", len(second.call(statusTool, nil).get("proposals").items), 7)
	}, "sqlite")
}

func TestARerunTurnCannotRewordAnInsert(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addMemoWriter("app.memo", "id")
		turn := func() *session {
			return w.session(taskTenantEnv+"=acme", taskPrincipalEnv+"=agent", "mcp", "serve", "--task", "T1")
		}
		run := func(command string) {
			w.run("SYMPHIFO_AGENT_COMMAND="+command, `SYMPHIFO_ISSUES_JSON=[{"id":"T1","title":"note","max_attempts":1}]`, "tasks", "run")
		}
		killed := turn()
		pending, approved := killed.proposeID("app.memo", object{"value": "x"}), killed.proposeID("app.memo", object{"value": "y"})
		w.approve(approved)

		run("echo SYMPHIFO_STATUS=blocked") // a turn begins, and does not finish either
		rerun := turn()
		contains(w, text(rerun.refuses(errTaskRepeat, "app.memo", object{"value": "x, reworded"})), pending)
		equal(w, "the same call", rerun.proposeID("app.memo", object{"value": "x"}), pending)
		contains(w, text(rerun.refuses(errTaskRepeat, "app.memo", object{"value": "y, reworded"})), approved)
		rerun.refuses(errTaskRepeat, "app.memo", object{"value": "y"})
		rerun.call("app.memo", object{"value": "a further row"})

		w.ok("tasks", "retry", "T1")
		run("true")
		turn().call("app.memo", object{"value": "after a turn that ended well"})
	}, "sqlite")
}
