//go:build !minimal

package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

func recoveryCommands() []command {
	return []command{
		{
			name:    "recovery",
			summary: "Show the plan for a kind of failure",
			example: "recovery --code CONN_REFUSED",
			risk:    readsOnly,
			flags: sourceFlags(append([]flag{
				{"code", "CODE", "the failure"},
				{"list", "", "list the codes"},
				{"hint", "TEXT", "words to search for"},
				{"snippet", "NAME", "the saved query"},
				{"table", "NAME", "the table"},
				{"proposal", "ID", "the proposal"},
			}, briefFlags...)...),
			run: runRecovery,
		},
		{
			name:    "recover",
			summary: "Show, run or step through the last plan that --recovery saved",
			example: "recover --apply",
			risk:    writesToSource,
			flags: sourceFlags(
				flag{"apply", "", "run its steps; none can approve or apply"},
				flag{"from", "FILE", "take the plan from this file"},
				flag{"allow-write", "TIER", "readonly-cmd allows local writes, and write-cmd a handler's test too"},
				flag{"no-verify", "", "do not check the failure again"},
				flag{"next", "", "print the step that follows one"},
				flag{"after-step", "N", "that step"},
				flag{
					"result", "JSON",
					`how it went, such as {"status":"ok"}, or @FILE`,
				},
				formatFlag,
			),
			run: runRecover,
		},
	}
}

func (inv *invocation) envelope(plan recoveryPlan, about faultSubject, brief bool) recoveryEnvelope {
	e := plan.envelope(about, brief)
	for i := range e.Recovery {
		inv.keepWorkspace(&e.Recovery[i].Command)
	}
	inv.keepWorkspace(&e.Verify.Command)
	return e
}

// saveEnvelope keeps the command's name and workspace, and none of its other values.
func (inv *invocation) saveEnvelope(e recoveryEnvelope, command string) error {
	dir, err := os.Getwd()
	if err != nil {
		return fileFault(err)
	}
	for _, name := range workspaceFlags {
		if inv.has(name) {
			command += " --" + name + " " + shellWord(inv.value(name))
		}
	}
	return saveLocal(dir, lastRecovery, savedEnvelope{
		SchemaVersion: 1,
		SavedAt:       nowInstant(),
		Command:       productName + " " + command,
		Dir:           dir,
		Envelope:      e,
	})
}

// printRecovery prints the envelope in place of all else. It reports whether the envelope tells the cause.
func (inv *invocation) printRecovery(failure *fault) bool {
	plan, about, found := planAfter(failure, inv.command.risk == writesToSource)
	e := inv.envelope(plan, about, false)
	inv.out.Reset(os.Stdout)
	inv.printJSON(e)
	if inv.command.name == "recover" { // whose plan is still needed
		return false
	}
	if err := inv.saveEnvelope(e, inv.command.name); err != nil {
		inv.note("The plan was not saved: %s", err)
	}
	return found
}

func runRecovery(inv *invocation) error {
	if _, err := inv.exactlyOne("code", "list"); err != nil {
		return err
	}
	if inv.has("list") {
		return inv.printDocument(jsonRecord(member("schemaVersion", 1), member("codes", recoveryPlans())), formatJSON)
	}
	plan, found := planFor(inv.value("code"))
	if !found {
		return errUsage.saying("there is no plan for %s", quoteName(inv.value("code"))).
			advising("List the codes with `%s recovery --list`.", productName)
	}
	about := faultSubject{
		Table:    inv.value("table"),
		Snippet:  inv.value("snippet"),
		hint:     inv.value("hint"),
		proposal: inv.value("proposal"),
	}
	return inv.printDocument(inv.envelope(plan, about, inv.isBrief()), formatJSON)
}

func lastPlan() planSource {
	return planSource{Kind: "auto", Path: absolute(filepath.Join(diagFolder, lastRecovery))}
}

func runRecover(inv *invocation) error {
	source := planSource{Kind: "from", Path: inv.value("from")}
	if !inv.has("from") {
		source = lastPlan()
		if _, err := os.Stat(source.Path); err != nil {
			return errNoPlan.saying(
				"No recovery plan available. Run a command with --recovery to generate one, or pass --from <file>.")
		}
	}
	saved, err := readEnvelope(source.Path)
	if err != nil {
		return err
	}
	if !inv.has("from") { // a file from elsewhere does not choose the config
		inv.adoptWorkspace(saved.Command)
	}
	switch {
	case inv.has("next") && inv.has("apply"):
		return errUsage.saying("--next and --apply cannot be combined")
	case inv.has("next"):
		return inv.recoverNext(saved, source)
	case inv.has("apply"):
		return inv.recoverApply(saved, source)
	}
	return inv.printDocument(saved.Envelope, formatMarkdown)
}

// adoptWorkspace takes from the command that failed the workspace flags that this run lacks.
func (inv *invocation) adoptWorkspace(failed string) {
	words, _ := splitCommand(failed) // a garbled command has none to give
	for i := 0; i+1 < len(words); i++ {
		name, isFlag := strings.CutPrefix(words[i], "--")
		if isFlag && slices.Contains(workspaceFlags, name) && !inv.has(name) {
			inv.set(name, words[i+1])
		}
	}
}

func (inv *invocation) stepResult() (result stepSummary, err error) {
	text := []byte(inv.value("result"))
	if path, isFile := strings.CutPrefix(string(text), "@"); isFile {
		text, err = readFile(path)
		if err != nil || len(text) > 64<<10 {
			return result, errUsage.saying("--result names a file that cannot be read, or is over 64 KiB")
		}
	}
	result, ok := parseStepSummary(text)
	if !ok {
		return result, errUsage.saying(`--result takes {"status": "ok", "failed" or "skipped"}, ` +
			`with an optional exitCode, and a stdoutSummary and stderrSummary of up to 4 KiB`)
	}
	return result, nil
}

func (inv *invocation) recoverNext(saved savedEnvelope, source planSource) error {
	e := saved.Envelope
	after, err := inv.number("after-step", 0, 1, len(e.Recovery))
	if err != nil {
		return err
	}
	result, err := inv.stepResult()
	if err != nil {
		return err
	}
	step, instead := e.next(after, result)
	if instead != nil { // later calls go on with this plan
		e = inv.envelope(*instead, faultSubject{}, false)
		source = lastPlan()
		step = &e.Recovery[0]
		if inv.saveEnvelope(e, "recover") != nil {
			return errFile.saying("the step ran into %s, and the plan for that could not be saved", instead.Code)
		}
	}
	next := nextStep{
		SchemaVersion: 1,
		Kind:          "done",
		Source:        source,
		ErrorCode:     e.Error.Code,
		Cursor:        len(e.Recovery),
		TotalSteps:    len(e.Recovery),
		Step:          step,
	}
	if step != nil {
		inv.keepWorkspace(&step.Command)
		next.Kind = "step"
		next.Cursor = step.Order
	}
	return inv.printDocument(next, formatJSON)
}

// nextStep is what `recover --next` prints.
type nextStep struct {
	SchemaVersion int        `json:"schemaVersion"`
	Kind          string     `json:"kind"`
	Source        planSource `json:"source"`
	ErrorCode     string     `json:"errorCode"`
	Cursor        int        `json:"cursor"`
	TotalSteps    int        `json:"totalSteps"`
	Step          *guideStep `json:"step,omitempty"`
}

// gate gives the recovery gate this run's workspace, and the command line's own parser.
func (inv *invocation) gate(allowed writeTier) recoveryGate {
	workspace := map[string]string{}
	for _, name := range workspaceFlags {
		workspace[name] = inv.value(name)
	}
	parse := func(text string) (*parsedStep, error) {
		step, words, err := parseStep(text)
		if err != nil {
			return nil, err
		}
		return &parsedStep{
			name:     step.command.name,
			tier:     tierOf(step.command.risk),
			operands: step.operands,
			flags:    step.values,
			words:    append(inv.lacking(step), words...),
		}, nil
	}
	return recoveryGate{parse: parse, workspace: workspace, allowed: allowed}
}

func tierOf(r risk) writeTier {
	switch r {
	case readsOnly:
		return tierNone
	case writesLocally:
		return tierLocal
	}
	return tierSource
}

func (inv *invocation) recoverApply(saved savedEnvelope, source planSource) error {
	tier, err := inv.choice("allow-write", tierNames...)
	if err != nil {
		return err
	}
	if _, err := inv.format(formatJSON, formatMarkdown); err != nil {
		return err
	}
	// The config here wins over one in a folder that the file names.
	if _, missing := os.Stat(inv.configPath()); missing == nil && inv.has("from") && !inv.has("config") {
		inv.set("config", absolute(inv.configPath()))
	}
	cfg, _, _ := readLeniently(resolvePath(saved.Dir, inv.configPath())) // mending it may be the plan
	ofWorkspace := []string{sharedVariable(inv.storePath(cfg)), "SYNAPSOR_MCP_CONFIG", "SYNAPSOR_LOCAL_STORE"}
	recovery := recoveryRun{
		gate:   inv.gate(writeTier(slices.Index(tierNames, tier))),
		saved:  saved,
		source: source,
		env:    childEnvironment(append(configVariables(cfg), ofWorkspace...)...),
		verify: !inv.has("no-verify"),
	}
	report := recovery.run(inv.ctx)
	if err := inv.printDocument(report, formatJSON); err != nil {
		return err
	}
	switch report.FinalStatus {
	case "failed":
		return reported{errCheckFailed.saying("step %d failed", *report.StoppedAt).
			advising("Its output says why. Correct that, and run this again.")}
	case "skipped-only":
		return reported{errAllSkipped}
	}
	return nil
}
