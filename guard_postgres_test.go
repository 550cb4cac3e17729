package main

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"
)

// renamedSocket gives a connection the addresses that chance could give it.
type renamedSocket struct {
	net.Conn
	local, remote net.Addr
}

func (s renamedSocket) LocalAddr() net.Addr  { return s.local }
func (s renamedSocket) RemoteAddr() net.Addr { return s.remote }

func TestASessionIsClaimedOnlyWithoutAPooler(t *testing.T) {
	onEngines(t, func(w *workspace) {
		at := valueOf(addressFromEnv(w.export("READ_URL"), enginePostgres, w.dir))
		l, err := openLink(w.Context(), at, 20*time.Second)
		equal(w, "connecting", err, nil)
		defer l.close()
		direct, socket := w.engine == "postgres", l.socket
		equal(w, "claimed", l.statements != nil, direct)

		// In a transaction, a pooler keeps to one session.
		valueOf(l.query(w.Context(), "BEGIN READ ONLY"))
		ends := valueOf(l.queryTexts(w.Context(), `SELECT host(inet_client_addr()) || ':' || inet_client_port(),
			host(inet_server_addr()) || ':' || inet_server_port()`))[0]
		address := func(text string) net.Addr { return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(text)) }
		claimedAs := func(local, remote net.Addr) bool {
			l.socket, l.statements = renamedSocket{socket, local, remote}, nil
			equal(w, "claiming", l.claimSession(w.Context()), nil)
			return l.statements != nil
		}
		equal(w, "with the session's source port", claimedAs(address(ends[0]), socket.RemoteAddr()), direct)
		equal(w, "with both of its ends, as through a tunnel", claimedAs(address(ends[0]), address(ends[1])), direct)
		equal(w, "having dialled another port", claimedAs(address(ends[0]), address("127.0.0.1:1")), false)
	}, "postgres", "pgbouncer")
}

// answerCommitsWith relays to the workspace's server. It lets each COMMIT through, and reports an error in its place.
func (w *workspace) answerCommitsWith(sqlState string) *proxy {
	message := func(kind byte, body string) []byte {
		return append(binary.BigEndian.AppendUint32([]byte{kind}, uint32(len(body)+4)), body...)
	}
	committed, failed := message('C', "COMMIT\x00"), message('E', "SERROR\x00C"+sqlState+"\x00Mno\x00\x00")
	listener := valueOf(net.Listen("tcp", "127.0.0.1:0"))
	w.Cleanup(func() { listener.Close() })
	relay := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", w.server.host)
		if err != nil {
			return
		}
		go func() {
			defer server.Close()
			io.Copy(server, client)
		}()
		packet := make([]byte, 64<<10)
		for length, err := server.Read(packet); err == nil; length, err = server.Read(packet) {
			if bytes.Contains(packet[:length], committed) {
				listener.Close() // or the receipt would settle it at once
			}
			client.Write(bytes.ReplaceAll(packet[:length], committed, failed))
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
	return &proxy{listener, w.server.host}
}

func TestOnlyARollbackAtCommitIsADefiniteNo(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.applies(w.approved("app.fee", "B", 1), statusApplied) // which makes the receipts table
		applyWith := func(sqlState, id string) string {
			url := w.answerCommitsWith(sqlState).reroute(w.env["WRITE_URL"])
			return w.run("WRITE_URL="+url, "apply", id, "--json").json().get("status").text
		}
		id := w.approved("app.fee", "A", 0)
		equal(w, "completion unknown", applyWith("40003", id), statusUnknown)
		w.wantState(id, stateUnknown)
		w.wantFees("0; 1; 99")
		w.applies(id, statusAlreadyApplied)
		for _, rollback := range strings.Fields("40001 40P01") {
			equal(w, rollback, applyWith(rollback, w.approved("app.note", "A", rollback)), statusNotApplied)
		}
	}, "postgres")
}

func TestAKeyAndATenantMayBeDomainsOverEnums(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE TYPE size AS ENUM ('S', 'M', 'L'); CREATE DOMAIN stocked AS size CHECK (VALUE <> 'L');
			CREATE TYPE "Firm" AS ENUM ('acme', 'other'); CREATE DOMAIN client AS "Firm"; CREATE DOMAIN payer AS client;
			CREATE TABLE stock (id stocked, tenant_id payer, n integer, version integer, PRIMARY KEY (id, tenant_id));
			INSERT INTO stock VALUES ('S', 'acme', 1, 0), ('S', 'other', 2, 0), ('M', 'other', 3, 0)`)
		w.add("app.stock", "stock", "id n", "")
		w.add("app.restock", "stock", "id n", "n")
		w.addSearch("app.stocks", "stock", "id", "n")
		s := w.serve()
		equal(w, "the tenant's row", s.call("app.stock", object{"id": "S"}).get("data").get("n").text, "1")
		for _, id := range list("M", "L", "XL") {
			s.refuses(errRowNotFound, "app.stock", object{"id": id})
		}
		equal(w, "a search", s.column("app.stocks", "n", nil), "1")
		w.applies(w.approved("app.restock", "S", "9"), statusApplied)
		w.wantRows("SELECT n FROM stock ORDER BY n", "2; 3; 9")
	}, "postgres", "pgbouncer")
}
