package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// plane starts a control plane, and returns the variables of a runner that has nothing else.
func (w *workspace) plane(flags ...string) []string {
	made := w.ok("control-plane", "token", "r1", "--json").json()
	w.config["runners"] = []any{made.get("runner")}
	url := strings.TrimSpace(<-w.session(append(list("WRITE_URL=", "READ_URL=", "control-plane", "serve"), flags...)...).lines)
	return list("SYNAPSOR_LOCAL_STORE=/none", planeURLEnv+"="+url, "SYNAPSOR_RUNNER_TOKEN="+made.get("token").text, "SYNAPSOR_SOURCE_ID=app", "SYNAPSOR_ENGINE="+w.family())
}

func (w *workspace) planeWithTLS() []string {
	certificate, key := selfSignedCertificate()
	return append(w.plane("--tls-cert", w.save("plane.crt", certificate), "--tls-key", w.save("plane.key", key)), "SSL_CERT_FILE="+w.path("plane.crt"))
}

func TestRunnerAppliesFromTheControlPlane(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addReviewers("dana:ops", "erin:ops")
		runner := w.planeWithTLS()
		with := func(args ...string) []string { return append(runner[:len(runner):len(runner)], args...) }
		if fullBuild {
			contains(w, w.ok(with("doctor")...).out, "accepts the token", "writable-target")
			w.fails(errCheckFailed, with("SSL_CERT_FILE=/none", "doctor")...)
			w.fails(errCheckFailed, with("SYNAPSOR_SOURCE_ID=other", "doctor")...)
		}
		w.fails(errRunnerToken, with("SYNAPSOR_RUNNER_TOKEN=wrong", "start", "--once")...)
		w.fails(errRunnerToken, with("SYNAPSOR_SOURCE_ID=other", "SYNAPSOR_DATABASE_URL="+w.env["WRITE_URL"], "start", "--once")...)
		w.fails(errUsage, "control-plane", "serve", "--listen", "0.0.0.0:0")

		id, stale, waiting := w.propose("app.fee", "A", 0), w.propose("app.fee", "B", 1), w.propose("app.note", "A", "x")
		w.ok(signAs("dana", id)...)
		w.ok(signAs("dana", stale)...)
		w.sql("UPDATE invoices SET fee = 2, updated_at = updated_at WHERE id = 'B'") // only the shipped record can show this
		w.ok(with("start", "--once")...)
		w.wantFees("0; 2; 99")
		w.wantState(id, stateApplied)
		w.wantState(stale, stateConflict)
		w.wantState(waiting, statePending)

		w.ok("revert", id, "--key", "erin.key")
		w.ok(signAs("dana", "latest")...)
		w.ok(with("start", "--once")...)

		// This runner does not know the reviewer whom the control plane trusts.
		other := w.propose("app.fee", "B", 3)
		w.ok(signAs("dana", other)...)
		stranger := w.ok("reviewers", "keygen", "dana", "--role", "ops", "--output", "other.key").json()
		strict := mustParse(w, w.load(defaultConfigPath))
		strict.set("reviewers", toJSON([]any{stranger}))
		contains(w, w.fails(errCheckFailed, with("start", "--once", "--config", w.save("strict.json", text(strict)))...).err, errBadSignature.code)
		w.wantFees("55; 2; 99")
		w.wantState(other, stateIssued)
		w.ok("ledger", "verify")

		delete(w.config, "runners")
		w.fails(errRunnerToken, with("start", "--once")...)
	})
}

func TestControlPlaneFencesAndSurvivesALostResult(t *testing.T) {
	onEngines(t, func(w *workspace) {
		runner, id := w.plane("--allow-unsigned"), w.approved("app.fee", "A", 0)
		_, base, _ := strings.Cut(runner[1], "=")
		_, token, _ := strings.Cut(runner[2], "=")
		call := func(status int, path string, body object) jsonValue {
			request, _ := http.NewRequest(http.MethodPost, base+"/v1/writeback/jobs/"+path, strings.NewReader(string(marshal(body))))
			request.Header.Set("Authorization", "Bearer "+token)
			response, err := http.DefaultClient.Do(request)
			equal(w, path, err, nil)
			answer, _ := io.ReadAll(response.Body)
			equal(w, path+string(answer), response.StatusCode, status)
			return mustParse(w, string(answer))
		}
		claim := func(seconds int) []jsonValue {
			return call(200, "claim", object{"source_id": "app", "limit": 5, "lease_seconds": seconds}).get("jobs").items
		}
		call(401, "claim", object{"source_id": "other"})
		call(400, "claim", object{"limit": "many"})
		call(404, "wbj_"+id+"/heartbeat", object{})
		job := claim(3600)[0]
		equal(w, "while it is leased", len(claim(3600)), 0)
		w.fails(errState, "proposals", "resolve", id, "--outcome", "not_applied", "--reason", "checked", "--yes")
		w.ok("apply", "--job", w.save("job.json", text(job)), "--store", "none.db", "--trust-job") // and its result is lost
		call(200, "wbj_"+id+"/heartbeat", object{"lease_seconds": 1, "lease_attempt": 1})
		eventually(w, "it is offered again", func() bool { return len(claim(1)) == 1 })
		call(409, "wbj_"+id+"/heartbeat", object{"lease_attempt": 1})
		stop := w.daemon(append(runner, "start", "--poll-ms", "50")...)
		w.becomes(id, stateApplied)
		stop()
		contains(w, w.ok("replay", id, "--json").out, statusAlreadyApplied)
		report := func(answer int, id, status string) {
			call(answer, "wbj_"+id+"/result", object{"protocol_version": "1.0", "job_id": "wbj_" + id, "runner_id": "r", "status": status, "completed_at": nowInstant()})
		}
		report(409, id, statusConflict)

		late := w.approved("app.fee", "B", 0)
		w.fails(errCheckFailed, append(runner, "WRITE_URL=sqlite://missing.db", "start", "--once")...)
		w.wantState(late, stateApproved)
		claim(3600)
		report(200, late, statusFailed)
		w.ok("proposals", "resolve", late, "--outcome", "not_applied", "--reason", "checked", "--yes")
		w.ok("proposals", "reject", late, "--reason", "no", "--yes")
		report(200, late, statusApplied)
		report(200, late, statusApplied) // a repeat adds nothing
		equal(w, "flagged", strings.Count(w.ok("replay", late).out, "LATE WRITE"), 1)
		w.wantState(late, stateApplied)
	}, "sqlite")
}

func TestRunnerTakesBothShapesFromAnyControlPlane(t *testing.T) {
	onEngines(t, func(w *workspace) {
		modern := w.ok("proposals", "writeback-job", w.approved("app.fee", "A", 0)).json()
		legacy := func(id, column string) object {
			return object{"protocol_version": "1.0", "job_id": id, "proposal_id": id, "approval_id": "a", "source_id": "app", "engine": w.family(),
				"target":          object{"schema": w.schema, "table": "invoices", "primary_key": object{"column": "id", "value": "B"}, "tenant_guard": object{"column": "tenant_id", "value": "acme"}},
				"allowed_columns": list(column), "patch": object{column: 5}, "conflict_guard": object{"kind": "version_column", "column": "updated_at", "expected_value": "2026-06-20T14:31:08Z"},
				"idempotency_key": id, "lease_expires_at": nowInstant()}
		}
		w.note["patch"], w.note["args"] = object{"note": object{"fixed": "waived"}}, object{"id": object{"type": "string"}}
		var claims atomic.Int32
		results := make(chan string, 9)
		plane := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
			body, _ := io.ReadAll(in.Body)
			request, reply := mustParse(w, string(body)), object{"ok": true}
			switch path := in.URL.Path; {
			case strings.HasSuffix(path, "/register"):
				equal(w, "registration", len(checkSchema("runner-registration.v1", &request)), 0)
			case strings.HasSuffix(path, "/claim") && claims.Add(1) == 1:
				out.WriteHeader(http.StatusServiceUnavailable)
			case strings.HasSuffix(path, "/claim") && claims.Load() == 2:
				reply["jobs"] = []any{modern, legacy("old", "fee"), legacy("outside", "note"), object{"job_id": "broken"}}
			case strings.HasSuffix(path, "/result"):
				results <- fmt.Sprintln(request.get("job_id").text, request.get("status").text, request.get("error_code").text)
			}
			out.Write(marshal(reply))
		}))
		defer plane.Close()
		w.fails(errCheckFailed, planeURLEnv+"="+plane.URL, "SYNAPSOR_RUNNER_TOKEN=t", "SYNAPSOR_SOURCE_ID=app", "start", "--once")
		equal(w, "results", len(results), 4)
		contains(w, <-results+<-results+<-results+<-results, modern.get("writeback_job_id").text+" applied", "old applied", "outside failed CONFIG_MISMATCH", "broken failed JOB_INVALID")
		w.wantFees("0; 5; 99")
	}, "postgres", "mysql")
}

func TestLargeChangesAreClaimedAFewAtATime(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addCounters(5)
		w.sql("ALTER TABLE counters ADD body text")
		w.add("app.body", "counters", "id version", "body")
		s := w.serve()
		for row := range 5 {
			w.approve(s.try("app.body", object{"id": fmt.Sprint(row), "value": strings.Repeat(`"`, 400_000)}).get("proposal_id").text)
		}
		queue := &sweep{store: w.store(), name: applyQueueName, states: appliable, capabilities: list("app.body")}
		for _, want := range []int{2, 2, 1} { // each holds its value three times, escaped
			claimed, _, err := queue.claim(64)
			equal(w, "claiming", err, nil)
			equal(w, "claimed", len(claimed), want)
		}
		w.ok(append(w.plane("--allow-unsigned"), "start", "--once", "--concurrency", "64")...)
		w.wantRows("SELECT sum(length(body)) FROM counters", "2000000")
	}, "sqlite")
}

func TestRunnerLosesNoClaimInSilence(t *testing.T) {
	onEngines(t, func(w *workspace) {
		job := w.ok("proposals", "writeback-job", w.approved("app.fee", "A", 0)).json()
		var claims atomic.Int32
		asked, answer, handedBack := make(chan bool), make(chan bool), make(chan string, 9)
		plane := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
			body, _ := io.ReadAll(in.Body)
			reply := object{"ok": true}
			switch isClaim := strings.HasSuffix(in.URL.Path, "/claim"); {
			case isClaim && claims.Add(1) == 1:
				panic(http.ErrAbortHandler)
			case isClaim && in.Header.Get("Authorization") == "Bearer slow":
				asked <- true
				<-answer
				reply["jobs"] = []any{job}
			case strings.Contains(in.URL.Path, "/wbj_"):
				handedBack <- string(body)
			}
			out.Write(marshal(reply))
		}))
		defer plane.Close()
		start := func(token string, more ...string) []string {
			return append(list(planeURLEnv+"="+plane.URL, "SYNAPSOR_RUNNER_TOKEN="+token, "SYNAPSOR_SOURCE_ID=app", "start"), more...)
		}
		contains(w, w.fails(errCheckFailed, start("t", "--once")...).err, "come back when their leases end")

		stop := w.daemon(start("slow")...)
		<-asked
		time.AfterFunc(300*time.Millisecond, func() { close(answer) })
		equal(w, "exit", stop().exit, 0)
		equal(w, "calls about the job", len(handedBack), 1)
		equal(w, "its new lease", <-handedBack, `{"lease_seconds":1}`)
		w.wantFees("55; 42; 99")
	}, fileLedger)
}

func TestBatchedCallsStandOrFallAloneAndByTheLedger(t *testing.T) {
	onEngines(t, func(w *workspace) {
		variables := w.plane("--allow-unsigned")
		takenBack, kept := w.approved("app.fee", "A", 0), w.approved("app.fee", "B", 0)
		r := &remoteRunner{transport: keptConnections(1), token: strings.SplitN(variables[2], "=", 2)[1]}
		r.plane, _ = url.Parse(strings.TrimPrefix(variables[1], planeURLEnv+"="))
		_, err := r.call(w.Context(), claimPath, claimRequest{"app", 5, 3600}, 1)
		equal(w, "claiming", err, nil)
		store := w.store()
		endLeases := func(tx querier) error { return execute(tx, "UPDATE leases SET due = 0") }
		equal(w, "ending the leases", store.write(true, endLeases), nil)
		// The control plane does not hear of this, and still has its copy.
		w.ok("proposals", "resolve", takenBack, "--outcome", "not_applied", "--reason", "checked", "--yes")

		statuses := func(calls ...jobCall) (found []string) {
			reply, err := r.call(w.Context(), batchPath, object{"calls": calls}, 1)
			equal(w, "the batch", err, nil)
			for _, one := range reply.get("replies").items {
				found = append(found, one.get("status").text)
			}
			return found
		}
		beat := func(id string) jobCall { return jobCall{JobID: "wbj_" + id, Call: callHeartbeat, Body: object{}} }
		result := func(id, status string) jobCall {
			body := legacyResult{ProtocolVersion: legacyVersion, JobID: "wbj_" + id, RunnerID: "r", Status: status,
				AffectedRows: 1, ResultHash: hashBytes(nil), CompletedAt: nowInstant()}
			return jobCall{JobID: body.JobID, Call: callResult, Body: body}
		}
		odd, bodiless, foreign := beat(kept), beat(kept), beat(kept)
		odd.Call, bodiless.Body, foreign.Body = "claim", nil, object{"source_id": "other"}
		got := statuses(beat(takenBack), beat(kept), beat("wrp_0"), odd, bodiless, foreign)
		equal(w, "heartbeats", strings.Join(got, " "), "409 200 404 400 400 401")
		live, _ := selectValues[string](store.db, "SELECT id FROM proposals JOIN leases ON proposal = seq WHERE due > 0")
		equal(w, "renewed", strings.Join(live, " "), kept)

		got = statuses(result(takenBack, statusApplied), result(kept, statusApplied), result(kept, statusApplied))
		equal(w, "results", strings.Join(got, " "), "200 200 200")
		w.wantState(takenBack, stateApplied)
		equal(w, "flagged", strings.Count(w.ok("replay", takenBack).out, "LATE WRITE"), 1)
		w.wantState(kept, stateApplied)
		equal(w, "after its result", statuses(beat(kept))[0], "409")
		w.ok("ledger", "verify")
	}, fileLedger, sharedLedger)
}

func TestBusyRunnerMakesFewerRequestsThanItHasJobs(t *testing.T) {
	const rows = 100
	onEngines(t, func(w *workspace) {
		w.addGreenCounters(rows)
		w.proposeMany(1, rows, rows, new(atomic.Int64))()
		w.ok("worker", "--once", "--no-apply")
		runner := w.plane()
		plane, _ := url.Parse(strings.TrimPrefix(runner[1], planeURLEnv+"="))
		var requests atomic.Int32
		between := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
			requests.Add(1)
			time.Sleep(20 * time.Millisecond) // a slow network, so that calls wait together on any machine
			httputil.NewSingleHostReverseProxy(plane).ServeHTTP(out, in)
		}))
		defer between.Close()
		w.ok(append(runner, planeURLEnv+"="+between.URL, "start", "--once")...)
		w.wantRows("SELECT sum(version) FROM counters", fmt.Sprint(rows))
		applied, _, _ := w.store().countProposals(proposalFilter{state: string(stateApplied)})
		equal(w, "reported", applied, rows)
		equal(w, fmt.Sprint(requests.Load(), " requests are fewer"), requests.Load() < rows, true)
	}, "postgres")
}
