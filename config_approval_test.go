package main

import "testing"

func TestAPolicyNeitherRevealsAValueNorOnlySeemsToLimitIt(t *testing.T) {
	const neverFails, hidden = "POLICY_BOUND_NEVER_FAILS", "POLICY_COLUMN_HIDDEN"
	fixed := func(value any) object {
		return object{"patch": object{"fee": object{"fixed": value}}, "args": object{"id": object{"type": "string"}}}
	}
	argument := func(rules string) object {
		return object{"args": object{"id": object{"type": "string"}, "value": mustParse(t, rules)}}
	}
	unseen := object{"visible_columns": list("id")}
	bounded := object{"numeric_bounds": object{"fee": object{"minimum": 0, "maximum": 100}}}
	steps := object{"transition_guards": object{"fee": object{"allowed": object{"1": list("2", "3")}}}}
	w := newWorkspace(t, fileLedger)
	for _, c := range []struct {
		capability    object
		columns, want string
	}{
		{unseen, `{"fee": {"max_change": 0}}`, hidden},
		{unseen, `{"fee": {"maximum": 5, "max_sum_per_day": 9}}`, hidden},
		{unseen, `{"fee": {"maximum": 5}}`, ""},
		{fixed(0), `{"fee": {"maximum": 2000}}`, neverFails},
		{fixed("0.00"), `{"fee": {"minimum": 0, "maximum": 2000}}`, neverFails},
		{fixed(0), `{}`, "POLICY_COLUMN_REQUIRED"},
		{fixed(0), `{"fee": {}}`, ""},
		{fixed(0), `{"fee": {"maximum": 2000, "max_change": 2000}}`, ""},
		{fixed(0), `{"fee": {"max_sum_per_day": 2000}}`, ""},
		{fixed("waived"), `{}`, ""},
		{argument(`{"type": "number", "maximum": 100}`), `{"fee": {"maximum": 100}}`, neverFails},
		{argument(`{"type": "number", "maximum": 100}`), `{"fee": {"maximum": 99.5}}`, ""},
		{argument(`{"type": "number", "maximum": 100}`), `{"fee": {"minimum": 0, "maximum": 100}}`, ""},
		{argument(`{"type": "number", "enum": [0, 50]}`), `{"fee": {"maximum": 50}}`, neverFails},
		{argument(`{"type": "number", "enum": [0, 50]}`), `{"fee": {"minimum": 1}}`, ""},
		{argument(`{"type": "boolean"}`), `{"fee": {"maximum": 1}}`, neverFails},
		{bounded, `{"fee": {"minimum": -1, "maximum": 100}}`, neverFails},
		{bounded, `{"fee": {"minimum": 1, "maximum": 100}}`, ""},
		{steps, `{"fee": {"maximum": 3}}`, neverFails},
		{steps, `{"fee": {"maximum": 2}}`, ""},
	} {
		w.config["capabilities"] = []object{}
		fee := w.add("app.fee", "invoices", "id fee", "fee")
		for key, value := range c.capability {
			fee[key] = value
		}
		fee["approval"] = object{"mode": "policy", "policy": object{"max_count_per_day": 9, "columns": mustParse(t, c.columns)}}
		_, report := checkConfig(toJSON(w.config))
		var codes []string
		for _, found := range report.Errors {
			codes = append(codes, found.Code)
			contains(t, found.Message, "max_change")
		}
		equal(t, string(marshal(c.capability))+" under "+c.columns, joinNames(codes), c.want)
	}
}
