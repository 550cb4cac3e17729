// The mcp family is what a model can reach: JSON-RPC on stdio, the reviewed tools
// and the resources. It reads sources with the read credential, adds evidence,
// proposals and checkpoints to the ledger, consults validators, and can relay to a task's
// scheduler. architecture_test.go proves that it cannot decide or write a change.

package main

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
)

const (
	latestHandshake = "2025-11-25" // the newest revision that starts with initialize
	statelessEra    = "2026-07-28"
	batchingEra     = "2025-03-26" // the only revision with JSON-RPC batches
	metaPrefix      = "io.modelcontextprotocol/"
)

var protocolRevisions = []string{statelessEra, latestHandshake, "2025-06-18", batchingEra, "2024-11-05"}

const (
	rpcParseError         = -32700
	rpcInvalidRequest     = -32600
	rpcMethodNotFound     = -32601
	rpcInvalidParams      = -32602
	rpcInternalError      = -32603
	rpcResourceNotFound   = -32002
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
	batching                             atomic.Bool
}

// mcpService is the database's tools, or the task queue's.
type mcpService interface {
	Call(ctx context.Context, by *caller, tool string, arguments jsonValue) ([]byte, error)
	Read(by *caller, uri string) (payload []byte, mimeType string, err error)
}

type promptService interface {
	Prompt(name string, arguments jsonValue) (string, error)
}

func (s *mcpServer) capabilities() string {
	if s.prompts != nil {
		return `"capabilities":{"tools":{},"resources":{},"prompts":{}}`
	}
	return `"capabilities":{"tools":{},"resources":{}}`
}

// rpcRequest is a request, or a notification when its id is null.
type rpcRequest struct {
	id     scalar
	method string
	params jsonValue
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

// asksToWait reports whether a request may stay open for as long as a review takes.
func (s *mcpServer) asksToWait(r *rpcRequest) bool {
	return s.offersStatus && r.method == "tools/call" && r.params.get("name").text == statusTool &&
		!r.params.get("arguments").get(waitArgument).isNull()
}

// answer returns the whole response to a request.
func (s *mcpServer) answer(ctx context.Context, by *caller, request *rpcRequest) []byte {
	stateless, refusal := request.era()
	if refusal != nil {
		return errorResponse(request.id, refusal)
	}
	out := request.id.appendTo(append(make([]byte, 0, 1024), `{"jsonrpc":"2.0","id":`...))
	out = append(out, `,"result":{`...)
	if stateless {
		out = append(out, `"resultType":"complete","_meta":{"`+metaPrefix+`serverInfo":`+productInfo+`},`...)
		if request.method != "tools/call" && request.method != "ping" && request.method != "prompts/get" {
			out = append(out, notCacheable...)
		}
	}
	switch request.method {
	case "initialize":
		version := request.params.get("protocolVersion").text
		if version == statelessEra || !slices.Contains(protocolRevisions, version) {
			version = latestHandshake
		}
		s.batching.Store(version == batchingEra)
		out = append(out, `"protocolVersion":"`+version+`",`+s.capabilities()+`,"serverInfo":`+productInfo...)
	case "server/discover":
		out = append(out, `"supportedVersions":`+string(marshal(protocolRevisions))+`,`+s.capabilities()...)
	case "ping":
		out = []byte(strings.TrimSuffix(string(out), ","))
	case "tools/list":
		out = append(append(out, `"tools":`...), s.tools...)
	case "tools/call":
		out, refusal = s.appendToolResult(ctx, by, out, request)
	case "resources/list":
		out = append(append(out, `"resources":`...), s.resources...)
	case "resources/templates/list":
		out = append(append(out, `"resourceTemplates":`...), s.templates...)
	case "resources/read":
		out, refusal = s.appendResource(by, out, request.params.get("uri").text, stateless)
	default:
		out, refusal = s.appendPrompts(out, request)
	}
	if refusal != nil {
		return errorResponse(request.id, refusal)
	}
	return append(out, "}}"...)
}

// era tells a stateless request, which carries its own revision, from one that follows initialize.
func (r *rpcRequest) era() (stateless bool, refusal *rpcError) {
	meta := r.params.get("_meta")
	version := meta.member(metaPrefix + "protocolVersion")
	switch {
	case r.params.kind != jsonObject && !r.params.isNull():
		return false, invalidParams("params must be an object")
	case version == nil || r.method == "initialize":
		return r.method == "server/discover", nil
	case !slices.Contains(protocolRevisions, version.text):
		return false, unsupportedVersion(version.text)
	case version.text == statelessEra && meta.get(metaPrefix+"clientCapabilities").kind != jsonObject:
		return true, invalidParams("_meta must hold " + metaPrefix + "clientCapabilities")
	}
	return version.text == statelessEra || r.method == "server/discover", nil
}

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
	OK        bool   `json:"ok"`
	Code      string `json:"code"`
	Message   string `json:"message"`
	Retryable bool   `json:"retryable"`
	// These come with ROW_CHANGED.
	Data     jsonText `json:"data,omitempty"`
	Evidence string   `json:"evidence_resource,omitempty"`
}

func refusalOf(f *fault) toolRefusal {
	return toolRefusal{Code: f.code, Message: f.message, Retryable: f.retryable}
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

func (s *mcpServer) appendResource(by *caller, out []byte, uri string, stateless bool) ([]byte, *rpcError) {
	payload, mimeType, err := s.service.Read(by, uri)
	missing := isAny(err, errRecordNotFound, errProposalNotFound)
	switch {
	case missing && stateless:
		return nil, invalidParams("Resource not found")
	case missing:
		return nil, &rpcError{Code: rpcResourceNotFound, Message: "Resource not found"}
	case err != nil:
		s.report("resources/read", asFault(err))
		return nil, &rpcError{Code: rpcInternalError, Message: asFault(err).message}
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
	return nil, &rpcError{Code: rpcMethodNotFound, Message: "there is no method " + quoteName(request.method)}
}
