package main

import (
	"cmp"
	"strings"
)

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
