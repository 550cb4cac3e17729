package main

import (
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"strings"

	"github.com/mattn/go-sqlite3"
)

// SQLite adds in 64 bits or in floats, so its own sum of 0.1 and 0.2 is not 0.3, and a great one is an error.
// A summary first has it add whole units, such as cents, which is quick. If a value is no whole number of them or the
// sum overflows, that statement fails, and the wary plan adds each value here. Both give a decimal as text.

// errNoExactSum has the words of SQLite's own overflow, so that classifySQLite takes the two alike.
var errNoExactSum = errors.New("integer overflow")

const averagePlaces = 9 // as the pipelines' div

func (p *searchPlan) sqliteTotal(function string, o operand) sqlPart {
	if p.addsSlowly || o.column == nil {
		return fillSQL("countersign_"+function+"({0})", o.sql)
	}
	units, places := o.sql, 0
	if !o.is(kindInteger) {
		places = likelyPlaces(o.column.typeName)
		units = fillSQL(tenthsOfUnits(places), o.sql)
		places++
	}
	count := sqlOf("NULL")
	if function == measureAverage {
		count = fillSQL("count({0})", o.sql)
	}
	return fillSQL("countersign_units(sum({0}), "+strconv.Itoa(places)+", {1})", units, count)
}

// likelyPlaces is the scale that a type such as DECIMAL(12,2) declares, and that SQLite does not enforce.
func likelyPlaces(typeName string) int {
	const usual, most = 4, 9
	_, scale, _ := strings.Cut(typeName, ",")
	places, err := strconv.Atoi(strings.Trim(scale, " )"))
	if err != nil || places < 0 {
		return usual
	}
	return min(places, most)
}

// tenthsOfUnits is a template for a number as an integer, counted in tenths of its last place. A number that is no
// whole count of units gives a float, which makes the sum one. It runs for every row, and round() would cost more than
// the rest of the statement, so it scales by a hair too much and cuts the fraction off. A count that divides back to
// the number is right, since that hair spoils any of over 15 digits, which might share its float with another.
// The tenths make a float of the greatest integer, which CAST gives for all that is greater.
func tenthsOfUnits(places int) string {
	units := fmt.Sprintf("CAST({0} * 1.000000000000002e%d AS INTEGER)", places)
	return fmt.Sprintf("CASE WHEN %[1]s / 1e%[2]d <> {0} THEN 0.0 ELSE %[1]s * 10 END", units, places)
}

func registerTotals(conn *sqlite3.SQLiteConn) error {
	return errors.Join(conn.RegisterFunc("countersign_units", totalOfUnits, true),
		conn.RegisterAggregator("countersign_sum", func() *sqliteAdder { return new(sqliteAdder) }, true),
		conn.RegisterAggregator("countersign_avg", func() *sqliteAdder { return &sqliteAdder{averages: true} }, true),
		conn.RegisterCollation("countersign_decimal", compareDecimals))
}

func compareDecimals(a, b string) int {
	return valueOf(parseDecimal(a)).compare(valueOf(parseDecimal(b)))
}

// totalOfUnits takes SQLite's own sum. Given a count, it averages.
func totalOfUnits(sum any, places int64, count any) (any, error) {
	switch sum := sum.(type) {
	case float64:
		return nil, errNoExactSum
	case int64:
		terms, averages := count.(int64)
		if !averages {
			return valueOf(parseDecimal(fmt.Sprintf("%de-%d", sum, places))).String(), nil
		}
		return averageOf(shiftedBy(big.NewInt(sum), int(places)), terms), nil
	}
	return nil, nil
}

func shiftedBy(units *big.Int, places int) *big.Rat {
	return new(big.Rat).SetFrac(units, new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(places)), nil))
}

func averageOf(sum *big.Rat, terms int64) string {
	return roundedTo(sum.Quo(sum, big.NewRat(terms, 1)), averagePlaces).String()
}

// sqliteAdder is an aggregate function. The driver calls its methods by their names.
type sqliteAdder struct {
	averages bool
	byPlaces []big.Int // the sum of the digits of the values that have so many places
	terms    int64
}

// Step passes over null, and over text such as n/a that stands for it. It fails on what may be meant as a number.
func (a *sqliteAdder) Step(value any) error {
	var text string
	switch value := value.(type) {
	case float64:
		text = strconv.FormatFloat(value, 'g', -1, 64)
	case int64:
		text = strconv.FormatInt(value, 10)
	default:
		text = textOf(value)
		if !strings.ContainsAny(text, "0123456789") {
			return nil
		}
	}
	number, isNumber := parseDecimal(text)
	if !isNumber {
		return errNoExactSum
	}
	digits, _ := new(big.Int).SetString("0"+number.whole+number.fraction, 10)
	if number.negative {
		digits.Neg(digits)
	}
	places := len(number.fraction)
	for len(a.byPlaces) <= places {
		a.byPlaces = append(a.byPlaces, big.Int{})
	}
	a.byPlaces[places].Add(&a.byPlaces[places], digits)
	a.terms++
	return nil
}

func (a *sqliteAdder) Done() any {
	if a.terms == 0 {
		return nil
	}
	sum := new(big.Rat)
	for places := range a.byPlaces {
		sum.Add(sum, shiftedBy(&a.byPlaces[places], places))
	}
	if a.averages {
		return averageOf(sum, a.terms)
	}
	return roundedTo(sum, len(a.byPlaces)).String()
}
