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
	Name      string   `json:"name,omitzero"`
	Roles     []string `json:"roles"`
	PublicKey string   `json:"public_key,omitzero"`
}

// key has the right length, since the schema has checked its text.
func (r reviewer) key() ed25519.PublicKey {
	key, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(r.PublicKey, publicKeyPrefix))
	return key
}

// parseAge reads a span such as 90s, 12h or 30d.
func parseAge(text string) (time.Duration, bool) {
	if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil && strings.HasSuffix(text, "d") {
		return time.Duration(days) * 24 * time.Hour, true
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
		if slices.ContainsFunc(earlier, func(other reviewer) bool { return other.key().Equal(r.key()) }) {
			c.fail(path+".public_key", "DUPLICATE_REVIEWER", "is the key of an earlier reviewer")
		}
		// The key of an unattended evaluator lies on a disk, so it must not also pass for a person's.
		if slices.Contains(r.Roles, policyRole) && len(r.Roles) > 1 {
			c.fail(path+".roles", "INVALID_REVIEWER", `cannot have "policy" beside another role`)
		}
	}
}

// mayApproveAs reports whether a reviewer holds a role. With none asked for, any person does.
func (r reviewer) mayApproveAs(role string) bool {
	return slices.Contains(r.Roles, role) || role == "" && !slices.Contains(r.Roles, policyRole)
}

func (c *configCheck) approval(path string, capability *capability, written jsonValue) {
	rules := capability.Approval
	holders := func(role string) int {
		return len(slices.DeleteFunc(slices.Clone(c.cfg.Reviewers), func(r reviewer) bool { return !r.mayApproveAs(role) }))
	}
	if needed := max(rules.Quorum, 1); c.cfg.Reviewers == nil && needed > 1 {
		c.fail(path+".quorum", "QUORUM_NEEDS_REVIEWERS", "needs reviewers, since one person could type any number of unverified names")
	} else if c.cfg.Reviewers != nil && holders(rules.RequiredRole) < needed {
		c.fail(path, "APPROVAL_IMPOSSIBLE", "needs %s with its required_role, and reviewers lists %d", plural(needed, "reviewer"), holders(rules.RequiredRole))
	}
	if rules.Mode != approvalByPolicy {
		if written.member("policy") != nil {
			c.fail(path+".policy", "POLICY_NEEDS_POLICY_MODE", `has no effect unless mode is "policy"`)
		} else if rules.Mode != "" && rules.Mode != "human" {
			c.warn(path+".mode", "UNKNOWN_APPROVAL_MODE", `is neither "human" nor "policy", so a person decides`)
		}
		return
	}
	if written.member("policy") == nil {
		c.fail(path+".policy", "POLICY_REQUIRED", `is required when mode is "policy"`)
		return
	} else if c.cfg.Reviewers != nil && holders(policyRole) == 0 {
		c.fail(path+".policy", "APPROVAL_IMPOSSIBLE", `needs a reviewer with the role "policy", whose key signs what the policy approves`)
	}
	for _, column := range uniqueNames(sortedKeys(rules.Policy.Columns), sortedKeys(capability.Patch)) {
		at := path + ".policy.columns." + column
		limits, listed := rules.Policy.Columns[column]
		if checkDeclared(c, at, "POLICY_COLUMN_NOT_PATCHED", column, "patch", capability.Patch); !listed && capability.Patch[column].FromArg != "" {
			c.fail(at, "POLICY_COLUMN_REQUIRED", "is required, since the model chooses this value; give it bounds, or {} to let any value pass unseen")
		}
		for _, pair := range []bounds{limits.bounds, {Maximum: limits.MaxChange}, {Maximum: limits.MaxSumPerDay}} {
			c.bounds(at, pair)
		}
	}
}
