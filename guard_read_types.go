package main

import (
	"context"
	"database/sql/driver"
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync/atomic"

	"github.com/mattn/go-sqlite3"
)

// This file keeps a plan from outliving the types that it was made for.

// knownShapes holds the shapes of replies that a plan was found to fit.
type knownShapes struct{ list atomic.Pointer[[]uint64] }

func (k *knownShapes) all() []uint64 {
	list := k.list.Load()
	if list == nil {
		return nil
	}
	return *list
}

// add may lose to a rival, and forgets the oldest. Either costs one more question to the catalog.
func (k *knownShapes) add(shape uint64) {
	const most = 64
	known := k.all()
	k.list.Store(new(append([]uint64{shape}, known[:min(len(known), most-1)]...)))
}

var errTypeChanged = errSchema.because("a column's type changed during the read")

// check lets a reply be decoded by the plan. The first of each shape is checked against the catalog, and
// after the query: a table that changed just after the plan was made would otherwise pass for the planned one.
func (k *knownShapes) check(ctx context.Context, l *link, p *rowPlan, shape uint64) error {
	if slices.Contains(k.all(), shape) {
		return nil
	}
	err := p.checkCatalog(ctx, l)
	if err == nil {
		k.add(shape)
	}
	return err
}

func (p *rowPlan) checkCatalog(ctx context.Context, l *link) error {
	now, err := l.describeTable(ctx, p.table.schema, p.table.name)
	if err != nil {
		return err
	}
	for _, name := range p.names {
		was, is := p.table.column(name), now.column(name)
		sameType := is != nil && is.typeName == was.typeName && slices.Equal(is.labels, was.labels)
		if !sameType || is.nullable != was.nullable || is.loose != was.loose || is.probe != was.probe {
			return errTypeChanged
		}
	}
	return nil
}

// witnesses are further selections, which show the types of the columns that are not selected as they are.
// Without one, float4send(price) would go on rounding a price that has become a decimal.
func (p *rowPlan) witnesses(selections []string) (more []string) {
	if p.engine == engineSQLite {
		return nil
	}
	for i, name := range p.names {
		quoted := p.name(name)
		switch {
		case slices.Contains(selections, quoted):
		case p.columns[i].mayBeLarge():
			more = append(more, "CASE WHEN 1 = 0 THEN "+quoted+" END")
		default:
			more = append(more, quoted)
		}
	}
	return more
}

// checkLabels is for a call that is about to rely on the labels of an enum or a set, which no reply shows.
// A read never does: it gives the label that the server sent.
func (r *rowReader) checkLabels(ctx context.Context, plan *readPlan, relied []*column) error {
	if !slices.ContainsFunc(relied, func(c *column) bool { return c != nil && c.labels != nil }) {
		return nil
	}
	return r.forgetIfChanged(ctx, plan)
}

func (r *rowReader) forgetIfChanged(ctx context.Context, plan *readPlan) error {
	err := r.pool.with(ctx, func(l *link) error { return plan.checkCatalog(ctx, l) })
	if !errors.Is(err, errSchema) {
		return err
	}
	r.forget(plan)
	return nil
}

// compileCurrent asks the catalog before it refuses a query, or goes by an enum's labels.
func (r *rowReader) compileCurrent(ctx context.Context, q searchQuery) (*compiledSearch, error) {
	known := r.plan.Load()
	if known != nil && known.awaitsRows() {
		r.forget(known)
	}
	plan, err := r.currentPlan(ctx)
	if err != nil {
		return nil, err
	}
	search, refusal := plan.search.compile(q)
	if refusal != nil {
		err = r.forgetIfChanged(ctx, plan)
	} else {
		err = r.checkLabels(ctx, plan, search.compared(q))
	}
	if err != nil {
		return nil, err
	}
	if r.plan.Load() == plan {
		return search, refusal
	}
	plan, err = r.currentPlan(ctx)
	if err != nil {
		return nil, err
	}
	return plan.search.compile(q)
}

// compared lists the columns that a query filters or sorts by. A computed property has nil.
func (s *compiledSearch) compared(q searchQuery) (columns []*column) {
	for _, condition := range s.conditions {
		columns = append(columns, s.properties[condition.Property].column)
	}
	for _, by := range q.sort {
		columns = append(columns, s.properties[by.Property].column)
	}
	return columns
}

// A reply's shape is a number that changes when the type of one of its columns does. It costs no round trip: a server
// describes the columns of every reply, and SQLite compiles a statement again after any change to the schema.

// driverField reads what a server has said and its driver keeps to itself. It changes nothing.
// go.mod pins the drivers, and every test of a read fails if one of them renames a field.
func driverField(owner any, path ...string) reflect.Value {
	field := reflect.ValueOf(owner).Elem()
	for _, name := range path {
		field = field.FieldByName(name)
	}
	return field
}

// describedShape folds every number in a server's description of the columns: type, length, scale and so on.
// The drivers' own methods would not tell tinyint(1) from tinyint, or one enum type from another.
func (l *link) describedShape(rows driver.Rows) uint64 {
	var columns reflect.Value
	switch l.engine {
	case enginePostgres:
		columns = driverField(rows, "rowsHeader", "colTyps")
	case engineMySQL:
		columns = driverField(rows, "mysqlRows", "rs", "columns")
	default:
		return 0
	}
	const offset, prime = 14695981039346656037, 1099511628211 // FNV's
	shape := uint64(offset)
	for i := range columns.Len() {
		column := columns.Index(i)
		for j := range column.NumField() {
			switch field := column.Field(j); {
			case field.CanInt():
				shape = (shape ^ uint64(field.Int())) * prime
			case field.CanUint():
				shape = (shape ^ field.Uint()) * prime
			}
		}
	}
	return shape
}

// schemaWatch gives the shape of all of a SQLite connection's replies.
type schemaWatch struct {
	file     uint64 // random, since a file that replaces another may have the same version
	version  int64
	compiled bool // something was compiled since the version was read
}

// watchSchema uses the authorizer, which SQLite calls only while it compiles.
func watchSchema(conn driver.Conn) *schemaWatch {
	watch := &schemaWatch{file: rand.Uint64()}
	any(conn).(*sqlite3.SQLiteConn).RegisterAuthorizer(func(int, string, string, string) int {
		const allow = 0
		watch.compiled = true
		return allow
	})
	return watch
}

func (w *schemaWatch) shape(conn driver.Conn) (uint64, error) {
	if !w.compiled {
		return w.file + uint64(w.version), nil
	}
	rows, err := conn.(driver.QueryerContext).QueryContext(context.Background(), "PRAGMA schema_version", nil)
	if err != nil {
		return 0, err
	}
	row := make([]driver.Value, 1)
	if err := errors.Join(rows.Next(row), rows.Close()); err != nil {
		return 0, err
	}
	w.version = row[0].(int64)
	w.compiled = false
	return w.shape(conn)
}
