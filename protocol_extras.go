//go:build !minimal

package main

import (
	"cmp"
	"strings"
)

// This file holds what only the extras use of this family.

// The rest of the error table.
var (
	errServer = define("MCP_SERVER_FAILED", exitFailed, permanent,
		"the MCP server did not answer as it should",
		"Run the server's command by itself to see why.")
	errCanWrite = define("READ_CREDENTIAL_CAN_WRITE", exitFailed, permanent,
		"the agent's credential is not read-only, so nothing was saved",
		"Run this again with the reader's URL, or add --allow-write-credential for a disposable database.")
	errUnmergeable = define("CLIENT_CONFIG_UNREADABLE", exitFailed, permanent,
		"the client's file could not be parsed, so it was left as it is",
		"Correct it, or paste in what this command prints without --write.")
	errReference = define("REFERENCE_INVALID", exitFailed, permanent,
		"a reference leads nowhere",
		fixArguments)
	errCycle = define("REFERENCE_CYCLE", exitFailed, permanent,
		"the references form a cycle",
		fixArguments)
	errHiddenTable = define(planBlacklistTable, exitFailed, permanent,
		"that table is on the blacklist",
		"See `countersign blacklist list`.")
	errHiddenColumn = define("BLACKLIST_COLUMN", exitFailed, permanent,
		"that column is on the blacklist",
		"See `countersign blacklist list`.",
		planBlacklistColumn)
	errNoSnippet = define("SNIPPET_NOT_FOUND", exitFailed, permanent,
		"there is no such saved query",
		"List them with `countersign queries list`.")
	errSnippetAmbiguous = define("SNIPPET_AMBIGUOUS", exitFailed, permanent,
		"more than one saved query has that name",
		"Remove one, or give each its own engine.")
	errSnippetParam = define("SNIPPET_PARAM_MISSING", exitFailed, permanent,
		"the saved query lacks a parameter",
		"See them with `countersign queries show`.")
	errSnippetInvalid = define("SNIPPET_INVALID", exitFailed, permanent,
		"the saved query is not valid",
		"Correct its file; docs/diagnostics.md describes the format.")
	errNoSchemaCache = define("SCHEMA_CACHE_MISSING", exitFailed, permanent,
		"the schema cache is missing or stale",
		"Run `countersign schema --refresh`.")
	errNoPlan = define("RECOVERY_PLAN_UNUSABLE", exitUsage, permanent,
		"the recovery plan cannot be read",
		"Run the command that failed again, with --recovery.")
	errAllSkipped = define("RECOVERY_SKIPPED", exitConflict, permanent,
		"every step was skipped",
		"See each step's reason. Fill in its placeholders and run it yourself, or add --allow-write.")
	errTaskExists = define("TASK_EXISTS", exitFailed, permanent,
		"a task has that id already",
		"Choose another id, or leave it out.")
	errTaskState = define("TASK_STATE_INVALID", exitFailed, permanent,
		"the task's state does not allow that",
		"Wait for its turn to end, or add a new task.")
	errTaskWorkflow = define("TASK_WORKFLOW_INVALID", exitFailed, permanent,
		"the workflow cannot be used",
		"Correct it; docs/tasks.md lists its keys.")
	errNoAgent = define("AGENT_NOT_STARTED", exitFailed, permanent,
		"the agent's program could not be started",
		"Install or update it, and check that it runs as this user.")
	errTurnOver = define("TURN_OVER", exitFailed, permanent,
		"that ticket is not one of a turn that is running",
		"Use the MCP config in $SYMPHIFO_MCP_CONFIG, during its turn.")
)

func (f *fault) recoveryCode() string { return cmp.Or(f.plan, f.code) }

func splitList(text, separator string) (items []string) {
	for item := range strings.SplitSeq(text, separator) {
		if trimmed := strings.TrimSpace(item); trimmed != "" {
			items = append(items, trimmed)
		}
	}
	return items
}

// splitNames reads a list with commas. A name that holds one, or space at either end, is written in double quotes.
func splitNames(text string) (names []string) {
	for more := true; more; {
		written := strings.TrimSpace(text)
		var name string
		name, text, more = cutName(written, ",")
		if !strings.HasPrefix(written, `"`) {
			name = strings.TrimSpace(name)
		}
		if name != "" {
			names = append(names, name)
		}
	}
	return names
}

// difference is the delta that overlay needs to turn one object into another.
func difference(from, to jsonValue) jsonValue {
	delta, was, is := jsonRecord(), from.byName(), to.byName()
	for _, name := range uniqueNames(to.names(), from.names()) {
		if !sameJSON(was[name], is[name]) {
			delta.items = append(delta.items, is[name].named(name))
		}
	}
	return delta
}
