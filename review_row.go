package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// rowStatus is how a proposal's rows stand now, by the read credential, which may lead to a replica that lags.
type rowStatus struct {
	rowComparison
	// fault is nil if all that apply compares is as the proposer saw it.
	fault      *fault
	uncompared []string // columns that the agent read, and that today's config hides
	byHandler  bool
	operations []operation
}

var errReaderBehind = errUnavailable.saying("the reader sees an older version of the row than the agent did").
	advising("It may be a replica that lags. Look again shortly; apply does not rely on it.")

// stale reports whether the row that the reader sees would not pass the change's guards.
func (s rowStatus) stale() bool { return s.fault != nil && s.fault.exit == exitConflict }

// changed reports whether anything that the agent read is out of date, guarded or not. A difference allows for that.
func (s rowStatus) changed() bool { return s.stale() || s.fault == nil && s.merged().unguarded != nil }

func (s rowStatus) unchanged() bool {
	all := s.merged()
	return s.fault == nil && all.unguarded == nil && all.tolerated == nil && s.uncompared == nil
}

// merged has all that was found, of whichever row.
func (s rowStatus) merged() rowFinding {
	var all rowFinding
	for _, found := range s.findings {
		all.gone = all.gone || found.gone
		all.taken = all.taken || found.taken
		all.orphaned = all.orphaned || found.orphaned
		all.pastLimit = cmp.Or(all.pastLimit, found.pastLimit)
		all.guarded = uniqueNames(all.guarded, found.guarded)
		all.unguarded = uniqueNames(all.unguarded, found.unguarded)
		all.tolerated = uniqueNames(all.tolerated, found.tolerated)
	}
	all.pastLimit = cmp.Or(all.pastLimit, s.pastTotal)
	return all
}

// leftToHandler reports whether lag could explain what the reader sees, and a handler's own guard will tell.
func (s rowStatus) leftToHandler() bool { return s.byHandler && s.version == versionUnordered }

// heading is what String follows.
func (s rowStatus) heading() string {
	if len(s.operations) > 1 {
		return "Rows now"
	}
	return "Row now"
}

func (s rowStatus) String() string {
	if s.fault != nil && !s.stale() {
		return "not checked: " + s.fault.Error()
	}
	if s.uncompared != nil {
		return s.verdict() + "; now hidden, and not compared: " + joinNames(s.uncompared)
	}
	return s.verdict()
}

func (s rowStatus) verdict() string {
	all := s.merged()
	refusal := "apply would refuse"
	if s.leftToHandler() {
		refusal = "its handler should refuse"
	}
	switch {
	case s.stale() && len(s.operations) == 1 && s.fault.Is(errRowNotFound):
		return "STALE: the row is gone, so " + refusal
	case s.stale() && len(s.operations) > 1 && s.countRefused() > 0:
		return fmt.Sprintf("STALE in %d of %d rows, so %s all of it", s.countRefused(), len(s.operations), refusal)
	case s.stale():
		return "STALE, so " + refusal + "; " + cmp.Or(describeFinding(all), s.fault.Error())
	case all.unguarded != nil:
		return "CHANGED since the agent read it, but apply would still write; changed: " + joinNames(all.unguarded)
	case all.tolerated != nil:
		return "not stale, since a difference holds for a newer row; changed: " + joinNames(all.tolerated)
	case !slices.ContainsFunc(s.operations, func(op operation) bool { return op.Kind != opInsert }):
		return "an insert has no row that could go stale"
	}
	return "unchanged since it was proposed"
}

func (s rowStatus) countRefused() (count int) {
	for _, found := range s.findings {
		if found.refuses() {
			count++
		}
	}
	return count
}

// describeFinding is "" for a row that needs no attention.
func describeFinding(f rowFinding) string {
	var parts []string
	if f.gone {
		parts = append(parts, "the row is gone")
	}
	if f.taken {
		parts = append(parts, "a row with its key exists already")
	}
	if f.orphaned {
		parts = append(parts, "its parent is gone, or is no longer this tenant's")
	}
	if changed := uniqueNames(f.guarded, f.unguarded); changed != nil {
		parts = append(parts, "changed: "+joinNames(changed))
	}
	if f.pastLimit != nil {
		parts = append(parts, "today's result would break a limit: "+f.pastLimit.Error())
	}
	return strings.Join(parts, "; ")
}

// rowReport is one of several rows that needs attention.
type rowReport struct {
	Operation int    `json:"operation"` // its place in the change, from 0
	Table     string `json:"table"`
	Key       rowKey `json:"primary_key"`
	Stale     bool   `json:"stale"`
	Detail    string `json:"detail"`
}

func (r rowReport) String() string {
	text := fmt.Sprintf("%s, %s: %s", r.Table, joinEqualities(keyValues(r.Key, nil)), r.Detail)
	if !r.Stale {
		return text + " (which apply does not compare)"
	}
	return text
}

// reports say which rows are meant, where a change has several.
func (s rowStatus) reports() (reports []rowReport) {
	if len(s.operations) == 1 || !s.changed() {
		return nil
	}
	for place, found := range s.findings {
		op := &s.operations[place]
		if detail := describeFinding(found); detail != "" {
			reports = append(reports, rowReport{place, op.tableName(), op.PrimaryKey, found.refuses(), detail})
		}
	}
	return reports
}

// rowStatusOf compares every column that the agent read. It is only advice: apply checks again, under a lock.
func rowStatusOf(ctx context.Context, cfg *config, p *proposal) rowStatus {
	checker := newRowChecker(cfg)
	defer checker.close()
	return checker.statusOf(ctx, p)
}

// rowChecker looks at the rows of many proposals in turn. It connects to a source once, waits only briefly, and does
// not wait again for one that has not answered.
type rowChecker struct {
	cfg    *config
	pools  map[string]*readPool
	silent map[string]error
}

func newRowChecker(cfg *config) *rowChecker {
	return &rowChecker{cfg, map[string]*readPool{}, map[string]error{}}
}

func (r *rowChecker) close() {
	for _, pool := range r.pools {
		pool.close()
	}
}

// hasGivenUp reports whether every source so far has failed to answer.
func (r *rowChecker) hasGivenUp() bool { return len(r.silent) > 0 && len(r.silent) == len(r.pools) }

func (r *rowChecker) with(ctx context.Context, name string, work func(*link) error) error {
	if err := r.silent[name]; err != nil {
		return err
	}
	if r.pools[name] == nil {
		source := r.cfg.Sources[name]
		source.TimeoutMS = int(min(timeoutOf(source.TimeoutMS), 2*time.Second).Milliseconds())
		r.pools[name] = newReadPool(source, r.cfg.dir)
	}
	err := r.pools[name].with(ctx, work)
	if isAny(err, errUnavailable, errTimeout) {
		r.silent[name] = err
	}
	return err
}

func (r *rowChecker) statusOf(ctx context.Context, p *proposal) rowStatus {
	status := rowStatus{operations: p.Change.Operations}
	read, err := p.rowsRead()
	if err == nil {
		rules, _ := approvalRules(r.cfg, p) // without them, no approval by the policy counts
		err = status.lookWith(ctx, r, &p.Change, read, tallyApprovals(r.cfg, p, rules).approvers)
	}
	status.settle(err)
	return status
}

// look takes the approvers, who decide whether the policy's bounds apply.
func (s *rowStatus) look(ctx context.Context, cfg *config, change *changeSet, read []cells, by []approver) error {
	checker := newRowChecker(cfg)
	defer checker.close()
	return s.lookWith(ctx, checker, change, read, by)
}

func (s *rowStatus) lookWith(ctx context.Context, r *rowChecker, change *changeSet, read []cells, by []approver) error {
	_, known := r.cfg.Sources[change.Source.SourceID]
	c := r.cfg.capability(change.Action)
	if !known || c == nil {
		return errConfigMissing.saying("no config with its capability was given")
	}
	s.byHandler = r.cfg.executorFor(c).Type != executorSQL
	if err := s.dropHidden(c, read); err != nil {
		return err
	}
	rules := writeRulesFor(c, proposerOf(change), by)
	ctx = forCaller(ctx, proposerSeenByPolicies(change))
	return r.with(ctx, change.Source.SourceID, func(l *link) (err error) {
		s.rowComparison, err = l.compareRows(ctx, &change.change, read, rules)
		return err
	})
}

// dropHidden takes out of what was read any column that is now hidden.
func (s *rowStatus) dropHidden(c *capability, read []cells) error {
	for i, op := range s.operations {
		step := c.step(op.Step)
		if step == nil || step.Target.Schema != op.Schema || step.Target.Table != op.Table {
			return errConfigChanged
		}
		for _, name := range sortedKeys(read[i]) {
			if _, isGuarded := op.Before[name]; !isGuarded && !step.shows(name) {
				s.uncompared = uniqueNames(s.uncompared, []string{name})
				delete(read[i], name)
			}
		}
	}
	return nil
}

// settle sets the fault. That names no key, since a key is a value and a fault may be logged.
func (s *rowStatus) settle(err error) {
	all := s.merged()
	switch {
	case err != nil:
		s.fault = asFault(err)
	case s.version == versionOlder:
		s.fault = errReaderBehind
	case all.guarded != nil:
		s.fault = errVersionConflict.because("changed: %s", joinNames(all.guarded))
	case all.gone:
		s.fault = errRowNotFound
	case all.orphaned:
		s.fault = errParentMoved
	case all.taken:
		s.fault = errVersionConflict.saying("a row with the new row's key exists already")
	case all.pastLimit != nil:
		s.fault = errVersionConflict.saying("on the row as it is now, the change would break a limit").
			because("%v", all.pastLimit)
	}
}

func isOpen(p *proposal) bool { return p.State == statePending || p.State == stateApproved }

// needsAttention says why a proposal needs someone's attention: its outcome is in doubt, or its rows have changed.
// In the second case, it also gives those rows.
func needsAttention(ctx context.Context, cfg *config, p *proposal) ([]rowReport, error) {
	switch {
	case p.State == stateApplied:
		return nil, nil
	case p.State == stateUnknown:
		return nil, errOutcomeUnknown
	case p.eventsOf(eventLateWrite) != nil:
		return nil, lateWriteFault(p, "a runner has reported that it wrote it")
	}
	var row rowStatus
	if isOpen(p) || p.wasAttempted() {
		row = rowStatusOf(ctx, cfg, p)
	}
	switch {
	case p.wasAttempted() && row.looksWritten():
		return nil, lateWriteFault(p, describeEffect(&p.Change.change))
	case p.State == stateConflict:
		return row.reports(), errVersionConflict
	case row.fault != nil && (isOpen(p) || p.wasResolved() && !row.stale()):
		return row.reports(), row.fault
	case isOpen(p) && row.changed():
		return row.reports(), errVersionConflict.because("changed: %s", joinNames(row.merged().unguarded)).
			advising("Apply does not compare those columns, and would still write. Reject the change if they matter.")
	}
	return nil, nil
}

func describeEffect(c *change) string {
	switch {
	case len(c.Operations) > 1:
		return "its rows are as it would leave them"
	case c.Operations[0].Kind == opDelete:
		return "its row is gone"
	}
	return "its row holds the proposed values"
}

func lateWriteFault(p *proposal, sign string) error {
	doubt := errOutcomeUnknown.because("%s is %s, but %s", p.ID, p.State, sign)
	if p.wasDispatched() {
		const advice = "If its handler wrote it, run `countersign proposals resolve %s --outcome applied`."
		return doubt.advising(advice, p.ID)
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

// What follows tells, before anyone approves, whether a change could be written. It changes nothing.

// The database users that `writeback grants` names when it is given none.
const (
	defaultReader = "countersign_reader"
	defaultWriter = "countersign_writer"
)

// writebackReady checks that a capability's executor has its variables and its grants.
func writebackReady(ctx context.Context, cfg *config, c *capability, isRevert bool) error {
	if executor := cfg.executorFor(c); executor.Type != executorSQL {
		_, err := openHandler(executor)
		return err
	}
	source := cfg.Sources[c.Source]
	at, err := writeAddress(cfg, c.Source, source.Engine)
	if err != nil {
		return err
	}
	w := &writer{at: at, timeout: timeoutOf(source.TimeoutMS)}
	for _, step := range c.steps() {
		kind := step.operationKind()
		if isRevert && kind == opInsert {
			kind = opDelete
		}
		if err := w.tryStep(ctx, step, kind, step.unboundReferenceRules()); err != nil {
			return grantAdvice(err)
		}
	}
	schemas := receiptSchemas(c)
	schema := schemas[0]
	if isRevert {
		schema = schemas[len(schemas)-1]
	}
	_, err = w.tryReceipt(ctx, schema)
	return grantAdvice(err)
}

// grantAdvice gives a next step to a denial that has only the general one.
func grantAdvice(err error) error {
	if errors.Is(err, errDenied) && asFault(err).next == errDenied.next {
		return asFault(err).advising("Have an administrator run what `countersign writeback grants` prints.")
	}
	return err
}
