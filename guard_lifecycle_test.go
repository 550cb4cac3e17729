package main

import "testing"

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
