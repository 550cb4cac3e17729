package main

import (
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/mattn/go-sqlite3"
)

// The driver compiles SQLite without its maths functions, which views, checks and generated columns use. This file
// supplies them to every build, by the rules of https://sqlite.org/lang_mathfunc.html.

var (
	sqliteUnaryMaths = map[string]func(float64) float64{
		"acos": math.Acos, "acosh": math.Acosh, "asin": math.Asin, "asinh": math.Asinh, "atan": math.Atan,
		"atanh": math.Atanh, "cos": math.Cos, "cosh": math.Cosh, "sin": math.Sin, "sinh": math.Sinh,
		"tan": math.Tan, "tanh": math.Tanh, "exp": math.Exp, "sqrt": math.Sqrt,
		"ln": ofPositive(math.Log), "log": ofPositive(log10), "log10": ofPositive(log10), "log2": ofPositive(math.Log2),
		"degrees": func(x float64) float64 { return x * (180 / math.Pi) },
		"radians": func(x float64) float64 { return x * (math.Pi / 180) },
	}
	sqliteRoundings = map[string]func(float64) float64{
		"ceil": math.Ceil, "ceiling": math.Ceil, "floor": math.Floor, "trunc": math.Trunc,
	}
	sqliteBinaryMaths = map[string]func(x, y float64) float64{
		"atan2": math.Atan2, "mod": math.Mod, "pow": math.Pow, "power": math.Pow, "log": logToBase,
	}
)

func registerSQLiteMaths(conn *sqlite3.SQLiteConn) error {
	errs := []error{conn.RegisterFunc("pi", func() float64 { return math.Pi }, true)}
	for name, f := range sqliteUnaryMaths {
		errs = append(errs, conn.RegisterFunc(name, func(x any) any { return nullIfNaN(f(mathsOperand(x))) }, true))
	}
	for name, round := range sqliteRoundings {
		errs = append(errs, conn.RegisterFunc(name, func(x any) any { return rounded(round, x) }, true))
	}
	for name, f := range sqliteBinaryMaths {
		errs = append(errs, conn.RegisterFunc(name, func(x, y any) any { return ofTwoOperands(f, x, y) }, true))
	}
	return errors.Join(errs...)
}

// mathsOperand is NaN for null, a blob, and text that is no number.
func mathsOperand(value any) float64 {
	switch value := value.(type) {
	case int64:
		return float64(value)
	case float64:
		return value
	case string:
		text := strings.TrimSpace(value)
		number, err := strconv.ParseFloat(text, 64)
		isDecimal := strings.Trim(text, "+-.0123456789eE") == "" // Go also reads hex and "inf"
		if isDecimal && !errors.Is(err, strconv.ErrSyntax) {
			return number
		}
	}
	return math.NaN()
}

func nullIfNaN(result float64) any {
	if math.IsNaN(result) {
		return nil
	}
	return result
}

// rounded leaves an integer as it is, since a float could not hold every one.
func rounded(round func(float64) float64, value any) any {
	switch given := value.(type) {
	case int64:
		return given
	case string:
		whole, err := strconv.ParseInt(strings.TrimSpace(given), 10, 64)
		if err == nil {
			return whole
		}
	}
	return nullIfNaN(round(mathsOperand(value)))
}

func ofTwoOperands(f func(x, y float64) float64, left, right any) any {
	x, y := mathsOperand(left), mathsOperand(right)
	if math.IsNaN(x) || math.IsNaN(y) { // pow(null, 0) is not 1
		return nil
	}
	return nullIfNaN(f(x, y))
}

func ofPositive(logarithm func(float64) float64) func(float64) float64 {
	return func(x float64) float64 {
		if x <= 0 {
			return math.NaN()
		}
		return logarithm(x)
	}
}

// log10 is exact for a power of ten, as C's is. Go's gives 2.9999999999999996 for 1000, which floor would make 2.
func log10(x float64) float64 {
	result := math.Log10(x)
	whole := math.Round(result)
	if math.Pow10(int(whole)) == x {
		return whole
	}
	return result
}

func logToBase(base, x float64) float64 {
	if base <= 1 || x <= 0 {
		return math.NaN()
	}
	return math.Log(x) / math.Log(base)
}
