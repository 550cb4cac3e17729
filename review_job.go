package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

// applyJob applies a job file. When the ledger knows its proposal, the file only
// says which one: what is written is rebuilt from the ledger, and trust changes nothing.
func (a *applier) applyJob(ctx context.Context, job *writebackJob, trust bool) applyOutcome {
	p, err := (*proposal)(nil), error(errProposalNotFound)
	if a.store != nil {
		p, err = a.store.proposal(job.ProposalID)
	}
	switch {
	case errors.Is(err, errProposalNotFound) && a.cfg.Reviewers != nil:
		err = errJobUnknown.advising("Name the right store with --store. A config that lists reviewers takes no job on trust.")
	case errors.Is(err, errProposalNotFound) && trust:
		return a.applyTrustedJob(ctx, job)
	case errors.Is(err, errProposalNotFound):
		err = errJobUnknown
	case err == nil && a.cfg.Capabilities == nil:
		err = errConfigMissing.saying("a job from the ledger is checked against the config, and there is none")
	case err == nil:
		err = checkIssued(p, job)
	}
	if err != nil {
		return notApplied(job.ProposalID, err)
	}
	return a.applyProposal(ctx, p.ID)
}

// checkIssued refuses a job that differs in any field from every one that the ledger handed out.
func checkIssued(p *proposal, job *writebackJob) error {
	given, differs := toJSON(job), []string(nil)
	for _, e := range p.eventsOf(eventJobIssued) {
		if e.Payload.Lease == nil {
			continue
		}
		issued := toJSON(p.Change.job(e.Payload.Project, *e.Payload.Lease))
		differs = slices.DeleteFunc(issued.names(), func(name string) bool { return sameJSON(issued.get(name), given.get(name)) })
		if len(differs) > 0 {
			continue
		}
		if (p.State == stateIssued || p.State == stateApproved) && job.Lease.ExpiresAt < nowInstant() {
			return errLeaseExpired
		}
		return nil
	}
	if differs == nil {
		return errJobEdited.because("it has issued none for %s", p.ID)
	}
	return errJobEdited.because("look at %s", joinNames(differs))
}

// applyTrustedJob applies a job on the operator's word. The receipt in the source is its only record.
func (a *applier) applyTrustedJob(ctx context.Context, job *writebackJob) applyOutcome {
	change, err := trustedChange(a.cfg, job)
	if err != nil {
		return notApplied(job.ProposalID, err)
	}
	change.beforeCommit = func(writeResults) error { return nil }
	return a.writeSettled(ctx, change)
}

// trustedChange holds a job that comes with no record to the config, if there is one.
func trustedChange(cfg *config, job *writebackJob) (guardedWrite, error) {
	write := guardedWrite{change: job.change(), job: job, rules: writeRules{}}
	if cfg.Capabilities == nil {
		if job.ConflictGuard.Kind == guardByHash {
			return write, errConfigMissing.saying("only the config says which columns a row_hash covers, and there is none")
		}
		for _, op := range write.Operations {
			write.rules[op.Step] = stepRules{Advance: true}
		}
		return write, nil
	}
	c, err := capabilityForJob(cfg, &write.change)
	if err != nil {
		return write, err
	}
	write.rules = writeRulesFor(cfg, c, callerOfJob(&write.change), nil)
	if job.Operations == nil {
		rules := write.rules[""]
		rules.hashed = c.guardsOf(&write.Operations[0])
		write.rules[""] = rules
	}
	return write, nil
}

// callerOfJob has a tenant, since a job names no other trusted value.
func callerOfJob(c *change) identity { return identity{tenant: c.Operations[0].Tenant.Value.text} }

// capabilityForJob finds a capability that could have led to a job's change.
func capabilityForJob(cfg *config, job *change) (*capability, error) {
	_, sourceKnown := cfg.Sources[job.Source.SourceID]
	const none = "no SQL capability in review mode has the job's table, key, tenant column and conflict guard"
	err := error(errConfigChanged.because(none))
	for i := range cfg.Capabilities {
		c := &cfg.Capabilities[i]
		writesSQL := cfg.Mode == modeReview && c.proposes() && cfg.executorFor(c).Type == executorSQL
		hasSource := (!sourceKnown || c.Source == job.Source.SourceID) && cfg.Sources[c.Source].Engine == job.Source.engine()
		if !writesSQL || !hasSource || !targetsJob(c, job) {
			continue
		}
		if err = allowsJob(c, job); err == nil {
			return c, nil
		}
	}
	return nil, err
}

// targetsJob is false of a capability with a scope, whose trusted values a job does not have.
func targetsJob(c *capability, job *change) bool {
	if slices.ContainsFunc(c.steps(), func(step *capability) bool { return step.Target.Scope != nil }) {
		return false
	}
	op := job.Operations[0]
	if op.Before != nil || op.Kind == opInsert {
		return hasSteps(c, job, callerOfJob(job), false) == nil
	}
	// A version 1 job has no old values but its version.
	guardedBy := op.Version.Column
	op.Before = cells{guardedBy: op.Version.Value}
	op.Version = c.expectedVersion(op.Before)
	return guardedBy == op.Version.Column && hasSteps(c, &change{job.Source, []operation{op}}, callerOfJob(job), false) == nil
}

func allowsJob(c *capability, job *change) error {
	operations := slices.Clone(job.Operations)
	for i := range operations {
		op := &operations[i]
		step := c.step(op.Step)
		if err := allowsColumns(step, op); err != nil {
			return err
		}
		if err := step.checkPatch(op.Patch, nil); err != nil {
			return errConfigChanged.because("%v", err)
		}
		op.Requested = asRequested(step, op.Patch)
	}
	for _, step := range job.steps() {
		if step[0].Before == nil {
			continue
		}
		if err := allowsStep(c.step(step[0].Step), step); err != nil {
			return err
		}
	}
	return couldAsk(c, operations, identity{})
}

// asRequested undoes what a column's type did to a fixed value. A job does not say whose trusted
// values it holds, so those pass.
func asRequested(c *capability, patch cells) cells {
	requested := cells{}
	for column, value := range patch {
		binding := c.Patch[column]
		switch {
		case binding.FromContext != "":
			requested[column] = identity{}.value(binding.FromContext)
		case binding.isFixed() && sameMeaning(binding.Fixed, value):
			requested[column] = binding.Fixed
		}
	}
	return requested
}

// issueJob hands out an approved change as a job, and records exactly what it handed out.
func issueJob(cfg *config, store *ledger, id, project, runner string, lease time.Duration) (job *writebackJob, err error) {
	p, err := store.proposal(id)
	if err == nil && cfg.Capabilities != nil {
		_, _, err = (&applier{cfg: cfg}).authorize(p, store.proposal)
	}
	if err != nil {
		return nil, err
	}
	_, err = store.decide(id, func(d *decision) (err error) {
		job, err = addJob(cfg, d, project, runner, lease)
		return err
	})
	return job, err
}

func addJob(cfg *config, d *decision, project, runner string, lease time.Duration) (*writebackJob, error) {
	if _, err := checkApproved(cfg, d.proposal); err != nil {
		return nil, err
	} else if err := checkInTime(cfg, &d.Change); err != nil {
		return nil, err
	}
	if name := d.Change.Writeback.Executor; name != executorSQL && cfg.Executors[name].Type != executorSQL {
		return nil, errState.saying("the handler %s applies this change, so it has no job", name).advising("Run `countersign apply %s`.", d.ID)
	}
	until := formatInstant(time.Now().Add(lease))
	until = min(until, cmp.Or(d.Change.Approval.ExpiresAt, until))
	job := d.Change.job(project, jobLease{"lease_" + d.ID, len(d.eventsOf(eventJobIssued)) + 1, until})
	return job, d.add(eventJobIssued, runner, eventPayload{Project: project, Lease: &job.Lease})
}
