//go:build !minimal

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
	ticket, ok := readRelayTicket(ticketPath)
	if !ok {
		return errTurnOver
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", ticket.Address)
	if err != nil {
		return errTurnOver
	}
	defer conn.Close()
	context.AfterFunc(ctx, func() { conn.Close() })
	if _, err := io.WriteString(conn, ticket.Token); err != nil {
		return errTurnOver
	}
	var answer [1]byte
	if _, err := io.ReadFull(conn, answer[:]); err != nil || answer[0] != relayAdmitted {
		return errTurnOver
	}
	go func() {
		io.Copy(conn, in)
		conn.(*net.TCPConn).CloseWrite()
	}()
	io.Copy(out, conn)
	return nil
}

// readRelayTicket accepts only a loopback address.
func readRelayTicket(path string) (ticket relayTicket, ok bool) {
	document, err := readJSONFile(path)
	if err != nil || document.decodeInto(&ticket) != nil {
		return ticket, false
	}
	address, err := netip.ParseAddrPort(ticket.Address)
	return ticket, err == nil && address.Addr().IsLoopback()
}
