//go:build !minimal

package main

import (
	"cmp"
	"context"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// scheduler runs one turn in each slot. All that it knows is in the ledger, so any number can share a queue, and any
// can be killed.
type scheduler struct {
	queue
	gateway     *gateway // nil with no config
	envFile     string
	secrets     []string // the values that no workspace or agent gets
	databases   []string // the files of the ledger and the sources
	wake        chan struct{}
	hasSnapshot atomic.Bool
}

// slot is a task that has been taken for one turn.
type slot struct {
	task *task
	lease
	ctx  context.Context
	stop context.CancelFunc
}

// holds reports whether the task, as it is now, is still this turn's.
func (s *slot) holds(now *task) bool {
	return now.Holder != nil && *now.Holder == *s.task.Holder
}

// shortestSecret keeps a value that any file might hold by chance from counting as one.
const shortestSecret = 8

// guardSecrets refuses to pass an agent a variable that holds a credential, under any name.
func (s *scheduler) guardSecrets(cfg *config, storePath string) error {
	s.databases = []string{storePath}
	for _, variable := range append(cfg.credentials(), sharedVariable(storePath)) {
		if variable != "" && slices.Contains(s.Agent.PassEnv, variable) {
			return errTaskWorkflow.saying("%s is a credential, which an agent must not get", variable)
		}
		s.noteCredential(os.Getenv(variable), cfg.dir)
	}
	for _, variable := range s.Agent.PassEnv {
		isHeld := func(secret string) bool { return strings.Contains(os.Getenv(variable), secret) }
		if slices.ContainsFunc(s.secrets, isHeld) {
			return errTaskWorkflow.saying("%s holds a credential, which an agent must not get", variable)
		}
	}
	return nil
}

func (s *scheduler) noteCredential(value, configDir string) {
	at, flaw := parseAddress(value, configDir)
	isAddress := flaw == ""
	if isAddress && at.engine == engineSQLite {
		s.databases = append(s.databases, at.path)
		return
	}
	if len(value) < shortestSecret {
		return
	}
	s.secrets = append(s.secrets, value)
	if isAddress && at.password != "" {
		s.secrets = append(s.secrets, ":"+at.password+"@")
	}
}

// checkReady finds what would spoil every task, before any is spent on it.
func (s *scheduler) checkReady() error {
	if s.gateway != nil && s.gateway.unset != "" {
		return errNoCredential.because("%s", s.gateway.unset)
	}
	if _, err := os.UserHomeDir(); err != nil && strings.HasPrefix(s.Workspace.Root, "~/") {
		return errTaskWorkflow.because("workspace.root starts with ~/, but %v", err)
	}
	return s.checkCommands()
}

// prepare loads the seeds that are new, and puts the waiting tasks in the order of a workflow that has changed.
func (s *scheduler) prepare() error {
	fromFile := func(path string) ([]byte, error) { return readFile(resolvePath(s.root, path)) }
	if err := s.loadSeeds(taskVariable+"ISSUES_FILE", fromFile); err != nil {
		return err
	}
	inline := func(text string) ([]byte, error) { return []byte(text), nil }
	if err := s.loadSeeds(taskVariable+"ISSUES_JSON", inline); err != nil {
		return err
	}
	lastPath := filepath.Join(s.stateRoot(), "WORKFLOW.local.md")
	workflow := cmp.Or(s.text, defaultPrompt)
	if last, err := readFile(lastPath); err == nil && string(last) == workflow {
		return nil
	}
	if err := s.inOneChange(queue.routeWaiting); err != nil {
		return err
	}
	return fileFault(os.WriteFile(lastPath, []byte(workflow), 0o600))
}

func (s *scheduler) loadSeeds(variable string, read func(value string) ([]byte, error)) error {
	value := os.Getenv(variable)
	if value == "" {
		return nil
	}
	blame := func(err error) error { return asFault(err).because("%s: %s", variable, asFault(err).detail) }
	data, err := read(value)
	if err != nil {
		return blame(fileFault(err))
	}
	seeds, err := parseSeeds(data, taskInput{Priority: 1})
	if err != nil {
		return blame(err)
	}
	if _, _, err := s.add(seeds...); err != nil {
		return blame(err)
	}
	return nil
}

func (q queue) routeWaiting() error {
	waiting, err := q.all(taskFilter{state: taskTodo, limit: math.MaxInt32})
	if err != nil {
		return err
	}
	for _, t := range waiting {
		q.route(t, nil)
		if t.Category == t.row.category && q.rowOf(t).sortKey == t.row.sortKey {
			continue
		}
		if err := q.save(t); err != nil {
			return err
		}
	}
	return nil
}

// schedulerRun is one run of a scheduler: its lease loop, and what decides when that ends.
type schedulerRun struct {
	*scheduler
	loop        *leaseLoop[*slot]
	stays, once bool
	polls       <-chan time.Time
	watches     <-chan time.Time
	warn        func(error)
	stop        context.CancelFunc

	mu      sync.Mutex
	failure error
}

// run goes on until ctx ends if it stays. Otherwise it ends when nothing is ready by the next poll or, with once,
// after one turn in each slot.
func (s *scheduler) run(ctx context.Context, stays, once bool, warn func(error)) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	r := &schedulerRun{
		scheduler: s,
		stays:     stays,
		once:      once,
		polls:     time.Tick(s.poll),
		watches:   time.Tick(100 * time.Millisecond),
		warn:      warn,
		stop:      stop,
	}
	r.loop = &leaseLoop[*slot]{
		width:    s.concurrency,
		term:     s.stale,
		claim:    r.fill,
		wait:     r.wait,
		extend:   func(held []*slot) { r.check(s.extend(held)) },
		handle:   r.playTurn,
		giveBack: r.playTurn, // a shutdown cuts a turn short, and that gives its task back
		freed:    make(chan struct{}, 1),
	}
	r.check(s.tidy(nil))
	r.loop.run(ctx)
	return r.failure
}

// check ends the run at its first error, unless the scheduler stays.
func (r *schedulerRun) check(err error) {
	if err == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stays {
		r.warn(err)
		return
	}
	r.failure = cmp.Or(r.failure, err)
	r.stop()
}

// wait looks after the running turns until a slot may be filled, or the run is over.
func (r *schedulerRun) wait(ctx context.Context) (again bool) {
	for ctx.Err() == nil {
		isIdle := len(r.loop.held()) == 0
		if isIdle && r.once {
			return false
		}
		awaitsDueTask := isIdle && !r.stays
		if awaitsDueTask && !r.hasWorkSoon() {
			return false
		}
		select {
		case <-ctx.Done():
		case <-r.loop.freed:
		case <-r.wake:
		case <-r.polls:
			r.check(r.tidy(r.loop.held()))
		case <-r.watches:
			r.stopWithdrawn(r.loop.held())
			if !awaitsDueTask {
				continue
			}
		}
		if !r.once {
			return true
		}
	}
	return false
}

func (r *schedulerRun) hasWorkSoon() bool {
	r.check(r.concludeSettled())
	soon, err := r.ready(time.Now().Add(r.poll), 1)
	r.check(err)
	return len(soon) > 0
}

// fill takes the first tasks in line for every free slot.
func (r *schedulerRun) fill(ctx context.Context) []*slot {
	taken, err := r.takeFirst(r.concurrency - len(r.loop.held()))
	if err != nil {
		r.check(err)
		return nil
	}
	for _, held := range taken {
		held.ctx, held.stop = context.WithCancel(ctx)
	}
	return taken
}

func (r *schedulerRun) playTurn(held *slot) {
	defer held.stop()
	run := &turnRun{scheduler: r.scheduler, ctx: held.ctx, task: held.task, record: held.task.Pipeline.nextTurn()}
	run.play()
	cutShort := held.ctx.Err() != nil
	r.check(r.finish(held, run.record, cutShort))
}

// tidy frees at once the tasks of a scheduler that has died on this machine, and concludes those whose proposals have
// been settled. A failure of the one does not hold up the other.
func (s *scheduler) tidy(running []*slot) error {
	return cmp.Or(s.freeOrphans(running), s.concludeSettled())
}

func (s *scheduler) freeOrphans(running []*slot) error {
	begun, err := s.all(taskFilter{state: taskInProgress, limit: 1000})
	if err != nil {
		return err
	}
	for _, t := range begun {
		if !isOrphan(t, running) {
			continue
		}
		_, err := s.edit(t.ID, func(q queue, now *task) error {
			if now.Holder == nil || *now.Holder != *t.Holder {
				return nil
			}
			now.Holder = nil
			now.note("runner", "its turn was cut short, and will be run again")
			return q.renewLease(lease{seq: now.row.seq}, 0)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func isOrphan(t *task, running []*slot) bool {
	host, err := os.Hostname()
	if err != nil || t.Holder == nil || t.Holder.Host != host { // then its lease has to run out
		return false
	}
	if slices.ContainsFunc(running, func(held *slot) bool { return held.holds(t) }) {
		return false
	}
	return t.Holder.PID == os.Getpid() || !processExists(t.Holder.PID)
}

// takeFirst takes as many of the first tasks in line as it can. With an error it has taken none.
func (s *scheduler) takeFirst(count int) (taken []*slot, err error) {
	waiting, err := s.ready(time.Now(), min(count, 1))
	if len(waiting) == 0 { // so that an idle queue costs no write
		return nil, err
	}
	err = s.inOneChange(func(q queue) error {
		rows, err := q.ready(time.Now(), count)
		if err != nil {
			return err
		}
		for _, row := range rows {
			held, err := q.take(row)
			if err != nil {
				return err
			}
			if held != nil {
				taken = append(taken, held)
			}
		}
		return nil
	})
	return taken, err
}

// take returns nil if another holds the task's lease.
func (q queue) take(row taskRow) (*slot, error) {
	t, err := taskFrom(row)
	if err != nil {
		return nil, err
	}
	leases, err := q.lease(row.seq, q.stale)
	if len(leases) == 0 {
		return nil, err
	}
	if t.Holder != nil {
		t.note("runner", "its scheduler has gone quiet, so its turn will be run again")
	}
	if t.State != taskInProgress || t.Pipeline == nil {
		q.startPipeline(t)
	}
	if dir := q.workspaceOf(t); dir != t.Workspace {
		t.Workspace = dir
		t.PreparedAt = ""
	}
	t.Holder = &holder{Host: valueOf(os.Hostname()), PID: os.Getpid(), Turn: randomHex(8)}
	if err := q.beginTurn(t.ID); err != nil {
		return nil, err
	}
	return &slot{task: t, lease: leases[0]}, q.save(t)
}

func (q queue) startPipeline(t *task) {
	q.route(t, t.Changed)
	t.Runs++
	t.StartedAt = cmp.Or(t.StartedAt, nowInstant())
	t.Tenant = cmp.Or(t.Tenant, q.tenant)
	t.Principal = cmp.Or(t.Principal, q.principal)
	t.Pipeline = &pipeline{
		TaskID:     t.ID,
		Identifier: t.Identifier,
		Attempt:    t.Runs,
		Cycle:      1,
		Turn:       1,
		Stages:     q.stagesFor(t),
		UpdatedAt:  nowInstant(),
		History:    []string{},
	}
	t.become(taskInProgress, "state", "run "+strconv.Itoa(t.Runs))
}

// finish records a turn. It moves the task only if nobody has taken it away meanwhile. A turn that a shutdown cut
// short costs nothing.
func (s *scheduler) finish(held *slot, record *turn, cutShort bool) error {
	if record.Status != turnDone && held.task.PreparedAt != "" { // for routing the next attempt
		held.task.Changed = changedFiles(held.task)
	}
	var unwithdrawn error // which must not keep the turn from being recorded
	if s.gateway != nil {
		unwithdrawn = s.withdrawSuperseded(held.task)
	}
	_, err := s.editOrCancel(held.task.ID, func(q queue, t *task) error {
		isOurs := held.holds(t)
		if t.Holder == nil || isOurs {
			t.Holder = nil
			t.PreparedAt = held.task.PreparedAt
			t.Changed = held.task.Changed
		}
		if err := q.addTurn(t.ID, record.Key, string(marshal(record))); err != nil {
			return err
		}
		if err := q.renewLease(held.lease, 0); err != nil {
			return err
		}
		if !isOurs || cutShort {
			return nil
		}
		if record.Success {
			if err := q.endTurnWell(t.ID); err != nil {
				return err
			}
		}
		t.ExitCode = &record.Code
		t.OutputTail = record.Output
		t.DurationMS += time.Since(valueOf(parseTimestamp(record.StartedAt)).Time).Milliseconds()
		return q.advance(t, record)
	})
	return cmp.Or(err, unwithdrawn)
}

// stopWithdrawn ends each turn whose task has been cancelled or moved, by any process.
func (s *scheduler) stopWithdrawn(running []*slot) {
	for _, held := range running {
		row, err := s.named(held.task.ID)
		if err != nil { // the next look may succeed
			continue
		}
		// This runs ten times a second, so it searches the document rather than decode it.
		if row == nil || !strings.Contains(row.document, `"turn":"`+held.task.Holder.Turn+`"`) {
			held.stop()
		}
	}
}

func (s *scheduler) extend(running []*slot) error {
	if len(running) == 0 {
		return nil
	}
	return s.inOneChange(func(q queue) error {
		for _, held := range running {
			t, err := q.find(held.task.ID)
			if err != nil {
				return err
			}
			if !held.holds(t) { // a late heartbeat would take back what has been released
				continue
			}
			if err := q.renewLease(held.lease, s.stale); err != nil {
				return err
			}
		}
		return nil
	})
}
