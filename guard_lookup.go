package main

import "slices"

// This file gives a sighting the values of the rows that a read or a search has found.

// rowValues gives a column's value in one row.
type rowValues func(column string) scalar

// value is a column of the row that was found.
func (lookup *rowLookup) value(column string) scalar { return lookup.row[lookup.plan.place[column]] }

// selectSighted adds those of the sighted columns that are not selected already.
func (s *compiledSearch) selectSighted(selections []sqlPart) []sqlPart {
	s.sightedAt = make(map[string]int, len(s.sighted))
	for _, name := range s.sighted {
		sql := s.selected(s.column(name), sqlPart{text: s.name(name)})
		at := slices.IndexFunc(selections, func(other sqlPart) bool { return other.text == sql.text })
		if at < 0 {
			at = len(selections)
			selections = append(selections, sql)
		}
		s.sightedAt[name] = at
	}
	return selections
}

func (s *compiledSearch) sightedIn(found []foundRow) []rowValues {
	rows := make([]rowValues, len(found))
	for i := range found {
		rows[i] = func(column string) scalar { return s.column(column).decode(found[i].raw[s.sightedAt[column]]) }
	}
	return rows
}
