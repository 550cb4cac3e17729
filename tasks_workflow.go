//go:build !minimal

package main

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// This file reads WORKFLOW.md, and applies it to a task: its category, its place in line, and its pipeline's stages.

const (
	workflowName = "WORKFLOW.md"
	taskFolder   = ".symphifo"
	taskVariable = "SYMPHIFO_"

	rolePlanner  = "planner"
	roleExecutor = "executor"
	roleReviewer = "reviewer"

	defaultPrompt = "You are working on {{ issue.identifier }}.\n\n" +
		"Title: {{ issue.title }}\n\n{{ issue.description }}\n"
)

// stage is one agent of a pipeline.
type stage struct {
	Provider string `json:"provider"`
	Role     string `json:"role"`
	Profile  string `json:"profile,omitzero"`
	Command  string `json:"command,omitzero"`
}

// taskWorkflow is WORKFLOW.md. Its numbers, and each provider's section, are read from the header by their paths.
type taskWorkflow struct {
	Workspace struct {
		Root string `json:"root"`
	} `json:"workspace"`
	Agent struct {
		Provider  string   `json:"provider"`
		Profile   string   `json:"profile"`
		Command   string   `json:"command"`
		Providers []stage  `json:"providers"`
		PassEnv   []string `json:"pass_env"`
	} `json:"agent"`
	Hooks   map[string]string `json:"hooks"`
	Routing struct {
		Enabled    *bool           `json:"enabled"`
		Priorities map[string]int  `json:"priorities"`
		Overrides  []routeOverride `json:"overrides"`
	} `json:"routing"`

	header       jsonValue
	text, prompt string // text is "" where there is no file
	warnings     []violation
}

func parseWorkflow(data []byte) (w taskWorkflow, err error) {
	w.text = plainText(data)
	header, body, err := frontMatter(w.text, "")
	if err != nil {
		return w, err
	}
	if header.isNull() {
		header = jsonRecord()
	}
	w.header = mergePatch(jsonRecord(), header)
	w.prompt = cmp.Or(strings.TrimSpace(body), defaultPrompt)
	var flaws []violation
	for _, found := range checkSchema("workflow.v1", &w.header) {
		if found.Code == codeUnknownField {
			w.warnings = append(w.warnings, found)
		} else {
			flaws = append(flaws, found)
		}
	}
	if flaws != nil {
		return w, errors.New(joinViolations(flaws))
	}
	for _, unknown := range w.warnings {
		*unknown.node = jsonValue{name: unknown.node.name}
	}
	w.warnings = append(w.warnings, unknownTags(w.prompt)...)
	err = w.header.decodeInto(&w)
	return w, err
}

var (
	templateTag   = lazyPattern(`\{[{%].*?[%}]\}`)
	templateField = lazyPattern(`\{\{[\s\pZ]*issue\.(\w+)[\s\pZ]*\}\}`)
)

func unknownTags(prompt string) (warnings []violation) {
	// The values only keep the optional fields from being left out.
	input := taskInput{MaxAttempts: 1, Branch: "-", URL: "-", Assignee: "-", Tenant: "-", Principal: "-"}
	var fields []string
	for _, name := range toJSON(task{taskInput: input, LastError: "-"}).names() {
		fields = append(fields, plainName(name))
	}
	for _, tag := range templateTag().FindAllString(prompt, 20) {
		mention := templateField().FindStringSubmatch(tag)
		if mention == nil || !slices.Contains(fields, plainName(mention[1])) {
			message := "has " + quoteName(tag) + ", which is not {{ issue.FIELD }} with a task's field"
			warnings = append(warnings, violation{Path: "the prompt", Message: message})
		}
	}
	return warnings
}

func readWorkflow(root string) (taskWorkflow, error) {
	data, err := readFile(filepath.Join(root, workflowName))
	if errors.Is(err, fs.ErrNotExist) {
		return taskWorkflow{prompt: defaultPrompt}, nil
	}
	if err != nil {
		return taskWorkflow{}, err
	}
	return parseWorkflow(data)
}

// taskSettings is the workflow, with the environment and the flags laid over it.
type taskSettings struct {
	taskWorkflow
	root, persistence      string
	tenant, principal      string // for a task that names none
	concurrency, attempts  int
	maxTurns, rework, tail int
	port                   int // -1 for none
	poll, stale            time.Duration
	retryDelay, timeout    time.Duration // timeout is 0 where each provider's own holds
}

func (s *taskSettings) stateRoot() string { return filepath.Join(s.persistence, taskFolder) }

// loadTaskSettings takes the flags that were given, by name.
func loadTaskSettings(root, persistence string, flags map[string][]string) (*taskSettings, error) {
	workflow, err := readWorkflow(root)
	if err != nil {
		return nil, errTaskWorkflow.because("%s: %v", workflowName, err)
	}
	if kind := os.Getenv(taskVariable + "TRACKER_KIND"); kind != "" && kind != "filesystem" {
		return nil, errUsage.saying("%sTRACKER_KIND can only be filesystem", taskVariable)
	}
	s := &taskSettings{taskWorkflow: workflow, root: root, persistence: persistence}
	s.Agent.PassEnv = slices.Concat(s.Agent.PassEnv, flags["pass-env"])
	n := &numberReader{flags: flags, header: s.header}
	s.concurrency = n.from("concurrency", "WORKER_CONCURRENCY", "agent.max_concurrent_agents").number(2, 1, 64)
	s.attempts = n.from("attempts", "MAX_ATTEMPTS", "agent.max_attempts").number(3, 1, 100)
	s.maxTurns = n.from("", "AGENT_MAX_TURNS", "agent.max_turns").number(4, 1, 100)
	s.rework = n.from("", "MAX_REWORK", "agent.max_rework").number(2, 0, 100)
	s.tail = n.from("", "LOG_TAIL_CHARS", "").number(12000, 1, 100_000)
	s.port = n.from("port", "PORT", "server.port").number(-1, 0, 65535)
	s.poll = n.from("poll", "POLL_INTERVAL_MS", "poll.interval_ms").milliseconds(1200, 10)
	s.stale = n.from("", "STALE_IN_PROGRESS_MS", "").milliseconds(20_000, 300)
	s.retryDelay = n.from("", "RETRY_DELAY_MS", "").milliseconds(3000, 0)
	s.timeout = n.from("", "AGENT_TIMEOUT_MS", "").milliseconds(0, 1)
	return s, n.err
}

// numberReader keeps the first error among the settings that it reads.
type numberReader struct {
	flags  map[string][]string
	header jsonValue
	err    error
}

// givenNumber is a setting as it was written, or "" if it was not.
type givenNumber struct {
	reader       *numberReader
	text, origin string
}

// from prefers a flag, then a variable, then a path in the workflow's header.
func (n *numberReader) from(flag, variable, path string) givenNumber {
	if text := cmp.Or(n.flags[flag]...); text != "" {
		return givenNumber{n, text, "--" + flag}
	}
	if text := strings.TrimSpace(os.Getenv(taskVariable + variable)); text != "" {
		return givenNumber{n, text, taskVariable + variable}
	}
	if written := n.header.at("/" + strings.ReplaceAll(path, ".", "/")); written != nil {
		return givenNumber{n, written.text, path + " in " + workflowName}
	}
	return givenNumber{reader: n}
}

func (g givenNumber) number(usual, least, most int) int {
	if g.text == "" {
		return usual
	}
	value, err := strconv.Atoi(g.text)
	isValid := err == nil && value >= least && value <= most
	if !isValid && g.reader.err == nil {
		g.reader.err = errUsage.saying("%s takes a whole number from %d to %d", g.origin, least, most)
	}
	return value
}

func (g givenNumber) milliseconds(usual, least int) time.Duration {
	const day = 86_400_000
	return time.Duration(g.number(usual, least, day)) * time.Millisecond
}

// stagesFor gives a task's pipeline, with all that its stages leave out filled in.
func (s *taskSettings) stagesFor(t *task) []stage {
	chosen := cmp.Or(os.Getenv(taskVariable+"AGENT_PROVIDER"), s.Agent.Provider)
	fallback := "codex"
	if s.ownCommand("codex") == "" && s.ownCommand("claude") != "" {
		fallback = "claude"
	}
	stages := slices.Clone(s.outlineFor(t, chosen))
	for i := range stages {
		own := &stages[i]
		own.Provider = cmp.Or(own.Provider, chosen, fallback)
		own.Role = cmp.Or(own.Role, roleExecutor)
		own.Profile = cmp.Or(own.Profile, s.Agent.Profile)
	}
	return stages
}

// outlineFor prefers an override's pipeline, and then the workflow's. Routing makes one only where the user has
// given both providers a command and chosen neither.
func (s *taskSettings) outlineFor(t *task, chosen string) []stage {
	if override := s.overrideFor(t); override != nil && len(override.Providers) > 0 {
		return override.Providers
	}
	if len(s.Agent.Providers) > 0 {
		return s.Agent.Providers
	}
	hasBoth := s.ownCommand("codex") != "" && s.ownCommand("claude") != ""
	if !s.routes() || chosen != "" || !hasBoth {
		return []stage{{}}
	}
	profile := cmp.Or(s.Agent.Profile, "agency-"+t.Category)
	return []stage{
		{Provider: "claude", Role: rolePlanner, Profile: profile},
		{Provider: "codex", Role: roleExecutor, Profile: profile},
		{Provider: "claude", Role: roleReviewer, Profile: profile},
	}
}

// ownCommand is the one in a provider's section of the header.
func (s *taskSettings) ownCommand(provider string) string {
	return s.header.get(provider).get("command").text
}

// commandFor is "" where the user has written none.
func (s *taskSettings) commandFor(own stage) string {
	fromVariable := strings.TrimSpace(os.Getenv(taskVariable + "AGENT_COMMAND"))
	return cmp.Or(own.Command, fromVariable, s.ownCommand(own.Provider), s.Agent.Command)
}

func (s *taskSettings) timeoutFor(own stage) time.Duration {
	written := func(provider string) time.Duration {
		return time.Duration(s.header.get(provider).get("timeout_ms").count()) * time.Millisecond
	}
	return cmp.Or(s.timeout, written(own.Provider), written("codex"), 2*time.Minute)
}

// checkCommands finds a stage that has nothing to run before a task spends an attempt on it.
func (s *taskSettings) checkCommands() error {
	stages := s.stagesFor(new(task))
	for _, override := range s.Routing.Overrides {
		for _, own := range override.Providers {
			stages = append(stages, stage{Provider: cmp.Or(own.Provider, stages[0].Provider), Command: own.Command})
		}
	}
	for _, own := range stages {
		_, missing := exec.LookPath(own.Provider)
		if s.commandFor(own) == "" && (usualCommand(own.Provider) == "" || missing != nil) {
			return errTaskWorkflow.saying("there is no command to run %s with", own.Provider).advising(
				"Install codex or claude and name it in %[1]sAGENT_PROVIDER, "+
					"or set %[1]sAGENT_COMMAND, or %s.command in %s.",
				taskVariable, own.Provider, workflowName)
		}
	}
	return nil
}

type routing struct {
	Category  string   `json:"capabilityCategory"`
	Overlays  []string `json:"capabilityOverlays"`
	Rationale []string `json:"capabilityRationale"`
	Inferred  []string `json:"inferredPaths"`
}

type routeOverride struct {
	Match     routeMatch `json:"match"`
	Category  string     `json:"category"`
	Overlays  []string   `json:"overlays"`
	Rationale []string   `json:"rationale"`
	Providers []stage    `json:"providers"`
}

type routeMatch struct {
	Category string   `json:"category"`
	Labels   []string `json:"labels"` // all of them
	Terms    []string `json:"terms"`  // any
	Paths    []string `json:"paths"`  // any
}

// categories are in the order in which they are tried. A lower rank runs first. A _ joins the words of a phrase.
var categories = []struct {
	name                   string
	rank                   int
	words, paths, overlays string
}{
	{
		name:  "frontend-ui",
		rank:  4,
		words: "frontend ui ux design css html layout component react vue",
		paths: "web frontend ui component dashboard style .css .scss .sass .less .html .tsx .jsx .vue " +
			".svelte",
		overlays: "impeccable frontend-design",
	},
	{
		name: "security",
		rank: 0,
		words: "security auth authentication authorization oauth token secret permission compliance " +
			"vulnerability vulnerabilities",
		paths:    "security auth crypto secret permission token .pem .key .crt",
		overlays: "security-review",
	},
	{
		name:     "architecture",
		rank:     5,
		words:    "architecture designdoc spec workflow orchestration orchestrator roadmap plan",
		paths:    "claude_md openspec",
		overlays: "spec-review",
	},
	{
		name:     "devops",
		rank:     3,
		words:    "deploy deployment release ci cicd docker dockerfile terraform kubernetes github_actions",
		paths:    "docker k8s helm terraform infra deploy release .yml .yaml .tf",
		overlays: "delivery-review",
	},
	{
		name:     "bugfix",
		rank:     1,
		words:    "bug bugfix fix regression debug crash broken error fail failing failure",
		overlays: "debug",
	},
	{
		name:     "backend",
		rank:     2,
		words:    "api backend database protocol server ws websocket persistence",
		paths:    "api protocol server persistence scanner ws websocket db .sql",
		overlays: "backend-review",
	},
	{
		name:     "documentation",
		rank:     6,
		words:    "docs readme guide documentation tutorial",
		paths:    "docs readme guide tutorial .md .mdx",
		overlays: "documentation",
	},
	{name: "default", rank: 7},
	{name: "workflow-disabled", rank: 8},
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
	isGap := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	words := strings.FieldsFunc(strings.ToLower(strings.Join(texts, " ")), isGap)
	return " " + strings.Join(words, " ") + " "
}

// hasWord also takes the plural.
func hasWord(words, term string) bool {
	term = strings.TrimSuffix(spacedWords(term), " ")
	if term == " " {
		return false
	}
	endsIn := func(ending string) bool { return strings.Contains(words, term+ending+" ") }
	takesES := strings.ContainsAny(term[len(term)-1:], "xhs")
	return endsIn("") || endsIn("s") || takesES && endsIn("es")
}

func (t *task) ownLabels() []string {
	return slices.DeleteFunc(append([]string{}, t.Labels...), func(label string) bool {
		return strings.HasPrefix(label, "capability:") || strings.HasPrefix(label, "overlay:")
	})
}

// phrases keep a word from counting for one category where it is part of another's phrase.
var phrases = strings.NewReplacer(
	" design docs ", " designdoc ",
	" design doc ", " designdoc ",
	" github workflows ", " github actions ",
)

func (t *task) words() string {
	texts := []string{t.Identifier, t.Title, t.Description}
	return spacedWords(slices.Concat(texts, t.ownLabels(), t.allPaths())...)
}

func (t *task) allPaths() []string { return slices.Concat(t.Paths, t.Inferred) }

var mentionedPath = lazyPattern(`(?:^|[\s"'(` + "`" + `])` +
	`((?:[\w.-]+/)+[\w.-]*\w|` + // with a folder, or else with a known extension
	`[\w-]+\.(?:[cm]?[jt]sx?|go|py|rb|rs|java|s?css|html|vue|svelte|sql|ya?ml|tf|mdx?|pem|json))\b`)

// route takes the files that have changed in the task's workspace.
func (s *taskSettings) route(t *task, changed []string) {
	t.routing = routing{
		Category:  "workflow-disabled",
		Overlays:  []string{},
		Rationale: []string{"routing is off"},
		Inferred:  []string{},
	}
	t.Labels = t.ownLabels()
	if !s.routes() {
		return
	}
	if len(t.Paths) == 0 {
		for _, match := range mentionedPath().FindAllStringSubmatch(t.Title+"\n"+t.Description, 32) {
			t.Inferred = append(t.Inferred, match[1])
		}
		t.Inferred = append([]string{}, uniqueNames(t.Inferred, changed)...)
	}
	t.Category, t.Overlays, t.Rationale = t.classify()
	if override := s.overrideFor(t); override != nil {
		t.Category = cmp.Or(override.Category, t.Category)
		t.Overlays = append([]string{}, uniqueNames(t.Overlays, override.Overlays)...)
		t.Rationale = slices.Concat(t.Rationale, []string{"an override matches"}, override.Rationale)
	}
	t.Labels = append(t.Labels, "capability:"+t.Category)
	for _, overlay := range t.Overlays {
		t.Labels = append(t.Labels, "overlay:"+overlay)
	}
}

func (t *task) classify() (category string, overlays, rationale []string) {
	words := phrases.Replace(t.words())
	paths := t.allPaths()
	pathWords := spacedWords(paths...)
	for _, c := range categories {
		for _, word := range strings.Fields(c.words) {
			if hasWord(words, word) {
				return c.name, strings.Fields(c.overlays), []string{"it has the word " + word}
			}
		}
		for _, hint := range strings.Fields(c.paths) {
			isWord := hint[0] != '.'
			if isWord && hasWord(pathWords, hint) || hasExtension(paths, hint) {
				return c.name, strings.Fields(c.overlays), []string{"a path has " + hint}
			}
		}
	}
	return "default", []string{}, []string{"no word or path names a category"}
}

func hasExtension(paths []string, extension string) bool {
	return slices.ContainsFunc(paths, func(p string) bool { return strings.EqualFold(path.Ext(p), extension) })
}

// hasPathPart goes by whole names, so that src/api is not src/apiary.
func hasPathPart(paths []string, part string) bool {
	part = strings.ToLower(strings.Trim(strings.TrimPrefix(part, "./"), "/*"))
	isUnder := func(p string) bool { return strings.Contains("/"+strings.ToLower(p)+"/", "/"+part+"/") }
	return slices.ContainsFunc(paths, isUnder) || hasExtension(paths, part)
}

// overrideFor finds the first that matches, or nil.
func (s *taskSettings) overrideFor(t *task) *routeOverride {
	if !s.routes() || s.Routing.Overrides == nil {
		return nil
	}
	category, _, _ := t.classify()
	words := t.words()
	for i, override := range s.Routing.Overrides {
		if override.Match.holds(t, category, words) {
			return &s.Routing.Overrides[i]
		}
	}
	return nil
}

// holds needs all of its conditions, and at least one.
func (m routeMatch) holds(t *task, category, words string) bool {
	lacksLabel := func(label string) bool { return !containsFold(t.ownLabels(), label) }
	hasTerm := func(term string) bool { return hasWord(words, term) }
	hasPath := func(part string) bool { return hasPathPart(t.allPaths(), part) }
	switch {
	case m.Category == "" && len(m.Labels)+len(m.Terms)+len(m.Paths) == 0,
		m.Category != "" && m.Category != category,
		slices.ContainsFunc(m.Labels, lacksLabel),
		len(m.Terms) > 0 && !slices.ContainsFunc(m.Terms, hasTerm),
		len(m.Paths) > 0 && !slices.ContainsFunc(m.Paths, hasPath):
		return false
	}
	return true
}
