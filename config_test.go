package main

import (
	"os"
	"strings"
	"testing"
)

func demoConfig() string { return string(valueOf(os.ReadFile("fixtures/demo/" + defaultConfigPath))) }

func reportText(found []violation) (lines string) {
	for _, v := range found {
		lines += v.Code + " " + v.String() + "\n"
	}
	return lines
}

func TestConfigErrors(t *testing.T) {
	const guard, proposal = `"conflict_guard": { "column": "updated_at" }`, "$.capabilities[1]."
	for _, c := range [][3]string{ // replace the last of this, with this, and get only this error
		{`"version": 1`, `"version": "1"`, "UNSUPPORTED_CONFIG_VERSION $.version"},
		{`"review"`, `"reveiw"`, `INVALID_MODE $.mode: must be one of read_only, shadow, review, cloud; did you mean "review"?`},
		{`"review"`, `"cloud"`, "CLOUD_MODE_UNSUPPORTED $.mode"},
		{`"storage"`, `"storgae"`, `UNKNOWN_FIELD $.storgae: is not a known key; did you mean "storage"?`},
		{`"engine": "sqlite"`, `"engine": "oracle"`, "INVALID_SOURCE_ENGINE $.sources.app.engine"},
		{`"engine": "sqlite"`, `"engine": "postgres"`, "SHARED_CREDENTIAL $.sources.app.read_url_env"},
		{`"engine": "sqlite"`, `"engine": "sqlite", "databaseUrl": "x"`, "INLINE_DATABASE_URL_FORBIDDEN $.sources.app.databaseUrl"},
		{`"engine": "sqlite"`, `"engine": "sqlite", "statement_timeout_ms": 0`, "INVALID_TIMEOUT $.sources.app.statement_timeout_ms"},
		{`"read_url_env": "DEMO_DATABASE_URL"`, `"read_url_env": "postgres://u:Sup3r@h"`, "READ_URL_ENV_REQUIRED $.sources.app.read_url_env"},
		{`"engine": "sqlite", "read_url_env": "DEMO_DATABASE_URL"`, `"engine": "mysql", "read_url_env": "SYNAPSOR_DATABASE_URL"`, "SHARED_CREDENTIAL"},
		{`"static_dev"`, `"header"`, "INVALID_CONTEXT_PROVIDER $.trusted_context.provider"},
		{`"storage"`, `"executors": {"h": {"type": "http_handler"}}, "storage"`, "HANDLER_URL_ENV_REQUIRED $.executors.h.url_env"},
		{`"billing.propose_late_fee_waiver"`, `"billing_inspect.invoice"`, "DUPLICATE_CAPABILITY_NAME " + proposal + "name"},
		{`"source": "app"`, `"source": "ap"`, `UNKNOWN_SOURCE ` + proposal + `source: "ap" is not declared in sources; did you mean "app"?`},
		{`"source": "app"`, `"source": "app", "context": "x"`, "UNKNOWN_CONTEXT " + proposal + "context"},
		{`"source": "app"`, `"source": "app", "executor": "x"`, "UNKNOWN_EXECUTOR " + proposal + "executor"},
		{`"source": "app"`, `"source": "app", "sql": "x"`, "ARBITRARY_SQL_FORBIDDEN " + proposal + "sql"},
		{`"invoices"`, `""`, "INVALID_TARGET_IDENTIFIER " + proposal + "target.table"},
		{`"invoices"`, `"invoices\u0000"`, "INVALID_TARGET_IDENTIFIER " + proposal + "target.table"},
		{`, "tenant_key": "tenant_id"`, ``, "TENANT_GUARD_REQUIRED " + proposal + "target.tenant_key"},
		{`"primary_key": "id"`, `"primary_key": ["id", "line"]`, "LOOKUP_KEY_MISMATCH " + proposal + "lookup.id_from_arg"},
		{`"id_from_arg": "invoice_id"`, `"id_from_arg": "invoice"`, "LOOKUP_ARG_NOT_DECLARED " + proposal + "lookup.id_from_arg"},
		{`"reason": {`, `"tenantId": {"type": "string"}, "reason": {`, "MODEL_CONTROLLED_RESERVED_ARG " + proposal + "args.tenantId"},
		{`"max_length": 500`, `"minimum": 1`, "NUMERIC_BOUNDS_REQUIRE_NUMBER " + proposal + "args.reason"},
		{`"max_length": 500`, `"enum": [1]`, "INVALID_ENUM " + proposal + "args.reason.enum"},
		{`"from_arg": "reason"`, `"from_arg": "why"`, "INVALID_PATCH_ARG " + proposal + "patch.waiver_reason.from_arg"},
		{`"fixed": 0`, `"fixed": null, "from_arg": "reason"`, "INVALID_PATCH_BINDING " + proposal + "patch.late_fee_cents"},
		{`["late_fee_cents", `, `[`, "PATCH_COLUMN_NOT_ALLOWED " + proposal + "patch.late_fee_cents"},
		{`["late_fee_cents", `, `["ID", "late_fee_cents", `, "PRIMARY_KEY_WRITABLE " + proposal + "allowed_columns[0]"},
		{`["late_fee_cents", `, `["tenant_id", "late_fee_cents", `, "TENANT_KEY_WRITABLE " + proposal + "allowed_columns[0]"},
		{`["late_fee_cents", `, `["updated_at", "late_fee_cents", `, "VERSION_COLUMN_WRITABLE " + proposal + "allowed_columns[0]"},
		{guard, `"max_rows": 1`, "CONFLICT_GUARD_REQUIRED " + proposal + "conflict_guard"},
		{guard, `"conflict_guard": {"column": "id"}`, "INVALID_CONFLICT_COLUMN " + proposal + "conflict_guard.column"},
		{guard, guard + `, "numeric_bounds": {"status": {"minimum": 1}}`, "NUMERIC_BOUND_PATCH_COLUMN_REQUIRED " + proposal + "numeric_bounds.status"},
		{guard, guard + `, "numeric_bounds": {"late_fee_cents": {"minimum": 1}}`, "PATCH_FIXED_OUT_OF_BOUNDS " + proposal + "patch.late_fee_cents.fixed"},
		{guard, guard + `, "numeric_bounds": {"waiver_reason": {"minimum": 2, "maximum": 1}}`, "INVALID_NUMERIC_RANGE " + proposal + "numeric_bounds.waiver_reason"},
		{guard, guard + `, "transition_guards": {"waiver_reason": {"from_column": "card", "allowed": {"a": ["b"]}}}`, "TRANSITION_FROM_COLUMN_NOT_VISIBLE"},
		{guard, guard + `, "transition_guards": {"late_fee_cents": {"allowed": {"5": ["4"]}}}`, "TRANSITION_NEVER_ALLOWED"},
	} {
		source := demoConfig()
		at := strings.LastIndex(source, c[0])
		_, report := checkConfig(mustParse(t, source[:at]+c[1]+source[at+len(c[0]):]))
		if got := reportText(report.Errors); report.OK || len(report.Errors) != 1 || !strings.HasPrefix(got, c[2]) || strings.Contains(got, "Sup3r") {
			t.Errorf("with %s, want only %s, got:\n%s", c[1], c[2], got)
		}
	}
}

func TestConfigValidateReportsEverythingAtOnce(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.config["mode"], w.fee["visibleColumns"], w.note["allowed_columns"], w.note["max_rows"] = 7, list("id"), list("id"), "one"
		report := w.fails(errConfigInvalid, "config", "validate", "--json").json()
		equal(w, "errors", len(report.get("errors").items), 5)
		contains(w, text(report), `"ok":false`, `did you mean \"visible_columns\"`, `"path":"$.capabilities[2].patch.note"`)
		w.fails(errConfigInvalid, "mcp", "serve")
	}, "sqlite")
}

// encoding/json would let a key in another case stand in for the real one.
func TestLenientConfigIgnoresUnknownKeys(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.config = nil
		w.save(defaultConfigPath, strings.NewReplacer(`"version": 1`, `"version": 1, "strict": false, "password": "Sup3r"`,
			`"updated_at"]`, `"updated_at"], "VISIBLE_COLUMNS": ["card_last_four"]`).Replace(demoConfig()))
		lacks(w, w.ok("tools", "preview").out, "card_last_four")
		contains(w, w.ok("config", "validate").out, "warning", "$.password")
		lacks(w, w.ok("config", "show", "--redacted").out, "Sup3r", "acme")
		contains(w, w.ok("config", "show").out, "acme")
	}, "sqlite")
}

func TestConfigFilesAsPeopleSaveThem(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.config = nil
		w.save(defaultConfigPath, demoConfig())
		want := w.ok("config", "show").out
		w.save(defaultConfigPath, "\uFEFF\r\n"+strings.ReplaceAll(demoConfig(), "\n", "\r\n\r\n"))
		equal(w, "config", w.ok("config", "show").out, want)
		w.save(defaultConfigPath, strings.ReplaceAll(demoConfig(), "500", "500.0"))
		contains(w, w.ok("tools", "preview").out, "maxLength 500\n")
		for content, cause := range map[string]string{
			"{\n  \"mode\": \"review\",\n}":           "line 3, column 1",
			`{"mode": "read_only", "mode": "review"}`: `"mode" appears twice`,
			"\xff\xfe{\x00}\x00":                      "not UTF-8",
			strings.Repeat(" ", maxMessageBytes+1):    "limit of 4 MiB",
			"":                                        "unexpected end",
		} {
			w.save(defaultConfigPath, content)
			contains(w, w.fails(errConfigInvalid, "config", "validate").err, cause)
		}
	}, "sqlite")
}

func TestRelativePathsFollowTheConfig(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.config["storage"], w.env["READ_URL"] = object{"sqlite_path": "kept/ledger ?#%.db"}, "sqlite://app.db"
		command := w.command("propose", "app.fee", "--json", `{"id": "A", "value": 0}`, "--config", w.path(defaultConfigPath))
		command.Dir = w.TempDir()
		equal(w, "propose from elsewhere", command.Run(), nil)
		w.load("kept/ledger ?#%.db")
		contains(w, w.ok("proposals", "list").out, "app.fee")
	}, fileLedger)
}

func TestEveryConfigKeyIsDocumented(t *testing.T) {
	var manual []byte
	for _, page := range list("config", "search", "drafts") {
		manual = append(manual, valueOf(os.ReadFile("docs/"+page+".md"))...)
	}
	var walk func(schema jsonValue)
	walk = func(schema jsonValue) {
		for _, key := range schema.get("properties").names() {
			if !strings.Contains(string(manual), key+"`") {
				t.Errorf("docs/config.md does not mention %s", key)
			}
		}
		for _, part := range schema.without("properties").items {
			walk(part)
		}
		for _, part := range schema.get("properties").items {
			walk(part)
		}
	}
	walk(mustParse(t, string(schemaText("config.v1"))))
}

// A config is either refused with a reason, or safe to build tools from.
func FuzzCheckConfig(f *testing.F) {
	f.Add(demoConfig())
	f.Add(`{"strict":false,"sources":{"a":null},"capabilities":[null,{"kind":"proposal","patch":{"a":1},"args":[],"lookup":{"id_from_arg":[1]}}]}`)
	f.Fuzz(func(t *testing.T, source string) {
		document, err := parseJSON([]byte(source))
		if err != nil {
			return
		}
		cfg, report := checkConfig(document)
		if equal(t, "ok", report.OK, len(report.Errors) == 0); !report.OK {
			return
		}
		marshal(toolDefinitions(cfg, false))
		for _, c := range cfg.Capabilities {
			if operations, err := c.askedOperations(c.sampleArguments(), identity{}); err == nil && c.Steps == nil {
				equal(t, "key length", len(operations[0].PrimaryKey), len(c.Target.PrimaryKey))
			}
			for column := range c.Patch {
				equal(t, "scope is writable", containsFold(c.Target.PrimaryKey, column) && c.operationKind() != opInsert || column == c.Target.TenantKey, false)
			}
		}
	})
}

func TestOrdinaryNamesAreNotTakenForSecretsOrSQL(t *testing.T) {
	const people = `{"email":"AudreyJones.Smith.Jr@corp.example","sub":"AudreyJ.Smith@corp.example"}`
	equal(t, "claims", lastingClaims(mustParse(t, people)), people)
	equal(t, "a token", lastingClaims(mustParse(t, `{"next":"https://a.example/?t=eyJhbGciOiJub25lIn0.e30."}`)), "{}")

	c := configCheck{misshapen: map[string]bool{}}
	c.forbiddenKeys(mustParse(t, `{"policy": {"columns": {"url": {}}}, "include": {"statement": {"on": {"url": "id"}}}}`), "$")
	equal(t, "errors", joinViolations(c.Errors), "")
}

func TestValidateKnowsTheNamesOfBuiltInTools(t *testing.T) {
	w := newWorkspace(t, "sqlite")
	w.addInvoiceSearch()
	w.add("filter.add", "invoices", "id", "")
	contains(t, w.run("config", "validate").out, "is the name of the built-in tool filter_add")
}
