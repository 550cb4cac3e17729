package main

import (
	"slices"
	"strings"
)

// writebackJob is the one thing from which the guarded writer changes a row.
type writebackJob struct {
	SchemaVersion   string        `json:"schema_version"`
	WritebackJobID  string        `json:"writeback_job_id"`
	ProposalID      string        `json:"proposal_id"`
	ProposalVersion int           `json:"proposal_version"`
	ProposalHash    string        `json:"proposal_hash"`
	RunnerScope     runnerScope   `json:"runner_scope"`
	Engine          string        `json:"engine"`
	Operation       string        `json:"operation"`
	Target          rowTarget     `json:"target"`
	TenantGuard     columnValue   `json:"tenant_guard"`
	AllowedColumns  []string      `json:"allowed_columns"`
	Patch           cells         `json:"patch"`
	ConflictGuard   conflictGuard `json:"conflict_guard"`
	IdempotencyKey  string        `json:"idempotency_key"`
	Lease           jobLease      `json:"lease"`
}

type runnerScope struct {
	ProjectID string `json:"project_id"`
	SourceID  string `json:"source_id"`
}

type jobLease struct {
	LeaseID   string `json:"lease_id"`
	Attempt   int    `json:"attempt"`
	ExpiresAt string `json:"expires_at"`
}

const (
	guardByColumn = "column"
	guardByHash   = "row_hash"
)

type conflictGuard struct {
	Kind          string  `json:"kind"`
	Column        string  `json:"column,omitempty"`
	ExpectedValue *scalar `json:"expected_value,omitempty"`
	ExpectedHash  string  `json:"expected_hash,omitempty"`
}

// job derives the writer's input from a change set and from nothing else.
func (c *changeSet) job(project string, lease jobLease) *writebackJob {
	version := c.Guards.ExpectedVersion
	guard := conflictGuard{Kind: guardByColumn, Column: version.Column, ExpectedValue: &version.Value}
	if version.Column == rowHashColumn {
		guard = conflictGuard{Kind: guardByHash, ExpectedHash: version.Value.text}
	}
	// The key goes into an indexed column and an HTTP header, so it must be short and plain.
	object := c.Scope.ObjectID
	if len(object) > 128 || strings.ContainsFunc(object, func(r rune) bool { return r <= ' ' || r > '~' }) {
		object = hashBytes([]byte(object))
	}
	return &writebackJob{
		SchemaVersion: jobVersion, WritebackJobID: "wbj_" + c.ProposalID,
		ProposalID: c.ProposalID, ProposalVersion: c.ProposalVersion, ProposalHash: c.Integrity.ProposalHash,
		RunnerScope: runnerScope{project, c.Source.SourceID}, Engine: c.Source.engine(), Operation: "single_row_update",
		Target: c.Source.rowTarget, TenantGuard: c.Guards.Tenant, AllowedColumns: c.Guards.AllowedColumns,
		Patch: c.Patch, ConflictGuard: guard, IdempotencyKey: c.ProposalID + ":" + object, Lease: lease,
	}
}

// effectHash identifies what a job writes and where, whichever lease it came under.
func (j *writebackJob) effectHash() string {
	return toJSON([]any{j.ProposalID, j.Target, j.TenantGuard, j.Patch}).canonicalHash()
}

// legacyJob is the "1.0" shape of a job.
type legacyJob struct {
	JobID    string `json:"job_id"`
	SourceID string `json:"source_id"`
	Target   struct {
		TenantGuard columnValue `json:"tenant_guard"`
	} `json:"target"`
	LeaseExpiresAt string `json:"lease_expires_at"`
}

// legacyResult is the "1.0" shape of an outcome. It has no word for a repeat, which is an apply of no rows.
type legacyResult struct {
	ProtocolVersion string `json:"protocol_version"`
	JobID           string `json:"job_id"`
	RunnerID        string `json:"runner_id"`
	Status          string `json:"status"`
	AffectedRows    int    `json:"affected_rows"`
	ResultHash      string `json:"result_hash"`
	ErrorCode       string `json:"error_code,omitempty"`
	CompletedAt     string `json:"completed_at"`
}

func (r *executionReceipt) legacy() legacyResult {
	status := r.Status
	if status == statusAlreadyApplied {
		status = statusApplied
	}
	return legacyResult{legacyVersion, r.WritebackJobID, r.RunnerID, status, r.RowsAffected, r.ReceiptHash, r.SafeErrorCode, r.ExecutedAt}
}

// documentSchema names the schema of any protocol document, or returns "".
func documentSchema(document jsonValue) string {
	switch version := document.get("schema_version").text; {
	case slices.Contains([]string{changeSetVersion, jobVersion, receiptVersion, registrationVersion, handlerRequestVersion}, version):
		return strings.TrimPrefix(version, "synapsor.")
	case document.member("protocol_version") == nil:
		return ""
	case document.member("status") != nil:
		return "writeback-result.1.0"
	}
	return "writeback-job.1.0"
}

func readJobFile(path string) (*writebackJob, error) {
	document, err := readJSONFile(path)
	if err != nil {
		return nil, errJobInvalid.because("%v", err)
	}
	return parseJob(document)
}

// parseJob accepts a job in either shape, and returns it in the v1 shape.
func parseJob(document jsonValue) (*writebackJob, error) {
	schema, isLegacy := "writeback-job.v1", document.member("protocol_version") != nil
	if isLegacy {
		schema = "writeback-job.1.0"
	}
	if found := checkSchema(schema, &document); len(found) > 0 {
		return nil, errJobInvalid.because("%s", joinViolations(found))
	}
	job, legacy := new(writebackJob), new(legacyJob)
	if document.decodeInto(job) != nil || document.decodeInto(legacy) != nil {
		return nil, errJobInvalid.because("proposal_version and lease.attempt are too large")
	}
	if isLegacy {
		job.WritebackJobID, job.RunnerScope.SourceID = legacy.JobID, legacy.SourceID
		job.TenantGuard, job.Lease.ExpiresAt = legacy.Target.TenantGuard, legacy.LeaseExpiresAt
	}
	if guard := &job.ConflictGuard; guard.Column != "" {
		expected := document.get("conflict_guard").get("expected_value").scalar
		guard.Kind, guard.ExpectedValue = guardByColumn, &expected
	}
	return job, job.checkRules()
}

// checkRules checks what a schema cannot say.
func (j *writebackJob) checkRules() error {
	scope, values := j.Target.PrimaryKey.split()
	for _, value := range append(values, j.TenantGuard.Value) {
		if number, ok := value.decimal(); value.isNull() || value.kind == jsonNumber && !(ok && number.exactInFloat()) {
			return errJobInvalid.because("a key or tenant is null, or a number of 2^53 or more that may have been rounded; write it as a string")
		}
	}
	if !usableBinding(j.TenantGuard.Value.text) {
		return errJobInvalid.because("the tenant is empty or a placeholder")
	}
	for _, column := range j.AllowedColumns {
		if containsFold(scope, column) || strings.EqualFold(column, j.TenantGuard.Column) {
			return errJobInvalid.because("allowed_columns lists %s, which is the key or the tenant column", column)
		}
	}
	for _, column := range sortedKeys(j.Patch) {
		if !slices.Contains(j.AllowedColumns, column) {
			return errJobInvalid.because("the patch sets %s, which allowed_columns does not list", column)
		}
	}
	return nil
}

// usableBinding refuses a tenant or principal that is blank, or that a client failed to expand.
func usableBinding(value string) bool {
	return strings.TrimSpace(value) != "" && !strings.Contains(value, "${") && strings.ToValidUTF8(value, "") == value
}
