package main

import (
	"cmp"
	"database/sql/driver"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// This file and guard_fit.go are the value codec: decode takes a driver's value to
// the protocol's, fit takes an argument to the same form, and bind goes back.

type columnKind uint8

const (
	kindOther columnKind = iota // the database's own text, which only the database can check
	kindText
	kindInteger
	kindDecimal
	kindFloat
	kindBool
	kindTimestamp
	kindDate
	kindTime
	kindUUID
	kindEnum
	kindSet
	kindBinary
	kindAny // a SQLite column with no fixed type
)

type column struct {
	name, engine string
	typeName     string // as the catalog spells it
	kind         columnKind
	nullable     bool
	generated    bool
	opaque       bool // a type whose bytes cannot be checked before they are written

	minimum, maximum decimal // of an integer
	wide             bool    // an integer of more than 32 bits, a float of 64
	flag             bool    // an integer whose 0 and 1 mean false and true
	bits             bool    // MySQL's BIT, which arrives as bytes
	unsigned         bool
	precision, scale int // digits in all, and after the point; -1 for any number
	maxChars         int // 0 for no limit
	maxBytes         int
	padded           bool // fills up to its length
	zoned            bool
	loose            bool   // PostgreSQL text whose = is not byte for byte
	compound         bool   // a PostgreSQL type with other values inside it
	mayBeJSON        bool   // MariaDB's longtext, until markMariaDBJSON has looked
	collation        string // MySQL's
	labels           []string
	exactLabels      bool   // see readExactLabels
	undefinedBytes   string // those that have no character in a PostgreSQL text's encoding, in hex
	unencoded        bool   // PostgreSQL text in a database with no encoding, which may hold any bytes
	// money is PostgreSQL's, as a kindDecimal, or an array of it, as a kindOther. Select it through
	// the dialect's selection and bind it through placeholder, or compare CAST(column AS numeric).
	money bool
	// kept is how a SQLite column's values are stored. A rowPlan's columns have it, where followsHabits.
	// It comes from a sample, so other rows may differ: fit and bind follow it, and decode does not.
	kept habits
	// probe is a query that takes a value and returns it as the column would store it,
	// then again without the column's limits. It is empty when fit needs no help.
	probe string
}

func (c *column) decode(value driver.Value) scalar {
	switch v := value.(type) {
	case nil:
		return scalar{}
	case bool:
		return boolScalar(v)
	case int64:
		return c.decodeInteger(strconv.FormatInt(v, 10))
	case uint64:
		return c.decodeInteger(strconv.FormatUint(v, 10))
	case float32:
		return decodeFloat(float64(v), 32)
	case float64:
		if c.kind == kindFloat {
			return decodeFloat(v, c.floatBits())
		}
		return decodeFloat(v, 64)
	case time.Time:
		return c.decodeTime(v)
	case string:
		return c.decodeText(v)
	}
	return c.decodeBytes(value.([]byte))
}

func (c *column) decodeBytes(bytes []byte) scalar {
	switch {
	case c.kind == kindBinary || c.engine == engineSQLite:
		return hexScalar(bytes)
	case c.bits:
		var number uint64
		for _, next := range bytes {
			number = number<<8 | uint64(next)
		}
		return c.decode(number)
	case c.kind == kindFloat && len(bytes) == 4: // see postgresSelection
		return c.decode(math.Float32frombits(binary.BigEndian.Uint32(bytes)))
	case c.kind == kindFloat && len(bytes) == 8:
		return c.decode(math.Float64frombits(binary.BigEndian.Uint64(bytes)))
	case c.kind == kindInteger:
		return c.decodeInteger(withoutZeroFill(string(bytes)))
	case c.kind == kindDecimal && c.money:
		return c.decodeMoney(string(bytes))
	case c.kind == kindDecimal:
		return stringScalar(withoutZeroFill(string(bytes)))
	}
	return c.decodeText(string(bytes))
}

func withoutZeroFill(digits string) string {
	for len(digits) > 1 && digits[0] == '0' && digits[1] != '.' {
		digits = digits[1:]
	}
	return digits
}

func hexScalar(bytes []byte) scalar { return stringScalar(`\x` + hex.EncodeToString(bytes)) }

func (c *column) decodeInteger(digits string) scalar {
	if c.flag && (digits == "0" || digits == "1") {
		return boolScalar(digits == "1")
	}
	if c.wide && c.engine != engineSQLite || !isExactInFloat(digits) {
		return stringScalar(digits)
	}
	return numberScalar(digits)
}

func isExactInFloat(digits string) bool {
	const alwaysExact = 15
	if len(digits) <= alwaysExact && allDigits(digits) && digits[0] != '0' { // as most are
		return true
	}
	number, ok := parseDecimal(digits)
	return ok && number.exactInFloat()
}

// decodeFloat gives the shortest digits that mean this float and no other.
func decodeFloat(value float64, bits int) scalar {
	switch size := math.Abs(value); {
	case math.IsNaN(value):
		return stringScalar("NaN")
	case math.IsInf(value, 1):
		return stringScalar("Infinity")
	case math.IsInf(value, -1):
		return stringScalar("-Infinity")
	case size != 0 && (size < 1e-6 || size >= 1e21):
		return numberScalar(strconv.FormatFloat(value, 'e', -1, bits))
	}
	return numberScalar(strconv.FormatFloat(value, 'f', -1, bits))
}

func (c *column) decodeTime(moment time.Time) scalar {
	moment = moment.UTC()
	text := formatTimestamp(moment, c.zoned)
	if c.kind == kindDate {
		text, _, _ = strings.Cut(text, "T")
	}
	if moment.Year() >= 1 {
		return stringScalar(text)
	}
	_, afterYear, _ := strings.Cut(strings.TrimPrefix(text, "-"), "-")
	return stringScalar(fmt.Sprintf("%04d-%s BC", 1-moment.Year(), afterYear)) // PostgreSQL counts no year 0
}

func (c *column) decodeText(text string) scalar {
	switch {
	case !utf8.ValidString(text):
		return hexScalar([]byte(text))
	case c.kind == kindTimestamp:
		if moment, ok := parseTimestamp(text); ok {
			return stringScalar(formatTimestamp(moment.Time, c.zoned || moment.zone != ""))
		}
	case c.flag:
		truth, _, isFlag := parseFlag(text)
		if isFlag {
			return boolScalar(truth)
		}
	case c.kind == kindTime:
		return stringScalar(trimFraction(text))
	case c.padded:
		return stringScalar(strings.TrimRight(text, " "))
	}
	return stringScalar(text)
}

func trimFraction(text string) string {
	if !strings.Contains(text, ".") {
		return text
	}
	return strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
}

// bind turns a value that fit has accepted into a parameter.
func (c *column) bind(value scalar) driver.Value {
	if c.engine == engineSQLite && !value.isNull() {
		bound, settled := c.bindSQLite(value)
		if settled {
			return bound
		}
	}
	text := value.text
	switch {
	case value.isNull():
		return nil
	case value.kind == jsonBool && c.engine == enginePostgres:
		return text == "true"
	case value.kind == jsonBool && text == "true":
		return int64(1)
	case value.kind == jsonBool:
		return int64(0)
	case c.kind == kindBinary && strings.HasPrefix(text, `\x`):
		bytes, _ := hex.AppendDecode([]byte{}, []byte(text[2:]))
		return bytes
	case c.kind == kindFloat && value.kind == jsonNumber:
		number, _ := strconv.ParseFloat(text, c.floatBits())
		return number
	case c.kind == kindInteger || value.kind == jsonNumber:
		return c.bindNumber(text)
	case c.kind == kindTimestamp && c.engine == engineMySQL: // which takes no Z; the session is in UTC
		return strings.TrimSuffix(strings.Replace(text, "T", " ", 1), "Z")
	}
	return text
}

// bindNumber prefers an integer.
func (c *column) bindNumber(text string) driver.Value {
	if number, err := strconv.ParseInt(text, 10, 64); err == nil {
		return number
	}
	if number, err := strconv.ParseUint(text, 10, 64); err == nil && c.engine == engineMySQL {
		return number
	}
	number, _ := strconv.ParseFloat(text, 64) // only SQLite gets here, and fit has checked that this is exact
	return number
}

func (c *column) floatBits() int {
	if c.wide {
		return 64
	}
	return 32
}

// same compares two of the column's values: text byte for byte, the rest by typed value.
func (c *column) same(a, b scalar) bool {
	if a == b {
		return true
	}
	switch {
	case a.isNull() || b.isNull():
		return false
	case c.kind == kindTimestamp:
		x, _, xOK := parseStyled(a.text)
		y, _, yOK := parseStyled(b.text)
		return xOK && yOK && x.Equal(y) || isMomentAsNumber(a, b) || isMomentAsNumber(b, a)
	case c.kind == kindDate && a.kind != b.kind:
		return isMomentAsNumber(a, b) || isMomentAsNumber(b, a)
	case c.isUntyped() && a.kind != b.kind: // see sqliteTwin
		return a.text == b.text
	case c.flag && a.kind != b.kind && c.engine == engineSQLite: // an old proposal holds 't' as text
		return c.decodeText(a.text) == c.decodeText(b.text)
	case c.money && c.kind == kindDecimal:
		return sameNumber(c.decodeMoney(a.text), c.decodeMoney(b.text))
	case a.kind == jsonNumber && b.kind == jsonNumber, c.kind == kindInteger, c.kind == kindDecimal:
		return sameNumber(a, b)
	}
	return false
}

func sameNumber(a, b scalar) bool {
	x, xOK := a.decimal()
	y, yOK := b.decimal()
	return xOK && yOK && x == y
}

// PostgreSQL parses and prints money as lc_monetary says, so that 12.5 may mean 125,00 €. Behind a pooler no
// setting can be made, so money always travels as numeric: postgresSelection casts it out, and placeholder casts it in.

// setMoney describes a column of money whose locale has so many decimal places.
func (c *column) setMoney(places int) {
	c.kind = kindDecimal
	c.money = true
	c.precision, c.scale = 19, places
	c.minimum = inMajorUnits(big.NewInt(math.MinInt64), places)
	c.maximum = inMajorUnits(big.NewInt(math.MaxInt64), places)
}

func inMajorUnits(minor *big.Int, places int) decimal {
	return roundedTo(new(big.Rat).SetFrac(minor, big.NewInt(int64(math.Pow10(places)))), places)
}

// placeholder stands for one of the column's values in a statement.
func (c *column) placeholder() string {
	switch {
	case c.money && c.kind == kindOther:
		return "CAST(CAST(? AS numeric[]) AS money[])"
	case c.money:
		return "CAST(CAST(? AS numeric) AS money)"
	}
	return "?"
}

func (c *column) fitMoney(value scalar) (scalar, string) {
	number, flaw := c.fitDigits(value)
	if flaw == "" && (number.compare(c.minimum) < 0 || number.compare(c.maximum) > 0) {
		flaw = "an amount from " + c.minimum.String() + " to " + c.maximum.String()
	}
	return stringScalar(number.format(c.scale)), flaw
}

// decodeMoney also reads an amount as the server prints it, which a saved query gives and an old proposal holds.
// Every locale prints all the places, and marks a debt with a minus or with brackets.
func (c *column) decodeMoney(text string) scalar {
	_, isPlain := parseDecimal(text)
	digits := strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r < '0' || r > '9' }), "")
	minor, hasDigits := new(big.Int).SetString(digits, 10)
	if isPlain || !hasDigits {
		return stringScalar(text)
	}
	if strings.ContainsAny(text, "-−(") {
		minor.Neg(minor)
	}
	return stringScalar(inMajorUnits(minor, c.scale).format(c.scale))
}

// moneyPlaces is an expression for the number of places that the session's locale gives to money.
const moneyPlaces = "pg_catalog.scale(0::pg_catalog.money::pg_catalog.numeric)"

// What follows are the ways in which applications keep a time where no type does it for them.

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
	nearest, _ := count.Float64()
	return nearest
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

var styledTime = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)` +
	`(?:([T ])(\d\d:\d\d)(?:(:\d\d)(\.\d{1,9})?)?` +
	`(Z| UTC| ?([+-]\d\d):?(\d\d)?(?: [A-Z]{3,5})?)?)?$`)

// parseStyled reads the times of SQLite itself, and of Rails, Django, Sequelize and Go. With no zone, one is in UTC.
func parseStyled(text string) (time.Time, timeStyle, bool) {
	const date, separator, hourAndMinute, second, fraction, zone, zoneHours, zoneMinutes = 1, 2, 3, 4, 5, 6, 7, 8
	part := styledTime.FindStringSubmatch(text)
	if part == nil {
		return time.Time{}, timeStyle{}, false
	}
	clock := cmp.Or(part[hourAndMinute], "00:00") + cmp.Or(part[second], ":00") + part[fraction]
	fromUTC := cmp.Or(part[zoneHours], "+00") + ":" + cmp.Or(part[zoneMinutes], "00")
	moment, err := time.Parse(time.RFC3339Nano, part[date]+"T"+clock+fromUTC)
	_, offset := moment.Zone()
	style := timeStyle{
		separator: part[separator],
		seconds:   part[second] != "",
		digits:    len(strings.TrimPrefix(part[fraction], ".")),
		zone:      part[zone],
		offset:    offset,
	}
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
