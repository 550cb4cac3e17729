package main

import (
	"cmp"
	"errors"
	"os"
	"strconv"
	"strings"
	"time"
)

func applyCommands() []command {
	return []command{
		{
			name:     "apply",
			operands: "[ID]",
			summary:  "Write an approved change, exactly once",
			example:  "apply latest --dry-run",
			risk:     writesToSource,
			flags: ledgerFlags(
				flag{"proposal", "ID", "the same as giving the ID"},
				flag{"job", "FILE", "apply an exported job"},
				flag{"dry-run", "", "check every guard and change nothing (also SYNAPSOR_DRY_RUN=true)"},
				flag{"retry", "", "send a handler the same request again, after an unknown outcome"},
				flag{"trust-job", "", "apply a job that this ledger does not know, with no check of its approval"},
				flag{"result", "FILE", `also save the receipt as a "1.0" result`},
				flag{"yes", "", "on a terminal, do not ask about an approval that nobody signed"},
				runnerFlag,
				flag{"project", "ID", "has no effect"},
				flag{"lease-seconds", "N", "has no effect"},
			),
			run: runApply,
		},
		{
			name:     "proposals writeback-job",
			operands: "ID",
			summary:  "Export an approved change as a job",
			example:  "proposals writeback-job latest --output job.json",
			risk:     writesLocally,
			flags:    ledgerFlags(outputFlag, projectFlag, runnerFlag, leaseFlag),
			run:      runWritebackJob,
		},
		{
			name:     "validate",
			operands: "[FILE]",
			summary:  "Check a job or any other protocol document",
			example:  "validate --job job.json",
			risk:     readsOnly,
			flags:    []flag{{"job", "FILE", "a job, of any version"}, jsonFlag},
			run:      runValidate,
		},
		{
			name:     "handler test",
			operands: "[NAME]",
			summary:  "Call a capability's or an executor's handler, and say what is wrong with its reply",
			example:  "handler test",
			risk:     writesToSource,
			flags: []flag{
				{"request", "FILE", "send this in place of the dry-run sample; a real one is sent twice"},
				{"print-request", "", "only print the sample"},
				configFlag, envFileFlag, jsonFlag,
			},
			run: runHandlerTest,
		},
		{
			name:    "writeback migration",
			summary: "Print the SQL that creates the receipts table",
			example: "writeback migration",
			risk:    readsOnly,
			flags: append([]flag{
				{"engine", "ENGINE", "for this engine, with no config"},
				{"schema", "NAME", "and this schema"},
			}, sqlFlags...),
			run: runWritebackMigration,
		},
		{
			name:    "writeback grants",
			summary: "Print the least grants for the reader and the writer",
			example: "writeback grants --create-users",
			risk:    readsOnly,
			flags: append([]flag{
				{"reader", "USER", "default: the user in the read URL"},
				{"writer", "USER", "default: the user in the write URL"},
				{"create-users", "", "create them too"},
			}, sqlFlags...),
			run: runWritebackGrants,
		},
	}
}

func (inv *invocation) runner() string {
	return strings.ToValidUTF8(inv.value("runner", os.Getenv("SYNAPSOR_RUNNER_ID"), "local_runner"), "?")
}

func runWritebackJob(inv *invocation) error {
	seconds, err := strconv.Atoi(inv.value("lease-seconds", "300"))
	if err != nil {
		return errUsage.saying("--lease-seconds takes a whole number")
	}
	term := time.Duration(min(max(seconds, 15), 3600)) * time.Second
	cfg, store, p, err := inv.openProposal()
	if err != nil {
		return err
	}
	return inv.export("writeback_job_id", asJSON(func() (any, error) {
		return issueJob(cfg, store, p.ID, inv.value("project", "local"), inv.runner(), term)
	}))
}

func dryRunByVariable() (bool, error) {
	return strconv.ParseBool(cmp.Or(os.Getenv("SYNAPSOR_DRY_RUN"), "false"))
}

func runApply(inv *invocation) error {
	if len(inv.operands)+len(inv.values["proposal"])+len(inv.values["job"]) != 1 {
		return errUsage.saying("give exactly one of an ID, --proposal ID and --job FILE")
	}
	if inv.has("trust-job") && !inv.has("job") {
		return errUsage.saying("--trust-job goes with --job")
	}
	dryRun, err := dryRunByVariable()
	if err != nil {
		return errUsage.saying("SYNAPSOR_DRY_RUN must be true or false")
	}
	outcome := inv.apply(&applier{runner: inv.runner(), dryRun: dryRun || inv.has("dry-run"), retry: inv.has("retry")})
	if inv.has("json") {
		inv.printJSON(outcome)
	} else {
		inv.printOutcome(outcome)
	}
	unsaved := inv.saveResult(outcome.receipt)
	if outcome.fault != nil {
		advice := strings.ReplaceAll(outcome.fault.next, " ID", " "+cmp.Or(outcome.proposalID, "ID"))
		return reported{outcome.fault.advising("%s", advice).concerning(faultSubject{proposal: outcome.proposalID})}
	}
	if unsaved != nil {
		return reported{asFault(unsaved).saying("the change is %s, but its result could not be saved", outcome.status)}
	}
	return nil
}

func (inv *invocation) saveResult(receipt *executionReceipt) error {
	if !inv.has("result") || receipt == nil {
		return nil
	}
	return writeExport(inv.value("result"), "runner_id", asJSON(func() (any, error) { return receipt.legacy(), nil }))
}

func (inv *invocation) apply(a *applier) applyOutcome {
	defer a.close()
	if inv.has("job") {
		return inv.applyJobFile(a)
	}
	var err error
	a.cfg, err = loadConfig(inv.configPath())
	if err != nil {
		return notApplied("", err)
	}
	a.store, err = inv.openStore(a.cfg)
	if err != nil {
		return notApplied("", err)
	}
	id, err := a.store.resolveID(inv.value("proposal", inv.operand()))
	if err != nil {
		return notApplied("", err)
	}
	if err := inv.confirmUnsigned(a, id); err != nil {
		return notApplied(id, err)
	}
	return a.applyProposal(inv.ctx, id)
}

// confirmUnsigned shows a person a change whose approval anyone could have typed. Whatever takes the output,
// or gives the input, is a script, and is not asked.
func (inv *invocation) confirmUnsigned(a *applier, id string) error {
	isWatched := isTerminal(os.Stdin) && isTerminal(os.Stdout) && isTerminal(os.Stderr)
	if !isWatched || a.dryRun || a.store == nil || inv.has("yes") || inv.has("json") {
		return nil
	}
	a.signedOnly = true // so that an approval which comes in just now is not applied unseen
	p, err := a.store.proposal(id)
	if err != nil {
		return nil // the apply reports this, like any other refusal
	}
	if _, _, err := a.authorize(p, a.store.proposal); !errors.Is(err, errUnsigned) {
		return nil
	}
	a.signedOnly = false
	_, approvers, err := a.authorize(p, a.store.proposal)
	if err != nil {
		return err
	}
	inv.present(a.cfg, p, true)
	last := approvers[len(approvers)-1]
	inv.note("Nobody signed its approval. It was given at %s by someone who said that they were %s.",
		shortTime(last.ApprovedAt), last.Name)
	return inv.confirm("Apply this change?")
}

// applyJobFile needs neither a config nor a ledger to be there.
func (inv *invocation) applyJobFile(a *applier) applyOutcome {
	job, err := readJobFile(inv.value("job"))
	if err != nil {
		return notApplied("", err)
	}
	a.cfg, err = inv.optionalConfig()
	if err != nil {
		return notApplied("", err)
	}
	a.store, err = inv.openStore(a.cfg)
	if err != nil && !errors.Is(err, errNoStore) {
		return notApplied("", err)
	}
	if err := inv.confirmUnsigned(a, job.ProposalID); err != nil {
		return notApplied(job.ProposalID, err)
	}
	return a.applyJob(inv.ctx, job, inv.has("trust-job"))
}

func runValidate(inv *invocation) error {
	if inv.has("job") == (len(inv.operands) == 1) {
		return errUsage.saying("give either a FILE or --job FILE")
	}
	document, err := readChangeFile(inv.value("job", inv.operand()))
	if err != nil {
		return fileFault(err)
	}
	schema := documentSchema(document)
	switch {
	case inv.has("job") || strings.HasPrefix(schema, "writeback-job"):
		if _, err := parseJob(document); err != nil {
			return err
		}
	case schema == "":
		return errDocumentInvalid.because("it has no known schema_version or protocol_version")
	default:
		if found := checkSchema(schema, &document); found != nil {
			return errDocumentInvalid.because("%s", joinViolations(found))
		}
	}
	if inv.has("json") {
		inv.printJSON(map[string]any{"ok": true, "schema": schema})
		return nil
	}
	kind, _, _ := strings.Cut(strings.TrimPrefix(schema, "writeback-"), ".")
	inv.say("%s valid", kind)
	return nil
}

func runHandlerTest(inv *invocation) error {
	cfg, err := loadConfig(inv.configPath())
	if err != nil {
		return err
	}
	given, err := inv.givenRequest(cfg)
	if err != nil {
		return err
	}
	name := inv.operand()
	if name == "" && given != nil && cfg.capability(given.Action) != nil {
		name = given.Action
	}
	tested := handledCapabilities(cfg, name)
	if tested == nil {
		return errHandlerSetup.saying("no such capability uses a handler").
			advising("Declare it under executors, and name it as a proposal capability's executor.")
	}
	if inv.has("print-request") {
		inv.printJSON(sampleRequests(cfg, tested[0])[0])
		return nil
	}
	requests := []*handlerRequest{given}
	if given == nil {
		requests = nil
		for _, c := range tested {
			requests = append(requests, sampleRequests(cfg, c)...)
		}
	}
	h, err := openHandler(cfg.executorFor(tested[0]))
	if err != nil {
		return err
	}
	return inv.checkHandler(h, tested[0].Executor, requests)
}

// givenRequest is nil without --request.
func (inv *invocation) givenRequest(cfg *config) (*handlerRequest, error) {
	if !inv.has("request") {
		return nil, nil
	}
	request, err := readHandlerRequest(inv.value("request"))
	if err == nil && !request.DryRun && cfg.Reviewers != nil {
		return nil, errNeedsSignature.because("a real test request would pass for an approved one").
			advising("Test with a config that lists no reviewers, against a development handler.")
	}
	return request, err
}

// handledCapabilities gives the one of that name, or all of the executor of that name, or with none of the first.
func handledCapabilities(cfg *config, name string) (found []*capability) {
	for i := range cfg.Capabilities {
		c := &cfg.Capabilities[i]
		isNamed := name == "" || name == c.Name || name == c.Executor
		isHandled := c.proposes() && cfg.executorFor(c).Type != executorSQL
		if isNamed && isHandled && (found == nil || c.Executor == found[0].Executor) {
			found = append(found, c)
		}
	}
	return found
}

func (inv *invocation) checkHandler(h *handler, executor string, requests []*handlerRequest) error {
	var all []checkResult
	for _, request := range requests {
		checks := h.check(inv.ctx, request)
		if !inv.has("json") {
			inv.say("%s, as called for %s (%s)", inv.paint(bold, executor), request.Action, request.SchemaVersion)
			inv.printChecks(checks)
		}
		for _, check := range checks {
			if len(requests) > 1 {
				check.Detail = request.Action + ": " + check.Detail
			}
			all = append(all, check)
		}
	}
	if inv.has("json") {
		inv.printJSON(map[string]any{"ok": allPassed(all), "executor": executor, "checks": all})
	}
	if !allPassed(all) {
		return reported{errCheckFailed.saying("the handler's reply is not right").
			advising("docs/handlers.md describes the reply.")}
	}
	return nil
}

var sqlFlags = []flag{{"source", "NAME", "only this source"}, configFlag, envFileFlag, jsonFlag}

// engine is "" where the URL is to decide.
func (inv *invocation) engine() (string, error) {
	engine, err := inv.choice("engine", "auto", enginePostgres, engineMySQL, engineSQLite, "mariadb")
	switch engine {
	case "auto":
		return "", nil
	case "mariadb":
		return engineMySQL, nil
	}
	return engine, err
}

// printSQL prints statements for each of the config's sources, or for the one that --source names.
func (inv *invocation) printSQL(statementsFor func(cfg *config, source string) []string) error {
	cfg, err := loadConfig(inv.configPath())
	if err != nil {
		return err
	}
	sources := sortedKeys(cfg.Sources)
	if inv.has("source") {
		source, err := inv.choice("source", sources...)
		if err != nil {
			return err
		}
		sources = []string{source}
	}
	all := map[string][]string{}
	for _, source := range sources {
		all[source] = append([]string{}, statementsFor(cfg, source)...)
	}
	if inv.has("json") {
		inv.printJSON(map[string]any{"sql": all})
		return nil
	}
	for _, source := range sources {
		inv.say("-- For the source %s", source)
		for _, statement := range all[source] {
			inv.sayExactly(statement)
		}
	}
	return nil
}

// sayExactly escapes SQL only for a terminal. A database must get a name as it is, with any unusual space in it.
func (inv *invocation) sayExactly(statement string) {
	if isTerminal(os.Stdout) {
		inv.say("%s", statement)
		return
	}
	inv.out.WriteString(statement + "\n")
}

func runWritebackMigration(inv *invocation) error {
	engine, err := inv.engine()
	if err != nil {
		return err
	}
	if engine == "" && inv.has("schema") {
		return errUsage.saying("--schema needs --engine")
	}
	if engine == "" {
		return inv.printSQL(func(cfg *config, source string) (statements []string) {
			for _, schema := range writtenSchemas(cfg, source) {
				statements = append(statements, receiptsDDL(cfg.Sources[source].Engine, schema))
			}
			return statements
		})
	}
	statement := receiptsDDL(engine, inv.value("schema"))
	if inv.has("json") {
		inv.printJSON(map[string]any{"sql": map[string][]string{engine: {statement}}})
	} else {
		inv.say("%s", statement)
	}
	return nil
}

func runWritebackGrants(inv *invocation) error {
	createUsers := inv.has("create-users")
	return inv.printSQL(func(cfg *config, source string) []string {
		userIn := func(variable string) string {
			if createUsers {
				return ""
			}
			return userBehind(cfg, variable)
		}
		reader := inv.value("reader", userIn(cfg.Sources[source].ReadURLEnv), defaultReader)
		writer := inv.value("writer", userIn(cfg.Sources[source].WriteURLEnv), defaultWriter)
		return grantsSQL(cfg, source, reader, writer, createUsers)
	})
}
