// The mcp family is what a model can reach: JSON-RPC on stdio or over HTTP, the reviewed tools
// and the resources. It reads sources with the read credential, adds evidence, proposals and
// checkpoints to the ledger, consults validators, fetches an identity provider's keys, and can relay
// to a task's scheduler. architecture_test.go proves that it cannot decide or write a change.

package main

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
)

const (
	latestHandshake = "2025-11-25" // the newest revision that starts with initialize
	statelessEra    = "2026-07-28"
	batchingEra     = "2025-03-26" // the only revision with JSON-RPC batches
	metaPrefix      = "io.modelcontextprotocol/"

	versionKey, capabilitiesKey = metaPrefix + "protocolVersion", metaPrefix + "clientCapabilities"
	listenMethod, cancelNotice  = "subscriptions/listen", "notifications/cancelled"
)

var protocolRevisions = []string{statelessEra, latestHandshake, "2025-06-18", batchingEra, "2024-11-05"}

const (
	rpcParseError         = -32700
	rpcInvalidRequest     = -32600
	rpcMethodNotFound     = -32601
	rpcInvalidParams      = -32602
	rpcInternalError      = -32603
	rpcResourceNotFound   = -32002
	rpcHeaderMismatch     = -32020
	rpcUnsupportedVersion = -32022
)

type rpcError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
	Data    any    `json:"data,omitempty"`
}

// mcpServer answers messages. It is built from plain data, with no callback from outside.
type mcpServer struct {
	service                              mcpService
	tools, resources, templates, prompts []byte // the lists; with no prompts, they are not offered
	offersStatus                         bool
	toolsChange                          bool // when the config does
}

// mcpService is the database's tools, or the task queue's.
type mcpService interface {
	Call(ctx context.Context, by *caller, tool string, arguments jsonValue) ([]byte, error)
	Read(by *caller, uri string) (payload []byte, mimeType string, err error)
}

type promptService interface {
	Prompt(name string, arguments jsonValue) (string, error)
}

// refusingService gives every call the same refusal.
type refusingService struct{ refusal *fault }

func (s refusingService) Call(context.Context, *caller, string, jsonValue) ([]byte, error) {
	return nil, s.refusal
}

func (s refusingService) Read(*caller, string) ([]byte, string, error) { return nil, "", s.refusal }

// refusing returns a server with the same lists, which reads nothing.
func (s mcpServer) refusing(refusal *fault) *mcpServer {
	s.service = refusingService{refusal}
	return &s
}

func (s *mcpServer) capabilities(request *rpcRequest) string {
	offered := `"tools":{},"resources":{}`
	if s.toolsChange && !request.cannotBeNotified {
		offered = `"tools":{"listChanged":true},"resources":{}`
	}
	if s.prompts != nil {
		offered += `,"prompts":{}`
	}
	return `"capabilities":{` + offered + `}`
}

// rpcRequest is a request, or a notification when its id is null.
type rpcRequest struct {
	id     scalar
	method string
	params jsonValue

	cannotBeNotified bool // it has no way to tell this client of a change
	// Answering sets these.
	failure int    // the code of the error that was its response
	refused *fault // what the service said
}

// Replies belong to one tenant, and a proposal's state changes.
const notCacheable = `"ttlMs":0,"cacheScope":"private",`

func invalidRequest(message string) *rpcError {
	return &rpcError{Code: rpcInvalidRequest, Message: message}
}

func invalidParams(message string) *rpcError {
	return &rpcError{Code: rpcInvalidParams, Message: message}
}

func isRequestID(id scalar) bool {
	return id.kind == jsonString || id.kind == jsonNumber && allDigits(strings.TrimPrefix(id.text, "-"))
}

// parseRequest returns the error to send when a message is not a request or a notification.
func parseRequest(message jsonValue) (request rpcRequest, refusal *rpcError) {
	hasOutcome := message.member("result") != nil || message.member("error") != nil
	if hasOutcome && message.member("method") == nil {
		return rpcRequest{}, nil // a response, though we asked nothing; answering it could start a loop
	}
	id, method := message.member("id"), message.get("method")
	request = rpcRequest{method: method.text, params: message.get("params")}
	if id != nil && isRequestID(id.scalar) {
		request.id = id.scalar
	}
	switch {
	case message.get("jsonrpc").scalar != stringScalar("2.0") || method.kind != jsonString:
		return request, invalidRequest(`a message must be an object with "jsonrpc": "2.0" and a method`)
	case id != nil && request.id.isNull():
		return request, invalidRequest("an id must be a string or a whole number")
	}
	return request, nil
}

// waits reports whether a request may have to wait for a database.
func (r *rpcRequest) waits() bool { return r.method == "tools/call" || r.method == "resources/read" }

// subject is the tool, prompt or resource that a request is about, if its method has one.
func (r *rpcRequest) subject() (name string, isNamed bool) {
	if r.method == "resources/read" {
		return r.params.get("uri").text, true
	}
	return r.params.get("name").text, r.method == "tools/call" || r.method == "prompts/get"
}

// agreedVersion is the answer to initialize.
func (r *rpcRequest) agreedVersion() string {
	version := r.params.get("protocolVersion").text
	if version == statelessEra || !slices.Contains(protocolRevisions, version) {
		return latestHandshake
	}
	return version
}

// asksToWait reports whether a request may stay open for as long as a review takes.
func (s *mcpServer) asksToWait(r *rpcRequest) bool {
	return s.offersStatus && r.method == "tools/call" && r.params.get("name").text == statusTool &&
		!unquoted(r.params.get("arguments")).get(waitArgument).isNull()
}

// answerInTurn keeps calls that run side by side from each holding a large row.
func (s *mcpServer) answerInTurn(ctx context.Context, by *caller, request *rpcRequest) []byte {
	if request.method == "resources/read" { // a record's size is not known until it is loaded
		recordTurns <- struct{}{}
		defer func() { <-recordTurns }()
	}
	if s.asksToWait(request) { // which it may not do in a slot that other calls need
		var endWait context.CancelFunc
		ctx, endWait = context.WithCancel(ctx)
		endWait()
	}
	ctx, turn := withRowTurn(ctx)
	defer turn.end()
	return s.answer(ctx, by, request)
}

var recordTurns = make(chan struct{}, 2)

// answer returns the whole response to a request.
func (s *mcpServer) answer(ctx context.Context, by *caller, request *rpcRequest) []byte {
	response, refusal := s.result(ctx, by, request)
	if refusal != nil {
		request.failure = refusal.Code
		return errorResponse(request.id, refusal)
	}
	return append(response, "}}"...)
}

// result leaves the result and the response open.
func (s *mcpServer) result(ctx context.Context, by *caller, request *rpcRequest) ([]byte, *rpcError) {
	stateless, refusal := request.era()
	if refusal != nil {
		return nil, refusal
	}
	if stateless && (request.method == "initialize" || request.method == "ping") {
		return nil, noSuchMethod(request.method)
	}
	out := request.id.appendTo(append(make([]byte, 0, 1024), `{"jsonrpc":"2.0","id":`...))
	out = append(out, `,"result":{`...)
	if stateless {
		out = append(out, `"resultType":"complete","_meta":{"`+metaPrefix+`serverInfo":`+productInfo+`},`...)
		if request.method != "tools/call" && request.method != "prompts/get" {
			out = append(out, notCacheable...)
		}
	}
	switch request.method {
	case "initialize":
		out = append(out, `"protocolVersion":"`+request.agreedVersion()+`",`...)
		out = append(out, s.capabilities(request)+`,"serverInfo":`+productInfo...)
	case "server/discover":
		out = append(out, `"supportedVersions":`+string(marshal(protocolRevisions))+`,`+s.capabilities(request)...)
	case "ping":
	case "tools/list":
		out = append(append(out, `"tools":`...), s.tools...)
	case "tools/call":
		out, refusal = s.appendToolResult(ctx, by, out, request)
	case "resources/list":
		out = append(append(out, `"resources":`...), s.resources...)
	case "resources/templates/list":
		out = append(append(out, `"resourceTemplates":`...), s.templates...)
	case "resources/read":
		out, refusal = s.appendResource(by, out, request, stateless)
	default:
		out, refusal = s.appendPrompts(out, request)
	}
	return out, refusal
}

// era tells a stateless request, which carries its own revision, from one that follows initialize.
func (r *rpcRequest) era() (stateless bool, refusal *rpcError) {
	meta := r.params.get("_meta")
	version := meta.get(versionKey)
	isDiscovery := r.method == "server/discover"
	describesClient := meta.member(capabilitiesKey) != nil || meta.member(metaPrefix+"clientInfo") != nil
	looksStateless := isDiscovery || r.method == listenMethod || meta.member(versionKey) != nil || describesClient
	switch {
	case r.params.kind != jsonObject && !r.params.isNull():
		return false, invalidParams("params must be an object")
	case !looksStateless || r.method == "initialize" && version.text != statelessEra:
		return false, nil
	case version.kind != jsonString:
		return true, incompleteMeta(versionKey)
	case !slices.Contains(protocolRevisions, version.text):
		return false, unsupportedVersion(version.text)
	case version.text == statelessEra && meta.get(capabilitiesKey).kind != jsonObject:
		return true, incompleteMeta(capabilitiesKey)
	}
	return version.text == statelessEra || isDiscovery, nil
}

func (r *rpcRequest) isSoundAndStateless() bool {
	stateless, refusal := r.era()
	return stateless && refusal == nil
}

func incompleteMeta(key string) *rpcError { return invalidParams("_meta must hold " + key) }

func unsupportedVersion(requested string) *rpcError {
	versions := struct {
		Supported []string `json:"supported"`
		Requested string   `json:"requested"`
	}{protocolRevisions, requested}
	return &rpcError{Code: rpcUnsupportedVersion, Message: "Unsupported protocol version", Data: versions}
}

func errorResponse(id scalar, refusal *rpcError) []byte {
	return marshal(struct {
		Version string    `json:"jsonrpc"`
		ID      scalar    `json:"id,omitzero"` // MCP leaves out an id that is not known
		Error   *rpcError `json:"error"`
	}{"2.0", id, refusal})
}

// toolRefusal is the model's view of a fault: no detail, and no advice meant for an operator.
type toolRefusal struct {
	OK         bool   `json:"ok"`
	Code       string `json:"code"`
	Message    string `json:"message"`
	Retryable  bool   `json:"retryable"`
	RetryAfter int    `json:"retry_after_seconds,omitempty"`
	// These come with ROW_CHANGED.
	Data     jsonText `json:"data,omitempty"`
	Evidence string   `json:"evidence_resource,omitempty"`
}

func refusalOf(f *fault) toolRefusal {
	return toolRefusal{Code: f.code, Message: f.message, Retryable: f.retryable, RetryAfter: f.retryAfter}
}

// rpcErrorOf is for a refusal that has no tool result to go in.
func rpcErrorOf(f *fault) *rpcError {
	return &rpcError{Code: rpcInternalError, Message: f.message, Data: refusalOf(f)}
}

func refusalPayload(err error) []byte {
	refusal := refusalOf(asFault(err))
	shown, hasRow := errors.AsType[*refusalWithRows](err)
	if !hasRow {
		return marshal(refusal)
	}
	payload, tooLarge := fitResult(func(limit int) []byte {
		refusal.Data = shown.visibleData(limit)
		refusal.Evidence = evidenceURI + shown.evidenceID
		return marshal(refusal)
	})
	if tooLarge != nil {
		return refusalPayload(shown.fault)
	}
	return payload
}

func (s *mcpServer) appendToolResult(
	ctx context.Context, by *caller, out []byte, request *rpcRequest,
) ([]byte, *rpcError) {
	name := request.params.get("name").text
	payload, err := s.service.Call(ctx, by, name, request.params.get("arguments"))
	if err != nil {
		refused := asFault(err)
		request.refused = refused
		if refused.Is(errToolNotFound) {
			return nil, &rpcError{Code: rpcInvalidParams, Message: refused.message, Data: refusalOf(refused)}
		}
		s.report(name, refused)
		payload = refusalPayload(err)
		out = append(out, `"isError":true,`...)
	}
	out = slices.Grow(out, 2*len(payload)+len(payload)/4+100) // the payload twice, once with escapes
	out = append(out, `"content":[{"type":"text","text":`...)
	out = appendJSONString(out, payload)
	out = append(out, `}],"structuredContent":`...)
	return append(out, payload...), nil
}

func (s *mcpServer) appendResource(by *caller, out []byte, request *rpcRequest, stateless bool) ([]byte, *rpcError) {
	uri := request.params.get("uri").text
	payload, mimeType, err := s.service.Read(by, uri)
	missing := isAny(err, errRecordNotFound, errProposalNotFound)
	switch {
	case missing && stateless:
		return nil, invalidParams("Resource not found")
	case missing:
		return nil, &rpcError{Code: rpcResourceNotFound, Message: "Resource not found"}
	case err != nil:
		request.refused = asFault(err)
		s.report("resources/read", request.refused)
		return nil, rpcErrorOf(request.refused)
	}
	out = append(out, `"contents":[{"uri":`...)
	out = appendJSONString(out, uri)
	out = append(out, `,"mimeType":"`+mimeType+`","text":`...)
	out = appendJSONString(out, payload)
	return append(out, "}]"...), nil
}

func (s *mcpServer) appendPrompts(out []byte, request *rpcRequest) ([]byte, *rpcError) {
	prompts, offered := s.service.(promptService)
	switch {
	case offered && request.method == "prompts/list":
		return append(append(out, `"prompts":`...), s.prompts...), nil
	case offered && request.method == "prompts/get":
		text, err := prompts.Prompt(request.params.get("name").text, request.params.get("arguments"))
		if err != nil {
			return nil, invalidParams(asFault(err).message)
		}
		out = append(out, `"messages":[{"role":"user","content":{"type":"text","text":`...)
		out = appendJSONString(out, text)
		return append(out, "}}]"...), nil
	}
	return nil, noSuchMethod(request.method)
}

func noSuchMethod(name string) *rpcError {
	return &rpcError{Code: rpcMethodNotFound, Message: "there is no method " + quoteName(name)}
}

// rpcBatch collects the replies to a list of messages.
type rpcBatch struct {
	messages []jsonValue // those that are still to be read
	replies  [][]byte
}

// checkBatch returns nil unless the batch is too long.
func checkBatch(messages []jsonValue) *rpcError {
	if len(messages) > maxInFlight {
		return invalidRequest("the batch is over the limit of 64 messages")
	}
	return nil
}

// next returns the next request or notification, or nil. It answers the messages that are neither.
func (b *rpcBatch) next() *rpcRequest {
	for len(b.messages) > 0 {
		request, refusal := parseRequest(b.messages[0])
		b.messages = b.messages[1:]
		if refusal == nil {
			return &request
		}
		b.add(errorResponse(request.id, refusal))
	}
	return nil
}

func (b *rpcBatch) add(reply []byte) { b.replies = append(b.replies, reply) }

func (b *rpcBatch) response() []byte {
	return slices.Concat([]byte("["), bytes.Join(b.replies, []byte(",")), []byte("]"))
}

const toolsChangedNotice = `{"jsonrpc":"2.0","method":"notifications/tools/list_changed"`

// listener words the messages of one subscriptions/listen. The tools are the only thing that it can hear of.
type listener struct {
	id         scalar
	wantsTools bool
}

func (s *mcpServer) subscribe(request *rpcRequest) listener {
	asked := request.params.get("notifications").get("toolsListChanged").scalar
	return listener{request.id, s.toolsChange && asked == boolScalar(true)}
}

func (l listener) meta() string {
	return `"_meta":{"` + metaPrefix + `subscriptionId":` + string(l.id.appendTo(nil)) + `}`
}

func (l listener) acknowledgement() []byte {
	granted := `{}`
	if l.wantsTools {
		granted = `{"toolsListChanged":true}`
	}
	return []byte(`{"jsonrpc":"2.0","method":"notifications/subscriptions/acknowledged",` +
		`"params":{` + l.meta() + `,"notifications":` + granted + `}}`)
}

func (l listener) toolsChanged() []byte {
	return []byte(toolsChangedNotice + `,"params":{` + l.meta() + `}}`)
}

func (l listener) completion() []byte {
	id := string(l.id.appendTo(nil))
	return []byte(`{"jsonrpc":"2.0","id":` + id + `,"result":{"resultType":"complete",` + l.meta() + `}}`)
}
