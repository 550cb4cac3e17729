//go:build !minimal

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

func taskCommands() []command {
	return []command{
		{
			name:    "tasks run",
			summary: "Have agents work through the task queue",
			example: "tasks run --concurrency 4",
			risk:    writesLocally,
			flags:   taskFlags(schedulerFlags...),
			run:     runTasks,
		},
		{
			name:    "tasks mcp",
			summary: "Serve the task queue to an MCP client, and run it meanwhile",
			example: "tasks mcp --workspace .",
			risk:    writesLocally,
			flags:   taskFlags(append(slices.Clip(schedulerFlags), namesFlag)...),
			run:     runTasksMCP,
		},
		{
			name:     "tasks agent",
			operands: "PROGRAM [ARG...]",
			summary:  "Within a turn, run codex or claude with only that turn's MCP server",
			example:  "tasks agent -- codex exec --sandbox read-only",
			risk:     writesLocally,
			flags:    []flag{jsonFlag},
			run:      runTasksAgent,
		},
		{
			name:     "tasks add",
			operands: "[TITLE]",
			summary:  "Add a task, or a file of them",
			example:  `tasks add "Review the late fee on INV-3001" --tenant acme`,
			risk:     writesLocally,
			flags: taskFlags(
				flag{"title", "TEXT", "the same as giving the TITLE"},
				flag{"description", "TEXT", "what to do"},
				flag{"id", "ID", "default LOCAL-n"},
				flag{"priority", "N", "lower runs first (default 1)"},
				flag{"label", "LABEL...", "a label"},
				flag{"path", "PATH...", "a file that it is about"},
				flag{"blocked-by", "ID...", "a task that must be done first"},
				flag{"max-attempts", "N", "default: the scheduler's"},
				flag{"tenant", "ID", "whose rows its agents get (default: this shell's)"},
				flag{"principal", "NAME", "who they propose as (default: this shell's)"},
				flag{"file", "FILE", "a JSON list of tasks, for which the other flags are defaults"},
			),
			run: runTasksAdd,
		},
		{
			name:    "tasks list",
			summary: "List tasks, oldest first",
			example: "tasks list --state blocked",
			risk:    readsOnly,
			flags: taskFlags(
				flag{"state", "STATE", "only this state"},
				flag{"category", "NAME", "only this category"},
			),
			run: runTasksList,
		},
		{
			name:     "tasks show",
			operands: "ID",
			summary:  "Show a task, with its proposals and history",
			example:  "tasks show LOCAL-1",
			risk:     readsOnly,
			flags:    taskFlags(),
			run:      runTasksShow,
		},
		{
			name:     "tasks cancel",
			operands: "ID",
			summary:  "Stop a task for good",
			example:  "tasks cancel LOCAL-1",
			risk:     writesLocally,
			flags:    taskFlags(flag{"reason", "TEXT", "why"}),
			run:      runTasksMove,
		},
		{
			name:     "tasks retry",
			operands: "ID",
			summary:  "Run a task again",
			example:  "tasks retry LOCAL-1",
			risk:     writesLocally,
			flags:    taskFlags(),
			run:      runTasksMove,
		},
	}
}

func taskFlags(more ...flag) []flag {
	return ledgerFlags(slices.Concat(more, []flag{
		{
			"workspace", "DIR",
			"the folder with WORKFLOW.md and the config (default $SYMPHIFO_WORKSPACE_ROOT, or this one)",
		},
		{"persistence", "DIR", "where .symphifo goes (default $SYMPHIFO_PERSISTENCE, or the workspace)"},
	})...)
}

var schedulerFlags = []flag{
	{"port", "N", "stay, and serve the web app and the HTTP routes; 0 is any port"},
	{"concurrency", "N", "turns at a time (default 2)"},
	{"attempts", "N", "for each task (default 3)"},
	{"poll", "MS", "how often to look for new work (default 1200)"},
	{"once", "", "run one turn in each slot, and exit"},
	{"pass-env", "NAME...", "a further variable for agents and hooks"},
}

func (inv *invocation) taskRoots() (root, persistence string, err error) {
	root = absolute(inv.value("workspace", os.Getenv(taskVariable+"WORKSPACE_ROOT"), "."))
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		return "", "", errFile.because("the workspace %s is not a folder", root)
	}
	return root, absolute(inv.value("persistence", os.Getenv(taskVariable+"PERSISTENCE"), root)), nil
}

// worksWithoutWorkflow lists the commands that must work when nothing else does.
var worksWithoutWorkflow = []string{"tasks list", "tasks show", "tasks cancel"}

func (inv *invocation) taskSettings(cfg *config) (*taskSettings, error) {
	root, persistence, err := inv.taskRoots()
	if err != nil {
		return nil, err
	}
	var overrides map[string][]string
	if strings.HasPrefix(inv.command.name, "tasks") { // the flags of `ui` mean other things
		overrides = inv.values
	}
	settings, err := loadTaskSettings(root, persistence, overrides)
	if errors.Is(err, errTaskWorkflow) && slices.Contains(worksWithoutWorkflow, inv.command.name) {
		settings = &taskSettings{root: root, persistence: persistence}
	} else if err != nil {
		return nil, err
	}
	settings.tenant, settings.principal = cfg.usualIdentity()
	return settings, nil
}

// taskConfig is the config that is named, or else the workspace's, or else an empty one beside .symphifo.
func (inv *invocation) taskConfig() (*config, error) {
	root, persistence, err := inv.taskRoots()
	if err != nil {
		return nil, err
	}
	if inv.value("config", os.Getenv("SYNAPSOR_MCP_CONFIG")) == "" {
		own := filepath.Join(root, defaultConfigPath)
		if _, err := os.Stat(own); err != nil {
			return &config{dir: persistence}, nil
		}
		inv.set("config", own)
	}
	return loadConfig(inv.configPath())
}

// openQueue uses the config's ledger.
func (inv *invocation) openQueue(open func(string) (*ledger, error)) (queue, *config, error) {
	cfg, err := inv.taskConfig()
	if err != nil {
		return queue{}, nil, err
	}
	settings, err := inv.taskSettings(cfg)
	if err != nil {
		return queue{}, nil, err
	}
	store, err := open(inv.storePath(cfg))
	if err != nil {
		return queue{}, nil, err
	}
	inv.atExit(func() { store.close() })
	return queue{taskTables: store.tasks(), taskSettings: settings}, cfg, nil
}

func (inv *invocation) openScheduler() (*scheduler, error) {
	q, cfg, err := inv.openQueue(createLedger)
	if err != nil {
		return nil, err
	}
	if cfg.servesOnlyTokens() { // so every turn would be spent on refusals
		return nil, errNeedsToken.saying("the config's tools take their caller from a token, and a task has none")
	}
	for _, v := range q.warnings {
		inv.warn(fmt.Sprintf("%s: %s", workflowName, v))
	}
	s := &scheduler{queue: q, envFile: inv.value("env-file"), wake: make(chan struct{}, 1)}
	storePath := inv.storePath(cfg)
	if sharedVariable(storePath) == "" {
		storePath = absolute(storePath)
	}
	if err := s.guardSecrets(cfg, storePath); err != nil {
		return nil, err
	}
	s.logEvent, err = inv.openTaskLog(s.stateRoot())
	if err != nil {
		return nil, fileFault(err)
	}
	if cfg.Capabilities != nil {
		if err := s.writeWrappers(); err != nil {
			return nil, fileFault(err)
		}
		s.gateway, err = openGateway(cfg, absolute(inv.configPath()), storePath)
		if err != nil {
			return nil, err
		}
	}
	inv.set("store", storePath)
	return s, s.prepare()
}

// openTaskLog makes the scheduler's folder. The log has names only: a message may hold an agent's words about a row.
func (inv *invocation) openTaskLog(dir string) (func(taskEvent), error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	os.WriteFile(filepath.Join(dir, ".gitignore"), []byte("*\n"), 0o600)
	log, err := os.OpenFile(filepath.Join(dir, "symphifo-local.log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	inv.atExit(func() { log.Close() })
	return func(e taskEvent) {
		if state, _, _ := strings.Cut(e.Message, ":"); slices.Contains(taskStates, state) {
			printLine(io.MultiWriter(log, os.Stderr), "%s  %s  %s", []any{shortTime(e.At), e.TaskID, state})
		}
	}, nil
}

// schedule also serves the web app, if there is a port for it.
func (inv *invocation) schedule(ctx context.Context, s *scheduler, stays bool, announce func(string, ...any)) error {
	if s.port >= 0 && !inv.has("once") {
		server, listener, err := inv.openUI("127.0.0.1", s.port)
		if err != nil {
			return err
		}
		server.wake = s.wake
		server.taskSettings = func(*config) (*taskSettings, error) { return s.taskSettings, nil }
		stays = true
		announce("http://%s/?token=%s", listener.Addr(), server.token)
		inv.note("Whoever has that URL can approve. Press Ctrl-C to stop.")
		served := make(chan error, 1)
		go func() { served <- server.serve(ctx, listener) }()
		defer func() { <-served }()
	}
	return s.run(ctx, stays, inv.has("once"), func(err error) { printLine(os.Stderr, "warning: %s", []any{err}) })
}

func runTasks(inv *invocation) error {
	s, err := inv.openScheduler()
	if err != nil {
		return err
	}
	if err := s.checkReady(); err != nil {
		return err
	}
	if err := inv.schedule(inv.ctx, s, false, inv.say); err != nil {
		return err
	}
	summary, err := s.summary("")
	if err != nil {
		return err
	}
	if inv.has("json") {
		inv.printJSON(summary)
		return nil
	}
	var counts []string
	for _, state := range taskStates {
		if summary.ByState[state] > 0 {
			counts = append(counts, fmt.Sprint(summary.ByState[state], " ", state))
		}
	}
	inv.say("%s", cmp.Or(joinNames(counts), "There are no tasks."))
	switch {
	case summary.ByState[taskInReview] > 0:
		review := productName + " proposals review"
		if s.root != absolute(".") {
			review += " --config " + shellWord(inv.configPath())
		}
		inv.note("Review their proposals with `%s`, apply them, and run this again.", review)
	case summary.Tasks > summary.ByState[taskDone]:
		inv.note("`%s tasks list` says why some are not done.", productName)
	}
	return nil
}

// describedTask is the task that the flags describe. With --file, it holds the defaults.
func (inv *invocation) describedTask(title string) (taskInput, error) {
	given := jsonRecord(
		textMember("title", strings.ToValidUTF8(cmp.Or(title, "defaults"), "\uFFFD")),
		member("labels", inv.list("label")),
		member("paths", inv.values["path"]),
		member("blockedBy", inv.list("blocked-by")),
	)
	for _, name := range []string{"id", "description", "priority", "max-attempts", "tenant", "principal"} {
		if !inv.has(name) {
			continue
		}
		value := textMember(name, inv.value(name))
		if _, flaw := strconv.Atoi(value.text); flaw == nil && (name == "priority" || name == "max-attempts") {
			value.kind = jsonNumber
		}
		given.items = append(given.items, value)
	}
	return parseTask(given, 1)
}

func (inv *invocation) tasksToAdd() ([]taskInput, error) {
	title := inv.value("title", inv.operand())
	if inv.has("file") == (title != "") || inv.has("file") && inv.has("id") {
		return nil, errUsage.saying("give either a TITLE, with any --id, or --file FILE")
	}
	described, err := inv.describedTask(title)
	if err != nil {
		return nil, err
	}
	if !inv.has("file") {
		return []taskInput{described}, nil
	}
	data, err := readFile(inv.value("file"))
	if err != nil {
		return nil, fileFault(err)
	}
	return parseSeeds(data, described)
}

// runTasksMCP keeps the scheduler going for as long as the client stays.
func runTasksMCP(inv *invocation) error {
	if err := refuseWithinTurn(); err != nil {
		return err
	}
	underscores, err := inv.underscores()
	if err != nil {
		return err
	}
	s, err := inv.openScheduler()
	if err != nil {
		return err
	}
	if s.gateway != nil && s.tenant == "" {
		return errNoBinding.because("with no tenant, a model would see every tenant's tasks")
	}
	if !inv.has("port") { // a client logs the URL, which can approve
		s.port = -1
	}
	ctx, stop := context.WithCancel(inv.ctx)
	defer stop()
	scheduled := make(chan error, 1)
	if err := s.checkReady(); err != nil {
		inv.note("No task will run, since %s. %s", err, asFault(err).next)
		scheduled <- nil
	} else {
		go func() {
			err := inv.schedule(ctx, s, true, inv.note)
			scheduled <- err
			if err != nil {
				stop()
			}
		}()
	}
	q := queue{taskTables: s.taskTables, taskSettings: s.taskSettings}
	err = serveTaskMCP(ctx, q, underscores, os.Stdin, os.Stdout)
	stop()
	return errors.Join(err, <-scheduled)
}

// runTasksAgent exits as the program did, so that a script cannot tell it from the program.
func runTasksAgent(inv *invocation) error {
	process, err := agentProcess(inv.ctx, inv.operands[0], inv.operands[1:])
	if err != nil {
		return err
	}
	if err := process.Start(); err != nil {
		return errNoAgent.because("%v", err)
	}
	context.AfterFunc(inv.ctx, func() { // under sudo, the scheduler's own signals reach only this process
		process.Process.Signal(syscall.SIGTERM)
		time.Sleep(stopGrace)
		process.Process.Kill()
	})
	process.Wait()
	os.Exit(process.ProcessState.ExitCode())
	return nil
}

func runTasksAdd(inv *invocation) error {
	inputs, err := inv.tasksToAdd()
	if err != nil {
		return err
	}
	q, _, err := inv.openQueue(createLedger)
	if err != nil {
		return err
	}
	tasks, added, err := q.add(inputs...)
	switch {
	case err != nil:
		return err
	case inv.has("file") && inv.has("json"):
		inv.printJSON(map[string]any{"ok": true, "added": added, "issues": withoutPipelines(tasks)})
	case inv.has("file"):
		inv.say("added %s; %d were there already", plural(added, "task"), len(tasks)-added)
	case added == 0:
		return errTaskExists
	default:
		inv.printTaskState(tasks[0])
	}
	return nil
}

// eachListedTask reads a page at a time, since a queue has no limit. With no ledger, there are no tasks.
func (inv *invocation) eachListedTask(visit func(queue, *task)) error {
	if err := checkStateFilter(inv.value("state")); err != nil {
		return err
	}
	q, _, err := inv.openQueue(openLedger)
	if err != nil {
		return ignoring(err, errNoStore)
	}
	filter := taskFilter{state: inv.value("state"), category: inv.value("category"), limit: 1000}
	for {
		page, err := q.listed(filter, "")
		if err != nil || len(page) == 0 {
			return err
		}
		for _, t := range withoutPipelines(page) {
			filter.after = t.row.seq
			visit(q, t)
		}
	}
}

func (inv *invocation) printTaskState(t *task) {
	if inv.has("json") {
		inv.printJSON(map[string]any{"ok": true, "issue": t})
	} else {
		inv.say("%s  %s", inv.paint(bold, t.ID), t.State)
	}
}

// runTasksList reads a page at a time, since a queue has no limit.
func runTasksList(inv *invocation) error {
	if inv.has("json") {
		return inv.streamTasks()
	}
	rows := [][]string{{"ID", "STATE", "PRIORITY", "CATEGORY", "TITLE", "NOTE"}}
	err := inv.eachListedTask(func(q queue, t *task) {
		rows = append(rows, []string{t.ID, t.State, strconv.Itoa(t.Priority), t.Category, t.Title, q.remark(t)})
	})
	switch {
	case err != nil:
		return err
	case len(rows) == 1:
		inv.note("No tasks match. Add one with `%s tasks add TITLE`.", productName)
	default:
		inv.table(rows)
	}
	return nil
}

// streamTasks prints nothing until it has a task, so that an early error is the only JSON.
func (inv *invocation) streamTasks() error {
	opening, separator := `{"issues": [`, ""
	err := inv.eachListedTask(func(_ queue, t *task) {
		fmt.Fprint(inv.out, opening, separator, "\n", escapeUnseen(string(marshal(t))))
		opening, separator = "", ","
	})
	if err != nil {
		return err
	}
	fmt.Fprint(inv.out, opening, "]}\n")
	return nil
}

func runTasksShow(inv *invocation) error {
	q, _, err := inv.openQueue(openLedger)
	if err != nil {
		return err
	}
	detail, err := q.detail(inv.operands[0])
	if err != nil {
		return err
	}
	if inv.has("json") {
		inv.printJSON(detail)
		return nil
	}
	t := detail.Task
	inv.say("%s  %s  %s", inv.paint(bold, t.ID), t.State, t.Title)
	var rows [][]string
	addRow := func(label, value string) {
		if value != "" {
			rows = append(rows, []string{"", label, value})
		}
	}
	addRow("Tenant", t.Tenant)
	addRow("Principal", t.Principal)
	addRow("Labels", joinNames(t.Labels))
	addRow("Workspace", t.Workspace)
	addRow("Note", q.remark(t))
	for _, p := range detail.Proposals {
		addRow("Proposal", fmt.Sprint(p.ID, "  ", p.State, "  ", p.Action))
	}
	inv.table(rows)
	inv.printSection("Description", t.Description)
	inv.printSection("History", strings.Join(t.History, "\n"))
	inv.printSection("Last output", t.OutputTail)
	return nil
}

func (c *console) printSection(title, text string) {
	if text == "" {
		return
	}
	c.say("\n%s", c.paint(bold, title))
	for line := range strings.Lines(text) {
		c.say("  %s", strings.TrimRight(line, "\r\n"))
	}
}

func runTasksMove(inv *invocation) error {
	q, _, err := inv.openQueue(openLedger)
	if err != nil {
		return err
	}
	var t *task
	if inv.command.name == "tasks retry" {
		t, err = q.retry(inv.operands[0])
	} else {
		t, err = q.move(inv.operands[0], taskCancelled, inv.value("reason"))
	}
	if err != nil {
		return err
	}
	inv.printTaskState(t)
	return nil
}
