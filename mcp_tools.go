package main

import (
	"context"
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
	patch, err := call.patchFrom(arguments, call.who)
	if err != nil {
		return nil, err
	}
	made, err := b.propose(ctx, call, draft{key: call.keyFrom(arguments, call.who), patch: patch, cited: cited})
	if err != nil {
		return nil, err
	}
	return fitResult(func(limit int) []byte { return proposalResult(call.capability, made, limit) })
}

// resultWithin cuts a result only if it is over the limit.
func resultWithin(result jsonValue, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	} else if whole := result.appendTo(nil, false); len(whole) <= maxResultBytes {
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
	lookup, read := call.lookUp(ctx, call.keyFrom(arguments, call.who))
	if lookup.err == nil {
		call.noteSighting(read, lookup.seen())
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

// columnDiff leaves out the old value of a column that the model may not see.
type columnDiff struct {
	Before   *scalar `json:"before,omitempty"`
	Proposed scalar  `json:"proposed"`
}

func modelDiff(c *capability, change *changeSet, limit int) map[string]columnDiff {
	diff := make(map[string]columnDiff, len(change.Patch))
	for name, proposed := range change.Patch {
		entry := columnDiff{Proposed: proposed.cut(limit)}
		if c.shows(name) {
			entry.Before = new(change.Before[name].cut(limit))
		} else if change.Evidence.Reverts != "" || c.Patch[name].FromContext != "" { // a value that the model did not choose, and may not see
			continue
		}
		diff[name] = entry
	}
	return diff
}

func proposalResult(c *capability, made *newProposal, limit int) []byte {
	status := changeForReview
	if made.change.Mode == changeInShadow {
		status = "shadow_proposal_created"
	}
	return marshal(struct {
		Status   string                `json:"status"`
		ID       string                `json:"proposal_id"`
		Diff     map[string]columnDiff `json:"diff"`
		Evidence string                `json:"evidence_resource"`
		Proposal string                `json:"proposal_resource"`
		Replay   string                `json:"replay_resource"`
		Changed  bool                  `json:"source_database_changed"`
	}{status, made.id, modelDiff(c, made.change, limit), evidenceURI + made.evidenceID, proposalURI + made.id, replayURI + made.id, false})
}
