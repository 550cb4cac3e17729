//go:build !minimal

package main

import (
	"cmp"
	"fmt"
	"math/big"
	"slices"
	"strings"
)

// This file previews a changed config and saves it, for the sources and workflow pages alike.

// configPreview shows a draft. Saving it takes its hash, so what is saved is what was on screen.
type configPreview struct {
	Hash            string            `json:"hash"`
	Path            string            `json:"path"`
	Summary         []string          `json:"summary"`
	Warnings        []violation       `json:"warnings"`
	Config          string            `json:"config"`
	Diff            []string          `json:"diff"`
	Others          map[string]string `json:"other_files"` // all else that saving writes, with what each gains
	Clients         map[string]string `json:"clients"`
	Grants          string            `json:"grants"`
	Blocked         error             `json:"blocked"`
	OffersEnrolment bool              `json:"offers_enrolment"` // saving may then name a "first_reviewer"
	Written         []string          `json:"written,omitzero"`
}

// previewOrSave also writes the config's companions, but never over a client's snippet, which someone may have
// edited. It takes what forbids saving the draft, if anything does.
func (r *uiRequest) previewOrSave(draft *configDraft, blocked error) (any, error) {
	companions, err := draft.companions(r.storeFor(draft.cfg))
	if err != nil {
		return nil, err
	}
	replacesASnippet := func(file plannedFile) bool { return file.backUp && !isMissingPath(file.path) }
	return r.previewOrSaveWith(draft, slices.DeleteFunc(companions, replacesASnippet), blocked)
}

// previewOrSaveWith takes other files that are new, or only gain lines at their end.
func (r *uiRequest) previewOrSaveWith(draft *configDraft, others []plannedFile, blocked error) (any, error) {
	preview := previewOf(draft, others, r.storeFor(draft.cfg))
	preview.Blocked = blocked
	preview.OffersEnrolment = draft.wantsFirstReviewer(r.cfg)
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
	if err := r.enrolFirstReviewer(draft); err != nil {
		return nil, err
	}
	written, err := draft.saveWith(others)
	preview.Written = written
	return preview, err
}

// enrolFirstReviewer is the one addition to what was previewed, since the passkey is made only on saving.
func (r *uiRequest) enrolFirstReviewer(draft *configDraft) error {
	given := r.body.member("first_reviewer")
	if given == nil {
		return nil
	}
	var entry reviewer
	if !draft.wantsFirstReviewer(r.cfg) || given.decodeInto(&entry) != nil {
		return errUsage.saying("this change cannot enrol a first reviewer").advising("Preview it again.")
	}
	if flaw := draft.reviewerNameFlaw(entry.Name); flaw != "" {
		return errUsage.saying("%s", flaw).advising("Give another name.")
	}
	return draft.listFirstReviewer(reviewer{Name: entry.Name, Passkeys: entry.Passkeys})
}

func previewOf(draft *configDraft, others []plannedFile, storePath string) configPreview {
	text := draft.text()
	oldText, newText := shownConfigs(draft.opened, text)
	preview := configPreview{
		Path:     draft.path,
		Warnings: draft.warnings,
		Config:   newText,
		Diff:     lineDiff(slices.Collect(strings.Lines(oldText)), slices.Collect(strings.Lines(newText))),
		Others:   map[string]string{},
		Clients:  map[string]string{},
		Grants:   grantsText(draft.cfg, draft.source),
	}
	for _, file := range others {
		present, _ := readFile(file.path) // which may hold someone's secrets, and is not shown
		preview.Others[file.path] = strings.TrimPrefix(plainText(file.data), plainText(present))
	}
	preview.Hash = hashFields(string(draft.opened), string(text), string(marshal(preview.Others)))
	for _, name := range draft.tools {
		preview.Summary = append(preview.Summary, summarizeTool(draft.cfg, draft.cfg.capability(name)))
	}
	preview.Summary = append(preview.Summary, draft.choices...)
	for _, client := range mcpClients {
		entry := client.entry(draft.path, storePath, draft.envFile)
		snippet, _ := client.merge(nil, serverEntryName, entry) // only an existing file can refuse an entry
		preview.Clients[client.name] = string(snippet)
	}
	return preview
}

// grantsText is for the users in the source's URLs, and makes any that is missing.
func grantsText(cfg *config, source string) string {
	reader := cmp.Or(userBehind(cfg, cfg.Sources[source].ReadURLEnv), defaultReader)
	writer := cmp.Or(userBehind(cfg, cfg.Sources[source].WriteURLEnv), defaultWriter)
	return strings.Join(grantsSQL(cfg, source, reader, writer, true), "\n")
}

// shownConfigs gives two texts of the config without their secrets. The old one is empty if there was none.
// Where the file is all on one line, both are spread over several, so that the change can be seen.
func shownConfigs(before, after []byte) (oldText, newText string) {
	isOneLine := !strings.Contains(strings.TrimSpace(plainText(after)), "\n")
	shown := func(text []byte) string {
		document, err := parseJSON(withoutBOM(text))
		if err != nil {
			return ""
		}
		document = redactConfig(document, false)
		if isOneLine {
			return string(readableJSON(document))
		}
		return strings.ReplaceAll(plainText(editJSON(text, document)), "\t", "  ") // A page spells a tab out.
	}
	return shown(before), shown(after)
}

// summarizeTool says in plain words what a capability lets the agent do.
func summarizeTool(cfg *config, c *capability) string {
	if c.searches() {
		return c.Name + " searches " + strings.TrimPrefix(summarizeRows(c), "a row of ") + ", and shows " +
			joinNames(c.shown()) + "."
	}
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
	case c.Approval.Mode == approvalByPolicy && !c.deletes():
		outcome, _ = summarizeLane(c)
	}
	return c.Name + " proposes to " + strings.Join(changes, "; and to ") + ". " + outcome
}

// summarizeLane says the most that a policy can approve, and whether it leaves any amount without a limit.
func summarizeLane(c *capability) (summary string, isOpen bool) {
	if c.Approval.Mode != approvalByPolicy || c.deletes() {
		return "", false
	}
	policy := c.Approval.Policy
	summary = "With no person, up to " + plural(policy.MaxCountPerDay, "row") + " a day can pass for each tenant."
	for _, column := range sortedKeys(policy.Columns) {
		limits := policy.Columns[column]
		isLimited := limits.measuresChange()
		switch {
		case isLimited:
			inARow, inADay := mostThatPasses(limits, policy.MaxCountPerDay)
			summary += fmt.Sprintf(" %s can move by at most %s in one row, and %s in a day.", column, inARow, inADay)
		case limits.bounds != bounds{}:
			summary += fmt.Sprintf(" %s can be set to anything from %s to %s, whatever it was before.",
				column, cmp.Or(limits.Minimum.text, "any"), cmp.Or(limits.Maximum.text, "any"))
		default:
			summary += " The lane puts no limit on " + column + "."
		}
		isOpen = isOpen || !isLimited
	}
	return summary, isOpen
}

// mostThatPasses takes limits that measure a change. Each of the two also holds back the other.
func mostThatPasses(limits policyLimits, rowsInADay int) (inARow, inADay decimal) {
	inARow, hasChange := limits.MaxChange.decimal()
	inADay, hasSum := limits.MaxSumPerDay.decimal()
	if !hasChange || hasSum && inADay.compare(inARow) < 0 {
		return inADay, inADay
	}
	product := new(big.Rat).Mul(inARow.rat(), big.NewRat(int64(rowsInADay), 1))
	inAllRows, _ := numberScalar(product.FloatString(len(inARow.fraction))).decimal()
	if !hasSum || inAllRows.compare(inADay) < 0 {
		return inARow, inAllRows
	}
	return inARow, inADay
}

// lineDiff marks each line with +, - or a space.
func lineDiff(before, after []string) []string {
	start := 0
	for start < min(len(before), len(after)) && before[start] == after[start] {
		start++
	}
	oldEnd, newEnd := len(before), len(after)
	for min(oldEnd, newEnd) > start && before[oldEnd-1] == after[newEnd-1] {
		oldEnd--
		newEnd--
	}
	middle := middleDiff(before[start:oldEnd], after[start:newEnd])
	return slices.Concat(signedLines(" ", before[:start]...), middle, signedLines(" ", before[oldEnd:]...))
}

func signedLines(sign string, lines ...string) (signed []string) {
	for _, line := range lines {
		signed = append(signed, sign+strings.TrimSuffix(line, "\n"))
	}
	return signed
}

// middleDiff parts very long sides at a line that they share. If there is none, one is shown as replacing the other.
func middleDiff(before, after []string) (diff []string) {
	const mostComparisons = 1 << 22
	if len(before)*len(after) > mostComparisons {
		i, j, found := sharedLine(before, after)
		if !found {
			return append(signedLines("-", before...), signedLines("+", after...)...)
		}
		return append(lineDiff(before[:i], after[:j]), lineDiff(before[i:], after[j:])...)
	}
	common := commonLengths(before, after)
	i, j := 0, 0
	for i < len(before) && j < len(after) {
		switch {
		case before[i] == after[j]:
			diff = append(diff, signedLines(" ", before[i])...)
			i++
			j++
		case common[i+1][j] >= common[i][j+1]:
			diff = append(diff, signedLines("-", before[i])...)
			i++
		default:
			diff = append(diff, signedLines("+", after[j])...)
			j++
		}
	}
	return slices.Concat(diff, signedLines("-", before[i:]...), signedLines("+", after[j:]...))
}

// sharedLine finds, from the middle on, a line that each side has once, such as one with a tool's name.
func sharedLine(before, after []string) (i, j int, found bool) {
	oldCounts, newCounts := map[string]int{}, map[string]int{}
	for _, line := range before {
		oldCounts[line]++
	}
	for _, line := range after {
		newCounts[line]++
	}
	for offset := range before {
		i = (len(before)/2 + offset) % len(before)
		if oldCounts[before[i]] == 1 && newCounts[before[i]] == 1 {
			return i, slices.Index(after, before[i]), true
		}
	}
	return 0, 0, false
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
