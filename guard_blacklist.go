package main

import (
	"context"
	"slices"
	"strings"
)

const postgresDescendants = `WITH RECURSIVE family AS (SELECT inhrelid AS child, inhparent AS ancestor FROM pg_catalog.pg_inherits
	UNION SELECT child, inhparent FROM family JOIN pg_catalog.pg_inherits ON inhrelid = ancestor)
SELECT cn.nspname, c.relname, an.nspname, a.relname FROM family
JOIN pg_catalog.pg_class c ON c.oid = child JOIN pg_catalog.pg_namespace cn ON cn.oid = c.relnamespace
JOIN pg_catalog.pg_class a ON a.oid = ancestor JOIN pg_catalog.pg_namespace an ON an.oid = a.relnamespace WHERE c.relkind <> 'i'`

// widen adds to a blacklist all that gives the same values under another name: partitions, views and functions.
func (l *link) widen(b blacklist) (blacklist, error) {
	if len(b.names()) == 0 {
		return b, nil
	}
	ctx, wide := context.Background(), b.clone()
	if l.engine == enginePostgres {
		rows, err := l.queryTexts(ctx, postgresDescendants)
		if err != nil {
			return wide, err
		}
		for _, row := range rows { // a partition holds its table's rows, and the table gives the partition's
			inheritHiding(&wide, b, row[2], row[3], row[0]+"."+row[1])
			inheritHiding(&wide, b, row[0], row[1], row[2]+"."+row[3])
		}
	}
	definitions, err := l.definitions(ctx)
	if err != nil {
		return wide, err
	}
	followHiding(&wide, l.dialect, definitions)
	return wide, nil
}

// inheritHiding hides in heir whatever the listed blacklist hides in a table.
func inheritHiding(b *blacklist, listed blacklist, schema, table, heir string) {
	if listed.hidesTable(schema, table) {
		b.Tables = append(b.Tables, heir)
		return
	}
	if hidden := listed.hiddenColumns(schema, table); hidden != nil {
		b.Columns[heir] = uniqueNames(b.Columns[heir], hidden)
	}
}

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

var statisticsView = lazyPattern(`(?i)^(pg_stats|pg_statistic|column_statistics$|column_stats$|sqlite_stat4$)`)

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
