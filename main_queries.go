//go:build !minimal

package main

import (
	"cmp"
	"database/sql/driver"
	"math"
	"slices"
	"strings"
)

func queryCommands() []command {
	return []command{
		{
			name:     "q",
			operands: "NAME",
			summary:  "Run a saved query, read-only",
			example:  "q @diag/long-running --param min_seconds=5",
			risk:     readsOnly,
			flags: sourceFlags(
				paramFlag,
				flag{"param-file", "FILE", "a JSON object of parameters"},
				flag{"dry-run", "", "only print the statement and its values"},
				flag{"no-limit", "", "print more than 1000 rows"},
				rowsFlag,
			),
			run: withSource(runSaved),
		},
		{
			name:    "queries list",
			summary: "List the saved queries",
			example: "queries list --engine postgres",
			risk:    readsOnly,
			flags: ledgerFlags(
				flag{"tag", "TAG", "only with this tag"},
				flag{"engine", "ENGINE", "only for this engine"},
				flag{"source", layerPlaceholder, "only builtin, shared or local ones"},
				rowsFlag,
			),
			run: runQueries,
		},
		{
			name:     "queries search",
			operands: "TEXT",
			summary:  "Find saved queries by their words",
			example:  "queries search lock",
			risk:     readsOnly,
			flags:    sourceFlags(rowsFlag),
			run:      runQueries,
		},
		{
			name:     "queries suggest",
			operands: "INTENT",
			summary:  "List the saved queries whose intent starts so",
			example:  "queries suggest perf",
			risk:     readsOnly,
			flags:    sourceFlags(rowsFlag),
			run:      runQueries,
		},
		{
			name:     "queries show",
			operands: "NAME",
			summary:  "Show a saved query",
			example:  "queries show @diag/locks",
			risk:     readsOnly,
			flags:    sourceFlags(formatFlag),
			run:      withSource(runQueriesShow),
		},
	}
}

func blacklistCommands() []command {
	return []command{
		{
			name:    "blacklist list",
			summary: "List the hidden tables and columns",
			example: "blacklist list",
			risk:    readsOnly,
			flags:   []flag{rowsFlag, configFlag, jsonFlag},
			run:     runBlacklistList,
		},
		{
			name:     "blacklist table add",
			operands: "TABLE",
			summary:  "Hide a table",
			example:  "blacklist table add api_keys",
			risk:     writesLocally,
			flags:    []flag{configFlag, jsonFlag},
			run:      runBlacklistChange,
		},
		{
			name:     "blacklist table remove",
			operands: "TABLE",
			summary:  "Stop hiding a table",
			example:  "blacklist table remove api_keys",
			risk:     writesLocally,
			flags:    []flag{configFlag, jsonFlag},
			run:      runBlacklistChange,
		},
		{
			name:     "blacklist column add",
			operands: "TABLE.COLUMN",
			summary:  "Hide a column",
			example:  "blacklist column add users.ssn",
			risk:     writesLocally,
			flags:    []flag{configFlag, jsonFlag},
			run:      runBlacklistChange,
		},
		{
			name:     "blacklist column remove",
			operands: "TABLE.COLUMN",
			summary:  "Stop hiding a column",
			example:  "blacklist column remove users.ssn",
			risk:     writesLocally,
			flags:    []flag{configFlag, jsonFlag},
			run:      runBlacklistChange,
		},
	}
}

func (inv *invocation) parameters() (cells, error) {
	given := cells{}
	if path := inv.value("param-file"); path != "" {
		document, err := readJSONFile(path)
		if err != nil {
			return nil, fileFault(err)
		}
		if document.kind != jsonObject || document.decodeInto(&given) != nil {
			return nil, errFile.because("%s is not an object of plain values", path)
		}
	}
	for _, pair := range inv.values["param"] {
		name, value, found := strings.Cut(pair, "=")
		if !found {
			return nil, errUsage.saying("--param takes NAME=VALUE")
		}
		given[name] = stringScalar(value)
	}
	return given, nil
}

func runSaved(inv *invocation, d *diagnosis) error {
	format, err := inv.format(formatTable, formatJSON, formatCSV)
	if err != nil {
		return err
	}
	given, err := inv.parameters()
	if err != nil {
		return err
	}
	s, err := d.findSnippet(inv.operands[0], !inv.has("dry-run"))
	if err != nil {
		return err
	}
	if inv.has("dry-run") {
		return inv.printStatement(d, s, given, format)
	}
	limit := 1000
	if inv.has("no-limit") {
		limit = math.MaxInt
	}
	result, err := d.run(s, given, 0, limit, nil)
	if err != nil {
		about := asFault(err).about
		about.Snippet = s.key
		about.repeatable = len(given) == 0 && !isAny(err, errSnippetParam)
		return asFault(err).concerning(about)
	}
	truncated := result.count > len(result.rows)
	document := jsonRecord(
		textMember("snippet", s.key),
		member("columnNames", append([]string{}, result.columns...)),
		member("rowCount", len(result.rows)),
		member("truncated", truncated),
		jsonList(result.rows...).named("rows"),
	)
	inv.printRows(format, document, result.columns, result.rows)
	if truncated {
		inv.note("These are the first %d rows. For all, add --no-limit.", len(result.rows))
	} else if result.count == 0 && format == formatTable {
		inv.note("No rows.")
	}
	return nil
}

// printStatement shows what a saved query would send.
func (inv *invocation) printStatement(d *diagnosis, s *snippet, given cells, format string) error {
	tokens, bound, err := s.prepare(d.dialect(), given)
	if err != nil {
		return err
	}
	if isBuiltIn := s.layer == snippetLayers[0]; !isBuiltIn {
		if err := checkHiddenNames(d.cfg.Blacklist, tokens); err != nil {
			return err
		}
	}
	sql := d.dialect().bindSaved(tokens, bound)
	values := append([]driver.Value{}, sql.args...)
	if format == formatJSON {
		inv.printJSON(jsonRecord(
			textMember("snippet", s.key),
			textMember("statement", sql.text),
			member("values", values),
		))
		return nil
	}
	inv.say("%s", cmp.Or(sql.text, "(no SQL: it looks at the config and the ledger)"))
	inv.say("  with %s", string(marshal(values)))
	return nil
}

func runQueriesShow(inv *invocation, d *diagnosis) error {
	s, err := d.findSnippet(inv.operands[0], false)
	if err != nil {
		return err
	}
	return inv.printDocument(jsonRecord(
		textMember("name", s.key),
		textMember("source", s.layer),
		textMember("file", s.path),
		textMember("description", s.Description),
		textMember("intent", s.Intent),
		textMember("needs", s.Needs),
		member("params", s.Params),
		textMember("sql", strings.TrimSpace(s.sql)),
	), formatMarkdown)
}

// runQueries lists the saved queries, or those that match the operand. It needs no config.
func runQueries(inv *invocation) error {
	format, err := inv.format(formatTable, formatJSON, formatCSV)
	if err != nil {
		return err
	}
	if inv.value("engine") == "postgresql" {
		inv.set("engine", enginePostgres)
	}
	if _, err := inv.choice("engine", snippetEngines...); err != nil {
		return err
	}
	d, err := inv.diagnose()
	if err != nil {
		return err
	}
	if inv.command.name == "queries list" {
		if _, err := inv.choice("source", slices.Concat(snippetLayers, sortedKeys(d.cfg.Sources))...); err != nil {
			return err
		}
	}
	all := d.snippets()
	entries := inv.pickQueries(all.catalogue())
	inv.printRows(format, entries, []string{"name", "sources", "params", "description"}, toJSON(entries).items)
	for _, flaw := range all.flaws() {
		inv.warn(flaw)
	}
	return nil
}

func (inv *invocation) pickQueries(entries []snippetEntry) []snippetEntry {
	text := inv.operand()
	switch inv.command.name {
	case "queries search":
		entries = slices.DeleteFunc(entries, func(e snippetEntry) bool { return e.relevance(text) == 0 })
		slices.SortStableFunc(entries, func(a, b snippetEntry) int { return b.relevance(text) - a.relevance(text) })
		return entries[:min(len(entries), 10)]
	case "queries suggest":
		return slices.DeleteFunc(entries, func(e snippetEntry) bool { return !strings.HasPrefix(e.Intent, text) })
	}
	lacks := func(list []string, flag string) bool { return inv.has(flag) && !slices.Contains(list, inv.value(flag)) }
	namesLayer := slices.Contains(snippetLayers, inv.value("source"))
	return slices.DeleteFunc(entries, func(e snippetEntry) bool {
		return lacks(e.Tags, "tag") || lacks(e.Engines, "engine") || namesLayer && lacks(e.Sources, "source")
	})
}

func runBlacklistList(inv *invocation) error {
	format, err := inv.format(formatTable, formatJSON, formatCSV)
	if err != nil {
		return err
	}
	cfg, _, err := readLeniently(inv.configPath())
	if err != nil {
		return err
	}
	listed := cfg.Blacklist.clone()
	var rows []jsonValue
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
