package main

import (
	"bytes"
	"encoding/json"
	goflag "flag"
	"math/big"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

var update = goflag.Bool("update", false, "rewrite the golden files")

func golden(t testing.TB, path string, got []byte) {
	t.Helper()
	if *update {
		os.MkdirAll(filepath.Dir(path), 0o755)
		os.WriteFile(path, got, 0o644)
	}
	if want, _ := os.ReadFile(path); !bytes.Equal(got, want) {
		t.Errorf("%s differs; if that is intended, run the test with -update. Got:\n%s", path, got)
	}
}

// The fixtures are what today's code makes from fixed inputs, so a change to a format or a hash shows in review.
func TestProtocolFixturesAndManifest(t *testing.T) {
	cfg, _ := checkConfig(mustParse(t, demoConfig()))
	cfg.Sources["app"], cfg.Capabilities[1].Target.Schema = sourceConfig{Engine: enginePostgres}, "public"
	version := stringScalar("2027-01-15T09:30:00.000125Z")
	change := cfg.oneRowUpdate(&cfg.Capabilities[1], identity{"acme", "billing_agent", "environment", nil}, rowKey{{"id", stringScalar("INV-3001")}},
		cells{"late_fee_cents": numberScalar("5500"), "waiver_reason": {}, "updated_at": version},
		cells{"late_fee_cents": numberScalar("0"), "waiver_reason": stringScalar("first late payment")})
	change.ProposalID, change.CreatedAt = "wrp_00000000000000000001", "2027-01-15T10:00:00.000000Z"
	change.Evidence = changeEvidence{BundleID: "ev_1", QueryFingerprint: hashBytes([]byte("query")), Items: []evidenceItem{{Kind: "row", Hash: hashBytes([]byte("row"))}}}
	change.Integrity.ProposalHash = proposalHash(toJSON(change))
	job := change.job("local", jobLease{"lease_" + change.ProposalID, 1, "2027-01-15T10:10:00.000000Z"})
	receipt := func(r executionReceipt) *executionReceipt {
		r.PreviousVersion, r.NewVersion, r.ExecutedAt = version, stringScalar("2027-01-15T10:05:00Z"), "2027-01-15T10:05:00.000000Z"
		return r.sealed(job, "local_runner")
	}
	applied := receipt(executionReceipt{Status: statusApplied, RowsAffected: 1, SourceDatabaseMutated: true})
	change.Writeback.Executor = "billing_api"
	request := newHandlerRequest(change, &cfg.Capabilities[1], []approver{{"dana", identitySigned, false, "2027-01-15T10:04:00.000000Z"}}, "local_runner")
	change.Writeback.Executor = executorSQL
	for name, document := range map[string]any{
		"handler-writeback.v1": request,
		"change-set.v1":        change, "writeback-job.v1": job, "execution-receipt.applied.v1": applied, "writeback-result.1.0": applied.legacy(),
		"execution-receipt.conflict.v1": receipt(executionReceipt{Status: statusConflict, SafeErrorCode: errVersionConflict.code}),
	} {
		golden(t, "fixtures/protocol/"+name+".json", indentJSON(document))
	}

	for name, document := range version2Documents(t) {
		golden(t, "fixtures/protocol/"+name+".json", indentJSON(document))
	}

	schemas, _ := filepath.Glob("schemas/*.json")
	fixtures, _ := filepath.Glob("fixtures/protocol/[a-z]*.json")
	manifest, covered := map[string]string{}, map[string]bool{"config.v1": true, "handler-reply.v1": true, "onboarding-spec.v1": true, "recipe.v1": true, "saved-query.v1": true, "recovery.v1": true, "task.v1": true, "workflow.v1": true}
	for _, path := range slices.Concat(schemas, fixtures) {
		data, _ := os.ReadFile(path)
		manifest[path] = hashBytes(data)
		if document := mustParse(t, string(data)); slices.Contains(fixtures, path) {
			covered[documentSchema(document)] = true
			equal(t, path, reportText(checkSchema(documentSchema(document), &document)), "")
		}
	}
	equal(t, "schemas with a fixture", len(covered), len(schemas))
	golden(t, "fixtures/protocol/MANIFEST.json", indentJSON(manifest))
}

// version2Documents are those of a refund that takes from an invoice, adds a note with a line, and removes a hold.
func version2Documents(t testing.TB) map[string]any {
	cfg, problems := checkConfig(mustParse(t, `{"version": 1, "mode": "review", "trusted_context": {"provider": "environment"},
		"sources": {"app": {"engine": "postgres", "read_url_env": "READ_URL", "write_url_env": "WRITE_URL"}},
		"capabilities": [{"name": "billing.propose_refund", "kind": "proposal", "source": "app",
		"args": {"invoice": {"type": "string"}, "hold": {"type": "string"}, "cents": {"type": "number", "minimum": 1}},
		"steps": [`+strings.ReplaceAll(`
		{"name": "invoice", TARGET"invoices"}, "lookup": {"id_from_arg": "invoice"}, "conflict_guard": {"column": "version"},
			"patch": {"paid_cents": {"subtract_from_arg": "cents"}}, "allowed_columns": ["paid_cents"],
			"numeric_bounds": {"paid_cents": {"minimum": 0}}, "visible_columns": ["id", "paid_cents"]},
		{"name": "note", TARGET"credit_notes"}, "operation": {"kind": "insert"}, "visible_columns": ["id"],
			"patch": {"invoice_id": {"from_arg": "invoice"}, "created_at": {"generate": "now"}}, "allowed_columns": ["invoice_id", "created_at"]},
		{"name": "line", TARGET"credit_lines"}, "operation": {"kind": "insert"}, "visible_columns": ["id"],
			"patch": {"note_id": {"from_step": "note"}, "cents": {"from_arg": "cents"}}, "allowed_columns": ["note_id", "cents"]},
		{"name": "hold", TARGET"holds"}, "operation": {"kind": "delete"}, "lookup": {"id_from_arg": "hold"},
			"conflict_guard": {"column": "version"}, "visible_columns": ["id"]}`,
		"TARGET", `"target": {"schema": "public", "primary_key": "id", "tenant_key": "tenant_id", "table": `)+`]}]}`))
	if cfg == nil {
		t.Fatal(problems)
	}
	c, who := &cfg.Capabilities[0], identity{"acme", "billing_agent", "environment", nil}
	arguments := mustParse(t, `{"invoice": "INV-3001", "hold": "H-7", "cents": 250}`)
	operations, err := c.askedOperations(arguments, who)
	equal(t, "asking", err, nil)
	operations[0].Before = cells{"paid_cents": numberScalar("1000"), "version": numberScalar("4")}
	operations[3].Before = cells{"id": stringScalar("H-7"), "version": numberScalar("1")}
	for i, op := range operations {
		operations[i].Version = c.step(op.Step).expectedVersion(op.Before)
	}
	change := cfg.changeSet(c, who, operations)
	change.ProposalID, change.CreatedAt = "wrp_00000000000000000002", "2027-01-15T10:00:00.000000Z"
	change.Evidence = changeEvidence{BundleID: "ev_2", QueryFingerprint: hashBytes([]byte("query")),
		Items: []evidenceItem{{Kind: "row", Hash: hashBytes([]byte("row"))}}, Rationale: "charged twice", Arguments: arguments}
	change.Integrity.ProposalHash = proposalHash(toJSON(change))
	job := change.job("local", jobLease{"lease_" + change.ProposalID, 1, "2027-01-15T10:10:00.000000Z"})
	receipt := executionReceipt{Status: statusApplied, RowsAffected: 4, SourceDatabaseMutated: true, ExecutedAt: "2027-01-15T10:05:00.000000Z"}
	receipt.writeResults = writeResults{Attempt: "5f0c6a1be2d94733", Keys: mustParse(t, "[41, 97]").items, Computed: []computedValues{
		{Operation: 0, Before: cells{"paid_cents": numberScalar("1200")}, After: cells{"paid_cents": numberScalar("950")}},
		{Operation: 1, After: cells{"created_at": stringScalar("2027-01-15T10:05:00Z")}},
		{Operation: 2, After: cells{"note_id": numberScalar("41")}},
	}}
	dispatched := *change
	dispatched.Writeback.Executor = "billing_api"
	approvers := []approver{{"dana", identitySigned, false, "2027-01-15T10:04:00.000000Z"}}
	return map[string]any{
		"change-set.v2":                change,
		"writeback-job.v2":             job,
		"execution-receipt.applied.v2": receipt.sealed(job, "local_runner"),
		"handler-writeback.v2":         newHandlerRequest(&dispatched, c, approvers, "local_runner"),
	}
}

func TestEmittedDocumentsFitTheirSchemas(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.add("app.weak", "invoices", "id", "fee")["conflict_guard"] = object{"weak_guard_ack": true}
		for fee, tool := range list("app.fee", "app.weak") {
			id := w.approved(tool, "A", fee)
			job := w.ok("proposals", "writeback-job", id).json()
			for _, document := range []jsonValue{job, w.ok("apply", id, "--json").json(), w.ok("apply", id, "--json").json(),
				w.ok("proposals", "show", id, "--json").json().get("proposal").get("change_set")} {
				equal(w, text(document), reportText(checkSchema(documentSchema(document), &document)), "")
			}
		}
	})
}

func TestCanonicalHash(t *testing.T) {
	document := mustParse(t, "{ \"b\": [1.50, \"\\u00e9\\n<\"], \"a\": null }")
	equal(t, "canonical form", string(document.appendTo(nil, true)), `{"a":null,"b":[1.50,"é\n<"]}`)
	equal(t, "hash of {}", mustParse(t, "{}").canonicalHash(), "sha256:44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a")
}

func TestInvalidJobs(t *testing.T) {
	valid, _ := os.ReadFile("fixtures/protocol/writeback-job.v1.json")
	for _, c := range [][3]string{
		{`"invoices"`, `"invo\u0000ices"`, "$.target.table"},
		{`"single_row_update"`, `"delete"`, "$.operation"},
		{`"engine"`, `"sql": "", "engine"`, "$.sql"},
		{`"INV-3001"`, `9007199254740993`, "2^53"},
		{`"INV-3001"`, `null`, "null"},
		{`"acme"`, `"${TENANT}"`, "placeholder"},
		{`"late_fee_cents",`, ``, "allowed_columns does not list"},
		{`"late_fee_cents",`, `"late_fee_cents", "Tenant_ID",`, "tenant column"},
		{`"kind": "column"`, `"kind": "row_hash"`, "$.conflict_guard"},
		{`"2027-01-15T10:10:00.000000Z"`, `"soon"`, "RFC 3339"},
	} {
		if _, err := parseJob(mustParse(t, strings.Replace(string(valid), c[0], c[1], 1))); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("with %s, want an error about %s, got %v", c[1], c[2], err)
		}
	}
}

func TestInvalidVersion2Jobs(t *testing.T) {
	valid := string(marshal(version2Documents(t)["writeback-job.v2"]))
	_, err := parseJob(mustParse(t, valid))
	equal(t, "the fixture", err, nil)
	for _, c := range [][3]string{
		{`"kind":"delete"`, `"kind":"truncate"`, "$.operations[3].kind"},
		{`"kind":"delete"`, `"kind":"delete","patch":{"version":2}`, "$.operations[3].patch"},
		{`"kind":"insert"`, `"kind":"insert","add":{"invoice_id":"2"}`, "$.operations[1].add"},
		{`"kind":"update"`, `"kind":"update","where":"1=1"`, "$.operations[0].where"},
		{`"kind":"update"`, `"kind":"update","patch":{"paid_cents":1}`, "twice"},
		{`"before":{"id":"H-7","version":1},`, ``, "$.operations[3].before"},
		{`"-250"`, `"all"`, "$.operations[0].add"},
		{`"holds"`, `""`, "$.operations[3].table"},
		{`"value":"H-7"`, `"value":null`, "null"},
		{`"value":"acme"`, `"value":"other"`, "one tenant"},
		{`"note_id":"note"`, `"note_id":"hold"`, "earlier"},
		{`"step":"line"`, `"step":"invoice"`, "two steps"},
		{`"add":{"paid_cents":"-250"}`, `"add":{}`, "must assign"},
		{`"engine"`, `"patch":{"a":1},"engine"`, "$.patch"},
		{`job.v2`, `job.v1`, "$.operations"},
		{`job.v2`, `job.v3`, "$.schema_version"},
	} {
		_, err := parseJob(mustParse(t, strings.Replace(valid, c[0], c[1], 1)))
		if err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("with %s, want an error about %s, got %v", c[1], c[2], err)
		}
	}
}

func TestDecimalsOrderAndAddAsRationals(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	draw := func() (decimal, *big.Rat) {
		text := new(big.Rat).SetFrac64(random.Int64N(4000)-2000, 100).FloatString(random.IntN(4)) + list("", "e2", "E-3", "e+0")[random.IntN(4)]
		number, _ := parseDecimal(text)
		exact, _ := new(big.Rat).SetString(text)
		return number, exact
	}
	for range 20000 {
		a, exactA := draw()
		b, exactB := draw()
		equal(t, a.String()+" against "+b.String(), a.compare(b), exactA.Cmp(exactB))
		equal(t, a.String()+" plus "+b.String(), a.plus(b), roundedTo(exactA.Add(exactA, exactB), 9))
	}
	zeros := strings.Repeat("0", 2_000_000) // math/big reads no such fraction
	equal(t, "a long sum", valueOf(parseDecimal("1."+zeros+"1")).plus(decimal{whole: "9"}) == decimal{whole: "10", fraction: zeros + "1"}, true)
}

func FuzzParseDecimal(f *testing.F) {
	for _, seed := range list("0", "-0.0", "1.50e-3", "007", "1e", "12E+2") {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, given string) {
		if number, ok := parseDecimal(given); ok {
			equal(t, "is JSON", json.Valid([]byte(given)), true)
			want, _ := new(big.Rat).SetString(given)
			got, _ := new(big.Rat).SetString(number.String())
			equal(t, "same value", got.Cmp(want), 0)
		}
	})
}

func FuzzParseTimestamp(f *testing.F) {
	f.Add("2027-01-15 09:30:00.120")
	f.Add("2027-01-15T09:30:00-09:30")
	f.Fuzz(func(t *testing.T, given string) {
		if moment, ok := parseTimestamp(given); ok {
			equal(t, "spelling", moment.spell(moment.Time), given)
		}
	})
}

// What parseJSON accepts, encoding/json reads the same way, before and after canonical encoding and escaping.
func FuzzParseJSON(f *testing.F) {
	for _, seed := range list(`{"b":[1,-2.5e3,true,null],"a":"\ud83d\ude00\\\"\u202e"}`, ` "x" `, `{"a":1,"a":2}`, `"\\ufffd\ud800"`, `[[],{}]`, `0`) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, source string) {
		value, err := parseJSON([]byte(source))
		if err != nil {
			return
		}
		decode := func(text string) (decoded any) {
			decoder := json.NewDecoder(strings.NewReader(text))
			decoder.UseNumber()
			equal(t, "decoding "+text, decoder.Decode(&decoded), nil)
			return decoded
		}
		equal(t, "same value", reflect.DeepEqual(decode(source), decode(escapeUnseen(string(value.appendTo(nil, true))))), true)
	})
}

func FuzzParseJob(f *testing.F) {
	for _, name := range list("v1", "v2", "1.0") {
		seed, _ := os.ReadFile("fixtures/protocol/writeback-job." + name + ".json")
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, source []byte) {
		document, unreadable := parseJSON(source)
		if job, err := parseJob(document); unreadable == nil && err == nil {
			for _, op := range job.change().Operations {
				names := list(op.Schema, op.Table, op.Tenant.Column, op.Version.Column)
				names = slices.Concat(names, op.PrimaryKey.columns(), op.assigned(), sortedKeys(op.Before))
				lacks(t, strings.Join(names, ""), `"`, "`", "?", " ")
				equal(t, "has a guard", job.Operations == nil || op.Kind == opInsert || op.Before != nil, true)
			}
			equal(t, "guard is complete", job.ConflictGuard.Kind == guardByColumn, job.ConflictGuard.ExpectedValue != nil)
		}
	})
}

// spell writes another moment in this one's style, with more places if it needs them.
func (t timestamp) spell(moment time.Time) string {
	moment = moment.In(t.Location())
	layout := time.DateOnly + t.separator + time.TimeOnly
	if digits := max(t.digits, fractionDigits(moment)); digits > 0 {
		layout += "." + strings.Repeat("0", digits)
	}
	return moment.Format(layout) + t.zone
}

func TestAStringIsEscapedWhereverItsOddBytesLie(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 0))
	odd := []rune("\x00\x01\x1f \"!#\\[]\n\t\x7f\u0080¢ܠ😀")
	for range 20_000 {
		letters := []rune(strings.Repeat("a", random.IntN(26)))
		for range min(len(letters), random.IntN(4)) {
			letters[random.IntN(len(letters))] = odd[random.IntN(len(odd))]
		}
		want := string(marshal(string(letters)))
		equal(t, "from text", string(appendJSONString(nil, string(letters))), want)
		equal(t, "from bytes", string(appendJSONString(nil, []byte(string(letters)))), want)
	}
}
