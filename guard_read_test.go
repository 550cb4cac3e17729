package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// retype changes the type of things.c and then sets it. SQLite has no ALTER for that, so its table is rebuilt.
func (w *workspace) retype(typeName, value string) {
	w.Helper()
	w.sql(fmt.Sprintf(w.pick(
		"ALTER TABLE things ALTER c TYPE %s USING NULL",
		"UPDATE things SET c = NULL; ALTER TABLE things MODIFY c %s",
		`CREATE TABLE rebuilt (id integer PRIMARY KEY, tenant_id varchar(9), c %s, version integer);
		INSERT INTO rebuilt SELECT id, tenant_id, NULL, version FROM things;
		DROP TABLE things; ALTER TABLE rebuilt RENAME TO things`), typeName))
	w.sql("UPDATE things SET c = " + value)
}

func (w *workspace) addThings() {
	w.sql(`CREATE TABLE things (id integer PRIMARY KEY, tenant_id varchar(9), c integer, version integer);
		INSERT INTO things VALUES (1, 'acme', NULL, 0)`)
	w.add("app.thing", "things", "id c", "")
	w.add("app.set", "things", "id c", "c")
	w.addSearch("app.find", "things", "id", "c")
}

// typeStep is the next type of a column, a value in SQL and as it is read, and a value that the type can hold.
type typeStep struct{ typeName, stored, read, proposed string }

func (w *workspace) typeSteps() []typeStep {
	return map[string][]typeStep{
		"postgres": {
			{"real", "1.5", `1.5`, "2"},
			{"numeric(12,2)", "1234567.89", `"1234567.89"`, "7654321.98"},
			{"double precision", "1234567.89", `1234567.89`, "2"},
			{"bigint", "9007199254740993", `"9007199254740993"`, "2"},
			{"real", "1.5", `1.5`, "2"},
			{"double precision", "1234567.89", `1234567.89`, "2"},
			{"timestamp", "'2027-01-15 09:30'", `"2027-01-15T09:30:00"`, "2027-01-16T09:30:00"},
			{"timestamptz", "'2027-01-15 09:30Z'", `"2027-01-15T09:30:00Z"`, "2027-01-16T09:30:00Z"},
			{"time", "'09:30'", `"09:30:00"`, "10:00:00"},
			{"text", "'1.500'", `"1.500"`, "x"},
			{`text COLLATE "POSIX"`, "'1.500'", `"1.500"`, "y"},
			{"money", "2", `"2.00"`, "3"},
			{"integer", "2", `2`, "3"},
		},
		"mysql": {
			{"tinyint(1)", "1", `true`, "false"},
			{"tinyint", "1", `1`, "5"},
			{"tinyint(1)", "1", `true`, "false"},
			{"int", "1", `1`, "5"},
			{"bit(1)", "1", `true`, "false"},
			{"bit(8)", "1", `1`, "5"},
			{"float", "1.5", `1.5`, "2"},
			{"decimal(12,2)", "1234567.89", `"1234567.89"`, "7654321.98"},
			{"datetime", "'2027-01-15 09:30'", `"2027-01-15T09:30:00"`, "2027-01-16T09:30:00"},
			{"timestamp NULL", "from_unixtime(1800005400)", `"2027-01-15T09:30:00Z"`, "2027-01-16T09:30:00Z"},
			{"text", "'ab'", `"ab"`, "x"},
			{"blob", "'ab'", `"\\x6162"`, `\x00`},
		},
		"sqlite": {
			{"BOOLEAN", "1", `true`, "false"},
			{"INTEGER", "1", `1`, "5"},
			{"TEXT", "'2027-01-15 09:30:00'", `"2027-01-15 09:30:00"`, "x"},
			{"DATETIME", "'2027-01-15 09:30:00'", `"2027-01-15T09:30:00"`, "2027-01-16T09:30:00"},
			{"TEXT", "'2027-01-15 09:30:00'", `"2027-01-15 09:30:00"`, "x"},
		},
	}[w.family()]
}

func TestReadsSearchesAndProposalsFollowAChangeOfTypeAtOnce(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addThings()
		s := w.serve()
		for _, step := range w.typeSteps() {
			w.retype(step.typeName, step.stored)
			const together = 6 // so that they share a query
			for range together {
				s.sendCall("app.thing", object{"id": "1"})
			}
			for range together {
				read := s.receive().get("result").get("structuredContent")
				equal(w, step.typeName+" in "+text(read), text(read.get("data").get("c")), step.read)
			}
			found := s.call("app.find", object{}).get("rows").items[0]
			equal(w, step.typeName+", found", text(found.get("c")), step.read)
			made := s.call("app.set", object{"id": "1", "value": step.proposed})
			equal(w, step.typeName+", proposed", text(made.get("diff").get("c").get("before")), step.read)
		}
	})
}

func TestAChangeOfTypeBeforeAPlansFirstQueryIsNoticed(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addThings()
		steps := w.typeSteps()
		w.retype(steps[0].typeName, steps[0].stored)
		s := w.serve()
		s.refuses(errRowNotFound, "app.thing", object{"id": "no number"}) // which makes a plan, and sends no query
		w.retype(steps[1].typeName, steps[1].stored)
		equal(w, "the value", text(s.call("app.thing", object{"id": "1"}).get("data").get("c")), steps[1].read)
	})
}

func TestAProposalFollowsAnEnumsLabelsAtOnce(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addThings()
		w.sql(w.pick("CREATE TYPE level AS ENUM ('low', 'mid')", "SELECT 1", ""))
		w.retype(w.pick("level", "enum('low', 'mid')", ""), "'low'")
		s := w.serve()
		s.call("app.set", object{"id": "1", "value": "mid"})
		w.sql(w.pick("ALTER TYPE level RENAME VALUE 'mid' TO 'top'",
			"ALTER TABLE things MODIFY c enum('low', 'top')", ""))
		s.refuses(errValueMisfit, "app.set", object{"id": "1", "value": "mid"})
		s.call("app.set", object{"id": "1", "value": "top"})
	}, serverEngines...)
}

func TestASearchsRulesFollowAChangeOfTypeAtOnce(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addThings()
		s := w.serve()
		matches := func(operator string, value any) int {
			rules := []object{{"property": "c", "operator": operator, "value": value}}
			return len(s.call("app.find", object{"rules": rules}).get("rows").items)
		}
		w.retype("boolean", "true")
		equal(w, "a flag", matches("eq", true), 1)
		w.retype("integer", "5")
		equal(w, "a counter", matches("gt", 4), 1)
		if w.family() != "mysql" {
			return
		}
		w.retype("enum('low', 'top')", "'top'")
		equal(w, "above low", matches("gt", "low"), 1)
		w.retype("enum('top', 'low')", "'low'")
		equal(w, "above low, in the new order", matches("gt", "low"), 0)
	})
}

func TestASearchLearnsASQLiteColumnOnceItHasValues(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addThings()
		w.retype("BOOLEAN", "NULL")
		s := w.serve()
		s.call("app.find", object{})
		w.sql("UPDATE things SET c = 'ja'")
		rules := []object{{"property": "c", "operator": "eq", "value": true}}
		contains(w, text(s.try("app.find", object{"rules": rules})), "not known to mean true or false")
	}, fileLedger)
}

// addDocs has a row for each size, whose key is its place.
func (w *workspace) addDocs(sizes ...int) {
	w.sql("CREATE TABLE docs (id integer PRIMARY KEY, tenant_id varchar(9), body " + w.pick("text", "longtext", "text") +
		", extra " + w.pick("jsonb", "longblob", "blob") + ")")
	for id, bytes := range sizes {
		body := fmt.Sprintf(w.pick("repeat('00', %d)", "repeat('00', %d)", "hex(zeroblob(%d))"), bytes/2)
		w.sql(fmt.Sprintf("INSERT INTO docs VALUES (%d, 'acme', %s, NULL)", id, body))
	}
	w.add("app.doc", "docs", "id body extra", "")
	w.addSearch("app.find", "docs", "id", "body")
}

func TestARowOverTheLimitIsRefusedAndFailsNoOtherRead(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addDocs(10, 100_000, maxRowBytes+2, maxRowBytes/2+2, 0)
		w.sql("UPDATE docs SET extra = " + w.pick("to_jsonb(body)", "body", "body") + " WHERE id = 3")
		s := w.serve()
		want := []string{"10 null", "100000 null", errRowTooLarge.code, errRowTooLarge.code, "0 null"}
		rowOf := map[string]int{}
		for i := range 3 * len(want) {
			rowOf[fmt.Sprint(s.sendCall("app.doc", object{"id": fmt.Sprint(i % len(want))}))] = i % len(want)
		}
		for range rowOf {
			reply := s.receive()
			read := reply.get("result").get("structuredContent")
			got := read.get("code").text
			if got == "" {
				got = fmt.Sprint(len(read.get("data").get("body").text), " ", text(read.get("data").get("extra")))
			}
			equal(w, "the row", got, want[rowOf[reply.get("id").text]])
		}
		firstFrom := func(id int) object {
			return object{"limit": 1, "rules": []object{{"property": "id", "operator": "geq", "value": id}}}
		}
		equal(w, "the row before it", len(s.call("app.find", firstFrom(1)).get("rows").items), 1)
		s.refuses(errRowTooLarge, "app.find", firstFrom(2))
		s.close()
		contains(w, s.stderr.String(), "the limit of 8 MiB", "docs.body")
	})
}

func TestManyReadsOfALargeRowTakeLittleMemory(t *testing.T) {
	needMemoryFigures(t)
	onEngines(t, func(w *workspace) {
		w.addDocs(5e6)
		s := w.serve()
		peak := watchMemory(w, s.child.Process)
		var evidence []string
		for range maxInFlight {
			s.sendCall("app.doc", object{"id": "0"})
		}
		for range maxInFlight {
			read := s.receive().get("result").get("structuredContent")
			body := read.get("data").get("body").text
			equal(w, "marked as cut", strings.HasSuffix(body, "of 5000000 bytes shown]"), true)
			evidence = append(evidence, read.get("evidence_resource").text)
		}
		for _, uri := range evidence {
			s.send("resources/read", object{"uri": uri})
		}
		for range evidence {
			equal(w, "contents", len(s.receive().get("result").get("contents").items), 1)
		}
		for range maxInFlight {
			s.sendCall("app.find", object{})
		}
		for range maxInFlight {
			equal(w, "rows", len(s.receive().get("result").get("structuredContent").get("rows").items), 1)
		}
		wantLittleMemory(w, "the server", peak())
	}, "postgres")
}

func TestASlowRowFailsNoOtherRead(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE FUNCTION pause(id text) RETURNS boolean LANGUAGE sql
				AS 'SELECT pg_sleep(CASE id WHEN ''B'' THEN 30 ELSE 0.01 END) IS NOT NULL';
			ALTER TABLE invoices ENABLE ROW LEVEL SECURITY; CREATE POLICY slow ON invoices USING (pause(id))`)
		w.setTimeout(1500)
		s := w.serve()
		s.call("app.read", object{"id": "A"})
		rowOf := map[string]string{}
		for _, row := range strings.Fields("A A A B A A A") {
			rowOf[fmt.Sprint(s.sendCall("app.read", object{"id": row}))] = row
		}
		for range rowOf {
			reply := s.receive()
			row := rowOf[reply.get("id").text]
			code := reply.get("result").get("structuredContent").get("code").text
			equal(w, row+"'s error", code, choose(row == "B", errTimeout.code, ""))
		}
	}, "postgres")
}

// readerOf gives a tool's reader in this process.
func (w *workspace) readerOf(tool string) *rowReader {
	w.config["sources"].(object)["app"].(object)["read_url_env"] = w.export("READ_URL")
	cfg, err := loadConfig(w.save("here.json", string(marshal(w.config))))
	equal(w, "loading the config", err, nil)
	set := newToolset(cfg, nil)
	w.Cleanup(set.close)
	return set.tools[tool].reader
}

func TestAPlanIsKeptOnlyWhereNoValueCouldWantAnother(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addSearch("app.find", "invoices", "id", "status")
		spellsLimit := func(property string) bool {
			condition := &rule{Property: property, Operator: "geq", Value: textMember("", "A")}
			q := searchQuery{within: rowKey{{"tenant_id", stringScalar("acme")}}, limit: 50}
			q.rules = &rule{Combine: combineAnd, Rules: []*rule{condition}}
			search, err := w.readerOf("app.find").prepareSearch(w.Context(), q)
			equal(w, "compiling", err, nil)
			return strings.HasSuffix(search.statements[0].text, "LIMIT 51")
		}
		equal(w, "by the key", spellsLimit("id"), true)
		equal(w, "with another rule", spellsLimit("status"), false)
		w.sql("CREATE INDEX ON invoices (tenant_id)")
		equal(w, "with an index for small tenants", spellsLimit("id"), false)
		w.sql("CREATE INDEX ON invoices (tenant_id, id)")
		equal(w, "with an index for all tenants", spellsLimit("id"), true)
	}, "postgres")
}

// tenantRead is one caller's read, and the body that it must get or else the code of its error.
type tenantRead struct{ tenant, id, want string }

// wantFromOneBatch hands the reads to a tool's reader as if they had all been waiting. It returns how many
// were settled by a shared query.
func (w *workspace) wantFromOneBatch(tool string, reads []tenantRead) (shared int) {
	w.Helper()
	reader := w.readerOf(tool)
	var lookups []*rowLookup
	for _, read := range reads {
		key, bound := []scalar{stringScalar(read.id)}, []scalar{stringScalar(read.tenant)}
		lookups = append(lookups, &rowLookup{ctx: w.Context(), key: key, bound: bound})
	}
	reader.readBatch(slices.Clone(lookups))
	for i, lookup := range lookups {
		if lookup.done && !errors.Is(lookup.err, errRowTooLarge) {
			shared++
		} else {
			reader.readAlone(lookup, true)
		}
		got := ""
		if lookup.err != nil {
			got = asFault(lookup.err).code
		} else {
			got = lookup.value("body").text
		}
		equal(w, fmt.Sprintf("%q's %q", reads[i].tenant, reads[i].id), got, reads[i].want)
	}
	return shared
}

func TestTenantsShareAQueryAndEachGetsOnlyItsOwnRow(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(fmt.Sprintf(`CREATE TABLE notes (id %s PRIMARY KEY, tenant_id %[1]s, body %s);
			INSERT INTO notes VALUES ('a', 'acme', 'A'), ('b', 'ACME', 'B'), ('c', 'acmé', 'C'), ('d', 'acme ', 'D');
			INSERT INTO notes VALUES ('huge', 'Acme', %s);
			CREATE TABLE pairs (id integer, tenant_id varchar(9), body varchar(9), PRIMARY KEY (tenant_id, id));
			INSERT INTO pairs VALUES (1, 'x', 'x1'), (2, 'x', 'x2'), (1, 'y', 'y1'), (2, 'y', 'y2')`,
			w.caseless(false), w.pick("text", "longtext", "text"),
			fmt.Sprintf(w.pick("repeat('00', %d)", "repeat('00', %d)", "hex(zeroblob(%d))"), maxRowBytes/2+1)))
		w.add("app.notes", "notes", "id body", "")
		w.add("app.pairs", "pairs", "id body", "")
		missing := errRowNotFound.code
		owners := map[string]string{"a": "acme", "b": "ACME", "c": "acmé", "d": "acme "}
		var all []tenantRead
		for _, id := range list("a", "b", "c", "d", "A", "huge") {
			for _, tenant := range list("acme", "ACME", "acmé", "acme ") {
				all = append(all, tenantRead{tenant, id, choose(owners[id] == tenant, strings.ToUpper(id), missing)})
			}
		}
		equal(w, "shared, of one key", w.wantFromOneBatch("app.notes", all[:4]), 4)
		all = append(all, tenantRead{"Acme", "huge", errRowTooLarge.code})
		equal(w, "shared, of all but the huge one", w.wantFromOneBatch("app.notes", all), len(all)-1)
		w.wantFromOneBatch("app.notes", append(all[:4:4], tenantRead{"acme\x00", "a", missing}))
		pairs := []tenantRead{{"x", "1", "x1"}, {"y", "2", "y2"}, {"y", "1", "y1"}, {"z", "1", missing}}
		equal(w, "shared, of keys that tenants have in common", w.wantFromOneBatch("app.pairs", pairs), 4)
	})
}

func TestAValueThatTheDatabaseRefusesFailsNoOtherTenantsRead(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE TABLE notes (id varchar(9) PRIMARY KEY, tenant_id varchar(9), body varchar(9)) CHARSET latin1;
			INSERT INTO notes VALUES ('a', 'x', 'A'), ('b', 'y', 'B')`)
		w.add("app.notes", "notes", "id body", "")
		missing := errRowNotFound.code
		w.wantFromOneBatch("app.notes", []tenantRead{{"x", "a", "A"}, {"z", "😀", missing}, {"y", "b", "B"}})
		w.wantFromOneBatch("app.notes", []tenantRead{{"x", "a", "A"}, {"😀", "a", missing}})
	}, "mysql", "mariadb")
}

func TestTenantsThatARowDoesNotShowShareNoQuery(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE TABLE lines (id varchar(9) PRIMARY KEY, invoice varchar(64), tenant_id inet, body varchar(9));
			INSERT INTO lines VALUES ('a', 'A', '10.0.0.1', 'A'), ('b', 'B', '10.0.0.1', 'B'), ('z', 'Z', '10.0.0.2', 'Z')`)
		w.add("app.typed", "lines", "id body", "")
		target := w.add("app.via", "lines", "id body", "")["target"].(object)
		target["tenant_via"] = []object{{"column": "invoice", "table": "invoices", "key": "id"}}
		tenants := map[string][2]string{"app.typed": {"10.0.0.1", "10.0.0.2"}, "app.via": {"acme", "other"}}
		for tool, tenant := range tenants {
			shared := w.wantFromOneBatch(tool, []tenantRead{
				{tenant[0], "a", "A"}, {tenant[1], "a", errRowNotFound.code}, {tenant[0], "b", "B"},
			})
			equal(w, tool+", shared within one tenant", shared, 2)
		}
	}, "postgres")
}
