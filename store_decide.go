package main

import "encoding/json"

// decision is an open transaction on one proposal. It is the only way in which a
// proposal's state changes, and no MCP server can reach it.
type decision struct {
	*proposal
	tx querier
}

// decide gives work the proposal as it is now, verified and locked. What work adds
// is on the disk when decide returns; if work fails, nothing is added.
func (l *ledger) decide(id string, work func(*decision) error) (p *proposal, err error) {
	err = l.write(true, func(tx querier) error {
		if p, err = selectProposal(tx, id); err != nil {
			return err
		}
		return work(&decision{p, tx})
	})
	return p, err
}

// add appends an event, if the state machine allows it.
func (d *decision) add(kind, actor string, payload eventPayload) error {
	if err := d.allows(kind); err != nil {
		return err
	}
	next, _ := d.State.after(kind)
	e := event{ProposalID: d.ID, Kind: kind, Actor: actor, Payload: payload, CreatedAt: nowInstant()}
	e.link(d.head)
	if err := e.insert(d.tx, d.ID); err != nil {
		return err
	}
	ids, err := selectValues[int64](d.tx, sqlLastEventID, d.seq)
	if err != nil {
		return err
	}
	e.ID = ids[0]
	d.State, d.head, d.UpdatedAt, d.Events = next, e.Hash, e.CreatedAt, append(d.Events, e)
	return execute(d.tx, sqlUpdateProposal, string(d.State), d.head, d.UpdatedAt, d.seq)
}

// usage returns what the policy has approved under a key so far. No rival can add to it before this decision ends.
func (d *decision) usage(key string) (policyUsage, error) {
	payloads, err := selectValues[string](d.tx, sqlLastUsage, key)
	if len(payloads) == 0 {
		return policyUsage{Key: key}, err
	}
	var last eventPayload
	if json.Unmarshal([]byte(payloads[0]), &last) != nil || last.usageKey() != key {
		return policyUsage{}, errTampered.because("the policy's totals cannot be read")
	}
	return *last.Usage, nil
}
