package main

import (
	"fmt"
	"strings"
	"testing"
)

// addPurses makes purses 1 to count, with 10.10 in the first, 20.10 in the second and so on, and a tool of each kind.
func (w *workspace) addPurses(count int) {
	values := make([]string, count)
	for i := range values {
		values[i] = fmt.Sprintf("(%d, 'acme', '%d0.10', 'open', 'HIDDEN-MARKER', 0)", i+1, i+1)
	}
	money := w.pick("numeric(30,2)", "decimal(30,2)", "text")
	w.sql(`CREATE TABLE purses (id integer PRIMARY KEY, tenant_id varchar(9) NOT NULL, credit ` + money + `,
			label varchar(99), secret varchar(99), version integer NOT NULL DEFAULT 0);
		INSERT INTO purses VALUES ` + strings.Join(values, ",") + `;
		CREATE TABLE slips (id ` + w.pick("serial", "integer AUTO_INCREMENT", "integer") + ` PRIMARY KEY,
			tenant_id varchar(9) NOT NULL, parent integer, amount ` + money + `, made_at varchar(40))`)
	w.sql(w.pick("GRANT ALL ON purses, slips TO "+writerName+"; GRANT ALL ON slips_id_seq TO "+writerName,
		"GRANT DELETE ON "+w.schema+".* TO "+writerName, "SELECT 1"))

	tools := strings.NewReplacer(
		"PURSE", `"target": {"schema": "`+w.schema+`", "table": "purses", "primary_key": "id", "tenant_key": "tenant_id"},
			"visible_columns": ["id", "credit", "label"]`,
		"SLIP", `"target": {"schema": "`+w.schema+`", "table": "slips", "primary_key": "id", "tenant_key": "tenant_id"},
			"visible_columns": ["id", "amount"], "operation": {"kind": "insert"}`,
		"GUARD", `"conflict_guard": {"column": "version"}`,
		"TEXT", `{"type": "string"}`,
		"IDS", `{"type": "string_array"}`,
		"SET", `"cardinality": "set", "max_rows": 1000`,
	).Replace(`[
		{"name": "app.top_up", PURSE, GUARD, "args": {"ids": IDS, "amount": TEXT}, "lookup": {"id_from_arg": "ids"},
			"operation": {SET, "aggregate_bounds": {"column": "credit", "measure": "after", "maximum": 9000000}},
			"patch": {"credit": {"add_from_arg": "amount"}}, "allowed_columns": ["credit"]},
		{"name": "app.wipe", PURSE, GUARD, "args": {"ids": IDS}, "lookup": {"id_from_arg": "ids"}, "operation": {SET},
			"patch": {"label": {"fixed": null}, "credit": {"fixed": "0"}, "secret": {"fixed": "none"}},
			"allowed_columns": ["label", "credit", "secret"]},
		{"name": "app.drop", PURSE, GUARD, "args": {"id": TEXT}, "lookup": {"id_from_arg": "id"},
			"operation": {"kind": "delete"}},
		{"name": "app.open", PURSE, "args": {"id": TEXT, "label": TEXT}, "operation": {"kind": "insert"},
			"patch": {"id": {"from_arg": "id"}, "label": {"from_arg": "label"}}, "allowed_columns": ["id", "label"]},
		{"name": "app.pay", "args": {"id": TEXT, "amount": TEXT}, "steps": [
			{"name": "payer", PURSE, GUARD, "lookup": {"id_from_arg": "id"}, "allowed_columns": ["credit"],
				"patch": {"credit": {"subtract_from_arg": "amount"}}, "numeric_bounds": {"credit": {"minimum": 0}}},
			{"name": "slip", SLIP, "allowed_columns": ["amount", "made_at"],
				"patch": {"amount": {"from_arg": "amount"}, "made_at": {"generate": "now"}}},
			{"name": "copy", SLIP, "allowed_columns": ["parent"], "patch": {"parent": {"from_step": "slip"}}}]}]`)
	for _, written := range mustParse(w, tools).items {
		tool := object{"kind": "proposal", "source": "app"}
		for _, member := range written.items {
			tool[member.name] = member
		}
		w.config["capabilities"] = append(w.config["capabilities"].([]object), tool)
	}
}

func (w *workspace) proposeJSON(tool, arguments string) string {
	w.Helper()
	return w.ok("propose", tool, "--json", arguments).json().get("proposal_id").text
}

// squeezed has one space wherever the text has any, so that a test does not depend on the widths of columns.
func squeezed(text string) string { return strings.Join(strings.Fields(text), " ") }

func (w *workspace) shown(id string) string {
	w.Helper()
	return squeezed(w.ok("proposals", "show", id).out)
}

func purseIDs(count int) string {
	ids := make([]string, count)
	for i := range ids {
		ids[i] = fmt.Sprint(i + 1)
	}
	return string(marshal(ids))
}

func TestReviewerSeesEveryStepAndThenTheReceiptsValues(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addPurses(2)
		id := w.proposeJSON("app.pay", `{"id": "2", "amount": "5.25"}`)
		w.sql("UPDATE purses SET credit = '30.10', version = 1 WHERE id = 2")
		contains(w, squeezed(w.fails(errNotConfirmed, "proposals", "approve", id).err),
			"Change update 1 row of purses, insert 2 rows into slips",
			"Step 1 of 3, payer: update 1 row of "+w.schema+`.purses, id = 2 credit (subtract 5.25) - "30.10" + "24.85"`,
			"The result shown is today's", "Only if credit ends at 0 or more.",
			"Step 2 of 3, slip: insert 1 row into "+w.schema+`.slips id + (given by the database) tenant_id + "acme"`,
			`amount + "5.25" made_at + (the time of apply)`, "parent + (the key of the new row of step slip)",
			"Rows now: not stale, since a difference holds for a newer row; changed: credit, version")
		w.ok("proposals", "check", id)

		w.sql("UPDATE purses SET credit = '40.10', version = 2 WHERE id = 2")
		w.applies(w.approve(id), statusApplied)
		w.sql("UPDATE purses SET credit = '1.00', version = 9 WHERE id = 2")
		replayed := squeezed(w.ok("replay", "show", id).out)
		contains(w, replayed, `- "40.10" + "34.85"`, "from the receipt", ".slips id + 1 ", ".slips id + 2 ", "parent + 1 ",
			`made_at + "20`, `payer: 1 row id credit label 2 "20.10" "open" slip: no row`)
		lacks(w, replayed, "given by the database", "time of apply")
		contains(w, squeezed(w.ok("revert", id, "--actor", "sam").out), "copy: delete 1 row", `(add 5.25) - "1.00" + "6.25"`,
			"deletes 2 rows, and cannot be reverted")
		w.ok("replay", "export", id, "--output", "replay.json")
		contains(w, squeezed(w.load("replay.json")), `"keys": [ 1, 2 ]`, `"step": "payer"`)
		w.ok("ledger", "verify")
	})
}

func TestReviewerSeesEveryRowOfASetWithExactTotals(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addPurses(1000)
		w.sql("UPDATE purses SET credit = '90071992547409930.01' WHERE id = 1; UPDATE purses SET credit = NULL WHERE id = 2")
		id := w.proposeJSON("app.wipe", `{"ids": `+purseIDs(1000)+`}`)
		shown := w.shown(id)
		equal(w, "rows", strings.Count(shown, `"open" → null (cleared)`), 1000)
		contains(w, shown, "id credit label secret only if version", `1000 "10000.10" → "0`, "1000 rows.",
			"Total of credit: 90071992552414999.81 → 0.00 (change -90071992552414999.81)", "Rows now: unchanged")
		lacks(w, shown, "Total of label", "Total of id")
		contains(w, w.ok("proposals", "list").out, "update 1000 rows of purses")

		w.sql("UPDATE purses SET version = 1 WHERE id = 7; DELETE FROM purses WHERE id IN (8, 900)")
		stale := list("purses, id = 7: changed: version", "id = 8: the row is gone", "id = 900: the row is gone")
		contains(w, w.shown(id), append(stale, "STALE in 3 of 1000 rows, so apply would refuse all of it")...)
		contains(w, w.fails(errVersionConflict, "proposals", "check", id).out, stale...)
		rows := w.fails(errVersionConflict, "proposals", "check", id, "--json").json().get("rows").items
		equal(w, "the last stale row", text(rows[len(rows)-1].get("primary_key")), `{"column":"id","value":900}`)
	})
}

func TestStalenessOfEveryKind(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addPurses(4)
		pay := w.proposeJSON("app.pay", `{"id": "1", "amount": "10"}`)
		topUp := w.proposeJSON("app.top_up", `{"ids": ["2", "3"], "amount": "1"}`)
		drop := w.proposeJSON("app.drop", `{"id": "4"}`)
		open := w.proposeJSON("app.open", `{"id": "5", "label": "new"}`)
		contains(w, w.shown(drop), `credit - "40.10" label - "open" version - 0`, "cannot be reverted", "Row now: unchanged")
		contains(w, w.shown(open), "Row now: an insert has no row")
		contains(w, w.ok("proposals", "list").out, "delete purs", "insert 1 row into purses")
		w.ok("proposals", "check", open)

		w.sql(`UPDATE purses SET credit = '9.99', version = 1 WHERE id = 1; DELETE FROM purses WHERE id = 4;
			UPDATE purses SET credit = '8999999.00', version = 1 WHERE id = 2;
			INSERT INTO purses (id, tenant_id) VALUES (5, 'acme')`)
		for id, want := range map[string]string{
			pay:   "id = 1: today's result would break a limit: credit must be at least 0",
			topUp: "must add up to at most 9000000",
			drop:  "STALE: the row is gone",
			open:  "a row with its key exists already",
		} {
			contains(w, w.shown(id), "STALE", want)
			equal(w, "check of "+want, w.run("proposals", "check", id).exit, exitConflict)
			w.run("apply", w.approve(id))
			equal(w, "apply agrees that "+want, w.state(id) == stateApplied, false)
		}
	})
}

func TestCheckNoticesALateWriteOfEveryKind(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addPurses(3)
		for _, c := range []struct{ tool, arguments, write string }{
			{"app.drop", `{"id": "1"}`, "DELETE FROM purses WHERE id = 1"},
			{"app.open", `{"id": "9", "label": "new"}`, "INSERT INTO purses (id, tenant_id, label) VALUES (9, 'acme', 'new')"},
			{"app.pay", `{"id": "2", "amount": "1"}`, "UPDATE purses SET credit = '19.10', version = 1 WHERE id = 2"},
		} {
			id := w.approve(w.proposeJSON(c.tool, c.arguments))
			w.ok("proposals", "writeback-job", id)
			w.ok("proposals", "check", id)
			w.sql(c.write)
			w.fails(errOutcomeUnknown, "proposals", "check", id)
		}
	})
}

func TestAgentsWordsCannotPassForOurs(t *testing.T) {
	onEngines(t, func(w *workspace) {
		forged := strings.Repeat(" ", 200) + "Row now: FORGED\n  Hash  FORGED\x1b[2J" + strings.Repeat("字", 90) + "FORGED"
		id := w.proposeJSON("app.fee", string(marshal(object{"id": "A", "value": 0, "rationale": forged})))
		shown := w.ok("proposals", "show", id).out
		var quoted string
		for line := range strings.Lines(shown) {
			words, isQuoted := strings.CutPrefix(strings.TrimSuffix(line, "\n"), "  > ")
			if !isQuoted {
				lacks(w, line, "FORGED")
				continue
			}
			equal(w, "fits a terminal: "+line, widthOf(line) <= 80, true)
			quoted += strings.TrimPrefix(words, "  ")
		}
		contains(w, quoted, "rationale: "+stringScalar(forged).String(), `id: "A"`, "value: 0")
		contains(w, shown, "The agent's words", "  fee\n    - 55\n    + 0\n")
	}, fileLedger)
}

func TestAPIGivesTheViewOfEveryKind(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addPurses(2)
		id := w.proposeJSON("app.top_up", `{"ids": ["1", "2"], "amount": "0.45", "rationale": "goodwill"}`)
		w.sql("UPDATE purses SET credit = '1.00', version = 1 WHERE id = 1")
		app := w.ui()
		contains(w, text(app.api(200, "queue", nil).get("entries").items[0]), `"title":"update 2 rows of purses"`)
		detail := app.api(200, "proposals/"+id, nil)
		contains(w, text(detail.get("view")), `"before":"30.20","after":"31.10","change":"+0.90"`, "goodwill", "as of the proposal")
		contains(w, text(detail.get("evidence_tables")), `"headings":["id","credit","label"]`)
		checks := app.api(200, "proposals/"+id+"/checks", nil)
		contains(w, text(checks), `"before":"21.10","after":"22.00","change":"+0.90"`, `"stale":false`, "today's")
	}, fileLedger)
}

func TestChangesInABrowser(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addPurses(1001)
		set := w.proposeJSON("app.wipe", `{"ids": `+purseIDs(1000)+`, "rationale": "These accounts were closed in May."}`)
		drop := w.proposeJSON("app.drop", `{"id": "1001"}`)
		pay := w.proposeJSON("app.pay", `{"id": "2", "amount": "5.25", "rationale": "<b>Approved</b>\nRow now: unchanged"}`)
		w.sql("UPDATE purses SET credit = '30.10', version = 1 WHERE id = 2; DELETE FROM purses WHERE id = 900")
		w.browse("review/changes")
		w.wantState(set, statePending)
		w.wantState(drop, stateRejected)
		w.wantState(pay, stateApplied)
	}, "postgres")
}

func TestShadowComparesEveryRow(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addPurses(3)
		w.config["mode"] = "shadow"
		topUp := w.proposeJSON("app.top_up", `{"ids": ["1", "2"], "amount": "1"}`)
		pay := w.proposeJSON("app.pay", `{"id": "1", "amount": "5"}`)
		drop := w.proposeJSON("app.drop", `{"id": "3"}`)
		open := w.proposeJSON("app.open", `{"id": "9", "label": "new"}`)
		record := func(id, work string) []string {
			return list("shadow", "record-human-action", id, "--patch", w.save("done.json", work))
		}
		const first, slip = `{"key": 1, "add": {"credit": 1}}`, `{"kind": "insert", "table": "slips", "patch": `
		const paid = `{"table": "purses", "key": "1", "patch": {"credit": 5.1}}, ` + slip + `{"parent": 77}}, ` + slip
		for _, c := range []struct{ id, work, status, detail string }{
			{topUp, `[` + first + `, {"key": "2", "patch": {"credit": 21.1}}]`, "exact_match", ""},
			{topUp, `[` + first + `, {"key": 2, "add": {"credit": 2}}]`, "partial_match", `"differing_columns":["purses[2].credit"]`},
			{topUp, `[` + first + `]`, "partial_match", `"missing_from_human":["purses[2].credit"]`},
			{topUp, `[{"kind": "delete", "key": 3}]`, "mismatch", `"extra_human_columns":["purses[3]"]`},
			{topUp, `{}`, "mismatch", ""},
			{pay, `[` + paid + `{"amount": 6}}]`, "partial_match", "slips(new 1).amount"},
			{pay, `[` + paid + `{"id": 4, "amount": 5, "made_at": "noon"}}]`, "exact_match", ""},
			{drop, `[]`, "mismatch", ""},
			{drop, `[{"kind": "delete", "key": 3}]`, "exact_match", ""},
			{open, `{"id": 9, "label": "old"}`, "partial_match", `"differing_columns":["label"]`},
		} {
			w.ok(record(c.id, c.work)...)
			contains(w, text(w.ok("shadow", "compare", c.id, "--json").json()), `"status":"`+c.status, c.detail)
		}
		for _, work := range list(`{"credit": 1}`, `[1]`, `[{"key": 1}]`, `[`+first+`,`+first+`]`, `[{"key": 1, "pach": {}}]`,
			`[{"patch": {"credit": 1}}]`, `[{"key": [1], "patch": {"credit": 1}}]`, `[{"key": 1, "add": {"credit": "x"}}]`,
			`[{"table": "purse", "kind": "delete", "key": 1}]`, `[{"kind": "upsert", "key": 1}]`) {
			w.fails(errFile, record(topUp, work)...)
		}
		contains(w, text(w.ok("shadow", "report", "--json").json()), `"exact_matches":2,"partial_matches":1,"mismatches":1`)
		w.ok("ledger", "verify")
	}, "sqlite", "postgres")
}

func TestSetWhoseRowsWriteDifferentColumns(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addPurses(2)
		tool := w.add("app.edit", "purses", "id credit label", "label")
		optional := object{"type": "string", "required": false}
		fields := object{"id": object{"type": "string"}, "credit": optional, "label": optional}
		tool["args"] = object{"items": object{"type": "object_array", "fields": fields}}
		tool["operation"] = object{"cardinality": "set", "max_rows": 2, "batch": object{"items_from_arg": "items"}}
		tool["lookup"] = object{"id_from_item": "id"}
		tool["patch"] = object{"credit": object{"from_item": "credit"}, "label": object{"from_item": "label"}}
		tool["allowed_columns"] = list("credit", "label")
		tool["conflict_guard"] = object{"weak_guard_ack": true}
		id := w.proposeJSON("app.edit", `{"items": [{"id": "1", "credit": "11.10"}, {"id": "2", "label": "shut"}]}`)
		contains(w, w.shown(id), `1 "10.10" → "11.10" (not set) (only if still "open")`,
			`2 (not set) (only if still "20.10") "open" → "shut"`, "Total of credit: 10.10 → 11.10 (change +1.00)")
	}, fileLedger)
}

func TestProposeShowsNoHiddenValue(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addPurses(2)
		shown := squeezed(w.ok("propose", "app.wipe", "--input", w.save("in.json", `{"ids": ["1", "2"]}`)).out)
		contains(w, shown, `2 "20.10" →`, `(hidden) → "none"`, "Total of credit")
		lacks(w, shown, hiddenMarker, "version")
		shown = squeezed(w.ok("propose", "app.drop", "--input", w.save("in.json", `{"id": "1"}`)).out)
		contains(w, shown, `credit - "10.10"`, "version - (hidden)", "cannot be reverted")
	}, fileLedger)
}
