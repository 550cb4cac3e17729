package main

import "strings"

// migrations[n] takes a store from format n to n+1. A released entry never changes.
// Times are UTC text of fixed width. {serial} is the engine's self-numbering key,
// {now} its clock in milliseconds, and {rows} a table of one column, value, made from a JSON list.
// {in} and {end} spell IN so that each value is looked up by its key.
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
	data        TEXT NOT NULL,
	bindings    TEXT NOT NULL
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
	expires_at  TEXT NOT NULL,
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
	hash       TEXT NOT NULL,
	usage_key  TEXT NOT NULL
);
CREATE INDEX events_by_proposal ON events (proposal, id);
CREATE INDEX events_by_usage ON events (usage_key, id) WHERE usage_key <> '';
CREATE TABLE leases (
	queue    TEXT NOT NULL,
	proposal BIGINT NOT NULL,
	number   BIGINT NOT NULL,
	due      BIGINT NOT NULL,
	PRIMARY KEY (proposal, queue)
);
`, `
CREATE TABLE checkpoints (
	key        TEXT PRIMARY KEY,
	id         TEXT NOT NULL,
	kind       TEXT NOT NULL,
	subject    TEXT NOT NULL,
	parent     TEXT NOT NULL,
	links      TEXT NOT NULL,
	depth      BIGINT NOT NULL,
	credit     BIGINT NOT NULL,
	created_at TEXT NOT NULL,
	delta      TEXT NOT NULL,
	state      TEXT NOT NULL
);
CREATE TABLE pins (key TEXT PRIMARY KEY, target TEXT NOT NULL);
CREATE TABLE secrets (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE tasks (
	seq        {serial},
	id         TEXT NOT NULL UNIQUE,
	identifier TEXT NOT NULL,
	state      TEXT NOT NULL,
	tenant_id  TEXT NOT NULL,
	category   TEXT NOT NULL,
	place      TEXT NOT NULL,
	due        TEXT NOT NULL,
	awaits     TEXT NOT NULL,
	blockers   BIGINT NOT NULL,
	document   TEXT NOT NULL
);
CREATE INDEX tasks_by_identifier ON tasks (identifier, seq);
CREATE INDEX tasks_by_state ON tasks (state, seq);
CREATE INDEX tasks_in_line ON tasks (place, seq) WHERE place <> '' AND blockers = 0;
CREATE INDEX tasks_awaiting ON tasks (awaits) WHERE awaits <> '';
CREATE TABLE task_blockers (seq {serial}, task TEXT NOT NULL, blocker TEXT NOT NULL, UNIQUE (task, blocker));
CREATE INDEX task_blockers_by_blocker ON task_blockers (blocker);
CREATE TABLE task_proposals (seq {serial}, task TEXT NOT NULL, proposal TEXT NOT NULL);
CREATE INDEX task_proposals_by_task ON task_proposals (task, seq);
CREATE TABLE task_turns (seq {serial}, task TEXT NOT NULL, session TEXT NOT NULL, document TEXT NOT NULL);
CREATE INDEX task_turns_by_task ON task_turns (task, session);
CREATE TABLE task_events (seq {serial}, task TEXT NOT NULL, kind TEXT NOT NULL, message TEXT NOT NULL, ` +
	`created_at TEXT NOT NULL);
CREATE INDEX task_events_by_task ON task_events (task, seq);
`, `
ALTER TABLE evidence ADD COLUMN subject BIGINT NOT NULL DEFAULT 0;
ALTER TABLE evidence ADD COLUMN sighted TEXT NOT NULL DEFAULT '';
ALTER TABLE evidence ADD COLUMN unfiled INTEGER NOT NULL DEFAULT 0;
CREATE INDEX evidence_by_subject ON evidence (subject, created_at) WHERE subject <> 0 AND unfiled = 0;
CREATE INDEX evidence_unfiled ON evidence (created_at) WHERE unfiled = 1;
ALTER TABLE proposals ADD COLUMN proposer BIGINT NOT NULL DEFAULT 0;
CREATE INDEX proposals_by_proposer ON proposals (proposer, seq) WHERE proposer <> 0;
CREATE INDEX proposals_rejected ON proposals (substr(object_id, 1, 200), tenant_id, updated_at)
	WHERE state = 'rejected';
`, `
ALTER TABLE task_proposals ADD COLUMN turn TEXT NOT NULL DEFAULT '';
CREATE INDEX proposals_awaiting ON proposals (proposer, expires_at)
	WHERE state = 'pending_review' AND mode = 'review_required';
CREATE INDEX proposals_by_object ON proposals (substr(object_id, 1, 200));
CREATE INDEX proposals_with_no_one_key ON proposals (seq) WHERE object_id LIKE '% #%';
`}

const (
	evidenceColumns = `id, created_at, tenant_id, principal, action, ` +
		`source_id, source_table, fingerprint, row_count, data, bindings`
	sqlInsertEvidence = `INSERT INTO evidence (` + evidenceColumns + `, subject, sighted, unfiled)
		VALUES ` + sqlEvidenceRow
	sqlEvidenceRow    = `(?,?,?,?,?,?,?,?,?,?,?,?,?,?)`
	sqlSelectEvidence = `SELECT ` + evidenceColumns + ` FROM evidence WHERE id = ?`

	sqlInsertProposal = `INSERT INTO proposals
		(id, state, head, mode, tenant_id, action, object_id, evidence_id, repeat_key,
			expires_at, created_at, updated_at, change_set, proposer)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
		ON CONFLICT (repeat_key) WHERE repeat_key IS NOT NULL DO NOTHING`
	sqlSelectRepeat  = `SELECT id, evidence_id FROM proposals WHERE repeat_key = ?`
	sqlForgetExpired = `UPDATE proposals SET repeat_key = NULL
		WHERE repeat_key = ? AND expires_at <> '' AND expires_at <= ?`
	sqlInsertEvent = `INSERT INTO events (proposal, kind, actor, payload, created_at, hash, usage_key)
		VALUES ((SELECT seq FROM proposals WHERE id = ?), ?, ?, ?, ?, ?, ?)`
	sqlSelectEvents = `SELECT proposal, id, kind, actor, payload, created_at, hash, usage_key FROM events
		WHERE proposal` + amongNumbers + ` ORDER BY proposal, id`
	sqlSelectCited   = `SELECT ` + evidenceColumns + ` FROM evidence WHERE id` + amongTexts
	sqlListedNumbers = `SELECT CAST(value ->> 0 AS BIGINT) FROM {rows}`
	amongNumbers     = ` {in}(` + sqlListedNumbers + `){end}`
	amongTexts       = ` {in}(SELECT value ->> 0 FROM {rows}){end}`
	sqlLastUsage     = `SELECT payload FROM events WHERE usage_key = ? AND usage_key <> '' ORDER BY id DESC LIMIT 1`
	// Only a proposal that awaits review can be repeated.
	sqlUpdateProposal = `UPDATE proposals SET state = value ->> 2, head = value ->> 3, updated_at = value ->> 4,
		repeat_key = CASE WHEN value ->> 2 = 'pending_review' THEN repeat_key END
		FROM {rows} WHERE seq = CAST(value ->> 0 AS BIGINT) AND head = value ->> 1
		AND (CAST(value ->> 5 AS BIGINT) = 0 OR CAST(value ->> 5 AS BIGINT) =
			(SELECT number FROM leases WHERE queue = '` + applyQueueName + `' AND proposal = seq))
		RETURNING seq`
	sqlAppendEvents = `INSERT INTO events (proposal, kind, actor, payload, created_at, hash, usage_key)
		SELECT CAST(value ->> 0 AS BIGINT), value ->> 1, value ->> 2, value ->> 3,
		value ->> 4, value ->> 5, value ->> 6 FROM {rows}
		WHERE CAST(value ->> 0 AS BIGINT) {in}(SELECT * FROM moved){end} RETURNING proposal, id, hash`

	// The range and the coalesce leave a planner one way to do this: a walk along proposals_by_state.
	sqlUnclaimed = `SELECT seq, head, ` + bytesWithEvidence + `
		FROM proposals WHERE (state, seq) > (?, ?) AND state <= ? AND mode = 'review_required'
		AND coalesce(action` + amongTexts + `, false) AND NOT ` + isExpired + `
		AND coalesce((SELECT due FROM leases WHERE queue = ? AND proposal = seq), 0) <= {now}
		ORDER BY state, seq LIMIT ?`
	sqlClaim = `INSERT INTO leases SELECT ?, CAST(value ->> 0 AS BIGINT), 1, {now} + ? FROM {rows} WHERE true
		ON CONFLICT (proposal, queue) DO UPDATE SET number = leases.number + 1, due = excluded.due
		WHERE leases.due <= {now} RETURNING proposal, number`
	// This is no join, since a plan that was made while the queue was short would then read all of it.
	sqlReschedule = `UPDATE leases SET due = {now} + ? WHERE queue = ? AND proposal` + amongNumbers + `
		AND (CAST(? AS BIGINT) = 0 OR (proposal, number)
		IN (SELECT CAST(value ->> 0 AS BIGINT), CAST(value ->> 1 AS BIGINT) FROM {rows}))`
	sqlLiveLease    = `SELECT 1 FROM leases WHERE queue = '` + applyQueueName + `' AND proposal = ? AND due > {now}`
	sqlForgetLeases = `DELETE FROM leases WHERE queue = ?
		AND NOT (SELECT state FROM proposals WHERE seq = proposal)` + amongTexts

	sqlSelectProposals = `SELECT seq, id, state, head, mode, tenant_id, action, object_id, evidence_id,
		expires_at, created_at, updated_at, change_set FROM proposals`
	sqlSelectProposal = sqlSelectProposals + ` WHERE id = ?`
	sqlProposalsAt    = sqlSelectProposals + ` WHERE seq` + amongNumbers + ` ORDER BY seq`
	sqlSelectLatestID = `SELECT id FROM proposals ORDER BY seq DESC LIMIT 1`
	sqlSelectIDRange  = `SELECT id FROM proposals WHERE id >= ? AND id < ? ORDER BY id LIMIT 2`

	// A proposal is loaded with the whole row that it cites, which may be far larger than its change.
	bytesWithEvidence = `octet_length(change_set)
		+ coalesce((SELECT octet_length(data) FROM evidence WHERE evidence.id = proposals.evidence_id), 0)`
	sqlWholeSizes = `SELECT seq, ` + bytesWithEvidence + `
		+ coalesce((SELECT sum(octet_length(payload)) FROM events WHERE proposal = seq), 0)
		FROM proposals WHERE seq > ? ORDER BY seq LIMIT 200`

	sqlHashesAfter  = `SELECT id, hash FROM events WHERE id > ? AND id <= ? ORDER BY id LIMIT 10000`
	sqlCountOrphans = `SELECT count(*) FROM events
		WHERE NOT EXISTS (SELECT 1 FROM proposals WHERE seq = events.proposal)`

	// Expiry is a fact of the clock and no event, so that nothing has to run for it to happen.
	isExpired       = `(state IN ('pending_review', 'approved') AND expires_at <> '' AND expires_at <= ?)`
	sqlCountByState = `SELECT CASE WHEN ` + isExpired + ` THEN 'expired' ELSE state END, count(*)
		FROM proposals GROUP BY 1`
	sqlCountByDay = `SELECT substr(created_at, 1, 10),
		CASE WHEN ` + isExpired + ` THEN 'expired' ELSE state END, count(*)
		FROM proposals WHERE evidence_id >= ? AND mode = 'review_required'`
	sqlLatestEvent  = `SELECT coalesce(max(id), 0) FROM events`
	sqlCountRecords = `SELECT (SELECT count(*) FROM evidence),
		coalesce((SELECT created_at FROM evidence ORDER BY id LIMIT 1), ''), (SELECT count(*) FROM events)`
	// An evidence id starts with its time, so a range of ids is a span of time.
	uncitedEvidence = ` FROM evidence WHERE id >= ? AND id < ?
		AND NOT EXISTS (SELECT 1 FROM proposals WHERE evidence_id = evidence.id)`
	sqlCountPrunable = `SELECT count(*)` + uncitedEvidence
	sqlPruneEvidence = `DELETE` + uncitedEvidence + ` AND id <= ?`
	sqlEvidenceSizes = `SELECT id, octet_length(data) FROM evidence WHERE id > ? ORDER BY id LIMIT 2000`
	// The evidence of a search by a filter starts with these 23 characters, and then the 20 of the filter's id.
	sqlCitedFilters = `SELECT DISTINCT substr(data, 24, 20) FROM evidence
		WHERE id BETWEEN ? AND ? AND substr(data, 1, 23) = '{"query":{"filter_id":"'`
	sqlFilterCitations = `SELECT key, target FROM pins WHERE key LIKE '%/cited:flt%'`
)

const (
	checkpointColumns   = `id, kind, subject, parent, links, depth, delta, state, credit, created_at`
	sqlInsertCheckpoint = `INSERT INTO checkpoints (key, ` + checkpointColumns + `)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`
	sqlHasCheckpoint = `SELECT 1 FROM checkpoints WHERE key = ?`
	// The depth falls at each step, so an edited ledger cannot make a walk go round for ever.
	walkParents = `WITH RECURSIVE walk AS (SELECT c.*, 0 AS steps FROM checkpoints c WHERE key = ?
		UNION ALL SELECT c.*, steps + 1 FROM walk JOIN checkpoints c
		ON c.key = CAST(? AS VARCHAR) || walk.parent AND c.depth < walk.depth WHERE `
	walkedParents = `) SELECT ` + checkpointColumns + ` FROM walk ORDER BY steps`
	sqlLineage    = walkParents + `steps < ?` + walkedParents
	sqlSinceState = walkParents + `walk.state = ''` + walkedParents
	sqlOutline    = `SELECT id, kind, subject, parent, links, depth, '', '', credit, created_at
		FROM checkpoints WHERE key >= ? AND key < ? ORDER BY depth, created_at`
	sqlDeleteCheckpoints = `DELETE FROM checkpoints WHERE key` + amongTexts

	sqlSelectPin  = `SELECT target FROM pins WHERE key = ?`
	sqlSelectPins = `SELECT key, target FROM pins WHERE key >= ? AND key < ? ORDER BY key`
	sqlSetPin     = `INSERT INTO pins VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET target = excluded.target`
	sqlDeletePin  = `DELETE FROM pins WHERE key = ?`

	sqlSelectTokenKey = `SELECT value FROM secrets WHERE name = 'page tokens'`
	sqlInsertTokenKey = `INSERT INTO secrets VALUES ('page tokens', ?) ON CONFLICT DO NOTHING`
)

// listQuery builds the query for the numbers and sizes of one page of proposals, and of one more.
func (f proposalFilter) listQuery() (query string, args []any) {
	conditions, args := f.conditions()
	beyond, order := `<`, `DESC`
	if f.oldestFirst {
		beyond, order = `>`, `ASC`
	}
	if f.after != "" {
		isSeen, tenants := amongTenants(f.tenants)
		conditions += ` AND seq ` + beyond + ` (SELECT seq FROM proposals WHERE id = ?` + isSeen + `)`
		args = append(append(args, f.after), tenants...)
	}
	query = `SELECT seq, octet_length(change_set) FROM proposals WHERE ` + conditions
	return query + ` ORDER BY seq ` + order + ` LIMIT ?`, append(args, int64(f.limit+1))
}

// conditions select what the filter does, on whichever page.
func (f proposalFilter) conditions() (conditions string, args []any) {
	conditions = `1 = 1`
	narrow := func(condition, value string) {
		if value != "" {
			conditions += ` AND ` + condition
			args = append(args, value)
		}
	}
	if f.state == string(stateExpired) {
		narrow(isExpired, nowInstant())
	} else if f.state != "" {
		narrow(`state = ?`, f.state)
		narrow(`NOT `+isExpired, nowInstant())
	}
	narrow(`mode = ?`, f.mode)
	narrow(`tenant_id = ?`, f.tenant)
	narrow(`action = ?`, f.action)
	narrow(`created_at >= ?`, f.since)
	narrow(sqlHasEvent, f.event)
	onRows, rowArgs := f.rowConditions()
	isSeen, tenants := amongTenants(f.tenants)
	return conditions + onRows + isSeen, append(append(args, rowArgs...), tenants...)
}

// amongTenants is a further condition on proposals. It is empty for nil, which stands for every tenant.
func amongTenants(tenants []string) (condition string, args []any) {
	if tenants == nil {
		return "", nil
	}
	for _, tenant := range tenants {
		args = append(args, tenant)
	}
	return ` AND tenant_id IN (NULL` + strings.Repeat(`, ?`, len(tenants)) + `)`, args
}
