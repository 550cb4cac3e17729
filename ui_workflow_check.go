//go:build !minimal

package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// This file judges a tool while it is edited: field by field, and in the page's words.

// toolVerdict has paths that start inside the tool, such as patch.fee.fixed. That of the whole tool is "".
type toolVerdict struct {
	Problems     []violation `json:"problems"`
	Warnings     []violation `json:"warnings"`
	Summary      string      `json:"summary"`
	Lane         string      `json:"lane"` // the most that can pass with no person
	LaneIsOpen   bool        `json:"lane_is_open"`
	MetItsTables bool        `json:"met_its_tables"`

	tenantProblems []violation // which are known early here; for a save, checkEdit has the last word
}

func (r *uiRequest) judge(p *placedTool) *toolVerdict {
	v := &toolVerdict{Problems: []violation{}, Warnings: []violation{}}
	for _, problem := range p.edit.problems(modeForProposals(r.cfg)) {
		v.refuse("", "%s", problem)
	}
	cfg, report := checkConfig(p.amongItsLinks())
	place := len(cfg.Capabilities) - 1
	own := capabilityPath(place)
	for _, found := range report.Errors {
		if found.Code == "ALLOWED_COLUMNS_REQUIRED" { // which the page keeps in step with the patch
			found.Path, found.Code = strings.TrimSuffix(found.Path, "allowed_columns")+"patch", "PATCH_REQUIRED"
		}
		found = inPageWords(found, own, cfg)
		v.refuse(found.Path, "%s", found.Message)
	}
	v.takeWarnings(report.Warnings, own, cfg)
	v.warnOfLosses(p)
	if place < 0 {
		return v
	}
	c := &cfg.Capabilities[place]
	if found, err := r.catalogOf(c.Source); err == nil {
		v.checkTables(c, found, cfg.Blacklist)
		v.checkTenantColumns(r, cfg, c)
	}
	v.warnOfConfig(r.cfg, cfg, c)
	if p.original.isNull() {
		v.warnOfOthersLimits(r.cfg, c)
	}
	if len(v.Problems) == 0 {
		v.Summary = summarizeTool(cfg, c)
		v.Lane, v.LaneIsOpen = summarizeLane(c)
	}
	return v
}

func capabilityPath(place int) string { return fmt.Sprintf("$.capabilities[%d]", place) }

// amongItsLinks is the config with only the tools that the edit can clash with, and then the edited one, so that
// a check takes no longer among a thousand. The preview checks the whole.
func (p *placedTool) amongItsLinks() jsonValue {
	name := p.written.get("name").text
	var included []string
	for _, list := range p.written.get("include").items {
		included = append(included, list.get("search").text)
	}
	isOfAnother := func(list jsonValue) bool { return list.get("search").text != name }
	var tools []jsonValue
	for i, tool := range p.draft.document.get("capabilities").items {
		other, lists := tool.get("name").text, tool.get("include").without()
		lists.items = slices.DeleteFunc(lists.items, isOfAnother)
		isLinked := len(lists.items) > 0 || slices.Contains(included, other)
		if i == p.place || !isLinked && underscoreName(other) != underscoreName(name) {
			continue
		}
		tool = tool.without("include")
		if len(lists.items) > 0 {
			tool.set("include", lists)
		}
		tools = append(tools, tool)
	}
	document := p.draft.document.without("capabilities")
	document.set("capabilities", jsonList(append(tools, p.written)...))
	return toJSON(document) // a copy, since the check empties what it refuses
}

// takeWarnings takes those about the tool at that path which it does not have yet.
func (v *toolVerdict) takeWarnings(warnings []violation, own string, cfg *config) {
	for _, found := range warnings {
		if !strings.HasPrefix(found.Path, own) {
			continue
		}
		if worded := inPageWords(found, own, cfg); !slices.Contains(v.Warnings, worded) {
			v.Warnings = append(v.Warnings, worded)
		}
	}
}

// refuse keeps one problem for each field.
func (v *toolVerdict) refuse(path, format string, args ...any) {
	isKnown := slices.ContainsFunc(v.Problems, func(earlier violation) bool { return earlier.Path == path })
	if path == "" || !isKnown {
		v.Problems = append(v.Problems, violation{Path: path, Message: fmt.Sprintf(format, args...)})
	}
}

func (v *toolVerdict) warn(path, code, message string) {
	v.Warnings = append(v.Warnings, violation{Path: path, Code: code, Message: message})
}

func (v *toolVerdict) warnOfLosses(p *placedTool) {
	if p.original.isNull() {
		return
	}
	original, name := p.original, p.written.get("name").text
	was, is := original.get("kind").text, p.written.get("kind").text
	if was != is && name == p.edit.DrawnFrom {
		v.warn("name", "KIND_CHANGED", name+" would be a "+was+" no longer. Give it a new name to have both.")
	}
	if is != "proposal" { // which can change nothing, and whose properties and page size are no limits to lose here
		original = original.without(proposalKeys...).without("translation")
	}
	if steps := p.written.get("steps").items; len(steps) > 0 && len(steps) == len(original.get("steps").items) {
		original = toJSON(original)
		for i, step := range steps { // A step that is renamed is not lost.
			original.member("steps").items[i].set("name", step.get("name"))
		}
	}
	for _, limit := range limitsLost(original, p.written) {
		v.warn(limit, "LIMIT_DROPPED", "This change drops that limit.")
	}
}

// warnOfOthersLimits is for a new tool that may write freely what another on its table may not.
func (v *toolVerdict) warnOfOthersLimits(cfg *config, c *capability) {
	for _, step := range c.steps() {
		for _, column := range sortedKeys(step.Patch) {
			isLimitedBy := func(tool *capability) bool {
				_, isBounded := tool.NumericBounds[column]
				_, isGuarded := tool.TransitionGuards[column]
				return isBounded || isGuarded
			}
			others := toolsOn(cfg, step.Target.Schema, step.Target.Table)
			if at := slices.IndexFunc(others, isLimitedBy); at >= 0 && !isLimitedBy(step) {
				v.warn("", "LIMIT_NOT_TAKEN", others[at].Name+" limits "+column+", and this tool does not.")
			}
		}
	}
}

// warnOfConfig says what a proposal tool changes, or lacks, in the config around it.
func (v *toolVerdict) warnOfConfig(before, after *config, c *capability) {
	if after.Mode != before.Mode {
		v.warn("mode", "MODE_CHANGED", "Saving also puts the config in shadow mode, where proposals are recorded "+
			"and never applied. Review mode is turned on under Sources.")
	}
	isWritten := after.Mode == modeReview && c.proposes() && after.executorFor(c).Type == executorSQL
	if isWritten && after.Sources[c.Source].WriteURLEnv == "" {
		v.warn("source", "WRITEBACK_DISABLED", "Its source names no write URL, so apply needs "+fallbackWriteURLEnv+".")
	}
}

const tenantAdvice = "Choose another column, or find the tenant through a reference."

// checkTenantColumns refuses a new tenant column that means something else than the config's.
func (v *toolVerdict) checkTenantColumns(r *uiRequest, after *config, c *capability) {
	known := tenantUsesOf(r.cfg, nil)
	isNew := func(use tenantUse) bool { return !slices.ContainsFunc(known, use.repeats) }
	if len(v.Problems) > 0 || !slices.ContainsFunc(tenantUsesOf(after, nil), isNew) {
		return
	}
	inspections := r.tenantCatalogs()
	earlier := tenantUsesOf(r.cfg, inspections)
	others := slices.DeleteFunc(slices.Clone(earlier), func(use tenantUse) bool { return use.tool == c.Name })
	edited := tenantUsesOf(after, inspections)
	for _, use := range edited {
		if !isNew(use) {
			continue
		}
		refusal := use.check(slices.Concat(others, edited))
		if refusal == nil {
			continue
		}
		path := "target.tenant_key"
		isItsStep := func(step capability) bool { return step.Target.Table == use.reach.Table }
		if step := slices.IndexFunc(c.Steps, isItsStep); step >= 0 {
			path = fmt.Sprintf("steps[%d].%s", step, path)
		}
		message := refusal.Error() + ". " + tenantAdvice
		v.tenantProblems = []violation{{Path: path, Message: message}}
		return
	}
}

// pageWords are for those of the config's findings whose own words speak of its JSON.
var pageWords = map[string]string{
	"TENANT_GUARD_REQUIRED":          "Choose the tenant's column, or tick that every tenant shares this table.",
	"VISIBLE_COLUMNS_REQUIRED":       "Tick at least one column.",
	"PATCH_REQUIRED":                 "Add at least one column to set.",
	codeUnknownField:                 "Countersign does not know this key, and keeps it as it is.",
	"CONFLICT_GUARD_REQUIRED":        "Choose how a changed row is noticed.",
	"CONFLICT_GUARD_COLUMN_REQUIRED": "Choose how a changed row is noticed.",
	"VERSION_COLUMN_WRITABLE":        "This is the version column, which apply advances by itself.",
	"DUPLICATE_CAPABILITY_NAME":      "Another tool has this name.",
	"INVALID_NUMERIC_RANGE":          "The lowest must not be above the highest.",
	"POLICY_REQUIRED":                "Say how many rows a day may pass.",
	"POLICY_COLUMN_REQUIRED":         "Limit this column, or tick that it may pass without a limit.",
	"POLICY_BOUND_NEVER_FAILS":       "The tool cannot propose a value outside these. Give the largest change too.",
	"POLICY_COLUMN_HIDDEN":           "What passes would give this hidden value away, so let the agent see it.",
	"PATCH_FIXED_OUT_OF_BOUNDS":      "This is outside the column's lowest and highest, below.",
}

// policyKeyWords are for a green lane in a config that lists reviewers, and none for the policy.
const policyKeyWords = "Approvals here are signed, so the lane needs a key too. Run `" + productName +
	" reviewers keygen green_lane --role policy`, and add the entry that it prints to the config's reviewers."

var keyWords = strings.NewReplacer(
	"must be column, measure (before, after or absolute_delta) and maximum, or a list of those",
	"needs a column, and the number that its total may come to",
	"in visible_columns", "among the columns that the agent sees", "target.scope", "the scope",
	"has a minimum or maximum", "has a lowest or highest value", "neither lookup nor patch", "no key and no column",
	"required_role", "role", "reviewers lists", "the config lists", "of type integer, not string", "a whole number",
	"of type integer, not number", "a whole number", "of type number, not string", "a number, such as 1250.5",
)

// inPageWords takes the path of the edited tool. A finding about anything else is one about the whole edit.
func inPageWords(found violation, own string, cfg *config) violation {
	path, isOwn := strings.CutPrefix(found.Path, own)
	if !isOwn {
		for i := range cfg.Capabilities {
			if strings.HasPrefix(found.Path, capabilityPath(i)) {
				found.Tool = cfg.Capabilities[i].Name
			}
		}
		return violation{Message: "This would break " + found.String()}
	}
	message := keyWords.Replace(found.Message)
	verb, _, _ := strings.Cut(message, " ")
	if slices.Contains(strings.Fields("is must has needs cannot belongs may names could goes"), verb) {
		message = "This " + message
	}
	message = cmp.Or(pageWords[found.Code], message)
	if found.Code == "APPROVAL_IMPOSSIBLE" && strings.HasSuffix(path, ".policy") {
		message = policyKeyWords
	}
	return violation{Path: strings.TrimPrefix(path, "."), Code: found.Code, Message: message}
}
