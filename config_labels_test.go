package main

import (
	"fmt"
	"strings"
	"testing"
)

var jobStates = object{"0": "queued", "2": "failed", "10": "done"}

func labelProperty(search object, name string, labels object) {
	search["translation"].(object)["properties"].(jsonValue).member(name).set("labels", toJSON(labels))
}

// addJobs makes a table of numbered states, in which 7 has no label, and a search, a read and a proposal on it.
func (w *workspace) addJobs() (search, move object) {
	w.sql(`CREATE TABLE jobs (id integer PRIMARY KEY, tenant_id varchar(9), state integer, version integer);
		INSERT INTO jobs VALUES (1, 'acme', 2, 1), (2, 'acme', 10, 1), (3, 'acme', 7, 1), (4, 'acme', 0, 1),
			(5, 'acme', NULL, 1), (6, 'acme', 2, 1), (9, 'other', 2, 1)`)
	search = w.addSearch("app.jobs", "jobs", "id", "state")
	labelProperty(search, "state", jobStates)
	w.add("app.job", "jobs", "id state", "")
	move = w.add("app.move", "jobs", "id state", "state")
	move["args"].(object)["value"] = object{"type": "number", "labels": jobStates}
	return search, move
}

func TestASearchShowsAndTakesLabels(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addJobs()
		labelled := func(name, columnType string, labels object, values []string, properties ...string) {
			w.searchColumn(name, columnType, values, properties...)
			all := w.config["capabilities"].([]object)
			labelProperty(all[len(all)-1], choose(properties == nil, "c", "v"), labels)
		}
		labelled("codes", w.pick("text", "varchar(9) COLLATE utf8mb4_general_ci", "text COLLATE NOCASE"),
			object{"a": "active", "A": "archived"}, w.literals("a", "A", "active", "x"))
		labelled("flags", "boolean", object{"1": "on", "0": "off"}, list("true", "false"))
		labelled("rates", "decimal(5,2)", object{"1.5": "high"}, list("1.5", "1"))
		labelled("docs", "json", object{"2": "failed"}, w.literals(`{"v": 2}`, `{"v": "2"}`, `{"v": 3}`), "v=c.v")
		s := w.serve()
		contains(w, text(s.request("tools/list", nil)), `state: one of [\"queued\",\"failed\",\"done\"]`)
		equal(w, "rows", s.column("app.jobs", "state", nil), "failed done 7 queued null failed")
		s.finds("jobs", where("state", "eq", "failed"), "1 6")
		s.finds("jobs", where("state", "in", []any{"done", 7}), "2 3")
		s.finds("jobs", where("state", "neq", "failed"), "2 3 4")
		s.finds("jobs", where("state", "between", list("failed", "done")), "1 2 3 6")
		s.sorts("jobs", "state", "asc", "5 4 1 6 3 2")
		s.groupsOf("jobs", "state", "null 1; queued 1; failed 2; 7 1; done 1")
		s.measures("jobs", "min(state) max(state) count_distinct(state)", "queued done 4")
		s.refuses(errRule, "app.jobs", object{"measures": list("sum(state)")})
		for _, rule := range rules(where("state", "eq", "Failed"), where("state", "neq", 2), where("state", "eq", "2.0"),
			where("state", "eq", "stored:2"), where("state", "contains", "fail")) {
			s.refusesRule("jobs", rule, "queued")
		}

		equal(w, "text", s.column("app.codes", "c", nil), "active archived stored:active x")
		s.groupsOf("codes", "c", "archived 1; active 1; stored:active 1; x 1")
		for value, rows := range map[string]string{"active": "1", "archived": "2", "stored:active": "3", "stored:x": "4"} {
			s.finds("codes", where("c", "eq", value), rows)
		}
		s.refusesRule("codes", where("c", "eq", "x"), "stored:")
		s.groupsOf("flags", "c", "off 1; on 1")
		s.finds("flags", where("c", "eq", "off"), "2")
		s.finds("rates", where("c", "eq", "high"), "1")
		s.measures("rates", "max(c)", "high")
		equal(w, "inside JSON", s.column("app.docs", "v", nil), "failed failed 3")
		s.finds("docs", where("v", "eq", "failed"), "1 2")
		s.finds("docs", where("v", "neq", "failed"), "3")
	})
}

func TestALabelIsProposedAndItsStoredValueIsWritten(t *testing.T) {
	onEngines(t, func(w *workspace) {
		_, move := w.addJobs()
		move["transition_guards"] = object{"state": object{"allowed": object{"2": list("0"), "10": list("0")}}}
		many := w.add("app.move_many", "jobs", "id state", "state")
		many["operation"] = object{"cardinality": "set", "max_rows": 5, "batch": object{"items_from_arg": "items"}}
		many["lookup"], many["patch"] = object{"id_from_item": "id"}, object{"state": object{"from_item": "to"}}
		many["args"] = object{"items": object{"type": "object_array", "fields": object{"id": object{"type": "number"},
			"to": object{"type": "number", "labels": jobStates, "enum": []int{0, 10}}}}}
		s := w.serve()
		contains(w, text(s.request("tools/list", nil)), `"value":{"type":"string","enum":["queued","failed","done"]}`,
			`"to":{"type":"string","enum":["queued","done"]}`)
		read := s.call("app.job", object{"id": "1"})
		equal(w, "a read", text(read.get("data")), `{"id":1,"state":"failed"}`)
		equal(w, "its evidence", text(s.resource(read.get("evidence_resource").text).get("data")), text(read.get("data")))
		for _, value := range []any{0, "0", "Queued", 7} {
			contains(w, text(s.refuses(errArgNotAllowed, "app.move", object{"id": "1", "value": value})), "queued")
		}
		contains(w, text(s.refuses(errTransition, "app.move", object{"id": "1", "value": "done"})), "queued")
		contains(w, text(s.refuses(errTransition, "app.move", object{"id": "3", "value": "done"})), "failed")

		w.sql("UPDATE jobs SET state = 10 WHERE id = 1")
		requeue := object{"id": "1", "value": "queued"}
		contains(w, text(s.refuses(errRowChanged, "app.move", requeue)), `"state":"done"`)
		made := s.call("app.move", requeue)
		equal(w, "diff", text(made.get("diff")), `{"state":{"before":"done","proposed":"queued"}}`)
		equal(w, "resource", text(s.resource(made.get("proposal_resource").text).get("diff")), text(made.get("diff")))
		id := made.get("proposal_id").text
		contains(w, w.ok("proposals", "show", id).out, "10 (done)", "0 (queued)")
		w.approve(id)
		move["args"].(object)["value"].(object)["labels"] = object{"2": "queued"}
		w.fails(errConfigChanged, "apply", id)
		move["args"].(object)["value"].(object)["labels"] = object{"0": "waiting", "2": "queued"}
		w.applies(id, "applied")

		items := rules(object{"id": 3, "to": "done"}, object{"id": 6, "to": "queued"})
		w.applies(w.approve(s.call("app.move_many", object{"items": items}).get("proposal_id").text), "applied")
		w.wantRows("SELECT state FROM jobs WHERE id IN (1, 3, 6) ORDER BY id", "0; 10; 0")
	})
}

func TestAmbiguousLabelsAreRefused(t *testing.T) {
	onEngines(t, func(w *workspace) {
		search, move := w.addJobs()
		report := func() configReport {
			_, report := checkConfig(toJSON(w.config))
			return report
		}
		equal(w, "warnings", len(report().Warnings), 0)
		for written, why := range map[string]string{
			`"labels": {"1": "a", "2": "a"}`:    "stands for both",
			`"labels": {"1": "a", "1.0": "b"}`:  "may be one value",
			`"labels": {"1": "stored:a"}`:       "may start with",
			`"labels": {"x": "a"}`:              "is no number",
			`"labels": {"1": ""}`:               "labels",
			`"labels": {"1": "a"}, "enum": [2]`: "2 has none",
		} {
			move["args"].(object)["value"] = mustParse(w, `{"type": "number", `+written+`}`)
			contains(w, string(marshal(report().Errors)), codeInvalidLabels, why)
		}
		for _, labels := range list("", `, "labels": {"2": "broken"}`) {
			move["args"].(object)["value"] = mustParse(w, `{"type": "number"`+labels+`}`)
			contains(w, string(marshal(report().Warnings)), "LABELS_DISAGREE")
		}
		labelProperty(search, "state", object{"1": "a", "2": "a"})
		contains(w, string(marshal(report().Errors)), "translation.properties.state.labels")
	}, fileLedger)
}

func TestAReadFindsEveryKeyAsASearchShowsIt(t *testing.T) {
	const servers, all = "postgres mysql mariadb", "postgres mysql mariadb sqlite"
	const uuid = "123E4567-E89B-12D3-A456-426614174000"
	cases := []struct{ engines, columnType, values string }{
		{all, "bigint", "-9223372036854775808|9007199254740993|0"},
		{all, "decimal(20,4)", "1.5|-0.0001|100"},
		{all, "boolean", "true|false"},
		{all, "real", "0.1|1e-7|1e22|16777216|1.2345678"},
		{all, "char(5)", "'a'|' b'|''|'007'|'1e3'"},
		{all, "varchar(9)", "'a '|'null'|'[1]'|'true'"},
		{all, "date", "'2026-02-28'"},
		{all, "time", "'09:30:00'|'24:00:00'"},
		{all, "timestamp", "'2026-01-01 10:00:00'"},
		{"postgres mariadb sqlite", "uuid", "'" + uuid + "'"},
		{"postgres", "timestamptz", "'2026-01-01 10:00:00.5+02'|'infinity'|'0044-03-15 12:00:00+00 BC'|'12026-01-01 00:00:00+00'"},
		{"postgres", "date", "'-infinity'|'0044-03-15 BC'|'12026-01-01'"},
		{"postgres", "numeric", "'NaN'|1.50|1e40"},
		{"postgres", "numeric(5,-2)", "1200"},
		{"postgres", "bytea", `'\x00ff'|''`},
		{"postgres", "oid", "4000000000"},
		{"postgres", "money", "12.5"},
		{"postgres", "inet", "'10.0.0.9'|'10.0.0.0/8'"},
		{"postgres", "interval", "'1 mon 2 days'"},
		{"postgres", "timetz", "'10:00:00+02'"},
		{"postgres", "bit(3)", "'101'"},
		{"postgres", "int[]", "'{1,2}'"},
		{"postgres", "jsonb", `'{"a": 1}'`},
		{"postgres", `"char"`, "'a'"},
		{"mysql mariadb", "year", "2026|0"},
		{"mysql mariadb", "bit(9)", "300"},
		{"mysql mariadb", "bit(1)", "1|0"},
		{"mysql mariadb", "tinyint(1)", "1|2"},
		{"mysql mariadb", "int(5) zerofill", "42"},
		{"mysql mariadb", "float", "0.1|1.2345678"},
		{"mysql mariadb", "float(7,2)", "19.99"},
		{"mysql mariadb", "bigint unsigned", "18446744073709551615"},
		{"mysql mariadb", "binary(4)", "x'00ff'"},
		{"mysql mariadb", "datetime(3)", "'2026-01-01 10:00:00.120'|'0000-00-00 00:00:00'"},
		{"mysql mariadb", "date", "'0000-00-00'|'2026-00-00'"},
		{"mysql mariadb", "time(2)", "'-100:00:00.50'"},
		{"mysql mariadb", "enum('2', '1', '😀')", "'1'|'😀'"},
		{"mysql mariadb", "set('b', 'a')", "'a,b'|''"},
		{"mysql mariadb", "varchar(9) CHARACTER SET latin1", "'é€'"},
		{"mariadb", "inet6", "'0::1'"},
		{"sqlite", "", "7|'8'|1.5|2.0|x'00ff'|'007'|1e22|1e-7|9007199254740993"},
		{"sqlite", "DATETIME", "'2026-01-01T10:00:00.120+02:00'|'2026-01-02 10:00:00.000 +00:00'|'2026-01-03 10:00'|" +
			"'2026-01-04'|1767225600|2461045.25|'soon'|'2026-01-05 10:00:00.123456789'"},
		{"sqlite", "DATE", "'2026-01-01 00:00:00'|'01/02/2026'|1767225600"},
		{"sqlite", "BOOLEAN", "'t'|'f'|2"},
		{"sqlite", "int", "'abc'|1.5|x'00ff'"},
		{"sqlite", "real", "'abc'|9e999"},
		{"sqlite", "text", "x'00ff'|CAST(x'e9' AS text)"},
		{"sqlite", "uuid", "x'123e4567e89b12d3a456426614174000'"},
		{"sqlite", "blob", "'text'|5|x''"},
	}
	onEngines(t, func(w *workspace) {
		tables := map[string]string{}
		for i, c := range cases {
			if !strings.Contains(c.engines, strings.Replace(w.engine, "pgbouncer", "postgres", 1)) {
				continue
			}
			name := fmt.Sprint("keyed", i)
			tables[name] = c.columnType
			w.sql(w.pick("", "SET sql_mode = '';", "") +
				fmt.Sprintf("CREATE TABLE %s (id %s PRIMARY KEY, tenant_id varchar(9)); INSERT INTO %[1]s VALUES (%[3]s, 'acme')",
					name, c.columnType, strings.ReplaceAll(c.values, "|", ", 'acme'), (")))
			w.addSearch("app.find_"+name, name, "id")
			w.add("app."+name, name, "id", "")
		}
		s := w.serve()
		for name, columnType := range tables {
			for _, row := range s.call("app.find_"+name, nil).get("rows").items {
				read := s.try("app."+name, object{"id": row.get("id")})
				if text(read.get("data")) != text(row) {
					w.Errorf("a search shows the %s %s, and its read gives %s", columnType, text(row), text(read))
				}
			}
		}
	}, "sqlite", "postgres", "mysql", "mariadb")
}
