package main

// In shadow mode the agent proposes while people work as before, and the two are compared afterwards.

type humanAction struct {
	ID         int64  `json:"action_id"`
	ProposalID string `json:"proposal_id"`
	Actor      string `json:"actor"`
	Patch      cells  `json:"patch"`
	Notes      string `json:"notes,omitempty"`
	CreatedAt  string `json:"created_at"`
}

func checkShadow(p *proposal) error {
	if p.Change.Mode != changeInShadow {
		return errState.saying("%s is not a shadow proposal", p.ID).advising("List those with `countersign shadow list`.")
	}
	return nil
}

// readPatchFile reads what a person did. An empty object means that they changed nothing.
func readPatchFile(path string) (cells, error) {
	document, err := readJSONFile(path)
	if err != nil {
		return nil, fileFault(err)
	}
	patch := cells{}
	if document.kind != jsonObject || document.decodeInto(&patch) != nil {
		return nil, errFile.because("%s must be one JSON object that maps columns to strings, numbers, booleans or null", path)
	}
	return patch, nil
}

func recordHumanAction(store *ledger, id, actor, notes string, patch cells) (*humanAction, error) {
	p, err := store.decide(id, func(d *decision) error {
		if err := checkShadow(d.proposal); err != nil {
			return err
		}
		return d.add(eventHumanAction, actor, eventPayload{Identity: identityUnverified, Patch: patch, Notes: notes})
	})
	if err != nil {
		return nil, err
	}
	e := p.Events[len(p.Events)-1]
	return &humanAction{e.ID, id, actor, patch, notes, e.CreatedAt}, nil
}

type shadowComparison struct {
	ProposalID string   `json:"proposal_id"`
	Status     string   `json:"status"`
	AgentPatch cells    `json:"agent_patch"`
	HumanPatch cells    `json:"human_patch,omitzero"`
	Matching   []string `json:"matching_columns"`
	Differing  []string `json:"differing_columns"`
	Missing    []string `json:"missing_from_human"`
	Extra      []string `json:"extra_human_columns"`
	Notes      string   `json:"notes,omitempty"`
	ComparedAt string   `json:"compared_at"`
}

// compareShadow uses the last human action.
func compareShadow(p *proposal) shadowComparison {
	c := shadowComparison{p.ID, "no_human_action", p.Change.Patch, nil, []string{}, []string{}, []string{}, []string{}, "", nowInstant()}
	actions := p.eventsOf(eventHumanAction)
	if actions == nil {
		return c
	}
	last, requested := actions[len(actions)-1].Payload, p.Change.requested()
	c.HumanPatch, c.Notes = last.Patch, last.Notes
	for _, column := range uniqueNames(sortedKeys(c.AgentPatch), sortedKeys(c.HumanPatch)) {
		agent, byAgent := c.AgentPatch[column]
		human, byHuman := c.HumanPatch[column]
		switch {
		case !byHuman:
			c.Missing = append(c.Missing, column)
		case !byAgent:
			c.Extra = append(c.Extra, column)
		case sameMeaning(agent, human) || requested[column] == human:
			c.Matching = append(c.Matching, column)
		default:
			c.Differing = append(c.Differing, column)
		}
	}
	if c.Status = "partial_match"; len(c.Matching) == 0 {
		c.Status = "mismatch"
	} else if len(c.Differing)+len(c.Missing)+len(c.Extra) == 0 {
		c.Status = "exact_match"
	}
	return c
}

type shadowReport struct {
	Total       int                `json:"total_shadow_proposals"`
	WithAction  int                `json:"with_human_action"`
	Exact       int                `json:"exact_matches"`
	Partial     int                `json:"partial_matches"`
	Mismatches  int                `json:"mismatches"`
	NoAction    int                `json:"no_human_action"`
	Comparisons []shadowComparison `json:"comparisons"`
}

func (r *shadowReport) fill(store *ledger) error {
	counts := map[string]*int{"exact_match": &r.Exact, "partial_match": &r.Partial, "mismatch": &r.Mismatches, "no_human_action": &r.NoAction}
	for p, err := range store.eachProposal(proposalFilter{mode: changeInShadow}) {
		if err == nil && p.UpdatedAt != p.Change.CreatedAt { // otherwise it has no further events to load
			p, err = store.proposal(p.ID)
		}
		if err != nil {
			return err
		}
		comparison := compareShadow(p)
		*counts[comparison.Status]++
		r.Comparisons = append(r.Comparisons, comparison)
	}
	r.Total, r.WithAction = len(r.Comparisons), len(r.Comparisons)-r.NoAction
	return nil
}
