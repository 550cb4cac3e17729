package main

import (
	"context"
	"slices"
	"strings"
	"time"
)

// filterDelta takes conditions out of a filter, and then joins new rules to what is left.
type filterDelta struct {
	Rules   []*rule `json:"rules"`
	Combine string  `json:"combine"`
	Removed []*rule `json:"removed,omitempty"`
}

func (v *loadedCheckpoint) advanceFilter(written jsonValue) error {
	var delta filterDelta
	if err := written.decodeInto(&delta); err != nil {
		return err
	}
	for _, unwanted := range delta.Removed {
		if unwanted.isGroup() {
			return errRule.saying("remove takes conditions, not groups")
		}
		before, _, _ := v.filter.measure()
		v.filter = filterWithout(v.filter, unwanted)
		if after, _, _ := v.filter.measure(); after == before {
			return errRule.saying("the filter has no condition %s", unwanted)
		}
	}
	added := delta.Rules
	if len(added) == 0 {
		return nil
	}
	if len(added) > 1 && delta.Combine == combineOr {
		added = []*rule{{Combine: combineAnd, Rules: added}}
	}
	if len(v.filter.Rules) > 1 && v.filter.Combine != delta.Combine {
		v.filter = &rule{Rules: []*rule{v.filter}}
	}
	v.filter.Combine = delta.Combine
	v.filter.Rules = append(v.filter.Rules, added...)
	return nil
}

// filterWithout returns a copy of a group that lacks a condition, and any group that this leaves empty.
func filterWithout(r *rule, unwanted *rule) *rule {
	left := &rule{Combine: r.Combine}
	for _, inner := range r.Rules {
		if inner.isGroup() {
			if rest := filterWithout(inner, unwanted); len(rest.Rules) > 0 {
				left.Rules = append(left.Rules, rest)
			}
			continue
		}
		sameTest := inner.Property == unwanted.Property && inner.Operator == unwanted.Operator
		if !sameTest || !sameJSON(inner.Value, unwanted.Value) {
			left.Rules = append(left.Rules, inner)
		}
	}
	if left.Rules == nil {
		left.Combine = combineAnd
	}
	return left
}

// filterAsList gives a filter as rules that a search takes.
func filterAsList(r *rule) []*rule {
	if r.Combine == combineOr && len(r.Rules) > 1 {
		return []*rule{r}
	}
	return append([]*rule{}, r.Rules...)
}

// changeFilter checks the new rules against the table. A validator judges the whole of the result.
func (at checkpointScope) changeFilter(
	ctx context.Context, parent *loadedCheckpoint, add, remove jsonValue, combine string,
) (*loadedCheckpoint, error) {
	t, err := at.tools[parent.subject].calledBy(at.caller)
	if err != nil {
		return nil, err
	}
	added, err := t.Translation.parseRules(add)
	if err != nil {
		return nil, err
	}
	removed, err := anyProperty.parseRules(remove)
	if err != nil {
		return nil, err
	}
	combine, err = parseCombine(combine)
	if err != nil {
		return nil, err
	}
	next, err := parent.child(toJSON(filterDelta{Rules: added.Rules, Combine: combine, Removed: removed.Rules}))
	if err != nil {
		return nil, err
	}
	checked := added
	if !t.Validator.isNull() {
		checked = next.filter
	}
	_, err = at.checkedSearch(ctx, t, searchQuery{within: t.scopeFor(t.who), rules: checked})
	return next, err
}

// compress makes a root that holds the whole filter, and moves the old one's aliases to it,
// so that its chain can be collected.
func (at checkpointScope) compress(old *loadedCheckpoint) (*loadedCheckpoint, error) {
	whole := filterDelta{Rules: filterAsList(old.filter), Combine: combineAnd}
	flat, err := newRoot(kindFilter, old.subject).child(toJSON(whole))
	if err != nil {
		return nil, err
	}
	return flat, at.change(func(s checkpointTables) error {
		pins, err := s.pins()
		if err != nil {
			return err
		}
		if err := s.insert(&flat.checkpoint); err != nil {
			return err
		}
		for _, p := range pins {
			if p.target != old.id || !strings.HasPrefix(p.name, kindFilter+":") {
				continue
			}
			if err := s.setPin(pin{p.name, flat.id}); err != nil {
				return err
			}
		}
		return nil
	})
}

// statementsOf gives the real SQL of a filter's first page. It is for the operator.
func (at checkpointScope) statementsOf(ctx context.Context, v *loadedCheckpoint) ([]sqlPart, error) {
	t, err := at.tools[v.subject].calledBy(at.caller)
	if err != nil {
		return nil, err
	}
	search, err := t.reader.prepareSearch(ctx, searchQuery{within: t.scopeFor(t.who), rules: v.filter, now: time.Now()})
	if err != nil {
		return nil, err
	}
	for i, statement := range search.statements {
		search.statements[i].args = append(slices.Clip(statement.args), int64(t.MaxRows+1))
	}
	return search.statements, nil
}
