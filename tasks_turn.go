//go:build !minimal

package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	resultFile     = "symphifo-result.json"
	promptFile     = "symphifo-prompt.md"
	turnPromptFile = "symphifo-turn-prompt.md"
	clientFile     = "symphifo-mcp.json"

	hookTimeout = 5 * time.Minute
)

// turnRun is one turn under way. The task's text reaches a command only in variables, in files and on stdin.
type turnRun struct {
	*scheduler
	ctx      context.Context
	task     *task
	record   *turn
	env      []string
	proposed string // what the task has proposed so far, for the prompt
}

// play never fails: what goes wrong is the turn's outcome.
func (r *turnRun) play() {
	if err := r.attempt(); err != nil {
		r.record.Status = turnFailed
		r.record.Summary = err.Error()
	}
	r.record.CompletedAt = nowInstant()
	r.record.Success = r.record.Status == turnDone || r.record.Status == turnContinue
}

// set gives the turn's commands a variable.
func (r *turnRun) set(name string, value any) {
	const longest = 120_000 // Linux takes no longer variable
	text := stringScalar(printable(fmt.Append(nil, value))).cut(longest).text
	r.env = append(r.env, taskVariable+name+"="+text)
}

func (r *turnRun) inWorkspace(name string) string { return filepath.Join(r.task.Workspace, name) }

func (r *turnRun) attempt() error {
	own := r.task.Pipeline.Stages[r.task.Pipeline.Active]
	if r.gateway != nil {
		proposed, err := r.standingWork(r.task)
		if err != nil {
			return err
		}
		r.proposed = proposed
	}
	files := r.brief(own)
	if err := r.prepareWorkspace(); err != nil {
		return err
	}
	dir, err := os.OpenRoot(r.task.Workspace) // so that a link which an agent has left leads nowhere else
	if err != nil {
		return err
	}
	defer dir.Close()
	if r.gateway != nil {
		if r.task.Tenant == "" || r.task.Principal == "" {
			return errors.New("it has no tenant or no principal; " +
				"set the config's variables for the scheduler, or add it with --tenant and --principal")
		}
		ticket, revoke := r.gateway.admit(r.ctx, r.task)
		defer revoke()
		defer dir.Remove(ticketFile)
		r.offerTools(ticket, files)
	}
	if err := replaceFiles(dir, files); err != nil {
		return err
	}
	if err := r.hook("before_run"); err != nil {
		return err
	}
	if err := dir.RemoveAll(resultFile); err != nil {
		return err
	}
	return r.runAgent(own, dir)
}

// brief sets the variables that tell an agent of its turn, and returns the files that do.
func (r *turnRun) brief(own stage) (files map[string][]byte) {
	t := r.task
	p := t.Pipeline
	profileFile, instructions := r.profile(own.Profile)
	prompt, turnPrompt := r.prompts(t, instructions, r.proposed, r.gateway != nil)
	r.record.Prompt = turnPrompt
	r.record.PromptFile = r.inWorkspace(turnPromptFile)
	r.env = childEnvironment(agentVariables(own.Provider, r.Agent.PassEnv)...)

	r.set("ISSUE_ID", t.ID)
	r.set("ISSUE_IDENTIFIER", t.Identifier)
	r.set("ISSUE_TITLE", t.Title)
	r.set("ISSUE_PRIORITY", t.Priority)
	r.set("ISSUE_JSON", string(marshal(t.taskInput)))
	r.set("WORKSPACE_PATH", t.Workspace)

	r.set("PROMPT", prompt)
	r.set("PROMPT_FILE", r.inWorkspace(promptFile))
	r.set("TURN_PROMPT", turnPrompt)
	r.set("TURN_PROMPT_FILE", r.record.PromptFile)
	r.set("RESULT_FILE", r.inWorkspace(resultFile))

	r.set("AGENT_PROVIDER", own.Provider)
	r.set("AGENT_ROLE", own.Role)
	r.set("AGENT_PROFILE", own.Profile)
	r.set("AGENT_PROFILE_FILE", profileFile)
	r.set("AGENT_PROFILE_INSTRUCTIONS", instructions)

	r.set("SESSION_ID", fmt.Sprint(t.ID, "-attempt-", p.Attempt))
	r.set("SESSION_KEY", r.record.Key)
	r.set("TURN_INDEX", p.Turn)
	r.set("MAX_TURNS", r.maxTurns)
	r.set("CONTINUE", min(p.Turn-1, 1))
	r.set("PREVIOUS_OUTPUT", p.Previous)
	return map[string][]byte{promptFile: []byte(prompt), turnPromptFile: []byte(turnPrompt)}
}

// offerTools adds the files and variables that lead an agent to the gateway.
func (r *turnRun) offerTools(ticket relayTicket, files map[string][]byte) {
	files[ticketFile] = marshal(ticket)
	files[clientFile] = r.gateway.clientConfig(r.inWorkspace(ticketFile))
	r.set("MCP_CONFIG", r.inWorkspace(clientFile))
	r.set("PROGRAM", selfCommand()[0])
	r.set("WRAPPERS", r.wrappers())
	r.env = append(r.env, "PATH="+r.wrappers()+string(filepath.ListSeparator)+os.Getenv("PATH"))
}

func replaceFiles(dir *os.Root, files map[string][]byte) error {
	for name, data := range files {
		if err := dir.RemoveAll(name); err != nil {
			return err
		}
		if err := dir.WriteFile(name, data, 0o660); err != nil {
			return err
		}
	}
	return nil
}

func (r *turnRun) runAgent(own stage, dir *os.Root) error {
	record := r.record
	command := cmp.Or(r.commandFor(own), usualCommand(own.Provider))
	output, ended := r.shell(command, record.Prompt, r.timeoutFor(own))
	record.Output = output.text()
	record.Code = ended.status
	record.Status = output.status
	record.Summary = output.summary
	unreadable := record.readResult(dir)

	r.set("LAST_EXIT_CODE", record.Code)
	r.set("LAST_OUTPUT", record.Output)
	hookErr := r.hook("after_run") // however the command ended
	if err := cmp.Or(failureOf("the command", ended), unreadable, hookErr); err != nil {
		return err
	}
	switch {
	case record.Status != "":
		return nil
	case output.hasMarker:
		return errors.New("its status is not done, continue, blocked or failed")
	case own.Role == roleReviewer:
		return errors.New("it gave no verdict")
	}
	record.Status = turnDone
	return nil
}

func (r *turnRun) prepareWorkspace() error {
	t := r.task
	if _, missing := os.Stat(t.Workspace); t.PreparedAt != "" && missing == nil {
		return nil
	}
	t.PreparedAt = ""
	if err := os.RemoveAll(t.Workspace); err != nil {
		return err
	}
	if err := os.MkdirAll(t.Workspace, 0o770); err != nil {
		return err
	}
	var err error
	if r.Hooks["after_create"] != "" {
		err = r.hook("after_create")
	} else {
		err = r.fillWorkspace(t.Workspace)
	}
	if err != nil {
		return err
	}
	t.PreparedAt = nowInstant()
	return nil
}

func (r *turnRun) shell(script, input string, timeout time.Duration, more ...string) (*transcript, exchange) {
	output := &transcript{limit: r.tail}
	process := child{
		env:     append(more, r.env...),
		dir:     r.task.Workspace,
		stdin:   strings.NewReader(input),
		stdout:  output,
		stderr:  output,
		timeout: timeout,
	}
	return output, process.runShell(r.ctx, script)
}

func (r *turnRun) hook(name string) error {
	if r.Hooks[name] == "" || r.ctx.Err() != nil {
		return nil
	}
	output, ended := r.shell(r.Hooks[name], "", hookTimeout, taskVariable+"HOOK_NAME="+name)
	err := failureOf("the hook "+name, ended)
	if err != nil {
		r.record.Output += output.text()
	}
	return err
}

func failureOf(what string, ended exchange) error {
	if ended.err != nil {
		return fmt.Errorf("%s %v", what, ended.err)
	}
	if ended.status != 0 {
		return fmt.Errorf("%s exited with status %d", what, ended.status)
	}
	return nil
}

// readResult lays the result file over what the output said, and removes it.
func (t *turn) readResult(dir *os.Root) error {
	info, err := dir.Lstat(resultFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	defer dir.RemoveAll(resultFile)
	unusable := errors.New("its result file is not a JSON object of up to 1 MiB, " +
		"with a status of done, continue, blocked or failed")
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxReplyBytes {
		return unusable
	}
	data, err := dir.ReadFile(resultFile)
	if err != nil {
		return unusable
	}
	result, err := parseJSON(withoutBOM(data))
	if err != nil || result.kind != jsonObject {
		return unusable
	}
	status := turnStatus(result.get("status").text)
	if status == "" && !result.get("status").isNull() {
		return unusable
	}
	text := func(name, alias string) string {
		return printable([]byte(cmp.Or(result.get(name).scalar, result.get(alias).scalar).cut(32 << 10).text))
	}
	t.Status = cmp.Or(status, t.Status)
	t.Summary = cmp.Or(text("summary", "message"), t.Summary)
	t.NextPrompt = text("nextPrompt", "next_prompt")
	return nil
}

// render fills in the template once, so a task's own text is never read as one.
func (s *taskSettings) render(t *task) string {
	fields := toJSON(t)
	return templateField().ReplaceAllStringFunc(s.prompt, func(mention string) string {
		name := plainName(templateField().FindStringSubmatch(mention)[1])
		for _, field := range fields.items {
			if plainName(field.name) == name {
				return field.text + joinNames(field.texts())
			}
		}
		return ""
	})
}

// profile returns nothing where no file has that name.
func (s *taskSettings) profile(name string) (path, instructions string) {
	if name == "" {
		return "", ""
	}
	folders := []string{s.root + "/.codex/agents", s.root + "/agents"}
	if home, err := os.UserHomeDir(); err == nil {
		folders = append(folders, home+"/.codex/agents", home+"/.claude/agents")
	}
	for _, folder := range folders {
		for _, file := range []string{name + ".md", name + "/AGENT.md"} {
			path := filepath.Join(folder, file)
			if data, err := readFile(path); err == nil {
				return path, strings.TrimSpace(plainText(data))
			}
		}
	}
	return "", ""
}

var roleBriefs = map[string]string{
	rolePlanner:  "You are the planner. Write a plan for the executor, and change nothing.",
	roleExecutor: "You are the executor. Do the work.",
	roleReviewer: "You are the reviewer. " +
		"Answer done to approve the work, or continue to send it back with your reasons. No answer is no approval.",
}

// prompts gives the task's prompt with what earlier stages have handed on, and then the whole of this turn's.
func (s *taskSettings) prompts(t *task, instructions, proposed string, hasTools bool) (prompt, turnPrompt string) {
	p := t.Pipeline
	role := p.Stages[p.Active].Role
	text := s.render(t)
	section := func(title, body string) {
		if body != "" {
			text += "\n\n## " + title + "\n\n" + body
		}
	}
	section("Why this is being done again", cmp.Or(t.Feedback, t.LastError))
	section("The plan", p.Plan)
	if role == roleReviewer {
		section("The executor's report", p.Work)
	}
	section("The reviewer's feedback", p.Review)
	prompt = quoteMarkers(text)

	section("Your role", roleBriefs[role])
	section("Your profile", instructions)
	section("Hold the work to", joinNames(t.Overlays))
	section("Your last turn", p.Previous)
	section("What to do next", p.NextPrompt)
	if hasTools {
		section("The database", "Use the MCP tools to read rows and propose changes. "+
			"A person reviews each proposal after you finish, so do not wait for that.")
	}
	section("Already proposed for this task; do not propose it again", proposed)
	section("When you stop", fmt.Sprintf("This is turn %d of at most %d. ", p.Turn, s.maxTurns)+
		"Print a line that starts with SYMPHIFO_STATUS= and ends with done, continue, blocked or failed.")
	return prompt, quoteMarkers(text) + "\n"
}

// quoteMarkers keeps an agent that echoes its prompt from seeming to give a status that the task's text holds.
func quoteMarkers(text string) string { return markerLine().ReplaceAllString(text, "> $0") }

// markerLine allows for the Markdown that a model puts around one.
var markerLine = lazyPattern("(?im)^[ \t*_`]*SYMPHIFO_(STATUS|SUMMARY) *=(.*)$")

// transcript keeps the end of an agent's output, and the first status and summary wherever they came.
type transcript struct {
	limit           int
	tail, line      []byte
	status, summary string
	hasMarker       bool // even one whose status is not known
}

func (t *transcript) Write(data []byte) (int, error) {
	const longestLine = 2000
	t.tail = append(t.tail, data...)
	if len(t.tail) > 2*t.limit {
		t.tail = append(t.tail[:0], t.tail[len(t.tail)-t.limit:]...)
	}
	for part := range bytes.Lines(data) {
		room := longestLine - len(t.line)
		t.line = append(t.line, part[:min(len(part), room)]...)
		if part[len(part)-1] == '\n' {
			t.endLine()
		}
	}
	return len(data), nil
}

func (t *transcript) endLine() {
	line := t.line
	t.line = t.line[:0]
	if bytes.IndexByte(line, '=') < 0 { // which spares most lines the pattern
		return
	}
	marker := markerLine().FindStringSubmatch(printable(line))
	if marker == nil {
		return
	}
	name, value := marker[1], marker[2]
	if !strings.EqualFold(name, "STATUS") {
		t.summary = cmp.Or(t.summary, strings.TrimSpace(value))
		return
	}
	firstWord, _, _ := strings.Cut(strings.TrimSpace(spacedWords(value)), " ")
	t.status = cmp.Or(t.status, turnStatus(firstWord))
	t.hasMarker = true
}

func (t *transcript) text() string {
	t.endLine()
	return printable(t.tail[max(len(t.tail)-t.limit, 0):])
}

// printable gives text that a variable and the ledger can hold.
func printable(data []byte) string {
	return strings.ReplaceAll(strings.ToValidUTF8(string(data), "\uFFFD"), "\x00", "\uFFFD")
}

// turnStatus returns "" for any other word.
func turnStatus(word string) string {
	word = strings.ToLower(strings.TrimSpace(word))
	switch word {
	case turnDone, turnContinue, turnBlocked, turnFailed:
		return word
	}
	return ""
}
