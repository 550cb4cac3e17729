package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

// addOrders makes a tool of each kind. Tags are only deleted from, and have a referrer of each sort.
func (w *workspace) addOrders() {
	serial := w.pick("serial", "integer AUTO_INCREMENT", "integer")
	stamp := w.pick("timestamptz", "datetime(6)", "DATETIME")
	w.sql(`CREATE TABLE orders (id ` + serial + ` PRIMARY KEY, tenant_id varchar(9) NOT NULL, desk varchar(9) NOT NULL,
			invoice varchar(64), placed ` + stamp + ` NOT NULL, state varchar(9) DEFAULT 'new', secret varchar(9),
			FOREIGN KEY (invoice) REFERENCES invoices (id));
		CREATE TABLE items (id ` + w.pick("integer GENERATED ALWAYS AS IDENTITY", serial, serial) + ` PRIMARY KEY,
			tenant_id varchar(9) NOT NULL, parent integer NOT NULL, secret varchar(9),
			FOREIGN KEY (parent) REFERENCES orders (id) ON DELETE CASCADE);
		CREATE TABLE tags (id integer PRIMARY KEY, tenant_id varchar(9), label varchar(9), secret varchar(9));
		CREATE TABLE follows (tag integer, secret varchar(9), FOREIGN KEY (tag) REFERENCES tags (id) ON DELETE CASCADE);
		CREATE TABLE holds (tag integer, secret varchar(9), FOREIGN KEY (tag) REFERENCES tags (id) ON DELETE RESTRICT);
		INSERT INTO tags (id, tenant_id) VALUES (1, 'acme'), (2, 'acme'), (3, 'acme');
		INSERT INTO follows (tag) VALUES (2); INSERT INTO holds (tag) VALUES (3)`)
	if w.family() == "postgres" {
		w.sql(`CREATE FUNCTION first_state(integer) RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN ''new''; END';
			REVOKE ALL ON FUNCTION first_state FROM PUBLIC; ALTER TABLE orders ALTER state SET DEFAULT first_state(1)`)
	}
	const (
		order = `"target": {"schema": "SCHEMA", "table": "orders", "primary_key": "id", "tenant_key": "tenant_id",
				"scope": {"desk": "principal"}},
			"operation": {"kind": "insert"}, "visible_columns": ["id", "state"],
			"allowed_columns": ["invoice", "placed"],
			"patch": {"invoice": {"from_arg": "invoice"}, "placed": {"generate": "now"}}`
		tools = `[{"name": "app.order", "args": {"invoice": {"type": "string"}}, ` + order + `},
		{"name": "app.both", "args": {"invoice": {"type": "string"}}, "steps": [{"name": "order", ` + order + `},
			{"name": "item",
			"target": {"schema": "SCHEMA", "table": "items", "primary_key": "id", "tenant_key": "tenant_id"},
			"operation": {"kind": "insert"}, "visible_columns": ["id"], "allowed_columns": ["parent"],
			"patch": {"parent": {"from_step": "order"}}}]},
		{"name": "app.untag",
			"target": {"schema": "SCHEMA", "table": "tags", "primary_key": "id", "tenant_key": "tenant_id"},
			"operation": {"kind": "delete"}, "args": {"id": {"type": "string"}}, "lookup": {"id_from_arg": "id"},
			"visible_columns": ["id", "label"], "conflict_guard": {"weak_guard_ack": true}},
		{"name": "app.close",
			"target": {"schema": "SCHEMA", "table": "invoices", "primary_key": "id", "tenant_key": "tenant_id"},
			"operation": {"cardinality": "set", "max_rows": 5}, "args": {"ids": {"type": "string_array"}},
			"lookup": {"id_from_arg": "ids"}, "visible_columns": ["id"], "allowed_columns": ["status"],
			"patch": {"status": {"fixed": "closed"}}, "conflict_guard": {"column": "updated_at"}}]`
	)
	var capabilities []object
	err := json.Unmarshal([]byte(strings.ReplaceAll(tools, "SCHEMA", w.schema)), &capabilities)
	equal(w, "decoding the tools", err, nil)
	for _, c := range capabilities {
		c["kind"], c["source"] = "proposal", "app"
	}
	w.config["capabilities"] = capabilities
}

// useNewUsers points the URLs at two users who have no grant.
func (w *workspace) useNewUsers() {
	if w.family() == "postgres" {
		w.sql("REVOKE ALL ON SCHEMA public FROM PUBLIC")
	}
	for _, variable := range list("READ_URL", "WRITE_URL") {
		user := strings.ToLower(variable[:1]) + randomHex(5)
		w.sql(w.pick("CREATE ROLE "+user+" LOGIN PASSWORD 'pw'", "CREATE USER "+user+" IDENTIFIED BY 'pw'", ""))
		w.Cleanup(func() { w.db.Exec(w.pick("DROP OWNED BY "+user+"; DROP ROLE ", "DROP USER ", "") + user) })
		_, place, _ := strings.Cut(w.env[variable], "@")
		w.env[variable] = w.family() + "://" + user + ":pw@" + place
	}
}

// applyPrintedGrants does as the output says, and returns the last of it.
func (w *workspace) applyPrintedGrants() (grants string) {
	for range 6 { // each shows a level further under a view
		grants = w.ok("writeback", "grants").out
		w.sql(grants)
		if !strings.Contains(grants, "print them again") {
			return grants
		}
	}
	w.Fatal("the grants never became complete:\n" + grants)
	return ""
}

func (w *workspace) approvedCall(tool string, arguments object) string {
	w.Helper()
	return w.approve(w.ok("propose", tool, "--json", string(marshal(arguments))).json().get("proposal_id").text)
}

func TestPrintedGrantsCoverEveryKindOfChange(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addOrders()
		if w.server != nil {
			w.useNewUsers()
			lacks(w, w.applyPrintedGrants(), "secret", "memo", "items_id_seq")
		}
		const counts = `SELECT (SELECT count(*) FROM orders), (SELECT count(*) FROM items),
			(SELECT count(*) FROM invoices WHERE status = 'closed')`
		for _, c := range []struct {
			tool      string
			arguments object
			want      string
		}{
			{"app.order", object{"invoice": "A"}, "1 0 0"},
			{"app.both", object{"invoice": "B"}, "1 1 0"},
			{"app.close", object{"ids": list("A", "B")}, "0 0 2"},
		} {
			id := w.approvedCall(c.tool, c.arguments)
			w.applies(id, statusApplied)
			w.wantRows(counts, c.want)
			w.ok("revert", id, "--actor", "erin")
			w.applies(w.approve("latest"), statusApplied)
			w.wantRows(counts, "0 0 0")
		}
		w.applies(w.approvedCall("app.untag", object{"id": "1"}), statusApplied)
		w.serve().refuses(errWouldCascade, "app.untag", object{"id": "2"})
		if w.family() == "postgres" { // whose reader has no grant on the referring table
			w.fails(errWouldCascade, "apply", w.approvedCall("app.untag", object{"id": "3"}))
		} else {
			w.serve().refuses(errWouldCascade, "app.untag", object{"id": "3"})
		}
		w.wantRows("SELECT id FROM tags ORDER BY id", "2; 3")
	}, fileLedger, "postgres", "mysql", "mariadb")
}

func TestAnInsertThroughAViewIsReadyAndItsRevertIsNot(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addOrders()
		w.sql("CREATE VIEW open_orders AS SELECT id, tenant_id, desk, invoice, placed, state FROM orders")
		order := w.config["capabilities"].([]object)[0]
		order["target"].(object)["table"] = "open_orders"
		w.config["capabilities"] = []object{order}
		w.useNewUsers()
		w.applyPrintedGrants()
		w.applies(w.approvedCall("app.order", object{"invoice": "A"}), statusApplied)

		w.config["sources"].(object)["app"].(object)["write_url_env"] = w.export("WRITE_URL")
		w.paths()
		cfg, err := loadConfig(w.path(defaultConfigPath))
		equal(w, "loading the config", err, nil)
		c := cfg.capability("app.order")
		equal(w, "the insert", writebackReady(w.Context(), cfg, c, false), nil)
		contains(w, fmt.Sprint(writebackReady(w.Context(), cfg, c, true)), "open_orders is a view")
	}, "postgres")
}
