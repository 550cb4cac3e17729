package main

import (
	"cmp"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"time"
)

// This file has the ways in which applications keep a time where no type does it for them.

// timeUnit is what a number counts when it stands for a time.
type timeUnit struct {
	name string
	tick time.Duration
}

var (
	unixSeconds = timeUnit{"Unix seconds", time.Second}
	julianDays  = timeUnit{"Julian days", 24 * time.Hour}
	unixUnits   = []timeUnit{unixSeconds, {"Unix milliseconds", time.Millisecond},
		{"Unix microseconds", time.Microsecond}, {"Unix nanoseconds", time.Nanosecond}}
)

const julianDayOf1970 = 2440587.5

// unitOf tells a number's unit by its size. It knows Unix time from 2001 to 2286, and Julian days from 1858 to 2132.
// A smaller number could as well be in another unit, or count from another year, as Apple's and .NET's times do.
func unitOf(number float64) (timeUnit, bool) {
	for _, unit := range unixUnits {
		seconds := number / float64(time.Second/unit.tick)
		if seconds >= 1e9 && seconds < 1e10 {
			return unit, true
		}
	}
	if number >= 2.4e6 && number < 2.5e6 {
		return julianDays, true
	}
	return timeUnit{}, false
}

// count gives a moment in this unit, exactly.
func (u timeUnit) count(moment time.Time) *big.Rat {
	count := big.NewRat(int64(moment.Nanosecond()), int64(time.Second))
	count.Add(count, big.NewRat(moment.Unix(), 1))
	count.Mul(count, big.NewRat(int64(time.Second), int64(u.tick)))
	if u == julianDays {
		count.Add(count, new(big.Rat).SetFloat64(julianDayOf1970))
	}
	return count
}

// stored gives a moment as SQLite would hold it in this unit: an integer if it is whole, or else the nearest float.
func (u timeUnit) stored(moment time.Time) any {
	count := u.count(moment)
	if count.IsInt() && count.Num().IsInt64() {
		return count.Num().Int64()
	}
	return valueOf(count.Float64())
}

func (u timeUnit) isMidnight(number float64) bool {
	if u == julianDays {
		number -= julianDayOf1970
	}
	return math.Mod(number, float64(24*time.Hour/u.tick)) == 0
}

// timeStyle is how a time is spelt as text. The zero value is a date alone.
type timeStyle struct {
	separator string // "T" or " "
	seconds   bool
	digits    int    // places after the seconds
	zone      string // all that follows the clock, such as "Z", " +00:00" or " +0000 UTC"
	offset    int    // the zone's, in seconds
}

var styledTime = regexp.MustCompile(
	`^(\d{4}-\d\d-\d\d)(?:([T ])(\d\d:\d\d)(?:(:\d\d)(\.\d{1,9})?)?(Z| UTC| ?([+-]\d\d):?(\d\d)?(?: [A-Z]{3,5})?)?)?$`)

// parseStyled reads the times of SQLite itself, and of Rails, Django, Sequelize and Go. With no zone, one is in UTC.
func parseStyled(text string) (time.Time, timeStyle, bool) {
	part := styledTime.FindStringSubmatch(text)
	if part == nil {
		return time.Time{}, timeStyle{}, false
	}
	clock := cmp.Or(part[3], "00:00") + cmp.Or(part[4], ":00") + part[5]
	zone := cmp.Or(part[7], "+00") + ":" + cmp.Or(part[8], "00")
	moment, err := time.Parse(time.RFC3339Nano, part[1]+"T"+clock+zone)
	_, offset := moment.Zone()
	style := timeStyle{part[2], part[4] != "", max(len(part[5])-1, 0), part[6], offset}
	return moment.UTC(), style, err == nil
}

// spell writes a moment in this style, and adds whatever more it takes to be exact.
func (s timeStyle) spell(moment time.Time) string {
	moment = moment.In(time.FixedZone("", s.offset))
	digits := max(s.digits, fractionDigits(moment))
	layout := time.DateOnly + cmp.Or(s.separator, " ")
	switch {
	case digits > 0:
		layout += time.TimeOnly + "." + strings.Repeat("0", digits)
	case s.separator == "" && moment.Equal(moment.Truncate(24*time.Hour)):
		layout = time.DateOnly
	case s.seconds || s.separator == "" || moment.Second() > 0:
		layout += time.TimeOnly
	default:
		layout += "15:04"
	}
	return moment.Format(layout) + s.zone
}

// agreesWith overlooks what varies among one application's times: the number of places, and summer time.
func (s timeStyle) agreesWith(other timeStyle) bool {
	return s.separator == other.separator && (s.zone == "") == (other.zone == "")
}

// isMomentAsNumber reports whether a number is the Unix time or Julian day of a time that is given as text.
func isMomentAsNumber(number, text scalar) bool {
	moment, _, isMoment := parseStyled(text.text)
	return isMoment && slices.ContainsFunc(append([]timeUnit{julianDays}, unixUnits...), func(unit timeUnit) bool {
		return new(column).decode(unit.stored(moment)).text == number.text
	})
}
