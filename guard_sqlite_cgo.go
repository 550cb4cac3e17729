//go:build cgo

package main

import (
	"errors"
	"strings"

	"github.com/mattn/go-sqlite3"
)

const hasSQLite = true

var errFileIsShut = errDenied.saying("the database file, or one that SQLite keeps beside it, cannot be opened").
	advising("Let this account read the file and write its folder. " +
		"In WAL mode even a reader must make the -wal and -shm files there, unless another program has them open.")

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
	case sqlite3.ErrReadonly:
		kind = errFileIsShut
		if cause.ExtendedCode == sqlite3.ErrNoExtended(sqlite3.ErrReadonly) {
			kind = errDenied.saying("the database file cannot be written").
				advising("Let the account that runs apply write the file and its folder.")
		}
	case sqlite3.ErrCantOpen, sqlite3.ErrPerm:
		kind = errFileIsShut
	case sqlite3.ErrNotADB:
		kind = errSourceURL.saying("the file is not a SQLite database, or is encrypted").
			advising("Correct the path in the URL.")
	case sqlite3.ErrIoErr, sqlite3.ErrFull:
		kind = errUnavailable.advising("Check the disk that holds the database, and its free space.")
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
