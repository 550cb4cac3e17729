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
	"sync/atomic"
	"time"
)

// scheduler runs one turn in each slot. All that it knows is in the ledger, so any number can share a queue, and any can be killed.
type scheduler struct {
	queue
	gateway     *gateway // nil with no config
	envFile     string
	secrets     []string // the values that no workspace or agent gets
	databases   []string // the files of the ledger and the sources
	wake        chan struct{}
	hasSnapshot atomic.Bool

	running map[string]*slot // by the turn's token
	ended   chan *slot
}

type slot struct {
	task *task
	lease
	stop context.CancelFunc
	err  error
}

// guardSecrets refuses to pass an agent a variable that holds a credential, under any name.
func (s *scheduler) guardSecrets(cfg *config, storePath string) error {
	s.databases = []string{storePath}
	for _, variable := range append(cfg.credentials(), sharedVariable(storePath)) {
		value := os.Getenv(variable)
		if slices.Contains(s.Agent.PassEnv, variable) && variable != "" {
			return errTaskWorkflow.saying("%s is a credential, which an agent must not get", variable)
		} else if at, flaw := parseAddress(value, cfg.dir); flaw == "" && at.engine == engineSQLite {
			s.databases = append(s.databases, at.path)
		} else if len(value) < 8 {
			continue
		} else if s.secrets = append(s.secrets, value); flaw == "" && at.password != "" {
			s.secrets = append(s.secrets, ":"+at.password+"@")
		}
	}
	for _, variable := range s.Agent.PassEnv {
		if slices.ContainsFunc(s.secrets, func(secret string) bool { return strings.Contains(os.Getenv(variable), secret) }) {
			return errTaskWorkflow.saying("%s holds a credential, which an agent must not get", variable)
		}
	}
	return nil
}

// checkReady finds what would spoil every task, before any is spent on it.
func (s *scheduler) checkReady() error {
	if s.gateway != nil && s.gateway.unset != "" {
		return errNoCredential.because("%s", s.gateway.unset)
	}
	return s.checkCommands()
}

// prepare loads the seeds that are new, and puts the waiting tasks in the order of a workflow that has changed.
func (s *scheduler) prepare() error {
	for variable, read := range map[string]func(string) ([]byte, error){
		"ISSUES_FILE": func(path string) ([]byte, error) { return readFile(resolvePath(s.root, path)) },
		"ISSUES_JSON": func(text string) ([]byte, error) { return []byte(text), nil },
	} {
		if value := os.Getenv(taskVariable + variable); value != "" {
			data, unread := read(value)
			seeds, err := parseSeeds(data, taskInput{Priority: 1})
			if err = cmp.Or(fileFault(unread), err); err == nil {
				_, _, err = s.add(seeds...)
			}
			if err != nil {
				return asFault(err).because("%s%s: %s", taskVariable, variable, asFault(err).detail)
			}
		}
	}
	last, workflow := filepath.Join(s.stateRoot(), "WORKFLOW.local.md"), cmp.Or(s.text, defaultPrompt)
	if string(valueOf(readFile(last))) == workflow {
		return nil
	}
	err := s.inOneChange(func(q queue) error {
		waiting, err := q.all(taskFilter{state: taskTodo, limit: math.MaxInt32})
		for i := 0; i < len(waiting) && err == nil; i++ {
			t := waiting[i]
			if q.route(t, nil); t.Category != t.row.category || q.rowOf(t).sortKey != t.row.sortKey {
				err = q.save(t)
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	return fileFault(os.WriteFile(last, []byte(workflow), 0o600))
}

// run goes on until ctx ends if it stays. Otherwise it ends when nothing is ready by the next poll or, with once, after one turn in each slot.
func (s *scheduler) run(ctx context.Context, stays, once bool, warn func(error)) (failure error) {
	s.running, s.ended = map[string]*slot{}, make(chan *slot)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	check := func(err error) {
		if err != nil && stays {
			warn(err)
		} else if err != nil {
			failure = cmp.Or(failure, err)
			stop()
		}
	}
	poll, watch, beat, done := time.Tick(s.poll), time.Tick(100*time.Millisecond), time.Tick(s.stale/3), ctx.Done()
	check(s.tidy())
	for fill := true; ; {
		if fill && ctx.Err() == nil {
			check(s.fill(ctx))
		}
		if len(s.running) == 0 && (ctx.Err() != nil || once) {
			return failure
		} else if len(s.running) == 0 && !stays {
			check(s.concludeSettled())
			soon, err := s.ready(time.Now().Add(s.poll), 1)
			if check(err); len(soon) == 0 {
				return failure
			}
		}
		select {
		case ended := <-s.ended:
			delete(s.running, ended.task.Holder.Turn)
			check(ended.err)
			fill = !once
		case <-poll:
			check(s.tidy())
			fill = !once
		case <-s.wake:
			fill = !once
		case <-watch:
			s.stopWithdrawn()
			fill = !once && !stays && len(s.running) == 0
		case <-beat:
			check(s.extend())
			fill = false
		case <-done:
			done = nil
		}
	}
}

// tidy concludes the tasks whose proposals have been settled, and frees at once those of a scheduler that has died on this machine.
func (s *scheduler) tidy() error {
	begun, err := s.all(taskFilter{state: taskInProgress, limit: 1000})
	for _, t := range begun {
		if h := t.Holder; err == nil && h != nil && h.Host == valueOf(os.Hostname()) && s.running[h.Turn] == nil && (h.PID == os.Getpid() || !processExists(h.PID)) {
			_, err = s.edit(t.ID, func(q queue, now *task) error {
				if now.Holder == nil || *now.Holder != *h {
					return nil
				}
				now.Holder = nil
				now.note("runner", "its turn was cut short, and will be run again")
				return q.renewLease(lease{seq: now.row.seq}, 0)
			})
		}
	}
	return cmp.Or(err, s.concludeSettled())
}

// fill starts the first tasks in line in every free slot.
func (s *scheduler) fill(ctx context.Context) error {
	free := s.concurrency - len(s.running)
	if waiting, err := s.ready(time.Now(), min(free, 1)); len(waiting) == 0 { // which costs an idle queue no write
		return err
	}
	var taken []*slot
	err := s.inOneChange(func(q queue) error {
		rows, err := q.ready(time.Now(), free)
		for i := 0; i < len(rows) && err == nil; i++ {
			var held *slot
			if held, err = q.take(rows[i]); held != nil {
				taken = append(taken, held)
			}
		}
		return err
	})
	for i := 0; i < len(taken) && err == nil; i++ {
		held := taken[i]
		var turnCtx context.Context
		turnCtx, held.stop = context.WithCancel(ctx)
		s.running[held.task.Holder.Turn] = held
		go func() {
			defer held.stop()
			run := &turnRun{scheduler: s, ctx: turnCtx, task: held.task, record: held.task.Pipeline.nextTurn()}
			run.play()
			held.err = s.finish(held, run.record, turnCtx.Err() != nil)
			s.ended <- held
		}()
	}
	return err
}

func (q queue) take(row taskRow) (*slot, error) {
	t, err := taskFrom(row)
	if err != nil {
		return nil, err
	}
	leases, err := q.lease(row.seq, q.stale)
	if len(leases) == 0 {
		return nil, err
	} else if t.Holder != nil {
		t.note("runner", "its scheduler has gone quiet, so its turn will be run again")
	}
	if t.State != taskInProgress || t.Pipeline == nil {
		q.route(t, t.Changed)
		t.Runs, t.StartedAt, t.Tenant, t.Principal = t.Runs+1, cmp.Or(t.StartedAt, nowInstant()), cmp.Or(t.Tenant, q.tenant), cmp.Or(t.Principal, q.principal)
		t.Pipeline = &pipeline{TaskID: t.ID, Identifier: t.Identifier, Attempt: t.Runs, Cycle: 1, Turn: 1, Stages: q.stagesFor(t), UpdatedAt: nowInstant(), History: []string{}}
		t.become(taskInProgress, "state", "run "+strconv.Itoa(t.Runs))
	}
	if dir := q.workspaceOf(t); dir != t.Workspace {
		t.Workspace, t.PreparedAt = dir, ""
	}
	t.Holder = &holder{valueOf(os.Hostname()), os.Getpid(), randomHex(8)}
	return &slot{task: t, lease: leases[0]}, q.save(t)
}

// finish records a turn. It moves the task only if nobody has taken it away meanwhile. A turn that a shutdown cut short costs nothing.
func (s *scheduler) finish(held *slot, record *turn, cutShort bool) error {
	var unwithdrawn error
	if record.Status != turnDone && held.task.PreparedAt != "" { // for routing the next attempt
		held.task.Changed = changedFiles(held.task)
	}
	if s.gateway != nil {
		unwithdrawn = s.withdrawSuperseded(held.task)
	}
	_, err := s.editOrCancel(held.task.ID, func(q queue, t *task) error {
		isOurs := t.Holder != nil && *t.Holder == *held.task.Holder
		if t.Holder == nil || isOurs {
			t.Holder, t.PreparedAt, t.Changed = nil, held.task.PreparedAt, held.task.Changed
		}
		err := cmp.Or(q.addTurn(t.ID, record.Key, string(marshal(record))), q.renewLease(held.lease, 0))
		if !isOurs || cutShort || err != nil {
			return err
		}
		t.ExitCode, t.OutputTail = &record.Code, record.Output
		t.DurationMS += time.Since(valueOf(parseTimestamp(record.StartedAt)).Time).Milliseconds()
		return q.advance(t, record)
	})
	return cmp.Or(err, unwithdrawn)
}

// stopWithdrawn ends each turn whose task has been cancelled or moved, by any process.
func (s *scheduler) stopWithdrawn() {
	for _, held := range s.running {
		if row, err := s.named(held.task.ID); err == nil && (row == nil || !strings.Contains(row.document, `"turn":"`+held.task.Holder.Turn+`"`)) {
			held.stop()
		}
	}
}

func (s *scheduler) extend() error {
	if len(s.running) == 0 {
		return nil
	}
	return s.inOneChange(func(q queue) error {
		for _, held := range s.running {
			if t, err := q.find(held.task.ID); err != nil {
				return err
			} else if t.Holder == nil || *t.Holder != *held.task.Holder { // a late heartbeat would take back what has been released
				continue
			} else if err := q.renewLease(held.lease, s.stale); err != nil {
				return err
			}
		}
		return nil
	})
}
