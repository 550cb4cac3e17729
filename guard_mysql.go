package main

import (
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
	connect: connectMySQL, describe: describeMySQL, classify: classifyMySQL,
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
	version, err := l.queryTexts(ctx, "SELECT VERSION()")
	if err != nil {
		return err
	}
	l.mariadb = strings.Contains(version[0][0], "MariaDB")
	limit, access := fmt.Sprintf("max_execution_time = %d", l.timeout.Milliseconds()), "READ ONLY"
	if l.mariadb {
		limit = fmt.Sprintf("max_statement_time = %.3f", l.timeout.Seconds())
	}
	if l.writable {
		access = "READ WRITE"
	}
	// The server's defaults may truncate values, shift times, or wait for a lock for a year.
	if _, err = l.exec(ctx, fmt.Sprintf("SET NAMES utf8mb4, autocommit = 1, time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', "+
		"innodb_lock_wait_timeout = %[1]d, lock_wait_timeout = %[1]d, %[2]s", (l.timeout.Milliseconds()+999)/1000, limit)); err != nil {
		return err
	}
	// Under REPEATABLE READ, a rival's receipt would block ours and yet stay unseen.
	_, err = l.exec(ctx, "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, "+access)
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

// Each of these filters on constants, which lets MariaDB open one table rather than all.
const (
	mysqlThisTable = ` table_schema = COALESCE(NULLIF(?, ''), DATABASE()) AND table_name = ?`
	mysqlTable     = `SELECT table_schema, (SELECT e.transactions FROM information_schema.engines e WHERE e.engine = t.engine)
		FROM information_schema.tables t WHERE` + mysqlThisTable
	mysqlColumns = `SELECT column_name, data_type, column_type, is_nullable, extra, column_key, character_set_name,
		character_maximum_length, character_octet_length, numeric_precision, numeric_scale, datetime_precision
		FROM information_schema.columns WHERE` + mysqlThisTable + ` ORDER BY ordinal_position`
)

func describeMySQL(ctx context.Context, l *link, schema, name string) (*table, error) {
	t := &table{name: name}
	found, err := l.queryTexts(ctx, mysqlTable, schema, name)
	if err != nil || len(found) == 0 {
		return t, err
	}
	t.schema, t.canRollBack = found[0][0], found[0][1] == "YES" // a view has no engine, and may hide any
	rows, err := l.queryTexts(ctx, mysqlColumns, schema, name)
	for _, row := range rows {
		c := &column{name: row[0], engine: engineMySQL, typeName: row[2], nullable: row[3] == "YES",
			generated: strings.Contains(row[4], " GENERATED"), unique: row[5] == "PRI" || row[5] == "UNI"}
		var sizes [5]int
		for i, text := range row[7:] {
			if sizes[i], err = strconv.Atoi(text); err != nil {
				sizes[i], err = -1, nil
			}
		}
		c.setMySQLType(row[1], row[6], sizes[0], sizes[1], sizes[2], sizes[3], sizes[4])
		t.columns = append(t.columns, c)
	}
	if err == nil && l.mariadb && slices.ContainsFunc(t.columns, func(c *column) bool { return c.typeName == "longtext" }) {
		err = markMariaDBJSON(ctx, l, t)
	}
	return t, err
}

// markMariaDBJSON finds the JSON columns, which MariaDB lists as longtext with a check that only SHOW reveals.
func markMariaDBJSON(ctx context.Context, l *link, t *table) error {
	created, err := l.queryTexts(ctx, "SHOW CREATE TABLE "+l.tableName(t))
	if errors.Is(err, errDenied) { // then the check itself refuses a bad value, at apply
		return nil
	}
	for _, c := range t.columns {
		if err == nil && strings.Contains(created[0][1], "CHECK (json_valid("+l.name(c.name)+"))") {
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
	default: // binary strings, blobs and geometry
		c.kind, c.maxBytes, c.padded = kindBinary, max(bytes, 0), name == "binary"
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
