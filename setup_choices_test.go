//go:build !minimal

package main

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func initArgs(flags string) []string {
	return strings.Fields("init --from-env READ_URL --table " + flags)
}

func (w *workspace) forgetConfig() { os.Remove(w.path(defaultConfigPath)) }

// shownBy lists a saved tool's visible columns.
func (w *workspace) shownBy(tool string) string {
	w.Helper()
	cfg, err := loadConfig(w.path(defaultConfigPath))
	equal(w, "loading the config", err, nil)
	return strings.Join(cfg.capability(tool).VisibleColumns, " ")
}

// tenantTables has customers and wallets twice: with foreign keys, and under other names without.
const tenantTables = `CREATE TABLE organizations (id integer PRIMARY KEY, name varchar(9));
	CREATE TABLE partners (id integer PRIMARY KEY);
	CREATE TABLE customers (id integer PRIMARY KEY, organization_id integer,
		FOREIGN KEY (organization_id) REFERENCES organizations (id));
	CREATE TABLE wallets (id integer PRIMARY KEY, customer_id integer,
		FOREIGN KEY (customer_id) REFERENCES customers (id));
	CREATE TABLE purses (id integer PRIMARY KEY, customer_id integer);
	CREATE TABLE projects (id integer PRIMARY KEY, account_id integer, "orgId" integer);
	CREATE TABLE boards (id integer PRIMARY KEY, owner integer, FOREIGN KEY (owner) REFERENCES organizations (id));
	CREATE TABLE deals (id integer PRIMARY KEY, organization_id integer,
		FOREIGN KEY (organization_id) REFERENCES partners (id));
	CREATE TABLE imports (id integer PRIMARY KEY, organization_id varchar(20));
	CREATE TABLE teams (team_id integer PRIMARY KEY, name varchar(9));
	CREATE TABLE shops (shop_id integer PRIMARY KEY, store_id integer)`

func TestInitKeepsOneMeaningOfTenant(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare(tenantTables))
		contains(w, w.ok(initArgs("customers")...).out,
			"Tenant: customers.organization_id (which refers to organizations.id) must equal SYNAPSOR_TENANT_ID.")
		before := w.load(defaultConfigPath)
		for table, column := range map[string]string{
			"wallets": "customer_id", "purses": "customer_id", "deals": "organization_id", "imports": "organization_id",
			"teams": "team_id", "partners": "id",
		} {
			contains(w, w.fails(errSetup, initArgs(table)...).err, "no column of "+table+" is known to mean that")
			w.fails(errTenantMeaning, initArgs(table+" --tenant-key "+column)...)
		}
		w.fails(errTenantMeaning, "recipes", "init", "starter.read_only", "--from-env", "READ_URL", "--table", "invoices")
		equal(w, "the config", w.load(defaultConfigPath), before)

		for flags, want := range map[string]string{
			"projects": "orgId", "organizations": "id", "boards --tenant-key owner": "owner",
		} {
			w.save(defaultConfigPath, before)
			equal(w, flags, w.ok(initArgs(flags+" --json")...).json().get("tenant_column").text, want)
		}
		w.ok(initArgs("wallets --tenant-key customer_id --tenant-env CUSTOMER")...)
		w.ok("SYNAPSOR_TENANT_ID=1", "CUSTOMER=2", "doctor")

		// The child table comes first.
		w.forgetConfig()
		for table, why := range map[string]string{
			"wallets": "belongs to customers.organization_id", "purses": "belongs to customers.organization_id",
			"projects": "could be account_id or orgId", "teams": "own key",
		} {
			contains(w, w.fails(errSetup, initArgs(table)...).err, why)
		}
		w.fails(errTenantMeaning, initArgs("customers --tenant-key id")...)
		shops := w.ok(initArgs("shops --json --output s/c.json")...).json()
		equal(w, "beside its own key", shops.get("tenant_column").text, "store_id")
		w.ok(initArgs("wallets --tenant-key customer_id")...)
		w.fails(errTenantMeaning, initArgs("customers --tenant-key organization_id")...)
		contains(w, w.ok(initArgs("customers")...).out, "Tenant: customers.id (that table's own key)")
	})
}

func TestDoctorFindsTwoMeaningsOfTenant(t *testing.T) {
	onEngines(t, func(w *workspace) {
		config := w.config
		w.sql(w.bare(tenantTables))
		w.config, w.env["SYNAPSOR_TENANT_ID"] = config, "1"
		hold := func(columns ...string) {
			w.config["capabilities"] = []object{}
			for _, name := range columns {
				table, column, _ := strings.Cut(name, ".")
				w.add("app."+table, table, "id", "")["target"].(object)["tenant_key"] = column
			}
		}
		for _, other := range list("wallets.customer_id", "purses.customer_id", "deals.organization_id",
			"imports.organization_id") {
			hold("customers.organization_id", other)
			w.doctorFails(":tenant", "mapping_required")
		}
		hold("customers.organization_id", "boards.owner", "organizations.id")
		w.ok("doctor")
		hold("customers.id")
		w.config["capabilities"].([]object)[0]["lookup"] = object{"id_from_context": "tenant_id"}
		w.config["capabilities"].([]object)[0]["args"] = object{}
		w.doctorFails(":tenant", "mapping_required")
	})
}

// The reader that init prints has grants on single columns, and on no table that a foreign key leads to.
func TestDoctorFollowsForeignKeysWithTheNarrowestGrants(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare(tenantTables))
		w.env["SYNAPSOR_TENANT_ID"] = "1"
		w.ok(initArgs("customers")...)
		w.ok(initArgs("boards --tenant-key owner")...)
		everything := w.pick("ALL TABLES IN SCHEMA public", w.schema+".*", "")
		w.sql("REVOKE SELECT ON " + everything + " FROM " + readerName)
		w.sql("GRANT SELECT (id, organization_id) ON customers TO " + readerName)
		w.sql("GRANT SELECT (id, owner) ON boards TO " + readerName)
		if w.engine == "mariadb" {
			contains(w, w.fails(errCheckFailed, "doctor").out, "grant the reader REFERENCES")
			w.sql("GRANT REFERENCES ON customers TO " + readerName + "; GRANT REFERENCES ON boards TO " + readerName)
		}
		contains(w, w.ok("doctor").out, "boards.owner (which refers to organizations.id)")
	}, "postgres", "mysql", "mariadb")
}

func TestWizardsRefuseAnotherMeaningOfTenant(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare(tenantTables))
		w.ok(initArgs("customers")...)
		screen, _ := w.onTerminal("wallets\n\ncustomer_id\n", "countersign init --from-env READ_URL")
		contains(w, screen, "Take care: the tenant is customers.organization_id", "[none]", "means something else")
		lacks(w, screen, "Columns that the model sees")

		app := w.ui()
		starts := app.api(200, "sources/test", object{"variable": "READ_URL"}).get("starts")
		equal(w, "for wallets", starts.get(w.schema+".wallets").get("tenant_column").text, "")
		equal(w, "for projects", starts.get(w.schema+".projects").get("tenant_column").text, "orgId")
		app.refuses(errTenantMeaning, "sources/import", w.importOf("wallets", object{"tenant_key": "customer_id"}))
		preview := app.api(200, "sources/import", w.importOf("projects", object{"tenant_key": "orgId"}))
		contains(w, text(preview.get("summary")), "Tenant: projects.orgId")
	})
}

// importOf is the web wizard's request for one table.
func (w *workspace) importOf(table string, spec object) object {
	spec["engine"], spec["read_url_env"], spec["schema"], spec["table"] = w.family(), "READ_URL", w.schema, table
	spec["primary_key"], spec["namespace"] = "id", "web"
	if spec["visible_columns"] == nil {
		spec["visible_columns"] = list("id")
	}
	return object{"specs": []object{spec}}
}

func TestWorkflowPageRefusesAnotherMeaningOfTenant(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare(tenantTables))
		w.ok(initArgs("customers")...)
		before := w.load(defaultConfigPath)
		copyOnto := func(app *webApp, table, column string) object {
			target := object{"schema": w.schema, "table": table, "primary_key": "id", "tenant_key": column}
			return app.edit("source.inspect_customer", object{"name": "source.copy", "target": target, "visible_columns": list("id")})
		}
		app := w.ui()
		app.refuses(errTenantMeaning, "workflows", copyOnto(app, "wallets", "customer_id"))
		app.refuses(errTenantMeaning, "workflows", copyOnto(app, "deals", "organization_id")) // alike only in name
		equal(w, "the config", w.load(defaultConfigPath), before)

		offline := w.web("READ_URL=", "ui", "--actor", "dana")
		offline.refuses(errTenantMeaning, "workflows", copyOnto(offline, "wallets", "customer_id"))
		contains(w, text(offline.api(200, "workflows", copyOnto(offline, "projects", "orgId"))), "by name only")

		request := copyOnto(app, "boards", "owner") // alike only in its foreign key
		request["save"] = app.api(200, "workflows", request).get("hash").text
		app.api(200, "workflows", request)
		contains(w, w.load(defaultConfigPath), `"tenant_key": "owner"`)
	})
}

func TestColumnsHiddenEarlierStayHidden(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare("ALTER TABLE invoices ADD late_fee_cents integer; ALTER TABLE invoices ADD waiver_reason text"))
		const shown = "id fee"
		w.ok(initArgs("invoices --visible-columns id,fee")...)
		before := w.load(defaultConfigPath)
		check := func(route, tool, want string) {
			w.Helper()
			equal(w, route, w.shownBy(tool), want)
			w.save(defaultConfigPath, before)
		}
		w.ok(initArgs("invoices --patch-fixed fee=0")...)
		check("init", "source.propose_invoice_update", shown)
		w.ok(initArgs("invoices --namespace other")...)
		check("another namespace", "other.inspect_invoice", shown)
		w.ok(initArgs("invoices --allow-field note --force")...)
		check("asked for", "source.inspect_invoice", shown+" note")
		w.ok("recipes", "init", "billing.late_fee_waiver", "--from-env", "READ_URL")
		check("a recipe", "billing.propose_late_fee_waiver", "id")
		w.ok("recipes", "init", "billing.late_fee_waiver", "--engine", w.family(), "--schema", w.schema,
			"--source-name", "offline")
		check("a recipe with no database", "billing.propose_late_fee_waiver", "id")

		screen, err := w.onTerminal("invoices\n\n\n\n\n\nshadow\n\nfee\n\n\n\n\n\n\nyes\n", "countersign init --from-env READ_URL")
		equal(w, screen, err, nil)
		check("the terminal's wizard", "source.propose_invoice_update", shown)

		app := w.ui()
		start := app.api(200, "sources/test", object{"variable": "READ_URL"}).get("starts").get(w.schema + ".invoices")
		contains(w, text(start.get("hidden_earlier")), `"memo"`, `"note"`)
		request := w.importOf("invoices", object{"tenant_key": "tenant_id",
			"visible_columns": list("id", "fee", "note", "memo")})
		request["reveal"] = list(w.schema + ".invoices.note")
		request["save"] = app.api(200, "sources/import", request).get("hash").text
		app.api(200, "sources/import", request)
		check("the web wizard", "web.inspect_invoice", shown+" note")
	})
}

func TestFlaggedNames(t *testing.T) {
	for want, names := range map[bool]string{
		true: `encryption_key signingKey key jwt pass backup_codes verification_code userpassword accesstoken creditcard
			dateofbirth pw hashed_pw hashedPw userPW mail eMail workemail tel tel2 telNo telephone fax addr1 pins creds psk`,
		false: "keyword passenger_count microphone author hashtag status hotel telemetry mailbox_size power latency",
	} {
		for _, name := range strings.Fields(names) {
			equal(t, name, isMarked(name, defaultMarkers), want)
		}
	}
}

func TestTheTableAndTheKeysDecideWhatIsFlagged(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare(`CREATE TABLE addresses (id varchar(30) PRIMARY KEY, line1 text, country varchar(2));
			CREATE TABLE api_keys (id integer PRIMARY KEY, tenant_id varchar(9), name text, value text, created_at STAMP);
			CREATE TABLE "UserSession" (id varchar(64) PRIMARY KEY, "userId" integer, sess text, blurb text);
			CREATE TABLE otps (id integer PRIMARY KEY, code integer, attempts integer);
			CREATE TABLE settings (id integer PRIMARY KEY, name text, value text);
			CREATE TABLE webhooks (id integer PRIMARY KEY, target_url text, headers text, header text, config text,
				mail_settings text, group_settings_id integer, tls_certificate text, uses_config boolean);
			CREATE TABLE auth_user (id integer PRIMARY KEY, username text, email varchar(99) UNIQUE);
			CREATE TABLE people (id integer PRIMARY KEY, address_id integer, home_address_id varchar(30), api_key_id integer,
				session_id varchar(64), email_id varchar(99), tax_id bigint, login varchar(99), value text, pw text, tel text,
				FOREIGN KEY (home_address_id) REFERENCES addresses (id), FOREIGN KEY (login) REFERENCES auth_user (email))`))
		w.sql(w.pick("CREATE TYPE geo_json AS ENUM ('a'); ALTER TABLE webhooks ADD format geo_json",
			"ALTER TABLE webhooks ADD format enum('JSON', 'vector')", "ALTER TABLE webhooks ADD format text"))
		shown := map[string]string{}
		for _, table := range w.ok("inspect", "--from-env", "READ_URL", "--json").json().get("tables").items {
			shown[table.get("name").text] = strings.Join(table.get("suggestions").get("default_visible_columns").texts(), " ")
		}
		for table, want := range map[string]string{
			"addresses": "id country", "api_keys": "id tenant_id name created_at", "UserSession": "userId",
			"otps":     "id attempts",
			"webhooks": "id header group_settings_id uses_config format",
			"settings": "id name", "auth_user": "id username",
			"people": "id address_id home_address_id api_key_id value",
		} {
			equal(w, table, shown[table], want)
		}
		contains(w, w.ok(initArgs("api_keys")...).out, "Kept from the model: value.")
	})
}

func TestInitSaysWhichVersionItChose(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.bare("")
		for i, c := range []struct{ columns, flags, want, said string }{
			{"version integer, updated_at STAMP", "", "updated_at", "every applied change moves forward"},
			{"version integer, last_update STAMP", "", "last_update", ".last_update"},
			{"lock_version integer, updated_at STAMP", "", "lock_version", ".lock_version"},
			{"version integer", "", "version", "If it means something else"},
			{"version integer", "--conflict-column none", "", "Version: none"},
			{"version integer", "--patch-from-arg version=edition", "", "Version: none"},
			{"version integer", "--primary-key id,version", "", "Version: none"},
		} {
			table := fmt.Sprint("docs", i)
			w.sql(w.bare("CREATE TABLE " + table + " (id integer PRIMARY KEY, tenant_id varchar(9), n integer, " + c.columns + ")"))
			args := initArgs(table + " --patch-fixed n=0 " + c.flags)
			contains(w, w.ok(args...).out, c.said)
			equal(w, c.columns, w.ok(append(args, "--json")...).json().get("version_column").text, c.want)
		}
	})
}

func TestInitRefusesAValueThatCannotBeStored(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.bare("")
		for _, flags := range list("--patch-fixed fee=free", "--patch-fixed fee=1.5", "--patch-fixed status=null",
			"--patch-from-arg fee=fee --transition-guard fee=1:paid") {
			contains(w, w.fails(errSetup, initArgs("invoices "+flags)...).err, "cannot hold")
		}
	})
}
