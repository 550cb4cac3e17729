package main

import (
	"cmp"
	"errors"
	"net"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

func toolCommands() []command {
	return []command{
		{
			name:    "config validate",
			summary: "Report every error in the config",
			example: "config validate --config synapsor.runner.json",
			risk:    readsOnly,
			flags:   []flag{configFlag, jsonFlag},
			run:     runConfigValidate,
		},
		{
			name:    "config show",
			summary: "Print the config",
			example: "config show",
			risk:    readsOnly,
			flags:   []flag{configFlag, {"redacted", "", "also hide the static_dev tenant and principal"}, jsonFlag},
			run:     runConfigShow,
		},
		{
			name:    "config schema",
			summary: "Print the config's JSON Schema, for editors",
			example: "config schema > countersign.schema.json",
			risk:    readsOnly,
			flags:   []flag{jsonFlag},
			run:     runConfigSchema,
		},
		{
			name:    "mcp serve",
			summary: "Serve the reviewed tools to MCP clients, on stdio or over HTTP",
			example: "mcp serve --config synapsor.runner.json",
			risk:    writesLocally,
			flags: append([]flag{
				{"read-only", "", "hide the proposal tools"},
				namesFlag,
				{"ticket", "FILE", "within a task's turn: relay to the server that its scheduler starts"},
				{"task", "ID", "set by a scheduler: the task that proposals belong to"},
				{"env-file", "FILE", "take the variables that the server needs, and no write URL, from this file"},
				configFlag, storeFlag,
				{"transport", "NAME", "stdio (the default) or streamable-http"},
			}, httpServeFlags...),
			neverLoadsWholeEnvFile: true,
			run:                    runServe,
		},
		{
			name:    "tools preview",
			summary: "Show what the model sees, and check the boundary",
			example: "tools preview",
			risk:    readsOnly,
			flags:   ledgerFlags(namesFlag),
			run:     runToolsPreview,
		},
		{
			name:    "mcp smoke",
			summary: "The same as tools preview",
			example: "mcp smoke",
			risk:    readsOnly,
			flags:   ledgerFlags(namesFlag),
			run:     runToolsPreview,
		},
		{
			name:     "propose",
			operands: "CAPABILITY",
			summary:  "Call a tool as the model would",
			example: `propose billing.propose_late_fee_waiver ` +
				`--json '{"invoice_id": "INV-3001", "reason": "goodwill"}'`,
			risk: writesLocally,
			flags: []flag{
				{"json", "OBJECT", "the arguments; also prints the result as JSON"},
				{"input", "FILE", "a file that holds the arguments"},
				{"sample", "", "use made-up arguments"},
				configFlag, storeFlag, envFileFlag,
			},
			run: runPropose,
		},
	}
}

func (inv *invocation) underscores() (bool, error) {
	style, err := inv.choice("tool-names", "dot", "underscore")
	return style == "underscore", err
}

func runServe(inv *invocation) error {
	if inv.has("ticket") {
		return inv.relay()
	}
	if err := refuseWithinTurn(); err != nil {
		return err
	}
	underscores, err := inv.underscores()
	if err != nil {
		return err
	}
	web, err := inv.httpOptions()
	if err != nil {
		return err
	}
	server, err := openConfigServer(serveOptions{
		configPath:     inv.configPath(),
		envFile:        inv.value("env-file"),
		storePath:      inv.chosenStore(),
		task:           inv.value("task"),
		readOnly:       inv.has("read-only"),
		underscores:    underscores,
		overHTTP:       web != nil,
		sharedTokenEnv: inv.value("auth-token-env"),
		isExposed:      web != nil && web.tls.scheme() == "https",
	})
	if err != nil {
		return err
	}
	closeAll := server.watch()
	// A server's heap is mostly garbage. These pages are never touched, and make collections far less frequent.
	// Unlike a higher GOGC, they do not multiply what large rows take.
	ballast := make([]byte, 14<<20)
	defer runtime.KeepAlive(ballast)
	// If the client goes away, the ledger is still closed properly.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	if web != nil {
		err = server.serveOverHTTP(inv.ctx, *web)
	} else {
		err = server.serveOnStdio(inv.ctx, os.Stdin, os.Stdout)
	}
	return errors.Join(err, closeAll())
}

// tlsFlags are those of a server that other machines may reach.
var tlsFlags = []flag{
	{"tls-cert", "FILE", "a PEM certificate; off loopback, this or --trusted-tls-proxy is required"},
	{"tls-key", "FILE", "its key"},
	{"trusted-tls-proxy", "", "speak plain HTTP, since only a proxy that ends TLS can reach this address"},
}

func (inv *invocation) tlsChoice() tlsChoice {
	return tlsChoice{inv.value("tls-cert"), inv.value("tls-key"), inv.has("trusted-tls-proxy")}
}

var httpServeFlags = append([]flag{
	{"host", "HOST", "over HTTP: the address to listen on (default 127.0.0.1)"},
	{"port", "N", "default 8766; 0 takes a free one"},
	{"auth-token-env", "NAME", "the variable with one token that all callers share, in place of session_auth"},
	{"allow-origin", "ORIGIN...", "let the pages of this site call the server"},
	{"metrics", "HOST:PORT", "serve /metrics and /healthz there, to anyone who can reach it"},
}, tlsFlags...)

// httpOptions returns nil for a server on stdio.
func (inv *invocation) httpOptions() (*httpOptions, error) {
	transport, err := inv.choice("transport", "stdio", "streamable-http")
	if err != nil {
		return nil, err
	}
	if transport == "stdio" {
		for _, f := range httpServeFlags {
			if inv.has(f.name) {
				return nil, errUsage.saying("--%s needs --transport streamable-http", f.name)
			}
		}
		return nil, nil
	}
	if inv.has("task") {
		return nil, errUsage.saying("a task's server is on stdio")
	}
	port, err := inv.number("port", 8766, 0, 65535)
	if err != nil {
		return nil, err
	}
	options := &httpOptions{
		address:        net.JoinHostPort(strings.Trim(inv.value("host", "127.0.0.1"), "[]"), strconv.Itoa(port)),
		metricsAddress: inv.value("metrics"),
		tls:            inv.tlsChoice(),
	}
	for _, written := range inv.values["allow-origin"] {
		site, ok := parseWebURL(written)
		if !ok || strings.Trim(site.Path, "/") != "" || strings.Contains(site.Host, "*") {
			return nil, errUsage.saying("--allow-origin takes one site, such as https://app.example.com")
		}
		options.origins = append(options.origins, originOf(site))
	}
	return options, nil
}

type toolsPreview struct {
	OK         bool             `json:"ok"`
	ConfigPath string           `json:"config_path"`
	StorePath  string           `json:"store_path"`
	Exposed    []string         `json:"exposed_to_mcp"`
	Withheld   []string         `json:"not_exposed_to_mcp"`
	Checks     []checkResult    `json:"checks"`
	Tools      []toolDefinition `json:"tools"`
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
	preview := toolsPreview{
		ConfigPath: inv.configPath(),
		StorePath:  inv.storePath(cfg),
		Exposed:    []string{},
		Withheld:   []string{"SQL", "approval", "apply", "database URLs", "write credentials", "the choice of tenant"},
		Checks:     checkBoundary(cfg),
		Tools:      listedTools(cfg, underscores),
	}
	preview.OK = allPassed(preview.Checks)
	for _, tool := range preview.Tools {
		preview.Exposed = append(preview.Exposed, tool.Name)
	}
	if inv.has("json") {
		inv.printJSON(preview)
	} else {
		inv.printTools(cfg, preview.Exposed)
		if cfg.ToolList == toolListCompact {
			inv.say("Through these the model finds and calls %s.", plural(len(findableTools(cfg)), "tool"))
		}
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
		otherSpelling := underscoreName(tool.Name)
		namesIt := func(name string) bool { return name == tool.Name || name == otherSpelling }
		if at := slices.IndexFunc(names, namesIt); at >= 0 {
			c.printTool(names[at], tool, cfg.capability(tool.Name))
		}
	}
}

// printTool has no capability for a built-in tool.
func (c *console) printTool(name string, tool toolDefinition, capability *capability) {
	c.say("%s\n  %s", c.paint(bold, name), tool.Description)
	c.table(argumentRows("", tool.InputSchema.Properties, tool.InputSchema.Required))
	if capability != nil {
		c.printReach(capability)
	}
	c.say("")
}

// argumentRows puts the fields of a list's items below it.
func argumentRows(prefix string, properties map[string]argumentSchema, required []string) (rows [][]string) {
	for _, name := range uniqueNames(required, sortedKeys(properties)) {
		property := properties[name]
		traits := []string{property.Type}
		var item argumentSchema
		if property.Items != nil {
			item = *property.Items
			traits = []string{"array of " + item.Type}
		}
		for _, schema := range []argumentSchema{property, item} {
			for _, rule := range toJSON(schema).without("type", "items", "properties", "required").items {
				traits = append(traits, rule.name+" "+string(marshal(rule)))
			}
		}
		if !slices.Contains(required, name) {
			traits = append(traits, "optional")
		}
		rows = append(rows, []string{"", "takes", prefix + name, joinNames(traits)})
		rows = append(rows, argumentRows(prefix+name+"[].", item.Properties, item.Required)...)
	}
	return rows
}

func (c *console) printReach(tool *capability) {
	if tool.Steps == nil {
		c.say("  shows  %s", joinNames(tool.shown()))
		return
	}
	for _, step := range tool.steps() {
		c.say("  step   %s: %s %s, and shows %s",
			step.stepName, step.operationKind(), step.Target.Table, joinNames(step.shown()))
	}
}

func runPropose(inv *invocation) error {
	if _, err := inv.exactlyOne("json", "input", "sample"); err != nil {
		return err
	}
	cfg, err := loadConfig(inv.configPath())
	if err != nil {
		return err
	}
	box := newToolbox(cfg, nil)
	defer box.close()
	name := inv.operands[0]
	definition, err := definitionOf(cfg, box, name)
	if err != nil {
		return err
	}
	arguments, err := inv.toolArguments(definition)
	if err != nil {
		return err
	}
	box.store, err = createLedger(inv.storePath(cfg))
	if err != nil {
		return err
	}
	payload, err := box.Call(inv.ctx, cfg.environmentCaller(), name, arguments)
	if inv.has("sample") && errors.Is(err, errRowNotFound) {
		err = errRowNotFound.advising("Put a real key into those arguments, and pass them with --json.")
	}
	result, _ := parseJSON(payload) // which we wrote
	var made *proposal
	if t := box.tools[name]; err == nil && t != nil && t.proposes() && !inv.has("json") {
		made, err = box.store.proposal(result.get("proposal_id").text)
	}
	if err := cmp.Or(err, box.store.close()); err != nil { // it is closed either way
		return err
	}
	if made == nil {
		inv.printJSON(result)
		return nil
	}
	inv.printProposed(result, proposersView(cfg, &made.Change))
	return nil
}

// definitionOf finds a capability's tool or a built-in one.
func definitionOf(cfg *config, box *toolbox, name string) (toolDefinition, error) {
	if t := box.tools[name]; t != nil {
		return defineTool(t.capability, cfg.Mode), nil
	}
	var builtinNames []string
	for _, builtin := range builtinDefinitions(cfg, false) {
		if builtin.Name == name {
			return builtin, nil
		}
		builtinNames = append(builtinNames, builtin.Name)
	}
	slices.Sort(builtinNames)
	hint := suggestion(name, append(sortedKeys(box.tools), builtinNames...))
	return toolDefinition{}, errToolNotFound.saying("there is no tool %s%s", quoteName(name), hint)
}

func (inv *invocation) toolArguments(tool toolDefinition) (jsonValue, error) {
	if inv.has("sample") {
		inv.note("Sample arguments: %s", string(marshal(tool.Example)))
		return tool.Example, nil
	}
	if inv.has("input") {
		arguments, err := readJSONFile(inv.value("input"))
		return arguments, fileFault(err)
	}
	arguments, err := parseJSON([]byte(inv.value("json")))
	if err != nil {
		return arguments, errUsage.saying("--json takes the tool's arguments as a JSON object").because("%v", err)
	}
	return arguments, nil
}

// printProposed shows no old value that the model may not see.
func (inv *invocation) printProposed(result jsonValue, view changeView) {
	id := result.get("proposal_id").text
	inv.say("%s  %s", inv.paint(bold, id), result.get("status").text)
	if result.member("repeated") != nil {
		inv.say("The same call made this proposal earlier, and it is still pending.")
	}
	if rejection := result.member("rejected_before"); rejection != nil {
		inv.say("The same change was rejected before: %s", rejection.get("reason").scalar.String())
	}
	inv.printSteps(view)
	inv.note("The database is unchanged. Next: %s", inv.again("proposals show "+id))
}

func runConfigValidate(inv *invocation) error {
	path := inv.configPath()
	document, err := readConfigDocument(path)
	if err != nil {
		failure := asFault(err)
		if inv.has("json") {
			unread := violation{Path: "$", Code: failure.code, Message: failure.Error()}
			inv.printJSON(configReport{Errors: []violation{unread}, Warnings: []violation{}})
		}
		return reported{failure}
	}
	cfg, report := checkConfig(document)
	if report.OK {
		report.Errors = builtinNameClashes(cfg)
		report.OK = len(report.Errors) == 0
	}
	if inv.has("json") {
		inv.printJSON(report)
	} else {
		inv.printConfigReport(path, report)
	}
	if report.OK {
		return nil
	}
	return reported{report.refusal(cfg).because("").
		saying("%s has %s", path, plural(len(report.Errors), "error")).
		advising("Correct them; docs/config.md describes every key.")}
}

func (c *console) printConfigReport(path string, report configReport) {
	for _, v := range report.Errors {
		c.say("%s    %s [%s]", c.paint(red, "error"), v, v.Code)
	}
	for _, v := range report.Warnings {
		c.say("%s  %s [%s]", c.paint(yellow, "warning"), v, v.Code)
	}
	if report.OK {
		c.say("config valid: %s", path)
	}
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
