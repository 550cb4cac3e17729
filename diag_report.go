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
	for i, message := range s.Warnings {
		warnings = append(warnings, diagWarning{choose(i == 0 && s.probeErr != nil, "error", "warn"), message, "inspect"})
	}
	return warnings
}

func (d *diagnosis) report(o reportOptions) (*diagReport, error) {
	all, declared := d.snippets(), []string(nil)
	for _, s := range all {
		declared = append(declared, sortedKeys(s.Params)...)
	}
	for _, name := range sortedKeys(o.params) {
		if !slices.Contains(declared, name) {
			return nil, errUsage.saying("no saved query has a parameter %s%s", quoteName(name), suggestion(name, declared))
		}
	}
	context := d.snapshot(o.probe, o.brief)
	r := &diagReport{1, nowInstant(), context.diagWarnings(), nil, []reportSection{}, context}
	for _, group := range all.byKey() {
		if _, err := group.find(group[0].key, d.flavour()); isAny(err, errSnippetAmbiguous) {
			r.Warnings = append(r.Warnings, diagWarning{"warn", err.Error(), group[0].key})
		}
	}
	for _, wanted := range reportSections {
		if o.probe == 0 || d.configErr != nil || !slices.Contains(o.sections, wanted.id) {
			continue
		}
		section := reportSection{wanted.id, "ok", []reportEvidence{}}
		for _, intent := range wanted.intents {
			for _, s := range all.withIntent(intent, d.flavour()) {
				e := r.gather(d, s, o)
				if section.Evidence = append(section.Evidence, e); e.Verdict != "ok" && section.Verdict != "attention" {
					section.Verdict = e.Verdict
				}
			}
		}
		r.Sections = append(r.Sections, section)
	}
	r.Suggested = uniqueNames(r.Suggested, context.Suggested)
	return r, nil
}

// gather runs one query. A row whose "problem" is not null needs attention.
func (r *diagReport) gather(d *diagnosis, s *snippet, o reportOptions) reportEvidence {
	e, started := reportEvidence{Snippet: s.key, Intent: s.Intent, Description: s.Description, Verdict: "unknown", Rows: []jsonValue{}}, time.Now()
	given := maps.Clone(o.params)
	maps.DeleteFunc(given, func(name string, _ scalar) bool { return !slices.Contains(sortedKeys(s.Params), name) })
	var result savedResult
	firstProblem, problems := "", 0
	err := r.Context.probeErr
	unreachable := err != nil && asFault(err).recoveryCode() != errTimeout.code && s.Intent != "monitor.ledger"
	if !unreachable {
		result, err = d.run(s, given, o.timeout, math.MaxInt, func(row jsonValue) bool {
			if problem := row.get("problem").text; problem != "" {
				firstProblem, problems = cmp.Or(firstProblem, problem), problems+1
			}
			e.RowCount++
			return e.RowCount <= o.rows && !o.brief
		})
	}
	e.DurationMS, e.Status = time.Since(started).Milliseconds(), "error"
	switch {
	case isAny(err, errDenied, errSnippetParam, errHiddenTable, errHiddenColumn):
		e.Status = "skipped"
	case isAny(err, errTimeout):
		e.Status, e.Verdict = "timeout", "attention"
	case err == nil:
		e.Status, e.Verdict = choose(e.RowCount == 0, "no-data", "ok"), "ok"
	}
	if err != nil {
		if e.Reason, e.RowCount = err.Error(), 0; !unreachable {
			r.Warnings = append(r.Warnings, diagWarning{map[string]string{"skipped": "info", "timeout": "warn", "error": "error"}[e.Status], e.Reason, s.key})
		}
		return e
	}
	if problems > 0 {
		more := choose(problems > 1, fmt.Sprintf(" (and %d more)", problems-1), "")
		e.Verdict, r.Warnings = "attention", append(r.Warnings, diagWarning{"warn", strings.TrimSpace(firstProblem + more + ". " + s.Advice), s.key})
		r.Suggested = append(r.Suggested, productName+" q "+shellWord(s.key)+" --format json")
	}
	e.Rows = append(e.Rows, result.rows...)
	return e
}

// ownChecks are the built-in queries that look at the config and the ledger.
func ownChecks() snippetSet {
	check := func(name, intent, description, advice string, compute func(*diagnosis) ([]jsonValue, error)) *snippet {
		return &snippet{key: "@diag/" + name, layer: snippetLayers[0], Intent: intent, Description: description, Advice: advice, compute: compute}
	}
	return snippetSet{
		check("capability-indexes", "perf.index-usage", "Whether an index serves each capability's lookup", "Add an index that starts with those columns.", (*diagnosis).capabilityIndexes),
		check("waiting-proposals", "monitor.ledger", "Proposals that have waited a day for review, or an hour to be applied", "Review or apply it, or cancel it.", func(d *diagnosis) ([]jsonValue, error) {
			return d.lingering(map[proposalState]time.Duration{statePending: 24 * time.Hour, stateApproved: time.Hour, stateIssued: time.Hour})
		}),
		check("unknown-outcomes", "monitor.ledger", "Changes that may or may not have been written", "Settle it with `countersign apply ID`, or `countersign proposals resolve ID`.", func(d *diagnosis) ([]jsonValue, error) {
			return d.lingering(map[proposalState]time.Duration{stateUnknown: 0})
		}),
	}
}

func (d *diagnosis) capabilityIndexes() (rows []jsonValue, err error) {
	l, err := d.connect(d.ctx, 0)
	if err != nil {
		return nil, err
	}
	defer l.close()
	l.recent = &recentTables{byName: map[[2]string]*table{}}
	for _, c := range d.capabilities() {
		t, err := l.findTable(d.ctx, c.Target.Schema, c.Target.Table)
		if err != nil {
			return nil, err
		} else if t == nil || t.isView { // drift reports the one, and the other has no index to look at
			continue
		}
		scope, problem := c.scopeColumns(), ""
		// An index serves if, after any scope columns, it goes on with the key.
		serves := func(i index) bool {
			rest := slices.IndexFunc(i.columns, func(name string) bool { return !containsFold(scope, name) })
			return !i.partial && (rest >= 0 && containsFold(c.Target.PrimaryKey, i.columns[rest]) || len(c.openKey()) == 0 && rest != 0)
		}
		if !slices.ContainsFunc(t.indexes, serves) {
			problem = fmt.Sprintf("%s has no index for its lookup by %s in %s", c.Name, joinNames(c.Target.PrimaryKey), t.name)
		}
		rows = append(rows, jsonRecord(textMember("capability", c.Name), textMember("table_name", t.name), member("problem", textOrNull(problem))))
	}
	return rows, nil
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
			} else if time.Since(valueOf(parseTimestamp(p.Change.CreatedAt)).Time) < allowed { // so are all that follow
				break
			} else if age := time.Since(valueOf(parseTimestamp(p.UpdatedAt)).Time); age >= allowed && p.Change.Source.SourceID == d.source {
				rows = append(rows, jsonRecord(textMember("proposal_id", p.ID), textMember("capability", p.Change.Action), member("state", state),
					textMember("problem", fmt.Sprintf("%s has been %s for %s", p.ID, state, age.Round(time.Second)))))
			}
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
	{"slow-query", "Find slow queries, and what slows them", "perf.slow-query safety.locks perf.cache-hit perf.index-usage suggest-perf doctor"},
	{"capacity", "See what takes up storage and memory", "capacity.size capacity.memory suggest-capacity doctor"},
	{"health", "Check connections, locks, the server and the ledger", "safety.connections safety.locks monitor.cluster-health monitor.ledger suggest-safety doctor"},
	{"index-usage", "See which indexes are used, and which are missing", "perf.index-usage suggest-perf doctor"},
	{"permissions", "Review the permission level, the blacklist and the saved queries", "blacklist queries doctor"},
	{"schema-overview", "Get to know a database", "list refresh suggest-capacity"},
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
	context, all := d.snapshot(probe, brief), d.snippets()
	plan := &guidePlan{1, nowInstant(), guideGoals[goal].Goal, nil, context.diagWarnings(), context}
	names := "inspect " + guideGoals[goal].steps
	if d.configErr != nil {
		names = choose(isAny(d.configErr, errConfigMissing), "init", "validate")
	}
	for _, name := range strings.Fields(names) {
		_, topic, isIntent := strings.Cut(name, ".")
		candidates := slices.DeleteFunc(all.withIntent(name, d.flavour()), func(s *snippet) bool { return !s.runsAsItIs() })
		if len(candidates) > 0 {
			rank := func(s *snippet) int {
				return 2*slices.Index(snippetLayers, s.layer) + choose(strings.HasSuffix(s.key, "/"+topic), 1, 0)
			}
			s := slices.MaxFunc(candidates, func(a, b *snippet) int { return rank(a) - rank(b) })
			plan.Steps = append(plan.Steps, guideStep{Command: productName + " q " + shellWord(s.key) + " --format json", Snippet: s.key, Intent: name,
				Rationale: cmp.Or(s.Description, "A saved query for "+name) + ".", Expects: "Rows; one with a problem needs attention."})
		} else if !isIntent && (name != "refresh" || !context.hasUsableCache()) {
			plan.Steps = append(plan.Steps, planStep(name, faultSubject{}))
		}
	}
	for i := range plan.Steps {
		if !plan.Steps[i].Interactive {
			plan.Steps[i].Risk = "readonly"
		}
	}
	plan.Steps = numbered(plan.Steps, brief)
	return plan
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
