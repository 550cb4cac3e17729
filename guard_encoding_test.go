package main

import (
	"slices"
	"strings"
	"testing"
)

// addEncoded moves the workspace to a PostgreSQL database of another encoding, with a row for each value.
func (w *workspace) addEncoded(encoding string, values ...string) *session {
	old := w.rows("SELECT current_database()")
	name := old + strings.ToLower(encoding)
	w.sql("CREATE DATABASE " + name + " TEMPLATE template0 ENCODING '" + encoding + "' LOCALE 'C'")
	first, db := w.db, w.server.open(name)
	w.Cleanup(func() { db.Close(); first.Exec("DROP DATABASE " + name + " WITH (FORCE)") })
	w.db = db
	w.sql(`CREATE TABLE texts (id text PRIMARY KEY, tenant_id text DEFAULT 'acme', c varchar(5), version integer DEFAULT 0);
		GRANT CREATE ON SCHEMA public TO PUBLIC; GRANT SELECT, UPDATE ON texts TO PUBLIC`)
	for i, bytes := range values {
		w.sql("INSERT INTO texts (id, c) VALUES ('" + string(rune('a'+i)) + `', convert_from('\x` + bytes + "', '" + encoding + "'))")
	}
	for _, variable := range list("READ_URL", "WRITE_URL") {
		w.env[variable] = strings.Replace(w.env[variable], old, name, 1)
	}
	w.config["capabilities"] = []object{}
	w.sql(`CREATE VIEW wrapped AS SELECT id, tenant_id, to_json(c) AS j, ARRAY[c] AS a, 1 / version AS broken FROM texts;
		GRANT SELECT ON wrapped TO PUBLIC`)
	w.add("app.wrapped", "wrapped", "j a", "")
	w.add("app.broken", "wrapped", "broken", "")
	w.add("app.read", "texts", "id c", "")
	w.add("app.set", "texts", "id c", "c")
	w.addSearch("app.find", "texts", "id", "c")
	return w.serve()
}

func TestTextOutsideTheEncodingIsRefusedWhenProposed(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := w.addEncoded("LATIN1", "e9")
		equal(w, "a letter", s.call("app.read", object{"id": "a"}).get("data").get("c").text, "é")
		contains(w, text(s.refuses(errValueMisfit, "app.set", object{"id": "a", "value": "5 €"})), "character set")
		s.refuses(errRowNotFound, "app.read", object{"id": "€"})
		s.refuses(errDatabase, "app.broken", object{"id": "a"})
		s.refusesRule("find", where("c", "eq", "€"), "character set")
		w.applies(w.approved("app.set", "a", "5 £"), statusApplied)
		w.wantRows("SELECT c FROM texts", "5 £")
	}, "postgres", "pgbouncer")
}

func TestBytesThatAreNotUTF8ReadAsHex(t *testing.T) {
	for encoding, accented := range map[string]string{"SQL_ASCII": "c3a9", "WIN1252": "e9"} {
		t.Run(encoding, func(t *testing.T) {
			onEngines(t, func(w *workspace) {
				s := w.addEncoded(encoding, "6181", accented)
				equal(w, "bytes", s.call("app.read", object{"id": "a"}).get("data").get("c").text, `\x6181`)
				equal(w, "within others", text(s.call("app.wrapped", object{"id": "a"}).get("data")), `{"j":"\\x22618122","a":"\\x7b61817d"}`)
				equal(w, "a search", s.column("app.find", "c", object{"limit": 1}), `\x6181 é`)
				if encoding == "SQL_ASCII" {
					s.refuses(errValueMisfit, "app.set", object{"id": "a", "value": "ééé"})
				}
				w.applies(w.approved("app.set", "a", "éé"), statusApplied)
				w.wantRows("SELECT c FROM texts ORDER BY id", "éé; é")
			}, "postgres", "pgbouncer")
		})
	}
}

func TestADomainNamesTheCheckThatRefuses(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE DOMAIN "price?$1" AS integer CONSTRAINT not_negative CHECK (VALUE >= 0);
			CREATE TABLE goods (id integer PRIMARY KEY, tenant_id text, c "price?$1", version integer);
			INSERT INTO goods VALUES (1, 'acme', 1, 0)`)
		w.add("app.set", "goods", "id c", "c")
		contains(w, text(w.serve().refuses(errValueMisfit, "app.set", object{"id": "1", "value": "-1"})), "not_negative", "price?$1")
		w.applies(w.approved("app.set", "1", "2"), statusApplied)
	}, "postgres")
}

func TestLabelsThatTheCatalogMangles(t *testing.T) {
	onEngines(t, func(w *workspace) {
		const labels = `('ok 😀', 'no 😎', 'a\\b', 'it''s', 'why?')`
		w.sql("CREATE TABLE moods (id integer PRIMARY KEY, tenant_id varchar(9), e enum" + labels + ", s set" + labels + ", version integer) CHARACTER SET utf8mb4;" +
			"INSERT INTO moods VALUES (1, 'acme', 1, 1, 0), (2, 'acme', 2, 3, 0)")
		first, second, _ := strings.Cut(w.rows("SELECT e FROM moods ORDER BY id"), "; ")
		w.add("app.e", "moods", "id e", "e")
		w.add("app.s", "moods", "id s", "s")
		w.addSearch("app.moods", "moods", "id", "e", "s")
		s := w.serve()
		s.finds("moods", where("e", "gt", first), "2")
		s.finds("moods", where("s", "contains", second), "2")
		contains(w, text(s.refuses(errValueMisfit, "app.e", object{"id": "1", "value": "ok 🙁"})), first, second)
		w.applies(w.approved("app.e", "1", second), statusApplied)
		w.applies(w.approved("app.e", "2", `a\b`), statusApplied)
		w.applies(w.approved("app.s", "1", "it's,"+second), statusApplied)
		w.wantRows("SELECT e + 0, s + 0 FROM moods ORDER BY id", "2 10; 3 3")
	}, "mysql", "mariadb")
}

func TestHexFindsAKeyAndNeverATenant(t *testing.T) {
	check := func(w *workspace, malformed string) {
		w.sql(strings.ReplaceAll(`CREATE TABLE odd (id varchar(6), tenant_id text, n integer, PRIMARY KEY (id, tenant_id));
			INSERT INTO odd VALUES (BYTES, 'acme', 1), ('\x6182', 'acme', 2), ('b', 'acme', 3), (BYTES, BYTES, 4),
				(BYTES, 'both', 5), ('\x6181', 'both', 6);`, "BYTES", malformed) + w.pick("GRANT SELECT ON odd TO PUBLIC", "", ""))
		w.add("app.odd", "odd", "id n", "")
		w.addSearch("app.alike", "odd", "key=id", "id=n")
		include(w.addSearch("app.odds", "odd", "id=n", "key=id"), "alike", "app.alike", "key=id")
		s := w.serve()
		keys := list(`\x6181`, `\x6182`, "b", `\x62`, `\x6100`)
		for range 4 { // so that some share a query
			for _, key := range keys {
				s.sendCall("app.odd", object{"id": key})
			}
		}
		var found []string
		for range 4 * len(keys) {
			reply := s.receive().get("result").get("structuredContent")
			found = append(found, reply.get("data").get("n").text+reply.get("code").text)
		}
		slices.Sort(found)
		missing := strings.Repeat(errRowNotFound.code, 8)
		equal(w, "reads", strings.Join(found, ""), "111122223333"+missing)
		lists := s.lists("app.odds", object{}, "alike")
		slices.Sort(lists)
		equal(w, "includes", strings.Join(lists, " "), "1:1 2:2 3:3")
		w.serve("SYNAPSOR_TENANT_ID=both").refuses(errKeyAmbiguous, "app.odd", object{"id": keys[0]})
		s = w.serve("SYNAPSOR_TENANT_ID=" + keys[0])
		s.refuses(errRowNotFound, "app.odd", object{"id": keys[0]})
		equal(w, "a search", len(s.call("app.odds", nil).get("rows").items), 0)
	}
	t.Run("any", func(t *testing.T) {
		onEngines(t, func(w *workspace) { check(w, "CAST(x'6181' AS text)") }, "sqlite")
	})
	for _, encoding := range list("SQL_ASCII", "WIN1252") {
		t.Run(encoding, func(t *testing.T) {
			onEngines(t, func(w *workspace) {
				w.addEncoded(encoding)
				check(w, `convert_from('\x6181', '`+encoding+"')")
			}, "postgres")
		})
	}
}
