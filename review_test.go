package main

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

// addReviewers makes a key for each name:role, and lists them in the config.
func (w *workspace) addReviewers(people ...string) {
	var reviewers []jsonValue
	for _, person := range people {
		name, role, _ := strings.Cut(person, ":")
		reviewers = append(reviewers, w.ok("reviewers", "keygen", name, "--role", role, "--output", name+".key").json())
	}
	w.config["reviewers"] = reviewers
}

func signAs(name, id string) []string {
	return list("proposals", "approve", id, "--key", name+".key", "--yes")
}

// forge does what an agent with a shell could: it writes an event with a perfect hash chain.
func (w *workspace) forge(id, kind, actor string, edit func(p *proposal) eventPayload) {
	w.Helper()
	_, err := w.store().decide(id, func(d *decision) error { return d.add(kind, actor, edit(d.proposal)) })
	equal(w, "forge", err, nil)
}

func (w *workspace) signedPayload(keyName, actor string, usage *policyUsage) func(*proposal) eventPayload {
	file, _ := readKeyFile(w.path(keyName + ".key"))
	key, _ := file.open("")
	return func(p *proposal) eventPayload {
		return verdict{id: p.ID, hash: p.hash(), actor: actor, key: key}.approval(usage)
	}
}

func TestPromise4ForgedApprovalsAreRefused(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addReviewers("dana:lead", "intern:support", "agent:lead")
		w.ok("reviewers", "keygen", "mallory", "--output", "mallory.key")
		w.fee["approval"] = object{"required_role": "lead"}
		genuine := w.propose("app.fee", "B", 1)
		w.fails(errNeedsSignature, "proposals", "approve", genuine, "--yes", "--actor", "dana")
		w.fails(errNotReviewer, signAs("mallory", genuine)...)
		w.fails(errWrongRole, signAs("intern", genuine)...)
		w.fails(errSelfApproval, signAs("agent", genuine)...)
		w.fails(errKey, append(signAs("intern", genuine), "--actor", "dana")...)
		w.ok(signAs("dana", genuine)...)
		var real eventPayload
		w.ok("proposals", "show", genuine, "--json").json().get("events").items[1].get("payload").decodeInto(&real)

		var id string
		for fee, c := range []struct {
			actor   string
			payload func(*proposal) eventPayload
			want    *fault
		}{
			{"dana", func(p *proposal) eventPayload { return eventPayload{ProposalHash: p.hash(), Identity: identitySigned} }, errNeedsSignature},
			{"dana", w.signedPayload("mallory", "dana", nil), errBadSignature},
			{"mallory", w.signedPayload("mallory", "mallory", nil), errNotReviewer},
			{"intern", w.signedPayload("intern", "intern", nil), errWrongRole},
			{"agent", w.signedPayload("agent", "agent", nil), errSelfApproval},
			{"dana", w.signedPayload("dana", "dana", &policyUsage{Key: "k"}), errNotApproved},
			{"dana", func(*proposal) eventPayload { return real }, errHashChanged}, // replayed from another proposal
			{"dana", func(p *proposal) eventPayload { moved := real; moved.ProposalHash = p.hash(); return moved }, errBadSignature},
		} {
			id = w.propose("app.fee", "A", fee)
			w.forge(id, eventApproved, c.actor, c.payload)
			w.fails(c.want, "apply", id)
			w.fails(c.want, "proposals", "writeback-job", id)
			contains(w, w.ok("proposals", "show", id).out, "0 of 1 verified; NOT COUNTED")
		}
		contains(w, w.ok("replay", id).out, "dana (SIGNATURE DOES NOT VERIFY)")
		equal(w, "verified", text(w.ok("replay", id, "--json").json().get("verified_approvers")), "[]")
		contains(w, w.fails(errTampered, "ledger", "verify").out, id+": a decision in the name of dana")
		w.wantFees("55; 42; 99")

		reviewers := w.config["reviewers"]
		delete(w.config, "reviewers") // the agent brings a config of its own
		w.fails(errNeedsSignature, "proposals", "approve", id, "--yes", "--actor", "dana")
		w.fails(errNeedsSignature, "apply", id)
		w.config["reviewers"] = reviewers

		w.ok(signAs("dana", id)...) // a real approval mends it
		w.applies(id, statusApplied)
		w.ok("proposals", "writeback-job", genuine, "--output", "job.json")
		w.fails(errJobUnknown, "apply", "--job", "job.json", "--trust-job", "--store", "none.db")
		w.applies(genuine, statusApplied)
		w.wantFees("7; 1; 99")
		w.ok("USER=dsmith", "revert", genuine, "--key", "dana.key")
		w.fails(errSelfApproval, signAs("dana", "latest")...)
	}, "sqlite", "postgres")
}

func TestAnApprovalsSignatureSignsNoRejection(t *testing.T) {
	w := newWorkspace(t, fileLedger)
	w.addReviewers("dana:lead")
	id := w.propose("app.fee", "A", 0)
	w.forge(id, eventRejected, "dana", w.signedPayload("dana", "dana", nil))
	contains(w, w.ok("replay", id).out, "dana (SIGNATURE DOES NOT VERIFY)")
	w.fails(errTampered, "ledger", "verify")
}

func TestPromise4QuorumNeedsDifferentPeople(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addReviewers("dana:lead", "eli:lead", "fay:lead")
		w.fee["approval"] = object{"quorum": 2}
		id := w.propose("app.fee", "A", 0)
		contains(w, w.ok(signAs("dana", id)...).err, "1 of 2 verified")
		w.wantState(id, statePending)
		w.fails(errQuorum, signAs("dana", id)...)
		w.fails(errQuorum, "apply", id)
		w.forge(id, eventApproved, "dana", w.signedPayload("dana", "dana", nil))
		w.fails(errQuorum, "apply", id)
		w.ok(signAs("eli", id)...)
		w.fails(errState, signAs("fay", id)...)

		everyone := w.config["reviewers"].([]jsonValue)
		w.config["reviewers"] = everyone[1:] // dana has left
		w.fails(errNotReviewer, "apply", id)
		w.ok(signAs("fay", id)...)
		w.applies(id, statusApplied)
	}, "sqlite")
}

func TestReviewerKeys(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.config["reviewers"] = []jsonValue{w.ok("SECRET=open sesame", "reviewers", "keygen", "--name", "dana", "--passphrase-env", "SECRET").json()}
		w.fails(errFile, "reviewers", "keygen")
		id := w.propose("app.fee", "A", 0)
		w.fails(errKey, "proposals", "approve", id, "--yes")
		w.fails(errKey, "SECRET=wrong", "proposals", "approve", id, "--yes", "--passphrase-env", "SECRET")
		screen, _ := w.onTerminal("open sesame\nyes\n", "countersign proposals approve latest")
		contains(w, screen, "Passphrase:", "Approve this change as dana?")
		w.applies(id, statusApplied)
		contains(w, w.ok("replay", id).out, "dana (signed) approved it", "1 of 1 verified")

		w.addReviewers("eli:lead")
		os.Chmod(w.path("eli.key"), 0o644)
		contains(w, w.fails(errKey, signAs("eli", w.propose("app.fee", "B", 0))...).err, "chmod 600")
	}, "sqlite")
}

func TestApprovalShowsWhetherTheRowIsStale(t *testing.T) {
	onEngines(t, func(w *workspace) {
		id := w.propose("app.fee", "A", 0)
		shown := func(variables ...string) string {
			return w.fails(errNotConfirmed, append(variables, "proposals", "approve", id)...).err
		}
		contains(w, shown(), "Row now: unchanged")
		contains(w, shown("READ_URL="), "Row now: not checked")
		w.sql("UPDATE invoices SET fee = 56")
		contains(w, shown(), "STALE", "changed: fee")
		w.sql("DELETE FROM invoices")
		contains(w, shown(), "the row is gone")
	})
}

func TestReviewQueueOnATerminal(t *testing.T) {
	onEngines(t, func(w *workspace) {
		var ids []string
		for fee := range 5 {
			w.env["SYNAPSOR_PRINCIPAL"] = list("agent", "dana", "agent", "agent", "agent")[fee]
			ids = append(ids, w.propose("app.fee", "A", fee))
		}
		w.fails(errNotConfirmed, "proposals", "review")
		screen, err := w.onTerminal("what\na\nr\n\ntoo much\ns\nq\n", "countersign proposals review --actor dana")
		equal(w, screen, err, nil)
		contains(w, screen, "cannot approve their own", "1 approved, 1 rejected, 2 skipped")
		for i, want := range []proposalState{stateApproved, statePending, stateRejected, statePending, statePending} {
			w.wantState(ids[i], want)
		}
	}, "sqlite")
}

func TestCancelAndExpiry(t *testing.T) {
	onEngines(t, func(w *workspace) {
		cancelled := w.approved("app.note", "B", "x")
		w.ok("proposals", "cancel", cancelled, "--yes")
		w.wantState(cancelled, stateCanceled)
		w.fails(errState, "apply", cancelled)

		w.fee["approval"] = object{"expires_after": "3s"}
		s := w.serve()
		waiting := s.call("app.fee", object{"id": "A", "value": 1})
		again := s.call("app.fee", object{"id": "A", "value": 1})
		equal(w, "a repeat", again.get("repeated").text+text(again.without("repeated")), "true"+text(waiting))
		issued := w.approved("app.fee", "A", 3)
		w.ok("proposals", "writeback-job", issued, "--output", "job.json")
		approved := w.approved("app.fee", "A", 2)
		eventually(w, "it expires", func() bool { return w.state(approved) == stateExpired })
		w.fails(errExpired, "apply", approved)
		w.fails(errExpired, "apply", issued)
		w.fails(errLeaseExpired, "apply", "--job", "job.json")
		w.fails(errExpired, "proposals", "approve", waiting.get("proposal_id").text, "--yes")
		equal(w, "for the model", s.resource(waiting.get("proposal_resource").text).get("state").text, "expired")
		w.ok("proposals", "resolve", issued, "--outcome", "not_applied", "--reason", "the job was never sent", "--yes")
		for state, want := range map[string]int{"expired": 3, "pending_review": 0, "approved": 0} {
			equal(w, state, len(w.ok("proposals", "list", "--state", state, "--json").json().get("proposals").items), want)
		}
		contains(w, text(w.ok("store", "stats", "--json").json()), `"expired":3`)
		if s.call("app.fee", object{"id": "A", "value": 1}).get("proposal_id").text == waiting.get("proposal_id").text {
			w.Error("an expired proposal was handed out again")
		}
		w.wantFees("55; 42; 99")
		w.ok("ledger", "verify")
	}, "sqlite")
}

func greenLane(count int, limits object) object {
	return object{"mode": "policy", "policy": object{"max_count_per_day": count, "columns": object{"fee": limits}}}
}

func TestPolicyApprovesOnlyWithinItsBounds(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.fee["approval"] = greenLane(3, object{"minimum": 35, "maximum": 60, "max_change": 10, "max_sum_per_day": 17})
		var ids []string
		cases := [][3]string{{"A", "45", ""}, {"A", "61", "at most 60"}, {"B", "34", "at least 35"}, {"A", "44", "more than 10"},
			{"B", "50", "more than 17 today"}, {"B", "48", ""}, {"B", "41", ""}, {"B", "42", "its 3 for today"}}
		for _, c := range cases {
			ids = append(ids, w.propose("app.fee", c[0], c[1]))
		}
		other := w.propose("app.note", "A", "no policy")
		w.fails(errNotApproved, "apply", ids[0]) // the MCP process evaluates nothing
		results := w.ok("proposals", "auto-approve", "--json").json().get("results").items
		equal(w, "evaluated", len(results), len(cases))
		for i, c := range cases {
			contains(w, results[i].get("reason").text, c[2])
			w.wantState(ids[i], choose(c[2] == "", stateApproved, statePending))
		}
		contains(w, w.ok("proposals", "auto-approve", other).out, "has no policy")
		w.approve(ids[1]) // a person still can

		w.fee["approval"] = greenLane(3, object{"max_change": 6})
		w.fails(errNotApproved, "apply", ids[0])
		w.applies(ids[5], statusApplied)
		contains(w, w.ok("replay", ids[5]).out, "approved it under the policy")
		w.ok("revert", ids[5])
		contains(w, w.ok("proposals", "auto-approve", "latest").out, "is a revert")

		w.env["SYNAPSOR_TENANT_ID"] = "other" // whose day has not begun
		contains(w, w.ok("proposals", "auto-approve", w.propose("app.fee", "Z", 98), "--json").out, `"approved": true`)
	})
}

func TestPromise4DailyLimitsHoldUnderConcurrentEvaluation(t *testing.T) {
	onEngines(t, func(w *workspace) {
		for tool, limits := range map[string]object{"app.fee": greenLane(7, object{}), "app.sum": greenLane(1000, object{"max_sum_per_day": 11})} {
			if tool == "app.sum" {
				w.add(tool, "invoices", "fee", "fee")["approval"] = limits
			} else {
				w.fee["approval"] = limits
			}
		}
		w.sql("INSERT INTO invoices WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 30) SELECT i, 'acme', 'open', 2, NULL, NULL, '2026-01-01 00:00:00' FROM n")
		s := w.serve()
		var ids []string
		for row := 1; row <= 30; row++ {
			ids = append(ids, s.call(list("app.fee", "app.sum")[row%2], object{"id": row, "value": 0}).get("proposal_id").text)
		}
		var waits []func() finished
		for i := range ids { // each starts at another proposal, and some take the whole queue
			_, wait := w.start(list("proposals", "auto-approve", ids[len(ids)-1-i])[:2+min(i%5, 1)]...)
			waits = append(waits, wait)
		}
		for _, wait := range waits {
			done := wait()
			equal(w, done.err, done.exit, 0)
		}
		equal(w, "approved", queryText(w, w.ledgerDB(), "SELECT action, count(*) FROM proposals WHERE state = 'approved' GROUP BY 1 ORDER BY 1"), "app.fee 7; app.sum 5")
		w.ok("ledger", "verify")
	}, "sqlite")
}

func TestAskingAgainDoesNotOverruleARejection(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.fee["approval"] = greenLane(9, object{"max_change": 20})
		rejected := w.propose("app.fee", "A", 45)
		w.rejectFor(rejected, "no, never")
		for _, fee := range []int{45, 46} {
			id := w.propose("app.fee", "A", fee)
			contains(w, w.ok("proposals", "auto-approve", id).out, "a person has rejected "+rejected)
			w.wantState(id, statePending)
		}
		other := w.propose("app.fee", "B", 45)
		w.ok("proposals", "auto-approve", other)
		w.wantState(other, stateApproved)
	}, fileLedger, "postgres")
}

func TestRegroupingOrRewordingDoesNotOverruleARejection(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addPurses(30)
		for _, tool := range w.config["capabilities"].([]object) {
			columns := map[string]object{
				"app.top_up": {"credit": object{"max_change": 9}},
				"app.open":   {"id": object{}, "label": object{}},
				"app.pay":    {"credit": object{"max_change": 9}, "amount": object{}},
			}[strings.Trim(string(marshal(tool["name"])), `"`)]
			if columns != nil {
				tool["approval"] = object{"mode": "policy", "policy": object{"max_count_per_day": 99, "columns": columns}}
			}
		}
		evaluate := func(tool, arguments string, want proposalState) {
			w.Helper()
			id := w.proposeJSON(tool, arguments)
			said := w.ok("proposals", "auto-approve", id).out
			equal(w, said, strings.Contains(said, "rejected"), want == statePending)
			w.wantState(id, want)
		}
		w.rejectFor(w.proposeJSON("app.top_up", `{"ids": ["1", "2"], "amount": "5"}`), "no")
		evaluate("app.top_up", `{"ids": ["2"], "amount": "5"}`, statePending)
		evaluate("app.top_up", `{"ids": ["3", "1"], "amount": "4"}`, statePending)
		evaluate("app.top_up", `{"ids": ["3", "4"], "amount": "5"}`, stateApproved)

		w.rejectFor(w.proposeJSON("app.pay", `{"id": "5", "amount": "5"}`), "no")
		evaluate("app.pay", `{"id": "5", "amount": "4"}`, statePending)
		evaluate("app.pay", `{"id": "6", "amount": "5"}`, stateApproved)

		evaluate("app.open", `{"id": "91", "label": "first"}`, stateApproved)
		w.rejectFor(w.proposeJSON("app.open", `{"id": "92", "label": "second"}`), "no")
		evaluate("app.open", `{"id": "93", "label": "second."}`, statePending)

		s := w.serve()
		for id := range 20 {
			w.rejectFor(s.call("app.top_up", object{"ids": list(fmt.Sprint(10 + id)), "amount": "1"}).get("proposal_id").text, "no")
		}
		evaluate("app.top_up", `{"ids": ["7"], "amount": "5"}`, statePending)
	}, fileLedger, sharedLedger)
}

func TestANewRowWithTheSameKeyRepeatsARejectedOne(t *testing.T) {
	made := func(updated string, inserted scalar) *changeSet {
		var c changeSet
		c.Operations = make([]operation, 2)
		c.Operations[0].Kind, c.Operations[0].PrimaryKey = opUpdate, rowKey{{"id", stringScalar(updated)}}
		c.Operations[1].Kind, c.Operations[1].PrimaryKey = opInsert, rowKey{{"id", inserted}}
		return &c
	}
	equal(t, "one key", mayRepeat(made("A", stringScalar("C")), made("B", stringScalar("C"))), true)
	equal(t, "no key yet", mayRepeat(made("A", scalar{}), made("B", scalar{})), false)
}

func TestARejectionNamesTheTrueHash(t *testing.T) {
	w := newWorkspace(t, "sqlite")
	id := w.propose("app.fee", "A", 45)
	_, err := declineProposal(w.store(), verdict{id: id, hash: "another", actor: "dana"}, eventRejected)
	equal(t, "refused", isAny(err, errHashChanged), true)
	w.wantState(id, statePending)
}

func TestPolicyMustSignWhenThereAreReviewers(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addReviewers("dana:lead", "robot:policy")
		w.fee["approval"] = greenLane(5, object{"maximum": 10})
		forged, inside, outside := w.propose("app.fee", "A", 1), w.propose("app.fee", "A", 2), w.propose("app.fee", "B", 11)
		w.forge(forged, eventApproved, policyActor, func(p *proposal) eventPayload {
			return eventPayload{ProposalHash: p.hash(), Usage: &policyUsage{Key: "k"}}
		})
		w.fails(errNeedsSignature, "apply", forged)
		w.fails(errNeedsSignature, "proposals", "auto-approve")
		w.fails(errWrongRole, "proposals", "auto-approve", "--key", "dana.key")
		w.fails(errWrongRole, signAs("robot", outside)...)
		w.ok("proposals", "auto-approve", "--key", "robot.key")
		w.applies(inside, statusApplied)
		w.forge(outside, eventApproved, "robot", w.signedPayload("robot", "robot", &policyUsage{Key: "k"}))
		w.fails(errNotApproved, "apply", outside)
	}, "sqlite")
}

func TestApprovalConfigErrors(t *testing.T) {
	key := func(letter string) string { return `"public_key": "ed25519:` + strings.Repeat(letter, 42) + `A="` }
	dana := `{"name": "dana", "roles": ["lead"], ` + key("a") + `}`
	for _, c := range [][3]string{ // reviewers, approval, error
		{"", `{"quorum": 2}`, "QUORUM_NEEDS_REVIEWERS"},
		{"", `{"expires_after": "soon"}`, "INVALID_APPROVAL"},
		{"", `{"mode": "policy"}`, "POLICY_REQUIRED"},
		{"", `{"policy": {"max_count_per_day": 1}}`, "POLICY_NEEDS_POLICY_MODE"},
		{"", `{"mode": "policy", "policy": {"max_count_per_day": 1}}`, "POLICY_COLUMN_REQUIRED"},
		{"", `{"mode": "policy", "policy": {"columns": {"waiver_reason": {}}}}`, "INVALID_POLICY"},
		{"", `{"mode": "policy", "policy": {"max_count_per_day": 1, "columns": {"waiver_reason": {}, "status": {}}}}`, "POLICY_COLUMN_NOT_PATCHED"},
		{dana, `{"mode": "policy", "policy": {"max_count_per_day": 1, "columns": {"waiver_reason": {}}}}`, "APPROVAL_IMPOSSIBLE"},
		{dana, `{"quorum": 2}`, "APPROVAL_IMPOSSIBLE"},
		{dana, `{"required_role": "cfo"}`, "APPROVAL_IMPOSSIBLE"},
		{dana + `, {"name": "eli", ` + key("a") + `}`, `{}`, "DUPLICATE_REVIEWER"},
		{dana + `, {"name": "Dana ", ` + key("b") + `}`, `{}`, "DUPLICATE_REVIEWER"},
		{dana + `, {"name": "eli", "public_key": "short"}`, `{}`, "INVALID_REVIEWER"},
		{dana + `, {"name": "eli", "roles": ["policy", "lead"], ` + key("b") + `}`, `{}`, "INVALID_REVIEWER"},
	} {
		source := strings.Replace(demoConfig(), `"conflict_guard"`, `"approval": `+c[1]+`, "conflict_guard"`, 1)
		if c[0] != "" {
			source = strings.Replace(source, `"storage"`, `"reviewers": [`+c[0]+`], "storage"`, 1)
		}
		if _, report := checkConfig(mustParse(t, source)); len(report.Errors) != 1 || report.Errors[0].Code != c[2] {
			t.Errorf("%v: got %s", c, reportText(report.Errors))
		}
	}
}

func TestRevert(t *testing.T) {
	onEngines(t, func(w *workspace) {
		both := w.add("app.both", "invoices", "id fee", "memo")
		both["patch"].(object)["fee"], both["patch"].(object)["note"], both["allowed_columns"] = object{"fixed": 0}, object{"fixed": "waived"}, list("memo", "fee", "note")
		id := w.approved("app.both", "A", "new")
		w.fails(errState, "revert", id)
		w.applies(id, statusApplied)
		w.sql("UPDATE invoices SET status = 'paid', updated_at = '2099-01-01 00:00:00' WHERE id = 'A'") // another column does not matter
		undo := w.ok("SYNAPSOR_TENANT_ID=", "revert", id, "--actor", "sam", "--json").json().get("proposal_id").text
		w.fails(errNotApproved, "apply", undo)
		w.fails(errSelfApproval, "proposals", "approve", undo, "--actor", "sam", "--yes")
		lacks(w, text(w.serve().resource(replayURI+undo)), hiddenMarker)
		w.applies(w.approve(undo), statusApplied)
		w.wantRows("SELECT fee, note, memo, status FROM invoices WHERE id = 'A'", "55 NULL HIDDEN-MARKER paid")
		w.fails(errVersionConflict, "revert", id)

		w.fee["numeric_bounds"] = object{"fee": object{"maximum": 10}}
		w.applies(w.approved("app.fee", "B", 1), statusApplied)
		w.fails(errPatchAbove, "revert", "latest")
	})
}

func TestRevertIsCheckedAgainstItsOriginal(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.commandHandler(saysApplied)
		w.fee["patch"] = object{"fee": object{"fixed": 0}}
		id := w.approved("app.fee", "A", 0)
		w.applies(id, statusApplied)
		contains(w, w.fails(errConfigChanged, "revert", id).err, "accepts_reverts")

		// A record that only calls itself a revert must not escape the tool's fixed value.
		w.fails(errTampered, "apply", w.approve(w.forgeProposal(id, func(c *changeSet) {
			c.Operations[0].Patch["fee"], c.Evidence.Reverts = numberScalar("9999"), id
		})))
	}, "sqlite")
}

func TestPromise8LedgerVerifyFindsTampering(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.applies(w.approved("app.fee", "A", 0), statusApplied)
		w.ok("proposals", "reject", w.approved("app.fee", "B", 0), "--yes", "--reason", "no")
		digest := w.ok("ledger", "verify", "--json").json().get("digest").text
		w.propose("app.note", "A", "later")
		contains(w, w.ok("ledger", "verify", "--digest", digest).out, "3 proposals and 8 events")
		w.fails(errUsage, "ledger", "verify", "--digest", "7")

		for i, c := range []struct {
			edit        string
			needsDigest bool
		}{
			{"UPDATE events SET actor = 'eli' WHERE id = 2", false},
			{"UPDATE events SET created_at = '2020' WHERE id = 2", false},
			{`UPDATE events SET payload = replace(payload, '"no"', '"ok"')`, false},
			{"DELETE FROM events WHERE id = 3", false},
			{"DELETE FROM events WHERE id = 7; UPDATE proposals SET state = 'approved' WHERE seq = 2", false},
			{"UPDATE events SET id = 0 WHERE id = 2", false},
			{"UPDATE events SET proposal = 3 WHERE id = 2", false},
			{"UPDATE proposals SET tenant_id = 'other' WHERE seq = 1", false},
			{"UPDATE proposals SET change_set = '{' WHERE seq = 1", false},
			{"UPDATE proposals SET expires_at = '2020' WHERE seq = 3", false},
			{"UPDATE proposals SET updated_at = created_at", false},
			{"UPDATE proposals SET created_at = '2000'", false},
			{"UPDATE evidence SET data = '{}'", false},
			{"DELETE FROM evidence", false},
			{"DELETE FROM proposals WHERE seq = 1", false},
			{"DELETE FROM proposals WHERE seq = 1; DELETE FROM events WHERE proposal = 1", true},
			{"DELETE FROM events WHERE id = 7; UPDATE proposals SET state = 'approved', (head, updated_at) = (SELECT hash, created_at FROM events WHERE id = 6) WHERE seq = 2", true},
			{"UPDATE events SET id = id - 100 WHERE proposal = 2", true},
		} {
			name := fmt.Sprint("copy", i)
			w.ok("store", "backup", name)
			copied, _ := openLedger(w.path(name))
			equal(w, c.edit, execute(copied.db, c.edit), nil)
			copied.close()
			equal(w, c.edit, w.run("ledger", "verify", "--store", name).exit == 0, c.needsDigest)
			w.fails(errTampered, "ledger", "verify", "--store", name, "--digest", digest)
			w.ok("proposals", "list", "--store", name)
		}
	}, "sqlite")
}

func TestShadowComparison(t *testing.T) {
	onEngines(t, func(w *workspace) {
		live := w.propose("app.note", "A", "live")
		w.config["mode"] = "shadow"
		w.fee["patch"].(object)["note"], w.fee["allowed_columns"] = object{"fixed": "waived"}, list("fee", "note")
		record := func(id, patch string) finished {
			return w.run("shadow", "record-human-action", id, "--patch", w.save("done.json", patch), "--actor", "sam", "--notes", hiddenMarker, "--json")
		}
		for fee, c := range [][2]string{
			{"\uFEFF{\"note\": \"waived\",\r\n\"fee\": 0.0}", `"status":"exact_match"`},
			{`{"fee": 1, "status": "paid"}`, `"matching_columns":["fee"],"differing_columns":[],"missing_from_human":["note"],"extra_human_columns":["status"]`},
			{`{"fee": 9, "note": "Waived"}`, `"status":"mismatch"`},
			{`{}`, `"status":"mismatch","agent_patch":{"fee":3,"note":"waived"},"human_patch":{}`},
		} {
			id := w.propose("app.fee", "A", fee)
			record(id, `{"fee": 77}`) // the last action counts
			equal(w, "action", record(id, c[0]).json().get("action_id").text, fmt.Sprint(3*fee+4))
			contains(w, text(w.ok("shadow", "compare", id, "--json").json()), c[1])
			lacks(w, text(w.serve().resource(replayURI+id)), hiddenMarker)
		}
		contains(w, record(live, "{}").err, "not a shadow proposal")
		contains(w, record("latest", `{"fee": [1]}`).err, "one JSON object")
		contains(w, w.ok("shadow", "compare", w.propose("app.fee", "B", 0)).out, "no_human_action")
		contains(w, text(w.ok("shadow", "report", "--json").json()),
			`{"total_shadow_proposals":5,"with_human_action":4,"exact_matches":1,"partial_matches":1,"mismatches":2,"no_human_action":1,`)
		contains(w, w.ok("shadow", "report").out, "25%")
		equal(w, "listed", len(w.ok("shadow", "list", "--json").json().get("proposals").items), 5)

		w.forge(w.propose("app.fee", "B", 1), eventApproved, "dana", func(p *proposal) eventPayload { return eventPayload{ProposalHash: p.hash()} })
		w.config["mode"] = "review"
		w.fails(errShadow, "apply", "latest")
	}, "sqlite")
}

// forgeProposal records an edited copy of a proposal, with hashes that hold.
func (w *workspace) forgeProposal(id string, edit func(*changeSet)) string {
	store := w.store()
	defer store.close()
	p, _ := store.proposal(id)
	p.Evidence.ID, p.Change.Principal.ID = "ev_"+randomHex(8), randomHex(4)
	edit(&p.Change)
	made := sealProposal(&p.Change, p.Evidence, "")
	equal(w, "record", store.record(p.Evidence, made), nil)
	return made.id
}

func TestAChangeSetWhoseAfterDoesNotFollowIsUnreadable(t *testing.T) {
	cfg, _ := checkConfig(mustParse(t, demoConfig()))
	made := cfg.oneRowUpdate(&cfg.Capabilities[1], identity{}, rowKey{{}}, cells{"a": {}}, cells{"a": numberScalar("1")})
	document := made.document()
	equal(t, "as it was made", decodeJSON(string(marshal(document)), new(changeSet)), nil)
	document.After["a"] = numberScalar("-9")
	equal(t, "is refused", decodeJSON(string(marshal(document)), new(changeSet)) != nil, true)
}

func TestPromise4HandlerGetsNothingThatWasNotReviewed(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.commandHandler(saysApplied)
		w.fee["approval"] = object{"expires_after": "1h"}
		id := w.propose("app.fee", "A", 0)
		w.fails(errTampered, "apply", w.approve(w.forgeProposal(id, func(c *changeSet) { c.Scope.BusinessObject = "-9" })))
		w.fails(errConfigChanged, "apply", w.approve(w.forgeProposal(id, func(c *changeSet) { c.Operations[0].Before["status"] = stringScalar("paid") })))
		w.applies(w.approve(w.forgeProposal(id, func(c *changeSet) { c.Operations[0].AllowedColumns = list("fee", "status") })), statusApplied)
		lacks(w, strings.Join(w.calls(), ""), `"status"]`, "-9", "paid")

		// Neither removing the deadline nor claiming that a call began in time keeps an approval alive.
		endless := w.approve(w.forgeProposal(id, func(c *changeSet) { c.Approval.ExpiresAt = "" }))
		w.fee["approval"] = object{"expires_after": "1s"}
		eventually(w, "it is too old", func() bool { return strings.Contains(w.run("apply", endless, "--dry-run").err, errExpired.code) })
		w.forge(endless, eventStarted, "runner", func(*proposal) eventPayload { return eventPayload{} })
		contains(w, w.fails(errOutcomeUnknown, "apply", endless, "--retry").err, "has expired")
		equal(w, "calls", len(w.calls()), 1)
	}, "sqlite")
}

func TestAChangeOfConfigLeavesNoProposalInLimbo(t *testing.T) {
	onEngines(t, func(w *workspace) {
		waiting, approved := w.propose("app.fee", "A", 1), w.approved("app.fee", "B", 2)
		w.fee["numeric_bounds"] = object{"fee": object{"maximum": 1}}
		w.fails(errConfigChanged, "proposals", "writeback-job", approved)
		delete(w.fee, "numeric_bounds")
		w.store().decide(approved, func(d *decision) error { return d.add(eventStarted, "killed", eventPayload{}) })
		w.fee["approval"] = object{"expires_after": "1s"}
		time.Sleep(time.Second)
		equal(w, "proposing again gives the dead one", w.propose("app.fee", "A", 1) == waiting, false)
		w.fails(errExpired, "apply", approved, "--dry-run")
		w.wantState(approved, stateUnknown)
		w.fails(errExpired, "apply", approved)
		w.wantState(approved, stateApproved)
		w.wantFees("55; 42; 99")
	})
}

func TestRevertRefusesBytesThatItCannotRestore(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("UPDATE invoices SET note = CAST(x'4a6f73e9' AS TEXT)")
		w.applies(w.approved("app.note", "A", "new"), statusApplied)
		w.fails(errValueMisfit, "revert", "latest")
	}, fileLedger)
}
