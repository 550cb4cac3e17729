package main

import (
	"cmp"
	"slices"
	"strings"
)

// A proposal is refused if the row has changed since the agent saw it. This file says which
// tools can have shown it the row, and which of their columns matter.

// testedColumns are those whose present values an agent relies on when it proposes a patch.
func (c *capability) testedColumns(patched []string) []string {
	columns := slices.Clone(patched)
	for _, column := range patched {
		if guard, ok := c.TransitionGuards[column]; ok {
			columns = append(columns, cmp.Or(guard.FromColumn, column))
		}
	}
	return uniqueNames(columns)
}

// overwritten leaves out the columns that a step sets whatever the agent saw: by a difference, to a generated
// value, or in a new row. A delete takes away all that it shows of the row.
func (c *capability) overwritten(assigned []string) []string {
	switch c.operationKind() {
	case opInsert:
		return nil
	case opDelete:
		return slices.DeleteFunc(slices.Clone(c.VisibleColumns), func(column string) bool {
			return column == c.ConflictGuard.Column || slices.Contains(c.Target.PrimaryKey, column)
		})
	}
	return slices.DeleteFunc(c.testedColumns(assigned), func(column string) bool {
		binding := c.Patch[column]
		return binding.differenceArg() != "" || binding.Generate != ""
	})
}

// sameColumnName gives one spelling to all the names by which the engine knows a column.
func sameColumnName(engine, column string) string {
	if engine == enginePostgres {
		return column
	}
	return strings.ToLower(column)
}

// valueFor finds a column however a tool's config spells it.
func valueFor(row cells, column, engine string) (scalar, bool) {
	for name, value := range row {
		if sameColumnName(engine, name) == sameColumnName(engine, column) {
			return value, true
		}
	}
	return scalar{}, false
}

// linkToolsOnOneTable sets each capability's neighbours and watched columns.
func (c *configCheck) linkToolsOnOneTable() {
	byTable := map[[3]string][]*capability{}
	for _, tool := range c.cfg.allSteps() {
		source, table := c.cfg.Sources[tool.Source], tool.Target.Table
		if source.Engine == engineSQLite {
			table = strings.ToLower(table)
		}
		place := [3]string{c.cfg.databaseOf(tool), tool.Target.Schema, table}
		byTable[place] = append(byTable[place], tool)
	}
	for _, tools := range byTable {
		linkTools(c.cfg.Sources[tools[0].Source].Engine, tools)
	}
}

// databaseOf is the same for tools whose sources read through one URL, as those that differ only in their writer do.
func (cfg *config) databaseOf(c *capability) string { return cfg.Sources[c.Source].ReadURLEnv }

func linkTools(engine string, tools []*capability) {
	tested := map[string]bool{}
	for _, tool := range tools {
		for _, column := range tool.overwritten(sortedKeys(tool.Patch)) {
			tested[sameColumnName(engine, column)] = true
		}
	}
	for _, tool := range tools {
		// A refusal tells of a change even to a patched column that is not visible.
		told := uniqueNames(tool.VisibleColumns, tool.Translation.columns(), sortedKeys(tool.Patch))
		tool.neighbours = tools
		if tool.operationKind() == opInsert { // which is never refused for a change, and so shows no row
			continue
		}
		tool.watched = slices.DeleteFunc(told, func(column string) bool {
			return !tested[sameColumnName(engine, column)]
		})
	}
}

// neighbourKeys are the columns by which any tool finds a row of this one's table.
func (c *capability) neighbourKeys() (columns []string) {
	for _, other := range c.neighbours {
		if len(other.watched) > 0 || other.proposes() {
			columns = append(columns, other.Target.PrimaryKey...)
		}
	}
	return uniqueNames(columns)
}

// origins has a hash of how each property is made, unless it is simply the column of its name.
func (t *translation) origins() map[string]string {
	origins := map[string]string{}
	for name, p := range t.Properties {
		made := []string{cmp.Or(p.Internal, name), string(marshal(p.Transform))}
		if p.Labels != nil {
			made = append(made, string(marshal(p.Labels)))
		}
		if made[0] != name || p.Transform.Pipeline != nil || p.Labels != nil {
			origins[name] = shortHash(hashFields(made...), 16)
		}
	}
	return origins
}
