package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
)

type copiedTable struct {
	name, columns string
	start         any      // less than any key
	numbers       []string // the columns that are not text
}

// copiedTables gives each table's columns, its key first.
// Leases and the key of page tokens are not part of the record.
var copiedTables = []copiedTable{
	{"evidence", evidenceColumns + ", subject, sighted", "", []string{"row_count", "subject"}},
	{"proposals", "seq, id, state, head, mode, tenant_id, action, object_id, evidence_id, repeat_key, " +
		"expires_at, created_at, updated_at, change_set, proposer", int64(math.MinInt64), []string{"seq", "proposer"}},
	{"events", "id, proposal, kind, actor, payload, created_at, hash, usage_key",
		int64(math.MinInt64), []string{"id", "proposal"}},
	{"checkpoints", "key, " + checkpointColumns, "", []string{"depth", "credit"}},
	{"pins", "key, target", "", nil},
	{"tasks", "seq, blockers, " + taskColumns, int64(0), []string{"seq", "blockers"}},
	{"task_blockers", "seq, task, blocker", int64(0), []string{"seq"}},
	{"task_proposals", "seq, task, proposal", int64(0), []string{"seq"}},
	{"task_turns", "seq, task, session, document", int64(0), []string{"seq"}},
	{"task_events", "seq, task, kind, message, created_at", int64(0), []string{"seq"}},
}

// copyTo copies one snapshot into an empty ledger, in one transaction, and then verifies the copy.
func (l *ledger) copyTo(ctx context.Context, path string) (ledgerReport, error) {
	to, err := createLedger(path)
	if err != nil {
		return ledgerReport{}, err
	}
	defer to.close()
	var original ledgerDigest
	err = l.read(func(from querier) error {
		return to.write(true, func(into querier) (err error) {
			if err := to.claimEmpty(into, path); err != nil {
				return err
			}
			if err := to.copyRows(ctx, from, into); err != nil {
				return err
			}
			original, _, err = digestEvents(from, math.MaxInt64, nil)
			return err
		})
	})
	if err != nil {
		return ledgerReport{}, err
	}
	report, err := to.verify(&original, func(*proposal) []string { return nil })
	if err != nil || report.OK {
		return report, err
	}
	return report, errTampered.saying("the ledger was copied, and does not verify").
		because("%s", report.Problems[0]).
		advising("Run `countersign ledger verify` on the original.")
}

// claimEmpty refuses a ledger that holds anything, and keeps other writers out until the transaction ends.
func (l *ledger) claimEmpty(tx querier, path string) error {
	for _, table := range copiedTables {
		if l.shared() {
			if err := execute(tx, "LOCK "+table.name+" IN EXCLUSIVE MODE"); err != nil {
				return err
			}
		}
		rows, err := selectValues[int](tx, "SELECT 1 FROM "+table.name+" LIMIT 1")
		if err != nil {
			return err
		}
		if len(rows) > 0 {
			return errFile.saying("%s is not empty, so nothing was copied", path).
				advising("Name a new file, or a new database.")
		}
	}
	return nil
}

func (l *ledger) copyRows(ctx context.Context, from, into querier) error {
	for _, table := range copiedTables {
		if err := l.copyTable(ctx, table, from, into); err != nil {
			return err
		}
	}
	return nil
}

func (l *ledger) copyTable(ctx context.Context, table copiedTable, from, into querier) error {
	columns := strings.Split(table.columns, ", ")
	key := columns[0]
	var lengths []string
	for _, column := range columns {
		if !slices.Contains(table.numbers, column) {
			lengths = append(lengths, "coalesce(octet_length("+column+"), 0)")
		}
	}
	scan := func(row *[]any) (fields []any) {
		*row = make([]any, len(columns))
		for i := range *row {
			fields = append(fields, &(*row)[i])
		}
		return fields
	}
	sizes := fmt.Sprintf("SELECT %s, %s FROM %s WHERE %[1]s > ? ORDER BY %[1]s LIMIT %[4]d",
		key, strings.Join(lengths, " + "), table.name, pageRecords)
	page := fmt.Sprintf("SELECT %s FROM %s WHERE %s BETWEEN ? AND ? ORDER BY %[3]s", table.columns, table.name, key)
	for keys, err := range keyPages(from, sizes, table.start) {
		if err != nil {
			return err
		}
		if ctx.Err() != nil {
			return errInterrupted
		}
		rows, err := selectRows(from, scan, page, keys[0], keys[len(keys)-1])
		if err != nil {
			return err
		}
		if err := l.insertCopies(into, table, rows); err != nil {
			return err
		}
	}
	if !l.shared() || !slices.Contains(table.numbers, key) {
		return nil
	}
	const resumeNumbers = "SELECT setval(pg_get_serial_sequence('%s', '%s'), (SELECT max(%[2]s) FROM %[1]s))"
	return execute(into, fmt.Sprintf(resumeNumbers, table.name, key))
}

// insertCopies sends PostgreSQL a page in one round trip. SQLite has none to save, and its JSON functions
// would take many times the page's size in memory.
func (l *ledger) insertCopies(into querier, table copiedTable, rows [][]any) error {
	insert := fmt.Sprintf("INSERT INTO %s (%s) ", table.name, table.columns)
	columns := strings.Split(table.columns, ", ")
	if !l.shared() {
		insert += "VALUES (?" + strings.Repeat(", ?", len(columns)-1) + ")"
		for _, row := range rows {
			if err := execute(into, insert, row...); err != nil {
				return err
			}
		}
		return nil
	}
	values := make([]string, len(columns))
	for i, column := range columns {
		values[i] = fmt.Sprint("value ->> ", i)
		if slices.Contains(table.numbers, column) {
			values[i] = "CAST(" + values[i] + " AS BIGINT)"
		}
	}
	return execute(into, l.sql(insert+"SELECT "+joinNames(values)+" FROM {rows}"), jsonRows(rows))
}
