package main

import (
	"cmp"
	"context"
	"strings"
)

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
