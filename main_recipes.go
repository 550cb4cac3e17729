package main

import (
	"cmp"
	"fmt"
	"strings"
)

func runRecipesList(inv *invocation) error {
	recipes := builtInRecipes()
	if inv.has("json") {
		inv.printJSON(map[string]any{"recipes": recipes})
		return nil
	}
	var rows [][]string
	for _, r := range recipes {
		rows = append(rows, []string{r.ID, r.spec.Mode, r.Summary})
	}
	inv.table(rows)
	return nil
}

func runRecipesShow(inv *invocation) error {
	r, err := findRecipe(inv.operands[0])
	if err != nil {
		return err
	} else if inv.has("json") {
		inv.printJSON(r.document)
		return nil
	}
	inv.say("%s  %s\n%s\n", inv.paint(bold, r.ID), r.Title, r.Summary)
	var rows [][]string
	for _, field := range r.document.without("id", "title", "summary", "notes", "spec").items {
		rows = append(rows, []string{"", strings.ReplaceAll(field.name, "_", " "), cmp.Or(field.text, joinNames(field.texts()), "-")})
	}
	inv.table(rows)
	for _, note := range r.document.get("notes").texts() {
		inv.say("%s", fmt.Sprint("- ", note))
	}
	return nil
}

func runRecipesInit(inv *invocation) error {
	r, err := findRecipe(inv.operands[0])
	if err != nil {
		return err
	}
	return inv.finishInit(inv.initialize(r, false))
}
