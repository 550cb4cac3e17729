package main

import (
	"fmt"
	"strings"
	"testing"
)

// The wanted values follow the functions in sqlite3.c.
func TestSQLiteHasItsMathsFunctions(t *testing.T) {
	onEngines(t, func(w *workspace) {
		wanted := map[string]string{
			"floor(-1.5)": "-2.0", "ceil('2.1')": "3.0", "ceiling(9007199254740993)": "9007199254740993", "trunc(-2.7)": "-2.0",
			"floor('7')": "7", "floor(log10(1000))": "3.0", "log(100)": "2.0", "log(2, 8)": "3.0", "log(1, 8)": "NULL",
			"log2(8)": "3.0", "ln(0)": "NULL", "sqrt(-1)": "NULL", "sqrt(' 16 ')": "4.0", "sqrt('x')": "NULL",
			"sqrt('0x10')": "NULL", "sqrt(x'34')": "NULL", "pow(NULL, 0)": "NULL", "power(2, 10)": "1024.0",
			"mod(7.5, 2)": "1.5", "mod(1, 0)": "NULL", "round(degrees(pi()))": "180.0", "round(sin(radians(30)), 6)": "0.5",
			"exp(0)": "1.0", "atan2(0, 1)": "0.0", "acos(2)": "NULL",
		}
		var rows []string
		for i, call := range sortedKeys(wanted) {
			rows = append(rows, fmt.Sprintf("SELECT %d AS id, 'acme' AS tenant_id, quote(%s) AS result", i, call))
		}
		w.sql("CREATE VIEW maths AS " + strings.Join(rows, " UNION ALL "))
		w.add("app.maths", "maths", "result", "")
		s := w.serve()
		for i, call := range sortedKeys(wanted) {
			equal(w, call, s.call("app.maths", object{"id": i}).get("data").get("result").text, wanted[call])
		}
	}, fileLedger)
}
