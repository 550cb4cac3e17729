package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// shop has a tool for each kind of change, on purses that orders are paid from.
type shop struct {
	*workspace
	tools map[string]object
}

func newShop(w *workspace) shop {
	serial := w.pick("serial", "integer AUTO_INCREMENT", "integer")
	w.sql(`CREATE TABLE purses (id integer PRIMARY KEY, tenant_id varchar(9) NOT NULL, cents integer NOT NULL,
			label varchar(20), version integer NOT NULL);
		INSERT INTO purses VALUES (1, 'acme', 100, NULL, 0), (2, 'acme', 100, NULL, 0), (3, 'acme', 0, NULL, 0), (9, 'other', 5, NULL, 0);
		CREATE TABLE orders (id ` + serial + ` PRIMARY KEY, tenant_id varchar(9) NOT NULL, purse_id integer NOT NULL,
			made_at ` + w.pick("timestamptz", "datetime(6)", "DATETIME") + ` NOT NULL, FOREIGN KEY (purse_id) REFERENCES purses (id) ON DELETE CASCADE);
		CREATE TABLE parcels (id ` + serial + ` PRIMARY KEY, tenant_id varchar(9) NOT NULL, order_id integer NOT NULL)`)
	if w.family() != engineSQLite {
		w.sql(w.pick("GRANT INSERT, DELETE ON purses, orders, parcels TO "+writerName+"; GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO ",
			"GRANT DELETE ON "+w.schema+".* TO ", "") + writerName)
	}
	on := func(table string, step object) object {
		step["target"] = object{"schema": w.schema, "table": table, "primary_key": "id", "tenant_key": "tenant_id"}
		step["visible_columns"] = list("id")
		if patch, assigns := step["patch"].(object); assigns {
			step["allowed_columns"] = sortedKeys(patch)
		}
		if table == "purses" {
			step["conflict_guard"], step["visible_columns"] = object{"column": "version"}, list("id", "cents", "label")
		}
		return step
	}
	number, insert := object{"type": "number"}, object{"kind": "insert"}
	s := shop{w, map[string]object{
		"buy": {"args": object{"purse": number, "cents": number}, "steps": []object{
			on("purses", object{"name": "pay", "lookup": object{"id_from_arg": "purse"},
				"patch": object{"cents": object{"subtract_from_arg": "cents"}}, "numeric_bounds": object{"cents": object{"minimum": 0}}}),
			on("orders", object{"name": "order", "operation": insert,
				"patch": object{"purse_id": object{"from_arg": "purse"}, "made_at": object{"generate": "now"}}}),
			on("parcels", object{"name": "parcel", "operation": insert, "patch": object{"order_id": object{"from_step": "order"}}}),
		}},
		"order": on("orders", object{"args": object{"purse": number}, "operation": insert,
			"patch": object{"purse_id": object{"from_arg": "purse"}, "made_at": object{"generate": "now"}}}),
		"drop": on("purses", object{"args": object{"purse": number}, "operation": object{"kind": "delete"}, "lookup": object{"id_from_arg": "purse"}}),
		"label": on("purses", object{"args": object{"ids": object{"type": "string_array"}}, "lookup": object{"id_from_arg": "ids"},
			"operation": object{"cardinality": "set", "max_rows": 1000}, "patch": object{"label": object{"fixed": "gold"}}}),
		"gift": on("purses", object{"args": object{"ids": object{"type": "string_array"}, "cents": number}, "lookup": object{"id_from_arg": "ids"},
			"operation": object{"cardinality": "set", "max_rows": 9, "aggregate_bounds": []object{{"column": "cents", "measure": "after", "maximum": 300}}},
			"patch":     object{"cents": object{"add_from_arg": "cents"}}}),
	}}
	for _, name := range sortedKeys(s.tools) {
		c := s.tools[name]
		c["name"], c["kind"], c["source"] = "shop."+name, "proposal", "app"
		w.config["capabilities"] = append(w.config["capabilities"].([]object), c)
	}
	return s
}

func (s shop) ask(tool, arguments string) string {
	s.Helper()
	return s.ok("propose", "shop."+tool, "--json", arguments).json().get("proposal_id").text
}

func (s shop) agreed(tool, arguments string) string {
	s.Helper()
	return s.approve(s.ask(tool, arguments))
}

// keys are what the ledger gives of the rows that a proposal inserted.
func (s shop) keys(id string) string {
	s.Helper()
	p, err := s.store().proposal(id)
	equal(s, "loading", err, nil)
	return string(marshal(p.results().Keys))
}

func (s shop) wantPurses(want string) {
	s.Helper()
	s.wantRows("SELECT id, cents, label FROM purses WHERE id < 9 ORDER BY id", want)
}

func (s shop) handleWith(script string) object {
	executor := s.commandHandler(script)
	executor["accepts_reverts"] = true
	delete(s.fee, "executor")
	for _, c := range s.tools {
		c["executor"] = "own"
	}
	return executor
}

// handleWithExample runs a script after the example, whose reply is in $reply.
func (s shop) handleWithExample(then string) object {
	if exec.Command("python3", "-c", "import sqlite3").Run() != nil {
		skipOutsideCI(s.TB.(*testing.T), "python3 has no sqlite3 here")
	}
	example, _ := filepath.Abs("examples/handler.py")
	executor := s.handleWith("")
	s.save("handler.sh", `reply=$(tee -a calls | APP_DB=app.db python3 `+shellWord(example)+") || exit\n"+then)
	return executor
}

const passesOn = `printf '%s' "$reply"`

func fitsItsSchema(t testing.TB, document jsonValue, schema string) {
	t.Helper()
	equal(t, "schema", documentSchema(document), schema)
	equal(t, text(document), reportText(checkSchema(schema, &document)), "")
}

func TestExampleHandlerMakesEveryKindOfChange(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := newShop(w)
		s.handleWithExample(passesOn)
		report := w.ok("handler", "test").out
		contains(w, report, "shop.buy (synapsor.handler-writeback.v2)", "shop.drop", "shop.order",
			"shop.label (synapsor.handler-writeback.v2)", "shop.label (synapsor.handler-writeback.v1)")
		w.wantRows("SELECT count(*) FROM orders", "0")

		buy := s.agreed("buy", `{"purse": 1, "cents": 30}`)
		w.sql("UPDATE purses SET cents = 107, version = 5 WHERE id = 1; INSERT INTO parcels VALUES (70, 'acme', 0)")
		fitsItsSchema(w, w.ok("apply", buy, "--json").json(), "execution-receipt.v2")
		equal(w, "keys", s.keys(buy), "[1,71]")
		w.wantRows("SELECT o.tenant_id, purse_id, p.id FROM orders o JOIN parcels p ON order_id = o.id", "acme 1 71")
		s.agreed("label", `{"ids": ["1", "2"]}`)
		s.agreed("drop", `{"purse": 3}`)
		w.ok("worker", "--once", "--allow-unsigned")
		w.applies(s.agreed("gift", `{"ids": ["1", "2"], "cents": 1}`), statusApplied)
		s.wantPurses("1 78 gold; 2 101 gold")

		w.ok("revert", buy)
		w.applies(w.approve("latest"), statusApplied)
		s.wantPurses("1 108 gold; 2 101 gold")
		w.wantRows("SELECT (SELECT count(*) FROM orders), (SELECT id FROM parcels)", "0 70")
		for _, call := range w.calls() {
			request := mustParse(w, call)
			fitsItsSchema(w, request, strings.TrimPrefix(request.get("schema_version").text, "synapsor."))
		}

		// Under its lock it checks what the reader may have seen too early.
		sample := strings.NewReplacer(`"dry_run": true`, `"dry_run": false`, `"`+sampleMarker+`-2"`, "2", `"value": "`+sampleMarker+`"`, `"value": "acme"`)
		for _, c := range [][4]string{{"buy", `"-1"`, `"-109"`, "conflict"}, {"gift", `"1"`, `"46"`, "conflict"}, {"buy", `"-1"`, `"-108"`, "applied"}} {
			request := mustParse(w, strings.ReplaceAll(sample.Replace(w.ok("handler", "test", "shop."+c[0], "--print-request").out), c[1], c[2]))
			request.at("/operations/0/primary_key").set("value", toJSON(1))
			contains(w, w.ok("handler", "test", "--request", w.save("real.json", text(request))).out, "status "+c[3])
		}
		s.wantPurses("1 0 gold; 2 101 gold")
		w.ok("ledger", "verify")

		later := exec.Command("sh", "handler.sh")
		later.Dir, later.Stdin = w.dir, strings.NewReader(strings.Replace(w.calls()[0], "writeback.v2", "writeback.v3", 1))
		contains(w, string(valueOf(later.Output())), codeUnsupportedVersion)
	}, fileLedger)
}

func TestHandlerIsNotSentADifferenceThatBreaksALimit(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := newShop(w)
		s.handleWith(saysApplied)
		s.tools["gift"]["approval"] = object{"mode": "policy", "policy": object{"max_count_per_day": 9, "columns": object{"cents": object{"maximum": 150}}}}
		buy, gift := s.agreed("buy", `{"purse": 1, "cents": 80}`), s.ask("gift", `{"ids": ["2", "3"], "cents": 50}`)
		w.ok("worker", "--once", "--no-apply")
		w.wantState(gift, stateApproved)
		for _, c := range [][3]string{
			{buy, "cents = 79 WHERE id = 1", "at least 0"},
			{gift, "cents = 101 WHERE id = 2", "at most 150"},
			{gift, "cents = CASE id WHEN 2 THEN 100 ELSE -201 END WHERE id IN (2, 3)", "at most 300"},
		} {
			w.sql("UPDATE purses SET " + c[1])
			contains(w, w.fails(errVersionConflict, "apply", c[0]).err, "break a limit", c[2])
			w.wantState(c[0], stateApproved)
		}
		w.sql("UPDATE purses SET version = 1")
		w.fails(errVersionConflict, "apply", buy)
		w.wantState(buy, stateConflict)
		w.sql("UPDATE purses SET cents = 80")
		w.fails(errNoCredential, "READ_URL=", "apply", gift)
		equal(w, "calls", len(w.calls()), 0)
		w.applies(gift, statusApplied)
		contains(w, w.calls()[0], `"bounds":{"cents":{"maximum":150}}`, `"aggregate_bounds":[{"column":"cents","measure":"after","maximum":300}]`)
	})
}

func TestHandlerIsNotSentAStaleOrCascadingChange(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := newShop(w)
		s.handleWith(saysApplied)
		label, drop, order := s.agreed("label", `{"ids": ["1", "2"]}`), s.agreed("drop", `{"purse": 3}`), s.agreed("order", `{"purse": 1}`)
		w.sql("UPDATE purses SET version = 1 WHERE id = 2; INSERT INTO orders VALUES (5, 'acme', 3, '2027-01-01 00:00:00')")
		w.fails(errVersionConflict, "apply", label)
		w.wantState(label, stateConflict)
		w.fails(errWouldCascade, "apply", drop)
		w.sql("UPDATE purses SET tenant_id = 'other' WHERE id = 1")
		w.fails(errNoReference, "apply", order)
		for _, id := range list(drop, order) {
			w.fails(errNoCredential, "READ_URL=", "apply", id)
			w.wantState(id, stateApproved)
		}
		equal(w, "calls", len(w.calls()), 0)
	})
}

func TestRetryAfterTheHandlersOwnWorkGivesItsKeys(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := newShop(w)
		s.handleWithExample("[ -e up ] || exit 9; " + passesOn)["idempotent"] = true
		w.env["NOTIFY"] = "sh " + w.save("notify.sh", "cat >> notices")
		w.config["notify"] = object{"type": "command_handler", "command_env": "NOTIFY"}
		buy, drop := s.agreed("buy", `{"purse": 1, "cents": 100}`), s.agreed("drop", `{"purse": 3}`)
		w.fails(errCheckFailed, "worker", "--once", "--allow-unsigned")
		contains(w, w.load("notices"), `"outcome_unknown:`+buy, `"outcome_unknown:`+drop)
		w.save("up", "")
		equal(w, "retry", w.ok("apply", buy, "--retry", "--json").json().get("status").text, statusAlreadyApplied)
		equal(w, "keys", s.keys(buy), "[1,1]")
		w.ok("worker", "--once", "--allow-unsigned")
		w.wantState(drop, stateApplied)
		s.wantPurses("1 0 NULL; 2 100 NULL")

		os.Remove(w.path("up"))
		order := s.agreed("order", `{"purse": 2}`)
		w.fails(errOutcomeUnknown, "apply", order)
		w.ok("proposals", "resolve", order, "--outcome", "applied", "--reason", "it is there", "--yes")
		contains(w, w.fails(errState, "revert", order).err, "does not have the key")

		order = s.agreed("order", `{"purse": 2}`)
		w.fails(errOutcomeUnknown, "apply", order)
		resolve := list("proposals", "resolve", order, "--outcome", "applied", "--reason", "it is there", "--yes", "--keys")
		w.fails(errUsage, append(resolve, "[7, 8]")...)
		w.ok(append(resolve, "[7]")...)
		equal(w, "the operator's keys", s.keys(order), "[7]")
	}, fileLedger)
}

func TestHandlersKeysMustBeThoseOfTheNewRows(t *testing.T) {
	open := operation{Kind: opInsert, rowTarget: rowTarget{"s", "t", rowKey{{"id", scalar{}}}}}
	known := operation{Kind: opInsert, rowTarget: rowTarget{"s", "t", rowKey{{"id", stringScalar("k")}}}}
	pair := operation{Kind: opInsert, rowTarget: rowTarget{"s", "u", rowKey{{"org", stringScalar("acme")}, {"n", scalar{}}}}}
	for _, c := range []struct {
		inserts    []operation
		keys, want string
	}{
		{[]operation{open, pair}, `[7, {"n": 2, "org": "acme"}]`, `[7,{"n":2,"org":"acme"}]`},
		{[]operation{open}, `["9007199254740993"]`, `["9007199254740993"]`},
		{[]operation{known}, `null`, `["k"]`},
		{[]operation{known}, `["other"]`, "approved"},
		{[]operation{open}, `null`, "one for each insert"},
		{[]operation{open}, `[1, 2]`, "one for each insert"},
		{[]operation{open}, `["Sup3rToken"]`, "one for each insert"},
		{[]operation{open, open}, `[1, "1"]`, "another new row's"},
		{[]operation{open}, `[9007199254740993]`, "2^53"},
		{[]operation{open}, `[null]`, "must give id"},
		{[]operation{open}, `[[1]]`, "must give id"},
		{[]operation{open}, `[{"id": 1}]`, "must give id"},
		{[]operation{open}, `["` + strings.Repeat("x", 1025) + `"]`, "must give id"},
		{[]operation{pair}, `[2]`, "just org, n"},
		{[]operation{pair}, `[{"n": 2, "org": "acme", "card": "4242"}]`, "just org, n"},
		{[]operation{pair}, `[{"n": 2, "org": "other"}]`, "approved"},
	} {
		request := new(handlerRequest)
		for _, op := range c.inserts {
			request.Operations = append(request.Operations, handlerOperation{operation: op})
		}
		h := &handler{secrets: list("Sup3rToken")}
		answer := h.interpret(exchange{delivered: true, output: []byte(`{"status": "applied", "keys": ` + c.keys + `}`)})
		answer.fitTo(request)
		equal(t, "status", answer.receipt.Status, statusApplied)
		if c.want[0] == '[' {
			equal(t, c.keys, string(marshal(answer.receipt.Keys))+strings.Join(answer.flaws, ""), c.want)
			continue
		}
		equal(t, "keys kept of "+c.keys, len(answer.receipt.Keys), 0)
		contains(t, strings.Join(answer.flaws, "; "), c.want)
	}
}

func TestHandlerThatKnowsOnlyVersion1KeepsTheApproval(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := newShop(w)
		s.handleWith(`echo '{"status": "failed", "safe_error_code": "UNSUPPORTED_VERSION"}'`)
		id := s.agreed("order", `{"purse": 1}`)
		contains(w, w.fails(errHandlerUnreachable, "apply", id).err, "schema_version")
		w.wantState(id, stateApproved)
		contains(w, w.fails(errCheckFailed, "handler", "test", "shop.order").out, "schema_version")

		s.handleWith(`[ -e seen ] && s=already_applied || s=applied; touch seen; echo '{"status": "'$s'", "keys": ['$$']}'`)
		real := strings.Replace(w.ok("handler", "test", "shop.order", "--print-request").out, `"dry_run": true`, `"dry_run": false`, 1)
		contains(w, w.fails(errCheckFailed, "handler", "test", "--request", w.save("real.json", real)).out, "the keys that the first call gave")
	}, fileLedger)
}
