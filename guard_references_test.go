package main

import (
	"strings"
	"testing"
)

// addPayments makes a table whose every other column is a foreign key, and a tool for each.
func (w *workspace) addPayments() {
	w.sql(`CREATE TABLE countries (id varchar(9) PRIMARY KEY);
		CREATE TABLE staff (id integer PRIMARY KEY, org varchar(9), desk varchar(9));
		CREATE TABLE slots (day integer, hour integer, tenant_id varchar(9), PRIMARY KEY (day, hour));
		CREATE TABLE payments (id integer PRIMARY KEY, tenant_id varchar(9), version integer,
			invoice varchar(64), country varchar(9), clerk integer, parent integer, day integer, hour integer,
			FOREIGN KEY (invoice) REFERENCES invoices (id), FOREIGN KEY (country) REFERENCES countries (id),
			FOREIGN KEY (clerk) REFERENCES staff ` + w.pick("", "(id)", "") + `, FOREIGN KEY (parent) REFERENCES payments (id),
			FOREIGN KEY (day, hour) REFERENCES slots (day, hour));
		INSERT INTO countries VALUES ('CH');
		INSERT INTO staff VALUES (1, 'acme', 'north'), (2, 'acme', 'south'), (3, 'other', 'north');
		INSERT INTO slots VALUES (1, 8, 'acme'), (1, 9, 'acme'), (1, 10, 'other'), (2, 10, 'acme');
		INSERT INTO payments (id, tenant_id, version, day, hour) VALUES (1, 'acme', 1, 1, 8), (2, 'acme', 1, 1, 8), (3, 'other', 1, 1, 10)`)
	for _, column := range strings.Fields("invoice country clerk parent hour") {
		w.add("pay."+column, "payments", "id", column)
	}
	staff := w.add("app.staff", "staff", "id", "")["target"].(object)
	staff["tenant_key"], staff["scope"] = "org", object{"desk": "desk"}
	w.config["trusted_context"].(object)["values"] = object{"desk_env": "DESK"}
	w.env["DESK"] = "north"
}

func TestPromise2ReferencesStayInTheScope(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addPayments()
		s := w.serve()
		for _, c := range []struct{ tool, own, foreign, missing string }{
			{"pay.invoice", "B", "Z", "nothing"}, {"pay.invoice", "A", "z", "a"}, {"pay.parent", "2", "3", "4"},
			{"pay.clerk", "1", "3", "4"}, {"pay.clerk", "1", "2", "4"}, {"pay.hour", "9", "10", "11"},
		} {
			foreign := s.refuses(errNoReference, c.tool, object{"id": "1", "value": c.foreign})
			missing := s.refuses(errNoReference, c.tool, object{"id": "1", "value": c.missing})
			equal(w, "the refusal of another tenant's row", text(foreign), text(missing))
			w.applies(w.approved(c.tool, "1", c.own), statusApplied)
		}
		w.applies(w.approved("pay.country", "1", "CH"), statusApplied)
		w.wantRows("SELECT invoice, parent, clerk, hour, country FROM payments WHERE id = 1", "A 2 1 9 CH")

		moved := w.approved("pay.invoice", "2", "B")
		w.sql("UPDATE invoices SET tenant_id = 'other' WHERE id = 'B'")
		w.fails(errNoReference, "apply", moved)
		w.wantState(moved, stateFailed)
		moved = w.approved("pay.clerk", "2", "1")
		w.sql("UPDATE staff SET desk = 'south'")
		w.fails(errNoReference, "DESK=south", "apply", moved)
		w.wantRows("SELECT invoice, clerk FROM payments WHERE id = 2", "NULL NULL")
	})
}

func TestAnotherSourcesToolScopesAReferencedTable(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addPayments()
		tools := w.config["capabilities"].([]object)
		tools[len(tools)-1]["source"] = "twin"
		w.config["sources"].(object)["twin"] = object{"engine": w.family(), "read_url_env": "TWIN_URL"}
		w.env["TWIN_URL"] = strings.Replace(w.env["READ_URL"], "127.0.0.1", "localhost", 1)
		w.serve().refuses(errNoReference, "pay.clerk", object{"id": "1", "value": "3"})
		envFile := w.save("twin.env", "READ_URL="+w.env["READ_URL"]+"\nTWIN_URL="+w.env["TWIN_URL"])
		w.session("READ_URL=", "TWIN_URL=", "mcp", "serve", "--env-file", envFile).
			refuses(errNoReference, "pay.clerk", object{"id": "1", "value": "3"})
		id := w.approved("pay.clerk", "1", "1")
		w.fails(errDenied, "TWIN_URL=", "apply", id)
		w.applies(id, statusApplied)
	})
}

func TestARevertRestoresAReferenceThatThePrincipalScopes(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addPayments()
		tools := w.config["capabilities"].([]object)
		tools[len(tools)-1]["target"].(object)["scope"] = object{"desk": "principal"}
		w.env["SYNAPSOR_PRINCIPAL"] = "north"
		w.sql("UPDATE staff SET desk = 'north'; UPDATE payments SET clerk = 1")
		moved := w.approved("pay.clerk", "1", "2")
		w.applies(moved, statusApplied)
		w.ok("revert", moved, "--actor", "someone")
		w.ok("proposals", "approve", "latest", "--actor", "reviewer", "--yes")
		w.applies("latest", statusApplied)
		w.wantRows("SELECT clerk FROM payments WHERE id = 1", "1")
	})
}

func TestReferencesAreFoundThroughViewsAndPartitions(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE TABLE parts (id integer, tenant_id text, version integer, invoice text) PARTITION BY RANGE (id);
			CREATE TABLE parts_low PARTITION OF parts (FOREIGN KEY (invoice) REFERENCES invoices) FOR VALUES FROM (0) TO (9);
			CREATE VIEW inner_parts AS SELECT version, invoice AS "the bill", id, tenant_id FROM parts;
			CREATE VIEW outer_parts AS SELECT id, tenant_id, version, "the bill" AS bill, "the bill" AS also FROM inner_parts;
			INSERT INTO parts VALUES (1, 'acme', 1, 'A')`)
		w.add("app.part", "parts", "id", "invoice")
		w.add("app.view", "outer_parts", "id", "bill")
		s := w.serve()
		for _, tool := range []string{"app.part", "app.view"} {
			s.refuses(errNoReference, tool, object{"id": "1", "value": "Z"})
			w.applies(w.approved(tool, "1", "B"), statusApplied)
		}
	}, "postgres")
}

func TestATenantsOwnKeyScopesNoOtherTable(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE TABLE plans (id varchar(9) PRIMARY KEY); INSERT INTO plans VALUES ('gold');
			CREATE TABLE orgs (id varchar(9) PRIMARY KEY, version integer, plan varchar(9) REFERENCES plans);
			INSERT INTO orgs VALUES ('acme', 1, NULL)`)
		w.add("app.plan", "orgs", "id", "plan")["target"].(object)["tenant_key"] = "id"
		w.applies(w.approved("app.plan", "acme", "gold"), statusApplied)
	}, "sqlite")
}

func TestPrintedGrantsCoverReferences(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addPayments()
		reader, writer := "r"+randomHex(5), "w"+randomHex(5)
		for user, variable := range map[string]string{reader: "READ_URL", writer: "WRITE_URL"} {
			w.sql(w.pick("CREATE ROLE "+user+" LOGIN PASSWORD 'pw'", "CREATE USER "+user+" IDENTIFIED BY 'pw'", ""))
			w.Cleanup(func() { w.db.Exec(w.pick("DROP OWNED BY "+user+"; DROP ROLE ", "DROP USER ", "") + user) })
			_, place, _ := strings.Cut(w.env[variable], "@")
			w.env[variable] = w.family() + "://" + user + ":pw@" + place
		}
		w.sql("GRANT SELECT (id, tenant_id, version, invoice) ON payments TO " + reader)
		w.serve().refuses(errDenied, "pay.invoice", object{"id": "1", "value": "Z"})
		if fullBuild {
			contains(w, w.run("doctor").out, "writeback grants")
		}
		for round := 0; ; round++ {
			grants := w.ok("writeback", "grants").out
			if w.sql(grants); !strings.Contains(grants, "print them again") {
				break
			} else if round == 2 {
				w.Fatal("the grants never became complete:\n" + grants)
			}
		}
		if fullBuild {
			contains(w, w.run("doctor").out, "pay.invoice:references")
			lacks(w, w.run("doctor").out, "writeback grants")
		}
		w.serve().refuses(errNoReference, "pay.hour", object{"id": "1", "value": "10"})
		for tool, value := range map[string]string{"pay.invoice": "B", "pay.country": "CH", "pay.clerk": "1", "pay.hour": "9"} {
			w.applies(w.approved(tool, "1", value), statusApplied)
		}
	}, "postgres", "mysql", "mariadb")
}

func TestAHandlerGetsNoReferenceThatHasLeftTheScope(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addPayments()
		w.byHandler(w.add("pay.by_app", "payments", "id", "invoice"))
		id := w.approved("pay.by_app", "1", "B")
		w.fails(errNoCredential, "READ_URL=", "apply", id)
		w.sql("UPDATE invoices SET tenant_id = 'other' WHERE id = 'B'")
		w.fails(errNoReference, "apply", id)
		w.sql("UPDATE invoices SET tenant_id = 'acme' WHERE id = 'B'")
		w.applies(id, statusApplied)
	}, "sqlite", "postgres")
}

func TestAConflictClauseDeletesNoRow(t *testing.T) {
	onEngines(t, func(w *workspace) {
		for i, gap := range []string{" ", " /* c */ ", "/**/", " -- c\n"} {
			name := "t" + string(rune('a'+i))
			w.sql("CREATE TABLE " + name + " (id integer PRIMARY KEY, tenant_id text, version integer, c text UNIQUE on" + gap +
				"conflict REPLACE); INSERT INTO " + name + " VALUES (1, 'acme', 1, 'a'), (2, 'other', 1, 'z')")
			w.add("app."+name, name, "id", "c")
			w.fails(errRefusedValue, "apply", w.approved("app."+name, "1", "z"))
			w.wantRows("SELECT c FROM "+name+" ORDER BY id", "a; z")
		}
	}, fileLedger)
}

// byHandler gives tools to a handler that does nothing, since only PostgreSQL's views can be written by SQL.
func (w *workspace) byHandler(tools ...object) {
	w.config["executors"] = object{"app": object{"type": "command_handler", "command_env": "HANDLER"}}
	w.env["HANDLER"] = w.save("handler", "#!/bin/sh\necho '{\"status\": \"applied\"}'")
	for _, tool := range tools {
		tool["executor"] = "app"
	}
}

func TestReferencesAreFoundUnderViews(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addPayments()
		w.sql(`CREATE VIEW plain AS SELECT * FROM payments;
			CREATE VIEW joined (id, tenant_id, version, total, first, bill, hour, day) AS
				SELECT p.id, p.tenant_id, p.version, coalesce(c.id, ', '), p.invoice, p.invoice, p.hour, p.day
				FROM countries c JOIN payments p ON c.id = 'CH';
			CREATE VIEW nested AS WITH w (v, b, id, tenant_id) AS (SELECT version, (invoice), id, tenant_id FROM plain)
				SELECT d.* FROM (SELECT id, tenant_id, v AS version, b bill FROM w) d`)
		w.config["capabilities"] = []object{}
		w.byHandler(w.add("app.joined", "joined", "id", "bill"), w.add("app.nested", "nested", "id", "bill"),
			w.add("app.hour", "joined", "id", "hour"))
		if w.family() == "mysql" {
			w.serve().refuses(errDenied, "app.nested", object{"id": "1", "value": "Z"})
			w.useNewUsers()
			w.applyPrintedGrants()
		}
		s := w.serve()
		for _, c := range []struct{ tool, own, foreign string }{
			{"app.joined", "A", "Z"}, {"app.nested", "B", "Z"}, {"app.hour", "9", "10"},
		} {
			s.refuses(errNoReference, c.tool, object{"id": "1", "value": c.foreign})
			s.call(c.tool, object{"id": "1", "value": c.own})
		}
		moved := w.approved("app.nested", "2", "B")
		w.sql("UPDATE invoices SET tenant_id = 'other' WHERE id = 'B'")
		w.fails(errNoReference, "apply", moved)
	}, fileLedger, "postgres", "mysql", "mariadb")
}

func TestAGeneratedForeignKeyCannotBeChosen(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE TABLE lands (id varchar(9) PRIMARY KEY); INSERT INTO lands VALUES ('CH');
			CREATE TABLE links (id integer PRIMARY KEY, tenant_id varchar(9), version integer, bill varchar(9), land varchar(9),
				bill_id varchar(64) GENERATED ALWAYS AS (upper(coalesce(CASE WHEN version < 0 THEN 'x' END, bill))) STORED,
				land_id varchar(9) GENERATED ALWAYS AS (upper(land)) STORED,
				FOREIGN KEY (bill_id) REFERENCES invoices (id), FOREIGN KEY (land_id) REFERENCES lands (id));
			INSERT INTO links (id, tenant_id, version) VALUES (1, 'acme', 1)`)
		w.add("app.bill", "links", "id", "bill")
		w.add("app.land", "links", "id", "land")
		w.serve().refuses(errNoReference, "app.bill", object{"id": "1", "value": "z"})
		w.applies(w.approved("app.land", "1", "ch"), statusApplied)
	}, fileLedger, "postgres", "mysql", "mariadb")
}

func TestAViewScopesTheTableUnderIt(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE TABLE lands (id varchar(9) PRIMARY KEY); INSERT INTO lands VALUES ('CH'), ('FR');
			CREATE TABLE staff (id integer PRIMARY KEY, org varchar(9), land varchar(9));
			CREATE TABLE parts (id integer PRIMARY KEY, invoice varchar(64));
			CREATE TABLE jobs (id integer PRIMARY KEY, tenant_id varchar(9), version integer,
				clerk integer, part integer, land varchar(9), FOREIGN KEY (clerk) REFERENCES staff (id),
				FOREIGN KEY (part) REFERENCES parts (id), FOREIGN KEY (land) REFERENCES lands (id));
			CREATE VIEW our_staff AS SELECT s.id, org AS tenant_id, l.id AS land FROM staff s JOIN lands l ON l.id = s.land;
			CREATE VIEW our_parts AS SELECT p.id, i.tenant_id FROM parts p JOIN invoices i ON i.id = p.invoice;
			INSERT INTO staff VALUES (1, 'acme', 'CH'), (2, 'other', 'CH'); INSERT INTO parts VALUES (1, 'A'), (2, 'Z');
			INSERT INTO jobs (id, tenant_id, version) VALUES (1, 'acme', 1)`)
		w.add("app.staff", "our_staff", "id", "")
		w.add("app.parts", "our_parts", "id", "")
		for _, column := range list("clerk", "part", "land") {
			w.add("job."+column, "jobs", "id", column)
		}
		if w.server != nil {
			w.useNewUsers()
			w.applyPrintedGrants()
		}
		s := w.serve()
		for _, tool := range list("job.clerk", "job.part") {
			s.refuses(errNoReference, tool, object{"id": "1", "value": "2"})
			w.applies(w.approved(tool, "1", "1"), statusApplied)
		}
		w.applies(w.approved("job.land", "1", "FR"), statusApplied)

		w.sql("UPDATE jobs SET clerk = NULL")
		moved := w.approved("job.clerk", "1", "1")
		w.sql("UPDATE staff SET org = 'other'")
		if w.family() == "mysql" { // where a writer may not even see that there is a view
			blind := "b" + randomHex(5)
			w.sql("CREATE USER " + blind + " IDENTIFIED BY 'pw'")
			w.Cleanup(func() { w.db.Exec("DROP USER " + blind) })
			for _, name := range list("jobs", "staff", receiptsTableName) {
				w.sql("GRANT SELECT, INSERT, UPDATE ON " + name + " TO " + blind)
			}
			_, place, _ := strings.Cut(w.env["WRITE_URL"], "@")
			w.fails(errDenied, "WRITE_URL=mysql://"+blind+":pw@"+place, "apply", moved)
		}
		w.fails(errNoReference, "apply", moved)
	}, fileLedger, "postgres", "mysql", "mariadb")
}

func FuzzSelectReader(f *testing.F) {
	f.Add("WITH w (a) AS (SELECT 1) SELECT w.*, (t.b) COLLATE x AS 'c' FROM (w JOIN main.t USING (a)) UNION VALUES (1, 2)")
	f.Add("WITH , SELECT a. FROM ( . ) ) [")
	f.Fuzz(func(t *testing.T, sql string) {
		nodes, _ := nest(sqliteDialect.significantTokens(sql))
		selectReader{find: func(_, _ string) []tracedColumn { return []tracedColumn{{name: "b"}} }}.query(nodes)
	})
}
