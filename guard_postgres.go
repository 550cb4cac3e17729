package main

import (
	"context"
	"database/sql/driver"
	"net"
	"os"
	"os/user"
	"strings"
	"sync"
	"time"

	"github.com/lib/pq"
)

var postgresDialect = dialect{
	engine:    enginePostgres,
	quote:     `"`,
	numbered:  true,
	connect:   connectPostgres,
	catalog:   readPostgresCatalog,
	classify:  classifyPostgres,
	selection: postgresSelection,
	exact:     postgresExact,
}

func postgresExact(c *column, quoted string) string {
	if c.loose {
		return quoted + ` = ? AND ` + quoted + `::text COLLATE "C" = ?`
	}
	return c.withOperators(quoted) + " = ?"
}

// withOperators casts a domain over an enum to that enum, since the domain itself cannot be compared.
// The cast only relabels the value, so an index still serves.
func (c *column) withOperators(quoted string) string {
	if c.engine == enginePostgres && c.kind == kindEnum && c.probe != "" {
		return "CAST(" + quoted + " AS " + c.typeName + ")"
	}
	return quoted
}

// pqDialer gives lib/pq the link's dial.
type pqDialer struct {
	pq.Dialer
	link *link
}

// DialContext is called again, in the background, to cancel a query. The link does
// not close until that is over: PgBouncer 1.18 crashes if the process leaves midway.
func (d pqDialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	l := d.link
	if l.conn == nil {
		socket, err := l.dialPostgres(ctx, network, address)
		if err != nil {
			return nil, err
		}
		l.binder = &bindingSocket{Conn: socket}
		return l.binder, nil
	}
	l.cancelling.Lock()
	if l.closed {
		l.cancelling.Unlock()
		return nil, net.ErrClosed
	}
	socket, err := (&net.Dialer{Timeout: cancelWait}).DialContext(ctx, network, address)
	if err != nil {
		l.cancelling.Unlock()
		return nil, err
	}
	socket.SetDeadline(time.Now().Add(cancelWait))
	held := cancelSocket{socket, sync.OnceFunc(l.cancelling.Unlock)}
	secured, err := l.at.startPostgresTLS(held)
	if err != nil {
		held.Close()
		return nil, err
	}
	return secured, nil
}

const cancelWait = 2 * time.Second

type cancelSocket struct {
	net.Conn
	done func()
}

func (s cancelSocket) Close() error {
	defer s.done()
	return s.Conn.Close()
}

// connectPostgres builds the driver's settings from the URL alone, so that no PG*
// variable can redirect the connection or weaken its TLS.
func connectPostgres(ctx context.Context, l *link, at *address) error {
	if os.Getenv("PQGO_DEBUG") == "1" {
		return errSourceURL.because("PQGO_DEBUG=1 would print passwords and rows").advising("Unset PQGO_DEBUG.")
	}
	name := at.user
	if name == "" {
		if current, err := user.Current(); err == nil {
			name = current.Username
		}
	}
	connector, err := pq.NewConnectorConfig(pq.Config{
		Host: at.dialed(), Port: at.port, Database: at.database, Options: at.options,
		User: name, Password: at.password, Passfile: at.passwordFile,
		TargetSessionAttrs: pq.TargetSessionAttrs(at.sessionKind),
		SSLMode:            pq.SSLModeDisable, // our dialer has seen to it
		MinProtocolVersion: pq.ProtocolVersion30, MaxProtocolVersion: pq.ProtocolVersion30,
		// Poolers pass these four on, and refuse most other settings.
		ApplicationName: productName, ClientEncoding: "UTF8", Datestyle: "ISO, MDY",
		Runtime: map[string]string{"timezone": "UTC"},
		// Sends a statement and its values in one message, which a pooler cannot split between sessions.
		BinaryParameters: true,
	})
	if err != nil {
		return err
	}
	connector.Dialer(pqDialer{link: l})
	conn, err := connector.Connect(ctx)
	if err != nil {
		return err
	}
	l.conn = conn
	if _, err := l.query(ctx, sqlTakeAnyBytes); err != nil {
		return err
	}
	return l.claimSession(ctx)
}

// sqlTakeAnyBytes is for a database with no encoding, which would refuse to send a row that is not UTF-8.
// It converts nothing either way, and a pooler keeps this setting for each client.
const sqlTakeAnyBytes = `SELECT pg_catalog.set_config('client_encoding', 'SQL_ASCII', false)
	WHERE pg_catalog.getdatabaseencoding() = 'SQL_ASCII'`

// sqlClaimSession gives a row, and makes its settings, only in the session that the parameters describe.
const sqlClaimSession = `SELECT pg_catalog.pg_backend_pid(), pg_catalog.set_config('statement_timeout', $1, false),
	pg_catalog.set_config('idle_in_transaction_session_timeout', '60000', false),
	pg_catalog.set_config('extra_float_digits', '1', false)
	WHERE pg_catalog.inet_client_addr() = $2 AND pg_catalog.inet_client_port() = $3
	AND pg_catalog.inet_server_addr() = $4 AND pg_catalog.inet_server_port() = $5 AND pg_catalog.pg_backend_pid() = $6`

// claimSession prepares statements and sets timeouts only with proof that the session is ours alone. The server must
// see both ends of our socket, and no other connection in a network has the same two. A pooler in another network,
// behind a tunnel or in a container, might. So the session must also be the process that greeted us: a pooler
// greets a client before it has chosen a session, with a number of its own.
func (l *link) claimSession(ctx context.Context) error {
	local, isTCP := l.socket.LocalAddr().(*net.TCPAddr)
	if !isTCP {
		return nil
	}
	remote := l.socket.RemoteAddr().(*net.TCPAddr)
	greeter := driverField(l.conn, "pid").Int()
	own, err := l.queryTexts(ctx, sqlClaimSession, l.timeout.Milliseconds(),
		local.IP.String(), int64(local.Port), remote.IP.String(), int64(remote.Port), greeter)
	if len(own) != 1 {
		return err
	}
	l.statements = map[string]driver.Stmt{}
	processID := own[0][0]
	l.kill = "SELECT pg_catalog.pg_cancel_backend(" + processID + ")"
	if !l.writable {
		_, err = l.query(ctx, "SET default_transaction_read_only = on")
	}
	return err
}

// postgresSelection avoids the two conversions that lose something: the server
// prints floats as extra_float_digits says, and the driver has no 24:00.
func postgresSelection(c *column, quoted string) string {
	switch {
	case c.undefinedBytes != "":
		return textOrHex(quoted+"::text", c.undefinedBytes)
	case c.money && c.kind == kindOther:
		return quoted + "::numeric[]"
	case c.money:
		return quoted + "::numeric"
	case c.kind == kindFloat && c.wide:
		return "pg_catalog.float8send(" + quoted + ")"
	case c.kind == kindFloat:
		return "pg_catalog.float4send(" + quoted + ")"
	case c.kind == kindTime || strings.HasPrefix(c.typeName, "time") && c.kind == kindOther:
		return quoted + "::text"
	}
	return quoted
}

// undefinedBytes can be stored in these encodings, and the server then refuses to send their row as UTF-8.
var undefinedBytes = map[string]string{
	"WIN1250":    "81 83 88 90 98",
	"WIN1251":    "98",
	"WIN1252":    "81 8d 8f 90 9d",
	"WIN1253":    "81 88 8a 8c-90 98 9a 9c-9f aa d2 ff",
	"WIN1254":    "81 8d-90 9d 9e",
	"WIN1255":    "81 8a 8c-90 9a 9c-9f ca d9-df fb fc ff",
	"WIN1257":    "81 83 88 8a 8c 90 98 9a 9c 9f a1 a5",
	"WIN1258":    "81 8a 8d-90 9a 9d 9e",
	"WIN874":     "81-84 86-90 98-9f db-de fc-ff",
	"LATIN3":     "a5 ae be c3 d0 e3 f0",
	"ISO_8859_6": "a1-a3 a5-ab ae-ba bc-be c0 db-df f3-ff",
	"ISO_8859_7": "ae d2 ff",
	"ISO_8859_8": "a1 bf-de fb fc ff",
}

// textOrHex spells text that holds one of the bytes as decodeText does text that is not UTF-8.
func textOrHex(text, bytes string) string {
	class := strings.NewReplacer(" ", `\\x`, "-", `-\\x`).Replace(" " + bytes)
	raw := "pg_catalog.convert_to(" + text + ", pg_catalog.getdatabaseencoding())"
	return "CASE WHEN " + text + ` COLLATE "C" ~ E'[` + class + `]' THEN E'\\x' || pg_catalog.encode(` + raw +
		", 'hex') ELSE " + text + " END"
}

// postgresColumns follows a domain down to its base type.
const postgresColumns = `
WITH RECURSIVE typed AS (
	SELECT a.attrelid, a.attnum, a.atttypid AS oid, a.atttypmod AS modifier, a.attnotnull AS required
	FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_class r ON r.oid = a.attrelid
	JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace
	WHERE {tables} AND r.relkind IN ('r', 'p', 'v', 'm', 'f') AND a.attnum > 0 AND NOT a.attisdropped
	UNION ALL
	SELECT typed.attrelid, typed.attnum, t.typbasetype, t.typtypmod, typed.required OR t.typnotnull
	FROM typed JOIN pg_catalog.pg_type t ON t.oid = typed.oid AND t.typtype = 'd'
)
SELECT n.nspname, r.relname, r.relkind, pg_catalog.row_security_active(r.oid),
	a.attname, t.typname, typed.modifier, typed.required,
	a.attgenerated <> '' OR a.attidentity = 'a', a.atttypid <> t.oid,
	pg_catalog.format_type(t.oid, typed.modifier), pg_catalog.format_type(a.atttypid, a.atttypmod),
	pg_catalog.format_type(t.oid, -1),
	(SELECT NOT c.collisdeterministic FROM pg_catalog.pg_collation c WHERE c.oid = a.attcollation),
	(SELECT pg_catalog.json_agg(e.enumlabel ORDER BY e.enumsortorder)
		FROM pg_catalog.pg_enum e WHERE e.enumtypid = t.oid),
	` + moneyPlaces + `, t.typcategory, t.typnamespace = 'pg_catalog'::pg_catalog.regnamespace, t.oid,
	pg_catalog.getdatabaseencoding()
FROM typed
JOIN pg_catalog.pg_type t ON t.oid = typed.oid AND t.typtype <> 'd'
JOIN pg_catalog.pg_attribute a ON a.attrelid = typed.attrelid AND a.attnum = typed.attnum
JOIN pg_catalog.pg_class r ON r.oid = a.attrelid
JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace
ORDER BY n.nspname, r.relname, a.attnum`

// postgresColumn is a row of postgresColumns. Its type is the base type, unless the name says otherwise.
type postgresColumn struct {
	schema, table, tableKind string
	rowSecurity              bool

	name, shortType               string // such as varchar
	modifier                      int
	required, generated, isDomain bool
	fullType                      string // such as character varying(20)
	declaredType, unlimitedType   string
	loose                         bool
	labels                        string // an enum's, as JSON
	moneyPlaces                   int
	category                      string
	builtIn                       bool
	typeID, encoding              string
}

func scanPostgresColumn(row []string) (r postgresColumn) {
	scanTexts(row, &r.schema, &r.table, &r.tableKind, &r.rowSecurity,
		&r.name, &r.shortType, &r.modifier, &r.required, &r.generated, &r.isDomain,
		&r.fullType, &r.declaredType, &r.unlimitedType, &r.loose, &r.labels,
		&r.moneyPlaces, &r.category, &r.builtIn, &r.typeID, &r.encoding)
	return r
}

func (r postgresColumn) column() *column {
	c := &column{
		name:      r.name,
		engine:    enginePostgres,
		typeName:  r.fullType,
		nullable:  !r.required,
		generated: r.generated,
		loose:     r.loose,
		compound:  strings.Contains("ACRG", r.category), // arrays, composites, ranges and geometry
		precision: -1,
		scale:     -1,
	}
	c.setPostgresType(r.shortType, r.modifier)
	if r.labels != "" && decodeJSON(r.labels, &c.labels) == nil {
		c.kind = kindEnum
	}
	switch c.typeName {
	case "money":
		c.setMoney(r.moneyPlaces)
	case "money[]":
		c.money = true
	}
	const noEncoding = "SQL_ASCII"
	mayLackCharacters := c.kind == kindText && r.encoding != "UTF8" && r.encoding != noEncoding
	if r.isDomain || c.kind == kindOther || mayLackCharacters {
		c.probe = postgresProbe(c, r.declaredType, r.unlimitedType)
	}
	if c.kind == kindText || c.compound && !c.money || strings.HasPrefix(c.typeName, "json") || c.typeName == "xml" {
		c.undefinedBytes = undefinedBytes[r.encoding]
	}
	c.unencoded = r.encoding == noEncoding
	if c.unencoded && c.maxChars > 0 { // where each byte counts as a character
		c.maxBytes = c.maxChars
	}
	return c
}

const postgresIndexes = `
SELECT n.nspname, r.relname, i.indexrelid::pg_catalog.regclass::text,
	(SELECT a.attname FROM pg_catalog.pg_attribute a WHERE a.attrelid = r.oid AND a.attnum = i.indkey[place]),
	i.indisunique AND i.indisvalid AND i.indpred IS NULL, i.indisprimary, NOT i.indisvalid OR i.indpred IS NOT NULL
FROM pg_catalog.pg_index i JOIN pg_catalog.pg_class r ON r.oid = i.indrelid
	JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace,
	pg_catalog.generate_series(0, i.indnkeyatts - 1) place
WHERE {tables} ORDER BY i.indexrelid, place`

// queryPostgresTables fills in {tables}, a condition on pg_class r and pg_namespace n.
func queryPostgresTables(ctx context.Context, l *link, query, schema, name string) ([][]string, error) {
	const (
		oneTable       = "r.oid = pg_catalog.to_regclass($1)"
		readableTables = "(n.nspname = $1::text OR $1 = '' AND n.nspname !~ '^(pg_|information_schema$)') " +
			"AND NOT r.relispartition AND pg_catalog.has_schema_privilege(n.oid, 'USAGE') " +
			"AND pg_catalog.has_any_column_privilege(r.oid, 'SELECT')"
	)
	if name == "" {
		return l.queryTexts(ctx, strings.ReplaceAll(query, "{tables}", readableTables), schema)
	}
	qualified := l.name(name)
	if schema != "" {
		qualified = l.name(schema) + "." + qualified
	}
	return l.queryTexts(ctx, strings.ReplaceAll(query, "{tables}", oneTable), qualified)
}

func readPostgresCatalog(ctx context.Context, l *link, schema, name string) (*catalog, error) {
	found := new(catalog)
	rows, err := queryPostgresTables(ctx, l, postgresColumns, schema, name)
	if len(rows) == 0 {
		return found, err
	}
	const view, materializedView, foreignTable = "v", "m", "f"
	for _, row := range rows {
		r := scanPostgresColumn(row)
		t := found.table(r.schema, r.table)
		t.isView = r.tableKind == view || r.tableKind == materializedView
		t.isPartitioned = r.tableKind == "p"
		// A foreign table commits apart from the receipt.
		t.canRollBack = r.tableKind != foreignTable && r.tableKind != materializedView
		t.rowSecurity = r.rowSecurity
		c := r.column()
		if c.compound && !c.money && name != "" && !r.builtIn {
			c.opaque, err = holdsMoney(ctx, l, r.typeID)
			if err != nil {
				return nil, err
			}
		}
		t.columns = append(t.columns, c)
	}
	rows, err = queryPostgresTables(ctx, l, postgresIndexes, schema, name)
	found.addIndexes(rows)
	return found, err
}

func postgresProbe(c *column, declaredType, unlimitedType string) string {
	given := replaceParameters(c.placeholder(), "?::text")
	as := func(typeName string) string { return postgresSelection(c, "CAST("+given+" AS "+typeName+")") }
	return "SELECT " + as(declaredType) + ", " + as(unlimitedType)
}

// holdsMoney looks inside a type of the user's own, where no cast can keep the locale from reading an amount.
func holdsMoney(ctx context.Context, l *link, typeID string) (bool, error) {
	found, err := l.query(ctx, `WITH RECURSIVE parts(oid) AS (
		SELECT $1::pg_catalog.oid
		UNION
		SELECT part.oid FROM parts JOIN pg_catalog.pg_type t ON t.oid = parts.oid, LATERAL (
			SELECT t.typelem UNION ALL SELECT t.typbasetype
			UNION ALL SELECT atttypid FROM pg_catalog.pg_attribute WHERE attrelid = t.typrelid
			UNION ALL SELECT rngsubtype FROM pg_catalog.pg_range WHERE rngtypid = t.oid) part(oid)
	) SELECT 1 FROM parts WHERE oid = 'pg_catalog.money'::pg_catalog.regtype`, typeID)
	return len(found.rows) > 0, err
}

func (c *column) setPostgresType(name string, modifier int) {
	const header = 4 // the catalog adds it to lengths
	switch name {
	case "int2":
		c.setIntegerRange(16)
	case "int4":
		c.setIntegerRange(32)
	case "int8":
		c.setIntegerRange(64)
	case "numeric":
		c.kind = kindDecimal
		if modifier >= header {
			c.precision = (modifier - header) >> 16
			c.scale = (modifier - header) & 0xffff
		}
		if c.scale > c.precision { // rounds to tens, or holds only tiny values; the server knows how
			c.kind = kindOther
		}
	case "float4", "float8":
		c.kind = kindFloat
		c.wide = name == "float8"
	case "bool":
		c.kind = kindBool
	case "text", "varchar", "bpchar", "citext":
		c.kind = kindText
		c.maxChars = max(modifier-header, 0)
		c.padded = name == "bpchar"
		c.loose = c.loose || name == "citext"
	case "char":
		c.kind = kindText
		c.maxBytes = 1
	case "name":
		c.kind = kindText
		c.maxBytes = 63
	case "timestamp", "timestamptz", "time":
		c.kind = kindTimestamp
		if name == "time" {
			c.kind = kindTime
		}
		c.zoned = name == "timestamptz"
		c.scale = modifier
		if modifier < 0 {
			c.scale = 6
		}
	case "date":
		c.kind = kindDate
	case "uuid":
		c.kind = kindUUID
	case "bytea":
		c.kind = kindBinary
	}
}

// Under row security, a hidden row looks like a deleted one, so its absence says nothing about the change.
var errHiddenByPolicy = errDenied.because("row security hides the row from the writer, or the row is gone").
	advising("Give the writer SELECT and UPDATE policies for this row and apply again, or reject the proposal.")

// postgresUnderViews lists $1 and all that it reads through any depth of views, each with the role whose policies
// apply to it: the owner of the view that names it or, if that view is security_invoker, the session's user.
const postgresUnderViews = `
WITH RECURSIVE me AS (SELECT oid FROM pg_catalog.pg_roles WHERE rolname = current_user),
reached (relation, reader) AS (
	SELECT pg_catalog.to_regclass($1)::oid, me.oid FROM me
	UNION
	SELECT d.refobjid, CASE WHEN (SELECT option_value::boolean FROM pg_catalog.pg_options_to_table(v.reloptions)
		WHERE option_name = 'security_invoker') THEN me.oid ELSE v.relowner END
	FROM me, reached
	JOIN pg_catalog.pg_class v ON v.oid = reached.relation AND v.relkind = 'v'
	JOIN pg_catalog.pg_rewrite r ON r.ev_class = v.oid AND r.ev_type = '1'
	JOIN pg_catalog.pg_depend d ON d.classid = r.tableoid AND d.objid = r.oid AND d.refclassid = v.tableoid
)`

// postgresHidesRows also counts a view that asks who is reading, which is row security made by hand.
const postgresHidesRows = postgresUnderViews + `
SELECT 1 FROM reached
JOIN pg_catalog.pg_class t ON t.oid = reached.relation
JOIN pg_catalog.pg_roles reader ON reader.oid = reached.reader
WHERE t.relrowsecurity AND NOT reader.rolsuper AND NOT reader.rolbypassrls
		AND (t.relforcerowsecurity OR NOT pg_catalog.pg_has_role(reader.oid, t.relowner, 'USAGE'))
	OR t.relkind = 'v' AND pg_catalog.pg_get_viewdef(t.oid)
		~ '\m(CURRENT_USER|CURRENT_ROLE|SESSION_USER|USER|current_setting|pg_has_role)\M'
LIMIT 1`

// missingRowFault is errRowNotFound if this credential sees all of the table's rows, and otherwise hidden.
func (l *link) missingRowFault(ctx context.Context, t *table, hidden error) error {
	if t.rowSecurity {
		return hidden
	}
	if !t.isView || l.engine != enginePostgres {
		return errRowNotFound
	}
	found, err := l.query(ctx, postgresHidesRows, l.tableName(t))
	if err != nil {
		return err
	}
	if len(found.rows) > 0 {
		return hidden
	}
	return errRowNotFound
}
