package main

import (
	"cmp"
	"errors"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
)

// This file holds the commands about the tools.

func (inv *invocation) underscores() (bool, error) {
	style, err := inv.choice("tool-names", "dot", "underscore")
	return style == "underscore", err
}

func runServe(inv *invocation) error {
	if inv.has("ticket") {
		return relayMCP(inv.ctx, inv.value("ticket"), os.Stdin, os.Stdout)
	}
	if err := refuseWithinTurn(); err != nil {
		return err
	}
	underscores, err := inv.underscores()
	if err != nil {
		return err
	}
	cfg, err := loadConfig(inv.configPath())
	if err != nil {
		return err
	}
	// The file may be shared with apply, so only the server's own variables are taken from it.
	if inv.has("env-file") {
		if err := loadEnvFile(inv.value("env-file"), append(cfg.serverVariables(), sharedVariable(inv.storePath(cfg)))); err != nil {
			return err
		}
	}
	by := cfg.environmentCaller()
	if inv.has("task") {
		by = cfg.taskCaller(inv.value("task"))
	}
	if inv.has("read-only") {
		cfg.Mode = modeReadOnly
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // if the client goes away, the ledger is still closed properly
	return serveMCP(inv.ctx, cfg, serveOptions{inv.storePath(cfg), by, underscores}, os.Stdin, os.Stdout)
}

func runToolsPreview(inv *invocation) error {
	underscores, err := inv.underscores()
	if err != nil {
		return err
	}
	cfg, err := loadConfig(inv.configPath())
	if err != nil {
		return err
	}
	preview := struct {
		OK         bool             `json:"ok"`
		ConfigPath string           `json:"config_path"`
		StorePath  string           `json:"store_path"`
		Exposed    []string         `json:"exposed_to_mcp"`
		Withheld   []string         `json:"not_exposed_to_mcp"`
		Checks     []checkResult    `json:"checks"`
		Tools      []toolDefinition `json:"tools"`
	}{
		ConfigPath: inv.configPath(), StorePath: inv.storePath(cfg), Exposed: []string{}, Checks: checkBoundary(cfg), Tools: toolDefinitions(cfg, underscores),
		Withheld: []string{"SQL", "approval", "apply", "database URLs", "write credentials", "the choice of tenant"},
	}
	preview.OK = allPassed(preview.Checks)
	for _, tool := range preview.Tools {
		preview.Exposed = append(preview.Exposed, tool.Name)
	}
	if inv.has("json") {
		inv.printJSON(preview)
	} else {
		inv.printTools(cfg, preview.Exposed)
		inv.say("Never offered: %s.\n", joinNames(preview.Withheld))
		inv.printChecks(preview.Checks)
	}
	if !preview.OK {
		return reported{errCheckFailed.saying("the tool list fails a boundary check")}
	}
	return nil
}

func (c *console) mark(ok bool) painted {
	if ok {
		return c.paint(green, "ok  ")
	}
	return c.paint(red, "FAIL")
}

// printTools shows the tools that have these names, in either spelling.
func (c *console) printTools(cfg *config, names []string) {
	for _, tool := range toolDefinitions(cfg, false) {
		if at := slices.IndexFunc(names, func(name string) bool { return name == tool.Name || name == underscoreName(tool.Name) }); at >= 0 {
			c.printTool(names[at], tool, cfg.capability(tool.Name))
		}
	}
}

func (c *console) printTool(name string, tool toolDefinition, capability *capability) {
	c.say("%s\n  %s", c.paint(bold, name), tool.Description)
	var rows [][]string
	for _, name := range uniqueNames(tool.InputSchema.Required, sortedKeys(tool.InputSchema.Properties)) {
		var limits []string
		for _, rule := range toJSON(tool.InputSchema.Properties[name]).without("type", "items").items {
			limits = append(limits, rule.name+" "+string(marshal(rule)))
		}
		if !slices.Contains(tool.InputSchema.Required, name) {
			limits = append(limits, "optional")
		}
		rows = append(rows, []string{"", "takes", name, joinNames(append([]string{tool.InputSchema.Properties[name].Type}, limits...))})
	}
	if c.table(rows); capability == nil {
		c.say("")
	} else {
		c.say("  shows  %s\n", joinNames(capability.shown()))
	}
}

func runPropose(inv *invocation) error {
	from, err := inv.exactlyOne("json", "input", "sample")
	if err != nil {
		return err
	}
	cfg, err := loadConfig(inv.configPath())
	if err != nil {
		return err
	}
	box := newToolbox(cfg, nil)
	defer box.close()
	name, tools := inv.operands[0], map[string]toolDefinition{}
	for _, builtin := range builtinTools(cfg) {
		tools[builtin.name] = builtinDefinition(cfg, builtin, false)
	}
	t := box.tools[name]
	if t != nil {
		tools[name] = defineTool(t.capability, cfg.Mode)
	} else if tools[name].Name == "" {
		return errToolNotFound.saying("there is no tool %s%s", quoteName(name), suggestion(name, append(sortedKeys(box.tools), sortedKeys(tools)...)))
	}
	var arguments jsonValue
	switch from {
	case "json":
		if arguments, err = parseJSON([]byte(inv.value("json"))); err != nil {
			return errUsage.saying("--json takes the tool's arguments as a JSON object").because("%v", err)
		}
	case "input":
		if arguments, err = readJSONFile(inv.value("input")); err != nil {
			return fileFault(err)
		}
	default:
		arguments = tools[name].Example
		inv.note("Sample arguments: %s", string(marshal(arguments)))
	}
	if box.store, err = createLedger(inv.storePath(cfg)); err != nil {
		return err
	}
	payload, err := box.Call(inv.ctx, cfg.environmentCaller(), name, arguments)
	if from == "sample" && errors.Is(err, errRowNotFound) {
		err = errRowNotFound.advising("Put a real key into those arguments, and pass them with --json.")
	}
	if err = cmp.Or(err, box.store.close()); err != nil {
		return err
	}
	result, _ := parseJSON(payload)
	if inv.has("json") || t == nil || !t.proposes() {
		inv.printJSON(result)
		return nil
	}
	id := result.get("proposal_id").text
	inv.say("%s  %s", inv.paint(bold, id), result.get("status").text)
	for _, column := range result.get("diff").items {
		before := "(hidden)"
		if old := column.member("before"); old != nil {
			before = old.scalar.String()
		}
		inv.printChange(column.name, before, column.get("proposed").scalar.String())
	}
	inv.note("The database is unchanged. Next: %s", inv.again("proposals show "+id))
	return nil
}

func runValidate(inv *invocation) error {
	if inv.has("job") == (len(inv.operands) == 1) {
		return errUsage.saying("give either a FILE or --job FILE")
	}
	document, err := readJSONFile(inv.value("job", inv.operands...))
	schema := documentSchema(document)
	switch {
	case err != nil:
		return fileFault(err)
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
	} else {
		kind, _, _ := strings.Cut(strings.TrimPrefix(schema, "writeback-"), ".")
		inv.say("%s valid", kind)
	}
	return nil
}

func runHandlerTest(inv *invocation) error {
	cfg, err := loadConfig(inv.configPath())
	if err != nil {
		return err
	}
	name := cmp.Or(inv.operands...)
	at := slices.IndexFunc(cfg.Capabilities, func(c capability) bool {
		return c.proposes() && cfg.executorFor(&c).Type != executorSQL && (name == "" || name == c.Name || name == c.Executor)
	})
	if at < 0 {
		return errHandlerSetup.saying("no such capability uses a handler").advising("Declare it under executors, and name it as a proposal capability's executor.")
	}
	c := &cfg.Capabilities[at]
	request := sampleRequest(cfg, c)
	if inv.has("print-request") {
		inv.printJSON(request)
		return nil
	} else if inv.has("request") {
		if request, err = readHandlerRequest(inv.value("request")); err != nil {
			return err
		} else if !request.DryRun && cfg.Reviewers != nil {
			return errNeedsSignature.because("a real test request would pass for an approved one").advising("Test with a config that lists no reviewers, against a development handler.")
		}
	}
	h, err := openHandler(cfg.executorFor(c))
	if err != nil {
		return err
	}
	checks := h.check(inv.ctx, request)
	if inv.has("json") {
		inv.printJSON(map[string]any{"ok": allPassed(checks), "executor": c.Executor, "checks": checks})
	} else {
		inv.say("%s, as called for %s", inv.paint(bold, c.Executor), c.Name)
		inv.printChecks(checks)
	}
	if !allPassed(checks) {
		return reported{errCheckFailed.saying("the handler's reply is not right").advising("docs/handlers.md describes the reply.")}
	}
	return nil
}

func (c *console) printChecks(checks []checkResult) {
	for _, check := range checks {
		c.say("%s  %s: %s", c.mark(check.OK), check.Name, check.Detail)
	}
}
