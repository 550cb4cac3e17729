package main

import (
	"cmp"
	"maps"
	"strings"
	"time"
)

// changeSet is what the config makes of a patch to a row. Apply calls it again, to see that it would still make the same.
func (cfg *config) changeSet(c *capability, who identity, key rowKey, before, patch cells) *changeSet {
	change := &changeSet{
		SchemaVersion: changeSetVersion, ProposalVersion: 1, Action: c.Name, Mode: changeForReview,
		Source: changeSource{sourceKindPrefix + cfg.Sources[c.Source].Engine, c.Source, rowTarget{c.Target.Schema, c.Target.Table, key}},
		Before: before, Patch: patch, After: maps.Clone(before),
		Guards: changeGuards{
			Tenant:          columnValue{c.tenantColumn(), stringScalar(who.tenant)},
			AllowedColumns:  c.AllowedColumns,
			ExpectedVersion: columnValue{c.ConflictGuard.Column, before[c.ConflictGuard.Column]},
		},
		Approval: changeApproval{Status: "pending", RequiredRole: c.Approval.RequiredRole},
	}
	maps.Copy(change.After, patch)
	change.Evidence.Bindings = c.bindings(who)
	change.Principal.ID, change.Principal.Source = who.principal, who.provider
	change.Scope.TenantID, change.Scope.BusinessObject, change.Scope.ObjectID = who.tenant, singular(c.Target.Table), key.objectID()
	change.Writeback.Status, change.Writeback.Mode, change.Writeback.Executor = statusNotApplied, "trusted_worker_required", c.Executor
	if c.ConflictGuard.Column == "" {
		change.Guards.ExpectedVersion = columnValue{rowHashColumn, stringScalar(rowHash(before))}
	}
	if cfg.Reviewers != nil {
		change.Approval.Signatures = max(c.Approval.Quorum, 1)
	}
	if life, expires := parseAge(c.Approval.ExpiresAfter); expires && cfg.Mode == modeReview {
		change.Approval.ExpiresAt = formatInstant(time.Now().Add(life))
	}
	if cfg.Mode == modeShadow {
		change.Mode, change.Writeback.Mode = changeInShadow, "read_only"
	}
	return change
}

// singular turns a table's name into the name of one of its rows.
func singular(table string) string {
	for _, ending := range [][2]string{{"ies", "y"}, {"sses", "ss"}, {"uses", "us"}, {"xes", "x"}, {"ches", "ch"}, {"ss", "ss"}, {"us", "us"}, {"s", ""}} {
		if stem, found := strings.CutSuffix(table, ending[0]); found && stem != "" {
			return stem + ending[1]
		}
	}
	return table
}

func (c *capability) tenantColumn() string { return cmp.Or(c.Target.TenantKey, noTenantColumn) }
