//go:build !minimal

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
)

// frameworkStyles are tables as three frameworks name and type them. Each has one row, with the key 1, of tenant 7.
var frameworkStyles = []struct{ table, ddl, patched, key, tenant, version, withheld string }{
	{"subscriptions", `CREATE TABLE subscriptions (id bigint PRIMARY KEY, account_id bigint NOT NULL, seats integer, email varchar(99), encrypted_password varchar(99),
		settings json, created_at STAMP NOT NULL, updated_at STAMP NOT NULL, lock_version integer NOT NULL DEFAULT 0);
		INSERT INTO subscriptions VALUES (1, 7, 3, 'HIDDEN-MARKER', 'HIDDEN-MARKER', NULL, '2026-01-01', '2026-01-01', 0)`,
		"seats", "id", "account_id", "lock_version", "email, encrypted_password, settings"},
	{"shop_order", `CREATE TABLE shop_org (id integer PRIMARY KEY); INSERT INTO shop_org VALUES (7);
		CREATE TABLE shop_order (id integer PRIMARY KEY, organization_id integer NOT NULL, total decimal(10,2), phone_number varchar(20), microphone boolean,
		modified STAMP NOT NULL, FOREIGN KEY (organization_id) REFERENCES shop_org (id));
		INSERT INTO shop_order VALUES (1, 7, 3, 'HIDDEN-MARKER', NULL, '2026-01-01 00:00:00')`,
		"total", "id", "organization_id", "modified", "phone_number"},
	{"UserQuota", `CREATE TABLE "UserQuota" ("quotaID" varchar(30) PRIMARY KEY, "workspaceId" varchar(30) NOT NULL, "maxSeats" integer, "apiKey" varchar(99), "IPAddress" varchar(99), "updatedAt" STAMP NOT NULL);
		INSERT INTO "UserQuota" VALUES ('1', '7', 3, 'HIDDEN-MARKER', 'HIDDEN-MARKER', '2026-01-01 00:00:00')`,
		"maxSeats", "quotaID", "workspaceId", "updatedAt", "apiKey, IPAddress"},
}

// bare takes away the ready-made config, and returns the SQL with this engine's quotes and timestamp type.
func (w *workspace) bare(sql string) string {
	w.config = nil
	return strings.NewReplacer("STAMP", w.pick("timestamp(3)", "datetime(6)", "DATETIME"), `"`, w.pick(`"`, "`", `"`)).Replace(sql)
}

func TestFromURLToAppliedChange(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.env["SYNAPSOR_TENANT_ID"] = "7"
		for _, style := range frameworkStyles {
			w.sql(w.bare(style.ddl))
			found := w.ok("inspect", "--from-env", "READ_URL", "--table", style.table, "--json").json().get("tables").items[0]
			hints := found.get("suggestions")
			equal(w, style.table, fmt.Sprint(found.get("primary_key").texts(), hints.get("tenant_columns").texts(), hints.get("conflict_columns").texts()[:1]),
				fmt.Sprint(list(style.key), list(style.tenant), list(style.version)))
			contains(w, text(found), map[string]string{"shop_order": `"referenced_table":"shop_org","referenced_columns":["id"]`, "subscriptions": `"default":"0"`}[style.table])

			// Each table is added to the same config, with a tenant value of its own.
			tenantVariable := "TENANT_OF_" + strings.ToUpper(style.table)
			w.env[tenantVariable] = "7"
			done := w.ok("onboard", "db", "--from-env", "READ_URL", "--write-url-env", "WRITE_URL", "--table", style.table, "--mode", "review",
				"--tenant-env", tenantVariable,
				"--patch-from-arg", style.patched+"=value", "--numeric-bound", style.patched+"=1:10", "--lookup-arg", "id", "--object-name", strings.ToLower(style.table))
			contains(w, done.out, "Kept from the model: "+style.withheld+".", "is writeback_enabled")
			tool := strings.ToLower(style.table)
			lacks(w, text(w.serve().call("source.inspect_"+tool, object{"id": 1})), hiddenMarker)
			w.applies(w.approved("source.propose_"+tool+"_update", 1, 5), statusApplied)
			w.wantRows(w.bare(fmt.Sprintf(`SELECT count(*) FROM "%s" WHERE "%s" = 5`, style.table, style.patched)), "1")
		}
		contains(w, w.ok("audit", defaultConfigPath).out, "19 tools", "0 high, 0 medium, 0 low")
		filepath.WalkDir(w.dir, func(path string, entry os.DirEntry, _ error) error {
			if data, _ := os.ReadFile(path); !strings.Contains(path, ".db") {
				lacks(w, string(data), readerPassword, writerPassword, hiddenMarker)
			}
			return nil
		})
	})
}

func TestWritableCredentialIsBlockedWithSQLThatWorks(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.bare("")
		run := list("init", "--from-env", "READ_URL", "--write-url-env", "WRITE_URL", "--table", "invoices", "--mode", "review", "--patch-fixed", "fee=0", "--visible-columns", "id,fee")
		_, sql, _ := strings.Cut(w.fails(errCanWrite, append(list("READ_URL="+w.env["WRITE_URL"]), run...)...).err, "with this:")
		left, _ := os.ReadDir(w.dir)
		equal(w, "files written", len(left), 0)

		sql, _, _ = strings.Cut(sql, "error:")
		reader, writer := "r_"+randomHex(6), "w_"+randomHex(6)
		w.sql(strings.NewReplacer(defaultReader, reader, defaultWriter, writer).Replace(sql))
		defer w.sql(fmt.Sprintf(w.pick("DROP OWNED BY %s, %s; DROP ROLE %[1]s, %[2]s", "DROP USER %s, %s", ""), reader, writer))
		w.env["READ_URL"] = strings.Replace(w.env["READ_URL"], readerName+":"+readerPassword, reader+":"+readerPasswordMark, 1)
		w.env["WRITE_URL"] = strings.Replace(w.env["WRITE_URL"], writerName+":"+writerPassword, writer+":"+writerPasswordMark, 1)
		w.ok(run...)
		testServersOwn := strings.NewReplacer(
			"warn  source:local_postgres:durability: fsync is off", "",
			"warn  source:local_mysql:durability: innodb_flush_log_at_trx_commit is not 1", "")
		lacks(w, testServersOwn.Replace(w.ok("doctor").out), "warn")
		w.ok("propose", "source.propose_invoice_update", "--json", `{"invoice_id": "A"}`)
		w.applies(w.approve("latest"), statusApplied)
		contains(w, w.ok("writeback", "grants").out, reader, writer)

		// Rights that are easy to miss.
		role := "role_" + randomHex(6)
		defer w.sql(fmt.Sprintf(w.pick("DROP OWNED BY %s; DROP ROLE %[1]s", "DROP ROLE %s", ""), role))
		for _, c := range [][2]string{
			{"CREATE ROLE ROLENAME; GRANT UPDATE (note) ON invoices TO READER", "REVOKE UPDATE (note) ON invoices FROM READER"},
			{"GRANT DELETE ON invoices TO READER", "REVOKE DELETE ON invoices FROM READER"},
			{"GRANT UPDATE ON invoices TO ROLENAME; GRANT ROLENAME TO READER" + w.pick("; ALTER ROLE READER NOINHERIT", "", ""), "SELECT 1"},
		} {
			names := strings.NewReplacer("READER", reader, "ROLENAME", role)
			w.sql(names.Replace(c[0]))
			w.fails(errCanWrite, run...)
			contains(w, w.fails(errCheckFailed, "doctor").out, "permission_error")
			w.ok(append(run, "--allow-write-credential")...)
			w.sql(names.Replace(c[1]))
		}
	}, "postgres", "mysql", "mariadb")
}

func TestInitAddsAndNeverGuesses(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("ALTER TABLE invoices ADD email text; CREATE TABLE users (id integer PRIMARY KEY, name text)")
		w.paths()
		w.save(".env.example", "MINE=1\r\nexport READ_URL=\r\nLAST=2")
		before, base := w.load(defaultConfigPath), list("init", "--from-env", "READ_URL", "--table")
		w.config = nil
		for flags, want := range map[string]string{
			"invoices --mode review": "none is ever guessed", "invoice": `did you mean "invoices"`, "users": "--single-tenant-dev",
			"invoices --visible-columns id,fees": `did you mean "fee"`, "invoices --patch-fixed fee=0": "is in review mode",
			"invoices --mode review --patch-fixed tenant_id=x": "never writable", "invoices --numeric-bound fee=9": "COLUMN=MIN:MAX",
		} {
			contains(w, w.run(append(base, strings.Fields(flags)...)...).err, want)
		}
		w.save(".synapsor", "a file in the way")
		contains(w, w.fails(errFile, append(base, "invoices")...).err, "nothing was written")
		files, _ := filepath.Glob(w.path("*.bak.*"))
		equal(w, "after the failures", fmt.Sprint(w.load(defaultConfigPath) == before, w.load(".env.example"), files), "trueMINE=1\r\nexport READ_URL=\r\nLAST=2[]")
		os.Remove(w.path(".synapsor"))

		w.ok(append(base, "invoices", "--marker", "memo")...)
		equal(w, "a repeat writes", text(w.ok(append(base, "invoices", "--marker", "memo", "--json")...).json().get("written")), "[]")
		lacks(w, w.ok("tools", "preview").out, "email", "memo")
		w.fails(errSetup, append(base, "invoices", "--allow-field", "email")...)
		w.ok(append(base, "invoices", "--allow-field", "email", "--marker", "memo", "--force")...)
		w.ok(append(base, "users", "--single-tenant-dev")...)
		contains(w, w.ok("tools", "preview").out, "app.fee", "email", "source.inspect_user")
		contains(w, w.ok("audit", defaultConfigPath).out, "17 tools", "0 high")
		example := w.load(".env.example")
		contains(w, example, "MINE=1\r\nexport READ_URL=\r\nLAST=2\r\n#", "\r\nSYNAPSOR_TENANT_ID=\r\n")
		equal(w, "READ_URL entries", strings.Count(example, "READ_URL"), 1)
		files, _ = filepath.Glob(w.path("*.bak.*"))
		equal(w, "first backup", w.load(filepath.Base(files[0])), before)
	}, "sqlite")
}

func TestInitNeverLoosensSilently(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare("ALTER TABLE invoices ADD email text"))
		run := func(flags string) []string {
			return strings.Fields("init --from-env READ_URL --table invoices " + flags)
		}
		const patch, scope = " --patch-from-arg fee=fee --numeric-bound fee=0:9 ", " --scope memo=desk "
		w.ok(run("--mode review --allow-field email" + patch + scope)...)
		before := w.load(defaultConfigPath)
		for flags, want := range map[string]string{
			"--force --mode review" + patch: "drop its target.scope.memo", "--force" + patch + scope: "is in review mode",
			"--force --mode review --patch-fixed fee=0" + scope: "drop its numeric_bounds.fee", "--force --mode read_only" + scope: "would stay as it is",
			"--namespace b --tenant-env postgres://a:Sup3r@x/y": "not its value", "--namespace b --tenant-env READ_URL": "names a credential",
			"--namespace b --mode review --patch-from-arg fee=invoice_id": "the row's key already",
		} {
			refusal := w.fails(errSetup, run(flags)...).err
			contains(w, refusal, want)
			lacks(w, refusal, "Sup3r")
		}
		equal(w, "the config", w.load(defaultConfigPath), before)
		lacks(w, w.ok(run("--namespace narrow")...).out, "email") // the first tools still show it
		w.ok(run("--namespace few --visible-columns id")...)
		contains(w, w.fails(errSetup, run("--namespace few --force")...).err, "would also show")
		lacks(w, w.fails(errUsage, run("--namespace url --store postgres://a:Sup3r@x/y")...).err, "Sup3r")
		w.fails(errConfigInvalid, "inspect", "--from-env", "READ_URL", "--config", w.save("broken.json", `{"blacklist": {"tables": ["invoices"]},}`))

		w.ok(run("--namespace mine --scope id=invoice")...)
		contains(w, w.ok("SYNAPSOR_INVOICE=A", "propose", "mine.inspect_invoice", "--json", "{}").out, `"id": "A"`)
		recipe := strings.Replace(w.ok("recipes", "show", "starter.read_only", "--json").out, `"namespace"`, `"visible_columns": ["id", "gone"], "namespace"`, 1)
		w.ok("recipes", "init", w.save("r.json", recipe), "--from-env", "READ_URL", "--table", "invoices", "--output", "r/config.json")
		contains(w, w.load("r/config.json"), `"visible_columns": ["id"]`)

		var racers sync.WaitGroup
		saved := make([]bool, 6)
		for i := range saved {
			racers.Go(func() { saved[i] = w.run(run(fmt.Sprint("--namespace racer", i))...).exit == 0 })
		}
		racers.Wait()
		for i, ok := range saved {
			equal(w, "saved if it said so", strings.Contains(w.load(defaultConfigPath), fmt.Sprint("racer", i)), ok)
		}
	}, "sqlite")
}

func TestInitFromFilesNeedsNoDatabase(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.bare("")
		w.save("seen.json", w.ok("inspect", w.env["READ_URL"], "--json").out)
		w.ok("READ_URL=", "init", "--inspection-json", "seen.json", "--table", "invoices", "--patch-from-arg", "status=next", "--patch-fixed", "note=null",
			"--transition-guard", "status=open:paid|void; paid:void", "--scope", "memo=desk", "--output", "a/config.json")
		contains(w, w.load("a/config.json"), `"mode": "shadow"`, `"enum": ["paid", "void"]`, `"note": { "fixed": null }`, `"desk_env": "SYNAPSOR_DESK"`)
		lacks(w, w.load("a/config.json"), "write_url_env")

		spec := `{"engine": "mysql", "schema": "app", "table": "orders", "primary_key": "id", "tenant_key": "shop", "namespace": "o", "visible_columns": ["id"]}`
		w.ok("init", "--non-interactive", "--spec", w.save("spec.json", "\uFEFF"+spec+"\r\n"), "--output", "b/config.json")
		contains(w, w.load("b/config.json"), "o.inspect_order", `"read_only"`)
		contains(w, w.fails(errSetup, "init", "--spec", w.save("spec.json", strings.Replace(spec, "tenant_key", "tenantKey", 1))).err, `did you mean "tenant_key"`)
		w.ok("init", "--engine", "mysql", "--output", "c/config.json")
		w.ok("config", "validate", "--config", "c/config.json")
	}, "sqlite")
}

func TestRecipes(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.bare("")
		recipes := w.ok("recipes", "list", "--json").json().get("recipes").items
		equal(w, "recipes", len(recipes), 12)
		for _, r := range recipes {
			id := r.get("id").text
			own := w.save("own.json", w.ok("recipes", "show", id, "--json").out)
			contains(w, w.ok("recipes", "show", own).out, r.get("title").text)
			made := w.ok("recipes", "init", own, "--output", id+"/config.json", "--json").json()
			equal(w, id, text(made.get("tools")), text(r.get("semantic_tools")))
			equal(w, id+" is read-only", made.get("mode").text == modeReadOnly, strings.HasPrefix(id, "starter."))
			contains(w, w.ok("audit", id+"/config.json").out, "0 high, 0 medium, 0 low")
		}
		live := list("--from-env", "READ_URL", "--write-url-env", "WRITE_URL")
		contains(w, w.fails(errSetup, append(list("recipes", "init", "billing.late_fee_waiver"), live...)...).err, "no column")
		w.sql("ALTER TABLE invoices ADD late_fee_cents integer; ALTER TABLE invoices ADD waiver_reason text")
		w.ok(append(list("recipes", "init", "billing.late_fee_waiver"), live...)...)
		w.ok(append(list("recipes", "init", "starter.read_only", "--table", "invoices"), live...)...)
		w.ok("doctor")
		w.ok("propose", "billing.propose_late_fee_waiver", "--json", `{"invoice_id": "A", "reason": "x"}`)
		contains(w, w.ok("doctor").out, "is proposal_ready")
		w.applies(w.approve("latest"), statusApplied)
		contains(w, w.ok("propose", "data.inspect_invoice", "--json", `{"invoice_id": "A"}`).out, `"waiver_reason": "x"`)
	}, "sqlite", "postgres", "mysql")
}

func TestWizardOnATerminal(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare("ALTER TABLE invoices ADD email text; ALTER TABLE invoices ADD phone text"))
		screen, _ := w.onTerminal("READ_URL\ninvoices\n\x04", "countersign init")
		contains(w, screen, errInterrupted.code)
		_, err := os.Stat(w.path(defaultConfigPath))
		equal(w, "nothing is saved", os.IsNotExist(err), true)

		answers := list("postgres://pasted", "READ_URL", "invoice", "invoices", "", "", "id, status, fee", "", "yes", "review", "", "", "",
			"", "fee, note, status", "", "many", "0:100", "fixed", "waived", "", "open:paid", "billing", "", "", "", "WRITE_URL", "", "yes", "no")
		screen, err = w.onTerminal(strings.Join(answers, "\n")+"\n", "countersign onboard db")
		equal(w, screen, err, nil)
		contains(w, screen, "and not its value", `did you mean "invoices"`, "email is flagged for review", "Write them as", "writeback_enabled", "Approvals are not signed")
		contains(w, w.ok("tools", "preview").out, "shows  id, status, fee, phone\n", "maximum 100", `enum ["paid"]`)
		w.ok("propose", "billing.propose_invoice_update", "--json", `{"invoice_id": "A", "fee": 1, "status": "paid"}`)
		w.applies(w.approve("latest"), statusApplied)
		w.wantRows("SELECT fee, note, status FROM invoices WHERE id = 'A'", "1 waived paid")
	}, "sqlite", "postgres")
}

func TestOnboardingEnrolsTheOperator(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.config = nil
		const passphrase, key = "open sesame now", ".config/countersign/reviewer.key"
		onboard := func(enrolment ...string) string {
			os.Remove(w.path(defaultConfigPath))
			answers := append(list("", "", "", "", "", "", "", "", "", "", "", "", "", "", "", "yes"), enrolment...)
			screen, err := w.onTerminal(strings.Join(answers, "\n")+"\n", "countersign onboard db --wizard --from-env READ_URL "+
				"--table invoices --mode review --patch-fixed fee=0 --write-url-env WRITE_URL --approval-role lead")
			equal(w, screen, err, nil)
			lacks(w, screen, passphrase)
			return screen
		}
		screen := onboard("", "agent", "dana", "", passphrase, "something else", passphrase, passphrase)
		contains(w, screen, "the agent's principal", "at least 10", "The two differ")
		contains(w, w.load(key), "pbkdf2_salt")
		w.ok("propose", "source.propose_invoice_update", "--json", `{"invoice_id": "A"}`)
		w.fails(errKey, "proposals", "approve", "latest", "--actor", "dana", "--yes")
		screen, err := w.onTerminal(passphrase+"\nyes\n", "countersign proposals approve latest && countersign apply latest")
		equal(w, screen, err, nil)
		w.wantFees("0; 42; 99")

		publicKey := mustParse(w, w.load(key)).get("public_key").text
		contains(w, onboard("y", "dana", "wrong", passphrase), "the passphrase is wrong")
		contains(w, w.load(defaultConfigPath), publicKey)

		os.Remove(w.path(key))
		publicKey = w.ok("reviewers", "keygen").json().get("public_key").text
		contains(w, onboard("y", "dana", w.path("sealed.key"), passphrase, passphrase), "has no passphrase")
		lacks(w, w.load(defaultConfigPath), publicKey)
	}, fileLedger)
}

// doctorFails requires a failed check with a fix, and the source's state.
func (w *workspace) doctorFails(check, state string, variables ...string) {
	w.Helper()
	report := w.fails(errCheckFailed, append(variables, "doctor", "--json")...).json()
	for _, c := range report.get("checks").items {
		if c.get("level").text == levelFail && strings.HasSuffix(c.get("name").text, check) && c.get("fix").text != "" {
			contains(w, text(report.get("sources")), state)
			return
		}
	}
	w.Fatalf("no failure of %s in %s", check, text(report))
}

func TestDoctorFindsWhatWouldStopAFirstApply(t *testing.T) {
	onEngines(t, func(w *workspace) {
		contains(w, w.ok("doctor").out, "app is writeback_enabled", "first apply will create")
		_, missing := w.db.Exec("SELECT 1 FROM " + receiptsTableName)
		_, noStore := os.Stat(w.path(".synapsor"))
		equal(w, "doctor made nothing", missing != nil && noStore != nil, true)
		w.doctorFails("env:READ_URL", "credentials_missing", "READ_URL=")
		w.doctorFails("env:SYNAPSOR_TENANT_ID", "", "SYNAPSOR_TENANT_ID=${T}")
		w.doctorFails("write-url-env", "writeback_not_configured", "WRITE_URL=")
		w.doctorFails("read-connectivity:"+w.schema, "connection_failed", "READ_URL="+w.env["READ_URL"]+"_missing")
		w.doctorFails("store", "", "SYNAPSOR_LOCAL_STORE="+defaultConfigPath)

		target := w.fee["target"].(object)
		for _, c := range []struct {
			in         object
			key        string
			value      any
			check, now string
		}{
			{target, "table", "nothing", "app.fee:target", "mapping_required"},
			{target, "primary_key", "status", "key-unique", "mapping_required"},
			{w.fee, "visible_columns", list("feee"), "column:feee", "mapping_required"},
			{w.fee, "patch", object{"fee": object{"fixed": 1.5}}, "column:fee", "mapping_required"},
			{w.fee, "conflict_guard", object{"column": "status"}, "writable-target", "writeback_dry_run_required"},
		} {
			original := c.in[c.key]
			c.in[c.key] = c.value
			w.doctorFails(c.check, c.now)
			c.in[c.key] = original
		}
		if w.server != nil {
			w.doctorFails("credential-separation", "permission_error", "READ_URL="+w.env["WRITE_URL"])
			w.ok("READ_URL="+w.env["WRITE_URL"], "doctor", "--allow-shared-credential")
			grant := func(statement string) { w.sql(strings.ReplaceAll(statement, "WRITER", writerName)) }
			if w.family() == "mysql" { // it could create the table, and then not use it
				grant("REVOKE INSERT ON " + w.schema + ".* FROM WRITER")
				w.doctorFails("receipts:"+w.schema, "")
			}
			grant(w.pick("REVOKE CREATE ON SCHEMA public FROM WRITER, PUBLIC; REVOKE ALL ON invoices FROM WRITER", "REVOKE ALL ON "+w.schema+".* FROM WRITER", ""))
			grant("GRANT SELECT, UPDATE (fee, note) ON invoices TO WRITER")
			w.doctorFails("receipts:"+w.schema, "writeback_dry_run_required")
			w.doctorFails("writable-target", "")
			w.sql(w.ok("writeback", "migration").out)
			grant(w.pick("REVOKE ALL ON "+receiptsTableName+" FROM WRITER; ", "", "") + "GRANT INSERT ON " + receiptsTableName + " TO WRITER")
			w.doctorFails("receipts:"+w.schema, "")
			w.sql(w.ok("writeback", "grants").out)
		}
		if w.family() == "postgres" {
			w.sql("ALTER TABLE invoices ENABLE ROW LEVEL SECURITY; CREATE POLICY reading ON invoices FOR SELECT USING (true)")
			w.doctorFails("writable-target", "")
			w.sql("CREATE POLICY writing ON invoices FOR UPDATE TO " + writerName + " USING (true)")
			w.sql("CREATE POLICY hiding ON invoices AS RESTRICTIVE TO " + writerName + " USING (tenant_id = current_setting('app.tenant', true))")
			w.doctorFails("writer-sees-rows", "")
			w.sql(`DROP POLICY hiding ON invoices; CREATE FUNCTION fine(int) RETURNS bool LANGUAGE plpgsql AS 'BEGIN RETURN true; END';
				REVOKE ALL ON FUNCTION fine FROM PUBLIC; ALTER TABLE invoices ADD CHECK (fine(fee::int))`)
			w.doctorFails("constraints", "")
			w.sql(`GRANT ALL ON FUNCTION fine TO PUBLIC; CREATE FUNCTION noted() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM 1; RETURN NEW; END';
				CREATE TRIGGER noting AFTER UPDATE ON invoices FOR EACH ROW EXECUTE FUNCTION noted()`)
			contains(w, w.ok("doctor").out, "the trigger noting")
			w.doctorFails("same-database", "", "WRITE_URL="+regexp.MustCompile(`/\w+(\?|$)`).ReplaceAllString(w.env["WRITE_URL"], "/postgres$1"))
		}
		w.ok("doctor")
		w.applies(w.approved("app.fee", "A", 0), statusApplied)
		w.ok("doctor")
		w.wantRows("SELECT count(*) FROM "+receiptsTableName, "1")
		w.commandHandler(saysApplied)
		w.doctorFails("executor:own:variables", "writeback_not_configured", "HANDLER=no-such-program")
	})
}

func TestInspectTakesAFixedNumberOfQueries(t *testing.T) {
	onEngines(t, func(w *workspace) {
		requests := func() int {
			sent := make(chan bool, 1000)
			wire := newProxy(w, func(fromClient bool, _ []byte) proxyAction {
				if fromClient {
					sent <- true
				}
				return forward
			})
			w.ok("inspect", wire.reroute(w.env["READ_URL"]))
			return len(sent)
		}
		few := requests()
		for i := range 30 {
			w.sql(fmt.Sprintf("CREATE TABLE t%d (id integer PRIMARY KEY, body json, invoice varchar(64) UNIQUE REFERENCES invoices (id))", i))
		}
		if many := requests(); many > few+1 { // the last packet, a goodbye, may not have been counted yet
			w.Errorf("%d requests for one table, and %d for 31", few, many)
		}
	}, "postgres", "mysql", "mariadb")
}

func TestEnvFile(t *testing.T) {
	values, badLine := parseEnvFile("# note\r\n\r\nexport A = x#y z  # comment\r\nB='$a \\n # b'\nC=\"q\\\"\nr\" # c\nD=\nE= # nothing\n  F=postgres://u:p=@h/d?a=b")
	equal(t, "values", fmt.Sprintf("%d %q", badLine, values), `0 map["A":"x#y z" "B":"$a \\n # b" "C":"q\"\nr" "D":"" "E":"" "F":"postgres://u:p=@h/d?a=b"]`)
	for text, want := range map[string]int{"A=1\n\nB='open": 3, "just words": 1, "A=\"x\"y": 1, "A=1\n\xff\xfeB\x00=\x00": 2} {
		_, badLine := parseEnvFile(text)
		equal(t, text, badLine, want)
	}
}

func FuzzParseEnvFile(f *testing.F) {
	f.Add("export A='b' # c", `d"\`)
	f.Fuzz(func(t *testing.T, text, value string) {
		parseEnvFile(text)
		if strings.ToValidUTF8(value, "") == value && !strings.ContainsAny(value, "\r\x00") {
			values, _ := parseEnvFile(`A="` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value) + `"`)
			equal(t, "value", values["A"], value)
		}
	})
}

func FuzzSpecChoices(f *testing.F) {
	f.Add("a:b|c;b:c")
	f.Add("-1.5:")
	f.Fuzz(func(t *testing.T, text string) {
		if text = strings.ToValidUTF8(text, ""); text != "" {
			equal(t, "fixed", mustParse(t, string(marshal(parseFixed(text)))).text == text, text != "null")
		}
		if limits, ok := parseBounds(text); ok {
			mustParse(t, string(marshal(limits)))
		}
		guard, ok := parseTransitions(text)
		for _, states := range guard.Allowed {
			equal(t, "has states", len(states) > 0 || !ok, true)
		}
	})
}
