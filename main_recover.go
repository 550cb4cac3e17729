package main

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// recoverable lists the commands that a recovery may run, each with the flags that it may carry besides
// workspaceFlags. Nothing here can approve, apply, loosen the blacklist, start a program or name a file.
var recoverable = map[string]string{
	"inspect": "brief for-agent no-connect probe-timeout require-schema-cache", "status": "", "list": "", "schema": "refresh force no-connect", "doctor": "verbose",
	"report": "section brief for-agent no-connect per-snippet-timeout max-rows-per-evidence probe-timeout", "guide": "brief for-agent list probe probe-timeout",
	"q": "param dry-run", "queries list": "tag engine", "queries search": "", "queries suggest": "", "queries show": "", "recovery": "code list brief for-agent hint snippet table",
	"blacklist list": "", "blacklist table add": "", "blacklist column add": "", "config validate": "", "tools preview": "", "writeback grants": "", "writeback migration": "",
	"proposals list": "state limit", "proposals show": "", "proposals check": "", "replay show": "", "ledger verify": "", "store stats": "", "store init": "",
	"apply": "dry-run proposal", "handler test": "",
}

var (
	// workspaceFlags say what a command works on, and are passed on to the commands that it suggests.
	workspaceFlags      = []string{"config", "store", "env-file", "source"}
	interactiveCommands = []string{"init", "onboard db", "recipes init"}
	// gates are the values of --allow-write, each with the most that it lets a step do.
	gates     = []string{"none", "readonly-cmd", "write-cmd"}
	gateRisks = []risk{readsOnly, writesLocally, writesToSource}
)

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
	for _, name := range workspaceFlags {
		if inv.has(name) {
			command += " --" + name + " " + shellWord(inv.value(name))
		}
	}
	return cmp.Or(fileFault(err), saveLocal(dir, lastRecovery, savedEnvelope{1, nowInstant(), productName + " " + command, dir, e}))
}

// printRecovery prints the envelope in place of all else. It reports whether the envelope tells the cause.
func (inv *invocation) printRecovery(failure *fault) bool {
	plan, found := planFor(failure.recoveryCode())
	about := failure.about
	if failure.exit == exitConflict && about.proposal != "" {
		plan, found = planFor(errVersionConflict.code)
	}
	if about.writing = about.writing || inv.command.risk == writesToSource; plan.Category == "connection" {
		about.ConnectionCode = failure.code
	}
	e := inv.envelope(plan, about, false)
	inv.out.Reset(os.Stdout)
	inv.printJSON(e)
	if inv.command.name == "recover" { // whose plan is still needed
		return false
	} else if err := inv.saveEnvelope(e, inv.command.name); err != nil {
		inv.note("The plan was not saved: %s", err)
	}
	return found
}

func runRecovery(inv *invocation) error {
	if given, err := inv.exactlyOne("code", "list"); err != nil {
		return err
	} else if given == "list" {
		return inv.printDocument(jsonRecord(member("schemaVersion", 1), member("codes", recoveryPlans())), formatJSON)
	}
	plan, found := planFor(inv.value("code"))
	if !found {
		return errUsage.saying("there is no plan for %s", quoteName(inv.value("code"))).advising("List the codes with `%s recovery --list`.", productName)
	}
	about := faultSubject{Table: inv.value("table"), Snippet: inv.value("snippet"), hint: inv.value("hint"), proposal: inv.value("proposal")}
	return inv.printDocument(inv.envelope(plan, about, inv.isBrief()), formatJSON)
}

type planSource struct {
	Kind string `json:"kind"`
	Path string `json:"path"`
}

func runRecover(inv *invocation) error {
	source := planSource{"from", inv.value("from")}
	if !inv.has("from") {
		source = planSource{"auto", valueOf(filepath.Abs(filepath.Join(diagFolder, lastRecovery)))}
		if _, err := os.Stat(source.Path); err != nil {
			return errNoPlan.saying("No recovery plan available. Run a command with --recovery to generate one, or pass --from <file>.")
		}
	}
	saved, err := readEnvelope(source.Path)
	if err != nil {
		return err
	} else if words, _ := splitCommand(saved.Command); source.Kind == "auto" { // a file from elsewhere does not choose the config
		for i, word := range words[:max(len(words)-1, 0)] {
			if name := strings.TrimPrefix(word, "--"); name != word && slices.Contains(workspaceFlags, name) && !inv.has(name) {
				inv.values[name] = words[i+1 : i+2]
			}
		}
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

func (inv *invocation) stepResult() (result stepSummary, err error) {
	text := []byte(inv.value("result"))
	if path, isFile := strings.CutPrefix(string(text), "@"); isFile {
		if text, err = readFile(path); err != nil || len(text) > 64<<10 {
			return result, errUsage.saying("--result names a file that cannot be read, or is over 64 KiB")
		}
	}
	document, err := parseJSON(text)
	if err != nil || document.decodeInto(&result) != nil || !slices.Contains([]string{"ok", "failed", "skipped"}, result.Status) ||
		len(document.without("status", "exitCode", "stdoutSummary", "stderrSummary").items) > 0 || max(len(result.Stdout), len(result.Stderr)) > 4<<10 {
		return result, errUsage.saying(`--result takes {"status": "ok", "failed" or "skipped"}, with an optional exitCode, and a stdoutSummary and stderrSummary of up to 4 KiB`)
	}
	return result, nil
}

func (inv *invocation) recoverNext(saved savedEnvelope, source planSource) error {
	e := saved.Envelope
	after, outOfRange := inv.number("after-step", 0, 1, len(e.Recovery))
	result, err := inv.stepResult()
	if err = cmp.Or(outOfRange, err); err != nil {
		return err
	}
	step, instead := e.next(after, result)
	if instead != nil { // later calls go on with this plan
		e, source = inv.envelope(*instead, faultSubject{}, false), planSource{"auto", valueOf(filepath.Abs(filepath.Join(diagFolder, lastRecovery)))}
		if step = &e.Recovery[0]; inv.saveEnvelope(e, "recover") != nil {
			return errFile.saying("the step ran into %s, and the plan for that could not be saved", instead.Code)
		}
	}
	answer := jsonRecord(member("schemaVersion", 1), textMember("kind", "done"), member("source", source), textMember("errorCode", e.Error.Code),
		member("cursor", len(e.Recovery)), member("totalSteps", len(e.Recovery)))
	if step != nil {
		inv.keepWorkspace(&step.Command)
		answer = overlay(answer, jsonRecord(textMember("kind", "step"), member("cursor", step.Order), member("step", step)))
	}
	return inv.printDocument(answer, formatJSON)
}

// gate returns the words to run, or why the step is skipped. What the envelope claims can only make it stricter.
func (inv *invocation) gate(claimed guideStep, allowed risk) (words []string, skipped, reason string) {
	step, words, err := parseStep(claimed.Command)
	switch {
	case claimed.Interactive:
		return nil, "interactive", "it needs a person at a terminal"
	case claimed.Placeholders != nil || stepPlaceholder().MatchString(claimed.Command):
		return nil, "placeholder", "it has a placeholder to fill in"
	case err != nil:
		return nil, "unsafe-command", err.Error()
	case slices.Contains(interactiveCommands, step.command.name):
		return nil, "interactive", "it needs a person at a terminal"
	}
	name, does := step.command.name, step.command.risk
	flags, listed := recoverable[name]
	if !listed || name == "apply" && !step.has("dry-run") || name == "inspect" && len(step.operands) > 0 {
		return nil, "unsafe-command", "a recovery never runs that"
	}
	for flag := range step.values {
		isOurs := slices.Contains(workspaceFlags, flag) && (flag == "source" || step.value(flag) == inv.value(flag))
		if !isOurs && !slices.Contains(strings.Fields(flags+" format json"), flag) {
			return nil, "unsafe-command", "a recovery never runs that with --" + flag + ", unless recover has the same"
		}
	}
	if step.has("dry-run") || name == "schema" && !step.has("refresh") {
		does = readsOnly
	}
	claims := choose(claimed.Risk == "write" || claimed.Risk == "unknown", writesLocally, readsOnly)
	if claimed.DBWrite {
		claims = writesToSource
	}
	if needs := max(slices.Index(gateRisks, does), slices.Index(gateRisks, claims)); needs > slices.Index(gateRisks, allowed) {
		return nil, "risk", "it needs --allow-write " + gates[needs]
	}
	return append(inv.lacking(step), words...), "", ""
}

type stepOutcome struct {
	Order   int    `json:"order"`
	Command string `json:"command"`
	Status  string `json:"status"`
	Reason  string `json:"reason,omitempty"`
	*stepRun
}

type stepRun struct {
	ExitCode   int    `json:"exitCode"`
	DurationMS int64  `json:"durationMs"`
	Stdout     string `json:"stdout"`
	Stderr     string `json:"stderr"`
	Truncated  bool   `json:"truncated"`
}

func (inv *invocation) runStep(step guideStep, allowed risk, dir string, env []string) stepOutcome {
	words, skipped, reason := inv.gate(step, allowed)
	if skipped != "" {
		return stepOutcome{step.Order, step.Command, "skipped:" + skipped, reason, nil}
	}
	stdout, stderr, started := &cappedBuffer{limit: 64 << 10}, &cappedBuffer{limit: 64 << 10}, time.Now()
	ran := child{argv: selfCommand(words...), env: env, dir: dir, stdout: stdout, stderr: stderr, timeout: time.Minute}.run(inv.ctx)
	outcome := stepOutcome{step.Order, step.Command, "ok", "", &stepRun{ran.status, time.Since(started).Milliseconds(), stdout.String(), stderr.String(), stdout.cut || stderr.cut}}
	if ran.err != nil || ran.status != 0 {
		outcome.Status = "failed"
	}
	if ran.err != nil {
		outcome.Reason = "it " + ran.err.Error()
	}
	return outcome
}

func (inv *invocation) recoverApply(saved savedEnvelope, source planSource) error {
	gate, err := inv.choice("allow-write", gates...)
	if _, unknown := inv.format(formatJSON, formatMarkdown); cmp.Or(err, unknown) != nil {
		return cmp.Or(err, unknown)
	}
	if _, missing := os.Stat(inv.configPath()); missing == nil && source.Kind == "from" && !inv.has("config") {
		inv.values["config"] = []string{valueOf(filepath.Abs(inv.configPath()))} // the one here wins over one in a folder that the file names
	}
	cfg, _, _ := readLeniently(resolvePath(saved.Dir, inv.configPath()))
	env := childEnvironment(append(configVariables(cfg), sharedVariable(inv.storePath(cfg)), "SYNAPSOR_MCP_CONFIG", "SYNAPSOR_LOCAL_STORE")...)
	report := struct {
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
	}{SchemaVersion: 1, StartedAt: nowInstant(), Source: source, Envelope: saved.Envelope, Results: []stepOutcome{}, FinalStatus: "skipped-only"}
	for _, step := range saved.Envelope.Recovery {
		outcome := inv.runStep(step, gateRisks[slices.Index(gates, gate)], saved.Dir, env)
		if report.Results = append(report.Results, outcome); outcome.stepRun != nil {
			report.FinalStatus = outcome.Status
		}
		if outcome.Status == "failed" {
			report.StoppedAt = &step.Order
			break
		}
	}
	if verify := saved.Envelope.Verify; verify != nil && report.FinalStatus == "ok" && !inv.has("no-verify") {
		outcome := inv.runStep(*verify, readsOnly, saved.Dir, env)
		if report.VerifyResult, report.VerifyStatus = &outcome, choose(outcome.Status == "failed", "failed", "indeterminate"); outcome.Status == "ok" {
			report.VerifyStatus = saved.Envelope.verifyStatus(choose(outcome.Truncated, jsonRecord(), valueOf(parseJSON([]byte(outcome.Stdout)))))
		}
	}
	report.FinishedAt = nowInstant()
	inv.printDocument(report, formatJSON)
	switch report.FinalStatus {
	case "failed":
		return reported{errCheckFailed.saying("step %d failed", *report.StoppedAt).advising("Its output says why. Correct that, and run this again.")}
	case "skipped-only":
		return reported{errAllSkipped}
	}
	return nil
}

const formatJSON, formatMarkdown, formatTable, formatCSV = "json", "markdown", "table", "csv"

// format takes the first choice as the default. --json and --for-agent mean JSON.
func (inv *invocation) format(choices ...string) (string, error) {
	if inv.value("format") == "text" && !slices.Contains(choices, "text") { // the form that is for people
		inv.values["format"][0] = choices[slices.IndexFunc(choices, func(choice string) bool { return choice != formatJSON })]
	}
	format, err := inv.choice("format", choices...)
	if inv.has("json") || inv.has("for-agent") {
		format = formatJSON
	}
	return format, err
}

func (inv *invocation) isBrief() bool { return inv.has("brief") || inv.has("for-agent") }

func (inv *invocation) printDocument(document any, usual string) error {
	format, err := inv.format(uniqueNames([]string{usual, formatJSON, formatMarkdown})...)
	if err == nil && format == formatJSON {
		inv.printJSON(document)
	} else if err == nil {
		inv.printMarkdown(toJSON(document).named(productName+" "+inv.command.name), 1)
	}
	return err
}

var markupEscaper = strings.NewReplacer(`\`, `\\`, "|", `\|`, "<", `\<`, "[", `\[`, "*", `\*`, "`", "\\`", "&", `\&`)

// inline gives a value that fits on a line, and false for one that needs a section.
func inline(v jsonValue) (text string, fits bool) {
	switch {
	case v.kind == jsonObject && len(v.items) > 0, slices.ContainsFunc(v.items, func(item jsonValue) bool { return item.kind >= jsonArray || len(item.text) > 24 }):
		return "", false
	case v.kind >= jsonArray || v.isNull():
		return cmp.Or(markupEscaper.Replace(joinNames(v.texts())), "none"), true
	case strings.HasPrefix(v.text, productName+" ") && !strings.ContainsAny(v.text, "`|"):
		return "`" + v.text + "`", true
	}
	return markupEscaper.Replace(v.text), true
}

// printMarkdown lays out any document: plain values as a list, lists of flat objects as tables, and the rest as sections.
func (c *console) printMarkdown(v jsonValue, level int) {
	c.say("%s %s\n", strings.Repeat("#", min(level, 6)), markupEscaper.Replace(v.name))
	var columns []string
	isTable := v.kind == jsonArray
	for _, item := range v.items {
		columns = uniqueNames(columns, item.names())
		isTable = isTable && item.kind == jsonObject && !slices.ContainsFunc(item.items, func(cell jsonValue) bool { _, fits := inline(cell); return !fits })
	}
	if isTable {
		c.say("| %s |\n|%s", strings.ReplaceAll(markupEscaper.Replace(strings.Join(columns, "\x00")), "\x00", " | "), strings.Repeat("---|", len(columns)))
		for _, row := range v.items {
			cells := make([]string, len(columns))
			for i, name := range columns {
				if cell := row.get(name); !cell.isNull() {
					cells[i], _ = inline(cell)
				}
			}
			c.say("| %s |", strings.Join(cells, " | "))
		}
		c.say("")
		return
	}
	var sections []jsonValue
	for _, item := range v.items {
		if text, fits := inline(item); fits {
			c.say("- %s", strings.TrimPrefix(markupEscaper.Replace(item.name)+": "+text, ": "))
		} else {
			sections = append(sections, item.named(cmp.Or(item.name, item.get("name").text, item.get("command").text, item.items[0].text, v.name)))
		}
	}
	if len(sections) < len(v.items) {
		c.say("")
	}
	for _, section := range sections {
		c.printMarkdown(section, level+1)
	}
}
