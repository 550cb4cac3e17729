package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// blacklist names a table as TABLE or SCHEMA.TABLE. Case is ignored, so that it errs towards hiding.
type blacklist struct {
	Tables  []string            `json:"tables"`
	Columns map[string][]string `json:"columns"`
	Except  []string            `json:"except,omitempty"` // views and functions that a person has reviewed

	// These come from the database's catalog; see link.widen.
	routines []string          // the functions that may read something hidden
	reasons  map[string]string // why a view is among the tables, by its entry in lower case
}

// clone can be added to, and has no nil list.
func (b blacklist) clone() blacklist {
	return blacklist{
		Tables:  append([]string{}, b.Tables...),
		Columns: maps.Collect(maps.All(b.Columns)),
		Except:  b.Except,
	}
}

// namesTable takes an empty schema to mean any.
func namesTable(entry, schema, table string) bool {
	if strings.EqualFold(entry, table) {
		return true
	}
	itsSchema, itsTable := splitTableName(entry)
	inItsSchema := schema == "" || itsSchema == "" || strings.EqualFold(itsSchema, schema)
	return inItsSchema && strings.EqualFold(itsTable, table)
}

// splitTableName reads TABLE or SCHEMA.TABLE.
func splitTableName(written string) (schema, table string) {
	names := splitPath(written)
	if len(names) == 1 {
		return "", names[0]
	}
	return names[0], strings.Join(names[1:], ".")
}

func (b blacklist) isEmpty() bool { return len(b.Tables) == 0 && len(b.Columns) == 0 }

func (b blacklist) hidesTable(schema, table string) bool {
	return slices.ContainsFunc(b.Tables, func(entry string) bool { return namesTable(entry, schema, table) })
}

func (b blacklist) excepts(schema, name string) bool {
	return slices.ContainsFunc(b.Except, func(entry string) bool { return namesTable(entry, schema, name) })
}

// whyHidden explains a hidden table, which may be a view that the config does not list.
func (b blacklist) whyHidden(schema, table string) string {
	for _, entry := range sortedKeys(b.reasons) {
		if namesTable(entry, schema, table) {
			return fmt.Sprintf("the blacklist hides %s, since %s; if it gives nothing away, add it to blacklist.except",
				table, b.reasons[entry])
		}
	}
	return table + " is on the blacklist"
}

func (b blacklist) hiddenColumns(schema, table string) (columns []string) {
	for _, entry := range sortedKeys(b.Columns) {
		if namesTable(entry, schema, table) {
			columns = append(columns, b.Columns[entry]...)
		}
	}
	return columns
}

// names lists every table and column that it mentions as hidden.
func (b blacklist) names() (names []string) {
	for _, entry := range b.Tables {
		_, table := splitTableName(entry)
		names = append(names, table)
	}
	for _, columns := range b.Columns {
		names = append(names, columns...)
	}
	return names
}

// violations lets what is hidden only narrow a capability: as its tenant, its scope, its path or its fixed values.
func (b blacklist) violations(path string, capability *capability) (found []violation) {
	target := capability.Target
	fail := func(path, code, message string) {
		found = append(found, violation{Path: path, Code: code, Message: message})
	}
	if b.hidesTable(target.Schema, target.Table) {
		fail(path+".target.table", planBlacklistTable, b.whyHidden(target.Schema, target.Table))
	}
	written := slices.Concat(capability.AllowedColumns, []string{capability.ConflictGuard.Column})
	exposed := slices.Concat(capability.VisibleColumns, capability.Translation.columns(), capability.openKey(),
		capability.linkColumns(sortedKeys(capability.Include)))
	if capability.proposes() { // whose record and whose reviewer get the parent's key
		exposed = append(exposed, target.reach().parentColumns()...)
	}
	for _, column := range b.hiddenColumns(target.Schema, target.Table) {
		hidden := target.Table + "." + column + ", which is on the blacklist"
		switch {
		case containsFold(written, column):
			fail(path, planBlacklistColumn, capability.label()+" writes "+hidden)
		case containsFold(exposed, column):
			fail(path, "BLACKLIST_COLUMN_EXPOSED", capability.label()+" exposes "+hidden)
		}
	}
	return found
}

func isBlacklistViolation(v violation) bool { return strings.HasPrefix(v.Code, "BLACKLIST_") }

// refusal is the fault of a config that is not valid.
func (r configReport) refusal(cfg *config) *fault {
	refusal := errConfigInvalid.because("%s", joinViolations(r.Errors))
	if slices.ContainsFunc(r.Errors, func(v violation) bool { return !isBlacklistViolation(v) }) {
		return refusal
	}
	var tool, step int // a path that names no step leaves it at 0
	fmt.Sscanf(r.Errors[0].Path, "$.capabilities[%d].steps[%d]", &tool, &step)
	plan := planBlacklistColumn
	if r.Errors[0].Code == planBlacklistTable {
		plan = planBlacklistTable
	}
	return refusal.recoveredBy(plan).concerning(faultSubject{Table: cfg.Capabilities[tool].steps()[step].Target.Table})
}
