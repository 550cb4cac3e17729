//go:build unix

package main

import (
	"os"
	"syscall"
)

func ownProcessGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

func endProcessGroup(leader *os.Process, force bool) error {
	if force {
		return syscall.Kill(-leader.Pid, syscall.SIGKILL)
	}
	return syscall.Kill(-leader.Pid, syscall.SIGTERM)
}

func processExists(pid int) bool { return syscall.Kill(pid, 0) != syscall.ESRCH }
