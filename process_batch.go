package main

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

// parallelCalls counts the calls that are under way beside others. While there are any, more items are
// about to reach every batcher, which therefore lets them in first. It affects speed, and nothing else.
var parallelCalls atomic.Int32

// batcher lets calls that wait at the same time share one query, commit or write.
// A lone caller runs at once on its own goroutine; nothing ever waits for company.
type batcher[T any] struct {
	run func(items []T)
	// fail overrules whatever a run that panicked had said of an item.
	fail func(item T, err error)
	// expectsCompany is for items that always come from several goroutines at once.
	expectsCompany bool

	mu      sync.Mutex
	busy    bool
	waiting []T
	turns   []chan bool // one for each waiting item: true to lead the next batch, false when done
}

// do returns when run, or else fail, has dealt with the item. Only one run is under way at a time.
func (b *batcher[T]) do(item T) {
	var turn chan bool
	b.mu.Lock()
	if b.busy {
		turn = make(chan bool, 1)
	}
	b.busy = true
	b.waiting = append(b.waiting, item)
	b.turns = append(b.turns, turn)
	b.mu.Unlock()
	if turn != nil && !<-turn {
		return
	}
	if b.expectsCompany || parallelCalls.Load() > 0 {
		b.letOthersIn()
	}

	b.mu.Lock()
	items, turns := slices.Clone(b.waiting), slices.Clone(b.turns[1:])
	clear(b.waiting)
	b.waiting, b.turns = b.waiting[:0], b.turns[:0]
	b.mu.Unlock()

	b.runOrFail(items)

	for _, done := range turns {
		done <- false
	}
	b.mu.Lock()
	b.busy = len(b.turns) > 0
	if b.busy {
		b.turns[0] <- true
	}
	b.mu.Unlock()
}

// letOthersIn yields for as long as that brings more items. It never waits for one that is not ready to run.
func (b *batcher[T]) letOthersIn() {
	for before, now := 0, 1; now > before; {
		runtime.Gosched()
		b.mu.Lock()
		before, now = now, len(b.waiting)
		b.mu.Unlock()
	}
}

// runOrFail keeps a panic from leaving the batch's callers, and all who come later, waiting for ever.
func (b *batcher[T]) runOrFail(items []T) {
	all := slices.Clone(items) // run may reorder or drop them
	defer func() {
		cause := recover()
		if cause == nil {
			return
		}
		err := errInternal.because("a panic of type %T", cause) // its text could quote a row
		if known, ok := cause.(runtime.Error); ok {
			err = errInternal.because("%v", known)
		}
		for _, item := range all {
			b.fail(item, err)
		}
	}()
	b.run(items)
}
