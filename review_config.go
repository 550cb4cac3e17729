package main

import (
	"reflect"
	"slices"
	"time"
)

// This file holds a proposal to today's config, which may have been tightened since it was made.

// stillAllows returns the capability that the proposal belongs to.
func stillAllows(cfg *config, change *changeSet) (*capability, error) {
	c, err := stillTargets(cfg, change)
	if err != nil {
		return nil, err
	}
	for _, operations := range change.steps() {
		if err := allowsStep(c.step(operations[0].Step), operations); err != nil {
			return nil, err
		}
	}
	if change.Evidence.Reverts != "" { // whose values no argument bound; see checkRevert
		return c, nil
	}
	return c, couldAsk(c, change.Operations, proposerOf(change))
}

// stillTargets checks that the capability still means the same rows, guarded and written in the same way.
func stillTargets(cfg *config, change *changeSet) (*capability, error) {
	refuse := errConfigChanged.because
	if cfg.Mode != modeReview {
		return nil, refuse("its mode is %s, not review", cfg.Mode)
	}
	c := cfg.capability(change.Action)
	if c == nil || !c.proposes() {
		return nil, refuse("it has no proposal capability %s", change.Action)
	}
	who := proposerOf(change)
	if err := hasSteps(c, &change.change, who, change.Evidence.Reverts != ""); err != nil {
		return nil, err
	}
	today := cfg.changeSet(c, who, change.Operations)
	switch {
	case today.Source != change.Source:
		return nil, refuse("%s has another source", c.Name)
	case !slices.Equal(c.boundNames(), sortedKeys(change.Evidence.Bindings)):
		return nil, refuse("%s uses other trusted values", c.Name)
	case today.Writeback != change.Writeback:
		return nil, refuse("%s has another executor", c.Name)
	}
	// A handler gets these, and a reviewer sees only the operations, so they must be just what those give.
	today.ProposalID = change.ProposalID
	if today.changeHeader != change.changeHeader || change.SourceDatabaseMutated {
		return nil, errTampered.because("%s holds fields that do not follow from its patch", change.ProposalID)
	}
	return c, nil
}

// hasSteps checks that a change has all of a capability's steps, in their order or, in a revert, the opposite one.
// A revert of a revert has them in their order again.
func hasSteps(c *capability, change *change, who identity, isRevert bool) error {
	steps := c.steps()
	if isRevert && change.Operations[0].Step != steps[0].stepName {
		slices.Reverse(steps)
	}
	for _, operations := range change.steps() {
		if len(steps) == 0 || steps[0].stepName != operations[0].Step {
			return errConfigChanged.because("%s has other steps", c.Name)
		}
		if most := max(steps[0].Operation.MaxRows, 1); len(operations) > most {
			return errConfigChanged.because("%s may change only %s", steps[0].label(), plural(most, "row"))
		}
		for i := range operations {
			if err := hasTarget(steps[0], &operations[i], who, isRevert); err != nil {
				return err
			}
		}
		steps = steps[1:]
	}
	if len(steps) > 0 {
		return errConfigChanged.because("%s has other steps", c.Name)
	}
	return nil
}

func hasTarget(step *capability, op *operation, who identity, isRevert bool) error {
	kind := step.operationKind()
	if isRevert && kind == opInsert {
		kind = opDelete
	}
	today := step.newOperation(kind, op.PrimaryKey, who)
	if kind == opInsert {
		today.PrimaryKey = op.keyFromPatch()
	}
	if isRevert { // whose row holds what the original assigned
		today.reach = today.apartFrom(op.assigned())
	}
	differs := ""
	switch {
	case today.Kind != op.Kind:
		differs = "operation"
	case !reflect.DeepEqual(today.rowTarget, op.rowTarget),
		!slices.Equal(op.PrimaryKey.columns(), step.Target.PrimaryKey):
		differs = "source, table or key"
	case today.Tenant != op.Tenant:
		differs = "tenant column"
	case !today.reach.equals(op.reach):
		differs = "tenant_via or where"
	case today.AnyVersion != op.AnyVersion, step.expectedVersion(op.Before) != op.Version:
		differs = "conflict guard"
	default:
		return nil
	}
	return errConfigChanged.because("%s has another %s", step.label(), differs)
}

// checkInTime also holds a proposal to today's expires_after, which its record may have been edited to leave out.
func checkInTime(cfg *config, change *changeSet) error {
	if change.overdue() {
		return errExpired
	}
	c := cfg.capability(change.Action)
	if c == nil || c.Approval.ExpiresAfter == "" {
		return nil
	}
	life, _ := parseAge(c.Approval.ExpiresAfter)
	made, _ := parseTimestamp(change.CreatedAt)
	if time.Since(made.Time) > life || time.Until(made.Time) > time.Minute {
		return errExpired.because("it was not proposed within the last %s", c.Approval.ExpiresAfter)
	}
	return nil
}

// allowsStep checks the columns that are guarded and written, and the limits on their values.
func allowsStep(step *capability, operations []operation) error {
	for i := range operations {
		op := &operations[i]
		guarded := slices.Sorted(slices.Values(step.guardsOf(op)))
		if !slices.Equal(guarded, sortedKeys(op.Before)) {
			return errConfigChanged.because("%s now guards %s", step.label(), joinNames(guarded))
		}
		if err := allowsColumns(step, op); err != nil {
			return err
		}
	}
	if _, err := step.checkStep(operations); err != nil {
		return errConfigChanged.because("%v", err)
	}
	return nil
}

func allowsColumns(step *capability, op *operation) error {
	allowed := step.newOperation(op.Kind, nil, identity{}).AllowedColumns
	for _, column := range op.assigned() {
		if !slices.Contains(allowed, column) {
			return errConfigChanged.because("%s may not write %s", step.label(), column)
		}
	}
	return nil
}

// possibleCall works out the arguments of a call that would ask for some operations.
type possibleCall struct {
	*capability
	operations []operation
	who        identity
	arguments  cells
}

// couldAsk checks that one call to the tool could still ask for all of the operations' values.
func couldAsk(c *capability, operations []operation, who identity) error {
	call := possibleCall{c, operations, who, cells{}}
	for i := range operations {
		op := &operations[i]
		step := c.step(op.Step)
		if op.Kind == opDelete {
			continue
		}
		assigned := op.assigned()
		for _, column := range uniqueNames(assigned, op.Generated, sortedKeys(step.blankPatch())) {
			if !call.couldAssign(step, op, column, slices.Contains(assigned, column)) {
				return errConfigChanged.because("%s could no longer propose that for %s", step.label(), column)
			}
		}
	}
	return nil
}

func (call possibleCall) couldAssign(step *capability, op *operation, column string, isAssigned bool) bool {
	binding, isBound := step.Patch[column]
	if name, isScope := step.Target.Scope[column]; isScope && op.Kind == opInsert {
		binding, isBound = patchBinding{FromContext: name}, true
	}
	if fixed, isFixed := step.Target.Where[column]; isFixed && op.Kind == opInsert {
		binding, isBound = patchBinding{Fixed: fixed}, true
	}
	value, isPatched := op.Patch[column]
	if asked, respelt := op.Requested[column]; respelt && isPatched {
		value = asked
	}
	difference, isRelative := op.Add[column]
	switch {
	case !isBound, slices.Contains(op.Generated, column) != (binding.Generate == generateUUID):
		return false
	case !isAssigned:
		return step.mayLeaveOut(column)
	case binding.Generate == generateNow:
		return slices.Contains(op.SetToNow, column)
	case binding.differenceArg() != "":
		return isRelative && call.couldGiveDifference(binding, difference)
	case binding.FromStep != "" && !isPatched:
		return op.FromStep[column] == binding.FromStep
	case !isPatched:
		return false
	case binding.FromStep != "":
		return value == call.keyOfStep(binding.FromStep, call.operations)
	case binding.Generate == generateUUID:
		return uuidPattern.MatchString(value.text)
	case binding.FromContext != "":
		return value == call.who.value(binding.FromContext)
	case binding.isFixed():
		return sameJSON(jsonValue{scalar: binding.Fixed}, jsonValue{scalar: value})
	case binding.FromItem != "":
		_, err := step.argumentOf(column).check(binding.FromItem, value)
		return err == nil
	}
	return value.isNull() && binding.Clearable || call.couldGive(binding.FromArg, value)
}

func (call possibleCall) couldGiveDifference(binding patchBinding, difference scalar) bool {
	number, isNumber := difference.decimal()
	if binding.SubtractFromArg != "" {
		number = number.negated()
	}
	return isNumber && call.couldGive(binding.differenceArg(), stringScalar(number.String()))
}

// couldGive holds an argument to its rules, and to the one value that it can have in one call.
func (call possibleCall) couldGive(name string, value scalar) bool {
	if earlier, given := call.arguments[name]; given {
		return sameMeaning(earlier, value)
	}
	call.arguments[name] = value
	_, err := call.Args[name].check(name, value)
	return err == nil
}
