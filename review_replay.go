package main

import (
	"fmt"
	"strings"
)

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

func recordOf(cfg *config, p *proposal) proposalRecord {
	record := proposalRecord{Proposal: p, Events: p.Events, Receipts: []storedReceipt{}}
	if rules, err := approvalRules(cfg, p); err == nil && cfg.Reviewers != nil {
		record.Verified = append([]approver{}, tallyApprovals(cfg, p, rules).approvers...)
	}
	for _, r := range p.receipts() {
		record.Receipts = append(record.Receipts, storedReceipt{
			WritebackJobID: r.WritebackJobID,
			ProposalID:     r.ProposalID,
			RunnerID:       r.RunnerID,
			Status:         r.Status,
			IdempotencyKey: r.IdempotencyKey,
			Mutated:        r.SourceDatabaseMutated,
			Receipt:        r,
			CreatedAt:      r.ExecutedAt,
		})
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

func replayOf(cfg *config, p *proposal) *replay {
	return &replay{
		ID:             "replay_" + p.ID,
		proposalRecord: recordOf(cfg, p),
		QueryAudit:     []queryAudit{p.Evidence.queryAudit},
		Evidence:       []*evidence{p.Evidence},
		GeneratedAt:    nowInstant(),
	}
}

var eventPhrases = map[string]string{
	eventLateWrite:      "reported that it wrote it after it was taken back; check the row",
	eventAppliedLate:    "recorded a LATE WRITE: the change took effect after the ledger had said that it did not",
	eventCreated:        "proposed the change",
	eventPrepared:       "was ready to commit it",
	eventApproved:       "approved it",
	eventRejected:       "rejected it",
	eventChangesAsked:   "asked for changes",
	eventCanceled:       "cancelled it",
	eventCosigned:       "added an approval",
	eventHumanAction:    "recorded what a person did",
	eventJobIssued:      "exported it as a job",
	eventStarted:        "began to write it",
	eventNotApplied:     "found that nothing was written",
	eventUnknown:        "could not tell whether it was written",
	eventApplied:        "applied it",
	eventAlreadyApplied: "found it already applied",
	eventConflict:       "refused it: the row had changed",
	eventFailed:         "could not apply it",
}

// describeEvent says in one line who did what and why, and how far their name can be trusted.
func describeEvent(cfg *config, p *proposal, e event) string {
	line := describeAct(cfg, p, e)
	if e.Payload.Reason != "" {
		line += ": " + stringScalar(e.Payload.Reason).String()
	}
	if code := e.errorCode(); code != "" {
		line += " [" + code + "]"
	}
	return line
}

// describeAct is the start of that line: who, and what.
func describeAct(cfg *config, p *proposal, e event) string {
	if identity := describeIdentity(cfg, p, e); identity != "" {
		return e.Actor + " (" + identity + ") " + describeDeed(e)
	}
	return e.Actor + " " + describeDeed(e)
}

func describeIdentity(cfg *config, p *proposal, e event) string {
	isListed := cfg.reviewer(e.Actor) != nil
	switch {
	case isForged(cfg, p, e):
		return "SIGNATURE DOES NOT VERIFY"
	case e.Payload.Identity == identitySigned && !isListed:
		return "signature not checked"
	}
	return e.Payload.Identity
}

func describeDeed(e event) string {
	outcome, isOutcome := strings.CutPrefix(e.Kind, "writeback_")
	switch {
	case isOutcome && e.Payload.Identity != "":
		return "resolved it as " + outcome
	case e.Payload.Usage != nil:
		return eventPhrases[e.Kind] + " under the policy"
	}
	return eventPhrases[e.Kind]
}

// describeTally counts only signatures that verify today. Without reviewers there is nothing to verify.
func describeTally(cfg *config, p *proposal) string {
	rules, err := approvalRules(cfg, p)
	if err != nil && p.Change.Approval.Signatures > 0 {
		return "not checked: " + err.Error()
	}
	if err != nil || cfg.Reviewers == nil {
		return ""
	}
	t := tallyApprovals(cfg, p, rules)
	text := fmt.Sprintf("%d of %d verified", len(t.approvers), t.needed)
	for _, approver := range t.approvers {
		text += ", " + approver.Name
	}
	if t.flaw != nil {
		text += "; NOT COUNTED: " + t.flaw.Error()
	}
	return text
}
