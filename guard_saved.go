package main

import (
	"cmp"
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
		isBlank := token.kind == tokenComment || token.kind == tokenSpace
		switch {
		case token.unsure:
			return nil, errSnippetInvalid.because("it has a quote or comment that is unclosed or nested, or a backslash before a quote")
		case token.is(";"):
			ended = true
		case isBlank && len(tokens) > 0:
			tokens[len(tokens)-1].spaced = true
		case isBlank:
		case len(tokens) > 0 && (tokens[len(tokens)-1].is("(") || tokens[len(tokens)-1].is(")")) && (token.is("UPDATE") || token.is("DELETE") || token.is("INSERT") || token.is("MERGE")):
			return nil, errSnippetInvalid.because("it may only read")
		case len(tokens) > 1 && tokens[len(tokens)-2].is("U") && tokens[len(tokens)-1].is("&") && token.text[0] == '"':
			return nil, errSnippetInvalid.because("it spells a name with escapes")
		case ended || tokens == nil && !token.is("SELECT") && !token.is("WITH") || token.is("INTO") || token.is("{"):
			return nil, errSnippetInvalid.because("it must be one statement that starts with SELECT or WITH, with no INTO and no braces")
		default:
			if token.kind == tokenLiteral && d.engine == engineMySQL && strings.ContainsAny(token.text[:1], "0123456789") && strings.ContainsFunc(token.text, func(r rune) bool { return r > '9' }) {
				token.kind = tokenName // which may start with a digit there
			}
			tokens = append(tokens, token)
		}
	}
	if tokens == nil {
		return nil, errSnippetInvalid.because("it has no statement")
	}
	return tokens, nil
}

func (d *dialect) bindSaved(tokens []sqlToken, parameters map[string]savedParameter) (sql sqlPart) {
	var text strings.Builder
	for _, token := range tokens {
		if token.kind == tokenParameter {
			given := parameters[token.text[1:]]
			if sql.args, token.text = append(sql.args, given.value), "?"; d.numbered {
				token.text = fmt.Sprint("$", len(sql.args), given.cast)
			}
		}
		if text.WriteString(token.text); token.spaced {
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
func (l *link) runSaved(ctx context.Context, sql sqlPart, most int, keep func(row *jsonValue) bool) (result savedResult, err error) {
	defer l.close()
	if l.engine == enginePostgres { // the others' sessions are read-only
		if _, err := l.query(ctx, fmt.Sprintf("BEGIN READ ONLY; SET LOCAL extra_float_digits = 3; SET LOCAL statement_timeout = %d", l.timeout.Milliseconds())); err != nil {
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
		statement, err := l.conn.(driver.ConnPrepareContext).PrepareContext(ctx, sql.text)
		if err != nil && isAny(l.fault(ctx, err), errSchema, errDatabase) { // no row or value has been touched, so the server's words are safe
			return errSchema.because("%v", err)
		} else if err != nil {
			return err
		}
		defer statement.Close()
		if wanted := statement.NumInput(); wanted != len(args) {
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
			result.columns = append(result.columns, c.name)
		}
		for raw := make([]driver.Value, len(columns)); result.count <= most; {
			if err := rows.Next(raw); err != nil {
				return ignoring(err, io.EOF)
			}
			row := jsonRecord(make([]jsonValue, len(raw))...)
			for i, value := range raw {
				if clock, isTime := value.(time.Time); isTime && columns[i].kind == kindTime {
					value = clock.Format("15:04:05.999999" + choose(columns[i].typeName == "TIMETZ", "Z07:00", ""))
				}
				row.items[i] = jsonValue{scalar: columns[i].decode(value), name: columns[i].name}
			}
			if keep(&row) {
				if result.count++; result.count <= most {
					result.rows = append(result.rows, row)
				}
			}
		}
		if l.socket != nil { // or the driver would read all the rest
			l.socket.Close()
		}
		return nil
	})
	if err == nil && l.engine == engineMySQL && time.Since(started) >= l.timeout { // which cuts SLEEP and its like short with no error
		err = errTimeout
	}
	return result, err
}

// resultColumns gives each a name of its own, and the type by which its values are decoded.
func (l *link) resultColumns(rows driver.Rows) (columns []*column) {
	taken := map[string]bool{}
	for i, name := range rows.Columns() {
		for n, given := 2, name; taken[name]; n++ {
			name = fmt.Sprint(given, "_", n)
		}
		taken[name] = true
		declared := rows.(driver.RowsColumnTypeDatabaseTypeName).ColumnTypeDatabaseTypeName(i)
		kind := map[string]columnKind{"BYTEA": kindBinary, "DATE": kindDate, "TIME": kindTime, "TIMETZ": kindTime, "DATETIME": kindTimestamp, "TIMESTAMP": kindTimestamp}[strings.ToUpper(declared)]
		columns = append(columns, &column{name: name, typeName: declared, engine: l.engine, kind: kind, zoned: declared == cmp.Or(map[string]string{engineMySQL: "TIMESTAMP"}[l.engine], "TIMESTAMPTZ")})
	}
	return columns
}
