//go:build !minimal

package main

import (
	"path/filepath"
	"slices"
)

// This file holds what the command line, the HTTP routes and `tasks mcp` all show of the queue.

func withoutPipelines(tasks []*task) []*task {
	for _, t := range tasks {
		t.Pipeline = nil
	}
	return append([]*task{}, tasks...)
}

func checkStateFilter(state string) error {
	if state != "" && stateNamed(state) == "" {
		return errUsage.saying("the state must be one of %s", joinNames(taskStates))
	}
	return nil
}

// listed takes a state as a person writes it, and the name of the task before the page.
func (q queue) listed(f taskFilter, after string) ([]*task, error) {
	if err := checkStateFilter(f.state); err != nil {
		return nil, err
	}
	f.state = stateNamed(f.state)
	if after != "" {
		last, err := q.findFor(f.tenant, after)
		if err != nil {
			return nil, err
		}
		f.after = last.row.seq
	}
	return q.all(f)
}

// findFor does not find another tenant's task.
func (q queue) findFor(tenant, name string) (*task, error) {
	for _, spelling := range []string{modelPrefix(tenant) + name, name} {
		row, err := q.named(spelling)
		if err != nil {
			return nil, err
		}
		if row != nil && (tenant == "" || row.tenant == "" || row.tenant == tenant) {
			return taskFrom(*row)
		}
	}
	return nil, errNoTask.saying("there is no task %s", quoteName(name))
}

type linkedProposal struct {
	ID       string        `json:"proposal_id"`
	Action   string        `json:"action"`
	State    proposalState `json:"state"`
	SentBack bool          `json:"changes_requested,omitzero"`
}

type taskDetail struct {
	Task      *task            `json:"issue"`
	Proposals []linkedProposal `json:"proposals"`
	Sessions  []agentSession   `json:"sessions"`
}

func (q queue) detail(name string) (taskDetail, error) {
	t, err := q.find(name)
	if err != nil {
		return taskDetail{}, err
	}
	detail := taskDetail{Task: t, Proposals: []linkedProposal{}}
	proposals, err := q.proposalsOf(t.ID)
	if err != nil {
		return detail, err
	}
	for _, p := range proposals {
		isSentBack := p.last.Kind == eventChangesAsked
		detail.Proposals = append(detail.Proposals, linkedProposal{p.id, p.action, p.state, isSentBack})
	}
	detail.Sessions, err = q.sessions(t.ID)
	return detail, err
}

// agentSession is one stage's turns, in one cycle of one attempt.
type agentSession struct {
	Key      string `json:"key"`
	TaskID   string `json:"issueId"`
	Provider string `json:"provider"`
	Role     string `json:"role"`
	Cycle    int    `json:"cycle"`
	Session  struct {
		Status     string `json:"status"`
		Attempt    int    `json:"attempt"`
		MaxTurns   int    `json:"maxTurns"`
		Turns      []turn `json:"turns"`
		LastOutput string `json:"lastOutput"`
		LastCode   int    `json:"lastCode"`
		NextPrompt string `json:"nextPrompt"`
		StartedAt  string `json:"startedAt"`
		UpdatedAt  string `json:"updatedAt"`
	} `json:"session"`
}

// sessions gives one task's or, with no id, the latest.
func (q queue) sessions(id string) ([]agentSession, error) {
	documents, err := q.turns(id)
	sessions := []agentSession{}
	for _, document := range documents {
		var t turn
		if decodeJSON(document, &t) != nil {
			return nil, errTampered.because("a turn cannot be read")
		}
		at := slices.IndexFunc(sessions, func(s agentSession) bool { return s.Key == t.Key })
		if at < 0 {
			at = len(sessions)
			sessions = append(sessions, sessionOpenedBy(t, q.maxTurns))
		}
		sessions[at].add(t)
	}
	return sessions, err
}

func sessionOpenedBy(first turn, maxTurns int) agentSession {
	s := agentSession{
		Key:      first.Key,
		TaskID:   first.TaskID,
		Provider: first.Provider,
		Role:     first.Role,
		Cycle:    first.Cycle,
	}
	s.Session.StartedAt = first.StartedAt
	s.Session.MaxTurns = maxTurns
	return s
}

func (a *agentSession) add(t turn) {
	s := &a.Session
	s.Turns = append(s.Turns, t)
	s.Status = t.Status
	s.Attempt = t.Attempt
	s.LastOutput = t.Output
	s.LastCode = t.Code
	s.NextPrompt = t.NextPrompt
	s.UpdatedAt = t.CompletedAt
}

type queueSummary struct {
	Root        string         `json:"workspaceRoot"`
	Persistence string         `json:"persistenceRoot"`
	StateRoot   string         `json:"stateRoot"`
	HasWorkflow bool           `json:"workflowPresent"`
	UpdatedAt   scalar         `json:"runtimeUpdatedAt"`
	Tasks       int            `json:"issueCount"`
	ByState     map[string]int `json:"issuesByState"`
	ByCategory  map[string]int `json:"issuesByCapability"`
	Sessions    int            `json:"sessionCount"`
	Pipelines   int            `json:"pipelineCount"`
	Events      int            `json:"recentEventCount"`
}

func (q queue) summary(tenant string) (s queueSummary, err error) {
	s = queueSummary{Root: q.root, Persistence: q.persistence, StateRoot: q.stateRoot(), HasWorkflow: q.text != ""}
	s.ByState, s.ByCategory, err = q.counts(tenant)
	if err != nil {
		return s, err
	}
	for _, count := range s.ByState {
		s.Tasks += count
	}
	events, err := q.events(tenant, "", "", "", 500)
	if err != nil {
		return s, err
	}
	s.Events = len(events)
	if len(events) > 0 {
		s.UpdatedAt = stringScalar(events[0].At)
	}
	err = q.countWork(tenant, &s.Sessions, &s.Pipelines)
	return s, err
}

// shown are the settings that hold, and no command, since one may hold a secret.
func (s *taskSettings) shown() jsonValue {
	return jsonRecord(
		member("workerConcurrency", s.concurrency),
		member("maxAttemptsDefault", s.attempts),
		member("maxTurns", s.maxTurns),
		member("maxRework", s.rework),
		member("pollIntervalMs", s.poll.Milliseconds()),
		member("retryDelayMs", s.retryDelay.Milliseconds()),
		member("staleInProgressTimeoutMs", s.stale.Milliseconds()),
	)
}

func (s *taskSettings) workflowPath() scalar {
	if s.text == "" {
		return textOrNull("")
	}
	return stringScalar(filepath.Join(s.root, workflowName))
}

func (q queue) remark(t *task) string {
	switch {
	case !t.Assigned && !t.hasEnded():
		return "not handed over; `tasks retry` does that"
	case t.State == taskTodo && len(t.BlockedBy) > 0:
		for _, name := range t.BlockedBy {
			row, err := q.named(name)
			switch {
			case err != nil:
				return "after " + name + ", which could not be read"
			case row == nil:
				return "after " + name + ", which has not been added"
			case row.state != taskDone:
				return "after " + name + ", which is " + row.state
			}
		}
	case t.NextRetryAt != "":
		return "again at " + shortTime(t.NextRetryAt) + "; " + t.LastError
	}
	return t.LastError
}
