//go:build !minimal

package main

import "testing"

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
