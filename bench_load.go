package main

import (
	"bytes"
	"fmt"
	"strconv"
	"time"
)

// benchCall is one tool call, and a piece of text that only its right answer holds.
type benchCall struct{ tool, arguments, proof string }

// stallLimit is how long a server may take over one phase before it is ended.
const stallLimit = 5 * time.Minute

// driveClient keeps so many calls in flight, writes each by itself as a real client would,
// and checks every reply. It returns each call's time in microseconds, and the calls per second.
func driveClient(c *mcpClient, calls []benchCall, inFlight int) (latencies []float64, rate float64, err error) {
	// Requests are built beforehand, so that the client takes little of the cores that it shares.
	const idPrefix = `"call-`
	requests := make([][]byte, len(calls))
	for i, call := range calls {
		requests[i] = fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s%d","method":"tools/call","params":{"name":%s,"arguments":%s}}`+"\n",
			idPrefix, c.nextID+1+i, marshal(call.tool), call.arguments)
	}
	first := c.nextID + 1
	c.nextID += len(calls)
	defer time.AfterFunc(stallLimit, func() { c.kill() }).Stop()

	sentAt, started := make([]time.Time, len(calls)), time.Now()
	for sent := 0; len(latencies) < len(calls); {
		for ; sent < len(calls) && sent-len(latencies) < inFlight; sent++ {
			sentAt[sent] = time.Now()
			c.stdin.Write(requests[sent]) // a server that has gone shows in the read
		}
		line, tooLong, err := readLine(c.stdout)
		if err != nil || tooLong {
			return nil, 0, errServer.because("it stopped, or sent over 4 MiB, after %s", plural(len(latencies), "answer"))
		}
		_, id, isReply := bytes.Cut(line, []byte(idPrefix))
		if !isReply {
			continue
		}
		id, _, _ = bytes.Cut(id, []byte(`"`))
		i, _ := strconv.Atoi(string(id))
		if i -= first; i < 0 || i >= sent || sentAt[i].IsZero() {
			return nil, 0, errServer.because("it answered a call that was not waiting")
		}
		latencies, sentAt[i] = append(latencies, float64(time.Since(sentAt[i]))/1e3), time.Time{}
		if !bytes.Contains(line, []byte(calls[i].proof)) || bytes.Contains(line, []byte(`"isError":true`)) {
			return nil, 0, errServer.because("its answer lacks %q: %.300s", calls[i].proof, bytes.TrimSpace(line))
		}
	}
	return latencies, float64(len(calls)) / time.Since(started).Seconds(), nil
}
