//go:build !minimal

package main

import (
	"cmp"
	"strconv"
)

// This file holds the tools for objects and event lists. The core names only draftTools.

func draftTools() []builtinTool {
	return []builtinTool{
		{
			name: "object_init", takes: "type data? alias?",
			description: `Start a draft. ` +
				`A value {"$ref": "OBJECT#/pointer"} stands for part of another object, or with no OBJECT of this one.`,
			effect: onlyAdds, run: (*checkpointCall).objectPatch,
		},
		{
			name: "object_patch", takes: "object_id patch alias?",
			description: "Make an object's next version with a JSON merge patch; null removes a key.",
			effect:      onlyAdds, run: (*checkpointCall).objectPatch,
		},
		{
			name: "object_validate", takes: "object_id",
			description: "List an object's errors and warnings.",
			effect:      onlyReads, run: (*checkpointCall).objectValidate,
		},
		{
			name: "object_resolve", takes: "object_id alias?",
			description: "Replace a valid object's references with their values. " +
				"A proposal takes the object_id that this returns.",
			effect: onlyAdds, run: (*checkpointCall).objectResolve,
		},
		{
			name: "object_get", takes: "object_id",
			description: "Get an object's data.",
			effect:      onlyReads, run: (*checkpointCall).objectGet,
		},
		{
			name: "object_inspect", takes: "object_id",
			description: "Show an object with its parent, errors and schema.",
			effect:      onlyReads, run: (*checkpointCall).objectInspect,
		},
		{
			name: "object_compare", takes: "object_id other_id",
			description: "List the keys in which two objects of one type differ.",
			effect:      onlyReads, run: (*checkpointCall).objectCompare,
		},
		{
			name: "object_save", takes: "object_id template_id",
			description: "Save an object as a template.",
			effect:      onlyAdds, run: (*checkpointCall).objectSave,
		},
		{
			name: "object_from_saved", takes: "template_id patch? alias?",
			description: "Start a draft from a template.",
			effect:      onlyAdds, run: (*checkpointCall).objectFromSaved,
		},
		{
			name: "object_gc", takes: "keep? older_than?",
			description: "Discard the objects" + unlessNeeded,
			effect:      mayRemove, run: (*checkpointCall).collect,
		},
		{
			name: "event_init", takes: "type events? alias?",
			description: "Start an event list.",
			effect:      onlyAdds, run: (*checkpointCall).eventAdd,
		},
		{
			name: "event_add", takes: "commit_id events alias?",
			description: "Make a list's next version, with more events.",
			effect:      onlyAdds, run: (*checkpointCall).eventAdd,
		},
		{
			name: "event_update", takes: "commit_id event_id patch alias?",
			description: "Make a list's next version, with a JSON merge patch to one event.",
			effect:      onlyAdds, run: (*checkpointCall).eventChange,
		},
		{
			name: "event_remove", takes: "commit_id event_id alias?",
			description: "Make a list's next version, without one event.",
			effect:      onlyAdds, run: (*checkpointCall).eventChange,
		},
		{
			name: "event_merge", takes: "commit_id from_id accepted? rejected? alias?",
			description: "Bring from_id's changes into commit_id. " +
				"Settle each conflict by naming its event in accepted (take the source's) or rejected.",
			effect: onlyAdds, run: (*checkpointCall).eventMerge,
		},
		{
			name: "event_get", takes: "commit_id offset?",
			description: "Get a list's events.",
			effect:      onlyReads, run: (*checkpointCall).eventGet,
		},
		{
			name: "event_gc", takes: "keep? older_than?",
			description: "Discard the list versions" + unlessNeeded,
			effect:      mayRemove, run: (*checkpointCall).collect,
		},
	}
}

func (c *checkpointCall) objectPatch() (jsonValue, error) {
	return c.keepObject(mergePatch(c.from.data, c.patch()))
}

// patch is the call's patch or its first data, which may be empty.
func (c *checkpointCall) patch() jsonValue {
	if given := cmp.Or(c.args.member("patch"), c.args.member("data")); given != nil {
		return *given
	}
	return jsonRecord()
}

// keepObject saves a draft even if it is not valid yet, and says what is still wrong with it.
func (c *checkpointCall) keepObject(data jsonValue) (jsonValue, error) {
	made, err := c.changeObject(c.from, data)
	if err != nil {
		return jsonValue{}, err
	}
	alias := c.text("alias")
	if alias == "" && c.name != c.from.id { // the parent hands its own on
		alias = c.name
	}
	report, err := c.review(c.ctx, made, alias)
	if err != nil {
		return jsonValue{}, err
	}
	return c.saveAndAnswer(made, toJSON(report).items...)
}

func (c *checkpointCall) objectValidate() (jsonValue, error) {
	report, err := c.review(c.ctx, c.from, "")
	return c.answer(toJSON(report).items...), err
}

func (c *checkpointCall) objectResolve() (jsonValue, error) {
	final, report, err := c.finalize(c.ctx, c.from)
	if err != nil {
		return jsonValue{}, err
	}
	data, warnings := final.data.named("data"), member("warnings", report.Warnings)
	if final != c.from {
		return c.saveAndAnswer(final, data, warnings)
	}
	if alias := c.text("alias"); alias != "" {
		err = c.checkpointScope.mark(final, alias, "", scalar{})
	}
	return c.answer(data, warnings), err
}

func (c *checkpointCall) objectGet() (jsonValue, error) {
	return c.answer(textMember("type", c.from.subject), c.from.data.named("data")), nil
}

func (c *checkpointCall) objectInspect() (jsonValue, error) {
	report, err := c.review(c.ctx, c.from, "")
	if err != nil {
		return jsonValue{}, err
	}
	shown := checkpointHeading(&c.from.checkpoint, "object_id")
	shown.items = append(shown.items, textMember("type", c.from.subject), c.from.data.named("data"))
	shown.items = append(shown.items, toJSON(report).items...)
	declared := c.cfg.Objects[c.from.subject]
	if !declared.Schema.isNull() {
		schema, err := c.schemaAt(c.ctx, declared.Schema)
		if err != nil {
			return jsonValue{}, err
		}
		shown.set("schema", schema.root)
	}
	if declared.Constraints != nil {
		shown.set("constraints", toJSON(declared.Constraints))
	}
	return shown, nil
}

func (c *checkpointCall) objectCompare() (jsonValue, error) {
	other, err := c.find(kindObject, c.text("other_id"))
	if err != nil {
		return jsonValue{}, err
	}
	if other.subject != c.from.subject {
		return jsonValue{},
			errOtherSchema.saying("one is of type %s, and the other of type %s", c.from.subject, other.subject)
	}
	before := c.from.data.byName()
	diff := difference(c.from.data, other.data).mapItems(func(after jsonValue) jsonValue {
		return jsonRecord(before[after.name].named("before"), after.named("after"))
	})
	return jsonRecord(diff.named("diff")), nil
}

func (c *checkpointCall) objectSave() (jsonValue, error) {
	name := c.text("template_id")
	err := c.change(func(s checkpointTables) error { return nameCheckpoint(s, kindTemplate, name, c.from.id) })
	return c.answer(textMember("template_id", name)), err
}

func (c *checkpointCall) objectFromSaved() (jsonValue, error) {
	at, template, err := c.locate(c.caller, kindTemplate, c.text("template_id"))
	if err != nil {
		return jsonValue{}, err
	}
	c.checkpointScope = at
	c.from = newRoot(kindObject, template.subject)
	return c.keepObject(mergePatch(template.data, c.patch()))
}

func (c *checkpointCall) eventAdd() (jsonValue, error) {
	events := c.args.get("events").items
	if len(events) > maxListValues {
		return jsonValue{}, errTooComplex.saying("one call adds at most %d events", maxListValues)
	}
	ids := make([]string, len(events))
	mutations := make([]mutation, len(events))
	for i, data := range events {
		ids[i] = "e_" + randomHex(6)
		mutations[i] = mutation{EventID: ids[i], Data: data}
	}
	made, err := c.changeEvents(c.ctx, c.from, "add", mutations...)
	if err != nil {
		return jsonValue{}, err
	}
	return c.saveAndAnswer(made, member("event_ids", ids))
}

// eventChange updates an event or, with no patch, removes it.
func (c *checkpointCall) eventChange() (jsonValue, error) {
	id := c.text("event_id")
	change := mutation{EventID: id, Before: c.from.data.get(id)}
	operation := "remove"
	if patch := c.args.member("patch"); patch != nil {
		operation = "update"
		change.Data = mergePatch(change.Before, *patch)
	}
	made, err := c.changeEvents(c.ctx, c.from, operation, change)
	if err != nil {
		return jsonValue{}, err
	}
	return c.saveAndAnswer(made)
}

func (c *checkpointCall) eventMerge() (jsonValue, error) {
	source, err := c.find(kindEvent, c.text("from_id"))
	if err != nil {
		return jsonValue{}, err
	}
	merged, conflicts, err := c.merge(c.from, source, c.args.get("accepted").texts(), c.args.get("rejected").texts())
	if err != nil {
		return jsonValue{}, err
	}
	if conflicts != nil {
		return jsonRecord(textMember("status", "conflict"), member("conflicts", conflicts)), nil
	}
	return c.saveAndAnswer(merged, textMember("status", "merged"))
}

func (c *checkpointCall) eventGet() (jsonValue, error) {
	const mostEvents = 200
	all := c.from.data.items
	offset := min(c.args.get("offset").count(), len(all))
	var events []jsonValue
	for _, event := range all[offset:min(offset+mostEvents, len(all))] {
		events = append(events, jsonRecord(textMember("event_id", event.name), event.named("data")))
	}
	events = fillPage(events, usualPage)
	next := jsonValue{name: "next_offset"}
	if end := offset + len(events); end < len(all) {
		next.scalar = numberScalar(strconv.Itoa(end))
	}
	return c.answer(textMember("type", c.from.subject), next, jsonList(events...).named("events")), nil
}
