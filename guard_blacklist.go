package main

import (
	"context"
	"slices"
	"strconv"
	"strings"
)

const postgresDescendants = `WITH RECURSIVE family AS (
		SELECT inhrelid AS child, inhparent AS ancestor FROM pg_catalog.pg_inherits
		UNION SELECT child, inhparent FROM family JOIN pg_catalog.pg_inherits ON inhrelid = ancestor)
	SELECT cn.nspname, c.relname, an.nspname, a.relname FROM family
	JOIN pg_catalog.pg_class c ON c.oid = child JOIN pg_catalog.pg_namespace cn ON cn.oid = c.relnamespace
	JOIN pg_catalog.pg_class a ON a.oid = ancestor JOIN pg_catalog.pg_namespace an ON an.oid = a.relnamespace
	WHERE c.relkind <> 'i'`

// widen adds to a blacklist all that gives the same values under another name: partitions, views and functions.
func (l *link) widen(b blacklist) (blacklist, error) {
	if len(b.names()) == 0 {
		return b, nil
	}
	ctx := context.Background()
	wide := b.clone()
	if l.engine == enginePostgres {
		rows, err := l.queryTexts(ctx, postgresDescendants)
		if err != nil {
			return wide, err
		}
		for _, row := range rows { // a partition holds its table's rows, and the table gives the partition's
			var childSchema, child, ancestorSchema, ancestor string
			scanTexts(row, &childSchema, &child, &ancestorSchema, &ancestor)
			inheritHiding(&wide, b, ancestorSchema, ancestor, joinPath(childSchema, child))
			inheritHiding(&wide, b, childSchema, child, joinPath(ancestorSchema, ancestor))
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

var statisticsView = lazyPattern(`(?i)^(pg_stats|pg_statistic|column_statistics$|column_stats$|sqlite_stat4$)`)

// The blacklist is followed into the views and functions that read what it hides. That goes by the names in their
// definitions, and wherever those leave a doubt, it hides.

// definition is the SQL of a view or a function. It is "" where the credential may not read it.
type definition struct {
	schema, name, sql string
	isRoutine         bool
	columnAt          map[string]string // by position from 1; MySQL keeps a view's own names for them out of its SQL
}

const mysqlOwnSchemas = `('mysql', 'sys', 'information_schema', 'performance_schema')`

// definitionQueries each give the schema, the name, the SQL and whether it is a routine.
var definitionQueries = map[string]string{
	enginePostgres: `SELECT n.nspname, r.relname, pg_catalog.pg_get_viewdef(r.oid), false
		FROM pg_catalog.pg_class r JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace
		WHERE r.relkind IN ('v', 'm') AND n.nspname !~ '^(pg_|information_schema$)'
		UNION ALL
		SELECT n.nspname, p.proname, COALESCE(NULLIF(p.prosrc, ''), pg_catalog.pg_get_functiondef(p.oid)), true
		FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = p.pronamespace
		JOIN pg_catalog.pg_language l ON l.oid = p.prolang
		WHERE l.lanname NOT IN ('c', 'internal') AND n.nspname !~ '^(pg_|information_schema$)'
			AND p.prorettype <> 'pg_catalog.trigger'::pg_catalog.regtype`,
	engineMySQL: `SELECT table_schema, table_name, view_definition, 0 FROM information_schema.views
		WHERE table_schema NOT IN ` + mysqlOwnSchemas,
	// A virtual table, such as a full-text index, can take its content from another table.
	engineSQLite: `SELECT 'main', name, sql, 0 FROM sqlite_schema WHERE type IN ('view', 'table') AND rootpage = 0`,
}

const (
	mysqlRoutines = `SELECT routine_schema, routine_name, routine_definition, 1 FROM information_schema.routines
		WHERE routine_schema NOT IN ` + mysqlOwnSchemas
	mysqlRelations   = `SELECT table_schema, table_name FROM information_schema.tables`
	mysqlViewColumns = `SELECT table_schema, table_name, ordinal_position, column_name FROM information_schema.columns
		WHERE table_schema NOT IN ` + mysqlOwnSchemas + `
			AND (table_schema, table_name) IN (SELECT table_schema, table_name FROM information_schema.views)`
)

func (l *link) definitions(ctx context.Context) ([]definition, error) {
	queries := []string{definitionQueries[l.engine]}
	if l.engine == engineMySQL {
		queries = append(queries, mysqlRoutines)
	}
	var all []definition
	for _, query := range queries {
		rows, err := l.queryTexts(ctx, query)
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			var found definition
			scanTexts(row, &found.schema, &found.name, &found.sql, &found.isRoutine)
			all = append(all, found)
		}
	}
	if l.engine != engineMySQL || len(all) == 0 {
		return all, nil
	}
	if err := l.nameViewColumns(ctx, all); err != nil {
		return nil, err
	}
	return all, l.forgetUnfollowable(ctx, all)
}

func (l *link) nameViewColumns(ctx context.Context, all []definition) error {
	rows, err := l.queryTexts(ctx, mysqlViewColumns)
	if err != nil {
		return err
	}
	views := map[[2]string]*definition{}
	for i, d := range all {
		if !d.isRoutine {
			views[[2]string{d.schema, d.name}] = &all[i]
		}
	}
	for _, row := range rows {
		var schema, name, position, columnName string
		scanTexts(row, &schema, &name, &position, &columnName)
		if view := views[[2]string{schema, name}]; view != nil {
			put(&view.columnAt, position, columnName)
		}
	}
	return nil
}

// forgetUnfollowable blanks each MySQL definition that reads something which the credential cannot see.
// That may be a further view or function, which runs with its definer's rights and is in no catalog of ours.
func (l *link) forgetUnfollowable(ctx context.Context, all []definition) error {
	rows, err := l.queryTexts(ctx, mysqlRelations)
	if err != nil {
		return err
	}
	seen := map[string]bool{}
	for _, row := range rows {
		var schema, name string
		scanTexts(row, &schema, &name)
		seen[strings.ToLower(schema+"."+name)] = true
	}
	for _, d := range all {
		if d.isRoutine {
			seen[strings.ToLower(d.schema+"."+d.name)] = true
		}
	}
	for i, d := range all {
		for _, name := range mysqlReferences(d.schema, l.significantTokens(d.sql)) {
			if !seen[strings.ToLower(name)] {
				all[i].sql = ""
			}
		}
	}
	return nil
}

// mysqlReferences lists the tables and stored functions in a view, which the server keeps with every name quoted
// and every table qualified.
func mysqlReferences(schema string, tokens []sqlToken) (names []string) {
	inFrom := false // just after FROM or JOIN, and any opening brackets
	for i, token := range tokens {
		isQuoted := strings.HasPrefix(token.text, "`")
		switch {
		case isQuoted && inFrom && tokenAt(tokens, i+1).is("."):
			names = append(names, token.name()+"."+tokenAt(tokens, i+2).name())
		case isQuoted && tokenAt(tokens, i+1).is("(") && tokenAt(tokens, i-1).is("."):
			names = append(names, tokenAt(tokens, i-2).name()+"."+token.name())
		case isQuoted && tokenAt(tokens, i+1).is("("):
			names = append(names, schema+"."+token.name())
		}
		inFrom = token.is("FROM") || token.is("JOIN") || token.is("STRAIGHT_JOIN") || inFrom && token.is("(")
	}
	return names
}

// followHiding adds to the blacklist until nothing more reads from it.
func followHiding(b *blacklist, d *dialect, all []definition) {
	all = slices.DeleteFunc(all, func(def definition) bool { return b.excepts(def.schema, def.name) })
	size := func() int { return len(b.names()) + len(b.routines) }
	for {
		before := size()
		for _, def := range all {
			if def.isRoutine {
				followRoutine(b, def)
			} else {
				followView(b, d, def)
			}
		}
		if size() == before {
			return
		}
	}
}

var (
	anyWord = lazyPattern(`[\w$\x{80}-\x{10FFFF}]+`)
	// readsAnything names the built-in functions that run SQL, or read a table, which they are given as text.
	readsAnything = lazyPattern(
		`(?i)^((query|table|cursor|schema|database)_to_xml|dblink|ts_stat$|crosstab|connectby$)`)
)

// reachesHidden reports whether a name stands for something that is hidden whole.
func reachesHidden(b blacklist, name string) bool {
	isBackDoor := len(b.names()) > 0 && (statisticsView().MatchString(name) || readsAnything().MatchString(name))
	return isBackDoor || b.hidesTable("", name) || containsFold(b.routines, name)
}

// followRoutine reads every word, those in strings too, since a body may be in any language and may build its SQL.
func followRoutine(b *blacklist, def definition) {
	if containsFold(b.routines, def.name) {
		return
	}
	isSuspect := func(word string) bool {
		return reachesHidden(*b, word) || b.hiddenColumns("", word) != nil || strings.EqualFold(word, "EXECUTE")
	}
	words := anyWord().FindAllString(def.sql, -1)
	if def.sql == "" || slices.ContainsFunc(words, isSuspect) || spellsOddName(*b, def.sql) {
		b.routines = append(b.routines, def.name)
	}
}

// spellsOddName looks for the hidden names that are more than one word, however their quotes are escaped.
func spellsOddName(b blacklist, sql string) bool {
	words := func(text string) string {
		return strings.ToLower(strings.Join(anyWord().FindAllString(text, -1), " "))
	}
	names := slices.Clone(b.routines)
	for _, entry := range slices.Concat(b.Tables, sortedKeys(b.Columns)) {
		_, table := splitTableName(entry)
		names = append(names, table)
	}
	body := words(sql)
	return slices.ContainsFunc(names, func(name string) bool {
		return anyWord().FindString(name) != name && strings.Contains(body, words(name))
	})
}

func followView(b *blacklist, d *dialect, def definition) {
	if b.hidesTable(def.schema, def.name) {
		return
	}
	entry := joinPath(def.schema, def.name)
	columns, whyWhole := hiddenInDefinition(*b, d, def)
	if whyWhole != "" {
		b.Tables = append(b.Tables, entry)
		put(&b.reasons, strings.ToLower(entry), whyWhole)
		return
	}
	if columns != nil {
		put(&b.Columns, entry, uniqueNames(b.Columns[entry], columns))
	}
}

// hiddenInDefinition gives the columns of a view that are plain copies of hidden ones, or the reason to hide all of it.
func hiddenInDefinition(b blacklist, d *dialect, view definition) (columns []string, whyWhole string) {
	tokens := d.significantTokens(view.sql)
	if len(tokens) == 0 || slices.ContainsFunc(tokens, func(token sqlToken) bool { return token.unsure }) {
		return nil, "the credential cannot see all that it reads (on MySQL and MariaDB that takes SHOW VIEW)"
	}
	nameOf := func(token sqlToken) string {
		if d.engine == engineSQLite && token.kind == tokenLiteral { // which takes a string for a name
			return token.unquoted()
		}
		return token.name()
	}
	var hidden []string
	for i, token := range tokens {
		name := nameOf(token)
		if name == "" {
			continue
		}
		if reachesHidden(b, name) {
			return nil, "it reads " + name
		}
		own := b.hiddenColumns("", name)
		if own == nil || strings.EqualFold(name, view.name) && tokenAt(tokens, i-1).is("VIEW") {
			continue
		}
		if selectsStar(tokens) || d.engine == enginePostgres && mayBeRenamed(tokens[i+1:]) {
			return nil, "it reads whole rows of " + name
		}
		hidden = append(hidden, own...)
	}
	for i, token := range tokens {
		isAlias := tokenAt(tokens, i-1).is("AS")
		if isAlias || !containsFold(hidden, nameOf(token)) {
			continue
		}
		copied, position := copiedAs(tokens, i)
		if copied != "" && d.engine == engineMySQL {
			copied = view.columnAt[strconv.Itoa(position)]
		}
		if copied == "" {
			return nil, "it makes use of " + nameOf(token)
		}
		columns = append(columns, copied)
	}
	return columns, ""
}

// selectsStar also finds a whole-row reference, which PostgreSQL prints as alias.*.
func selectsStar(tokens []sqlToken) bool {
	beforeAnItem := []string{".", ",", "SELECT", "DISTINCT", "ALL"}
	for i, token := range tokens {
		if token.is("*") && slices.ContainsFunc(beforeAnItem, tokenAt(tokens, i-1).is) {
			return true
		}
	}
	return false
}

// mayBeRenamed takes what follows a table's name. Its columns can be renamed there, or after a join that holds it.
func mayBeRenamed(after []sqlToken) bool {
	depth := 0
	for i, token := range after {
		switch {
		case token.is("("):
			depth++
		case token.is(")") && depth > 0:
			depth--
		case token.is(")") && renamesColumns(after[i+1:]):
			return true
		}
	}
	return renamesColumns(after)
}

// renamesColumns takes what follows a table or a join, and finds "alias(a, b)". PostgreSQL prints keywords in capitals.
func renamesColumns(after []sqlToken) bool {
	alias := tokenAt(after, 0)
	isKeyword := alias.text == alias.name() && alias.text == strings.ToUpper(alias.text)
	return alias.kind == tokenName && !isKeyword && tokenAt(after, 1).is("(")
}

// copiedAs gives the name and position of the column at tokens[at], if it is a whole item of the only SELECT.
func copiedAs(tokens []sqlToken, at int) (name string, position int) {
	isSelect := func(token sqlToken) bool { return token.is("SELECT") }
	start := slices.IndexFunc(tokens, isSelect)
	if start < 0 || start > at || slices.ContainsFunc(tokens[start+1:], isSelect) {
		return "", 0
	}
	depth, position := 0, 1
	for i, token := range tokens[:at] {
		switch {
		case token.is("(") && i < start: // the view names its own columns
			return "", 0
		case token.is("FROM") && depth == 0:
			return "", 0
		case token.is("(") || token.is("["):
			depth++
		case token.is(")") || token.is("]"):
			depth--
		case token.is(",") && depth == 0:
			position++
		}
	}
	first := at
	for tokenAt(tokens, first-1).is(".") {
		first -= 2
	}
	last := at
	if tokenAt(tokens, at+1).is("AS") {
		last += 2
	}
	before, after := tokenAt(tokens, first-1), tokenAt(tokens, last+1)
	startsItem := before.is(",") || before.is("SELECT")
	endsItem := after.is(",") || after.is("FROM")
	if depth != 0 || !startsItem || !endsItem {
		return "", 0
	}
	// SQLite numbers the second of two columns of one name, and lets the rest of the query use an alias.
	name = tokenAt(tokens, last).name()
	for i, token := range tokens[start:] {
		if (start+i < at || start+i > last) && strings.EqualFold(token.name(), name) {
			return "", 0
		}
	}
	return name, position
}
