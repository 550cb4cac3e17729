package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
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
	MaxItems    int                       `json:"maxItems,omitempty"`
	Properties  map[string]argumentSchema `json:"properties,omitempty"`
	Required    []string                  `json:"required,omitempty"`
}

func newToolDefinition(name, description string) toolDefinition {
	tool := toolDefinition{Name: name, Description: description, Example: jsonRecord()}
	tool.InputSchema.Type = "object"
	tool.InputSchema.Properties = map[string]argumentSchema{}
	tool.OutputSchema.Type = "object"
	return tool
}

func (tool *toolDefinition) annotate(effect toolEffect) {
	tool.Annotations.ReadOnly = effect == onlyReads
	tool.Annotations.Idempotent = effect != onlyAdds
	tool.Annotations.Destructive = effect == mayRemove
}

// toolDefinitions is the full tool list. It comes from the config alone.
func toolDefinitions(cfg *config, underscores bool) []toolDefinition {
	tools := []toolDefinition{}
	for i := range cfg.Capabilities {
		c := &cfg.Capabilities[i]
		if c.proposes() && cfg.Mode == modeReadOnly {
			continue
		}
		tool := defineTool(c, cfg.Mode)
		if underscores {
			tool.Name = underscoreName(c.Name)
		}
		tools = append(tools, tool)
	}
	return append(tools, builtinDefinitions(cfg, underscores)...)
}

// builtinDefinitions are the tools that no capability defines.
func builtinDefinitions(cfg *config, underscores bool) []toolDefinition {
	tools := compactDefinitions(cfg)
	if offersStatus(cfg) {
		tools = append(tools, statusDefinition())
	}
	for _, t := range builtinTools(cfg) {
		tools = append(tools, builtinDefinition(cfg, t, underscores))
	}
	return tools
}

// servedTools leaves out the examples. MCP has no such field, and they would only spend the model's context.
func servedTools(cfg *config, underscores bool) []byte {
	tools := listedTools(cfg, underscores)
	for i := range tools {
		tools[i].Example = jsonValue{}
	}
	return marshal(tools)
}

// addsUp reports whether the same call, made again after its proposal is applied, would write more.
func addsUp(c *capability) bool {
	for _, step := range c.steps() {
		if step.operationKind() == opInsert {
			return true
		}
		for _, binding := range step.Patch {
			if binding.differenceArg() != "" {
				return true
			}
		}
	}
	return false
}

func defineTool(c *capability, mode string) toolDefinition {
	tool := newToolDefinition(c.Name, cmp.Or(c.Description, describeTool(c, mode)))
	tool.Annotations.ReadOnly = !c.proposes()
	tool.Annotations.Idempotent = !addsUp(c)
	if c.searches() {
		describeSearch(c, &tool)
		return tool
	}
	tool.Example = c.sampleArguments()
	if len(c.Args) == 0 {
		tool.Example = jsonValue{}
	}
	schema := &tool.InputSchema
	schema.Properties, schema.Required = argumentSchemas(c.accepted, c.Lookup.IDFromArg)
	for _, step := range c.steps() {
		if list := step.listArgument(); step.isSet() {
			items := schema.Properties[list]
			items.MaxItems = min(cmp.Or(items.MaxItems, maxSetRows), step.Operation.MaxRows)
			schema.Properties[list] = items
		}
	}
	if c.AcceptsObject {
		schema.Properties["object_id"] = argumentSchema{
			Type: "string",
			Description: "A resolved object of this tool's type, in place of the other arguments. " +
				"Without it, these are required: " + joinNames(schema.Required) + ".",
		}
		schema.Required = nil
	}
	return tool
}

// argumentSchemas lists the required ones among first before the others.
func argumentSchemas(arguments map[string]argument, first []string) (map[string]argumentSchema, []string) {
	schemas := map[string]argumentSchema{}
	var required []string
	for _, name := range uniqueNames(first, sortedKeys(arguments)) {
		schemas[name] = schemaOf(arguments[name])
		if arguments[name].isRequired() {
			required = append(required, name)
		}
	}
	return schemas, required
}

func schemaOf(a argument) argumentSchema {
	schema := argumentSchema{Type: a.Type, MaxLength: a.MaxLength, Enum: a.Enum, Minimum: a.Minimum, Maximum: a.Maximum}
	if a.Fields != nil {
		schema.Properties, schema.Required = argumentSchemas(a.Fields, nil)
	}
	if a.isList() {
		schema.Type = strings.TrimSuffix(a.Type, "_array")
		schema = listOf(schema)
		schema.MaxItems = a.MaxItems
	}
	schema.Description = a.Description
	return schema
}

// describeSearch gives a search's arguments, in public names only.
func describeSearch(c *capability, tool *toolDefinition) {
	property := oneOf(c.Translation.order...)
	rules := rulesSchema()
	fields := rules.Items.Properties
	fields["property"] = argumentSchema{Type: "string", Enum: property.Enum, Description: describeProperties(c)}
	fields["operator"] = oneOf(ruleOperators...)
	fields["value"] = argumentSchema{Type: "string", Description: "For in and between, a JSON list; " +
		"for like, a pattern with % and _; for contains, text in any case, or an array element."}
	if slices.ContainsFunc(c.Translation.order, c.Translation.holdsJSON) {
		const use = "In place of value, a number or a boolean to compare with what is inside JSON."
		fields[valueAsJSON] = argumentSchema{Type: "string", Description: use}
		fields["rules"].Items.Properties[valueAsJSON] = argumentSchema{Type: "string"}
	}
	rules.Description = "All must hold. Each is a property, operator and value, or a group with combine and rules."
	sort := listOf(argumentSchema{Type: "object", Properties: map[string]argumentSchema{
		"property":  {Type: "string", Description: "In a summary, an item of group_by or measures."},
		"direction": oneOf("asc", "desc"),
	}})
	groupBy, measures := listOf(argumentSchema{Type: "string"}), listOf(argumentSchema{Type: "string"})
	groupBy.Description = "For one row per group: properties, or day|week|month|quarter|year(property)."
	measures.Description = "For totals in place of rows: count, or sum|avg|min|max|count_distinct(property)."
	pageSize := "A page has at most " + plural(c.MaxRows, "row") + "."
	tool.InputSchema.Properties = map[string]argumentSchema{
		"rules":      rules,
		"sort":       sort,
		"limit":      {Type: "integer", Minimum: numberScalar("1"), Description: pageSize},
		"group_by":   groupBy,
		"measures":   measures,
		"filter_id":  {Type: "string"},
		"page_token": {Type: "string"},
	}
	if len(c.Include) > 0 {
		tool.InputSchema.Properties[includeArgument] = schemaOf(c.includeRules())
	}
	tool.Example = jsonRecord(jsonValue{scalar: numberScalar("1"), name: "limit"})
}

// rulesSchema gives every part one type and every object its fields, or some clients would drop it.
// A value is therefore text, which is read in its property's type. Deeper groups and typed values are taken too.
func rulesSchema() argumentSchema {
	condition := func() argumentSchema {
		text := argumentSchema{Type: "string"}
		fields := map[string]argumentSchema{"property": text, "operator": text, "value": text}
		return argumentSchema{Type: "object", Properties: fields}
	}
	rule := condition()
	rule.Properties["combine"] = oneOf(combineAnd, combineOr)
	rule.Properties["rules"] = listOf(condition())
	return listOf(rule)
}

func describeProperties(c *capability) string {
	var notes []string
	for _, name := range c.Translation.order {
		property := c.Translation.Properties[name]
		note := property.Description
		kind := c.Translation.typeOf(name)
		if property.Labels != nil {
			kind = "one of " + string(marshal(property.Labels.inOrder()))
		}
		if kind != "" {
			note = strings.TrimSuffix(kind+", "+note, ", ")
		}
		if property.Operators != nil {
			note += " (only " + cmp.Or(joinNames(property.Operators), "shown") + ")"
		}
		note = strings.TrimSpace(note)
		if note != "" {
			notes = append(notes, name+": "+note)
		}
	}
	return strings.Join(notes, "; ")
}

// check holds arguments to the top level of the tool's own schema, by the same rules as a capability's.
func (tool *toolDefinition) check(given jsonValue) (jsonValue, error) {
	declared := map[string]argument{}
	for name, schema := range tool.InputSchema.Properties {
		rules := argument{Type: schema.Type, bounds: bounds{Minimum: schema.Minimum}, isBuiltIn: true}
		rules.Required = new(slices.Contains(tool.InputSchema.Required, name))
		if schema.Items != nil {
			rules.Type = schema.Items.Type + "_array"
		}
		declared[name] = rules
	}
	return checkArguments(declared, given, "", noTrustedNames)
}

func describeTool(c *capability, mode string) string {
	if c.searches() { // the table's name is not public
		return describeByProperties(c.Translation.order)
	}
	if !c.proposes() {
		return "Read one " + objectName(c) + "."
	}
	var parts []string
	for _, step := range c.steps() {
		parts = append(parts, describeStep(step))
	}
	outcome := ", for review."
	if mode == modeShadow {
		outcome = ". It is never applied."
	}
	return "Propose " + strings.Join(parts, ", and ") + outcome
}

// describeByProperties names only the first of a wide table's properties, since the input schema lists them all.
func describeByProperties(properties []string) string {
	const mostNamed = 12
	if len(properties) <= mostNamed+1 {
		return "Find rows by " + joinNames(properties) + "."
	}
	return fmt.Sprintf("Find rows by %s and %d more.", joinNames(properties[:mostNamed]), len(properties)-mostNamed)
}

// objectName leaves a name whole if it has letters outside ASCII, which nameWords would drop.
func objectName(c *capability) string {
	if strings.ContainsFunc(c.Target.Table, func(r rune) bool { return r > unicode.MaxASCII }) {
		return c.Target.Table
	}
	return strings.Join(nameWords(singular(c.Target.Table)), " ")
}

func describeStep(c *capability) string {
	rows := "one " + objectName(c)
	if c.isSet() {
		rows = fmt.Sprintf("up to %d %s rows", c.Operation.MaxRows, objectName(c))
	}
	if c.stepName != "" {
		rows += " (" + c.stepName + ")"
	}
	switch c.operationKind() {
	case opInsert:
		return strings.TrimSuffix("adding "+rows+" with "+joinNames(fixedValues(c)), " with ")
	case opDelete:
		return "deleting " + rows
	}
	return describePatch(c) + " for " + rows
}

func fixedValues(c *capability) (values []string) {
	for _, column := range sortedKeys(c.Patch) {
		if binding := c.Patch[column]; binding.isFixed() {
			values = append(values, column+" "+string(marshal(c.labels[column].shown(binding.Fixed))))
		}
	}
	return values
}

// describePatch says which way a difference goes, so that it is not taken for the new value.
func describePatch(c *capability) string {
	var replaced []string
	parts := fixedValues(c)
	for _, column := range sortedKeys(c.Patch) {
		switch binding := c.Patch[column]; {
		case binding.AddFromArg != "":
			parts = append(parts, "raising "+column+" by "+binding.AddFromArg)
		case binding.SubtractFromArg != "":
			parts = append(parts, "lowering "+column+" by "+binding.SubtractFromArg)
		case !binding.isFixed():
			replaced = append(replaced, column)
		}
	}
	if replaced != nil {
		parts = append(parts, "new "+joinNames(replaced))
	}
	return strings.Join(parts, " and ")
}
