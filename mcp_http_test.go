package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var readOfA = object{"name": "app.read", "arguments": object{"id": "A"}}

func TestPromise2EachCallerOverHTTPHasOnlyItsOwn(t *testing.T) {
	onEngines(t, func(w *workspace) {
		provider := w.trustIssuer()
		server := w.serveOverHTTP()
		acme, other := server.as(provider.token("acme")), server.as(provider.token("other"))
		var callers sync.WaitGroup
		for range 4 {
			for s, own := range map[webSession]string{acme: "A", other: "Z"} {
				callers.Go(func() {
					for _, id := range list("A", "Z", "A", "Z", "A", "Z") {
						reply := s.try("app.read", object{"id": id})
						if reply.payload().get("data").get("id").text != choose(id == own, id, "") {
							w.Errorf("the owner of %s asked for %s, and got %s", own, id, reply.body)
						}
					}
				})
			}
		}
		callers.Wait()

		made := other.call("app.fee", object{"id": "Z", "value": 0})
		id := made.get("proposal_id").text
		for _, link := range list("evidence_resource", "proposal_resource", "replay_resource") {
			equal(w, link, fmt.Sprint(other.sees(made.get(link).text), acme.sees(made.get(link).text)), "true false")
		}
		acme.refuses(errProposalNotFound, statusTool, object{"proposal_id": id})
		lacks(w, text(acme.call(statusTool, object{})), id)

		w.fails(errSelfApproval, "proposals", "approve", id, "--actor", "agent", "--yes")
		contains(w, w.ok("proposals", "show", id, "--json").out, claimsSource)
		w.applies(w.approve(id), statusApplied)
		w.wantFees("55; 42; 0")
		w.ok("revert", id, "--actor", "sam")
		w.approve("latest")
		w.ok("worker", "--once", "--allow-unsigned")
		w.wantFees("55; 42; 99")

		equal(w, "exit", server.stop(), 0)
		kept := queryText(w, w.ledgerDB(), "SELECT * FROM evidence") + queryText(w, w.ledgerDB(), "SELECT * FROM proposals")
		lacks(w, server.log()+kept, strings.Split(other.token, ".")...)
	})
}

func TestHTTPHeadersAndStatuses(t *testing.T) {
	onEngines(t, func(w *workspace) {
		provider := w.trustIssuer()
		server := w.serveOverHTTP("--allow-origin", "https://app.test")
		s := server.as(provider.token("acme"))
		modern := func(method string, params object, headers ...string) webReply {
			return s.do(s.newStateless(method, params, headers...))
		}
		call := func() object { return object{"name": "app.read", "arguments": object{"id": "A"}} }
		const version, ping = "MCP-Protocol-Version", `{"jsonrpc":"2.0","id":1,"method":"ping"}`
		wrapped := "=?base64?" + base64.StdEncoding.EncodeToString([]byte("app.read")) + "?="
		unsized := s.newPost(strings.Repeat(" ", maxMessageBytes) + ping)
		unsized.ContentLength = -1
		for name, c := range map[string]struct {
			reply  webReply
			status int
			part   string
		}{
			"initialize":        {s.request("initialize", object{"protocolVersion": "2025-06-18"}, version, ""), 200, `"2025-06-18","capabilities":{"tools":{},`},
			"a notification":    {s.post(`{"jsonrpc":"2.0","method":"notifications/initialized"}`), 202, ""},
			"a response":        {s.post(`{"jsonrpc":"2.0","id":1,"result":{}}`), 202, ""},
			"an old method":     {s.request("none", nil), 200, "-32601"},
			"an unknown header": {s.post(ping, version, "2099-01-01"), 400, "-32022"},
			"a batch":           {s.post("["+ping+",7,"+rpcMessage("tools/call", readOfA)+"]", version, ""), 200, `"fee":55`},
			"a late batch":      {s.post("[" + ping + "]"), 400, "-32600"},
			"broken JSON":       {s.post(`{"id":7,`), 400, `"id":7,"error":{"code":-32700`},
			"no body":           {s.post(""), 400, "-32700"},
			"a form":            {s.post(ping, "Content-Type", "text/plain"), 415, "application/json"},
			"only a stream":     {s.post(ping, "Accept", "text/event-stream"), 406, "Accept"},
			"a large body":      {s.post(strings.Repeat(" ", maxMessageBytes-len(ping)) + ping), 200, `"result":{}`},
			"too large a body":  {s.do(unsized), 413, "4 MiB"},
			"large headers":     {s.post(ping, "X-Filler", strings.Repeat("x", 2*maxHeaderBytes)), 431, ""},
			"GET":               {s.get(mcpPath), 405, "POST"},
			"DELETE":            {s.do(s.newRequest("DELETE", mcpPath, "")), 405, "POST"},
			"public metrics":    {s.get("/metrics"), 404, ""},
			"health":            {s.get("/healthz", "Host", "pod.test"), 200, `{"ok":true}`},
			"metadata":          {s.get(metadataPath + mcpPath), 200, `{"resource":"` + s.base + `/mcp","authorization_servers":["` + testIssuer},
			"another host":      {s.post(ping, "Host", "rebound.test"), 403, "Host"},
			"another origin":    {s.post(ping, "Origin", "http://else.test"), 403, "Origin"},
			"a null origin":     {s.post(ping, "Origin", "null"), 403, "Origin"},
			"its own origin":    {s.post(ping, "Origin", s.base), 200, ""},
			"an allowed origin": {s.do(s.newRequest("OPTIONS", mcpPath, "", "Origin", "https://app.test")), 204, ""},
			"a stale session":   {s.post(ping, "Mcp-Session-Id", "old"), 200, ""},

			"a call":          {modern("tools/call", call()), 200, `"resultType":"complete"`},
			"discovery":       {modern("server/discover", object{}), 200, `"listChanged":true`},
			"a wrapped name":  {modern("tools/call", call(), "Mcp-Name", wrapped), 200, `"fee":55`},
			"another name":    {modern("tools/call", call(), "Mcp-Name", "app.fee"), 400, "-32020"},
			"no name":         {modern("resources/read", object{"uri": "x:y"}, "Mcp-Name", ""), 400, "-32020"},
			"no method":       {modern("tools/list", object{}, "Mcp-Method", ""), 400, "-32020"},
			"an old mismatch": {s.request("tools/call", readOfA, "Mcp-Method", "tools/list"), 400, "-32020"},
			"no version":      {modern("tools/list", object{}, version, ""), 400, "-32020"},
			"another version": {modern("tools/list", object{}, version, latestHandshake), 400, "-32020"},
			"a later version": {s.request("tools/list", stateless("2099-01-01", object{}), version, "2099-01-01"), 400, "-32022"},
			"no _meta":        {s.request("tools/list", nil, version, statelessEra, "Mcp-Method", "tools/list"), 400, "-32602"},
			"half a _meta":    {s.request("tools/list", object{"_meta": object{versionKey: statelessEra}}, version, statelessEra, "Mcp-Method", "tools/list"), 400, "-32602"},
			"a new ping":      {modern("ping", object{}), 404, "-32601"},
			"a new handshake": {modern("initialize", object{}), 404, "-32601"},
			"no such tool":    {modern("tools/call", object{"name": "PROBED-NAME"}), 200, "-32602"},
		} {
			if c.reply.status != c.status || !strings.Contains(c.reply.body, c.part) || c.reply.header.Get("Mcp-Session-Id") != "" {
				w.Errorf("%s: want %d with %s, got %d %s", name, c.status, c.part, c.reply.status, c.reply.body)
			}
		}
		equal(w, "CORS", s.post(ping, "Origin", "https://app.test").header.Get("Access-Control-Allow-Origin"), "https://app.test")
		anonymous := server.as("").do(server.newRequest("POST", mcpPath+"?access_token="+s.token, ping))
		equal(w, "challenge", fmt.Sprint(anonymous.status, anonymous.header["Www-Authenticate"]), `401 [Bearer resource_metadata="`+s.base+metadataPath+`/mcp"]`)

		metrics := server.metrics()
		contains(w, metrics, `tool_calls_total{tool="app.read",outcome="ok"} 3`, `tokens_refused_total{reason="missing"} 1`, "tool_call_seconds_count 3")
		lacks(w, metrics, "acme", "agent", "PROBED")
	}, fileLedger)
}

func TestHTTPStartsOnlyIfItIsClosed(t *testing.T) {
	onEngines(t, func(w *workspace) {
		shared := append(overHTTP, "--auth-token-env", "TOKEN")
		w.fails(errServeAuth, overHTTP...)
		w.fails(errServeAuth, shared...)
		w.fails(errUsage, "mcp", "serve", "--port", "1")
		w.env["TOKEN"] = "guessable"
		w.fails(errServeAuth, append(shared, "--trusted-tls-proxy")...)
		w.env["TOKEN"] = randomHex(16)
		contains(w, w.fails(errUsage, append(shared, "--host", "0.0.0.0")...).err, "--tls-cert", "--trusted-tls-proxy")

		w.fails(errServeAuth, append(overHTTP, "--auth-token-env", "SYNAPSOR_PRINCIPAL")...)

		server := w.serveOverHTTP("--auth-token-env", "TOKEN")
		server.as(w.env["TOKEN"]).call("app.read", object{"id": "A"})
		equal(w, "a wrong token", server.as(w.env["TOKEN"]+"0").request("tools/list", nil).status, 401)
		equal(w, "metadata", server.get(metadataPath).status, 404)

		provider := w.trustIssuer()
		w.fails(errServeAuth, shared...)
		w.fails(errServeAuth, append(list("JWKS_URL=http://keys.test/"), overHTTP...)...)
		auth := w.config["session_auth"].(object)
		auth["resource"], auth["required_scopes"] = "https://example.test/agents/mcp", list("db:read", "db:propose")
		w.config["contexts"], w.note["context"] = object{"local": object{"provider": "environment"}}, "local"
		server = w.serveOverHTTP("--trusted-tls-proxy")
		short := server.as(provider.token("acme", object{"scope": "db:read"})).request("tools/list", nil, "Host", "upstream.test")
		equal(w, "challenge", fmt.Sprint(short.status, short.header["Www-Authenticate"]), `403 [Bearer error="insufficient_scope", `+
			`resource_metadata="https://example.test`+metadataPath+`/agents/mcp", scope="db:read db:propose"]`)
		contains(w, server.get(metadataPath+"/agents/mcp").body, `"resource":"https://example.test/agents/mcp"`, "db:propose")
		server.as(provider.token("acme", object{"scp": auth["required_scopes"]})).refuses(errNoProvider, "app.note", object{"id": "A", "value": "x"})
	}, fileLedger)
}

func TestHTTPSpeaksTLSWithARenewedCertificate(t *testing.T) {
	onEngines(t, func(w *workspace) {
		provider := w.trustIssuer()
		renew := func() *http.Client {
			certificate, key := selfSignedCertificate()
			w.save("cert.pem", certificate)
			w.save("key.pem", key)
			roots := x509.NewCertPool()
			roots.AppendCertsFromPEM([]byte(certificate))
			return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
		}
		first := renew()
		server := w.serveOverHTTP("--tls-cert", "cert.pem", "--tls-key", "key.pem")
		server.client = first
		contains(w, server.get(metadataPath).body, `"resource":"https://127.0.0.1:`)
		server.client = renew()
		server.as(provider.token("acme")).call("app.read", object{"id": "A"})
	}, fileLedger)
}

func TestPromise2ReplicasShareEachCallersState(t *testing.T) {
	onEngines(t, func(w *workspace) {
		provider := w.trustIssuer()
		w.config["trusted_context"].(object)["values"].(object)["state_key"] = "app.state"
		w.add("app.mine", "invoices", "id", "")["target"].(object)["scope"] = object{"status": "state"}
		w.save("check.sh", `echo "{\"valid\": false, \"errors\": [\"for $SYNAPSOR_TENANT_ID $SYNAPSOR_PRINCIPAL\"]}"`)
		w.note["validation_engine"] = object{"_type": "adapter", "name": "script_validator",
			"options": object{"script_path": "check.sh", "runtime_path": "sh", "pass_env": list("SYNAPSOR_TENANT_ID", "SYNAPSOR_PRINCIPAL")}}
		w.addInvoiceSearch()
		one, two := w.serveOverHTTP(), w.serveOverHTTP()
		owner := provider.token("acme")
		strangers := []webSession{two.as(provider.token("other")), two.as(provider.token("acme", object{"sub": "colleague"}))}

		one.as(owner).call("filter_init", object{"tool": "app.find", "alias": "mine"})
		page := one.as(owner).call("app.find", object{"filter_id": "mine", "limit": 1})
		next := object{"page_token": page.get("next_page_token").text}
		contains(w, text(two.as(owner).call("app.find", next)), `"invoice":"B"`)
		two.as(owner).call("filter_inspect", object{"filter_id": "mine"})
		equal(w, "evidence", two.as(owner).sees(page.get("evidence_resource").text), true)
		for _, stranger := range strangers {
			stranger.refuses(errPageToken, "app.find", next)
			stranger.refuses(errCheckpoint, "filter_inspect", object{"filter_id": "mine"})
		}

		// What one caller has read holds back its own proposal, on any replica, and nobody else's.
		one.as(owner).call("app.read", object{"id": "A"})
		w.sql("UPDATE invoices SET fee = 56 WHERE id = 'A'")
		strangers[1].call("app.fee", object{"id": "A", "value": 1})
		two.as(owner).refuses(errRowChanged, "app.fee", object{"id": "A", "value": 1})

		contains(w, text(strangers[0].refuses(errNotValid, "app.note", object{"id": "Z", "value": "x"})), "for other agent")
		contains(w, text(one.as(owner).refuses(errNoBinding, "app.mine", object{"id": "A"})), "the claim app.state")
		inState := func(state string) webSession {
			return one.as(provider.token("acme", object{"app": object{"state": state}}))
		}
		inState("open").call("app.mine", object{"id": "A"})
		inState("paid").refuses(errRowNotFound, "app.mine", object{"id": "A"})
	}, sharedLedger)
}

func TestSessionAuthIsChecked(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.trustIssuer()
		good := string(marshal(w.config))
		for _, c := range [][3]string{
			{"", "", ""},
			{`"audience":"countersign",`, ``, "$.session_auth.audience"},
			{`"jwks_url_env":"JWKS_URL",`, ``, "$.session_auth"},
			{`"JWKS_URL"`, `"JWKS_URL","public_key_path":"k.pem"`, "$.session_auth"},
			{`"JWKS_URL"`, `"WRITE_URL"`, "$.session_auth"},
			{`jwt_asymmetric`, `jwt_hs256`, "$.session_auth"},
			{`"JWKS_URL"`, `"JWKS_URL","resource":"http://example.test/mcp"`, "$.session_auth.resource"},
			{`"JWKS_URL"`, `"JWKS_URL","required_scopes":["a b"]`, "$.session_auth.required_scopes[0]"},
			{`"tenant_id_key":"org"`, `"tenant_id_env":"TENANT"`, "$.trusted_context.values.tenant_id_env"},
			{`"version":1`, `"version":1,"limits":{"max_pending_proposals":0}`, "$.limits.max_pending_proposals"},
		} {
			_, report := checkConfig(mustParse(w, strings.Replace(good, c[0], c[1], 1)))
			var paths []string
			for _, found := range append(report.Errors, report.Warnings...) {
				paths = append(paths, found.Path)
			}
			equal(w, c[0]+" to "+c[1], joinNames(paths), c[2])
		}
	}, fileLedger)
}

// inBackground gives the reply when there is one.
func (s *webServer) inBackground(request *http.Request) <-chan webReply {
	reply := make(chan webReply, 1)
	go func() { reply <- s.do(request) }()
	return reply
}

func TestHTTPCancelsAndDrains(t *testing.T) {
	onEngines(t, func(w *workspace) {
		provider := w.trustIssuer()
		server := w.serveOverHTTP()
		s := server.as(provider.token("acme"))
		id := s.call("app.fee", object{"id": "A", "value": 0}).get("proposal_id").text
		wait := func() object {
			return object{"name": statusTool, "arguments": object{"proposal_id": id, waitArgument: 50}}
		}

		ctx, hangUp := context.WithCancel(w.Context())
		server.inBackground(s.newStateless("tools/call", wait()).WithContext(ctx))
		server.awaitMetric("status_waits 1")
		hangUp()
		server.awaitMetric("status_waits 0")

		const cancel = `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`
		waiting := server.inBackground(s.newPost(rpcMessage("tools/call", wait())))
		server.awaitMetric("status_waits 1")
		server.as(provider.token("other")).post(cancel)
		server.as(provider.token("acme", object{"jti": "another client"})).post(cancel)
		contains(w, server.metrics(), "status_waits 1\n")
		s.post(cancel)
		server.awaitMetric("status_waits 0")
		<-waiting

		// A call that is held up by a lock when the signal comes is still answered.
		locker, err := w.db.Begin()
		equal(w, "begin", err, nil)
		locker.Exec("LOCK TABLE invoices")
		reading := server.inBackground(s.newPost(rpcMessage("tools/call", readOfA)))
		waiting = server.inBackground(s.newPost(rpcMessage("tools/call", wait())))
		messages := s.listen()
		server.awaitMetric("open_requests 3")
		exit := make(chan int)
		go func() { exit <- server.stop() }()
		contains(w, (<-waiting).body, "pending_review")
		contains(w, <-messages, `"id":1,"result":{"resultType":"complete"`)
		server.awaitMetric("healthy 0")
		locker.Rollback()
		contains(w, (<-reading).body, `"fee":55`)
		equal(w, "exit", <-exit, 0)
	}, "postgres")
}

func TestOneCallerCannotStarveTheOthers(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addCounters(1)
		w.sql("CREATE VIEW slow AS SELECT * FROM counters") // whose lookups share no query, so each takes a connection
		w.add("app.slow", "slow", "id n", "")
		provider := w.trustIssuer()
		server := w.serveOverHTTP()
		greedy, modest := server.as(provider.token("acme")), server.as(provider.token("other"))
		greedy.call("app.slow", object{"id": "0"})
		wait := func(s webSession, row string) string {
			id := s.call("app.fee", object{"id": row, "value": 0}).get("proposal_id").text
			return rpcMessage("tools/call", object{"name": statusTool, "arguments": object{"proposal_id": id, waitArgument: 50}})
		}
		greedyWait, modestWait := wait(greedy, "A"), wait(modest, "Z")
		for range shares[longWait].each {
			server.inBackground(greedy.newPost(greedyWait))
		}
		server.awaitMetric(fmt.Sprint("status_waits ", shares[longWait].each))
		contains(w, greedy.post(greedyWait).body, "pending_review") // at once

		locker, err := w.db.Begin()
		equal(w, "begin", err, nil)
		defer locker.Rollback()
		locker.Exec("LOCK TABLE counters")
		for range shares[openRequest].each - shares[longWait].each {
			server.inBackground(greedy.newStateless("tools/call", object{"name": "app.slow", "arguments": object{"id": "0"}}))
		}
		server.awaitMetric(fmt.Sprint("open_requests ", shares[openRequest].each))
		refused := greedy.try("app.read", object{"id": "A"})
		equal(w, "one more", fmt.Sprint(refused.status, refused.header["Retry-After"]), "429 [1]")

		modest.call("app.read", object{"id": "Z"})
		contains(w, server.metrics(), fmt.Sprint("open_requests ", shares[openRequest].each)) // none has timed out
		waiting := server.inBackground(modest.newPost(modestWait))
		server.awaitMetric(fmt.Sprint("status_waits ", shares[longWait].each+1))
		w.rejectFor("latest", "no")
		contains(w, (<-waiting).body, "rejected")
	}, "postgres")
}

// withheld sends a request's headers now, and its body when the function that it returns is called.
func (s webSession) withheld(body string) (finish func() webReply) {
	request := s.newPost(body)
	reader, writer := io.Pipe()
	request.Body, request.GetBody = reader, nil
	reply := s.inBackground(request)
	return func() webReply {
		io.WriteString(writer, body)
		writer.Close()
		return <-reply
	}
}

func TestALateCallIsJudgedWhenItBegins(t *testing.T) {
	onEngines(t, func(w *workspace) {
		provider := w.trustIssuer()
		server := w.serveOverHTTP()
		read := rpcMessage("tools/call", readOfA)
		ofOldConfig := server.as(provider.token("acme")).withheld(read)
		server.awaitMetric("open_requests 1")
		w.config["capabilities"].([]object)[0]["visible_columns"] = list("id")
		w.paths()
		server.awaitLog("the changed config is in use")
		equal(w, "the row", text(ofOldConfig().payload().get("data")), `{"id":"A"}`)
		server.awaitMetric("open_requests 0")

		expiry := time.Now().Add(1500 * time.Millisecond)
		expiring := server.as(provider.token("acme", object{"exp": float64(expiry.UnixMilli()) / 1000})).withheld(read)
		time.Sleep(time.Until(expiry))
		late := expiring()
		equal(w, late.body, late.status, http.StatusUnauthorized)
		contains(w, late.header.Get("WWW-Authenticate"), "invalid_token")
	}, fileLedger)
}

func TestABatchIsHeldToItsHeadersAndItsShare(t *testing.T) {
	onEngines(t, func(w *workspace) {
		provider := w.trustIssuer()
		server := w.serveOverHTTP()
		s := server.as(provider.token("acme"))
		batch := func(method string, params object, headers ...string) *http.Request {
			return s.newPost("["+rpcMessage(method, params)+"]", append(headers, "MCP-Protocol-Version", "")...)
		}
		contains(w, s.do(batch("tools/call", readOfA)).body, `"fee":55`)
		contains(w, s.do(batch("tools/call", readOfA, "Mcp-Method", "tools/list")).body, fmt.Sprint(rpcHeaderMismatch))

		locker, err := w.db.Begin()
		equal(w, "begin", err, nil)
		defer locker.Rollback()
		locker.Exec("LOCK TABLE invoices")
		for range largeBodiesEach {
			server.inBackground(batch("tools/call", readOfA))
		}
		server.awaitMetric(fmt.Sprint("open_requests ", largeBodiesEach))
		equal(w, "a single message", s.request("ping", object{}).status, http.StatusOK)
		further := server.inBackground(batch("ping", object{}))
		select {
		case <-further:
			w.Fatal("a further batch did not wait its turn")
		case <-time.After(200 * time.Millisecond):
		}
		locker.Rollback()
		equal(w, "in its turn", (<-further).status, http.StatusOK)
	}, "postgres")
}

func TestIdleConnectionsMakeRoom(t *testing.T) {
	t.Parallel()
	var table connectionTable
	began, finish := make(chan bool), make(chan bool)
	server := &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, in *http.Request) {
		if in.URL.Path == "/busy" {
			table.mark(in, true)
			began <- true
			<-finish
		}
	})}
	table.bound(server, 3)
	listener, _ := listen("0")
	go server.Serve(listener)
	defer server.Close()
	send := func(text string) net.Conn {
		conn, err := net.Dial("tcp", listener.Addr().String())
		equal(t, "dial", err, nil)
		t.Cleanup(func() { conn.Close() })
		conn.SetDeadline(time.Now().Add(30 * time.Second))
		io.WriteString(conn, text)
		return conn
	}
	answer := func(conn net.Conn) string { return valueOf(bufio.NewReader(conn).ReadString('\n')) }
	busy := send("GET /busy HTTP/1.1\r\nHost: a\r\n\r\n")
	<-began
	for range 10 {
		send("GET / HTTP/1.1\r\nHost:")
	}
	contains(t, answer(send("GET / HTTP/1.1\r\nHost: a\r\n\r\n")), "200")
	equal(t, "connections", table.count(), 3)
	close(finish)
	contains(t, answer(busy), "200")
}

// BenchmarkHTTPRequest has 32 connections and 100 tenants. Its client shares the machine, so compare the lines.
func BenchmarkHTTPRequest(b *testing.B) {
	w := newWorkspace(b, "postgres")
	w.sql("INSERT INTO invoices SELECT 'T' || n, n, 'open', 1, NULL, NULL, now() FROM generate_series(0, 99) n")
	provider := w.trustIssuer()
	w.config["limits"] = object{"calls_per_minute": 1_000_000_000}
	server := w.serveOverHTTP()
	for _, kind := range list("health", "ping", "read") {
		var requests [100][]byte
		for tenant := range requests {
			s := server.as(provider.token(tenant))
			var written bytes.Buffer
			map[string]*http.Request{
				"health": s.newRequest("GET", "/healthz", ""),
				"ping":   s.newPost(rpcMessage("ping", nil)),
				"read":   s.newPost(rpcMessage("tools/call", object{"name": "app.read", "arguments": object{"id": fmt.Sprint("T", tenant)}})),
			}[kind].Write(&written)
			requests[tenant] = written.Bytes()
		}
		b.Run(kind, func(b *testing.B) {
			var sent atomic.Int64
			b.SetParallelism(max(32/runtime.GOMAXPROCS(0), 1))
			b.RunParallel(func(calls *testing.PB) {
				conn, _ := net.Dial("tcp", strings.TrimPrefix(server.base, "http://"))
				defer conn.Close()
				for replies := bufio.NewReader(conn); calls.Next(); {
					conn.Write(requests[sent.Add(1)%100])
					reply, err := http.ReadResponse(replies, nil)
					if err != nil || reply.StatusCode != 200 || bytes.Contains(valueOf(io.ReadAll(reply.Body)), []byte("isError")) {
						b.Error("a request failed: ", err)
						return
					}
				}
			})
		})
	}
}
