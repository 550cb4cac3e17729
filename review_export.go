package main

import (
	"cmp"
	"context"
	"slices"
	"strings"
)

// This file turns the ledger into the records that an auditor gets. review_export_file.go writes and checks the file.

const (
	recordExport   = "export" // the first
	recordProposal = "proposal"
	recordDecision = "decision"
	recordReceipt  = "receipt"
	recordEvent    = "event" // any other, such as the start of a write
	recordRead     = "read"
	recordEnd      = "end"
)

// auditRecord is flat, so that it is also a row of a spreadsheet.
type auditRecord struct {
	Record    string   `json:"record"`
	ID        string   `json:"id,omitempty"` // of the proposal, or of the evidence
	Time      string   `json:"time,omitempty"`
	Tenant    string   `json:"tenant,omitempty"`
	Principal string   `json:"principal,omitempty"`
	Tool      string   `json:"capability,omitempty"`
	Source    string   `json:"source,omitempty"`
	Table     string   `json:"table,omitempty"`
	Rows      []string `json:"rows,omitzero"`
	Match     string   `json:"match,omitempty"` // with the row that was asked for
	Kind      string   `json:"kind,omitempty"`
	Actor     string   `json:"actor,omitempty"`
	Identity  string   `json:"identity,omitempty"`
	Reason    string   `json:"reason,omitempty"`
	State     string   `json:"state,omitempty"`
	EventID   int64    `json:"event_id,omitempty"`
	Hash      string   `json:"hash,omitempty"`
	Details   any      `json:"details,omitempty"`
}

type auditFilter struct {
	recordFilter
	rowFilter
}

// exportScope is all that is needed to make the same export again, however the ledger has grown.
type exportScope struct {
	Filter    auditFilter `json:"filter"`
	TakenAt   string      `json:"taken_at"`
	LastEvent int64       `json:"last_event_id"`
}

type readDetails struct {
	Fingerprint string      `json:"query_fingerprint"`
	RowCount    int         `json:"row_count"`
	Bindings    jsonText    `json:"bindings,omitempty"`
	Data        []jsonValue `json:"data,omitempty"`
}

type proposalDetails struct {
	Hash       string              `json:"proposal_hash"`
	Mode       string              `json:"mode"`
	EvidenceID string              `json:"evidence_id"`
	Task       string              `json:"task,omitempty"`
	Reverts    string              `json:"reverts,omitempty"`
	Operations []exportedOperation `json:"operations"`
}

type exportedOperation struct {
	Kind     string            `json:"kind"`
	Table    string            `json:"table"`
	Key      cells             `json:"key"`
	Before   cells             `json:"before,omitempty"`
	Patch    cells             `json:"patch,omitempty"`
	Add      cells             `json:"add,omitempty"`
	SetToNow []string          `json:"set_to_now,omitempty"`
	FromStep map[string]string `json:"from_step,omitempty"`
}

// eventDetails names what may leave, since a payload can also hold a handler's reply or a hidden column's value.
type eventDetails struct {
	ProposalHash string           `json:"proposal_hash,omitempty"`
	Signature    string           `json:"signature,omitempty"`
	Passkey      *passkeyProof    `json:"passkey,omitempty"`
	ByPolicy     bool             `json:"by_policy,omitempty"`
	ErrorCode    string           `json:"safe_error_code,omitempty"`
	Status       string           `json:"status,omitempty"`
	RowsAffected *int             `json:"rows_affected,omitempty"`
	ReceiptHash  string           `json:"receipt_hash,omitempty"`
	Computed     []computedValues `json:"computed,omitempty"`
}

// auditor makes the records that a filter selects.
type auditor struct {
	cfg    *config
	filter auditFilter
	finder *rowFinder
}

func newAuditor(cfg *config, filter auditFilter) (*auditor, error) {
	finder, err := newRowFinder(cfg, filter.rowFilter)
	return &auditor{cfg, filter, finder}, err
}

// eachRecord gives each proposal with its events, and then the reads. It verifies every proposal, even one that
// the filter leaves out, since an edit may be what has put it outside.
func (a *auditor) eachRecord(
	ctx context.Context, h *history, scope exportScope, emit func(*auditRecord) error,
) (ledgerDigest, error) {
	report, err := h.verify(scope.LastEvent, nil, func(p *proposal) ([]string, error) {
		if ctx.Err() != nil {
			return nil, errInterrupted
		}
		if problems := flawsBeyondHashes(a.cfg, h.store, p); len(problems) > 0 {
			return problems, nil
		}
		p.rewind(scope.LastEvent, scope.TakenAt)
		return nil, a.emitProposal(p, emit)
	})
	if err != nil {
		return report.Digest, err
	}
	if !report.OK {
		return report.Digest, errTampered.because("%s", report.Problems[0]).
			advising("`countersign ledger verify` lists every problem.")
	}
	return report.Digest, h.eachRead(ctx, a.filter.recordFilter, readOrder{}, func(e *evidence) (bool, error) {
		record, err := a.recordOfRead(e)
		if record == nil {
			return true, err
		}
		return true, emit(record)
	})
}

func flawsBeyondHashes(cfg *config, store *ledger, p *proposal) []string {
	drafts := &searchService{toolset: &toolset{store: store}}
	return append(forgeries(cfg, p), drafts.lostDrafts(p)...)
}

// recordOfRead is nil for a read of other rows.
func (a *auditor) recordOfRead(e *evidence) (*auditRecord, error) {
	if !a.finder.coversTable(e.Table) {
		return nil, nil
	}
	read, err := traceRead(a.cfg, e)
	if err != nil {
		return nil, err
	}
	match, isSelected := a.match(read.rows)
	if !isSelected {
		return nil, nil
	}
	return &auditRecord{
		Record:    recordRead,
		ID:        e.ID,
		Time:      e.CreatedAt,
		Tenant:    e.Tenant,
		Principal: e.Principal,
		Tool:      e.Action,
		Source:    e.SourceID,
		Table:     e.Table,
		Rows:      namesOfRows(read.rows),
		Match:     match,
		Kind:      read.kind,
		Details:   readDetails{e.Fingerprint, e.RowCount, e.Bindings, read.shown},
	}, nil
}

// match is "" unless the filter names a row.
func (a *auditor) match(rows []tracedRow) (match string, isSelected bool) {
	if !a.filter.namesRow() {
		return "", true
	}
	best := a.finder.matchAny(rows)
	return best.String(), best != matchNo
}

func (a *auditor) emitProposal(p *proposal, emit func(*auditRecord) error) error {
	c, f := &p.Change, a.filter
	if f.Tenant != "" && f.Tenant != c.Scope.TenantID || f.Tool != "" && f.Tool != c.Action {
		return nil
	}
	rows := traceChange(p)
	match, isSelected := a.match(rows)
	common := auditRecord{
		ID:        p.ID,
		Tenant:    c.Scope.TenantID,
		Principal: c.Principal.ID,
		Tool:      c.Action,
		Source:    c.Source.SourceID,
		Table:     tablesOfRows(rows),
		Rows:      namesOfRows(rows),
		Match:     match,
	}
	if !isSelected || !a.finder.coversTable(common.Table) {
		return nil
	}
	seen, err := p.rowsRead()
	if err != nil {
		return err
	}
	screen := valueScreen{a.cfg, toolBehind(a.cfg, p.Evidence), c, seen}
	for _, e := range p.Events {
		isTheirs := f.Principal == "" || f.Principal == c.Principal.ID || f.Principal == e.Actor
		if !isTheirs || !f.spans(e.CreatedAt) {
			continue
		}
		if err := emit(screen.recordOfEvent(common, p, e)); err != nil {
			return err
		}
	}
	return nil
}

// valueScreen withholds from a change's records what its agent could not see then, or could not see today.
type valueScreen struct {
	cfg    *config
	tool   *capability // nil if it is gone
	change *changeSet
	seen   []cells // for each operation
}

func (s valueScreen) recordOfEvent(record auditRecord, p *proposal, e event) *auditRecord {
	record.Time = e.CreatedAt
	record.Kind = e.Kind
	record.Actor = e.Actor
	record.Identity = describeIdentity(s.cfg, p, e)
	record.Reason = e.Payload.Reason
	record.EventID = e.ID
	record.Hash = e.Hash
	if e.Kind == eventCreated {
		record.Record = recordProposal
		record.State = string(p.State)
		record.Reason = p.Change.Evidence.Rationale
		record.Details = s.detailsOfChange()
		return &record
	}
	details := eventDetails{
		ProposalHash: e.Payload.ProposalHash,
		Signature:    e.Payload.Signature,
		Passkey:      e.Payload.Passkey,
		ByPolicy:     e.Payload.Usage != nil,
		ErrorCode:    e.errorCode(),
	}
	record.Record = recordEvent
	if slices.Contains(verdictEvents, e.Kind) {
		record.Record = recordDecision
	}
	if receipt := e.Payload.Receipt; receipt != nil {
		record.Record = recordReceipt
		details.Status = receipt.Status
		details.RowsAffected = &receipt.RowsAffected
		details.ReceiptHash = receipt.ReceiptHash
		details.Computed = s.computedBy(receipt)
	}
	record.Details = details
	return &record
}

func (s valueScreen) detailsOfChange() proposalDetails {
	c := s.change
	details := proposalDetails{
		Hash:       c.Integrity.ProposalHash,
		Mode:       c.Mode,
		EvidenceID: c.Evidence.BundleID,
		Task:       c.Evidence.Task,
		Reverts:    c.Evidence.Reverts,
	}
	screenPatch := s.proposed
	if c.Evidence.Reverts != "" { // whose new values are an earlier change's old ones
		screenPatch = s.stored
	}
	for i := range c.Operations {
		op := &c.Operations[i]
		details.Operations = append(details.Operations, exportedOperation{
			Kind:     op.Kind,
			Table:    op.tableName(),
			Key:      op.PrimaryKey.cells(),
			Before:   s.stored(i, op.Before),
			Patch:    screenPatch(i, op.Patch),
			Add:      s.proposed(i, op.Add),
			SetToNow: op.SetToNow,
			FromStep: op.FromStep,
		})
	}
	return details
}

func (s valueScreen) computedBy(receipt *executionReceipt) (shown []computedValues) {
	for _, values := range receipt.Computed {
		at := values.Operation
		if at >= 0 && at < len(s.change.Operations) {
			shown = append(shown, computedValues{at, s.stored(at, values.Before), s.stored(at, values.After)})
		}
	}
	return shown
}

// stored screens values that came from an operation's row.
func (s valueScreen) stored(place int, values cells) cells {
	op := &s.change.Operations[place]
	var step *capability
	if s.tool != nil {
		step = s.tool.step(op.Step)
	}
	return withholding(values, func(column string) bool {
		_, wasSeen := s.seen[place][column]
		return !wasSeen || isHiddenToday(s.cfg, step, op.tableName(), column)
	})
}

// proposed screens values that came from the agent or the config.
func (s valueScreen) proposed(place int, values cells) cells {
	table := s.change.Operations[place].tableName()
	return withholding(values, func(column string) bool { return blacklistsAny(s.cfg, table, column) })
}

func withholding(values cells, isHidden func(column string) bool) cells {
	shown := make(cells, len(values))
	for column, value := range values {
		shown[column] = value
		if isHidden(column) {
			shown[column] = stringScalar(hiddenValue)
		}
	}
	return shown
}

// readPage is an answer to "who read this?", newest first.
type readPage struct {
	Reads []*auditRecord `json:"reads"`
	Next  string         `json:"next_after,omitempty"`
	// KeptSince is the time of the oldest read that no proposal cites. Any before it may have been pruned.
	KeptSince string `json:"reads_kept_since,omitempty"`
}

func (a *auditor) listReads(ctx context.Context, store *ledger, after string, limit int) (readPage, error) {
	page := readPage{Reads: []*auditRecord{}}
	if after != "" && !strings.HasPrefix(after, "ev_") {
		return page, errUsage.saying("--after takes the id of a read, which starts with ev_")
	}
	add := func(e *evidence) (wantsMore bool, err error) {
		record, err := a.recordOfRead(e)
		if record == nil {
			return true, err
		}
		if len(page.Reads) == limit {
			page.Next = page.Reads[limit-1].ID
			return false, nil
		}
		record.Details = readDetails{Fingerprint: e.Fingerprint, RowCount: e.RowCount, Bindings: e.Bindings}
		page.Reads = append(page.Reads, record)
		return true, nil
	}
	err := store.readHistory(func(h *history) error {
		oldest, err := h.oldestUncited()
		if err != nil {
			return err
		}
		page.KeptSince = cmp.Or(oldest, new(evidence)).CreatedAt
		return h.eachRead(ctx, a.filter.recordFilter, readOrder{newestFirst: true, before: after}, add)
	})
	return page, err
}
