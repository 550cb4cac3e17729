package main

import (
	"cmp"
	"slices"
	"strconv"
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
	//lint:ignore U1000 only the extras use it; see importedEvent
	everHeld map[string]bool
}

// fork returns a copy that advance may change.
func (v loadedCheckpoint) fork() *loadedCheckpoint {
	v.data.kind = jsonObject
	v.data.items = slices.Clone(v.data.items)
	if v.kind == kindFilter {
		filter := *cmp.Or(v.filter, &rule{Combine: combineAnd})
		filter.Rules = slices.Clip(filter.Rules)
		v.filter = &filter
	}
	return &v
}

// advance replays a stored delta. It knows every kind, so that a build without drafts reads and verifies any ledger.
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
		rows, err := at.lineage(id, 0)
		if err != nil {
			return nil, err
		}
		if len(rows) == 1 && rows[0] == known.checkpoint {
			return known, nil
		}
	}
	rows, err := at.sinceState(id)
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	v, err := replayCheckpoints(rows)
	if err != nil {
		return nil, unreadableCheckpoint(id)
	}
	at.remember(v)
	return v, nil
}

// replayCheckpoints gives the first of a lineage whose last holds its whole state.
func replayCheckpoints(lineage []checkpoint) (*loadedCheckpoint, error) {
	base, later := lineage[len(lineage)-1], lineage[:len(lineage)-1]
	state, err := parseStored(base.state)
	if err != nil {
		return nil, err
	}
	v := &loadedCheckpoint{checkpoint: lineage[0], bytes: len(base.state)}
	if v.kind == kindFilter {
		err = state.decodeInto(&v.filter)
	} else {
		v.data = state
	}
	if err != nil {
		return nil, err
	}
	for _, step := range slices.Backward(later) {
		delta, err := step.parsedDelta()
		if err != nil {
			return nil, err
		}
		if err := v.advance(delta); err != nil {
			return nil, err
		}
	}
	return v, nil
}

func (at checkpointScope) remember(v *loadedCheckpoint) {
	const mostRemembered = 16
	at.mu.Lock()
	defer at.mu.Unlock()
	if len(at.versions) >= mostRemembered || at.versions == nil {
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
func (b *searchService) locate(by *caller, kind, name string) (checkpointScope, *loadedCheckpoint, error) {
	var missing, unbound error
	for _, context := range b.cfg.statefulContexts() {
		here, err := b.scopeIn(by, context)
		if err != nil {
			unbound = err
			continue
		}
		missing = errCheckpoint.saying("there is no %s %s", kind, quoteName(name))
		v, err := here.find(kind, name)
		if isAny(err, errCheckpoint) {
			continue
		}
		if err != nil {
			return checkpointScope{}, nil, err
		}
		if home, err := b.scopeOfSubject(by, v.kind, v.subject); err == nil && home.scope == here.scope {
			return here, v, nil
		}
	}
	return checkpointScope{}, nil, cmp.Or(missing, unbound, error(errCheckpoint))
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
	switch kind {
	case kindObject:
		return cfg.Objects
	case kindEvent:
		return cfg.EventLists
	}
	return nil
}

func (b *searchService) scopeOfSubject(by *caller, kind, subject string) (checkpointScope, error) {
	if t := b.tools[subject]; kind == kindFilter && t != nil && t.searches() {
		who, err := by.identityFor(t.capability)
		return b.scopeOf(by, who), err
	}
	if declared, ok := draftTypesOf(b.cfg, kind)[subject]; ok {
		return b.scopeIn(by, declared.Context)
	}
	known := joinNames(checkpointSubjects(b.cfg, kind))
	return checkpointScope{}, errArgNotAllowed.saying("%s is not one of %s", quoteName(subject), known)
}

// newRoot stands for the nothing from which a first checkpoint grows.
func newRoot(kind, subject string) *loadedCheckpoint {
	return &loadedCheckpoint{checkpoint: checkpoint{kind: kind, subject: subject, depth: -1}}
}

func (v *loadedCheckpoint) child(delta jsonValue, links ...*loadedCheckpoint) (*loadedCheckpoint, error) {
	return v.childOfFork(v.fork(), delta, links)
}

// childOfFork stores the whole state only once the deltas since the last such have outgrown it,
// so that a chain takes space, and any checkpoint takes time to load, in proportion to its size.
func (v *loadedCheckpoint) childOfFork(
	next *loadedCheckpoint, delta jsonValue, links []*loadedCheckpoint,
) (*loadedCheckpoint, error) {
	const rowOverhead = 100 // bytes
	next.checkpoint = checkpoint{
		id:        idPrefixes[v.kind] + randomHex(8),
		kind:      v.kind,
		subject:   v.subject,
		parent:    v.id,
		depth:     v.depth + 1,
		delta:     string(delta.appendTo(nil, false)),
		createdAt: nowInstant(),
	}
	for _, link := range links {
		next.links = strings.TrimSpace(next.links + " " + link.id)
		next.depth = max(next.depth, link.depth+1)
	}
	if err := next.advance(delta); err != nil {
		return nil, err
	}
	if err := next.checkSize(v); err != nil {
		return nil, err
	}
	next.credit = v.credit - int64(len(next.delta)) - rowOverhead
	if next.credit < 0 {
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
			target, err := s.pinned(v.kind + ":" + parentName)
			if err != nil {
				return err
			}
			if target != v.parent {
				return errAliasMoved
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
		there, err := s.has(id)
		if err != nil {
			return err
		}
		if !there {
			return errCheckpoint.saying("%s has been collected", id)
		}
	}
	return s.insert(c)
}

func nameCheckpoint(s checkpointTables, group, name, id string) error {
	startsAsID := func(kind string) bool { return strings.HasPrefix(name, idPrefixes[kind]) }
	if !checkpointName().MatchString(name) || slices.ContainsFunc(sortedKeys(idPrefixes), startsAsID) {
		return errArgType.saying("a name has up to 64 letters, digits and _ . -, and does not start as an id does")
	}
	return s.setPin(pin{group + ":" + name, id})
}

// cite keeps a checkpoint for as long as evidence names it.
func (at checkpointScope) cite(id string) error {
	if target, err := at.pinned(citedPin + id); target != "" || err != nil {
		return err
	}
	return at.change(func(s checkpointTables) error { return s.setPin(pin{citedPin + id, id}) })
}

// mark changes what keeps a checkpoint. A null leaves its lock as it is.
func (at checkpointScope) mark(v *loadedCheckpoint, alias, dropAlias string, locked scalar) error {
	return at.change(func(s checkpointTables) error {
		if dropAlias != "" {
			if err := removeAlias(s, v, dropAlias); err != nil {
				return err
			}
		}
		if alias != "" {
			if err := nameCheckpoint(s, v.kind, alias, v.id); err != nil {
				return err
			}
		}
		if locked.isNull() {
			return nil
		}
		lock := pin{name: lockedPin + v.id}
		if locked.text == "true" {
			lock.target = v.id
		}
		return s.setPin(lock)
	})
}

func removeAlias(s checkpointTables, v *loadedCheckpoint, alias string) error {
	target, err := s.pinned(v.kind + ":" + alias)
	if err != nil {
		return err
	}
	if target != v.id {
		return errCheckpoint.saying("that checkpoint has no alias %s", quoteName(alias))
	}
	return nameCheckpoint(s, v.kind, alias, "")
}

// collect clears each of the caller's scopes. It leaves what today's config would not show.
func (b *searchService) collect(
	by *caller, kind string, keep []string, olderThan time.Duration,
) (removed, kept int, err error) {
	for i, name := range keep {
		_, v, err := b.locate(by, kind, name)
		if err != nil {
			return 0, 0, err
		}
		keep[i] = v.id
	}
	homes := map[string][]string{}
	for _, subject := range checkpointSubjects(b.cfg, kind) {
		at, unbound := b.scopeOfSubject(by, kind, subject)
		if unbound != nil { // so this caller has made none of those
			err = unbound
			continue
		}
		homes[at.scope] = append(homes[at.scope], subject)
	}
	if len(homes) == 0 {
		return 0, 0, err
	}
	for scope, subjects := range homes {
		tables := b.store.checkpoints(strings.TrimSuffix(scope, "/"))
		gone, left, err := tables.collect(kind, subjects, keep, time.Now().Add(-olderThan))
		removed += gone
		kept += left
		if err != nil {
			return removed, kept, err
		}
	}
	return removed, kept, nil
}

func (v *loadedCheckpoint) advanceEvents(delta jsonValue) {
	const eventOverhead = 8 // bytes
	changed := jsonRecord()
	for _, m := range delta.get("mutations").items {
		before := m.get("before_data")
		event := m.get("data").named(m.get("event_id").text)
		v.bytes += len(marshal(event)) - len(marshal(before))
		if !before.isNull() {
			changed.items = append(changed.items, event)
			continue
		}
		v.data.items = append(v.data.items, event)
		v.bytes += len(event.name) + eventOverhead
	}
	switch len(changed.items) {
	case 0:
	case 1: // the usual case, which needs no copy of the list
		isChanged := func(event jsonValue) bool { return event.name == changed.items[0].name }
		if i := slices.IndexFunc(v.data.items, isChanged); i >= 0 {
			v.data.items = slices.Replace(v.data.items, i, i+1, overlay(jsonRecord(), changed).items...)
		}
	default:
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
		}
		at := checkpointScope{searchService: b, checkpointTables: b.store.checkpoints(item.Scope)}
		v, err := at.load(item.ID)
		if err != nil || v == nil || v.data.canonicalHash() != item.Hash {
			problems = append(problems, p.ID+": the object that it was drafted as was edited or removed")
		}
	}
	return problems
}

const historyPurpose = "log"

// history gives one page of a checkpoint's ancestry, newest first.
func (at checkpointScope) history(id string, limit int) (jsonValue, error) {
	rows, err := at.lineage(id, limit-1)
	if err != nil {
		return jsonValue{}, err
	}
	if len(rows) == 0 {
		return jsonValue{}, errCheckpoint.saying("the rest of that history has been collected")
	}
	var entries []jsonValue
	for _, c := range rows {
		delta, err := c.parsedDelta()
		if err != nil {
			return jsonValue{}, err
		}
		if c.kind == kindObject {
			delta = jsonRecord(delta.named("delta"))
		}
		entries = append(entries, jsonRecord(append(checkpointHeading(&c, "id").items, delta.items...)...))
	}
	entries = fillPage(entries, usualPage)
	page := jsonList(entries...).named("entries")
	next := rows[len(entries)-1].parent
	if next == "" {
		return jsonRecord(append(pagingKeys(""), page)...), nil
	}
	token, err := at.sealToken(historyPurpose, []string{next, strconv.Itoa(limit)})
	return jsonRecord(append(pagingKeys(token), page)...), err
}

// continueHistory tries the token in each of the caller's scopes.
func (b *searchService) continueHistory(by *caller, token string) (jsonValue, error) {
	for _, context := range b.cfg.statefulContexts() {
		at, unbound := b.scopeIn(by, context)
		if unbound != nil {
			continue
		}
		fields, err := at.openToken(historyPurpose, token)
		if isAny(err, errPageToken) {
			continue
		}
		if err != nil {
			return jsonValue{}, err
		}
		id, limit := fields[0], valueOf(strconv.Atoi(fields[1])) // as history signed them
		return at.history(id, limit)
	}
	return jsonValue{}, errPageToken
}

func checkpointHeading(c *checkpoint, idKey string) jsonValue {
	parent := jsonValue{scalar: textOrNull(c.parent), name: "parent_id"}
	return jsonRecord(textMember(idKey, c.id), parent, textMember("created_at", c.createdAt))
}
