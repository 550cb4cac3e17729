package main

import (
	"context"
	"time"
)

// rowStatus is how a proposal's row stands now. With no fault, it is as the proposer saw it.
type rowStatus struct{ fault *fault }

func (s rowStatus) stale() bool { return s.fault != nil && s.fault.exit == exitConflict }

func (s rowStatus) String() string {
	switch {
	case s.fault == nil:
		return "unchanged since it was proposed"
	case s.fault.Is(errRowNotFound):
		return "STALE: the row is gone, so apply would refuse"
	case s.stale():
		return "STALE, so apply would refuse; " + s.fault.detail
	}
	return "not checked: " + s.fault.Error()
}

// rowStatus looks with the read credential, and waits only briefly. It is advice: the check that counts is apply's, under a lock.
func (cfg *config) rowStatus(ctx context.Context, p *proposal) rowStatus {
	change := &p.Change
	source, known := cfg.Sources[change.Source.SourceID]
	if c := cfg.capability(change.Action); !known || c == nil {
		return rowStatus{errConfigMissing.saying("no config with its capability was given")}
	} else if c.Target.Schema != change.Source.Schema || c.Target.Table != change.Source.Table {
		return rowStatus{errConfigChanged}
	}
	source.TimeoutMS = int(min(timeoutOf(source.TimeoutMS), 2*time.Second).Milliseconds())
	pool := newReadPool(source, cfg.dir)
	defer pool.close()
	if err := pool.with(ctx, func(l *link) error { return l.compareRow(ctx, change) }); err != nil {
		return rowStatus{asFault(err)}
	}
	return rowStatus{}
}

// needsAttention says why a proposal needs someone's attention: its outcome is unknown, or its row has changed.
func (cfg *config) needsAttention(ctx context.Context, p *proposal) error {
	switch {
	case p.State == stateUnknown:
		return errOutcomeUnknown
	case p.State == stateConflict:
		return errVersionConflict
	case p.State == statePending || p.State == stateApproved:
		if status := cfg.rowStatus(ctx, p); status.fault != nil {
			return status.fault
		}
	}
	return nil
}
