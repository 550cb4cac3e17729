package main

import (
	"cmp"
	"errors"
	"slices"
	"time"
)

// This file holds the task queue's tables. The database-facing MCP server cannot reach it.

const taskQueueName = "task"

const (
	taskTodo, taskInProgress, taskInReview = "Todo", "In Progress", "In Review"
	taskBlocked, taskDone, taskCancelled   = "Blocked", "Done", "Cancelled"
)

var taskStates = []string{taskTodo, taskInProgress, taskInReview, taskBlocked, taskDone, taskCancelled}

// taskRow is a task's document, with the parts of it by which the queue is searched.
type taskRow struct {
	seq                     int64
	id, identifier          string
	state, tenant, category string
	sortKey                 string // where it stands in line, or "" if it is not to run
	due                     string // the time before which it does not
	awaits                  string // "proposals" while only they keep it from ending
	document                string
}

func (r *taskRow) fields() []any {
	return []any{&r.seq, &r.id, &r.identifier, &r.state, &r.tenant, &r.category, &r.sortKey, &r.due, &r.awaits, &r.document}
}

type taskEvent struct {
	ID      int64  `json:"id"`
	TaskID  string `json:"issueId"`
	Kind    string `json:"kind"`
	Message string `json:"message"`
	At      string `json:"at"`
}

type taskTables struct {
	ledger *ledger
	q      querier
}

func (l *ledger) tasks() taskTables { return taskTables{l, l.db} }

// change runs work in a transaction that no other change to the queue overlaps.
func (t taskTables) change(work func(taskTables) error) error {
	return t.ledger.writeLocked(taskQueueName, true, func(tx querier) error { return work(taskTables{t.ledger, tx}) })
}

// named finds a task by its id or else its identifier, or returns nil.
func (t taskTables) named(name string) (*taskRow, error) {
	for _, query := range []string{sqlTaskByID, sqlTaskByIdentifier} {
		if rows, err := selectRows(t.q, (*taskRow).fields, query, name); len(rows) > 0 || err != nil {
			return &append(rows, taskRow{})[0], err
		}
	}
	return nil, nil
}

// taskFilter selects tasks; an empty field selects all.
type taskFilter struct {
	state, category, tenant string
	after                   int64
	limit                   int
}

func (t taskTables) list(f taskFilter) ([]taskRow, error) {
	query, args := sqlSelectTasks+` WHERE seq > ?`, []any{f.after}
	for _, condition := range [][2]string{{`state = ?`, f.state}, {`category = ?`, f.category}, {`tenant_id IN ('', ?)`, f.tenant}} {
		if condition[1] != "" {
			query, args = query+` AND `+condition[0], append(args, condition[1])
		}
	}
	return selectRows(t.q, (*taskRow).fields, query+` ORDER BY seq LIMIT ?`, append(args, int64(f.limit))...)
}

// insert counts the blockers that are not done, and from then on update keeps that count.
func (t taskTables) insert(r *taskRow, blockers []string) error {
	for _, blocker := range blockers {
		if err := execute(t.q, sqlInsertBlocker, blocker, r.id); err != nil {
			return err
		}
	}
	if err := execute(t.q, sqlInsertTask, r.id, r.identifier, r.state, r.tenant, r.category, r.sortKey, r.due, r.awaits, r.document, r.id); err != nil {
		return err
	}
	if r.identifier != r.id { // by which earlier tasks may have named it
		if err := execute(t.q, sqlRenameBlocker, r.id, r.identifier, r.id); err != nil {
			return err
		}
	}
	return t.tellDependents(r, "")
}

func (t taskTables) update(r *taskRow, oldState string) error {
	if err := execute(t.q, sqlUpdateTask, r.state, r.tenant, r.category, r.sortKey, r.due, r.awaits, r.document, r.id); err != nil {
		return err
	}
	return t.tellDependents(r, oldState)
}

func (t taskTables) tellDependents(r *taskRow, oldState string) error {
	if (r.state == taskDone) == (oldState == taskDone) {
		return nil
	}
	return execute(t.q, t.ledger.sql(sqlTellDependents), choose[int64](r.state == taskDone, -1, 1), r.id)
}

func (t taskTables) nextNumber() (number int64, err error) {
	err = selectInto(t.q, sqlNextTaskNumber, &number)
	return number, err
}

// leased counts the turns that are under way.
func (t taskTables) leased() (count int, err error) {
	err = selectInto(t.q, t.ledger.sql(sqlCountTaskLeases), &count)
	return count, err
}

func (t taskTables) countWork(tenant string, sessions, pipelines *int) error {
	_, err := selectRows(t.q, func(*struct{}) []any { return []any{sessions, pipelines} }, sqlCountWork, tenant, tenant)
	return err
}

// ready lists the first tasks in line that nobody holds, and that are due by then.
func (t taskTables) ready(by time.Time, limit int) ([]taskRow, error) {
	return selectRows(t.q, (*taskRow).fields, t.ledger.sql(sqlReadyTasks), formatInstant(by), int64(limit))
}

func (t taskTables) lease(seq int64, term time.Duration) ([]lease, error) {
	return t.ledger.claimIn(t.q, taskQueueName, []int64{seq}, term)
}

// renewLease extends a lease or, with no term, ends it.
func (t taskTables) renewLease(held lease, term time.Duration) error {
	return t.ledger.rescheduleIn(t.q, taskQueueName, []lease{held}, term)
}

// settled lists the tasks that wait for proposals of which none is still open.
func (t taskTables) settled() ([]taskRow, error) {
	return selectRows(t.q, (*taskRow).fields, sqlSettledTasks, nowInstant())
}

func (t taskTables) addEvent(e taskEvent) error {
	return execute(t.q, sqlInsertTaskEvent, e.TaskID, e.Kind, e.Message, e.At)
}

// events gives the newest first. An empty argument selects all.
func (t taskTables) events(tenant, task, kind, since string, limit int) ([]taskEvent, error) {
	query, args := sqlTaskEvents, []any{since, kind, tenant, tenant}
	if task != "" {
		query, args = query+` AND task = ?`, append(args, task)
	}
	found, err := selectRows(t.q, func(e *taskEvent) []any { return []any{&e.ID, &e.TaskID, &e.Kind, &e.Message, &e.At} }, query+` ORDER BY seq DESC LIMIT ?`, append(args, int64(limit))...)
	return append([]taskEvent{}, found...), err
}

func (t taskTables) addTurn(task, session, document string) error {
	return execute(t.q, sqlInsertTurn, task, session, document)
}

// turns gives one task's or, with no name, the latest of all, oldest first.
func (t taskTables) turns(task string) ([]string, error) {
	if task == "" {
		return selectValues[string](t.q, sqlLatestTurns)
	}
	return selectValues[string](t.q, sqlTaskTurns, task)
}

// counts gives the number of tasks in each state, and in each category.
func (t taskTables) counts(tenant string) (byState, byGroup map[string]int, err error) {
	type count struct {
		state, group string
		tasks        int
	}
	byState, byGroup = map[string]int{}, map[string]int{}
	counts, err := selectRows(t.q, func(c *count) []any { return []any{&c.state, &c.group, &c.tasks} }, sqlCountTasks, tenant, tenant)
	for _, c := range counts {
		byState[c.state], byGroup[c.group] = byState[c.state]+c.tasks, byGroup[c.group]+c.tasks
	}
	return byState, byGroup, err
}

// proposalsOf loads and verifies a task's proposals. A decision between the reads of a row and of its events would look like
// tampering, so it takes a snapshot or, within a change to a shared ledger, locks the rows.
func (t taskTables) proposalsOf(task string) (proposals []*proposal, err error) {
	load := func(tx querier) (err error) {
		proposals, err = t.ledger.selectWhole(tx, sqlProposalsOfTask+choose(tx == t.q && t.ledger.shared(), " FOR SHARE", ""), task)
		return err
	}
	if t.q == t.ledger.db {
		err = t.ledger.read(load)
	} else {
		err = load(t.q)
	}
	return proposals, err
}

// superseded lists a task's pending proposals to a row, with a tool, that were not its last word.
func (t taskTables) superseded(task string) (ids []string, err error) {
	type link struct{ id, action, object, state string }
	links, err := selectRows(t.q, func(l *link) []any { return []any{&l.id, &l.action, &l.object, &l.state} }, sqlLinksOfTask, task)
	last := map[[2]string]string{}
	for _, l := range links {
		if change := [2]string{l.action, l.object}; last[change] == "" {
			last[change] = l.id
		} else if last[change] != l.id && l.state == string(statePending) {
			ids = append(ids, l.id)
		}
	}
	return uniqueNames(ids), err
}

// taskState is that of the task which made the proposal, or "" if none did. It holds until the decision ends.
func (d *decision) taskState() (string, error) {
	if d.Change.Evidence.Task == "" {
		return "", nil
	}
	query := sqlTaskState + choose(d.store.shared(), " FOR SHARE", "")
	states, err := selectValues[string](d.tx, query, d.Change.Evidence.Task)
	return cmp.Or(states...), err
}

// policyApproved loads and locks what the policy has approved of a task's own proposals, and nothing has begun to write.
// It misses none within a change that has updated the task's row: that update has waited for every decision that called
// taskState, and later ones wait for the change.
func (t taskTables) policyApproved(task string) (approved []*proposal, err error) {
	ids, err := selectValues[string](t.q, sqlApprovedOfTask+choose(t.ledger.shared(), " FOR UPDATE", ""), task)
	if err != nil {
		return nil, err
	}
	byPolicy := func(e event) bool { return e.Kind == eventApproved && e.Payload.Usage != nil }
	for _, id := range ids {
		p, err := t.ledger.selectProposal(t.q, id)
		if errors.Is(err, errTampered) { // nothing will apply it
			continue
		}
		if err != nil {
			return nil, err
		}
		if p.State == stateApproved && p.Change.Evidence.Task == task && slices.ContainsFunc(p.Events, byPolicy) {
			approved = append(approved, p)
		}
	}
	return approved, nil
}

// cancelProposal takes one that this change has locked.
func (t taskTables) cancelProposal(p *proposal, actor, reason string) error {
	d := &decision{proposal: p, store: t.ledger, tx: t.q, loaded: len(p.Events)}
	if err := d.add(eventCanceled, actor, eventPayload{Reason: reason}); err != nil {
		return err
	}
	return t.ledger.saveDecisions(t.q, []*decision{d})
}

func (t taskTables) isAwaited(id string) (bool, error) {
	waiting, err := selectValues[string](t.q, sqlFirstDependent, id)
	return len(waiting) > 0, err
}

// waits lists each task that is not done with each of its blockers.
func (t taskTables) waits() ([][2]string, error) {
	return selectRows(t.q, func(pair *[2]string) []any { return []any{&pair[0], &pair[1]} }, sqlTaskWaits)
}

const (
	taskColumns         = `id, identifier, state, tenant_id, category, place, due, awaits, document`
	sqlSelectTasks      = `SELECT seq, ` + taskColumns + ` FROM tasks`
	sqlTaskByID         = sqlSelectTasks + ` WHERE id = ?`
	sqlTaskByIdentifier = sqlSelectTasks + ` WHERE identifier = ? ORDER BY seq LIMIT 1`
	sqlNextTaskNumber   = `SELECT coalesce(max(seq), 0) + 1 FROM tasks`
	sqlInsertBlocker    = `INSERT INTO task_blockers (blocker, task) VALUES (?, ?)`
	sqlInsertTask       = `INSERT INTO tasks (` + taskColumns + `, blockers) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?,
		(SELECT count(*) FROM task_blockers b WHERE b.task = ? AND NOT EXISTS (SELECT 1 FROM tasks WHERE id = b.blocker AND state = 'Done')))`
	sqlUpdateTask     = `UPDATE tasks SET state = ?, tenant_id = ?, category = ?, place = ?, due = ?, awaits = ?, document = ? WHERE id = ?`
	sqlTellDependents = `UPDATE tasks SET blockers = blockers + ? WHERE id {in}(SELECT task FROM task_blockers WHERE blocker = ?){end}`
	sqlReadyTasks     = sqlSelectTasks + ` WHERE place <> '' AND blockers = 0 AND due <= ?
		AND coalesce((SELECT due FROM leases WHERE queue = '` + taskQueueName + `' AND proposal = seq), 0) <= {now} ORDER BY place, seq LIMIT ?`
	sqlSettledTasks = sqlSelectTasks + ` WHERE awaits <> '' AND NOT EXISTS (SELECT 1 FROM task_proposals link JOIN proposals p ON p.id = link.proposal WHERE link.task = tasks.id
		AND p.mode = 'review_required' AND (p.state IN ('pending_worker', 'outcome_unknown') OR p.state IN ('pending_review', 'approved') AND (p.expires_at = '' OR p.expires_at > ?))) LIMIT 200`
	sqlCountTasks      = `SELECT state, category, count(*) FROM tasks WHERE tenant_id IN ('', ?) OR ? = '' GROUP BY state, category`
	sqlProposalsOfTask = sqlSelectProposals + ` WHERE id {in}(SELECT proposal FROM task_proposals WHERE task = ?){end} ORDER BY seq`
	sqlLinksOfTask     = `SELECT p.id, p.action, p.object_id, p.state FROM task_proposals link JOIN proposals p ON p.id = link.proposal
		WHERE link.task = ? AND p.mode = 'review_required' ORDER BY link.seq DESC`
	sqlTaskState      = `SELECT state FROM tasks WHERE id = ?`
	sqlApprovedOfTask = `SELECT id FROM proposals WHERE state = 'approved'
		AND id IN (SELECT proposal FROM task_proposals WHERE task = ?) ORDER BY seq`
	sqlFirstDependent = `SELECT task FROM task_blockers WHERE blocker = ? LIMIT 1`
	sqlTaskWaits      = `SELECT task, blocker FROM task_blockers JOIN tasks ON id = task WHERE state <> 'Done'`
	sqlRenameBlocker  = `UPDATE task_blockers SET blocker = ? WHERE blocker = ? AND NOT EXISTS (SELECT 1 FROM tasks WHERE id = blocker)
		AND NOT EXISTS (SELECT 1 FROM task_blockers twin WHERE twin.task = task_blockers.task AND twin.blocker = ?)`

	ofTenantsTask      = `(? = '' OR EXISTS (SELECT 1 FROM tasks WHERE id = task AND tenant_id IN ('', ?)))`
	sqlInsertTaskEvent = `INSERT INTO task_events (task, kind, message, created_at) VALUES (?, ?, ?, ?)`
	sqlTaskEvents      = `SELECT seq, task, kind, message, created_at FROM task_events WHERE created_at > ? AND ? IN ('', kind) AND ` + ofTenantsTask
	sqlInsertTurn      = `INSERT INTO task_turns (task, session, document) VALUES (?, ?, ?)`
	sqlCountWork       = `SELECT count(DISTINCT session), count(DISTINCT task) FROM task_turns WHERE ` + ofTenantsTask
	sqlCountTaskLeases = `SELECT count(*) FROM leases WHERE queue = '` + taskQueueName + `' AND due > {now}`
	sqlTaskTurns       = `SELECT document FROM task_turns WHERE task = ? ORDER BY seq`
	sqlLatestTurns     = `SELECT document FROM (SELECT seq, document FROM task_turns ORDER BY seq DESC LIMIT 200) latest ORDER BY seq`
)
