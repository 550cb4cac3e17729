package main

import (
	"cmp"
	"crypto/subtle"
	"errors"
	"net/http"
	"slices"
	"strconv"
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
	sweeps   map[sweepKey]*sweep
}

// sweepKey keeps runners that know only version 1 apart, so that what they pass over does not wait for the others.
type sweepKey struct {
	source   string
	takesAll bool
}

// planeRequest is one call, from a runner whose token today's config lists.
type planeRequest struct {
	*controlPlane
	cfg   *config
	from  runnerConfig
	jobID string
	body  jsonValue
	// takesAll is false of a runner that knows only jobs of version 1.
	takesAll bool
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
	Scope    *databaseScope `json:"database_scope,omitzero"`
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
	r.cfg, err = c.config.load()
	if err != nil {
		return r, errConfigInvalid.because("%v", err)
	}
	r.from = runnerWithToken(r.cfg, strings.TrimPrefix(in.Header.Get("Authorization"), "Bearer "))
	if r.from.Name == "" {
		return r, errRunnerToken
	}
	if in.Method == http.MethodGet {
		return r, nil
	}
	capabilities := strings.Join(in.Header.Values(capabilitiesHeader), ",")
	r.takesAll = slices.Contains(strings.Fields(strings.ReplaceAll(capabilities, ",", " ")), takesOperations)
	r.body, err = readJSONBody(out, in, maxMessageBytes) // a heartbeat may have the results of thousands of rows
	if err != nil || r.body.kind != jsonObject {
		return r, errDocumentInvalid.saying("the request must be a JSON object of at most 4 MiB")
	}
	if r.namesAnotherSource() {
		return r, errRunnerToken
	}
	return r, nil
}

func runnerWithToken(cfg *config, token string) (found runnerConfig) {
	given := hashBytes([]byte(token))
	for _, runner := range cfg.Runners {
		if subtle.ConstantTimeCompare([]byte(runner.TokenHash), []byte(given)) == 1 {
			found = runner
		}
	}
	return found
}

func (r *planeRequest) namesAnotherSource() bool {
	named := slices.Concat(r.body.get("source_ids").texts(), r.body.get("scope").get("source_ids").texts())
	named = append(named, cmp.Or(r.body.get("source_id").text, r.from.Source))
	return slices.ContainsFunc(named, func(source string) bool { return source != r.from.Source })
}

func (r *planeRequest) greet() (any, error) {
	return map[string]any{"ok": true, "source_id": r.from.Source, "engine": r.cfg.Sources[r.from.Source].Engine}, nil
}

func (r *planeRequest) register() (any, error) {
	if found := checkSchema("runner-registration.v1", &r.body); found != nil {
		return nil, errDocumentInvalid.saying("%s", joinViolations(found))
	}
	version := r.body.get("runner_version").text
	r.log.Info("registered", "runner", r.from.Name, "source_id", r.from.Source, "runner_version", version)
	return r.greet()
}

// limits reads how many jobs are wanted, and for how long.
func (r *planeRequest) limits() (limit int, term time.Duration, err error) {
	asked := claimRequest{Limit: 1, LeaseSeconds: 60}
	if r.body.decodeInto(&asked) != nil || asked.Limit < 1 || asked.LeaseSeconds < 1 {
		return 0, 0, errDocumentInvalid.saying("limit and lease_seconds are positive whole numbers")
	}
	return min(asked.Limit, 64), time.Duration(min(asked.LeaseSeconds, 3600)) * time.Second, nil
}

func (r *planeRequest) claim() (any, error) {
	limit, term, err := r.limits()
	if err != nil {
		return nil, err
	}
	r.claiming.Lock()
	defer r.claiming.Unlock()
	s := r.sweepFor(term)
	reply := claimReply{OK: true, Jobs: []*writebackJob{}, Records: map[string]shippedWork{}}
	// The sweep may have stopped halfway, so "no jobs" takes the rest of that one and a whole one.
	for ends := 0; len(reply.Jobs) == 0 && ends < 2; {
		claimed, more, err := s.claim(limit)
		if err != nil {
			return nil, err
		}
		if !more {
			ends++
		}
		r.offerAll(s, claimed, &reply)
	}
	return reply, nil
}

func (r *planeRequest) sweepFor(term time.Duration) *sweep {
	key := sweepKey{r.from.Source, r.takesAll}
	s := r.sweeps[key]
	if s == nil {
		states := []proposalState{stateApproved, stateIssued}
		s = &sweep{store: r.store, name: applyQueueName, states: states, resting: map[int64]rest{}}
		r.sweeps[key] = s
	}
	s.term = term
	s.capabilities = r.cfg.writtenBySQL(r.from.Source)
	return s
}

// offerAll issues jobs side by side, so that they share a commit.
func (r *planeRequest) offerAll(s *sweep, claimed []*leased, reply *claimReply) {
	var issuing sync.WaitGroup
	jobs := make([]*writebackJob, len(claimed))
	records := make([]shippedWork, len(claimed))
	for i, l := range claimed {
		issuing.Go(func() { jobs[i], records[i] = r.offer(s, l) })
	}
	issuing.Wait()
	for i, job := range jobs {
		if job != nil {
			reply.Jobs = append(reply.Jobs, job)
			reply.Records[job.WritebackJobID] = records[i]
		}
	}
}

// offer returns no job for a proposal that has to wait.
func (r *planeRequest) offer(s *sweep, l *leased) (*writebackJob, shippedWork) {
	started := time.Now()
	if wait := reissueIn(l.proposal); wait > 0 {
		s.putOff(l, false, wait)
		return nil, shippedWork{}
	}
	job, record, err := r.issue(l, s.term)
	if err != nil {
		r.report("issue", &writebackJob{ProposalID: l.ID}, started, statusNotApplied, "", err)
		s.putOff(l, asFault(err).retryable, longestRest)
		return nil, shippedWork{}
	}
	r.report("issue", job, started, string(stateIssued), "", nil)
	return job, record
}

func (r *planeRequest) issue(l *leased, term time.Duration) (job *writebackJob, record shippedWork, err error) {
	if l.flaw != nil {
		return nil, record, l.flaw
	}
	if !r.takesAll && l.Change.plainUpdate() == nil {
		const waits = "it waits for a runner that takes jobs of version 2, which %s does not say that it does"
		return nil, record, errState.saying(waits, r.from.Name)
	}
	gate := &applier{cfg: r.cfg, store: r.store, signedOnly: r.signedOnly}
	c, approvers, err := gate.authorize(l.proposal, r.store.proposal)
	if err != nil {
		return nil, record, err
	}
	record.Rules = writeRulesFor(r.cfg, c, proposerOf(&l.Change), approvers)
	record.Scope = r.cfg.Sources[c.Source].DatabaseScope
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
	// This is under the lock that taking a job back needs too.
	_, err = r.store.decide(r.proposalID(), func(d *decision) error {
		if err := r.renewLease(d, term); err != nil {
			return err
		}
		return r.recordResults(d, beat.Results)
	})
	return acknowledged, err
}

func (r *planeRequest) renewLease(d *decision, term time.Duration) error {
	if err := r.checkGiven(d.proposal); err != nil {
		return err
	}
	if d.State != stateIssued { // as when a heartbeat crosses the job's own result
		return errLeaseLost.saying("%s is %s, so its job is no longer out", d.ID, d.State)
	}
	if !r.holds(d.proposal) {
		return errLeaseLost
	}
	if err := checkInTime(r.cfg, &d.Change); err != nil {
		return err
	}
	return d.reschedule(applyQueueName, term)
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
	p, err := r.store.proposal(r.proposalID())
	if err != nil {
		return nil, err
	}
	if err := r.checkGiven(p); err != nil {
		return nil, err
	}
	started := time.Now()
	receipt, isVerdict := r.receiptFor(p, result)
	if !isVerdict && r.holds(p) { // so the job is offered again later
		trouble := errControlPlane.saying("the runner %s could not apply it", r.from.Name)
		r.report("result", receiptJob(p), started, statusNotApplied, "", trouble.because("%.64s", result.ErrorCode))
		return acknowledged, r.store.reschedule(applyQueueName, []lease{{seq: p.seq}}, 0)
	}
	if receipt.tookEffect() && p.mayBeWrittenLate() {
		r.log.Error("a runner wrote a change after it was taken back", "proposal_id", p.ID, "runner", r.from.Name)
	}
	_, err = r.store.decideFrom(p, 0, func(d *decision) error { return r.recordReceipt(d, receipt) })
	r.report("result", receiptJob(p), started, receipt.Status, receipt.SafeErrorCode, err)
	return acknowledged, err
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
