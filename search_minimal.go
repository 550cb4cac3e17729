//go:build minimal

package main

import "context"

// draftedArguments is out of reach, since the minimal build refuses a config with accepts_object.
func (checkpointScope) draftedArguments(context.Context, *toolCall, jsonValue) (jsonValue, []evidenceItem, error) {
	return jsonValue{}, nil, errNeedsFullBuild
}
