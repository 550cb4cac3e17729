package main

// portableRecord is a proposal as the ledger holds it, so that another machine can check its hashes and signatures for itself.
type portableRecord struct {
	ID        string        `json:"proposal_id"`
	State     proposalState `json:"state"`
	Head      string        `json:"head"`
	UpdatedAt string        `json:"updated_at"`
	Indexed   [7]string     `json:"indexed"`
	Change    string        `json:"change_set"`
	Events    [][6]string   `json:"events"`
}

func (p *proposal) portable() portableRecord {
	r := portableRecord{p.ID, p.State, p.head, p.UpdatedAt, p.indexed, p.changeText, nil}
	for _, e := range p.Events {
		r.Events = append(r.Events, [6]string{e.Kind, e.Actor, e.payloadText, e.CreatedAt, e.Hash, e.usageKey})
	}
	return r
}

func (r portableRecord) verified() (*proposal, error) {
	p := &proposal{ID: r.ID, State: r.State, head: r.Head, UpdatedAt: r.UpdatedAt, indexed: r.Indexed, changeText: r.Change}
	for _, e := range r.Events {
		p.Events = append(p.Events, event{Kind: e[0], Actor: e[1], payloadText: e[2], CreatedAt: e[3], Hash: e[4], usageKey: e[5]})
	}
	if flaw := p.verify(); flaw != "" {
		return nil, errTampered.because("%s", flaw)
	}
	return p, nil
}
