package main

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// This file tries out a writer without changing anything.

// rehearse runs work in a transaction that is always rolled back, on a connection of its own.
func (w *writer) rehearse(ctx context.Context, schema string, before, work func(*transaction) error) error {
	l, err := openWriteLink(ctx, w.at, w.timeout)
	if err != nil {
		return err
	}
	defer l.close()
	id := "doctor_" + randomHex(8)
	tx := newTransaction(l, guardedWrite{
		change:   change{Operations: []operation{{rowTarget: rowTarget{Schema: schema}}}},
		job:      &writebackJob{WritebackJobID: id, ProposalID: id, IdempotencyKey: id},
		dryRun:   true,
		receipts: receiptsTableName,
	})
	if err := before(tx); err != nil {
		return err
	}
	if err := tx.beginTransaction(ctx); err != nil {
		return err
	}
	defer tx.exec(context.WithoutCancel(ctx), "ROLLBACK")
	return work(tx)
}

// tryReceipt inserts a receipt. It returns the table's name, or "" if the first apply will create it.
func (w *writer) tryReceipt(ctx context.Context, schema string) (name string, err error) {
	ctx = asLogin(ctx)
	find := func(tx *transaction) error {
		tables, err := tx.receiptsTables(ctx)
		name = cmp.Or(tables...)
		return err
	}
	err = w.rehearse(ctx, schema, find, func(tx *transaction) error {
		if name == "" {
			return tx.tryFutureReceipts(ctx, schema)
		}
		if _, err := tx.claimReceipt(ctx, name); err != nil {
			return err
		}
		_, err := tx.claimReceipt(ctx, name) // a repeat has to read the receipt too
		return err
	})
	return name, err
}

// tryFutureReceipts is for MySQL, where creating a table gives no rights on it. It checks the grant before it
// looks for the table.
func (tx *transaction) tryFutureReceipts(ctx context.Context, schema string) error {
	if tx.engine != engineMySQL {
		return nil
	}
	name := tx.name(schema) + "." + receiptsTableName
	if _, err := tx.query(ctx, "SELECT 1 FROM "+name); errors.Is(err, errDenied) {
		return errDenied.because("SELECT and INSERT on %s", name)
	}
	_, err := tx.claimReceipt(ctx, name)
	return ignoring(err, errNoReceipts)
}

// stepTrial runs the statements that make one kind of operation of a step, on no row.
type stepTrial struct {
	*transaction
	step *capability
	kind string
	row  *rowPlan
}

// tryStep takes the step's own kind, or opDelete for the revert of an insert.
func (w *writer) tryStep(ctx context.Context, step *capability, kind string, rules referenceRules) error {
	ctx = forNobody(ctx)
	trial := &stepTrial{step: step, kind: kind}
	prepare := func(tx *transaction) (err error) {
		trial.transaction = tx
		trial.row, err = tx.planRow(ctx, step.Target.Schema, step.Target.Table, nil, columnsLocked(step, kind))
		if err == nil && !trial.row.table.canRollBack {
			return errNoRollback
		}
		return err
	}
	return w.rehearse(ctx, step.Target.Schema, prepare, func(*transaction) error { return trial.run(ctx, rules) })
}

func (t *stepTrial) target() string { return t.tableName(t.row.table) }

func (t *stepTrial) run(ctx context.Context, rules referenceRules) error {
	if err := t.tryRead(ctx, t.row); err != nil {
		return asFault(err).because("SELECT of %s on %s", joinNames(t.row.names), t.target())
	}
	if err := t.tryParents(ctx, t.step.Target.reach()); err != nil {
		return err
	}
	write := t.update
	switch t.kind {
	case opInsert:
		write = t.insert
	case opDelete:
		write = t.delete
	}
	for _, check := range []func(context.Context) error{write, t.lockRows, t.hasPolicies} {
		if err := check(ctx); err != nil {
			return err
		}
	}
	if t.kind == opDelete {
		return t.tryReferrers(ctx, t.row.table)
	}
	return t.tryReferences(ctx, t.row.table, rules)
}

// try only plans a statement on PostgreSQL. That checks its grants, and fires no trigger FOR EACH STATEMENT,
// which could draw on a sequence.
func (t *stepTrial) try(ctx context.Context, what, statement string) error {
	if t.engine == enginePostgres {
		statement = "EXPLAIN " + statement
	}
	if _, err := t.exec(ctx, statement); err != nil {
		return asFault(err).because("%s on %s (%s)", what, t.target(), asFault(err).detail)
	}
	return nil
}

func (t *stepTrial) lockRows(ctx context.Context) error {
	if t.kind == opInsert {
		return nil
	}
	if _, err := t.query(ctx, t.row.prefix+" WHERE 1 = 0"+t.lock); err != nil {
		return asFault(err).because("locking a row takes UPDATE of some column on %s", t.target())
	}
	return nil
}

func (t *stepTrial) update(ctx context.Context) error {
	for _, name := range columnsWritten(t.step) {
		if t.row.column(name).generated {
			continue
		}
		statement := fmt.Sprintf("UPDATE %s SET %s = %[2]s WHERE 1 = 0", t.target(), t.name(name))
		if err := t.try(ctx, "UPDATE of "+name, statement); err != nil {
			return err
		}
	}
	return t.version(ctx)
}

func (t *stepTrial) delete(ctx context.Context) error {
	return t.try(ctx, "DELETE", "DELETE FROM "+t.target()+" WHERE 1 = 0")
}

// insert selects no row, so it uses up no number of a sequence or of AUTO_INCREMENT.
func (t *stepTrial) insert(ctx context.Context) error {
	uses, err := t.usedByDefaults(ctx, t.row.table, t.step)
	if err != nil {
		return err
	}
	for _, use := range uses {
		if !use.isHeld {
			return errDenied.because("%s on %s, for a default of %s", use.privilege, use.object, t.target())
		}
	}
	names := columnsWritten(t.step)
	if t.mariadb { // see addInsert
		names = uniqueNames(names, t.step.Target.PrimaryKey)
	}
	list := t.columnList(names)
	selection := list[1 : len(list)-1]
	statement := fmt.Sprintf("INSERT INTO %s %s SELECT %s FROM %[1]s WHERE 1 = 0", t.target(), list, selection)
	return t.try(ctx, "INSERT of "+joinNames(names), statement)
}

// policiesNeeded has UPDATE for a delete too, since PostgreSQL applies that policy to FOR UPDATE.
var policiesNeeded = map[string][]string{
	opUpdate: {"SELECT", "UPDATE"},
	opInsert: {"SELECT", "INSERT"},
	opDelete: {"SELECT", "UPDATE", "DELETE"},
}

const postgresPolicyCommands = `SELECT CASE p.polcmd
		WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END
	FROM pg_catalog.pg_policy p WHERE p.polrelid = pg_catalog.to_regclass($1) AND p.polpermissive
	AND EXISTS (SELECT FROM pg_catalog.unnest(p.polroles) role
		WHERE role = 0 OR pg_catalog.pg_has_role(role, 'USAGE'))`

func (t *stepTrial) hasPolicies(ctx context.Context) error {
	if !t.row.table.rowSecurity {
		return nil
	}
	rows, err := t.queryTexts(ctx, postgresPolicyCommands, t.target())
	held := slices.Concat(rows...)
	if err != nil || slices.Contains(held, "ALL") {
		return err
	}
	isHeld := func(command string) bool { return slices.Contains(held, command) }
	missing := slices.DeleteFunc(slices.Clone(policiesNeeded[t.kind]), isHeld)
	if len(missing) == 0 {
		return nil
	}
	return errDenied.because("row security is on, and the writer has no policy for %s", strings.Join(missing, " or ")).
		advising("Add one on %s with CREATE POLICY.", t.target())
}

// version looks at one stored version, since a text column may hold times, counters or neither.
func (t *stepTrial) version(ctx context.Context) error {
	name := t.step.ConflictGuard.Column
	if name == "" || !t.step.advancesVersion() || t.row.column(name).generated {
		return nil
	}
	version := t.row.column(name)
	samples, err := t.sampleValues(ctx, t.row, name, 1)
	if err != nil || len(samples) == 0 && version.kind == kindText {
		return err
	}
	var sample driver.Value
	if len(samples) > 0 {
		sample = samples[0]
	}
	if version.nextVersion(sample, time.Now()) == nil {
		return errVersionStuck.because("%s is a %s, whose values have no order", name, version.typeName)
	}
	return nil
}

// The reader tries these too.

// sampleValues gives some of a column's values that are not null.
func (l *link) sampleValues(ctx context.Context, plan *rowPlan, name string, most int) ([]driver.Value, error) {
	if l.seesNoRows(ctx) {
		return nil, nil
	}
	quoted := l.name(name)
	result, err := l.query(ctx, fmt.Sprintf("SELECT %s FROM %s WHERE %s IS NOT NULL LIMIT %d",
		l.selection(plan.column(name), quoted), l.tableName(plan.table), quoted, most))
	return slices.Concat(result.rows...), err
}

// tryRead runs the plan's own SELECT, with all of its columns, on no row.
func (l *link) tryRead(ctx context.Context, plan *rowPlan) error {
	_, err := l.query(ctx, plan.prefix+" WHERE 1 = 0")
	return err
}

// tryReferences reads, on no row, all that the check of a table's foreign keys does.
func (l *link) tryReferences(ctx context.Context, t *table, rules referenceRules) error {
	references, err := l.referencesFrom(ctx, t, rules)
	if err != nil {
		return err
	}
	for _, r := range references {
		for _, read := range r.reads(t) {
			plan, err := l.planRow(ctx, read.schema, read.table, nil, read.columns)
			if err == nil {
				err = l.tryRead(ctx, plan)
			}
			if err != nil {
				return r.explain(err)
			}
		}
	}
	return nil
}

// tryReferrers runs, for no row, the check of what a delete would take along.
func (l *link) tryReferrers(ctx context.Context, t *table) error {
	referrers, err := l.referrersOf(ctx, t)
	if err != nil {
		return err
	}
	for _, r := range referrers {
		if err := l.tryReferrer(ctx, t, r); err != nil {
			return err
		}
	}
	return nil
}

func (l *link) tryReferrer(ctx context.Context, t *table, r referrer) error {
	child, err := l.describeTable(ctx, r.schema, r.table)
	if err == nil && child.rowSecurity {
		const cause = "%s.%s refers to %s, and row security may hide its rows"
		return errCannotTell.because(cause, r.schema, r.table, t.name).
			advising("Make that foreign key ON DELETE RESTRICT, or exempt the reader and the writer from row security.")
	}
	if err == nil {
		_, err = l.refersTo(ctx, r, t, sqlOf("1 = 0"), nil)
	}
	if isAny(err, errDenied, errSchema) {
		return errCannotTell.because("%s.%s refers to %s: %v", r.schema, r.table, t.name, err)
	}
	return err
}
