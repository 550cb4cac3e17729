package main

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// This file turns a call's arguments into the operations that it asks for, and those into a change set.

const (
	maxSetRows = 1000
	maxSteps   = 16
	// maxChangeRows keeps a change within what a reviewer, a job's document and one transaction can take.
	maxChangeRows = 4000
)

// keyFrom returns the key that the lookup's values name. Columns that they do not give come from the trusted context.
func (c *capability) keyFrom(given []scalar, who identity) rowKey {
	key := make(rowKey, len(c.Target.PrimaryKey))
	givesAll := len(given) == len(key)
	for i, column := range c.Target.PrimaryKey {
		key[i].Column = column
		if !givesAll && c.isScope(column) {
			key[i].Value = who.value(cmp.Or(c.Target.Scope[column], tenantValue))
		} else if len(given) > 0 {
			key[i].Value, given = given[0], given[1:]
		}
	}
	return key
}

// lookupValues are those that name one row. item is that row's, in a set.
func (c *capability) lookupValues(arguments, item jsonValue) []scalar {
	values := make([]scalar, 0, len(c.Target.PrimaryKey))
	for _, name := range c.Lookup.IDFromItem {
		values = append(values, item.get(name).scalar)
	}
	for _, name := range c.Lookup.IDFromArg {
		value := arguments.get(name)
		if value.kind == jsonArray {
			value = item
		}
		values = append(values, value.scalar)
	}
	return values
}

// listArgument names the argument that has an item for each row of a set.
func (c *capability) listArgument() string {
	for _, name := range c.Lookup.IDFromArg {
		if c.Args[name].isList() {
			return name
		}
	}
	return c.Operation.Batch.ItemsFromArg
}

// askedOperations gives the operations that checked arguments ask for. They have yet to meet their rows.
func (c *capability) askedOperations(arguments jsonValue, who identity) (operations []operation, err error) {
	for _, step := range c.steps() {
		items, err := step.itemsIn(arguments)
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			op, err := step.askedOperation(arguments, item, who)
			if err != nil {
				return nil, err
			}
			operations = append(operations, op)
		}
	}
	if len(operations) > maxChangeRows {
		return nil, errTooComplex.saying("a change may have at most %d rows in all", maxChangeRows)
	}
	return operations, nil
}

// itemsIn gives a step that is no set one empty item.
func (c *capability) itemsIn(arguments jsonValue) ([]jsonValue, error) {
	if !c.isSet() {
		return []jsonValue{{}}, nil
	}
	name := c.listArgument()
	items := arguments.get(name).items
	switch {
	case len(items) == 0:
		return nil, errArgRequired.saying("%s must have at least one item", name)
	case len(items) > c.Operation.MaxRows:
		return nil, errTooComplex.saying("%s has %d items, over the limit of %d", name, len(items), c.Operation.MaxRows)
	}
	return items, nil
}

// newOperation is all of an operation that the config and the caller settle.
func (c *capability) newOperation(kind string, key rowKey, who identity) operation {
	op := operation{
		Kind:           kind,
		Step:           c.stepName,
		rowTarget:      rowTarget{c.Target.Schema, c.Target.Table, key},
		Tenant:         columnValue{c.tenantColumn(), stringScalar(who.tenant)},
		reach:          c.Target.reach(),
		AllowedColumns: c.AllowedColumns,
		AnyVersion:     kind == opUpdate && c.isOnlyRelative(),
	}
	switch kind {
	case opInsert:
		op.AllowedColumns = uniqueNames(c.AllowedColumns, sortedKeys(c.Target.Scope), sortedKeys(c.Target.Where))
	case opDelete:
		op.AllowedColumns = nil
	}
	return op
}

// isOnlyRelative reports whether all that the model chooses for this step is differences.
func (c *capability) isOnlyRelative() (relative bool) {
	for _, binding := range c.Patch {
		if binding.isChosen() {
			return false
		}
		relative = relative || binding.differenceArg() != ""
	}
	return relative
}

func (c *capability) askedOperation(arguments, item jsonValue, who identity) (operation, error) {
	op := c.newOperation(c.operationKind(), c.keyFrom(c.lookupValues(arguments, item), who), who)
	if op.Kind == opDelete {
		return op, nil
	}
	op.Patch = make(cells, len(c.Patch))
	for _, column := range sortedKeys(c.Patch) {
		if err := c.assign(&op, column, arguments, item, who); err != nil {
			return op, err
		}
	}
	assignsNothing := len(op.assigned()) == 0 || op.AnyVersion && op.Add == nil
	if op.Kind == opUpdate && assignsNothing {
		return op, errPatchEmpty
	}
	if op.Kind == opInsert {
		for column, name := range c.Target.Scope {
			op.Patch[column] = who.value(name)
		}
		maps.Copy(op.Patch, c.Target.Where)
	}
	return op, nil
}

// assign leaves out a column whose argument or field is absent.
func (c *capability) assign(op *operation, column string, arguments, item jsonValue, who identity) error {
	binding := c.Patch[column]
	switch {
	case binding.isFixed():
		op.Patch[column] = binding.Fixed
	case binding.FromContext != "":
		op.Patch[column] = who.value(binding.FromContext)
	case binding.FromStep != "":
		put(&op.FromStep, column, binding.FromStep)
	case binding.Generate == generateNow:
		op.SetToNow = append(op.SetToNow, column)
	case binding.Generate == generateUUID:
		op.Patch[column] = stringScalar(newUUID())
		op.Generated = append(op.Generated, column)
	case binding.FromItem != "":
		if field := item.member(binding.FromItem); field != nil {
			op.Patch[column] = field.scalar
		}
	case binding.differenceArg() != "":
		return assignDifference(op, column, binding, arguments.get(binding.differenceArg()).scalar)
	default:
		return c.assignArgument(op, column, arguments)
	}
	return nil
}

func assignDifference(op *operation, column string, binding patchBinding, given scalar) error {
	if given.isNull() {
		return nil
	}
	difference, isNumber := given.decimal()
	if !isNumber {
		return errArgType.saying("%s must be a number such as 12.5", binding.differenceArg())
	}
	if binding.SubtractFromArg != "" {
		difference = difference.negated()
	}
	put(&op.Add, column, stringScalar(difference.String()))
	return nil
}

func (c *capability) assignArgument(op *operation, column string, arguments jsonValue) error {
	binding := c.Patch[column]
	given := arguments.member(binding.FromArg)
	isCleared := slices.Contains(arguments.get(clearArgument).texts(), binding.FromArg) && binding.Clearable
	isRequired := c.Args[binding.FromArg].isRequired()
	switch {
	case isCleared && given != nil:
		return errArgNotAllowed.saying("%s is both given and in clear; choose one", binding.FromArg)
	case isCleared:
		op.Patch[column] = scalar{}
	case given != nil:
		op.Patch[column] = given.scalar
	case isRequired && binding.Clearable:
		return errArgRequired.saying("%s is required, unless it is in clear", binding.FromArg)
	}
	return nil
}

// keyOfStep is what from_step stands for. It is null while the database has yet to give it.
func (c *capability) keyOfStep(name string, operations []operation) scalar {
	for i := range operations {
		if operations[i].Step == name {
			return operations[i].PrimaryKey.cells()[c.step(name).openKey()[0]]
		}
	}
	return scalar{}
}

func (c *capability) isChosen(column string) bool { return c.Patch[column].isChosen() }

func newUUID() string {
	var id [16]byte
	rand.Read(id[:])
	id[6] = id[6]&0x0f | 0x40 // version 4
	id[8] = id[8]&0x3f | 0x80 // the variant of RFC 9562
	return fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

// expectedVersion is what stands for the version of a row with those guarded values.
func (c *capability) expectedVersion(before cells) columnValue {
	switch {
	case before == nil:
		return columnValue{}
	case c.ConflictGuard.Column == "":
		return columnValue{rowHashColumn, stringScalar(rowHash(before))}
	}
	return columnValue{c.ConflictGuard.Column, before[c.ConflictGuard.Column]}
}

// changeSet is what the config makes of a capability's operations. Apply calls it again, to see that it
// would still make the same.
func (cfg *config) changeSet(c *capability, who identity, operations []operation) *changeSet {
	set := new(changeSet)
	set.Source = changeSource{sourceKindPrefix + cfg.Sources[c.Source].Engine, c.Source}
	set.Operations = operations
	set.ProposalVersion = 1
	set.Action = c.Name
	set.Mode = changeForReview
	set.Principal.ID, set.Principal.Source = who.principal, who.provider
	set.Scope.TenantID = who.tenant
	set.Scope.BusinessObject = singular(operations[0].Table)
	set.Scope.ObjectID = set.objectID()
	set.Evidence.Bindings = c.bindings(who)
	set.Approval = changeApproval{Status: "pending", RequiredRole: c.Approval.RequiredRole}
	set.Writeback.Status = statusNotApplied
	set.Writeback.Mode = "trusted_worker_required"
	set.Writeback.Executor = c.Executor
	if cfg.Reviewers != nil {
		set.Approval.Signatures = max(c.Approval.Quorum, 1)
	}
	if life, expires := parseAge(c.Approval.ExpiresAfter); expires && cfg.Mode == modeReview {
		set.Approval.ExpiresAt = formatInstant(time.Now().Add(life))
	}
	if cfg.Mode == modeShadow {
		set.Mode, set.Writeback.Mode = changeInShadow, "read_only"
	}
	return set
}

// oneRowUpdate is the change set of a capability that has no steps, for a row and a patch that are given outright.
//
//lint:ignore U1000 the benchmark uses it, and so do the tests of both builds
func (cfg *config) oneRowUpdate(c *capability, who identity, key rowKey, before, patch cells) *changeSet {
	op := c.newOperation(opUpdate, key, who)
	op.Before, op.Version, op.Patch = before, c.expectedVersion(before), patch
	return cfg.changeSet(c, who, []operation{op})
}

// singular turns a table's name into the name of one of its rows.
func singular(table string) string {
	endings := []struct{ plural, singular string }{
		{"ies", "y"}, {"sses", "ss"}, {"uses", "us"}, {"xes", "x"}, {"ches", "ch"},
		{"ss", "ss"}, {"us", "us"}, {"s", ""},
	}
	for _, ending := range endings {
		if stem, found := strings.CutSuffix(table, ending.plural); found && stem != "" {
			return stem + ending.singular
		}
	}
	return table
}

func (c *capability) tenantColumn() string {
	if c.Target.TenantVia != nil {
		return tenantViaColumn
	}
	return cmp.Or(c.Target.TenantKey, noTenantColumn)
}

// deletes reports whether any step does, so that the change cannot be reverted.
func (c *capability) deletes() bool {
	return slices.ContainsFunc(c.steps(), func(step *capability) bool { return step.operationKind() == opDelete })
}

// blankPatch has each column that a call could assign.
func (c *capability) blankPatch() cells {
	patch := cells{}
	for column := range c.Patch {
		patch[column] = scalar{}
	}
	if c.operationKind() == opInsert {
		maps.Copy(patch, c.Target.Where)
	}
	return patch
}

// alwaysGives reports whether no call of an insert leaves a column to its default.
func (c *capability) alwaysGives(column string) bool {
	binding, isPatched := c.Patch[column]
	if binding.isChosen() {
		return c.argumentOf(column).isRequired()
	}
	_, isFixed := c.Target.Where[column]
	return isPatched || isFixed || c.isScope(column)
}

// What follows holds the limits on what a change may assign. They are checked when it is proposed,
// against today's config before it is applied, and against the locked rows.

type valueLimits struct {
	NumericBounds    map[string]bounds          `json:"numeric_bounds,omitzero"`
	TransitionGuards map[string]transitionGuard `json:"transition_guards,omitzero"`
}

func (b bounds) check(name string, value scalar, below, above *fault) error {
	if b == (bounds{}) {
		return nil
	}
	number, ok := value.quantity()
	if !ok {
		return errPatchNotNumber.saying("%s must be a number", name)
	}
	if minimum, ok := b.Minimum.decimal(); ok && number.compare(minimum) < 0 {
		return below.saying("%s must be at least %s", name, minimum)
	}
	if maximum, ok := b.Maximum.decimal(); ok && number.compare(maximum) > 0 {
		return above.saying("%s must be at most %s", name, maximum)
	}
	return nil
}

// checkPatch holds new values to the numeric bounds and, given the old ones, to the transition guards.
func (l valueLimits) checkPatch(patch, before cells) error {
	for _, column := range sortedKeys(patch) {
		value := patch[column]
		if !value.isNull() {
			if err := l.NumericBounds[column].check(column, value, errPatchBelow, errPatchAbove); err != nil {
				return err
			}
		}
		guard, guarded := l.TransitionGuards[column]
		if !guarded || before == nil {
			continue
		}
		if err := guard.check(column, before[cmp.Or(guard.FromColumn, column)], value); err != nil {
			return err
		}
	}
	return nil
}

// check names states from the config only, so that no value from the row reaches a log.
func (g transitionGuard) check(column string, from, to scalar) error {
	allowed := g.Allowed[from.text]
	if from.isNull() || allowed == nil {
		states := marshal(g.fromLabels.allShown(sortedKeys(g.Allowed)))
		return errTransition.saying("%s cannot change from the row's present state, only from %s", column, states)
	}
	if to.isNull() || !slices.Contains(allowed, to.text) {
		return errTransition.saying("from the row's present state, %s can only become one of %s",
			column, marshal(g.toLabels.allShown(allowed)))
	}
	return nil
}

// totalLimit caps the sum of a column's magnitudes over the rows of a step. Null counts as nothing.
type totalLimit struct {
	Column  string `json:"column"`
	Measure string `json:"measure"` // before, after or absolute_delta
	Maximum scalar `json:"maximum"`
}

type totalLimits []totalLimit

// TakesOneOrMany lets the config give a lone limit without a list around it.
func (*totalLimits) TakesOneOrMany() {}

func (limits totalLimits) columns() (columns []string) {
	for _, limit := range limits {
		columns = append(columns, limit.Column)
	}
	return columns
}

func (limits totalLimits) check(rows []rowValuesPair) error {
	for _, limit := range limits {
		var total decimal
		for _, row := range rows {
			amount, ok := limit.measure(row)
			if !ok {
				return errPatchNotNumber.saying("%s must be a number in every row", limit.Column)
			}
			total = total.plus(amount.magnitude())
		}
		if maximum, _ := limit.Maximum.decimal(); total.compare(maximum) > 0 {
			return errTotalAbove.saying("over all of the rows, %s (%s) must add up to at most %s",
				limit.Column, limit.Measure, maximum)
		}
	}
	return nil
}

func (l totalLimit) measure(row rowValuesPair) (decimal, bool) {
	before, hadNumber := amountOf(row.before[l.Column])
	after, hasNumber := amountOf(row.after[l.Column])
	switch l.Measure {
	case "before":
		return before, hadNumber
	case "after":
		return after, hasNumber
	}
	return after.plus(before.negated()), hadNumber && hasNumber
}

func amountOf(value scalar) (decimal, bool) {
	number, ok := value.quantity()
	return number, ok || value.isNull()
}

// checkStep holds a step's operations to its limits, on the rows that they were proposed for.
// It says which of them is at fault, or noRow.
func (c *capability) checkStep(operations []operation) (item int, err error) {
	rows := make([]rowValuesPair, len(operations))
	for i := range operations {
		op := &operations[i]
		if err := c.checkPatch(op.appliedTo(op.Before), op.Before); err != nil {
			return i, err
		}
		rows[i] = op.valuesOn(op.Before)
	}
	return noRow, c.Operation.AggregateBounds.check(rows)
}
