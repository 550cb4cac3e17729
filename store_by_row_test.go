package main

import (
	"strings"
	"testing"
)

func TestAProposalIsFoundByTheKeyOfAnyOfItsRows(t *testing.T) {
	onBanks(t, func(b *bank) {
		b.sql(`INSERT INTO wallets (id, tenant_id, balance) VALUES ('W"é_1', 'acme', 9), ('W"é_10', 'acme', 9);
			INSERT INTO entries (id, tenant_id, wallet_id, cents) VALUES (7700, 'acme', 'a', 1)`)
		b.create(`CREATE TABLE seats (tenant_id varchar(9), line varchar(9), seat integer, version integer DEFAULT 0,
			PRIMARY KEY (line, seat))`)
		b.tool("seat", `{"table": "seats", "key": ["line", "seat"], "operation": {"kind": "insert", ITEMS},
			"args": {"items": {"type": "object_array", "fields": {"seat": NUMBER}}},
			"patch": {"line": {"fixed": "k"}, "seat": {"from_item": "seat"}}}`)
		names := map[string]string{
			b.ask("label", `{"id": "W\"é_1", "label": "x"}`):         "one",
			b.ask("close", `{"ids": ["a", "W\"é_1"]}`):               "set",
			b.ask("close", `{"ids": ["a", "W\"é_10"]}`):              "longer",
			b.ask("label", `{"id": "a", "label": "W\"é_1"}`):         "value",
			b.does("move", transfer("a", "b", 5)):                    "steps",
			b.ask("seat", `{"items": [{"seat": 41}, {"seat": 42}]}`): "seats",
			b.ask("note", `{"wallet": "b", "cents": 7701}`):          "keyless",
		}
		finds := func(want string, filter ...string) {
			b.Helper()
			var found, after []string
			for {
				args := append(list("proposals", "list", "--json", "--limit", "1"), filter...)
				page := b.ok(append(args, after...)...).json()
				for _, p := range page.get("proposals").items {
					found = append(found, names[p.get("proposal_id").text])
				}
				if page.get("next_after").text == "" {
					break
				}
				after = list("--after", page.get("next_after").text)
			}
			equal(b, strings.Join(filter, " "), strings.Join(found, " "), want)
		}
		finds("set one", "--object", `W"é_1`)
		finds("longer set one", "--search", `w"é_1`)
		finds("steps", "--object", "b")
		finds("steps", "--object", "7701")
		finds("seats", "--object", `["k",42]`)
		finds("", "--object", `["k",4]`)
		finds("keyless", "--search", "bank.note")
	}, "sqlite")
}

func TestAnIndexFindsTheProposalsOfARow(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.propose("app.fee", "A", 0)
		store := w.store()
		query, args := store.listQuery(proposalFilter{object: "A", limit: 50})
		var plan string
		if store.shared() {
			plan = strings.Join(valueOf(selectValues[string](store.db, "EXPLAIN "+query, args...)), "\n")
		} else {
			detail := func(text *string) []any { return []any{new(int), new(int), new(int), text} }
			plan = strings.Join(valueOf(selectRows(store.db, detail, "EXPLAIN QUERY PLAN "+query, args...)), "\n")
		}
		contains(w, plan, "proposals_by_object", "proposals_with_no_one_key")
		lacks(w, plan+"\n", "Seq Scan", "SCAN proposals\n")
	}, "sqlite")
}

func TestAListShowsWhoDecided(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.ok("proposals", "reject", w.approved("app.note", "A", "x"), "--actor", "sam", "--reason", "no", "--yes")
		w.addReviewers("eli:lead", "fay:lead")
		w.fee["approval"] = object{"quorum": 2}
		id := w.propose("app.fee", "A", 0)
		w.ok(signAs("eli", id)...)
		w.ok(signAs("fay", id)...)
		w.propose("app.fee", "B", 0)
		contains(w, w.ok("proposals", "list").out, "DECIDED BY\n", "Z\n", "Z  eli, fay\n", "Z  sam\n")
		listed := w.ok("proposals", "list", "--json").json().get("proposals").items
		equal(w, "undecided", text(listed[0].get("decisions")), "[]")
		equal(w, "overruled", fieldOfEach(listed[2].get("decisions").items, "actor"), "dana sam")
	}, "sqlite")
}
