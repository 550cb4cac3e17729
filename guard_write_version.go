package main

import (
	"database/sql/driver"
	"math"
	"math/big"
	"strings"
	"time"
)

// nextVersion returns a parameter that is strictly greater than the old version as
// the column stores it, or nil when the column's values have no order.
func (c *column) nextVersion(old driver.Value, now time.Time) driver.Value {
	tick := func(places int) time.Duration { return time.Duration(math.Pow10(9 - places)) }
	later := func(old time.Time, places int) time.Time {
		if next := now.Truncate(tick(places)); next.After(old) {
			return next.UTC()
		}
		return old.Add(tick(places)).UTC()
	}
	isMoment := c.kind == kindTimestamp
	switch v := old.(type) {
	case int64:
		if v == math.MaxInt64 {
			return nil
		} else if isMoment && v > 1e11 { // SQLite, holding Unix milliseconds or seconds
			return max(v+1, now.UnixMilli())
		} else if isMoment {
			return max(v+1, now.Unix())
		}
		return v + 1
	case float64:
		if isMoment { // SQLite, holding a Julian day or Unix seconds
			return math.Nextafter(v, math.Inf(1))
		}
		return math.Floor(v) + 1
	case time.Time:
		if isMoment {
			return later(v, c.scale)
		}
		return nil
	}
	text := textOf(old)
	if moment, ok := parseTimestamp(text); ok && (isMoment || c.kind == kindText) {
		return moment.spell(later(moment.Time, moment.digits))
	}
	if number, ok := new(big.Int).SetString(text, 10); ok && number.String() == text && c.kind != kindBinary && c.kind != kindEnum {
		return number.Add(number, big.NewInt(1)).String()
	}
	switch {
	case isMoment && c.engine == enginePostgres && old == nil:
		return later(time.Time{}, c.scale)
	case isMoment && (old == nil || strings.HasPrefix(text, "0000-")):
		return timestamp{separator: " "}.spell(later(time.Time{}, 0))
	case old == nil && (c.kind == kindInteger || c.kind == kindDecimal):
		return int64(1)
	case c.kind == kindDecimal:
		if number, ok := new(big.Rat).SetString(text); ok {
			_, places, _ := strings.Cut(text, ".")
			return number.Add(number, big.NewRat(1, 1)).FloatString(len(places))
		}
	}
	return nil
}
