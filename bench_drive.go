//go:build !minimal

package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// This file holds the benchmark's two clients. Each checks every reply.

// benchCall is one tool call, and what its right answer holds.
type benchCall struct {
	tool, arguments string
	token           string   // over HTTP
	proofs          []string // in their order; no other answer has them
	leastBytes      int
}

const benchIDPrefix = `"call-`

func (c *benchCall) message(number int) []byte {
	const request = `{"jsonrpc":"2.0","id":%s%d","method":"tools/call","params":{"name":%s,"arguments":%s}}`
	return fmt.Appendf(nil, request, benchIDPrefix, number, marshal(c.tool), c.arguments)
}

func (c *benchCall) check(reply []byte) error {
	rest := reply
	for _, proof := range c.proofs {
		at := bytes.Index(rest, []byte(proof))
		if at < 0 {
			return errServer.because("its answer lacks %q: %.300s", proof, bytes.TrimSpace(reply))
		}
		rest = rest[at+len(proof):]
	}
	if len(reply) < c.leastBytes {
		return errServer.because("its answer lacks part of a row of %d bytes: %.300s", c.leastBytes, reply)
	}
	// A refusal may show the row too. It says what it is before its content, or after it.
	const refused, ends = `"isError":true`, 200
	start, end := reply[:min(len(reply), ends)], reply[max(len(reply)-ends, 0):]
	if bytes.Contains(start, []byte(refused)) || bytes.Contains(end, []byte(refused)) {
		return errServer.because("it refused a call: %.300s", bytes.TrimSpace(reply))
	}
	return nil
}

// stallLimit is how long a server may take over one phase before it is ended.
const stallLimit = 5 * time.Minute

// driveClient keeps so many calls in flight, writes each by itself as a real client would,
// and checks every reply. It returns each call's time in microseconds, and the calls per second.
func driveClient(c *mcpClient, calls []benchCall, inFlight int) (latencies []float64, rate float64, err error) {
	// Requests are built beforehand, so that the client takes little of the cores that it shares.
	firstID := c.nextID + 1
	c.nextID += len(calls)
	requests := make([][]byte, len(calls))
	for i, call := range calls {
		requests[i] = append(call.message(firstID+i), '\n')
	}
	defer time.AfterFunc(stallLimit, func() { c.kill() }).Stop()

	sentAt := make([]time.Time, len(calls)) // zero again once answered
	started := time.Now()
	for sent := 0; len(latencies) < len(calls); {
		for ; sent < len(calls) && sent-len(latencies) < inFlight; sent++ {
			sentAt[sent] = time.Now()
			c.stdin.Write(requests[sent]) // a server that has gone shows in the read
		}
		line, tooLong, err := readLine(c.stdout)
		if err != nil || tooLong {
			answers := plural(len(latencies), "answer")
			return nil, 0, errServer.because("it stopped, or sent over 4 MiB, after %s", answers)
		}
		_, id, isReply := bytes.Cut(line, []byte(benchIDPrefix))
		if !isReply {
			continue
		}
		id, _, _ = bytes.Cut(id, []byte(`"`))
		number, _ := strconv.Atoi(string(id)) // 0 is no call's
		i := number - firstID
		if i < 0 || i >= sent || sentAt[i].IsZero() {
			return nil, 0, errServer.because("it answered a call that was not waiting")
		}
		latencies = append(latencies, float64(time.Since(sentAt[i]))/1e3)
		sentAt[i] = time.Time{}
		if err := calls[i].check(line); err != nil {
			return nil, 0, err
		}
	}
	return latencies, float64(len(calls)) / time.Since(started).Seconds(), nil
}

// startOverHTTP adds a free port to a server's command, and returns once it listens there. Ending ctx kills it.
func startOverHTTP(ctx context.Context, argv, env []string) (server *mcpClient, address string, err error) {
	free, err := listen("0")
	if err != nil {
		return nil, "", err
	}
	address = free.Addr().String()
	free.Close()
	_, port, _ := net.SplitHostPort(address)
	server, err = spawnMCPClient(ctx, append(argv[:len(argv):len(argv)], "--port", port), env)
	if err != nil {
		return nil, "", err
	}
	hasEnded := make(chan struct{})
	go func() {
		defer close(hasEnded)
		server.stdout.WriteTo(&cappedBuffer{})
	}()
	for {
		if socket, err := net.Dial("tcp", address); err == nil {
			return server, address, socket.Close()
		}
		select {
		case <-time.After(time.Millisecond):
		case <-hasEnded:
			server.close()
			return nil, "", errServer.because("it did not listen. %s", strings.TrimSpace(server.stderr.String()))
		}
	}
}

// driveOverHTTP is driveClient with one connection for each call in flight.
func driveOverHTTP(address string, calls []benchCall, inFlight int) (latencies []float64, rate float64, err error) {
	const head = "POST " + mcpPath + " HTTP/1.1\r\nHost: %s\r\n%sContent-Type: application/json\r\n" +
		"Accept: application/json, text/event-stream\r\nMCP-Protocol-Version: 2025-06-18\r\nContent-Length: %d\r\n\r\n"
	requests := make([][]byte, len(calls))
	for i, call := range calls {
		authorization := ""
		if call.token != "" {
			authorization = "Authorization: Bearer " + call.token + "\r\n"
		}
		body := call.message(i)
		requests[i] = append(fmt.Appendf(nil, head, address, authorization, len(body)), body...)
	}
	connections := make([]benchConnection, inFlight)
	for i := range connections {
		socket, err := net.Dial("tcp", address)
		if err != nil {
			return nil, 0, errServer.because("%v", err)
		}
		defer socket.Close()
		socket.SetDeadline(time.Now().Add(stallLimit))
		connections[i] = benchConnection{socket: socket, replies: bufio.NewReader(socket)}
	}

	latencies = make([]float64, len(calls))
	failures := make([]error, inFlight)
	var taken atomic.Int64
	var running sync.WaitGroup
	started := time.Now()
	for place := range connections {
		running.Go(func() {
			for i := taken.Add(1) - 1; i < int64(len(calls)) && failures[place] == nil; i = taken.Add(1) - 1 {
				latencies[i], failures[place] = connections[place].exchange(requests[i], &calls[i])
			}
		})
	}
	running.Wait()
	return latencies, float64(len(calls)) / time.Since(started).Seconds(), cmp.Or(failures...)
}

// benchConnection does without an http.Client, which would take more of the cores than the servers do.
type benchConnection struct {
	socket  net.Conn
	replies *bufio.Reader
	body    bytes.Buffer
}

func (c *benchConnection) exchange(request []byte, call *benchCall) (micros float64, err error) {
	sentAt := time.Now()
	c.socket.Write(request) // a server that has gone shows in the read
	reply, err := http.ReadResponse(c.replies, nil)
	if err != nil {
		return 0, errServer.because("it stopped answering: %v", err)
	}
	c.body.Reset()
	if _, err := c.body.ReadFrom(reply.Body); err != nil {
		return 0, errServer.because("its answer was cut short: %v", err)
	}
	micros = float64(time.Since(sentAt)) / 1e3
	return micros, call.check(c.body.Bytes())
}
