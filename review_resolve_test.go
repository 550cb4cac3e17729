package main

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
)

func resolveAs(id, outcome string, variables ...string) []string {
	return append(variables, "proposals", "resolve", id, "--outcome", outcome, "--reason", "looked", "--yes")
}

// giveUp says that a change was not written, as an operator without the write credential would, and rejects it.
func (w *workspace) giveUp(id string) {
	w.Helper()
	w.ok(resolveAs(id, statusNotApplied, "WRITE_URL=")...)
	w.ok("proposals", "reject", id, "--reason", "no", "--yes")
}

func (w *workspace) wantLateWrite(id string) {
	w.Helper()
	w.becomes(id, stateApplied)
	contains(w, w.ok("replay", id).out, "LATE WRITE", "receipt sha256:")
	w.ok("proposals", "check", id)
	w.ok("ledger", "verify")
	w.ok("revert", id, "--actor", "erin")
}

// holdCommit returns a WRITE_URL setting under which COMMIT does not reach the server until it is let go.
func (w *workspace) holdCommit() (variable string, held <-chan bool, letGo func()) {
	reached, released := make(chan bool, 9), make(chan bool)
	letGo = sync.OnceFunc(func() { close(released) })
	w.Cleanup(letGo)
	wire := newProxy(w, func(fromClient bool, last []byte) proxyAction {
		if fromClient && bytes.HasSuffix(bytes.TrimRight(last, "\x00"), []byte("COMMIT")) {
			reached <- true
			<-released
		}
		return forward
	})
	return "WRITE_URL=" + wire.reroute(w.env["WRITE_URL"]), reached, letGo
}

// writeUnrecorded applies a job behind the ledger's back, as a writer does that dies after its COMMIT.
func (w *workspace) writeUnrecorded(job string) {
	w.ok("apply", "--job", w.save("job.json", job), "--store", "none.db", "--trust-job")
}

func TestPromise7DelayedCommitEndsAsApplied(t *testing.T) {
	for _, writer := range list("apply", "worker", "start") {
		t.Run(writer, func(t *testing.T) {
			onEngines(t, func(w *workspace) {
				id := w.approved("app.fee", "A", 0)
				slow, held, letGo := w.holdCommit()
				switch writer {
				case "apply":
					w.daemon(slow, "apply", id)
				case "worker":
					w.daemon(slow, "worker", "--allow-unsigned", "--lease-seconds", "3600")
				case "start":
					w.daemon(append(w.plane("--allow-unsigned"), slow, "start", "--lease-seconds", "3600")...)
				}
				<-held
				w.setTimeout(1000)
				hasty := w.save("hasty.json", string(marshal(w.config)))
				w.setTimeout(20000)
				inFlight := w.fails(errState, append(resolveAs(id, statusNotApplied), "--config", hasty)...)
				contains(w, inFlight.err, "may be in flight")
				if writer != "apply" {
					contains(w, w.fails(errState, resolveAs(id, statusNotApplied, "WRITE_URL=")...).err, "lease")
					w.editLedger("UPDATE leases SET due = 0, number = number + 1")
				}
				if writer == "apply" {
					w.giveUp(id)
				} else { // in one step, since an approved proposal would be taken again
					_, err := w.store().decide(id, func(d *decision) error {
						d.add(eventNotApplied, "ops", verdict{hash: d.hash()}.payload())
						return d.add(eventRejected, "ops", verdict{hash: d.hash()}.payload())
					})
					equal(w, "giving up", err, nil)
				}
				letGo()
				w.wantLateWrite(id)
				w.wantFees("0; 42; 99")
			}, serverEngines...)
		})
	}
}

func TestPromise7ResolveMustAgreeWithTheReceipt(t *testing.T) {
	onEngines(t, func(w *workspace) {
		written, unsent := w.approved("app.fee", "A", 0), w.approved("app.fee", "B", 0)
		w.writeUnrecorded(w.ok("proposals", "writeback-job", written).out)
		w.ok("proposals", "writeback-job", unsent)
		for _, outcome := range list(statusNotApplied, statusConflict, statusFailed) {
			contains(w, w.fails(errState, resolveAs(written, outcome)...).err, "holds this change's receipt")
		}
		contains(w, w.fails(errState, resolveAs(unsent, statusApplied)...).err, "no receipt")
		w.ok(resolveAs(written, statusApplied)...)
		w.ok(resolveAs(unsent, statusNotApplied)...)
		w.wantRows("SELECT proposal_id FROM "+receiptsTableName, written)
	})
}

func TestPromise7ApplyMendsTheLedgerAfterALateWrite(t *testing.T) {
	onEngines(t, func(w *workspace) {
		id := w.approved("app.fee", "A", 0)
		w.applies(w.approved("app.fee", "B", 1), statusApplied)
		job := w.ok("proposals", "writeback-job", id).out
		w.giveUp(id)
		w.ok("proposals", "check", id)
		w.fails(errState, "apply", id)
		w.wantFees("55; 1; 99")

		w.writeUnrecorded(job)
		contains(w, w.fails(errOutcomeUnknown, "proposals", "check", id).err, "holds the proposed values")
		w.sql("UPDATE invoices SET fee = 7 WHERE id = 'A'")
		w.forge(id, eventLateWrite, "r1", func(*proposal) eventPayload { return eventPayload{} }) // as in an older store
		contains(w, w.fails(errOutcomeUnknown, "proposals", "check", id).err, "has reported")
		w.sql("UPDATE invoices SET fee = 0 WHERE id = 'A'")
		contains(w, w.ok("apply", id, "--dry-run").out, "would be already_applied")
		w.wantState(id, stateRejected)
		w.applies(id, statusAlreadyApplied)
		w.wantLateWrite(id)
	})
}

func TestPromise7HandlersLateWriteEndsAsApplied(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.commandHandler("while [ ! -e go ]; do sleep 0.05; done; " + saysApplied)["accepts_reverts"] = true
		answered := w.approved("app.fee", "A", 0)
		w.daemon("apply", answered)
		eventually(w, "the handler is called", func() bool { return len(w.calls()) == 1 })
		byOperator := func(p *proposal) eventPayload { return verdict{hash: p.hash()}.payload() }
		w.forge(answered, eventFailed, "ops", byOperator)
		w.sql("UPDATE invoices SET fee = 0 WHERE id = 'A'")
		w.save("go", "")
		w.wantLateWrite(answered)

		w.commandHandler("exit 9")["accepts_reverts"] = true
		silent := w.approved("app.fee", "B", 0)
		w.fails(errOutcomeUnknown, "apply", silent)
		w.ok(resolveAs(silent, statusNotApplied)...)
		w.sql("UPDATE invoices SET fee = 0, updated_at = '2026-07-01 00:00:00' WHERE id = 'B'")
		w.fails(errOutcomeUnknown, "apply", silent) // its own write is no conflict, so it is asked again
		w.giveUp(silent)
		contains(w, w.fails(errOutcomeUnknown, "proposals", "check", silent).err, "--outcome applied")
		w.ok(resolveAs(silent, statusApplied)...)
		w.wantLateWrite(silent)
	}, "sqlite")
}

func TestHandlerDoesNotOutliveAKilledApply(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.commandHandler("sleep 60 & echo $! > pid; kill -9 $PPID; wait")
		w.run("apply", w.approved("app.fee", "A", 0))
		pid := strings.TrimSpace(w.load("pid"))
		eventually(w, "its group is gone", func() bool {
			status, _ := os.ReadFile("/proc/" + pid + "/status")
			return !processExists(valueOf(strconv.Atoi(pid))) || strings.Contains(string(status), "zombie")
		})
	}, fileLedger)
}
