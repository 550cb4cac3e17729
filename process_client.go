//go:build !minimal

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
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

const handshakeParams = `{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":` + productInfo + `}`

// spawnMCPClient starts the server. Ending ctx kills it, and whatever it has started.
func spawnMCPClient(ctx context.Context, argv, env []string) (*mcpClient, error) {
	c := &mcpClient{child: exec.CommandContext(ctx, argv[0], argv[1:]...), stderr: cappedBuffer{limit: 2000}}
	c.child.Env = env
	c.child.Stderr = &c.stderr
	c.child.WaitDelay = time.Second
	c.child.SysProcAttr = ownProcessGroup()
	c.child.Cancel = c.kill
	stdin, err := c.child.StdinPipe()
	if err != nil {
		return nil, errServer.because("%v", err)
	}
	stdout, err := c.child.StdoutPipe()
	if err != nil {
		return nil, errServer.because("%v", err)
	}
	if err := c.child.Start(); err != nil {
		return nil, errServer.because("%v", err)
	}
	c.stdin = stdin
	c.stdout = bufio.NewReaderSize(stdout, 256<<10)
	context.AfterFunc(ctx, func() { stdout.Close() }) // a process that left the group may still hold the pipe
	return c, nil
}

func (c *mcpClient) kill() error { return endProcessGroup(c.child.Process, true) }

func (c *mcpClient) handshake() error {
	if _, err := c.request("initialize", handshakeParams); err != nil {
		return err
	}
	// A server that has gone shows in the next request.
	io.WriteString(c.stdin, `{"jsonrpc":"2.0","method":"notifications/initialized"}`+"\n")
	return nil
}

// startMCPClient also completes the handshake, and on failure says what the server said.
func startMCPClient(ctx context.Context, argv, env []string) (*mcpClient, error) {
	c, err := spawnMCPClient(ctx, argv, env)
	if err != nil {
		return nil, err
	}
	if err := c.handshake(); err != nil {
		c.close()
		return nil, errServer.because("%s. %s", asFault(err).detail, strings.TrimSpace(c.stderr.String()))
	}
	return c, nil
}

// request sends one request, and returns its result.
func (c *mcpClient) request(method, params string) (jsonValue, error) {
	c.nextID++
	fmt.Fprintf(c.stdin, `{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`+"\n", c.nextID, method, params)
	for {
		line, tooLong, err := readLine(c.stdout)
		if tooLong {
			return jsonValue{}, errServer.because("its reply is over the size limit of 4 MiB")
		}
		if err != nil {
			return jsonValue{}, errServer.because("it stopped before answering %s", method)
		}
		if result, err := resultOf(method, c.nextID, line); !errors.Is(err, errNotTheReply) {
			return result, err
		}
	}
}

// errNotTheReply marks a notification, or a line of a careless server's log.
var errNotTheReply = errors.New("not the reply")

func resultOf(method string, id int, message []byte) (jsonValue, error) {
	reply, err := parseJSON(message)
	if reply.get("id").text != fmt.Sprint(id) || reply.member("method") != nil {
		return jsonValue{}, errNotTheReply
	}
	if err != nil {
		return jsonValue{}, errServer.because("its answer to %s is unclear: %v", method, err)
	}
	if refusal := reply.member("error"); refusal != nil {
		return jsonValue{}, refusalWith(method, refusal.get("code").text)
	}
	return reply.get("result"), nil
}

func refusalWith(method, code string) *fault {
	return errServer.because("it refused %s with error %s", method, quoteName(code))
}

// requester sends one request to a server, over either transport, and returns its result.
type requester func(method, params string) (jsonValue, error)

func (c *mcpClient) callTool(name, arguments string) (jsonValue, error) {
	return callTool(c.request, name, arguments)
}

// callTool returns a tool's structured result, which says so if the call was refused.
func callTool(request requester, name, arguments string) (jsonValue, error) {
	result, err := request("tools/call", fmt.Sprintf(`{"name":%s,"arguments":%s}`, marshal(name), arguments))
	return result.get("structuredContent"), err
}

// close ends the server's input, and the server too if it does not then leave.
func (c *mcpClient) close() error {
	c.stdin.Close()
	defer time.AfterFunc(2*time.Second, func() { c.kill() }).Stop()
	return c.child.Wait()
}

// selfCommand runs this program again.
func selfCommand(args ...string) []string {
	self, err := os.Executable()
	if err != nil {
		self = os.Args[0]
	}
	return append([]string{self}, args...)
}
