package main

import (
	"cmp"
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

const taskActor = "the task "

// withdrawSuperseded leaves a reviewer only a task's last word on each row, so that work which was sent back cannot win.
func (q queue) withdrawSuperseded(t *task) error {
	ids, err := q.superseded(t.ID)
	for i := 0; i < len(ids) && err == nil; i++ {
		_, err = q.ledger.decide(ids[i], func(d *decision) error {
			if d.State != statePending {
				return nil
			}
			return d.add(eventCanceled, taskActor+t.ID, eventPayload{Reason: "it has proposed another change to that row"})
		})
	}
	return err
}

// withdrawPolicyApproved keeps a cancelled task's work from being written with no person's consent.
func (q queue) withdrawPolicyApproved(t *task) error {
	approved, err := q.policyApproved(t.ID)
	if len(approved) == 0 || err != nil {
		return err
	}
	for _, p := range approved {
		if err := q.cancelProposal(p, taskActor+t.ID, "its task was cancelled before it was applied"); err != nil {
			return err
		}
		t.note("info", "%s is withdrawn, since only the policy had approved it", p.ID)
	}
	return q.save(t)
}

// refuseIfPolicyApproved is for a model, which can withdraw nothing, and so could not stop the write.
func (q queue) refuseIfPolicyApproved(t *task) error {
	approved, err := q.policyApproved(t.ID)
	if len(approved) == 0 {
		return err
	}
	return errTaskState.saying("the policy has approved %s, so only an operator can cancel %s", approved[0].ID, t.ID)
}

// conclude decides what becomes of a task whose agents have finished, by what has become of its proposals.
func (q queue) conclude(t *task) error {
	proposals, err := q.proposalsOf(t.ID)
	if err != nil {
		return err
	}
	proposals = slices.DeleteFunc(proposals, func(p *proposal) bool { return p.Change.Mode == changeInShadow })
	isApplied := map[[2]string]bool{}
	open := 0
	for _, p := range proposals {
		if p.flaw != nil {
			t.become(taskBlocked, "error", p.flaw.Error())
			return nil
		} else if p.State == stateApplied {
			isApplied[[2]string{p.Change.Action, p.Change.Scope.ObjectID}] = true
		} else if p.State == statePending || slices.Contains(appliable, p.State) {
			open++
		}
	}
	if open > 0 {
		if t.State != taskInReview {
			t.become(taskInReview, "state", "it waits for "+plural(open, "proposal"))
		}
		return nil
	}
	var again, refused []string
	for _, p := range proposals {
		last := p.Events[len(p.Events)-1]
		if isApplied[[2]string{p.Change.Action, p.Change.Scope.ObjectID}] || slices.Contains(t.Answered, p.ID) || last.Actor == taskActor+t.ID {
			continue
		}
		ending := fmt.Sprintf("%s, from %s, ended as %s", p.ID, p.Change.Action, choose(last.Kind == eventChangesAsked, "a request for changes", string(p.State)))
		if reason := cmp.Or(last.Payload.Reason, last.errorCode()); reason != "" && p.State != stateExpired {
			ending += ": " + reason
		}
		if t.Answered = append(t.Answered, p.ID); last.Kind == eventRejected || last.Kind == eventCanceled && !strings.HasPrefix(last.Actor, taskActor) {
			refused = append(refused, ending)
		} else {
			again = append(again, ending)
		}
	}
	switch {
	case again != nil:
		t.Feedback = "These proposals were not applied. Read each row again before you propose anew.\n" + strings.Join(again, "\n")
		if refused != nil {
			t.Feedback += "\nThese were turned down, so do not propose them again.\n" + strings.Join(refused, "\n")
		}
		q.fail(t, again[0], false)
	case refused != nil && len(isApplied) == 0:
		t.LastError = refused[0]
		t.become(taskCancelled, "state", refused[0])
	default:
		t.LastError = ""
		t.become(taskDone, "state", choose(len(proposals) == 0, "its agents have finished", "its proposals are settled"))
	}
	return nil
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
			err = cmp.Or(err, failed)
		}
		if !moved || err != nil {
			return err
		}
	}
}
