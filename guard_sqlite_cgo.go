//go:build cgo

package main

import (
	"errors"
	"strings"

	"github.com/mattn/go-sqlite3"
)

const hasSQLite = true

func classifySQLite(err error) *fault {
	cause, ok := errors.AsType[sqlite3.Error](err)
	if !ok {
		return nil
	}
	kind := errDatabase
	switch cause.Code {
	case sqlite3.ErrBusy, sqlite3.ErrLocked, sqlite3.ErrInterrupt:
		kind = errTimeout
	case sqlite3.ErrConstraint, sqlite3.ErrMismatch, sqlite3.ErrTooBig:
		kind = errRefusedValue
	case sqlite3.ErrReadonly, sqlite3.ErrPerm:
		kind = errDenied
	case sqlite3.ErrCantOpen, sqlite3.ErrNotADB, sqlite3.ErrIoErr, sqlite3.ErrFull:
		kind = errUnavailable
	case sqlite3.ErrError:
		if module, missing := strings.CutPrefix(cause.Error(), "no such module: "); missing {
			return errDatabase.because("this build's SQLite lacks the module %s", module).
				advising("For fts5, build with -tags sqlite_fts5.")
		}
		if cause.Error() == errNoExactSum.Error() {
			return errRefusedValue.because("a sum is too great, or takes in a value that is no number")
		}
		kind = errSchema
	}
	return kind.because("SQLite error %d, %s", cause.ExtendedCode, cause.Code.Error())
}
