package main

import "testing"

func TestADifferenceKeepsWhatAnEarlierStepsTriggerDid(t *testing.T) {
	const fee = "UPDATE wallets SET balance = balance - 7 WHERE id = 'a'"
	onBanks(t, func(b *bank) {
		b.tool("pay", `{"args": {"id": TEXT, "cents": NUMBER}, "steps": [
			{"name": "entry", "table": "entries", "operation": {"kind": "insert"},
				"patch": {"wallet_id": {"from_arg": "id"}, "cents": {"from_arg": "cents"}}},
			{"name": "wallet", "table": "wallets", "lookup": {"id_from_arg": "id"},
				"patch": {"balance": {"add_from_arg": "cents"}}}]}`)
		b.meddle("INSERT ON entries", fee, fee, fee)
		b.does("pay", `{"id": "a", "cents": 30}`)
		equal(b, "the balance", b.rows("SELECT balance FROM wallets WHERE id = 'a'"), "123")
	})
}

func TestAFixedValueBesideADifferenceMeetsWhatTheAgentRead(t *testing.T) {
	onBanks(t, func(b *bank) {
		b.tool("top_up", `{"table": "wallets", "args": {"id": TEXT, "cents": NUMBER}, "lookup": {"id_from_arg": "id"},
			"patch": {"balance": {"add_from_arg": "cents"}, "status": {"fixed": "active"}}}`)
		look := b.tool("look", `{"table": "wallets", "args": {"id": TEXT}, "lookup": {"id_from_arg": "id"},
			"visible_columns": ["balance", "status"]}`)
		look["kind"] = "read"
		delete(look, "conflict_guard")
		b.agent().call("bank.look", object{"id": "a"})
		b.sql("UPDATE wallets SET balance = 5")
		b.ask("top_up", `{"id": "a", "cents": 1}`)
		b.sql("UPDATE wallets SET status = 'frozen'")
		contains(b, b.refuses(errRowChanged, "top_up", `{"id": "a", "cents": 2}`), "frozen")
	}, "sqlite")
}

func TestNoChangeMakesNewReceiptsWhileADifferenceIsInDoubt(t *testing.T) {
	onBanks(t, func(b *bank) {
		move := b.ready("move", transfer("a", "b", 30))
		b.diedAfterCommit(move)
		b.sql("DROP TABLE " + receiptsTableName)
		other := b.ready("label", `{"id": "a", "label": "new"}`)
		contains(b, b.stops(other, errNoReceipts).fault.Error(), move)
		b.stops(move, errOutcomeUnknown)

		b.ok("proposals", "resolve", move, "--outcome", "applied", "--reason", "the balances show it", "--actor", "dana", "--yes")
		b.ends(b.ready("label", `{"id": "a", "label": "newer"}`), statusApplied)
		equal(b, "the balance", b.rows("SELECT balance FROM wallets WHERE id = 'a'"), "70")
	}, "sqlite", "postgres")
}

func TestAValueMustBeASpellingOfTheRequestedOne(t *testing.T) {
	onBanks(t, func(b *bank) {
		forged := b.forgeProposal(b.ask("close", `{"ids": ["a", "b"]}`), func(c *changeSet) {
			op := &c.Operations[1]
			op.Requested = cells{"status": op.Patch["status"]}
			op.Patch["status"] = stringScalar("admin")
		})
		b.stops(b.sign(forged), errConfigChanged)
	})
}

func TestARevertDeletesOnlyWhatItsOriginalInserted(t *testing.T) {
	onBanks(t, func(b *bank) {
		revert, err := b.tryRevert(b.does("note", `{"wallet": "a", "cents": 5}`))
		equal(b, "reverting", err, nil)
		revert.Change.Operations[0].Before["cents"] = numberScalar("1")
		err = checkRevert(b.today(), b.ledger.proposal, b.today().capability("bank.note"), &revert.Change)
		equal(b, "is refused", isAny(err, errTampered), true)
	}, "sqlite")
}

func TestOnlyAnOperationThatAltersItsRowStopsARepeat(t *testing.T) {
	one, two := cells{"n": numberScalar("1")}, cells{"n": numberScalar("2")}
	insert := operation{Kind: opInsert, Patch: one}
	for name, c := range map[string]struct {
		beside operation
		twice  bool
	}{
		"an update":         {operation{Kind: opUpdate, Before: one, Patch: two}, false},
		"a delete":          {operation{Kind: opDelete, Before: one}, false},
		"the same value":    {operation{Kind: opUpdate, Before: one, Patch: one}, true},
		"a free difference": {operation{Kind: opUpdate, Before: one, Add: one, AnyVersion: true}, true},
	} {
		equal(t, "an insert beside "+name, (&change{Operations: []operation{insert, c.beside}}).couldBeMadeTwice(), c.twice)
	}
}

func TestAHiddenValueStaysHiddenWhenItsBindingChanges(t *testing.T) {
	onBanks(t, func(b *bank) {
		note := b.tools["note"]
		note["visible_columns"] = list("cents")
		id := b.ask("note", `{"wallet": "a", "cents": 5}`)
		token := b.record(id).Change.Operations[0].Patch["token"].text
		note["args"].(object)["token"] = object{"type": "string"}
		for _, binding := range []object{{"from_arg": "token"}, {"fixed": "x"}} {
			note["patch"].(object)["token"] = binding
			shown := text(b.agent().resource(proposalURI + id))
			contains(b, shown, `"wallet_id":{"proposed":"a"}`)
			lacks(b, shown, token)
		}
	}, "sqlite")
}

func TestPromise4UpdateTakesNoRowAlong(t *testing.T) {
	onBanks(t, func(b *bank) {
		b.create(`UPDATE wallets SET label = id; CREATE UNIQUE INDEX by_label ON wallets (label);
			CREATE TABLE cards (id integer PRIMARY KEY, label varchar(20),
				FOREIGN KEY (label) REFERENCES wallets (label) ON UPDATE CASCADE);
			INSERT INTO cards VALUES (1, 'a')`)
		b.refuses(errWouldCascade, "label", `{"id": "a", "label": "new"}`)
		b.does("label", `{"id": "a", "label": "a"}`)
		b.does("label", `{"id": "b", "label": "free"}`)

		approved := b.ready("label", `{"id": "b", "label": "taken"}`)
		b.sql("INSERT INTO cards VALUES (2, 'free')")
		b.stops(approved, errWouldCascade)
		equal(b, "cards that were left alone", b.rows("SELECT count(*) FROM cards WHERE label IN ('a', 'free')"), "2")
	})
}
