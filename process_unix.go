//go:build unix

package main

import (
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

// hideTyping turns the terminal's echo off or on.
func hideTyping(hide bool) error {
	setting := "echo"
	if hide {
		setting = "-echo"
	}
	stty := exec.Command("stty", setting)
	stty.Env = childEnvironment()
	stty.Stdin = os.Stdin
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
		_, _, errno = syscall.Syscall(syscall.SYS_IOCTL, os.Stdin.Fd(), bsdFlushRequest,
			uintptr(unsafe.Pointer(&queue)))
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
