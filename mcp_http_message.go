package main

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// httpExchange is one POST whose token has passed.
type httpExchange struct {
	*httpServer
	edition *edition
	holder  *bearer
	load    *callerLoad
	out     http.ResponseWriter
	in      *http.Request
	began   time.Time
	isLarge bool          // it holds a turn, for its body or for a batch's replies
	lapsed  *tokenRefusal // why its token, which passed on arrival, no longer does
}

func (x *httpExchange) serve() {
	if status, message := checkMediaTypes(x.in.Header); status != 0 {
		x.refuse(x.out, status, message)
		return
	}
	defer x.endLargeTurn()
	body, err := x.readBody()
	switch {
	case errors.Is(err, errBodyTooLarge):
		x.refuse(x.out, http.StatusRequestEntityTooLarge, "the message is over the size limit of 4 MiB")
	case errors.Is(err, os.ErrDeadlineExceeded):
		x.refuse(x.out, http.StatusRequestTimeout, "the message did not arrive within 30 seconds")
	case err != nil:
		x.refuse(x.out, http.StatusBadRequest, "the message was cut short")
	default:
		x.receive(withoutBOM(body))
	}
}

// checkMediaTypes gives a status of 0 if the client sends JSON, and takes it.
func checkMediaTypes(header http.Header) (status int, message string) {
	sent, _, _ := strings.Cut(header.Get("Content-Type"), ";")
	if !strings.EqualFold(strings.TrimSpace(sent), "application/json") {
		return http.StatusUnsupportedMediaType, "the Content-Type must be application/json"
	}
	accepted := strings.ToLower(strings.Join(header["Accept"], ","))
	for _, fitting := range []string{"application/json", "application/*", "*/*"} {
		if accepted == "" || strings.Contains(accepted, fitting) {
			return 0, ""
		}
	}
	return http.StatusNotAcceptable, "Accept must list application/json and text/event-stream"
}

var errBodyTooLarge = errors.New("the body is over the limit")

func (x *httpExchange) readBody() ([]byte, error) {
	length := x.in.ContentLength // -1 if it is not known
	if length > maxMessageBytes {
		return nil, errBodyTooLarge
	}
	if length >= 0 && length <= smallBodyBytes {
		body := make([]byte, length)
		_, err := io.ReadFull(x.in.Body, body)
		return body, err
	}
	start, err := io.ReadAll(io.LimitReader(x.in.Body, smallBodyBytes+1))
	if err != nil || len(start) <= smallBodyBytes {
		return start, err
	}
	if !x.takeLargeTurn() {
		return nil, errInterrupted
	}
	http.NewResponseController(x.out).SetReadDeadline(time.Now().Add(transferTimeout)) // the wait was not its fault
	rest, err := io.ReadAll(io.LimitReader(x.in.Body, int64(maxMessageBytes+1-len(start))))
	if len(start)+len(rest) > maxMessageBytes {
		return nil, errBodyTooLarge
	}
	return append(start, rest...), err
}

func (x *httpExchange) takeLargeTurn() bool {
	x.isLarge = x.isLarge || x.takeTurns(x.in.Context(), x.load.largeBodies, x.largeBodies)
	return x.isLarge
}

func (x *httpExchange) endLargeTurn() {
	if x.isLarge {
		x.releaseTurns(x.load.largeBodies, x.largeBodies)
	}
}

// takeTurns waits in the caller's own line first, so that only a few of its requests ever stand in everyone's.
// A server with one caller has only the one line.
func (x *httpExchange) takeTurns(ctx context.Context, own, common turns) bool {
	if !x.holder.caller.signedIn() {
		return common.take(ctx)
	}
	if !own.take(ctx) {
		return false
	}
	if !common.take(ctx) {
		own.release()
		return false
	}
	return true
}

func (x *httpExchange) releaseTurns(own, common turns) {
	common.release()
	if x.holder.caller.signedIn() {
		own.release()
	}
}

func (x *httpExchange) receive(body []byte) {
	version := x.in.Header.Get("Mcp-Protocol-Version")
	message, err := parseJSON(body)
	request, refusal := parseRequest(message)
	switch {
	case err != nil:
		x.fail(cmp.Or(request.id, salvageID(body)), &rpcError{Code: rpcParseError, Message: err.Error()})
	case message.kind == jsonArray && len(message.items) > 0 && cmp.Or(version, batchingEra) == batchingEra:
		x.answerBatch(message.items, version)
	case refusal != nil:
		x.fail(request.id, refusal)
	case request.id.isNull():
		x.notified(&request, version)
	default:
		x.answerRequest(&request, version)
	}
}

// fail answers a message that cannot be acted on.
func (x *httpExchange) fail(id scalar, refusal *rpcError) {
	x.send(x.out, http.StatusBadRequest, errorResponse(id, refusal))
}

func (x *httpExchange) notified(request *rpcRequest, version string) {
	if version != "" && !slices.Contains(protocolRevisions, version) {
		x.fail(scalar{}, unsupportedVersion(version))
		return
	}
	x.actOn(request)
	x.send(x.out, http.StatusAccepted, nil)
}

func (x *httpExchange) actOn(notification *rpcRequest) {
	if notification.method == cancelNotice {
		x.callers.cancel(x.load, x.holder, notification.params.get("requestId").scalar)
	}
}

func (x *httpExchange) answerRequest(request *rpcRequest, version string) {
	if refusal := checkMirroredHeaders(x.in.Header, request, version); refusal != nil {
		x.fail(request.id, refusal)
		return
	}
	stateless, refusal := request.era()
	if refusal != nil {
		x.fail(request.id, refusal)
		return
	}
	if stateless && request.method == listenMethod {
		x.listen(request)
		return
	}
	request.cannotBeNotified = !stateless
	reply := x.answer(request, stateless)
	if x.lapsed != nil {
		x.challenge(x.out, x.in, x.current.Load().gate, x.lapsed)
		return
	}
	status := http.StatusOK
	if stateless && request.failure == rpcMethodNotFound {
		status = http.StatusNotFound
	}
	if request.refused != nil && request.refused.retryAfter > 0 {
		x.out.Header().Set("Retry-After", strconv.Itoa(request.refused.retryAfter))
	}
	x.countCall(request)
	x.send(x.out, status, reply)
}

// checkMirroredHeaders holds the headers to the message, since a proxy may have judged the request by them.
// Only the stateless revision requires them.
func checkMirroredHeaders(header http.Header, request *rpcRequest, version string) *rpcError {
	inMeta := request.params.get("_meta").get(versionKey)
	switch {
	case len(header["Mcp-Protocol-Version"]) > 1 || inMeta.kind == jsonString && inMeta.text != version:
		return headerMismatch("MCP-Protocol-Version")
	case version != "" && !slices.Contains(protocolRevisions, version):
		return unsupportedVersion(version)
	case version == statelessEra && inMeta.isNull():
		return incompleteMeta(versionKey)
	}
	mirrors := func(name, inMessage string) bool {
		values := header[name]
		return values == nil && version != statelessEra || len(values) == 1 && decodeHeader(values[0]) == inMessage
	}
	if !mirrors("Mcp-Method", request.method) {
		return headerMismatch("Mcp-Method")
	}
	if name, isNamed := request.subject(); isNamed && !mirrors("Mcp-Name", name) {
		return headerMismatch("Mcp-Name")
	}
	return nil
}

func headerMismatch(name string) *rpcError {
	message := "the header " + name + " is missing, or differs from the message"
	return &rpcError{Code: rpcHeaderMismatch, Message: message}
}

// decodeHeader undoes the wrapping of a value that is not plain ASCII.
func decodeHeader(value string) string {
	encoded, opens := strings.CutPrefix(value, "=?base64?")
	encoded, closes := strings.CutSuffix(encoded, "?=")
	if !opens || !closes {
		return value
	}
	decoded, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return value
	}
	return string(decoded)
}

// answer cancels a call as the client's revision has it: by a closed connection, or else by a notification.
func (x *httpExchange) answer(request *rpcRequest, stateless bool) []byte {
	by := x.holder.caller
	if !request.waits() {
		return x.edition.answer(x.working, by, request)
	}
	if refused := x.overRate(x.edition, by, request); refused != nil {
		return x.edition.refusing(refused).answer(x.working, by, request)
	}
	ctx := x.in.Context()
	if !stateless {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(x.working)
		defer cancel()
		call := &cancelableCall{x.holder, request.id, cancel}
		x.callers.addCancelable(x.load, call)
		defer x.callers.removeCancelable(x.load, call)
	}
	if x.edition.asksToWait(request) && valueOf(x.mayStay(longWait)) {
		defer x.callers.release(x.load, longWait)
		patience, end := x.whileWelcome(ctx)
		defer end()
		now := x.enter()
		defer now.leave()
		defer context.AfterFunc(now.life, end)()
		server, by := x.admitAgain(now)
		return server.answer(patience, by, request)
	}

	if !x.takeTurns(ctx, x.load.running, x.running) {
		return x.edition.refusing(errInterrupted).answer(ctx, by, request)
	}
	defer x.releaseTurns(x.load.running, x.running)
	if len(x.running) > 1 {
		parallelCalls.Add(1)
		defer parallelCalls.Add(-1)
	}
	now := x.enter()
	defer now.leave()
	server, by := x.admitAgain(now)
	return server.answerInTurn(ctx, by, request)
}

// admitAgain is for a call that is about to begin. Its body may have come slowly, or it may have stood in line for
// minutes, and neither may carry it past its token's expiry or the withdrawal of a key or a tool.
func (x *httpExchange) admitAgain(now *edition) (*mcpServer, *caller) {
	moment := time.Now()
	if now == x.edition && now.gate.stillTrusts(x.holder, moment) {
		return now.mcpServer, x.holder.caller
	}
	holder, refusal := now.gate.admit(x.in.Header["Authorization"], moment)
	if refusal != nil {
		x.lapsed = refusal
		return now.refusing(errInterrupted.saying("%s", refusal.message)), x.holder.caller
	}
	return now.mcpServer, holder.caller
}

// mayStay takes a place among the requests that stay open, which must then be released.
func (x *httpExchange) mayStay(kind resource) (hasPlace, serverIsFull bool) {
	if x.isLarge {
		return false, false
	}
	load, serverIsFull := x.callers.take(x.holder.caller, kind, x.began)
	return load != nil, serverIsFull
}

// whileWelcome ends a request that stays open when its client has gone, its token expires or the server stops.
func (x *httpExchange) whileWelcome(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithDeadline(ctx, x.holder.expires)
	forgetClient := context.AfterFunc(x.in.Context(), cancel)
	forgetServer := context.AfterFunc(x.stopping, cancel)
	return ctx, func() {
		forgetClient()
		forgetServer()
		cancel()
	}
}

// countCall labels a call only with a name that the config has.
func (x *httpExchange) countCall(request *rpcRequest) {
	tool := x.edition.toolNames[request.params.get("name").text]
	if request.method != "tools/call" || tool == "" {
		return
	}
	outcome := "ok"
	if request.refused != nil {
		outcome = request.refused.code
	}
	x.metrics.count(seriesName{"tool_calls_total", tool, "outcome", outcome})
	if !x.edition.asksToWait(request) {
		x.metrics.observe(time.Since(x.began))
	}
}

func (x *httpExchange) answerBatch(messages []jsonValue, version string) {
	if refusal := checkBatch(messages); refusal != nil {
		x.fail(scalar{}, refusal)
		return
	}
	if !x.takeLargeTurn() { // a short batch may ask for many megabytes, which are held until the client takes them
		return
	}
	batch := rpcBatch{messages: messages}
	for request := batch.next(); request != nil; request = batch.next() {
		if request.id.isNull() {
			x.actOn(request)
			continue
		}
		if refusal := checkMirroredHeaders(x.in.Header, request, version); refusal != nil {
			batch.add(errorResponse(request.id, refusal))
			continue
		}
		request.cannotBeNotified = true
		batch.add(x.answer(request, false))
		x.countCall(request)
	}
	if batch.replies == nil {
		x.send(x.out, http.StatusAccepted, nil)
		return
	}
	x.send(x.out, http.StatusOK, batch.response())
}

// listen streams a notice for each new config. It says nothing of any caller.
func (x *httpExchange) listen(request *rpcRequest) {
	const keepAlive = 25 * time.Second
	if x.isLarge {
		x.refuse(x.out, http.StatusRequestEntityTooLarge, "a subscription's request may have 16 KiB")
		return
	}
	if hasPlace, serverIsFull := x.mayStay(subscription); !hasPlace {
		x.refuseForNow(x.out, request.id, serverIsFull, "subscriptions")
		return
	}
	defer x.callers.release(x.load, subscription)
	x.edition.leave() // a stream needs none of its connections
	defer x.edition.users.Add(1)
	ctx, end := x.whileWelcome(x.in.Context())
	defer end()

	x.countResponse(http.StatusOK)
	x.out.Header().Set("Content-Type", "text/event-stream")
	x.out.Header().Set("Cache-Control", "no-store")
	x.out.Header().Set("X-Accel-Buffering", "no")
	sub := x.edition.subscribe(request)
	x.sendEvent("data: " + string(sub.acknowledgement()))
	for since := x.edition; ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-time.After(keepAlive):
			x.sendEvent(":")
		case <-since.life.Done():
			since = x.current.Load()
			if sub.wantsTools && !since.isStopped {
				x.sendEvent("data: " + string(sub.toolsChanged()))
			}
		}
		if _, refusal := since.gate.admit(x.in.Header["Authorization"], time.Now()); refusal != nil {
			break
		}
	}
	x.sendEvent("data: " + string(sub.completion()))
}

// sendEvent needs no result: a failed write ends the request's context.
func (x *httpExchange) sendEvent(line string) {
	control := http.NewResponseController(x.out)
	control.SetWriteDeadline(time.Now().Add(transferTimeout))
	io.WriteString(x.out, line+"\n\n")
	control.Flush()
}
