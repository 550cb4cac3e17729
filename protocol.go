// The protocol family holds the versioned documents, values, canonical hashing,
// the error table and schema validation. It touches no database and no network.

package main

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"slices"
)

const (
	productName    = "countersign"
	productVersion = "0.2.0"
	productInfo    = `{"name":"` + productName + `","version":"` + productVersion + `"}`

	maxMessageBytes = 4 << 20 // a JSON-RPC message or a config
	maxNesting      = 64
	maxValues       = 250_000 // in JSON from outside, since each takes 64 bytes however short it is
	maxResultBytes  = 256 << 10

	changeSetVersion      = "synapsor.change-set.v1"
	jobVersion            = "synapsor.writeback-job.v1"
	receiptVersion        = "synapsor.execution-receipt.v1"
	registrationVersion   = "synapsor.runner-registration.v1"
	handlerRequestVersion = "synapsor.handler-writeback.v1"
	// These carry any change but an update of one row to given values, with no path to its tenant and no `where`.
	// A program that knows only v1 refuses them.
	changeSetVersion2      = "synapsor.change-set.v2"
	jobVersion2            = "synapsor.writeback-job.v2"
	receiptVersion2        = "synapsor.execution-receipt.v2"
	handlerRequestVersion2 = "synapsor.handler-writeback.v2"
	legacyVersion          = "1.0"

	// The documents always name a tenant column and a version column. These stand in where a table has none.
	noTenantColumn = "__single_tenant_dev"
	rowHashColumn  = "__row_hash"

	changeForReview = "review_required"
	changeInShadow  = "shadow"
)

type columnValue struct {
	Column string `json:"column"`
	Value  scalar `json:"value"`
}

// rowKey is a primary key: one object in JSON, or a list of them when it is composite.
type rowKey []columnValue

func (k rowKey) MarshalJSON() ([]byte, error) { return marshalOneOrMany(k), nil }

// nameList is one name or a list of them.
type nameList []string

func (n nameList) MarshalJSON() ([]byte, error) { return marshalOneOrMany(n), nil }

func marshalOneOrMany[T any](list []T) []byte {
	if len(list) == 1 {
		return marshal(list[0])
	}
	return marshal(list)
}

func (k rowKey) columns() []string {
	columns := make([]string, len(k))
	for i, part := range k {
		columns[i] = part.Column
	}
	return columns
}

func (k rowKey) cells() cells {
	named := make(cells, len(k))
	for _, part := range k {
		named[part.Column] = part.Value
	}
	return named
}

// isWhole is false of the key of a row that has yet to be given one, and of a reference to nothing.
func (k rowKey) isWhole() bool {
	return !slices.ContainsFunc(k, func(part columnValue) bool { return part.Value.isNull() })
}

func (k rowKey) values() []scalar {
	values := make([]scalar, len(k))
	for i, part := range k {
		values[i] = part.Value
	}
	return values
}

// isOwnTenant is false of a tenant that no column of the row holds.
func (tenant columnValue) isOwnTenant() bool {
	return tenant.Column != noTenantColumn && tenant.Column != tenantViaColumn
}

// within adds the tenant to a key, where the table has one.
func (k rowKey) within(tenant columnValue) rowKey {
	if !tenant.isOwnTenant() {
		return k
	}
	return append(slices.Clip(k), tenant)
}

// objectID names the row in one string: its key, or a JSON list when that would be unclear.
func (k rowKey) objectID() string {
	values := k.values()
	if len(k) == 1 && values[0].text != "" {
		return values[0].text
	}
	return string(marshal(values))
}

// rowTarget names one row.
type rowTarget struct {
	Schema     string `json:"schema,omitzero"`
	Table      string `json:"table,omitzero"`
	PrimaryKey rowKey `json:"primary_key,omitzero"`
}

func (t rowTarget) tableName() string { return t.Schema + "." + t.Table }

// How far the name on a decision can be trusted.
const (
	identityUnverified = "unverified"
	identitySignedIn   = "signed_in" // a review server's word, which nobody can check later
	identitySigned     = "signed"
)

// exportVersion opens an export of the ledger.
const exportVersion = "countersign.ledger-export.v1"

// rowHash stands in for a version where the table has no such column.
func rowHash(row cells) string { return toJSON(row).canonicalHash() }

// Outcomes of an apply. The first four are a receipt's; the rest have none.
const (
	statusApplied        = "applied"
	statusAlreadyApplied = "already_applied"
	statusConflict       = "conflict"
	statusFailed         = "failed"
	statusDryRun         = "dry_run"
	statusNotApplied     = "not_applied"
	statusUnknown        = "outcome_unknown"
)

type executionReceipt struct {
	SchemaVersion         string `json:"schema_version"`
	WritebackJobID        string `json:"writeback_job_id"`
	ProposalID            string `json:"proposal_id"`
	RunnerID              string `json:"runner_id"`
	Status                string `json:"status"`
	RowsAffected          int    `json:"rows_affected"`
	IdempotencyKey        string `json:"idempotency_key"`
	PreviousVersion       scalar `json:"previous_version,omitzero"`
	NewVersion            scalar `json:"new_version,omitzero"`
	SourceDatabaseMutated bool   `json:"source_database_mutated"`
	ExecutedAt            string `json:"executed_at"`
	SafeErrorCode         string `json:"safe_error_code,omitempty"`
	writeResults
	ReceiptHash string `json:"receipt_hash"`
}

// writeResults are what only the apply of a change can know.
type writeResults struct {
	// Attempt tells one transaction from another, since each may have been given other keys.
	Attempt string `json:"attempt,omitempty"`
	// Keys has one for each inserted row: its value, or an object if the key has several columns.
	Keys     []jsonValue      `json:"keys,omitempty"`
	Computed []computedValues `json:"computed,omitempty"`
}

// computedValues are the true old and new values of the columns that an operation adds to, or sets to now.
type computedValues struct {
	Operation int   `json:"operation"` // its place in the change, from 0
	Before    cells `json:"before,omitempty"`
	After     cells `json:"after"`
}

func (r writeResults) isEmpty() bool { return r.Keys == nil && r.Computed == nil }

// worthKeeping is nil where the change itself says all that its apply did.
func (r writeResults) worthKeeping() *writeResults {
	if r.isEmpty() {
		return nil
	}
	return &r
}

func (k rowKey) asResult() jsonValue {
	if len(k) == 1 {
		return jsonValue{scalar: k[0].Value}
	}
	return toJSON(k.cells())
}

// withResult gives a key's columns the values of one of a receipt's keys.
func (k rowKey) withResult(result jsonValue) rowKey {
	key := slices.Clone(k)
	for i := range key {
		key[i].Value = result.get(key[i].Column).scalar
		if len(key) == 1 {
			key[i].Value = result.scalar
		}
	}
	return key
}

func (r *executionReceipt) tookEffect() bool {
	return r.Status == statusApplied || r.Status == statusAlreadyApplied
}

// sealed completes a receipt whose outcome fields are set.
func (r executionReceipt) sealed(job *writebackJob, runner string) *executionReceipt {
	r.SchemaVersion = receiptVersion
	if job.Operations != nil {
		r.SchemaVersion = receiptVersion2
	}
	r.RunnerID = runner
	r.ExecutedAt = cmp.Or(r.ExecutedAt, nowInstant())
	r.WritebackJobID = job.WritebackJobID
	r.ProposalID = job.ProposalID
	r.IdempotencyKey = job.IdempotencyKey
	r.ReceiptHash = toJSON(r).without("receipt_hash").canonicalHash()
	return &r
}

func randomHex(bytes int) string {
	data := make([]byte, bytes)
	rand.Read(data)
	return hex.EncodeToString(data)
}

// checkResult is one line of a report on a set-up.
type checkResult struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
}

func allPassed(checks []checkResult) bool {
	return !slices.ContainsFunc(checks, func(c checkResult) bool { return !c.OK })
}
