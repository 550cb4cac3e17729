package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"
)

// This file tells an agent what has become of its proposals.

const (
	statusTool     = "proposal_status"
	waitArgument   = "wait_seconds"
	maxWaitSeconds = 50 // clients commonly give up on a call after a minute
	latestListed   = 10
)

func offersStatus(cfg *config) bool {
	proposes := func(c capability) bool { return c.proposes() }
	return cfg.Mode != modeReadOnly && slices.ContainsFunc(cfg.Capabilities, proposes)
}

func statusDefinition() toolDefinition {
	tool := newToolDefinition(statusTool, "Get or await the state of your proposals.")
	tool.InputSchema.Properties["proposal_id"] = argumentSchema{Type: "string"}
	tool.InputSchema.Properties[waitArgument] = argumentSchema{Type: "number"}
	tool.Annotations.ReadOnly = true
	tool.Annotations.Idempotent = true
	tool.Example = jsonRecord(member(waitArgument, 0))
	return tool
}

type statusView struct {
	ID           string        `json:"proposal_id"`
	Action       string        `json:"action"`
	State        proposalState `json:"state"`
	Mode         string        `json:"mode,omitempty"` // only in shadow mode, where nobody will decide
	Reason       scalar        `json:"reason,omitzero"`
	ChangesAsked bool          `json:"changes_requested,omitempty"`
	ErrorCode    string        `json:"safe_error_code,omitempty"`
	Keys         []jsonValue   `json:"keys,omitempty"`
}

// proposalStatus is all that a waiting call holds of a proposal, which may itself be many megabytes.
type proposalStatus struct {
	view    statusView
	watched proposalHead
	// settlesAt is when a write that has just begun is no longer taken to be about to end.
	settlesAt time.Time
	expiresAt time.Time
}

// isOpen reports whether the state can be expected to change.
func (s *proposalStatus) isOpen() bool {
	return s.view.Mode == "" && (s.view.State == statePending || slices.Contains(appliable, s.view.State))
}

func (b *toolbox) callStatus(ctx context.Context, by *caller, given jsonValue) ([]byte, error) {
	arguments, err := new(statusDefinition()).check(given)
	if err != nil {
		return nil, err
	}
	seconds, _ := strconv.ParseFloat(arguments.get(waitArgument).text, 64) // 0 if absent
	ctx, cancel := context.WithTimeout(ctx, time.Duration(min(max(seconds, 0), maxWaitSeconds)*float64(time.Second)))
	defer cancel()

	id := arguments.member("proposal_id")
	if id == nil {
		return b.listLatest(ctx, by)
	}
	status, err := b.statusOf(by, id.text)
	if err != nil {
		return nil, err
	}
	if err := b.awaitChange(ctx, by, []*proposalStatus{status}); err != nil {
		return nil, err
	}
	return resultWithin(toJSON(status.view), nil)
}

// listLatest leaves out the keys, of which each proposal may have thousands.
func (b *toolbox) listLatest(ctx context.Context, by *caller) ([]byte, error) {
	ids, err := b.latestIDs(by)
	if err != nil {
		return nil, err
	}
	var statuses []*proposalStatus
	for _, id := range ids {
		status, err := b.statusOf(by, id)
		if errors.Is(err, errProposalNotFound) {
			continue
		}
		if err != nil {
			return nil, err
		}
		statuses = append(statuses, status)
	}
	if err := b.awaitChange(ctx, by, statuses); err != nil {
		return nil, err
	}
	views := []statusView{}
	for _, status := range statuses {
		status.view.Keys = nil
		views = append(views, status.view)
	}
	return resultWithin(jsonRecord(member("proposals", views)), nil)
}

// latestIDs asks as each identity that the caller has in a proposal tool.
func (b *toolbox) latestIDs(by *caller) ([]string, error) {
	actions := map[sightingSubject][]string{}
	var refusal error
	for i := range b.cfg.Capabilities {
		t := b.tools[b.cfg.Capabilities[i].Name]
		if !t.proposes() {
			continue
		}
		call, err := t.calledBy(by)
		if err != nil {
			refusal = err
			continue
		}
		proposer := proposerSubject(call.newEvidence(""), by.task)
		actions[proposer] = append(actions[proposer], t.Name)
	}
	if len(actions) == 0 {
		return nil, refusal
	}
	return b.store.latestProposals(actions, latestListed)
}

// awaitChange brings the statuses up to date once one of them has another state, or ctx has ended.
func (b *toolbox) awaitChange(ctx context.Context, by *caller, statuses []*proposalStatus) error {
	first := map[*proposalStatus]proposalState{}
	for _, status := range statuses {
		if status.isOpen() {
			first[status] = status.view.State
		}
	}
	for len(first) > 0 && ctx.Err() == nil {
		var heads []proposalHead
		wakeAt, _ := ctx.Deadline()
		for status, state := range first {
			// Every apply passes through outcome_unknown, which is news only if it stays there.
			due := status.expiresAt
			if status.view.State != state {
				due = status.settlesAt
				if !due.After(time.Now()) {
					return nil
				}
			}
			if !due.IsZero() && due.Before(wakeAt) {
				wakeAt = due
			}
			heads = append(heads, status.watched)
		}
		moved := b.store.awaitEvents(ctx, heads, wakeAt)
		for status := range first {
			hasExpired := !status.expiresAt.IsZero() && !status.expiresAt.After(time.Now())
			if !hasExpired && !slices.Contains(moved, status.watched) {
				continue
			}
			now, err := b.statusOf(by, status.view.ID)
			if err != nil {
				return err
			}
			*status = *now
		}
	}
	return nil
}

func (b *toolbox) statusOf(by *caller, id string) (*proposalStatus, error) {
	const usualWrite = 2 * time.Second
	recordTurns <- struct{}{}
	defer func() { <-recordTurns }()
	p, t, err := b.ownProposal(by, id)
	if err != nil {
		return nil, err
	}
	verdict, last := p.verdict(), &p.Events[len(p.Events)-1]
	status := &proposalStatus{watched: proposalHead{p.seq, p.head}}
	status.view = statusView{
		ID:           p.ID,
		Action:       p.Change.Action,
		State:        p.State,
		Reason:       reasonOf(verdict),
		ChangesAsked: p.State == stateRejected && verdict.Kind == eventChangesAsked,
		Keys:         visibleKeys(t.capability, p),
	}
	if p.Change.Mode == changeInShadow {
		status.view.Mode = changeInShadow
	}
	if p.State == stateConflict || p.State == stateFailed {
		status.view.ErrorCode = last.errorCode()
	}
	if last.Kind == eventStarted {
		status.settlesAt = valueOf(time.Parse(time.RFC3339, last.CreatedAt)).Add(usualWrite)
	}
	if p.State == statePending || p.State == stateApproved {
		status.expiresAt = valueOf(time.Parse(time.RFC3339, p.Change.Approval.ExpiresAt)) // zero if there is none
	}
	return status, nil
}

func reasonOf(verdict event) scalar {
	const longest = 8 << 10
	if verdict.Payload.Reason == "" {
		return scalar{}
	}
	return stringScalar(verdict.Payload.Reason).cut(longest)
}

// visibleKeys has one for each inserted row, which is null if the model may see none of it.
func visibleKeys(c *capability, p *proposal) (shown []jsonValue) {
	keys := p.results().Keys
	for _, op := range p.Change.Operations {
		if op.Kind != opInsert || len(shown) == len(keys) {
			continue
		}
		key := op.PrimaryKey.withResult(keys[len(shown)])
		shown = append(shown, visibleKey(c.step(op.Step), &op, key))
	}
	return shown
}

func visibleKey(step *capability, op *operation, key rowKey) jsonValue {
	if step == nil {
		return jsonValue{}
	}
	isHidden := func(part columnValue) bool {
		_, wasGiven := op.Patch[part.Column] // and not left to the database's default
		wasChosen := wasGiven && step.isChosen(part.Column) && !slices.Contains(op.Generated, part.Column)
		return !wasChosen && !step.shows(part.Column)
	}
	visible := slices.DeleteFunc(slices.Clone(key), isHidden)
	for i, part := range visible {
		visible[i].Value = step.labels[part.Column].shown(part.Value)
	}
	switch {
	case len(visible) == 0:
		return jsonValue{}
	case len(key) == 1:
		return visible.asResult()
	}
	return toJSON(visible.cells())
}

// rejectionView tells the model that a reviewer has already turned down what it proposes.
type rejectionView struct {
	ID     string `json:"proposal_id"`
	Reason scalar `json:"reason,omitzero"`
}

// earlierRejection returns nil if there is none. The new proposal is recorded by now, so a fault is only logged.
func (b *toolbox) earlierRejection(by *caller, change *changeSet) *rejectionView {
	ids, err := latelyRejected(b.store.db, change)
	for _, id := range ids {
		p, _, failed := b.ownProposal(by, id)
		if failed != nil {
			err = cmp.Or(err, ignoring(failed, errProposalNotFound))
			continue
		}
		// A revert's values were not the model's, so matching one would confirm a guess at them.
		isOwn := p.Change.Principal.ID == change.Principal.ID && p.Change.Evidence.Reverts == ""
		if isOwn && slices.Equal(askedFor(&p.Change), askedFor(change)) {
			return &rejectionView{p.ID, reasonOf(p.verdict())}
		}
	}
	if err != nil {
		serverLog.Print(escapeUnseen("earlier rejections could not be read: " + err.Error()))
	}
	return nil
}

// askedFor is what a change would write, whatever its rows held when it was proposed, and in whatever order.
func askedFor(change *changeSet) []string {
	asked := make([]string, len(change.Operations))
	for i := range change.Operations {
		op := change.Operations[i].intent()
		asked[i] = toJSON([]any{op.Kind, op.Step, op.rowTarget, op.Add, op.requested()}).canonicalHash()
	}
	slices.Sort(asked)
	return asked
}
