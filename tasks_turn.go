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
	"slices"
	"strings"
	"time"
)

const (
	resultFile, promptFile, turnPromptFile = "symphifo-result.json", "symphifo-prompt.md", "symphifo-turn-prompt.md"
	clientFile                             = "symphifo-mcp.json"

	hookTimeout = 5 * time.Minute
)

// turnRun is one turn under way. The task's text reaches a command only in variables, in files and on stdin.
type turnRun struct {
	*scheduler
	ctx    context.Context
	task   *task
	record *turn
	env    []string
}

// play never fails: what goes wrong is the turn's outcome.
func (r *turnRun) play() {
	if err := r.attempt(); err != nil {
		r.record.Status, r.record.Summary = turnFailed, err.Error()
	}
	r.record.CompletedAt, r.record.Success = nowInstant(), r.record.Status == turnDone || r.record.Status == turnContinue
}

func (r *turnRun) set(pairs ...any) {
	for ; len(pairs) > 0; pairs = pairs[2:] {
		value := stringScalar(printable(fmt.Append(nil, pairs[1]))).cut(120_000) // Linux takes no longer variable
		r.env = append(r.env, fmt.Sprint(taskVariable, pairs[0], "=", value.text))
	}
}

func (r *turnRun) attempt() error {
	t, p, record := r.task, r.task.Pipeline, r.record
	own := p.Stages[p.Active]
	profileFile, instructions := r.profile(own.Profile)
	prompt, turnPrompt := r.prompts(t, instructions, r.gateway != nil)
	inWorkspace := func(name string) string { return filepath.Join(t.Workspace, name) }
	record.Prompt, record.PromptFile = turnPrompt, inWorkspace(turnPromptFile)
	r.env = childEnvironment(agentVariables(own.Provider, r.Agent.PassEnv)...)
	r.set("ISSUE_ID", t.ID, "ISSUE_IDENTIFIER", t.Identifier, "ISSUE_TITLE", t.Title, "ISSUE_PRIORITY", t.Priority, "ISSUE_JSON", string(marshal(t.taskInput)), "WORKSPACE_PATH", t.Workspace,
		"PROMPT", prompt, "PROMPT_FILE", inWorkspace(promptFile), "TURN_PROMPT", turnPrompt, "TURN_PROMPT_FILE", record.PromptFile, "RESULT_FILE", inWorkspace(resultFile),
		"AGENT_PROVIDER", own.Provider, "AGENT_ROLE", own.Role, "AGENT_PROFILE", own.Profile, "AGENT_PROFILE_FILE", profileFile, "AGENT_PROFILE_INSTRUCTIONS", instructions,
		"SESSION_ID", fmt.Sprint(t.ID, "-attempt-", p.Attempt), "SESSION_KEY", record.Key, "TURN_INDEX", p.Turn, "MAX_TURNS", r.maxTurns, "CONTINUE", min(p.Turn-1, 1), "PREVIOUS_OUTPUT", p.Previous)
	if err := r.prepareWorkspace(); err != nil {
		return err
	}
	dir, err := os.OpenRoot(t.Workspace) // so that a link which an agent has left leads nowhere else
	if err != nil {
		return err
	}
	defer dir.Close()
	files := map[string][]byte{promptFile: []byte(prompt), turnPromptFile: []byte(turnPrompt)}
	if r.gateway != nil && (t.Tenant == "" || t.Principal == "") {
		return errors.New("it has no tenant or no principal; set the config's variables for the scheduler, or add it with --tenant and --principal")
	} else if r.gateway != nil {
		ticket, revoke := r.gateway.admit(r.ctx, t)
		defer revoke()
		defer dir.Remove(ticketFile)
		files[ticketFile], files[clientFile] = marshal(ticket), r.gateway.clientConfig(inWorkspace(ticketFile))
		r.set("MCP_CONFIG", inWorkspace(clientFile), "PROGRAM", selfCommand()[0], "WRAPPERS", r.wrappers())
		r.env = append(r.env, "PATH="+r.wrappers()+string(filepath.ListSeparator)+os.Getenv("PATH"))
	}
	for name, data := range files {
		if err := cmp.Or(dir.RemoveAll(name), dir.WriteFile(name, data, 0o660)); err != nil {
			return err
		}
	}
	if err := cmp.Or(r.hook("before_run"), dir.RemoveAll(resultFile)); err != nil {
		return err
	}
	output, ended := r.shell(cmp.Or(r.commandFor(own), usualCommand(own.Provider)), turnPrompt, r.timeoutFor(own))
	record.Output, record.Code, record.Status, record.Summary = output.text(), ended.status, output.status, output.summary
	unreadable := record.readResult(dir)
	r.set("LAST_EXIT_CODE", record.Code, "LAST_OUTPUT", record.Output)
	if err := cmp.Or(failureOf("the command", ended), unreadable, r.hook("after_run")); err != nil {
		return err
	} else if record.Status == "" && output.hasMarker {
		return errors.New("its status is not done, continue, blocked or failed")
	} else if record.Status == "" && own.Role == roleReviewer {
		return errors.New("it gave no verdict")
	}
	record.Status = cmp.Or(record.Status, turnDone)
	return nil
}

func (r *turnRun) prepareWorkspace() (err error) {
	t := r.task
	if _, missing := os.Stat(t.Workspace); t.PreparedAt != "" && missing == nil {
		return nil
	}
	t.PreparedAt = ""
	if err = cmp.Or(os.RemoveAll(t.Workspace), os.MkdirAll(t.Workspace, 0o770)); err == nil && r.Hooks["after_create"] != "" {
		err = r.hook("after_create")
	} else if err == nil {
		err = r.fillWorkspace(t.Workspace)
	}
	if err == nil {
		t.PreparedAt = nowInstant()
	}
	return err
}

func (r *turnRun) shell(script, input string, timeout time.Duration, more ...string) (*transcript, exchange) {
	output := &transcript{limit: r.tail}
	return output, child{env: append(more, r.env...), dir: r.task.Workspace, stdin: strings.NewReader(input), stdout: output, stderr: output, timeout: timeout}.runShell(r.ctx, script)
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
	} else if ended.status != 0 {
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
	var result jsonValue
	if err == nil && info.Mode().IsRegular() && info.Size() <= maxReplyBytes {
		result, _ = parseJSON(withoutBOM(valueOf(dir.ReadFile(resultFile))))
	}
	if result.kind != jsonObject || !result.get("status").isNull() && turnStatus(result.get("status").text) == "" {
		return errors.New("its result file is not a JSON object of up to 1 MiB, with a status of done, continue, blocked or failed")
	}
	text := func(name, alias string) string {
		return printable([]byte(cmp.Or(result.get(name).scalar, result.get(alias).scalar).cut(32 << 10).text))
	}
	t.Status, t.Summary, t.NextPrompt = cmp.Or(turnStatus(result.get("status").text), t.Status), cmp.Or(text("summary", "message"), t.Summary), text("nextPrompt", "next_prompt")
	return nil
}

var templateTag, templateField = lazyPattern(`\{[{%].*?[%}]\}`), lazyPattern(`\{\{[\s\pZ]*issue\.(\w+)[\s\pZ]*\}\}`)

// render fills in the template once, so a task's own text is never read as one.
func (s *taskSettings) render(t *task) string {
	fields := toJSON(t)
	return templateField().ReplaceAllStringFunc(s.prompt, func(mention string) string {
		name := plainName(templateField().FindStringSubmatch(mention)[1])
		if at := slices.IndexFunc(fields.items, func(field jsonValue) bool { return plainName(field.name) == name }); at >= 0 {
			return fields.items[at].text + joinNames(fields.items[at].texts())
		}
		return ""
	})
}

// profile returns nothing where no file has that name.
func (s *taskSettings) profile(name string) (path, instructions string) {
	home, _ := os.UserHomeDir()
	for _, folder := range []string{s.root + "/.codex/agents", s.root + "/agents", home + "/.codex/agents", home + "/.claude/agents"} {
		for _, file := range []string{name + ".md", name + "/AGENT.md"} {
			if data, err := readFile(filepath.Join(folder, file)); err == nil && name != "" {
				return filepath.Join(folder, file), strings.TrimSpace(plainText(data))
			}
		}
	}
	return "", ""
}

var roleBriefs = map[string]string{
	rolePlanner:  "You are the planner. Write a plan for the executor, and change nothing.",
	roleExecutor: "You are the executor. Do the work.",
	roleReviewer: "You are the reviewer. Answer done to approve the work, or continue to send it back with your reasons. No answer is no approval.",
}

// prompts gives the task's prompt with what earlier stages have handed on, and then the whole of this turn's.
func (s *taskSettings) prompts(t *task, instructions string, hasTools bool) (prompt, turnPrompt string) {
	p, role := t.Pipeline, t.Pipeline.Stages[t.Pipeline.Active].Role
	sections := func(parts ...string) (text string) {
		for ; len(parts) > 0; parts = parts[2:] {
			if parts[1] != "" {
				text += "\n\n## " + parts[0] + "\n\n" + parts[1]
			}
		}
		return text
	}
	prompt = s.render(t) + sections("Why this is being done again", cmp.Or(t.Feedback, t.LastError), "The plan", p.Plan,
		"The executor's report", choose(role == roleReviewer, p.Work, ""), "The reviewer's feedback", p.Review)
	turnPrompt = prompt + sections("Your role", roleBriefs[role], "Your profile", instructions, "Hold the work to", joinNames(t.Overlays),
		"Your last turn", p.Previous, "What to do next", p.NextPrompt,
		"The database", choose(hasTools, "Use the MCP tools to read rows and propose changes. A person reviews each proposal after you finish, so do not wait for that.", ""),
		"When you stop", fmt.Sprintf("This is turn %d of at most %d. Print a line that starts with SYMPHIFO_STATUS= and ends with done, continue, blocked or failed.", p.Turn, s.maxTurns))
	// An agent that echoes its prompt must not seem to give a status that the task's text holds.
	return markerLine().ReplaceAllString(prompt, "> $0"), markerLine().ReplaceAllString(turnPrompt, "> $0") + "\n"
}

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
	if t.tail = append(t.tail, data...); len(t.tail) > 2*t.limit {
		t.tail = append(t.tail[:0], t.tail[len(t.tail)-t.limit:]...)
	}
	for part := range bytes.Lines(data) {
		if t.line = append(t.line, part[:min(len(part), 2000-len(t.line))]...); part[len(part)-1] == '\n' {
			t.endLine()
		}
	}
	return len(data), nil
}

func (t *transcript) endLine() {
	line := t.line
	if t.line = t.line[:0]; bytes.IndexByte(line, '=') < 0 {
		return
	} else if marker := markerLine().FindStringSubmatch(printable(line)); marker != nil && strings.EqualFold(marker[1], "STATUS") {
		t.status, t.hasMarker = cmp.Or(t.status, turnStatus(cmp.Or(strings.Fields(spacedWords(marker[2]))...))), true
	} else if marker != nil {
		t.summary = cmp.Or(t.summary, strings.TrimSpace(marker[2]))
	}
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
	return choose(slices.Contains([]string{turnDone, turnContinue, turnBlocked, turnFailed}, word), word, "")
}
