package main

import (
	"context"
	"math"
	"math/big"
	"strconv"
	"strings"
)

// PostgreSQL parses and prints money as lc_monetary says, so that 12.5 may mean 125,00 €. Behind a pooler no
// setting can be made, so money always travels as numeric: postgresSelection casts it out, and placeholder casts it in.

// setMoney describes a column of money whose locale has so many decimal places.
func (c *column) setMoney(places int) {
	c.kind, c.money, c.precision, c.scale = kindDecimal, true, 19, places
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
	digits := strings.Map(func(r rune) rune { return choose(r >= '0' && r <= '9', r, -1) }, text)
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

func (l *link) placesOfMoney(ctx context.Context) (int, error) {
	if l.engine != enginePostgres {
		return 0, nil
	}
	rows, err := l.queryTexts(ctx, "SELECT "+moneyPlaces)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(rows[0][0])
}
