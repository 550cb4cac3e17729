//go:build !minimal

package main

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"
)

func TestUIImportSavesOnlyWhatWasPreviewed(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.env["STRONG_URL"] = w.env["WRITE_URL"]
		app := w.ui()
		request := func(variable string) object {
			return object{"specs": []object{{"engine": w.family(), "read_url_env": variable, "schema": w.schema, "table": "invoices", "primary_key": "id", "namespace": "new", "visible_columns": list("id")}}}
		}
		app.refuses(errUsage, "sources/test", object{"variable": w.env["READ_URL"]})
		for variable, want := range map[string]*fault{"STRONG_URL": errCanWrite, "READ_URL": errConfigChanged} {
			app.api(200, "sources/test", object{"variable": variable})
			wanted := request(variable)
			wanted["save"] = "another hash"
			wanted["specs"].([]object)[0]["source_name"] = "second"
			app.refuses(want, "sources/import", wanted)
		}
		before, wanted := w.load(defaultConfigPath), request("READ_URL")
		wanted["save"] = app.api(200, "sources/import", wanted).get("hash").text
		equal(w, "after a preview", w.load(defaultConfigPath), before)
		app.api(200, "sources/import", wanted)
		backups, _ := filepath.Glob(w.path("*.bak.*"))
		equal(w, "backup", w.load(filepath.Base(backups[0])), before)
		contains(w, text(app.api(200, "tools", nil)), "new.inspect_invoice", "app.fee")
		for range testsPerMinute - 2 {
			app.api(200, "sources/test", object{"variable": "UNSET"})
		}
		app.refuses(errRateLimited, "sources/test", object{"variable": "READ_URL", "afresh": true})
		app.api(200, "sources/test", object{"variable": "READ_URL"}) // which needs no new connection
	}, "postgres", "mysql")
}

// Whatever graph passes, every path in it that reaches the write has met each guard.
func TestAcceptedWorkflowsGuardTheWrite(t *testing.T) {
	random, accepted := rand.New(rand.NewPCG(6, 1)), 0
	for range 5000 {
		w := capabilityGraph{Steps: workflowSteps}
		for i, from := range workflowSteps {
			for j, to := range workflowSteps {
				if j == i+1 && random.IntN(12) > 0 || random.IntN(60) == 0 {
					w.Edges = append(w.Edges, [2]string{from, to})
				}
			}
		}
		var walkBack func(step, path string)
		walkBack = func(step, path string) {
			isStart := true
			for _, edge := range w.Edges {
				if edge[1] == step {
					isStart = false
					walkBack(edge[0], edge[0]+" "+path)
				}
			}
			if isStart {
				contains(t, path, "binding", "evidence", "approval")
			}
		}
		if w.problems(modeReview) == nil {
			accepted++
			walkBack("writeback", "")
		}
	}
	equal(t, "some pass and some fail", accepted > 500 && accepted < 4500, true)
}

func TestLineDiffHoldsBothSides(t *testing.T) {
	random := rand.New(rand.NewPCG(6, 2))
	for range 500 {
		var sides [2][]string
		for range random.IntN(30) {
			side := random.IntN(2)
			sides[side] = append(sides[side], fmt.Sprint(random.IntN(4)))
		}
		var got [2][]string
		for _, line := range lineDiff(sides[0], sides[1]) {
			for side, absent := range []byte("+-") {
				if line[0] != absent {
					got[side] = append(got[side], line[1:])
				}
			}
		}
		equal(t, "sides", fmt.Sprint(got), fmt.Sprint(sides))
	}
	equal(t, "diff", fmt.Sprintf("%q", lineDiff(list("a", "b", "c"), list("x", "a", "c"))), `["+x" " a" "-b" " c"]`)
}
