package main

import (
	"context"
	"fmt"
)

const noticeReview, noticeUnknown = "needs_review", "outcome_unknown"

// notification has names and ids only.
type notification struct {
	SchemaVersion string `json:"schema_version"`
	ID            string `json:"id"`
	Event         string `json:"event"`
	ProposalID    string `json:"proposal_id"`
	Action        string `json:"action"`
	Summary       string `json:"summary"` // kinds, tables and counts of rows
	SourceID      string `json:"source_id"`
	CreatedAt     string `json:"created_at"`
}

// notify reads nothing of the reply but whether there was one.
func (h *handler) notify(ctx context.Context, event string, change *changeSet, round int) error {
	id := fmt.Sprint(event, ":", change.ProposalID, ":", round)
	result := h.send(ctx, id, id, notification{
		SchemaVersion: "countersign.notification.v1",
		ID:            id,
		Event:         event,
		ProposalID:    change.ProposalID,
		Action:        change.Action,
		Summary:       describeChange(&change.change),
		SourceID:      change.Source.SourceID,
		CreatedAt:     change.CreatedAt,
	})
	refusal := errHandlerUnreachable.saying("the notification was not delivered")
	if result.err != nil {
		return refusal.because("%s", h.scrub(result.err.Error()))
	}
	if h.Type == executorHTTP && result.status/100 != 2 || h.Type == executorCommand && result.status != 0 {
		return refusal.because("the status was %d", result.status)
	}
	return nil
}
