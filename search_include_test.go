package main

import (
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
)

// include declares a list. Each of on is PROPERTY=COLUMN.
func include(tool object, name, search string, on ...string) object {
	list := object{"search": search, "on": object{}}
	for _, pair := range on {
		property, column, _ := strings.Cut(pair, "=")
		list["on"].(object)[property] = column
	}
	if tool["include"] == nil {
		tool["include"] = object{}
	}
	tool["include"].(object)[name] = list
	return list
}

// listIn gives the ids in a row's list, and a + if it is cut.
func listIn(row jsonValue, name string) string {
	var ids []string
	for _, related := range row.get(name).items {
		ids = append(ids, related.get("id").text)
	}
	return strings.Join(ids, ",") + choose(row.get(name+"_has_more").text == "true", "+", "")
}

// lists follows every page, and gives each row as ID:LIST:LIST.
func (s *session) lists(tool string, arguments object, names ...string) (rows []string) {
	s.Helper()
	arguments["include"] = names
	for page := s.call(tool, arguments); ; page = s.call(tool, object{"page_token": page.get("next_page_token").text}) {
		for _, row := range page.get("rows").items {
			shown := row.get("id").text
			for _, name := range names {
				shown += ":" + listIn(row, name)
			}
			rows = append(rows, shown)
		}
		if page.get("next_page_token").isNull() {
			return rows
		}
	}
}

func (w *workspace) insertAll(table string, rows []string) {
	w.Helper()
	for some := range slices.Chunk(rows, 5000) {
		w.sql("INSERT INTO " + table + " VALUES " + strings.Join(some, ", "))
	}
}

func TestPromise2RandomIncludesAgreeWithAnEvaluatorAndStayInTheTenant(t *testing.T) {
	onEngines(t, func(w *workspace) {
		random := rand.New(rand.NewPCG(19, 4))
		values := map[string][]any{"a": {1, 2, 3, 4, nil}, "b": {"x", "X", "x ", "é", nil}, "n": {1, 2, 2, 5, nil}}
		caseless := w.pick("", " CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci", " COLLATE NOCASE")
		tables, mine, every := list("plain", "keyed"), map[string][]object{}, map[string][]object{}
		for _, table := range tables {
			w.sql("CREATE TABLE " + table + " (id integer PRIMARY KEY, tenant_id varchar(9), a " +
				choose(table == "plain", "integer", "bigint") + ", b varchar(9)" + caseless + ", n integer)")
			var rows []string
			for id := range 60 {
				row, tenant := object{"id": id}, list("acme", "acme", "acme", "ACME", "other")[random.IntN(5)]
				tenant = cmp.Or(map[int]string{2: "acme", 5: "ACME"}[id], tenant) // the parents that n names
				written := fmt.Sprintf("(%d, '%s'", id, tenant)
				for _, column := range sortedKeys(values) {
					row[column] = values[column][random.IntN(5)]
					written += ", " + strings.ReplaceAll(string(marshal(row[column])), `"`, "'")
				}
				rows, every[table] = append(rows, written+")"), append(every[table], row)
				if tenant == "acme" {
					mine[table] = append(mine[table], row)
				}
			}
			w.insertAll(table, rows)
		}
		w.sql("CREATE INDEX by_a ON keyed (a); CREATE INDEX by_b ON keyed (tenant_id, b)")
		// Seen through a parent, a row is the tenant's if the plain row that its n names is.
		throughParent := func(table string) []object {
			return slices.DeleteFunc(slices.Clone(every[table]), func(row object) bool {
				isParent := func(parent object) bool { return parent["id"] == row["n"] }
				return row["a"] != 2 || !slices.ContainsFunc(mine["plain"], isParent)
			})
		}
		parents := map[string]object{}
		for _, table := range tables {
			parents[table] = w.addSearch("app."+table, table, "id", "a", "b", "n")
		}
		wanted := map[string]func(parent object) string{}
		for i := range 36 {
			name, table, most := fmt.Sprint("list", i), tables[i%2], 1+random.IntN(9)
			on := [][]string{{"a=a"}, {"b=b"}, {"a=n", "b=b"}, {"id=a"}, {"a=id"}, {"a=a", "n=n"}}[i/2%6]
			by, direction := list("id", "n", "b")[random.IntN(3)], 1-2*random.IntN(2)
			search, inScope := w.addSearch("app."+name, table, "id", "a", "b", "n"), mine[table]
			search["max_rows"] = most
			if i >= 24 {
				search["target"].(object)["tenant_via"] = rules(object{"column": "n", "table": "plain", "key": "id"})
				search["target"].(object)["where"] = object{"a": 2}
				inScope = throughParent(table)
			}
			for _, table := range tables {
				include(parents[table], name, "app."+name, on...)["sort"] =
					rules(object{"property": by, "direction": choose(direction > 0, "asc", "desc")})
			}
			wanted[name] = func(parent object) string {
				related := slices.DeleteFunc(slices.Clone(inScope), func(row object) bool {
					return slices.ContainsFunc(on, func(pair string) bool {
						property, column, _ := strings.Cut(pair, "=")
						return row[property] == nil || row[property] != parent[column]
					})
				})
				slices.SortFunc(related, func(x, y object) int {
					byID := x["id"].(int) - y["id"].(int)
					return direction * cmp.Or(choose(by == "id", 0, compareValues(x[by], y[by])), byID)
				})
				var ids []string
				for _, row := range related[:min(len(related), most)] {
					ids = append(ids, fmt.Sprint(row["id"]))
				}
				return strings.Join(ids, ",") + choose(len(related) > most, "+", "")
			}
		}
		s, all := w.serve(), ""
		for i, name := range sortedKeys(wanted) {
			table, other, from := tables[random.IntN(2)], fmt.Sprint("list", random.IntN(36)), random.IntN(45)
			var want []string
			for _, row := range mine[table] {
				if row["id"].(int) >= from {
					want = append(want, fmt.Sprint(row["id"], ":", wanted[name](row), ":", wanted[other](row)))
				}
			}
			arguments := object{"rules": rules(where("id", "geq", from)), "limit": []int{1, 7, 100, 100}[i%4]}
			got := strings.Join(s.lists("app."+table, arguments, name, other), " ")
			equal(w, table+" "+name+" "+other, got, strings.Join(want, " "))
			all += got
		}
		equal(w, "many lists are long, and cut", strings.Count(all, ",") > 500 && strings.Count(all, "+") > 50, true)
	})
}

// addLines makes lines of the invoices, a search of them, and a list of that name on the read and on a search.
func (w *workspace) addLines() (invoices, lines object) {
	w.sql(`CREATE TABLE items (id integer PRIMARY KEY, tenant_id varchar(9), invoice_id varchar(64), code varchar(64),
			label varchar(900), version integer);
		CREATE INDEX by_invoice ON items (invoice_id);
		INSERT INTO items VALUES (1, 'acme', 'A', 'HIDDEN-MARKER', 'a', 0), (2, 'acme', 'A', NULL, 'b', 0),
			(3, 'other', 'A', 'HIDDEN-MARKER', 'c', 0), (4, 'acme', 'Z', NULL, 'd', 0)`)
	lines = w.addSearch("app.lines", "items", "id", "invoice=invoice_id", "label")
	invoices = w.addSearch("app.find", "invoices", "id", "fee")
	include(invoices, "lines", "app.lines", "invoice=id")
	include(w.config["capabilities"].([]object)[0], "lines", "app.lines", "invoice=id")
	return invoices, lines
}

func TestRelatedRowsAreAnotherSearchsCall(t *testing.T) {
	onEngines(t, func(w *workspace) {
		var judged []string
		validator := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
			body := valueOf(io.ReadAll(in.Body))
			judged = append(judged, text(mustParse(w, string(body)).get("rules")))
			fmt.Fprintf(out, `{"valid": %t, "errors": [%q]}`, !strings.ContainsAny(string(body), "BH"), body)
		}))
		defer validator.Close()
		invoices, lines := w.addLines()
		include(lines, "parent", "app.find", "id=invoice_id")
		w.add("app.label", "items", "id label", "label")
		for _, name := range list("coded", "guarded", "checked", "theirs") {
			search := w.addSearch("app."+name, "items", "id", "code", "again=code", "invoice=invoice_id")
			include(invoices, name, "app."+name, choose(name == "coded" || name == "guarded", "code=memo", "invoice=id"))
			switch name {
			case "guarded", "checked":
				search["validation_engine"] = object{"_type": "remote_url", "url": validator.URL}
			case "theirs":
				search["context"] = "other"
			}
		}
		w.config["contexts"] = object{"other": object{"provider": "environment", "values": object{"tenant_id_env": "OTHER"}}}
		s := w.serve("OTHER=other")
		equal(w, "down", joinNames(s.lists("app.find", object{}, "lines")), "A:1,2, B:")
		equal(w, "up", joinNames(s.lists("app.lines", object{}, "parent")), "1:A, 2:A, 4:")
		equal(w, "hidden", text(s.call("app.find", object{"include": "coded", "limit": 1}).get("rows")),
			`[{"id":"A","fee":55,"coded":[{"id":1,"invoice":"A"}]}]`)
		s.refuses(errNotValid, "app.find", object{"include": list("guarded")})
		contains(w, text(s.refuses(errNotValid, "app.find", object{"include": list("checked")})), "checked", "invoice")
		equal(w, "each parent", joinNames(judged[1:]),
			`[{"property":"invoice","operator":"eq","value":"A"}], [{"property":"invoice","operator":"eq","value":"B"}]`)
		contains(w, text(s.refuses(errArgNotAllowed, "app.find", object{"include": list("line")})), "lines")
		s.refuses(errArgNotAllowed, "app.read", object{"id": "A", "include": list("coded")})
		s.refuses(errRowNotFound, "app.read", object{"id": "Z", "include": list("lines")})
		equal(w, "unasked", s.call("app.read", object{"id": "A"}).get("data").member("lines") == nil, true)

		read := s.call("app.read", object{"id": "A", "include": `["lines"]`})
		equal(w, "a read", listIn(read.get("data"), "lines"), "1,2")
		evidence := s.resource(read.get("included_evidence").get("lines").text)
		equal(w, "evidence", text(evidence.get("data")), text(read.get("data").get("lines")))
		s.resource(s.call("app.find", object{"include": "coded"}).get("included_evidence").get("coded").text)
		lacks(w, s.transcript.String(), hiddenMarker)
		equal(w, "its own context", joinNames(s.lists("app.find", object{}, "theirs")), "A:3, B:")
		w.serve().refuses(errNoBinding, "app.find", object{"include": list("theirs")})

		s = w.serve("SYNAPSOR_PRINCIPAL=another")
		s.call("app.find", object{"include": list("lines")})
		w.sql("UPDATE items SET label = 'changed'")
		s.refuses(errRowChanged, "app.label", object{"id": 2, "value": "mine"})
		s.call("app.label", object{"id": 4, "value": "never shown"})
		w.ok("ledger", "verify")
	})
}

func TestRelatedRowsStayWithinTheLimitsAndLoseNoParent(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addLines()
		var invoices, lines, want []string
		for id := range 600 {
			invoices = append(invoices, fmt.Sprintf("('C%03d', 'acme', 'open', 1, NULL, NULL, '2026-01-01')", id))
			lines = append(lines, fmt.Sprintf("(%d, 'acme', 'C%03d', NULL, '', 0)", 1000+id, id))
			want = append(want, fmt.Sprintf("C%03d:%d", id, 1000+id))
		}
		for id := range 400 {
			lines = append(lines, fmt.Sprintf("(%d, 'acme', 'B', NULL, '%s', 0)", 100+id, strings.Repeat("x", 900)))
		}
		w.insertAll("invoices", invoices)
		w.insertAll("items", lines)
		check := func() {
			s := w.serve()
			got := s.lists("app.find", object{"limit": 1000}, "lines")
			equal(w, "after the busy one", joinNames(got[2:]), joinNames(want))
			equal(w, "before it", got[0], "A:1,2")
			busy := s.call("app.read", object{"id": "B", "include": list("lines")})
			for _, shown := range list(got[1], "B:"+listIn(busy.get("data"), "lines")) {
				isPrefix := strings.HasPrefix(shown, "B:100,101,") && strings.HasSuffix(shown, "+")
				equal(w, shown, isPrefix && strings.Count(shown, ",") > 200, true)
			}
			equal(w, "within the limit", len(text(busy)) <= maxResultBytes, true)
			lacks(w, s.transcript.String(), "truncated")
		}
		check()
		w.sql("DROP INDEX by_invoice" + w.pick("", " ON items", ""))
		check()

		s := w.serve()
		page := text(s.call("app.lines", nil))
		equal(w, "a usual page fits a context", len(page) > 30_000 && len(page) < 42_000, true)
		contains(w, page[:400], `"has_more":true,"next_page_token":"`, "evidence_resource")
		equal(w, "so does the next", len(text(s.call("app.lines", object{
			"page_token": mustParse(w, page).get("next_page_token").text}))) < 42_000, true)
		equal(w, "a limit is kept to", len(s.call("app.lines", object{"limit": 200}).get("rows").items), 200)
	}, "sqlite", "postgres", "mysql", "mariadb")
}

// A UNION or a subquery must not change how a value looks, and each type must serve as a link.
func TestRelatedRowsHaveTheValuesOfTheirSearch(t *testing.T) {
	onEngines(t, func(w *workspace) {
		types := [][2]string{
			{"bigint", "9007199254740993"}, {"decimal(30,2)", "12.50"}, {"float", "1.5"}, {"boolean", "true"},
			{"date", "'2026-02-28'"}, {"char(5)", "'ab'"}, {"time", "'09:30:00'"}, {"json", `'{"a": 1}'`},
			{w.pick("timestamptz", "datetime(6)", "DATETIME"), "'2026-01-01 10:00:00.000123'"},
			{w.pick("bytea", "varbinary(4)", "blob"), w.pick(`'\x00ff'`, "x'00ff'", "x'00ff'")},
			{w.pick("uuid", "enum('z', '123e4567-e89b-12d3-a456-426614174000')", "uuid"), "'123e4567-e89b-12d3-a456-426614174000'"},
			{w.pick("money", "bit(9)", ""), "257"}, {w.pick("interval", "year", "text"), w.pick("'1 day'", "2020", "'7'")},
			{w.pick("real", "float", "real"), "1.2345678"},
		}
		columns, values, names := "", "", list("id", "parent")
		for i, c := range types {
			names = append(names, fmt.Sprint("c", i))
			columns, values = columns+fmt.Sprintf(", c%d %s", i, c[0]), values+", "+c[1]
		}
		w.sql("CREATE TABLE typed (id integer PRIMARY KEY, tenant_id varchar(9), parent integer" + columns + `);
			CREATE INDEX by_parent ON typed (parent); INSERT INTO typed VALUES (1, 'acme', 1` + values + "), (2, 'acme', 2" + values + ")")
		search := w.addSearch("app.typed", "typed", append(names, "next=id|add(IT, 1)", "inner=c7.a")...)
		for _, name := range names {
			include(search, "by_"+name, "app.typed", name+"="+name)
		}
		include(search, "before", "app.typed", "next=id")
		include(search, "never", "app.typed", "c4=id")
		s := w.serve()
		if w.engine != "sqlite" { // where any column can hold anything
			s.refuses(errSchema, "app.typed", object{"include": "never"})
		}
		direct := s.call("app.typed", nil).get("rows").items
		for _, name := range list("by_id", "by_parent") {
			for i, row := range s.call("app.typed", object{"include": name}).get("rows").items {
				equal(w, name, text(row.get(name)), "["+text(direct[i])+"]")
			}
		}
		equal(w, "a computed link", joinNames(s.lists("app.typed", object{}, "before")), "1:, 2:1")
		for i, c := range types[:len(types)-1] {
			if c[0] != "json" {
				equal(w, c[0], joinNames(s.lists("app.typed", object{}, fmt.Sprint("by_c", i))), "1:1,2, 2:1,2")
			}
		}
	})
}

func TestIncludeErrorsSayWhatToChange(t *testing.T) {
	w := newWorkspace(t, "sqlite")
	invoices, lines := w.addLines()
	lines["translation"] = object{"properties": object{"invoice": object{}, "label": object{"allowed_operators": list("like")}}}
	w.config["blacklist"] = object{"columns": object{"invoices": list("memo")}}
	include(invoices, "fee", "app.line", "invoice=id")
	include(invoices, "read", "app.read", "id=id")
	include(invoices, "odd", "app.lines", "invoic=id", "label=memo")["sort"] = rules(object{"property": "when"})
	include(w.fee, "lines", "app.lines", "invoice=id")
	done := w.run("config", "validate")
	contains(t, done.out+done.err, "include.fee.search", "did you mean", "needs the key fee", "include.read.search",
		"on.invoic", "allowed_operators", "sort[0].property", "is for a read or a search", "on the blacklist")
}

// BenchmarkRelatedRows has a page of 100 parents, one of which has 200,000 rows, beside the same page without lists.
func BenchmarkRelatedRows(b *testing.B) {
	for _, engine := range list("sqlite", "postgres", "mysql", "mariadb") {
		b.Run(engine, func(b *testing.B) {
			w := newWorkspace(b, engine)
			_, lines := w.addLines()
			lines["max_rows"] = 5
			var invoices, items []string
			for id := range 98 {
				invoices = append(invoices, fmt.Sprintf("('C%d', 'acme', 'open', 1, NULL, NULL, '2026-01-01')", id))
			}
			for id := range 201_000 {
				parent := choose(id%200 == 0, fmt.Sprint("C", id/200%98), "B")
				items = append(items, fmt.Sprintf("(%d, 'acme', '%s', NULL, 'label', 0)", 10+id, parent))
			}
			w.insertAll("invoices", invoices)
			w.insertAll("items", items)
			w.sql("CREATE INDEX by_tenant ON items (tenant_id);" + w.pick("ANALYZE items", "ANALYZE TABLE items", ""))
			measure := func(name string, arguments object) {
				s := w.serve()
				b.Run(name, func(b *testing.B) {
					for b.Loop() {
						s.call("app.find", arguments)
					}
				})
			}
			measure("alone", nil)
			measure("indexed", object{"include": "lines"})
			w.sql("DROP INDEX by_invoice" + w.pick("", " ON items", ""))
			measure("unindexed", object{"include": "lines"})
		})
	}
}

func TestSQLiteFindsAllListsInOneStatementByTheLinksIndex(t *testing.T) {
	w := newWorkspace(t, "sqlite")
	w.addLines()
	w.sql("CREATE INDEX by_tenant ON items (tenant_id)")
	w.config["sources"].(object)["app"].(object)["read_url_env"] = w.export("READ_URL")
	cfg, _ := checkConfig(toJSON(w.config))
	tools := newToolset(cfg, nil)
	defer tools.close()
	lines := tools.tools["app.lines"]
	related := &relatedQuery{on: list("invoice"), parents: [][]scalar{{stringScalar("A")}, {stringScalar("B")}}, most: 5}
	search, err := lines.reader.prepareSearch(t.Context(), searchQuery{
		within: lines.scopeFor(identity{tenant: "acme"}), rules: &rule{Combine: combineAnd}, related: related})
	equal(t, "compiling", err, nil)
	equal(t, "statements", len(search.statements), 1)
	steps := w.rows("EXPLAIN QUERY PLAN " + strings.ReplaceAll(search.statements[0].text, "?", "'A'"))
	equal(t, steps, strings.Count(steps, "by_invoice"), 2)
	lacks(t, steps, "by_tenant", "TEMP B-TREE")
}

// Each of these has tests of its own. Here odd names, a path, fixed values, labels and the blacklist meet in one table,
// which is reached through the compact list, as related rows, in a summary and by a handler.
func TestPromise2ScopeHoldsWhereItsFeaturesMeet(t *testing.T) {
	onEngines(t, func(w *workspace) {
		quote := dialectFor(w.family()).name
		table, parent, size, gone := "t"+oddName, "p"+oddName, "s("+oddName+")", "g"+oddName
		w.sql("CREATE TABLE " + quote(table) + " (id integer PRIMARY KEY, " + quote(parent) + " varchar(9), " + quote(size) +
			" integer, " + quote(gone) + " integer, state integer, secret varchar(20), version integer); " +
			"INSERT INTO " + quote(table) + " VALUES " +
			strings.ReplaceAll(`(1, 'A', 1, NULL, 2, ?), (2, 'A', 20, NULL, 10, ?), (3, 'A', 300, 1, 2, ?), (4, 'B', 4000, NULL, 2, ?),
			(5, 'Z', 50000, NULL, 2, ?), (6, 'a', 600000, NULL, 2, ?), (7, NULL, 7000000, NULL, 2, ?)`, "?", "'"+hiddenMarker+"', 1"))
		if w.family() == enginePostgres {
			w.sql("GRANT UPDATE ON " + quote(table) + " TO " + writerName)
		}
		confined := func(c object) object { return only(through(c, hop(parent, "invoices", "id")), object{gone: nil}) }
		lines := confined(w.addSearch("app.lines", table))
		lines["translation"] = object{"properties": object{"id": object{}, "state": object{"labels": jobStates},
			"invoice": object{"internal": joinPath(parent)}, size: object{"internal": joinPath(size)}}}
		lines["include"] = object{"of": object{"search": "app.find", "on": object{"invoice": parent}}}
		w.addInvoiceSearch()["include"] = object{"lines": object{"search": "app.lines", "on": object{"invoice": "id"}}}
		resize := confined(w.add("app.resize", table, "id state", size))
		resize["visible_columns"] = list("id", "state", size)
		w.config["tool_list"] = "compact"
		w.config["blacklist"] = object{"columns": object{joinPath(table): list("secret", gone)}}
		if w.engine == fileLedger {
			shop{workspace: w, tools: map[string]object{"resize": resize}}.handleWithExample(passesOn)
		}

		s := w.serve()
		read := func(tool string, arguments object) object { return object{"name": tool, "arguments": arguments} }
		rows := func(tool string, arguments object) jsonValue {
			result := s.call("call_read", read(tool, arguments))
			for _, uri := range append(result.get("included_evidence").items, result.get("evidence_resource")) {
				s.resource(uri.text)
			}
			return result.get("rows")
		}
		sum := "sum(" + size + ")"
		totals := func() (all string) {
			for _, row := range rows("app.lines", object{"group_by": list("state"), "measures": list("count", sum),
				"sort": []object{{"property": sum, "direction": "desc"}}}).items {
				all += row.get("state").text + " " + row.get("count").text + " " + row.get(sum).text + "; "
			}
			return all
		}
		equal(w, "totals", totals(), "failed 2 4001; done 1 20; ")
		equal(w, "groups", len(rows("app.lines", object{"group_by": list(size)}).items), 3)
		first := rows("app.find", object{"include": list("lines"), "limit": 1}).items[0].get("lines").items
		equal(w, "related rows", fmt.Sprint(len(first), first[0].get("state").text, first[1].get(size).text), "2failed20")
		equal(w, "parents", len(rows("app.lines", object{"include": list("of")}).items[2].get("of").items), 1)
		nested := s.refuses(errArgNotAllowed, "call_read", read("app.find", object{"include": list("lines.of")}))
		contains(w, text(nested), "do not nest")
		for _, hidden := range list("secret", gone) {
			for _, arguments := range []object{{"group_by": list(hidden)}, {"measures": list("max(" + hidden + ")")},
				{"sort": []object{{"property": hidden}}}} {
				equal(w, "refused", s.try("call_read", read("app.lines", arguments)).get("rows").isNull(), true)
			}
		}

		for _, id := range list("3", "5", "6", "7") {
			s.refuses(errRowNotFound, "call_proposal", read("app.resize", object{"id": id, "value": "0"}))
		}
		propose := func(id string) string {
			return w.approve(s.call("call_proposal", read("app.resize", object{"id": id, "value": "2"})).get("proposal_id").text)
		}
		w.applies(propose("1"), statusApplied)
		late := propose("2")
		w.sql("UPDATE " + quote(table) + " SET " + quote(gone) + " = 1 WHERE id = 2")
		w.run("apply", late)
		w.wantState(late, stateConflict)
		equal(w, "totals afterwards", totals(), "failed 2 4002; ")
		contains(w, s.call("describe_tool", object{"name": "app.resize"}).get("description").text, table)
		lacks(w, s.transcript.String(), hiddenMarker, `"Z"`)
	})
}

func TestEachParentFindsItsRowsHoweverItsLinkIsSpelt(t *testing.T) {
	onEngines(t, func(w *workspace) {
		links := map[string][]string{
			"text":     {`a"b`, `a\`, `a\"`, "a,b", "a", "b", "{a}", "NULL", "", " a ", "é", "it''s"},
			"char(3)":  {"a", "A"},
			"smallint": {"-32768", "0"},
			"uuid":     {"00000000-0000-0000-0000-00000000000a", "00000000-0000-0000-0000-00000000000b"},
		}
		for i, typeName := range sortedKeys(links) {
			table := fmt.Sprint("kin_", i)
			w.sql(fmt.Sprintf("CREATE TABLE %s (id integer PRIMARY KEY, tenant_id text, link %s); CREATE INDEX ON %[1]s (link)",
				table, typeName))
			var want []string
			for id, link := range links[typeName] {
				w.insertAll(table, list(fmt.Sprintf("(%d, 'acme', '%s'), (%d, 'other', '%[2]s')", id, link, 100+id)))
				want = append(want, fmt.Sprint(id, ":", id))
			}
			include(w.addSearch("app."+table, table, "id", "link"), "alike", "app."+table, "link=link")
			equal(w, typeName, fmt.Sprint(w.serve().lists("app."+table, object{}, "alike")), fmt.Sprint(want))
		}
	}, "postgres", "pgbouncer")
}

func TestParentsThatSpellOneLinkDifferentlyEachGetItsRows(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("CREATE TABLE buyers (id integer PRIMARY KEY, tenant_id varchar(9))")
		w.sql("CREATE TABLE sales (id integer PRIMARY KEY, tenant_id varchar(9), buyer " +
			w.pick("numeric", "varchar(9)", "") + ")")
		w.sql("INSERT INTO buyers VALUES (7, 'acme'), (8, 'acme')")
		w.sql("INSERT INTO sales VALUES (1, 'acme', " + w.pick("7.0", "'7.0'", "7") + "), (2, 'acme', " +
			w.pick("7.00", "'7.00'", "'7'") + "), (3, 'acme', 8), (4, 'acme', 7)")
		w.addSearch("app.buyers", "buyers", "id")
		include(w.addSearch("app.sales", "sales", "id", "buyer"), "buyers", "app.buyers", "id=buyer")
		equal(w, "lists", fmt.Sprint(w.serve().lists("app.sales", object{}, "buyers")), "[1:7 2:7 3:8 4:7]")
	})
}

func TestALinkThatAColumnRefusesFailsNoOtherParent(t *testing.T) {
	onEngines(t, func(w *workspace) {
		values := w.literals(strings.Fields(w.pick("10.0.0.1 unknown 10.0.0.2", "Paris Łódź Rome", ""))...)
		w.searchColumn("holders", "varchar(20)", values)
		tools := w.config["capabilities"].([]object)
		tools[len(tools)-1]["include"] = object{"held": object{"search": "app.held", "on": object{"c": "c"}}}
		w.searchColumn("held", w.pick("inet", "varchar(20) CHARACTER SET latin1", ""), list(values[0], values[2]))
		var counts []int
		for _, row := range w.serve().call("app.holders", object{"include": list("held")}).get("rows").items {
			counts = append(counts, len(row.get("held").items))
		}
		equal(w, "related rows", fmt.Sprint(counts), "[1 0 1]")
	}, "postgres", "mysql", "mariadb")
}

func TestEvidenceOfAToolThatHasChangedItsKindIsNotFound(t *testing.T) {
	w := newWorkspace(t, "sqlite")
	w.addInvoiceSearch()
	link := w.serve().call("app.find", nil).get("evidence_resource").text
	tools := w.config["capabilities"].([]object)
	w.config["capabilities"] = tools[:len(tools)-1]
	w.add("app.find", "invoices", "id", "")
	equal(t, "reply", w.serve().request("resources/read", object{"uri": link}).get("error").get("message").text, "Resource not found")
}
