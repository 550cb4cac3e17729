//go:build !minimal

package main

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// grownWorkspace has a month of history: 9,000 reads, of which 90 are cited by proposals.
func grownWorkspace(t *testing.T) *workspace {
	t.Parallel()
	w := newWorkspace(t, "sqlite")
	scratch := &scratchTable{at: &address{engine: engineSQLite}, schema: "main", name: "history", columns: list("id")}
	path, _, _ := scratch.saveConfig(t.TempDir(), 2)
	cfg, _ := loadConfig(path)
	equal(t, "growing", growLedger(context.Background(), w.path(defaultStorePath), cfg, 9000, 90), nil)
	return w
}

func TestPruneKeepsWhatIsRecentOrCited(t *testing.T) {
	w := grownWorkspace(t)
	s := w.serve()
	recent := s.call("app.read", object{"id": "A"}).get("evidence_resource").text
	w.fails(errUsage, "store", "prune")
	contains(t, w.ok("store", "prune", "--older-than", "40d").out, "of 0 reads")
	contains(t, w.ok("store", "prune", "--older-than", "1m", "--dry-run").out, "would remove the evidence of 8910 reads")
	w.fails(errNotConfirmed, "store", "prune", "--older-than", "1m")
	equal(t, "after a dry run", w.counts(), "9001 90")

	_, wait := w.start("store", "prune", "--older-than", "1m", "--json", "--yes")
	for range 50 {
		s.call("app.read", object{"id": "A"})
	}
	equal(t, "removed", wait().json().get("evidence_removed").text, "8910")
	equal(t, "after pruning", w.counts(), "141 90")
	s.resource(recent)
	for _, p := range w.ok("proposals", "list", "--json", "--limit", "90").json().get("proposals").items[80:] {
		w.ok("replay", p.get("proposal_id").text)
	}
	s.close()
	lacks(t, w.load(defaultStorePath), benchCustomer(4000))
	contains(t, w.ok("store", "stats").out, "141 reads", "pending_review")
}

func TestBackupWhileServing(t *testing.T) {
	w := grownWorkspace(t)
	s := w.serve()
	id := s.call("app.fee", object{"id": "A", "value": 0}).get("proposal_id").text
	_, wait := w.start("store", "backup", "--output", "copy #1.db")
	for fee := range 100 {
		s.call("app.fee", object{"id": "B", "value": fee})
	}
	equal(t, "exit", wait().exit, 0)
	info, _ := os.Stat(w.path("copy #1.db"))
	equal(t, "mode", info.Mode(), 0o600)
	w.fails(errFile, "store", "backup", "copy #1.db")

	w.env["SYNAPSOR_LOCAL_STORE"] = "copy #1.db"
	saved := w.load("copy #1.db")
	w.ok("replay", "latest")
	w.ok("ledger", "verify")
	equal(t, "reading leaves it as it is", w.load("copy #1.db") == saved, true)
	w.applies(w.approve(id), statusApplied)
}

// These files were written by earlier builds, and are never made again. Each .sql is pg_dump of that build's copy.
func TestKeptStoresOpenWhole(t *testing.T) {
	kept := valueOf(filepath.Glob("testdata/stores/format-*.db"))
	contains(t, joinNames(kept), fmt.Sprintf("format-%d.db", len(migrations)))
	for format, evidence := range map[int]int{2: 7, 3: 8, 4: 8} {
		t.Run(fmt.Sprint(format), func(t *testing.T) { testKeptStore(t, format, evidence) })
	}
}

func testKeptStore(t *testing.T, format, evidence int) {
	onEngines(t, func(w *workspace) {
		w.sql("DROP TABLE invoices; " + string(fixture("demo/app.sql")))
		w.config, w.env["DEMO_DATABASE_URL"], w.env["SYMPHIFO_AGENT_COMMAND"] = nil, w.env["READ_URL"], "true"
		w.save(defaultConfigPath, string(valueOf(os.ReadFile("testdata/stores/"+defaultConfigPath))))
		kept := fmt.Sprint("testdata/stores/format-", format)
		fresh := newWorkspace(w.TB, choose(w.shared != nil, sharedLedger, fileLedger))
		shape, layout := `SELECT name FROM sqlite_schema
			UNION ALL SELECT s.name || '.' || c.name FROM sqlite_schema s, pragma_table_info(s.name) c ORDER BY 1`, w.ledgerDB
		if w.shared != nil {
			dump := string(valueOf(os.ReadFile(kept + ".postgres.sql")))
			w.shared.sql("SET ROLE " + writerName + "; " + dump + "RESET ROLE")
			w.shared.wantRows("SELECT format FROM countersign_format", fmt.Sprint(format))
			shape = `SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' UNION ALL
				SELECT table_name || '.' || column_name FROM information_schema.columns WHERE table_schema = 'public' ORDER BY 1`
		} else {
			w.save("ledger.db", string(valueOf(os.ReadFile(kept+".db"))))
			layout = func() *sql.DB { return valueOf(sql.Open("sqlite3", w.path("ledger.db"))) }
		}
		w.ok("ledger", "verify", "--digest", "10:sha256:14bbf6bcfaf1a64aceb83bc8282fa2bcefe4035b814b1240eddbc8d213a466a9")
		contains(w, text(w.ok("store", "stats", "--json").json()), fmt.Sprint(`"evidence":`, evidence), `{"applied":1,"approved":1,"conflict":1,"pending_review":1}`)
		migrated := layout()
		defer migrated.Close()
		equal(w, "its columns and indexes", queryText(w, migrated, shape), queryText(w, fresh.store().db, shape))
		equal(w, "exported", len(w.exported()), 10+evidence)
		contains(w, w.ok("evidence", "list", "--object", "INV-3001").out, "INV-3001")
		s := w.serve()
		contains(w, text(s.call("filter_get_filter", object{"filter_id": "late"})), "overdue", "INV-3001")
		contains(w, text(s.call("object_get", object{"object_id": "draft"}))+text(s.call("event_get", object{"commit_id": "main"})), "Zürich", `"n":1`)
		w.applies("latest", statusApplied)
		w.ok("tasks", "run")
		equal(w, "tasks", w.taskStates(), "Done, Done")
	}, "sqlite")
}

// filterSearch is a search by a filter in this process, so that a test can put a prune between its steps.
type filterSearch struct {
	*workspace
	box    *toolbox
	filter string
}

func newFilterSearch(w *workspace, filterID string) filterSearch {
	w.addSearch("app.find", "invoices", "id", "fee")
	line := `{"filterId":"` + filterID + `","rules":[{"property":"fee","operator":"eq","value":55}]}`
	w.ok("checkpoints", "import", w.save("filter.jsonl", line))
	return filterSearch{w, w.toolbox(), filterID}
}

func (s filterSearch) call(tool string, arguments object) jsonValue {
	s.Helper()
	by := callerWith(s.box.cfg, map[string]string{tenantValue: "acme", principalValue: "agent"})
	result, err := s.box.Call(s.Context(), by, tool, toJSON(arguments))
	equal(s, tool, err, nil)
	return mustParse(s, string(result))
}

func (s filterSearch) search() { s.call("app.find", object{"filter_id": s.filter}) }

func (s filterSearch) wantCollected(count string) {
	s.Helper()
	equal(s, "filters collected", s.call("filter_gc", object{}).get("removed").text, count)
}

const madeFilterID = "flt_0123456789abcdef"

func TestPruneJustBeforeASearchIsRecordedKeepsItsFilter(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := newFilterSearch(w, madeFilterID)
		store := s.box.store
		store.records.run = func(records []*callRecord) {
			_, err := store.prune(w.Context(), time.Now())
			equal(w, "pruning", err, nil)
			store.commitRecords(records)
		}
		s.search()
		s.wantCollected("0")
	}, "sqlite")
}

func TestSearchAfterAPruneHasReadTheEvidenceKeepsItsFilter(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := newFilterSearch(w, madeFilterID)
		store := s.box.store
		s.search()
		held, err := store.holdCitations()
		equal(w, "holding", err, nil)
		s.wantCollected("0")
		s.search()
		equal(w, "restoring", store.restoreCitations(held, nil), nil)
		s.wantCollected("0")

		// What a prune that stops halfway leaves behind, the next one releases.
		_, err = store.holdCitations()
		equal(w, "holding", err, nil)
		_, err = store.prune(w.Context(), time.Now().Add(time.Hour))
		equal(w, "pruning", err, nil)
		s.wantCollected("1")
	}, "sqlite")
}

func TestPruneKeepsACitedFilterWithAnIDOfAnyLength(t *testing.T) {
	for _, id := range list("flt_1", madeFilterID+"_imported") {
		s := newFilterSearch(newWorkspace(t, "sqlite"), id)
		s.search()
		_, err := s.box.store.prune(t.Context(), time.Now().Add(-time.Hour))
		equal(t, "pruning", err, nil)
		s.wantCollected("0")
	}
}

func TestSeveralServersBeginOnARestoredBackup(t *testing.T) {
	w := newWorkspace(t, fileLedger)
	w.propose("app.fee", "A", 0)
	w.ok("store", "backup", "backup.db")
	for round := range 60 {
		path := w.save(fmt.Sprint("restored", round, ".db"), w.load("backup.db"))
		var ledgers []*ledger
		for range 4 {
			l, err := openLedger(path)
			equal(t, "opening", err, nil)
			ledgers = append(ledgers, l)
		}
		failures := make(chan error)
		for _, l := range ledgers {
			go func() { failures <- l.write(false, func(querier) error { return nil }) }()
		}
		for range ledgers {
			equal(t, "writing", <-failures, nil)
		}
		for _, l := range ledgers {
			l.close()
		}
	}
}
