package main

import (
	"context"
	"fmt"
	"strings"
)

// sampleMarker is the key and tenant of a sample request, so that it names no real row.
const sampleMarker = "countersign-handler-test"

// sampleRequests are shaped like the capability's real requests, and marked as dry runs. A set gets a
// second one if a call for just one row would come in another version.
func sampleRequests(cfg *config, c *capability) []*handlerRequest {
	several, one := sampleRequest(cfg, c, 2), sampleRequest(cfg, c, 1)
	if several.SchemaVersion == one.SchemaVersion {
		return []*handlerRequest{several}
	}
	return []*handlerRequest{several, one}
}

func sampleRequest(cfg *config, c *capability, rowsInSet int) *handlerRequest {
	who := identity{sampleMarker, sampleMarker, "static_dev", cells{}}
	for _, name := range c.boundNames() {
		who.values[name] = stringScalar(sampleMarker)
	}
	var operations []operation
	arguments := sampleCall(c)
	for _, step := range c.steps() {
		for range max(min(step.Operation.MaxRows, rowsInSet), 1) {
			operations = append(operations, sampleOperation(c, step, arguments, who, operations))
		}
	}
	change := cfg.changeSet(c, who, operations)
	change.ProposalID = "wrp_test" + randomHex(8)
	change.Integrity.ProposalHash = hashBytes(nil)
	change.Evidence = changeEvidence{BundleID: "ev_test", QueryFingerprint: hashBytes(nil), Items: []evidenceItem{}}
	approvers := []approver{{Name: sampleMarker, Identity: identityUnverified, ApprovedAt: nowInstant()}}
	request := newHandlerRequest(change, c, approvers, sampleMarker)
	request.DryRun = true
	return request
}

// sampleCall gives a difference a number, even if its argument is text.
func sampleCall(c *capability) jsonValue {
	arguments := c.sampleArguments()
	for _, step := range c.steps() {
		for _, binding := range step.Patch {
			name := binding.differenceArg()
			if _, isNumber := arguments.get(name).decimal(); name != "" && !isNumber {
				arguments.set(name, toJSON("1"))
			}
		}
	}
	return arguments
}

func sampleOperation(c, step *capability, arguments jsonValue, who identity, earlier []operation) operation {
	item := append(arguments.get(step.listArgument()).items, jsonValue{})[0]
	op, _ := step.askedOperation(arguments, item, who) // a sample need not pass the tool's rules
	for column, name := range op.FromStep {
		if key := c.keyOfStep(name, earlier); !key.isNull() {
			op.Patch[column] = key
			delete(op.FromStep, column)
		}
	}
	marker := stringScalar(sampleMarker)
	if len(earlier) > 0 { // no two operations share a row
		marker = stringScalar(fmt.Sprint(sampleMarker, "-", len(earlier)+1))
	}
	if op.Kind == opInsert {
		for _, column := range step.openKey() {
			if step.isChosen(column) {
				op.Patch[column] = marker
			}
		}
		op.PrimaryKey = op.keyFromPatch()
		return op
	}
	for i := range op.PrimaryKey {
		op.PrimaryKey[i].Value = marker
	}
	op.Before = cells{}
	for _, column := range step.guardsOf(&op) {
		op.Before[column] = scalar{}
	}
	op.Version = step.expectedVersion(op.Before)
	return op
}

func readHandlerRequest(path string) (*handlerRequest, error) {
	document, err := readChangeFile(path)
	if err != nil {
		return nil, fileFault(err)
	}
	request := new(handlerRequest)
	schema := "handler-writeback.v1"
	if document.get("schema_version").text == handlerRequestVersion2 {
		schema = "handler-writeback.v2"
	}
	if found := checkSchema(schema, &document); found != nil {
		return nil, errDocumentInvalid.because("%s", joinViolations(found))
	}
	if err := document.decodeInto(request); err != nil {
		return nil, errDocumentInvalid.because("%v", err)
	}
	return request, nil
}

// check calls the handler and judges its replies. A real request is sent twice, as a retry would send it.
func (h *handler) check(ctx context.Context, request *handlerRequest) []checkResult {
	first := h.call(ctx, request)
	checks := first.checks("reply")
	if request.DryRun && first.receipt.SourceDatabaseMutated {
		const advice = `it claims to have written a sample that names no row; on "dry_run": true, ` +
			`write nothing and reply with "source_database_mutated": false`
		return append(checks, checkResult{"dry run", false, advice})
	}
	if request.DryRun || !first.receipt.tookEffect() {
		return checks
	}
	second := h.call(ctx, request)
	checks = append(checks, second.checks("second reply")...)
	if second.fault != nil {
		return checks
	}
	status := second.receipt.Status
	detail := "the same idempotency_key a second time must give already_applied, and gave " + status
	checks = append(checks, checkResult{"idempotency", status == statusAlreadyApplied, detail})
	if first.receipt.Keys == nil {
		return checks
	}
	sameKeys := sameJSON(toJSON(first.receipt.Keys), toJSON(second.receipt.Keys))
	return append(checks, checkResult{"keys", sameKeys, "a repeat must give the keys that the first call gave"})
}

func (a *handlerAnswer) checks(name string) []checkResult {
	checks := []checkResult{{name, true, "status " + a.receipt.Status}}
	if a.fault != nil {
		checks = []checkResult{{name, false, a.fault.detail}}
	}
	if a.fault != nil && a.stderr != "" {
		checks = append(checks, checkResult{"stderr", false, strings.TrimSpace(a.stderr)})
	}
	for _, flaw := range a.flaws {
		checks = append(checks, checkResult{"reply fields", false, flaw})
	}
	return checks
}
