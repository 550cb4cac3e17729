//go:build !minimal

package main

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"
)

const (
	benchReadEnv, benchWriteEnv = "COUNTERSIGN_BENCH_READ_URL", "COUNTERSIGN_BENCH_WRITE_URL"
	benchRead, benchPropose     = "bench.inspect_invoice", "bench.propose_late_fee_waiver"
	benchBaseColumns            = 7
)

func benchKey(row int) string { return fmt.Sprintf("INV-%07d", row) }

// benchCustomer is in one row only, and in no request, so a reply that holds it read that row.
func benchCustomer(row int) string { return fmt.Sprintf("Customer %d Ltd", row) }

// scratchTable is a table of invoices that exists for one run.
type scratchTable struct {
	at           *address
	schema, name string
	columns      []string
	made         []string // what there is to drop
}

func (t *scratchTable) receipts() string { return t.name + "_receipts" }

// admin runs work on a connection of its own, so that none idles through the rounds.
func (t *scratchTable) admin(ctx context.Context, work func(*writeLink) error) error {
	l, err := openWriteLink(ctx, t.at, 5*time.Minute)
	if err != nil {
		return err
	}
	defer l.close()
	return work(l)
}

func (t *scratchTable) create(ctx context.Context, l *writeLink, options *speedOptions) error {
	kinds := map[string][2]string{enginePostgres: {"text", "timestamptz"}, engineMySQL: {"longtext", "datetime(6)"}, engineSQLite: {"TEXT", "DATETIME"}}[l.engine]
	t.columns = []string{"id", "tenant_id", "customer_name", "status", "late_fee_cents", "waiver_reason", "updated_at"}
	ddl := "(id varchar(64) PRIMARY KEY, tenant_id varchar(64) NOT NULL, customer_name varchar(200) NOT NULL, status varchar(20) NOT NULL, " +
		"late_fee_cents integer NOT NULL, waiver_reason " + kinds[0] + ", updated_at " + kinds[1] + " NOT NULL"
	for i := benchBaseColumns; i < options.Columns; i++ {
		t.columns = append(t.columns, fmt.Sprint("extra_", i))
		ddl += ", " + t.columns[i] + " " + []string{"integer", "varchar(40)", "decimal(12,2)", kinds[1]}[i%4]
	}
	for _, table := range [][2]string{{t.name, ddl + ")"}, {t.receipts(), writeDialects[l.engine].receiptColumns}} {
		// With no IF NOT EXISTS, only a table that this run made is ever filled or dropped.
		if _, err := l.exec(ctx, "CREATE TABLE "+l.name(table[0])+" "+table[1]); err != nil {
			return asFault(err).saying("the scratch table %s could not be created", table[0]).advising("If it exists, choose another --table. The credential needs CREATE and DROP.")
		}
		t.made = append(t.made, table[0])
	}
	described, err := l.describeTable(ctx, "", t.name)
	if err != nil {
		return err
	}
	t.schema = described.schema
	return t.fill(ctx, l, options)
}

func (t *scratchTable) fill(ctx context.Context, l *writeLink, options *speedOptions) error {
	var padding driver.Value
	if options.RowBytes > 0 {
		padding = randomHex(options.RowBytes)[:options.RowBytes]
	}
	const moment = "2026-06-20 14:31:08.920997"
	perStatement := max(min(7000/len(t.columns), 1<<20/(options.RowBytes+1)), 1)
	for first := 0; first < options.Rows; first += perStatement {
		var rows []sqlPart
		for row := first; row < min(first+perStatement, options.Rows); row++ {
			values := []driver.Value{benchKey(row), "acme", benchCustomer(row), "overdue", int64(100 + row%9000), padding, moment}
			for i := benchBaseColumns; i < len(t.columns); i++ {
				values = append(values, []driver.Value{int64(row + i), fmt.Sprint("text of column ", i), "1234.50", moment}[i%4])
			}
			rows = append(rows, fillSQL("({0})", parameters(values)))
		}
		insert := fillSQL("INSERT INTO {0} VALUES {1}", sqlOf(l.name(t.name)), joinSQL(rows, ", "))
		if _, err := l.exec(ctx, l.number(insert.text), insert.args...); err != nil {
			return err
		}
	}
	settle := map[string]string{enginePostgres: "VACUUM ANALYZE ", engineMySQL: "ANALYZE TABLE ", engineSQLite: "ANALYZE "}[l.engine]
	_, err := l.query(ctx, settle+l.name(t.name))
	return err
}

func (t *scratchTable) drop(ctx context.Context) error {
	if t.made == nil {
		return nil
	}
	return t.admin(ctx, func(l *writeLink) (failures error) {
		for _, name := range t.made {
			if _, err := l.exec(ctx, "DROP TABLE "+l.name(name)); err != nil {
				failures = errors.Join(failures, asFault(err).saying("the scratch table %s could not be dropped", name))
			}
		}
		return failures
	})
}

// saveConfig writes the demo's config for this table, with copies of its read tool up to the wanted number.
func (t *scratchTable) saveConfig(dir string, capabilities int) (path string, tools []string, err error) {
	document, _ := parseJSON([]byte(strings.NewReplacer(
		`"sqlite"`, string(marshal(t.at.engine)), `"main"`, string(marshal(t.schema)), `"invoices"`, string(marshal(t.name)), `"billing.`, `"bench.`,
		`"read_url_env": "`+demoURLEnv, `"read_url_env": "`+benchReadEnv, `"write_url_env": "`+demoURLEnv, `"write_url_env": "`+benchWriteEnv,
	).Replace(string(fixture("demo/" + defaultConfigPath)))))
	list := document.member("capabilities")
	for i := range list.items {
		list.items[i].member("visible_columns").items = toJSON(t.columns).items
	}
	for tools = []string{benchRead}; len(list.items) < capabilities; {
		copied := toJSON(list.items[0])
		tools = append(tools, fmt.Sprint(benchRead, len(tools)))
		copied.member("name").text = tools[len(tools)-1]
		list.items = append(list.items, copied)
	}
	path = filepath.Join(dir, defaultConfigPath)
	return path, tools, writeFile(path, indentJSON(document), 0o600)
}

// growLedger adds records like those that the server makes, dated over the past month.
func growLedger(ctx context.Context, path string, cfg *config, evidenceCount, proposalCount int) error {
	store, err := createLedger(path)
	if err != nil {
		return err
	}
	defer store.close()
	c, total := cfg.capability(benchPropose), max(evidenceCount, proposalCount)
	var records []*callRecord
	for i := range total {
		moment := time.Now().Add(-30 * 24 * time.Hour / time.Duration(total) * time.Duration(total-i))
		row := cells{"late_fee_cents": numberScalar("5500"), "waiver_reason": {}, "updated_at": stringScalar(formatInstant(moment))}
		record := &callRecord{evidence: &evidence{
			ID: newEvidenceID(moment), CreatedAt: formatInstant(moment), Tenant: "acme", Principal: "billing_agent", Action: benchRead,
			queryAudit: queryAudit{c.Source, c.Target.Schema + "." + c.Target.Table, hashBytes(nil), 1},
			Data: jsonText(fmt.Sprintf(`{"id":%q,"tenant_id":"acme","customer_name":%q,"status":"overdue","late_fee_cents":5500,"waiver_reason":null,"updated_at":%q}`,
				benchKey(i), benchCustomer(i), formatInstant(moment))),
		}}
		if (i+1)*proposalCount/total > i*proposalCount/total {
			patch := cells{"late_fee_cents": numberScalar("0"), "waiver_reason": stringScalar("an earlier proposal")}
			change := cfg.changeSet(c, identity{"acme", "billing_agent", "static_dev", nil}, rowKey{{"id", stringScalar(benchKey(i))}}, row, patch)
			record.proposal = sealProposal(change, record.evidence, "")
		}
		if records = append(records, record); len(records) == 5000 || i == total-1 {
			if store.commitRecords(records); record.err != nil || ctx.Err() != nil {
				return cmp.Or(record.err, error(errInterrupted))
			}
			records = nil
		}
	}
	return nil
}
