//go:build !minimal

package main

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

func TestEveryStepIsHeldToTheBlacklistAndTheCatalog(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addCounters(1)
		step := func(name, table, column, version string) object {
			return object{
				"name": name, "lookup": object{"id_from_arg": name}, "visible_columns": []string{"id"},
				"target": object{"schema": w.schema, "table": table, "primary_key": "id", "tenant_key": "tenant_id"},
				"patch":  object{column: object{"fixed": 1}}, "allowed_columns": []string{column},
				"conflict_guard": object{"column": version},
			}
		}
		count := step("count", "counters", "n", "version")
		w.config["capabilities"] = []object{{
			"name": "app.both", "kind": "proposal", "source": "app",
			"args":  object{"bill": object{"type": "string"}, "count": object{"type": "string"}},
			"steps": []object{step("bill", "invoices", "fee", "updated_at"), count},
		}}
		contains(w, w.ok("doctor", "--json").out, "app.both/bill:writable-target", "app.both/count:key-unique",
			"app.both:tenant")

		w.config["blacklist"] = object{"columns": object{"counters": []string{"n"}}}
		contains(w, w.fails(errConfigInvalid, "tools", "preview").err, "app.both/count writes counters.n")
		delete(w.config, "blacklist")

		w.sql("ALTER TABLE counters RENAME COLUMN n TO m")
		contains(w, w.fails(errCheckFailed, "doctor").out, "app.both/count:column:n")
	}, fileLedger, "postgres")
}

// sourceChecker runs doctor's checks of the source in this process, which is quick enough to do very often.
// It gives a line for each that did not pass, but for the test servers' lack of durability.
func (w *workspace) sourceChecker() func() string {
	source := w.config["sources"].(object)["app"].(object)
	source["read_url_env"], source["write_url_env"] = w.export("READ_URL"), w.export("WRITE_URL")
	return func() (findings string) {
		w.Helper()
		w.paths()
		cfg, err := loadConfig(w.path(defaultConfigPath))
		equal(w, "loading the config", err, nil)
		d := &doctor{ctx: w.Context(), cfg: cfg}
		d.source("app")
		for _, c := range d.Checks {
			if c.Level != levelPass && !strings.HasSuffix(c.Name, "durability") {
				findings += fmt.Sprintln(c.Level, c.Name, c.Message, c.Fix)
			}
		}
		return findings
	}
}

// singleGrants splits printed statements into one for each privilege, as "PRIVILEGE ON OBJECT TO USER".
func singleGrants(printed string) (grants []string) {
	for _, statement := range regexp.MustCompile(`(?m)^GRANT (.*?)( ON .*);$`).FindAllStringSubmatch(printed, -1) {
		for _, privilege := range regexp.MustCompile(`[A-Z]+( \(.*?\))?`).FindAllString(statement[1], -1) {
			grants = append(grants, privilege+statement[2])
		}
	}
	return grants
}

func TestDoctorMissesEachPrintedGrant(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addOrders()
		w.useNewUsers()
		needed, optional, _ := strings.Cut(w.applyPrintedGrants(), "-- Optional")
		check := w.sourceChecker()
		equal(w, "with every grant", check(), "")
		revoke := func(grant string) { w.sql("REVOKE " + strings.Replace(grant, " TO ", " FROM ", 1)) }
		for _, grant := range singleGrants(optional) {
			revoke(grant)
			findings := check()
			risk := choose(strings.Contains(grant, "*.*"), "from another database", "could not be reverted")
			contains(w, grant+"\n"+findings, "\nwarn ", risk, "writeback grants")
			lacks(w, findings, "fail ")
			w.sql("GRANT " + grant)
		}
		for _, grant := range singleGrants(optional) {
			revoke(grant)
		}
		lacks(w, check(), "fail ")
		for _, grant := range singleGrants(needed) {
			revoke(grant)
			contains(w, grant+"\n"+check(), "\nfail ")
			w.sql("GRANT " + grant)
		}
		w.sql("INSERT INTO orders (tenant_id, desk, placed) VALUES ('acme', 'agent', now())")
		w.wantRows("SELECT id FROM orders", "1") // doctor has used up no number
	}, "postgres", "mysql", "mariadb")
}

func TestDoctorTellsWhatCouldNeverWork(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE TABLE things (id varchar(40) DEFAULT 'x' PRIMARY KEY, tenant_id varchar(9),
				name varchar(9) NOT NULL, n integer, digits varchar(9));
			INSERT INTO things VALUES ('a', 'acme', 'word', 1, '12'); CREATE VIEW seen AS SELECT * FROM things`)
		w.config["capabilities"] = []object{}
		declare := func(name, table, kind string, patch object) {
			c := w.add(name, table, "id name n digits", "n")
			c["operation"], c["patch"], c["allowed_columns"] = object{"kind": kind}, patch, sortedKeys(patch)
			c["conflict_guard"] = object{"weak_guard_ack": true}
			unused := map[string]string{opInsert: "lookup conflict_guard", opDelete: "patch allowed_columns"}
			for _, key := range strings.Fields(unused[kind]) {
				delete(c, key)
			}
		}
		given, uuid, added := object{"from_arg": "value"}, object{"generate": "uuid"}, object{"add_from_arg": "value"}
		declare("app.nameless", "things", opInsert, object{"id": uuid})
		declare("app.keyless", "things", opInsert, object{"name": given})
		declare("app.uuid", "things", opUpdate, object{"n": uuid, "name": given})
		declare("app.now", "things", opUpdate, object{"n": object{"generate": "now"}, "name": given})
		declare("app.word", "things", opUpdate, object{"name": added, "digits": added, "n": added})
		declare("app.view", "seen", opDelete, nil)
		if w.family() == "mysql" {
			w.sql("CREATE TABLE flat LIKE things; ALTER TABLE flat ENGINE=MyISAM")
			declare("app.flat", "flat", opInsert, object{"id": uuid, "name": given})
		}
		findings := w.sourceChecker()()
		contains(w, findings, "fail capability:app.nameless:new-row", "things.name has no default",
			"fail capability:app.uuid:computed:n", "fail capability:app.now:computed:n",
			"fail capability:app.word:computed:name", "fail capability:app.view:referrers", "seen is a view")
		lacks(w, findings, "computed:digits", "app.word:computed:n ", "computed:id")
		equal(w, "a key that is not told", strings.Contains(findings, "app.keyless:new-row"), w.engine == "mysql")
		if w.family() == "mysql" {
			contains(w, findings, "fail capability:app.flat:writable-target "+errNoRollback.message)
		}
	}, fileLedger, "postgres", "mysql", "mariadb")
}

func TestDoctorKnowsEachCommandsPoliciesAndTriggers(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addOrders()
		w.useNewUsers()
		w.applyPrintedGrants()
		check := w.sourceChecker()
		w.sql(`ALTER TABLE tags ENABLE ROW LEVEL SECURITY; CREATE POLICY a ON tags FOR SELECT USING (true);
			CREATE POLICY b ON tags FOR DELETE USING (true);
			ALTER TABLE items ENABLE ROW LEVEL SECURITY; CREATE POLICY a ON items FOR SELECT USING (true)`)
		contains(w, check(), "no policy for UPDATE", "no policy for INSERT", "items refers to orders, and row security")
		w.sql("CREATE POLICY c ON tags FOR UPDATE USING (true); CREATE POLICY b ON items FOR INSERT WITH CHECK (true)")
		findings := check()
		lacks(w, findings, "fail ")
		contains(w, findings, "no policy for UPDATE or DELETE")

		w.sql(`CREATE SEQUENCE calls; GRANT USAGE ON calls TO PUBLIC;
			CREATE FUNCTION counted() RETURNS trigger LANGUAGE plpgsql
				AS 'BEGIN PERFORM nextval(''calls''); RETURN NULL; END';
			CREATE FUNCTION numbered() RETURNS text LANGUAGE sql AS 'SELECT nextval(''calls'')::text';
			CREATE TRIGGER adding AFTER INSERT ON orders EXECUTE FUNCTION counted();
			CREATE TRIGGER removing AFTER DELETE ON tags EXECUTE FUNCTION counted();
			CREATE TRIGGER changing AFTER UPDATE ON tags EXECUTE FUNCTION counted();
			CREATE SEQUENCE tickets; CREATE DOMAIN ticket AS bigint DEFAULT nextval('tickets');
			ALTER TABLE orders ADD ticket ticket, ALTER secret SET DEFAULT numbered()`)
		contains(w, check(), "USAGE on SEQUENCE public.tickets")
		w.sql("GRANT USAGE ON tickets TO PUBLIC")
		findings = check()
		contains(w, findings, "the trigger adding", "the trigger removing", "public.numbered()")
		lacks(w, findings, "changing", "fail ")
		w.wantRows("SELECT is_called FROM calls", "false")
	}, "postgres")
}

func TestDoctorWarnsOfKeysThatAnUpdateCannotSee(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("CREATE TABLE goods (id integer PRIMARY KEY, tenant_id varchar(9), sku varchar(9), version integer, KEY (sku))")
		w.config["capabilities"] = []object{}
		w.add("app.rename", "goods", "id sku", "sku")
		w.useNewUsers()
		grants := w.applyPrintedGrants()
		check := w.sourceChecker()
		equal(w, "with every grant", check(), "")
		for _, grant := range singleGrants(grants) {
			if strings.Contains(grant, "*.*") {
				w.sql("REVOKE " + strings.Replace(grant, " TO ", " FROM ", 1))
			}
		}
		contains(w, check(), "warn ", "could cascade")
	}, "mariadb")
}
