package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const planeURLEnv, claimPath = "SYNAPSOR_CONTROL_PLANE_URL", "writeback/jobs/claim"

// remoteRunner is a worker whose jobs come from a control plane. It has the write credential, and no ledger.
type remoteRunner struct {
	*worker
	applier
	plane         *url.URL
	transport     *http.Transport
	token, source string
	database      *address
	reachable     atomic.Bool // the source, when it was last tried
}

type remoteJob struct {
	*writebackJob
	record *shippedWork
	flaw   error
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
	if unset := slices.DeleteFunc(required, func(name string) bool { return usableBinding(read(name)) }); len(unset) > 0 {
		return nil, errSetup.saying("a runner needs %s", joinNames(unset)).advising("docs/teams.md lists its variables.")
	}
	r = &remoteRunner{worker: w, applier: applier{cfg: cfg, runner: w.runner}, transport: keptConnections(4 * w.connections),
		token: read("SYNAPSOR_RUNNER_TOKEN"), source: read("SYNAPSOR_SOURCE_ID")}
	if r.plane, err = url.Parse(read(planeURLEnv)); err != nil || r.plane.Host == "" || r.plane.Scheme != "https" && !(r.plane.Scheme == "http" && isLocalHost(r.plane.Hostname())) {
		return nil, errSetup.saying("%s must be an https:// URL, or an http:// one on this machine", planeURLEnv).advising("For your own certificate authority, set SSL_CERT_FILE.")
	}
	r.database, err = writeAddress(cfg, r.source, read("SYNAPSOR_ENGINE"))
	return r, err
}

// call tries again after a fault that may pass. A claim puts jobs out, so its answer is awaited even
// in a shutdown, and the loss of one is not covered up by asking again.
func (r *remoteRunner) call(ctx context.Context, path string, request any, tries int) (reply jsonValue, err error) {
	method, body := http.MethodGet, []byte(nil)
	if request != nil {
		method, body = http.MethodPost, marshal(request)
	}
	for try := 1; ; try++ {
		header := http.Header{"Authorization": {"Bearer " + r.token}, "Content-Type": {"application/json"}}
		answer := callEndpoint(choose(path == claimPath, context.WithoutCancel(ctx), ctx), r.transport, method, r.plane.JoinPath("v1", path), header, body, 15*time.Second, 256<<20, io.ReadAll)
		reply, _ = parseStored(string(answer.output)) // an unreadable reply has no "ok"
		switch code := reply.get("error").text; {
		case answer.err != nil && answer.delivered && path == claimPath:
			return reply, errControlPlane.because("%v; any jobs that it issued come back when their leases end", answer.err)
		case answer.err != nil:
			err = errControlPlane.because("%v", answer.err)
		case answer.status/100 == 2 && reply.get("ok").text == "true":
			return reply, nil
		case answer.status == http.StatusUnauthorized || answer.status == http.StatusForbidden:
			return reply, errRunnerToken
		case code == errLeaseLost.code:
			return reply, errLeaseLost
		default:
			err = errControlPlane.because("HTTP %d %s", answer.status, choose(isIdentifier(code) && !strings.Contains(code, r.token), code, ""))
			if !slices.Contains([]int{408, 429, 500, 502, 503, 504}, answer.status) {
				return reply, err
			}
		}
		if try == tries || ctx.Err() != nil {
			return reply, err
		}
		sleep(ctx, backoff(try, 8*time.Second)/4)
	}
}

func (r *remoteRunner) callAbout(ctx context.Context, job *remoteJob, what string, request any, tries int) error {
	_, err := r.call(ctx, "writeback/jobs/"+url.PathEscape(job.WritebackJobID)+"/"+what, request, tries)
	return err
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
	return r.callAbout(ctx, job, "heartbeat", request, 3)
}

func (r *remoteRunner) run(ctx context.Context) error {
	r.writers = &writerPool{size: r.connections}
	defer r.applier.close()
	defer r.transport.CloseIdleConnections()
	about := map[string]any{"runner_id": r.worker.runner, "runner_version": productVersion, "engines": []string{r.database.engine}}
	registration := toJSON(about)
	for key, value := range map[string]any{"schema_version": registrationVersion, "registered_at": nowInstant(), "scope": map[string]any{"project_id": "local", "source_ids": []string{r.source}},
		"capabilities": []string{"single_row_update", "version_conflict_guard", "idempotency_receipts"}} {
		registration.set(key, toJSON(value))
	}
	about["source_ids"], about["status"] = []string{r.source}, "online"
	// A runner may well start before its control plane does.
	for _, err := r.call(ctx, "runner/register", registration, 3); r.polled("register", err != nil); _, err = r.call(ctx, "runner/register", registration, 3) {
		if r.once || errors.Is(err, errRunnerToken) {
			return err
		}
		r.warn("registration failed", err)
		if sleep(ctx, r.poll); ctx.Err() != nil {
			return nil
		}
	}
	r.call(ctx, "runner/heartbeat", about, 1)
	seen := map[string]bool{}
	pump(ctx, r.worker, r.connections, feed[*remoteJob]{name: applyQueueName, handle: r.handle,
		bytes: (*remoteJob).bytes,
		claim: func(ctx context.Context) (jobs []*remoteJob, more bool, err error) {
			// A job that comes straight back is no reason to ask again without a pause.
			jobs, err = r.claim(ctx)
			more = slices.ContainsFunc(jobs, func(job *remoteJob) bool { return !seen[job.WritebackJobID] })
			clear(seen)
			for _, job := range jobs {
				seen[job.WritebackJobID] = true
			}
			return jobs, more, err
		},
		giveBack: func(job *remoteJob) { r.renew(context.WithoutCancel(ctx), job, time.Second, nil) },
		extend: func(held []*remoteJob) error {
			var renewals sync.WaitGroup
			for _, job := range held {
				renewals.Go(func() { r.renew(context.WithoutCancel(ctx), job, r.term, nil) }) // one that fails is noticed before its commit
			}
			renewals.Wait()
			_, err := r.call(context.WithoutCancel(ctx), "runner/heartbeat", about, 1)
			return err
		}})
	return nil
}

func (r *remoteRunner) claim(ctx context.Context) (jobs []*remoteJob, err error) {
	var claimed struct {
		Records map[string]*shippedWork `json:"records"`
	}
	if !r.reachable.Load() { // a job that is out cannot be rejected, so none is taken in vain
		l, err := openWriteLink(ctx, r.database, defaultTimeout)
		if err != nil {
			return nil, err
		}
		l.close()
		r.reachable.Store(true)
	}
	reply, err := r.call(ctx, claimPath, map[string]any{"source_id": r.source, "limit": r.connections, "lease_seconds": int(r.term.Seconds())}, 3)
	if err != nil {
		return nil, err
	} else if reply.without("jobs").decodeInto(&claimed) != nil {
		return nil, errControlPlane.because("its records cannot be read")
	}
	for _, document := range reply.get("jobs").items {
		id := cmp.Or(document.get("writeback_job_id").text, document.get("job_id").text)
		job, flaw := parseJob(document)
		if flaw != nil { // the reason could quote a value
			job, flaw = &writebackJob{WritebackJobID: id}, errJobInvalid
		}
		jobs = append(jobs, &remoteJob{job, claimed.Records[id], flaw})
	}
	return jobs, nil
}

// change checks a job as far as this runner's config lets it. Given reviewers, it takes the control plane's word for nothing.
func (r *remoteRunner) change(job *remoteJob) (change guardedWrite, err error) {
	switch {
	case job.flaw != nil:
		return change, job.flaw
	case job.RunnerScope.SourceID != r.source || job.Engine != r.database.engine:
		return change, errConfigChanged.because("the job is for another source or engine")
	case job.record == nil && r.cfg.Reviewers != nil:
		return change, errNeedsSignature.because("the control plane sent no approval with the job")
	case job.record == nil:
		return trustedChange(r.cfg, job.writebackJob)
	}
	p, err := job.record.Record.verified()
	if err != nil {
		return change, err
	} else if err := checkIssued(p, job.writebackJob); err != nil && !errors.Is(err, errLeaseExpired) { // the heartbeat decides that
		return change, err
	} else if r.cfg.Capabilities == nil {
		return guardedWriteOf(&p.Change, job.record.Rules), nil
	}
	c, approvers, err := r.authorize(p, func(string) (*proposal, error) { return job.record.Original.verified() })
	if err = cmp.Or(err, checkInTime(r.cfg, &p.Change)); err != nil {
		return change, err
	} else if r.cfg.executorFor(c).Type != executorSQL {
		return change, errConfigChanged.because("a handler applies %s", c.Name)
	}
	return guardedWriteOf(&p.Change, writeRulesFor(r.cfg, c, proposerOf(&p.Change), approvers)), nil
}

// handle reports verdicts and refusals. After a fault that may pass it reports nothing, and the job is offered again.
func (r *remoteRunner) handle(ctx context.Context, job *remoteJob) {
	started := time.Now()
	change, refusal := r.change(job)
	outcome, receipt := applyOutcome{}, (*executionReceipt)(nil)
	if refusal != nil {
		outcome = notApplied(job.ProposalID, refusal)
		receipt = executionReceipt{Status: statusFailed, SafeErrorCode: outcome.fault.code}.sealed(job.writebackJob, r.worker.runner)
	} else {
		change.beforeCommit = func(results writeResults) error { return r.renew(ctx, job, r.term, results.worthKeeping()) }
		outcome = r.writeSettled(ctx, change)
		if receipt = outcome.receipt; receipt == nil {
			r.reachable.Store(false)
		}
	}
	r.reportOutcome(job.writebackJob, started, outcome)
	if receipt == nil || job.WritebackJobID == "" {
		return
	} else if err := r.callAbout(ctx, job, "result", receipt.legacy(), 6); err != nil {
		r.report("result", job.writebackJob, started, "not_reported", "", err)
	}
}
