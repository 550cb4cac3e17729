package main

import (
	"fmt"
	"strings"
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
	rows := [][]string{{"ID", "STATE", "CAPABILITY", "TENANT", "ROW", "PROPOSED"}}
	for _, p := range proposals {
		change := &p.Change
		rows = append(rows, []string{p.ID, stateLabel(p), change.Action, change.Scope.TenantID, change.Scope.ObjectID, shortTime(change.CreatedAt)})
	}
	c.table(rows)
}

func (c *console) printProposal(cfg *config, p *proposal) {
	change := &p.Change
	op := &change.Operations[0]
	var key []string
	for _, part := range op.PrimaryKey {
		key = append(key, part.Column+" = "+part.Value.String())
	}
	rows := [][]string{
		{"", "Capability", change.Action},
		{"", "Row", fmt.Sprintf("%s.%s in %s, %s", op.Schema, op.Table, change.Source.SourceID, joinNames(key))},
		{"", "Tenant", change.Scope.TenantID},
		{"", "Proposed", shortTime(change.CreatedAt) + " by " + change.Principal.ID},
	}
	for _, item := range change.Evidence.Items {
		if item.Kind == kindObject {
			rows = append(rows, []string{"", "Drafted as", item.ID})
		}
	}
	for _, column := range sortedKeys(op.Before) {
		if _, patched := op.Patch[column]; !patched {
			rows = append(rows, []string{"", "Only if", column + " is still " + op.Before[column].String()})
		}
	}
	for _, row := range [][]string{
		{"", "Task", change.Evidence.Task}, {"", "Reverts", change.Evidence.Reverts}, {"", "Executor", strings.TrimPrefix(change.Writeback.Executor, executorSQL)},
		{"", "Role", change.Approval.RequiredRole}, {"", "Approvals", describeTally(cfg, p)}, {"", "Expires", shortTime(change.Approval.ExpiresAt)},
	} {
		if row[2] != "" {
			rows = append(rows, row)
		}
	}
	c.say("%s  %s", c.paint(bold, p.ID), c.paintState(p))
	c.table(append(rows, []string{"", "Hash", p.hash()}))
	c.say("")
	for _, column := range sortedKeys(op.Patch) {
		c.printChange(column, op.Before[column].String(), op.Patch[column].String())
	}
	if move := versionMoveOf(cfg, change, op); move != nil {
		c.printChange(move.Column, move.Before.String(), move.After)
	}
	c.say("")
}

func (c *console) printChange(column, before, proposed string) {
	if before == proposed {
		c.say("  %s\n      %s (unchanged)", column, before)
		return
	}
	c.say("  %s\n    %s\n    %s", column, c.paint(red, "- "+before), c.paint(green, "+ "+proposed))
}

func (c *console) printEvidence(e *evidence) {
	c.say("%s  %s read %s from %s as evidence %s\n  query %s", shortTime(e.CreatedAt), e.Principal, plural(e.RowCount, "row"), e.Table, e.ID, e.Fingerprint)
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
