// The tasks family is a durable queue of work for agents. It runs the operator's commands in a workspace for each
// task, and gives them the database only through `mcp serve`. It can withdraw a task's proposal, and never approves or applies one.

package main

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"time"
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

// holder is the scheduler that is running a task's turn.
type holder struct {
	Host string `json:"host"`
	PID  int    `json:"pid"`
	Turn string `json:"turn"` // random, so that a turn that has been taken away cannot report
}

// note records an event, and keeps the latest in the task itself.
func (t *task) note(kind, format string, args ...any) {
	e := taskEvent{TaskID: t.ID, Kind: kind, Message: stringScalar(fmt.Sprintf(format, args...)).cut(2000).text, At: nowInstant()}
	t.events, t.UpdatedAt = append(t.events, e), e.At
	t.History = append(t.History[max(len(t.History)-49, 0):], "["+e.At+"] "+e.Message)
}

func (t *task) become(state, kind, why string) {
	if t.State, t.NextRetryAt, t.CompletedAt = state, "", ""; state == taskDone || state == taskCancelled {
		t.CompletedAt = nowInstant()
	}
	t.note(kind, "%s: %s", state, why)
}

// queue is the ledger's tasks, under one workflow.
type queue struct {
	taskTables
	*taskSettings
	logEvent func(taskEvent) // optional
	byModel  bool            // whose moves neither start work nor overrule a reviewer
}

func taskFrom(row taskRow) (*task, error) {
	t := &task{row: row}
	if decodeJSON(row.document, t) != nil {
		return nil, errTampered.because("the task %s cannot be read", row.id)
	}
	return t, nil
}

// modelPrefix starts each id that a tenant's model chooses. With it, a model can neither tell that another tenant has an
// id, nor take one that another's task has or waits for.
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
	if row == nil || err != nil {
		return nil, cmp.Or(err, error(errNoTask.saying("there is no task %s", quoteName(name))))
	}
	return taskFrom(*row)
}

func (q queue) all(filter taskFilter) ([]*task, error) {
	rows, err := q.list(filter)
	tasks := make([]*task, len(rows))
	for i := 0; i < len(rows) && err == nil; i++ {
		tasks[i], err = taskFrom(rows[i])
	}
	return tasks, err
}

// rowOf puts work that has begun first and retries last, and between them goes by priority, category and age.
func (q queue) rowOf(t *task) taskRow {
	row := taskRow{t.row.seq, t.ID, t.Identifier, t.State, t.Tenant, t.Category, "", t.NextRetryAt, "", ""}
	if stage := slices.Index([]string{taskInProgress, taskTodo, taskBlocked}, t.State); stage >= 0 && t.Assigned && (t.State != taskBlocked || t.NextRetryAt != "") {
		row.sortKey = fmt.Sprintf("%d %04d %07d %s", stage, t.Priority, q.rankOf(t.Category), t.CreatedAt)
	}
	if t.State == taskInReview && t.Pipeline != nil && t.Pipeline.isFinished() {
		row.awaits = "proposals"
	}
	return row
}

// save must be called within a change.
func (q queue) save(t *task) (err error) {
	if q.byModel && t.State == taskDone && t.row.state != taskDone {
		if awaited, err := q.isAwaited(t.ID); awaited || err != nil {
			return cmp.Or(err, error(errTaskState.saying("other work waits for %s, so only an operator can call it done", t.ID)))
		}
	}
	row := q.rowOf(t)
	if row.document = string(marshal(t)); t.row.id == "" {
		err = q.insert(&row, t.BlockedBy)
	} else {
		err = q.update(&row, t.row.state)
	}
	if err == nil && q.byModel && t.State == taskCancelled {
		err = q.refuseIfPolicyApproved(t)
	}
	for _, e := range t.events {
		if err = cmp.Or(err, q.addEvent(e)); q.logEvent != nil {
			q.logEvent(e)
		}
	}
	t.row, t.events = row, nil
	return err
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
	if err := work(q, t); err != nil {
		return t, err
	}
	return t, q.save(t)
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

// move is a person's change of state.
func (q queue) move(name, wanted, why string) (*task, error) {
	return q.editOrCancel(name, func(q queue, t *task) error { return q.setState(t, wanted, why) })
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
	t.CancelledForGood, t.Holder, t.Pipeline = state == taskCancelled, nil, nil
	t.become(state, "manual", cmp.Or(why, "set by hand"))
	return nil
}

// retry also hands a task to the scheduler that was made without that.
func (q queue) retry(name string) (*task, error) {
	return q.edit(name, func(q queue, t *task) error {
		if t.CancelledForGood || t.Holder != nil {
			return errTaskState.saying("%s is %s", t.ID, choose(t.CancelledForGood, "cancelled, which is final", "running"))
		} else if t.State != taskTodo {
			t.Attempts = max(t.Attempts-1, 0)
		}
		t.Assigned, t.Pipeline = true, nil
		t.become(taskTodo, "manual", "to be tried again")
		return nil
	})
}

// fail spends an attempt. The next starts at the first stage, after a pause that doubles.
func (q queue) fail(t *task, why string, pause bool) {
	t.Attempts, t.LastError = t.Attempts+1, stringScalar(why).cut(2000).text
	switch {
	case t.Attempts >= cmp.Or(t.MaxAttempts, q.attempts):
		t.become(taskCancelled, "error", fmt.Sprintf("no attempt is left after %d: %s", t.Attempts, why))
	case pause:
		t.become(taskBlocked, "error", why)
		t.NextRetryAt = formatInstant(time.Now().Add(min(q.retryDelay<<min(t.Attempts+1, 16), 5*time.Minute)))
	default:
		t.become(taskTodo, "state", why)
	}
}
