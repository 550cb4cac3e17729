package main

import (
	"context"
	"errors"
	"time"
)

// writers lends a source's writers, each to one change at a time.
type writers struct {
	idle chan *writer
}

func newWriters(at *address, timeout time.Duration, count int) *writers {
	if at.engine == engineSQLite { // which has one writer at a time
		count = 1
	}
	s := &writers{idle: make(chan *writer, count)}
	tables := &recentTables{byName: map[[2]string]*table{}}
	for range count {
		s.idle <- &writer{at: at, timeout: timeout, tables: tables}
	}
	return s
}

func (s *writers) apply(ctx context.Context, change guardedWrite) (executionReceipt, error) {
	w := <-s.idle
	defer func() { s.idle <- w }()
	return w.apply(ctx, change)
}

func (s *writers) close() {
	for len(s.idle) > 0 {
		(<-s.idle).close()
	}
}

// writer applies changes with a source's write credential, one at a time.
type writer struct {
	at       *address
	timeout  time.Duration
	link     *writeLink
	tables   *recentTables // shared by the writers of one source
	receipts recentReceipts
}

func (w *writer) close() {
	if w.link != nil {
		w.link.close()
		w.link = nil
	}
}

// apply returns the outcome's part of a receipt. After any error but
// errOutcomeUnknown, it is certain that this call wrote nothing.
func (w *writer) apply(ctx context.Context, change guardedWrite) (receipt executionReceipt, err error) {
	const mostAttempts = 3
	for attempt := 1; ; attempt++ {
		reused := w.link != nil
		started := time.Now()
		if err := w.connect(ctx); err != nil {
			return receipt, err
		}
		tx := newTransaction(w.link, change)
		tx.recentReceipts = w.receipts
		err := tx.run(ctx)
		if err == nil {
			return tx.receipt, nil
		}
		w.tables.clear()
		// A remembered table may have changed, so a "no" that rests on one is asked again.
		mayBeStale := attempt == 1 && (errors.Is(err, errSchema) || tx.describedBefore(started))
		// When rivals wait for one receipt and its writer rolls back, MySQL ends one of them as a deadlock.
		doubtful := mayBeStale || errors.Is(err, errDeadlock)
		// A conflict is common, and harms no connection.
		isPlainConflict := tx.rolledBack && errors.Is(err, errVersionConflict)
		if !isPlainConflict {
			w.close()
			doubtful = doubtful || reused // it may have been dead
		}
		if !doubtful || tx.committing || attempt == mostAttempts {
			return tx.receipt, err
		}
	}
}

func (w *writer) connect(ctx context.Context) (err error) {
	if w.link != nil {
		return nil
	}
	w.link, err = openWriteLink(ctx, w.at, w.timeout)
	if err != nil {
		return err
	}
	w.link.recent = w.tables
	w.receipts = recentReceipts{}
	return nil
}
