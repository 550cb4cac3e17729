package main

import (
	"context"
	"strings"
)

// sampleMarker is the key and tenant of a sample request, so that it names no real row.
const sampleMarker = "countersign-handler-test"

// sampleRequest is shaped like the capability's real requests, and marked as a dry run.
func sampleRequest(cfg *config, c *capability) *handlerRequest {
	who := identity{sampleMarker, sampleMarker, "static_dev", cells{}}
	for _, name := range c.boundNames() {
		who.values[name] = stringScalar(sampleMarker)
	}
	var operations []operation
	arguments := c.sampleArguments()
	for _, step := range c.steps() {
		operations = append(operations, sampleOperation(step, arguments, who))
	}
	change := cfg.changeSet(c, who, operations)
	change.ProposalID, change.Integrity.ProposalHash = "wrp_test"+randomHex(8), hashBytes(nil)
	change.Evidence = changeEvidence{BundleID: "ev_test", QueryFingerprint: hashBytes(nil), Items: []evidenceItem{}}
	request := newHandlerRequest(change, c, []approver{{sampleMarker, identityUnverified, false, nowInstant()}}, sampleMarker)
	request.DryRun = true
	return request
}

func sampleOperation(step *capability, arguments jsonValue, who identity) operation {
	item := append(arguments.get(step.listArgument()).items, jsonValue{})[0]
	op, _ := step.askedOperation(arguments, item, who) // a sample need not pass the tool's rules
	if op.Kind == opInsert {
		op.PrimaryKey = op.keyFromPatch()
		return op
	}
	for i := range op.PrimaryKey {
		op.PrimaryKey[i].Value = stringScalar(sampleMarker)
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
	} else if err := document.decodeInto(request); err != nil {
		return nil, errDocumentInvalid.because("%v", err)
	}
	return request, nil
}

// check calls the handler and judges its replies. A real request is sent twice, as a retry would send it.
func (h *handler) check(ctx context.Context, request *handlerRequest) (checks []checkResult) {
	add := func(name string, ok bool, detail string) { checks = append(checks, checkResult{name, ok, detail}) }
	call := func(name string) (handlerAnswer, bool) {
		answer := h.call(ctx, request)
		if answer.fault == nil {
			add(name, true, "status "+answer.receipt.Status)
		} else if add(name, false, answer.fault.detail); answer.stderr != "" {
			add("stderr", false, strings.TrimSpace(answer.stderr))
		}
		for _, flaw := range answer.flaws {
			add("reply fields", false, flaw)
		}
		return answer, answer.fault == nil
	}
	first, answered := call("reply")
	switch {
	case answered && request.DryRun && first.receipt.SourceDatabaseMutated:
		add("dry run", false, `it claims to have written a sample that names no row; on "dry_run": true, write nothing and reply with "source_database_mutated": false`)
	case answered && !request.DryRun && first.receipt.tookEffect():
		if second, answered := call("second reply"); answered {
			repeated := second.receipt.Status == statusAlreadyApplied
			add("idempotency", repeated, "the same idempotency_key a second time must give already_applied, and gave "+second.receipt.Status)
		}
	}
	return checks
}
