package main

import (
	"reflect"
	"slices"
	"time"
)

// stillAllows checks a proposal against today's config, which may have been
// tightened since, and returns the capability that it belongs to.
func stillAllows(cfg *config, change *changeSet) (*capability, error) {
	c, err := stillTargets(cfg, change)
	if err != nil {
		return nil, err
	}
	if guarded := slices.Sorted(slices.Values(c.guardedColumns(sortedKeys(change.Patch)))); !slices.Equal(guarded, sortedKeys(change.Before)) {
		return nil, errConfigChanged.because("%s now guards %s", c.Name, joinNames(guarded))
	}
	if err := allowsPatch(c, change.Patch, change.Before); err != nil || change.Evidence.Reverts != "" { // see checkRevert
		return c, err
	}
	return c, couldBind(c, change.requested(), proposerOf(change))
}

// stillTargets checks that the capability still means the same row, guarded and written in the same way.
func stillTargets(cfg *config, change *changeSet) (*capability, error) {
	refuse := errConfigChanged.because
	c := cfg.capability(change.Action)
	if cfg.Mode != modeReview {
		return nil, refuse("its mode is %s, not review", cfg.Mode)
	} else if c == nil || !c.proposes() {
		return nil, refuse("it has no proposal capability %s", change.Action)
	}
	today := cfg.changeSet(c, proposerOf(change), change.Source.PrimaryKey, change.Before, change.Patch)
	key, _ := change.Source.PrimaryKey.split()
	switch {
	case !reflect.DeepEqual(today.Source, change.Source) || !slices.Equal(key, c.Target.PrimaryKey) || today.Scope.ObjectID != change.Scope.ObjectID:
		return nil, refuse("%s has another source, table or key", c.Name)
	case today.Guards.Tenant != change.Guards.Tenant:
		return nil, refuse("%s has another tenant column", c.Name)
	case today.Guards.ExpectedVersion != change.Guards.ExpectedVersion:
		return nil, refuse("%s has another conflict guard", c.Name)
	case !slices.Equal(c.boundNames(), sortedKeys(change.Evidence.Bindings)):
		return nil, refuse("%s uses other trusted values", c.Name)
	case today.Writeback != change.Writeback:
		return nil, refuse("%s has another executor", c.Name)
	case !reflect.DeepEqual(derivedFields(*today), derivedFields(*change)):
		return nil, errTampered.because("%s holds fields that do not follow from its patch", change.ProposalID)
	}
	return c, nil
}

// derivedFields are all of a change set but what is its own. A handler gets them, and a reviewer
// sees only the patch, so they must be exactly what that patch gives.
func derivedFields(c changeSet) *changeSet {
	c.ProposalID, c.Evidence, c.Approval, c.Integrity.ProposalHash, c.CreatedAt = "", changeEvidence{}, changeApproval{}, "", ""
	c.Guards.AllowedColumns = nil // a handler gets today's
	return &c
}

// checkInTime also holds a proposal to today's expires_after, which its record may have been edited to leave out.
func checkInTime(cfg *config, change *changeSet) error {
	if change.overdue() {
		return errExpired
	} else if c := cfg.capability(change.Action); c != nil && c.Approval.ExpiresAfter != "" {
		life, _ := parseAge(c.Approval.ExpiresAfter)
		if made, _ := parseTimestamp(change.CreatedAt); time.Since(made.Time) > life || time.Until(made.Time) > time.Minute {
			return errExpired.because("it was not proposed within the last %s", c.Approval.ExpiresAfter)
		}
	}
	return nil
}

// allowsPatch checks the columns and the limits on their values.
func allowsPatch(c *capability, patch, before cells) error {
	for _, column := range sortedKeys(patch) {
		if !slices.Contains(c.AllowedColumns, column) {
			return errConfigChanged.because("%s may not write %s", c.Name, column)
		}
	}
	if err := c.checkPatch(patch, before); err != nil {
		return errConfigChanged.because("%v", err)
	}
	return nil
}

// couldBind checks that a call to the tool could still ask for this patch.
func couldBind(c *capability, patch cells, who identity) error {
	for _, column := range uniqueNames(sortedKeys(patch), sortedKeys(c.Patch)) {
		value, patched := patch[column]
		binding, ok := c.Patch[column]
		switch {
		case !patched:
			ok = binding.FromArg != "" && !c.requires(binding.FromArg)
		case binding.FromContext != "":
			ok = value == who.value(binding.FromContext)
		case binding.FromArg == "":
			ok = ok && sameJSON(jsonValue{scalar: binding.Fixed}, jsonValue{scalar: value})
		default:
			_, err := c.Args[binding.FromArg].check(binding.FromArg, value)
			ok = err == nil
		}
		if !ok {
			return errConfigChanged.because("%s could no longer propose that for %s", c.Name, column)
		}
	}
	return nil
}
