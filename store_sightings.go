package main

import (
	"crypto/sha256"
	"encoding/binary"
	"strconv"
	"time"
)

// A sighting is what one call showed its caller of the columns that proposals rely on. It is stored
// with the call's evidence, so it costs no statement of its own, and every server on the ledger sees it.

// sightingLife is how long an agent is taken to remember a row.
const sightingLife = 24 * time.Hour

// sightingSubject is the hash by which evidence is looked up. It covers the caller and the tool and, where
// the tool finds one row, that row. A search has one subject for all its pages, since an index entry
// for each row would cost more than the search.
type sightingSubject int64

func subjectOf(parent sightingSubject, parts ...scalar) sightingSubject {
	text := binary.BigEndian.AppendUint64(make([]byte, 0, 256), uint64(parent))
	for _, part := range parts {
		text = append(appendJSONString(text, part.text), ',')
	}
	sum := sha256.Sum256(text)
	return sightingSubject(binary.BigEndian.Uint64(sum[:])>>1 | 1) // 0 means none
}

// rowName is a row's member name in the stored object of rows.
func (s sightingSubject) rowName() string { return strconv.FormatInt(int64(s), 36) }

// sightedRow says where one tool's sightings of one row would be.
type sightedRow struct{ subject, row sightingSubject }

type sighting struct {
	at     string
	values cells
}

// lastSightings gives the latest of each within sightingLife, oldest first.
func (l *ledger) lastSightings(rows []sightedRow) ([]sighting, error) {
	wanted := make([][]any, len(rows))
	for i, row := range rows {
		// No value can pass for this, since the quotes inside a value are escaped.
		wanted[i] = []any{row.subject, `%"` + row.row.rowName() + `":{%`}
	}
	type stored struct{ at, rows string }
	since := formatInstant(time.Now().Add(-sightingLife))
	scan := func(s *stored) []any { return []any{&s.at, &s.rows} }
	found, err := selectRows(l.db, scan, l.sql(sqlLastSightings), since, jsonRows(wanted))
	if err != nil {
		return nil, err
	}
	var sightings []sighting
	for _, s := range found {
		var byRow map[string]cells
		if decodeJSON(s.rows, &byRow) != nil {
			return nil, errTampered.because("the evidence made at %s cannot be read", s.at)
		}
		for _, row := range rows {
			if values := byRow[row.row.rowName()]; values != nil {
				sightings = append(sightings, sighting{s.at, values})
			}
		}
	}
	return sightings, nil
}

// patchesWrittenSince gives the patches of those subjects' proposals that may have been written after a moment.
func (l *ledger) patchesWrittenSince(subjects []sightingSubject, since string) ([]cells, error) {
	texts, err := selectValues[string](l.db, l.sql(sqlWrittenSince), jsonColumn(subjects), since)
	if err != nil {
		return nil, err
	}
	patches := make([]cells, len(texts))
	for i, text := range texts {
		var change changeSet
		if decodeJSON(text, &change) != nil {
			return nil, errTampered.because("a proposal cannot be read")
		}
		patches[i] = change.Patch
	}
	return patches, nil
}

const (
	sqlLastSightings = `SELECT created_at, sighted FROM evidence WHERE id {in}(SELECT (SELECT e.id FROM evidence e
		WHERE e.subject = CAST(value ->> 0 AS BIGINT) AND e.subject <> 0 AND e.created_at >= ?
		AND e.sighted LIKE (value ->> 1) ORDER BY e.created_at DESC LIMIT 1) FROM {rows}){end} ORDER BY created_at`
	sqlWrittenSince = `SELECT p.change_set FROM evidence e CROSS JOIN proposals p
		WHERE e.subject` + amongNumbers + ` AND e.subject <> 0 AND p.evidence_id = e.id
		AND p.state || '' IN ('applied', 'outcome_unknown', 'pending_worker') AND p.updated_at >= ?`
)
