//go:build !minimal

package main

import (
	"context"
	"slices"
)

type eventDelta struct {
	Operation string     `json:"operation"` // add, update, remove or merge
	Mutations []mutation `json:"mutations"`
	Source    string     `json:"merge_source,omitzero"`
	Accepted  []string   `json:"accepted,omitempty"`
	Rejected  []string   `json:"rejected,omitempty"`
}

// mutation has no before for a new event, and no data for one that is removed.
type mutation struct {
	EventID string    `json:"event_id"`
	Before  jsonValue `json:"before_data,omitzero"`
	Data    jsonValue `json:"data,omitzero"`
}

// changeEvents refuses an event that is not valid.
func (at checkpointScope) changeEvents(
	ctx context.Context, parent *loadedCheckpoint, operation string, mutations ...mutation,
) (*loadedCheckpoint, error) {
	for _, m := range mutations {
		if operation != "add" && m.Before.isNull() {
			return nil, errCheckpoint.saying("the list has no event %s", quoteName(m.EventID))
		}
		if operation == "remove" {
			continue
		}
		if err := at.checkEvent(ctx, parent.subject, m.Data); err != nil {
			return nil, err
		}
	}
	return parent.child(toJSON(eventDelta{Operation: operation, Mutations: append([]mutation{}, mutations...)}))
}

func (at checkpointScope) checkEvent(ctx context.Context, listType string, data jsonValue) error {
	if data.kind != jsonObject {
		return errArgType.saying("an event is an object")
	}
	if err := checkObjectSize(data); err != nil {
		return err
	}
	report, err := at.judge(ctx, kindEvent, listType, data)
	if err != nil {
		return err
	}
	return report.refusal()
}

type mergeConflict struct {
	EventID string    `json:"event_id"`
	Base    jsonValue `json:"base"`
	Target  jsonValue `json:"target"`
	Source  jsonValue `json:"source"`
}

// merge brings into the target what the source has changed since their common ancestor. An event that both have
// changed differently is a conflict, unless it is accepted (the source's wins) or rejected (the target's stays).
func (at checkpointScope) merge(
	target, source *loadedCheckpoint, accepted, rejected []string,
) (*loadedCheckpoint, []mergeConflict, error) {
	if target.subject != source.subject {
		return nil, nil, errOtherSchema
	}
	bases, err := at.commonAncestors(target.id, source.id)
	if err != nil {
		return nil, nil, err
	}
	ours, theirs := target.data.byName(), source.data.byName()
	isAccepted, isRejected := nameSet(accepted), nameSet(rejected)
	for _, id := range slices.Concat(accepted, rejected) {
		if isAccepted[id] && isRejected[id] || sameJSON(ours[id], theirs[id]) {
			return nil, nil, errArgNotAllowed.saying(
				"the event %s is both accepted and rejected, or does not differ between the two", quoteName(id))
		}
	}
	// After merges in both directions there are several nearest ancestors,
	// and a side is unchanged only if it agrees with all.
	changed := func(side map[string]jsonValue, id string) bool {
		return slices.ContainsFunc(bases, func(base map[string]jsonValue) bool { return !sameJSON(base[id], side[id]) })
	}
	delta := eventDelta{
		Operation: "merge", Mutations: []mutation{}, Source: source.id, Accepted: accepted, Rejected: rejected,
	}
	var conflicts []mergeConflict
	for _, id := range uniqueNames(target.data.names(), source.data.names()) {
		switch {
		case sameJSON(ours[id], theirs[id]) || isRejected[id]:
		case isAccepted[id] || !changed(ours, id):
			delta.Mutations = append(delta.Mutations, mutation{EventID: id, Before: ours[id], Data: theirs[id]})
		case changed(theirs, id):
			conflict := mergeConflict{EventID: id, Base: bases[0][id], Target: ours[id], Source: theirs[id]}
			conflicts = append(conflicts, conflict)
		}
	}
	if conflicts != nil {
		return nil, conflicts, nil
	}
	merged, err := target.child(toJSON(delta), source)
	return merged, nil, err
}

// commonAncestors gives the events of each common ancestor that no other descends from.
func (at checkpointScope) commonAncestors(a, b string) (bases []map[string]jsonValue, err error) {
	const ofA, ofB, ofCommon = 1, 2, 4 // whose ancestor a checkpoint is
	all, err := at.outline()
	if err != nil {
		return nil, err
	}
	marks := map[string]int{a: ofA}
	marks[b] |= ofB
	for _, c := range slices.Backward(all) {
		mark := marks[c.id]
		if mark == ofA|ofB {
			base, err := at.find(kindEvent, c.id)
			if err != nil {
				return nil, err
			}
			bases = append(bases, base.data.byName())
			mark |= ofCommon
		}
		for _, id := range c.needs() {
			marks[id] |= mark
		}
	}
	if bases == nil {
		return nil, errArgNotAllowed.saying("those lists have no common ancestor")
	}
	return bases, nil
}
