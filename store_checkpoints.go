package main

import (
	"slices"
	"strings"
	"time"
)

// This file holds the checkpoint graph. Each row's key starts with its scope, so no query can cross one.

// checkpoint is one immutable version of a filter, an object or an event list.
type checkpoint struct {
	id, kind  string
	subject   string // the search tool, or the type
	parent    string
	links     string // the other checkpoints that it needs, between spaces
	depth     int64
	delta     string
	state     string // the whole of it, or "" where that follows from the deltas since an ancestor's
	credit    int64  // the bytes of deltas that may follow before a state is stored again
	createdAt string
}

func (c *checkpoint) fields() []any {
	return []any{
		&c.id, &c.kind, &c.subject, &c.parent, &c.links, &c.depth, &c.delta, &c.state, &c.credit, &c.createdAt,
	}
}

func (c *checkpoint) parsedDelta() (jsonValue, error) {
	delta, err := parseStored(c.delta)
	if err != nil {
		return jsonValue{}, unreadableCheckpoint(c.id)
	}
	return delta, nil
}

func unreadableCheckpoint(id string) error {
	return errTampered.because("the checkpoint %s cannot be read", id)
}

func (c *checkpoint) needs() []string { return strings.Fields(c.parent + " " + c.links) }

// pin keeps a checkpoint from being collected, under a name such as filter:main, template:NAME, locked:ID or cited:ID.
type pin struct{ name, target string }

const lockedPin, citedPin = "locked:", "cited:"

// checkpointTables is one scope's part of the graph.
type checkpointTables struct {
	ledger *ledger
	q      querier
	scope  string // ends in a slash
}

// checkpoints can name a scope before there is a ledger.
func (l *ledger) checkpoints(scope string) checkpointTables {
	tables := checkpointTables{ledger: l, scope: scope + "/"}
	if l != nil {
		tables.q = l.db
	}
	return tables
}

// change runs work in a transaction that no other change to the scope overlaps,
// so that nothing is collected while it gains a child.
func (s checkpointTables) change(work func(checkpointTables) error) error {
	return s.ledger.writeLocked(s.scope, false, func(tx querier) error {
		return work(checkpointTables{ledger: s.ledger, q: tx, scope: s.scope})
	})
}

// prefixEnd is the first key after those that start with the prefix.
func prefixEnd(prefix string) string {
	last := len(prefix) - 1
	return prefix[:last] + string(prefix[last]+1)
}

// lineage returns a checkpoint and at most so many of its ancestors, newest first.
func (s checkpointTables) lineage(id string, ancestors int) ([]checkpoint, error) {
	return selectRows(s.q, (*checkpoint).fields, sqlLineage, s.scope+id, s.scope, int64(ancestors))
}

// sinceState is lineage back to the nearest checkpoint that holds its whole state.
func (s checkpointTables) sinceState(id string) ([]checkpoint, error) {
	return selectRows(s.q, (*checkpoint).fields, sqlSinceState, s.scope+id, s.scope)
}

func (s checkpointTables) has(id string) (bool, error) {
	found, err := selectValues[int](s.q, sqlHasCheckpoint, s.scope+id)
	return len(found) > 0, err
}

func (s checkpointTables) insert(c *checkpoint) error {
	return execute(s.q, sqlInsertCheckpoint, s.scope+c.id,
		c.id, c.kind, c.subject, c.parent, c.links, c.depth, c.delta, c.state, c.credit, c.createdAt)
}

// outline lists the checkpoints without their contents, each after those that it needs.
func (s checkpointTables) outline() ([]checkpoint, error) {
	return selectRows(s.q, (*checkpoint).fields, sqlOutline, s.scope, prefixEnd(s.scope))
}

// pinned returns "" if there is no such pin.
func (s checkpointTables) pinned(name string) (target string, err error) {
	targets, err := selectValues[string](s.q, sqlSelectPin, s.scope+name)
	if err != nil || len(targets) == 0 {
		return "", err
	}
	return targets[0], nil
}

// setPin removes the pin when it has no target.
func (s checkpointTables) setPin(p pin) error {
	if p.target == "" {
		return execute(s.q, sqlDeletePin, s.scope+p.name)
	}
	there, err := s.has(p.target)
	if err != nil {
		return err
	}
	if !there {
		return errCheckpoint
	}
	return execute(s.q, sqlSetPin, s.scope+p.name, p.target)
}

func (p *pin) fields() []any { return []any{&p.name, &p.target} }

func (s checkpointTables) pins() ([]pin, error) {
	pins, err := selectRows(s.q, (*pin).fields, sqlSelectPins, s.scope, prefixEnd(s.scope))
	for i := range pins {
		pins[i].name = pins[i].name[len(s.scope):]
	}
	return pins, err
}

// collect removes the checkpoints of one kind and some subjects, unless they are needed by one that is pinned,
// named in keep, or made after the cutoff.
func (s checkpointTables) collect(
	kind string, subjects, keep []string, cutoff time.Time,
) (removed, kept int, err error) {
	since := formatInstant(cutoff)
	err = s.change(func(s checkpointTables) error {
		all, err := s.outline()
		if err != nil {
			return err
		}
		pins, err := s.pins()
		if err != nil {
			return err
		}
		needed := map[string]bool{}
		for _, id := range keep {
			needed[id] = true
		}
		for _, p := range pins {
			needed[p.target] = true
		}
		var doomed []string
		for _, c := range slices.Backward(all) {
			if c.kind != kind {
				continue
			}
			if !needed[c.id] && c.createdAt <= since && slices.Contains(subjects, c.subject) {
				doomed = append(doomed, s.scope+c.id)
				continue
			}
			kept++
			for _, id := range c.needs() {
				needed[id] = true
			}
		}
		removed = len(doomed)
		return execute(s.q, s.ledger.sql(sqlDeleteCheckpoints), jsonColumn(doomed))
	})
	return removed, kept, err
}

// tokenKey is the ledger's own key for page tokens, made on first use.
func (l *ledger) tokenKey() (string, error) {
	keys, err := selectValues[string](l.db, sqlSelectTokenKey)
	if err != nil {
		return "", err
	}
	if len(keys) > 0 {
		return keys[0], nil
	}
	err = l.writeStatement(false, func(tx querier) error { return execute(tx, sqlInsertTokenKey, randomHex(32)) })
	if err != nil {
		return "", err
	}
	return l.tokenKey() // a rival's may have come first
}
