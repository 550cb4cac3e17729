//go:build !minimal

// The tasks family is a durable queue of work for agents. It runs the operator's commands in a workspace for each
// task, and gives them the database only through `mcp serve`. It can withdraw a task's proposal, and never approves
// or applies one.

package main

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
)

// taskInput is what an operator, a seed file or a client may say of a task.
type taskInput struct {
	ID          string   `json:"id"`
	Identifier  string   `json:"identifier"`
	Title       string   `json:"title"`
	Description string   `json:"description"`
	Priority    int      `json:"priority"`
	State       string   `json:"state"`
	Labels      []string `json:"labels"`
	Paths       []string `json:"paths"`
	BlockedBy   []string `json:"blockedBy"`
	MaxAttempts int      `json:"maxAttempts,omitzero"` // by default, the scheduler's
	Assigned    bool     `json:"assignedToWorker"`
	Branch      string   `json:"branchName,omitzero"`
	URL         string   `json:"url,omitzero"`
	Assignee    string   `json:"assigneeId,omitzero"`
	Tenant      string   `json:"tenantId,omitzero"`
	Principal   string   `json:"principal,omitzero"`
	CreatedAt   string   `json:"createdAt"`

	seed string // the hash of its entry, if it comes from a list
}

type task struct {
	taskInput
	routing
	UpdatedAt   string   `json:"updatedAt"`
	StartedAt   string   `json:"startedAt,omitzero"`
	CompletedAt string   `json:"completedAt,omitzero"`
	Attempts    int      `json:"attempts"` // that have failed
	NextRetryAt string   `json:"nextRetryAt,omitzero"`
	LastError   string   `json:"lastError,omitzero"`
	Workspace   string   `json:"workspacePath,omitzero"`
	PreparedAt  string   `json:"workspacePreparedAt,omitzero"`
	DurationMS  int64    `json:"durationMs,omitzero"`
	ExitCode    *int     `json:"commandExitCode,omitzero"`
	OutputTail  string   `json:"commandOutputTail,omitzero"`
	History     []string `json:"history"`

	Pipeline         *pipeline `json:"pipeline,omitzero"`
	Runs             int       `json:"runs,omitzero"`              // how often a pipeline has been started
	Feedback         string    `json:"feedback,omitzero"`          // why the work is being done again
	Answered         []string  `json:"answeredProposals,omitzero"` // whose ending has been acted on
	Holder           *holder   `json:"runningOn,omitzero"`
	Changed          []string  `json:"changedFiles,omitzero"` // by its last turn that did not end as done
	Numbered         bool      `json:"numbered,omitzero"`     // its id was made up here
	CancelledForGood bool      `json:"withdrawn,omitzero"`    // someone cancelled it, which is final

	row    taskRow // as it was loaded
	events []taskEvent
}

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

// holder is the scheduler that is running a task's turn.
type holder struct {
	Host string `json:"host"`
	PID  int    `json:"pid"`
	Turn string `json:"turn"` // random, so that a turn that has been taken away cannot report
}

const (
	longestTaskMessage = 2000
	longestHistory     = 50
)

func appendHistory(history []string, at, message string) []string {
	kept := history[max(len(history)-(longestHistory-1), 0):]
	return append(kept, "["+at+"] "+message)
}

// note records an event, and keeps the latest in the task itself.
func (t *task) note(kind, format string, args ...any) {
	message := stringScalar(fmt.Sprintf(format, args...)).cut(longestTaskMessage).text
	e := taskEvent{TaskID: t.ID, Kind: kind, Message: message, At: nowInstant()}
	t.events = append(t.events, e)
	t.UpdatedAt = e.At
	t.History = appendHistory(t.History, e.At, e.Message)
}

func (t *task) become(state, kind, why string) {
	t.State = state
	t.NextRetryAt = ""
	t.CompletedAt = ""
	if t.hasEnded() {
		t.CompletedAt = nowInstant()
	}
	t.note(kind, "%s: %s", state, why)
}

func (t *task) hasEnded() bool { return t.State == taskDone || t.State == taskCancelled }

// queue is the ledger's tasks, under one workflow.
type queue struct {
	taskTables
	*taskSettings
	logEvent  func(taskEvent) // optional
	byModel   bool            // whose moves neither start work nor overrule a reviewer
	seenState string          // if set, a task is edited only while it is in this state
}

func taskFrom(row taskRow) (*task, error) {
	t := &task{row: row}
	if decodeJSON(row.document, t) != nil {
		return nil, errTampered.because("the task %s cannot be read", row.id)
	}
	return t, nil
}

// modelPrefix starts each id that a tenant's model chooses. With it, a model can neither tell that another tenant has
// an id, nor take one that another's task has or waits for.
func modelPrefix(tenant string) string {
	if tenant == "" {
		return ""
	}
	return url.QueryEscape(tenant) + ":"
}

// find also takes the id that the usual tenant's model knows a task by.
func (q queue) find(name string) (*task, error) {
	row, err := q.named(name)
	if row == nil && err == nil {
		row, err = q.named(modelPrefix(q.tenant) + name)
	}
	if err != nil {
		return nil, err
	}
	if row == nil {
		return nil, errNoTask.saying("there is no task %s", quoteName(name))
	}
	return taskFrom(*row)
}

func (q queue) all(filter taskFilter) ([]*task, error) {
	rows, err := q.list(filter)
	if err != nil {
		return nil, err
	}
	tasks := make([]*task, len(rows))
	for i, row := range rows {
		tasks[i], err = taskFrom(row)
		if err != nil {
			return nil, err
		}
	}
	return tasks, nil
}

// rowOf puts work that has begun first and retries last, and between them goes by priority, category and age.
func (q queue) rowOf(t *task) taskRow {
	row := taskRow{
		seq:        t.row.seq,
		id:         t.ID,
		identifier: t.Identifier,
		state:      t.State,
		tenant:     t.Tenant,
		category:   t.Category,
		due:        t.NextRetryAt,
	}
	stage := slices.Index([]string{taskInProgress, taskTodo, taskBlocked}, t.State)
	awaitsPerson := !t.Assigned || t.State == taskBlocked && t.NextRetryAt == ""
	if stage >= 0 && !awaitsPerson {
		row.sortKey = fmt.Sprintf("%d %04d %07d %s", stage, t.Priority, q.rankOf(t.Category), t.CreatedAt)
	}
	if t.State == taskInReview && t.Pipeline != nil && t.Pipeline.isFinished() {
		row.awaits = "proposals"
	}
	return row
}

// save must be called within a change.
func (q queue) save(t *task) error {
	if q.byModel && t.State == taskDone && t.row.state != taskDone {
		if err := q.refuseIfAwaited(t); err != nil {
			return err
		}
	}
	if err := q.saveRow(t); err != nil {
		return err
	}
	if q.byModel && t.State == taskCancelled { // only now that its row is updated can no approval be missed
		if err := q.refuseIfPolicyApproved(t); err != nil {
			return err
		}
	}
	for _, e := range t.events {
		if err := q.addEvent(e); err != nil {
			return err
		}
		if q.logEvent != nil {
			q.logEvent(e)
		}
	}
	t.events = nil
	return nil
}

func (q queue) saveRow(t *task) error {
	old := t.row
	t.row = q.rowOf(t)
	t.row.document = string(marshal(t))
	if old.id == "" {
		return q.insert(&t.row, t.BlockedBy)
	}
	return q.update(&t.row, old.state)
}

// refuseIfAwaited is for a model, which may not start work.
func (q queue) refuseIfAwaited(t *task) error {
	awaited, err := q.isAwaited(t.ID)
	if err != nil || !awaited {
		return err
	}
	return errTaskState.saying("other work waits for %s, so only an operator can call it done", t.ID)
}

// refuseIfPolicyApproved is for a model, which can withdraw nothing, and so could not stop the write.
func (q queue) refuseIfPolicyApproved(t *task) error {
	return q.eachPolicyApproved(t.ID, func(p *proposal) error {
		return errTaskState.saying("the policy has approved %s, so only an operator can cancel %s", p.ID, t.ID)
	})
}

func (q queue) inOneChange(work func(queue) error) error {
	return q.change(func(tables taskTables) error {
		q.taskTables = tables
		return work(q)
	})
}

// edit gives work the task as it is now.
func (q queue) edit(name string, work func(queue, *task) error) (t *task, err error) {
	err = q.inOneChange(func(q queue) error {
		t, err = q.editInChange(name, work)
		return err
	})
	return t, err
}

func (q queue) editInChange(name string, work func(queue, *task) error) (*task, error) {
	t, err := q.find(name)
	if err != nil {
		return nil, err
	}
	if q.seenState != "" && t.State != q.seenState {
		return t, errTaskState.saying("since you looked, %s has become %s", t.ID, t.State).advising("Look at it again.")
	}
	if err := work(q, t); err != nil {
		return t, err
	}
	return t, q.save(t)
}

// setState stops a turn that is under way, whose result is then dropped.
func (q queue) setState(t *task, wanted, why string) error {
	state := stateNamed(wanted)
	switch {
	case state == "":
		return errTaskInvalid.saying("the state must be one of %s", joinNames(taskStates))
	case t.CancelledForGood && state == taskCancelled:
		return nil
	case t.CancelledForGood:
		return errTaskState.saying("%s was cancelled, which is final", t.ID)
	case state == taskCancelled && t.State == taskDone:
		return errTaskState.saying("%s is done", t.ID)
	}
	if q.byModel && state != taskCancelled {
		proposals, err := q.proposalsOf(t.ID)
		if err != nil {
			return err
		}
		if len(proposals) > 0 {
			return errTaskState.saying("%s has proposals, so its state follows what people decide of them", t.ID)
		}
		t.Assigned = t.Assigned && state == t.State
	}
	if state == taskTodo && t.State != taskTodo {
		t.Attempts = max(t.Attempts-1, 0)
	}
	t.CancelledForGood = state == taskCancelled
	t.Holder = nil
	t.Pipeline = nil
	t.become(state, "manual", cmp.Or(why, "set by hand"))
	return nil
}

// retry also hands a task to the scheduler that was made without that.
func (q queue) retry(name string) (*task, error) {
	return q.edit(name, func(q queue, t *task) error {
		if t.CancelledForGood {
			return errTaskState.saying("%s is cancelled, which is final", t.ID)
		}
		if t.Holder != nil {
			return errTaskState.saying("%s is running", t.ID)
		}
		if t.State != taskTodo {
			t.Attempts = max(t.Attempts-1, 0)
		}
		t.Assigned = true
		t.Pipeline = nil
		t.become(taskTodo, "manual", "to be tried again")
		return nil
	})
}
