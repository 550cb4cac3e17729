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
		c := t.column(name)
		if c == nil {
			return nil, errSchema.because("the credential sees no column %s in %s.%s%s", name, t.schema, t.name, suggestion(name, t.columnNames()))
		}
		if c.followsHabits() {
			c, err = l.withHabits(ctx, t, c)
			if err != nil {
				return nil, err
			}
		}
		p.columns, p.place[name] = append(p.columns, c), i
		selections, types = append(selections, l.selection(c, l.name(name))), append(types, c.typeName)
	}
	for _, name := range scope {
		p.scope = append(p.scope, p.place[name])
	}
	p.typeMark = "/* " + shortHash(hashFields(types...), 8) + " */"
	p.prefix = "SELECT " + p.typeMark + " " + strings.Join(selections, ", ") + " FROM " + l.tableName(t)
	return p, nil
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
	} else if slices.ContainsFunc(p.scope, func(place int) bool { return p.columns[place].probe != "" }) {
		return errRowNotFound
	}
	return errDatabase.because("%s", asFault(err).detail)
}

func (p *rowPlan) where(s *sqlText, scope []scalar) { p.matchScope(s, " WHERE ", scope) }

func (p *rowPlan) matchScope(s *sqlText, joiner string, scope []scalar) {
	for i, place := range p.scope {
		s.bind(joiner+p.exactly(place), p.columns[place].bind(scope[i]))
		joiner = " AND "
	}
}

// exactly is the condition that a column holds exactly the value that each ? takes.
func (p *rowPlan) exactly(place int) string {
	c := p.columns[place]
	return strings.ReplaceAll(p.exact(c, p.name(p.names[place])), "?", c.placeholder())
}

// selectRow asks for two rows, so that a key that is not unique shows itself.
func (p *rowPlan) selectRow(scope []scalar) *sqlText {
	s := &sqlText{dialect: p.dialect}
	s.write(p.prefix)
	p.where(s, scope)
	s.write(" LIMIT 2")
	return s
}

func (p *rowPlan) decode(raw []driver.Value) []scalar {
	row := make([]scalar, len(raw))
	for i, value := range raw {
		row[i] = p.columns[i].decode(value)
	}
	return row
}

// pick returns the one row that is in scope. The database has already compared;
// comparing again here means that no collation or coercion has the last word.
func (p *rowPlan) pick(rows [][]scalar, scope []scalar) (found []scalar, err error) {
next:
	for _, row := range rows {
		for i, place := range p.scope {
			if c := p.columns[place]; c.kind != kindOther && !c.same(row[place], scope[i]) {
				continue next
			}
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
	} else if found := hidden.violations("", c); found != nil {
		return nil, errConfigInvalid.because("%s", found[0].Message)
	}
	return l.planRow(ctx, c.Target.Schema, c.Target.Table, slices.Concat(c.Target.PrimaryKey, scope), c.columnsRead())
}
