//go:build !minimal

package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestDemoAndTheCommandsThatItSuggests(t *testing.T) {
	t.Parallel()
	w := emptyWorkspace(t)
	out := w.ok("demo").out
	contains(t, out, "applied; late_fee_cents is 0", "already_applied", "conflict [VERSION_CONFLICT]; late_fee_cents is 4200")
	contains(t, out, `proposal_status says rejected: "INV-3002 is in dispute`, "applied; reminded are INV-3003, INV-3004")
	_, script, _ := strings.Cut(out, "Try these next:")
	output, err := w.shell(strings.Replace(script, "approve latest", "approve latest --yes", 1))
	equal(t, output, err, nil)
	contains(t, output, "1 row written", "approved it", "goodwill")

	contains(t, w.ok("demo", "--quick").out, "in .synapsor/demo-2.")
	contains(t, w.ok("demo", "--reset").out, "in .synapsor/demo.")
	contains(t, w.ok("demo", "--force", "--dir", ".synapsor").out, "in .synapsor-2.") // not a demo's own folder
}

// The guide goes on from the README. .ci/run runs the two commands that start with go.
func TestReadmeCommands(t *testing.T) {
	needProgram(t, "psql")
	onEngines(t, func(w *workspace) {
		w.sql(`DROP TABLE invoices; CREATE TABLE organizations (id integer PRIMARY KEY);
			CREATE TABLE invoices (id text PRIMARY KEY, organization_id integer NOT NULL REFERENCES organizations,
				late_fee_cents integer, updated_at timestamptz NOT NULL);
			INSERT INTO organizations VALUES (42); INSERT INTO invoices VALUES ('INV-3001', 42, 5500, now())`)
		// Roles belong to the whole server, so these get names of their own.
		role := "r_" + randomHex(6) + "_"
		roles := role + "reader, " + role + "writer"
		w.Cleanup(func() { w.db.Exec("DROP OWNED BY " + roles + "; DROP ROLE " + roles) })
		_, address, _ := strings.Cut(w.env["READ_URL"], "@")
		const pasteEntry = `sed -i "1s|{|{\"reviewers\": [$(tr -d '\n' < dana.json)],|" synapsor.runner.json`
		script := strings.NewReplacer(
			"--passphrase", "--passphrase --json > dana.json; "+pasteEntry,
			"| psql", "| sed s/countersign_/"+role+"/g | psql",
			"postgres://countersign_", "postgres://"+role,
			"localhost/app", address,
			"\ngo test", "\n#",
			"go run", "#",
		).Replace(shellBlocks(w, "README.md") + shellBlocks(w, "docs/coding-agent.md"))
		w.config, w.env = nil, map[string]string{"ADMIN_URL": w.administratorURL(), "XDG_CONFIG_HOME": w.TempDir()}
		const passphrase = "a long passphrase\n"
		answers := strings.Repeat(passphrase, 3) + "yes\n"
		screen, err := w.onTerminal(answers, "sh -e "+w.save("readme.sh", script))
		equal(w, screen, err, nil)
		lacks(w, screen, "< .synapsor/grants.sql") // which would leave the writer's password as CHANGE_ME
		contains(w, w.load(".mcp.json"), `"serve"`)
		w.wantRows("SELECT id FROM invoices WHERE late_fee_cents = 0", "INV-3001")
	}, "postgres")
}

func TestTutorialCommands(t *testing.T) {
	t.Parallel()
	needProgram(t, "sqlite3")
	output, err := emptyWorkspace(t).shell(shellBlocks(t, "docs/tutorial.md") + "sqlite3 shop.db 'SELECT id, status, version FROM orders'")
	equal(t, output, err, nil)
	contains(t, output, "ROW_NOT_FOUND", "already_applied", "exit status 3", "1|paid|3\n2|on_hold|2\n3|paid|1")
	lacks(t, output, "a@example.com")
}

// shellBlocks joins the shell commands of a page.
func shellBlocks(t testing.TB, page string) (script string) {
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(valueOf(os.ReadFile(page))), -1) {
		script += block[1]
	}
	contains(t, script, productName)
	return script
}

func TestCommandReferenceFixture(t *testing.T) {
	page := "# Command reference\n\nThis page is generated from the command table. [Commands](commands.md) has the JSON shapes and exit statuses.\n" +
		"Every command also takes `--help`, and `--recovery` for [a plan](recovery.md) if it fails. Many take these:\n"
	rows := func(flags []flag) {
		if len(flags) > 0 {
			page += "\n| Flag | |\n|---|---|\n"
		}
		for _, f := range flags {
			page += fmt.Sprintf("| `--%s` | %s |\n", strings.ReplaceAll(strings.TrimSpace(f.name+" "+f.placeholder), "|", `\|`), f.help)
		}
	}
	common := ledgerFlags()
	rows(common)
	listedUnder := map[string]string{}
	for _, c := range commandTable() {
		page += fmt.Sprintf("\n## %s\n\n%s. It %s.\n\n    %s %s\n", strings.TrimSpace(c.name+" "+c.operands), c.summary, c.risk, productName, c.example)
		var own []flag
		var shared []string
		for _, f := range c.flags {
			if slices.Contains(common, f) {
				shared = append(shared, "`--"+f.name+"`")
			} else {
				own = append(own, f)
			}
		}
		if first := listedUnder[fmt.Sprint(own)]; first != "" && len(own) > 3 {
			shared = append(shared, "and the other flags of `"+first+"`")
		} else {
			listedUnder[fmt.Sprint(own)] = c.name
			rows(own)
		}
		if shared != nil {
			page += "\nIt takes " + joinNames(shared) + ".\n"
		}
	}
	golden(t, "docs/reference.md", []byte(page))
}

func TestExampleHandlers(t *testing.T) {
	t.Parallel()
	examples, _ := filepath.Abs("examples")
	command := `{"type": "command_handler", "command_env": "APP_HANDLER", "pass_env": ["APP_DB"], "timeout_ms": 30000, "accepts_reverts": true}`
	endpoint := `{"type": "http_handler", "url_env": "APP_HANDLER", "signing_secret_env": "APP_SECRET", "auth": {"type": "bearer_env", "token_env": "APP_TOKEN"}, "accepts_reverts": true}`
	for name, example := range map[string]struct{ executor, run, needs string }{
		"shell":  {command, "sh " + shellWord(examples+"/handler.sh"), `sqlite3 :memory: "SELECT '{}' ->> 'a'"`},
		"python": {command, "python3 " + shellWord(examples+"/handler.py"), "python3 -c 'import sqlite3'"},
		"node":   {endpoint, "exec node examples/handler.mjs", `node -e 'require("node:sqlite")'`},
		"go":     {endpoint, `go build -o "$0" ./examples/go && exec "$0"`, "true"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if exec.Command("sh", "-c", example.needs).Run() != nil {
				skipOutsideCI(t, "this fails here: "+example.needs)
			}
			w := emptyWorkspace(t)
			w.ok("demo", "--dir", ".")
			w.env = map[string]string{demoURLEnv: demoURL, "APP_DB": w.path("app.db"), "APP_HANDLER": example.run, "APP_TOKEN": "token-1", "APP_SECRET": "whsec_c2VjcmV0"}
			w.save(defaultConfigPath, strings.NewReplacer(`"storage"`, `"executors": {"app": `+example.executor+`}, "storage"`, `"conflict_guard"`, `"executor": "app", "conflict_guard"`).Replace(demoConfig()))
			propose := func(reason string) string {
				return w.approve(w.ok("propose", demoPropose, "--json", string(marshal(object{"invoice_id": "INV-3004", "reason": reason}))).json().get("proposal_id").text)
			}
			const reason = "it's \"fine\" $(x) `y` \\ é"
			first, stale := propose(reason), propose("second")
			if example.executor == endpoint {
				server := exec.CommandContext(t.Context(), "sh", "-c", example.run, w.path("server"))
				server.Env = append(os.Environ(), "APP_DB="+w.env["APP_DB"], "APP_TOKEN=token-1", "APP_SECRET=whsec_c2VjcmV0")
				out, _ := server.StdoutPipe()
				equal(t, "start", server.Start(), nil)
				t.Cleanup(func() { server.Wait() })
				w.env["APP_HANDLER"], _ = bufio.NewReader(out).ReadString('\n')
				w.fails(errHandlerUnreachable, "APP_TOKEN=wrong", "APP_SECRET=whsec_d3Jvbmc=", "apply", first)
			}
			w.ok("handler", "test")
			if name != "python" { // which knows version 2
				version2 := filepath.Join(examples, "../fixtures/protocol/handler-writeback.v2.json")
				contains(t, w.fails(errCheckFailed, "handler", "test", "--request", version2).out, "schema_version")
			}
			w.ok("store", "backup", "before.db")
			w.applies(first, statusApplied)
			// With no read credential, the stale and the repeated request both reach the handler.
			w.fails(errVersionConflict, demoURLEnv+"=", "apply", stale)
			contains(t, w.ok(demoURLEnv+"=", "apply", first, "--store", "before.db").out, statusAlreadyApplied)
			row := func() string {
				data := w.ok("propose", demoRead, "--json", `{"invoice_id": "INV-3004"}`).json().get("data")
				return data.get("late_fee_cents").text + " " + data.get("waiver_reason").text
			}
			equal(t, "row", row(), "0 "+reason)
			w.ok("revert", first)
			w.applies(w.approve("latest"), statusApplied)
			equal(t, "reverted", row(), "1800 ")
		})
	}
}

func TestDoctorNamesWhatACrashWouldLose(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.applies(w.approved("app.fee", "A", 0), statusApplied)
		report := w.ok("doctor").out
		if w.family() == engineMySQL {
			lax := w.rows("SELECT @@innodb_flush_log_at_trx_commit IN (0, 2), @@log_bin AND @@sync_binlog <> 1")
			equal(w, "the redo log", strings.Contains(report, "innodb_flush_log_at_trx_commit"), lax[0] == '1')
			equal(w, "the binary log", strings.Contains(report, "sync_binlog"), lax[2] == '1')
			return
		}
		equal(w, "fsync", strings.Contains(report, "fsync is off"), w.rows("SHOW fsync") == "off")
		lacks(w, report, "unlogged")
		w.sql("ALTER TABLE invoices SET UNLOGGED; ALTER TABLE " + receiptsTableName + " SET UNLOGGED")
		w.sql("CREATE VIEW bills AS SELECT * FROM invoices")
		w.fee["target"].(object)["table"], w.note["target"].(object)["table"] = "bills", "bills"
		contains(w, w.ok("doctor").out, "invoices is unlogged", receiptsTableName+" is unlogged")
	}, "postgres", "mysql", "mariadb")
}

func TestATableIsHiddenWithItsPartition(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("CREATE TABLE logins (id integer) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF logins DEFAULT")
		w.config["blacklist"] = object{"tables": list("part")}
		w.saveQuery(".dbcli/queries/peek.sql", "SELECT * FROM logins")
		w.fails(errHiddenTable, "q", "@peek")
	}, "postgres")
}

func TestNamesAreJudgedByTheirWords(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.config["event_lists"] = object{"log": object{}}
		w.add("event.get", "invoices", "id", "")
		contains(w, w.fails(errConfigInvalid, "mcp", "serve").err, "event_get")
		w.fee["args"].(object)["TenantID"] = object{"type": "string"}
		contains(w, w.fails(errConfigInvalid, "config", "validate").out, "MODEL_CONTROLLED_RESERVED_ARG")
	}, fileLedger)
}

func TestTheExtrasFilesPastALimitAreRefusedByItsName(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.save(workflowName, "---\n"+strings.Repeat("# a comment\n", 30000)+"---\n")
		w.config["objects"] = object{"trip": object{}}
		contains(w, w.run("tasks", "add", "--file", "/dev/zero").err, "4 MiB")
		contains(w, w.run("checkpoints", "import", "/dev/zero").err, "4 MiB")
		contains(w, w.run("tasks", "run").err, "256 KiB")
	}, fileLedger)
}

func TestTasksListRefusesAnUnknownState(t *testing.T) {
	t.Parallel()
	emptyWorkspace(t).fails(errUsage, "tasks", "list", "--state", "nearly")
}

func TestCompletionReachesACommandsThirdWord(t *testing.T) {
	equal(t, "offers", joinNames(completions(commandTable(), "x blacklist table ")), "add, remove")
}
