package main

import (
	"fmt"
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
	return strings.TrimSpace(strings.Join(uniqueNames([]string{t.Summary, t.NextPrompt, strings.TrimSpace(markerLine().ReplaceAllString(t.Output, ""))}), "\n"))
}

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
