package main

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// summed follows every page, and gives the rows as workspace.rows does. Each must have just the keys asked for.
func (s *session) summed(tool string, arguments object) string {
	s.Helper()
	groupBy, _ := arguments["group_by"].([]string)
	measures, _ := arguments["measures"].([]string)
	var lines []string
	for page := s.call(tool, arguments); ; {
		for _, row := range page.get("rows").items {
			equal(s, "keys", joinNames(row.names()), joinNames(slices.Concat(groupBy, measures)))
			var cells []string
			for _, cell := range row.items {
				cells = append(cells, choose(cell.isNull(), "null", cell.text))
			}
			lines = append(lines, strings.Join(cells, " "))
		}
		if page.get("next_page_token").isNull() {
			return strings.Join(lines, "; ")
		}
		page = s.call(tool, object{"page_token": page.get("next_page_token").text})
	}
}

// groupsOf counts the rows of each group, one to a page.
func (s *session) groupsOf(name, key, want string) {
	s.Helper()
	got := s.summed("app."+name, object{"group_by": list(key), "measures": list("count"), "limit": 1})
	if got != want {
		s.Errorf("%s by %s: got %q, want %q", name, key, got, want)
	}
}

func (s *session) measures(name, measures, want string) {
	s.Helper()
	if got := s.summed("app."+name, object{"measures": strings.Fields(measures)}); got != want {
		s.Errorf("%s %s: got %q, want %q", name, measures, got, want)
	}
}

func sortedBy(key, direction string) []object {
	return rules(object{"property": key, "direction": direction})
}

// summaryEvaluator works out a summary in memory. A value is a *big.Rat, or as compareValues takes it.
type summaryEvaluator struct{ collation }

func compareSummed(a, b any) int {
	x, xIsExact := a.(*big.Rat)
	y, yIsExact := b.(*big.Rat)
	if xIsExact && yIsExact {
		return x.Cmp(y)
	}
	return compareValues(a, b)
}

func (e summaryEvaluator) same(a, b any) bool {
	if a == nil || b == nil {
		return a == b
	}
	return e.equal(a, b)
}

// valuesOf gives the values that a key's property has in the rows, without the nulls, and in order.
func (e summaryEvaluator) valuesOf(key string, rows []object) (function string, values []any) {
	function, property, isCall := strings.Cut(strings.TrimSuffix(key, ")"), "(")
	if !isCall {
		function, property = "", key
	}
	for _, row := range rows {
		if row[property] != nil {
			values = append(values, row[property])
		}
	}
	slices.SortFunc(values, compareValues)
	return function, values
}

func (e summaryEvaluator) cell(key string, rows []object) any {
	function, values := e.valuesOf(key, rows)
	switch {
	case key == "count":
		return float64(len(rows))
	case function == "count":
		return float64(len(values))
	case function == "count_distinct":
		distinct := 0.0
		for i, value := range values {
			if !slices.ContainsFunc(values[:i], func(other any) bool { return e.same(value, other) }) {
				distinct++
			}
		}
		return distinct
	case values == nil:
		return nil
	case function == "" || function == "min":
		return values[0]
	case function == "max":
		return values[len(values)-1]
	case function != "sum" && function != "avg":
		return periodOf(function, values[0])
	}
	sum := new(big.Rat)
	for _, value := range values {
		sum.Add(sum, valueOf(new(big.Rat).SetString(fmt.Sprint(value))))
	}
	if function == "avg" {
		sum.SetString(sum.Quo(sum, big.NewRat(int64(len(values)), 1)).FloatString(9))
	}
	return sum
}

func periodOf(function string, value any) string {
	moment, isMoment := value.(time.Time)
	if !isMoment {
		moment, _ = time.Parse(time.DateOnly, value.(string))
	}
	for function == "week" && moment.Weekday() != time.Monday {
		moment = moment.AddDate(0, 0, -1)
	}
	if function == "quarter" {
		return fmt.Sprint(moment.Year(), "-Q", (int(moment.Month())-1)/3+1)
	}
	return moment.Format(cmp.Or(map[string]string{"month": "2006-01", "year": "2006"}[function], time.DateOnly))
}

func (e summaryEvaluator) summary(rows []object, groupBy, measures []string, sort []object) (summed []object) {
	var groups [][]object
	for _, row := range rows {
		at := slices.IndexFunc(groups, func(group []object) bool {
			return !slices.ContainsFunc(groupBy, func(key string) bool {
				return !e.same(e.cell(key, group[:1]), e.cell(key, []object{row}))
			})
		})
		if at < 0 {
			at, groups = len(groups), append(groups, nil)
		}
		groups[at] = append(groups[at], row)
	}
	if len(groupBy) == 0 {
		groups = [][]object{rows}
	}
	for _, group := range groups {
		cells := object{}
		for _, key := range slices.Concat(groupBy, measures) {
			cells[key] = e.cell(key, group)
		}
		summed = append(summed, cells)
	}
	for _, key := range groupBy {
		sort = slices.Concat(sort, sortedBy(key, "asc"))
	}
	slices.SortFunc(summed, func(a, b object) (order int) {
		for _, term := range sort {
			key := term["property"].(string)
			order = cmp.Or(order, compareSummed(a[key], b[key])*choose(term["direction"] == "asc", 1, -1))
		}
		return order
	})
	return summed
}

// isShownAs overlooks a decimal's trailing zeros, and whether a time names its zone.
func isShownAs(value any, shown jsonValue) bool {
	switch value := value.(type) {
	case nil:
		return shown.isNull()
	case time.Time:
		return valueOf(parseTimestamp(shown.text)).Equal(value)
	case float64:
		return sameNumber(numberScalar(fmt.Sprint(value)), shown.scalar)
	case *big.Rat:
		return sameNumber(numberScalar(value.FloatString(20)), shown.scalar)
	}
	return !shown.isNull() && shown.text == fmt.Sprint(value)
}

func TestPromise2RandomSummariesAgreeWithAnEvaluatorAndStayInTheTenant(t *testing.T) {
	onEngines(t, func(w *workspace) {
		random := rand.New(rand.NewPCG(19, 1))
		anyOf := func(names ...string) string { return names[random.IntN(len(names))] }
		eve := time.Date(2026, 12, 31, 23, 59, 59, 999_600_000, time.UTC)
		stored := map[string][]any{
			"n":     {-3.0, 0.0, 1.0, 7.0, 2147483647.0, nil},
			"price": {-0.5, 0.1, 0.2, 19.99, 9999999999.99, nil},
			"ratio": {0.1, 0.2, 0.7, -2.5, 1e-7, nil},
			"ok":    {true, false, nil},
			"name":  {"", "a", "A", "a ", "á", "B", "😀", "10", "9", nil},
			"day":   {"2026-12-27", "2026-12-28", "2027-01-03", "2027-04-01", "2028-02-29", nil},
			"at":    {eve, eve.Add(400 * time.Microsecond), eve.AddDate(0, 0, 4), eve.AddDate(-70, -3, -1), nil},
		}
		properties := sortedKeys(stored)
		w.sql(`CREATE TABLE sales (id integer PRIMARY KEY, tenant_id varchar(9) NOT NULL, at ` +
			w.pick("timestamptz", "datetime(6)", "DATETIME") + `, day date, n integer, name varchar(20)` +
			w.pick(` COLLATE "und-x-icu"`, " CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci", " COLLATE NOCASE") +
			`, ok boolean, price decimal(12,2), ratio double precision)`)
		var mine []object
		var inserted []string
		for id := range 120 {
			row := object{}
			values := []string{fmt.Sprint(id), w.literals("acme", "acme", "ACME", "acme ", "other")[id%5]}
			for _, name := range properties {
				row[name] = stored[name][random.IntN(len(stored[name]))]
				literal := string(marshal(row[name]))
				switch value := row[name].(type) {
				case string:
					literal = w.literals(value)[0]
				case time.Time:
					literal = value.Format("'2006-01-02 15:04:05.999999'")
					if w.engine == "sqlite" && id%2 == 0 {
						literal = value.In(time.FixedZone("", 3600)).Format("'" + time.RFC3339Nano + "'")
					}
				}
				values = append(values, literal)
			}
			inserted = append(inserted, "("+joinNames(values)+")")
			if id%5 < 2 {
				mine = append(mine, row)
			}
		}
		w.sql("INSERT INTO sales VALUES " + joinNames(inserted))
		w.addSearch("app.sales", "sales", properties...)

		// The same rows again, whose tenant is their parent's, among others that a fixed filter leaves out.
		w.sql(`CREATE TABLE parts AS SELECT id, id AS sale_id, 0 AS removed, ` + joinNames(properties) + ` FROM sales;
			INSERT INTO parts SELECT id + 1000, id, 1, ` + joinNames(properties) + ` FROM sales`)
		target := w.addSearch("app.parts", "parts", properties...)["target"].(object)
		target["tenant_via"] = rules(object{"column": "sale_id", "table": "sales", "key": "id"})
		target["where"] = object{"removed": 0}
		if w.engine == "sqlite" { // whose copy has neither the types nor the collation
			w.sql(`ALTER TABLE parts RENAME TO copied; CREATE TABLE parts (id integer, sale_id integer, removed integer,
				at DATETIME, day date, n integer, name text COLLATE NOCASE, ok boolean, price numeric, ratio real);
				INSERT INTO parts SELECT * FROM copied`)
		}
		s, evaluator, compared := w.serve(), summaryEvaluator{w.itemCollation()}, 0
		for range 70 {
			groupBy, measures, sort := []string{}, list("count"), rules()
			for range random.IntN(3) {
				period := anyOf(periodFunctions...) + anyOf("(at)", "(day)")
				groupBy = uniqueNames(groupBy, list(anyOf(anyOf(properties...), period)))
			}
			for range 3 {
				total := anyOf("sum", "avg") + anyOf("(n)", "(price)", "(ratio)")
				other := anyOf("count", "count_distinct", "min", "max") + "(" + anyOf(properties...) + ")"
				measures = uniqueNames(measures, list(anyOf(total, other)))
			}
			keys := slices.Concat(groupBy, measures)
			for range random.IntN(3) {
				sort = append(sort, sortedBy(anyOf(keys...), anyOf("asc", "desc"))...)
			}
			tree := object{"combine": "OR", "rules": rules()}
			for range 2 {
				name := anyOf(properties...)
				value := stored[name][random.IntN(len(stored[name])-1)]
				tree["rules"] = append(tree["rules"].([]object), where(name, anyOf("eq", "neq", "gt", "leq"), value))
			}
			found := slices.DeleteFunc(slices.Clone(mine), func(row object) bool { return !evaluator.meets(tree, row) })
			want := evaluator.summary(found, groupBy, measures, sort)

			arguments := object{"rules": rules(tree), "group_by": groupBy, "measures": measures, "sort": sort,
				"limit": 2 + random.IntN(12)}
			tool := anyOf("app.sales", "app.parts")
			page := s.call(tool, arguments)
			got := page.get("rows").items
			for !page.get("next_page_token").isNull() {
				page = s.call(tool, object{"page_token": page.get("next_page_token").text})
				got = append(got, page.get("rows").items...)
			}
			equal(w, string(marshal(arguments)), len(got), len(want))
			for i, row := range want {
				for _, key := range keys {
					if compared++; !isShownAs(row[key], got[i].get(key)) {
						w.Fatalf("%s: row %d is %s, and its %s should be %v", marshal(arguments), i, text(got[i]), key, row[key])
					}
				}
			}
		}
		equal(w, "many cells were compared", compared > 1500, true)
	})
}

func TestSumsAreExactOrRefused(t *testing.T) {
	onEngines(t, func(w *workspace) {
		const greatest = "9223372036854775807"
		w.searchColumn("cents", "decimal(12,2)", list("0.1", "0.2", "NULL"), "third=c|div(IT, 3)")
		w.searchColumn("floats", w.pick("real", "float", "real"), list("0.1", "0.2", "1e-7"))
		w.searchColumn("wide", "bigint", list(greatest, greatest, greatest, "9223372036854775806"), "odd=id|mod(IT, 2)")
		w.searchColumn("lopsided", "double precision", list("1e20", "0.01", "-1e20"))
		w.searchColumn("vast", "double precision", list("1e40", "1"), "half=c|div(IT, 2)")
		w.searchColumn("bare", "integer", nil)
		if w.engine == "sqlite" {
			w.searchColumn("finer", "decimal(12,2)", list("0.105", "0.2", "12345678901234.56"))
			w.searchColumn("mixed", "integer", list("5", "1.5", "'n/a'", "''"))
			w.searchColumn("untyped", "", list("5", "'0.1'", "0.2"))
			w.searchColumn("misspelt", "numeric", list("5", "'12,50'"))
			w.searchColumn("priced", "numeric", list("'$5'", "'$12'"))
		}
		s := w.serve()
		s.measures("cents", "sum(c) avg(c) count count(c) sum(third)", "0.3 0.15 3 2 0.1")
		s.measures("floats", "sum(c) max(c)", "0.3000001 0.2")
		s.measures("wide", "sum(c) avg(c) min(c)", "36893488147419103227 9223372036854775806.75 9223372036854775806")
		s.measures("lopsided", "sum(c)", "0.01")
		s.measures("bare", "count sum(c) avg(c) min(c) count_distinct(c)", "0 null null null 0")
		s.groupsOf("bare", "c", "")
		bySum := object{"group_by": list("odd"), "measures": list("sum(c)"), "sort": sortedBy("SUM(c)", "desc"), "limit": 1}
		equal(w, "sums that one float would hold", s.summed("app.wide", bySum),
			"1 18446744073709551614; 0 18446744073709551613")
		equal(w, "a float that no FLOAT holds", strings.Fields(s.column("app.vast", "half", nil))[1], "0.5")
		if w.family() == "mysql" {
			contains(w, text(s.refuses(errRule, "app.vast", object{"measures": list("sum(c)")})), "exactly")
		} else {
			s.measures("vast", "sum(c)", "1"+strings.Repeat("0", 39)+"1")
		}
		if w.engine == "sqlite" {
			s.measures("finer", "sum(c)", "12345678901234.865")
			s.measures("mixed", "sum(c) avg(c) max(c)", "6.5 3.25 5")
			s.measures("untyped", "sum(c)", "5.3")
			s.refuses(errDatabase, "app.misspelt", object{"measures": list("sum(c)")})
			s.refuses(errRule, "app.priced", object{"measures": list("max(c)")})
		}
	})
}

// Whatever SQLite's quick way takes for a count of units must be just the number that a row is shown with.
func TestSQLiteCountsUnitsExactlyOrNotAtAll(t *testing.T) {
	onEngines(t, func(w *workspace) {
		random, counted := rand.New(rand.NewPCG(19, 2)), 0
		for _, places := range []int{0, 2, 4, 9} {
			query := valueOf(w.db.Prepare(fillSQL("SELECT "+tenthsOfUnits(places), sqlOf("?1")).text))
			defer query.Close()
			for i := range 3000 {
				units := random.Int64() >> random.IntN(63) * int64(1-i%2*2)
				shift := choose(i%3 == 0, places+1, places)
				if i < 2 {
					units, shift = choose[int64](i == 0, math.MaxInt64, math.MinInt64), places
				}
				number := valueOf(strconv.ParseFloat(fmt.Sprintf("%de-%d", units, shift), 64))
				var tenths any
				equal(w, "reading", query.QueryRow(number).Scan(&tenths), nil)
				count, isCounted := tenths.(int64)
				isOrdinary := shift == places && math.Abs(float64(units)) < 1e14
				isRight := isCounted && shiftedBy(big.NewInt(count), places+1).Cmp(sqliteRational(number)) == 0
				if isRight {
					counted++
				}
				equal(w, fmt.Sprint(number, " gives ", tenths), isRight || !isCounted && !isOrdinary, true)
			}
		}
		equal(w, "many were counted", counted > 5000, true)
	}, fileLedger)
}

func TestOddColumnsAreSummarisedRightlyOrRefused(t *testing.T) {
	const uuid = "123e4567-e89b-12d3-a456-426614174000"
	const servers, all = "postgres mysql mariadb", "postgres mysql mariadb sqlite"
	cases := []struct {
		engines, columnType, values string
		key, groups, measures, want string
	}{
		{servers, "level", "'high'|'low'|'high'|'mid'", "c", "low 1; mid 1; high 2", "min(c) max(c)", "low high"},
		{"postgres mariadb", "uuid", "'" + uuid + "'|NULL", "c", "null 1; " + uuid + " 1", "max(c)", uuid},
		{servers, "time", "'10:00:00'|'09:30:00'", "c", "09:30:00 1; 10:00:00 1", "min(c)", "09:30:00"},
		{all, "char(5)", "'b'|'a'|'b'", "c", "a 1; b 2", "max(c) count_distinct(c)", "b 2"},
		{"postgres", "citext", "'b'|'a'|'B'", "c", "B 2; a 1", "count_distinct(c)", "2"},
		{"postgres", "money", "0.1|0.2", "c", "0.10 1; 0.20 1", "sum(c) max(c)", "0.3 0.20"},
		{"postgres", "inet", "'::1'|'::1'|NULL", "c", "null 1; ::1 2", "count_distinct(c)", "1"},
		{"postgres", "int[]", "'{1,2}'|'{1,2}'", "c", "{1,2} 2", "count(c)", "2"},
		{"postgres", "date", "'infinity'|'2026-05-05'", "month(c)", "2026-05 1; infinity 1", "max(c)", "infinity"},
		{"mysql mariadb", "bit(9)", "300|2|2", "c", "2 2; 300 1", "max(c) sum(c)", "300 304"},
		{"mysql mariadb", "bigint unsigned", "18446744073709551615|1", "c", "1 1; 18446744073709551615 1",
			"sum(c)", "18446744073709551616"},
		{"mysql mariadb", "year", "1999|2020", "c", "1999 1; 2020 1", "min(c)", "1999"},
		{"mysql mariadb", "set('b', 'a')", "'a,b'|'a'", "c", "a 1; b,a 1", "count_distinct(c)", "2"},
		{"mysql mariadb", "text CHARACTER SET latin1", "'é'|'z'", "c", "z 1; é 1", "max(c)", "é"},
		{"mysql mariadb sqlite", "blob", "x'ff'|x'00'|x'ff'", "c", `\x00 1; \xff 2`, "count_distinct(c)", "2"},
		{"sqlite", "BOOLEAN", "'t'|1|0|'f'|'t'", "c", "false 2; true 3", "min(c) count_distinct(c)", "false 2"},
		{"sqlite", "DATETIME", "1767225600000|1767225599000", "year(c)", "2025 1; 2026 1", "max(c)", "2026-01-01T00:00:00Z"},
		{"sqlite", "DATETIME", "'2026-01-01 00:30:00 +0100 CET'", "quarter(c)", "2025-Q4 1", "max(c)", "2025-12-31T23:30:00Z"},
		{"sqlite", "text", "'2026-01-31T23:30:00-05:00'|''|NULL", "month(c)", "null 2; 2026-02 1", "count(c)", "2"},
	}
	onEngines(t, func(w *workspace) {
		engine, level := strings.Replace(w.engine, "pgbouncer", "postgres", 1), "enum ('low', 'mid', 'high')"
		if engine == "postgres" {
			w.sql("CREATE EXTENSION citext; CREATE TYPE level AS " + level)
			level = "level"
		}
		for i, c := range cases {
			if strings.Contains(c.engines, engine) {
				w.searchColumn(fmt.Sprint("odd", i), strings.Replace(c.columnType, "level", level, 1), strings.Split(c.values, "|"))
			}
		}
		documents := w.literals(`{"v": 5, "n": 0.1}`, `{"v": 5.0, "n": 0.2}`, `{"v": "5", "n": null}`, `{"v": "a", "l": []}`,
			`{"v": "A"}`, `{"v": true}`, `{}`)
		w.searchColumn("docs", "json", documents, "v=c.v", "n=c.n", "l=c.l")
		w.searchColumn("words", "text", list("'soon'", "'2026-01-01'"))
		s := w.serve()
		for i, c := range cases {
			if strings.Contains(c.engines, engine) {
				s.groupsOf(fmt.Sprint("odd", i), c.key, c.groups)
				s.measures(fmt.Sprint("odd", i), c.measures, c.want)
			}
		}
		s.groupsOf("docs", "v", "null 1; true 1; 5 2; 5 1; A 1; a 1")
		s.measures("docs", "sum(n) max(n) count(n) count_distinct(v)", "0.3 0.2 2 5")
		for _, key := range list("c", "l", "month(v)") {
			s.refuses(errRule, "app.docs", object{"group_by": list(key)})
		}
		for _, measure := range list("sum(v)", "min(v)", "max(c)", "count_distinct(l)") {
			s.refuses(errRule, "app.docs", object{"measures": list(measure)})
		}
		s.refuses(errRule, "app.words", object{"group_by": list("month(c)"), "sort": sortedBy("month(c)", "desc"), "limit": 1})
		s.refuses(errRule, "app.words", object{"measures": list("sum(c)")})
	})
}

// MySQL sorts by only the start of a text, and counts that in bytes of its collation's weights.
func TestLongTextsAreGroupedAndSortedByAllOfThem(t *testing.T) {
	onEngines(t, func(w *workspace) {
		start := strings.Repeat("x", maxSortBytes-1)
		texts := w.literals(start+"b", start+"a", start+"b", start+"c", start+"a", start+"b")
		w.searchColumn("texts", "text", texts)
		w.searchColumn("chars", "varchar(2000)", texts)
		w.searchColumn("longer", "text", w.literals(start+start+"a", start+start+"b"))
		s := w.serve()
		for _, name := range list("texts", "chars") {
			counts := s.summed("app."+name, object{"group_by": list("c"), "measures": list("count"), "limit": 2})
			equal(w, name, strings.ReplaceAll(counts, start, ""), "a 2; b 3; c 1")
			s.measures(name, "count_distinct(c)", "3")
		}
		s.measures("longer", "count_distinct(c)", "2")
		s.refuses(errTooComplex, "app.longer", object{"group_by": list("c")})
	})
}

func TestASummaryKeepsTheRulesOfItsSearch(t *testing.T) {
	onEngines(t, func(w *workspace) {
		search := w.addInvoiceSearch()
		search["validation_engine"] = mustParse(w, `{"items": {"properties": {"operator": {"enum": ["gt", "eq"]}}}}`)
		s := w.serve()
		for _, key := range list("memo", "fee", "tenant_id", "month(updated_at)", "month(status)", "sum(amount)", "", "a(") {
			s.refuses(errRule, "app.find", object{"group_by": list(key)})
		}
		for _, key := range list("max(memo)", "sum(fee)", "sum(status)", "sum", "sum()", "amount", "median(amount)",
			"sum(amount) + 1", "sum(amount), max(memo)") {
			s.refuses(errRule, "app.find", object{"measures": list(key)})
		}
		s.refuses(errRule, "app.find", object{"measures": list("count", "count")})
		s.refuses(errRule, "app.find", object{"group_by": list("status"), "sort": sortedBy("amount", "asc")})
		s.refuses(errRule, "app.find", object{"sort": sortedBy("count", "asc")})
		s.refuses(errTooComplex, "app.find", object{"group_by": slices.Repeat(list("status"), maxGroupTerms+1)})
		s.refuses(errNotValid, "app.find", object{"measures": list("count"), "rules": rules(where("amount", "lt", 1))})
		lacks(w, s.transcript.String(), hiddenMarker)

		filter := s.made("filter_init", object{"tool": "app.find", "rules": rules(where("amount", "gt", 50))})
		totals := object{"filter_id": filter, "measures": list("COUNT(*)", "sum( amount )")}
		equal(w, "under a filter", s.summed("app.find", totals), "1 55")
		w.serve("SYNAPSOR_TENANT_ID=ACME").measures("find", "count max(amount)", "0 null")

		asked := object{"group_by": list("invoice"), "measures": list("count", "sum(amount)"), "limit": 1}
		first := w.ok("propose", "app.find", "--json", string(marshal(asked))).json()
		equal(w, "rows", text(first.get("rows")), `[{"invoice":"A","count":1,"sum(amount)":55}]`)
		evidence := first.get("evidence_resource").text
		equal(w, "evidence", text(s.resource(evidence).get("data")), text(first.get("rows")))
		asked["page_token"] = first.get("next_page_token").text
		equal(w, "the next page", s.summed("app.find", asked), "B 1 42")
		asked["measures"] = list("count")
		s.refuses(errPageToken, "app.find", asked)

		w.sql("UPDATE invoices SET fee = 60 WHERE id = 'A'") // which a summary has not shown as a row
		s.call("app.fee", object{"id": "A", "value": 1})
		search["translation"].(object)["properties"].(jsonValue).member("amount").set("internal", toJSON("note"))
		equal(w, "old evidence", text(w.serve().resource(evidence).get("data")), `[{"invoice":"A","count":1}]`)
		if w.engine != "sqlite" {
			w.sql("ALTER TABLE invoices " + w.pick("ALTER fee TYPE real", "MODIFY fee float", "") + "; UPDATE invoices SET fee = 0.1")
			s.measures("find", "sum(amount)", "0.2")
		}
	})
}

func FuzzParseSummary(f *testing.F) {
	f.Add("b,month(c),d,odd (name)", "count,sum(a),COUNT(*), max( c ),count_distinct(d),min(odd (name))", "sum(a)")
	f.Add("week(", "avg(a)),sum(?)", "count(*)")
	properties := map[string]property{"a": {}, "b": {}, "c": {}, "d": {Internal: "b.x"}, "odd (name)": {Internal: "a"}}
	c := &capability{Translation: translation{Properties: properties, order: sortedKeys(properties)}}
	f.Fuzz(func(t *testing.T, groupBy, measures, sort string) {
		split := func(keys string) []string { return strings.FieldsFunc(keys, func(r rune) bool { return r == ',' }) }
		asked, err := c.Translation.parseSummary(split(groupBy), split(measures))
		if err != nil || asked == nil {
			return
		}
		plain := new(summary) // the same, in keys that say nothing
		for i, term := range asked.terms() {
			_, isPublic := properties[term.property]
			equal(t, term.key+" names a property", isPublic || term.countsRows(), true)
			term.key = "key"
			terms := choose(i < len(asked.groups), &plain.groups, &plain.measures)
			*terms = append(*terms, term)
		}
		for _, d := range []*dialect{&postgresDialect, &mysqlDialect, &sqliteDialect} {
			row := &rowPlan{dialect: d, table: new(table), place: map[string]int{"a": 0, "b": 1, "c": 2},
				columns: []*column{{kind: kindDecimal, precision: -1, scale: -1}, {kind: kindText}, {kind: kindTimestamp}}}
			plan, all := valueOf(newSearchPlan(row, c)), &rule{Combine: combineAnd}
			plan.compile(searchQuery{rules: all, summary: asked, sort: []sortTerm{{Property: sort}}})
			search, err := plan.compile(searchQuery{rules: all, summary: asked})
			if err == nil {
				other := valueOf(plan.compile(searchQuery{rules: all, summary: plain}))
				equal(t, "no spelling reaches the SQL", search.fingerprint(), other.fingerprint())
			}
		}
	})
}

// Each round sends the summary and then the same by hand, so that a busy machine slows both. The summary's time
// includes the pipes and the evidence.
func BenchmarkSummaryOfAMillionRows(b *testing.B) {
	for _, engine := range list("sqlite", "postgres", "mysql", "mariadb") {
		b.Run(engine, func(b *testing.B) { benchmarkSummaries(newWorkspace(b, engine), b) })
	}
}

func benchmarkSummaries(w *workspace, b *testing.B) {
	at := w.pick("to_timestamp(1700000000 + n * 60)", "FROM_UNIXTIME(1700000000 + n * 60)",
		"datetime(1700000000 + n * 60, 'unixepoch')")
	w.sql(`CREATE TABLE digits (d integer); INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
		CREATE TABLE big (id integer PRIMARY KEY, tenant_id varchar(9) NOT NULL, status varchar(9), fee integer,
			price decimal(12,2), at ` + w.pick("timestamptz", "datetime", "DATETIME") + `);
		INSERT INTO big SELECT n, 'acme', CASE n % 3 WHEN 0 THEN 'open' WHEN 1 THEN 'paid' ELSE 'overdue' END, n % 1000,
			n % 9973 / 100.0, ` + at + ` FROM (SELECT a.d + 10 * b.d + 100 * c.d + 1000 * e.d + 10000 * f.d + 100000 * g.d AS n
			FROM digits a, digits b, digits c, digits e, digits f, digits g) numbers ORDER BY n;
		CREATE INDEX by_tenant ON big (tenant_id); ` + w.pick("ANALYZE", "ANALYZE TABLE", "ANALYZE") + ` big`)
	w.addSearch("app.big", "big", "status", "fee", "price", "at")
	w.setTimeout(120_000)
	s := w.serve()
	month := w.pick("date_trunc('month', at)", "DATE_FORMAT(at, '%Y-%m')", "strftime('%Y-%m', at)")
	for _, c := range []struct{ name, groupBy, measures, byHand string }{
		{"status", "status", "count sum(fee) sum(price)", "status, count(*), sum(fee), sum(price)"},
		{"month", "month(at)", "count avg(price)", month + ", count(*), avg(price)"},
		{"whole", "", "count sum(fee)", "count(*), sum(fee)"},
		{"decimal", "", "sum(price)", "sum(price)"},
	} {
		query := "SELECT " + c.byHand + " FROM big WHERE tenant_id = 'acme'" + choose(c.groupBy == "", "", " GROUP BY 1 ORDER BY 1")
		arguments := object{"group_by": strings.Fields(c.groupBy), "measures": strings.Fields(c.measures)}
		b.Run(c.name, func(b *testing.B) {
			ours, byHand := time.Hour, time.Hour
			for b.Loop() {
				start := time.Now()
				rows := len(s.call("app.big", arguments).get("rows").items)
				between := time.Now()
				equal(b, "rows", rows, strings.Count(w.rows(query), ";")+1)
				ours, byHand = min(ours, between.Sub(start)), min(byHand, time.Since(between))
			}
			b.ReportMetric(float64(ours.Milliseconds()), "ms")
			b.ReportMetric(float64(byHand.Milliseconds()), "ms-by-hand")
			b.ReportMetric(float64(ours)/float64(byHand), "times")
		})
	}
}

func TestNumbersInJSONAreNeverSummedUpClipped(t *testing.T) {
	onEngines(t, func(w *workspace) {
		for name, number := range map[string]string{"huge": "1e40", "tiny": "1e-40", "usual": "0.1"} {
			w.searchColumn(name, "json", w.literals(`{"k":`+number+`}`, `{"k":0}`), "k=c.k")
		}
		s := w.serve()
		for _, asked := range []object{{"measures": list("max(k)")}, {"measures": list("count_distinct(k)")}, {"group_by": list("k")}} {
			contains(w, text(s.try("app.huge", asked)), "over 35 digits")
			contains(w, text(s.try("app.tiny", asked)), "over 35 digits")
			s.call("app.usual", asked)
		}
	}, "mysql", "mariadb")
}
