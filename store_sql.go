package main

// migrations[n] takes a store from format n to n+1. A released entry never changes.
// Times are UTC text of fixed width. {serial} is the engine's self-numbering key.
var migrations = []string{`
CREATE TABLE evidence (
	id          TEXT PRIMARY KEY,
	created_at  TEXT NOT NULL,
	tenant_id   TEXT NOT NULL,
	principal   TEXT NOT NULL,
	action      TEXT NOT NULL,
	source_id   TEXT NOT NULL,
	source_table TEXT NOT NULL,
	fingerprint TEXT NOT NULL,
	row_count   INTEGER NOT NULL,
	data        TEXT NOT NULL
);
CREATE TABLE proposals (
	seq         {serial},
	id          TEXT NOT NULL UNIQUE,
	state       TEXT NOT NULL,
	head        TEXT NOT NULL,
	mode        TEXT NOT NULL,
	tenant_id   TEXT NOT NULL,
	action      TEXT NOT NULL,
	object_id   TEXT NOT NULL,
	evidence_id TEXT NOT NULL,
	repeat_key  TEXT,
	created_at  TEXT NOT NULL,
	updated_at  TEXT NOT NULL,
	change_set  TEXT NOT NULL
);
CREATE UNIQUE INDEX proposals_pending ON proposals (repeat_key) WHERE repeat_key IS NOT NULL;
CREATE INDEX proposals_by_state ON proposals (state, seq);
CREATE INDEX proposals_by_evidence ON proposals (evidence_id);
CREATE TABLE events (
	id         {serial},
	proposal   BIGINT NOT NULL,
	kind       TEXT NOT NULL,
	actor      TEXT NOT NULL,
	payload    TEXT NOT NULL,
	created_at TEXT NOT NULL,
	hash       TEXT NOT NULL
);
CREATE INDEX events_by_proposal ON events (proposal, id);
`}

const (
	evidenceColumns   = `id, created_at, tenant_id, principal, action, source_id, source_table, fingerprint, row_count, data`
	sqlInsertEvidence = `INSERT INTO evidence (` + evidenceColumns + `) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`
	sqlSelectEvidence = `SELECT ` + evidenceColumns + ` FROM evidence WHERE id = ?`

	sqlInsertProposal = `INSERT INTO proposals
		(id, state, head, mode, tenant_id, action, object_id, evidence_id, repeat_key, created_at, updated_at, change_set)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (repeat_key) WHERE repeat_key IS NOT NULL DO NOTHING`
	sqlSelectRepeat = `SELECT id, evidence_id FROM proposals WHERE repeat_key = ?`
	sqlInsertEvent  = `INSERT INTO events (proposal, kind, actor, payload, created_at, hash)
		VALUES ((SELECT seq FROM proposals WHERE id = ?), ?, ?, ?, ?, ?)`
	sqlSelectEvents = `SELECT id, kind, actor, payload, created_at, hash FROM events WHERE proposal = ? ORDER BY id`
	// Only a proposal that awaits review can be repeated.
	sqlUpdateProposal = `UPDATE proposals SET state = ?1, head = ?2, updated_at = ?3,
		repeat_key = CASE WHEN ?1 = 'pending_review' THEN repeat_key END WHERE seq = ?4`

	sqlSelectProposals = `SELECT seq, id, state, head, mode, tenant_id, action, object_id, evidence_id, updated_at, change_set FROM proposals`
	sqlSelectProposal  = sqlSelectProposals + ` WHERE id = ?`
	sqlSelectLatestID  = `SELECT id FROM proposals ORDER BY seq DESC LIMIT 1`
	sqlSelectIDRange   = `SELECT id FROM proposals WHERE id >= ? AND id < ? ORDER BY id LIMIT 2`

	sqlCountByState = `SELECT state, count(*) FROM proposals GROUP BY state`
	sqlCountRecords = `SELECT (SELECT count(*) FROM evidence),
		coalesce((SELECT created_at FROM evidence ORDER BY id LIMIT 1), ''), (SELECT count(*) FROM events)`
	// An evidence id starts with its time, so a range of ids is a span of time.
	uncitedEvidence  = ` FROM evidence WHERE id >= ? AND id < ? AND NOT EXISTS (SELECT 1 FROM proposals WHERE evidence_id = evidence.id)`
	sqlCountPrunable = `SELECT count(*)` + uncitedEvidence
	sqlPruneEvidence = `DELETE` + uncitedEvidence
	sqlNextChunk     = `SELECT id FROM evidence WHERE id >= ? AND id < ? ORDER BY id LIMIT 1 OFFSET 2000`
)

// listQuery builds the query for one page of proposals, newest first.
func (f proposalFilter) listQuery() (query string, args []any) {
	query = sqlSelectProposals + ` WHERE 1 = 1`
	for _, condition := range [][2]string{
		{`state = ?`, f.state},
		{`mode = ?`, f.mode},
		{`tenant_id = ?`, f.tenant},
		{`action = ?`, f.action},
		{`object_id = ?`, f.object},
		{`created_at >= ?`, f.since},
		{`seq < (SELECT seq FROM proposals WHERE id = ?)`, f.after},
	} {
		if condition[1] != "" {
			query, args = query+` AND `+condition[0], append(args, condition[1])
		}
	}
	return query + ` ORDER BY seq DESC LIMIT ?`, append(args, f.limit+1)
}
