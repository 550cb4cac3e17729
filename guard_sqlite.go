package main

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/mattn/go-sqlite3"
)

var sqliteDialect = dialect{
	// In double quotes, an unknown name would be taken for a string.
	engine: engineSQLite, quote: "`",
	connect: connectSQLite, describe: describeSQLite, classify: classifySQLite,
	// The plus hides the declared type, by which the driver would rewrite dates and booleans.
	selection: func(_ *column, quoted string) string { return "+" + quoted },
	exact: func(c *column, quoted string) string {
		if c.kind == kindTimestamp { // one moment has many spellings
			return "unixepoch(" + quoted + ", 'subsec') = unixepoch(?, 'subsec')"
		}
		return quoted + " = ? AND " + quoted + " = ? COLLATE BINARY"
	},
}

func connectSQLite(_ context.Context, l *link, at *address) error {
	if _, err := os.Stat(at.path); err != nil {
		return errUnavailable.because("%v", err)
	}
	options := "mode=ro"
	if l.writable {
		options = "mode=rw&_synchronous=EXTRA&_foreign_keys=on"
	}
	conn, err := sqliteDriver.Open(sqliteDSN(at.path, fmt.Sprintf("%s&_mutex=no&_busy_timeout=%d", options, l.timeout.Milliseconds())))
	if err != nil {
		return err
	}
	l.conn, l.statements = conn, map[string]driver.Stmt{}
	return nil
}

const sqliteColumns = `
SELECT t.type, c.name, upper(c.type), c."notnull", c.hidden IN (2, 3), c.pk > 0 OR EXISTS (
	SELECT 1 FROM pragma_index_list(t.name) i, pragma_index_info(i.name) part WHERE i."unique" AND part.name = c.name)
FROM pragma_table_list(?) t, pragma_table_xinfo(t.name) c WHERE t.schema = 'main' ORDER BY c.cid`

func describeSQLite(ctx context.Context, l *link, _, name string) (*table, error) {
	rows, err := l.queryTexts(ctx, sqliteColumns, name)
	t := &table{schema: "main", name: name}
	for _, row := range rows {
		t.canRollBack = row[0] == "table" // a view reports no count of rows, and a virtual table may be anywhere
		c := &column{name: row[1], engine: engineSQLite, typeName: row[2], nullable: row[3] == "0",
			generated: row[4] == "1", unique: row[5] == "1", precision: -1, scale: -1}
		c.setSQLiteType()
		t.columns = append(t.columns, c)
	}
	return t, err
}

// setSQLiteType follows SQLite's rules of affinity, in their order. It sets no
// length or scale, since SQLite stores a longer value whole.
func (c *column) setSQLiteType() {
	has := func(part string) bool { return strings.Contains(c.typeName, part) }
	switch {
	case has("INT") || has("BOOL"):
		c.flag = has("BOOL") || c.typeName == "TINYINT(1)"
		c.setIntegerRange(64)
	case has("CHAR") || has("CLOB") || has("TEXT"):
		c.kind = kindText
	case has("BLOB"):
		c.kind = kindBinary
	case has("REAL") || has("FLOA") || has("DOUB"):
		c.kind, c.wide = kindFloat, true
	case has("DATETIME") || has("TIMESTAMP"):
		c.kind, c.scale = kindTimestamp, 9
	case c.typeName == "DATE":
		c.kind = kindDate
	case c.typeName == "ANY":
		c.kind, c.typeName = kindAny, ""
	default:
		c.kind = kindAny
	}
}

func classifySQLite(err error) *fault {
	cause, ok := errors.AsType[sqlite3.Error](err)
	if !ok {
		return nil
	}
	kind := errDatabase
	switch cause.Code {
	case sqlite3.ErrBusy, sqlite3.ErrLocked, sqlite3.ErrInterrupt:
		kind = errTimeout
	case sqlite3.ErrConstraint, sqlite3.ErrMismatch, sqlite3.ErrTooBig:
		kind = errRefusedValue
	case sqlite3.ErrReadonly, sqlite3.ErrPerm:
		kind = errDenied
	case sqlite3.ErrCantOpen, sqlite3.ErrNotADB, sqlite3.ErrIoErr, sqlite3.ErrFull:
		kind = errUnavailable
	case sqlite3.ErrError:
		kind = errSchema
	}
	return kind.because("SQLite error %d, %s", cause.ExtendedCode, cause.Code.Error())
}
