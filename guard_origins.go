package main

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"unicode"
)

// This file follows a column down through views, and on into generated columns, to wherever its value is stored.

// origin is a table's column that holds the value of the column shown, or is generated from it.
type origin struct {
	shown                 string
	schema, table, column string
	isGenerated           bool
}

type originList []origin

// tracer follows columns for one table's checks. Its methods are called with the cache locked.
type tracer struct {
	*link
	ctx   context.Context
	cache *relationCache
}

// originsOf leaves out the columns that a view computes, which cannot be written.
func (tr tracer) originsOf(t *table) (origins originList, err error) {
	isGenerated := func(c *column) bool { return c.generated }
	switch {
	case !t.isView && !slices.ContainsFunc(t.columns, isGenerated):
		for _, c := range t.columns {
			origins = append(origins, origin{c.name, t.schema, t.name, c.name, false})
		}
		return origins, nil
	case tr.engine == enginePostgres:
		rows, err := tr.queryTexts(tr.ctx, postgresOrigins, t.schema, t.name)
		for _, row := range rows {
			origins = append(origins, origin{row[0], row[1], row[2], row[3], isTrue(row[4])})
		}
		return origins, err
	}
	columns, err := tr.columnsOf(t.schema, t.name)
	for _, c := range columns {
		for _, o := range c.origins {
			o.shown = c.name
			origins = append(origins, o)
		}
	}
	return origins, err
}

// Only the stored form of a view says where a renamed column comes from.
const postgresOrigins = `WITH RECURSIVE origin AS (
		SELECT attname AS shown, attrelid, attnum, attname, false AS generated FROM pg_catalog.pg_attribute
		JOIN pg_catalog.pg_class r ON r.oid = attrelid JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace
		WHERE n.nspname = $1 AND r.relname = $2 AND attnum > 0 AND NOT attisdropped
		UNION
		SELECT o.shown, a.attrelid, a.attnum, a.attname, below.generated FROM origin o, LATERAL (
			SELECT item[3]::oid, item[4]::int2, false
			FROM pg_catalog.pg_rewrite w, pg_catalog.regexp_matches(w.ev_action::text,
				$$:resno (\d+) :resname ((?:\\.|\S)+) :ressortgroupref \d+ :resorigtbl (\d+) :resorigcol (\d+)$$,
				'g') item
			WHERE w.ev_class = o.attrelid AND w.rulename = '_RETURN' AND item[1]::int = o.attnum
				AND pg_catalog.regexp_replace(item[2], $$\\(.)$$, $$\1$$, 'g') = o.attname
			UNION ALL
			SELECT adrelid, adnum, true FROM pg_catalog.pg_attrdef
			WHERE adrelid = o.attrelid AND adbin::text LIKE '%:varattno ' || o.attnum || ' %'
		) below (relation, number, generated)
		JOIN pg_catalog.pg_attribute a ON a.attrelid = below.relation AND a.attnum = below.number)
	SELECT shown, n.nspname, r.relname, attname, generated FROM origin
	JOIN pg_catalog.pg_class r ON r.oid = attrelid JOIN pg_catalog.pg_namespace n ON n.oid = r.relnamespace
	WHERE r.relkind NOT IN ('v', 'm') ORDER BY 2, 3, 1, 4`

// followViews tells a database's tools, once, which of them show the same rows through a view.
func (l *link) followViews(ctx context.Context, d *sharedDatabase) error {
	if d == nil || len(d.tables) < 2 {
		return nil
	}
	d.Lock()
	defer d.Unlock()
	if d.knowsViews {
		return nil
	}
	tr := tracer{l, ctx, new(relationCache)}
	for i := range d.tables {
		t := &d.tables[i]
		target := t.tools[0].Target
		origins, err := tr.originsOfView(target.Schema, target.Table)
		_, isListed := tr.cache.views[target.Schema]
		if !isListed || isAny(err, errUnavailable, errTimeout, errInterrupted) {
			return err
		}
		t.isView = containsFold(tr.cache.views[target.Schema], target.Table)
		t.stored = nil
		if err == nil {
			t.stored = map[string][]storedColumn{}
		}
		for _, o := range origins {
			if shown := d.spelling(o.shown); err == nil && !o.isGenerated {
				t.stored[shown] = append(t.stored[shown], d.stored(o.schema, o.table, o.column))
			}
		}
	}
	d.linkThroughViews()
	d.knowsViews = true
	return nil
}

// tables gives each table once.
func (list originList) tables() (tables []origin) {
	for _, o := range list {
		if !slices.ContainsFunc(tables, func(t origin) bool { return t.schema == o.schema && t.table == o.table }) {
			tables = append(tables, o)
		}
	}
	return tables
}

// in keeps the origins in one table. SQLite does not mind the case of its name.
func (list originList) in(engine, schema, table string) originList {
	return slices.DeleteFunc(slices.Clone(list), func(o origin) bool {
		return o.schema != schema || o.table != table && !(engine == engineSQLite && strings.EqualFold(o.table, table))
	})
}

// shownNames gives a table's columns as they are shown, and "" for one that is not.
func (list originList) shownNames(engine string, columns []string) []string {
	names := make([]string, len(columns))
	for i, column := range columns {
		for _, o := range list {
			if !o.isGenerated && sameColumnName(engine, o.column) == sameColumnName(engine, column) {
				names[i] = cmp.Or(names[i], o.shown)
			}
		}
	}
	return names
}

// storedNames is the opposite of shownNames.
func (list originList) storedNames(engine string, shown []string) []string {
	turned := slices.Clone(list)
	for i, o := range list {
		turned[i].shown, turned[i].column = o.column, o.shown
	}
	return turned.shownNames(engine, shown)
}

// The other engines' catalogs do not say where a column comes from, so the rest reads the definitions.

type tracedColumn struct {
	name    string
	origins originList
}

func (tr tracer) columnsOf(schema, name string) ([]tracedColumn, error) {
	tr.cache.traced = append(tr.cache.traced, columnsOfTable{schema: schema, table: name})
	t, err := tr.describeTable(tr.ctx, schema, name)
	if err == nil && t.isView {
		return tr.columnsOfView(t)
	}
	if err == nil {
		t, err = tr.cache.wholeTable(tr.ctx, tr.link, schema, name)
	}
	if isAny(err, errDenied, errSchema) {
		return nil, errReferenceGrant.because("the foreign keys of %s.%s cannot be seen: %v", schema, name, err)
	}
	if err != nil {
		return nil, err
	}
	formulas, err := tr.formulasOf(t)
	columns := make([]tracedColumn, len(t.columns))
	for i, c := range t.columns {
		fed := originList{{schema: t.schema, table: t.name, column: c.name}}
		for next := 0; next < len(fed); next++ { // one generated column may feed another
			for _, name := range sortedKeys(formulas) {
				generated := origin{schema: t.schema, table: t.name, column: name, isGenerated: true}
				if mentions(formulas[name], fed[next].column) && !slices.Contains(fed, generated) {
					fed = append(fed, generated)
				}
			}
		}
		columns[i] = tracedColumn{c.name, fed}
	}
	return columns, err
}

// mentions goes by words, since MySQL's catalog misquotes the strings in a formula. It errs towards true.
func mentions(formula, column string) bool {
	isGap := func(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	words := strings.FieldsFunc(formula, isGap)
	isAbsent := func(word string) bool { return !containsFold(words, word) }
	return !slices.ContainsFunc(strings.FieldsFunc(column, isGap), isAbsent)
}

// formulasOf gives the expression of each generated column.
func (tr tracer) formulasOf(t *table) (map[string]string, error) {
	formulas := map[string]string{}
	if tr.engine == engineMySQL {
		const query = `SELECT column_name, generation_expression FROM information_schema.columns
			WHERE table_schema = ? AND table_name = ? AND generation_expression <> ''`
		rows, err := tr.queryTexts(tr.ctx, query, t.schema, t.name)
		for _, row := range rows {
			formulas[row[0]] = row[1]
		}
		return formulas, err
	}
	definition, err := tr.definitionOf(t)
	for _, item := range definition.from("(").at(0).inside.split(",") {
		c := t.column(item.at(0).label())
		if c != nil && c.generated {
			formulas[c.name] += item.from("AS").at(1).inside.String()
		}
	}
	return formulas, err
}

// definitionOf is for a SQLite table or view, or a MySQL view. It is empty if the grants hide it.
func (tr tracer) definitionOf(t *table) (sqlNodes, error) {
	query := `SELECT view_definition FROM information_schema.views WHERE table_schema = ? AND table_name = ?`
	if tr.engine == engineSQLite {
		query = `SELECT sql FROM sqlite_schema WHERE ? = 'main' AND name = ? AND type IN ('table', 'view')`
	}
	rows, err := tr.queryTexts(tr.ctx, query, t.schema, t.name)
	if len(rows) == 0 {
		return nil, err
	}
	nodes, _ := nest(tr.significantTokens(rows[0][0]))
	return nodes, nil
}

func (tr tracer) columnsOfView(view *table) ([]tracedColumn, error) {
	tr.cache.traced = append(tr.cache.traced, columnsOfTable{view.schema, view.name, view.columnNames()})
	definition, err := tr.definitionOf(view)
	if err != nil {
		return nil, err
	}
	if definition == nil {
		return nil, errReferenceGrant.because("it takes SHOW VIEW to see what is under %s.%s", view.schema, view.name)
	}
	if tr.engine == engineSQLite {
		definition = definition.from("AS").after(1)
	}
	reader := selectReader{find: func(schema, name string) []tracedColumn {
		columns, failed := tr.columnsOf(cmp.Or(schema, view.schema), name)
		err = cmp.Or(err, failed)
		return columns
	}}
	selected := reader.query(definition)
	if err != nil {
		return nil, err
	}
	if len(selected) == len(view.columns) {
		return renamed(selected, view.columnNames()), nil
	}
	// The grants hide some of the view's columns, or a join with USING has merged some.
	columns := make([]tracedColumn, len(view.columns))
	for i, c := range view.columns {
		name, _, _ := strings.Cut(c.name, ":") // SQLite numbers a repeated name
		origins, isFound := originsNamed(selected, name)
		if !isFound {
			return nil, errReferenceGrant.because("%s of %s cannot be followed to a table", c.name, view.name).
				advising("Name each column in the view's SELECT, or target the table itself.")
		}
		columns[i] = tracedColumn{c.name, origins}
	}
	return columns, nil
}

func renamed(columns []tracedColumn, names []string) []tracedColumn {
	columns = slices.Clone(columns)
	for i := range min(len(columns), len(names)) {
		columns[i].name = names[i]
	}
	return columns
}

func originsNamed(columns []tracedColumn, name string) (origins originList, isFound bool) {
	for _, c := range columns {
		if strings.EqualFold(c.name, name) {
			origins = append(origins, c.origins...)
			isFound = true
		}
	}
	return origins, isFound
}

// sqlNode is a token. An opening bracket has all that is inside it, and stands for the closing one too.
type sqlNode struct {
	sqlToken
	inside sqlNodes
}

type sqlNodes []sqlNode

// nest stops after a closing bracket that it has not opened.
func nest(tokens []sqlToken) (nodes sqlNodes, rest []sqlToken) {
	for len(tokens) > 0 {
		node := sqlNode{sqlToken: tokens[0]}
		tokens = tokens[1:]
		if node.is(")") {
			break
		}
		if node.is("(") {
			node.inside, tokens = nest(tokens)
		}
		nodes = append(nodes, node)
	}
	return nodes, tokens
}

func (n sqlNode) isAny(words string) bool { return containsFold(strings.Fields(words), n.text) }

// label is a name without its quotes. SQLite takes a string for one too.
func (n sqlNode) label() string {
	if len(n.text) < 2 || !strings.ContainsAny(n.text[:1], "'\"`[") {
		return n.name()
	}
	quote := n.text[:1]
	return strings.ReplaceAll(n.text[1:len(n.text)-1], quote+quote, quote)
}

func (nodes sqlNodes) at(i int) sqlNode {
	if i < 0 || i >= len(nodes) {
		return sqlNode{}
	}
	return nodes[i]
}

func (nodes sqlNodes) after(count int) sqlNodes { return nodes[min(count, len(nodes)):] }

// from starts at the first of the words, and is empty if there is none.
func (nodes sqlNodes) from(words string) sqlNodes {
	for i, node := range nodes {
		isComparison := node.is("FROM") && nodes.at(i-1).is("DISTINCT")
		if node.isAny(words) && !isComparison {
			return nodes[i:]
		}
	}
	return nil
}

func (nodes sqlNodes) until(words string) sqlNodes { return nodes[:len(nodes)-len(nodes.from(words))] }

func (nodes sqlNodes) skipping(words string) sqlNodes {
	for nodes.at(0).isAny(words) {
		nodes = nodes[1:]
	}
	return nodes
}

func (nodes sqlNodes) split(words string) (parts []sqlNodes) {
	for ; len(nodes) > 0; nodes = nodes.from(words).after(1) {
		parts = append(parts, nodes.until(words))
	}
	return parts
}

// path takes a name with whatever qualifies it.
func (nodes sqlNodes) path() (qualifier string, last sqlNode, rest sqlNodes) {
	for nodes.at(1).is(".") {
		qualifier = nodes[0].label()
		nodes = nodes[2:]
	}
	return qualifier, nodes.at(0), nodes.after(1)
}

func (nodes sqlNodes) labels() (names []string) {
	for _, item := range nodes.split(",") {
		names = append(names, item.at(0).label())
	}
	return names
}

func (nodes sqlNodes) String() (text string) {
	for _, node := range nodes {
		text += node.text + " " + node.inside.String()
	}
	return text
}

// selectReader finds the columns that a SELECT passes on as they are. The database has accepted the statement.
type selectReader struct {
	find  func(schema, name string) []tracedColumn
	named []selectSource // by WITH, the innermost first
}

type selectSource struct {
	alias   string
	columns []tracedColumn
}

const setOperators = "UNION EXCEPT INTERSECT"

func (r selectReader) query(nodes sqlNodes) (columns []tracedColumn) {
	for nodes.at(0).isAny("WITH ,") {
		nodes = nodes.after(1).skipping("RECURSIVE")
		body := nodes.from("AS").from("(")
		r.named = append([]selectSource{{alias: nodes.at(0).label()}}, r.named...) // it may refer to itself
		r.named[0].columns = renamed(r.query(body.at(0).inside), nodes.at(1).inside.labels())
		nodes = body.after(1)
	}
	for _, branch := range nodes.split(setOperators) {
		for i, c := range r.branch(branch.skipping("ALL DISTINCT")) {
			if i == len(columns) {
				columns = append(columns, tracedColumn{name: c.name})
			}
			columns[i].origins = append(columns[i].origins, c.origins...)
		}
	}
	return columns
}

func (r selectReader) branch(nodes sqlNodes) (columns []tracedColumn) {
	if nodes.at(0).is("(") {
		return r.query(nodes[0].inside)
	}
	if nodes.at(0).is("VALUES") {
		return make([]tracedColumn, len(nodes.from("(").at(0).inside.split(",")))
	}
	nodes = nodes.skipping("SELECT ALL DISTINCT STRAIGHT_JOIN").until("WHERE GROUP HAVING ORDER LIMIT")
	sources := r.sources(nodes.from("FROM").after(1).until("WINDOW"))
	for _, item := range nodes.until("FROM").split(",") {
		columns = append(columns, selectedBy(item, sources)...)
	}
	return columns
}

func (r selectReader) sources(nodes sqlNodes) (sources []selectSource) {
	const afterTable = "ON USING LEFT RIGHT FULL INNER CROSS NATURAL INDEXED NOT USE FORCE IGNORE PARTITION FOR"
	for _, part := range nodes.split(", JOIN STRAIGHT_JOIN") {
		schema, first, rest := part.skipping("LATERAL").path()
		source := selectSource{alias: first.label()}
		isNamed := func(s selectSource) bool { return strings.EqualFold(s.alias, source.alias) }
		named := slices.IndexFunc(r.named, isNamed)
		switch {
		case first.inside.from("SELECT VALUES "+setOperators) != nil:
			source.columns = r.query(first.inside)
		case first.is("("):
			sources = append(sources, r.sources(first.inside)...)
		case first.is("DUAL"), rest.at(0).is("("): // a function stores nothing
		case schema == "" && named >= 0:
			source.columns = r.named[named].columns
		default:
			source.columns = r.find(schema, source.alias)
		}
		rest = rest.skipping("AS")
		if rest.at(0).label() != "" && !rest.at(0).isAny(afterTable) {
			source = selectSource{rest[0].label(), renamed(source.columns, rest.at(1).inside.labels())}
		}
		sources = append(sources, source)
	}
	return sources
}

// selectedBy gives one column for an item of a SELECT, or all that a star stands for.
func selectedBy(item sqlNodes, sources []selectSource) []tracedColumn {
	qualifier, first, rest := item.path()
	var candidates []tracedColumn
	for _, source := range sources {
		if qualifier == "" || strings.EqualFold(qualifier, source.alias) {
			candidates = append(candidates, source.columns...)
		}
	}
	selected := tracedColumn{name: first.label()}
	switch {
	case first.is("*"):
		return candidates
	case first.is("("):
		selected = append(selectedBy(first.inside, sources), selected)[0]
	case first.kind == tokenName:
		selected.origins, _ = originsNamed(candidates, selected.name)
	}
	if rest.at(0).is("COLLATE") { // which leaves a column writable
		rest = rest.after(2)
	}
	rest = rest.skipping("AS")
	if len(rest) > 1 || rest.at(0).is("(") { // it is computed
		selected.origins = nil
	}
	selected.name = cmp.Or(rest.at(len(rest)-1).label(), selected.name)
	return []tracedColumn{selected}
}
