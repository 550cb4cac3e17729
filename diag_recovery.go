//go:build !minimal

package main

import (
	"cmp"
	"os"
	"slices"
	"strings"
)

type stepTemplate struct{ command, risk, rationale, expects string }

// planSteps are all that a plan can hold. A <name> comes from the failure.
var planSteps = map[string]stepTemplate{
	"init": {"init", "write",
		"Make a config for a database and a table.",
		"A new synapsor.runner.json."},
	"onboard": {"onboard db", "write",
		"Go through the connection again, with a corrected URL in its variable.",
		"Checks that pass."},
	"validate": {"config validate --json", "readonly",
		"List every error in the config.",
		"ok is true, or each error has a path."},
	"inspect": {"inspect --for-agent", "readonly",
		"See the connection, the permission level and the schema cache.",
		"A snapshot, with warnings."},
	"offline": {"inspect --no-connect --format json", "readonly",
		"See which source and database are meant, without connecting.",
		"connection.name is set."},
	"cache": {"inspect --require-schema-cache --format json", "readonly",
		"Check that the schema cache is there and current.",
		"schemaCache.available is true."},
	"status": {"status --format json", "readonly",
		"See the permission level, which follows from the config's mode.",
		"permission is read-write in review mode."},
	"doctor": {"doctor --format json", "readonly",
		"Check the variables, connections, grants and tables.",
		"A fix under each check that fails."},
	"list": {"list --format json", "readonly",
		"Connect, and list the tables that the credential sees.",
		"The tables."},
	"refresh": {"schema --refresh", "write",
		"Store the live schema in the local cache.",
		"The tables, and how they drifted."},
	"drift": {"schema --format json", "readonly",
		"Compare the live schema with the cache and the capabilities.",
		"drift names what is missing."},
	"table": {"schema <table> --format json", "readonly",
		"See the table's columns, less the hidden ones.",
		"One table."},
	"blacklist": {"blacklist list --format json", "readonly",
		"See what is hidden. Only a person can take something off this list.",
		"Tables and columns."},
	"permissions": {"guide permissions --for-agent", "readonly",
		"Plan a review of what is allowed.",
		"Further steps."},
	"locks": {"report --section health,perf --for-agent", "readonly",
		"Look for locks, slow queries and missing indexes.",
		"A warning for each problem."},
	"queries": {"queries list --format json", "readonly",
		"See the saved queries, their layers and their parameters.",
		"A list of them."},
	"search": {"queries search <hint> --format json", "readonly",
		"Look for a query with a similar name.",
		"Up to ten matches."},
	"suggest-perf": {"queries suggest perf --format json", "readonly",
		"See the queries about performance.",
		"A list of them."},
	"suggest-capacity": {"queries suggest capacity --format json", "readonly",
		"See the queries about capacity.",
		"A list of them."},
	"suggest-safety": {"queries suggest safety --format json", "readonly",
		"See the queries about connections and locks.",
		"A list of them."},
	"snippet": {"queries show <snippet> --format json", "readonly",
		"See which file that name stands for.",
		"One saved query."},
	"again": {"q <snippet> --format json", "readonly",
		"Run the query that failed.",
		"Rows."},
	"try-snippet": {"q <snippet> --dry-run", "dry-run",
		"See the statement without running it.",
		"SQL and its values."},
	"try-param": {"q <snippet> --dry-run --param <paramName>=<value>", "dry-run",
		"Give the missing value, and see the statement.",
		"SQL and its values."},
	"proposal": {"proposals show <proposal> --json", "readonly",
		"See the proposal's state and history.",
		"Its last event says what happened."},
	"check": {"proposals check <proposal> --json", "readonly",
		"Check that its outcome is known, and that its row is as it was read.",
		"ok is true."},
	"pending": {"proposals list --state pending_review --json", "readonly",
		"A stale change must be proposed again. See whether it has been.",
		"The proposals that wait."},
	"rehearse": {"apply <proposal> --dry-run --json", "dry-run",
		"Try every guard and write nothing. Applying is left to a person.",
		"would_be says what an apply would do."},
	"unknown": {"q @diag/unknown-outcomes --format json", "readonly",
		"List the changes that a person must settle, with apply or proposals resolve.",
		"A row for each."},
	"grants": {"writeback grants --json", "readonly",
		"Print the grants for an administrator to run.",
		"SQL for each source."},
	"migration": {"writeback migration --json", "readonly",
		"Print the SQL that makes the receipts table, for an administrator to run.",
		"One CREATE TABLE."},
	"handler": {"handler test --json", "write",
		"Send the handler a sample that is marked as a dry run.",
		"Checks that pass."},
}

var stepPlaceholder = lazyPattern(`<[A-Za-z][\w -]*>`)

func planStep(name string, about faultSubject) guideStep {
	template := planSteps[name]
	step := guideStep{
		Risk:        template.risk,
		Rationale:   template.rationale,
		Expects:     template.expects,
		Interactive: name == "init" || name == "onboard",
		DBWrite:     name == "handler",
	}
	fill := func(placeholder string) string {
		value := placeholderValue(placeholder, about)
		if !mayBeInCommand(value) {
			step.Placeholders = append(step.Placeholders, placeholder)
			return placeholder
		}
		return shellWord(value)
	}
	step.Command = productName + " " + stepPlaceholder().ReplaceAllStringFunc(template.command, fill)
	return step
}

func placeholderValue(placeholder string, about faultSubject) string {
	switch placeholder {
	case "<hint>":
		lastName := about.Snippet[strings.LastIndex(about.Snippet, "/")+1:]
		return cmp.Or(about.hint, strings.Join(nameWords(lastName), " "))
	case "<proposal>":
		return about.proposal
	}
	return toJSON(about).get(strings.Trim(placeholder, "<>")).text
}

// mayBeInCommand refuses what could pass for a flag, a placeholder or an escape, or could hide from a reader.
func mayBeInCommand(value string) bool {
	if value == "" || value[0] == '-' {
		return false
	}
	return !strings.ContainsAny(value, `\<>`) && !strings.ContainsFunc(value, unseen)
}

// recoveryPlan belongs to the faults of the error table that have its code, or that name it.
type recoveryPlan struct {
	Code     string `json:"code"`
	Category string `json:"category"`
	Message  string `json:"message"`
	steps    string
	verify   string // steps that recheck what failed; the first with no placeholder is taken
}

func recoveryPlans() []recoveryPlan {
	plan := func(f *fault, category, steps, verify string) recoveryPlan {
		return recoveryPlan{f.recoveryCode(), category, f.message, steps, verify}
	}
	return []recoveryPlan{
		plan(errConfigMissing, "config", "init offline", "validate"),
		plan(errConfigInvalid, "config", "validate", "validate"),
		plan(errConnRefused, "connection", "doctor offline", "list"),
		plan(errLogin, "connection", "doctor onboard", "list"),
		plan(errConnTimeout, "connection", "doctor offline", "list"),
		plan(errNoHost, "connection", "doctor onboard", "list"),
		plan(errUnavailable, "connection", "doctor offline", "list"),
		plan(errTimeout, "connection", "locks", "check"),
		plan(errProposalsOff, "permission", "inspect permissions onboard", "status"),
		plan(errDenied, "permission", "grants rehearse doctor", "doctor"),
		plan(errNoReceipts, "permission", "migration grants rehearse", "doctor"),
		plan(errHiddenTable, "blacklist", "blacklist inspect", "table validate"),
		plan(errHiddenColumn, "blacklist", "blacklist table", "validate"),
		plan(errNoSnippet, "snippet", "queries search suggest-perf", "snippet queries"),
		plan(errSnippetAmbiguous, "snippet", "queries try-snippet", "snippet queries"),
		plan(errSnippetParam, "snippet", "try-param queries", "snippet queries"),
		plan(errNoSchemaCache, "schema-cache", "refresh list inspect", "cache"),
		plan(errSchema, "schema-cache", "drift doctor", "table doctor"),
		plan(errVersionConflict, "proposal", "proposal pending", "check pending"),
		plan(errOutcomeUnknown, "proposal", "proposal unknown rehearse", "check unknown"),
		plan(errHandlerUnreachable, "connection", "handler doctor", "doctor"),
		plan(errInternal.recoveredBy("UNKNOWN"), "unknown", "doctor inspect", "doctor"),
	}
}

// planFor takes a plan's code or a fault's, and falls back on the last plan.
func planFor(code string) (plan recoveryPlan, found bool) {
	if f := faultsByCode[code]; f != nil {
		code = f.recoveryCode()
	}
	plans := recoveryPlans()
	for _, plan := range plans {
		if plan.Code == code {
			return plan, true
		}
	}
	return plans[len(plans)-1], false
}

type recoveryEnvelope struct {
	SchemaVersion int    `json:"schemaVersion"`
	GeneratedAt   string `json:"generatedAt"`
	OK            bool   `json:"ok"`
	Error         struct {
		recoveryPlan
		Details faultSubject `json:"details,omitzero"`
	} `json:"error"`
	Recovery []guideStep `json:"recovery"`
	Verify   *guideStep  `json:"verify,omitempty"`
}

type savedEnvelope struct {
	SchemaVersion int              `json:"schemaVersion"`
	SavedAt       string           `json:"savedAt"`
	Command       string           `json:"command"`
	Dir           string           `json:"cwd"`
	Envelope      recoveryEnvelope `json:"envelope"`
}

const lastRecovery = "last-recovery.json"

// envelope holds fixed text and names, and nothing that a driver said.
func (plan recoveryPlan) envelope(about faultSubject, brief bool) recoveryEnvelope {
	e := recoveryEnvelope{SchemaVersion: 1, GeneratedAt: nowInstant()}
	e.Error.recoveryPlan = plan
	toJSON(about).decodeInto(&e.Error.Details) // only its exported fields, as when an envelope is read back
	for _, name := range strings.Fields(plan.steps) {
		if name != "rehearse" || about.proposal != "" {
			e.Recovery = append(e.Recovery, planStep(name, about))
		}
	}
	e.Recovery = numbered(e.Recovery, brief)
	e.Verify = &numbered([]guideStep{plan.verifyStep(about)}, brief)[0]
	return e
}

func (plan recoveryPlan) verifyStep(about faultSubject) guideStep {
	names := plan.verify
	if about.writing && names == "list" { // only doctor tries the writer
		names = "doctor"
	}
	if about.repeatable {
		names = "again " + names
	}
	for _, name := range strings.Fields(names) {
		if step := planStep(name, about); step.Placeholders == nil {
			return step
		}
	}
	return planStep("list", about)
}

// verifyStatus reads the output of a verify step that exited 0. Where that does not show the failure to be gone, it
// says so.
func (e *recoveryEnvelope) verifyStatus(output jsonValue) string {
	passedIf := func(holds bool) string {
		if holds {
			return "passed"
		}
		return "failed"
	}
	switch {
	case e.Error.Code == errProposalsOff.recoveryCode():
		return passedIf(output.get("permission").text == "read-write")
	case e.verifiesWith("q @diag/unknown-outcomes"):
		return passedIf(output.get("rowCount").text == "0")
	case e.provesNothing(output):
		return "indeterminate"
	}
	return "passed"
}

func (e *recoveryEnvelope) verifiesWith(words string) bool {
	return strings.Contains(e.Verify.Command, " "+words+" ")
}

func (e *recoveryEnvelope) provesNothing(output jsonValue) bool {
	code := e.Error.Code
	about := e.Error.Details
	onlyListed := e.verifiesWith("queries list") || e.verifiesWith("proposals list")
	failedInQuery := about.Snippet != "" && e.Error.Category != "snippet"
	needsRerun := failedInQuery || code == "UNKNOWN" || code == errTimeout.code
	stillNeedsValue := code == errSnippetParam.code && output.get("params").get(about.Param).member("default") == nil
	return output.isNull() || onlyListed || needsRerun && !e.verifiesWith("q") || stillNeedsValue
}

// readEnvelope takes an envelope as it was printed or as it was saved.
func readEnvelope(path string) (saved savedEnvelope, err error) {
	document, err := readJSONFile(path)
	if err != nil {
		return saved, errNoPlan.because("%v", err)
	}
	if found := checkSchema("recovery.v1", &document); found != nil {
		return saved, errNoPlan.saying("%s is not a recovery envelope", path).because("%s", joinViolations(found))
	}
	if document.member("envelope") == nil {
		document = jsonRecord(document.named("envelope"))
	}
	if err := document.decodeInto(&saved); err != nil {
		return saved, errNoPlan.because("%v", err)
	}
	if _, known := planFor(saved.Envelope.Error.Code); !known {
		return saved, errNoPlan.saying("%s has the unknown code %s", path, quoteName(saved.Envelope.Error.Code))
	}
	if info, err := os.Stat(cmp.Or(saved.Dir, ".")); err != nil || !info.IsDir() {
		return saved, errNoPlan.saying("the folder in which the plan was made is gone")
	}
	for i, step := range saved.Envelope.Recovery {
		if step.Order != i+1 {
			return saved, errNoPlan.saying("%s does not number its steps from 1", path)
		}
	}
	return saved, nil
}

type stepSummary struct {
	Status   string `json:"status"`
	ExitCode int    `json:"exitCode"`
	Stdout   string `json:"stdoutSummary"`
	Stderr   string `json:"stderrSummary"`
}

var mentionedCode = lazyPattern(`\[([A-Z_]+)\]|"code": ?"([A-Z_]+)"`)

// next chooses what follows a step, or nil. After a failure, looking further is no use: it goes on to
// the plan for another fault that the step has run into, or else to the next remedy, or else to doctor.
func (e *recoveryEnvelope) next(after int, result stepSummary) (step *guideStep, instead *recoveryPlan) {
	rest := e.Recovery[after:]
	failed := result.Status == "failed" || result.ExitCode != 0
	if failed {
		if plan := e.planForAnotherFault(result.Stdout + result.Stderr); plan != nil {
			return nil, plan
		}
	}
	if len(rest) == 0 {
		return nil, nil
	}
	if !failed {
		return &rest[0], nil
	}
	if remedy := slices.IndexFunc(rest, func(s guideStep) bool { return s.Risk != "readonly" }); remedy >= 0 {
		return &rest[remedy], nil
	}
	doctor := planStep("doctor", faultSubject{})
	if strings.HasPrefix(e.Recovery[after-1].Command, doctor.Command) { // which is what has failed
		return &rest[0], nil
	}
	doctor.Order = len(e.Recovery)
	return &doctor, nil
}

func (e *recoveryEnvelope) planForAnotherFault(output string) *recoveryPlan {
	for _, match := range mentionedCode().FindAllStringSubmatch(output, -1) {
		inBrackets, inJSON := match[1], match[2]
		if plan, found := planFor(inBrackets + inJSON); found && plan.Category != e.Error.Category {
			return &plan
		}
	}
	return nil
}
