//go:build unix && !minimal

package main

import (
	"context"
	"os"
	"syscall"
)

// lockFolder makes the folder if need be, and holds it until the file is closed or the process ends.
func lockFolder(path string) (*os.File, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	folder, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX); err != nil {
		folder.Close()
		return nil, err
	}
	return folder, nil
}

// runShell runs an operator's script. Beside it waits a watchman on a pipe of ours, who kills the whole
// group once that closes: when the script has ended, or when this process has, even by SIGKILL.
func (c child) runShell(ctx context.Context, script string) exchange {
	const withWatchman = `( { read -r _ <&3; kill -s KILL 0; } >/dev/null 2>&1 & ); exec /bin/sh -c "$1" 3<&-`
	lifeline, held, err := os.Pipe()
	if err != nil {
		return exchange{status: -1, err: err}
	}
	defer held.Close()
	defer lifeline.Close()
	c.argv = []string{"/bin/sh", "-c", withWatchman, "sh", script}
	c.files = []*os.File{lifeline}
	return c.run(ctx)
}
