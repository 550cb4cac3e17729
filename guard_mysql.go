package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-sql-driver/mysql"
)

var mysqlDialect = dialect{
	engine: engineMySQL, quote: "`",
	connect: connectMySQL, catalog: readMySQLCatalog, classify: classifyMySQL,
	selection: func(_ *column, quoted string) string { return quoted },
	exact: func(c *column, quoted string) string {
		switch c.kind {
		case kindText, kindEnum: // collations ignore case, accents and trailing spaces
			return quoted + " = ? AND CAST(CONVERT(" + quoted + " USING utf8mb4) AS BINARY) = CAST(? AS BINARY)"
		case kindDecimal: // against a string, MySQL would compare two floats
			return fmt.Sprintf("%s = CAST(? AS DECIMAL(%d,%d))", quoted, c.precision, c.scale)
		}
		return quoted + " = ?"
	},
}

// mariadbDialect spells all that MySQL's does. A plan tells by it which of the two it was made for.
var mariadbDialect dialect

func init() { mariadbDialect = mysqlDialect } // connectMySQL names it, so it cannot be set where it is declared

func connectMySQL(ctx context.Context, l *link, at *address) (err error) {
	settings := mysql.NewConfig()
	settings.User, settings.Passwd, settings.DBName = at.user, at.password, at.database
	settings.Net, settings.Addr = "tcp", net.JoinHostPort(at.host, strconv.Itoa(int(at.port)))
	if at.isSocket() {
		settings.Net, settings.Addr = "unix", at.host
	}
	settings.DialFunc, settings.Logger, settings.ClientFoundRows = l.dial, &mysql.NopLogger{}, true
	settings.AllowFallbackToPlaintext = at.tlsMode == "prefer"
	if settings.TLS, err = at.tlsConfig(); err != nil {
		return errTLS.because("%v", err)
	}
	connector, err := mysql.NewConnector(settings)
	if err != nil {
		return err
	}
	conn, err := connector.Connect(ctx)
	if err != nil {
		return err
	}
	l.conn, l.statements = conn, map[string]driver.Stmt{}
	version, err := l.queryTexts(ctx, "SELECT VERSION(), CONNECTION_ID()")
	if err != nil {
		return err
	}
	l.mariadb = strings.Contains(version[0][0], "MariaDB")
	limit, access := fmt.Sprintf("max_execution_time = %d, sort_buffer_size = 67108864", l.timeout.Milliseconds()), "READ ONLY" // a sort fails if one row outgrows that buffer, which grows as needed
	if l.mariadb {
		l.dialect = &mariadbDialect
		limit = fmt.Sprintf("max_statement_time = %.3f", l.timeout.Seconds())
	}
	if l.writable {
		access = "READ WRITE"
	}
	// The server's defaults may truncate values, shift times, or wait for a lock for a year.
	if _, err = l.query(ctx, fmt.Sprintf("SET NAMES utf8mb4, autocommit = 1, time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', "+
		"innodb_lock_wait_timeout = %[1]d, lock_wait_timeout = %[1]d, %[2]s", (l.timeout.Milliseconds()+999)/1000, limit)); err != nil {
		return err
	}
	// Under REPEATABLE READ, a rival's receipt would block ours and yet stay unseen.
	_, err = l.query(ctx, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, "+access)
	l.kill = "KILL QUERY " + version[0][1]
	return err
}

// tlsConfig gives each mode the meaning that it has for PostgreSQL.
func (at *address) tlsConfig() (*tls.Config, error) {
	if at.tlsMode == "disable" {
		return nil, nil
	}
	settings := &tls.Config{ServerName: at.host, InsecureSkipVerify: at.tlsMode != "verify-full"}
	if at.rootCert != "" {
		settings.RootCAs = x509.NewCertPool()
		if pem, _ := os.ReadFile(at.rootCert); !settings.RootCAs.AppendCertsFromPEM(pem) {
			return nil, errors.New("the root certificate file holds no PEM certificate")
		}
	}
	if at.cert != "" {
		pair, err := tls.LoadX509KeyPair(at.cert, at.key)
		if err != nil {
			return nil, err
		}
		settings.Certificates = []tls.Certificate{pair}
	}
	if at.tlsMode == "verify-ca" {
		settings.VerifyConnection = func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: settings.RootCAs, Intermediates: x509.NewCertPool()}
			for _, certificate := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(certificate)
			}
			_, err := state.PeerCertificates[0].Verify(options)
			return err
		}
	}
	return settings, nil
}

const (
	mysqlTables = `SELECT table_schema, table_name, table_type, (SELECT e.transactions FROM information_schema.engines e WHERE e.engine = t.engine)
		FROM information_schema.tables t WHERE {tables} ORDER BY table_name`
	mysqlColumns = `SELECT table_schema, table_name, column_name, data_type, column_type, is_nullable, extra, character_set_name,
		character_maximum_length, character_octet_length, numeric_precision, numeric_scale, datetime_precision, collation_name
		FROM information_schema.columns WHERE {tables} ORDER BY ordinal_position`
	mysqlIndexes = `SELECT table_schema, table_name, index_name, column_name, non_unique = 0, index_name = 'PRIMARY', index_type = 'FULLTEXT'
		FROM information_schema.statistics WHERE {tables} ORDER BY index_name, seq_in_index`
)

// queryMySQLTables fills in {tables} with constants, which lets MariaDB open one table rather than all.
func queryMySQLTables(ctx context.Context, l *link, query, schema, name string) ([][]string, error) {
	condition, args := "table_schema = COALESCE(NULLIF(?, ''), DATABASE())", []driver.Value{schema}
	if name != "" {
		condition, args = condition+" AND table_name = ?", append(args, name)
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
		t := found.table(row[0], row[1])
		t.isView, t.canRollBack = row[2] == "VIEW", row[3] == "YES" // a view has no engine, and may hide any
	}
	if rows, err = queryMySQLTables(ctx, l, mysqlColumns, schema, name); err != nil {
		return nil, err
	}
	for _, row := range rows {
		c := &column{name: row[2], engine: engineMySQL, typeName: row[4], nullable: row[5] == "YES", generated: strings.Contains(row[6], " GENERATED")}
		size := func(cell int) int {
			number, _ := strconv.Atoi(cmp.Or(row[cell], "-1"))
			return number
		}
		c.setMySQLType(row[3], row[7], size(8), size(9), size(10), size(11), size(12))
		c.mayBeJSON = l.mariadb && c.typeName == "longtext" && row[13] == "utf8mb4_bin"
		t := found.table(row[0], row[1])
		t.columns = append(t.columns, c)
	}
	rows, err = queryMySQLTables(ctx, l, mysqlIndexes, schema, name)
	found.addIndexes(rows)
	if t := found.tables[0]; err == nil && name != "" && slices.ContainsFunc(t.columns, func(c *column) bool { return c.mayBeJSON }) {
		err = markMariaDBJSON(ctx, l, t)
	}
	return found, err
}

// markMariaDBJSON finds the JSON columns, which MariaDB lists as longtext with a check that only SHOW reveals.
func markMariaDBJSON(ctx context.Context, l *link, t *table) error {
	created, err := l.queryTexts(ctx, "SHOW CREATE TABLE "+l.tableName(t))
	if errors.Is(err, errDenied) { // then the check itself refuses a bad value, at apply
		return nil
	}
	for _, c := range t.columns {
		if err == nil && l.says(created[0][1], "CHECK (json_valid("+l.name(c.name)+"))") {
			c.kind, c.typeName, c.probe = kindOther, "json", "SELECT IF(JSON_VALID(value), value, NULL), ? FROM (SELECT ? AS value) given"
		}
	}
	return err
}

var (
	mysqlIntegerBits = map[string]uint{"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
	mysqlLabel       = regexp.MustCompile(`'((?:[^']|'')*)'`)
	mysqlUnescape    = strings.NewReplacer(`''`, `'`, `\\`, `\`, `\n`, "\n", `\r`, "\r", `\0`, "\x00")
)

func (c *column) setMySQLType(name, charset string, chars, bytes, precision, scale, seconds int) {
	c.unsigned, c.precision, c.scale = strings.Contains(c.typeName, " unsigned"), -1, -1
	switch name {
	case "tinyint", "smallint", "mediumint", "int", "bigint":
		c.flag = c.typeName == "tinyint(1)"
		c.setIntegerRange(mysqlIntegerBits[name])
	case "bit":
		c.bits, c.unsigned, c.flag = true, true, precision == 1
		c.setIntegerRange(uint(precision))
	case "year":
		c.kind, c.minimum, c.maximum = kindInteger, decimal{whole: "1901"}, decimal{whole: "2155"}
	case "decimal":
		c.kind, c.precision, c.scale = kindDecimal, precision, scale
	case "float", "double":
		if c.kind, c.wide = kindFloat, name == "double"; scale >= 0 {
			c.precision, c.scale = precision, scale
		}
	case "datetime", "timestamp":
		c.kind, c.zoned, c.scale = kindTimestamp, name == "timestamp", seconds
	case "date":
		c.kind = kindDate
	case "time":
		c.kind, c.scale = kindTime, seconds
	case "uuid":
		c.kind = kindUUID
	case "enum", "set":
		c.kind = map[string]columnKind{"enum": kindEnum, "set": kindSet}[name]
		for _, match := range mysqlLabel.FindAllStringSubmatch(c.typeName, -1) {
			c.labels = append(c.labels, mysqlUnescape.Replace(match[1]))
		}
	case "char", "varchar", "tinytext", "text", "mediumtext", "longtext":
		c.kind, c.maxChars, c.padded = kindText, chars, name == "char"
		if strings.HasPrefix(charset, "utf8") {
			c.maxBytes = bytes
		}
		if charset != "utf8mb4" { // a character that the set lacks comes back as ?
			c.probe = "SELECT CONVERT(CONVERT(? USING " + charset + ") USING utf8mb4), ?"
		}
	case "json", "inet4", "inet6":
		c.probe = "SELECT CAST(? AS " + name + "), CAST(? AS " + name + ")"
	default: // binary strings and blobs, or geometry and vectors
		c.kind, c.maxBytes, c.padded = kindBinary, max(bytes, 0), name == "binary"
		c.opaque = !strings.HasSuffix(name, "binary") && !strings.HasSuffix(name, "blob")
	}
}

var errDuplicate = errRefusedValue.because("MySQL error 1062, a duplicate key")

func classifyMySQL(err error) *fault {
	if errors.Is(err, mysql.ErrNoTLS) {
		return errTLS.because("the server offers no TLS")
	}
	server, ok := errors.AsType[*mysql.MySQLError](err)
	if !ok {
		return nil
	}
	kind := errDatabase
	switch class := string(server.SQLState[:2]); server.Number {
	case 1062:
		return errDuplicate
	case 1205, 1317, 1969, 3024:
		kind = errTimeout
	case 1213:
		kind = errDeadlock
	case 1142, 1143, 1227, 1290, 1792:
		kind = errDenied
	case 1044, 1045, 1049, 1130, 1698:
		kind = errLogin
	case 3159:
		kind = errTLS
	case 1040, 1053, 1203, 1226, 1927, 4031:
		kind = errUnavailable
	case 1054, 1146, 1356:
		kind = errSchema
	case 1265, 1267, 1270, 1271, 1364, 1366, 1369, 1644, 3819, 3854, 3988:
		kind = errRefusedValue
	default:
		if class == "22" || class == "23" {
			kind = errRefusedValue
		}
	}
	return kind.because("MySQL error %d", server.Number)
}
