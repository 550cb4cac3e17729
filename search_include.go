package main

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"time"
)

// This file adds lists of related rows to what a read or a search has found. Each list is a call of another
// search by the same caller, with that search's scope, validator and evidence.

// inclusionRead is one list's rows, for the first rows of a page.
type inclusionRead struct {
	name     string
	call     *toolCall
	query    searchQuery
	search   *compiledSearch
	lists    []relatedList
	parentOf []int // for each row of the page, its place among the lists, or noRow if its link is null
}

// inclusions are all that a call asked for.
type inclusions []*inclusionRead

// askedLists puts the names in one order, so that a later page may repeat them in any.
func askedLists(c *capability, args jsonValue) ([]string, error) {
	if args.member(includeArgument) == nil {
		return nil, nil
	}
	checked, err := c.includeRules().checkValue(includeArgument, args.get(includeArgument))
	names := checked.texts()
	slices.Sort(names)
	return slices.Compact(names), err
}

func linksOf(found []foundRow) (links [][]scalar) {
	for _, row := range found {
		links = append(links, row.links)
	}
	return links
}

// readLists takes each parent row's values of the capability's linkColumns.
func (b *searchService) readLists(
	ctx context.Context, t *toolCall, names []string, parent *rowPlan, links [][]scalar, now time.Time,
) (all inclusions, err error) {
	columns := t.linkColumns(names)
	for _, name := range names {
		list := t.Include[name]
		read := &inclusionRead{name: name}
		read.call, err = b.tools[list.Search].calledBy(t.caller)
		if err != nil {
			return nil, err
		}
		read.query = searchQuery{
			within:  read.call.scopeFor(read.call.who),
			rules:   &rule{Combine: combineAnd},
			sort:    list.Sort,
			limit:   mostRelatedRows,
			now:     now,
			related: &relatedQuery{on: sortedKeys(list.On), most: read.call.MaxRows},
		}
		for _, property := range read.query.related.on {
			read.query.related.from = append(read.query.related.from, parent.column(list.On[property]))
		}
		read.findParents(list, columns, links)
		read.query.related.withheld = t.withheldFrom(list, &read.call.Translation)
		if err := read.run(read.call.bound(ctx), b); err != nil {
			return nil, err
		}
		links = links[:read.rowsCovered()]
		all = append(all, read)
	}
	return all, nil
}

// findParents asks once for rows that have the same link, as the orders of one customer do.
func (r *inclusionRead) findParents(list inclusion, columns []string, links [][]scalar) {
	related := r.query.related
	places := make(map[string]int, len(links))
	var spelling []byte
	for _, row := range links {
		var values []scalar
		spelling = spelling[:0]
		for _, property := range related.on {
			value := row[slices.Index(columns, list.On[property])]
			values = append(values, value)
			spelling = append(value.appendTo(spelling), ',')
		}
		place, isKnown := places[string(spelling)]
		switch {
		case slices.ContainsFunc(values, scalar.isNull):
			place = noRow
		case !isKnown:
			place = len(related.parents)
			places[string(spelling)] = place
			related.parents = append(related.parents, values)
		}
		r.parentOf = append(r.parentOf, place)
	}
}

func (r *inclusionRead) run(ctx context.Context, b *searchService) (err error) {
	r.search, err = r.call.reader.prepareSearch(ctx, r.query)
	if err != nil {
		return err
	}
	if err := r.search.checkLinkTypes(); err != nil {
		return err
	}
	if err := r.validate(ctx, b, r.query.related.withheld != nil); err != nil {
		return err
	}
	r.lists, err = r.call.reader.runRelated(ctx, r.query, r.search)
	return err
}

// validate has each parent's rules judged alone, as if the model had searched for them.
func (r *inclusionRead) validate(ctx context.Context, b *searchService, isLinkHidden bool) error {
	if r.call.Validator.isNull() {
		return nil
	}
	at := b.scopeOf(r.call.caller, r.call.who)
	for _, match := range r.search.related.matches {
		if !match.isPossible {
			continue
		}
		err := at.consult(ctx, r.call.capability, toJSON(match.rules).named("rules"))
		switch {
		case errors.Is(err, errNotValid) && isLinkHidden: // its reasons may quote the value
			return errNotValid.saying("the validator refuses to include %s for one of these rows", r.name)
		case errors.Is(err, errNotValid):
			return errNotValid.saying("%s cannot be included: %s", r.name, asFault(err).message)
		case err != nil:
			return err
		}
	}
	return nil
}

// rowsCovered is how many rows of the page have their lists.
func (r *inclusionRead) rowsCovered() int {
	first := slices.IndexFunc(r.parentOf, func(place int) bool { return place >= len(r.lists) })
	if first < 0 {
		return len(r.parentOf)
	}
	return first
}

func (r *inclusionRead) listOf(row int) *relatedList {
	if r.parentOf[row] == noRow {
		return new(relatedList)
	}
	return &r.lists[r.parentOf[row]]
}

// addTo gives the first rows with their lists: at least one, and as many as have room.
func (all inclusions) addTo(rows []jsonValue, room int) []jsonValue {
	for _, read := range all {
		rows = rows[:min(len(rows), read.rowsCovered())]
	}
	page := make([]jsonValue, 0, len(rows))
	bytes := 0
	for i := 0; i < len(rows) && bytes <= room; i++ { // many rows may share one long list
		page = append(page, all.addToRow(rows[i], i))
		if i == 0 {
			page[0] = all.cutToFit(rows[0])
		}
		bytes += page[i].leastBytes()
	}
	return fillPage(page, room)
}

// addToRow takes a row that is encoded, and has at least one member.
func (all inclusions) addToRow(row jsonValue, place int) jsonValue {
	buffer := encodeBuffers.Get().(*[]byte)
	defer encodeBuffers.Put(buffer)
	text := append((*buffer)[:0], strings.TrimSuffix(row.text, "}")...)
	for _, read := range all {
		list := read.listOf(place)
		if list.isCut { // before the list, where a client that shows only the start of a result keeps it
			text = append(appendJSONString(append(text, ','), read.name+cutMark), ":true"...)
		}
		text = append(appendJSONString(append(text, ','), read.name), ':')
		text = jsonList(shownOf(list.rows)...).appendTo(text, false)
	}
	*buffer = append(text, '}')
	return encodedJSON(*buffer)
}

// cutToFit is for the first row, which no later page could show better. It shortens the largest list
// again and again, and leaves each one row, whose cells can still be cut.
func (all inclusions) cutToFit(row jsonValue) jsonValue {
	for {
		whole := all.addToRow(row, 0)
		if len(whole.text) <= largestPage {
			return whole
		}
		var largest *relatedList
		mostBytes := 0
		for _, read := range all {
			list := read.listOf(0)
			bytes := jsonList(shownOf(list.rows)...).leastBytes()
			if len(list.rows) > 1 && bytes > mostBytes {
				largest, mostBytes = list, bytes
			}
		}
		if largest == nil {
			return whole
		}
		largest.rows = largest.rows[:len(largest.rows)*7/8]
		largest.isCut = true
	}
}

// evidence gives each list's for so many rows of the page, and the result's member that links to them.
func (all inclusions) evidence(rows int) (made []*evidence, members []jsonValue) {
	if all == nil {
		return nil, nil
	}
	links := jsonRecord().named("included_evidence")
	for i, read := range all {
		made = append(made, read.evidence(rows))
		links.items = append(links.items, textMember(read.name, evidenceURI+made[i].ID))
	}
	return made, []jsonValue{links}
}

// anyParent is the rule by which a search would find the rows of these parents.
func anyParent(on []string, parents [][]scalar) *rule {
	if len(on) == 1 && len(parents) > 0 {
		values := make([]jsonValue, len(parents))
		for place, parent := range parents {
			values[place].scalar = parent[0]
		}
		return &rule{Property: on[0], Operator: "in", Value: jsonList(values...)}
	}
	either := &rule{Combine: combineOr}
	for _, parent := range parents {
		one := &rule{Combine: combineAnd}
		for i, property := range on {
			value := jsonValue{scalar: parent[i]}
			one.Rules = append(one.Rules, &rule{Property: property, Operator: "eq", Value: value})
		}
		either.Rules = append(either.Rules, one)
	}
	return either
}

func (r *inclusionRead) evidence(rows int) *evidence {
	parents := slices.Max(append([]int{noRow}, r.parentOf[:rows]...)) + 1
	lists := make([][]foundRow, parents)
	for place := range lists {
		lists[place] = r.lists[place].rows
	}
	found := slices.Concat(lists...)
	asked := recordedQuery{
		Rules: []*rule{anyParent(r.query.related.on, r.query.related.parents[:parents])},
		Sort:  r.query.sort,
		Limit: r.query.related.most,
		AsOf:  formatInstant(r.query.now),
	}
	read := evidenceOfSearch(r.call, r.search, asked, found)
	r.call.noteSighting(read, r.call.capability, r.search.sightedIn(found)...)
	return read
}

// readWithLists is the result of a read that has found its row, and was asked for related ones.
func (b *searchService) readWithLists(
	ctx context.Context, t *toolCall, lookup *rowLookup, read *evidence, args jsonValue,
) (jsonValue, error) {
	names := uniqueNames(args.get(includeArgument).texts())
	var links []scalar
	for _, column := range t.linkColumns(names) {
		links = append(links, lookup.value(column))
	}
	lists, err := b.readLists(ctx, t, names, lookup.plan.rowPlan, [][]scalar{links}, time.Now())
	if err != nil {
		return jsonValue{}, b.recordRead(read, nil, err)
	}
	visible := appendVisible(nil, t.capability, t.labelledRow(lookup.row), math.MaxInt)
	row := lists.cutToFit(encodedJSON(visible))
	t.noteSighting(read, t.capability, lookup.seen())
	ofLists, included := lists.evidence(1)
	return readResult(read, included, row.named("data")), b.store.recordWithLists(read, ofLists)
}
