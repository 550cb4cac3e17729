package main

import (
	"context"
	"errors"
)

// This file tells, before anyone approves, whether a change could be written. It changes nothing.

// The database users that `writeback grants` names when it is given none.
const (
	defaultReader = "countersign_reader"
	defaultWriter = "countersign_writer"
)

// writebackReady checks that a capability's executor has its variables and its grants.
func writebackReady(ctx context.Context, cfg *config, c *capability, isRevert bool) error {
	if executor := cfg.executorFor(c); executor.Type != executorSQL {
		_, err := openHandler(executor)
		return err
	}
	source := cfg.Sources[c.Source]
	at, err := writeAddress(cfg, c.Source, source.Engine)
	if err != nil {
		return err
	}
	w := &writer{at: at, timeout: timeoutOf(source.TimeoutMS)}
	for _, step := range c.steps() {
		kind := step.operationKind()
		if isRevert && kind == opInsert {
			kind = opDelete
		}
		if err := w.tryStep(ctx, step, kind, cfg.unboundReferenceRules(step)); err != nil {
			return grantAdvice(err)
		}
	}
	schemas := receiptSchemas(c)
	schema := schemas[0]
	if isRevert {
		schema = schemas[len(schemas)-1]
	}
	_, err = w.tryReceipt(ctx, schema)
	return grantAdvice(err)
}

// grantAdvice gives a next step to a denial that has only the general one.
func grantAdvice(err error) error {
	if errors.Is(err, errDenied) && asFault(err).next == errDenied.next {
		return asFault(err).advising("Have an administrator run what `countersign writeback grants` prints.")
	}
	return err
}
