package main

import (
	"context"
	"io"
	"net"
	"net/netip"
)

// relayTicket lets an agent's turn reach the server that its scheduler starts for it.
type relayTicket struct {
	Address string `json:"address"`
	Token   string `json:"token"`
}

const relayTokenBytes, relayAdmitted = 48, '+'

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
