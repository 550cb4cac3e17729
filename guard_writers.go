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

func (s *writers) apply(ctx context.Context, change rowChange) (executionReceipt, error) {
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
func (w *writer) apply(ctx context.Context, change rowChange) (receipt executionReceipt, err error) {
	for attempt := 1; ; attempt++ {
		reused, started := w.link != nil, time.Now()
		if !reused {
			if w.link, err = openWriteLink(ctx, w.at, w.timeout); err != nil {
				return receipt, err
			}
			w.link.recent, w.receipts = w.tables, recentReceipts{}
		}
		tx := &rowWrite{writeLink: w.link, writeDialect: writeDialects[w.at.engine], rowChange: change}
		tx.recentReceipts = w.receipts
		if err = tx.run(ctx); err == nil {
			return tx.receipt, nil
		}
		// A remembered table may have changed, and a used connection may be dead, so a "no" from either is asked again.
		// When rivals wait for one receipt and its writer rolls back, MySQL ends one of them as a deadlock.
		doubtful := attempt == 1 && (errors.Is(err, errSchema) || tx.plan != nil && tx.plan.table.described.Before(started)) || errors.Is(err, errDeadlock)
		if w.tables.clear(); !tx.rolledBack || !errors.Is(err, errVersionConflict) { // conflicts are common, and harm no connection
			w.close()
			doubtful = doubtful || reused
		}
		if !doubtful || tx.committing || attempt == 3 {
			return tx.receipt, err
		}
	}
}
