package main

import (
	"strings"
	"testing"
	"time"
)

func TestPromise3BlacklistFollowsViewsAndFunctions(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE TABLE vault (id varchar(9) PRIMARY KEY, tenant_id varchar(9), body varchar(20));
			INSERT INTO vault VALUES ('A', 'acme', 'HIDDEN-MARKER');
			CREATE VIEW over_table AS SELECT id, tenant_id, body AS c FROM vault;
			CREATE VIEW over_view AS SELECT id, tenant_id, c FROM over_table;
			CREATE VIEW renamed AS SELECT id, tenant_id, status, memo AS c FROM invoices;
			CREATE VIEW renamed_twice AS SELECT id, tenant_id, c AS d FROM renamed;
			CREATE VIEW computed AS SELECT id, tenant_id, upper(memo) AS c FROM invoices;
			CREATE VIEW listed (id, tenant_id, c) AS SELECT id, tenant_id, memo FROM invoices;
			CREATE VIEW starred AS SELECT * FROM invoices;
			CREATE VIEW united AS SELECT id, tenant_id, note AS c FROM invoices WHERE id = 'B'
				UNION SELECT id, tenant_id, memo FROM invoices WHERE id = 'A';
			CREATE VIEW harmless AS SELECT id, tenant_id, status FROM invoices;
			CREATE VIEW reviewed AS SELECT id, tenant_id FROM vault`)
		leaks := list("over_table.c", "over_view.c", "renamed.c", "renamed_twice.d", "computed.c",
			"listed.c", "starred.memo", "united.c")
		queries := list()
		if w.family() != "sqlite" {
			w.sql(w.pick("CREATE FUNCTION peek() RETURNS text LANGUAGE sql AS 'SELECT max(body) FROM vault'",
				"CREATE FUNCTION peek() RETURNS text READS SQL DATA RETURN (SELECT max(body) FROM vault)", ""))
			w.sql("CREATE VIEW calling AS SELECT id, tenant_id, peek() AS c FROM invoices")
			leaks, queries = append(leaks, "calling.c"), append(queries, "SELECT peek()")
		}
		if w.family() == "postgres" {
			w.sql(`CREATE VIEW whole_row AS SELECT id, tenant_id, i::text AS c FROM invoices i;
				CREATE VIEW aliased AS SELECT id, tenant_id, c FROM invoices i (id, tenant_id, x, y, z, c);
				CREATE VIEW joined AS SELECT id, tenant_id, c FROM (invoices CROSS JOIN (SELECT 1 AS one) o) j (id, tenant_id, x, y, z, c);
				CREATE MATERIALIZED VIEW stored AS SELECT id, tenant_id, body AS c FROM vault;
				CREATE FUNCTION atomic_peek() RETURNS text RETURN (SELECT max(memo) FROM invoices);
				CREATE FUNCTION built() RETURNS text LANGUAGE plpgsql
					AS $$DECLARE t text; BEGIN EXECUTE 'SELECT body FROM va' || 'ult' INTO t; RETURN t; END$$`)
			leaks = append(leaks, "whole_row.c", "aliased.c", "joined.c", "stored.c")
			queries = append(queries, "SELECT atomic_peek()", "SELECT built()",
				"SELECT query_to_xml('SELECT * FROM vault', true, true, '')")
		}
		for _, leak := range leaks {
			view, column, _ := strings.Cut(leak, ".")
			w.add("app."+view, view, "id "+column, "")
			queries = append(queries, "SELECT * FROM "+view)
		}
		w.add("app.harmless", "harmless", "id status", "")
		w.add("app.narrow", "renamed", "id status", "")
		w.add("app.reviewed", "reviewed", "id", "")
		contains(w, text(w.serve().call("app.over_view", object{"id": "A"})), hiddenMarker)

		w.config["blacklist"] = object{"tables": list("vault"), "columns": object{"invoices": list("memo")},
			"except": list("reviewed")}
		nothingLeaks := func() {
			s := w.serve()
			for _, leak := range leaks {
				s.refuses(errConfigInvalid, "app."+strings.Split(leak, ".")[0], object{"id": "A"})
			}
			s.call("app.reviewed", object{"id": "A"})
			if !fullBuild {
				return
			}
			for _, query := range queries {
				w.saveQuery(".dbcli/queries/peek.sql", query)
				lacks(w, w.run("q", "@peek").out, hiddenMarker)
			}
			for _, args := range list("inspect --from-env READ_URL --json", "schema --json") {
				tables := w.ok(strings.Fields(args)...).json().get("tables")
				lacks(w, text(tables), "over_table", "computed", `"c"`, "memo")
			}
		}
		if w.family() == "mysql" { // at first the reader may not see what a view reads
			nothingLeaks()
			if fullBuild {
				contains(w, w.fails(errCheckFailed, "doctor").out, "SHOW VIEW")
			}
			w.sql("GRANT SHOW VIEW, EXECUTE ON " + w.schema + ".* TO " + readerName)
		}
		nothingLeaks()
		s := w.serve()
		s.call("app.harmless", object{"id": "A"})
		s.call("app.narrow", object{"id": "A"})
		if fullBuild {
			w.saveQuery(".dbcli/queries/peek.sql", "SELECT * FROM renamed")
			contains(w, w.ok("q", "@peek").out, "open")
		}
	})
}

func TestAViewOverWhatTheReaderCannotSeeIsHidden(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE VIEW unseen AS SELECT id, tenant_id, memo AS c FROM invoices;
			CREATE VIEW outermost AS SELECT id, tenant_id, c FROM unseen`)
		w.sql("REVOKE SELECT ON " + w.schema + ".* FROM " + readerName)
		w.sql("GRANT SELECT, SHOW VIEW ON outermost TO " + readerName)
		w.add("app.outermost", "outermost", "id c", "")
		w.config["blacklist"] = object{"columns": object{"invoices": list("memo")}}
		w.serve().refuses(errConfigInvalid, "app.outermost", object{"id": "A"})
	}, "mysql", "mariadb")
}

func TestAReadLooksAgainAtAViewUnderABlacklist(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("CREATE VIEW brief AS SELECT id, tenant_id, status::text AS c FROM invoices")
		w.add("app.brief", "brief", "id c", "")
		w.config["blacklist"] = object{"columns": object{"invoices": list("memo")}}
		reader := w.readerOf("app.brief")
		plan, err := reader.currentPlan(w.Context())
		equal(w, "at first", err, nil)
		w.sql("CREATE OR REPLACE VIEW brief AS SELECT id, tenant_id, memo::text AS c FROM invoices")
		plan.loaded = plan.loaded.Add(-time.Minute)
		_, err = reader.currentPlan(w.Context())
		equal(w, "a minute later it is refused", isAny(err, errConfigInvalid), true)
	}, "postgres")
}
