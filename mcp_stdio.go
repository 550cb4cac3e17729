package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"log"
	"math"
	"os"
	"regexp"
	"sync"
	"sync/atomic"
	"time"
)

// maxInFlight bounds the calls under way. At the bound, the server stops reading until one ends.
const maxInFlight = 64

// maxWaiting bounds the calls that wait for a review, which are not counted as under way. One more does not wait.
const maxWaiting = 256

// maxReaderAbsence bounds how long a message waits unread behind a lone call.
const maxReaderAbsence = 2 * time.Millisecond

// mcpSession moves newline-delimited messages between a server and one client.
type mcpSession struct {
	*liveServer
	in      *bufio.Reader
	out     io.Writer
	replies batcher[[]byte]
	joined  []byte
	stop    context.CancelCauseFunc
	serving context.Context // which stop ends

	isGreeted, batching atomic.Bool // by initialize

	// A lone call is answered by the goroutine that read it, which saves waking another
	// thread. If it is still at it when relief fires, a new goroutine takes over the reading.
	inline    atomic.Pointer[rpcRequest]
	relief    *time.Timer
	relieving atomic.Bool // relief is set

	idleWorker chan startedCall
	slots      chan struct{}
	waitSlots  chan struct{}
	mu         sync.Mutex
	pending    map[scalar]context.CancelFunc
}

// serve is for a server whose tools never change.
//
//lint:ignore U1000 only the task queue has one
func (server *mcpServer) serve(ctx context.Context, by *caller, in io.Reader, out io.Writer) error {
	live := new(liveServer)
	live.publish(&edition{mcpServer: server, caller: by})
	return live.serveOnStdio(ctx, in, out)
}

// serveOnStdio answers until the input ends or ctx does, and then finishes what it owes.
func (l *liveServer) serveOnStdio(ctx context.Context, in io.Reader, out io.Writer) error {
	s := &mcpSession{
		liveServer: l,
		in:         bufio.NewReaderSize(in, 64<<10),
		out:        out,
		slots:      make(chan struct{}, maxInFlight),
		waitSlots:  make(chan struct{}, maxWaiting),
		idleWorker: make(chan startedCall),
		pending:    map[scalar]context.CancelFunc{},
	}
	s.replies.run = s.writeReplies
	s.replies.fail = func(_ []byte, err error) { s.stop(errFile.because("a reply could not be written: %v", err)) }
	s.serving, s.stop = context.WithCancelCause(ctx)
	s.relief = time.AfterFunc(math.MaxInt64, s.relieveReader)
	defer s.relief.Stop()
	go s.readMessages()
	<-s.serving.Done()
	for range maxWaiting {
		s.waitSlots <- struct{}{}
	}
	for range maxInFlight { // once every slot is ours, nothing is under way and nothing more can start
		s.slots <- struct{}{}
	}
	close(s.idleWorker)
	if err := context.Cause(s.serving); errors.Is(err, errFile) {
		return err
	}
	return nil
}

func (s *mcpSession) readMessages() {
	for {
		line, tooLong, err := readLine(s.in)
		var request *rpcRequest
		if tooLong {
			s.send(errorResponse(salvageID(line), invalidRequest("the message is over the size limit of 4 MiB")))
		} else {
			request = s.receive(bytes.TrimSpace(withoutBOM(line)))
		}
		if request != nil {
			if stillReading := s.start(request); !stillReading {
				return
			}
		}
		if err != nil {
			s.stop(err)
			return
		}
	}
}

func (s *mcpSession) relieveReader() {
	s.relieving.Store(false)
	if s.inline.Swap(nil) != nil {
		s.readMessages()
	}
}

// receive deals with a line, unless it is a request that may wait for a database.
func (s *mcpSession) receive(line []byte) *rpcRequest {
	if len(line) == 0 {
		return nil
	}
	message, err := parseJSON(line)
	request, refusal := parseRequest(message)
	switch {
	case err != nil:
		id := cmp.Or(request.id, salvageID(line))
		s.send(errorResponse(id, &rpcError{Code: rpcParseError, Message: err.Error()}))
	case message.kind == jsonArray && len(message.items) > 0 && s.batching.Load():
		s.slots <- struct{}{}
		go s.answerBatch(message.items)
	case refusal != nil:
		s.send(errorResponse(request.id, refusal))
	case request.id.isNull():
		s.notified(&request)
	case request.waits():
		return &request
	case request.method == "initialize":
		s.greet(&request)
	case request.method == listenMethod && request.isSoundAndStateless():
		s.listen(&request)
	default:
		s.send(s.answer(context.Background(), &request))
	}
	return nil
}

// salvageID finds the id of a line that cannot be read, so that the client need not wait
// for its own timeout. Clients put the id before the params or after them.
func salvageID(line []byte) (id scalar) {
	const (
		searched = 512 // bytes at each end
		member   = `"id"\s*:\s*(-?\d+|"[^"\\]*")\s*`
		other    = `"\w+"\s*:\s*"[^"\\]*"\s*`
		atStart  = `^\s*\{\s*(?:` + other + `,\s*)*` + member + `,`
		atEnd    = `\}\s*,\s*(?:` + other + `,\s*)*` + member + `(?:,\s*` + other + `)*\}\s*$`
	)
	match := regexp.MustCompile(atStart).FindSubmatch(line[:min(len(line), searched)])
	if match == nil {
		match = regexp.MustCompile(atEnd).FindSubmatch(line[max(len(line)-searched, 0):])
	}
	if match != nil && decodeJSON(string(match[1]), &id) == nil {
		return id
	}
	return scalar{}
}

func (s *mcpSession) notified(request *rpcRequest) {
	if request.method != cancelNotice {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.pending[request.params.get("requestId").scalar]; cancel != nil {
		cancel()
	}
}

// start answers a request beside the others, and says whether its caller is still the reader.
func (s *mcpSession) start(request *rpcRequest) (stillReading bool) {
	if s.current.Load().asksToWait(request) {
		select {
		case s.waitSlots <- struct{}{}:
			go s.wait(s.begin(request), request)
			return true
		default:
		}
	}
	s.slots <- struct{}{}
	hasCompany := len(s.slots) > 1 || s.in.Buffered() > 0
	ctx := s.begin(request)
	if hasCompany {
		parallelCalls.Add(1)
		select {
		case s.idleWorker <- startedCall{ctx, request}:
		default:
			go s.work(startedCall{ctx, request})
		}
		return true
	}
	s.inline.Store(request)
	if !s.relieving.Swap(true) {
		s.relief.Reset(maxReaderAbsence)
	}
	s.finish(ctx, request)
	return s.inline.CompareAndSwap(request, nil)
}

// begin returns the context that the request's cancellation ends.
func (s *mcpSession) begin(request *rpcRequest) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending[request.id] = cancel
	return ctx
}

// patience ends with a request, or when the server stops. A reply is then still owed.
func (s *mcpSession) patience(ctx context.Context) (context.Context, context.CancelFunc) {
	patience, end := context.WithCancel(s.serving)
	context.AfterFunc(ctx, end)
	return patience, end
}

// wait answers a call that waits, at the latest when the config changes.
func (s *mcpSession) wait(ctx context.Context, request *rpcRequest) {
	defer func() { <-s.waitSlots }()
	e := s.enter()
	defer e.leave()
	patience, end := s.patience(ctx)
	defer end()
	defer context.AfterFunc(e.life, end)()
	server := e.mcpServer
	if refused := s.overRate(e, e.caller, request); refused != nil {
		server = e.refusing(refused)
	}
	s.reply(ctx, request, server.answer(patience, e.caller, request))
}

// greet answers initialize. From then on, the client is told of every new config.
func (s *mcpSession) greet(request *rpcRequest) {
	since := s.current.Load()
	s.send(s.answer(context.Background(), request))
	if request.failure != 0 {
		return
	}
	s.batching.Store(request.agreedVersion() == batchingEra)
	if since.toolsChange && !s.isGreeted.Swap(true) {
		go s.announce(s.serving, since, []byte(toolsChangedNotice+"}"))
	}
}

// listen opens a subscription, which counts among the calls that wait.
func (s *mcpSession) listen(request *rpcRequest) {
	select {
	case s.waitSlots <- struct{}{}:
	default:
		s.send(errorResponse(request.id, invalidRequest("too many subscriptions and waits are open")))
		return
	}
	ctx, since := s.begin(request), s.current.Load()
	sub := since.subscribe(request)
	s.send(sub.acknowledgement())
	go func() {
		defer func() { <-s.waitSlots }()
		patience, end := s.patience(ctx)
		defer end()
		if sub.wantsTools {
			s.announce(patience, since, sub.toolsChanged())
		}
		<-patience.Done()
		s.reply(ctx, request, sub.completion())
	}()
}

// announce sends the notice for each valid config that follows an edition, until ctx ends.
func (s *mcpSession) announce(ctx context.Context, since *edition, notice []byte) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-since.life.Done():
		}
		since = s.current.Load()
		if !since.isStopped {
			s.send(notice)
		}
	}
}

type startedCall struct {
	ctx     context.Context
	request *rpcRequest
}

// work stays for further calls, since a new goroutine would have to grow its stack again.
func (s *mcpSession) work(call startedCall) {
	for ; call.request != nil; call = <-s.idleWorker {
		s.finish(call.ctx, call.request)
		parallelCalls.Add(-1)
	}
}

// answer is for a request that does not stay open.
func (s *mcpSession) answer(ctx context.Context, request *rpcRequest) []byte {
	e := s.enter()
	defer e.leave()
	if refused := s.overRate(e, e.caller, request); refused != nil {
		return e.refusing(refused).answer(ctx, e.caller, request)
	}
	return e.answerInTurn(ctx, e.caller, request)
}

func (s *mcpSession) finish(ctx context.Context, request *rpcRequest) {
	s.reply(ctx, request, s.answer(ctx, request))
	<-s.slots
}

// reply sends nothing for a cancelled request.
func (s *mcpSession) reply(ctx context.Context, request *rpcRequest, reply []byte) {
	s.mu.Lock()
	delete(s.pending, request.id)
	s.mu.Unlock()
	if ctx.Err() == nil {
		s.send(reply)
	}
}

func (s *mcpSession) answerBatch(messages []jsonValue) {
	defer func() { <-s.slots }()
	if refusal := checkBatch(messages); refusal != nil {
		s.send(errorResponse(scalar{}, refusal))
		return
	}
	batch := rpcBatch{messages: messages}
	for request := batch.next(); request != nil; request = batch.next() {
		if request.id.isNull() {
			s.notified(request)
		} else {
			batch.add(s.answer(context.Background(), request))
		}
	}
	if batch.replies != nil {
		s.send(batch.response())
	}
}

// send returns when the reply is written, so a client that reads slowly slows the server and costs it no memory.
func (s *mcpSession) send(reply []byte) { s.replies.do(append(reply, '\n')) }

// writeReplies joins short replies, to save writes. A long one would cost more to copy than to write by itself.
func (s *mcpSession) writeReplies(replies [][]byte) {
	const long = 16 << 10
	s.joined = s.joined[:0]
	for _, reply := range replies {
		if len(reply) >= long {
			s.write(reply)
		} else {
			s.joined = append(s.joined, reply...)
		}
	}
	if len(s.joined) > 0 {
		s.write(s.joined)
	}
}

func (s *mcpSession) write(text []byte) {
	if _, err := s.out.Write(text); err != nil {
		s.stop(errFile.because("the client stopped reading: %v", err))
	}
}

var serverLog = log.New(os.Stderr, productName+": ", 0)

// report tells the operator what the model is not told. A model's own mistakes have no detail, and are not logged.
func (s *mcpServer) report(subject string, refused *fault) {
	if refused.detail != "" {
		serverLog.Print(escapeUnseen(subject + ": " + refused.code + ": " + refused.Error() + ". " + refused.next))
	}
}

// A turn has its ticket in its working folder, and the path of a client's config for that in a variable.
const ticketFile, turnConfigEnv = "symphifo-ticket.json", "SYMPHIFO_MCP_CONFIG"

// refuseWithinTurn stops a server that an agent's program has started from an entry of its own, whose tenant need not
// be the task's. Some programs pass their variables on to a server, and others only their folder.
func refuseWithinTurn() error {
	_, noTicket := os.Lstat(ticketFile)
	if noTicket == nil || os.Getenv(turnConfigEnv) != "" {
		return errWithinTurn
	}
	return nil
}
