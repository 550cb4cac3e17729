package main

import (
	"context"
	"database/sql/driver"
	"regexp"
	"slices"
	"strings"
)

// fitPatch returns the patch as the table would store it, or refuses it.
func (r *rowReader) fitPatch(ctx context.Context, lookup *rowLookup, patch cells) (cells, error) {
	fitted := make(cells, len(patch))
	for _, name := range sortedKeys(patch) {
		c, err := r.columnFor(ctx, lookup, name, patch[name])
		if err != nil {
			return nil, err
		}
		value, flaw, err := r.fitValue(ctx, c, patch[name])
		if err != nil {
			return nil, err
		}
		if flaw != "" {
			return nil, errValueMisfit.saying("%s must be %s", name, flaw)
		}
		fitted[name] = value
	}
	return fitted, nil
}

// fitValue is fit, with the database's help where the type needs it.
func (r *rowReader) fitValue(ctx context.Context, c *column, value scalar) (fitted scalar, flaw string, err error) {
	if c.generated || c.opaque {
		return value, "", errSchema.because("%s is generated, or of a type that cannot be written", c.name)
	}
	value, flaw = c.fit(value)
	if flaw != "" || c.probe == "" || value.isNull() {
		return value, flaw, nil
	}
	err = r.pool.with(ctx, func(l *link) (err error) {
		fitted, flaw, err = l.probeValue(ctx, c, value)
		return err
	})
	return fitted, flaw, err
}

// columnFor returns the column as this value would be written to this row. Where habits
// have a say it learns them afresh, since the plan may be older than the column's first value.
func (r *rowReader) columnFor(ctx context.Context, lookup *rowLookup, name string, value scalar) (*column, error) {
	c := lookup.plan.column(name)
	_, _, isTime := parseStyled(value.text)
	isSpeltInText := c.engine == engineSQLite && c.kind == kindText && (isTime || value.kind == jsonBool)
	if value.isNull() || !c.followsHabits() && !isSpeltInText {
		return c, nil
	}
	old, err := r.storedValue(ctx, lookup, name)
	if err != nil {
		return nil, err
	}
	var learnt *column
	err = r.pool.with(ctx, func(l *link) (err error) {
		learnt, err = l.withHabits(ctx, lookup.plan.table, c)
		return err
	})
	if err != nil {
		return nil, err
	}
	return learnt.beside(old), nil
}

// storedValue reads one of the row's values again, as the driver gives it.
func (r *rowReader) storedValue(ctx context.Context, lookup *rowLookup, name string) (driver.Value, error) {
	plan := lookup.plan
	c := plan.column(name)
	s := &sqlText{dialect: plan.dialect}
	s.write("SELECT ", plan.typeMark, " ", plan.selection(c, plan.name(name)), " FROM ", plan.tableName(plan.table))
	plan.where(s, lookup.scope)
	s.write(" LIMIT 1")
	var result resultSet
	err := r.pool.with(ctx, func(l *link) (err error) {
		result, err = l.query(ctx, s.text.String(), s.args...)
		return err
	})
	if err != nil {
		return nil, err
	}
	if len(result.rows) == 0 {
		return nil, errRowNotFound
	}
	return result.rows[0][0], nil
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
	if stored.isNull() || !c.same(stored, unlimited) || !c.keepsMeaning(stored.text, value.text) {
		return value, flaw, nil
	}
	return stored, "", nil
}

// keepsMeaning catches the rounding that no cast reveals.
func (c *column) keepsMeaning(stored, given string) bool {
	switch name := c.typeName; {
	case stored == given:
		return true
	case name == "json" || name == "jsonb": // MySQL rounds its numbers
		before, unreadable := parseStored(given)
		after, _ := parseStored(stored)
		return unreadable == nil && sameJSON(before, after)
	case strings.HasPrefix(name, "interval") && !c.compound:
		return keepsFractions(stored, given)
	case wholeNumberRange.MatchString(name): // which holds [1,5] as [1,6), and refuses a fraction
		return true
	case name == "daterange" || name == "datemultirange":
		return plainDates.MatchString(given)
	case c.compound || strings.HasPrefix(name, "time") && c.kind == kindOther:
		return slices.Equal(numbersIn(stored), numbersIn(given))
	}
	return true
}

var (
	wholeNumberRange = regexp.MustCompile(`^int[48](multi)?range$`)
	plainDates       = regexp.MustCompile(`^(\d{4}-\d\d-\d\d|-?infinity|[][(){}," ])*$`)
	zonedTimeInText  = regexp.MustCompile(`\d{4}-\d\d-\d\d[T ]\d\d:[\d:.]+ ?(Z|[+-]\d\d(:?\d\d)?)`)
	numberInText     = regexp.MustCompile(`(\d+\.?\d*|\.\d+)(e[+-]?\d+)?`)
	fractionInText   = regexp.MustCompile(`\.(\d*[1-9])0* *([a-z]*)`)
	exactUnit        = regexp.MustCompile(`^(w|d$|day|h|min)`)
)

// numbersIn lists the numbers within a value, other than zero, with its times in UTC. The database
// may respell, pad and reorder the parts of a value, but if it rounds one or fills one in, this list changes.
func numbersIn(text string) (numbers []string) {
	text = zonedTimeInText.ReplaceAllStringFunc(text, func(written string) string {
		moment, _, ok := parseStyled(written)
		return choose(ok, formatTimestamp(moment, false), written)
	})
	for _, written := range numberInText.FindAllString(strings.ToLower(text), -1) {
		number, ok := parseDecimal(strings.TrimSuffix(withoutZeroFill("0"+written), "."))
		if !ok || number != (decimal{}) {
			numbers = append(numbers, choose(ok, number.String(), written))
		}
	}
	slices.Sort(numbers)
	return numbers
}

// keepsFractions allows an interval the fractions that it shows again, and those that come to whole microseconds.
func keepsFractions(stored, given string) bool {
	for _, match := range fractionInText.FindAllStringSubmatch(strings.ToLower(given), -1) {
		places, unit := match[1], match[2]
		isWhole := len(places) <= 6 && exactUnit.MatchString(unit)
		if !isWhole && !strings.HasSuffix(stored, "."+places) {
			return false
		}
	}
	return true
}
