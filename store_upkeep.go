package main

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
)

type storeStats struct {
	Path           string         `json:"path"`
	Format         int            `json:"format"`
	Bytes          int64          `json:"bytes"`
	FreeBytes      int64          `json:"free_bytes"` // inside the file, and used before it grows
	Evidence       int            `json:"evidence"`
	OldestEvidence string         `json:"oldest_evidence,omitempty"`
	Events         int            `json:"events"`
	Proposals      int            `json:"proposals"`
	ByState        map[string]int `json:"proposals_by_state"`
}

func (l *ledger) stats() (storeStats, error) {
	stats := storeStats{Path: l.path, Format: len(migrations), ByState: map[string]int{}}
	type stateCount struct {
		state string
		count int
	}
	fields := func(s *stateCount) []any { return []any{&s.state, &s.count} }
	err := l.read(func(tx querier) error {
		states, err := selectRows(tx, fields, sqlCountByState, nowInstant())
		if err != nil {
			return err
		}
		for _, s := range states {
			stats.ByState[s.state] = s.count
			stats.Proposals += s.count
		}
		if err := selectInto(tx, sqlCountRecords, &stats.Evidence, &stats.OldestEvidence, &stats.Events); err != nil {
			return err
		}
		return selectInto(tx, l.size, &stats.Bytes, &stats.FreeBytes)
	})
	return stats, err
}

// backup writes one consistent, compact snapshot while others go on writing. It replaces no file.
func (l *ledger) backup(ctx context.Context, path string) error {
	if _, err := os.Lstat(path); err == nil {
		return errFile.because("%s exists already", path).advising("Choose a new name for the backup.")
	}
	if l.reservesName(path) {
		return errFile.because("SQLite keeps that name for the store's own use").
			advising("Choose another name for the backup.")
	}
	return replaceFile(path, func(draft *os.File) error {
		if l.shared() {
			_, err := l.copyTo(ctx, draft.Name())
			return err
		}
		_, err := l.db.ExecContext(ctx, sqlSnapshot, sqliteDSN(draft.Name(), ""))
		return storeFault(err)
	})
}

// reservesName reports whether SQLite may put one of this store's side files at the path.
func (l *ledger) reservesName(path string) bool {
	owner, err := os.Stat(regexp.MustCompile(`-(wal|shm|journal)$`).ReplaceAllString(path, ""))
	return err == nil && !l.shared() && os.SameFile(owner, l.opened)
}

// prunable counts the evidence from before a moment that no proposal cites.
func (l *ledger) prunable(before time.Time) (int64, error) {
	counts, err := selectValues[int64](l.db, sqlCountPrunable, "", evidencePrefix(before))
	if err != nil {
		return 0, err
	}
	return counts[0], nil
}

// prune removes that evidence in short transactions, so that servers go on answering. Its bytes stay until erase.
func (l *ledger) prune(ctx context.Context, before time.Time) (removed int64, err error) {
	end := evidencePrefix(before)
	for ids, err := range keyPages(l.db, sqlEvidenceSizes, "") {
		if err != nil {
			return removed, err
		}
		if ids[0] >= end {
			break
		}
		started := time.Now()
		err = l.write(false, func(tx querier) error {
			count, err := executeCounting(tx, l.eraseFreed+sqlPruneEvidence, ids[0], end, ids[len(ids)-1])
			removed += count
			return err
		})
		if err != nil {
			return removed, err
		}
		select { // SQLite has no queue of writers, so a rival gets its turn only in a pause
		case <-ctx.Done():
			return removed, errInterrupted
		case <-time.After(time.Since(started)):
		}
	}
	return removed, l.releaseFilters()
}

// releaseFilters unpins the filters that no evidence names any more, so that they can be collected like any other.
//
// Searches go on meanwhile, so it first puts a pin of its own in place of each citation, and only then reads the
// evidence. A search cites its filter again after its commit. So either that commit came in time to be read here,
// or the search finds the citation gone and makes a new one, which is left alone.
func (l *ledger) releaseFilters() error {
	held, err := l.holdCitations()
	if err != nil || len(held) == 0 {
		return err
	}
	named, err := l.filtersInEvidence()
	if err != nil {
		return err
	}
	return l.restoreCitations(held, named)
}

// holdCitations renames each filter's citation to cited:ID:RANDOM, which the next prune takes over if this one stops.
// These pins' names include their scopes.
func (l *ledger) holdCitations() (held []pin, err error) {
	citations, err := selectRows(l.db, (*pin).fields, sqlFilterCitations)
	if err != nil || len(citations) == 0 {
		return nil, err
	}
	suffix := ":" + randomHex(8)
	err = l.write(false, func(tx querier) error {
		for _, p := range citations {
			hold := pin{citationName(p) + suffix, p.target}
			if err := execute(tx, sqlSetPin, hold.name, hold.target); err != nil {
				return err
			}
			if err := execute(tx, sqlDeletePin, p.name); err != nil {
				return err
			}
			held = append(held, hold)
		}
		return nil
	})
	return held, err
}

func citationName(p pin) string {
	scope, _, _ := strings.Cut(p.name, citedPin)
	return scope + citedPin + p.target
}

// filterMention is as much of a filter's id as sqlCitedFilters reads. An imported id may be shorter or longer.
func filterMention(text string) string {
	const idLength = 20
	id, _, _ := strings.Cut(text, `"`)
	return id[:min(len(id), idLength)]
}

func (l *ledger) filtersInEvidence() (map[string]bool, error) {
	named := map[string]bool{}
	for ids, err := range keyPages(l.db, sqlEvidenceSizes, "") {
		if err != nil {
			return nil, err
		}
		mentions, err := selectValues[string](l.db, sqlCitedFilters, ids[0], ids[len(ids)-1])
		if err != nil {
			return nil, err
		}
		for _, text := range mentions {
			named[filterMention(text)] = true
		}
	}
	return named, nil
}

func (l *ledger) restoreCitations(held []pin, named map[string]bool) error {
	return l.write(false, func(tx querier) error {
		for _, hold := range held {
			if named[filterMention(hold.target)] {
				if err := execute(tx, sqlSetPin, citationName(hold), hold.target); err != nil {
					return err
				}
			}
			if err := execute(tx, sqlDeletePin, hold.name); err != nil {
				return err
			}
		}
		return nil
	})
}

// revision grows whenever any proposal is made or changes.
func (l *ledger) revision() (latest int64, err error) {
	err = selectInto(l.db, sqlLatestEvent, &latest)
	return latest, err
}

type dayCount struct {
	Day   string `json:"day"`
	State string `json:"state"`
	Count int    `json:"count"`
}

// countByDay groups proposals by the UTC day on which they were made, and their state now.
func (l *ledger) countByDay(since time.Time, tenants []string) ([]dayCount, error) {
	fields := func(c *dayCount) []any { return []any{&c.Day, &c.State, &c.Count} }
	isSeen, seen := amongTenants(tenants)
	args := append([]any{nowInstant(), evidencePrefix(since)}, seen...)
	return selectRows(l.db, fields, sqlCountByDay+isSeen+` GROUP BY 1, 2`, args...)
}

// Deleting a row does not erase it from a SQLite file. The log keeps each page as it was, and a page that was
// once split or rebalanced keeps copies of rows in its unused space, even under secure_delete.

const (
	// Servers wait while the file is rewritten, so that must end well before they would give up.
	longestRewrite = ledgerBusyWait / 2
	// Emptying the log waits for its readers, and holds off writers meanwhile. So it makes many short tries.
	logWait, logTry = 5 * time.Second, 100 * time.Millisecond
)

// erase closes a ledger file, rewrites it from its remaining rows, and empties its log.
func (l *ledger) erase(ctx context.Context) error {
	if err := l.close(); err != nil {
		return err
	}
	db, alone := openForRewrite(l.path)
	defer db.Close()
	limited := ctx
	if !alone {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, longestRewrite)
		defer cancel()
	}
	_, unwritten := db.ExecContext(limited, "VACUUM")
	tooSlow := unwritten != nil && limited.Err() != nil
	unemptied := emptyLog(ctx, db)
	switch {
	case ctx.Err() != nil:
		return errNotErased.because("the command was interrupted")
	case tooSlow:
		return errNotErased.because("rewriting %s would hold up its other users for over %s", l.path, longestRewrite)
	case unwritten != nil:
		return errNotErased.because("%s could not be rewritten: %v", l.path, unwritten).
			advising("Rewriting needs free space of twice the store's size. Make room, and prune again.")
	}
	return unemptied
}

// openForRewrite takes the file for itself if no other process has it open.
func openForRewrite(path string) (db *sql.DB, alone bool) {
	open := func(options string) *sql.DB {
		db := sql.OpenDB(sqliteConnector(sqliteDSN(path, "mode=rw&_synchronous=FULL&"+options)))
		db.SetMaxOpenConns(1)
		return db
	}
	db = open("_locking_mode=EXCLUSIVE&_busy_timeout=0")
	if execute(db, "BEGIN EXCLUSIVE; COMMIT") == nil {
		return db, true
	}
	db.Close()
	return open(fmt.Sprint("_busy_timeout=", longestRewrite.Milliseconds())), false
}

// emptyLog folds the log into the main file, and cuts it to nothing.
func emptyLog(ctx context.Context, db *sql.DB) error {
	if err := execute(db, fmt.Sprint("PRAGMA busy_timeout = ", logTry.Milliseconds())); err != nil {
		return errNotErased.because("%v", err)
	}
	for deadline := time.Now().Add(logWait); time.Now().Before(deadline) && ctx.Err() == nil; time.Sleep(logTry) {
		var blocked, frames, folded int
		if err := selectInto(db, "PRAGMA wal_checkpoint(TRUNCATE)", &blocked, &frames, &folded); err != nil {
			return errNotErased.because("%v", err)
		}
		if blocked == 0 {
			return nil
		}
	}
	return errNotErased.because("another process is still reading the store as it was")
}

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
	{"task_proposals", "seq, task, proposal, turn", int64(0), []string{"seq"}},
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
