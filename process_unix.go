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
