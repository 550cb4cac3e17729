package main

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// This file holds all that an MCP server may add to the record: evidence and new proposals.

// evidence is what one read returned, together with the audit of its query.
type evidence struct {
	ID        string   `json:"bundle_id"`
	CreatedAt string   `json:"created_at"`
	Tenant    string   `json:"tenant_id"`
	Principal string   `json:"principal"`
	Action    string   `json:"action"`
	Bindings  jsonText `json:"bindings,omitempty"`
	queryAudit
	Data jsonText `json:"data"` // the visible columns, uncut; null when no row matched

	// These are written with it, and read only as a sighting.
	subject sightingSubject
	sighted string
}

// queryAudit describes a query without any of its parameters.
type queryAudit struct {
	SourceID    string `json:"source_id"`
	Table       string `json:"table"`
	Fingerprint string `json:"query_fingerprint"`
	RowCount    int    `json:"row_count"`
}

func (e *evidence) fields() []any {
	return []any{
		&e.ID, &e.CreatedAt, &e.Tenant, &e.Principal, &e.Action,
		&e.SourceID, &e.Table, &e.Fingerprint, &e.RowCount, &e.Data, &e.Bindings,
	}
}

func (e *evidence) hash() string {
	return hashFields(e.ID, e.CreatedAt, e.Tenant, e.Principal, e.Action,
		e.SourceID, e.Table, e.Fingerprint, strconv.Itoa(e.RowCount), string(e.Data), string(e.Bindings))
}

// evidencePrefix is how an evidence id made at that moment starts. With the time
// first, inserts append to the index; 64 random bits after it keep ids unguessable.
func evidencePrefix(moment time.Time) string {
	const digits = 11
	padded := strconv.FormatInt(1<<(4*digits)|max(moment.UnixMilli(), 0), 16) // the leading 1 keeps the zeros
	return "ev_" + padded[1:]
}

func newEvidenceID(moment time.Time) string { return evidencePrefix(moment) + randomHex(8) }

// callRecord is what one tool call leaves in the ledger.
type callRecord struct {
	evidence *evidence
	proposal *newProposal // nil for a read
	included []*evidence  // of a read's lists of related rows
	err      error
}

// stepRows is one step's part of the evidence of a change that is not to one existing row.
type stepRows[Row any] struct {
	Step string `json:"step,omitempty"`
	Rows []Row  `json:"rows"` // none for an insert
}

type newProposal struct {
	change          *changeSet
	text, repeatKey string
	proposer        sightingSubject
	created         event
	limit           pendingLimit
	// These name the pending proposal, which is an earlier one if this repeats it.
	id, evidenceID string
}

func (p *newProposal) isRepeat() bool { return p.id != p.change.ProposalID }

// sealProposal gives a change set its id and hash, and binds it to its evidence.
func sealProposal(change *changeSet, cited *evidence, lifetime string) *newProposal {
	repeatKey := repeatKeyOf(change, cited, lifetime)
	change.ProposalID = "wrp_" + randomHex(10)
	change.CreatedAt = cited.CreatedAt
	change.Evidence.BundleID = cited.ID
	change.Evidence.QueryFingerprint = cited.Fingerprint
	change.Evidence.Items = append(change.Evidence.Items, evidenceItem{Kind: "row", Hash: cited.hash()})
	document := toJSON(change.document()).sorted()
	change.Integrity.ProposalHash = proposalHash(document)
	document.member("integrity").member("proposal_hash").text = change.Integrity.ProposalHash

	created := event{Kind: eventCreated, Actor: change.Principal.ID, CreatedAt: change.CreatedAt}
	created.link(change.Integrity.ProposalHash)
	return &newProposal{
		change:     change,
		text:       string(document.appendTo(make([]byte, 0, 2048), false)),
		repeatKey:  repeatKey,
		proposer:   proposerSubject(cited, change.Evidence.Task),
		created:    created,
		id:         change.ProposalID,
		evidenceID: cited.ID,
	}
}

// repeatKeyOf is the same for two calls that ask for the same change. They must also share their
// lifetime and their need of signatures, since a proposal with others may be past approving.
func repeatKeyOf(change *changeSet, cited *evidence, lifetime string) string {
	intents := make([]operation, len(change.Operations))
	for i, op := range change.Operations {
		intents[i] = op.intent()
	}
	asked := marshal([]any{&change.changeHeader, change.Source, intents, change.Writeback})
	asked = append(asked, change.Evidence.Claims...) // under others, the policies may judge it otherwise
	signatures := strconv.Itoa(change.Approval.Signatures)
	hash := hashFields(string(asked), string(cited.Bindings), change.Evidence.Reverts, lifetime, signatures)
	return shortHash(hash, 32)
}

// record returns once the evidence is committed, and any proposal is also on the disk.
func (l *ledger) record(read *evidence, proposal *newProposal) error {
	record := callRecord{evidence: read, proposal: proposal}
	l.records.do(&record)
	return record.err
}

// recordWithLists is record for a read that has brought related rows along.
func (l *ledger) recordWithLists(read *evidence, included []*evidence) error {
	record := callRecord{evidence: read, included: included}
	l.records.do(&record)
	return record.err
}

func (l *ledger) commitRecords(records []*callRecord) {
	durable := slices.ContainsFunc(records, func(r *callRecord) bool { return r.proposal != nil })
	if l.shared() {
		slices.SortStableFunc(records, func(a, b *callRecord) int {
			return strings.Compare(a.lockOrder(), b.lockOrder())
		})
	}
	rows := slices.Clip(records)
	for _, record := range records {
		for _, list := range record.included {
			rows = append(rows, &callRecord{evidence: list})
		}
	}
	write := l.write
	if len(rows) <= evidenceAtOnce && !durable {
		write = l.writeStatement
	}
	err := write(durable, func(tx querier) error {
		if err := l.refuseOverPending(tx, records); err != nil {
			return err
		}
		for some := range slices.Chunk(rows, evidenceAtOnce) {
			if err := l.insertEvidence(tx, some); err != nil {
				return err
			}
		}
		for _, record := range records {
			if err := l.insertProposal(tx, record); err != nil {
				return err
			}
		}
		return nil
	})
	for _, record := range records {
		record.err = cmp.Or(err, record.err)
	}
}

// evidenceAtOnce bounds the rows of one INSERT, and so the number of statements that stay prepared.
const evidenceAtOnce = 32

func (l *ledger) insertEvidence(tx querier, records []*callRecord) error {
	values := make([]any, 0, len(records)*strings.Count(sqlEvidenceRow, "?"))
	for _, record := range records {
		e := record.evidence
		values = append(values, e.ID, e.CreatedAt, e.Tenant, e.Principal, e.Action, e.SourceID, e.Table, e.Fingerprint,
			int64(e.RowCount), string(e.Data), string(e.Bindings), int64(e.subject), e.sighted, l.leavesUnfiled(record))
	}
	return execute(tx, sqlInsertEvidence+strings.Repeat(","+sqlEvidenceRow, len(records)-1), values...)
}

// insertProposal leaves in the record a refusal that concerns it alone.
func (l *ledger) insertProposal(tx querier, record *callRecord) (err error) {
	switch {
	case record.proposal == nil:
		return nil
	case record.proposal.change.Evidence.Task == "":
		return record.proposal.insert(tx)
	}
	record.err, err = l.insertForTask(tx, record.proposal)
	return err
}

// lockOrder keeps two servers that repeat each other's proposals from waiting on each other.
func (r *callRecord) lockOrder() string {
	if r.proposal == nil {
		return ""
	}
	return r.proposal.repeatKey
}

func (p *newProposal) insert(tx querier) error {
	c := p.change
	added, err := executeCounting(tx, sqlInsertProposal,
		p.id, string(statePending), p.created.Hash, c.Mode, c.Scope.TenantID, c.Action, c.Scope.ObjectID, p.evidenceID,
		p.repeatKey, c.Approval.ExpiresAt, c.CreatedAt, c.CreatedAt, p.text, int64(p.proposer))
	if err != nil {
		return err
	}
	if added == 1 {
		return p.created.insert(tx, p.id)
	}
	forgotten, err := executeCounting(tx, sqlForgetExpired, p.repeatKey, nowInstant())
	if err != nil {
		return err
	}
	if forgotten > 0 {
		return p.insert(tx)
	}
	ofPending := func(*struct{}) []any { return []any{&p.id, &p.evidenceID} }
	repeats, err := selectRows(tx, ofPending, sqlSelectRepeat, p.repeatKey)
	if len(repeats) == 0 && err == nil { // it has just been decided
		return p.insert(tx)
	}
	return err
}

func (l *ledger) evidence(id string) (*evidence, error) {
	found, err := selectRows(l.db, (*evidence).fields, sqlSelectEvidence, id)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, errRecordNotFound
	}
	return &found[0], nil
}

// steps reads the evidence of a lookup or a proposal. That of one row is a step with no name.
func (e *evidence) steps() (steps []stepRows[cells], err error) {
	if e.hasSteps() {
		err = decodeJSON(string(e.Data), &steps)
	} else {
		steps = []stepRows[cells]{{Rows: make([]cells, 1)}}
		err = decodeJSON(string(e.Data), &steps[0].Rows[0])
	}
	if err != nil {
		return nil, errTampered.because("the evidence %s cannot be read", e.ID)
	}
	return steps, nil
}

func (e *evidence) hasSteps() bool { return strings.HasPrefix(string(e.Data), "[") }

// rowsRead gives what the agent was shown of each operation's row, which for an insert is nothing.
func (p *proposal) rowsRead() ([]cells, error) {
	steps, err := p.Evidence.steps()
	if err != nil {
		return nil, err
	}
	rows := make([]cells, len(p.Change.Operations))
	for first, operations := range p.Change.steps() {
		at := slices.IndexFunc(steps, func(step stepRows[cells]) bool { return step.Step == operations[0].Step })
		if at >= 0 {
			copy(rows[first:first+len(operations)], steps[at].Rows)
		}
	}
	return rows, nil
}

// What follows keeps a task's turn that is run again from making its change a second time. A version guards an
// update or a delete too, but nothing else guards an insert or a difference.

// earlierWork is a task's proposal that may yet be written, or has been.
type earlierWork struct {
	proposal
	repeatKey string
}

func (w *earlierWork) fields() []any {
	return []any{&w.ID, &w.State, &w.indexed.objectID, &w.indexed.evidenceID, &w.repeatKey, &w.changeText}
}

// insertForTask checks and inserts in one transaction, so that neither a second server of the task nor an approval
// can come in between. A refusal leaves the transaction sound.
func (l *ledger) insertForTask(tx querier, p *newProposal) (refusal, err error) {
	c := p.change
	if err := l.lockName(tx, "proposals of the task "+c.Evidence.Task); err != nil {
		return nil, err
	}
	mayOverlap := "% +% #%" // the object id of a change to several rows
	if len(c.Operations) > 1 {
		mayOverlap = "%"
	}
	earlier, err := selectRows(tx, (*earlierWork).fields, sqlEarlierWork,
		c.Evidence.Task, c.Action, nowInstant(), c.Scope.ObjectID, mayOverlap)
	if err != nil {
		return nil, err
	}
	for i := range earlier {
		refusal = cmp.Or(refusal, earlier[i].checkNotRepeatedBy(c))
	}
	reworded, err := checkNotReworded(tx, c, earlier)
	if refusal != nil || reworded != nil || err != nil {
		return cmp.Or(refusal, reworded), err
	}
	twin := slices.IndexFunc(earlier, func(w earlierWork) bool { return w.repeatKey == p.repeatKey })
	if twin >= 0 { // an insert would find it only for as long as nobody approves it
		p.id = earlier[twin].ID
		p.evidenceID = earlier[twin].indexed.evidenceID
	} else if err := p.insert(tx); err != nil {
		return nil, err
	}
	return nil, execute(tx, sqlLinkProposal, c.Evidence.Task, p.id)
}

// A link between a task and a proposal says what became of the turn that made it: 'running', 'unfinished' once
// another turn has begun without its ending well, or empty. The scheduler moves it on.
const (
	// This adds a link, since a server may have no right to update one.
	sqlOwnAgain = `INSERT INTO task_proposals (task, proposal, turn) SELECT DISTINCT task, proposal, 'running'
		FROM task_proposals WHERE task = ? AND proposal = ? AND turn = 'unfinished'`
	sqlUnfinished = sqlWorkOfTask + ` AND link.turn = 'unfinished' AND NOT EXISTS (SELECT 1 FROM task_proposals again
		WHERE again.task = link.task AND again.proposal = link.proposal AND again.turn = 'running') ORDER BY link.seq`
)

// checkNotReworded is for a change that only inserts, since nothing tells a further row from an earlier one in other
// words. So a turn that is run again must first repeat, exactly, each such call of the run that did not finish.
func checkNotReworded(tx querier, c *changeSet, earlier []earlierWork) (refusal, err error) {
	if c.count(opInsert) < len(c.Operations) {
		return nil, nil
	}
	isRepeat := false
	for _, w := range earlier {
		if w.indexed.objectID == c.Scope.ObjectID {
			isRepeat = true
			err = cmp.Or(err, execute(tx, sqlOwnAgain, c.Evidence.Task, w.ID))
		}
	}
	if isRepeat {
		return nil, err
	}
	unfinished, err := selectRows(tx, (*earlierWork).fields, sqlUnfinished, c.Evidence.Task, c.Action, nowInstant())
	if len(unfinished) == 0 {
		return nil, err
	}
	const message = "an earlier run of this turn has already proposed a new row with this tool: %s is %s. " +
		"If you mean a further row, first repeat that call exactly as your prompt lists it, which adds nothing"
	return errTaskRepeat.saying(message, unfinished[0].ID, unfinished[0].State), nil
}

// checkNotRepeatedBy lets a change stand beside a pending one if only one of the two can be applied: because they
// guard the same version, or because they name the same rows, so that the scheduler withdraws one.
func (w *earlierWork) checkNotRepeatedBy(c *changeSet) error {
	hasSameRows := w.indexed.objectID == c.Scope.ObjectID
	if w.State == statePending && (hasSameRows || slices.ContainsFunc(c.Operations, operation.stopsARepeat)) {
		return nil
	}
	if !hasSameRows {
		if decodeJSON(w.changeText, &w.Change) != nil {
			return errTampered.because("%s cannot be read", w.ID)
		}
		if !overlaps(&c.change, &w.Change.change) {
			return nil
		}
	}
	return errTaskRepeat.saying("this task has already proposed a change to that row with this tool: %s is %s",
		w.ID, w.State)
}

// overlaps reports whether each step has a row in common with the earlier change. A new row is known only by
// its values, which a model may word otherwise next time, so it counts only where no step has an existing row.
func overlaps(c, earlier *change) bool {
	type stepRow struct{ step, row string }
	rowOf := func(op operation) stepRow {
		if op.Kind == opInsert {
			return stepRow{op.Step, string(marshal(op.intent().Patch))}
		}
		return stepRow{op.Step, op.PrimaryKey.objectID()}
	}
	touched := map[stepRow]bool{}
	for _, op := range earlier.Operations {
		touched[rowOf(op)] = true
	}
	onlyInserts := c.count(opInsert) == len(c.Operations)
	for _, operations := range c.steps() {
		counts := onlyInserts || operations[0].Kind != opInsert
		if counts && !slices.ContainsFunc(operations, func(op operation) bool { return touched[rowOf(op)] }) {
			return false
		}
	}
	return true
}

const (
	sqlLinkProposal = `INSERT INTO task_proposals (task, proposal, turn) VALUES (?, ?, 'running')`
	sqlEarlierWork  = sqlWorkOfTask + ` AND (p.object_id = ? OR p.object_id LIKE ?)`
	sqlWorkOfTask   = `SELECT p.id, p.state, p.object_id, p.evidence_id, coalesce(p.repeat_key, ''), p.change_set
		FROM task_proposals link CROSS JOIN proposals p
		WHERE link.task = ? AND p.id = link.proposal AND p.action = ?
		AND p.state || '' IN ('pending_review', 'approved', 'pending_worker', 'outcome_unknown', 'applied')
		AND NOT ` + isExpired
)
