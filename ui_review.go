package main

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// This file answers the core's pages: the proposal that is open for review, insights and the playground.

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
	return r.withLedger(0, func(store *ledger) (any, error) {
		if tenants := r.tenants(); tenants != nil {
			return r.revisions.of(store, tenants)
		}
		return store.revision()
	})
}

// proposal finds the one that the request's path names.
func (r *uiRequest) proposal() (*ledger, *proposal, error) {
	store, err := r.ledger(openLedger)
	if err != nil {
		return nil, nil, err
	}
	if err := r.checkSees(store, r.PathValue("id")); err != nil {
		return nil, nil, err
	}
	p, err := store.findProposal(r.PathValue("id"))
	return store, p, err
}

type detailReply struct {
	proposalRecord
	Status         string          `json:"status"`
	LastEvent      string          `json:"last_event"`
	ApplyCommand   string          `json:"apply_command"`
	View           changeView      `json:"view"`
	Evidence       *evidence       `json:"evidence"`
	EvidenceTables []evidenceTable `json:"evidence_tables,omitempty"`
	Timeline       []string        `json:"timeline"` // who did what, for each event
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
		timeline = append(timeline, describeAct(r.cfg, p, e))
	}
	return detailReply{
		proposalRecord: recordOf(r.cfg, p),
		Status:         statusOf(p),
		ApplyCommand:   r.applyCommand(p),
		LastEvent:      p.head,
		View:           pageView(r.cfg, p, rowStatus{}),
		Evidence:       p.Evidence,
		EvidenceTables: evidenceTables(p.Evidence),
		Timeline:       timeline,
		Approvals:      describeTally(r.cfg, p),
		CannotDecline:  p.allows(eventRejected),
		VersionMove:    plainVersionMove(r.cfg, &p.Change),
	}, nil
}

// applyCommand is for the folder in which the server was started.
func (r *uiRequest) applyCommand(p *proposal) string {
	command := productName + " apply " + p.ID
	if r.signedIn != nil { // who is on another machine
		return command
	}
	if filepath.Clean(r.configPath) != defaultConfigPath {
		command += " --config " + shellWord(r.configPath)
	}
	if r.namesStore {
		command += " --store " + shellWord(r.storeFor(r.cfg))
	}
	return command
}

// plainVersionMove is for a plain update. The view says the same of every step of any change.
func plainVersionMove(cfg *config, change *changeSet) *versionMove {
	op := change.plainUpdate()
	if op == nil {
		return nil
	}
	return versionMoveOf(cfg, change, op)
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
		counts, err := store.countByDay(first, r.tenants())
		reply.Counts = append(reply.Counts, counts...)
		return reply, err
	})
}

type shadowReply struct {
	shadowReport
	Titles map[string]string `json:"titles"` // by id
}

// shadow counts every comparison, and lists the newest.
func (r *uiRequest) shadow() (any, error) {
	const listed = 200
	report := shadowReply{shadowReport{Comparisons: []shadowComparison{}}, map[string]string{}}
	return r.withLedger(report, func(store *ledger) (any, error) {
		if err := report.fill(store, r.tenants()); err != nil {
			return nil, err
		}
		older := max(len(report.Comparisons)-listed, 0)
		report.Comparisons = report.Comparisons[older:]
		slices.Reverse(report.Comparisons)
		for _, c := range report.Comparisons {
			brief, err := r.briefs.get(store, c.ProposalID)
			if err != nil {
				return nil, err
			}
			report.Titles[c.ProposalID] = brief.Title
		}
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
		reply.View = new(pageView(r.cfg, reply.Proposal, rowStatus{}))
		reply.EvidenceTables = evidenceTables(reply.Proposal.Evidence)
		reply.VersionMove = plainVersionMove(r.cfg, &reply.Proposal.Change)
	}
	return reply, nil
}
