package main

import (
	"cmp"
	"context"
	"strings"
)

// argumentsFor gives a tool's arguments from the call or, for a proposal, from an object, once every check has passed.
// An object becomes the proposal's evidence.
func (b *searchService) argumentsFor(ctx context.Context, t *toolCall, given jsonValue) (arguments cells, cited []evidenceItem, err error) {
	if !t.AcceptsObject && t.Validator.isNull() {
		arguments, err = t.checkArguments(given)
		return arguments, nil, err
	}
	at := b.scopeOf(t.caller, t.who)
	if t.AcceptsObject {
		if given, cited, err = at.draftedArguments(t, given); err != nil {
			return nil, nil, err
		}
	}
	if arguments, err = t.checkArguments(given); err != nil {
		return nil, nil, err
	}
	if t.AcceptsObject { // its constraints hold however the arguments came
		report, err := at.judge(ctx, kindObject, t.Name, toJSON(arguments))
		if err = cmp.Or(err, report.refusal()); err != nil {
			return nil, nil, err
		}
	}
	if !t.Validator.isNull() {
		err = at.consult(ctx, t.capability, toJSON(arguments).named("arguments"))
	}
	if err == nil && cited != nil {
		err = at.cite(cited[0].ID)
	}
	return arguments, cited, err
}

func (at checkpointScope) draftedArguments(t *toolCall, given jsonValue) (jsonValue, []evidenceItem, error) {
	name := given.get("object_id")
	if name.isNull() {
		return given.without("object_id"), nil, nil
	} else if len(overlay(jsonRecord(), given).items) > 1 {
		return given, nil, errArgUnknown.saying("object_id stands for all of the arguments; put the others into the object")
	}
	v, err := at.find(kindObject, name.text)
	switch {
	case err != nil:
		return given, nil, err
	case v.subject != t.Name:
		return given, nil, errOtherSchema.saying("that object's type is %s, not %s", v.subject, t.Name)
	case referencesIn(v.data) != nil:
		return given, nil, errReference.saying("the object still has references; pass the object_id that object_resolve returns")
	}
	return v.data, []evidenceItem{{Kind: kindObject, ID: v.id, Hash: v.data.canonicalHash(), Scope: strings.TrimSuffix(at.scope, "/")}}, nil
}

// lostDrafts says which objects that a proposal cites are no longer as it hashed them.
func (b *searchService) lostDrafts(p *proposal) (problems []string) {
	for _, item := range p.Change.Evidence.Items {
		if item.Kind != kindObject {
			continue
		} else if v, _ := (checkpointScope{searchService: b, checkpointTables: b.store.checkpoints(item.Scope)}).load(item.ID); v == nil || v.data.canonicalHash() != item.Hash {
			problems = append(problems, p.ID+": the object that it was drafted as was edited or removed")
		}
	}
	return problems
}
