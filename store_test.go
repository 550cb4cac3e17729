package main

import (
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
)

func TestPromise8StoreRefusesOtherFormats(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.propose("app.fee", "A", 0)
		w.ledgerDB().Exec("PRAGMA user_version = 99")
		contains(w, w.fails(errStoreFormat, "mcp", "serve").err, "format 99 is newer")
		w.fails(errStoreFormat, "proposals", "list")

		before := w.load("app.db")
		w.fails(errStoreFormat, "mcp", "serve", "--store", "app.db")
		equal(w, "the other database is untouched", w.load("app.db") == before, true)
		w.fails(errStore, "mcp", "serve", "--store", defaultConfigPath)
	}, fileLedger)
}

// The connection's own setting says whether its last commit was synced.
func TestPromise8DurabilityOfEachKindOfCommit(t *testing.T) {
	store, err := createLedger(t.TempDir() + "/ledger.db")
	equal(t, "open", err, nil)
	defer store.close()
	level := func() int {
		store.writing.Lock()
		defer store.writing.Unlock()
		levels, _ := selectValues[int](store.writer, "PRAGMA synchronous")
		return levels[0]
	}
	const normal, full = 1, 2
	cfg, _ := checkConfig(mustParse(t, demoConfig()))
	cited := &evidence{ID: "ev_2"}
	made := sealProposal(cfg.oneRowUpdate(&cfg.Capabilities[1], identity{}, rowKey{{}}, cells{}, cells{"a": {}}), cited, "")

	equal(t, "read", store.record(&evidence{ID: "ev_1"}, nil), nil)
	equal(t, "after a read", level(), normal)
	eventually(t, "the evidence is in the main file", func() bool {
		size, _ := selectValues[int](store.db, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
		info, _ := os.Stat(store.path)
		return info.Size() == int64(size[0])
	})
	equal(t, "propose", store.record(cited, made), nil)
	equal(t, "after a proposal", level(), full)
	equal(t, "read", store.record(&evidence{ID: "ev_3"}, nil), nil)
	_, err = declineProposal(store, verdict{id: made.id}, eventRejected)
	equal(t, "reject", err, nil)
	equal(t, "after a decision", level(), full)
}

func TestNoReplyWithoutEvidence(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := w.serve()
		s.call("app.read", object{"id": "A"})
		w.ledgerDB().Exec("ALTER TABLE evidence RENAME TO gone")
		s.refuses(errStore, "app.read", object{"id": "A"})
		s.refuses(errStore, "app.fee", object{"id": "A", "value": 0})
		w.ledgerDB().Exec("ALTER TABLE gone RENAME TO evidence")
		s.call("app.fee", object{"id": "A", "value": 0})
	}, "sqlite")
}

func TestNoPathToAWriteSkipsApproval(t *testing.T) {
	reached := []proposalState{statePending}
	for i := 0; i < len(reached); i++ {
		for kind := range transitions {
			next, allowed := reached[i].after(kind, false)
			equal(t, kind+" begins a write", allowed && event{Kind: kind}.beginsAttempt(), false)
			if allowed && kind != eventApproved && !slices.Contains(reached, next) {
				reached = append(reached, next)
			}
		}
	}
	for _, state := range reached {
		equal(t, string(state)+" can be applied", slices.Contains(appliable, state) || state == stateApplied, false)
	}
	for kind, rule := range transitions {
		equal(t, kind+" has a phrase", eventPhrases[kind] != "", true)
		equal(t, kind+" leaves applied", slices.Contains(rule.from, stateApplied) && rule.to != stateApplied, false)
	}
}

func TestBatcherRunsEachItemOnceAndOneBatchAtATime(t *testing.T) {
	var b batcher[*int]
	total := 0 // the race detector sees two runs at once
	b.run = func(items []*int) {
		for _, item := range items {
			*item, total = *item+1, total+1
		}
	}
	var callers sync.WaitGroup
	for range 50 {
		callers.Go(func() {
			for range 200 {
				runs := 0
				if b.do(&runs); runs != 1 {
					t.Errorf("an item was run %d times", runs)
				}
			}
		})
	}
	callers.Wait()
	equal(t, "items", total, 10000)
}

func TestListFiltersAndPages(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := w.serve()
		var ids []string
		for fee := range 20 {
			ids = append(ids, s.call("app.fee", object{"id": list("A", "B")[fee%2], "value": fee}).get("proposal_id").text)
		}
		w.approve(ids[3][:14])
		listed := func(flags ...string) (found []string, next string) {
			page := w.ok(append(list("proposals", "list", "--json"), flags...)...).json()
			for _, p := range page.get("proposals").items {
				found = append(found, p.get("proposal_id").text)
			}
			return found, page.get("next_after").text
		}
		all, next := listed("--limit", "7")
		for next != "" {
			var page []string
			page, next = listed("--limit=7", "--after", next)
			all = append(all, page...)
		}
		slices.Reverse(all)
		equal(w, "pages", joinNames(all), joinNames(ids))
		for flags, want := range map[string]int{"--state approved": 1, "--object B --state pending_review": 9, "--tenant ACME": 0,
			"--capability app.note": 0, "--capability app.fee --tenant acme --since 1h": 20, "--since 2099-01-01": 0} {
			found, _ := listed(strings.Fields(flags)...)
			equal(w, flags, len(found), want)
		}
		slices.Sort(ids)
		for i := 1; ; i++ { // among twenty, two share their first digit
			if ids[i][:5] == ids[i-1][:5] {
				w.fails(errIDAmbiguous, "proposals", "show", ids[i][:5])
				break
			}
		}
		w.fails(errProposalNotFound, "proposals", "show", "wrp_%")
	}, "sqlite")
}

func TestPromise8ReplacedFilesAreNoticed(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := w.serve()
		s.call("app.read", object{"id": "A"})
		old := w.load("app.db")
		w.sql("UPDATE invoices SET fee = 1")
		w.save("app.db", old) // a restore
		equal(w, "fee", s.call("app.read", object{"id": "A"}).get("data").get("fee").text, "55")

		os.RemoveAll(w.path(".synapsor"))
		w.propose("app.fee", "A", 1)
		s.refuses(errStore, "app.fee", object{"id": "A", "value": 0})
	}, fileLedger)
}
