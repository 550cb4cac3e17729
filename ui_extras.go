//go:build !minimal

package main

import (
	"slices"
	"strings"
	"sync"
	"time"
)

// This file joins the extras' pages to the web app: the core names only uiExtras, extraPages and extraRoutes.
// It also holds the preview of a changed config, which the sources and workflow pages share.

// uiExtras is what a server keeps for those pages.
type uiExtras struct {
	taskSettings func(*config) (*taskSettings, error)
	wake         chan struct{} // the scheduler's, if this process has one

	saving sync.Mutex // held from reading the config to writing it

	// The server's mu guards these.
	inspections map[string]*inspection // by variable
	tests       []time.Time            // the connection tests of the last minute
}

var extraPages = []string{"tasks", "sources", "workflow"}

func extraRoutes() jsonRoutes[*uiRequest] {
	routes := jsonRoutes[*uiRequest]{
		"GET /api/sources":         (*uiRequest).sources,
		"POST /api/sources/doctor": (*uiRequest).doctor,
		"POST /api/sources/test":   (*uiRequest).testSource,
		"POST /api/sources/import": (*uiRequest).importTables,
		"GET /api/workflows":       (*uiRequest).workflows,
		"POST /api/workflows":      (*uiRequest).saveWorkflow,
		"GET /docs":                (*uiRequest).openAPI,
	}
	for _, route := range taskRoutes() {
		routes[route.pattern] = route.serve
	}
	return routes
}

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

// previewOrSave takes the config as it was before the draft, and what forbids saving it, if anything does.
func (r *uiRequest) previewOrSave(draft *configDraft, before jsonValue, blocked error) (any, error) {
	storePath := r.storeFor(draft.cfg)
	preview := previewOf(draft, before, storePath)
	preview.Blocked = blocked
	if r.body.member("save") == nil {
		return preview, nil
	}
	if blocked != nil {
		return nil, blocked
	}
	if r.body.get("save").text != preview.Hash {
		return nil, errConfigChanged.saying("the config or the choices have changed since the preview").
			advising("Preview it again.")
	}
	written, err := draft.save(storePath)
	preview.Written = written
	return preview, err
}

func previewOf(draft *configDraft, before jsonValue, storePath string) configPreview {
	oldText := shownConfig(before)
	newText := shownConfig(draft.document)
	preview := configPreview{
		Hash:     toJSON([]jsonValue{before, draft.document}).canonicalHash(),
		Path:     draft.path,
		Warnings: draft.warnings,
		Config:   newText,
		Diff:     lineDiff(slices.Collect(strings.Lines(oldText)), slices.Collect(strings.Lines(newText))),
		Clients:  map[string]string{},
		Grants:   strings.Join(grantsSQL(draft.cfg, draft.source, defaultReader, defaultWriter, true), "\n"),
	}
	for _, name := range draft.tools {
		preview.Summary = append(preview.Summary, summarizeTool(draft.cfg, draft.cfg.capability(name)))
	}
	preview.Summary = append(preview.Summary, draft.choices...)
	for _, client := range mcpClients {
		entry := client.entry(draft.path, storePath, "")
		snippet, _ := client.merge(nil, serverEntryName, entry) // only an existing file can refuse an entry
		preview.Clients[client.name] = string(snippet)
	}
	return preview
}

// shownConfig is a config's text without its secrets. That of a config which does not exist yet is empty.
func shownConfig(document jsonValue) string {
	isNew := len(document.items) < 2
	if isNew {
		return ""
	}
	return string(readableJSON(redactConfig(toJSON(document), false)))
}

// summarizeTool says in plain words what a capability lets the agent do.
func summarizeTool(cfg *config, c *capability) string {
	if !c.proposes() {
		return c.Name + " reads " + summarizeRows(c) + ", and shows " + joinNames(c.shown()) + "."
	}
	var changes []string
	for _, step := range c.steps() {
		changes = append(changes, summarizeChange(step))
	}
	outcome := "Nothing is written until a person approves."
	switch {
	case cfg.Mode != modeReview:
		outcome = "In " + cfg.Mode + " mode it is never applied."
	case c.Approval.Mode == approvalByPolicy:
		outcome = "Within the policy's bounds it can be approved without a person."
	}
	return c.Name + " proposes to " + strings.Join(changes, "; and to ") + ". " + outcome
}

// lineDiff marks each line with +, - or a space. Where the changed part is very long, it is shown as replaced whole.
func lineDiff(before, after []string) (diff []string) {
	const mostComparisons = 1 << 24
	mark := func(sign string, lines ...string) {
		for _, line := range lines {
			diff = append(diff, sign+strings.TrimSuffix(line, "\n"))
		}
	}
	for len(before) > 0 && len(after) > 0 && before[0] == after[0] {
		mark(" ", before[0])
		before, after = before[1:], after[1:]
	}
	i, j := 0, 0
	if len(before)*len(after) <= mostComparisons {
		common := commonLengths(before, after)
		for i < len(before) && j < len(after) {
			switch {
			case before[i] == after[j]:
				mark(" ", before[i])
				i++
				j++
			case common[i+1][j] >= common[i][j+1]:
				mark("-", before[i])
				i++
			default:
				mark("+", after[j])
				j++
			}
		}
	}
	mark("-", before[i:]...)
	mark("+", after[j:]...)
	return diff
}

// commonLengths holds at [i][j] the length of the longest common subsequence of a[i:] and b[j:].
func commonLengths(a, b []string) [][]uint16 {
	common := make([][]uint16, len(a)+1)
	for i := range common {
		common[i] = make([]uint16, len(b)+1)
	}
	for i := len(a) - 1; i >= 0; i-- {
		for j := len(b) - 1; j >= 0; j-- {
			if a[i] == b[j] {
				common[i][j] = common[i+1][j+1] + 1
			} else {
				common[i][j] = max(common[i+1][j], common[i][j+1])
			}
		}
	}
	return common
}
