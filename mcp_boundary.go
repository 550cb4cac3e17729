package main

import (
	"regexp"
	"slices"
	"strings"
)

// checkBoundary searches the tool list, as the model would get it, for what must not be there.
// It reads the write variables' names, and never their values.
func checkBoundary(cfg *config) []checkResult {
	tools := toolDefinitions(cfg, false)
	check := func(name, clean string, offends func(toolDefinition) bool) checkResult {
		var found []string
		for _, tool := range tools {
			if offends(tool) {
				found = append(found, tool.Name)
			}
		}
		if found != nil {
			return checkResult{name, false, "look at " + joinNames(found)}
		}
		return checkResult{name, true, clean}
	}
	databaseURL := regexp.MustCompile(`(?i)\b(postgres(ql)?|mysql|mariadb|sqlite)://`)
	holdsURL := func(tool toolDefinition) bool { return databaseURL.Match(marshal(tool)) }
	escapeOrWord := regexp.MustCompile(`\\u....|\\.|\w+`)
	namesWriteVariable := func(tool toolDefinition) bool {
		words := escapeOrWord.FindAllString(string(marshal(tool)), -1)
		for _, source := range cfg.Sources {
			if slices.Contains(words, source.WriteURLEnv) {
				return true
			}
		}
		return false
	}
	return []checkResult{
		{"semantic tools present", len(tools) > 0, plural(len(tools), "tool") + " listed"},
		check("execute_sql absent", "no tool is named as if it ran SQL",
			actionMatches(`(^|_)sql($|_)|^(run|execute|exec)_query$|^query_database$`)),
		check("approval tools absent", "no tool is named as if it approved",
			actionMatches(`^(approve|reject)($|_)`)),
		check("commit tools absent", "no tool is named as if it committed",
			actionMatches(`^commit($|_)|^apply($|_(proposal|writeback|change))`)),
		check("database_url absent", "no description holds a database URL", holdsURL),
		check("write credentials absent", "no description names a write variable", namesWriteVariable),
	}
}

// actionMatches tests the part of a tool's name after its first dot.
func actionMatches(pattern string) func(toolDefinition) bool {
	matcher := regexp.MustCompile(pattern)
	return func(tool toolDefinition) bool {
		_, verb, _ := strings.Cut(tool.Name, ".")
		return matcher.MatchString(plainName(verb))
	}
}
