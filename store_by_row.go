package main

import (
	"regexp"
	"slices"
	"strings"
)

// This file finds proposals by the key of any of their rows. The object_id column has the key of one existing row
// only. For other changes, SQL picks those whose text could hold the key, and they are then read to make sure.

// sqlMayHoldKey takes one pattern twice. A key that the database gave is only in the events.
const sqlMayHoldKey = `(object_id LIKE '% #%' AND (lower(change_set) LIKE ? OR state = 'applied' AND EXISTS (
	SELECT 1 FROM events WHERE proposal = seq AND payload LIKE '%"keys":%' AND lower(payload) LIKE ?)))`

// searchesRows is false for the search for an id. A row's number would otherwise match random ids.
func (f proposalFilter) searchesRows() bool {
	return f.search != "" && !strings.HasPrefix(f.search, "wrp_")
}

// rowConditions are the part of the list's query for object and search.
func (f proposalFilter) rowConditions() (conditions string, args []any) {
	if f.object != "" {
		conditions += ` AND (object_id = ? OR ` + sqlMayHoldKey + `)`
		args = append(args, f.object, patternInJSON(f.object), patternInJSON(f.object))
	}
	searched := "%" + strings.NewReplacer(`\`, `\\`, "%", `\%`, "_", `\_`).Replace(f.search) + "%"
	switch {
	case f.searchesRows():
		conditions += ` AND (lower(object_id || ' ' || tenant_id || ' ' || action) LIKE lower(?) ESCAPE '\'
			OR ` + sqlMayHoldKey + `)`
		args = append(args, searched, patternInJSON(f.search), patternInJSON(f.search))
	case f.search != "":
		conditions += ` AND id LIKE lower(?) ESCAPE '\'`
		args = append(args, searched)
	}
	return conditions, args
}

var neverEscaped = regexp.MustCompile(`[A-Za-z0-9-]+`)

// patternInJSON matches any document that has the text, however that is escaped or spread over a key's columns.
func patternInJSON(text string) string {
	longest := ""
	for _, run := range neverEscaped.FindAllString(text, -1) {
		if len(run) > len(longest) {
			longest = run
		}
	}
	return "%" + strings.ToLower(longest) + "%"
}

func (l *ledger) listByRow(filter proposalFilter) (proposalPage, error) {
	page := proposalPage{Proposals: []*proposal{}}
	pageSize := 0
	scan := filter
	scan.limit = max(filter.limit+1, pageRecords)
	for {
		candidates, err := l.listCandidates(scan)
		if err != nil {
			return page, err
		}
		for _, p := range candidates.Proposals {
			keys, err := l.rowKeysOf(p)
			if err != nil {
				return page, err
			}
			if !filter.matchesRows(p, keys) {
				continue
			}
			if len(page.Proposals) == filter.limit || pageSize > pageBytes {
				page.Next = page.Proposals[len(page.Proposals)-1].ID
				return page, nil
			}
			page.Proposals = append(page.Proposals, p)
			pageSize += max(len(p.changeText)-usualChangeBytes, 0)
		}
		scan.after = candidates.Next
		if scan.after == "" {
			return page, nil
		}
	}
}

func (f proposalFilter) matchesRows(p *proposal, keys []string) bool {
	if f.object != "" && f.object != p.indexed.objectID && !slices.Contains(keys, f.object) {
		return false
	}
	search := strings.ToLower(f.search)
	return !f.searchesRows() || slices.ContainsFunc(keys, func(key string) bool {
		return strings.Contains(strings.ToLower(key+" "+p.indexed.tenant+" "+p.indexed.action), search)
	})
}

// rowKeysOf names each row of a listed proposal. A row that has no key yet is named by empty text.
func (l *ledger) rowKeysOf(p *proposal) (keys []string, err error) {
	if !p.Change.isWellFormed() {
		return []string{p.indexed.objectID}, nil
	}
	given, err := l.insertedKeysOf(p)
	for _, op := range p.Change.Operations {
		key := op.PrimaryKey
		if op.Kind == opInsert && len(given) > 0 {
			key = key.withResult(given[0])
			given = given[1:]
		}
		name := ""
		if key.isWhole() {
			name = key.objectID()
		}
		keys = append(keys, name)
	}
	return keys, err
}

func (l *ledger) insertedKeysOf(p *proposal) ([]jsonValue, error) {
	if p.State != stateApplied || p.Change.count(opInsert) == 0 {
		return nil, nil
	}
	events, err := selectRows(l.db, (*event).fields, l.sql(sqlSelectEvents), jsonColumn([]int64{p.seq}))
	var history proposal
	for _, e := range events {
		if decodeJSON(e.payloadText, &e.Payload) == nil { // a damaged record must not hide the others
			history.Events = append(history.Events, e)
		}
	}
	return history.results().Keys, err
}
