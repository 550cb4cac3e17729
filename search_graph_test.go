package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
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

// made returns the id that a call gives.
func (s *session) made(tool string, arguments object) string {
	s.Helper()
	return s.call(tool, arguments).items[0].text
}

func (s *session) history(kind, id string, limit int) (ids []string) {
	s.Helper()
	for page := s.call("log_open", object{"type": kind, "id_or_alias": id, "limit": limit, "session_id": "any"}); ; page = s.call("log_next", object{"page_token": page.get("next_page_token").text}) {
		for _, entry := range page.get("entries").items {
			ids = append(ids, entry.get("id").text)
		}
		if page.get("has_more").text == "false" {
			return ids
		}
	}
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

func TestFiltersAreVersionedCollectedAndScoped(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addInvoiceSearch()
		s := w.serve()
		found := func(filter string) string { return s.column("app.find", "invoice", object{"filter_id": filter}) }
		compiled := func(filter string) string {
			return s.call("filter_inspect", object{"filter_id": filter}).get("compiled").text
		}
		root := s.made("filter_init", object{"tool": "app_find", "rules": rules(where("amount", "gt", 50)), "alias": "main"})
		wider := s.made("filter_add", object{"filter_id": "main", "combine": "or", "rules": rules(where("amount", "lt", 999), where("status", "is", "open"))})
		narrow := s.made("filter_add", object{"filter_id": wider, "rules": rules(where("invoice", "in", list("B", "Z")))})
		less := s.made("filter_add", object{"filter_id": narrow, "remove": rules(where("amount", "gt", 50))})
		equal(w, "compiled", compiled(narrow), `(amount > 50 OR (amount < 999 AND status = "open")) AND invoice IN ["B","Z"]`)
		lacks(w, compiled(less), "50")
		equal(w, "history", joinNames(s.history("filter", less, 3)), joinNames(list(less, narrow, wider, root)))
		equal(w, "the alias follows", s.made("filter_get_filter", object{"filter_id": "main"}), wider)
		equal(w, "its rules are a search's", s.column("app.find", "invoice", object{"rules": s.call("filter_get_filter", object{"filter_id": narrow}).get("rules")}), "B")
		s.refuses(errRule, "filter_add", object{"filter_id": root, "rules": rules(where("amount", "gt", "x"))})
		s.refuses(errRule, "filter_add", object{"filter_id": root, "remove": rules(where("amount", "gt", 7))})
		for _, variable := range list("SYNAPSOR_TENANT_ID=other", "SYNAPSOR_PRINCIPAL=someone") {
			stranger := w.serve(variable)
			stranger.refuses(errCheckpoint, "app.find", object{"filter_id": root})
			stranger.refuses(errCheckpoint, "filter_inspect", object{"filter_id": "main"})
			stranger.refuses(errCheckpoint, "log_open", object{"type": "filter", "id_or_alias": root})
			equal(w, "a stranger's collection", text(stranger.call("filter_gc", nil)), `{"removed":0,"kept":0}`)
		}

		equal(w, "the root's rows", found(root), "A") // which cites it
		flat := s.made("filter_compress", object{"filter_id": "main"})
		equal(w, "the copy", compiled("main")+joinNames(s.history("filter", "main", 5)), compiled(wider)+flat)
		s.call("checkpoint_mark", object{"type": "filter", "id_or_alias": narrow, "locked": true})
		equal(w, "too young", s.call("filter_gc", object{"older_than": "1h"}).get("removed").text, "0")
		equal(w, "collected", text(w.serve().call("filter_gc", nil)), `{"removed":1,"kept":4}`)
		s.refuses(errCheckpoint, "filter_add", object{"filter_id": less})
		s.call("checkpoint_mark", object{"type": "filter", "id_or_alias": narrow, "locked": false})
		equal(w, "collected", text(s.call("filter_gc", nil)), `{"removed":2,"kept":2}`)
		equal(w, "what is left", found(root)+"; "+found("main"), "A; A B")
	}, "sqlite")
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

func TestValidatorsJudgeRulesAndArguments(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, fileLedger)
	var seen sync.Map
	remote := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		body := string(valueOf(io.ReadAll(r.Body)))
		seen.Store(r.RequestURI+" "+r.Header.Get("Authorization")+" "+body, true)
		switch {
		case strings.Contains(body, "150"):
			io.WriteString(out, `{"valid": false, "errors": ["over 120"]}`)
		case strings.Contains(body, "13"):
			http.Error(out, `{"valid": true}`, http.StatusInternalServerError)
		case strings.Contains(body, "14"):
			io.WriteString(out, `{"valid": "true"}`)
		case strings.Contains(body, "15"):
			<-r.Context().Done()
		default:
			io.WriteString(out, `{"valid": true}`)
		}
	}))
	defer remote.Close()
	w.env["TOKEN"], w.env["SYNAPSOR_PRINCIPAL"] = "s3cret", "a/b @c"
	w.save("acme.json", "\uFEFF"+`{"items": {"if": {"properties": {"property": {"const": "amount"}, "operator": {"enum": ["eq", "gt"]}}},
		"then": {"properties": {"value": {"type": "any", "maximum": 120, "description": "over 120"}}}}}`)
	w.save("check.sh", `[ -z "$READ_URL$WRITE_URL$TOKEN" ] || exit 9; case $(cat) in *150*) echo '{"valid": false, "errors": ["over 120"]}';; *13*) echo '{"valid": true}'; exit 1;;
		*14*) echo yes;; *15*) sleep 30;; *) echo '{"valid": true}';; esac`)
	search := w.addInvoiceSearch()
	for _, engine := range rules(object{"_type": "file", "path": "{tenant_id}.json"},
		object{"_type": "remote_url", "url": remote.URL + "/for/{principal}", "headers": object{"Authorization": "Bearer env:TOKEN"}, "timeout_ms": 1500},
		object{"_type": "adapter", "name": "script_validator", "timeout_ms": 1500, "options": object{"script_path": "check.sh", "runtime_path": "sh"}}) {
		search["validation_engine"], w.fee["validation_engine"] = engine, engine
		s := w.serve()
		equal(t, "allowed", s.column("app.find", "invoice", object{"rules": rules(where("amount", "gt", 50))}), "A")
		hidden := rules(object{"combine": "OR", "rules": rules(where("status", "eq", "x"), where("amount", "in", list("7", "1.5e2")))})
		contains(t, text(s.refuses(errNotValid, "app.find", object{"rules": hidden})), "over 120")
		s.refuses(errNotValid, "filter_add", object{"filter_id": s.made("filter_init", object{"tool": "app.find"}), "rules": hidden})
		if engine["_type"] != "file" {
			s.refuses(errNotValid, "app.fee", object{"id": "A", "value": 150})
			for _, value := range []int{13, 14, 15} {
				s.refuses(errValidator, "app.fee", object{"id": "A", "value": value})
			}
		}
		contains(t, w.ok("doctor").out, "validator:app.find")
		s.close()
		lacks(t, s.transcript.String()+s.stderr.String(), "s3cret")
	}
	_, sent := seen.Load(`/for/a%2Fb%20%40c Bearer s3cret {"toolName":"app.find","tableName":"invoices","rules":[{"property":"amount","operator":"gt","value":50}]}`)
	equal(t, "the request", sent, true)
	equal(t, "proposals", len(w.ok("proposals", "list", "--json").json().get("proposals").items), 0)

	outside := t.TempDir() + "/any.json"
	os.WriteFile(outside, []byte("{}"), 0o600)
	os.Symlink(outside, w.path("link.json"))
	for _, path := range list(outside, "link.json", "missing.json", "{tenant_id}/"+filepath.Base(w.dir)+"/acme.json") {
		search["validation_engine"] = object{"_type": "file", "path": path}
		w.serve("SYNAPSOR_TENANT_ID=..").refuses(errValidator, "app.find", nil)
	}
	for _, engine := range rules(object{"_type": "remote_url", "url": "https://{tenant_id}.example/"}, object{"_type": "remote_url", "url": "https://example/{role}"},
		object{"_type": "remote_url", "url": "https://example/env:WRITE_URL"}, object{"_type": "file"}, object{"minContains": 1}) {
		search["validation_engine"] = engine
		w.fails(errConfigInvalid, "config", "validate")
	}

	search["validation_engine"] = object{"_type": "file", "path": "acme.json", "ttl_ms": 100}
	s := w.serve()
	s.call("app.find", nil)
	w.save("acme.json", `{"minItems": 1}`)
	time.Sleep(150 * time.Millisecond)
	s.refuses(errNotValid, "app.find", nil)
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
