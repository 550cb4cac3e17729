//go:build !minimal

package main

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"
)

func (w *workspace) addDrafts() {
	w.addInvoiceSearch()
	w.note["accepts_object"] = true
	w.config["objects"] = object{"trip": object{
		"schema": object{"type": "object", "required": list("to"), "properties": object{"to": object{"type": "string"}}},
		"constraints": rules(object{"field": "start", "operator": "lt", "other_field": "end"},
			object{"field": "cost.total", "operator": "leq", "value": 100, "severity": "warning", "message": "is dear"})},
		"app.note": object{"constraints": rules(object{"field": "value", "operator": "neq", "value": "no"})}}
	w.config["event_lists"] = object{"visits": object{"schema": object{"required": list("n")}}}
}

func TestOnlyNeededToolsAreListedAndTheyPassTheAudit(t *testing.T) {
	w := newWorkspace(t, fileLedger)
	listed := func() string { return text(w.ok("tools", "preview", "--json").json().get("exposed_to_mcp")) }
	lacks(t, listed(), "filter_", "log_", "object_", "event_")
	contains(t, text(w.serve().request("tools/call", object{"name": "filter_gc"})), errToolNotFound.code)
	w.addInvoiceSearch()
	contains(t, listed(), "filter_init", "log_next")
	lacks(t, listed(), "object_", "event_")
	w.addDrafts()
	w.config["capabilities"] = w.config["capabilities"].([]object)[:4]
	contains(t, listed(), "object_from_saved", "event_merge")
	contains(t, w.ok("tools", "preview").out, "shows  invoice, amount, status")
	equal(t, "findings", text(w.ok("audit", defaultConfigPath, "--json").json().get("findings")), "[]")
}

func TestObjectsAreDraftedResolvedAndProposed(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addDrafts()
		s := w.serve()
		ref := func(target string) object { return object{"$ref": target} }
		start := s.call("object_init", object{"type": "trip", "alias": "t", "data": object{"start": "2027-01-15T10:00:00+02:00", "end": "2027-01-15T07:00:00Z", "cost": object{"total": 250, "tax": 1}}})
		contains(w, text(start.get("errors"))+text(start.get("warnings")), `"$.to"`, `must be < end`, "is dear")
		s.refuses(errNotValid, "object_resolve", object{"object_id": "t"})
		trip := s.call("object_patch", object{"object_id": "t", "patch": object{"to": "Oslo", "end": "2027-01-16", "cost": object{"tax": nil}}})
		equal(w, "valid", trip.get("valid").text, "true")
		equal(w, "the delta", text(s.call("log_open", object{"type": "object", "id_or_alias": "t"}).get("entries").items[0].get("delta")), `{"cost":{"total":250},"end":"2027-01-16","to":"Oslo"}`)
		contains(w, text(s.call("object_compare", object{"object_id": start.get("object_id").text, "other_id": "t"})), `"to":{"before":null,"after":"Oslo"}`)
		contains(w, text(s.call("object_inspect", object{"object_id": "t"})), `"required":["to"]`)
		s.call("object_save", object{"object_id": "t", "template_id": "usual"})
		copied := s.made("object_from_saved", object{"template_id": "usual", "patch": object{"to": "Rome"}})
		contains(w, text(s.call("object_get", object{"object_id": copied})), "Rome", "250")
		w.serve("SYNAPSOR_TENANT_ID=other").refuses(errCheckpoint, "object_from_saved", object{"template_id": "usual"})

		s.call("object_init", object{"type": "trip", "alias": "a", "data": object{"to": ref("b#/to")}})
		s.refuses(errReference, "object_resolve", object{"object_id": "a"})
		contains(w, text(s.call("object_init", object{"type": "trip", "alias": "b", "data": object{"to": ref("a#/to")}})), "back to itself")
		s.refuses(errCycle, "object_resolve", object{"object_id": "a"})
		bomb := object{"k0": "x"}
		for i := range 25 {
			bomb[fmt.Sprint("k", i+1)] = rules(ref(fmt.Sprint("#/k", i)), ref(fmt.Sprint("#/k", i)))
		}
		s.refuses(errTooComplex, "object_resolve", object{"object_id": s.made("object_init", object{"type": "trip", "data": bomb})})

		draft := s.made("object_init", object{"type": "app.note", "data": object{"value": ref(copied + "#/to")}})
		s.refuses(errSchema, "object_compare", object{"object_id": draft, "other_id": "t"})
		s.refuses(errSchema, "app.note", object{"object_id": "t"})
		contains(w, text(s.call("object_validate", object{"object_id": draft})), `"$.id","message":"is required"`)
		draft = s.made("object_patch", object{"object_id": draft, "patch": object{"id": "A"}})
		s.refuses(errReference, "app.note", object{"object_id": draft})
		final := s.made("object_resolve", object{"object_id": draft})
		s.refuses(errArgUnknown, "app.note", object{"object_id": final, "id": "B"})
		s.refuses(errNotValid, "app.note", object{"id": "A", "value": "no"})
		id := s.call("app.note", object{"object_id": final}).get("proposal_id").text
		equal(w, "collected", s.call("object_gc", nil).get("removed").text, "1")
		contains(w, w.ok("proposals", "show", id).out, final)
		w.applies(w.approve(id), statusApplied)
		w.wantRows("SELECT note FROM invoices WHERE id = 'A'", "Rome")
		w.ok("ledger", "verify")
		w.editLedger("UPDATE checkpoints SET state = '{}' WHERE id = ?", final)
		w.fails(errTampered, "ledger", "verify")
	}, "sqlite")
}

func TestEventListsMergeFromTheirCommonAncestor(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addDrafts()
		s := w.serve()
		numbers := func(id string) (all string) {
			for _, event := range w.serve().call("event_get", object{"commit_id": id}).get("events").items {
				all += event.get("data").get("n").text
			}
			return all
		}
		base := s.call("event_init", object{"type": "visits", "events": rules(object{"n": 1}, object{"n": 2}, object{"n": 3})})
		root, ids := base.get("commit_id").text, base.get("event_ids").texts()
		set := func(commit string, event, n int) string {
			return s.made("event_update", object{"commit_id": commit, "event_id": ids[event], "patch": object{"n": n}})
		}
		s.refuses(errNotValid, "event_add", object{"commit_id": root, "events": rules(object{})})
		s.refuses(errCheckpoint, "event_remove", object{"commit_id": root, "event_id": "none"})
		ours := set(set(root, 0, 4), 1, 5)
		theirs := s.made("event_add", object{"commit_id": set(set(root, 0, 6), 2, 7), "events": rules(object{"n": 8})})
		theirs = s.made("event_remove", object{"commit_id": theirs, "event_id": ids[1]})
		merge := object{"commit_id": ours, "from_id": theirs}
		equal(w, "conflicts", len(s.call("event_merge", merge).get("conflicts").items), 2)
		merge["accepted"], merge["rejected"] = ids[1:2], ids[:1]
		merged := s.made("event_merge", merge)
		equal(w, "merged", numbers(merged)+" "+numbers(ours)+" "+numbers(root), "478 453 123")
		again := s.made("event_merge", object{"commit_id": merged, "from_id": set(theirs, 2, 9), "alias": "all"})
		equal(w, "a settled conflict stays settled", numbers(again), "498")
		equal(w, "the merge's sources are kept", s.call("event_gc", nil).get("removed").text, "0")
		s.refuses(errArgNotAllowed, "event_merge", object{"commit_id": root, "from_id": s.made("event_init", object{"type": "visits"})})

		s.call("filter_add", object{"filter_id": s.made("filter_init", object{"tool": "app.find"}), "alias": "f", "rules": rules(where("amount", "gt", 50))})
		s.call("object_save", object{"object_id": s.made("object_init", object{"type": "trip", "data": object{"to": "\u202e"}}), "template_id": "usual"})
		w.ok("checkpoints", "export", "--output", "all.jsonl")
		exported := w.load("all.jsonl")
		w.save("saved.jsonl", "\uFEFF"+strings.ReplaceAll(exported, "\n", "\r\n\r\n"))
		w.save("broken.jsonl", exported+`{"filterId": "x", "parentFilterId": "gone"}`)
		const other = "SYNAPSOR_PRINCIPAL=someone"
		contains(w, w.fails(errFile, other, "checkpoints", "import", "broken.jsonl").err, "line 18")
		equal(w, "after a failure", w.ok(other, "checkpoints", "export").out, "")
		contains(w, w.ok(other, "checkpoints", "import", "saved.jsonl").out+w.ok(other, "checkpoints", "import", "all.jsonl").out, "imported 14", "imported 0")
		equal(w, "the round trip", w.ok(other, "checkpoints", "export").out, exported)
		equal(w, "an imported filter", w.serve(other).column("app.find", "invoice", object{"filter_id": "f"}), "A")
		moved := w.serve(other).made("filter_add", object{"filter_id": "f"})
		w.ok(other, "checkpoints", "import", "all.jsonl")
		equal(w, "an alias is not rewound", w.serve(other).made("filter_get_filter", object{"filter_id": "f"}), moved)
		w.ok("store", "copy", "copy.db")
		equal(w, "a copied store", w.ok("checkpoints", "export", "--store", "copy.db").out, exported)
		contains(w, w.ok("checkpoints", "list").out, "event:all", "template:usual")
	}, "sqlite")
}

func TestRivalsLoseNoVersionOfAnAlias(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addDrafts()
		w.serve().call("event_init", object{"type": "visits", "alias": "all"})
		var rivals sync.WaitGroup
		for range 3 {
			s := w.serve()
			rivals.Go(func() {
				for n := 0; n < 40; s.call("event_gc", nil) {
					if s.try("event_add", object{"commit_id": "all", "events": rules(object{"n": n})}).get("code").text != errAliasMoved.code {
						n++
					}
				}
			})
		}
		rivals.Wait()
		equal(w, "events", len(w.serve().call("event_get", object{"commit_id": "all"}).get("events").items), 120)
	}, "sqlite")
}

// Each round grows a chain of 10,000, and then reads its tip in a new process.
func BenchmarkCheckpointChain(b *testing.B) {
	for _, ledger := range list(fileLedger, sharedLedger) {
		for _, kind := range list(kindFilter, kindObject, kindEvent) {
			b.Run(ledger+"/"+kind, func(b *testing.B) {
				for b.Loop() {
					w := newWorkspace(b, ledger)
					w.addDrafts()
					s, tools := w.serve(), strings.Fields(map[string]string{kindFilter: "tool app.find add inspect", kindObject: "type trip patch get", kindEvent: "type visits add get"}[kind])
					tip, took := s.made(kind+"_init", object{tools[0]: tools[1]}), []float64{}
					for i := range 10_000 {
						step := map[string]object{kindFilter: {"rules": rules(where("amount", "neq", i+100))}, kindObject: {"patch": object{"to": fmt.Sprint(i)}}, kindEvent: {"events": rules(object{"n": i})}}[kind]
						step[idKeys[kind]] = tip
						started := time.Now()
						tip, took = s.made(kind+"_"+tools[2], step), append(took, 0)
						took[i] = time.Since(started).Seconds() * 1000
					}
					b.ReportMetric(percentile(took[:500], 0.5), "first-ms")
					b.ReportMetric(percentile(took[9500:], 0.5), "last-ms")
					timed := func(unit string, work func()) {
						started := time.Now()
						work()
						b.ReportMetric(time.Since(started).Seconds()*1000, unit)
					}
					s = w.serve()
					s.request("ping", nil)
					timed("cold-read-ms", func() { s.call(kind+"_"+tools[3], object{idKeys[kind]: tip}) })
					timed("log-ms", func() { s.call("log_open", object{"type": kind, "id_or_alias": tip}) })
					if kind == kindFilter {
						timed("search-ms", func() { equal(b, "rows", s.column("app.find", "invoice", object{"filter_id": tip}), "A B") })
					}
					timed("gc-ms", func() { s.call(kind+"_gc", nil) })
				}
			})
		}
	}
}

func TestImportedBranchesOfAListKeepTheirOwnEvents(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, fileLedger)
	w.addDrafts()
	var lines []string
	commit := func(id, parent, operation, event string, data any) {
		mutation := object{"event_id": event, "data": data}
		lines = append(lines, string(marshal(object{
			"commitId": id, "parentCommitId": parent, "operation": operation, "mutations": rules(mutation),
		})))
	}
	for n, parent := range list("", "c0", "c1") { // which leaves the list room for a fourth
		commit(fmt.Sprint("c", n), parent, "add", fmt.Sprint("e", n), object{"n": n})
	}
	commit("left", "c2", "add", "x", object{"n": 3})
	commit("right", "c2", "add", "y", object{"n": 4})
	commit("left2", "left", "update", "x", object{"n": 5})
	commit("right2", "right", "add", "x", object{"n": 6})
	commit("right3", "right2", "remove", "e1", nil)
	w.ok("checkpoints", "import", w.save("branches.jsonl", strings.Join(lines, "\n")))
	s := w.serve()
	for id, want := range map[string]string{"c2": "012", "left": "0123", "left2": "0125", "right3": "0246"} {
		got := ""
		for _, event := range s.call("event_get", object{"commit_id": id}).get("events").items {
			got += event.get("data").get("n").text
		}
		equal(w, id, got, want)
	}
}
