//go:build !minimal

package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// This file moves a task on: by its agents' turns, and then by what becomes of its proposals. It can withdraw a
// proposal, so `tasks mcp` must not reach it.

const (
	turnDone     = "done"
	turnContinue = "continue"
	turnBlocked  = "blocked"
	turnFailed   = "failed"
)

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
	isAlike := func(other stage) bool { return other.Role == own.Role && other.Provider == own.Provider }
	if slices.ContainsFunc(p.Stages[:p.Active], isAlike) {
		key += fmt.Sprint("-s", p.Active+1)
	}
	return &turn{
		TaskID:    p.TaskID,
		Key:       key,
		Provider:  own.Provider,
		Role:      own.Role,
		Attempt:   p.Attempt,
		Cycle:     p.Cycle,
		Turn:      p.Turn,
		StartedAt: nowInstant(),
		Code:      -1,
	}
}

func (p *pipeline) beginStage(index int) {
	p.Active = index
	p.Turn = 1
	p.Previous = ""
	p.NextPrompt = ""
}

// finishStage keeps what later stages need of this one.
func (p *pipeline) finishStage(done *turn) {
	switch done.Role {
	case rolePlanner:
		p.Plan = strings.TrimSpace(p.Plan + "\n" + done.report())
	case roleExecutor:
		p.Work = done.report()
	}
	p.beginStage(p.Active + 1)
}

// report is what a turn hands on to another stage.
func (t *turn) report() string {
	output := strings.TrimSpace(markerLine().ReplaceAllString(t.Output, ""))
	parts := uniqueNames([]string{t.Summary, t.NextPrompt, output})
	return strings.TrimSpace(strings.Join(parts, "\n"))
}

// advance moves a task on by what a turn said.
func (q queue) advance(t *task, done *turn) error {
	p := t.Pipeline
	said := fmt.Sprintf("the %s's turn %d ended as %s: %s", done.Role, done.Turn, done.Status, done.Summary)
	said = strings.TrimSuffix(said, ": ")
	p.UpdatedAt = nowInstant()
	p.History = appendHistory(p.History, p.UpdatedAt, said)
	t.note("progress", "%s", said)

	executor := slices.IndexFunc(p.Stages[:p.Active], func(own stage) bool { return own.Role == roleExecutor })
	sendsBack := done.Role == roleReviewer && executor >= 0
	switch {
	case done.Status == turnDone:
		p.finishStage(done)
		if p.isFinished() {
			t.Feedback = ""
			t.LastError = ""
			return q.conclude(t)
		}
	case done.Status != turnContinue:
		q.fail(t, said, true)
	case sendsBack && p.Cycle <= q.rework:
		p.Cycle++
		p.Review = done.report()
		p.beginStage(executor)
	case sendsBack:
		t.Feedback = done.report()
		q.fail(t, fmt.Sprintf("the reviewer has not approved after %s of rework", plural(q.rework, "round")), true)
	case p.Turn >= q.maxTurns:
		q.fail(t, fmt.Sprintf("the %s has not finished after %s", done.Role, plural(p.Turn, "turn")), true)
	default:
		p.Turn++
		p.Previous = done.Output
		p.NextPrompt = done.NextPrompt
	}
	return nil
}

// fail spends an attempt. The next starts at the first stage, after a pause that doubles.
func (q queue) fail(t *task, why string, pause bool) {
	t.Attempts++
	t.LastError = stringScalar(why).cut(longestTaskMessage).text
	switch {
	case t.Attempts >= cmp.Or(t.MaxAttempts, q.attempts):
		t.become(taskCancelled, "error", fmt.Sprintf("no attempt is left after %d: %s", t.Attempts, why))
	case pause:
		t.become(taskBlocked, "error", why)
		delay := min(q.retryDelay<<min(t.Attempts+1, 16), 5*time.Minute)
		t.NextRetryAt = formatInstant(time.Now().Add(delay))
	default:
		t.become(taskTodo, "state", why)
	}
}

// move is a person's change of state.
func (q queue) move(name, wanted, why string) (*task, error) {
	return q.editOrCancel(name, func(q queue, t *task) error { return q.setState(t, wanted, why) })
}

// editOrCancel is edit for work that may cancel the task. It can withdraw proposals, so no model may reach it.
func (q queue) editOrCancel(name string, work func(queue, *task) error) (t *task, err error) {
	err = q.inOneChange(func(q queue) error {
		t, err = q.editInChange(name, work)
		if err != nil || t.State != taskCancelled {
			return err
		}
		return q.withdrawPolicyApproved(t)
	})
	return t, err
}

const taskActor = "the task "

// withdrawSuperseded leaves a reviewer only a task's last word on each row, so that work which was sent back cannot
// win. If a person has approved the earlier word meanwhile, the last goes instead: two differences would both apply.
func (q queue) withdrawSuperseded(t *task) error {
	corrections, err := q.corrections(t.ID)
	if err != nil {
		return err
	}
	for _, c := range corrections {
		earlier, err := q.withdrawPending(t, c.earlier, "it has proposed another change to that row")
		if err == nil && isUnderWayOrWritten(earlier.State) {
			_, err = q.withdrawPending(t, c.last, "its earlier change to that row has been approved")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (q queue) withdrawPending(t *task, id, reason string) (*proposal, error) {
	return q.ledger.decide(id, func(d *decision) error {
		if d.State != statePending {
			return nil
		}
		return d.add(eventCanceled, taskActor+t.ID, eventPayload{Reason: reason})
	})
}

// standingWork lists for a prompt the task's proposals that need not be made again. A model that is not told of
// a row that it has inserted could insert it again in other words.
func (q queue) standingWork(t *task) (string, error) {
	const mostListed = 100
	proposals, err := q.proposalsOf(t.ID)
	var lines []string
	for _, p := range proposals {
		if p.state == statePending || isUnderWayOrWritten(p.state) {
			lines = append(lines, fmt.Sprintf("- %s is %s: %s %s", p.id, p.state, p.action, p.asked))
		}
	}
	if left := len(lines) - mostListed; left > 0 {
		lines = append(lines[left:], "- and "+plural(left, "earlier proposal"))
	}
	return strings.Join(lines, "\n"), err
}

// withdrawPolicyApproved keeps a cancelled task's work from being written with no person's consent.
func (q queue) withdrawPolicyApproved(t *task) error {
	withdrewAny := false
	err := q.eachPolicyApproved(t.ID, func(p *proposal) error {
		withdrewAny = true
		t.note("info", "%s is withdrawn, since only the policy had approved it", p.ID)
		return q.cancelProposal(p, taskActor+t.ID, "its task was cancelled before it was applied")
	})
	if err != nil || !withdrewAny {
		return err
	}
	return q.save(t)
}

// conclude decides what becomes of a task whose agents have finished, by what has become of its proposals.
func (q queue) conclude(t *task) error {
	proposals, err := q.proposalsOf(t.ID)
	if err != nil {
		return err
	}
	proposals = slices.DeleteFunc(proposals, func(p taskProposal) bool { return p.inShadow })
	isApplied := map[toolAndRow]bool{}
	open := 0
	for _, p := range proposals {
		switch {
		case p.flaw != nil:
			t.become(taskBlocked, "error", p.flaw.Error())
			return nil
		case p.state == stateApplied:
			isApplied[p.toolAndRow] = true
		case p.state == statePending || slices.Contains(appliable, p.state):
			open++
		}
	}
	if open > 0 {
		if t.State != taskInReview {
			t.become(taskInReview, "state", "it waits for "+plural(open, "proposal"))
		}
		return nil
	}
	again, refused := t.answerUnapplied(proposals, isApplied)
	switch {
	case again != nil:
		t.Feedback = "These proposals were not applied. Read each row again before you propose anew.\n" +
			strings.Join(again, "\n")
		if refused != nil {
			t.Feedback += "\nThese were turned down, so do not propose them again.\n" + strings.Join(refused, "\n")
		}
		q.fail(t, again[0], false)
	case refused != nil && len(isApplied) == 0:
		t.LastError = refused[0]
		t.become(taskCancelled, "state", refused[0])
	case len(proposals) == 0:
		t.LastError = ""
		t.become(taskDone, "state", "its agents have finished")
	default:
		t.LastError = ""
		t.become(taskDone, "state", "its proposals are settled")
	}
	return nil
}

// answerUnapplied marks the endings that are new to the task, and tells those that are worth another try from those
// that a person chose.
func (t *task) answerUnapplied(proposals []taskProposal, isApplied map[toolAndRow]bool) (again, refused []string) {
	for _, p := range proposals {
		withdrewItself := p.last.Actor == taskActor+t.ID
		if isApplied[p.toolAndRow] || slices.Contains(t.Answered, p.id) || withdrewItself {
			continue
		}
		t.Answered = append(t.Answered, p.id)
		cancelledByPerson := p.last.Kind == eventCanceled && !strings.HasPrefix(p.last.Actor, taskActor)
		if p.last.Kind == eventRejected || cancelledByPerson {
			refused = append(refused, endingOf(p))
		} else {
			again = append(again, endingOf(p))
		}
	}
	return again, refused
}

func endingOf(p taskProposal) string {
	how := string(p.state)
	if p.last.Kind == eventChangesAsked {
		how = "a request for changes"
	}
	ending := fmt.Sprintf("%s, from %s, ended as %s", p.id, p.action, how)
	if reason := p.last.Payload.Reason; reason != "" && p.state != stateExpired {
		ending += ": " + reason
	}
	return ending
}

// concludeSettled looks at the tasks that are in review, a page at a time.
func (q queue) concludeSettled() error {
	for {
		rows, err := q.settled()
		moved := false
		for _, row := range rows {
			_, failed := q.edit(row.id, func(q queue, t *task) error {
				if t.row.awaits == "" {
					return nil
				}
				err := q.conclude(t)
				moved = moved || t.State != taskInReview
				return err
			})
			err = cmp.Or(err, failed) // one task must not hold up the others
		}
		if !moved || err != nil {
			return err
		}
	}
}
