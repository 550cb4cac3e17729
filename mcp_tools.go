package main

import (
	"context"
	"errors"
	"maps"
	"math"
)

// toolbox runs the config's capabilities. The server and `propose` both call it.
type toolbox struct {
	*workbench
	pools map[string]*readPool
}

// workFor makes every call part of a task.
func (b *toolbox) workFor(task string) {
	for _, t := range b.tools {
		t.task = task
	}
}

func newToolbox(cfg *config, store *ledger) *toolbox {
	box := &toolbox{workbench: &workbench{cfg: cfg, store: store, tools: map[string]*tool{}}, pools: map[string]*readPool{}}
	for name, source := range cfg.Sources {
		box.pools[name] = newReadPool(source, cfg.dir)
	}
	for i := range cfg.Capabilities {
		c := &cfg.Capabilities[i]
		who, err := cfg.identityFor(c)
		t := box.toolFor(c, who)
		t.whoErr = err
		box.tools[c.Name], box.tools[underscoreName(c.Name)] = t, t
	}
	return box
}

func (b *toolbox) toolFor(c *capability, who identity) *tool {
	t := &tool{capability: c, who: who, reader: newRowReader(b.pools[c.Source], c, c.scopeFor(who))}
	if who.bound != nil {
		t.bindings = jsonText(marshal(who.bound))
	}
	return t
}

func (b *toolbox) close() {
	for _, pool := range b.pools {
		pool.close()
	}
}

// Call returns a tool's result as JSON.
func (b *toolbox) Call(ctx context.Context, name string, given jsonValue, crowded bool) ([]byte, error) {
	t := b.tools[name]
	switch {
	case t == nil:
		for _, builtin := range b.cfg.builtinTools() {
			if builtin.name == name {
				return resultWithin(b.callBuiltin(ctx, builtin, given))
			}
		}
		return nil, errToolNotFound.saying("there is no tool %s", quoteName(name))
	case t.proposes() && b.cfg.Mode == modeReadOnly:
		return nil, errProposalsOff
	case t.whoErr != nil:
		return nil, t.whoErr
	case t.searches():
		arguments, err := new(t.definition(b.cfg.Mode)).check(given)
		if err != nil {
			return nil, err
		}
		return resultWithin(b.search(ctx, t, arguments, crowded))
	}
	arguments, cited, err := b.argumentsFor(ctx, t, given)
	if err != nil {
		return nil, err
	}
	key := t.keyFrom(arguments, t.who)
	if !t.proposes() {
		return b.read(ctx, t, key, crowded)
	}
	patch, err := t.patchFrom(arguments, t.who)
	if err != nil {
		return nil, err
	}
	made, err := b.propose(ctx, t, draft{key: key, patch: patch, cited: cited}, crowded)
	if err != nil {
		return nil, err
	}
	return fitResult(func(limit int) []byte { return proposalResult(t.capability, made, limit) })
}

// resultWithin cuts a result only if it is over the limit.
func resultWithin(result jsonValue, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	} else if whole := result.appendTo(nil, false); len(whole) <= maxResultBytes {
		return whole, nil
	}
	return fitResult(func(limit int) []byte {
		return result.mapItems(func(part jsonValue) jsonValue {
			if part.name == "next_page_token" {
				return part
			}
			return part.shortened(limit)
		}).appendTo(nil, false)
	})
}

// lookUp reads the row. It returns evidence whenever the database was asked, even if no row matched.
func (t *tool) lookUp(ctx context.Context, key []scalar, crowded bool) (*rowLookup, *evidence) {
	lookup := t.reader.read(ctx, key, crowded)
	if lookup.err != nil && !isAny(lookup.err, errRowNotFound, errKeyAmbiguous) {
		return lookup, nil
	}
	read := t.newEvidence(lookup.plan.fingerprint)
	if lookup.err == nil {
		read.RowCount, read.Data = 1, jsonText(t.appendVisible(make([]byte, 0, 512), lookup.row, math.MaxInt))
	} else if errors.Is(lookup.err, errKeyAmbiguous) {
		read.RowCount = 2
	}
	return lookup, read
}

// appendVisible writes the visible columns, which come first in a row.
func (c *capability) appendVisible(out []byte, row []scalar, limit int) []byte {
	separator := byte('{')
	for i, name := range c.VisibleColumns {
		out = append(appendJSONString(append(out, separator), name), ':')
		out, separator = row[i].cut(limit).appendTo(out), ','
	}
	return append(out, '}')
}

// recordRead records a read before anything that was learnt from it leaves, even a refusal.
func (b *toolbox) recordRead(read *evidence, made *newProposal, outcome error, crowded bool) error {
	if read != nil {
		if err := b.store.record(read, made, crowded); err != nil {
			return err
		}
	}
	return outcome
}

func (b *toolbox) read(ctx context.Context, t *tool, key []scalar, crowded bool) ([]byte, error) {
	lookup, read := t.lookUp(ctx, key, crowded)
	if lookup.err == nil {
		t.noteSighting(read, lookup.value)
	}
	if err := b.recordRead(read, nil, lookup.err, crowded); err != nil {
		return nil, err
	}
	return fitResult(func(limit int) []byte {
		out := append(make([]byte, 0, min(len(read.Data), maxResultBytes)+160), `{"status":"ok","data":`...)
		if len(read.Data) <= limit {
			out = append(out, read.Data...)
		} else {
			out = t.appendVisible(out, lookup.row, limit)
		}
		out = append(append(out, `,"evidence_resource":"`+evidenceURI...), read.ID...)
		return append(out, `","source_database_changed":false}`...)
	})
}

// draft is a change as it is asked for.
type draft struct {
	key    []scalar
	patch  cells
	undoes *changeSet // set for a revert
	cited  []evidenceItem
}

// propose reads the row, checks the patch against it, and records both. It writes nothing to the source.
func (b *toolbox) propose(ctx context.Context, t *tool, d draft, crowded bool) (*newProposal, error) {
	if err := t.checkPatch(d.patch, nil); err != nil {
		return nil, err
	}
	lookup, read := t.lookUp(ctx, d.key, crowded)
	change, err := b.changeFor(ctx, t, lookup, d)
	if errors.Is(err, errValueMisfit) { // the column may have grown since its type was read
		t.reader.forget(lookup.plan)
		if err := b.recordRead(read, nil, nil, crowded); err != nil {
			return nil, err
		}
		lookup, read = t.lookUp(ctx, d.key, crowded)
		change, err = b.changeFor(ctx, t, lookup, d)
	}
	if err == nil && ctx.Err() != nil {
		err = errInterrupted
	}
	if errors.Is(err, errRowChanged) { // which shows the row, and so counts as a read
		t.noteSighting(read, lookup.value)
		err = &refusalWithRow{asFault(err), t.capability, lookup.row, read.ID}
	}
	var made *newProposal
	if err == nil {
		t.noteProposal(read, lookup.value)
		made = sealProposal(change, read, t.Approval.ExpiresAfter)
	}
	return made, b.recordRead(read, made, err, crowded)
}

// changeFor builds the change set, all but its id, evidence and hash.
func (b *toolbox) changeFor(ctx context.Context, t *tool, lookup *rowLookup, d draft) (*changeSet, error) {
	if lookup.err != nil {
		return nil, lookup.err
	}
	plan := lookup.plan
	var patch cells
	var err error
	before := plan.cells(lookup.row, t.guardedColumns(sortedKeys(d.patch)))
	if d.undoes != nil {
		if changed := plan.differences(d.undoes.Patch, before); changed != nil {
			return nil, errVersionConflict.saying("a revert would overwrite a later change").because("changed: %s", joinNames(changed))
		}
		patch, err = t.reader.fitRevert(ctx, lookup, d.undoes)
	} else {
		patch, err = t.reader.fitPatch(ctx, lookup, d.patch)
	}
	if err != nil {
		return nil, err
	}
	if d.undoes == nil {
		if err := b.checkUnchanged(t, lookup, patch); err != nil {
			return nil, err
		}
	}
	if err := t.checkPatch(patch, before); err != nil {
		return nil, err
	}
	key := make(rowKey, len(t.Target.PrimaryKey))
	for i, name := range t.Target.PrimaryKey {
		key[i] = columnValue{name, lookup.row[plan.place[name]]}
	}
	change := b.cfg.changeSet(t.capability, t.who, key, before, patch)
	change.Evidence.ReferenceBindings = b.cfg.referenceBindings(t.capability, t.who)
	change.Evidence.References, err = t.reader.pool.checkReferences(ctx, plan.table, change, b.cfg.referenceRules(t.capability, change))
	if err != nil {
		return nil, err
	}
	change.Evidence.Requested, change.Evidence.Items = maps.Clone(d.patch), d.cited
	maps.DeleteFunc(change.Evidence.Requested, func(column string, value scalar) bool { return patch[column] == value })
	change.Evidence.StoredForms, err = t.reader.storedForms(ctx, lookup, patch)
	if err != nil {
		return nil, err
	}
	if d.undoes != nil {
		change.Evidence.Reverts = d.undoes.ProposalID
		change.Evidence.RestoredForms = d.undoes.Evidence.StoredForms
	}
	if change.Evidence.Task = t.task; t.task != "" {
		return change, b.store.checkFirstInTask(change)
	}
	return change, nil
}

// checkUnchanged refuses a patch that was worked out from values that the row no longer has.
func (b *toolbox) checkUnchanged(t *tool, lookup *rowLookup, patch cells) error {
	changed, err := b.changedSinceSeen(t, lookup, patch)
	if err != nil || changed == nil {
		return err
	}
	return errRowChanged.saying("%s changed after you read this row; work out the change again from the row as it is now", joinNames(changed))
}

// refusalWithRow gives the model the row beside a fault, which itself never holds a value.
type refusalWithRow struct {
	fault      *fault
	capability *capability
	row        []scalar
	evidenceID string
}

func (r *refusalWithRow) Error() string { return r.fault.Error() }
func (r *refusalWithRow) Unwrap() error { return r.fault }

// columnDiff leaves out the old value of a column that the model may not see.
type columnDiff struct {
	Before   *scalar `json:"before,omitempty"`
	Proposed scalar  `json:"proposed"`
}

func (c *capability) modelDiff(change *changeSet, limit int) map[string]columnDiff {
	diff := make(map[string]columnDiff, len(change.Patch))
	for name, proposed := range change.Patch {
		entry := columnDiff{Proposed: proposed.cut(limit)}
		if c.shows(name) {
			entry.Before = new(change.Before[name].cut(limit))
		} else if change.Evidence.Reverts != "" || c.Patch[name].FromContext != "" { // a value that the model did not choose, and may not see
			continue
		}
		diff[name] = entry
	}
	return diff
}

func proposalResult(c *capability, made *newProposal, limit int) []byte {
	status := changeForReview
	if made.change.Mode == changeInShadow {
		status = "shadow_proposal_created"
	}
	return marshal(struct {
		Status   string                `json:"status"`
		ID       string                `json:"proposal_id"`
		Diff     map[string]columnDiff `json:"diff"`
		Evidence string                `json:"evidence_resource"`
		Proposal string                `json:"proposal_resource"`
		Replay   string                `json:"replay_resource"`
		Changed  bool                  `json:"source_database_changed"`
	}{status, made.id, c.modelDiff(made.change, limit), evidenceURI + made.evidenceID, proposalURI + made.id, replayURI + made.id, false})
}
