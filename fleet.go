// The fleet family does review's work unattended: a worker on the ledger, a control plane that
// hands the ledger's jobs out over HTTP, and a runner that takes them. It logs names, and never values.

package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

type workerOptions struct {
	runner      string
	connections int // to each source
	poll, term  time.Duration
	once        bool
}

// worker is what all of a process's feeds share.
type worker struct {
	workerOptions
	log *slog.Logger

	mu      sync.Mutex
	counts  map[[2]string]int // by feed and status
	seconds float64           // spent on jobs
	failing map[string]bool   // the feeds whose last poll failed
	faults  int               // what was tried, and is still to do
}

func newWorker(options workerOptions, out io.Writer) *worker {
	return &worker{workerOptions: options, log: slog.New(slog.NewJSONHandler(safeLog{out}, nil)).With("runner_id", options.runner),
		counts: map[[2]string]int{}, failing: map[string]bool{}}
}

// feed is a source of leased work.
type feed[T comparable] struct {
	name string
	// claim reports whether it is worth asking again at once.
	claim  func(ctx context.Context) (claimed []T, more bool, err error)
	extend func(held []T) error
	bytes  func(T) int
	// handle gets a context that outlives a shutdown, so that what has begun is finished. giveBack gets what has not begun.
	handle   func(context.Context, T)
	giveBack func(T)
}

// maxBytesInHand holds back the next claim, since a count of changes says little of their size.
const maxBytesInHand = 16 << 20

// pump works through a feed, so many at a time, until ctx ends or, with once, until nothing is ready.
func pump[T comparable](ctx context.Context, w *worker, width int, f feed[T]) {
	var held sync.Map
	var bytesInHand atomic.Int64
	var handlers, heart sync.WaitGroup
	tasks, drained := make(chan T, width), make(chan struct{})
	for range width {
		handlers.Go(func() {
			for task := range tasks {
				if ctx.Err() == nil {
					f.handle(context.WithoutCancel(ctx), task)
				} else {
					f.giveBack(task)
				}
				bytes, _ := held.LoadAndDelete(task)
				bytesInHand.Add(-bytes.(int64))
			}
		})
	}
	heart.Go(func() {
		for beat := time.Tick(w.term / 3); ; {
			select {
			case <-drained:
				return
			case <-beat:
			}
			var all []T
			for task := range held.Range {
				all = append(all, task.(T))
			}
			if err := f.extend(all); err != nil {
				w.warn("heartbeat failed", err, "queue", f.name)
			}
		}
	})
	for failures := 0; ctx.Err() == nil; {
		if bytesInHand.Load() > maxBytesInHand {
			sleep(ctx, 5*time.Millisecond)
			continue
		}
		claimed, more, err := f.claim(ctx)
		for _, task := range claimed {
			bytes := int64(f.bytes(task))
			held.Store(task, bytes)
			bytesInHand.Add(bytes)
		}
		for _, task := range claimed {
			tasks <- task
		}
		pause := w.poll
		if failures++; w.polled(f.name, err != nil && ctx.Err() == nil) {
			w.warn("poll failed", err, "queue", f.name)
			pause = backoff(failures, 30*time.Second)
		} else if failures = 0; more {
			continue
		}
		if w.once {
			break
		}
		sleep(ctx, pause)
	}
	close(tasks)
	handlers.Wait()
	close(drained)
	heart.Wait()
}

func (w *worker) polled(feed string, failed bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failing[feed] = failed; failed {
		w.faults++
	}
	return failed
}

func (w *worker) warn(message string, err error, attributes ...any) {
	w.log.Warn(message, append(attributes, "error_code", asFault(err).code, "error", err.Error())...)
}

// report logs and counts one piece of work. With an error, it is still to do.
func (w *worker) report(feed string, job *writebackJob, started time.Time, status, code string, err error) {
	took := time.Since(started)
	attributes := []any{"job_id", job.WritebackJobID, "proposal_id", job.ProposalID, "source_id", job.RunnerScope.SourceID, "engine", job.Engine, "schema", job.Target.Schema,
		"table", job.Target.Table, "patch_columns", sortedKeys(job.Patch), "status", status, "duration_ms", float64(took.Microseconds()) / 1000}
	if err != nil {
		w.warn(feed, err, attributes...)
	} else {
		w.log.Info(feed, append(attributes, "error_code", code)...)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.counts[[2]string{feed, status}]++
	if w.seconds += took.Seconds(); err != nil && asFault(err) != errUnsigned {
		w.faults++
	}
}

// reportOutcome returns the fault of an apply that reached no verdict.
func (w *worker) reportOutcome(job *writebackJob, started time.Time, outcome applyOutcome) (err error) {
	code := ""
	if outcome.receipt != nil {
		code = outcome.receipt.SafeErrorCode
	} else if outcome.fault != nil {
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
		return errCheckFailed.saying("some work could not be done").advising("The log names each cause. Approvals stand, so run this again.")
	}
	return nil
}

// monitor serves health and Prometheus metrics.
func (w *worker) monitor() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(out http.ResponseWriter, _ *http.Request) {
		w.mu.Lock()
		failing := slices.Contains(slices.Collect(maps.Values(w.failing)), true)
		w.mu.Unlock()
		if failing {
			out.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprintf(out, "{\"ok\":%t}\n", !failing)
	})
	mux.HandleFunc("GET /metrics", func(out http.ResponseWriter, _ *http.Request) {
		w.mu.Lock()
		lines := []string{"# TYPE countersign_jobs_total counter"}
		for key, count := range w.counts {
			lines = append(lines, fmt.Sprintf("countersign_jobs_total{queue=%q,status=%q} %d", key[0], key[1], count))
		}
		slices.Sort(lines)
		lines = append(lines, "# TYPE countersign_job_seconds_total counter", fmt.Sprint("countersign_job_seconds_total ", w.seconds),
			"# TYPE countersign_faults_total counter", fmt.Sprint("countersign_faults_total ", w.faults))
		w.mu.Unlock()
		out.Header().Set("Content-Type", "text/plain; version=0.0.4")
		fmt.Fprintln(out, strings.Join(lines, "\n"))
	})
	return mux
}

// untilChanged ends the context when the file does, so that a worker never goes on under rules that have been withdrawn.
func (w *worker) untilChanged(ctx context.Context, path string) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	was, _ := readFile(path)
	go func() {
		for !w.once && ctx.Err() == nil {
			sleep(ctx, time.Second)
			if now, _ := readFile(path); string(now) != string(was) {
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
		if cancel(); first && err != nil || w.once {
			return cmp.Or(err, w.result())
		} else if w.polled("config", err != nil) {
			w.warn("stopped until the config is usable", err)
			sleep(ctx, w.poll)
		}
	}
	w.log.Info("stopped")
	return nil
}
