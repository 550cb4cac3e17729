package main

import (
	"cmp"
	"errors"
	"fmt"
)

// fault is an error that is fit to show. No part of it holds a secret or a row's value.
type fault struct {
	code      string
	exit      int
	retryable bool   // the same request may succeed later
	message   string // safe for the model too
	next      string // what the operator should do
	detail    string // names of tables, variables and files: for the operator only
	plan      string // the code of its recovery plan, where that is not its own
	about     faultSubject
}

// faultSubject names what a fault is about, so that a plan's steps can.
type faultSubject struct {
	Table          string `json:"table,omitempty"`
	Columns        string `json:"columns,omitempty"`
	Permission     string `json:"requiredPermission,omitempty"`
	ConnectionCode string `json:"connectionCode,omitempty"`
	Snippet        string `json:"snippet,omitempty"`
	Param          string `json:"paramName,omitempty"`

	proposal, hint      string
	writing, repeatable bool // it came from a writer; running the snippet as it is would show whether it is gone
}

var faultsByCode = map[string]*fault{}

// define takes the code of the recovery plan last, where that is not the fault's own.
func define(code string, exit int, retryable bool, message, next string, plan ...string) *fault {
	faultsByCode[code] = &fault{code: code, exit: exit, retryable: retryable, message: message, next: next, plan: cmp.Or(plan...)}
	return faultsByCode[code]
}

func (f *fault) Error() string {
	if f.detail == "" {
		return f.message
	}
	return f.message + ": " + f.detail
}

// Is makes errors.Is compare codes.
func (f *fault) Is(target error) bool {
	other, ok := target.(*fault)
	return ok && other.code == f.code
}

// saying returns the fault with a more exact message.
func (f *fault) saying(format string, args ...any) *fault {
	exact := *f
	exact.message = fmt.Sprintf(format, args...)
	return &exact
}

// because returns the fault with a cause that the model is not told.
func (f *fault) because(format string, args ...any) *fault {
	exact := *f
	exact.detail = fmt.Sprintf(format, args...)
	return &exact
}

// advising returns the fault with another next step.
func (f *fault) advising(format string, args ...any) *fault {
	exact := *f
	exact.next = fmt.Sprintf(format, args...)
	return &exact
}

func (f *fault) recoveredBy(plan string) *fault {
	exact := *f
	exact.plan = plan
	return &exact
}

func (f *fault) recoveryCode() string { return cmp.Or(f.plan, f.code) }

func (f *fault) concerning(about faultSubject) *fault {
	exact := *f
	exact.about = about
	return &exact
}

func asFault(err error) *fault {
	if f, ok := errors.AsType[*fault](err); ok {
		return f
	}
	return errInternal.because("%v", err)
}

func fileFault(err error) error {
	if err == nil {
		return nil
	}
	return errFile.because("%v", err)
}

// MarshalJSON gives the operator's view; the model's is toolRefusal.
func (f *fault) MarshalJSON() ([]byte, error) {
	return marshal(struct {
		Code      string `json:"code"`
		Message   string `json:"message"`
		Retryable bool   `json:"retryable"`
		Next      string `json:"next"`
	}{f.code, f.Error(), f.retryable, f.next}), nil
}

func isAny(err error, kinds ...*fault) bool {
	for _, kind := range kinds {
		if errors.Is(err, kind) {
			return true
		}
	}
	return false
}
