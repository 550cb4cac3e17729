package main

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
)

// webApp is a running `ui`, and a client of its API.
type webApp struct {
	*workspace
	args        []string
	server      *session
	url         *url.URL
	token, csrf string
}

func (w *workspace) ui(args ...string) *webApp {
	return w.web(append(list("ui", "--actor", "dana"), args...)...)
}

func (w *workspace) web(args ...string) *webApp {
	s := w.session(args...)
	address, err := url.Parse(strings.TrimSpace(<-s.lines))
	if err != nil || address.Host == "" {
		s.close()
		w.Fatalf("ui printed no URL: %s", s.stderr.String())
	}
	app := &webApp{workspace: w, args: args, server: s, url: address, token: address.Query().Get("token")}
	app.csrf = app.api(200, "summary", nil).get("csrf_token").text
	return app
}

// send takes headers as name and value in turn, which replace the good ones.
func (a *webApp) send(path string, body any, headers ...string) (*http.Response, string) {
	a.Helper()
	request, _ := http.NewRequest(http.MethodGet, "http://"+a.url.Host+path, nil)
	if body != nil {
		request, _ = http.NewRequest(http.MethodPost, request.URL.String(), strings.NewReader(string(marshal(body))))
	}
	for headers = append(list("X-Synapsor-Ui-Token", a.token, "X-Synapsor-Csrf", a.csrf), headers...); len(headers) > 0; headers = headers[2:] {
		request.Header.Set(headers[0], headers[1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultClient.Do(request)
	equal(a, path, err, nil)
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	lacks(a, string(answer), readerPassword, writerPassword, hiddenMarker, a.family()+"://")
	return response, string(answer)
}

func (a *webApp) api(status int, path string, body any) jsonValue {
	a.Helper()
	response, answer := a.send("/api/"+path, body)
	equal(a, path+" "+answer, response.StatusCode, status)
	return mustParse(a, answer)
}

func (a *webApp) refuses(want *fault, path string, body any) {
	a.Helper()
	_, answer := a.send("/api/"+path, body)
	contains(a, answer, `"ok":false`, `"code":"`+want.code+`"`)
}

// approval is the body that approves a proposal as the page shows it.
func (a *webApp) approval(id string) object {
	a.Helper()
	hash := a.api(200, "proposals/"+id, nil).get("proposal").get("proposal_hash").text
	return object{"confirm": "approve", "proposal_hash": hash}
}

func TestUIDecisionsNeedTheFullIDAndApprovalTheHash(t *testing.T) {
	onEngines(t, func(w *workspace) {
		id := w.propose("app.fee", "A", 0)
		app := w.ui()
		for _, decision := range list("approve", "reject", "request-changes") {
			body := app.approval(id)
			body["confirm"], body["reason"] = decision, "a reason"
			for _, loose := range list("latest", id[:12], strings.TrimPrefix(id, "wrp_"), "replay_"+id) {
				app.refuses(errUsage, "proposals/"+loose+"/"+decision, body)
			}
		}
		for _, hash := range []any{nil, "", object{}} {
			app.refuses(errUsage, "proposals/"+id+"/approve", object{"confirm": "approve", "proposal_hash": hash})
		}
		w.wantState(id, statePending)
		app.api(200, "proposals/"+id+"/approve", app.approval(id))
		w.wantState(id, stateApproved)
	}, "sqlite")
}

func TestUIAnswersOnlyItsOwnPage(t *testing.T) {
	onEngines(t, func(w *workspace) {
		id := w.propose("app.fee", "A", 0)
		app, approve := w.ui(), object{"confirm": "approve"}
		equal(w, "host", app.url.Hostname(), "127.0.0.1")
		for headers, want := range map[[2]string]int{
			{"X-Synapsor-Ui-Token", ""}: 401, {"X-Synapsor-Ui-Token", app.csrf}: 401, {"X-Synapsor-Csrf", app.token}: 403, {"Host", "example.com:" + app.url.Port()}: 421,
			{"Origin", "http://127.0.0.1:1"}: 403, {"Origin", "null"}: 403, {"Sec-Fetch-Site", "same-site"}: 403,
		} {
			response, _ := app.send("/api/proposals/"+id+"/approve", approve, headers[:]...)
			equal(w, fmt.Sprint(headers), response.StatusCode, want)
		}
		app.refuses(errUsage, "proposals/"+id+"/approve", object{})
		app.refuses(errUsage, "proposals/"+id+"/approve", object{"confirm": "approve", "reason": strings.Repeat("x", maxMessageBytes)})
		w.wantState(id, statePending)
		response, _ := app.send("/", nil)
		contains(w, response.Header.Get("Content-Security-Policy"), "default-src 'none'", "frame-ancestors 'none'")
		equal(w, "cookies", len(response.Cookies()), 0)
		w.fails(errUsage, "ui", "--host", "0.0.0.0")
	}, "sqlite")
}

func TestUIApprovesWhatWasShownAndNeverApplies(t *testing.T) {
	onEngines(t, func(w *workspace) {
		id, other := w.propose("app.fee", "A", 0), w.propose("app.fee", "B", 0)
		path := "proposals/" + id + "/"
		writeURL := w.env["WRITE_URL"]
		w.env["WRITE_URL"] = ""
		unready := w.ui()
		approve := unready.approval(id)
		contains(w, text(unready.api(200, path+"checks", nil).get("cannot_approve")), "WRITE_URL")
		unready.refuses(errNotReady, path+"approve", approve)
		equal(w, "with the writer elsewhere", text(w.ui("--applied-elsewhere").api(200, path+"checks", nil).get("cannot_approve")), "null")

		w.env["WRITE_URL"] = writeURL
		app := w.ui()
		hashOf := func(id string) string {
			return app.api(200, "proposals/"+id, nil).get("proposal").get("proposal_hash").text
		}
		app.api(409, path+"approve", object{"confirm": "approve", "proposal_hash": hashOf(other)})
		app.api(200, path+"approve", object{"confirm": "approve", "proposal_hash": hashOf(id)})
		w.wantFees("55; 42; 99")
		w.applies(id, statusApplied)
		app.api(409, path+"approve", approve)
		contains(w, text(app.api(200, "replay/"+id, nil)), "dana", "receipt_hash")

		w.sql("UPDATE invoices SET fee = 1 WHERE id = 'B'")
		equal(w, "stale", app.api(200, "proposals/"+other+"/checks", nil).get("stale").text, "true")
		app.refuses(errUsage, "proposals/"+other+"/request-changes", object{"confirm": "request-changes"})
		app.api(200, "proposals/"+other+"/request-changes", object{"confirm": "request-changes", "reason": "use 5"})
		contains(w, text(w.serve().resource(replayURI+other)), "use 5")
		for query, want := range map[string]int{"": 2, "state=applied": 1, "search=B": 1, "search=" + id[:12]: 1, "search=%25": 0, "capability=app.note": 0, "limit=1": 1} {
			equal(w, query, len(app.api(200, "proposals?"+query, nil).get("proposals").items), want)
		}
	})
}

func TestUISignsWithTheReviewersKey(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addReviewers("dana:ops")
		id := w.propose("app.fee", "A", 0)
		keyless := w.ui()
		approve := keyless.approval(id)
		keyless.refuses(errNeedsSignature, "proposals/"+id+"/approve", approve)
		approve["actor"] = "mallory"
		w.ui("--key", "dana.key").api(200, "proposals/"+id+"/approve", approve)
		lacks(w, w.ok("proposals", "show", id).out, "mallory")
		w.applies(id, statusApplied)
	}, "sqlite")
}
