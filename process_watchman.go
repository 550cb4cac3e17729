package main

import (
	"context"
	"fmt"
	"io"
	"os/exec"
)

// runWatched is runCommand for a program that must not outlive this process.
func runWatched(ctx context.Context, c child) exchange {
	watch := startWatchman()
	defer watch.dismiss()
	c.stdin, c.started = io.MultiReader(watch, c.stdin), watch.follow
	return runCommand(ctx, c)
}

// watchman kills a program's process group if this process dies first, even by SIGKILL. A handler would
// otherwise run on with no timeout, and could write long after an operator had been allowed to say that it did not.
type watchman struct {
	shell     *exec.Cmd
	lifeline  io.WriteCloser // nil where there is no /bin/sh
	following chan struct{}
}

// watchmanScript reads the group's id, and then either a second line, which dismisses it, or the end of the pipe.
const watchmanScript = `read -r group && { read -r _ || kill -s KILL -- "-$group"; }`

func startWatchman() *watchman {
	w := &watchman{shell: exec.Command("/bin/sh", "-c", watchmanScript), following: make(chan struct{})}
	w.shell.Env, w.shell.SysProcAttr = []string{}, ownProcessGroup()
	lifeline, err := w.shell.StdinPipe()
	if err == nil && w.shell.Start() == nil {
		w.lifeline = lifeline
	}
	return w
}

func (w *watchman) follow(group int) {
	if w.lifeline != nil {
		fmt.Fprintln(w.lifeline, group)
	}
	close(w.following)
}

// Read gives nothing. It holds back the input that follows it until the program is being watched.
func (w *watchman) Read([]byte) (int, error) {
	<-w.following
	return 0, io.EOF
}

func (w *watchman) dismiss() {
	if w.lifeline == nil {
		return
	}
	io.WriteString(w.lifeline, "\n\n") // the first stands in for the id of a program that never started
	w.lifeline.Close()
	w.shell.Wait()
}
