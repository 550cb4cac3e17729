package main

// proposalRecord is a proposal with all that has happened to it.
type proposalRecord struct {
	Proposal *proposal       `json:"proposal"`
	Events   []event         `json:"events"`
	Receipts []storedReceipt `json:"receipts"`
	// Verified is there when the config lists reviewers. An event alone shows only what the store claims.
	Verified []approver `json:"verified_approvers,omitzero"`
}

type storedReceipt struct {
	WritebackJobID string            `json:"writeback_job_id"`
	ProposalID     string            `json:"proposal_id"`
	RunnerID       string            `json:"runner_id"`
	Status         string            `json:"status"`
	IdempotencyKey string            `json:"idempotency_key"`
	Mutated        bool              `json:"source_database_mutated"`
	Receipt        *executionReceipt `json:"receipt"`
	CreatedAt      string            `json:"created_at"`
}

func (cfg *config) recordOf(p *proposal) proposalRecord {
	record := proposalRecord{Proposal: p, Events: p.Events, Receipts: []storedReceipt{}}
	if rules, err := cfg.approvalRules(p); err == nil && cfg.Reviewers != nil {
		record.Verified = append([]approver{}, cfg.tally(p, rules).approvers...)
	}
	for _, r := range p.receipts() {
		record.Receipts = append(record.Receipts, storedReceipt{r.WritebackJobID, r.ProposalID, r.RunnerID, r.Status, r.IdempotencyKey, r.SourceDatabaseMutated, r, r.ExecutedAt})
	}
	return record
}

// replay adds what the proposer saw.
type replay struct {
	ID string `json:"replay_id"`
	proposalRecord
	QueryAudit  []queryAudit `json:"query_audit"`
	Evidence    []*evidence  `json:"evidence"`
	GeneratedAt string       `json:"generated_at"`
}

func (cfg *config) replayOf(p *proposal) *replay {
	return &replay{"replay_" + p.ID, cfg.recordOf(p), []queryAudit{p.Evidence.queryAudit}, []*evidence{p.Evidence}, nowInstant()}
}
