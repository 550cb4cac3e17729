package main

import (
	"bufio"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/hmac"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

const testIssuer, testAudience = "https://issuer.test", "countersign"

// tokenKey signs tokens with one algorithm.
type tokenKey struct {
	id, algorithm string
	private       any
}

// An RSA key is slow to make, so all tests share one.
var testRSAKey = sync.OnceValue(func() *rsa.PrivateKey { return valueOf(rsa.GenerateKey(rand.Reader, 2048)) })

func newTokenKey(algorithm string) *tokenKey {
	key := &tokenKey{id: randomHex(4), algorithm: algorithm}
	switch algorithm {
	case algRS256:
		key.private = testRSAKey()
	case algES256:
		key.private = valueOf(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	case algEdDSA:
		_, key.private, _ = ed25519.GenerateKey(rand.Reader)
	case algHS256:
		key.private = randomHex(32)
	}
	return key
}

var base64URL = base64.RawURLEncoding.EncodeToString

func (k *tokenKey) jwk() object {
	switch private := k.private.(type) {
	case *rsa.PrivateKey:
		return object{"kid": k.id, "kty": "RSA", "n": base64URL(private.N.Bytes()), "e": "AQAB"}
	case *ecdsa.PrivateKey:
		point := valueOf(private.PublicKey.Bytes())
		return object{"kid": k.id, "kty": "EC", "crv": "P-256", "x": base64URL(point[1:33]), "y": base64URL(point[33:])}
	}
	return object{"kid": k.id, "kty": "OKP", "crv": "Ed25519", "x": base64URL(k.private.(ed25519.PrivateKey)[32:])}
}

// signText signs any header and payload.
func (k *tokenKey) signText(header, payload string) string {
	signed := base64URL([]byte(header)) + "." + base64URL([]byte(payload))
	digest := sha256.Sum256([]byte(signed))
	var signature []byte
	switch private := k.private.(type) {
	case *rsa.PrivateKey:
		signature, _ = rsa.SignPKCS1v15(nil, private, crypto.SHA256, digest[:])
	case *ecdsa.PrivateKey:
		r, s, _ := ecdsa.Sign(rand.Reader, private, digest[:])
		signature = append(r.FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32))...)
	case ed25519.PrivateKey:
		signature = ed25519.Sign(private, []byte(signed))
	case string:
		mac := hmac.New(sha256.New, []byte(private))
		mac.Write([]byte(signed))
		signature = mac.Sum(nil)
	}
	return signed + "." + base64URL(signature)
}

// claimsFor gives good claims for the tenant's "agent", with the changes. A claim that is given as nil is left out.
func claimsFor(tenant any, changes ...object) object {
	claims := object{"iss": testIssuer, "aud": testAudience, "sub": "agent", "org": tenant, "exp": time.Now().Unix() + 3600}
	for _, changed := range changes {
		maps.Copy(claims, changed)
	}
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	return claims
}

func (k *tokenKey) token(tenant any, changes ...object) string {
	header := object{"alg": k.algorithm, "typ": "JWT", "kid": k.id}
	return k.signText(string(marshal(header)), string(marshal(claimsFor(tenant, changes...))))
}

// issuer is an identity provider on loopback. It starts with one key, which signs its tokens.
type issuer struct {
	*tokenKey
	url     string
	fetches atomic.Int32
	isDown  atomic.Bool
	keySet  atomic.Value
	maxAge  atomic.Int32
}

func newIssuer(t testing.TB) *issuer {
	i := &issuer{tokenKey: newTokenKey(algEdDSA)}
	i.publish(i.tokenKey)
	i.maxAge.Store(300)
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
		i.fetches.Add(1)
		if i.isDown.Load() {
			out.WriteHeader(http.StatusBadGateway)
			return
		}
		out.Header().Set("Cache-Control", fmt.Sprint("public, max-age=", i.maxAge.Load()))
		out.Write(i.keySet.Load().([]byte))
	}))
	t.Cleanup(server.Close)
	i.url = server.URL + "/keys"
	return i
}

func (i *issuer) publish(keys ...*tokenKey) {
	listed := []object{}
	for _, key := range keys {
		listed = append(listed, key.jwk())
	}
	i.keySet.Store(marshal(object{"keys": listed}))
}

// trustIssuer makes the workspace take its callers from a new issuer's tokens: the tenant from org, the principal
// from sub. The environment still names a tenant, which no caller may inherit.
func (w *workspace) trustIssuer() *issuer {
	i := newIssuer(w)
	w.env["JWKS_URL"] = i.url
	w.config["trusted_context"] = object{"provider": "http_claims", "values": object{"tenant_id_key": "org"}}
	w.config["session_auth"] = object{
		"provider": "jwt_asymmetric", "jwks_url_env": "JWKS_URL", "issuer": testIssuer, "audience": testAudience,
	}
	return i
}

// webServer is a running `mcp serve --transport streamable-http`.
type webServer struct {
	testing.TB
	child            *exec.Cmd
	base, metricsURL string
	client           *http.Client

	mu     sync.Mutex
	stderr strings.Builder
	ended  chan struct{}
}

var overHTTP = []string{"mcp", "serve", "--transport", "streamable-http", "--port", "0"}

// serveOverHTTP takes further flags.
func (w *workspace) serveOverHTTP(flags ...string) *webServer {
	w.Helper()
	s := &webServer{TB: w, ended: make(chan struct{}), client: &http.Client{Transport: keptConnections(64)}}
	s.child = w.command(slices.Concat(overHTTP, []string{"--metrics", "127.0.0.1:0"}, flags)...)
	stderr, _ := s.child.StderrPipe()
	equal(w, "starting the server", s.child.Start(), nil)
	go func() {
		defer close(s.ended)
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			s.mu.Lock()
			s.stderr.WriteString(lines.Text() + "\n")
			s.mu.Unlock()
		}
	}()
	w.Cleanup(func() { s.stop() })
	s.awaitLog("serving MCP at ")
	s.base = regexp.MustCompile(`serving MCP at (\S+)/mcp`).FindStringSubmatch(s.log())[1]
	s.metricsURL = regexp.MustCompile(`metrics are at (\S+)`).FindStringSubmatch(s.log())[1]
	return s
}

func (s *webServer) log() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stderr.String()
}

func (s *webServer) awaitLog(part string) {
	s.Helper()
	eventually(s, "the log has "+part, func() bool {
		select {
		case <-s.ended:
			contains(s, s.log(), part)
		default:
		}
		return strings.Contains(s.log(), part)
	})
}

// stop sends SIGTERM, and returns the exit status.
func (s *webServer) stop() int {
	s.client.CloseIdleConnections()
	s.child.Process.Signal(syscall.SIGTERM)
	<-s.ended
	s.child.Wait()
	return s.child.ProcessState.ExitCode()
}

func (s *webServer) metrics() string {
	response, err := s.client.Get(s.metricsURL)
	equal(s, "reading the metrics", err, nil)
	defer response.Body.Close()
	return string(valueOf(io.ReadAll(response.Body)))
}

func (s *webServer) awaitMetric(line string) {
	s.Helper()
	eventually(s, line, func() bool { return strings.Contains(s.metrics(), "countersign_"+line+"\n") })
}

// webReply has a status of 0 if there was none.
type webReply struct {
	status int
	header http.Header
	body   string
}

func (r webReply) json() jsonValue    { return valueOf(parseJSON([]byte(r.body))) }
func (r webReply) payload() jsonValue { return r.json().get("result").get("structuredContent") }

// newRequest takes headers as name and value in turn. An empty value removes one.
func (s *webServer) newRequest(method, path, body string, headers ...string) *http.Request {
	request, _ := http.NewRequestWithContext(s.Context(), method, s.base+path, strings.NewReader(body))
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
		if pair[1] == "" {
			request.Header.Del(pair[0])
		}
	}
	request.Host = request.Header.Get("Host")
	return request
}

// do may be called from any goroutine.
func (s *webServer) do(request *http.Request) webReply {
	response, err := s.client.Do(request)
	if err != nil {
		return webReply{body: err.Error()}
	}
	defer response.Body.Close()
	return webReply{response.StatusCode, response.Header, string(valueOf(io.ReadAll(response.Body)))}
}

func (s *webServer) get(path string, headers ...string) webReply {
	return s.do(s.newRequest(http.MethodGet, path, "", headers...))
}

// webSession is a client that holds one token.
type webSession struct {
	*webServer
	token string
}

func (s *webServer) as(token string) webSession { return webSession{s, token} }

func (s webSession) newPost(body string, headers ...string) *http.Request {
	usual := []string{
		"Content-Type", "application/json", "Accept", "application/json, text/event-stream",
		"MCP-Protocol-Version", latestHandshake, "Authorization", choose(s.token == "", "", "Bearer "+s.token),
	}
	return s.newRequest(http.MethodPost, mcpPath, body, append(usual, headers...)...)
}

func (s webSession) post(body string, headers ...string) webReply {
	return s.do(s.newPost(body, headers...))
}

func rpcMessage(method string, params object) string {
	return string(marshal(object{"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
}

func (s webSession) request(method string, params object, headers ...string) webReply {
	return s.post(rpcMessage(method, params), headers...)
}

// newStateless is a request of the stateless revision, with the headers that it needs.
func (s webSession) newStateless(method string, params object, headers ...string) *http.Request {
	name, _ := choose(method == "resources/read", params["uri"], params["name"]).(string)
	mirrored := []string{"MCP-Protocol-Version", statelessEra, "Mcp-Method", method, "Mcp-Name", name}
	return s.newPost(rpcMessage(method, stateless(statelessEra, params)), append(mirrored, headers...)...)
}

func (s webSession) try(tool string, arguments object) webReply {
	return s.request("tools/call", object{"name": tool, "arguments": arguments})
}

func (s webSession) call(tool string, arguments object) jsonValue {
	s.Helper()
	reply := s.try(tool, arguments)
	if reply.payload().isNull() || reply.payload().member("code") != nil {
		s.Fatalf("%s %v was refused: %d %s\n%s", tool, arguments, reply.status, reply.body, s.log())
	}
	return reply.payload()
}

func (s webSession) refuses(want *fault, tool string, arguments object) jsonValue {
	s.Helper()
	reply := s.try(tool, arguments)
	equal(s, fmt.Sprint(tool, arguments, " gave ", reply.body), reply.payload().get("code").text, want.code)
	return reply.payload()
}

// sees reports whether the caller can read a resource.
func (s webSession) sees(uri string) bool {
	return s.request("resources/read", object{"uri": uri}).json().member("result") != nil
}

// listen opens a subscription to the tools, and gives its messages until it ends.
func (s webSession) listen() <-chan string {
	s.Helper()
	response, err := s.client.Do(s.newStateless(listenMethod, object{"notifications": object{"toolsListChanged": true}}))
	equal(s, "subscribing", err, nil)
	equal(s, "its type", response.Header.Get("Content-Type"), "text/event-stream")
	messages := make(chan string, 100)
	go func() {
		defer close(messages)
		defer response.Body.Close()
		for lines := bufio.NewScanner(response.Body); lines.Scan(); {
			if message, isData := strings.CutPrefix(lines.Text(), "data: "); isData {
				messages <- message
			}
		}
	}()
	contains(s, <-messages, "subscriptions/acknowledged", `"toolsListChanged":true`)
	return messages
}
