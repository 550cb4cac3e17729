package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// This file adds to a view what lets a reviewer judge a large change at a glance: the rest of each row, and a digest
// in which the odd one out shows. It only repeats what the view and the evidence hold, so it may leave things out.

// columnDigest is one column over all the rows of a set. A column that is not written has only Before.
type columnDigest struct {
	Column  string `json:"column"`
	Written bool   `json:"written"`
	Before  spread `json:"before,omitzero"`
	After   spread `json:"after,omitzero"` // for a relative change, the differences
}

// spread lists every value where there are few, and otherwise the commonest.
type spread struct {
	Values []valueCount `json:"values,omitempty"`
	Others int          `json:"others,omitempty"` // the distinct values that are not listed
	// Where some are not listed, these are the least and the greatest number.
	Least string `json:"least,omitempty"`
	Most  string `json:"most,omitempty"`
}

type valueCount struct {
	Value string `json:"value"`
	Rows  int    `json:"rows"`
}

// pageView is the reviewer's view with its glance.
func pageView(cfg *config, p *proposal, now rowStatus) changeView {
	view := reviewersView(cfg, p, now)
	view.addGlance(cfg, p)
	return view
}

// addGlance sets each step's Context, which is the columns that the agent read and the change leaves alone; a set's
// Digest; and Net, which says what the differences of several steps to one column come to.
func (view *changeView) addGlance(cfg *config, p *proposal) {
	read, _ := p.rowsRead() // without evidence there is no context
	next := 0
	for first, operations := range p.Change.steps() {
		step := &view.Steps[next]
		next++
		if read != nil {
			labels := labelsIn(cfg, p.Change.Action, operations[0].Step)
			step.addContext(&operations[0], read[first:first+len(operations)], labels)
		}
		if len(operations) > 1 {
			step.addDigest(operations)
		}
	}
	view.Net = netDifferences(&p.Change.change)
}

func (step *stepView) addContext(op *operation, read []cells, labels map[string]valueLabels) {
	const longest = 120
	shown := append(op.keyWithTenant().columns(), op.Version.Column)
	for _, column := range step.Rows[0].Columns {
		shown = append(shown, column.Name)
	}
	isShown := func(name string) bool { return slices.Contains(shown, name) }
	step.Context = slices.DeleteFunc(sortedKeys(read[0]), isShown)
	for i, row := range read {
		for _, name := range step.Context {
			step.Rows[i].Context = append(step.Rows[i].Context, labels[name].beside(row[name].cut(longest)))
		}
	}
}

func (step *stepView) addDigest(operations []operation) {
	for at, column := range step.Rows[0].Columns {
		var before, after []string
		for i, row := range step.Rows {
			value := row.Columns[at]
			before = append(before, value.Before)
			_, isRelative := operations[i].Add[column.Name]
			if isRelative {
				value.After = value.Note
			}
			after = append(after, value.After)
		}
		step.Digest = append(step.Digest, columnDigest{column.Name, true, spreadOf(before), spreadOf(after)})
	}
	for at, name := range step.Context {
		var values []string
		for _, row := range step.Rows {
			values = append(values, row.Context[at])
		}
		step.Digest = append(step.Digest, columnDigest{Column: name, Before: spreadOf(values)})
	}
}

// spreadOf takes values as a view spells them, where "" is none.
func spreadOf(values []string) (found spread) {
	const mostListed, commonest = 6, 3
	counts := map[string]int{}
	for _, value := range values {
		counts[value]++
	}
	delete(counts, "")
	distinct := sortedKeys(counts)
	slices.SortStableFunc(distinct, func(a, b string) int { return cmp.Compare(counts[b], counts[a]) })
	for i, value := range distinct {
		isCommon := i < commonest && counts[value] > 1
		if len(distinct) <= mostListed || isCommon || value == "null" {
			found.Values = append(found.Values, valueCount{value, counts[value]})
		}
	}
	found.Others = len(distinct) - len(found.Values)
	if found.Others > 0 {
		found.Least, found.Most = extremes(distinct)
	}
	return found
}

// extremes are empty unless all but the nulls are numbers. Of differences, they are the least and the greatest too.
func extremes(values []string) (least, most string) {
	var low, high decimal
	for _, value := range values {
		if value == "null" {
			continue
		}
		number, isNumber := parseDecimal(numberSpellings.Replace(value))
		if !isNumber {
			return "", ""
		}
		if least == "" || number.compare(low) < 0 {
			least, low = value, number
		}
		if most == "" || number.compare(high) > 0 {
			most, high = value, number
		}
	}
	return least, most
}

var numberSpellings = strings.NewReplacer(`"`, "", "add ", "", "subtract ", "-")

// netDifferences shows whether a transfer balances.
func netDifferences(c *change) (lines []string) {
	sums := map[string]*exactSum{}
	steps := map[string]int{}
	for _, operations := range c.steps() {
		for _, column := range writtenColumns(operations) {
			name := column + " in " + operations[0].tableName()
			sum := cmp.Or(sums[name], new(exactSum))
			terms := sum.terms
			for _, op := range operations {
				sum.add(op.Add[column])
			}
			sums[name] = sum
			if sum.terms > terms {
				steps[name]++
			}
		}
	}
	for _, name := range sortedKeys(steps) {
		if sum := sums[name]; steps[name] > 1 && !sum.spoilt {
			lines = append(lines, fmt.Sprintf("The differences to %s add up to %s.", name, sum.sum.String()))
		}
	}
	return lines
}
