//go:build !minimal

package main

import "testing"

func TestSavedQueriesShowMoneyAsADecimal(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.useLocale("de_DE.UTF-8")
		header := "-- ---\n-- params:\n--   least: {type: float}\n-- ---\n"
		w.saveQuery(".dbcli-shared/queries/debt.sql",
			header+"SELECT (-1234.5)::money AS debt, :least::numeric::money AS least")
		shown := w.ok("q", "@debt", "--param", "least=12.5", "--format", "json").json().get("rows")
		equal(w, "rows", text(shown), `[{"debt":"-1234.50","least":"12.50"}]`)
	}, "postgres", "pgbouncer")
}
