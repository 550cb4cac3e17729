package main

import (
	"crypto/sha256"
	"database/sql"
	"encoding/binary"
	"strconv"
	"strings"
	"time"
)

// A sighting is what one call showed its caller of the columns that proposals rely on. It is stored
// with the call's evidence, so it costs no statement of its own, and every server on the ledger sees it.

// sightingLife is how long an agent is taken to remember a row.
const sightingLife = 24 * time.Hour

// sightingSubject is the hash by which evidence is looked up. It covers the caller and the tool or, where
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

type soughtRow struct {
	sightedRow
	columns []string
}

type sightedCell struct {
	row    sightingSubject
	column string
}

type seenValue struct {
	value scalar
	at    string
}

// SQLite writes a whole page for each entry that a commit adds at a random place of an index, which would cost
// a read a third of its speed. So its sightings wait in order of time, until a proposal needs them by subject.

// leavesUnfiled is the value of that column.
func (l *ledger) leavesUnfiled(record *callRecord) int64 {
	if l.shared() || record.proposal != nil || record.evidence.subject == 0 {
		return 0
	}
	return 1
}

// fileSightings takes a few at a time, so that other writers get their turns.
func (l *ledger) fileSightings(since string) error {
	for !l.shared() {
		waiting, err := selectValues[int](l.db, sqlAnyUnfiled, since)
		if waiting == nil {
			return err
		}
		err = l.writeStatement(false, func(q querier) error { return execute(q, sqlFileSightings, since) })
		if err != nil {
			return err
		}
	}
	return nil
}

// lastSightings gives each cell's latest within sightingLife.
func (l *ledger) lastSightings(rows []soughtRow) (map[sightedCell]seenValue, error) {
	const mostSought = 8 // for more rows than this, one pass over a subject's evidence is quicker than one for each
	bySubject := map[sightingSubject][]soughtRow{}
	latest := latestSightings{map[string]sightingSubject{}, map[sightedCell]seenValue{}}
	for _, row := range rows {
		bySubject[row.subject] = append(bySubject[row.subject], row)
		latest.wanted[row.row.rowName()] = row.row
	}
	since := formatInstant(time.Now().Add(-sightingLife))
	if err := l.fileSightings(since); err != nil {
		return nil, err
	}
	var sought [][]any
	var passedOver []sightingSubject
	for subject, rows := range bySubject {
		if len(rows) > mostSought {
			passedOver = append(passedOver, subject)
			continue
		}
		for _, row := range rows {
			for _, column := range row.columns { // since tools that share a subject may show different ones
				// No value can pass for this, since the quotes inside a value are escaped.
				name := escapeLike.Replace(string(appendJSONString(nil, column)))
				sought = append(sought, []any{subject, `%"` + row.row.rowName() + `":{%` + name + `:%`})
			}
		}
	}
	if sought != nil {
		if err := latest.addFrom(l.db, l.sql(sqlLastSightings), since, jsonRows(sought)); err != nil {
			return nil, err
		}
	}
	if passedOver == nil {
		return latest.found, nil
	}
	return latest.found, latest.addFrom(l.db, l.sql(sqlAllSightings), jsonColumn(passedOver), since)
}

var escapeLike = strings.NewReplacer("!", "!!", "%", "!%", "_", "!_")

type latestSightings struct {
	wanted map[string]sightingSubject // by rowName
	found  map[sightedCell]seenValue
}

// addFrom holds one call's sightings at a time.
func (s latestSightings) addFrom(q querier, query string, args ...any) error {
	return forEachRow(q, query, args, func(result *sql.Rows) error {
		var at, text string
		if err := result.Scan(&at, &text); err != nil {
			return err
		}
		rows, err := parseStored(text)
		for _, row := range rows.items {
			subject, isWanted := s.wanted[row.name]
			if err != nil || !isWanted {
				continue
			}
			var values cells
			err = row.decodeInto(&values)
			for column, value := range values {
				if cell := (sightedCell{subject, column}); s.found[cell].at <= at {
					s.found[cell] = seenValue{value, at}
				}
			}
		}
		if err != nil {
			return errTampered.because("the evidence made at %s cannot be read", at)
		}
		return nil
	})
}

// writtenSince gives those subjects' proposals that may have been written after a moment, without their events.
func (l *ledger) writtenSince(subjects []sightingSubject, since string) ([]proposal, error) {
	scan := func(p *proposal) []any { return []any{&p.State, &p.UpdatedAt, &p.changeText} }
	found, err := selectRows(l.db, scan, l.sql(sqlWrittenSince), jsonColumn(subjects), since)
	for i := range found {
		if decodeJSON(found[i].changeText, &found[i].Change) != nil {
			return nil, errTampered.because("a proposal cannot be read")
		}
	}
	return found, err
}

const (
	sqlAnyUnfiled    = `SELECT 1 FROM evidence WHERE unfiled = 1 AND created_at >= ? LIMIT 1`
	sqlFileSightings = `UPDATE evidence SET unfiled = 0
		WHERE rowid IN (SELECT rowid FROM evidence WHERE unfiled = 1 AND created_at >= ? LIMIT 8192)`
	sqlLastSightings = `SELECT created_at, sighted FROM evidence WHERE id {in}(SELECT (SELECT e.id FROM evidence e
		WHERE e.subject = CAST(value ->> 0 AS BIGINT) AND e.subject <> 0 AND e.unfiled = 0 AND e.created_at >= ?
		AND e.sighted LIKE (value ->> 1) ESCAPE '!' ORDER BY e.created_at DESC LIMIT 1) FROM {rows}){end}`
	sqlAllSightings = `SELECT created_at, sighted FROM evidence
		WHERE subject` + amongNumbers + ` AND subject <> 0 AND unfiled = 0 AND created_at >= ? AND sighted <> ''`
	sqlWrittenSince = `SELECT p.state, p.updated_at, p.change_set FROM evidence e CROSS JOIN proposals p
		WHERE e.subject` + amongNumbers + ` AND e.subject <> 0 AND e.unfiled = 0 AND p.evidence_id = e.id
		AND p.state || '' IN ('applied', 'outcome_unknown', 'pending_worker') AND p.updated_at >= ?`
)
