package main

import (
	"context"
	"database/sql/driver"
	"fmt"
	"slices"
	"strings"
)

// SQLite's declared type says little: a BOOLEAN may hold 1 or 't', and a DATETIME text or Unix time.
// This file learns from a column's values how the application keeps them. The lesson decides how a value
// is written (guard_sqlite_fit.go) and never how one is read, so a row reads the same whatever its neighbours hold.

// habits is what some of a column's values have shown. Null and empty text show nothing.
type habits struct {
	integer, real, blob bool
	numeral             bool // text that spells a number
	word                bool // any other text

	flags    []flagSpelling // each that was seen
	notFlags bool           // some value is no boolean

	units      []timeUnit  // of the numbers that can only be times in that unit
	styles     []timeStyle // of the text that is a time
	notTimes   bool        // some text has digits, and is no time that parseStyled can read
	timesOfDay bool        // some Unix time or Julian day is not a midnight in UTC

	// unseen means that no value was found, in a table that is too long to look through.
	unseen bool
}

// flagSpelling is how false and true are stored.
type flagSpelling struct{ no, yes driver.Value }

var flagSpellings = []flagSpelling{
	{int64(0), int64(1)}, {"0", "1"}, {"f", "t"}, {"F", "T"}, {"false", "true"}, {"False", "True"}, {"FALSE", "TRUE"},
	{"n", "y"}, {"N", "Y"}, {"no", "yes"}, {"No", "Yes"}, {"NO", "YES"}, {"off", "on"}, {"OFF", "ON"},
}

func (s flagSpelling) spell(truth bool) driver.Value { return choose(truth, s.yes, s.no) }

// parseFlag reads a stored value as a boolean, in any of flagSpellings.
func parseFlag(stored driver.Value) (truth bool, spelling flagSpelling, ok bool) {
	for _, spelling := range flagSpellings {
		if stored == spelling.no || stored == spelling.yes {
			return stored == spelling.yes, spelling, true
		}
	}
	return false, flagSpelling{}, false
}

func (h habits) numbers() bool { return h.integer || h.real }
func (h habits) text() bool    { return h.numeral || h.word }
func (h habits) empty() bool   { return !h.numbers() && !h.text() && !h.blob }

// with returns the habits once they have seen one more value.
func (h habits) with(stored driver.Value) habits {
	if stored == nil || stored == "" {
		return h
	}
	h.unseen = false
	switch value := stored.(type) {
	case int64:
		h.integer = true
		h.seeNumber(float64(value))
	case float64:
		h.real = true
		h.seeNumber(value)
	case string:
		h.seeText(value)
	default:
		h.blob = true
	}
	_, spelling, isFlag := parseFlag(stored)
	if isFlag {
		h.flags = including(h.flags, spelling)
	}
	h.notFlags = h.notFlags || !isFlag
	return h
}

func (h *habits) seeNumber(number float64) {
	unit, isTime := unitOf(number)
	if isTime {
		h.units = including(h.units, unit)
		h.timesOfDay = h.timesOfDay || !unit.isMidnight(number)
	}
}

func (h *habits) seeText(text string) {
	_, isNumeral := parseDecimal(text)
	h.numeral = h.numeral || isNumeral
	h.word = h.word || !isNumeral
	_, style, isTime := parseStyled(text)
	if isTime {
		h.styles = including(h.styles, style)
	}
	h.notTimes = h.notTimes || !isTime && strings.ContainsAny(text, "123456789")
}

// including never writes to the list that it is given, which other calls may share.
func including[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(slices.Clip(list), item)
}

// followsHabits is true of a column whose declared type leaves open how a value is stored.
func (c *column) followsHabits() bool {
	return c.engine == engineSQLite && (c.flag || c.holdsTimes() || c.kind == kindAny || c.kind == kindBinary)
}

func (c *column) holdsTimes() bool { return c.kind == kindTimestamp || c.kind == kindDate }

// beside returns the column as it is written in a row that now holds old.
// Where that value shows a way of its own, it counts for more than the other rows.
func (c *column) beside(old driver.Value) *column {
	if !c.followsHabits() && c.kept.empty() { // text is spelt when it is proposed, and written as it was approved
		return c
	}
	near := *c
	own := habits{}.with(old)
	near.kept = c.kept.with(old)
	switch {
	case c.flag && own.flags != nil, c.holdsTimes() && (own.units != nil || own.styles != nil):
		near.kept = own
	case c.flag || c.holdsTimes():
	case own.numbers():
		near.kept.numeral, near.kept.word, near.kept.blob, near.kept.styles = false, false, false, nil
		near.kept.integer, near.kept.real = own.integer, own.real
	case own.numeral:
		near.kept.integer, near.kept.real, near.kept.blob = false, false, false
	case own.styles != nil:
		near.kept.styles = own.styles
	case own.word: // which may stand for a missing number, as n/a does
		near.kept.blob = false
	case own.blob:
		near.kept = own
	}
	return &near
}

// From each end of a table, habits are learnt from so many values, looked for among so many rows.
const habitValues, habitRows = 24, 50_000

// withHabits returns a copy of a SQLite column that knows how its values are kept.
// A view's columns learn nothing, since even its first row may take the whole table to compute.
func (l *link) withHabits(ctx context.Context, t *table, c *column) (*column, error) {
	learnt := *c
	learnt.kept = habits{}
	if t.storedOrder == "" {
		return &learnt, nil
	}
	var err error
	learnt.kept, err = l.readHabits(ctx, t, c)
	if err != nil || !learnt.kept.empty() {
		return &learnt, err
	}
	// An application keeps all its times in one way, and all its booleans.
	for _, other := range t.columns {
		alike := c.flag && other.flag || c.holdsTimes() && other.kind == c.kind
		if !alike || other.name == c.name {
			continue
		}
		learnt.kept, err = l.readHabits(ctx, t, other)
		if err != nil || !learnt.kept.empty() {
			return &learnt, err
		}
	}
	beyond, err := l.query(ctx, fmt.Sprintf("SELECT 1 FROM %s LIMIT 1 OFFSET %d", l.tableName(t), 2*habitRows))
	learnt.kept.unseen = len(beyond.rows) > 0
	return &learnt, err
}

// readHabits looks at the newest values first, and at no more of each than tells its kind.
func (l *link) readHabits(ctx context.Context, t *table, c *column) (kept habits, err error) {
	const oneEnd = `SELECT * FROM (
		SELECT CASE typeof(v) WHEN 'text' THEN substr(v, 1, 80) WHEN 'blob' THEN x'00' ELSE v END
		FROM (SELECT %s AS v FROM %s ORDER BY %s %s LIMIT ?1) WHERE typeof(v) <> 'null' AND v <> '' LIMIT ?2)`
	end := func(direction string) string {
		return fmt.Sprintf(oneEnd, l.name(c.name), l.tableName(t), t.storedOrder, direction)
	}
	sample, err := l.query(ctx, end("DESC")+" UNION ALL "+end("ASC"), int64(habitRows), int64(habitValues))
	for _, row := range sample.rows {
		kept = kept.with(row[0])
	}
	return kept, err
}

// awaitsRows is true of a plan that found no value to learn from in some column. Whatever relies on its habits
// must plan again, since the table may have filled. Reading by key does not, and fitPatch learns afresh.
func (p *rowPlan) awaitsRows() bool {
	return p.table.storedOrder != "" && slices.ContainsFunc(p.columns, func(c *column) bool {
		return c.followsHabits() && c.kept.empty()
	})
}
