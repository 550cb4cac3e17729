package main

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/mattn/go-sqlite3"
)

type proxyAction int

const (
	forward proxyAction = iota
	hangUp              // drop the packet and the connection
	swallow             // drop the packet and say nothing
)

// proxy stands between the product and the workspace's own server, on loopback.
type proxy struct {
	listener net.Listener
	target   string
}

// newProxy asks decide about each packet. last is what the client sent most recently on that connection.
func newProxy(w *workspace, decide func(fromClient bool, last []byte) proxyAction) *proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		w.Fatal(err)
	}
	w.Cleanup(func() { listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := net.Dial("tcp", w.server.host)
			if err != nil {
				client.Close()
				continue
			}
			var last atomic.Value
			last.Store([]byte{})
			pump := func(from, to net.Conn) {
				defer client.Close()
				defer server.Close()
				for {
					packet := make([]byte, 64<<10)
					length, err := from.Read(packet)
					if err != nil {
						return
					} else if from == client {
						last.Store(packet[:length])
					}
					switch decide(from == client, last.Load().([]byte)) {
					case hangUp:
						return
					case forward:
						to.Write(packet[:length])
					}
				}
			}
			go pump(client, server)
			go pump(server, client)
		}
	}()
	return &proxy{listener, w.server.host}
}

func (p *proxy) reroute(url string) string {
	return strings.Replace(url, p.target, p.listener.Addr().String(), 1)
}

// crashInsideSQLite makes a child kill itself at the nth step of writing, in the source or in the ledger.
func crashInsideSQLite() {
	remaining, err := strconv.Atoi(os.Getenv("TEST_CRASH_AT"))
	if err != nil {
		return
	}
	step := func() {
		if remaining--; remaining == 0 {
			syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		}
	}
	sqliteDriver.ConnectHook = func(conn *sqlite3.SQLiteConn) error {
		conn.RegisterUpdateHook(func(int, string, string, int64) { step() })
		conn.RegisterCommitHook(func() int { step(); return 0 })
		return nil
	}
}

// wantTrueLedger checks what the ledger says after an apply was cut short, runs the apply again, and checks the end.
func (w *workspace) wantTrueLedger(id string, row int) (state proposalState, written bool) {
	w.Helper()
	query := fmt.Sprintf("SELECT n, version FROM counters WHERE id = %d", row)
	state, written = w.state(id), w.rows(query+w.pick(" FOR UPDATE", " FOR UPDATE", "")) == "-1 1"
	if state != stateUnknown && state != choose(written, stateApplied, stateApproved) {
		w.Fatalf("row %d: the ledger says %s, and written is %v", row, state, written)
	}
	if state == stateUnknown {
		w.fails(errState, "proposals", "reject", id, "--yes", "--reason", "too late to know")
	}
	w.applies(id, choose(written, statusAlreadyApplied, statusApplied))
	w.wantState(id, stateApplied)
	w.wantRows(query, "-1 1")
	return state, written
}

// killAtEachStep moves the kill one step later each time, until an apply gets through.
// Some kill must leave the midway state behind.
func (w *workspace) killAtEachStep(midway string, apply func(id string, step int) finished) {
	w.addCounters(100)
	w.applies(w.approved("app.count", 0, -1), statusApplied)
	seen := map[string]bool{}
	for step := 1; ; step++ {
		id := w.approved("app.count", step, -1)
		done := apply(id, step)
		seen[strings.TrimSpace(fmt.Sprintln(w.wantTrueLedger(id, step)))] = true
		if done.exit == 0 {
			w.wantRows("SELECT count(*) FROM "+receiptsTableName, fmt.Sprint(step+1))
			break
		}
		equal(w, "killed: "+done.err, done.exit, -1)
	}
	contains(w, joinNames(sortedKeys(seen)), "approved false", midway, "applied true")
}

func TestPromise6KilledAtEachPacket(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.killAtEachStep("outcome_unknown", func(id string, step int) finished {
			var packets atomic.Int64
			child := make(chan *os.Process, 1)
			wire := newProxy(w, func(bool, []byte) proxyAction {
				if packets.Add(1) != int64(step) {
					return forward
				}
				(<-child).Kill()
				return hangUp
			})
			command, wait := w.start("WRITE_URL="+wire.reroute(w.env["WRITE_URL"]), "apply", id)
			child <- command.Process
			return wait()
		})
	}, serverEngines...)
}

func TestPromise6KilledAtEachLocalWrite(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.killAtEachStep("outcome_unknown true", func(id string, step int) finished { return w.run(fmt.Sprint("TEST_CRASH_AT=", step), "apply", id) })
	}, append(list(fileLedger), serverEngines...)...)
}

func TestPromise7LostCommit(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addCounters(9)
		w.setTimeout(2000)
		for row, c := range []struct {
			request, staysDown bool
			action             proxyAction
			status             string
		}{
			{false, false, hangUp, statusAlreadyApplied}, // the reply is lost, and the receipt settles it
			{false, false, swallow, statusAlreadyApplied},
			{true, false, hangUp, statusApplied}, // COMMIT itself is lost
			{false, true, hangUp, statusUnknown},
			{true, true, hangUp, statusUnknown},
		} {
			var lost atomic.Bool
			wire := newProxy(w, func(fromClient bool, last []byte) proxyAction {
				isCommit := bytes.HasSuffix(bytes.TrimRight(last, "\x00"), []byte("COMMIT"))
				if lost.Load() && c.staysDown || isCommit && fromClient == c.request && !lost.Swap(true) {
					return c.action
				}
				return forward
			})
			id := w.approved("app.count", row, -1)
			done := w.run("WRITE_URL="+wire.reroute(w.env["WRITE_URL"]), "apply", id, "--json")
			equal(w, fmt.Sprint(c, done.err), done.json().get("status").text, c.status)
			if c.staysDown {
				equal(w, "exit", done.exit, exitUnknown)
				w.fails(errOutcomeUnknown, "WRITE_URL=", "apply", id)
				w.wantState(id, stateUnknown)
			}
			_, written := w.wantTrueLedger(id, row)
			equal(w, "written", written, !c.request || !c.staysDown)
		}
	}, serverEngines...)
}

// A rejection that is acknowledged while apply waits for the row must stop the write.
func TestRejectionDuringApplyWins(t *testing.T) {
	onEngines(t, func(w *workspace) {
		id := w.approved("app.fee", "A", 0)
		reached, rejected := make(chan bool, 10), make(chan bool)
		wire := newProxy(w, func(fromClient bool, last []byte) proxyAction {
			if fromClient && bytes.Contains(last, []byte("SAVEPOINT")) {
				reached <- true
				<-rejected
			}
			return forward
		})
		_, wait := w.start("WRITE_URL="+wire.reroute(w.env["WRITE_URL"]), "apply", id)
		<-reached
		w.ok("proposals", "reject", id, "--yes", "--reason", "changed my mind")
		close(rejected)
		contains(w, wait().err, errState.code)
		w.wantState(id, stateRejected)
		w.wantFees("55; 42; 99")
	}, serverEngines...)
}

func TestStalledDatabaseTimesOutAndRecovers(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.setTimeout(1500)
		var action atomic.Int64
		wire := newProxy(w, func(bool, []byte) proxyAction { return proxyAction(action.Load()) })
		s := w.serve("READ_URL=" + wire.reroute(w.env["READ_URL"]))
		s.call("app.read", object{"id": "A"})
		for trouble, want := range map[proxyAction]*fault{swallow: errTimeout, hangUp: errUnavailable} {
			action.Store(int64(trouble))
			started := time.Now()
			equal(w, "retryable", s.refuses(want, "app.read", object{"id": "A"}).get("retryable").text, "true")
			equal(w, "answered without waiting for TCP", time.Since(started) < 20*time.Second, true)
			action.Store(int64(forward))
			s.call("app.read", object{"id": "A"})
		}
	}, serverEngines...)
}
