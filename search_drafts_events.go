package main

import (
	"cmp"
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
func (at checkpointScope) changeEvents(ctx context.Context, parent *loadedCheckpoint, operation string, mutations ...mutation) (*loadedCheckpoint, error) {
	for _, m := range mutations {
		if operation != "add" && m.Before.isNull() {
			return nil, errCheckpoint.saying("the list has no event %s", quoteName(m.EventID))
		} else if operation == "remove" {
			continue
		} else if m.Data.kind != jsonObject {
			return nil, errArgType.saying("an event is an object")
		}
		report, err := at.judge(ctx, kindEvent, parent.subject, m.Data)
		if err = cmp.Or(checkObjectSize(m.Data), err, report.refusal()); err != nil {
			return nil, err
		}
	}
	return parent.child(toJSON(eventDelta{Operation: operation, Mutations: append([]mutation{}, mutations...)}))
}

type mergeConflict struct {
	EventID string    `json:"event_id"`
	Base    jsonValue `json:"base"`
	Target  jsonValue `json:"target"`
	Source  jsonValue `json:"source"`
}

// merge brings into the target what the source has changed since their common ancestor. An event that both have
// changed differently is a conflict, unless it is accepted (the source's wins) or rejected (the target's stays).
func (at checkpointScope) merge(target, source *loadedCheckpoint, accepted, rejected []string) (merged *loadedCheckpoint, conflicts []mergeConflict, err error) {
	if target.subject != source.subject {
		return nil, nil, errOtherSchema
	}
	bases, err := at.commonAncestors(target.id, source.id)
	if err != nil {
		return nil, nil, err
	}
	ours, theirs, resolutions := target.data.byName(), source.data.byName(), map[string]string{}
	for resolution, ids := range map[string][]string{"accepted": accepted, "rejected": rejected} {
		for _, id := range ids {
			if cmp.Or(resolutions[id], resolution) != resolution || sameJSON(ours[id], theirs[id]) {
				return nil, nil, errArgNotAllowed.saying("the event %s is both accepted and rejected, or does not differ between the two", quoteName(id))
			}
			resolutions[id] = resolution
		}
	}
	delta := eventDelta{"merge", []mutation{}, source.id, accepted, rejected}
	for _, id := range uniqueNames(target.data.names(), source.data.names()) {
		// After merges in both directions there are several nearest ancestors, and a side is unchanged only if it agrees with all.
		changed := func(side map[string]jsonValue) bool {
			return slices.ContainsFunc(bases, func(base map[string]jsonValue) bool { return !sameJSON(base[id], side[id]) })
		}
		switch {
		case sameJSON(ours[id], theirs[id]) || resolutions[id] == "rejected":
		case resolutions[id] == "accepted" || !changed(ours):
			delta.Mutations = append(delta.Mutations, mutation{id, ours[id], theirs[id]})
		case changed(theirs):
			conflicts = append(conflicts, mergeConflict{id, bases[0][id], ours[id], theirs[id]})
		}
	}
	if conflicts == nil {
		merged, err = target.child(toJSON(delta), source)
	}
	return merged, conflicts, err
}

// commonAncestors gives the events of each common ancestor that no other descends from.
func (at checkpointScope) commonAncestors(a, b string) (bases []map[string]jsonValue, err error) {
	const ofA, ofB, ofCommon = 1, 2, 4
	all, err := at.outline()
	marks := map[string]int{a: ofA}
	marks[b] |= ofB
	for _, c := range slices.Backward(all) {
		mark := marks[c.id]
		if mark == ofA|ofB && err == nil {
			var base *loadedCheckpoint
			if base, err = at.find(kindEvent, c.id); err == nil {
				bases, mark = append(bases, base.data.byName()), mark|ofCommon
			}
		}
		for _, id := range c.needs() {
			marks[id] |= mark
		}
	}
	if bases == nil && err == nil {
		err = errArgNotAllowed.saying("those lists have no common ancestor")
	}
	return bases, err
}
