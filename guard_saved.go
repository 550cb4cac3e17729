package main

import (
	"cmp"
	"context"
	"database/sql/driver"
	"fmt"
	"io"
	"regexp"
	"slices"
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

func (d *dialect) bindSaved(tokens []sqlToken, parameters map[string]savedParameter) (sql piece) {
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

// checkNames refuses a query that names a hidden table, or a hidden column of a table that it names.
// SQLite takes a string for a name, and the servers' statistics hold samples of every column.
func (b blacklist) checkNames(tokens []sqlToken) error {
	for _, token := range tokens {
		if name := strings.Trim(token.text, `'"`); token.kind == tokenLiteral && (b.hidesTable("", name) || b.hiddenColumns("", name) != nil) {
			return errHiddenTable.because("%s is in quotes", name).concerning(faultSubject{Table: name})
		}
	}
	for _, name := range namesIn(tokens) {
		if b.hidesTable("", name) || len(b.names()) > 0 && statisticsView.MatchString(name) {
			return errHiddenTable.concerning(faultSubject{Table: name})
		}
		for _, column := range b.hiddenColumns("", name) {
			if containsFold(namesIn(tokens), column) {
				return errHiddenColumn.concerning(faultSubject{Table: name, Columns: column})
			}
		}
	}
	return nil
}

var statisticsView = regexp.MustCompile(`(?i)^(pg_stats|pg_statistic|column_statistics$|column_stats$|sqlite_stat4$)`)

func namesIn(tokens []sqlToken) (names []string) {
	for _, token := range tokens {
		if token.kind == tokenName {
			names = append(names, token.name())
		}
	}
	return uniqueNames(names)
}

// shadowHidden puts in front of each table that has hidden columns a WITH of the same name that lacks
// them. Then no *, whole-row reference or renaming can reach one.
func (l *link) shadowHidden(ctx context.Context, tokens []sqlToken, hidden blacklist) ([]sqlToken, error) {
	var shadows []string
	shadowed, kept := map[string]*table{}, []sqlToken{}
	for _, token := range tokens {
		if name := token.name(); name != "" && hidden.hiddenColumns("", name) != nil {
			schema := ""
			if n := len(kept); n >= 2 && kept[n-1].is(".") {
				schema, kept = l.foldName(kept[n-2]), kept[:n-2]
			}
			t, err := l.describeTable(ctx, schema, l.foldName(token))
			if err != nil {
				return nil, err
			} else if other := shadowed[t.name]; other != nil && other.schema != t.schema {
				return nil, errHiddenColumn.because("it uses two tables of that name").concerning(faultSubject{Table: name})
			} else if other == nil {
				var columns []string
				for _, c := range t.columns {
					if !containsFold(hidden.hiddenColumns(t.schema, t.name), c.name) {
						columns = append(columns, l.name(c.name))
					}
				}
				shadowed[t.name] = t
				shadows = append(shadows, l.name(t.name)+" AS "+map[bool]string{true: "NOT MATERIALIZED "}[l.engine != engineMySQL]+"(SELECT "+joinNames(columns)+" FROM "+l.tableName(t)+")")
			}
		}
		kept = append(kept, token)
	}
	if shadows == nil {
		return tokens, nil
	} else if !kept[0].is("WITH") {
		return slices.Insert(kept, 0, sqlToken{text: "WITH " + joinNames(shadows), spaced: true}), nil
	}
	at := 1 + map[bool]int{true: 1}[len(kept) > 1 && kept[1].is("RECURSIVE")]
	return slices.Insert(kept, at, sqlToken{text: " " + joinNames(shadows) + ",", spaced: true}), nil
}

func (d *dialect) foldName(token sqlToken) string {
	if d.engine == enginePostgres && token.name() == token.text {
		return strings.ToLower(token.text)
	}
	return token.name()
}

type savedResult struct {
	columns []string
	rows    []jsonValue
	count   int // more than the rows, if they were capped
}

// runSaved prepares the query, which no engine does for two statements, in a transaction that cannot write.
// It closes the link, which also ends what it has left unread.
func (l *link) runSaved(ctx context.Context, sql piece, most int, keep func(row *jsonValue) bool) (result savedResult, err error) {
	defer l.close()
	if l.engine == enginePostgres { // the others' sessions are read-only
		if _, err := l.exec(ctx, fmt.Sprintf("BEGIN READ ONLY; SET LOCAL extra_float_digits = 3; SET LOCAL statement_timeout = %d", l.timeout.Milliseconds())); err != nil {
			return result, err
		}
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
			result.columns = append(result.columns, c.name)
		}
		for raw := make([]driver.Value, len(columns)); result.count <= most; {
			if err := rows.Next(raw); err != nil {
				return map[bool]error{false: err}[err == io.EOF]
			}
			row := jsonRecord(make([]jsonValue, len(raw))...)
			for i, value := range raw {
				if clock, isTime := value.(time.Time); isTime && columns[i].kind == kindTime {
					value = clock.Format("15:04:05.999999" + map[bool]string{true: "Z07:00"}[columns[i].typeName == "TIMETZ"])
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
