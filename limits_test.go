package main

import (
	"bufio"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// A limit on the size of files stands in for a full disk, which only root could make.
func TestPromise8AFullDiskLosesNothingThatWasAcknowledged(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.ok("store", "init")
		var calls strings.Builder
		for i := range 2000 {
			fmt.Fprintf(&calls, `{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"app.fee","arguments":{"id":"A","value":%[1]d}}}`+"\n", i)
		}
		w.save("calls", calls.String())
		output, err := w.shell("ulimit -f 2000; countersign mcp serve <calls")
		equal(w, "the server's end", err, nil)
		contains(w, output, errStore.code, "review_required")
		equal(w, "proposals", queryText(w, w.ledgerDB(), "SELECT count(*) FROM proposals"), strconv.Itoa(strings.Count(output, `"status":"review_required"`)))

		id := w.approve("latest")
		_, err = w.shell("ulimit -f 0; countersign apply " + id)
		equal(w, "apply with no room for its record fails", err != nil, true)
		w.wantFees("55; 42; 99")
		w.applies(id, statusApplied)
		w.ok("ledger", "verify")
	}, fileLedger)
}

func TestASlowReaderSlowsTheServerAndLosesNoReply(t *testing.T) {
	onEngines(t, func(w *workspace) {
		const calls = 5000
		server := w.command("mcp", "serve")
		in, out := valueOf(server.StdinPipe()), valueOf(server.StdoutPipe())
		equal(w, "starting", server.Start(), nil)
		var sent atomic.Int64
		go func() {
			defer in.Close()
			for ; sent.Load() < calls; sent.Add(1) {
				fmt.Fprintf(in, `{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"app.read","arguments":{"id":"A"}}}`+"\n", sent.Load())
			}
		}()
		time.Sleep(time.Second)
		equal(w, "it reads on while nobody listens", sent.Load() == calls, false)
		answered := map[string]bool{}
		for lines := bufio.NewScanner(out); lines.Scan(); {
			contains(w, lines.Text(), `"status":"ok"`)
			answered[mustParse(w, lines.Text()).get("id").text] = true
		}
		equal(w, "replies", len(answered), calls)
		equal(w, "its end", server.Wait(), nil)
	}, fileLedger)
}

func TestFilesPastALimitAreRefusedByItsName(t *testing.T) {
	onEngines(t, func(w *workspace) {
		var variables strings.Builder
		for i := range 5001 {
			fmt.Fprintf(&variables, "V%d=1\n", i)
		}
		w.save("many.env", variables.String())
		w.save("dense.json", "["+strings.Repeat("0,", maxChangeFileValues)+"0]")
		w.save("empty.db", "")
		for command, want := range map[string]string{
			"config validate --config /dev/zero": "4 MiB", "apply --job /dev/zero": "32 MiB",
			"config validate --config dense.json": "250,000", "validate dense.json": "1,000,000", "store stats --env-file many.env": "5,000",
			"store stats --store empty.db": "is empty",
		} {
			contains(w, w.run(strings.Fields(command)...).err, want)
		}
		equal(w, "the empty file's size", valueOf(os.Stat(w.path("empty.db"))).Size(), 0)
	}, fileLedger)
}
