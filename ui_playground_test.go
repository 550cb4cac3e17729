package main

import (
	"sync"
	"testing"
)

func TestPlaygroundInABrowser(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addPurses(5)
		w.config["tool_list"] = toolListCompact
		w.config["trusted_context"] = object{"provider": "http_claims", "values": object{"tenant_id_key": "org"}}
		relabel := w.add("app.relabel", "purses", "id label", "label")
		text := object{"type": "string"}
		relabel["args"] = object{"items": object{"type": "object_array", "fields": object{"id": text, "label": text}}}
		relabel["operation"] = object{"cardinality": "set", "max_rows": 5, "batch": object{"items_from_arg": "items"}}
		relabel["lookup"], relabel["patch"] = object{"id_from_item": "id"}, object{"label": object{"from_item": "label"}}
		w.config["capabilities"] = append(w.config["capabilities"].([]object), object{
			"name": "app.find_purses", "kind": "search", "source": "app", "target": relabel["target"],
			"translation": mustParse(w, `{"properties": {"id": {"type": "integer"}, "credit": {}, "label": {}}}`),
			"include":     object{"same": object{"search": "app.find_purses", "on": object{"id": "id"}}},
		})
		w.sql("UPDATE invoices SET fee = 1")
		w.config["capabilities"].([]object)[0]["include"] = object{
			"purse": object{"search": "app.find_purses", "on": object{"id": "fee"}},
		}
		var gate sync.RWMutex
		wire := newProxy(w, func(bool, []byte) proxyAction {
			gate.RLock()
			defer gate.RUnlock()
			return forward
		})
		w.env["READ_URL"] = wire.reroute(w.env["READ_URL"])
		w.ui().browse("playground/everyKind", browserSteps{
			"hold":    func(string) string { gate.Lock(); return "" },
			"release": func(string) string { gate.Unlock(); return "" },
		})
		equal(w, "proposals", w.countIn(statePending), 3)
	}, "postgres")
}

func TestPlaygroundGivesRowPoliciesTheTokensClaims(t *testing.T) {
	trusted := contextConfig{Provider: providerClaims, Values: cells{"tenant_id_key": stringScalar("app_metadata.org")}}
	claims := claimsOfIdentity(trusted, identity{tenant: "acme", principal: "dana"})
	equal(t, "claims", string(claims), `{"app_metadata":{"org":"acme"},"sub":"dana"}`)
}
