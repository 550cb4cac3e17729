package main

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"syscall"
)

var kernel32 = syscall.NewLazyDLL("kernel32.dll")

func ownProcessGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}

// endProcessGroup ends the tree at once, since Windows has no gentler way.
// After that, its leader's id may be another's.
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

// hideTyping turns the terminal's echo off or on.
func hideTyping(hide bool) error {
	const echo = 4
	var mode uint32
	if err := syscall.GetConsoleMode(syscall.Stdin, &mode); err != nil {
		return err
	}
	if hide {
		mode &^= echo
	} else {
		mode |= echo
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
