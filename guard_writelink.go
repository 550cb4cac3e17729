package main

import (
	"context"
	"database/sql/driver"
	"time"
)

// writeLink is a connection that can also write. An MCP server has one only to its ledger.
type writeLink struct{ *link }

func openWriteLink(ctx context.Context, at *address, timeout time.Duration) (*writeLink, error) {
	l, err := dialectFor(at.engine).open(ctx, at, timeout, true)
	if err != nil {
		return nil, err
	}
	return &writeLink{l}, nil
}

// exec returns the number of rows that the statement matched.
func (l *writeLink) exec(ctx context.Context, sql string, args ...driver.Value) (matched int64, err error) {
	err = l.run(ctx, sql, args, func(ctx context.Context, statement driver.Stmt, args []driver.NamedValue) error {
		var result driver.Result
		if statement != nil {
			result, err = statement.(driver.StmtExecContext).ExecContext(ctx, args)
		} else {
			result, err = l.conn.(driver.ExecerContext).ExecContext(ctx, sql, args)
		}
		if err == nil {
			matched, _ = result.RowsAffected()
		}
		return err
	})
	return matched, err
}
