package main

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
)

func proposalCommands() []command {
	return []command{
		{
			name:    "proposals list",
			summary: "List proposals, newest first",
			example: "proposals list --state pending_review",
			risk:    readsOnly,
			flags:   listFlags,
			run:     runProposalsList,
		},
		{
			name:     "proposals show",
			operands: "ID",
			summary:  "Show a proposal's diff and history",
			example:  "proposals show latest",
			risk:     readsOnly,
			flags:    ledgerFlags(),
			run:      runProposalsShow,
		},
		{
			name:     "proposals check",
			operands: "ID",
			summary:  "Fail if a proposal's row has changed, or its outcome is unknown",
			example:  "proposals check latest",
			risk:     readsOnly,
			flags:    ledgerFlags(),
			run:      runProposalsCheck,
		},
		{
			name:     "replay show",
			operands: "ID",
			summary:  "Show a proposal's timeline, from evidence to receipt",
			example:  "replay show latest",
			risk:     readsOnly,
			flags:    ledgerFlags(),
			run:      runReplayShow,
		},
		{
			name:     "replay export",
			operands: "ID",
			summary:  "Save a proposal's timeline as JSON",
			example:  "replay export latest --output replay.json",
			risk:     writesLocally,
			flags:    ledgerFlags(outputFlag),
			run:      runReplayExport,
		},
	}
}

func shadowCommands() []command {
	return []command{
		{
			name:    "shadow list",
			summary: "List shadow proposals, newest first",
			example: "shadow list",
			risk:    readsOnly,
			flags:   listFlags,
			run:     runShadowList,
		},
		{
			name:     "shadow record-human-action",
			operands: "ID",
			summary:  "Record what a person really did",
			example:  "shadow record-human-action latest --patch done.json",
			risk:     writesLocally,
			flags: ledgerFlags(
				flag{"patch", "FILE", "a JSON object of the columns that they set, or a list of rows (required)"},
				flag{"notes", "TEXT", "remarks"},
				actorFlag,
			),
			run: runRecordHumanAction,
		},
		{
			name:     "shadow compare",
			operands: "ID",
			summary:  "Compare a shadow proposal with what the person did",
			example:  "shadow compare latest",
			risk:     readsOnly,
			flags:    ledgerFlags(),
			run:      runShadowCompare,
		},
		{
			name:    "shadow report",
			summary: "Count how often the agent and people agreed",
			example: "shadow report",
			risk:    readsOnly,
			flags:   ledgerFlags(),
			run:     runShadowReport,
		},
	}
}

func (inv *invocation) proposalFilter() (filter proposalFilter, err error) {
	states := []string{""}
	for _, state := range proposalStates {
		states = append(states, string(state))
	}
	filter = proposalFilter{
		tenant: inv.value("tenant"),
		action: inv.value("capability"),
		object: inv.value("object"),
		search: inv.value("search"),
	}
	filter.state, err = inv.choice("state", states...)
	if err != nil {
		return filter, err
	}
	filter.since, err = inv.instant("since")
	if err != nil {
		return filter, err
	}
	filter.limit, err = inv.number("limit", 50, 1, 10000)
	return filter, err
}

func runProposalsList(inv *invocation) error {
	filter, err := inv.proposalFilter()
	if err != nil {
		return err
	}
	return inv.listProposals(filter)
}

func (inv *invocation) listProposals(filter proposalFilter) error {
	filter.outlines = !inv.has("json")
	page, err := inv.findProposals(filter)
	switch {
	case errors.Is(err, errNoStore):
		page = proposalPage{Proposals: []*proposal{}}
		inv.note("No proposals: %s. The MCP server makes it; name another with --store or --config.", err)
	case err != nil:
		return err
	case len(page.Proposals) == 0 && !inv.has("json"):
		inv.note("No proposals match. An agent makes them over MCP, and so does `%s propose`.", productName)
	}
	if inv.has("json") {
		inv.printJSON(page)
	} else if len(page.Proposals) > 0 {
		inv.printProposalList(page.Proposals)
	}
	if page.Next != "" {
		inv.note("There are more. For the next page, add --after %s", page.Next)
	}
	return nil
}

func (inv *invocation) findProposals(filter proposalFilter) (proposalPage, error) {
	store, err := inv.openStoreAlone()
	if err != nil {
		return proposalPage{}, err
	}
	filter.after, err = inv.pageStart(store)
	if err != nil {
		return proposalPage{}, err
	}
	page, err := store.listProposals(filter)
	if err != nil {
		return page, err
	}
	return page, store.addDecisions(page.Proposals)
}

func (inv *invocation) pageStart(store *ledger) (string, error) {
	if !inv.has("after") {
		return "", nil
	}
	return store.resolveID(inv.value("after"))
}

func runProposalsShow(inv *invocation) error {
	cfg, _, p, err := inv.openProposal()
	if err != nil {
		return err
	}
	if inv.has("json") {
		inv.printJSON(recordOf(cfg, p))
		return nil
	}
	if isOpen(p) && p.Change.Mode == changeForReview && cfg.Capabilities != nil {
		inv.printWithRowsNow(inv.ctx, cfg, p)
	} else {
		inv.printProposal(cfg, p, rowStatus{})
	}
	inv.printEvents(cfg, p)
	inv.noteNext(p)
	return nil
}

func (inv *invocation) noteNext(p *proposal) {
	if p.State == statePending && p.Change.Mode == changeForReview {
		inv.note("Next: %s", inv.again("proposals approve "+p.ID))
	} else if p.State == stateUnknown && receiptJob(p).WritebackJobID == handlerJob(&p.Change).WritebackJobID {
		retry := inv.again("apply " + p.ID + " --retry")
		resolve := inv.again("proposals resolve " + p.ID + " --outcome STATUS --reason TEXT")
		inv.note("Next: %s, or %s", retry, resolve)
	} else if p.allows(eventStarted) == nil {
		inv.note("Next: %s", inv.again("apply "+p.ID))
	}
}

func runReplayShow(inv *invocation) error {
	cfg, _, p, err := inv.openProposal()
	if err != nil {
		return err
	}
	if inv.has("json") {
		inv.printJSON(replayOf(cfg, p))
		return nil
	}
	inv.printProposal(cfg, p, rowStatus{})
	inv.printEvidence(cfg, p.Evidence)
	inv.printEvents(cfg, p)
	return nil
}

func runReplayExport(inv *invocation) error {
	if !inv.has("output") {
		return errUsage.saying("replay export needs --output")
	}
	cfg, _, p, err := inv.openProposal()
	if err != nil {
		return err
	}
	return inv.export("replay_id", asJSON(func() (any, error) { return replayOf(cfg, p), nil }))
}

func runProposalsCheck(inv *invocation) error {
	cfg, _, p, err := inv.openProposal()
	if err != nil {
		return err
	}
	rows, err := needsAttention(inv.ctx, cfg, p)
	if err != nil {
		return inv.failWithRows(asFault(err).concerning(faultSubject{proposal: p.ID}), rows)
	}
	if inv.has("json") {
		inv.printJSON(map[string]any{"ok": true, "proposal_id": p.ID, "state": p.State})
	} else {
		inv.say("%s  %s is %s", inv.mark(true), p.ID, p.State)
	}
	return nil
}

// failWithRows names the rows beside the fault, which may hold no value.
func (inv *invocation) failWithRows(failure *fault, rows []rowReport) error {
	if rows == nil {
		return failure
	}
	if inv.has("json") {
		inv.printJSON(struct {
			OK    bool        `json:"ok"`
			Error *fault      `json:"error"`
			Rows  []rowReport `json:"rows"`
		}{false, failure, rows})
		return reported{failure}
	}
	for _, row := range rows {
		inv.say("%s  %s", inv.mark(false), row)
	}
	return failure
}

func runShadowList(inv *invocation) error {
	filter, err := inv.proposalFilter()
	if err != nil {
		return err
	}
	filter.mode = changeInShadow
	return inv.listProposals(filter)
}

func runRecordHumanAction(inv *invocation) error {
	if !inv.has("patch") {
		return errUsage.saying("give --patch, a file that holds what the person changed")
	}
	work, err := readHumanWork(inv.value("patch"))
	if err != nil {
		return err
	}
	_, store, p, err := inv.openProposal()
	if err != nil {
		return err
	}
	action, err := recordHumanAction(store, p.ID, inv.actor(), inv.value("notes"), work)
	if err != nil {
		return err
	}
	if inv.has("json") {
		inv.printJSON(action)
		return nil
	}
	inv.say("recorded what %s did for %s", action.Actor, p.ID)
	inv.note("Next: %s", inv.again("shadow compare "+p.ID))
	return nil
}

func runShadowCompare(inv *invocation) error {
	_, _, p, err := inv.openProposal()
	if err != nil {
		return err
	}
	if err := checkShadow(p); err != nil {
		return err
	}
	c := compareShadow(p)
	if inv.has("json") {
		inv.printJSON(c)
		return nil
	}
	shown := func(patch cells, column string) string {
		if value, set := patch[column]; set {
			return value.String()
		}
		return "-"
	}
	rows := [][]string{{"", "COLUMN", "AGENT", "PERSON"}}
	for _, column := range uniqueNames(sortedKeys(c.AgentPatch), sortedKeys(c.HumanPatch)) {
		rows = append(rows, []string{"", column, shown(c.AgentPatch, column), shown(c.HumanPatch, column)})
	}
	inv.say("%s  %s", inv.paint(bold, p.ID), c.Status)
	inv.table(rows)
	if c.Notes != "" {
		inv.say("Notes: %s", c.Notes)
	}
	return nil
}

func runShadowReport(inv *invocation) error {
	var counts shadowCounts
	var differences []string
	store, err := inv.openStoreAlone()
	if err == nil {
		counts, err = countShadows(store, nil, func(c shadowComparison) {
			differ := uniqueNames(c.Differing, c.Missing, c.Extra)
			if differ != nil {
				line := fmt.Sprintf("%s  %s: %s", c.ProposalID, c.Status, firstNames(differ))
				differences = append(differences, line)
			}
		})
	}
	if errors.Is(err, errNoStore) {
		inv.note("No proposals: %s.", err)
	} else if err != nil {
		return err
	}
	if inv.has("json") && counts.Total == 0 {
		inv.printJSON(shadowReport{Comparisons: []shadowComparison{}})
		return nil
	}
	if inv.has("json") {
		return inv.streamShadowReport(store, counts)
	}
	share := func(count int) string {
		return fmt.Sprintf("%d  (%.0f%%)", count, 100*float64(count)/float64(max(counts.WithAction, 1)))
	}
	inv.table([][]string{
		{"Shadow proposals", fmt.Sprint(counts.Total)},
		{"With a human action", fmt.Sprint(counts.WithAction)},
		{"  exact matches", share(counts.Exact)},
		{"  partial matches", share(counts.Partial)},
		{"  mismatches", share(counts.Mismatches)},
	})
	for _, line := range differences {
		inv.say("%s", line)
	}
	return nil
}

// firstNames keeps a report's line short. `shadow compare` has them all.
func firstNames(names []string) string {
	const most = 20
	if len(names) <= most {
		return joinNames(names)
	}
	return fmt.Sprintf("%s and %d more", joinNames(names[:most]), len(names)-most)
}

// streamShadowReport prints each comparison as it is made, since together they may not fit in memory.
// The counts are from an earlier pass, so a damaged record is reported before anything is printed.
func (inv *invocation) streamShadowReport(store *ledger, counts shadowCounts) error {
	const indent = "\n    "
	inv.out.Write(bytes.TrimSuffix(indentJSON(counts), []byte("\n}\n")))
	inv.out.WriteString(",\n  \"comparisons\": [")
	printed := 0
	_, err := countShadows(store, nil, func(c shadowComparison) {
		if printed == counts.Total { // it was proposed since
			return
		}
		if printed > 0 {
			inv.out.WriteString(",")
		}
		inv.out.WriteString(indent)
		inv.out.Write(bytes.ReplaceAll(bytes.TrimSpace(indentJSON(c)), []byte("\n"), []byte(indent)))
		printed++
	})
	if err != nil {
		return err
	}
	inv.out.WriteString("\n  ]\n}\n")
	return nil
}

// filterFlags choose among proposals. The flags that turn pages are no filter.
var filterFlags = []flag{
	{"state", "STATE", "only this state"},
	{"tenant", "ID", "only this tenant"},
	{"capability", "NAME", "only this capability"},
	{"object", "KEY", "only changes to the row with this key, alone or among others"},
	{"search", "TEXT", "only with these words in the title, a row's key, the tenant or the capability"},
	{"since", "WHEN", "only from this date or age on, such as 2027-01-15 or 12h"},
}

var listFlags = slices.Concat(filterFlags, ledgerFlags(
	flag{"limit", "N", "proposals on a page, up to 10000 (default 50)"},
	flag{"after", "ID", "the page after this proposal"},
))
