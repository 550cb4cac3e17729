//go:build !minimal

package main

import (
	"io"
	"os"
	"slices"
	"strings"
)

// This file is what the core of the command line knows of the extras, with printRecovery.
// main_minimal.go is its twin. The two commands that move drafts between ledgers are here too.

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
	return slices.Concat(setup, diagnostics, coreCommands(), draftCommands(), taskCommands(), benchCommands())
}

// checkBuild refuses what this build lacks, which is nothing.
func (*invocation) checkBuild([]string) error { return nil }

// equipUI gives the web app what its pages for the extras need.
func (inv *invocation) equipUI(server *uiServer) {
	server.taskSettings = inv.taskSettings
}

// relay is `mcp serve --ticket`.
func (inv *invocation) relay() error {
	return relayMCP(inv.ctx, inv.value("ticket"), os.Stdin, os.Stdout)
}

func draftCommands() []command {
	return []command{
		{
			name:    "checkpoints export",
			summary: "Write the checkpoints as JSONL",
			example: "checkpoints export --output drafts.jsonl",
			risk:    writesLocally,
			flags:   ledgerFlags(contextFlag, outputFlag),
			run:     runCheckpointsExport,
		},
		{
			name:     "checkpoints import",
			operands: "FILE",
			summary:  "Add the checkpoints of a JSONL file",
			example:  "checkpoints import drafts.jsonl",
			risk:     writesLocally,
			flags:    ledgerFlags(contextFlag),
			run:      runCheckpointsImport,
		},
	}
}

func runCheckpointsExport(inv *invocation) error {
	at, err := inv.openPlace(openLedger)
	if err != nil {
		return err
	}
	return inv.export("linearDepth", func(out io.Writer) error { return at.exportTo(safeLog{out}) })
}

func runCheckpointsImport(inv *invocation) error {
	file, err := os.Open(inv.operands[0])
	if err != nil {
		return fileFault(err)
	}
	defer file.Close()
	at, err := inv.openPlace(createLedger)
	if err != nil {
		return err
	}
	added, err := at.importFrom(file)
	if err != nil {
		return err
	}
	if inv.has("json") {
		inv.printJSON(map[string]any{"ok": true, "imported": added})
	} else {
		inv.say("imported %s", plural(added, "checkpoint"))
	}
	return nil
}

// list joins a flag's comma-separated values.
func (inv *invocation) list(name string) []string {
	return splitNames(strings.Join(inv.values[name], ","))
}
