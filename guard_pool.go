package main

import (
	"context"
	"errors"
	"sync"
	"time"
)

// maxReadLinks bounds one server's connections to one source.
const maxReadLinks = 8

// readPool lends connections made with a source's read credential. It connects on first use.
type readPool struct {
	source sourceConfig
	dir    string
	slots  chan struct{}

	mu   sync.Mutex
	idle []*link
}

func newReadPool(source sourceConfig, dir string) *readPool {
	return &readPool{source: source, dir: dir, slots: make(chan struct{}, maxReadLinks)}
}

// with runs work, which must only read, since it runs again when an idle
// connection turns out to be dead. A connection that gave an error is not used again.
func (p *readPool) with(ctx context.Context, work func(*link) error) error {
	if err := p.takeSlot(ctx); err != nil {
		return err
	}
	defer func() { <-p.slots }()
	for {
		l := p.takeIdle()
		reused := l != nil
		if !reused {
			at, err := addressFromEnv(p.source.ReadURLEnv, p.source.Engine, p.dir)
			if err != nil {
				return err
			}
			if l, err = openLink(ctx, at, timeoutOf(p.source.TimeoutMS)); err != nil {
				return err
			}
		}
		err := p.lend(l, work)
		if !reused || !errors.Is(err, errUnavailable) {
			return err
		}
	}
}

// lend takes the link back if work succeeds, and closes it after an error or a panic.
func (p *readPool) lend(l *link, work func(*link) error) error {
	sound := false
	defer func() {
		if !sound {
			l.close()
		}
	}()
	err := work(l)
	if err != nil {
		return err
	}
	sound = true
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, l)
	return nil
}

func (p *readPool) takeSlot(ctx context.Context) error {
	select {
	case p.slots <- struct{}{}:
		return nil
	default:
	}
	select {
	case p.slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return errInterrupted
	case <-time.After(timeoutOf(p.source.TimeoutMS)):
		return errTimeout.because("all %d connections were busy", maxReadLinks)
	}
}

func (p *readPool) takeIdle() *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return nil
	}
	l := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	return l
}

// close ends the idle connections. The pool stays usable.
func (p *readPool) close() {
	for l := p.takeIdle(); l != nil; l = p.takeIdle() {
		l.close()
	}
}
