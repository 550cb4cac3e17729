package main

import (
	"context"
	"database/sql"
	"fmt"
	"time"
)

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
