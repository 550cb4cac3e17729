package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"time"
)

// mcpClient drives an MCP server that runs as a child process, over real stdio.
type mcpClient struct {
	child  *exec.Cmd
	stdin  io.WriteCloser
	stdout *bufio.Reader
	stderr cappedBuffer
	nextID int
}

// startMCPClient starts the server and completes the handshake. Ending ctx kills it.
func startMCPClient(ctx context.Context, argv, env []string) (*mcpClient, error) {
	c := &mcpClient{child: exec.CommandContext(ctx, argv[0], argv[1:]...), stderr: cappedBuffer{limit: 2000}}
	c.child.Env, c.child.Stderr, c.child.WaitDelay = env, &c.stderr, time.Second
	stdin, _ := c.child.StdinPipe() // these fail only when Start does too
	stdout, _ := c.child.StdoutPipe()
	if err := c.child.Start(); err != nil {
		return nil, errServer.because("%v", err)
	}
	c.stdin, c.stdout = stdin, bufio.NewReaderSize(stdout, 256<<10)
	_, err := c.request("initialize", `{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"`+productName+`","version":"`+productVersion+`"}}`)
	if err == nil {
		_, err = io.WriteString(stdin, `{"jsonrpc":"2.0","method":"notifications/initialized"}`+"\n")
	}
	if err != nil {
		c.close()
		return nil, errServer.because("%s %s", asFault(err).detail, strings.TrimSpace(c.stderr.String()))
	}
	return c, nil
}

// request sends one request, and returns its result.
func (c *mcpClient) request(method, params string) (jsonValue, error) {
	c.nextID++
	if _, err := fmt.Fprintf(c.stdin, `{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`+"\n", c.nextID, method, params); err != nil {
		return jsonValue{}, errServer.because("it has stopped.")
	}
	for {
		line, tooLong, err := readLine(c.stdout)
		if tooLong {
			return jsonValue{}, errServer.because("its reply is over the size limit of 4 MiB.")
		} else if err != nil {
			return jsonValue{}, errServer.because("it stopped before answering %s.", method)
		}
		// Anything else is a notification, or a line of a careless server's log.
		reply, _ := parseJSON(line)
		if reply.get("id").text != fmt.Sprint(c.nextID) || reply.member("method") != nil {
			continue
		}
		if refusal := reply.member("error"); refusal != nil {
			return jsonValue{}, errServer.because("it refused %s: %s.", method, refusal.get("message").text)
		}
		return reply.get("result"), nil
	}
}

// callTool returns a tool's structured result, which says so if the call was refused.
func (c *mcpClient) callTool(name, arguments string) (jsonValue, error) {
	result, err := c.request("tools/call", fmt.Sprintf(`{"name":%s,"arguments":%s}`, marshal(name), arguments))
	return result.get("structuredContent"), err
}

// close ends the server's input, and the server too if it does not then leave.
func (c *mcpClient) close() error {
	c.stdin.Close()
	defer time.AfterFunc(5*time.Second, func() { c.child.Process.Kill() }).Stop()
	return c.child.Wait()
}

// readLine returns a line that is valid until the next read. Of one over the limit, it keeps only the two ends.
func readLine(in *bufio.Reader) (line []byte, tooLong bool, err error) {
	const end = 512
	for {
		var part []byte
		if part, err = in.ReadSlice('\n'); line == nil && err != bufio.ErrBufferFull {
			return part, false, err
		}
		line = append(line, part...)
		if tooLong = tooLong || len(bytes.TrimRight(line, "\r\n")) > maxMessageBytes || len(line) > 2*maxMessageBytes; tooLong {
			line = append(line[:end], line[len(line)-end:]...)
		}
		if err != bufio.ErrBufferFull {
			return line, tooLong, err
		}
	}
}

// cappedBuffer keeps the start of a child's output, and drops the rest so that the child never blocks.
type cappedBuffer struct {
	limit      int
	kept       []byte
	onOverflow func()
}

func (b *cappedBuffer) Write(data []byte) (int, error) {
	room := min(len(data), b.limit-len(b.kept))
	if b.kept = append(b.kept, data[:room]...); room < len(data) && b.onOverflow != nil {
		b.onOverflow()
	}
	return len(data), nil
}

func (b *cappedBuffer) String() string { return strings.ToValidUTF8(string(b.kept), "") }
