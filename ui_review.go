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

// withLedger answers with the empty result until there is a store. Reading never creates one.
func (r *uiRequest) withLedger(empty any, answer func(*ledger) (any, error)) (any, error) {
	store, err := r.ledger(openLedger)
	if errors.Is(err, errNoStore) {
		return empty, nil
	} else if err != nil {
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
	filter := proposalFilter{state: query.Get("state"), mode: query.Get("mode"), tenant: query.Get("tenant"), action: query.Get("capability"),
		search: strings.TrimSpace(query.Get("search")), after: query.Get("after")}
	if filter.limit, _ = strconv.Atoi(cmp.Or(query.Get("limit"), "50")); filter.limit < 1 || filter.limit > 200 {
		return nil, errUsage.saying("limit takes a whole number from 1 to 200")
	} else if filter.state != "" && !slices.Contains(proposalStates, proposalState(filter.state)) {
		return nil, errUsage.saying("there is no state %s", quoteName(filter.state))
	}
	return r.withLedger(proposalPage{Proposals: []*proposal{}}, func(store *ledger) (any, error) { return store.listProposals(filter) })
}

func (r *uiRequest) proposal() (*ledger, *proposal, error) {
	store, err := r.ledger(openLedger)
	if err != nil {
		return nil, nil, err
	}
	p, err := store.findProposal(r.PathValue("id"))
	return store, p, err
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
	return struct {
		proposalRecord
		Evidence      *evidence    `json:"evidence"`
		Timeline      []string     `json:"timeline"` // one line for each event
		Approvals     string       `json:"approvals,omitempty"`
		CannotDecline error        `json:"cannot_reject"`
		VersionMove   *versionMove `json:"version_move,omitempty"`
	}{recordOf(r.cfg, p), p.Evidence, timeline, describeTally(r.cfg, p), p.allows(eventRejected),
		versionMoveOf(r.cfg, &p.Change)}, nil
}

// checks are apart from detail because they go to the source, which may be slow.
func (r *uiRequest) checks() (any, error) {
	_, p, err := r.proposal()
	if err != nil {
		return nil, err
	}
	result := struct {
		Row           string `json:"row,omitempty"`
		Stale         bool   `json:"stale"`
		Unchanged     bool   `json:"unchanged"`
		CannotApprove error  `json:"cannot_approve"`
	}{}
	if p.allows(eventCosigned) == nil {
		row := rowStatusOf(r.Context(), r.cfg, p)
		result.Row, result.Stale, result.Unchanged = row.String(), row.changed(), row.unchanged()
	}
	_, result.CannotApprove = r.approval(p, p.hash())
	return result, nil
}

// approval returns the verdict that would approve, or why there can be none. The button and the request share it.
func (r *uiRequest) approval(p *proposal, hash string) (verdict, error) {
	v, err := r.reviewer()
	v.id, v.hash, v.reason = p.ID, hash, strings.TrimSpace(r.body.get("reason").text)
	if err = cmp.Or(p.allows(eventCosigned), r.configErr, err); err != nil {
		return v, err
	} else if _, err := nextApproval(r.cfg, p, v, nil); err != nil {
		return v, err
	}
	c, err := stillAllows(r.cfg, &p.Change)
	if err != nil || r.appliedElsewhere {
		return v, err
	}
	return v, r.ready(c)
}

type readiness struct {
	err     error
	checked time.Time
}

// ready remembers its answer briefly, so that walking through a queue does not hammer the source.
func (r *uiRequest) ready(c *capability) error {
	key := toJSON([]any{c, r.cfg.Sources[c.Source], r.cfg.executorFor(c)}).canonicalHash()
	r.mu.Lock()
	known := r.readiness[key]
	r.mu.Unlock()
	if time.Since(known.checked) > 10*time.Second {
		known = readiness{writebackReady(context.WithoutCancel(r.Context()), r.cfg, c), time.Now()}
		r.mu.Lock()
		r.readiness[key] = known
		r.mu.Unlock()
	}
	if known.err != nil {
		return errNotReady.because("%v", known.err)
	}
	return nil
}

func (r *uiRequest) decide() (any, error) {
	which := r.PathValue("which")
	kind := map[string]string{"approve": eventApproved, "reject": eventRejected, "request-changes": eventChangesAsked}[which]
	if kind == "" || r.body.get("confirm").text != which {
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
	v, _ := r.reviewer() // saying no needs no key
	v.id, v.hash = p.ID, cmp.Or(hash, p.hash())
	v.actor = cmp.Or(v.actor, r.actor)
	v.reason = strings.TrimSpace(r.body.get("reason").text)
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

func (r *uiRequest) outcomes() (any, error) {
	const days = 14
	first := time.Now().UTC().Truncate(24*time.Hour).AddDate(0, 0, 1-days)
	result := struct {
		Days   []string   `json:"days"`
		Counts []dayCount `json:"counts"`
	}{Counts: []dayCount{}}
	for i := range days {
		result.Days = append(result.Days, first.AddDate(0, 0, i).Format(time.DateOnly))
	}
	return r.withLedger(result, func(store *ledger) (any, error) {
		counts, err := store.countByDay(first)
		result.Counts = append(result.Counts, counts...)
		return result, err
	})
}

// shadow counts every comparison, and lists the newest.
func (r *uiRequest) shadow() (any, error) {
	report := shadowReport{Comparisons: []shadowComparison{}}
	return r.withLedger(report, func(store *ledger) (any, error) {
		err := report.fill(store)
		report.Comparisons = report.Comparisons[max(len(report.Comparisons)-200, 0):]
		slices.Reverse(report.Comparisons)
		return report, err
	})
}

func (r *uiRequest) tools() (any, error) {
	type entry struct {
		toolDefinition
		Trusted map[string]string `json:"trusted"` // the values that this process would use, to start the form with
	}
	tools := []entry{}
	for _, tool := range toolDefinitions(r.cfg, false) {
		c, trusted := r.cfg.capability(tool.Name), map[string]string{}
		if c == nil {
			continue
		}
		for _, name := range r.cfg.contextFor(c).names() {
			if value, _ := r.cfg.contextFor(c).find(name); name != principalValue {
				trusted[name] = choose(strings.Contains(value, "://"), "", value)
			}
		}
		tools = append(tools, entry{tool, trusted})
	}
	return map[string]any{"tools": tools}, nil
}

// playground sends a tool call through the MCP server's own code. The person at the page is its
// principal, so they cannot approve what they propose here.
func (r *uiRequest) playground() (any, error) {
	c := r.cfg.capability(r.body.get("tool").text)
	if c == nil {
		return nil, cmp.Or(r.configErr, error(errToolNotFound))
	}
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
	store, err := r.ledger(createLedger)
	if err != nil {
		return nil, err
	}
	box := newToolbox(r.cfg, store)
	defer box.close()
	params := toJSON(map[string]string{"name": c.Name})
	params.set("arguments", r.body.get("arguments"))
	server := &mcpServer{service: box}
	result := struct {
		Envelope    jsonValue    `json:"envelope"`
		Evidence    *evidence    `json:"evidence"`
		Proposal    *proposal    `json:"proposal"`
		VersionMove *versionMove `json:"version_move,omitempty"`
	}{}
	result.Envelope, _ = parseJSON(server.answer(r.Context(), by, &rpcRequest{id: numberScalar("1"), method: "tools/call", params: params}))
	payload := result.Envelope.get("result").get("structuredContent")
	if id, found := strings.CutPrefix(payload.get("evidence_resource").text, evidenceURI); found {
		result.Evidence, err = store.evidence(id)
	}
	if id := payload.get("proposal_id").text; id != "" && err == nil {
		result.Proposal, err = store.proposal(id)
	}
	if result.Proposal != nil {
		result.VersionMove = versionMoveOf(r.cfg, &result.Proposal.Change)
	}
	return result, err
}
