//go:build !minimal

package main

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

const (
	demoIssuer   = "countersign-demo"
	demoKeysFile = "keys.json"
	demoTokenAge = 24 * time.Hour
)

// httpDemo is the demo with one server for two tenants. It is its own identity provider: the public key goes into the
// workspace, and the private one ends with this process.
type httpDemo struct {
	*demo
	key ed25519.PrivateKey
	url string
}

func (d *demo) overHTTP() demoStory {
	web := &httpDemo{demo: d}
	return demoStory{httpDemoConfigText(), web.start, web.steps, web.nextCommands}
}

func httpDemoConfigText() []byte {
	document, _ := parseJSON(demoConfigText())
	claims := cells{"tenant_id_key": stringScalar("org"), "principal_key": stringScalar("sub")}
	document.set("trusted_context", toJSON(contextConfig{providerClaims, claims}))
	document.set("session_auth", toJSON(sessionAuth{
		Provider:      "jwt_asymmetric",
		PublicKeyPath: demoKeysFile,
		Issuer:        demoIssuer,
		Audience:      productName,
	}))
	return readableJSON(document)
}

func (d *httpDemo) token(tenant string, life time.Duration) string {
	encode := base64.RawURLEncoding.EncodeToString
	claims := jsonRecord(member("iss", demoIssuer), member("aud", productName), member("org", tenant),
		member("sub", "agent_of_"+tenant), member("exp", time.Now().Add(life).Unix()))
	signed := encode([]byte(`{"alg":"`+algEdDSA+`"}`)) + "." + encode(marshal(claims))
	return signed + "." + encode(ed25519.Sign(d.key, []byte(signed)))
}

func (d *httpDemo) start() error {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	d.key = private
	keys := `{"keys": [{"kty": "OKP", "crv": "Ed25519", "x": "` + base64.RawURLEncoding.EncodeToString(public) + `"}]}`
	if err := writeFile(filepath.Join(d.dir, demoKeysFile), []byte(keys+"\n"), 0o600); err != nil {
		return err
	}
	return d.startWith(d.serve)
}

// serve starts the server on a free port, which it learns from the log.
func (d *httpDemo) serve() error {
	argv := selfCommand("mcp", "serve", "--config", d.configPath(), "--transport", "streamable-http", "--port", "0")
	ctx, stop := context.WithCancel(d.ctx)
	server := exec.CommandContext(ctx, argv[0], argv[1:]...)
	server.Env = childEnvironment(demoURLEnv)
	server.SysProcAttr = ownProcessGroup()
	server.Cancel = func() error { return endProcessGroup(server.Process, false) }
	server.WaitDelay = 2 * time.Second
	d.stopServer = func() error {
		stop()
		return server.Wait()
	}
	log, err := server.StderrPipe()
	if err == nil {
		err = server.Start()
	}
	if err != nil {
		return errServer.because("%v", err)
	}
	said := ""
	for lines := bufio.NewScanner(log); lines.Scan(); said += lines.Text() + " " {
		if _, address, isServing := strings.Cut(lines.Text(), servingNotice); isServing {
			go io.Copy(io.Discard, log)
			d.url = address
			d.agent = d.agentOf("acme")
			return nil
		}
	}
	return errServer.because("%s", said)
}

func (d *httpDemo) holderOf(token string) *httpSession {
	s := newHTTPSession(d.ctx, valueOf(parseWebURL(d.url)), transferTimeout)
	if token != "" {
		s.header.Set("Authorization", "Bearer "+token)
	}
	return s
}

func (d *httpDemo) agentOf(tenant string) requester {
	return d.holderOf(d.token(tenant, demoTokenAge)).request
}

func (d *httpDemo) steps() []demoStep {
	return []demoStep{
		{"One server listens for every tenant. Without a token it tells nothing", d.refused("")},
		{"Nor does it for a token that has expired", d.refused(d.token("acme", -time.Minute))},
		{"Acme's agent sends a good one, and gets four tools: no SQL, no approval, no commit", d.listTools},
		{"It reads an invoice of Acme, the tenant in its token", d.readOwnInvoice},
		{"It asks for one of Globex, which looks as if it did not exist", d.readOthersInvoice},
		{"Globex's agent asks the same server for the same invoice", d.readAsGlobex},
		{"Acme's agent proposes to waive a late fee. The database does not change", d.proposeFirst},
		{"To Globex's agent, that proposal does not exist", d.askAsGlobex},
		{"A person approves that exact change. The server cannot", d.approve},
		{"Apply writes it", func() (string, error) { return d.apply("INV-3001", statusApplied, "0") }},
		{"Acme's agent hears that", d.hearApplied},
		{"A last proposal waits for you", d.proposeLast},
	}
}

func (d *httpDemo) refused(token string) func() (string, error) {
	return func() (string, error) {
		answer := d.holderOf(token).post("tools/list", `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`)
		reply, _ := parseJSON(answer.output)
		observed := fmt.Sprintf("%d: %s", answer.status, reply.get("error").get("message").text)
		return observed, expect(answer.status == http.StatusUnauthorized)
	}
}

func (d *httpDemo) readAsGlobex() (string, error) {
	result, err := callTool(d.agentOf("globex"), demoRead, `{"invoice_id":"INV-9001"}`)
	if err != nil {
		return "", err
	}
	data := result.get("data")
	return string(marshal(data)), expect(data.get("tenant_id").text == "globex")
}

func (d *httpDemo) askAsGlobex() (string, error) {
	result, err := callTool(d.agentOf("globex"), statusTool, `{"proposal_id":"`+d.pending+`"}`)
	if err != nil {
		return "", err
	}
	code := result.get("code").text
	return code, expect(code == errProposalNotFound.code)
}

// nextCommands hold two tokens, which open nothing but this workspace.
func (d *httpDemo) nextCommands(program string) []string {
	const address = "http://127.0.0.1:8766" + mcpPath
	read := `{"jsonrpc":"2.0","id":1,"method":"tools/call",` +
		`"params":{"name":"` + demoRead + `","arguments":{"invoice_id":"INV-3002"}}}`
	return []string{
		"export ACME_TOKEN=" + d.token("acme", demoTokenAge),
		"export GLOBEX_TOKEN=" + d.token("globex", demoTokenAge),
		program + " doctor --token-env ACME_TOKEN",
		program + " mcp serve --transport streamable-http --tool-names underscore &",
		"curl " + address + ` --retry 5 --retry-connrefused -H "Authorization: Bearer $ACME_TOKEN" \`,
		"  -H 'Content-Type: application/json' -d '" + read + "'",
		program + " mcp config claude-code --url " + address + " --token-env ACME_TOKEN",
		program + " proposals approve latest",
		program + " apply latest",
	}
}
