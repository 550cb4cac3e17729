//go:build !minimal

package main

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// lockFolder makes the folder if need be, and holds it until the file is closed or the process ends.
func lockFolder(path string) (*os.File, error) {
	const sharingViolation, deleteOnClose = syscall.Errno(32), 0x04000000
	name, err := syscall.UTF16PtrFromString(filepath.Join(path, ".countersign.lock"))
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	for {
		handle, err := syscall.CreateFile(name, syscall.GENERIC_WRITE, 0, nil, syscall.OPEN_ALWAYS, deleteOnClose, 0)
		if err != sharingViolation {
			return os.NewFile(uintptr(handle), path), err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// runShell takes sh from the path, as Git for Windows provides it.
// cmd would read a task's text as commands wherever a variable is expanded.
func (c child) runShell(ctx context.Context, script string) exchange {
	c.argv = []string{"sh", "-c", script}
	return c.run(ctx)
}
