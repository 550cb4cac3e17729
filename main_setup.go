package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

func runDemo(inv *invocation) error {
	dir, err := makeDemoDir(inv.value("dir", ".synapsor/demo"), inv.has("force"))
	if err != nil {
		return err
	}
	d := &demo{ctx: inv.ctx, dir: dir}
	defer d.close()
	if err := d.start(); err != nil {
		return err
	}
	for i, step := range d.steps() {
		observed, err := step.run()
		if !inv.has("quick") {
			inv.say("%s", inv.paint(bold, fmt.Sprintf("%2d. %s.", i+1, step.title)))
		}
		if inv.say("    %s", observed); err != nil {
			return err
		}
	}
	program := shellWord(os.Args[0])
	if isTemporaryBuild(os.Args[0]) {
		program = "go run ."
	}
	inv.say("\nThe workspace is in %s. Try these next:\n", dir)
	inv.say("  export %s=%s SYNAPSOR_MCP_CONFIG=%s", demoURLEnv, demoURL, shellWord(d.configPath()))
	for _, next := range []string{
		"proposals list", "proposals approve latest", "apply latest", "replay show latest",
		"propose " + demoPropose + ` --json '{"invoice_id": "INV-3004", "reason": "goodwill"}'`,
	} {
		inv.say("  %s %s", program, next)
	}
	return nil
}

// readVariable names the variable of the read URL. A URL on the command line is put into the default one, for this process only.
func (inv *invocation) readVariable(fallback string) (string, error) {
	variable, url := inv.value("from-env", fallback), inv.value("from")
	if inv.command.name == "inspect" {
		url = inv.value("from", inv.operands...)
	}
	if variable != "" && !isIdentifier(variable) {
		return "", errUsage.saying("--from-env takes the name of a variable, not its value")
	} else if url != "" && inv.has("from-env") {
		return "", errUsage.saying("give a URL or --from-env, not both")
	} else if url != "" {
		variable = cmp.Or(variable, defaultReadURLEnv)
		os.Setenv(variable, url)
	}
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
	at, err := addressFromEnv(variable, engine, filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	cfg, _, err := readLeniently(path)
	if err != nil && !errors.Is(err, errConfigMissing) { // since its blacklist cannot be known
		return nil, err
	}
	return inspectDatabase(inv.ctx, at, inv.value("schema"), inv.list("marker"), cfg.Blacklist)
}

func runInspect(inv *invocation) error {
	if len(inv.operands) == 0 && !slices.ContainsFunc([]string{"from", "from-env", "engine", "schema", "table", "marker"}, inv.has) {
		return runSnapshot(inv)
	} else if i := slices.IndexFunc(snapshotFlags, func(f flag) bool { return inv.has(f.name) }); i >= 0 {
		return errUsage.saying("--%s is for the workspace's snapshot, which takes no database", snapshotFlags[i].name)
	}
	variable, err := inv.readVariable(defaultReadURLEnv)
	if err != nil {
		return err
	} else if !inv.has("from-env") && os.Getenv(variable) == "" {
		return errUsage.saying("name the database with --from-env NAME, or give its URL")
	}
	found, err := inv.inspect(variable)
	if err != nil {
		return err
	} else if inv.has("table") {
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
	c.say("%s %s, as %s: %s\n", found.Engine, found.ServerVersion, cmp.Or(found.CurrentUser, "the file's reader"), plural(len(found.Tables), "table"))
	rows := [][]string{{"TABLE", "KEY", "TENANT?", "VERSION?", "TO REVIEW"}}
	for _, t := range found.Tables {
		s := t.Suggestions
		review := slices.DeleteFunc(t.columnNames(), func(name string) bool { return slices.Contains(s.Visible, name) })
		row := []string{t.Schema + "." + t.Name + strings.TrimSuffix(" ("+t.Type+")", " (table)")}
		for _, names := range [][]string{t.PrimaryKey, s.Tenant, s.Conflict, review} {
			row = append(row, cmp.Or(joinNames(names), "-"))
		}
		if rows = append(rows, row); len(s.Unsupported) > 0 {
			row[4] += "; not supported: " + joinNames(s.Unsupported)
		}
	}
	if len(found.Tables) > 0 {
		c.table(rows)
		c.say("")
	}
	for _, warning := range found.Warnings {
		c.note("%s %s", c.paint(yellow, "warning:"), warning)
	}
}

func (inv *invocation) examine(configPath string) *doctor {
	d := &doctor{ctx: inv.ctx, allowShared: inv.has("allow-shared-credential"), allowWrite: inv.has("allow-write-credential")}
	d.allowShared = d.allowShared || d.allowWrite && inv.command.name != "doctor" // onboarding was told that the database is disposable
	d.ConfigPath = configPath
	d.examine(inv.storePath)
	return d
}

// printDoctor sums up the columns that pass, unless asked for all.
func (inv *invocation) printDoctor(d *doctor) {
	columns := 0
	for _, check := range d.Checks {
		if check.Level == levelPass && strings.Contains(check.Name, ":column:") && !inv.has("verbose") {
			columns++
			continue
		}
		mark := inv.mark(check.OK)
		if check.Level == levelWarn {
			mark = inv.paint(yellow, "warn")
		}
		if inv.say("%s  %s: %s", mark, check.Name, check.Message); check.Fix != "" {
			inv.say("      %s", check.Fix)
		}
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
	d := &doctor{ctx: inv.ctx}
	if _, err := inv.choice("format", "text", formatJSON); err != nil {
		return err
	} else if os.Getenv(planeURLEnv) == "" {
		d = inv.examine(inv.configPath())
	} else if cfg, err := inv.optionalConfig(); err != nil {
		return err
	} else {
		examineRunner(d, new(worker), cfg)
	}
	if inv.has("json") {
		inv.printJSON(d.doctorReport)
	} else {
		inv.printDoctor(d)
	}
	if !d.OK {
		cause := cmp.Or(d.firstFault, errCheckFailed)
		return reported{errCheckFailed.saying("%s failed", plural(d.failures, "check")).advising("Follow the fix under each, and run doctor again.").
			recoveredBy(cause.recoveryCode()).concerning(faultSubject{Table: cause.about.Table, writing: true})}
	}
	return nil
}

func runClientConfig(inv *invocation) error {
	var names []string
	for _, client := range mcpClients {
		names = append(names, client.name)
	}
	wanted, name := inv.value("client", append(inv.operands, "claude-desktop")...), inv.value("name", serverEntryName)
	switch {
	case !slices.Contains(names, wanted):
		return errUsage.saying("the client must be one of %s%s", joinNames(names), suggestion(wanted, names))
	case inv.has("write") != inv.has("destination"):
		return errUsage.saying("--write and --destination go together")
	case !isIdentifier(strings.ReplaceAll(name, "-", "_")):
		return errUsage.saying("--name takes letters, digits, _ and -")
	}
	cfg, err := loadConfig(inv.configPath())
	if err != nil {
		return err
	}
	if _, err := readFile(inv.value("env-file", inv.configPath())); err != nil {
		return fileFault(err)
	}
	client, destination := mcpClients[slices.Index(names, wanted)], inv.value("destination")
	entry := client.entry(inv.configPath(), inv.storePath(cfg), inv.value("env-file"))
	if !slices.Contains(entry.Args, "--env-file") {
		inv.note("A desktop client passes on none of your shell's variables. Put %s in a .env beside the config, or name a file with --env-file, and run this again.", joinNames(cfg.serverVariables()))
	}
	if !filepath.IsAbs(entry.Command) {
		inv.note("This binary is a temporary one. Run `go install .`, and then this command again, to get a path that lasts.")
	}
	var existing []byte
	if destination != "" {
		if existing, err = readFile(destination); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fileFault(err)
		}
	}
	if ours, _ := readFile(inv.configPath()); bytes.Equal(existing, ours) {
		return errUsage.saying("--destination is the client's file, not our own config")
	}
	merged, err := client.merge(existing, name, entry)
	switch {
	case err != nil:
		return err
	case destination == "":
		if inv.out.Write(merged); client.usualPlace != "" {
			inv.note("This belongs in %s. To merge it in, add --write --destination FILE.", client.usualPlace)
		}
		return nil
	case existing != nil:
		if err := inv.confirm("Change " + destination + ", keeping a backup?"); err != nil {
			return err
		}
	}
	written, err := saveFiles([]plannedFile{{destination, merged, true}})
	if err == nil && inv.has("json") {
		inv.printJSON(map[string]any{"ok": true, "written": written})
	} else if err == nil {
		inv.say("%s", cmp.Or(strings.TrimSuffix("wrote "+joinNames(written), "wrote "), destination+" is up to date"))
	}
	return err
}

// auditTarget gets the tools, and a name for the target that holds no secret.
func (inv *invocation) auditTarget() (label string, tools []jsonValue, err error) {
	milliseconds, err := inv.number("timeout-ms", 5000, 1, 600_000)
	timeout, target := time.Duration(milliseconds)*time.Millisecond, inv.value("url", inv.operands...)
	command, isCommand := strings.CutPrefix(target, "stdio:")
	switch given := len(inv.operands) + len(slices.Concat(inv.values["url"], inv.values["stdio"], inv.values["example"], inv.values["mcp-config"])); {
	case err != nil:
		return "", nil, err
	case given != 1:
		return "", nil, errUsage.saying("give one target: a file, a URL, stdio:COMMAND, --mcp-config or --example")
	case inv.has("example"):
		label, err = inv.choice("example", "dangerous-db-mcp")
		example, _ := parseJSON(fixture("audit/dangerous-db-mcp.json"))
		return "example:" + label, example.get("tools").items, err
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
	tools, err = readToolsFile(target)
	return target, tools, err
}

func runAudit(inv *invocation) error {
	label, tools, err := inv.auditTarget()
	if err != nil {
		return err
	}
	report := auditTools(label, tools)
	if s := report.Summary; inv.has("json") {
		inv.printJSON(report)
	} else {
		for _, f := range report.Findings {
			color := map[string]string{severityHigh: red, severityMedium: yellow, severityLow: bold}[f.Severity]
			inv.say("%s  %s  %s (%s)\n        %s %s", inv.paint(color, (f.Severity + "   ")[:6]), f.Tool, f.Code, joinNames(f.Evidence), f.Message, f.Recommendation)
		}
		inv.say("%s in %s: %d high, %d medium, %d low", plural(s.Tools, "tool"), label, s.High, s.Medium, s.Low)
		inv.note("%s", report.Disclaimer)
	}
	if report.Summary.High > 0 {
		return reported{errCheckFailed.saying("the audit has %s", plural(report.Summary.High, "high finding")).advising("Follow the recommendation under each.")}
	}
	return nil
}
