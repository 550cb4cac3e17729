//go:build !minimal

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

const (
	builtinLayer = "builtin"
	sharedLayer  = "shared"
	localLayer   = "local"
)

// snippetLayers are in rising order of precedence.
var (
	snippetLayers  = []string{builtinLayer, sharedLayer, localLayer}
	snippetEngines = []string{enginePostgres, engineMySQL, "mariadb", engineSQLite}
)

// snippet is a saved query.
type snippet struct {
	Description string                  `json:"description"`
	Engines     nameList                `json:"engine"`
	Intent      string                  `json:"intent"`
	Tags        []string                `json:"tags"`
	Params      map[string]snippetParam `json:"params"`
	Needs       string                  `json:"needs"` // the grant or setting without which it cannot run
	// Requires is a query that gives no row where the server would silently show less.
	Requires string `json:"requires"`
	Advice   string `json:"advice"` // for when a row has a problem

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

// parseSnippet returns a snippet even for a file with a flaw, so that its name does not fall to a lower layer.
func parseSnippet(layer, path string, data []byte) *snippet {
	s := &snippet{layer: layer, path: path, key: "@" + strings.TrimSuffix(path, ".sql")}
	if err := s.parse(data); err != nil {
		s.flaw = errSnippetInvalid.because("%s (%s): %v", path, layer, err)
	}
	engine := strings.TrimPrefix(filepath.Ext(s.key), ".")
	if !slices.Contains(snippetEngines, engine) {
		return s
	}
	s.key = strings.TrimSuffix(s.key, "."+engine)
	if s.Engines == nil {
		s.Engines = nameList{engine}
	}
	return s
}

func (s *snippet) parse(data []byte) error {
	header, body, err := frontMatter(plainText(data), "--")
	s.sql = body
	if len(data) > maxSnippetBytes {
		return errors.New("it is over the size limit of 64 KiB")
	}
	if err != nil {
		return err
	}
	if header.isNull() {
		header = jsonRecord()
	}
	if found := checkSchema("saved-query.v1", &header); found != nil {
		return errors.New(joinViolations(found))
	}
	return header.decodeInto(s)
}

type snippetSet []*snippet

// snippets reads the built-in queries, and then those of the workspace.
func (d *diagnosis) snippets() snippetSet {
	all := slices.Concat(
		ownChecks(),
		readSnippets(builtinLayer, valueOf(fs.Sub(fixtureFiles, "fixtures/queries"))),
		readSnippets(sharedLayer, os.DirFS(filepath.Join(d.cfg.dir, diagFolder+"-shared", "queries"))),
		readSnippets(localLayer, os.DirFS(filepath.Join(d.cfg.dir, diagFolder, "queries"))),
	)
	slices.SortStableFunc(all, func(a, b *snippet) int { return strings.Compare(a.key, b.key) })
	return all
}

func readSnippets(layer string, folder fs.FS) (found snippetSet) {
	fs.WalkDir(folder, ".", func(path string, _ fs.DirEntry, _ error) error {
		isQuery := strings.HasSuffix(path, ".sql") && !strings.HasPrefix(filepath.Base(path), ".")
		info, err := fs.Stat(folder, path) // which follows a link
		if !isQuery || err != nil || !info.Mode().IsRegular() {
			return nil
		}
		data := make([]byte, maxSnippetBytes+1) // stands for a file that is too large to read
		if info.Size() <= maxSnippetBytes {
			data, err = fs.ReadFile(folder, path)
		}
		s := parseSnippet(layer, path, data)
		if err != nil {
			s.flaw = fileFault(err)
		}
		found = append(found, s)
		return nil
	})
	return found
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
	}
	if flavour == "mariadb" && slices.Contains(s.Engines, engineMySQL) {
		return layer + 1
	}
	return 0
}

// find takes a key with or without its @.
func (all snippetSet) find(key, flavour string) (*snippet, error) {
	key = "@" + strings.TrimPrefix(key, "@")
	var best snippetSet
	var keys []string
	for _, s := range all {
		keys = append(keys, s.key)
		switch fitness := s.fitness(flavour); {
		case s.key != key || fitness == 0:
		case best == nil || fitness > best[0].fitness(flavour):
			best = snippetSet{s}
		case fitness == best[0].fitness(flavour):
			best = append(best, s)
		}
	}
	about := faultSubject{Snippet: key}
	switch {
	case best == nil && slices.Contains(keys, key):
		return nil, errNoSnippet.saying("%s has no version for %s", key, flavour).concerning(about)
	case best == nil:
		hint := suggestion(key, keys)
		return nil, errNoSnippet.saying("there is no saved query %s%s", quoteName(key), hint).concerning(about)
	case len(best) > 1:
		return nil, errSnippetAmbiguous.because("%s and %s", best[0].path, best[1].path).concerning(about)
	}
	return best[0], best[0].flaw
}

// findSnippet asks the server whether it is MariaDB only where that decides which file is meant.
func (d *diagnosis) findSnippet(key string, mayConnect bool) (*snippet, error) {
	all := d.snippets()
	forMySQL, _ := all.find(key, engineMySQL) // the last search gives the error
	forMariaDB, _ := all.find(key, "mariadb")
	if mayConnect && d.flavour() == engineMySQL && forMySQL != forMariaDB {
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
		top := group[len(group)-1]
		entry := snippetEntry{
			Name:        top.key,
			Params:      append([]string{}, sortedKeys(top.Params)...),
			Description: top.Description,
			Tags:        append([]string{}, top.Tags...),
			Intent:      top.Intent,
		}
		for _, s := range group {
			isUnfit := func(engine string) bool { return s.fitness(engine) == 0 }
			entry.Engines = uniqueNames(entry.Engines, slices.DeleteFunc(slices.Clone(snippetEngines), isUnfit))
			entry.Sources = uniqueNames(entry.Sources, []string{s.layer})
		}
		entry.Overridden = top.layer == localLayer && len(entry.Sources) > 1
		entries = append(entries, entry)
	}
	return entries
}

// relevance counts a word in the name most, and forgives a slip of spelling.
func (e snippetEntry) relevance(text string) (score int) {
	about := strings.ToLower(e.Description + " " + e.Intent + " " + joinNames(e.Tags))
	for _, word := range nameWords(text) {
		isClose := func(other string) bool { return editDistance(word, other) <= 1+len(word)/6 }
		switch {
		case strings.Contains(strings.ToLower(e.Name), word):
			score += 4
		case strings.Contains(about, word):
			score += 2
		case len(word) > 3 && slices.ContainsFunc(nameWords(e.Name+" "+about), isClose):
			score++
		}
	}
	return score
}

// prepare checks the SQL and the values. A value that is given beats the default.
func (s *snippet) prepare(d *dialect, given cells) (tokens []sqlToken, bound map[string]savedParameter, err error) {
	if s.compute == nil {
		tokens, err = s.checkSQL(d)
		if err != nil {
			return nil, nil, err
		}
	}
	bound = map[string]savedParameter{}
	for _, name := range uniqueNames(sortedKeys(given), sortedKeys(s.Params)) {
		bound[name], err = s.bindParam(name, given[name], d.engine)
		if err != nil {
			return nil, nil, err
		}
	}
	return tokens, bound, nil
}

func (s *snippet) checkSQL(d *dialect) ([]sqlToken, error) {
	tokens, err := d.checkSaved(s.sql)
	if err != nil {
		return nil, asFault(err).because("%s: %s", s.path, asFault(err).detail)
	}
	for _, token := range tokens {
		if _, declared := s.Params[token.text[1:]]; token.kind == tokenParameter && !declared {
			return nil, errSnippetInvalid.because("%s uses %s, which its params do not declare", s.path, token.text)
		}
	}
	return tokens, nil
}

func (s *snippet) bindParam(name string, given scalar, engine string) (bound savedParameter, err error) {
	p, declared := s.Params[name]
	if !declared {
		takes := cmp.Or(joinNames(sortedKeys(s.Params)), "none")
		return bound, errUsage.saying("%s has no parameter %s; it takes %s", s.key, quoteName(name), takes)
	}
	value := cmp.Or(given, p.Default)
	if value.isNull() && p.isRequired() {
		about := faultSubject{Snippet: s.key, Param: name}
		return bound, errSnippetParam.saying("%s needs --param %s=VALUE", s.key, name).concerning(about)
	}
	bound, flaw := p.bind(value, engine)
	if flaw != "" {
		return bound, errUsage.saying("the parameter %s must be %s", name, flaw)
	}
	return bound, nil
}

// asColumn gives a column that holds what the parameter may, and PostgreSQL's name for its type.
func (p snippetParam) asColumn(engine string) (c *column, cast string) {
	c = &column{engine: engine, nullable: true, wide: true, precision: -1, scale: 6}
	switch p.Type {
	case "int":
		c.setIntegerRange(64)
		return c, "::bigint"
	case "float":
		c.kind = kindFloat
		return c, "::float8"
	case "bool":
		c.kind = kindBool
		return c, "::boolean"
	case "date":
		c.kind = kindDate
		return c, "::date"
	case "datetime":
		c.kind = kindTimestamp
		return c, "::timestamp"
	}
	return c, ""
}

func (p snippetParam) bind(value scalar, engine string) (bound savedParameter, flaw string) {
	if moment, ok := parseMoment(value.text); ok && p.Type == "datetime" {
		value = stringScalar(formatTimestamp(moment.Time, false))
	}
	isValue := func(option scalar) bool { return option.text == value.text }
	if p.Enum != nil && !value.isNull() && !slices.ContainsFunc(p.Enum, isValue) {
		return bound, "one of " + string(marshal(p.Enum))
	}
	c, cast := p.asColumn(engine)
	fitted, flaw := c.fit(value)
	if flaw != "" {
		return bound, flaw
	}
	return savedParameter{c.bind(fitted), cast}, ""
}

// sessionViews hold other sessions' statements.
var sessionViews = lazyPattern(`(?i)^(x\$)?(pg_stat_(get_)?(backend_)?activity|pg_stat_statements|` +
	`processlist|innodb_trx|\w+_lock_waits|threads|session|slow_log|general_log|` +
	`events_statements\w+|statement\w+|prepared_statements\w+)$`)

// run gives at most so many rows, with nothing hidden in them. errDenied means that it cannot run here.
// If there is an each, it sees every row, and says whether to keep it.
func (d *diagnosis) run(
	s *snippet, given cells, timeout time.Duration, most int, each func(row jsonValue) (keep bool),
) (result savedResult, err error) {
	tokens, bound, err := s.prepare(d.dialect(), given)
	if err != nil {
		return result, err
	}
	if each == nil {
		each = func(jsonValue) bool { return true }
	}
	if s.compute != nil {
		return d.runComputed(s, most, each)
	}
	if err := d.checkRequired(s, timeout); err != nil {
		return result, s.explain(err)
	}
	l, err := d.connect(d.ctx, timeout)
	if err != nil {
		return result, err
	}
	filter, tokens, err := d.applyBlacklist(l, s, tokens)
	if err != nil {
		l.close()
		return result, err
	}
	result, err = l.runSaved(d.ctx, l.bindSaved(tokens, bound), most, func(row *jsonValue) bool {
		return filter.clean(row) && each(*row)
	})
	return result, s.explain(err)
}

func (d *diagnosis) runComputed(s *snippet, most int, each func(jsonValue) bool) (savedResult, error) {
	rows, err := s.compute(d)
	rows = slices.DeleteFunc(rows, func(row jsonValue) bool { return !each(row) })
	var first jsonValue
	if len(rows) > 0 {
		first = rows[0]
	}
	return savedResult{columns: first.names(), rows: rows[:min(len(rows), most)], count: len(rows)}, err
}

func (d *diagnosis) checkRequired(s *snippet, timeout time.Duration) error {
	if s.Requires == "" {
		return nil
	}
	met, err := d.run(&snippet{path: s.path, layer: s.layer, sql: s.Requires}, nil, timeout, 1, nil)
	if err == nil && met.count == 0 {
		return errDenied
	}
	return err
}

// savedRowFilter takes out of a query's rows what the blacklist hides, and the literals of others' statements.
type savedRowFilter struct {
	link          *link
	snippet       *snippet
	hidden        blacklist
	hiddenNames   []string
	showsSessions bool
}

// applyBlacklist rewrites a user's query so that it cannot read what is hidden. A built-in one reads only the
// catalog and statistics, so it is enough to filter its rows.
func (d *diagnosis) applyBlacklist(l *link, s *snippet, tokens []sqlToken) (*savedRowFilter, []sqlToken, error) {
	hidden, err := l.widen(d.cfg.Blacklist)
	if err != nil {
		return nil, nil, err
	}
	filter := &savedRowFilter{
		link:          l,
		snippet:       s,
		hidden:        hidden,
		hiddenNames:   hidden.names(),
		showsSessions: slices.ContainsFunc(namesIn(tokens), sessionViews().MatchString),
	}
	if s.layer == builtinLayer {
		return filter, tokens, nil
	}
	if err := checkHiddenNames(hidden, tokens); err != nil {
		return nil, nil, err
	}
	tokens, err = l.shadowHidden(d.ctx, tokens, hidden)
	return filter, tokens, err
}

func (f *savedRowFilter) clean(row *jsonValue) (keep bool) {
	isBuiltin := f.snippet.layer == builtinLayer
	for i, cell := range row.items {
		switch {
		case f.isStatement(cell):
			row.items[i].text = f.link.redact(cell.text, f.hiddenNames)
		case isBuiltin && cell.name == "index_name" && (inspectedIndex{Name: cell.text}).mentions(f.hiddenNames):
			row.items[i].text = "(hidden)"
		}
	}
	if !isBuiltin || !f.hidden.hidesTable(row.get("schema_name").text, row.get("table_name").text) {
		return true
	}
	if f.snippet.Intent == "safety.locks" { // the wait still counts
		row.set("table_name", textMember("", "(hidden)"))
		return true
	}
	return false
}

// isStatement also goes by the text in a user's query, which may give a column any name.
func (f *savedRowFilter) isStatement(cell jsonValue) bool {
	if cell.kind != jsonString || !f.showsSessions {
		return false
	}
	if holdsStatement().MatchString(cell.name) {
		return true
	}
	return f.snippet.layer != builtinLayer && startsAsSQL().MatchString(cell.text)
}

var (
	holdsStatement = lazyPattern(`(?i)query|statement|sql|info`)
	startsAsSQL    = lazyPattern(`(?is)^\s*(/\*|--|\(|(select|insert|update|delete|with|merge|replace|call|do|` +
		`copy|set|create|alter|begin|prepare|execute|explain|declare|notify)\b)`)
)

// explain adds what a query needs to the server's refusal.
func (s *snippet) explain(err error) error {
	lacksWhatItNeeds := s.Needs != "" && isAny(err, errSchema, errDatabase)
	if isAny(err, errDenied) || lacksWhatItNeeds {
		needs := cmp.Or(s.Needs, "SELECT on what it reads, and it cannot write")
		return errDenied.saying("%s cannot run here; it needs %s", cmp.Or(s.key, "it"), needs).
			advising("Ask an administrator for that.").
			concerning(faultSubject{Snippet: s.key, Permission: s.Needs})
	}
	if isAny(err, errSchema, errDatabase, errRefusedValue) {
		return errSnippetInvalid.saying("the database refused %s", s.key).
			because("%s", asFault(err).detail).
			advising("Look for a slip in its SQL or its values, or for a name that the credential cannot see.")
	}
	return err
}
