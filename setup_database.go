//go:build !minimal

package main

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"
)

// This file makes a read and a search for every table of a database. It never makes a change.

// mostListedTools is as many as a config may have before --all gives it the compact list.
const mostListedTools = 30

// databaseChoices are all that a person says about a whole database. A table is named as TABLE or SCHEMA.TABLE.
type databaseChoices struct {
	scopeChoices
	SingleTenantDev bool                `json:"single_tenant_dev"`
	Share           []string            `json:"share"`   // tables whose rows every tenant may read; * is a wildcard
	Exclude         []string            `json:"exclude"` // with * too
	Keys            map[string]nameList `json:"keys"`    // by table
	// These two take COLUMN for every table that has it, or TABLE.COLUMN.
	Where       cells    `json:"where"`
	AllowFields []string `json:"allow_fields"`

	Namespace      string            `json:"namespace"`
	SourceName     string            `json:"source_name"`
	ReadURLEnv     string            `json:"read_url_env"`
	TrustedContext map[string]string `json:"trusted_context"`
	Replace        bool              `json:"replace"`
}

// What became of a table.
const (
	tableAdded   = "added"
	tableKept    = "kept" // it has its tools already
	tableLeftOut = "left_out"
)

type tableOutcome struct {
	Schema string `json:"schema"`
	Table  string `json:"table"`
	Status string `json:"status"`
	tableScope
	Where    cells    `json:"where,omitempty"`
	LacksKey bool     `json:"lacks_key,omitempty"` // so it has a search, and no read
	Tools    []string `json:"tools,omitempty"`
	Withheld []string `json:"withheld_columns,omitempty"`
	// ToHideDeleted has the values of --where that would hide the rows which seem marked as deleted.
	ToHideDeleted []string `json:"to_hide_deleted,omitempty"`
}

// databaseImport is one run of addDatabase.
type databaseImport struct {
	databaseChoices
	draft            *configDraft
	found            *inspection
	plan             *scopePlan
	shared, excluded []*inspectedTable
	keys             map[*inspectedTable]nameList
}

// addDatabase puts tools for every table that can be scoped into the draft, and says what became of each.
// It calls progress with the number of tables that are done.
func (d *configDraft) addDatabase(choices databaseChoices, found *inspection, progress func(done, total int)) (
	outcomes []tableOutcome, err error) {
	run := &databaseImport{databaseChoices: choices, draft: d, found: found}
	if err := cmp.Or(run.resolveTables(), run.checkColumns()); err != nil {
		return nil, err
	}
	if err := run.planScopes(); err != nil {
		return nil, err
	}
	tables := found.tables()
	slices.SortStableFunc(tables, func(a, b *inspectedTable) int { return run.namingRank(a) - run.namingRank(b) })
	for _, t := range tables {
		outcome, err := run.addTable(t)
		if err != nil {
			return nil, err
		}
		outcomes = append(outcomes, outcome)
		progress(len(outcomes), len(tables))
	}
	for _, odd := range found.Skipped {
		skipped := tableScope{Reason: odd.Reason}
		outcomes = append(outcomes,
			tableOutcome{Schema: odd.Schema, Table: odd.Name, Status: tableLeftOut, tableScope: skipped})
	}
	if !slices.ContainsFunc(outcomes, func(o tableOutcome) bool { return o.Status != tableLeftOut }) {
		return outcomes, errSetup.saying("no table is left to make tools for").
			advising("Check the database in the URL, --schema, and the reason for each table. %s", lacksGrant)
	}
	if d.source == "" { // every table has its tools already
		d.source, err = d.addSource(run.template())
		if err != nil {
			return nil, err
		}
	}
	if len(d.document.get("capabilities").items) > mostListedTools && d.document.member("tool_list") == nil {
		d.document.items = slices.Insert(d.document.items, 1, textMember("tool_list", toolListCompact))
	}
	return outcomes, d.finish(found, run.template().source().ReadURLEnv, run.plan.relations)
}

// namingRank lets the usual schema's tables have the plain names.
func (run *databaseImport) namingRank(t *inspectedTable) int {
	if t.Schema == usualSchema(run.found.Engine, t.Schema) {
		return 0
	}
	return 1
}

// template is what every table's spec starts from.
func (run *databaseImport) template() *spec {
	return &spec{
		Engine:         run.found.Engine,
		Mode:           modeReadOnly,
		Search:         true,
		Namespace:      run.Namespace,
		SourceName:     run.SourceName,
		ReadURLEnv:     run.ReadURLEnv,
		TrustedContext: maps.Clone(run.TrustedContext),
	}
}

func (run *databaseImport) resolveTables() (err error) {
	run.excluded, err = run.found.matching(run.Exclude)
	if err != nil {
		return err
	}
	run.keys = map[*inspectedTable]nameList{}
	for _, name := range sortedKeys(run.Keys) {
		t, err := run.found.table("", name)
		if err != nil {
			return err
		}
		run.keys[t] = run.Keys[name]
	}
	return nil
}

// matching refuses a name or a pattern that means no table, since a slip in one would expose what it was to hide.
func (i *inspection) matching(patterns []string) (tables []*inspectedTable, err error) {
	for _, pattern := range patterns {
		before := len(tables)
		for _, t := range i.tables() {
			if valueOf(path.Match(pattern, t.Name)) || valueOf(path.Match(pattern, t.fullName())) {
				tables = append(tables, t)
			}
		}
		isSkipped := func(odd skippedTable) bool { return odd.Name == pattern }
		if len(tables) > before || slices.ContainsFunc(i.Skipped, isSkipped) {
			continue
		}
		t, err := i.table("", pattern)
		if err != nil {
			return nil, err
		}
		tables = append(tables, t)
	}
	return tables, nil
}

// columnMeant gives the column of t that COLUMN, TABLE.COLUMN or SCHEMA.TABLE.COLUMN means, or "".
func (t *inspectedTable) columnMeant(written string) string {
	names := splitPath(written)
	owner := names[:len(names)-1]
	c := t.columnLike(names[len(names)-1])
	isIts := len(owner) == 0 || slices.Equal(owner, []string{t.Name}) || slices.Equal(owner, []string{t.Schema, t.Name})
	if c == nil || !isIts {
		return ""
	}
	return c.Name
}

func (run *databaseImport) checkColumns() error {
	for _, written := range slices.Concat(sortedKeys(run.Where), run.AllowFields) {
		hasIt := func(t *inspectedTable) bool { return t.columnMeant(written) != "" }
		if !slices.ContainsFunc(run.found.tables(), hasIt) {
			return errSetup.saying("no table has the column %s", quoteName(written)).
				advising("Give it as COLUMN, for every table that has it, or as TABLE.COLUMN.")
		}
	}
	return nil
}

func (run *databaseImport) planScopes() (err error) {
	run.plan, err = newScopePlan(run.found, run.scopeChoices)
	if err != nil {
		return err
	}
	if run.SingleTenantDev {
		run.shared = run.found.tables()
		return nil
	}
	template := run.template()
	earlier := earlierUses(run.draft.cfg, template, run.plan.found)
	if err := run.plan.follow(earlier, template, run.scopeChoices); err != nil {
		return err
	}
	return run.decideAndShare()
}

// decideAndShare lets a wildcard share only tables that lead to no tenant, so that a slip opens no tenant's rows.
func (run *databaseImport) decideAndShare() (err error) {
	isPattern := func(name string) bool { return strings.ContainsAny(name, "*?[") }
	names := slices.DeleteFunc(slices.Clone(run.Share), isPattern)
	run.shared, err = run.found.matching(names)
	if err != nil {
		return err
	}
	for _, t := range run.shared {
		if own, _ := run.plan.ownColumns(t); own != nil {
			return errSetup.saying("%s cannot be shared, since %s gives each row a tenant", t.Name, own[0]).
				advising("Take it out of --share.")
		}
	}
	run.plan.decide(run.shared)
	matched, err := run.found.matching(withoutNames(run.Share, names))
	for _, t := range matched {
		if run.plan.scopes[t].seemsNobodys() {
			run.shared = append(run.shared, t)
		}
	}
	return err
}

// addTable leaves a table's present tools as they are, unless it may replace them and a choice is about that table.
func (run *databaseImport) addTable(t *inspectedTable) (tableOutcome, error) {
	cfg := run.draft.cfg
	outcome := tableOutcome{Schema: t.Schema, Table: t.Name, Status: tableLeftOut, tableScope: run.plan.scopes[t]}
	s := run.specFor(t)
	present := s.presentTools(cfg, t)
	_, hasChosenPath := run.plan.chosen[t]
	replaces := run.Replace && (hasChosenPath || s.PrimaryKey != nil || s.Where != nil || s.allowedFields != nil)
	isComplete := slices.ContainsFunc(present, (*capability).searches) && !replaces
	isExcluded := slices.Contains(run.excluded, t)
	isUndecided := outcome.TenantKey == "" && !slices.Contains(run.shared, t)
	switch {
	case present != nil && (isExcluded || isComplete):
		outcome.Status = tableKept
		outcome.Withheld = hiddenEarlier(cfg, t.Schema, t.Name, t.columnNames())
		outcome.note(present[0].Target, present)
		return outcome, nil
	case isExcluded:
		outcome.tableScope = tableScope{Reason: "it is excluded"}
		return outcome, nil
	case present == nil && isUndecided:
		return outcome, nil
	case present == nil:
		s.TenantKey, s.TenantVia = outcome.TenantKey, outcome.TenantVia
		s.SingleTenantDev = s.TenantKey == ""
	case replaces && hasChosenPath && isUndecided:
		return outcome, outcome.refusal(t.Name)
	case replaces && hasChosenPath:
		s.TenantKey, s.TenantVia = outcome.TenantKey, outcome.TenantVia
	}
	if present != nil {
		s.confineAs(cfg, t, present)
		s.hasReadTool = s.hasReadTool && (!replaces || cfg.capability(s.readTool().Name) == nil)
	}
	return run.makeTools(s, t, outcome, replaces)
}

// confineAs gives the spec the limits and columns of a table's present tools, so that --all never widens their reach.
func (s *spec) confineAs(cfg *config, t *inspectedTable, present []*capability) {
	s.follow(cfg, t)
	if s.followed == nil { // they are all searches
		s.followed = present[0]
		s.Namespace, _, _ = strings.Cut(s.followed.Name, ".")
		key := s.PrimaryKey
		s.followTarget(s.followed)
		s.followContext(cfg.contextFor(s.followed), s.followed.trustedNames())
		s.PrimaryKey = key
	}
	isHidden := func(name string) bool { return !showsAsItIs(s.followed, name) }
	s.VisibleColumns = slices.DeleteFunc(t.columnNames(), isHidden)
}

func (run *databaseImport) makeTools(s *spec, t *inspectedTable, outcome tableOutcome, replaces bool) (
	tableOutcome, error) {
	isKeyGuessed := s.PrimaryKey == nil
	s.suggestFrom(run.draft.cfg, run.found, t)
	if len(s.VisibleColumns) == 0 && s.allowedFields == nil {
		flag := "--allow-field " + shellWord(joinPath(t.Name, t.Columns[0].Name))
		outcome.tableScope = tableScope{Reason: "every column is one to review", Flags: []string{flag}}
		return outcome, nil
	}
	if s.PrimaryKey == nil || isKeyGuessed && t.Type == "table" && !t.isUniqueBy(s.PrimaryKey) {
		s.searchWithoutKey(t)
		outcome.LacksKey = true
	}
	if s.PrimaryKey == nil {
		flag := "--table-key " + shellWord(run.found.label(t)+"=COLUMNS")
		outcome.tableScope = tableScope{Reason: "it has no key, and no column to order by", Flags: []string{flag}}
		return outcome, nil
	}
	if err := s.fitTo(t); err != nil {
		return outcome, err
	}
	tools, err := run.draft.put(s, replaces)
	if err != nil {
		return outcome, err
	}
	outcome.Status = tableAdded
	outcome.Withheld = withoutNames(t.columnNames(), s.VisibleColumns)
	outcome.note(tools[0].Target, tools)
	outcome.ToHideDeleted = t.filtersOfDeleted(outcome.Where)
	return outcome, nil
}

// filtersOfDeleted only suggests, since some applications mean "archived" by such a mark, and count those rows.
func (t *inspectedTable) filtersOfDeleted(chosen cells) (filters []string) {
	for _, c := range t.Columns {
		name := plainName(c.Name)
		_, isChosen := chosen[c.Name]
		isTime := slices.Contains([]string{"deleted_at", "deleted_on", "discarded_at"}, name)
		isFlag := c.Argument != nil && c.Argument.Type == "boolean" && (name == "deleted" || name == "is_deleted")
		switch {
		case isChosen:
			if isTime || isFlag { // the person has decided what counts as deleted
				return nil
			}
		case isTime && c.Nullable:
			filters = append(filters, c.Name+"=null")
		case isFlag && !c.Nullable:
			filters = append(filters, c.Name+"=false")
		}
	}
	return filters
}

func (o *tableOutcome) note(reach target, tools []*capability) {
	o.TenantKey, o.TenantVia, o.Where = reach.TenantKey, reach.TenantVia, reach.Where
	o.Reason, o.Flags = "", nil
	for _, tool := range tools {
		o.Tools = uniqueNames(o.Tools, []string{tool.Name})
	}
}

func (run *databaseImport) specFor(t *inspectedTable) *spec {
	s := run.template()
	s.Schema, s.Table, s.PrimaryKey = t.Schema, t.Name, run.keys[t]
	for _, written := range sortedKeys(run.Where) {
		if column := t.columnMeant(written); column != "" {
			s.filterBy(column, run.Where[written])
		}
	}
	for _, written := range run.AllowFields {
		if column := t.columnMeant(written); column != "" {
			s.allowedFields = append(s.allowedFields, column)
		}
	}
	return s
}

// searchWithoutKey orders rows by all that is shown of them. A page never ends between two that are alike.
func (s *spec) searchWithoutKey(t *inspectedTable) {
	const mostKeyColumns = 16
	s.hasReadTool = true // since nothing could name one row
	s.PrimaryKey = nil
	for _, name := range s.VisibleColumns {
		c := t.column(name).described
		if (c == nil || c.kind != kindOther) && len(s.PrimaryKey) < mostKeyColumns {
			s.PrimaryKey = append(s.PrimaryKey, name)
		}
	}
}

// summarizeScope says in a few words which rows a table's tools reach.
func (o tableOutcome) summarizeScope() string {
	parts := []string{cmp.Or(pathText(o.TenantVia, o.TenantKey), "shared: every row")}
	if o.Where != nil {
		parts = append(parts, summarizeFilter(o.Where))
	}
	if o.LacksKey {
		parts = append(parts, "search only")
	}
	return joinNames(parts)
}

func summarizeFilter(where cells) string {
	var conditions []string
	for _, column := range sortedKeys(where) {
		conditions = append(conditions, column+" is "+where[column].String())
	}
	return "where " + strings.Join(conditions, " and ")
}
