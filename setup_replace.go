//go:build !minimal

package main

import (
	"cmp"
	"slices"
	"strings"
)

// This file finds what a tool would reach or show that the one which it replaces does not.

// newlyShown gives the columns that nobody has named, and that a tool would show and the one it replaces does not.
func (s *spec) newlyShown(old jsonValue, tool capability) (columns []string) {
	parts := []*spec{s}
	if tool.proposes() {
		parts = s.parts()
	}
	for _, part := range parts {
		allowed := s.allowedFields
		for _, step := range writtenSteps(old) {
			if tableOf(step) == part.Table {
				allowed = slices.Concat(allowed, step.get("visible_columns").texts(),
					step.get("translation").get("properties").names())
			}
		}
		columns = uniqueNames(columns, withoutNames(part.guessedColumns, allowed))
	}
	return columns
}

// movesTenant reports whether a replacement would act for another tenant, though nobody has asked for that.
// It gives the variable that the old tool has its tenant from.
func (d *configDraft) movesTenant(s *spec, tool capability) (variable string, moves bool) {
	old := d.cfg.capability(tool.Name)
	if old == nil || old.Context == tool.Context || s.TrustedContext[tenantValue+"_env"] != "" {
		return "", false
	}
	var next contextConfig // which the document may be the first to have
	written := d.document.get("contexts").get(tool.Context)
	if tool.Context == "" {
		written = d.document.get("trusted_context")
	}
	written.decodeInto(&next)
	context := d.cfg.contextFor(old)
	return valueOf(context.source(tenantValue)), !context.sharesTenantWith(next)
}

// writtenSteps is capability.steps for a tool as the file has it.
func writtenSteps(tool jsonValue) []jsonValue {
	if steps := tool.member("steps"); steps != nil {
		return steps.items
	}
	return []jsonValue{tool}
}

func tableOf(step jsonValue) string { return step.get("target").get("table").text }

// These keys limit what a tool can do: in each of its steps, and as a whole.
var (
	confiningStepKeys = strings.Fields(`target.tenant_key target.scope target.where lookup.id_from_context
		conflict_guard.column conflict_guard.advance numeric_bounds transition_guards`)
	confiningToolKeys = strings.Fields(`approval.quorum approval.required_role approval.expires_after executor
		validation_engine`)
)

// limitsLost names what confines the old tool and is absent from its replacement.
func limitsLost(old, replacement jsonValue) (lost []string) {
	for _, step := range writtenSteps(old) {
		prefix := ""
		isSuccessor := func(next jsonValue) bool {
			return replacement.member("steps") == nil || tableOf(next) == tableOf(step)
		}
		if old.member("steps") != nil {
			prefix = "steps." + step.get("name").text + "."
			isSuccessor = func(next jsonValue) bool { return next.get("name").text == step.get("name").text }
		}
		hasSuccessor := false
		for _, next := range writtenSteps(replacement) {
			if !isSuccessor(next) {
				continue
			}
			hasSuccessor = true
			for _, limit := range stepLimitsLost(step, next) {
				lost = append(lost, prefix+limit)
			}
			lost = append(lost, boundsLost("args", renamedArguments(old, step, next), replacement.get("args"))...)
		}
		if !hasSuccessor {
			lost = append(lost, cmp.Or(strings.TrimSuffix(prefix, "."), "target"))
		}
	}
	return uniqueNames(lost, keysLost(old, replacement, confiningToolKeys),
		boundsLost("args", old.get("args"), replacement.get("args")))
}

// renamedArguments gives the old arguments that fed a step's columns, under the names of those that now do.
func renamedArguments(old, step, next jsonValue) jsonValue {
	feeding := func(binding jsonValue) string {
		difference := cmp.Or(binding.get("add_from_arg").text, binding.get("subtract_from_arg").text)
		return cmp.Or(binding.get("from_arg").text, difference)
	}
	renamed := jsonRecord()
	for _, binding := range step.get("patch").items {
		if name := feeding(next.get("patch").get(binding.name)); name != "" {
			renamed.set(name, old.get("args").get(feeding(binding)))
		}
	}
	return renamed
}

func stepLimitsLost(old, replacement jsonValue) []string {
	lost := slices.Concat(keysLost(old, replacement, confiningStepKeys),
		boundsLost("numeric_bounds", old.get("numeric_bounds"), replacement.get("numeric_bounds")))
	if old.get("target").member("tenant_via") != nil && replacement.get("target").member("tenant_via") == nil {
		lost = append(lost, "target.tenant_via")
	}
	wordsOnly := []string{"description", "type"}
	for _, property := range old.get("translation").get("properties").items {
		successor := replacement.get("translation").get("properties").member(property.name)
		if successor != nil && !sameJSON(property.without(wordsOnly...), successor.without(wordsOnly...)) {
			lost = append(lost, "translation.properties."+property.name)
		}
	}
	if old.member("translation") != nil && old.member("max_rows") != nil {
		lost = append(lost, "max_rows")
	}
	var was, is operationConfig
	old.get("operation").decodeInto(&was) // a tool that is not valid is refused whatever it loses
	replacement.get("operation").decodeInto(&is)
	for _, limit := range was.AggregateBounds {
		capsTheSame := func(other totalLimit) bool {
			return other.Column == limit.Column && other.Measure == limit.Measure
		}
		if !slices.ContainsFunc(is.AggregateBounds, capsTheSame) {
			lost = append(lost, "operation.aggregate_bounds."+limit.Column)
		}
	}
	return lost
}

func keysLost(old, replacement jsonValue, paths []string) (lost []string) {
	for _, path := range paths {
		was, is := old, replacement
		for key := range strings.SplitSeq(path, ".") {
			was, is = was.get(key), is.get(key)
		}
		if was.text != "" && is.text == "" {
			lost = append(lost, path)
		}
		for _, limit := range was.items {
			if is.member(limit.name) == nil {
				lost = append(lost, path+"."+limit.name)
			}
		}
	}
	return lost
}

// boundsLost compares the columns, arguments or fields that both sides have. Those of an argument
// are all that limits the amount of a relative change.
func boundsLost(path string, old, replacement jsonValue) (lost []string) {
	for _, was := range old.items {
		is := replacement.member(was.name)
		if is == nil {
			continue
		}
		at := path + "." + was.name + "."
		for _, end := range keysLost(was, *is, []string{"minimum", "maximum"}) {
			lost = append(lost, at+end)
		}
		if was.member("enum") != nil && is.member("enum") == nil {
			lost = append(lost, at+"enum")
		}
		lost = append(lost, boundsLost(at+"fields", was.get("fields"), is.get("fields"))...)
	}
	return lost
}
