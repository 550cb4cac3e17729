//go:build !minimal

package main

import (
	"database/sql/driver"
	"slices"
	"time"
)

// This file holds doctor's checks of one step of a proposal: whether it could ever be proposed, and then written.

func checkName(c *capability, check string) string { return "capability:" + c.label() + ":" + check }

// proposable tries, as the reader, what a proposal checks besides the row itself.
func (d *doctor) proposable(reader *link, c *capability, plan *rowPlan) {
	for _, name := range sortedKeys(c.Patch) {
		if err := d.computedFits(reader, plan, name, c.Patch[name]); err != nil {
			d.fail(checkName(c, "computed:"+name), err)
		}
	}
	if rules := c.unboundReferenceRules(); rules.mayMatter() {
		err := reader.tryReferences(d.ctx, plan.table, rules)
		d.expect(checkName(c, "references"), "the reader can check its foreign keys", err)
	}
	switch c.operationKind() {
	case opInsert:
		d.expect(checkName(c, "new-row"), "it gives all that a new row needs", d.newRowIsWhole(c, plan.table))
	case opDelete:
		err := reader.tryReferrers(d.ctx, plan.table)
		d.expect(checkName(c, "referrers"), "the reader can check what refers to a row", err)
		d.otherDatabases(reader, c, "reader")
	case opUpdate:
		if plan.table.mayBeFollowed([]operation{{Kind: opUpdate, Patch: c.blankPatch()}}) {
			d.otherDatabases(reader, c, "reader")
		}
	}
	if d.cfg.Mode == modeReview && isRevertedByDelete(d.cfg, c) {
		d.revertible(c, "reader", reader.tryReferrers(d.ctx, plan.table))
	}
}

// computedFits checks a column whose value is generated, or worked out from a difference.
func (d *doctor) computedFits(reader *link, plan *rowPlan, name string, binding patchBinding) error {
	column := plan.column(name)
	misfit := errValueMisfit.advising("Name another column, or give this one its value in another way.")
	switch {
	case binding.Generate == generateNow:
		if _, flaw := column.timeOfApply(time.Now()); flaw != "" {
			return misfit.saying("it is a %s, which cannot be set to now", column.typeName)
		}
	case binding.Generate == generateUUID:
		err := d.valueFits(reader, column, stringScalar(newUUID()))
		if isAny(err, errValueMisfit) {
			return misfit.saying("it is a %s, which cannot hold a UUID", column.typeName)
		}
		return err
	case binding.differenceArg() != "":
		holds, err := d.holdsNumbers(reader, plan, name)
		if err == nil && !holds {
			return misfit.saying("it is a %s, and holds no number to add to", column.typeName)
		}
		return err
	}
	return nil
}

// holdsNumbers goes by a few of the values where the type leaves it open, as text does.
func (d *doctor) holdsNumbers(reader *link, plan *rowPlan, name string) (bool, error) {
	column := plan.column(name)
	if !slices.Contains([]columnKind{kindText, kindAny, kindOther}, column.kind) {
		return slices.Contains([]columnKind{kindInteger, kindDecimal, kindFloat}, column.kind), nil
	}
	isNumber := func(value driver.Value) bool {
		_, parsed := column.decode(value).decimal()
		return parsed
	}
	samples, err := reader.sampleValues(d.ctx, plan, name, 100)
	return len(samples) == 0 || slices.ContainsFunc(samples, isNumber), err
}

// newRowIsWhole makes a proposal's own check, of a call that gives every argument.
func (d *doctor) newRowIsWhole(c *capability, t *table) error {
	op := c.newOperation(opInsert, c.keyFrom(nil, identity{}), identity{})
	op.Patch = c.blankPatch()
	for column := range c.Target.Scope {
		op.Patch[column] = scalar{}
	}
	pool := newReadPool(d.cfg.Sources[c.Source], d.cfg.dir)
	defer pool.close()
	return pool.checkInsert(forNobody(d.ctx), t, &op, c.isChosen)
}

// revertible only warns, since a team may well keep DELETE from its writer.
func (d *doctor) revertible(c *capability, user string, err error) {
	name := checkName(c, "revert:"+user)
	if err == nil {
		d.add(name, levelPass, "the "+user+" has what it takes to delete a new row again", "")
		return
	}
	f := asFault(err)
	d.add(name, levelWarn, "an insert could not be reverted: "+f.Error(), f.next)
}

// otherDatabases only warns, since most servers have no foreign key between databases.
func (d *doctor) otherDatabases(l *link, c *capability, user string) {
	if !l.seesOtherDatabases(d.ctx) {
		d.add(checkName(c, "other-databases:"+user), levelWarn,
			"the "+user+" would not see a foreign key from another database, or from a table that it has no grant on, "+
				"by which this change could cascade",
			"GRANT REFERENCES ON *.* to the "+user+", as `countersign writeback grants` prints. It shows no rows.")
	}
}

var writerCan = map[string]string{
	opUpdate: "the writer can lock the row, and update its patched and version columns",
	opInsert: "the writer can insert the row, and read it back",
	opDelete: "the writer can lock the row, check what refers to it, and delete it",
}

func (d *doctor) writable(w *writer, c *capability) {
	kind := c.operationKind()
	err := w.tryStep(d.ctx, c, kind, c.unboundReferenceRules())
	if !d.expect(checkName(c, "writable-target"), writerCan[kind], grantAdvice(err)) {
		return
	}
	if kind == opDelete {
		look := func(tx *transaction) error {
			d.otherDatabases(tx.link, c, "writer")
			return nil
		}
		w.rehearse(d.ctx, c.Target.Schema, look, func(*transaction) error { return nil })
	}
	if isRevertedByDelete(d.cfg, c) {
		d.revertible(c, "writer", grantAdvice(w.tryStep(d.ctx, c, opDelete, referenceRules{})))
	}
}

// postgresHazards looks for what stops a write only once it touches a row.
func (d *doctor) postgresHazards(reader, writer *link, c *capability) {
	table := writer.name(c.Target.Schema) + "." + writer.name(c.Target.Table)
	anyRow := "SELECT 1 FROM " + table + " LIMIT 1"
	readersRows, _ := reader.queryTexts(d.ctx, anyRow) // a missing grant has its own check
	writersRows, err := writer.queryTexts(d.ctx, anyRow)
	if err == nil && len(writersRows) < len(readersRows) && writer.policies == nil {
		d.add(checkName(c, "writer-sees-rows"), levelFail, "the reader sees rows, and the writer sees none",
			"Give the writer a row policy, and the source a database_scope if that reads a setting.")
	}
	kinds := []string{c.operationKind()}
	if isRevertedByDelete(d.cfg, c) {
		kinds = append(kinds, opDelete)
	}
	for _, trigger := range writer.invokerTriggers(d.ctx, table, kinds) {
		d.runsAsWriter(checkName(c, "triggers"), "the trigger "+trigger[0])
	}
	if c.operationKind() == opDelete {
		return
	}
	for _, function := range writer.forbiddenChecks(d.ctx, table) {
		d.add(checkName(c, "constraints"), levelFail,
			"a constraint calls "+function[0]+", which the writer may not run",
			"GRANT EXECUTE on that function to the writer.")
	}
	if c.operationKind() == opInsert {
		d.defaultHazards(writer, c)
	}
}

// defaultHazards reports no error, since writable has asked the same.
func (d *doctor) defaultHazards(writer *link, c *capability) {
	uses, _ := writer.usedByDefaults(d.ctx, &table{schema: c.Target.Schema, name: c.Target.Table}, c)
	for _, use := range uses {
		if use.runsStatements {
			d.runsAsWriter(checkName(c, "defaults"), "a default's "+use.object)
		}
	}
}

func (d *doctor) runsAsWriter(name, what string) {
	d.add(name, levelWarn, what+" runs statements with the writer's rights, so an apply may be denied",
		"Grant the writer what it uses, or make its function SECURITY DEFINER. `countersign apply --dry-run` tries it.")
}
