package main

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const maxSnippetBytes = 64 << 10

// snippetLayers are in rising order of precedence.
var (
	snippetLayers  = []string{"builtin", "shared", "local"}
	snippetEngines = []string{enginePostgres, engineMySQL, "mariadb", engineSQLite}
)

// snippet is a saved query.
type snippet struct {
	Description string                  `json:"description"`
	Engines     nameList                `json:"engine"`
	Intent      string                  `json:"intent"`
	Tags        []string                `json:"tags"`
	Params      map[string]snippetParam `json:"params"`
	Needs       string                  `json:"needs"`    // the grant or setting without which it cannot run
	Requires    string                  `json:"requires"` // a query that gives no row where the server would silently show less
	Advice      string                  `json:"advice"`   // for when a row has a problem

	key, layer, path, sql string
	flaw                  error
	compute               func(*diagnosis) ([]jsonValue, error) // in place of SQL
}

type snippetParam struct {
	Type        string   `json:"type,omitzero"`
	Description string   `json:"description,omitzero"`
	Default     scalar   `json:"default,omitzero"`
	Required    *bool    `json:"required,omitzero"`
	Enum        []scalar `json:"enum,omitzero"`
}

func (p snippetParam) isRequired() bool {
	return p.Default.isNull() && (p.Required == nil || *p.Required)
}

func (s *snippet) runsAsItIs() bool {
	return !slices.ContainsFunc(sortedKeys(s.Params), func(name string) bool { return s.Params[name].isRequired() })
}

func parseSnippet(layer, path string, data []byte) *snippet {
	s := &snippet{layer: layer, path: path, key: "@" + strings.TrimSuffix(path, ".sql")}
	header, body, err := frontMatter(plainText(data), "--")
	if header.isNull() {
		header = jsonRecord()
	}
	if len(data) > maxSnippetBytes {
		err = errors.New("it is over the size limit of 64 KiB")
	} else if err == nil {
		if found := checkSchema("saved-query.v1", &header); found != nil {
			err = errors.New(joinViolations(found))
		}
	}
	if s.sql = body; err == nil {
		err = header.decodeInto(s)
	}
	if engine := strings.TrimPrefix(filepath.Ext(s.key), "."); slices.Contains(snippetEngines, engine) {
		if s.key = strings.TrimSuffix(s.key, "."+engine); s.Engines == nil {
			s.Engines = nameList{engine}
		}
	}
	if err != nil {
		s.flaw = errSnippetInvalid.because("%s (%s): %v", path, layer, err)
	}
	return s
}

type snippetSet []*snippet

// snippets reads the built-in queries, and then those of the workspace.
func (d *diagnosis) snippets() snippetSet {
	all := ownChecks()
	folders := []fs.FS{valueOf(fs.Sub(fixtureFiles, "fixtures/queries")), os.DirFS(filepath.Join(d.cfg.dir, diagFolder+"-shared", "queries")), os.DirFS(filepath.Join(d.cfg.dir, diagFolder, "queries"))}
	for i, folder := range folders {
		fs.WalkDir(folder, ".", func(path string, _ fs.DirEntry, _ error) error {
			if info, err := fs.Stat(folder, path); err == nil && info.Mode().IsRegular() && strings.HasSuffix(path, ".sql") && filepath.Base(path)[0] != '.' {
				data := make([]byte, maxSnippetBytes+1)
				if info.Size() <= maxSnippetBytes {
					data, err = fs.ReadFile(folder, path)
				}
				if all = append(all, parseSnippet(snippetLayers[i], path, data)); err != nil {
					all[len(all)-1].flaw = fileFault(err)
				}
			}
			return nil
		})
	}
	slices.SortStableFunc(all, func(a, b *snippet) int { return strings.Compare(a.key, b.key) })
	return all
}

func (all snippetSet) flaws() (flaws []string) {
	for _, s := range all {
		if s.flaw != nil {
			flaws = append(flaws, s.flaw.Error())
		}
	}
	return flaws
}

func (all snippetSet) byKey() (groups []snippetSet) {
	for _, s := range all {
		if last := len(groups) - 1; last >= 0 && groups[last][0].key == s.key {
			groups[last] = append(groups[last], s)
		} else {
			groups = append(groups, snippetSet{s})
		}
	}
	return groups
}

// fitness is 0 for another engine's query. MariaDB takes MySQL's where it has none of its own.
func (s *snippet) fitness(flavour string) int {
	layer := 2 * slices.Index(snippetLayers, s.layer)
	if s.Engines == nil || slices.Contains(s.Engines, flavour) {
		return layer + 2
	} else if flavour == "mariadb" && slices.Contains(s.Engines, engineMySQL) {
		return layer + 1
	}
	return 0
}

// find takes a key with or without its @.
func (all snippetSet) find(key, flavour string) (*snippet, error) {
	var best snippetSet
	var keys []string
	key = "@" + strings.TrimPrefix(key, "@")
	for _, s := range all {
		if keys = append(keys, s.key); s.key != key || s.fitness(flavour) == 0 {
			continue
		} else if best == nil || s.fitness(flavour) > best[0].fitness(flavour) {
			best = snippetSet{s}
		} else if s.fitness(flavour) == best[0].fitness(flavour) {
			best = append(best, s)
		}
	}
	switch about := (faultSubject{Snippet: key}); {
	case best == nil && slices.Contains(keys, key):
		return nil, errNoSnippet.saying("%s has no version for %s", key, flavour).concerning(about)
	case best == nil:
		return nil, errNoSnippet.saying("there is no saved query %s%s", quoteName(key), suggestion(key, keys)).concerning(about)
	case len(best) > 1:
		return nil, errSnippetAmbiguous.because("%s and %s", best[0].path, best[1].path).concerning(about)
	}
	return best[0], best[0].flaw
}

// findSnippet asks the server whether it is MariaDB only where that decides which file is meant.
func (d *diagnosis) findSnippet(key string, mayConnect bool) (*snippet, error) {
	all := d.snippets()
	if mayConnect && d.flavour() == engineMySQL && valueOf(all.find(key, engineMySQL)) != valueOf(all.find(key, "mariadb")) {
		l, err := d.connect(d.ctx, 0)
		if err != nil {
			return nil, err
		}
		l.close()
	}
	return all.find(key, d.flavour())
}

// withIntent gives the queries that the engine would run for an intent, in the order of their keys.
func (all snippetSet) withIntent(intent, flavour string) (found snippetSet) {
	for _, group := range all.byKey() {
		if s, err := group.find(group[0].key, flavour); err == nil && s.Intent == intent {
			found = append(found, s)
		}
	}
	return found
}

type snippetEntry struct {
	Name        string   `json:"name"`
	Sources     []string `json:"sources"`
	Engines     []string `json:"engines"`
	Params      []string `json:"params"`
	Description string   `json:"description"`
	Tags        []string `json:"tags"`
	Intent      string   `json:"intent,omitempty"`
	Overridden  bool     `json:"hasLocalOverride"`
}

func (all snippetSet) catalogue() []snippetEntry {
	entries := []snippetEntry{}
	for _, group := range all.byKey() {
		top, entry := group[len(group)-1], snippetEntry{}
		for _, s := range group {
			engines := slices.DeleteFunc(slices.Clone(snippetEngines), func(engine string) bool { return s.fitness(engine) == 0 })
			entry.Sources, entry.Engines = uniqueNames(entry.Sources, []string{s.layer}), uniqueNames(entry.Engines, engines)
		}
		entry.Name, entry.Description, entry.Intent, entry.Overridden = top.key, top.Description, top.Intent, top.layer == "local" && len(entry.Sources) > 1
		entry.Params, entry.Tags = append([]string{}, sortedKeys(top.Params)...), append([]string{}, top.Tags...)
		entries = append(entries, entry)
	}
	return entries
}

// relevance counts a word in the name most, and forgives a slip of spelling.
func (e snippetEntry) relevance(text string) (score int) {
	about := strings.ToLower(e.Description + " " + e.Intent + " " + joinNames(e.Tags))
	for _, word := range nameWords(text) {
		if strings.Contains(strings.ToLower(e.Name), word) {
			score += 4
		} else if strings.Contains(about, word) {
			score += 2
		} else if len(word) > 3 && slices.ContainsFunc(nameWords(e.Name+" "+about), func(other string) bool { return editDistance(word, other) <= 1+len(word)/6 }) {
			score++
		}
	}
	return score
}

// prepare checks the SQL and the values. A value that is given beats the default.
func (s *snippet) prepare(d *dialect, given cells) (tokens []sqlToken, bound map[string]savedParameter, err error) {
	if s.compute == nil {
		if tokens, err = d.checkSaved(s.sql); err != nil {
			return nil, nil, asFault(err).because("%s: %s", s.path, asFault(err).detail)
		}
	}
	for _, token := range tokens {
		if _, declared := s.Params[token.text[1:]]; token.kind == tokenParameter && !declared {
			return nil, nil, errSnippetInvalid.because("%s uses %s, which its params do not declare", s.path, token.text)
		}
	}
	bound = map[string]savedParameter{}
	for _, name := range uniqueNames(sortedKeys(given), sortedKeys(s.Params)) {
		p, declared := s.Params[name]
		value, flaw := cmp.Or(given[name], p.Default), ""
		if !declared {
			return nil, nil, errUsage.saying("%s has no parameter %s; it takes %s", s.key, quoteName(name), cmp.Or(joinNames(sortedKeys(s.Params)), "none"))
		} else if value.isNull() && p.isRequired() {
			return nil, nil, errSnippetParam.saying("%s needs --param %s=VALUE", s.key, name).concerning(faultSubject{Snippet: s.key, Param: name})
		} else if bound[name], flaw = p.bind(value, d.engine); flaw != "" {
			return nil, nil, errUsage.saying("the parameter %s must be %s", name, flaw)
		}
	}
	return tokens, bound, nil
}

func (p snippetParam) bind(value scalar, engine string) (savedParameter, string) {
	c := &column{engine: engine, nullable: true, wide: true, precision: -1, scale: 6,
		kind: map[string]columnKind{"float": kindFloat, "bool": kindBool, "date": kindDate, "datetime": kindTimestamp}[p.Type]}
	if p.Type == "int" {
		c.setIntegerRange(64)
	} else if moment, ok := parseMoment(value.text); ok && p.Type == "datetime" {
		value = stringScalar(formatTimestamp(moment.Time, false))
	}
	fitted, flaw := c.fit(value)
	if p.Enum != nil && !value.isNull() && !slices.ContainsFunc(p.Enum, func(option scalar) bool { return option.text == value.text }) {
		flaw = "one of " + string(marshal(p.Enum))
	}
	if flaw != "" {
		return savedParameter{}, flaw
	}
	return savedParameter{c.bind(fitted), map[string]string{"int": "::bigint", "float": "::float8", "bool": "::boolean", "date": "::date", "datetime": "::timestamp"}[p.Type]}, ""
}

// sessionViews hold other sessions' statements.
var sessionViews = lazyPattern(`(?i)^(x\$)?(pg_stat_(get_)?(backend_)?activity|pg_stat_statements|processlist|innodb_trx|\w+_lock_waits|threads|session|slow_log|general_log|events_statements\w+|statement\w+|prepared_statements\w+)$`)

// run gives at most so many rows, with nothing hidden in them. errDenied means that it cannot run here.
func (d *diagnosis) run(s *snippet, given cells, timeout time.Duration, most int, each func(row jsonValue) (keep bool)) (result savedResult, err error) {
	tokens, bound, err := s.prepare(d.dialect(), given)
	if err != nil {
		return result, err
	} else if s.compute != nil {
		rows, err := s.compute(d)
		rows = slices.DeleteFunc(rows, func(row jsonValue) bool { return each != nil && !each(row) })
		return savedResult{append(rows, jsonValue{})[0].names(), rows[:min(len(rows), most)], len(rows)}, err
	}
	if s.Requires != "" {
		if met, err := d.run(&snippet{path: s.path, layer: s.layer, sql: s.Requires}, nil, timeout, 1, nil); err != nil || met.count == 0 {
			return result, s.explain(cmp.Or(err, error(errDenied)))
		}
	}
	l, err := d.connect(d.ctx, timeout)
	if err != nil {
		return result, err
	}
	showsSessions, isOwn := slices.ContainsFunc(namesIn(tokens), sessionViews().MatchString), s.layer == snippetLayers[0]
	hidden, err := l.widen(d.cfg.Blacklist)
	if err == nil && !isOwn {
		if err = checkHiddenNames(hidden, tokens); err == nil {
			tokens, err = l.shadowHidden(d.ctx, tokens, hidden)
		}
	}
	if err != nil {
		l.close()
		return result, err
	}
	names := hidden.names()
	result, err = l.runSaved(d.ctx, l.bindSaved(tokens, bound), most, func(row *jsonValue) bool {
		for i, cell := range row.items {
			if cell.kind == jsonString && showsSessions && (holdsStatement().MatchString(cell.name) || !isOwn && startsAsSQL().MatchString(cell.text)) {
				row.items[i].text = l.redact(cell.text, names)
			} else if cell.name == "index_name" && isOwn && (inspectedIndex{Name: cell.text}).mentions(names) {
				row.items[i].text = "(hidden)"
			}
		}
		isHidden := isOwn && hidden.hidesTable(row.get("schema_name").text, row.get("table_name").text)
		if isHidden && s.Intent == "safety.locks" { // the wait still counts
			row.set("table_name", textMember("", "(hidden)"))
		} else if isHidden {
			return false
		}
		return each == nil || each(*row)
	})
	return result, s.explain(err)
}

var (
	holdsStatement = lazyPattern(`(?i)query|statement|sql|info`)
	startsAsSQL    = lazyPattern(`(?is)^\s*(/\*|--|\(|(select|insert|update|delete|with|merge|replace|call|do|copy|set|create|alter|begin|prepare|execute|explain|declare|notify)\b)`)
)

// explain adds what a query needs to the server's refusal.
func (s *snippet) explain(err error) error {
	if isAny(err, errDenied) || s.Needs != "" && isAny(err, errSchema, errDatabase) {
		return errDenied.saying("%s cannot run here; it needs %s", cmp.Or(s.key, "it"), cmp.Or(s.Needs, "SELECT on what it reads, and it cannot write")).advising("Ask an administrator for that.").concerning(faultSubject{Snippet: s.key, Permission: s.Needs})
	} else if isAny(err, errSchema, errDatabase, errRefusedValue) {
		return errSnippetInvalid.saying("the database refused %s", s.key).because("%s", asFault(err).detail).advising("Look for a slip in its SQL or its values, or for a name that the credential cannot see.")
	}
	return err
}
