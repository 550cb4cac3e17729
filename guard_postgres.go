package main

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"net"
	"os"
	"os/user"
	"strings"
	"sync"
	"time"

	"github.com/lib/pq"
)

var postgresDialect = dialect{
	engine: enginePostgres, quote: `"`, numbered: true,
	connect: connectPostgres, catalog: readPostgresCatalog, classify: classifyPostgres, selection: postgresSelection,
	exact: func(c *column, quoted string) string {
		if c.loose {
			return quoted + ` = ? AND ` + quoted + `::text COLLATE "C" = ?`
		}
		return quoted + " = ?"
	},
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
		return l.dial(ctx, network, address)
	}
	l.cancelling.Lock()
	socket, err := net.Conn(nil), net.ErrClosed
	if !l.closed {
		socket, err = (&net.Dialer{Timeout: cancelWait}).DialContext(ctx, network, address)
	}
	if err != nil {
		l.cancelling.Unlock()
		return nil, err
	}
	socket.SetDeadline(time.Now().Add(cancelWait))
	return cancelSocket{socket, sync.OnceFunc(l.cancelling.Unlock)}, nil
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
		Host: at.host, Port: at.port, User: name, Password: at.password, Database: at.database, Options: at.options,
		SSLMode: pq.SSLMode(at.tlsMode), SSLRootCert: at.rootCert, SSLCert: at.cert, SSLKey: at.key, SSLSNI: true,
		MinProtocolVersion: pq.ProtocolVersion30, MaxProtocolVersion: pq.ProtocolVersion30,
		// Poolers pass these four on, and refuse most other settings.
		ApplicationName: productName, ClientEncoding: "UTF8", Datestyle: "ISO, MDY", Runtime: map[string]string{"timezone": "UTC"},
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
	return l.claimSession(ctx)
}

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
	l.kill = "SELECT pg_catalog.pg_cancel_backend(" + own[0][0] + ")"
	if !l.writable {
		_, err = l.query(ctx, "SET default_transaction_read_only = on")
	}
	return err
}

func classifyPostgres(err error) *fault {
	if errors.Is(err, pq.ErrSSLNotSupported) {
		return errTLS.because("the server offers no TLS")
	}
	server, ok := errors.AsType[*pq.Error](err)
	if !ok {
		return nil
	}
	code, kind := string(server.Code), errDatabase
	switch class := code[:min(2, len(code))]; {
	case code == "57014" || code == "55P03":
		kind = errTimeout
	case code == "42501" || code == "25006":
		kind = errDenied
	case class == "28" || code == "3D000":
		kind = errLogin
	case class == "08" || class == "53" || class == "57":
		kind = errUnavailable
	case code == "40000" || code == "40001" || code == "40002" || code == "40P01": // each says that it rolled back
		kind = errDeadlock
	case class == "40": // such as 40003, by which the server does not know whether the statement took effect
		kind = errUnavailable
	case class == "22" || class == "23" || class == "44" || code == "P0001":
		kind = errRefusedValue
	case class == "42" || class == "3F" || code == "0A000":
		kind = errSchema
	}
	return kind.because("%s", strings.TrimSpace("PostgreSQL error "+code+" "+server.Code.Name()+" "+cmp.Or(server.Constraint, server.Column)))
}
