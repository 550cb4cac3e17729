package main

import (
	"cmp"
	"slices"
	"strings"
)

// configPreview shows a draft. Saving it takes its hash, so what is saved is what was on screen.
type configPreview struct {
	Hash     string            `json:"hash"`
	Path     string            `json:"path"`
	Summary  []string          `json:"summary"`
	Warnings []violation       `json:"warnings"`
	Config   string            `json:"config"`
	Diff     []string          `json:"diff"`
	Clients  map[string]string `json:"clients"`
	Grants   string            `json:"grants"`
	Blocked  error             `json:"blocked"`
	Written  []string          `json:"written,omitzero"`
}

func (r *uiRequest) previewOrSave(draft *configDraft, before jsonValue, blocked error) (any, error) {
	shown := func(document jsonValue) string {
		if len(document.items) < 2 {
			return ""
		}
		return string(readableJSON(redactConfig(toJSON(document), false)))
	}
	preview := configPreview{Hash: toJSON([]jsonValue{before, draft.document}).canonicalHash(), Path: draft.path, Warnings: draft.warnings, Config: shown(draft.document),
		Clients: map[string]string{}, Grants: strings.Join(grantsSQL(draft.cfg, draft.source, defaultReader, defaultWriter, true), "\n"), Blocked: blocked}
	preview.Diff = lineDiff(slices.Collect(strings.Lines(shown(before))), slices.Collect(strings.Lines(preview.Config)))
	for _, name := range draft.tools {
		preview.Summary = append(preview.Summary, summarizeTool(draft.cfg, draft.cfg.capability(name)))
	}
	preview.Summary = append(preview.Summary, draft.choices...)
	for _, client := range mcpClients {
		snippet, _ := client.merge(nil, serverEntryName, client.entry(draft.path, r.storeFor(draft.cfg), ""))
		preview.Clients[client.name] = string(snippet)
	}
	if r.body.member("save") == nil {
		return preview, nil
	} else if blocked != nil {
		return nil, blocked
	} else if r.body.get("save").text != preview.Hash {
		return nil, errConfigChanged.saying("the config or the choices have changed since the preview").advising("Preview it again.")
	}
	var err error
	preview.Written, err = draft.save(r.storeFor(draft.cfg))
	return preview, err
}

// summarizeTool says in plain words what a capability lets the agent do.
func summarizeTool(cfg *config, c *capability) string {
	rows := "any row of " + c.Target.Table
	if scope := c.scopeColumns(); scope != nil {
		rows = "a row of " + c.Target.Table + " that has the session's " + strings.Join(scope, " and ")
	}
	if !c.proposes() {
		return c.Name + " reads " + rows + ", and shows " + joinNames(c.shown()) + "."
	}
	var changes []string
	for _, column := range sortedKeys(c.Patch) {
		value := c.Patch[column].Fixed.String()
		if binding := c.Patch[column]; binding.FromArg != "" {
			value = "a value that the agent chooses"
		} else if binding.FromContext != "" {
			value = "the session's " + binding.FromContext
		}
		if limits := c.NumericBounds[column]; !limits.Minimum.isNull() || !limits.Maximum.isNull() {
			value += " (from " + cmp.Or(limits.Minimum.text, "any") + " to " + cmp.Or(limits.Maximum.text, "any") + ")"
		}
		changes = append(changes, column+" to "+value)
	}
	outcome := "Nothing is written until a person approves."
	if cfg.Mode != modeReview {
		outcome = "In " + cfg.Mode + " mode it is never applied."
	} else if c.Approval.Mode == approvalByPolicy {
		outcome = "Within the policy's bounds it can be approved without a person."
	}
	return c.Name + " proposes, for " + rows + ", to set " + strings.Join(changes, " and ") + ". " + outcome
}

// lineDiff marks each line with +, - or a space. Where the changed middle is very long, it is shown as replaced whole.
func lineDiff(a, b []string) (diff []string) {
	mark := func(sign string, lines ...string) {
		for _, line := range lines {
			diff = append(diff, sign+strings.TrimSuffix(line, "\n"))
		}
	}
	for ; len(a) > 0 && len(b) > 0 && a[0] == b[0]; a, b = a[1:], b[1:] {
		mark(" ", a[0])
	}
	if len(a)*len(b) <= 1<<24 {
		common := make([][]uint16, len(a)+1) // the longest common subsequence of a[i:] and b[j:]
		for i := len(a); i >= 0; i-- {
			common[i] = make([]uint16, len(b)+1)
			for j := len(b) - 1; j >= 0 && i < len(a); j-- {
				if common[i][j] = max(common[i+1][j], common[i][j+1]); a[i] == b[j] {
					common[i][j] = common[i+1][j+1] + 1
				}
			}
		}
		for i, j := 0, 0; len(a) > 0 && len(b) > 0; {
			if a[0] == b[0] {
				mark(" ", a[0])
				a, b, i, j = a[1:], b[1:], i+1, j+1
			} else if common[i+1][j] >= common[i][j+1] {
				mark("-", a[0])
				a, i = a[1:], i+1
			} else {
				mark("+", b[0])
				b, j = b[1:], j+1
			}
		}
	}
	mark("-", a...)
	mark("+", b...)
	return diff
}
