package main

import (
	"cmp"
	"errors"
	"os"
	"os/signal"
	"slices"
	"syscall"
)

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

func runConfigValidate(inv *invocation) error {
	var report configReport
	var cfg *config
	document, err := readConfigDocument(inv.configPath())
	if err == nil {
		cfg, report = checkConfig(document)
	} else if failure := asFault(err); inv.has("json") {
		report = configReport{Errors: []violation{{Path: "$", Code: failure.code, Message: failure.Error()}}, Warnings: []violation{}}
	}
	if inv.has("json") {
		inv.printJSON(report)
	} else {
		for _, v := range report.Errors {
			inv.say("%s    %s [%s]", inv.paint(red, "error"), v, v.Code)
		}
		for _, v := range report.Warnings {
			inv.say("%s  %s [%s]", inv.paint(yellow, "warning"), v, v.Code)
		}
	}
	switch {
	case err != nil:
		return reported{asFault(err)}
	case !report.OK:
		return reported{report.refusal(cfg).because("").saying("%s has %s", inv.configPath(), plural(len(report.Errors), "error")).advising("Correct them; docs/config.md describes every key.")}
	case !inv.has("json"):
		inv.say("config valid: %s", inv.configPath())
	}
	return nil
}

// runConfigShow prints only a valid config, since an invalid one may hold a URL.
func runConfigShow(inv *invocation) error {
	if _, err := loadConfig(inv.configPath()); err != nil {
		return err
	}
	document, err := readConfigDocument(inv.configPath())
	if err != nil {
		return err
	}
	inv.printJSON(redactConfig(document, inv.has("redacted")))
	return nil
}

func runConfigSchema(inv *invocation) error {
	_, err := inv.out.Write(schemaText("config.v1"))
	return err
}
