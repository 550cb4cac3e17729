// The handlers family hands an approved change to the application's own code, as a
// command or an HTTP call, and reads its answer. It touches neither the ledger nor a source.

package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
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
	Operations []handlerOperation `json:"operations,omitzero"`
	Totals     []handlerTotal     `json:"aggregate_bounds,omitzero"`

	Evidence              documentEvidence `json:"evidence"`
	Approval              handlerApproval  `json:"approval"`
	SourceDatabaseMutated bool             `json:"source_database_mutated"`
	Executor              string           `json:"executor"`
	DryRun                bool             `json:"dry_run"` // true only in `handler test`
}

// handlerOperation adds the bounds on what its differences come to, which only the handler's lock can settle.
type handlerOperation struct {
	operation
	Bounds map[string]bounds `json:"bounds,omitempty"`
}

// handlerTotal is a limit on a column that a step adds to.
type handlerTotal struct {
	Step string `json:"step,omitempty"`
	totalLimit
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
	job := handlerJob(c)
	document := c.document()
	last := approvers[len(approvers)-1]
	request := &handlerRequest{
		WritebackJobID:  job.WritebackJobID,
		ProposalID:      c.ProposalID,
		ProposalVersion: c.ProposalVersion,
		ProposalHash:    job.ProposalHash,
		Action:          c.Action,
		RunnerHint:      runner,
		IdempotencyKey:  job.IdempotencyKey,
		Source:          document.Source,
		Evidence:        document.Evidence,
		Executor:        c.Writeback.Executor,
		Approval: handlerApproval{
			Status:       "approved",
			RequiredRole: today.Approval.RequiredRole,
			ApprovedBy:   last.Name,
			ApprovedAt:   last.ApprovedAt,
			Approvers:    approvers,
		},
	}
	if c.plainUpdate() == nil {
		request.SchemaVersion = handlerRequestVersion2
		for _, operations := range c.steps() {
			request.addStep(today, operations)
		}
		return request
	}
	request.SchemaVersion = handlerRequestVersion
	request.Target = job.Target
	request.TenantGuard = job.TenantGuard
	request.AllowedColumns = today.AllowedColumns
	request.Before = document.Before
	request.Patch = document.Patch
	request.After = document.After
	request.Guards = document.Guards
	request.Guards.AllowedColumns = today.AllowedColumns
	return request
}

// addStep gives a step's operations today's allowed columns, and today's limits on their differences.
func (r *handlerRequest) addStep(today *capability, operations []operation) {
	step := today.step(operations[0].Step)
	allowed := step.newOperation(operations[0].Kind, nil, identity{}).AllowedColumns
	byPolicy := slices.ContainsFunc(r.Approval.Approvers, func(by approver) bool { return by.ByPolicy })
	addsTo := map[string]bool{}
	for _, op := range operations {
		sent := handlerOperation{operation: op}
		sent.AllowedColumns = allowed
		for column := range op.Add {
			addsTo[column] = true
			limits := step.NumericBounds[column]
			if byPolicy {
				limits = withinBoth(limits, today.Approval.Policy.Columns[column].bounds)
			}
			if limits != (bounds{}) {
				put(&sent.Bounds, column, limits)
			}
		}
		r.Operations = append(r.Operations, sent)
	}
	for _, limit := range step.Operation.AggregateBounds {
		if addsTo[limit.Column] && limit.Measure != "absolute_delta" { // which the differences settle by themselves
			r.Totals = append(r.Totals, handlerTotal{step.stepName, limit})
		}
	}
}

func withinBoth(a, b bounds) bounds {
	return bounds{Minimum: tighter(a.Minimum, b.Minimum, 1), Maximum: tighter(a.Maximum, b.Maximum, -1)}
}

// tighter gives the greater of two limits for a direction of 1, and the lesser for -1. Null is no limit.
func tighter(a, b scalar, direction int) scalar {
	x, hasA := a.decimal()
	y, hasB := b.decimal()
	if hasB && (!hasA || direction*y.compare(x) > 0) {
		return b
	}
	return a
}

func (r *handlerRequest) limitsDifferences() bool {
	isBounded := func(op handlerOperation) bool { return op.Bounds != nil }
	return r.Totals != nil || slices.ContainsFunc(r.Operations, isBounded)
}

// inserts is a change of just the request's new rows.
func (r *handlerRequest) inserts() *change {
	inserts := new(change)
	for _, op := range r.Operations {
		if op.Kind == opInsert {
			inserts.Operations = append(inserts.Operations, op.operation)
		}
	}
	return inserts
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

func openHandler(executor executorConfig) (*handler, error) {
	h := &handler{executorConfig: executor}
	endpointVariables := []string{executor.URLEnv, executor.Auth.TokenEnv, executor.SigningSecretEnv}
	for _, variable := range slices.Concat(endpointVariables, executor.PassEnv) {
		h.secrets = append(h.secrets, secretsIn(os.Getenv(variable))...)
	}
	if executor.Type != executorHTTP {
		return h, h.setCommand()
	}
	values := make([]string, len(endpointVariables))
	for i, variable := range endpointVariables {
		values[i] = strings.TrimSpace(os.Getenv(variable))
		if variable != "" && values[i] == "" {
			return nil, handlerLacks(variable)
		}
	}
	return h, h.setEndpoint(values[0], values[1], values[2])
}

func handlerLacks(variable string) error {
	return errHandlerSetup.because("%s is empty or unset", variable)
}

func (h *handler) setCommand() error {
	// Without one of these, the handler would fail in a way that leaves the outcome unknown.
	for _, variable := range h.PassEnv {
		if _, isSet := os.LookupEnv(variable); !isSet {
			return handlerLacks(variable)
		}
	}
	line := strings.TrimSpace(os.Getenv(h.CommandEnv))
	if line == "" {
		return handlerLacks(h.CommandEnv)
	}
	argv, err := splitCommand(line)
	if err != nil {
		return errHandlerSetup.because("%s %v", h.CommandEnv, err)
	}
	if _, err := exec.LookPath(argv[0]); err != nil {
		return errHandlerSetup.because("the first word of %s is not a program that can be run", h.CommandEnv)
	}
	h.argv = argv
	return nil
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

func (h *handler) holdsSecret(text string) bool { return h.scrub(text) != text }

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

// fitTo counts all of the rows where a reply gives no number, and drops keys that cannot be those of the new rows.
func (a *handlerAnswer) fitTo(request *handlerRequest) {
	if a.receipt.Status == statusApplied && !a.countsRows {
		a.receipt.RowsAffected = max(len(request.Operations), 1)
	}
	given := a.receipt.Keys
	a.receipt.Keys = nil
	inserts := request.inserts()
	if !a.receipt.tookEffect() || inserts.Operations == nil {
		return
	}
	if given == nil {
		given = inserts.knownKeys()
	}
	if given == nil && request.DryRun {
		return
	}
	if err := inserts.checkKeys(given); err != nil {
		a.flaws = append(a.flaws, "$."+err.Error())
		return
	}
	a.receipt.Keys = given
}

func (h *handler) send(ctx context.Context, id, idempotencyKey string, message any) exchange {
	if h.Type == executorHTTP {
		return h.post(ctx, id, idempotencyKey, marshal(message))
	}
	program := child{argv: h.argv, env: childEnvironment(h.PassEnv...), timeout: timeoutOf(h.TimeoutMS)}
	program.stdin = bytes.NewReader(append(marshal(message), '\n'))
	return runWatched(ctx, program)
}

// codeUnsupportedVersion is how a handler turns away a request that it cannot read. That is no verdict on the change.
const codeUnsupportedVersion = "UNSUPPORTED_VERSION"

func (h *handler) interpret(result exchange) handlerAnswer {
	switch {
	case !result.delivered:
		return notActedOn(errHandlerUnreachable.code, h.scrub(result.err.Error()))
	case result.err == errTooSlow:
		return h.inDoubt("HANDLER_TIMEOUT", result.err.Error())
	case result.err != nil:
		return h.inDoubt("HANDLER_REQUEST_FAILED", result.err.Error())
	case h.Type == executorHTTP && result.status/100 != 2:
		return h.interpretRefusal(result)
	case h.Type != executorHTTP && result.status < 0:
		return h.inDoubt("HANDLER_EXIT_UNKNOWN", "was ended by a signal")
	case h.Type != executorHTTP && result.status > 0:
		return h.inDoubt(fmt.Sprint("HANDLER_EXIT_", result.status), fmt.Sprint("exited with status ", result.status))
	}
	answer, unreadable := h.readReply(result.output)
	if unreadable != "" {
		return h.inDoubt("HANDLER_INVALID_JSON", unreadable)
	}
	return answer
}

// interpretRefusal is for any HTTP status but a 2xx.
func (h *handler) interpretRefusal(result exchange) handlerAnswer {
	answer, unreadable := h.readReply(result.output)
	code := fmt.Sprint("HANDLER_HTTP_", result.status)
	answered := fmt.Sprint("answered HTTP ", result.status)
	// Another 4xx may come from a gateway, whatever its body says.
	isHandlersOwn := slices.Contains([]int{400, 409, 412, 422}, result.status) && unreadable == ""
	switch {
	case answer.receipt.tookEffect() || claimsWrite(result.output):
		return h.inDoubt(code, answered)
	case isHandlersOwn:
		return answer
	case turnedAway(result.status):
		return notActedOn(code, "it "+answered)
	}
	return h.inDoubt(code, answered)
}

func (h *handler) inDoubt(code, what string) handlerAnswer {
	return handlerAnswer{code: code, fault: errHandlerUnknown.because("the handler %s (%s)", h.scrub(what), code)}
}

func notActedOn(code, why string) handlerAnswer {
	return handlerAnswer{code: code, fault: errHandlerUnreachable.because("%s", why)}
}

// turnedAway reports whether an HTTP status says that the request was not acted on. A 409 can mean
// "still at work on that key", a 408 or 499 can come from a proxy that gave up, and a 302 often follows a success.
func turnedAway(status int) bool {
	return status == http.StatusTemporaryRedirect || status == http.StatusPermanentRedirect ||
		status/100 == 4 && status != http.StatusConflict && status != http.StatusRequestTimeout && status < 444
}

// readReply needs only a status. Any other field that is wrong gets its default, and is listed among the flaws.
func (h *handler) readReply(output []byte) (answer handlerAnswer, unreadable string) {
	reply, flaws, unreadable := parseReply(output)
	if unreadable != "" {
		return answer, unreadable
	}
	answer.flaws = flaws
	answer.receipt = h.receiptIn(reply)
	answer.countsRows = !reply.get("rows_affected").isNull()
	if h.anyHoldsSecret(reply.get("keys")) {
		answer.flaws = append(answer.flaws, "$.keys: holds a token or a value of pass_env, and is dropped")
	}
	if !answer.receipt.tookEffect() && claimsWrite(output) {
		return handlerAnswer{}, "replied " + answer.receipt.Status + ", and also that it wrote"
	}
	if answer.receipt.Status == statusFailed && answer.receipt.SafeErrorCode == codeUnsupportedVersion {
		refusal := notActedOn(codeUnsupportedVersion, "it does not know the request's schema_version")
		refusal.fault = refusal.fault.advising("Teach it that version, as docs/handlers.md says. The approval stands.")
		return refusal, ""
	}
	if details := reply.get("details"); !details.isNull() {
		answer.details = jsonText(marshal(h.redact(details, false)))
	}
	if len(answer.details) > 16<<10 {
		answer.details = ""
		answer.flaws = append(answer.flaws, "$.details: is over 16 KiB, and is dropped")
	}
	return answer, ""
}

// claimsWrite reports whether a reply says that it wrote, whatever its status, and even with a value of the wrong type.
func claimsWrite(output []byte) bool {
	reply, _ := parseJSON(bytes.TrimSpace(withoutBOM(output)))
	deniesIt := slices.Contains([]string{"", "false", "0"}, reply.get("source_database_mutated").text)
	return !deniesIt || reply.get("rows_affected").count() > 0
}

// parseReply puts null in the place of each value that has a flaw.
func parseReply(output []byte) (reply jsonValue, flaws []string, unreadable string) {
	output = bytes.TrimSpace(withoutBOM(output))
	if len(output) == 0 {
		return reply, nil, "gave an empty reply"
	}
	reply, err := parseJSON(output)
	if err != nil || reply.kind != jsonObject {
		return reply, nil, "replied with something other than one JSON object; logs belong on stderr"
	}
	for _, found := range checkSchema("handler-reply.v1", &reply) {
		if found.Path == "$.status" {
			return reply, nil, "replied with a status that " + strings.Replace(found.Message, "required", "missing", 1)
		}
		if found.node == nil {
			return reply, nil, "gave a reply that cannot be checked"
		}
		flaws = append(flaws, found.String())
		*found.node = jsonValue{}
	}
	return reply, flaws, ""
}

func (h *handler) receiptIn(reply jsonValue) executionReceipt {
	r := executionReceipt{
		Status:          reply.get("status").text,
		SafeErrorCode:   reply.get("safe_error_code").text,
		PreviousVersion: h.redact(reply.get("previous_version"), false).scalar,
		NewVersion:      h.redact(reply.get("new_version"), false).scalar,
	}
	r.SourceDatabaseMutated = r.tookEffect() && reply.get("source_database_mutated").text != "false"
	if rows, given := reply.get("rows_affected").decimal(); given {
		r.RowsAffected, _ = strconv.Atoi(rows.String()) // the schema has checked it
	}
	if keys := reply.get("keys"); len(keys.items) > 0 && !h.anyHoldsSecret(keys) {
		r.Keys = keys.items
	}
	if h.holdsSecret(r.SafeErrorCode) {
		r.SafeErrorCode = ""
	}
	switch r.Status {
	case statusConflict:
		r.SafeErrorCode = cmp.Or(r.SafeErrorCode, errVersionConflict.code)
	case statusFailed:
		r.SafeErrorCode = cmp.Or(r.SafeErrorCode, errHandlerFailed.code)
	}
	return r
}

func (h *handler) anyHoldsSecret(v jsonValue) bool {
	return h.holdsSecret(v.text) || slices.ContainsFunc(v.items, h.anyHoldsSecret)
}

var secretKeyName = regexp.MustCompile(`(?i)url|passw|secret|token|key|credential|authorization|cookie`)

func (h *handler) redact(v jsonValue, hide bool) jsonValue {
	hide = hide || secretKeyName.MatchString(v.name)
	switch {
	case v.kind == jsonString && hide:
		v.text = "(hidden)"
	case v.kind == jsonString:
		v.text = h.scrub(v.text)
	}
	v.items = slices.DeleteFunc(v.items, func(member jsonValue) bool { return h.holdsSecret(member.name) })
	for i := range v.items {
		v.items[i] = h.redact(v.items[i], hide)
	}
	return v
}

func (h *handler) setEndpoint(address, token, secret string) (err error) {
	h.url, err = url.Parse(address)
	if err != nil || h.url.Host == "" || h.url.Scheme != "http" && h.url.Scheme != "https" {
		return errHandlerSetup.because("%s is not an http:// or https:// URL", h.URLEnv)
	}
	if strings.ContainsFunc(token, unicode.IsControl) {
		return errHandlerSetup.because("%s holds a control character", h.Auth.TokenEnv)
	}
	h.token = token
	encoded := strings.TrimRight(strings.TrimPrefix(secret, "whsec_"), "=")
	h.signingKey, err = base64.RawStdEncoding.DecodeString(encoded)
	if err != nil || secret != "" && len(h.signingKey) == 0 {
		return errHandlerSetup.because("%s is not whsec_ and base64", h.SigningSecretEnv)
	}
	return nil
}

func (h *handler) post(ctx context.Context, id, idempotencyKey string, body []byte) exchange {
	header := http.Header{}
	header.Set("Accept", "application/json")
	header.Set("Content-Type", "application/json")
	header.Set("User-Agent", productName+"/"+productVersion)
	header.Set("Idempotency-Key", idempotencyKey)
	if h.token != "" {
		header.Set("Authorization", "Bearer "+h.token)
	}
	if len(h.signingKey) > 0 {
		sent := strconv.FormatInt(time.Now().Unix(), 10)
		header.Set("Webhook-Id", id)
		header.Set("Webhook-Timestamp", sent)
		header.Set("Webhook-Signature", webhookSignature(h.signingKey, id, sent, body))
	}
	method := cmp.Or(h.Method, http.MethodPost)
	timeout := timeoutOf(h.TimeoutMS)
	return callEndpoint(ctx, newConnections(), method, h.url, header, body, timeout, maxReplyBytes, io.ReadAll)
}

// webhookSignature follows the Standard Webhooks specification.
func webhookSignature(key []byte, id, timestamp string, body []byte) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(id + "." + timestamp + "."))
	mac.Write(body)
	return "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

const noticeReview, noticeUnknown = "needs_review", "outcome_unknown"

// notification has names and ids only.
type notification struct {
	SchemaVersion string `json:"schema_version"`
	ID            string `json:"id"`
	Event         string `json:"event"`
	ProposalID    string `json:"proposal_id"`
	Action        string `json:"action"`
	Summary       string `json:"summary"` // kinds, tables and counts of rows
	SourceID      string `json:"source_id"`
	CreatedAt     string `json:"created_at"`
	URL           string `json:"url,omitempty"` // of its page
}

// notify reads nothing of the reply but whether there was one.
func (h *handler) notify(ctx context.Context, event string, change *changeSet, link string, round int) error {
	id := fmt.Sprint(event, ":", change.ProposalID, ":", round)
	result := h.send(ctx, id, id, notification{
		SchemaVersion: "countersign.notification.v1",
		ID:            id,
		Event:         event,
		ProposalID:    change.ProposalID,
		Action:        change.Action,
		Summary:       describeChange(&change.change),
		SourceID:      change.Source.SourceID,
		CreatedAt:     change.CreatedAt,
		URL:           link,
	})
	refusal := errHandlerUnreachable.saying("the notification was not delivered")
	if result.err != nil {
		return refusal.because("%s", h.scrub(result.err.Error()))
	}
	if h.Type == executorHTTP && result.status/100 != 2 || h.Type == executorCommand && result.status != 0 {
		return refusal.because("the status was %d", result.status)
	}
	return nil
}
