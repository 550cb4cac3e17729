package main

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestConfigReloadsOnStdio(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := w.session("mcp", "serve")
		contains(w, text(s.request("initialize", object{})), `"listChanged":true`)
		s.send(listenMethod, stateless(statelessEra, object{"notifications": object{"toolsListChanged": true, "promptsListChanged": true}}))
		contains(w, text(s.receive()), `subscriptionId":2},"notifications":{"toolsListChanged":true}}`)
		earlier := s.call("app.read", object{"id": "A"}).get("evidence_resource").text

		w.save(defaultConfigPath, `{"version": 1, "mode": "MISTYPED"}`)
		eventually(w, "calls stop", func() bool { return s.try("app.read", object{"id": "A"}).get("code").text == errServerStopped.code })
		contains(w, text(s.request("resources/read", object{"uri": earlier})), errServerStopped.code)

		w.config["capabilities"].([]object)[0]["visible_columns"] = list("id")
		w.add("app.more", "invoices", "id", "")
		w.paths()
		notices := text(s.receive()) + text(s.receive())
		contains(w, notices, `list_changed"}`, `list_changed","params":{"_meta":{"`+metaPrefix+`subscriptionId":2}}`)
		contains(w, text(s.request("tools/list", nil)), "app.more")
		equal(w, "a read", text(s.call("app.read", object{"id": "A"}).get("data")), `{"id":"A"}`)
		equal(w, "earlier evidence", text(s.resource(earlier).get("data")), `{"id":"A"}`)

		equal(w, "exit", s.close(), 0)
		contains(w, text(s.receive()), `"id":2,"result":{"resultType":"complete"`)
		equal(w, "the reason is logged once", strings.Count(s.stderr.String(), "$.mode"), 1)
	}, fileLedger)
}

func TestConfigReloadsOverHTTP(t *testing.T) {
	onEngines(t, func(w *workspace) {
		provider := w.trustIssuer()
		server := w.serveOverHTTP()
		s := server.as(provider.token("acme"))
		messages := s.listen()

		// No call fails while editions change under it, and those that have gone leave no connection behind.
		var callers sync.WaitGroup
		var done atomic.Bool
		for range 3 {
			callers.Go(func() {
				for ; !done.Load(); time.Sleep(5 * time.Millisecond) {
					if reply := s.try("app.read", object{"id": "A"}); reply.payload().get("status").text != "ok" {
						w.Errorf("during a reload: %s", reply.body)
					}
				}
			})
		}
		for i := range 2 {
			w.setTimeout(20001 + i)
			w.paths()
			contains(w, <-messages, "list_changed")
		}
		done.Store(true)
		callers.Wait()
		equal(w, "fetches", provider.fetches.Load(), 1)

		os.Remove(w.path(defaultConfigPath))
		server.awaitLog("calls are stopped")
		server.awaitMetric("healthy 0")
		s.refuses(errServerStopped, "app.read", object{"id": "A"})
		equal(w, "health", server.get("/healthz").status, 503)
		equal(w, "a stranger", server.as("").try("app.read", object{"id": "A"}).status, 401)
		eventually(w, "old connections close", func() bool {
			return w.rows("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND usename = '"+readerName+"'") == "0"
		})

		w.config["session_auth"].(object)["audience"] = "another"
		w.paths()
		for message := range messages { // which end, since their token is no longer good
			lacks(w, message, "error")
		}
		equal(w, "a remembered token", s.try("app.read", object{"id": "A"}).status, 401)
		server.as(provider.token("acme", object{"aud": "another"})).call("app.read", object{"id": "A"})
	}, "postgres")
}

func TestStatelessRevisionIsStrictOnStdio(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := w.serve()
		for _, gone := range list("ping", "initialize") {
			contains(w, text(s.request(gone, stateless(statelessEra, object{}))), `"code":-32601`)
		}
		for _, meta := range []object{{versionKey: statelessEra}, {capabilitiesKey: object{}}, {versionKey: 7, capabilitiesKey: object{}}} {
			contains(w, text(s.request("tools/list", object{"_meta": meta})), `"code":-32602`)
		}
		contains(w, text(s.request("server/discover", nil)), `"code":-32602`)
		contains(w, text(s.request("tools/list", object{"_meta": object{"progressToken": 1}})), "app.read")
	}, fileLedger)
}

func TestCallsPerMinute(t *testing.T) {
	var table callerTable
	by, start := &caller{key: "a"}, time.Now()
	var waits []time.Duration
	for _, second := range []time.Duration{0, 0, 0, 0, 5, 20, 20, 600, 600, 600, 600} {
		waits = append(waits, max(table.charge(by, 3, start.Add(second*time.Second)), 0))
	}
	equal(t, "waits", fmt.Sprint(waits), "[0s 0s 0s 20s 15s 0s 20s 0s 0s 0s 20s]")

	onEngines(t, func(w *workspace) {
		w.config["limits"] = object{"calls_per_minute": 1}
		local := w.serve()
		local.call("app.read", object{"id": "A"})
		contains(w, text(local.refuses(errRateLimited, "app.read", object{"id": "A"})), "try again in", `"retryable":true,"retry_after_seconds":`)

		provider := w.trustIssuer()
		server := w.serveOverHTTP()
		server.as(provider.token("acme")).call("app.read", object{"id": "A"})
		refused := server.as(provider.token("acme", object{"jti": "a new token"})).try("app.read", object{"id": "A"})
		equal(w, "code", refused.payload().get("code").text, errRateLimited.code)
		equal(w, "Retry-After", refused.header.Get("Retry-After"), refused.payload().get("retry_after_seconds").text)
		server.as(provider.token("acme", object{"sub": "colleague"})).call("app.read", object{"id": "A"})
	}, fileLedger)
}

func TestPendingProposalsAreLimitedAcrossServers(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.config["limits"] = object{"max_pending_proposals": 3}
		w.note["target"].(object)["scope"] = object{"memo": "memo"} // so that the two tools know the caller by different values
		w.env["MEMO"], w.config["trusted_context"].(object)["values"] = hiddenMarker, object{"memo_env": "MEMO"}
		servers := []*session{w.serve(), w.serve()}
		first := servers[0].call("app.note", object{"id": "B", "value": "x"}).get("proposal_id").text
		for value := range 12 {
			servers[value%2].sendCall("app.fee", object{"id": "A", "value": value})
		}
		var codes string
		for value := range 12 {
			codes += servers[value%2].receivePayload().get("code").text + " "
		}
		equal(w, "refusals", strings.Count(codes, errTooManyPending.code), 10)
		equal(w, "proposals", queryText(w, w.ledgerDB(), "SELECT count(*) FROM proposals"), "3")

		s := servers[1]
		contains(w, text(s.refuses(errTooManyPending, "app.fee", object{"id": "B", "value": 0})), `"retryable":true,"retry_after_seconds":60`)
		equal(w, "a repeat", s.proposeID("app.note", object{"id": "B", "value": "x"}), first)
		w.serve("SYNAPSOR_PRINCIPAL=colleague").call("app.fee", object{"id": "B", "value": 0})
		w.rejectFor(first, "no")
		s.call("app.fee", object{"id": "B", "value": 0})
		s.refuses(errTooManyPending, "app.fee", object{"id": "B", "value": 1})
		w.editLedger("UPDATE proposals SET expires_at = '2020'")
		s.call("app.fee", object{"id": "B", "value": 1})

		w.config["mode"], w.config["limits"] = "shadow", object{"max_pending_proposals": 1}
		w.serve().call("app.fee", object{"id": "B", "value": 2})
	}, "sqlite")
}

// Far from the limit, proposals are not each counted. The limit is still exact.
func TestLargePendingLimitIsExact(t *testing.T) {
	onEngines(t, func(w *workspace) {
		const most = exactWithin + 4*creditShare
		w.config["limits"] = object{"max_pending_proposals": most}
		s, made := w.serve(), 0
		for value := range most + 20 {
			s.sendCall("app.fee", object{"id": "A", "value": value})
		}
		for range most + 20 {
			made += choose(s.receivePayload().member("code") == nil, 1, 0)
		}
		equal(w, "proposals", made, most)
	}, fileLedger)
}
