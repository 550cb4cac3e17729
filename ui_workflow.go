//go:build !minimal

package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// A workflow is a view of one capability. Each step holds some of its keys, and nothing
// but the config is ever stored, so a graph can promise no more than the config enforces.

// workflowSteps are in the only order in which they can happen.
var workflowSteps = []string{
	"binding", "read", "capability", "evidence", "proposal", "approval", "writeback", "replay", "end",
}

var stepKeys = map[string][]string{
	"binding":    {"context"},
	"read":       {"source", "target", "lookup", "visible_columns"},
	"capability": {"name", "description", "args"},
	"proposal":   {"operation", "patch", "allowed_columns", "numeric_bounds", "transition_guards", "conflict_guard"},
	"approval":   {"approval"},
	"writeback":  {"executor"},
}

// stepGuards lists the steps that every path to a step must have passed.
var stepGuards = []struct {
	step, what string
	needs      []string
}{
	{"writeback", "a write", []string{"binding", "evidence", "proposal", "approval"}},
	{"approval", "approval", []string{"proposal"}},
	{"proposal", "a proposal", []string{"evidence"}},
	{"read", "the read", []string{"binding"}},
	{"end", "the end", []string{"read", "capability", "evidence"}},
}

type capabilityGraph struct {
	Steps []string    `json:"nodes"`
	Edges [][2]string `json:"edges"` // from, to
	// Settings holds each key's JSON as text, so that a browser rounds no number in it.
	Settings map[string]string `json:"settings"`
	// Base is the hash of the capability that it was drawn from, so that an old page cannot undo a later edit.
	Base string `json:"base"`
}

func workflowFor(cfg *config, c *capability, written jsonValue) capabilityGraph {
	w := capabilityGraph{Settings: map[string]string{}}
	for _, step := range workflowSteps {
		for _, key := range stepKeys[step] {
			if value := written.member(key); value != nil {
				w.Settings[key] = string(marshal(value))
			}
		}
		if !takesStep(cfg, c, step) {
			continue
		}
		if len(w.Steps) > 0 {
			previous := w.Steps[len(w.Steps)-1]
			w.Edges = append(w.Edges, [2]string{previous, step})
		}
		w.Steps = append(w.Steps, step)
	}
	return w
}

// whyNotEditable is "" for a capability that a graph can hold.
func whyNotEditable(c *capability) string {
	switch {
	case c.searches():
		return "It is a search, and this page edits only tools that find their rows by key."
	case c.Steps != nil:
		return "It is a change in steps, and this page edits only tools that have one target."
	}
	return ""
}

// fixedTool is one that the page shows and cannot edit.
type fixedTool struct {
	Reason  string `json:"reason"`
	Summary string `json:"summary,omitempty"`
	Config  string `json:"config"`
}

func takesStep(cfg *config, c *capability, step string) bool {
	switch step {
	case "proposal":
		return c.proposes()
	case "approval", "writeback":
		return c.proposes() && cfg.Mode == modeReview
	}
	return true
}

func (w capabilityGraph) has(step string) bool { return slices.Contains(w.Steps, step) }

// neighbours returns the steps that lead to this one, and those that it leads to.
func (w capabilityGraph) neighbours(step string) (before, after []string) {
	for _, edge := range w.Edges {
		from, to := edge[0], edge[1]
		if to == step {
			before = append(before, from)
		}
		if from == step {
			after = append(after, to)
		}
	}
	return before, after
}

// reachesWithout reports whether some path from a start gets to the step and avoids the other.
func (w capabilityGraph) reachesWithout(step, avoided string) bool {
	reached := map[string]bool{}
	for _, at := range workflowSteps { // edges only go forward
		if at == avoided {
			continue
		}
		before, _ := w.neighbours(at)
		isStart := len(before) == 0
		reached[at] = isStart || slices.ContainsFunc(before, func(from string) bool { return reached[from] })
	}
	return reached[step]
}

// problems lists all that is wrong with the graph's shape.
func (w capabilityGraph) problems(mode string) []string {
	repeatsAStep := len(uniqueNames(w.Steps)) != len(w.Steps)
	inventsAStep := len(uniqueNames(workflowSteps, w.Steps)) != len(workflowSteps)
	if len(w.Edges) > 100 || repeatsAStep || inventsAStep {
		return []string{"A workflow has at most one of each step: " + joinNames(workflowSteps) + "."}
	}
	if found := w.impossibleEdges(); found != nil {
		return found
	}
	return slices.Concat(w.skippedGuards(), w.looseEnds(), w.modeProblems(mode))
}

func (w capabilityGraph) impossibleEdges() (found []string) {
	for _, edge := range w.Edges {
		from, to := edge[0], edge[1]
		goesForward := slices.Index(workflowSteps, from) < slices.Index(workflowSteps, to)
		if !w.has(from) || !w.has(to) || !goesForward {
			found = append(found, fmt.Sprintf("%s cannot lead to %s.", quoteName(from), quoteName(to)))
		}
	}
	return found
}

func (w capabilityGraph) skippedGuards() (found []string) {
	for _, rule := range stepGuards {
		for _, needed := range rule.needs {
			if w.has(rule.step) && w.reachesWithout(rule.step, needed) {
				found = append(found, fmt.Sprintf("A path reaches %s without %s.", rule.what, needed))
			}
		}
	}
	return found
}

func (w capabilityGraph) looseEnds() (found []string) {
	for _, step := range w.Steps {
		_, after := w.neighbours(step)
		if step != "end" && len(after) == 0 {
			found = append(found, fmt.Sprintf("Nothing follows %s.", step))
		}
	}
	if !w.has("end") {
		found = append(found, "There is no end.")
	}
	return found
}

func (w capabilityGraph) modeProblems(mode string) []string {
	switch {
	case mode == modeReadOnly && w.has("proposal"):
		return []string{"The config is in read_only mode, which hides proposals. Change its mode in the file first."}
	case mode == modeReview && w.has("proposal") && !w.has("writeback"):
		return []string{"In review mode every proposal can be approved and written, so the graph needs those steps."}
	case mode == modeShadow && (w.has("approval") || w.has("writeback")):
		return []string{"In shadow mode nothing is approved or written."}
	}
	return nil
}

// applyTo sets the keys of the steps that are there. Those of the others stay as they are,
// unless a proposal becomes a read.
func (w capabilityGraph) applyTo(written jsonValue) (jsonValue, error) {
	kind := "read"
	if w.has("proposal") {
		kind = "proposal"
	}
	becomesRead := kind == "read" && written.get("kind").text != kind
	written.set("kind", toJSON(kind))
	for _, step := range workflowSteps {
		if !w.has(step) && !becomesRead {
			continue
		}
		for _, key := range stepKeys[step] {
			text := strings.TrimSpace(w.Settings[key])
			if text == "" || !w.has(step) {
				written = written.without(key)
				continue
			}
			value, err := parseJSON([]byte(text))
			if err != nil {
				return written, errWorkflow.saying("%s in %s is not valid JSON: %v", key, step, err)
			}
			written.set(key, value)
		}
	}
	return written, nil
}

func (r *uiRequest) workflows() (any, error) {
	draft, err := openDraft(r.configPath)
	if err != nil {
		return nil, err
	}
	flows := map[string]capabilityGraph{}
	fixed := map[string]fixedTool{}
	redacted := redactConfig(toJSON(draft.document), false)
	for i, written := range redacted.get("capabilities").items {
		c := &draft.cfg.Capabilities[i]
		if reason := whyNotEditable(c); reason != "" {
			tool := fixedTool{Reason: reason, Config: string(readableJSON(written))}
			if c.proposes() {
				tool.Summary = summarizeTool(draft.cfg, c)
			}
			fixed[c.Name] = tool
			continue
		}
		flow := workflowFor(draft.cfg, c, written)
		flow.Base = draft.document.get("capabilities").items[i].canonicalHash()
		flows[c.Name] = flow
	}
	choices := map[string][]string{
		"context":  sortedKeys(r.cfg.Contexts),
		"source":   sortedKeys(r.cfg.Sources),
		"executor": uniqueNames([]string{executorSQL}, sortedKeys(r.cfg.Executors)),
	}
	return map[string]any{
		"workflows": flows,
		"fixed":     fixed,
		"steps":     workflowSteps,
		"keys":      stepKeys,
		"choices":   choices,
	}, nil
}

func (r *uiRequest) saveWorkflow() (any, error) {
	r.saving.Lock()
	defer r.saving.Unlock()
	if r.configErr != nil {
		return nil, r.configErr
	}
	draft, err := openDraft(r.configPath)
	if err != nil {
		return nil, err
	}
	var w capabilityGraph
	if r.body.get("workflow").decodeInto(&w) != nil {
		return nil, errUsage.saying("a workflow has nodes, edges and settings")
	}
	if problems := w.problems(draft.cfg.Mode); len(problems) > 0 {
		return nil, errWorkflow.saying("%s", strings.Join(problems, "\n"))
	}
	if err := w.putIn(r.Context(), draft, r.body.get("capability").text); err != nil {
		return nil, err
	}
	return r.previewOrSaveWith(draft, nil, nil)
}

// putIn changes the capability that the graph was drawn from or, under a new name, adds one.
func (w capabilityGraph) putIn(ctx context.Context, draft *configDraft, drawnFrom string) error {
	capabilities := draft.document.member("capabilities")
	at := slices.IndexFunc(capabilities.items, func(c jsonValue) bool { return c.get("name").text == drawnFrom })
	if at < 0 {
		return errToolNotFound
	}
	if reason := whyNotEditable(&draft.cfg.Capabilities[at]); reason != "" {
		return errWorkflow.saying("%s", reason).advising("Edit it in %s.", draft.path)
	}
	original := capabilities.items[at]
	if w.Base != original.canonicalHash() {
		return errConfigChanged.saying("that tool has changed in the config since this page drew it").
			advising("Reload the page.")
	}
	written, err := w.applyTo(toJSON(original))
	if err != nil {
		return err
	}
	name := written.get("name").text
	if name == drawnFrom {
		capabilities.items[at] = written
	} else {
		capabilities.items = append(capabilities.items, written)
	}
	draft.tools = []string{name}
	draft.source = written.get("source").text
	if err := draft.checkEdit(ctx); err != nil {
		return err
	}
	for _, limit := range limitsLost(original, written) {
		dropped := violation{Path: limit, Code: "LIMIT_DROPPED", Message: "this change drops that limit"}
		draft.warnings = append(draft.warnings, dropped)
	}
	return nil
}
