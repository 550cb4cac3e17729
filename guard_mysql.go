package main

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-sql-driver/mysql"
)

var mysqlDialect = dialect{
	engine:    engineMySQL,
	quote:     "`",
	connect:   connectMySQL,
	catalog:   readMySQLCatalog,
	classify:  classifyMySQL,
	selection: func(_ *column, quoted string) string { return quoted },
	exact:     mysqlExact,
}

func mysqlExact(c *column, quoted string) string {
	switch c.kind {
	case kindText, kindEnum: // collations ignore case, accents and trailing spaces
		return quoted + " = ? AND CAST(CONVERT(" + quoted + " USING utf8mb4) AS BINARY) = CAST(? AS BINARY)"
	case kindDecimal: // against a string, MySQL would compare two floats
		return fmt.Sprintf("%s = CAST(? AS DECIMAL(%d,%d))", quoted, c.precision, c.scale)
	}
	return quoted + " = ?"
}

// mariadbDialect spells all that MySQL's does. A plan tells by it which of the two it was made for.
var mariadbDialect dialect

func init() { mariadbDialect = mysqlDialect } // connectMySQL names it, so it cannot be set where it is declared

func connectMySQL(ctx context.Context, l *link, at *address) (err error) {
	settings := mysql.NewConfig()
	settings.User = at.user
	settings.Passwd = at.password
	settings.DBName = at.database
	settings.Net = "tcp"
	settings.Addr = net.JoinHostPort(at.dialed(), strconv.Itoa(int(at.port)))
	if at.isSocket() {
		settings.Net = "unix"
		settings.Addr = at.host
	}
	settings.DialFunc = l.dial
	settings.Logger = &mysql.NopLogger{}
	settings.ClientFoundRows = true
	settings.AllowFallbackToPlaintext = at.tlsMode == "prefer"
	settings.AllowCleartextPasswords = at.hidesPassword() // as IAM, LDAP and PAM accounts need
	settings.TLS, err = at.tlsConfig()
	if err != nil {
		return err
	}
	connector, err := mysql.NewConnector(settings)
	if err != nil {
		return err
	}
	conn, err := connector.Connect(ctx)
	if err != nil {
		return err
	}
	l.conn = conn
	l.statements = map[string]driver.Stmt{}
	return l.setUpMySQLSession(ctx)
}

// setUpMySQLSession overrides the server's defaults, which may truncate values, shift times,
// or wait for a lock for a year.
func (l *link) setUpMySQLSession(ctx context.Context) error {
	rows, err := l.queryTexts(ctx, "SELECT VERSION(), CONNECTION_ID()")
	if err != nil {
		return err
	}
	var version, connectionID string
	scanTexts(rows[0], &version, &connectionID)
	l.mariadb = strings.Contains(version, "MariaDB")

	// A sort fails if one row outgrows its buffer, which grows as needed.
	limits := fmt.Sprintf("max_execution_time = %d, sort_buffer_size = 67108864", l.timeout.Milliseconds())
	if l.mariadb {
		l.dialect = &mariadbDialect
		limits = fmt.Sprintf("max_statement_time = %.3f", l.timeout.Seconds())
	}
	const settings = "SET NAMES utf8mb4, autocommit = 1, time_zone = '+00:00', " +
		"sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', " +
		"innodb_lock_wait_timeout = %[1]d, lock_wait_timeout = %[1]d, %[2]s"
	wholeSeconds := (l.timeout.Milliseconds() + 999) / 1000
	if _, err := l.query(ctx, fmt.Sprintf(settings, wholeSeconds, limits)); err != nil {
		return err
	}

	access := "READ ONLY"
	if l.writable {
		access = "READ WRITE"
	}
	// Under REPEATABLE READ, a rival's receipt would block ours and yet stay unseen.
	_, err = l.query(ctx, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, "+access)
	l.kill = "KILL QUERY " + connectionID
	return err
}

const (
	mysqlTables = `SELECT table_schema, table_name, table_type,
		(SELECT e.transactions FROM information_schema.engines e WHERE e.engine = t.engine)
		FROM information_schema.tables t WHERE {tables} ORDER BY table_name`
	mysqlColumns = `SELECT table_schema, table_name, column_name, data_type, column_type, is_nullable, extra,
		character_set_name, character_maximum_length, character_octet_length,
		numeric_precision, numeric_scale, datetime_precision, collation_name
		FROM information_schema.columns WHERE {tables} ORDER BY ordinal_position`
	mysqlIndexes = `SELECT table_schema, table_name, index_name, column_name,
		non_unique = 0, index_name = 'PRIMARY', index_type = 'FULLTEXT'
		FROM information_schema.statistics WHERE {tables} ORDER BY index_name, seq_in_index`
)

// mysqlColumn is a row of mysqlColumns. A size that does not apply is -1.
type mysqlColumn struct {
	schema, table, name string
	shortType, fullType string // such as int, and int unsigned
	nullable, extra     string
	charset, collation  string
	chars, bytes        int
	precision, scale    int
	secondsScale        int
}

func scanMySQLColumn(row []string) (r mysqlColumn) {
	scanTexts(row, &r.schema, &r.table, &r.name, &r.shortType, &r.fullType, &r.nullable, &r.extra,
		&r.charset, &r.chars, &r.bytes, &r.precision, &r.scale, &r.secondsScale, &r.collation)
	return r
}

// queryMySQLTables fills in {tables} with constants, which lets MariaDB open one table rather than all.
func queryMySQLTables(ctx context.Context, l *link, query, schema, name string) ([][]string, error) {
	condition := "table_schema = COALESCE(NULLIF(?, ''), DATABASE())"
	args := []driver.Value{schema}
	if name != "" {
		condition += " AND table_name = ?"
		args = append(args, name)
	}
	return l.queryTexts(ctx, strings.ReplaceAll(query, "{tables}", condition), args...)
}

func readMySQLCatalog(ctx context.Context, l *link, schema, name string) (*catalog, error) {
	found := new(catalog)
	rows, err := queryMySQLTables(ctx, l, mysqlTables, schema, name)
	if len(rows) == 0 {
		return found, err
	}
	for _, row := range rows {
		var schema, name, tableType, hasTransactions string
		scanTexts(row, &schema, &name, &tableType, &hasTransactions)
		t := found.table(schema, name)
		t.isView = tableType == "VIEW"
		t.canRollBack = hasTransactions == "YES" // a view has no engine, and may hide any
	}
	rows, err = queryMySQLTables(ctx, l, mysqlColumns, schema, name)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		r := scanMySQLColumn(row)
		c := &column{
			name:      r.name,
			engine:    engineMySQL,
			typeName:  r.fullType,
			nullable:  r.nullable == "YES",
			generated: strings.Contains(r.extra, " GENERATED"),
			unsigned:  strings.Contains(r.fullType, " unsigned"),
			mayBeJSON: l.mariadb && r.fullType == "longtext" && r.collation == "utf8mb4_bin",
			collation: r.collation,
			precision: -1,
			scale:     -1,
		}
		c.setMySQLType(r)
		t := found.table(r.schema, r.table)
		t.columns = append(t.columns, c)
	}
	rows, err = queryMySQLTables(ctx, l, mysqlIndexes, schema, name)
	found.addIndexes(rows)
	for _, t := range found.tables {
		err = cmp.Or(err, readExactLabels(ctx, l, t))
	}
	if err != nil || name == "" {
		return found, err
	}
	return found, markMariaDBJSON(ctx, l, found.tables[0])
}

// mysqlLabelsByPlace reads no row. A recursive query keeps its first column's type, in which a number names a label.
const mysqlLabelsByPlace = `WITH RECURSIVE listed (place, label) AS (
	SELECT 0, t.%s FROM (SELECT 1 AS place) one LEFT JOIN %s t ON FALSE
	UNION ALL SELECT listed.place + 1, %s FROM listed WHERE listed.place < %d
) SELECT label FROM listed WHERE place > 0 ORDER BY place`

// readExactLabels mends the catalog's labels, which have a ? for each character that takes four bytes.
// Where it cannot, listedLabel makes do with those.
func readExactLabels(ctx context.Context, l *link, t *table) error {
	const mostRecursions = 999
	for _, c := range t.columns {
		if !strings.Contains(strings.Join(c.labels, ""), "?") || len(c.labels) > mostRecursions {
			continue
		}
		number := "listed.place + 1"
		if c.kind == kindSet {
			number = "1 << listed.place"
		}
		rows, err := l.queryTexts(ctx,
			fmt.Sprintf(mysqlLabelsByPlace, l.name(c.name), l.tableName(t), number, len(c.labels)))
		if isAny(err, errUnavailable, errTimeout, errInterrupted) {
			return err
		}
		labels := slices.Concat(rows...)
		isListedSo := func(label, listed string) bool {
			return fourByteCharacter.ReplaceAllString(label, "?") == listed
		}
		if slices.EqualFunc(labels, c.labels, isListedSo) {
			c.labels, c.exactLabels = labels, true
		}
	}
	return nil
}

// markMariaDBJSON finds the JSON columns, which MariaDB lists as longtext with a check that only SHOW reveals.
func markMariaDBJSON(ctx context.Context, l *link, t *table) error {
	if !slices.ContainsFunc(t.columns, func(c *column) bool { return c.mayBeJSON }) {
		return nil
	}
	rows, err := l.queryTexts(ctx, "SHOW CREATE TABLE "+l.tableName(t))
	if errors.Is(err, errDenied) { // then the check itself refuses a bad value, at apply
		return nil
	}
	if err != nil {
		return err
	}
	var name, definition string
	scanTexts(rows[0], &name, &definition)
	for _, c := range t.columns {
		if l.says(definition, "CHECK (json_valid("+l.name(c.name)+"))") {
			c.kind = kindOther
			c.typeName = "json"
			c.probe = "SELECT (SELECT IF(JSON_VALID(value), value, NULL) FROM (SELECT ? AS value) given), ?"
		}
	}
	return nil
}

var (
	mysqlIntegerBits = map[string]uint{"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
	mysqlLabel       = regexp.MustCompile(`'((?:[^']|'')*)'`)
	mysqlUnescape    = strings.NewReplacer(`''`, `'`, `\\`, `\`, `\n`, "\n", `\r`, "\r", `\0`, "\x00")
)

func (c *column) setMySQLType(r mysqlColumn) {
	switch name := r.shortType; name {
	case "tinyint", "smallint", "mediumint", "int", "bigint":
		c.flag = c.typeName == "tinyint(1)"
		c.setIntegerRange(mysqlIntegerBits[name])
	case "bit":
		c.bits = true
		c.unsigned = true
		c.flag = r.precision == 1
		c.setIntegerRange(uint(r.precision))
	case "year":
		c.kind = kindInteger
		c.minimum, c.maximum = decimal{whole: "1901"}, decimal{whole: "2155"}
	case "decimal":
		c.kind = kindDecimal
		c.precision, c.scale = r.precision, r.scale
	case "float", "double":
		c.kind = kindFloat
		c.wide = name == "double"
		if r.scale >= 0 {
			c.precision, c.scale = r.precision, r.scale
		}
	case "datetime", "timestamp":
		c.kind = kindTimestamp
		c.zoned = name == "timestamp"
		c.scale = r.secondsScale
	case "date":
		c.kind = kindDate
	case "time":
		c.kind = kindTime
		c.scale = r.secondsScale
	case "uuid":
		c.kind = kindUUID
	case "enum":
		c.kind = kindEnum
		c.labels = mysqlLabels(c.typeName)
	case "set":
		c.kind = kindSet
		c.labels = mysqlLabels(c.typeName)
	case "char", "varchar", "tinytext", "text", "mediumtext", "longtext":
		c.kind = kindText
		c.maxChars = r.chars
		c.padded = name == "char"
		if strings.HasPrefix(r.charset, "utf8") {
			c.maxBytes = r.bytes
		}
		if r.charset != "utf8mb4" { // a character that the set lacks comes back as ?
			c.probe = "SELECT CONVERT(CONVERT(? USING " + r.charset + ") USING utf8mb4), ?"
		}
	case "json", "inet4", "inet6":
		c.probe = "SELECT CAST(? AS " + name + "), CAST(? AS " + name + ")"
	default: // binary strings and blobs, or geometry and vectors
		c.kind = kindBinary
		c.maxBytes = max(r.bytes, 0)
		c.padded = name == "binary"
		c.opaque = !strings.HasSuffix(name, "binary") && !strings.HasSuffix(name, "blob")
	}
}

func mysqlLabels(typeName string) (labels []string) {
	for _, match := range mysqlLabel.FindAllStringSubmatch(typeName, -1) {
		labels = append(labels, mysqlUnescape.Replace(match[1]))
	}
	return labels
}
