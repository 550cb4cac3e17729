//go:build !minimal

package main

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"
)

// This file holds objects: their references, their checks, and their use as a proposal's arguments.
// Drafts are an extra, of which the core names only draftedArguments.

// referenceIn returns the target of {"$ref": "ID#/pointer"}, or "" for any other value.
func referenceIn(v jsonValue) string {
	if target := v.get("$ref"); len(v.items) == 1 && target.kind == jsonString {
		return target.text
	}
	return ""
}

func referencesIn(v jsonValue) (targets []string) {
	if target := referenceIn(v); target != "" {
		return []string{target}
	}
	for _, item := range v.items {
		targets = append(targets, referencesIn(item)...)
	}
	return targets
}

// mergePatch follows RFC 7386, except that a reference is one value, which is never merged.
func mergePatch(old, patch jsonValue) jsonValue {
	if patch.kind != jsonObject || referenceIn(patch) != "" {
		return patch
	}
	if old.kind != jsonObject || referenceIn(old) != "" {
		old = jsonRecord()
	}
	was := old.byName()
	merged := patch.mapItems(func(change jsonValue) jsonValue { return mergePatch(was[change.name], change) })
	return overlay(old, merged)
}

// changeObject makes the child that holds the data. What it refers to by id is kept for as long as it is.
func (at checkpointScope) changeObject(parent *loadedCheckpoint, data jsonValue) (*loadedCheckpoint, error) {
	if err := checkObjectSize(data); err != nil {
		return nil, err
	}
	delta := difference(parent.data, data)
	var names []string
	for _, target := range referencesIn(delta) {
		if name, _, _ := strings.Cut(target, "#"); checkpointName().MatchString(name) {
			names = append(names, name)
		}
	}
	var links []*loadedCheckpoint
	for _, id := range uniqueNames(names) {
		rows, err := at.lineage(id, 0)
		if err != nil {
			return nil, err
		}
		if len(rows) > 0 && rows[0].kind == kindObject {
			links = append(links, &loadedCheckpoint{checkpoint: checkpoint{id: id, depth: rows[0].depth}})
		}
	}
	return parent.child(delta, links...)
}

// resolver replaces references with what they point to.
type resolver struct {
	checkpointScope
	found    map[string]*loadedCheckpoint
	expanded int // bytes so far
	loaded   int // bytes of the objects found
}

// resolved takes the alias, if any, that is about to name the object.
func (at checkpointScope) resolved(v *loadedCheckpoint, alias string) (jsonValue, error) {
	r := resolver{checkpointScope: at, found: map[string]*loadedCheckpoint{alias: v}}
	data, err := r.expand(v, v.data, nil)
	if err != nil {
		return jsonValue{}, err
	}
	if data.kind != jsonObject {
		return jsonValue{}, errReference.saying("the whole object refers to what is not an object")
	}
	return data, checkObjectSize(data)
}

// expand takes the trail of the references that have led to the value.
func (r *resolver) expand(within *loadedCheckpoint, value jsonValue, trail []string) (jsonValue, error) {
	r.expanded += len(value.name) + len(value.text) + 1
	if r.expanded > 2*maxObjectBytes || len(trail) > maxObjectDepth {
		return jsonValue{},
			errTooComplex.saying("the references expand beyond 128 KiB, or through more than %d steps", maxObjectDepth)
	}
	if reference := referenceIn(value); reference != "" {
		return r.follow(within, reference, trail)
	}
	value.items = slices.Clone(value.items)
	for i, item := range value.items {
		expanded, err := r.expand(within, item, trail)
		if err != nil {
			return jsonValue{}, err
		}
		value.items[i] = expanded.named(item.name)
	}
	return value, nil
}

func (r *resolver) follow(within *loadedCheckpoint, reference string, trail []string) (jsonValue, error) {
	leadsNowhere := func() (jsonValue, error) {
		return jsonValue{}, errReference.saying(
			"the reference %s leads nowhere; it is an object's id or alias, then # and a JSON pointer",
			quoteName(reference))
	}
	name, pointer, _ := strings.Cut(reference, "#")
	if name != "" {
		other, err := r.object(name)
		if isAny(err, errCheckpoint) {
			return leadsNowhere()
		}
		if err != nil {
			return jsonValue{}, err
		}
		within = other
	}
	target := within.data.at(pointer)
	if target == nil || pointer != "" && pointer[0] != '/' {
		return leadsNowhere()
	}
	step := within.id + "#" + pointer
	if slices.Contains(trail, step) {
		return jsonValue{}, errCycle.saying("the reference %s leads back to itself", quoteName(reference))
	}
	return r.expand(within, *target, append(slices.Clip(trail), step))
}

func (r *resolver) object(name string) (*loadedCheckpoint, error) {
	if known := r.found[name]; known != nil {
		return known, nil
	}
	v, err := r.find(kindObject, name)
	if err != nil {
		return nil, err
	}
	r.found[name] = v
	r.loaded += v.data.leastBytes()
	if r.loaded > 8*maxObjectBytes {
		return nil, errTooComplex.saying("the objects that it refers to are over 1 MiB in all")
	}
	return v, nil
}

type finding struct {
	Path    string `json:"path"`
	Message string `json:"message"`
}

type objectReport struct {
	Valid    bool      `json:"valid"`
	Errors   []finding `json:"errors"`
	Warnings []finding `json:"warnings"`
}

func (r objectReport) refusal() error {
	if r.Valid {
		return nil
	}
	var found []violation
	for _, f := range r.Errors {
		found = append(found, violation{Path: f.Path, Message: f.Message})
	}
	return errNotValid.saying("%s", joinViolations(found))
}

// review judges an object as it would be once resolved.
func (at checkpointScope) review(ctx context.Context, v *loadedCheckpoint, alias string) (objectReport, error) {
	data, err := at.resolved(v, alias)
	if isAny(err, errReference, errCycle, errTooComplex) {
		return objectReport{Errors: []finding{{"$", asFault(err).message}}, Warnings: []finding{}}, nil
	}
	if err != nil {
		return objectReport{}, err
	}
	return at.judge(ctx, kindObject, v.subject, data)
}

// judge holds data to its type's schema and constraints and, for a proposal's type, to the tool's arguments.
func (at checkpointScope) judge(ctx context.Context, kind, subject string, data jsonValue) (objectReport, error) {
	report := objectReport{Errors: []finding{}, Warnings: []finding{}}
	if c := at.cfg.capability(subject); c != nil && kind == kindObject {
		report.Errors = append(report.Errors, argumentFindings(c, data)...)
	}
	declared := draftTypesOf(at.cfg, kind)[subject]
	if !declared.Schema.isNull() {
		schema, err := at.schemaAt(ctx, declared.Schema)
		if err != nil {
			return report, err
		}
		for _, v := range schema.validate(&data) {
			report.Errors = append(report.Errors, finding{v.Path, v.Message})
		}
	}
	for _, rule := range declared.Constraints {
		if constraintHolds(rule, &data) {
			continue
		}
		inWords := "must be " + comparisons[rule.Operator] + " " + cmp.Or(rule.Other, rule.Value.String())
		broken := finding{"$." + rule.Field, cmp.Or(rule.Message, inWords)}
		if rule.Severity == "warning" {
			report.Warnings = append(report.Warnings, broken)
		} else {
			report.Errors = append(report.Errors, broken)
		}
	}
	report.Valid = len(report.Errors) == 0
	return report, nil
}

func argumentFindings(c *capability, data jsonValue) (found []finding) {
	given := data.byName()
	for _, name := range uniqueNames(data.names(), sortedKeys(c.Args)) {
		_, err := c.checkArgument(given[name].named(name))
		switch {
		case err != nil:
			found = append(found, finding{"$." + name, asFault(err).message})
		case given[name].isNull() && c.requires(name):
			found = append(found, finding{"$." + name, "is required"})
		}
	}
	return found
}

// constraintHolds asks nothing of a field that is absent.
func constraintHolds(rule constraint, data *jsonValue) bool {
	field := func(path string) *jsonValue { return data.at("/" + strings.ReplaceAll(path, ".", "/")) }
	left, right := field(rule.Field), &jsonValue{scalar: rule.Value}
	if rule.Other != "" {
		right = field(rule.Other)
	}
	if left == nil || right == nil || left.isNull() || right.isNull() {
		return true
	}
	order, alike := compareFields(left, right)
	if !alike {
		return rule.Operator == "neq"
	}
	switch rule.Operator {
	case "lt":
		return order < 0
	case "leq":
		return order <= 0
	case "eq":
		return order == 0
	case "neq":
		return order != 0
	case "geq":
		return order >= 0
	case "gt":
		return order > 0
	}
	return false
}

// compareFields compares numbers and times by value. Unlike things have no order.
func compareFields(left, right *jsonValue) (order int, alike bool) {
	x, xIsNumber := left.decimal()
	y, yIsNumber := right.decimal()
	s, sIsTime := parseMoment(left.text)
	t, tIsTime := parseMoment(right.text)
	switch {
	case xIsNumber && yIsNumber:
		return x.compare(y), true
	case sIsTime && tIsTime:
		return s.Compare(t.Time), true
	case xIsNumber || yIsNumber || sIsTime || tIsTime || left.kind != right.kind:
		return 0, false
	case left.kind == jsonString:
		return strings.Compare(left.text, right.text), true
	}
	return bytes.Compare(left.appendTo(nil, true), right.appendTo(nil, true)), true
}

// finalize returns a valid object that has no reference: the same one, or a child.
func (at checkpointScope) finalize(ctx context.Context, v *loadedCheckpoint) (*loadedCheckpoint, objectReport, error) {
	data, err := at.resolved(v, "")
	if err != nil {
		return nil, objectReport{}, err
	}
	report, err := at.judge(ctx, kindObject, v.subject, data)
	if err != nil {
		return nil, report, err
	}
	if !report.Valid {
		return nil, report, report.refusal()
	}
	if referencesIn(v.data) == nil {
		return v, report, nil
	}
	final, err := at.changeObject(v, data)
	return final, report, err
}

// objectInPlaceOf gives the data of the object that a call names, and the item that cites it.
// A call that names none keeps its own arguments.
func (at checkpointScope) objectInPlaceOf(t *toolCall, given jsonValue) (jsonValue, []evidenceItem, error) {
	given = unquoted(given)
	name := given.get("object_id")
	if isBlank(name) {
		return given.without("object_id"), nil, nil
	}
	rationale, others := t.withoutRationale(given)
	if present := overlay(jsonRecord(), others); len(present.items) > 1 {
		return given, nil,
			errArgUnknown.saying("object_id stands for all of the arguments; put the others into the object")
	}
	v, err := at.find(kindObject, name.text)
	switch {
	case err != nil:
		return given, nil, err
	case v.subject != t.Name:
		return given, nil, errOtherSchema.saying("that object's type is %s, not %s", v.subject, t.Name)
	case referencesIn(v.data) != nil:
		return given, nil,
			errReference.saying("the object still has references; pass the object_id that object_resolve returns")
	}
	item := evidenceItem{
		Kind: kindObject, ID: v.id, Hash: v.data.canonicalHash(), Scope: strings.TrimSuffix(at.scope, "/"),
	}
	if rationale != "" {
		return overlay(v.data, jsonRecord(given.get(rationaleArgument))), []evidenceItem{item}, nil
	}
	return v.data, []evidenceItem{item}, nil
}

// draftedArguments checks the arguments of a tool with accepts_object. Its type's constraints hold however they came.
func (at checkpointScope) draftedArguments(
	ctx context.Context, t *toolCall, given jsonValue,
) (jsonValue, []evidenceItem, error) {
	given, cited, err := at.objectInPlaceOf(t, given)
	if err != nil {
		return given, nil, err
	}
	arguments, err := t.checkArguments(given)
	if err != nil {
		return given, nil, err
	}
	_, judged := t.withoutRationale(arguments)
	report, err := at.judge(ctx, kindObject, t.Name, judged.sorted())
	if err != nil {
		return given, nil, err
	}
	return arguments, cited, report.refusal()
}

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
