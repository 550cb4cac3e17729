//go:build !minimal

package main

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// readTOML uses Python's parser, which is not ours.
func readTOML(t testing.TB, document string) jsonValue {
	if exec.Command("python3", "-c", "import tomllib").Run() != nil {
		skipOutsideCI(t, "Python 3.11 is not installed")
	}
	python := exec.Command("python3", "-c", "import json, sys, tomllib; print(json.dumps(tomllib.load(sys.stdin.buffer), default=str))")
	python.Stdin = strings.NewReader(document)
	output, err := python.CombinedOutput()
	equal(t, document+string(output), err, nil)
	return mustParse(t, string(output))
}

// Each entry is started as a desktop client would: in /, with none of the shell's variables.
func TestClientEntriesStartTheServer(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.save(".env", fmt.Sprintf("\uFEFFREAD_URL='%s'\r\nWRITE_URL=Sup3r\r\nexport SYNAPSOR_TENANT_ID=acme # ours\r\nSYNAPSOR_PRINCIPAL=agent\r\n", w.env["READ_URL"]))
		for _, client := range mcpClients {
			printed := w.ok("mcp", "config", client.name).out
			equal(w, "the older form", w.ok("mcp", "configure", "--client", client.name).out, printed)
			lacks(w, printed, readerPassword, "Sup3r")
			entry, _ := parseJSON([]byte(printed))
			if client.name == "codex" {
				entry = readTOML(w, printed)
			}
			if client.section != "" {
				entry = entry.get(client.section).get("synapsor")
			}
			equal(w, "type", entry.get("type").text == "stdio", client.name == "vscode" || client.name == "claude-code")
			argv := append(list("sh", "-c", `cd / && exec "$@"`, "sh", entry.get("command").text), entry.get("args").texts()...)
			server, err := startMCPClient(w.Context(), argv, list("SYNAPSOR_TENANT_ID=${TENANT}", "GORACE=atexit_sleep_ms=0"))
			equal(w, client.name, err, nil)
			tools, _ := server.request("tools/list", "{}")
			name := tools.get("tools").items[0].get("name").text
			equal(w, "name", name, choose(client.section == "", "app.read", "app_read"))
			row, _ := server.callTool(name, `{"id": "A"}`)
			equal(w, "fee", row.get("data").get("fee").text, "55")
			server.close()
		}
		w.ok("WRITE_URL=", "READ_URL=", "propose", "app.fee", "--env-file", ".env", "--json", `{"id": "A", "value": 0}`)
		w.fails(errFile, "mcp", "serve", "--env-file", "missing")
	}, fileLedger, "postgres")
}

func TestServerTakesOnlyItsOwnVariablesFromAnEnvFile(t *testing.T) {
	w := newWorkspace(t, "sqlite")
	cfg, _ := checkConfig(toJSON(w.config))
	t.Setenv("READ_URL", "")
	t.Setenv("WRITE_URL", "")
	equal(t, "load", loadEnvFile(w.save(".env", "READ_URL=r\nWRITE_URL=w"), cfg.serverVariables()), nil)
	equal(t, "variables", os.Getenv("READ_URL")+os.Getenv("WRITE_URL"), "r")
}

func TestClientFilesAreMergedOrLeftAlone(t *testing.T) {
	onEngines(t, func(w *workspace) {
		const theirs = "\uFEFF{\"theme\": 1.50,\r\n\"mcpServers\": {\"other\": {\"env\": {\"K\": \"Sup3r\"}}, \"synapsor\": {\"command\": \"npx\", \"env\": {\"A\": \"b\"}}}}"
		write := list("mcp", "config", "cursor", "--write", "--destination", w.save("client.json", theirs))
		w.fails(errNotConfirmed, write...)
		write = append(write, "--yes")
		lacks(w, w.ok(write...).out, "Sup3r")
		merged := text(mustParse(w, w.load("client.json")))
		contains(w, merged, `{"theme":1.50,"mcpServers":{"other":{"env":{"K":"Sup3r"}},"synapsor":{"command":"/`, `"env":{"A":"b"},"args":["mcp","serve"`)
		contains(w, w.ok(write...).out, "up to date")
		backups, _ := filepath.Glob(w.path("client.json.bak.*"))
		equal(w, "backups", len(backups), 1)
		equal(w, "backup", w.load(filepath.Base(backups[0])), theirs)
		for _, broken := range list("{ /* a comment }", `{"a": 1,,}`, `{,}`, `[]`, `{"mcpServers": []}`, `{"mcpServers": {"synapsor": {"url": "x"}}}`) {
			w.save("client.json", broken)
			w.fails(errUnmergeable, write...)
			equal(w, "file", w.load("client.json"), broken)
		}
		w.ok("mcp", "config", "vscode", "--write", "--destination", ".vscode/mcp.json")
		contains(w, w.ok("audit", "--mcp-config", ".vscode/mcp.json").out, "4 tools")
	}, fileLedger)
}

const commentedFile = `// mine
{
	"inputs": [{"id": "a//b", "x": "/* \", ]"},], /* two
	lines */
	"servers": { // all of them
		"other": {"url": "https://example.com/*"}, // theirs é
	},
}
`

// mergeKeepsComments also requires the same document as without them, and no further change the second time.
func mergeKeepsComments(t *testing.T, existing string) string {
	vscode, entry := clientFormat{section: "servers"}, serverEntry{Type: "stdio", Command: `C:\//"`, Args: list("a")}
	merged, err := vscode.merge([]byte(existing), "synapsor", entry)
	want, refusal := vscode.merge(withoutComments([]byte(existing)), "synapsor", entry)
	equal(t, "refused", err != nil, refusal != nil)
	if err != nil {
		return ""
	}
	equal(t, string(merged), sameJSON(mustParse(t, string(withoutComments(merged))), mustParse(t, string(want))), true)
	for _, found := range stringOrComment().FindAllString(existing, -1) {
		if found[0] != '"' {
			contains(t, string(merged), found)
		}
	}
	again, _ := vscode.merge(merged, "synapsor", entry)
	equal(t, "merged again", sameJSON(mustParse(t, string(withoutComments(again))), mustParse(t, string(want))), true)
	return string(merged)
}

func FuzzMergeAmongComments(f *testing.F) {
	for _, seed := range list(commentedFile, "// only", "{/**/}", `{"a": 1,}`, "{\"servers\": { // none\r\n}}",
		`{"servers": {"synapsor": {"args": ["x", // why`+"\n"+`], "command": /* old */ "npx", "env": {}}}}`) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, existing string) { mergeKeepsComments(t, existing) })
}

func TestAFileWithCommentsIsMergedInPlace(t *testing.T) {
	const ours = `
		"synapsor": { "type": "stdio", "command": "C:\\//\"", "args": ["a"] },`
	want := strings.Replace(commentedFile, " // theirs é", " // theirs é"+ours, 1)
	equal(t, "merged", mergeKeepsComments(t, commentedFile), want)
	w := newWorkspace(t, "sqlite")
	write := list("mcp", "config", "vscode", "--write", "--yes", "--destination", w.save("mcp.json", "\uFEFF// mine\r\n{}"))
	w.ok(write...)
	contains(t, w.ok(write...).out, "up to date")
	contains(t, w.load("mcp.json"), "// mine\r\n{\r\n")
	contains(t, w.ok("audit", "--mcp-config", "mcp.json").out, "4 tools")
}

func TestAuditJudgesEveryToolOfEveryServer(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, "sqlite")
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		body, _ := io.ReadAll(in.Body)
		request, name := mustParse(w, string(body)), in.URL.Path[1:]
		isFirst := request.get("params").member("cursor") == nil
		reply := `"result":{"tools":[{"name":"get_` + name + `"}],"nextCursor":""}` // "restarts" gives it every time
		switch {
		case request.get("method").text != "tools/list":
			reply = `"result":{}`
		case name == "broken":
			reply = `"error":{"code":-32603}`
		case name == "none":
			reply = `"error":{"code":-32601}`
		case name == "ends" && !isFirst:
			reply = `"error":{"code":-32602}`
		case name == "hides" && !isFirst:
			reply = `"result":{"tools":[{"name":"execute_sql"}]}`
		}
		fmt.Fprintf(out, `{"id":%s,%s}`, cmp.Or(request.get("id").text, "0"), reply)
	}))
	defer server.Close()
	w.env["AT"], w.env["PROGRAM"] = server.URL, valueOf(os.Executable())
	servers := `"none": {"url": "${AT}/none"}, "ends": {"url": "${env:AT}/${UNSET:-ends}"},
		"restarts": {"httpUrl": "${AT}/restarts"}, "hides": {"url": "${AT}/hides"},
		"ours": {"command": "${PROGRAM}", "env": {"KEY": "${input:key}"},
			"args": ["mcp", "serve", "--config", "${workspaceFolder}${/}synapsor.runner.json"]}`
	os.Mkdir(w.path(".vscode"), 0o700)
	audit := list("audit", "--mcp-config", w.save(".vscode/mcp.json", `{"servers": {`+servers+`}}`))
	contains(t, w.fails(errCheckFailed, audit...).out, "8 tools", "execute_sql")
	w.save(".vscode/mcp.json", `{"servers": {"bad": {"url": "${AT}/broken"}, `+servers+`}}`)
	done := w.fails(errServer, audit...)
	contains(t, done.out, "8 tools", "execute_sql")
	contains(t, done.err, "bad", "-32603")
}

const codexFile = `model = "x" # mine
notes = """
[mcp_servers.synapsor]
command = "inside a string\""""
when = 1979-05-27 07:32:00
[projects."/a b"]
list = [ 1, [2, 'x]'], # why
  { a.b = true }, ]
[[skills]]
[mcp_servers.other]
args = ["kept"]
`

func TestCodexFileIsMerged(t *testing.T) {
	entry := serverEntry{Command: `C:\bin\"x`, Args: list("é", "\x7f")}
	for _, existing := range list("", codexFile, strings.ReplaceAll(codexFile, "\n", "\r\n"), "a = 1",
		codexFile+"[mcp_servers.'synapsor'] # old\nargs = [\n 'x',\n]\nenv = { A = 'b' }\ncommand = 'npx'\n[mcp_servers.synapsor.tools]\nargs = 1") {
		merged, err := mergeCodex(existing, "synapsor", entry)
		equal(t, existing, err, nil)
		want := readTOML(t, existing)
		ours := want.ensure(codexSection, jsonObject).ensure("synapsor", jsonObject)
		ours.set("command", toJSON(entry.Command))
		ours.set("args", toJSON(entry.Args))
		equal(t, string(merged), sameJSON(readTOML(t, string(merged)), want), true)
	}
	for _, refused := range list("{}", "a = ", "a = [1", "a = 'x", "a = 1 2", "a = [1 2]", "[a", "mcp_servers = {}", "[mcp_servers]\nsynapsor = {}",
		"mcp_servers.synapsor.command = 'x'", "[[mcp_servers]]", "[mcp_servers.synapsor]\nurl = 'x'", "a = "+strings.Repeat("[", 100000)) {
		if _, err := mergeCodex(refused, "synapsor", entry); err == nil {
			t.Errorf("%.40q was merged", refused)
		}
	}
}

func FuzzMergeCodex(f *testing.F) {
	f.Add(codexFile)
	f.Fuzz(func(t *testing.T, existing string) {
		entry := serverEntry{Command: "x", Args: list("y")}
		if once, err := mergeCodex(existing, "synapsor", entry); err == nil {
			twice, err := mergeCodex(string(once), "synapsor", entry)
			equal(t, "merging again", fmt.Sprint(err, strings.ReplaceAll(string(twice), "\r", "")), fmt.Sprint(nil, strings.ReplaceAll(string(once), "\r", "")))
		}
	})
}

func TestAuditFindings(t *testing.T) {
	const clean = `"outputSchema": {"type": "object"}, "example": {"a": 1}, "annotations": {"openWorldHint": false}`
	const unreviewed = "WRITE_WITHOUT_PROPOSAL_BOUNDARY NO_IDEMPOTENCY_FIELD NO_CONFLICT_GUARD"
	for tool, want := range map[string]string{
		`"name": "db", "description": "Executes a raw SQL statement.", "inputSchema": {"properties": {"rawSQL": {}}}`:                                    "GENERIC_SQL_TOOL WRITE_TOOL_ACCEPTS_ARBITRARY_SQL WRITE_WITHOUT_PROPOSAL_BOUNDARY NO_IDEMPOTENCY_FIELD NO_CONFLICT_GUARD",
		`"name": "find", "description": "Finds.", "inputSchema": {"properties": {"f": {"properties": {"Table-Name": {}, "tenantID": {}, "query": {}}}}}`: "ARBITRARY_IDENTIFIER_INPUT MODEL_CONTROLLED_TRUST_SCOPE",
		`"name": "applyProposal", "description": "Finishes a proposal."`:                                                                                 "MODEL_CALLABLE_COMMIT_OR_APPROVAL",
		`"name": "touch", "description": "Gets and updates a row, without any review.", "inputSchema": {"properties": {"etag": {}, "request_id": {}}}`:   "WRITE_WITHOUT_PROPOSAL_BOUNDARY AMBIGUOUS_READ_WRITE_TOOL",
		`"name": "propose_refund", "description": "Proposes a refund that a person approves."`:                                                           "",
		`"name": "pg_query", "description": "Query Postgres.", "inputSchema": {"properties": {"sql": {}}}`:                                               "GENERIC_SQL_TOOL WRITE_TOOL_ACCEPTS_ARBITRARY_SQL",
		`"name": "delete_review", "description": "Deletes a product review."`:                                                                            unreviewed,
		`"name": "delete_customer", "description": "Does not require approval."`:                                                                         unreviewed,
		`"name": "send_payment", "description": "Sends money."`:                                                                                          unreviewed,
		`"name": "approve_refund", "description": "Approves a proposed refund."`:                                                                         "MODEL_CALLABLE_COMMIT_OR_APPROVAL",
		`"name": "get_order", "description": "Returns the result set for one order."`:                                                                    "",
		`"name": "weather"`: "MISSING_BUSINESS_DESCRIPTION",
	} {
		var codes []string
		for _, finding := range auditTools("", []jsonValue{mustParse(t, "{"+tool+", "+clean+"}")}).Findings {
			codes = append(codes, finding.Code)
		}
		equal(t, tool, strings.Join(codes, " "), want)
	}
	equal(t, "no tools", auditTools("", nil).Findings[0].Code, "NO_TOOLS_FOUND")
}

func TestAuditTargets(t *testing.T) {
	onEngines(t, func(w *workspace) {
		const counts = `{"tools_inspected":6,"high":16,"medium":14,"low":12,"total_findings":42}`
		risky := mustParse(w, string(fixture("audit/dangerous-db-mcp.json"))).get("tools")
		for _, target := range []string{"--example=dangerous-db-mcp", w.save("list.json", text(risky)), w.save("reply.json", "\uFEFF"+`{"result": {"tools": `+text(risky)+`}}`)} {
			equal(w, target, text(w.fails(errCheckFailed, "audit", target, "--json").json().get("summary")), counts)
		}
		contains(w, w.ok("mcp", "audit", "stdio:"+shellWord(os.Args[0])+" mcp serve").out, "4 tools", "0 high, 0 medium, 4 low") // the served list has no examples
		contains(w, w.ok("mcp", "audit", defaultConfigPath).out, "4 tools", "0 high, 0 medium, 0 low")
		w.fails(errFile, "audit", w.save("other.json", `{"a": 1}`))
		w.fails(errFile, "audit", "--mcp-config", defaultConfigPath)
		w.fails(errFile, "mcp", "config", "--env-file", "nope.env")
		w.fails(errUsage, "mcp", "config", "generic", "--write", "--destination", defaultConfigPath, "--yes")
		contains(w, w.fails(errServer, "audit", "--stdio", "sh -c 'sleep 600 & sleep 600'", "--timeout-ms", "200").err, "did not answer within")

		for _, era := range list("session", "stateless") {
			var mu sync.Mutex
			var methods []string
			server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
				body, _ := io.ReadAll(in.Body)
				request := mustParse(w, string(body))
				method, id, page := request.get("method").text, request.get("id").text, request.get("params").get("cursor").text
				mu.Lock()
				methods = append(methods, method)
				mu.Unlock()
				switch {
				case in.Header.Get("Authorization") != "Bearer Sup3r":
					out.WriteHeader(http.StatusUnauthorized)
				case method == "initialize" && era == "session":
					out.Header().Set("Mcp-Session-Id", "s1")
					fmt.Fprintf(out, `{"id":%s,"result":{"protocolVersion":"2025-06-18"}}`, id)
				case method != "tools/list" || in.Header.Get("Mcp-Session-Id") != "s1" && !strings.Contains(string(body), statelessEra):
					out.WriteHeader(http.StatusBadRequest)
				case page == "":
					fmt.Fprintf(out, `{"id":%s,"result":{"tools":%s,"nextCursor":"2"}}`, id, marshal(risky.items[:2]))
				default:
					out.Header().Set("Content-Type", "text/event-stream")
					fmt.Fprintf(out, ": hello\r\n\r\ndata: {\"method\":\"x\"}\r\n\r\nevent: message\r\ndata: {\"id\":%s,\r\ndata: \"result\":{\"tools\":%s}}\r\n\r\n", id, marshal(risky.items[2:]))
					out.(http.Flusher).Flush()
					<-in.Context().Done() // the stream stays open
				}
			}))
			defer server.Close()
			done := w.fails(errCheckFailed, "SYNAPSOR_MCP_AUDIT_BEARER=Sup3r", "audit", server.URL+"/Sup3r?k=Sup3r", "--json")
			equal(w, era, text(done.json().get("summary")), counts)
			w.fails(errCheckFailed, "audit", "--mcp-config", w.save("client.json", `{"servers": {"a": {"url": "`+server.URL+`", "headers": {"authorization": "Bearer Sup3r"}}}}`))
			refused := w.fails(errServer, "audit", "--url", server.URL+"/Sup3r")
			contains(w, refused.err, "HTTP 401")
			mu.Lock()
			lacks(w, done.out+refused.err+joinNames(methods), "Sup3r", "tools/call")
			mu.Unlock()
		}
	}, "sqlite")
}

func FuzzAudit(f *testing.F) {
	f.Add("data: " + `{"tools":[{"name":"a.runSQL","inputSchema":{"properties":{"table":1}},"annotations":[]}]}`)
	f.Fuzz(func(t *testing.T, stream string) {
		for _, message := range eventData(stream) {
			if document, err := parseJSON([]byte(message)); err == nil {
				s := auditTools("", document.get("tools").items).Summary
				equal(t, "findings", s.High+s.Medium+s.Low, s.Total)
			}
		}
	})
}

func TestGeneratedAndTaskToolsDescribeThemselves(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.config = nil
		w.ok("init", "--from-env", "READ_URL", "--table", "invoices", "--yes")
		contains(w, w.ok("tools", "preview", "--json").out, "status: text; fee: integer", "updated_at: timestamp")
	}, fileLedger, "postgres", "mysql")
	for _, tool := range taskTools() {
		equal(t, tool.Name, tool.Annotations.Destructive, tool.Name == "symphifo.update_issue_state")
	}
}

func TestAServerLoadsTheValuesThatOnlyPoliciesGet(t *testing.T) {
	w := newWorkspace(t, "sqlite")
	w.config["trusted_context"] = object{"provider": "environment", "values": object{"region_env": "REGION"}}
	w.config["sources"].(object)["app"].(object)["database_scope"] = object{"mode": "postgres_rls", "claims_setting": "request.claims"}
	cfg, _ := checkConfig(toJSON(w.config))
	contains(t, joinNames(cfg.serverVariables()), "REGION")
}

func TestARemoteEntryIsWrittenWhereThereIsNoConfig(t *testing.T) {
	w := newWorkspace(t, "sqlite")
	w.config = nil
	w.ok("mcp", "config", "claude-code", "--url", "https://agents.example.com/mcp", "--write", "--destination", ".mcp.json")
	contains(t, w.load(".mcp.json"), "https://agents.example.com/mcp")
}
