package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

var kernel32 = syscall.NewLazyDLL("kernel32.dll")

func ownProcessGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}

// endProcessGroup ends the tree at once, since Windows has no gentler way. After that, its leader's id may be another's.
func endProcessGroup(leader *os.Process, force bool) error {
	if force {
		return nil
	}
	return exec.Command("taskkill", "/T", "/F", "/PID", strconv.Itoa(leader.Pid)).Run()
}

func processExists(pid int) bool {
	const noSuchProcess = syscall.Errno(87)
	process, err := os.FindProcess(pid)
	if err == nil {
		process.Release()
	}
	return !errors.Is(err, noSuchProcess)
}

// lockFolder makes the folder if need be, and holds it until the file is closed or the process ends.
func lockFolder(path string) (*os.File, error) {
	const sharingViolation, deleteOnClose = syscall.Errno(32), 0x04000000
	name, err := syscall.UTF16PtrFromString(filepath.Join(path, ".countersign.lock"))
	if err = errors.Join(err, os.MkdirAll(path, 0o700)); err != nil {
		return nil, err
	}
	for ; ; time.Sleep(10 * time.Millisecond) {
		handle, err := syscall.CreateFile(name, syscall.GENERIC_WRITE, 0, nil, syscall.OPEN_ALWAYS, deleteOnClose, 0)
		if err != sharingViolation {
			return os.NewFile(uintptr(handle), path), err
		}
	}
}

// runShell takes sh from the path, as Git for Windows provides it. cmd would read a task's text as commands wherever a variable is expanded.
func (c child) runShell(ctx context.Context, script string) exchange {
	c.argv = []string{"sh", "-c", script}
	return c.run(ctx)
}

// hideTyping turns the terminal's echo off or on.
func hideTyping(hide bool) error {
	const echo = 4
	var mode uint32
	if err := syscall.GetConsoleMode(syscall.Stdin, &mode); err != nil {
		return err
	} else if mode |= echo; hide {
		mode &^= echo
	}
	if ok, _, err := kernel32.NewProc("SetConsoleMode").Call(uintptr(syscall.Stdin), uintptr(mode)); ok == 0 {
		return err
	}
	return nil
}

// flushTerminalInput empties the console's input queue.
func flushTerminalInput() error {
	ok, _, err := kernel32.NewProc("FlushConsoleInputBuffer").Call(uintptr(syscall.Stdin))
	if ok == 0 {
		return err
	}
	return nil
}
