package main

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
)

// A foreign key accepts any tenant's row. This file holds a value that the model chose to the caller's scope.

// reference is a foreign key whose table is scoped.
type reference struct {
	foreignKey
	scopes []referenceScope // the row must be within one
}

// referenceScope is where a referenced row is looked for: in its table, or in a view of it.
type referenceScope struct {
	columnsOfTable // the referenced columns, by their names there
	scope          rowKey
	reach
}

// relationCache lives as long as its table's description, and holds no caller's values.
type relationCache struct {
	sync.Mutex
	keys     []foreignKey // nil until they are read
	fillings map[string]filling
	tables   map[[2]string]*table
	plans    map[string]*rowPlan
	origins  map[[2]string]originList
	views    map[string][]string // by schema
	traced   []columnsOfTable    // all that a tracer has asked about, for the grants. A view has its columns.
}

// referenceCheck is for one step's operations on the table t.
type referenceCheck struct {
	*link
	t     *table
	rules referenceRules
	// earlier are the operations of the steps before it, when those have yet to be made.
	earlier []operation
}

// check refuses a value that points outside the scope, in the same way whether or not the row exists.
// Each operation's patch has all that is known of its new values. It returns the columns that needed the check.
func (c referenceCheck) check(ctx context.Context, operations []operation) (checked []string, err error) {
	isUnused := func(name string) bool {
		return !slices.ContainsFunc(operations, func(op operation) bool { return !op.Patch[name].isNull() })
	}
	c.rules.Chosen = slices.DeleteFunc(slices.Clone(c.rules.Chosen), isUnused)
	references, err := c.referencesFrom(ctx, c.t, c.rules)
	if err != nil {
		return nil, err
	}
	for _, r := range references {
		keys, err := c.referencedKeys(ctx, r, operations)
		if err != nil {
			return nil, err
		}
		if err := c.findReferenced(ctx, r, keys); err != nil {
			return nil, err
		}
		checked = uniqueNames(checked, r.Columns)
	}
	return checked, c.checkNoScopeIsHidden(ctx, operations[0].References, checked)
}

// checkNoScopeIsHidden refuses where a table was scoped when the change was proposed, and now seems to be shared.
// MySQL hides a view that only the reader has a grant on, and only their read URLs say that two sources are one.
func (c referenceCheck) checkNoScopeIsHidden(ctx context.Context, whenProposed, now []string) error {
	if c.rules.Tables == nil {
		return nil
	}
	keys, err := c.chosenKeys(ctx, c.t, c.rules)
	for _, key := range keys {
		isSkipped := func(name string) bool { return containsFold(whenProposed, name) && !containsFold(now, name) }
		if slices.ContainsFunc(key.Columns, isSkipped) {
			return errDenied.because("what scoped %s when this was proposed cannot be seen", key.ReferencedTable).
				advising("Set every source's read URL, and have `countersign writeback grants` run.")
		}
	}
	return err
}

// referencedKeys gives what a foreign key will hold, under the referenced table's names. It leaves out
// a key that the model had no part in, and one with a null, which refers to nothing.
func (c referenceCheck) referencedKeys(
	ctx context.Context, r reference, operations []operation,
) (keys []rowKey, err error) {
	rest, err := c.unassignedParts(ctx, r, operations)
	if err != nil {
		return nil, err
	}
	seen := map[string]bool{}
	for i := range operations {
		op := &operations[i]
		known := maps.Collect(maps.All(rest[i].values))
		maps.Copy(known, op.keyWithTenant().cells())
		maps.Copy(known, op.Patch)
		isChosen := false
		var key rowKey
		for part, name := range r.Columns {
			_, isPatched := valueFor(op.Patch, name, c.engine)
			isChosen = isChosen || isPatched && containsFold(c.rules.Chosen, name)
			value, _ := valueFor(known, name, c.engine)
			if containsFold(sortedKeys(op.FromStep), name) && !isPatched { // which only the apply can check
				value = scalar{}
			}
			key = append(key, columnValue{r.ReferencedColumns[part], value})
		}
		if id := key.objectID(); isChosen && key.isWhole() && !seen[id] {
			keys = append(keys, key)
			seen[id] = true
		}
	}
	return keys, nil
}

// unassignedParts reads, for each operation, the columns of a foreign key that not all of them assign.
func (c referenceCheck) unassignedParts(ctx context.Context, r reference, operations []operation) ([]storedRow, error) {
	var missing []string
	var rows []rowKey
	for i := range operations {
		op := &operations[i]
		given := slices.Concat(op.assigned(), op.keyWithTenant().columns())
		for _, name := range r.Columns {
			if !containsFold(given, name) {
				missing = uniqueNames(missing, []string{name})
			}
		}
		rows = append(rows, op.keyWithTenant())
	}
	nothing := make([]storedRow, len(operations))
	switch {
	case missing == nil || len(r.Columns) == 1:
		return nothing, nil
	case operations[0].Kind == opInsert:
		return nothing, c.checkNoDefaults(ctx, c.t, missing)
	}
	fixed := reach{Where: operations[0].Where}
	plan, err := c.t.relations.plan(ctx, c.link, c.t.schema, c.t.name, rows[0].columns(), missing, fixed)
	if err != nil {
		return nil, err
	}
	return c.findAll(ctx, plan, rows)
}

func (c referenceCheck) findReferenced(ctx context.Context, r reference, keys []rowKey) (err error) {
	keys = c.notInsertedEarlier(r, keys)
	var target *table
	for _, within := range r.scopes {
		if len(keys) == 0 {
			return nil
		}
		names := slices.Concat(within.columns, within.scope.columns())
		plan, err := c.t.relations.plan(ctx, c.link, within.schema, within.table, names, nil, within.reach)
		if err == nil {
			target = plan.table
			keys, err = c.notWithin(ctx, plan, keys, within.scope)
		}
		if err != nil {
			return r.explain(err)
		}
	}
	if len(keys) == 0 {
		return nil
	}
	if c.writable { // under row security, absence is no verdict on the change
		hidden := errDenied.because("row security hides the row that %s refers to, or it is gone", joinNames(r.Columns))
		if err := c.missingRowFault(ctx, target, hidden); !errors.Is(err, errRowNotFound) {
			return err
		}
	}
	return errNoReference.saying("%s must name an existing row", joinNames(r.Columns))
}

// notInsertedEarlier leaves out the keys of the rows that earlier steps will have inserted.
func (c referenceCheck) notInsertedEarlier(r reference, keys []rowKey) []rowKey {
	spelling := func(valueAt func(part int) scalar) string {
		var text []byte
		for part := range r.ReferencedColumns {
			text = appendJSONString(text, valueAt(part).text)
		}
		return string(text)
	}
	inserted := map[string]bool{}
	for i := range c.earlier {
		op := &c.earlier[i]
		if op.Kind != opInsert || !op.isOn(r.ReferencedSchema, r.ReferencedTable) {
			continue
		}
		row := cells{op.Tenant.Column: op.Tenant.Value}
		maps.Copy(row, op.Patch)
		inserted[spelling(func(part int) scalar {
			value, _ := valueFor(row, r.ReferencedColumns[part], c.engine)
			return value
		})] = true
	}
	return slices.DeleteFunc(keys, func(key rowKey) bool {
		return inserted[spelling(func(part int) scalar { return key[part].Value })]
	})
}

// notWithin returns the keys that name no row of the scope.
func (c referenceCheck) notWithin(
	ctx context.Context, plan *rowPlan, keys []rowKey, scope rowKey,
) (outside []rowKey, err error) {
	var asked []rowKey
	var scopes [][]scalar
	for _, key := range keys {
		fitted, err := plan.fitScope(key.values(), scope.values())
		if err != nil {
			outside = append(outside, key)
			continue
		}
		asked = append(asked, key)
		scopes = append(scopes, fitted)
	}
	rows, err := c.selectEach(ctx, plan, scopes, "")
	switch {
	case errors.Is(err, errRowNotFound): // the column's type cannot spell one of them
		return keys, nil
	case errors.Is(err, errKeyAmbiguous) && len(asked) == 1: // MySQL lets a foreign key name several rows
		return outside, nil
	case errors.Is(err, errKeyAmbiguous):
		half := len(asked) / 2
		first, firstErr := c.notWithin(ctx, plan, asked[:half], scope)
		second, secondErr := c.notWithin(ctx, plan, asked[half:], scope)
		return slices.Concat(outside, first, second), cmp.Or(firstErr, secondErr)
	case err != nil:
		return nil, err
	}
	for i, row := range rows {
		if row.isMissing() {
			outside = append(outside, asked[i])
		}
	}
	return outside, nil
}

func (c *relationCache) plan(
	ctx context.Context, l *link, schema, name string, scope, columns []string, within reach,
) (*rowPlan, error) {
	c.Lock()
	defer c.Unlock()
	id := string(marshal([]any{schema, name, scope, columns, within}))
	if c.plans[id] == nil {
		plan, err := l.planWithin(ctx, schema, name, scope, columns, within)
		if err != nil {
			return nil, err
		}
		put(&c.plans, id, plan)
	}
	return c.plans[id], nil
}

// stepInChange is one step's operations, among those of the other steps.
type stepInChange struct {
	operations, earlier, later []operation
	rules                      referenceRules
	bySQL                      bool // a handler, unlike the guarded writer, may mean to rename a value that rows follow
}

// checkRelations is what the read credential can check of a step: where its references point, and
// what its deletes and updates would take along. With no table, it asks the catalog.
func (p *readPool) checkRelations(ctx context.Context, t *table, step stepInChange) (checked []string, err error) {
	first := step.operations[0]
	mayBeFollowed := step.bySQL && t.mayBeFollowed(step.operations)
	if !step.rules.mayMatter() && first.Kind != opDelete && !mayBeFollowed {
		return nil, nil
	}
	var refusal error
	err = p.with(ctx, func(l *link) (err error) {
		if t == nil {
			t, err = l.describeTable(ctx, first.Schema, first.Table)
		}
		switch {
		case err != nil:
			return err
		case first.Kind == opDelete:
			refusal = l.checkNothingRefersTo(ctx, t, step)
		default:
			checked, refusal = referenceCheck{l, t, step.rules, step.earlier}.check(ctx, withResults(step.operations))
		}
		if refusal == nil && mayBeFollowed {
			refusal = l.checkNoRowFollows(ctx, t, step.operations, step.earlier)
		}
		return ignoring(refusal, errNoReference, errWouldCascade) // which are no reason to close the connection
	})
	return checked, cmp.Or(err, refusal)
}

// withResults puts into each patch what its differences come to today.
func withResults(operations []operation) []operation {
	operations = slices.Clone(operations)
	for i := range operations {
		operations[i].Patch = operations[i].appliedTo(operations[i].Before)
	}
	return operations
}
