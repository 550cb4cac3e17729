//go:build !minimal

package main

import (
	"slices"
	"strings"
)

// This file resolves the references between tables: those that the database declares, and those that a person does.

func (i *inspection) tables() []*inspectedTable {
	tables := make([]*inspectedTable, len(i.Tables))
	for n := range i.Tables {
		tables[n] = &i.Tables[n]
	}
	return tables
}

// relation is a foreign key, resolved: the child's columns hold a key that is unique in the parent.
type relation struct {
	child, parent *inspectedTable
	columns, key  []string
}

// relationsOf leaves out a key whose parent is out of sight. It also leaves out one that could match several rows,
// as MySQL and SQLite allow, since those might be of different tenants.
func (i *inspection) relationsOf(t *inspectedTable) (relations []relation) {
	for _, key := range t.ForeignKeys {
		parent := i.tableAt(columnPath{schema: key.ReferencedSchema, table: key.ReferencedTable})
		if parent == nil {
			continue
		}
		r := relation{child: t, parent: parent, columns: t.spell(key.Columns), key: parent.keyReferencedBy(key)}
		isSound := r.columns != nil && len(r.columns) == len(r.key) && parent.isUniqueBy(r.key)
		if isSound && !slices.ContainsFunc(relations, r.repeats) {
			relations = append(relations, r)
		}
	}
	columns := t.columnNames() // each engine lists the keys in an order of its own
	slices.SortStableFunc(relations, func(a, b relation) int {
		return slices.Index(columns, a.columns[0]) - slices.Index(columns, b.columns[0])
	})
	return relations
}

// cannotFollow reports whether a key's parent is out of sight, or may be several rows.
func (i *inspection) cannotFollow(key foreignKey) bool {
	parent := i.tableAt(columnPath{schema: key.ReferencedSchema, table: key.ReferencedTable})
	return parent == nil || !parent.isUniqueBy(parent.keyReferencedBy(key))
}

func (t *inspectedTable) keyReferencedBy(key foreignKey) []string {
	if slices.Contains(key.ReferencedColumns, "") { // SQLite leaves the parent's key unnamed
		return t.PrimaryKey
	}
	return t.spell(key.ReferencedColumns)
}

func (r relation) repeats(other relation) bool {
	return r.child == other.child && r.parent == other.parent && slices.Equal(r.columns, other.columns)
}

func (r relation) isRequired() bool { return r.child.neverNull(r.columns) }

// spell gives columns as the catalog spells them, or nil if one is missing.
func (t *inspectedTable) spell(columns []string) (spelt []string) {
	for _, name := range columns {
		c := t.columnLike(name)
		if c == nil {
			return nil
		}
		spelt = append(spelt, c.Name)
	}
	return spelt
}

// neverNull counts a primary key, which SQLite reports as nullable.
func (t *inspectedTable) neverNull(columns []string) bool {
	return !slices.ContainsFunc(columns, func(name string) bool {
		c := t.column(name)
		return c == nil || c.Nullable && !slices.Contains(t.PrimaryKey, name)
	})
}

func (t *inspectedTable) isUniqueBy(columns []string) bool {
	covers := func(key []string) bool { return len(key) > 0 && len(withoutNames(key, columns)) == 0 }
	isCovered := func(unique inspectedIndex) bool { return covers(unique.Columns) }
	return covers(t.PrimaryKey) || slices.ContainsFunc(t.Uniques, isCovered)
}

// label is the shortest name by which a flag can mean a table.
func (i *inspection) label(t *inspectedTable) string {
	for n := range i.Tables {
		if other := &i.Tables[n]; other != t && other.Name == t.Name {
			return joinPath(t.Schema, t.Name)
		}
	}
	return joinPath(t.Name)
}

// referenceChoice names a table's reference by its columns. With Parent, it needs no foreign key in the database.
type referenceChoice struct {
	Table   string   `json:"table"`
	Columns nameList `json:"column"`
	Parent  string   `json:"parent"`
}

// parseReference reads COLUMNS or COLUMNS:PARENT, with TABLE= before it or not.
func parseReference(text string) (choice referenceChoice, ok bool) {
	table, reference, isQualified := cutName(text, "=")
	if !isQualified {
		table, reference = "", text
	}
	columns, parent, hasParent := strings.Cut(reference, ":")
	choice = referenceChoice{Table: table, Columns: splitList(columns, ","), Parent: parent}
	return choice, isQualified == (table != "") && choice.Columns != nil && hasParent == (parent != "")
}

// resolve looks among the known relations for a parent that is not named.
func (i *inspection) resolve(choice referenceChoice, known map[*inspectedTable][]relation) (relation, error) {
	child, err := i.table("", choice.Table)
	if err != nil {
		return relation{}, err
	}
	if err := (&spec{PrimaryKey: choice.Columns}).checkNames(child); err != nil {
		return relation{}, err
	}
	if choice.Parent == "" {
		return i.soleRelation(child, choice.Columns, known[child])
	}
	parent, err := i.table("", choice.Parent)
	if err != nil {
		return relation{}, err
	}
	r := relation{child: child, parent: parent, columns: choice.Columns, key: parent.PrimaryKey}
	declared := i.relationsOf(child)
	if at := slices.IndexFunc(declared, r.repeats); at >= 0 {
		return declared[at], nil
	}
	if len(r.key) != len(r.columns) {
		return r, errSetup.saying("%s has no primary key of %s", parent.Name, plural(len(r.columns), "column")).
			advising("Name one column of %s for each column of that key.", child.Name)
	}
	return r, nil
}

func (i *inspection) soleRelation(child *inspectedTable, columns []string, known []relation) (relation, error) {
	isOther := func(r relation) bool { return !slices.Equal(r.columns, columns) }
	matches := slices.DeleteFunc(slices.Clone(known), isOther)
	if len(matches) != 1 {
		return relation{}, errSetup.saying("%s has no single foreign key on %s", child.Name, joinNames(columns)).
			advising("Name the parent too, as in %s=%s:PARENT.", i.label(child), strings.Join(columns, ","))
	}
	return matches[0], nil
}

func (i *inspection) relations() map[*inspectedTable][]relation {
	relations := map[*inspectedTable][]relation{}
	for _, t := range i.tables() {
		relations[t] = i.relationsOf(t)
	}
	return relations
}
