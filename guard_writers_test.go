package main

import (
	"cmp"
	"errors"
	"fmt"
	"testing"
	"time"
)

func (w *workspace) oneWriter() *writers {
	return newWriters(valueOf(addressFromEnv(w.export("WRITE_URL"), w.family(), w.dir)), 20*time.Second, 1)
}

// On PostgreSQL, most of these run in a transaction that the last COMMIT began. Nothing follows the last one.
func TestChangesThatQueueForAWriterStayApart(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addCounters(9)
		store, source := w.store(), w.oneWriter()
		defer source.close()
		only, chained, started := <-source.idle, 0, time.Now()
		change := func(row int, verdict error) rowChange {
			p, _ := store.proposal(w.propose("app.count", row, -1))
			if verdict == errVersionConflict {
				w.sql(fmt.Sprint("UPDATE counters SET version = 7 WHERE id = ", row))
			}
			c := p.Change.rowChange(true)
			c.receipts = choose(row == 7, "later_receipts", receiptsTableName)
			c.beforeCommit = func() error {
				_, unseen := w.db.Exec("SELECT 1 FROM " + c.receipts + " WHERE 1 = 0") // other writers need it at once
				return cmp.Or(verdict, unseen)
			}
			return c
		}
		for row, want := range []error{nil, nil, errVersionConflict, nil, errLeaseLost, nil, nil, nil} {
			c := change(row, want)
			if c.queued = started; only.link != nil {
				only.link.paused = time.Now().Add(time.Minute)
			}
			if _, err := only.apply(w.Context(), c); !errors.Is(err, want) {
				w.Fatalf("row %d: got %v, want %v", row, err, want)
			} else if only.link != nil && !only.link.begun.IsZero() {
				chained++
			}
		}
		last := change(8, nil)
		only.link.paused = time.Now().Add(time.Minute)
		go func() { source.next <- only }()
		_, err := source.apply(w.Context(), last)
		equal(w, "the last", err, nil)
		equal(w, "transactions begun early", chained, choose(w.engine == "postgres", 3, 0))
		w.wantRows("SELECT id FROM counters WHERE n = -1 AND version = 1 ORDER BY id", "0; 1; 3; 5; 6; 7; 8")
		w.wantRows("SELECT count(*), (SELECT count(*) FROM later_receipts) FROM "+receiptsTableName, "6 1")
		if w.family() == enginePostgres {
			w.wantRows("SELECT state FROM pg_stat_activity WHERE datname = current_database() AND state LIKE 'idle in%'", "")
		}
	})
}

func TestABacklogHasTrueTimesAndReportsItsWrites(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addCounters(4)
		w.sql(`ALTER TABLE counters ADD stamp timestamptz;
			CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.stamp = now(); RETURN NEW; END';
			CREATE TRIGGER stamp BEFORE UPDATE ON counters FOR EACH ROW EXECUTE FUNCTION stamp()`)
		store, only := w.store(), <-w.oneWriter().idle
		defer only.close()
		apply := func(id string, queued time.Time) {
			change := valueOf(store.proposal(id)).Change.rowChange(true)
			change.receipts, change.queued, change.beforeCommit = receiptsTableName, queued, func() error { return nil }
			equal(w, "applying", valueOf(only.apply(w.Context(), change)).Status, statusApplied)
		}
		first, second, early := w.propose("app.count", 0, -1), w.propose("app.count", 1, -1), time.Now()
		apply(first, early)
		only.link.paused = time.Now().Add(time.Minute)
		apply(second, early)
		equal(w, "a transaction is ready", only.link.begun.IsZero(), false)
		late := w.propose("app.count", 2, -1)
		apply(late, time.Now())
		w.wantRows("SELECT stamp > '"+valueOf(store.proposal(late)).Change.CreatedAt+"' FROM counters WHERE id = 2", "true")

		only.link.paused = time.Now()
		time.Sleep(1100 * time.Millisecond)
		apply(w.propose("app.count", 3, -1), early)
		eventually(w, "the writes are counted", func() bool {
			return w.rows("SELECT n_tup_upd FROM pg_stat_user_tables WHERE relname = 'counters'") == "4"
		})
	}, "postgres")
}
