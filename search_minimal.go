//go:build minimal

package main

import "context"

// draftedArguments is out of reach, since the minimal build refuses a config with accepts_object.
func (checkpointScope) draftedArguments(context.Context, *toolCall, jsonValue) (cells, []evidenceItem, error) {
	return nil, nil, errNeedsFullBuild
}
