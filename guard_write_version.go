package main

import (
	"cmp"
	"context"
	"database/sql/driver"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// No type tells a counter from Unix time, so a number's size does, with the help of its column's name.
var (
	clockName   = regexp.MustCompile(`(?i:(^|_)(at|on|ts)$|time$|stamp$|epoch$)|[a-z](At|On)$`)
	changeName  = regexp.MustCompile(`(?i)time|date|modified|changed|edited`)
	counterName = regexp.MustCompile(`(?i)version|(^|_)(rev|ver|lock|num|n_|no$|id$)|` +
		`seq|serial|generation|count|times|updates`)
)

func (c *column) isNamedAsClock() bool {
	mayBeClock := changeName.MatchString(c.name) && !counterName.MatchString(c.name)
	return c.kind == kindTimestamp || clockName.MatchString(c.name) || mayBeClock
}

// versionAfter is nextVersion, with the unit of other rows where this row's time, such as 0, shows none.
func (s *stepWrite) versionAfter(ctx context.Context, c *column, old driver.Value) (driver.Value, error) {
	number, isNumber := c.decode(old).decimal()
	_, hasUnit := unitOf(valueOf(number.rat().Float64()))
	isUnclear := c.kind != kindTimestamp && c.isNamedAsClock() && !hasUnit && (isNumber || old == nil)
	if !isUnclear {
		return c.nextVersion(old, s.now), nil
	}
	if s.learntVersion != nil {
		return s.learntVersion.nextVersion(old, s.now), nil
	}
	const someRows = "SELECT %s FROM (SELECT %s AS v FROM %s LIMIT %d) sampled " +
		"WHERE v IS NOT NULL ORDER BY v DESC LIMIT 1"
	query := fmt.Sprintf(someRows, s.selection(c, "v"), s.name(c.name), s.tableSQL().text, habitRows)
	greatest, err := s.query(ctx, query)
	if err != nil {
		return nil, err
	}
	s.learntVersion = new(*c)
	for _, row := range greatest.rows {
		s.learntVersion.kept = c.kept.with(valueOf(strconv.ParseFloat(c.decode(row[0]).text, 64)))
	}
	return s.learntVersion.nextVersion(old, s.now), nil
}

// addNextVersion has the update set the version, unless that has been left to the database.
func (s *stepWrite) addNextVersion(ctx context.Context, row *rowWrite) (err error) {
	if !row.advancesVersion() || s.stuck != nil {
		return nil
	}
	name := row.versionColumn()
	c := s.table.plan.column(name)
	if c.generated {
		return nil
	}
	row.nextVersion, err = s.versionAfter(ctx, c, s.rawOld(row, name))
	if row.nextVersion != nil {
		row.parameters[name] = row.nextVersion
	}
	return err
}

// checkVersions sees to it that each version has moved forwards, whoever moved it.
func (s *stepWrite) checkVersions() error {
	for _, row := range s.rows {
		if !row.advancesVersion() {
			continue
		}
		name := row.versionColumn()
		c := s.table.plan.column(name)
		old, stored := row.old.values[name], row.stored[name]
		switch {
		case row.nextVersion != nil && c.same(stored, c.decode(row.nextVersion)):
		case row.nextVersion != nil:
			s.stuck = errVersionStuck.because("a trigger left %s as it was", name).
				advising("If it counts whole seconds, apply again.")
			return errDatabaseKeepsVersion
		case c.same(stored, old):
			return cmp.Or(s.stuck, errVersionStuck.because("%s has no next value, and no trigger changed it", name))
		case c.wentBack(old, stored):
			return errVersionStuck.because("the database moved %s backwards", name).
				advising("Correct the trigger or the database's clock, or set conflict_guard.advance to false.")
		}
	}
	return nil
}

// nextVersion returns a parameter that is strictly greater than the old version as
// the column stores it, or nil when the column's values have no order, or none is left.
func (c *column) nextVersion(old driver.Value, now time.Time) driver.Value {
	isMoment := c.kind == kindTimestamp
	moment, isTyped := old.(time.Time)
	if isTyped && isMoment {
		return laterTime(moment, now, c.scale)
	}
	if isTyped {
		return nil
	}
	text := textOf(old)
	moment, style, isSpelt := parseStyled(text)
	if isSpelt && style.separator != "" && (isMoment || c.kind == kindText || c.kind == kindAny) {
		return style.spell(laterTime(moment, now, style.digits))
	}
	number, isNumber := c.decode(old).quantity()
	isNumeric := c.kind == kindInteger || c.kind == kindDecimal || c.kind == kindFloat
	switch {
	case isNumber && (isNumeric || isMoment || c.kind == kindAny):
		return c.nextNumber(number, old, now)
	case isNumber && c.kind == kindText && number.String() == text: // so not 1.10, which may follow 1.9
		if number.fraction == "" || c.isNamedAsClock() {
			return c.nextNumber(number, old, now)
		}
	case old == nil && (isNumeric || c.kept.numbers()):
		return c.nextNumber(decimal{}, old, now)
	case isMoment && c.engine == enginePostgres && old == nil:
		return laterTime(time.Time{}, now, c.scale)
	case isMoment && (old == nil || strings.HasPrefix(text, "0000-")):
		style = c.styleFor(now, timeStyle{separator: " "})
		return style.spell(laterTime(time.Time{}, now, style.digits))
	}
	return nil
}

// laterTime is now, or one tick past a time that is not yet over.
func laterTime(old, now time.Time, places int) time.Time {
	tick := time.Duration(math.Pow10(9 - places))
	next := now.Truncate(tick)
	if next.After(old) {
		return next.UTC()
	}
	return old.Add(tick).UTC()
}

// clockUnit returns the unit in which a version counts time, unless it is a counter.
func (c *column) clockUnit(number float64) (timeUnit, bool) {
	unit, hasUnit := unitOf(number)
	switch {
	case !c.isNamedAsClock(): // a counter may well reach millions, or start at a billion
		return unit, hasUnit && unit != julianDays && (unit != unixSeconds || !counterName.MatchString(c.name))
	case hasUnit:
		return unit, true
	case len(c.kept.units) == 1:
		return c.kept.units[0], true
	}
	unit, hasUnit = unitOf(number * 10) // a time from 1973 to 2001
	if hasUnit && unit != julianDays {
		return unit, true
	}
	isUnsetSeconds := number == 0 && c.kind == kindInteger && !c.wide && clockName.MatchString(c.name)
	return unixSeconds, isUnsetSeconds || c.kind == kindTimestamp && number < 1e6
}

// nextNumber moves a time to now. It moves a counter by one, and by one tick
// a time that is not yet over, or whose column cannot hold the present.
func (c *column) nextNumber(number decimal, old driver.Value, now time.Time) driver.Value {
	unit, isClock := c.clockUnit(valueOf(number.rat().Float64()))
	if !isClock {
		return c.numberAbove(number, old, number.plus(decimal{whole: "1"}))
	}
	places := c.placesOfClock(unit, old)
	tick := new(big.Rat).SetFrac(big.NewInt(1), big.NewInt(int64(math.Pow10(places))))
	present := unit.count(now)
	ticks := new(big.Rat).Quo(present, tick)
	present.Mul(ticks.SetInt(new(big.Int).Quo(ticks.Num(), ticks.Denom())), tick)
	if present.Cmp(number.rat()) > 0 {
		next := c.numberAbove(number, old, roundedTo(present, places))
		if next != nil {
			return next
		}
	}
	return c.numberAbove(number, old, number.plus(roundedTo(tick, places)))
}

// placesOfClock is how many decimal places the present is written with: the column's, down to about a microsecond.
func (c *column) placesOfClock(unit timeUnit, old driver.Value) int {
	finest := map[time.Duration]int{24 * time.Hour: 8, time.Second: 6, time.Millisecond: 3}[unit.tick]
	_, isReal := old.(float64)
	_, places, _ := strings.Cut(c.decode(old).text, ".")
	switch {
	case (c.kind == kindDecimal || c.kind == kindFloat) && c.scale >= 0:
		return min(c.scale, finest)
	case c.kind == kindFloat || isReal || unit == julianDays && c.kind != kindInteger:
		return finest
	}
	return min(len(places), finest)
}

// numberAbove binds the next number in the old one's storage class, or gives nil if the column cannot hold it.
func (c *column) numberAbove(number decimal, old driver.Value, next decimal) driver.Value {
	_, wasText := old.(string)
	_, wasReal := old.(float64)
	switch {
	case c.kind == kindFloat || wasReal || c.engine == engineSQLite && !wasText && next.fraction != "":
		return c.floatAbove(number, next)
	case c.engine == engineSQLite && !wasText:
		integer, err := strconv.ParseInt(next.String(), 10, 64)
		if err != nil {
			return nil
		}
		return integer
	}
	_, places, _ := strings.Cut(textOf(old), ".")
	fitted, flaw := c.fit(stringScalar(next.format(len(places))))
	switch {
	case flaw != "":
		return nil
	case c.engine == engineSQLite:
		return fitted.text
	}
	return c.bind(fitted)
}

// floatAbove takes the very next float where the step is too small for one to show.
func (c *column) floatAbove(number, next decimal) driver.Value {
	if c.precision >= 0 && len(next.whole) > c.precision-c.scale {
		return nil
	}
	bits := c.floatBits()
	if c.engine == engineSQLite {
		bits = 64
	}
	from := valueOf(strconv.ParseFloat(number.String(), bits))
	least := math.Nextafter(from, math.Inf(1))
	if bits == 32 {
		least = float64(math.Nextafter32(float32(from), float32(math.Inf(1))))
	}
	return max(least, valueOf(strconv.ParseFloat(next.String(), bits)))
}
