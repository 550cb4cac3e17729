package main

import (
	"context"
	"database/sql/driver"
	"fmt"
	"slices"
	"strings"
)

// This file confines a plan to its reach: the rows that hold some fixed values, and whose parents lead to the
// caller's tenant. Where a plan has a path, each of its scopes ends in one more value, which is that tenant.

// pathPlan is a path of parents, checked against the catalog.
type pathPlan struct {
	hops   []plannedHop
	tenant *column // of the last table
	// leadsToTenant is the condition on a row of the first table. Each ? takes the tenant.
	leadsToTenant string

	// These are for fromCheaperEnd. The first two say the same as leadsToTenant.
	fromRows, fromParents string
	sizes                 *tenantSizes
}

type plannedHop struct {
	*rowPlan           // finds the parent by its key alone, and selects its onward columns
	from     []*column // the child's columns, one for each of the key's
	onward   []string
	alias    string
	child    string // qualifies the child's columns, unless they are the target's
	isUnique bool
}

// planWithin is planRow for the rows of a reach.
func (l *link) planWithin(
	ctx context.Context, schema, name string, scope, columns []string, within reach,
) (*rowPlan, error) {
	if within.TenantVia != nil {
		scope = slices.DeleteFunc(slices.Clone(scope), func(name string) bool { return name == tenantViaColumn })
	}
	p, err := l.planRow(ctx, schema, name, scope, columns)
	if err != nil {
		return nil, err
	}
	p.fixed, err = l.fixedConditions(ctx, p.table, within.Where)
	if err != nil || within.TenantVia == nil {
		return p, err
	}
	p.path, err = l.planPath(ctx, p.table, within)
	if err != nil {
		return nil, err
	}
	return p, l.writeConditions(ctx, p.path)
}

// fixedConditions refuses a value that its column cannot hold, which would otherwise look like an empty table.
func (l *link) fixedConditions(ctx context.Context, t *table, where cells) (conditions []sqlPart, err error) {
	for _, name := range sortedKeys(where) {
		c, err := l.plannedColumn(ctx, t, name)
		if err != nil {
			return nil, err
		}
		if where[name].isNull() {
			conditions = append(conditions, sqlOf(l.name(name)+" IS NULL"))
			continue
		}
		value, flaw := c.fit(where[name])
		if c.followsHabits() { // and so is found however it is kept
			value, flaw = c.fitKey(where[name])
		}
		if flaw != "" {
			return nil, errConfigInvalid.because("target.where.%s of %s must be %s", name, t.name, flaw).
				advising("Correct that value in the config.")
		}
		conditions = append(conditions, eachTaking(l.holdsExactly(c, l.name(name)), c.bind(value)))
	}
	return conditions, nil
}

// holdsExactly is the condition that a column holds exactly the value that each ? takes.
func (d *dialect) holdsExactly(c *column, quoted string) string {
	return replaceParameters(d.exact(c, quoted), c.placeholder())
}

func (l *link) planPath(ctx context.Context, child *table, within reach) (*pathPlan, error) {
	path := new(pathPlan)
	for i, reference := range within.TenantVia {
		hop := plannedHop{onward: within.onwardColumns(i), alias: fmt.Sprint("countersign_parent_", i)}
		if i > 0 {
			hop.child = path.hops[i-1].alias + "."
		}
		for _, name := range reference.Column {
			c, err := l.plannedColumn(ctx, child, name)
			if err != nil {
				return nil, err
			}
			hop.from = append(hop.from, c)
		}
		parent, err := l.planRow(ctx, reference.Schema, reference.Table, reference.Key, hop.onward)
		if err != nil {
			return nil, err
		}
		hop.rowPlan = parent
		path.hops = append(path.hops, hop)
		child = parent.table
	}
	path.tenant = path.hops[len(path.hops)-1].column(within.TenantKey)
	return path, nil
}

// scopeWidth is the number of values in one of the plan's scopes.
func (p *rowPlan) scopeWidth() int {
	if p.path == nil {
		return len(p.scope)
	}
	return len(p.scope) + 1
}

// scopeColumn is the column that holds one part of a scope, in whichever table.
func (p *rowPlan) scopeColumn(part int) *column {
	if part == len(p.scope) {
		return p.path.tenant
	}
	return p.columns[p.scope[part]]
}

// scopePart is the condition on one part of a scope. Each ? takes that part's value.
func (p *rowPlan) scopePart(part int) string {
	if part == len(p.scope) {
		return p.path.leadsToTenant
	}
	return p.exactly(p.scope[part])
}

// wholeScope is all that a row must meet to be within one scope. It names the table's columns without a qualifier.
func (p *rowPlan) wholeScope(valueOf func(part int) driver.Value) sqlPart {
	conditions := make([]sqlPart, 0, p.scopeWidth()+len(p.fixed))
	for part := range p.scopeWidth() {
		conditions = append(conditions, eachTaking(p.scopePart(part), valueOf(part)))
	}
	conditions = append(conditions, p.fixed...)
	if len(conditions) == 0 {
		return sqlOf("1 = 1")
	}
	return joinSQL(conditions, " AND ")
}

// equality is two expressions, on a child's row and on its parent's, that must be equal.
type equality struct{ child, parent string }

func (l *link) writeConditions(ctx context.Context, path *pathPlan) (err error) {
	for i := range path.hops {
		path.hops[i].isUnique, err = l.hasUniqueKey(ctx, path.hops[i])
		if err != nil {
			return err
		}
	}
	path.fromRows = path.condition(0, plannedHop.lookUp)
	path.fromParents = path.condition(0, plannedHop.amongAll)
	path.sizes = new(tenantSizes)
	path.leadsToTenant = path.fromParents
	if l.engine == engineSQLite { // which would list all of the tenant's parents to find one row
		path.leadsToTenant = path.fromRows
	}
	return nil
}

// condition says that the parent which a row names at one hop leads to the tenant.
func (path *pathPlan) condition(at int, someParent func(hop plannedHop, parents string) string) string {
	hop, onward := path.hops[at], path.tenantCondition()
	if at+1 < len(path.hops) {
		onward = path.condition(at+1, someParent)
	}
	if !hop.isUnique {
		onward += " AND " + hop.aloneHasItsKey()
	}
	return someParent(hop, hop.tableName(hop.table)+" "+hop.alias+" WHERE "+onward)
}

func (path *pathPlan) tenantCondition() string {
	last := path.hops[len(path.hops)-1]
	quoted := last.alias + "." + last.name(path.tenant.name)
	condition := last.holdsExactly(path.tenant, quoted)
	// A parent's tenant is not compared again in Go, so this must outlive a change of collation. CASE keeps the
	// planner from counting the same condition twice.
	if last.engine == enginePostgres && path.tenant.kind == kindText && !path.tenant.loose {
		condition += " AND CASE WHEN " + quoted + `::text COLLATE "C" = ? THEN true END`
	}
	return condition
}

// equalities tie a child to its parent.
func (hop plannedHop) equalities() (all []equality) {
	for part, from := range hop.from {
		key := hop.scopeColumn(part)
		plain := equality{hop.child + hop.name(from.name), hop.alias + "." + hop.name(key.name)}
		all = append(all, exactJoin(from, key, plain)...)
	}
	return all
}

// amongAll is a semi-join, which a server may make from either end. SQLite starts from the parents.
func (hop plannedHop) amongAll(parents string) string {
	var children, keys []string
	for _, equal := range hop.equalities() {
		children = append(children, equal.child)
		keys = append(keys, equal.parent)
	}
	return "(" + joinNames(children) + ") IN (SELECT " + joinNames(keys) + " FROM " + parents + ")"
}

// lookUp finds the parent of each row. Its derived table hides the parent's columns, so that the target's need
// no qualifier. An engine would make a semi-join of EXISTS.
func (hop plannedHop) lookUp(parents string) string {
	var keys, tests []string
	for i, equal := range hop.equalities() {
		name := fmt.Sprint("countersign_key_", i)
		keys = append(keys, equal.parent+" AS "+name)
		tests = append(tests, name+" = "+equal.child)
	}
	return "(SELECT 1 FROM (SELECT " + joinNames(keys) + " FROM " + parents + ") found" +
		" WHERE " + hop.askedAfresh(tests) + " LIMIT 1) = 1"
}

// askedAfresh joins the conditions of a correlated subquery. MariaDB would reuse its answer for 'a' as that for 'A'.
func (d *dialect) askedAfresh(tests []string) string {
	if d == &mariadbDialect {
		tests = append(tests, "RAND() >= 0")
	}
	return strings.Join(tests, " AND ")
}

func (c *column) isExactNumber() bool { return c.kind == kindInteger || c.kind == kindDecimal }

// comparesByValue reports whether two columns' values are of one kind. Any others must be spelt alike.
func comparesByValue(from, key *column) bool {
	return from.kind == key.kind || from.isExactNumber() && key.isExactNumber()
}

// exactJoin gives the plain equality, which an index serves, and whatever else keeps a collation or a coercion
// from making a child belong to a parent that it does not name.
func exactJoin(from, key *column, plain equality) []equality {
	around := func(before, after string) equality {
		return equality{before + plain.child + after, before + plain.parent + after}
	}
	byValue := comparesByValue(from, key)
	switch key.engine {
	case enginePostgres:
		bytes := around("", `::text COLLATE "C"`)
		switch {
		case !byValue || key.kind == kindEnum:
			return []equality{bytes}
		case from.loose || key.loose || from.padded != key.padded:
			return []equality{plain, bytes}
		}
	case engineMySQL:
		bytes := equality{mysqlBytes(from, plain.child), mysqlBytes(key, plain.parent)}
		if from.collation != key.collation && from.collation != "" && key.collation != "" { // which may not mix
			charset, _, _ := strings.Cut(key.collation, "_")
			plain.child = "CONVERT(" + plain.child + " USING " + charset + ") COLLATE " + key.collation
		}
		if key.collation != "" || !byValue {
			return []equality{plain, bytes}
		}
	default:
		if from.kind == kindInteger && key.kind == kindInteger {
			return []equality{{plain.child + " COLLATE BINARY", plain.parent}}
		}
		unconverted := equality{"+" + plain.child, plain.parent} // an untyped key may hold both 7 and '7'
		return []equality{plain, unconverted, around("CAST(", " AS BLOB)")}
	}
	return []equality{plain}
}

func mysqlBytes(c *column, quoted string) string {
	if c.kind == kindBinary {
		return quoted
	}
	return "CAST(CONVERT(" + quoted + " USING utf8mb4) AS BINARY)"
}

// postgresHasHeirs finds a table that is read together with others, whose rows its indexes do not cover.
const postgresHasHeirs = `SELECT 1 FROM pg_catalog.pg_class
	WHERE oid = pg_catalog.to_regclass($1) AND relkind = 'r' AND relhassubclass`

func (l *link) hasUniqueKey(ctx context.Context, hop plannedHop) (bool, error) {
	isUnique := hop.table.isUniqueBy(hop.scopeNames()...)
	if !isUnique || l.engine != enginePostgres {
		return isUnique, nil
	}
	heirs, err := l.query(ctx, postgresHasHeirs, l.tableName(hop.table))
	return len(heirs.rows) == 0, err
}

// aloneHasItsKey is for a key that no index keeps unique. A row that names two parents belongs to nobody.
func (hop plannedHop) aloneHasItsKey() string {
	const twin = "countersign_twin"
	var tests []string
	for part := range hop.scope {
		key := hop.scopeColumn(part)
		quoted := "." + hop.name(key.name)
		for _, equal := range exactJoin(key, key, equality{hop.alias + quoted, twin + quoted}) {
			tests = append(tests, equal.parent+" = "+equal.child)
		}
	}
	twins := hop.tableName(hop.table) + " " + twin + " WHERE " + hop.askedAfresh(tests)
	return "(SELECT count(*) FROM " + twins + ") = 1"
}

// witness is a selection that costs nothing, and shows in a reply's shape the type of the tenant column.
func (path *pathPlan) witness() string {
	last := path.hops[len(path.hops)-1]
	return "(SELECT " + last.name(path.tenant.name) + " FROM " + last.tableName(last.table) + " WHERE 1 = 0)"
}
