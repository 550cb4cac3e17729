//go:build !minimal

package main

import (
	"context"
	"database/sql/driver"
	"fmt"
	"io"
	"strings"
	"time"
)

// This file runs an operator's saved query, which is the only SQL that is not built here. No MCP server can reach it.

// savedParameter is a value, with the type that PostgreSQL needs to be told.
type savedParameter struct {
	value driver.Value
	cast  string
}

// checkSaved returns a query's tokens, less its comments, if it is one SELECT.
func (d *dialect) checkSaved(sql string) (tokens []sqlToken, err error) {
	ended := false
	for _, token := range d.tokenize(sql) {
		switch {
		case token.unsure:
			return nil, errSnippetInvalid.because(
				"it has a quote or comment that is unclosed or nested, or a backslash before a quote")
		case token.is(";"):
			ended = true
		case token.kind == tokenComment || token.kind == tokenSpace:
			if len(tokens) > 0 {
				tokens[len(tokens)-1].spaced = true
			}
		default:
			if flaw := flawInSaved(tokens, token, ended); flaw != "" {
				return nil, errSnippetInvalid.because("%s", flaw)
			}
			if d.mayBeNameWithLeadingDigit(token) {
				token.kind = tokenName
			}
			tokens = append(tokens, token)
		}
	}
	if tokens == nil {
		return nil, errSnippetInvalid.because("it has no statement")
	}
	return tokens, nil
}

// flawInSaved says why a token may not follow those before it, or gives "".
func flawInSaved(before []sqlToken, token sqlToken, ended bool) string {
	follows := func(distance int, text string) bool {
		return len(before) >= distance && before[len(before)-distance].is(text)
	}
	writes := token.is("UPDATE") || token.is("DELETE") || token.is("INSERT") || token.is("MERGE")
	startsWrongly := len(before) == 0 && !token.is("SELECT") && !token.is("WITH")
	switch {
	case writes && (follows(1, "(") || follows(1, ")")): // in a WITH clause, or after one
		return "it may only read"
	case follows(2, "U") && follows(1, "&") && token.text[0] == '"':
		return "it spells a name with escapes"
	case ended || startsWrongly || token.is("INTO") || token.is("{"):
		return "it must be one statement that starts with SELECT or WITH, with no INTO and no braces"
	}
	return ""
}

// mayBeNameWithLeadingDigit holds on MySQL, for what looks like a number but has a letter in it.
func (d *dialect) mayBeNameWithLeadingDigit(token sqlToken) bool {
	if d.engine != engineMySQL || token.kind != tokenLiteral {
		return false
	}
	startsWithDigit := token.text[0] >= '0' && token.text[0] <= '9'
	return startsWithDigit && strings.ContainsFunc(token.text, func(r rune) bool { return r > '9' })
}

func (d *dialect) bindSaved(tokens []sqlToken, parameters map[string]savedParameter) (sql sqlPart) {
	var text strings.Builder
	for _, token := range tokens {
		if token.kind == tokenParameter {
			given := parameters[token.text[1:]]
			sql.args = append(sql.args, given.value)
			token.text = "?"
			if d.numbered {
				token.text = fmt.Sprint("$", len(sql.args), given.cast)
			}
		}
		text.WriteString(token.text)
		if token.spaced {
			text.WriteByte(' ')
		}
	}
	sql.text = strings.TrimSpace(text.String())
	return sql
}

type savedResult struct {
	columns []string
	rows    []jsonValue
	count   int // more than the rows, if they were capped
}

// runSaved prepares the query, which no engine does for two statements, in a transaction that cannot write.
// It closes the link, which also ends what it has left unread.
func (l *link) runSaved(
	ctx context.Context, sql sqlPart, most int, keep func(row *jsonValue) bool,
) (result savedResult, err error) {
	defer l.close()
	if l.engine == enginePostgres { // the others' sessions are read-only
		const begin = "BEGIN READ ONLY; SET LOCAL extra_float_digits = 3; SET LOCAL statement_timeout = %d"
		if _, err := l.query(ctx, fmt.Sprintf(begin, l.timeout.Milliseconds())); err != nil {
			return result, err
		}
	}
	places, err := l.placesOfMoney(ctx)
	if err != nil {
		return result, err
	}
	l.statements = nil
	started := time.Now()
	err = l.run(ctx, sql.text, sql.args, func(ctx context.Context, _ driver.Stmt, args []driver.NamedValue) error {
		statement, err := l.prepareSaved(ctx, sql.text)
		if err != nil {
			return err
		}
		defer statement.Close()
		if statement.NumInput() != len(args) {
			return errSnippetInvalid.because("it has a placeholder other than :name")
		}
		rows, err := statement.(driver.StmtQueryContext).QueryContext(ctx, args)
		if err != nil {
			return err
		}
		defer rows.Close()
		columns := l.resultColumns(rows)
		for _, c := range columns {
			if c.typeName == "MONEY" && l.engine == enginePostgres {
				c.setMoney(places)
			}
		}
		if err := result.fill(rows, columns, most, keep); err != nil {
			return ignoring(err, io.EOF)
		}
		if l.socket != nil { // or the driver would read all the rest
			l.socket.Close()
		}
		return nil
	})
	// MySQL cuts SLEEP and its like short with no error.
	if err == nil && l.engine == engineMySQL && time.Since(started) >= l.timeout {
		return result, errTimeout
	}
	return result, err
}

func (l *link) prepareSaved(ctx context.Context, sql string) (driver.Stmt, error) {
	statement, err := l.conn.(driver.ConnPrepareContext).PrepareContext(ctx, sql)
	if err != nil && isAny(l.fault(ctx, err), errSchema, errDatabase) {
		// No row or value has been touched, so the server's words are safe.
		return nil, errSchema.because("%v", err)
	}
	return statement, err
}

// fill returns io.EOF if the rows end before it has counted one more than most.
func (r *savedResult) fill(rows driver.Rows, columns []*column, most int, keep func(row *jsonValue) bool) error {
	for _, c := range columns {
		r.columns = append(r.columns, c.name)
	}
	raw := make([]driver.Value, len(columns))
	for r.count <= most {
		if err := rows.Next(raw); err != nil {
			return err
		}
		row := jsonRecord(make([]jsonValue, len(raw))...)
		for i, value := range raw {
			row.items[i] = savedCell(columns[i], value)
		}
		if !keep(&row) {
			continue
		}
		r.count++
		if r.count <= most {
			r.rows = append(r.rows, row)
		}
	}
	return nil
}

func savedCell(c *column, value driver.Value) jsonValue {
	if clock, isTime := value.(time.Time); isTime && c.kind == kindTime {
		layout := "15:04:05.999999"
		if c.typeName == "TIMETZ" {
			layout += "Z07:00"
		}
		value = clock.Format(layout)
	}
	return jsonValue{scalar: c.decode(value), name: c.name}
}

// resultColumns gives each a name of its own, and the type by which its values are decoded.
func (l *link) resultColumns(rows driver.Rows) (columns []*column) {
	zonedType := "TIMESTAMPTZ"
	if l.engine == engineMySQL {
		zonedType = "TIMESTAMP"
	}
	taken := map[string]bool{}
	for i, given := range rows.Columns() {
		name := given
		for n := 2; taken[name]; n++ {
			name = fmt.Sprint(given, "_", n)
		}
		taken[name] = true
		declared := rows.(driver.RowsColumnTypeDatabaseTypeName).ColumnTypeDatabaseTypeName(i)
		c := &column{name: name, typeName: declared, engine: l.engine, zoned: declared == zonedType}
		switch strings.ToUpper(declared) {
		case "BYTEA":
			c.kind = kindBinary
		case "DATE":
			c.kind = kindDate
		case "TIME", "TIMETZ":
			c.kind = kindTime
		case "DATETIME", "TIMESTAMP":
			c.kind = kindTimestamp
		}
		columns = append(columns, c)
	}
	return columns
}
