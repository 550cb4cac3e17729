// The ui family is the local web app: a server for the files in web/, and a JSON API
// that calls the same functions as the command line. It can approve, and never applies.

package main

import (
	"cmp"
	"context"
	"crypto/subtle"
	"embed"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

//go:embed web
var webFiles embed.FS

const uiPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

type uiOptions struct {
	configPath string
	storeFor   func(*config) string
	host       string // as the user named it
	actor      string
	key        *reviewerKey

	taskSettings func(*config) (*taskSettings, error)
	wake         chan struct{} // the scheduler's, if this process has one

	tour, appliedElsewhere, allowWrite bool
}

type uiServer struct {
	uiOptions
	token, csrf, startedAt string
	config                 configFile

	mu          sync.Mutex
	store       *ledger
	readiness   map[string]readiness
	inspections map[string]*inspection // by variable
	tests       []time.Time            // the connection tests of the last minute
	saving      sync.Mutex
}

func newUIServer(options uiOptions) *uiServer {
	return &uiServer{uiOptions: options, config: configFile{path: options.configPath}, startedAt: nowInstant(), token: randomHex(24), csrf: randomHex(24), readiness: map[string]readiness{}, inspections: map[string]*inspection{}}
}

func (s *uiServer) serve(ctx context.Context, listener net.Listener) error {
	if err := serveHTTP(ctx, listener, s.guard(s.routes())); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.store != nil {
		return s.store.close()
	}
	return nil
}

func (s *uiServer) routes() http.Handler {
	routes := jsonRoutes[*uiRequest]{
		"GET /docs":                        (*uiRequest).openAPI,
		"GET /api/summary":                 (*uiRequest).summary,
		"GET /api/revision":                (*uiRequest).revision,
		"GET /api/proposals":               (*uiRequest).queue,
		"GET /api/proposals/{id}":          (*uiRequest).detail,
		"GET /api/proposals/{id}/checks":   (*uiRequest).checks,
		"POST /api/proposals/{id}/{which}": (*uiRequest).decide,
		"GET /api/replay/{id}":             (*uiRequest).replay,
		"GET /api/outcomes":                (*uiRequest).outcomes,
		"GET /api/shadow":                  (*uiRequest).shadow,
		"GET /api/tools":                   (*uiRequest).tools,
		"POST /api/playground":             (*uiRequest).playground,
		"GET /api/sources":                 (*uiRequest).sources,
		"POST /api/sources/doctor":         (*uiRequest).doctor,
		"POST /api/sources/test":           (*uiRequest).testSource,
		"POST /api/sources/import":         (*uiRequest).importTables,
		"GET /api/workflows":               (*uiRequest).workflows,
		"POST /api/workflows":              (*uiRequest).saveWorkflow,
	}
	for _, route := range taskRoutes() {
		routes[route.pattern] = route.serve
	}
	mux := routes.mux(s.newRequest, func(_ *uiRequest, _ string, err error) withStatus {
		return uiRefusal(uiStatuses.of(err), err)
	})
	files, _ := fs.Sub(webFiles, "web")
	mux.Handle("GET /", http.FileServerFS(files))
	return mux
}

// guard lets through only the page that we served. The token travels in a header and
// never in a cookie of ours, because a browser sends cookies to every port of a host.
func (s *uiServer) guard(next http.Handler) http.Handler {
	same := func(given, want string) bool { return subtle.ConstantTimeCompare([]byte(given), []byte(want)) == 1 }
	return http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		for name, value := range map[string]string{"Content-Security-Policy": uiPolicy, "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer",
			"Cache-Control": "no-store", "Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Resource-Policy": "same-origin"} {
			out.Header().Set(name, value)
		}
		cookie, _ := in.Cookie("synapsor_ui_token")
		known := same(in.Header.Get("X-Synapsor-Ui-Token"), s.token) || same(in.URL.Query().Get("token"), s.token) || cookie != nil && same(cookie.Value, s.token)
		isAPI, origin, site := strings.HasPrefix(in.URL.Path, "/api/") || strings.HasPrefix(in.URL.Path, "/symphifo_") || in.URL.Path == "/docs", in.Header.Get("Origin"), in.Header.Get("Sec-Fetch-Site")
		switch {
		case !s.isOurHost(in.Host):
			uiRefusal(http.StatusMisdirectedRequest, errSession.because("its Host is another's")).send(out)
		case origin != "" && origin != "http://"+in.Host, isAPI && site != "" && site != "same-origin" && site != "none":
			uiRefusal(http.StatusForbidden, errSession.because("it comes from another origin")).send(out)
		// The page itself holds no data. A browser that reloads it gets it, and its script has the token.
		case !known && (isAPI || in.URL.Path == "/" && !strings.Contains(in.Header.Get("Accept"), "text/html")):
			uiRefusal(http.StatusUnauthorized, errSession.because("it lacks the token")).send(out)
		case in.Method != http.MethodGet && in.Method != http.MethodHead && !same(in.Header.Get("X-Synapsor-Csrf"), s.csrf):
			uiRefusal(http.StatusForbidden, errSession.because("it lacks the x-synapsor-csrf header")).send(out)
		default:
			next.ServeHTTP(out, in)
		}
	})
}

// isOurHost refuses a name that someone else could point at this machine.
func (s *uiServer) isOurHost(header string) bool {
	host, _, err := net.SplitHostPort(header)
	if err != nil {
		host = strings.Trim(header, "[]")
	}
	_, notAddress := netip.ParseAddr(host)
	return strings.EqualFold(host, s.host) || strings.EqualFold(host, "localhost") || notAddress == nil && (isLocalHost(host) || !isLocalHost(s.host))
}

var uiStatuses = faultStatuses{
	{http.StatusNotFound, []*fault{errProposalNotFound, errNoStore, errToolNotFound, errNoTask}},
	{http.StatusBadRequest, []*fault{errUsage, errSetup, errTenantMeaning, errWorkflow, errIDAmbiguous, errTaskInvalid}},
	{http.StatusTooManyRequests, []*fault{errRateLimited}},
	{http.StatusInternalServerError, []*fault{errInternal, errStore}},
}

func uiRefusal(status int, err error) withStatus {
	return withStatus{status, map[string]any{"ok": false, "error": asFault(err)}}
}

// uiRequest is one call of the API, with the config as it is on the disk now.
type uiRequest struct {
	*uiServer
	*http.Request
	cfg       *config
	configErr error
	body      jsonValue
}

func (s *uiServer) newRequest(out http.ResponseWriter, in *http.Request) (*uiRequest, error) {
	r := &uiRequest{uiServer: s, Request: in}
	if r.cfg, r.configErr = s.config.load(); r.configErr != nil {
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

// ledger opens the store once it exists, and again if it is replaced or the config names another.
func (r *uiRequest) ledger(open func(path string) (*ledger, error)) (*ledger, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	path := r.storeFor(r.cfg)
	if r.store == nil || r.store.shared() && path != r.store.path || !r.store.shared() && (watchedFile{path, r.store.opened}).replaced() {
		store, err := open(path)
		if err != nil {
			return nil, err
		} else if old := r.store; old != nil {
			time.AfterFunc(time.Minute, func() { old.close() }) // a request may still hold it
		}
		r.store = store
	}
	return r.store, nil
}

// reviewer is who decides on this page: the key's owner, or else the name that was given.
func (r *uiRequest) reviewer() (v verdict, err error) {
	if r.cfg.Reviewers == nil {
		return verdict{actor: cmp.Or(strings.TrimSpace(r.body.get("actor").text), r.actor)}, nil
	} else if r.key == nil {
		return verdict{actor: r.actor}, errNeedsSignature.advising("Start `countersign ui` again with --key.")
	}
	v.key = r.key
	v.actor, err = reviewerWith(r.cfg, r.key)
	return v, err
}

func (r *uiRequest) summary() (any, error) {
	v, _ := r.reviewer()
	return struct {
		ConfigPath   string   `json:"config_path"`
		ConfigError  error    `json:"config_error"`
		StorePath    string   `json:"store_path"`
		Mode         string   `json:"mode"`
		Capabilities []string `json:"capabilities"`
		Actor        string   `json:"actor"`
		Signs        bool     `json:"signs"`
		Tour         bool     `json:"tour"`
		CSRF         string   `json:"csrf_token"`
	}{r.configPath, r.configErr, r.storeFor(r.cfg), r.cfg.Mode, proposalTools(r.cfg), v.actor, r.cfg.Reviewers != nil, r.tour, r.csrf}, nil
}

func proposalTools(cfg *config) []string {
	return append([]string{}, cfg.proposing(func(*capability) bool { return true })...)
}
