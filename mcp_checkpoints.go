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
	return choose(idKeys[group] != "", group, "")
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
	return slices.DeleteFunc([]string{kindFilter, kindObject, kindEvent}, func(kind string) bool { return checkpointSubjects(cfg, kind) == nil })
}

func builtinTools(cfg *config) []builtinTool {
	kinds := checkpointKinds(cfg)
	return slices.DeleteFunc(checkpointTools(), func(t builtinTool) bool {
		return len(kinds) == 0 || t.kind() != "" && !slices.Contains(kinds, t.kind())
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
	tool, subjects := newToolDefinition(t.name, t.description), checkpointSubjects(cfg, t.kind())
	tool.Annotations.ReadOnly, tool.Annotations.Idempotent, tool.Annotations.Destructive = t.effect == onlyReads, t.effect != onlyAdds, t.effect == mayRemove
	for _, word := range strings.Fields(t.takes) {
		name, optional := strings.CutSuffix(word, "?")
		schema, example := argumentSchema{Type: "string"}, textMember(name, "main")
		switch name {
		case "tool", "type":
			if t.kind() == "" {
				subjects = checkpointKinds(cfg)
			}
			var notes []string
			for i, subject := range subjects {
				if note := draftTypesOf(cfg, t.kind())[subject].Description; note != "" {
					notes = append(notes, subject+": "+note)
				}
				if underscores && cfg.capability(subject) != nil {
					subjects[i] = underscoreName(subject)
				}
			}
			schema, example.text = oneOf(subjects...), subjects[0]
			schema.Description = strings.Join(notes, " ")
		case "rules", "remove", "events":
			schema, example = listOf(argumentSchema{Type: "object"}), jsonList(jsonRecord())
			schema.Description = map[string]string{"rules": "As the search tool takes them."}[name]
		case "keep", "accepted", "rejected":
			schema = listOf(schema)
		case "data", "patch":
			schema.Type, example = "object", jsonRecord()
		case "combine":
			schema = oneOf(combineAnd, combineOr)
		case "limit":
			schema.Type, schema.Minimum = "integer", numberScalar("1")
		case "offset":
			schema.Type, schema.Minimum = "integer", numberScalar("0")
		case "locked":
			schema.Type = "boolean"
		case "older_than":
			schema.Description = "Such as 90s or 7d."
		}
		if tool.InputSchema.Properties[name] = schema; !optional {
			tool.InputSchema.Required, tool.Example.items = append(tool.InputSchema.Required, name), append(tool.Example.items, example.named(name))
		}
	}
	if tool.Example.items == nil {
		tool.Example = jsonRecord(textMember("older_than", "1d"))
	}
	return tool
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

func (b *toolbox) callBuiltin(ctx context.Context, by *caller, t builtinTool, given jsonValue) (result jsonValue, err error) {
	c, definition := &checkpointCall{checkpointScope: checkpointScope{searchService: b.searchService, caller: by}, ctx: ctx, kind: t.kind()}, builtinDefinition(b.cfg, t, false)
	if c.args, err = definition.check(given); err != nil {
		return result, err
	}
	subject := cmp.Or(c.text("tool"), c.text("type"))
	if c.kind == "" && c.args.member("type") != nil {
		if c.kind = subject; checkpointSubjects(b.cfg, c.kind) == nil {
			return result, errArgNotAllowed.saying("type must be one of %s", joinNames(checkpointKinds(b.cfg)))
		}
	}
	if named := cmp.Or(c.args.member(idKeys[c.kind]), c.args.member("id_or_alias")); named != nil {
		c.name = named.text
		c.checkpointScope, c.from, err = b.locate(by, c.kind, c.name)
	} else if strings.HasSuffix(t.name, "_init") {
		if capability := b.tools[subject]; capability != nil {
			subject = capability.Name
		}
		c.from = newRoot(c.kind, subject)
		c.checkpointScope, err = b.scopeOfSubject(by, c.kind, subject)
	}
	if err != nil {
		return result, err
	}
	return t.run(c)
}

func (c *checkpointCall) text(name string) string { return c.args.get(name).text }

// saveAndAnswer saves what the call has made, and answers with its id.
func (c *checkpointCall) saveAndAnswer(made *loadedCheckpoint, err error, more ...jsonValue) (jsonValue, error) {
	if err != nil {
		return jsonValue{}, err
	}
	return jsonRecord(append([]jsonValue{textMember(idKeys[c.kind], made.id)}, more...)...), c.save(made, c.name, c.text("alias"))
}

func (c *checkpointCall) answer(more ...jsonValue) jsonValue {
	return jsonRecord(append([]jsonValue{textMember(idKeys[c.kind], c.from.id)}, more...)...)
}

func (c *checkpointCall) filterAdd() (jsonValue, error) {
	return c.saveAndAnswer(c.changeFilter(c.ctx, c.from, c.args.get("rules"), c.args.get("remove"), c.text("combine")))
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
	heading := checkpointHeading(&c.from.checkpoint, "filter_id")
	heading.items = append(heading.items, textMember("tool", c.from.subject), member("depth", c.from.depth), textMember("compiled", c.from.filter.String()), c.rules())
	return heading, nil
}

func (c *checkpointCall) filterCompress() (_ jsonValue, err error) {
	if c.from, err = c.compress(c.from); err != nil {
		return jsonValue{}, err
	}
	return c.answer(), nil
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
	return c.answer(), c.checkpointScope.mark(c.from, c.text("alias"), c.text("drop_alias"), c.args.get("locked").scalar)
}

// logOpen takes a session_id and has no use for it: the scope comes from the trusted context.
func (c *checkpointCall) logOpen() (jsonValue, error) {
	return c.history(c.from.id, min(cmp.Or(c.args.get("limit").count(), 5), 100))
}

func (c *checkpointCall) logNext() (jsonValue, error) {
	return c.continueHistory(c.caller, c.text("page_token"))
}
