package main

import "testing"

func TestPromise1AReaderCannotWriteEvenWithTheWritersLogin(t *testing.T) {
	onEngines(t, func(w *workspace) {
		at := valueOf(addressFromEnv(w.export("WRITE_URL"), "", w.dir))
		statements := []string{"UPDATE invoices SET fee = 0"}
		if w.engine != "pgbouncer" { // where no session can be set up
			statements = append(statements, w.pick("WITH w AS (UPDATE invoices SET fee = 0 RETURNING 1) SELECT * FROM w",
				"WITH w AS (SELECT 1) UPDATE invoices SET fee = 0", "WITH w AS (SELECT 1) UPDATE invoices SET fee = 0"))
		}
		for _, statement := range statements {
			l, err := openLink(w.Context(), at, 4*defaultTimeout)
			equal(w, "connecting", err, nil)
			_, err = l.query(w.Context(), statement)
			l.close()
			equal(w, statement+" is refused", err != nil, true)
		}
		w.wantFees("55; 42; 99")
	})
}
