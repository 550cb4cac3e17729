package main

import (
	"fmt"
	"strings"
	"testing"
)

// searchColumn makes a table whose column c holds the values, in rows numbered from 1, and a search of that name.
func (w *workspace) searchColumn(name, columnType string, values []string, properties ...string) {
	w.Helper()
	w.sql(fmt.Sprintf("CREATE TABLE %s (id integer PRIMARY KEY, tenant_id varchar(9), c %s)", name, columnType))
	for i, value := range values {
		w.sql(fmt.Sprintf("INSERT INTO %s VALUES (%d, 'acme', %s)", name, i+1, value))
	}
	w.addSearch("app."+name, name, append(properties, "id", "c")...)
}

// literals quotes each text for the workspace's engine.
func (w *workspace) literals(texts ...string) (quoted []string) {
	for _, text := range texts {
		escaped := strings.NewReplacer("'", "''", `\`, w.pick(`\`, `\\`, `\`)).Replace(text)
		quoted = append(quoted, "'"+escaped+"'")
	}
	return quoted
}

func (s *session) finds(name string, rule object, want string) {
	s.Helper()
	got := s.column("app."+name, "id", object{"rules": rules(rule), "limit": 2})
	if got != want {
		s.Errorf("%s %v: got rows %q, want %q", name, rule, got, want)
	}
}

// sorts takes each row as a page of its own.
func (s *session) sorts(name, property, direction, want string) {
	s.Helper()
	order := rules(object{"property": property, "direction": direction})
	got := s.column("app."+name, "id", object{"sort": order, "limit": 1})
	if got != want {
		s.Errorf("%s by %s %s: got rows %q, want %q", name, property, direction, got, want)
	}
}

func (s *session) refusesRule(name string, rule object, saying ...string) {
	s.Helper()
	contains(s, text(s.refuses(errRule, "app."+name, object{"rules": rules(rule)})), saying...)
}

func TestAnEnumIsSearchedInItsDeclaredOrder(t *testing.T) {
	onEngines(t, func(w *workspace) {
		const labels = "('low', 'medium', 'high', 'urgent', '2', '1')"
		types := map[string]string{"plain": "enum" + labels}
		if w.family() == "postgres" {
			w.sql("CREATE TYPE level AS ENUM " + labels + "; CREATE DOMAIN priority AS level")
			types = map[string]string{"plain": "level", "wrapped": "priority"}
		}
		for name, columnType := range types {
			values := list("'urgent'", "'low'", "'high'", "NULL", "'medium'", "'high'", "'1'", "'2'")
			w.searchColumn(name, columnType, values, `pressing=c|geq(IT, "high")`, `mild=c|gt("high", IT)`)
		}
		s := w.serve()
		for name := range types {
			s.finds(name, where("c", "geq", "high"), "1 3 6 7 8")
			s.finds(name, where("c", "between", list("low", "high")), "2 3 5 6")
			s.finds(name, where("c", "in", list("low", "high")), "2 3 6")
			s.finds(name, where("c", "neq", "high"), "1 2 5 7 8")
			s.finds(name, where("c", "eq", 1), "7")
			s.finds(name, where("c", "gt", 2), "7")
			s.finds(name, where("c", "contains", "IG"), "3 6")
			s.finds(name, where("pressing", "eq", false), "2 5")
			s.finds(name, where("mild", "eq", true), "2 5")
			s.sorts(name, "c", "asc", "4 2 5 3 6 1 8 7")
			s.sorts(name, "c", "desc", "7 8 1 6 3 5 2 4")
			for _, operator := range list("eq", "neq", "lt") {
				s.refusesRule(name, where("c", operator, "critical"), "low", "urgent")
			}
			s.refusesRule(name, where("c", "in", list("low", "HIGH")), "medium")
			s.refusesRule(name, where("c", "between", list("high", "low")), "medium")
		}
	}, "postgres", "pgbouncer", "mysql", "mariadb")
}

const caselessCollation = `CREATE COLLATION caseless
	(provider = icu, locale = 'und-u-ks-level2', deterministic = false)`

func TestTextIsMatchedInItsOwnCollation(t *testing.T) {
	onEngines(t, func(w *workspace) {
		values := w.literals("Bob@Example.com", "bob@example.com", "ann", "BOB_")
		caseless := w.pick("citext", "varchar(40) COLLATE utf8mb4_general_ci", "text COLLATE NOCASE")
		loose := map[string]string{"loose": caseless}
		if w.family() == "postgres" {
			w.sql("CREATE EXTENSION citext; CREATE DOMAIN email AS citext; " + caselessCollation)
			loose["wrapped"] = "email"
			w.searchColumn("collated", "text COLLATE caseless", values)
		}
		if w.family() == "mysql" {
			loose["latin"] = "varchar(40) CHARACTER SET latin1 COLLATE latin1_general_ci"
		}
		for name, columnType := range loose {
			w.searchColumn(name, columnType, values)
		}
		w.searchColumn("strict", w.pick("char(20)", "char(20) COLLATE utf8mb4_bin", "text"), values)
		check := func(s *session, name string) {
			s.finds(name, where("c", "eq", "BOB@example.com"), "1 2")
			s.finds(name, where("c", "in", list("ANN", "bob_")), "3 4")
			s.finds(name, where("c", "neq", "bob@example.com"), "3 4")
			s.finds(name, where("c", "like", "bOb@%"), "1 2")
			s.finds(name, where("c", "like", `%b\_`), "4")
			s.sorts(name, "c", "asc", "4 1 3 2")
		}
		s := w.serve()
		for name := range loose {
			check(s, name)
		}
		s.finds("strict", where("c", "eq", "bob@example.com"), "2")
		s.finds("strict", where("c", "like", "B%m"), "1")
		s.refusesRule("strict", where("c", "gt", 9), "text")
		s.refusesRule("strict", where("c", "eq", true), "text")
		if w.family() == "mysql" {
			s.finds("latin", where("c", "in", list("é", "ann")), "3")
			s.refusesRule("latin", where("c", "eq", "😀"), "character set")
		}
		if w.family() == "postgres" {
			s.finds("collated", where("c", "eq", "ANN"), "3")
			s.finds("collated", where("c", "contains", "bob"), "1 2 4")
			s.refusesRule("collated", where("c", "like", "a%"), "contains")
			w.sql("CREATE SCHEMA far; GRANT USAGE ON SCHEMA far TO PUBLIC; ALTER EXTENSION citext SET SCHEMA far")
			check(w.serve(), "loose")
		}
	})
}

func TestRulesOnTheKeyAndTheTenantStayExactAndAgreeWithTheOrder(t *testing.T) {
	onEngines(t, func(w *workspace) {
		loose := w.pick("text COLLATE caseless", "varchar(9) COLLATE utf8mb4_general_ci", "text COLLATE NOCASE")
		if w.family() == "postgres" {
			w.sql(caselessCollation + "; CREATE TABLE level (id " + loose + ` NOT NULL, tenant_id text);
				CREATE UNIQUE INDEX ON level (id COLLATE "C");
				INSERT INTO level VALUES ('a', 'acme'), ('b', 'acme'), ('A', 'acme'), ('B', 'acme')`)
			w.addSearch("app.level", "level", "id")
		}
		w.sql("CREATE TABLE named (id " + loose + " PRIMARY KEY, tenant_id " + loose + `);
			INSERT INTO named VALUES ('a', 'acme'), ('B', 'acme'), ('c', 'acme'), ('d', 'ACME')`)
		w.addSearch("app.named", "named", "id", "owner=tenant_id")
		s := w.serve()
		s.finds("named", where("id", "in", list("a", "b", "d")), "a")
		s.finds("named", where("owner", "eq", "ACME"), "")
		inOrder := strings.Fields(s.column("app.named", "id", object{"limit": 1}))
		equal(w, "rows", len(inOrder), 3)
		for i, key := range inOrder {
			s.finds("named", where("id", "gt", key), strings.Join(inOrder[i+1:], " "))
		}
		if w.family() == "postgres" {
			s.sorts("level", "id", "asc", "A a B b")
			s.sorts("level", "id", "desc", "b B a A")
		}
	})
}

func TestContainsIgnoresTheCaseOfAnyLetter(t *testing.T) {
	onEngines(t, func(w *workspace) {
		values := w.literals("Blue Widget", "ÉCOLE Straße", "ecole", "ΟΔΟΣ Москва", "İstanbul", "5% [a-z]^$.*\\ (x)\n?")
		w.searchColumn("words", w.pick(`text COLLATE "C"`, "text CHARACTER SET utf8mb4", "text"), values)
		s := w.serve()
		for wanted, rows := range map[string]string{
			"E wIDG": "1", "école": "2", "ECOLE": "3", "STRAẞE": "2", "οδος мОСК": "4", "istanbul": "5",
			"%": "6", "[A-Z]^$.*\\ (X)\n?": "6", "_": "", "b.ue": "",
		} {
			s.finds("words", where("c", "contains", wanted), rows)
		}
		s.finds("words", where("c", "contains", 5), "6")
		s.refusesRule("words", where("c", "contains", ""))
		s.refusesRule("words", where("id", "contains", "1"))
	})
}

func TestARuleOnAnOddTypeIsAnsweredRightlyOrRefused(t *testing.T) {
	const uuid = "123e4567-e89b-12d3-a456-426614174000"
	type answer struct {
		operator string
		value    any
		rows     string
	}
	const refused = "refused"
	uuids := []answer{{"eq", strings.ToUpper(uuid), "1"}, {"geq", strings.ToUpper(uuid), "1"}, {"like", "123E%", "1"},
		{"eq", "123", refused}, {"neq", "123", refused}}
	cases := []struct {
		engines, columnType string
		values              []string
		answers             []answer
	}{
		{"postgres", "varchar(4)[]", list(`'{red,blue}'`, `'{"a\"\\,"}'`, `'{NULL}'`), []answer{
			{"contains", "red", "1"}, {"contains", "re", ""}, {"contains", `a"\,`, "2"}, {"contains", "NULL", ""},
			{"contains", "blues", ""}, {"eq", "red", refused}, {"neq", "red", refused}, {"like", "red", refused}}},
		{"postgres", "integer[]", list("'{1,2}'", "'{12}'"), []answer{{"contains", 2, "1"}, {"contains", "x", refused}}},
		{"postgres", "interval", list("'1 day'", "'2 days'"), []answer{
			{"eq", "24 hours", "1"}, {"neq", "P1D", "2"}, {"eq", "soon", refused},
			{"eq", 1, refused}, {"gt", "1 day", refused}}},
		{"postgres", "inet", list("'10.0.0.9'", "'::1'"), []answer{{"in", list("10.0.0.9/32", "0::1"), "1 2"},
			{"like", "10.%9", "1"}, {"neq", "10.0.0", refused}, {"contains", "10.0.0.9", refused}}},
		{"postgres", "int4range", list("'[1,5]'"), []answer{
			{"eq", "[1,5]", "1"}, {"eq", 3, refused}, {"contains", 3, refused}}},
		{"postgres", "box", list("'(1,1),(0,0)'"), []answer{{"eq", "(2,2),(1,1)", refused}}},
		{"postgres", "xml", list("'<a/>'"), []answer{{"eq", "<a/>", refused}, {"like", "<a%", "1"}}},
		{"postgres mariadb", "uuid", list("'" + uuid + "'"), uuids},
		{"sqlite", "uuid", list("'"+uuid+"'", "x'"+strings.ReplaceAll(uuid, "-", "")+"'"), []answer{
			{"eq", strings.ToUpper(uuid), "1 2"}, {"neq", "123", refused}}},
		{"postgres mysql mariadb sqlite", "time", list("'09:30:00.000000'", "'10:00:00'"), []answer{
			{"eq", "09:30:00", "1"}, {"gt", "09:30:00", "2"}, {"gt", "9:00", refused}}},
		{"mariadb", "inet6", list("'::1'"), []answer{{"eq", "0::1", "1"}, {"neq", "nonsense", refused}}},
		{"mysql mariadb", "set('a', 'b', 'ab')", list("'a,b'", "'ab'", "'a'"), []answer{{"contains", "a", "1 3"},
			{"eq", "b,a", "1"}, {"contains", "z", refused}, {"neq", "z", refused}, {"gt", "a", refused}}},
		{"mysql mariadb", "point", list("POINT(1, 1)"), []answer{{"eq", `\x00`, refused}, {"is_not_null", nil, "1"}}},
		{"mysql mariadb sqlite", "blob", list("x'6162'"), []answer{{"eq", `\x6162`, "1"}, {"eq", "ab", refused}}},
		{"postgres mysql mariadb sqlite", "date", list("'2026-02-28'"), []answer{
			{"neq", "2026-02-30", refused}, {"gt", 2026, refused}}},
		{"postgres mysql mariadb sqlite", "json", list(`'{"a": 1}'`, "NULL"), []answer{
			{"eq", `{"a":1}`, refused}, {"neq", "x", refused}, {"is_null", nil, "2"}}},
	}
	onEngines(t, func(w *workspace) {
		engine := strings.Replace(w.engine, "pgbouncer", "postgres", 1)
		answers := map[string][]answer{}
		for i, c := range cases {
			if strings.Contains(c.engines, engine) {
				name := fmt.Sprint("odd", i)
				w.searchColumn(name, c.columnType, c.values)
				answers[name] = c.answers
			}
		}
		if engine == "postgres" {
			w.sql("CREATE TYPE mood AS ENUM ('glad', 'sad')")
			w.searchColumn("moods", "mood[]", list("'{sad}'"))
		}
		s := w.serve()
		for name, answers := range answers {
			for _, a := range answers {
				if a.rows == refused {
					s.refusesRule(name, where("c", a.operator, a.value))
					continue
				}
				s.finds(name, where("c", a.operator, a.value), a.rows)
			}
		}
		if engine == "postgres" {
			s.finds("moods", where("c", "contains", "sad"), "1")
			s.refusesRule("moods", where("c", "contains", "mad"), "glad")
			s.refusesRule("moods", where("c", "eq", "sad"), "contains")
		}
	})
}

func TestJSONIsFoundHoweverItIsEscaped(t *testing.T) {
	onEngines(t, func(w *workspace) {
		values := w.literals(
			`{"café": {"a/😀": "é/😀"}, "tags": ["é", 1, true], "say": "a \"b\\\" c"}`,
			`{"caf\u00e9": {"a\/\ud83d\ude00": "\u00e9\/\ud83d\ude00"}, "tags": ["\u00e9", 1.0]}`,
			"{\n\t"+`"\u0063af\u00E9" : {"a/\uD83D\uDE00": "é\/😀"}, "t\u0061gs": [["é"], "1"]}`,
			`{"CAF\u00c9": {"a/😀": "é/😀"}, "tags": "sÉt"}`)
		types := map[string]string{"typed": "json", "untyped": w.pick("text", "text CHARACTER SET utf8mb4", "text")}
		for name, columnType := range types {
			w.searchColumn(name, columnType, values, "v=c.café.a/😀", "tags=c.tags", "whole=c|json_parse(IT)")
		}
		s := w.serve()
		for name := range types {
			equal(w, "values", s.column("app."+name, "v", nil), "é/😀 é/😀 é/😀 null")
			s.finds(name, where("v", "eq", "é/😀"), "1 2 3")
			s.finds(name, where("v", "like", "é/_"), "1 2 3")
			s.finds(name, where("v", "contains", "É/"), "1 2 3")
			s.finds(name, where("tags", "contains", "é"), "1 2 4")
			s.finds(name, where("tags", "contains", 1), "1 2")
			s.finds(name, where("tags", "contains", true), "1")
			s.finds(name, where("whole", "contains", `"B\" c`), "1")
			s.sorts(name, "v", "desc", "3 2 1 4")
			s.refusesRule(name, where("v", "between", []any{"a", 5}))
		}
		s.finds("typed", where("c", "contains", "É/😀"), "1 2 3 4")
	})
}

func TestBrokenJSONTextIsNullAndFailsNoSearch(t *testing.T) {
	onEngines(t, func(w *workspace) {
		texts := list(`{"a": 1}`, ` {"b": [{}, [], -1.5e3, "\"}\ud83d\ude00", null], "a" : 2} `, `{"a": 3`, `{"a": 3}}`,
			`{"a": 3,}`, `{"a": 03}`, `{a: 3}`, `{"a": 3, "b": [1 2]}`, `{"a": 3, 4: 4}`, `"`, `[`,
			"{\"a\": 3, \"b\": \x02}")
		if w.family() == "postgres" { // whose jsonb cannot hold these
			texts = append(texts, `{"a": 3, "b": "\u0000"}`, `{"a": 3, "b": "\ud83d"}`,
				`{"a": 3, "b": 1e999999}`, `{"a": "\x"}`)
		}
		w.searchColumn("notes", "text", w.literals(texts...), "a=c.a")
		s := w.serve()
		equal(w, "values", s.column("app.notes", "a", object{"limit": 3}), "1 2"+strings.Repeat(" null", len(texts)-2))
		s.finds("notes", where("a", "gt", 0), "1 2")
	})
}

func TestSQLiteComparesLikeWithLike(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.searchColumn("flags", "BOOLEAN", list("'t'", "'f'", "1", "0", "'true'", "'FALSE'", "''"), "set=c|eq(IT, true)")
		w.searchColumn("foreign_flags", "BOOLEAN", list("'si'", "'no'"))
		for _, columnType := range list("integer", "numeric", "real", "money") {
			w.searchColumn("of_"+columnType, columnType, list("5", "''", "'n/a'", "2000"), "big=c|gt(IT, 1000)")
		}
		w.searchColumn("counts", "", list("9", "10", "10.5", "''"))
		w.searchColumn("mixed", "", list("9", "'10'", "'8'", "'n/a'"))
		w.searchColumn("words", "", list("'b'", "'ab'"))
		w.sql("CREATE VIEW sums AS SELECT id, tenant_id, c + 0 AS c FROM counts")
		w.addSearch("app.sums", "sums", "id", "c")
		// The first day of 2026, the second of 1970, and the last of 1959.
		for unit, zeros := range map[string]string{"s": "", "ms": "000", "us": "000000", "ns": "000000000"} {
			values := list("1767225600"+zeros, "86400"+zeros, "-315705600"+zeros)
			w.searchColumn("at_"+unit, "DATETIME", values)
			w.searchColumn("on_"+unit, "DATE", values)
		}
		w.searchColumn("spelt", "DATETIME", list("1767225600", "1767225600000", "1767225600000000",
			"1767225600000000000", "2461041.5", "'2026-01-01 01:00:00+01:00'", "''"))
		w.searchColumn("apple", "DATETIME", list("788918400", "2500000", "99"))
		w.searchColumn("local", "DATE", list("1767222000000"))
		w.searchColumn("american", "DATE", list("'01/02/2026'"))
		s := w.serve()
		s.finds("flags", where("c", "eq", true), "1 3 5")
		s.finds("flags", where("c", "lt", true), "2 4 6")
		s.finds("flags", where("set", "eq", false), "2 4 6")
		s.sorts("flags", "c", "asc", "7 2 4 6 1 3 5")
		s.refusesRule("foreign_flags", where("c", "eq", true))
		for _, name := range list("of_integer", "of_numeric", "of_real", "of_money") {
			s.finds(name, where("c", "gt", 1000), "4")
			s.finds(name, where("big", "eq", true), "4")
		}
		for _, name := range list("counts", "sums") {
			s.finds(name, where("c", "gt", 9), "2 3")
			s.finds(name, where("c", "gt", "9"), "2 3")
			s.finds(name, where("c", "in", list("10", "10.50")), "2 3")
		}
		s.refusesRule("counts", where("c", "lt", "2026-01-01"), "number")
		s.finds("mixed", where("c", "geq", 9), "1 2")
		s.finds("mixed", where("c", "eq", 10), "2")
		s.refuses(errRule, "app.mixed", object{"sort": rules(object{"property": "c"})})
		s.finds("words", where("c", "gt", "ab"), "1")
		s.finds("words", where("c", "contains", "A"), "2")
		s.refusesRule("words", where("c", "gt", 5), "text")
		for _, unit := range list("s", "ms", "us", "ns") {
			for _, name := range list("at_"+unit, "on_"+unit) {
				s.finds(name, where("c", "in", list("2026-01-01", "1970-01-02", "1959-12-31")), "1 2 3")
				s.finds(name, where("c", "eq", strings.Fields(s.column("app."+name, "c", nil))[0]), "1")
				s.refusesRule(name, where("c", "gt", 2026))
				s.sorts(name, "c", "asc", "3 2 1")
			}
		}
		s.finds("spelt", where("c", "eq", "2026-01-01"), "1 2 3 4 5 6")
		s.sorts("apple", "c", "asc", "3 2 1")
		for _, name := range list("apple", "local", "american") {
			s.refusesRule(name, where("c", "geq", "2026-01-01"))
		}
	}, "sqlite")
}

func TestMoneyIsSearchedAsADecimal(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.useLocale("de_DE.UTF-8")
		w.searchColumn("prices", "money", list("12.5", "125", "-1234.5", "9.99"), "double=c|mul(IT, 2)")
		w.searchColumn("lists", "money[]", list("ARRAY[12.5]", "ARRAY[125]"))
		s := w.serve()
		equal(w, "amounts", s.column("app.prices", "c", nil), "12.50 125.00 -1234.50 9.99")
		s.finds("prices", where("c", "eq", 12.5), "1")
		s.finds("prices", where("c", "gt", "12.499"), "1 2")
		s.finds("prices", where("double", "eq", 25), "1")
		s.finds("lists", where("c", "contains", 12.5), "1")
		s.sorts("prices", "c", "asc", "3 4 1 2")
		s.refusesRule("prices", where("c", "eq", "12,50"))
	}, "postgres", "pgbouncer")
}

func TestAnIndexServesTextInItsOwnCollation(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.searchColumn("mail", w.pick(`text COLLATE "C"`, "varchar(40)", "text COLLATE NOCASE"), nil)
		var rows []string
		for id := range 2000 {
			rows = append(rows, fmt.Sprintf("(%d, 'acme', 'user%d@example.com')", id, id))
		}
		w.sql("INSERT INTO mail VALUES " + strings.Join(rows, ", ") + "; CREATE INDEX by_address ON mail (c); " +
			"ANALYZE " + w.pick("", "TABLE ", "") + "mail")
		names := map[string]int{"id": 0, "tenant_id": 1, "c": 2}
		row := &rowPlan{dialect: dialectFor(w.family()), table: new(table), place: names,
			columns: []*column{{kind: kindInteger}, {kind: kindText}, {kind: kindText}}}
		plan := &searchPlan{rowPlan: row}
		for operator, value := range map[string]string{"eq": "user77@example.com", "in": "a b", "like": "user777%"} {
			condition, _ := plan.condition(plan.columnOperand("c"), operator, toJSON(strings.Fields(value)).items)
			for _, arg := range condition.args {
				condition.text = strings.Replace(condition.text, "?", w.literals(arg.(string))[0], 1)
			}
			explain := w.pick("EXPLAIN", "EXPLAIN FORMAT=JSON", "EXPLAIN QUERY PLAN")
			steps := w.rows(explain + " SELECT tenant_id FROM mail WHERE " + condition.text)
			contains(w, steps, "by_address")
			lacks(w, steps, `"ALL"`, "SCAN", "Seq Scan")
		}
	}, "sqlite", "postgres", "mysql", "mariadb")
}

func TestAnArrayOrObjectInsideJSONEqualsNoValue(t *testing.T) {
	onEngines(t, func(w *workspace) {
		documents := w.literals(`{"v": ["x"]}`, `{"v": {"k": "x"}}`, `{"v": "x"}`)
		w.searchColumn("docs", w.pick("jsonb", "json", "JSON"), documents, "v=c.v")
		s := w.serve()
		s.finds("docs", where("v", "eq", "x"), "3")
		s.finds("docs", where("v", "eq", `["x"]`), "")
		s.finds("docs", where("v", "neq", "x"), "1 2")
		s.finds("docs", where("v", "contains", "x"), "1 2 3")
		s.refusesRule("docs", where("v", "eq", list("x")))
	})
}

func TestValuesInsideJSONAreComparedExactly(t *testing.T) {
	onEngines(t, func(w *workspace) {
		pairs := w.literals(`{"a":12,"b":9}`, `{"a":"x","b":"x"}`, `{"a":true,"b":false}`, `{"a":1,"b":"1"}`)
		w.searchColumn("pairs", "varchar(40)", pairs)
		search := w.addSearch("app.compared", "pairs", "id")
		const compared = `{"internal": "c", "transform": {"pipeline": [
			{"op": "json_parse", "args": [{"$init": "value"}], "return_var": "j"},
			{"op": "get", "args": [{"$var": "j"}, "a"], "return_var": "a"},
			{"op": "get", "args": [{"$var": "j"}, "b"], "return_var": "b"},
			{"op": %q, "args": [{"$var": "a"}, {"$var": "b"}]}]}}`
		search["translation"] = object{"properties": object{
			"gt": mustParse(w, fmt.Sprintf(compared, "gt")), "eq": mustParse(w, fmt.Sprintf(compared, "eq")),
		}}
		w.searchColumn("tags", "varchar(40)", w.literals(`["red"]`, `["RED"]`, `["red"]`), "tags=c|json_parse(IT)")
		s := w.serve()
		equal(w, "gt", s.column("app.compared", "gt", nil), "true false true null")
		equal(w, "eq", s.column("app.compared", "eq", nil), "false true false null")
		s.finds("tags", where("tags", "contains", "red"), "1 3")
		s.finds("tags", where("tags", "contains", "RED"), "2")
	})
}
