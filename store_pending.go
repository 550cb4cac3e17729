package main

import (
	"slices"
	"time"
)

// This file holds each caller to its limit of proposals that await review. They are counted in the transaction that
// would add one, so the limit holds across all the servers on a ledger.

// pendingLimit is how many proposals a caller may have waiting. The zero value is no limit.
type pendingLimit struct {
	most      int
	proposers []sightingSubject // the caller as each of its proposal tools sees it, in order
}

// caller is the same for all of one caller's proposals.
func (p pendingLimit) caller() sightingSubject { return p.proposers[0] }

// pendingCredit lets a caller who is far from the limit add a few proposals before the next count. Only
// commitRecords uses it, of which one runs at a time.
type pendingCredit struct {
	left    map[creditKey]int
	expires time.Time
}

type creditKey struct {
	caller sightingSubject
	most   int
}

// Credit is a small part of the room beyond exactWithin, and lasts a moment, so that servers which each have some
// do not pass the limit together.
const exactWithin, creditShare, creditLife = 1000, 32, time.Second

// refuseOverPending takes out of the records each proposal that its caller has no room for, and leaves its evidence.
// A repeat of a pending proposal needs no room.
func (l *ledger) refuseOverPending(tx querier, records []*callRecord) error {
	if now := time.Now(); now.After(l.credit.expires) {
		l.credit = pendingCredit{map[creditKey]int{}, now.Add(creditLife)}
	}
	toCount := map[sightingSubject][]*callRecord{}
	var callers []sightingSubject
	for _, record := range records {
		if record.proposal == nil || record.proposal.limit.proposers == nil {
			continue
		}
		limit := record.proposal.limit
		if key := (creditKey{limit.caller(), limit.most}); l.credit.left[key] > 0 {
			l.credit.left[key]--
			continue
		}
		toCount[limit.caller()] = append(toCount[limit.caller()], record)
		callers = append(callers, limit.caller())
	}
	slices.Sort(callers) // so that two servers take their locks in one order
	for _, caller := range slices.Compact(callers) {
		if err := l.countAndRefuse(tx, toCount[caller]); err != nil {
			return err
		}
	}
	return nil
}

// countAndRefuse takes the records of one caller.
func (l *ledger) countAndRefuse(tx querier, records []*callRecord) error {
	limit := records[0].proposal.limit
	if err := l.lockName(tx, "pending proposals of "+limit.caller().rowName()); err != nil {
		return err
	}
	now, room := nowInstant(), limit.most
	for _, proposer := range limit.proposers {
		pending, err := selectValues[int](tx, sqlCountPending, int64(proposer), now)
		if err != nil {
			return err
		}
		room -= pending[0]
	}
	var admitted []string // their repeat keys
	for _, record := range records {
		key := record.proposal.repeatKey
		if slices.Contains(admitted, key) {
			continue
		}
		if len(records) <= room {
			admitted = append(admitted, key)
			continue
		}
		repeated, err := selectValues[int](tx, sqlIsPending, key, now)
		switch {
		case err != nil:
			return err
		case repeated != nil:
		case len(admitted) < room:
			admitted = append(admitted, key)
		default:
			record.refuseProposal(errTooManyPending.
				saying("you have reached the limit of %s awaiting review", plural(limit.most, "proposal")).
				retryingAfter(time.Minute))
		}
	}
	if credit := (room - len(admitted) - exactWithin) / creditShare; credit > 0 {
		l.credit.left[creditKey{limit.caller(), limit.most}] = credit
	}
	return nil
}

// refuseProposal also unmarks the evidence, which would otherwise say that its caller has proposed to that row.
func (r *callRecord) refuseProposal(refusal *fault) {
	r.proposal = nil
	r.err = refusal
	r.evidence.subject = 0
	r.evidence.sighted = ""
}

const (
	notExpired      = ` AND (expires_at = '' OR expires_at > ?)`
	sqlCountPending = `SELECT count(*) FROM proposals
		WHERE proposer = ? AND state = 'pending_review' AND mode = 'review_required'` + notExpired
	sqlIsPending = `SELECT 1 FROM proposals WHERE repeat_key = ?` + notExpired
)
