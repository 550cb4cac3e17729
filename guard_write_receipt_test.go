package main

import (
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// diedAfterCommit leaves a change written, and its outcome unknown.
func (w *workspace) diedAfterCommit(id string) {
	store := w.store()
	job := valueOf(store.proposal(id)).Change.job("local", jobLease{"lease", 1, nowInstant()})
	w.writeUnrecorded(string(marshal(job)))
	w.forge(id, eventStarted, "killed", func(*proposal) eventPayload { return eventPayload{} })
}

// moveTargetAway puts the invoices in a schema where the writer can create no table, so that its receipts go to
// its own. It returns a function that adds a receipts table beside them.
func (w *workspace) moveTargetAway() (addReceipts func()) {
	schema := "billing_" + randomHex(4)
	run := func(statements string) {
		w.sql(strings.NewReplacer("AWAY", schema, "READER", readerName, "WRITER", writerName).Replace(statements))
	}
	run(w.pick("CREATE SCHEMA AWAY; GRANT USAGE ON SCHEMA AWAY TO READER, WRITER; ALTER TABLE invoices SET SCHEMA AWAY",
		"CREATE DATABASE AWAY; RENAME TABLE invoices TO AWAY.invoices; GRANT SELECT ON AWAY.invoices TO READER; "+
			"GRANT SELECT, UPDATE ON AWAY.invoices TO WRITER", ""))
	w.Cleanup(func() { run(w.pick("SELECT 1", "DROP DATABASE AWAY", "")) })
	for _, c := range w.config["capabilities"].([]object) {
		c["target"].(object)["schema"] = schema
	}
	return func() {
		table := "AWAY." + receiptsTableName
		run("CREATE TABLE " + table + writeDialects[w.family()].receiptColumns)
		run("GRANT SELECT, INSERT ON " + table + " TO WRITER")
	}
}

func TestPromise6SecondReceiptsTableHidesNothing(t *testing.T) {
	onEngines(t, func(w *workspace) {
		addReceipts := w.moveTargetAway()
		dead, inFlight := w.approved("app.fee", "A", 0), w.approved("app.fee", "B", 0)
		w.diedAfterCommit(dead)
		slow, held, letGo := w.holdCommit()
		_, wait := w.start(slow, "apply", inFlight)
		<-held
		addReceipts()
		w.applies(dead, statusAlreadyApplied)

		w.setTimeout(1000)
		w.fails(errState, resolveAs(inFlight, statusNotApplied)...)
		w.setTimeout(20000)
		_, rival := w.start("apply", inFlight, "--json")
		letGo()
		equal(w, "the rival", rival().json().get("status").text, statusAlreadyApplied)
		equal(w, "the first", wait().exit, 0)
	}, serverEngines...)
}

func TestRetiredReceiptsTableStopsNoNewChange(t *testing.T) {
	onEngines(t, func(w *workspace) {
		addReceipts := w.moveTargetAway()
		dead := w.approved("app.fee", "A", 0)
		w.diedAfterCommit(dead)
		addReceipts()
		w.sql("REVOKE ALL ON " + receiptsTableName + " FROM " + writerName)
		w.applies(w.approved("app.fee", "B", 0), statusApplied)
		contains(w, w.fails(errOutcomeUnknown, "apply", dead).err, "may hold the receipt")
		w.sql("GRANT SELECT ON " + receiptsTableName + " TO " + writerName)
		w.applies(dead, statusAlreadyApplied)
	}, "postgres")
}

func TestPromise7NewReceiptsTableSettlesNothing(t *testing.T) {
	onEngines(t, func(w *workspace) {
		id := w.approved("app.fee", "A", 0)
		w.diedAfterCommit(id)
		w.sql("ALTER TABLE " + receiptsTableName + " RENAME TO mislaid")
		w.fails(errOutcomeUnknown, "apply", id)
		w.sql("ALTER TABLE mislaid RENAME TO " + receiptsTableName) // which fails if apply has made one
		w.applies(id, statusAlreadyApplied)
	})
}

// The log writer is stopped, so only a commit that flushes the log itself outlives the crash.
func TestPromise8AppliedChangeSurvivesACrashOfTheSource(t *testing.T) {
	w := newWorkspace(t, "postgres-source")
	id := w.approved("app.fee", "A", 0)
	w.sql("ALTER DATABASE " + w.rows("SELECT current_database()") + " SET synchronous_commit = off")
	w.sql("CHECKPOINT")
	const logWriter = " FROM pg_stat_activity WHERE backend_type = 'walwriter' AND wait_event = 'WalWriterMain'"
	pid := 0
	eventually(w, "the log writer rests", func() bool {
		pid, _ = strconv.Atoi(w.rows("SELECT pid" + logWriter))
		return pid > 1
	})
	equal(w, "stopping it", syscall.Kill(pid, syscall.SIGSTOP), nil)
	done := w.run("apply", id)
	equal(w, "killing it", syscall.Kill(pid, syscall.SIGKILL), nil)
	eventually(w, "the server is back", func() bool {
		var now int
		return w.db.QueryRow("SELECT pid"+logWriter).Scan(&now) == nil && now != pid
	})
	equal(w, done.err, done.exit, 0)
	w.wantFees("0; 42; 99")
}

func TestPromise7RowSecurityUnderViewsIsNotAConflict(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE VIEW base WITH (security_invoker = on, check_option = local) AS SELECT * FROM invoices;
			CREATE VIEW bills AS SELECT * FROM base; ALTER TABLE invoices ADD owner name`)
		w.fee["target"].(object)["table"] = "bills"
		id, gone := w.approved("app.fee", "A", 0), w.approved("app.fee", "B", 0)
		w.sql("ALTER TABLE invoices ENABLE ROW LEVEL SECURITY")
		contains(w, w.fails(errDenied, "apply", id).err, "row security")
		contains(w, w.fails(errDenied, "proposals", "check", id).err, "row security")
		w.wantState(id, stateApproved)

		// This view reads as its owner, whom no policy binds, so a missing row is gone.
		w.sql("ALTER VIEW base SET (security_invoker = off); DELETE FROM invoices WHERE id = 'B'")
		w.fails(errRowNotFound, "apply", gone)

		w.sql("CREATE OR REPLACE VIEW base AS SELECT * FROM invoices WHERE owner = current_user")
		w.fails(errDenied, "apply", id)
		w.sql("UPDATE invoices SET owner = '" + writerName + "'")
		w.applies(id, statusApplied)
	}, "postgres", "pgbouncer")
}

func TestPromise5VersionNeverMovesBackwards(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addCounters(1)
		w.sql("UPDATE counters SET version = 10")
		w.sql(w.pick(`CREATE FUNCTION back() RETURNS trigger LANGUAGE plpgsql AS
				'BEGIN NEW.version = 9; RETURN NEW; END';
			CREATE TRIGGER back BEFORE UPDATE ON counters FOR EACH ROW EXECUTE FUNCTION back()`,
			"CREATE TRIGGER back BEFORE UPDATE ON counters FOR EACH ROW SET NEW.version = 9",
			"CREATE TRIGGER back AFTER UPDATE ON counters BEGIN UPDATE counters SET version = 9; END"))
		id := w.approved("app.count", 0, 5)
		contains(w, w.fails(errVersionStuck, "apply", id).err, "backwards")
		w.wantRows("SELECT n, version FROM counters", "0 10")
		w.wantState(id, stateApproved)
	})
}

func TestATimeInTheFutureMayBeCorrected(t *testing.T) {
	c, present := &column{kind: kindTimestamp}, stringScalar(nowInstant())
	equal(t, "from the future", c.wentBack(stringScalar("2999-01-01T00:00:00Z"), present), false)
	equal(t, "into the past", c.wentBack(present, stringScalar("2001-01-01T00:00:00Z")), true)
}
