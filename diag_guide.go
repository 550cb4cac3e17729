package main

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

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
