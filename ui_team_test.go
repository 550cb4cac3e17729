package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"
)

// team starts `ui --team` with no write credential, and gives a stranger's client of it.
func (w *workspace) team(origin, port string, args ...string) *webApp {
	s := w.session(append(list("WRITE_URL=", "ui", "--team", "--public-url", origin, "--port", port), args...)...)
	if line := strings.TrimSpace(<-s.lines); line != origin {
		s.close()
		w.Fatalf("ui printed %q: %s", line, s.stderr.String())
	}
	return &webApp{workspace: w, server: s, url: &url.URL{Scheme: "http", Host: "localhost:" + port}}
}

func challengeIn(reply jsonValue) string {
	challenge, _ := decodeBase64URL(reply.get("challenge").text)
	return string(challenge)
}

func (a *webApp) signedIn(d *device) *webApp {
	a.Helper()
	own := *a
	own.token = a.api(200, "sign-in", d.answer(challengeIn(a.api(200, "sign-in", nil)))).get("token").text
	return &own
}

// signedApproval is the body that approves a proposal, as the page makes it.
func (a *webApp) signedApproval(d *device, id, hash string, edits ...func(*ceremony)) object {
	a.Helper()
	reply := a.api(200, "challenge", object{"proposals": []object{{"id": id, "proposal_hash": hash}}})
	given := d.answer(challengeIn(reply), edits...)
	equal(a, "reading the place", reply.get("places").items[0].decodeInto(&given.batchPlace), nil)
	return object{"confirm": "approve", "proposal_hash": hash, "passkey": given}
}

func (w *workspace) hashOf(id string) string { return valueOf(w.store().proposal(id)).hash() }

func TestSignInChallengesAndSessions(t *testing.T) {
	t.Parallel()
	dana, local := newDevice(algEdDSA, teamOrigin), newDevice(algEdDSA, localOrigin)
	cfg := &config{Reviewers: []reviewer{dana.entry("dana"), local.entry("erin")}}
	table, now := newSessionTable(teamOrigin, time.Hour), time.Now()
	refused := func(given passkeySignature, at time.Time, words string) {
		t.Helper()
		_, _, err := table.begin(cfg, given, at)
		contains(t, fmt.Sprint(err), words)
	}
	signIn := func(at time.Time) string {
		t.Helper()
		token, _, err := table.begin(cfg, dana.answer(table.newChallenge(at)), at)
		equal(t, "signing in", err, nil)
		return token
	}

	challenge := table.newChallenge(now)
	for range 5000 {
		table.newChallenge(now)
	}
	for _, wrong := range wrongAnswers {
		refused(dana.answer(challenge, wrong.edit), now, wrong.words)
	}
	approval, _ := newBatch(list("a proposal"))
	later := strings.Replace(challenge, challengeToSignIn, challengeToSignIn+"9", 1)
	for _, foreign := range list(approval, later, "", newSessionTable(teamOrigin, time.Hour).newChallenge(now)) {
		refused(dana.answer(foreign), now, "not one of this server's")
	}
	refused(dana.answer(challenge), now.Add(challengeLife), "expired")
	refused(local.answer(challenge), now, "another origin")
	refused(newDevice(algEdDSA, teamOrigin).answer(challenge), now, "does not list")
	equal(t, "what strangers have left behind", len(table.answered)+len(table.open), 0)

	token, name, err := table.begin(cfg, dana.answer(challenge), now)
	equal(t, "signing in after a flood", fmt.Sprint(name, err), "dana<nil>")
	refused(dana.answer(challenge), now.Add(time.Minute), "has been used")
	equal(t, "in its last second", table.reviewerOf(cfg, token, now.Add(time.Hour-time.Second)).Name, "dana")
	equal(t, "after it", table.reviewerOf(cfg, token, now.Add(time.Hour)), nil)

	rekeyed := newDevice(algEdDSA, teamOrigin)
	rekeyed.ID = dana.ID
	for _, changed := range []*config{{}, {Reviewers: []reviewer{rekeyed.entry("dana")}}, {Reviewers: []reviewer{dana.entry("dan")}}} {
		token := signIn(now)
		equal(t, "without its passkey", table.reviewerOf(changed, token, now), nil)
		equal(t, "with it back", table.reviewerOf(cfg, token, now), nil)
	}

	for len(table.answered) < signInsEach {
		signIn(now)
	}
	equal(t, "sessions", len(table.open), sessionsEach)
	refused(dana.answer(table.newChallenge(now)), now, "too often")
	signIn(now.Add(2 * time.Hour))
	equal(t, "what is left later", len(table.answered)+len(table.open), 2)
}

func TestARemovedReviewerLosesTheirSessionOnAQuietServer(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, fileLedger)
	dana := newDevice(algES256, teamOrigin)
	w.config["reviewers"] = []reviewer{dana.entry("dana")}
	app := w.team(teamOrigin, freePort()).signedIn(dana)
	app.api(200, "summary", nil)
	w.config["reviewers"] = []reviewer{newDevice(algES256, teamOrigin).entry("erin")}
	w.paths()
	time.Sleep(8 * configPollInterval) // a request would itself end the session
	w.config["reviewers"] = []reviewer{dana.entry("dana")}
	w.paths()
	app.refuses(errSignIn, "summary", nil)
}

func TestTeamServerMountsOnlyReview(t *testing.T) {
	onEngines(t, func(w *workspace) {
		server := newTeamServer(uiOptions{}, teamOrigin, time.Hour)
		forReviewers := sortedKeys(server.reviewerRoutes())
		equal(w, "routes for strangers", strings.Join(sortedKeys(server.strangerRoutes()), ", "), "GET /api/sign-in, POST /api/sign-in")
		equal(w, "routes for reviewers", strings.ReplaceAll(strings.Join(forReviewers, ", "), "/api/", ""),
			"GET outcomes, GET proposals, GET proposals/{id}, GET proposals/{id}/checks, GET queue, GET queue/rivals, GET queue/standings, "+
				"GET queue/total, GET replay/{id}, GET revision, GET shadow, GET summary, POST challenge, POST proposals/{id}/{which}, POST sign-out")

		dana := newDevice(algES256, teamOrigin)
		w.config["reviewers"] = []reviewer{dana.entry("dana")}
		stranger := w.team(teamOrigin, freePort())
		app := stranger.signedIn(dana)
		statusOf := func(a *webApp, route string, headers ...string) int {
			method, path, _ := strings.Cut(route, " ")
			response, _ := a.send(strings.NewReplacer("{", "", "}", "").Replace(path), choose[any](method == "GET", nil, object{}), headers...)
			return response.StatusCode
		}
		for _, route := range forReviewers {
			equal(w, route, statusOf(stranger, route), 401)
		}
		for _, route := range append(sortedKeys(extraRoutes()), "GET /api/tools", "POST /api/playground") {
			equal(w, route, statusOf(app, route), choose(strings.HasPrefix(route, "GET"), 404, 405))
		}
		equal(w, "from its own page", statusOf(app, "GET /api/summary", "Origin", teamOrigin), 200)
		equal(w, "from another's", statusOf(app, "GET /api/summary", "Origin", "https://other.example.com"), 403)
		equal(w, "by a cookie", statusOf(stranger, "GET /api/summary?token="+app.token, "Cookie", "synapsor_ui_token="+app.token), 401)
		stranger.refuses(errUsage, "sign-in", object{"signature": strings.Repeat("A", maxSignInBytes)})
		summary := text(app.api(200, "summary", nil))
		contains(w, summary, `"pages":["review","insights"]`)
		lacks(w, summary, defaultConfigPath, defaultStorePath)

		w.save(defaultConfigPath, `{"secret_key_name": 1}`)
		lacks(w, text(app.api(409, "summary", nil)), "secret_key_name", defaultConfigPath)
		w.paths()
		second := stranger.signedIn(dana)
		second.api(200, "sign-out", object{})
		second.refuses(errSignIn, "summary", nil)
		app.api(200, "summary", nil)
		delete(w.config, "reviewers")
		w.paths()
		app.refuses(errSignIn, "summary", nil)
	}, fileLedger)
}

func TestTeamServerFollowsTheRuleForTLS(t *testing.T) {
	onEngines(t, func(w *workspace) {
		for words, args := range map[string][]string{
			"--tls-cert and --tls-key":  {"--team", "--public-url", teamOrigin, "--host", "0.0.0.0", "--port", "0"},
			"--public-url must be":      {"--team"},
			"IP address":                {"--team", "--public-url", "https://127.0.0.1"},
			"must start with https://":  {"--team", "--public-url", localOrigin, "--trusted-tls-proxy"},
			"--key cannot go with":      {"--team", "--public-url", teamOrigin, "--key", "dana.key"},
			"--session takes":           {"--team", "--public-url", teamOrigin, "--session", "0s"},
			"--public-url needs --team": {"--public-url", teamOrigin},
		} {
			contains(w, w.fails(errUsage, append(list("ui"), args...)...).err, words)
		}
		certificate, key := selfSignedCertificate()
		port := freePort()
		w.team(teamOrigin, port, "--tls-cert", w.save("team.crt", certificate), "--tls-key", w.save("team.key", key))
		trusted := x509.NewCertPool()
		trusted.AppendCertsFromPEM([]byte(certificate))
		client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}, DisableKeepAlives: true}}
		response, err := client.Get("https://127.0.0.1:" + port + "/api/sign-in")
		equal(w, "over TLS", err, nil)
		response.Body.Close()
		equal(w, "status", response.StatusCode, 200)

		dana := newDevice(algES256, teamOrigin)
		w.config["reviewers"] = []reviewer{dana.entry("dana")}
		w.team(teamOrigin, freePort(), "--session", "1ns").signedIn(dana).refuses(errSignIn, "summary", nil)
	}, fileLedger)
}

func TestPromise9TeamServerTakesOnlyTheSignedInReviewersOwnApproval(t *testing.T) {
	onEngines(t, func(w *workspace) {
		dana, erin := newDevice(algEdDSA, teamOrigin), newDevice(algES256, teamOrigin)
		w.config["reviewers"] = []reviewer{dana.entry("dana"), erin.entry("erin")}
		id, other, own := w.propose("app.fee", "A", 0), w.propose("app.fee", "B", 0), w.proposeAs("acme", "dana", "A", 1)
		hash, approve := w.hashOf(id), "proposals/"+id+"/approve"
		stranger := w.team(teamOrigin, freePort())
		app := stranger.signedIn(dana)

		app.refuses(errNeedsSignature, approve, app.approval(id))
		app.refuses(errBadSignature, approve, app.signedApproval(dana, other, hash))
		app.refuses(errBadSignature, approve, app.signedApproval(erin, id, hash))
		for _, wrong := range wrongAnswers {
			contains(w, text(app.api(409, approve, app.signedApproval(dana, id, hash, wrong.edit))), wrong.words)
		}
		toSignIn := withClient("challenge", stranger.api(200, "sign-in", nil).get("challenge").text)
		contains(w, text(app.api(409, approve, app.signedApproval(dana, id, hash, toSignIn))), "another purpose")
		app.refuses(errSelfApproval, "proposals/"+own+"/approve", app.signedApproval(dana, own, w.hashOf(own)))
		w.wantState(id, statePending)

		good := app.signedApproval(dana, id, hash)
		stranger.refuses(errSignIn, "sign-in", good["passkey"])
		app.api(200, approve, good)
		app.api(200, "proposals/"+other+"/reject", object{"confirm": "reject", "reason": "no", "actor": "erin"})
		contains(w, w.ok("proposals", "show", other).out, "dana (signed_in) rejected it")

		w.config["reviewers"] = []reviewer{erin.entry("erin")}
		w.fails(errNotReviewer, "apply", id)
		app.refuses(errSignIn, "queue", nil)
		stranger.refuses(errSignIn, "sign-in", dana.answer(challengeIn(stranger.api(200, "sign-in", nil))))
		app = stranger.signedIn(erin)
		app.api(200, approve, app.signedApproval(erin, id, hash))
		w.applies(id, statusApplied)
	}, fileLedger)
}

func TestPromise2AReviewerSeesOnlyTheirTenants(t *testing.T) {
	onEngines(t, func(w *workspace) {
		dana := newDevice(algES256, teamOrigin)
		w.addReviewers("kim:ops")
		kim := w.config["reviewers"].([]jsonValue)[0]
		kim.set("tenants", toJSON(list("acme")))
		w.config["reviewers"] = []any{dana.entry("dana", "acme", "OTHER"), kim}
		inBothModes := func(tenant, row string) (forReview, inShadow string) {
			w.config["mode"] = "shadow"
			inShadow = w.proposeAs(tenant, "agent", row, 1)
			w.config["mode"] = "review"
			return w.proposeAs(tenant, "agent", row, 2), inShadow
		}
		ours, _ := inBothModes("acme", "A")
		shared := w.add("app.shared", "invoices", "id fee", "note")
		shared["target"] = object{"schema": w.schema, "table": "invoices", "primary_key": "id", "single_tenant_dev": true}
		onSharedRow := w.propose("app.shared", "B", "ours")
		app, local := w.team(teamOrigin, freePort()).signedIn(dana), w.web("ui", "--key", "kim.key")
		everything := func() string {
			var answers []string
			for _, path := range list("queue", "queue?tenant=other", "queue?search=invoices", "queue?search=wrp_", "queue?limit=1", "queue/total",
				"queue/total?search=Z", "queue/rivals?id="+onSharedRow, "proposals", "proposals?search=Z", "outcomes", "shadow", "revision") {
				answers = append(answers, text(app.api(200, path, nil)), text(local.api(200, path, nil)))
			}
			return regexp.MustCompile(`"compared_at":"[^"]*"`).ReplaceAllString(strings.Join(answers, "\n"), "")
		}
		before := everything()
		contains(w, before, ours)
		theirs, theirShadow := inBothModes("other", "Z")
		w.ok("SYNAPSOR_TENANT_ID=other", "propose", "app.shared", "--json", `{"id": "B", "value": "theirs"}`)
		equal(w, "all that they see, once another tenant has proposed", everything(), before)

		hash, nobodys := w.hashOf(theirs), "wrp_"+strings.Repeat("0", len(theirs)-len("wrp_"))
		for path, body := range map[string]any{
			"proposals/ID": nil, "proposals/ID/checks": nil, "replay/ID": nil, "queue/rivals?id=ID": nil, "queue/standings?id=ID": nil,
			"queue?after=ID": nil, "proposals?after=ID": nil, "proposals/ID/approve": app.signedApproval(dana, theirs, hash),
			"proposals/ID/reject": object{"confirm": "reject", "reason": "no"},
		} {
			answerFor := func(a *webApp, id string) string {
				response, answer := a.send("/api/"+strings.Replace(path, "ID", id, 1), body)
				return response.Status + strings.ReplaceAll(answer, id, "ID")
			}
			for _, id := range list(theirs, theirShadow, theirs[:12], "replay_"+theirs, "latest") {
				equal(w, path+" for "+id, answerFor(app, id), answerFor(app, nobodys))
				equal(w, path+" with a key, for "+id, answerFor(local, id), answerFor(local, nobodys))
			}
		}
		w.wantState(theirs, statePending)

		revision := text(app.api(200, "revision", nil))
		app.api(200, "proposals/"+ours+"/approve", app.signedApproval(dana, ours, w.hashOf(ours)))
		equal(w, "the revision has moved", text(app.api(200, "revision", nil)) != revision, true)
		w.config["reviewers"] = []any{dana.entry("dana", "other")}
		w.fails(errOtherTenant, "apply", ours)
		app.api(404, "proposals/"+ours, nil)
		app.api(200, "proposals/"+theirs, nil)
	}, "sqlite")
}

// listing is the step by which a flow has its operator set the config's reviewers.
func (w *workspace) listing(quorum int) browserSteps {
	return browserSteps{"list": func(entries string) string {
		reviewers := mustParse(w, entries)
		w.config["reviewers"] = reviewers
		w.fee["approval"] = object{"quorum": cmp.Or(min(quorum, len(reviewers.items)), 1), "required_role": "local_reviewer"}
		w.paths()
		return ""
	}}
}

func TestTeamApprovesWithPasskeysInABrowser(t *testing.T) {
	onEngines(t, func(w *workspace) {
		ids := list(w.propose("app.fee", "A", 0), w.propose("app.fee", "B", 1), w.proposeAs("other", "agent", "Z", 2))
		w.propose("app.note", "A", "late")
		port := freePort()
		steps := w.listing(2)
		steps["work"] = func(string) string {
			w.ok("worker", "--once")
			return w.rows("SELECT fee FROM invoices ORDER BY id")
		}
		steps["ids"] = func(string) string { return strings.Join(ids, " ") }
		w.team(localOrigin+":"+port, port).browse("passkeys/team", steps)
		w.wantFees("0; 1; 99")
		w.ok("ledger", "verify")
		shown := w.ok("proposals", "show", ids[0], "--json").out
		lacks(w, shown, ids[1:]...)
		contains(w, w.ok("proposals", "show", ids[0]).out, "dana (signed)", "erin (signed)")
	}, sharedLedger)
}

func TestLocalAppApprovesWithAPasskeyOnAnyPortInABrowser(t *testing.T) {
	onEngines(t, func(w *workspace) {
		id := w.propose("app.fee", "A", 0)
		steps := w.listing(1)
		steps["another"] = func(string) string { return w.web("ui").url.String() }
		w.ui().browse("passkeys/local", steps)
		w.applies(id, statusApplied)
	}, fileLedger)
}
