//go:build minimal

package main

import (
	"slices"
	"strings"
)

// This file is the twin of main_extras.go.

const (
	buildName      = "minimal"
	firstAdvice    = "This is the minimal build."
	recoveryAdvice = ""
)

func commandTable() []command { return coreCommands() }

// fullBuildCommands are the commands, or groups of them, that only the full build has.
var fullBuildCommands = []string{
	"demo", "onboard", "init", "recipes", "inspect", "doctor", "mcp config", "mcp configure", "mcp audit", "audit",
	"status", "list", "schema", "report", "guide", "q", "queries", "blacklist", "recovery", "recover",
	"checkpoints export", "checkpoints import", "tasks", "benchmark",
}

// checkBuild names the full build to someone who asks for a part of it.
func (inv *invocation) checkBuild(args []string) error {
	if inv.has("recovery") {
		delete(inv.values, "recovery") // so that this failure is printed like any other
		return errNeedsFullBuild.because("--recovery is among them")
	}
	if inv.command != nil {
		return nil
	}
	words, _, _ := parseArguments(flagsWithoutCommand, args) // its own flags are not known here
	at := slices.IndexFunc(fullBuildCommands, func(name string) bool { return startsWith(words, strings.Fields(name)) })
	if at >= 0 {
		return errNeedsFullBuild.because("`%s` is among them", fullBuildCommands[at])
	}
	return nil
}

func (*invocation) printRecovery(*fault) bool { return false }

func (*invocation) equipUI(*uiServer) {}

func (*invocation) relay() error { return errNeedsFullBuild.because("--ticket is for a task's turn") }
