package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	planeURLEnv = "SYNAPSOR_CONTROL_PLANE_URL"
	claimPath   = "writeback/jobs/claim"
	batchPath   = "writeback/jobs/batch"
)

// A runner names what it can do in every call, since several may share a token and a control plane may restart.
// It does so in a header, which a control plane that is not ours ignores.
const capabilitiesHeader, takesOperations = "Runner-Capabilities", "row_operations"

var runnerCapabilities = []string{
	"single_row_update", "version_conflict_guard", "idempotency_receipts", takesOperations,
}

// remoteRunner is a worker whose jobs come from a control plane. It has the write credential, and no ledger.
type remoteRunner struct {
	*worker
	applier
	plane         *url.URL
	transport     *http.Transport
	token, source string
	database      *address
	reachable     atomic.Bool     // the source, when it was last tried
	lastClaimed   map[string]bool // by job id
	calls         batcher[any]    // of *jobCall
}

type remoteJob struct {
	*writebackJob
	record *shippedWork
	flaw   error
	// inBatches is set where the control plane takes calls about several jobs in one request.
	inBatches bool
}

func (j *remoteJob) bytes() (total int) {
	for _, op := range j.change().Operations {
		for _, value := range op.Patch {
			total += len(value.text)
		}
	}
	if j.record != nil {
		total += len(j.record.Record.Change) + len(j.record.Original.Change)
	}
	return total
}

// configureRunner reads the runner's variables. cfg may be empty.
func configureRunner(w *worker, cfg *config) (r *remoteRunner, err error) {
	read := func(name string) string { return strings.TrimSpace(os.Getenv(name)) }
	required := []string{planeURLEnv, "SYNAPSOR_RUNNER_TOKEN", "SYNAPSOR_SOURCE_ID"}
	unset := slices.DeleteFunc(required, func(name string) bool { return usableBinding(read(name)) })
	if len(unset) > 0 {
		return nil, errSetup.saying("a runner needs %s", joinNames(unset)).
			advising("docs/teams.md lists its variables.")
	}
	plane, err := url.Parse(read(planeURLEnv))
	if err != nil || !keepsTokenPrivate(plane) {
		return nil, errSetup.saying("%s must be an https:// URL, or an http:// one on this machine", planeURLEnv).
			advising("For your own certificate authority, set SSL_CERT_FILE.")
	}
	r = &remoteRunner{
		worker:    w,
		applier:   applier{cfg: cfg, runner: w.runner},
		plane:     plane,
		transport: keptConnections(4 * w.connections),
		token:     read("SYNAPSOR_RUNNER_TOKEN"),
		source:    read("SYNAPSOR_SOURCE_ID"),
	}
	r.calls.run = r.sendTogether
	r.calls.fail = func(waiting any, err error) { waiting.(*jobCall).answer = planeAnswer{err: err} }
	r.calls.expectsCompany = true
	r.database, err = writeAddress(cfg, r.source, read("SYNAPSOR_ENGINE"))
	return r, err
}

func keepsTokenPrivate(plane *url.URL) bool {
	return plane.Host != "" && (plane.Scheme == "https" || plane.Scheme == "http" && isLocalHost(plane.Hostname()))
}

// planeAnswer is how one try at a call ended.
type planeAnswer struct {
	reply   jsonValue
	err     error
	mayPass bool
}

// keepTrying tries again after a fault that may pass.
func keepTrying(ctx context.Context, tries int, once func() planeAnswer) (jsonValue, error) {
	for try := 1; ; try++ {
		answer := once()
		if !answer.mayPass || try == tries || ctx.Err() != nil {
			return answer.reply, answer.err
		}
		sleep(ctx, backoff(try, 8*time.Second)/4)
	}
}

func (r *remoteRunner) call(ctx context.Context, path string, request any, tries int) (jsonValue, error) {
	return keepTrying(ctx, tries, func() planeAnswer { return r.callOnce(ctx, path, request) })
}

func (r *remoteRunner) callOnce(ctx context.Context, path string, request any) planeAnswer {
	sent := r.send(ctx, path, request)
	if sent.err != nil && sent.delivered && path == claimPath { // asking again would cover up the loss
		const cause = "%v; any jobs that it issued come back when their leases end"
		return planeAnswer{err: errControlPlane.because(cause, sent.err)}
	}
	if sent.err != nil {
		return planeAnswer{err: errControlPlane.because("%v", sent.err), mayPass: true}
	}
	reply, _ := parseUpTo(sent.output, math.MaxInt, storedNesting) // an unreadable reply has no "ok"
	return r.answerOf(sent.status, reply)
}

func (r *remoteRunner) send(ctx context.Context, path string, request any) exchange {
	const timeout, mostBytes = 15 * time.Second, 256 << 20
	if path == claimPath { // which puts jobs out, so its answer is awaited even in a shutdown
		ctx = context.WithoutCancel(ctx)
	}
	method := http.MethodGet
	var body []byte
	if request != nil {
		method = http.MethodPost
		body = marshal(request)
	}
	header := http.Header{}
	header.Set("Authorization", "Bearer "+r.token)
	header.Set("Content-Type", "application/json")
	header.Set(capabilitiesHeader, strings.Join(runnerCapabilities, ", "))
	address := r.plane.JoinPath("v1", path)
	return callEndpoint(ctx, r.transport, method, address, header, body, timeout, mostBytes, io.ReadAll)
}

func (r *remoteRunner) answerOf(status int, reply jsonValue) planeAnswer {
	code := reply.get("error").text
	switch {
	case status/100 == 2 && reply.get("ok").text == "true":
		return planeAnswer{reply: reply}
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return planeAnswer{err: errRunnerToken}
	case code == errLeaseLost.code:
		return planeAnswer{err: errLeaseLost}
	}
	if !isIdentifier(code) || strings.Contains(code, r.token) {
		code = ""
	}
	mayPass := slices.Contains([]int{408, 429, 500, 502, 503, 504}, status)
	return planeAnswer{err: errControlPlane.because("HTTP %d %s", status, code), mayPass: mayPass}
}

// jobCall is a heartbeat or a result.
type jobCall struct {
	JobID string `json:"job_id"`
	Call  string `json:"call"`
	Body  any    `json:"body"`

	answer planeAnswer
}

func (c *jobCall) path() string { return "writeback/jobs/" + url.PathEscape(c.JobID) + "/" + c.Call }

// callAbout lets calls that wait at the same time share a request. An attempt's results may fill one, so they go alone.
func (r *remoteRunner) callAbout(ctx context.Context, job *remoteJob, what string, request any, tries int) error {
	call := &jobCall{JobID: job.WritebackJobID, Call: what, Body: request}
	beat, _ := request.(jobHeartbeat)
	_, err := keepTrying(ctx, tries, func() planeAnswer {
		if !job.inBatches || beat.Results != nil {
			return r.callOnce(ctx, call.path(), request)
		}
		r.calls.do(call)
		return call.answer
	})
	return err
}

// sendTogether is not cut short by a shutdown, which finishes what has begun.
func (r *remoteRunner) sendTogether(waiting []any) {
	ctx := context.Background()
	if len(waiting) == 1 {
		call := waiting[0].(*jobCall)
		call.answer = r.callOnce(ctx, call.path(), call.Body)
		return
	}
	for calls := range slices.Chunk(waiting, mostInBatch) {
		whole := r.callOnce(ctx, batchPath, map[string]any{"calls": calls})
		for i, call := range calls {
			call.(*jobCall).answer = r.answerWithin(whole, i, len(calls))
		}
	}
}

func (r *remoteRunner) answerWithin(whole planeAnswer, place, calls int) planeAnswer {
	if whole.err != nil {
		return whole
	}
	replies := whole.reply.get("replies").items
	if len(replies) != calls {
		return planeAnswer{err: errControlPlane.because("it answered %d of %d calls", len(replies), calls)}
	}
	status, _ := strconv.Atoi(replies[place].get("status").text)
	return r.answerOf(status, replies[place].get("body"))
}

// jobHeartbeat has only its first field for a control plane that is not ours.
type jobHeartbeat struct {
	LeaseSeconds int           `json:"lease_seconds"`
	LeaseAttempt int           `json:"lease_attempt,omitempty"`
	Results      *writeResults `json:"results,omitempty"` // just before COMMIT
}

func (r *remoteRunner) renew(ctx context.Context, job *remoteJob, term time.Duration, results *writeResults) error {
	request := jobHeartbeat{LeaseSeconds: int(term.Seconds()), Results: results}
	if job.record != nil {
		request.LeaseAttempt = job.Lease.Attempt
	}
	return r.callAbout(ctx, job, callHeartbeat, request, 3)
}

// runnerIdentity begins both a registration and a runner's heartbeat.
type runnerIdentity struct {
	RunnerID string   `json:"runner_id"`
	Version  string   `json:"runner_version"`
	Engines  []string `json:"engines"`
}

type runnerRegistration struct {
	SchemaVersion string `json:"schema_version"`
	runnerIdentity
	Capabilities []string `json:"capabilities"`
	Scope        struct {
		ProjectID string   `json:"project_id"`
		SourceIDs []string `json:"source_ids"`
	} `json:"scope"`
	RegisteredAt string `json:"registered_at"`
}

type runnerHeartbeat struct {
	runnerIdentity
	SourceIDs []string `json:"source_ids"`
	Status    string   `json:"status"`
}

func (r *remoteRunner) identity() runnerIdentity {
	return runnerIdentity{r.worker.runner, productVersion, []string{r.database.engine}}
}

func (r *remoteRunner) sayOnline(ctx context.Context) error {
	_, err := r.call(ctx, "runner/heartbeat", runnerHeartbeat{r.identity(), []string{r.source}, "online"}, 1)
	return err
}

// register keeps trying, since a runner may well start before its control plane does.
func (r *remoteRunner) register(ctx context.Context) (registered bool, err error) {
	registration := runnerRegistration{
		SchemaVersion:  registrationVersion,
		runnerIdentity: r.identity(),
		Capabilities:   runnerCapabilities,
		RegisteredAt:   nowInstant(),
	}
	registration.Scope.ProjectID = "local"
	registration.Scope.SourceIDs = []string{r.source}
	for ctx.Err() == nil {
		_, err := r.call(ctx, "runner/register", registration, 3)
		r.polled("register", err != nil)
		if err == nil || r.once || errors.Is(err, errRunnerToken) {
			return err == nil, err
		}
		r.warn("registration failed", err)
		sleep(ctx, r.poll)
	}
	return false, nil
}

func (r *remoteRunner) run(ctx context.Context) error {
	r.writers = &writerPool{size: r.connections}
	defer r.applier.close()
	defer r.transport.CloseIdleConnections()
	if registered, err := r.register(ctx); !registered {
		return err
	}
	r.sayOnline(ctx)
	lasting := context.WithoutCancel(ctx)
	pump(ctx, r.worker, r.applyWidth(), feed[*remoteJob]{
		name:     applyQueueName,
		claim:    r.claimNews,
		handle:   r.handle,
		bytes:    (*remoteJob).bytes,
		giveBack: func(job *remoteJob) { r.renew(lasting, job, time.Second, nil) },
		extend:   func(held []*remoteJob) error { return r.extend(lasting, held) },
	})
	return nil
}

// extend ignores a renewal that fails, which is noticed before that job's commit.
func (r *remoteRunner) extend(ctx context.Context, held []*remoteJob) error {
	var renewals sync.WaitGroup
	for _, job := range held {
		renewals.Go(func() { r.renew(ctx, job, r.term, nil) })
	}
	renewals.Wait()
	return r.sayOnline(ctx)
}

// claimNews takes a job that comes straight back for no reason to ask again without a pause.
func (r *remoteRunner) claimNews(ctx context.Context) (jobs []*remoteJob, more bool, err error) {
	jobs, err = r.claim(ctx)
	claimed := map[string]bool{}
	for _, job := range jobs {
		claimed[job.WritebackJobID] = true
		more = more || !r.lastClaimed[job.WritebackJobID]
	}
	r.lastClaimed = claimed
	return jobs, more, err
}

type claimRequest struct {
	SourceID     string `json:"source_id"`
	Limit        int    `json:"limit"`
	LeaseSeconds int    `json:"lease_seconds"`
}

func (r *remoteRunner) claim(ctx context.Context) (jobs []*remoteJob, err error) {
	if !r.reachable.Load() { // a job that is out cannot be rejected, so none is taken in vain
		l, err := openWriteLink(ctx, r.database, defaultTimeout)
		if err != nil {
			return nil, err
		}
		l.close()
		r.reachable.Store(true)
	}
	limit := min(4*r.applyWidth(), mostInClaim)
	reply, err := r.call(ctx, claimPath, claimRequest{r.source, limit, int(r.term.Seconds())}, 3)
	if err != nil {
		return nil, err
	}
	var claimed struct {
		Records      map[string]*shippedWork `json:"records"`
		TakesBatches bool                    `json:"takes_batches"`
	}
	if reply.without("jobs").decodeInto(&claimed) != nil {
		return nil, errControlPlane.because("its records cannot be read")
	}
	for _, document := range reply.get("jobs").items {
		id := cmp.Or(document.get("writeback_job_id").text, document.get("job_id").text)
		job, flaw := parseJob(document)
		if flaw != nil {
			job = &writebackJob{WritebackJobID: id}
			flaw = errJobInvalid // the reason could quote a value
		}
		jobs = append(jobs, &remoteJob{job, claimed.Records[id], flaw, claimed.TakesBatches})
	}
	return jobs, nil
}

// change checks a job as far as this runner's config lets it. Given reviewers, it takes the control plane's
// word for nothing.
func (r *remoteRunner) change(job *remoteJob) (guardedWrite, error) {
	switch {
	case job.flaw != nil:
		return guardedWrite{}, job.flaw
	case job.RunnerScope.SourceID != r.source || job.Engine != r.database.engine:
		return guardedWrite{}, errConfigChanged.because("the job is for another source or engine")
	case job.record == nil && r.cfg.Reviewers != nil:
		return guardedWrite{}, errNeedsSignature.because("the control plane sent no approval with the job")
	case job.record == nil:
		return trustedChange(r.cfg, job.writebackJob)
	case job.record.Rules == nil:
		return guardedWrite{}, errControlPlane.because("it is older than this runner, and sends no rules with a job").
			advising("Upgrade the control plane.")
	}
	p, err := job.record.Record.verified()
	if err != nil {
		return guardedWrite{}, err
	}
	err = ignoring(checkIssued(p, job.writebackJob), errLeaseExpired) // the heartbeat decides that
	if err != nil {
		return guardedWrite{}, err
	}
	rules, err := r.rulesFor(p, job.record)
	write := guardedWriteOf(&p.Change, rules)
	write.scope = job.record.Scope
	return write, err
}

// rulesFor prefers the runner's own config to the control plane's.
func (r *remoteRunner) rulesFor(p *proposal, shipped *shippedWork) (writeRules, error) {
	if r.cfg.Capabilities == nil {
		return shipped.Rules, nil
	}
	c, approvers, err := r.authorize(p, func(string) (*proposal, error) { return shipped.Original.verified() })
	if err != nil {
		return nil, err
	}
	if err := checkInTime(r.cfg, &p.Change); err != nil {
		return nil, err
	}
	if r.cfg.executorFor(c).Type != executorSQL {
		return nil, errConfigChanged.because("a handler applies %s", c.Name)
	}
	return writeRulesFor(c, proposerOf(&p.Change), approvers), nil
}

// handle reports verdicts and refusals. After a fault that may pass it reports nothing, and the job is offered again.
func (r *remoteRunner) handle(ctx context.Context, job *remoteJob) {
	started := time.Now()
	outcome, toReport := r.apply(ctx, job)
	r.reportOutcome(job.writebackJob, started, outcome)
	if toReport == nil || job.WritebackJobID == "" {
		return
	}
	if err := r.callAbout(ctx, job, callResult, toReport.legacy(), 6); err != nil {
		r.report("result", job.writebackJob, started, "not_reported", "", err)
	}
}

func (r *remoteRunner) apply(ctx context.Context, job *remoteJob) (outcome applyOutcome, toReport *executionReceipt) {
	write, err := r.change(job)
	if err != nil {
		outcome = notApplied(job.ProposalID, err)
		refusal := executionReceipt{Status: statusFailed, SafeErrorCode: outcome.fault.code}
		return outcome, refusal.sealed(job.writebackJob, r.worker.runner)
	}
	write.inDoubt = job.Lease.Attempt > 1 // whoever had it before may have committed it
	write.beforeCommit = func(results writeResults) error { return r.renew(ctx, job, r.term, results.worthKeeping()) }
	outcome = r.writeSettled(ctx, write)
	if outcome.receipt == nil {
		r.reachable.Store(false)
	}
	return outcome, outcome.receipt
}
