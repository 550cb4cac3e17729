package main

import (
	"database/sql/driver"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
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
	loose            bool // PostgreSQL text whose = is not byte for byte
	compound         bool // a PostgreSQL type with other values inside it
	mayBeJSON        bool // MariaDB's longtext, until markMariaDBJSON has looked
	labels           []string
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
		return decodeFloat(v, choose(c.kind == kindFloat, c.floatBits(), 64))
	case time.Time:
		return c.decodeTime(v)
	case string:
		return c.decodeText(v)
	}
	bytes := value.([]byte)
	switch {
	case c.kind == kindBinary || c.engine == engineSQLite:
		return hexScalar(bytes)
	case c.bits:
		return c.decode(binary.BigEndian.Uint64(append(make([]byte, 8), bytes...)[len(bytes):]))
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
	number, ok := parseDecimal(digits)
	if !ok || !number.exactInFloat() || c.wide && c.engine != engineSQLite {
		return stringScalar(digits)
	}
	return numberScalar(digits)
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
	era := ""
	if moment = moment.UTC(); moment.Year() < 1 {
		era = " BC"
	}
	text := formatTimestamp(moment, c.zoned)
	if c.kind == kindDate {
		text, _, _ = strings.Cut(text, "T")
	}
	if era != "" { // as PostgreSQL counts, with no year 0
		text = fmt.Sprintf("%04d", 1-moment.Year()) + text[1+strings.IndexByte(text[1:], '-'):]
	}
	return stringScalar(text + era)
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
	case value.kind == jsonBool:
		return map[string]int64{"false": 0, "true": 1}[text]
	case c.kind == kindBinary && strings.HasPrefix(text, `\x`):
		bytes, _ := hex.AppendDecode([]byte{}, []byte(text[2:]))
		return bytes
	case c.kind == kindFloat && value.kind == jsonNumber:
		number, _ := strconv.ParseFloat(text, c.floatBits())
		return number
	case c.kind == kindInteger || value.kind == jsonNumber:
		if number, err := strconv.ParseInt(text, 10, 64); err == nil {
			return number
		} else if number, err := strconv.ParseUint(text, 10, 64); err == nil && c.engine == engineMySQL {
			return number
		}
		number, _ := strconv.ParseFloat(text, 64) // only SQLite gets here, and fit has checked that this is exact
		return number
	case c.kind == kindTimestamp && c.engine == engineMySQL: // which takes no Z; the session is in UTC
		return strings.TrimSuffix(strings.Replace(text, "T", " ", 1), "Z")
	}
	return text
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
		return valueOf(c.decodeMoney(a.text).decimal()) == valueOf(c.decodeMoney(b.text).decimal())
	case a.kind == jsonNumber && b.kind == jsonNumber, c.kind == kindInteger, c.kind == kindDecimal:
		x, xOK := a.decimal()
		y, yOK := b.decimal()
		return xOK && yOK && x == y
	}
	return false
}
