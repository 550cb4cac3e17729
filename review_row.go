package main

import (
	"context"
	"slices"
	"time"
)

// rowStatus is how a proposal's row stands now, by the read credential, which may lead to a replica that lags.
type rowStatus struct {
	rowComparison
	// fault is nil if all that apply compares is as the proposer saw it.
	fault      *fault
	uncompared []string // columns that the agent read, and that today's config hides
	byHandler  bool
}

var errReaderBehind = errUnavailable.saying("the reader sees an older version of the row than the agent did").
	advising("It may be a replica that lags. Look again shortly; apply does not rely on it.")

// stale reports whether the row that the reader sees would not pass the change's guards.
func (s rowStatus) stale() bool { return s.fault != nil && s.fault.exit == exitConflict }

// changed reports whether anything that the agent read is out of date, guarded or not.
func (s rowStatus) changed() bool { return s.stale() || s.fault == nil && s.unguarded != nil }

func (s rowStatus) unchanged() bool {
	return s.fault == nil && s.unguarded == nil && s.uncompared == nil
}

// leftToHandler reports whether lag could explain what the reader sees, and a handler's own guard will tell.
func (s rowStatus) leftToHandler() bool { return s.byHandler && s.version == versionUnordered }

func (s rowStatus) String() string {
	if s.fault != nil && !s.stale() {
		return "not checked: " + s.fault.Error()
	}
	text := "unchanged since it was proposed"
	refusal := choose(s.leftToHandler(), "its handler should refuse", "apply would refuse")
	switch {
	case s.stale() && s.fault.Is(errRowNotFound):
		return "STALE: the row is gone, so " + refusal
	case s.stale():
		text = "STALE, so " + refusal + "; changed: " + joinNames(uniqueNames(s.guarded, s.unguarded))
	case s.unguarded != nil:
		text = "CHANGED since the agent read it, but apply would still write; changed: " + joinNames(s.unguarded)
	}
	if s.uncompared != nil {
		text += "; now hidden, and not compared: " + joinNames(s.uncompared)
	}
	return text
}

// rowStatusOf compares every column that the agent read. It is advice: the check that counts is apply's, under a lock.
func rowStatusOf(ctx context.Context, cfg *config, p *proposal) rowStatus {
	read, err := p.rowsRead()
	if err != nil {
		return rowStatus{fault: asFault(err)}
	}
	return lookAtRows(ctx, cfg, &p.Change, read)
}

// lookAtRows waits only briefly. It takes out of what was read any column that is now hidden.
func lookAtRows(ctx context.Context, cfg *config, change *changeSet, read []cells) rowStatus {
	source, known := cfg.Sources[change.Source.SourceID]
	c := cfg.capability(change.Action)
	if !known || c == nil {
		return rowStatus{fault: errConfigMissing.saying("no config with its capability was given")}
	}
	status := rowStatus{byHandler: cfg.executorFor(c).Type != executorSQL}
	for i, op := range change.Operations {
		step := c.step(op.Step)
		if step == nil || step.Target.Schema != op.Schema || step.Target.Table != op.Table {
			return rowStatus{fault: errConfigChanged}
		}
		for _, name := range sortedKeys(read[i]) {
			if _, isGuarded := op.Before[name]; !isGuarded && !step.shows(name) {
				status.uncompared = uniqueNames(status.uncompared, []string{name})
				delete(read[i], name)
			}
		}
	}
	source.TimeoutMS = int(min(timeoutOf(source.TimeoutMS), 2*time.Second).Milliseconds())
	pool := newReadPool(source, cfg.dir)
	defer pool.close()
	err := pool.with(ctx, func(l *link) (err error) {
		status.rowComparison, err = l.compareRows(ctx, &change.change, read)
		return err
	})
	switch {
	case err != nil:
		status.fault = asFault(err)
	case status.version == versionOlder:
		status.fault = errReaderBehind
	case status.guarded != nil:
		status.fault = errVersionConflict.because("changed: %s", joinNames(status.guarded))
	}
	return status
}

// needsAttention says why a proposal needs someone's attention: its outcome is in doubt, or its row has changed.
func needsAttention(ctx context.Context, cfg *config, p *proposal) error {
	switch {
	case p.State == stateApplied:
		return nil
	case p.State == stateUnknown:
		return errOutcomeUnknown
	case p.eventsOf(eventLateWrite) != nil:
		return lateWriteFault(p, "a runner has reported that it wrote it")
	}
	isOpen := p.State == statePending || p.State == stateApproved
	var row rowStatus
	if isOpen || p.wasAttempted() {
		row = rowStatusOf(ctx, cfg, p)
	}
	switch {
	case p.wasAttempted() && row.holdsPatch:
		return lateWriteFault(p, "its row holds the proposed values")
	case p.State == stateConflict:
		return errVersionConflict
	case row.fault != nil && (isOpen || p.wasResolved() && !row.stale()):
		return row.fault
	case isOpen && row.changed():
		return errVersionConflict.because("changed: %s", joinNames(row.unguarded)).
			advising("Apply does not compare those columns, and would still write. Reject the change if they matter.")
	}
	return nil
}

func lateWriteFault(p *proposal, sign string) error {
	doubt := errOutcomeUnknown.because("%s is %s, but %s", p.ID, p.State, sign)
	if p.wasDispatched() {
		return doubt.advising("If its handler wrote it, run `countersign proposals resolve %s --outcome applied`.", p.ID)
	}
	return doubt.advising("Run `countersign apply %s`, which looks for its receipt and mends the ledger.", p.ID)
}

// versionMove is the part of a write that no patch names.
type versionMove struct {
	Column string `json:"column"`
	Before scalar `json:"before"`
	After  string `json:"after"` // in words, since apply chooses the value
}

// versionMoveOf returns nil when apply leaves the version to the application, or there is none.
func versionMoveOf(cfg *config, change *changeSet, op *operation) *versionMove {
	version := op.Version
	if op.Kind != opUpdate || slices.Contains(op.assigned(), version.Column) || version.Column == rowHashColumn {
		return nil
	}
	move := &versionMove{version.Column, version.Value, "(the next version, set by apply)"}
	c := cfg.capability(change.Action)
	if c != nil {
		c = c.step(op.Step)
	}
	switch {
	case c != nil && c.advancesVersion() && cfg.executorFor(c).Type == executorSQL:
		return move
	case c == nil && change.Writeback.Executor == executorSQL:
		move.After = "(the next version, unless apply's config turns that off)"
		return move
	}
	return nil
}
