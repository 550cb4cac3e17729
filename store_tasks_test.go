//go:build !minimal

package main

import (
	"context"
	"database/sql"
	"strings"
	"testing"
)

// loadWatcher notes the most bytes of change sets that any one query has returned.
type loadWatcher struct {
	querier
	most int64
}

func (l *loadWatcher) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	if strings.HasPrefix(query, sqlSelectProposals) {
		weigh := `SELECT coalesce(sum(octet_length(change_set)), 0) FROM (` + query + `) loaded`
		bytes, err := selectValues[int64](l.querier, weigh, args...)
		if err != nil {
			return nil, err
		}
		l.most = max(l.most, bytes[0])
	}
	return l.querier.QueryContext(ctx, query, args...)
}

func TestATasksProposalsAreLoadedAPageAtATime(t *testing.T) {
	onEngines(t, func(w *workspace) {
		ids := w.proposeLarge(8, 500_000)
		for _, id := range ids[1:] {
			w.editLedger(sqlLinkProposal, "t", id)
		}
		var watcher loadWatcher
		var found []string
		err := w.store().tasks().change(func(tables taskTables) error {
			watcher.querier = tables.q
			tables.q = &watcher
			proposals, err := tables.proposalsOf("t")
			for _, p := range proposals {
				equal(w, "its flaw", p.flaw, nil)
				found = append(found, p.id)
			}
			return err
		})
		equal(w, "loading", err, nil)
		equal(w, "the proposals", joinNames(found), joinNames(ids[1:]))
		if watcher.most == 0 || watcher.most > pageBytes {
			w.Errorf("one query loaded %d bytes, and a page is %d", watcher.most, pageBytes)
		}
	}, "sqlite")
}
