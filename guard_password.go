package main

import (
	"context"
	"os"
	"strings"
	"sync"
	"time"
)

// This file gets a database's password from a command, so that short-lived IAM and vault passwords work.
// Nothing that the command prints, on either stream, goes anywhere but to the database.

const (
	passwordTimeLimit = 20 * time.Second
	// passwordReuse lets a burst of connections share one run.
	passwordReuse = 5 * time.Second
	// passwordRest follows a run that failed, or that only repeated a refused password.
	passwordRest = time.Second
)

// passwordCommand is shared by all the connections of a process that use it.
type passwordCommand struct {
	variable string
	program  child
	turn     chan struct{} // held by whoever looks at latest, or runs the program
	latest   *passwordAnswer
}

type passwordAnswer struct {
	text     string
	err      error
	at       time.Time
	repeated bool // it was asked for in place of a refused one, and is the same
}

var passwordCommands = struct {
	sync.Mutex
	byLine map[string]*passwordCommand
}{byLine: map[string]*passwordCommand{}}

func readAddress(source sourceConfig, dir string) (*address, error) {
	at, err := addressFromEnv(source.ReadURLEnv, source.Engine, dir)
	if err != nil {
		return nil, err
	}
	at.policies = source.DatabaseScope
	return at, at.takePasswordFrom(source.ReadPasswordCommandEnv, source.ReadPasswordPassEnv, dir)
}

// takePasswordFrom does nothing for no variable. The command is first run when a connection needs it.
func (at *address) takePasswordFrom(variable string, passEnv []string, dir string) error {
	if variable == "" {
		return nil
	}
	line := os.Getenv(variable)
	argv, err := splitCommand(line)
	if err != nil {
		return errNoCredential.saying("the command that gives the database's password is not set").
			because("%s %v", variable, err).
			advising("Set the variable to a command that prints the password.")
	}
	key := hashFields(append([]string{variable, line, dir}, passEnv...)...)
	passwordCommands.Lock()
	defer passwordCommands.Unlock()
	if passwordCommands.byLine[key] == nil {
		program := child{argv: argv, env: childEnvironment(passEnv...), dir: dir, timeout: passwordTimeLimit}
		turn := make(chan struct{}, 1)
		passwordCommands.byLine[key] = &passwordCommand{variable: variable, program: program, turn: turn}
	}
	at.passwordFrom = passwordCommands.byLine[key]
	return nil
}

// password gives a recent answer. Given one that a server has refused, it gives a later one.
func (c *passwordCommand) password(ctx context.Context, refused *passwordAnswer) (*passwordAnswer, error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return nil, errInterrupted
	}
	if c.latest != nil && time.Since(c.latest.at) < c.latest.lifetime(refused) {
		return c.latest, c.latest.err
	}
	text, err := c.run(ctx)
	if ctx.Err() != nil { // which is no verdict on the command
		return nil, errInterrupted
	}
	c.latest = &passwordAnswer{text: text, err: err, at: time.Now(), repeated: refused != nil && refused.text == text}
	return c.latest, err
}

func (a *passwordAnswer) lifetime(refused *passwordAnswer) time.Duration {
	switch {
	case a.err != nil, a == refused && a.repeated:
		return passwordRest
	case a == refused:
		return 0
	}
	return passwordReuse
}

func (c *passwordCommand) run(ctx context.Context) (password string, err error) {
	result := runCommand(ctx, c.program)
	password = strings.TrimRight(string(result.output), "\r\n")
	switch {
	case !result.delivered:
		return "", errPasswordCommand.because("the command in %s could not be started: %v", c.variable, result.err)
	case result.err != nil:
		return "", errPasswordCommand.because("the command in %s %v", c.variable, result.err)
	case result.status != 0:
		return "", errPasswordCommand.because("the command in %s ended with status %d", c.variable, result.status)
	case password == "" || strings.ContainsAny(password, "\n\x00"):
		return "", errPasswordCommand.because("the command in %s did not print one line", c.variable)
	}
	return password, nil
}
