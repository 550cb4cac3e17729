package main

import (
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
		if fullBuild {
			contains(t, w.ok("doctor").out, "validator:app.find")
		}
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
