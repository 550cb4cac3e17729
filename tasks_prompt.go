package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var templateTag, templateField = lazyPattern(`\{[{%].*?[%}]\}`), lazyPattern(`\{\{[\s\pZ]*issue\.(\w+)[\s\pZ]*\}\}`)

// render fills in the template once, so a task's own text is never read as one.
func (s *taskSettings) render(t *task) string {
	fields := toJSON(t)
	return templateField().ReplaceAllStringFunc(s.prompt, func(mention string) string {
		name := plainName(templateField().FindStringSubmatch(mention)[1])
		if at := slices.IndexFunc(fields.items, func(field jsonValue) bool { return plainName(field.name) == name }); at >= 0 {
			return fields.items[at].text + joinNames(fields.items[at].texts())
		}
		return ""
	})
}

// profile returns nothing where no file has that name.
func (s *taskSettings) profile(name string) (path, instructions string) {
	home, _ := os.UserHomeDir()
	for _, folder := range []string{s.root + "/.codex/agents", s.root + "/agents", home + "/.codex/agents", home + "/.claude/agents"} {
		for _, file := range []string{name + ".md", name + "/AGENT.md"} {
			if data, err := readFile(filepath.Join(folder, file)); err == nil && name != "" {
				return filepath.Join(folder, file), strings.TrimSpace(plainText(data))
			}
		}
	}
	return "", ""
}

var roleBriefs = map[string]string{
	rolePlanner:  "You are the planner. Write a plan for the executor, and change nothing.",
	roleExecutor: "You are the executor. Do the work.",
	roleReviewer: "You are the reviewer. Answer done to approve the work, or continue to send it back with your reasons. No answer is no approval.",
}

// prompts gives the task's prompt with what earlier stages have handed on, and then the whole of this turn's.
func (s *taskSettings) prompts(t *task, instructions string, hasTools bool) (prompt, turnPrompt string) {
	p, role := t.Pipeline, t.Pipeline.Stages[t.Pipeline.Active].Role
	sections := func(parts ...string) (text string) {
		for ; len(parts) > 0; parts = parts[2:] {
			if parts[1] != "" {
				text += "\n\n## " + parts[0] + "\n\n" + parts[1]
			}
		}
		return text
	}
	prompt = s.render(t) + sections("Why this is being done again", cmp.Or(t.Feedback, t.LastError), "The plan", p.Plan,
		"The executor's report", choose(role == roleReviewer, p.Work, ""), "The reviewer's feedback", p.Review)
	turnPrompt = prompt + sections("Your role", roleBriefs[role], "Your profile", instructions, "Hold the work to", joinNames(t.Overlays),
		"Your last turn", p.Previous, "What to do next", p.NextPrompt,
		"The database", choose(hasTools, "Use the MCP tools to read rows and propose changes. A person reviews each proposal after you finish, so do not wait for that.", ""),
		"When you stop", fmt.Sprintf("This is turn %d of at most %d. Print a line that starts with SYMPHIFO_STATUS= and ends with done, continue, blocked or failed.", p.Turn, s.maxTurns))
	// An agent that echoes its prompt must not seem to give a status that the task's text holds.
	return markerLine().ReplaceAllString(prompt, "> $0"), markerLine().ReplaceAllString(turnPrompt, "> $0") + "\n"
}
