package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func stateless(version string, params object) object {
	params["_meta"] = object{metaPrefix + "protocolVersion": version, metaPrefix + "clientCapabilities": object{}}
	return params
}

func TestBothProtocolEras(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := w.serve()
		for asked, want := range map[string]string{"2024-11-05": "2024-11-05", "2025-06-18": "2025-06-18", "2099-01-01": latestHandshake, statelessEra: latestHandshake} {
			equal(w, asked, s.request("initialize", object{"protocolVersion": asked}).get("result").get("protocolVersion").text, want)
		}
		equal(w, "ping", text(s.request("ping", nil).get("result")), "{}")
		lacks(w, text(s.request("tools/list", nil)), "resultType", "ttlMs")

		s = w.serve()
		read := s.request("tools/call", stateless(statelessEra, object{"name": "app_read", "arguments": object{"id": "A"}})).get("result")
		equal(w, "resultType", read.get("resultType").text, "complete")
		uri := read.get("structuredContent").get("evidence_resource").text
		for _, method := range list("server/discover", "tools/list", "resources/list", "resources/templates/list", "resources/read") {
			contains(w, text(s.request(method, stateless(statelessEra, object{"uri": uri}))), `"resultType":"complete"`, `"ttlMs":0`, `"cacheScope":"private"`)
		}
		contains(w, text(s.request("tools/list", stateless("2099-01-01", object{}))), `"code":-32022`, `"requested":"2099-01-01"`, statelessEra)
		contains(w, text(s.request("resources/read", stateless(statelessEra, object{"uri": "file:///x"}))), `"code":-32602`)
	}, "sqlite")
}

func TestToolList(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.fee["description"] = "Set the fee."
		w.fee["args"].(object)["value"] = object{"type": "number", "description": "In cents.", "minimum": 0, "enum": []int{0, 5}, "required": false}
		tools := w.session("READ_URL=", "SYNAPSOR_TENANT_ID=", "mcp", "serve", "--tool-names", "underscore").request("tools/list", nil).get("result").get("tools")
		equal(w, "tool", text(tools.items[1]), `{"name":"app_fee","description":"Set the fee.","inputSchema":{"type":"object","properties":{"id":{"type":"string"},"rationale":{"type":"string","maxLength":2000},`+
			`"value":{"type":"number","description":"In cents.","enum":[0,5],"minimum":0}},"required":["id"],"additionalProperties":false},"outputSchema":{"type":"object"},`+
			`"annotations":{"readOnlyHint":false,"destructiveHint":false,"idempotentHint":true,"openWorldHint":false}}`)

		s := w.session("mcp", "serve", "--read-only")
		equal(w, "read-only tools", len(s.request("tools/list", nil).get("result").get("tools").items), 1)
		s.refuses(errProposalsOff, "app.fee", object{"id": "A", "value": 0})
		contains(w, text(s.request("tools/call", object{"name": "execute_sql"})), `"code":-32602`)

		contains(w, w.ok("tools", "preview").out, "In cents.", "shows  id, status")
		w.fee["name"], w.note["description"] = "app.execute_sql", "Uses WRITE_URL, postgres://h/d"
		equal(w, "failed checks", strings.Count(w.fails(errCheckFailed, "tools", "preview").out, "FAIL"), 3)
	}, "sqlite")
}

func TestResultsSayEachThingOnce(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := w.serve()
		read := s.call("app.read", object{"id": "A"})
		equal(w, "read", joinNames(read.names()), "status, data, evidence_resource, source_database_changed")
		equal(w, "data", text(read.get("data")), `{"id":"A","status":"open","fee":55,"note":null,"updated_at":"2026-06-20T14:31:08.920997`+w.pick("Z", "", "")+`"}`)
		made := s.call("app.fee", object{"id": "A", "value": 0})
		equal(w, "proposal", joinNames(made.names()), "status, proposal_id, diff, evidence_resource, proposal_resource, replay_resource, source_database_changed")
		equal(w, "a repeat", text(s.call("app.fee", object{"id": "A", "value": "0.0"}).without("repeated")), text(made))

		w.ok("proposals", "reject", "latest", "--yes", "--reason", "the fee stands")
		contains(w, text(s.resource(made.get("replay_resource").text)), `"state":"rejected"`, "the fee stands")
		if s.call("app.fee", object{"id": "A", "value": 0}).get("proposal_id").text == made.get("proposal_id").text {
			w.Error("a rejected proposal was handed out again")
		}
		s.refuses(errRowNotFound, "app.read", object{"id": "PROBED-KEY"})
		equal(w, "audit", queryText(w, w.ledgerDB(), "SELECT count(*), sum(row_count), count(DISTINCT fingerprint) FROM evidence"), "5 4 1")
		lacks(w, queryText(w, w.ledgerDB(), "SELECT * FROM evidence"), "PROBED-KEY", hiddenMarker)
	})
}

func TestNamedContexts(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.config["contexts"] = object{
			"partner": object{"provider": "environment", "values": object{"tenant_id_env": "PARTNER", "tenant_id": "acme"}},
			"claims":  object{"provider": "http_claims"},
		}
		w.fee["context"], w.note["context"] = "partner", "claims"
		w.serve().refuses(errNoBinding, "app.fee", object{"id": "A", "value": 0})
		s := w.serve("PARTNER=other")
		s.call("app.read", object{"id": "A"})
		s.refuses(errRowNotFound, "app.fee", object{"id": "A", "value": 0})
		s.refuses(errNoProvider, "app.note", object{"id": "A", "value": "x"})
		w.applies(w.approve(s.call("app.fee", object{"id": "Z", "value": 0}).get("proposal_id").text), statusApplied)
	}, "sqlite")
}

func TestArgumentAndPatchRules(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.fee["args"].(object)["value"], w.fee["numeric_bounds"] = object{"type": "number", "minimum": -5, "maximum": 500}, object{"fee": object{"minimum": 0, "maximum": 100}}
		w.note["args"].(object)["value"] = object{"type": "string", "max_length": 2}
		status := w.add("app.status", "invoices", "status", "status")
		status["args"].(object)["value"] = object{"type": "string", "enum": list("open", "paid", "void")}
		status["transition_guards"] = object{"status": object{"allowed": object{"open": list("paid")}}}
		w.sql("UPDATE invoices SET status = 'SECRET-STATE' WHERE id = 'B'")
		s := w.serve()
		for _, c := range []struct {
			tool  string
			value any
			want  *fault
		}{
			{"app.fee", -6, errArgBelow}, {"app.fee", 501, errArgAbove}, {"app.fee", -1, errPatchBelow}, {"app.fee", "100.0000000000000000001", errPatchAbove},
			{"app.fee", true, errArgType}, {"app.fee", "", errArgType}, {"app.fee", []int{1}, errArgType}, {"app.fee", nil, errArgRequired},
			{"app.note", "😀a", errArgTooLong}, {"app.note", object{}, errArgType}, {"app.status", "PAID", errArgNotAllowed}, {"app.status", "void", errTransition},
		} {
			s.refuses(c.want, c.tool, object{"id": "A", "value": c.value})
		}
		lacks(w, text(s.refuses(errTransition, "app.status", object{"id": "B", "value": "paid"})), "SECRET")
		s.call("app.fee", object{"id": "A", "value": 100})
		s.call("app.note", object{"id": "A", "value": "😀"})
		w.applies(w.approved("app.status", "A", "paid"), statusApplied)
	}, "sqlite", "postgres")
}

func TestShadowProposalsAreNeverApplied(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.config["mode"] = "shadow"
		made := w.serve().call("app.fee", object{"id": "A", "value": 0})
		equal(w, "status", made.get("status").text, "shadow_proposal_created")
		w.config["mode"] = "review"
		for _, args := range [][]string{{"proposals", "approve", "latest", "--yes"}, {"apply", "latest"}, {"proposals", "writeback-job", "latest"}} {
			w.fails(errShadow, args...)
		}
		w.applies(w.approved("app.fee", "A", 0), statusApplied) // the same change, made in review mode, is a new proposal
	}, "sqlite")
}

func TestBadLinesAreAnsweredAndSurvived(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := w.serve()
		call := `{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"app.read","arguments":%s}}`
		idLast := `{"method":"tools/call","params":{"name":"app.read","arguments":{"id":"%s"}},"jsonrpc":"2.0","id":8}`
		for line, want := range map[string]string{
			"not json": `"2.0","error":{"code":-32700`,
			"[]":       `"code":-32600`,
			`{"jsonrpc":"1.0","id":"x","method":"ping"}`:                             `"id":"x","error":{"code":-32600`,
			`{"jsonrpc":"2.0","id":null,"method":"ping"}`:                            `"code":-32600`,
			`{"jsonrpc":"2.0","id":9007199254740993,"method":"no"}`:                  `"id":9007199254740993,"error":{"code":-32601`,
			`{"jsonrpc":"2.0","id":1,"method":"tools/list","params":[]}`:             `"code":-32602`,
			"\uFEFF" + `{"jsonrpc":"2.0","id":1,"method":"ping"}` + "\r":             `"result":{}`,
			fmt.Sprintf(call, `{"id":"A","id":"Z"}`):                                 `"id":7,"error":{"code":-32700`,
			fmt.Sprintf(call, `{"id":"\ud800"}`):                                     `surrogate`,
			fmt.Sprintf(call, "{\"id\":\"\xff\"}"):                                   `"id":7,"error":{"code":-32700,"message":"the text is not UTF-8`,
			fmt.Sprintf(idLast, `\ud83d`):                                            `"id":8,"error"`,
			fmt.Sprintf(idLast, strings.Repeat("x", 3*maxMessageBytes)):              `"id":8,"error"`,
			`{"jsonrpc":"2.0","id":1.5,"method":"ping"}`:                             `"2.0","error":{"code":-32600`,
			fmt.Sprintf(call, strings.Repeat("[", 64)+strings.Repeat("]", 64)):       `limit of 64`,
			fmt.Sprintf(call, strings.Repeat("[", 1<<20)):                            `limit of 64`,
			fmt.Sprintf(call, `{"id":"`+strings.Repeat("x", maxMessageBytes)+`"}`):   `limit of 4 MiB`,
			fmt.Sprintf(call, `{"id":"`+strings.Repeat("x", maxMessageBytes/2)+`"}`): `ROW_NOT_FOUND`,
			fmt.Sprintf(call, "["+strings.Repeat("0,", maxValues)+"0]"):              `limit of 250,000 values`,
		} {
			s.write("\n" + `{"jsonrpc":"2.0","method":"unknown/notification"}` + "\n" + `{"jsonrpc":"2.0","id":1,"result":{}}` + "\n" + line)
			contains(w, text(s.receive()), want)
		}
		s.request("initialize", object{"protocolVersion": batchingEra})
		s.write(`[` + fmt.Sprintf(call, `{"id":"A"}`) + `,{"jsonrpc":"2.0","method":"x"},1]`)
		contains(w, text(s.receive()), `[{"jsonrpc":"2.0","id":7,"result"`, `"code":-32600`)
	}, "sqlite")
}

func TestServerAnswersWhatItOwesAtEndOfInput(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := w.serve()
		for range 200 {
			s.sendCall("app.read", object{"id": "A"})
		}
		fmt.Fprint(s.stdin, `{"jsonrpc":"2.0","id":0,"method":"tools/call","params":{"name":"app.read","arguments":{"id":"A"}}}`) // no newline
		equal(w, "exit", s.close(), 0)
		for range 201 {
			contains(w, text(s.receive()), `"fee":55`)
		}
		s = w.serve()
		s.call("app.read", object{"id": "A"})
		s.child.Process.Signal(syscall.SIGTERM)
		equal(w, "exit on SIGTERM", s.child.Wait(), nil)
	})
}

func TestSlowCallHoldsUpNoOtherAndCanBeCancelled(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addCounters(1)
		w.setTimeout(600_000)
		s := w.serve()
		s.call("app.fee", object{"id": "A", "value": 1})
		blocker, _ := w.db.Conn(context.Background())
		defer blocker.Close()
		equal(w, "lock", execute(blocker, w.pick("BEGIN; LOCK TABLE invoices", "LOCK TABLES invoices WRITE", "")), nil)
		slow := s.sendCall("app.fee", object{"id": "A", "value": 2})
		s.call("app.count", object{"id": 0, "value": 1})
		waiting := func() string {
			return w.rows(w.pick("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'",
				"SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE() AND state LIKE 'Waiting for table%'", ""))
		}
		eventually(w, "the query waits", func() bool { return waiting() == "1" })
		s.write(fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%d}}`, slow))
		s.request("ping", nil)
		eventually(w, "the server stops the query", func() bool { return waiting() == "0" })
		equal(w, "exit, with the table still locked", s.close(), 0)
		equal(w, "reply to the cancelled call", <-s.lines, "")
		equal(w, "proposals", queryText(w, w.ledgerDB(), "SELECT count(*) FROM proposals"), "2")
		execute(blocker, w.pick("ROLLBACK", "UNLOCK TABLES", ""))
	}, serverEngines...)
}

func TestServerReconnects(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := w.serve()
		for range 3 {
			s.call("app.read", object{"id": "A"})
			sessions := w.rows(fmt.Sprintf(w.pick("SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND usename = '%s'",
				"SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND user = '%s'", ""), readerName))
			for _, id := range strings.Split(sessions, "; ") {
				w.sql(fmt.Sprintf(w.pick("SELECT pg_terminate_backend(%s, 5000)", "KILL %s", ""), id))
			}
		}
	}, "postgres", "mysql", "mariadb")
}

func TestLongCellIsCutForTheModelOnly(t *testing.T) {
	onEngines(t, func(w *workspace) {
		long := strings.Repeat("é", 300_000)
		w.sql("UPDATE invoices SET note = '" + long + "' WHERE id = 'A'; UPDATE invoices SET note = '" + long[:100_000] + "' WHERE id = 'B'")
		s := w.serve()
		equal(w, "a cell within the limit", s.call("app.read", object{"id": "B"}).get("data").get("note").text == long[:100_000], true)
		read, made := s.call("app.read", object{"id": "A"}), s.call("app.note", object{"id": "A", "value": "short"})
		for _, payload := range []jsonValue{read, made, s.resource(read.get("evidence_resource").text), s.resource(made.get("replay_resource").text)} {
			equal(w, "within the limit", len(text(payload)) <= maxResultBytes, true)
			contains(w, text(payload), "é…[truncated: ")
		}
		equal(w, "the reviewer sees it whole", strings.Contains(w.ok("proposals", "show", "latest").out, `"`+long+`"`), true)
		w.applies(w.approve("latest"), statusApplied)
	}, "sqlite")
}

// The official SDKs live outside the module. .ci/install builds the programs in testdata/clients against them.
func TestOfficialClients(t *testing.T) {
	onEngines(t, func(w *workspace) {
		dir := os.Getenv("COUNTERSIGN_TEST_CLIENTS")
		if dir == "" {
			skipOutsideCI(w, "the official MCP SDKs are not installed; docs/testing.md says how to add them")
		}
		for _, c := range [][]string{
			{filepath.Join(dir, "go-client"), latestHandshake}, {filepath.Join(dir, "go-client"), statelessEra}, {filepath.Join(dir, "go-client"), "2024-11-05"},
			{"node", filepath.Join(dir, "client.mjs"), "v1", latestHandshake},
			{"node", filepath.Join(dir, "client.mjs"), "v2", latestHandshake}, {"node", filepath.Join(dir, "client.mjs"), "v2", statelessEra},
		} {
			server := w.command("mcp", "serve")
			client := exec.Command(c[0], append(c[1:], server.Args...)...)
			client.Dir, client.Env = server.Dir, server.Env
			output, err := client.CombinedOutput()
			equal(w, fmt.Sprint(c, err), string(output), c[len(c)-1]+"\ntools 4\ntemplates 3\nfee 55\nrefused ROW_NOT_FOUND\nevidence 55\nproposal pending_review\nreplay proposal_created\n")
		}
	}, "postgres", "sqlite")
}

// Whatever comes in, only whole JSON-RPC lines go out, and the server ends cleanly.
func FuzzServeMCP(f *testing.F) {
	w := newWorkspace(f, "sqlite")
	for name, value := range w.env {
		f.Setenv(name, value)
	}
	// A tool that patches the hidden column must read it. No input can echo a value that it does not know.
	secret := randomHex(16)
	w.sql("UPDATE invoices SET memo = '" + secret + "'")
	w.add("app.memo", "invoices", "status", "memo")
	w.paths()
	const readsHidden = `{"jsonrpc":"2.0","id":1,"method":"tools/call",` +
		`"params":{"name":"app.memo","arguments":{"id":"A","value":"new"}}}`
	f.Add(readsHidden)
	f.Add(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"app.fee","arguments":{"id":"A","value":1e2}}}`)
	f.Add(`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-03-26"}}` + "\n" + `[{"jsonrpc":"2.0","id":"a","method":"ping"}]`)
	f.Add(`{"jsonrpc":"2.0","id":1,"method":"resources/read","params":{"uri":"synapsor://evidence/x","_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28"}}}`)
	f.Fuzz(func(t *testing.T, input string) {
		var out bytes.Buffer
		server, err := openConfigServer(serveOptions{configPath: w.path(defaultConfigPath), storePath: w.path("fuzz.db")})
		equal(t, "opening", err, nil)
		closeAll := server.watch()
		equal(t, "error", server.serveOnStdio(context.Background(), strings.NewReader(input), &out), nil)
		equal(t, "closing", closeAll(), nil)
		for line := range strings.Lines(out.String()) {
			contains(t, text(mustParse(t, line)), `"jsonrpc":"2.0"`)
		}
		lacks(t, out.String(), secret)
		if input == readsHidden {
			contains(t, out.String(), `"proposed":"new"`)
		}
	})
}

func TestPromise2TrustedValuesNarrowTheScope(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE TABLE tickets (id integer PRIMARY KEY, tenant_id varchar(9), customer varchar(9), closed_by varchar(9), note varchar(9), version integer);
			INSERT INTO tickets VALUES (1, 'acme', 'c1', NULL, NULL, 0), (2, 'acme', 'C1', NULL, NULL, 0), (3, 'acme', 'c1', NULL, NULL, 0)`)
		w.config["trusted_context"] = object{"provider": "environment", "values": object{"customer_env": "CUSTOMER", "ticket_env": "TICKET"}}
		w.env["CUSTOMER"], w.env["TICKET"] = "c1", "3"
		closing := w.add("app.close", "tickets", "id note", "note")
		closing["target"].(object)["scope"], closing["allowed_columns"] = object{"customer": "customer"}, list("note", "closed_by")
		closing["patch"].(object)["closed_by"] = object{"from_context": "principal"}
		current := w.add("app.current", "tickets", "id", "")
		current["lookup"], current["args"] = object{"id_from_context": "ticket"}, object{}

		s := w.serve()
		equal(w, "its own ticket", text(s.call("app.current", nil).get("data")), `{"id":3}`)
		s.refuses(errBindingForged, "app.current", object{"ticket": 1})
		for range 20 {
			s.sendCall("app.close", object{"id": 2, "value": "x"})
		}
		for range 20 {
			contains(w, text(s.receive()), errRowNotFound.code)
		}
		made := s.call("app.close", object{"id": 1, "value": "done"})
		equal(w, "diff", text(made.get("diff")), `{"note":{"before":null,"proposed":"done"}}`)
		stranger := w.serve("CUSTOMER=C1", "TICKET=")
		stranger.refuses(errNoBinding, "app.current", nil)
		for _, link := range list("evidence_resource", "replay_resource") {
			s.resource(made.get(link).text)
			contains(w, text(stranger.request("resources/read", object{"uri": made.get(link).text})), "-32002")
		}

		moved := w.approved("app.close", 3, "done")
		w.sql("UPDATE tickets SET customer = 'c2' WHERE id = 3")
		w.env["CUSTOMER"] = "" // apply needs none of the agent's context
		w.fails(errVersionConflict, "apply", moved)
		id := w.approve(made.get("proposal_id").text)
		w.applies(id, statusApplied)
		w.wantRows("SELECT closed_by, note FROM tickets ORDER BY id", "agent done; NULL NULL; NULL NULL")
		w.ok("revert", id)
		w.applies(w.approve("latest"), statusApplied)

		closing["allowed_columns"], current["lookup"] = list("note", "closed_by", "customer"), object{"id_from_context": "order"}
		contains(w, w.fails(errConfigInvalid, "config", "validate").out, "SCOPE_COLUMN_WRITABLE", "TRUSTED_VALUE_NOT_BOUND")
	})
}
