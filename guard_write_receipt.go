package main

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"
)

const receiptsTableName = "synapsor_writeback_receipts"

func (w *rowWrite) beginTransaction(ctx context.Context) error {
	begin := w.begin
	if w.kill == "" {
		begin += strings.ReplaceAll(w.limits, "{ms}", strconv.FormatInt(w.timeout.Milliseconds(), 10))
	}
	_, err := w.exec(ctx, begin)
	return err
}

// recentReceipts spares one connection from looking for its receipts tables for each change. It is keyed by
// schema and name. A table that it has yet to hear of does no harm, since a rival claims the known ones too.
type recentReceipts map[[2]string]foundReceipts

type foundReceipts struct {
	tables []string
	at     time.Time
}

// findReceipts looks beside the target, then in the connection's own schema. A receipt may be in either.
func (w *rowWrite) findReceipts(ctx context.Context) (tables []string, err error) {
	key := [2]string{w.job.Target.Schema, w.receipts}
	if known := w.recentReceipts[key]; time.Since(known.at) < time.Second {
		return known.tables, nil
	}
	for _, schema := range []string{w.job.Target.Schema, ""} {
		t, err := w.findTable(ctx, schema, w.receipts)
		if err != nil {
			return nil, err
		}
		if t == nil {
			continue
		}
		flaw := receiptsFlaw(t)
		if flaw == nil {
			tables = uniqueNames(tables, []string{w.tableName(t)})
		} else if tables == nil { // an unfit second table has never been given a receipt
			return nil, flaw
		}
	}
	if tables != nil && w.recentReceipts != nil {
		w.recentReceipts[key] = foundReceipts{tables, time.Now()}
	}
	return tables, nil
}

func receiptsFlaw(t *table) error {
	if !t.canRollBack {
		return errNoRollback.because("%s.%s", t.schema, t.name)
	}
	if !t.isUniqueBy("idempotency_key") {
		const flaw = "%s.%s has no unique key on idempotency_key, so it cannot stop a second write"
		return errNoReceipts.because(flaw, t.schema, t.name)
	}
	return nil
}

// A new table would be empty, and so would say "not written" whatever had happened.
var errReceiptsGone = errNoReceipts.because("there is none, so the receipt of an earlier write cannot be looked for").
	advising("Check the write URL, restore the table, or record the outcome with `countersign proposals resolve ID`.")

// receiptsTables creates a table only when there is none, so a writer needs no CREATE where an administrator has
// made one. It returns none for a dry run before the first real apply.
func (w *rowWrite) receiptsTables(ctx context.Context) ([]string, error) {
	if found, err := w.findReceipts(ctx); found != nil || err != nil {
		return found, err
	}
	if w.onlyAsk || w.inDoubt && !w.versionStandsStill(ctx) {
		return nil, errReceiptsGone
	}
	names := []string{w.name(w.job.Target.Schema) + "." + w.receipts, w.receipts}
	var refusal error
	for _, name := range names {
		err := w.createReceipts(ctx, "CREATE TABLE IF NOT EXISTS "+name+" "+w.receiptColumns)
		if err == nil && w.dryRun {
			return nil, nil
		}
		if isAny(err, errUnavailable, errTimeout, errInterrupted) {
			return nil, err
		}
		// Even after an error it may be there, made by a rival.
		if found, err := w.findReceipts(ctx); found != nil || err != nil {
			return found, err
		}
		refusal = cmp.Or(refusal, err)
	}
	const advice = "Have an administrator run this, grant the writer SELECT and INSERT on it, and apply again: " +
		"CREATE TABLE %s %s;"
	return nil, errNoReceipts.because("it could not be created: %v", refusal).
		advising(advice, names[0], w.receiptColumns)
}

// versionStandsStill proves without a receipt that no earlier write landed, since that would have moved the version.
func (w *rowWrite) versionStandsStill(ctx context.Context) bool {
	if !w.Advance || w.job.ConflictGuard.Kind != guardByColumn || w.beginTransaction(ctx) != nil {
		return false
	}
	_, _, err := w.lockReviewedRow(ctx)
	return cmp.Or(err, w.rollBack(ctx)) == nil
}

// createReceipts only tries the statement in a dry run. MySQL cannot roll it back, but checks the grant on preparing it.
func (w *rowWrite) createReceipts(ctx context.Context, ddl string) error {
	switch {
	case !w.dryRun:
		_, err := w.exec(ctx, ddl)
		return err
	case w.engine == engineMySQL:
		statement, err := w.conn.Prepare(ddl)
		if err == nil {
			statement.Close()
		}
		return w.fault(ctx, err)
	}
	if err := w.beginTransaction(ctx); err != nil {
		return err
	}
	_, err := w.exec(ctx, ddl)
	_, lost := w.exec(ctx, "ROLLBACK")
	return errors.Join(err, lost)
}

// askForReceipt sets the receipt's status if the change was committed. With no error and no status, it was not,
// and no write of it is in flight.
func (w *rowWrite) askForReceipt(ctx context.Context) error {
	tables, err := w.receiptsTables(ctx)
	if err != nil {
		return err
	}
	if err := w.beginTransaction(ctx); err != nil {
		return err
	}
	claimed, err := w.claimReceipts(ctx, tables)
	if claimed && w.unsearched != "" {
		err = w.unsearchedFault()
	}
	return cmp.Or(err, w.rollBack(ctx))
}

func (w *rowWrite) unsearchedFault() error {
	return errDenied.because("SELECT on %s, which may hold the receipt", w.unsearched)
}

// claimReceipts puts the receipt in every table, so that it also meets a rival who knows only the older one.
func (w *rowWrite) claimReceipts(ctx context.Context, tables []string) (claimed bool, err error) {
	if len(tables) == 0 {
		return true, nil
	}
	for _, second := range tables[1:] {
		if claimed, err := w.claimIfAllowed(ctx, second); !claimed {
			return false, err
		}
	}
	return w.claimReceipt(ctx, tables[0])
}

// claimIfAllowed is claimReceipt for a second table, which may be retired or another writer's. Where the writer
// cannot insert, none of its writes is in flight, and reading is enough.
func (w *rowWrite) claimIfAllowed(ctx context.Context, receipts string) (claimed bool, err error) {
	if _, err := w.exec(ctx, "SAVEPOINT receipt"); err != nil {
		return false, err
	}
	for _, look := range []func(context.Context, string) (bool, error){w.claimReceipt, w.lacksReceipt} {
		claimed, err := look(ctx, receipts)
		if !isAny(err, errDenied, errNoReceipts) {
			return claimed, err
		}
		if _, err := w.exec(ctx, "ROLLBACK TO SAVEPOINT receipt"); err != nil {
			return false, err
		}
	}
	w.unsearched = receipts
	return true, nil
}

// claimReceipt adds the receipt, or finds that this change was committed before.
// It must insert to find out: a SELECT would not see a rival that is about to commit.
func (w *rowWrite) claimReceipt(ctx context.Context, receipts string) (claimed bool, err error) {
	job, now := w.job, time.Now().UTC().Format("2006-01-02 15:04:05.000000")
	effect := job.effectHash()
	s := &sqlText{dialect: w.dialect}
	s.write("INSERT INTO ", receipts, " (idempotency_key, job_id, proposal_id, status, result_hash, created_at, completed_at) VALUES (")
	s.bindAll("?", []driver.Value{job.IdempotencyKey, job.WritebackJobID, job.ProposalID, statusApplied, effect, now, now})
	s.write(")", w.ignoreDuplicate)
	added, err := w.exec(ctx, s.text.String(), s.args...)
	if added == 1 {
		return true, nil
	}
	if err != nil && asFault(err) != errDuplicate {
		return false, receiptsFault(receipts, err)
	}
	lacking, err := w.lacksReceipt(ctx, receipts)
	if lacking { // so it was the job's id that another receipt has
		return false, errKeyReused
	}
	return false, err
}

// lacksReceipt reads the change's receipt. If that is there, the outcome is already_applied.
func (w *rowWrite) lacksReceipt(ctx context.Context, receipts string) (bool, error) {
	key := w.job.IdempotencyKey
	s := &sqlText{dialect: w.dialect}
	s.bind("SELECT idempotency_key, status, result_hash FROM "+receipts+" WHERE idempotency_key = ?", key)
	rows, err := w.queryTexts(ctx, s.text.String(), s.args...)
	switch {
	case err != nil:
		return false, receiptsFault(receipts, err)
	case len(rows) == 0:
		return true, nil
	case len(rows) > 1 || !slices.Equal(rows[0], []string{key, statusApplied, w.job.effectHash()}):
		return false, errKeyReused
	}
	w.receipt.Status = statusAlreadyApplied
	return false, nil
}

// receiptsFault keeps a fault of the receipts table from being taken for a verdict on the change.
func receiptsFault(receipts string, err error) error {
	switch {
	case isAny(err, errDenied):
		return errDenied.because("SELECT and INSERT on %s", receipts)
	case isAny(err, errRefusedValue, errSchema):
		return errNoReceipts.because("%s: %s", receipts, asFault(err).detail)
	}
	return err
}
