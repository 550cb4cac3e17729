package main

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

type toolDefinition struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	InputSchema struct {
		Type       string                    `json:"type"`
		Properties map[string]argumentSchema `json:"properties"`
		Required   []string                  `json:"required,omitempty"`
		Others     bool                      `json:"additionalProperties"`
	} `json:"inputSchema"`
	OutputSchema argumentSchema `json:"outputSchema"`
	Annotations  struct {
		ReadOnly    bool `json:"readOnlyHint"`
		Destructive bool `json:"destructiveHint"`
		Idempotent  bool `json:"idempotentHint"`
		OpenWorld   bool `json:"openWorldHint"`
	} `json:"annotations"`
	Example cells `json:"example,omitempty"` // for reviewers and test tools
}

type argumentSchema struct {
	Type        string   `json:"type"`
	Description string   `json:"description,omitempty"`
	MaxLength   int      `json:"maxLength,omitempty"`
	Enum        []scalar `json:"enum,omitempty"`
	Minimum     scalar   `json:"minimum,omitzero"`
	Maximum     scalar   `json:"maximum,omitzero"`
}

// toolDefinitions is the tool list. It comes from the config alone.
func (cfg *config) toolDefinitions(underscores bool) []toolDefinition {
	tools := []toolDefinition{}
	for i := range cfg.Capabilities {
		c := &cfg.Capabilities[i]
		if c.proposes() && cfg.Mode == modeReadOnly {
			continue
		}
		tool := toolDefinition{Name: c.Name, Description: cmp.Or(c.Description, c.describe(cfg.Mode))}
		if underscores {
			tool.Name = underscoreName(c.Name)
		}
		tool.Annotations.ReadOnly, tool.Annotations.Idempotent = !c.proposes(), true
		tool.OutputSchema.Type, tool.Example = "object", c.sampleArguments()
		schema := &tool.InputSchema
		schema.Type, schema.Properties = "object", map[string]argumentSchema{}
		for _, name := range uniqueNames(c.Lookup.IDFromArg, sortedKeys(c.Args)) {
			a := c.Args[name]
			schema.Properties[name] = argumentSchema{a.Type, a.Description, a.MaxLength, a.Enum, a.Minimum, a.Maximum}
			if c.requires(name) {
				schema.Required = append(schema.Required, name)
			}
		}
		tools = append(tools, tool)
	}
	return tools
}

func (c *capability) describe(mode string) string {
	object := strings.TrimSpace(strings.ReplaceAll(snakeCase(singular(c.Target.Table)), "_", " "))
	if !c.proposes() {
		return "Read one " + object + "."
	}
	outcome := ", for review."
	if mode == modeShadow {
		outcome = ". It is never applied."
	}
	return "Propose new " + joinNames(sortedKeys(c.Patch)) + " for one " + object + outcome
}

// checkBoundary searches the tool list, as the model would get it, for what must not be there.
// It reads the write variables' names, and never their values.
func (cfg *config) checkBoundary() []checkResult {
	tools := cfg.toolDefinitions(false)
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
	action := func(pattern string) func(toolDefinition) bool {
		matcher := regexp.MustCompile(pattern)
		return func(tool toolDefinition) bool {
			_, verb, _ := strings.Cut(tool.Name, ".")
			return matcher.MatchString(snakeCase(verb))
		}
	}
	databaseURL := regexp.MustCompile(`(?i)\b(postgres(ql)?|mysql|mariadb|sqlite)://`)
	return []checkResult{
		{"semantic tools present", len(tools) > 0, plural(len(tools), "tool") + " listed"},
		check("execute_sql absent", "no tool is named as if it ran SQL", action(`(^|_)sql($|_)|^(run|execute|exec)_query$|^query_database$`)),
		check("approval tools absent", "no tool is named as if it approved", action(`^(approve|reject)($|_)`)),
		check("commit tools absent", "no tool is named as if it committed", action(`^commit($|_)|^apply($|_(proposal|writeback|change))`)),
		check("database_url absent", "no description holds a database URL", func(tool toolDefinition) bool { return databaseURL.Match(marshal(tool)) }),
		check("write credentials absent", "no description names a write variable", func(tool toolDefinition) bool {
			text := string(marshal(tool))
			return slices.ContainsFunc(sortedKeys(cfg.Sources), func(name string) bool {
				variable := cfg.Sources[name].WriteURLEnv
				return variable != "" && strings.Contains(text, variable)
			})
		}),
	}
}
