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
	"os"
	"os/exec"
	"sync/atomic"
	"time"
)

const (
	maxReplyBytes = 1 << 20
	// stopGrace is how long a process has between being asked to end and being killed.
	stopGrace = 500 * time.Millisecond
)

// exchange is what came of giving one input to a command or an endpoint.
type exchange struct {
	delivered bool // false only if the other side certainly never got the input
	status    int  // the exit status (-1 after a signal), or the HTTP status
	header    http.Header
	output    []byte
	stderr    string
	err       error // why there is no whole answer; it holds no URL or argument
}

var (
	errTooSlow     = errors.New("did not answer in time")
	errReplyTooBig = errors.New("sent a reply over the limit of 1 MiB")
	errCutShort    = errors.New("was interrupted")
)

func whyEnded(ctx context.Context) error {
	if cause := context.Cause(ctx); cause == errTooSlow || cause == errReplyTooBig {
		return cause
	}
	return errCutShort
}

// child is a program to run without a shell, in a process group of its own.
type child struct {
	argv, env      []string
	dir            string
	stdin          io.Reader
	stdout, stderr io.Writer
	timeout        time.Duration
	files          []*os.File // from descriptor 3 on
}

// run ends the whole group if the program runs too long, or ctx ends.
func (c child) run(ctx context.Context) exchange {
	ctx, cancel := context.WithTimeoutCause(ctx, c.timeout, errTooSlow)
	defer cancel()
	process := exec.CommandContext(ctx, c.argv[0], c.argv[1:]...)
	process.Env, process.Dir, process.Stdin, process.Stdout, process.Stderr = c.env, c.dir, c.stdin, c.stdout, c.stderr
	process.SysProcAttr, process.WaitDelay, process.ExtraFiles = ownProcessGroup(), stopGrace, c.files
	process.Cancel = func() error { return endProcessGroup(process.Process, false) }
	if err := process.Start(); err != nil {
		for errors.Unwrap(err) != nil { // the outer errors quote the command
			err = errors.Unwrap(err)
		}
		return exchange{status: -1, err: err}
	}
	process.Wait()
	result := exchange{delivered: true, status: process.ProcessState.ExitCode()}
	if ctx.Err() != nil {
		endProcessGroup(process.Process, true)
		result.err = whyEnded(ctx)
	}
	return result
}

// runCommand gives a program one input, and also ends it if it writes too much.
func runCommand(ctx context.Context, argv, env []string, input []byte, timeout time.Duration) exchange {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	stdout, stderr := &cappedBuffer{limit: maxReplyBytes, onOverflow: func() { stop(errReplyTooBig) }}, &cappedBuffer{limit: 2000}
	result := child{argv: argv, env: env, stdin: bytes.NewReader(input), stdout: stdout, stderr: stderr, timeout: timeout}.run(ctx)
	result.output, result.stderr = stdout.kept, stderr.String()
	return result
}

// callEndpoint makes one attempt on a new connection, with no proxy, and follows no redirect.
// On a reused connection, net/http would send a request that has an idempotency key again by itself.
func callEndpoint(ctx context.Context, method string, to *url.URL, header http.Header, body []byte, timeout time.Duration, limit int, read func(io.Reader) ([]byte, error)) exchange {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, errTooSlow)
	defer cancel()
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	request, err := http.NewRequestWithContext(ctx, method, to.String(), bytes.NewReader(body))
	if err != nil {
		return exchange{err: errors.New("has a URL that cannot be used")}
	}
	request.Header = header
	client := http.Client{
		Transport:     &http.Transport{DisableKeepAlives: true, DisableCompression: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	var result exchange
	response, err := client.Do(request)
	if err == nil {
		defer response.Body.Close()
		result.status, result.header = response.StatusCode, response.Header
		result.output, err = read(io.LimitReader(response.Body, int64(limit)+1))
	}
	_, isNetwork := errors.AsType[*net.OpError](err)
	switch result.delivered = connected.Load(); {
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
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	server.Shutdown(grace)
	return nil
}
