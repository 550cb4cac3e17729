package main

import (
	"errors"
	"fmt"
	"testing"
	"time"
)

func (w *workspace) oneWriter() *writers {
	return newWriters(valueOf(addressFromEnv(w.export("WRITE_URL"), w.family(), w.dir)), 20*time.Second, 1)
}

func TestChangesThatShareAWriterStayApart(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addCounters(6)
		store, source := w.store(), w.oneWriter()
		defer source.close()
		for row, want := range []error{nil, errVersionConflict, nil, errLeaseLost, nil, nil} {
			p := valueOf(store.proposal(w.propose("app.count", row, -1)))
			if want == errVersionConflict {
				w.sql(fmt.Sprint("UPDATE counters SET version = 7 WHERE id = ", row))
			}
			change := guardedWriteOf(&p.Change, writeRules{"": {Advance: true}})
			change.receipts = choose(row == 5, "later_receipts", receiptsTableName)
			change.beforeCommit = func(writeResults) error { return want }
			if _, err := source.apply(w.Context(), change); !errors.Is(err, want) {
				w.Fatalf("row %d: got %v, want %v", row, err, want)
			}
		}
		w.wantRows("SELECT id FROM counters WHERE n = -1 AND version = 1 ORDER BY id", "0; 2; 4; 5")
		w.wantRows("SELECT count(*), (SELECT count(*) FROM later_receipts) FROM "+receiptsTableName, "3 1")
		if w.family() == enginePostgres {
			const sessions = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
			w.wantRows(sessions+" AND state LIKE 'idle in%'", "")
		}
	})
}
