package main

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"sync"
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
