package main

import (
	"slices"
	"time"
)

// A queue is the proposals in certain states, or the tasks. A lease keeps others off one of them until it
// is due, by the ledger's clock. Its number grows with each claim, which fences off an earlier holder.

const applyQueueName = "apply"

type lease struct {
	seq, number int64
}

func (l *lease) fields() []any { return []any{&l.seq, &l.number} }

// candidate is a proposal that nobody holds.
type candidate struct {
	seq   int64
	head  string
	bytes int
}

func (c *candidate) fields() []any { return []any{&c.seq, &c.head, &c.bytes} }

// unclaimed lists a page of the queue's proposals that belong to one of the capabilities.
func (l *ledger) unclaimed(
	queue string, state proposalState, capabilities []string, after int64, limit int,
) ([]candidate, error) {
	return selectRows(l.db, (*candidate).fields, l.sql(sqlUnclaimed),
		string(state), after, string(state), jsonColumn(capabilities), nowInstant(), queue, int64(limit))
}

// claim leases those of the proposals that nobody has leased meanwhile.
func (l *ledger) claim(queue string, seqs []int64, term time.Duration) (leases []lease, err error) {
	err = l.writeStatement(false, func(tx querier) error {
		leases, err = l.claimIn(tx, queue, seqs, term)
		return err
	})
	return leases, err
}

func (l *ledger) claimIn(tx querier, queue string, seqs []int64, term time.Duration) ([]lease, error) {
	return selectRows(tx, (*lease).fields, l.sql(sqlClaim), queue, term.Milliseconds(), jsonColumn(seqs))
}

// reschedule makes leases due after a term: a heartbeat, a backoff or, with none, a release.
// A lone lease may have the number 0, which stands for whichever is the latest.
func (l *ledger) reschedule(queue string, leases []lease, term time.Duration) error {
	return l.writeStatement(false, func(tx querier) error { return l.rescheduleIn(tx, queue, leases, term) })
}

func (d *decision) reschedule(queue string, term time.Duration) error {
	return d.store.rescheduleIn(d.tx, queue, []lease{{seq: d.seq}}, term)
}

// renewal extends the lease on a proposal, provided that its head is still this one.
type renewal struct {
	seq     int64
	head    string
	term    time.Duration
	renewed bool
}

// renewIfUnchanged is for a caller that has read the proposal lately. Renewals that wait at the same time share one
// statement. False says nothing of the lease: the caller then decides on the proposal as it is now.
func (l *ledger) renewIfUnchanged(known *proposal, term time.Duration) bool {
	r := &renewal{seq: known.seq, head: known.head, term: term}
	l.makeCommitter.Do(l.setUpCommitters)
	l.renewals.do(r)
	return r.renewed
}

// The proposals are locked in the order that decisions lock them. One that was changed while this waited is left out.
const sqlRenewUnchanged = `WITH unchanged AS MATERIALIZED (
		SELECT seq, CAST(value ->> 2 AS BIGINT) AS term FROM {rows}, proposals
		WHERE seq = CAST(value ->> 0 AS BIGINT) AND head = value ->> 1 ORDER BY seq {locked})
	UPDATE leases SET due = {now} + (SELECT max(term) FROM unchanged WHERE seq = proposal)
	WHERE queue = '` + applyQueueName + `' AND proposal {in}(SELECT seq FROM unchanged){end}
	RETURNING proposal, (SELECT head FROM proposals WHERE seq = proposal)`

func (l *ledger) commitRenewals(waiting []any) {
	var rows [][]any
	for _, item := range waiting {
		r := item.(*renewal)
		rows = append(rows, []any{r.seq, r.head, r.term.Milliseconds()})
	}
	var renewed []renewal
	err := l.writeStatement(true, func(tx querier) (err error) {
		fields := func(r *renewal) []any { return []any{&r.seq, &r.head} }
		renewed, err = selectRows(tx, fields, l.sql(sqlRenewUnchanged), jsonRows(rows))
		return err
	})
	for _, item := range waiting {
		r := item.(*renewal)
		r.renewed = err == nil && slices.Contains(renewed, renewal{seq: r.seq, head: r.head})
	}
}

// isLeased reports whether someone may be applying the proposal now.
func (d *decision) isLeased() (bool, error) {
	live, err := selectValues[int](d.tx, d.store.sql(sqlLiveLease), d.seq)
	return len(live) > 0, err
}

func (l *ledger) rescheduleIn(tx querier, queue string, leases []lease, term time.Duration) error {
	rows := make([][]int64, len(leases))
	for i, held := range leases {
		rows[i] = []int64{held.seq, held.number}
	}
	listed := jsonRows(rows)
	return execute(tx, l.sql(sqlReschedule), term.Milliseconds(), queue, listed, leases[0].number, listed)
}

// forgetLeases removes those of proposals that are in none of the states.
func (l *ledger) forgetLeases(queue string, states []proposalState) error {
	return l.writeStatement(false, func(tx querier) error {
		return execute(tx, l.sql(sqlForgetLeases), queue, jsonColumn(states))
	})
}

// proposalsAt loads many proposals in three queries. One that does not verify has a flaw.
func (l *ledger) proposalsAt(seqs []int64) (loaded []*proposal, err error) {
	err = l.read(func(tx querier) error {
		loaded, err = l.selectWhole(tx, sqlProposalsAt, jsonColumn(seqs))
		return err
	})
	return loaded, err
}
