package main

import (
	"context"
	"slices"
	"sync"
	"time"
)

// This file shares a server among its callers. Each has a share of everything that could run out, so that one who
// floods the server, or whose queries are slow, waits for or is refused by only its own.

// resource is something that a request holds while it is open.
type resource uint8

const (
	openRequest resource = iota
	longWait             // for a proposal's state
	subscription
	resourceKinds
)

// shares are the most that one caller may hold, and that all may hold together.
var shares = [resourceKinds]struct{ each, all int }{
	openRequest:  {256, 2048},
	longWait:     {64, 512},
	subscription: {32, 512},
}

const (
	// A caller's further calls wait in its own line. It can never hold all of a source's connections.
	runningEach = maxReadLinks / 2
	// A body over smallBodyBytes is read, and kept, in its turn.
	smallBodyBytes, largeBodiesEach, largeBodiesInAll = 16 << 10, 2, 16
)

// callerTable has what the callers are using now. It keeps a caller only while that is something.
type callerTable struct {
	mu      sync.Mutex
	loads   map[string]*callerLoad // by the caller's key
	held    [resourceKinds]int
	sweepAt int // the number of loads at which the idle ones are next dropped
}

type callerLoad struct {
	held                 [resourceKinds]int
	running, largeBodies turns
	// paidUntil is when the calls that it has made would have been due, had they come evenly at the limit.
	paidUntil  time.Time
	cancelable []*cancelableCall
}

// loadOf is called with the lock held.
func (t *callerTable) loadOf(by *caller, now time.Time) *callerLoad {
	if load := t.loads[by.key]; load != nil {
		return load
	}
	if len(t.loads) >= t.sweepAt {
		t.sweep(now)
	}
	load := &callerLoad{running: make(turns, runningEach), largeBodies: make(turns, largeBodiesEach)}
	t.loads[by.key] = load
	return load
}

// sweep makes a new map, since one never gives back its room.
func (t *callerTable) sweep(now time.Time) {
	const fewest = 2048
	kept := map[string]*callerLoad{}
	for key, load := range t.loads {
		if load.held != [resourceKinds]int{} || load.paidUntil.After(now) {
			kept[key] = load
		}
	}
	t.loads = kept
	t.sweepAt = max(2*len(kept), fewest)
}

// take returns nil if the caller has had its share, and says whether it is the server that has run out.
// An only caller's share is all there is.
func (t *callerTable) take(by *caller, kind resource, now time.Time) (load *callerLoad, serverIsFull bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	load = t.loadOf(by, now)
	if by.signedIn() && load.held[kind] >= shares[kind].each {
		return nil, false
	}
	if t.held[kind] >= shares[kind].all {
		return nil, true
	}
	load.held[kind]++
	t.held[kind]++
	return load, false
}

func (t *callerTable) release(load *callerLoad, kind resource) {
	t.mu.Lock()
	defer t.mu.Unlock()
	load.held[kind]--
	t.held[kind]--
}

// charge counts a call, or else says how long until there is room for one. A caller that has been idle for a minute
// may make a minute's calls at once. A refused call costs nothing.
func (t *callerTable) charge(by *caller, perMinute int, now time.Time) (wait time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	load := t.loadOf(by, now)
	paidUntil := now.Add(max(load.paidUntil.Sub(now), 0) + time.Minute/time.Duration(perMinute))
	wait = paidUntil.Sub(now) - time.Minute
	if wait <= 0 {
		load.paidUntil = paidUntil
	}
	return wait
}

// overRate returns nil unless a request is a call beyond calls_per_minute.
func (l *liveServer) overRate(e *edition, by *caller, request *rpcRequest) *fault {
	if e.callsPerMinute == 0 || !request.waits() {
		return nil
	}
	wait := l.callers.charge(by, e.callsPerMinute, time.Now())
	if wait <= 0 {
		return nil
	}
	return errRateLimited.saying("you are over the limit of %s a minute", plural(e.callsPerMinute, "call")).
		retryingAfter(wait)
}

// turns is a semaphore that serves its waiters in order.
type turns chan struct{}

func (t turns) take(ctx context.Context) bool {
	select {
	case t <- struct{}{}: // without asking ctx for its channel, which it would have to make
		return true
	default:
	}
	select {
	case t <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (t turns) release() { <-t }

// cancelableCall is one that a notification may cancel. With no sessions, the token stands for the client.
type cancelableCall struct {
	holder *bearer
	id     scalar
	cancel context.CancelFunc
}

func (t *callerTable) addCancelable(load *callerLoad, call *cancelableCall) {
	t.mu.Lock()
	defer t.mu.Unlock()
	load.cancelable = append(load.cancelable, call)
}

func (t *callerTable) removeCancelable(load *callerLoad, call *cancelableCall) {
	t.mu.Lock()
	defer t.mu.Unlock()
	at := slices.Index(load.cancelable, call)
	load.cancelable = slices.Delete(load.cancelable, at, at+1)
}

// cancel does nothing if clients that share a token both have a call with that id, since it cannot tell whose is meant.
func (t *callerTable) cancel(load *callerLoad, holder *bearer, id scalar) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var meant []*cancelableCall
	for _, call := range load.cancelable {
		if call.id == id && call.holder.caller.claims == holder.caller.claims {
			meant = append(meant, call)
		}
	}
	if len(meant) == 1 {
		meant[0].cancel()
	}
}
