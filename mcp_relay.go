package main

import (
	"context"
	"io"
	"net"
	"net/netip"
	"os"
)

// relayTicket lets an agent's turn reach the server that its scheduler starts for it.
type relayTicket struct {
	Address string `json:"address"`
	Token   string `json:"token"`
}

const relayTokenBytes, relayAdmitted = 48, '+'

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

// relayMCP joins stdio to that server, on this machine only.
func relayMCP(ctx context.Context, ticketPath string, in io.Reader, out io.Writer) error {
	var ticket relayTicket
	if document, err := readJSONFile(ticketPath); err != nil || document.decodeInto(&ticket) != nil || !valueOf(netip.ParseAddrPort(ticket.Address)).Addr().IsLoopback() {
		return errTurnOver
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", ticket.Address)
	if err != nil {
		return errTurnOver
	}
	defer conn.Close()
	context.AfterFunc(ctx, func() { conn.Close() })
	io.WriteString(conn, ticket.Token)
	if answer := make([]byte, 1); valueOf(conn.Read(answer)) == 0 || answer[0] != relayAdmitted {
		return errTurnOver
	}
	go func() {
		io.Copy(conn, in)
		conn.(*net.TCPConn).CloseWrite()
	}()
	io.Copy(out, conn)
	return nil
}
