package main

import (
	"context"
	"database/sql/driver"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// SQLite's declared type says little: a BOOLEAN may hold 1 or 't', and a DATETIME text or Unix time.
// This file learns from a column's values how the application keeps them. The lesson decides how a value
// is written and never how one is read, so a row reads the same whatever its neighbours hold.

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

func (s flagSpelling) spell(truth bool) driver.Value {
	if truth {
		return s.yes
	}
	return s.no
}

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

// spellsByHabit reports whether a value is a way in which some SQLite column would keep a boolean or a time.
func (c *column) spellsByHabit(given, spelt scalar) bool {
	if c.engine != engineSQLite {
		return false
	}
	if truth, _, isFlag := parseFlag(spelt.text); isFlag && given.kind == jsonBool {
		return given == boolScalar(truth)
	}
	moment, _, isTime := parseStyled(given.text)
	speltMoment, _, isSpeltTime := parseStyled(spelt.text)
	return isTime && isSpeltTime && moment.Equal(speltMoment)
}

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
	case c.flag || c.holdsTimes(): // the old value shows nothing more
	case own.numbers():
		near.kept.numeral, near.kept.word, near.kept.blob = false, false, false
		near.kept.styles = nil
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
	return p.table.storedOrder != "" && slices.ContainsFunc(p.columns, (*column).awaitsValues)
}

func (c *column) awaitsValues() bool { return c.followsHabits() && c.kept.empty() }

// reliesOnHabits is false of a search that does no more than show the columns which await values.
// Many a table has one that is never filled, and learning its habits again takes a scan.
func (r *rowReader) reliesOnHabits(s *compiledSearch, q searchQuery) bool {
	used := s.propertiesUsedBy(q)
	columns := slices.Concat(s.key, s.scopeNames(), q.links)
	for name, property := range s.properties {
		if isComputed := property.column == nil; isComputed || slices.Contains(used, name) {
			columns = append(columns, valueOf(s.translation.column(name)))
		}
	}
	for name, value := range r.capability.Target.Where {
		if !value.isNull() {
			columns = append(columns, name)
		}
	}
	awaitsValues := func(name string) bool { return !slices.Contains(s.names, name) || s.column(name).awaitsValues() }
	return slices.ContainsFunc(columns, awaitsValues)
}

func (s *compiledSearch) propertiesUsedBy(q searchQuery) (names []string) {
	for _, condition := range s.conditions {
		names = append(names, condition.Property)
	}
	for _, by := range q.sort {
		names = append(names, by.Property)
	}
	if q.related != nil {
		names = append(names, q.related.on...)
	}
	if q.summary != nil {
		for _, term := range q.summary.terms() {
			names = append(names, term.property)
		}
	}
	return names
}

// What follows is fit and bind for SQLite, where they follow the column's habits. No flaw quotes a stored value.

const habitsUnclear = "written by hand this once, since the column's other values do not show how it would be kept"

// fitSQLite takes a value that is not null. It leaves to fit what the declared type settles.
func (c *column) fitSQLite(value scalar) (fitted scalar, flaw string, settled bool) {
	kept := c.kept
	_, style, isTime := parseStyled(value.text)
	isOpen := c.kind == kindText || c.kind == kindAny
	switch {
	case c.flag:
		fitted, flaw = c.fitSQLiteFlag(value)
	case c.holdsTimes():
		fitted, flaw = c.fitSQLiteTime(value)
	case isOpen && value.kind == jsonBool && kept.flags != nil && !kept.notFlags:
		fitted = c.decode(kept.flags[0].spell(value.text == "true"))
		flaw = flawUnless(len(kept.flags) == 1, habitsUnclear)
	case isOpen && isTime && kept.hasStyleLike(style) && !kept.notTimes && !kept.numbers():
		fitted, flaw = c.fitStyledTime(value.text)
	case c.kind == kindAny, c.kind == kindBinary && !kept.empty():
		fitted, flaw = c.fitStorageClass(value)
	default:
		return value, "", false
	}
	return fitted, flaw, true
}

func (c *column) fitSQLiteFlag(value scalar) (scalar, string) {
	truth, spelling, isFlag := parseFlag(value.text)
	isFlag = isFlag && (spelling.yes == "true" || spelling.yes == "1" || slices.Contains(c.kept.flags, spelling))
	switch {
	case !isFlag && c.kept.word && !c.kept.numbers():
		return value, "true or false"
	case !isFlag:
		return c.fitInteger(value)
	}
	inUnknownWords := c.kept.word && c.kept.flags == nil && !c.kept.numbers()
	return boolScalar(truth), flawUnless(len(c.kept.flags) <= 1 && !c.kept.unseen && !inUnknownWords, habitsUnclear)
}

// fitSQLiteTime keeps a column of times all text or all numbers, since SQLite sorts every number before any text.
func (c *column) fitSQLiteTime(value scalar) (scalar, string) {
	kept := c.kept
	_, isNumber := value.decimal()
	moment, given, isTime := parseStyled(value.text)
	example := "a time such as 2027-01-15T09:30:00Z"
	if c.kind == kindDate {
		example = "a date such as 2027-01-15"
	}
	switch {
	case kept.unseen || kept.blob || kept.units != nil && kept.styles != nil || len(kept.units) > 1:
		return value, habitsUnclear
	case isNumber && (kept.styles != nil || kept.notTimes && !kept.numbers() || c.kind == kindDate && kept.empty()):
		return value, example
	case isNumber:
		return c.fitCountedTime(value)
	case !isTime || moment.Year() < 1 || moment.Year() > 9999 || !c.takesTimeLike(given):
		return value, example
	case kept.styles != nil:
		return c.fitStyledTime(value.text)
	case kept.numbers():
		return c.countTime(moment)
	case kept.notTimes:
		return value, habitsUnclear
	}
	return c.decode(c.styleFor(moment, given).spell(moment)), ""
}

// takesTimeLike allows a date for a time, or a time for a date, only where the column has such values already.
func (c *column) takesTimeLike(given timeStyle) bool {
	return (given.separator == "") == (c.kind == kindDate) || c.kept.hasStyleLike(given)
}

// hasStyleLike looks for a date if it is given a date, and otherwise for a time.
func (h habits) hasStyleLike(given timeStyle) bool {
	return slices.ContainsFunc(h.styles, func(style timeStyle) bool {
		return (style.separator == "") == (given.separator == "")
	})
}

// fitCountedTime refuses seconds among milliseconds, and the like.
func (c *column) fitCountedTime(value scalar) (scalar, string) {
	unit, hasUnit := unitOfNumeral(value.text)
	if hasUnit && c.kept.units != nil && unit != c.kept.units[0] {
		return value, "a number of " + c.kept.units[0].name + ", or a time as text"
	}
	return c.fitAny(value)
}

func unitOfNumeral(text string) (timeUnit, bool) {
	number, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return timeUnit{}, false
	}
	return unitOf(number)
}

// countTime gives a time in the unit of the column's numbers.
func (c *column) countTime(moment time.Time) (scalar, string) {
	if c.kept.units == nil || c.kind == kindDate && c.kept.timesOfDay { // whose days begin in some other zone
		return scalar{}, "a number, in the unit of this column's other times"
	}
	unit := c.kept.units[0]
	count := unit.count(moment)
	switch {
	case unit == julianDays && !c.kept.real && !count.IsInt():
		return scalar{}, "a number of " + unit.name
	case unit == julianDays: // which SQLite's functions read to the millisecond
		return c.decode(unit.stored(moment)), flawUnless(fractionDigits(moment) <= 3, "a time in whole milliseconds")
	case !count.IsInt() && !c.kept.real:
		return scalar{}, "a time in whole " + unit.name
	}
	return c.fitAny(numberScalar(count.FloatString(9)))
}

// fitStyledTime spells a time as the column's others are spelt.
func (c *column) fitStyledTime(text string) (scalar, string) {
	moment, given, _ := parseStyled(text)
	if given.separator == "" && slices.Contains(c.kept.styles, timeStyle{}) {
		return c.decode(text), ""
	}
	style := c.styleFor(moment, given)
	for _, other := range c.kept.styles {
		if other.separator != "" && !other.agreesWith(style) {
			return scalar{}, habitsUnclear
		}
	}
	if given.zone == "" && style.offset != 0 {
		return scalar{}, "a time with its zone, such as 2027-01-15T09:30:00Z"
	}
	return c.decode(style.spell(moment)), ""
}

// styleFor picks, of the column's styles, the one with the fewest places that are enough.
// With none, it is SQLite's own.
func (c *column) styleFor(moment time.Time, given timeStyle) timeStyle {
	if c.kept.styles == nil && given.separator != "" {
		own := timeStyle{separator: " ", seconds: true}
		if given.zone != "" {
			own.zone = "Z"
		}
		return own
	}
	var best timeStyle
	needed := fractionDigits(moment)
	for _, style := range c.kept.styles {
		isCloser := style.digits >= needed && (best.digits < needed || style.digits < best.digits)
		if style.separator != "" && (best.separator == "" || isCloser) {
			best = style
		}
	}
	return best
}

// misspeltNumber matches such text as 12,50 and $1 200.
var misspeltNumber = regexp.MustCompile(`^\PL*\d\PL*$`)

// fitStorageClass decides among number, text and bytes, for a column that would take any of them.
func (c *column) fitStorageClass(value scalar) (scalar, string) {
	kept := c.kept
	_, isNumber := value.decimal()
	declares := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(c.typeName, word) })
	}
	keepsNumbers := kept.numbers() || declares("NUM", "DEC", "MONEY") && !kept.notTimes && kept.styles == nil
	switch {
	case kept.blob && (c.kind == kindBinary || !kept.numbers() && !kept.text()):
		return c.fitBinary(value.text)
	case declares("JSON", "STRING", "ENUM"): // in which a number is only text that SQLite has converted
		return c.fitAny(value)
	case !isNumber && value.kind == jsonString && keepsNumbers:
		if !kept.word || !kept.numbers() || misspeltNumber.MatchString(value.text) {
			return value, "a number such as 12.5"
		}
		return c.fitAny(value)
	case !isNumber || !c.isUntyped():
		return c.fitAny(value)
	case kept.unseen || kept.numbers() && kept.numeral:
		return value, habitsUnclear
	case kept.numbers():
		return c.fitAny(numberScalar(value.text))
	case kept.text():
		return stringScalar(value.text), ""
	}
	return c.fitAny(value)
}

// isUntyped is true where SQLite converts nothing, so that 1 and '1' are different values.
func (c *column) isUntyped() bool {
	return c.engine == engineSQLite && (c.kind == kindAny && c.typeName == "" || c.kind == kindBinary)
}

// bindSQLite takes a value that is not null. It leaves to bind what the declared type settles.
func (c *column) bindSQLite(value scalar) (bound driver.Value, settled bool) {
	kept := c.kept
	moment, given, isTime := parseStyled(value.text)
	twin := sqliteTwin(value.text)
	_, spellsBytes := twin.([]byte)
	switch {
	case c.flag && value.kind == jsonBool && kept.flags != nil:
		return kept.flags[0].spell(value.text == "true"), true
	case c.kind == kindTimestamp && isTime && given.separator != "":
		return c.styleFor(moment, given).spell(moment), true
	case c.kind == kindInteger && value.kind == jsonString && isNotNumeral(jsonValue{scalar: value}): // a key
		if spellsBytes {
			return twin, true
		}
		return value.text, true
	case c.kind != kindAny && c.kind != kindBinary || value.kind == jsonBool:
		return nil, false
	case spellsBytes && (kept.blob || c.kind == kindBinary && !kept.word):
		return twin, true
	case value.kind == jsonNumber && kept.real && !kept.integer:
		number, _ := strconv.ParseFloat(value.text, 64) // fit has checked it
		return number, true
	case value.kind == jsonNumber:
		return nil, false
	case twin != nil && !spellsBytes && kept.numbers(): // an integer too long for a JSON number
		return twin, true
	}
	return value.text, true
}
