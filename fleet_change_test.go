package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"
)

// withoutConfig makes a command run as on a machine that has only the write URL.
func (w *workspace) withoutConfig(args ...string) finished {
	command := w.command(append(list("SYNAPSOR_LOCAL_STORE=none.db", "READ_URL=", "SYNAPSOR_DATABASE_URL="+w.env["WRITE_URL"]), args...)...)
	var errs strings.Builder
	command.Dir, command.Stderr = w.TempDir(), &errs
	out, _ := command.Output()
	return finished{t: w.TB, exit: command.ProcessState.ExitCode(), out: string(out), err: errs.String()}
}

func (f finished) succeeded() finished {
	f.t.Helper()
	equal(f.t, "exit after "+f.out+f.err, f.exit, 0)
	return f
}

func (w *workspace) exportJob(id string) string {
	w.Helper()
	return w.save(id+".json", w.ok("proposals", "writeback-job", id).out)
}

// carriers are the ways by which an approved change reaches its source, other than apply.
var carriers = map[string]func(w *workspace) (carry func(id string) finished){
	"worker": func(w *workspace) func(string) finished {
		return func(string) finished { return w.run("worker", "--once") }
	},
	"job": func(w *workspace) func(string) finished {
		return func(id string) finished { return w.run("apply", "--job", w.exportJob(id)) }
	},
	"runner": func(w *workspace) func(string) finished {
		runner := w.plane()
		return func(string) finished { return w.run(append(runner, "start", "--once")...) }
	},
	"bare-runner": func(w *workspace) func(string) finished {
		runner := w.plane()
		return func(string) finished { return w.withoutConfig(append(runner, "start", "--once")...) }
	},
}

func TestEveryCarrierTakesEveryKindOfChange(t *testing.T) {
	t.Parallel()
	for name, carrier := range carriers {
		t.Run(name, func(t *testing.T) {
			onEngines(t, func(w *workspace) {
				s := newShop(w)
				w.addReviewers("dana:ops", "erin:ops")
				carry := carrier(w)
				ends := func(id, meanwhile string, want proposalState) string {
					w.Helper()
					w.ok(signAs("dana", id)...)
					if meanwhile != "" {
						w.sql(meanwhile)
					}
					done := carry(id)
					equal(w, "state after "+done.out+done.err, w.state(id), want)
					return id
				}
				buy := ends(s.ask("buy", `{"purse": 1, "cents": 30}`), "UPDATE purses SET cents = 107, version = 4 WHERE id = 1", stateApplied)
				equal(w, "keys", strings.Trim(s.keys(buy), "[]"), strings.Replace(w.rows("SELECT order_id, id FROM parcels"), " ", ",", 1))
				ends(s.ask("buy", `{"purse": 2, "cents": 90}`), "UPDATE purses SET cents = 89 WHERE id = 2", stateConflict)
				ends(s.ask("gift", `{"ids": ["1", "2"], "cents": 60}`), "UPDATE purses SET cents = 104 WHERE id = 2", stateConflict)
				ends(s.ask("order", `{"purse": 3}`), "UPDATE purses SET tenant_id = 'other' WHERE id = 3", stateFailed)
				ends(s.ask("label", `{"ids": ["1", "2"]}`), "UPDATE purses SET tenant_id = 'acme' WHERE id = 3", stateApplied)
				ends(s.ask("drop", `{"purse": 3}`), "", stateApplied)
				s.wantPurses("1 77 gold; 2 104 gold")
				w.ok("revert", buy, "--key", "erin.key")
				ends("latest", "", stateApplied)
				s.wantPurses("1 107 gold; 2 104 gold")
				w.wantRows("SELECT (SELECT count(*) FROM orders), (SELECT count(*) FROM parcels)", "0 0")
				w.ok("ledger", "verify")
			}, carrierEngines[name]...)
		})
	}
}

// The engines are shared out, since a carrier has no SQL of its own.
var carrierEngines = map[string][]string{
	"worker": {"mariadb"}, "job": {"mysql"}, "runner": {sharedLedger}, "bare-runner": {"postgres"},
}

func TestVersion2JobOnTrust(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := newShop(w)
		buy := s.agreed("buy", `{"purse": 1, "cents": 30}`)
		fitsItsSchema(w, w.ok("proposals", "show", buy, "--json").json().get("proposal").get("change_set"), "change-set.v2")
		job := w.ok("proposals", "writeback-job", buy).json()
		trusted := func(path string) []string {
			return list("apply", "--job", path, "--store", "none.db", "--trust-job", "--json")
		}
		for _, edit := range [][2]string{
			{`"-30"`, `"-101"`}, {`"parcels"`, `"orders"`}, {`"step":"pay"`, `"step":"take"`}, {`"any_version":true,`, ``},
			{`"purse_id":1}`, `"purse_id":1,"id":44}`}, {`"from_step":{"order_id":"order"}`, `"patch":{"order_id":5}`},
			{`"set_to_now":["made_at"]`, `"requested":{"made_at":"x"}`},
		} {
			contains(w, text(job), edit[0])
			edited := w.save("edited.json", strings.Replace(text(job), edit[0], edit[1], 1))
			equal(w, "on trust, with "+edit[1], w.run(trusted(edited)...).json().get("status").text, statusNotApplied)
			equal(w, "from the ledger, with "+edit[1], w.run("apply", "--job", edited).exit, exitFailed)
		}
		path := w.save("job.json", text(job))
		w.fails(errJobUnknown, "apply", "--job", path, "--store", "none.db")
		receipt := w.ok(trusted(path)...).json()
		fitsItsSchema(w, receipt, "execution-receipt.v2")
		equal(w, "keys", text(receipt.get("keys")), "[1,1]")
		again := w.withoutConfig(trusted(path)...).succeeded().json()
		equal(w, "again", again.get("status").text+text(again.get("keys")), statusAlreadyApplied+"[1,1]")
		w.applies(buy, statusAlreadyApplied)
		equal(w, "the ledger's keys", s.keys(buy), "[1,1]")

		label := w.exportJob(s.agreed("label", `{"ids": ["1", "2"]}`))
		w.fails(errConfigChanged, trusted(w.save("edited.json", strings.NewReplacer(`"gold"`, `"lead"`,
			`"kind": "update",`, `"kind": "update", "requested": {"label": "gold"},`).Replace(w.load(strings.TrimPrefix(label, w.dir)))))...)
		w.ok(trusted(label)...)
		order := w.exportJob(s.agreed("order", `{"purse": 2}`))
		w.sql("UPDATE purses SET tenant_id = 'other' WHERE id = 2")
		contains(w, w.withoutConfig(trusted(order)...).out, errNoReference.code)
		drop := w.exportJob(s.agreed("drop", `{"purse": 3}`))
		w.ok(append(trusted(drop), "--dry-run")...)
		w.withoutConfig(trusted(drop)...).succeeded()
		s.wantPurses("1 70 gold; 2 100 gold")
	}, fileLedger, "postgres")
}

func TestManyKeysSurviveTrustAndAnOperatorsWord(t *testing.T) {
	onEngines(t, func(w *workspace) {
		memo := w.addMemoWriter("app.memo", "id")
		memo["args"] = object{"items": object{"type": "object_array", "fields": object{"body": object{"type": "string"}}}}
		memo["operation"] = object{"kind": "insert", "cardinality": "set", "max_rows": 99, "batch": object{"items_from_arg": "items"}}
		memo["patch"] = object{"body": object{"from_item": "body"}}
		var items []object
		for i := range 99 {
			items = append(items, object{"body": strings.Repeat("x", i+1)})
		}
		resolvedKeys := func(id string, variables ...string) []jsonValue {
			w.ok(append(variables, "proposals", "resolve", id, "--outcome", "applied", "--reason", "it is there", "--yes")...)
			return valueOf(w.store().proposal(id)).results().Keys
		}
		trusted := w.approvedCall("app.memo", object{"items": items})
		printed := w.ok("apply", "--job", w.exportJob(trusted), "--store", "none.db", "--trust-job", "--json").json()
		equal(w, "keys from the source", string(marshal(resolvedKeys(trusted))), text(printed.get("keys")))

		// This is all that an apply leaves in the ledger when it is killed after COMMIT.
		killed := w.approvedCall("app.memo", object{"items": items[:1]})
		results := &writeResults{Attempt: "first", Keys: mustParse(w, "[100]").items}
		_, err := w.store().decide(killed, func(d *decision) error { return d.add(eventStarted, "me", eventPayload{Results: results}) })
		equal(w, "starting", err, nil)
		equal(w, "keys from the ledger", string(marshal(resolvedKeys(killed, "WRITE_URL="))), "[100]")
	}, fileLedger, "postgres", "mysql", "mariadb")
}

func TestKeysSurviveARunnerKilledAfterCommit(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := newShop(w)
		runner, id := w.plane("--allow-unsigned"), s.agreed("buy", `{"purse": 1, "cents": 30}`)
		plane, _ := url.Parse(strings.TrimPrefix(runner[1], planeURLEnv+"="))
		forward := httputil.NewSingleHostReverseProxy(plane)
		// The first runner's results are recorded, and it dies before COMMIT. The second dies after.
		for _, dyingAt := range list(`"results"`, `"completed_at"`) {
			reached, killed := make(chan bool, 1), make(chan bool)
			between := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
				body, _ := io.ReadAll(in.Body)
				in.Body = io.NopCloser(strings.NewReader(string(body)))
				if !strings.Contains(string(body), dyingAt) {
					forward.ServeHTTP(out, in)
					return
				}
				if strings.HasSuffix(in.URL.Path, "/heartbeat") {
					forward.ServeHTTP(httptest.NewRecorder(), in)
				}
				reached <- true
				<-killed
			}))
			process, wait := w.start(slices.Concat(runner, list(planeURLEnv+"="+between.URL, "start", "--lease-seconds", "2", "--poll-ms", "50"))...)
			eventually(w, "the runner sends "+dyingAt, func() bool { return len(reached) > 0 })
			process.Process.Kill()
			wait()
			close(killed)
			between.Close()
		}
		w.wantState(id, stateIssued)
		w.daemon(append(runner, "start", "--poll-ms", "50")...)
		w.becomes(id, stateApplied)
		w.wantRows("SELECT order_id, id FROM parcels", "2 2") // the first attempt used up 1
		equal(w, "keys", s.keys(id), "[2,2]")
		s.wantPurses("1 70 NULL; 2 100 NULL; 3 0 NULL")
		w.ok("ledger", "verify")
	}, "postgres", "mysql")
}

// A difference does not conflict with itself, so only its receipt keeps it from being made twice.
func TestJobThatWasOutBeforeNeedsEveryReceiptsTable(t *testing.T) {
	onEngines(t, func(w *workspace) {
		addReceipts := w.moveTargetAway()
		w.fee["patch"] = object{"fee": object{"add_from_arg": "value"}}
		runner, id := w.plane("--allow-unsigned"), w.approved("app.fee", "A", 1)
		w.ok("apply", "--job", w.exportJob(id), "--store", "none.db", "--trust-job") // as a runner that then dies
		w.forge(id, eventPrepared, "r1", func(*proposal) eventPayload { return eventPayload{Results: &writeResults{Attempt: "a"}} })
		addReceipts()
		w.sql("REVOKE ALL ON " + receiptsTableName + " FROM " + writerName)
		contains(w, w.run("apply", id).err, "may hold the receipt")
		contains(w, w.run(append(runner, "start", "--once")...).err, "may hold the receipt")
		w.sql("GRANT SELECT ON " + receiptsTableName + " TO " + writerName)
		w.applies(id, statusAlreadyApplied)
	}, "postgres")
}

func TestRunnerRefusesARecordWithoutRules(t *testing.T) {
	job, err := readJobFile("fixtures/protocol/writeback-job.v1.json")
	equal(t, "the fixture", err, nil)
	r := &remoteRunner{applier: applier{cfg: new(config)}, source: "app", database: &address{engine: enginePostgres}}
	_, err = r.change(&remoteJob{writebackJob: job, record: new(shippedWork)})
	contains(t, fmt.Sprint(err), "older than this runner")
}

func TestJobFileOfTheMostRowsCanBeRead(t *testing.T) {
	job := version2Documents(t)["writeback-job.v2"].(*writebackJob)
	op := job.Operations[0]
	op.Before = cells{"paid_cents": numberScalar("1"), "note": stringScalar(strings.Repeat("x", 700))}
	job.Operations = slices.Repeat([]operation{op}, maxChangeRows)
	written := indentJSON(job)
	equal(t, "over a message's limit", len(written) > maxMessageBytes, true)
	_, err := readJobFile((&workspace{TB: t, dir: t.TempDir()}).save("job.json", string(written)))
	equal(t, "reading", err, nil)
}

func TestRunnerOfVersion1GetsOnlyVersion1(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := newShop(w)
		runner := w.plane("--allow-unsigned")
		call := func(capabilities, path string, body object) jsonValue {
			address := strings.TrimPrefix(runner[1], planeURLEnv+"=") + "/v1/writeback/jobs/" + path
			request, _ := http.NewRequest(http.MethodPost, address, strings.NewReader(string(marshal(body))))
			request.Header.Set("Authorization", "Bearer "+strings.TrimPrefix(runner[2], "SYNAPSOR_RUNNER_TOKEN="))
			request.Header.Set(capabilitiesHeader, capabilities)
			response, err := http.DefaultClient.Do(request)
			equal(w, path, err, nil)
			defer response.Body.Close()
			return mustParse(w, string(valueOf(io.ReadAll(response.Body))))
		}
		order, set, one := s.agreed("order", `{"purse": 1}`), s.agreed("label", `{"ids": ["1", "2"]}`), s.agreed("label", `{"ids": ["3"]}`)
		claim := func(capabilities string) string {
			return call(capabilities, "claim", object{"limit": 1}).get("jobs").items[0].get("proposal_id").text
		}
		equal(w, "its job", claim(""), one)
		equal(w, "further jobs", text(call("single_row_update", "claim", object{}).get("jobs")), "[]")
		w.wantState(order, stateApproved)
		equal(w, "another runner's job", claim("single_row_update, row_operations"), order)

		for results, want := range map[string]string{
			`{"keys": [1]}`: "attempt", `{"attempt": "a", "keys": [1, 2]}`: "keys",
			`{"attempt": "a", "keys": [1], "computed": [{"operation": 1, "after": {"a": 1}}]}`: "computed",
		} {
			contains(w, call("", "wbj_"+order+"/heartbeat", object{"results": jsonText(results)}).get("message").text, "results."+want)
		}
		w.ok(append(runner, "start", "--once")...)
		w.wantState(set, stateApplied)
	}, "sqlite")
}

func TestEveryCarrierTakesTheLargestSet(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := newShop(w)
		var rows, ids []string
		for id := 100; id < 100+maxSetRows; id++ {
			rows, ids = append(rows, fmt.Sprintf("(%d, 'acme', 1, NULL, 0)", id)), append(ids, fmt.Sprint(id))
		}
		w.sql("INSERT INTO purses VALUES " + strings.Join(rows, ", "))
		w.addReviewers("dana:ops")
		for _, name := range sortedKeys(carriers) {
			w.sql("UPDATE purses SET label = NULL")
			carry, id := carriers[name](w), s.ask("label", string(marshal(object{"ids": ids})))
			w.ok(signAs("dana", id)...)
			started := time.Now()
			carry(id).succeeded()
			w.Logf("%s: %v", name, time.Since(started))
			w.wantRows("SELECT count(label) FROM purses", fmt.Sprint(maxSetRows))
		}
	}, "postgres")
}
