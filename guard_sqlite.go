package main

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mattn/go-sqlite3"
)

var sqliteDialect = dialect{
	// In double quotes, an unknown name would be taken for a string.
	engine: engineSQLite, quote: "`",
	connect: connectSQLite, catalog: readSQLiteCatalog, classify: classifySQLite,
	// The plus hides the declared type, by which the driver would rewrite dates and booleans.
	selection: func(_ *column, quoted string) string { return "+" + quoted },
	exact:     sqliteExact,
}

func sqliteExact(c *column, quoted string) string {
	switch {
	case c.flag:
		return "(" + quoted + " IS NOT NULL AND countersign_flag(" + quoted + ") = countersign_flag(?))"
	case c.kind == kindDate:
		return quoted + " IN (?, julianday(?), unixepoch(?), unixepoch(?) * 1000, unixepoch(?) * 1000000, " +
			"unixepoch(?) * 1000000000)"
	case c.kind == kindTimestamp: // one moment has many spellings
		moment := searchWords["stored moment"][2]
		sameMoment := strings.ReplaceAll(moment, "{0}", quoted) + " = " + strings.ReplaceAll(moment, "{0}", "?")
		return "iif(typeof(" + quoted + ") = 'text' OR typeof(?) = 'text', " + sameMoment + ", " + quoted + " = ?)"
	case c.kind == kindAny || c.kind == kindBinary:
		const either = " IN (?, countersign_twin(?))"
		return quoted + either + " AND " + quoted + " COLLATE BINARY" + either
	}
	return quoted + " = ? AND " + quoted + " = ? COLLATE BINARY"
}

func connectSQLite(_ context.Context, l *link, at *address) error {
	var err error
	if l.file, err = watchFile(at.path); err != nil {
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
	own := any(conn).(*sqlite3.SQLiteConn) // without cgo, that type is no driver.Conn
	return errors.Join(own.RegisterFunc("countersign_twin", sqliteTwin, true),
		own.RegisterFunc("countersign_flag", sqliteFlag, true),
		own.RegisterFunc("countersign_math", sqliteMath, true),
		own.RegisterFunc("countersign_moment", sqliteMoment, true))
}

const (
	sqliteTables = ` FROM pragma_table_list t, sqlite_schema s, {more}
		WHERE t.schema = 'main' AND s.name = t.name AND s.type IN ('table', 'view')
		AND (t.name = ?1 COLLATE NOCASE OR ?1 = '' AND t.type IN ('table', 'view') AND t.name NOT LIKE 'sqlite\_%' ESCAPE '\')`
	sqliteColumns = `SELECT t.name, t.type, iif(c.cid = 0, upper(s.sql), ''), c.name, upper(c.type), c."notnull", c.hidden IN (2, 3), c.pk, t.wr`
	sqliteIndexes = `SELECT 'main', t.name, i.name, part.name, i."unique" AND NOT i.partial, i.origin = 'pk', i.partial`
)

func querySQLiteTables(ctx context.Context, l *link, selection, more, order, name string) ([][]string, error) {
	return l.queryTexts(ctx, selection+strings.Replace(sqliteTables, "{more}", more, 1)+" ORDER BY t.name, "+order, name)
}

func readSQLiteCatalog(ctx context.Context, l *link, _, name string) (*catalog, error) {
	found, keys := new(catalog), map[*table][]string{}
	rows, err := querySQLiteTables(ctx, l, sqliteColumns, "pragma_table_xinfo(t.name) c", "c.cid", name)
	if len(rows) == 0 {
		return found, err
	}
	for _, row := range rows {
		t := found.table("main", row[0])
		// A view reports no count of rows, and a virtual table may be anywhere.
		t.isView, t.canRollBack = row[1] == "view", row[1] == "table"
		if definition := row[2]; definition != "" {
			t.resolvesConflicts = l.says(definition, "ON CONFLICT")
			t.defersKeys = l.says(definition, "INITIALLY DEFERRED")
		}
		c := &column{name: row[3], engine: engineSQLite, typeName: row[4], nullable: !isTrue(row[5]), generated: isTrue(row[6]), precision: -1, scale: -1}
		c.setSQLiteType()
		switch withoutRowID := isTrue(row[8]); {
		case row[1] == "table" && !withoutRowID:
			t.storedOrder = "_rowid_"
		case row[1] == "table" && row[7] == "1":
			t.storedOrder = l.name(c.name)
		}
		if t.columns = append(t.columns, c); row[7] != "0" {
			keys[t] = append(keys[t], c.name)
		}
	}
	rows, err = querySQLiteTables(ctx, l, sqliteIndexes, "pragma_index_list(t.name) i, pragma_index_info(i.name) part", "i.name, part.seqno", name)
	found.addIndexes(rows)
	for t, key := range keys {
		if !slices.ContainsFunc(t.indexes, func(i index) bool { return i.primary }) { // an INTEGER PRIMARY KEY is the table's own order
			t.indexes = append(t.indexes, index{"rowid", key, true, true, false})
		}
	}
	return found, err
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

var sqliteDriver = &sqlite3.SQLiteDriver{}

// sqliteDSN never creates a file. Without the file: prefix the driver would ignore the mode.
func sqliteDSN(path, options string) string {
	return "file:" + (&url.URL{Path: filepath.ToSlash(filepath.Clean(path))}).EscapedPath() + "?" + options
}
