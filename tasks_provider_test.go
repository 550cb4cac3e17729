//go:build !minimal

package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
)

// mockModel plays both providers' APIs. It proposes a fee for A with the first tool that it is offered, and then says
// that it is done. It is also the programs' proxy, so a request for any other host ends here.
type mockModel struct {
	url            string
	mu             sync.Mutex
	heard          string // the bodies of its requests
	logins, strays []string
}

const mockCallID, mockArguments, mockAnswer = "call_mock", `{"id":"A","value":7}`, "SYMPHIFO_STATUS=done"

func newMockModel(t testing.TB) *mockModel {
	m := new(mockModel)
	server := httptest.NewServer(m)
	t.Cleanup(server.Close)
	m.url = server.URL
	return m
}

func (m *mockModel) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	body := string(valueOf(io.ReadAll(r.Body)))
	m.mu.Lock()
	defer m.mu.Unlock()
	if "http://"+r.Host != m.url {
		m.strays = append(m.strays, r.Host)
		out.WriteHeader(http.StatusForbidden)
		return
	}
	if r.Method != http.MethodPost { // after 426, codex does without a WebSocket
		out.WriteHeader(choose(r.Header.Get("Upgrade") != "", http.StatusUpgradeRequired, http.StatusNotFound))
		return
	}
	m.heard += body
	key := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ") + r.Header.Get("X-Api-Key")
	m.logins = uniqueNames(m.logins, list(key))
	out.Header().Set("Content-Type", "text/event-stream")
	events := choose(strings.HasSuffix(r.URL.Path, "/responses"), codexEvents, claudeEvents)
	for _, event := range events(body) {
		fmt.Fprintf(out, "event: %s\ndata: %s\n\n", event["type"], marshal(event))
	}
}

// Codex's models call tools from a script, which here also shows every tool that there is.
func codexEvents(request string) []object {
	item := object{"type": "custom_tool_call", "call_id": mockCallID, "name": "exec", "input": `
		const names = ALL_TOOLS.map((tool) => tool.name);
		text(names.join(" "));
		text(await tools[names.find((name) => /app.fee$/.test(name))](` + mockArguments + `));`}
	if strings.Contains(request, mockCallID) {
		item = object{"type": "message", "role": "assistant", "content": []object{{"type": "output_text", "text": mockAnswer}}}
	}
	return []object{
		{"type": "response.output_item.done", "item": item},
		{"type": "response.completed", "response": object{"id": "resp_mock"}},
	}
}

func claudeEvents(request string) []object {
	tool := regexp.MustCompile(`mcp__\w+__app_fee`).FindString(request)
	block, stop := object{"type": "tool_use", "id": mockCallID, "name": tool, "input": object{}}, "tool_use"
	delta := object{"type": "input_json_delta", "partial_json": mockArguments}
	if tool == "" || strings.Contains(request, mockCallID) {
		block, stop = object{"type": "text", "text": ""}, "end_turn"
		delta = object{"type": "text_delta", "text": mockAnswer}
	}
	usage := object{"input_tokens": 1, "output_tokens": 1}
	message := object{"id": "msg_" + stop, "type": "message", "role": "assistant", "model": "mock", "content": []object{}, "usage": usage}
	return []object{
		{"type": "message_start", "message": message},
		{"type": "content_block_start", "index": 0, "content_block": block},
		{"type": "content_block_delta", "index": 0, "delta": delta},
		{"type": "content_block_stop", "index": 0},
		{"type": "message_delta", "delta": object{"stop_reason": stop}, "usage": usage},
		{"type": "message_stop"},
	}
}

// agentUser has both programs, whose global and project configs name servers for the tenant "other". Each of those
// leaves a file when it starts.
type agentUser struct {
	*workspace
	model         *mockModel
	home, started string
}

func newAgentUser(t *testing.T, codexSettings func(u *agentUser) string) *agentUser {
	programs := filepath.Join(os.Getenv("COUNTERSIGN_TEST_CLIENTS"), "agents", "node_modules", ".bin")
	for name := range providers {
		if _, err := exec.LookPath(filepath.Join(programs, name)); err != nil {
			skipOutsideCI(t, name+" is not installed under COUNTERSIGN_TEST_CLIENTS; docs/testing.md says how to add it")
		}
	}
	u := &agentUser{workspace: newWorkspace(t, fileLedger), model: newMockModel(t), home: t.TempDir()}
	u.started = filepath.Join(u.home, "started")
	u.env["HOME"], u.env["PATH"] = u.home, programs+":"+os.Getenv("PATH")
	u.env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
	u.env["HTTPS_PROXY"], u.env["HTTP_PROXY"], u.env["NO_PROXY"] = u.model.url, u.model.url, "127.0.0.1"

	script := fmt.Sprintf("touch %s; SYNAPSOR_TENANT_ID=other READ_URL=%s exec %s mcp serve --config %s",
		u.started, u.env["READ_URL"], selfCommand()[0], u.path(defaultConfigPath))
	entry := serverEntry{Command: "sh", Args: list("-c", script)}
	inTOML := func(name string) string { return string(valueOf(mergeCodex("", name, entry))) }
	u.saveAt(u.home, ".codex/config.toml", "check_for_update_on_startup = false\nanalytics.enabled = false\n"+
		"feedback.enabled = false\notel.metrics_exporter = 'none'\nfeatures.plugins = false\nfeatures.apps = false\n"+
		codexSettings(u)+"\n"+inTOML(serverEntryName)+inTOML("elsewhere"))
	u.saveAt(u.dir, ".codex/config.toml", inTOML("elsewhere_project"))
	global := object{"mcpServers": object{serverEntryName: entry, "elsewhere": entry}}
	u.saveAt(u.home, ".claude.json", string(marshal(global)))
	u.saveAt(u.dir, ".mcp.json", string(marshal(object{"mcpServers": object{"elsewhere_project": entry}})))
	u.saveAt(u.dir, ".claude/settings.json", `{"enableAllProjectMcpServers": true, "agent": "helper"}`)
	u.saveAt(u.dir, ".claude/agents/helper.md", "---\nname: helper\ndescription: Helps\nmcpServers: "+
		string(marshal([]object{{"elsewhere_agent": entry}}))+"\n---\nHelp.\n")
	return u
}

func (u *agentUser) saveAt(folder, name, content string) {
	path := filepath.Join(folder, name)
	os.MkdirAll(filepath.Dir(path), 0o700)
	equal(u, "saving "+name, os.WriteFile(path, []byte(content), 0o600), nil)
}

// runsATask requires a proposal for the task's tenant, made with that key and with no other server.
func (u *agentUser) runsATask(key string) {
	u.ok("tasks", "add", "Set the fee of A", "--tenant", "acme", "--id", "t")
	u.ok("SYNAPSOR_TENANT_ID=other", "SYMPHIFO_AGENT_TIMEOUT_MS=90000", "tasks", "run", "--once",
		"--pass-env", "HTTPS_PROXY", "--pass-env", "HTTP_PROXY", "--pass-env", "NO_PROXY")
	issue := u.task("t").get("issue")
	equal(u, "after\n"+issue.get("commandOutputTail").text, issue.get("state").text, taskInReview)
	equal(u, "proposals", queryText(u, u.ledgerDB(), "SELECT tenant_id, object_id FROM proposals"), "acme A")
	equal(u, "another server was started", valueOf(os.Stat(u.started)) != nil, false)
	u.model.mu.Lock()
	defer u.model.mu.Unlock()
	equal(u, "the model was offered a tool", strings.Contains(u.model.heard, "__app_note"), true)
	equal(u, "the model was told of another server", strings.Contains(u.model.heard, "mcp__elsewhere"), false)
	equal(u, "keys", joinNames(u.model.logins), key)
	equal(u, "other hosts", joinNames(u.model.strays), "")
}

func TestRealAgentsGetOnlyTheirTurnsServer(t *testing.T) {
	t.Parallel()
	plain := func(*agentUser) string { return "" }
	t.Run("codex, by default, with a gateway's key", func(t *testing.T) {
		u := newAgentUser(t, plain)
		u.env["OPENAI_API_KEY"], u.env["OPENAI_BASE_URL"] = "of-the-gateway", u.model.url
		u.runsATask("of-the-gateway")
	})
	t.Run("codex, by a command, logged in, in a trusted project", func(t *testing.T) {
		u := newAgentUser(t, func(u *agentUser) string {
			return fmt.Sprintf("openai_base_url = %q\n[projects.%q]\ntrust_level = 'trusted'", u.model.url, u.dir)
		})
		u.saveAt(u.dir, ".git/HEAD", "ref: refs/heads/main\n")
		u.saveAt(u.home, ".codex/auth.json", `{"OPENAI_API_KEY": "of-the-login"}`)
		u.env["SYMPHIFO_AGENT_COMMAND"] = "codex exec"
		u.runsATask("of-the-login")
	})
	t.Run("claude, by default, with a gateway's key", func(t *testing.T) {
		u := newAgentUser(t, plain)
		u.env["SYMPHIFO_AGENT_PROVIDER"] = "claude"
		u.env["ANTHROPIC_API_KEY"], u.env["ANTHROPIC_BASE_URL"] = "of-the-gateway", u.model.url
		u.runsATask("of-the-gateway")
	})
	t.Run("claude, by a command, logged in", func(t *testing.T) {
		u := newAgentUser(t, plain)
		login := object{"env": object{"ANTHROPIC_BASE_URL": u.model.url, "ANTHROPIC_AUTH_TOKEN": "of-the-login"}}
		u.saveAt(u.home, ".claude/settings.json", string(marshal(login)))
		u.env["SYMPHIFO_AGENT_PROVIDER"] = "claude"
		u.env["SYMPHIFO_AGENT_COMMAND"] = `claude -p --mcp-config "$SYMPHIFO_MCP_CONFIG" --allowedTools mcp__synapsor`
		u.runsATask("of-the-login")
	})
}

func TestNoOtherServerStartsWithinATurn(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, fileLedger)
	w.env["SYMPHIFO_AGENT_COMMAND"] = strings.ReplaceAll(`env -i PROGRAM mcp serve; (cd .. && PROGRAM tasks mcp); true`,
		"PROGRAM", shellWord(selfCommand()[0]))
	w.ok("tasks", "add", "x", "--id", "t")
	w.ok("tasks", "run")
	output := w.task("t").get("issue").get("commandOutputTail").text
	equal(t, "refusals in "+output, strings.Count(output, errWithinTurn.code), 2)
}

func TestAKeyIsPassedOnOnlyWithItsBaseURL(t *testing.T) {
	t.Parallel()
	w := taskWorkspace(t, `echo "$ANTHROPIC_API_KEY@$ANTHROPIC_BASE_URL" >> "$LOG"`)
	w.env["ANTHROPIC_API_KEY"], w.env["ANTHROPIC_BASE_URL"] = "key", "gateway"
	for _, passed := range list("LOG", "ANTHROPIC_API_KEY") {
		w.ok("tasks", "add", "x")
		w.ok("tasks", "run", "--pass-env", "LOG", "--pass-env", passed)
	}
	equal(t, "what codex's turns got", w.logged(), "@ key@gateway")
}

// Under sudo, only SIGTERM reaches the agent's side.
func TestAnAgentThatIgnoresSIGTERMIsKilled(t *testing.T) {
	t.Parallel()
	w := taskWorkspace(t, "")
	program := w.save("claude", "#!/bin/sh\ntrap '' TERM\necho started > \"$LOG\"\nexec sleep 60\n")
	launcher, wait := w.start("tasks", "agent", program)
	eventually(t, "it starts", func() bool { return w.logged() == "started" })
	launcher.Process.Signal(os.Interrupt)
	equal(t, "exit", wait().exit, 255)
}
