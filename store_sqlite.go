package main

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

const (
	defaultStorePath = ".synapsor/local.db"
	ledgerMagic      = 0x43534c47 // "CSLG", SQLite's application_id for a ledger
	ledgerBusyWait   = 15 * time.Second
	ledgerSyncDelay  = 250 * time.Millisecond

	sqlSnapshot   = "VACUUM INTO ?"
	sqlCheckpoint = "PRAGMA wal_checkpoint(PASSIVE)"
)

var sqliteLedger = ledgerDialect{
	beginWrite: "BEGIN IMMEDIATE",
	beginRead:  "BEGIN",
	eraseFreed: "PRAGMA secure_delete = ON; ",
	size: "SELECT page_count * page_size, freelist_count * page_size " +
		"FROM pragma_page_count, pragma_page_size, pragma_freelist_count",
	words: strings.NewReplacer(
		"{serial}", "INTEGER PRIMARY KEY",
		"{in}", "IN ",
		"{end}", "",
		"{locked}", "",
		"{rows}", "json_each(?)",
		"{now}", "CAST(unixepoch('subsec') * 1000 AS INTEGER)",
	),
}

type sqliteConnector string

func (dsn sqliteConnector) Driver() driver.Driver { return sqliteDriver }
func (dsn sqliteConnector) Connect(context.Context) (driver.Conn, error) {
	return sqliteDriver.Open(string(dsn))
}

func openLedgerFile(path string) (*ledger, error) {
	file, err := watchFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errNoStore.saying("there is no store at %s", path)
	}
	options := "mode=rw&_synchronous=FULL&_mutex=no&_stmt_cache_size=64" +
		fmt.Sprint("&_busy_timeout=", ledgerBusyWait.Milliseconds())
	l := newLedger(file, &sqliteLedger, sqliteConnector(sqliteDSN(path, options)))
	if err := patiently(l.setUp); err != nil {
		l.close()
		return nil, asFault(err).because("%s: %s", path, asFault(err).detail)
	}
	return l, nil
}

// patiently tries again, since SQLite can report BUSY without waiting when processes first use a file together.
func patiently(attempt func() error) error {
	isBusy := func(err error) bool { return errors.Is(err, errStore) && strings.Contains(err.Error(), "locked") }
	err := attempt()
	deadline := time.Now().Add(ledgerBusyWait)
	for isBusy(err) && time.Now().Before(deadline) {
		time.Sleep(5 * time.Millisecond)
		err = attempt()
	}
	return err
}

// makeLedgerFile makes the file private before SQLite sees it, since the log beside it copies its mode.
func makeLedgerFile(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return file.Close()
}

func (l *ledger) setUp() (err error) {
	if l.writer == nil {
		l.writer, err = l.db.Conn(context.Background())
		if err != nil {
			return storeFault(err)
		}
	}
	// SQLite keeps the log beside the real file, not beside a link to it.
	l.path, err = filepath.EvalSymlinks(l.path)
	if err != nil {
		return storeFault(err)
	}
	format, err := storeFormat(l.writer)
	if err != nil {
		return err
	}
	if format == 0 {
		if err := os.Chmod(l.path, 0o600); err != nil {
			return storeFault(err)
		}
	}
	if format == len(migrations) {
		return nil
	}
	return l.write(true, l.migrateFile)
}

// openLog waits for the first write, so that a backup which is only read stays as it is, and may be write-protected.
func (l *ledger) openLog() (err error) {
	// syncLog checkpoints between requests; the automatic one is a backstop. The log's file appears with the next read.
	const useLog = "PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 25000; PRAGMA user_version"
	if err := execute(l.writer, useLog); err != nil {
		return storeFault(err)
	}
	l.log, err = os.OpenFile(l.path+"-wal", os.O_RDWR, 0) // which is safe, since SQLite holds no POSIX lock on it
	return err
}

func (l *ledger) migrateFile(tx querier) error {
	format, err := storeFormat(tx) // another process may have been quicker
	if err != nil {
		return err
	}
	stamp := fmt.Sprintf(" PRAGMA application_id = %d; PRAGMA user_version = %d", ledgerMagic, len(migrations))
	return execute(tx, l.sql(strings.Join(migrations[format:], ""))+stamp)
}

// storeFormat returns 0 for an empty file, and refuses a database that is not ours.
func storeFormat(q querier) (int, error) {
	const query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) " +
		"FROM pragma_application_id, pragma_user_version"
	var magic, format, tables int
	if err := selectInto(q, query, &magic, &format, &tables); err != nil {
		return 0, err
	}
	if magic == 0 && format == 0 && tables == 0 {
		return 0, nil
	}
	if magic != ledgerMagic || format < 1 {
		return 0, errStoreFormat.because("this database is not a countersign ledger").
			advising("Name another file with --store.")
	}
	return format, checkFormatIsKnown(format)
}

func checkFormatIsKnown(format int) error {
	if format > len(migrations) {
		return errStoreFormat.because("its format %d is newer than format %d", format, len(migrations))
	}
	return nil
}

// prepareWrite chooses whether the next commit syncs, and sees to it that the log
// is synced soon either way. The caller holds l.writing.
func (l *ledger) prepareWrite(durable bool) error {
	if l.syncErr != nil {
		// After a failed sync, the system may have dropped data that was acknowledged.
		return l.syncErr
	}
	if (durable || l.syncTimer == nil) && l.replaced() {
		return errStore.because("%s was removed or replaced while in use", l.path).advising("Restart this process.")
	}
	if l.log == nil {
		if err := patiently(l.openLog); err != nil {
			return err
		}
	}
	if durable != l.durable {
		level := "NORMAL"
		if durable {
			level = "FULL"
		}
		if err := execute(l.writer, "PRAGMA synchronous = "+level); err != nil {
			return err
		}
		l.durable = durable
	}
	if l.syncTimer == nil {
		l.syncing.Add(1)
		l.syncTimer = time.AfterFunc(ledgerSyncDelay, l.syncLog)
	}
	return nil
}

// syncLog puts every commit so far on the disk, then folds the log into the main file.
func (l *ledger) syncLog() {
	defer l.syncing.Done()
	l.writing.Lock()
	l.syncTimer = nil
	l.writing.Unlock()
	// A checkpoint alone would not do: while a reader holds it back, it syncs nothing.
	err := l.log.Sync()
	// The bulk is copied beside the writer. The log can start over only once all of
	// it is copied, so the rest is done with the writer held. A failure here loses nothing.
	l.copyLogAhead()
	l.writing.Lock()
	defer l.writing.Unlock()
	_ = execute(l.writer, sqlCheckpoint)
	l.syncErr = cmp.Or(l.syncErr, err)
}

// copyLogAhead leaves little for the checkpoint that holds up every call. Each pass copies what was written during
// the one before. It syncs that too, which SQLite does only when it has reached the end of the log.
func (l *ledger) copyLogAhead() {
	const mostPasses, fewPages = 4, 200
	var isBusy, pages, copied, copiedBefore int
	for range mostPasses {
		err := selectInto(l.db, sqlCheckpoint, &isBusy, &pages, &copied)
		if err != nil || copied-copiedBefore < fewPages {
			return
		}
		syncAhead(l.path)
		copiedBefore = copied
	}
}

// filesKeptOpen are by path. To close a ledger's file would drop the locks that SQLite holds on it in this process.
var filesKeptOpen sync.Map

// syncAhead affects speed, and nothing else: SQLite syncs the file again before it lets go of the log.
func syncAhead(path string) {
	open, _ := filesKeptOpen.LoadOrStore(path, sync.OnceValues(func() (*os.File, error) { return os.Open(path) }))
	if file, err := open.(func() (*os.File, error))(); err == nil {
		file.Sync()
	}
}

// close leaves everything on the disk.
func (l *ledger) close() error {
	var err error
	l.writing.Lock()
	if l.syncTimer != nil && l.syncTimer.Stop() {
		l.syncing.Done()
		if !l.durable {
			err = l.log.Sync()
		}
	}
	l.writing.Unlock()
	l.syncing.Wait()
	if l.log != nil {
		l.log.Close()
	}
	if l.writer != nil {
		l.writer.Close()
	}
	return storeFault(errors.Join(err, l.syncErr, l.db.Close()))
}
