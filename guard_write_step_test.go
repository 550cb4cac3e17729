package main

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
)

func TestItemsSetDifferentColumnsOfOddTypes(t *testing.T) {
	columns := []struct{ name, postgres, mysql, sqlite, first, second string }{
		{"mood", "mood", "enum('sad', 'glad')", "text", "glad", "sad"},
		{"doc", "jsonb", "json", "text", `{"a": 1}`, `[1, "é"]`},
		{"price", "money", "decimal(30,2)", "decimal(12,2)", "12.51", "-0.07"},
		{"big", "bigint", "bigint unsigned", "integer", "9007199254740993", "9223372036854775807"},
		{"bytes", "bytea", "blob", "blob", `\x00ff`, `\x80`},
		{"clock", "time", "time", "text", "10:11:12", "23:59:59"},
		{"moment", "timestamp(3)", "datetime(3)", "datetime", "2026-01-02T03:04:05.678", "2027-01-02T03:04:05.001"},
		{"ratio", "real", "float", "real", "0.1", "1.25"},
		{"code", "char(4)", "varchar(4) CHARACTER SET latin1", "char(4)", "é", "b"},
	}
	onBanks(t, func(b *bank) {
		b.sql(b.pick("CREATE TYPE mood AS ENUM ('sad', 'glad')", "SELECT 1", "SELECT 1"))
		var declared, fields, patch []string
		first, second := object{"id": "1"}, object{"id": "2"}
		for _, c := range columns {
			declared = append(declared, c.name+" "+b.pick(c.postgres, c.mysql, c.sqlite))
			fields = append(fields, fmt.Sprintf("%q: OPTIONAL", c.name))
			patch = append(patch, fmt.Sprintf(`%q: {"from_item": %[1]q}`, c.name))
			first[c.name], second[c.name] = c.first, c.second
		}
		b.sql("CREATE TABLE things (id integer PRIMARY KEY, tenant_id varchar(9), version integer DEFAULT 0, " +
			joinNames(declared) + ")")
		common := `"table": "things", "args": {"items": {"type": "object_array", "fields": {"id": TEXT, ` +
			joinNames(fields) + `}}}, "patch": {` + joinNames(patch)
		b.tool("make", `{`+common+`, "id": {"from_item": "id"}}, "operation": {"kind": "insert", ITEMS}}`)
		b.tool("edit", `{`+common+`}, "operation": {"kind": "update", ITEMS}, "lookup": {"id_from_item": "id"}}`)
		call := func(items ...object) string { return string(marshal(object{"items": items})) }
		values := func(id int) string {
			return b.rows(fmt.Sprint("SELECT mood, doc, price, big, bytes, clock, moment, ratio, code FROM things WHERE id = ", id))
		}

		b.does("make", call(first, object{"id": "3", "mood": "sad"}, second))
		one, two, three := values(1), values(2), values(3)
		contains(b, one, "glad", "12.51", "9007199254740993", "\x00\xff", "10:11:12", "05.678", "é")
		equal(b, "what was left out", three, "sad"+strings.Repeat(" NULL", len(columns)-1))

		// A column that an item leaves out is not assigned at all.
		b.sql(b.pick(`CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'no'; END$$;
			CREATE TRIGGER refuse BEFORE UPDATE OF doc ON things FOR EACH ROW WHEN (OLD.id = 3) EXECUTE FUNCTION refuse()`,
			"SELECT 1", "CREATE TRIGGER refuse BEFORE UPDATE OF doc ON things WHEN OLD.id = 3 BEGIN SELECT RAISE(ABORT, 'no'); END"))
		first["id"], second["id"] = "2", "1"
		swap := b.does("edit", call(first, object{"id": "3", "mood": "glad"}, second))
		equal(b, "swapped", values(2)+values(1)+values(3), one+two+strings.Replace(three, "sad", "glad", 1))
		b.undo(swap)
		equal(b, "swapped back", values(1)+values(2)+values(3), one+two+three)

		if b.engine != "sqlite" {
			second["doc"] = "{"
			contains(b, b.refuses(errValueMisfit, "edit", call(first, second)), "items[1]: doc")
		}
	})
}

func TestInsertedRowsGetTheirOwnKeys(t *testing.T) {
	onBanks(t, func(b *bank) {
		b.tool("notes", `{"table": "entries", "operation": {"kind": "insert", ITEMS},
			"args": {"items": {"type": "object_array", "fields": {"id": OPTIONAL}}},
			"patch": {"id": {"from_item": "id"}, "wallet_id": {"fixed": "a"}, "cents": {"fixed": 9}}}`)
		id := b.does("notes", `{"items": [{}, {"id": "100"}, {}, {}]}`)
		var keys []string
		for _, key := range b.record(id).results().Keys {
			keys = append(keys, key.text)
		}
		equal(b, "keys", joinNames(keys), b.pick("5, 100, 6, 7", "5, 100, 101, 102", "5, 100, 101, 102"))
		b.stops(b.ready("notes", `{"items": [{"id": "200"}, {"id": "4"}]}`), errRefusedValue)
		b.undo(id)

		// More than one statement's worth, all alike.
		b.wantKeys(b.does("notes", itemsOf(260, func(int) object { return object{} })),
			"SELECT id FROM entries WHERE cents = 9 ORDER BY id")
	})
}

func TestInsertNoticesANewDefault(t *testing.T) {
	onBanks(t, func(b *bank) {
		b.tool("open", `{"table": "wallets", "operation": {"kind": "insert"}, "patch": {"id": {"from_arg": "id"}},
			"args": {"id": TEXT}}`)
		b.refuses(errColumnRequired, "open", `{"id": "c"}`)
		b.sql("ALTER TABLE wallets ALTER balance SET DEFAULT 0")
		b.does("open", `{"id": "c"}`)
	}, serverEngines...)
}

func TestStepsReferToEarlierRows(t *testing.T) {
	onBanks(t, func(b *bank) {
		b.tool("open", `{"args": {"id": TEXT, "wallet": TEXT}, "steps": [
			{"name": "wallet", "table": "wallets", "operation": {"kind": "insert"},
				"patch": {"id": {"from_arg": "id"}, "balance": {"fixed": 0}}},
			{"name": "own", "table": "entries", "operation": {"kind": "insert"},
				"patch": {"wallet_id": {"from_step": "wallet"}, "cents": {"fixed": 8}}},
			{"name": "chosen", "table": "entries", "operation": {"kind": "insert"},
				"patch": {"wallet_id": {"from_arg": "wallet"}, "cents": {"fixed": 9}}}]}`)
		b.refuses(errNoReference, "open", `{"id": "c", "wallet": "z"}`)
		b.stops(b.ready("open", `{"id": "z", "wallet": "z"}`), errRefusedValue)
		before := b.books()
		id := b.does("open", `{"id": "c", "wallet": "c"}`)
		contains(b, b.books(), "acme c 8; acme c 9")
		b.undo(id)
		equal(b, "undone", b.books(), before)
	})
}

// MariaDB lets a foreign key point at a column that is not unique.
func TestSetMayReferToSeveralRowsAtOnce(t *testing.T) {
	onBanks(t, func(b *bank) {
		b.create(`CREATE TABLE marks (id SERIAL PRIMARY KEY, tenant_id varchar(9), wallet varchar(16), version integer,
			FOREIGN KEY (wallet) REFERENCES entries (wallet_id))`)
		b.tool("mark", `{"table": "marks", "operation": {"kind": "insert", ITEMS}, "patch": {"wallet": {"from_item": "w"}},
			"args": {"items": {"type": "object_array", "fields": {"w": TEXT}}}}`)
		b.does("note", `{"wallet": "b", "cents": 1}`)
		b.refuses(errNoReference, "mark", `{"items": [{"w": "a"}, {"w": "z"}]}`)
		b.does("mark", `{"items": [{"w": "a"}, {"w": "b"}]}`)
	}, "mariadb")
}

func TestDifferencesAreExact(t *testing.T) {
	onBanks(t, func(b *bank) {
		for i, c := range []struct{ postgres, mysql, sqlite, old, added, sum, misfit string }{
			{"numeric(30,2)", "decimal(30,2)", "", "1234567890123456789012.10", "0.21", "1234567890123456789012.31", "0.001"},
			{"money", "decimal(9,2)", "decimal(9,2)", "0.10", "0.21", "0.31", ""},
			{"bigint", "bigint", "integer", "9007199254740992", "1", "9007199254740993", "9223372036854775807"},
			{"integer", "integer", "integer", "5", "-7", "-2", "0.5"},
			{"float8", "double", "real", "0.1", "0.2", "0.3", ""},
		} {
			table, kind := fmt.Sprint("sums", i), b.pick(c.postgres, c.mysql, c.sqlite)
			if kind == "" {
				continue
			}
			b.sql(fmt.Sprintf(`CREATE TABLE %s (id integer PRIMARY KEY, tenant_id varchar(9), n %s, version integer);
				INSERT INTO %[1]s VALUES (1, 'acme', '%[3]s', 0), (2, 'acme', NULL, 0)`, table, kind, c.old))
			b.tool(table, `{"table": "`+table+`", "args": {"id": TEXT, "by": TEXT}, "lookup": {"id_from_arg": "id"},
				"patch": {"n": {"add_from_arg": "by"}}}`)
			read := func() string { return strings.TrimPrefix(b.rows("SELECT n FROM "+table+" WHERE id = 1"), "$") }
			before := read()
			b.refuses(errPatchNotNumber, table, `{"id": "2", "by": "1"}`)
			if c.misfit != "" {
				b.refuses(errValueMisfit, table, `{"id": "1", "by": "`+c.misfit+`"}`)
			}
			id := b.does(table, `{"id": "1", "by": "`+c.added+`"}`)
			equal(b, kind, read(), c.sum)
			b.undo(id)
			equal(b, kind+" undone", read(), before)
		}
	})
}

// A turn is the client speaking after the server has: one for a statement, or two if it is prepared first.
func TestAStepCostsAFewStatementsWhateverItsRows(t *testing.T) {
	onBanks(t, func(b *bank) {
		var turns atomic.Int64
		var clientSpokeLast atomic.Bool
		wire := newProxy(b.workspace, func(fromClient bool, _ []byte) proxyAction {
			if !clientSpokeLast.Swap(fromClient) && fromClient {
				turns.Add(1)
			}
			return forward
		})
		source := b.config["sources"].(object)["app"].(object)
		for field, variable := range map[string]string{"read_url_env": "READ_URL", "write_url_env": "WRITE_URL"} {
			b.env[variable] = wire.reroute(b.env[variable])
			exported := b.export(variable)
			source[field], b.env[exported] = exported, b.env[variable]
		}
		b.addWallets(1002)
		b.sql("ALTER TABLE wallets ADD doc json")
		b.tool("notes", notesTool)
		b.tool("edit", `{"table": "wallets", "operation": {"kind": "update", ITEMS}, "lookup": {"id_from_item": "id"},
			"args": {"items": {"type": "object_array", "fields": {"id": TEXT, "doc": TEXT}}},
			"patch": {"doc": {"from_item": "doc"}}}`)
		cost := func(first, rows int) map[string]int64 {
			costs := map[string]int64{}
			count := func(tool, arguments string) {
				turns.Store(0)
				clientSpokeLast.Store(false)
				id := b.ready(tool, arguments)
				costs["propose "+tool] = turns.Swap(0)
				b.ends(id, statusApplied)
				costs["apply "+tool] = turns.Load()
			}
			count("edit", itemsOf(rows, func(i int) object {
				return object{"id": fmt.Sprint("w", first+i), "doc": fmt.Sprint("[", i, "]")}
			}))
			count("notes", itemsOf(rows, func(i int) object { return object{"wallet": fmt.Sprint("w", first+i), "cents": 9} }))
			count("purge", string(marshal(object{"ids": strings.Split(b.rows("SELECT id FROM entries WHERE cents = 9"), "; ")})))
			return costs
		}
		few, many := cost(0, 2), cost(2, 1000)
		b.Log(few, many)
		for what := range many {
			equal(b, fmt.Sprintf("%s: %d turns for 1000 rows, %d for 2", what, many[what], few[what]), many[what] <= few[what]+16, true)
		}
	}, serverEngines...)
}
