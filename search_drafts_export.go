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

func (v *loadedCheckpoint) line() checkpointLine {
	line, delta := checkpointLine{Depth: &v.depth, CreatedAt: v.createdAt}, valueOf(parseStored(v.delta))
	switch v.kind {
	case kindFilter:
		line.FilterID, line.ParentFilter, line.Tool = v.id, v.parent, v.subject
		line.Rules, line.Combine, line.Removed = delta.get("rules"), delta.get("combine").text, delta.get("removed")
	case kindObject:
		line.ObjectID, line.ParentObject, line.Type, line.Data = v.id, v.parent, v.subject, v.data
	default:
		var e eventDelta
		delta.decodeInto(&e)
		line.CommitID, line.ParentCommit, line.Type, line.Operation, line.Mutations = v.id, v.parent, v.subject, e.Operation, e.Mutations
		line.Sources, line.Accepted, line.Rejected = strings.Fields(v.links), e.Accepted, e.Rejected
	}
	return line
}

// exportTo writes one snapshot of the scope, each checkpoint after those that it needs. One that evidence cites counts as locked.
func (at checkpointScope) exportTo(out io.Writer) error {
	return at.store.read(func(tx querier) error {
		at.q = tx
		all, err := at.outline()
		pins, unread := at.pins()
		locked, names := map[string]bool{}, []checkpointLine{}
		for _, p := range pins {
			switch group, name, _ := strings.Cut(p.name, ":"); group {
			case "locked", "cited":
				locked[p.target] = true
			case kindTemplate:
				names = append(names, checkpointLine{Template: name, Target: p.target})
			default:
				names = append(names, checkpointLine{Alias: name, Target: p.target})
			}
		}
		for _, c := range all {
			rows, err := at.lineage(c.id, 0)
			if err != nil {
				return err
			}
			v := &loadedCheckpoint{checkpoint: rows[0]}
			if c.kind == kindObject {
				if v, err = at.load(c.id); err != nil {
					return err
				}
			}
			line := v.line()
			line.Locked = locked[c.id]
			out.Write(append(marshal(line), '\n'))
		}
		for _, line := range names {
			out.Write(append(marshal(line), '\n'))
		}
		return cmp.Or(err, unread)
	})
}

// importFrom adds all of a file or none of it, and skips the checkpoints and names that are there already.
func (at checkpointScope) importFrom(in io.Reader) (added int, err error) {
	err = at.change(func(s checkpointTables) error {
		at.checkpointTables = s
		lines := bufio.NewScanner(in)
		lines.Buffer(nil, maxMessageBytes)
		for number := 1; lines.Scan() || lines.Err() != nil; number++ {
			text, isNew := bytes.TrimSpace(withoutBOM(lines.Bytes())), false
			if len(text) == 0 && lines.Err() == nil {
				continue
			}
			var line checkpointLine
			document, err := parseStored(string(text))
			if lines.Err() == bufio.ErrTooLong {
				err = errTooComplex.saying("it is over the size limit of 4 MiB")
			} else if err = cmp.Or(lines.Err(), err, document.decodeInto(&line)); err == nil {
				isNew, err = at.importLine(line)
			}
			if isAny(err, errStore) {
				return err
			} else if err != nil {
				return errFile.saying("line %d cannot be imported, so nothing was", number).because("%v", err).advising("Correct that line; docs/search.md describes the format.")
			} else if isNew {
				added++
			}
		}
		return nil
	})
	return added, err
}

func (at checkpointScope) importLine(line checkpointLine) (isNew bool, err error) {
	if line.Target != "" {
		rows, err := at.lineage(line.Target, 0)
		if len(rows) == 0 || line.Template != "" && rows[0].kind != kindObject {
			return false, cmp.Or(err, error(errCheckpoint))
		}
		group, name := cmp.Or(choose(line.Template != "", kindTemplate, ""), rows[0].kind), cmp.Or(line.Template, line.Alias)
		if taken, err := at.pinned(group + ":" + name); taken != "" || err != nil { // it may name newer work
			return false, err
		}
		return false, nameCheckpoint(at.checkpointTables, group, name, line.Target)
	}
	id, kind := cmp.Or(line.FilterID, line.ObjectID, line.CommitID), kindEvent
	if line.FilterID != "" {
		kind = kindFilter
	} else if line.ObjectID != "" {
		kind = kindObject
	}
	created, isTime := parseTimestamp(cmp.Or(line.CreatedAt, nowInstant()))
	if !checkpointName().MatchString(id) || !isTime {
		return false, errDocumentInvalid.saying("it needs a plain filterId, objectId, commitId or targetId, and any createdAt must be a time")
	}
	parent := newRoot(kind, cmp.Or(line.Tool, line.Type, cmp.Or(checkpointSubjects(at.cfg, kind)...)))
	if name := cmp.Or(line.ParentFilter, line.ParentObject, line.ParentCommit); name != "" {
		if parent, err = at.find(kind, name); err != nil {
			return false, err
		}
	} else if home, err := at.scopeOfSubject(at.caller, kind, parent.subject); err != nil || home.scope != at.scope {
		return false, cmp.Or(err, error(errOtherSchema.saying("%s belongs to another context; name it with --context", parent.subject)))
	}
	v, err := at.childFrom(parent, line)
	if err != nil {
		return false, err
	}
	v.id, v.createdAt = id, formatInstant(created.Time)
	old, err := at.lineage(id, 0)
	if isNew = len(old) == 0; isNew && err == nil {
		err = addCheckpoint(at.checkpointTables, &v.checkpoint)
		at.remember(v)
	} else if err == nil && (old[0].parent != v.parent || old[0].subject != v.subject || !sameJSON(valueOf(parseStored(old[0].delta)), valueOf(parseStored(v.delta)))) {
		err = errDocumentInvalid.saying("a different checkpoint has the id %s", id)
	}
	if line.Locked && err == nil {
		err = at.setPin(pin{"locked:" + id, id})
	}
	return isNew, err
}

func (at checkpointScope) childFrom(parent *loadedCheckpoint, line checkpointLine) (*loadedCheckpoint, error) {
	switch parent.kind {
	case kindObject:
		if line.Data.kind != jsonObject {
			return nil, errDocumentInvalid.saying("data must be an object")
		}
		return at.changeObject(parent, line.Data)
	case kindFilter:
		added, err := anyProperty.parseGroup(line.Combine, line.Rules)
		removed, flaw := anyProperty.parseGroup(combineAnd, line.Removed)
		if err = cmp.Or(err, flaw); err != nil {
			return nil, err
		}
		return parent.child(toJSON(filterDelta{added.Rules, added.Combine, removed.Rules}))
	}
	var sources []*loadedCheckpoint
	for _, id := range line.Sources {
		source, err := at.find(kindEvent, id)
		if sources = append(sources, source); err != nil {
			return nil, err
		}
	}
	var ids []string
	find := parent.data.get
	if len(line.Mutations) > 8 {
		events := parent.data.byName()
		find = func(id string) jsonValue { return events[id] }
	}
	for i, m := range line.Mutations {
		line.Mutations[i].Before = find(m.EventID)
		if ids = append(ids, m.EventID); m.EventID == "" || m.Data.kind != jsonObject && (!m.Data.isNull() || line.Mutations[i].Before.isNull()) || checkObjectSize(m.Data) != nil {
			return nil, errDocumentInvalid.saying("a mutation needs an event_id, and an object as its data unless it removes an event")
		}
	}
	if len(uniqueNames(ids)) < len(ids) || !slices.Contains([]string{"add", "update", "remove", "merge"}, line.Operation) {
		return nil, errDocumentInvalid.saying("a commit is an add, update, remove or merge, and changes an event only once")
	}
	return parent.child(toJSON(eventDelta{line.Operation, append([]mutation{}, line.Mutations...), cmp.Or(line.Sources...), line.Accepted, line.Rejected}), sources...)
}
