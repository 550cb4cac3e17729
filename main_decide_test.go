package main

import (
	"strings"
	"testing"
)

func TestApproveTakesSeveralIDs(t *testing.T) {
	onEngines(t, func(w *workspace) {
		first, second, third := w.propose("app.fee", "A", 1), w.propose("app.fee", "B", 2), w.propose("app.note", "A", "x")
		hashOf := func(id string) string {
			return w.ok("proposals", "show", id, "--json").json().get("proposal").get("proposal_hash").text
		}
		approve := list("proposals", "approve", "--actor", "dana")
		contains(w, w.fails(errNotConfirmed, append(approve, first, second)...).err, "+ 1\n", "+ 2\n", "2 of 2 proposals failed")
		w.fails(errUsage, append(approve, first, second, "--yes", "--hash", hashOf(first))...)
		w.fails(errSelfApproval, "proposals", "approve", first, second, "--yes", "--actor", "agent")
		w.wantState(first, statePending)

		wrongHash := append(approve, first, second, "--yes", "--json", "--hash", hashOf(second), "--hash", hashOf(second))
		results := w.fails(errHashChanged, wrongHash...).json().get("results").items
		equal(w, "the first", results[0].get("error").get("code").text, errHashChanged.code)
		equal(w, "the second", text(results[1]), `{"proposal_id":"`+second+`","ok":true,"state":"approved"}`)
		w.wantState(first, statePending)

		out := w.fails(errProposalNotFound, append(approve, "--yes", "wrp_none", first, "latest", third)...).out
		contains(w, out, "wrp_none failed", first+" is approved")
		equal(w, "one that is named twice", strings.Count(out, third), 1)
		w.applies(first, statusApplied)
	}, fileLedger)
}

func TestRejectTakesSeveralIDsOrAFilter(t *testing.T) {
	onEngines(t, func(w *workspace) {
		approved, note := w.approved("app.fee", "B", 1), w.propose("app.note", "A", "x")
		session := w.serve()
		var fees []string
		for fee := range 54 { // more than a page
			fees = append(fees, session.call("app.fee", object{"id": "A", "value": fee}).get("proposal_id").text)
		}
		reject := func(args ...string) []string { return append(list("proposals", "reject", "--reason", "no"), args...) }
		for _, args := range [][]string{{}, {"--limit", "5"}, {"--tenant", ""}, {"--search", " "}, {note, "--tenant", "acme"}} {
			w.fails(errUsage, reject(append(args, "--yes")...)...)
		}
		contains(w, w.fails(errNotConfirmed, reject("--capability", "app.fee")...).err, fees[0], fees[53])
		equal(w, "no match", text(w.ok(reject("--tenant", "none", "--json")...).json()), `{"ok":true,"results":[]}`)

		equal(w, "the newest", w.ok(reject("--object", "A", "--limit", "1", "--yes")...).out, fees[53]+" is rejected\n")
		contains(w, w.fails(errState, reject(fees[53], fees[52], "--yes")...).out, fees[53]+" failed", fees[52]+" is rejected")
		results := w.ok(reject("--capability", "app.fee", "--yes", "--json")...).json().get("results")
		equal(w, "rejected", len(results.items), 52)
		w.wantState(fees[0], stateRejected)
		w.wantState(approved, stateApproved)
		w.wantState(note, statePending)
	}, fileLedger, sharedLedger)
}

func TestEachOfSeveralIsShownConfirmedAndSigned(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addReviewers("dana:lead")
		first, second, third := w.propose("app.fee", "A", 1), w.propose("app.note", "A", "x"), w.propose("app.fee", "B", 3)
		w.fails(errNeedsSignature, "proposals", "approve", first, second, "--actor", "dana", "--yes")
		commandLine := "NO_COLOR=1 countersign proposals approve --key dana.key " + first + " " + second + " " + third
		// The second yes is typed ahead, before its change is shown.
		screen, _ := w.answerPrompts(commandLine, "yes\nyes\n", "no\n", "yes\n")
		contains(w, screen, "+ 1", `+ "x"`, "+ 3", "1 of 3 proposals failed")
		w.wantState(second, statePending)
		w.applies(first, statusApplied)
		w.applies(third, statusApplied)
	}, fileLedger)
}

func TestAQuestionThatWaitsCannotOverturnAnApproval(t *testing.T) {
	onEngines(t, func(w *workspace) {
		for fee, decision := range list("reject --reason no ID", "cancel ID", "reject --reason no --state pending_review") {
			id := w.propose("app.fee", "A", fee)
			// The question reaches the screen only once somebody else has approved.
			meanwhile := "head -c 1; countersign proposals approve --yes --actor eve " + id + " >/dev/null 2>&1; cat"
			commandLine := "countersign proposals " + strings.Replace(decision, "ID", id, 1) + " 2>&1 | { " + meanwhile + "; }"
			screen, _ := w.answerPrompts(commandLine, "yes\n")
			contains(w, screen, "since you looked, eve")
			w.wantState(id, stateApproved)
		}
	}, fileLedger)
}
