package main

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// This file finds the related rows of many parents with one statement. It gives them parent by parent, each
// list in its own order and with its own limit, so that the reading can stop wherever the result is full.

const (
	mostRelatedRows = 5000 // in one reply; a page ends at the last parent whose list is whole
	mostBranches    = 250  // SQLite allows 500 in a UNION, and PostgreSQL plans each of them
)

// relatedQuery asks for the rows whose properties equal a parent's values.
type relatedQuery struct {
	on      []string   // the properties
	from    []*column  // the parents' columns, one for each property
	parents [][]scalar // each has a value for every property; null if its column has refused it
	most    int        // rows for one parent
	// withheld are the properties that a row is shown without.
	withheld []string
}

// relatedSearch is what compiling adds to a relatedQuery.
type relatedSearch struct {
	*relatedQuery
	matches []parentMatch // of the first parents: as many as one statement can take
}

// parentMatch finds one parent's rows.
type parentMatch struct {
	condition  sqlPart
	values     []driver.Value // as the columns bind them
	rules      []rule         // as a validator gets them
	isPossible bool           // false if a column cannot hold the parent's value
	hasHex     bool           // so the values alone do not find its rows
}

// checkLinkTypes refuses a link that no two rows could ever have, which would otherwise look like empty lists.
func (s *compiledSearch) checkLinkTypes() error {
	for i, from := range s.related.from {
		to := s.properties[s.related.on[i]].column
		if to != nil && !from.mayEqual(to) {
			const mismatch = "an include joins %s (%s) to %s.%s (%s), which can never be equal"
			return errSchema.because(mismatch, from.name, from.typeName, s.table.name, to.name, to.typeName)
		}
	}
	return nil
}

// mayEqual reports whether another column could hold a value of this one's. Text can spell anything.
func (c *column) mayEqual(other *column) bool {
	isLoose := func(c *column) bool {
		return c.engine == engineSQLite || c.kind == kindText || c.kind == kindEnum || c.kind == kindOther
	}
	isNumeric := func(c *column) bool {
		return c.kind == kindInteger || c.kind == kindDecimal || c.kind == kindFloat || c.kind == kindBool
	}
	isSame := c.kind == other.kind && c.zoned == other.zoned || c.kind == kindUUID && other.kind == kindBinary
	return isSame || isLoose(c) || isLoose(other) || isNumeric(c) && isNumeric(other)
}

// matchParent goes by the rule for keys: byte for byte or by typed value, whatever the collation.
func (s *compiledSearch) matchParent(on []string, values []scalar) (match parentMatch) {
	var conditions []sqlPart
	for i, property := range on {
		if values[i].isNull() {
			return parentMatch{}
		}
		o := s.properties[property]
		typed := []jsonValue{{scalar: values[i]}}
		var condition sqlPart
		var flaw string
		if o.column == nil {
			condition, flaw = s.condition(o, "eq", typed)
		} else {
			place := s.place[valueOf(s.translation.column(property))]
			var fitted scalar
			fitted, flaw = s.columns[place].fitKey(values[i])
			byHex := s.hexMatches(s.columns[place], s.name(s.names[place]), values[i])
			if byHex != nil { // which may be longer than the column
				fitted, flaw = values[i], ""
				match.hasHex = true
			}
			if flaw == "" {
				match.values = append(match.values, s.columns[place].bind(fitted))
				condition = orAnyOf(eachTaking(s.exactly(place), match.values[len(match.values)-1]), byHex)
			}
		}
		if flaw != "" {
			return parentMatch{}
		}
		if o.labels != nil {
			typed[0].scalar = o.labels.shown(values[i])
		}
		conditions = append(conditions, condition)
		match.rules = append(match.rules, rule{Property: property, Operator: "eq", Value: typed[0]})
	}
	match.condition = joinSQL(conditions, " AND ")
	match.isPossible = true
	return match
}

// relateTo gives the search its one statement, in whose rows the last cell is the parent's place.
func (s *compiledSearch) relateTo(q *relatedQuery, now time.Time) {
	s.related = &relatedSearch{relatedQuery: q}
	selections := s.selections()
	if s.engine != enginePostgres { // a subquery's columns must have different names
		for i := range selections {
			selections[i].text += fmt.Sprint(" AS countersign_", i)
		}
	}
	var order []sqlPart
	for _, term := range s.terms {
		order = append(order, concatSQL(term.sql, sqlOf(term.direction(term.nullable && s.engine == enginePostgres))))
	}
	orderBy := sqlPart{}
	if order != nil {
		orderBy = fillSQL("ORDER BY {0}", joinSQL(order, ", "))
	}
	hasHex := func(values []scalar) bool {
		isHex := func(value scalar) bool { return strings.HasPrefix(value.text, `\x`) }
		return slices.ContainsFunc(values, isHex) && s.matchParent(q.on, values).hasHex
	}
	build := s.branchForEach
	switch {
	case slices.ContainsFunc(q.parents, hasHex):
	case s.takesOnePass():
		build = s.rankInOnePass
	case s.linkArrayType() != "":
		build = s.joinToArray
	}
	statement := build(fillSQL("SELECT {0} {1}", sqlOf(s.typeMark), joinSQL(selections, ", ")), orderBy)
	if slices.ContainsFunc(s.related.matches, func(match parentMatch) bool { return match.isPossible }) {
		s.addStatement(statement, now)
	}
}

// takesOnePass is true where a lookup for each parent would gain nothing: each would read the whole
// table for want of an index, or could find only one row anyway.
func (s *compiledSearch) takesOnePass() bool {
	var linked []string
	for _, property := range s.related.on {
		c := s.properties[property].column
		if c == nil || !c.canBeListed() {
			return false
		}
		linked = append(linked, c.name)
	}
	isUnique := s.table.isUniqueBy(slices.Concat(linked, s.scopeNames())...)
	return len(s.related.parents) > 1 && (isUnique || s.linkPlaces() == nil) && !s.parentsShareRows()
}

// parentsShareRows reports whether two parents spell one link differently, as 7 and '7' do. One pass would give
// its rows to the first alone. It is for columns that can be listed, whose fitted values have one spelling.
func (s *compiledSearch) parentsShareRows() bool {
	links := make(map[string]bool, len(s.related.parents))
	for _, values := range s.related.parents {
		var link []byte
		fits := true
		for i, property := range s.related.on {
			fitted, flaw := s.properties[property].column.fitKey(values[i])
			fits = fits && flaw == ""
			link = appendJSONString(link, fitted.text)
		}
		if !fits {
			continue
		}
		if links[string(link)] {
			return true
		}
		links[string(link)] = true
	}
	return false
}

// linkPlaces has an entry for each index that can find a parent's rows: how many of the scope's columns it starts with.
func (s *compiledSearch) linkPlaces() (places []int) {
	var linked []string
	for _, property := range s.related.on {
		if c := s.properties[property].column; c != nil {
			linked = append(linked, c.name)
		}
	}
	fixed := s.scopeNames()
	for _, i := range s.table.indexes {
		at := slices.IndexFunc(i.columns, func(name string) bool { return !containsFold(fixed, name) })
		if !i.partial && at >= 0 && containsFold(linked, i.columns[at]) {
			places = append(places, at)
		}
	}
	return places
}

// scopeBesideLink is inScope, which a + hides from SQLite's planner where the link's index has no need of it.
// SQLite seldom has statistics, and would as soon walk all of the tenant's rows for each parent.
func (s *compiledSearch) scopeBesideLink() sqlPart {
	places := s.linkPlaces()
	if s.engine == engineSQLite && places != nil && slices.Max(places) == 0 {
		return fillSQL("+{0}", s.inScope)
	}
	return s.inScope
}

// matchParents takes parents while the statement has room. Each adds its own condition, and the repeated part.
func (s *compiledSearch) matchParents(most int, repeated sqlPart) []parentMatch {
	text, args := 0, 0
	for i, values := range s.related.parents {
		match := s.matchParent(s.related.on, values)
		text += len(match.condition.text) + len(repeated.text)
		args += len(match.condition.args) + len(match.values) + len(repeated.args)
		if i > 0 && (i == most || text > maxSearchSQL || args > maxSearchArgs) {
			break
		}
		s.related.matches = append(s.related.matches, match)
	}
	return s.related.matches
}

// branchForEach lets an index stop at each parent's limit, however many rows that parent has.
func (s *compiledSearch) branchForEach(selection, orderBy sqlPart) sqlPart {
	template := "({0}, {1} FROM {2} WHERE {3} AND {4} {5} LIMIT {6})"
	if s.engine == engineSQLite {
		template = "SELECT * FROM " + template
	}
	var branches []sqlPart
	inScope := s.scopeBesideLink()
	for place, match := range s.matchParents(mostBranches, concatSQL(selection, s.inScope, orderBy)) {
		if match.isPossible {
			branches = append(branches, fillSQL(template, selection, sqlNumeral(place), sqlOf(s.tableName(s.table)),
				match.condition, inScope, orderBy, sqlNumeral(s.related.most+1)))
		}
	}
	if len(branches) == 1 && s.engine != engineSQLite { // which could not take a second LIMIT
		return fillSQL("SELECT * FROM {0} related", branches[0])
	}
	return joinSQL(branches, " UNION ALL ")
}

// linkArrayType is the PostgreSQL array in which many parents' values can be given, or "". An element must
// compare with the column exactly as a parameter would, and through the same index.
func (s *compiledSearch) linkArrayType() string {
	c := s.properties[s.related.on[0]].column
	switch {
	case s.engine != enginePostgres || c == nil || len(s.related.on) > 1 || len(s.related.parents) < 2:
		return ""
	case c.kind == kindInteger:
		return "pg_catalog.int8[]"
	case c.kind == kindUUID:
		return "pg_catalog.uuid[]"
	case !c.loose && (c.typeName == "text" || c.kind == kindText && strings.HasPrefix(c.typeName, "character varying")):
		return "pg_catalog.text[]"
	}
	return ""
}

var escapeArrayElement = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// joinToArray is branchForEach with one branch, which the server plans once and runs for each parent in turn.
func (s *compiledSearch) joinToArray(selection, orderBy sqlPart) sqlPart {
	var elements []string
	for _, match := range s.matchParents(mostBranches, sqlPart{}) {
		element := "NULL" // which equals nothing
		if match.isPossible {
			element = `"` + escapeArrayElement.Replace(textOf(match.values[0])) + `"`
		}
		elements = append(elements, element)
	}
	array := fillSQL("CAST({0} AS {1})", parameter("{"+strings.Join(elements, ",")+"}"), sqlOf(s.linkArrayType()))
	link := s.exactly(s.place[valueOf(s.translation.column(s.related.on[0]))])
	rows := fillSQL("{0} FROM {1} WHERE {2} AND {3} {4} LIMIT {5}", selection, sqlOf(s.tableName(s.table)),
		sqlOf(replaceParameters(link, "countersign_links.link")), s.inScope, orderBy, sqlNumeral(s.related.most+1))
	const joined = "SELECT related.*, countersign_links.place - 1 " +
		"FROM pg_catalog.unnest({0}) WITH ORDINALITY countersign_links (link, place), LATERAL ({1}) related"
	return fillSQL(joined, array, rows)
}

// rankInOnePass reads loosely with IN, and then matches each row exactly. One that matches no parent comes last.
func (s *compiledSearch) rankInOnePass(selection, orderBy sqlPart) sqlPart {
	matches := s.matchParents(mostRows, sqlPart{})
	var cases, columns, partition, listed []sqlPart
	values := make([][]driver.Value, len(s.related.on))
	for place, match := range matches {
		if match.isPossible {
			cases = append(cases, fillSQL("WHEN {0} THEN {1}", match.condition, sqlNumeral(place)))
		}
		for i, value := range match.values {
			values[i] = append(values[i], value)
		}
	}
	for i, property := range s.related.on {
		column := sqlOf(s.name(valueOf(s.translation.column(property))))
		if !slices.ContainsFunc(columns, func(other sqlPart) bool { return other.text == column.text }) {
			columns = append(columns, column)
		}
		partition = append(partition, s.comparable(s.properties[property]))
		listed = append(listed, fillSQL("{0} IN ({1})", column, parameters(values[i])))
	}
	ranked := fillSQL("{0}, {1}, ROW_NUMBER() OVER (PARTITION BY {2} {3}) AS countersign_rank "+
		"FROM {4} WHERE {5} AND {6}", selection, joinSQL(columns, ", "), joinSQL(partition, ", "), orderBy,
		sqlOf(s.tableName(s.table)), joinSQL(listed, " AND "), s.scopeBesideLink())
	return fillSQL("SELECT related.*, CASE {0} ELSE {1} END AS countersign_parent FROM ({2}) related "+
		"WHERE countersign_rank <= {3} ORDER BY countersign_parent, countersign_rank",
		joinSQL(cases, " "), sqlNumeral(len(matches)), ranked, sqlNumeral(s.related.most+1))
}

func sqlNumeral(number int) sqlPart { return sqlOf(strconv.Itoa(number)) }

// addRelations gives a row what ties it to others: its own link columns, or its parent's place.
func (s *compiledSearch) addRelations(row *foundRow, raw []driver.Value) {
	for _, c := range s.layout.links {
		row.links = append(row.links, c.valueIn(raw))
	}
	if s.related != nil {
		row.parent, _ = strconv.Atoi(textOf(raw[len(raw)-1]))
	}
}

// relatedList is one parent's rows.
type relatedList struct {
	rows  []foundRow
	isCut bool
}

// runRelated gives the lists of the first parents: at least one, and as many as a result could hold.
func (r *rowReader) runRelated(ctx context.Context, q searchQuery, search *compiledSearch) ([]relatedList, error) {
	found, err := r.runSearch(ctx, q, search)
	if errors.Is(err, errDatabase) && r.dropRefusedLinks(ctx, search) {
		found, err = r.runAgain(ctx, q, search)
	}
	if err != nil {
		return nil, err
	}
	lists := make([]relatedList, len(search.related.matches))
	last, bytes := 0, 0
	for i, row := range found {
		if row.parent < last { // no engine does this, and none promises not to
			return nil, errDatabase.because("the database gave the related rows out of order")
		}
		last = row.parent
		bytes += row.bytes
		switch {
		case last == len(lists):
			return lists, nil
		case len(lists[last].rows) == q.related.most:
			lists[last].isCut = true
		default:
			lists[last].rows = found[i-len(lists[last].rows) : i+1]
		}
	}
	if search.hasRoomAfter(len(found), bytes) {
		return lists, nil
	}
	lists[last].isCut = true
	return lists[:max(last, 1)], nil
}

// dropRefusedLinks finds the parents whose values fail the statement, as one does that the column's character set
// lacks. No row can be theirs. It reports whether there were any.
func (r *rowReader) dropRefusedLinks(ctx context.Context, s *compiledSearch) (hasDropped bool) {
	err := r.pool.with(ctx, func(l *link) error {
		for _, values := range s.related.parents {
			for i, property := range s.related.on {
				isRefused, err := s.refusesLink(ctx, l, property, values[i])
				if err != nil {
					return err
				}
				if isRefused {
					values[i], hasDropped = scalar{}, true
				}
			}
		}
		return nil
	})
	return hasDropped && err == nil
}

func (s *compiledSearch) refusesLink(ctx context.Context, l *link, property string, value scalar) (bool, error) {
	match := s.matchParent([]string{property}, []scalar{value})
	if !match.isPossible {
		return false, nil
	}
	for _, trial := range s.trialsFor(&match.rules[0], match.condition) {
		if flaw, err := s.tryValue(ctx, l, trial); flaw != "" || err != nil {
			return true, err
		}
	}
	return false, nil
}

func (r *rowReader) runAgain(ctx context.Context, q searchQuery, search *compiledSearch) ([]foundRow, error) {
	next, err := r.prepareSearch(ctx, q)
	if err != nil {
		return nil, err
	}
	*search = *next
	return r.runSearch(ctx, q, search)
}
