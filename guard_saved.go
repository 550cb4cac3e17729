//go:build !minimal

package main

import (
	"context"
	"database/sql/driver"
	"fmt"
	"io"
	"slices"
	"strconv"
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

// What follows is for SQL that others wrote, and above all
// for keeping hidden values out of what that shows.

// checkHiddenNames refuses a query that names a hidden table, or a hidden column of a table that it names.
// SQLite takes a string for a name, and the servers' statistics hold samples of every column.
func checkHiddenNames(b blacklist, tokens []sqlToken) error {
	for _, token := range tokens {
		name := strings.Trim(token.text, `'"`)
		if token.kind == tokenLiteral && (b.hidesTable("", name) || b.hiddenColumns("", name) != nil) {
			return errHiddenTable.because("%s is in quotes", name).concerning(faultSubject{Table: name})
		}
	}
	for _, name := range namesIn(tokens) {
		if b.hidesTable("", name) {
			return errHiddenTable.saying("%s", b.whyHidden("", name)).concerning(faultSubject{Table: name})
		}
		if reachesHidden(b, name) {
			return errHiddenTable.saying("%s may read what is on the blacklist", name).
				concerning(faultSubject{Table: name})
		}
		for _, column := range b.hiddenColumns("", name) {
			if containsFold(namesIn(tokens), column) {
				return errHiddenColumn.concerning(faultSubject{Table: name, Columns: column})
			}
		}
	}
	return nil
}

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
	var kept []sqlToken
	shadowed := map[string]*table{}
	for _, token := range tokens {
		name := token.name()
		if name == "" || hidden.hiddenColumns("", name) == nil {
			kept = append(kept, token)
			continue
		}
		schema := ""
		if n := len(kept); n >= 2 && kept[n-1].is(".") { // a name with its schema would get past the WITH
			schema = l.foldName(kept[n-2])
			kept = kept[:n-2]
		}
		kept = append(kept, token)
		t, err := l.describeTable(ctx, schema, l.foldName(token))
		if err != nil {
			return nil, err
		}
		other := shadowed[t.name]
		if other != nil && other.schema != t.schema {
			return nil, errHiddenColumn.because("it uses two tables of that name").concerning(faultSubject{Table: name})
		}
		if other == nil {
			shadowed[t.name] = t
			shadows = append(shadows, l.shadowOf(t, hidden))
		}
	}
	if shadows == nil {
		return tokens, nil
	}
	return withShadows(kept, shadows), nil
}

// shadowOf is an item of a WITH that has a table's name, and only its open columns.
func (d *dialect) shadowOf(t *table, hidden blacklist) string {
	var columns []string
	for _, c := range t.columns {
		if !containsFold(hidden.hiddenColumns(t.schema, t.name), c.name) {
			columns = append(columns, d.name(c.name))
		}
	}
	as := " AS NOT MATERIALIZED "
	if d.engine == engineMySQL {
		as = " AS "
	}
	return d.name(t.name) + as + "(SELECT " + joinNames(columns) + " FROM " + d.tableName(t) + ")"
}

// withShadows puts the shadows first in a query's WITH, which it adds if there is none.
func withShadows(query []sqlToken, shadows []string) []sqlToken {
	if !query[0].is("WITH") {
		return slices.Insert(query, 0, sqlToken{text: "WITH " + joinNames(shadows), spaced: true})
	}
	at := 1
	if tokenAt(query, at).is("RECURSIVE") {
		at++
	}
	return slices.Insert(query, at, sqlToken{text: " " + joinNames(shadows) + ",", spaced: true})
}

func (d *dialect) foldName(token sqlToken) string {
	if d.engine == enginePostgres && token.name() == token.text {
		return strings.ToLower(token.text)
	}
	return token.name()
}

// redact leaves of another session's statement only its shape: no literal, comment or hidden name.
func (d *dialect) redact(sql string, hidden []string) string {
	var out strings.Builder
	for _, token := range d.tokenize(sql) {
		switch {
		case token.unsure:
			return strings.TrimSpace(out.String() + "…")
		case token.kind == tokenLiteral || token.kind == tokenName && containsFold(hidden, token.name()):
			out.WriteString("?")
		case token.kind != tokenComment && token.kind != tokenSpace:
			out.WriteString(token.text)
		case !strings.HasSuffix(out.String(), " "):
			out.WriteString(" ")
		}
	}
	return strings.TrimSpace(out.String())
}

// placesOfMoney lets a saved query's amounts, which the server prints by its locale, be read as decimals.
func (l *link) placesOfMoney(ctx context.Context) (int, error) {
	if l.engine != enginePostgres {
		return 0, nil
	}
	rows, err := l.queryTexts(ctx, "SELECT "+moneyPlaces)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(rows[0][0])
}
