//go:build !minimal

package main

import (
	"os"
	"strings"
	"testing"
)

func TestFixtureTokenizer(t *testing.T) {
	for text, want := range map[string]int{`{"a_b":[1.5]}`: 11, " \t\n\u00a0": 0, "é😀 x-y": 6} {
		equal(t, text, countTokens(text), want)
	}
}

func TestEfficiencyFixtureSnapshots(t *testing.T) {
	t.Parallel()
	w := emptyWorkspace(t)
	golden(t, "fixtures/benchmark/mcp-efficiency.txt", []byte(w.ok("benchmark", "mcp-efficiency").out))
	report := w.ok("benchmark", "mcp-efficiency", "--json")
	golden(t, "fixtures/benchmark/mcp-efficiency.json", []byte(report.out))
	var measured efficiencyReport
	report.json().decodeInto(&measured)
	if tokens := measured.Paths.Semantic.ListTokens + measured.Paths.Semantic.ResultTokens; tokens == 0 || tokens > 640 {
		t.Errorf("the tool list, a read and a proposal take %d tokens; the budget is 640", tokens)
	}
}

var tinyBenchmark = list("benchmark", "speed", "--json", "--rounds", "2", "--calls", "50", "--rows", "40")

// This checks that the benchmark measures and cleans up. It asserts no speed.
func TestSpeedBenchmark(t *testing.T) {
	onEngines(t, func(w *workspace) {
		if w.family() == "mysql" {
			w.sql("GRANT DROP ON " + w.schema + ".* TO " + writerName)
		}
		// The peer is another server, on a config of its own for the scratch table.
		peer := w.add("peer.read", "scratch", "customer_name waiver_reason", "")
		run := append(tinyBenchmark, "--database-env", "WRITE_URL", "--table", "scratch", "--columns", "12", "--row-bytes", "3000", "--capabilities", "5",
			"--ledger-evidence", "300", "--ledger-proposals", "30", "--peer-tool", "peer.read", "--peer-arg", "id",
			"--peer", shellWord(os.Args[0])+" mcp serve", "--peer-env", "READ_URL", "--peer-env", "SYNAPSOR_TENANT_ID", "--peer-env", "SYNAPSOR_PRINCIPAL")
		w.config["sources"].(object)["app"].(object)["write_url_env"] = "UNUSED"
		w.env["READ_URL"] = w.env["WRITE_URL"]
		done := w.ok(run...)
		contains(w, done.err, "round 2 of 2")
		servers := done.json().get("servers").items
		for _, figure := range speedFigures {
			if strings.HasPrefix(figure.key, "set_") { // the table is too small for one
				continue
			}
			if _, err := os.Stat("/proc/self/status"); figure.key != "peak_memory_mb" || err == nil {
				equal(w, figure.key, len(servers[1].get("rounds").get(figure.key).items), 2)
			}
		}
		equal(w, "ratio to the peer", servers[2].get("first_server_over_this").get("reads_per_second").kind, jsonNumber)

		peer["visible_columns"] = list("status")
		contains(w, w.fails(errServer, run...).err, "its answer lacks")

		w.sql("CREATE TABLE scratch (mine integer); INSERT INTO scratch VALUES (7)") // fails if either run left it behind
		contains(w, w.run(run...).err, "could not be created")
		w.wantRows("SELECT mine FROM scratch", "7")
		for _, table := range list(receiptsTableName, "scratch_receipts") {
			_, err := w.db.Exec("SELECT 1 FROM " + table)
			equal(w, table+" is absent", err != nil, true)
		}
	})
}

func TestSpeedBenchmarkMeasuresSets(t *testing.T) {
	onEngines(t, func(w *workspace) {
		const run = "benchmark speed --json --rounds 1 --calls 20 --rows 1000 --database-env WRITE_URL"
		medians := w.ok(strings.Fields(run)...).json().get("servers").items[0].get("median")
		for _, figure := range list("set_100_rows_per_second", "set_1000_rows_per_second") {
			equal(w, figure, medians.get(figure).kind, jsonNumber)
		}
	}, "postgres")
}

func TestSpeedBenchmarkNeedsNoServer(t *testing.T) {
	t.Parallel()
	w := emptyWorkspace(t)
	contains(t, w.ok(strings.Fields("benchmark speed --rounds 1 --calls 20 --rows 5")...).out, "sqlite, 5 rows", "reads/s")
	left, _ := os.ReadDir(w.dir)
	equal(t, "files left behind", len(left), 0)
	lacks(t, w.fails(errUsage, "benchmark", "speed", "--database-env", "postgres://u:Sup3r@h/d").err, "Sup3r")
}

func TestACompactListIsUnder600Tokens(t *testing.T) {
	w := newWorkspace(t, "sqlite")
	w.config["tool_list"] = "compact"
	w.addManyTools(50)
	tokens := countTokens(text(w.serve().request("tools/list", nil).get("result")))
	t.Log(tokens)
	equal(t, "under 600", tokens < 600, true)
}

func TestSpeedBenchmarkRunsEachShapeAndLeavesNothing(t *testing.T) {
	onEngines(t, func(w *workspace) {
		owner := *w.server.admin
		owner.Path = w.rows("SELECT current_database()")
		w.env["OWNER_URL"] = owner.String()
		const run = "benchmark speed --json --rounds 1 --calls 20 --rows 120 --database-env OWNER_URL --shape "
		for _, shape := range list("page", "related", "http --row-security --shared-ledger") {
			medians := w.ok(strings.Fields(run + shape)...).json().get("servers").items[0].get("median")
			equal(w, shape, medians.get("read_busy_p99_us").kind, jsonNumber)
		}
		w.wantRows("SELECT count(*) FROM pg_tables WHERE tablename LIKE 'countersign%' OR tablename = 'evidence'", "0")
	}, "postgres")
}

func TestTheBenchmarkTakesNoWrongAnswer(t *testing.T) {
	call := benchCall{proofs: list("one", "two"), leastBytes: 10}
	for reply, isRight := range map[string]bool{
		"one, and two": true, "two, and one": false, "one, and 2": false, "one two": false,
		`"isError":true, one, and two`: false,
	} {
		equal(t, reply, call.check([]byte(reply)) == nil, isRight)
	}
}
