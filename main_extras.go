package main

import "slices"

// This file is what the core of the command line knows of the extras. main_minimal.go is its twin.

// buildName is what `version` calls this build.
const buildName = "full"

// These go into the help.
const (
	firstAdvice    = "Start with `" + productName + " demo`."
	recoveryAdvice = ", and --recovery for a plan if it fails"
)

// commandTable has the core's commands and the extras', in the order of the help.
func commandTable() []command {
	setup := slices.Concat(demoCommands(), onboardCommands(), checkCommands())
	diagnostics := slices.Concat(sourceCommands(), queryCommands(), blacklistCommands(), recoveryCommands())
	return slices.Concat(setup, diagnostics, coreCommands(), taskCommands(), benchCommands())
}

// checkBuild refuses what this build lacks, which is nothing.
func (*invocation) checkBuild([]string) error { return nil }

// equipUI gives the web app what its pages for the extras need.
func (inv *invocation) equipUI(server *uiServer) { server.taskSettings = inv.taskSettings }
