package main

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

// addSearch declares a search. Each property is NAME, NAME=INTERNAL, or NAME=INTERNAL|PIPELINE.
func (w *workspace) addSearch(name, table string, properties ...string) object {
	declared := jsonRecord()
	for _, property := range properties {
		public, rest, _ := strings.Cut(property, "=")
		internal, pipeline, _ := strings.Cut(cmp.Or(rest, public), "|")
		entry := jsonRecord(textMember("internal", internal))
		if pipeline != "" {
			pipeline = strings.NewReplacer("IT", `{"$init": "value"}`, "PREV", `{"$var": "v"}`).Replace(pipeline)
			entry.set("transform", mustParse(w, `{"pipeline": [`+regexp.MustCompile(`(\w+)\((.*?)\)`).ReplaceAllString(pipeline, `{"op": "$1", "args": [$2], "return_var": "v"}`)+`]}`))
		}
		declared.set(public, entry)
	}
	c := object{"name": name, "kind": "search", "source": "app", "max_rows": 1000, "translation": object{"properties": declared},
		"target": object{"schema": w.schema, "table": table, "primary_key": "id", "tenant_key": "tenant_id"}}
	w.config["capabilities"] = append(w.config["capabilities"].([]object), c)
	return c
}

func (w *workspace) addInvoiceSearch() object {
	return w.addSearch("app.find", "invoices", "invoice=id", "amount=fee", "status")
}

func where(property, operator string, value any) object {
	return object{"property": property, "operator": operator, "value": value}
}

func rules(all ...object) []object { return append([]object{}, all...) }

// column follows every page, and gives one property of each row.
func (s *session) column(tool, property string, arguments object) string {
	s.Helper()
	var cells []string
	for page := s.call(tool, arguments); ; page = s.call(tool, object{"page_token": page.get("next_page_token").text}) {
		for _, row := range page.get("rows").items {
			cells = append(cells, cmp.Or(row.get(property).text, text(row.get(property))))
		}
		if page.get("next_page_token").isNull() {
			return strings.Join(cells, " ")
		}
	}
}

// The evaluator's values are float64, string, bool, time.Time or nil.
func compareValues(a, b any) int {
	if a == nil || b == nil {
		return compareValues(a != nil, b != nil)
	}
	switch a := a.(type) {
	case float64:
		return cmp.Compare(a, b.(float64))
	case time.Time:
		return a.Compare(b.(time.Time))
	}
	return strings.Compare(fmt.Sprint(a), fmt.Sprint(b))
}

// collation stands in for a column's own, on the text that the test below uses.
type collation struct{ fold, pad func(string) string }

func (w *workspace) itemCollation() collation {
	same := func(text string) string { return text }
	switch w.engine {
	case "sqlite": // NOCASE knows only ASCII
		return collation{strings.NewReplacer("A", "a", "B", "b").Replace, same}
	case "mysql", "mariadb":
		unpadded := func(text string) string { return strings.TrimRight(text, " ") }
		return collation{strings.NewReplacer("A", "a", "B", "b", "á", "a", "Á", "a").Replace, unpadded}
	}
	return collation{same, same}
}

func (c collation) equal(a, b any) bool {
	if text, isText := a.(string); isText {
		return c.pad(c.fold(text)) == c.pad(c.fold(b.(string)))
	}
	return compareValues(a, b) == 0
}

func (c collation) meets(r object, row object) bool {
	if inner, isGroup := r["rules"].([]object); isGroup {
		isOr := r["combine"] == "OR"
		return slices.ContainsFunc(inner, func(r object) bool { return c.meets(r, row) == isOr }) == isOr
	}
	cell, values := row[r["property"].(string)], []any{r["value"]}
	if many, ok := r["value"].([]any); ok {
		values = many
	}
	switch operator := r["operator"]; {
	case cell == nil || operator == "is_null" || operator == "is_not_null":
		return (cell == nil) == (operator == "is_null")
	case operator == "eq" || operator == "in" || operator == "neq":
		return slices.ContainsFunc(values, func(v any) bool { return c.equal(cell, v) }) != (operator == "neq")
	case operator == "contains":
		return strings.Contains(strings.ToLower(cell.(string)), strings.ToLower(values[0].(string)))
	case operator == "between":
		return compareValues(cell, values[0]) >= 0 && compareValues(cell, values[1]) <= 0
	case operator == "like":
		pattern := strings.NewReplacer(`\\%`, "%", `\\_`, "_", `\\\\`, `\\`, "%", ".*", "_", ".").Replace(regexp.QuoteMeta(c.fold(values[0].(string))))
		return regexp.MustCompile("(?s)^" + pattern + "$").MatchString(c.fold(cell.(string)))
	}
	order := compareValues(cell, values[0])
	return map[any]bool{"lt": order < 0, "leq": order <= 0, "gt": order > 0, "geq": order >= 0}[r["operator"]]
}

func TestPromise2RandomRulesAgreeWithAnEvaluatorAndStayInTheTenant(t *testing.T) {
	onEngines(t, func(w *workspace) {
		random, noon := rand.New(rand.NewPCG(8, 1)), time.Date(2027, 1, 15, 23, 59, 59, 999_600_000, time.UTC)
		stored := map[string][]any{
			"n": {-3.0, 0.0, 1.0, 2.0, 7.0, nil}, "price": {-0.5, 0.1, 0.3, 19.99, 20.0, nil}, "ratio": {0.1, 1e-7, 2.5, nil}, "ok": {true, false, nil},
			"name": {"", "a", "A", "a ", "á", "ab", "B", "a%", "a_", "a*", "[a]", "😀", "10", "9", `a\`, nil}, "day": {"2026-12-31", "2027-01-15", "2028-02-29", nil},
			"at": {noon, noon.Add(time.Microsecond), noon.Add(400 * time.Microsecond), noon.AddDate(-70, 0, 0), nil},
		}
		others := map[string][]any{"n": {1.5, -1e12, 1e30}, "price": {0.105, 19.991, 1e20}, "ratio": {0.2, 3.0}, "name": {"aa", "z", strings.Repeat("a", 40)}}
		properties := sortedKeys(stored)
		w.sql(`CREATE TABLE items (id integer PRIMARY KEY, tenant_id varchar(9) NOT NULL, at ` + w.pick("timestamptz", "datetime(6)", "DATETIME") +
			`, day date, n integer, name varchar(20)` + w.pick(` COLLATE "und-x-icu"`, " CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci", " COLLATE NOCASE") + `, ok boolean, price decimal(12,2), ratio double precision)`)
		var mine []object
		for id := range 150 {
			row, values := object{"id": float64(id)}, []any{id, list("acme", "acme", "ACME", "acme ", "other")[id%5]}
			for _, name := range properties {
				row[name] = stored[name][random.IntN(len(stored[name]))]
				if values = append(values, row[name]); name == "at" && row[name] != nil {
					values[len(values)-1] = row[name].(time.Time).Format("2006-01-02 15:04:05.999999")
					if w.engine == "sqlite" && id%2 == 0 {
						values[len(values)-1] = row[name].(time.Time).In(time.FixedZone("", 3600)).Format(time.RFC3339Nano)
					}
				}
			}
			_, err := w.db.Exec("INSERT INTO items VALUES ("+w.pick("$1, $2, $3, $4, $5, $6, $7, $8, $9", "?, ?, ?, ?, ?, ?, ?, ?, ?", "?, ?, ?, ?, ?, ?, ?, ?, ?")+")", values...)
			if equal(w, "inserting", err, nil); id%5 < 2 {
				mine = append(mine, row)
			}
		}
		w.addSearch("app.items", "items", append(properties, "id")...)
		var grow func(depth int) object
		grow = func(depth int) object {
			if depth > 0 && random.IntN(2) == 0 {
				group := object{"combine": list("AND", "OR", "OR")[random.IntN(3)], "rules": rules(grow(depth - 1))}
				for range random.IntN(3) {
					group["rules"] = append(group["rules"].([]object), grow(depth-1))
				}
				return group
			}
			name, operator := properties[random.IntN(len(properties))], ruleOperators[random.IntN(len(ruleOperators))]
			choices := slices.Concat(stored[name][:len(stored[name])-1], others[name])
			value := func() any { return choices[random.IntN(len(choices))] }
			switch operator {
			case "is_null", "is_not_null":
				return where(name, operator, nil)
			case "in", "between":
				return where(name, operator, []any{value(), value()})
			case "contains":
				pieces := list("a", "Á", "b", "%", "_", "*", "[", "]", `\`, " ", "😀", ".")
				return where("name", operator, pieces[random.IntN(len(pieces))])
			case "like":
				return where("name", operator, list("a%", "%", "_", "a_", `a\_`, `%\%`, "a*", "[a]", "A%", `a\\`, "%a", "")[random.IntN(12)])
			}
			return where(name, operator, value())
		}
		s, matched := w.serve(), 0
		for range 250 {
			tree, sort := grow(3), rules()
			for range random.IntN(3) {
				sort = append(sort, object{"property": properties[random.IntN(len(properties))], "direction": list("asc", "desc")[random.IntN(2)]})
			}
			order := append(slices.Clone(sort), object{"property": "id", "direction": "asc"})
			order[len(sort)]["direction"] = order[max(len(sort)-1, 0)]["direction"]
			var want []string
			for _, row := range slices.SortedFunc(slices.Values(mine), func(a, b object) (result int) {
				for _, term := range order {
					result = cmp.Or(result, compareValues(a[term["property"].(string)], b[term["property"].(string)])*map[any]int{"asc": 1, "desc": -1}[term["direction"]])
				}
				return result
			}) {
				if w.itemCollation().meets(tree, row) {
					want = append(want, fmt.Sprint(row["id"]))
				}
			}
			arguments := object{"rules": rules(tree), "sort": sort, "limit": 5 + random.IntN(30)}
			equal(w, string(marshal(arguments)), s.column("app.items", "id", arguments), strings.Join(want, " "))
			matched += len(want)
		}
		equal(w, "the rules match many rows", matched > 3000, true)
	})
}

func TestPipelinesGiveTheSameOnEveryEngine(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE TABLE things (id integer PRIMARY KEY, tenant_id varchar(9), n integer, price decimal(12,2), born date, seen ` + w.pick("timestamptz", "datetime(6)", "DATETIME") + `,
				written text, meta ` + w.pick("jsonb", "json", "JSON") + `, raw text);
			INSERT INTO things VALUES (1, 'acme', -7, 19.99, '2024-02-29', '2026-12-31 23:59:59.9996', '2026-05-04T10:00:00Z', '{"s": "é😀", "n": 1.50, "tags": ["x", {"b": 1, "a": true}], "v": 5}', '{"m": {"by": ["ann"]}}'),
				(2, 'acme', 0, 0.10, '2999-01-01', '2999-01-01 00:00:00', '2026-02-30', '{"s": "É", "n": 10, "tags": "x", "v": "5"}', 'not json'),
				(3, 'acme', NULL, NULL, NULL, NULL, NULL, '{"s": null, "v": false}', ''), (4, 'other', 1, 1, NULL, NULL, '0000-00-00', '{}', '{"broken')`)
		age := fmt.Sprint(int(time.Since(time.Date(2024, 2, 29, 0, 0, 0, 0, time.UTC)).Hours() / 24))
		cases := [][2]string{
			{"n|add(IT, 10)", "3 10 null"}, {"price|sub(IT, 0.3)", "19.69 -0.2 null"}, {"price|mul(IT, 100)", "1999 10 null"}, {"n|div(IT, 3)", "-2.333333333 0 null"},
			{"n|div(1, IT)", "-0.142857143 null null"}, {"n|mod(IT, 4)", "-3 0 null"}, {"price|mod(IT, 0.5)", "0.49 0.1 null"}, {"n|mod(5, IT)", "5 null null"},
			{"n|exp(IT, 3)", "-343 0 null"}, {"n|exp(IT, 0.5)", "null 0 null"}, {"n|exp(IT, -1)", "-0.142857143 null null"}, {"price|exp(IT, 400)", "null 0 null"},
			{"n|lt(IT, 0)", "true false null"}, {"n|leq(IT, 0)", "true true null"}, {"price|eq(IT, 0.1)", "false true null"}, {"n|neq(IT, 0)", "true false null"},
			{"price|mul(IT, 3), geq(PREV, 0.3)", "true true null"}, {`seen|gt(IT, {"$fn": "utc_time"})`, "false true null"}, {`born|lt(IT, {"$fn": "now"})`, "true false null"},
			{`raw|eq(IT, "NOT JSON")`, "false false false"}, {"born|year(IT)", "2024 2999 null"}, {"seen|month(IT)", "12 1 null"}, {"seen|day(IT)", "31 1 null"},
			{"written|quarter(IT)", "2 null null"}, {`born|date_diff(IT, "2024-03-02")`, "2 -356051 null"}, {`born|date_diff(IT, {"$fn": "now"}), eq(PREV, ` + age + `)`, "true false null"},
			{`raw|json_parse(IT), get(PREV, "m", "by", 0)`, "ann null null"}, {"meta.s", "é😀 É null"}, {"meta.n", "1.5 10 null"}, {"meta.tags.0", "x null null"},
			{"meta.tags.1", `{"a":true,"b":1} null null`}, {"meta.tags.1.a", "true null null"}, {`meta|get(IT, "v"), mul(PREV, 2)`, "10 null null"}, {"meta.v", "5 5 false"},
		}
		properties := list("id", "price", "v=meta.v", "s=meta.s")
		for i, c := range cases {
			properties = append(properties, fmt.Sprintf("p%d=%s", i, c[0]))
		}
		w.addSearch("app.things", "things", properties...)
		s := w.serve()
		for i, c := range cases {
			name, first := fmt.Sprint("p", i), strings.Fields(c[1])[0]
			equal(w, c[0], s.column("app.things", name, nil), c[1])
			equal(w, "paging by "+c[0], len(s.column("app.things", "id", object{"sort": rules(object{"property": name, "direction": "desc"}), "limit": 1})), len("1 2 3"))
			if value := s.call("app.things", nil).get("rows").items[0].get(name); first != "null" && value.kind != jsonObject {
				contains(w, s.column("app.things", "id", object{"rules": rules(where(name, "eq", value))}), "1")
			}
		}
		for want, rule := range map[string]object{"1": where("v", "eq", 5), "2": where("v", "like", "5%"), "2 3": where("v", "neq", 5), "1 3": where("v", "in", []any{5.0, false}),
			"3": where("s", "is_null", nil), "": where("s", "eq", "é")} {
			equal(w, fmt.Sprint(rule), s.column("app.things", "id", object{"rules": rules(rule)}), want)
		}
		if fullBuild {
			contains(w, w.ok("doctor").out, "can compute")
			w.addSearch("app.wrong", "things", "x=born|add(IT, 1)")
			contains(w, w.run("doctor").out, "add cannot take a day as a number")
		}
	})
}

func TestSearchRefusesBadInputAndShowsOnlyPublicNames(t *testing.T) {
	onEngines(t, func(w *workspace) {
		search := w.addSearch("app.find", "invoices", "amount=fee", "status")
		search["translation"].(object)["properties"].(jsonValue).member("status").set("allowed_operators", toJSON(list("is")))
		search["max_rows"] = 1
		w.sql("UPDATE invoices SET id = 'HIDDEN-MARKER' WHERE id = 'A'; UPDATE invoices SET id = 'HIDDEN-MARKER2' WHERE id = 'B'")
		s := w.serve()
		deep := where("amount", "gt", 1)
		for range maxRuleDepth {
			deep = object{"rules": rules(deep)}
		}
		for _, rule := range rules(where("memo", "eq", "x"), where("fee", "eq", 1), where("amount", "= 1 OR", 1), where("status", "like", "o%"), where("amount", "eq", "1abc"), where("amount", "like", "5%"),
			where("amount", "eq", nil), where("amount", "between", []any{1}), where("amount", "in", 1), where("status", "eq", "a\x00"), object{"rules": rules()}, object{"combine": "XOR", "rules": rules(deep)}) {
			s.refuses(errRule, "app.find", object{"rules": rules(rule)})
		}
		s.refuses(errTooComplex, "app.find", object{"rules": rules(deep)})
		s.refuses(errTooComplex, "app.find", object{"rules": slices.Repeat(rules(where("amount", "gt", 1)), maxCallRules+1)})
		s.refuses(errRule, "app.find", object{"sort": rules(object{"property": "id"})})
		s.refuses(errBindingForged, "app.find", object{"tenant_id": "other"})
		s.refuses(errArgBelow, "app.find", object{"limit": 0})
		s.transcript.Reset()

		open := object{"rules": rules(where("status", "is", "open")), "limit": "500"}
		first := s.call("app.find", open)
		equal(w, "rows", text(first.get("rows")), `[{"amount":55,"status":"open"}]`)
		equal(w, "evidence", text(s.resource(first.get("evidence_resource").text).get("data")), text(first.get("rows")))
		token := first.get("next_page_token").text
		open["page_token"] = token
		equal(w, "the next page, from another process", w.serve().column("app.find", "amount", open), "42")
		s.refuses(errPageToken, "app.find", object{"page_token": token, "rules": rules(where("amount", "gt", 1))})
		s.refuses(errPageToken, "app.find", object{"page_token": token[:30] + choose(token[30] == 'A', "B", "A") + token[31:]})
		s.refuses(errPageToken, "log_next", object{"page_token": token})
		for _, variable := range list("SYNAPSOR_TENANT_ID=other", "SYNAPSOR_PRINCIPAL=someone", "LOG_SERVICE_SECRET=another") {
			w.serve(variable).refuses(errPageToken, "app.find", object{"page_token": token})
		}
		filter := s.call("filter_init", object{"tool": "app.find", "rules": rules(where("amount", "gt", 1))}).get("filter_id").text
		s.call("filter_inspect", object{"filter_id": filter})
		shown := s.transcript.String() + string(valueOf(base64.RawURLEncoding.DecodeString(token)))
		lacks(w, shown, hiddenMarker, "invoices", "tenant_id")
		lacks(w, regexp.MustCompile(`[0-9a-f]{16,}|[\w-]{60,}`).ReplaceAllString(shown, ""), "fee") // which a random id or token can spell
		contains(w, w.ok("checkpoints", "show", filter).out, "SELECT", "tenant_id", "fee")

		if w.engine != "sqlite" {
			w.sql("ALTER TABLE invoices " + w.pick("ALTER fee TYPE numeric(9,1)", "MODIFY fee decimal(9,1)", ""))
			eventually(w, "the new type shows", func() bool { return s.column("app.find", "amount", nil) == "55.0 42.0" })
		}
	})
}

func TestOddColumnsCompareByValue(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE TABLE odd (id integer PRIMARY KEY, tenant_id varchar(9), f ` + w.pick("real", "float", "real") + `, big decimal(50,0), day date, seen ` + w.pick("timestamptz", "datetime", "DATETIME") +
			`, x ` + w.pick("inet", "year", "text") + `, doc ` + w.pick("jsonb", "json", "text") + `); INSERT INTO odd VALUES ` +
			fmt.Sprintf(`(1, 'acme', 19.99, 1e40, '2026-01-01', '2026-01-01 10:00:00%s', '%s', '{"a": "%s"}'), (2, 'acme', 0.1, 2e40, %s, '2026-01-01 10:00:00%s', NULL, '{}'), (3, 'acme', 1, 1e40, '2026-01-01%s', NULL, NULL, '{}')`,
				w.pick("", "", " +0000 UTC"), w.pick("10.0.0.9", "1999", "x"), strings.Repeat("x", 400_000), w.pick("'2026-01-01'", "'2026-01-01'", "1767225600000"), w.pick("", "", "+00"), w.pick("", "", " 00:00:00+02:00")))
		w.addSearch("app.odd", "odd", "id", "big", "day", "seen", "x", "b=doc.b", "cents=f|mul(IT, 100)", "more=big|mul(IT, 1)", "hour=seen|day(IT)")
		s := w.serve()
		ids := func(rule object) string { return s.column("app.odd", "id", object{"rules": rules(rule)}) }
		equal(w, "cents", s.column("app.odd", "cents", nil), "1999 10 100")
		equal(w, "days and times", ids(where("day", "eq", "2026-01-01"))+"; "+ids(where("seen", "eq", "2026-01-01T11:00:00+01:00"))+"; "+ids(where("hour", "eq", 1)), "1 2 3; 1 2; 1 2")
		equal(w, "a type of its own", ids(map[string]object{"postgres": where("x", "eq", "10.0.0.9"), "mysql": where("x", "gt", 20), "sqlite": where("x", "gt", "a")}[w.family()]), "1")
		for property, want := range map[string]string{"big": "1 3 2", "more": w.pick("1 3 2", "1 2 3", "1 3 2"), "b": "1 2 3", "day": "1 2 3"} {
			equal(w, "by "+property, s.column("app.odd", "id", object{"sort": rules(object{"property": property}), "limit": 1}), want)
		}
		if s.refuses(errCheckpoint, "app.odd", object{"filter_id": "none"}); w.family() == "postgres" {
			s.refuses(errRule, "app.odd", object{"rules": rules(where("x", "gt", "10.0.0.1"))})
		}
	})
}

func TestAFilterJoinedByOrStaysInTheTenant(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addInvoiceSearch()
		s := w.serve()
		root := s.made("filter_init", object{"tool": "app.find", "rules": rules(where("amount", "gt", 50))})
		wider := s.made("filter_add", object{"filter_id": root, "combine": "OR", "rules": rules(where("amount", "lt", 999999))})
		equal(w, "rows", s.column("app.find", "invoice", object{"filter_id": root})+"; "+s.column("app.find", "invoice", object{"filter_id": wider}), "A; A B")
		equal(w, "history", joinNames(s.history("filter", wider, 1)), wider+", "+root)
		w.serve("SYNAPSOR_TENANT_ID=other").refuses(errCheckpoint, "app.find", object{"filter_id": wider})
	})
}

func TestLongRowsShortenThePageAndLoseNone(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("CREATE TABLE docs (id integer, tenant_id text, body text)")
		for id, size := range []int{100_000, 100_000, 100_000, 900_000, 1} {
			w.sql(fmt.Sprintf("INSERT INTO docs VALUES (%d, 'acme', '%s')", id, strings.Repeat("x", size)))
		}
		w.addSearch("app.docs", "docs", "id", "body")
		s := w.serve()
		equal(w, "ids", s.column("app.docs", "id", nil), "0 1 2 3 4")
		equal(w, "cut cells", strings.Count(s.column("app.docs", "body", nil), "[truncated"), 1)
		s.refuses(errTooComplex, "app.docs", object{"sort": rules(object{"property": "body"})})
		w.sql("INSERT INTO docs VALUES (0, 'acme', '')")
		s.refuses(errKeyAmbiguous, "app.docs", object{"limit": 1})
	}, "sqlite", "postgres")
}

func FuzzParseRules(f *testing.F) {
	f.Add(`[{"property": "a", "operator": "in", "value": [1, "x"]}, {"combine": "or", "rules": [{"property": "b", "operator": "like", "value": "{0}?\\%"}]}]`)
	f.Add(`[{"property": "c", "operator": "between", "value": ["2027-01-01", 3]}, {"property": "d", "operator": "neq", "value": true}]`)
	c := &capability{Translation: translation{map[string]property{"a": {}, "b": {}, "c": {}, "d": {Internal: "b.x"}}, list("a", "b", "c", "d")}}
	f.Fuzz(func(t *testing.T, written string) {
		tree, err := c.Translation.parseRules(valueOf(parseJSON([]byte(written))))
		for _, d := range []*dialect{&postgresDialect, &mysqlDialect, &sqliteDialect} {
			if err != nil {
				return
			}
			row := &rowPlan{dialect: d, table: new(table), place: map[string]int{"a": 0, "b": 1, "c": 2},
				columns: []*column{{kind: kindDecimal, precision: -1, scale: -1}, {kind: kindText}, {kind: kindTimestamp}}}
			if search, err := valueOf(newSearchPlan(row, c)).compile(searchQuery{rules: tree}); err == nil {
				sql := search.statements[0]
				equal(t, "a value for each placeholder", strings.Count(strings.ReplaceAll(sql.text, "'$'", ""), choose(d.numbered, "$", "?")), len(sql.args)+1)
			}
		}
	})
}

// Each call's time includes the pipes and the evidence.
func BenchmarkSearchAMillionRows(b *testing.B) {
	for _, engine := range list("sqlite", "postgres", "mysql", "mariadb") {
		w := newWorkspace(b, engine)
		w.sql(`CREATE TABLE digits (d integer); INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
			CREATE TABLE big (id varchar(20) PRIMARY KEY, tenant_id varchar(9) NOT NULL, grade integer);
			INSERT INTO big SELECT ` + w.pick("'K' || (n + 1000000)", "CONCAT('K', n + 1000000)", "'K' || (n + 1000000)") + `, 'acme', n % 3 FROM (SELECT a.d + 10 * b.d + 100 * c.d + 1000 * e.d + 10000 * f.d + 100000 * g.d AS n
			FROM digits a, digits b, digits c, digits e, digits f, digits g) numbers ORDER BY n; CREATE INDEX by_grade ON big (tenant_id, grade, id); ANALYZE ` + w.pick("", "TABLE ", "") + `big`)
		w.addSearch("app.big", "big", "id", "grade")
		s := w.serve()
		for name, sort := range map[string][]object{"key": nil, "grade": rules(object{"property": "grade"})} {
			last := object{"sort": sort}
			for range 999 {
				last["page_token"] = s.call("app.big", last).get("next_page_token").text
				s.transcript.Reset()
			}
			for page, arguments := range map[string]object{"first": {"sort": sort}, "last": last} {
				b.Run(engine+"/"+name+"/"+page, func(b *testing.B) {
					for arguments["limit"] = 50; b.Loop(); s.transcript.Reset() {
						equal(b, "rows", len(s.call("app.big", arguments).get("rows").items), 50)
					}
				})
			}
		}
	}
}
