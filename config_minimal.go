//go:build minimal

package main

// The minimal build has no drafts. It refuses a config that has, rather than serve a part of it.

func (c *configCheck) draftTypes(path string, types map[string]draftType) {
	if len(types) > 0 {
		c.refuseDrafts(path)
	}
}

func (c *configCheck) acceptsObject(path string, _ *capability) {
	c.refuseDrafts(path + ".accepts_object")
}

func (c *configCheck) refuseDrafts(path string) {
	c.fail(path, errNeedsFullBuild.code,
		"needs drafts, which this minimal build lacks; use the full countersign binary")
}
