package main

import (
	"context"
	"fmt"
	"strings"
	"unicode/utf8"
)

// This file lays out proposals and outcomes for people. A reviewer sees every value whole.

func stateLabel(p *proposal) string {
	if p.Change.Mode == changeInShadow && p.State == statePending {
		return "shadow"
	}
	return string(p.State)
}

func (c *console) paintState(p *proposal) painted {
	switch p.State {
	case stateApproved, stateApplied:
		return c.paint(green, stateLabel(p))
	case statePending, stateIssued:
		return c.paint(yellow, stateLabel(p))
	}
	return c.paint(red, stateLabel(p))
}

func (c *console) printProposalList(proposals []*proposal) {
	rows := [][]string{append(listHeadings(), "DECIDED BY")}
	for _, p := range proposals {
		rows = append(rows, append(listRow(p), joinNames(p.deciders())))
	}
	c.table(rows)
}

func listHeadings() []string {
	return []string{"ID", "STATE", "CAPABILITY", "TENANT", "ROW", "PROPOSED"}
}

func listRow(p *proposal) []string {
	c := &p.Change
	return []string{p.ID, stateLabel(p), c.Action, c.Scope.TenantID, rowsLabel(c), shortTime(c.CreatedAt)}
}

// printProposal takes the rows as they are now, or the zero status. The agent's words come before the change,
// so that the last lines that a reviewer reads are ours.
func (c *console) printProposal(cfg *config, p *proposal, now rowStatus) {
	view := reviewersView(cfg, p, now)
	c.say("%s  %s", c.paint(bold, p.ID), c.paintState(p))
	c.table(proposalFacts(cfg, p, view))
	c.say("")
	c.printAgentsWords(view)
	c.printSteps(view)
}

func proposalFacts(cfg *config, p *proposal, view changeView) (rows [][]string) {
	add := func(name, value string) {
		if value != "" {
			rows = append(rows, []string{"", name, value})
		}
	}
	change := &p.Change
	add("Capability", change.Action)
	var guards []namedValue
	if row := view.OneRow; row != nil {
		add("Row", fmt.Sprintf("%s in %s, %s", row.Table, change.Source.SourceID, joinEqualities(row.Key)))
		guards = row.Guards
	} else {
		add("Change", describeChange(&change.change))
		add("Source", change.Source.SourceID)
	}
	add("Tenant", change.Scope.TenantID)
	add("Proposed", shortTime(change.CreatedAt)+" by "+change.Principal.ID)
	for _, item := range change.Evidence.Items {
		if item.Kind == kindObject {
			add("Drafted as", item.ID)
		}
	}
	for _, guard := range guards {
		add("Only if", guard.Name+" is still "+guard.Value)
	}
	add("Task", change.Evidence.Task)
	add("Reverts", change.Evidence.Reverts)
	add("Executor", strings.TrimPrefix(change.Writeback.Executor, executorSQL))
	add("Role", change.Approval.RequiredRole)
	add("Approvals", describeTally(cfg, p))
	add("Expires", shortTime(change.Approval.ExpiresAt))
	add("Hash", p.hash())
	return rows
}

// printAgentsWords breaks the lines itself. A terminal that did would let padded text begin a line, and pass for ours.
func (c *console) printAgentsWords(view changeView) {
	words := view.Arguments
	if view.Rationale != "" {
		words = append([]namedValue{{rationaleArgument, view.Rationale}}, words...)
	}
	if words == nil {
		return
	}
	c.say("  The agent's words, which nobody has checked:")
	for _, word := range words {
		indent := ""
		for _, line := range breakLines(word.Name + ": " + word.Value) {
			c.say("  > %s%s", indent, line)
			indent = "  "
		}
	}
	c.say("")
}

// breakLines drops nothing. It breaks after a space or a comma where it can.
func breakLines(text string) (lines []string) {
	const widest = 72
	start, gap, width := 0, 0, 0
	for at, r := range text {
		if width+widthOf(string(r)) > widest {
			end := at
			if gap > start {
				end = gap
			}
			lines = append(lines, text[start:end])
			start = end
			width = widthOf(text[start:at])
		}
		width += widthOf(string(r))
		if r == ' ' || r == ',' {
			gap = at + 1
		}
	}
	return append(lines, text[start:])
}

// widthOf is the most columns that text can take, since any character but ASCII may be a wide one.
func widthOf(text string) (width int) {
	for _, r := range text {
		width++
		if r >= utf8.RuneSelf {
			width++
		}
	}
	return width
}

func (c *console) printSteps(view changeView) {
	for _, step := range view.Steps {
		if step.Heading != "" {
			c.say("  %s", c.paint(bold, step.Heading))
		}
		if step.Headings != nil {
			c.printRowTable(step)
		} else {
			c.printRow(step.Rows[0])
		}
		for _, note := range step.Notes {
			c.say("  %s", note)
		}
		c.say("")
	}
	if view.Warning != "" {
		c.say("  %s\n", c.paint(red, view.Warning))
	}
}

func (c *console) printRow(row rowView) {
	for _, column := range row.Columns {
		c.printColumn(column)
	}
	for _, guard := range row.Guards {
		c.say("  Only if %s is still %s.", guard.Name, guard.Value)
	}
}

func (c *console) printColumn(column valueView) {
	c.say("  %s", withNote(column.Name, column.Note))
	if column.Before == column.After {
		c.say("      %s (unchanged)", column.Before)
		return
	}
	if column.Before != "" {
		c.say("    %s", c.paint(red, "- "+column.Before))
	}
	if column.After != "" {
		c.say("    %s", c.paint(green, "+ "+column.After))
	}
}

func withNote(text, note string) string {
	if note == "" {
		return text
	}
	return text + " (" + note + ")"
}

func (c *console) printRowTable(step stepView) {
	rows := [][]string{step.Headings}
	for _, row := range step.Rows {
		var line []string
		for _, part := range row.Key {
			line = append(line, part.Value)
		}
		for _, column := range row.Columns {
			line = append(line, tableCell(column))
		}
		for _, guard := range row.Guards {
			line = append(line, guard.Value)
		}
		rows = append(rows, line)
	}
	c.printIndented(rows)
	c.say("  %s.", plural(len(step.Rows), "row"))
	for _, total := range step.Totals {
		c.say("  Total of %s: %s → %s (change %s)", total.Column, total.Before, total.After, total.Change)
	}
}

func tableCell(column valueView) string {
	switch {
	case column.Before == "" && column.After == "":
		return withNote("(not set)", column.Note)
	case column.Before == column.After:
		return column.Before + " (unchanged)"
	case column.Before == "" || column.After == "":
		return withNote(column.Before+column.After, column.Note)
	}
	return withNote(column.Before+" → "+column.After, column.Note)
}

func (c *console) printIndented(rows [][]string) {
	indented := make([][]string, len(rows))
	for i, row := range rows {
		indented[i] = append([]string{"  "}, row...)
	}
	c.table(indented)
}

// printWithRowsNow prints a proposal with today's results, and then how its rows stand.
func (c *console) printWithRowsNow(ctx context.Context, cfg *config, p *proposal) {
	now := rowStatusOf(ctx, cfg, p)
	c.printProposal(cfg, p, now)
	color := bold
	if now.changed() {
		color = red
	}
	c.say("  %s: %s", now.heading(), c.paint(color, now.String()))
	for _, report := range now.reports() {
		c.say("    %s", report)
	}
	c.say("")
}

func (c *console) printEvidence(cfg *config, e *evidence) {
	c.say("%s  %s read %s from %s as evidence %s\n  query %s",
		shortTime(e.CreatedAt), e.Principal, plural(e.RowCount, "row"), e.Table, e.ID, e.Fingerprint)
	tables := evidenceTables(cfg, e)
	for _, table := range tables {
		c.say("  %s", table.Caption)
		if table.Rows != nil {
			c.printIndented(append([][]string{table.Headings}, table.Rows...))
		}
	}
	if tables != nil {
		return
	}
	var rows [][]string
	row, _ := parseStored(string(e.Data))
	for _, cell := range row.items {
		rows = append(rows, []string{"", cell.name, cell.scalar.String()})
	}
	c.table(rows)
}

func (c *console) printEvents(cfg *config, p *proposal) {
	for _, e := range p.Events {
		c.say("%s  %s", shortTime(e.CreatedAt), describeEvent(cfg, p, e))
		if r := e.Payload.Receipt; r != nil {
			c.say("  %s; receipt %s", describeReceipt(r), r.ReceiptHash)
		}
		if e.Payload.Details != "" {
			c.say("  details %s", e.Payload.Details)
		}
	}
}

func describeReceipt(r *executionReceipt) string {
	text := plural(r.RowsAffected, "row") + " written"
	if !r.NewVersion.isNull() && r.NewVersion != r.PreviousVersion {
		text += fmt.Sprintf(", version %s -> %s", r.PreviousVersion, r.NewVersion)
	}
	return text
}

func (c *console) printOutcome(o applyOutcome) {
	color := green
	if o.fault != nil {
		color = red
	}
	switch {
	case o.status == statusDryRun:
		c.say("%s  %s would be %s; nothing was changed", c.paint(color, o.status), o.proposalID, o.would)
	case o.status == statusAlreadyApplied:
		c.say("%s  %s: nothing more was written", c.paint(color, o.status), o.proposalID)
	case o.receipt != nil:
		c.say("%s  %s: %s", c.paint(color, o.status), o.proposalID, describeReceipt(o.receipt))
	case o.proposalID != "":
		c.say("%s  %s", c.paint(color, o.status), o.proposalID)
	}
}
