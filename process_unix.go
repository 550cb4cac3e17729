//go:build unix

package main

import (
	"context"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"unsafe"
)

func ownProcessGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

func endProcessGroup(leader *os.Process, force bool) error {
	if force {
		return syscall.Kill(-leader.Pid, syscall.SIGKILL)
	}
	return syscall.Kill(-leader.Pid, syscall.SIGTERM)
}

func processExists(pid int) bool { return syscall.Kill(pid, 0) != syscall.ESRCH }

// lockFolder makes the folder if need be, and holds it until the file is closed or the process ends.
func lockFolder(path string) (folder *os.File, err error) {
	if err = os.MkdirAll(path, 0o700); err == nil {
		folder, err = os.Open(path)
	}
	if err == nil {
		err = syscall.Flock(int(folder.Fd()), syscall.LOCK_EX)
	}
	return folder, err
}

// runShell runs an operator's script. Beside it waits a watchman on a pipe of ours, who kills the whole
// group once that closes: when the script has ended, or when this process has, even by SIGKILL.
func (c child) runShell(ctx context.Context, script string) exchange {
	lifeline, held, err := os.Pipe()
	if err != nil {
		return exchange{status: -1, err: err}
	}
	defer held.Close()
	defer lifeline.Close()
	c.argv, c.files = []string{"/bin/sh", "-c", `( { read -r _ <&3; kill -s KILL 0; } >/dev/null 2>&1 & ); exec /bin/sh -c "$1" 3<&-`, "sh", script}, []*os.File{lifeline}
	return c.run(ctx)
}

// hideTyping turns the terminal's echo off or on.
func hideTyping(hide bool) error {
	stty := exec.Command("stty", choose(hide, "-echo", "echo"))
	stty.Env, stty.Stdin = childEnvironment(), os.Stdin
	return stty.Run()
}

// flushTerminalInput empties the terminal's input queue, a half-typed line included, as tcflush(3) does.
// The requests are spelt out because package syscall names each of them on some platforms only.
func flushTerminalInput() error {
	var errno syscall.Errno
	if runtime.GOOS == "linux" {
		_, _, errno = syscall.Syscall(syscall.SYS_IOCTL, os.Stdin.Fd(), linuxFlushRequest(), syscall.TCIFLUSH)
	} else {
		const bsdFlushRequest = 0x80047410 // TIOCFLUSH
		queue := int32(1)                  // FREAD
		_, _, errno = syscall.Syscall(syscall.SYS_IOCTL, os.Stdin.Fd(), bsdFlushRequest, uintptr(unsafe.Pointer(&queue)))
	}
	if errno != 0 {
		return errno
	}
	return nil
}

// linuxFlushRequest is TCFLSH.
func linuxFlushRequest() uintptr {
	switch {
	case strings.HasPrefix(runtime.GOARCH, "mips"):
		return 0x5407
	case strings.HasPrefix(runtime.GOARCH, "ppc"):
		return 0x2000741f
	}
	return 0x540b
}
