// The fleet family does review's work unattended: a worker on the ledger, a control plane that
// hands the ledger's jobs out over HTTP, and a runner that takes them. It logs names, and never values.

package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"
)

type workerOptions struct {
	runner      string
	connections int // to each source
	poll, term  time.Duration
	once        bool
}

// applyWidth is twice the connections, so that none is idle while an outcome is recorded.
func (o workerOptions) applyWidth() int { return 2 * o.connections }

// worker is what all of a process's feeds share.
type worker struct {
	workerOptions
	log *slog.Logger

	mu      sync.Mutex
	counts  map[feedStatus]int
	seconds float64         // spent on jobs
	failing map[string]bool // the feeds whose last poll failed
	faults  int             // what was tried, and is still to do
}

type feedStatus struct{ feed, status string }

func newWorker(options workerOptions, out io.Writer) *worker {
	return &worker{
		workerOptions: options,
		log:           slog.New(slog.NewJSONHandler(safeLog{out}, nil)).With("runner_id", options.runner),
		counts:        map[feedStatus]int{},
		failing:       map[string]bool{},
	}
}

// feed is a source of leased work.
type feed[T comparable] struct {
	name string
	// claim reports whether it is worth asking again at once.
	claim  func(ctx context.Context) (claimed []T, more bool, err error)
	extend func(held []T) error
	bytes  func(T) int
	// handle gets a context that outlives a shutdown, so that what has begun is finished.
	handle func(context.Context, T)
	// giveBack gets what has not begun.
	giveBack func(T)
}

// pump works through a feed, so many at a time, until ctx ends or, with once, until nothing is ready.
func pump[T comparable](ctx context.Context, w *worker, width int, f feed[T]) {
	polls := &poller{worker: w, feed: f.name}
	lasting := context.WithoutCancel(ctx)
	loop := &leaseLoop[T]{
		width: width,
		term:  w.term,
		claim: func(ctx context.Context) (claimed []T) {
			claimed, polls.more, polls.err = f.claim(ctx)
			return claimed
		},
		wait: polls.wait,
		extend: func(held []T) {
			if err := f.extend(held); err != nil {
				w.warn("heartbeat failed", err, "queue", f.name)
			}
		},
		handle:   func(piece T) { f.handle(lasting, piece) },
		giveBack: f.giveBack,
		bytes:    f.bytes,
	}
	loop.run(ctx)
}

// poller paces a feed's claims by how the last one went.
type poller struct {
	*worker
	feed     string
	more     bool
	err      error
	failures int // in a row
}

func (p *poller) wait(ctx context.Context) (again bool) {
	pause := p.poll
	failed := p.err != nil && ctx.Err() == nil
	p.polled(p.feed, failed)
	if failed {
		p.failures++
		p.warn("poll failed", p.err, "queue", p.feed)
		pause = backoff(p.failures, 30*time.Second)
	} else {
		p.failures = 0
	}
	if p.more && !failed {
		return true
	}
	if p.once {
		return false
	}
	sleep(ctx, pause)
	return true
}

// polled notes a feed's health.
func (w *worker) polled(feed string, failed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failing[feed] = failed
	if failed {
		w.faults++
	}
}

func (w *worker) warn(message string, err error, attributes ...any) {
	w.log.Warn(message, append(attributes, "error_code", asFault(err).code, "error", err.Error())...)
}

// report logs and counts one piece of work. With an error, it is still to do.
func (w *worker) report(feed string, job *writebackJob, started time.Time, status, code string, err error) {
	took := time.Since(started)
	first := job.firstOperation()
	attributes := []any{
		"job_id", job.WritebackJobID,
		"proposal_id", job.ProposalID,
		"source_id", job.RunnerScope.SourceID,
		"engine", job.Engine,
		"schema", first.Schema,
		"table", first.Table,
		"patch_columns", first.assigned(),
		"status", status,
		"rows", max(len(job.Operations), 1),
		"duration_ms", float64(took.Microseconds()) / 1000,
	}
	if err != nil {
		w.warn(feed, err, attributes...)
	} else {
		w.log.Info(feed, append(attributes, "error_code", code)...)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.counts[feedStatus{feed, status}]++
	w.seconds += took.Seconds()
	if err != nil && asFault(err) != errUnsigned {
		w.faults++
	}
}

// reportOutcome returns the fault of an apply that reached no verdict.
func (w *worker) reportOutcome(job *writebackJob, started time.Time, outcome applyOutcome) (err error) {
	code := ""
	switch {
	case outcome.receipt != nil:
		code = outcome.receipt.SafeErrorCode
	case outcome.fault != nil:
		err = outcome.fault
	}
	w.report(applyQueueName, job, started, outcome.status, code, err)
	return err
}

func (w *worker) started() {
	w.polled("config", false)
	w.log.Info("started", "version", productVersion)
}

// result is how a run with once ends.
func (w *worker) result() error {
	if w.once && w.faults > 0 {
		return errCheckFailed.saying("some work could not be done").
			advising("The log names each cause. Approvals stand, so run this again.")
	}
	return nil
}

// monitor serves health and Prometheus metrics.
func (w *worker) monitor() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(out http.ResponseWriter, _ *http.Request) {
		healthy := w.isHealthy()
		if !healthy {
			out.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprintf(out, "{\"ok\":%t}\n", healthy)
	})
	mux.HandleFunc("GET /metrics", func(out http.ResponseWriter, _ *http.Request) {
		out.Header().Set("Content-Type", "text/plain; version=0.0.4")
		fmt.Fprintln(out, strings.Join(w.metrics(), "\n"))
	})
	return mux
}

func (w *worker) isHealthy() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, failed := range w.failing {
		if failed {
			return false
		}
	}
	return true
}

func (w *worker) metrics() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	lines := []string{"# TYPE countersign_jobs_total counter"}
	for key, count := range w.counts {
		lines = append(lines, fmt.Sprintf("countersign_jobs_total{queue=%q,status=%q} %d", key.feed, key.status, count))
	}
	slices.Sort(lines)
	return append(lines,
		"# TYPE countersign_job_seconds_total counter", fmt.Sprint("countersign_job_seconds_total ", w.seconds),
		"# TYPE countersign_faults_total counter", fmt.Sprint("countersign_faults_total ", w.faults))
}

// untilChanged ends the context when the file changes, so that a worker never goes on under rules that have been
// withdrawn. A file that cannot be read counts as empty.
func (w *worker) untilChanged(ctx context.Context, path string) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	was, _ := readFile(path)
	go func() {
		for !w.once && ctx.Err() == nil {
			sleep(ctx, time.Second)
			if now, _ := readFile(path); !bytes.Equal(now, was) {
				cancel()
			}
		}
	}()
	return ctx, cancel
}

// keepRunning starts run again whenever the config changes. While a changed config is not usable, nothing runs.
func (w *worker) keepRunning(ctx context.Context, configPath string, run func(context.Context) error) error {
	for first := true; ctx.Err() == nil; first = false {
		current, cancel := w.untilChanged(ctx, configPath)
		err := run(current)
		cancel()
		neverStarted := first && err != nil
		if neverStarted || w.once {
			return cmp.Or(err, w.result())
		}
		w.polled("config", err != nil)
		if err != nil {
			w.warn("stopped until the config is usable", err)
			sleep(ctx, w.poll)
		}
	}
	w.log.Info("stopped")
	return nil
}

// What follows puts a worker, a runner and a control plane together from their options.

// startWorker also tunes the process for it, and serves its metrics if there is an address for them.
func startWorker(ctx context.Context, options workerOptions, metricsAddress string) (*worker, error) {
	debug.SetGCPercent(400) // the heap is a few megabytes, and all but that is garbage
	// Among large changes it is not, and five times as much would be too much.
	debug.SetMemoryLimit(min(debug.SetMemoryLimit(-1), 128<<20))
	w := newWorker(options, os.Stderr)
	if metricsAddress == "" {
		return w, nil
	}
	listener, err := listen(metricsAddress)
	if err != nil {
		return nil, err
	}
	w.log.Info("metrics", "url", "http://"+listener.Addr().String()+"/metrics")
	go serveHTTP(ctx, listener, w.monitor())
	return w, nil
}

// ledgerWork is what a worker on the ledger is asked to do. The functions are called again for each new config.
type ledgerWork struct {
	configPath string
	storeFor   func(*config) string
	signerFor  func(*config) (verdict, error) // the policy's
	hasKey     bool
	signedOnly bool
	noApply    bool
}

// workOnLedger evaluates, applies and notifies until ctx ends.
func (w *worker) workOnLedger(ctx context.Context, work ledgerWork) error {
	return w.keepRunning(ctx, work.configPath, func(ctx context.Context) error {
		queues, err := w.openQueues(work)
		if err != nil {
			return err
		}
		defer queues.store.close()
		w.started()
		queues.run(ctx)
		return nil
	})
}

// openQueues reads today's config, and opens the ledger last.
func (w *worker) openQueues(work ledgerWork) (*ledgerWorker, error) {
	cfg, err := loadConfig(work.configPath)
	if err != nil {
		return nil, err
	}
	if cfg.Mode != modeReview {
		return nil, errConfigChanged.saying("a worker needs a config in review mode").
			advising("Change its mode, or name another with --config.")
	}
	queues := &ledgerWorker{
		worker:  w,
		applier: applier{cfg: cfg, runner: w.runner, signedOnly: work.signedOnly},
		noApply: work.noApply,
	}
	queues.signer, err = w.policySigner(cfg, work)
	if err != nil {
		return nil, err
	}
	if cfg.Notify.Type != "" {
		queues.notify, err = openHandler(cfg.Notify)
		if err != nil {
			return nil, err
		}
	}
	queues.store, err = openStore(work.storeFor(cfg), !w.once)
	if err != nil {
		return nil, err
	}
	return queues, nil
}

// policySigner is nil where approvals must be signed and this worker has no key.
func (w *worker) policySigner(cfg *config, work ledgerWork) (*verdict, error) {
	if cfg.Reviewers == nil || work.hasKey {
		signer, err := work.signerFor(cfg)
		return &signer, err
	}
	if cfg.proposing(func(c *capability) bool { return c.Approval.Mode == approvalByPolicy }) != nil {
		w.log.Warn("this worker leaves the green lane alone, since it has no --key")
	}
	return nil, nil
}

// workForPlane applies a control plane's jobs until ctx ends. readConfig gives an empty config if there is none.
func (w *worker) workForPlane(ctx context.Context, configPath string, readConfig func() (*config, error)) error {
	hadConfig := false
	return w.keepRunning(ctx, configPath, func(ctx context.Context) error {
		cfg, err := readConfig()
		if err != nil {
			return err
		}
		hasConfig := cfg.Capabilities != nil
		if hadConfig && !hasConfig { // its limits must not vanish with it
			return errConfigMissing
		}
		hadConfig = hasConfig
		r, err := configureRunner(w, cfg)
		if err != nil {
			return err
		}
		w.started()
		return r.run(ctx)
	})
}

// listenForRunners speaks plain HTTP only on loopback.
func listenForRunners(cfg *config, address, certFile, keyFile string) (listener net.Listener, url string, err error) {
	if cfg.Runners == nil {
		return nil, "", errSetup.saying("the config lists no runner").
			advising("Make an entry with `countersign control-plane token`.")
	}
	listener, url, err = listenSecurely(address, tlsChoice{certFile: certFile, keyFile: keyFile})
	if err == errPlainOffLoopback { // whose advice names a flag that a control plane lacks
		err = errPlainOffLoopback.advising("Give them, or listen on loopback.")
	}
	return listener, url, err
}

func openControlPlane(w *worker, configPath, storePath string, signedOnly bool) (*controlPlane, error) {
	store, err := createLedger(storePath)
	if err != nil {
		return nil, err
	}
	return &controlPlane{
		worker:     w,
		config:     configFile{path: configPath},
		store:      store,
		signedOnly: signedOnly,
		sweeps:     map[sweepKey]*sweep{},
	}, nil
}

// serve answers runners until ctx ends, and then closes the ledger.
func (c *controlPlane) serve(ctx context.Context, listener net.Listener) error {
	err := serveHTTP(ctx, listener, c.routes())
	return errors.Join(err, c.store.close())
}

// newRunnerToken also gives the config's entry, which holds only the token's hash.
func newRunnerToken(name, source string) (token string, entry runnerConfig) {
	token = "csr_" + randomHex(32)
	return token, runnerConfig{name, source, hashBytes([]byte(token))}
}
