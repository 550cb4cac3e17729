//go:build !minimal

package main

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// This file makes a spec's proposal tool: an update, an insert or a delete, of one row or a set, or steps of those.

func (s *spec) operationKind() string { return cmp.Or(s.Operation.Kind, opUpdate) }

func (s *spec) isSet() bool { return s.Operation.MaxRows > 1 }

// isOneRowUpdate reports whether the spec is of the kind that needs no flag but its patch.
func (s *spec) isOneRowUpdate() bool {
	return s.operationKind() == opUpdate && !s.isSet() && s.Steps == nil
}

// parts are those of a spec that each change a table: its steps, or else itself.
func (s *spec) parts() []*spec {
	if s.Steps == nil {
		return []*spec{s}
	}
	parts := make([]*spec, len(s.Steps))
	for i := range s.Steps {
		parts[i] = &s.Steps[i]
	}
	return parts
}

// flagName is how a flag names one of this part's columns.
func (s *spec) flagName(column string) string { return strings.TrimPrefix(s.StepName+"."+column, ".") }

func (s *spec) proposalName() string {
	action := s.operationKind()
	switch {
	case s.Steps != nil:
		action = "change"
	case s.isSet():
		action = "bulk_" + action
	}
	if strings.Contains(s.ProposalTool, ".") {
		return s.ProposalTool
	}
	namespace, object := s.names()
	return namespace + "." + cmp.Or(s.ProposalTool, "propose_"+object+"_"+action)
}

// Suggestions

// follow makes a further tool for a table as confined as the table's present ones, in all that nobody has chosen.
func (s *spec) follow(cfg *config, t *inspectedTable) {
	tools := s.toolsToFollow(cfg, t)
	if len(tools) == 0 {
		return
	}
	model := tools[0]
	s.followed, s.siblings = model, tools
	s.Namespace, _, _ = strings.Cut(model.Name, ".")
	s.followTarget(model)
	s.followContext(cfg.contextFor(model), model.trustedNames())
	if s.VisibleColumns == nil {
		s.VisibleColumns = model.VisibleColumns
	}
	if s.LookupArg == nil && model.findsOneRow() && len(model.Lookup.IDFromArg) == len(model.openKey()) {
		s.followedLookup = model.Lookup.IDFromArg
	}
	for _, c := range tools {
		if c.proposes() || !strings.HasPrefix(c.Name, s.Namespace+".") {
			continue
		}
		s.hasReadTool = true
		s.Search = s.Search && s.Mode == modeReadOnly // a further change brings no search
		if object, isGenerated := strings.CutPrefix(c.Name, s.Namespace+".inspect_"); isGenerated {
			s.ObjectName = cmp.Or(s.ObjectName, object)
		}
	}
	if !model.proposes() {
		return
	}
	s.Approval.RequiredRole = cmp.Or(s.Approval.RequiredRole, model.Approval.RequiredRole)
	for _, c := range tools {
		s.Approval.ExpiresAfter = cmp.Or(s.Approval.ExpiresAfter, c.Approval.ExpiresAfter)
		s.Approval.Quorum = max(s.Approval.Quorum, c.Approval.Quorum)
	}
	s.noVersion = s.noVersion || model.ConflictGuard.WeakGuardAck && model.ConflictGuard.Column == ""
	if s.modeGuessed && cfg.Mode != modeReadOnly {
		s.Mode = cfg.Mode
	}
}

// presentTools are the table's tools and steps in the spec's source and namespace.
func (s *spec) presentTools(cfg *config, t *inspectedTable) []*capability {
	var present []*capability
	for _, c := range toolsOn(cfg, t.Schema, t.Name) {
		inNamespace := s.Namespace == "" || strings.HasPrefix(c.Name, s.Namespace+".")
		if inNamespace && cfg.Sources[c.Source].ReadURLEnv == s.source().ReadURLEnv {
			present = append(present, c)
		}
	}
	return present
}

// toolsToFollow are the present tools but for searches. The best model comes first.
func (s *spec) toolsToFollow(cfg *config, t *inspectedTable) []*capability {
	tools := slices.DeleteFunc(s.presentTools(cfg, t), (*capability).searches)
	rank := func(c *capability) int {
		if !c.proposes() {
			return 3
		}
		return slices.Index([]string{opUpdate, opDelete, opInsert}, c.operationKind())
	}
	slices.SortStableFunc(tools, func(a, b *capability) int { return rank(a) - rank(b) })
	return tools
}

func (s *spec) followTarget(model *capability) {
	if s.PrimaryKey == nil {
		s.PrimaryKey = model.Target.PrimaryKey
	}
	if s.TenantKey == "" && !s.SingleTenantDev {
		s.TenantKey = model.Target.TenantKey
		s.TenantVia = model.Target.TenantVia
		s.SingleTenantDev = s.TenantKey == ""
	}
	for column, value := range model.Target.Where {
		if _, isChosen := s.Where[column]; !isChosen {
			s.filterBy(column, value)
		}
	}
	for column, name := range model.Target.Scope {
		put(&s.Scope, column, cmp.Or(s.Scope[column], name))
	}
	if open := model.openKey(); model.Lookup.IDFromContext != "" && len(open) == 1 {
		put(&s.Scope, open[0], cmp.Or(s.Scope[open[0]], model.Lookup.IDFromContext))
	}
}

func (s *spec) followContext(context contextConfig, names []string) {
	for _, name := range names {
		variable, _ := context.source(name)
		put(&s.TrustedContext, name+"_env", cmp.Or(s.TrustedContext[name+"_env"], variable))
	}
}

// limits are the spec's own and, on the other columns that it assigns, those of the first sibling that has any.
func (s *spec) limits() valueLimits {
	limits := s.valueLimits
	for _, sibling := range s.siblings {
		for column := range s.Patch {
			if inherited, bounded := sibling.NumericBounds[column]; bounded {
				put(&limits.NumericBounds, column, cmp.Or(limits.NumericBounds[column], inherited))
			}
			inherited, guarded := sibling.TransitionGuards[column]
			if _, hasOne := limits.TransitionGuards[column]; guarded && !hasOne && s.operationKind() == opUpdate {
				put(&limits.TransitionGuards, column, inherited)
			}
		}
	}
	return limits
}

// completeSteps gives each step what it leaves open, and checks it against its table if there is a database.
func (s *spec) completeSteps(cfg *config, found *inspection) error {
	for i := range s.Steps {
		if err := s.completeStep(&s.Steps[i], cfg, found); err != nil {
			return err
		}
	}
	return nil
}

func (s *spec) completeStep(step *spec, cfg *config, found *inspection) error {
	step.Engine = s.Engine
	step.Mode = s.Mode
	step.ReadURLEnv = s.ReadURLEnv
	step.TrustedContext = s.TrustedContext
	step.PatchArgs = s.PatchArgs
	step.isTemplate = s.isTemplate
	step.Schema = cmp.Or(step.Schema, s.Schema)
	step.Table = cmp.Or(step.Table, s.Table)
	var t *inspectedTable
	if found != nil {
		var err error
		t, err = step.findTable(found, step.Schema)
		if err != nil {
			return err
		}
	}
	if s.isTemplate && t != nil {
		step.adaptTo(t)
	}
	if s.isTemplate {
		step.keepHidden(cfg)
	}
	s.confineStep(step, t)
	if t == nil {
		return nil
	}
	step.suggestFrom(cfg, found, t)
	return step.fitTo(t)
}

// confineStep holds a step to the spec's tenant and scope, as far as its table has those columns.
// The table is nil when there is no database at hand.
func (s *spec) confineStep(step *spec, t *inspectedTable) {
	has := func(column string) bool { return t == nil || t.column(column) != nil }
	isOwnTable := step.Table == s.Table && step.Schema == s.Schema
	switch {
	case step.TenantKey != "" || step.SingleTenantDev:
	case isOwnTable:
		step.TenantKey, step.TenantVia = s.TenantKey, s.TenantVia
	case has(s.TenantKey) && s.TenantVia == nil:
		step.TenantKey = s.TenantKey
	}
	step.SingleTenantDev = step.SingleTenantDev || s.TenantKey == ""
	for column, name := range s.Scope {
		isOwnKey := slices.Contains(s.PrimaryKey, column) && step.Table != s.Table // its namesake is another thing
		if has(column) && !isOwnKey {
			put(&step.Scope, column, cmp.Or(step.Scope[column], name))
		}
	}
	if !isOwnTable {
		return
	}
	step.Where = s.Where
	step.ObjectName = s.ObjectName
	step.PrimaryKey = s.PrimaryKey
	step.ConflictColumn = cmp.Or(step.ConflictColumn, s.ConflictColumn)
	step.noVersion = true
	if step.VisibleColumns == nil {
		step.VisibleColumns = s.VisibleColumns
		step.guessedColumns = s.guessedColumns
	}
}

// completeInsert gives a value to each column that a new row cannot do without.
func (s *spec) completeInsert(t *inspectedTable) error {
	if s.FilledByTrigger != nil && s.Engine != enginePostgres {
		return errSetup.saying("only on PostgreSQL can an insert leave a required column to a trigger").
			advising("Give %s a value, which the trigger may replace.", joinNames(s.FilledByTrigger))
	}
	given := slices.Concat(sortedKeys(s.Patch), sortedKeys(s.Scope), sortedKeys(s.Where), s.FilledByTrigger,
		[]string{s.ownTenantKey()})
	var undecided []string
	for i := range t.Columns {
		c := &t.Columns[i]
		if slices.Contains(given, c.Name) {
			continue
		}
		binding, isRoutine := t.routineValue(c)
		isCleared := slices.Contains(t.Suggestions.Visible, c.Name) || slices.Contains(s.VisibleColumns, c.Name)
		switch {
		case isRoutine:
			put(&s.Patch, c.Name, binding)
		case !c.Required:
		case s.isTemplate || !isCleared:
			undecided = append(undecided, c.Name)
		default:
			put(&s.Patch, c.Name, s.chosenValue(c.Name))
		}
	}
	if undecided == nil {
		return nil
	}
	column := s.flagName(undecided[0])
	return errSetup.saying("a new row of %s needs %s, which init does not leave to the model unless you say so",
		t.Name, joinNames(undecided)).
		advising("Add --patch-from-arg %s=ARG or --patch-fixed %[1]s=VALUE, or else --filled-by-trigger %[1]s.", column)
}

var (
	creationNames = strings.Fields(`created_at created_on created inserted_at create_date created_date creation_date
		date_created create_time`)
	counterNames = strings.Fields("lock_version row_version version")
	uuidTypeName = lazyPattern(`(?i)^(uuid|(var)?char(acter)?( varying)?\(36\))$`)
	timeTypeName = lazyPattern(`(?i)^(timestamp|date)`)
)

// routineValue is what any application would put in a new row's key, times and version, where the database does not.
func (t *inspectedTable) routineValue(c *inspectedColumn) (binding patchBinding, isRoutine bool) {
	if c.Generated || c.Default != "" && !c.Required {
		return binding, false
	}
	name := plainName(c.Name)
	parent, _ := t.parentOf(c.Name)
	holdsTime := timeTypeName().MatchString(c.DataType) || c.valueType() == "text" && strings.HasSuffix(name, "_at")
	switch {
	case c.Required && slices.Contains(t.PrimaryKey, c.Name) && parent == "" && uuidTypeName().MatchString(c.DataType):
		return patchBinding{Generate: generateUUID}, true
	case holdsTime && (c.Suggestions.Conflict || slices.Contains(creationNames, name)):
		return patchBinding{Generate: generateNow}, true
	case c.Suggestions.Conflict && c.valueType() == "number" && slices.Contains(counterNames, name):
		return patchBinding{Fixed: numberScalar("1")}, true
	}
	return binding, false
}

// chosenValue lets the model give a column's value: one for each row, in a set of new rows.
func (s *spec) chosenValue(column string) patchBinding {
	name := portableName(column)
	if s.StepName != "" { // the steps share their arguments
		name = s.StepName + "_" + name
	}
	code, _ := forbiddenKey(name)
	isTaken := slices.Contains([]string{"user_id", rationaleArgument, clearArgument}, name)
	for _, binding := range s.Patch {
		isTaken = isTaken || inputOf(binding) == name
	}
	if code != "" || reservedArgument(name) || isTaken {
		name = "new_" + name
	}
	if s.isSet() && s.operationKind() == opInsert {
		return patchBinding{FromItem: name}
	}
	return patchBinding{FromArg: name}
}

// inputOf names the argument or the field that a binding takes from the model, or is "".
func inputOf(b patchBinding) string { return cmp.Or(b.FromArg, b.FromItem, b.differenceArg()) }

// Building

// checkChange refuses choices that do not go together, in the words of the flags that made them.
func (s *spec) checkChange() error {
	kind := s.operationKind()
	switch {
	case kind == opDelete && len(s.Patch) > 0:
		return errSetup.saying("a delete assigns nothing, so it takes no patch for %s", joinNames(sortedKeys(s.Patch))).
			advising("To mark a row as deleted, use an update.")
	case kind == opInsert && len(s.Patch) == 0:
		return errSetup.saying("no column of %s is known to be required, so an insert has nothing to set", s.Table).
			advising("Add --patch-from-arg %s=ARG for each column that the model should give.", s.flagName("COLUMN"))
	case kind == opUpdate && len(s.Patch) == 0:
		return errSetup.saying("%s mode needs a change to propose, and none is ever guessed", s.Mode).
			advising("Add --patch-fixed COLUMN=VALUE or --patch-from-arg COLUMN=ARGUMENT, or use --mode read_only.")
	case kind == opInsert && len(s.TransitionGuards) > 0:
		return errSetup.saying("a new row has no earlier state, so an insert takes no transition guard").
			advising("Give the column its first state with --patch-fixed.")
	case kind == opInsert && s.isSet() && !s.hasItemValues():
		return errSetup.saying("every row of that set would be the same").
			advising("Add --patch-from-item COLUMN=FIELD for what differs between them.")
	case !s.isSet() && s.hasItemValues():
		return errSetup.saying("only the rows of a set have items to take values from").
			advising("Add --max-rows N, or use --patch-from-arg.")
	case kind != opInsert && s.isSet() && len(s.keyArguments()) == 0:
		return errSetup.saying("trusted values give the whole key of %s, so a set would have one row", s.Table).
			advising("Leave out --max-rows.")
	}
	return s.checkInputs()
}

func (s *spec) checkInputs() error {
	for _, column := range sortedKeys(s.Patch) {
		binding := s.Patch[column]
		switch {
		case s.operationKind() == opInsert && (binding.differenceArg() != "" || binding.Clearable):
			return errSetup.saying("a new row has no %s to add to, subtract from or clear", column).
				advising("Use --patch-from-arg alone.")
		case s.operationKind() != opInsert && slices.Contains(s.keyArguments(), inputOf(binding)):
			return errSetup.saying("the argument %s is the row's key already", inputOf(binding)).
				advising("Give %s an argument of its own.", column)
		}
	}
	return nil
}

func (s *spec) hasItemValues() bool {
	hasItem := func(binding patchBinding) bool { return binding.FromItem != "" }
	return slices.ContainsFunc(slices.Collect(maps.Values(s.Patch)), hasItem)
}

func (s *spec) keyArguments() []string { return s.readTool().Lookup.IDFromArg }

func (s *spec) proposalTool() (capability, error) {
	var tool capability
	arguments := map[string]argument{}
	for _, part := range s.parts() {
		if err := cmp.Or(part.checkComplete(), part.checkChange()); err != nil {
			return tool, err
		}
		step := part.changeStep()
		for name, rules := range step.Args {
			earlier, isShared := arguments[name]
			if isShared && earlier.isList() != rules.isList() {
				return tool, errSetup.saying("the argument %s would be both a list and one value", name)
			}
			if !isShared {
				arguments[name] = rules
			}
		}
		if s.Steps == nil {
			tool = step
			break
		}
		step.Name = part.StepName
		step.Args = nil
		tool.Steps = append(tool.Steps, step)
	}
	tool.Name = s.proposalName()
	tool.Kind = "proposal"
	tool.Args = arguments
	tool.Approval = s.Approval
	tool.Approval.Mode = "human"
	tool.Approval.RequiredRole = cmp.Or(s.Approval.RequiredRole, "local_reviewer")
	return tool, s.boundArguments(&tool)
}

// changeStep is all of a proposal tool that concerns one table, with the arguments that it needs.
func (s *spec) changeStep() capability {
	read := s.readTool()
	c := capability{
		Target:         read.Target,
		Operation:      s.operation(),
		Args:           read.Args,
		Lookup:         read.Lookup,
		VisibleColumns: read.VisibleColumns,
		Patch:          s.Patch,
		AllowedColumns: s.AllowedColumns,
		valueLimits:    s.limits(),
	}
	if c.AllowedColumns == nil && len(s.Patch) > 0 {
		c.AllowedColumns = sortedKeys(s.Patch)
	}
	if s.operationKind() == opInsert {
		c.Target.Scope = s.Scope
		c.Lookup = capability{}.Lookup
		clear(c.Args)
	} else {
		s.guardConflicts(&c)
	}
	if s.isSet() {
		s.takeList(&c)
	}
	for _, column := range sortedKeys(s.Patch) {
		name := cmp.Or(s.Patch[column].FromArg, s.Patch[column].differenceArg())
		if _, declared := c.Args[name]; !declared && name != "" {
			c.Args[name] = s.patchArgument(column)
		}
	}
	return c
}

func (s *spec) guardConflicts(c *capability) {
	c.ConflictGuard.Column = s.ConflictColumn
	c.ConflictGuard.WeakGuardAck = s.ConflictColumn == ""
	if s.followed != nil && s.followed.ConflictGuard.Column == s.ConflictColumn {
		c.ConflictGuard.Advance = s.followed.ConflictGuard.Advance
	}
}

func (s *spec) operation() (operation operationConfig) {
	if s.operationKind() != opUpdate {
		operation.Kind = s.operationKind()
	}
	if s.isSet() {
		operation.Cardinality = "set"
		operation.MaxRows = s.Operation.MaxRows
	}
	for _, limit := range s.Operation.AggregateBounds {
		usualMeasure := "before"
		if _, isPatched := s.Patch[limit.Column]; isPatched {
			usualMeasure = "absolute_delta"
		}
		limit.Measure = cmp.Or(limit.Measure, usualMeasure)
		operation.AggregateBounds = append(operation.AggregateBounds, limit)
	}
	return operation
}

// takeList turns the arguments for one row's key into a list: of keys where that will do, and else of items.
func (s *spec) takeList(c *capability) {
	keys := c.Lookup.IDFromArg
	if len(keys) == 1 && !s.hasItemValues() {
		name := keys[0]
		if s.LookupArg == nil {
			name += "s"
		}
		rules := c.Args[keys[0]]
		rules.Type = typeTexts
		c.Args = map[string]argument{name: rules}
		c.Lookup.IDFromArg = nameList{name}
		return
	}
	fields := c.Args
	for _, column := range sortedKeys(s.Patch) {
		if name := s.Patch[column].FromItem; name != "" {
			fields[name] = s.patchArgument(column)
		}
	}
	name := strings.TrimPrefix(s.StepName+"_items", "_")
	c.Args = map[string]argument{name: {Type: typeObjects, Fields: fields}}
	c.Operation.Batch.ItemsFromArg = name
	c.Lookup.IDFromItem = keys
	c.Lookup.IDFromArg = nil
}

// patchArgument tells the model a column's guards as its argument's limits, so that it need not find them by trying.
func (s *spec) patchArgument(column string) argument {
	binding := s.Patch[column]
	rules := s.PatchArgs[inputOf(binding)]
	limited := argument{Type: "number", Description: rules.Description, Required: rules.Required, bounds: rules.bounds}
	if binding.differenceArg() != "" { // the column's bounds are on the result, and a negative amount would reverse it
		limited.Minimum = cmp.Or(rules.Minimum, numberScalar("0"))
		return limited
	}
	if limits, bounded := s.limits().NumericBounds[column]; bounded {
		limited.Minimum = cmp.Or(rules.Minimum, limits.Minimum)
		limited.Maximum = cmp.Or(rules.Maximum, limits.Maximum)
		return limited
	}
	if guard, guarded := s.limits().TransitionGuards[column]; guarded {
		states := reachableStates(guard)
		return argument{Type: "string", Description: rules.Description, Required: rules.Required, Enum: states}
	}
	if rules.Type == "" {
		rules.Type = "string"
		rules.MaxLength = cmp.Or(rules.MaxLength, 500)
	}
	return rules
}

func reachableStates(guard transitionGuard) (states []scalar) {
	var names []string
	for _, next := range guard.Allowed {
		names = append(names, next...)
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		states = append(states, stringScalar(name))
	}
	return states
}

// boundArguments lays --arg-bound over a tool's arguments and fields. An end that it leaves out stays as it is.
func (s *spec) boundArguments(tool *capability) error {
	var inputs []string
	for _, part := range s.parts() {
		for _, column := range sortedKeys(part.Patch) {
			inputs = append(inputs, inputOf(part.Patch[column]))
		}
	}
	inputs = withoutNames(uniqueNames(inputs), []string{""})
	declarations := []map[string]argument{tool.Args}
	for _, rules := range tool.Args {
		declarations = append(declarations, rules.Fields)
	}
	for _, name := range sortedKeys(s.argumentBounds) {
		if !slices.Contains(inputs, name) {
			return errSetup.saying("no patch takes an argument %s%s", quoteName(name), suggestion(name, inputs)).
				advising("To limit a column, use --numeric-bound.")
		}
		for _, declared := range declarations {
			if rules, isHere := declared[name]; isHere {
				declared[name] = boundedArgument(rules, s.argumentBounds[name])
			}
		}
	}
	return nil
}

func boundedArgument(a argument, limits bounds) argument {
	limits.Minimum = cmp.Or(limits.Minimum, a.Minimum)
	limits.Maximum = cmp.Or(limits.Maximum, a.Maximum)
	return argument{Type: "number", Description: a.Description, Required: a.Required, bounds: limits}
}
