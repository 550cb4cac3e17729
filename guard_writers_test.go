package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"
)

// On PostgreSQL each change here runs in the transaction that the last COMMIT began. Nothing follows the last one.
func TestChangesThatQueueForAWriterStayApart(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addCounters(8)
		store, variable := w.store(), "WRITE_"+randomHex(6)
		os.Setenv(variable, w.env["WRITE_URL"])
		at, _ := addressFromEnv(variable, w.family(), w.dir)
		source := newWriters(at, 20*time.Second, 1)
		defer source.close()
		only, chained := <-source.idle, 0
		change := func(row int, verdict error) rowChange {
			p, _ := store.proposal(w.propose("app.count", row, -1))
			if verdict == errVersionConflict {
				w.sql(fmt.Sprint("UPDATE counters SET version = 7 WHERE id = ", row))
			}
			c := p.Change.rowChange(true)
			c.receipts = choose(row == 5, "later_receipts", receiptsTableName)
			c.beforeCommit = func() error {
				_, unseen := w.db.Exec("SELECT 1 FROM " + c.receipts + " WHERE 1 = 0") // other writers need it at once
				return cmp.Or(verdict, unseen)
			}
			return c
		}
		for row, want := range []error{nil, errVersionConflict, nil, errLeaseLost, nil, nil, nil} {
			c := change(row, want)
			c.beginNext = true
			if _, err := only.apply(w.Context(), c); !errors.Is(err, want) {
				w.Fatalf("row %d: got %v, want %v", row, err, want)
			} else if only.link != nil && only.link.begun {
				chained++
			}
		}
		go func() { source.next <- only }()
		_, err := source.apply(w.Context(), change(7, nil))
		equal(w, "the last", err, nil)
		equal(w, "transactions begun early", chained, choose(w.engine == "postgres", 5, 0))
		w.wantRows("SELECT id FROM counters WHERE n = -1 AND version = 1 ORDER BY id", "0; 2; 4; 5; 6; 7")
		w.wantRows("SELECT count(*), (SELECT count(*) FROM later_receipts) FROM "+receiptsTableName, "5 1")
		if w.family() == enginePostgres {
			w.wantRows("SELECT state FROM pg_stat_activity WHERE datname = current_database() AND state LIKE 'idle in%'", "")
		}
	})
}
