package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// The browser tests share one Chromium, which testdata/browser/driver.mjs runs until this process ends.
// Each flow has a context of its own there, and can ask its test to do things meanwhile.

// browserMessage is a line from the driver: a step that a flow asks for, or else its result.
type browserMessage struct {
	ID, Step, Argument, Result string
}

type browserDriver struct {
	mu    sync.Mutex
	input io.Writer
	flows map[string]chan browserMessage
	ended chan struct{}
}

var sharedBrowser = sync.OnceValues(func() (*browserDriver, error) {
	chromium, _ := exec.LookPath("chromium")
	node := exec.Command("node", "testdata/browser/driver.mjs", chromium)
	d := &browserDriver{flows: map[string]chan browserMessage{}, ended: make(chan struct{})}
	d.input, _ = node.StdinPipe()
	output, _ := node.StdoutPipe()
	if err := node.Start(); err != nil {
		return nil, err
	}
	go d.deliver(json.NewDecoder(output))
	return d, nil
})

func (d *browserDriver) deliver(lines *json.Decoder) {
	defer close(d.ended)
	for {
		var message browserMessage
		if lines.Decode(&message) != nil {
			return
		}
		d.mu.Lock()
		flow := d.flows[message.ID]
		d.mu.Unlock()
		flow <- message
	}
}

func (d *browserDriver) send(message object) {
	d.mu.Lock()
	defer d.mu.Unlock()
	json.NewEncoder(d.input).Encode(message)
}

// browserSteps are what a flow may ask of its test, with `await step(NAME, ARGUMENT)`.
type browserSteps map[string]func(argument string) (answer string)

// browse runs a flow, named SCRIPT/FUNCTION, against a new `ui` with these arguments.
func (w *workspace) browse(flow string, args ...string) {
	w.Helper()
	w.ui(args...).browse(flow, nil)
}

func (a *webApp) browse(flow string, steps browserSteps) {
	a.Helper()
	if _, err := exec.LookPath("chromium"); err != nil || os.Getenv("COUNTERSIGN_TEST_CLIENTS") == "" {
		skipOutsideCI(a, "Chromium or its driver is not installed; docs/testing.md says how to add them")
	}
	driver, err := sharedBrowser()
	equal(a, "starting the browser", err, nil)
	id, messages := randomHex(8), make(chan browserMessage, 16)
	driver.mu.Lock()
	driver.flows[id] = messages
	driver.mu.Unlock()
	like := a.server.child
	driver.send(object{"id": id, "flow": flow, "url": a.url.String(), "binary": like.Path, "dir": like.Dir, "env": like.Env})
	for {
		select {
		case <-driver.ended:
			a.Fatal("the browser's driver has ended; run `node testdata/browser/driver.mjs $(which chromium)` to see why")
		case message := <-messages:
			if message.Step == "" {
				equal(a, flow, message.Result, "passed")
				return
			}
			driver.send(object{"id": id, "answer": a.takeStep(message, steps)})
		}
	}
}

func (a *webApp) takeStep(asked browserMessage, steps browserSteps) (answer string) {
	switch asked.Step {
	case "sql":
		a.sql(asked.Argument)
	case "stop":
		a.server.child.Process.Kill()
		a.server.close()
	case "start": // as before and on the same port, leaving the config as it is on the disk
		a.config = nil
		*a = *a.web(append(a.args, "--port", a.url.Port())...)
		return a.url.String()
	default:
		return steps[asked.Step](asked.Argument)
	}
	return ""
}

func TestReviewInABrowser(t *testing.T) {
	onEngines(t, func(w *workspace) {
		fee, stale := w.propose("app.fee", "A", 0), w.propose("app.note", "B", "late")
		w.sql("UPDATE invoices SET updated_at = now() WHERE id = 'B'")
		markup := w.propose("app.note", "A", "<img src=x onerror=alert(1)>\u202e")
		w.browse("review/review")
		w.wantFees("55; 42; 99")
		w.wantState(stale, stateRejected)
		contains(w, w.ok("proposals", "show", markup).out, "no markup")
		w.applies(fee, statusApplied)
		w.applies("latest", statusApplied)
		w.wantFees("0; 7; 99")
	}, "postgres")
}

func TestCorePagesAloneInABrowser(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.browse("app/core", "--tour")
	}, "sqlite")
}

// proposeCounts makes a proposal for each of so many counters.
func (w *workspace) proposeCounts(count int) {
	w.addCounters(count)
	agent := w.serve()
	for row := range count {
		agent.call("app.count", object{"id": fmt.Sprint(row), "value": "1000"})
	}
}

func (w *workspace) countIn(state proposalState) int {
	return len(w.ok("proposals", "list", "--json", "--state", string(state)).json().get("proposals").items)
}

func TestSelectionAndPlaceInABrowser(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.proposeCounts(60)
		w.browse("review/selection")
		equal(w, "approved", w.countIn(stateApproved), 0)
	}, fileLedger)
}

func TestDecidingSeveralInABrowser(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.proposeCounts(11)
		w.browse("review/several")
		equal(w, "approved", w.countIn(stateApproved), 3)
	}, "mysql")
}

func TestOvertakenDecisionsInABrowser(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.propose("app.note", "B", "late")
		w.propose("app.fee", "A", 0)
		w.browse("review/overtaken")
		equal(w, "declined", w.countIn(stateRejected), 2)
	}, sharedLedger)
}

func TestEveryEndingInABrowser(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addReviewers("dana:ops", "erin:ops")
		w.commandHandler("cat answer")
		signed := func(id string) string {
			w.ok(signAs("dana", id)...)
			return id
		}
		w.ok("proposals", "writeback-job", signed(w.propose("app.note", "B", "late")))
		answers := list(`{"status": "failed", "safe_error_code": "CARD_DECLINED"}`, `{"status": "conflict"}`, "")
		for fee, answer := range answers {
			w.save("answer", answer)
			w.run("apply", signed(w.propose("app.fee", "B", fee)))
		}
		w.save("answer", `{"status": "applied"}`)
		w.fee["approval"] = object{"quorum": 2}
		id := w.propose("app.fee", "A", 3)
		w.browse("review/endings", "--key", "dana.key")
		w.wantState(id, stateApplied)
	}, fileLedger)
}

func TestSourceThatHangsInABrowser(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.propose("app.fee", "A", 0)
		w.sql("UPDATE invoices SET fee = 1")
		var answers atomic.Bool
		wire := newProxy(w, func(bool, []byte) proxyAction { return choose(answers.Load(), forward, swallow) })
		w.env["READ_URL"] = wire.reroute(w.env["READ_URL"])
		w.setTimeout(500)
		w.ui("--applied-elsewhere").browse("review/hanging", browserSteps{"answer": func(string) string {
			answers.Store(true)
			return ""
		}})
	}, "postgres")
}

func TestGlanceInABrowser(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addPurses(32)
		w.sql("UPDATE purses SET label = 'vip' WHERE id = 17")
		side := func(name, sign string) object {
			return object{
				"name": name, "target": object{"schema": w.schema, "table": "purses", "primary_key": "id", "tenant_key": "tenant_id"},
				"visible_columns": list("id", "credit", "label"), "conflict_guard": object{"column": "version"},
				"lookup": object{"id_from_arg": name}, "allowed_columns": list("credit"), "patch": object{"credit": object{sign: "amount"}},
			}
		}
		text := object{"type": "string"}
		w.config["capabilities"] = append(w.config["capabilities"].([]object), object{
			"name": "app.move", "kind": "proposal", "source": "app", "args": object{"giver": text, "taker": text, "amount": text},
			"steps": []object{side("giver", "subtract_from_arg"), side("taker", "add_from_arg")},
		})
		w.proposeJSON("app.move", `{"giver": "31", "taker": "32", "amount": "2.50", "rationale": "It was paid into the wrong purse."}`)
		w.proposeJSON("app.open", `{"id": "99", "label": "Holiday fund"}`)
		w.proposeJSON("app.top_up", `{"ids": `+purseIDs(30)+`, "amount": "1", "rationale": "Goodwill for the outage."}`)
		w.browse("review/glance")
	}, fileLedger)
}

func TestShadowReportInABrowser(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.config["mode"] = "shadow"
		w.note["args"].(object)["value"] = object{"type": "string", "max_length": 20000}
		w.propose("app.note", "A", strings.Repeat("x", 20000))
		w.browse("insights/shadow")
	}, fileLedger)
}
