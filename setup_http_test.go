//go:build !minimal

package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// httpChecks gives the level of each of doctor's checks of HTTP that does not pass, and all that doctor printed.
func (w *workspace) httpChecks(args ...string) (levels, output string) {
	done := w.run(append(args, "--json")...)
	var found []string
	for _, check := range done.json().get("checks").items {
		name, isOurs := strings.CutPrefix(check.get("name").text, "http:")
		if level := check.get("level").text; level == levelFail || level == levelWarn && isOurs {
			found = append(found, level+" "+name)
		}
	}
	equal(w, "doctor fails", done.exit != 0, strings.Contains(joinNames(found), levelFail))
	return joinNames(found), done.out + done.err
}

func (w *workspace) wantHTTPChecks(want string, args ...string) (output string) {
	w.Helper()
	levels, output := w.httpChecks(args...)
	equal(w, output, levels, want)
	return output
}

func TestDoctorChecksAServerOverHTTP(t *testing.T) {
	onEngines(t, func(w *workspace) {
		lacks(w, w.wantHTTPChecks("", "doctor"), "http:")
		w.wantHTTPChecks("fail auth, warn replicas", "SHARED=short", "doctor", "--auth-token-env", "SHARED", "--trusted-tls-proxy")
		w.wantHTTPChecks("fail auth", "doctor", "--host", "127.0.0.1")

		provider := w.trustIssuer()
		delete(w.env, "SYNAPSOR_TENANT_ID")
		delete(w.env, "SYNAPSOR_PRINCIPAL")
		lacks(w, w.wantHTTPChecks("warn token, warn replicas", "doctor"), "SYNAPSOR_TENANT_ID")
		w.shareLedger("postgres")
		w.ok("store", "init")
		trying := func(want, token string, flags ...string) string {
			w.Helper()
			output := w.wantHTTPChecks(want, append(list("TOKEN="+token, "doctor", "--token-env", "TOKEN"), flags...)...)
			lacks(w, output, strings.Split(token, ".")...)
			lacks(w, output, "tenant-marker")
			return output
		}
		good := provider.token("tenant-marker")
		trying("", good)
		contains(w, trying("fail token", provider.token("tenant-marker", object{"aud": "elsewhere"})), `Its aud is \"elsewhere\"`)
		contains(w, trying("fail token", provider.token(nil, object{"org_id": "tenant-marker"})), "the claim org,", "org_id")
		contains(w, trying("fail token", newTokenKey(algEdDSA).token("acme")), "not signed by a key")

		trying("fail tls", good, "--host", "0.0.0.0")
		trying("warn resource", good, "--host", "0.0.0.0", "--trusted-tls-proxy")
		certificate, key := selfSignedCertificate() // for 127.0.0.1, and for a day
		secure := list("--tls-cert", w.save("server.crt", certificate), "--tls-key", w.save("server.key", key))
		trying("warn tls", good, secure...)
		w.config["session_auth"].(object)["resource"] = "https://agents.test/mcp"
		contains(w, trying("fail tls", good, secure...), "not for agents.test")

		w.config["trusted_context"].(object)["values"].(object)["state_key"] = "user_metadata.state"
		w.add("app.mine", "invoices", "id", "")["target"].(object)["scope"] = object{"status": "state"}
		trying("warn claim:state, fail token", good)
		provider.isDown.Store(true)
		contains(w, trying("fail keys, warn claim:state", good), "status 502")
	}, fileLedger)
}

func TestCommandsSayWhatToDoWithAConfigOfClaims(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.trustIssuer()
		for _, args := range [][]string{
			{"propose", "app.read", "--json", `{"id": "A"}`}, {"tasks", "run", "--once"}, {"tasks", "mcp"},
		} {
			contains(w, w.fails(errNoProvider, args...).err, "from a token", "provider is environment")
		}
		contains(w, w.fails(errUsage, "mcp", "config", "cursor").err, "--url")
		w.config["session_auth"].(object)["resource"] = "https://agents.test/mcp"
		equal(w, "the entry", text(w.ok("mcp", "config", "cursor").json()),
			`{"mcpServers":{"synapsor":{"url":"https://agents.test/mcp"}}}`)
	}, fileLedger)
}

func TestInitAddsToolsForCallersWhoSignIn(t *testing.T) {
	onEngines(t, func(w *workspace) {
		provider := w.trustIssuer()
		w.sql("CREATE TABLE notes (id integer PRIMARY KEY, tenant_id varchar(64), team text); INSERT INTO notes VALUES (1, 'acme', 'a')")
		w.paths()
		w.config = nil
		adding := list("init", "--from-env", "READ_URL", "--table", "notes", "--tenant-key", "tenant_id", "--namespace", "app")
		contains(w, w.fails(errSetup, append(adding, "--scope", "team=team")...).err, "Add team_key")
		done := w.ok(adding...)
		contains(w, done.out+done.err, "must equal the claim org")
		lacks(w, done.out+done.err+w.load(".env.example")+w.load(defaultConfigPath), "SYNAPSOR_TENANT_ID")
		server := w.serveOverHTTP()
		server.as(provider.token("acme")).call("app.inspect_note", object{"note_id": "1"})
		server.as(provider.token("other")).refuses(errRowNotFound, "app.inspect_note", object{"note_id": "1"})
	}, fileLedger)
}

func TestEntriesForAServerOverHTTP(t *testing.T) {
	t.Parallel()
	w := emptyWorkspace(t)
	w.env["TOKEN"] = "s3cret"
	const address = "https://agents.test/mcp"
	remote := func(client string, flags ...string) []string {
		return append(list("mcp", "config", client, "--url", address, "--token-env", "TOKEN"), flags...)
	}
	sending := func(token string) string {
		return `"url":"` + address + `","headers":{"Authorization":"Bearer ` + token + `"}`
	}
	for client, want := range map[string]string{
		"generic":     `{` + sending("${TOKEN}") + `}`,
		"claude-code": `{"mcpServers":{"synapsor":{"type":"http",` + sending("${TOKEN}") + `}}}`,
		"cursor":      `{"mcpServers":{"synapsor":{` + sending("${env:TOKEN}") + `}}}`,
		"vscode": `{"servers":{"synapsor":{"type":"http",` + sending("${input:TOKEN}") + `}},"inputs":[{"type":"promptString",` +
			`"id":"TOKEN","description":"Your token for countersign","password":true}]}`,
	} {
		equal(w, client, text(w.ok(remote(client)...).json()), want)
	}
	equal(w, "codex", text(readTOML(w, w.ok(remote("codex")...).out)),
		`{"mcp_servers":{"synapsor":{"url":"`+address+`","bearer_token_env_var":"TOKEN"}}}`)
	connector := w.ok("mcp", "config", "claude-desktop", "--url", "https://agents.test")
	equal(w, "claude-desktop", connector.out, address+"\n")
	contains(w, connector.err, "Connectors")

	for _, args := range [][]string{
		remote("claude-desktop"), remote("generic-stdio"),
		{"mcp", "config", "cursor", "--url", address, "--token-env", "s3cret"},
		{"mcp", "config", "cursor", "--url", address + "?token=s3cret"},
		{"mcp", "config", "cursor", "--url", "https://me:s3cret@agents.test/mcp"},
		{"mcp", "config", "cursor", "--url", "http://agents.test/mcp"},
	} {
		done := w.fails(errUsage, args...)
		lacks(w, done.out+done.err, "s3cret")
	}

	into := list("--write", "--destination", "file", "--yes")
	w.save("file", `{"inputs": [{"id": "theirs"}], // kept
		"servers": {"synapsor": {"url": "https://old.test", "headers": {"authorization": "Bearer old", "X-Team": "a"}}}}`)
	w.ok(remote("vscode", into...)...)
	contains(w, w.load("file"), "// kept", "theirs", "promptString", "X-Team", "${input:TOKEN}", address)
	lacks(w, w.load("file"), "old")
	contains(w, w.ok(remote("vscode", into...)...).out, "up to date")
	w.save("file", "[mcp_servers.synapsor]\nurl = 'https://old.test'\nenabled = true\n")
	w.ok(remote("codex", into...)...)
	equal(w, "merged", text(readTOML(w, w.load("file")).get(codexSection).get("synapsor")),
		`{"url":"`+address+`","bearer_token_env_var":"TOKEN","enabled":true}`)
	for client, local := range map[string]string{
		"codex": "[mcp_servers.synapsor]\ncommand = 'x'\n", "cursor": `{"mcpServers": {"synapsor": {"command": "x"}}}`,
	} {
		w.save("file", local)
		contains(w, w.fails(errUnmergeable, remote(client, into...)...).err, "--name")
		equal(w, "left alone", w.load("file"), local)
	}
}

func TestClaudeCodeConnectsWithItsEntry(t *testing.T) {
	program := installedClient(t, "agents/node_modules/.bin/claude")
	onEngines(t, func(w *workspace) {
		token := w.trustIssuer().token("acme")
		server := w.serveOverHTTP("--tool-names", "underscore")
		w.ok("mcp", "config", "claude-code", "--url", server.base, "--token-env", "AGENT_TOKEN",
			"--write", "--destination", ".claude.json")
		proxy := newMockModel(t).url // so that it reaches no other host
		client := exec.CommandContext(w.Context(), program, "mcp", "list")
		client.Dir = w.dir
		client.Env = list("PATH="+os.Getenv("PATH"), "HOME="+w.dir, "AGENT_TOKEN="+token, "NO_PROXY=127.0.0.1",
			"HTTPS_PROXY="+proxy, "HTTP_PROXY="+proxy, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1")
		contains(w, string(valueOf(client.CombinedOutput())), "synapsor", " Connected")
		lacks(w, server.metrics(), "tokens_refused_total")
	}, fileLedger)
}

func TestDemoOverHTTPAndTheCommandsThatItSuggests(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("curl"); err != nil {
		skipOutsideCI(t, "curl is not installed")
	}
	w := emptyWorkspace(t)
	out := w.ok("demo", "--http").out
	contains(t, out, "401: the token has expired", "ROW_NOT_FOUND", "Summit Freight", "PROPOSAL_NOT_FOUND", "late_fee_cents is 0")
	_, script, _ := strings.Cut(out, "Try these next:")
	port := freePort()
	script = strings.NewReplacer(":8766", ":"+port, " &\n", " --port "+port+" &\ntrap \"kill $!\" EXIT\n",
		"approve latest", "approve latest --yes").Replace(script)
	output, err := w.shell(script)
	equal(t, output, err, nil)
	contains(t, output, "audience and claims pass", "Juniper Cycles", "Bearer ${ACME_TOKEN}", "1 row written")
}
