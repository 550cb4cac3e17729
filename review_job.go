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
	if a.store == nil {
		return a.applyUnknownJob(ctx, job, trust)
	}
	p, err := a.store.proposal(job.ProposalID)
	switch {
	case errors.Is(err, errProposalNotFound):
		return a.applyUnknownJob(ctx, job, trust)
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
	given := toJSON(job)
	var differs []string
	for _, e := range p.eventsOf(eventJobIssued) {
		if e.Payload.Lease == nil {
			continue
		}
		issued := toJSON(p.Change.job(e.Payload.Project, *e.Payload.Lease))
		isSame := func(name string) bool { return sameJSON(issued.get(name), given.get(name)) }
		differs = slices.DeleteFunc(issued.names(), isSame)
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

// applyUnknownJob applies a job only on the operator's word. The receipt in the source is then its only record.
func (a *applier) applyUnknownJob(ctx context.Context, job *writebackJob, trust bool) applyOutcome {
	if a.cfg.Reviewers != nil {
		const advice = "Name the right store with --store. A config that lists reviewers takes no job on trust."
		return notApplied(job.ProposalID, errJobUnknown.advising(advice))
	}
	if !trust {
		return notApplied(job.ProposalID, errJobUnknown)
	}
	write, err := trustedChange(a.cfg, job)
	if err != nil {
		return notApplied(job.ProposalID, err)
	}
	write.onTrust = true
	write.beforeCommit = func(writeResults) error { return nil }
	return a.writeSettled(ctx, write)
}

// trustedChange holds a job that comes with no record to the config, if there is one.
func trustedChange(cfg *config, job *writebackJob) (guardedWrite, error) {
	write := guardedWrite{change: job.change(), job: job, proposer: policyCaller{tenant: callerOfJob(job).tenant}}
	if cfg.Capabilities == nil && job.ConflictGuard.Kind == guardByHash {
		return write, errConfigMissing.saying("only the config says which columns a row_hash covers, and there is none")
	}
	if cfg.Capabilities == nil {
		write.rules = rulesInJob(&write.change)
		return write, nil
	}
	c, err := capabilityForJob(cfg, job)
	if err != nil {
		return write, err
	}
	write.rules = writeRulesFor(c, callerOfJob(job), nil)
	write.scope = cfg.Sources[c.Source].DatabaseScope
	if !job.hasOldValues() {
		rules := write.rules[""]
		rules.hashed = c.guardsOf(&write.Operations[0])
		write.rules[""] = rules
	}
	return write, nil
}

// rulesInJob are all that can be known with no config: versions advance, and references stay within the tenant.
func rulesInJob(c *change) writeRules {
	rules := writeRules{}
	for _, operations := range c.steps() {
		first := &operations[0]
		step := stepRules{Advance: true}
		// In the tenants' own table the tenant column is the key, whose name means something else in other tables.
		key, tenant := first.PrimaryKey.columns(), first.Tenant
		if first.TenantVia != nil {
			key, tenant.Column = first.TenantVia[len(first.TenantVia)-1].Key, first.TenantKey
		}
		if !slices.Equal(key, []string{tenant.Column}) {
			step.References = referenceRules{Chosen: first.References, Tenant: tenant}
		}
		rules[first.Step] = step
	}
	return rules
}

// callerOfJob has a tenant, since a job names no other trusted value.
func callerOfJob(job *writebackJob) identity {
	return identity{tenant: job.firstOperation().Tenant.Value.text}
}

// capabilityForJob finds a capability that could have led to a job's change.
func capabilityForJob(cfg *config, job *writebackJob) (*capability, error) {
	const none = "no SQL capability in review mode has the job's steps, table, key, tenant column and conflict guard"
	var refusal error = errConfigChanged.because(none)
	for i := range cfg.Capabilities {
		c := &cfg.Capabilities[i]
		if !writesWhereJobDoes(cfg, c, job) || !targetsJob(c, job) {
			continue
		}
		refusal = allowsJob(c, job)
		if refusal == nil {
			return c, nil
		}
	}
	return nil, refusal
}

// writesWhereJobDoes goes by the engine alone if the config has no source of the job's name.
func writesWhereJobDoes(cfg *config, c *capability, job *writebackJob) bool {
	if cfg.Mode != modeReview || !c.proposes() || cfg.executorFor(c).Type != executorSQL {
		return false
	}
	_, isKnown := cfg.Sources[job.RunnerScope.SourceID]
	if isKnown && c.Source != job.RunnerScope.SourceID {
		return false
	}
	return cfg.Sources[c.Source].Engine == job.Engine
}

// targetsJob reports whether a capability has the job's steps, with their kinds, rows and guards.
// It is false of one with a scope, whose trusted values a job does not have.
func targetsJob(c *capability, job *writebackJob) bool {
	if slices.ContainsFunc(c.steps(), func(step *capability) bool { return step.Target.Scope != nil }) {
		return false
	}
	change := job.change()
	if !job.hasOldValues() {
		// Only the guard's column can be compared. The writer compares its value with the row's.
		op := &change.Operations[0]
		if op.Version.Column != cmp.Or(c.ConflictGuard.Column, rowHashColumn) {
			return false
		}
		op.Before = cells{}
		op.Version = c.expectedVersion(op.Before)
	}
	return hasSteps(c, &change, callerOfJob(job), false) == nil
}

// allowsJob checks the columns and the values of a job that the capability targets.
func allowsJob(c *capability, job *writebackJob) error {
	change := job.change()
	if err := allowsValues(c, &change, job.hasOldValues()); err != nil {
		return err
	}
	operations := slices.Clone(change.Operations)
	for i := range operations {
		operations[i].Requested = asRequested(c, &operations[i], operations) // never the job's own word for it
	}
	return couldAsk(c, operations, identity{})
}

// allowsValues leaves to the writer, which has the locked row, the limits that need old values which a job lacks.
func allowsValues(c *capability, change *change, hasOldValues bool) error {
	if hasOldValues {
		for _, operations := range change.steps() {
			if err := allowsStep(c.step(operations[0].Step), operations); err != nil {
				return err
			}
		}
		return nil
	}
	op := &change.Operations[0]
	if err := allowsColumns(c, op); err != nil {
		return err
	}
	if err := c.checkPatch(op.Patch, nil); err != nil {
		return errConfigChanged.because("%v", err)
	}
	return nil
}

// asRequested undoes what a column's type did to a fixed value or to a step's key. A job does not say
// whose trusted values it holds, so those pass.
func asRequested(c *capability, op *operation, all []operation) cells {
	requested := cells{}
	for column, value := range op.Patch {
		binding := c.step(op.Step).Patch[column]
		if fixed, isFixed := c.step(op.Step).Target.Where[column]; isFixed && op.Kind == opInsert {
			binding = patchBinding{Fixed: fixed}
		}
		switch {
		case binding.FromContext != "":
			requested[column] = identity{}.value(binding.FromContext)
		case binding.isFixed() && sameMeaning(binding.Fixed, value):
			requested[column] = binding.Fixed
		case binding.FromStep != "" && sameMeaning(c.keyOfStep(binding.FromStep, all), value):
			requested[column] = c.keyOfStep(binding.FromStep, all)
		}
	}
	return requested
}

// issueJob hands out an approved change as a job, and records exactly what it handed out.
func issueJob(cfg *config, store *ledger, id, project, runner string, lease time.Duration) (*writebackJob, error) {
	p, err := store.proposal(id)
	if err == nil && cfg.Capabilities != nil {
		_, _, err = (&applier{cfg: cfg, store: store}).authorize(p, store.proposal)
	}
	if err != nil {
		return nil, err
	}
	var job *writebackJob
	_, err = store.decide(id, func(d *decision) (err error) {
		job, err = addJob(cfg, d, project, runner, lease)
		return err
	})
	return job, err
}

func addJob(cfg *config, d *decision, project, runner string, lease time.Duration) (*writebackJob, error) {
	if _, err := checkApproved(cfg, d.proposal); err != nil {
		return nil, err
	}
	if err := checkInTime(cfg, &d.Change); err != nil {
		return nil, err
	}
	if name := d.Change.Writeback.Executor; !cfg.writesBySQL(name) {
		return nil, errState.saying("the handler %s applies this change, so it has no job", name).
			advising("Run `countersign apply %s`.", d.ID)
	}
	until := formatInstant(time.Now().Add(lease))
	until = min(until, cmp.Or(d.Change.Approval.ExpiresAt, until))
	job := d.Change.job(project, jobLease{"lease_" + d.ID, len(d.eventsOf(eventJobIssued)) + 1, until})
	return job, d.add(eventJobIssued, runner, eventPayload{Project: project, Lease: &job.Lease})
}
