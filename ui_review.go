package main

import (
	"errors"
	"path/filepath"
	"slices"
	"time"
)

// This file answers the core's pages: the proposal that is open for review, and insights.

// withLedger answers with the empty result until there is a store. Reading never creates one.
func (r *uiRequest) withLedger(empty any, answer func(*ledger) (any, error)) (any, error) {
	store, err := r.ledger(openLedger)
	if errors.Is(err, errNoStore) {
		return empty, nil
	}
	if err != nil {
		return nil, err
	}
	return answer(store)
}

// revision lets the page find out cheaply whether anything has changed.
func (r *uiRequest) revision() (any, error) {
	return r.withLedger(0, func(store *ledger) (any, error) {
		if tenants := r.tenants(); tenants != nil {
			return r.revisions.of(store, tenants)
		}
		return store.revision()
	})
}

// proposal finds the one that the request's path names.
func (r *uiRequest) proposal() (*ledger, *proposal, error) {
	store, err := r.ledger(openLedger)
	if err != nil {
		return nil, nil, err
	}
	if err := r.checkSees(store, r.PathValue("id")); err != nil {
		return nil, nil, err
	}
	p, err := store.findProposal(r.PathValue("id"))
	return store, p, err
}

type detailReply struct {
	proposalRecord
	Status         string          `json:"status"`
	LastEvent      string          `json:"last_event"`
	ApplyCommand   string          `json:"apply_command"`
	View           changeView      `json:"view"`
	Evidence       *evidence       `json:"evidence"`
	EvidenceTables []evidenceTable `json:"evidence_tables,omitempty"`
	Timeline       []string        `json:"timeline"` // who did what, for each event
	Approvals      string          `json:"approvals,omitempty"`
	CannotDecline  error           `json:"cannot_reject"`
}

func (r *uiRequest) detail() (any, error) {
	_, p, err := r.proposal()
	if err != nil {
		return nil, err
	}
	var timeline []string
	for _, e := range p.Events {
		timeline = append(timeline, describeAct(r.cfg, p, e))
	}
	return detailReply{
		proposalRecord: recordOf(r.cfg, p),
		Status:         statusOf(p),
		ApplyCommand:   r.applyCommand(p),
		LastEvent:      p.head,
		View:           pageView(r.cfg, p, rowStatus{}),
		Evidence:       p.Evidence,
		EvidenceTables: evidenceTables(r.cfg, p.Evidence),
		Timeline:       timeline,
		Approvals:      describeTally(r.cfg, p),
		CannotDecline:  p.allows(eventRejected),
	}, nil
}

// applyCommand is for the folder in which the server was started.
func (r *uiRequest) applyCommand(p *proposal) string {
	command := productName + " apply " + p.ID
	if r.signedIn != nil { // who is on another machine
		return command
	}
	if filepath.Clean(r.configPath) != defaultConfigPath {
		command += " --config " + shellWord(r.configPath)
	}
	if r.namesStore {
		command += " --store " + shellWord(r.storeFor(r.cfg))
	}
	if r.envFile != "" {
		command += " --env-file " + shellWord(r.envFile)
	}
	return command
}

func (r *uiRequest) replay() (any, error) {
	_, p, err := r.proposal()
	if err != nil {
		return nil, err
	}
	return replayOf(r.cfg, p), nil
}

type outcomesReply struct {
	Days   []string   `json:"days"`
	Counts []dayCount `json:"counts"`
}

func (r *uiRequest) outcomes() (any, error) {
	const days = 14
	today := time.Now().UTC().Truncate(24 * time.Hour)
	first := today.AddDate(0, 0, 1-days)
	reply := outcomesReply{Counts: []dayCount{}}
	for i := range days {
		reply.Days = append(reply.Days, first.AddDate(0, 0, i).Format(time.DateOnly))
	}
	return r.withLedger(reply, func(store *ledger) (any, error) {
		counts, err := store.countByDay(first, r.tenants())
		reply.Counts = append(reply.Counts, counts...)
		return reply, err
	})
}

type shadowReply struct {
	shadowReport
	Titles map[string]string `json:"titles"` // by id
}

// shadow counts every comparison, and lists the newest.
func (r *uiRequest) shadow() (any, error) {
	const listed = 200
	report := shadowReply{shadowReport{Comparisons: []shadowComparison{}}, map[string]string{}}
	return r.withLedger(report, func(store *ledger) (any, error) {
		if err := report.fill(store, r.tenants()); err != nil {
			return nil, err
		}
		older := max(len(report.Comparisons)-listed, 0)
		report.Comparisons = report.Comparisons[older:]
		slices.Reverse(report.Comparisons)
		for _, c := range report.Comparisons {
			brief, err := r.briefs.get(r.cfg, store, c.ProposalID)
			if err != nil {
				return nil, err
			}
			report.Titles[c.ProposalID] = brief.Title
		}
		return report, nil
	})
}
