package main

import (
	"cmp"
	"context"
	"slices"
	"strings"
)

// referenceIn returns the target of {"$ref": "ID#/pointer"}, or "" for any other value.
func referenceIn(v jsonValue) string {
	if target := v.get("$ref"); len(v.items) == 1 && target.kind == jsonString {
		return target.text
	}
	return ""
}

func referencesIn(v jsonValue) (targets []string) {
	for _, item := range v.items {
		targets = append(targets, referencesIn(item)...)
	}
	if referenceIn(v) != "" {
		return []string{referenceIn(v)}
	}
	return targets
}

// mergePatch follows RFC 7386, except that a reference is one value, which is never merged.
func mergePatch(old, patch jsonValue) jsonValue {
	if patch.kind != jsonObject || referenceIn(patch) != "" {
		return patch
	} else if old.kind != jsonObject || referenceIn(old) != "" {
		old = jsonRecord()
	}
	was := old.byName()
	return overlay(old, patch.mapItems(func(change jsonValue) jsonValue { return mergePatch(was[change.name], change) }))
}

// changeObject makes the child that holds the data. What it refers to by id is kept for as long as it is.
func (at checkpointScope) changeObject(parent *loadedCheckpoint, data jsonValue) (*loadedCheckpoint, error) {
	if err := checkObjectSize(data); err != nil {
		return nil, err
	}
	delta := difference(parent.data, data)
	var links []*loadedCheckpoint
	for _, target := range uniqueNames(referencesIn(delta)) {
		if id, _, _ := strings.Cut(target, "#"); checkpointName().MatchString(id) && !slices.ContainsFunc(links, func(v *loadedCheckpoint) bool { return v.id == id }) {
			if rows, err := at.lineage(id, 0); err != nil {
				return nil, err
			} else if len(rows) > 0 && rows[0].kind == kindObject {
				links = append(links, &loadedCheckpoint{checkpoint: checkpoint{id: id, depth: rows[0].depth}})
			}
		}
	}
	return parent.child(delta, links...)
}

// resolver replaces references with what they point to.
type resolver struct {
	checkpointScope
	found         map[string]*loadedCheckpoint
	bytes, loaded int
	err           error
}

// resolved takes the alias, if any, that is about to name the object.
func (at checkpointScope) resolved(v *loadedCheckpoint, alias string) (jsonValue, error) {
	r := resolver{checkpointScope: at, found: map[string]*loadedCheckpoint{alias: v}}
	data := r.expand(v, v.data, nil)
	if r.err == nil && data.kind != jsonObject {
		r.err = errReference.saying("the whole object refers to what is not an object")
	}
	return data, cmp.Or(r.err, checkObjectSize(data))
}

func (r *resolver) expand(within *loadedCheckpoint, value jsonValue, trail []string) jsonValue {
	if r.bytes += len(value.name) + len(value.text) + 1; r.bytes > 2*maxObjectBytes || len(trail) > maxObjectDepth {
		r.err = cmp.Or(r.err, error(errTooComplex.saying("the references expand beyond 128 KiB, or through more than %d steps", maxObjectDepth)))
	}
	if r.err != nil {
		return jsonValue{}
	} else if referenceIn(value) == "" {
		return value.mapItems(func(item jsonValue) jsonValue { return r.expand(within, item, trail) })
	}
	name, pointer, _ := strings.Cut(referenceIn(value), "#")
	if name != "" && r.found[name] == nil {
		if r.found[name], r.err = r.find(kindObject, name); r.err == nil {
			if r.loaded += r.found[name].data.leastBytes(); r.loaded > 8*maxObjectBytes {
				r.err = errTooComplex.saying("the objects that it refers to are over 1 MiB in all")
			}
		}
	}
	if name != "" && r.err == nil {
		within = r.found[name]
	}
	switch target, step := within.data.at(pointer), within.id+"#"+pointer; {
	case isAny(r.err, errCheckpoint) || r.err == nil && (target == nil || pointer != "" && pointer[0] != '/'):
		r.err = errReference.saying("the reference %s leads nowhere; it is an object's id or alias, then # and a JSON pointer", quoteName(referenceIn(value)))
	case r.err == nil && slices.Contains(trail, step):
		r.err = errCycle.saying("the reference %s leads back to itself", quoteName(referenceIn(value)))
	case r.err == nil:
		return r.expand(within, *target, append(slices.Clip(trail), step))
	}
	return jsonValue{}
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
		return objectReport{false, []finding{{"$", asFault(err).message}}, []finding{}}, nil
	} else if err != nil {
		return objectReport{}, err
	}
	return at.judge(ctx, kindObject, v.subject, data)
}

// judge holds data to its type's schema and constraints and, for a proposal's type, to the tool's arguments.
func (at checkpointScope) judge(ctx context.Context, kind, subject string, data jsonValue) (objectReport, error) {
	report, declared := objectReport{Errors: []finding{}, Warnings: []finding{}}, draftTypesOf(at.cfg, kind)[subject]
	if c := at.cfg.capability(subject); c != nil && kind == kindObject {
		given := data.byName()
		for _, name := range uniqueNames(data.names(), sortedKeys(c.Args)) {
			if _, err := c.checkArgument(given[name].named(name)); err != nil {
				report.Errors = append(report.Errors, finding{"$." + name, asFault(err).message})
			} else if given[name].isNull() && c.requires(name) {
				report.Errors = append(report.Errors, finding{"$." + name, "is required"})
			}
		}
	}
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
		if list := choose(rule.Severity == "warning", &report.Warnings, &report.Errors); !constraintHolds(rule, &data) {
			*list = append(*list, finding{"$." + rule.Field, cmp.Or(rule.Message, "must be "+comparisons[rule.Operator]+" "+cmp.Or(rule.Other, rule.Value.String()))})
		}
	}
	report.Valid = len(report.Errors) == 0
	return report, nil
}

// constraintHolds compares numbers and times by value. It asks nothing of a field that is absent.
func constraintHolds(rule constraint, data *jsonValue) bool {
	field := func(path string) *jsonValue { return data.at("/" + strings.ReplaceAll(path, ".", "/")) }
	left, right := field(rule.Field), &jsonValue{scalar: rule.Value}
	if rule.Other != "" {
		right = field(rule.Other)
	}
	if left == nil || right == nil || left.isNull() || right.isNull() {
		return true
	}
	x, xIsNumber := left.decimal()
	y, yIsNumber := right.decimal()
	s, sIsTime := parseMoment(left.text)
	t, tIsTime := parseMoment(right.text)
	order := strings.Compare(string(left.appendTo(nil, true)), string(right.appendTo(nil, true)))
	switch {
	case xIsNumber && yIsNumber:
		order = x.compare(y)
	case sIsTime && tIsTime:
		order = s.Compare(t.Time)
	case xIsNumber || yIsNumber || sIsTime || tIsTime || left.kind != right.kind: // unlike things have no order
		return rule.Operator == "neq"
	case left.kind == jsonString:
		order = strings.Compare(left.text, right.text)
	}
	return map[string]bool{"lt": order < 0, "leq": order <= 0, "eq": order == 0, "neq": order != 0, "geq": order >= 0, "gt": order > 0}[rule.Operator]
}

// finalize returns a valid object that has no reference: the same one, or a child.
func (at checkpointScope) finalize(ctx context.Context, v *loadedCheckpoint) (*loadedCheckpoint, objectReport, error) {
	data, err := at.resolved(v, "")
	if err != nil {
		return nil, objectReport{}, err
	}
	report, err := at.judge(ctx, kindObject, v.subject, data)
	if err = cmp.Or(err, report.refusal()); err == nil && referencesIn(v.data) != nil {
		v, err = at.changeObject(v, data)
	}
	return v, report, err
}

// objectInPlaceOf gives the data of the object that a call names, and the item that cites it.
// A call that names none keeps its own arguments.
func (at checkpointScope) objectInPlaceOf(t *toolCall, given jsonValue) (jsonValue, []evidenceItem, error) {
	name := given.get("object_id")
	if name.isNull() {
		return given.without("object_id"), nil, nil
	}
	if present := overlay(jsonRecord(), given); len(present.items) > 1 {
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
	return v.data, []evidenceItem{item}, nil
}

// draftedArguments checks the arguments of a tool with accepts_object. Its type's constraints hold however they came.
func (at checkpointScope) draftedArguments(
	ctx context.Context, t *toolCall, given jsonValue,
) (cells, []evidenceItem, error) {
	given, cited, err := at.objectInPlaceOf(t, given)
	if err != nil {
		return nil, nil, err
	}
	arguments, err := t.checkArguments(given)
	if err != nil {
		return nil, nil, err
	}
	report, err := at.judge(ctx, kindObject, t.Name, toJSON(arguments))
	if err != nil {
		return nil, nil, err
	}
	return arguments, cited, report.refusal()
}
