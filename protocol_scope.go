package main

import (
	"maps"
	"slices"
	"strings"
)

// parentReference is one hop from a table to its parent: Column holds the Key of a row of Table.
type parentReference struct {
	Column nameList `json:"column"`
	Schema string   `json:"schema,omitzero"` // a config may leave out the target's own
	Table  string   `json:"table"`
	Key    nameList `json:"key"`
}

// tenantPath leads from a table that has no tenant column to the one that has.
type tenantPath []parentReference

// tenantViaColumn stands where the tenant column's name would, for a row that has its tenant through a parent.
// No table has it, so whoever takes it for a column of the row fails, and never writes unscoped.
const tenantViaColumn = "__tenant_via"

// reach is what confines a tool to its rows, beyond the columns of their own that hold a caller's values.
type reach struct {
	TenantVia tenantPath `json:"tenant_via,omitempty"`
	TenantKey string     `json:"tenant_key,omitempty"` // of the path's last table
	Where     cells      `json:"where,omitempty"`
}

func (r reach) isEmpty() bool { return len(r.TenantVia) == 0 && r.TenantKey == "" && len(r.Where) == 0 }

func (r reach) equals(other reach) bool {
	sameHop := func(a, b parentReference) bool {
		return a.Schema == b.Schema && a.Table == b.Table && slices.Equal(a.Column, b.Column) &&
			slices.Equal(a.Key, b.Key)
	}
	samePath := slices.EqualFunc(r.TenantVia, other.TenantVia, sameHop) && r.TenantKey == other.TenantKey
	return samePath && maps.Equal(r.Where, other.Where)
}

// path leaves out the fixed values.
func (r reach) path() reach { return reach{TenantVia: r.TenantVia, TenantKey: r.TenantKey} }

// parentColumns are the row's own columns that name its parent.
func (r reach) parentColumns() []string {
	if len(r.TenantVia) == 0 {
		return nil
	}
	return r.TenantVia[0].Column
}

// onwardColumns are those of a hop's table that the path goes on by: the next reference, or the tenant column.
func (r reach) onwardColumns(hop int) []string {
	if hop == len(r.TenantVia)-1 {
		return []string{r.TenantKey}
	}
	return r.TenantVia[hop+1].Column
}

// apartFrom is the reach of a row in which some columns have been given other values.
func (r reach) apartFrom(assigned []string) reach {
	var kept cells
	for column, value := range r.Where {
		if !containsFold(assigned, column) {
			put(&kept, column, value)
		}
	}
	r.Where = kept
	return r
}

// describePath gives, for example, "order_id -> orders.id, orders.tenant_id".
func (r reach) describePath() string {
	var parts []string
	from := ""
	for _, hop := range r.TenantVia {
		parts = append(parts, from+listInBrackets(hop.Column)+" -> "+hop.Table+"."+listInBrackets(hop.Key))
		from = hop.Table + "."
	}
	return joinNames(append(parts, from+r.TenantKey))
}

func listInBrackets(names []string) string {
	if len(names) == 1 {
		return names[0]
	}
	return "(" + strings.Join(names, ", ") + ")"
}

// placedBy adds to a key what places the row in its tenant: that column, or else those that name its parent.
func (op *operation) placedBy(key rowKey, row cells) rowKey {
	key = slices.Clip(key.within(op.Tenant))
	for _, column := range op.parentColumns() {
		key = append(key, columnValue{column, row[column]})
	}
	return key
}

// choosesParent reports whether the operation puts its row under a parent that it was not under before.
func (op *operation) choosesParent() bool {
	isAssigned := func(column string) bool { return slices.Contains(op.assigned(), column) }
	return op.TenantVia != nil && (op.Kind == opInsert || slices.ContainsFunc(op.parentColumns(), isAssigned))
}

// hasSoundPath is false of a document whose path and tenant do not go together.
func (op *operation) hasSoundPath() bool {
	hasPath := len(op.TenantVia) > 0
	isUneven := func(hop parentReference) bool { return len(hop.Key) == 0 || len(hop.Key) != len(hop.Column) }
	return hasPath == (op.Tenant.Column == tenantViaColumn) && hasPath == (op.TenantKey != "") &&
		!slices.ContainsFunc(op.TenantVia, isUneven)
}
