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

func labelOf(c *changeSet) changeLabel {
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
		column := columnOf(op, name, rowValuesPair{after: op.Patch}, nil)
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

// evidenceTables is nil for the evidence of one row. It keeps the columns in the order in which they were shown.
func evidenceTables(e *evidence) (tables []evidenceTable) {
	var steps []stepRows[jsonValue]
	if e == nil || !e.hasSteps() || decodeJSON(string(e.Data), &steps) != nil {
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
		for i, row := range step.Rows {
			var values []string
			for _, cell := range row.items {
				if i == 0 {
					table.Headings = append(table.Headings, cell.name)
				}
				values = append(values, cell.scalar.String())
			}
			table.Rows = append(table.Rows, values)
		}
		tables = append(tables, table)
	}
	return tables
}
