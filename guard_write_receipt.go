package main

import (
	"cmp"
	"context"
	"database/sql/driver"
	"encoding/hex"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"
)

const receiptsTableName = "synapsor_writeback_receipts"

// attemptMark parts a receipt's job_id from the attempt that committed it. The ledger has each attempt's results.
const attemptMark = "#"

func (tx *transaction) beginTransaction(ctx context.Context) error {
	begin := tx.begin
	if tx.kill == "" {
		begin += strings.ReplaceAll(tx.limits, "{ms}", strconv.FormatInt(tx.timeout.Milliseconds(), 10))
	}
	_, err := tx.exec(ctx, begin)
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
func (tx *transaction) findReceipts(ctx context.Context) (tables []string, err error) {
	key := [2]string{tx.Operations[0].Schema, tx.receipts}
	if known := tx.recentReceipts[key]; time.Since(known.at) < time.Second {
		return known.tables, nil
	}
	for _, schema := range []string{tx.Operations[0].Schema, ""} {
		t, err := tx.findTable(ctx, schema, tx.receipts)
		if err != nil {
			return nil, err
		}
		if t == nil {
			continue
		}
		flaw := receiptsFlaw(t)
		switch {
		case flaw == nil:
			tables = uniqueNames(tables, []string{tx.tableName(t)})
		case tables == nil: // an unfit second table has never been given a receipt
			return nil, flaw
		}
	}
	if tables != nil && tx.recentReceipts != nil {
		tx.recentReceipts[key] = foundReceipts{tables, time.Now()}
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
func (tx *transaction) receiptsTables(ctx context.Context) ([]string, error) {
	if found, err := tx.findReceipts(ctx); found != nil || err != nil {
		return found, err
	}
	if tx.onlyAsk || tx.inDoubt && !tx.versionStandsStill(ctx) {
		return nil, errReceiptsGone
	}
	if tx.beforeCreate != nil {
		if refusal := tx.beforeCreate(); refusal != nil {
			return tx.receiptsOr(ctx, refusal)
		}
	}
	names := []string{tx.name(tx.Operations[0].Schema) + "." + tx.receipts, tx.receipts}
	var refusal error
	for _, name := range names {
		err := tx.createReceipts(ctx, "CREATE TABLE IF NOT EXISTS "+name+" "+tx.receiptColumns)
		if err == nil && tx.dryRun {
			return nil, nil
		}
		if isAny(err, errUnavailable, errTimeout, errInterrupted) {
			return nil, err
		}
		// Even after an error it may be there, made by a rival.
		if found, err := tx.findReceipts(ctx); found != nil || err != nil {
			return found, err
		}
		refusal = cmp.Or(refusal, err)
	}
	const advice = "Have an administrator run this, grant the writer SELECT and INSERT on it, and apply again: " +
		"CREATE TABLE %s %s;"
	return nil, errNoReceipts.because("it could not be created: %v", refusal).
		advising(advice, names[0], tx.receiptColumns)
}

// receiptsOr looks once more, since a rival may just have made the first table.
func (tx *transaction) receiptsOr(ctx context.Context, refusal error) ([]string, error) {
	if found, err := tx.findReceipts(ctx); found != nil || err != nil {
		return found, err
	}
	return nil, refusal
}

// versionStandsStill proves without a receipt that no earlier write landed, since that would have moved a version.
func (tx *transaction) versionStandsStill(ctx context.Context) bool {
	wouldMove := func(step *stepWrite) bool { return step.advancesVersions() && !step.rows[0].AnyVersion }
	if !slices.ContainsFunc(tx.steps, wouldMove) || tx.beginTransaction(ctx) != nil {
		return false
	}
	err := tx.lockReviewedRows(forCaller(ctx, tx.proposer))
	return cmp.Or(err, tx.rollBack(ctx)) == nil
}

// createReceipts only tries the statement in a dry run. MySQL cannot roll it back, but checks
// the grant on preparing it.
func (tx *transaction) createReceipts(ctx context.Context, ddl string) error {
	switch {
	case !tx.dryRun:
		_, err := tx.exec(ctx, ddl)
		return err
	case tx.engine == engineMySQL:
		statement, err := tx.conn.Prepare(ddl)
		if err == nil {
			statement.Close()
		}
		return tx.fault(ctx, err)
	}
	if err := tx.beginTransaction(ctx); err != nil {
		return err
	}
	_, err := tx.exec(ctx, ddl)
	_, lost := tx.exec(ctx, "ROLLBACK")
	return errors.Join(err, lost)
}

// askForReceipt sets the receipt's status if the change was committed. With no error and no status, it was not,
// and no write of it is in flight.
func (tx *transaction) askForReceipt(ctx context.Context) error {
	tables, err := tx.receiptsTables(ctx)
	if err != nil {
		return err
	}
	if err := tx.beginTransaction(ctx); err != nil {
		return err
	}
	claimed, err := tx.claimReceipts(ctx, tables)
	if claimed && tx.unsearched != "" {
		err = tx.unsearchedFault()
	}
	return cmp.Or(err, tx.rollBack(ctx))
}

func (tx *transaction) unsearchedFault() error {
	return errDenied.because("SELECT on %s, which may hold the receipt", tx.unsearched)
}

// claimReceipts puts the receipt in every table, so that it also meets a rival who knows only the older one.
func (tx *transaction) claimReceipts(ctx context.Context, tables []string) (claimed bool, err error) {
	if len(tables) == 0 {
		return true, nil
	}
	claimed = true
	for _, second := range tables[1:] {
		if claimed {
			claimed, err = tx.claimIfAllowed(ctx, second)
		}
	}
	if claimed {
		claimed, err = tx.claimReceipt(ctx, tables[0])
	}
	if claimed || err != nil {
		return claimed, err
	}
	return false, tx.findKeys(ctx, tables[0])
}

// claimIfAllowed is claimReceipt for a second table, which may be retired or another writer's. Where the writer
// cannot insert, none of its writes is in flight, and reading is enough.
func (tx *transaction) claimIfAllowed(ctx context.Context, receipts string) (claimed bool, err error) {
	if _, err := tx.exec(ctx, "SAVEPOINT receipt"); err != nil {
		return false, err
	}
	for _, look := range []func(context.Context, string) (bool, error){tx.claimReceipt, tx.lacksReceipt} {
		claimed, err := look(ctx, receipts)
		if !isAny(err, errDenied, errNoReceipts) {
			return claimed, err
		}
		if _, err := tx.exec(ctx, "ROLLBACK TO SAVEPOINT receipt"); err != nil {
			return false, err
		}
	}
	tx.unsearched = receipts
	return true, nil
}

// claimReceipt adds the receipt, or finds that this change was committed before.
// It must insert to find out: a SELECT would not see a rival that is about to commit.
func (tx *transaction) claimReceipt(ctx context.Context, receipts string) (claimed bool, err error) {
	job := tx.job
	jobID := strings.TrimSuffix(job.WritebackJobID+attemptMark+tx.attempt, attemptMark)
	added, err := tx.insertReceipt(ctx, receipts, job.IdempotencyKey, jobID)
	if added == 1 {
		return true, nil
	}
	if err != nil && asFault(err) != errDuplicate {
		return false, receiptsFault(receipts, err)
	}
	lacking, err := tx.lacksReceipt(ctx, receipts)
	if lacking { // so it was the job's id that another receipt has
		return false, errKeyReused
	}
	return false, err
}

func (tx *transaction) insertReceipt(ctx context.Context, receipts, key, jobID string) (added int64, err error) {
	now := time.Now().UTC().Format("2006-01-02 15:04:05.000000")
	id := tx.job.ProposalID
	values := []driver.Value{key, jobID, id, statusApplied, tx.effectHash(id), now, now}
	const columns = "idempotency_key, job_id, proposal_id, status, result_hash, created_at, completed_at"
	template := "INSERT INTO {0} (" + columns + ") VALUES ({1})" + tx.ignoreDuplicate
	insert := fillSQL(template, sqlOf(receipts), parameters(values))
	return tx.exec(ctx, tx.number(insert.text), insert.args...)
}

// A job on trust has no ledger to keep the keys that the database gave, so they commit beside its receipt. That
// row was inserted before they were known, and the writer may not update it. So they go into further rows, in
// parts that fit a job_id.

func (tx *transaction) lacksKeys() bool { return tx.count(opInsert) > 0 && tx.knownKeys() == nil }

func partOfKeys(attempt string, part int) string {
	return "keys" + attemptMark + attempt + "." + strconv.Itoa(part)
}

func (tx *transaction) keepKeys(ctx context.Context, receipts string) error {
	const partLength = 200
	if !tx.onTrust || !tx.lacksKeys() {
		return nil
	}
	rest := hex.EncodeToString(marshal(tx.receipt.Keys))
	for part := 0; rest != ""; part++ {
		name, text := partOfKeys(tx.attempt, part), rest[:min(len(rest), partLength)]
		if _, err := tx.insertReceipt(ctx, receipts, name, name+":"+text); err != nil {
			return receiptsFault(receipts, err)
		}
		rest = rest[len(text):]
	}
	return nil
}

// findKeys leaves the receipt without any if the change was not applied on trust.
func (tx *transaction) findKeys(ctx context.Context, receipts string) error {
	query := tx.number("SELECT job_id FROM " + receipts + " WHERE idempotency_key = ?")
	var text string
	for part := 0; tx.lacksKeys(); part++ {
		rows, err := tx.queryTexts(ctx, query, partOfKeys(tx.receipt.Attempt, part))
		if err != nil {
			return receiptsFault(receipts, err)
		}
		if len(rows) == 0 {
			break
		}
		_, more, _ := strings.Cut(rows[0][0], ":")
		text += more
	}
	data, _ := hex.DecodeString(text)
	keys, err := parseJSON(data)
	if err == nil && tx.checkKeys(keys.items) == nil {
		tx.receipt.Keys = keys.items
	}
	return nil
}

// lacksReceipt reads the change's receipt. If that is there, the outcome is already_applied.
func (tx *transaction) lacksReceipt(ctx context.Context, receipts string) (bool, error) {
	key := tx.job.IdempotencyKey
	query := "SELECT idempotency_key, status, result_hash, job_id FROM " + receipts + " WHERE idempotency_key = ?"
	rows, err := tx.queryTexts(ctx, tx.number(query), key)
	if err != nil {
		return false, receiptsFault(receipts, err)
	}
	if len(rows) == 0 {
		return true, nil
	}
	identifying, jobID := rows[0][:3], rows[0][3]
	if len(rows) > 1 || !slices.Equal(identifying, []string{key, statusApplied, tx.effectHash(tx.job.ProposalID)}) {
		return false, errKeyReused
	}
	tx.receipt.Status = statusAlreadyApplied
	if tx.plainUpdate() == nil {
		_, tx.receipt.Attempt, _ = strings.Cut(jobID, attemptMark)
	}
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
