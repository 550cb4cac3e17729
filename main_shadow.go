package main

import (
	"bytes"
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
	var counts shadowCounts
	var differences []string
	store, err := inv.openStore(nil)
	if err == nil {
		counts, err = countShadows(store, func(c shadowComparison) {
			differ := uniqueNames(c.Differing, c.Missing, c.Extra)
			if differ != nil {
				differences = append(differences, fmt.Sprintf("%s  %s: %s", c.ProposalID, c.Status, joinNames(differ)))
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

// streamShadowReport prints each comparison as it is made, since together they may not fit in memory.
// The counts are from an earlier pass, so a damaged record is reported before anything is printed.
func (inv *invocation) streamShadowReport(store *ledger, counts shadowCounts) error {
	const indent = "\n    "
	inv.out.Write(bytes.TrimSuffix(indentJSON(counts), []byte("\n}\n")))
	inv.out.WriteString(",\n  \"comparisons\": [")
	printed := 0
	_, err := countShadows(store, func(c shadowComparison) {
		if printed == counts.Total { // it was proposed since
			return
		}
		inv.out.WriteString(choose(printed > 0, ",", "") + indent)
		inv.out.Write(bytes.ReplaceAll(bytes.TrimSpace(indentJSON(c)), []byte("\n"), []byte(indent)))
		printed++
	})
	if err == nil {
		inv.out.WriteString("\n  ]\n}\n")
	}
	return err
}
