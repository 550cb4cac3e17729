package main

import (
	"cmp"
	"database/sql/driver"
	"math"
	"slices"
	"strings"
)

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
