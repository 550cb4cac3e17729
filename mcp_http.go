package main

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// This file is the door of the server over HTTP: its paths, who may come in, and how it stops.
// mcp_http_message.go has what happens to a request that was let in.

const (
	mcpPath      = "/mcp"
	metadataPath = "/.well-known/oauth-protected-resource"
	// servingNotice starts the line of the log that has the server's URL.
	servingNotice = "serving MCP at "

	maxConnections = 4096 // twice the open requests, so there is always one to make room
	maxHeaderBytes = 32 << 10
	// A client has these long to send its headers, and to send a body or take a reply.
	headerTimeout, transferTimeout = 10 * time.Second, 30 * time.Second
	// idleTimeout is longer than the usual one of a load balancer, which should be the first to let go.
	idleTimeout = 2 * time.Minute
	// drainTime is less than the 30 seconds after which an orchestrator commonly kills a process.
	drainTime = 25 * time.Second
)

// httpOptions say where a server listens, and for whom.
type httpOptions struct {
	address, metricsAddress string
	tls                     tlsChoice
	origins                 []string // of other sites, whose pages may call it
}

// httpServer serves Streamable HTTP. It keeps no session, so any replica can answer any request.
type httpServer struct {
	*liveServer
	httpOptions
	stopping    context.Context // which ends when the server begins to drain
	working     context.Context // which ends when it has waited long enough
	running     turns
	largeBodies turns
	connections connectionTable
	metrics     serverMetrics
	// requests is held for reading by each request that was let in.
	requests sync.RWMutex
}

// boundedServer is for an address that strangers can reach.
func boundedServer(handler http.Handler, connections *connectionTable) *http.Server {
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       transferTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          serverLog,
	}
	connections.bound(server, maxConnections)
	return server
}

// serveOverHTTP returns when ctx ends, once the calls under way have been answered.
func (l *liveServer) serveOverHTTP(ctx context.Context, options httpOptions) error {
	working, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	s := &httpServer{
		liveServer:  l,
		httpOptions: options,
		stopping:    ctx,
		working:     working,
		running:     make(turns, maxInFlight),
		largeBodies: make(turns, largeBodiesInAll),
		metrics:     serverMetrics{counts: map[seriesName]int64{}},
	}
	server := boundedServer(s, &s.connections)

	listener, address, err := listenSecurely(options.address, options.tls)
	if err != nil {
		return err
	}
	defer listener.Close()
	if options.metricsAddress != "" {
		private, err := listen(options.metricsAddress)
		if err != nil {
			return err
		}
		serverLog.Print("metrics are at http://" + private.Addr().String() + "/metrics")
		go serveHTTP(working, private, s.monitor())
	}
	serverLog.Print(servingNotice + address + mcpPath)
	err = serveUntil(ctx, server, listener, drainTime)
	giveUp()
	server.Close()
	s.requests.Lock() // and never unlocked: no call may reach the ledger once it is closed
	return err
}

// sharedToken reads the one token of a server whose callers do not sign in.
func sharedToken(cfg *config, variable string, isExposed bool) (string, error) {
	const shortestExposed = 16
	_, usesProcess := cfg.usesContexts()
	if !usesProcess {
		return "", errServeAuth.because("a shared token has no claims, which the config's context takes").
			advising("Drop --auth-token-env, and give the config session_auth.")
	}
	if slices.Contains(cfg.serverVariables(), variable) { // so it could reach a child, or the ledger
		return "", errServeAuth.because("the config uses %s for something else", variable).
			advising("Give the token a variable of its own.")
	}
	unfit := errServeAuth.advising("Set it to a random token, such as the output of `openssl rand -hex 32`.")
	if !isIdentifier(variable) {
		return "", errUsage.saying("--auth-token-env takes the name of a variable, not its value")
	}
	token := strings.TrimSpace(os.Getenv(variable))
	if !usableBinding(token) { // the name is not quoted, since a token may pass for one
		return "", unfit.because("the variable that --auth-token-env names is unset or blank")
	}
	if isExposed && len(token) < shortestExposed {
		return "", unfit.because("the token in %s is under 16 characters, and could be guessed", variable)
	}
	return token, nil
}

func (s *httpServer) ServeHTTP(out http.ResponseWriter, in *http.Request) {
	if in.URL.Path == "/healthz" { // for any Host, since a probe calls the server by its address
		s.sendHealth(out)
		return
	}
	e := s.enter()
	defer e.leave()
	auth := &e.gate.cfg.SessionAuth
	isMetadata := strings.HasPrefix(in.URL.Path, metadataPath) && e.gate.keys != nil
	switch {
	case !s.knowsHost(in.Host, auth):
		s.refuse(out, http.StatusForbidden, "this server does not go by that Host; "+
			"behind a proxy it needs --trusted-tls-proxy")
	case !s.admitsOrigin(out, in, auth):
		s.refuse(out, http.StatusForbidden, "pages of that Origin may not call this server; see --allow-origin")
	case in.URL.Path != mcpPath && !isMetadata:
		s.refuse(out, http.StatusNotFound, "the MCP endpoint is "+mcpPath)
	case in.Method == http.MethodOptions && in.Header.Get("Origin") != "":
		s.sendPreflight(out)
	case isMetadata:
		s.sendMetadata(out, in, auth)
	case in.Method != http.MethodPost:
		out.Header().Set("Allow", http.MethodPost)
		s.refuse(out, http.StatusMethodNotAllowed, "this server keeps no session, and takes only POST")
	default:
		s.admit(out, in, e)
	}
}

// knowsHost keeps out a page whose name has been pointed at loopback. Under TLS its certificate would not match.
func (s *httpServer) knowsHost(host string, auth *sessionAuth) bool {
	if s.tls.scheme() == "https" {
		return true
	}
	name, _, err := net.SplitHostPort(host)
	if err != nil {
		name = strings.Trim(host, "[]")
	}
	if isLoopbackName(name) {
		return true
	}
	public, isSet := parseWebURL(auth.Resource)
	return isSet && strings.EqualFold(public.Host, host)
}

// admitsOrigin also tells the browser that a page of another site may read the reply.
func (s *httpServer) admitsOrigin(out http.ResponseWriter, in *http.Request, auth *sessionAuth) bool {
	origins := in.Header["Origin"]
	if len(origins) != 1 {
		return origins == nil
	}
	if containsFold(s.origins, origins[0]) {
		out.Header().Set("Access-Control-Allow-Origin", origins[0])
		out.Header().Set("Access-Control-Expose-Headers", "WWW-Authenticate, Retry-After")
		out.Header().Set("Vary", "Origin")
		return true
	}
	own := []string{s.tls.scheme() + "://" + in.Host, originOf(s.resourceURL(in, auth))}
	return containsFold(own, origins[0])
}

func originOf(address *url.URL) string { return address.Scheme + "://" + address.Host }

func (s *httpServer) sendPreflight(out http.ResponseWriter) {
	out.Header().Set("Access-Control-Allow-Methods", "GET, POST")
	out.Header().Set("Access-Control-Allow-Headers",
		"Authorization, Content-Type, MCP-Protocol-Version, Mcp-Method, Mcp-Name, Mcp-Session-Id")
	s.send(out, http.StatusNoContent, nil)
}

// resourceURL is the URL by which clients know the endpoint.
func (s *httpServer) resourceURL(in *http.Request, auth *sessionAuth) *url.URL {
	if public, isSet := parseWebURL(auth.Resource); isSet {
		return public
	}
	return &url.URL{Scheme: s.tls.scheme(), Host: in.Host, Path: mcpPath}
}

// metadataPathOf puts the well-known name between the host and the resource's path, as RFC 9728 does.
func metadataPathOf(resource *url.URL) string {
	return metadataPath + strings.TrimSuffix(resource.EscapedPath(), "/")
}

func (s *httpServer) sendMetadata(out http.ResponseWriter, in *http.Request, auth *sessionAuth) {
	resource := s.resourceURL(in, auth)
	paths := []string{metadataPath, metadataPath + mcpPath, metadataPathOf(resource)}
	if !slices.Contains(paths, in.URL.EscapedPath()) {
		s.refuse(out, http.StatusNotFound, "the metadata is at "+metadataPath+mcpPath)
		return
	}
	if in.Method != http.MethodGet && in.Method != http.MethodHead {
		out.Header().Set("Allow", "GET, HEAD")
		s.refuse(out, http.StatusMethodNotAllowed, "the metadata can only be read")
		return
	}
	s.send(out, http.StatusOK, marshal(struct {
		Resource string   `json:"resource"`
		Servers  []string `json:"authorization_servers"`
		Methods  []string `json:"bearer_methods_supported"`
		Scopes   []string `json:"scopes_supported,omitempty"`
	}{resource.String(), []string{auth.Issuer}, []string{"header"}, auth.RequiredScopes}))
}

// ailment says why a load balancer should send its requests elsewhere, or is "". A source that is down is no
// reason: it is down for every replica, and a call says so better than a missing server does.
func (s *httpServer) ailment() string {
	e := s.current.Load()
	switch {
	case s.stopping.Err() != nil:
		return "stopping"
	case e.isStopped:
		return "config_invalid"
	case e.gate.keys != nil && len(e.gate.keys.usable(time.Now())) == 0:
		return "no_keys"
	}
	return ""
}

func (s *httpServer) sendHealth(out http.ResponseWriter) {
	if keys := s.current.Load().gate.keys; keys != nil {
		keys.awaitFirstLoad()
	}
	if ailment := s.ailment(); ailment != "" {
		writeReply(out, http.StatusServiceUnavailable, []byte(`{"ok":false,"reason":"`+ailment+`"}`))
		return
	}
	writeReply(out, http.StatusOK, []byte(`{"ok":true}`))
}

// admit reads nothing of the body until the token has passed, and the caller is within its share.
func (s *httpServer) admit(out http.ResponseWriter, in *http.Request, e *edition) {
	now := time.Now()
	holder, refusal := e.gate.admit(in.Header["Authorization"], now)
	if refusal != nil {
		s.challenge(out, in, e.gate, refusal)
		return
	}
	load, serverIsFull := s.callers.take(holder.caller, openRequest, now)
	if load == nil {
		s.refuseForNow(out, scalar{}, serverIsFull, "open requests")
		return
	}
	defer s.callers.release(load, openRequest)
	s.requests.RLock()
	defer s.requests.RUnlock()
	s.connections.mark(in, true)
	defer s.connections.mark(in, false)
	x := httpExchange{httpServer: s, edition: e, holder: holder, load: load, out: out, in: in, began: now}
	x.serve()
}

// challenge tells a client where to get a token, and what was wrong with the one that it sent.
func (s *httpServer) challenge(out http.ResponseWriter, in *http.Request, gate *tokenGate, refusal *tokenRefusal) {
	s.metrics.count(seriesName{metric: "tokens_refused_total", label: "reason", value: refusal.reason})
	if refusal == tokenNoKeys {
		out.Header().Set("Retry-After", strconv.Itoa(int(missPause.Seconds())))
		s.refuse(out, refusal.status, refusal.message)
		return
	}
	var parts []string
	switch {
	case refusal == tokenScope:
		parts = append(parts, `error="insufficient_scope"`)
	case refusal != tokenMissing:
		parts = append(parts, `error="invalid_token"`)
	}
	if auth := &gate.cfg.SessionAuth; gate.keys != nil {
		resource := s.resourceURL(in, auth)
		parts = append(parts, `resource_metadata="`+originOf(resource)+metadataPathOf(resource)+`"`)
		if len(auth.RequiredScopes) > 0 {
			parts = append(parts, `scope="`+strings.Join(auth.RequiredScopes, " ")+`"`)
		}
	}
	out.Header().Set("WWW-Authenticate", "Bearer "+cmp.Or(strings.Join(parts, ", "), `realm="`+productName+`"`))
	s.refuse(out, refusal.status, refusal.message)
}

// refuseForNow is for a request that finds a share used up.
func (s *httpServer) refuseForNow(out http.ResponseWriter, id scalar, serverIsFull bool, what string) {
	status, whose := http.StatusTooManyRequests, "you have"
	if serverIsFull {
		status, whose = http.StatusServiceUnavailable, "the server has"
	}
	refused := errRateLimited.saying("%s too many %s", whose, what).retryingAfter(time.Second)
	out.Header().Set("Retry-After", strconv.Itoa(refused.retryAfter))
	s.send(out, status, errorResponse(id, rpcErrorOf(refused)))
}

// refuse answers a request whose message was not read.
func (s *httpServer) refuse(out http.ResponseWriter, status int, message string) {
	s.send(out, status, errorResponse(scalar{}, invalidRequest(message)))
}

func (s *httpServer) send(out http.ResponseWriter, status int, body []byte) {
	s.countResponse(status)
	writeReply(out, status, body)
}

func (s *httpServer) countResponse(status int) {
	code := "200" // which saves making the text
	if status != http.StatusOK {
		code = strconv.Itoa(status)
	}
	s.metrics.count(seriesName{metric: "http_responses_total", label: "status", value: code})
}

// These are shared by all replies, and never changed.
var jsonContentType, neverStored = []string{"application/json"}, []string{"no-store"}

func writeReply(out http.ResponseWriter, status int, body []byte) {
	const sizedByServer = 2048 // net/http sends a longer body in chunks, unless it is told the length
	header := out.Header()
	header["Cache-Control"] = neverStored
	if body != nil {
		header["Content-Type"] = jsonContentType
	}
	if len(body) >= sizedByServer {
		header.Set("Content-Length", strconv.Itoa(len(body)))
	}
	http.NewResponseController(out).SetWriteDeadline(time.Now().Add(transferTimeout))
	out.WriteHeader(status)
	out.Write(body)
}
