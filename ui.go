// The ui family is the local web app: a server for the files in web/, and a JSON API
// that calls the same functions as the command line. It can approve, and never applies.
// The core is this file, ui_queue.go, ui_review.go and ui_decide.go. The extras join it in ui_extras.go.

package main

import (
	"cmp"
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
	{http.StatusTooManyRequests, []*fault{errRateLimited}},
	{http.StatusInternalServerError, []*fault{errInternal, errStore}},
}

type uiOptions struct {
	configPath string
	storeFor   func(*config) string
	namesStore bool   // so that storeFor needs no config
	host       string // as the user named it
	actor      string
	key        *reviewerKey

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
	if err := serveHTTP(ctx, listener, s.guard(s.routes())); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.store == nil {
		return nil
	}
	return s.store.close()
}

func (s *uiServer) routes() http.Handler {
	routes := jsonRoutes[*uiRequest]{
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
		"GET /api/replay/{id}":             (*uiRequest).replay,
		"GET /api/outcomes":                (*uiRequest).outcomes,
		"GET /api/shadow":                  (*uiRequest).shadow,
		"GET /api/tools":                   (*uiRequest).tools,
		"POST /api/playground":             (*uiRequest).playground,
	}
	maps.Copy(routes, extraRoutes())
	mux := routes.mux(s.newRequest, func(_ *uiRequest, _ string, err error) withStatus {
		return uiRefusal(uiStatuses.of(err), err)
	})
	files, _ := fs.Sub(webFiles, "web") // it fails only for a malformed name
	mux.Handle("GET /", http.FileServerFS(files))
	return mux
}

func uiRefusal(status int, err error) withStatus {
	return withStatus{status, map[string]any{"ok": false, "error": asFault(err)}}
}

// guard lets through only the page that we served.
func (s *uiServer) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		for name, value := range uiHeaders {
			out.Header().Set(name, value)
		}
		if status, err := s.checkSession(in); err != nil {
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
	if isFromAnotherOrigin(in) {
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
func isFromAnotherOrigin(in *http.Request) bool {
	origin := in.Header.Get("Origin")
	if origin != "" && origin != "http://"+in.Host {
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
	if matchesSecret(in.Header.Get("X-Synapsor-Ui-Token"), s.token) {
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
}

func (s *uiServer) newRequest(out http.ResponseWriter, in *http.Request) (*uiRequest, error) {
	r := &uiRequest{uiServer: s, Request: in}
	r.cfg, r.configErr = s.config.load()
	if r.configErr != nil {
		r.cfg = &config{dir: filepath.Dir(s.configPath)}
	}
	if in.Method != http.MethodPost {
		return r, nil
	}
	body, err := readJSONBody(out, in, maxMessageBytes)
	if errors.Is(err, errBodyIncomplete) {
		return nil, errUsage.saying("the request is over the size limit of 4 MiB, or was cut short")
	}
	if err != nil {
		return nil, errUsage.saying("the request is not valid JSON").because("%v", err)
	}
	r.body = body
	return r, nil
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

// reviewer is who decides on this page: the key's owner, or else the name that was given.
func (r *uiRequest) reviewer() (verdict, error) {
	if r.cfg.Reviewers == nil {
		given := strings.TrimSpace(r.body.get("actor").text)
		return verdict{actor: cmp.Or(given, r.actor)}, nil
	}
	if r.key == nil {
		return verdict{actor: r.actor}, errNeedsSignature.advising("Start `countersign ui` again with --key.")
	}
	owner, err := reviewerWith(r.cfg, r.key)
	return verdict{actor: owner, key: r.key}, err
}

type uiSummary struct {
	ConfigPath   string   `json:"config_path"`
	ConfigError  error    `json:"config_error"`
	StorePath    string   `json:"store_path"`
	Mode         string   `json:"mode"`
	Capabilities []string `json:"capabilities"`
	Actor        string   `json:"actor"`
	Signs        bool     `json:"signs"`
	Tour         bool     `json:"tour"`
	CSRF         string   `json:"csrf_token"`
	Pages        []string `json:"pages"` // those that this binary has the routes for
}

func (r *uiRequest) summary() (any, error) {
	v, _ := r.reviewer() // a proposal's checks say why this person cannot approve
	return uiSummary{
		ConfigPath:   r.configPath,
		ConfigError:  r.configErr,
		StorePath:    r.storeFor(r.cfg),
		Mode:         r.cfg.Mode,
		Capabilities: proposalTools(r.cfg),
		Actor:        v.actor,
		Signs:        r.cfg.Reviewers != nil,
		Tour:         r.tour,
		CSRF:         r.csrf,
		Pages:        slices.Concat(corePages, extraPages),
	}, nil
}

func proposalTools(cfg *config) []string {
	return append([]string{}, cfg.proposing(func(*capability) bool { return true })...)
}
