package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A workflow is a view of one capability. Each step holds some of its keys, and nothing
// but the config is ever stored, so a graph can promise no more than the config enforces.

// workflowSteps are in the only order in which they can happen.
var workflowSteps = []string{"binding", "read", "capability", "evidence", "proposal", "approval", "writeback", "replay", "end"}

var stepKeys = map[string][]string{
	"binding":    {"context"},
	"read":       {"source", "target", "lookup", "visible_columns"},
	"capability": {"name", "description", "args"},
	"proposal":   {"patch", "allowed_columns", "numeric_bounds", "transition_guards", "conflict_guard"},
	"approval":   {"approval"},
	"writeback":  {"executor"},
}

type capabilityGraph struct {
	Steps []string    `json:"nodes"`
	Edges [][2]string `json:"edges"`
	// Settings holds each key's JSON as text, so that a browser rounds no number in it.
	Settings map[string]string `json:"settings"`
	// Base is the hash of the capability that it was drawn from, so that an old page cannot undo a later edit.
	Base string `json:"base"`
}

func workflowFor(cfg *config, c *capability, written jsonValue) capabilityGraph {
	w := capabilityGraph{Settings: map[string]string{}}
	for _, step := range workflowSteps {
		if !c.proposes() && step == "proposal" || (step == "approval" || step == "writeback") && !(c.proposes() && cfg.Mode == modeReview) {
			continue
		} else if w.Steps != nil {
			w.Edges = append(w.Edges, [2]string{w.Steps[len(w.Steps)-1], step})
		}
		w.Steps = append(w.Steps, step)
		for _, key := range stepKeys[step] {
			if value := written.member(key); value != nil {
				w.Settings[key] = string(marshal(value))
			}
		}
	}
	return w
}

// reachesWithout reports whether some path from a start gets to the step and avoids the other.
func (w capabilityGraph) reachesWithout(step, avoided string) bool {
	reached := map[string]bool{}
	for _, at := range workflowSteps { // edges only go forward
		entered := false
		for _, edge := range w.Edges {
			if edge[1] == at {
				entered, reached[at] = true, reached[at] || reached[edge[0]]
			}
		}
		reached[at] = at != avoided && (reached[at] || !entered)
	}
	return reached[step]
}

// problems lists all that is wrong with the graph's shape.
func (w capabilityGraph) problems(mode string) (found []string) {
	fail := func(format string, args ...any) { found = append(found, fmt.Sprintf(format, args...)) }
	has := func(step string) bool { return slices.Contains(w.Steps, step) }
	if len(w.Edges) > 100 || len(uniqueNames(w.Steps)) != len(w.Steps) || len(uniqueNames(workflowSteps, w.Steps)) != len(workflowSteps) {
		return []string{"A workflow has at most one of each step: " + joinNames(workflowSteps) + "."}
	}
	for _, edge := range w.Edges {
		if !has(edge[0]) || !has(edge[1]) || slices.Index(workflowSteps, edge[0]) >= slices.Index(workflowSteps, edge[1]) {
			fail("%s cannot lead to %s.", quoteName(edge[0]), quoteName(edge[1]))
		}
	}
	if found != nil {
		return found
	}
	for _, rule := range []struct {
		step, what string
		needs      []string
	}{
		{"writeback", "a write", []string{"binding", "evidence", "proposal", "approval"}},
		{"approval", "approval", []string{"proposal"}}, {"proposal", "a proposal", []string{"evidence"}},
		{"read", "the read", []string{"binding"}}, {"end", "the end", []string{"read", "capability", "evidence"}},
	} {
		for _, needed := range rule.needs {
			if has(rule.step) && w.reachesWithout(rule.step, needed) {
				fail("A path reaches %s without %s.", rule.what, needed)
			}
		}
	}
	for _, step := range uniqueNames(w.Steps, []string{"end"}) {
		if !has(step) {
			fail("There is no %s.", step)
		} else if step != "end" && !slices.ContainsFunc(w.Edges, func(edge [2]string) bool { return edge[0] == step }) {
			fail("Nothing follows %s.", step)
		}
	}
	switch {
	case has("proposal") && mode == modeReadOnly:
		fail("The config is in read_only mode, which hides proposals. Change its mode in the file first.")
	case has("proposal") && mode == modeReview && !has("writeback"):
		fail("In review mode every proposal can be approved and written, so the graph needs those steps.")
	case mode == modeShadow && (has("approval") || has("writeback")):
		fail("In shadow mode nothing is approved or written.")
	}
	return found
}

func (r *uiRequest) workflows() (any, error) {
	flows := map[string]capabilityGraph{}
	draft, err := openDraft(r.configPath)
	if err != nil {
		return nil, err
	}
	for i, written := range redactConfig(toJSON(draft.document), false).get("capabilities").items {
		c := &draft.cfg.Capabilities[i]
		if c.searches() { // it has no steps to arrange
			continue
		}
		flow := workflowFor(draft.cfg, c, written)
		flow.Base = draft.document.get("capabilities").items[i].canonicalHash()
		flows[c.Name] = flow
	}
	return map[string]any{"workflows": flows, "steps": workflowSteps, "keys": stepKeys, "choices": map[string][]string{
		"context": sortedKeys(r.cfg.Contexts), "source": sortedKeys(r.cfg.Sources), "executor": uniqueNames([]string{executorSQL}, sortedKeys(r.cfg.Executors))}}, nil
}

// saveWorkflow changes the capability that the graph came from or, under a new name, adds one.
func (r *uiRequest) saveWorkflow() (any, error) {
	r.saving.Lock()
	defer r.saving.Unlock()
	var w capabilityGraph
	draft, err := openDraft(r.configPath)
	if err = cmp.Or(r.configErr, err); err != nil {
		return nil, err
	} else if r.body.get("workflow").decodeInto(&w) != nil {
		return nil, errUsage.saying("a workflow has nodes, edges and settings")
	} else if problems := w.problems(draft.cfg.Mode); problems != nil {
		return nil, errWorkflow.saying("%s", strings.Join(problems, "\n"))
	}
	before, list := toJSON(draft.document), draft.document.member("capabilities")
	place := func(name string) int {
		return slices.IndexFunc(list.items, func(c jsonValue) bool { return c.get("name").text == name })
	}
	from := place(r.body.get("capability").text)
	if from < 0 {
		return nil, errToolNotFound
	} else if w.Base != list.items[from].canonicalHash() {
		return nil, errConfigChanged.saying("that tool has changed in the config since this page drew it").advising("Reload the page.")
	}
	original := list.items[from]
	written, err := w.applyTo(toJSON(list.items[from]))
	if err != nil {
		return nil, err
	} else if name := written.get("name").text; place(name) == from {
		list.items[from] = written
	} else {
		list.items = append(list.items, written)
	}
	draft.tools, draft.source = []string{written.get("name").text}, written.get("source").text
	if err := draft.check(); err != nil {
		return nil, err
	}
	for _, limit := range limitsLost(original, written) {
		draft.warnings = append(draft.warnings, violation{Path: limit, Code: "LIMIT_DROPPED", Message: "this change drops that limit"})
	}
	return r.previewOrSave(draft, before, nil)
}

// applyTo sets the keys of the steps that are there. A capability that proposes keeps those of the steps that shadow mode hides.
func (w capabilityGraph) applyTo(written jsonValue) (jsonValue, error) {
	proposes := slices.Contains(w.Steps, "proposal")
	written.set("kind", toJSON(choose(proposes, "proposal", "read")))
	for _, step := range workflowSteps {
		present := slices.Contains(w.Steps, step)
		for _, key := range stepKeys[step] {
			if text := strings.TrimSpace(w.Settings[key]); present && text != "" {
				value, err := parseJSON([]byte(text))
				if err != nil {
					return written, errWorkflow.saying("%s in %s is not valid JSON: %v", key, step, err)
				}
				written.set(key, value)
			} else if present || !proposes {
				written = written.without(key)
			}
		}
	}
	return written, nil
}
