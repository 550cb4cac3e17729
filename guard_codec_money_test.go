package main

import (
	"testing"
)

// useLocale makes the workspace's database keep money as a locale does, which the server's machine must have.
func (w *workspace) useLocale(locale string) {
	_, err := w.db.Exec("ALTER DATABASE " + w.rows("SELECT current_database()") + " SET lc_monetary = '" + locale + "'")
	if err != nil {
		skipOutsideCI(w, "the server lacks the locale "+locale+"; Debian's locales-all has it")
	}
}

func TestMoneyIsADecimalInEveryLocale(t *testing.T) {
	cases := []struct{ locale, given, shown, tooFine, minorUnits string }{
		{"de_DE.UTF-8", "-1234.5", "-1234.50", "1.005", "fffffffffffe1dc6"},
		{"ja_JP.UTF-8", "1250", "1250", "12.5", "00000000000004e2"},
		{"ar_KW.UTF-8", "1.25", "1.250", "1.0005", "00000000000004e2"},
	}
	for _, c := range cases {
		t.Run(c.locale, func(t *testing.T) {
			onEngines(t, func(w *workspace) {
				w.useLocale(c.locale)
				w.sql("CREATE DOMAIN price AS money CHECK (VALUE::numeric <> 7); CREATE TYPE item AS (amount price)")
				w.addKept("plain", "money", "0::money")["numeric_bounds"] = object{"c": object{"maximum": 2000}}
				w.addKept("priced", "price", "0::money")
				w.addKept("listed", "money[]", "NULL")
				w.addKept("nested", "item[]", "NULL")
				w.add("app.key", "plain", "c", "")["target"].(object)["primary_key"] = "c"
				s := w.serve()
				for _, table := range list("plain", "priced") {
					s.refuses(errValueMisfit, "set."+table, object{"id": 1, "value": c.tooFine})
					w.applies(w.approved("set."+table, 1, c.given), statusApplied)
					w.wantRows("SELECT encode(cash_send(c), 'hex') FROM "+table, c.minorUnits)
				}
				equal(w, "as a key", s.call("app.key", object{"id": c.given}).get("data").get("c").text, c.shown)
				s.refuses(errPatchAbove, "set.plain", object{"id": 1, "value": "2001"})
				for _, value := range list("7", "12,50", "125,00 €", "$12.50", "NaN", "9999999999999999999") {
					s.refuses(errValueMisfit, "set.priced", object{"id": 1, "value": value})
				}
				s.refuses(errValueMisfit, "set.listed", object{"id": 1, "value": "{" + c.tooFine + "}"})
				w.applies(w.approved("set.listed", 1, "{"+c.given+"}"), statusApplied)
				w.wantRows("SELECT encode(cash_send(c[1]), 'hex') FROM listed", c.minorUnits)
				s.refuses(errSchema, "set.nested", object{"id": 1, "value": "{(1.250)}"})
			}, "postgres", "pgbouncer")
		})
	}
}

// A proposal from before money was a decimal holds the locale's text.
func TestPrintedMoneyStillGuardsAndIsNeverWritten(t *testing.T) {
	c := &column{engine: enginePostgres}
	c.setMoney(2)
	amounts := map[string]string{"$1,234.50": "1234.50", "-1.234,50 €": "-1234.50", "($0.05)": "-0.05"}
	for printed, amount := range amounts {
		equal(t, printed, c.same(stringScalar(printed), stringScalar(amount)), true)
		equal(t, printed+" against another", c.same(stringScalar(printed), stringScalar("0.05")), false)
		_, flaw := c.fit(stringScalar(printed))
		equal(t, printed+" is refused", flaw != "", true)
	}
}
