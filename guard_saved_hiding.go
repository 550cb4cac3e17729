package main

import (
	"context"
	"slices"
	"strings"
)

// Only saved queries and diagnostics need this file: it keeps hidden values out of SQL that others wrote.

// checkHiddenNames refuses a query that names a hidden table, or a hidden column of a table that it names.
// SQLite takes a string for a name, and the servers' statistics hold samples of every column.
func checkHiddenNames(b blacklist, tokens []sqlToken) error {
	for _, token := range tokens {
		if name := strings.Trim(token.text, `'"`); token.kind == tokenLiteral && (b.hidesTable("", name) || b.hiddenColumns("", name) != nil) {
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
				shadows = append(shadows, l.name(t.name)+" AS "+choose(l.engine != engineMySQL, "NOT MATERIALIZED ", "")+"(SELECT "+joinNames(columns)+" FROM "+l.tableName(t)+")")
			}
		}
		kept = append(kept, token)
	}
	if shadows == nil {
		return tokens, nil
	} else if !kept[0].is("WITH") {
		return slices.Insert(kept, 0, sqlToken{text: "WITH " + joinNames(shadows), spaced: true}), nil
	}
	at := 1 + choose(len(kept) > 1 && kept[1].is("RECURSIVE"), 1, 0)
	return slices.Insert(kept, at, sqlToken{text: " " + joinNames(shadows) + ",", spaced: true}), nil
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
