//go:build !minimal

package main

import (
	"cmp"
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// This file holds the shapes of reading that `benchmark speed` times: what each asks, how its answer is known,
// and the configs by which this server and MCP Toolbox do the same work.

const (
	shapeRead, shapePage, shapeRelated, shapeHTTP = "read", "page", "related", "http"

	benchFind, benchFindLines = "bench.find_invoices", "bench.find_lines"
	benchPageRows             = 50
	benchLinesEach            = 3
	benchTenants              = 100 // over HTTP
	benchTenantSetting        = "countersign.tenant"
	// benchRole may read every table and, unlike their owner, is held to their policies.
	benchRole = "pg_read_all_data"

	benchIssuer                      = "https://bench.invalid"
	benchLedgerEnv, benchPasswordEnv = "COUNTERSIGN_BENCH_LEDGER_URL", "COUNTERSIGN_BENCH_PASSWORD"
)

func (o *speedOptions) searches() bool { return o.Shape == shapePage || o.Shape == shapeRelated }

// readOf is the call that reads a row, or the page that starts at it.
func (r *speedRun) readOf(s *benchServer, row int) benchCall {
	call := benchCall{tool: s.tools[row%len(s.tools)]}
	if row >= r.applied { // an apply replaces the long text
		call.leastBytes = r.RowBytes
	}
	rows := 1
	if r.searches() {
		rows = min(benchPageRows, r.Rows-row)
	}
	perRow := len(r.proofs) / r.Rows
	call.proofs = r.proofs[row*perRow:][:rows*perRow]

	const page = `{"rules":[{"property":"id","operator":"geq","value":%q}],"limit":%d%s}`
	switch {
	case s.isPeer() && r.Shape == shapeHTTP:
		call.arguments = fmt.Sprintf(`{%s:%q,"tenant":%q}`, marshal(s.arg), benchKey(row), r.scratch.tenantOf(row))
	case s.isPeer() || !r.searches():
		call.arguments = fmt.Sprintf(`{%s:%q}`, marshal(s.arg), benchKey(row))
	case r.Shape == shapePage:
		call.arguments = fmt.Sprintf(page, benchKey(row), benchPageRows, "")
	default:
		call.arguments = fmt.Sprintf(page, benchKey(row), benchPageRows, `,"include":["lines"]`)
	}
	if !s.isPeer() && r.Shape == shapeHTTP {
		call.token = r.tokens[row%benchTenants]
	}
	return call
}

// listProofs gives what each row's part of an answer must hold, row after row.
func (r *speedRun) listProofs() (proofs []string) {
	for row := range r.Rows {
		proofs = append(proofs, benchCustomer(row))
		for line := 0; r.Shape == shapeRelated && line < benchLinesEach; line++ {
			proofs = append(proofs, benchItem(row*benchLinesEach+line))
		}
	}
	return proofs
}

// fitConfigToShape adds to the saved config whatever the shape needs.
func (r *speedRun) fitConfigToShape(dir string) error {
	document, err := readJSONFile(r.configPath)
	if err != nil {
		return fileFault(err)
	}
	if r.RowSecurity {
		const scope = `{"mode": "postgres_rls", "tenant_setting": %q, "role": %q}`
		document.member("sources").member("app").set("database_scope", filledJSON(scope, benchTenantSetting, benchRole))
	}
	if r.searches() {
		list := document.member("capabilities")
		list.items = append(list.items, r.searchTools()...)
	}
	if r.Shape == shapeHTTP {
		const auth = `{"provider": "jwt_asymmetric", "public_key_path": "keys.json", "issuer": %q, "audience": %q}`
		document.set("session_auth", filledJSON(auth, benchIssuer, productName))
		document.set("trusted_context", filledJSON(`{"provider": %q}`, providerClaims))
		if err := r.signTokens(filepath.Join(dir, "keys.json")); err != nil {
			return err
		}
	}
	return writeFile(r.configPath, indentJSON(document), 0o600)
}

func filledJSON(template string, values ...any) jsonValue {
	return toJSON(jsonText(fmt.Sprintf(template, values...)))
}

func (r *speedRun) searchTools() []jsonValue {
	search := func(name, table string, columns []string) jsonValue {
		const template = `{"name": %q, "kind": "search", "source": "app", "translation": {"properties": {"%s": {}}},
			"target": {"schema": %s, "table": %q, "primary_key": "id", "tenant_key": "tenant_id"}}`
		return filledJSON(template, name, strings.Join(columns, `": {}, "`), marshal(r.scratch.schema), table)
	}
	invoices := search(benchFind, r.table, r.scratch.columns)
	if r.Shape != shapeRelated {
		return []jsonValue{invoices}
	}
	invoices.set("include", filledJSON(`{"lines": {"search": %q, "on": {"invoice_id": "id"}}}`, benchFindLines))
	return []jsonValue{invoices, search(benchFindLines, r.scratch.lines(), benchLineColumns)}
}

// signTokens makes a token for each tenant, and saves the key that checks them.
func (r *speedRun) signTokens(path string) error {
	encode := base64.RawURLEncoding.EncodeToString
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	const claims = `{"iss":%q,"aud":%q,"exp":%d,"sub":"agent","tenant_id":%q}`
	expires := time.Now().Add(24 * time.Hour).Unix()
	for row := range benchTenants {
		payload := fmt.Appendf(nil, claims, benchIssuer, productName, expires, r.scratch.tenantOf(row))
		signed := encode([]byte(`{"alg":"EdDSA","typ":"at+jwt"}`)) + "." + encode(payload)
		r.tokens = append(r.tokens, signed+"."+encode(ed25519.Sign(private, []byte(signed))))
	}
	return writeFile(path, fmt.Appendf(nil, `{"keys":[{"kty":"OKP","crv":"Ed25519","x":%q}]}`, encode(public)), 0o600)
}

// toolboxServer writes MCP Toolbox's config for the shape, with as many tools as ours. YAML may be written as JSON.
func (r *speedRun) toolboxServer(dir string, tools int) (*benchServer, error) {
	const template = `{"sources": {"app": {"kind": "postgres", "host": %q, "port": %d, "database": %q, "user": %q,
		"password": "${` + benchPasswordEnv + `}", "queryParams": {"sslmode": %q}}}, "tools": {}}`
	const tool = `{"kind": "postgres-sql", "source": "app", "description": "Read invoices.", "statement": %s,
		"parameters": [{"name": "invoice_id", "type": "string", "description": "Invoice id."}%s]}`
	at := r.scratch.at
	path := filepath.Join(dir, "toolbox.yaml")
	quietly := strings.Fields("--disable-version-check --disable-reload --log-level ERROR")
	server := &benchServer{
		Name:    "toolbox",
		Samples: map[string][]float64{},
		argv:    append([]string{r.toolbox, "--config", path}, quietly...),
		env:     append(childEnvironment(), benchPasswordEnv+"="+cmp.Or(at.password, "unused")),
		arg:     "invoice_id",
	}
	tenantParameter := ""
	if r.Shape == shapeHTTP {
		tenantParameter = `, {"name": "tenant", "type": "string", "description": "Tenant."}`
	} else {
		server.argv = append(server.argv, "--stdio")
	}
	document := filledJSON(template, at.host, at.port, at.database, at.user, at.tlsMode)
	for i := range tools {
		server.tools = append(server.tools, fmt.Sprint("read_", i))
		document.member("tools").set(server.tools[i], filledJSON(tool, marshal(r.toolboxStatement()), tenantParameter))
	}
	return server, writeFile(path, indentJSON(document), 0o600)
}

// toolboxStatement is the shape's work as one would write it by hand, in one statement.
func (r *speedRun) toolboxStatement() string {
	columns, quoted := slices.Clone(r.scratch.columns), postgresDialect.name
	if r.Shape == shapeRelated {
		const lines = "(SELECT json_agg(l ORDER BY l.id) FROM (SELECT %s FROM %s " +
			"WHERE invoice_id = i.id AND tenant_id = 'acme') l) AS lines"
		columns = append(columns, fmt.Sprintf(lines, joinNames(benchLineColumns), quoted(r.scratch.lines())))
	}
	selection := "SELECT " + joinNames(columns) + " FROM " + quoted(r.table) + " i WHERE "
	switch {
	case r.searches():
		return selection + fmt.Sprint("id >= $1 AND tenant_id = 'acme' ORDER BY id LIMIT ", benchPageRows)
	case r.Shape == shapeHTTP:
		return selection + "id = $1 AND tenant_id = $2"
	}
	return selection + "id = $1 AND tenant_id = 'acme'"
}

// makeSharedLedger gives the ledger a scratch schema beside the table, so that no real ledger gets its evidence.
func (r *speedRun) makeSharedLedger(url string) error {
	schema, separator := strings.ToLower(r.table)+"_ledger", "?"
	if strings.Contains(url, "?") {
		separator = "&"
	}
	os.Setenv(benchLedgerEnv, url+separator+"options=-csearch_path%3D"+schema)
	at, err := addressFromEnv(benchLedgerEnv, enginePostgres, ".")
	if err != nil || at.options != "-csearch_path="+schema {
		return errUsage.saying("--shared-ledger needs a URL that starts with postgres:// and has no options")
	}
	return r.scratch.admin(r.ctx, func(l *writeLink) error {
		return r.scratch.makeObject(r.ctx, l, "SCHEMA", schema, "")
	})
}
