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

func taskFlags(more ...flag) []flag {
	return ledgerFlags(append(slices.Clip(more), flag{"workspace", "DIR", "the folder with WORKFLOW.md and the config (default $SYMPHIFO_WORKSPACE_ROOT, or this one)"},
		flag{"persistence", "DIR", "where .symphifo goes (default $SYMPHIFO_PERSISTENCE, or the workspace)"})...)
}

var schedulerFlags = []flag{{"port", "N", "stay, and serve the web app and the HTTP routes; 0 is any port"}, {"concurrency", "N", "turns at a time (default 2)"}, {"attempts", "N", "for each task (default 3)"},
	{"poll", "MS", "how often to look for new work (default 1200)"}, {"once", "", "run one turn in each slot, and exit"}, {"pass-env", "NAME...", "a further variable for agents and hooks"}}

func (inv *invocation) taskRoots() (root, persistence string, err error) {
	root = valueOf(filepath.Abs(inv.value("workspace", os.Getenv(taskVariable+"WORKSPACE_ROOT"), ".")))
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		return "", "", errFile.because("the workspace %s is not a folder", root)
	}
	return root, valueOf(filepath.Abs(inv.value("persistence", os.Getenv(taskVariable+"PERSISTENCE"), root))), nil
}

func (inv *invocation) taskSettings(cfg *config) (*taskSettings, error) {
	root, persistence, err := inv.taskRoots()
	if err != nil {
		return nil, err
	}
	settings, err := loadTaskSettings(root, persistence, choose(strings.HasPrefix(inv.command.name, "tasks"), inv.values, nil))
	if errors.Is(err, errTaskWorkflow) && slices.Contains([]string{"tasks list", "tasks show", "tasks cancel"}, inv.command.name) { // which must work when nothing else does
		settings, err = &taskSettings{root: root, persistence: persistence}, nil
	}
	if err == nil {
		settings.tenant, settings.principal = cfg.usualIdentity()
	}
	return settings, err
}

// openQueue uses the config's ledger. With no config, the ledger lies beside .symphifo.
func (inv *invocation) openQueue(open func(string) (*ledger, error)) (q queue, cfg *config, err error) {
	root, persistence, err := inv.taskRoots()
	if err != nil {
		return q, nil, err
	}
	if own := filepath.Join(root, defaultConfigPath); inv.value("config", os.Getenv("SYNAPSOR_MCP_CONFIG")) == "" && valueOf(os.Stat(own)) != nil {
		inv.values["config"] = []string{own}
	}
	if cfg = (&config{dir: persistence}); inv.value("config", os.Getenv("SYNAPSOR_MCP_CONFIG")) != "" {
		if cfg, err = loadConfig(inv.configPath()); err != nil {
			return q, nil, err
		}
	}
	if q.taskSettings, err = inv.taskSettings(cfg); err != nil {
		return q, nil, err
	}
	store, err := open(inv.storePath(cfg))
	if err == nil {
		q.taskTables, inv.cleanups = store.tasks(), append(inv.cleanups, func() { store.close() })
	}
	return q, cfg, err
}

func (inv *invocation) openScheduler() (s *scheduler, err error) {
	q, cfg, err := inv.openQueue(createLedger)
	if err != nil {
		return nil, err
	}
	for _, v := range q.warnings {
		inv.note("%s %s: %s", inv.paint(yellow, "warning:"), workflowName, v)
	}
	s = &scheduler{queue: q, envFile: inv.value("env-file"), wake: make(chan struct{}, 1)}
	storePath := inv.storePath(cfg)
	if sharedVariable(storePath) == "" {
		storePath = valueOf(filepath.Abs(storePath))
	}
	if err = cmp.Or(s.guardSecrets(cfg, storePath), fileFault(os.MkdirAll(s.stateRoot(), 0o700))); err != nil {
		return nil, err
	}
	os.WriteFile(filepath.Join(s.stateRoot(), ".gitignore"), []byte("*\n"), 0o600)
	log, err := os.OpenFile(filepath.Join(s.stateRoot(), "symphifo-local.log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, fileFault(err)
	}
	inv.cleanups = append(inv.cleanups, func() { log.Close() })
	s.logEvent = func(e taskEvent) { // with names only: a message may hold an agent's words about a row
		if state, _, _ := strings.Cut(e.Message, ":"); slices.Contains(taskStates, state) {
			printLine(io.MultiWriter(log, os.Stderr), "%s  %s  %s", []any{shortTime(e.At), e.TaskID, state})
		}
	}
	if cfg.Capabilities != nil {
		if err := s.writeWrappers(); err != nil {
			return nil, fileFault(err)
		}
		if s.gateway, err = openGateway(cfg, valueOf(filepath.Abs(inv.configPath())), storePath); err != nil {
			return nil, err
		}
	}
	inv.values["store"] = []string{storePath}
	return s, s.prepare()
}

// schedule also serves the web app, if there is a port for it.
func (inv *invocation) schedule(ctx context.Context, s *scheduler, stays bool, announce func(string, ...any)) error {
	if s.port >= 0 && !inv.has("once") {
		server, listener, err := inv.openUI("127.0.0.1", s.port)
		if err != nil {
			return err
		}
		server.wake, server.taskSettings, stays = s.wake, func(*config) (*taskSettings, error) { return s.taskSettings, nil }, true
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
	} else if err := s.checkReady(); err != nil {
		return err
	} else if err := inv.schedule(inv.ctx, s, false, inv.say); err != nil {
		return err
	}
	summary, err := s.summary("")
	if err != nil {
		return err
	} else if inv.has("json") {
		inv.printJSON(summary)
		return nil
	}
	var counts []string
	for _, state := range taskStates {
		if summary.ByState[state] > 0 {
			counts = append(counts, fmt.Sprint(summary.ByState[state], " ", state))
		}
	}
	if inv.say("%s", cmp.Or(joinNames(counts), "There are no tasks.")); summary.ByState[taskInReview] > 0 {
		inv.note("Review their proposals with `%s proposals review%s`, apply them, and run this again.", productName, choose(s.root != valueOf(os.Getwd()), " --config "+shellWord(inv.configPath()), ""))
	} else if summary.Tasks > summary.ByState[taskDone] {
		inv.note("`%s tasks list` says why some are not done.", productName)
	}
	return nil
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
	} else if !inv.has("port") { // a client logs the URL, which can approve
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
			if scheduled <- err; err != nil {
				stop()
			}
		}()
	}
	err = serveTaskMCP(ctx, queue{taskTables: s.taskTables, taskSettings: s.taskSettings}, underscores, os.Stdin, os.Stdout)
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
	title := inv.value("title", inv.operands...)
	if inv.has("file") == (title != "") || inv.has("file") && inv.has("id") {
		return errUsage.saying("give either a TITLE, with any --id, or --file FILE")
	}
	given := jsonRecord(textMember("title", strings.ToValidUTF8(cmp.Or(title, "defaults"), "\uFFFD")), member("labels", inv.list("label")), member("paths", inv.values["path"]), member("blockedBy", inv.list("blocked-by")))
	for _, name := range []string{"id", "description", "priority", "max-attempts", "tenant", "principal"} {
		value := textMember(name, inv.value(name))
		if _, flaw := strconv.Atoi(value.text); flaw == nil && (name == "priority" || name == "max-attempts") {
			value.kind = jsonNumber
		}
		if inv.has(name) {
			given.items = append(given.items, value)
		}
	}
	input, err := parseTask(given, 1)
	inputs := []taskInput{input}
	if err == nil && inv.has("file") {
		data, unread := readFile(inv.value("file"))
		inputs, err = parseSeeds(data, input)
		err = cmp.Or(fileFault(unread), err)
	}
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

func (inv *invocation) printTaskState(t *task) {
	if inv.has("json") {
		inv.printJSON(map[string]any{"ok": true, "issue": t})
	} else {
		inv.say("%s  %s", inv.paint(bold, t.ID), t.State)
	}
}

// runTasksList reads a page at a time, since a queue has no limit.
func runTasksList(inv *invocation) error {
	rows, opening := [][]string{{"ID", "STATE", "PRIORITY", "CATEGORY", "TITLE", "NOTE"}}, `{"issues": [`
	q, _, err := inv.openQueue(openLedger)
	err = cmp.Or(checkStateFilter(inv.value("state")), err)
	for filter := (taskFilter{state: inv.value("state"), category: inv.value("category"), limit: 1000}); err == nil; {
		var page []*task
		if page, err = q.listed(filter, ""); len(page) == 0 {
			break
		}
		for _, t := range withoutPipelines(page) {
			if filter.after = t.row.seq; inv.has("json") {
				fmt.Fprint(inv.out, opening, "\n", escapeUnseen(string(marshal(t))))
				opening = ","
			} else {
				rows = append(rows, []string{t.ID, t.State, strconv.Itoa(t.Priority), t.Category, t.Title, q.remark(t)})
			}
		}
	}
	switch {
	case ignoring(err, errNoStore) != nil:
		return err
	case inv.has("json"):
		fmt.Fprint(inv.out, strings.TrimSuffix(opening, ","), "]}\n")
	case len(rows) == 1:
		inv.note("No tasks match. Add one with `%s tasks add TITLE`.", productName)
	default:
		inv.table(rows)
	}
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
	} else if inv.has("json") {
		inv.printJSON(detail)
		return nil
	}
	t := detail.Task
	inv.say("%s  %s  %s", inv.paint(bold, t.ID), t.State, t.Title)
	rows := [][]string{{"", "Tenant", t.Tenant}, {"", "Principal", t.Principal}, {"", "Labels", joinNames(t.Labels)}, {"", "Workspace", t.Workspace}, {"", "Note", q.remark(t)}}
	for _, p := range detail.Proposals {
		rows = append(rows, []string{"", "Proposal", fmt.Sprint(p.ID, "  ", p.State, "  ", p.Action)})
	}
	inv.table(slices.DeleteFunc(rows, func(row []string) bool { return row[2] == "" }))
	for _, section := range [][2]string{{"Description", t.Description}, {"History", strings.Join(t.History, "\n")}, {"Last output", t.OutputTail}} {
		if section[1] != "" {
			inv.say("\n%s", inv.paint(bold, section[0]))
		}
		for line := range strings.Lines(section[1]) {
			inv.say("  %s", strings.TrimRight(line, "\r\n"))
		}
	}
	return nil
}

func runTasksMove(inv *invocation) (err error) {
	q, _, err := inv.openQueue(openLedger)
	var t *task
	if err == nil && inv.command.name == "tasks retry" {
		t, err = q.retry(inv.operands[0])
	} else if err == nil {
		t, err = q.move(inv.operands[0], taskCancelled, inv.value("reason"))
	}
	if err == nil {
		inv.printTaskState(t)
	}
	return err
}
