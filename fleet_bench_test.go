//go:build !minimal

package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync/atomic"
	"testing"
	"time"
)

// guardedTransaction is what a worker sends for one change, though a busy one sends BEGIN along with the last COMMIT.
// pgbench gets the two timeouts with its connection.
const guardedTransaction = `\set id :client_id * :each + :done
\set done :done + 1
BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE;
INSERT INTO synapsor_writeback_receipts VALUES (gen_random_uuid(), gen_random_uuid(), 'wrp_00000000000000000000', 'applied', repeat('0', 71), now(), now()) ON CONFLICT DO NOTHING;
SELECT id, tenant_id, n, version FROM counters WHERE id = :id AND tenant_id = 'acme' FOR UPDATE;
SAVEPOINT versioned;
UPDATE counters SET n = :done, version = version + 1 WHERE id = :id AND tenant_id = 'acme';
SET CONSTRAINTS ALL IMMEDIATE;
SELECT id, tenant_id, n, version FROM counters WHERE id = :id AND tenant_id = 'acme' FOR UPDATE;
COMMIT;
`

// Each round drains a queue of approved proposals with one worker or runner, and then runs pgbench with as many connections. Both are timed as whole processes.
func BenchmarkWorkerBesidePgbench(b *testing.B) {
	rows := 16000
	if testing.Short() {
		rows = 6000
	}
	pgbench, err := findProgram("/usr/lib/postgresql/*/bin/pgbench", "pgbench")
	if err != nil {
		b.Skip(err)
	}
	for _, c := range []struct {
		command, ledger string
		connections     int
	}{
		{"worker", "postgres", 8}, {"worker", "postgres", 32}, {"worker", "postgres", 64},
		{"worker", "sqlite", 8}, {"worker", "sqlite", 32}, {"worker", "sqlite", 64},
		{"start", "postgres", 8},
	} {
		b.Run(fmt.Sprint(c.command, "/", c.ledger, "/", c.connections), func(b *testing.B) {
			connections := c.connections
			var approvals, ours, theirs, ratios []float64
			for b.Loop() {
				w := newWorkspace(b, "postgres")
				w.config["limits"] = object{"max_pending_proposals": rows}
				if w.addGreenCounters(rows); c.ledger == "postgres" {
					w.shareLedger(c.ledger)
				}
				w.proposeMany(4, rows, rows, new(atomic.Int64))()
				perSecond := func(command *exec.Cmd) float64 {
					for _, database := range []*workspace{w, cmp.Or(w.shared, w)} {
						database.sql("VACUUM ANALYZE") // or autovacuum would charge one step for another's leavings
					}
					log, _ := os.Create(w.path("log"))
					defer log.Close()
					command.Stderr = log
					started := time.Now()
					if err := command.Run(); err != nil {
						b.Fatal(err, w.load("log"))
					}
					return float64(rows) / time.Since(started).Seconds()
				}
				approvals = append(approvals, perSecond(w.command("worker", "--once", "--no-apply")))
				var variables []string
				if c.command == "start" {
					variables = w.planeWithTLS()
				}
				rate := perSecond(w.command(append(variables, c.command, "--once", "--concurrency", fmt.Sprint(connections))...))
				w.wantRows("SELECT sum(version) FROM counters", fmt.Sprint(rows))

				peer := exec.Command(pgbench, "-n", "-M", "prepared", "-j", "2", "-c", fmt.Sprint(connections), "-t", fmt.Sprint(rows/connections),
					"-D", "done=0", "-D", fmt.Sprint("each=", rows/connections), "-f", w.save("guarded.sql", guardedTransaction), w.env["WRITE_URL"])
				peer.Env = append(os.Environ(), "PGOPTIONS=-c statement_timeout=20000 -c idle_in_transaction_session_timeout=60000")
				tps := perSecond(peer)
				w.wantRows("SELECT sum(version) FROM counters", fmt.Sprint(2*rows))
				ours, theirs, ratios = append(ours, rate), append(theirs, tps), append(ratios, rate/tps)
			}
			b.ReportMetric(percentile(approvals, 0.5), "approvals/s")
			b.ReportMetric(percentile(ours, 0.5), "applies/s")
			b.ReportMetric(percentile(theirs, 0.5), "pgbench/s")
			b.ReportMetric(percentile(ratios, 0.5), "ratio")
			b.ReportMetric(slices.Min(ratios), "ratio-least")
			b.ReportMetric(slices.Max(ratios), "ratio-most")
		})
	}
}
