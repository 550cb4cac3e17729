package main

import (
	"slices"
	"strings"
)

// This file reads a search's group_by and measures. Both name only public properties.

const maxGroupTerms, maxMeasures = 4, 12

const (
	measureCount, measureDistinct = "count", "count_distinct"
	measureSum, measureAverage    = "sum", "avg"
	measureLeast, measureGreatest = "min", "max"
)

var (
	periodFunctions  = []string{"day", "week", "month", "quarter", "year"}
	measureFunctions = []string{
		measureCount, measureSum, measureAverage, measureLeast, measureGreatest, measureDistinct,
	}
)

// summaryTerm is one key of a summary's rows: a property, a function of one, or the count of rows.
type summaryTerm struct {
	key                string // as the model spelt it
	function, property string
}

// summary asks for one row for each group, or with no groups for one row in all.
type summary struct{ groups, measures []summaryTerm }

func (s *summary) terms() []summaryTerm { return slices.Concat(s.groups, s.measures) }

// parseSummary gives nil for a search that asks for plain rows.
func (t *translation) parseSummary(groupBy, measures []string) (*summary, error) {
	if len(groupBy)+len(measures) == 0 {
		return nil, nil
	}
	if len(groupBy) > maxGroupTerms || len(measures) > maxMeasures {
		return nil, errTooComplex.saying("group_by takes at most %d items, and measures %d", maxGroupTerms, maxMeasures)
	}
	s := new(summary)
	for _, key := range groupBy {
		term, err := t.parseGroupTerm(key)
		if err != nil {
			return nil, err
		}
		s.groups = append(s.groups, term)
	}
	for _, key := range measures {
		term, err := t.parseMeasure(key)
		if err != nil {
			return nil, err
		}
		s.measures = append(s.measures, term)
	}
	keys := slices.Concat(groupBy, measures)
	for i, key := range keys {
		if slices.Contains(keys[:i], key) {
			return nil, errRule.saying("%s is asked for twice, and a row can have that key only once", quoteName(key))
		}
	}
	return s, nil
}

func (t *translation) parseGroupTerm(key string) (summaryTerm, error) {
	_, isProperty := t.Properties[key] // whose name may itself have brackets
	term, isCall := parseCall(key)
	if isProperty || !isCall {
		return summaryTerm{key: key, property: key}, t.checkProperty(key)
	}
	if !slices.Contains(periodFunctions, term.function) {
		return term, errRule.saying("group_by cannot take %s; it takes a property, or one of %s of a date, "+
			"such as month(PROPERTY)", quoteName(key), joinNames(periodFunctions))
	}
	return term, t.checkProperty(term.property)
}

func (t *translation) parseMeasure(key string) (summaryTerm, error) {
	term, isCall := parseCall(key)
	if term.countsRows() {
		return term, nil
	}
	if !isCall || !slices.Contains(measureFunctions, term.function) {
		return term, errRule.saying("there is no measure %s; a measure is count, or one of %s of a property, "+
			"such as sum(PROPERTY)", quoteName(key), joinNames(measureFunctions))
	}
	return term, t.checkProperty(term.property)
}

func (term summaryTerm) countsRows() bool {
	return term.function == measureCount && term.property == ""
}

// parseCall reads FUNCTION(PROPERTY), or else takes the whole for a function. It reads count(*) as count.
func parseCall(key string) (term summaryTerm, isCall bool) {
	function, rest, opens := strings.Cut(key, "(")
	property, closes := strings.CutSuffix(strings.TrimSpace(rest), ")")
	if !opens || !closes {
		function, property = key, ""
	}
	term = summaryTerm{key, strings.ToLower(strings.TrimSpace(function)), strings.TrimSpace(property)}
	if term.function == measureCount && term.property == "*" {
		term.property = ""
	}
	return term, opens && closes
}

// placeOf finds the term that a sort names, in any spelling, among terms.
func (s *summary) placeOf(key string) (int, error) {
	var keys []string
	for _, term := range s.terms() {
		keys = append(keys, term.key)
	}
	place := slices.Index(keys, key)
	if place < 0 {
		meant, _ := parseCall(key)
		place = slices.IndexFunc(s.terms(), func(term summaryTerm) bool {
			return term.function == meant.function && term.property == meant.property
		})
	}
	if place < 0 {
		return 0, errRule.saying("a summary is sorted by its own group_by and measures, which are %s; add %s to them",
			joinNames(keys), quoteName(key))
	}
	return place, nil
}

// sourcesOf gives the property behind each key of a recorded summary's rows, or "" for the count of rows.
// It leaves out a key that today's config would refuse.
func (t *translation) sourcesOf(groupBy, measures []string) map[string]string {
	sources := map[string]string{}
	for _, key := range groupBy {
		term, err := t.parseGroupTerm(key)
		if err == nil {
			sources[key] = term.property
		}
	}
	for _, key := range measures {
		term, err := t.parseMeasure(key)
		if err == nil {
			sources[key] = term.property
		}
	}
	return sources
}
