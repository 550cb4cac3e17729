package main

import (
	"context"
	"database/sql/driver"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// This file gives a proposed value the form in which its column would store it, or refuses it.

// valueFitter serves one step of one call, and asks the database each question once, however many rows there are.
type valueFitter struct {
	pool   *readPool
	learnt map[string]*column
	probed map[probeQuestion]probeAnswer
}

type probeQuestion struct{ column, value string }

type probeAnswer struct {
	stored scalar
	flaw   string
}

// fitPatch returns the patch as the table would store it in that row, which for an insert has no values.
func (f *valueFitter) fitPatch(ctx context.Context, lookup *rowLookup, patch cells) (cells, error) {
	fitted := make(cells, len(patch))
	for _, name := range sortedKeys(patch) {
		c, err := f.columnFor(ctx, lookup, name, patch[name])
		if err != nil {
			return nil, err
		}
		value, flaw, err := f.fitValue(ctx, c, patch[name])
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
func (f *valueFitter) fitValue(ctx context.Context, c *column, value scalar) (fitted scalar, flaw string, err error) {
	if c.generated || c.opaque {
		return value, "", errSchema.because("%s is generated, or of a type that cannot be written", c.name)
	}
	value, flaw = c.fit(value)
	if flaw != "" || c.probe == "" || value.isNull() {
		return value, flaw, nil
	}
	question := probeQuestion{c.name, value.text}
	answer, asked := f.probed[question]
	if asked {
		return answer.stored, answer.flaw, nil
	}
	err = f.pool.with(ctx, func(l *link) (err error) {
		answer.stored, answer.flaw, err = l.probeValue(ctx, c, value)
		return err
	})
	f.remember(question, answer)
	return answer.stored, answer.flaw, err
}

func (f *valueFitter) remember(question probeQuestion, answer probeAnswer) {
	if f.probed == nil {
		f.probed = map[probeQuestion]probeAnswer{}
	}
	f.probed[question] = answer
}

// probeTogether asks ahead about a set's values, many to a statement. What it cannot settle is left to fitValue.
func (f *valueFitter) probeTogether(ctx context.Context, plan *rowPlan, operations []operation) {
	const valuesAtOnce = 250
	for name, values := range valuesToProbe(plan, operations) {
		c := plan.column(name)
		for some := range slices.Chunk(values, valuesAtOnce) {
			var answers []probeAnswer
			err := f.pool.with(ctx, func(l *link) (err error) {
				answers, err = l.probeValues(ctx, c, some)
				return err
			})
			if err != nil {
				return
			}
			for i, answer := range answers {
				f.remember(probeQuestion{c.name, some[i].text}, answer)
			}
		}
	}
}

// valuesToProbe gives, for each column, the different values that only the database can judge.
func valuesToProbe(plan *rowPlan, operations []operation) map[string][]scalar {
	values := map[string][]scalar{}
	listed := map[probeQuestion]bool{}
	for i := range operations {
		for name, given := range operations[i].Patch {
			c := plan.column(name)
			if c.probe == "" || given.isNull() {
				continue
			}
			value, flaw := c.fit(given)
			question := probeQuestion{name, value.text}
			if flaw == "" && !listed[question] {
				listed[question] = true
				values[name] = append(values[name], value)
			}
		}
	}
	return values
}

// columnFor returns the column as this value would be written to this row. Where habits
// have a say it learns them afresh, since the plan may be older than the column's first value.
func (f *valueFitter) columnFor(ctx context.Context, lookup *rowLookup, name string, value scalar) (*column, error) {
	c := lookup.plan.column(name)
	if value.isNull() || c.engine != engineSQLite {
		return c, nil
	}
	_, _, isTime := parseStyled(value.text)
	isSpeltInText := c.kind == kindText && (isTime || value.kind == jsonBool)
	if !c.followsHabits() && !isSpeltInText {
		return c, nil
	}
	old, err := f.storedValue(ctx, lookup, name)
	if err != nil {
		return nil, err
	}
	if f.learnt[name] == nil {
		err = f.pool.with(ctx, func(l *link) error {
			learnt, err := l.withHabits(ctx, lookup.plan.table, c)
			put(&f.learnt, name, learnt)
			return err
		})
	}
	if err != nil {
		return nil, err
	}
	return f.learnt[name].beside(old), nil
}

// storedValue reads one of the row's values again, as the driver gives it.
func (f *valueFitter) storedValue(ctx context.Context, lookup *rowLookup, name string) (driver.Value, error) {
	if lookup.row == nil {
		return nil, nil
	}
	plan := lookup.plan
	selection := plan.selection(plan.column(name), plan.name(name))
	var result resultSet
	err := f.pool.with(ctx, func(l *link) (err error) {
		result, err = l.queryShaped(ctx, plan.selecting([]string{selection}).selectRow(lookup.scope), 1)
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
	answers, err := l.probeValues(ctx, c, []scalar{value})
	if isAny(err, errRefusedValue, errSchema, errDatabase) { // some types report bad input as bad syntax
		return value, c.refusedFor(asFault(err)), nil
	}
	if err != nil {
		return value, "", err
	}
	return answers[0].stored, answers[0].flaw, nil
}

// probeValues selects the probe's two columns once for each value.
func (l *link) probeValues(ctx context.Context, c *column, values []scalar) ([]probeAnswer, error) {
	var selections []string
	var args []driver.Value
	for _, value := range values {
		selections = append(selections, strings.TrimPrefix(c.probe, "SELECT "))
		args = append(args, value.text, value.text)
	}
	query := l.number("SELECT " + joinNames(selections))
	if len(values) > 1 {
		defer l.keepFew(query)
	}
	result, err := l.query(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	answers := make([]probeAnswer, len(values))
	for i, value := range values {
		stored, unlimited := c.decode(result.rows[0][2*i]), c.decode(result.rows[0][2*i+1])
		answers[i] = probeAnswer{stored: stored}
		if stored.isNull() || !c.same(stored, unlimited) || !c.keepsMeaning(stored.text, value.text) {
			answers[i] = probeAnswer{value, c.probeFlaw()}
		}
	}
	return answers, nil
}

func (c *column) refusedFor(refusal *fault) (flaw string) {
	switch {
	case refusal.domainCheck != "":
		return "a value that passes " + refusal.domainCheck
	case isOutsideEncoding(refusal):
		return "text within the database's character set"
	}
	return c.probeFlaw()
}

func (c *column) probeFlaw() string {
	if c.kind == kindText && c.engine == engineMySQL {
		return "text within the column's character set"
	}
	return "a value that its type, " + c.typeName + ", holds exactly and allows"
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
		if !ok {
			return written
		}
		return formatTimestamp(moment, false)
	})
	for _, written := range numberInText.FindAllString(strings.ToLower(text), -1) {
		number, ok := parseDecimal(strings.TrimSuffix(withoutZeroFill("0"+written), "."))
		switch {
		case !ok:
			numbers = append(numbers, written)
		case number != decimal{}:
			numbers = append(numbers, number.String())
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

// A proposal keeps old values as they read, and some read alike that are stored differently: a time in two zones,
// 1 and 1.0, a blob and the text of its hex. For those it also keeps a hash of what was stored, and a revert
// goes ahead only if it would bind just that.

// hidesItsStoredForm reports whether more than one stored value of this column reads as this one.
func (c *column) hidesItsStoredForm(value scalar) bool {
	_, isBytes := sqliteTwin(value.text).([]byte)
	_, isNumber := value.decimal()
	switch {
	case value.isNull():
		return false
	case c.engine != engineSQLite:
		return isBytes && c.kind == kindText || c.padded && c.kind == kindText && c.maxChars == 0
	case c.kind == kindTimestamp:
		return value.kind == jsonString
	}
	return isBytes || value.kind == jsonBool || isNumber && c.isUntyped()
}

func (c *column) hashStored(value driver.Value) string {
	storageClass := ""
	if c.engine == engineSQLite {
		storageClass = fmt.Sprintf("%T", value)
	}
	return hashFields(storageClass, textOf(value))
}

// storedForms hashes each old value, of those that a change replaces, that hides its stored form.
func (f *valueFitter) storedForms(
	ctx context.Context, lookup *rowLookup, replaced []string,
) (forms map[string]string, err error) {
	for _, name := range replaced {
		c := lookup.plan.column(name)
		if !c.hidesItsStoredForm(lookup.value(name)) {
			continue
		}
		stored, err := f.storedValue(ctx, lookup, name)
		if err != nil {
			return nil, err
		}
		put(&forms, name, c.hashStored(stored))
	}
	return forms, nil
}

// fitRevert is fitPatch for the values that a change replaced. It refuses one that would not be stored as it was.
func (f *valueFitter) fitRevert(ctx context.Context, lookup *rowLookup, revert *operation) (cells, error) {
	patch := make(cells, len(revert.Patch))
	for _, name := range sortedKeys(revert.Patch) {
		old := revert.Patch[name]
		c := lookup.plan.column(name)
		var err error
		if c.followsHabits() {
			c, err = f.columnFor(ctx, lookup, name, old)
		}
		if err != nil {
			return nil, err
		}
		fitted, flaw, err := f.fitValue(ctx, c, old)
		if err != nil {
			return nil, err
		}
		if flaw != "" || !c.restores(fitted, old, revert.RestoredForms[name]) {
			return nil, cannotRestore(name)
		}
		patch[name] = fitted
	}
	return patch, nil
}

func cannotRestore(column string) error {
	return errValueMisfit.saying("%s held a value that a revert cannot write back as it was stored", column).
		advising("Restore it by hand.")
}

// restores is given no stored form by a proposal from before they were kept.
func (c *column) restores(fitted, old scalar, storedForm string) bool {
	switch {
	case c.engine == engineMySQL && c.kind == kindEnum && old.text == "" && slices.Contains(c.labels, ""):
		return old.isNull() // MySQL's mark for an invalid value reads as that label does
	case !c.hidesItsStoredForm(old):
		return fitted.text == old.text && !c.mayHaveLost(old)
	case storedForm == "" && c.flag: // then only 0 and 1 read as booleans
		storedForm = c.hashStored(flagSpellings[0].spell(old.text == "true"))
	}
	return c.hashStored(c.bind(fitted)) == storedForm
}

// mayHaveLost is true of text in which MySQL may have put a ? for a byte that its character set does not define.
func (c *column) mayHaveLost(value scalar) bool {
	definesEveryByte := strings.Contains(c.probe, "USING latin1)") || strings.Contains(c.probe, "USING utf8mb3)")
	isConverted := c.engine == engineMySQL && c.kind == kindText && c.probe != ""
	return isConverted && !definesEveryByte && strings.Contains(value.text, "?")
}
