package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const memoryLimitMB = 256

// watchMemory returns a function that gives the most that a process has held so far, in MB. It asks /proc,
// since the figure that wait gives includes what this process held when it started the other.
func watchMemory(t testing.TB, process *os.Process) (peak func() int) {
	highWater := regexp.MustCompile(`VmHWM:\s*(\d+) kB`)
	var mu sync.Mutex
	most := 0
	look := func() (alive bool) {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.Pid))
		match := highWater.FindSubmatch(status)
		if match == nil {
			return false
		}
		mu.Lock()
		defer mu.Unlock()
		most = max(most, valueOf(strconv.Atoi(string(match[1])))/1000)
		return true
	}
	go func() {
		for look() {
			time.Sleep(10 * time.Millisecond)
		}
	}()
	return func() int {
		look()
		mu.Lock()
		defer mu.Unlock()
		return most
	}
}

func needMemoryFigures(t testing.TB) {
	build, _ := debug.ReadBuildInfo()
	_, err := os.Stat("/proc/self/status")
	if err != nil || slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("memory is measured on Linux, without the race detector")
	}
}

func wantLittleMemory(t testing.TB, what string, megabytes int) {
	t.Helper()
	t.Logf("%s took %d MB", what, megabytes)
	if megabytes >= memoryLimitMB {
		t.Errorf("%s took %d MB", what, megabytes)
	}
}

func (w *workspace) okInLittleMemory(args ...string) finished {
	w.Helper()
	command, wait := w.start(args...)
	peak := watchMemory(w, command.Process)
	done := wait()
	if done.exit != 0 {
		w.Fatalf("%v exited %d:\n%s", args, done.exit, done.err)
	}
	wantLittleMemory(w, strings.Join(args, " "), peak())
	return done
}

// proposeLarge makes proposals that each replace a text of so many bytes with another.
func (w *workspace) proposeLarge(count, bytes int) (ids []string) {
	w.sql(fmt.Sprintf(`CREATE TABLE docs (id integer PRIMARY KEY, tenant_id text, body text, version integer);
		WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d)
		INSERT INTO docs SELECT i, 'acme', hex(zeroblob(%d)), 0 FROM n`, count, bytes/2))
	edit := w.add("app.edit", "docs", "id body version", "body")
	edit["args"].(object)["value"] = object{"type": "string", "max_length": bytes}
	s := w.serve()
	for row := 1; row <= count; row++ {
		made := s.call("app.edit", object{"id": strconv.Itoa(row), "value": strings.Repeat("x", bytes)})
		ids = append(ids, made.get("proposal_id").text)
		s.transcript.Reset()
	}
	s.close()
	return ids
}

// largeProposals gives 200 if COUNTERSIGN_TEST_LARGE is set, which takes minutes.
func largeProposals() (count, bytes int) {
	if os.Getenv("COUNTERSIGN_TEST_LARGE") != "" {
		return 200, 1e6
	}
	return 50, 1e6
}

func TestWalkingALedgerOfLargeProposalsTakesLittleMemory(t *testing.T) {
	needMemoryFigures(t)
	onEngines(t, func(w *workspace) {
		count, bytes := largeProposals()
		ids := w.proposeLarge(count, bytes)
		w.okInLittleMemory("store", "stats")
		w.okInLittleMemory("store", "prune", "--older-than", "1s", "--yes")
		digest := w.okInLittleMemory("ledger", "verify", "--json").json().get("digest").text

		w.shareLedger("postgres")
		copied := w.okInLittleMemory("store", "copy", "--from", defaultStorePath, "env:LEDGER_URL", "--json").json()
		equal(w, "the copy's digest", copied.get("digest").text, digest)
		equal(w, "proposals copied", copied.get("proposals").count(), count)
		w.okInLittleMemory("store", "backup", "back.db")

		page := valueOf(parseStored(w.okInLittleMemory("proposals", "list", "--json", "--limit", "10000").out))
		listed := page.get("proposals").items
		equal(w, "the first listed", listed[0].get("proposal_id").text, ids[count-1])
		equal(w, "the next page follows", page.get("next_after").text, ids[count-len(listed)])
		var walked []string
		for p, err := range w.store().eachProposal(proposalFilter{}) {
			equal(w, "walking", err, nil)
			walked = append(walked, p.ID)
		}
		equal(w, "every proposal once, in order", slices.Equal(walked, ids), true)
	}, fileLedger)
}

func TestAShadowReportOfLargeProposalsTakesLittleMemory(t *testing.T) {
	needMemoryFigures(t)
	onEngines(t, func(w *workspace) {
		w.config["mode"] = "shadow"
		count, bytes := largeProposals()
		ids := w.proposeLarge(count, bytes)
		report := valueOf(parseStored(w.okInLittleMemory("shadow", "report", "--json").out))
		equal(w, "counted", report.get("total_shadow_proposals").count(), count)
		equal(w, "listed", len(report.get("comparisons").items), count)

		var newest shadowReport
		equal(w, "the web page's report", newest.fill(w.store(), nil), nil)
		equal(w, "its total", newest.Total, count)
		equal(w, "its length", len(newest.Comparisons), pageBytes/bytes)
		equal(w, "its last", newest.Comparisons[pageBytes/bytes-1].ProposalID, ids[count-1])
	}, fileLedger)
}

func TestAWorkerClaimsNoMoreWhileItsHandsAreFull(t *testing.T) {
	const width, changes, fit = 16, 20, 4
	var claimed, inHand, most atomic.Int64
	pump(t.Context(), newWorker(workerOptions{term: time.Minute, once: true}, io.Discard), width, feed[int64]{
		bytes: func(int64) int { return maxBytesInHand / fit },
		claim: func(context.Context) ([]int64, bool, error) {
			most.Store(max(most.Load(), inHand.Add(1)))
			return []int64{claimed.Add(1)}, claimed.Load() < changes, nil
		},
		handle: func(context.Context, int64) {
			time.Sleep(20 * time.Millisecond)
			inHand.Add(-1)
		},
	})
	equal(t, "claimed", claimed.Load(), changes)
	equal(t, "at most one more than fit was in hand", most.Load() <= fit+1, true)
}

func TestAClaimCountsTheRowThatAProposalCites(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("UPDATE invoices SET note = hex(zeroblob(500000))")
		w.propose("app.fee", "A", 1)
		queue, err := w.store().unclaimed(applyQueueName, statePending, list("app.fee"), 0, 10)
		equal(w, "listing", err, nil)
		equal(w, "its size includes the note", queue[0].bytes > 1e6, true)
	}, "sqlite")
}

func TestADigestSpansPagesOfEvents(t *testing.T) {
	onEngines(t, func(w *workspace) {
		store := w.store()
		w.editLedger(`WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20001)
			INSERT INTO events SELECT i, 0, '', '', '', '', CAST(i AS VARCHAR), '' FROM n`)
		upTo := func(events int) ledgerDigest {
			var lines []byte
			for i := 1; i <= events; i++ {
				lines = fmt.Appendln(lines, i)
			}
			return ledgerDigest{events, hashBytes(lines)}
		}
		for events, want := range map[int]bool{0: true, 10000: true, 10001: true, 20001: true, 20002: false} {
			digest, extends, err := digestEvents(store.db, 20001, new(upTo(events)))
			equal(w, "digesting", err, nil)
			equal(w, "the digest", digest, upTo(20001))
			equal(w, fmt.Sprint("it extends that of ", events), extends, want)
		}
	}, "sqlite")
}
