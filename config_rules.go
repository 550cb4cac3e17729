package main

import (
	"cmp"
	"slices"
)

// This file holds the limits on what a change may assign. They are checked when it is proposed,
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
		states := marshal(sortedKeys(g.Allowed))
		return errTransition.saying("%s cannot change from the row's present state, only from %s", column, states)
	}
	if to.isNull() || !slices.Contains(allowed, to.text) {
		return errTransition.saying("from the row's present state, %s can only become one of %s",
			column, marshal(allowed))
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
