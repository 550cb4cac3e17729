package main

import (
	"cmp"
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
	Example jsonValue `json:"example,omitzero"` // for reviewers and test tools
}

type argumentSchema struct {
	Type        string                    `json:"type,omitempty"`
	Description string                    `json:"description,omitempty"`
	MaxLength   int                       `json:"maxLength,omitempty"`
	Enum        []scalar                  `json:"enum,omitempty"`
	Minimum     scalar                    `json:"minimum,omitzero"`
	Maximum     scalar                    `json:"maximum,omitzero"`
	Items       *argumentSchema           `json:"items,omitempty"`
	Properties  map[string]argumentSchema `json:"properties,omitempty"`
}

func newToolDefinition(name, description string) (tool toolDefinition) {
	tool.Name, tool.Description, tool.Example = name, description, jsonRecord()
	tool.InputSchema.Type, tool.InputSchema.Properties, tool.OutputSchema.Type = "object", map[string]argumentSchema{}, "object"
	return tool
}

// toolDefinitions is the tool list. It comes from the config alone.
func toolDefinitions(cfg *config, underscores bool) []toolDefinition {
	tools := []toolDefinition{}
	for i := range cfg.Capabilities {
		if c := &cfg.Capabilities[i]; !c.proposes() || cfg.Mode != modeReadOnly {
			if tools = append(tools, defineTool(c, cfg.Mode)); underscores {
				tools[len(tools)-1].Name = underscoreName(c.Name)
			}
		}
	}
	for _, t := range builtinTools(cfg) {
		tools = append(tools, builtinDefinition(cfg, t, underscores))
	}
	return tools
}

func defineTool(c *capability, mode string) toolDefinition {
	tool := newToolDefinition(c.Name, cmp.Or(c.Description, describeTool(c, mode)))
	if tool.Annotations.ReadOnly, tool.Annotations.Idempotent = !c.proposes(), true; c.searches() {
		describeSearch(c, &tool)
		return tool
	}
	if tool.Example = toJSON(c.sampleArguments()); len(c.Args) == 0 {
		tool.Example = jsonValue{}
	}
	schema := &tool.InputSchema
	for _, name := range uniqueNames(c.Lookup.IDFromArg, sortedKeys(c.Args)) {
		a := c.Args[name]
		schema.Properties[name] = argumentSchema{Type: a.Type, Description: a.Description, MaxLength: a.MaxLength, Enum: a.Enum, Minimum: a.Minimum, Maximum: a.Maximum}
		if c.requires(name) {
			schema.Required = append(schema.Required, name)
		}
	}
	if c.AcceptsObject {
		schema.Properties["object_id"] = argumentSchema{Type: "string", Description: "A resolved object of this tool's type, in place of the other arguments. Without it, these are required: " + joinNames(schema.Required) + "."}
		schema.Required = nil
	}
	return tool
}

// describeSearch gives a search's arguments, in public names only.
func describeSearch(c *capability, tool *toolDefinition) {
	property := oneOf(c.Translation.order...)
	var notes []string
	for _, name := range c.Translation.order {
		p := c.Translation.Properties[name]
		if note := strings.TrimSpace(p.Description + choose(p.Operators != nil, " (only "+cmp.Or(joinNames(p.Operators), "shown")+")", "")); note != "" {
			notes = append(notes, name+": "+note)
		}
	}
	tool.InputSchema.Properties = map[string]argumentSchema{
		"rules": {Type: "array", Description: "All must hold. Each is a property, operator and value, or a group with combine and rules.",
			Items: &argumentSchema{Type: "object", Properties: map[string]argumentSchema{
				"property": {Type: "string", Enum: property.Enum, Description: strings.Join(notes, "; ")}, "operator": oneOf(ruleOperators...),
				"value":   {Description: "A list for in and between; for like, a pattern with % and _; for contains, text in any case, or an array element."},
				"combine": oneOf(combineAnd, combineOr), "rules": listOf(argumentSchema{Type: "object"})}}},
		"sort":       listOf(argumentSchema{Type: "object", Properties: map[string]argumentSchema{"property": property, "direction": oneOf("asc", "desc")}}),
		"limit":      {Type: "integer", Minimum: numberScalar("1"), Description: "A page has at most " + plural(c.MaxRows, "row") + "."},
		"filter_id":  {Type: "string"},
		"page_token": {Type: "string"},
	}
	tool.Example = jsonRecord(jsonValue{scalar: numberScalar("1"), name: "limit"})
}

// check holds arguments to the top level of the tool's own schema, by a capability's rules: null is absent, and a value converts only without loss.
func (tool *toolDefinition) check(given jsonValue) (jsonValue, error) {
	if given.kind != jsonObject && !given.isNull() {
		return given, errArgType.saying("the arguments must be an object")
	}
	checked := jsonRecord()
	for _, member := range given.items {
		schema, declared := tool.InputSchema.Properties[member.name]
		var err error
		switch {
		case !declared:
			err = unknownArgument(member.name, sortedKeys(tool.InputSchema.Properties))
		case member.isNull():
			continue
		case schema.Type == "array" || schema.Type == "object":
			if member.kind.String() != schema.Type || schema.Items != nil && slices.ContainsFunc(member.items, func(item jsonValue) bool { return item.kind.String() != schema.Items.Type }) {
				err = errArgType.saying("%s must be %s", member.name, choose(schema.Items == nil, "an object", "a list of "+cmp.Or(schema.Items, &schema).Type+"s"))
			}
		default:
			rules := argument{Type: strings.Replace(schema.Type, "integer", "number", 1), bounds: bounds{Minimum: schema.Minimum}}
			if member.scalar, err = rules.check(member.name, member.scalar); err == nil && schema.Type == "integer" && valueOf(member.decimal()).fraction != "" {
				err = errArgType.saying("%s must be a whole number", member.name)
			}
		}
		if checked.items = append(checked.items, member); err != nil {
			return given, err
		}
	}
	for _, name := range tool.InputSchema.Required {
		if checked.member(name) == nil {
			return given, errArgRequired.saying("%s is required", name)
		}
	}
	return checked, nil
}

func describeTool(c *capability, mode string) string {
	object := strings.Join(nameWords(singular(c.Target.Table)), " ")
	if c.searches() { // the table's name is not public
		return "Find rows by " + joinNames(c.Translation.order) + "."
	} else if !c.proposes() {
		return "Read one " + object + "."
	}
	outcome := ", for review."
	if mode == modeShadow {
		outcome = ". It is never applied."
	}
	return "Propose new " + joinNames(sortedKeys(c.Patch)) + " for one " + object + outcome
}
