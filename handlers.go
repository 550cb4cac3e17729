// The handlers family hands an approved change to the application's own code, as a
// command or an HTTP call, and reads its answer. It touches neither the ledger nor a source.

package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

type handlerRequest struct {
	SchemaVersion   string         `json:"schema_version"`
	WritebackJobID  string         `json:"writeback_job_id"`
	ProposalID      string         `json:"proposal_id"`
	ProposalVersion int            `json:"proposal_version"`
	ProposalHash    string         `json:"proposal_hash"`
	Action          string         `json:"action"`
	RunnerHint      string         `json:"runner_hint"`
	IdempotencyKey  string         `json:"idempotency_key"`
	Source          documentSource `json:"source"`
	// Version 1 has these.
	Target         rowTarget    `json:"target,omitzero"`
	TenantGuard    columnValue  `json:"tenant_guard,omitzero"`
	AllowedColumns []string     `json:"allowed_columns,omitzero"`
	Before         cells        `json:"before,omitzero"`
	Patch          cells        `json:"patch,omitzero"`
	After          cells        `json:"after,omitzero"`
	Guards         changeGuards `json:"guards,omitzero"`
	// Version 2 has these in their place.
	Operations []operation `json:"operations,omitzero"`

	Evidence              documentEvidence `json:"evidence"`
	Approval              handlerApproval  `json:"approval"`
	SourceDatabaseMutated bool             `json:"source_database_mutated"`
	Executor              string           `json:"executor"`
	DryRun                bool             `json:"dry_run"` // true only in `handler test`
}

type handlerApproval struct {
	Status       string     `json:"status"`
	RequiredRole string     `json:"required_role,omitempty"`
	ApprovedBy   string     `json:"approved_by"` // the last of the approvers
	ApprovedAt   string     `json:"approved_at"`
	Approvers    []approver `json:"approvers"`
}

type approver struct {
	Name       string `json:"name"`
	Identity   string `json:"identity"`
	ByPolicy   bool   `json:"by_policy"`
	ApprovedAt string `json:"approved_at"`
}

// handlerJob is the change's job under the id that handlers know it by.
func handlerJob(c *changeSet) *writebackJob {
	job := c.job("", jobLease{})
	job.WritebackJobID = "hwb_" + c.ProposalID
	return job
}

func newHandlerRequest(c *changeSet, today *capability, approvers []approver, runner string) *handlerRequest {
	job, last, document := handlerJob(c), approvers[len(approvers)-1], c.document()
	request := &handlerRequest{
		SchemaVersion:   handlerRequestVersion2,
		WritebackJobID:  job.WritebackJobID,
		ProposalID:      c.ProposalID,
		ProposalVersion: c.ProposalVersion,
		ProposalHash:    job.ProposalHash,
		Action:          c.Action,
		RunnerHint:      runner,
		IdempotencyKey:  job.IdempotencyKey,
		Source:          document.Source,
		Operations:      slices.Clone(document.Operations),
		Evidence:        document.Evidence,
		Approval:        handlerApproval{"approved", today.Approval.RequiredRole, last.Name, last.ApprovedAt, approvers},
		Executor:        c.Writeback.Executor,
	}
	for i, op := range request.Operations {
		request.Operations[i].AllowedColumns = today.step(op.Step).newOperation(op.Kind, nil, identity{}).AllowedColumns
	}
	if request.Operations != nil {
		return request
	}
	request.SchemaVersion = handlerRequestVersion
	request.Target, request.TenantGuard, request.AllowedColumns = job.Target, job.TenantGuard, today.AllowedColumns
	request.Before, request.Patch, request.After = document.Before, document.Patch, document.After
	request.Guards = document.Guards
	request.Guards.AllowedColumns = today.AllowedColumns
	return request
}

// handler is an executor whose variables have been read and checked.
type handler struct {
	executorConfig
	argv       []string
	url        *url.URL
	token      string
	signingKey []byte
	secrets    []string // values that must not be stored or shown, should the handler repeat them
}

func openHandler(executor executorConfig) (h *handler, err error) {
	h = &handler{executorConfig: executor}
	read := func(variable string) string {
		value := strings.TrimSpace(os.Getenv(variable))
		if variable != "" && value == "" && err == nil {
			err = errHandlerSetup.because("%s is empty or unset", variable)
		}
		return value
	}
	for _, variable := range append([]string{executor.URLEnv, executor.Auth.TokenEnv, executor.SigningSecretEnv}, executor.PassEnv...) {
		h.secrets = append(h.secrets, secretsIn(os.Getenv(variable))...)
	}
	if executor.Type == executorHTTP {
		address, token, secret := read(executor.URLEnv), read(executor.Auth.TokenEnv), read(executor.SigningSecretEnv)
		return h, cmp.Or(err, h.setEndpoint(address, token, secret))
	}
	for _, variable := range executor.PassEnv { // without one, the handler would fail in a way that leaves the outcome unknown
		if _, isSet := os.LookupEnv(variable); !isSet {
			read(variable)
		}
	}
	line := read(executor.CommandEnv)
	if err != nil {
		return nil, err
	} else if h.argv, err = splitCommand(line); err != nil {
		return nil, errHandlerSetup.because("%s %v", executor.CommandEnv, err)
	} else if _, err := exec.LookPath(h.argv[0]); err != nil {
		return nil, errHandlerSetup.because("the first word of %s is not a program that can be run", executor.CommandEnv)
	}
	return h, nil
}

// secretsIn returns a variable's value and any password in it, unless they are too short to tell from ordinary text.
func secretsIn(value string) []string {
	found := []string{strings.TrimSpace(value)}
	if parsed, err := url.Parse(found[0]); err == nil {
		password, _ := parsed.User.Password()
		found = append(found, password)
	}
	return slices.DeleteFunc(found, func(secret string) bool { return len(secret) < 6 })
}

func (h *handler) scrub(text string) string {
	for _, secret := range h.secrets {
		text = strings.ReplaceAll(text, secret, "(hidden)")
	}
	return text
}

// handlerAnswer is a handler's verdict or, with no status, the reason that there is none.
type handlerAnswer struct {
	receipt    executionReceipt // the outcome's fields
	details    jsonText
	countsRows bool // the reply has rows_affected
	// fault is errOutcomeUnknown when the handler may have acted, and errHandlerUnreachable when it cannot have.
	fault  *fault
	code   string   // what the ledger records of that fault
	flaws  []string // what is wrong with a reply that was understood all the same
	stderr string   // may hold anything, so only `handler test` shows it
}

func (h *handler) call(ctx context.Context, request *handlerRequest) handlerAnswer {
	result := h.send(ctx, request.WritebackJobID, request.IdempotencyKey, request)
	answer := h.interpret(result)
	answer.fitTo(request)
	answer.stderr = h.scrub(result.stderr)
	return answer
}

// fitTo counts all of the rows where a reply gives no number, and drops keys that are not one for each insert.
func (a *handlerAnswer) fitTo(request *handlerRequest) {
	if a.receipt.Status == statusApplied && !a.countsRows {
		a.receipt.RowsAffected = max(len(request.Operations), 1)
	}
	inserts := (&change{Operations: request.Operations}).count(opInsert)
	if !a.receipt.tookEffect() || inserts == 0 {
		a.receipt.Keys = nil
		return
	}
	if len(a.receipt.Keys) != inserts && !request.DryRun {
		a.receipt.Keys = nil
		a.flaws = append(a.flaws, fmt.Sprintf("$.keys: must have %s, one for each insert", plural(inserts, "key")))
	}
}

func (h *handler) send(ctx context.Context, id, idempotencyKey string, message any) exchange {
	if h.Type == executorHTTP {
		return h.post(ctx, id, idempotencyKey, marshal(message))
	}
	program := child{argv: h.argv, env: childEnvironment(h.PassEnv...), timeout: timeoutOf(h.TimeoutMS)}
	program.stdin = bytes.NewReader(append(marshal(message), '\n'))
	return runWatched(ctx, program)
}

func (h *handler) interpret(result exchange) handlerAnswer {
	unknown := func(code, format string, args ...any) handlerAnswer {
		return handlerAnswer{code: code, fault: errHandlerUnknown.because("the handler %s (%s)", h.scrub(fmt.Sprintf(format, args...)), code)}
	}
	answer, unreadable := h.readReply(result.output)
	status, httpCode := result.status, "HANDLER_HTTP_"+strconv.Itoa(result.status)
	switch isHTTP := h.Type == executorHTTP; {
	case !result.delivered:
		return handlerAnswer{code: errHandlerUnreachable.code, fault: errHandlerUnreachable.because("%s", h.scrub(result.err.Error()))}
	case result.err == errTooSlow:
		return unknown("HANDLER_TIMEOUT", "%v", result.err)
	case result.err != nil:
		return unknown("HANDLER_REQUEST_FAILED", "%v", result.err)
	case !isHTTP && status < 0:
		return unknown("HANDLER_EXIT_UNKNOWN", "was ended by a signal")
	case !isHTTP && status > 0:
		return unknown("HANDLER_EXIT_"+strconv.Itoa(status), "exited with status %d", status)
	// Another 4xx may come from a gateway, whatever its body says.
	case isHTTP && slices.Contains([]int{400, 409, 412, 422}, status) && unreadable == "" && !answer.receipt.tookEffect():
		return answer
	case isHTTP && turnedAway(status) && !answer.receipt.tookEffect():
		return handlerAnswer{code: httpCode, fault: errHandlerUnreachable.because("it answered HTTP %d", status)}
	case isHTTP && status/100 != 2:
		return unknown(httpCode, "answered HTTP %d", status)
	case unreadable != "":
		return unknown("HANDLER_INVALID_JSON", "%s", unreadable)
	}
	return answer
}

// turnedAway reports whether an HTTP status says that the request was not acted on. A 409 can mean
// "still at work on that key", a 408 or 499 can come from a proxy that gave up, and a 302 often follows a success.
func turnedAway(status int) bool {
	return status == http.StatusTemporaryRedirect || status == http.StatusPermanentRedirect ||
		status/100 == 4 && status != http.StatusConflict && status != http.StatusRequestTimeout && status < 444
}

// readReply needs only a status. Any other field that is wrong gets its default, and is listed among the flaws.
func (h *handler) readReply(output []byte) (answer handlerAnswer, unreadable string) {
	output = bytes.TrimSpace(withoutBOM(output))
	reply, err := parseJSON(output)
	if len(output) == 0 {
		return answer, "gave an empty reply"
	} else if err != nil || reply.kind != jsonObject {
		return answer, "replied with something other than one JSON object; logs belong on stderr"
	}
	for _, found := range checkSchema("handler-reply.v1", &reply) {
		if found.Path == "$.status" {
			return answer, "replied with a status that " + strings.Replace(found.Message, "is required", "is missing", 1)
		} else if found.node == nil {
			return answer, "gave a reply that cannot be checked"
		}
		answer.flaws, *found.node = append(answer.flaws, found.String()), jsonValue{}
	}
	r := &answer.receipt
	r.Status, r.SafeErrorCode = reply.get("status").text, reply.get("safe_error_code").text
	r.PreviousVersion, r.NewVersion = h.redact(reply.get("previous_version"), false).scalar, h.redact(reply.get("new_version"), false).scalar
	r.SourceDatabaseMutated = r.tookEffect() && reply.get("source_database_mutated").text != "false"
	if rows, given := reply.get("rows_affected").decimal(); given {
		r.RowsAffected, _ = strconv.Atoi(rows.String()) // the schema has checked it
		answer.countsRows = true
	}
	if keys := reply.get("keys").items; len(keys) > 0 && h.scrub(string(marshal(keys))) == string(marshal(keys)) {
		r.Keys = keys
	}
	if !r.tookEffect() && (r.RowsAffected > 0 || reply.get("source_database_mutated").text == "true") {
		return handlerAnswer{}, "replied " + r.Status + ", and also that it wrote"
	}
	if h.scrub(r.SafeErrorCode) != r.SafeErrorCode || r.SafeErrorCode == "" {
		r.SafeErrorCode = map[string]string{statusConflict: errVersionConflict.code, statusFailed: errHandlerFailed.code}[r.Status]
	}
	if details := reply.get("details"); !details.isNull() {
		if answer.details = jsonText(marshal(h.redact(details, false))); len(answer.details) > 16<<10 {
			answer.details, answer.flaws = "", append(answer.flaws, "$.details: is over 16 KiB, and is dropped")
		}
	}
	return answer, ""
}

var secretKeyName = regexp.MustCompile(`(?i)url|passw|secret|token|key|credential|authorization|cookie`)

func (h *handler) redact(v jsonValue, hide bool) jsonValue {
	if hide = hide || secretKeyName.MatchString(v.name); hide && v.kind == jsonString {
		v.text = "(hidden)"
	} else if v.kind == jsonString {
		v.text = h.scrub(v.text)
	}
	v.items = slices.DeleteFunc(v.items, func(member jsonValue) bool { return h.scrub(member.name) != member.name })
	for i := range v.items {
		v.items[i] = h.redact(v.items[i], hide)
	}
	return v
}
