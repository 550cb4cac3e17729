package main

import (
	"cmp"
	"database/sql/driver"
	"encoding/csv"
	"math"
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

func (inv *invocation) parameters() (cells, error) {
	given := cells{}
	if inv.has("param-file") {
		if document, err := readJSONFile(inv.value("param-file")); err != nil {
			return nil, fileFault(err)
		} else if document.kind != jsonObject || document.decodeInto(&given) != nil {
			return nil, errFile.because("%s is not an object of plain values", inv.value("param-file"))
		}
	}
	for _, pair := range inv.values["param"] {
		name, value, found := strings.Cut(pair, "=")
		if given[name] = stringScalar(value); !found {
			return nil, errUsage.saying("--param takes NAME=VALUE")
		}
	}
	return given, nil
}

func runSaved(inv *invocation, d *diagnosis) error {
	format, badFormat := inv.format(formatTable, formatJSON, formatCSV)
	given, err := inv.parameters()
	if err = cmp.Or(badFormat, err); err != nil {
		return err
	}
	s, err := d.findSnippet(inv.operands[0], !inv.has("dry-run"))
	if err != nil {
		return err
	} else if inv.has("dry-run") {
		tokens, bound, err := s.prepare(d.dialect(), given)
		if err == nil && s.layer != snippetLayers[0] {
			err = checkHiddenNames(d.cfg.Blacklist, tokens)
		}
		if sql := d.dialect().bindSaved(tokens, bound); err == nil && format == formatJSON {
			inv.printJSON(jsonRecord(textMember("snippet", s.key), textMember("statement", sql.text), member("values", append([]driver.Value{}, sql.args...))))
		} else if err == nil {
			inv.say("%s\n  with %s", cmp.Or(sql.text, "(no SQL: it looks at the config and the ledger)"), string(marshal(append([]driver.Value{}, sql.args...))))
		}
		return err
	}
	result, err := d.run(s, given, 0, choose(inv.has("no-limit"), math.MaxInt, 1000), nil)
	if err != nil {
		about := asFault(err).about
		about.Snippet, about.repeatable = s.key, len(given) == 0 && !isAny(err, errSnippetParam)
		return asFault(err).concerning(about)
	}
	truncated := result.count > len(result.rows)
	inv.printRows(format, jsonRecord(textMember("snippet", s.key), member("columnNames", append([]string{}, result.columns...)), member("rowCount", len(result.rows)),
		member("truncated", truncated), jsonList(result.rows...).named("rows")), result.columns, result.rows)
	if truncated {
		inv.note("These are the first %d rows. For all, add --no-limit.", len(result.rows))
	} else if result.count == 0 && format == formatTable {
		inv.note("No rows.")
	}
	return nil
}

func runQueriesShow(inv *invocation, d *diagnosis) error {
	s, err := d.findSnippet(inv.operands[0], false)
	if err != nil {
		return err
	}
	return inv.printDocument(jsonRecord(textMember("name", s.key), textMember("source", s.layer), textMember("file", s.path), textMember("description", s.Description),
		textMember("intent", s.Intent), textMember("needs", s.Needs), member("params", s.Params), textMember("sql", strings.TrimSpace(s.sql))), formatMarkdown)
}

// runQueries lists the saved queries, or those that match the operand. It needs no config.
func runQueries(inv *invocation) error {
	format, badFormat := inv.format(formatTable, formatJSON, formatCSV)
	d, err := inv.diagnose()
	if inv.value("engine") == "postgresql" {
		inv.values["engine"][0] = enginePostgres
	}
	_, badEngine := inv.choice("engine", snippetEngines...)
	if inv.command.name == "queries list" && err == nil {
		_, err = inv.choice("source", append(slices.Clone(snippetLayers), sortedKeys(d.cfg.Sources)...)...)
	}
	if err = cmp.Or(badFormat, badEngine, err); err != nil {
		return err
	}
	all, text := d.snippets(), cmp.Or(inv.operands...)
	entries := slices.DeleteFunc(all.catalogue(), func(e snippetEntry) bool {
		lacks := func(list []string, flag string) bool { return inv.has(flag) && !slices.Contains(list, inv.value(flag)) }
		switch inv.command.name {
		case "queries search":
			return e.relevance(text) == 0
		case "queries suggest":
			return !strings.HasPrefix(e.Intent, text)
		}
		return lacks(e.Tags, "tag") || lacks(e.Engines, "engine") || lacks(e.Sources, "source") && slices.Contains(snippetLayers, inv.value("source"))
	})
	if inv.command.name == "queries search" {
		slices.SortStableFunc(entries, func(a, b snippetEntry) int { return b.relevance(text) - a.relevance(text) })
		entries = entries[:min(len(entries), 10)]
	}
	inv.printRows(format, entries, []string{"name", "sources", "params", "description"}, toJSON(entries).items)
	for _, flaw := range all.flaws() {
		inv.note("%s %s", inv.paint(yellow, "warning:"), flaw)
	}
	return nil
}
