package main

import (
	"cmp"
	"context"
	"database/sql/driver"
	"strings"
)

// fitPatch returns the patch as the table would store it, or refuses it.
func (r *rowReader) fitPatch(ctx context.Context, lookup *rowLookup, patch cells) (cells, error) {
	plan := lookup.plan
	fitted := make(cells, len(patch))
	for _, name := range sortedKeys(patch) {
		c := plan.column(name)
		value, flaw := c.fit(patch[name])
		if c.generated || c.opaque {
			return nil, errSchema.because("%s is generated, or of a type that cannot be written", name)
		}
		if flaw == "" && c.engine == engineSQLite && c.kind == kindTimestamp && !value.isNull() {
			flaw = sqliteTimeFlaw(lookup, name, value)
		}
		if flaw == "" && c.probe != "" && !value.isNull() {
			if err := r.pool.with(ctx, func(l *link) (err error) {
				value, flaw, err = l.probeValue(ctx, c, value)
				return err
			}); err != nil {
				return nil, err
			}
		}
		if flaw != "" {
			return nil, errValueMisfit.saying("%s must be %s", name, flaw)
		}
		fitted[name] = value
	}
	return fitted, nil
}

// sqliteTimeFlaw keeps a column of times all text or all numbers, since SQLite sorts
// every number before any text. Where the old value is null, the row's other times tell.
func sqliteTimeFlaw(lookup *rowLookup, name string, value scalar) string {
	plan := lookup.plan
	like := lookup.row[plan.place[name]]
	for i, c := range plan.columns {
		if c.kind == kindTimestamp {
			like = cmp.Or(like, lookup.row[i])
		}
	}
	if like.kind == jsonNumber {
		return flawUnless(value.kind == jsonNumber, "a number, in the unit of this table's other times")
	}
	return flawUnless(like.isNull() || value.kind == jsonString, "a time such as 2027-01-15T09:30:00")
}

// probeValue asks the database how it would store a value of a type that only it knows.
func (l *link) probeValue(ctx context.Context, c *column, value scalar) (stored scalar, flaw string, err error) {
	args := []driver.Value{value.text}
	if !l.numbered {
		args = append(args, value.text)
	}
	flaw = "a value that its type, " + c.typeName + ", holds exactly and allows"
	if c.kind == kindText && l.engine == engineMySQL {
		flaw = "text within the column's character set"
	}
	result, err := l.query(ctx, c.probe, args...)
	if isAny(err, errRefusedValue, errSchema, errDatabase) { // some types report bad input as bad syntax
		return value, flaw, nil
	} else if err != nil {
		return value, "", err
	}
	stored, unlimited := c.decode(result.rows[0][0]), c.decode(result.rows[0][1])
	if stored.isNull() || !c.same(stored, unlimited) || !keepsMeaning(c.typeName, stored.text, value.text) {
		return value, flaw, nil
	}
	return stored, "", nil
}

// keepsMeaning catches the rounding that no cast reveals: of money, and of numbers in MySQL's JSON.
func keepsMeaning(typeName, stored, given string) bool {
	if typeName == "json" || typeName == "jsonb" {
		before, unreadable := parseStored(given)
		after, _ := parseStored(stored)
		return stored == given || unreadable == nil && sameJSON(before, after)
	}
	digits := func(text string) string {
		return strings.Trim(strings.Map(func(r rune) rune {
			if r < '0' || r > '9' {
				return -1
			}
			return r
		}, text), "0")
	}
	return typeName != "money" || digits(stored) == digits(given)
}
