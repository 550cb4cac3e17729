package main

import "slices"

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
	c := shadowComparison{p.ID, "no_human_action", p.Change.Operations[0].Patch, nil, []string{}, []string{}, []string{}, []string{}, "", nowInstant()}
	actions := p.eventsOf(eventHumanAction)
	if actions == nil {
		return c
	}
	last, requested := actions[len(actions)-1].Payload, p.Change.Operations[0].requested()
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

type shadowCounts struct {
	Total      int `json:"total_shadow_proposals"`
	WithAction int `json:"with_human_action"`
	Exact      int `json:"exact_matches"`
	Partial    int `json:"partial_matches"`
	Mismatches int `json:"mismatches"`
	NoAction   int `json:"no_human_action"`
}

type shadowReport struct {
	shadowCounts
	Comparisons []shadowComparison `json:"comparisons"`
}

// countShadows compares every shadow proposal, oldest first, and keeps none.
func countShadows(store *ledger, visit func(shadowComparison)) (counts shadowCounts, err error) {
	byStatus := map[string]*int{
		"exact_match": &counts.Exact, "partial_match": &counts.Partial,
		"mismatch": &counts.Mismatches, "no_human_action": &counts.NoAction,
	}
	for p, err := range store.eachProposal(proposalFilter{mode: changeInShadow}) {
		if err == nil && p.UpdatedAt != p.Change.CreatedAt { // otherwise it has no further events to load
			p, err = store.proposal(p.ID)
		}
		if err != nil {
			return counts, err
		}
		comparison := compareShadow(p)
		counts.Total++
		*byStatus[comparison.Status]++
		visit(comparison)
	}
	counts.WithAction = counts.Total - counts.NoAction
	return counts, nil
}

// fill counts every comparison, and keeps as many of the newest as make a page.
func (r *shadowReport) fill(store *ledger) (err error) {
	var sizes []int
	total := 0
	r.shadowCounts, err = countShadows(store, func(c shadowComparison) {
		// The copy lets go of the rest of the proposal's text, which may be far larger.
		text, kept := string(marshal(c)), shadowComparison{}
		_ = decodeJSON(text, &kept) // it was encoded just now
		r.Comparisons, sizes, total = append(r.Comparisons, kept), append(sizes, len(text)), total+len(text)
		for len(sizes) > pageRecords || len(sizes) > 1 && total > pageBytes {
			r.Comparisons, sizes, total = slices.Delete(r.Comparisons, 0, 1), sizes[1:], total-sizes[0]
		}
	})
	return err
}
