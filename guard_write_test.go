package main

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestCompositeKeys(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE TABLE items (tenant_id varchar(9), id varchar(9), line integer, n integer, version integer, PRIMARY KEY (id, tenant_id, line));
			INSERT INTO items VALUES ('acme', 'A', 1, 1, 0), ('acme', 'A', 2, 2, 0), ('other', 'A', 2, 3, 0), ('acme', 'B', 2, 4, 0)`)
		c := w.add("app.item", "items", "id line n", "n")
		c["target"].(object)["primary_key"], c["lookup"] = []string{"id", "tenant_id", "line"}, object{"id_from_arg": []string{"id", "line"}}
		c["args"].(object)["line"] = object{"type": "number"}
		id := w.approve(w.serve().call("app.item", object{"id": "A", "line": 2, "value": 9}).get("proposal_id").text)
		w.ok("proposals", "writeback-job", id, "--output", "job.json")
		w.ok("validate", "--job", "job.json")
		w.ok("apply", "--job", "job.json")
		w.wantRows("SELECT n FROM items ORDER BY n", "1; 3; 4; 9")
	})
}

func TestTableWithNoTenantColumn(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.fee["target"] = object{"schema": w.schema, "table": "invoices", "primary_key": "id", "single_tenant_dev": true}
		w.applies(w.approved("app.fee", "Z", 0), statusApplied)
		w.wantFees("55; 42; 0")
	})
}

func TestPromise5VersionAlwaysAdvances(t *testing.T) {
	onEngines(t, func(w *workspace) {
		seconds := w.pick("timestamp(0)", "datetime", "DATETIME")
		cases := [][3]string{ // type, old value, new value ("" for any later time)
			{"integer", "7", "8"}, {"bigint", "9007199254740993", "9007199254740994"}, {"integer", "NULL", "1"},
			{"decimal(9,0)", "9", "10"}, {"varchar(9)", "'9'", "10"},
			{seconds, "'2099-12-31 23:59:59'", "2100-01-01T00:00:00"}, {seconds, "'2020-01-01 00:00:00'", ""}, {seconds, "NULL", ""},
			{"varchar(40)", "'2099-01-01T10:00:00.999+02:00'", "2099-01-01T10:00:01.000+02:00"},
		}
		for i, c := range cases {
			table := fmt.Sprint("versioned", i)
			w.sql(fmt.Sprintf("CREATE TABLE %s (id integer, tenant_id varchar(9), n integer, version %s); INSERT INTO %[1]s VALUES (1, 'acme', 0, %[3]s)", table, c[0], c[1]))
			w.add("app."+table, table, "n", "n")
			started := formatTimestamp(time.Now().Truncate(time.Second), false)
			got := w.ok("apply", w.approved("app."+table, 1, 5), "--json").json().get("new_version").text
			if got != c[2] && (c[2] != "" || got < started) {
				w.Errorf("%v became %s", c, got)
			}
		}
	})
}

func TestDatabaseThatKeepsTheVersionIsLeftToIt(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addCounters(1)
		w.sql("CREATE TABLE audit (n integer)")
		w.sql(w.pick(`CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS
				'BEGIN NEW.version = NEW.version + 10; INSERT INTO audit VALUES (NEW.n); RETURN NEW; END';
			CREATE TRIGGER bump BEFORE UPDATE ON counters FOR EACH ROW EXECUTE FUNCTION bump()`,
			"CREATE TRIGGER bump BEFORE UPDATE ON counters FOR EACH ROW BEGIN SET NEW.version = NEW.version + 10; INSERT INTO audit VALUES (NEW.n); END",
			"CREATE TRIGGER bump AFTER UPDATE ON counters BEGIN UPDATE counters SET version = version + 10; INSERT INTO audit VALUES (NEW.n); END"))
		w.applies(w.approved("app.count", 0, 5), statusApplied)
		w.wantRows("SELECT version FROM counters", "10")
		w.wantRows("SELECT n FROM audit", "5")
	})
}

func TestVersionWithNoOrderNeedsTheApplication(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.fee["conflict_guard"] = object{"column": "status"}
		id := w.approved("app.fee", "A", 0)
		w.fails(errVersionStuck, "apply", id)
		w.wantFees("55; 42; 99")
		w.fee["conflict_guard"] = object{"column": "status", "advance": false}
		w.applies(id, statusApplied)
		w.wantRows("SELECT fee, status FROM invoices WHERE id = 'A'", "0 open")
	})
}

func TestLeastPrivilegeWriter(t *testing.T) {
	onEngines(t, func(w *workspace) {
		grant := func(statement string) { w.sql(strings.Replace(statement, "WRITER", writerName, -1)) }
		grant(w.pick("REVOKE CREATE ON SCHEMA public FROM WRITER, PUBLIC; REVOKE ALL ON invoices FROM WRITER", "REVOKE ALL ON "+w.schema+".* FROM WRITER", ""))
		grant("GRANT SELECT, UPDATE (fee) ON invoices TO WRITER")
		id := w.approved("app.fee", "A", 0)
		_, ddl, _ := strings.Cut(w.fails(errNoReceipts, "apply", id).err, "apply again: ")
		w.sql(ddl)
		grant("GRANT SELECT ON " + receiptsTableName + " TO WRITER")
		contains(w, w.fails(errDenied, "apply", id).err, "INSERT on")
		grant("GRANT INSERT ON " + receiptsTableName + " TO WRITER")
		contains(w, w.fails(errDenied, "apply", id).err, "version column updated_at")
		grant("GRANT UPDATE (updated_at) ON invoices TO WRITER")
		w.applies(id, statusApplied)
	}, serverEngines...)
}

func TestTableThatCannotRollBackIsRefused(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.pick("CREATE MATERIALIZED VIEW loose AS SELECT * FROM invoices", "CREATE TABLE loose ENGINE=MyISAM AS SELECT * FROM invoices",
			"CREATE VIRTUAL TABLE loose USING fts4(id, tenant_id, fee, updated_at); INSERT INTO loose SELECT id, tenant_id, fee, updated_at FROM invoices"))
		w.add("app.loose", "loose", "fee", "fee")["conflict_guard"] = object{"column": "updated_at"}
		w.fails(errNoRollback, "apply", w.approved("app.loose", "A", 0))
		w.wantRows("SELECT fee FROM loose WHERE id = 'A'", "55")
		if w.family() == "mysql" {
			w.sql("CREATE TABLE " + receiptsTableName + " " + strings.Replace(writeDialects[engineMySQL].receiptColumns, "InnoDB", "MyISAM", 1))
			w.fails(errNoRollback, "apply", w.approved("app.fee", "A", 0))
		}
	})
}

func TestKeyThatStoppedBeingUniqueWritesNothing(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("CREATE TABLE heap (id integer, tenant_id varchar(9), n integer, version integer); INSERT INTO heap VALUES (1, 'acme', 1, 0)")
		w.add("app.heap", "heap", "n", "n")
		id := w.approved("app.heap", 1, 5)
		w.sql("INSERT INTO heap VALUES (1, 'acme', 1, 0)")
		w.fails(errManyRows, "apply", id)
		w.wantRows("SELECT n FROM heap", "1; 1")
	})
}

func TestSQLiteReplaceClauseDeletesNoOtherRow(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("CREATE TABLE seats (id integer, tenant_id text, n integer UNIQUE ON CONFLICT REPLACE, version integer); INSERT INTO seats VALUES (1, 'acme', 1, 0), (2, 'other', 2, 0)")
		w.add("app.seat", "seats", "n", "n")
		w.fails(errRefusedValue, "apply", w.approved("app.seat", 1, 2))
		w.wantRows("SELECT n FROM seats ORDER BY id", "1; 2")
	}, "sqlite")
}

func TestLockedRowKeepsTheApproval(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.applies(w.approved("app.fee", "B", 0), statusApplied)
		id := w.approved("app.fee", "A", 0)
		w.setTimeout(1000)
		rival, _ := w.db.Begin()
		rival.Exec("UPDATE invoices SET memo = 'held' WHERE id = 'A'")
		w.fails(errTimeout, "apply", id)
		rival.Rollback()
		w.setTimeout(20000)
		w.applies(id, statusApplied)
	})
}

func TestJobThatNoLedgerKnows(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.add("app.weak", "invoices", "id note", "fee")["conflict_guard"] = object{"weak_guard_ack": true}
		w.ok("proposals", "writeback-job", w.approved("app.weak", "B", 1), "--output", "hashed.json")
		elsewhere := []string{"apply", "--store", "none.db", "--json", "--job"}
		w.fails(errJobUnknown, append(elsewhere, "hashed.json")...)
		w.sql("UPDATE invoices SET note = 'changed' WHERE id = 'B'")
		w.fails(errVersionConflict, append(elsewhere, "hashed.json", "--trust-job")...)
		w.sql("UPDATE invoices SET note = NULL")
		w.ok(append(elsewhere, "hashed.json", "--trust-job")...)

		legacy := func(column string, value int) {
			w.save("legacy.json", string(marshal(object{
				"protocol_version": "1.0", "job_id": "j1", "proposal_id": "wrp://external/1", "approval_id": "a1", "source_id": "app", "engine": w.family(),
				"target":          object{"schema": w.schema, "table": "invoices", "primary_key": object{"column": "id", "value": "A"}, "tenant_guard": object{"column": "tenant_id", "value": "acme"}},
				"allowed_columns": []string{column}, "patch": object{column: value}, "idempotency_key": "k1", "lease_expires_at": "2026-06-20T12:01:00Z",
				"conflict_guard": object{"kind": "version_column", "column": "updated_at", "expected_value": "2026-06-20 14:31:08.920997"},
			})))
		}
		trusted := append(elsewhere, "legacy.json", "--trust-job", "--result", "result.json")
		legacy("memo", 2)
		w.fails(errConfigChanged, trusted...)
		legacy("fee", 2)
		equal(w, "first", w.ok(trusted...).json().get("status").text, statusApplied)
		equal(w, "second", w.ok(trusted...).json().get("status").text, statusAlreadyApplied)
		w.ok("validate", "result.json")
		contains(w, w.load("result.json"), `"affected_rows": 0`)
		legacy("fee", 3)
		w.fails(errKeyReused, trusted...)
		w.wantFees("2; 1; 99")
	})
}

func TestPromise6ReceiptsNeedAUniqueKey(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("CREATE TABLE " + receiptsTableName + ` (idempotency_key varchar(99), job_id varchar(99), proposal_id text, status text,
			result_hash text, created_at varchar(99), completed_at text, UNIQUE (idempotency_key, created_at))`)
		contains(w, w.fails(errNoReceipts, "apply", w.approved("app.fee", "A", 0)).err, "no unique key")
	})
}

func TestPromise7RowSecurityIsNotAConflict(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("ALTER TABLE invoices ENABLE ROW LEVEL SECURITY; CREATE POLICY reading ON invoices FOR SELECT USING (true)")
		id := w.approved("app.fee", "A", 0)
		contains(w, w.fails(errDenied, "apply", id).err, "row security")
		w.sql("CREATE POLICY writing ON invoices FOR UPDATE USING (true)")
		w.applies(id, statusApplied)
	}, "postgres")
}

// A trigger may rely on its own conflict clause and on deferred keys, and a dry run must foresee a key that stays broken.
func TestTriggersAndDeferredKeysWorkAsForTheApplication(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE TABLE parents (id integer PRIMARY KEY); INSERT INTO parents VALUES (1);
			CREATE TABLE children (id integer, tenant_id text, n integer REFERENCES parents DEFERRABLE INITIALLY DEFERRED, version integer);
			INSERT INTO children VALUES (1, 'acme', 1, 0)`)
		w.add("app.child", "children", "n", "n")
		id := w.approved("app.child", 1, 2)
		w.fails(errRefusedValue, "apply", id, "--dry-run")
		w.fails(errRefusedValue, "apply", id)
		w.wantState(id, stateFailed)
		w.sql(w.pick(`CREATE FUNCTION adopt() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS
				'BEGIN INSERT INTO children VALUES (2, NULL, NEW.n, 0); INSERT INTO parents VALUES (NEW.n); RETURN NEW; END';
			CREATE TRIGGER adopt AFTER UPDATE ON children FOR EACH ROW EXECUTE FUNCTION adopt()`, "",
			"CREATE TRIGGER adopt AFTER UPDATE ON children BEGIN INSERT OR IGNORE INTO parents VALUES (1), (NEW.n); END"))
		w.applies(w.approved("app.child", 1, 2), statusApplied)
	}, "postgres", "sqlite")
}

func TestTimestampKeysWithinOneMillisecondAreToldApart(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("CREATE TABLE ticks (id " + w.pick("timestamp", "datetime(6)", "DATETIME") + ` PRIMARY KEY, tenant_id varchar(9), n integer, version integer); INSERT INTO ticks VALUES
			('2027-01-01 00:00:00.0001', 'acme', 1, 0), ('2027-01-01 00:00:00.0002', 'acme', 2, 0), ('2027-01-01 00:00:00.0003', 'acme', 3, 0)`)
		w.add("app.tick", "ticks", "n", "n")
		w.applies(w.approved("app.tick", "2027-01-01T00:00:00.0003", 9), statusApplied)
		w.wantRows("SELECT n FROM ticks ORDER BY id", "1; 2; 9")
	})
}
