package main

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

const kindFilter, kindObject, kindEvent = "filter", "object", "event"

// kindTemplate is an object that is found by the name under which it was saved.
const kindTemplate = "template"

var (
	idPrefixes = map[string]string{kindFilter: "flt_", kindObject: "obj_", kindEvent: "evt_"}
	// idKeys name a checkpoint in a tool's arguments and result.
	idKeys         = map[string]string{kindFilter: "filter_id", kindObject: "object_id", kindEvent: "commit_id"}
	checkpointName = lazyPattern(`^\w[\w.-]{0,63}$`)
)

// loadedCheckpoint is a checkpoint with its whole content, which is never changed once it is shared.
type loadedCheckpoint struct {
	checkpoint
	filter *rule
	data   jsonValue // an object, or a list's events under their ids
	bytes  int       // about the size of a list's events
}

// fork returns a copy that advance may change.
func (v loadedCheckpoint) fork() *loadedCheckpoint {
	if v.data.kind, v.data.items = jsonObject, slices.Clone(v.data.items); v.kind == kindFilter {
		filter := *cmp.Or(v.filter, &rule{Combine: combineAnd})
		filter.Rules = slices.Clip(filter.Rules)
		v.filter = &filter
	}
	return &v
}

func (v *loadedCheckpoint) advance(delta jsonValue) error {
	switch v.kind {
	case kindFilter:
		return v.advanceFilter(delta)
	case kindEvent:
		v.advanceEvents(delta)
	default:
		v.data = overlay(v.data, delta)
	}
	return nil
}

func (v *loadedCheckpoint) content() jsonValue {
	if v.kind == kindFilter {
		return toJSON(v.filter)
	}
	return v.data
}

// load returns nil if there is no such checkpoint.
func (at checkpointScope) load(id string) (*loadedCheckpoint, error) {
	at.mu.Lock()
	known := at.versions[at.scope+id]
	at.mu.Unlock()
	if known != nil { // another process may have collected it
		if rows, err := at.lineage(id, 0); err != nil || len(rows) == 1 && rows[0] == known.checkpoint {
			return known, err
		}
	}
	rows, err := at.sinceState(id)
	if len(rows) == 0 {
		return nil, err
	}
	base := rows[len(rows)-1]
	v := &loadedCheckpoint{checkpoint: rows[0], bytes: len(base.state)}
	if v.data, err = parseStored(base.state); err == nil && v.kind == kindFilter {
		err = v.data.decodeInto(&v.filter)
		v.data = jsonValue{}
	}
	for _, step := range slices.Backward(rows[:len(rows)-1]) {
		delta, unreadable := parseStored(step.delta)
		if err = cmp.Or(err, unreadable); err == nil {
			err = v.advance(delta)
		}
	}
	if err != nil {
		return nil, errTampered.because("the checkpoint %s cannot be read", id)
	}
	at.remember(v)
	return v, nil
}

func (at checkpointScope) remember(v *loadedCheckpoint) {
	at.mu.Lock()
	defer at.mu.Unlock()
	if len(at.versions) >= 16 || at.versions == nil {
		at.versions = map[string]*loadedCheckpoint{}
	}
	at.versions[at.scope+v.id] = v
}

// find takes an id or an alias.
func (at checkpointScope) find(kind, name string) (v *loadedCheckpoint, err error) {
	if checkpointName().MatchString(name) {
		if kind != kindTemplate {
			v, err = at.load(name)
		}
		if v == nil && err == nil {
			v, err = at.loadPinned(kind + ":" + name)
		}
	}
	if err == nil && (v == nil || v.kind != kind && kind != kindTemplate) {
		return nil, errCheckpoint.saying("there is no %s %s", kind, quoteName(name))
	}
	return v, err
}

func (at checkpointScope) loadPinned(name string) (*loadedCheckpoint, error) {
	id, err := at.pinned(name)
	if id == "" {
		return nil, err
	}
	return at.load(id)
}

// locate is find for a tool that serves every context. What another context's tool made looks like nothing.
func (b *searchService) locate(by *caller, kind, name string) (at checkpointScope, v *loadedCheckpoint, err error) {
	err = errCheckpoint.saying("there is no %s %s", kind, quoteName(name))
	for _, context := range b.cfg.statefulContexts() {
		here, unbound := b.scopeIn(by, context)
		if unbound != nil {
			err = unbound
		} else if v, unread := here.find(kind, name); unread == nil {
			if home, unknown := b.scopeOfSubject(by, v.kind, v.subject); unknown == nil && home.scope == here.scope {
				return here, v, nil
			}
		} else if !isAny(unread, errCheckpoint) {
			return at, nil, unread
		}
	}
	return at, nil, err
}

// checkpointSubjects names the search tools, or the types, for which a kind of checkpoint can be made.
func checkpointSubjects(cfg *config, kind string) (names []string) {
	for i := range cfg.Capabilities {
		if c := &cfg.Capabilities[i]; kind == kindFilter && c.searches() {
			names = append(names, c.Name)
		}
	}
	return append(names, sortedKeys(draftTypesOf(cfg, kind))...)
}

func draftTypesOf(cfg *config, kind string) map[string]draftType {
	return map[string]map[string]draftType{kindObject: cfg.Objects, kindEvent: cfg.EventLists}[kind]
}

func (b *searchService) scopeOfSubject(by *caller, kind, subject string) (checkpointScope, error) {
	if t := b.tools[subject]; kind == kindFilter && t != nil && t.searches() {
		who, err := by.identityFor(t.capability)
		return b.scopeOf(by, who), err
	} else if declared, ok := draftTypesOf(b.cfg, kind)[subject]; ok {
		return b.scopeIn(by, declared.Context)
	}
	return checkpointScope{}, errArgNotAllowed.saying("%s is not one of %s", quoteName(subject), joinNames(checkpointSubjects(b.cfg, kind)))
}

// newRoot stands for the nothing from which a first checkpoint grows.
func newRoot(kind, subject string) *loadedCheckpoint {
	return &loadedCheckpoint{checkpoint: checkpoint{kind: kind, subject: subject, depth: -1}}
}

// child stores its whole state only once the deltas since the last such have outgrown it,
// so that a chain takes space, and any checkpoint takes time to load, in proportion to its size.
func (v *loadedCheckpoint) child(delta jsonValue, links ...*loadedCheckpoint) (*loadedCheckpoint, error) {
	next := v.fork()
	next.checkpoint = checkpoint{id: idPrefixes[v.kind] + randomHex(8), kind: v.kind, subject: v.subject, parent: v.id, depth: v.depth + 1,
		delta: string(delta.appendTo(nil, false)), createdAt: nowInstant()}
	for _, link := range links {
		next.links, next.depth = strings.TrimSpace(next.links+" "+link.id), max(next.depth, link.depth+1)
	}
	if err := next.advance(delta); err != nil {
		return nil, err
	} else if err := next.checkSize(v); err != nil {
		return nil, err
	}
	if next.credit = v.credit - int64(len(next.delta)) - 100; next.credit < 0 {
		next.state = string(next.content().appendTo(nil, false))
		next.credit = int64(len(next.state))
	}
	return next, nil
}

func (v *loadedCheckpoint) checkSize(parent *loadedCheckpoint) error {
	switch {
	case v.kind == kindFilter:
		return v.filter.checkSize(maxFilterValues)
	case v.kind == kindObject:
		return checkObjectSize(v.data)
	case v.bytes > maxMessageBytes && v.bytes > parent.bytes:
		return errTooComplex.saying("the list's events are over the limit of 4 MiB")
	}
	return nil
}

// save adds a checkpoint. A parent that was named by an alias hands it on, unless the child gets one of its own.
func (at checkpointScope) save(v *loadedCheckpoint, parentName, alias string) error {
	follows := alias == "" && parentName != v.parent && parentName != ""
	err := at.change(func(s checkpointTables) error {
		if follows {
			if now, err := s.pinned(v.kind + ":" + parentName); now != v.parent {
				return cmp.Or(err, error(errAliasMoved))
			}
			alias = parentName
		}
		if err := addCheckpoint(s, &v.checkpoint); err != nil || alias == "" {
			return err
		}
		return nameCheckpoint(s, v.kind, alias, v.id)
	})
	if err == nil {
		at.remember(v)
	}
	return err
}

func addCheckpoint(s checkpointTables, c *checkpoint) error {
	for _, id := range c.needs() {
		if there, err := s.has(id); !there {
			return cmp.Or(err, error(errCheckpoint.saying("%s has been collected", id)))
		}
	}
	return s.insert(c)
}

func nameCheckpoint(s checkpointTables, group, name, id string) error {
	if !checkpointName().MatchString(name) || slices.ContainsFunc(sortedKeys(idPrefixes), func(kind string) bool { return strings.HasPrefix(name, idPrefixes[kind]) }) {
		return errArgType.saying("a name has up to 64 letters, digits and _ . -, and does not start as an id does")
	}
	return s.setPin(pin{group + ":" + name, id})
}

// cite keeps a checkpoint for good, before evidence names it.
func (at checkpointScope) cite(id string) error {
	if target, err := at.pinned("cited:" + id); target != "" || err != nil {
		return err
	}
	return at.change(func(s checkpointTables) error { return s.setPin(pin{"cited:" + id, id}) })
}

// mark changes what keeps a checkpoint.
func (at checkpointScope) mark(v *loadedCheckpoint, alias, dropAlias string, locked scalar) error {
	return at.change(func(s checkpointTables) (err error) {
		if dropAlias != "" {
			if target, err := s.pinned(v.kind + ":" + dropAlias); target != v.id {
				return cmp.Or(err, error(errCheckpoint.saying("that checkpoint has no alias %s", quoteName(dropAlias))))
			}
			err = nameCheckpoint(s, v.kind, dropAlias, "")
		}
		if alias != "" && err == nil {
			err = nameCheckpoint(s, v.kind, alias, v.id)
		}
		if !locked.isNull() && err == nil {
			err = s.setPin(pin{"locked:" + v.id, map[string]string{"true": v.id}[locked.text]})
		}
		return err
	})
}

// collect clears each of the caller's scopes. It leaves what today's config would not show.
func (b *searchService) collect(by *caller, kind string, keep []string, olderThan time.Duration) (removed, kept int, err error) {
	for i, name := range keep {
		_, v, err := b.locate(by, kind, name)
		if err != nil {
			return 0, 0, err
		}
		keep[i] = v.id
	}
	homes := map[string][]string{}
	for _, subject := range checkpointSubjects(b.cfg, kind) {
		at, err := b.scopeOfSubject(by, kind, subject)
		if err != nil {
			return 0, 0, err
		}
		homes[at.scope] = append(homes[at.scope], subject)
	}
	for scope, subjects := range homes {
		gone, left, err := b.store.checkpoints(strings.TrimSuffix(scope, "/")).collect(kind, subjects, keep, time.Now().Add(-olderThan))
		if removed, kept = removed+gone, kept+left; err != nil {
			return removed, kept, err
		}
	}
	return removed, kept, nil
}

func (v *loadedCheckpoint) advanceEvents(delta jsonValue) {
	changed := jsonRecord()
	for _, m := range delta.get("mutations").items {
		event := m.get("data").named(m.get("event_id").text)
		if v.bytes += len(marshal(event)) - len(marshal(m.get("before_data"))); m.get("before_data").isNull() {
			v.data.items, v.bytes = append(v.data.items, event), v.bytes+len(event.name)+8
		} else {
			changed.items = append(changed.items, event)
		}
	}
	if len(changed.items) == 1 { // the usual case, which needs no copy of the list
		if i := slices.IndexFunc(v.data.items, func(e jsonValue) bool { return e.name == changed.items[0].name }); i >= 0 {
			v.data.items = slices.Replace(v.data.items, i, i+1, overlay(jsonRecord(), changed).items...)
		}
	} else if changed.items != nil {
		v.data = overlay(v.data, changed)
	}
}

const maxObjectBytes, maxObjectDepth = 128 << 10, 32

func checkObjectSize(data jsonValue) error {
	if len(data.appendTo(nil, false)) > maxObjectBytes || data.depth() > maxObjectDepth {
		return errTooComplex.saying("an object is limited to 128 KiB, and to a nesting of %d", maxObjectDepth)
	}
	return nil
}

// lostDrafts says which objects that a proposal cites are no longer as it hashed them.
func (b *searchService) lostDrafts(p *proposal) (problems []string) {
	for _, item := range p.Change.Evidence.Items {
		if item.Kind != kindObject {
			continue
		} else if v, _ := (checkpointScope{searchService: b, checkpointTables: b.store.checkpoints(item.Scope)}).load(item.ID); v == nil || v.data.canonicalHash() != item.Hash {
			problems = append(problems, p.ID+": the object that it was drafted as was edited or removed")
		}
	}
	return problems
}
