//go:build !minimal

package main

import (
	"cmp"
	"slices"
	"strings"
)

// This file finds a recipe, and fits it to a user's own tables.

// recipe is a starting point: a spec, with notes on the table that it expects.
type recipe struct {
	ID      string   `json:"id"`
	Title   string   `json:"title"`
	Summary string   `json:"summary"`
	Tools   []string `json:"semantic_tools"`

	document jsonValue
	spec     *spec
}

func builtInRecipes() (recipes []*recipe) {
	entries, _ := fixtureFiles.ReadDir("fixtures/recipes")
	for _, entry := range entries {
		document, _ := parseJSON(fixture("recipes/" + entry.Name()))
		r, err := parseRecipe(document)
		if err != nil {
			panic(err)
		}
		recipes = append(recipes, r)
	}
	return recipes
}

func parseRecipe(document jsonValue) (*recipe, error) {
	if found := checkSchema("recipe.v1", &document); found != nil {
		return nil, errSetup.saying("the recipe is not valid").because("%s", joinViolations(found))
	}
	r := &recipe{document: document}
	if err := document.decodeInto(r); err != nil {
		return nil, err
	}
	s, err := parseSpec(document.get("spec"))
	if err != nil {
		return nil, err
	}
	s.isTemplate = true
	r.spec = s
	return r, nil
}

// findRecipe takes a built-in recipe's id, or the path of a file.
func findRecipe(name string) (*recipe, error) {
	if strings.HasSuffix(name, ".json") || strings.HasPrefix(name, ".") || strings.ContainsAny(name, `/\`) {
		document, err := readJSONFile(name)
		if err != nil {
			return nil, fileFault(err)
		}
		return parseRecipe(document)
	}
	var ids []string
	for _, r := range builtInRecipes() {
		if r.ID == name {
			return r, nil
		}
		ids = append(ids, r.ID)
	}
	return nil, errSetup.saying("there is no recipe %s%s", quoteName(name), suggestion(name, ids)).
		advising("List them with `countersign recipes list`.")
}

// adaptTo drops what a recipe only guessed and the real table lacks, so that the table's own
// suggestions take its place. Its visible columns are only ever narrowed, and its patch is never adapted.
func (s *spec) adaptTo(t *inspectedTable) {
	s.Schema = t.Schema
	s.Table = t.Name
	lacks := func(name string) bool { return t.column(name) == nil }
	if len(s.PrimaryKey) == 0 || slices.ContainsFunc(s.PrimaryKey, lacks) {
		s.PrimaryKey = nil
	}
	if lacks(s.TenantKey) {
		s.TenantKey = ""
	}
	if lacks(s.ConflictColumn) {
		s.ConflictColumn = ""
	}
	s.VisibleColumns = slices.DeleteFunc(s.VisibleColumns, func(name string) bool {
		return !slices.Contains(t.Suggestions.Visible, name)
	})
}

// renaming has the user's names, by those of a recipe: TABLE, COLUMN or TABLE.COLUMN.
type renaming struct {
	names map[string]string
	known []string // all that the recipe has
}

// absentName in place of the user's name says that there is no such table or column.
const absentName = "none"

// rename puts the user's names in place of the spec's, all at once, so that two can change places.
func (s *spec) rename(names map[string]string) error {
	r := &renaming{names: names}
	ownTable := s.Table
	for i := range s.Steps {
		step := &s.Steps[i]
		r.renameColumns(step, cmp.Or(step.Table, ownTable))
		step.Table = r.table(step.Table)
	}
	r.renameColumns(s, ownTable)
	s.Table = r.table(ownTable)
	if s.Table == absentName {
		return errSetup.saying("the tools cannot do without %s", ownTable).advising("Give the name of your own table.")
	}
	s.Steps = slices.DeleteFunc(s.Steps, func(step spec) bool { return step.Table == absentName })
	for _, name := range sortedKeys(names) {
		if !slices.Contains(r.known, name) {
			return errSetup.saying("there is no %s to rename%s", quoteName(name), suggestion(name, r.known)).
				advising("On the left of = goes a table, a column or TABLE.COLUMN, as `recipes show` spells it.")
		}
	}
	return nil
}

func (r *renaming) table(name string) string {
	r.known = append(r.known, name)
	return cmp.Or(r.names[name], name)
}

// column gives "" for one that the user's table lacks.
func (r *renaming) column(table, name string) string {
	r.known = append(r.known, name, table+"."+name)
	renamed := cmp.Or(r.names[table+"."+name], r.names[name], name)
	if renamed == absentName {
		return ""
	}
	return renamed
}

func (r *renaming) renameColumns(s *spec, table string) {
	one := func(name string) string { return r.column(table, name) }
	s.TenantKey = one(s.TenantKey)
	s.ConflictColumn = one(s.ConflictColumn)
	s.PrimaryKey = renameItems(s.PrimaryKey, one)
	s.VisibleColumns = renameItems(s.VisibleColumns, one)
	s.AllowedColumns = renameItems(s.AllowedColumns, one)
	s.FilledByTrigger = renameItems(s.FilledByTrigger, one)
	s.Patch = renameKeys(s.Patch, one)
	s.NumericBounds = renameKeys(s.NumericBounds, one)
	s.TransitionGuards = renameKeys(s.TransitionGuards, one)
	for column, guard := range s.TransitionGuards {
		guard.FromColumn = one(guard.FromColumn)
		s.TransitionGuards[column] = guard
	}
	// A scope or a cap is never dropped: one that has lost its column fails the checks that follow.
	kept := func(name string) string { return cmp.Or(one(name), name) }
	s.Scope = renameKeys(s.Scope, kept)
	for i, limit := range s.Operation.AggregateBounds {
		s.Operation.AggregateBounds[i].Column = kept(limit.Column)
	}
}

func renameItems(names []string, rename func(string) string) []string {
	renamed := slices.Clone(names)
	for i, name := range names {
		renamed[i] = rename(name)
	}
	return slices.DeleteFunc(renamed, func(name string) bool { return name == "" })
}

func renameKeys[V any](byColumn map[string]V, rename func(string) string) (renamed map[string]V) {
	for _, column := range sortedKeys(byColumn) {
		if name := rename(column); name != "" {
			put(&renamed, name, byColumn[column])
		}
	}
	return renamed
}
