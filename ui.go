// The ui family is the local web app: a server for the files in web/, and a JSON API
// that calls the same functions as the command line. It can approve, and never applies.
// This file serves one person on their own machine, and ui_team.go a team. The extras join it in ui_extras.go.

package main

import (
	"context"
	"crypto/subtle"
	"embed"
	"errors"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

//go:embed web
var webFiles embed.FS

// corePages are the pages of web/ that need only the routes in this file.
var corePages = []string{"review", "insights", "playground"}

const uiPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

const uiTokenHeader = "X-Synapsor-Ui-Token"

var uiHeaders = map[string]string{
	"Content-Security-Policy":      uiPolicy,
	"X-Content-Type-Options":       "nosniff",
	"Referrer-Policy":              "no-referrer",
	"Cache-Control":                "no-store",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
}

var uiStatuses = faultStatuses{
	{http.StatusNotFound, []*fault{errProposalNotFound, errNoStore, errToolNotFound, errNoTask}},
	{http.StatusBadRequest, []*fault{
		errUsage, errSetup, errTenantMeaning, errWorkflow, errIDAmbiguous, errTaskInvalid,
	}},
	{http.StatusUnauthorized, []*fault{errSignIn}},
	{http.StatusTooManyRequests, []*fault{errRateLimited}},
	{http.StatusInternalServerError, []*fault{errInternal, errStore}},
}

type uiOptions struct {
	configPath string
	storeFor   func(*config) string
	namesStore bool   // so that storeFor needs no config
	envFile    string // that --env-file names
	host       string // as the user named it
	actor      string
	key        *reviewerKey

	publicOrigin string // of a team's server

	tour             bool
	appliedElsewhere bool // the write credential is on another machine, so approval cannot check it
	allowWrite       bool // a source may be read with a credential that can write
}

type uiServer struct {
	uiOptions
	//lint:ignore U1000 it is empty in the minimal build
	uiExtras
	token     string
	csrf      string
	startedAt string
	config    configFile
	briefs    briefCache
	revisions tenantRevisions
	// ownsLocalhost says that the name leads here and to no other program, so the page may take its token there.
	ownsLocalhost bool

	mu        sync.Mutex
	store     *ledger
	readiness map[string]readiness
}

func newUIServer(options uiOptions) *uiServer {
	return &uiServer{
		uiOptions: options,
		token:     randomHex(24),
		csrf:      randomHex(24),
		startedAt: nowInstant(),
		config:    configFile{path: options.configPath},
		readiness: map[string]readiness{},
	}
}

func (s *uiServer) serve(ctx context.Context, listener net.Listener) error {
	handler := guardUI(s.checkSession, s.routes())
	var twin net.Listener
	twin, s.ownsLocalhost = listenOnOtherLoopback(listener.Addr().(*net.TCPAddr))
	if twin != nil {
		go serveHTTP(ctx, twin, handler)
	}
	if err := serveHTTP(ctx, listener, handler); err != nil {
		return err
	}
	return s.closeStore()
}

// listenOnOtherLoopback takes the same port on the other address that localhost stands for, where there is one.
func listenOnOtherLoopback(at *net.TCPAddr) (twin net.Listener, holdsBoth bool) {
	other := map[string]string{"127.0.0.1": "::1", "::1": "127.0.0.1"}[at.IP.String()]
	if other == "" {
		return nil, false
	}
	twin, err := listen(net.JoinHostPort(other, strconv.Itoa(at.Port)))
	if err == nil {
		return twin, true
	}
	probe, err := listen(net.JoinHostPort(other, "0"))
	if err != nil { // so the machine lacks that address, and nobody else has the port there
		return nil, true
	}
	probe.Close()
	return nil, false
}

func (s *uiServer) closeStore() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.store == nil {
		return nil
	}
	return s.store.close()
}

// reviewRoutes read the ledger and add decisions to it. A team's server has only these.
func reviewRoutes() jsonRoutes[*uiRequest] {
	return jsonRoutes[*uiRequest]{
		"GET /api/summary":                 (*uiRequest).summary,
		"GET /api/revision":                (*uiRequest).revision,
		"GET /api/queue":                   (*uiRequest).queue,
		"GET /api/queue/total":             (*uiRequest).total,
		"GET /api/queue/rivals":            (*uiRequest).rivals,
		"GET /api/queue/standings":         (*uiRequest).standings,
		"GET /api/proposals":               (*uiRequest).proposals,
		"GET /api/proposals/{id}":          (*uiRequest).detail,
		"GET /api/proposals/{id}/checks":   (*uiRequest).checks,
		"POST /api/proposals/{id}/{which}": (*uiRequest).decide,
		"POST /api/challenge":              (*uiRequest).challenge,
		"GET /api/replay/{id}":             (*uiRequest).replay,
		"GET /api/outcomes":                (*uiRequest).outcomes,
		"GET /api/shadow":                  (*uiRequest).shadow,
	}
}

func (s *uiServer) routes() http.Handler {
	routes := reviewRoutes()
	routes["GET /api/tools"] = (*uiRequest).tools
	routes["POST /api/playground"] = (*uiRequest).playground
	maps.Copy(routes, extraRoutes())
	return withWebFiles(routes.mux(s.newRequest, refuseUIRequest))
}

func refuseUIRequest(_ *uiRequest, _ string, err error) withStatus {
	return uiRefusal(uiStatuses.of(err), err)
}

func withWebFiles(mux *http.ServeMux) http.Handler {
	files, _ := fs.Sub(webFiles, "web") // it fails only for a malformed name
	mux.Handle("GET /", http.FileServerFS(files))
	return mux
}

func uiRefusal(status int, err error) withStatus {
	return withStatus{status, map[string]any{"ok": false, "error": asFault(err)}}
}

// guardUI lets through only what passes the check.
func guardUI(check func(*http.Request) (status int, err error), next http.Handler) http.Handler {
	return http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		for name, value := range uiHeaders {
			out.Header().Set(name, value)
		}
		if status, err := check(in); err != nil {
			uiRefusal(status, err).send(out)
			return
		}
		next.ServeHTTP(out, in)
	})
}

// checkSession returns why a request is refused, and with which status.
func (s *uiServer) checkSession(in *http.Request) (status int, err error) {
	if !s.isOurHost(in.Host) {
		return http.StatusMisdirectedRequest, errSession.because("its Host is another's")
	}
	if isFromAnotherOrigin(in, "http://"+in.Host) {
		return http.StatusForbidden, errSession.because("it comes from another origin")
	}
	if needsToken(in) && !s.hasToken(in) {
		return http.StatusUnauthorized, errSession.because("it lacks the token")
	}
	onlyReads := in.Method == http.MethodGet || in.Method == http.MethodHead
	if !onlyReads && !matchesSecret(in.Header.Get("X-Synapsor-Csrf"), s.csrf) {
		return http.StatusForbidden, errSession.because("it lacks the x-synapsor-csrf header")
	}
	return http.StatusOK, nil
}

// isOurHost refuses a name that someone else could point at this machine.
func (s *uiServer) isOurHost(header string) bool {
	host, _, err := net.SplitHostPort(header)
	if err != nil {
		host = strings.Trim(header, "[]")
	}
	if strings.EqualFold(host, s.host) || strings.EqualFold(host, "localhost") {
		return true
	}
	if _, err := netip.ParseAddr(host); err != nil {
		return false
	}
	listensRemotely := !isLocalHost(s.host)
	return listensRemotely || isLocalHost(host)
}

func isAPIPath(path string) bool {
	return strings.HasPrefix(path, "/api/") || strings.HasPrefix(path, "/symphifo_") || path == "/docs"
}

// isFromAnotherOrigin lets another site link to the page, and never call the API.
func isFromAnotherOrigin(in *http.Request, ours string) bool {
	origin := in.Header.Get("Origin")
	if origin != "" && origin != ours {
		return true
	}
	switch in.Header.Get("Sec-Fetch-Site") {
	case "", "same-origin", "none":
		return false
	}
	return isAPIPath(in.URL.Path)
}

// needsToken spares the page's files, which hold no data. A browser that reloads the page gets it,
// and its script has the token.
func needsToken(in *http.Request) bool {
	if in.URL.Path == "/" {
		return !strings.Contains(in.Header.Get("Accept"), "text/html")
	}
	return isAPIPath(in.URL.Path)
}

// hasToken also accepts a cookie that a client has made itself.
// We never set one, because a browser sends cookies to every port of a host.
func (s *uiServer) hasToken(in *http.Request) bool {
	if matchesSecret(in.Header.Get(uiTokenHeader), s.token) {
		return true
	}
	if matchesSecret(in.URL.Query().Get("token"), s.token) {
		return true
	}
	cookie, err := in.Cookie("synapsor_ui_token")
	return err == nil && matchesSecret(cookie.Value, s.token)
}

func matchesSecret(given, secret string) bool {
	return subtle.ConstantTimeCompare([]byte(given), []byte(secret)) == 1
}

// uiRequest is one call of the API, with the config as it is on the disk now.
type uiRequest struct {
	*uiServer
	*http.Request
	cfg       *config // empty if there is a configErr
	configErr error
	body      jsonValue
	signedIn  *reviewer // on a team's server
}

func (s *uiServer) newRequest(out http.ResponseWriter, in *http.Request) (*uiRequest, error) {
	r := &uiRequest{uiServer: s, Request: in}
	r.cfg, r.configErr = s.config.load()
	if r.configErr != nil {
		r.cfg = &config{dir: filepath.Dir(s.configPath)}
	}
	return r, r.readBody(out, maxMessageBytes, "4 MiB")
}

func (r *uiRequest) readBody(out http.ResponseWriter, limit int64, limitInWords string) (err error) {
	if r.Method != http.MethodPost {
		return nil
	}
	r.body, err = readJSONBody(out, r.Request, limit)
	if errors.Is(err, errBodyIncomplete) {
		return errUsage.saying("the request is over the size limit of %s, or was cut short", limitInWords)
	}
	if err != nil {
		return errUsage.saying("the request is not valid JSON").because("%v", err)
	}
	return nil
}

// configFault is nil for a project that has no config yet.
func (r *uiRequest) configFault() error {
	isNew := errors.Is(r.configErr, errConfigMissing) && r.config.last.Load() == nil
	if isNew {
		return nil
	}
	return r.configErr
}

// ledger opens the store once it exists, and again if it is replaced or the config names another.
func (r *uiRequest) ledger(open func(path string) (*ledger, error)) (*ledger, error) {
	if err := r.configFault(); err != nil && !r.namesStore { // the default may be another ledger than the config's
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	path := r.storeFor(r.cfg)
	if r.holdsStoreAt(path) {
		return r.store, nil
	}
	store, err := open(path)
	if err != nil {
		return nil, err
	}
	if old := r.store; old != nil {
		time.AfterFunc(time.Minute, func() { old.close() }) // a request may still hold it
	}
	r.store = store
	return store, nil
}

func (s *uiServer) holdsStoreAt(path string) bool {
	if s.store == nil {
		return false
	}
	if s.store.shared() {
		return path == s.store.path
	}
	return !watchedFile{path, s.store.opened}.replaced()
}

type uiSummary struct {
	ConfigPath    string   `json:"config_path"`
	ConfigError   error    `json:"config_error"`
	StorePath     string   `json:"store_path"`
	Mode          string   `json:"mode"`
	Capabilities  []string `json:"capabilities"`
	Actor         string   `json:"actor"`
	Signs         bool     `json:"signs"`
	Tour          bool     `json:"tour"`
	CSRF          string   `json:"csrf_token"`
	Pages         []string `json:"pages"` // those that this server has the routes for
	Team          bool     `json:"team"`
	Tenants       []string `json:"tenants"`
	Passkeys      []string `json:"passkeys"`
	OwnsLocalhost bool     `json:"owns_localhost"`
}

func (r *uiRequest) summary() (any, error) {
	v, _ := r.reviewer() // a proposal's checks say why this person cannot approve
	summary := uiSummary{
		ConfigPath:    r.configPath,
		ConfigError:   r.configErr,
		StorePath:     r.storeFor(r.cfg),
		Mode:          r.cfg.Mode,
		Capabilities:  proposalTools(r.cfg),
		Actor:         v.actor,
		Signs:         r.cfg.Reviewers != nil,
		Tour:          r.tour,
		CSRF:          r.csrf,
		Pages:         slices.Concat(corePages, extraPages),
		Tenants:       r.tenants(),
		Passkeys:      append([]string{}, r.passkeyIDs()...),
		OwnsLocalhost: r.ownsLocalhost,
	}
	if r.signedIn != nil {
		summary.Team = true
		summary.Pages = teamPages
		summary.ConfigPath, summary.StorePath = "", "" // which are no business of another machine's
	}
	return summary, nil
}

func proposalTools(cfg *config) []string {
	return append([]string{}, cfg.proposing(func(*capability) bool { return true })...)
}
