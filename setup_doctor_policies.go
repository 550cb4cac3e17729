//go:build !minimal

package main

import "errors"

// This file holds doctor's checks of a source with a database_scope: that its policies would really apply.

// takesRole reports whether a link can bind at all. user is "reader" or "writer".
func (d *doctor) takesRole(prefix, user string, l *link) bool {
	if l.policies == nil {
		return true
	}
	_, err := l.query(d.ctx, "SELECT 1")
	if role := l.policies.Role; role != "" && (errors.Is(err, errDenied) || errors.Is(err, errRefusedValue)) {
		err = errDenied.saying("the %s cannot take the role %s", user, role).
			advising("Correct its name, or have an administrator run what `countersign writeback grants` prints.")
	}
	return d.expect(prefix+"database-scope:"+user, "the "+user+" can bind a caller", err)
}

// obeysPolicies checks a step's table, and each that leads to its tenant.
func (d *doctor) obeysPolicies(user string, l *link, c *capability) {
	if l.policies == nil {
		return
	}
	name := checkName(c, "row-security:"+user)
	tables := append([]columnsOfTable{columnsOfTarget(c, nil)}, parentsRead(c.Target.reach())...)
	var all []policyBypass
	for _, t := range tables {
		found, err := l.policyBypasses(d.ctx, l.name(t.schema)+"."+l.name(t.table))
		if err != nil {
			d.fail(name, grantAdvice(err))
			return
		}
		all = append(all, found...)
	}
	for _, bypass := range all {
		d.add(name, levelFail, "the "+user+" would bypass row security: "+bypass.cause, bypass.fix)
	}
	if all == nil {
		d.add(name, levelPass, "the policies apply to the "+user, "")
	}
}
