package main

import (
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

func TestAReviewerSeesLabelsWhereverAValueShows(t *testing.T) {
	onEngines(t, func(w *workspace) {
		_, move := w.addJobs()
		move["args"].(object)["id"] = object{"type": "number", "labels": object{"1": "nightly", "2": "weekly"}}
		bump := w.add("app.bump", "jobs", "id state", "version")
		bump["conflict_guard"], bump["lookup"] = object{"column": "state"}, object{"id_from_item": "id"}
		bump["operation"] = object{"cardinality": "set", "max_rows": 5, "batch": object{"items_from_arg": "items"}}
		bump["patch"] = object{"version": object{"fixed": 5}}
		bump["args"] = object{"items": object{"type": "object_array", "fields": object{"id": object{"type": "number"}}}}
		s := w.serve()
		one := s.call("app.move", object{"id": "nightly", "value": "done"}).get("proposal_id").text
		set := s.call("app.bump", object{"items": rules(object{"id": 2}, object{"id": 4})}).get("proposal_id").text
		shown := w.ok("replay", "show", one).out
		equal(w, "in the key and the evidence", strings.Count(shown, "1 (nightly)"), 2)
		equal(w, "in the change and the evidence", strings.Count(shown, "2 (failed)"), 2)
		app := w.ui()
		contains(w, text(app.api(200, "queue", nil)), "state → 10 (done)")
		contains(w, text(app.api(200, "proposals/"+one, nil).get("evidence_tables")), "2 (failed)")
		contains(w, text(app.api(200, "proposals/"+set, nil).get("evidence_tables")), "10 (done)", "0 (queued)")

		jobs := w.config["capabilities"].([]object)
		w.config["capabilities"] = jobs[:len(jobs)-4]
		w.paths()
		contains(w, text(app.api(200, "queue", nil)), `state → 10"`)
	}, fileLedger)
}
