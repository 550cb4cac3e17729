package main

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"unicode"
)

type routing struct {
	Category  string   `json:"capabilityCategory"`
	Overlays  []string `json:"capabilityOverlays"`
	Rationale []string `json:"capabilityRationale"`
	Inferred  []string `json:"inferredPaths"`
}

type routeOverride struct {
	Match struct {
		Category string   `json:"category"`
		Labels   []string `json:"labels"` // all of them
		Terms    []string `json:"terms"`  // any
		Paths    []string `json:"paths"`  // any
	} `json:"match"`
	Category  string   `json:"category"`
	Overlays  []string `json:"overlays"`
	Rationale []string `json:"rationale"`
	Providers []stage  `json:"providers"`
}

// categories are in the order in which they are tried. A lower rank runs first. A _ joins the words of a phrase.
var categories = []struct {
	name                   string
	rank                   int
	words, paths, overlays string
}{
	{"frontend-ui", 4, "frontend ui ux design css html layout component react vue", "web frontend ui component dashboard style .css .scss .sass .less .html .tsx .jsx .vue .svelte", "impeccable frontend-design"},
	{"security", 0, "security auth authentication authorization oauth token secret permission compliance vulnerability vulnerabilities", "security auth crypto secret permission token .pem .key .crt", "security-review"},
	{"architecture", 5, "architecture designdoc spec workflow orchestration orchestrator roadmap plan", "claude_md openspec", "spec-review"},
	{"devops", 3, "deploy deployment release ci cicd docker dockerfile terraform kubernetes github_actions", "docker k8s helm terraform infra deploy release .yml .yaml .tf", "delivery-review"},
	{"bugfix", 1, "bug bugfix fix regression debug crash broken error fail failing failure", "", "debug"},
	{"backend", 2, "api backend database protocol server ws websocket persistence", "api protocol server persistence scanner ws websocket db .sql", "backend-review"},
	{"documentation", 6, "docs readme guide documentation tutorial", "docs readme guide tutorial .md .mdx", "documentation"},
	{"default", 7, "", "", ""},
	{"workflow-disabled", 8, "", "", ""},
}

func (s *taskSettings) routes() bool { return s.Routing.Enabled == nil || *s.Routing.Enabled }

// rankOf is never negative.
func (s *taskSettings) rankOf(category string) int {
	const lowest = -1_000_000
	if rank, chosen := s.Routing.Priorities[category]; chosen {
		return rank - lowest
	}
	for _, known := range categories {
		if known.name == category {
			return known.rank - lowest
		}
	}
	return 100 - lowest
}

// spacedWords gives text as lower-case words between single spaces.
func spacedWords(texts ...string) string {
	return " " + strings.Join(strings.FieldsFunc(strings.ToLower(strings.Join(texts, " ")), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }), " ") + " "
}

// hasWord also takes the plural.
func hasWord(words, term string) bool {
	term = strings.TrimSuffix(spacedWords(term), " ")
	return term != " " && (strings.Contains(words, term+" ") || strings.Contains(words, term+"s ") || strings.Contains(words, term+"es ") && strings.ContainsAny(term[len(term)-1:], "xhs"))
}

func (t *task) ownLabels() []string {
	return slices.DeleteFunc(append([]string{}, t.Labels...), func(label string) bool {
		return strings.HasPrefix(label, "capability:") || strings.HasPrefix(label, "overlay:")
	})
}

// phrases keep a word from counting for one category where it is part of another's phrase.
var phrases = strings.NewReplacer(" design docs ", " designdoc ", " design doc ", " designdoc ", " github workflows ", " github actions ")

func (t *task) words(inferred []string) string {
	return spacedWords(slices.Concat([]string{t.Identifier, t.Title, t.Description}, t.ownLabels(), t.Paths, inferred)...)
}

var mentionedPath = lazyPattern(`(?:^|[\s"'(` + "`" + `])((?:[\w.-]+/)+[\w.-]*\w|[\w-]+\.(?:[cm]?[jt]sx?|go|py|rb|rs|java|s?css|html|vue|svelte|sql|ya?ml|tf|mdx?|pem|json))\b`)

// route takes the files that have changed in the task's workspace.
func (s *taskSettings) route(t *task, changed []string) {
	t.routing = routing{"workflow-disabled", []string{}, []string{"routing is off"}, []string{}}
	if t.Labels = t.ownLabels(); !s.routes() {
		return
	}
	if len(t.Paths) == 0 {
		for _, match := range mentionedPath().FindAllStringSubmatch(t.Title+"\n"+t.Description, 32) {
			t.Inferred = append(t.Inferred, match[1])
		}
		t.Inferred = append([]string{}, uniqueNames(t.Inferred, changed)...)
	}
	t.Category, t.Overlays, t.Rationale = t.classify()
	if override := s.overrideFor(t, t.Inferred); override != nil {
		t.Category, t.Overlays = cmp.Or(override.Category, t.Category), append([]string{}, uniqueNames(t.Overlays, override.Overlays)...)
		t.Rationale = slices.Concat(t.Rationale, []string{"an override matches"}, override.Rationale)
	}
	t.Labels = append(t.Labels, "capability:"+t.Category)
	for _, overlay := range t.Overlays {
		t.Labels = append(t.Labels, "overlay:"+overlay)
	}
}

func (t *task) classify() (category string, overlays, rationale []string) {
	words, paths := phrases.Replace(t.words(t.Inferred)), slices.Concat(t.Paths, t.Inferred)
	pathWords := spacedWords(paths...)
	for _, c := range categories {
		for _, word := range strings.Fields(c.words) {
			if hasWord(words, word) {
				return c.name, strings.Fields(c.overlays), []string{"it has the word " + word}
			}
		}
		for _, hint := range strings.Fields(c.paths) {
			if hint[0] != '.' && hasWord(pathWords, hint) || slices.ContainsFunc(paths, func(p string) bool { return strings.EqualFold(path.Ext(p), hint) }) {
				return c.name, strings.Fields(c.overlays), []string{"a path has " + hint}
			}
		}
	}
	return "default", []string{}, []string{"no word or path names a category"}
}

// overrideFor finds the first whose conditions all hold. One with none never does.
func (s *taskSettings) overrideFor(t *task, inferred []string) *routeOverride {
	if !s.routes() || s.Routing.Overrides == nil {
		return nil
	}
	category, _, _ := t.classify()
	words, paths := t.words(inferred), slices.Concat(t.Paths, inferred)
	isUnder := func(part string) bool { // whole names, so that src/api is not src/apiary
		part = strings.ToLower(strings.Trim(strings.TrimPrefix(part, "./"), "/*"))
		return slices.ContainsFunc(paths, func(p string) bool {
			return strings.Contains("/"+strings.ToLower(p)+"/", "/"+part+"/") || strings.EqualFold(path.Ext(p), part)
		})
	}
	for i, override := range s.Routing.Overrides {
		m := override.Match
		if (m.Category != "" || len(m.Labels)+len(m.Terms)+len(m.Paths) > 0) && cmp.Or(m.Category, category) == category &&
			!slices.ContainsFunc(m.Labels, func(label string) bool { return !containsFold(t.ownLabels(), label) }) &&
			(len(m.Terms) == 0 || slices.ContainsFunc(m.Terms, func(term string) bool { return hasWord(words, term) })) &&
			(len(m.Paths) == 0 || slices.ContainsFunc(m.Paths, isUnder)) {
			return &s.Routing.Overrides[i]
		}
	}
	return nil
}
