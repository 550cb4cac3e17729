package main

import "slices"

// This file lists proposals without their changes, any of which may be megabytes long. Nothing here is verified.

// listedProposal is the columns that a queue shows.
type listedProposal struct {
	id, mode, expiresAt string
	state               proposalState
	isSentBack          bool
}

const (
	sqlHasEvent = `EXISTS (SELECT 1 FROM events WHERE proposal = seq AND kind = ?)`
	sqlListed   = `SELECT id, mode, expires_at, state, state = 'rejected' AND ` + sqlHasEvent + `
		FROM proposals WHERE seq` + amongNumbers + ` ORDER BY seq DESC`
	sqlChangeOf    = `SELECT change_set FROM proposals WHERE id = ?`
	sqlTenantOf    = `SELECT tenant_id FROM proposals WHERE id = ?`
	sqlEventsAfter = `SELECT events.id FROM events JOIN proposals ON seq = proposal WHERE events.id > ?`

	sqlUnsettled = `SELECT id FROM proposals WHERE mode = 'review_required' AND NOT ` + isExpired + `
		AND state IN ('pending_review', 'approved', 'pending_worker', 'outcome_unknown')`
	// The coalesce makes PostgreSQL hash the keys. As a join, it would go through all of them for each proposal.
	sqlUnsettledOnKeys = sqlUnsettled + ` AND coalesce(object_id IN (SELECT value ->> 0 FROM {rows}), false)
		ORDER BY seq DESC LIMIT ?`
	sqlUnsettledOnMany = sqlUnsettled + ` AND ` + sqlHasNoOneKey + ` ORDER BY seq DESC LIMIT ?`
)

func (p *listedProposal) fields() []any {
	return []any{&p.id, &p.mode, &p.expiresAt, &p.state, &p.isSentBack}
}

// listBriefly gives a page, newest first, and whether another follows.
func (l *ledger) listBriefly(filter proposalFilter) (page []listedProposal, hasMore bool, err error) {
	seqs, hasMore, err := l.numbersOf(filter)
	if err != nil {
		return nil, false, err
	}
	page, err = selectRows(l.db, (*listedProposal).fields, l.sql(sqlListed), eventChangesAsked, jsonColumn(seqs))
	for i := range page {
		page[i].state = page[i].state.unlessOverdue(page[i].expiresAt)
	}
	return page, hasMore, err
}

func (l *ledger) numbersOf(filter proposalFilter) (seqs []int64, hasMore bool, err error) {
	if filter.searchesRows() {
		filter.outlines = true
		page, err := l.listByRow(filter)
		for _, p := range page.Proposals {
			seqs = append(seqs, p.seq)
		}
		return seqs, page.Next != "", err
	}
	query, args := l.listQuery(filter)
	sizes, err := selectRows(l.db, (*sizedKey[int64]).fields, query, args...)
	for _, size := range sizes[:min(len(sizes), filter.limit)] {
		seqs = append(seqs, size.key)
	}
	return seqs, len(sizes) > filter.limit, err
}

// countProposals stops early in a search, which has to read each change that it counts.
func (l *ledger) countProposals(filter proposalFilter) (count int, isWhole bool, err error) {
	const mostSearched = 1000
	if filter.searchesRows() {
		filter.limit = mostSearched
		seqs, hasMore, err := l.numbersOf(filter)
		return len(seqs), !hasMore, err
	}
	conditions, args := filter.conditions()
	counts, err := selectValues[int64](l.db, l.sql(`SELECT count(*) FROM proposals WHERE `+conditions), args...)
	if err != nil {
		return 0, false, err
	}
	return int(counts[0]), true, nil
}

func (l *ledger) outline(id string) (*changeSet, error) {
	texts, err := selectValues[string](l.db, sqlChangeOf, id)
	if err != nil {
		return nil, err
	}
	if len(texts) == 0 {
		return nil, errProposalNotFound
	}
	return new(outlineOf(texts[0])), nil
}

func (l *ledger) tenantOf(id string) (string, error) {
	tenants, err := selectValues[string](l.db, sqlTenantOf, id)
	if err != nil {
		return "", err
	}
	if len(tenants) == 0 {
		return "", errProposalNotFound
	}
	return tenants[0], nil
}

// hasEventAfter reports whether a proposal of one of the tenants has had an event since a revision.
func (l *ledger) hasEventAfter(revision int64, tenants []string) (bool, error) {
	isSeen, seen := amongTenants(tenants)
	found, err := selectValues[int64](l.db, sqlEventsAfter+isSeen+` LIMIT 1`, append([]any{revision}, seen...)...)
	return len(found) > 0, err
}

// unsettledNear gives the ids of the newest proposals that may yet be written, and may be to a row with such a key.
func (l *ledger) unsettledNear(keys []string) ([]string, error) {
	const mostOnOneRow, mostOnMany = int64(1000), int64(200)
	onKeys, err := selectValues[string](l.db, l.sql(sqlUnsettledOnKeys), nowInstant(), jsonColumn(keys), mostOnOneRow)
	if err != nil {
		return nil, err
	}
	onMany, err := selectValues[string](l.db, sqlUnsettledOnMany, nowInstant(), mostOnMany)
	return uniqueNames(slices.Concat(onKeys, onMany)), err
}
