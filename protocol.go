// The protocol family holds the versioned documents, values, canonical hashing,
// the error table and schema validation. It touches no database and no network.

package main

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"maps"
	"slices"
	"strings"
)

const (
	productName    = "countersign"
	productVersion = "0.1.0"
	productInfo    = `{"name":"` + productName + `","version":"` + productVersion + `"}`

	maxMessageBytes = 4 << 20 // a JSON-RPC message, a config or a job
	maxNesting      = 64
	maxValues       = 250_000 // in JSON from outside, since each takes 64 bytes however short it is
	maxResultBytes  = 256 << 10

	changeSetVersion      = "synapsor.change-set.v1"
	jobVersion            = "synapsor.writeback-job.v1"
	receiptVersion        = "synapsor.execution-receipt.v1"
	registrationVersion   = "synapsor.runner-registration.v1"
	handlerRequestVersion = "synapsor.handler-writeback.v1"
	legacyVersion         = "1.0"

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

func (k rowKey) split() (columns []string, values []scalar) {
	for _, part := range k {
		columns, values = append(columns, part.Column), append(values, part.Value)
	}
	return columns, values
}

func (k rowKey) values() []scalar {
	values := make([]scalar, len(k))
	for i, part := range k {
		values[i] = part.Value
	}
	return values
}

// within adds the tenant to a key, where the table has one.
func (k rowKey) within(tenant columnValue) rowKey {
	if tenant.Column == noTenantColumn {
		return k
	}
	return append(slices.Clip(k), tenant)
}

// objectID names the row in one string: its key, or a JSON list when that would be unclear.
func (k rowKey) objectID() string {
	_, values := k.split()
	if len(k) == 1 && values[0].text != "" {
		return values[0].text
	}
	return string(marshal(values))
}

// rowTarget names one row.
type rowTarget struct {
	Schema     string `json:"schema"`
	Table      string `json:"table"`
	PrimaryKey rowKey `json:"primary_key"`
}

// changeSet is a proposal as it was made. It never changes: its hash is what a
// person approves, and all that happens later is recorded in the ledger's events.
type changeSet struct {
	SchemaVersion   string `json:"schema_version"`
	ProposalID      string `json:"proposal_id"`
	ProposalVersion int    `json:"proposal_version"`
	Action          string `json:"action"`
	Mode            string `json:"mode"`
	Principal       struct {
		ID     string `json:"id"`
		Source string `json:"source"`
	} `json:"principal"`
	Scope struct {
		TenantID       string `json:"tenant_id"`
		BusinessObject string `json:"business_object"`
		ObjectID       string `json:"object_id"`
	} `json:"scope"`
	Source    changeSource   `json:"source"`
	Before    cells          `json:"before"`
	Patch     cells          `json:"patch"`
	After     cells          `json:"after"`
	Guards    changeGuards   `json:"guards"`
	Evidence  changeEvidence `json:"evidence"`
	Approval  changeApproval `json:"approval"`
	Writeback struct {
		Status   string `json:"status"`
		Mode     string `json:"mode"`
		Executor string `json:"executor,omitempty"`
	} `json:"writeback"`
	SourceDatabaseMutated bool `json:"source_database_mutated"`
	Integrity             struct {
		ProposalHash string `json:"proposal_hash"`
	} `json:"integrity"`
	CreatedAt string `json:"created_at"`
}

type changeSource struct {
	Kind     string `json:"kind"`
	SourceID string `json:"source_id"`
	rowTarget
}

const sourceKindPrefix = "external_"

func (s changeSource) engine() string { return strings.TrimPrefix(s.Kind, sourceKindPrefix) }

type changeGuards struct {
	Tenant          columnValue `json:"tenant"`
	AllowedColumns  []string    `json:"allowed_columns"`
	ExpectedVersion columnValue `json:"expected_version"`
}

type changeEvidence struct {
	BundleID         string         `json:"bundle_id"`
	QueryFingerprint string         `json:"query_fingerprint"`
	Items            []evidenceItem `json:"items"`
	// StoredForms hashes an old value as it was stored, where Before does not tell. A revert must match it.
	StoredForms map[string]string `json:"stored_forms,omitempty"`
	// RestoredForms is, in a revert, the StoredForms of its original.
	RestoredForms map[string]string `json:"restored_forms,omitempty"`
	// Requested holds a patch value as the tool gave it, where the column's type spells it otherwise.
	Requested  cells    `json:"requested,omitempty"`
	Bindings   cells    `json:"bindings,omitempty"`   // the trusted values that the capability used
	References []string `json:"references,omitempty"` // the foreign keys' columns that must stay within the scope
	// ReferenceBindings are those that only the scopes of referenced tables use.
	ReferenceBindings cells  `json:"reference_bindings,omitempty"`
	Task              string `json:"task,omitempty"`    // of the queue, if one made it
	Reverts           string `json:"reverts,omitempty"` // the applied proposal that this one undoes
}

// evidenceItem binds the proposal to the content of the evidence that it cites.
type evidenceItem struct {
	Kind  string `json:"kind"`
	ID    string `json:"id,omitempty"` // an object's, with the scope that it lies in
	Scope string `json:"scope,omitempty"`
	Hash  string `json:"hash"`
}

type changeApproval struct {
	Status       string `json:"status"`
	RequiredRole string `json:"required_role,omitempty"`
	Signatures   int    `json:"required_signatures,omitempty"`
	ExpiresAt    string `json:"expires_at,omitempty"`
}

// How far the name on a decision can be trusted.
const identityUnverified, identitySigned = "unverified", "signed"

func (c *changeSet) overdue() bool {
	return c.Approval.ExpiresAt != "" && c.Approval.ExpiresAt <= nowInstant()
}

// requested is the patch as it was asked for.
func (c *changeSet) requested() cells {
	patch := maps.Clone(c.Patch)
	for column := range patch {
		if asked, respelt := c.Evidence.Requested[column]; respelt {
			patch[column] = asked
		}
	}
	return patch
}

// replaced is the old value of each patched column.
func (c *changeSet) replaced() cells {
	old := cells{}
	for column := range c.Patch {
		old[column] = c.Before[column]
	}
	return old
}

// proposalHash covers every field of a change set but the one that holds it.
func proposalHash(change jsonValue) string { return change.without("integrity").canonicalHash() }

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
	ReceiptHash           string `json:"receipt_hash"`
}

func (r *executionReceipt) tookEffect() bool {
	return r.Status == statusApplied || r.Status == statusAlreadyApplied
}

// sealed completes a receipt whose outcome fields are set.
func (r executionReceipt) sealed(job *writebackJob, runner string) *executionReceipt {
	r.SchemaVersion, r.RunnerID, r.ExecutedAt = receiptVersion, runner, cmp.Or(r.ExecutedAt, nowInstant())
	r.WritebackJobID, r.ProposalID, r.IdempotencyKey = job.WritebackJobID, job.ProposalID, job.IdempotencyKey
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
