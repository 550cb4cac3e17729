package main

import (
	"context"
	"encoding/base64"
	"net"
	"net/http"
	"time"
)

// This file is the web app as a team's server, which other machines reach. It holds no key. It has the routes for
// review and for signing in, and none that edits the config, runs a tool or queues a task.

var teamPages = []string{"review", "insights"}

// maxSignInBytes bounds the only body that is read from a stranger.
const maxSignInBytes = 16 << 10

type teamServer struct {
	*uiServer
	sessions    *sessionTable
	connections connectionTable
}

// newTeamServer takes the origin that reviewers open, and how long their sessions last.
func newTeamServer(options uiOptions, origin string, sessionLife time.Duration) *teamServer {
	options.publicOrigin = origin
	options.appliedElsewhere = true // so it never needs a write credential
	return &teamServer{uiServer: newUIServer(options), sessions: newSessionTable(origin, sessionLife)}
}

func (t *teamServer) serve(ctx context.Context, listener net.Listener) error {
	server := boundedServer(guardUI(t.checkOrigin, t.routes()), &t.connections)
	server.WriteTimeout = 2 * time.Minute
	go t.endCutOffSessions(ctx)
	if err := serveUntil(ctx, server, listener, 3*time.Second); err != nil {
		return err
	}
	return t.closeStore()
}

// endCutOffSessions watches the config, since no request may come while a reviewer is off its list.
func (t *teamServer) endCutOffSessions(ctx context.Context) {
	for ; ctx.Err() == nil; sleep(ctx, configPollInterval) {
		if cfg, err := t.config.load(); err == nil {
			t.sessions.sweep(cfg)
		}
	}
}

// strangerRoutes need no session. Enrolling needs no route at all: it happens in the browser, and grants nothing.
func (t *teamServer) strangerRoutes() jsonRoutes[*uiRequest] {
	return jsonRoutes[*uiRequest]{
		"GET /api/sign-in":  t.challengeStranger,
		"POST /api/sign-in": t.signIn,
	}
}

func (t *teamServer) reviewerRoutes() jsonRoutes[*uiRequest] {
	routes := reviewRoutes()
	routes["POST /api/sign-out"] = t.signOut
	return routes
}

func (t *teamServer) routes() http.Handler {
	forReviewers := withWebFiles(t.reviewerRoutes().mux(t.admitReviewer, refuseUIRequest))
	mux := t.strangerRoutes().mux(t.admitStranger, refuseUIRequest)
	mux.HandleFunc("/", func(out http.ResponseWriter, in *http.Request) {
		defer t.connections.mark(in, false)
		forReviewers.ServeHTTP(out, in)
	})
	return mux
}

// checkOrigin leaves Host alone, which a proxy may rewrite. No cookie is read, so no other site can borrow a session.
func (t *teamServer) checkOrigin(in *http.Request) (status int, err error) {
	if isAPIPath(in.URL.Path) && isFromAnotherOrigin(in, t.publicOrigin) {
		return http.StatusForbidden, errSession.because("it comes from another origin").
			advising("Open %s.", t.publicOrigin)
	}
	return http.StatusOK, nil
}

// errUnconfigured says no more, since nobody can be told from a stranger without the config.
var errUnconfigured = errConfigInvalid.saying("the review server's config is not valid").
	advising("Ask its operator to run `countersign config validate`.")

func (t *teamServer) requestOf(in *http.Request) (*uiRequest, error) {
	cfg, err := t.config.load()
	if err != nil {
		return nil, errUnconfigured
	}
	return &uiRequest{uiServer: t.uiServer, Request: in, cfg: cfg}, nil
}

func (t *teamServer) admitStranger(out http.ResponseWriter, in *http.Request) (*uiRequest, error) {
	r, err := t.requestOf(in)
	if err != nil {
		return nil, err
	}
	return r, r.readBody(out, maxSignInBytes, "16 KiB")
}

func (t *teamServer) admitReviewer(out http.ResponseWriter, in *http.Request) (*uiRequest, error) {
	r, err := t.requestOf(in)
	if err != nil {
		return nil, err
	}
	r.signedIn = t.sessions.reviewerOf(r.cfg, in.Header.Get(uiTokenHeader), time.Now())
	if r.signedIn == nil {
		return nil, errSignIn
	}
	t.connections.mark(in, true)
	return r, r.readBody(out, maxMessageBytes, "4 MiB")
}

type signInOffer struct {
	Origin    string `json:"origin"`
	Challenge string `json:"challenge"`
}

func encodeChallenge(challenge string) string {
	return base64.RawURLEncoding.EncodeToString([]byte(challenge))
}

// challengeStranger names no passkey. The device finds its own, and a stranger learns of no reviewer.
func (t *teamServer) challengeStranger(*uiRequest) (any, error) {
	return signInOffer{t.publicOrigin, encodeChallenge(t.sessions.newChallenge(time.Now()))}, nil
}

func (t *teamServer) signIn(r *uiRequest) (any, error) {
	given, err := passkeySignatureOf(r.body)
	if err != nil {
		return nil, err
	}
	token, name, err := t.sessions.begin(r.cfg, *given, time.Now())
	if err != nil {
		return nil, err
	}
	serverLog.Print(quoteName(name) + " has signed in")
	return map[string]string{"token": token}, nil
}

func (t *teamServer) signOut(r *uiRequest) (any, error) {
	t.sessions.end(r.Header.Get(uiTokenHeader))
	return map[string]any{"ok": true}, nil
}
