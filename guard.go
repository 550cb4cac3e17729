// The guard family is all that touches a source database: connections, the
// catalog, scoped reads and the guarded write. Every statement but an operator's saved query
// is built here from reviewed identifiers, and every value travels as a bound parameter.

package main

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// dialect is what differs between engines, apart from the write (see writeDialects).
type dialect struct {
	engine   string
	quote    string
	numbered bool // placeholders are $1, $2 rather than ?
	connect  func(ctx context.Context, l *link, at *address) error
	// catalog reads one table, or with no name every table, in a fixed number of queries.
	// No schema means the connection's own.
	catalog   func(ctx context.Context, l *link, schema, name string) (*catalog, error)
	classify  func(err error) *fault // nil when the error did not come from the database
	selection func(c *column, quoted string) string
	// exact is the condition that a column holds exactly the value, whatever its
	// collation. It must stay able to use an index. Each ? takes the value.
	exact func(c *column, quoted string) string
}

func dialectFor(engine string) *dialect {
	switch engine {
	case enginePostgres:
		return &postgresDialect
	case engineMySQL:
		return &mysqlDialect
	}
	return &sqliteDialect
}

func (d *dialect) name(identifier string) string {
	return d.quote + strings.ReplaceAll(identifier, d.quote, d.quote+d.quote) + d.quote
}

// link is one connection for reading: it has no way to execute a write. It uses the driver directly,
// because database/sql silently runs a statement again when its reply is lost, and hides the socket,
// whose deadline alone ends a wait on a stalled network.
type link struct {
	*dialect
	conn     driver.Conn
	socket   net.Conn     // nil for SQLite
	file     watchedFile  // SQLite's
	schema   *schemaWatch // a SQLite reader's
	timeout  time.Duration
	deadline time.Time // the socket's; the MySQL driver reports passing it as a lost connection
	writable bool
	mariadb  bool
	// statements holds prepared statements. It is nil where a pooler may hand
	// the next statement to another server session.
	statements map[string]driver.Stmt
	// kill is the statement that ends this session's query from another. It is set only where the
	// server also enforces the timeout, and then the driver need not watch each call with a goroutine.
	kill   string
	at     *address
	recent *recentTables // a writer's
	shaped []string      // see keepFew

	// With policies, each statement must be bound: by its context, or failing that by standing.
	policies *databaseScope
	standing *binding // nil in a pool and in a writer, which serve many callers
	binder   *bindingSocket

	cancelling sync.Mutex // held while a request to cancel is on its way to the server
	closed     bool
}

const (
	maxStatements = 256
	// stallGrace lets the server's own timeout fire first, so that it stops the work too.
	stallGrace = 500 * time.Millisecond
)

// close also rolls back whatever is open.
func (l *link) close() {
	l.cancelling.Lock()
	defer l.cancelling.Unlock()
	l.closed = true
	if l.socket != nil {
		defer l.socket.Close()
	} else {
		l.closeStatements() // a server frees them with the session; SQLite would hold on to its locks
	}
	if l.conn != nil {
		l.conn.Close()
	}
}

func (l *link) closeStatements() {
	for _, statement := range l.statements {
		statement.Close()
	}
	clear(l.statements)
}

// resultSet holds the driver's values: nil, int64, uint64, float32, float64, bool, string, []byte or time.Time.
type resultSet struct {
	rows  [][]driver.Value
	shape uint64 // changes when a column's type does
}

func (l *link) query(ctx context.Context, sql string, args ...driver.Value) (result resultSet, err error) {
	result.shape, err = l.stream(ctx, sql, args, func(row []driver.Value) bool {
		result.rows = append(result.rows, keptRow(row))
		return true
	})
	return result, err
}

// keptRow copies a row, and the bytes that the driver has only lent.
func keptRow(lent []driver.Value) []driver.Value {
	row := slices.Clone(lent)
	for i, value := range row {
		if bytes, ok := value.([]byte); ok {
			row[i] = append([]byte{}, bytes...)
		}
	}
	return row
}

// stream lends one row after another, for as long as more are wanted.
func (l *link) stream(
	ctx context.Context, sql string, args []driver.Value, wantsMore func([]driver.Value) bool,
) (shape uint64, err error) {
	err = l.run(ctx, sql, args, func(ctx context.Context, statement driver.Stmt, args []driver.NamedValue) error {
		rows, err := l.openRows(ctx, sql, statement, args)
		if err != nil {
			return err
		}
		defer rows.Close()
		width := len(rows.Columns())
		shape = l.describedShape(rows)
		return eachRow(rows, width, wantsMore)
	})
	if err != nil || l.schema == nil {
		return shape, err
	}
	shape, err = l.schema.shape(l.conn)
	return shape, l.fault(ctx, err)
}

func (l *link) openRows(
	ctx context.Context, sql string, prepared driver.Stmt, args []driver.NamedValue,
) (driver.Rows, error) {
	if prepared != nil {
		return prepared.(driver.StmtQueryContext).QueryContext(ctx, args)
	}
	return l.conn.(driver.QueryerContext).QueryContext(ctx, sql, args)
}

func eachRow(rows driver.Rows, width int, wantsMore func([]driver.Value) bool) error {
	row := make([]driver.Value, width)
	for {
		err := rows.Next(row)
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return err
		}
		if !wantsMore(row) {
			return nil
		}
	}
}

// onlyReadsOrSetsUp guards against our own slips. Behind it, a reader's session is read-only wherever
// a session can be set up, and its credential has no grant to write.
func onlyReadsOrSetsUp(sql string) bool {
	sql = strings.TrimLeft(sql, "\n\t (")
	for _, start := range []string{"SELECT", "WITH", "SHOW", "SET ", "BEGIN READ ONLY", "KILL QUERY"} {
		if len(sql) >= len(start) && strings.EqualFold(sql[:len(start)], start) {
			return true
		}
	}
	return false
}

// statementSender sends one statement, which is nil unless it was prepared.
type statementSender func(context.Context, driver.Stmt, []driver.NamedValue) error

// run bounds one statement in time, prepares it where that is safe, and makes its error safe to show.
func (l *link) run(ctx context.Context, sql string, args []driver.Value, send statementSender) (err error) {
	if ctx.Err() != nil {
		return errInterrupted
	}
	if !l.writable && !onlyReadsOrSetsUp(sql) {
		return errInternal.because("a statement that is no read was given to a reader")
	}
	if l.socket != nil {
		l.deadline = time.Now().Add(l.timeout + stallGrace)
		l.socket.SetDeadline(l.deadline)
	} else if l.file.replaced() {
		return errUnavailable.because("%s was removed or replaced", l.file.path)
	}
	limited := context.Background()
	if l.kill == "" {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, l.timeout)
		defer cancel()
	} else if ctx.Done() != nil {
		stop := context.AfterFunc(ctx, l.interrupt)
		defer func() {
			if !stop() {
				err = errInterrupted
			}
		}()
	}
	if err := l.bind(ctx, sql); err != nil {
		return err
	}
	statement, err := l.preparedIfSafe(limited, sql, args)
	if err != nil {
		return l.fault(limited, err)
	}
	named := make([]driver.NamedValue, len(args))
	for i, value := range args {
		named[i] = driver.NamedValue{Ordinal: i + 1, Value: value}
	}
	return l.fault(limited, send(limited, statement, named))
}

// preparedIfSafe gives nil where a pooler may be in between, and for a statement with no arguments. It also does
// under row security: a kept plan would hold its first caller's setting, if a policy's function is marked IMMUTABLE.
func (l *link) preparedIfSafe(ctx context.Context, sql string, args []driver.Value) (driver.Stmt, error) {
	if l.policies != nil {
		return nil, nil
	}
	statement := l.statements[sql]
	if statement != nil || l.statements == nil || len(args) == 0 {
		return statement, nil
	}
	if len(l.statements) == maxStatements {
		l.closeStatements()
	}
	statement, err := l.conn.(driver.ConnPrepareContext).PrepareContext(ctx, sql)
	if err != nil {
		return nil, err
	}
	l.statements[sql] = statement
	return statement, nil
}

// keepFew closes the oldest of the statements that the model has shaped, since a MySQL server has room for few.
func (l *link) keepFew(sql string) {
	const most = 16
	if l.statements[sql] == nil || slices.Contains(l.shaped, sql) {
		return
	}
	l.shaped = append(l.shaped, sql)
	if len(l.shaped) <= most {
		return
	}
	oldest := l.shaped[0]
	l.shaped = l.shaped[1:]
	if statement := l.statements[oldest]; statement != nil {
		statement.Close()
	}
	delete(l.statements, oldest)
}

// interrupt ends the wait here and the work on the server. The link stays open
// meanwhile, so that the server cannot have given its id to another session.
func (l *link) interrupt() {
	l.cancelling.Lock()
	defer l.cancelling.Unlock()
	if l.closed {
		return
	}
	l.socket.SetDeadline(time.Now())
	other, err := l.open(context.Background(), l.at, time.Second, false)
	if err != nil {
		return
	}
	defer other.close()
	other.query(asLogin(context.Background()), l.kill) // if this fails, the server's timeout ends the query
}

// fault never passes on a server's own words, which can quote a row or a URL.
func (l *link) fault(ctx context.Context, err error) error {
	if _, known := errors.AsType[*fault](err); err == nil || known {
		return err
	}
	network, isNetwork := errors.AsType[*net.OpError](err)
	if errors.Is(ctx.Err(), context.Canceled) {
		return errInterrupted
	}
	pastDeadline := l.socket != nil && time.Now().After(l.deadline)
	socketTimedOut := isNetwork && network.Timeout()
	if ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded) || socketTimedOut || pastDeadline {
		return errTimeout
	}
	known := l.classify(err)
	if known != nil && !l.writable && known.Is(errReadOnly) { // as we have made its session
		return errDenied.because("a reader's session cannot write")
	}
	if known != nil {
		return known
	}
	if text := err.Error(); strings.Contains(text, "tls: ") || strings.Contains(text, "x509: ") {
		return tlsFault(text)
	}
	lookup, isLookup := errors.AsType[*net.DNSError](err)
	switch {
	case isLookup:
		return errNoHost.because("%v", lookup)
	case isNetwork && errors.Is(err, syscall.ECONNREFUSED):
		return errConnRefused.because("%v", network)
	case isNetwork:
		return errUnavailable.because("%v", network)
	}
	return errUnavailable.because("the connection was lost or refused")
}

// textOf reads a catalog's cell, whichever type the driver chose for it.
func textOf(value driver.Value) string {
	switch v := value.(type) {
	case nil:
		return ""
	case string:
		return v
	case []byte:
		return string(v)
	case int64:
		return strconv.FormatInt(v, 10)
	}
	return fmt.Sprint(value)
}

// queryTexts runs a catalog query.
func (l *link) queryTexts(ctx context.Context, sql string, args ...driver.Value) ([][]string, error) {
	result, err := l.query(ctx, sql, args...)
	rows := make([][]string, len(result.rows))
	for i, row := range result.rows {
		for _, value := range row {
			rows[i] = append(rows[i], textOf(value))
		}
	}
	return rows, err
}

// scanTexts gives a row of queryTexts to its targets, in order. Each is a *string, a *bool or an *int.
// A cell that holds no number, as null does not, gives -1.
func scanTexts(row []string, targets ...any) {
	for i, target := range targets {
		switch target := target.(type) {
		case *bool:
			*target = isTrue(row[i])
		case *int:
			number, err := strconv.Atoi(row[i])
			if err != nil {
				number = -1
			}
			*target = number
		default:
			*target.(*string) = row[i]
		}
	}
}

// maxReadLinks bounds one server's connections to one source.
const maxReadLinks = 8

// readPool lends connections made with a source's read credential. It connects on first use.
type readPool struct {
	source sourceConfig
	dir    string
	slots  chan struct{}

	mu   sync.Mutex
	idle []*link
}

func newReadPool(source sourceConfig, dir string) *readPool {
	return &readPool{source: source, dir: dir, slots: make(chan struct{}, maxReadLinks)}
}

// with runs work, which must only read, since it runs again when an idle
// connection turns out to be dead. A connection that gave an error is not used again.
func (p *readPool) with(ctx context.Context, work func(*link) error) error {
	if err := p.takeSlot(ctx); err != nil {
		return err
	}
	defer func() { <-p.slots }()
	for {
		l := p.takeIdle()
		reused := l != nil
		if !reused {
			var err error
			l, err = p.connect(ctx)
			if err != nil {
				return err
			}
		}
		err := p.lend(l, work)
		if !reused || !errors.Is(err, errUnavailable) {
			return err
		}
	}
}

func (p *readPool) connect(ctx context.Context) (*link, error) {
	at, err := readAddress(p.source, p.dir)
	if err != nil {
		return nil, err
	}
	return dialectFor(at.engine).open(ctx, at, timeoutOf(p.source.TimeoutMS), false)
}

// lend takes the link back if work succeeds, and closes it after an error or a panic.
func (p *readPool) lend(l *link, work func(*link) error) error {
	sound := false
	defer func() {
		if !sound {
			l.close()
		}
	}()
	err := work(l)
	if err != nil {
		return err
	}
	sound = true
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, l)
	return nil
}

func (p *readPool) takeSlot(ctx context.Context) error {
	select {
	case p.slots <- struct{}{}:
		return nil
	default:
	}
	select {
	case p.slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return errInterrupted
	case <-time.After(timeoutOf(p.source.TimeoutMS)):
		return errTimeout.because("all %d connections were busy", maxReadLinks)
	}
}

func (p *readPool) takeIdle() *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return nil
	}
	l := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	return l
}

// close ends the idle connections. The pool stays usable.
func (p *readPool) close() {
	for l := p.takeIdle(); l != nil; l = p.takeIdle() {
		l.close()
	}
}
