package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// This file checks that the parts of a capability agree with each other.

// stepCheck checks something that has a target: a capability, or one of its steps.
type stepCheck struct {
	*configCheck
	*capability
	path    string
	written jsonValue
	owner   string        // the path of the capability, which has the arguments
	earlier []*capability // the steps before this one
}

func (c *configCheck) contextNamed(path, name string) {
	if name != "" {
		checkDeclared(c, path+".context", "UNKNOWN_CONTEXT", name, "contexts", c.cfg.Contexts)
		return
	}
	if c.cfg.TrustedContext.Provider == "" && !c.misshapen["$.trusted_context.provider"] {
		c.fail("$.trusted_context", "TRUSTED_CONTEXT_REQUIRED", "is required unless every capability names a context")
		c.misshapen["$.trusted_context"] = true
	}
}

func (c *configCheck) capability(path string, capability *capability, written jsonValue) {
	if !c.misshapen["$.sources"] {
		checkDeclared(c, path+".source", "UNKNOWN_SOURCE", capability.Source, "sources", c.cfg.Sources)
	}
	c.contextNamed(path, capability.Context)
	capability.Executor = cmp.Or(capability.Executor, executorSQL)
	if capability.Executor != executorSQL {
		checkDeclared(c, path+".executor", "UNKNOWN_EXECUTOR", capability.Executor, "executors", c.cfg.Executors)
	}
	if capability.Steps == nil {
		stepCheck{configCheck: c, capability: capability, path: path, written: written, owner: path}.check()
	} else {
		c.steps(path, capability, written)
	}
	if !capability.searches() {
		c.arguments(path, capability)
	}
	capability.accepted = capability.acceptedArguments()
	if capability.AcceptsObject {
		c.acceptsObject(path, capability)
	}
	c.locator(path+".validation_engine", capability.Validator, c.cfg.contextFor(capability))
	if capability.Kind == "read" && !capability.Validator.isNull() {
		c.fail(path+".validation_engine", "INVALID_LOCATOR", "is for a search or a proposal")
	}
	if capability.proposes() {
		c.approval(path+".approval", capability, written.get("approval"))
	}
}

var keysOfAStep = strings.Fields(`target operation lookup visible_columns patch allowed_columns
	numeric_bounds transition_guards conflict_guard translation`)

// steps gives each step what it shares with the whole, and checks it.
func (c *configCheck) steps(path string, whole *capability, written jsonValue) {
	if !whole.proposes() {
		c.fail(path+".steps", "PROPOSAL_FIELD_ON_READ", `belongs to a capability of kind "proposal"`)
	}
	for _, key := range keysOfAStep {
		if written.member(key) != nil {
			c.fail(path+"."+key, "INVALID_STEP", "belongs in each of the steps")
		}
	}
	steps := whole.steps()
	for i, step := range steps {
		step.stepName, step.Name = step.Name, whole.Name
		step.Kind, step.Source, step.Context = "proposal", whole.Source, whole.Context
		step.Executor, step.Args, step.Approval = whole.Executor, whole.Args, whole.Approval
		at := fmt.Sprintf("%s.steps[%d]", path, i)
		stepCheck{c, step, at, written.get("steps").items[i], path, steps[:i]}.check()
	}
}

func (s stepCheck) failAt(key, code, format string, args ...any) {
	s.fail(s.path+"."+key, code, format, args...)
}

// require spares the further errors that would follow from a key's absence.
func (s stepCheck) require(key, code string) {
	if s.written.member(key) == nil {
		s.failAt(key, code, "is required")
		s.misshapen[s.path+"."+key] = true
	}
}

func (s stepCheck) forbid(code, reason string, keys ...string) {
	for _, key := range keys {
		if len(s.written.get(key).items) > 0 {
			s.failAt(key, code, "%s", reason)
		}
	}
}

func (s stepCheck) check() {
	s.checkTarget()
	s.trustedValues(s.path, s.capability)
	s.checkReach()
	if s.searches() {
		s.search(s.path, s.capability, s.written)
	} else {
		s.checkLookup()
	}
	s.hidden = s.cfg.Blacklist
	s.Errors = append(s.Errors, s.cfg.Blacklist.violations(s.path, s.capability)...)
	if s.proposes() {
		s.checkOperation()
		s.checkEarlierSteps()
	} else if s.Kind != "" {
		s.forbid("PROPOSAL_FIELD_ON_READ", `belongs to a capability of kind "proposal"`,
			"patch", "allowed_columns", "numeric_bounds", "transition_guards", "operation")
	}
}

func (s stepCheck) checkTarget() {
	s.require("target", "TARGET_REQUIRED")
	switch {
	case s.Target.TenantKey != "":
	case s.Target.SingleTenantDev:
		const warning = "every row of this table is in reach of every tenant"
		s.warn(s.path+".target.single_tenant_dev", "SINGLE_TENANT_DEV_EXCEPTION", warning)
	default:
		s.failAt("target.tenant_key", "TENANT_GUARD_REQUIRED", "is required, unless single_tenant_dev is true")
	}
	if s.cfg.Sources[s.Source].Engine == engineSQLite && s.Target.Schema != "main" {
		s.failAt("target.schema", "INVALID_TARGET_IDENTIFIER", `must be "main" for SQLite`)
	}
}

// checkLookup checks what a capability needs in order to find its rows.
func (s stepCheck) checkLookup() {
	if s.operationKind() != opInsert {
		s.require("lookup", "LOOKUP_REQUIRED")
	}
	s.require("visible_columns", "VISIBLE_COLUMNS_REQUIRED")
	if s.Kind != "" && s.Translation.Properties != nil {
		s.failAt("translation", "INVALID_TRANSLATION", `belongs to a capability of kind "search"`)
	}
	if s.operationKind() == opInsert {
		return
	}
	for _, name := range s.Lookup.IDFromArg {
		if len(s.Args) == 0 {
			s.fail(s.owner+".args", "ARGS_REQUIRED", "must declare the lookup's argument")
			continue
		}
		checkDeclared(s.configCheck, s.path+".lookup.id_from_arg", "LOOKUP_ARG_NOT_DECLARED", name, "args", s.Args)
		isMembers := s.isSet() && s.Args[name].Type == typeTexts && name == s.listArgument()
		if s.Args[name].isList() && !isMembers {
			s.failAt("lookup.id_from_arg", "INVALID_SET", "may name one list, a string_array, and only in a set")
		}
	}
	for _, name := range s.Lookup.IDFromItem {
		s.checkField("lookup.id_from_item", name)
	}
	if s.Lookup.IDFromArg != nil && s.Lookup.IDFromItem != nil {
		s.failAt("lookup", "LOOKUP_KEY_MISMATCH", "takes id_from_arg or id_from_item, not both")
	}
	given, open := len(s.Lookup.IDFromArg)+len(s.Lookup.IDFromItem), len(s.openKey())
	switch {
	case given == 0 && open > 0 && s.Lookup.IDFromContext == "":
		s.failAt("lookup.id_from_arg", "LOOKUP_ARG_REQUIRED", "is required, unless id_from_context is given")
	case given > 0 && s.Target.PrimaryKey != nil && given != len(s.Target.PrimaryKey) && given != open:
		s.failAt("lookup.id_from_arg", "LOOKUP_KEY_MISMATCH",
			"must name one argument for each column of primary_key, in order, leaving out the tenant and scope columns")
	}
}

func (s stepCheck) checkField(key, name string) {
	items := s.Operation.Batch.ItemsFromArg
	if items == "" {
		s.failAt(key, "INVALID_SET", "needs operation.batch.items_from_arg")
		return
	}
	checkDeclared(s.configCheck, s.path+"."+key, "INVALID_SET", name, "the fields of "+items, s.Args[items].Fields)
}

// usedArguments are those that the lookup or the patch takes.
func (c *capability) usedArguments() (used []string) {
	for _, step := range c.steps() {
		used = append(append(used, step.Lookup.IDFromArg...), step.Operation.Batch.ItemsFromArg)
		for _, binding := range step.Patch {
			used = append(used, binding.FromArg, binding.differenceArg())
		}
	}
	return used
}

func (c *configCheck) arguments(path string, capability *capability) {
	used := capability.usedArguments()
	for _, name := range sortedKeys(capability.Args) {
		at, rules := path+".args."+name, capability.Args[name]
		c.argument(at, name, rules)
		if !reservedArgument(name) && !slices.Contains(used, name) && !capability.proposes() {
			c.warn(at, "ARG_UNUSED", "is used by neither lookup nor patch, so its value is dropped")
		}
		isUnused := !slices.Contains(used, name) && name != rationaleArgument
		if isUnused && !reservedArgument(name) && capability.proposes() {
			c.warn(at, "ARG_UNUSED", "is used by neither lookup nor patch, so only the reviewer sees its value")
		}
		if (rules.Type == typeObjects) != (rules.Fields != nil) {
			c.fail(at+".fields", "INVALID_ARG_FIELDS", "is required for an object_array, and is for no other type")
		}
		for _, field := range sortedKeys(rules.Fields) {
			c.argument(at+".fields."+field, field, rules.Fields[field])
		}
	}
	_, hasClear := capability.Args[clearArgument]
	if hasClear && slices.ContainsFunc(sortedKeys(capability.Args), capability.mayClear) {
		c.fail(path+".args.clear", "INVALID_ARG_NAME", "is the name by which the model clears a column; choose another")
	}
}

func (c *configCheck) argument(path, name string, rules argument) {
	if reservedArgument(name) {
		c.fail(path, "MODEL_CONTROLLED_RESERVED_ARG",
			"is reserved: the model never chooses scope, identifiers or versions")
	}
	if rules.Type == "" {
		return
	}
	if rules.Type != "number" && rules.bounds != (bounds{}) {
		c.fail(path, "NUMERIC_BOUNDS_REQUIRE_NUMBER", "has a minimum or maximum, so its type must be number")
	}
	if !rules.isList() && rules.MaxItems > 0 {
		c.fail(path+".max_items", "INVALID_ARG_TYPE", "is for a list")
	}
	c.bounds(path, rules.bounds)
	each := strings.TrimSuffix(rules.Type, "_array")
	if slices.ContainsFunc(rules.Enum, func(option scalar) bool { return option.kind.String() != each }) {
		c.fail(path+".enum", "INVALID_ENUM", "must list only values of type %s", each)
	}
}

func (c *configCheck) bounds(path string, b bounds) {
	minimum, hasMinimum := b.Minimum.decimal()
	maximum, hasMaximum := b.Maximum.decimal()
	switch {
	case hasMinimum == b.Minimum.isNull() || hasMaximum == b.Maximum.isNull():
		c.fail(path, "INVALID_NUMERIC_RANGE", "has a bound whose exponent is beyond ±%d", maxExponent)
	case hasMinimum && hasMaximum && minimum.compare(maximum) > 0:
		c.fail(path, "INVALID_NUMERIC_RANGE", "has a minimum above its maximum")
	}
}

func (s stepCheck) checkOperation() {
	s.checkSet()
	switch s.operationKind() {
	case opInsert:
		s.forbid("INVALID_OPERATION", "has no place in an insert, which finds no row",
			"lookup", "conflict_guard", "transition_guards")
		s.checkPatchBindings()
	case opDelete:
		s.forbid("INVALID_OPERATION", "has no place in a delete, which assigns nothing",
			"patch", "allowed_columns", "numeric_bounds", "transition_guards")
		s.checkConflictGuard()
	default:
		s.checkPatchBindings()
		s.checkConflictGuard()
	}
	s.checkLimits()
}

func (s stepCheck) checkSet() {
	items := s.Operation.Batch.ItemsFromArg
	if !s.isSet() {
		if s.Operation.MaxRows > 1 || items != "" {
			s.failAt("operation.cardinality", "INVALID_SET", `must be "set", to go with max_rows or batch`)
		}
		return
	}
	if s.Operation.MaxRows == 0 {
		s.failAt("operation.max_rows", "INVALID_MAX_ROWS", "is required for a set, and is at most %d", maxSetRows)
	}
	findsByItem := s.Lookup.IDFromItem != nil || s.operationKind() == opInsert
	switch {
	case items == "" && s.listArgument() == "":
		s.failAt("operation", "INVALID_SET",
			"is a set, so it needs a string_array in lookup.id_from_arg, or batch.items_from_arg")
	case items != "" && s.Args[items].Type != typeObjects:
		s.failAt("operation.batch.items_from_arg", "INVALID_SET", "must name an argument of type object_array")
	case items != "" && !findsByItem:
		s.failAt("lookup.id_from_item", "INVALID_SET", "is required, to say which row each item is for")
	}
}

func (s stepCheck) checkPatchBindings() {
	if s.Patch == nil {
		s.failAt("patch", "PATCH_REQUIRED", "is required for a proposal")
	}
	if s.AllowedColumns == nil {
		s.failAt("allowed_columns", "ALLOWED_COLUMNS_REQUIRED", "is required for a proposal")
	}
	for i, column := range s.AllowedColumns {
		s.checkWritable(fmt.Sprintf("allowed_columns[%d]", i), column)
	}
	for _, member := range s.written.get("patch").items {
		key := "patch." + member.name
		if s.AllowedColumns != nil && !slices.Contains(s.AllowedColumns, member.name) {
			s.failAt(key, "PATCH_COLUMN_NOT_ALLOWED",
				"is not listed in allowed_columns%s", suggestion(member.name, s.AllowedColumns))
		}
		if len(member.items)-len(member.without(valueOrigins...).items) != 1 {
			s.failAt(key, "INVALID_PATCH_BINDING", "needs exactly one of %s", joinNames(valueOrigins))
			continue
		}
		s.checkBinding(key, member.name)
	}
}

var valueOrigins = []string{
	"fixed", "from_arg", "from_context", "add_from_arg", "subtract_from_arg", "from_item", "from_step", "generate",
}

func (s stepCheck) checkWritable(key, column string) {
	switch {
	case containsFold(s.Target.PrimaryKey, column) && s.operationKind() != opInsert:
		s.failAt(key, "PRIMARY_KEY_WRITABLE", "%s is part of the key, which is never writable", column)
	case strings.EqualFold(s.Target.ownTenantKey(), column):
		s.failAt(key, "TENANT_KEY_WRITABLE", "%s is the tenant column, which is never writable", column)
	case containsFold(sortedKeys(s.Target.Scope), column):
		s.failAt(key, "SCOPE_COLUMN_WRITABLE", "%s is in target.scope, so it is never writable", column)
	case strings.EqualFold(s.ConflictGuard.Column, column) && s.advancesVersion():
		s.failAt(key, "VERSION_COLUMN_WRITABLE",
			"%s is the version column, which apply advances; remove it, or set conflict_guard.advance to false", column)
	}
}

func (s stepCheck) checkBinding(key, column string) {
	binding := s.Patch[column]
	switch {
	case binding.Clearable && binding.FromArg == "":
		s.failAt(key+".clearable", "INVALID_PATCH_BINDING", "goes with from_arg")
	case binding.FromArg != "":
		s.checkScalarArgument(key+".from_arg", binding.FromArg)
	case binding.differenceArg() != "":
		s.checkDifference(key, column)
	case binding.FromItem != "":
		s.checkField(key+".from_item", binding.FromItem)
	case binding.FromStep != "":
		s.checkFromStep(key+".from_step", binding.FromStep)
	case binding.isFixed():
		if err := s.checkPatch(cells{column: binding.Fixed}, nil); err != nil {
			s.failAt(key+".fixed", "PATCH_FIXED_OUT_OF_BOUNDS", "breaks numeric_bounds: %v", err)
		}
	}
}

func (s stepCheck) checkScalarArgument(key, name string) {
	checkDeclared(s.configCheck, s.path+"."+key, "INVALID_PATCH_ARG", name, "args", s.Args)
	if s.Args[name].isList() {
		s.failAt(key, "INVALID_PATCH_ARG", "names a list; a set takes each row's value with from_item")
	}
}

func (s stepCheck) checkDifference(key, column string) {
	name := s.Patch[column].differenceArg()
	s.checkScalarArgument(key, name)
	switch {
	case s.operationKind() == opInsert:
		s.failAt(key, "INVALID_PATCH_BINDING", "is relative, and a new row has no value to add to")
	case s.Args[name].Type == "boolean":
		s.failAt(key, "INVALID_PATCH_ARG", "needs an argument that is a number, or a string that spells one")
	case !s.shows(column):
		s.failAt(key, "RELATIVE_COLUMN_NOT_VISIBLE",
			"needs %s in visible_columns, since a refusal would give its value away", column)
	}
}

func (s stepCheck) checkFromStep(key, name string) {
	at := slices.IndexFunc(s.earlier, func(step *capability) bool { return step.stepName == name })
	switch {
	case at < 0:
		s.failAt(key, "INVALID_STEP", "must name an earlier step")
	case s.earlier[at].isSet() || len(s.earlier[at].openKey()) != 1:
		s.failAt(key, "INVALID_STEP",
			"must name a step of one row, whose key is one column besides the tenant and scope")
	}
}

// checkEarlierSteps sees to it that two steps on one table can tell whether they have the same row.
func (s stepCheck) checkEarlierSteps() {
	for _, other := range s.earlier {
		if other.stepName == s.stepName {
			s.failAt("name", "INVALID_STEP", "is the name of an earlier step")
		}
		sameTable := strings.EqualFold(other.Target.Schema, s.Target.Schema) &&
			strings.EqualFold(other.Target.Table, s.Target.Table)
		sameSpelling := other.Target.Schema == s.Target.Schema && other.Target.Table == s.Target.Table
		sameKey := slices.Equal(other.Target.PrimaryKey, s.Target.PrimaryKey) &&
			other.Target.TenantKey == s.Target.TenantKey && other.Target.reach().path().equals(s.Target.reach().path())
		if sameTable && !(sameSpelling && sameKey) {
			s.failAt("target", "INVALID_STEP",
				"must give its table, primary_key, tenant_via and tenant_key as the step %s does", other.stepName)
		}
	}
}

func (s stepCheck) checkConflictGuard() {
	guard := s.ConflictGuard
	switch {
	case s.written.member("conflict_guard") == nil:
		s.failAt("conflict_guard", "CONFLICT_GUARD_REQUIRED",
			`is required for a proposal, for example {"column": "updated_at"}`)
	case guard.Column == "" && !guard.WeakGuardAck:
		s.failAt("conflict_guard.column", "CONFLICT_GUARD_COLUMN_REQUIRED",
			"is required, unless weak_guard_ack is true")
	case guard.Column == "":
		const warning = "with no version column, only a change to a visible or patched column is noticed"
		s.warn(s.path+".conflict_guard", "WEAK_CONFLICT_GUARD", warning)
	case containsFold(s.Target.PrimaryKey, guard.Column) || containsFold(s.scopeColumns(), guard.Column):
		s.failAt("conflict_guard.column", "INVALID_CONFLICT_COLUMN", "cannot be a key, tenant or scope column")
	}
}

func (s stepCheck) checkLimits() {
	for _, column := range sortedKeys(s.NumericBounds) {
		at := s.path + ".numeric_bounds." + column
		checkDeclared(s.configCheck, at, "NUMERIC_BOUND_PATCH_COLUMN_REQUIRED", column, "patch", s.Patch)
		if len(s.written.get("numeric_bounds").get(column).items) == 0 {
			s.fail(at, "NUMERIC_BOUND_EMPTY", "needs a minimum or a maximum")
		}
		s.configCheck.bounds(at, s.NumericBounds[column])
	}
	for _, column := range sortedKeys(s.TransitionGuards) {
		s.checkTransitions(s.path+".transition_guards."+column, column)
	}
	for _, limit := range s.Operation.AggregateBounds {
		s.checkTotal(limit)
	}
}

func (s stepCheck) checkTransitions(at, column string) {
	guard := s.TransitionGuards[column]
	checkDeclared(s.configCheck, at, "TRANSITION_PATCH_COLUMN_REQUIRED", column, "patch", s.Patch)
	if from := cmp.Or(guard.FromColumn, column); !s.shows(from) {
		s.fail(at, "TRANSITION_FROM_COLUMN_NOT_VISIBLE",
			"needs %s in visible_columns, since a refusal would give its value away", from)
	}
	binding, patched := s.Patch[column]
	if binding.Generate != "" || binding.FromStep != "" {
		s.fail(at, "TRANSITION_NEVER_ALLOWED",
			"cannot list the values of a column that is generated, or taken from a step")
	}
	reachable := !patched || !binding.isFixed() || guard.Allowed == nil
	for _, states := range guard.Allowed {
		reachable = reachable || !binding.Fixed.isNull() && slices.Contains(states, binding.Fixed.text)
	}
	if !reachable {
		s.fail(at+".allowed", "TRANSITION_NEVER_ALLOWED", "has no state that may become the patch's fixed value")
	}
}

// checkTotal refuses a cap that would reveal hidden values, or that could never be reached.
func (s stepCheck) checkTotal(limit totalLimit) {
	const key, code = "operation.aggregate_bounds", "INVALID_AGGREGATE_BOUND"
	_, isPatched := s.Patch[limit.Column]
	kind := s.operationKind()
	changesIt := isPatched || kind == opDelete
	measuresNothing := limit.Measure == "absolute_delta" && !changesIt ||
		kind == opInsert && (limit.Measure == "before" || !isPatched) ||
		kind == opDelete && limit.Measure == "after"
	switch {
	case kind != opInsert && !s.shows(limit.Column):
		s.failAt(key, code, "needs %s in visible_columns, since a refusal would give its values away", limit.Column)
	case measuresNothing:
		s.failAt(key, code, "could never fail: this operation gives %s no %s to measure", limit.Column, limit.Measure)
	}
	s.configCheck.bounds(s.path+"."+key, bounds{Maximum: limit.Maximum})
}
