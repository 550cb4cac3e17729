package main

import (
	"context"
	"fmt"
)

const noticeReview, noticeUnknown = "needs_review", "outcome_unknown"

// notify sends names and ids only. Of the reply it reads nothing but whether there was one.
func (h *handler) notify(ctx context.Context, event string, change *changeSet, round int) error {
	id := fmt.Sprint(event, ":", change.ProposalID, ":", round)
	result := h.send(ctx, id, id, map[string]string{"schema_version": "countersign.notification.v1", "id": id, "event": event,
		"proposal_id": change.ProposalID, "action": change.Action, "source_id": change.Source.SourceID, "created_at": change.CreatedAt})
	refusal := errHandlerUnreachable.saying("the notification was not delivered")
	if result.err != nil {
		return refusal.because("%s", h.scrub(result.err.Error()))
	} else if h.Type == executorHTTP && result.status/100 != 2 || h.Type == executorCommand && result.status != 0 {
		return refusal.because("the status was %d", result.status)
	}
	return nil
}
