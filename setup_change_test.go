//go:build !minimal

package main

import (
	"strings"
	"testing"
)

// sqlWithKeys is bare, with SERIAL for a key that the database numbers. The writer may insert and delete.
func (w *workspace) sqlWithKeys(statements string) {
	w.Helper()
	serial := w.pick("integer GENERATED ALWAYS AS IDENTITY", "integer AUTO_INCREMENT", "integer")
	w.sql(w.bare(strings.ReplaceAll(statements, "SERIAL", serial)))
	if w.family() != engineSQLite {
		tables := w.pick("ALL TABLES IN SCHEMA public", w.schema+".*", "")
		w.sql("GRANT INSERT, DELETE ON " + tables + " TO " + defaultWriter)
	}
}

// carriesOut proposes, approves and applies, and returns what propose printed.
func (w *workspace) carriesOut(tool, arguments string) string {
	w.Helper()
	out := w.ok("propose", tool, "--input", w.save("arguments.json", arguments)).out
	w.applies(w.approve("latest"), statusApplied)
	return out
}

func (w *workspace) savedTool(name string) *capability {
	w.Helper()
	cfg, err := loadConfig(w.path(defaultConfigPath))
	equal(w, "loading the config", err, nil)
	return cfg.capability(name)
}

func TestInitAddsInsertsDeletesAndSetsBesideAnUpdate(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sqlWithKeys(`CREATE TABLE tasks (id SERIAL PRIMARY KEY, tenant_id varchar(9) NOT NULL, desk varchar(9) NOT NULL,
			title varchar(20) NOT NULL, points integer NOT NULL, state varchar(9) NOT NULL DEFAULT 'open', note varchar(9),
			created_at STAMP NOT NULL, lock_version integer NOT NULL)`)
		w.env["MY_TENANT"] = "mine"
		w.env["SYNAPSOR_DESK"] = "d1"
		w.ok(initArgs(`tasks --mode review --write-url-env WRITE_URL --namespace work --object-name job --scope desk=desk
			--tenant-env MY_TENANT --visible-columns id,title,points,note --patch-from-arg points=points
			--numeric-bound points=0:50 --approval-role lead`)...)
		said := w.ok(initArgs("tasks --operation insert")...).out
		contains(w, said, "as in work.propose_job_update", "created_at to the time of apply", "title to the agent's title")
		w.ok(initArgs("tasks --operation insert --max-rows 5 --max-total points=30")...)
		w.ok(initArgs("tasks --operation delete")...)
		w.ok(initArgs("tasks --max-rows 5 --patch-subtract points=by --arg-bound by=:9")...)
		w.ok(initArgs("tasks --max-rows 5 --patch-from-item note=note --tool-name annotate")...)
		w.ok(initArgs("tasks --patch-from-arg note=note --clearable note --tool-name renote")...)
		equal(w, "a repeat writes", text(w.ok(initArgs("tasks --operation delete --json")...).json().get("written")), "[]")
		remover := w.savedTool("work.propose_job_delete")
		equal(w, "role and scope", remover.Approval.RequiredRole+" "+remover.Target.Scope["desk"], "lead desk")

		contains(w, w.carriesOut("work.propose_job_insert", `{"title": "a", "points": 10}`), "insert 1 row", `+ "a"`)
		const pair = `{"items": [{"title": "b", "points": 10}, {"title": "c", "points": 20}]}`
		contains(w, w.carriesOut("work.propose_job_bulk_insert", pair), "insert 2 rows")
		w.fails(errTotalAbove, "propose", "work.propose_job_bulk_insert", "--json", strings.Replace(pair, "20", "21", 1))
		w.fails(errArgAbove, "propose", "work.propose_job_insert", "--json", `{"title": "a", "points": 51}`)
		w.fails(errArgBelow, "propose", "work.propose_job_bulk_update", "--json", `{"job_ids": ["1"], "by": -1}`)
		w.carriesOut("work.propose_job_bulk_update", `{"job_ids": ["1", "3"], "by": 9}`)
		w.fails(errPatchBelow, "propose", "work.propose_job_bulk_update", "--json", `{"job_ids": ["1"], "by": 2}`)
		w.carriesOut("work.annotate", `{"items": [{"job_id": "1", "note": "x"}, {"job_id": "3", "note": "y"}]}`)
		w.carriesOut("work.renote", `{"job_id": "1", "clear": ["note"]}`)
		contains(w, w.carriesOut("work.propose_job_delete", `{"job_id": "2"}`), "delete 1 row")
		w.wantRows("SELECT id, tenant_id, desk, title, points, state, note FROM tasks ORDER BY id",
			"1 mine d1 a 1 open NULL; 3 mine d1 c 11 open y")
		contains(w, w.ok("tools", "preview").out, "items[].title", "array of string")
		contains(w, w.ok("audit", defaultConfigPath).out, "0 high, 0 medium, 0 low")
		w.ok("propose", "work.propose_job_bulk_insert", "--sample")
	}, "postgres", "mysql", "mariadb", fileLedger)
}

func TestInitGivesANewRowItsKey(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sqlWithKeys(`CREATE TABLE tags (id char(36) PRIMARY KEY, tenant_id varchar(9), label varchar(9) NOT NULL);
			CREATE TABLE links (tag varchar(9), place integer, tenant_id varchar(9), PRIMARY KEY (tag, place))`)
		const insert = " --operation insert --mode review --write-url-env WRITE_URL"
		w.ok(initArgs("tags" + insert)...)
		w.ok(initArgs("links" + insert)...)
		w.ok(initArgs("links --operation delete --max-rows 3")...)
		w.carriesOut("source.propose_tag_insert", `{"label": "x"}`)
		w.wantRows("SELECT length(id), label FROM tags", "36 x")
		w.carriesOut("source.propose_link_insert", `{"tag": "x", "place": 1}`)
		w.wantRows("SELECT tag, place FROM links", "x 1")
		w.carriesOut("source.propose_link_bulk_delete", `{"items": [{"tag": "x", "place": "1"}]}`)
		w.wantRows("SELECT count(*) FROM links", "0")
	}, "postgres", "mysql", "mariadb", fileLedger)
}

func TestInitFollowsAContextThatHasNoVariables(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.config["trusted_context"] = object{"provider": "static_dev", "values": object{"tenant_id": "other", "principal": "p"}}
		w.paths()
		w.config = nil
		w.ok(initArgs("invoices --operation delete")...)
		w.fails(errRowNotFound, "propose", "app.propose_invoice_delete", "--json", `{"id": "A"}`)
		w.ok("propose", "app.propose_invoice_delete", "--json", `{"id": "Z"}`)
	}, fileLedger)
}

func TestInitNamesTheCauseOfABadCombination(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare(`CREATE VIEW open_invoices AS SELECT * FROM invoices;
			CREATE TABLE users (id integer PRIMARY KEY, tenant_id text, password_hash text NOT NULL);
			CREATE TABLE marks (id integer PRIMARY KEY, tenant_id text, label text)`))
		for flags, want := range map[string]string{
			"invoices --operation upsert":                                   "one of update, insert, delete",
			"invoices --operation delete --patch-fixed fee=0":               "a delete assigns nothing",
			"invoices --operation delete --mode read_only":                  "makes no proposal tool",
			"open_invoices --operation delete":                              "is a view",
			"invoices --max-rows 1001 --patch-fixed fee=0":                  "from 1 to 1000",
			"invoices --max-rows 9":                                         "none is ever guessed",
			"invoices --patch-from-item fee=fee":                            "Add --max-rows",
			"invoices --operation insert --patch-add fee=n":                 "no fee to add to",
			"invoices --operation insert --transition-guard status=a:b":     "no earlier state",
			"invoices --patch-add status=n":                                 "nothing can be added",
			"invoices --patch-add fee=n --patch-fixed fee=0":                "a value twice",
			"invoices --patch-add fee=n --arg-bound m=1:2":                  `no patch takes an argument "m"`,
			"invoices --patch-generate fee=now":                             "cannot be generated",
			"invoices --patch-generate note=today":                          "COLUMN=uuid|now",
			"invoices --patch-from-arg fee=fee --clearable fee":             "cannot be null",
			"invoices --patch-fixed note=x --clearable note":                "goes with --patch-from-arg",
			"invoices --patch-fixed fee=0 --max-total fee=sum:9":            "[MEASURE:]MAX",
			"invoices --patch-fixed fee=0 --rename fee=cost":                "a recipe or a spec",
			"users --operation insert":                                      "needs password_hash",
			"users --operation insert --filled-by-trigger password_hash":    "only on PostgreSQL",
			"marks --operation insert":                                      "nothing to set",
			"marks --operation insert --max-rows 5 --patch-fixed label=new": "would be the same",
		} {
			contains(w, w.run(initArgs(flags)...).err, want)
		}
		equal(w, "nothing is saved", isMissingPath(w.path(defaultConfigPath)), true)
	}, fileLedger)
}

const accountTables = `CREATE TABLE accounts (id integer PRIMARY KEY, org_id varchar(9), credit integer, version integer);
	CREATE TABLE moves (id SERIAL PRIMARY KEY, org_id varchar(9), from_wallet_id integer, to_wallet_id integer,
		amount integer, kind varchar(9) NOT NULL);
	INSERT INTO accounts VALUES (1, 'acme', 100, 0), (2, 'acme', 100, 0), (3, 'other', 100, 0)`

func transferArgs(flags string) []string {
	return strings.Fields(`recipes init credits.transfer --from-env READ_URL --write-url-env WRITE_URL
		--rename wallets=accounts,balance_cents=credit,transfers=moves,transfers.amount_cents=amount,created_at=none ` + flags)
}

func TestRecipesInStepsTakeTheUsersNames(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sqlWithKeys(accountTables + `;
			CREATE TABLE orders (id integer PRIMARY KEY, org_id varchar(9), paid_cents integer, updated_at STAMP);
			CREATE TABLE refunds (id SERIAL PRIMARY KEY, org_id varchar(9), order_id integer, amount_cents integer,
				reason varchar(9), created_at STAMP NOT NULL);
			INSERT INTO orders VALUES (1, 'acme', 50, '2026-06-20 14:31:08')`)
		contains(w, w.fails(errSetup, "recipes", "init", "credits.transfer", "--from-env", "READ_URL").err, "--rename wallets=")
		contains(w, w.fails(errSetup, transferArgs("")...).err, "--patch-fixed transfer.kind=VALUE")
		contains(w, w.fails(errSetup, transferArgs("--rename walets=x")...).err, `did you mean "wallets"`)
		contains(w, w.fails(errUsage, transferArgs("--patch-fixed kind=x")...).err, "STEP.COLUMN")
		w.ok(transferArgs("--patch-fixed transfer.kind=manual --arg-bound amount=:200")...)
		contains(w, w.carriesOut("credits.propose_transfer", `{"from_id": "1", "to_id": "2", "amount": 30}`),
			"giver: update 1 row", "subtract 30", "transfer: insert 1 row")
		for arguments, want := range map[string]*fault{
			`{"from_id": "1", "to_id": "2", "amount": 71}`:  errPatchBelow,
			`{"from_id": "1", "to_id": "2", "amount": -5}`:  errArgBelow,
			`{"from_id": "1", "to_id": "2", "amount": 201}`: errArgAbove,
			`{"from_id": "1", "to_id": "3", "amount": 1}`:   errRowNotFound,
		} {
			w.fails(want, "propose", "credits.propose_transfer", "--json", arguments)
		}
		w.wantRows("SELECT credit FROM accounts ORDER BY id", "70; 130; 100")
		w.wantRows("SELECT org_id, from_wallet_id, to_wallet_id, amount, kind FROM moves", "acme 1 2 30 manual")

		otherTenant := "recipes init orders.refund --from-env READ_URL --rename refunds.tenant_id=order_id,order_id=none"
		w.fails(errTenantMeaning, strings.Fields(otherTenant)...)
		w.ok("recipes", "init", "orders.refund", "--from-env", "READ_URL")
		w.carriesOut("orders.propose_refund", `{"order_id": "1", "amount": 40, "reason": "broken"}`)
		w.fails(errPatchBelow, "propose", "orders.propose_refund", "--json", `{"order_id": "1", "amount": 11, "reason": "x"}`)
		w.wantRows("SELECT paid_cents, amount_cents, reason FROM orders JOIN refunds ON order_id = orders.id", "10 40 broken")
		contains(w, w.ok("tools", "preview").out, "step   refund: insert refunds")
	}, "postgres", "mysql", "mariadb", fileLedger)
}

func TestInitLosesNoLimitOfAStepOrASet(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sqlWithKeys(accountTables + "; CREATE TABLE stores (id integer PRIMARY KEY, store_id integer, name text)")
		const kind = "--patch-fixed transfer.kind=manual "
		w.ok(transferArgs(kind + "--numeric-bound taker.credit=:900 --max-total giver.credit=50")...)
		contains(w, w.fails(errSetup, transferArgs(kind+"--force")...).err,
			"steps.taker.numeric_bounds.credit", "steps.giver.operation.aggregate_bounds.credit")
		contains(w, w.fails(errSetup, initArgs("accounts --tool-name propose_transfer --patch-fixed credit=0 --force")...).err,
			"steps.giver", "steps.transfer")
		alone := strings.Fields("recipes init credits.transfer --rename transfers=none,wallets=purses --output b/config.json")
		lacks(w, w.ok(alone...).out, "Step transfer", "wallets")
		w.fails(errTenantMeaning, initArgs("stores --tenant-key store_id")...)

		const set = "accounts --max-rows 9 --patch-add credit=n --force "
		w.ok(initArgs(set + "--arg-bound n=1:5")...)
		contains(w, w.fails(errSetup, initArgs(set)...).err, "args.n.maximum")
		contains(w, w.fails(errSetup, initArgs("accounts --namespace credits --object-name wallet --force")...).err, "would stay as it is")
	}, fileLedger)
}

func TestWorkflowPageKeepsWhatItDoesNotEdit(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.config["capabilities"].([]object)[0]["conflict_guard"] = object{"column": "updated_at"} // on a read
		w.paths()
		w.sqlWithKeys(strings.ReplaceAll(accountTables, "org_id", "tenant_id"))
		w.ok(transferArgs("--patch-fixed transfer.kind=manual")...)
		w.ok(initArgs("invoices --operation insert --max-rows 3 --max-total fee=9007199254740993")...)
		w.ok(initArgs("invoices --operation delete")...)
		app := w.ui()
		tools := app.api(200, "workflows", nil).get("tools").items
		for _, tool := range tools {
			name := tool.get("name").text
			for _, line := range app.api(200, "workflows", app.edit(name, nil)).get("diff").texts() {
				equal(w, name+": "+line, line[:1], " ")
			}
		}
		equal(w, "tools", len(tools) > 6, true)
		contains(w, text(app.api(200, "workflows/check", app.edit("credits.propose_transfer", nil))), "itself less the agent's amount")

		operation := object{"kind": "insert", "cardinality": "set", "max_rows": 4, "batch": object{"items_from_arg": "items"}}
		preview := app.api(200, "workflows", app.edit("app.propose_invoice_bulk_insert", object{"operation": operation}))
		contains(w, text(preview.get("warnings")), "operation.aggregate_bounds.fee")
		contains(w, text(preview.get("summary")), "insert up to 4 rows of invoices")
		lacks(w, text(app.api(200, "sources", nil).get("templates")), "credits.transfer")
	}, fileLedger)
}

func TestWizardAddsAnInsert(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.paths()
		w.config = nil
		answers := list("READ_URL", "invoices", "insert", "", "", "", "", "", "", "", "fixed", "open", "", "0:9", "yes")
		screen, err := w.onTerminal(strings.Join(answers, "\n")+"\n", "countersign init")
		equal(w, screen, err, nil)
		w.carriesOut("app.propose_invoice_insert", `{"id": "N", "fee": 9}`)
		w.wantRows("SELECT tenant_id, status, fee FROM invoices WHERE id = 'N'", "acme open 9")
	}, fileLedger)
}

func TestAFurtherToolOrAReplacementIsNoLessConfined(t *testing.T) {
	w := newWorkspace(t, "sqlite")
	w.paths()
	w.config = nil
	w.forgetConfig()
	const note = "invoices --namespace app --mode review --patch-from-arg note=note "
	w.ok(initArgs(note + "--tenant-env CUSTOMER")...)
	w.ok(initArgs("invoices --tool-name set_fee --patch-from-arg fee=fee --numeric-bound fee=0:100")...)
	w.ok(initArgs("invoices --max-rows 100 --patch-from-arg fee=fee")...)
	equal(t, "the second tool's bound", w.savedTool("app.propose_invoice_bulk_update").NumericBounds["fee"].Maximum.text, "100")

	w.run(initArgs(note + "--force")...)
	cfg := valueOf(loadConfig(w.path(defaultConfigPath)))
	for _, c := range cfg.allSteps() {
		equal(t, "the tenant of "+c.Name, valueOf(cfg.contextFor(c).source(tenantValue)), "CUSTOMER")
	}
	old := mustParse(t, `{"target": {"tenant_via": [{"table": "orders"}]}, "args": {"state": {"enum": ["open"]}}}`)
	lost := limitsLost(old, mustParse(t, `{"target": {}, "args": {"state": {}}}`))
	equal(t, "lost", joinNames(lost), "target.tenant_via, args.state.enum")
	old = mustParse(t, `{"patch": {"fee": {"add_from_arg": "n"}}, "args": {"n": {"maximum": 10}}}`)
	lost = limitsLost(old, mustParse(t, `{"patch": {"fee": {"add_from_arg": "amount"}}, "args": {"amount": {}}}`))
	equal(t, "lost with a name", joinNames(lost), "args.amount.maximum")
}
