package main

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	longestRest = 5 * time.Minute
	// settlingTime is how long an apply may take to say how it ended.
	settlingTime = time.Minute
	// A claim ends with the change that takes it past claimBytes, so that it fits in memory and in a control plane's
	// reply.
	claimBytes = 4 << 20
)

// leased is a proposal that this process holds.
type leased struct {
	*proposal
	lease
	mu       sync.Mutex
	returned bool
}

func (l *leased) bytes() int {
	if l.Evidence == nil { // it has a flaw
		return len(l.changeText)
	}
	return len(l.changeText) + len(l.Evidence.Data)
}

// sweep walks a queue from oldest to newest, and then starts over.
type sweep struct {
	store        *ledger
	name         string
	states       []proposalState
	capabilities []string
	term         time.Duration

	at    int // the state that it has got to
	after int64
	busy  bool // something was claimed since the last start

	mu      sync.Mutex
	resting map[int64]rest
}

// rest keeps this process off a proposal for a while. It is not in the ledger, because another worker may do better.
type rest struct {
	failures int
	until    time.Time
	head     string // if set, a change to the proposal ends the rest
}

func (s *sweep) isResting(c candidate) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.resting[c.seq]
	return time.Now().Before(r.until) && (r.head == "" || r.head == c.head)
}

// claim takes the next page. There is more until the sweep has been through all its states.
func (s *sweep) claim(limit int) (claimed []*leased, more bool, err error) {
	page, more, err := s.nextPage(limit)
	if err != nil {
		return nil, false, err
	}
	var seqs []int64
	for _, c := range slices.DeleteFunc(page, s.isResting) {
		seqs = append(seqs, c.seq)
	}
	if seqs != nil {
		s.busy = true
		claimed, err = claimProposals(s.store, s.name, seqs, s.term)
		if err != nil {
			return nil, false, err
		}
	}
	if !more && s.busy {
		s.busy = false
		s.tidy()
	}
	return claimed, more, nil
}

func (s *sweep) nextPage(limit int) (page []candidate, more bool, err error) {
	page, err = s.store.unclaimed(s.name, s.states[s.at], s.capabilities, s.after, limit)
	if err != nil {
		return nil, false, err
	}
	bytes := 0
	for i, c := range page {
		bytes += c.bytes
		if bytes > claimBytes || i+1 == limit {
			s.after = c.seq
			return page[:i+1], true, nil
		}
	}
	s.at = (s.at + 1) % len(s.states)
	s.after = 0
	return page, s.at != 0, nil
}

func claimProposals(l *ledger, queue string, seqs []int64, term time.Duration) (claimed []*leased, err error) {
	leases, err := l.claim(queue, seqs, term)
	if len(leases) == 0 {
		return nil, err
	}
	won := map[int64]lease{}
	for _, held := range leases {
		won[held.seq] = held
	}
	isLost := func(seq int64) bool { return won[seq].number == 0 }
	loaded, err := l.proposalsAt(slices.DeleteFunc(seqs, isLost))
	for _, p := range loaded {
		claimed = append(claimed, &leased{proposal: p, lease: won[p.seq]})
	}
	return claimed, err
}

// tidy may fail: what it leaves is removed another time.
func (s *sweep) tidy() {
	keep := s.states
	if s.name == applyQueueName {
		keep = appliable
	}
	s.store.forgetLeases(s.name, keep)
	s.mu.Lock()
	defer s.mu.Unlock()
	for seq, r := range s.resting {
		if time.Since(r.until) > longestRest {
			delete(s.resting, seq)
		}
	}
}

// extend skips what has been returned, which a late heartbeat would take back.
func (s *sweep) extend(held []*leased) error {
	var leases []lease
	for _, l := range held {
		l.mu.Lock()
		defer l.mu.Unlock()
		if !l.returned {
			leases = append(leases, l.lease)
		}
	}
	if leases == nil {
		return nil
	}
	return s.store.reschedule(s.name, leases, s.term)
}

// giveBack makes the lease due after the term. If that fails, it runs out by itself.
func (s *sweep) giveBack(l *leased, term time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.returned = true
	s.store.reschedule(s.name, []lease{l.lease}, term)
}

// putOff backs off from a passing fault, and otherwise waits for the proposal to change.
func (s *sweep) putOff(l *leased, passing bool, longest time.Duration) {
	s.mu.Lock()
	r := rest{failures: s.resting[l.lease.seq].failures + 1}
	if passing {
		r.until = time.Now().Add(backoff(r.failures, longest))
	} else {
		r.until = time.Now().Add(longest)
		r.head = l.head
	}
	s.resting[l.lease.seq] = r
	s.mu.Unlock()
	s.giveBack(l, 0)
}

// ledgerWorker runs a worker's queues on one config.
type ledgerWorker struct {
	*worker
	applier
	noApply bool
	signer  *verdict // the policy's; without it, the green lane is left to another
	notify  *handler
}

// ledgerQueue is the proposals in some states, of the capabilities that it takes, and what is done with each.
type ledgerQueue struct {
	name   string
	width  int
	states []proposalState
	takes  func(*capability) bool
	handle func(context.Context, *sweep, *leased)
}

func (w *ledgerWorker) queues() []ledgerQueue {
	applies := func(*capability) bool { return !w.noApply }
	notifies := func(*capability) bool { return w.notify != nil }
	return []ledgerQueue{
		{"policy", 2, []proposalState{statePending}, w.evaluates, w.evaluate},
		{applyQueueName, w.applyWidth(), []proposalState{stateApproved, stateUnknown}, applies, w.apply},
		{noticeReview, 4, []proposalState{statePending}, notifies, w.announce},
		{noticeUnknown, 4, []proposalState{stateUnknown, stateIssued}, notifies, w.announce},
	}
}

func (w *ledgerWorker) run(ctx context.Context) {
	w.writers = &writerPool{size: w.connections}
	defer w.applier.close()
	var running sync.WaitGroup
	for _, q := range w.queues() {
		running.Go(func() { w.workThrough(ctx, q) })
		if w.once { // each queue may fill the next
			running.Wait()
		}
	}
	running.Wait()
	if !w.once {
		<-ctx.Done()
	}
}

func (w *ledgerWorker) workThrough(ctx context.Context, q ledgerQueue) {
	s := &sweep{
		store:        w.store,
		name:         q.name,
		states:       q.states,
		capabilities: w.cfg.proposing(q.takes),
		term:         w.term,
		resting:      map[int64]rest{},
	}
	if s.capabilities == nil {
		return
	}
	handle := func(ctx context.Context, l *leased) {
		switch {
		case l.flaw != nil:
			w.report(q.name, &writebackJob{ProposalID: l.ID}, time.Now(), statusNotApplied, "", l.flaw)
			s.putOff(l, false, longestRest)
		case slices.Contains(q.states, l.State):
			q.handle(ctx, s, l)
		default: // it has moved on since it was listed
			s.giveBack(l, 0)
		}
	}
	pump(ctx, w.worker, q.width, feed[*leased]{
		name:     q.name,
		claim:    func(context.Context) ([]*leased, bool, error) { return s.claim(max(4*q.width, 64)) },
		extend:   s.extend,
		bytes:    (*leased).bytes,
		handle:   handle,
		giveBack: func(l *leased) { s.giveBack(l, 0) },
	})
}

func (w *ledgerWorker) evaluates(c *capability) bool {
	return w.signer != nil && c.Approval.Mode == approvalByPolicy
}

func (w *ledgerWorker) evaluate(_ context.Context, s *sweep, l *leased) {
	started := time.Now()
	result, err := evaluatePolicy(w.cfg, w.store, l.ID, *w.signer)
	if !result.Deferred {
		status := "left_for_review"
		if result.Approved {
			status = "approved"
		}
		w.report(s.name, receiptJob(l.proposal), started, status, "", err)
	}
	if !result.Approved {
		s.putOff(l, err != nil || result.Deferred, longestRest)
	}
}

func (w *ledgerWorker) apply(ctx context.Context, s *sweep, l *leased) {
	if underWay(l.proposal) {
		s.putOff(l, true, longestRest)
		return
	}
	started := time.Now()
	executor := w.cfg.executorFor(w.cfg.capability(l.Change.Action))
	a := w.applier
	a.fence = l.number
	a.retry = executor.Idempotent
	job := receiptJob(l.proposal)
	outcome := a.applyLoaded(ctx, l.proposal)
	err := w.reportOutcome(job, started, outcome)
	if err == nil {
		return
	}
	needsOperator := isAny(err, errOutcomeUnknown) && executor.Type != executorSQL && !a.retry
	s.putOff(l, asFault(err).retryable && !needsOperator, longestRest)
	if isAny(err, errUnavailable) && !w.once {
		time.Sleep(250 * time.Millisecond) // or an outage would be met by the whole queue at once
	}
}

// announce notifies at least once. A lease that is never due marks that it has.
func (w *ledgerWorker) announce(ctx context.Context, s *sweep, l *leased) {
	started := time.Now()
	if !w.isNews(l.proposal) {
		s.putOff(l, false, settlingTime)
		return
	}
	if s.name == noticeReview && !w.needsPerson(l.proposal) {
		s.putOff(l, true, longestRest)
		return
	}
	round := len(l.eventsOf(eventNotApplied)) + 1
	if err := w.notify.notify(ctx, s.name, &l.Change, w.applier.cfg.linkTo(l.ID), round); err != nil {
		w.report(s.name, receiptJob(l.proposal), started, "not_notified", "", err)
		s.putOff(l, true, longestRest)
		return
	}
	w.report(s.name, receiptJob(l.proposal), started, "notified", "", nil)
	s.giveBack(l, forever)
}

func (w *ledgerWorker) isNews(p *proposal) bool {
	switch p.State {
	case stateUnknown: // every apply passes through it, so only one that says so, or stays there, is news
		last := p.Events[len(p.Events)-1]
		isRecent := last.CreatedAt > formatInstant(time.Now().Add(-settlingTime))
		return last.Kind == eventUnknown || !underWay(p) && !isRecent
	case stateIssued: // a job that expired while it was out will not be offered again
		return checkInTime(w.cfg, &p.Change) != nil
	}
	return true
}

// needsPerson lets the policy look first, so that nobody is called for what it approves.
func (w *ledgerWorker) needsPerson(p *proposal) bool {
	if !w.evaluates(w.cfg.capability(p.Change.Action)) {
		return true
	}
	result, err := evaluatePolicy(w.cfg, w.store, p.ID, *w.signer)
	return err == nil && !result.Approved && !result.Deferred && w.stillPending(p.ID)
}

func (w *ledgerWorker) stillPending(id string) bool {
	p, err := w.store.proposal(id)
	return err == nil && p.State == statePending
}
