// The tool family runs a capability for a caller: it reads rows, makes proposals, and records the
// evidence of both. It uses the read credential, and only ever adds to the ledger.

package main

import (
	"context"
	"errors"
	"math"
	"strings"
	"sync"
	"time"
)

const evidenceURI = "synapsor://evidence/"

// toolset is a config's capabilities, ready to run. One serves every caller, so it holds none.
type toolset struct {
	cfg   *config
	store *ledger
	tools map[string]*tool // under every spelling of each name
	pools map[string]*readPool
	// proposing has one proposal tool for each set of trusted values that such tools use.
	proposing map[string]*tool
}

type tool struct {
	*capability
	reader *rowReader       // nil if it has Steps
	parts  map[string]*tool // each of its steps, by name
	tables string           // as its evidence names them

	// A search needs these for every page, so they are worked out once.
	origins      func() map[string]string
	tokenPurpose func() string

	policies *databaseScope // its source's
}

func newTool(c *capability, pool *readPool) *tool {
	t := &tool{capability: c, parts: map[string]*tool{}, policies: pool.source.DatabaseScope}
	if c.searches() {
		t.origins = sync.OnceValue(c.Translation.origins)
		t.tokenPurpose = sync.OnceValue(t.searchDefinition)
	}
	if c.Steps == nil {
		t.reader, t.tables = newRowReader(pool, c), c.Target.Schema+"."+c.Target.Table
		t.parts[c.stepName] = t
		return t
	}
	var tables []string
	for _, step := range c.steps() {
		t.parts[step.stepName] = newTool(step, pool)
		tables = append(tables, t.parts[step.stepName].tables)
	}
	t.tables = joinNames(uniqueNames(tables))
	return t
}

// searchDefinition ties a page token to the tool as it is defined now.
func (t *tool) searchDefinition() string {
	definition := []any{t.Name, t.Source, t.Target, t.Translation}
	if t.Include != nil {
		definition = append(definition, t.Include)
	}
	return string(marshal(definition))
}

// toolCall is a tool together with the one who is calling it.
type toolCall struct {
	*tool
	caller *caller
	who    identity
	seen   policyCaller
}

func newToolset(cfg *config, store *ledger) *toolset {
	set := &toolset{cfg: cfg, store: store, tools: map[string]*tool{}, pools: map[string]*readPool{}}
	for name, source := range cfg.Sources {
		set.pools[name] = newReadPool(source, cfg.dir)
	}
	for i := range cfg.Capabilities {
		c := &cfg.Capabilities[i]
		t := newTool(c, set.pools[c.Source])
		if c.proposes() {
			put(&set.proposing, c.Context+" "+joinNames(c.boundNames()), t)
		}
		set.tools[c.Name] = t
		set.tools[underscoreName(c.Name)] = t
		set.tools[strings.ReplaceAll(c.Name, ".", "_")] = t // a long name, in full
	}
	return set
}

func (b *toolset) close() {
	for _, pool := range b.pools {
		pool.close()
	}
}

// calledBy refuses a caller who lacks a trusted value that the tool needs.
func (t *tool) calledBy(by *caller) (*toolCall, error) {
	who, err := by.identityFor(t.capability)
	if err != nil {
		return nil, err
	}
	return &toolCall{t, by, who, by.seenByPolicies(t.policies, who)}, nil
}

// bound is the context for this call's own statements. Another tool's, even within this call, needs its own.
func (t *toolCall) bound(ctx context.Context) context.Context { return forCaller(ctx, t.seen) }

func (t *toolCall) newEvidence(fingerprint string) *evidence {
	now := time.Now()
	read := &evidence{
		ID:        newEvidenceID(now),
		CreatedAt: formatInstant(now),
		Tenant:    t.who.tenant,
		Principal: t.who.principal,
		Action:    t.Name,
		Data:      "null",
	}
	read.queryAudit = queryAudit{SourceID: t.Source, Table: t.tables, Fingerprint: fingerprint}
	if bindings := t.bindings(t.who); bindings != nil {
		read.Bindings = jsonText(marshal(bindings))
	}
	return read
}

// lookUp reads one row.
func (t *toolCall) lookUp(ctx context.Context, key rowKey) (*rowLookup, *evidence) {
	lookup := t.reader.read(t.bound(ctx), key.values(), t.scopeFor(t.who))
	return lookup, t.evidenceOfRow(lookup)
}

// evidenceOfRow returns evidence whenever the database answered.
func (t *toolCall) evidenceOfRow(lookup *rowLookup) *evidence {
	if !lookup.wasAnswered() {
		return nil
	}
	read := t.newEvidence(lookup.plan.fingerprint)
	if errors.Is(lookup.err, errKeyAmbiguous) {
		read.RowCount = 2
	}
	if lookup.err == nil {
		read.RowCount = 1
		buffer := encodeBuffers.Get().(*[]byte)
		defer encodeBuffers.Put(buffer)
		*buffer = appendVisible((*buffer)[:0], t.capability, lookup.row, math.MaxInt)
		read.Data = jsonText(*buffer)
	}
	return read
}

// appendVisible writes the visible columns, which come first in a row.
func appendVisible(out []byte, c *capability, row []scalar, limit int) []byte {
	separator := byte('{')
	for i, name := range c.VisibleColumns {
		out = append(appendJSONString(append(out, separator), name), ':')
		out, separator = row[i].cut(limit).appendTo(out), ','
	}
	return append(out, '}')
}

// recordRead records a read before anything that was learnt from it leaves, even a refusal.
func (b *toolset) recordRead(read *evidence, made *newProposal, outcome error) error {
	if read != nil {
		if err := b.store.record(read, made); err != nil {
			return err
		}
	}
	return outcome
}
