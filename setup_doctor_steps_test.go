//go:build !minimal

package main

import "testing"

func TestEveryStepIsHeldToTheBlacklistAndTheCatalog(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addCounters(1)
		step := func(name, table, column, version string) object {
			return object{
				"name": name, "lookup": object{"id_from_arg": name}, "visible_columns": []string{"id"},
				"target": object{"schema": w.schema, "table": table, "primary_key": "id", "tenant_key": "tenant_id"},
				"patch":  object{column: object{"fixed": 1}}, "allowed_columns": []string{column},
				"conflict_guard": object{"column": version},
			}
		}
		count := step("count", "counters", "n", "version")
		w.config["capabilities"] = []object{{
			"name": "app.both", "kind": "proposal", "source": "app",
			"args":  object{"bill": object{"type": "string"}, "count": object{"type": "string"}},
			"steps": []object{step("bill", "invoices", "fee", "updated_at"), count},
		}}
		contains(w, w.ok("doctor", "--json").out, "app.both/bill:writable-target", "app.both/count:key-unique",
			"app.both:tenant")

		w.config["blacklist"] = object{"columns": object{"counters": []string{"n"}}}
		contains(w, w.fails(errConfigInvalid, "tools", "preview").err, "app.both/count writes counters.n")
		delete(w.config, "blacklist")

		w.sql("ALTER TABLE counters RENAME COLUMN n TO m")
		contains(w, w.fails(errCheckFailed, "doctor").out, "app.both/count:column:n")
	}, fileLedger, "postgres")
}
