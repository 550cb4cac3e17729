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
	sweeps   map[sweepKey]*sweep
	out      jobsOut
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
	// TakesBatches tells a runner that it may send calls about these jobs together.
	TakesBatches bool `json:"takes_batches,omitempty"`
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
		"POST /v1/writeback/jobs/batch":          (*planeRequest).batch,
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

const mostInClaim = 64

// limits reads how many jobs are wanted, and for how long.
func (r *planeRequest) limits() (limit int, term time.Duration, err error) {
	asked := claimRequest{Limit: 1, LeaseSeconds: 60}
	if r.body.decodeInto(&asked) != nil || asked.Limit < 1 || asked.LeaseSeconds < 1 {
		return 0, 0, errDocumentInvalid.saying("limit and lease_seconds are positive whole numbers")
	}
	return min(asked.Limit, mostInClaim), time.Duration(min(asked.LeaseSeconds, 3600)) * time.Second, nil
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
	reply.TakesBatches = len(reply.Jobs) > 0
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
	record.Rules = writeRulesFor(c, proposerOf(&l.Change), approvers)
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
	r.out.keep(p)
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
