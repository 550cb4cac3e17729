package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"
)

// newConnections is for a request that must not be repeated. On a reused connection,
// net/http would send one that has an idempotency key again by itself.
func newConnections() *http.Transport {
	return &http.Transport{DisableKeepAlives: true, DisableCompression: true}
}

// keptConnections lets go of an idle one before serveHTTP does. It speaks HTTP/1, where a call that times out
// ends its connection.
func keptConnections(most int) *http.Transport {
	t := &http.Transport{
		MaxIdleConnsPerHost: most,
		IdleConnTimeout:     20 * time.Second,
		DisableCompression:  true,
		Protocols:           new(http.Protocols),
	}
	t.Protocols.SetHTTP1(true)
	return t
}

// callEndpoint makes one attempt, with no proxy, and follows no redirect.
func callEndpoint(ctx context.Context, over *http.Transport, method string, to *url.URL, header http.Header,
	body []byte, timeout time.Duration, limit int, read func(io.Reader) ([]byte, error)) exchange {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, errTooSlow)
	defer cancel()
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	ctx = httptrace.WithClientTrace(ctx, trace)
	request, err := http.NewRequestWithContext(ctx, method, to.String(), bytes.NewReader(body))
	if err != nil {
		return exchange{err: errors.New("has a URL that cannot be used")}
	}
	request.Header = header
	client := http.Client{
		Transport:     over,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	var result exchange
	response, err := client.Do(request)
	if err == nil {
		defer response.Body.Close()
		result.status = response.StatusCode
		result.header = response.Header
		result.output, err = read(io.LimitReader(response.Body, int64(limit)+1))
	}
	result.delivered = connected.Load()
	_, isNetwork := errors.AsType[*net.OpError](err)
	switch {
	case err != nil && ctx.Err() != nil:
		result.err = whyEnded(ctx)
	case err != nil && (isNetwork || !result.delivered):
		result.err = cmp.Or(errors.Unwrap(err), err) // the outer error quotes the URL
	case err != nil: // which may quote what it sent
		result.err = errors.New("broke off its answer")
	case len(result.output) > limit:
		result.err = fmt.Errorf("sent a reply over the limit of %d MiB", limit>>20)
	}
	return result
}

// serveHTTP returns when ctx ends, once the requests under way have been answered.
func serveHTTP(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadTimeout: 30 * time.Second, MaxHeaderBytes: 64 << 10}
	return serveUntil(ctx, server, listener, 3*time.Second)
}

// serveUntil gives the requests that are under way when ctx ends that long to finish.
func serveUntil(ctx context.Context, server *http.Server, listener net.Listener, patience time.Duration) error {
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	server.Shutdown(grace)
	return nil
}

// listen takes an address with no host to mean loopback.
func listen(address string) (net.Listener, error) {
	if allDigits(strings.TrimPrefix(address, ":")) {
		address = "127.0.0.1:" + strings.TrimPrefix(address, ":")
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, errUsage.saying("%v", err).advising("Choose another address or port.")
	}
	return listener, nil
}
