//go:build !minimal

package main

import (
	"cmp"
	"errors"
	"slices"
	"time"
)

// This file holds the task queue's tables. The database-facing MCP server cannot reach it.

const taskQueueName = "task"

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
	return []any{
		&r.seq, &r.id, &r.identifier, &r.state, &r.tenant, &r.category, &r.sortKey, &r.due, &r.awaits, &r.document,
	}
}

type taskEvent struct {
	ID      int64  `json:"id"`
	TaskID  string `json:"issueId"`
	Kind    string `json:"kind"`
	Message string `json:"message"`
	At      string `json:"at"`
}

func (e *taskEvent) fields() []any { return []any{&e.ID, &e.TaskID, &e.Kind, &e.Message, &e.At} }

type taskTables struct {
	ledger *ledger
	q      querier
}

func (l *ledger) tasks() taskTables { return taskTables{l, l.db} }

// change runs work in a transaction that no other change to the queue overlaps.
func (t taskTables) change(work func(taskTables) error) error {
	return t.ledger.writeLocked(taskQueueName, true, func(tx querier) error {
		return work(taskTables{t.ledger, tx})
	})
}

// named finds a task by its id or else its identifier, or returns nil.
func (t taskTables) named(name string) (*taskRow, error) {
	for _, query := range []string{sqlTaskByID, sqlTaskByIdentifier} {
		rows, err := selectRows(t.q, (*taskRow).fields, query, name)
		if err != nil {
			return nil, err
		}
		if len(rows) > 0 {
			return &rows[0], nil
		}
	}
	return nil, nil
}

// taskFilter selects tasks; an empty field selects all.
type taskFilter struct {
	state, category, tenant string
	mayHold                 string // a text; tasks that lack it may be selected too
	after                   int64
	skip, limit             int
	newestFirst             bool
}

func (t taskTables) list(f taskFilter) ([]taskRow, error) {
	query := sqlSelectTasks + ` WHERE seq > ?`
	args := []any{f.after}
	narrow := func(condition, value string) {
		if value != "" {
			query += ` AND ` + condition
			args = append(args, value)
		}
	}
	narrow(`state = ?`, f.state)
	narrow(`category = ?`, f.category)
	narrow(`tenant_id IN ('', ?)`, f.tenant)
	if f.mayHold != "" {
		narrow(`lower(document) LIKE ?`, patternInJSON(f.mayHold))
	}
	query += ` ORDER BY seq`
	if f.newestFirst {
		query += ` DESC`
	}
	args = append(args, int64(f.limit), int64(f.skip))
	return selectRows(t.q, (*taskRow).fields, query+` LIMIT ? OFFSET ?`, args...)
}

// insert counts the blockers that are not done, and from then on update keeps that count.
func (t taskTables) insert(r *taskRow, blockers []string) error {
	for _, blocker := range blockers {
		if err := execute(t.q, sqlInsertBlocker, blocker, r.id); err != nil {
			return err
		}
	}
	err := execute(t.q, sqlInsertTask,
		r.id, r.identifier, r.state, r.tenant, r.category, r.sortKey, r.due, r.awaits, r.document, r.id)
	if err != nil {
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
	err := execute(t.q, sqlUpdateTask, r.state, r.tenant, r.category, r.sortKey, r.due, r.awaits, r.document, r.id)
	if err != nil {
		return err
	}
	return t.tellDependents(r, oldState)
}

func (t taskTables) tellDependents(r *taskRow, oldState string) error {
	isDone := r.state == taskDone
	wasDone := oldState == taskDone
	if isDone == wasDone {
		return nil
	}
	moreBlockers := int64(1)
	if isDone {
		moreBlockers = -1
	}
	return execute(t.q, t.ledger.sql(sqlTellDependents), moreBlockers, r.id)
}

func (t taskTables) isAwaited(id string) (bool, error) {
	waiting, err := selectValues[string](t.q, sqlFirstDependent, id)
	return len(waiting) > 0, err
}

type taskWait struct{ task, blocker string }

// waits lists each task that is not done with each of its blockers.
func (t taskTables) waits() ([]taskWait, error) {
	return selectRows(t.q, func(w *taskWait) []any { return []any{&w.task, &w.blocker} }, sqlTaskWaits)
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
	fields := func(*struct{}) []any { return []any{sessions, pipelines} }
	_, err := selectRows(t.q, fields, sqlCountWork, tenant, tenant)
	return err
}

// counts gives the number of tasks in each state, and in each category.
func (t taskTables) counts(tenant string) (byState, byCategory map[string]int, err error) {
	type count struct {
		state, category string
		tasks           int
	}
	fields := func(c *count) []any { return []any{&c.state, &c.category, &c.tasks} }
	counts, err := selectRows(t.q, fields, sqlCountTasks, tenant, tenant)
	byState = map[string]int{}
	byCategory = map[string]int{}
	for _, c := range counts {
		byState[c.state] += c.tasks
		byCategory[c.category] += c.tasks
	}
	return byState, byCategory, err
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
	query := sqlTaskEvents
	args := []any{since, kind, tenant, tenant}
	if task != "" {
		query += ` AND task = ?`
		args = append(args, task)
	}
	args = append(args, int64(limit))
	found, err := selectRows(t.q, (*taskEvent).fields, query+` ORDER BY seq DESC LIMIT ?`, args...)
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

// toolAndRow is what two proposals of one task share if the later corrects the earlier.
type toolAndRow struct{ action, object string }

// taskProposal is the little that a task needs of a proposal, which may itself be many megabytes.
type taskProposal struct {
	toolAndRow
	id       string
	state    proposalState
	inShadow bool
	flaw     error
	last     event  // its kind, actor and reason
	asked    string // the start of its arguments
}

func summarizeForTask(p *proposal) taskProposal {
	summary := taskProposal{
		toolAndRow: toolAndRow{p.Change.Action, p.Change.Scope.ObjectID},
		id:         p.ID,
		state:      p.State,
		inShadow:   p.Change.Mode == changeInShadow,
	}
	if p.flaw != nil {
		summary.flaw = p.flaw
		return summary
	}
	summary.asked = stringScalar(string(marshal(p.Change.Evidence.Arguments))).cut(400).text
	last := p.Events[len(p.Events)-1]
	summary.last.Kind = last.Kind
	summary.last.Actor = last.Actor
	summary.last.Payload.Reason = cmp.Or(last.Payload.Reason, last.errorCode())
	return summary
}

// proposalsOf verifies a task's proposals. A decision between the reads of a row and of its events would look like
// tampering, so it takes a snapshot or, within a change to a shared ledger, locks the rows.
func (t taskTables) proposalsOf(task string) (proposals []taskProposal, err error) {
	isWithinChange := t.q != t.ledger.db
	if !isWithinChange {
		err = t.ledger.read(func(tx querier) error {
			proposals, err = t.ledger.walkProposalsOf(tx, task, sqlProposalsAt)
			return err
		})
		return proposals, err
	}
	if t.ledger.shared() {
		return t.ledger.walkProposalsOf(t.q, task, sqlProposalsAt+" FOR SHARE")
	}
	return t.ledger.walkProposalsOf(t.q, task, sqlProposalsAt)
}

// walkProposalsOf holds only a page of whole proposals at a time.
func (l *ledger) walkProposalsOf(tx querier, task, pageQuery string) (proposals []taskProposal, err error) {
	sizes, err := selectRows(tx, (*sizedKey[int64]).fields, l.sql(sqlProposalSizesOfTask), task)
	if err != nil {
		return nil, err
	}
	for len(sizes) > 0 {
		seqs := keysWithin(sizes[:min(len(sizes), pageRecords)], pageBytes)
		page, err := l.selectWhole(tx, pageQuery, jsonColumn(seqs))
		if err != nil {
			return nil, err
		}
		for _, p := range page {
			proposals = append(proposals, summarizeForTask(p))
		}
		sizes = sizes[len(seqs):]
	}
	return proposals, nil
}

// correction is a task's proposal to some rows, and its last one to those rows with that tool.
type correction struct{ earlier, last string }

// beginTurn marks what the turn before has proposed, unless that ended well. See checkNotReworded.
func (t taskTables) beginTurn(task string) error {
	return execute(t.q, `UPDATE task_proposals SET turn = 'unfinished' WHERE task = ? AND turn = 'running'`, task)
}

func (t taskTables) endTurnWell(task string) error {
	return execute(t.q, `UPDATE task_proposals SET turn = '' WHERE task = ? AND turn <> ''`, task)
}

// corrections lists those in which both proposals could yet be written, and one is still pending.
func (t taskTables) corrections(task string) (found []correction, err error) {
	fields := func(p *taskProposal) []any { return []any{&p.id, &p.action, &p.object, &p.state} }
	newestFirst, err := selectRows(t.q, fields, sqlLinksOfTask, task)
	lastWord := map[toolAndRow]taskProposal{}
	for _, p := range newestFirst {
		last, isKnown := lastWord[p.toolAndRow]
		if !isKnown {
			lastWord[p.toolAndRow] = p
			continue
		}
		isRivalled := p.state == statePending || last.state == statePending && isUnderWayOrWritten(p.state)
		pair := correction{p.id, last.id}
		if p.id != last.id && isRivalled && !slices.Contains(found, pair) {
			found = append(found, pair)
		}
	}
	return found, err
}

func isUnderWayOrWritten(state proposalState) bool {
	return state == stateApplied || slices.Contains(appliable, state)
}

// eachPolicyApproved loads and locks, one at a time, what the policy has approved of a task's own proposals, and
// nothing has begun to write. It misses none within a change that has updated the task's row: that update has waited
// for every decision that called taskState, and later ones wait for the change.
func (t taskTables) eachPolicyApproved(task string, visit func(*proposal) error) error {
	query := sqlApprovedOfTask
	if t.ledger.shared() {
		query += " FOR UPDATE"
	}
	ids, err := selectValues[string](t.q, query, task)
	if err != nil {
		return err
	}
	byPolicy := func(e event) bool { return e.Kind == eventApproved && e.Payload.Usage != nil }
	for _, id := range ids {
		p, err := t.ledger.selectProposal(t.q, id)
		if errors.Is(err, errTampered) { // nothing will apply it
			continue
		}
		if err != nil {
			return err
		}
		if p.State != stateApproved || p.Change.Evidence.Task != task || !slices.ContainsFunc(p.Events, byPolicy) {
			continue
		}
		if err := visit(p); err != nil {
			return err
		}
	}
	return nil
}

// cancelProposal takes one that this change has locked.
func (t taskTables) cancelProposal(p *proposal, actor, reason string) error {
	d := &decision{proposal: p, store: t.ledger, tx: t.q, loaded: len(p.Events)}
	if err := d.add(eventCanceled, actor, eventPayload{Reason: reason}); err != nil {
		return err
	}
	return t.ledger.saveDecisions(t.q, []*decision{d})
}

// Tasks.
const (
	sqlSelectTasks      = `SELECT seq, ` + taskColumns + ` FROM tasks`
	sqlTaskByID         = sqlSelectTasks + ` WHERE id = ?`
	sqlTaskByIdentifier = sqlSelectTasks + ` WHERE identifier = ? ORDER BY seq LIMIT 1`
	sqlNextTaskNumber   = `SELECT coalesce(max(seq), 0) + 1 FROM tasks`

	sqlInsertTask = `INSERT INTO tasks (` + taskColumns + `, blockers) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?,
		(SELECT count(*) FROM task_blockers b WHERE b.task = ?
			AND NOT EXISTS (SELECT 1 FROM tasks WHERE id = b.blocker AND state = 'Done')))`
	sqlUpdateTask = `UPDATE tasks
		SET state = ?, tenant_id = ?, category = ?, place = ?, due = ?, awaits = ?, document = ? WHERE id = ?`
	sqlReadyTasks = sqlSelectTasks + ` WHERE place <> '' AND blockers = 0 AND due <= ?
		AND coalesce((SELECT due FROM leases WHERE queue = '` + taskQueueName + `' AND proposal = seq), 0) <= {now}
		ORDER BY place, seq LIMIT ?`
	sqlCountTasks = `SELECT state, category, count(*) FROM tasks
		WHERE tenant_id IN ('', ?) OR ? = '' GROUP BY state, category`
	sqlCountTaskLeases = `SELECT count(*) FROM leases WHERE queue = '` + taskQueueName + `' AND due > {now}`
)

// Their blockers.
const (
	sqlInsertBlocker  = `INSERT INTO task_blockers (blocker, task) VALUES (?, ?)`
	sqlFirstDependent = `SELECT task FROM task_blockers WHERE blocker = ? LIMIT 1`
	sqlTaskWaits      = `SELECT task, blocker FROM task_blockers JOIN tasks ON id = task WHERE state <> 'Done'`

	sqlTellDependents = `UPDATE tasks SET blockers = blockers + ?
		WHERE id {in}(SELECT task FROM task_blockers WHERE blocker = ?){end}`
	sqlRenameBlocker = `UPDATE task_blockers SET blocker = ? WHERE blocker = ?
		AND NOT EXISTS (SELECT 1 FROM tasks WHERE id = blocker)
		AND NOT EXISTS (SELECT 1 FROM task_blockers twin WHERE twin.task = task_blockers.task AND twin.blocker = ?)`
)

// Their proposals.
const (
	sqlSettledTasks = sqlSelectTasks + ` WHERE awaits <> '' AND NOT EXISTS (
		SELECT 1 FROM task_proposals link JOIN proposals p ON p.id = link.proposal
		WHERE link.task = tasks.id AND p.mode = 'review_required'
		AND (p.state IN ('pending_worker', 'outcome_unknown')
			OR p.state IN ('pending_review', 'approved') AND (p.expires_at = '' OR p.expires_at > ?))) LIMIT 200`
	sqlProposalSizesOfTask = `SELECT seq, ` + bytesWithEvidence + `
		+ coalesce((SELECT sum(octet_length(payload)) FROM events WHERE proposal = seq), 0)
		FROM proposals WHERE id {in}(SELECT proposal FROM task_proposals WHERE task = ?){end} ORDER BY seq`
	sqlLinksOfTask = `SELECT p.id, p.action, p.object_id, p.state
		FROM task_proposals link JOIN proposals p ON p.id = link.proposal
		WHERE link.task = ? AND p.mode = 'review_required' ORDER BY link.seq DESC`
	sqlApprovedOfTask = `SELECT id FROM proposals WHERE state = 'approved'
		AND id IN (SELECT proposal FROM task_proposals WHERE task = ?) ORDER BY seq`
)

// Their events and turns.
const (
	ofTenantsTask      = `(? = '' OR EXISTS (SELECT 1 FROM tasks WHERE id = task AND tenant_id IN ('', ?)))`
	sqlInsertTaskEvent = `INSERT INTO task_events (task, kind, message, created_at) VALUES (?, ?, ?, ?)`
	sqlInsertTurn      = `INSERT INTO task_turns (task, session, document) VALUES (?, ?, ?)`
	sqlCountWork       = `SELECT count(DISTINCT session), count(DISTINCT task) FROM task_turns WHERE ` + ofTenantsTask
	sqlTaskTurns       = `SELECT document FROM task_turns WHERE task = ? ORDER BY seq`

	sqlTaskEvents = `SELECT seq, task, kind, message, created_at FROM task_events
		WHERE created_at > ? AND ? IN ('', kind) AND ` + ofTenantsTask
	sqlLatestTurns = `SELECT document
		FROM (SELECT seq, document FROM task_turns ORDER BY seq DESC LIMIT 200) latest ORDER BY seq`
)
