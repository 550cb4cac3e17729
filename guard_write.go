package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"
)

// writeDialect is what differs between engines in the guarded write.
type writeDialect struct {
	begin string
	// limits follows begin in a session that may be shared, and so has no timeouts of its own. {ms} is the timeout.
	limits string
	lock   string
	// shareLock keeps a parent as it is, and lets others do the same.
	shareLock string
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
		shareLock:     " FOR SHARE",
		lock:          " FOR UPDATE", ignoreDuplicate: " ON CONFLICT DO NOTHING",
		receiptColumns: "(idempotency_key text PRIMARY KEY, job_id text NOT NULL UNIQUE, proposal_id text NOT NULL, " +
			"status text NOT NULL, result_hash text, created_at timestamptz NOT NULL, completed_at timestamptz)",
	},
	engineMySQL: {
		begin: "START TRANSACTION", lock: " FOR UPDATE", shareLock: " LOCK IN SHARE MODE",
		receiptColumns: "(idempotency_key varbinary(255) PRIMARY KEY, job_id varbinary(255) NOT NULL UNIQUE, " +
			"proposal_id varbinary(512) NOT NULL, status varchar(32) NOT NULL, result_hash varchar(128), " +
			"created_at datetime(6) NOT NULL, completed_at datetime(6)) ENGINE=InnoDB",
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
	mayStandIn := len(c.Sources) == 1 && os.Getenv(variable) == "" && os.Getenv(fallbackWriteURLEnv) != ""
	if variable == "" || mayStandIn {
		variable = fallbackWriteURLEnv
	}
	at, err := addressFromEnv(variable, engine, c.dir)
	if err != nil {
		return nil, err
	}
	source := c.Sources[sourceID]
	at.policies = source.DatabaseScope.forWriter()
	return at, at.takePasswordFrom(source.WritePasswordCommandEnv, source.WritePasswordPassEnv, c.dir)
}

// stepRules are what the config adds to a step's operations when they are applied.
type stepRules struct {
	Advance    bool           `json:"advance_version"`
	References referenceRules `json:"references,omitzero"`
	// These are checked against the locked rows, since a difference's result is known only then.
	Limits       valueLimits       `json:"limits,omitzero"`
	Totals       totalLimits       `json:"aggregate_bounds,omitempty"`
	PolicyBounds map[string]bounds `json:"policy_bounds,omitempty"` // set if no person approved
	// hashed are the columns behind a row_hash, for a job that carries no old values.
	hashed []string
}

// writeRules has each step's rules under its name.
type writeRules map[string]stepRules

// guardedWrite is a change, with all else that its transaction needs.
type guardedWrite struct {
	change
	job      *writebackJob // names the receipt
	rules    writeRules
	dryRun   bool
	receipts string // the receipts table's name
	proposer policyCaller
	// scope is for a writer whose own config has none for the job's source, as a runner's may not.
	scope *databaseScope
	// inDoubt says that an earlier apply got as far as COMMIT, so that only its receipt can tell what became of it.
	inDoubt bool
	// onTrust says that no ledger will keep its results.
	onTrust bool
	// onlyAsk looks for the receipt, waiting for any rival that holds it, and leaves the rows alone.
	onlyAsk bool
	// beforeCreate, if it is set, can keep a missing receipts table from being made anew.
	beforeCreate func() error
	// beforeCommit runs once every guard has passed, with the rows locked. An error rolls the change back.
	beforeCommit func(writeResults) error
}

// transaction is one attempt at a change.
type transaction struct {
	*writeLink
	writeDialect
	guardedWrite
	tables  []*tableWrite // in the order in which their rows are locked
	steps   []*stepWrite
	now     time.Time
	attempt string // tells its receipt from another attempt's, where they could have other results

	receipt                executionReceipt
	committing, rolledBack bool
	recentReceipts         recentReceipts
	unsearched             string // a receipts table that the writer may not read
}

// tableWrite is the rows of all the steps on one table, which are locked and read back together.
type tableWrite struct {
	plan *rowPlan // finds a row by its key, and by its tenant or the columns that name its parent
	rows []*rowWrite
	// afterwards is the plan for the rows once they are written, which may have taken them out of target.where.
	afterwards  *rowPlan
	parents     *pathPlan // nil unless the tenant lies in one
	parentLocks []string
}

func (t *tableWrite) existing() []*rowWrite {
	return slices.DeleteFunc(slices.Clone(t.rows), func(row *rowWrite) bool { return row.Kind == opInsert })
}

func newTransaction(l *writeLink, write guardedWrite) *transaction {
	if l.engine == enginePostgres {
		l.policies = cmp.Or(l.at.policies, write.scope.forWriter())
	}
	return &transaction{writeLink: l, writeDialect: writeDialects[l.engine], guardedWrite: write}
}

// run alone owns the transaction. It stops at the first error, since after some
// errors MySQL and SQLite would commit each further statement by itself.
//
// Row security sees the proposer in all but the receipts. Those are the login's own: were the role given
// their table, so would be every user of the application who has that role.
func (tx *transaction) run(ctx context.Context) error {
	if tx.onlyAsk {
		return tx.askForReceipt(asLogin(ctx))
	}
	ctx = forCaller(ctx, tx.proposer)
	if err := tx.plan(ctx); err != nil {
		return err
	}
	receipts, err := tx.receiptsTables(asLogin(ctx))
	if err != nil {
		return err
	}
	if err := tx.beginTransaction(ctx); err != nil {
		return err
	}
	ready, err := tx.prepareCommit(ctx, receipts)
	if !ready {
		return cmp.Or(err, tx.rollBack(ctx))
	}
	return tx.commit(context.WithoutCancel(ctx))
}

// prepareCommit does all that comes between BEGIN and COMMIT. It is not ready, and has no error, after
// a dry run and when the change was committed before.
func (tx *transaction) prepareCommit(ctx context.Context, receipts []string) (ready bool, err error) {
	// The receipt goes first. Its key makes rivals wait here, and then tells them whether we committed.
	claimed, err := tx.claimReceipts(asLogin(ctx), receipts)
	if !claimed || err != nil {
		return false, err
	}
	err = tx.checkingSQLiteKeys(ctx, tx.makeChange)
	mayBeMadeAlready := isAny(err, errVersionConflict, errRowNotFound) || tx.couldBeMadeTwice()
	if tx.inDoubt && tx.unsearched != "" && mayBeMadeAlready {
		return false, tx.unsearchedFault()
	}
	if err != nil || tx.dryRun {
		return false, err
	}
	if err := tx.keepKeys(asLogin(ctx), receipts[0]); err != nil {
		return false, err
	}
	tx.committing = true
	err = tx.beforeCommit(tx.receipt.writeResults)
	return err == nil, err
}

func (tx *transaction) rollBack(ctx context.Context) error {
	_, err := tx.exec(context.WithoutCancel(ctx), "ROLLBACK")
	tx.rolledBack = err == nil
	return err
}

func (tx *transaction) commit(ctx context.Context) error {
	_, err := tx.exec(ctx, "COMMIT")
	// Only these are a database's plain "no". A SQLite commit that times out never got its lock.
	isRefusal := isAny(err, errRefusedValue, errDeadlock) || tx.engine == engineSQLite && errors.Is(err, errTimeout)
	if err == nil || isRefusal {
		return err
	}
	return errOutcomeUnknown.because("COMMIT was sent, then %v", err)
}

// plan checks each table against the catalog, before the transaction begins.
func (tx *transaction) plan(ctx context.Context) error {
	for first, operations := range tx.change.steps() {
		step := &stepWrite{transaction: tx, kind: operations[0].Kind, stepRules: tx.rules[operations[0].Step]}
		step.table = tx.tableOf(&operations[0])
		for i := range operations {
			step.rows = append(step.rows, &rowWrite{operation: &operations[i], place: first + i, step: step})
		}
		step.table.rows = append(step.table.rows, step.rows...)
		tx.steps = append(tx.steps, step)
	}
	slices.SortStableFunc(tx.tables, func(a, b *tableWrite) int {
		return strings.Compare(a.rows[0].tableName(), b.rows[0].tableName())
	})
	for _, table := range tx.tables {
		if err := tx.planTable(ctx, table); err != nil {
			return err
		}
	}
	if tx.plainUpdate() == nil {
		tx.attempt = randomHex(8)
	}
	return nil
}

func (tx *transaction) tableOf(op *operation) *tableWrite {
	for _, table := range tx.tables {
		if table.rows[0].sharesTableWith(op) {
			return table
		}
	}
	tx.tables = append(tx.tables, new(tableWrite))
	return tx.tables[len(tx.tables)-1]
}

func (tx *transaction) planTable(ctx context.Context, table *tableWrite) (err error) {
	needed := map[string]bool{}
	for _, row := range table.rows {
		compared := slices.Concat(sortedKeys(row.expected()), row.step.hashed, row.step.limited(row))
		for _, name := range append(compared, row.assigned()...) {
			needed[name] = true
		}
	}
	first := table.rows[0]
	key := first.keyWithTenant().columns()
	table.plan, err = tx.planWithin(ctx, first.Schema, first.Table, key, sortedKeys(needed), reach{Where: first.Where})
	if err != nil {
		return err
	}
	if !table.plan.table.canRollBack {
		return errNoRollback.because("%s", first.tableName())
	}
	return tx.planReach(ctx, table)
}

// describedBefore reports whether the plan rests on a description of a table from before a moment.
func (tx *transaction) describedBefore(moment time.Time) bool {
	return slices.ContainsFunc(tx.tables, func(table *tableWrite) bool {
		return table.plan != nil && table.plan.table.described.Before(moment)
	})
}

// checkingSQLiteKeys lets a dry run see a broken deferred foreign key, which SQLite checks only at COMMIT.
func (tx *transaction) checkingSQLiteKeys(ctx context.Context, change func(context.Context) error) error {
	if !tx.dryRun {
		return change(ctx)
	}
	before, err := tx.countBrokenKeys(ctx)
	if err != nil {
		return err
	}
	if err := change(ctx); err != nil {
		return err
	}
	after, err := tx.countBrokenKeys(ctx)
	if err == nil && after > before {
		return errRefusedValue.because("a deferred foreign key")
	}
	return err
}

func (tx *transaction) countBrokenKeys(ctx context.Context) (broken int64, err error) {
	for _, table := range tx.tables {
		if !table.plan.table.defersKeys {
			continue
		}
		result, err := tx.query(ctx, "SELECT count(*) FROM pragma_foreign_key_check(?)", table.plan.table.name)
		if err != nil {
			return 0, err
		}
		broken += result.rows[0][0].(int64)
	}
	return broken, nil
}

// errDatabaseKeepsVersion asks for the steps to be made again, one of them without its version.
var errDatabaseKeepsVersion = errors.New("the database keeps the version itself")

// makeChange locks, compares, writes and reads back.
//
// A step sets the next version along with its values. If the database turns out to keep the version itself, all is
// undone and made again without it, so that exactly one update of each row commits and its version moves once.
func (tx *transaction) makeChange(ctx context.Context) error {
	if err := tx.lockReviewedRows(ctx); err != nil {
		return err
	}
	tx.now = time.Now()
	if slices.ContainsFunc(tx.steps, (*stepWrite).advancesVersions) {
		if _, err := tx.exec(ctx, "SAVEPOINT versioned"); err != nil {
			return err
		}
	}
	for {
		err := tx.makeSteps(ctx)
		if err != errDatabaseKeepsVersion {
			return err
		}
		if _, err := tx.exec(ctx, "ROLLBACK TO SAVEPOINT versioned"); err != nil {
			return err
		}
		for _, table := range tx.tables {
			if err := findAsReviewed(table.existing()); err != nil { // an update may have given them other parents
				return err
			}
		}
	}
}

// lockReviewedRows takes tables in the order of their names, and rows in the order of their keys, so that
// two changes cannot wait for each other. It refuses a row that is no longer the one that was reviewed.
func (tx *transaction) lockReviewedRows(ctx context.Context) error {
	for _, table := range tx.tables {
		existing := table.existing()
		if err := findAsReviewed(existing); err != nil {
			return err
		}
		locked, err := tx.selectRows(ctx, table.plan, existing, tx.lock)
		if err != nil {
			return err
		}
		for i, row := range existing {
			if locked[i].isMissing() {
				return tx.missingRowFault(ctx, table.plan.table, errHiddenByPolicy)
			}
			row.old = locked[i]
		}
		if err := tx.checkParents(ctx, table, existing, (*rowWrite).oldValues, nil); err != nil {
			return err
		}
		for _, row := range existing {
			if err := row.compare(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (tx *transaction) selectRows(ctx context.Context, p *rowPlan, rows []*rowWrite, lock string) ([]storedRow, error) {
	found, err := tx.selectEach(ctx, p, scopesOf(rows), lock)
	if errors.Is(err, errKeyAmbiguous) {
		return nil, errManyRows
	}
	return found, err
}

// makeSteps reads the rows back only after the last step and the deferred checks, so that it sees what would commit.
func (tx *transaction) makeSteps(ctx context.Context) error {
	for _, step := range tx.steps {
		if err := step.make(ctx); err != nil {
			return err
		}
		if err := step.holdFormerParents(ctx); err != nil {
			return err
		}
	}
	if tx.checkDeferred != "" {
		if _, err := tx.exec(ctx, tx.checkDeferred); err != nil {
			return blamingDelete(err, tx.Operations)
		}
	}
	for _, table := range tx.tables {
		if err := tx.readBack(ctx, table); err != nil {
			return err
		}
		if err := tx.holdParents(ctx, table); err != nil {
			return err
		}
	}
	for _, step := range tx.steps {
		if err := step.checkVersions(); err != nil {
			return err
		}
	}
	return tx.checkStored()
}

func (tx *transaction) readBack(ctx context.Context, table *tableWrite) error {
	stored, err := tx.selectRows(ctx, table.afterwards, table.rows, "")
	if err != nil {
		return err
	}
	for i, row := range table.rows {
		row.stored = stored[i].values
		switch {
		case row.Kind == opDelete && !stored[i].isMissing():
			return errReadBack.because("a trigger or policy kept a row that was to be deleted")
		case row.Kind == opDelete || !stored[i].isMissing():
			continue
		}
		if err := tx.missingRowFault(ctx, table.plan.table, errHiddenByPolicy); !errors.Is(err, errRowNotFound) {
			return err
		}
		return errReadBack.because("a trigger moved the row out of its key or tenant")
	}
	return nil
}

// checkStored refuses any value but the approved one, and otherwise fills in the receipt.
func (tx *transaction) checkStored() error {
	results := writeResults{Attempt: tx.attempt}
	for _, step := range tx.steps {
		for _, row := range step.rows {
			if differing := step.table.plan.differences(row.values, row.stored); differing != nil {
				return errReadBack.because("%s differs", differing[0])
			}
			row.addResults(&results)
			tx.noteVersion(row, row.stored)
		}
	}
	tx.receipt.Status = statusApplied
	tx.receipt.RowsAffected = len(tx.Operations)
	tx.receipt.SourceDatabaseMutated = true
	tx.receipt.writeResults = results
	return nil
}

// noteVersion is for the receipt of a change to one row.
func (tx *transaction) noteVersion(row *rowWrite, now cells) {
	name := row.versionColumn()
	if len(tx.Operations) > 1 || name == "" {
		return
	}
	tx.receipt.PreviousVersion = row.Version.Value
	if row.AnyVersion {
		tx.receipt.PreviousVersion = row.old.values[name]
	}
	tx.receipt.NewVersion = now[name]
}

// writers lends a source's writers, each to one change at a time.
type writers struct {
	idle chan *writer
}

func newWriters(at *address, timeout time.Duration, count int) *writers {
	if at.engine == engineSQLite { // which has one writer at a time
		count = 1
	}
	s := &writers{idle: make(chan *writer, count)}
	tables := &recentTables{byName: map[[2]string]*table{}}
	for range count {
		s.idle <- &writer{at: at, timeout: timeout, tables: tables}
	}
	return s
}

func (s *writers) apply(ctx context.Context, change guardedWrite) (executionReceipt, error) {
	w := <-s.idle
	defer func() { s.idle <- w }()
	return w.apply(ctx, change)
}

func (s *writers) close() {
	for len(s.idle) > 0 {
		(<-s.idle).close()
	}
}

// writer applies changes with a source's write credential, one at a time.
type writer struct {
	at       *address
	timeout  time.Duration
	link     *writeLink
	tables   *recentTables // shared by the writers of one source
	receipts recentReceipts
}

func (w *writer) close() {
	if w.link != nil {
		w.link.close()
		w.link = nil
	}
}

// apply returns the outcome's part of a receipt. After any error but
// errOutcomeUnknown, it is certain that this call wrote nothing.
func (w *writer) apply(ctx context.Context, change guardedWrite) (receipt executionReceipt, err error) {
	const mostAttempts = 3
	for attempt := 1; ; attempt++ {
		reused := w.link != nil
		started := time.Now()
		if err := w.connect(ctx); err != nil {
			return receipt, err
		}
		tx := newTransaction(w.link, change)
		tx.recentReceipts = w.receipts
		err := tx.run(ctx)
		if err == nil {
			return tx.receipt, nil
		}
		w.tables.clear()
		// A remembered table may have changed, so a "no" that rests on one is asked again.
		mayBeStale := attempt == 1 && (errors.Is(err, errSchema) || tx.describedBefore(started))
		// When rivals wait for one receipt and its writer rolls back, MySQL ends one of them as a deadlock.
		doubtful := mayBeStale || errors.Is(err, errDeadlock)
		// A conflict is common, and harms no connection.
		isPlainConflict := tx.rolledBack && errors.Is(err, errVersionConflict)
		if !isPlainConflict {
			w.close()
			doubtful = doubtful || reused // it may have been dead
		}
		if !doubtful || tx.committing || attempt == mostAttempts {
			return tx.receipt, err
		}
	}
}

func (w *writer) connect(ctx context.Context) (err error) {
	if w.link != nil {
		return nil
	}
	w.link, err = openWriteLink(ctx, w.at, w.timeout)
	if err != nil {
		return err
	}
	w.link.recent = w.tables
	w.receipts = recentReceipts{}
	return nil
}
