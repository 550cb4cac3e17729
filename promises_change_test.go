package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// These hold inserts, deletes, sets, steps and differences to the promises. The bank is in review_change_test.go.

func TestPromise1NoKindOfChangeTakesAuthority(t *testing.T) {
	onBanks(t, func(b *bank) {
		b.env[b.writeURL], b.env["WRITE_URL"] = "", "" // the server needs none
		before := b.books()
		for _, kind := range everyKind {
			b.stops(b.ask(kind.tool, kind.arguments), errNotApproved)
			withTenant := strings.Replace(kind.arguments, "{", `{"tenant_id": "other", `, 1)
			equal(b, withTenant, b.agent().try("bank."+kind.tool, toolFields(b, withTenant)).member("code") != nil, true)
		}
		inItem := strings.Replace(transfer("a", "b", 1), `"word"`, `"entry_id": 4, "word"`, 1)
		contains(b, text(b.agent().try("bank.move", toolFields(b, inItem))), `"code"`)
		contains(b, text(b.agent().try("bank.label", object{"id": "a", "clear": list("memo")})), `"code"`)
		equal(b, "the books", b.books(), before)
	})
}

func TestPromise2EveryRowOfAChangeIsInScope(t *testing.T) {
	onBanks(t, func(b *bank) {
		b.tool("notes", notesTool)
		for _, c := range []struct {
			want                    *fault
			tool, arguments, others string
		}{
			{errNoReference, "note", `{"wallet": "?", "cents": 1}`, "z"},
			{errNoReference, "notes", `{"items": [{"wallet": "a", "cents": 1}, {"wallet": "?", "cents": 1}]}`, "z"},
			{errRowNotFound, "forget", `{"id": "?"}`, "4"},
			{errRowNotFound, "purge", `{"ids": ["1", "?"]}`, "4"},
			{errRowNotFound, "close", `{"ids": ["a", "?"]}`, "z"},
			{errRowNotFound, "move", transfer("a", "?", 1), "z"},
		} {
			message := func(key string) string {
				return mustParse(b, b.refuses(c.want, c.tool, strings.Replace(c.arguments, "?", key, 1))).get("message").text
			}
			equal(b, "another tenant's row and a missing one", message(c.others), message("99"))
		}
		b.refuses(errRowNotFound, "close", `{"ids": ["a", "B"]}`)
		b.refuses(errRowNotFound, "close", `{"ids": ["a", "b "]}`)
		b.refuses(errRowRepeated, "close", `{"ids": ["a", "b", "a"]}`)
		b.refuses(errRowRepeated, "move", transfer("a", "a", 1))

		// And again at apply, for rows that have gone to another tenant since.
		for want, ids := range map[*fault][]string{
			errNoReference: {
				b.ready("note", `{"wallet": "b", "cents": 1}`),
				b.ready("notes", `{"items": [{"wallet": "a", "cents": 1}, {"wallet": "b", "cents": 1}]}`),
			},
			errRowNotFound: {
				b.ready("close", `{"ids": ["a", "b"]}`), b.ready("move", transfer("a", "b", 1)),
				b.ready("purge", `{"ids": ["1", "2"]}`),
			},
		} {
			b.sql("UPDATE wallets SET tenant_id = 'ACME' WHERE id = 'b'; UPDATE entries SET tenant_id = 'other' WHERE id = 2")
			for _, id := range ids {
				b.stops(id, want)
			}
		}
	})
}

func TestPromise2SetsMatchEachKindOfKey(t *testing.T) {
	const uuid = "0b8f5c1e-7d3a-4e5f-9a6b-1c2d3e4f5a6"
	cases := []struct{ name, postgres, mysql, sqlite, stored, asked, respelt string }{
		{"numbers", "bigint", "bigint", "integer", "1,2,3", "2,1", "1,01"},
		{"uuids", "uuid", "char(36)", "text", uuid + "1," + uuid + "2," + uuid + "3", uuid + "2," + uuid + "1",
			uuid + "1," + strings.ToUpper(uuid) + "1"},
		{"padded", "char(5)", "char(5)", "char(5)", "a,b,c", "b,a", "a,a "},
		{"folded", "text COLLATE folded", "varchar(5)", "text COLLATE NOCASE", "a,B,c", "B,a", "a,A"},
		{"decimals", "numeric(6,2)", "decimal(6,2)", "decimal(6,2)", "1.5,2,3", "2,1.50", "1.5,1.50"},
		{"dates", "date", "date", "date", "2026-01-01,2026-01-02,2026-01-03", "2026-01-02,2026-01-01",
			"2026-01-01,2026-01-01"},
	}
	onBanks(t, func(b *bank) {
		b.sql(b.pick("CREATE COLLATION folded (provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
			"SELECT 1", "SELECT 1"))
		const row = "tenant_id varchar(9), n integer DEFAULT 0, version integer DEFAULT 0"
		const items = `"args": {"items": {"type": "object_array", "fields": {"id": TEXT, "part": TEXT, "n": NUMBER}}}`
		for _, c := range cases {
			// The key is one column in the first table, and two in the second.
			for table, key := range map[string]string{c.name: `"id"`, c.name + "_parts": `["id", "part"]`} {
				b.sql(fmt.Sprintf("CREATE TABLE %s (id %s, part varchar(5) DEFAULT 'p', %s, PRIMARY KEY (%s));"+
					"INSERT INTO %[1]s (tenant_id, id) VALUES ('acme', '%[5]s')", table, b.pick(c.postgres, c.mysql, c.sqlite),
					row, strings.NewReplacer(`"`, "", "[", "", "]", "").Replace(key),
					strings.ReplaceAll(c.stored, ",", "'), ('acme', '")))
				fields := items
				if table == c.name {
					fields = strings.Replace(items, `"part": TEXT, `, "", 1)
				}
				common := fmt.Sprintf(`"table": %q, "key": %s, "lookup": {"id_from_item": %[2]s}`, table, key)
				b.tool(table, `{`+common+`, `+fields+`, "operation": {"kind": "update", ITEMS}, "patch": {"n": {"from_item": "n"}}}`)
				fields = strings.Replace(fields, `, "n": NUMBER`, "", 1)
				b.tool("drop_"+table, `{`+common+`, `+fields+`, "operation": {"kind": "delete", ITEMS}}`)
			}
			b.sql("UPDATE " + c.name + "_parts SET part = 'q' WHERE id = '" + strings.Split(c.asked, ",")[0] + "'")
		}
		for _, c := range cases {
			for _, table := range list(c.name, c.name+"_parts") {
				call := func(keys, parts string, sets bool) string {
					return itemsOf(2, func(i int) object {
						item := object{"id": strings.Split(keys, ",")[i]}
						if table != c.name {
							item["part"] = parts[i : i+1]
						}
						if sets {
							item["n"] = 2 - i
						}
						return item
					})
				}
				twice := b.agent().try("bank."+table, toolFields(b, call(c.respelt, "pp", true))).get("code").text
				contains(b, errRowRepeated.code+" "+errRowNotFound.code+" ", twice+" ")
				equal(b, table+" took one row twice", twice == "", false)
				b.does(table, call(c.asked, "qp", true))
				b.wantRows("SELECT n, version FROM "+table+" ORDER BY id", "1 1; 2 1; 0 0")
				b.does("drop_"+table, call(c.asked, "qp", false))
				b.wantRows("SELECT n FROM "+table, "0")
			}
		}
	})
}

func TestPromise2SetLeavesOtherSpellingsAlone(t *testing.T) {
	onBanks(t, func(b *bank) {
		b.sql("CREATE TABLE words (id varchar(9)" + b.pick("", "", " COLLATE NOCASE") + `,
				tenant_id varchar(9), n integer, version integer);
			INSERT INTO words VALUES ('a', 'acme', 0, 0), ('A', 'acme', 1, 0), ('b', 'acme', 0, 0)`)
		b.tool("mark", `{"table": "words", "operation": {"kind": "update", SET}, IDS, "patch": {"n": {"fixed": 2}}}`)
		b.does("mark", `{"ids": ["a", "b"]}`)
		b.wantRows("SELECT n, version FROM words ORDER BY n", "1 0; 2 1; 2 1")
	})
}

func TestPromise3HiddenColumnsStayOutOfEveryKind(t *testing.T) {
	onBanks(t, func(b *bank) {
		b.sql("UPDATE wallets SET label = memo")
		b.tools["label"]["visible_columns"] = list("id") // it replaces a hidden value
		for _, kind := range everyKind {
			made := b.agent().call("bank."+kind.tool, toolFields(b, kind.arguments))
			id := made.get("proposal_id").text
			b.ends(b.sign(id), statusApplied)
			b.agent().call("proposal_status", object{"proposal_id": id})
			for _, member := range made.items {
				if strings.HasSuffix(member.name, "_resource") {
					b.agent().resource(member.text)
				}
			}
		}
		b.refuses(errPatchBelow, "move", transfer("a", "b", 9000000))
		b.agent().close()
		lacks(b, b.running.transcript.String()+b.running.stderr.String(), hiddenMarker)
	})
}

// meddle makes a trigger. The bodies are for PostgreSQL, MySQL and SQLite; an empty one is for what cannot be said.
func (b *bank) meddle(event string, bodies ...string) (drop func()) {
	body := b.pick(bodies[0], bodies[1], bodies[2])
	if body == "" {
		return nil
	}
	when := "BEFORE "
	if b.engine == "sqlite" && !strings.Contains(body, "RAISE") {
		when = "AFTER "
	}
	b.sql(fmt.Sprintf(b.pick(
		"CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$BEGIN %[2]s; RETURN NEW; END$$;"+
			"CREATE TRIGGER meddle %[1]s FOR EACH ROW EXECUTE FUNCTION meddle()",
		"CREATE TRIGGER meddle %s FOR EACH ROW %s", "CREATE TRIGGER meddle %s BEGIN %s; END"), when+event, body))
	return func() { b.sql(b.pick("DROP FUNCTION meddle CASCADE", "DROP TRIGGER meddle", "DROP TRIGGER meddle")) }
}

func TestPromise4EveryRowIsReadBack(t *testing.T) {
	sets := func(table, assignment string) []string {
		return list("NEW."+assignment, "SET NEW."+assignment, "UPDATE "+table+" SET "+assignment+" WHERE id = NEW.id")
	}
	runs := func(statement string) []string { return list(statement, statement, statement) }
	skips := list("RETURN NULL", "", "SELECT RAISE(IGNORE)")
	const hide = "UPDATE entries SET tenant_id = 'gone' WHERE id = OLD.id; "
	hides := list(hide+skips[0], "", hide+skips[2])
	note, move := `{"wallet": "a", "cents": 5}`, transfer("a", "b", 5)
	onBanks(t, func(b *bank) {
		for _, c := range []struct {
			tool, arguments, event string
			bodies                 []string
		}{
			{"note", note, "INSERT ON entries", sets("entries", "cents = 6")},
			{"note", note, "INSERT ON entries", sets("entries", "tenant_id = 'other'")},
			{"note", note, "INSERT ON entries", sets("entries", "token = 'another'")},
			{"note", note, "INSERT ON entries", skips},
			{"forget", `{"id": "1"}`, "DELETE ON entries", skips},
			{"forget", `{"id": "1"}`, "DELETE ON entries", hides},
			{"purge", `{"ids": ["1", "2"]}`, "DELETE ON entries", hides},
			{"close", `{"ids": ["a", "b"]}`, "UPDATE ON wallets", skips},
			{"close", `{"ids": ["a", "b"]}`, "UPDATE ON wallets", sets("wallets", "tenant_id = 'other'")},
			{"label", `{"id": "a", "clear": ["label"]}`, "UPDATE ON wallets", sets("wallets", "label = ''")},
			{"move", move, "UPDATE ON wallets", sets("wallets", "balance = 95")},
			{"move", move, "INSERT ON tags", sets("tags", "entry_id = 1")},
			{"move", move, "INSERT ON tags", sets("tags", "word = 'x'")},
			{"move", move, "INSERT ON tags", runs("UPDATE wallets SET balance = 100")}, // undoes the first steps
		} {
			if drop := b.meddle(c.event, c.bodies...); drop != nil {
				b.Log(c.tool, c.bodies)
				b.stops(b.ready(c.tool, c.arguments), errReadBack)
				drop()
			}
		}
		// A later step's trigger may keep an earlier one's version. The steps are then made again, and count once.
		b.meddle("INSERT ON entries", runs("UPDATE wallets SET version = version + 10")...)
		id := b.does("move", move)
		b.wantRows("SELECT balance, version FROM wallets WHERE id <> 'z' ORDER BY id", "95 10; 105 10")
		b.wantKeys(id, keysOfMove(5))
	})
}

func keysOfMove(cents int) string {
	return fmt.Sprintf(`SELECT id FROM (SELECT 1 AS step, id FROM entries WHERE cents = %d UNION ALL SELECT 2, tags.id
		FROM tags JOIN entries ON entries.id = entry_id WHERE cents = %[1]d) made ORDER BY step, id`, cents)
}

func TestPromise4DeleteTakesNoRowAlong(t *testing.T) {
	onBanks(t, func(b *bank) {
		// Neither these rows nor the second foreign key exist when the deletes are proposed.
		cascades, nulls := b.ready("purge", `{"ids": ["1", "2"]}`), b.ready("forget", `{"id": "3"}`)
		b.sql(`CREATE TABLE pins (entry integer, FOREIGN KEY (entry) REFERENCES entries (id) ON DELETE SET NULL);
			INSERT INTO pins VALUES (3); INSERT INTO tags (tenant_id, entry_id) VALUES ('other', 2)`)
		b.stops(cascades, errWouldCascade)
		b.stops(nulls, errWouldCascade)
		b.refuses(errWouldCascade, "forget", `{"id": "2"}`)
		b.refuses(errWouldCascade, "purge", `{"ids": ["1", "3"]}`)

		// This one is committed while the apply waits for the row.
		id := b.ready("forget", `{"id": "1"}`)
		application, err := b.db.Begin()
		equal(b, "begin", err, nil)
		_, err = application.Exec("INSERT INTO tags (tenant_id, entry_id) VALUES ('acme', 1)")
		equal(b, "insert", err, nil)
		time.AfterFunc(400*time.Millisecond, func() { application.Commit() })
		equal(b, "code", b.ends(id, statusConflict).fault.code, errWouldCascade.code)
		b.wantRows("SELECT entry_id FROM tags UNION ALL SELECT entry FROM pins ORDER BY 1", "1; 2; 3")

		b.sql(`CREATE TABLE nodes (id integer PRIMARY KEY, tenant_id varchar(9), parent integer, version integer DEFAULT 0,
				FOREIGN KEY (parent) REFERENCES nodes (id) ON DELETE CASCADE);
			INSERT INTO nodes (id, tenant_id, parent) VALUES (1, 'acme', NULL), (2, 'acme', 1), (3, 'acme', 2), (4, 'acme', 4)`)
		b.tool("prune", `{"table": "nodes", "operation": {"kind": "delete", SET}, IDS}`)
		b.refuses(errWouldCascade, "prune", `{"ids": ["1", "2"]}`)
		b.does("prune", `{"ids": ["4"]}`)
		b.does("prune", `{"ids": ["1", "2", "3"]}`)
		b.wantRows("SELECT count(*) FROM nodes", "0")
	})
}

func TestPromise5OneStaleRowStopsTheWholeChange(t *testing.T) {
	onBanks(t, func(b *bank) {
		for _, c := range []struct{ tool, arguments, meanwhile string }{
			{"close", `{"ids": ["a", "b"]}`, "UPDATE wallets SET version = version + 1 WHERE id = 'b'"},
			{"close", `{"ids": ["a", "b"]}`, "UPDATE wallets SET status = 'frozen' WHERE id = 'b'"},
			{"purge", `{"ids": ["1", "2"]}`, "UPDATE entries SET version = 1 WHERE id = 2"},
			{"forget", `{"id": "1"}`, "UPDATE entries SET cents = 9 WHERE id = 1"},
			{"label", `{"id": "a", "clear": ["label"]}`, "UPDATE wallets SET label = 'new'"},
			{"move", transfer("a", "b", 100), "UPDATE wallets SET balance = 99 WHERE id = 'a'"},
		} {
			id := b.ready(c.tool, c.arguments)
			b.sql(c.meanwhile)
			b.stops(id, errVersionConflict)
			equal(b, "state", b.record(id).State, stateConflict)
		}
		// A difference is made on the row as it is, and is held to its limits there.
		b.stepOf("move", 1)["operation"] = toolFields(b,
			`{"kind": "update", "aggregate_bounds": [{"column": "balance", "measure": "after", "maximum": 150}]}`)
		b.refuses(errTotalAbove, "move", transfer("a", "b", 51))
		first, second := b.ready("move", transfer("a", "b", 30)), b.ready("move", transfer("a", "b", 20))
		b.sql("UPDATE wallets SET balance = balance + 1, version = 7")
		computed := b.ends(first, statusApplied).receipt.Computed[1]
		equal(b, "the true values", computed.Before["balance"].text+" "+computed.After["balance"].text, "101 131")
		b.wantRows("SELECT balance, version FROM wallets WHERE id <> 'z' ORDER BY id", "70 8; 131 8")
		b.stops(second, errVersionConflict)
	})
}

func TestPromise5DeleteOfARowThatChangedAfterTheReadIsRefused(t *testing.T) {
	onBanks(t, func(b *bank) {
		b.add("bank.entry", "entries", "id cents version", "")
		b.agent().call("bank.entry", object{"id": "1"})
		b.agent().call("bank.entry", object{"id": "2"})
		b.sql("UPDATE entries SET version = 1; UPDATE entries SET cents = 77 WHERE id = 1")
		contains(b, b.refuses(errRowChanged, "forget", `{"id": "1"}`), `"cents":77`)
		b.does("forget", `{"id": "1"}`) // the refusal has shown it the row
		b.does("forget", `{"id": "2"}`)
	})
}

func (b *bank) applyAtOnce(ids ...string) (statuses map[string]int) {
	b.today()
	statuses = map[string]int{}
	var counting sync.Mutex
	var applies sync.WaitGroup
	for _, id := range ids {
		applies.Go(func() {
			outcome := b.applyAs(applier{}, id)
			counting.Lock()
			defer counting.Unlock()
			statuses[outcome.status]++
		})
	}
	applies.Wait()
	return statuses
}

func TestPromise5OppositeTransfersDoNotDeadlock(t *testing.T) {
	onBanks(t, func(b *bank) {
		b.does("close", `{"ids": ["a"]}`) // makes the receipts table
		// With a pause after each row, rows that were locked step by step would be sure to deadlock.
		b.meddle("UPDATE ON wallets", "PERFORM pg_sleep(0.02)", "SET @slept = SLEEP(0.02)", "")
		var ids []string
		for cents := 1; cents <= 4; cents++ {
			ids = append(ids, b.ready("move", transfer("a", "b", cents)), b.ready("move", transfer("b", "a", 2*cents)))
		}
		equal(b, "outcomes", fmt.Sprint(b.applyAtOnce(ids...)), "map[applied:8]")
		b.wantRows("SELECT balance, version FROM wallets WHERE id <> 'z' ORDER BY id", "110 9; 90 8")
	})
}

func TestPromise6EveryKindIsAppliedOnce(t *testing.T) {
	onBanks(t, func(b *bank) {
		for _, kind := range everyKind {
			id := b.ask(kind.tool, kind.arguments)
			equal(b, "the same call while it is pending", b.ask(kind.tool, kind.arguments), id)
			b.sign(id)
			equal(b, kind.tool, fmt.Sprint(b.applyAtOnce(id, id, id)), "map[already_applied:2 applied:1]")
			contains(b, b.books(), kind.mark)
			again := b.ends(id, statusAlreadyApplied).receipt
			equal(b, "keys", len(again.Keys), b.record(id).Change.count(opInsert))
		}
		b.wantKeys(b.does("move", transfer("a", "b", 31)), keysOfMove(31))
		b.does("note", everyKind[0].arguments) // once it is settled, the same call is a new row
		b.wantRows("SELECT count(DISTINCT token), count(made) FROM entries WHERE cents = 7", "2 2")
	})
}

// killMoveAtEachStep is killAtEachStep for a change that could be made twice, and whose keys differ each time.
func (b *bank) killMoveAtEachStep(apply func(id string, step int) finished) {
	b.sql("UPDATE wallets SET balance = 1000000")
	b.does("close", `{"ids": ["a"]}`) // makes the receipts table
	moved, seen := 0, map[string]bool{}
	for step := 1; ; step++ {
		cents := 10 + step
		id := b.ready("move", transfer("a", "b", cents))
		done := apply(id, step)
		state := b.record(id).State
		outcome := b.applyAs(applier{}, id)
		ending := fmt.Sprint(state, " then ", outcome.status)
		contains(b, "approved then applied, outcome_unknown then applied, outcome_unknown then already_applied, "+
			"applied then already_applied", ending)
		seen[ending] = true
		moved += cents
		b.wantRows("SELECT balance - 1000000 FROM wallets ORDER BY id", fmt.Sprintf("%d; %d; 0", -moved, moved))
		equal(b, "state", b.record(id).State, stateApplied)
		equal(b, "keys in the receipt", len(outcome.receipt.Keys), 3)
		b.wantKeys(id, keysOfMove(cents))
		if done.exit == 0 {
			break
		}
		equal(b, "killed: "+done.err, done.exit, -1)
	}
	contains(b, joinNames(sortedKeys(seen)), "approved then", "outcome_unknown then already_applied")
}

func TestPromise6StepsKilledAtEachPacket(t *testing.T) {
	onBanks(t, func(b *bank) {
		b.killMoveAtEachStep(func(id string, step int) finished {
			var packets atomic.Int64
			child := make(chan *os.Process, 1)
			wire := newProxy(b.workspace, func(_ bool, last []byte) proxyAction {
				begins := bytes.Contains(last, []byte("READ WRITE")) || bytes.Contains(last, []byte("START TRANSACTION"))
				if !begins && packets.Load() == 0 || packets.Add(1) != int64(step) {
					return forward
				}
				(<-child).Kill()
				return hangUp
			})
			command, wait := b.start(b.writeURL+"="+wire.reroute(b.env["WRITE_URL"]), "apply", id)
			child <- command.Process
			return wait()
		})
	}, serverEngines...)
}

func TestPromise6StepsKilledAtEachLocalWrite(t *testing.T) {
	onBanks(t, func(b *bank) {
		b.killMoveAtEachStep(func(id string, step int) finished {
			return b.run(fmt.Sprint("TEST_CRASH_AT=", step), "apply", id)
		})
	}, fileLedger, "postgres", "mysql")
}

func TestPromise7DryRunOfEveryKindWritesNothing(t *testing.T) {
	onBanks(t, func(b *bank) {
		for _, kind := range everyKind {
			id, before := b.ready(kind.tool, kind.arguments), b.books()
			events := len(b.record(id).Events)
			equal(b, kind.tool, b.applyAs(applier{dryRun: true}, id).would, statusApplied)
			equal(b, "the books", b.books(), before)
			equal(b, "events", len(b.record(id).Events), events)
			b.ends(id, statusApplied)
		}
		// A missing grant on the last step's table is no verdict on the change.
		if b.family() == "postgres" {
			id := b.ready("move", transfer("a", "b", 1))
			b.sql("REVOKE INSERT ON tags FROM " + writerName)
			b.stops(id, errDenied)
			equal(b, "state", b.record(id).State, stateApproved)
		}
	})
}

func TestPromise7DeferredConstraintsFollowTheLastStep(t *testing.T) {
	onBanks(t, func(b *bank) {
		b.create(`CREATE TABLE codes (id varchar(9) PRIMARY KEY, tenant_id varchar(9), version integer);
			CREATE TABLE uses (id SERIAL PRIMARY KEY, tenant_id varchar(9), version integer,
				code varchar(9) REFERENCES codes (id) DEFERRABLE INITIALLY DEFERRED)`)
		b.tool("use", `{"args": {"code": TEXT}, "steps": [
			{"name": "use", "table": "uses", "operation": {"kind": "insert"}, "patch": {"code": {"fixed": "wanted"}}},
			{"name": "code", "table": "codes", "operation": {"kind": "insert"}, "patch": {"id": {"from_arg": "code"}}}]}`)
		broken := b.ready("use", `{"code": "another"}`)
		equal(b, "a dry run", b.applyAs(applier{dryRun: true}, broken).would, statusFailed)
		equal(b, "keys of rows that are not there", len(b.stops(broken, errRefusedValue).receipt.Keys), 0)
		whole := b.ready("use", `{"code": "wanted"}`)
		equal(b, "a dry run", b.applyAs(applier{dryRun: true}, whole).would, statusApplied)
		b.ends(whole, statusApplied)
		b.wantRows("SELECT code FROM uses UNION ALL SELECT id FROM codes", "wanted; wanted")
	}, "sqlite", "postgres", "pgbouncer")
}

func TestPromise8EveryKindSurvivesAKill(t *testing.T) {
	onBanks(t, func(b *bank) {
		var ids []string
		for _, kind := range everyKind {
			ids = append(ids, b.ask(kind.tool, kind.arguments))
		}
		b.running.child.Process.Kill()
		for _, id := range ids {
			equal(b, "state", b.record(id).State, statePending)
		}
	}, "sqlite")
}

func TestPromise9NoKindIsApprovedByItsProposer(t *testing.T) {
	onBanks(t, func(b *bank) {
		for _, kind := range everyKind {
			id := b.ask(kind.tool, kind.arguments)
			_, err := approveProposal(b.today(), b.ledger, verdict{id: id, hash: b.record(id).hash(), actor: "agent"})
			equal(b, fmt.Sprint(err), isAny(err, errSelfApproval), true)
		}
	}, "sqlite")
}

func TestPromise10FaultsOfAChangeHoldNoValue(t *testing.T) {
	onBanks(t, func(b *bank) {
		b.sql(`INSERT INTO wallets (id, tenant_id, balance) VALUES ('HIDDEN-MARKER', 'acme', 7654321);
			CREATE UNIQUE INDEX one_word ON tags (word)`)
		twice := strings.NewReplacer(`"x"`, `"HIDDEN-MARKER"`, `"y"`, `"HIDDEN-MARKER"`).Replace(transfer("a", "b", 1))
		faults := map[string]*fault{
			b.ready("move", twice):                                errRefusedValue,
			b.ready("close", `{"ids": ["a", "HIDDEN-MARKER"]}`):   errVersionConflict,
			b.ready("move", transfer(hiddenMarker, "a", 7654321)): errVersionConflict,
		}
		b.sql("UPDATE wallets SET balance = 7654320, version = 1 WHERE balance = 7654321")
		for id, want := range faults {
			lacks(b, b.fails(want, "apply", id).err, hiddenMarker, "765432")
		}
	})
}

func TestPromise11ConcurrentSetsGetTheirOwnRows(t *testing.T) {
	onBanks(t, func(b *bank) {
		const calls = 24
		b.addWallets(3 * calls)
		firstOf := map[string]int{}
		for call := range calls {
			ids := list(fmt.Sprint("w", 3*call), fmt.Sprint("w", 3*call+1), fmt.Sprint("w", 3*call+2))
			firstOf[fmt.Sprint(b.agent().sendCall("bank.close", object{"ids": ids[:2+call%2]}))] = 3 * call
		}
		for range calls {
			reply := b.running.receive()
			made := b.record(reply.get("result").get("structuredContent").get("proposal_id").text)
			for i, op := range made.Change.Operations { // each row's version is its number
				equal(b, "row", op.Version.Value.text, fmt.Sprint(firstOf[reply.get("id").text]+i))
			}
		}
	}, serverEngines...)
}

// addWallets adds w0, w1 and so on.
func (b *bank) addWallets(count int) {
	rows := make([]string, count)
	for i := range rows {
		rows[i] = fmt.Sprintf("('w%d', 'acme', 100, %[1]d)", i)
	}
	b.sql("INSERT INTO wallets (id, tenant_id, balance, version) VALUES " + joinNames(rows))
}

// Every proposal has an amount of its own, so the source's rows tell which of them were written.
func TestPromise6RandomChangesUnderKilledWorkers(t *testing.T) {
	const wallets, changes, firstAmount = 4, 60, 1000
	onBanks(t, func(b *bank) {
		b.addWallets(wallets)
		b.sql(`UPDATE wallets SET balance = 3000 WHERE id LIKE 'w%'`)
		random := rand.New(rand.NewPCG(18, 1))
		type asked struct {
			id, tool, giver, taker string
			cents                  int
		}
		var all []asked
		for cents := firstAmount; cents < firstAmount+changes; cents++ {
			order := random.Perm(wallets)
			c := asked{giver: fmt.Sprint("w", order[0]), taker: fmt.Sprint("w", order[1]), cents: cents}
			c.tool = list("move", "move", "note", "forget")[random.IntN(4)]
			arguments := transfer(c.giver, c.taker, cents)
			switch c.tool {
			case "note":
				arguments = fmt.Sprintf(`{"wallet": %q, "cents": %d}`, c.taker, cents)
			case "forget":
				b.sql(fmt.Sprintf("INSERT INTO entries (tenant_id, wallet_id, cents) VALUES ('acme', 'a', %d)", cents))
				arguments = fmt.Sprintf(`{"id": %q}`, b.rows(fmt.Sprint("SELECT id FROM entries WHERE cents = ", cents)))
			}
			c.id = b.ready(c.tool, arguments)
			all = append(all, c)
		}

		settled := func() (count int) {
			fmt.Sscan(queryText(b, b.ledger.db, "SELECT count(*) FROM proposals WHERE state IN ('applied', 'conflict')"), &count)
			return count
		}
		want := map[string]int{}
		actAsApplication := func() {
			order := random.Perm(wallets)
			giver, taker := fmt.Sprint("w", order[0]), fmt.Sprint("w", order[1])
			// It may lose a deadlock or a wait for the lock, and has then written nothing.
			_, err := b.db.Exec(fmt.Sprintf(`UPDATE wallets SET balance = balance + CASE id WHEN '%s' THEN -1 ELSE 1 END,
				version = version + 1 WHERE id IN ('%[1]s', '%s')`, giver, taker))
			if err == nil {
				want[giver]--
				want[taker]++
			}
			b.db.Exec(fmt.Sprint("UPDATE entries SET version = version + 1 WHERE cents = ", firstAmount+random.IntN(4*changes)))
			time.Sleep(3 * time.Millisecond)
		}
		deadline := time.Now().Add(2 * time.Minute)
		for done := 0; done < changes; done = settled() {
			var kills []func()
			for range 2 {
				worker, wait := b.start("worker", "--allow-unsigned", "--lease-seconds", "1", "--poll-ms", "20", "--concurrency", "2")
				kills = append(kills, func() { worker.Process.Kill(); wait() })
			}
			for until := min(done+1+random.IntN(12), changes); settled() < until; actAsApplication() {
				equal(b, "in time", time.Now().Before(deadline), true)
			}
			for _, kill := range kills {
				kill()
			}
		}

		applied := 0
		for _, c := range all {
			isApplied := b.record(c.id).State == stateApplied
			rows := 0
			switch {
			case isApplied && c.tool == "move":
				want[c.giver] -= c.cents
				want[c.taker] += c.cents
				rows = 3
			case isApplied && c.tool == "note", !isApplied && c.tool == "forget":
				rows = 1
			}
			b.wantRows("SELECT count(*) FROM ("+keysOfMove(c.cents)+") found", fmt.Sprint(rows))
			if c.tool != "forget" {
				b.wantKeys(c.id, keysOfMove(c.cents))
			}
			receipts := b.rows("SELECT count(*) FROM " + receiptsTableName + " WHERE proposal_id = '" + c.id + "'")
			equal(b, "a receipt in the source", receipts == "1", isApplied)
			if isApplied {
				applied++
			}
		}
		equal(b, "most were applied", applied > changes/2, true)
		for wallet, moved := range want {
			b.wantRows("SELECT balance FROM wallets WHERE id = '"+wallet+"'", fmt.Sprint(3000+moved))
		}
		b.wantRows("SELECT sum(balance) FROM wallets WHERE id LIKE 'w%'", fmt.Sprint(3000*wallets))
		b.ok("ledger", "verify")
	})
}
