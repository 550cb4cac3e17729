//go:build !minimal

package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

// monitorAs gives the read URL to a new user who may also see other sessions.
func (w *workspace) monitorAs() {
	name := "countersign_" + randomHex(4)
	w.sql(strings.NewReplacer("NAME", name, "DB", w.schema, "PW", readerPassword).Replace(w.pick("CREATE ROLE NAME LOGIN PASSWORD 'PW' IN ROLE pg_read_all_stats, "+readerName,
		"CREATE USER NAME IDENTIFIED BY 'PW'; GRANT PROCESS ON *.* TO NAME; GRANT SELECT ON DB.* TO NAME; GRANT SELECT ON performance_schema.* TO NAME", "")))
	w.Cleanup(func() { w.db.Exec("DROP USER " + name) })
	w.env["READ_URL"] = strings.Replace(w.env["READ_URL"], readerName, name, 1)
}

func evidenceOf(report jsonValue) map[string]jsonValue {
	all := map[string]jsonValue{}
	for _, section := range report.get("sections").items {
		for _, e := range section.get("evidence").items {
			all[strings.TrimPrefix(e.get("snippet").text, "@diag/")] = e
		}
	}
	return all
}

var directEngines = list("postgres", "mysql", "mariadb")

func TestEveryBuiltInQueryRunsOrNamesItsGrant(t *testing.T) {
	onEngines(t, func(w *workspace) {
		for name, e := range evidenceOf(w.ok("report", "--probe-timeout", "30000", "--per-snippet-timeout", "30000").json()) {
			if status := e.get("status").text; status == "skipped" {
				contains(w, e.get("reason").text, "it needs ")
			} else if status != "ok" && status != "no-data" {
				w.Errorf("%s: %s", name, text(e))
			}
		}
		if w.engine == "pgbouncer" {
			return
		} else if w.engine == "sqlite" {
			w.sql("ANALYZE")
		} else {
			contains(w, w.fails(errDenied, "q", "@diag/long-running").err, w.pick("pg_read_all_stats", "PROCESS", ""))
			w.monitorAs()
		}
		listed := w.ok("queries", "list", "--json", "--engine", w.engine).json().items
		for _, entry := range listed {
			w.ok("q", entry.get("name").text)
		}
		equal(w, "all are in the report", len(evidenceOf(w.ok("report", "--for-agent", "--probe-timeout", "30000").json())), len(listed))
	})
}

func TestPromise10LocksAndSlowQueriesAreDiagnosedWithoutTheirLiterals(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.monitorAs()
		w.config["blacklist"] = object{"columns": object{"invoices": list("memo")}}
		holder, _ := w.db.Begin()
		defer holder.Rollback()
		holder.Exec("UPDATE invoices SET note = 'SECRET-1' WHERE id = 'A'")
		ctx, stop := context.WithCancel(w.Context())
		defer stop()
		go w.db.ExecContext(ctx, `UPDATE invoices SET memo = 'SECRET''2', fee = 987654 /* SECRET-3 */ WHERE id = 'A' AND status <> `+w.pick("$x$SECRET-4$x$", `"SECRET-4"`, ""))
		var report finished
		eventually(w, "the wait is a second old", func() bool {
			report = w.ok("report", "--param", "min_seconds=1")
			found := evidenceOf(report.json())
			return !slices.ContainsFunc(list("locks", "blocking-queries", "long-running"), func(name string) bool { return found[name].get("verdict").text != "attention" })
		})
		contains(w, w.fails(errUsage, "report", "--param", "min_second=1").err, `did you mean "min_seconds"`)
		contains(w, report.out, "waits for a lock", "blocks session", "has run one statement", "UPDATE invoices SET ? = ?, fee = ? WHERE id = ?")
		w.saveQuery(".dbcli/queries/mine.sql", "SELECT * FROM "+w.pick("pg_stat_activity WHERE datname = current_database()", "information_schema.processlist WHERE db = DATABASE()", ""))
		lacks(w, report.out+w.ok("q", "@mine").out+w.ok("report", "--format", "markdown").out, "SECRET", "987654", "memo ")

		w.saveQuery(".dbcli/queries/slow.sql", "-- ---\n-- intent: perf.slow-query\n-- ---\nSELECT "+w.pick("pg_sleep", "SLEEP", "")+"(60) AS napping")
		equal(w, "status", evidenceOf(w.ok("report", "--section", "perf", "--per-snippet-timeout", "700").json())["@slow"].get("status").text, "timeout")
		eventually(w, "the server has stopped it", func() bool {
			return w.rows("SELECT count(*) FROM "+w.pick("pg_stat_activity WHERE state = 'active' AND datname = current_database() AND query", "information_schema.processlist WHERE db = DATABASE() AND info", "")+" LIKE '%AS nap_ing%' ") == "1"
		})
	}, directEngines...)
}

func TestReportJudgesIndexesAndTheLedger(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("CREATE TABLE loose (id integer, tenant_id varchar(9)); CREATE INDEX by_tenant ON loose (tenant_id)")
		w.add("app.loose", "loose", "id", "")
		id := w.approved("app.fee", "A", 0)
		_, err := w.store().decide(id, func(d *decision) error { return d.add(eventStarted, "runner", eventPayload{}) })
		equal(w, "starting", err, nil)
		warnings := text(w.ok("report", "--probe-timeout", "30000").json().get("warnings"))
		contains(w, warnings, "app.loose has no index", id+" has been outcome_unknown")
		lacks(w, warnings, "app.read", "and 1 more")
		w.propose("app.fee", "B", 0)
		d := &diagnosis{source: "app", storePath: w.store().path}
		equal(w, "waiting", fmt.Sprint(len(valueOf(d.lingering(map[proposalState]time.Duration{statePending: time.Microsecond}))), len(valueOf(d.lingering(map[proposalState]time.Duration{statePending: time.Hour})))), "1 0")

		equal(w, "the plan", w.run("proposals", "check", id, "--recovery").json().get("error").get("code").text, errOutcomeUnknown.code)
		equal(w, "unsettled", w.ok("recover", "--apply", "--allow-write", "write-cmd").json().get("verifyStatus").text, "failed")
		w.wantFees("55; 42; 99")
		w.applies(id, statusApplied)
		equal(w, "settled", w.ok("recover", "--apply").json().get("verifyStatus").text, "passed")
	})
}

func TestSavedQueriesAreBoundReadOnlyAndLayered(t *testing.T) {
	onEngines(t, func(w *workspace) {
		header := "\uFEFF\r\n-- ---\r\n-- description: 'Fees: by status'\r\n-- tags: [billing]\r\n-- params:\r\n--   status: {enum: [open, \"x' OR '1'='1\"]}\r\n--   least:\r\n--     type: int\r\n--     default: 50\r\n-- ---\r\n"
		w.saveQuery(".dbcli-shared/queries/billing/fees.sql", header+"SELECT id, ':least; --' AS x -- :note\r\nFROM invoices WHERE status = :status AND fee > :least ORDER BY id;\r\n")
		equal(w, "rows", w.ok("q", "@billing/fees", "--param", "status=open", "--format", "csv").out, "id,x\nA,:least; --\nZ,:least; --\n")
		w.save("given.json", `{"status": "open", "least": 0}`)
		equal(w, "the flag wins", w.ok("q", "billing/fees", "--param-file", "given.json", "--param", "least=60", "--json").json().get("rowCount").text, "1")
		equal(w, "bound", w.ok("q", "@billing/fees", "--param", "status=x' OR '1'='1", "--json").json().get("rowCount").text, "0")
		contains(w, w.ok("READ_URL=", "q", "@billing/fees", "--param", "status=open", "--dry-run").out, `["open",50]`)
		w.fails(errSnippetParam, "q", "@billing/fees")
		for _, param := range list("status=paid", "least=1.5", "other=1") {
			w.fails(errUsage, "q", "@billing/fees", "--param-file", "given.json", "--param", param)
		}
		w.saveQuery(".dbcli/queries/billing/fees."+w.family()+".sql", "SELECT 7 AS n, 8 AS n")
		equal(w, "the local one", text(w.ok("q", "@billing/fees", "--json").json().get("rows")), `[{"n":7,"n_2":8}]`)
		contains(w, text(w.ok("queries", "search", "biling", "--json").json().items[0]), `"sources":["shared","local"]`, `"hasLocalOverride":true`)
		w.saveQuery(".dbcli/queries/billing/fees.sql", "-- ---\n-- engine: "+w.family()+"\n-- ---\nSELECT 1")
		w.fails(errSnippetAmbiguous, "q", "@billing/fees")

		for _, sql := range list("UPDATE invoices SET fee = 0", "SELECT 1; UPDATE invoices SET fee = 0", "WITH gone AS (DELETE FROM invoices RETURNING id) SELECT * FROM gone",
			"WITH x AS (SELECT 1) UPDATE invoices SET fee = 0", "SELECT * INTO copy FROM invoices", `SELECT '\'; UPDATE invoices SET fee = 0; --'`, "SELECT :undeclared", "SELECT {{x}}", "-- ---\n-- a: &b\n-- ---\nSELECT 1") {
			w.saveQuery(".dbcli/queries/bad.sql", sql)
			equal(w, sql, w.run("READ_URL="+w.env["WRITE_URL"], "q", "@bad").exit, exitFailed)
		}
		contains(w, w.ok("queries", "list").err, "bad.sql (local): line 2")
		w.wantFees("55; 42; 99")
		w.addCounters(1500)
		w.saveQuery(".dbcli/queries/all.sql", "SELECT id FROM counters")
		equal(w, "the cap", w.ok("q", "@all", "--json").json().get("rowCount").text+" "+w.ok("q", "@all", "--json", "--no-limit").json().get("rowCount").text, "1000 1500")
	})
}

func TestPromise3BlacklistHoldsInConfigsAndDiagnostics(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("CREATE TABLE vault (id integer PRIMARY KEY, secret varchar(9)); CREATE INDEX by_memo ON invoices (memo)")
		w.ok("schema", "--refresh")
		w.config = nil // the commands edit the file
		w.ok("blacklist", "table", "add", "VAULT")
		w.ok("blacklist", "column", "add", w.schema+".invoices.memo")
		w.fails(errSetup, "blacklist", "table", "add", "vault")
		w.fails(errSetup, "blacklist", "column", "remove", "invoices.other")
		for _, entry := range list("table invoices", "column invoices.fee", "column invoices.status", "column invoices.updated_at") {
			w.fails(errConfigInvalid, "blacklist", strings.Fields(entry)[0], "add", strings.Fields(entry)[1])
		}
		var shown string
		for _, args := range list("inspect", "inspect --from-env READ_URL --json", "list", "schema", "schema --no-connect", "report", "guide schema-overview --probe", "status") {
			shown += w.ok(strings.Fields(args)...).out
		}
		contains(w, shown, `"columnRules": 1`, "updated_at")
		lacks(w, shown, "vault", `memo"`, "memo |")
		w.fails(errHiddenTable, "schema", "vault")
		for sql, want := range map[string]*fault{"SELECT * FROM Vault": errHiddenTable, "SELECT i.memo AS x FROM invoices i": errHiddenColumn, "SELECT invoices.* FROM " + w.schema + ".invoices": nil,
			"WITH i (a, b, c, d, e, f) AS (SELECT * FROM invoices) SELECT * FROM i": nil, w.pick("SELECT i::text FROM invoices i", "SELECT * FROM invoices", "SELECT * FROM [invoices]"): nil} {
			if w.saveQuery(".dbcli/queries/peek.sql", sql); want != nil {
				w.fails(want, "q", "@peek")
			} else {
				out := w.ok("q", "@peek").out
				contains(w, out, "open")
				lacks(w, out, hiddenMarker)
			}
		}
		for _, sql := range list("SELECT * FROM 'vault'", "SELECT * FROM pg_stats", "SELECT * FROM 2024_keys") {
			w.run("blacklist", "table", "add", "2024_keys")
			w.saveQuery(".dbcli/queries/peek.sql", sql)
			equal(w, sql, w.run("q", "@peek").exit, exitFailed)
		}
		w.saveQuery(".dbcli/queries/peek.sql", "-- ---\n-- params: {n: {}}\n-- ---\nSELECT memo FROM invoices WHERE id = :n")
		w.run("q", "@peek", "--param", "n=A", "--recovery")
		equal(w, "what cannot be run again", w.ok("recover", "--apply").json().get("verifyStatus").text, "indeterminate")
		w.save(defaultConfigPath, strings.Replace(w.load(defaultConfigPath), `"memo"`, `"fee"`, 1))
		equal(w, "the plan", w.run("mcp", "serve", "--recovery").json().get("error").get("code").text, planBlacklistColumn)
		w.ok("blacklist", "column", "remove", w.schema+".invoices.fee")
		w.ok("config", "validate")
	})
}

func TestAPartitionIsHiddenWithItsTable(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("CREATE TABLE logins (id integer, tenant_id text) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF logins DEFAULT; INSERT INTO logins VALUES (1, 'acme')")
		w.add("app.part", "part", "id", "")
		w.config["blacklist"] = object{"tables": list("logins")}
		w.serve().refuses(errConfigInvalid, "app.part", object{"id": "1"})
		w.saveQuery(".dbcli/queries/peek.sql", "SELECT * FROM part")
		w.fails(errHiddenTable, "q", "@peek")
		lacks(w, w.ok("q", "@diag/table-sizes").out, "part")
	}, "postgres")
}

func TestSnapshotAndDrift(t *testing.T) {
	contains(t, text(emptyWorkspace(t).ok("inspect").json()), `"system":null`, `"suggestedCommands":["countersign init"]`)
	onEngines(t, func(w *workspace) {
		snapshot := w.ok("inspect", "--probe-timeout", "30000").json()
		equal(w, "keys", joinNames(snapshot.names()), "schemaVersion, system, connection, permission, blacklist, objects, schemaCache, snippets, suggestedCommands, warnings")
		contains(w, text(snapshot), `"level":"read-write"`, `"sample":["invoices"]`, `"system":"`+strings.Replace(w.engine, "pgbouncer", "postgres", 1))
		lacks(w, text(snapshot), readerPassword, readerName)
		equal(w, "the plan", w.run("inspect", "--require-schema-cache", "--recovery").json().get("error").get("code").text, errNoSchemaCache.code)
		gated := w.ok("recover", "--apply").json()
		equal(w, "gated", gated.get("results").items[0].get("status").text+" "+gated.get("verifyStatus").text, "skipped:risk failed")
		equal(w, "allowed", w.ok("recover", "--apply", "--allow-write", "readonly-cmd").json().get("verifyStatus").text, "passed")
		w.sql("ALTER TABLE invoices DROP COLUMN note; CREATE TABLE extra (id integer)")
		contains(w, text(w.ok("schema", "--json").json().get("drift")), "column_removed", "table_added", "app.note needs the column note")
		w.fails(errNoSchemaCache, "inspect", "--require-schema-cache", "--probe-timeout", "30000")
		contains(w, w.ok("READ_URL=", "schema", "invoices", "--no-connect").out, "| note |")
		w.config["mode"] = modeShadow
		equal(w, "status", w.ok("READ_URL=", "status").json().get("permission").text, "query-only")
	})
}

func TestConnectionFaultsAreToldApart(t *testing.T) {
	onEngines(t, func(w *workspace) {
		good := w.env["READ_URL"]
		silent := newProxy(w, func(bool, []byte) proxyAction { <-w.Context().Done(); return 0 })
		w.setTimeout(1000)
		for code, url := range map[string]string{"CONN_REFUSED": strings.Replace(good, w.server.host, "127.0.0.1:"+freePort(), 1), "CONN_UNKNOWN": "",
			"CONN_AUTH_FAILED": strings.Replace(good, readerPassword, "Wr0ng", 1), "CONN_TIMEOUT": strings.Replace(good, w.server.host, silent.listener.Addr().String(), 1)} {
			failed := w.run("READ_URL="+url, "list", "--recovery")
			equal(w, "the envelope", fmt.Sprint(failed.exit, " ", failed.json().get("error").get("code").text, failed.err), "1 "+code)
			contains(w, w.ok("READ_URL="+url, "report", "--for-agent").out, code)
			lacks(w, failed.out+w.load(".dbcli/"+lastRecovery), "Wr0ng", readerPassword)
			equal(w, "while it lasts", w.run("READ_URL="+url, "recover", "--apply").json().get("stoppedAt").text, "1")
		}
		w.setTimeout(20000)
		equal(w, "once it is over", w.ok("recover", "--apply").json().get("verifyStatus").text, "passed")
		id := w.approved("app.fee", "A", 0)
		contains(w, w.run("WRITE_URL="+good, "apply", id, "--recovery").out, errNoReceipts.code, "writeback migration", id+" --dry-run")
		w.sql("UPDATE invoices SET fee = 1")
		stale := w.run("apply", id, "--json", "--recovery")
		equal(w, "a stale row", fmt.Sprint(stale.exit, stale.json().get("error").get("code").text), "3"+errVersionConflict.code)
	}, directEngines...)
}

func TestEveryPlannedStepParsesAndHasItsTrueRisk(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, fileLedger)
	inv := new(invocation)
	check := func(step guideStep) {
		step.Command, step.Placeholders = stepPlaceholder().ReplaceAllString(step.Command, "x"), nil
		_, _, err := parseStep(step.Command)
		equal(t, step.Command, err, nil)
		_, skipped, _ := inv.gate(tierSource).admit(guideStep{Command: step.Command})
		equal(t, step.Command, skipped, choose(step.Interactive, "interactive", ""))
	}
	for name := range planSteps {
		step := planStep(name, faultSubject{Table: "a b", Snippet: "@it's", Param: "p", proposal: "wrp_1"})
		check(step)
		_, skipped, _ := inv.gate(tierNone).admit(guideStep{Command: stepPlaceholder().ReplaceAllString(step.Command, "x")})
		equal(t, name+" changes nothing", skipped == "", step.Risk != "write")
	}
	for _, plan := range recoveryPlans() {
		for _, name := range strings.Fields(plan.steps + " " + plan.verify) {
			equal(t, name+" is a step", planSteps[name].command != "", true)
		}
		envelope := w.ok("recovery", "--code", plan.Code).json()
		equal(t, plan.Code, reportText(checkSchema("recovery.v1", &envelope))+envelope.get("verify").get("risk").text, "readonly")
		lacks(t, text(envelope.get("verify")), "<")
	}
	for _, goal := range guideGoals {
		var plan guidePlan
		w.ok("guide", goal.Goal).json().without("context").decodeInto(&plan)
		for _, step := range plan.Steps {
			check(step)
			w.ok(valueOf(splitCommand(step.Command))[1:]...)
		}
	}
	for name := range recoverable {
		equal(t, name+" is a command", slices.ContainsFunc(commandTable(), func(c command) bool { return c.name == name }), true)
	}
}

func TestPromise4RecoveryCannotApproveApplyOrLoosen(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, fileLedger)
	w.config["blacklist"] = object{"tables": list("vault")}
	w.approved("app.fee", "A", 0)
	envelope := w.run("q", "@missing", "--recovery").json()
	run := func(command string, flags ...string) finished {
		envelope.set("recovery", toJSON([]guideStep{{Order: 1, Command: command, Risk: "readonly"}}))
		return w.run(append(list("recover", "--apply", "--no-verify", "--from", w.save("plan.json", text(envelope))), flags...)...)
	}
	for _, command := range list("touch x", "countersign apply latest", "countersign apply --proposal=--dry-run", "countersign apply -- --dry-run", "countersign proposals approve latest --yes", "countersign worker --once --allow-unsigned",
		"countersign blacklist table remove vault", "countersign status; touch x", "countersign audit --stdio 'touch x'", "countersign doctor --config other.json", "countersign recover --apply",
		"countersign apply latest --dry-run --result x", "countersign inspect sqlite://other.db", "countersign 'open") {
		done := run(command, "--allow-write", "write-cmd")
		equal(t, command, fmt.Sprint(done.exit, done.json().get("results").items[0].get("status").text), "3skipped:unsafe-command")
	}
	contains(t, run("countersign init").out+run("countersign schema <table>").out+run("countersign schema --refresh").out+run("countersign handler test", "--allow-write", "readonly-cmd").out,
		"skipped:interactive", "skipped:placeholder", "needs --allow-write readonly-cmd", "needs --allow-write write-cmd")
	contains(t, run("countersign apply latest --dry-run").out, "would be applied")
	w.wantFees("55; 42; 99")

	next := func(after, result string) string {
		answer := w.ok("recover", "--next", "--after-step", after, "--result", result).json()
		return answer.get("kind").text + " " + answer.get("errorCode").text + " " + answer.get("step").get("command").text
	}
	contains(t, next("1", `{"status": "ok"}`)+next("3", `{"status": "ok"}`), "queries search missing", "done")
	contains(t, next("1", `{"status": "failed"}`), "doctor")
	contains(t, next("1", `{"status": "failed", "stderrSummary": "error: no [CONFIG_NOT_FOUND]"}`), "step CONFIG_MISSING countersign init")
	for _, args := range list("--next", "--next --after-step 9 --result {}", `--next --after-step 1 --result {"status":"fine"}`, "--next --apply", "--from "+defaultConfigPath, "--apply --allow-write all") {
		equal(t, args, w.run(append(list("recover"), strings.Fields(args)...)...).exit, exitUsage)
	}

	os.Rename(w.path(defaultConfigPath), w.path("other.json"))
	w.config = nil
	w.run("q", "@later", "--param", "p=SECRET", "--config", "other.json", "--recovery")
	lacks(t, w.load(".dbcli/"+lastRecovery), "SECRET")
	equal(t, "while it is missing", w.ok("recover", "--apply").json().get("verifyStatus").text, "failed")
	w.saveQuery(".dbcli/queries/later.sql", "SELECT 1")
	equal(t, "with the same config", w.ok("recover", "--apply").json().get("verifyStatus").text, "passed")
}

func FuzzRecoveryStep(f *testing.F) {
	f.Add("countersign apply latest --dry-run")
	f.Add(`countersign --source a "blacklist" table add 'x y'`)
	f.Fuzz(func(t *testing.T, command string) {
		if words, skipped, _ := (&invocation{}).gate(tierSource).admit(guideStep{Command: command}); skipped == "" {
			run := new(invocation)
			equal(t, "it parses again", run.findCommand(commandTable(), words), nil)
			lacks(t, run.command.name, "approve", "remove", "worker", "start")
			equal(t, "it applies", run.command.name == "apply" && !run.has("dry-run"), false)
		}
	})
}

func FuzzTokenize(f *testing.F) {
	f.Add(`SELECT $a$ x $a$, E'\'', "n", [m], :p::int /* c */ -- d`, "it's")
	f.Fuzz(func(t *testing.T, sql, secret string) {
		for _, d := range []*dialect{&postgresDialect, &mysqlDialect, &sqliteDialect} {
			var whole strings.Builder
			for _, token := range d.tokenize(sql) {
				whole.WriteString(token.text)
			}
			equal(t, "the tokens", whole.String(), sql)
			d.checkSaved(sql)
			for _, escaper := range []*strings.Replacer{strings.NewReplacer("'", "''"), strings.NewReplacer("'", `\'`, `\`, `\\`)} {
				lacks(t, d.redact("SELECT '"+escaper.Replace(secret)+"ZZ'", nil), "ZZ")
			}
		}
	})
}
