package main

import (
	"errors"
	"maps"
	"slices"
	"strings"
)

// This file holds small generic helpers.

// choose evaluates both of its choices.
func choose[T any](condition bool, then, otherwise T) T {
	if condition {
		return then
	}
	return otherwise
}

// valueOf drops the second result, where the zero value serves after a failure, or none can happen.
func valueOf[T, U any](value T, _ U) T { return value }

// put sets a key in a copy of the map, which may be nil or shared.
func put[V any](m *map[string]V, key string, value V) {
	*m = maps.Collect(maps.All(*m))
	(*m)[key] = value
}

func sortedKeys[V any](m map[string]V) []string {
	keys := slices.Grow([]string(nil), len(m)) // one allocation, where slices.Sorted makes five
	for key := range m {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return keys
}

// containsFold ignores case, as MySQL and SQLite do in column names.
func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

// uniqueNames joins lists, keeping each name's first place.
func uniqueNames(lists ...[]string) (names []string) {
	seen := map[string]bool{}
	for _, name := range slices.Concat(lists...) {
		if !seen[name] {
			names, seen[name] = append(names, name), true
		}
	}
	return names
}

// ignoring returns nil for an error of one of those kinds.
func ignoring(err error, kinds ...error) error {
	return choose(slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) }), nil, err)
}
