//go:build !minimal

package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
)

// reach connects, and checks the certificate if there is one. It sends no request.
func (h *handler) reach(ctx context.Context) error {
	plain := &net.Dialer{Timeout: timeoutOf(h.TimeoutMS)}
	dial := plain.DialContext
	if h.url.Scheme == "https" {
		dial = (&tls.Dialer{NetDialer: plain}).DialContext
	}
	socket, err := dial(ctx, "tcp", net.JoinHostPort(h.url.Hostname(), cmp.Or(h.url.Port(), h.url.Scheme)))
	if err != nil {
		return errHandlerUnreachable.because("%v", err).advising("Start the handler, or correct %s.", h.URLEnv)
	}
	return socket.Close()
}
