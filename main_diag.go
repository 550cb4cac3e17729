//go:build !minimal

package main

import (
	"cmp"
	"encoding/csv"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

func sourceCommands() []command {
	return []command{
		{
			name:    "status",
			summary: "Show the permission level and the engine, without connecting",
			example: "status",
			risk:    readsOnly,
			flags:   sourceFlags(formatFlag),
			run:     withSource(runStatus),
		},
		{
			name:    "list",
			summary: "List a source's tables",
			example: "list",
			risk:    readsOnly,
			flags:   sourceFlags(rowsFlag),
			run:     withSource(runList),
		},
		{
			name:     "schema",
			operands: "[TABLE]",
			summary:  "Show the schema, and how it has drifted from the cache and the capabilities",
			example:  "schema --refresh",
			risk:     writesLocally,
			flags: sourceFlags(
				flag{"refresh", "", "store it in the cache"},
				flag{"force", "", "has no effect: --refresh always stores"},
				flag{"no-connect", "", "show the cache"},
				formatFlag,
			),
			run: withSource(runSchema),
		},
		{
			name:    "report",
			summary: "Judge a source's health, capacity and performance",
			example: "report --format markdown --section health",
			risk:    readsOnly,
			flags: sourceFlags(append([]flag{
				{"section", "NAMES", "any of health,capacity,perf"},
				offlineFlag,
				{"per-snippet-timeout", "MS", "default 3000"},
				{"max-rows-per-evidence", "N", "default 50"},
				paramFlag,
			}, probeFlags...)...),
			run: runReport,
		},
		{
			name:     "guide",
			operands: "[GOAL]",
			summary:  "Plan the commands for a goal",
			example:  "guide slow-query",
			risk:     readsOnly,
			flags: sourceFlags(append([]flag{
				{"list", "", "list the goals"},
				{"probe", "", "look at the database too"},
			}, probeFlags...)...),
			run: runGuide,
		},
	}
}

// diagnose lets the config's fault stand in the diagnosis, for the commands that report it as a warning.
func (inv *invocation) diagnose() (d *diagnosis, err error) {
	d = &diagnosis{ctx: inv.ctx}
	d.cfg, d.configErr = loadConfig(inv.configPath())
	if d.configErr != nil {
		d.cfg = &config{dir: filepath.Dir(inv.configPath())}
		return d, nil
	}
	if inv.command.name == "queries list" { // whose --source names a layer
		return d, nil
	}
	d.storePath = inv.storePath(d.cfg)
	d.source, err = inv.choice("source", sortedKeys(d.cfg.Sources)...)
	if len(d.cfg.Sources) > 1 && !inv.has("source") && !inv.has("recovery") {
		inv.note("This is about the source %s. Name another with --source.", d.source)
	}
	return d, err
}

// withSource runs a command that needs a valid config.
func withSource(run func(*invocation, *diagnosis) error) func(*invocation) error {
	return func(inv *invocation) error {
		d, err := inv.diagnose()
		if err != nil {
			return err
		}
		if d.configErr != nil {
			return d.configErr
		}
		return run(inv, d)
	}
}

func (inv *invocation) milliseconds(name string, usual int) (time.Duration, error) {
	number, err := inv.number(name, usual, 1, 3_600_000)
	return time.Duration(number) * time.Millisecond, err
}

// startProbing gives no time for a probe when the command is not to connect.
func (inv *invocation) startProbing(connect bool) (*diagnosis, time.Duration, error) {
	probe, err := inv.milliseconds("probe-timeout", 1500)
	if err != nil {
		return nil, 0, err
	}
	if _, err := inv.format(formatJSON, formatMarkdown); err != nil {
		return nil, 0, err
	}
	if !connect {
		probe = 0
	}
	d, err := inv.diagnose()
	return d, probe, err
}

func (inv *invocation) keepWorkspaces(lists ...[]string) {
	for _, commands := range lists {
		for i := range commands {
			inv.keepWorkspace(&commands[i])
		}
	}
}

func runSnapshot(inv *invocation) error {
	d, probe, err := inv.startProbing(!inv.has("no-connect"))
	if err != nil {
		return err
	}
	s := d.snapshot(probe, inv.isBrief())
	if inv.has("require-schema-cache") && !s.hasUsableCache() {
		switch {
		case d.configErr != nil:
			return d.configErr
		case probe > 0 && s.probeErr != nil:
			return s.probeErr
		}
		return errNoSchemaCache
	}
	inv.keepWorkspaces(s.Suggested)
	return inv.printDocument(s, formatJSON)
}

func runStatus(inv *invocation, d *diagnosis) error { return inv.printDocument(d.status(), formatJSON) }

func runList(inv *invocation, d *diagnosis) error {
	format, err := inv.format(formatTable, formatJSON, formatCSV)
	if err != nil {
		return err
	}
	live, err := d.liveSchema(inv.ctx, 0)
	if err != nil {
		return err
	}
	rows := []jsonValue{}
	for _, t := range live.Tables {
		rows = append(rows, jsonRecord(
			textMember("schema", t.Schema),
			textMember("name", t.Name),
			textMember("type", t.Type),
			member("columnCount", len(t.Columns)),
		))
	}
	inv.printRows(format, rows, []string{"schema", "name", "type", "columnCount"}, rows)
	return nil
}

func (inv *invocation) reportOptions() (o reportOptions, err error) {
	o.brief = inv.isBrief()
	for _, section := range reportSections {
		o.sections = append(o.sections, section.id)
	}
	for _, chosen := range inv.list("section") {
		if !slices.Contains(o.sections, chosen) {
			return o, errUsage.saying("--section takes any of %s", joinNames(o.sections))
		}
	}
	if inv.has("section") {
		o.sections = inv.list("section")
	}
	o.timeout, err = inv.milliseconds("per-snippet-timeout", 3000)
	if err != nil {
		return o, err
	}
	o.rows, err = inv.number("max-rows-per-evidence", 50, 0, 1000)
	if err != nil {
		return o, err
	}
	o.params, err = inv.parameters()
	return o, err
}

func runSchema(inv *invocation, d *diagnosis) error {
	if _, err := inv.format(formatMarkdown, formatJSON); err != nil {
		return err
	}
	if inv.has("refresh") && inv.has("no-connect") {
		return errUsage.saying("--refresh has to connect")
	}
	report, err := d.schema(inv.operand(), !inv.has("no-connect"), inv.has("refresh"))
	if err != nil {
		return err
	}
	return inv.printDocument(report, formatMarkdown)
}

func runReport(inv *invocation) error {
	o, err := inv.reportOptions()
	if err != nil {
		return err
	}
	d, probe, err := inv.startProbing(!inv.has("no-connect"))
	if err != nil {
		return err
	}
	o.probe = probe
	report, err := d.report(o)
	if err != nil {
		return err
	}
	inv.keepWorkspaces(report.Suggested, report.Context.Suggested)
	err = inv.printDocument(report, formatJSON)
	if inv.ctx.Err() != nil { // so what was printed is only a part
		return errInterrupted
	}
	return err
}

func runGuide(inv *invocation) error {
	if inv.has("list") {
		return inv.printDocument(jsonRecord(member("schemaVersion", 1), member("goals", guideGoals)), formatJSON)
	}
	var goals []string
	for _, goal := range guideGoals {
		goals = append(goals, goal.Goal)
	}
	goal := slices.Index(goals, inv.operand())
	if goal < 0 {
		return errUsage.saying("the goal must be one of %s%s", joinNames(goals), suggestion(inv.operand(), goals))
	}
	d, probe, err := inv.startProbing(inv.has("probe"))
	if err != nil {
		return err
	}
	plan := d.guide(goal, probe, inv.isBrief())
	for i := range plan.Steps {
		inv.keepWorkspace(&plan.Steps[i].Command)
	}
	inv.keepWorkspaces(plan.Context.Suggested)
	return inv.printDocument(plan, formatJSON)
}

var (
	formatFlag = flag{"format", "FORMAT", "json or markdown"}
	briefFlags = []flag{
		{"brief", "", "leave out samples, rows and reasons"},
		{"for-agent", "", "the same as --format json --brief"},
		formatFlag,
	}
	probeFlags = append([]flag{
		{"probe-timeout", "MS", "how long to look at the database (default 1500)"},
	}, briefFlags...)
	offlineFlag   = flag{"no-connect", "", "do not connect"}
	paramFlag     = flag{"param", "NAME=VALUE...", "a saved query's parameter"}
	snapshotFlags = append([]flag{
		offlineFlag,
		{"require-schema-cache", "", "fail unless the schema cache is current"},
	}, probeFlags...)
	rowsFlag = flag{"format", "FORMAT", "table (default), json or csv"}
)

func sourceFlags(more ...flag) []flag {
	return ledgerFlags(append(slices.Clip(more), flag{"source", "NAME", "the source, if there are several"})...)
}

// printRows prints the document as JSON, or else its rows.
func (inv *invocation) printRows(format string, document any, columns []string, rows []jsonValue) {
	if format == formatJSON {
		inv.printJSON(document)
		return
	}
	escapes := format == formatCSV && isTerminal(os.Stdout) // a table escapes by itself
	lines := [][]string{slices.Clone(columns)}
	for _, row := range rows {
		line := make([]string, len(columns))
		for i, name := range columns {
			cell := row.get(name)
			line[i] = cell.text + joinNames(cell.texts())
			if cell.isNull() && format == formatTable {
				line[i] = "NULL"
			}
			if escapes {
				line[i] = escapeUnseen(line[i])
			}
		}
		lines = append(lines, line)
	}
	if format == formatCSV {
		csv.NewWriter(inv.out).WriteAll(lines)
	} else {
		inv.table(lines)
	}
}

const formatJSON, formatMarkdown, formatTable, formatCSV = "json", "markdown", "table", "csv"

// format takes the first choice as the default. --json and --for-agent mean JSON.
func (inv *invocation) format(choices ...string) (string, error) {
	if inv.value("format") == "text" && !slices.Contains(choices, "text") {
		forPeople := slices.IndexFunc(choices, func(choice string) bool { return choice != formatJSON })
		inv.set("format", choices[forPeople])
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
	if err != nil {
		return err
	}
	if format == formatJSON {
		inv.printJSON(document)
	} else {
		inv.printMarkdown(toJSON(document).named(productName+" "+inv.command.name), 1)
	}
	return nil
}

var markupEscaper = strings.NewReplacer(`\`, `\\`, "|", `\|`, "<", `\<`, "[", `\[`, "*", `\*`, "`", "\\`", "&", `\&`)

// inline gives a value that fits on a line, and false for one that needs a section.
func inline(v jsonValue) (text string, fits bool) {
	isBulky := func(item jsonValue) bool { return item.kind >= jsonArray || len(item.text) > 24 }
	isCommand := strings.HasPrefix(v.text, productName+" ")
	switch {
	case v.kind == jsonObject && len(v.items) > 0, slices.ContainsFunc(v.items, isBulky):
		return "", false
	case v.kind >= jsonArray || v.isNull():
		return cmp.Or(markupEscaper.Replace(joinNames(v.texts())), "none"), true
	case isCommand && !strings.ContainsAny(v.text, "`|"):
		return "`" + v.text + "`", true
	}
	return markupEscaper.Replace(v.text), true
}

// isTabular is true of a list of objects whose every value fits on a line.
func isTabular(v jsonValue) bool {
	for _, row := range v.items {
		if row.kind != jsonObject {
			return false
		}
		for _, cell := range row.items {
			if _, fits := inline(cell); !fits {
				return false
			}
		}
	}
	return v.kind == jsonArray
}

// printMarkdown lays out any document: plain values as a list, lists of flat objects as tables,
// and the rest as sections.
func (c *console) printMarkdown(v jsonValue, level int) {
	c.say("%s %s\n", strings.Repeat("#", min(level, 6)), markupEscaper.Replace(v.name))
	if isTabular(v) {
		c.printMarkdownTable(v.items)
		return
	}
	var sections []jsonValue
	for _, item := range v.items {
		if text, fits := inline(item); fits {
			c.say("- %s", strings.TrimPrefix(markupEscaper.Replace(item.name)+": "+text, ": "))
			continue
		}
		title := cmp.Or(item.name, item.get("name").text, item.get("command").text, item.items[0].text, v.name)
		sections = append(sections, item.named(title))
	}
	if len(sections) < len(v.items) {
		c.say("")
	}
	for _, section := range sections {
		c.printMarkdown(section, level+1)
	}
}

func (c *console) printMarkdownTable(rows []jsonValue) {
	var columns, headings []string
	for _, row := range rows {
		columns = uniqueNames(columns, row.names())
	}
	for _, name := range columns {
		headings = append(headings, markupEscaper.Replace(name))
	}
	c.say("| %s |\n|%s", strings.Join(headings, " | "), strings.Repeat("---|", len(columns)))
	for _, row := range rows {
		cells := make([]string, len(columns))
		for i, name := range columns {
			if cell := row.get(name); !cell.isNull() {
				cells[i], _ = inline(cell)
			}
		}
		c.say("| %s |", strings.Join(cells, " | "))
	}
	c.say("")
}
