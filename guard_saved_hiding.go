//go:build !minimal

package main

import (
	"context"
	"slices"
	"strconv"
	"strings"
)

// Only saved queries and diagnostics need this file. It is for SQL that others wrote, and above all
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
