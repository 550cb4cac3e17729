package main

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
)

// toolbox answers calls of the config's tools. The server, `propose` and the playground all call it.
type toolbox struct {
	*searchService
	findable func() []foundTool // for a compact list; made on first use
	// searches has each search's definition, by which its arguments are checked. Each is made on first use.
	searches map[*capability]func() toolDefinition
}

func newToolbox(cfg *config, store *ledger) *toolbox {
	b := &toolbox{
		searchService: &searchService{toolset: newToolset(cfg, store)},
		findable:      sync.OnceValue(func() []foundTool { return findableTools(cfg) }),
		searches:      map[*capability]func() toolDefinition{},
	}
	for i := range cfg.Capabilities {
		if c := &cfg.Capabilities[i]; c.searches() {
			b.searches[c] = sync.OnceValue(func() toolDefinition { return defineTool(c, cfg.Mode) })
		}
	}
	return b
}

// Call returns a tool's result as JSON.
func (b *toolbox) Call(ctx context.Context, by *caller, name string, given jsonValue) ([]byte, error) {
	t := b.tools[name]
	if t == nil {
		if name == statusTool && offersStatus(b.cfg) {
			return b.callStatus(ctx, by, given)
		}
		for _, listed := range compactDefinitions(b.cfg) {
			if listed.Name == name {
				return b.callCompact(ctx, by, listed, given)
			}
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
	arguments, err := new(b.searches[call.tool.capability]()).check(given)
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
	operations, err := call.askedOperations(asStored(call.Args, arguments), call.who)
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
	const forNames = 512
	whole := result.appendTo(make([]byte, 0, result.leastBytes()+forNames), false)
	if len(whole) <= maxResultBytes {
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
	key := call.lookupValues(asStored(call.Args, arguments), jsonValue{})
	lookup, read := call.lookUp(ctx, call.keyFrom(key, call.who))
	if lookup.err == nil && arguments.member(includeArgument) != nil {
		return resultWithin(b.readWithLists(ctx, call, lookup, read, arguments))
	}
	if lookup.err == nil {
		call.noteSighting(read, call.capability, lookup.seen())
	}
	if err := b.recordRead(read, nil, lookup.err); err != nil {
		return nil, err
	}
	return fitResult(func(limit int) []byte {
		out := append(make([]byte, 0, min(len(read.Data), maxResultBytes)+160), `{"status":"ok","data":`...)
		if len(read.Data) <= limit && call.labels == nil {
			out = append(out, read.Data...)
		} else {
			out = appendVisible(out, call.capability, call.labelledRow(lookup.row), limit)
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
		view := modelChange{Step: op.Step}
		if op.Kind != opUpdate {
			view.Operation = op.Kind
		}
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
			entry.Proposed = new(c.labels[name].shown(proposed).cut(limit))
		}
		if c.shows(name) && op.Kind == opUpdate {
			entry.Before = new(c.labels[name].shown(op.Before[name]).cut(limit))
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

const (
	proposalURI = "synapsor://proposals/"
	replayURI   = "synapsor://replay/replay_"
)

var resourceTemplates = []struct {
	Template    string `json:"uriTemplate"`
	Name        string `json:"name"`
	Description string `json:"description"`
	MimeType    string `json:"mimeType"`
}{
	{evidenceURI + "{id}", "evidence", "What one read returned.", "application/json"},
	{proposalURI + "{id}", "proposal", "A proposal's diff and present state.", "application/json"},
	{replayURI + "{id}", "replay", "A proposal's history.", "application/json"},
}

// The model's views are built field by field, and not by removing fields from the
// reviewer's: a stored record also holds hidden columns, and hashes from which they could be guessed.

type evidenceView struct {
	ID          string `json:"evidence_id"`
	Action      string `json:"action"`
	Fingerprint string `json:"query_fingerprint"`
	RowCount    int    `json:"row_count"`
	Data        any    `json:"data"` // a row, or a search's list of them
	CreatedAt   string `json:"created_at"`
}

type proposalView struct {
	ID     string        `json:"proposal_id"`
	Action string        `json:"action"`
	State  proposalState `json:"state"`
	Mode   string        `json:"mode"`
	Key    cells         `json:"key,omitempty"`
	modelChange
	Evidence  string      `json:"evidence_resource"`
	Changed   *bool       `json:"source_database_changed"` // null while that is not known
	CreatedAt string      `json:"created_at"`
	Events    []eventView `json:"events,omitempty"`
}

type eventView struct {
	Kind      string `json:"kind"`
	Actor     string `json:"actor"`
	Reason    scalar `json:"reason,omitzero"`
	ErrorCode string `json:"safe_error_code,omitempty"`
	CreatedAt string `json:"created_at"`
}

func (b *toolbox) Read(by *caller, uri string) ([]byte, string, error) {
	payload, err := b.resource(by, uri)
	return payload, "application/json", err
}

// resource gives the same error for another tenant's record as for one that does not exist.
func (b *toolbox) resource(by *caller, uri string) ([]byte, error) {
	if id, ok := strings.CutPrefix(uri, evidenceURI); ok {
		return b.evidenceResource(by, id)
	}
	if id, ok := strings.CutPrefix(uri, proposalURI); ok {
		return b.proposalResource(by, id, false)
	}
	if id, ok := strings.CutPrefix(uri, replayURI); ok {
		return b.proposalResource(by, id, true)
	}
	return nil, errRecordNotFound
}

// owner returns the tool that made a record, if the caller has the same tenant and trusted values.
// A store can be shared by configs that use one tool name for different tables.
func (b *toolbox) owner(by *caller, e *evidence) *tool {
	t := b.tools[e.Action]
	if t == nil {
		return nil
	}
	call, err := t.calledBy(by)
	if err != nil {
		return nil
	}
	own := call.newEvidence("")
	if own.Tenant != e.Tenant || own.Bindings != e.Bindings || own.SourceID != e.SourceID || own.Table != e.Table {
		return nil
	}
	if t.policies.tellsUsersApart() && own.Principal != e.Principal { // whose rows the policies may hide from this one
		return nil
	}
	return t
}

// visibleCells applies today's config, so a column that has since been hidden stays hidden.
func visibleCells(c *capability, row cells, limit int) cells {
	if row == nil {
		return nil
	}
	shown := cells{}
	for _, name := range c.VisibleColumns {
		if value, ok := row[name]; ok {
			shown[name] = c.labels[name].shown(value).cut(limit)
		}
	}
	return shown
}

// visibleRows is visibleCells for a search. A name is not enough: it must still stand for the same column,
// computed in the same way.
func visibleRows(c *capability, e *evidence) (jsonValue, error) {
	var recorded struct {
		Query recordedQuery `json:"query"`
		Rows  []jsonValue   `json:"rows"`
	}
	if decodeJSON(string(e.Data), &recorded) != nil {
		return jsonValue{}, errTampered.because("the evidence %s cannot be read", e.ID)
	}
	then, now := recorded.Query.Origins, c.Translation.origins()
	sources := c.Translation.sourcesOf(recorded.Query.GroupBy, recorded.Query.Measures)
	withheld := func(name string) bool {
		if property, isSummed := sources[name]; isSummed {
			return then[property] != now[property]
		}
		_, public := c.Translation.Properties[name]
		return !public || then == nil || then[name] != now[name]
	}
	for i, row := range recorded.Rows {
		recorded.Rows[i].items = slices.DeleteFunc(row.items, func(cell jsonValue) bool { return withheld(cell.name) })
	}
	return jsonList(recorded.Rows...), nil
}

func (b *toolbox) evidenceResource(by *caller, id string) ([]byte, error) {
	e, err := b.store.evidence(id)
	if err != nil {
		return nil, err
	}
	t := b.owner(by, e)
	if t == nil || t.searches() != isOfSearch(e) { // the name may have gone to a tool of another kind
		return nil, errRecordNotFound
	}
	view := evidenceView{
		ID:          e.ID,
		Action:      e.Action,
		Fingerprint: e.Fingerprint,
		RowCount:    e.RowCount,
		CreatedAt:   e.CreatedAt,
	}
	if t.searches() {
		view.Data, err = visibleRows(t.capability, e)
		return resultWithin(toJSON(view), err)
	}
	steps, err := e.steps()
	if err != nil {
		return nil, err
	}
	if e.hasSteps() {
		return fitRows(func(rows, limit int) []byte {
			view.Data = visibleSteps(t.capability, steps, rows, limit)
			return marshal(view)
		})
	}
	return fitResult(func(limit int) []byte {
		view.Data = visibleCells(t.capability, steps[0].Rows[0], limit)
		return marshal(view)
	})
}

// fitRows is fitResult for many rows. It shows fewer of them before it cuts a cell of ordinary length.
func fitRows(build func(rows, cellLimit int) []byte) ([]byte, error) {
	const ordinaryCell = 1 << 10
	rows := maxSetRows
	for rows > 1 && len(build(rows, ordinaryCell)) > maxResultBytes {
		rows /= 2
	}
	return fitResult(func(limit int) []byte { return build(rows, limit) })
}

type evidenceStep struct {
	stepRows[cells]
	RowsLeftOut int `json:"rows_left_out,omitempty"`
}

func visibleSteps(c *capability, steps []stepRows[cells], mostRows, limit int) []evidenceStep {
	shown := []evidenceStep{}
	for _, read := range steps {
		step := c.step(read.Step)
		if step == nil {
			continue
		}
		rows := make([]cells, min(len(read.Rows), mostRows))
		for i := range rows {
			rows[i] = visibleCells(step, read.Rows[i], limit)
		}
		shown = append(shown, evidenceStep{stepRows[cells]{read.Step, rows}, len(read.Rows) - len(rows)})
	}
	return shown
}

// ownProposal refuses another's proposal exactly as one that does not exist.
func (b *toolbox) ownProposal(by *caller, id string) (*proposal, *tool, error) {
	if strings.ContainsRune(id, 0) { // which PostgreSQL would take for a fault
		return nil, nil, errProposalNotFound
	}
	p, err := b.store.proposal(id)
	if errors.Is(err, errTampered) { // whose it is can no longer be told
		serverLog.Print(escapeUnseen(err.Error()))
		return nil, nil, errProposalNotFound
	}
	if err != nil {
		return nil, nil, err
	}
	t := b.owner(by, p.Evidence)
	if t == nil {
		return nil, nil, errProposalNotFound
	}
	return p, t, nil
}

func (b *toolbox) proposalResource(by *caller, id string, withEvents bool) ([]byte, error) {
	p, t, err := b.ownProposal(by, id)
	if err != nil {
		return nil, err
	}
	c := &p.Change
	return fitResult(func(limit int) []byte {
		view := proposalView{
			ID:          p.ID,
			Action:      c.Action,
			State:       p.State,
			Mode:        c.Mode,
			modelChange: viewForModel(t.capability, c, limit),
			Evidence:    evidenceURI + c.Evidence.BundleID,
			Changed:     p.mutated(),
			CreatedAt:   c.CreatedAt,
		}
		if t.findsOneRow() {
			view.Key = visibleCells(t.capability, c.Operations[0].PrimaryKey.cells(), limit)
		}
		for i := 0; withEvents && i < len(p.Events); i++ {
			e := &p.Events[i]
			shown := eventView{Kind: e.Kind, Actor: e.Actor, ErrorCode: e.errorCode(), CreatedAt: e.CreatedAt}
			if e.Payload.Reason != "" {
				shown.Reason = stringScalar(e.Payload.Reason).cut(limit)
			}
			view.Events = append(view.Events, shown)
		}
		return marshal(view)
	})
}
