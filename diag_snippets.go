package main

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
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
