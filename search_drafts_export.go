//go:build !minimal

package main

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"slices"
	"strings"
)

// checkpointLine is one line of a JSONL file: a filter, an object or a commit, or else an alias.
type checkpointLine struct {
	Depth     *int64 `json:"linearDepth,omitzero"`
	Locked    bool   `json:"gcLock,omitzero"`
	CreatedAt string `json:"createdAt,omitzero"`

	FilterID     string    `json:"filterId,omitzero"`
	ParentFilter string    `json:"parentFilterId,omitzero"`
	Tool         string    `json:"toolName,omitzero"`
	Rules        jsonValue `json:"rules,omitzero"`
	Combine      string    `json:"combine,omitzero"`
	Removed      jsonValue `json:"removed,omitzero"`

	ObjectID     string    `json:"objectId,omitzero"`
	ParentObject string    `json:"parentObjectId,omitzero"`
	Type         string    `json:"schemaName,omitzero"`
	Data         jsonValue `json:"data,omitzero"`

	CommitID     string     `json:"commitId,omitzero"`
	ParentCommit string     `json:"parentCommitId,omitzero"`
	Operation    string     `json:"operation,omitzero"`
	Mutations    []mutation `json:"mutations,omitzero"`
	Sources      []string   `json:"mergeSourceCommitIds,omitempty"`
	Accepted     []string   `json:"mergeAcceptedIds,omitempty"`
	Rejected     []string   `json:"mergeRejectedIds,omitempty"`

	Alias    string `json:"alias,omitzero"`
	Template string `json:"templateId,omitzero"`
	Target   string `json:"targetId,omitzero"`
}

// exportTo writes one snapshot of the scope, each checkpoint after those that it needs.
// One that evidence cites counts as locked.
func (at checkpointScope) exportTo(out io.Writer) error {
	return at.store.read(func(tx querier) error {
		at.q = tx
		all, err := at.outline()
		if err != nil {
			return err
		}
		pins, err := at.pins()
		if err != nil {
			return err
		}
		locked := map[string]bool{}
		var names []checkpointLine
		for _, p := range pins {
			group, name, _ := strings.Cut(p.name, ":")
			switch {
			case strings.HasPrefix(p.name, lockedPin), strings.HasPrefix(p.name, citedPin):
				locked[p.target] = true
			case group == kindTemplate:
				names = append(names, checkpointLine{Template: name, Target: p.target})
			default:
				names = append(names, checkpointLine{Alias: name, Target: p.target})
			}
		}
		for _, c := range all {
			line, err := at.lineOf(c.id)
			if err != nil {
				return err
			}
			line.Locked = locked[c.id]
			out.Write(append(marshal(line), '\n'))
		}
		for _, line := range names {
			out.Write(append(marshal(line), '\n'))
		}
		return nil
	})
}

// lineOf gives an object whole, and a filter or a commit as its delta.
func (at checkpointScope) lineOf(id string) (checkpointLine, error) {
	rows, err := at.lineage(id, 0)
	if err != nil {
		return checkpointLine{}, err
	}
	c := rows[0]
	delta, err := c.parsedDelta()
	if err != nil {
		return checkpointLine{}, err
	}
	line := checkpointLine{Depth: &c.depth, CreatedAt: c.createdAt}
	switch c.kind {
	case kindFilter:
		line.FilterID = c.id
		line.ParentFilter = c.parent
		line.Tool = c.subject
		line.Rules = delta.get("rules")
		line.Combine = delta.get("combine").text
		line.Removed = delta.get("removed")
	case kindObject:
		whole, err := at.load(id)
		if err != nil {
			return line, err
		}
		line.ObjectID = c.id
		line.ParentObject = c.parent
		line.Type = c.subject
		line.Data = whole.data
	default:
		var commit eventDelta
		if delta.decodeInto(&commit) != nil {
			return line, unreadableCheckpoint(id)
		}
		line.CommitID = c.id
		line.ParentCommit = c.parent
		line.Type = c.subject
		line.Operation = commit.Operation
		line.Mutations = commit.Mutations
		line.Sources = strings.Fields(c.links)
		line.Accepted = commit.Accepted
		line.Rejected = commit.Rejected
	}
	return line, nil
}

// importFrom adds all of a file or none of it, and skips the checkpoints and names that are there already.
func (at checkpointScope) importFrom(in io.Reader) (added int, err error) {
	err = at.change(func(s checkpointTables) error {
		at.checkpointTables = s
		lines := bufio.NewScanner(in)
		lines.Buffer(nil, maxMessageBytes)
		for number := 1; lines.Scan() || lines.Err() != nil; number++ {
			isNew, err := at.importScanned(lines)
			if isAny(err, errStore) {
				return err
			}
			if err != nil {
				return errFile.saying("line %d cannot be imported, so nothing was", number).
					because("%v", err).
					advising("Correct that line; docs/drafts.md describes the format.")
			}
			if isNew {
				added++
			}
		}
		return nil
	})
	return added, err
}

func (at checkpointScope) importScanned(lines *bufio.Scanner) (isNew bool, err error) {
	if lines.Err() == bufio.ErrTooLong {
		return false, errTooComplex.saying("it is over the size limit of 4 MiB")
	}
	text := bytes.TrimSpace(withoutBOM(lines.Bytes()))
	if lines.Err() != nil || len(text) == 0 {
		return false, lines.Err()
	}
	var line checkpointLine
	if err := decodeJSON(string(text), &line); err != nil {
		return false, err
	}
	if line.Target != "" {
		return false, at.importName(line)
	}
	return at.importLine(line)
}

// importName leaves a name that is taken, since it may name newer work.
func (at checkpointScope) importName(line checkpointLine) error {
	rows, err := at.lineage(line.Target, 0)
	if err != nil {
		return err
	}
	if len(rows) == 0 || line.Template != "" && rows[0].kind != kindObject {
		return errCheckpoint
	}
	group, name := rows[0].kind, line.Alias
	if line.Template != "" {
		group, name = kindTemplate, line.Template
	}
	if taken, err := at.pinned(group + ":" + name); taken != "" || err != nil {
		return err
	}
	return nameCheckpoint(at.checkpointTables, group, name, line.Target)
}

func (at checkpointScope) importLine(line checkpointLine) (isNew bool, err error) {
	id, kind := line.identity()
	created, isTime := parseTimestamp(cmp.Or(line.CreatedAt, nowInstant()))
	if !checkpointName().MatchString(id) || !isTime {
		return false, errDocumentInvalid.saying(
			"it needs a plain filterId, objectId, commitId or targetId, and any createdAt must be a time")
	}
	parent, err := at.parentOf(line, kind)
	if err != nil {
		return false, err
	}
	v, err := at.childFrom(parent, line)
	if err != nil {
		return false, err
	}
	v.id = id
	v.createdAt = formatInstant(created.Time)
	isNew, err = at.addUnlessThere(v)
	if err != nil || !line.Locked {
		return isNew, err
	}
	return isNew, at.setPin(pin{lockedPin + id, id})
}

func (line *checkpointLine) identity() (id, kind string) {
	switch {
	case line.FilterID != "":
		return line.FilterID, kindFilter
	case line.ObjectID != "":
		return line.ObjectID, kindObject
	}
	return line.CommitID, kindEvent
}

// parentOf gives a line that names no parent a root, of the config's first tool or type if it names none either.
func (at checkpointScope) parentOf(line checkpointLine, kind string) (*loadedCheckpoint, error) {
	if name := cmp.Or(line.ParentFilter, line.ParentObject, line.ParentCommit); name != "" {
		return at.find(kind, name)
	}
	first := cmp.Or(checkpointSubjects(at.cfg, kind)...)
	subject := cmp.Or(line.Tool, line.Type, first)
	home, err := at.scopeOfSubject(at.caller, kind, subject)
	if err != nil {
		return nil, err
	}
	if home.scope != at.scope {
		return nil, errOtherSchema.saying("%s belongs to another context; name it with --context", subject)
	}
	return newRoot(kind, subject), nil
}

func (at checkpointScope) addUnlessThere(v *loadedCheckpoint) (isNew bool, err error) {
	rows, err := at.lineage(v.id, 0)
	if err != nil {
		return false, err
	}
	if len(rows) == 0 {
		at.remember(v)
		return true, addCheckpoint(at.checkpointTables, &v.checkpoint)
	}
	old := rows[0]
	oldDelta, err := old.parsedDelta()
	if err != nil {
		return false, err
	}
	newDelta, err := v.parsedDelta()
	if err != nil {
		return false, err
	}
	if old.parent != v.parent || old.subject != v.subject || !sameJSON(oldDelta, newDelta) {
		return false, errDocumentInvalid.saying("a different checkpoint has the id %s", v.id)
	}
	return false, nil
}

func (at checkpointScope) childFrom(parent *loadedCheckpoint, line checkpointLine) (*loadedCheckpoint, error) {
	switch parent.kind {
	case kindFilter:
		return filterFrom(parent, line)
	case kindEvent:
		return at.commitFrom(parent, line)
	}
	if line.Data.kind != jsonObject {
		return nil, errDocumentInvalid.saying("data must be an object")
	}
	return at.changeObject(parent, line.Data)
}

func filterFrom(parent *loadedCheckpoint, line checkpointLine) (*loadedCheckpoint, error) {
	added, err := anyProperty.parseGroup(line.Combine, line.Rules)
	if err != nil {
		return nil, err
	}
	removed, err := anyProperty.parseGroup(combineAnd, line.Removed)
	if err != nil {
		return nil, err
	}
	return parent.child(toJSON(filterDelta{Rules: added.Rules, Combine: added.Combine, Removed: removed.Rules}))
}

func (at checkpointScope) commitFrom(parent *loadedCheckpoint, line checkpointLine) (*loadedCheckpoint, error) {
	var sources []*loadedCheckpoint
	for _, id := range line.Sources {
		source, err := at.find(kindEvent, id)
		if err != nil {
			return nil, err
		}
		sources = append(sources, source)
	}
	eventBefore := parent.importedEvent
	if len(line.Mutations) > 8 { // for fewer, searching is quicker than indexing
		events := parent.data.byName()
		eventBefore = func(id string) jsonValue { return events[id] }
	}
	delta := eventDelta{
		Operation: line.Operation,
		Mutations: []mutation{},
		Source:    cmp.Or(line.Sources...),
		Accepted:  line.Accepted,
		Rejected:  line.Rejected,
	}
	changed := map[string]bool{}
	onlyAdds := true
	for _, m := range line.Mutations {
		m.Before = eventBefore(m.EventID)
		parent.heldIDs()[m.EventID] = true
		onlyAdds = onlyAdds && m.Before.isNull()
		removes := m.Data.isNull() && !m.Before.isNull()
		if m.EventID == "" || m.Data.kind != jsonObject && !removes || checkObjectSize(m.Data) != nil {
			return nil, errDocumentInvalid.saying(
				"a mutation needs an event_id, and an object as its data unless it removes an event")
		}
		changed[m.EventID] = true
		delta.Mutations = append(delta.Mutations, m)
	}
	isKnown := slices.Contains([]string{"add", "update", "remove", "merge"}, line.Operation)
	if !isKnown || len(changed) < len(line.Mutations) {
		return nil, errDocumentInvalid.saying(
			"a commit is an add, update, remove or merge, and changes an event only once")
	}
	if onlyAdds {
		return parent.childOfFork(parent.forkToAdd(), toJSON(delta), sources)
	}
	return parent.child(toJSON(delta), sources...)
}

// What follows lets an import add an event to a list without searching or copying it. It changes a loaded
// checkpoint, though not its content, and may because an import is the only goroutine that has it.

// heldIDs has the id of each of the list's events, and perhaps others, since its descendants share it.
func (v *loadedCheckpoint) heldIDs() map[string]bool {
	if v.everHeld == nil {
		v.everHeld = map[string]bool{}
		for _, event := range v.data.items {
			v.everHeld[event.name] = true
		}
	}
	return v.everHeld
}

func (v *loadedCheckpoint) importedEvent(id string) jsonValue {
	if !v.heldIDs()[id] {
		return jsonValue{}
	}
	return v.data.get(id)
}

// forkToAdd shares the events, and gives the room after them to the fork alone.
func (v *loadedCheckpoint) forkToAdd() *loadedCheckpoint {
	next := *v
	next.data.kind = jsonObject
	v.data.items = slices.Clip(v.data.items)
	return &next
}
