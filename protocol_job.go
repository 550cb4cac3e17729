package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
)

// writebackJob is a change's wire form for whoever applies it, and names its receipt.
type writebackJob struct {
	SchemaVersion   string      `json:"schema_version"`
	WritebackJobID  string      `json:"writeback_job_id"`
	ProposalID      string      `json:"proposal_id"`
	ProposalVersion int         `json:"proposal_version"`
	ProposalHash    string      `json:"proposal_hash"`
	RunnerScope     runnerScope `json:"runner_scope"`
	Engine          string      `json:"engine"`
	// Version 1 has these.
	Operation      string        `json:"operation,omitzero"`
	Target         rowTarget     `json:"target,omitzero"`
	TenantGuard    columnValue   `json:"tenant_guard,omitzero"`
	AllowedColumns []string      `json:"allowed_columns,omitzero"`
	Patch          cells         `json:"patch,omitzero"`
	ConflictGuard  conflictGuard `json:"conflict_guard,omitzero"`
	// Version 2 has these in their place.
	Operations []operation `json:"operations,omitzero"`

	IdempotencyKey string   `json:"idempotency_key"`
	Lease          jobLease `json:"lease"`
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

// job derives a job from a change set and from nothing else.
func (c *changeSet) job(project string, lease jobLease) *writebackJob {
	// The key goes into an indexed column and an HTTP header, so it must be short and plain.
	object := c.Scope.ObjectID
	if len(object) > 128 || strings.ContainsFunc(object, func(r rune) bool { return r <= ' ' || r > '~' }) {
		object = hashBytes([]byte(object))
	}
	job := &writebackJob{
		WritebackJobID:  "wbj_" + c.ProposalID,
		ProposalID:      c.ProposalID,
		ProposalVersion: c.ProposalVersion,
		ProposalHash:    c.Integrity.ProposalHash,
		RunnerScope:     runnerScope{project, c.Source.SourceID},
		Engine:          c.Source.engine(),
		IdempotencyKey:  c.ProposalID + ":" + object,
		Lease:           lease,
	}
	op := c.plainUpdate()
	if op == nil {
		job.SchemaVersion, job.Operations = jobVersion2, c.Operations
		return job
	}
	job.SchemaVersion, job.Operation = jobVersion, "single_row_update"
	job.Target = op.rowTarget
	job.TenantGuard = op.Tenant
	job.AllowedColumns = op.AllowedColumns
	job.Patch = op.Patch
	job.ConflictGuard = conflictGuard{Kind: guardByColumn, Column: op.Version.Column, ExpectedValue: &op.Version.Value}
	if op.Version.Column == rowHashColumn {
		job.ConflictGuard = conflictGuard{Kind: guardByHash, ExpectedHash: op.Version.Value.text}
	}
	return job
}

// change is what a job says by itself. Of the old values, version 1 has only the version.
func (j *writebackJob) change() change {
	source := changeSource{sourceKindPrefix + j.Engine, j.RunnerScope.SourceID}
	if len(j.Operations) > 0 {
		return change{source, j.Operations}
	}
	op := operation{
		Kind:           opUpdate,
		rowTarget:      j.Target,
		Tenant:         j.TenantGuard,
		AllowedColumns: j.AllowedColumns,
		Patch:          j.Patch,
	}
	switch guard := j.ConflictGuard; guard.Kind {
	case guardByColumn:
		op.Version = columnValue{guard.Column, *guard.ExpectedValue}
	case guardByHash:
		op.Version = columnValue{rowHashColumn, stringScalar(guard.ExpectedHash)}
	}
	return change{source, []operation{op}}
}

// hasOldValues is true of version 2.
func (j *writebackJob) hasOldValues() bool { return j.Operations != nil }

func (j *writebackJob) firstOperation() operation { return j.change().Operations[0] }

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
	Attempt         string `json:"attempt,omitempty"` // only for a job of version 2
}

func (r *executionReceipt) legacy() legacyResult {
	status := r.Status
	if status == statusAlreadyApplied {
		status = statusApplied
	}
	return legacyResult{
		ProtocolVersion: legacyVersion,
		JobID:           r.WritebackJobID,
		RunnerID:        r.RunnerID,
		Status:          status,
		AffectedRows:    r.RowsAffected,
		ResultHash:      r.ReceiptHash,
		ErrorCode:       r.SafeErrorCode,
		CompletedAt:     r.ExecutedAt,
		Attempt:         r.Attempt,
	}
}

var documentVersions = []string{
	changeSetVersion, jobVersion, receiptVersion, handlerRequestVersion, registrationVersion,
	changeSetVersion2, jobVersion2, receiptVersion2, handlerRequestVersion2,
}

// documentSchema names the schema of any protocol document, or returns "".
func documentSchema(document jsonValue) string {
	version := document.get("schema_version").text
	switch {
	case slices.Contains(documentVersions, version):
		return strings.TrimPrefix(version, "synapsor.")
	case document.member("protocol_version") == nil:
		return ""
	case document.member("status") != nil:
		return "writeback-result.1.0"
	}
	return legacyJobSchema
}

// These are for a job or a handler's request, which may list thousands of rows with their old values.
const maxChangeFileBytes, maxChangeFileValues = 32 << 20, 1_000_000

// readChangeFile reads a document that may hold a whole change.
func readChangeFile(path string) (jsonValue, error) {
	file, err := os.Open(path)
	if err != nil {
		return jsonValue{}, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxChangeFileBytes+1))
	if err != nil {
		return jsonValue{}, err
	}
	if len(data) > maxChangeFileBytes {
		return jsonValue{}, fmt.Errorf("%s is over the size limit of %d MiB", path, maxChangeFileBytes>>20)
	}
	document, err := parseUpTo(withoutBOM(data), maxChangeFileValues, maxNesting)
	if err == errTooMany {
		return jsonValue{}, fmt.Errorf("%s is over the limit of 1,000,000 values", path)
	}
	if err != nil {
		return jsonValue{}, fmt.Errorf("%s is not valid JSON: %w", path, err)
	}
	return document, nil
}

func readJobFile(path string) (*writebackJob, error) {
	document, err := readChangeFile(path)
	if err != nil {
		return nil, errJobInvalid.because("%v", err)
	}
	return parseJob(document)
}

const jobSchema1, jobSchema2, legacyJobSchema = "writeback-job.v1", "writeback-job.v2", "writeback-job.1.0"

func jobSchemaOf(document jsonValue) string {
	switch {
	case document.get("schema_version").text == jobVersion2:
		return jobSchema2
	case document.member("protocol_version") != nil:
		return legacyJobSchema
	}
	return jobSchema1
}

// parseJob gives a job of the "1.0" shape that of version 1.
func parseJob(document jsonValue) (*writebackJob, error) {
	schema := jobSchemaOf(document)
	if found := checkSchema(schema, &document); len(found) > 0 {
		return nil, errJobInvalid.because("%s", joinViolations(found))
	}
	if schema != jobSchema2 && document.member("operations") != nil {
		return nil, errJobInvalid.because("only a job of version 2 has operations")
	}
	job, legacy := new(writebackJob), new(legacyJob)
	if document.decodeInto(job) != nil || document.decodeInto(legacy) != nil {
		return nil, errJobInvalid.because("proposal_version and lease.attempt are too large")
	}
	if schema == legacyJobSchema {
		job.WritebackJobID = legacy.JobID
		job.RunnerScope.SourceID = legacy.SourceID
		job.TenantGuard = legacy.Target.TenantGuard
		job.Lease.ExpiresAt = legacy.LeaseExpiresAt
	}
	if guard := &job.ConflictGuard; guard.Column != "" {
		expected := document.get("conflict_guard").get("expected_value").scalar
		guard.Kind, guard.ExpectedValue = guardByColumn, &expected
	}
	return job, job.checkRules()
}

// checkRules checks what a schema cannot say.
func (j *writebackJob) checkRules() error {
	change := j.change()
	for i := range change.Operations {
		op := &change.Operations[i]
		if err := op.checkInJob(); err != nil {
			return err
		}
		if op.Tenant.Value != change.Operations[0].Tenant.Value {
			return errJobInvalid.because("all of its operations must be of one tenant")
		}
	}
	if !change.isWellFormed() {
		return errJobInvalid.because("an update must assign something, and a delete nothing")
	}
	return change.checkStepsInJob()
}

// checkStepsInJob makes sure that a step's name means one step, and that from_step stands for one key.
func (c *change) checkStepsInJob() error {
	givesKey := map[string]bool{} // has each earlier step
	for _, step := range c.steps() {
		first := &step[0]
		if _, isTaken := givesKey[first.Step]; isTaken {
			return errJobInvalid.because("two steps have the same name, or none")
		}
		for i := range step {
			for column, name := range step[i].FromStep {
				if !givesKey[name] {
					return errJobInvalid.because("from_step of %s must name an earlier insert of one row", column)
				}
			}
		}
		givesKey[first.Step] = first.Kind == opInsert && len(step) == 1 && !first.PrimaryKey.isWhole()
	}
	return nil
}

func (op *operation) checkInJob() error {
	for _, value := range append(op.PrimaryKey.values(), op.Tenant.Value) {
		if mayBeRounded(value) || value.isNull() && op.Kind != opInsert {
			return errJobInvalid.because("a key or tenant is null, or a number of 2^53 or more " +
				"that may have been rounded; write it as a string")
		}
	}
	if op.Tenant.Value.isNull() || !usableBinding(op.Tenant.Value.text) {
		return errJobInvalid.because("the tenant is empty or a placeholder")
	}
	if !op.hasSoundPath() {
		return errJobInvalid.because("tenant_via, tenant_key and the tenant column %s go together", tenantViaColumn)
	}
	for _, column := range op.AllowedColumns {
		movesRow := op.Kind != opInsert && containsFold(op.PrimaryKey.columns(), column)
		if movesRow || strings.EqualFold(column, op.Tenant.Column) {
			return errJobInvalid.because("allowed_columns lists %s, which is the key or the tenant column", column)
		}
	}
	assigned := op.assigned()
	for i, column := range assigned {
		if !slices.Contains(op.AllowedColumns, column) {
			return errJobInvalid.because("the patch sets %s, which allowed_columns does not list", column)
		}
		if containsFold(assigned[:i], column) {
			return errJobInvalid.because("it sets %s twice", column)
		}
	}
	return nil
}

// knownKeys gives the keys of a change's new rows, if the change itself has them all.
func (c *change) knownKeys() (keys []jsonValue) {
	for _, op := range c.Operations {
		if op.Kind != opInsert {
			continue
		}
		if !op.PrimaryKey.isWhole() {
			return nil
		}
		keys = append(keys, op.PrimaryKey.asResult())
	}
	return keys
}

// checkKeys checks what another program says are the keys of a change's new rows, since a revert deletes by them.
func (c *change) checkKeys(keys []jsonValue) error {
	if inserts := c.count(opInsert); len(keys) != inserts {
		return fmt.Errorf("keys: must have %s, one for each insert", plural(inserts, "key"))
	}
	seen := map[string]bool{}
	place := 0
	for _, op := range c.Operations {
		if op.Kind != opInsert {
			continue
		}
		if flaw := op.PrimaryKey.flawIn(keys[place]); flaw != "" {
			return fmt.Errorf("keys[%d]: %s", place, flaw)
		}
		row := op.tableName() + " " + op.PrimaryKey.withResult(keys[place]).objectID()
		if seen[row] {
			return fmt.Errorf("keys[%d]: is another new row's too", place)
		}
		seen[row] = true
		place++
	}
	return nil
}

const maxKeyBytes = 4096

// flawIn says why a result cannot be the key of the row that is to have this one, or returns "".
func (k rowKey) flawIn(result jsonValue) string {
	if len(k) > 1 && (result.kind != jsonObject || len(result.items) != len(k)) {
		return "must be an object with just " + joinNames(k.columns())
	}
	for i, part := range k.withResult(result) {
		switch value := part.Value; {
		case value.isNull() || value.kind >= jsonArray || len(value.text) > maxKeyBytes:
			return "must give " + part.Column + " as a short string, a number or a boolean"
		case !k[i].Value.isNull() && !sameMeaning(k[i].Value, value):
			return "must have the " + part.Column + " that was approved"
		case k[i].Value.isNull() && mayBeRounded(value):
			return "is a number of 2^53 or more that may have been rounded; write it as a string"
		}
	}
	return ""
}

func mayBeRounded(value scalar) bool {
	number, isNumber := value.decimal()
	return value.kind == jsonNumber && !(isNumber && number.exactInFloat())
}

// usableBinding refuses a tenant or principal that is blank, or that a client failed to expand.
func usableBinding(value string) bool {
	return strings.TrimSpace(value) != "" && !strings.Contains(value, "${") && strings.ToValidUTF8(value, "") == value
}
