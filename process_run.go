package main

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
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
	started        func(pid int)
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
	if c.started != nil {
		c.started(process.Process.Pid)
	}
	process.Wait()
	result := exchange{delivered: true, status: process.ProcessState.ExitCode()}
	if ctx.Err() != nil {
		endProcessGroup(process.Process, true)
		result.err = whyEnded(ctx)
	}
	return result
}

// runCommand runs a program for its output, and also ends it if it writes too much.
func runCommand(ctx context.Context, c child) exchange {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	stdout := &cappedBuffer{limit: maxReplyBytes, onOverflow: func() { stop(errReplyTooBig) }}
	stderr := &cappedBuffer{limit: 2000}
	c.stdout, c.stderr = stdout, stderr
	result := c.run(ctx)
	result.output, result.stderr = stdout.kept, stderr.String()
	return result
}
