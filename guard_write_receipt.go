package main

import (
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

// findReceipts looks beside the target, then in the connection's own schema. It returns "" when there is no table.
func (l *link) findReceipts(ctx context.Context, schema, name string) (string, error) {
	for _, schema := range []string{schema, ""} {
		switch t, err := l.findTable(ctx, schema, name); {
		case err != nil:
			return "", err
		case t == nil:
		case !t.canRollBack:
			return "", errNoRollback.because("%s.%s", t.schema, t.name)
		case !t.isUniqueBy("idempotency_key"):
			return "", errNoReceipts.because("%s.%s has no unique key on idempotency_key, so it cannot stop a second write", t.schema, t.name)
		default:
			return l.tableName(t), nil
		}
	}
	return "", nil
}

// receiptsTable creates the table only when it is missing, so a writer needs no CREATE where an administrator has made it.
func (w *rowWrite) receiptsTable(ctx context.Context) (string, error) {
	schema := w.job.Target.Schema
	if name, err := w.findReceipts(ctx, schema, w.receipts); name != "" || err != nil {
		return name, err
	}
	names := []string{w.name(schema) + "." + w.receipts, w.receipts}
	var refusal error
	for _, name := range names {
		err := w.createReceipts(ctx, "CREATE TABLE IF NOT EXISTS "+name+" "+w.receiptColumns)
		if err == nil && w.dryRun {
			return "", nil
		} else if isAny(err, errUnavailable, errTimeout, errInterrupted) {
			return "", err
		}
		// Even after an error it may be there, made by a rival.
		if found, err := w.findReceipts(ctx, schema, w.receipts); found != "" || err != nil {
			return found, err
		}
		if refusal == nil {
			refusal = err
		}
	}
	return "", errNoReceipts.because("it could not be created: %v", refusal).
		advising("Have an administrator run this, grant the writer SELECT and INSERT on it, and apply again: CREATE TABLE %s %s;", names[0], w.receiptColumns)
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

// claimReceipt adds the receipt, or finds that this change was committed before.
// It must insert to find out: a SELECT would not see a rival that is about to commit.
func (w *rowWrite) claimReceipt(ctx context.Context, receipts string) (claimed bool, err error) {
	if receipts == "" { // a dry run, before the first real apply
		return true, nil
	}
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
	var rows [][]string
	if err == nil || asFault(err) == errDuplicate {
		s = &sqlText{dialect: w.dialect}
		s.bind("SELECT idempotency_key, status, result_hash FROM "+receipts+" WHERE idempotency_key = ?", job.IdempotencyKey)
		rows, err = w.queryTexts(ctx, s.text.String(), s.args...)
	}
	switch {
	case isAny(err, errDenied):
		return false, errDenied.because("SELECT and INSERT on %s", receipts)
	case isAny(err, errRefusedValue, errSchema):
		return false, errNoReceipts.because("%s: %s", receipts, asFault(err).detail)
	case err != nil:
		return false, err
	case len(rows) != 1 || !slices.Equal(rows[0], []string{job.IdempotencyKey, statusApplied, effect}):
		return false, errKeyReused
	}
	w.receipt.Status = statusAlreadyApplied
	return false, nil
}
