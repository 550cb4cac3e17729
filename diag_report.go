//go:build !minimal

package main

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
)

var reportSections = []struct {
	id      string
	intents []string
}{
	{"health", []string{"safety.connections", "safety.locks", "monitor.cluster-health", "monitor.ledger"}},
	{"capacity", []string{"capacity.size", "capacity.memory"}},
	{"perf", []string{"perf.slow-query", "perf.index-usage", "perf.cache-hit"}},
}

type diagWarning struct {
	Severity string `json:"severity"`
	Message  string `json:"message"`
	Source   string `json:"source,omitempty"`
}

type reportEvidence struct {
	Snippet     string      `json:"snippet"`
	Intent      string      `json:"intent"`
	Description string      `json:"description"`
	Status      string      `json:"status"`
	Reason      string      `json:"reason,omitempty"`
	Verdict     string      `json:"verdict"` // ok, attention or unknown
	RowCount    int         `json:"rowCount"`
	DurationMS  int64       `json:"durationMs"`
	Rows        []jsonValue `json:"rows"`
}

type reportSection struct {
	ID       string           `json:"id"`
	Verdict  string           `json:"verdict"`
	Evidence []reportEvidence `json:"evidence"`
}

type diagReport struct {
	SchemaVersion int             `json:"schemaVersion"`
	GeneratedAt   string          `json:"generatedAt"`
	Warnings      []diagWarning   `json:"warnings"`
	Suggested     []string        `json:"suggestedCommands"`
	Sections      []reportSection `json:"sections"`
	Context       *snapshot       `json:"context"`
}

type reportOptions struct {
	sections       []string
	probe, timeout time.Duration // with no probe, nothing connects
	rows           int
	brief          bool
	params         cells // for each query that declares them
}

func (s *snapshot) diagWarnings() []diagWarning {
	warnings := []diagWarning{}
	for _, message := range s.Warnings {
		warnings = append(warnings, diagWarning{"warn", message, "inspect"})
	}
	if s.probeErr != nil { // which is the first
		warnings[0].Severity = "error"
	}
	return warnings
}

func (d *diagnosis) report(o reportOptions) (*diagReport, error) {
	all := d.snippets()
	if err := all.checkDeclared(o.params); err != nil {
		return nil, err
	}
	context := d.snapshot(o.probe, o.brief)
	r := &diagReport{
		SchemaVersion: 1,
		GeneratedAt:   nowInstant(),
		Warnings:      context.diagWarnings(),
		Sections:      []reportSection{},
		Context:       context,
	}
	for _, group := range all.byKey() {
		if _, err := group.find(group[0].key, d.flavour()); isAny(err, errSnippetAmbiguous) {
			r.warn("warn", err.Error(), group[0].key)
		}
	}
	mayConnect := o.probe != 0 && d.configErr == nil
	for _, wanted := range reportSections {
		if !mayConnect || !slices.Contains(o.sections, wanted.id) {
			continue
		}
		section := reportSection{ID: wanted.id, Verdict: "ok", Evidence: []reportEvidence{}}
		for _, intent := range wanted.intents {
			for _, s := range all.withIntent(intent, d.flavour()) {
				section.add(r.gather(d, s, o))
			}
		}
		r.Sections = append(r.Sections, section)
	}
	r.Suggested = uniqueNames(r.Suggested, context.Suggested)
	return r, nil
}

func (all snippetSet) checkDeclared(params cells) error {
	var declared []string
	for _, s := range all {
		declared = append(declared, sortedKeys(s.Params)...)
	}
	for _, name := range sortedKeys(params) {
		if !slices.Contains(declared, name) {
			return errUsage.saying("no saved query has a parameter %s%s", quoteName(name), suggestion(name, declared))
		}
	}
	return nil
}

// add keeps the worst verdict.
func (s *reportSection) add(e reportEvidence) {
	s.Evidence = append(s.Evidence, e)
	if e.Verdict != "ok" && s.Verdict != "attention" {
		s.Verdict = e.Verdict
	}
}

func (r *diagReport) warn(severity, message, source string) {
	r.Warnings = append(r.Warnings, diagWarning{severity, message, source})
}

// gather runs one query. A row whose "problem" is not null needs attention.
func (r *diagReport) gather(d *diagnosis, s *snippet, o reportOptions) reportEvidence {
	e := reportEvidence{Snippet: s.key, Intent: s.Intent, Description: s.Description, Rows: []jsonValue{}}
	probeErr := r.Context.probeErr
	isUnreachable := probeErr != nil && asFault(probeErr).recoveryCode() != errTimeout.code
	if isUnreachable && s.Intent != "monitor.ledger" { // the context has warned of that
		e.fail(probeErr)
		return e
	}
	given := maps.Clone(o.params)
	maps.DeleteFunc(given, func(name string, _ scalar) bool { return !slices.Contains(sortedKeys(s.Params), name) })
	firstProblem := ""
	problems := 0
	started := time.Now()
	result, err := d.run(s, given, o.timeout, math.MaxInt, func(row jsonValue) bool {
		if problem := row.get("problem").text; problem != "" {
			firstProblem = cmp.Or(firstProblem, problem)
			problems++
		}
		e.RowCount++
		return e.RowCount <= o.rows && !o.brief
	})
	e.DurationMS = time.Since(started).Milliseconds()
	if err != nil {
		severity := e.fail(err)
		r.warn(severity, e.Reason, s.key)
		return e
	}
	e.Rows = append(e.Rows, result.rows...)
	e.Status = "ok"
	if e.RowCount == 0 {
		e.Status = "no-data"
	}
	e.Verdict = "ok"
	if problems > 0 {
		e.Verdict = "attention"
		r.warnOfProblems(s, firstProblem, problems)
	}
	return e
}

// fail says why there are no rows, and returns how much that matters.
func (e *reportEvidence) fail(err error) (severity string) {
	e.Reason = err.Error()
	e.RowCount = 0
	e.Verdict = "unknown"
	switch {
	case isAny(err, errDenied, errSnippetParam, errHiddenTable, errHiddenColumn):
		e.Status = "skipped"
		return "info"
	case isAny(err, errTimeout):
		e.Status = "timeout"
		e.Verdict = "attention"
		return "warn"
	}
	e.Status = "error"
	return "error"
}

func (r *diagReport) warnOfProblems(s *snippet, first string, count int) {
	message := first
	if count > 1 {
		message += fmt.Sprintf(" (and %d more)", count-1)
	}
	r.warn("warn", strings.TrimSpace(message+". "+s.Advice), s.key)
	r.Suggested = append(r.Suggested, s.command())
}

// ownChecks are the built-in queries that look at the config and the ledger.
func ownChecks() snippetSet {
	waiting := map[proposalState]time.Duration{
		statePending:  24 * time.Hour,
		stateApproved: time.Hour,
		stateIssued:   time.Hour,
	}
	unknown := map[proposalState]time.Duration{stateUnknown: 0}
	return snippetSet{{
		key:         "@diag/capability-indexes",
		layer:       builtinLayer,
		Intent:      "perf.index-usage",
		Description: "Whether an index serves each capability's lookup",
		Advice:      "Add an index that starts with those columns.",
		compute:     (*diagnosis).capabilityIndexes,
	}, {
		key:         "@diag/waiting-proposals",
		layer:       builtinLayer,
		Intent:      "monitor.ledger",
		Description: "Proposals that have waited a day for review, or an hour to be applied",
		Advice:      "Review or apply it, or cancel it.",
		compute:     func(d *diagnosis) ([]jsonValue, error) { return d.lingering(waiting) },
	}, {
		key:         "@diag/unknown-outcomes",
		layer:       builtinLayer,
		Intent:      "monitor.ledger",
		Description: "Changes that may or may not have been written",
		Advice:      "Settle it with `countersign apply ID`, or `countersign proposals resolve ID`.",
		compute:     func(d *diagnosis) ([]jsonValue, error) { return d.lingering(unknown) },
	}}
}

func (d *diagnosis) capabilityIndexes() (rows []jsonValue, err error) {
	l, err := d.connect(d.ctx, 0)
	if err != nil {
		return nil, err
	}
	defer l.close()
	l.recent = &recentTables{byName: map[[2]string]*table{}}
	for _, c := range d.cfg.stepsOn(d.source) {
		t, err := l.findTable(d.ctx, c.Target.Schema, c.Target.Table)
		if err != nil {
			return nil, err
		}
		if t == nil || t.isView { // drift reports the one, and the other has no index to look at
			continue
		}
		problem := ""
		if !slices.ContainsFunc(t.indexes, func(i index) bool { return servesLookup(i, c) }) {
			key := joinNames(c.Target.PrimaryKey)
			problem = fmt.Sprintf("%s has no index for its lookup by %s in %s", c.label(), key, t.name)
		}
		rows = append(rows, jsonRecord(
			textMember("capability", c.label()),
			textMember("table_name", t.name),
			member("problem", textOrNull(problem)),
		))
	}
	return rows, nil
}

// servesLookup holds for an index that, after any scope columns, goes on with the key.
func servesLookup(i index, c *capability) bool {
	scope := c.scopeColumns()
	afterScope := slices.IndexFunc(i.columns, func(name string) bool { return !containsFold(scope, name) })
	goesOnWithKey := afterScope >= 0 && containsFold(c.Target.PrimaryKey, i.columns[afterScope])
	scopeIsEnough := len(c.openKey()) == 0 && afterScope != 0
	return !i.partial && (goesOnWithKey || scopeIsEnough)
}

// lingering lists this source's proposals that have been in a state for longer than is given for it.
func (d *diagnosis) lingering(patience map[proposalState]time.Duration) (rows []jsonValue, err error) {
	store, err := openLedger(d.storePath)
	if err != nil {
		return nil, ignoring(err, errNoStore)
	}
	defer store.close()
	for _, state := range proposalStates {
		allowed, watched := patience[state]
		if !watched {
			continue
		}
		for p, err := range store.eachProposal(proposalFilter{state: string(state), mode: changeForReview}) {
			if err != nil {
				return nil, err
			}
			if ageOf(p.Change.CreatedAt) < allowed { // so are all that follow
				break
			}
			age := ageOf(p.UpdatedAt)
			if age < allowed || p.Change.Source.SourceID != d.source {
				continue
			}
			rows = append(rows, jsonRecord(
				textMember("proposal_id", p.ID),
				textMember("capability", p.Change.Action),
				member("state", state),
				textMember("problem", fmt.Sprintf("%s has been %s for %s", p.ID, state, age.Round(time.Second))),
			))
		}
	}
	return rows, nil
}

type guideStep struct {
	Order        int      `json:"order"`
	Command      string   `json:"command"`
	Risk         string   `json:"risk"`
	Rationale    string   `json:"rationale,omitempty"`
	Expects      string   `json:"expects,omitempty"`
	Snippet      string   `json:"snippet,omitempty"`
	Intent       string   `json:"intent,omitempty"`
	Interactive  bool     `json:"interactive,omitempty"`
	DBWrite      bool     `json:"dbWrite,omitempty"`
	Placeholders []string `json:"placeholders,omitempty"`
}

// guideGoals gives each goal's steps: an intent, or the name of one of planSteps.
var guideGoals = []struct {
	Goal        string `json:"goal"`
	Description string `json:"description"`
	steps       string
}{
	{"slow-query", "Find slow queries, and what slows them",
		"perf.slow-query safety.locks perf.cache-hit perf.index-usage suggest-perf doctor"},
	{"capacity", "See what takes up storage and memory",
		"capacity.size capacity.memory suggest-capacity doctor"},
	{"health", "Check connections, locks, the server and the ledger",
		"safety.connections safety.locks monitor.cluster-health monitor.ledger suggest-safety doctor"},
	{"index-usage", "See which indexes are used, and which are missing",
		"perf.index-usage suggest-perf doctor"},
	{"permissions", "Review the permission level, the blacklist and the saved queries",
		"blacklist queries doctor"},
	{"schema-overview", "Get to know a database",
		"list refresh suggest-capacity"},
}

type guidePlan struct {
	SchemaVersion int           `json:"schemaVersion"`
	GeneratedAt   string        `json:"generatedAt"`
	Goal          string        `json:"goal"`
	Steps         []guideStep   `json:"steps"`
	Warnings      []diagWarning `json:"warnings"`
	Context       *snapshot     `json:"context"`
}

// guide plans commands, and runs none. None of them changes a database.
func (d *diagnosis) guide(goal int, probe time.Duration, brief bool) *guidePlan {
	context := d.snapshot(probe, brief)
	all := d.snippets()
	names := "inspect " + guideGoals[goal].steps
	switch {
	case isAny(d.configErr, errConfigMissing):
		names = "init"
	case d.configErr != nil:
		names = "validate"
	}
	var steps []guideStep
	for _, name := range strings.Fields(names) {
		if s := all.bestFor(name, d.flavour()); s != nil {
			steps = append(steps, s.step())
			continue
		}
		isIntent := strings.Contains(name, ".")
		isNeedless := name == "refresh" && context.hasUsableCache()
		if !isIntent && !isNeedless {
			steps = append(steps, planStep(name, faultSubject{}))
		}
	}
	for i := range steps {
		if !steps[i].Interactive {
			steps[i].Risk = "readonly"
		}
	}
	return &guidePlan{
		SchemaVersion: 1,
		GeneratedAt:   nowInstant(),
		Goal:          guideGoals[goal].Goal,
		Steps:         numbered(steps, brief),
		Warnings:      context.diagWarnings(),
		Context:       context,
	}
}

// bestFor prefers the highest layer, and within it a query that is named for the intent. It may return nil.
func (all snippetSet) bestFor(intent, flavour string) *snippet {
	candidates := slices.DeleteFunc(all.withIntent(intent, flavour), func(s *snippet) bool { return !s.runsAsItIs() })
	if len(candidates) == 0 {
		return nil
	}
	_, topic, _ := strings.Cut(intent, ".")
	rank := func(s *snippet) int {
		rank := 2 * slices.Index(snippetLayers, s.layer)
		if strings.HasSuffix(s.key, "/"+topic) {
			rank++
		}
		return rank
	}
	return slices.MaxFunc(candidates, func(a, b *snippet) int { return rank(a) - rank(b) })
}

func (s *snippet) command() string { return productName + " q " + shellWord(s.key) + " --format json" }

func (s *snippet) step() guideStep {
	return guideStep{
		Command:   s.command(),
		Snippet:   s.key,
		Intent:    s.Intent,
		Rationale: cmp.Or(s.Description, "A saved query for "+s.Intent) + ".",
		Expects:   "Rows; one with a problem needs attention.",
	}
}

func numbered(steps []guideStep, brief bool) []guideStep {
	for i, step := range steps {
		if brief {
			steps[i] = guideStep{Command: step.Command, Risk: step.Risk, Snippet: step.Snippet, Intent: step.Intent}
		}
		steps[i].Order = i + 1
	}
	return steps
}
