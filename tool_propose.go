package main

import (
	"context"
	"errors"
	"maps"
)

// draft is a change as it is asked for.
type draft struct {
	key    []scalar
	patch  cells
	undoes *changeSet // set for a revert
	cited  []evidenceItem
}

// propose reads the row, checks the patch against it, and records both. It writes nothing to the source.
func (b *toolset) propose(ctx context.Context, t *toolCall, d draft) (*newProposal, error) {
	if err := t.checkPatch(d.patch, nil); err != nil {
		return nil, err
	}
	lookup, read := t.lookUp(ctx, d.key)
	change, err := b.changeFor(ctx, t, lookup, d)
	if errors.Is(err, errValueMisfit) { // the column may have grown since its type was read
		t.reader.forget(lookup.plan)
		if err := b.recordRead(read, nil, nil); err != nil {
			return nil, err
		}
		lookup, read = t.lookUp(ctx, d.key)
		change, err = b.changeFor(ctx, t, lookup, d)
	}
	if err == nil && ctx.Err() != nil {
		err = errInterrupted
	}
	if errors.Is(err, errRowChanged) { // which shows the row, and so counts as a read
		t.noteSighting(read, lookup.seen())
		err = &refusalWithRow{asFault(err), t.capability, lookup.row, read.ID}
	}
	var made *newProposal
	if err == nil {
		t.noteProposal(read, lookup.value)
		made = sealProposal(change, read, t.Approval.ExpiresAfter)
	}
	return made, b.recordRead(read, made, err)
}

// changeFor builds the change set, all but its id, evidence and hash.
func (b *toolset) changeFor(ctx context.Context, t *toolCall, lookup *rowLookup, d draft) (*changeSet, error) {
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
	change.Evidence.References, err = t.reader.pool.checkReferences(ctx, plan.table, change, b.cfg.referenceRules(t.capability, t.who))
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
	if change.Evidence.Task = t.caller.task; t.caller.task != "" {
		return change, b.store.checkFirstInTask(change)
	}
	return change, nil
}

// checkUnchanged refuses a patch that was worked out from values that the row no longer has.
func (b *toolset) checkUnchanged(t *toolCall, lookup *rowLookup, patch cells) error {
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
