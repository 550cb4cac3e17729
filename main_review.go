package main

import (
	"cmp"
	"errors"
	"io"
	"os"
	"strconv"
	"strings"
	"time"
)

// This file holds the commands that list, show and apply proposals.

func (inv *invocation) proposalFilter() (filter proposalFilter, err error) {
	states := []string{""}
	for _, state := range proposalStates {
		states = append(states, string(state))
	}
	filter = proposalFilter{tenant: inv.value("tenant"), action: inv.value("capability"), object: inv.value("object"), search: inv.value("search")}
	if filter.state, err = inv.choice("state", states...); err != nil {
		return filter, err
	}
	if inv.has("since") {
		since, err := inv.moment("since")
		if filter.since = formatInstant(since); err != nil {
			return filter, err
		}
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
	page := proposalPage{Proposals: []*proposal{}}
	store, err := inv.openStore(nil)
	if err == nil && inv.has("after") {
		filter.after, err = store.resolveID(inv.value("after"))
	}
	if err == nil {
		page, err = store.listProposals(filter)
	}
	switch {
	case errors.Is(err, errNoStore):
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

func runProposalsShow(inv *invocation) error {
	cfg, _, p, err := inv.openProposal()
	if err != nil {
		return err
	}
	if inv.has("json") {
		inv.printJSON(recordOf(cfg, p))
		return nil
	}
	inv.printProposal(cfg, p)
	inv.printEvents(cfg, p)
	inv.noteNext(p)
	return nil
}

func (inv *invocation) noteNext(p *proposal) {
	if p.State == statePending && p.Change.Mode == changeForReview {
		inv.note("Next: %s", inv.again("proposals approve "+p.ID))
	} else if p.State == stateUnknown && receiptJob(p).WritebackJobID == handlerJob(&p.Change).WritebackJobID {
		inv.note("Next: %s, or %s", inv.again("apply "+p.ID+" --retry"), inv.again("proposals resolve "+p.ID+" --outcome STATUS --reason TEXT"))
	} else if p.allows(eventStarted) == nil {
		inv.note("Next: %s", inv.again("apply "+p.ID))
	}
}

func (inv *invocation) runner() string {
	return strings.ToValidUTF8(inv.value("runner", os.Getenv("SYNAPSOR_RUNNER_ID"), "local_runner"), "?")
}

func runWritebackJob(inv *invocation) error {
	seconds, err := strconv.Atoi(inv.value("lease-seconds", "300"))
	if err != nil {
		return errUsage.saying("--lease-seconds takes a whole number")
	}
	cfg, store, p, err := inv.openProposal()
	if err != nil {
		return err
	}
	return inv.export("writeback_job_id", asJSON(func() (any, error) {
		return issueJob(cfg, store, p.ID, inv.value("project", "local"), inv.runner(), time.Duration(min(max(seconds, 15), 3600))*time.Second)
	}))
}

// export prints a document, or saves it when --output is given.
func (inv *invocation) export(marker string, produce func(io.Writer) error) error {
	if !inv.has("output") {
		return produce(inv.out)
	}
	err := writeExport(inv.value("output"), marker, produce)
	if err == nil {
		inv.printWritten(inv.value("output"))
	}
	return err
}

// asJSON is an export of a document that is made only when it is needed.
func asJSON(produce func() (any, error)) func(io.Writer) error {
	return func(out io.Writer) error {
		document, err := produce()
		if err == nil {
			_, err = out.Write(indentJSON(document))
		}
		return err
	}
}

func (inv *invocation) printWritten(path string) {
	if inv.has("json") {
		inv.printJSON(map[string]any{"ok": true, "output": path})
	} else {
		inv.say("wrote %s", path)
	}
}

func runApply(inv *invocation) error {
	if len(inv.operands)+len(inv.values["proposal"])+len(inv.values["job"]) != 1 {
		return errUsage.saying("give exactly one of an ID, --proposal ID and --job FILE")
	} else if inv.has("trust-job") && !inv.has("job") {
		return errUsage.saying("--trust-job goes with --job")
	}
	dryRun, err := strconv.ParseBool(cmp.Or(os.Getenv("SYNAPSOR_DRY_RUN"), "false"))
	if err != nil {
		return errUsage.saying("SYNAPSOR_DRY_RUN must be true or false")
	}
	outcome := inv.apply(&applier{runner: inv.runner(), dryRun: dryRun || inv.has("dry-run"), retry: inv.has("retry")})
	if inv.has("json") {
		inv.printJSON(outcome)
	} else {
		inv.printOutcome(outcome)
	}
	if inv.has("result") && outcome.receipt != nil {
		if err := writeExport(inv.value("result"), "runner_id", asJSON(func() (any, error) { return outcome.receipt.legacy(), nil })); err != nil && outcome.fault == nil {
			return reported{asFault(err).saying("the change is %s, but its result could not be saved", outcome.status)}
		}
	}
	if outcome.fault != nil {
		return reported{outcome.fault.advising("%s", strings.ReplaceAll(outcome.fault.next, " ID", " "+cmp.Or(outcome.proposalID, "ID"))).concerning(faultSubject{proposal: outcome.proposalID})}
	}
	return nil
}

func (inv *invocation) apply(a *applier) applyOutcome {
	defer a.close()
	var err error
	if !inv.has("job") {
		id := inv.value("proposal", inv.operands...)
		if a.cfg, err = loadConfig(inv.configPath()); err == nil {
			a.store, err = inv.openStore(a.cfg)
		}
		if err == nil {
			id, err = a.store.resolveID(id)
		}
		if err != nil {
			return notApplied("", err)
		}
		return a.applyProposal(inv.ctx, id)
	}
	job, err := readJobFile(inv.value("job"))
	if err == nil {
		a.cfg, err = inv.optionalConfig()
	}
	if err == nil {
		a.store, err = inv.openStore(a.cfg)
	}
	if err != nil && !errors.Is(err, errNoStore) {
		return notApplied("", err)
	}
	return a.applyJob(inv.ctx, job, inv.has("trust-job"))
}

func runReplayShow(inv *invocation) error {
	cfg, _, p, err := inv.openProposal()
	if err != nil {
		return err
	} else if inv.has("json") {
		inv.printJSON(replayOf(cfg, p))
		return nil
	}
	inv.printProposal(cfg, p)
	inv.printEvidence(p.Evidence)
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
	} else if err := needsAttention(inv.ctx, cfg, p); err != nil {
		return asFault(err).concerning(faultSubject{proposal: p.ID})
	}
	if inv.has("json") {
		inv.printJSON(map[string]any{"ok": true, "proposal_id": p.ID, "state": p.State})
	} else {
		inv.say("%s  %s is %s", inv.mark(true), p.ID, p.State)
	}
	return nil
}
