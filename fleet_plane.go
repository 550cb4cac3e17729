package main

import (
	"cmp"
	"crypto/subtle"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// controlPlane hands out the ledger's approved SQL changes as jobs. It holds no credential of a source.
type controlPlane struct {
	*worker
	config     configFile
	store      *ledger
	signedOnly bool

	claiming sync.Mutex
	sweeps   map[string]*sweep // by source
}

// planeRequest is one call, from a runner whose token today's config lists.
type planeRequest struct {
	*controlPlane
	cfg   *config
	from  runnerConfig
	jobID string
	body  jsonValue
}

// claimReply adds to the protocol's jobs the records that they come from, by job id.
type claimReply struct {
	OK      bool                   `json:"ok"`
	Jobs    []*writebackJob        `json:"jobs"`
	Records map[string]shippedWork `json:"records,omitempty"`
}

type shippedWork struct {
	Record   portableRecord `json:"record"`
	Rules    writeRules     `json:"rules"`
	Original portableRecord `json:"reverts,omitzero"`
}

func (c *controlPlane) routes() http.Handler {
	routes := jsonRoutes[*planeRequest]{
		"GET /v1/writeback/runner/doctor":        (*planeRequest).greet,
		"POST /v1/runner/register":               (*planeRequest).register,
		"POST /v1/runner/heartbeat":              (*planeRequest).greet,
		"POST /v1/writeback/jobs/claim":          (*planeRequest).claim,
		"POST /v1/writeback/jobs/{id}/heartbeat": (*planeRequest).heartbeat,
		"POST /v1/writeback/jobs/{id}/result":    (*planeRequest).result,
	}
	return routes.mux(c.admit, c.refusal)
}

var planeStatuses = faultStatuses{
	{http.StatusUnauthorized, []*fault{errRunnerToken}},
	{http.StatusNotFound, []*fault{errProposalNotFound}},
	{http.StatusBadRequest, []*fault{errDocumentInvalid}},
	{http.StatusServiceUnavailable, []*fault{errStore, errConfigInvalid, errConfigMissing}},
}

// refusal logs the whole fault, and tells the runner only its code and its safe message.
func (c *controlPlane) refusal(r *planeRequest, pattern string, err error) withStatus {
	c.warn("request refused", err, "route", pattern, "runner", r.from.Name)
	f := asFault(err)
	return withStatus{planeStatuses.of(err), map[string]any{"ok": false, "error": f.code, "message": f.message}}
}

func (c *controlPlane) admit(out http.ResponseWriter, in *http.Request) (r *planeRequest, err error) {
	r = &planeRequest{controlPlane: c, jobID: in.PathValue("id")}
	if r.cfg, err = c.config.load(); err != nil {
		return r, errConfigInvalid.because("%v", err)
	}
	given := hashBytes([]byte(strings.TrimPrefix(in.Header.Get("Authorization"), "Bearer ")))
	for _, runner := range r.cfg.Runners {
		if subtle.ConstantTimeCompare([]byte(runner.TokenHash), []byte(given)) == 1 {
			r.from = runner
		}
	}
	if r.from.Name == "" {
		return r, errRunnerToken
	} else if in.Method == http.MethodGet {
		return r, nil
	}
	r.body, err = readJSONBody(out, in, 4<<20) // a heartbeat may have the results of thousands of rows
	if err != nil || r.body.kind != jsonObject {
		return r, errDocumentInvalid.saying("the request must be a JSON object of at most 4 MiB")
	}
	for _, source := range slices.Concat(r.body.get("source_ids").texts(), r.body.get("scope").get("source_ids").texts(), []string{cmp.Or(r.body.get("source_id").text, r.from.Source)}) {
		if source != r.from.Source {
			return r, errRunnerToken
		}
	}
	return r, nil
}

func (r *planeRequest) greet() (any, error) {
	return map[string]any{"ok": true, "source_id": r.from.Source, "engine": r.cfg.Sources[r.from.Source].Engine}, nil
}

func (r *planeRequest) register() (any, error) {
	if found := checkSchema("runner-registration.v1", &r.body); found != nil {
		return nil, errDocumentInvalid.saying("%s", joinViolations(found))
	}
	r.log.Info("registered", "runner", r.from.Name, "source_id", r.from.Source, "runner_version", r.body.get("runner_version").text)
	return r.greet()
}

// limits reads how many jobs are wanted, and for how long.
func (r *planeRequest) limits() (limit int, term time.Duration, err error) {
	asked := struct {
		Limit   int `json:"limit"`
		Seconds int `json:"lease_seconds"`
	}{1, 60}
	if r.body.decodeInto(&asked) != nil || asked.Limit < 1 || asked.Seconds < 1 {
		return 0, 0, errDocumentInvalid.saying("limit and lease_seconds are positive whole numbers")
	}
	return min(asked.Limit, 64), time.Duration(min(asked.Seconds, 3600)) * time.Second, nil
}

func (r *planeRequest) claim() (any, error) {
	limit, term, err := r.limits()
	if err != nil {
		return nil, err
	}
	r.claiming.Lock()
	defer r.claiming.Unlock()
	s := r.sweeps[r.from.Source]
	if s == nil {
		s = &sweep{store: r.store, name: applyQueueName, states: []proposalState{stateApproved, stateIssued}, resting: map[int64]rest{}}
		r.sweeps[r.from.Source] = s
	}
	s.term, s.capabilities = term, r.cfg.writtenBySQL(r.from.Source)
	reply := claimReply{OK: true, Jobs: []*writebackJob{}, Records: map[string]shippedWork{}}
	// The sweep may have stopped halfway, so "no jobs" takes the rest of that one and a whole one.
	for ends := 0; len(reply.Jobs) == 0 && ends < 2; {
		claimed, more, err := s.claim(limit)
		if err != nil {
			return nil, err
		} else if !more {
			ends++
		}
		var issuing sync.WaitGroup // side by side, so that they share a commit
		jobs, records := make([]*writebackJob, len(claimed)), make([]shippedWork, len(claimed))
		for i, l := range claimed {
			issuing.Go(func() { jobs[i], records[i] = r.offer(s, l, term) })
		}
		issuing.Wait()
		for i, job := range jobs {
			if job != nil {
				reply.Jobs, reply.Records[job.WritebackJobID] = append(reply.Jobs, job), records[i]
			}
		}
	}
	return reply, nil
}

// offer returns no job for a proposal that has to wait.
func (r *planeRequest) offer(s *sweep, l *leased, term time.Duration) (*writebackJob, shippedWork) {
	started := time.Now()
	if wait := reissueIn(l.proposal); wait > 0 {
		s.putOff(l, false, wait)
	} else if job, record, err := r.issue(l, term); err != nil {
		r.report("issue", &writebackJob{ProposalID: l.ID}, started, statusNotApplied, "", err)
		s.putOff(l, asFault(err).retryable, longestRest)
	} else {
		r.report("issue", job, started, string(stateIssued), "", nil)
		return job, record
	}
	return nil, shippedWork{}
}

func (r *planeRequest) issue(l *leased, term time.Duration) (job *writebackJob, record shippedWork, err error) {
	if l.flaw != nil {
		return nil, record, l.flaw
	}
	c, approvers, err := (&applier{cfg: r.cfg, signedOnly: r.signedOnly}).authorize(l.proposal, r.store.proposal)
	if err != nil {
		return nil, record, err
	}
	record.Rules = writeRulesFor(r.cfg, c, proposerOf(&l.Change), approvers)
	if l.Change.Evidence.Reverts != "" {
		original, err := r.store.proposal(l.Change.Evidence.Reverts)
		if err != nil {
			return nil, record, err
		}
		record.Original = original.portable()
	}
	p, err := r.store.decideFrom(l.proposal, l.number, func(d *decision) (err error) {
		job, err = addJob(r.cfg, d, "local", r.from.Name, term)
		return err
	})
	if err != nil {
		return nil, record, err
	}
	record.Record = p.portable()
	return job, record, nil
}

// reissueIn backs off from a job that keeps coming back, since each issue is an event for good.
func reissueIn(p *proposal) time.Duration {
	issued := p.eventsOf(eventJobIssued)
	if p.State != stateIssued || len(issued) < 2 {
		return 0
	}
	last, _ := parseTimestamp(issued[len(issued)-1].CreatedAt)
	return time.Until(last.Add(backoff(len(issued)-1, time.Hour)))
}

func (r *planeRequest) proposalID() string { return strings.TrimPrefix(r.jobID, "wbj_") }

// checkGiven hides a proposal whose job this runner has never had.
func (r *planeRequest) checkGiven(p *proposal) error {
	if p.Change.Source.SourceID != r.from.Source || !slices.ContainsFunc(p.eventsOf(eventJobIssued), func(e event) bool { return e.Actor == r.from.Name }) {
		return errProposalNotFound
	}
	return nil
}

// holds also compares the attempt, which our own runner sends, since several may share a token.
func (r *planeRequest) holds(p *proposal) bool {
	issued, attempt := p.eventsOf(eventJobIssued), r.body.get("lease_attempt").text
	return p.State == stateIssued && issued[len(issued)-1].Actor == r.from.Name && (attempt == "" || attempt == toJSON(len(issued)).text)
}

// heartbeat is also a runner's last question before it commits.
func (r *planeRequest) heartbeat() (any, error) {
	_, term, err := r.limits()
	if err != nil {
		return nil, err
	}
	var prepared struct {
		Results *writeResults `json:"results"`
	}
	if r.body.decodeInto(&prepared) != nil {
		return nil, errDocumentInvalid.saying("the results cannot be read")
	}
	_, err = r.store.decide(r.proposalID(), func(d *decision) error { // under the lock that taking a job back needs too
		if err := r.checkGiven(d.proposal); err != nil {
			return err
		} else if d.State != stateIssued { // as when a heartbeat crosses the job's own result
			return errLeaseLost.saying("%s is %s, so its job is no longer out", d.ID, d.State)
		} else if !r.holds(d.proposal) {
			return errLeaseLost
		}
		err := cmp.Or(checkInTime(r.cfg, &d.Change), d.reschedule(applyQueueName, term))
		if err != nil || prepared.Results == nil {
			return err
		}
		return d.add(eventPrepared, r.from.Name, eventPayload{Results: prepared.Results})
	})
	return map[string]bool{"ok": true}, err
}

// result records a write whoever holds the lease now, and any other verdict only from its holder.
func (r *planeRequest) result() (any, error) {
	var result legacyResult
	if found := checkSchema("writeback-result.1.0", &r.body); found != nil || r.body.decodeInto(&result) != nil || result.JobID != r.jobID {
		return nil, errDocumentInvalid.saying("the result is not valid, or is another job's").because("%s", joinViolations(found))
	}
	p, err := r.store.proposal(r.proposalID())
	if err == nil {
		err = r.checkGiven(p)
	}
	if err != nil {
		return nil, err
	}
	started, job, receipt := time.Now(), receiptJob(p), executionReceipt{Status: result.Status}
	known := slices.IndexFunc(slices.Concat(conflictFaults, refusalFaults), func(f *fault) bool { return f.code == result.ErrorCode })
	switch {
	case result.Status == statusApplied && r.body.get("affected_rows").text == "0":
		receipt.Status = statusAlreadyApplied
	case result.Status == statusApplied:
		receipt.RowsAffected, receipt.SourceDatabaseMutated = len(p.Change.Operations), true
	case known >= 0:
		receipt.SafeErrorCode = result.ErrorCode
	case result.Status == statusConflict:
		receipt.SafeErrorCode = errVersionConflict.code
	case r.holds(p): // a runner's own trouble says nothing about the change, so the job is offered again later
		r.report("result", job, started, statusNotApplied, "", errControlPlane.saying("the runner %s could not apply it", r.from.Name).because("%.64s", result.ErrorCode))
		return map[string]bool{"ok": true}, r.store.reschedule(applyQueueName, []lease{{seq: p.seq}}, 0)
	}
	if receipt.tookEffect() && p.mayBeWrittenLate() {
		r.log.Error("a runner wrote a change after it was taken back", "proposal_id", p.ID, "runner", r.from.Name)
	}
	_, err = r.store.decideFrom(p, 0, func(d *decision) error {
		if d.State == stateApplied && receipt.tookEffect() || string(d.State) == receipt.Status {
			return nil // a repeat
		}
		if receipt.tookEffect() {
			receipt.Attempt = result.Attempt
			return d.addWrite(r.from.Name, eventPayload{Receipt: d.withResults(receipt).sealed(job, r.from.Name)})
		}
		if !r.holds(d.proposal) {
			return errLeaseLost
		}
		return d.add("writeback_"+receipt.Status, r.from.Name, eventPayload{Receipt: receipt.sealed(job, r.from.Name)})
	})
	r.report("result", job, started, receipt.Status, receipt.SafeErrorCode, err)
	return map[string]bool{"ok": true}, err
}
