package main

import (
	"fmt"
	"strings"
	"testing"
)

// addKept makes a table with a row for each value of c, numbered from 1, and a tool of the same name that sets c.
func (w *workspace) addKept(name, columnType string, values ...string) object {
	w.sql("CREATE TABLE " + name + " (id integer PRIMARY KEY, tenant_id varchar(9), version integer, c " +
		columnType + ")")
	for i, value := range values {
		w.sql(fmt.Sprintf("INSERT INTO %s VALUES (%d, 'acme', 0, %s)", name, i+1, value))
	}
	return w.add("set."+name, name, "c", "c")
}

func TestSQLiteWritesAsTheColumnIsKept(t *testing.T) {
	const refused, moment = "", `"2026-02-01T10:30:00Z"`
	cases := []struct{ columnType, rows, given, stored string }{ // the first row is the one that is written
		{"NUMERIC(10,2)", "1.5|''", `"12,50"`, refused},
		{"NUMERIC", "NULL", `"12,50"`, refused},
		{"NUMERIC", "'n/a'|2", `"12,50"`, refused},
		{"JSON", "1", `"[1]"`, "'[1]'"},
		{"", "10", `"3"`, "3"},
		{"", "10", `"9007199254740993"`, "9007199254740993"},
		{"", "10", `"ten"`, refused},
		{"", "NULL|1.5", `"3"`, "3.0"},
		{"", "'n/a'|7", `"3"`, "3"},
		{"", "NULL|'7'", `3`, "'3'"},
		{"", "'7'|7", `3`, "'3'"},
		{"", "NULL|'7'|7", `3`, refused},
		{"", "NULL|x'00'", `"\\xff"`, "X'FF'"},
		{"", "NULL|'Y'", `false`, "'N'"},
		{"BLOB", "'text'", `"more"`, "'more'"},
		{"TEXT", "'t'|'f'", `false`, "'f'"},
		{"BOOLEAN", "NULL|'t'", `false`, "'f'"},
		{"BOOLEAN", "'False'|1", `true`, "'True'"},
		{"BOOLEAN", "NULL|'t'|0", `true`, refused},
		{"BOOLEAN", "'t'", `2`, refused},
		{"BOOLEAN", "NULL|'ja'", `true`, refused},
		{"DATETIME", "NULL|1767261600", moment, "1769941800"},
		{"DATETIME", "0|1767261600000", moment, "1769941800000"},
		{"DATETIME", "1767261600000000", moment, "1769941800000000"},
		{"DATETIME", "1767261600000000000", moment, "1769941800000000000"},
		{"DATETIME", "julianday('2026-01-01 10:00')", moment, "2461072.9375"},
		{"DATETIME", "1767261600", `"2026-02-01T10:30:00.5Z"`, refused},
		{"DATETIME", "1767261600000", `1769941800`, refused},
		{"DATETIME", "NULL|700000000", moment, refused},
		{"DATETIME", "NULL|1767261600|'2026-01-01 10:00:00'", moment, refused},
		{"DATETIME", "NULL|'2026-01-01 10:00:00'", `1769941800`, refused},
		{"DATETIME", "NULL|'2026-01-01 10:00:00.000000'", moment, "'2026-02-01 10:30:00.000000'"},
		{"DATETIME", "NULL|'2026-01-01T10:00:00.000Z'", moment, "'2026-02-01T10:30:00.000Z'"},
		{"DATETIME", "NULL|'2026-01-01 10:00:00.000 +00:00'", moment, "'2026-02-01 10:30:00.000 +00:00'"},
		{"DATETIME", "'2026-01-01 10:00:00 +0100 CET'", moment, "'2026-02-01 11:30:00 +0100 CET'"},
		{"DATETIME", "NULL|'2026-01-01 10:00:00'|'2026-01-01T10:00:00'", moment, refused},
		{"DATETIME", "NULL|'01/02/2026 10:00'", moment, refused},
		{"TEXT", "NULL|'2026-01-01 10:00:00'", moment, "'2026-02-01 10:30:00'"},
		{"TEXT", "'2026-01-01 10:00:00'|'room 101'", moment, "'2026-02-01T10:30:00Z'"},
		{"TEXT", "'2026-01-01'", moment, "'2026-02-01T10:30:00Z'"},
		{"DATE", "NULL|1767225600000", `"2026-02-01"`, "1769904000000"},
		{"DATE", "NULL|1767222000000", `"2026-02-01"`, refused},
		{"DATE", "julianday('2026-01-01')", `"2026-02-01"`, "2461072.5"},
		{"DATE", "'2026-01-01 00:00:00'", `"2026-02-01"`, "'2026-02-01 00:00:00'"},
	}
	onEngines(t, func(w *workspace) {
		for i, c := range cases {
			argument := map[byte]string{'"': "string", 't': "boolean", 'f': "boolean"}[c.given[0]]
			tool := w.addKept(fmt.Sprint("t", i), c.columnType, strings.Split(c.rows, "|")...)
			tool["args"].(object)["value"] = object{"type": choose(argument == "", "number", argument)}
		}
		s := w.serve()
		for i, c := range cases {
			table, arguments := fmt.Sprint("t", i), object{"id": 1, "value": mustParse(w, c.given)}
			if c.stored == refused {
				lacks(w, text(s.refuses(errValueMisfit, "set."+table, arguments)), "17672", "2026")
				continue
			}
			w.applies(w.approve(s.call("set."+table, arguments).get("proposal_id").text), statusApplied)
			equal(w, fmt.Sprint(c), w.rows("SELECT quote(c) FROM "+table+" WHERE id = 1"), c.stored)
		}
	}, fileLedger)
}

func TestSQLiteFindsKeysHoweverTheyAreKept(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE TABLE loose (id PRIMARY KEY, tenant_id, n, version);
			CREATE TABLE days (id DATE, tenant_id, n); CREATE TABLE moments (id DATETIME, tenant_id, n);
			CREATE TABLE flags (id BOOLEAN, tenant_id, n)`)
		w.add("app.set", "loose", "n", "n")
		for _, table := range list("loose", "days", "moments", "flags") {
			w.add("app."+table, table, "n", "")
		}
		w.env["SYNAPSOR_TENANT_ID"] = "7"
		s := w.serve()
		keys := map[string]string{"loose": "1", "days": "2026-01-01", "moments": "2026-01-01T00:00:00Z", "flags": "true"}
		for table, key := range keys {
			s.refuses(errRowNotFound, "app."+table, object{"id": key})
		}
		w.sql(`INSERT INTO loose VALUES (1, 7, 1, 0), ('2', '7', 2, 0), (x'03', 7, 3, 0), (9007199254740993, 7, 4, 0),
				(5, '07', 0, 0), (6, '7.0', 0, 0), (7, 7.5, 0, 0), ('08', 7, 0, 0), (9, 7, 0, 0), ('9', 7, 0, 0);
			INSERT INTO days VALUES (1767225600000, 7, 1); INSERT INTO moments VALUES (1767225600, 7, 1);
			INSERT INTO flags VALUES ('t', 7, 1), ('f', 7, 0), (NULL, 7, 0)`)
		for table, key := range keys {
			equal(w, table, text(s.call("app."+table, object{"id": key}).get("data")), `{"n":1}`)
		}
		for i, key := range list("2", `\x03`, "9007199254740993") {
			equal(w, key, s.call("app.loose", object{"id": key}).get("data").get("n").text, fmt.Sprint(i+2))
			w.applies(w.approved("app.set", key, "50"), statusApplied)
		}
		w.wantRows("SELECT count(*) FROM loose WHERE n = 50", "3")
		for _, key := range list("01", "1.0", "5", "6", "7", "8") {
			s.refuses(errRowNotFound, "app.loose", object{"id": key})
		}
		s.refuses(errKeyAmbiguous, "app.loose", object{"id": "9"})
	}, fileLedger)
}

func TestSQLiteHabitsAreLearntAfreshAndFromFewRows(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addKept("long", "DATETIME", "NULL")
		s, arguments := w.serve(), object{"id": 1, "value": "2026-02-01T00:00:00Z"}
		proposed := func() string { return s.call("set.long", arguments).get("diff").get("c").get("proposed").text }
		equal(w, "with no other value", proposed(), "2026-02-01T00:00:00Z")
		w.sql(fmt.Sprintf(`WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < 3 * %[1]d)
			INSERT INTO long SELECT i, 'acme', 0, iif(i = %[1]d + 9, 1767261600, NULL) FROM n`, habitRows))
		s.refuses(errValueMisfit, "set.long", arguments)
		w.sql("INSERT INTO long (c) VALUES (1767261600)")
		equal(w, "once a new row shows the way", proposed(), "1769904000")
	}, fileLedger)
}

func TestAnEmptyColumnThatIsOnlyShownCostsNoNewPlan(t *testing.T) {
	w := newWorkspace(t, "sqlite")
	w.searchColumn("unused", "DATETIME", list("NULL"))
	reader := w.readerOf("app.unused")
	planFor := func(sort ...sortTerm) *readPlan {
		q := searchQuery{within: rowKey{{"tenant_id", stringScalar("acme")}}, rules: &rule{Combine: combineAnd}, sort: sort, limit: 5}
		_, err := reader.prepareSearch(t.Context(), q)
		equal(t, "fault", err, nil)
		return reader.plan.Load()
	}
	first := planFor()
	equal(t, "it is kept for showing", planFor() == first, true)
	counting := searchQuery{within: rowKey{{"tenant_id", stringScalar("acme")}}, rules: &rule{Combine: combineAnd}, limit: 5}
	counting.summary, _ = reader.capability.Translation.parseSummary(nil, list("count"))
	reader.prepareSearch(t.Context(), counting)
	equal(t, "it is kept for counting", reader.plan.Load() == first, true)
	equal(t, "it is kept for sorting", planFor(sortTerm{Property: "c"}) == first, false)
}
