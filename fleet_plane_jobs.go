package main

import (
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// This file answers a runner's calls about the jobs that it has been given.

// jobsOut keeps the verified proposals of jobs that are out, so that a call need not load and verify one again.
// A copy may be out of date: the ledger acts on it only while the proposal's head hash is still the copy's.
type jobsOut struct {
	mu    sync.Mutex
	byID  map[string]*proposal
	bytes int
}

func (o *jobsOut) keep(p *proposal) {
	const mostBytes = 2 * claimBytes
	kept := *p
	kept.Evidence = nil // which may be far larger, and is not asked for
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.byID == nil || o.bytes > mostBytes { // jobs that are never reported would add up
		o.byID = map[string]*proposal{}
		o.bytes = 0
	}
	if o.byID[p.ID] == nil {
		o.bytes += len(p.changeText)
	}
	o.byID[p.ID] = &kept
}

// find gives nil if none is kept.
func (o *jobsOut) find(id string) *proposal {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.byID[id]
}

func (o *jobsOut) forget(id string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if p := o.byID[id]; p != nil {
		o.bytes -= len(p.changeText)
		delete(o.byID, id)
	}
}

const (
	callHeartbeat, callResult = "heartbeat", "result"
	mostInBatch               = 256
)

// batchedReply is what a call in a batch would have been answered alone.
type batchedReply struct {
	Status int `json:"status"`
	Body   any `json:"body"`
}

// batch answers calls side by side, so that they share a commit. Each stands or falls by itself.
func (r *planeRequest) batch() (any, error) {
	calls := r.body.get("calls").items
	if len(calls) == 0 || len(calls) > mostInBatch {
		return nil, errDocumentInvalid.saying("calls is a list of 1 to %d calls", mostInBatch)
	}
	replies := make([]batchedReply, len(calls))
	var answering sync.WaitGroup
	for i, call := range calls {
		answering.Go(func() {
			one := *r
			one.jobID = call.get("job_id").text
			one.body = call.get("body")
			body, err := one.answer(call.get("call").text)
			reply := withStatus{http.StatusOK, body}
			if err != nil {
				reply = r.refusal(&one, "POST /v1/"+batchPath, err)
			}
			replies[i] = batchedReply{reply.status, reply.body}
		})
	}
	answering.Wait()
	return map[string]any{"ok": true, "replies": replies}, nil
}

func (r *planeRequest) answer(call string) (reply any, err error) {
	defer func() { // net/http does this only for the request's own goroutine
		if cause := recover(); cause != nil {
			err = errInternal.because("a panic of type %T", cause)
		}
	}()
	switch {
	case r.body.kind != jsonObject:
		return nil, errDocumentInvalid.saying("a call's body must be a JSON object")
	case r.namesAnotherSource():
		return nil, errRunnerToken
	case call == callHeartbeat:
		return r.heartbeat()
	case call == callResult:
		return r.result()
	}
	return nil, errDocumentInvalid.saying("a call is a heartbeat or a result")
}

func (r *planeRequest) proposalID() string { return strings.TrimPrefix(r.jobID, "wbj_") }

// checkGiven hides a proposal whose job this runner has never had.
func (r *planeRequest) checkGiven(p *proposal) error {
	isToRunner := func(e event) bool { return e.Actor == r.from.Name }
	if p.Change.Source.SourceID != r.from.Source || !slices.ContainsFunc(p.eventsOf(eventJobIssued), isToRunner) {
		return errProposalNotFound
	}
	return nil
}

// holds also compares the attempt, which our own runner sends, since several may share a token.
func (r *planeRequest) holds(p *proposal) bool {
	issued := p.eventsOf(eventJobIssued)
	if p.State != stateIssued || issued[len(issued)-1].Actor != r.from.Name {
		return false
	}
	attempt := r.body.get("lease_attempt").text
	return attempt == "" || attempt == strconv.Itoa(len(issued))
}

var acknowledged = map[string]bool{"ok": true}

// heartbeat is also a runner's last question before it commits.
func (r *planeRequest) heartbeat() (any, error) {
	_, term, err := r.limits()
	if err != nil {
		return nil, err
	}
	var beat jobHeartbeat
	if r.body.decodeInto(&beat) != nil {
		return nil, errDocumentInvalid.saying("the heartbeat cannot be read")
	}
	// Either way, the lease is renewed under the lock that taking a job back needs too.
	kept := r.out.find(r.proposalID())
	mayRenewKept := kept != nil && beat.Results == nil && r.checkMayRenew(kept) == nil
	if mayRenewKept && r.store.renewIfUnchanged(kept, term) {
		return acknowledged, nil
	}
	p, err := r.store.decide(r.proposalID(), func(d *decision) error {
		if err := r.checkMayRenew(d.proposal); err != nil {
			return err
		}
		if err := d.reschedule(applyQueueName, term); err != nil {
			return err
		}
		return r.recordResults(d, beat.Results)
	})
	if err != nil {
		return nil, err
	}
	r.out.keep(p)
	return acknowledged, nil
}

func (r *planeRequest) checkMayRenew(p *proposal) error {
	if err := r.checkGiven(p); err != nil {
		return err
	}
	if p.State != stateIssued { // as when a heartbeat crosses the job's own result
		return errLeaseLost.saying("%s is %s, so its job is no longer out", p.ID, p.State)
	}
	if !r.holds(p) {
		return errLeaseLost
	}
	return checkInTime(r.cfg, &p.Change)
}

// recordResults keeps an attempt's keys before its COMMIT, since the runner may not live to report them.
func (r *planeRequest) recordResults(d *decision, results *writeResults) error {
	if results == nil {
		return nil
	}
	if err := checkPrepared(&d.Change.change, results); err != nil {
		return errDocumentInvalid.saying("results.%v", err)
	}
	isRepeat := func(e event) bool { return e.Payload.Results != nil && e.Payload.Results.Attempt == results.Attempt }
	if slices.ContainsFunc(d.Events, isRepeat) {
		return nil
	}
	return d.add(eventPrepared, r.from.Name, eventPayload{Results: results})
}

func checkPrepared(c *change, results *writeResults) error {
	if results.Attempt == "" || len(results.Attempt) > 64 {
		return errors.New("attempt: must have 1 to 64 characters")
	}
	isAstray := func(values computedValues) bool {
		return values.Operation < 0 || values.Operation >= len(c.Operations) || len(values.After) == 0
	}
	if slices.ContainsFunc(results.Computed, isAstray) {
		return errors.New("computed: must name the job's operations, each with its values")
	}
	if len(results.Keys) != c.count(opInsert) {
		return errors.New("keys: must have one for each insert")
	}
	return nil
}

// result records a write whoever holds the lease now, and any other verdict only from its holder.
func (r *planeRequest) result() (any, error) {
	var result legacyResult
	found := checkSchema("writeback-result.1.0", &r.body)
	if found != nil || r.body.decodeInto(&result) != nil || result.JobID != r.jobID {
		return nil, errDocumentInvalid.saying("the result is not valid, or is another job's").
			because("%s", joinViolations(found))
	}
	p, err := r.proposalFor(result)
	if err != nil {
		return nil, err
	}
	started := time.Now()
	receipt, isVerdict := r.receiptFor(p, result)
	if !isVerdict && r.holds(p) { // so the job is offered again later
		trouble := errControlPlane.saying("the runner %s could not apply it", r.from.Name)
		r.report("result", receiptJob(p), started, statusNotApplied, "", trouble.because("%.64s", result.ErrorCode))
		return acknowledged, r.store.reschedule(applyQueueName, []lease{{seq: p.seq}}, 0)
	}
	isLate := false
	_, err = r.store.decideFrom(p, 0, func(d *decision) error {
		isLate = receipt.tookEffect() && d.mayBeWrittenLate()
		return r.recordReceipt(d, receipt)
	})
	if isLate {
		r.log.Error("a runner wrote a change after it was taken back", "proposal_id", p.ID, "runner", r.from.Name)
	}
	r.report("result", receiptJob(p), started, receipt.Status, receipt.SafeErrorCode, err)
	return acknowledged, err
}

// proposalFor gives the kept copy only for a write, which is recorded whatever has happened since.
func (r *planeRequest) proposalFor(result legacyResult) (*proposal, error) {
	kept := r.out.find(r.proposalID())
	if kept != nil && r.checkGiven(kept) == nil {
		r.out.forget(kept.ID)
		if result.Status == statusApplied {
			return kept, nil
		}
	}
	p, err := r.store.proposal(r.proposalID())
	if err != nil {
		return nil, err
	}
	return p, r.checkGiven(p)
}

// receiptFor tells a verdict on the change from a runner's own trouble, which says nothing about it.
func (r *planeRequest) receiptFor(p *proposal, result legacyResult) (receipt executionReceipt, isVerdict bool) {
	receipt.Status = result.Status
	hasCode := func(f *fault) bool { return f.code == result.ErrorCode }
	switch {
	case result.Status == statusApplied && r.body.get("affected_rows").text == "0":
		receipt.Status = statusAlreadyApplied
	case result.Status == statusApplied:
		receipt.RowsAffected = len(p.Change.Operations)
		receipt.SourceDatabaseMutated = true
	case slices.ContainsFunc(slices.Concat(conflictFaults, refusalFaults), hasCode):
		receipt.SafeErrorCode = result.ErrorCode
	case result.Status == statusConflict:
		receipt.SafeErrorCode = errVersionConflict.code
	default:
		return receipt, false
	}
	if receipt.tookEffect() && p.Change.plainUpdate() == nil {
		receipt.Attempt = result.Attempt
	}
	return receipt, true
}

func (r *planeRequest) recordReceipt(d *decision, receipt executionReceipt) error {
	job := receiptJob(d.proposal)
	switch {
	case d.State == stateApplied && receipt.tookEffect(), string(d.State) == receipt.Status: // a repeat
		return nil
	case receipt.tookEffect():
		return d.addWrite(r.from.Name, eventPayload{Receipt: d.withResults(receipt).sealed(job, r.from.Name)})
	case !r.holds(d.proposal):
		return errLeaseLost
	}
	return d.add("writeback_"+receipt.Status, r.from.Name, eventPayload{Receipt: receipt.sealed(job, r.from.Name)})
}
