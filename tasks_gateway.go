package main

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"
)

// gateway starts an `mcp serve` for each connection that shows a running turn's ticket. The agent's own
// `mcp serve --ticket` only relays to it, so the agent holds no database URL and cannot choose its tenant.
type gateway struct {
	listener  net.Listener
	argv, env []string
	unset     string   // a read URL's variable that has no value
	visitors  sync.Map // by the hash of a token
}

type visitor struct {
	ctx     context.Context
	task    *task
	servers sync.RWMutex // read-locked by each that is running
}

func openGateway(cfg *config, configPath, storePath string) (*gateway, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, errInternal.because("%v", err)
	}
	g := &gateway{listener: listener, env: childEnvironment(append(cfg.serverVariables(), sharedVariable(storePath))...),
		argv: selfCommand("mcp", "serve", "--config", configPath, "--store", storePath, "--tool-names", "underscore")}
	for _, c := range cfg.Capabilities {
		if variable := cfg.Sources[c.Source].ReadURLEnv; os.Getenv(variable) == "" {
			g.unset = variable
		}
	}
	go func() {
		for conn, err := listener.Accept(); !errors.Is(err, net.ErrClosed); conn, err = listener.Accept() {
			if err == nil {
				go g.serve(conn)
			}
		}
	}()
	return g, nil
}

// admit gives a ticket that holds until it is revoked. Revoking waits for its servers, so no proposal can come after it.
func (g *gateway) admit(ctx context.Context, t *task) (ticket relayTicket, revoke func()) {
	ctx, end := context.WithCancel(ctx)
	ticket, v := relayTicket{g.listener.Addr().String(), randomHex(relayTokenBytes / 2)}, &visitor{ctx: ctx, task: t}
	g.visitors.Store(hashBytes([]byte(ticket.Token)), v)
	return ticket, func() {
		g.visitors.Delete(hashBytes([]byte(ticket.Token)))
		end()
		v.servers.Lock()
		defer v.servers.Unlock()
	}
}

func (g *gateway) serve(conn net.Conn) {
	defer conn.Close()
	token := make([]byte, relayTokenBytes)
	conn.SetReadDeadline(time.Now().Add(5 * time.Second))
	io.ReadFull(conn, token)
	found, known := g.visitors.Load(hashBytes(token))
	if !known {
		return
	}
	v := found.(*visitor)
	v.servers.RLock()
	defer v.servers.RUnlock()
	// The server reads a pipe of ours, so that its input ends if this process is killed.
	input, feed, err := os.Pipe()
	if err != nil {
		return
	}
	defer input.Close()
	conn.SetReadDeadline(time.Time{})
	conn.Write([]byte{relayAdmitted})
	go func() {
		io.Copy(feed, conn)
		feed.Close()
	}()
	defer context.AfterFunc(v.ctx, func() { conn.Close() })()
	env := append([]string{taskTenantEnv + "=" + v.task.Tenant, taskPrincipalEnv + "=" + v.task.Principal}, g.env...)
	child{argv: slices.Concat(g.argv, []string{"--task=" + v.task.ID}), env: env, stdin: input, stdout: conn, stderr: os.Stderr, timeout: forever}.run(v.ctx)
}

func (g *gateway) clientConfig(ticketPath string) []byte {
	argv := selfCommand("mcp", "serve", "--ticket", ticketPath)
	return indentJSON(map[string]map[string]serverEntry{"mcpServers": {serverEntryName: {Command: argv[0], Args: argv[1:]}}})
}
