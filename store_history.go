package main

import (
	"context"
	"database/sql"
	"slices"
	"time"
)

// This file reads the ledger's history for an auditor: all of it from one snapshot, or a list of reads or decisions.

// history is one snapshot of the ledger.
type history struct {
	store *ledger
	tx    querier
	// lastEvent is an id up to which no event is missing. The snapshot may hold some later ones too.
	lastEvent int64
	takenAt   time.Time
}

// readHistory holds up no writer, however long work takes.
func (l *ledger) readHistory(work func(*history) error) error {
	takenAt := time.Now()
	settled, err := l.settledEvents()
	if err != nil {
		return err
	}
	return l.read(func(tx querier) error { return work(&history{l, tx, settled, takenAt}) })
}

// recordFilter selects by what reads and proposals have in common. An empty field selects all.
type recordFilter struct {
	Since     string `json:"since,omitempty"`
	Until     string `json:"until,omitempty"` // which is itself left out
	Tenant    string `json:"tenant,omitempty"`
	Principal string `json:"principal,omitempty"`
	Tool      string `json:"capability,omitempty"`
}

func (f recordFilter) spans(instant string) bool {
	return instant >= f.Since && (f.Until == "" || instant < f.Until)
}

// evidenceRange gives two ids that no evidence has, with that of the filter's time between them.
func (f recordFilter) evidenceRange() (first, last string) {
	first, last = "ev_", "ev_g" // g follows every hex digit
	if since, ok := parseTimestamp(f.Since); ok {
		first = evidencePrefix(since.Time)
	}
	if until, ok := parseTimestamp(f.Until); ok {
		last = evidencePrefix(until.Time) + "g"
	}
	return first, last
}

func (f recordFilter) evidenceConditions() (conditions string, args []any) {
	narrow := func(condition, value string) {
		if value != "" {
			conditions += ` AND ` + condition
			args = append(args, value)
		}
	}
	narrow(`created_at >= ?`, f.Since)
	narrow(`created_at < ?`, f.Until)
	narrow(`tenant_id = ?`, f.Tenant)
	narrow(`principal = ?`, f.Principal)
	narrow(`action = ?`, f.Tool)
	return conditions, args
}

const (
	sqlEarlierEvidenceSizes = `SELECT id, octet_length(data) FROM evidence WHERE id < ? ORDER BY id DESC LIMIT 2000`
	sqlEvidenceBetween      = `SELECT ` + evidenceColumns + ` FROM evidence WHERE id BETWEEN ? AND ?`
	sqlOldestUncited        = `SELECT ` + evidenceColumns + uncitedEvidence + ` ORDER BY id LIMIT 1`

	sqlDecisions = `SELECT proposal, kind, actor, created_at FROM events WHERE proposal` + amongNumbers + `
		AND kind` + amongTexts + ` ORDER BY proposal, id`
)

// readOrder starts at the oldest read unless it says otherwise.
type readOrder struct {
	newestFirst bool
	before      string // with newestFirst, the id that ended the page before
}

// eachRead visits the filter's evidence for as long as visit wants more. It holds a page at a time.
func (h *history) eachRead(
	ctx context.Context, filter recordFilter, order readOrder, visit func(*evidence) (wantsMore bool, err error),
) error {
	first, last := filter.evidenceRange()
	sizes, start := sqlEvidenceSizes, first
	if order.before != "" {
		last = min(last, order.before)
	}
	if order.newestFirst {
		sizes, start = sqlEarlierEvidenceSizes, last
	}
	conditions, args := filter.evidenceConditions()
	for ids, err := range keyPages(h.tx, sizes, start) {
		if err != nil || ids[0] < first || ids[0] > last {
			return err
		}
		if ctx.Err() != nil {
			return errInterrupted
		}
		span := append([]any{slices.Min(ids), slices.Max(ids)}, args...)
		page, err := selectRows(h.tx, (*evidence).fields, sqlEvidenceBetween+conditions+` ORDER BY id`, span...)
		if err != nil {
			return err
		}
		if order.newestFirst {
			slices.Reverse(page)
		}
		for i := range page {
			wantsMore, err := visit(&page[i])
			if err != nil || !wantsMore {
				return err
			}
		}
	}
	return nil
}

// oldestUncited is the first read that a prune would remove, so none after it has been pruned. It may be nil.
func (h *history) oldestUncited() (*evidence, error) {
	first, last := recordFilter{}.evidenceRange()
	found, err := selectRows(h.tx, (*evidence).fields, sqlOldestUncited, first, last)
	if len(found) == 0 {
		return nil, err
	}
	return &found[0], nil
}

// countEventsPast counts the events that come after one, and yet before a time.
func (h *history) countEventsPast(id int64, before string) (int, error) {
	counts, err := selectValues[int64](h.tx, `SELECT count(*) FROM events WHERE id > ? AND created_at < ?`, id, before)
	if err != nil {
		return 0, err
	}
	return int(counts[0]), nil
}

var verdictEvents = []string{eventCosigned, eventApproved, eventRejected, eventChangesAsked, eventCanceled}

func (d listedDecision) approves() bool { return d.Kind == eventApproved || d.Kind == eventCosigned }

// addDecisions completes a page of a list.
func (l *ledger) addDecisions(page []*proposal) error {
	var seqs []int64
	for _, p := range page {
		seqs = append(seqs, p.seq)
		p.decisions = []listedDecision{}
	}
	args := []any{jsonColumn(seqs), jsonColumn(verdictEvents)}
	bySeq := proposalsBySeq(page)
	return forEachRow(l.db, l.sql(sqlDecisions), args, func(rows *sql.Rows) error {
		var seq int64
		var d listedDecision
		if err := rows.Scan(&seq, &d.Kind, &d.Actor, &d.CreatedAt); err != nil {
			return err
		}
		bySeq[seq].decisions = append(bySeq[seq].decisions, d)
		return nil
	})
}

// deciders names whoever turned a listed proposal down, or else all who approved it.
func (p *proposal) deciders() (names []string) {
	for _, d := range p.decisions {
		if !d.approves() {
			return []string{d.Actor}
		}
		names = append(names, d.Actor)
	}
	return uniqueNames(names)
}

// rewind takes a verified proposal back to how it stood at an event and a time. It may then have no events.
func (p *proposal) rewind(lastEvent int64, instant string) {
	p.Events = slices.DeleteFunc(p.Events, func(e event) bool { return e.ID > lastEvent })
	p.State = ""
	for _, e := range p.Events {
		p.State, _ = p.State.after(e.Kind, true)
	}
	p.State = p.State.unlessOverdueAt(p.Change.Approval.ExpiresAt, instant)
}
