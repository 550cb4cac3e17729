package main

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	longestRest = 5 * time.Minute
	// A claim ends with the change that takes it past claimBytes, so that it fits in memory and in a control plane's reply.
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

func (s *sweep) claim(limit int) (claimed []*leased, more bool, err error) {
	page, err := s.store.unclaimed(s.name, s.states[s.at], s.capabilities, s.after, limit)
	if err != nil {
		return nil, false, err
	}
	for i, bytes := 0, 0; i < len(page); i++ {
		if bytes += page[i].bytes; bytes > claimBytes {
			page, limit = page[:i+1], i+1
		}
	}
	if more = true; len(page) == limit {
		s.after = page[limit-1].seq
	} else if s.at, s.after = (s.at+1)%len(s.states), 0; s.at == 0 {
		more = false
	}
	var seqs []int64
	for _, c := range slices.DeleteFunc(page, s.isResting) {
		seqs = append(seqs, c.seq)
	}
	if seqs != nil {
		s.busy = true
		if claimed, err = claimProposals(s.store, s.name, seqs, s.term); err != nil {
			return nil, false, err
		}
	}
	if !more && s.busy {
		s.busy = false
		s.tidy()
	}
	return claimed, more, nil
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
	loaded, err := l.proposalsAt(slices.DeleteFunc(seqs, func(seq int64) bool { return won[seq].number == 0 }))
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
	r := rest{s.resting[l.lease.seq].failures + 1, time.Now().Add(longest), l.head}
	if passing {
		r.until, r.head = time.Now().Add(backoff(r.failures, longest)), ""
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

func (w *ledgerWorker) run(ctx context.Context) {
	w.writers = &writerPool{size: w.connections}
	defer w.applier.close()
	var queues sync.WaitGroup
	start := func(name string, width int, handle func(context.Context, *sweep, *leased), chosen func(*capability) bool, states ...proposalState) {
		s := &sweep{store: w.store, name: name, states: states, capabilities: w.cfg.proposing(chosen), term: w.term, resting: map[int64]rest{}}
		if s.capabilities == nil {
			return
		}
		queues.Go(func() {
			pump(ctx, w.worker, width, feed[*leased]{name: name, extend: s.extend, giveBack: func(l *leased) { s.giveBack(l, 0) },
				bytes: (*leased).bytes,
				claim: func(context.Context) ([]*leased, bool, error) { return s.claim(max(4*width, 64)) },
				handle: func(ctx context.Context, l *leased) {
					if l.flaw != nil {
						w.report(name, &writebackJob{ProposalID: l.ID}, time.Now(), statusNotApplied, "", l.flaw)
						s.putOff(l, false, longestRest)
					} else if slices.Contains(states, l.State) {
						handle(ctx, s, l)
					} else {
						s.giveBack(l, 0)
					}
				}})
		})
		if w.once { // each queue may fill the next
			queues.Wait()
		}
	}
	start("policy", 2, w.evaluate, w.evaluates, statePending)
	// Twice as many as there are connections, so that none is idle while an outcome is recorded.
	start(applyQueueName, 2*w.connections, w.apply, func(*capability) bool { return !w.noApply }, stateApproved, stateUnknown)
	start(noticeReview, 4, w.announce, func(*capability) bool { return w.notify != nil }, statePending)
	start(noticeUnknown, 4, w.announce, func(*capability) bool { return w.notify != nil }, stateUnknown, stateIssued)
	if queues.Wait(); !w.once {
		<-ctx.Done()
	}
}

func (w *ledgerWorker) evaluates(c *capability) bool {
	return w.signer != nil && c.Approval.Mode == approvalByPolicy
}

func (w *ledgerWorker) evaluate(_ context.Context, s *sweep, l *leased) {
	started := time.Now()
	result, err := evaluatePolicy(w.cfg, w.store, l.ID, *w.signer)
	if !result.Deferred {
		w.report(s.name, receiptJob(l.proposal), started, choose(result.Approved, "approved", "left_for_review"), "", err)
	}
	if !result.Approved {
		s.putOff(l, err != nil || result.Deferred, longestRest)
	}
}

func (w *ledgerWorker) apply(ctx context.Context, s *sweep, l *leased) {
	started, a, executor := time.Now(), w.applier, w.cfg.executorFor(w.cfg.capability(l.Change.Action))
	a.fence, a.retry = l.number, executor.Idempotent
	if underWay(l.proposal) {
		s.putOff(l, true, longestRest)
	} else if err := w.reportOutcome(receiptJob(l.proposal), started, a.applyLoaded(ctx, l.proposal)); err != nil {
		needsOperator := isAny(err, errOutcomeUnknown) && executor.Type != executorSQL && !a.retry
		s.putOff(l, asFault(err).retryable && !needsOperator, longestRest)
		if isAny(err, errUnavailable) && !w.once {
			time.Sleep(250 * time.Millisecond) // or an outage would be met by the whole queue at once
		}
	}
}

// announce notifies at least once. A lease that is never due marks that it has.
func (w *ledgerWorker) announce(ctx context.Context, s *sweep, l *leased) {
	const settling = time.Minute
	started, last := time.Now(), l.Events[len(l.Events)-1]
	// Every apply passes through outcome_unknown, so only one that says so, or stays there, is news.
	// So is a job that expired while it was out, since it will not be offered again.
	passing := last.Kind != eventUnknown && (underWay(l.proposal) || last.CreatedAt > formatInstant(started.Add(-settling)))
	if l.State == stateUnknown && passing || l.State == stateIssued && checkInTime(w.cfg, &l.Change) == nil {
		s.putOff(l, false, settling)
		return
	} else if s.name == noticeReview && w.evaluates(w.cfg.capability(l.Change.Action)) {
		result, err := evaluatePolicy(w.cfg, w.store, l.ID, *w.signer)
		if result.Approved || result.Deferred || err != nil || !w.stillPending(l.ID) {
			s.putOff(l, true, longestRest)
			return
		}
	}
	err := w.notify.notify(ctx, s.name, &l.Change, len(l.eventsOf(eventNotApplied))+1)
	if w.report(s.name, receiptJob(l.proposal), started, choose(err == nil, "notified", "not_notified"), "", err); err != nil {
		s.putOff(l, true, longestRest)
	} else {
		s.giveBack(l, forever)
	}
}

func (w *ledgerWorker) stillPending(id string) bool {
	p, err := w.store.proposal(id)
	return err == nil && p.State == statePending
}
