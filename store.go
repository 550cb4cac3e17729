// The store family is the ledger: evidence, proposals and the events that decide
// them. It touches its own database and never a source. Its tables,
// and the SQL for evidence and proposals, are in store_sql.go.

package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"iter"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

type ledger struct {
	watchedFile
	*ledgerDialect
	db *sql.DB // for reads, which never wait for a writer
	// needsNoBegin is set where PostgreSQL gives a lone statement the isolation that beginWrite asks for.
	needsNoBegin bool

	// These are for a SQLite file, which has one writer.
	writing   sync.Mutex
	writer    *sql.Conn
	log       *os.File    // nil until the first write
	durable   bool        // whether the writer now syncs each commit
	syncTimer *time.Timer // runs while a commit has yet to reach the disk
	syncErr   error
	syncing   sync.WaitGroup

	watch   headWatch
	records batcher[*callRecord]
	credit  pendingCredit
	// The type and the code of a decision are named only where they are used, so that an MCP server reaches neither.
	decisions     batcher[any]
	renewals      batcher[any]
	makeCommitter sync.Once
}

// ledgerDialect is what differs between the engines.
type ledgerDialect struct {
	beginWrite, beginRead, size, eraseFreed string
	words                                   *strings.Replacer
}

func (d *ledgerDialect) sql(statement string) string { return d.words.Replace(statement) }

func (l *ledger) shared() bool { return l.ledgerDialect == &postgresLedger }

func newLedger(file watchedFile, dialect *ledgerDialect, connector driver.Connector) *ledger {
	l := &ledger{watchedFile: file, ledgerDialect: dialect, db: sql.OpenDB(connector), durable: true}
	l.db.SetMaxOpenConns(5)
	l.db.SetMaxIdleConns(5)
	l.decisions.expectsCompany = true
	l.records.run = l.commitRecords
	l.records.fail = func(record *callRecord, err error) { record.err = err }
	l.decisions.fail = func(waiting any, err error) { waiting.(interface{ Fail(error) }).Fail(err) }
	return l
}

// openLedger opens an existing store.
func openLedger(path string) (*ledger, error) { return openStore(path, false) }

// createLedger opens a store, and makes it first if need be.
func createLedger(path string) (*ledger, error) { return openStore(path, true) }

func openStore(path string, create bool) (*ledger, error) {
	switch {
	case strings.HasPrefix(path, sharedStorePrefix):
		return openSharedLedger(path, create)
	case strings.Contains(path, "://"):
		return nil, errUsage.saying("a store is a file, or env:NAME for a variable that holds a PostgreSQL URL")
	case create:
		if err := makeLedgerFile(path); err != nil {
			return nil, storeFault(err)
		}
	default:
		if info, err := os.Stat(path); err == nil && info.Size() == 0 {
			return nil, errNoStore.saying("%s is empty", path)
		}
	}
	return openLedgerFile(path)
}

// jsonRows is the parameter of {rows}, by which one prepared statement takes any number of rows.
func jsonRows[T any](rows [][]T) string { return string(marshal(append([][]T{}, rows...))) }

// jsonColumn is jsonRows for rows of one value.
func jsonColumn[T any](values []T) string { return jsonRows(slices.Collect(slices.Chunk(values, 1))) }

// querier is a pool or a connection in a transaction.
type querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// Ledger statements are short and are never cancelled halfway.
func execute(q querier, query string, args ...any) error {
	_, err := q.ExecContext(context.Background(), query, args...)
	return err
}

func executeCounting(q querier, query string, args ...any) (int64, error) {
	result, err := q.ExecContext(context.Background(), query, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// selectRows scans each row into the fields that scan returns for a new T.
func selectRows[T any](q querier, scan func(*T) []any, query string, args ...any) ([]T, error) {
	var found []T
	err := forEachRow(q, query, args, func(rows *sql.Rows) error {
		found = append(found, *new(T))
		return rows.Scan(scan(&found[len(found)-1])...)
	})
	if err != nil {
		return nil, err
	}
	return found, nil
}

// forEachRow holds one row at a time, which visit scans.
func forEachRow(q querier, query string, args []any, visit func(*sql.Rows) error) error {
	rows, err := q.QueryContext(context.Background(), query, args...)
	if err != nil {
		return storeFault(err)
	}
	defer rows.Close()
	for rows.Next() {
		if err := visit(rows); err != nil {
			return storeFault(err)
		}
	}
	return storeFault(rows.Err())
}

// selectValues reads a result of one column.
func selectValues[T any](q querier, query string, args ...any) ([]T, error) {
	return selectRows(q, func(value *T) []any { return []any{value} }, query, args...)
}

// selectInto reads a result of one row.
func selectInto(q querier, query string, fields ...any) error {
	_, err := selectRows(q, func(*struct{}) []any { return fields }, query)
	return err
}

func storeFault(err error) error {
	if _, known := errors.AsType[*fault](err); err == nil || known {
		return err
	}
	return errStore.because("%v", err)
}

// write runs work in one transaction, and alone owns its commit and rollback.
// A durable commit is on the disk when write returns; any other is within a second.
func (l *ledger) write(durable bool, work func(querier) error) error {
	if l.shared() {
		return l.transactPooled(l.beginWrite, work)
	}
	return l.writeStatement(durable, func(querier) error { return transact(l.writer, l.beginWrite, work) })
}

// writeStatement is write for work that is a single statement, and so its own transaction.
func (l *ledger) writeStatement(durable bool, work func(querier) error) error {
	if l.needsNoBegin {
		return storeFault(work(l.db))
	}
	if l.shared() {
		return l.write(durable, work)
	}
	l.writing.Lock()
	defer l.writing.Unlock()
	if err := l.prepareWrite(durable); err != nil {
		return storeFault(err)
	}
	return storeFault(work(l.writer))
}

// read runs work on one snapshot.
func (l *ledger) read(work func(querier) error) error { return l.transactPooled(l.beginRead, work) }

func (l *ledger) transactPooled(begin string, work func(querier) error) error {
	conn, err := l.db.Conn(context.Background())
	if err != nil {
		return storeFault(err)
	}
	defer conn.Close()
	return transact(conn, begin, work)
}

func transact(conn *sql.Conn, begin string, work func(querier) error) error {
	if err := execute(conn, begin); err != nil {
		return storeFault(err)
	}
	committed := false
	// After a panic too, or the connection's next statement would join a transaction that nobody commits.
	defer func() {
		if !committed {
			_ = execute(conn, "ROLLBACK") // fails only when the error has ended the transaction already
		}
	}()
	err := work(conn)
	if err == nil {
		err = execute(conn, "COMMIT")
	}
	committed = err == nil
	return storeFault(err)
}

// writeLocked is write, in a transaction that no other of that name overlaps.
func (l *ledger) writeLocked(name string, durable bool, work func(querier) error) error {
	return l.write(durable, func(tx querier) error {
		if err := l.lockName(tx, name); err != nil {
			return err
		}
		return work(tx)
	})
}

// A record may be a few bytes or many megabytes, and PostgreSQL's rows arrive all at once. So whatever walks the
// ledger first asks for the sizes of some records, and then loads as many of them as fit in a page.

const (
	pageBytes   = 4 << 20
	pageRecords = 200
)

// sizedKey is a record's key, and the bytes that loading it would take.
type sizedKey[K any] struct {
	key   K
	bytes int64
}

func (s *sizedKey[K]) fields() []any { return []any{&s.key, &s.bytes} }

// keysWithin takes keys for as long as their records fit, and at least one.
func keysWithin[K any](sizes []sizedKey[K], room int64) (keys []K) {
	for _, size := range sizes {
		room -= size.bytes
		if room < 0 && keys != nil {
			break
		}
		keys = append(keys, size.key)
	}
	return keys
}

// keyPages walks a table in the order of its key. The query takes the key to start after, and gives keys and sizes.
func keyPages[K any](q querier, query string, after K) iter.Seq2[[]K, error] {
	return func(yield func([]K, error) bool) {
		for {
			sizes, err := selectRows(q, (*sizedKey[K]).fields, query, after)
			if err != nil {
				yield(nil, err)
				return
			}
			if len(sizes) == 0 {
				return
			}
			for len(sizes) > 0 {
				keys := keysWithin(sizes, pageBytes)
				if !yield(keys, nil) {
					return
				}
				after = keys[len(keys)-1]
				sizes = sizes[len(keys):]
			}
		}
	}
}
