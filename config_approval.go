package main

import (
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	approvalByPolicy = "policy"
	policyRole       = "policy" // the role whose key may sign for the policy
	publicKeyPrefix  = "ed25519:"
)

type approvalConfig struct {
	Mode         string       `json:"mode,omitzero"`
	RequiredRole string       `json:"required_role,omitzero"`
	Quorum       int          `json:"quorum,omitzero"`
	ExpiresAfter string       `json:"expires_after,omitzero"`
	Policy       policyConfig `json:"policy,omitzero"`
}

// policyConfig is the green lane: what may be approved without a person.
type policyConfig struct {
	MaxCountPerDay int                     `json:"max_count_per_day,omitzero"`
	Columns        map[string]policyLimits `json:"columns,omitzero"`
}

type policyLimits struct {
	bounds
	MaxChange    scalar `json:"max_change,omitzero"`
	MaxSumPerDay scalar `json:"max_sum_per_day,omitzero"`
}

type reviewer struct {
	Name      string    `json:"name,omitzero"`
	Roles     []string  `json:"roles"`
	Tenants   []string  `json:"tenants,omitzero"` // nil for all
	PublicKey string    `json:"public_key,omitzero"`
	Passkeys  []passkey `json:"passkeys,omitzero"`
}

// reviewer is nil unless one is listed under exactly that name.
func (cfg *config) reviewer(name string) *reviewer {
	for i := range cfg.Reviewers {
		if cfg.Reviewers[i].Name == name {
			return &cfg.Reviewers[i]
		}
	}
	return nil
}

func (r reviewer) covers(tenant string) bool {
	return r.Tenants == nil || slices.Contains(r.Tenants, tenant)
}

// key is empty for a reviewer who has only passkeys. Otherwise the schema has checked its length.
func (r reviewer) key() ed25519.PublicKey {
	key, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(r.PublicKey, publicKeyPrefix))
	return key
}

// parseAge reads a span such as 90s, 12h or 30d.
func parseAge(text string) (time.Duration, bool) {
	if number, isDays := strings.CutSuffix(text, "d"); isDays {
		days, err := strconv.ParseUint(number, 10, 16)
		return time.Duration(days) * 24 * time.Hour, err == nil
	}
	age, err := time.ParseDuration(text)
	return age, err == nil && age >= 0
}

// samePerson ignores what a reader would not notice in a name.
func samePerson(a, b string) bool {
	visible := func(name string) string {
		return strings.TrimSpace(strings.Map(func(r rune) rune {
			if unseen(r) {
				return -1
			}
			return r
		}, name))
	}
	return strings.EqualFold(visible(a), visible(b))
}

// reviewers refuses two entries for one person, who could then meet a quorum alone.
func (c *configCheck) reviewers() {
	for i, r := range c.cfg.Reviewers {
		path, earlier := fmt.Sprintf("$.reviewers[%d]", i), c.cfg.Reviewers[:i]
		if slices.ContainsFunc(earlier, func(other reviewer) bool { return samePerson(other.Name, r.Name) }) {
			c.fail(path+".name", "DUPLICATE_REVIEWER", "is the name of an earlier reviewer")
		}
		if r.PublicKey == "" && r.Passkeys == nil {
			c.fail(path+".public_key", "INVALID_REVIEWER", "is required of a reviewer who has no passkeys")
		}
		// The key of an unattended evaluator lies on a disk, so it must not also pass for a person's.
		if slices.Contains(r.Roles, policyRole) && len(r.Roles) > 1 {
			c.fail(path+".roles", "INVALID_REVIEWER", `cannot have "policy" beside another role`)
		}
		if slices.Contains(r.Roles, policyRole) && r.Passkeys != nil {
			c.fail(path+".passkeys", "INVALID_REVIEWER", `are for people, and not for the role "policy"`)
		}
	}
	c.reviewerKeys()
}

// mayApproveAs reports whether a reviewer holds a role. With none asked for, any person does.
func (r reviewer) mayApproveAs(role string) bool {
	return slices.Contains(r.Roles, role) || role == "" && !slices.Contains(r.Roles, policyRole)
}

// holdersOf counts the reviewers who may approve in a role.
func (cfg *config) holdersOf(role string) (count int) {
	for _, r := range cfg.Reviewers {
		if r.mayApproveAs(role) {
			count++
		}
	}
	return count
}

func (c *configCheck) approval(path string, capability *capability, written jsonValue) {
	rules, earlierErrors := capability.Approval, len(c.Errors)
	needed, holders := max(rules.Quorum, 1), c.cfg.holdersOf(rules.RequiredRole)
	switch {
	case c.cfg.Reviewers == nil && needed > 1:
		c.fail(path+".quorum", "QUORUM_NEEDS_REVIEWERS",
			"needs reviewers, since one person could type any number of unverified names")
	case c.cfg.Reviewers != nil && holders < needed:
		c.fail(path, "APPROVAL_IMPOSSIBLE",
			"needs %s with its required_role, and reviewers lists %d", plural(needed, "reviewer"), holders)
	}
	switch hasPolicy := written.member("policy") != nil; {
	case rules.Mode == approvalByPolicy && hasPolicy:
		c.policy(path, capability, earlierErrors)
	case rules.Mode == approvalByPolicy:
		c.fail(path+".policy", "POLICY_REQUIRED", `is required when mode is "policy"`)
	case hasPolicy:
		c.fail(path+".policy", "POLICY_NEEDS_POLICY_MODE", `has no effect unless mode is "policy"`)
	case rules.Mode != "" && rules.Mode != "human":
		c.warn(path+".mode", "UNKNOWN_APPROVAL_MODE", `is neither "human" nor "policy", so a person decides`)
	}
}

func (c *configCheck) policy(path string, capability *capability, earlierErrors int) {
	if c.cfg.Reviewers != nil && c.cfg.holdersOf(policyRole) == 0 {
		c.fail(path+".policy", "APPROVAL_IMPOSSIBLE",
			`needs a reviewer with the role "policy", whose key signs what the policy approves`)
	}
	c.policyColumns(path+".policy.columns.", capability)
	if slices.ContainsFunc(capability.steps(), isDelete) {
		c.warn(path+".mode", "POLICY_NEVER_DELETES", "has no effect, since only a person can approve a delete")
	}
	// What a policy lets through is judged only once it is complete and could approve something.
	if len(c.Errors) > earlierErrors || capability.Approval.Policy.MaxCountPerDay == 0 {
		return
	}
	for _, step := range capability.steps() {
		for _, column := range sortedKeys(step.Patch) {
			c.policyEffect(path+".policy.columns."+column, step, column)
		}
	}
}

// policyColumns goes by name, so one entry covers the columns of that name in all of the steps.
func (c *configCheck) policyColumns(path string, capability *capability) {
	chosen := map[string]bool{} // for each patched column
	for _, step := range capability.steps() {
		for column, binding := range step.Patch {
			chosen[column] = chosen[column] || binding.isChosen() || binding.differenceArg() != ""
		}
	}
	columns := capability.Approval.Policy.Columns
	for _, column := range uniqueNames(sortedKeys(columns), sortedKeys(chosen)) {
		limits, listed := columns[column]
		checkDeclared(c, path+column, "POLICY_COLUMN_NOT_PATCHED", column, "patch", chosen)
		if !listed && chosen[column] {
			c.fail(path+column, "POLICY_COLUMN_REQUIRED",
				"is required, since the model chooses this value; give it bounds, or {} to let any value pass unseen")
		}
		for _, pair := range []bounds{limits.bounds, {Maximum: limits.MaxChange}, {Maximum: limits.MaxSumPerDay}} {
			c.bounds(path+column, pair)
		}
	}
}

// policyEffect refuses limits that would reveal a hidden value, or that only seem to hold a change back.
func (c *configCheck) policyEffect(path string, capability *capability, column string) {
	const advice = "limit the distance from the old value with max_change, or write {} to let any change pass unseen"
	limits, listed := capability.Approval.Policy.Columns[column]
	_, fixesNumber := capability.Patch[column].Fixed.decimal()
	switch {
	case capability.operationKind() == opInsert: // which replaces no value
	case limits.measuresChange() && !capability.shows(column):
		c.fail(path, "POLICY_COLUMN_HIDDEN", "has max_change or max_sum_per_day, so the model could learn the "+
			"hidden value from what is approved; add the column to visible_columns, or let a person decide")
	case limits.measuresChange():
	case !listed && fixesNumber:
		c.fail(path, "POLICY_COLUMN_REQUIRED", "is required, since a fixed number replaces any amount; %s", advice)
	case limits.bounds != (bounds{}) && capability.alwaysWithin(column, limits.bounds):
		c.fail(path, "POLICY_BOUND_NEVER_FAILS",
			"bounds only the new value, and every value that this tool can propose is within that; %s", advice)
	}
}

// measuresChange reports whether the policy's answer depends on the column's old value.
func (l policyLimits) measuresChange() bool { return !l.MaxChange.isNull() || !l.MaxSumPerDay.isNull() }

// alwaysWithin reports whether the capability's own rules keep each value of a column within limits.
func (c *capability) alwaysWithin(column string, limits bounds) bool {
	argument, numeric := c.argumentOf(column), c.NumericBounds[column]
	choices := c.choices(column)
	if choices == nil {
		meetsMinimum := limits.Minimum.isNull() ||
			isAtMost(limits.Minimum, argument.Minimum) || isAtMost(limits.Minimum, numeric.Minimum)
		meetsMaximum := limits.Maximum.isNull() ||
			isAtMost(argument.Maximum, limits.Maximum) || isAtMost(numeric.Maximum, limits.Maximum)
		return meetsMinimum && meetsMaximum
	}
	return !slices.ContainsFunc(choices, func(value scalar) bool {
		return argument.admits(value) && numeric.admits(value) && !limits.admits(value)
	})
}

// choices lists the values that may be asked for in a column, or returns nil if the config does not list them.
func (c *capability) choices(column string) []scalar {
	binding := c.Patch[column]
	argument := c.argumentOf(column)
	switch {
	case binding.isFixed():
		return []scalar{binding.Fixed}
	case argument.Enum != nil:
		return argument.Enum
	case argument.Type == "boolean":
		return []scalar{boolScalar(false), boolScalar(true)}
	}
	var states []scalar
	for _, next := range c.TransitionGuards[column].Allowed {
		for _, state := range next {
			states = append(states, stringScalar(state))
		}
	}
	return states
}

func (b bounds) admits(value scalar) bool {
	return b.check("", value, errPatchBelow, errPatchAbove) == nil
}

// isAtMost is false unless both are numbers.
func isAtMost(a, b scalar) bool {
	low, hasLow := a.decimal()
	high, hasHigh := b.decimal()
	return hasLow && hasHigh && low.compare(high) <= 0
}

func isDelete(step *capability) bool { return step.operationKind() == opDelete }
