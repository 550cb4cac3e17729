//go:build !minimal

package main

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"
)

// This file runs a recovery plan. A plan may come from anywhere, so each step must first pass the gate.

// recoverable lists the commands that a recovery may run, each with the flags that it may carry besides the
// workspace's, --format and --json. Nothing here can approve, apply, loosen the blacklist, start a program
// or name a file.
var recoverable = map[string]string{
	"inspect": "brief for-agent no-connect probe-timeout require-schema-cache",
	"status":  "",
	"list":    "",
	"schema":  "refresh force no-connect",
	"doctor":  "verbose",
	"report":  "section brief for-agent no-connect per-snippet-timeout max-rows-per-evidence probe-timeout",
	"guide":   "brief for-agent list probe probe-timeout",

	"q":               "param dry-run",
	"queries list":    "tag engine",
	"queries search":  "",
	"queries suggest": "",
	"queries show":    "",
	"recovery":        "code list brief for-agent hint snippet table",

	"blacklist list":       "",
	"blacklist table add":  "",
	"blacklist column add": "",
	"config validate":      "",
	"tools preview":        "",
	"writeback grants":     "",
	"writeback migration":  "",

	"proposals list":  "state limit",
	"proposals show":  "",
	"proposals check": "",
	"replay show":     "",
	"ledger verify":   "",
	"store stats":     "",
	"store init":      "",
	"apply":           "dry-run proposal",
	"handler test":    "",
}

var interactiveCommands = []string{"init", "onboard db", "recipes init"}

// writeTier is the most that a step does, or may do.
type writeTier int

const (
	tierNone   writeTier = iota
	tierLocal            // local files and the ledger
	tierSource           // a source database
)

// tierNames are the values of --allow-write, by tier.
var tierNames = []string{tierNone: "none", tierLocal: "readonly-cmd", tierSource: "write-cmd"}

// parsedStep is a step as the command line itself reads it.
type parsedStep struct {
	name     string
	tier     writeTier // from the command table
	operands []string
	flags    map[string][]string
	words    []string // what to run, with the workspace's flags added
}

func (s *parsedStep) has(flag string) bool { return s.flags[flag] != nil }

// needs is the step's tier. What the plan claims of it can only raise that.
func (s *parsedStep) needs(claimed guideStep) writeTier {
	tier := s.tier
	if s.has("dry-run") || s.name == "schema" && !s.has("refresh") {
		tier = tierNone
	}
	switch {
	case claimed.DBWrite:
		return tierSource
	case claimed.Risk == "write" || claimed.Risk == "unknown":
		return max(tier, tierLocal)
	}
	return tier
}

// recoveryGate decides which of a plan's steps may run.
type recoveryGate struct {
	parse     func(command string) (*parsedStep, error)
	workspace map[string]string // each workspace flag, with the value that recover has for it, or ""
	allowed   writeTier
}

// admit returns the words to run, or why the step is skipped.
func (g recoveryGate) admit(claimed guideStep) (words []string, skipped, reason string) {
	const needsPerson = "it needs a person at a terminal"
	step, err := g.parse(claimed.Command)
	switch {
	case claimed.Interactive:
		return nil, "interactive", needsPerson
	case claimed.Placeholders != nil || stepPlaceholder().MatchString(claimed.Command):
		return nil, "placeholder", "it has a placeholder to fill in"
	case err != nil:
		return nil, "unsafe-command", err.Error()
	case slices.Contains(interactiveCommands, step.name):
		return nil, "interactive", needsPerson
	}
	if reason := g.whyUnsafe(step); reason != "" {
		return nil, "unsafe-command", reason
	}
	if needs := step.needs(claimed); needs > g.allowed {
		return nil, "risk", "it needs --allow-write " + tierNames[needs]
	}
	return step.words, "", ""
}

// whyUnsafe is "" for a step that some tier allows.
func (g recoveryGate) whyUnsafe(step *parsedStep) string {
	ownFlags, listed := recoverable[step.name]
	reallyApplies := step.name == "apply" && !step.has("dry-run")
	namesURL := step.name == "inspect" && len(step.operands) > 0
	if !listed || reallyApplies || namesURL {
		return "a recovery never runs that"
	}
	permitted := strings.Fields(ownFlags + " format json")
	for _, flag := range sortedKeys(step.flags) {
		ours, isWorkspace := g.workspace[flag]
		staysInWorkspace := isWorkspace && (flag == "source" || cmp.Or(step.flags[flag]...) == ours)
		if !staysInWorkspace && !slices.Contains(permitted, flag) {
			return "a recovery never runs that with --" + flag + ", unless recover has the same"
		}
	}
	return ""
}

// planSource says where a plan came from: --from, or the last failure.
type planSource struct {
	Kind string `json:"kind"`
	Path string `json:"path"`
}

type stepOutcome struct {
	Order   int    `json:"order"`
	Command string `json:"command"`
	Status  string `json:"status"`
	Reason  string `json:"reason,omitempty"`
	// stepRun is nil for a step that was skipped.
	*stepRun
}

type stepRun struct {
	ExitCode   int    `json:"exitCode"`
	DurationMS int64  `json:"durationMs"`
	Stdout     string `json:"stdout"`
	Stderr     string `json:"stderr"`
	Truncated  bool   `json:"truncated"`
}

type recoveryReport struct {
	SchemaVersion int              `json:"schemaVersion"`
	StartedAt     string           `json:"startedAt"`
	FinishedAt    string           `json:"finishedAt"`
	Source        planSource       `json:"source"`
	Envelope      recoveryEnvelope `json:"envelope"`
	Results       []stepOutcome    `json:"results"`
	FinalStatus   string           `json:"finalStatus"`
	StoppedAt     *int             `json:"stoppedAt"`
	VerifyResult  *stepOutcome     `json:"verifyResult,omitempty"`
	VerifyStatus  string           `json:"verifyStatus,omitempty"`
}

// recoveryRun is one run of a plan. Each step is a child process of this program.
type recoveryRun struct {
	gate   recoveryGate
	saved  savedEnvelope
	source planSource
	env    []string
	verify bool
}

// run stops at the first step that fails.
func (r *recoveryRun) run(ctx context.Context) *recoveryReport {
	report := &recoveryReport{
		SchemaVersion: 1,
		StartedAt:     nowInstant(),
		Source:        r.source,
		Envelope:      r.saved.Envelope,
		Results:       []stepOutcome{},
		FinalStatus:   "skipped-only",
	}
	for _, step := range r.saved.Envelope.Recovery {
		outcome := r.runStep(ctx, r.gate, step)
		report.Results = append(report.Results, outcome)
		if outcome.stepRun != nil {
			report.FinalStatus = outcome.Status
		}
		if outcome.Status == "failed" {
			report.StoppedAt = &step.Order
			break
		}
	}
	if check := r.saved.Envelope.Verify; check != nil && r.verify && report.FinalStatus == "ok" {
		readOnly := r.gate
		readOnly.allowed = tierNone
		outcome := r.runStep(ctx, readOnly, *check)
		report.VerifyResult = &outcome
		report.VerifyStatus = r.judge(outcome)
	}
	report.FinishedAt = nowInstant()
	return report
}

// judge says whether the verify step shows the failure to be gone.
func (r *recoveryRun) judge(outcome stepOutcome) string {
	switch {
	case outcome.Status == "failed":
		return "failed"
	case outcome.Status != "ok":
		return "indeterminate"
	case outcome.Truncated:
		return r.saved.Envelope.verifyStatus(jsonRecord())
	}
	output, _ := parseJSON([]byte(outcome.Stdout)) // what is not JSON counts as no output
	return r.saved.Envelope.verifyStatus(output)
}

func (r *recoveryRun) runStep(ctx context.Context, gate recoveryGate, step guideStep) stepOutcome {
	outcome := stepOutcome{Order: step.Order, Command: step.Command, Status: "ok"}
	words, skipped, reason := gate.admit(step)
	if skipped != "" {
		outcome.Status = "skipped:" + skipped
		outcome.Reason = reason
		return outcome
	}
	stdout, stderr := &cappedBuffer{limit: 64 << 10}, &cappedBuffer{limit: 64 << 10}
	started := time.Now()
	ran := child{
		argv:    selfCommand(words...),
		env:     r.env,
		dir:     r.saved.Dir,
		stdout:  stdout,
		stderr:  stderr,
		timeout: time.Minute,
	}.run(ctx)
	outcome.stepRun = &stepRun{
		ExitCode:   ran.status,
		DurationMS: time.Since(started).Milliseconds(),
		Stdout:     stdout.String(),
		Stderr:     stderr.String(),
		Truncated:  stdout.cut || stderr.cut,
	}
	if ran.err != nil || ran.status != 0 {
		outcome.Status = "failed"
	}
	if ran.err != nil {
		outcome.Reason = "it " + ran.err.Error()
	}
	return outcome
}

// planAfter chooses the plan for a failure, and reports whether it is that failure's own.
func planAfter(failure *fault, writing bool) (plan recoveryPlan, about faultSubject, found bool) {
	plan, found = planFor(failure.recoveryCode())
	about = failure.about
	if failure.exit == exitConflict && about.proposal != "" {
		plan, found = planFor(errVersionConflict.code)
	}
	about.writing = about.writing || writing
	if plan.Category == "connection" {
		about.ConnectionCode = failure.code
	}
	return plan, about, found
}

// parseStepSummary reads what the caller of `recover --next` says of a step.
func parseStepSummary(text []byte) (result stepSummary, ok bool) {
	document, err := parseJSON(text)
	if err != nil || document.decodeInto(&result) != nil {
		return result, false
	}
	unknownKeys := document.without("status", "exitCode", "stdoutSummary", "stderrSummary").items
	knownStatus := slices.Contains([]string{"ok", "failed", "skipped"}, result.Status)
	return result, knownStatus && len(unknownKeys) == 0 && max(len(result.Stdout), len(result.Stderr)) <= 4<<10
}
