package main

import (
	"cmp"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// scalar is one cell or argument. A number keeps its digits, so nothing is
// rounded on its way from the model to the reviewer to the row. The zero value is null.
type scalar struct {
	kind jsonKind
	text string
}

// cells maps column names to values.
type cells map[string]scalar

func stringScalar(text string) scalar { return scalar{jsonString, text} }
func numberScalar(text string) scalar { return scalar{jsonNumber, text} }
func boolScalar(value bool) scalar    { return scalar{jsonBool, strconv.FormatBool(value)} }

func (s scalar) isNull() bool { return s.kind == jsonNull }

func (s scalar) appendTo(out []byte) []byte {
	switch s.kind {
	case jsonNull:
		return append(out, "null"...)
	case jsonString:
		return appendJSONString(out, s.text)
	}
	return append(out, s.text...)
}

func (s scalar) MarshalJSON() ([]byte, error) { return s.appendTo(nil), nil }

// decimal is an exact number: whole has no leading zero and fraction no trailing one.
type decimal struct {
	negative        bool
	whole, fraction string
}

// maxExponent covers every float, and keeps 1e999999999 from filling memory.
const maxExponent = 400

// parseDecimal accepts JSON's number syntax only, so "007", "1abc" and " 1" are not numbers.
func parseDecimal(text string) (d decimal, ok bool) {
	text, d.negative = strings.CutPrefix(text, "-")
	exponent := 0
	if at := strings.IndexAny(text, "eE"); at >= 0 {
		var err error
		exponent, err = strconv.Atoi(text[at+1:])
		if err != nil || exponent > maxExponent || exponent < -maxExponent {
			return decimal{}, false
		}
		text = text[:at]
	}
	whole, fraction, hasPoint := strings.Cut(text, ".")
	if !allDigits(whole) || hasPoint && !allDigits(fraction) || len(whole) > 1 && whole[0] == '0' {
		return decimal{}, false
	}
	if exponent != 0 {
		digits := strings.Repeat("0", max(-exponent, 0)) + whole + fraction + strings.Repeat("0", max(exponent, 0))
		point := len(whole) + max(exponent, 0)
		whole, fraction = digits[:point], digits[point:]
	}
	return decimalOf(d.negative, whole, fraction), true
}

// decimalOf gives each number one form.
func decimalOf(negative bool, whole, fraction string) decimal {
	d := decimal{whole: strings.TrimLeft(whole, "0"), fraction: strings.TrimRight(fraction, "0")}
	d.negative = negative && d != decimal{}
	return d
}

func allDigits(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool { return r < '0' || r > '9' })
}

// decimal reads a number, or a string that spells one.
func (s scalar) decimal() (decimal, bool) { return parseDecimal(s.text) }

// count reads a whole number that is not negative. One too large for an int32 is as good as that.
func (s scalar) count() int {
	number, _ := s.decimal()                              // null counts as 0
	count, _ := strconv.ParseInt(number.String(), 10, 32) // out of range, it gives the largest
	return int(count)
}

// quantity is decimal for a column's value, where a TINYINT(1) shows its 0 and 1 as booleans.
func (s scalar) quantity() (decimal, bool) {
	switch {
	case s.kind != jsonBool:
		return s.decimal()
	case s.text == "true":
		return decimal{whole: "1"}, true
	}
	return decimal{}, true
}

// sameMeaning compares two values whose column is not at hand: 1.5 is "1.50", and a moment is the same in any zone.
func sameMeaning(a, b scalar) bool {
	if a == b || a.text == b.text && a.text != "" {
		return true
	}
	x, xIsNumber := a.quantity()
	y, yIsNumber := b.quantity()
	if xIsNumber && yIsNumber {
		return x == y
	}
	s, sIsTime := parseTimestamp(a.text)
	t, tIsTime := parseTimestamp(b.text)
	return sIsTime && tIsTime && s.Equal(t.Time)
}

func (d decimal) rat() *big.Rat { return valueOf(new(big.Rat).SetString(d.String())) }

// roundedTo rounds halves away from zero.
func roundedTo(number *big.Rat, places int) decimal {
	return valueOf(parseDecimal(number.FloatString(places)))
}

// plus adds digit by digit. A model may send a million, and math/big takes the square of that to read them.
func (d decimal) plus(other decimal) decimal {
	if d.magnitude().compare(other.magnitude()) < 0 {
		d, other = other, d
	}
	sign := 1
	if d.negative != other.negative {
		sign = -1
	}
	width, places := len(d.whole)+1, max(len(d.fraction), len(other.fraction))
	sum, added := []byte(d.digits(width, places)), other.digits(width, places)
	carry := 0
	for i := len(sum) - 1; i >= 0; i-- {
		column := 10 + int(sum[i]-'0') + sign*int(added[i]-'0') + carry // the 10 is borrowed
		sum[i] = '0' + byte(column%10)
		carry = column/10 - 1
	}
	return decimalOf(d.negative, string(sum[:width]), string(sum[width:]))
}

// digits has no sign or point, and zeros at both ends.
func (d decimal) digits(width, places int) string {
	return strings.Repeat("0", width-len(d.whole)) + d.whole + d.fraction + strings.Repeat("0", places-len(d.fraction))
}

// format writes the number with at least this many decimal places.
func (d decimal) format(places int) string {
	text := cmp.Or(d.whole, "0")
	if fraction := d.fraction + strings.Repeat("0", max(places-len(d.fraction), 0)); fraction != "" {
		text += "." + fraction
	}
	if d.negative {
		return "-" + text
	}
	return text
}

func (d decimal) String() string { return d.format(0) }

func (d decimal) compare(other decimal) int {
	sign := 1
	if d.negative {
		sign = -1
	}
	if d.negative != other.negative {
		return sign
	}
	return sign * cmp.Or(cmp.Compare(len(d.whole), len(other.whole)),
		strings.Compare(d.whole, other.whole), strings.Compare(d.fraction, other.fraction))
}

// exactInFloat reports whether the number is below 2^53 in size, where a
// client that keeps numbers as floats still tells every integer apart.
func (d decimal) exactInFloat() bool {
	return decimal{whole: d.whole}.compare(decimal{whole: "9007199254740992"}) < 0
}

// timestamp is a moment together with the way it was spelt, so that a new value
// can be written in the style that an application already uses.
type timestamp struct {
	time.Time        // in UTC when the text names no zone
	separator string // "T" or " "
	digits    int    // places after the seconds
	zone      string // "", "Z" or an offset
}

var uuidPattern = regexp.MustCompile(`^(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

var timestampPattern = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)([T ])(\d\d:\d\d:\d\d)(\.\d{1,9})?(Z|[+-]\d\d:\d\d)?$`)

func parseTimestamp(text string) (timestamp, bool) {
	part := timestampPattern.FindStringSubmatch(text)
	if part == nil {
		return timestamp{}, false
	}
	date, separator, clock, fraction, zone := part[1], part[2], part[3], part[4], part[5]
	moment, err := time.Parse(time.RFC3339Nano, date+"T"+clock+fraction+cmp.Or(zone, "Z"))
	digits := len(strings.TrimPrefix(fraction, "."))
	return timestamp{Time: moment, separator: separator, digits: digits, zone: zone}, err == nil
}

// parseMoment also takes a date, as its midnight.
func parseMoment(text string) (timestamp, bool) {
	if len(text) == len(time.DateOnly) {
		text += "T00:00:00"
	}
	return parseTimestamp(text)
}

func fractionDigits(moment time.Time) int { return max(len(moment.Format(".999999999"))-1, 0) }

// formatTimestamp is the protocol's form: RFC 3339 in UTC, with no Z when there is no zone.
func formatTimestamp(moment time.Time, zoned bool) string {
	text := moment.UTC().Format(time.RFC3339Nano)
	if zoned {
		return text
	}
	return text[:len(text)-1]
}

// formatInstant stamps records. Its fixed width makes text order the order of time.
func formatInstant(moment time.Time) string {
	return moment.UTC().Format("2006-01-02T15:04:05.000000Z")
}

func nowInstant() string { return formatInstant(time.Now()) }

func textOrNull(text string) scalar {
	if text == "" {
		return scalar{}
	}
	return stringScalar(text)
}
