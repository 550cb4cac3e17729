package main

import (
	"context"
	"errors"
	"slices"
	"strconv"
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
		if err := read.run(read.call.bound(ctx), b, t.withheldFrom(list, &read.call.Translation)); err != nil {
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
	places := map[string]int{}
	for _, row := range links {
		var values []scalar
		spelling := ""
		for _, property := range related.on {
			value := row[slices.Index(columns, list.On[property])]
			values = append(values, value)
			spelling += value.kind.String() + strconv.Quote(value.text)
		}
		place, isKnown := places[spelling]
		switch {
		case slices.ContainsFunc(values, scalar.isNull):
			place = noRow
		case !isKnown:
			place = len(related.parents)
			places[spelling] = place
			related.parents = append(related.parents, values)
		}
		r.parentOf = append(r.parentOf, place)
	}
}

func (r *inclusionRead) run(ctx context.Context, b *searchService, withheld []string) (err error) {
	r.search, err = r.call.reader.prepareSearch(ctx, r.query)
	if err != nil {
		return err
	}
	if err := r.search.checkLinkTypes(); err != nil {
		return err
	}
	if err := r.validate(ctx, b, withheld != nil); err != nil {
		return err
	}
	r.lists, err = r.call.reader.runRelated(ctx, r.query, r.search)
	for _, list := range r.lists {
		for i, row := range list.rows {
			list.rows[i].shown = row.shown.without(withheld...)
		}
	}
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
	var page []jsonValue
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

func (all inclusions) addToRow(row jsonValue, place int) jsonValue {
	row.items = slices.Clip(row.items)
	for _, read := range all {
		list := read.listOf(place)
		if list.isCut { // before the list, where a client that shows only the start of a result keeps it
			row.items = append(row.items, jsonValue{scalar: boolScalar(true), name: read.name + cutMark})
		}
		row.items = append(row.items, jsonList(shownOf(list.rows)...).named(read.name))
	}
	return row
}

// cutToFit is for the first row, which no later page could show better. It shortens the largest list
// again and again, and leaves each one row, whose cells can still be cut.
func (all inclusions) cutToFit(row jsonValue) jsonValue {
	for {
		whole := all.addToRow(row, 0)
		if len(whole.appendTo(nil, false)) <= largestPage {
			return whole
		}
		var largest *relatedList
		mostBytes := 0
		for _, read := range all {
			list, bytes := read.listOf(0), len(whole.get(read.name).appendTo(nil, false))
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

// record commits each list's evidence for so many rows of the page, and gives the result's member that links to it.
func (all inclusions) record(store *ledger, rows int) (members []jsonValue, err error) {
	if all == nil {
		return nil, nil
	}
	links := jsonRecord().named("included_evidence")
	for _, read := range all {
		made := read.evidence(rows)
		if err := store.record(made, nil); err != nil {
			return nil, err
		}
		links.items = append(links.items, textMember(read.name, evidenceURI+made.ID))
	}
	return []jsonValue{links}, nil
}

func (r *inclusionRead) evidence(rows int) *evidence {
	parents := slices.Max(append([]int{noRow}, r.parentOf[:rows]...)) + 1
	anyParent := &rule{Combine: combineOr}
	var found []foundRow
	for place, list := range r.lists[:parents] {
		found = append(found, list.rows...)
		one := &rule{Combine: combineAnd}
		for i, property := range r.query.related.on {
			value := jsonValue{scalar: r.query.related.parents[place][i]}
			one.Rules = append(one.Rules, &rule{Property: property, Operator: "eq", Value: value})
		}
		anyParent.Rules = append(anyParent.Rules, one)
	}
	asked := recordedQuery{
		Rules: []*rule{anyParent},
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
	row, labelled := jsonRecord(), t.labelledRow(lookup.row)
	for i, column := range t.VisibleColumns {
		row.items = append(row.items, jsonValue{scalar: labelled[i], name: column})
	}
	row = lists.cutToFit(row)
	t.noteSighting(read, t.capability, lookup.seen())
	if err := b.store.record(read, nil); err != nil {
		return jsonValue{}, err
	}
	included, err := lists.record(b.store, 1)
	return readResult(read, included, row.named("data")), err
}
