//go:build !minimal

package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A workflow is a view of one capability. Each step holds some of its keys, and nothing
// but the config is ever stored, so a graph can promise no more than the config enforces.

// workflowSteps are in the only order in which they can happen.
var workflowSteps = []string{
	"binding", "read", "capability", "evidence", "proposal", "approval", "writeback", "replay", "end",
}

// proposalKeys are those that a proposal loses when it becomes a read.
var proposalKeys = strings.Fields(`operation patch allowed_columns numeric_bounds transition_guards conflict_guard
	approval executor`)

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
}

func workflowFor(cfg *config, c *capability) (w capabilityGraph) {
	for _, step := range workflowSteps {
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
		return []string{"The config is in read_only mode, which hides proposals. Change it under Sources first."}
	case mode == modeReview && w.has("proposal") && !w.has("writeback"):
		return []string{"In review mode every proposal can be approved and written, so the graph needs those steps."}
	case mode == modeShadow && (w.has("approval") || w.has("writeback")):
		return []string{"In shadow mode nothing is approved or written."}
	}
	return nil
}

// toolEdit is a capability as the page holds it.
type toolEdit struct {
	capabilityGraph
	Tool jsonValue `json:"tool"` // in the form that forPage gives it
	// DrawnFrom names the tool that it started as, unless it is new. Base is the hash of that tool,
	// so that an old page cannot undo a later edit.
	DrawnFrom string `json:"drawn_from"`
	Base      string `json:"base"`
}

// A browser would round a number and must not see a secret, so each travels as an object with one of these keys.
const numberKey, hiddenKey = "$number", "$hidden"

// forPage gives a tool with its numbers as text, and for each secret its place in the list that it returns.
func forPage(tool jsonValue) (shown jsonValue, secrets []jsonValue) {
	var convert func(written, redacted jsonValue) jsonValue
	convert = func(written, redacted jsonValue) jsonValue {
		if written.scalar != redacted.scalar {
			secrets = append(secrets, written)
			return jsonRecord(member(hiddenKey, len(secrets)-1)).named(written.name)
		}
		if written.kind == jsonNumber {
			return jsonRecord(textMember(numberKey, written.text)).named(written.name)
		}
		for i := range redacted.items {
			redacted.items[i] = convert(written.items[i], redacted.items[i])
		}
		return redacted
	}
	alone := toJSON(jsonRecord(jsonList(tool).named("capabilities")))
	shown = convert(tool, redactConfig(alone, false).get("capabilities").items[0])
	return shown, secrets
}

// fromPage undoes forPage. What was typed for a number and is none stays text, which the config's check refuses.
func fromPage(v jsonValue, secrets []jsonValue) jsonValue {
	if typed := v.member(numberKey); typed != nil {
		number, err := parseJSON([]byte(typed.text))
		if err != nil || number.kind != jsonNumber {
			return *typed
		}
		return number
	}
	if place, err := strconv.Atoi(v.get(hiddenKey).text); err == nil && place >= 0 && place < len(secrets) {
		return secrets[place]
	}
	return v.mapItems(func(item jsonValue) jsonValue { return fromPage(item, secrets) })
}

// written gives the edited tool as the config will have it. The graph decides whether it proposes.
func (e *toolEdit) written(original jsonValue) jsonValue {
	_, secrets := forPage(original)
	tool := fromPage(e.Tool, secrets)
	switch kind := tool.get("kind").text; {
	case e.has("proposal") && kind != "proposal":
		tool = tool.without("include")
		tool.set("kind", toJSON("proposal"))
	case !e.has("proposal") && kind == "proposal":
		tool = tool.without(proposalKeys...)
		tool.set("kind", toJSON("read"))
	}
	return tool
}

// placedTool is an edited tool in a draft that has yet to be checked.
type placedTool struct {
	edit              toolEdit
	draft             *configDraft
	place             int       // among the capabilities
	original, written jsonValue // the first is null for a new tool
}

// placeTool changes the capability that the request's edit was drawn from or, under a new name, adds one.
func (r *uiRequest) placeTool() (*placedTool, error) {
	draft, err := r.openExistingDraft()
	if err != nil {
		return nil, err
	}
	p := &placedTool{draft: draft}
	if r.body.decodeInto(&p.edit) != nil || p.edit.Tool.kind != jsonObject {
		return nil, errUsage.saying("a workflow has nodes, edges and a tool")
	}
	p.place = placeOfTool(draft, p.edit.DrawnFrom)
	tools := draft.document.member("capabilities")
	if p.place >= 0 {
		p.original = tools.items[p.place]
	}
	if p.edit.DrawnFrom != "" && p.edit.Base != p.original.canonicalHash() {
		return nil, errConfigChanged.saying("this tool has changed in the config since you began to edit it").
			advising("Discard your edits to see it as it is now.")
	}
	p.written = p.edit.written(p.original)
	name := p.written.get("name").text
	if p.place < 0 || name != p.edit.DrawnFrom {
		p.place = len(tools.items)
		tools.items = append(tools.items, jsonValue{})
	}
	tools.items[p.place] = p.written
	if p.edit.has("proposal") {
		draft.document.set("mode", toJSON(modeForProposals(r.cfg)))
	}
	draft.tools = []string{name}
	draft.source = p.written.get("source").text
	return p, nil
}

// modeForProposals is the config's mode once it has another proposal tool. Its first one starts in shadow mode,
// where nothing is written. Tools that read_only hides are never brought back in passing.
func modeForProposals(cfg *config) string {
	if cfg.Mode == modeReadOnly && len(proposalTools(cfg)) == 0 {
		return modeShadow
	}
	return cfg.Mode
}

// placeOfTool gives -1 where no capability has the name.
func placeOfTool(d *configDraft, name string) int {
	hasName := func(c jsonValue) bool { return c.get("name").text == name }
	return slices.IndexFunc(d.document.get("capabilities").items, hasName)
}

// openExistingDraft does not check the config again, as the request has done so.
func (r *uiRequest) openExistingDraft() (*configDraft, error) {
	if r.configErr != nil {
		return nil, r.configErr
	}
	draft := &configDraft{path: r.configPath, cfg: r.cfg}
	return draft, draft.read()
}

type listedTool struct {
	Name    string        `json:"name"`
	Kind    string        `json:"kind"`
	Source  string        `json:"source"`
	Tables  []listedTable `json:"tables"` // of each step
	Context string        `json:"context"`
	Tenant  string        `json:"tenant_key"` // of its first step
}

type listedTable struct {
	Schema string `json:"schema"`
	Table  string `json:"table"`
}

// workflows lists the tools, and what the page's fields can choose from.
func (r *uiRequest) workflows() (any, error) {
	if err := r.configFault(); err != nil {
		return nil, err
	}
	tools := []listedTool{}
	for i := range r.cfg.Capabilities {
		c := &r.cfg.Capabilities[i]
		var tables []listedTable
		for _, step := range c.steps() {
			tables = append(tables, listedTable{step.Target.Schema, step.Target.Table})
		}
		tools = append(tools, listedTool{c.Name, c.Kind, c.Source, tables, c.Context, c.steps()[0].Target.TenantKey})
	}
	return map[string]any{
		"tools":     tools,
		"steps":     workflowSteps,
		"mode":      modeForProposals(r.cfg),
		"sources":   sortedKeys(r.cfg.Sources),
		"contexts":  append([]string{}, sortedKeys(r.cfg.Contexts)...),
		"executors": append([]string{}, sortedKeys(r.cfg.Executors)...),
	}, nil
}

func (r *uiRequest) workflow() (any, error) {
	draft, err := r.openExistingDraft()
	if err != nil {
		return nil, err
	}
	name := r.PathValue("name")
	place, c := placeOfTool(draft, name), draft.cfg.capability(name)
	if place < 0 || c == nil {
		return nil, errToolNotFound.saying("the config has no tool called %s", quoteName(name)).
			advising("Choose another.")
	}
	written := draft.document.get("capabilities").items[place]
	shown, _ := forPage(written)
	return toolEdit{workflowFor(draft.cfg, c), shown, name, written.canonicalHash()}, nil
}

// checkWorkflow answers each edit on the page.
func (r *uiRequest) checkWorkflow() (any, error) {
	p, err := r.placeTool()
	if err != nil {
		return nil, err
	}
	judged := r.judge(p)
	judged.Problems = append(judged.Problems, judged.tenantProblems...)
	return judged, nil
}

// saveWorkflow previews or saves an edit in which checkWorkflow finds no fault. It writes the config alone.
func (r *uiRequest) saveWorkflow() (any, error) {
	r.saving.Lock()
	defer r.saving.Unlock()
	p, err := r.placeTool()
	if err != nil {
		return nil, err
	}
	judged := r.judge(p)
	if len(judged.Problems) > 0 {
		first := judged.Problems[0]
		return nil, errWorkflow.saying("%s: %s", cmp.Or(first.Path, "the workflow"), first.Message)
	}
	err = p.draft.checkEdit(r.Context())
	if isAny(err, errTenantMeaning) {
		return nil, asFault(err).advising(tenantAdvice)
	}
	if err != nil {
		return nil, err
	}
	judged.takeWarnings(p.draft.warnings, capabilityPath(p.place), p.draft.cfg)
	p.draft.warnings = judged.Warnings
	if judged.MetItsTables {
		p.draft.warnings = append(p.draft.warnings, tryAsReader(r.Context(), p.draft.cfg, p.place)...)
	}
	return r.previewOrSaveWith(p.draft, nil, nil)
}

// deleteWorkflow previews or saves the config without one tool.
func (r *uiRequest) deleteWorkflow() (any, error) {
	r.saving.Lock()
	defer r.saving.Unlock()
	draft, err := r.openExistingDraft()
	if err != nil {
		return nil, err
	}
	name := r.body.get("drawn_from").text
	place, tools := placeOfTool(draft, name), draft.document.member("capabilities")
	if place < 0 || r.body.get("base").text != tools.items[place].canonicalHash() {
		return nil, errConfigChanged.saying("this tool has changed in the config since you opened it").
			advising("Reload the page.")
	}
	if err := checkIsSpare(tools.items, name); err != nil {
		return nil, err
	}
	draft.source = tools.items[place].get("source").text
	draft.choices = []string{"The agent loses this tool. The ledger keeps its records."}
	if tools.items[place].get("kind").text == "proposal" {
		draft.choices = append(draft.choices, "Its open proposals can then not be applied.")
	}
	tools.items = slices.Delete(tools.items, place, place+1)
	if err := draft.check(); err != nil {
		return nil, err
	}
	return r.previewOrSaveWith(draft, nil, nil)
}

// checkIsSpare refuses to delete a tool that the config cannot do without.
func checkIsSpare(tools []jsonValue, name string) error {
	if len(tools) == 1 {
		return errWorkflow.saying("a config needs at least one tool").advising("Make another one first.")
	}
	listsItsRows := func(list jsonValue) bool { return list.get("search").text == name }
	var users []string
	for _, tool := range tools {
		other := tool.get("name").text
		if other != name && slices.ContainsFunc(tool.get("include").items, listsItsRows) {
			users = append(users, other)
		}
	}
	if users != nil {
		return errWorkflow.saying("it gives the related rows of %s", joinNames(users)).
			advising("Remove those first, in the read step of each.")
	}
	return nil
}
