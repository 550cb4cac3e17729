package main

import (
	"context"
	"database/sql/driver"
	"errors"
	"math/rand/v2"
	"reflect"

	"github.com/mattn/go-sqlite3"
)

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
	w.version, w.compiled = row[0].(int64), false
	return w.shape(conn)
}
