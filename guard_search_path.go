package main

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
	"sync/atomic"
)

// This file chooses the end of a path from which a search starts. A small tenant's rows are best listed and
// sorted. A large tenant's page fills sooner by going through an index and looking up each row's parent.
// Only PostgreSQL's planner weighs that.

// largeTenantRows is about where the two cost the same, in a table of a million.
const largeTenantRows = 5000

// tenantSizes remembers, for as long as its plan lasts, whether some tenants are large. Each slot has a tenant's
// hash, with the answer in its lowest bit. A wrong answer costs only time.
type tenantSizes [64]atomic.Uint64

var tenantSizeSeed = maphash.MakeSeed()

func (r *rowReader) isLargeTenant(ctx context.Context, p *rowPlan, tenant scalar) (bool, error) {
	hash := maphash.String(tenantSizeSeed, tenant.text) >> 1
	slot := &p.path.sizes[hash%uint64(len(p.path.sizes))]
	if known := slot.Load(); known>>1 == hash {
		return known&1 == 1, nil
	}
	var beyond resultSet
	statement := eachTaking(p.rowBeyond(largeTenantRows), p.path.tenant.bind(tenant))
	err := r.pool.with(ctx, func(l *link) (err error) {
		beyond, err = l.query(ctx, l.number(statement.text), statement.args...)
		return err
	})
	if err != nil {
		return false, err
	}
	slot.Store(hash<<1 | uint64(len(beyond.rows)))
	return len(beyond.rows) == 1, nil
}

// rowBeyond gives one row if the tenant has more than so many, and stops there.
func (p *rowPlan) rowBeyond(count int) string {
	const target = "countersign_target"
	tables, tests := []string{p.tableName(p.table) + " " + target}, []string{p.path.tenantCondition()}
	for _, hop := range p.path.hops {
		hop.child = cmp.Or(hop.child, target+".")
		tables = append(tables, hop.tableName(hop.table)+" "+hop.alias)
		for _, equal := range hop.equalities() {
			tests = append(tests, equal.parent+" = "+equal.child)
		}
	}
	const query = "SELECT 1 FROM %s WHERE %s LIMIT 1 OFFSET %d"
	return fmt.Sprintf(query, joinNames(tables), strings.Join(tests, " AND "), count)
}

// fromCheaperEnd compiles a search again, if its path is better followed from the other end.
func (r *rowReader) fromCheaperEnd(ctx context.Context, q searchQuery, s *compiledSearch) (*compiledSearch, error) {
	if s.path == nil || s.engine == enginePostgres || q.related != nil {
		return s, nil
	}
	condition := s.path.fromParents
	if s.hasIndexFor(q) {
		isLarge, err := r.isLargeTenant(ctx, s.rowPlan, s.bound[len(s.scope)])
		if err != nil { // the search itself finds out what is wrong, and whether to plan again
			return s, ignoring(err, errSchema, errRefusedValue, errDatabase)
		}
		if isLarge {
			condition = s.path.fromRows
		}
	}
	if condition == s.path.leadsToTenant {
		return s, nil
	}
	return s.searchPlan.followingPathBy(condition).compile(q)
}

// hasIndexFor reports whether an index may give a page's rows in order or, on SQLite, find the few that a rule
// asks for. The servers see that for themselves.
func (s *compiledSearch) hasIndexFor(q searchQuery) bool {
	leadsAnIndex := func(c *column) bool {
		return c != nil && slices.ContainsFunc(s.table.indexes, func(i index) bool { return i.columns[0] == c.name })
	}
	isSelective := func(condition rule) bool {
		return (condition.Operator == "eq" || condition.Operator == "in") &&
			leadsAnIndex(s.properties[condition.Property].column)
	}
	switch {
	case slices.ContainsFunc(s.conditions, isSelective):
		return s.engine == engineSQLite
	case q.summary != nil:
		return false
	case len(q.sort) > 0:
		return leadsAnIndex(s.properties[q.sort[0].Property].column)
	}
	return len(s.key) > 0 && leadsAnIndex(s.column(s.key[0]))
}

// sortsKeysFirst is true of a small tenant's page on MySQL, which would fetch all of the tenant's rows only to sort
// them. The index on their parent holds their keys too, and no other column.
func (s *compiledSearch) sortsKeysFirst(q searchQuery) bool {
	if s.engine != engineMySQL || s.path == nil || s.path.leadsToTenant != s.path.fromParents {
		return false
	}
	return s.fixed == nil && s.comparesOnlyKey(q) && !s.column(s.key[0]).nullable && s.hasIndexFor(q)
}

// amongFirstKeys goes beside a stretch's own conditions, so it cannot widen the scope.
func (s *compiledSearch) amongFirstKeys(within stretch) sqlPart {
	key := sqlOf(s.name(s.key[0]))
	keys := within.narrow(fillSQL("SELECT {0} FROM {1}", key, sqlOf(s.tableName(s.table))))
	const test = "{0} IN (SELECT {0} FROM ({1} LIMIT {2}) countersign_page)"
	return fillSQL(test, key, keys, parameter(int64(s.limit+1)))
}

func (p searchPlan) followingPathBy(condition string) *searchPlan {
	row, path := *p.rowPlan, *p.path
	path.leadsToTenant = condition
	row.path = &path
	p.rowPlan = &row
	p.inScope = p.scopeCondition()
	if p.wary != nil {
		p.wary = p.wary.followingPathBy(condition)
	}
	return &p
}
