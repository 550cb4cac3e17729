package main

import (
	"context"
	"database/sql/driver"
	"errors"
	"slices"
	"strings"
)

func (d *dialect) tableName(t *table) string { return d.name(t.schema) + "." + d.name(t.name) }

// rowPlan selects some columns of one row, by key and tenant. Reads and the write share it.
type rowPlan struct {
	*dialect
	table   *table
	names   []string  // as the config spells them
	columns []*column // in the order of names
	place   map[string]int
	scope   []int // the places of the key's columns, then of the tenant's and any others that must match
	prefix  string
	// A prepared statement keeps its old types, so new types must make a new statement.
	typeMark string
}

// planRow checks the names against the catalog. The given columns come first in a row.
func (l *link) planRow(ctx context.Context, schema, name string, scope, columns []string) (*rowPlan, error) {
	t, err := l.describeTable(ctx, schema, name)
	if err != nil {
		return nil, err
	}
	p := &rowPlan{dialect: l.dialect, table: t, names: uniqueNames(columns, scope), place: map[string]int{}}
	var selections, types []string
	for i, name := range p.names {
		c, err := l.plannedColumn(ctx, t, name)
		if err != nil {
			return nil, err
		}
		p.columns = append(p.columns, c)
		p.place[name] = i
		selections = append(selections, l.selection(c, l.name(name)))
		types = append(types, c.typeName)
	}
	for _, name := range scope {
		p.scope = append(p.scope, p.place[name])
	}
	p.typeMark = "/* " + shortHash(hashFields(types...), 8) + " */"
	p.prefix = "SELECT " + p.typeMark + " " + strings.Join(selections, ", ") + " FROM " + l.tableName(t)
	return p, nil
}

func (l *link) plannedColumn(ctx context.Context, t *table, name string) (*column, error) {
	c := t.column(name)
	if c == nil {
		hint := suggestion(name, t.columnNames())
		return nil, errSchema.because("the credential sees no column %s in %s.%s%s", name, t.schema, t.name, hint)
	}
	if c.followsHabits() {
		return l.withHabits(ctx, t, c)
	}
	return c, nil
}

func (p *rowPlan) column(name string) *column { return p.columns[p.place[name]] }

// fitScope gives the key and tenant their columns' types. A value that a column
// cannot hold matches no row, so the database never gets the chance to coerce it.
func (p *rowPlan) fitScope(key, bound []scalar) ([]scalar, error) {
	scope := slices.Concat(key, bound)
	for i, place := range p.scope {
		value, flaw := p.columns[place].fitKey(scope[i])
		if flaw != "" || value.isNull() {
			return nil, errRowNotFound
		}
		scope[i] = value
	}
	return scope, nil
}

// readFault explains a data error in a read. For some types of key it means that the
// column cannot even spell the value; otherwise the fault is in a view or in the data.
func (p *rowPlan) readFault(err error) error {
	if !errors.Is(err, errRefusedValue) {
		return err
	}
	if slices.ContainsFunc(p.scope, func(place int) bool { return p.columns[place].probe != "" }) {
		return errRowNotFound
	}
	return errDatabase.because("%s", asFault(err).detail)
}

// exactly is the condition that a column holds exactly the value that each ? takes.
func (p *rowPlan) exactly(place int) string {
	c := p.columns[place]
	return strings.ReplaceAll(p.exact(c, p.name(p.names[place])), "?", c.placeholder())
}

// matchPart is the condition on the column at one place of the scope.
func (p *rowPlan) matchPart(scope []scalar, part int) sqlPart {
	place := p.scope[part]
	return eachTaking(p.exactly(place), p.columns[place].bind(scope[part]))
}

// match is the condition for one row.
func (p *rowPlan) match(scope []scalar) sqlPart {
	conditions := make([]sqlPart, len(p.scope))
	for part := range p.scope {
		conditions[part] = p.matchPart(scope, part)
	}
	return joinSQL(conditions, " AND ")
}

// selectRow asks for two rows, so that a key that is not unique shows itself.
func (p *rowPlan) selectRow(scope []scalar) sqlPart {
	return concatSQL(sqlOf(p.prefix), sqlOf(" WHERE "), p.match(scope), sqlOf(" LIMIT 2"))
}

func (p *rowPlan) decode(raw []driver.Value) []scalar {
	row := make([]scalar, len(raw))
	for i, value := range raw {
		row[i] = p.columns[i].decode(value)
	}
	return row
}

// holds compares a row with a scope again, so that no collation or coercion has the last word.
// A type that only the database knows is left to it: every query has that condition, for one caller.
func (p *rowPlan) holds(row, scope []scalar) bool {
	for i, place := range p.scope {
		c := p.columns[place]
		if c.kind != kindOther && !c.same(row[place], scope[i]) {
			return false
		}
	}
	return true
}

// pick returns the one row that is in scope.
func (p *rowPlan) pick(rows [][]scalar, scope []scalar) (found []scalar, err error) {
	for _, row := range rows {
		if !p.holds(row, scope) {
			continue
		}
		if found != nil {
			return nil, errKeyAmbiguous
		}
		found = row
	}
	if found == nil {
		return nil, errRowNotFound
	}
	return found, nil
}

func (p *rowPlan) decodeAll(result resultSet) [][]scalar {
	rows := make([][]scalar, len(result.rows))
	for i, raw := range result.rows {
		rows[i] = p.decode(raw)
	}
	return rows
}

// cells names the given columns of a row.
func (p *rowPlan) cells(row []scalar, names []string) cells {
	named := make(cells, len(names))
	for _, name := range names {
		named[name] = row[p.place[name]]
	}
	return named
}

// differences lists the columns in which a row is not as expected.
func (p *rowPlan) differences(expected, row cells) (changed []string) {
	for _, name := range sortedKeys(expected) {
		if !p.column(name).same(row[name], expected[name]) {
			changed = append(changed, name)
		}
	}
	return changed
}

// planFor plans a capability's reads, unless its table turns out to be part of a hidden one.
func (l *link) planFor(ctx context.Context, c *capability, scope []string) (*rowPlan, error) {
	hidden, err := l.widen(c.hidden)
	if err != nil {
		return nil, err
	}
	if found := hidden.violations("", c); found != nil {
		return nil, errConfigInvalid.because("%s", found[0].Message)
	}
	scope = slices.Concat(c.Target.PrimaryKey, scope)
	return l.planRow(ctx, c.Target.Schema, c.Target.Table, scope, c.columnsRead())
}
