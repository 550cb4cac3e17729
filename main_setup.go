//go:build !minimal

package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

func demoCommands() []command {
	return []command{
		{
			name:    "demo",
			summary: "Run the whole loop on an embedded database",
			example: "demo",
			risk:    writesLocally,
			flags: []flag{
				{"dir", "DIR", "where to make the workspace (default .synapsor/demo)"},
				{"force", "", "replace an earlier demo's workspace (also --reset)"},
				{"quick", "", "print only the result of each step"},
				{"http", "", "show one server over HTTP for two tenants, each with a signed token"},
			},
			run: runDemo,
		},
	}
}

func checkCommands() []command {
	return []command{
		{
			name:     "inspect",
			operands: "[URL]",
			summary:  "List a database's tables and keys or, given none, take a snapshot of the workspace",
			example:  "inspect --from-env DATABASE_URL",
			risk:     readsOnly,
			flags: slices.Concat(
				databaseFlags, snapshotFlags,
				[]flag{{"source", "NAME", "the snapshot's source"}, configFlag, storeFlag},
			),
			run: runInspect,
		},
		{
			name:    "doctor",
			summary: "Check all that a first read, proposal and apply will need",
			example: "doctor --env-file .env",
			risk:    readsOnly,
			flags: slices.Concat([]flag{
				{"allow-write-credential", "", "accept a reader that can write"},
				{"allow-shared-credential", "", "accept one user for reading and writing"},
				{"verbose", "", "list every check"},
				{"format", "FORMAT", "text (default) or json"},
				{"token-env", "NAME", "for a server over HTTP: a variable with a signed token to try"},
				{"auth-token-env", "NAME", "the variable of its one shared token, if it has one"},
				{"host", "HOST", "the address that it will listen on"},
			}, tlsFlags, ledgerFlags()),
			run: runDoctor,
		},
		{
			name:                   "mcp config",
			operands:               "[CLIENT]",
			summary:                "Print or install the entry for an MCP client",
			example:                "mcp config cursor --write --destination .cursor/mcp.json",
			risk:                   writesLocally,
			flags:                  clientFlags,
			neverLoadsWholeEnvFile: true,
			run:                    runClientConfig,
		},
		{
			name:                   "mcp configure",
			summary:                "The same, with --client",
			example:                "mcp configure --client vscode",
			risk:                   writesLocally,
			flags:                  clientFlags,
			neverLoadsWholeEnvFile: true,
			run:                    runClientConfig,
		},
		{
			name:     "mcp audit",
			operands: "[TARGET]",
			summary:  "The same as audit",
			example:  "mcp audit tools.json",
			risk:     startsServers,
			flags:    auditFlags,
			run:      runAudit,
		},
		{
			name:     "audit",
			operands: "[TARGET]",
			summary:  "Find risky tools in a tools list, a config, a URL or stdio:COMMAND, without calling any",
			example:  "audit synapsor.runner.json",
			risk:     startsServers,
			flags:    auditFlags,
			run:      runAudit,
		},
	}
}

func runDemo(inv *invocation) error {
	d := &demo{ctx: inv.ctx}
	story := d.onStdio()
	if inv.has("http") {
		story = d.overHTTP()
	}
	dir, err := makeDemoDir(inv.value("dir", ".synapsor/demo"), story.configText, inv.has("force"))
	if err != nil {
		return err
	}
	d.dir = dir
	defer d.close()
	if err := story.start(); err != nil {
		return err
	}
	for i, step := range story.steps() {
		observed, err := step.run()
		if !inv.has("quick") {
			inv.say("%s", inv.paint(bold, fmt.Sprintf("%2d. %s.", i+1, step.title)))
		}
		inv.say("    %s", observed)
		if err != nil {
			return err
		}
	}
	program := shellWord(os.Args[0])
	if isTemporaryBuild(os.Args[0]) {
		program = "go run ."
	}
	inv.say("\nThe workspace is in %s. Try these next:\n", dir)
	inv.say("  export %s=%s SYNAPSOR_MCP_CONFIG=%s", demoURLEnv, demoURL, shellWord(d.configPath()))
	for _, next := range story.nextCommands(program) {
		inv.say("  %s", next)
	}
	return nil
}

// readVariable names the variable of the read URL.
// A URL on the command line is put into the default one, for this process only.
func (inv *invocation) readVariable(fallback string) (string, error) {
	variable := inv.value("from-env", fallback)
	url := inv.value("from")
	if inv.command.name == "inspect" {
		url = inv.value("from", inv.operand())
	}
	switch {
	case variable != "" && !isIdentifier(variable):
		return "", errUsage.saying("--from-env takes the name of a variable, not its value")
	case url == "":
		return variable, nil
	case inv.has("from-env"):
		return "", errUsage.saying("give a URL or --from-env, not both")
	}
	variable = cmp.Or(variable, defaultReadURLEnv)
	os.Setenv(variable, url)
	return variable, nil
}

func (inv *invocation) inspect(variable string) (*inspection, error) {
	engine, err := inv.engine()
	if err != nil {
		return nil, err
	}
	path := inv.value("output", defaultConfigPath)
	if inv.command.name == "inspect" {
		path = inv.configPath()
	}
	cfg, _, err := readLeniently(path)
	if err != nil && !errors.Is(err, errConfigMissing) { // since its blacklist cannot be known
		return nil, err
	}
	at, err := readAddress(readerThrough(cfg, variable, engine), filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	return inspectDatabase(inv.ctx, at, inv.value("schema"), inv.list("marker"), cfg.Blacklist)
}

func runInspect(inv *invocation) error {
	namesDatabase := slices.ContainsFunc([]string{"from", "from-env", "engine", "schema", "table", "marker"}, inv.has)
	if len(inv.operands) == 0 && !namesDatabase {
		return runSnapshot(inv)
	}
	for _, f := range snapshotFlags {
		if inv.has(f.name) {
			return errUsage.saying("--%s is for the workspace's snapshot, which takes no database", f.name)
		}
	}
	variable, err := inv.readVariable(defaultReadURLEnv)
	if err != nil {
		return err
	}
	if !inv.has("from-env") && os.Getenv(variable) == "" {
		return errUsage.saying("name the database with --from-env NAME, or give its URL")
	}
	found, err := inv.inspect(variable)
	if err != nil {
		return err
	}
	if inv.has("table") {
		t, err := found.table("", inv.value("table"))
		if err != nil {
			return err
		}
		found.Tables = []inspectedTable{*t}
	}
	if inv.has("json") {
		inv.printJSON(found)
		return nil
	}
	inv.printInspection(found)
	inv.note("Next: %s onboard db --from-env %s", productName, variable)
	return nil
}

func (c *console) printInspection(found *inspection) {
	user := cmp.Or(found.CurrentUser, "the file's reader")
	c.say("%s %s, as %s: %s\n", found.Engine, found.ServerVersion, user, plural(len(found.Tables), "table"))
	listed := func(names []string) string { return cmp.Or(joinNames(names), "-") }
	rows := [][]string{{"TABLE", "KEY", "TENANT?", "VERSION?", "TO REVIEW"}}
	for _, t := range found.Tables {
		name := t.Schema + "." + t.Name
		if t.Type != "table" {
			name += " (" + t.Type + ")"
		}
		s := t.Suggestions
		isVisible := func(column string) bool { return slices.Contains(s.Visible, column) }
		review := listed(slices.DeleteFunc(t.columnNames(), isVisible))
		if len(s.Unsupported) > 0 {
			review += "; not supported: " + joinNames(s.Unsupported)
		}
		rows = append(rows, []string{name, listed(t.PrimaryKey), listed(s.Tenant), listed(s.Conflict), review})
	}
	if len(found.Tables) > 0 {
		c.table(rows)
		c.say("")
	}
	for _, warning := range found.Warnings {
		c.warn(warning)
	}
}

func (inv *invocation) examine(configPath string) *doctor {
	allowWrite := inv.has("allow-write-credential")
	isDisposable := allowWrite && inv.command.name != "doctor" // as onboarding was told
	d := &doctor{ctx: inv.ctx, allowShared: inv.has("allow-shared-credential") || isDisposable, allowWrite: allowWrite}
	d.ConfigPath = configPath
	if inv.command.name == "doctor" {
		d.planned = plannedServer{
			host:           inv.value("host"),
			tls:            inv.tlsChoice(),
			sharedTokenEnv: inv.value("auth-token-env"),
			sampleTokenEnv: inv.value("token-env"),
		}
	}
	d.progress = inv.progress("Checking", "tools")
	d.examine(inv.storePath)
	return d
}

// examineMachine examines a runner where a control plane is named, and otherwise the workspace.
func (inv *invocation) examineMachine() (*doctor, error) {
	if os.Getenv(planeURLEnv) == "" {
		return inv.examine(inv.configPath()), nil
	}
	cfg, err := inv.optionalConfig()
	if err != nil {
		return nil, err
	}
	d := &doctor{ctx: inv.ctx}
	examineRunner(d, new(worker), cfg)
	return d, nil
}

// printDoctor sums up the columns that pass, unless asked for all. Of many tools, it sums up every check that passes,
// and a warning that they share.
func (inv *invocation) printDoctor(d *doctor) {
	columns, ofTools := 0, 0
	isBrief := !inv.has("verbose")
	hasManyTools := d.cfg != nil && len(d.cfg.Capabilities) > mostListedTools
	warned := map[string]int{} // by the fix
	for _, check := range d.Checks {
		if check.Level == levelWarn && isBrief && hasManyTools {
			warned[check.Fix]++
		}
		switch {
		case check.Level == levelWarn && warned[check.Fix] > mostAlikeWarnings:
			continue
		case check.Level != levelPass || !isBrief:
		case strings.Contains(check.Name, ":column:"):
			columns++
			continue
		case hasManyTools && strings.HasPrefix(check.Name, "capability:"):
			ofTools++
			continue
		}
		mark := inv.mark(check.OK)
		if check.Level == levelWarn {
			mark = inv.paint(yellow, "warn")
		}
		inv.say("%s  %s: %s", mark, check.Name, check.Message)
		if check.Fix != "" {
			inv.say("      %s", check.Fix)
		}
	}
	unlisted := 0
	for _, count := range warned {
		unlisted += max(count-mostAlikeWarnings, 0)
	}
	if unlisted > 0 {
		inv.say("%s  %d more like those above, which doctor --verbose lists", inv.paint(yellow, "warn"), unlisted)
	}
	if ofTools > 0 {
		inv.say("%s  %s of tools", inv.mark(true), plural(ofTools, "check"))
	}
	if columns > 0 {
		inv.say("%s  %s", inv.mark(true), plural(columns, "column check"))
	}
	inv.say("")
	for _, source := range d.Sources {
		inv.say("%s is %s", source.Name, inv.paint(bold, source.State))
	}
}

func runDoctor(inv *invocation) error {
	if _, err := inv.choice("format", "text", formatJSON); err != nil {
		return err
	}
	d, err := inv.examineMachine()
	if err != nil {
		return err
	}
	if inv.has("json") {
		inv.printJSON(d.doctorReport)
	} else {
		inv.printDoctor(d)
	}
	if d.OK {
		return nil
	}
	cause := cmp.Or(d.firstFault, errCheckFailed)
	return reported{errCheckFailed.saying("%s failed", plural(d.failures, "check")).
		advising("Follow the fix under each, and run doctor again.").
		recoveredBy(cause.recoveryCode()).
		concerning(faultSubject{Table: cause.about.Table, writing: true})}
}

// auditTarget gets the tools, and a name for the target that holds no secret.
func (inv *invocation) auditTarget() (label string, tools []jsonValue, err error) {
	milliseconds, err := inv.number("timeout-ms", 5000, 1, 600_000)
	if err != nil {
		return "", nil, err
	}
	timeout := time.Duration(milliseconds) * time.Millisecond
	given := len(inv.operands)
	for _, name := range []string{"url", "stdio", "example", "mcp-config"} {
		given += len(inv.values[name])
	}
	target := inv.value("url", inv.operand())
	command, isCommand := strings.CutPrefix(target, "stdio:")
	switch {
	case given != 1:
		return "", nil, errUsage.saying("give one target: a file, a URL, stdio:COMMAND, --mcp-config or --example")
	case inv.has("example"):
		label, err = inv.choice("example", "dangerous-db-mcp")
		if err != nil {
			return "", nil, err
		}
		example, _ := parseJSON(fixture("audit/dangerous-db-mcp.json"))
		return "example:" + label, example.get("tools").items, nil
	case inv.has("mcp-config"):
		tools, err = listClientTools(inv.ctx, inv.value("mcp-config"), inv.list("pass-env"), timeout)
		return inv.value("mcp-config"), tools, err
	case isCommand || inv.has("stdio"):
		argv, err := splitCommand(inv.value("stdio", command))
		if err != nil {
			return "", nil, errUsage.saying("the command %v", err)
		}
		tools, err = listStdioTools(inv.ctx, argv, childEnvironment(inv.list("pass-env")...), timeout)
		return "stdio:" + argv[0], tools, err
	case inv.has("url") || strings.Contains(target, "://"):
		return inv.auditURL(target, timeout)
	}
	tools, err = readToolsFile(target)
	return target, tools, err
}

func (inv *invocation) auditURL(target string, timeout time.Duration) (label string, tools []jsonValue, err error) {
	at, err := url.Parse(target)
	if err != nil || at.Scheme != "http" && at.Scheme != "https" {
		return "", nil, errUsage.saying("a URL to audit starts with http:// or https://")
	}
	var headers []jsonValue
	if bearer := strings.TrimSpace(os.Getenv(inv.value("bearer-env", "SYNAPSOR_MCP_AUDIT_BEARER"))); bearer != "" {
		headers = toJSON(map[string]string{"Authorization": "Bearer " + bearer}).items
	}
	tools, err = listHTTPTools(inv.ctx, target, headers, timeout)
	return at.Scheme + "://" + at.Host, tools, err
}

var severityColors = map[string]string{severityHigh: red, severityMedium: yellow, severityLow: bold}

func runAudit(inv *invocation) error {
	label, tools, unlisted := inv.auditTarget()
	if unlisted != nil && tools == nil {
		return unlisted
	}
	report := auditTools(label, tools)
	s := report.Summary
	if inv.has("json") {
		inv.printJSON(report)
	} else {
		for _, f := range report.Findings {
			severity := inv.paint(severityColors[f.Severity], fmt.Sprintf("%-6s", f.Severity))
			inv.say("%s  %s  %s (%s)", severity, f.Tool, f.Code, joinNames(f.Evidence))
			inv.say("        %s %s", f.Message, f.Recommendation)
		}
		inv.say("%s in %s: %d high, %d medium, %d low", plural(s.Tools, "tool"), label, s.High, s.Medium, s.Low)
		inv.note("%s", report.Disclaimer)
	}
	if unlisted != nil { // a server of several, so the report is not whole
		return reported{asFault(unlisted)}
	}
	if s.High > 0 {
		return reported{errCheckFailed.saying("the audit has %s", plural(s.High, "high finding")).
			advising("Follow the recommendation under each.")}
	}
	return nil
}

var auditFlags = []flag{
	{"url", "URL", "a Streamable HTTP server"},
	{"stdio", "COMMAND", "a server to start"},
	{"mcp-config", "FILE", "start every server in a client's JSON config"},
	{"example", "NAME", "dangerous-db-mcp"},
	{"bearer-env", "NAME", "a variable with the URL's token (default SYNAPSOR_MCP_AUDIT_BEARER)"},
	{"pass-env", "NAME...", "a variable to pass to a server that is started"},
	{"timeout-ms", "N", "how long to wait (default 5000)"},
	jsonFlag,
}
