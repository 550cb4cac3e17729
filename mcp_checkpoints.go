package main

import (
	"cmp"
	"context"
	"strconv"
	"strings"
)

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

func (c *checkpointCall) objectPatch() (jsonValue, error) {
	return c.keepObject(mergePatch(c.from.data, *cmp.Or(c.args.member("patch"), c.args.member("data"), new(jsonRecord()))))
}

// keepObject saves a draft even if it is not valid yet, and says what is still wrong with it.
func (c *checkpointCall) keepObject(data jsonValue) (jsonValue, error) {
	made, err := c.changeObject(c.from, data)
	if err != nil {
		return jsonValue{}, err
	}
	follows := choose(c.name != c.from.id, c.name, "")
	report, err := c.review(c.ctx, made, cmp.Or(c.text("alias"), follows))
	return c.saveAndAnswer(made, err, toJSON(report).items...)
}

func (c *checkpointCall) objectValidate() (jsonValue, error) {
	report, err := c.review(c.ctx, c.from, "")
	return c.answer(toJSON(report).items...), err
}

func (c *checkpointCall) objectResolve() (jsonValue, error) {
	final, report, err := c.finalize(c.ctx, c.from)
	if err != nil {
		return jsonValue{}, err
	} else if final != c.from {
		return c.saveAndAnswer(final, nil, final.data.named("data"), member("warnings", report.Warnings))
	} else if c.text("alias") != "" {
		err = c.checkpointScope.mark(final, c.text("alias"), "", scalar{})
	}
	return c.answer(final.data.named("data"), member("warnings", report.Warnings)), err
}

func (c *checkpointCall) objectGet() (jsonValue, error) {
	return c.answer(textMember("type", c.from.subject), c.from.data.named("data")), nil
}

func (c *checkpointCall) objectInspect() (jsonValue, error) {
	report, err := c.review(c.ctx, c.from, "")
	shown, declared := checkpointHeading(&c.from.checkpoint, "object_id"), c.cfg.Objects[c.from.subject]
	shown.items = append(append(shown.items, textMember("type", c.from.subject), c.from.data.named("data")), toJSON(report).items...)
	if !declared.Schema.isNull() && err == nil {
		schema, err := c.schemaAt(c.ctx, declared.Schema)
		if err != nil {
			return shown, err
		}
		shown.set("schema", schema.root)
	}
	if declared.Constraints != nil {
		shown.set("constraints", toJSON(declared.Constraints))
	}
	return shown, err
}

func (c *checkpointCall) objectCompare() (jsonValue, error) {
	other, err := c.find(kindObject, c.text("other_id"))
	if err != nil {
		return jsonValue{}, err
	} else if other.subject != c.from.subject {
		return jsonValue{}, errOtherSchema.saying("one is of type %s, and the other of type %s", c.from.subject, other.subject)
	}
	before := c.from.data.byName()
	return jsonRecord(difference(c.from.data, other.data).mapItems(func(after jsonValue) jsonValue {
		return jsonRecord(before[after.name].named("before"), after.named("after"))
	}).named("diff")), nil
}

func (c *checkpointCall) objectSave() (jsonValue, error) {
	return c.answer(textMember("template_id", c.text("template_id"))), c.change(func(s checkpointTables) error {
		return nameCheckpoint(s, kindTemplate, c.text("template_id"), c.from.id)
	})
}

func (c *checkpointCall) objectFromSaved() (jsonValue, error) {
	at, template, err := c.locate(c.caller, kindTemplate, c.text("template_id"))
	if err != nil {
		return jsonValue{}, err
	}
	c.checkpointScope, c.from = at, newRoot(kindObject, template.subject)
	return c.keepObject(mergePatch(template.data, *cmp.Or(c.args.member("patch"), new(jsonRecord()))))
}

func (c *checkpointCall) eventAdd() (jsonValue, error) {
	mutations, ids := []mutation{}, []string{}
	if len(c.args.get("events").items) > maxListValues {
		return jsonValue{}, errTooComplex.saying("one call adds at most %d events", maxListValues)
	}
	for _, data := range c.args.get("events").items {
		ids = append(ids, "e_"+randomHex(6))
		mutations = append(mutations, mutation{EventID: ids[len(ids)-1], Data: data})
	}
	made, err := c.changeEvents(c.ctx, c.from, "add", mutations...)
	return c.saveAndAnswer(made, err, member("event_ids", ids))
}

func (c *checkpointCall) eventChange() (jsonValue, error) {
	change, operation := mutation{EventID: c.text("event_id"), Before: c.from.data.get(c.text("event_id"))}, "remove"
	if patch := c.args.member("patch"); patch != nil {
		change.Data, operation = mergePatch(change.Before, *patch), "update"
	}
	return c.saveAndAnswer(c.changeEvents(c.ctx, c.from, operation, change))
}

func (c *checkpointCall) eventMerge() (jsonValue, error) {
	source, err := c.find(kindEvent, c.text("from_id"))
	if err != nil {
		return jsonValue{}, err
	}
	merged, conflicts, err := c.merge(c.from, source, c.args.get("accepted").texts(), c.args.get("rejected").texts())
	if conflicts != nil {
		return jsonRecord(textMember("status", "conflict"), member("conflicts", conflicts)), nil
	}
	return c.saveAndAnswer(merged, err, textMember("status", "merged"))
}

func (c *checkpointCall) eventGet() (jsonValue, error) {
	all := c.from.data.items
	var events []jsonValue
	offset := min(c.args.get("offset").count(), len(all))
	for _, event := range all[offset:min(offset+200, len(all))] {
		events = append(events, jsonRecord(textMember("event_id", event.name), event.named("data")))
	}
	events, _ = fillPage(events)
	next := jsonValue{name: "next_offset"}
	if offset += len(events); offset < len(all) {
		next.scalar = numberScalar(strconv.Itoa(offset))
	}
	return c.answer(textMember("type", c.from.subject), jsonList(events...).named("events"), next), nil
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
