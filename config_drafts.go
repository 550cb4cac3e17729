//go:build !minimal

package main

import (
	"fmt"
)

func (c *configCheck) draftTypes(path string, types map[string]draftType) {
	for _, name := range sortedKeys(types) {
		at, declared := path+"."+name, types[name]
		if owner := c.cfg.capability(name); owner != nil && path == "$.objects" {
			if !owner.AcceptsObject {
				c.fail(at, "INVALID_DRAFT_TYPE",
					"has the name of a capability, which must then be a proposal with accepts_object")
			}
			declared.Context = owner.Context
			types[name] = declared
		}
		c.draftType(at, declared)
	}
}

func (c *configCheck) draftType(path string, declared draftType) {
	c.contextNamed(path, declared.Context)
	c.locator(path+".schema", declared.Schema, c.cfg.contextNamed(declared.Context))
	if locatorOf(declared.Schema).Type == locatorScript {
		c.fail(path+".schema", "INVALID_LOCATOR", "must be a JSON Schema, or a file or remote_url that holds one")
	}
	for i, rule := range declared.Constraints {
		if (rule.Other == "") == rule.Value.isNull() {
			at := fmt.Sprintf("%s.constraints[%d]", path, i)
			c.fail(at, "INVALID_DRAFT_TYPE", "needs exactly one of other_field and value")
		}
	}
}

// acceptsObject gives a proposal a type of object under its own name, unless the config has.
func (c *configCheck) acceptsObject(path string, capability *capability) {
	if _, clash := capability.Args["object_id"]; clash || !capability.proposes() {
		c.fail(path+".accepts_object", "INVALID_DRAFT_TYPE", "is for a proposal that has no argument named object_id")
		return
	}
	if _, declared := c.cfg.Objects[capability.Name]; !declared {
		put(&c.cfg.Objects, capability.Name, draftType{})
	}
}

func (c *capability) requires(name string) bool { return c.accepted[name].isRequired() }

// checkArgument is for a draft, whose arguments are judged one by one.
func (c *capability) checkArgument(member jsonValue) (jsonValue, error) {
	rules, declared := c.accepted[member.name]
	if !declared {
		return member, unknownArgument(member.name, sortedKeys(c.accepted), c.boundNames()...)
	}
	if member.isNull() {
		return member, nil
	}
	return rules.checkValue(member.name, member)
}

// usualIdentity is whom this process acts for there. Either part may be "".
func (cfg *config) usualIdentity() (tenant, principal string) {
	who := cfg.environmentCaller().contexts[cfg.usualContext()]
	if usableBinding(who.tenant) {
		tenant = who.tenant
	}
	if usableBinding(who.principal) {
		principal = who.principal
	}
	return tenant, principal
}
