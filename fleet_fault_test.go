package main

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// crash kills one of the server's own processes, after which PostgreSQL drops every session and recovers from its log.
func (w *workspace) crash() {
	pid, _ := strconv.Atoi(w.rows("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'"))
	equal(w, "killing the checkpointer", pid > 1 && syscall.Kill(pid, syscall.SIGKILL) == nil, true)
	eventually(w, "the server is back", func() bool {
		var now int
		return w.db.QueryRow("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'").Scan(&now) == nil && now != pid
	})
}

// proposeMany has each server propose its share. Once every row has had one, they start on the same rows again.
func (w *workspace) proposeMany(servers, proposals, rows int, made *atomic.Int64) (wait func()) {
	var agents sync.WaitGroup
	for first := range servers {
		s := w.serve()
		agents.Go(func() {
			defer s.close()
			for i := first; i < proposals; i += servers {
				row := i * rows / proposals // so that neighbours share a row
				for s.try("app.count", object{"id": fmt.Sprint(row), "value": fmt.Sprint(1000000 + i)}).member("code") != nil {
					time.Sleep(50 * time.Millisecond)
				}
				made.Add(1)
			}
		})
	}
	return agents.Wait
}

func (w *workspace) addGreenCounters(rows int) {
	w.addCounters(rows)["approval"] = object{"mode": "policy", "policy": object{"max_count_per_day": 1000000, "columns": object{"n": object{}}}}
	w.sql("ANALYZE counters")
}

// It runs alone, so that the load slows no other test.
func TestPromise6FleetSurvivesKillsAndRestarts(t *testing.T) {
	const proposals, rows = 10000, 8000
	w := newWorkspace(t, "postgres-source")
	w.shareLedger("postgres-ledger")
	w.addGreenCounters(rows)
	w.ok("store", "init")
	var made atomic.Int64
	proposed := w.proposeMany(8, proposals, rows, &made)

	workers, waits := make([]*exec.Cmd, 4), make([]func() finished, 4)
	launch := func(i int) {
		workers[i], waits[i] = w.start("worker", "--lease-seconds", "2", "--poll-ms", "100", "--concurrency", "4")
	}
	for i := range workers {
		launch(i)
	}
	count := func(condition string) int {
		n, _ := strconv.Atoi(w.shared.rows("SELECT count(*) FROM proposals WHERE state " + condition))
		return n
	}
	random, kills, crashes := rand.New(rand.NewPCG(7, 1)), 0, []*workspace{w.shared, w}
	for deadline := time.Now().Add(8 * time.Minute); made.Load() < proposals || count("NOT IN ('applied', 'conflict')") > 0; kills++ {
		equal(t, "in time", time.Now().Before(deadline), true)
		time.Sleep(time.Duration(300+random.IntN(900)) * time.Millisecond)
		victim := random.IntN(len(workers))
		workers[victim].Process.Kill()
		waits[victim]()
		launch(victim)
		if len(crashes) > 0 && count("= 'applied'") > (3-len(crashes))*proposals/5 {
			crashes[0].crash()
			crashes = crashes[1:]
		}
	}
	proposed()
	for i := range workers {
		workers[i].Process.Kill()
		waits[i]()
	}
	equal(t, "crashes to go", len(crashes), 0)
	equal(t, "some conflict", count("= 'conflict'") > 0, true)
	equal(t, "all are there", count("<> ''") >= proposals, true)
	// Each row's version counts its writes.
	w.wantRows("SELECT id, version FROM counters ORDER BY id", w.shared.rows("SELECT object_id::int, count(*) FROM proposals WHERE state = 'applied' GROUP BY 1 ORDER BY 1"))
	w.wantRows("SELECT proposal_id FROM "+receiptsTableName+" ORDER BY 1", w.shared.rows("SELECT id FROM proposals WHERE state = 'applied' ORDER BY 1"))
	w.ok("ledger", "verify")
	t.Logf("%d applied, %d in conflict, %d workers killed", count("= 'applied'"), count("= 'conflict'"), kills)
}

// PostgreSQL plans a statement once, while its tables are still small, and may choose to read all of one each time.
func TestLedgerReadsGrowWithTheQueue(t *testing.T) {
	const rows = 600
	for _, drain := range list("worker", "start") {
		t.Run(drain, func(t *testing.T) {
			onEngines(t, func(w *workspace) {
				w.addGreenCounters(rows)
				w.proposeMany(2, rows, rows, new(atomic.Int64))()
				w.ok("worker", "--once", "--no-apply")
				w.shared.sql("VACUUM ANALYZE leases") // as after any quiet spell
				w.ok(append(choose(drain == "start", w.plane(), nil), drain, "--once")...)
				w.wantRows("SELECT sum(version) FROM counters", fmt.Sprint(rows))
				const ours = " FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'countersign'"
				eventually(w, "the sessions have reported", func() bool { return w.shared.rows("SELECT pg_terminate_backend(pid)"+ours) == "" })
				read := func(than string) string {
					return w.shared.rows(fmt.Sprint("SELECT relname FROM pg_stat_user_tables WHERE seq_tup_read + idx_tup_fetch ", than, " ORDER BY 1"))
				}
				equal(w, "tables read for each proposal", read(fmt.Sprint(">= ", rows)), "events; evidence; leases; proposals")
				equal(w, "tables read too often", read(fmt.Sprint("> ", 30*rows)), "")
			}, sharedLedger)
		})
	}
}
