package main

import (
	"fmt"
	"slices"
	"time"
)

// policyActor is the policy's name where no key gives it one.
const policyActor = "policy"

// policyAdmits checks a change against the bounds that need no history. It returns by how much each
// counted column changes, or else why the change must wait for a person.
func policyAdmits(a approvalConfig, change *changeSet) (amounts map[string]decimal, outside string) {
	switch {
	case a.Mode != approvalByPolicy:
		return nil, "its capability has no policy"
	case change.Evidence.Reverts != "":
		return nil, "it is a revert"
	case change.count(opDelete) > 0:
		return nil, "it deletes a row"
	}
	amounts = map[string]decimal{}
	for i := range change.Operations {
		op := &change.Operations[i]
		values := op.appliedTo(op.Before)
		for _, column := range sortedKeys(values) {
			amount, outside := admitsValue(a.Policy.Columns[column], op, column, values[column])
			if outside != "" {
				return nil, outside
			}
			amounts[column] = amounts[column].plus(amount)
		}
	}
	return amounts, ""
}

// admitsValue measures a new row's value from zero.
func admitsValue(limits policyLimits, op *operation, column string, value scalar) (amount decimal, outside string) {
	// The config's rules were checked against the requested value, and no person will compare the two.
	if asked, respelt := op.Requested[column]; respelt && !sameMeaning(asked, value) {
		return amount, column + " would not be stored as it was asked for"
	}
	if err := limits.check(column, value, errPatchBelow, errPatchAbove); err != nil {
		return amount, err.Error()
	}
	if !limits.measuresChange() {
		return amount, ""
	}
	before, hadNumber := op.Before[column].quantity()
	after, hasNumber := value.quantity()
	if !hasNumber || !hadNumber && op.Kind != opInsert {
		return amount, "the change to " + column + " cannot be measured"
	}
	amount = after.plus(before.negated()).magnitude()
	if limit, bounded := limits.MaxChange.decimal(); bounded && amount.compare(limit) > 0 {
		return amount, fmt.Sprintf("%s changes by more than %s", column, limit)
	}
	return amount, ""
}

// spendPolicy adds a change to the day's totals, or says which limit that would pass. Each of its rows counts.
func spendPolicy(p policyConfig, used policyUsage, rows int, amounts map[string]decimal) (*policyUsage, string) {
	next := &policyUsage{Key: used.Key, Count: used.Count + rows, Sums: cells{}}
	if next.Count > p.MaxCountPerDay {
		return nil, fmt.Sprintf("the tenant has had %d of its %d for today", used.Count, p.MaxCountPerDay)
	}
	for _, column := range sortedKeys(p.Columns) {
		sum, _ := used.Sums[column].decimal()
		sum = sum.plus(amounts[column])
		if limit, bounded := p.Columns[column].MaxSumPerDay.decimal(); bounded && sum.compare(limit) > 0 {
			return nil, fmt.Sprintf("the tenant's changes to %s would add up to more than %s today", column, limit)
		}
		next.Sums[column] = stringScalar(sum.String())
	}
	return next, ""
}

type policyResult struct {
	ID       string `json:"proposal_id"`
	Approved bool   `json:"approved"`
	Reason   string `json:"reason,omitempty"`  // why it waits for a person
	Deferred bool   `json:"deferred,omitzero"` // the policy may approve it later, though it has not changed
}

// evaluatePolicy reads the day's totals and approves in one transaction, so that racing evaluators
// cannot pass a limit together.
func evaluatePolicy(cfg *config, store *ledger, id string, signer verdict) (policyResult, error) {
	result := policyResult{ID: id}
	_, err := store.decide(id, func(d *decision) error {
		usage, err := result.weigh(cfg, d)
		if usage == nil {
			return err
		}
		signer.id = id
		signer.hash = d.hash()
		e, err := nextApproval(cfg, d.proposal, signer, usage)
		if err != nil {
			return err
		}
		return d.add(e.Kind, e.Actor, e.Payload)
	})
	// What is wrong with one proposal must not stop the rest.
	isItsOwnFault := isAny(err, errState, errExpired, errShadow, errConfigChanged, errTampered) ||
		isAny(err, errSelfApproval, errOtherTenant, errQuorum) ||
		isAny(err, errNeedsSignature) && cfg.Reviewers == nil
	if isItsOwnFault {
		result.Reason = err.Error()
		return result, nil
	}
	result.Approved = err == nil && result.Reason == ""
	return result, err
}

// weigh returns the day's totals with the change in them. Without them there is an error, or the result has a reason.
func (r *policyResult) weigh(cfg *config, d *decision) (usage *policyUsage, err error) {
	if err := d.allows(eventApproved); err != nil {
		return nil, err
	}
	if d.Change.Mode != changeForReview {
		return nil, errShadow
	}
	c, err := stillAllows(cfg, &d.Change)
	if err != nil {
		return nil, err
	}
	amounts, outside := policyAdmits(c.Approval, &d.Change)
	if outside != "" {
		r.Reason = outside
		return nil, nil
	}
	r.Reason, err = standingRejection(d.tx, c, &d.Change)
	if r.Reason != "" || err != nil {
		return nil, err
	}
	taskState, err := d.taskState()
	if err != nil {
		return nil, err
	}
	switch taskState {
	case taskCancelled:
		r.Reason = "its task was cancelled"
		return nil, nil
	case taskTodo, taskInProgress, taskBlocked: // a later turn may correct it, or a reviewer send it back
		r.Reason = "its task's agents have not finished"
		r.Deferred = true
		return nil, nil
	}
	used, err := d.usage(hashFields(c.Name, d.Change.Scope.TenantID, time.Now().UTC().Format(time.DateOnly)))
	if err != nil {
		return nil, err
	}
	usage, r.Reason = spendPolicy(c.Approval.Policy, used, len(d.Change.Operations), amounts)
	return usage, nil
}

// standingRejection says which recent rejection the policy would overrule, or nothing. It goes by rows, and not
// by values, so that asking again in other words or other groups does not help.
func standingRejection(q querier, c *capability, change *changeSet) (reason string, err error) {
	const mostCompared = 20
	var ids []string
	if c.findsOneRow() {
		ids, err = latelyRejected(q, change)
	} else {
		ids, err = latelyRejectedOfTool(q, change, mostCompared+1)
	}
	if err != nil {
		return "", err
	}
	if len(ids) > mostCompared {
		return fmt.Sprintf("people have lately rejected over %d of this tool's proposals", mostCompared), nil
	}
	for _, id := range ids {
		rejected, err := storedChange(q, id)
		if err != nil {
			return "", err
		}
		if mayRepeat(change, rejected) {
			return "a person has rejected " + id + ", which may be for the same rows", nil
		}
	}
	return "", nil
}

// mayRepeat reports whether two changes by one tool share a row. A new row may come again under
// another key, so a change that only inserts may repeat any.
func mayRepeat(change, earlier *changeSet) bool {
	nameOf := func(op operation) [2]string { return [2]string{op.tableName(), op.PrimaryKey.objectID()} }
	onlyInserts := true
	rows := map[[2]string]bool{}
	for _, op := range earlier.Operations {
		onlyInserts = onlyInserts && op.Kind == opInsert
		rows[nameOf(op)] = op.PrimaryKey.isWhole()
	}
	return onlyInserts || slices.ContainsFunc(change.Operations, func(op operation) bool { return rows[nameOf(op)] })
}

// evaluateQueue offers the policy every waiting proposal of each of its capabilities, oldest first.
func evaluateQueue(cfg *config, store *ledger, signer verdict) ([]policyResult, error) {
	results := []policyResult{}
	for _, action := range cfg.proposing(func(c *capability) bool { return c.Approval.Mode == approvalByPolicy }) {
		waiting := proposalFilter{state: string(statePending), mode: changeForReview, action: action}
		for p, err := range store.eachProposal(waiting) {
			if err != nil {
				return results, err
			}
			result, err := evaluatePolicy(cfg, store, p.ID, signer)
			if err != nil {
				return results, err
			}
			results = append(results, result)
		}
	}
	return results, nil
}
