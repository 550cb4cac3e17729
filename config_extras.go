//go:build !minimal

package main

import "cmp"

// This file has the questions that only the extras ask of a config.

// tenantTable is the one that has the tenant column.
func (t *target) tenantTable() (schema, table string) {
	if t.TenantVia == nil {
		return t.Schema, t.Table
	}
	last := t.TenantVia[len(t.TenantVia)-1]
	return cmp.Or(last.Schema, t.Schema), last.Table
}

// servesOnlyTokens reports whether it has tools, and none that stdio, a task or the command line could call.
func (cfg *config) servesOnlyTokens() bool {
	usesClaims, usesProcess := cfg.usesContexts()
	return usesClaims && !usesProcess
}
