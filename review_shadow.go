package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// In shadow mode the agent proposes while people work as before, and the two are compared afterwards.

type humanAction struct {
	ID         int64  `json:"action_id"`
	ProposalID string `json:"proposal_id"`
	Actor      string `json:"actor"`
	humanWork
	Notes     string `json:"notes,omitempty"`
	CreatedAt string `json:"created_at"`
}

// humanWork is what a person did: the columns that they set in a change's only row, or else a list of rows.
type humanWork struct {
	Patch cells      `json:"patch,omitzero"`
	Rows  []humanRow `json:"rows,omitzero"`
}

func checkShadow(p *proposal) error {
	if p.Change.Mode != changeInShadow {
		return errState.saying("%s is not a shadow proposal", p.ID).
			advising("List those with `countersign shadow list`.")
	}
	return nil
}

var errHumanWork = errFile.saying("that is no account of what a person did").
	advising(`Give {"COLUMN": VALUE} for one row, or a list of {"kind", "table", "key", "patch", "add"}.`)

// readHumanWork takes an empty object or list to mean that the person changed nothing.
func readHumanWork(path string) (humanWork, error) {
	document, err := readJSONFile(path)
	if err != nil {
		return humanWork{}, fileFault(err)
	}
	if document.kind != jsonArray {
		patch := cells{}
		if document.kind != jsonObject || document.decodeInto(&patch) != nil {
			const flaw = "%s must be one JSON object that maps columns to strings, numbers, booleans or null, or a list"
			return humanWork{}, errHumanWork.because(flaw, path)
		}
		return humanWork{Patch: patch}, nil
	}
	rows := make([]humanRow, len(document.items))
	for i, item := range document.items {
		unknown := item.without("kind", "table", "key", "patch", "add").items
		if item.kind != jsonObject || len(unknown) > 0 || item.decodeInto(&rows[i]) != nil {
			return humanWork{}, errHumanWork.because("row %d has a member of another name or type", i+1)
		}
	}
	return humanWork{Rows: rows}, nil
}

// completeFor checks the work against the change that it will be compared with, and fills in what goes without saying.
func (work humanWork) completeFor(c *change) error {
	if len(work.Patch) > 0 && !isNamedByColumn(c) {
		return errHumanWork.because("the proposal would %s, so list the rows", describeChange(c))
	}
	tables := tableLabels(c)
	seen := map[string]bool{}
	for i := range work.Rows {
		row := &work.Rows[i]
		if flaw := completeRow(row, tables); flaw != "" {
			return errHumanWork.because("row %d %s", i+1, flaw)
		}
		if row.Kind == opInsert {
			continue
		}
		name := nameOfRow(row.Table, tables[row.Table].PrimaryKey.withResult(row.Key))
		if seen[name] {
			return errHumanWork.because("row %d has the key of an earlier one", i+1)
		}
		seen[name] = true
	}
	return nil
}

// completeRow says what is wrong with a row, if anything is.
func completeRow(row *humanRow, tables map[string]*operation) (flaw string) {
	row.Kind = cmp.Or(row.Kind, opUpdate)
	if row.Table == "" && len(tables) == 1 {
		row.Table = sortedKeys(tables)[0]
	}
	like, known := tables[row.Table]
	assigns := len(row.Patch)+len(row.Add) > 0
	switch {
	case !known:
		return "needs a table, one of: " + joinNames(sortedKeys(tables))
	case !slices.Contains([]string{opUpdate, opInsert, opDelete}, row.Kind):
		return "has a kind other than update, insert and delete"
	case row.Kind == opInsert && (!row.Key.isNull() || len(row.Add) > 0):
		return "is an insert, whose values all go in patch"
	case row.Kind != opInsert && !isKeyOf(like, row.Key):
		return "needs a key, which is one value or an object of several, for " + joinNames(like.PrimaryKey.columns())
	case row.Kind == opDelete && assigns:
		return "is a delete, which sets nothing"
	case row.Kind == opUpdate && !assigns:
		return "needs a patch, an add or another kind"
	}
	for _, column := range sortedKeys(row.Add) {
		_, isNumber := row.Add[column].decimal()
		if _, isSet := row.Patch[column]; isSet || !isNumber {
			return "must add a number to " + column + ", and not also set it"
		}
	}
	return ""
}

func isKeyOf(op *operation, given jsonValue) bool {
	isNoValue := func(part columnValue) bool {
		return part.Value.isNull() || part.Value.kind == jsonObject || part.Value.kind == jsonArray
	}
	return !slices.ContainsFunc(op.PrimaryKey.withResult(given), isNoValue)
}

func recordHumanAction(store *ledger, id, actor, notes string, work humanWork) (*humanAction, error) {
	p, err := store.decide(id, func(d *decision) error {
		if err := checkShadow(d.proposal); err != nil {
			return err
		}
		if err := work.completeFor(&d.Change.change); err != nil {
			return err
		}
		payload := eventPayload{Identity: identityUnverified, Patch: work.Patch, Rows: work.Rows, Notes: notes}
		return d.add(eventHumanAction, actor, payload)
	})
	if err != nil {
		return nil, err
	}
	e := p.Events[len(p.Events)-1]
	action := humanAction{ID: e.ID, ProposalID: id, Actor: actor, humanWork: work, Notes: notes, CreatedAt: e.CreatedAt}
	return &action, nil
}

// isNamedByColumn reports whether a column's name alone says which of a change's values is meant.
func isNamedByColumn(c *change) bool {
	return len(c.Operations) == 1 && c.Operations[0].Kind != opDelete
}

// tableLabels gives an operation on each of a change's tables. A label has the schema only if the tables' differ.
func tableLabels(c *change) map[string]*operation {
	isElsewhere := func(op operation) bool { return op.Schema != c.Operations[0].Schema }
	inOneSchema := !slices.ContainsFunc(c.Operations, isElsewhere)
	labels := map[string]*operation{}
	for _, operations := range c.steps() {
		op := &operations[0]
		if inOneSchema {
			labels[op.Table] = op
		} else {
			labels[op.tableName()] = op
		}
	}
	return labels
}

// nameOfRow spells a key as text, so that 7 and "7" are one row.
func nameOfRow(table string, key rowKey) string {
	spelt := slices.Clone(key)
	for i := range spelt {
		spelt[i].Value = stringScalar(key[i].Value.text)
	}
	return table + "[" + spelt.objectID() + "]"
}

type shadowComparison struct {
	ProposalID string   `json:"proposal_id"`
	Status     string   `json:"status"`
	AgentPatch cells    `json:"agent_patch"`
	HumanPatch cells    `json:"human_patch,omitzero"`
	Matching   []string `json:"matching_columns"`
	Differing  []string `json:"differing_columns"`
	Missing    []string `json:"missing_from_human"`
	Extra      []string `json:"extra_human_columns"`
	Notes      string   `json:"notes,omitempty"`
	ComparedAt string   `json:"compared_at"`
}

// shadowRow is one row as a comparison sees it, whether the agent or the person wrote it.
type shadowRow struct {
	table, name string
	kind        string
	values      cells
	op          *operation // the agent's, if there is one for this row
}

// isUnforeseeable reports whether a column's value is one that no person could have given the same.
func isUnforeseeable(op *operation, column string) bool {
	isNewKey := slices.ContainsFunc(op.PrimaryKey, func(part columnValue) bool {
		return part.Column == column && part.Value.isNull()
	})
	isComputed := slices.Contains(op.SetToNow, column) || slices.Contains(op.Generated, column)
	return isNewKey || isComputed || op.FromStep[column] != "" || op.Kind == opInsert && column == op.Tenant.Column
}

func agentsRows(c *change, tables map[string]*operation) (rows []shadowRow) {
	inserts := map[string]int{}
	for i := range c.Operations {
		op := &c.Operations[i]
		row := shadowRow{table: op.Table, kind: op.Kind, values: op.appliedTo(op.Before), op: op}
		if tables[row.table] == nil {
			row.table = op.tableName()
		}
		row.name = nameOfRow(row.table, op.PrimaryKey)
		if op.Kind == opInsert {
			inserts[row.table]++
			row.name = nameOfNewRow(row.table, inserts[row.table])
		}
		rows = append(rows, row)
	}
	return rows
}

func nameOfNewRow(table string, number int) string { return fmt.Sprintf("%s(new %d)", table, number) }

// personsRows gives each row the name of the agent's that it stands for, if there is one.
func personsRows(listed []humanRow, agents []shadowRow, tables map[string]*operation) []shadowRow {
	byName := map[string]*operation{}
	for _, row := range agents {
		byName[row.name] = row.op
	}
	rows := make([]shadowRow, len(listed))
	for i, done := range listed {
		rows[i] = shadowRow{table: done.Table, kind: done.Kind, values: maps.Collect(maps.All(done.Patch))}
		if like := tables[done.Table]; like != nil && done.Kind != opInsert {
			rows[i].name = nameOfRow(done.Table, like.PrimaryKey.withResult(done.Key))
			rows[i].op = byName[rows[i].name]
		}
		for column, difference := range done.Add {
			rows[i].values[column] = personsResult(rows[i].op, column, difference)
		}
	}
	pairNewRows(rows, agents)
	return rows
}

// personsResult adds a person's difference to the number that the agent started from, where there is one.
func personsResult(op *operation, column string, difference scalar) scalar {
	if op != nil {
		if result, isNumber := addScalars(op.Before[column], difference); isNumber {
			return result
		}
	}
	return stringScalar("(add " + difference.text + ")")
}

// pairNewRows pairs inserts that agree in full, and then the rest in their order.
func pairNewRows(persons, agents []shadowRow) {
	unpaired := slices.DeleteFunc(slices.Clone(agents), func(row shadowRow) bool { return row.kind != opInsert })
	inserts := map[string]int{}
	for _, row := range unpaired {
		inserts[row.table]++
	}
	for _, mustAgree := range []bool{true, false} {
		for i := range persons {
			row := &persons[i]
			if row.name != "" {
				continue
			}
			at := slices.IndexFunc(unpaired, func(agent shadowRow) bool {
				return agent.table == row.table && (!mustAgree || agent.agreesWith(row.values))
			})
			switch {
			case at >= 0:
				row.name = unpaired[at].name
				row.op = unpaired[at].op
				unpaired = slices.Delete(unpaired, at, at+1)
			case !mustAgree:
				inserts[row.table]++
				row.name = nameOfNewRow(row.table, inserts[row.table])
			}
		}
	}
}

func (row shadowRow) agreesWith(values cells) bool {
	for column, value := range row.values {
		given, isGiven := values[column]
		if !isUnforeseeable(row.op, column) && !(isGiven && sameMeaning(value, given)) {
			return false
		}
	}
	return true
}

// flatten names each value by its row and column, or with byColumn by its column alone.
// A row that has no value to compare counts as one.
func flatten(rows []shadowRow, byColumn bool) cells {
	flat := cells{}
	for _, row := range rows {
		before := len(flat)
		for column, value := range row.values {
			switch {
			case row.op != nil && isUnforeseeable(row.op, column):
			case byColumn:
				flat[column] = value
			default:
				flat[row.name+"."+column] = value
			}
		}
		if len(flat) == before && !byColumn {
			flat[row.name] = stringScalar("(" + row.kind + ")")
		}
	}
	return flat
}

// compareShadow uses the last human action.
func compareShadow(p *proposal) shadowComparison {
	var last eventPayload
	actions := p.eventsOf(eventHumanAction)
	if actions != nil {
		last = actions[len(actions)-1].Payload
	}
	tables := tableLabels(&p.Change.change)
	agents := agentsRows(&p.Change.change, tables)
	byColumn := isNamedByColumn(&p.Change.change) && last.Rows == nil
	c := shadowComparison{
		ProposalID: p.ID,
		Status:     "no_human_action",
		AgentPatch: flatten(agents, byColumn),
		Matching:   []string{},
		Differing:  []string{},
		Missing:    []string{},
		Extra:      []string{},
		Notes:      last.Notes,
		ComparedAt: nowInstant(),
	}
	if actions == nil {
		return c
	}
	persons := personsRows(last.Rows, agents, tables)
	if byColumn {
		persons = []shadowRow{{values: last.Patch, op: agents[0].op}}
	}
	c.HumanPatch = flatten(persons, byColumn)
	for i := range agents {
		agents[i].values = agents[i].op.requested()
	}
	c.judge(flatten(agents, byColumn))
	return c
}

// judge also accepts a value as the agent asked for it, before the column's type spelt it otherwise.
func (c *shadowComparison) judge(requested cells) {
	for _, name := range uniqueNames(sortedKeys(c.AgentPatch), sortedKeys(c.HumanPatch)) {
		agent, byAgent := c.AgentPatch[name]
		human, byHuman := c.HumanPatch[name]
		asked, wasAsked := requested[name]
		switch {
		case !byHuman:
			c.Missing = append(c.Missing, name)
		case !byAgent:
			c.Extra = append(c.Extra, name)
		case sameMeaning(agent, human) || wasAsked && asked == human:
			c.Matching = append(c.Matching, name)
		default:
			c.Differing = append(c.Differing, name)
		}
	}
	switch {
	case len(c.Matching) == 0:
		c.Status = "mismatch"
	case len(c.Differing)+len(c.Missing)+len(c.Extra) == 0:
		c.Status = "exact_match"
	default:
		c.Status = "partial_match"
	}
}

type shadowCounts struct {
	Total      int `json:"total_shadow_proposals"`
	WithAction int `json:"with_human_action"`
	Exact      int `json:"exact_matches"`
	Partial    int `json:"partial_matches"`
	Mismatches int `json:"mismatches"`
	NoAction   int `json:"no_human_action"`
}

type shadowReport struct {
	shadowCounts
	Comparisons []shadowComparison `json:"comparisons"`
}

// countShadows compares every shadow proposal, oldest first, and keeps none.
func countShadows(store *ledger, tenants []string, visit func(shadowComparison)) (counts shadowCounts, err error) {
	byStatus := map[string]*int{
		"exact_match": &counts.Exact, "partial_match": &counts.Partial,
		"mismatch": &counts.Mismatches, "no_human_action": &counts.NoAction,
	}
	for p, err := range store.eachProposal(proposalFilter{mode: changeInShadow, tenants: tenants}) {
		// One that is as it was made has no further events to load. Loading a damaged one says what is wrong.
		if err == nil && (p.UpdatedAt != p.Change.CreatedAt || !p.Change.isWellFormed()) {
			p, err = store.proposal(p.ID)
		}
		if err != nil {
			return counts, err
		}
		comparison := compareShadow(p)
		counts.Total++
		*byStatus[comparison.Status]++
		visit(comparison)
	}
	counts.WithAction = counts.Total - counts.NoAction
	return counts, nil
}

// fill counts every comparison, and keeps as many of the newest as make a page.
func (r *shadowReport) fill(store *ledger, tenants []string) (err error) {
	var sizes []int
	total := 0
	r.shadowCounts, err = countShadows(store, tenants, func(c shadowComparison) {
		// The copy lets go of the rest of the proposal's text, which may be far larger.
		text := string(marshal(c))
		var kept shadowComparison
		_ = decodeJSON(text, &kept) // it was encoded just now
		r.Comparisons = append(r.Comparisons, kept)
		sizes = append(sizes, len(text))
		total += len(text)
		for len(sizes) > pageRecords || len(sizes) > 1 && total > pageBytes {
			r.Comparisons = slices.Delete(r.Comparisons, 0, 1)
			total -= sizes[0]
			sizes = sizes[1:]
		}
	})
	return err
}
