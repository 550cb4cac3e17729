//go:build !minimal

package main

import (
	"cmp"
	"os"
	"slices"
)

// This file lists the operator as the first reviewer, for the terminal's wizard and the web app's alike.

func needsReview(cfg *config) bool {
	return cfg.Mode == modeReview && slices.ContainsFunc(cfg.allSteps(), (*capability).proposes)
}

// wantsFirstReviewer holds only as the first tool comes under review. Later on, reviewers would void the unsigned
// approvals that are waiting. A policy would need a key of its own, which one person's entry does not give it.
func (d *configDraft) wantsFirstReviewer(before *config) bool {
	hasPolicy := d.cfg.proposing(func(c *capability) bool { return c.Approval.Mode == approvalByPolicy }) != nil
	return d.cfg.Reviewers == nil && !needsReview(before) && needsReview(d.cfg) && !hasPolicy
}

func (d *configDraft) reviewerNameFlaw(name string) string {
	proposesAs := func(step *capability) bool {
		variable, value := d.cfg.contextFor(step).source(principalValue)
		return samePerson(cmp.Or(os.Getenv(variable), value), name)
	}
	proposes := slices.ContainsFunc(d.cfg.allSteps(), proposesAs)
	return flawUnless(!proposes, "That is the agent's principal, and nobody can approve their own proposal.")
}

// listFirstReviewer gives them every role that a tool requires.
func (d *configDraft) listFirstReviewer(entry reviewer) error {
	entry.Roles = []string{}
	for _, step := range d.cfg.allSteps() {
		if role := step.Approval.RequiredRole; role != "" && !slices.Contains(entry.Roles, role) {
			entry.Roles = append(entry.Roles, role)
		}
	}
	d.document.set("reviewers", toJSON([]reviewer{entry}))
	return d.check()
}
