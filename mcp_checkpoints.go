package main

import (
	"cmp"
	"context"
	"slices"
	"strings"
)

// builtinTool is a tool that no capability defines. Each changes only the ledger's checkpoints.
type builtinTool struct {
	name, description string
	takes             string // its arguments; a ? marks an optional one
	effect            toolEffect
	run               func(*checkpointCall) (jsonValue, error)
}

type toolEffect uint8

const (
	onlyReads toolEffect = iota
	onlyAdds
	mayRemove
)

// kind is that of the checkpoints that the tool works on, or "" for any.
func (t builtinTool) kind() string {
	group, _, _ := strings.Cut(t.name, "_")
	if idKeys[group] == "" {
		return ""
	}
	return group
}

func checkpointTools() []builtinTool { return slices.Concat(filterTools(), draftTools(), graphTools()) }

const unlessNeeded = " that no alias, lock, template or evidence needs."

func filterTools() []builtinTool {
	return []builtinTool{
		{
			name: "filter_init", takes: "tool rules? alias?",
			description: "Start a filter for a search tool.",
			effect:      onlyAdds, run: (*checkpointCall).filterAdd,
		},
		{
			name: "filter_add", takes: "filter_id rules? combine? remove? alias?",
			description: "Make a filter's next version: the old one, less remove, AND or OR all of rules.",
			effect:      onlyAdds, run: (*checkpointCall).filterAdd,
		},
		{
			name: "filter_inspect", takes: "filter_id",
			description: "Show a filter in its compiled form.",
			effect:      onlyReads, run: (*checkpointCall).filterInspect,
		},
		{
			name: "filter_get_filter", takes: "filter_id",
			description: "Get all of a filter's rules.",
			effect:      onlyReads, run: (*checkpointCall).filterGet,
		},
		{
			name: "filter_compress", takes: "filter_id",
			description: "Copy a filter without its history, and move its aliases to the copy.",
			effect:      onlyAdds, run: (*checkpointCall).filterCompress,
		},
		{
			name: "filter_gc", takes: "keep? older_than?",
			description: "Discard the filters" + unlessNeeded,
			effect:      mayRemove, run: (*checkpointCall).collect,
		},
	}
}

// graphTools work on any kind of checkpoint.
func graphTools() []builtinTool {
	return []builtinTool{
		{
			name: "checkpoint_mark", takes: "type id_or_alias alias? drop_alias? locked?",
			description: "Name or lock a checkpoint. " +
				"An alias serves as an id, and follows the versions that are made from it.",
			effect: onlyAdds, run: (*checkpointCall).mark,
		},
		{
			name: "log_open", takes: "type id_or_alias limit? session_id?",
			description: "Page through a checkpoint's history, newest first.",
			effect:      onlyReads, run: (*checkpointCall).logOpen,
		},
		{
			name: "log_next", takes: "page_token",
			description: "Get the next page of a history.",
			effect:      onlyReads, run: (*checkpointCall).logNext,
		},
	}
}

// checkpointKinds are those that the config has a use for.
func checkpointKinds(cfg *config) []string {
	isUnused := func(kind string) bool { return checkpointSubjects(cfg, kind) == nil }
	return slices.DeleteFunc([]string{kindFilter, kindObject, kindEvent}, isUnused)
}

func builtinTools(cfg *config) []builtinTool {
	kinds := checkpointKinds(cfg)
	if len(kinds) == 0 {
		return nil
	}
	return slices.DeleteFunc(checkpointTools(), func(t builtinTool) bool {
		return t.kind() != "" && !slices.Contains(kinds, t.kind())
	})
}

func oneOf(names ...string) argumentSchema {
	choice := argumentSchema{Type: "string"}
	for _, name := range names {
		choice.Enum = append(choice.Enum, stringScalar(name))
	}
	return choice
}

func listOf(item argumentSchema) argumentSchema { return argumentSchema{Type: "array", Items: &item} }

func builtinDefinition(cfg *config, t builtinTool, underscores bool) toolDefinition {
	tool := newToolDefinition(t.name, t.description)
	tool.annotate(t.effect)
	for _, word := range strings.Fields(t.takes) {
		name, optional := strings.CutSuffix(word, "?")
		schema, example := builtinArgument(name)
		if name == "tool" || name == "type" {
			schema = subjectArgument(cfg, t.kind(), underscores)
			example = jsonValue{scalar: schema.Enum[0]}
		}
		tool.InputSchema.Properties[name] = schema
		if !optional {
			tool.InputSchema.Required = append(tool.InputSchema.Required, name)
			tool.Example.items = append(tool.Example.items, example.named(name))
		}
	}
	if tool.Example.items == nil {
		tool.Example = jsonRecord(textMember("older_than", "1d"))
	}
	return tool
}

// builtinArgument goes by the name, which means the same in every tool. Only a required argument's example is shown.
func builtinArgument(name string) (schema argumentSchema, example jsonValue) {
	schema = argumentSchema{Type: "string"}
	example = textMember(name, "main")
	switch name {
	case "rules", "remove":
		schema = rulesSchema()
		schema.Description = "As the search tool takes them."
	case "events":
		schema = listOf(argumentSchema{Type: "object"})
		example = jsonList(jsonRecord())
	case "keep", "accepted", "rejected":
		schema = listOf(schema)
	case "data", "patch":
		schema.Type = "object"
		example = jsonRecord()
	case "combine":
		schema = oneOf(combineAnd, combineOr)
	case "limit":
		schema = argumentSchema{Type: "integer", Minimum: numberScalar("1")}
	case "offset":
		schema = argumentSchema{Type: "integer", Minimum: numberScalar("0")}
	case "locked":
		schema.Type = "boolean"
	case "older_than":
		schema.Description = "Such as 90s or 7d."
	}
	return schema, example
}

// subjectArgument offers a kind's search tools or types or, with no kind, the kinds.
func subjectArgument(cfg *config, kind string, underscores bool) argumentSchema {
	subjects := checkpointSubjects(cfg, kind)
	if kind == "" {
		subjects = checkpointKinds(cfg)
	}
	var notes []string
	for i, subject := range subjects {
		if note := draftTypesOf(cfg, kind)[subject].Description; note != "" {
			notes = append(notes, subject+": "+note)
		}
		if underscores && cfg.capability(subject) != nil {
			subjects[i] = underscoreName(subject)
		}
	}
	schema := oneOf(subjects...)
	schema.Description = strings.Join(notes, " ")
	return schema
}

// checkpointCall is one call of a built-in tool.
type checkpointCall struct {
	checkpointScope
	ctx  context.Context
	kind string
	args jsonValue
	from *loadedCheckpoint // the checkpoint that the call names, or the root from which it starts one
	name string            // how it was named
}

func (b *toolbox) callBuiltin(ctx context.Context, by *caller, t builtinTool, given jsonValue) (jsonValue, error) {
	definition := builtinDefinition(b.cfg, t, false)
	args, err := definition.check(given)
	if err != nil {
		return jsonValue{}, err
	}
	c := &checkpointCall{
		checkpointScope: checkpointScope{searchService: b.searchService, caller: by},
		ctx:             ctx,
		kind:            t.kind(),
		args:            args,
	}
	if c.kind == "" && args.member("type") != nil {
		c.kind = c.text("type")
		if checkpointSubjects(b.cfg, c.kind) == nil {
			return jsonValue{}, errArgNotAllowed.saying("type must be one of %s", joinNames(checkpointKinds(b.cfg)))
		}
	}
	if err := c.findStart(t); err != nil {
		return jsonValue{}, err
	}
	return t.run(c)
}

// findStart sets the checkpoint that the call starts from, and its scope. Some tools have neither.
func (c *checkpointCall) findStart(t builtinTool) (err error) {
	if named := cmp.Or(c.args.member(idKeys[c.kind]), c.args.member("id_or_alias")); named != nil {
		c.name = named.text
		c.checkpointScope, c.from, err = c.locate(c.caller, c.kind, c.name)
		return err
	}
	if !strings.HasSuffix(t.name, "_init") {
		return nil
	}
	subject := cmp.Or(c.text("tool"), c.text("type"))
	if tool := c.tools[subject]; tool != nil { // by either spelling
		subject = tool.Name
	}
	c.from = newRoot(c.kind, subject)
	c.checkpointScope, err = c.scopeOfSubject(c.caller, c.kind, subject)
	return err
}

func (c *checkpointCall) text(name string) string { return c.args.get(name).text }

// saveAndAnswer saves what the call has made, and answers with its id.
func (c *checkpointCall) saveAndAnswer(made *loadedCheckpoint, more ...jsonValue) (jsonValue, error) {
	if err := c.save(made, c.name, c.text("alias")); err != nil {
		return jsonValue{}, err
	}
	return c.answerAbout(made, more...), nil
}

func (c *checkpointCall) answer(more ...jsonValue) jsonValue { return c.answerAbout(c.from, more...) }

func (c *checkpointCall) answerAbout(v *loadedCheckpoint, more ...jsonValue) jsonValue {
	return jsonRecord(append([]jsonValue{textMember(idKeys[c.kind], v.id)}, more...)...)
}

func (c *checkpointCall) filterAdd() (jsonValue, error) {
	made, err := c.changeFilter(c.ctx, c.from, c.args.get("rules"), c.args.get("remove"), c.text("combine"))
	if err != nil {
		return jsonValue{}, err
	}
	return c.saveAndAnswer(made)
}

// rules gives all of them or only their number, since a part would be another filter.
func (c *checkpointCall) rules() jsonValue {
	if all := member("rules", filterAsList(c.from.filter)); len(marshal(all)) < maxResultBytes/3 {
		return all
	}
	conditions, _, _ := c.from.filter.measure()
	return member("rules_too_long_to_show", conditions)
}

func (c *checkpointCall) filterGet() (jsonValue, error) {
	return c.answer(textMember("tool", c.from.subject), c.rules()), nil
}

func (c *checkpointCall) filterInspect() (jsonValue, error) {
	shown := checkpointHeading(&c.from.checkpoint, "filter_id")
	shown.items = append(shown.items,
		textMember("tool", c.from.subject),
		member("depth", c.from.depth),
		textMember("compiled", c.from.filter.String()),
		c.rules())
	return shown, nil
}

func (c *checkpointCall) filterCompress() (jsonValue, error) {
	flat, err := c.compress(c.from)
	if err != nil {
		return jsonValue{}, err
	}
	return c.answerAbout(flat), nil
}

func (c *checkpointCall) collect() (jsonValue, error) {
	age, ok := parseAge(cmp.Or(c.text("older_than"), "0s"))
	if !ok {
		return jsonValue{}, errArgType.saying("older_than must be a span such as 90s, 12h or 7d")
	}
	removed, kept, err := c.searchService.collect(c.caller, c.kind, c.args.get("keep").texts(), age)
	return jsonRecord(member("removed", removed), member("kept", kept)), err
}

func (c *checkpointCall) mark() (jsonValue, error) {
	err := c.checkpointScope.mark(c.from, c.text("alias"), c.text("drop_alias"), c.args.get("locked").scalar)
	return c.answer(), err
}

// logOpen takes a session_id and has no use for it: the scope comes from the trusted context.
func (c *checkpointCall) logOpen() (jsonValue, error) {
	const usualEntries, mostEntries = 5, 100
	return c.history(c.from.id, min(cmp.Or(c.args.get("limit").count(), usualEntries), mostEntries))
}

func (c *checkpointCall) logNext() (jsonValue, error) {
	return c.continueHistory(c.caller, c.text("page_token"))
}
