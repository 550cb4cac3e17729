package main

import (
	"fmt"
)

// This file names a change in a few words, and lays out its evidence.

// changeLabel names a change in a list. Unlike the rest of a view, it may leave things out.
type changeLabel struct {
	Title   string `json:"title"`
	Summary string `json:"summary"`
}

// labelsIn gives by column the labels that today's config has for a step of a tool, if it has that step.
func labelsIn(cfg *config, action, step string) map[string]valueLabels {
	c := cfg.capability(action)
	if c == nil || c.step(step) == nil {
		return nil
	}
	return c.step(step).labels
}

func labelOf(cfg *config, c *changeSet) changeLabel {
	if !c.isWellFormed() {
		return changeLabel{Title: "Damaged record"}
	}
	label := changeLabel{Title: titleOf(c), Summary: c.Action}
	op := &c.Operations[0]
	if len(c.Operations) > 1 || op.Kind == opDelete {
		return label
	}
	const longest = 80
	var parts []string
	for _, name := range op.assigned() {
		column := columnOf(op, name, rowValuesPair{after: op.Patch}, labelsIn(cfg, c.Action, op.Step)[name])
		if _, isRelative := op.Add[name]; isRelative {
			parts = append(parts, name+": "+column.Note)
		} else {
			parts = append(parts, fmt.Sprintf("%s → %.*s", name, longest, column.After))
		}
	}
	label.Summary = joinNames(parts)
	return label
}

// evidenceTable is the rows that one step read.
type evidenceTable struct {
	Caption  string     `json:"caption"`
	Headings []string   `json:"headings,omitempty"`
	Rows     [][]string `json:"rows,omitempty"`
}

// labelledEvidence lays out one row, or is nil if its tool has no labels.
func labelledEvidence(e *evidence, labels map[string]valueLabels) []evidenceTable {
	if labels == nil {
		return nil
	}
	table := evidenceTable{Caption: "1 row", Headings: []string{"Column", "Value"}}
	row, _ := parseStored(string(e.Data))
	for _, cell := range row.items {
		table.Rows = append(table.Rows, []string{cell.name, labels[cell.name].beside(cell.scalar)})
	}
	return []evidenceTable{table}
}

// evidenceTables is nil for one row that can be shown as it is. It keeps the columns in the order of the read.
func evidenceTables(cfg *config, e *evidence) (tables []evidenceTable) {
	if e != nil && !e.hasSteps() {
		return labelledEvidence(e, labelsIn(cfg, e.Action, ""))
	}
	var steps []stepRows[jsonValue]
	if e == nil || decodeJSON(string(e.Data), &steps) != nil {
		return nil
	}
	for _, step := range steps {
		table := evidenceTable{Caption: plural(len(step.Rows), "row")}
		if len(step.Rows) == 0 {
			table.Caption = "no row, since it inserts"
		}
		if step.Step != "" {
			table.Caption = step.Step + ": " + table.Caption
		}
		labels := labelsIn(cfg, e.Action, step.Step)
		for i, row := range step.Rows {
			var values []string
			for _, cell := range row.items {
				if i == 0 {
					table.Headings = append(table.Headings, cell.name)
				}
				values = append(values, labels[cell.name].beside(cell.scalar))
			}
			table.Rows = append(table.Rows, values)
		}
		tables = append(tables, table)
	}
	return tables
}
