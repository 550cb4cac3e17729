//go:build minimal

package main

import (
	"database/sql"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// The full build's tests keep docs/reference.md true, and this one holds the minimal build's list to that.
func TestMinimalBuildNamesTheFullOneForEachCommandThatItLacks(t *testing.T) {
	t.Parallel()
	w := emptyWorkspace(t)
	reference := string(valueOf(os.ReadFile("docs/reference.md")))
	var lacking [][]string
	for _, heading := range regexp.MustCompile(`(?m)^## ([a-z -]+)`).FindAllStringSubmatch(reference, -1) {
		name := strings.TrimSpace(heading[1])
		if !slices.ContainsFunc(commandTable(), func(c command) bool { return c.name == name }) {
			lacking = append(lacking, strings.Fields(name))
			contains(t, w.fails(errNeedsFullBuild, strings.Fields(name)...).err, "full countersign binary")
		}
	}
	for _, listed := range fullBuildCommands {
		isListed := func(name []string) bool { return startsWith(name, strings.Fields(listed)) }
		equal(t, listed+" is a command of the full build", slices.ContainsFunc(lacking, isListed), true)
	}
	for _, args := range list("help tasks", "--store x tasks list --state y", "apply x --recovery", "mcp serve --ticket x") {
		refusal := w.fails(errNeedsFullBuild, append(strings.Fields(args), "--config", "x")...)
		equal(t, args, refusal.out, "")
	}
	equal(t, "as JSON", w.fails(errNeedsFullBuild, "doctor", "--json").json().get("ok").text, "false")
	w.fails(errUsage, "nonsense")
}

func TestMinimalBuildRefusesAConfigWithDrafts(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.propose("app.fee", "A", 0)
		refuses := func(path string) {
			for _, args := range list("mcp serve", "apply latest", "proposals auto-approve", "worker --once") {
				contains(w, w.fails(errConfigInvalid, strings.Fields(args)...).err, path, "full countersign binary")
			}
			contains(w, w.fails(errConfigInvalid, "config", "validate").out, errNeedsFullBuild.code)
		}
		for _, key := range list("objects", "event_lists") {
			w.config[key] = object{"trip": object{}}
			refuses("$." + key)
			delete(w.config, key)
		}
		w.note["accepts_object"] = true
		refuses(".accepts_object")
	}, fileLedger)
}

// The kept store has filters, objects, event lists and tasks.
func TestMinimalBuildKeepsTasksAndDraftsWhole(t *testing.T) {
	onEngines(t, func(w *workspace) {
		kept := fmt.Sprintf("testdata/stores/format-%d.db", len(migrations))
		w.save("kept.db", string(valueOf(os.ReadFile(kept))))
		w.ok("ledger", "verify", "--store", "kept.db")
		w.ok("store", "backup", "--store", "kept.db", "backup.db")
		between := "between.db"
		if w.shared != nil {
			between = "env:LEDGER_URL"
		}
		w.ok("store", "copy", "--from", "kept.db", "--to", between)
		w.ok("store", "copy", "--from", between, "--to", "copy.db")
		dump := func(file string) (all string) {
			db := valueOf(sql.Open("sqlite3", w.path(file)))
			defer db.Close()
			for _, table := range list("checkpoints", "pins", "tasks", "task_blockers", "task_proposals", "task_turns", "task_events") {
				columns := queryText(w, db, `SELECT group_concat('quote('||name||')', '||') FROM pragma_table_info('`+table+`')`)
				all += queryText(w, db, "SELECT "+columns+" FROM "+table+" ORDER BY 1") + "\n"
			}
			return all
		}
		contains(w, dump("kept.db"), "Zürich", "Review INV-3004")
		equal(w, "the backup", dump("backup.db"), dump("kept.db"))
		equal(w, "the copy", dump("copy.db"), dump("kept.db"))
	}, "sqlite")
}

// A full build may run tasks on the same ledger.
func TestMinimalBuildsPolicyHeedsTasks(t *testing.T) {
	onEngines(t, func(w *workspace) {
		policy := object{"max_count_per_day": 99, "columns": object{"n": object{}}}
		counter := w.addCounters(1)
		counter["approval"] = object{"mode": "policy", "policy": policy}
		w.ok("store", "init")
		w.editLedger(`INSERT INTO tasks (seq, blockers, ` + taskColumns + `)
			VALUES (1, 0, 't', 't', '` + taskTodo + `', 'acme', '', '', 0, '', '{}')`)
		w.env[taskTenantEnv], w.env[taskPrincipalEnv] = "acme", "agent"
		agent := w.session("mcp", "serve", "--task", "t")
		id := agent.call(counter["name"].(string), object{"id": "0", "value": 1}).get("proposal_id").text
		for _, state := range list(taskTodo, taskInProgress, taskBlocked, taskCancelled) {
			w.editLedger("UPDATE tasks SET state = '" + state + "'")
			contains(w, w.ok("proposals", "auto-approve", id).out, "not approved: its task")
			w.ok("worker", "--once")
			w.wantState(id, statePending)
		}
		w.editLedger("UPDATE tasks SET state = '" + taskInReview + "'")
		w.ok("proposals", "auto-approve", id)
		w.wantState(id, stateApproved)
	}, "sqlite")
}
