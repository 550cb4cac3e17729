//go:build !minimal

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// edit is the request with which the workflow page would give a tool those keys. A nil removes its key.
func (a *webApp) edit(name string, keys object) object {
	a.Helper()
	opened := a.api(200, "workflows/"+name, nil)
	opened.set("tool", overlay(opened.get("tool"), toJSON(keys)))
	request := object{}
	for _, member := range opened.items {
		request[member.name] = member
	}
	return request
}

func TestUIWorkflowCannotUndoALaterEdit(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.fee["numeric_bounds"] = object{"fee": object{"maximum": 100}}
		app := w.ui()
		request := app.edit("app.fee", object{"numeric_bounds": nil})
		preview := app.api(200, "workflows", request)
		contains(w, text(preview.get("warnings")), "LIMIT_DROPPED")
		w.save(defaultConfigPath, w.load(defaultConfigPath)+"\n")
		request["save"] = preview.get("hash").text
		app.refuses(errConfigChanged, "workflows", request)
		w.fee["visible_columns"] = list("id")
		w.paths()
		app.refuses(errConfigChanged, "workflows/check", request)
	}, fileLedger)
}

func TestWorkflowIsCheckedAgainstItsTable(t *testing.T) {
	onEngines(t, func(w *workspace) {
		app := w.ui()
		target := func(key string, value any) object {
			return object{"target": object{"schema": w.schema, "table": "invoices", "primary_key": "id", "tenant_key": "tenant_id", key: value}}
		}
		patch := func(column string, binding object) object {
			return object{"patch": object{column: binding}, "allowed_columns": list(column)}
		}
		for want, keys := range map[string]object{
			`visible_columns: invoices has no column "fees"; did you mean "fee"`: {"visible_columns": list("id", "fees")},
			`target.table: The reader finds no table "invoice"`:                  target("table", "invoice"),
			`target.tenant_key: invoices has no column`:                          target("tenant_key", "tenant"),
			`target.primary_key: No unique index`:                                target("primary_key", "status"),
			`target.where.gone: invoices has no column`:                          target("where", object{"gone": nil}),
			`target.tenant_via: The reader finds no table`:                       target("tenant_via", []object{{"column": "memo", "table": "memos", "key": "id"}}),
			`conflict_guard.column: invoices has no column`:                      {"conflict_guard": object{"column": "updated"}},
			`patch.fe: invoices has no column`:                                   patch("fe", object{"from_arg": "value"}),
			`patch.fee.fixed: "abc" does not fit fee`:                            patch("fee", object{"fixed": "abc"}),
			`patch.fee.clearable: fee cannot be null`:                            patch("fee", object{"from_arg": "value", "clearable": true}),
			`args.value.enum: 1.5 does not fit fee`:                              {"args": object{"id": object{"type": "string"}, "value": object{"type": "number", "enum": []any{1.5}}}},
			`numeric_bounds.fee: The lowest must not be above`:                   {"numeric_bounds": object{"fee": object{"minimum": 2, "maximum": 1}}},
			`numeric_bounds.fee.maximum: This must be a number`:                  {"numeric_bounds": object{"fee": object{"maximum": object{numberKey: "1,000"}}}},
			`name: Another tool has this name`:                                   {"name": "app.note"},
		} {
			request := app.edit("app.fee", keys)
			var problems []violation
			app.api(200, "workflows/check", request).get("problems").decodeInto(&problems)
			contains(w, joinViolations(problems), want)
			app.refuses(errWorkflow, "workflows", request)
		}
	}, fileLedger, "postgres", "mysql", "mariadb")
}

func TestWorkflowSaysWhatElseAnEditDoes(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare(tenantTables))
		w.ok(initArgs("customers --output own.json")...)
		app := w.ui("--config", "own.json")
		const read = "source.inspect_customer"
		target := object{"schema": w.schema, "table": "wallets", "primary_key": "id", "tenant_key": "customer_id"}
		copied := app.edit(read, object{"name": "source.copy", "target": target, "visible_columns": list("id")})
		contains(w, text(app.api(200, "workflows/check", copied).get("problems")), `"target.tenant_key"`, "two meanings")

		alone := w.load("own.json")
		further := `"blacklist": {"tables": ["deals"]}, "sources": {"other": {"engine": "sqlite", "read_url_env": "UNSET"},`
		w.save("own.json", strings.Replace(alone, `"sources": {`, further, 1))
		contains(w, text(app.api(200, "workflows/check", copied).get("problems")), `"target.tenant_key"`, "two meanings")
		lacks(w, text(app.api(400, "workflows", copied)), "--tenant-env")
		lacks(w, text(app.api(200, "catalog/"+copied["tool"].(jsonValue).get("source").text, nil)), "deals")
		w.save("own.json", alone)

		for _, tool := range app.api(200, "workflows", nil).get("tools").items {
			equal(w, "warnings", text(app.api(200, "workflows/check", app.edit(tool.get("name").text, nil)).get("warnings")), "[]")
		}

		request := app.edit(read, object{"operation": object{"kind": "delete"}, "conflict_guard": object{"weak_guard_ack": true}})
		request["nodes"] = list("binding", "read", "capability", "evidence", "proposal", "end")
		request["edges"] = [][]string{{"binding", "read"}, {"read", "capability"}, {"capability", "evidence"}, {"evidence", "proposal"}, {"proposal", "end"}}
		preview := app.api(200, "workflows", request)
		contains(w, text(preview), "KIND_CHANGED", "MODE_CHANGED", `+  \"mode\": \"shadow\"`)
	}, fileLedger)
}

func TestWorkflowDeletesOnlyASpareTool(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare(tenantTables))
		w.ok(initArgs("customers --output own.json")...)
		const read, search = "source.inspect_customer", "source.find_customers"
		app := w.ui("--config", "own.json")
		save := func(path string, request object) {
			request["save"] = app.api(200, path, request).get("hash").text
			app.api(200, path, request)
		}
		outdated := app.edit(read, nil)
		save("workflows", app.edit(read, object{"include": object{"same": object{"search": search, "on": object{"id": "id"}}}}))
		app.refuses(errConfigChanged, "workflows/delete", outdated)
		contains(w, text(app.api(400, "workflows/delete", app.edit(search, nil))), "related rows of "+read)
		save("workflows/delete", app.edit(read, nil))
		lacks(w, w.load("own.json"), read)
		contains(w, text(app.api(400, "workflows/delete", app.edit(search, nil))), "at least one tool")
	}, fileLedger)
}

func TestWorkflowSaysHowALaneGetsItsKey(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addReviewers("dana:ops")
		app := w.ui()
		policy := object{"max_count_per_day": 1, "columns": object{"fee": object{"max_change": 1}}}
		lane := app.edit("app.fee", object{"approval": object{"mode": "policy", "policy": policy}})
		contains(w, text(app.api(200, "workflows/check", lane).get("problems")), "reviewers keygen green_lane --role policy")
	}, fileLedger)
}

func TestTheLaneSaysTheMostThatCanPass(t *testing.T) {
	for limits, want := range map[string]string{
		`{"max_change": 0.1}`:                        "at most 0.1 in one row, and 0.3 in a day",
		`{"max_change": 50, "max_sum_per_day": 120}`: "at most 50 in one row, and 120 in a day",
		`{"max_change": 50, "max_sum_per_day": 900}`: "at most 50 in one row, and 150 in a day",
		`{"max_change": 50, "max_sum_per_day": 20}`:  "at most 20 in one row, and 20 in a day",
		`{"max_sum_per_day": 9007199254740993}`:      "at most 9007199254740993 in one row",
		`{"maximum": 100}`:                           "whatever it was before",
		`{}`:                                         "no limit on fee",
	} {
		var c capability
		decodeJSON(`{"approval": {"mode": "policy", "policy": {"max_count_per_day": 3, "columns": {"fee": `+limits+`}}}}`, &c)
		summary, isOpen := summarizeLane(&c)
		contains(t, summary, "up to 3 rows a day", want)
		equal(t, limits, isOpen, !strings.Contains(want, "at most"))
	}
}

func TestWorkflowSavesOnlyItsPreviewInABrowser(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.config["strict"] = false
		w.fee["owner"], w.fee["description"] = "Sup3r", "One line.\nAnother."
		w.fee["numeric_bounds"] = object{"fee": object{"minimum": 0, "maximum": 100, "why": "Sup3r too"}}
		w.fee["args"].(object)["value"].(object)["maximum"] = 9007199254740993
		before := "\uFEFF" + strings.NewReplacer("\n", "\r\n", "  ", "\t").Replace(string(indentJSON(w.config)))
		w.config = nil
		w.save(defaultConfigPath, before)
		os.MkdirAll(w.path(".synapsor/mcp"), 0o700)
		w.save(".synapsor/mcp/cursor.json", "{} // mine")
		w.ui().browse("workflow/bound", browserSteps{"saved": func(string) string {
			equal(w, "the config", w.load(defaultConfigPath), strings.Replace(before, `"maximum": 100,`, `"maximum": 250.50,`, 1))
			return ""
		}})
		contains(w, w.load(defaultConfigPath), `"One line.\nAnother. Not for password= or mysql:// notes."`)
		snippets, _ := filepath.Glob(w.path(".synapsor/mcp/*"))
		equal(w, "snippets", fmt.Sprint(len(snippets), w.load(".synapsor/mcp/cursor.json")), "1{} // mine")
	}, fileLedger)
}

func TestGreenLaneInABrowser(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.paths()
		w.config = nil
		w.browse("workflow/lane")
		contains(w, text(mustParse(w, w.load(defaultConfigPath))),
			`"policy":{"max_count_per_day":4,"columns":{"fee":{"max_change":50,"max_sum_per_day":120}}}`)
		lacks(w, w.load(defaultConfigPath), "app.note")
	}, "mysql")
}

func TestNewToolsInABrowser(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE TABLE slips (id serial PRIMARY KEY, invoice_id varchar(64) NOT NULL REFERENCES invoices,
			amount numeric(9,2) NOT NULL, voided_at timestamptz)`)
		w.paths()
		w.config = nil
		w.browse("workflow/kinds")
		for tool, arguments := range map[string]string{
			"app.propose_adjust_invoices": `{"invoice_id": "A", "amount": 5, "invoice_id_2": "A", "amount_2": "5"}`,
			"app.propose_update_invoices": `{"invoice_ids": ["A", "B"], "text": "late"}`,
		} {
			w.ok("propose", tool, "--input", w.save("in.json", arguments))
		}
		contains(w, text(mustParse(w, w.load(defaultConfigPath))), `"kind":"delete"`, `"where":{"voided_at":null}`,
			`"tenant_via":[{"column":"invoice_id","table":"invoices","key":"id"}]`)
	}, "postgres")
}

func TestANewToolIsAsConfinedAsItsModelInABrowser(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE TABLE tickets (id text PRIMARY KEY, tenant_id text); INSERT INTO tickets VALUES ('T1', 'acme'), ('T2', 'acme');
			CREATE TABLE accounts (id text PRIMARY KEY, tenant_id text, kind text, balance integer, remark text, version integer);
			INSERT INTO accounts VALUES ('1', 'acme', 'public', 5, 'HIDDEN-MARKER', 1), ('2', 'acme', 'internal', 5, '', 1)`)
		w.config["trusted_context"] = object{"provider": "environment", "values": object{"ticket_env": "TICKET"}}
		w.env["TICKET"] = "T1"
		ticket := w.add("app.ticket", "tickets", "id", "")
		ticket["lookup"], ticket["args"] = object{"id_from_context": "ticket"}, object{}
		pay := w.addTwoInvoiceTool("app.pay", "id fee", "from_arg", "from_arg")
		pay["approval"] = object{"required_role": "finance", "expires_after": "2h"}
		step := pay["steps"].([]object)[1]
		step["target"] = object{"schema": "main", "table": "accounts", "primary_key": "id", "tenant_key": "tenant_id", "where": object{"kind": "public"}}
		step["visible_columns"], step["allowed_columns"] = list("id", "balance"), list("balance")
		step["patch"], step["conflict_guard"] = object{"balance": step["patch"].(object)["fee"]}, object{"column": "version"}
		step["numeric_bounds"] = object{"balance": object{"minimum": 0}}
		w.paths()
		w.config = nil
		w.browse("workflow/confined")
		s := w.serve()
		equal(w, "the session's ticket", s.call("app.inspect_tickets", object{}).get("data").get("id").text, "T1")
		s.refuses(errRowNotFound, "app.inspect_accounts", object{"account_id": "2"})
		lacks(w, text(s.call("app.inspect_accounts", object{"account_id": "1"})), hiddenMarker)
		equal(w, "the approver", w.savedTool("app.propose_update_accounts").Approval.RequiredRole, "finance")
	}, fileLedger)
}

func TestAThousandToolsInABrowser(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.config["mode"] = "shadow"
		for i := range 1000 {
			w.add(fmt.Sprint("many.read_", i), fmt.Sprint("table_", i), "id", "")
		}
		search := w.add("app.find", "invoices", "id", "")
		for _, key := range list("args", "lookup", "visible_columns") {
			delete(search, key)
		}
		search["kind"] = "search"
		search["translation"] = object{"properties": object{"id": object{}, "status": object{"labels": object{"open": "unpaid"}}}}
		search["include"] = object{"same": object{"search": "app.find", "on": object{"id": "id"}}}
		w.paths()
		before := w.load(defaultConfigPath)
		w.config = nil
		w.browse("workflow/many")
		equal(w, "the config", w.load(defaultConfigPath) == strings.Replace(before, "unpaid", "due", 1), true)
	}, fileLedger)
}
