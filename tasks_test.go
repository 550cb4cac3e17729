//go:build !minimal

package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

func init() {
	if len(os.Args) > 1 && os.Args[1] == "scripted-agent" {
		scriptedAgent()
	}
}

// scriptedAgent reads the counter that its task names through the turn's MCP config, and proposes one more.
// Run twice on one task, it would count twice.
func scriptedAgent() {
	check := func(err error) {
		if err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
	}
	entry := valueOf(readJSONFile(os.Getenv("SYMPHIFO_MCP_CONFIG"))).get("mcpServers").items[0]
	client, err := startMCPClient(context.Background(), append(list(entry.get("command").text), entry.get("args").texts()...), childEnvironment("GORACE"))
	check(err)
	id := os.Getenv("SYMPHIFO_ISSUE_TITLE")
	row, err := client.callTool("app_counter", `{"id": "`+id+`"}`)
	check(err)
	var result jsonValue
	for _, step := range strings.Fields(cmp.Or(os.Getenv("STEPS"), "1")) {
		result, err = client.callTool("app_count", fmt.Sprintf(`{"id": %q, "value": %d}`, id, row.get("data").get("n").count()+valueOf(strconv.Atoi(step))))
		check(err)
	}
	fmt.Println(text(result))
	client.close()
	if pause, _ := time.ParseDuration(os.Getenv("LINGER")); pause > 0 {
		time.Sleep(pause)
	}
	if code := result.get("code").text; code != "" && code != errTaskRepeat.code {
		os.Exit(1)
	}
	os.Exit(0)
}

func (w *workspace) useScriptedAgent() {
	w.add("app.counter", "counters", "id n", "")
	w.env["SYMPHIFO_AGENT_COMMAND"] = shellWord(valueOf(os.Executable())) + " scripted-agent"
}

// taskWorkspace has no config. Its agent is the script, which can write to $LOG.
func taskWorkspace(t testing.TB, script string) *workspace {
	w := emptyWorkspace(t)
	w.env["LOG"], w.env["SYMPHIFO_AGENT_COMMAND"] = filepath.Join(t.TempDir(), "log"), script
	os.WriteFile(w.env["LOG"], nil, 0o600)
	return w
}

func (w *workspace) logged() string {
	return strings.Join(strings.Fields(string(valueOf(os.ReadFile(w.env["LOG"])))), " ")
}

func (w *workspace) drain(more ...string) finished {
	w.Helper()
	return w.ok(append(more, "tasks", "run", "--pass-env", "LOG")...)
}

func (w *workspace) taskStates() string {
	var states []string
	for _, t := range w.ok("tasks", "list", "--json").json().get("issues").items {
		states = append(states, t.get("state").text)
	}
	return joinNames(states)
}

func (w *workspace) task(id string) jsonValue { return w.ok("tasks", "show", id, "--json").json() }

func TestTasksRunInOrderAndSeedsLoadOnce(t *testing.T) {
	t.Parallel()
	for _, shared := range []bool{false, true} {
		w := taskWorkspace(t, `echo "$SYMPHIFO_ISSUE_ID" >> "$LOG"`)
		if shared {
			w.shareLedger("postgres")
		}
		w.save(workflowName, "---\nagent: {max_concurrent_agents: 9}\n---\n")
		w.env["SYMPHIFO_WORKER_CONCURRENCY"], w.env["SYMPHIFO_ISSUES_FILE"] = "1", w.save("seeds.json", "\uFEFF"+`[{"id": "late", "title": "x", "priority": 9}, {"id": "docs", "title": "A readme"},
			{"id": "after", "title": "x", "priority": 0, "blocked_by": ["LATE"], "labels": null}, {"id": "sec", "title": "Rotate tokens"}, {"identifier": "LATE", "id": "l", "title": "x", "priority": 8},
			{"id": "never", "title": "x", "blockedBy": ["absent"]}, {"id": "theirs", "title": "x", "assigned_to_worker": false}, {"id": "old", "title": "x", "state": "done"}]`)
		w.ok("tasks", "run", "--pass-env", "LOG", "--once")
		equal(t, "one cycle", w.logged(), "sec")
		w.drain()
		w.drain()
		equal(t, "the order", w.logged(), "sec docs l after late")
		w.ok("tasks", "add", "x", "--id", "absent")
		w.ok("tasks", "retry", "theirs")
		w.drain()
		equal(t, "the rest", w.logged(), "sec docs l after late theirs absent never")
		w.fails(errTaskExists, "tasks", "add", "x", "--id", "absent")
		w.fails(errTaskInvalid, "tasks", "add", "x", "--id", "me", "--blocked-by", "me")
		w.fails(errTaskInvalid, `SYMPHIFO_ISSUES_JSON=[{"id": "a", "title": "x"}, {"id": "b"}]`, "tasks", "run")
		w.fails(errTaskWorkflow, "SYMPHIFO_AGENT_COMMAND=", "PATH=", "tasks", "run")
		w.ok("store", "copy", "copy.db")
		equal(t, "a copy", w.ok("tasks", "list", "--store", "copy.db").out, w.ok("tasks", "list").out)
	}
}

func TestWorkspacesUnderTheHomeFolderNeedOne(t *testing.T) {
	t.Parallel()
	w := taskWorkspace(t, "true")
	w.save(workflowName, "---\nworkspace: {root: ~/work}\n---\n")
	w.ok("tasks", "add", "x")
	contains(t, w.fails(errTaskWorkflow, "HOME=", "tasks", "run").err, "workspace.root")
	w.drain("HOME=" + t.TempDir())
	equal(t, "state", w.taskStates(), taskDone)
}

func TestAFreeSlotIsFilledAtOnce(t *testing.T) {
	t.Parallel()
	w := taskWorkspace(t, `[ "$SYMPHIFO_ISSUE_TITLE" = quick ] || until grep -q "LOCAL-4" "$LOG"; do sleep 0.02; done; echo "$SYMPHIFO_ISSUE_ID" >> "$LOG"`)
	for _, title := range list("waits", "quick", "quick", "quick") {
		w.ok("tasks", "add", title)
	}
	w.drain("SYMPHIFO_POLL_INTERVAL_MS=3600000")
	equal(t, "the order", w.logged(), "LOCAL-2 LOCAL-3 LOCAL-4 LOCAL-1")
}

func TestFailuresBackOffAndRunOut(t *testing.T) {
	t.Parallel()
	w := taskWorkspace(t, `echo "$SYMPHIFO_SESSION_ID" >> "$LOG"; eval "$SYMPHIFO_ISSUE_TITLE"`)
	for script, want := range map[string]string{"echo SYMPHIFO_STATUS=done; exit 3": "status 3", "echo SYMPHIFO_STATUS=Blocked; echo SYMPHIFO_SUMMARY=no key": "blocked: no key", "sleep 60": "in time",
		"echo SYMPHIFO_STATUS=continue": "after 4 turns", `echo '{"status": "fine"}' > "$SYMPHIFO_RESULT_FILE"`: "result file", `ln -s "$LOG" symphifo-result.json`: "result file"} {
		id := w.ok("tasks", "add", script, "--json").json().get("issue").get("id").text
		w.drain("SYMPHIFO_AGENT_TIMEOUT_MS=2000", "SYMPHIFO_RETRY_DELAY_MS=70000")
		issue := w.task(id).get("issue")
		contains(t, issue.get("state").text+" "+issue.get("attempts").text+" "+issue.get("lastError").text, "Blocked 1", want)
		pause := valueOf(parseTimestamp(issue.get("nextRetryAt").text)).Sub(valueOf(parseTimestamp(issue.get("updatedAt").text)).Time)
		equal(t, "the pause", pause.Round(time.Second), 280*time.Second)
	}
	w.ok("tasks", "add", "false", "--id", "f")
	w.drain("SYMPHIFO_RETRY_DELAY_MS=10")
	contains(t, w.logged()+w.task("f").get("issue").get("state").text, "f-attempt-1 f-attempt-2 f-attempt-3Cancelled")
	w.ok("tasks", "retry", "f")
	w.drain()
	contains(t, w.logged(), "f-attempt-4")
}

func TestCancellingAndKillingEndTheWholeGroup(t *testing.T) {
	t.Parallel()
	w := taskWorkspace(t, `trap '' TERM; sleep 600 & echo $! >> "$LOG"; wait`)
	w.ok("tasks", "add", "x")
	isGone := func(turn int) func() bool {
		eventually(t, "the turn starts", func() bool { return len(strings.Fields(w.logged())) > turn })
		return func() bool {
			status, _ := os.ReadFile("/proc/" + strings.Fields(w.logged())[turn] + "/status")
			return !strings.Contains(string(status), "(sleeping)")
		}
	}
	first, wait := w.start("tasks", "run", "--pass-env", "LOG")
	gone := isGone(0)
	w.drain() // a second scheduler leaves it alone
	first.Process.Kill()
	wait()
	eventually(t, "the orphan is gone", gone)
	_, wait = w.start("tasks", "run", "--pass-env", "LOG")
	gone = isGone(1)
	w.ok("tasks", "cancel", "LOCAL-1")
	equal(t, "exit", wait().exit, 0)
	eventually(t, "the agent is gone", gone)
	w.fails(errTaskState, "tasks", "retry", "LOCAL-1")
	equal(t, "afterwards", w.taskStates()+w.task("LOCAL-1").get("issue").get("attempts").text, "Cancelled0")
}

func TestAFrozenSchedulerLosesItsTask(t *testing.T) {
	t.Parallel()
	w := taskWorkspace(t, `echo "$ROLE" >> "$LOG"; [ "$ROLE" = second ] || { sleep 1; exit 1; }`)
	w.ok("tasks", "add", "x")
	w.env["SYMPHIFO_STALE_IN_PROGRESS_MS"] = "1500"
	frozen, wait := w.start("ROLE=first", "tasks", "run", "--pass-env", "LOG", "--pass-env", "ROLE")
	eventually(t, "it starts", func() bool { return w.logged() == "first" })
	frozen.Process.Signal(syscall.SIGSTOP)
	eventually(t, "another finishes it", func() bool {
		w.ok("ROLE=second", "tasks", "run", "--pass-env", "LOG", "--pass-env", "ROLE")
		return w.taskStates() == taskDone
	})
	frozen.Process.Signal(syscall.SIGCONT)
	wait()
	equal(t, "its late failure is dropped", w.taskStates()+" "+w.logged(), "Done first second")
}

func TestPipelineHandsOnAndBoundsRework(t *testing.T) {
	t.Parallel()
	w := taskWorkspace(t, "")
	os.MkdirAll(w.path("agents/careful"), 0o700)
	w.save("agents/careful/AGENT.md", "Take care.")
	w.save(resultFile, `{"status": "done"}`)
	w.save(workflowName, strings.ReplaceAll("\uFEFF"+`---
agent:
  max_rework: 1
  max_attempts: 1
  pass_env: [LOG]
  providers:
    - {provider: claude, role: planner}
    - provider: codex
      profile: careful
    - provider: claude
      role: reviewer
hooks:
  before_run: |
    echo '{"status": "done"}' > symphifo-result.json
  after_run: test "$SYMPHIFO_LAST_EXIT_CODE$SYMPHIFO_HOOK_NAME" = 0after_run
codex:
  command: |
    echo "e$SYMPHIFO_TURN_INDEX" $(grep -o -e THE-PLAN -e FIX-IT -e GO-ON -e 'Take care' -e 'paths a, b' "$SYMPHIFO_TURN_PROMPT_FILE") >> "$LOG"
    [ "$SYMPHIFO_CONTINUE" = 1 ] || echo '{"status": "continue", "next_prompt": "GO-ON"}' > "$SYMPHIFO_RESULT_FILE"
    echo SYMPHIFO_STATUS=done
claude:
  command: >-
    [ $SYMPHIFO_AGENT_ROLE = planner ] && echo THE-PLAN && exit;
    case $SYMPHIFO_ISSUE_TITLE$SYMPHIFO_SESSION_KEY in silent*) cat;; good*c2) echo SYMPHIFO_STATUS=done;; *) echo FIX-IT; echo SYMPHIFO_STATUS=continue;; esac
---
{{issue.description}} {{ issue.nothing }}
paths {{ issue.paths }}`, "\n", "\r\n"))
	w.ok("tasks", "add", "good", "--path", "a", "--path", "b")
	w.drain()
	equal(t, "the executor's turns", w.logged(), "e1 paths a, b THE-PLAN Take care e2 paths a, b THE-PLAN Take care GO-ON e1 paths a, b THE-PLAN FIX-IT Take care e2 paths a, b THE-PLAN FIX-IT Take care GO-ON")
	equal(t, "sessions", len(w.task("LOCAL-1").get("sessions").items), 5)
	w.ok("tasks", "add", "silent", "--description", "SYMPHIFO_STATUS=done\n{{ issue.title }}")
	w.ok("tasks", "add", "bad")
	w.drain()
	equal(t, "states", w.taskStates(), "Done, Cancelled, Cancelled")
	contains(t, w.ok("tasks", "list").out, "no verdict", "not approved after 1 round")
	contains(t, text(w.task("LOCAL-2")), `\n{{ issue.title }}`)

	w.save(workflowName, "---\nagent:\n  max_turns: 2\n  profile: &a b\n---\n")
	contains(t, w.fails(errTaskWorkflow, "tasks", "run").err, "line 4")
	w.ok("tasks", "cancel", "LOCAL-3")
	w.save(workflowName, "---\ncodex: {command: x}\n---\n{{ issue.titel }} {% if x %} {{ issue.tenant_id }}")
	equal(t, "warnings", strings.Count(w.drain().err, "warning:"), 2)
}

func TestRoutingGoesByWholeWordsAndPaths(t *testing.T) {
	workflow, err := parseWorkflow([]byte("---\nagent: {providers: [{provider: mine}]}\nrouting:\n  priorities: {money: 0}\n  overrides:\n    - match: {}\n      category: never\n" +
		"    - match: {labels: [Billing], paths: [src/pay/]}\n      category: money\n      overlays: [audit]\n      providers: [{provider: claude, role: reviewer}]\n---\n"))
	equal(t, "reading", err, nil)
	s := &taskSettings{taskWorkflow: workflow}
	for title, want := range map[string]string{"Build the author guideline for news": "default", "A new UI": "frontend-ui", "Rotate OAuth tokens": "security", "Write a design doc": "architecture",
		"Edit .github/workflows/a.yml": "devops", "Two crashes": "bugfix", "See db/x.sql": "backend", "Look at notes.md": "documentation", "Tidy src/pay/a.go": "money", "Tidy src/payroll/a.go": "default"} {
		task := &task{taskInput: taskInput{Title: title, Labels: list("billing", "capability:security")}}
		s.route(task, nil)
		equal(t, title, task.Category+" "+task.Labels[1]+" "+s.stagesFor(task)[0].Provider, want+" capability:"+want+choose(want == "money", " claude", " mine"))
	}
	equal(t, "ranks", s.rankOf("money") == s.rankOf("security") && s.rankOf("other") > s.rankOf("default"), true)
	s.taskWorkflow = valueOf(parseWorkflow([]byte("---\ncodex: {command: a}\nclaude: {command: b}\n---\n")))
	equal(t, "stages where none is chosen", len(s.stagesFor(new(task))), 3)
}

func TestPromise10AgentsGetNoSecretAndNoWayOut(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.env["LOG"], w.env["ALIAS"] = filepath.Join(w.TempDir(), "log"), w.env["WRITE_URL"]
		w.env["SYMPHIFO_AGENT_COMMAND"] = `{ env; pwd; find . -type f -o -type l; cat symphifo-*; } >> "$LOG"`
		os.MkdirAll(w.path("src"), 0o700)
		for name, content := range map[string]string{"src/kept.txt": "", ".env.example": "", ".env.local": "", "prod.env": "", "vars": "A=1", "settings.yml": "url: " + w.env["WRITE_URL"], "tls.txt": "-----BEGIN PRIVATE KEY-----\r\nMIIEvQIBADANBg",
			"dump.sql": strings.Repeat("-", 2<<20-9) + w.env["WRITE_URL"], "large.txt": strings.Repeat("-", 2<<20),
			".env-production": "", "env.sh": "export U='mysql://w:hunter2@db/x'", "src/pem.go": `const end = "PRIVATE KEY-----"`} {
			w.save(name, content)
		}
		w.ok("reviewers", "keygen", "dana", "--output", w.path("dana.json"))
		w.ok("proposals", "writeback-job", w.approved("app.fee", "A", 0), "--output", "job.json")
		w.ok("replay", "export", "latest", "--output", "replay.json")
		os.Symlink(w.path(".env.local"), w.path("outside"))
		for _, id := range list("../../up", "A/b", "a b", "a-b", ".", "日本") {
			w.ok("tasks", "add", "$(touch escaped) `touch escaped`", "--id", id, "--store", "ledger")
		}
		w.ok("tasks", "run", "--pass-env", "LOG", "--store", "ledger", "--env-file", "vars")
		contains(w, w.logged(), "./src/kept.txt", "./src/pem.go", "./large.txt", "./.env.example", "SYMPHIFO_MCP_CONFIG=")
		lacks(w, w.logged(), readerPassword, writerPassword, "./dump.sql", "./.env.local", "./prod.env", "./vars", "./job.json", "./replay.json", "./.env-production", "./env.sh", "./settings.yml", "./tls.txt", "./dana.json", "./ledger", "./outside", "./escaped")
		contains(w, w.load(".symphifo/left-out.txt"), "env.sh")
		w.ok("tasks", "add", "of another queue", "--id", "a-b")
		w.ok("tasks", "run", "--pass-env", "LOG")
		equal(w, "workspaces", len(valueOf(os.ReadDir(w.path(".symphifo/workspaces")))), 7)
		w.fails(errNoCredential, "READ_URL=", "tasks", "run")
		for _, variable := range list("WRITE_URL", "ALIAS") {
			w.fails(errTaskWorkflow, "tasks", "run", "--pass-env", variable)
		}
		w.fails(errTurnOver, "mcp", "serve", "--ticket", w.path(ticketFile))
	}, "postgres")
}

func TestTasksFollowTheirProposals(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addCounters(5)
		w.sql("UPDATE counters SET tenant_id = 'other' WHERE id = 4")
		w.useScriptedAgent()
		w.config["trusted_context"] = object{"provider": "static_dev", "values": object{"tenant_id": "acme", "principal": "agent"}}
		for _, row := range list("0", "1", "2", "3") {
			w.ok("tasks", "add", row, "--id", "t"+row)
		}
		w.ok("tasks", "add", "4", "--id", "t4", "--tenant", "other", "--principal", "robot")
		w.ok("tasks", "run")
		latest := func(id string) string {
			proposals := w.task(id).get("proposals").items
			return proposals[len(proposals)-1].get("proposal_id").text
		}
		equal(w, "at first", w.taskStates(), "In Review, In Review, In Review, In Review, In Review")
		contains(w, w.ok("proposals", "show", latest("t4")).out, "t4", "other", "by robot")
		w.applies(w.approve(latest("t0")), statusApplied)
		w.sql("UPDATE counters SET n = 10, version = 5 WHERE id = 1")
		w.fails(errVersionConflict, "apply", w.approve(latest("t1")))
		w.ok("proposals", "reject", latest("t2"), "--request-changes", "--reason", "TRY-AGAIN", "--yes")
		w.ok("proposals", "reject", latest("t3"), "--reason", "no", "--yes")
		w.approve(latest("t4"))
		w.ok("tasks", "run")
		equal(w, "then", w.taskStates(), "Done, In Review, In Review, Cancelled, In Review")
		model := w.session("SYMPHIFO_AGENT_COMMAND=", "PATH=", "tasks", "mcp")
		model.refuses(errTaskState, "symphifo.update_issue_state", object{"issueId": "t3", "state": "Todo"})
		model.refuses(errTaskState, "symphifo.update_issue_state", object{"issueId": "t1", "state": "Done"})
		contains(w, text(w.task("t1").get("sessions"))+text(w.task("t2").get("sessions")), "VERSION_CONFLICT", "TRY-AGAIN")
		w.approve(latest("t1"))
		w.approve(latest("t2"))
		w.ok("worker", "--once", "--allow-unsigned")
		w.ok("tasks", "retry", "t0")
		w.ok("tasks", "run")
		equal(w, "at last", w.taskStates(), "Done, Done, Done, Cancelled, Done")
		w.wantRows("SELECT n FROM counters ORDER BY id", "1; 11; 3; 3; 5")
		w.ok("ledger", "verify")
	})
}

func TestPromise6TasksSurviveAKilledScheduler(t *testing.T) {
	const tasks = 200
	onEngines(t, func(w *workspace) {
		w.shareLedger("postgres")
		w.addGreenCounters(tasks)
		w.useScriptedAgent()
		var seeds []object
		for i := range tasks {
			seeds = append(seeds, object{"title": strconv.Itoa(i)})
		}
		w.env["SYMPHIFO_ISSUES_JSON"], w.env["LINGER"] = string(marshal(seeds)), "200ms" // so that a kill often falls after the proposal
		w.ok("store", "init")
		w.daemon("worker", "--poll-ms", "20")
		count := func(state string) int {
			return valueOf(strconv.Atoi(w.shared.rows("SELECT count(*) FROM tasks WHERE state = '" + state + "'")))
		}
		for _, done := range []int{tasks / 4, tasks / 2, tasks} {
			scheduler, wait := w.start("tasks", "run", "--port", "0", "--concurrency", "8", "--poll", "100", "--pass-env", "LINGER")
			for ; count(taskDone) < done; time.Sleep(time.Duration(rand.IntN(100)) * time.Millisecond) {
				before := count(taskDone)
				eventually(w, "another task is done", func() bool { return count(taskDone) > before || before == tasks })
			}
			scheduler.Process.Kill()
			wait()
		}
		w.wantRows("SELECT count(*) FROM counters WHERE n = id + 1 AND version = 1", strconv.Itoa(tasks))
		equal(w, "tasks", w.shared.rows("SELECT count(*) FROM tasks"), strconv.Itoa(tasks))
		cutShort := w.shared.rows("SELECT count(*) FROM task_events WHERE kind = 'runner'")
		equal(w, "some turns were cut short", cutShort != "0", true)
		w.Log(cutShort, "turns were run again, and", w.shared.rows("SELECT count(*) FROM task_turns WHERE document LIKE '%"+errTaskRepeat.code+"%'"), "repeats were refused")
		w.ok("ledger", "verify")
	}, "postgres")
}

func TestTaskServerOffersTheQueueAndKeepsItRunning(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, fileLedger)
	w.env["SYMPHIFO_AGENT_COMMAND"] = "true"
	w.ok("tasks", "add", "theirs", "--id", "secret", "--tenant", "other")
	w.save(workflowName, "---\nserver: {port: 0}\nhooks: {before_run: KEY=theirs true}\nagent: {providers: [{command: KEY=theirs true}]}\n---\nWork.")
	s := w.session("tasks", "mcp", "--poll", "50")
	contains(t, text(s.request("initialize", object{})), `"prompts":{}`)
	made := s.call("symphifo.create_issue", object{"title": "Fix a bug", "id": "a/b"})
	equal(t, "made", fmt.Sprint(made.get("priority").text, made.get("assignedToWorker").text, made.get("tenantId").text, made.get("capabilityCategory").text), "2falseacmebugfix")
	s.refuses(errTaskExists, "symphifo_create_issue", object{"title": "x", "id": "a/b"})
	s.refuses(errBindingForged, "symphifo.create_issue", object{"title": "x", "tenantId": "other"})
	s.refuses(errTaskInvalid, "symphifo.update_issue_state", object{"issueId": "a/b", "state": "Nearly"})
	s.refuses(errNoTask, "symphifo.update_issue_state", object{"issueId": "secret", "state": "Done"})
	w.ok("tasks", "add", "waits", "--tenant", "other", "--blocked-by", "acme:gate")
	s.refuses(errTaskState, "symphifo.create_issue", object{"title": "x", "id": "gate", "state": "Done"})
	w.fails(errNoBinding, "SYNAPSOR_TENANT_ID=${TENANT}", "tasks", "mcp")
	w.ok("tasks", "retry", "a/b")
	eventually(t, "it is done", func() bool {
		return len(s.call("symphifo.list_issues", object{"state": "Done"}).get("issues").items) == 1
	})
	equal(t, "status", s.call("symphifo.status", nil).get("issueCount").text, "1")
	equal(t, "its own sessions", s.call("symphifo.status", nil).get("sessionCount").text, "1")
	contains(t, text(s.call("symphifo.integration_config", object{"client": "codex"}))+text(s.resource(taskURI+"issue/a%2Fb")), `"tasks","mcp"`, "Fix a bug")
	for _, resource := range s.request("resources/list", nil).get("result").get("resources").items {
		contains(t, text(s.request("resources/read", object{"uri": resource.get("uri").text})), `"contents"`)
	}
	for _, prompt := range s.request("prompts/list", nil).get("result").get("prompts").items {
		contains(t, text(s.request("prompts/get", object{"name": prompt.get("name").text, "arguments": object{"client": "c", "issueId": "a/b"}})), `"messages"`)
	}
	lacks(t, s.transcript.String(), "theirs", "app.fee")
	equal(t, "exit", s.close(), 0)
	lacks(t, s.stderr.String(), "token=")
	database := w.serve()
	lacks(t, text(database.request("tools/list", nil))+text(database.request("prompts/list", nil)), "symphifo")
}

func TestTenantsShareNoIdUnawares(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.env["SYMPHIFO_AGENT_COMMAND"] = "true"
		w.ok("tasks", "add", "theirs", "--id", "secret", "--tenant", "other", "--blocked-by", "awaited")
		model := w.session("tasks", "mcp")
		for _, id := range list("secret", "awaited", "gate") {
			made := model.call("symphifo.create_issue", object{"title": "x", "id": id, "state": taskDone})
			equal(w, "its id", made.get("id").text, id)
		}
		model.call("symphifo.update_issue_state", object{"issueId": "secret", "state": taskTodo})
		equal(w, "a page", len(model.call("symphifo.list_issues", object{"after": "secret"}).get("issues").items), 2)
		lacks(w, model.transcript.String(), "theirs")
		model.close()
		w.ok("tasks", "add", "waits", "--tenant", "other", "--blocked-by", "gate")
		w.ok("tasks", "run")
		equal(w, "the other tenant's still wait", w.taskStates(), "Todo, Todo, Done, Done, Todo")

		seeds := w.save("seeds.json", `[{"id": "monthly", "title": "x"}]`)
		w.ok("tasks", "add", "--file", seeds)
		w.fails(errTaskExists, "SYNAPSOR_TENANT_ID=other", "tasks", "add", "--file", seeds)
	}, "sqlite")
}

func TestTaskRoutesNeedTheTokenAndAreDescribed(t *testing.T) {
	t.Parallel()
	w := taskWorkspace(t, "echo said")
	w.engine = "sqlite"
	app := w.web("tasks", "run", "--port", "0", "--poll", "3600000")
	app.api(201, "issues", object{"title": "Deploy", "state": "Done"})
	contains(t, text(app.api(409, "issues", object{"title": "x", "id": "LOCAL-1"})), "Deploy")
	app.api(400, "issues", object{"title": " "})
	app.api(404, "issue/none/pipeline", nil)
	eventually(t, "it has run", func() bool {
		return len(app.api(200, "issues?state=Done&capabilityCategory=devops", nil).get("issues").items) == 1
	})
	contains(t, text(app.api(200, "issue/LOCAL-1/sessions", nil))+text(app.api(200, "state", nil)), `"output":"said\n"`, `"done":1`)
	events := app.api(200, "events?issueId=LOCAL-1&kind=state", nil).get("events").items
	equal(t, "since", len(app.api(200, "events?kind=state&since="+events[1].get("at").text, nil).get("events").items), 1)
	_, described := app.send("/docs", nil)
	paths := mustParse(t, described).get("paths")
	for _, path := range append(paths.names(), "/docs") {
		body := choose[any](path != "/docs" && paths.get(path).member("get") == nil, object{"state": "Todo"}, nil)
		path = strings.Replace(path, "{id}", "LOCAL-1", 1)
		equal(t, path+" with no token", valueOf(app.send(path, body, "X-Synapsor-Ui-Token", "")).StatusCode, 401)
		equal(t, path, valueOf(app.send(path, body)).StatusCode, choose(strings.HasSuffix(path, "/retry"), 409, 200)) // it follows cancel
	}
}

func TestTaskBoardInABrowser(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addCounters(2)
		w.useScriptedAgent()
		w.ok("tasks", "add", "1")
		w.ok("tasks", "add", "7", "--description", "No such row.")
		w.ok("tasks", "run")
		w.browse("tasks/board")
		equal(w, "states", w.taskStates(), "In Review, Blocked, Cancelled")
	}, "postgres")
}

func FuzzTaskFiles(f *testing.F) {
	f.Add(`{"issues": [{"id": 1, "title": "a/b.css", "blocked_by": ["x"], "created_at": "2027-01-01"}]}`, "---\nrouting:\n  overrides: [{match: {terms: [a]}, providers: [{}]}]\nx: {command: y}\n---\n{{ issue.labels }}")
	f.Fuzz(func(t *testing.T, seeds, written string) {
		inputs, _ := parseSeeds([]byte(seeds), taskInput{})
		workflow, err := parseWorkflow([]byte(written))
		for i, s := 0, (&taskSettings{taskWorkflow: workflow}); i < len(inputs) && err == nil; i++ {
			task := &task{taskInput: inputs[i]}
			s.route(task, nil)
			task.Pipeline = &pipeline{Stages: s.stagesFor(task)}
			_, prompt := s.prompts(task, "", "", true)
			equal(t, "a status in the prompt", markerLine().MatchString(prompt), false)
			equal(t, "the workspace's parent", filepath.Dir(s.workspaceOf(task)), s.workspaces())
		}
	})
}

// Each task is one turn of `true` in an empty workspace. In a chain, each waits for the one before.
func BenchmarkScheduling(b *testing.B) {
	for _, shape := range list("sqlite/independent", "sqlite/chain", "postgres/independent") {
		for _, size := range []int{1000, 10_000} {
			b.Run(fmt.Sprint(shape, "/", size), func(b *testing.B) {
				for b.Loop() {
					w, seeds := taskWorkspace(b, "true"), []object{}
					if strings.HasPrefix(shape, "postgres") {
						w.shareLedger("postgres")
					}
					for i := range size {
						if seeds = append(seeds, object{"id": i, "title": "Review an invoice", "priority": (size - i) % 10}); i > 0 && strings.HasSuffix(shape, "chain") {
							seeds[i]["blocked_by"] = list(strconv.Itoa(i - 1))
						}
					}
					seedFile, started := filepath.Join(b.TempDir(), "seeds.json"), time.Now()
					os.WriteFile(seedFile, marshal(seeds), 0o600)
					w.ok("tasks", "add", "--file", seedFile)
					b.ReportMetric(time.Since(started).Seconds()*1000/float64(size), "add-ms/task")
					started = time.Now()
					contains(b, w.drain().out, fmt.Sprint(size, " Done"))
					b.ReportMetric(time.Since(started).Seconds()*1000/float64(size), "run-ms/task")
				}
			})
		}
	}
}

func TestOnlyATasksLastWordOnARowAwaitsReview(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addCounters(1)
		w.useScriptedAgent()
		w.ok("tasks", "add", "0")
		w.ok("STEPS=5 6 7 5", "tasks", "run", "--pass-env", "STEPS")
		equal(w, "states", queryText(w, w.ledgerDB(), "SELECT state FROM proposals ORDER BY seq"), "pending_review; canceled; canceled")
		w.ok("proposals", "reject", w.task("LOCAL-1").get("proposals").items[0].get("proposal_id").text, "--request-changes", "--reason", "again", "--yes")
		w.ok("tasks", "run")
		lacks(w, text(w.task("LOCAL-1").get("sessions")), "turned down")
		w.applies(w.approve("latest"), statusApplied)
		w.ok("tasks", "run")
		equal(w, "state", w.taskStates(), "Done")
	}, "sqlite")
}

func TestAFailureIsNotTakenForDoneHoweverItIsWritten(t *testing.T) {
	t.Parallel()
	w := taskWorkspace(t, `echo "$SYMPHIFO_ISSUE_TITLE"`)
	for _, said := range list("SYMPHIFO_STATUS=failed: no database", `SYMPHIFO_STATUS="failed"`, "**SYMPHIFO_STATUS=blocked**", " `symphifo_status = blocked.`", "SYMPHIFO_STATUS=error", "**SYMPHIFO_STATUS=done**") {
		w.ok("tasks", "add", said)
	}
	w.drain()
	equal(t, "states", w.taskStates(), "Blocked, Blocked, Blocked, Blocked, Blocked, Done")
}

func TestNoTaskIsDroppedOrLeftWaitingUnawares(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.env["SYMPHIFO_AGENT_COMMAND"] = "true"
		addFile := func(seeds string, more ...string) []string {
			return append(list("tasks", "add", "--file", w.save("seeds.json", seeds)), more...)
		}
		w.ok("tasks", "add", "mine")
		w.fails(errTaskExists, addFile(`[{"id": "LOCAL-1", "title": "another"}]`)...)
		w.fails(errTaskInvalid, addFile(`[{"title": "x", "tennant": "globex"}]`)...)
		w.fails(errTaskInvalid, addFile(`[{"id": "a", "title": "x", "depends_on": ["b"]}, {"id": "b", "title": "x", "blockedBy": ["a"]}]`)...)
		for _, tenant := range list("acme", "globex", "globex") {
			w.ok(addFile(`[{"title": "x"}]`, "--tenant", tenant, "--blocked-by", "ENG-7")...)
		}
		w.ok("tasks", "run")
		equal(w, "before their blocker is added", w.taskStates(), "Done, Todo, Todo")
		contains(w, w.ok("tasks", "list").out, "after ENG-7, which has not been added")
		w.fails(errTaskState, "tasks", "cancel", "LOCAL-1")
		w.ok(addFile(`[{"id": "u7", "identifier": "ENG-7", "title": "x", "state": "Closed", "createdAt": "2027-01-01T10:00:00+0530"}]`)...)
		equal(w, "its time", w.task("u7").get("issue").get("createdAt").text, "2027-01-01T04:30:00.000000Z")
		w.ok("tasks", "run")
		equal(w, "after", w.taskStates(), "Done, Done, Done, Done")
		w.ok(addFile(`[{"id": "head", "title": "x", "blocked_by": ["LATER-1"]}]`)...)
		contains(w, w.fails(errTaskInvalid, addFile(`[{"id": "tail", "identifier": "LATER-1", "title": "x", "blocked_by": ["head"]}]`)...).err, "would wait for itself")
	}, "sqlite")
}

func TestASnapshotLeavesTheLedgersLocksAlone(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addCounters(1)
		w.useScriptedAgent()
		w.env["SYNAPSOR_LOCAL_STORE"] = "beside-the-config"
		w.ok("tasks", "add", "0")
		w.ok("LINGER=600ms", "tasks", "run", "--pass-env", "LINGER") // until the log is next synced
		equal(w, "state", w.taskStates(), "In Review")
	}, fileLedger)
}

func TestAProposalThatIsBeingDecidedIsNotTakenForTampered(t *testing.T) {
	onEngines(t, func(w *workspace) {
		id, store := w.propose("app.fee", "A", 0), w.store()
		w.editLedger(sqlLinkProposal, "t", id)
		var deciding sync.WaitGroup
		var finished atomic.Bool
		defer deciding.Wait()
		deciding.Go(func() {
			defer finished.Store(true)
			for range 150 {
				store.decide(id, func(d *decision) error { return d.add(eventCosigned, "dana", eventPayload{}) })
			}
		})
		load := func(tables taskTables) error {
			proposals, err := tables.proposalsOf("t")
			return cmp.Or(err, append(proposals, taskProposal{flaw: errRecordNotFound})[0].flaw)
		}
		for !finished.Load() {
			equal(w, "outside a change", load(store.tasks()), nil)
			equal(w, "within one", store.tasks().change(load), nil)
		}
	}, "sqlite")
}
