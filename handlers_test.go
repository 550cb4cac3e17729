package main

import (
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
)

// commandHandler routes app.fee to a shell script, which logs each request in the file calls.
func (w *workspace) commandHandler(script string) object {
	w.env["HANDLER"] = "sh " + w.save("handler.sh", "cat >> calls\n"+script)
	return w.useHandler(object{"type": "command_handler", "command_env": "HANDLER", "timeout_ms": 20000})
}

func (w *workspace) httpHandler(serve http.HandlerFunc) object {
	server := httptest.NewServer(serve)
	w.Cleanup(server.Close)
	w.env["HANDLER"] = server.URL + "/hook?key=Sup3rQuery"
	return w.useHandler(object{"type": "http_handler", "url_env": "HANDLER", "timeout_ms": 20000})
}

func (w *workspace) useHandler(executor object) object {
	w.config["executors"], w.fee["executor"] = object{"own": executor}, "own"
	return executor
}

func (w *workspace) calls() []string {
	log, _ := os.ReadFile(w.path("calls"))
	return strings.FieldsFunc(string(log), func(r rune) bool { return r == '\n' })
}

const saysApplied = `echo '{"status": "applied"}'`

func TestPromise10HandlerGetsTheApprovalAndNoSecret(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.commandHandler(`env > seen; echo "$OWN_TOKEN" >&2
			echo '{"status": "applied", "new_version": 8, "previous_version": "'$OWN_TOKEN'", "details": {"'$OWN_TOKEN'": 1, "note": "used '$OWN_TOKEN'", "api_key": ["Sup3rKey"], "ticket": 7}}'`)["pass_env"] = list("OWN_TOKEN")
		w.env["HANDLER"] += " '; touch escaped' $(touch escaped)"
		id := w.approved("app.fee", "A", 0)
		w.fails(errHandlerSetup, "apply", id)
		w.env["OWN_TOKEN"] = "Sup3rToken"
		contains(w, w.ok("apply", id, "--dry-run").out, "would be sent")
		w.fails(errState, "proposals", "writeback-job", id)
		equal(w, "calls before the apply", len(w.calls()), 0)

		receipt := w.ok("apply", id, "--json").json()
		contains(w, text(receipt), `"writeback_job_id":"hwb_`, `"rows_affected":1`, `"new_version":8`, `"source_database_mutated":true`)
		w.applies(id, statusAlreadyApplied)
		equal(w, "calls", len(w.calls()), 1)
		request := mustParse(w, w.calls()[0])
		equal(w, "schemas", reportText(checkSchema("handler-writeback.v1", &request))+reportText(checkSchema("execution-receipt.v1", &receipt)), "")
		contains(w, text(request), `"patch":{"fee":0}`, `"idempotency_key":"`+id+`:A"`, `"approval":{"status":"approved","approved_by":"dana"`, `"identity":"unverified"`)
		contains(w, w.load("seen"), "OWN_TOKEN=Sup3rToken", "PATH=")
		lacks(w, w.load("seen"), "_URL", "SYNAPSOR")
		replay := w.ok("replay", id).out
		contains(w, replay, `"ticket":7`)
		lacks(w, replay+queryText(w, w.ledgerDB(), "SELECT payload FROM events"), "Sup3r")
		_, err := os.Stat(w.path("escaped"))
		equal(w, "no shell ran", os.IsNotExist(err), true)
	})
}

func TestPromise7CommandOutcomes(t *testing.T) {
	onEngines(t, func(w *workspace) {
		for fee, c := range []struct {
			script, code string
			state        proposalState
			exit         int
		}{
			{`printf '\357\273\277{"status": "applied", "rows_affected": "one", "x": 1}\r\n'`, "", stateApplied, 0},
			{saysApplied + "; sleep 5 &", "", stateApplied, 0},
			{`echo '{"status": "conflict"}'`, "VERSION_CONFLICT", stateConflict, exitConflict},
			{`echo '{"status": "failed", "safe_error_code": "CARD_DECLINED"}'`, "CARD_DECLINED", stateFailed, exitFailed},
			{`echo '{"status": "failed", "safe_error_code": "card 4242 of Sup3r"}'`, "HANDLER_FAILED", stateFailed, exitFailed},
			{saysApplied + "; echo Sup3r >&2; exit 3", "HANDLER_EXIT_3", stateUnknown, exitUnknown},
			{"kill -9 $$", "HANDLER_EXIT_UNKNOWN", stateUnknown, exitUnknown},
			{"true", "HANDLER_INVALID_JSON", stateUnknown, exitUnknown},
			{"echo Sup3r; " + saysApplied, "HANDLER_INVALID_JSON", stateUnknown, exitUnknown},
			{`echo '{"status": "Sup3r"}'`, "HANDLER_INVALID_JSON", stateUnknown, exitUnknown},
			{`echo '{"status": "failed", "rows_affected": 1}'`, "HANDLER_INVALID_JSON", stateUnknown, exitUnknown},
			{`echo '{"status": "failed", "rows_affected": "1"}'`, "HANDLER_INVALID_JSON", stateUnknown, exitUnknown},
			{`echo '{"status": "conflict", "source_database_mutated": 1}'`, "HANDLER_INVALID_JSON", stateUnknown, exitUnknown},
			{`echo '{"status": "failed", "source_database_mutated": "yes"}'`, "HANDLER_INVALID_JSON", stateUnknown, exitUnknown},
			{`echo '{"status": "failed", "source_database_mutated": 0}'`, "HANDLER_FAILED", stateFailed, exitFailed},
			{`echo '{"status": "failed", "source_database_mutated": null}'`, "HANDLER_FAILED", stateFailed, exitFailed},
			{"kill -HUP $PPID; sleep 600", "HANDLER_REQUEST_FAILED", stateUnknown, exitUnknown},
			{"yes", "HANDLER_REQUEST_FAILED", stateUnknown, exitUnknown},
		} {
			w.commandHandler(c.script)
			id := w.approved("app.fee", "A", fee)
			done := w.run("apply", id, "--json")
			equal(w, c.script, fmt.Sprint(done.exit, done.json().get("safe_error_code").text, w.state(id)), fmt.Sprint(c.exit, c.code, c.state))
			lacks(w, done.out+done.err+w.ok("replay", id).out, "Sup3r")
			equal(w, "a second apply", w.run("apply", id).exit, c.exit)
			equal(w, "calls", len(w.calls()), fee+1)
		}
	}, "sqlite")
}

func TestPromise7HandlerThatCannotStartKeepsTheApproval(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.commandHandler(saysApplied)
		id := w.approved("app.fee", "A", 0)
		for line, want := range map[string]*fault{"": errHandlerSetup, "no-such-Sup3r x": errHandlerSetup, "sh 'Sup3r": errHandlerSetup,
			w.save("not-a-program", "text") + " Sup3r": errHandlerUnreachable} {
			lacks(w, w.fails(want, "HANDLER="+line, "apply", id).err, "Sup3r")
			w.wantState(id, stateApproved)
		}
		w.applies(id, statusApplied)
	}, "sqlite")
}

func TestPromise7TimeoutEndsTheGroupAndRetrySendsTheSameKey(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.commandHandler(`trap '' TERM; sleep 600 & echo $! > pid; wait`)["timeout_ms"] = 1500
		id := w.approved("app.fee", "A", 0)
		contains(w, w.fails(errOutcomeUnknown, "apply", id).err, "HANDLER_TIMEOUT", "apply "+id+" --retry")
		pid, _ := strconv.Atoi(strings.TrimSpace(w.load("pid")))
		eventually(w, "the grandchild is gone", func() bool {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
			return !processExists(pid) || strings.Contains(string(status), "zombie")
		})
		w.fails(errOutcomeUnknown, "HANDLER="+w.save("not-a-program", "text"), "apply", id, "--retry")
		w.wantState(id, stateUnknown)

		for _, reply := range list(`"failed"`, `"conflict"`, `"applied", "rows_affected": 1`+strings.Repeat("0", 900)) {
			w.commandHandler(`echo '{"status": ` + reply + `}'`)
			w.fails(errOutcomeUnknown, "apply", id, "--retry")
			contains(w, text(w.ok("proposals", "show", id, "--json").json().get("proposal").without("change_set")), `"state":"outcome_unknown"`, `"source_database_mutated":null`)
		}

		w.sql("UPDATE invoices SET fee = 0 WHERE id = 'A'") // the first call had done its work after all
		w.commandHandler(`echo '{"status": "already_applied"}'`)
		equal(w, "retry", w.ok("apply", id, "--retry", "--json").json().get("status").text, statusAlreadyApplied)
		equal(w, "the same request", w.calls()[2], w.calls()[0])
		w.wantState(id, stateApplied)
	}, "sqlite")
}

func TestPromise6RacingAppliesDispatchOnce(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.commandHandler("sleep 0.3; " + saysApplied)
		id, statuses := w.approved("app.fee", "A", 0), map[string]int{}
		for _, done := range w.race(id, id, id, id, id, id) {
			statuses[done.json().get("status").text]++
		}
		equal(w, "statuses", fmt.Sprint(statuses), "map[already_applied:5 applied:1]")
		equal(w, "calls", len(w.calls()), 1)
	}, "sqlite", "postgres")
}

func TestKilledDispatchCanBeResolved(t *testing.T) {
	onEngines(t, func(w *workspace) {
		executor := w.commandHandler("kill -9 $PPID")
		executor["timeout_ms"] = 1500
		id := w.approved("app.fee", "A", 0)
		resolve := func(outcome string) []string {
			return list("proposals", "resolve", id, "--outcome", outcome, "--reason", "checked the app", "--actor", "ops", "--yes")
		}
		w.fails(errState, resolve("applied")...)
		w.run("apply", id)
		w.wantState(id, stateUnknown)
		w.fails(errState, "proposals", "cancel", id, "--yes")
		w.fails(errState, resolve("not_applied")...) // the handler's time is not up
		eventually(w, "it can be resolved", func() bool { return w.run(resolve("not_applied")...).exit == 0 })
		w.wantState(id, stateApproved)
		executor["timeout_ms"] = 600_000
		w.run("apply", id)
		w.run("apply", id, "--retry") // at once, since the apply that was waiting is dead
		w.ok(resolve("applied")...)
		w.applies(id, statusAlreadyApplied)
		equal(w, "calls", len(w.calls()), 3)
		contains(w, w.ok("replay", id).out, `ops (unverified) resolved it as applied: "checked the app"`)
		w.ok("ledger", "verify")
	}, "sqlite")
}

func TestPromise5StaleRowNeverReachesTheHandler(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.commandHandler(saysApplied)
		id := w.approved("app.fee", "A", 0)
		w.sql("UPDATE invoices SET fee = 56")
		w.fails(errVersionConflict, "apply", id, "--dry-run")
		w.wantState(id, stateApproved)
		w.fails(errVersionConflict, "apply", id)
		equal(w, "calls", len(w.calls()), 0)
	})
}

// The vector is the one that the Standard Webhooks libraries test with.
func TestWebhookSignature(t *testing.T) {
	h := new(handler)
	equal(t, "secret", h.setEndpoint("http://127.0.0.1/", "", "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"), nil)
	equal(t, "signature", webhookSignature(h.signingKey, "msg_p5jXN8AQM9LWM0D4loKWxJek", "1614265330", []byte(`{"test": 2432232314}`)),
		"v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=")
}

func TestPromise7HTTPOutcomes(t *testing.T) {
	onEngines(t, func(w *workspace) {
		var answer atomic.Value
		var calls, elsewhere atomic.Int64
		other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { elsewhere.Add(1) }))
		defer other.Close()
		executor := w.httpHandler(func(out http.ResponseWriter, in *http.Request) {
			body, _ := io.ReadAll(in.Body)
			calls.Add(1)
			if in.Method != "PUT" || in.Header.Get("Authorization") != "Bearer Sup3rToken" || in.Header.Get("Idempotency-Key") != mustParse(w, string(body)).get("idempotency_key").text ||
				in.Header.Get("Webhook-Signature") != webhookSignature([]byte("Sup3rSigning"), in.Header.Get("Webhook-Id"), in.Header.Get("Webhook-Timestamp"), body) {
				w.Errorf("wrong request: %s %v", in.Method, in.Header)
			}
			code, reply, _ := strings.Cut(answer.Load().(string), " ")
			if code == "hang" {
				<-in.Context().Done()
			} else if status, err := strconv.Atoi(code); err == nil {
				out.Header().Set("Location", other.URL)
				out.WriteHeader(status)
				io.WriteString(out, reply)
			} else {
				panic(http.ErrAbortHandler)
			}
		})
		executor["method"], executor["signing_secret_env"], executor["auth"] = "PUT", "SIGNING", object{"type": "bearer_env", "token_env": "TOKEN"}
		executor["timeout_ms"] = 2000
		w.env["TOKEN"], w.env["SIGNING"], w.env["HTTP_PROXY"] = "Sup3rToken", "whsec_"+base64.StdEncoding.EncodeToString([]byte("Sup3rSigning")), other.URL
		fee := 0
		for reply, want := range map[string]proposalState{
			`201 {"status": "applied"}`: stateApplied, `409 {"status": "conflict"}`: stateConflict, `422 {"status": "failed"}`: stateFailed,
			"401 Sup3rToken is wrong": stateApproved, "404": stateApproved, `429 {"status": "failed"}`: stateApproved, "307": stateApproved,
			`500 {"status": "failed"}`: stateUnknown, "503": stateUnknown, "302": stateUnknown, "409": stateUnknown, "204": stateUnknown, `400 {"status": "applied"}`: stateUnknown,
			`422 {"status": "failed", "source_database_mutated": true}`: stateUnknown, `400 {"status": "conflict", "rows_affected": 1}`: stateUnknown,
			`403 {"status": "oops", "source_database_mutated": true}`: stateUnknown,
			"hang": stateUnknown, "drop": stateUnknown, `200 {"status": "applied"}` + strings.Repeat(" ", maxReplyBytes): stateUnknown,
		} {
			answer.Store(reply)
			fee++
			id := w.approved("app.fee", "A", fee)
			done := w.run("apply", id, "--json")
			equal(w, fmt.Sprintf("%.40s", reply), w.state(id), want)
			lacks(w, done.out+done.err, "Sup3r")
			equal(w, "calls", calls.Load(), int64(fee))
		}
		equal(w, "requests sent elsewhere", elsewhere.Load(), 0)

		untrusted := httptest.NewUnstartedServer(nil)
		untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
		untrusted.StartTLS()
		defer untrusted.Close()
		other.Close()
		id := w.approved("app.fee", "A", 0)
		for _, url := range list(other.URL, untrusted.URL) {
			lacks(w, w.fails(errHandlerUnreachable, "HANDLER="+url+"/?key=Sup3rQuery", "apply", id).err, "Sup3r")
			w.wantState(id, stateApproved)
		}
		w.fails(errHandlerSetup, "TOKEN=", "apply", id)
	}, "sqlite")
}

func TestHandlerTestSaysWhatIsWrong(t *testing.T) {
	onEngines(t, func(w *workspace) {
		for script, want := range map[string]string{
			"echo starting; " + saysApplied:                      "logs belong on stderr",
			"echo 'no module named app' >&2; exit 1":             "no module named app",
			`echo '{"status": "aplied"}'`:                        `did you mean "applied"`,
			`echo '{"status": "conflict", "rowsAffected": 0}'`:   `did you mean "rows_affected"`,
			`echo '{"status": "conflict", "rows_affected": -1}'`: "must be at least 0",
			saysApplied: "claims to have written",
		} {
			w.commandHandler(script)
			contains(w, w.fails(errCheckFailed, "handler", "test").out, want)
		}
		w.commandHandler(saysApplied)
		w.save("real.json", strings.Replace(w.ok("handler", "test", "own", "--print-request").out, `"dry_run": true`, `"dry_run": false`, 1))
		contains(w, w.fails(errCheckFailed, "handler", "test", "app.fee", "--request", "real.json").out, "must give already_applied")
	}, "sqlite")
}

func FuzzHandlerReply(f *testing.F) {
	f.Add(`{"status":"applied","rows_affected":1e2,"new_version":"x","details":{"token":"a"},"safe_error_code":null}`, 200)
	f.Add(`{"status":"failed","previous_version":[1]}`, 409)
	f.Fuzz(func(t *testing.T, output string, status int) {
		h := &handler{executorConfig: executorConfig{Type: executorHTTP}}
		answer := h.interpret(exchange{delivered: true, status: status, output: []byte(output)})
		if answer.fault == nil {
			receipt := toJSON(answer.receipt.sealed(&writebackJob{WritebackJobID: "j", ProposalID: "p", IdempotencyKey: "k"}, "r"))
			equal(t, "receipt", reportText(checkSchema("execution-receipt.v1", &receipt)), "")
			equal(t, "success needs a 2xx", answer.receipt.tookEffect() && status/100 != 2, false)
		}
	})
}
