package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

func (c *configCheck) contextNamed(path, name string) {
	if name != "" {
		checkDeclared(c, path+".context", "UNKNOWN_CONTEXT", name, "contexts", c.cfg.Contexts)
	} else if c.cfg.TrustedContext.Provider == "" && !c.misshapen["$.trusted_context.provider"] {
		c.fail("$.trusted_context", "TRUSTED_CONTEXT_REQUIRED", "is required unless every capability names a context")
		c.misshapen["$.trusted_context"] = true
	}
}

func (c *configCheck) capability(path string, capability *capability, written jsonValue) {
	if !c.misshapen["$.sources"] {
		checkDeclared(c, path+".source", "UNKNOWN_SOURCE", capability.Source, "sources", c.cfg.Sources)
	}
	c.contextNamed(path, capability.Context)
	if capability.Executor = cmp.Or(capability.Executor, executorSQL); capability.Executor != executorSQL {
		checkDeclared(c, path+".executor", "UNKNOWN_EXECUTOR", capability.Executor, "executors", c.cfg.Executors)
	}
	target := capability.Target
	if target.TenantKey == "" && !target.SingleTenantDev {
		c.fail(path+".target.tenant_key", "TENANT_GUARD_REQUIRED", "is required, unless single_tenant_dev is true")
	} else if target.TenantKey == "" {
		c.warn(path+".target.single_tenant_dev", "SINGLE_TENANT_DEV_EXCEPTION", "every row of this table is in reach of every tenant")
	}
	if c.cfg.Sources[capability.Source].Engine == engineSQLite && target.Schema != "main" {
		c.fail(path+".target.schema", "INVALID_TARGET_IDENTIFIER", `must be "main" for SQLite`)
	}
	c.trustedValues(path, capability)
	if capability.searches() {
		c.search(path, capability, written)
	} else {
		c.lookup(path, capability, written)
		c.arguments(path, capability)
	}
	capability.hidden, c.Errors = c.cfg.Blacklist, append(c.Errors, c.cfg.Blacklist.violations(path, capability)...)
	if capability.AcceptsObject {
		c.acceptsObject(path, capability)
	}
	if c.locator(path+".validation_engine", capability.Validator, c.cfg.contextFor(capability)); capability.Kind == "read" && !capability.Validator.isNull() {
		c.fail(path+".validation_engine", "INVALID_LOCATOR", "is for a search or a proposal")
	}
	if capability.proposes() {
		c.patch(path, capability, written)
		c.patchGuards(path, capability, written)
		c.approval(path+".approval", capability, written.get("approval"))
	} else if capability.Kind != "" {
		for _, key := range []string{"patch", "allowed_columns", "numeric_bounds", "transition_guards"} {
			if len(written.get(key).items) > 0 {
				c.fail(path+"."+key, "PROPOSAL_FIELD_ON_READ", `belongs to a capability of kind "proposal"`)
			}
		}
	}
}

// lookup checks what a capability needs in order to find one row.
func (c *configCheck) lookup(path string, capability *capability, written jsonValue) {
	for _, needed := range [][2]string{{"lookup", "LOOKUP_REQUIRED"}, {"visible_columns", "VISIBLE_COLUMNS_REQUIRED"}} {
		if at := path + "." + needed[0]; written.member(needed[0]) == nil {
			c.fail(at, needed[1], "is required")
			c.misshapen[at] = true
		}
	}
	if capability.Kind != "" && capability.Translation.Properties != nil {
		c.fail(path+".translation", "INVALID_TRANSLATION", `belongs to a capability of kind "search"`)
	}
}

func (c *configCheck) arguments(path string, capability *capability) {
	lookup, key := capability.Lookup.IDFromArg, capability.Target.PrimaryKey
	used := slices.Clone(lookup)
	for _, binding := range capability.Patch {
		used = append(used, binding.FromArg)
	}
	for _, name := range lookup {
		if len(capability.Args) == 0 {
			c.fail(path+".args", "ARGS_REQUIRED", "must declare the lookup's argument")
		} else {
			checkDeclared(c, path+".lookup.id_from_arg", "LOOKUP_ARG_NOT_DECLARED", name, "args", capability.Args)
		}
	}
	open := len(capability.openKey())
	if at := path + ".lookup.id_from_arg"; lookup == nil && open > 0 && capability.Lookup.IDFromContext == "" {
		c.fail(at, "LOOKUP_ARG_REQUIRED", "is required, unless id_from_context is given")
	} else if key != nil && lookup != nil && len(lookup) != len(key) && len(lookup) != open {
		c.fail(at, "LOOKUP_KEY_MISMATCH", "must name one argument for each column of primary_key, in order, leaving out the tenant and scope columns")
	}
	for _, name := range sortedKeys(capability.Args) {
		at, rules := path+".args."+name, capability.Args[name]
		if reservedArgument(name) {
			c.fail(at, "MODEL_CONTROLLED_RESERVED_ARG", "is reserved: the model never chooses scope, identifiers or versions")
		} else if !slices.Contains(used, name) {
			c.warn(at, "ARG_UNUSED", "is used by neither lookup nor patch, so its value is dropped")
		}
		if rules.Type == "" {
			continue
		}
		if rules.Type != "number" && rules.bounds != (bounds{}) {
			c.fail(at, "NUMERIC_BOUNDS_REQUIRE_NUMBER", "has a minimum or maximum, so its type must be number")
		}
		c.bounds(at, rules.bounds)
		if slices.ContainsFunc(rules.Enum, func(option scalar) bool { return option.kind.String() != rules.Type }) {
			c.fail(at+".enum", "INVALID_ENUM", "must list only values of type %s", rules.Type)
		}
	}
}

func (c *configCheck) bounds(path string, b bounds) {
	minimum, hasMinimum := b.Minimum.decimal()
	maximum, hasMaximum := b.Maximum.decimal()
	if hasMinimum == b.Minimum.isNull() || hasMaximum == b.Maximum.isNull() {
		c.fail(path, "INVALID_NUMERIC_RANGE", "has a bound whose exponent is beyond ±%d", maxExponent)
	} else if hasMinimum && hasMaximum && minimum.compare(maximum) > 0 {
		c.fail(path, "INVALID_NUMERIC_RANGE", "has a minimum above its maximum")
	}
}

func (c *configCheck) patch(path string, capability *capability, written jsonValue) {
	if capability.Patch == nil {
		c.fail(path+".patch", "PATCH_REQUIRED", "is required for a proposal")
	}
	if capability.AllowedColumns == nil {
		c.fail(path+".allowed_columns", "ALLOWED_COLUMNS_REQUIRED", "is required for a proposal")
	}
	for i, column := range capability.AllowedColumns {
		at := fmt.Sprintf("%s.allowed_columns[%d]", path, i)
		switch {
		case containsFold(capability.Target.PrimaryKey, column):
			c.fail(at, "PRIMARY_KEY_WRITABLE", "%s is part of the key, which is never writable", column)
		case strings.EqualFold(capability.Target.TenantKey, column):
			c.fail(at, "TENANT_KEY_WRITABLE", "%s is the tenant column, which is never writable", column)
		case containsFold(sortedKeys(capability.Target.Scope), column):
			c.fail(at, "SCOPE_COLUMN_WRITABLE", "%s is in target.scope, so it is never writable", column)
		case strings.EqualFold(capability.ConflictGuard.Column, column) && capability.advancesVersion():
			c.fail(at, "VERSION_COLUMN_WRITABLE", "%s is the version column, which apply advances; remove it, or set conflict_guard.advance to false", column)
		}
	}
	for _, member := range written.get("patch").items {
		at, binding := path+".patch."+member.name, capability.Patch[member.name]
		if capability.AllowedColumns != nil && !slices.Contains(capability.AllowedColumns, member.name) {
			c.fail(at, "PATCH_COLUMN_NOT_ALLOWED", "is not listed in allowed_columns%s", suggestion(member.name, capability.AllowedColumns))
		}
		if len(member.items)-len(member.without("fixed", "from_arg", "from_context").items) != 1 {
			c.fail(at, "INVALID_PATCH_BINDING", "needs exactly one of fixed, from_arg and from_context")
		} else if member.member("from_arg") != nil {
			checkDeclared(c, at+".from_arg", "INVALID_PATCH_ARG", binding.FromArg, "args", capability.Args)
		} else if err := capability.checkPatch(cells{member.name: binding.Fixed}, nil); err != nil {
			c.fail(at+".fixed", "PATCH_FIXED_OUT_OF_BOUNDS", "breaks numeric_bounds: %v", err)
		}
	}
}

func (c *configCheck) patchGuards(path string, capability *capability, written jsonValue) {
	if guard := capability.ConflictGuard; written.member("conflict_guard") == nil {
		c.fail(path+".conflict_guard", "CONFLICT_GUARD_REQUIRED", `is required for a proposal, for example {"column": "updated_at"}`)
	} else if guard.Column == "" && !guard.WeakGuardAck {
		c.fail(path+".conflict_guard.column", "CONFLICT_GUARD_COLUMN_REQUIRED", "is required, unless weak_guard_ack is true")
	} else if guard.Column == "" {
		c.warn(path+".conflict_guard", "WEAK_CONFLICT_GUARD", "with no version column, only a change to a visible or patched column is noticed")
	} else if containsFold(capability.Target.PrimaryKey, guard.Column) || containsFold(append(sortedKeys(capability.Target.Scope), capability.Target.TenantKey), guard.Column) {
		c.fail(path+".conflict_guard.column", "INVALID_CONFLICT_COLUMN", "cannot be a key, tenant or scope column")
	}
	for _, column := range sortedKeys(capability.NumericBounds) {
		at := path + ".numeric_bounds." + column
		checkDeclared(c, at, "NUMERIC_BOUND_PATCH_COLUMN_REQUIRED", column, "patch", capability.Patch)
		if len(written.get("numeric_bounds").get(column).items) == 0 {
			c.fail(at, "NUMERIC_BOUND_EMPTY", "needs a minimum or a maximum")
		}
		c.bounds(at, capability.NumericBounds[column])
	}
	for _, column := range sortedKeys(capability.TransitionGuards) {
		at, guard := path+".transition_guards."+column, capability.TransitionGuards[column]
		checkDeclared(c, at, "TRANSITION_PATCH_COLUMN_REQUIRED", column, "patch", capability.Patch)
		if from := cmp.Or(guard.FromColumn, column); !capability.shows(from) {
			c.fail(at, "TRANSITION_FROM_COLUMN_NOT_VISIBLE", "needs %s in visible_columns, since a refusal would give its value away", from)
		}
		binding, patched := capability.Patch[column]
		reachable := !patched || binding.FromArg+binding.FromContext != "" || guard.Allowed == nil
		for _, states := range guard.Allowed {
			reachable = reachable || !binding.Fixed.isNull() && slices.Contains(states, binding.Fixed.text)
		}
		if !reachable {
			c.fail(at+".allowed", "TRANSITION_NEVER_ALLOWED", "has no state that may become the patch's fixed value")
		}
	}
}
