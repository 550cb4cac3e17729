package main

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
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
	} else if err := tx.beginTransaction(ctx); err != nil {
		return err
	}
	defer tx.exec(context.WithoutCancel(ctx), "ROLLBACK")
	return work(tx)
}

// tryReceipt inserts a receipt. It returns the table's name, or "" if the first apply will create it.
func (w *writer) tryReceipt(ctx context.Context, schema string) (name string, err error) {
	err = w.rehearse(ctx, schema, func(tx *transaction) error {
		tables, err := tx.receiptsTables(ctx)
		name = cmp.Or(tables...)
		return err
	}, func(tx *transaction) error {
		if name == "" && tx.engine == engineMySQL {
			// Creating a table gives no rights on it here. MySQL checks the grant before it looks for the table.
			name = tx.name(schema) + "." + receiptsTableName
			defer func() { name = "" }()
			if _, err := tx.query(ctx, "SELECT 1 FROM "+name); errors.Is(err, errDenied) {
				return errDenied.because("SELECT and INSERT on %s", name)
			} else if _, err := tx.claimReceipt(ctx, name); !errors.Is(err, errNoReceipts) {
				return err
			}
			return nil
		}
		if name == "" {
			return nil
		}
		if _, err := tx.claimReceipt(ctx, name); err != nil {
			return err
		}
		_, err := tx.claimReceipt(ctx, name) // a repeat has to read the receipt too
		return err
	})
	return name, err
}

// tryUpdate runs the statements of an apply on no row, and checks the version column on one.
func (w *writer) tryUpdate(ctx context.Context, c *capability) error {
	var plan *rowPlan
	return w.rehearse(ctx, c.Target.Schema, func(tx *transaction) (err error) {
		plan, err = tx.planRow(ctx, c.Target.Schema, c.Target.Table, nil, columnsLocked(c))
		if err == nil && !plan.table.canRollBack {
			return errNoRollback
		}
		return err
	}, func(tx *transaction) error {
		target := tx.tableName(plan.table)
		if _, err := tx.query(ctx, plan.prefix+" WHERE 1 = 0"+tx.lock); err != nil {
			return asFault(err).because("SELECT, and UPDATE of some column, on %s", target)
		}
		for _, name := range columnsWritten(c) {
			if plan.column(name).generated {
				continue
			} else if _, err := tx.exec(ctx, fmt.Sprintf("UPDATE %s SET %s = %[2]s WHERE 1 = 0", target, tx.name(name))); err != nil {
				return asFault(err).because("UPDATE of %s on %s (%s)", name, target, asFault(err).detail)
			}
		}
		return cmp.Or(tx.tryPolicies(ctx, plan), tx.tryVersion(ctx, plan, c))
	})
}

func (w *transaction) tryPolicies(ctx context.Context, plan *rowPlan) error {
	if !plan.table.rowSecurity {
		return nil
	}
	commands, err := w.queryTexts(ctx, `SELECT pg_catalog.string_agg(p.polcmd::text, '') FROM pg_catalog.pg_policy p
		WHERE p.polrelid = pg_catalog.to_regclass($1) AND p.polpermissive
		AND EXISTS (SELECT FROM pg_catalog.unnest(p.polroles) role WHERE role = 0 OR pg_catalog.pg_has_role(role, 'USAGE'))`, w.tableName(plan.table))
	if err == nil && !(strings.ContainsAny(commands[0][0], "r*") && strings.ContainsAny(commands[0][0], "w*")) {
		return errHiddenByPolicy.because("row security is on, and the writer lacks a SELECT or an UPDATE policy")
	}
	return err
}

// tryVersion looks at one stored version, since a text column may hold times, counters or neither.
func (w *transaction) tryVersion(ctx context.Context, plan *rowPlan, c *capability) error {
	name := c.ConflictGuard.Column
	if name == "" || !c.advancesVersion() || plan.column(name).generated {
		return nil
	}
	version := plan.column(name)
	sample, err := w.query(ctx, fmt.Sprintf("SELECT %s FROM %s WHERE %s IS NOT NULL LIMIT 1", w.selection(version, w.name(name)), w.tableName(plan.table), w.name(name)))
	if err != nil || len(sample.rows) == 0 && version.kind == kindText {
		return err
	}
	if version.nextVersion(append(sample.rows, []driver.Value{nil})[0][0], time.Now()) == nil {
		return errVersionStuck.because("%s is a %s, whose values have no order", name, version.typeName)
	}
	return nil
}
