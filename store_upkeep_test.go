package main

import (
	"context"
	"os"
	"testing"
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

func (w *workspace) counts(flags ...string) string {
	stats := w.ok(append(list("store", "stats", "--json"), flags...)...).json()
	return stats.get("evidence").text + " " + stats.get("proposals").text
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
	w.ok("replay", "latest")
	w.applies(w.approve(id), statusApplied)
}
