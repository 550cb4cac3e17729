package main

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// This file answers the review page's queue. What is slow to find out of its entries is asked for apart from them.

// queuePage is how many proposals the queue lists, and how many a request may ask about.
const queuePage = 50

// statusSentBack is a rejection that invites a new proposal. The ledger's state does not tell it from another.
const statusSentBack = "changes_requested"

// shownStatus is a state in the page's terms.
func shownStatus(state proposalState, mode string, isSentBack bool) string {
	switch {
	case state == statePending && mode == changeInShadow:
		return "shadow"
	case state == stateRejected && isSentBack:
		return statusSentBack
	}
	return string(state)
}

func narrowToStatus(filter *proposalFilter, status string) {
	switch status {
	case "shadow":
		filter.mode = changeInShadow
	case string(statePending):
		filter.state, filter.mode = status, changeForReview
	case string(stateRejected):
		filter.state, filter.event = status, eventRejected
	case statusSentBack:
		filter.state, filter.event = string(stateRejected), eventChangesAsked
	default:
		filter.state = cmp.Or(status, filter.state)
	}
}

func (r *uiRequest) proposalFilter() (proposalFilter, error) {
	query := r.URL.Query()
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(queuePage)))
	if err != nil || limit < 1 || limit > 200 {
		return proposalFilter{}, errUsage.saying("limit takes a whole number from 1 to 200")
	}
	filter := proposalFilter{
		state:   query.Get("state"),
		mode:    query.Get("mode"),
		tenant:  query.Get("tenant"),
		action:  query.Get("capability"),
		search:  strings.TrimSpace(query.Get("search")),
		after:   query.Get("after"),
		limit:   limit,
		tenants: r.tenants(),
	}
	narrowToStatus(&filter, query.Get("status"))
	if filter.state != "" && !slices.Contains(proposalStates, proposalState(filter.state)) {
		return filter, errUsage.saying("there is no state %s", quoteName(filter.state))
	}
	return filter, nil
}

// proposals lists whole records, for other clients than the page.
func (r *uiRequest) proposals() (any, error) {
	filter, err := r.proposalFilter()
	if err != nil {
		return nil, err
	}
	none := proposalPage{Proposals: []*proposal{}}
	return r.withLedger(none, func(store *ledger) (any, error) { return store.listProposals(filter) })
}

// changeBrief is what the queue needs of a change.
type changeBrief struct {
	changeLabel
	Action    string `json:"action"`
	Tenant    string `json:"tenant"`
	Proposer  string `json:"proposer"`
	CreatedAt string `json:"created_at"`
	rows      []rowName

	step   string // the first
	labels map[string]valueLabels
}

// isCurrent is false once the config has other labels than those in the summary.
func (b *changeBrief) isCurrent(cfg *config) bool {
	return bytes.Equal(marshal(b.labels), marshal(labelsIn(cfg, b.Action, b.step)))
}

// rowName is the same for two operations on one row, whichever tools made them. It holds the tenant, so a
// proposal's rivals are never another tenant's.
type rowName struct{ table, key string }

func briefOf(cfg *config, c *changeSet) *changeBrief {
	// The copies let go of the change's text.
	label := labelOf(cfg, c)
	brief := &changeBrief{
		changeLabel: changeLabel{strings.Clone(label.Title), strings.Clone(label.Summary)},
		Action:      strings.Clone(c.Action),
		Tenant:      strings.Clone(c.Scope.TenantID),
		Proposer:    strings.Clone(c.Principal.ID),
		CreatedAt:   strings.Clone(c.CreatedAt),
	}
	if !c.isWellFormed() {
		return brief
	}
	brief.step = strings.Clone(c.Operations[0].Step)
	brief.labels = labelsIn(cfg, c.Action, brief.step)
	for _, operations := range c.steps() {
		table := hashFields(c.Source.SourceID, operations[0].tableName(), operations[0].Tenant.Value.text)
		for _, op := range operations {
			if op.PrimaryKey.isWhole() {
				brief.rows = append(brief.rows, rowName{table, strings.Clone(op.PrimaryKey.objectID())})
			}
		}
	}
	return brief
}

// briefCache spares reading a large change again and again. A change never changes, so nothing in it goes out of date.
type briefCache struct {
	mu     sync.Mutex
	byID   map[string]*changeBrief
	weight int // in rows
}

func (c *briefCache) get(cfg *config, store *ledger, id string) (*changeBrief, error) {
	const heaviest, leastWeight = 500_000, 20
	c.mu.Lock()
	brief := c.byID[id]
	c.mu.Unlock()
	if brief != nil && brief.isCurrent(cfg) {
		return brief, nil
	}
	change, err := store.outline(id)
	if err != nil {
		return nil, err
	}
	brief = briefOf(cfg, change)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byID == nil || c.weight > heaviest {
		c.byID, c.weight = map[string]*changeBrief{}, 0
	}
	c.byID[id] = brief
	c.weight += leastWeight + len(brief.rows)
	return brief, nil
}

type queueEntry struct {
	ID     string `json:"id"`
	Status string `json:"status"`
	*changeBrief
}

type queueReply struct {
	Entries []queueEntry `json:"entries"`
	Next    string       `json:"next_after,omitempty"`
}

func (r *uiRequest) queue() (any, error) {
	filter, err := r.proposalFilter()
	if err != nil {
		return nil, err
	}
	reply := queueReply{Entries: []queueEntry{}}
	return r.withLedger(reply, func(store *ledger) (any, error) {
		page, hasMore, err := store.listBriefly(filter)
		if err != nil {
			return nil, err
		}
		for _, p := range page {
			brief, err := r.briefs.get(r.cfg, store, p.id)
			if err != nil {
				return nil, err
			}
			reply.Entries = append(reply.Entries, queueEntry{p.id, shownStatus(p.state, p.mode, p.isSentBack), brief})
			if hasMore {
				reply.Next = p.id
			}
		}
		return reply, nil
	})
}

type totalReply struct {
	Count   int  `json:"count"`
	IsWhole bool `json:"whole"` // or else there are more
}

func (r *uiRequest) total() (any, error) {
	filter, err := r.proposalFilter()
	if err != nil {
		return nil, err
	}
	return r.withLedger(totalReply{0, true}, func(store *ledger) (any, error) {
		count, isWhole, err := store.countProposals(filter)
		return totalReply{count, isWhole}, err
	})
}

// askedIDs are the proposals that a request is about.
func (r *uiRequest) askedIDs() (*ledger, []string, error) {
	ids := r.URL.Query()["id"]
	if len(ids) == 0 || len(ids) > queuePage {
		return nil, nil, errUsage.saying("give id from 1 to %d times", queuePage)
	}
	store, err := r.ledger(openLedger)
	return store, ids, err
}

// rivals gives for each proposal a few others that may yet be written to one of its rows.
func (r *uiRequest) rivals() (any, error) {
	const mostNamed = 5
	store, ids, err := r.askedIDs()
	if err != nil {
		return nil, err
	}
	askedByRow := map[rowName][]string{}
	var keys []string
	for _, id := range ids {
		if err := r.checkSees(store, id); err != nil {
			return nil, err
		}
		brief, err := r.briefs.get(r.cfg, store, id)
		if err != nil {
			return nil, err
		}
		for _, row := range brief.rows {
			askedByRow[row] = append(askedByRow[row], id)
			keys = append(keys, row.key)
		}
	}
	slices.Sort(keys)
	near, err := store.unsettledNear(slices.Compact(keys))
	if err != nil {
		return nil, err
	}
	rivals := map[string][]queueEntry{}
	for _, other := range near {
		brief, err := r.briefs.get(r.cfg, store, other)
		if err != nil {
			return nil, err
		}
		isNamed := map[string]bool{other: true}
		for _, row := range brief.rows {
			for _, id := range askedByRow[row] {
				if !isNamed[id] && len(rivals[id]) < mostNamed {
					isNamed[id] = true
					rivals[id] = append(rivals[id], queueEntry{ID: other, changeBrief: brief})
				}
			}
		}
	}
	return rivals, nil
}

func (r *uiRequest) visibleProposal(store *ledger, id string) (*proposal, error) {
	if err := r.checkSees(store, id); err != nil {
		return nil, err
	}
	return store.proposal(id)
}

// standings looks at the first few proposals' rows, for as long as a moment allows. The page asks again for the rest.
func (r *uiRequest) standings() (any, error) {
	store, ids, err := r.askedIDs()
	if err != nil {
		return nil, err
	}
	checker := newRowChecker(r.cfg)
	defer checker.close()
	deadline := time.Now().Add(time.Second / 2)
	found := []standing{}
	for _, id := range ids {
		p, err := r.visibleProposal(store, id)
		switch {
		case isAny(err, errTampered, errProposalNotFound): // opening it says what is wrong
			found = append(found, standing{ID: id})
		case err != nil:
			return nil, err
		default:
			found = append(found, standingOf(p, r.rowsNow(checker, p)))
		}
		if time.Now().After(deadline) && !checker.hasGivenUp() {
			break
		}
	}
	return found, nil
}
