package main

import (
	"crypto/sha256"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// ledgerDigest commits to the first so many events, and through them to their proposals and cited
// evidence. Events are only ever added, so a digest kept elsewhere stays true of an honest ledger.
type ledgerDigest struct {
	events int
	hash   string
}

func (d ledgerDigest) String() string               { return fmt.Sprint(d.events, ":", d.hash) }
func (d ledgerDigest) MarshalJSON() ([]byte, error) { return marshal(d.String()), nil }

func parseDigest(text string) (d ledgerDigest, ok bool) {
	count, hash, _ := strings.Cut(strings.TrimSpace(text), ":")
	events, err := strconv.Atoi(count)
	isHash := len(hash) == len(hashBytes(nil)) && strings.HasPrefix(hash, "sha256:")
	return ledgerDigest{events, hash}, err == nil && events >= 0 && isHash
}

type ledgerReport struct {
	OK        bool         `json:"ok"`
	Proposals int          `json:"proposals"`
	Events    int          `json:"events"`
	Digest    ledgerDigest `json:"digest"`
	Problems  []string     `json:"problems"`
}

// verify checks every proposal in one snapshot and, given an earlier digest, that all it covered is still there.
// also says what else is wrong with a proposal whose hashes hold.
func (l *ledger) verify(earlier *ledgerDigest, also func(*proposal) []string) (report ledgerReport, err error) {
	err = l.readHistory(func(h *history) error {
		report, err = h.verify(h.lastEvent, earlier, func(p *proposal) ([]string, error) { return also(p), nil })
		return err
	})
	return report, err
}

// verify gives the digest of the events up to an id. An error from also ends it.
func (h *history) verify(
	lastEvent int64, earlier *ledgerDigest, also func(*proposal) ([]string, error),
) (ledgerReport, error) {
	report := ledgerReport{Problems: []string{}}
	note := func(problems ...string) { report.Problems = append(report.Problems, problems...) }
	err := h.eachWhole(func(p *proposal) error {
		report.Proposals++
		if p.flaw != nil {
			note(asFault(p.flaw).detail)
			return nil
		}
		problems, err := also(p)
		note(problems...)
		return err
	})
	if err != nil {
		return report, err
	}

	var orphans int
	if err := selectInto(h.tx, sqlCountOrphans, &orphans); err != nil {
		return report, err
	}
	if orphans > 0 {
		note("a proposal was removed, and left " + plural(orphans, "event") + " behind")
	}

	digest, extends, err := digestEvents(h.tx, lastEvent, earlier)
	if err != nil {
		return report, err
	}
	report.Events = digest.events
	report.Digest = digest
	if earlier != nil && !extends {
		note("the records that the earlier digest covers were changed or removed, or it is another ledger's")
	}
	report.OK = len(report.Problems) == 0
	return report, nil
}

// digestEvents covers the events up to an id, and says whether they begin with those of an earlier digest.
func digestEvents(tx querier, last int64, earlier *ledgerDigest) (digest ledgerDigest, extends bool, err error) {
	sum, count := sha256.New(), 0
	soFar := func() ledgerDigest { return ledgerDigest{count, fmt.Sprintf("sha256:%x", sum.Sum(nil))} }
	compare := func() {
		if earlier != nil && earlier.events == count {
			extends = soFar() == *earlier
		}
	}
	type eventHash struct {
		id   int64
		hash string
	}
	fields := func(e *eventHash) []any { return []any{&e.id, &e.hash} }
	compare()
	for after := int64(math.MinInt64); ; {
		page, err := selectRows(tx, fields, sqlHashesAfter, after, last)
		if len(page) == 0 {
			return soFar(), extends, err
		}
		for _, e := range page {
			fmt.Fprintln(sum, e.hash)
			count++
			compare()
		}
		after = page[len(page)-1].id
	}
}

// portableRecord is a proposal as the ledger holds it,
// so that another machine can check its hashes and signatures for itself.
type portableRecord struct {
	ID        string          `json:"proposal_id"`
	State     proposalState   `json:"state"`
	Head      string          `json:"head"`
	UpdatedAt string          `json:"updated_at"`
	Indexed   portableColumns `json:"indexed"`
	Change    string          `json:"change_set"`
	Events    []portableEvent `json:"events"`
}

// These travel as lists. Each portableFields names their items, in order, for both directions.
type (
	portableColumns [7]string
	portableEvent   [6]string
)

func (c *indexedColumns) portableFields() [len(portableColumns{})]*string {
	return [...]*string{&c.mode, &c.tenant, &c.action, &c.objectID, &c.evidenceID, &c.expiresAt, &c.createdAt}
}

func (e *event) portableFields() [len(portableEvent{})]*string {
	return [...]*string{&e.Kind, &e.Actor, &e.payloadText, &e.CreatedAt, &e.Hash, &e.usageKey}
}

func (p *proposal) portable() portableRecord {
	r := portableRecord{ID: p.ID, State: p.State, Head: p.head, UpdatedAt: p.UpdatedAt, Change: p.changeText}
	for i, field := range p.indexed.portableFields() {
		r.Indexed[i] = *field
	}
	for _, e := range p.Events {
		var sent portableEvent
		for i, field := range e.portableFields() {
			sent[i] = *field
		}
		r.Events = append(r.Events, sent)
	}
	return r
}

func (r portableRecord) verified() (*proposal, error) {
	p := &proposal{ID: r.ID, State: r.State, head: r.Head, UpdatedAt: r.UpdatedAt, changeText: r.Change}
	for i, field := range p.indexed.portableFields() {
		*field = r.Indexed[i]
	}
	for _, sent := range r.Events {
		var e event
		for i, field := range e.portableFields() {
			*field = sent[i]
		}
		p.Events = append(p.Events, e)
	}
	if flaw := p.verify(); flaw != "" {
		return nil, errTampered.because("%s", flaw)
	}
	return p, nil
}

// eachWhole loads every proposal with its events and evidence, oldest first. One that does not verify has a flaw.
func (h *history) eachWhole(visit func(*proposal) error) error {
	for seqs, err := range keyPages(h.tx, sqlWholeSizes, int64(math.MinInt64)) {
		if err != nil {
			return err
		}
		page, err := h.store.selectWhole(h.tx, sqlProposalsAt, jsonColumn(seqs))
		if err != nil {
			return err
		}
		for _, p := range page {
			if err := visit(p); err != nil {
				return err
			}
		}
	}
	return nil
}
