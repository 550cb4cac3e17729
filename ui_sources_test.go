//go:build !minimal

package main

import (
	"fmt"
	"strings"
	"testing"
)

// awaitKept is the step that waits until the server has the wizard's choices, with that text among them.
func (w *workspace) awaitKept(part string) string {
	var kept string
	eventually(w, "the choices are kept", func() bool {
		kept = string(valueOf(readFile(w.path(".synapsor/unsaved-" + defaultConfigPath))))
		return strings.Contains(kept, `"`+part+`"`)
	})
	lacks(w, kept, "hunter2")
	return ""
}

func TestWizardInABrowser(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare(`CREATE TYPE stage AS ENUM ('due', 'paid');
			ALTER TABLE invoices ADD email text DEFAULT 'HIDDEN-MARKER', ADD phone text, ADD stage stage,
				ADD customer_id integer;
			CREATE TABLE lines (id integer PRIMARY KEY, invoice_id varchar(64) NOT NULL REFERENCES invoices,
				amount integer, live integer);
			INSERT INTO lines VALUES (1, 'A', 5, 1), (2, 'Z', 5, 1), (3, 'A', 5, 0);
			CREATE SCHEMA archive; GRANT USAGE ON SCHEMA archive TO ` + readerName + `;
			CREATE TABLE archive.invoices (id integer PRIMARY KEY, tenant_id text)`))
		w.save("vars.env", "ORG=acme\nREAD_URL="+w.env["READ_URL"]+"\n")
		delete(w.env, "READ_URL")
		w.ui("--tour", "--env-file", "vars.env").browse("sources/wizard", browserSteps{"kept": w.awaitKept})
		contains(w, w.load(".synapsor/mcp/claude-desktop.json"), w.path("vars.env"))
		found := w.ok("propose", "shop.find_lines", "--env-file", "vars.env", "--json", "{}").json()
		equal(w, "lines", text(found.get("rows")), `[{"id":1,"invoice_id":"A","amount":5,"live":1}]`)
		lacks(w, w.load(defaultConfigPath), "email", "memo")
	}, "postgres")
}

func TestWholeDatabaseInABrowser(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare(shopTables))
		for n := range 30 {
			w.sql(fmt.Sprintf("CREATE TABLE extra_%d (id integer PRIMARY KEY, org_id integer NOT NULL)", n))
		}
		w.env["ADMIN_URL"], w.env["SYNAPSOR_TENANT_ID"] = w.administratorURL(), "1"
		schema := func(string) string { return w.schema }
		w.ui().browse("sources/whole", browserSteps{"kept": w.awaitKept, "schema": schema})
		lacks(w, w.load(defaultConfigPath), "ADMIN_URL", "find_countries", "password_hash")
		contains(w, w.load(".synapsor/grants.sql"), "CHANGE_ME", "gift_tags")
		w.env["SHOP_URL"] = w.env["READ_URL"]
		for _, tool := range list("source.find_gift_tags", "source.find_people") {
			equal(w, tool, len(w.ok("propose", tool, "--json", "{}").json().get("rows").items), 1)
		}
	}, "mysql")
}

func TestFurtherSourcesInABrowser(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("CREATE TABLE later (id integer PRIMARY KEY, tenant_id text); REVOKE ALL ON later FROM " + readerName)
		w.env["ADMIN_URL"] = w.administratorURL()
		w.env["SECOND_URL"] = newWorkspace(w.TB, w.engine).env["READ_URL"]
		silent := newProxy(w, func(bool, []byte) proxyAction { return swallow })
		w.env["HANGING_URL"] = silent.reroute(w.env["READ_URL"])
		w.browse("sources/further")
		w.config = nil
		found := w.ok("propose", "second.inspect_invoice", "--json", `{"invoice_id": "A"}`)
		contains(w, found.out, `"fee"`)
		contains(w, w.load(defaultConfigPath), `"SECOND_URL"`, "app.fee", "app.find_later")
	}, "postgres")
}

func TestWizardKeepsToAContextThatHasNoVariables(t *testing.T) {
	onEngines(t, func(w *workspace) {
		for provider, values := range map[string]object{
			"http_claims": {"tenant_id_key": "org"},
			"static_dev":  {"tenant_id": "acme", "principal": "p"},
		} {
			w.config["trusted_context"] = object{"provider": provider, "values": values}
			app := w.ui()
			listing := app.api(200, "sources", nil)
			equal(w, "variables for the page to name", listing.get("tenant_env").text+listing.get("principal_env").text, "")
			request := w.importOf("invoices", object{"tenant_key": "tenant_id"})
			preview := app.api(200, "sources/import", request)
			contains(w, preview.get("config").text, "web.inspect_invoice")
			lacks(w, preview.get("config").text, generatedContext)
		}
	}, fileLedger)
}
