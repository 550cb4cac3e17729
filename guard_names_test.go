package main

import (
	"math/rand/v2"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
)

// oddName holds whatever SQL, a template, a format or a path might take for its own.
const oddName = "ö 订?{0}\"`'.%s\\$1,="

func TestAnyNameThatTheDatabaseAcceptsWorks(t *testing.T) {
	onEngines(t, func(w *workspace) {
		quote := dialectFor(w.family()).name
		schema := w.schema
		if w.family() != "sqlite" {
			schema = "s-" + randomHex(4) + oddName
			w.sql("CREATE SCHEMA " + quote(schema))
			w.Cleanup(func() { w.db.Exec("DROP SCHEMA " + quote(schema) + w.pick(" CASCADE", "", "")) })
		}
		if w.family() == "mysql" {
			for _, variable := range list("READ_URL", "WRITE_URL") {
				w.env[variable] = strings.Replace(w.env[variable], w.schema, url.PathEscape(schema), 1)
			}
		}
		table, key, tenant, size, version := "t"+oddName, "k"+oddName, "o\u00a0"+oddName, "s"+oddName, "v"+oddName
		qualified := quote(schema) + "." + quote(table)
		w.sql("CREATE TABLE " + qualified + " (" + quote(key) + " varchar(9) PRIMARY KEY, " + quote(tenant) + " varchar(9), " +
			quote(size) + " integer, " + quote(version) + " integer, url text, " + quote("sql") + " text); " +
			"INSERT INTO " + qualified + " VALUES ('a', 'acme', 1, 0, '', ''), ('b', 'acme', 2, 0, '', ''), ('z', 'other', 3, 0, '', '')")
		target := object{"schema": schema, "table": table, "primary_key": key, "tenant_key": tenant}
		w.config["capabilities"] = []object{}
		for _, c := range []object{w.add("odd.read", "", "", ""), w.add("odd.set", "", "", size), w.add("odd.drop", "", "", size)} {
			c["target"], c["visible_columns"] = target, list(key, size, version, "url", "sql")
			switch c["name"] {
			case "odd.set":
				c["args"].(object)["url"] = object{"type": "string"}
				c["patch"] = object{size: object{"from_arg": "value"}, "url": object{"from_arg": "url"}, "sql": object{"fixed": "s"}}
				c["allowed_columns"], c["conflict_guard"] = list(size, "url", "sql"), object{"column": version}
			case "odd.drop":
				c["operation"], c["conflict_guard"] = object{"kind": "delete"}, object{"column": version}
				delete(c["args"].(object), "value")
				delete(c, "patch")
				delete(c, "allowed_columns")
			}
		}
		search := w.addSearch("odd.find", "")
		search["target"] = target
		search["translation"] = object{"properties": object{"id": object{"internal": joinPath(key)}, size: object{"internal": joinPath(size)}}}
		if w.family() != "sqlite" && w.engine != "pgbouncer" {
			w.useNewUsers()
			w.applyPrintedGrants()
		} else if w.engine == "pgbouncer" {
			w.sql("GRANT ALL ON SCHEMA " + quote(schema) + " TO PUBLIC; GRANT DELETE ON " + qualified + " TO " + writerName)
		}

		s := w.serve()
		equal(w, "size", s.call("odd.read", object{"id": "b"}).get("data").get(size).text, "2")
		s.refuses(errRowNotFound, "odd.read", object{"id": "z"})
		found := s.column("odd.find", "id", object{"rules": rules(where(size, "geq", 1)), "sort": []object{{"property": size, "direction": "desc"}}, "limit": 1})
		equal(w, "rows found", found, "b a")

		id := s.call("odd.set", object{"id": "a", "value": "7", "url": "u"}).get("proposal_id").text
		contains(w, w.ok("proposals", "show", id).out, size, table)
		w.applies(w.approve(id), statusApplied)
		w.applies(w.approve(s.call("odd.drop", object{"id": "b"}).get("proposal_id").text), statusApplied)
		w.wantRows("SELECT * FROM "+qualified+" ORDER BY 1", "a acme 7 1 u s; z other 3 0  ")

		if fullBuild {
			w.config = nil
			os.Remove(w.path(defaultConfigPath))
			w.ok("init", "--from-env", "READ_URL", "--write-url-env", "WRITE_URL", "--table", table, "--mode", "review",
				"--tenant-key", tenant, "--conflict-column", version, "--lookup-arg", "id",
				"--visible-columns", joinPath(key)+","+joinPath(size), "--patch-from-arg", joinPath(size)+"=value")
			cfg := valueOf(loadConfig(w.path(defaultConfigPath)))
			tool := cfg.Capabilities[slices.IndexFunc(cfg.Capabilities, func(c capability) bool { return c.proposes() })].Name
			contains(w, tool, "source.propose_toe_0_s_1_")
			w.applies(w.approved(tool, "a", 8), statusApplied)
			w.wantRows("SELECT "+quote(size)+" FROM "+qualified+" ORDER BY 1", "3; 8")
		}
	})
}

func TestABlacklistFollowsOddNames(t *testing.T) {
	onEngines(t, func(w *workspace) {
		quote := dialectFor(w.family()).name
		const hidden = "pay \"`roll.2026"
		w.sql("CREATE TABLE " + quote(hidden) + " (id integer, tenant_id text); CREATE VIEW " + quote("a.copy") + " AS SELECT * FROM " + quote(hidden))
		w.config["blacklist"] = object{"tables": list(joinPath(hidden))}
		views := list("a.copy")
		if w.family() == "postgres" {
			w.sql("CREATE FUNCTION pay() RETURNS SETOF integer LANGUAGE sql AS 'SELECT id FROM " + quote(hidden) + "'; " +
				"CREATE VIEW paid AS SELECT pay() AS id, 'acme' AS tenant_id")
			views = append(views, "paid")
		}
		for _, view := range views {
			w.add("app."+plainName(view), view, "id", "")
		}
		s := w.serve()
		for _, view := range views {
			s.refuses(errConfigInvalid, "app."+plainName(view), object{"id": "1"})
		}
	}, "postgres", fileLedger)
}

func TestNamesSurvivePathsAndPlaceholders(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	letters := []rune(oddName)
	name := func() string {
		drawn := make([]rune, 1+random.IntN(5))
		for i := range drawn {
			drawn[i] = letters[random.IntN(len(letters))]
		}
		return string(drawn)
	}
	for range 2000 {
		names := list(name(), name())
		equal(t, "path "+joinPath(names...), slices.Equal(splitPath(joinPath(names...)), names), true)
		a, b := postgresDialect.name(names[0]), postgresDialect.name(names[1])
		equal(t, "numbered", postgresDialect.number(a+" = ? AND '?' < "+b+" + ?"), a+" = $1 AND '?' < "+b+" + $2")
		equal(t, "token", mysqlDialect.tokenize(mysqlDialect.name(names[0]))[0].name(), names[0])
	}
}

func FuzzSplitPath(f *testing.F) {
	f.Add(`"a.""b".c."d`)
	f.Fuzz(func(t *testing.T, path string) {
		names := splitPath(path)
		if again := splitPath(joinPath(names...)); !slices.Equal(again, names) {
			t.Fatalf("%q became %s", names, strings.Join(again, " | "))
		}
	})
}
