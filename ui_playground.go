package main

import (
	"cmp"
	"slices"
	"strings"
)

// This file answers the playground, where a person calls a tool as the agent would.

type playgroundTool struct {
	toolDefinition
	Trusted    []trustedInput   `json:"trusted"`
	Properties []searchProperty `json:"properties,omitempty"` // of a search
}

// trustedInput is a value that the server would take from its environment or a token, and the person gives instead.
type trustedInput struct {
	Name   string `json:"name"`
	Origin string `json:"origin"`
	Value  string `json:"value"` // what this process would use
}

type searchProperty struct {
	Name      string   `json:"name"`
	Type      string   `json:"type"`
	Labels    []string `json:"labels"`
	Operators []string `json:"operators"`
	HoldsJSON bool     `json:"holds_json"`
}

// tools lists every capability, also where the agent gets the compact list.
func (r *uiRequest) tools() (any, error) {
	tools := []playgroundTool{}
	needsTenant := r.cfg.needsTenant()
	for _, tool := range toolDefinitions(r.cfg, false) {
		if c := r.cfg.capability(tool.Name); c != nil {
			inputs := trustedInputs(r.cfg.contextFor(c), needsTenant)
			tools = append(tools, playgroundTool{tool, inputs, searchProperties(c)})
		}
	}
	return map[string]any{"tools": tools, "compact": r.cfg.ToolList == toolListCompact}, nil
}

func trustedInputs(trusted contextConfig, needsTenant bool) []trustedInput {
	inputs := []trustedInput{}
	for _, name := range trusted.names() {
		isUnused := name == tenantValue && !needsTenant && !trusted.takesClaims()
		if name == principalValue || isUnused {
			continue
		}
		value, origin := trusted.find(name)
		if trusted.takesClaims() {
			origin = "the token's claim " + trusted.claim(name)
		}
		if strings.Contains(value, "://") { // no URL reaches the browser
			value = ""
		}
		inputs = append(inputs, trustedInput{name, origin, value})
	}
	return inputs
}

func searchProperties(c *capability) (properties []searchProperty) {
	for _, name := range c.Translation.order {
		p := c.Translation.Properties[name]
		isRefused := func(operator string) bool { return !p.allows(operator) }
		properties = append(properties, searchProperty{
			Name:      name,
			Type:      c.Translation.typeOf(name),
			Labels:    p.Labels.inOrder(),
			Operators: slices.DeleteFunc(slices.Clone(ruleOperators), isRefused),
			HoldsJSON: c.Translation.holdsJSON(name),
		})
	}
	return properties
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
	store, err := r.ledger(createLedger)
	if err != nil {
		return nil, err
	}
	box := newToolbox(r.cfg, store)
	defer box.close()

	params := toJSON(map[string]string{"name": c.Name})
	params.set("arguments", r.body.get("arguments"))
	server := &mcpServer{service: box}
	answer := server.answer(r.Context(), by, &rpcRequest{id: numberScalar("1"), method: "tools/call", params: params})
	envelope, _ := parseJSON(answer) // our own server wrote it
	return r.withRecords(store, envelope)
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
	if trusted := r.cfg.contextFor(c); trusted.takesClaims() {
		by.claims = claimsOfIdentity(trusted, by.contexts[c.Context].identity)
	}
	return by, nil
}

// claimsOfIdentity gives those of a token that would make this identity, for row policies that read them.
func claimsOfIdentity(trusted contextConfig, who identity) jsonText {
	claims := jsonRecord()
	for _, name := range trusted.names() {
		path := []string{trusted.claim(name)}
		if !strings.Contains(path[0], "/") { // in a URL a dot is part of the name
			path = strings.Split(path[0], ".")
		}
		holder := &claims
		for _, step := range path[:len(path)-1] {
			holder = holder.ensure(step, jsonObject)
		}
		holder.set(path[len(path)-1], toJSON(who.value(name)))
	}
	return jsonText(marshal(claims))
}

type playgroundReply struct {
	Envelope       jsonValue       `json:"envelope"`
	Evidence       *evidence       `json:"evidence"`
	EvidenceTables []evidenceTable `json:"evidence_tables,omitempty"`
	Proposal       *proposal       `json:"proposal"`
	View           *changeView     `json:"view,omitempty"`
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
		reply.EvidenceTables = evidenceTables(r.cfg, reply.Proposal.Evidence)
	}
	return reply, nil
}
