package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// This file makes the choices that a person left open for a table, in keeping with those that the config holds already.

// tableChoices says how a table's tools are confined, so that no choice is made unseen.
type tableChoices struct {
	Tenant         string   `json:"tenant_column"`
	TenantVariable string   `json:"tenant_variable"`
	Version        string   `json:"version_column"`
	Explained      []string `json:"choices"`
}

func (s *spec) tenantVariable() string {
	return cmp.Or(s.TrustedContext[tenantValue+"_env"], trustedVariable(tenantValue))
}

// toolsOn ignores the source, since one database may be reached through two variables.
func toolsOn(cfg *config, schema, table string) (tools []*capability) {
	for i := range cfg.Capabilities {
		c := &cfg.Capabilities[i]
		sameTable := c.Target.Table == table
		if cfg.Sources[c.Source].Engine != enginePostgres {
			sameTable = strings.EqualFold(c.Target.Table, table)
		}
		if sameTable && c.Target.Schema == schema {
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
	s.Schema, s.Table = t.Schema, t.Name
	if s.PrimaryKey == nil {
		s.PrimaryKey = t.likelyKey()
	}
	if s.TenantKey == "" && !s.SingleTenantDev {
		candidates := withoutNames(t.Suggestions.Tenant, sortedKeys(s.Scope))
		s.TenantKey, s.whyNoTenant = found.suggestTenant(t, candidates, s.source().ReadURLEnv, earlierUses(cfg, s, found))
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

func (t *inspectedTable) likelyKey() nameList {
	if len(t.PrimaryKey) > 0 {
		return t.PrimaryKey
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

// checkTenant refuses the tenant of the tools that were just added, if the rest of the config means something else.
func (d *configDraft) checkTenant(s *spec, found *inspection, added []capability) error {
	uses := earlierUses(d.cfg, s, found)
	for _, use := range uses {
		if !slices.ContainsFunc(added, func(c capability) bool { return c.Name == use.tool }) {
			continue
		}
		if refusal := use.check(uses); refusal != nil {
			return refusal
		}
	}
	return nil
}

// choices explains a spec that has been added. There is no inspection when init works without a database.
func (s *spec) choices(found *inspection) tableChoices {
	chosen := tableChoices{Tenant: s.TenantKey, TenantVariable: s.tenantVariable()}
	tenant := "Tenant: none, so the agent can reach every row of " + s.Table + "."
	if s.TenantKey != "" {
		meaning := found.meaningOf(columnPath{s.Schema, s.Table, s.TenantKey})
		tenant = fmt.Sprintf("Tenant: %s must equal %s.", meaning, s.tenantVariable())
	}
	chosen.Explained = []string{tenant}
	if s.Mode == modeReadOnly {
		return chosen
	}
	chosen.Version = s.ConflictColumn
	version := "Version: none, so apply compares every column that was read."
	if s.ConflictColumn != "" {
		version = fmt.Sprintf("Version: %s.%s, which every applied change moves forward.", s.Table, s.ConflictColumn)
	}
	if slices.Contains(unclearVersionNames, plainName(s.ConflictColumn)) {
		version += " If it means something else, such as a document's edition, choose another column, or none."
	}
	chosen.Explained = append(chosen.Explained, version)
	return chosen
}
