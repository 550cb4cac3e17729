package main

import (
	"cmp"
	"slices"
	"strings"
)

const maxObjectBytes, maxObjectDepth = 128 << 10, 32

func checkObjectSize(data jsonValue) error {
	if len(data.appendTo(nil, false)) > maxObjectBytes || data.depth() > maxObjectDepth {
		return errTooComplex.saying("an object is limited to 128 KiB, and to a nesting of %d", maxObjectDepth)
	}
	return nil
}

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
