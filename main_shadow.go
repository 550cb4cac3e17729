package main

import (
	"errors"
	"fmt"
)

func runShadowList(inv *invocation) error {
	filter, err := inv.proposalFilter()
	if filter.mode = changeInShadow; err != nil {
		return err
	}
	return inv.listProposals(filter)
}

func runRecordHumanAction(inv *invocation) error {
	if !inv.has("patch") {
		return errUsage.saying("give --patch, a file that holds what the person changed")
	}
	patch, err := readPatchFile(inv.value("patch"))
	if err != nil {
		return err
	}
	_, store, p, err := inv.openProposal()
	if err != nil {
		return err
	}
	action, err := recordHumanAction(store, p.ID, inv.actor(), inv.value("notes"), patch)
	if err != nil {
		return err
	} else if inv.has("json") {
		inv.printJSON(action)
	} else {
		inv.say("recorded what %s did for %s", action.Actor, p.ID)
		inv.note("Next: %s", inv.again("shadow compare "+p.ID))
	}
	return nil
}

func runShadowCompare(inv *invocation) error {
	_, _, p, err := inv.openProposal()
	if err != nil {
		return err
	} else if err := checkShadow(p); err != nil {
		return err
	}
	c := compareShadow(p)
	if inv.has("json") {
		inv.printJSON(c)
		return nil
	}
	rows := [][]string{{"", "COLUMN", "AGENT", "PERSON"}}
	for _, column := range uniqueNames(sortedKeys(c.AgentPatch), sortedKeys(c.HumanPatch)) {
		row := []string{"", column}
		for _, patch := range []cells{c.AgentPatch, c.HumanPatch} {
			if value, set := patch[column]; set {
				row = append(row, value.String())
			} else {
				row = append(row, "-")
			}
		}
		rows = append(rows, row)
	}
	inv.say("%s  %s", inv.paint(bold, p.ID), c.Status)
	if inv.table(rows); c.Notes != "" {
		inv.say("Notes: %s", c.Notes)
	}
	return nil
}

func runShadowReport(inv *invocation) error {
	report := shadowReport{Comparisons: []shadowComparison{}}
	store, err := inv.openStore(nil)
	if err == nil {
		err = report.fill(store)
	}
	if errors.Is(err, errNoStore) {
		inv.note("No proposals: %s.", err)
	} else if err != nil {
		return err
	}
	if inv.has("json") {
		inv.printJSON(report)
		return nil
	}
	share := func(count int) string {
		return fmt.Sprintf("%d  (%.0f%%)", count, 100*float64(count)/float64(max(report.WithAction, 1)))
	}
	inv.table([][]string{
		{"Shadow proposals", fmt.Sprint(report.Total)}, {"With a human action", fmt.Sprint(report.WithAction)},
		{"  exact matches", share(report.Exact)}, {"  partial matches", share(report.Partial)}, {"  mismatches", share(report.Mismatches)},
	})
	for _, c := range report.Comparisons {
		if differ := uniqueNames(c.Differing, c.Missing, c.Extra); differ != nil {
			inv.say("%s  %s: %s", c.ProposalID, c.Status, joinNames(differ))
		}
	}
	return nil
}
