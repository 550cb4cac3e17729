package main

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"
)

// parseTask takes its keys in camelCase or snake_case.
func parseTask(given jsonValue, priority int) (taskInput, error) {
	input, document := taskInput{Priority: priority, Assigned: true}, mergePatch(jsonRecord(), given)
	for i := range document.items {
		item, words := &document.items[i], nameWords(document.items[i].name)
		for j := 1; j < len(words); j++ {
			words[j] = strings.ToUpper(words[j][:1]) + words[j][1:]
		}
		item.name = strings.Join(words, "")
		if item.name = cmp.Or(map[string]string{"files": "paths", "tenant": "tenantId", "dependsOn": "blockedBy"}[item.name], item.name); item.kind == jsonNumber && (item.name == "id" || item.name == "identifier") {
			item.kind = jsonString
		}
		// A tracker's own keys are ignored, but a slip in one of these would run the task for the wrong tenant, or too soon.
		if guarding := []string{"tenant", "tenantId", "principal", "blockedBy"}; !slices.Contains(guarding, item.name) && slices.ContainsFunc(guarding, func(key string) bool { return editDistance(plainName(item.name), plainName(key)) < 2 }) {
			return input, errTaskInvalid.because("it has the key %s%s", quoteName(item.name), suggestion(item.name, guarding))
		}
	}
	if found := checkSchema("task.v1", &document); found != nil {
		return input, errTaskInvalid.because("%s", joinViolations(found))
	} else if len(uniqueNames(document.names())) < len(document.items) {
		return input, errTaskInvalid.because("it has one key in two spellings")
	} else if err := document.decodeInto(&input); err != nil {
		return input, errTaskInvalid.because("%v", err)
	}
	created, isTime := parseMoment(compactOffset().ReplaceAllString(cmp.Or(input.CreatedAt, nowInstant()), "$1:$2"))
	if !isTime {
		return input, errTaskInvalid.because("createdAt must be a date, or a time such as 2027-01-15T09:30:00Z")
	}
	input.CreatedAt, input.State = formatInstant(created.Time), cmp.Or(stateNamed(input.State), taskTodo)
	return input, nil
}

var compactOffset = lazyPattern(`([+-]\d\d)(\d\d)$`) // as some trackers write it

// stateNamed forgives case and punctuation, and returns "" for any other text.
func stateNamed(text string) string {
	for _, state := range taskStates {
		if plain := plainName(text); cmp.Or(map[string]string{"canceled": "cancelled", "closed": "done", "completed": "done", "resolved": "done"}[plain], plain) == plainName(state) {
			return state
		}
	}
	return ""
}

// parseSeeds reads a list of tasks, or an object that has one under "issues". The defaults fill in what an entry leaves out.
func parseSeeds(data []byte, defaults taskInput) (inputs []taskInput, err error) {
	document, err := parseJSON(withoutBOM(data))
	if listed := document.member("issues"); listed != nil {
		document = *listed
	}
	if err != nil || document.kind != jsonArray {
		return nil, errTaskInvalid.because("%v", cmp.Or(err, errors.New("a list of issues was expected")))
	}
	seen := map[string]bool{}
	for i, item := range document.items {
		input, err := parseTask(item, defaults.Priority)
		input.ID, input.seed, input.MaxAttempts = cmp.Or(input.ID, input.Identifier), item.canonicalHash(), cmp.Or(input.MaxAttempts, defaults.MaxAttempts)
		input.Tenant, input.Principal, input.Description = cmp.Or(input.Tenant, defaults.Tenant), cmp.Or(input.Principal, defaults.Principal), cmp.Or(input.Description, defaults.Description)
		input.Labels, input.Paths, input.BlockedBy = slices.Concat(input.Labels, defaults.Labels), slices.Concat(input.Paths, defaults.Paths), slices.Concat(input.BlockedBy, defaults.BlockedBy)
		if err == nil && seen[cmp.Or(input.ID, input.seed)] {
			err = errTaskInvalid.because("it has the id of an earlier one")
		}
		if inputs, seen[cmp.Or(input.ID, input.seed)] = append(inputs, input), true; err != nil {
			return nil, errTaskInvalid.because("issue %d: %s", i+1, asFault(err).detail)
		}
	}
	return inputs, nil
}

// add adds all or none. It returns each task as it stands, and how many are new: one whose id is there already is left as it is.
func (q queue) add(inputs ...taskInput) (tasks []*task, added int, err error) {
	ids := map[string]string{}
	for i, input := range inputs {
		if input.ID == "" && input.seed != "" { // so that it too loads only once for each tenant
			inputs[i].ID = "SEED-" + shortHash(hashBytes([]byte(input.seed+cmp.Or(input.Tenant, q.tenant))), 12)
		}
		ids[input.Identifier] = input.ID
	}
	err = q.inOneChange(func(q queue) error {
		var waiting []string
		for _, input := range inputs {
			t, isNew, err := q.addOne(input, ids)
			if tasks = append(tasks, t); err != nil {
				return err
			} else if isNew {
				if added++; len(t.BlockedBy) > 0 {
					waiting = append(waiting, t.ID)
				}
			}
		}
		for _, id := range waiting { // a new cycle passes through a new task that both waits and is awaited
			if awaited, err := q.isAwaited(id); awaited || err != nil {
				return cmp.Or(err, q.refuseCycles())
			}
		}
		return nil
	})
	return tasks, added, err
}

func (q queue) refuseCycles() error {
	waits, err := q.waits()
	blockers, isOnPath := map[string][]string{}, map[string]bool{}
	for _, pair := range waits {
		blockers[pair.task] = append(blockers[pair.task], pair.blocker)
	}
	var visit func(id string)
	visit = func(id string) {
		if onPath, seen := isOnPath[id]; onPath {
			err = cmp.Or(err, error(errTaskInvalid.because("%s would wait for itself", id)))
		} else if !seen {
			isOnPath[id] = true
			for _, blocker := range blockers[id] {
				visit(blocker)
			}
			isOnPath[id] = false
		}
	}
	for _, pair := range waits {
		visit(pair.task)
	}
	return err
}

func (q queue) addOne(input taskInput, idsOfBatch map[string]string) (t *task, isNew bool, err error) {
	numbered := input.ID == "" && input.Identifier == ""
	if input.ID = cmp.Or(input.ID, input.Identifier); numbered {
		number, err := q.nextNumber()
		for taken := new(taskRow); taken != nil && err == nil; number++ {
			input.ID = fmt.Sprint("LOCAL-", number)
			taken, err = q.named(input.ID)
		}
		if err != nil {
			return nil, false, err
		}
	} else if row, err := q.named(input.ID); err != nil {
		return nil, false, err
	} else if row != nil && row.id == input.ID {
		t, err = taskFrom(*row)
		if err != nil {
			return nil, false, err
		}
		tenant := cmp.Or(input.Tenant, q.tenant)
		isAnotherTenants := tenant != "" && t.Tenant != "" && t.Tenant != tenant
		if input.seed != "" && (isAnotherTenants || t.Numbered && t.Title != input.Title) {
			err = errTaskExists.saying("%s is the id of a different task", t.ID)
		}
		return t, false, err
	}
	t = &task{taskInput: input, Numbered: numbered}
	t.Identifier, t.Tenant, t.Principal = cmp.Or(t.Identifier, t.ID), cmp.Or(t.Tenant, q.tenant), cmp.Or(t.Principal, q.principal)
	for i, name := range t.BlockedBy {
		if row, _ := q.named(name); row != nil {
			t.BlockedBy[i] = row.id
		} else {
			t.BlockedBy[i] = cmp.Or(idsOfBatch[name], name)
		}
	}
	t.BlockedBy, t.Paths = append([]string{}, uniqueNames(t.BlockedBy)...), append([]string{}, t.Paths...)
	if t.CancelledForGood = t.State == taskCancelled; t.State == taskBlocked {
		t.NextRetryAt = t.CreatedAt
	}
	q.route(t, nil)
	t.note("info", "added as %s", t.State)
	return t, true, q.save(t)
}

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
