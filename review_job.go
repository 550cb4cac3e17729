package main

import (
	"cmp"
	"context"
	"errors"
	"maps"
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
	change.beforeCommit = func() error { return nil }
	return a.writeSettled(ctx, change)
}

// trustedChange holds a job that comes with no record to the config, if there is one.
func trustedChange(cfg *config, job *writebackJob) (rowChange, error) {
	change := rowChange{job: job, writeRules: writeRules{Advance: true}}
	if cfg.Capabilities != nil {
		c, err := capabilityForJob(cfg, job)
		if err != nil {
			return change, err
		}
		var known changeSet // a job names its tenant, and no other trusted value
		known.Scope.TenantID = job.TenantGuard.Value.text
		change.writeRules, change.hashed = writeRulesFor(cfg, c, &known), c.guardedColumns(sortedKeys(job.Patch))
		change.checkRow = func(row cells) error { return allowsPatch(c, job.Patch, row) }
	} else if job.ConflictGuard.Kind == guardByHash {
		return change, errConfigMissing.saying("only the config says which columns a row_hash covers, and there is none")
	}
	return change, nil
}

// writeSettled settles a lost COMMIT through its receipt.
func (a *applier) writeSettled(ctx context.Context, change rowChange) applyOutcome {
	outcome := a.write(ctx, change)
	if outcome.status == statusUnknown {
		change.inDoubt = true
		if again := a.write(ctx, change); again.receipt != nil {
			return again
		}
	}
	return outcome
}

// capabilityForJob finds a capability that could have led to the job.
func capabilityForJob(cfg *config, job *writebackJob) (*capability, error) {
	key, _ := job.Target.PrimaryKey.split()
	_, sourceKnown := cfg.Sources[job.RunnerScope.SourceID]
	err := error(errConfigChanged.because("no SQL capability in review mode has the job's table, key, tenant column and conflict guard"))
	for i := range cfg.Capabilities {
		c := &cfg.Capabilities[i]
		if cfg.Mode != modeReview || !c.proposes() || cfg.executorFor(c).Type != executorSQL ||
			sourceKnown && c.Source != job.RunnerScope.SourceID || cfg.Sources[c.Source].Engine != job.Engine ||
			c.Target.Schema != job.Target.Schema || c.Target.Table != job.Target.Table || !slices.Equal(key, c.Target.PrimaryKey) ||
			c.Target.Scope != nil || c.tenantColumn() != job.TenantGuard.Column || c.ConflictGuard.Column != job.ConflictGuard.Column {
			continue
		}
		if err = cmp.Or(allowsPatch(c, job.Patch, nil), couldBind(c, asRequested(c, job.Patch), identity{})); err == nil {
			return c, nil
		}
	}
	return nil, err
}

// asRequested undoes what a column's type did to a fixed value. A job does not say whose trusted values it holds, so those pass.
func asRequested(c *capability, patch cells) cells {
	patch = maps.Clone(patch)
	for column, value := range patch {
		if binding := c.Patch[column]; binding.FromContext != "" {
			patch[column] = identity{}.value(binding.FromContext)
		} else if binding.FromArg == "" && sameMeaning(binding.Fixed, value) {
			patch[column] = binding.Fixed
		}
	}
	return patch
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
