package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/lib/pq"
)

// This file turns a server's error into a fault: its class, its cause in words, and the next step.
// A server's own text is only searched, and never passed on, since it can quote a row or a URL.

var (
	errBadPassword = errLogin.saying("the database refused the user or the password").
			advising("Check the user and the password in the URL, or what the password's command prints.")
	errNotAdmitted = errLogin.saying("the database does not admit this user from this machine").
			advising("Have an administrator allow it: in pg_hba.conf, or as an account for this host on MySQL.")
	errNoDatabase = errLogin.saying("the server has no database of that name").
			advising("Correct the database's name, which follows the last / of the URL, or create it.")
	errDatabaseShut = errLogin.saying("the user has no grant on that database, or it does not exist").
			advising("Check the database's name in the URL, and run what `countersign writeback grants` prints.")
	errAccountLocked = errLogin.saying("the database account is locked").
				advising("Have an administrator run ALTER USER … ACCOUNT UNLOCK, or ALTER ROLE … LOGIN on PostgreSQL.")
	errPasswordExpired = errLogin.saying("the database account's password has expired").
				advising("Set a new one with ALTER USER … IDENTIFIED BY, and put it in the URL.")
	errLoginMethod = errLogin.saying("the account logs in by a method that the driver lacks").
			advising("Give the account a password, or a client certificate.")

	errOffersNoTLS = errTLS.because("the server offers no TLS").
			advising("Turn TLS on in the server, or add sslmode=disable to the URL on purpose.")
	errNeedsTLS = errTLS.saying("the database takes this login only over TLS").
			advising("Put sslmode=verify-full in the URL, with sslrootcert=FILE if the authority is your own.")
	errCleartext = errNeedsTLS.saying("the account sends its password as it is, which takes verified TLS")

	errServerFull = errUnavailable.saying("the database has no connection to spare").
			advising("Try again. If it stays, raise the server's, the pooler's or the account's limit on connections.")
	errPoolerOptions = errSourceURL.saying("the pooler refuses the URL's options or search_path").
				advising("Take them out of the URL and use ALTER ROLE … SET, or connect to the server itself.")
	errStatementLog = errDatabase.saying("the server's binlog_format is STATEMENT, which cannot log a guarded write").
			advising("Have an administrator set binlog_format to ROW or MIXED, and apply again.")
)

// tlsFault takes crypto/tls's words. An alert about a certificate is the server's verdict on ours.
func tlsFault(text string) *fault {
	refusal := errTLS.because("%s", text)
	if strings.Contains(text, "remote error") && strings.Contains(text, "certificate") {
		return refusal.advising("Add a client certificate that the server trusts, with sslcert=FILE and sslkey=FILE.")
	}
	return refusal
}

// mayBeForLackOfTLS knows that MySQL refuses an account that requires TLS as it does a wrong password.
func mayBeForLackOfTLS(refusal *fault) bool {
	isMySQLs := strings.HasPrefix(refusal.detail, "MySQL")
	return refusal.message == errNotAdmitted.message || refusal.message == errBadPassword.message && isMySQLs
}

// isOutsideEncoding reports whether PostgreSQL refused text for a character that the database's encoding lacks.
func isOutsideEncoding(refusal *fault) bool {
	return strings.HasPrefix(refusal.detail, "PostgreSQL error 22P05")
}

// postgresRefusals tell apart by their words the refusals that share a code. PgBouncer gives all of its own 08P01.
var postgresRefusals = []struct {
	words string
	kind  *fault
}{
	{"authentication failed", errBadPassword},
	{"no such user", errBadPassword},
	{"no such database", errNoDatabase},
	{"pg_hba.conf", errNotAdmitted},
	{"login rejected", errNotAdmitted},
	{"not permitted to log in", errAccountLocked},
	{"SSL required", errNeedsTLS},
	{"connection is insecure", errNeedsTLS},
	{"unsupported startup parameter", errPoolerOptions},
	{"no more connections allowed", errServerFull},
}

func postgresRefusal(message string) *fault {
	if strings.HasPrefix(message, `database "`) && strings.HasSuffix(message, "does not exist") {
		return errNoDatabase
	}
	for _, refusal := range postgresRefusals {
		if strings.Contains(message, refusal.words) {
			return refusal.kind
		}
	}
	return nil
}

func classifyPostgres(err error) *fault {
	server, ok := errors.AsType[*pq.Error](err)
	if !ok {
		return classifyPostgresDriver(err.Error())
	}
	code := string(server.Code)
	detail := "PostgreSQL error " + code + " " + server.Code.Name() + " " + cmp.Or(server.Constraint, server.Column)
	if code == "08P01" && postgresRefusal(server.Message) != nil { // whose name would mislead
		detail = "the pooler's error " + code
	}
	classified := postgresKind(server).because("%s", strings.TrimSpace(detail))
	if code == "23503" || code == "23001" { // foreign_key_violation, restrict_violation
		classified.keyHolder = server.Schema + "." + server.Table
	}
	if code == "23514" && server.DataTypeName != "" {
		classified.domainCheck = "the check " + server.Constraint + " of the domain " + server.DataTypeName
	}
	return classified
}

func classifyPostgresDriver(text string) *fault {
	switch {
	case strings.HasPrefix(text, "session is "), strings.HasSuffix(text, "in hot standby mode"):
		return errUnavailable.because("no server of the URL is what its target_session_attrs asks for")
	case strings.HasPrefix(text, "pq: kerberos"), strings.HasPrefix(text, "pq: unsupported authentication"):
		return errLoginMethod
	}
	return nil
}

func postgresKind(server *pq.Error) *fault {
	code := string(server.Code)
	class := code[:min(2, len(code))]
	if refusal := postgresRefusal(server.Message); refusal != nil && (class == "28" || code == "08P01") {
		return refusal
	}
	switch {
	case code == "57014" || code == "55P03":
		return errTimeout
	case code == "25006", code == "0A000" && strings.Contains(server.Message, "read-write mode during recovery"):
		return errReadOnly
	case code == "42501" && server.Routine == "CheckMyDatabase":
		return errDatabaseShut.advising("Have an administrator GRANT CONNECT on the database.")
	case code == "42501":
		return errDenied
	case code == "28P01":
		return errBadPassword
	case code == "3D000":
		return errNoDatabase
	case class == "28":
		return errLogin
	case code == "53300":
		return errServerFull
	case code == "57P03":
		return errUnavailable.saying("the database is starting, stopping or recovering")
	case class == "08" || class == "53" || class == "57":
		return errUnavailable
	case code == "40000" || code == "40001" || code == "40002" || code == "40P01": // each says that it rolled back
		return errDeadlock
	case class == "40": // such as 40003, by which the server does not know whether the statement took effect
		return errUnavailable
	case code == "22P05" && strings.HasSuffix(server.Message, `"UTF8"`):
		return errDatabase.saying("a row holds bytes that the database's encoding does not define").
			advising("Correct that row. Read by its key, it shows them in hex.")
	case class == "22" || class == "23" || class == "44" || code == "P0001":
		return errRefusedValue
	case server.Fatal() && class == "42": // which only a login's settings can cause
		return errSourceURL.saying("the database refuses the URL's options")
	case class == "42" || class == "3F" || code == "0A000":
		return errSchema
	}
	return errDatabase
}

var errDuplicate = errRefusedValue.because("MySQL error 1062, a duplicate key")

func classifyMySQL(err error) *fault {
	switch err {
	case mysql.ErrNoTLS:
		return errOffersNoTLS
	case mysql.ErrCleartextPassword:
		return errCleartext
	case mysql.ErrUnknownPlugin, mysql.ErrOldPassword:
		return errLoginMethod
	}
	server, ok := errors.AsType[*mysql.MySQLError](err)
	if !ok {
		return nil
	}
	if server.Number == 1062 {
		return errDuplicate
	}
	kind, words := mysqlKind(server)
	return kind.because("%s", strings.TrimSuffix(fmt.Sprintf("MySQL error %d, %s", server.Number, words), ", "))
}

// mysqlKind gives words wherever the kind's own message does not name the cause.
func mysqlKind(server *mysql.MySQLError) (kind *fault, words string) {
	switch server.Number {
	case 1045, 1698:
		return errBadPassword, "access denied"
	case 1044:
		return errDatabaseShut, "access denied"
	case 1049:
		return errNoDatabase, "unknown database"
	case 1130:
		return errNotAdmitted, "host not allowed"
	case 1129:
		return errNotAdmitted.advising("Have an administrator empty the host cache."), "too many failed connections"
	case 3118, 3955, 4151:
		return errAccountLocked, "account locked"
	case 1820, 1862:
		return errPasswordExpired, "password expired"
	case 1251, 1524:
		return errLoginMethod, "unknown authentication plugin"
	case 3159:
		return errNeedsTLS, "require_secure_transport is on"
	case 1040, 1203, 1226:
		return errServerFull, "a limit of the server or the account is reached"
	case 1053, 1927, 3032, 4031:
		return errUnavailable, "the server ended the session, or is going offline"
	case 1205:
		return errTimeout, "a lock was held for too long"
	case 1317, 1969, 3024:
		return errTimeout, "the statement was stopped"
	case 1213:
		return errDeadlock, "a deadlock"
	case 1290:
		if strings.Contains(server.Message, "read-only") || strings.Contains(server.Message, "read_only") {
			return errReadOnly, "read_only or super_read_only is on"
		}
		return errDenied, "an option of the server forbids the statement"
	case 1036, 1792, 1836, 3989:
		return errReadOnly, "the server, the schema, the table or the session takes no writes"
	case 1665:
		return errStatementLog, "READ COMMITTED needs logging by row"
	case 1142, 1143, 1227, 1370:
		return errDenied, "a statement is denied on a table, a column or a routine"
	case 1054:
		return errSchema, "an unknown column"
	case 1146:
		return errSchema, "an unknown table"
	case 1356:
		return errSchema, "a view is broken, or its definer lacks a grant"
	case 1449:
		return errDatabase.advising("Create the view or trigger again, or its definer."), "a definer does not exist"
	case 1021, 1114:
		return errDatabase.advising("Free some space on the server, and try again."), "the disk or the table is full"
	case 1048, 1364:
		return errRefusedValue, "a column needs a value"
	case 1264, 1265, 1406:
		return errRefusedValue, "a value is too long, out of range or no label"
	case 1267, 1270, 1271, 1366, 3854, 3988:
		return errRefusedValue, "a value does not suit the column's type or character set"
	case 1451, 1452:
		return errRefusedValue, "a foreign key"
	case 1369, 3819, 4025:
		return errRefusedValue, "a check"
	case 1644:
		return errRefusedValue, "a trigger's signal"
	}
	if class := string(server.SQLState[:2]); class == "22" || class == "23" {
		return errRefusedValue, "a value that is not valid there"
	}
	return errDatabase.advising("`perror %d` explains the code, and the server's log may say more.", server.Number), ""
}
