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
	engine:   engineSQLite,
	quote:    "`", // in double quotes, an unknown name would be taken for a string
	connect:  connectSQLite,
	catalog:  readSQLiteCatalog,
	classify: classifySQLite,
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
		moment := searchWords["stored moment"].sqlite
		sameMoment := strings.ReplaceAll(moment, "{0}", quoted) + " = " + strings.ReplaceAll(moment, "{0}", "?")
		eitherIsText := "typeof(" + quoted + ") = 'text' OR typeof(?) = 'text'"
		return "coalesce(iif(" + eitherIsText + ", " + sameMoment + ", NULL), " + quoted + " = ? COLLATE BINARY)"
	case c.kind == kindAny || c.kind == kindBinary:
		const either = " IN (?, countersign_twin(?))"
		return quoted + either + " AND " + quoted + " COLLATE BINARY" + either
	}
	return quoted + " = ? AND " + quoted + " = ? COLLATE BINARY"
}

func connectSQLite(_ context.Context, l *link, at *address) error {
	file, err := watchFile(at.path)
	if err != nil {
		return errUnavailable.because("%v", err).
			advising("Check the path in the URL, and that this account may enter its folders.")
	}
	l.file = file
	options := "mode=ro"
	if l.writable {
		options = "mode=rw&_synchronous=EXTRA&_foreign_keys=on"
	}
	options += fmt.Sprintf("&_mutex=no&_busy_timeout=%d", l.timeout.Milliseconds())
	conn, err := sqliteDriver.Open(sqliteDSN(at.path, options))
	if err != nil {
		return err
	}
	l.conn = conn
	l.statements = map[string]driver.Stmt{}
	own := any(conn).(*sqlite3.SQLiteConn) // without cgo, that type is no driver.Conn
	return errors.Join(own.RegisterFunc("countersign_twin", sqliteTwin, true),
		own.RegisterFunc("countersign_flag", sqliteFlag, true),
		own.RegisterFunc("countersign_math", sqliteMath, true),
		own.RegisterFunc("countersign_moment", sqliteMoment, true),
		registerTotals(own), registerSQLiteMaths(own))
}

const (
	// sqliteTables is the table that ?1 names or, with no name, all but SQLite's own.
	sqliteTables = `t.schema = 'main' AND s.name = t.name AND s.type IN ('table', 'view')
		AND (t.name = ?1 COLLATE NOCASE
			OR ?1 = '' AND t.type IN ('table', 'view') AND t.name NOT LIKE 'sqlite\_%' ESCAPE '\')`
	sqliteColumns = `SELECT t.name, t.type, iif(c.cid = 0, upper(s.sql), ''),
		c.name, upper(c.type), c."notnull", c.hidden IN (2, 3), c.pk, t.wr
		FROM pragma_table_list t, sqlite_schema s, pragma_table_xinfo(t.name) c
		WHERE ` + sqliteTables + ` ORDER BY t.name, c.cid`
	sqliteIndexes = `SELECT 'main', t.name, i.name, part.name, i."unique" AND NOT i.partial, i.origin = 'pk', i.partial
		FROM pragma_table_list t, sqlite_schema s, pragma_index_list(t.name) i, pragma_index_info(i.name) part
		WHERE ` + sqliteTables + ` ORDER BY t.name, i.name, part.seqno`
)

// sqliteColumn is a row of sqliteColumns.
type sqliteColumn struct {
	table, tableType    string
	definition          string // the table's, with its first column only
	name, typeName      string
	required, generated bool
	placeInKey          int // from 1, or 0
	withoutRowID        bool
}

func scanSQLiteColumn(row []string) (r sqliteColumn) {
	scanTexts(row, &r.table, &r.tableType, &r.definition,
		&r.name, &r.typeName, &r.required, &r.generated, &r.placeInKey, &r.withoutRowID)
	return r
}

func readSQLiteCatalog(ctx context.Context, l *link, _, name string) (*catalog, error) {
	found := new(catalog)
	rows, err := l.queryTexts(ctx, sqliteColumns, name)
	if len(rows) == 0 {
		return found, err
	}
	keys := map[*table][]string{}
	for _, row := range rows {
		r := scanSQLiteColumn(row)
		t := found.table("main", r.table)
		l.addSQLiteColumn(t, r)
		if r.placeInKey > 0 {
			keys[t] = append(keys[t], r.name)
		}
	}
	rows, err = l.queryTexts(ctx, sqliteIndexes, name)
	found.addIndexes(rows)
	// An INTEGER PRIMARY KEY has no index, since it is the table's own order.
	for t, key := range keys {
		if !slices.ContainsFunc(t.indexes, func(i index) bool { return i.primary }) {
			t.indexes = append(t.indexes, index{name: "rowid", columns: key, unique: true, primary: true})
		}
	}
	return found, err
}

// addSQLiteColumn also notes what the column's row says of its table.
func (d *dialect) addSQLiteColumn(t *table, r sqliteColumn) {
	isPlainTable := r.tableType == "table"
	t.isView = r.tableType == "view"
	t.canRollBack = isPlainTable // a view reports no count of rows, and a virtual table may be anywhere
	if r.definition != "" {
		t.resolvesConflicts = d.says(r.definition, "ON CONFLICT")
		t.defersKeys = d.says(r.definition, "INITIALLY DEFERRED")
	}
	switch {
	case isPlainTable && !r.withoutRowID:
		t.storedOrder = "_rowid_"
	case isPlainTable && r.placeInKey == 1:
		t.storedOrder = d.name(r.name)
	}
	c := &column{
		name:      r.name,
		engine:    engineSQLite,
		typeName:  r.typeName,
		nullable:  !r.required,
		generated: r.generated,
		precision: -1,
		scale:     -1,
	}
	c.setSQLiteType()
	t.columns = append(t.columns, c)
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
		c.kind = kindFloat
		c.wide = true
	case has("DATETIME") || has("TIMESTAMP"):
		c.kind = kindTimestamp
		c.scale = 9
	case c.typeName == "DATE":
		c.kind = kindDate
	case c.typeName == "ANY":
		c.kind = kindAny
		c.typeName = ""
	default:
		c.kind = kindAny
	}
}

var sqliteDriver = &sqlite3.SQLiteDriver{}

// sqliteDSN never creates a file. Without the file: prefix the driver would ignore the mode.
func sqliteDSN(path, options string) string {
	return "file:" + (&url.URL{Path: filepath.ToSlash(filepath.Clean(path))}).EscapedPath() + "?" + options
}
