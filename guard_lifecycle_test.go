package main

import (
	"net/url"
	"testing"
)

// addPins lets a plain foreign key refer to entry 1, and declares tools that delete an entry and a pin in each order.
func (b *bank) addPins(clause string) {
	b.sql(`CREATE TABLE pins (id integer PRIMARY KEY, tenant_id varchar(9), entry integer, version integer DEFAULT 0,
			FOREIGN KEY (entry) REFERENCES entries (id) ` + clause + `);
		INSERT INTO pins (id, tenant_id, entry) VALUES (1, 'acme', 1)`)
	const rest = `"operation": {"kind": "delete"}, "lookup": {"id_from_arg": "id"}}`
	const pin, entry = `{"name": "pin", "table": "pins", ` + rest, `{"name": "entry", "table": "entries", ` + rest
	b.tool("pin_first", `{"args": {"id": TEXT}, "steps": [`+pin+`, `+entry+`]}`)
	b.tool("pin_last", `{"args": {"id": TEXT}, "steps": [`+entry+`, `+pin+`]}`)
}

func TestADeleteThatAForeignKeyForbidsIsRefusedWhenProposed(t *testing.T) {
	onBanks(t, func(b *bank) {
		b.addPins("")
		b.refuses(errWouldCascade, "forget", `{"id": "1"}`)
		b.refuses(errWouldCascade, "pin_last", `{"id": "1"}`)
		b.does("pin_first", `{"id": "1"}`)

		id := b.ready("forget", `{"id": "2"}`)
		b.sql("INSERT INTO pins (id, entry) VALUES (2, 2)")
		b.stops(id, errWouldCascade)
		b.wantState(id, stateConflict)
	})
}

func TestADeferredForeignKeyIsJudgedAfterTheLastStep(t *testing.T) {
	onBanks(t, func(b *bank) {
		b.addPins("DEFERRABLE INITIALLY DEFERRED")
		b.refuses(errWouldCascade, "forget", `{"id": "1"}`)
		b.does("pin_last", `{"id": "1"}`)

		// Neither row security nor a missing grant may keep a delete from being proposed.
		b.sql("INSERT INTO pins (id, entry) VALUES (2, 2)")
		b.sql("ALTER TABLE pins ENABLE ROW LEVEL SECURITY")
		b.stops(b.ready("forget", `{"id": "2"}`), errWouldCascade)
		b.sql("ALTER TABLE pins DISABLE ROW LEVEL SECURITY; REVOKE ALL ON pins FROM " + readerName)
		b.stops(b.ready("forget", `{"id": "2"}`), errWouldCascade)
		b.does("forget", `{"id": "3"}`)
	}, "postgres")
}

func TestAnInsertIsRevertedOnlyOnce(t *testing.T) {
	onBanks(t, func(b *bank) {
		b.tool("open", `{"table": "wallets", "operation": {"kind": "insert"}, "args": {"id": TEXT},
			"patch": {"id": {"from_arg": "id"}, "balance": {"fixed": 0}}}`)
		first := b.does("open", `{"id": "n"}`)
		b.undo(first)
		second := b.does("open", `{"id": "n"}`)
		b.cannotUndo(first, errState)
		b.undo(second)
	}, fileLedger)
}

func TestALimitNamesTheMemberOfASetThatBreaksIt(t *testing.T) {
	onBanks(t, func(b *bank) {
		b.sql("UPDATE wallets SET balance = 5 WHERE id = 'b'")
		b.tool("charge", `{"table": "wallets", "operation": {SET}, "lookup": {"id_from_arg": "ids"},
			"args": {"ids": {"type": "string_array"}, "cents": NUMBER},
			"patch": {"balance": {"subtract_from_arg": "cents"}}, "numeric_bounds": {"balance": {"minimum": 0}}}`)
		contains(b, b.refuses(errPatchBelow, "charge", `{"ids": ["a", "b"], "cents": 6}`), "ids[1]: balance")
	}, fileLedger)
}

func TestAnUpdateIsCarriedToNoRowByAnyRoute(t *testing.T) {
	onEngines(t, func(w *workspace) {
		lenient := choose(w.engine == "mysql", "SET restrict_fk_on_non_standard_key = OFF;", "")
		w.sql(`CREATE TABLE codes (id integer PRIMARY KEY, tenant_id varchar(9), version integer, code varchar(9),
				name varchar(9), slug varchar(9) GENERATED ALWAYS AS (lower(name)) STORED UNIQUE);
			CREATE ` + w.pick("UNIQUE", "", "UNIQUE") + ` INDEX by_code ON codes (code);
			` + lenient + `
			CREATE TABLE uses (code varchar(9), slug varchar(9),
				FOREIGN KEY (code) REFERENCES codes (code) ON UPDATE CASCADE,
				FOREIGN KEY (slug) REFERENCES codes (slug) ON UPDATE SET NULL);
			CREATE VIEW shown AS SELECT id, tenant_id, version, code AS label FROM codes;
			INSERT INTO codes (id, tenant_id, version, code, name) VALUES (1, 'acme', 1, 'a', 'A'), (2, 'acme', 1, 'b', 'B');
			INSERT INTO uses VALUES ('a', 'a')`)
		w.add("app.code", "codes", "id", "code")
		w.add("app.name", "codes", "id", "name")
		tools := list("app.code", "app.name")
		if w.engine == "postgres" {
			w.add("app.label", "shown", "id", "label")
			tools = append(tools, "app.label")
		}
		s := w.serve()
		for i, tool := range tools {
			value := string(rune('p' + i))
			s.refuses(errWouldCascade, tool, object{"id": "1", "value": value})
			w.applies(w.approved(tool, "2", value), statusApplied)
			id := w.approved(tool, "2", value+"x")
			w.sql("INSERT INTO uses SELECT code, slug FROM codes WHERE id = 2")
			w.fails(errWouldCascade, "apply", id)
			w.sql("DELETE FROM uses WHERE code <> 'a'")
		}
	}, fileLedger, "postgres", "mysql", "mariadb")
}

func TestADeleteDoesNotCascadeToAnotherDatabase(t *testing.T) {
	onEngines(t, func(w *workspace) {
		other := w.schema + "_other"
		w.Cleanup(func() { w.db.Exec("DROP DATABASE " + other) })
		w.sql("CREATE DATABASE " + other + "; CREATE TABLE " + other + `.notes (invoice varchar(64),
				FOREIGN KEY (invoice) REFERENCES ` + w.schema + `.invoices (id) ON DELETE CASCADE);
			INSERT INTO ` + other + ".notes VALUES ('A')")
		w.config["capabilities"] = []object{}
		drop := w.add("app.drop", "invoices", "id", "")
		drop["kind"], drop["operation"] = "proposal", object{"kind": "delete"}
		drop["conflict_guard"] = object{"column": "updated_at"}
		if w.engine == "mysql" {
			w.serve().refuses(errDenied, "app.drop", object{"id": "A"})
		} else if fullBuild {
			contains(w, w.run("doctor").out, "REFERENCES ON *.*")
		}
		w.useNewUsers()
		w.applyPrintedGrants()
		if fullBuild {
			lacks(w, w.run("doctor").out, "REFERENCES ON *.*")
		}
		w.serve().refuses(errWouldCascade, "app.drop", object{"id": "A"})
		w.applies(w.approvedCall("app.drop", object{"id": "B"}), statusApplied)
	}, "mysql", "mariadb")
}

func TestTheNarrowestGrantsHideNoKeyThatFollowsAnUpdate(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE TABLE goods (id integer PRIMARY KEY, tenant_id varchar(9), sku varchar(9) UNIQUE, version integer);
			CREATE TABLE stock (sku varchar(9), FOREIGN KEY (sku) REFERENCES goods (sku) ON UPDATE CASCADE);
			INSERT INTO goods VALUES (1, 'acme', 'old', 1); INSERT INTO stock VALUES ('old')`)
		w.config["capabilities"] = []object{}
		w.add("app.rename", "goods", "id sku", "sku")
		w.useNewUsers()
		refused := func() {
			equal(w, "refused", w.serve().try("app.rename", object{"id": "1", "value": "new"}).get("ok").text, "false")
		}
		reader := valueOf(url.Parse(w.env["READ_URL"])).User.Username()
		w.sql("GRANT SELECT ON goods TO " + reader)
		refused()
		w.applyPrintedGrants()
		refused()
		w.sql("GRANT SELECT ON stock TO " + reader)
		w.serve().refuses(errWouldCascade, "app.rename", object{"id": "1", "value": "new"})
	}, "mysql", "mariadb")
}
