package main

import (
	"slices"
	"strings"
)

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

func parseRecipe(document jsonValue) (r *recipe, err error) {
	if found := checkSchema("recipe.v1", &document); found != nil {
		return nil, errSetup.saying("the recipe is not valid").because("%s", joinViolations(found))
	}
	r = &recipe{document: document}
	if err = document.decodeInto(r); err == nil {
		r.spec, err = parseSpec(document.get("spec"))
	}
	if err != nil {
		return nil, err
	}
	r.spec.isTemplate = true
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
		if ids = append(ids, r.ID); r.ID == name {
			return r, nil
		}
	}
	return nil, errSetup.saying("there is no recipe %s%s", quoteName(name), suggestion(name, ids)).advising("List them with `countersign recipes list`.")
}

// adaptTo drops what a recipe only guessed and the real table lacks, so that the table's own
// suggestions take its place. Its visible columns are only ever narrowed, and its patch is never adapted.
func (s *spec) adaptTo(t *inspectedTable) {
	s.Schema, s.Table = t.Schema, t.Name
	lacks := func(name string) bool { return t.column(name) == nil }
	if slices.ContainsFunc(s.PrimaryKey, lacks) {
		s.PrimaryKey = nil
	}
	for _, name := range []*string{&s.TenantKey, &s.ConflictColumn} {
		if lacks(*name) {
			*name = ""
		}
	}
	s.VisibleColumns = slices.DeleteFunc(s.VisibleColumns, func(name string) bool { return !slices.Contains(t.Suggestions.Visible, name) })
}
