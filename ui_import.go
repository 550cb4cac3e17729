//go:build !minimal

package main

import (
	"cmp"
	"slices"
	"strings"
)

// This file answers the wizard of the sources page, with the functions that init and init --all use.
// Every request names the "variable" that inspects, which is the reader's or an administrator's.

func (r *uiRequest) inspector() string {
	variable := r.body.get("variable").text
	if specs := r.body.get("specs").items; variable == "" && len(specs) > 0 {
		return specs[0].get("read_url_env").text
	}
	return variable
}

// checkValues says of each value what it must be instead, or "" if its column can hold it.
// One that names no table is for every table that has the column.
func (r *uiRequest) checkValues() (any, error) {
	found, err := r.inspected(r.inspector())
	if err != nil {
		return nil, err
	}
	flaws := []string{}
	for _, asked := range r.body.get("values").items {
		name, flaw := asked.get("table").text, ""
		for _, t := range found.tables() {
			c := t.column(asked.get("column").text)
			if flaw == "" && c != nil && (name == "" || name == t.Schema+"."+t.Name) {
				_, flaw = c.described.fit(asked.get("value").scalar)
			}
		}
		flaws = append(flaws, flaw)
	}
	return flaws, nil
}

// scopeOption is a way from a table through its parents to the tenant.
type scopeOption struct {
	tableScope
	text        string
	IsSuggested bool `json:"suggested"`
	IsOptional  bool `json:"optional"` // its first reference may be null
}

type tableReach struct {
	Paths []scopeOption `json:"paths"`
	Flaw  string        `json:"flaw"` // of the tenant column that is chosen
}

// scopeOptions answers for each of the request's "targets", by schema.table. Its "database" says what the tenant is.
func (r *uiRequest) scopeOptions() (any, error) {
	found, choices, err := r.databaseChoices()
	if err != nil {
		return nil, err
	}
	var targets []target
	if r.body.get("targets").decodeInto(&targets) != nil {
		return nil, errUsage.saying("those are no targets")
	}
	s := &spec{ReadURLEnv: choices.ReadURLEnv, TrustedContext: choices.TrustedContext}
	useOf := func(reach target) tenantUse {
		use := found.useOf(tenantPlace(reach, reach.TenantKey))
		use.tool, use.source, use.origin = "the choice for "+reach.Table, s.ReadURLEnv, s.tenantVariable()
		return use
	}
	earlier := earlierUses(r.cfg, s, found)
	uses := slices.Clone(earlier)
	for _, reach := range targets {
		if reach.TenantKey != "" {
			uses = append(uses, useOf(reach))
		}
	}
	reaches := map[string]tableReach{}
	for _, reach := range targets {
		t, err := found.table(reach.Schema, reach.Table)
		if err != nil {
			return nil, err
		}
		answer := tableReach{Paths: pathsOf(s, earlier, found, t, choices.scopeChoices)}
		if refusal := useOf(reach).check(uses); reach.TenantKey != "" && refusal != nil {
			answer.Flaw = refusal.Error()
		}
		reaches[t.Schema+"."+t.Name] = answer
	}
	return reaches, nil
}

// pathsOf tries each reference as the first step. One that leads to no tenant is no option, whatever the reason.
func pathsOf(s *spec, earlier []tenantUse, found *inspection, t *inspectedTable, tenant scopeChoices) []scopeOption {
	options := []scopeOption{}
	usual, _ := s.planScope(earlier, found, t, tenant)
	var references []referenceChoice
	for _, declared := range found.relationsOf(t) {
		references = append(references, referenceChoice{found.label(t), declared.columns, found.label(declared.parent)})
	}
	for _, offered := range decisionsOf(usual.Flags) { // among them those that only the names suggest
		reference, _ := parseReference(offered.Value)
		if offered.Kind == "tenant-via" && reference.Table == found.label(t) {
			references = append(references, reference)
		}
	}
	for _, reference := range references {
		tenant.Via = []referenceChoice{reference}
		scope, _ := s.planScope(earlier, found, t, tenant)
		option := scopeOption{tableScope: scope, text: pathText(scope.TenantVia, scope.TenantKey)}
		option.IsSuggested = option.text == pathText(usual.TenantVia, usual.TenantKey)
		option.IsOptional = !t.neverNull(reference.Columns)
		isListed := slices.ContainsFunc(options, func(other scopeOption) bool { return other.text == option.text })
		if scope.TenantVia != nil && !isListed {
			options = append(options, option)
		}
	}
	return options
}

// tableDecision is one of init's flags for a table of a whole database, with the page's words for it.
type tableDecision struct {
	Kind  string `json:"kind"`
	Value string `json:"value"`
	Label string `json:"label"`
}

func decisionsOf(flags []string) []tableDecision {
	decisions := []tableDecision{}
	for _, flag := range flags {
		words, _ := splitCommand(flag) // a flag and its value, which shellWord has quoted
		d := tableDecision{Kind: strings.TrimPrefix(words[0], "--"), Value: words[1]}
		switch d.Kind {
		case "tenant-via":
			reference, _ := parseReference(d.Value)
			d.Label = "Scope " + reference.Table + " by " + joinNames(reference.Columns)
			if reference.Parent != "" {
				d.Label += ", a key of " + reference.Parent
			}
		case "share":
			d.Label = "Let every tenant read all of " + d.Value
		default: // the page offers every withheld column, and a table with nothing to order by needs the command line
			continue
		}
		decisions = append(decisions, d)
	}
	return decisions
}

// databaseChoices reads the request's "database", and lays its "decisions" over that.
func (r *uiRequest) databaseChoices() (found *inspection, choices databaseChoices, err error) {
	found, err = r.inspected(r.inspector())
	if err != nil {
		return nil, choices, err
	}
	if r.body.get("database").decodeInto(&choices) != nil {
		return nil, choices, errUsage.saying("those are no choices for a database")
	}
	for _, d := range r.body.get("decisions").items {
		value := d.get("value").text
		switch d.get("kind").text {
		case "tenant-via":
			choices.Via = append(choices.Via, valueOf(parseReference(value)))
		case "share":
			choices.Share = append(choices.Share, value)
		case "exclude":
			choices.Exclude = append(choices.Exclude, value)
		case "allow-field":
			choices.AllowFields = append(choices.AllowFields, value)
		default:
			return nil, choices, errUsage.saying("that is no decision about a table")
		}
	}
	return found, choices, nil
}

// plannedTable is what would become of a table, and what a person may decide about it.
type plannedTable struct {
	tableOutcome
	Name    string          `json:"name"`
	IsView  bool            `json:"is_view"`
	Scope   string          `json:"scope"`
	Options []tableDecision `json:"options"`
}

// planDatabase gives the plan even if it would leave out every table, since the plan says what would change that.
func (r *uiRequest) planDatabase() (any, error) {
	found, choices, err := r.databaseChoices()
	if err != nil {
		return nil, err
	}
	draft, err := openDraft(r.configPath)
	if err != nil {
		return nil, err
	}
	outcomes, err := draft.addDatabase(choices, found, func(int, int) {})
	if err != nil && (outcomes == nil || draft.tools != nil) {
		return nil, err
	}
	plan := []plannedTable{}
	for _, outcome := range outcomes {
		plan = append(plan, plannedTableOf(found, outcome))
	}
	return plan, nil
}

func plannedTableOf(found *inspection, outcome tableOutcome) plannedTable {
	planned := plannedTable{tableOutcome: outcome, Name: outcome.Table, Options: decisionsOf(outcome.Flags)}
	planned.Reason, _, _ = strings.Cut(outcome.Reason, "; `init") // the rest is advice for the command line
	t := found.tableAt(columnPath{schema: outcome.Schema, table: outcome.Table})
	if t == nil { // it could not be inspected
		return planned
	}
	planned.Name, planned.IsView = found.label(t), t.Type != "table"
	withheld := outcome.Withheld
	if strings.HasPrefix(cmp.Or(outcome.Flags...), "--allow-field") {
		withheld = t.columnNames()
	}
	if outcome.Status != tableLeftOut {
		planned.Scope = outcome.summarizeScope()
	}
	if outcome.Status == tableKept {
		return planned
	}
	for _, column := range withoutNames(withheld, t.Suggestions.Unsupported) {
		label := "Show " + planned.Name + "." + column
		path := joinPath(t.Schema, t.Name, column)
		planned.Options = append(planned.Options, tableDecision{"allow-field", path, label})
	}
	if outcome.Status == tableAdded {
		planned.Options = append(planned.Options, tableDecision{"exclude", planned.Name, "Leave out " + planned.Name})
	}
	return planned
}

// importTables previews or saves the tools for the request's "specs", or for its "database".
func (r *uiRequest) importTables() (any, error) {
	found, err := r.inspected(r.inspector())
	if err != nil {
		return nil, err
	}
	r.saving.Lock()
	defer r.saving.Unlock()
	draft, err := openDraft(r.configPath)
	if err != nil {
		return nil, err
	}
	draft.envFile = r.envFile
	before := draft.cfg
	if r.body.member("database") != nil {
		err = r.importDatabase(draft)
	} else {
		err = r.importSpecs(draft, found)
	}
	if err != nil {
		return nil, err
	}
	reader := draft.cfg.Sources[draft.source].ReadURLEnv
	if reader == r.inspector() {
		return r.previewOrSave(draft, r.checkReadOnly(found.WriteAccess, reader))
	}
	draft.grants = new(draft.findMissingGrants(r.Context(), before, r.inspector()))
	preview, err := r.previewOrSave(draft, r.checkReadOnly(draft.grants.readerCanWrite, reader))
	if err != nil {
		return nil, err
	}
	return previewWithGrants{preview.(configPreview), draft.grants}, nil
}

type previewWithGrants struct {
	configPreview
	Missing *missingGrants `json:"missing"`
}

func (r *uiRequest) importDatabase(draft *configDraft) error {
	found, choices, err := r.databaseChoices()
	if err != nil {
		return err
	}
	_, err = draft.addDatabase(choices, found, func(int, int) {})
	return err
}

func (r *uiRequest) importSpecs(draft *configDraft, found *inspection) error {
	specs := r.body.get("specs").items
	if len(specs) == 0 || len(specs) > 200 {
		return errUsage.saying("choose from 1 to 200 tables")
	}
	rank := func(spec jsonValue) int { // as with --all, the usual schema's tables get the plain names
		if schema := spec.get("schema").text; schema != usualSchema(found.Engine, schema) {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(specs, func(a, b jsonValue) int { return rank(a) - rank(b) })
	for _, document := range specs {
		s, err := parseSpec(document)
		if err != nil {
			return err
		}
		s.Engine = found.Engine
		s.Mode = cmp.Or(s.Mode, modeReadOnly)
		s.noVersion = true // the page has asked, so a missing version column is a choice
		if err := r.importTable(draft, s, found); err != nil {
			return err
		}
	}
	return nil
}

// importTable shows a column that was hidden earlier only if the request's "reveal" names it, as
// schema.table.column. The page may have been opened before the column was hidden.
func (r *uiRequest) importTable(draft *configDraft, s *spec, found *inspection) error {
	t, err := found.table(s.Schema, s.Table)
	if err != nil {
		return err
	}
	s.suggestFrom(draft.cfg, found, t)
	revealed := r.body.get("reveal").texts()
	hidden := slices.DeleteFunc(hiddenEarlier(r.cfg, t.Schema, t.Name, s.VisibleColumns), func(name string) bool {
		return slices.Contains(revealed, t.Schema+"."+t.Name+"."+name)
	})
	s.VisibleColumns = withoutNames(s.VisibleColumns, hidden)
	if err := s.fitTo(t); err != nil {
		return err
	}
	s.isTemplate = true // nobody has seen the columns of a step on this page, so those hidden earlier stay so
	if err := s.completeSteps(draft.cfg, found); err != nil {
		return err
	}
	if len(hidden) > 0 {
		draft.choices = append(draft.choices, "Still hidden in "+t.Name+": "+joinNames(hidden)+".")
	}
	replace := r.body.get("replace").text == "true"
	return draft.add(s, found, replace)
}
