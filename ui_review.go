package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"
)

// This file answers the core's pages: review, insights and the playground.

// withLedger answers with the empty result until there is a store. Reading never creates one.
func (r *uiRequest) withLedger(empty any, answer func(*ledger) (any, error)) (any, error) {
	store, err := r.ledger(openLedger)
	if errors.Is(err, errNoStore) {
		return empty, nil
	}
	if err != nil {
		return nil, err
	}
	return answer(store)
}

// revision lets the page find out cheaply whether anything has changed.
func (r *uiRequest) revision() (any, error) {
	return r.withLedger(0, func(store *ledger) (any, error) { return store.revision() })
}

func (r *uiRequest) queue() (any, error) {
	query := r.URL.Query()
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), "50"))
	if err != nil || limit < 1 || limit > 200 {
		return nil, errUsage.saying("limit takes a whole number from 1 to 200")
	}
	state := query.Get("state")
	if state != "" && !slices.Contains(proposalStates, proposalState(state)) {
		return nil, errUsage.saying("there is no state %s", quoteName(state))
	}
	filter := proposalFilter{
		state:  state,
		mode:   query.Get("mode"),
		tenant: query.Get("tenant"),
		action: query.Get("capability"),
		search: strings.TrimSpace(query.Get("search")),
		after:  query.Get("after"),
		limit:  limit,
	}
	reply := queueReply{proposalPage{Proposals: []*proposal{}}, map[string]changeLabel{}}
	return r.withLedger(reply, func(store *ledger) (any, error) {
		reply.proposalPage, err = store.listProposals(filter)
		for _, p := range reply.Proposals {
			reply.Labels[p.ID] = labelOf(&p.Change)
		}
		return reply, err
	})
}

type queueReply struct {
	proposalPage
	Labels map[string]changeLabel `json:"labels"` // by id
}

// proposal finds the one that the request's path names.
func (r *uiRequest) proposal() (*ledger, *proposal, error) {
	store, err := r.ledger(openLedger)
	if err != nil {
		return nil, nil, err
	}
	p, err := store.findProposal(r.PathValue("id"))
	return store, p, err
}

type detailReply struct {
	proposalRecord
	View           changeView      `json:"view"`
	Evidence       *evidence       `json:"evidence"`
	EvidenceTables []evidenceTable `json:"evidence_tables,omitempty"`
	Timeline       []string        `json:"timeline"` // one line for each event
	Approvals      string          `json:"approvals,omitempty"`
	CannotDecline  error           `json:"cannot_reject"`
	VersionMove    *versionMove    `json:"version_move,omitempty"`
}

func (r *uiRequest) detail() (any, error) {
	_, p, err := r.proposal()
	if err != nil {
		return nil, err
	}
	var timeline []string
	for _, e := range p.Events {
		timeline = append(timeline, describeEvent(r.cfg, p, e))
	}
	return detailReply{
		proposalRecord: recordOf(r.cfg, p),
		View:           reviewersView(r.cfg, p, rowStatus{}),
		Evidence:       p.Evidence,
		EvidenceTables: evidenceTables(p.Evidence),
		Timeline:       timeline,
		Approvals:      describeTally(r.cfg, p),
		CannotDecline:  p.allows(eventRejected),
		VersionMove:    plainVersionMove(r.cfg, &p.Change),
	}, nil
}

// plainVersionMove is for a plain update. The view says the same of every step of any change.
func plainVersionMove(cfg *config, change *changeSet) *versionMove {
	op := change.plainUpdate()
	if op == nil {
		return nil
	}
	return versionMoveOf(cfg, change, op)
}

type checksReply struct {
	Heading       string   `json:"heading,omitempty"` // of Row
	Row           string   `json:"row,omitempty"`
	Stale         bool     `json:"stale"`
	Unchanged     bool     `json:"unchanged"`
	CannotApprove error    `json:"cannot_approve"`
	Rows          []string `json:"rows,omitempty"` // which are meant, where there are several
	// View replaces the detail's, since it has today's results and marks the stale rows.
	View *changeView `json:"view,omitempty"`
}

// checks are apart from detail because they go to the source, which may be slow.
func (r *uiRequest) checks() (any, error) {
	_, p, err := r.proposal()
	if err != nil {
		return nil, err
	}
	var reply checksReply
	if p.allows(eventCosigned) == nil {
		row := rowStatusOf(r.Context(), r.cfg, p)
		reply = checksReply{
			Heading:   row.heading(),
			Row:       row.String(),
			Stale:     row.changed(),
			Unchanged: row.unchanged(),
			View:      new(reviewersView(r.cfg, p, row)),
		}
		for _, report := range row.reports() {
			reply.Rows = append(reply.Rows, report.String())
		}
	}
	_, reply.CannotApprove = r.approval(p, p.hash())
	return reply, nil
}

func (r *uiRequest) reason() string { return strings.TrimSpace(r.body.get("reason").text) }

// approval returns the verdict that would approve, or why there can be none. The button and the request share it.
func (r *uiRequest) approval(p *proposal, hash string) (verdict, error) {
	if err := p.allows(eventCosigned); err != nil {
		return verdict{}, err
	}
	if r.configErr != nil {
		return verdict{}, r.configErr
	}
	v, err := r.reviewer()
	if err != nil {
		return verdict{}, err
	}
	v.id = p.ID
	v.hash = hash
	v.reason = r.reason()
	if _, err := nextApproval(r.cfg, p, v, nil); err != nil {
		return verdict{}, err
	}
	c, err := stillAllows(r.cfg, &p.Change)
	if err != nil {
		return verdict{}, err
	}
	if r.appliedElsewhere {
		return v, nil
	}
	return v, r.ready(c, p.Change.Evidence.Reverts != "")
}

// readiness is what a check of a capability's writer found.
type readiness struct {
	err     error
	checked time.Time
}

// ready remembers its answer briefly, so that walking through a queue does not hammer the source.
func (r *uiRequest) ready(c *capability, isRevert bool) error {
	key := toJSON([]any{c, isRevert, r.cfg.Sources[c.Source], r.cfg.executorFor(c)}).canonicalHash()
	r.mu.Lock()
	known := r.readiness[key]
	r.mu.Unlock()
	if time.Since(known.checked) > 10*time.Second {
		known.err = writebackReady(context.WithoutCancel(r.Context()), r.cfg, c, isRevert)
		known.checked = time.Now()
		r.mu.Lock()
		r.readiness[key] = known
		r.mu.Unlock()
	}
	if known.err != nil {
		return errNotReady.because("%v", known.err)
	}
	return nil
}

// decisionEvents gives the event of each decision, by its name in the path.
var decisionEvents = map[string]string{
	"approve":         eventApproved,
	"reject":          eventRejected,
	"request-changes": eventChangesAsked,
}

func (r *uiRequest) decide() (any, error) {
	which := r.PathValue("which")
	kind, known := decisionEvents[which]
	if !known || r.body.get("confirm").text != which {
		return nil, errUsage.saying("confirm must repeat the decision: approve, reject or request-changes")
	}
	store, p, err := r.proposal()
	if err != nil {
		return nil, err
	}
	// What "latest" or a prefix stands for can change between looking and deciding.
	if r.PathValue("id") != p.ID {
		return nil, errUsage.saying("a decision needs the proposal's full id")
	}
	hash := r.body.get("proposal_hash").text
	if kind == eventApproved {
		return r.approve(store, p, hash)
	}
	return r.decline(store, p, hash, kind)
}

func (r *uiRequest) approve(store *ledger, p *proposal, hash string) (any, error) {
	if hash == "" {
		return nil, errUsage.saying("an approval needs the proposal_hash of the change that was reviewed").
			advising("Send the one that GET /api/proposals/ID gave with that change.")
	}
	v, err := r.approval(p, hash)
	if err != nil {
		return nil, err
	}
	return approveProposal(r.cfg, store, v)
}

func (r *uiRequest) decline(store *ledger, p *proposal, hash, kind string) (any, error) {
	v, _ := r.reviewer() // saying no needs no key
	v.id = p.ID
	v.hash = cmp.Or(hash, p.hash())
	v.actor = cmp.Or(v.actor, r.actor)
	v.reason = r.reason()
	if v.reason == "" {
		return nil, errUsage.saying("give a reason, which the agent can read")
	}
	return declineProposal(store, v, kind)
}

func (r *uiRequest) replay() (any, error) {
	_, p, err := r.proposal()
	if err != nil {
		return nil, err
	}
	return replayOf(r.cfg, p), nil
}

type outcomesReply struct {
	Days   []string   `json:"days"`
	Counts []dayCount `json:"counts"`
}

func (r *uiRequest) outcomes() (any, error) {
	const days = 14
	today := time.Now().UTC().Truncate(24 * time.Hour)
	first := today.AddDate(0, 0, 1-days)
	reply := outcomesReply{Counts: []dayCount{}}
	for i := range days {
		reply.Days = append(reply.Days, first.AddDate(0, 0, i).Format(time.DateOnly))
	}
	return r.withLedger(reply, func(store *ledger) (any, error) {
		counts, err := store.countByDay(first)
		reply.Counts = append(reply.Counts, counts...)
		return reply, err
	})
}

// shadow counts every comparison, and lists the newest.
func (r *uiRequest) shadow() (any, error) {
	const listed = 200
	report := shadowReport{Comparisons: []shadowComparison{}}
	return r.withLedger(report, func(store *ledger) (any, error) {
		if err := report.fill(store); err != nil {
			return nil, err
		}
		older := max(len(report.Comparisons)-listed, 0)
		report.Comparisons = report.Comparisons[older:]
		slices.Reverse(report.Comparisons)
		return report, nil
	})
}

type playgroundTool struct {
	toolDefinition
	Trusted map[string]string `json:"trusted"`
}

func (r *uiRequest) tools() (any, error) {
	tools := []playgroundTool{}
	for _, tool := range toolDefinitions(r.cfg, false) {
		if c := r.cfg.capability(tool.Name); c != nil {
			tools = append(tools, playgroundTool{tool, startingValues(r.cfg.contextFor(c))})
		}
	}
	return map[string]any{"tools": tools}, nil
}

// startingValues are the trusted values that this process would use, to start the form with.
func startingValues(trusted contextConfig) map[string]string {
	values := map[string]string{}
	for _, name := range trusted.names() {
		if name == principalValue {
			continue
		}
		value, _ := trusted.find(name)
		if strings.Contains(value, "://") { // no URL reaches the browser
			value = ""
		}
		values[name] = value
	}
	return values
}

// playground sends a tool call through the MCP server's own code.
func (r *uiRequest) playground() (any, error) {
	if r.configErr != nil {
		return nil, r.configErr
	}
	c := r.cfg.capability(r.body.get("tool").text)
	if c == nil {
		return nil, errToolNotFound
	}
	by, err := r.playgroundCaller(c)
	if err != nil {
		return nil, err
	}
	arguments, err := r.playgroundArguments()
	if err != nil {
		return nil, err
	}
	store, err := r.ledger(createLedger)
	if err != nil {
		return nil, err
	}
	box := newToolbox(r.cfg, store)
	defer box.close()

	params := toJSON(map[string]string{"name": c.Name})
	params.set("arguments", arguments)
	server := &mcpServer{service: box}
	answer := server.answer(r.Context(), by, &rpcRequest{id: numberScalar("1"), method: "tools/call", params: params})
	envelope, _ := parseJSON(answer) // our own server wrote it
	return r.withRecords(store, envelope)
}

// playgroundArguments adds the lists. They come as JSON text, since a browser that parsed them would round numbers.
func (r *uiRequest) playgroundArguments() (jsonValue, error) {
	arguments := r.body.get("arguments")
	for _, typed := range r.body.get("lists").items {
		list, err := parseJSON([]byte(typed.text))
		if err != nil || arguments.kind != jsonObject {
			return arguments, errUsage.saying("%s must be JSON", quoteName(typed.name)).
				advising(`Write a list such as ["a", "b"].`)
		}
		arguments.set(typed.name, list)
	}
	return arguments, nil
}

// playgroundCaller makes the person at the page the principal, so they cannot approve what they propose here.
func (r *uiRequest) playgroundCaller(c *capability) (*caller, error) {
	v, err := r.reviewer()
	if err != nil && c.proposes() {
		return nil, err
	}
	by := r.cfg.resolveCaller(func(_ contextConfig, name string) (value, origin string) {
		if name == principalValue {
			return cmp.Or(v.actor, r.actor), name
		}
		return r.body.get("trusted").get(name).text, name
	})
	if _, err := by.identityFor(c); err != nil {
		return nil, errUsage.saying("%s", asFault(err).detail).advising("Fill in every trusted value.")
	}
	return by, nil
}

type playgroundReply struct {
	Envelope       jsonValue       `json:"envelope"`
	Evidence       *evidence       `json:"evidence"`
	EvidenceTables []evidenceTable `json:"evidence_tables,omitempty"`
	Proposal       *proposal       `json:"proposal"`
	View           *changeView     `json:"view,omitempty"`
	VersionMove    *versionMove    `json:"version_move,omitempty"`
}

// withRecords adds to a tool's answer the evidence and the proposal that it names.
func (r *uiRequest) withRecords(store *ledger, envelope jsonValue) (reply playgroundReply, err error) {
	reply.Envelope = envelope
	payload := envelope.get("result").get("structuredContent")
	if id, found := strings.CutPrefix(payload.get("evidence_resource").text, evidenceURI); found {
		reply.Evidence, err = store.evidence(id)
		if err != nil {
			return reply, err
		}
	}
	if id := payload.get("proposal_id").text; id != "" {
		reply.Proposal, err = store.proposal(id)
		if err != nil {
			return reply, err
		}
		reply.View = new(reviewersView(r.cfg, reply.Proposal, rowStatus{}))
		reply.EvidenceTables = evidenceTables(reply.Proposal.Evidence)
		reply.VersionMove = plainVersionMove(r.cfg, &reply.Proposal.Change)
	}
	return reply, nil
}
