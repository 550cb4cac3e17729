package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// readSecrets reads rows of uneven sizes, and cites some, so that pruning moves rows between pages.
func (w *workspace) readSecrets(rows int) *session {
	values := make([]string, rows)
	for i := range values {
		body := strings.Repeat(choose(i%7 == 3, "cited ", "PRIVATE "), 1+i*i%90)
		values[i] = fmt.Sprintf("(%d, 'acme', '%s', 0, 0)", i, body)
	}
	w.sql("CREATE TABLE docs (id integer PRIMARY KEY, tenant_id text, body text, n integer, version integer);" +
		"INSERT INTO docs VALUES " + strings.Join(values, ","))
	w.add("app.doc", "docs", "id body", "")
	w.add("app.mark", "docs", "id body", "n")
	s := w.serve()
	for i := range rows {
		if i%7 == 3 {
			s.call("app.mark", object{"id": fmt.Sprint(i), "value": "1"})
		} else {
			s.call("app.doc", object{"id": fmt.Sprint(i)})
		}
	}
	time.Sleep(1100 * time.Millisecond)
	return s
}

// secretsInStore is counted by another process, since closing a file here would drop this one's locks on it.
func (w *workspace) secretsInStore() string {
	count, _ := w.shell("cat " + filepath.ToSlash(defaultStorePath) + "* | grep -ac PRIVATE")
	return strings.TrimSpace(count)
}

var pruneAll = list("store", "prune", "--older-than", "1s", "--yes", "--json")

func TestPruneErasesFromEveryFileWhileServing(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := w.readSecrets(300)
		equal(w, "there is something to erase", w.secretsInStore() != "0", true)
		equal(w, "erased", w.ok(pruneAll...).json().get("erased").text, "true")
		equal(w, "secrets left", w.secretsInStore(), "0")
		s.resource(s.call("app.read", object{"id": "A"}).get("evidence_resource").text)
		equal(w, "the server's end", s.close(), 0)
		w.ok("ledger", "verify")
	}, fileLedger)
}

func TestPruneFailsWhileAReaderKeepsTheValuesAndErasesThemLater(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := w.readSecrets(20)
		reader := w.store()
		reader.read(func(tx querier) error {
			equal(w, "reading", selectInto(tx, "SELECT count(*) FROM evidence", new(int)), nil)
			done := w.run(pruneAll...)
			equal(w, "exit", done.exit, exitFailed)
			contains(w, done.out, errNotErased.code)
			return nil
		})
		reader.close()
		s.close()
		equal(w, "removed by the second", w.ok(pruneAll...).json().get("evidence_removed").text, "0")
		equal(w, "secrets left", w.secretsInStore(), "0")
	}, fileLedger)
}

func TestPruneSaysWhatPostgreSQLKeeps(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.readSecrets(7)
		pruned := w.ok(pruneAll...).json()
		equal(w, "removed and erased", pruned.get("evidence_removed").text+" "+pruned.get("erased").text, "6 false")
		contains(w, w.ok("store", "prune", "--older-than", "1s").err, "does not erase")
	}, sharedLedger)
}

func TestPruneReleasesAFilterThatNoEvidenceNames(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addSearch("app.find", "invoices", "id", "fee")
		s := w.serve()
		searchBy := func(fee int) string {
			rules := []object{{"property": "fee", "operator": "eq", "value": fee}}
			id := s.call("filter_init", object{"tool": "app.find", "rules": rules}).get("filter_id").text
			s.call("app.find", object{"filter_id": id})
			return id
		}
		searchBy(55)
		time.Sleep(5 * time.Millisecond)
		cutoff := time.Now()
		recent := searchBy(42)
		store := w.store()
		removed, err := store.prune(w.Context(), cutoff)
		equal(w, "pruning", err, nil)
		equal(w, "removed", removed, 1)
		equal(w, "pinned", queryText(w, store.db, "SELECT target FROM pins"), recent)
	}, "sqlite")
}
