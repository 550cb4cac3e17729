package main

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// pipeline is how far one attempt has got.
type pipeline struct {
	TaskID     string  `json:"issueId"`
	Identifier string  `json:"issueIdentifier"`
	Attempt    int     `json:"attempt"`
	Cycle      int     `json:"cycle"`
	Active     int     `json:"activeIndex"`
	Turn       int     `json:"turn"`
	Stages     []stage `json:"stages"`
	Plan       string  `json:"plan,omitzero"`
	Work       string  `json:"work,omitzero"`   // what the executor last reported
	Review     string  `json:"review,omitzero"` // why a reviewer sent the work back
	// These two reach only the same session's next turn.
	Previous   string   `json:"previousOutput,omitzero"`
	NextPrompt string   `json:"nextPrompt,omitzero"`
	UpdatedAt  string   `json:"updatedAt"`
	History    []string `json:"history"`
}

func (p *pipeline) isFinished() bool { return p.Active >= len(p.Stages) }

const turnDone, turnContinue, turnBlocked, turnFailed = "done", "continue", "blocked", "failed"

// turn is one run of an agent's command.
type turn struct {
	TaskID      string `json:"issueId"`
	Key         string `json:"key"` // of its session
	Provider    string `json:"provider"`
	Role        string `json:"role"`
	Attempt     int    `json:"attempt"`
	Cycle       int    `json:"cycle"`
	Turn        int    `json:"turn"`
	StartedAt   string `json:"startedAt"`
	CompletedAt string `json:"completedAt"`
	PromptFile  string `json:"promptFile"`
	Prompt      string `json:"prompt"`
	Output      string `json:"output"`
	Code        int    `json:"code"`
	Success     bool   `json:"success"`
	Status      string `json:"directiveStatus"`
	Summary     string `json:"directiveSummary"`
	NextPrompt  string `json:"nextPrompt"`
}

func (p *pipeline) nextTurn() *turn {
	own := p.Stages[p.Active]
	key := fmt.Sprintf("%s-a%d-%s-%s-c%d", p.TaskID, p.Attempt, own.Role, own.Provider, p.Cycle)
	if slices.ContainsFunc(p.Stages[:p.Active], func(other stage) bool { return other.Role == own.Role && other.Provider == own.Provider }) {
		key += fmt.Sprint("-s", p.Active+1)
	}
	return &turn{TaskID: p.TaskID, Key: key, Provider: own.Provider, Role: own.Role, Attempt: p.Attempt, Cycle: p.Cycle, Turn: p.Turn, StartedAt: nowInstant(), Code: -1}
}

// report is what a turn hands on to another stage.
func (t *turn) report() string {
	return strings.TrimSpace(strings.Join(uniqueNames([]string{t.Summary, t.NextPrompt, strings.TrimSpace(markerLine.ReplaceAllString(t.Output, ""))}), "\n"))
}

// markerLine allows for the Markdown that a model puts around one.
var markerLine = regexp.MustCompile("(?im)^[ \t*_`]*SYMPHIFO_(STATUS|SUMMARY) *=(.*)$")

// advance moves a task on by what a turn said.
func (q queue) advance(t *task, done *turn) error {
	p := t.Pipeline
	said := strings.TrimSuffix(fmt.Sprintf("the %s's turn %d ended as %s: %s", done.Role, done.Turn, done.Status, done.Summary), ": ")
	p.UpdatedAt, p.History = nowInstant(), append(p.History[max(len(p.History)-49, 0):], "["+nowInstant()+"] "+said)
	t.note("progress", "%s", said)
	executor := slices.IndexFunc(p.Stages[:p.Active], func(own stage) bool { return own.Role == roleExecutor })
	begin := func(index int) { p.Active, p.Turn, p.Previous, p.NextPrompt = index, 1, "", "" }
	switch {
	case done.Status == turnDone:
		if done.Role == rolePlanner {
			p.Plan = strings.TrimSpace(p.Plan + "\n" + done.report())
		} else if done.Role == roleExecutor {
			p.Work = done.report()
		}
		if begin(p.Active + 1); p.isFinished() {
			t.Feedback = ""
			return q.conclude(t)
		}
	case done.Status != turnContinue:
		q.fail(t, said, true)
	case done.Role == roleReviewer && executor >= 0 && p.Cycle <= q.rework:
		p.Cycle, p.Review = p.Cycle+1, done.report()
		begin(executor)
	case done.Role == roleReviewer && executor >= 0:
		t.Feedback = done.report()
		q.fail(t, fmt.Sprintf("the reviewer has not approved after %s of rework", plural(q.rework, "round")), true)
	case p.Turn >= q.maxTurns:
		q.fail(t, fmt.Sprintf("the %s has not finished after %s", done.Role, plural(p.Turn, "turn")), true)
	default:
		p.Turn, p.Previous, p.NextPrompt = p.Turn+1, done.Output, done.NextPrompt
	}
	return nil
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
		"The executor's report", map[bool]string{true: p.Work}[role == roleReviewer], "The reviewer's feedback", p.Review)
	turnPrompt = prompt + sections("Your role", roleBriefs[role], "Your profile", instructions, "Hold the work to", joinNames(t.Overlays),
		"Your last turn", p.Previous, "What to do next", p.NextPrompt,
		"The database", map[bool]string{true: "Use the MCP tools to read rows and propose changes. A person reviews each proposal after you finish, so do not wait for that."}[hasTools],
		"When you stop", fmt.Sprintf("This is turn %d of at most %d. Print a line that starts with SYMPHIFO_STATUS= and ends with done, continue, blocked or failed.", p.Turn, s.maxTurns))
	// An agent that echoes its prompt must not seem to give a status that the task's text holds.
	return markerLine.ReplaceAllString(prompt, "> $0"), markerLine.ReplaceAllString(turnPrompt, "> $0") + "\n"
}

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
	} else if marker := markerLine.FindStringSubmatch(printable(line)); marker != nil && strings.EqualFold(marker[1], "STATUS") {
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
	return map[bool]string{true: word}[slices.Contains([]string{turnDone, turnContinue, turnBlocked, turnFailed}, word)]
}
