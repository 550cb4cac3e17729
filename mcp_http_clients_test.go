package main

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// This file tests the server over HTTP with programs that others wrote. .ci/install puts them outside the module.

func installedClient(t testing.TB, name string) string {
	dir := os.Getenv("COUNTERSIGN_TEST_CLIENTS")
	if dir == "" || valueOf(os.Stat(filepath.Join(dir, name))) == nil {
		skipOutsideCI(t, name+" is not installed under COUNTERSIGN_TEST_CLIENTS; docs/testing.md says how to add it")
	}
	return filepath.Join(dir, name)
}

// runsOfficialClient takes a command whose last word is the revision.
func (s *webServer) runsOfficialClient(argv []string, variables ...string) {
	s.Helper()
	client := exec.CommandContext(s.Context(), argv[0], append(argv[1:], s.base+mcpPath)...)
	client.Env = append(variables, "PATH="+os.Getenv("PATH"))
	output, err := client.CombinedOutput()
	const story = "\ntools 4\ntemplates 3\nfee 55\nrefused ROW_NOT_FOUND\nevidence 55\nproposal pending_review\n" +
		"replay proposal_created\n"
	equal(s, fmt.Sprint(argv, err), string(output), argv[len(argv)-1]+story)
}

func TestOfficialClientsOverHTTP(t *testing.T) {
	onEngines(t, func(w *workspace) {
		inGo, inTypeScript := installedClient(w, "go-client"), installedClient(w, "client.mjs")
		token := w.trustIssuer().token("acme")
		server := w.serveOverHTTP()
		for _, argv := range [][]string{
			{inGo, latestHandshake}, {inGo, statelessEra}, {inGo, batchingEra},
			{"node", inTypeScript, "v1", latestHandshake},
			{"node", inTypeScript, "v2", latestHandshake}, {"node", inTypeScript, "v2", statelessEra},
		} {
			server.runsOfficialClient(argv, "MCP_TOKEN="+token)
		}
	}, fileLedger)
}

// realProvider is npm's oidc-provider, as testdata/clients/provider.mjs sets it up.
type realProvider struct {
	testing.TB
	url string
}

func (w *workspace) trustRealProvider() realProvider {
	child := exec.Command("node", installedClient(w, "http/provider.mjs"))
	var log strings.Builder
	child.Stderr = &log
	lifeline, _ := child.StdinPipe()
	output, _ := child.StdoutPipe()
	equal(w, "starting the provider", child.Start(), nil)
	w.Cleanup(func() {
		lifeline.Close()
		child.Wait()
	})
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if address := lines.Text(); strings.HasPrefix(address, "http://") {
			go io.Copy(io.Discard, output)
			w.trustIssuer()
			w.env["JWKS_URL"] = address + "/jwks"
			w.config["session_auth"].(object)["issuer"] = address
			w.config["session_auth"].(object)["required_scopes"] = list("mcp")
			return realProvider{w, address}
		}
	}
	child.Wait()
	w.Fatal("the provider did not start: " + log.String())
	return realProvider{}
}

func (p realProvider) post(path string, form url.Values) string {
	response, err := http.PostForm(strings.Replace(p.url, "//", "//"+form.Get("client_id")+":secret@", 1)+path, form)
	equal(p, path, err, nil)
	defer response.Body.Close()
	body := string(valueOf(io.ReadAll(response.Body)))
	equal(p, body, response.StatusCode, http.StatusOK)
	return body
}

func (p realProvider) token(tenant, scope string) string {
	form := url.Values{
		"grant_type": {"client_credentials"}, "client_id": {tenant}, "scope": {scope}, "resource": {"urn:countersign"},
	}
	return mustParse(p, p.post("/token", form)).get("access_token").text
}

func TestARealProviderRotatesItsKeys(t *testing.T) {
	onEngines(t, func(w *workspace) {
		provider := w.trustRealProvider()
		one, two := w.serveOverHTTP(), w.serveOverHTTP()
		reads := func(server *webServer, token string) int {
			return server.as(token).request("tools/call", readOfA).status
		}
		// This client has no token. It learns from the refusal where to sign in, and for which scope.
		one.runsOfficialClient(list("node", installedClient(w, "client.mjs"), "v2", statelessEra),
			"CLIENT_ID=acme", "CLIENT_SECRET=secret", "ISSUER="+provider.url)
		first := provider.token("acme", "mcp")
		two.as(first).call("app.read", object{"id": "A"})
		two.as(provider.token("other", "mcp")).refuses(errRowNotFound, "app.read", object{"id": "A"})
		equal(w, "without the scope", reads(one, provider.token("acme", "")), http.StatusForbidden)

		provider.post("/keys?ES256,RS256", nil)
		one.as(provider.token("acme", "mcp")).call("app.read", object{"id": "A"})
		equal(w, "the earlier key, which is still listed", reads(one, first), http.StatusOK)

		provider.post("/keys?Ed25519", nil)
		last := provider.token("acme", "mcp")
		two.as(last).call("app.read", object{"id": "A"})
		equal(w, "a key that was withdrawn", reads(two, first), http.StatusUnauthorized)
		contains(w, two.metrics(), "countersign_key_loads_total 2\n")

		if fullBuild {
			contains(w, w.ok("TOKEN="+last, "doctor", "--token-env", "TOKEN").out,
				"the provider's metadata names this issuer and these keys", "audience and claims pass")
			w.config["session_auth"].(object)["issuer"] = provider.url + "/"
			contains(w, w.run("doctor").out, "FAIL  http:issuer: the provider calls itself "+provider.url+"\n")
		}
	}, fileLedger)
}

// conformingChecks has the scenarios that need none of the suite's own tools, prompts or resources, and how many checks
// of each must pass. server-stateless has four more that need such a tool, and caching one that needs prompts.
var conformingChecks = map[string]map[string]int{
	latestHandshake: {"server-initialize": 2, "ping": 2, "tools-list": 3, "resources-list": 2, "dns-rebinding-protection": 2},
	statelessEra: {
		"server-stateless": 24, "tools-list": 4, "resources-list": 2, "dns-rebinding-protection": 2, "caching": 6,
		"http-header-validation": 14, "sep-2164-resource-not-found": 3, "server-sse-multiple-streams": 1,
	},
}

// judgeConformance also holds every scenario's messages to the protocol's schema, even where it wants what we lack.
func judgeConformance(t testing.TB, results, revision, output string) {
	for scenario, count := range conformingChecks[revision] {
		contains(t, output, fmt.Sprintf(" %s: %d passed", scenario, count))
	}
	files, _ := filepath.Glob(filepath.Join(results, "*", "checks.json"))
	validated := 0
	for _, file := range files {
		for _, check := range valueOf(readJSONFile(file)).items {
			if check.get("id").text == "wire-schema-valid" {
				equal(t, file+": "+check.get("errorMessage").text, check.get("status").text, "SUCCESS")
				validated++
			}
		}
	}
	equal(t, "most scenarios were held to the schema", validated > len(files)/2, true)
}

func TestOfficialConformanceSuite(t *testing.T) {
	onEngines(t, func(w *workspace) {
		suite := installedClient(w, "http/node_modules/.bin/conformance")
		token := w.trustIssuer().token("acme")
		server := w.serveOverHTTP()
		// The suite can send no token, so this adds one, and changes nothing else.
		signingIn := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(valueOf(url.Parse(server.base)))
			r.Out.Host = r.In.Host
			r.Out.Header.Set("Authorization", "Bearer "+token)
		}})
		defer signingIn.Close()
		// One run of all takes less time than starting the suite for each scenario.
		for revision := range conformingChecks {
			results := w.TempDir()
			run := exec.CommandContext(w.Context(), "node", suite, "server", "--url", signingIn.URL+mcpPath,
				"--suite", "all", "--spec-version", revision, "--output-dir", results)
			output, _ := run.CombinedOutput() // which fails, for the scenarios that do not apply
			judgeConformance(w, results, revision, string(output))
		}
	}, fileLedger)
}
