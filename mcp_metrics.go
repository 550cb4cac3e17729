package main

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// This file counts what a server over HTTP does. Every label comes from the config or from this program, and none
// from a request, so the metrics name no tenant, principal or value, and a caller cannot add to their number.

var durationBuckets = [...]time.Duration{
	time.Millisecond, 5 * time.Millisecond, 25 * time.Millisecond, 100 * time.Millisecond,
	500 * time.Millisecond, 2500 * time.Millisecond, 10 * time.Second,
}

type serverMetrics struct {
	mu        sync.Mutex
	counts    map[seriesName]int64
	durations [len(durationBuckets) + 1]int64 // of tool calls that did not ask to wait
	spent     time.Duration
}

type seriesName struct{ metric, tool, label, value string }

func (m *serverMetrics) count(name seriesName) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.counts[name]++
}

func (m *serverMetrics) observe(took time.Duration) {
	bucket, _ := slices.BinarySearch(durationBuckets[:], took)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.durations[bucket]++
	m.spent += took
}

func (m *serverMetrics) lines() (lines []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	series := map[string][]string{}
	for name, count := range m.counts {
		labels := fmt.Sprintf("%s=%q", name.label, name.value)
		if name.tool != "" {
			labels = fmt.Sprintf("tool=%q,%s", name.tool, labels)
		}
		series[name.metric] = append(series[name.metric], fmt.Sprintf("{%s} %d", labels, count))
	}
	for _, metric := range sortedKeys(series) {
		slices.Sort(series[metric])
		lines = append(lines, metricLines(metric, "counter", series[metric]...)...)
	}

	var histogram []string
	var calls int64
	for i, bound := range durationBuckets {
		calls += m.durations[i]
		histogram = append(histogram, fmt.Sprintf(`_bucket{le="%g"} %d`, bound.Seconds(), calls))
	}
	calls += m.durations[len(durationBuckets)]
	histogram = append(histogram, fmt.Sprint(`_bucket{le="+Inf"} `, calls),
		fmt.Sprint("_sum ", m.spent.Seconds()), fmt.Sprint("_count ", calls))
	return append(lines, metricLines("tool_call_seconds", "histogram", histogram...)...)
}

// metricLines takes each series as what follows the metric's name.
func metricLines(metric, kind string, series ...string) []string {
	lines := []string{"# TYPE countersign_" + metric + " " + kind}
	for _, one := range series {
		lines = append(lines, "countersign_"+metric+one)
	}
	return lines
}

// monitor is served at an address of its own, since even counts say how a product is used.
func (s *httpServer) monitor() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(out http.ResponseWriter, _ *http.Request) { s.sendHealth(out) })
	mux.HandleFunc("GET /metrics", func(out http.ResponseWriter, _ *http.Request) {
		out.Header().Set("Content-Type", "text/plain; version=0.0.4")
		fmt.Fprintln(out, strings.Join(append(s.metrics.lines(), s.stateLines()...), "\n"))
	})
	return mux
}

func (s *httpServer) stateLines() (lines []string) {
	add := func(metric, kind string, value any) {
		lines = append(lines, metricLines(metric, kind, fmt.Sprint(" ", value))...)
	}
	s.callers.mu.Lock()
	held := s.callers.held
	s.callers.mu.Unlock()
	add("open_requests", "gauge", held[openRequest])
	add("status_waits", "gauge", held[longWait])
	add("subscriptions", "gauge", held[subscription])
	add("connections", "gauge", s.connections.count())
	add("config_reloads_total", "counter", s.reloads.Load())
	add("config_faults_total", "counter", s.refused.Load())
	healthy := 0
	if s.ailment() == "" {
		healthy = 1
	}
	add("healthy", "gauge", healthy)
	if keys := s.current.Load().gate.keys; keys != nil {
		add("signing_keys", "gauge", len(keys.usable(time.Now())))
		add("key_loads_total", "counter", keys.loads.Load())
		add("key_load_faults_total", "counter", keys.faults.Load())
	}
	return lines
}
