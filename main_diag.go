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

// diagnose lets the config's fault stand in the diagnosis, for the commands that report it as a warning.
func (inv *invocation) diagnose() (d *diagnosis, err error) {
	d = &diagnosis{ctx: inv.ctx}
	if d.cfg, d.configErr = loadConfig(inv.configPath()); d.configErr != nil {
		d.cfg = &config{dir: filepath.Dir(inv.configPath())}
		return d, nil
	} else if inv.command.name == "queries list" {
		return d, nil
	}
	d.storePath = inv.storePath(d.cfg)
	if d.source, err = inv.choice("source", sortedKeys(d.cfg.Sources)...); len(d.cfg.Sources) > 1 && !inv.has("source") && !inv.has("recovery") {
		inv.note("This is about the source %s. Name another with --source.", d.source)
	}
	return d, err
}

// withSource runs a command that needs a valid config.
func withSource(run func(*invocation, *diagnosis) error) func(*invocation) error {
	return func(inv *invocation) error {
		d, err := inv.diagnose()
		if err = cmp.Or(err, d.configErr); err != nil {
			return err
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
	probe, badTime := inv.milliseconds("probe-timeout", 1500)
	_, badFormat := inv.format(formatJSON, formatMarkdown)
	d, err := inv.diagnose()
	return d, choose(connect, probe, 0), cmp.Or(badTime, badFormat, err)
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
		return cmp.Or(d.configErr, choose[error](probe > 0, s.probeErr, nil), error(errNoSchemaCache))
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
		rows = append(rows, jsonRecord(textMember("schema", t.Schema), textMember("name", t.Name), textMember("type", t.Type), member("columnCount", len(t.Columns))))
	}
	inv.printRows(format, rows, []string{"schema", "name", "type", "columnCount"}, rows)
	return nil
}

// printRows prints the document as JSON, or else its rows.
func (inv *invocation) printRows(format string, document any, columns []string, rows []jsonValue) {
	if format == formatJSON {
		inv.printJSON(document)
		return
	}
	lines := [][]string{slices.Clone(columns)}
	for _, row := range rows {
		line := make([]string, len(columns))
		for i, name := range columns {
			if cell := row.get(name); cell.isNull() && format == formatTable {
				line[i] = "NULL"
			} else if line[i] = cell.text + joinNames(cell.texts()); format == formatCSV && isTerminal(os.Stdout) {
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

func runSchema(inv *invocation, d *diagnosis) error {
	if _, err := inv.format(formatMarkdown, formatJSON); err != nil {
		return err
	} else if inv.has("refresh") && inv.has("no-connect") {
		return errUsage.saying("--refresh has to connect")
	}
	report, err := d.schema(cmp.Or(inv.operands...), !inv.has("no-connect"), inv.has("refresh"))
	if err != nil {
		return err
	}
	return inv.printDocument(report, formatMarkdown)
}

func runReport(inv *invocation) error {
	o := reportOptions{brief: inv.isBrief()}
	for _, section := range reportSections {
		o.sections = append(o.sections, section.id)
	}
	if chosen := inv.list("section"); len(uniqueNames(o.sections, chosen)) > len(o.sections) {
		return errUsage.saying("--section takes any of %s", joinNames(o.sections))
	} else if inv.has("section") {
		o.sections = chosen
	}
	var flaws [3]error
	o.timeout, flaws[0] = inv.milliseconds("per-snippet-timeout", 3000)
	o.rows, flaws[1] = inv.number("max-rows-per-evidence", 50, 0, 1000)
	o.params, flaws[2] = inv.parameters()
	d, probe, err := inv.startProbing(!inv.has("no-connect"))
	if o.probe, err = probe, cmp.Or(append(flaws[:], err)...); err != nil {
		return err
	}
	report, err := d.report(o)
	if err != nil {
		return err
	}
	inv.keepWorkspaces(report.Suggested, report.Context.Suggested)
	return cmp.Or(choose[error](inv.ctx.Err() != nil, errInterrupted, nil), inv.printDocument(report, formatJSON))
}

func runGuide(inv *invocation) error {
	if inv.has("list") {
		return inv.printDocument(jsonRecord(member("schemaVersion", 1), member("goals", guideGoals)), formatJSON)
	}
	var goals []string
	for _, goal := range guideGoals {
		goals = append(goals, goal.Goal)
	}
	goal := slices.Index(goals, cmp.Or(inv.operands...))
	if goal < 0 {
		return errUsage.saying("the goal must be one of %s%s", joinNames(goals), suggestion(cmp.Or(inv.operands...), goals))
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

func runBlacklistList(inv *invocation) error {
	cfg, _, err := readLeniently(inv.configPath())
	format, unknown := inv.format(formatTable, formatJSON, formatCSV)
	if err = cmp.Or(unknown, err); err != nil {
		return err
	}
	listed, rows := cfg.Blacklist.clone(), []jsonValue{}
	for _, table := range listed.Tables {
		rows = append(rows, jsonRecord(textMember("table", table), textMember("hidden", "all of it")))
	}
	for _, table := range sortedKeys(listed.Columns) {
		rows = append(rows, jsonRecord(textMember("table", table), member("hidden", listed.Columns[table])))
	}
	for _, name := range listed.Except {
		rows = append(rows, jsonRecord(textMember("table", name), textMember("hidden", "not followed")))
	}
	inv.printRows(format, listed, []string{"table", "hidden"}, rows)
	return nil
}

func runBlacklistChange(inv *invocation) error {
	words := strings.Fields(inv.command.name)
	if err := changeBlacklist(inv.configPath(), words[1] == "column", words[2] == "add", inv.operands[0]); err != nil {
		return err
	}
	if cfg, err := loadConfig(inv.configPath()); err == nil {
		(&diagnosis{cfg: cfg}).hideInCaches()
	}
	inv.printWritten(inv.configPath())
	return nil
}
