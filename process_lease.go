package main

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// maxBytesInHand holds back the next claim, since a count of changes says little of their size.
const maxBytesInHand = 16 << 20

// leaseLoop claims work, keeps its leases alive, and handles so many pieces at a time. The worker, the runner and the
// task scheduler each run one. Fencing is theirs: the loop never learns that a lease was lost.
type leaseLoop[T comparable] struct {
	width int
	term  time.Duration // of a lease, which is extended three times within it

	// claim and wait take turns, on the goroutine that calls run. wait reports whether to claim again.
	claim func(context.Context) []T
	wait  func(context.Context) bool
	// extend gets all that is in hand, which may be nothing, until the last piece has been handled.
	extend func(held []T)
	// Each piece goes to handle or, if it had not begun by a shutdown, to giveBack.
	handle   func(T)
	giveBack func(T)
	bytes    func(T) int   // optional
	freed    chan struct{} // optional: told, if it has room, whenever a piece has left the hand

	mu          sync.Mutex
	inHand      map[T]int // with the size of each
	bytesInHand int
}

// run goes on until ctx ends or wait says so, and then until nothing is in hand.
func (l *leaseLoop[T]) run(ctx context.Context) {
	var handlers, heart sync.WaitGroup
	claimed := make(chan T, l.width)
	drained := make(chan struct{})
	for range l.width {
		handlers.Go(func() { l.handleEach(ctx, claimed) })
	}
	heart.Go(func() { l.beatUntil(drained) })

	l.keepClaiming(ctx, claimed)
	close(claimed)
	handlers.Wait()
	close(drained)
	heart.Wait()
}

func (l *leaseLoop[T]) keepClaiming(ctx context.Context, claimed chan<- T) {
	for ctx.Err() == nil {
		if l.handsAreFull() {
			sleep(ctx, 5*time.Millisecond)
			continue
		}
		pieces := l.claim(ctx)
		l.hold(pieces) // all of them first, so that those which wait for a handler keep their leases
		for _, piece := range pieces {
			claimed <- piece
		}
		if !l.wait(ctx) {
			return
		}
	}
}

func (l *leaseLoop[T]) handleEach(ctx context.Context, claimed <-chan T) {
	for piece := range claimed {
		if ctx.Err() == nil {
			l.handle(piece)
		} else {
			l.giveBack(piece)
		}
		l.letGo(piece)
		select {
		case l.freed <- struct{}{}:
		default:
		}
	}
}

func (l *leaseLoop[T]) beatUntil(drained <-chan struct{}) {
	beat := time.Tick(l.term / 3)
	for {
		select {
		case <-drained:
			return
		case <-beat:
			l.extend(l.held())
		}
	}
}

func (l *leaseLoop[T]) hold(pieces []T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.inHand == nil {
		l.inHand = map[T]int{}
	}
	for _, piece := range pieces {
		size := 0
		if l.bytes != nil {
			size = l.bytes(piece)
		}
		l.inHand[piece] = size
		l.bytesInHand += size
	}
}

func (l *leaseLoop[T]) letGo(piece T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.bytesInHand -= l.inHand[piece]
	delete(l.inHand, piece)
}

// held lists what has been claimed, and not yet handled to its end.
func (l *leaseLoop[T]) held() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.inHand))
}

func (l *leaseLoop[T]) handsAreFull() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.bytesInHand > maxBytesInHand
}
