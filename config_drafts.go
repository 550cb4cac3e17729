package main

import "fmt"

func (c *configCheck) draftTypes(path string, types map[string]draftType) {
	for _, name := range sortedKeys(types) {
		at, t := path+"."+name, types[name]
		if owner := c.cfg.capability(name); owner != nil && path == "$.objects" {
			if t.Context = owner.Context; !owner.AcceptsObject {
				c.fail(at, "INVALID_DRAFT_TYPE", "has the name of a capability, which must then be a proposal with accepts_object")
			}
			types[name] = t
		}
		c.contextNamed(at, t.Context)
		if c.locator(at+".schema", t.Schema, c.cfg.contextNamed(t.Context)); locatorOf(t.Schema).Type == locatorScript {
			c.fail(at+".schema", "INVALID_LOCATOR", "must be a JSON Schema, or a file or remote_url that holds one")
		}
		for i, rule := range t.Constraints {
			if (rule.Other == "") == rule.Value.isNull() {
				c.fail(fmt.Sprintf("%s.constraints[%d]", at, i), "INVALID_DRAFT_TYPE", "needs exactly one of other_field and value")
			}
		}
	}
}

// acceptsObject gives a proposal a type of object under its own name, unless the config has.
func (c *configCheck) acceptsObject(path string, capability *capability) {
	if _, clash := capability.Args["object_id"]; clash || !capability.proposes() {
		c.fail(path+".accepts_object", "INVALID_DRAFT_TYPE", "is for a proposal that has no argument named object_id")
	} else if _, declared := c.cfg.Objects[capability.Name]; !declared {
		if c.cfg.Objects == nil {
			c.cfg.Objects = map[string]draftType{}
		}
		c.cfg.Objects[capability.Name] = draftType{}
	}
}
