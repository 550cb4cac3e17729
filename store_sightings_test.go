package main

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"
)

func TestSightingsAreFoundBehindAnyBacklog(t *testing.T) {
	t.Parallel()
	store, err := createLedger(filepath.Join(t.TempDir(), "ledger.db"))
	equal(t, "open", err, nil)
	defer store.close()
	const reads = 9000 // more than are filed at a time
	var records []*callRecord
	for subject := sightingSubject(1); subject <= reads; subject++ {
		read := &evidence{ID: newEvidenceID(time.Now()), CreatedAt: nowInstant(), subject: subject}
		read.sighted = fmt.Sprintf(`{%q:{"n":%d}}`, subject.rowName(), subject)
		records = append(records, &callRecord{evidence: read})
	}
	store.commitRecords(records)
	nOf := func(row sightingSubject) soughtRow { return soughtRow{sightedRow{row, row}, list("n")} }
	found, err := store.lastSightings([]soughtRow{nOf(1), nOf(reads), nOf(reads + 1)})
	equal(t, "error", err, nil)
	equal(t, "first and last", found[sightedCell{1, "n"}].value.text+" "+found[sightedCell{reads, "n"}].value.text, "1 9000")
	equal(t, "rows that were seen", len(found), 2)

	for _, query := range []string{sqlLastSightings, sqlAllSightings} {
		var unused any
		scan := func(detail *string) []any { return []any{&unused, &unused, &unused, detail} }
		plan, err := selectRows(store.db, scan, "EXPLAIN QUERY PLAN "+store.sql(query), "[]", "[]")
		equal(t, "error", err, nil)
		contains(t, joinNames(plan), "evidence_by_subject")
	}
}
