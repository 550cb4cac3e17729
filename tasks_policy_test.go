//go:build !minimal

package main

import (
	"fmt"
	"strconv"
	"sync"
	"testing"
)

var greenCounters = object{"mode": "policy", "policy": object{"max_count_per_day": 99, "columns": object{"n": object{}}}}

// greenTasks runs a task for each counter, named for it, and returns their proposals, which the policy admits.
func (w *workspace) greenTasks(count int) (proposals []string) {
	w.addCounters(count)["approval"] = greenCounters
	w.useScriptedAgent()
	var seeds []object
	for i := range count {
		seeds = append(seeds, object{"id": i, "title": strconv.Itoa(i)})
	}
	w.ok("SYMPHIFO_ISSUES_JSON="+string(marshal(seeds)), "tasks", "run")
	ledger := w.ledgerDB()
	for i := range count {
		proposals = append(proposals, queryText(w, ledger, fmt.Sprintf("SELECT proposal FROM task_proposals WHERE task = '%d'", i)))
	}
	return proposals
}

func TestThePolicyWritesNothingOfACancelledTask(t *testing.T) {
	onEngines(t, func(w *workspace) {
		ids := w.greenTasks(4)
		pending, byPolicy, byPerson := ids[0], ids[1], ids[2]
		w.ok("proposals", "auto-approve", byPolicy)
		w.wantState(byPolicy, stateApproved)
		w.approve(byPerson)
		model := w.session("tasks", "mcp")
		model.refuses(errTaskState, "symphifo.update_issue_state", object{"issueId": "1", "state": taskCancelled})
		model.call("symphifo.update_issue_state", object{"issueId": "0", "state": taskCancelled})
		model.close()
		for _, id := range list("0", "1", "2") {
			w.ok("tasks", "cancel", id)
		}
		contains(w, w.ok("proposals", "auto-approve", pending).out, "its task was cancelled")
		w.ok("worker", "--once", "--allow-unsigned")
		w.wantRows("SELECT n FROM counters ORDER BY id", "0; 1; 3; 4")
		w.wantState(byPolicy, stateCanceled)
		w.applies(w.approve(pending), statusApplied)
		w.ok("ledger", "verify")
	}, "sqlite")
}

func TestThePolicyWaitsForATasksAgents(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addCounters(1)["approval"] = greenCounters
		w.useScriptedAgent()
		agent := w.env["SYMPHIFO_AGENT_COMMAND"]
		w.ok("tasks", "add", "0", "--id", "t")
		w.ok("SYMPHIFO_AGENT_COMMAND=STEPS=5 "+agent+"; exit 1", "tasks", "run")
		equal(w, "state", w.taskStates(), taskBlocked)
		contains(w, w.ok("proposals", "auto-approve").out, "have not finished")
		w.daemon("worker", "--poll-ms", "20")
		w.ok("tasks", "retry", "t")
		w.ok("LINGER=300ms", "tasks", "run", "--pass-env", "LINGER") // for the worker to see it too soon
		w.becomes("latest", stateApplied)
		w.wantRows("SELECT n FROM counters", "1")
	}, "sqlite")
}

func TestNoApprovalSlipsPastACancel(t *testing.T) {
	onEngines(t, func(w *workspace) {
		ids := w.greenTasks(12)
		cfg, store := valueOf(loadConfig(w.path(defaultConfigPath))), w.store()
		q := queue{taskTables: store.tasks(), taskSettings: new(taskSettings)}
		for i, id := range ids {
			var racing sync.WaitGroup
			var evaluated, cancelled error
			racing.Go(func() { _, evaluated = evaluatePolicy(cfg, store, id, verdict{actor: policyActor}) })
			racing.Go(func() { _, cancelled = q.move(strconv.Itoa(i), taskCancelled, "") })
			racing.Wait()
			equal(w, "evaluating", evaluated, nil)
			equal(w, "cancelling", cancelled, nil)
			equal(w, "left approved", valueOf(store.proposal(id)).State == stateApproved, false)
		}
	}, "sqlite")
}
