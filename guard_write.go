package main

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"os"
)

// writeDialect is what differs between engines in the guarded write.
type writeDialect struct {
	begin string
	// limits follows begin in a session that may be shared, and so has no timeouts of its own. {ms} is the timeout.
	limits string
	lock   string
	// checkDeferred runs deferred constraints and triggers now, where the read-back and a dry run see them.
	checkDeferred string
	// ignoreDuplicate makes an INSERT wait for a rival's receipt and then add no row. MySQL gives errDuplicate.
	ignoreDuplicate string
	receiptColumns  string
}

var writeDialects = map[string]writeDialect{
	enginePostgres: {
		// The ledger will say "applied", so COMMIT must wait for the disk. Any setting but off does that already.
		begin: "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE; " +
			"SELECT pg_catalog.set_config('synchronous_commit', 'on', true) " +
			"WHERE pg_catalog.current_setting('synchronous_commit') = 'off'",
		limits:        "; SET LOCAL statement_timeout = {ms}; SET LOCAL idle_in_transaction_session_timeout = 60000",
		checkDeferred: "SET CONSTRAINTS ALL IMMEDIATE",
		lock:          " FOR UPDATE", ignoreDuplicate: " ON CONFLICT DO NOTHING",
		receiptColumns: "(idempotency_key text PRIMARY KEY, job_id text NOT NULL UNIQUE, proposal_id text NOT NULL, " +
			"status text NOT NULL, result_hash text, created_at timestamptz NOT NULL, completed_at timestamptz)",
	},
	engineMySQL: {
		begin: "START TRANSACTION", lock: " FOR UPDATE",
		receiptColumns: "(idempotency_key varbinary(255) PRIMARY KEY, job_id varbinary(255) NOT NULL UNIQUE, proposal_id varbinary(512) NOT NULL, " +
			"status varchar(32) NOT NULL, result_hash varchar(128), created_at datetime(6) NOT NULL, completed_at datetime(6)) ENGINE=InnoDB",
	},
	engineSQLite: {
		begin: "BEGIN IMMEDIATE", ignoreDuplicate: " ON CONFLICT DO NOTHING",
		receiptColumns: "(idempotency_key TEXT PRIMARY KEY, job_id TEXT NOT NULL UNIQUE, proposal_id TEXT NOT NULL, " +
			"status TEXT NOT NULL, result_hash TEXT, created_at TEXT NOT NULL, completed_at TEXT)",
	},
}

// writeAddress is the only place that reads a write credential.
func writeAddress(c *config, sourceID, engine string) (*address, error) {
	variable := c.Sources[sourceID].WriteURLEnv
	// Among several sources, the shared variable could name the wrong one, so it does not stand in for an unset one.
	if variable == "" || len(c.Sources) == 1 && os.Getenv(variable) == "" && os.Getenv(fallbackWriteURLEnv) != "" {
		variable = fallbackWriteURLEnv
	}
	return addressFromEnv(variable, engine, c.dir)
}

// writeRules are what the config adds to a change when it is applied.
type writeRules struct {
	Advance    bool           `json:"advance_version"`
	References referenceRules `json:"references,omitzero"`
}

// rowChange is one guarded write.
type rowChange struct {
	job    *writebackJob
	before cells    // what the row must still hold, besides the job's own guard
	hashed []string // the columns behind a row_hash guard
	writeRules
	dryRun   bool
	receipts string // the receipts table's name
	// restoredForms has the hash of what a revert must bind, for the columns whose values do not settle that.
	restoredForms map[string]string
	// inDoubt says that an earlier apply got as far as COMMIT, so that only its receipt can tell what became of it.
	inDoubt bool
	// onlyAsk looks for the receipt, waiting for any rival that holds it, and leaves the row alone.
	onlyAsk bool
	// checkRow, if set, sees the locked row. It is for a job that carries no old values.
	checkRow func(cells) error
	// beforeCommit runs once every guard has passed, with the row locked. An error rolls the change back.
	beforeCommit func() error
}

// rowWrite is one attempt at a change.
type rowWrite struct {
	*writeLink
	writeDialect
	rowChange
	plan                   *rowPlan
	scope                  []scalar
	receipt                executionReceipt
	committing, rolledBack bool
	recentReceipts         recentReceipts
	unsearched             string // a receipts table that the writer may not read
}

// run alone owns the transaction. It stops at the first error, since after some
// errors MySQL and SQLite would commit each further statement by itself.
func (w *rowWrite) run(ctx context.Context) error {
	if w.onlyAsk {
		return w.askForReceipt(ctx)
	}
	if err := w.planWrite(ctx); err != nil {
		return err
	}
	receipts, err := w.receiptsTables(ctx)
	if err != nil {
		return err
	}
	if err := w.beginTransaction(ctx); err != nil {
		return err
	}
	// The receipt goes first. Its key makes rivals wait here, and then tells them whether we committed.
	claimed, err := w.claimReceipts(ctx, receipts)
	if claimed && err == nil {
		err = w.checkingSQLiteKeys(ctx, w.changeRow)
	}
	if w.inDoubt && w.unsearched != "" && isAny(err, errVersionConflict, errRowNotFound) {
		err = w.unsearchedFault() // the row may have been changed by this very change
	}
	if claimed && err == nil && !w.dryRun {
		w.committing = true
		if err = w.beforeCommit(); err == nil {
			return w.commit(context.WithoutCancel(ctx))
		}
	}
	return cmp.Or(err, w.rollBack(ctx))
}

func (w *rowWrite) rollBack(ctx context.Context) error {
	_, err := w.exec(context.WithoutCancel(ctx), "ROLLBACK")
	w.rolledBack = err == nil
	return err
}

// checkingSQLiteKeys lets a dry run see a broken deferred foreign key, which SQLite checks only at COMMIT.
func (w *rowWrite) checkingSQLiteKeys(ctx context.Context, change func(context.Context) error) error {
	if !w.dryRun || !w.plan.table.defersKeys {
		return change(ctx)
	}
	const broken = "SELECT count(*) FROM pragma_foreign_key_check(?)"
	before, err := w.query(ctx, broken, w.plan.table.name)
	if err == nil {
		err = change(ctx)
	}
	if err != nil {
		return err
	}
	after, err := w.query(ctx, broken, w.plan.table.name)
	if err == nil && after.rows[0][0].(int64) > before.rows[0][0].(int64) {
		return errRefusedValue.because("a deferred foreign key")
	}
	return err
}

func (w *rowWrite) commit(ctx context.Context) error {
	_, err := w.exec(ctx, "COMMIT")
	// Only these are a database's plain "no". A SQLite commit that times out never got its lock.
	if err == nil || isAny(err, errRefusedValue, errDeadlock) || w.engine == engineSQLite && errors.Is(err, errTimeout) {
		return err
	}
	return errOutcomeUnknown.because("COMMIT was sent, then %v", err)
}

func (w *rowWrite) planWrite(ctx context.Context) (err error) {
	job := w.job
	scope, _ := job.Target.PrimaryKey.within(job.TenantGuard).split()
	columns := uniqueNames(sortedKeys(job.Patch), sortedKeys(w.before), w.hashed)
	if job.ConflictGuard.Kind == guardByColumn {
		columns = append(columns, job.ConflictGuard.Column)
	}
	if w.plan, err = w.planRow(ctx, job.Target.Schema, job.Target.Table, scope, columns); err != nil {
		return err
	}
	if !w.plan.table.canRollBack {
		return errNoRollback.because("%s.%s", job.Target.Schema, job.Target.Table)
	}
	return nil
}

// lockRow returns the row both as the driver gave it and decoded.
func (w *rowWrite) lockRow(ctx context.Context) ([]driver.Value, cells, error) {
	s := w.plan.selectRow(w.scope)
	result, err := w.query(ctx, s.text.String()+w.lock, s.args...)
	if err != nil {
		return nil, nil, w.plan.readFault(err)
	} else if len(result.rows) > 1 {
		return nil, nil, errManyRows
	}
	row, err := w.plan.pick(w.plan.decodeAll(result), w.scope)
	if errors.Is(err, errRowNotFound) {
		return nil, nil, w.missingRowFault(ctx, w.plan.table, errHiddenByPolicy)
	}
	if err != nil {
		return nil, nil, err
	}
	return result.rows[0], w.plan.cells(row, w.plan.names), nil
}

// lockReviewedRow is lockRow, and refuses a row that is no longer the one that was reviewed.
func (w *rowWrite) lockReviewedRow(ctx context.Context) (raw []driver.Value, row cells, err error) {
	_, scope := w.job.Target.PrimaryKey.within(w.job.TenantGuard).split()
	w.scope, err = w.plan.fitScope(scope, nil)
	if err != nil {
		return nil, nil, err
	}
	raw, row, err = w.lockRow(ctx)
	if err != nil {
		return nil, nil, err
	}
	return raw, row, w.compare(row)
}

// changeRow locks, compares, writes and reads back.
func (w *rowWrite) changeRow(ctx context.Context) error {
	raw, old, err := w.lockReviewedRow(ctx)
	if err != nil {
		return err
	}
	version := w.job.ConflictGuard.Column
	if w.checkRow != nil {
		if err := w.checkRow(old); err != nil {
			return err
		}
	}
	patch, values := cells{}, map[string]driver.Value{}
	for name, given := range w.job.Patch {
		c, flaw := w.plan.column(name).beside(raw[w.plan.place[name]]), ""
		if patch[name], flaw = c.fit(given); flaw != "" {
			return errValueMisfit.saying("%s must be %s", name, flaw)
		}
		values[name] = c.bind(patch[name])
		form := w.restoredForms[name]
		if form != "" && form != c.hashStored(values[name]) {
			return cannotRestore(name)
		}
	}
	row := w.job.Target.PrimaryKey.within(w.job.TenantGuard)
	if _, err := w.checkReferences(ctx, w.plan.table, row, patch, w.References); err != nil {
		return err
	}
	var stored cells
	if _, patched := patch[version]; version != "" && w.Advance && !patched {
		stored, err = w.updateAndAdvance(ctx, values, raw[w.plan.place[version]])
	} else {
		stored, err = w.update(ctx, values)
	}
	if err != nil {
		return err
	}
	for _, name := range sortedKeys(patch) {
		if !w.plan.column(name).same(stored[name], patch[name]) {
			return errReadBack.because("%s differs", name)
		}
	}
	w.receipt.Status, w.receipt.RowsAffected, w.receipt.SourceDatabaseMutated = statusApplied, 1, true
	w.receipt.NewVersion = stored[version]
	return nil
}

func (w *rowWrite) compare(row cells) error {
	guard := w.job.ConflictGuard
	changed := w.plan.differences(w.before, row)
	switch guard.Kind {
	case guardByColumn:
		w.receipt.PreviousVersion = *guard.ExpectedValue
		changed = uniqueNames(changed, w.plan.differences(cells{guard.Column: *guard.ExpectedValue}, row))
	case guardByHash:
		hashed := cells{}
		for _, name := range w.hashed {
			hashed[name] = row[name]
		}
		if len(changed) == 0 && rowHash(hashed) != guard.ExpectedHash {
			changed = []string{"the row's hash"}
		}
	}
	if len(changed) == 0 {
		return nil
	}
	w.receipt.NewVersion = row[guard.Column]
	return errVersionConflict.because("changed: %s", joinNames(changed))
}

// update writes the values, and returns the row as it is stored afterwards.
func (w *rowWrite) update(ctx context.Context, values map[string]driver.Value) (cells, error) {
	s, joiner := &sqlText{dialect: w.dialect}, " SET "
	s.write("UPDATE ")
	// A SQLite table's own ON CONFLICT REPLACE would delete another row. Overriding it overrides its triggers' too.
	if w.plan.table.resolvesConflicts {
		s.write("OR ABORT ")
	}
	s.write(w.tableName(w.plan.table))
	for _, name := range sortedKeys(values) {
		s.bind(joiner+w.name(name)+" = "+w.plan.column(name).placeholder(), values[name])
		joiner = ", "
	}
	w.plan.where(s, w.scope)
	switch matched, err := w.exec(ctx, s.text.String(), s.args...); {
	case err != nil:
		return nil, err
	case matched > 1:
		return nil, errManyRows
	case matched == 0:
		return nil, errReadBack.because("a trigger or policy skipped the row")
	}
	if w.checkDeferred != "" {
		if _, err := w.exec(ctx, w.checkDeferred); err != nil {
			return nil, err
		}
	}
	_, stored, err := w.lockRow(ctx)
	if errors.Is(err, errRowNotFound) {
		return nil, errReadBack.because("a trigger moved the row out of its key or tenant")
	}
	return stored, err
}

// updateAndAdvance sets the next version along with the patch. If the database
// turns out to keep the version itself, that update is undone and made again
// without it, so that exactly one update commits and the version moves once.
func (w *rowWrite) updateAndAdvance(ctx context.Context, values map[string]driver.Value, old driver.Value) (cells, error) {
	name := w.job.ConflictGuard.Column
	c, stuck := w.plan.column(name), errVersionStuck.because("%s has no next value, and no trigger changed it", name)
	next, err := w.versionAfter(ctx, c, old)
	if err != nil {
		return nil, err
	}
	if next != nil && !c.generated {
		stuck = errVersionStuck.because("a trigger left %s as it was", name).advising("If it counts whole seconds, apply again.")
		if _, err := w.exec(ctx, "SAVEPOINT versioned"); err != nil {
			return nil, err
		}
		values[name] = next
		stored, err := w.update(ctx, values)
		if err == nil && c.same(stored[name], c.decode(next)) {
			return stored, nil
		} else if err != nil && !errors.Is(err, errDenied) {
			return nil, err
		} else if err != nil {
			stuck = asFault(err).because("UPDATE on the version column %s", name)
		}
		if _, err := w.exec(ctx, "ROLLBACK TO SAVEPOINT versioned"); err != nil {
			return nil, err
		}
		delete(values, name)
	}
	stored, err := w.update(ctx, values)
	switch {
	case err != nil:
		return nil, err
	case c.same(stored[name], c.decode(old)):
		return nil, stuck
	case c.wentBack(c.decode(old), stored[name]):
		return nil, errVersionStuck.because("the database moved %s backwards", name).
			advising("Correct the trigger or the database's clock, or set conflict_guard.advance to false.")
	}
	return stored, nil
}
