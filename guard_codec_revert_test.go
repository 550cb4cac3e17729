package main

import (
	"fmt"
	"testing"
)

func TestRevertIsExactOrRefused(t *testing.T) {
	type revertCase struct {
		columnType, old string
		patch           any
		isExact         bool
	}
	cases := map[string][]revertCase{
		"sqlite": {
			{"DATETIME", "'2026-01-01T10:00:00.000+02:00'", nil, false},
			{"DATETIME", "'2026-01-01T10:00:00.000+02:00'", "2027-01-01T00:00:00Z", true},
			{"DATETIME", "'2026-01-01 10:00:00'", nil, true},
			{"DATETIME", "'2026-01-01 10:00:00.5'", "2027-01-01T00:00:00.125", false},
			{"DATETIME", "1767261600000", nil, true},
			{"BOOLEAN", "'t'", false, true},
			{"BOOLEAN", "'t'", nil, false},
			{"TEXT", "x'41'", "a", false},
			{"TEXT", "CAST(x'ff' AS TEXT)", "a", false},
			{"TEXT", `'\x41'`, "a", true},
			{"BLOB", "x'41'", nil, true},
			{"", "1.0", nil, false},
			{"", "1.0", 2, true},
			{"", "'1'", 2, true},
			{"", "9007199254740993", nil, false},
			{"INTEGER", "''", 2, false},
		},
		"postgres": {
			{"float8", "'-0'", 1, false},
			{"bpchar", "'a  '", "b", false},
			{"char(3)", "'a  '", "b", true},
			{"numeric", "1.500", 1, true},
			{"money", "12.5", 1, true},
			{"text", `'\x41'`, "a", true},
		},
		"mysql": {
			{"date", "'0000-00-00'", "2027-01-01", false},
			{"enum('a','b')", "'c'", "a", false},
			{"enum('a','')", "'c'", "a", false},
			{"char(3)", "'a  '", "b", true},
		},
	}
	onEngines(t, func(w *workspace) {
		if w.family() == "mysql" {
			w.db.SetMaxOpenConns(1)
			w.sql("SET sql_mode = ''")
		}
		for i, c := range cases[w.family()] {
			table := fmt.Sprint("t", i)
			tool := w.addKept(table, c.columnType, c.old)
			tool["patch"], tool["args"] = object{"c": object{"fixed": c.patch}}, object{"id": object{"type": "string"}}
			query := "SELECT " + w.pick("concat(c)", "hex(c)", "typeof(c), hex(c)") + " FROM " + table
			before := w.rows(query)
			id := w.ok("propose", "set."+table, "--json", `{"id":1}`).json().get("proposal_id").text
			w.applies(w.approve(id), statusApplied)
			if !c.isExact {
				w.fails(errValueMisfit, "revert", id, "--actor", "erin")
				continue
			}
			w.ok("revert", id, "--actor", "erin")
			w.applies(w.approve("latest"), statusApplied)
			equal(w, fmt.Sprint(c), w.rows(query), before)
		}
	}, fileLedger, "postgres", "mysql", "mariadb")
}

func TestRevertIsCheckedAgainWhenApplied(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addKept("flags", "BOOLEAN", "'t'", "'f'")["patch"] = object{"c": object{"fixed": nil}}
		id := w.approved("set.flags", 1, "")
		w.applies(id, statusApplied)
		w.ok("revert", id, "--actor", "erin")
		w.sql("UPDATE flags SET c = 0 WHERE id = 2")
		w.fails(errValueMisfit, "apply", w.approve("latest"))
		w.wantRows("SELECT quote(c) FROM flags WHERE id = 1", "NULL")
	}, fileLedger)
}

func TestRevertOfAProposalWithNoStoredForms(t *testing.T) {
	restores := func(typeName string, old scalar) bool {
		c := &column{engine: engineSQLite, typeName: typeName}
		c.setSQLiteType()
		return c.restores(old, old, "")
	}
	equal(t, "a time", restores("DATETIME", stringScalar("2026-01-01T08:00:00Z")), false)
	equal(t, "bytes or their hex", restores("TEXT", stringScalar(`\x41`)), false)
	equal(t, "1 or 1.0", restores("", numberScalar("1")), false)
	equal(t, "a boolean", restores("BOOLEAN", boolScalar(true)), true)
	equal(t, "text", restores("TEXT", stringScalar("a")), true)
}
