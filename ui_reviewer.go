package main

import (
	"cmp"
	"net"
	"slices"
	"strings"
	"sync"
)

// This file says who is at the page, and holds all that they see to their tenants.

// passkeyOrigin is where the page asks for a passkey. A local one goes to localhost for that.
func (r *uiRequest) passkeyOrigin() string {
	_, port, _ := net.SplitHostPort(r.Host)
	return cmp.Or(r.publicOrigin, localOrigin+":"+cmp.Or(port, "80"))
}

// listedReviewer is whoever has signed in, or the key's owner, or else the holder of a local passkey.
func (r *uiRequest) listedReviewer() (*reviewer, error) {
	if r.signedIn != nil {
		return r.signedIn, nil
	}
	if r.key != nil {
		owner, err := reviewerWith(r.cfg, r.key)
		return r.cfg.reviewer(owner), err
	}
	var holders []*reviewer
	for i := range r.cfg.Reviewers {
		one := &r.cfg.Reviewers[i]
		if one.passkeyIDsFor(r.passkeyOrigin()) == nil {
			continue
		}
		if samePerson(one.Name, r.actor) {
			return one, nil
		}
		holders = append(holders, one)
	}
	switch len(holders) {
	case 0:
		return nil, errNeedsSignature.advising("Start `countersign ui` again with --key, or enrol a passkey.")
	case 1:
		return holders[0], nil
	}
	return nil, errNeedsSignature.because("several reviewers have a passkey for this machine").
		advising("Start `countersign ui` again, with your name as --actor.")
}

// reviewer is who decides on this page. Where the config lists nobody, that is the name that was given.
func (r *uiRequest) reviewer() (verdict, error) {
	if r.cfg.Reviewers == nil {
		given := strings.TrimSpace(r.body.get("actor").text)
		return verdict{actor: cmp.Or(given, r.actor)}, nil
	}
	listed, err := r.listedReviewer()
	if err != nil {
		return verdict{actor: r.actor}, err
	}
	return verdict{actor: listed.Name, key: r.key, isSignedIn: r.signedIn != nil}, nil
}

// passkeyIDs are those that the page can approve with. It needs none where this process has a key.
func (r *uiRequest) passkeyIDs() []string {
	listed, err := r.listedReviewer()
	if err != nil || r.key != nil {
		return nil
	}
	return listed.passkeyIDsFor(r.passkeyOrigin())
}

// tenants is nil for someone who sees them all.
func (r *uiRequest) tenants() []string {
	listed, err := r.listedReviewer()
	if err != nil {
		return nil
	}
	return listed.Tenants
}

// checkSees makes another tenant's proposal look like one that does not exist. Someone who is held to tenants must
// give a full id, since "latest" or a prefix would tell of the others.
func (r *uiRequest) checkSees(store *ledger, id string) error {
	tenants := r.tenants()
	if tenants == nil {
		return nil
	}
	tenant, err := store.tenantOf(id)
	if isAny(err, errProposalNotFound) || err == nil && !slices.Contains(tenants, tenant) {
		return errProposalNotFound.advising("Check the link. You see only the proposals of your own tenants.")
	}
	return err
}

// tenantRevisions spares going through the whole ledger for a tenant that has been quiet for long.
type tenantRevisions struct {
	mu        sync.Mutex
	byTenants map[string]tenantRevision
}

type tenantRevision struct {
	searched int64 // the ledger's revision, up to which its events have been looked at
	changes  int64 // how often one of those was the tenants' own
}

// of gives a number that moves when one of the tenants' proposals does, and tells nothing of any other.
func (t *tenantRevisions) of(store *ledger, tenants []string) (int64, error) {
	latest, err := store.revision()
	if err != nil {
		return 0, err
	}
	key := hashFields(tenants...)
	t.mu.Lock()
	defer t.mu.Unlock()
	known, isKnown := t.byTenants[key]
	if isKnown && latest > known.searched {
		hasChanged, err := store.hasEventAfter(known.searched, tenants)
		if err != nil {
			return 0, err
		}
		if hasChanged {
			known.changes++
		}
	}
	known.searched = latest
	if t.byTenants == nil {
		t.byTenants = map[string]tenantRevision{}
	}
	t.byTenants[key] = known
	return known.changes, nil
}
