package main

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// fit returns a value in the form in which decode would give it back once stored.
// If the column cannot hold it exactly, flaw says what the value must be.
func (c *column) fit(value scalar) (fitted scalar, flaw string) {
	text := value.text
	switch {
	case value.isNull():
		return value, flawUnless(c.nullable, "a value, not null")
	case c.money && c.kind == kindDecimal:
		return c.fitMoney(value)
	case c.engine == enginePostgres && c.holdsSpecial(text):
		return stringScalar(text), ""
	case c.engine == engineSQLite:
		fitted, flaw, settled := c.fitSQLite(value)
		if settled {
			return fitted, flaw
		}
	}
	switch c.kind {
	case kindInteger:
		return c.fitInteger(value)
	case kindDecimal:
		return c.fitDecimal(value)
	case kindFloat:
		return c.fitFloat(value)
	case kindBool:
		isTruth, isFalsehood := text == "true" || text == "1", text == "false" || text == "0"
		return boolScalar(isTruth), flawUnless(isTruth || isFalsehood, "true or false")
	case kindTimestamp:
		return c.fitTimestamp(text)
	case kindDate:
		day, err := time.Parse(time.DateOnly, text)
		return stringScalar(text), flawUnless(err == nil && day.Year() > 0, "a date such as 2027-01-15")
	case kindTime:
		return c.fitTimeOfDay(value)
	case kindUUID:
		return stringScalar(strings.ToLower(text)), flawUnless(uuidPattern.MatchString(text), aUUID)
	case kindEnum:
		return c.fitEnum(value)
	case kindSet:
		return c.fitSet(text)
	case kindBinary:
		return c.fitBinary(text)
	}
	return c.fitText(value)
}

const aUUID = "a UUID such as 123e4567-e89b-12d3-a456-426614174000"

var (
	fourByteCharacter = regexp.MustCompile(`[\x{10000}-\x{10FFFF}]`)
	timeOfDay         = map[string]*regexp.Regexp{
		enginePostgres: regexp.MustCompile(`^(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?|24:00:00)$`),
		engineMySQL:    regexp.MustCompile(`^-?(\d\d|[1-7]\d\d|8[0-2]\d|83[0-8]):[0-5]\d:[0-5]\d(\.\d+)?$`),
	}
)

// holdsSpecial knows the words that PostgreSQL stores as they are. It would also
// take "tomorrow", and store something else.
func (c *column) holdsSpecial(text string) bool {
	switch c.kind {
	case kindFloat, kindDecimal:
		return text == "NaN" || c.precision < 0 && (text == "Infinity" || text == "-Infinity")
	case kindTimestamp, kindDate:
		return text == "infinity" || text == "-infinity"
	}
	return false
}

// setIntegerRange describes an integer column of so many bits.
func (c *column) setIntegerRange(bits uint) {
	c.kind = kindInteger
	c.wide = bits > 32
	if !c.unsigned {
		bits--
	}
	top := new(big.Int).Lsh(big.NewInt(1), bits)
	if !c.unsigned {
		c.minimum = decimal{negative: true, whole: top.String()}
	}
	c.maximum = decimal{whole: top.Sub(top, big.NewInt(1)).String()}
}

func (c *column) fitInteger(value scalar) (scalar, string) {
	if c.flag && (value.text == "true" || value.text == "false") {
		return boolScalar(value.text == "true"), ""
	}
	number, ok := value.decimal()
	if !ok || number.fraction != "" || number.compare(c.minimum) < 0 || number.compare(c.maximum) > 0 {
		return value, fmt.Sprintf("a whole number from %s to %s", c.minimum, c.maximum)
	}
	return c.decodeInteger(number.String()), ""
}

func (c *column) fitDigits(value scalar) (decimal, string) {
	number, ok := value.decimal()
	switch {
	case !ok:
		return number, "a number such as 12.5"
	case c.unsigned && number.negative:
		return number, "zero or more"
	case c.precision >= 0 && (len(number.fraction) > c.scale || len(number.whole) > c.precision-c.scale):
		const tooLong = "a number with at most %d digits before the point and %d after it"
		return number, fmt.Sprintf(tooLong, c.precision-c.scale, c.scale)
	}
	return number, ""
}

func (c *column) fitDecimal(value scalar) (scalar, string) {
	number, flaw := c.fitDigits(value)
	if c.scale < 0 && !strings.ContainsAny(value.text, "eE") { // keeps the places that it is given
		_, places, _ := strings.Cut(value.text, ".")
		return stringScalar(number.format(len(places))), flaw
	}
	return stringScalar(number.format(c.scale)), flaw
}

func (c *column) fitFloat(value scalar) (scalar, string) {
	number, flaw := c.fitDigits(value)
	if flaw != "" {
		return value, flaw
	}
	return nearestFloat(number, c.floatBits())
}

func nearestFloat(number decimal, bits int) (scalar, string) {
	nearest, _ := strconv.ParseFloat(number.String(), bits)
	stored := decodeFloat(nearest, bits)
	if kept, ok := stored.decimal(); !ok || kept != number {
		return stored, fmt.Sprintf("a number that a %d-bit float holds exactly; the nearest is %s", bits, stored.text)
	}
	return stored, ""
}

func (c *column) fitTimestamp(text string) (scalar, string) {
	moment, ok := parseTimestamp(text)
	zoned := moment.zone != ""
	switch year := moment.UTC().Year(); {
	case c.zoned && (!ok || !zoned):
		return scalar{}, "a time with its zone, such as 2027-01-15T09:30:00Z"
	case !ok || year < 1 || year > 9999 || zoned && !c.zoned:
		return scalar{}, "a time with no zone, such as 2027-01-15T09:30:00"
	case fractionDigits(moment.Time) > c.scale:
		return scalar{}, fmt.Sprintf("a time with at most %d decimal places in its seconds", c.scale)
	case c.zoned && c.engine == engineMySQL && (moment.Unix() < 1 || moment.Unix() >= 1<<31):
		return scalar{}, "a time from 1970-01-01T00:00:01Z to 2038-01-19T03:14:07Z"
	}
	return stringScalar(formatTimestamp(moment.Time, zoned)), ""
}

func (c *column) fitTimeOfDay(value scalar) (scalar, string) {
	trimmed := trimFraction(value.text)
	_, places, _ := strings.Cut(trimmed, ".")
	mysqlWouldChange := trimmed == "-00:00:00" || strings.Contains(trimmed, "838:59:59.")
	if !timeOfDay[c.engine].MatchString(value.text) || len(places) > c.scale || mysqlWouldChange {
		return value, fmt.Sprintf("a time such as 09:30:00, with at most %d decimal places", c.scale)
	}
	return stringScalar(trimmed), ""
}

func (c *column) fitEnum(value scalar) (scalar, string) {
	if !slices.Contains(c.labels, c.listedLabel(value.text)) {
		return value, "one of " + string(marshal(c.labels))
	}
	return stringScalar(value.text), ""
}

// listedLabel is a label as the catalog would list it. MySQL's has a ? for each character that takes four bytes.
func (c *column) listedLabel(label string) string {
	if c.engine == engineMySQL && !c.exactLabels && !slices.Contains(c.labels, label) {
		return fourByteCharacter.ReplaceAllString(label, "?")
	}
	return label
}

// fitSet puts the members of a MySQL SET in the column's order.
func (c *column) fitSet(text string) (scalar, string) {
	given := strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
	isLeftOut := func(label string) bool { return !slices.Contains(given, label) }
	members := slices.DeleteFunc(slices.Clone(c.labels), isLeftOut)
	fitted := stringScalar(strings.Join(members, ","))
	if len(members) != len(given) {
		return fitted, "a comma-separated choice from " + string(marshal(c.labels))
	}
	return fitted, ""
}

func (c *column) fitBinary(text string) (scalar, string) {
	if c.maxBytes == 16 && uuidPattern.MatchString(text) {
		text = `\x` + strings.ReplaceAll(text, "-", "")
	}
	digits, prefixed := strings.CutPrefix(text, `\x`)
	bytes, err := hex.DecodeString(digits)
	switch {
	case !prefixed || err != nil:
		return scalar{}, `bytes written as \x and hex digits`
	case c.padded && len(bytes) != c.maxBytes:
		return scalar{}, fmt.Sprintf("exactly %d bytes", c.maxBytes)
	case c.maxBytes > 0 && len(bytes) > c.maxBytes:
		return scalar{}, fmt.Sprintf("at most %d bytes", c.maxBytes)
	}
	return hexScalar(bytes), ""
}

func (c *column) fitText(value scalar) (scalar, string) {
	text := value.text
	switch {
	case c.engine == enginePostgres && strings.IndexByte(text, 0) >= 0:
		return value, "text without a NUL character"
	case c.maxChars > 0 && len(text) > c.maxChars && utf8.RuneCountInString(text) > c.maxChars:
		return value, fmt.Sprintf("at most %d characters", c.maxChars)
	case c.maxBytes > 0 && len(text) > c.maxBytes:
		return value, fmt.Sprintf("at most %d bytes of UTF-8", c.maxBytes)
	case c.padded && strings.HasSuffix(text, " "):
		return value, "text that does not end in a space"
	}
	return stringScalar(text), ""
}

// fitAny follows SQLite, where a column with a numeric affinity stores text that looks like a number as that number.
func (c *column) fitAny(value scalar) (scalar, string) {
	number, isNumber := value.decimal()
	switch {
	case value.kind == jsonBool && value.text == "true":
		return c.decodeInteger("1"), ""
	case value.kind == jsonBool:
		return c.decodeInteger("0"), ""
	case value.kind == jsonString && c.isUntyped():
		return value, ""
	case !isNumber && (value.kind == jsonNumber || looksNumeric(value.text)):
		return value, "a plain number such as 12.5, or text that does not look like a number"
	case !isNumber:
		return value, ""
	}
	_, err := strconv.ParseInt(number.String(), 10, 64)
	if err == nil && (!c.isUntyped() || c.kept.integer || number.exactInFloat()) {
		return c.decodeInteger(number.String()), ""
	}
	return nearestFloat(number, 64)
}

// looksNumeric leaves out what Go reads as a number and SQLite does not: Inf, NaN, hexadecimal and 1_000.
func looksNumeric(text string) bool {
	if !strings.ContainsAny(text, "0123456789") || strings.ContainsAny(text, "xX_") {
		return false
	}
	_, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	return err == nil || errors.Is(err, strconv.ErrRange)
}
