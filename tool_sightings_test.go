package main

import (
	"fmt"
	"strings"
	"testing"
)

func (w *workspace) addFinder(name string, properties object) object {
	c := object{"name": name, "kind": "search", "source": "app", "translation": object{"properties": properties},
		"target": object{"schema": w.schema, "table": "invoices", "primary_key": "id", "tenant_key": "tenant_id"}}
	w.config["capabilities"] = append(w.config["capabilities"].([]object), c)
	return c
}

func TestPromise5WriteBetweenReadAndProposalIsNotLost(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s, fee := w.serve(), object{"id": "A", "value": 105}
		s.call("app.read", object{"id": "A"})
		w.sql("UPDATE invoices SET fee = 97 WHERE id IN ('A', 'B')")

		s.call("app.note", object{"id": "A", "value": "another column"})
		s.call("app.fee", object{"id": "B", "value": 1}) // never read
		w.serve("SYNAPSOR_PRINCIPAL=other").call("app.fee", fee)

		// Another process, as a replica or a restarted server would be.
		refusal := w.serve().refuses(errRowChanged, "app.fee", fee)
		equal(w, "the present fee", refusal.get("data").get("fee").text, "97")
		lacks(w, text(refusal), hiddenMarker)
		equal(w, "its evidence", s.resource(refusal.get("evidence_resource").text).get("data").get("fee").text, "97")
		w.applies(w.approve(s.call("app.fee", fee).get("proposal_id").text), statusApplied)

		// The caller's own write is no surprise, and someone else's after it is.
		s.call("app.fee", object{"id": "A", "value": 106})
		w.sql("UPDATE invoices SET fee = 3 WHERE id = 'A'")
		s.refuses(errRowChanged, "app.fee", object{"id": "A", "value": 106})

		// Nor does an own write from before the last read excuse that value's return.
		w.sql("UPDATE invoices SET fee = 105 WHERE id = 'A'")
		s.refuses(errRowChanged, "app.fee", object{"id": "A", "value": 107})

		w.sql("UPDATE invoices SET fee = 4 WHERE id = 'A'")
		w.editLedger("UPDATE evidence SET created_at = '2020-01-01T00:00:00.000000Z' WHERE sighted <> ''")
		s.call("app.fee", object{"id": "A", "value": 108})
	})
}

func TestAReturnToTheCallersEarlierValueIsAChange(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := w.serve()
		s.call("app.read", object{"id": "A"})
		w.applies(w.approved("app.fee", "A", 1), statusApplied)
		w.applies(w.approved("app.fee", "A", 2), statusApplied)
		w.applies(w.approved("app.note", "A", "another column"), statusApplied)
		s.call("app.fee", object{"id": "A", "value": 3})
		w.sql("UPDATE invoices SET fee = 1 WHERE id = 'A'")
		s.refuses(errRowChanged, "app.fee", object{"id": "A", "value": 3})
	})
}

// moveToTwinSource gives a tool a source of its own, which reads through the same URL.
func (w *workspace) moveToTwinSource(tool object) {
	sources := w.config["sources"].(object)
	sources["twin"] = sources["app"]
	tool["source"] = "twin"
}

func TestARowSeenThroughAnotherSourceCounts(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.moveToTwinSource(w.add("app.twin", "invoices", "id fee", ""))
		s := w.serve()
		s.call("app.twin", object{"id": "A"})
		w.sql("UPDATE invoices SET fee = 97 WHERE id = 'A'")
		s.refuses(errRowChanged, "app.fee", object{"id": "A", "value": 105})
	})
}

func TestPromise5EveryWayOfSeeingARowCounts(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("ALTER TABLE invoices ADD COLUMN code varchar(9); UPDATE invoices SET code = lower(id)")
		w.add("app.by_code", "invoices", "fee", "")["target"].(object)["primary_key"] = "code"
		w.add("app.status", "invoices", "id status", "")
		w.addFinder("app.find", object{"charge": object{"internal": "fee"}, "note": object{}})
		w.note["transition_guards"] = object{"note": object{"from_column": "status", "allowed": object{"open": []string{"x"}, "late": []string{"x"}}}}
		w.note["visible_columns"] = []string{"id", "status"}
		s, fee := w.serve(), object{"id": "B", "value": 1}
		changeFee := func() { w.sql("UPDATE invoices SET fee = fee + 1 WHERE id = 'B'") }

		s.call("app.by_code", object{"id": "b"})
		changeFee()
		s.call("app.status", object{"id": "B"}) // which does not show the fee
		s.refuses(errRowChanged, "app.fee", fee)

		changeFee()
		s.call("app.find", object{})
		s.call("app.fee", fee)
		changeFee()
		s.call("app.find", object{"limit": 1}) // which stops before B
		s.refuses(errRowChanged, "app.fee", fee)

		note := object{"id": "B", "value": "x"}
		w.sql("UPDATE invoices SET status = 'late' WHERE id = 'B'")
		contains(w, text(s.refuses(errRowChanged, "app.note", note)), "status changed")
		w.sql("UPDATE invoices SET note = '" + strings.Repeat("long ", 50) + "' WHERE id = 'B'")
		s.call("app.find", object{})
		w.sql("UPDATE invoices SET note = '" + strings.Repeat("long ", 50) + hiddenMarker + "' WHERE id = 'B'")
		lacks(w, text(s.refuses(errRowChanged, "app.note", note)), hiddenMarker)
		s.call("app.note", note)
	})
}

func TestPromise3OldEvidenceFollowsTodaysColumns(t *testing.T) {
	onEngines(t, func(w *workspace) {
		year := object{"pipeline": []object{{"op": "year", "args": []object{{"$init": "value"}}}}}
		properties := object{"id": object{}, "memo": object{}, "remark": object{"internal": "memo"}, "updated_at": object{}}
		w.addFinder("app.find", properties)
		uri := w.serve().call("app.find", object{"limit": 1}).get("evidence_resource").text
		contains(w, text(w.serve().resource(uri)), hiddenMarker, "2026-06-20")

		properties["memo"], properties["remark"] = object{"internal": "note"}, object{"internal": "status"}
		properties["updated_at"] = object{"transform": year}
		equal(w, "rows", text(w.serve().resource(uri).get("data")), `[{"id":"A"}]`)
	}, "sqlite")
}

func TestDeepJSONIsWholeInItsEvidence(t *testing.T) {
	onEngines(t, func(w *workspace) {
		parse := object{"pipeline": []object{{"op": "json_parse", "args": []object{{"$init": "value"}}}}}
		w.addFinder("app.find", object{"note": object{"transform": parse}})
		s := w.serve()
		for _, depth := range []int{62, 64, 65, 200} {
			if depth > 100 && w.engine == "mysql" { // its own limit
				continue
			}
			w.sql("UPDATE invoices SET note = '" + strings.Repeat("[", depth) + "7" + strings.Repeat("]", depth) + "'")
			s.sendCall("app.find", object{"limit": 1})
			reply, err := parseStored(<-s.lines)
			equal(w, "reading the reply", err, nil)
			page := reply.get("result").get("structuredContent")
			contains(w, text(page.get("rows")), strings.Repeat("[", depth)+"7")
			recorded := s.request("resources/read", object{"uri": page.get("evidence_resource").text})
			contains(w, text(recorded), strings.Repeat("[", depth)+"7")
		}
	}, "sqlite", "postgres", "mysql")
}

func TestARowIsOneThroughViewsAndURLs(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE VIEW bills AS SELECT id AS code, tenant_id, fee AS price, updated_at FROM invoices;
			CREATE TABLE others (id varchar(9) PRIMARY KEY, tenant_id varchar(9), fee integer);
			INSERT INTO others VALUES ('A', 'acme', 1)`)
		if w.family() == "mysql" {
			w.sql("GRANT SHOW VIEW ON bills TO " + readerName)
		}
		bill, price := w.add("app.bill", "bills", "code price", ""), w.add("app.price", "bills", "code price", "price")
		bill["target"].(object)["primary_key"], price["target"].(object)["primary_key"] = "code", "code"
		price["conflict_guard"] = object{"column": "updated_at"}
		w.byHandler(price)
		w.add("app.other", "others", "id fee", "")
		w.add("app.status", "invoices", "id note", "")
		w.add("app.twin", "invoices", "id fee", "")["source"] = "twin"
		w.config["sources"].(object)["twin"] = object{"engine": w.family(), "read_url_env": "TWIN_URL"}
		w.env["TWIN_URL"] = strings.Replace(w.env["READ_URL"], "127.0.0.1", "localhost", 1)
		s := w.serve()
		for i, c := range []struct{ read, write string }{
			{"app.bill", "app.fee"}, {"app.read", "app.price"}, {"app.twin", "app.fee"}, {"app.twin", "app.price"},
		} {
			w.sql(fmt.Sprint("UPDATE invoices SET fee = ", 100+i))
			s.call(c.read, object{"id": "A"})
			s.call("app.other", object{"id": "A"})
			s.call(c.write, object{"id": "A", "value": 1})
			w.sql(fmt.Sprint("UPDATE invoices SET fee = ", 200+i))
			s.call("app.status", object{"id": "A"}) // which is later, and does not show the fee
			s.refuses(errRowChanged, c.write, object{"id": "A", "value": 2})
			s.call(c.write, object{"id": "A", "value": 2})
		}
		w.applies(w.approve(s.proposeID("app.fee", object{"id": "A", "value": 3})), statusApplied)
		s.call("app.price", object{"id": "A", "value": 4}) // the caller's own work
	})
}

func BenchmarkProposalAmongManyTools(b *testing.B) {
	for _, count := range []int{1, 200} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			w := newWorkspace(b, fileLedger)
			for i := range count {
				w.add(fmt.Sprint("app.more", i), "invoices", "id fee note", "note")
			}
			s := w.serve()
			s.call("app.read", object{"id": "A"})
			for i := 0; b.Loop(); i++ {
				s.call("app.fee", object{"id": "A", "value": i})
			}
		})
	}
}

func BenchmarkProposalAmongManyTables(b *testing.B) {
	for _, count := range []int{5, 500} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			w := newWorkspace(b, fileLedger)
			w.addManyTools(count)
			s := w.serve()
			for i := 0; b.Loop(); i++ {
				s.call("app.fee", object{"id": "A", "value": i})
			}
		})
	}
}

func TestRowsThatShareAKeyDoNotShareASighting(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE TABLE texts (id integer PRIMARY KEY, tenant_id varchar(9), slug varchar(9), lang varchar(9),
			owner varchar(9), body varchar(9), version integer)`)
		w.sql(`INSERT INTO texts VALUES (1, 'acme', 'a', 'en', 'x', 'one', 1), (2, 'acme', 'a', 'de', 'acme', 'eins', 1),
			(3, 'acme', 'b', 'en', 'x', 'two', 1)`)
		add := func(name, key, column string, target object) {
			tool := w.add(name, "texts", "slug body", column)["target"].(object)
			tool["primary_key"] = key
			for member, value := range target {
				tool[member] = value
			}
		}
		english, german := object{"where": object{"lang": "en"}}, object{"where": object{"lang": "de"}}
		add("app.en", "slug", "", english)
		add("app.de", "slug", "", german)
		add("app.de_by_id", "id", "", german)
		add("app.any", "slug", "", nil)
		add("app.owned", "slug", "", object{"scope": object{"owner": "tenant_id"}})
		add("app.edit", "slug", "body", english)
		w.addSearch("app.texts", "texts", "slug", "lang", "body")["target"].(object)["primary_key"] = "slug"
		s, a, edit := w.serve(), object{"id": "a"}, object{"id": "a", "value": "new"}
		s.call("app.en", a)
		s.call("app.de", a)
		s.call("app.edit", edit)

		w.sql("UPDATE texts SET body = 'eins' WHERE id = 1")
		s.call("app.de", a)
		s.call("app.owned", a)
		s.call("app.texts", object{"rules": rules(object{"property": "lang", "operator": "eq", "value": "de"})})
		s.refuses(errRowChanged, "app.edit", edit)
		s.call("app.edit", edit)

		s.call("app.any", object{"id": "b"})
		w.sql("UPDATE texts SET body = 'other' WHERE id = 3")
		s.refuses(errRowChanged, "app.edit", object{"id": "b", "value": "new"})

		// A unique key names its row wherever that has moved.
		s.call("app.de_by_id", object{"id": "2"})
		w.sql("UPDATE texts SET slug = 'c', lang = 'en', body = 'moved' WHERE id = 2")
		s.refuses(errRowChanged, "app.edit", object{"id": "c", "value": "new"})
	})
}

func TestARowThatMovesBetweenTheToolsOfAViewIsKnownAgain(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE TABLE notes (id integer PRIMARY KEY, tenant_id varchar(9), state varchar(9), body varchar(9),
			version integer); INSERT INTO notes VALUES (1, 'acme', 'draft', 'one', 1);
			CREATE VIEW memos AS SELECT * FROM notes`)
		w.add("app.draft", "memos", "id body", "")["target"].(object)["where"] = object{"state": "draft"}
		w.add("app.edit", "memos", "id body", "body")["target"].(object)["where"] = object{"state": "sent"}
		s := w.serve()
		s.call("app.draft", object{"id": "1"})
		w.sql("UPDATE notes SET state = 'sent', body = 'two'")
		s.refuses(errRowChanged, "app.edit", object{"id": "1", "value": "new"})
	})
}

func TestAFurtherToolOnATableLosesNoSighting(t *testing.T) {
	w := newWorkspace(t, fileLedger)
	w.serve().call("app.read", object{"id": "A"})
	w.sql("UPDATE invoices SET fee = 97")
	w.add("app.by_status", "invoices", "id fee", "")["target"].(object)["tenant_key"] = "status"
	w.serve().refuses(errRowChanged, "app.fee", object{"id": "A", "value": 1})
}
