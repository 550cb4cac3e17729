package main

import (
	"crypto/sha256"
	"errors"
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
	return ledgerDigest{events, hash}, err == nil && events >= 0 && len(hash) == len(hashBytes(nil)) && strings.HasPrefix(hash, "sha256:")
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
func (l *ledger) verify(earlier *ledgerDigest, also func(*proposal) []string) (ledgerReport, error) {
	report := ledgerReport{Problems: []string{}}
	settled, err := l.settledEvents()
	if err != nil {
		return report, err
	}
	err = l.read(func(tx querier) error {
		err := l.eachWhole(tx, func(p *proposal) {
			report.Proposals++
			if p.flaw != nil {
				report.Problems = append(report.Problems, asFault(p.flaw).detail)
			} else {
				report.Problems = append(report.Problems, also(p)...)
			}
		})
		var orphans int
		if err = errors.Join(err, selectInto(tx, sqlCountOrphans, &orphans)); orphans > 0 {
			report.Problems = append(report.Problems, "a proposal was removed, and left "+plural(orphans, "event")+" behind")
		}
		digest, extends, unread := digestEvents(tx, settled, earlier)
		report.Events, report.Digest = digest.events, digest
		if earlier != nil && !extends {
			report.Problems = append(report.Problems, "the records that the earlier digest covers were changed or removed, or it is another ledger's")
		}
		return errors.Join(err, unread)
	})
	report.OK = err == nil && len(report.Problems) == 0
	return report, err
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

// portableRecord is a proposal as the ledger holds it, so that another machine can check its hashes and signatures for itself.
type portableRecord struct {
	ID        string        `json:"proposal_id"`
	State     proposalState `json:"state"`
	Head      string        `json:"head"`
	UpdatedAt string        `json:"updated_at"`
	Indexed   [7]string     `json:"indexed"`
	Change    string        `json:"change_set"`
	Events    [][6]string   `json:"events"`
}

func (p *proposal) portable() portableRecord {
	r := portableRecord{p.ID, p.State, p.head, p.UpdatedAt, p.indexed, p.changeText, nil}
	for _, e := range p.Events {
		r.Events = append(r.Events, [6]string{e.Kind, e.Actor, e.payloadText, e.CreatedAt, e.Hash, e.usageKey})
	}
	return r
}

func (r portableRecord) verified() (*proposal, error) {
	p := &proposal{ID: r.ID, State: r.State, head: r.Head, UpdatedAt: r.UpdatedAt, indexed: r.Indexed, changeText: r.Change}
	for _, e := range r.Events {
		p.Events = append(p.Events, event{Kind: e[0], Actor: e[1], payloadText: e[2], CreatedAt: e[3], Hash: e[4], usageKey: e[5]})
	}
	if flaw := p.verify(); flaw != "" {
		return nil, errTampered.because("%s", flaw)
	}
	return p, nil
}
