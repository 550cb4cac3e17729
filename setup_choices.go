//go:build !minimal

package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// This file makes the choices that a person left open for a table, in keeping with those that the config holds
// already.

// tableChoices says how a table's tools are confined, so that no choice is made unseen.
type tableChoices struct {
	Tenant         string     `json:"tenant_column"`
	TenantVia      tenantPath `json:"tenant_via,omitempty"`
	TenantVariable string     `json:"tenant_variable"`
	Version        string     `json:"version_column"`
	Explained      []string   `json:"choices"`
}

// tenantVariable says where the tools get their tenant.
func (s *spec) tenantVariable() string {
	return cmp.Or(s.TrustedContext[tenantValue+"_env"], s.joinedTenant, trustedVariable(tenantValue))
}

// tenantOriginIn names a context's variable, value or claim.
func tenantOriginIn(context contextConfig) string {
	if context.takesClaims() {
		return "the claim " + context.claim(tenantValue)
	}
	return cmp.Or(context.source(tenantValue))
}

// joinContext gives the tools the config's own context where that is of claims or fixed values, unless the spec names
// a variable. In a context of variables, a server would refuse them to all who sign in.
func (s *spec) joinContext(cfg *config) (name string, joins bool) {
	for _, variable := range s.TrustedContext {
		if variable != "" {
			return "", false
		}
	}
	name = cfg.usualContext()
	if s.followed != nil {
		name = s.followed.Context
	}
	context := cfg.contextNamed(name)
	if !context.takesClaims() && context.Provider != "static_dev" {
		return "", false
	}
	s.joinedTenant = tenantOriginIn(context)
	return name, true
}

// toolsOn includes steps. It ignores the source, since one database may be reached through two variables.
func toolsOn(cfg *config, schema, table string) (tools []*capability) {
	for _, c := range cfg.allSteps() {
		if !strings.EqualFold(c.Target.Table, table) || c.Target.Schema != schema {
			continue
		}
		if c.Target.Table == table || cfg.Sources[c.Source].Engine != enginePostgres {
			tools = append(tools, c)
		}
	}
	return tools
}

// hiddenEarlier gives those of the columns that a table's tools all keep from the model. A new table has none.
func hiddenEarlier(cfg *config, schema, table string, columns []string) []string {
	tools := toolsOn(cfg, schema, table)
	if tools == nil {
		return nil
	}
	var shown []string
	for _, c := range tools {
		shown = slices.Concat(shown, c.VisibleColumns, c.Translation.columns())
	}
	return slices.DeleteFunc(slices.Clone(columns), func(name string) bool { return containsFold(shown, name) })
}

// keepHidden takes out of a list that a recipe or a page filled in the columns that were hidden earlier.
func (s *spec) keepHidden(cfg *config) {
	if s.VisibleColumns == nil {
		return
	}
	hidden := hiddenEarlier(cfg, s.Schema, s.Table, s.VisibleColumns)
	s.VisibleColumns = withoutNames(s.VisibleColumns, hidden)
}

// withoutNames never returns nil, which in a spec means that nobody has chosen.
func withoutNames(names, unwanted []string) []string {
	kept := []string{}
	for _, name := range names {
		if !slices.Contains(unwanted, name) {
			kept = append(kept, name)
		}
	}
	return kept
}

// earlierUses are the config's uses of the tenant value that a spec's tools would get.
func earlierUses(cfg *config, s *spec, found *inspection) []tenantUse {
	uses := tenantUsesOf(cfg, map[string]*inspection{s.source().ReadURLEnv: found})
	return slices.DeleteFunc(uses, func(use tenantUse) bool { return use.origin != s.tenantVariable() })
}

// suggestFrom fills in what was not chosen, from the table and from the config so far. It never adds a patch.
func (s *spec) suggestFrom(cfg *config, found *inspection, t *inspectedTable) {
	s.Schema = t.Schema
	s.Table = t.Name
	s.inspected = t
	s.joinContext(cfg)
	if s.PrimaryKey == nil {
		s.PrimaryKey = t.likelyKey()
	}
	if s.TenantKey == "" && !s.SingleTenantDev {
		candidates := withoutNames(t.Suggestions.Tenant, sortedKeys(s.Scope))
		earlier := earlierUses(cfg, s, found)
		s.TenantKey, s.whyNoTenant = found.suggestTenant(t, candidates, s.source().ReadURLEnv, earlier)
	}
	if s.TenantKey == "" && !s.SingleTenantDev {
		s.suggestPath(cfg, found, t)
	}
	if s.ConflictColumn == "" && !s.noVersion {
		s.ConflictColumn = s.likelyVersion(cfg, t)
	}
	if s.VisibleColumns == nil {
		s.VisibleColumns = t.Suggestions.Visible
		s.keepHidden(cfg)
		s.guessedColumns = s.VisibleColumns
	}
}

// suggestPath takes a table's one shortest path to the tenant. It takes no column of the table's own, since one that
// merely refers to the table of tenants, such as partner_id, need not name the row's owner.
func (s *spec) suggestPath(cfg *config, found *inspection, t *inspectedTable) {
	scope, err := s.planScope(earlierUses(cfg, s, found), found, t, scopeChoices{})
	switch {
	case err != nil: // nothing says what the tenant is, which checkComplete reports
	case scope.TenantVia != nil:
		s.TenantKey, s.TenantVia, s.whyNoTenant = scope.TenantKey, scope.TenantVia, ""
	default:
		s.openScope = scope
	}
}

// takeAfterOthers settles what depends on other tables and tools, and so must come before the suggestions.
func (s *spec) takeAfterOthers(cfg *config, found *inspection, t *inspectedTable) error {
	if err := s.scopeAsChosen(cfg, found, t); err != nil {
		return err
	}
	if s.followsOthers {
		s.follow(cfg, t)
	}
	return nil
}

// scopeAsChosen takes a tenant table, a path, or a tenant column that is a parent's.
func (s *spec) scopeAsChosen(cfg *config, found *inspection, t *inspectedTable) error {
	isParents := s.TenantKey != "" && s.TenantVia == nil && t.columnLike(s.TenantKey) == nil && len(t.ForeignKeys) > 0
	if s.tenantTable == "" && s.via == nil && !isParents {
		return nil
	}
	choices := scopeChoices{TenantKey: s.TenantKey, TenantTable: s.tenantTable, Via: s.via}
	for i := range choices.Via {
		choices.Via[i].Table = cmp.Or(choices.Via[i].Table, found.label(t))
	}
	scope, err := s.planScope(earlierUses(cfg, s, found), found, t, choices)
	if err != nil {
		return err
	}
	if scope.TenantKey == "" {
		return scope.refusal(t.Name)
	}
	s.TenantKey, s.TenantVia, s.SingleTenantDev = scope.TenantKey, scope.TenantVia, false
	return nil
}

// planScope takes what earlierUses gives, which is slow to work out again for each of many tables.
func (s *spec) planScope(
	earlier []tenantUse, found *inspection, t *inspectedTable, choices scopeChoices,
) (tableScope, error) {
	p, err := newScopePlan(found, choices)
	if err != nil {
		return tableScope{}, err
	}
	if choices.TenantKey == "" && choices.TenantTable == "" && len(earlier) == 0 {
		choices.TenantKey = p.nearestTenantColumn(t)
	}
	if err := p.follow(earlier, s, choices); err != nil {
		return tableScope{}, err
	}
	p.decide(nil)
	return p.scopes[t], nil
}

// likelyKey is the primary key, or else a unique index that is never null, or else a column that is named like a key.
func (t *inspectedTable) likelyKey() nameList {
	if len(t.PrimaryKey) > 0 {
		return t.PrimaryKey
	}
	for _, unique := range t.Uniques {
		if t.neverNull(unique.Columns) {
			return unique.Columns
		}
	}
	for _, likely := range []string{"id", plainName(singular(t.Name)) + "_id", plainName(t.Name) + "_id"} {
		for _, c := range t.Columns {
			if plainName(c.Name) == likely {
				return nameList{c.Name}
			}
		}
	}
	return nil
}

// likelyVersion prefers the column that the table's other tools lock by. Apply moves it, so it is never part of a key.
func (s *spec) likelyVersion(cfg *config, t *inspectedTable) string {
	var candidates []string
	for _, c := range toolsOn(cfg, t.Schema, t.Name) {
		if t.column(c.ConflictGuard.Column) != nil {
			candidates = append(candidates, c.ConflictGuard.Column)
		}
	}
	candidates = append(candidates, t.Suggestions.Conflict...)
	return cmp.Or(withoutNames(candidates, slices.Concat(s.PrimaryKey, sortedKeys(s.Patch)))...)
}

// choices explains a spec that has been added. There is no inspection when init works without a database.
func (s *spec) choices(found *inspection) tableChoices {
	chosen := tableChoices{Tenant: s.TenantKey, TenantVia: s.TenantVia, TenantVariable: s.tenantVariable()}
	var lines []string
	if s.followed != nil {
		lines = append(lines, "What you left open is as in "+s.followed.label()+".")
	}
	lines = append(lines, s.explainTenant(found))
	if s.Where != nil {
		lines = append(lines, "Rows: only those "+summarizeFilter(s.Where)+".")
	}
	if s.Mode == modeReadOnly {
		chosen.Explained = lines
		return chosen
	}
	if s.operationKind() != opInsert {
		chosen.Version = s.ConflictColumn
	}
	var changes []string
	for _, part := range s.parts() {
		lines = append(lines, part.explainTenant(found))
		if part.operationKind() != opInsert {
			lines = append(lines, part.explainVersion())
		}
		if step := part.changeStep(); !s.isOneRowUpdate() {
			heading := "Change"
			if part.StepName != "" {
				heading = "Step " + part.StepName
			}
			changes = append(changes, heading+": "+summarizeChange(&step)+".")
		}
	}
	chosen.Explained = uniqueNames(lines, changes)
	return chosen
}

func (s *spec) explainTenant(found *inspection) string {
	if s.TenantKey == "" {
		return "Tenant: none, so the agent can reach every row of " + s.Table + "."
	}
	reach := target{Schema: s.Schema, Table: s.Table, TenantVia: s.TenantVia}
	meaning := found.meaningOf(tenantPlace(reach, s.TenantKey)).String()
	if s.TenantVia != nil {
		meaning += ", reached by " + s.Table + "." + pathText(s.TenantVia, s.TenantKey) + ","
	}
	return fmt.Sprintf("Tenant: %s must equal %s.", meaning, s.tenantVariable())
}

func (s *spec) explainVersion() string {
	if s.ConflictColumn == "" {
		return "Version: none, so apply compares every column that was read."
	}
	version := fmt.Sprintf("Version: %s.%s, which every applied change moves forward.", s.Table, s.ConflictColumn)
	if slices.Contains(unclearVersionNames, plainName(s.ConflictColumn)) {
		version += " If it means something else, such as a document's edition, choose another column, or none."
	}
	return version
}

// summarizeRows says which rows a tool or a step reaches.
func summarizeRows(c *capability) string {
	rows := "a row of " + c.Target.Table
	if c.isSet() {
		rows = "up to " + plural(c.Operation.MaxRows, "row") + " of " + c.Target.Table
	}
	if c.Target.Where != nil {
		rows += " " + summarizeFilter(c.Target.Where)
	}
	scope := sortedKeys(c.Target.Scope)
	if c.Target.TenantKey != "" {
		scope = slices.Insert(scope, 0, summarizeTenant(c.Target))
	}
	if len(scope) > 0 {
		return rows + " with the session's " + strings.Join(scope, " and ")
	}
	return rows + ", of any tenant"
}

func summarizeTenant(t target) string {
	if len(t.TenantVia) == 0 {
		return t.TenantKey
	}
	return t.TenantKey + " (through " + pathText(t.TenantVia, t.TenantKey) + ")"
}

// summarizeChange says in plain words what a tool or a step proposes to do.
func summarizeChange(c *capability) string {
	summary := c.operationKind() + " " + summarizeRows(c)
	var values []string
	for _, column := range sortedKeys(c.Patch) {
		values = append(values, column+" to "+summarizeValue(c, column))
	}
	if values != nil {
		summary += ", setting " + joinNames(values)
	}
	for _, limit := range c.Operation.AggregateBounds {
		summary += ", with " + limit.Column + " (" + limit.Measure + ") adding up to at most " + limit.Maximum.text
	}
	if c.operationKind() == opDelete {
		summary += ", which cannot be reverted"
	}
	return summary
}

func summarizeValue(c *capability, column string) string {
	binding := c.Patch[column]
	value := binding.Fixed.String()
	switch {
	case binding.Clearable:
		value = "the agent's " + binding.FromArg + " or null"
	case binding.isChosen():
		value = "the agent's " + inputOf(binding)
	case binding.AddFromArg != "":
		value = "itself plus the agent's " + binding.AddFromArg
	case binding.SubtractFromArg != "":
		value = "itself less the agent's " + binding.SubtractFromArg
	case binding.FromContext != "":
		value = "the session's " + binding.FromContext
	case binding.FromStep != "":
		value = "the key of the step " + binding.FromStep
	case binding.Generate == generateNow:
		value = "the time of apply"
	case binding.Generate == generateUUID:
		value = "a new UUID"
	}
	limits := c.NumericBounds[column]
	if limits == (bounds{}) {
		return value
	}
	return value + " (from " + cmp.Or(limits.Minimum.text, "any") + " to " + cmp.Or(limits.Maximum.text, "any") + ")"
}
