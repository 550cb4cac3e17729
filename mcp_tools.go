package main

import (
	"context"
	"strings"
)

// toolbox answers calls of the config's tools. The server, `propose` and the playground all call it.
type toolbox struct{ *searchService }

func newToolbox(cfg *config, store *ledger) *toolbox {
	return &toolbox{&searchService{toolset: newToolset(cfg, store)}}
}

// Call returns a tool's result as JSON.
func (b *toolbox) Call(ctx context.Context, by *caller, name string, given jsonValue) ([]byte, error) {
	t := b.tools[name]
	if t == nil {
		if name == statusTool && offersStatus(b.cfg) {
			return b.callStatus(ctx, by, given)
		}
		for _, builtin := range builtinTools(b.cfg) {
			if builtin.name == name {
				return resultWithin(b.callBuiltin(ctx, by, builtin, given))
			}
		}
		return nil, errToolNotFound.saying("there is no tool %s", quoteName(name))
	}
	if t.proposes() && b.cfg.Mode == modeReadOnly {
		return nil, errProposalsOff
	}
	call, err := t.calledBy(by)
	switch {
	case err != nil:
		return nil, err
	case t.searches():
		return b.callSearch(ctx, call, given)
	case t.proposes():
		return b.callProposal(ctx, call, given)
	}
	return b.callRead(ctx, call, given)
}

func (b *toolbox) callSearch(ctx context.Context, call *toolCall, given jsonValue) ([]byte, error) {
	arguments, err := new(defineTool(call.tool.capability, b.cfg.Mode)).check(given)
	if err != nil {
		return nil, err
	}
	return resultWithin(b.search(ctx, call, arguments))
}

func (b *toolbox) callProposal(ctx context.Context, call *toolCall, given jsonValue) ([]byte, error) {
	arguments, cited, err := b.argumentsFor(ctx, call, given)
	if err != nil {
		return nil, err
	}
	operations, err := call.askedOperations(arguments, call.who)
	if err != nil {
		return nil, err
	}
	made, err := b.propose(ctx, call, draft{operations: operations, arguments: arguments, cited: cited})
	if err != nil {
		return nil, err
	}
	change := made.change
	if made.isRepeat() && change.plainUpdate() == nil { // whose generated values and old values may be others
		pending, err := b.store.proposal(made.id)
		if err != nil {
			return nil, err
		}
		change = &pending.Change
	}
	rejected := b.earlierRejection(call.caller, made.change)
	return fitResult(func(limit int) []byte {
		return proposalResult(made, viewForModel(call.capability, change, limit), rejected)
	})
}

// resultWithin cuts a result only if it is over the limit.
func resultWithin(result jsonValue, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	if whole := result.appendTo(nil, false); len(whole) <= maxResultBytes {
		return whole, nil
	}
	return fitResult(func(limit int) []byte {
		return result.mapItems(func(part jsonValue) jsonValue {
			if part.name == "next_page_token" {
				return part
			}
			return part.shortened(limit)
		}).appendTo(nil, false)
	})
}

func (b *toolbox) callRead(ctx context.Context, call *toolCall, given jsonValue) ([]byte, error) {
	arguments, err := call.checkArguments(given)
	if err != nil {
		return nil, err
	}
	lookup, read := call.lookUp(ctx, call.keyFrom(call.lookupValues(arguments, jsonValue{}), call.who))
	if lookup.err == nil {
		call.noteSighting(read, call.capability, lookup.seen())
	}
	if err := b.recordRead(read, nil, lookup.err); err != nil {
		return nil, err
	}
	return fitResult(func(limit int) []byte {
		out := append(make([]byte, 0, min(len(read.Data), maxResultBytes)+160), `{"status":"ok","data":`...)
		if len(read.Data) <= limit {
			out = append(out, read.Data...)
		} else {
			out = appendVisible(out, call.capability, lookup.row, limit)
		}
		out = append(append(out, `,"evidence_resource":"`+evidenceURI...), read.ID...)
		return append(out, `","source_database_changed":false}`...)
	})
}

// modelChange is what the model may see of a change: the diff of its one row, or else of each step.
type modelChange struct {
	Operation string                `json:"operation,omitempty"` // unless it is an update
	Diff      map[string]columnDiff `json:"diff,omitzero"`
	Rows      int                   `json:"rows,omitempty"` // of a set, whose members the model chose itself
	Step      string                `json:"step,omitempty"`
	Steps     []modelChange         `json:"steps,omitempty"`
}

// columnDiff leaves out the old value of a column that the model may not see, and whatever would give it away.
type columnDiff struct {
	Before   *scalar `json:"before,omitempty"`
	Proposed *scalar `json:"proposed,omitempty"`
	Add      *scalar `json:"add,omitempty"`
}

// viewForModel goes by today's config, so a step that it no longer has shows nothing.
func viewForModel(c *capability, change *changeSet, limit int) modelChange {
	var steps []modelChange
	for _, operations := range change.steps() {
		op := &operations[0]
		view := modelChange{Step: op.Step, Operation: strings.TrimPrefix(op.Kind, opUpdate)}
		switch step := c.step(op.Step); {
		case step == nil:
		case step.isSet():
			view.Rows = len(operations)
		case op.Kind != opDelete:
			view.Diff = modelDiff(step, op, &change.Evidence, limit)
		}
		steps = append(steps, view)
	}
	if len(steps) == 1 && steps[0].Step == "" {
		return steps[0]
	}
	return modelChange{Steps: steps}
}

func modelDiff(c *capability, op *operation, made *changeEvidence, limit int) map[string]columnDiff {
	diff := make(map[string]columnDiff, len(op.Patch))
	for name, proposed := range op.appliedTo(op.Before) {
		var entry columnDiff
		difference, isRelative := op.Add[name]
		if isRelative {
			entry.Add = &difference
		}
		if c.shows(name) || !isRelative && modelKnows(c, name, proposed, made) {
			entry.Proposed = new(proposed.cut(limit))
		}
		if c.shows(name) && op.Kind == opUpdate {
			entry.Before = new(op.Before[name].cut(limit))
		}
		if entry != (columnDiff{}) {
			diff[name] = entry
		}
	}
	return diff
}

// modelKnows reports whether a hidden column's new value is the model's own, or the one that the tool fixes.
// Today's binding alone cannot tell, since the column may have had another when the change was proposed.
func modelKnows(c *capability, column string, value scalar, made *changeEvidence) bool {
	binding, isBound := c.Patch[column]
	switch {
	case !isBound || made.Reverts != "":
		return false
	case binding.isFixed():
		return sameMeaning(binding.Fixed, value)
	}
	return binding.FromArg != "" && (value.isNull() || made.Arguments.member(binding.FromArg) != nil)
}

func proposalResult(made *newProposal, change modelChange, rejected *rejectionView) []byte {
	result := struct {
		Status   string         `json:"status"`
		ID       string         `json:"proposal_id"`
		Repeated bool           `json:"repeated,omitempty"` // the same call made this proposal, which is still pending
		Rejected *rejectionView `json:"rejected_before,omitempty"`
		modelChange
		Evidence string `json:"evidence_resource"`
		Proposal string `json:"proposal_resource"`
		Replay   string `json:"replay_resource"`
		Changed  bool   `json:"source_database_changed"`
	}{
		Status:      changeForReview,
		ID:          made.id,
		Repeated:    made.isRepeat(),
		Rejected:    rejected,
		modelChange: change,
		Evidence:    evidenceURI + made.evidenceID,
		Proposal:    proposalURI + made.id,
		Replay:      replayURI + made.id,
	}
	if made.change.Mode == changeInShadow {
		result.Status = "shadow_proposal_created"
	}
	return marshal(result)
}
