//go:build !minimal

package main

import (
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
	benchProposeSet             = "bench.propose_status"
	benchBaseColumns            = 7
)

func benchKey(row int) string { return fmt.Sprintf("INV-%07d", row) }

// benchCustomer is in one row only, and in no request, so a reply that holds it read that row.
func benchCustomer(row int) string { return fmt.Sprintf("Customer %d Ltd", row) }

// benchItem is the same for a line of an invoice.
func benchItem(line int) string { return fmt.Sprintf("Item %d, boxed", line) }

var benchLineColumns = []string{"id", "invoice_id", "item", "cents"}

// scratchTable is a table of invoices that exists for one run.
type scratchTable struct {
	at           *address
	schema, name string
	columns      []string
	manyTenants  bool
	made         []scratchObject // what there is to drop
}

type scratchObject struct{ kind, name string }

func (t *scratchTable) lines() string { return t.name + "_lines" }

func (t *scratchTable) tenantOf(row int) string {
	if t.manyTenants {
		return fmt.Sprint("tenant-", row%benchTenants)
	}
	return "acme"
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
	types := benchDialects[l.engine]
	t.columns = []string{"id", "tenant_id", "customer_name", "status", "late_fee_cents", "waiver_reason", "updated_at"}
	columns := "id varchar(64) PRIMARY KEY, tenant_id varchar(64) NOT NULL, customer_name varchar(200) NOT NULL, " +
		"status varchar(20) NOT NULL, late_fee_cents integer NOT NULL, " +
		"waiver_reason " + types.text + ", updated_at " + types.timestamp + " NOT NULL"
	extraTypes := []string{"integer", "varchar(40)", "decimal(12,2)", types.timestamp}
	for i := benchBaseColumns; i < options.Columns; i++ {
		t.columns = append(t.columns, fmt.Sprint("extra_", i))
		columns += ", " + t.columns[i] + " " + extraTypes[i%len(extraTypes)]
	}
	if err := t.makeObject(ctx, l, "TABLE", t.name, "("+columns+")"); err != nil {
		return err
	}
	if err := t.makeObject(ctx, l, "TABLE", t.receipts(), writeDialects[l.engine].receiptColumns); err != nil {
		return err
	}
	described, err := l.describeTable(ctx, "", t.name)
	if err != nil {
		return err
	}
	t.schema = described.schema
	var padding driver.Value
	if options.RowBytes > 0 {
		padding = randomHex(options.RowBytes)[:options.RowBytes]
	}
	invoice := func(row int) []driver.Value { return t.rowValues(row, padding) }
	err = fillTable(ctx, l, t.name, options.Rows, options.RowBytes, invoice)
	if err == nil && options.Shape == shapeRelated {
		err = t.createLines(ctx, l, options.Rows*benchLinesEach)
	}
	if err == nil && options.RowSecurity {
		err = t.addPolicy(ctx, l)
	}
	return err
}

func (t *scratchTable) createLines(ctx context.Context, l *writeLink, count int) error {
	const columns = "(id integer PRIMARY KEY, invoice_id varchar(64) NOT NULL, tenant_id varchar(64) NOT NULL, " +
		"item varchar(200) NOT NULL, cents integer NOT NULL)"
	if err := t.makeObject(ctx, l, "TABLE", t.lines(), columns); err != nil {
		return err
	}
	index := "CREATE INDEX " + l.name(t.lines()+"_of") + " ON " + l.name(t.lines()) + " (invoice_id)"
	if _, err := l.exec(ctx, index); err != nil {
		return err
	}
	return fillTable(ctx, l, t.lines(), count, 0, func(line int) []driver.Value {
		row := line / benchLinesEach
		return []driver.Value{int64(line), benchKey(row), t.tenantOf(row), benchItem(line), int64(100 + line%900)}
	})
}

// addPolicy does not hold the table's owner, and so does not hold a peer.
func (t *scratchTable) addPolicy(ctx context.Context, l *writeLink) error {
	if _, err := l.exec(ctx, "ALTER TABLE "+l.name(t.name)+" ENABLE ROW LEVEL SECURITY"); err != nil {
		return err
	}
	const own = " USING (tenant_id = nullif(current_setting('" + benchTenantSetting + "', true), ''))"
	_, err := l.exec(ctx, "CREATE POLICY own ON "+l.name(t.name)+own)
	return err
}

// makeObject has no IF NOT EXISTS, so only what this run made is ever filled or dropped.
func (t *scratchTable) makeObject(ctx context.Context, l *writeLink, kind, name, definition string) error {
	if _, err := l.exec(ctx, "CREATE "+kind+" "+l.name(name)+" "+definition); err != nil {
		return asFault(err).saying("the scratch %s %s could not be created", strings.ToLower(kind), name).
			advising("If it exists, choose another --table. The credential needs CREATE and DROP.")
	}
	t.made = append(t.made, scratchObject{kind, name})
	return nil
}

// rowValues are in the order of the columns.
func (t *scratchTable) rowValues(row int, padding driver.Value) []driver.Value {
	const moment = "2026-06-20 14:31:08.920997"
	fee := int64(100 + row%9000)
	values := []driver.Value{benchKey(row), t.tenantOf(row), benchCustomer(row), "overdue", fee, padding, moment}
	for i := benchBaseColumns; i < len(t.columns); i++ {
		ofEachType := []driver.Value{int64(row + i), fmt.Sprint("text of column ", i), "1234.50", moment}
		values = append(values, ofEachType[i%len(ofEachType)])
	}
	return values
}

func fillTable(
	ctx context.Context, l *writeLink, name string, count, rowBytes int, valuesOf func(row int) []driver.Value,
) error {
	const mostValues, mostBytes = 7000, 1 << 20 // in one statement
	perStatement := max(min(mostValues/len(valuesOf(0)), mostBytes/(rowBytes+1)), 1)
	for first := 0; first < count; first += perStatement {
		var rows []sqlPart
		for row := first; row < min(first+perStatement, count); row++ {
			rows = append(rows, fillSQL("({0})", parameters(valuesOf(row))))
		}
		insert := fillSQL("INSERT INTO {0} VALUES {1}", sqlOf(l.name(name)), joinSQL(rows, ", "))
		if _, err := l.exec(ctx, l.number(insert.text), insert.args...); err != nil {
			return err
		}
	}
	_, err := l.query(ctx, benchDialects[l.engine].analyze+l.name(name))
	return err
}

func (t *scratchTable) drop(ctx context.Context) error {
	if t.made == nil {
		return nil
	}
	return t.admin(ctx, func(l *writeLink) (failures error) {
		for _, made := range t.made {
			statement := "DROP " + made.kind + " " + l.name(made.name)
			if made.kind == "SCHEMA" {
				statement += " CASCADE"
			}
			if _, err := l.exec(ctx, statement); err != nil {
				const stays = "the scratch %s %s could not be dropped"
				failures = errors.Join(failures, asFault(err).saying(stays, strings.ToLower(made.kind), made.name))
			}
		}
		return failures
	})
}

// saveConfig writes the demo's config for this table, with copies of its read tool up to the wanted number.
func (t *scratchTable) saveConfig(dir string, capabilities int) (path string, tools []string, err error) {
	forThisTable := strings.NewReplacer(
		`"sqlite"`, string(marshal(t.at.engine)),
		`"main"`, string(marshal(t.schema)),
		`"invoices"`, string(marshal(t.name)),
		`"billing.`, `"bench.`,
		`"principal":`, `"principal_env": "`+benchPrincipalEnv+`", "principal":`,
		`"read_url_env": "`+demoURLEnv, `"read_url_env": "`+benchReadEnv,
		`"write_url_env": "`+demoURLEnv, `"write_url_env": "`+benchWriteEnv,
	)
	document, err := parseJSON([]byte(forThisTable.Replace(string(fixture("demo/" + defaultConfigPath)))))
	if err != nil {
		return "", nil, err
	}
	// Nobody reviews the proposals that are timed, and there may be more than a caller is usually allowed.
	document.set("limits", toJSON(callerLimits{MaxPendingProposals: 1_000_000_000}))
	list := document.member("capabilities")
	for i := range list.items {
		list.items[i].member("visible_columns").items = toJSON(t.columns).items
	}
	tools = []string{benchRead}
	for len(list.items) < capabilities {
		name := fmt.Sprint(benchRead, len(tools))
		copied := toJSON(list.items[0])
		copied.member("name").text = name
		list.items = append(list.items, copied)
		tools = append(tools, name)
	}
	path = filepath.Join(dir, defaultConfigPath)
	return path, tools, writeFile(path, indentJSON(document), 0o600)
}

// saveSetConfig writes a config whose one tool gives a status to a set of invoices.
func (t *scratchTable) saveSetConfig(dir string) (path string, err error) {
	const template = `{
		"version": 1, "mode": "review", "limits": {"max_pending_proposals": 1000000000},
		"sources": {"app": {"engine": %q, "read_url_env": %q, "write_url_env": %q}},
		"trusted_context": {"provider": "static_dev", "values": {"tenant_id": "acme", "principal": "billing_agent"}},
		"capabilities": [{
			"name": %q, "kind": "proposal", "source": "app",
			"target": {"schema": %s, "table": %q, "primary_key": "id", "tenant_key": "tenant_id"},
			"operation": {"kind": "update", "cardinality": "set", "max_rows": %d},
			"args": {"invoice_ids": {"type": "string_array"}, "status": {"type": "string"}},
			"lookup": {"id_from_arg": "invoice_ids"}, "visible_columns": ["id", "customer_name", "status"],
			"patch": {"status": {"from_arg": "status"}}, "allowed_columns": ["status"],
			"conflict_guard": {"column": "updated_at"}
		}]}`
	document := fmt.Appendf(nil, template,
		t.at.engine, benchReadEnv, benchWriteEnv, benchProposeSet, marshal(t.schema), t.name, maxSetRows)
	path = filepath.Join(dir, "sets.json")
	return path, writeFile(path, document, 0o600)
}

// growLedger adds records like those that the server makes, dated over the past month.
func growLedger(ctx context.Context, path string, cfg *config, evidenceCount, proposalCount int) error {
	const month, perCommit = 30 * 24 * time.Hour, 5000
	store, err := createLedger(path)
	if err != nil {
		return err
	}
	defer store.close()
	total := max(evidenceCount, proposalCount)
	var records []*callRecord
	for i := range total {
		moment := time.Now().Add(-month / time.Duration(total) * time.Duration(total-i))
		proposes := (i+1)*proposalCount/total > i*proposalCount/total // which spreads them evenly
		record := pastCall(cfg, i, moment, proposes)
		records = append(records, record)
		if len(records) < perCommit && i < total-1 {
			continue
		}
		store.commitRecords(records)
		if record.err != nil {
			return record.err
		}
		if ctx.Err() != nil {
			return errInterrupted
		}
		records = nil
	}
	return nil
}

// pastCall is the record of a read of one row, and perhaps of a proposal on it.
func pastCall(cfg *config, row int, moment time.Time, proposes bool) *callRecord {
	const data = `{"id":%q,"tenant_id":"acme","customer_name":%q,"status":"overdue",` +
		`"late_fee_cents":5500,"waiver_reason":null,"updated_at":%q}`
	c := cfg.capability(benchPropose)
	at := formatInstant(moment)
	record := &callRecord{evidence: &evidence{
		ID:         newEvidenceID(moment),
		CreatedAt:  at,
		Tenant:     "acme",
		Principal:  "billing_agent",
		Action:     benchRead,
		queryAudit: queryAudit{c.Source, c.Target.Schema + "." + c.Target.Table, hashBytes(nil), 1},
		Data:       jsonText(fmt.Sprintf(data, benchKey(row), benchCustomer(row), at)),
	}}
	if !proposes {
		return record
	}
	who := identity{"acme", "billing_agent", "static_dev", nil}
	before := cells{"late_fee_cents": numberScalar("5500"), "waiver_reason": {}, "updated_at": stringScalar(at)}
	patch := cells{"late_fee_cents": numberScalar("0"), "waiver_reason": stringScalar("an earlier proposal")}
	change := cfg.oneRowUpdate(c, who, rowKey{{"id", stringScalar(benchKey(row))}}, before, patch)
	record.proposal = sealProposal(change, record.evidence, "")
	return record
}

// benchDialect is what differs between engines in making the table.
type benchDialect struct{ text, timestamp, analyze string }

var benchDialects = map[string]benchDialect{
	enginePostgres: {text: "text", timestamp: "timestamptz", analyze: "VACUUM ANALYZE "},
	engineMySQL:    {text: "longtext", timestamp: "datetime(6)", analyze: "ANALYZE TABLE "},
	engineSQLite:   {text: "TEXT", timestamp: "DATETIME", analyze: "ANALYZE "},
}
