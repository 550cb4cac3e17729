package main

import (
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

func checkpointTools() []builtinTool {
	const collects = " that no alias, lock, template or evidence needs."
	return []builtinTool{
		{"filter_init", "Start a filter for a search tool.", "tool rules? alias?", onlyAdds, (*checkpointCall).filterAdd},
		{"filter_add", "Make a filter's next version: the old one, less remove, AND or OR all of rules.", "filter_id rules? combine? remove? alias?", onlyAdds, (*checkpointCall).filterAdd},
		{"filter_inspect", "Show a filter in its compiled form.", "filter_id", onlyReads, (*checkpointCall).filterInspect},
		{"filter_get_filter", "Get all of a filter's rules.", "filter_id", onlyReads, (*checkpointCall).filterGet},
		{"filter_compress", "Copy a filter without its history, and move its aliases to the copy.", "filter_id", onlyAdds, (*checkpointCall).filterCompress},
		{"filter_gc", "Discard the filters" + collects, "keep? older_than?", mayRemove, (*checkpointCall).collect},

		{"object_init", `Start a draft. A value {"$ref": "OBJECT#/pointer"} stands for part of another object, or with no OBJECT of this one.`, "type data? alias?", onlyAdds, (*checkpointCall).objectPatch},
		{"object_patch", "Make an object's next version with a JSON merge patch; null removes a key.", "object_id patch alias?", onlyAdds, (*checkpointCall).objectPatch},
		{"object_validate", "List an object's errors and warnings.", "object_id", onlyReads, (*checkpointCall).objectValidate},
		{"object_resolve", "Replace a valid object's references with their values. A proposal takes the object_id that this returns.", "object_id alias?", onlyAdds, (*checkpointCall).objectResolve},
		{"object_get", "Get an object's data.", "object_id", onlyReads, (*checkpointCall).objectGet},
		{"object_inspect", "Show an object with its parent, errors and schema.", "object_id", onlyReads, (*checkpointCall).objectInspect},
		{"object_compare", "List the keys in which two objects of one type differ.", "object_id other_id", onlyReads, (*checkpointCall).objectCompare},
		{"object_save", "Save an object as a template.", "object_id template_id", onlyAdds, (*checkpointCall).objectSave},
		{"object_from_saved", "Start a draft from a template.", "template_id patch? alias?", onlyAdds, (*checkpointCall).objectFromSaved},
		{"object_gc", "Discard the objects" + collects, "keep? older_than?", mayRemove, (*checkpointCall).collect},

		{"event_init", "Start an event list.", "type events? alias?", onlyAdds, (*checkpointCall).eventAdd},
		{"event_add", "Make a list's next version, with more events.", "commit_id events alias?", onlyAdds, (*checkpointCall).eventAdd},
		{"event_update", "Make a list's next version, with a JSON merge patch to one event.", "commit_id event_id patch alias?", onlyAdds, (*checkpointCall).eventChange},
		{"event_remove", "Make a list's next version, without one event.", "commit_id event_id alias?", onlyAdds, (*checkpointCall).eventChange},
		{"event_merge", "Bring from_id's changes into commit_id. Settle each conflict by naming its event in accepted (take the source's) or rejected.", "commit_id from_id accepted? rejected? alias?", onlyAdds, (*checkpointCall).eventMerge},
		{"event_get", "Get a list's events.", "commit_id offset?", onlyReads, (*checkpointCall).eventGet},
		{"event_gc", "Discard the list versions" + collects, "keep? older_than?", mayRemove, (*checkpointCall).collect},

		{"checkpoint_mark", "Name or lock a checkpoint. An alias serves as an id, and follows the versions that are made from it.", "type id_or_alias alias? drop_alias? locked?", onlyAdds, (*checkpointCall).mark},
		{"log_open", "Page through a checkpoint's history, newest first.", "type id_or_alias limit? session_id?", onlyReads, (*checkpointCall).logOpen},
		{"log_next", "Get the next page of a history.", "page_token", onlyReads, (*checkpointCall).logNext},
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
