package main

import (
	"context"
	"database/sql/driver"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strconv"
)

// This file holds the UPDATE, INSERT and DELETE of a step, which costs a few statements however many rows it has.

// rowsWriter makes one statement for some of a step's rows.
type rowsWriter func(context.Context, []*rowWrite) error

// inChunks keeps a statement within every engine's limit on parameters, and its CASE lists short.
func (s *stepWrite) inChunks(ctx context.Context, groups [][]*rowWrite, write rowsWriter) error {
	const mostAtOnce = 250
	size := min(mostAtOnce, s.table.plan.rowsPerStatement(len(s.table.plan.names)+1))
	for _, group := range groups {
		for rows := range slices.Chunk(group, size) {
			if err := write(ctx, rows); err != nil {
				return err
			}
		}
	}
	return nil
}

// updateGroups puts together the rows that assign the same columns. To assign a column to itself in the
// others would fire its triggers, and on MySQL could convert its value.
func (s *stepWrite) updateGroups() (groups [][]*rowWrite) {
	for _, row := range s.rows {
		if s.losesItsRow(row) {
			groups = append(groups, []*rowWrite{row})
			continue
		}
		at := slices.IndexFunc(groups, func(group []*rowWrite) bool { return row.setsSameColumns(group[0]) })
		if at < 0 {
			at = len(groups)
			groups = append(groups, nil)
		}
		groups[at] = append(groups[at], row)
	}
	return groups
}

// losesItsRow is true of an update that moves a row to another parent on MySQL. That assigns from left to right, so
// a CASE further on would no longer know the row.
func (s *stepWrite) losesItsRow(row *rowWrite) bool {
	isAssigned := func(name string) bool { return containsFold(row.assigned(), name) }
	return s.engine == engineMySQL && slices.ContainsFunc(s.table.plan.scopeNames(), isAssigned)
}

func (r *rowWrite) setsSameColumns(other *rowWrite) bool {
	return maps.EqualFunc(r.parameters, other.parameters, func(_, _ driver.Value) bool { return true })
}

// insertRuns keeps the rows in their order, and parts them where one statement cannot take the next.
func (s *stepWrite) insertRuns() (runs [][]*rowWrite) {
	for i, row := range s.rows {
		if i == 0 || !s.canInsertTogether(s.rows[i-1], row) {
			runs = append(runs, nil)
		}
		runs[len(runs)-1] = append(runs[len(runs)-1], row)
	}
	return runs
}

func (s *stepWrite) canInsertTogether(a, b *rowWrite) bool {
	switch {
	case s.engine == engineSQLite: // which has no DEFAULT in VALUES
		return a.setsSameColumns(b) && len(a.parameters) > 0
	case !s.returnsRows(): // a key that is given moves the numbering of the rows after it
		return a.key(a.values).isWhole() == b.key(b.values).isWhole()
	}
	return true
}

// verb starts an UPDATE or an INSERT. A SQLite table's own ON CONFLICT REPLACE would delete another row.
// Overriding it overrides its triggers' too.
func (s *stepWrite) verb(word string) sqlPart {
	if s.table.plan.table.resolvesConflicts {
		word += " OR ABORT"
	}
	return sqlOf(word)
}

func (s *stepWrite) tableSQL() sqlPart { return sqlOf(s.tableName(s.table.plan.table)) }

// execOn returns the number of rows that a statement for these rows matched.
func (s *stepWrite) execOn(ctx context.Context, rows []*rowWrite, statement sqlPart) (int, error) {
	sql := s.number(statement.text)
	if len(rows) > 1 {
		defer s.keepFew(sql)
	}
	matched, err := s.exec(ctx, sql, statement.args...)
	if err == nil && int(matched) > len(rows) {
		return 0, errManyRows
	}
	return int(matched), err
}

var errRowSkipped = errReadBack.because("a trigger or policy skipped the row")

func assignedColumns(rows []*rowWrite) []string {
	columns := map[string]driver.Value{}
	for _, row := range rows {
		maps.Copy(columns, row.parameters)
	}
	return sortedKeys(columns)
}

func (s *stepWrite) update(ctx context.Context, rows []*rowWrite) error {
	var assignments []sqlPart
	for _, name := range sortedKeys(rows[0].parameters) {
		assignments = append(assignments, concatSQL(sqlOf(s.name(name)+" = "), s.valueOfEach(rows, name)))
	}
	statement := fillSQL("{0} {1} SET {2} WHERE {3}",
		s.verb("UPDATE"), s.tableSQL(), joinSQL(assignments, ", "), s.table.plan.matchAny(scopesOf(rows)))
	matched, err := s.execOn(ctx, rows, statement)
	switch {
	case errors.Is(err, errDenied) && slices.ContainsFunc(rows, (*rowWrite).setsVersion):
		s.stuck = asFault(err).because("UPDATE on the version column %s", rows[0].versionColumn())
		return errDatabaseKeepsVersion
	case err == nil && matched < len(rows):
		return errRowSkipped
	}
	return err
}

// valueOfEach is the one value that all of the rows get, or else a CASE that gives each its own.
func (s *stepWrite) valueOfEach(rows []*rowWrite, name string) sqlPart {
	plan := s.table.plan
	placeholder := plan.column(name).placeholder()
	differs := func(row *rowWrite) bool { return !reflect.DeepEqual(row.parameters[name], rows[0].parameters[name]) }
	if !slices.ContainsFunc(rows[1:], differs) {
		return eachTaking(placeholder, rows[0].parameters[name])
	}
	varying := varyingParts(scopesOf(rows))
	cases := make([]sqlPart, len(rows))
	for i, row := range rows {
		value := eachTaking(placeholder, row.parameters[name])
		cases[i] = fillSQL("WHEN {0} THEN {1}", plan.matchParts(row.scope, varying), value)
	}
	// No row gets as far as ELSE, but it gives the parameters the column's type.
	return fillSQL("CASE {0} ELSE {1} END", joinSQL(cases, " "), sqlOf(s.name(name)))
}

// deleteRows counts what it deletes, since the read-back cannot tell a row that is gone from one that a trigger hid.
func (s *stepWrite) deleteRows(ctx context.Context) error {
	t := s.table.plan.table
	referrers, err := s.referrersOf(ctx, t)
	if err != nil {
		return err
	}
	if err := s.checkNoneRefers(ctx, referrers, t, s.workedOut(), nil); err != nil {
		return err
	}
	oneMayTakeAnother := len(s.rows) > 1 &&
		slices.ContainsFunc(referrers, func(r referrer) bool { return s.rows[0].isOn(r.schema, r.table) })
	return s.inChunks(ctx, [][]*rowWrite{s.rows}, func(ctx context.Context, rows []*rowWrite) error {
		statement := fillSQL("DELETE FROM {0} WHERE {1}", s.tableSQL(), s.table.plan.matchAny(scopesOf(rows)))
		deleted, err := s.execOn(ctx, rows, statement)
		if err == nil && deleted < len(rows) && !oneMayTakeAnother {
			return errRowSkipped
		}
		return blamingDelete(err, s.workedOut())
	})
}

// insert learns each row's key. Were keys given back in another order, the read-back would refuse the change.
func (s *stepWrite) insert(ctx context.Context, rows []*rowWrite) error {
	statement := fillSQL("{0} INTO {1} {2}", s.verb("INSERT"), s.tableSQL(), s.valuesClause(rows))
	insertAndLearn := s.insertNumbering
	if s.returnsRows() {
		insertAndLearn = s.insertReturning
	}
	keys, err := insertAndLearn(ctx, rows, statement)
	if err != nil {
		return err
	}
	if len(keys) != len(rows) {
		return errRowSkipped
	}
	for i, row := range rows {
		if row.findBy(keys[i], row.values) != nil {
			return errReadBack.because("the new row has no key")
		}
	}
	return nil
}

func (s *stepWrite) valuesClause(rows []*rowWrite) sqlPart {
	columns := assignedColumns(rows)
	if columns == nil && s.engine == engineSQLite {
		return sqlOf("DEFAULT VALUES")
	}
	if columns == nil {
		columns = rows[0].PrimaryKey.columns()
	}
	lists := make([]sqlPart, len(rows))
	for i, row := range rows {
		values := make([]sqlPart, len(columns))
		for j, name := range columns {
			values[j] = sqlOf("DEFAULT")
			if value, assigned := row.parameters[name]; assigned {
				values[j] = eachTaking(s.table.plan.column(name).placeholder(), value)
			}
		}
		lists[i] = fillSQL("({0})", joinSQL(values, ", "))
	}
	return fillSQL("{0} VALUES {1}", sqlOf(s.columnList(columns)), joinSQL(lists, ", "))
}

func (s *stepWrite) insertReturning(ctx context.Context, rows []*rowWrite, insert sqlPart) (keys []rowKey, err error) {
	plan := s.table.plan
	names := rows[0].PrimaryKey.columns()
	selections := make([]string, len(names))
	for i, name := range names {
		selections[i] = plan.selection(plan.column(name), s.name(name))
	}
	returning := sqlOf(" RETURNING " + plan.typeMark + " " + joinNames(selections))
	result, err := s.queryShaped(ctx, concatSQL(insert, returning), len(rows))
	for _, raw := range result.rows {
		key := make(rowKey, len(names))
		for i, name := range names {
			key[i] = columnValue{name, plan.column(name).decode(raw[i])}
		}
		keys = append(keys, key)
	}
	return keys, err
}

// insertNumbering is for MySQL, which has no RETURNING. It numbers the rows of one statement in a run.
func (s *stepWrite) insertNumbering(ctx context.Context, rows []*rowWrite, insert sqlPart) (keys []rowKey, err error) {
	inserted, err := s.execOn(ctx, rows, insert)
	if err != nil {
		return nil, err
	}
	run, err := s.queryTexts(ctx, "SELECT LAST_INSERT_ID(), @@auto_increment_increment")
	if err != nil {
		return nil, err
	}
	next, badStart := strconv.ParseUint(run[0][0], 10, 64)
	stride, badStride := strconv.ParseUint(run[0][1], 10, 64)
	if badStart != nil || badStride != nil {
		return nil, errReadBack.because("the server did not say how it numbered the new rows")
	}
	for _, row := range rows[:inserted] {
		key := row.key(row.values)
		at := slices.IndexFunc(key, func(part columnValue) bool { return part.Value.isNull() })
		if at >= 0 {
			key[at].Value = stringScalar(strconv.FormatUint(next, 10))
			next += stride
		}
		keys = append(keys, key)
	}
	return keys, nil
}
