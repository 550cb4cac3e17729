package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// daemon starts a command, and stops it with SIGTERM when the test ends or the result is asked for.
func (w *workspace) daemon(args ...string) (stop func() finished) {
	command, wait := w.start(args...)
	stop = sync.OnceValue(func() finished { command.Process.Signal(syscall.SIGTERM); return wait() })
	w.Cleanup(func() { stop() })
	return stop
}

func (w *workspace) becomes(id string, want proposalState) {
	w.Helper()
	eventually(w, id+" is "+string(want), func() bool { return w.state(id) == want })
}

func TestWorkerTakesOnlyWhatItMay(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.fee["approval"] = object{"mode": "policy", "policy": object{"max_count_per_day": 9, "columns": object{"fee": object{"maximum": 10}}}}
		green, large, unsigned := w.propose("app.fee", "A", 7), w.propose("app.fee", "A", 500), w.approved("app.note", "B", "ROW-VALUE")
		contains(w, w.fails(errCheckFailed, "WRITE_URL=", "worker", "--once").err, errNoCredential.code)
		w.wantState(green, stateApproved)
		log := w.ok("worker", "--once", "--runner", "w1").err
		contains(w, log, `"runner_id":"w1","job_id":"wbj_`+green, `"table":"invoices","patch_columns":["fee"],"status":"applied"`, errUnsigned.code)
		w.wantFees("7; 42; 99")
		w.wantState(large, statePending)
		w.wantState(unsigned, stateApproved)

		w.approve(large)
		log += w.ok("worker", "--once", "--allow-unsigned").err
		w.wantState(unsigned, stateApplied)
		w.wantState(large, stateConflict)
		lacks(w, log, "ROW-VALUE", "acme", writerPassword)
		w.ok("ledger", "verify")
		w.fails(errUsage, "SYNAPSOR_DRY_RUN=true", "worker", "--once")
	})
}

func TestWorkerRepeatsOnlyAnIdempotentHandler(t *testing.T) {
	onEngines(t, func(w *workspace) {
		executor := w.commandHandler(`[ -e seen ] || { touch seen; exit 9; }; ` + saysApplied)
		w.env["NOTIFY"] = "sh " + w.save("notify.sh", `[ -e up ] || exit 1; cat >> notices; echo '{"status": "approved"}'`)
		w.config["notify"] = object{"type": "command_handler", "command_env": "NOTIFY"}
		id, waiting := w.approved("app.fee", "A", 0), w.propose("app.note", "B", "ROW-VALUE")
		for i := range 3 {
			w.fails(errCheckFailed, "worker", "--once", "--allow-unsigned")
			w.save("up", fmt.Sprint(i))
		}
		equal(w, "calls", len(w.calls()), 1)
		notices := w.load("notices")
		equal(w, notices, strings.Count(notices, "\n"), 2)
		contains(w, notices, `"needs_review:`+waiting, `"outcome_unknown:`+id, `"summary":"update 1 row of invoices"`)
		lacks(w, notices, "ROW-VALUE", "acme")
		w.wantState(waiting, statePending)

		os.Remove(w.path("seen"))
		w.ok("proposals", "resolve", id, "--outcome", "not_applied", "--reason", "checked", "--yes")
		w.fails(errCheckFailed, "worker", "--once", "--allow-unsigned")
		contains(w, w.load("notices"), id+`:2"`)

		executor["idempotent"] = true
		w.ok("worker", "--once", "--allow-unsigned")
		w.wantState(id, stateApplied)
		equal(w, "the same request", w.calls()[2], w.calls()[1])
	}, "sqlite")
}

func TestJobThatExpiresWhileOutIsAnnounced(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.env["NOTIFY"] = "sh " + w.save("notify.sh", "cat >> calls")
		w.config["notify"] = object{"type": "command_handler", "command_env": "NOTIFY"}
		id := w.approved("app.fee", "A", 0)
		w.ok("proposals", "writeback-job", id)
		w.ok("worker", "--once")
		equal(w, "notices in time", len(w.calls()), 0)
		w.fee["approval"] = object{"expires_after": "1s"}
		time.Sleep(time.Second)
		w.ok("worker", "--once")
		contains(w, joinNames(w.calls()), "outcome_unknown:"+id)
	}, "sqlite")
}

func TestWorkerKeepsItsLeaseAndFinishesOnASignal(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.commandHandler("while [ ! -e go ]; do sleep 0.05; done; " + saysApplied)
		signed := make(chan string, 9)
		hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, in *http.Request) { signed <- in.Header.Get("Webhook-Signature") }))
		defer hook.Close()
		w.env["HOOK"], w.env["SECRET"] = hook.URL, "whsec_c2VjcmV0LXNlY3JldA=="
		id, address := w.approved("app.fee", "A", 0), "127.0.0.1:"+freePort()
		stop := w.daemon("worker", "--allow-unsigned", "--lease-seconds", "1", "--poll-ms", "20", "--metrics", address)
		eventually(w, "the handler is called", func() bool { return len(w.calls()) == 1 })
		due := func() string { return queryText(w, w.ledgerDB(), "SELECT due FROM leases WHERE queue = 'apply'") }
		first := due()
		eventually(w, "the lease is renewed", func() bool { return due() > first })
		response, err := http.Get("http://" + address + "/healthz")
		equal(w, "health", err == nil && response.StatusCode == 200, true)
		time.AfterFunc(300*time.Millisecond, func() { os.WriteFile(w.path("go"), nil, 0o600) })
		equal(w, "exit", stop().exit, 0)
		w.wantState(id, stateApplied)

		// A running worker follows its config.
		w.daemon("worker", "--poll-ms", "20", "--metrics", address)
		eventually(w, "it listens", func() bool { _, err := http.Get("http://" + address); return err == nil })
		w.config["notify"] = object{"type": "http_handler", "url_env": "HOOK", "signing_secret_env": "SECRET"}
		w.propose("app.note", "B", "x")
		contains(w, <-signed, "v1,")
		eventually(w, "it is counted", func() bool {
			response, _ := http.Get("http://" + address + "/metrics")
			metrics, _ := io.ReadAll(response.Body)
			return strings.Contains(string(metrics), `countersign_jobs_total{queue="needs_review",status="notified"} 1`)
		})
	}, "sqlite")
}

func TestPromise6LostLeaseCannotCommit(t *testing.T) {
	onEngines(t, func(w *workspace) {
		id, store := w.approved("app.fee", "A", 0), w.store()
		cfg, _ := loadConfig(w.path(defaultConfigPath))
		cfg.Sources["app"] = sourceConfig{Engine: w.family(), WriteURLEnv: w.export("WRITE_URL")}
		claim := func(term time.Duration) []*leased {
			claimed, err := claimProposals(store, applyQueueName, []int64{1}, term)
			equal(w, "claiming", err, nil)
			return claimed
		}
		old, current := claim(0)[0], claim(time.Hour)[0]
		equal(w, "an old holder's release", store.reschedule(applyQueueName, []lease{old.lease}, 0), nil)
		equal(w, "further claims", len(claim(time.Hour)), 0)
		for _, c := range []struct {
			held *leased
			fees string
		}{{old, "55; 42; 99"}, {current, "0; 42; 99"}} {
			a := &applier{cfg: cfg, store: store, runner: "test", fence: c.held.number}
			outcome := a.applyLoaded(w.Context(), c.held.proposal)
			a.close()
			equal(w, "refused", outcome.fault == errLeaseLost, c.held == old)
			w.wantFees(c.fees)
		}
		w.wantState(id, stateApplied)
	})
}

func TestStoreCopyKeepsEveryChain(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.applies(w.approved("app.note", "A", "é \"\\u0000\" 😀\n"), statusApplied)
		pending := w.propose("app.fee", "B", 0)
		before, counts := w.ok("ledger", "verify").out, w.counts()
		w.shareLedger("pgbouncer")
		w.fails(errNoStore, "store", "stats")
		w.ok("store", "copy", "--store", defaultStorePath, "--to", "env:LEDGER_URL")
		equal(w, "the copy", w.ok("ledger", "verify").out+w.counts(), before+counts)
		w.fails(errFile, "store", "copy", "--store", defaultStorePath, "--to", "env:LEDGER_URL")
		equal(w, "a repeat", w.propose("app.fee", "B", 0), pending)
		w.approved("app.fee", "B", 1)
		w.ok("worker", "--once", "--allow-unsigned")
		w.wantFees("55; 1; 99")
		w.ok("store", "backup", "back.db")
		equal(w, "the backup", w.ok("ledger", "verify", "--store", "back.db").out, w.ok("ledger", "verify").out)
		for _, pasted := range list(w.env["LEDGER_URL"], "env:"+w.env["LEDGER_URL"]) {
			lacks(w, w.fails(errUsage, "mcp", "serve", "--store", pasted).err, writerPassword)
		}
	}, fileLedger)
}

func TestSharedLedgerMigratesOnceAndItsDigestHolds(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.paths()
		var starters sync.WaitGroup
		for range 8 {
			starters.Go(func() { equal(w, "init", w.run("store", "init").err, "") })
		}
		starters.Wait()
		slow, quick, store := w.propose("app.fee", "A", 0), w.propose("app.fee", "B", 0), w.store()

		// One decision has its event's number and no commit, while a later one is done: there is no global lock.
		var verified func() finished
		_, err := store.decide(slow, func(d *decision) error {
			d.add(eventRejected, "dana", eventPayload{})
			err := store.saveDecisions(d.tx, []*decision{d})
			w.approve(quick)
			_, verified = w.start("ledger", "verify", "--json")
			time.Sleep(500 * time.Millisecond)
			d.loaded = len(d.Events)
			return err
		})
		equal(w, "the slow decision", err, nil)
		w.ok("ledger", "verify", "--digest", verified().json().get("digest").text)
		w.editLedger("UPDATE countersign_format SET format = 99")
		w.fails(errStoreFormat, "mcp", "serve")
	}, sharedLedger)
}

func TestPromise1DocumentedGrantsKeepHostsFromDeciding(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.ok("store", "init")
		manual, _ := os.ReadFile("docs/teams.md")
		host, reviewer := "h_"+randomHex(6), "r_"+randomHex(6)
		grants := regexp.MustCompile("(?s)```sql(.*?)```").FindStringSubmatch(string(manual))[1]
		w.shared.sql(strings.NewReplacer("mcp_host", host, "reviewer", reviewer).Replace("CREATE USER mcp_host PASSWORD 'p'; CREATE USER reviewer PASSWORD 'p';" + grants))
		defer w.shared.sql(fmt.Sprintf("DROP OWNED BY %s, %s; DROP ROLE %[1]s, %[2]s", host, reviewer))
		owner := w.env["LEDGER_URL"]
		become := func(role string) {
			w.env["LEDGER_URL"] = strings.Replace(owner, writerName+":"+writerPassword, role+":p", 1)
		}

		become(host)
		s := w.serve()
		id := s.call("app.fee", object{"id": "A", "value": 0}).get("proposal_id").text
		equal(w, "a repeat", s.call("app.fee", object{"id": "A", "value": 0}).get("proposal_id").text, id)
		s.resource(replayURI + id)
		w.fails(errStore, "proposals", "approve", id, "--actor", "dana", "--yes")
		const event = "INSERT INTO events (proposal, kind, actor, payload, created_at, hash, usage_key) SELECT seq, '%s', '', '', '', %s, '%s' FROM proposals"
		for _, statement := range list("UPDATE proposals SET state = 'approved'", "DELETE FROM events", "UPDATE evidence SET data = ''",
			fmt.Sprintf(event, eventApproved, "head", ""), fmt.Sprintf(event, eventCreated, "head", "key")) {
			contains(w, fmt.Sprint(execute(w.ledgerDB(), statement)), "lacks a grant")
		}
		equal(w, "a second first event is refused", execute(w.ledgerDB(), fmt.Sprintf(event, eventCreated, "head", "")) != nil, true)
		become(reviewer)
		w.approve(id)
		w.ok("worker", "--once", "--allow-unsigned")
		w.wantState(id, stateApplied)
		w.ok("ledger", "verify")
		contains(w, fmt.Sprint(execute(w.ledgerDB(), "DELETE FROM events")), "lacks a grant")
	}, sharedLedger)
}
