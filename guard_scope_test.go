package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

func hop(column any, table string, key any) object {
	return object{"column": column, "table": table, "key": key}
}

// through scopes a capability or a step by a path.
func through(c object, path ...object) object {
	c["target"].(object)["tenant_via"] = path
	return c
}

func only(c, where object) object {
	c["target"].(object)["where"] = where
	return c
}

// caseless is a type of text whose = ignores case. It has the given one of two collations.
func (w *workspace) caseless(second bool) string {
	if w.family() == "postgres" {
		w.sql(`CREATE COLLATION IF NOT EXISTS caseless (provider = icu, locale = 'und-u-ks-level1', deterministic = false)`)
	}
	mysql := choose(second, " CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_ci", " CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci")
	return "varchar(9)" + w.pick(" COLLATE caseless", mysql, " COLLATE NOCASE")
}

// kin is the key of a row on a random path.
type kin struct {
	key  string
	part int // its second column, if it is composite
}

func sqlText(text string) string { return choose(text == "", "NULL", "'"+text+"'") }

// growPath makes tables from the one with the tenant down. It gives the path from the lowest, each row's tenant
// by that row's key, and the values and the type that a reference to it should try.
func (w *workspace) growPath(random *rand.Rand, prefix string) (path []object, tenants map[kin]string, ups []string, upType string) {
	ups, upType = list("acme", "acme", "acme", "ACME", "acme ", "other", ""), w.caseless(false)
	upColumn, isComposite := "tenant_id", random.IntN(4) == 0
	for level := range 1 + random.IntN(3) {
		name, isUnique, isNumber := fmt.Sprint(prefix, level), random.IntN(2) == 0, random.IntN(3) == 0
		keys, keyType := list("a", "b", "c", "d", "7", "07"), w.caseless(false)
		strays := list("A", "á", "b ", "z", "")
		if isNumber {
			keys, keyType, strays = list("1", "2", "3", "4", "7", "0"), "integer", list("9", "")
		}
		if !isUnique {
			keys = append(keys, keys[0], choose(isNumber, "5", "B"))
		}
		w.sql(fmt.Sprintf("CREATE TABLE %s (code %s, part integer, %s %s%s)", name, keyType, upColumn, upType,
			choose(isUnique, choose(isComposite, ", UNIQUE (code, part)", ", UNIQUE (code)"), "")))
		own := map[kin]string{}
		var values []string
		for part := range choose(isComposite, 2, 1) {
			for _, key := range keys {
				up := ups[random.IntN(len(ups))]
				tenant := choose(level == 0, up, tenants[kin{key: up, part: part}])
				_, isTwin := own[kin{key: key, part: part}]
				own[kin{key: key, part: part}] = choose(isTwin, "", tenant)
				values = append(values, fmt.Sprintf("('%s', %d, %s)", key, part, sqlText(up)))
			}
		}
		w.sql("INSERT INTO " + name + " VALUES " + strings.Join(values, ", "))
		path = slices.Insert(path, 0, choose(isComposite, hop(list("up", "part"), name, list("code", "part")), hop("up", name, "code")))
		tenants, upColumn, ups, upType = own, "up", slices.Concat(keys, keys, keys, strays), keyType
		switch mismatch := random.IntN(3) == 0; {
		case mismatch && isNumber:
			ups, upType = append(ups, "07", "7x", "x"), "varchar(9)"
		case mismatch:
			upType = w.caseless(true)
		}
	}
	return path, tenants, ups, upType
}

func TestPromise2RandomPathsAgreeWithAnEvaluator(t *testing.T) {
	onEngines(t, func(w *workspace) {
		type leaf struct {
			id, amount int
			inScope    bool
		}
		const families, leaves = 8, 40
		random, all := rand.New(rand.NewPCG(19, 1)), make([][]leaf, families)
		for family := range all {
			name := fmt.Sprint("f", family, "_")
			path, tenants, ups, upType := w.growPath(random, name)
			_, isComposite := path[0]["key"].([]string)
			where := []object{nil, {"gone": nil}, {"state": "live"}, {"state": "live", "gone": nil}}[random.IntN(4)]
			var values []string
			for id := range leaves {
				row := kin{key: ups[random.IntN(len(ups))], part: choose(isComposite, random.IntN(2), 0)}
				state, gone := list("live", "live", "live", "LIVE", "live ", "")[random.IntN(6)], list("", "", "", "1")[random.IntN(4)]
				_, mindsGone := where["gone"]
				exists := (where["state"] == nil || state == "live") && (!mindsGone || gone == "")
				all[family] = append(all[family], leaf{id, random.IntN(100), exists && tenants[row] == "acme"})
				values = append(values, fmt.Sprintf("(%d, %s, %d, %s, %s, %d, 'A', 0)", id, sqlText(row.key), row.part, sqlText(state), sqlText(gone), all[family][id].amount))
			}
			w.sql("CREATE TABLE " + name + " (id integer PRIMARY KEY, up " + upType + ", part integer, state " + w.caseless(false) +
				", gone integer, amount integer, invoice varchar(64), version integer); INSERT INTO " + name + " VALUES " + strings.Join(values, ", "))
			for _, c := range []object{w.addSearch("find."+name, name, "id", "amount", "invoice"), w.add("read."+name, name, "id", ""), w.add("set."+name, name, "id", "amount")} {
				if through(c, path...); where != nil {
					only(c, where)
				}
			}
			w.addSearch("with."+name, "invoices", "id")["include"] = object{"leaves": object{"search": "find." + name, "on": object{"invoice": "id"}}}
		}
		s, found := w.serve(), 0
		for family, rows := range all {
			name, least := fmt.Sprint("f", family, "_"), random.IntN(30)
			var ids, large []string
			sum := 0
			for _, row := range rows {
				s.sendCall("read."+name, object{"id": fmt.Sprint(row.id)}) // all at once, so that they share queries
				if row.inScope {
					ids, sum = append(ids, fmt.Sprint(row.id)), sum+row.amount
				}
				if row.inScope && row.amount >= least {
					large = append(large, fmt.Sprint(row.id))
				}
			}
			for range rows {
				reply := s.receive()
				var call int
				fmt.Sscan(reply.get("id").text, &call)
				row := rows[call-1-(s.lastID-leaves)]
				equal(w, fmt.Sprint(name, row), reply.get("result").get("structuredContent").get("code").text, choose(row.inScope, "", errRowNotFound.code))
			}
			equal(w, name, s.column("find."+name, "id", object{"limit": 3, "rules": rules(where("amount", "geq", least))}), strings.Join(large, " "))
			equal(w, name+" with no rule", s.column("find."+name, "id", object{"limit": 2}), strings.Join(ids, " "))
			newestFirst := object{"limit": 2, "rules": rules(where("id", "geq", 0)), "sort": []object{{"property": "id", "direction": "desc"}}}
			backwards := strings.Fields(s.column("find."+name, "id", newestFirst))
			slices.Reverse(backwards)
			equal(w, name+" backwards", strings.Join(backwards, " "), strings.Join(ids, " "))
			summary := s.call("find."+name, object{"measures": list("count", "sum(amount)")}).get("rows").items[0]
			equal(w, name+" count", summary.get("count").text, fmt.Sprint(len(ids)))
			equal(w, name+" sum", summary.get("sum(amount)").text, choose(ids == nil, "", fmt.Sprint(sum)))
			var included []string
			for _, row := range s.call("with."+name, object{"include": list("leaves")}).get("rows").items[0].get("leaves").items {
				included = append(included, row.get("id").text)
			}
			equal(w, name+" included", strings.Join(included, " "), strings.Join(ids, " "))
			if ids != nil { // the writer goes up the path by value, and must agree
				w.applies(w.approve(s.call("set."+name, object{"id": ids[0], "value": "1"}).get("proposal_id").text), statusApplied)
			}
			found += len(ids)
		}
		equal(w, fmt.Sprint(found, " rows are in scope, which is enough"), found > 20, true)
	})
}

func TestALargeTenantsPagesAreAsExactAsASmallOnes(t *testing.T) {
	onEngines(t, func(w *workspace) {
		text := w.caseless(false)
		w.sql(`CREATE TABLE desks (code ` + text + ` PRIMARY KEY, tenant_id ` + text + `); CREATE TABLE trays (code ` + text + `, desk ` + text + `);
			INSERT INTO desks VALUES ('d', 'acme'), ('e', 'ACME'); INSERT INTO trays VALUES ('a', 'd'), ('A', 'e'), ('b', 'D'), ('c', 'd'), ('c', 'e');
			CREATE TABLE digits (d integer); INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
			CREATE TABLE papers (id integer PRIMARY KEY, tray ` + text + `); CREATE INDEX by_tray ON papers (tray);
			INSERT INTO papers SELECT 10 + a.d + 10 * b.d + 100 * c.d + 1000 * e.d, 'a' FROM digits a, digits b, digits c, digits e WHERE e.d < 6;
			INSERT INTO papers VALUES (1, 'a'), (2, 'A'), (3, 'b'), (4, 'c'), (5, 'a '), (6, NULL), (7, 'a')`)
		through(w.addSearch("app.papers", "papers", "id"), hop("tray", "trays", "code"), hop("desk", "desks", "code"))
		for tenant, want := range map[string]string{"acme": `[{"id":1},{"id":7},{"id":10}]`, "ACME": `[{"id":2}]`} {
			page := w.serve("SYNAPSOR_TENANT_ID="+tenant).call("app.papers", object{"limit": 3})
			equal(w, tenant, string(marshal(page.get("rows"))), want)
		}
	}, fileLedger, "postgres", "mysql", "mariadb")
}

// addParcels makes parcels of shipments of invoices, of which only the last have a tenant, and a tool for each change.
func (w *workspace) addParcels() (tools map[string]object) {
	serial := w.pick("serial", "integer AUTO_INCREMENT", "integer")
	w.sql(`CREATE TABLE shipments (id ` + serial + ` PRIMARY KEY, invoice varchar(64) NOT NULL, weight integer, secret varchar(9),
			FOREIGN KEY (invoice) REFERENCES invoices (id));
		CREATE TABLE parcels (id ` + serial + ` PRIMARY KEY, shipment integer, label varchar(9), grams integer, kind varchar(9) DEFAULT 'letter',
			gone integer, beside integer, version integer DEFAULT 1, FOREIGN KEY (beside) REFERENCES parcels (id));
		INSERT INTO shipments (id, invoice) VALUES (101, 'A'), (102, 'B'), (109, 'Z');
		INSERT INTO parcels (id, shipment, grams, kind, gone) VALUES (101, 101, 5, 'box', NULL), (102, 102, 5, 'box', NULL),
			(103, 101, 5, 'box', 1), (104, 101, 5, 'box', NULL), (109, 109, 5, 'box', NULL)`)
	if w.family() != "sqlite" {
		w.sql(w.pick("GRANT INSERT, DELETE ON shipments, parcels TO "+writerName+"; GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO "+writerName,
			"GRANT DELETE ON "+w.schema+".* TO "+writerName, ""))
	}
	w.config["capabilities"], tools = []object{}, map[string]object{}
	toInvoice := hop("invoice", "invoices", "id")
	for _, name := range list("label", "shipment", "beside", "gone", "grams", "add", "remove", "many", "ship") {
		column := choose(slices.Contains(list("add", "remove", "many", "ship"), name), "label", name)
		c := w.add("app."+name, "parcels", "id label grams", column)
		tools[name] = only(through(c, hop("shipment", "shipments", "id"), toInvoice), object{"gone": nil, "kind": "box"})
	}
	without := func(c object, keys ...string) {
		for _, key := range keys {
			delete(c, key)
		}
	}
	tools["grams"]["patch"] = object{"grams": object{"add_from_arg": "value"}}
	tools["many"]["operation"], tools["many"]["args"].(object)["id"] = object{"cardinality": "set", "max_rows": 5}, object{"type": "string_array"}
	tools["remove"]["operation"] = object{"kind": "delete"}
	without(tools["remove"], "patch", "allowed_columns")
	add, ship := tools["add"], tools["ship"]
	add["operation"], add["allowed_columns"], add["patch"].(object)["shipment"] = object{"kind": "insert"}, list("label", "shipment"), object{"from_arg": "id"}
	without(add, "lookup", "conflict_guard")
	ship["steps"] = []object{
		through(object{"name": "shipment", "target": object{"schema": w.schema, "table": "shipments", "primary_key": "id", "tenant_key": "tenant_id"},
			"operation": add["operation"], "visible_columns": list("id"), "allowed_columns": list("invoice"), "patch": object{"invoice": object{"from_arg": "id"}}}, toInvoice),
		{"name": "parcel", "target": add["target"], "operation": add["operation"], "visible_columns": list("id"), "allowed_columns": add["allowed_columns"],
			"patch": object{"label": object{"from_arg": "value"}, "shipment": object{"from_step": "shipment"}}},
	}
	without(ship, "target", "lookup", "visible_columns", "patch", "allowed_columns", "conflict_guard")
	return tools
}

func (w *workspace) reverts(id string) {
	w.Helper()
	revert := w.ok("revert", id, "--actor", "erin", "--json").json().get("proposal_id").text
	w.applies(w.approve(revert), statusApplied)
}

func TestPromise2EveryChangeFollowsItsPath(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addParcels()
		if w.server != nil {
			w.useNewUsers()
			grants := w.applyPrintedGrants()
			lacks(w, grants, "secret", "memo", "weight")
		}
		if fullBuild {
			w.ok("doctor", "--allow-write-credential")
		}
		s := w.serve()
		agreed := func(tool string, id, value any) string {
			w.Helper()
			return w.approve(s.call("app."+tool, object{"id": id, "value": value}).get("proposal_id").text)
		}
		for _, tool := range list("label", "grams", "remove") {
			s.refuses(errRowNotFound, "app."+tool, object{"id": "109", "value": "1"})
			s.refuses(errRowNotFound, "app."+tool, object{"id": "103", "value": "1"})
		}
		s.refuses(errRowNotFound, "app.many", object{"id": list("101", "109"), "value": "x"})
		for tool, ask := range map[string]func(string) object{
			"shipment": func(other string) object { return object{"id": "101", "value": other} },
			"beside":   func(other string) object { return object{"id": "101", "value": other} },
			"add":      func(other string) object { return object{"id": other, "value": "x"} },
		} {
			equal(w, tool, text(s.refuses(errNoReference, "app."+tool, ask("109"))), text(s.refuses(errNoReference, "app."+tool, ask("999"))))
		}
		s.refuses(errNoReference, "app.ship", object{"id": "Z", "value": "x"})

		const all = "SELECT shipment, label, grams, kind, gone, beside FROM parcels ORDER BY id"
		untouched := w.rows(all)
		for _, change := range []struct {
			tool        string
			id, value   any
			query, want string
		}{
			{"shipment", "101", "102", "SELECT shipment FROM parcels WHERE id = 101", "102"},
			{"beside", "101", "102", "SELECT beside FROM parcels WHERE id = 101", "102"},
			{"gone", "101", "1", "SELECT gone FROM parcels WHERE id = 101", "1"},
			{"grams", "101", "2", "SELECT grams FROM parcels WHERE id = 101", "7"},
			{"many", list("101", "102"), "set", "SELECT id FROM parcels WHERE label = 'set' ORDER BY id", "101; 102"},
			{"add", "102", "new", "SELECT shipment, kind FROM parcels WHERE label = 'new'", "102 box"},
			{"ship", "B", "both", "SELECT invoice FROM parcels p, shipments s WHERE shipment = s.id AND label = 'both'", "B"},
		} {
			id := agreed(change.tool, change.id, change.value)
			w.applies(id, statusApplied)
			w.wantRows(change.query, change.want)
			w.reverts(id)
			w.wantRows(all, untouched)
		}
		w.applies(agreed("remove", "104", ""), statusApplied)

		moved := list(agreed("label", "102", "x"), agreed("remove", "102", ""), agreed("shipment", "101", "102"), agreed("add", "102", "x"), agreed("ship", "B", "x"))
		contains(w, w.ok("proposals", "show", moved[0]).out, "shipment -> shipments.id, shipments.invoice -> invoices.id, invoices.tenant_id")
		untouched = w.rows(all)
		w.sql("UPDATE invoices SET tenant_id = 'ACME' WHERE id = 'B'")
		for _, id := range moved {
			contains(w, w.ok("proposals", "show", id).out, "STALE")
			equal(w, "exit", w.run("apply", id).exit, exitConflict)
		}
		w.wantRows(all, untouched)
	}, fileLedger, "postgres", "mysql", "mariadb")
}

func TestAParentThatIsBeingMovedIsWaitedFor(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addParcels()
		id := w.approved("app.label", "102", "x")
		mover, err := w.db.Begin()
		equal(w, "beginning", err, nil)
		defer mover.Rollback()
		_, err = mover.Exec("UPDATE invoices SET tenant_id = 'other' WHERE id = 'B'")
		equal(w, "moving", err, nil)
		_, wait := w.start("apply", id)
		eventually(w, "the apply waits for the parent", func() bool {
			time.Sleep(20 * time.Millisecond)
			return w.rows(w.pick("SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'",
				"SELECT 1 FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE 'SELECT /*%invoices%SHARE MODE'", "")) != ""
		})
		mover.Commit()
		equal(w, "exit", wait().exit, exitConflict)
		w.wantRows("SELECT label FROM parcels WHERE id = 102", "NULL")
	}, "postgres", "mysql", "mariadb")
}

func TestATriggerMayUpdateAParentButNotGiveItAway(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addParcels()
		const body = "UPDATE shipments SET weight = NEW.grams, invoice = CASE WHEN NEW.grams > 99 THEN 'Z' ELSE invoice END WHERE id = NEW.shipment"
		const trigger = "CREATE TRIGGER weigh AFTER UPDATE ON parcels FOR EACH ROW "
		w.sql(w.pick("CREATE FUNCTION weigh() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN "+body+"; RETURN NEW; END$$; "+trigger+"EXECUTE FUNCTION weigh()",
			trigger+body, trigger+"BEGIN "+body+"; END"))
		w.applies(w.approved("app.grams", "101", "1"), statusApplied)
		equal(w, "exit", w.run("apply", w.approved("app.grams", "101", "100")).exit, exitConflict)
		w.wantRows("SELECT invoice, weight FROM shipments WHERE id = 101", "A 6")
	})
}

func TestAPathIsPartOfWhatWasApproved(t *testing.T) {
	onEngines(t, func(w *workspace) {
		tools := w.addParcels()
		id := w.approved("app.label", "101", "x")
		target := tools["label"]["target"].(object)
		for key, other := range map[string]any{"where": object{"gone": nil, "kind": "tube"}, "tenant_key": "status", "tenant_via": []object{hop("shipment", "shipments", "weight"), hop("invoice", "invoices", "id")}} {
			was := target[key]
			target[key] = other
			w.fails(errConfigChanged, "apply", id)
			target[key] = was
		}
		job := w.ok("proposals", "writeback-job", id).out
		fitsItsSchema(w, mustParse(w, job), jobSchema2)
		contains(w, job, tenantViaColumn)
		onTrust := func(job string) []string {
			return list("apply", "--job", w.save("job.json", job), "--trust-job", "--store", "none.db")
		}
		w.fails(errJobInvalid, onTrust(strings.Replace(job, tenantViaColumn, noTenantColumn, 1))...)
		equal(w, "another tenant's job", w.run(onTrust(strings.ReplaceAll(job, `"acme"`, `"other"`))...).exit, exitConflict)
		w.ok(onTrust(job)...)
		w.wantRows("SELECT id FROM parcels WHERE label = 'x'", "101")
	}, fileLedger)
}

func TestARunnerWithNoConfigFollowsThePath(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addParcels()
		runner := w.plane("--allow-unsigned")
		for meanwhile, want := range map[string]proposalState{"Z": stateConflict, "A": stateApplied} {
			w.sql("UPDATE shipments SET invoice = 'A' WHERE id = 101; UPDATE parcels SET beside = NULL")
			id := w.approved("app.beside", "101", "102")
			w.sql("UPDATE shipments SET invoice = '" + meanwhile + "' WHERE id = 101")
			w.withoutConfig(append(runner, "start", "--once")...)
			w.wantState(id, want)
		}
	}, fileLedger)
}

func TestAPathLeavesTheAgentsOtherPromisesWhole(t *testing.T) {
	onEngines(t, func(w *workspace) {
		target := w.addParcels()["label"]["target"]
		w.add("app.read", "parcels", "id label", "")["target"] = target
		w.config["blacklist"] = object{"tables": list("invoices")}
		s := w.serve()
		w.sql("UPDATE parcels SET label = hex(zeroblob(100000))")
		s.call("app.read", object{"id": "102"})
		s.refuses(errRowNotFound, "app.read", object{"id": "109"})
		w.sql("UPDATE parcels SET label = 'newer'; UPDATE shipments SET id = 777 WHERE id = 102; UPDATE parcels SET shipment = 777 WHERE id = 102")
		s.refuses(errRowChanged, "app.label", object{"id": "102", "value": "x"})
		made := s.call("app.label", object{"id": "102", "value": "x"})
		for _, name := range list("evidence_resource", "proposal_resource", "replay_resource") {
			lacks(w, text(s.resource(made.get(name).text)), ":777", "shipments", "box")
		}
		w.config["blacklist"] = object{"columns": object{"parcels": list("shipment")}}
		contains(w, w.run("config", "validate").out, "exposes parcels.shipment")

		delete(w.config, "blacklist")
		w.config["mode"] = modeShadow
		id := w.propose("app.label", "101", "x")
		w.ok("shadow", "record-human-action", id, "--patch", w.save("human.json", `{"label": "x"}`))
		contains(w, w.ok("shadow", "compare", id, "--json").out, "exact")
	}, fileLedger)
}

func TestAHandlerIsGivenThePath(t *testing.T) {
	onEngines(t, func(w *workspace) {
		handled := shop{workspace: w, tools: w.addParcels()}
		handled.handleWithExample(passesOn)
		for _, call := range [][3]string{{"label", "101", "x"}, {"add", "102", "y"}, {"ship", "A", "z"}, {"remove", "104", ""}} {
			w.applies(w.approved("app."+call[0], call[1], call[2]), statusApplied)
		}
		w.wantRows("SELECT label, kind FROM parcels WHERE label IS NOT NULL ORDER BY id", "x box; y box; z box")
		request := w.calls()[0]
		fitsItsSchema(w, mustParse(w, request), "handler-writeback.v2")

		moved := list(w.approved("app.label", "102", "x"), w.approved("app.add", "102", "x"))
		w.sql("UPDATE invoices SET tenant_id = 'other' WHERE id = 'B'")
		for _, id := range moved {
			w.fails(errParentMoved, "apply", id)
		}
		equal(w, "requests", len(w.calls()), 4)

		w.ok("handler", "test")

		w.sql("UPDATE parcels SET label = NULL, version = 1; DELETE FROM handled_changes; UPDATE invoices SET tenant_id = 'other'")
		example := w.command("help")
		example.Path, example.Args, example.Stdin = "/bin/sh", list("sh", "handler.sh"), strings.NewReader(request)
		reply, _ := example.Output()
		contains(w, string(reply), "conflict")
	}, fileLedger)
}

func TestAPathOrAFilterThatCannotWorkIsRefused(t *testing.T) {
	onEngines(t, func(w *workspace) {
		for want, spoil := range map[string]func(tools map[string]object){
			"as many columns":       func(c map[string]object) { through(c["label"], hop(list("a", "b"), "shipments", "id")) },
			"must set shipment":     func(c map[string]object) { delete(c["add"]["patch"].(object), "shipment") },
			"name the row's parent": func(c map[string]object) { c["shipment"]["patch"] = object{"shipment": object{"fixed": nil}} },
			"gives a new row":       func(c map[string]object) { only(c["add"], object{"label": "x"}) },
			"trusted context": func(c map[string]object) {
				delete(only(c["label"], object{"tenant_id": "other"})["target"].(object), "tenant_via")
			},
			"needs tenant_key": func(c map[string]object) {
				delete(c["label"]["target"].(object), "tenant_key")
				c["label"]["target"].(object)["single_tenant_dev"] = true
			},
		} {
			w.sql("DROP TABLE IF EXISTS parcels; DROP TABLE IF EXISTS shipments")
			spoil(w.addParcels())
			refusal := w.run("config", "validate")
			contains(w, refusal.out+refusal.err, want)
		}
		w.config["capabilities"] = []object{}
		only(w.addSearch("app.find", "invoices", "id"), object{"fee": "many"})
		through(w.addSearch("app.lost", "parcels", "id"), hop("shipment", "shipments", "id"))
		s := w.serve()
		s.refuses(errConfigInvalid, "app.find", object{})
		s.refuses(errSchema, "app.lost", object{})
		if fullBuild {
			contains(w, w.run("doctor").out, "target.where.fee", "no column tenant_id in main.shipments")
		}
	}, fileLedger)
}

func TestAConfigWithNoTenantNeedsNoTenantVariable(t *testing.T) {
	onEngines(t, func(w *workspace) {
		delete(w.env, "SYNAPSOR_TENANT_ID")
		for _, c := range w.config["capabilities"].([]object) {
			w.serve().refuses(errNoBinding, "app.read", object{"id": "Z"})
			delete(c["target"].(object), "tenant_key")
			c["target"].(object)["single_tenant_dev"] = true
		}
		w.applies(w.approved("app.fee", "Z", 1), statusApplied)
		if fullBuild {
			w.ok("doctor", "--allow-write-credential")
			lacks(w, w.ok("mcp", "config").err, "SYNAPSOR_TENANT_ID")
		}
		w.note["patch"] = object{"note": object{"from_context": "tenant_id"}}
		w.serve().refuses(errNoBinding, "app.read", object{"id": "Z"})
	}, fileLedger)
}

// BenchmarkScopeThroughAParent has a million lines of 100,000 orders, in tables with a tenant column and without.
// One tenant has half of them, and 500 share the rest. It reports how many times longer a call takes through the parent.
func BenchmarkScopeThroughAParent(b *testing.B) {
	for _, engine := range list("sqlite", "postgres", "mysql", "mariadb") {
		b.Run(engine, func(b *testing.B) {
			w := newWorkspace(b, engine)
			const numbers = `(SELECT a.d + 10 * b.d + 100 * c.d + 1000 * e.d + 10000 * f.d AS n FROM digits a, digits b, digits c, digits e, digits f) numbers`
			w.sql(`CREATE TABLE digits (d integer); INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
				CREATE TABLE orders (id integer PRIMARY KEY, tenant_id integer NOT NULL);
				INSERT INTO orders SELECT n, (n % 2) * (n % 1000) FROM ` + numbers + ` ORDER BY n;
				CREATE TABLE order_lines (id integer PRIMARY KEY, order_id integer NOT NULL, tenant_id integer NOT NULL, cents integer, label varchar(20));
				INSERT INTO order_lines SELECT 10 * id + d, id, tenant_id, d, 'a line of an order' FROM orders, digits ORDER BY 1;
				CREATE INDEX orders_by_tenant ON orders (tenant_id); CREATE INDEX lines_by_tenant ON order_lines (tenant_id, id);
				CREATE INDEX lines_by_order ON order_lines (order_id); ` + w.pick("ANALYZE", "ANALYZE TABLE orders, order_lines", "ANALYZE"))
			for _, way := range list("direct", "parent") {
				for _, c := range []object{w.add(way+".read", "order_lines", "id cents label", ""), w.addSearch(way+".find", "order_lines", "id", "order_id", "cents", "label")} {
					if way == "parent" {
						through(c, hop("order_id", "orders", "id"))
					}
				}
			}
			for size, tenant := range map[string]int{"large": 0, "small": 501} {
				s := w.serve(fmt.Sprint("SYNAPSOR_TENANT_ID=", tenant))
				compare := func(name, tool string, arguments object) {
					b.Run(size+"/"+name, func(b *testing.B) {
						spent := map[string]time.Duration{}
						s.call("direct."+tool, arguments) // which connects and plans
						s.call("parent."+tool, arguments)
						for b.Loop() {
							for _, way := range list("direct", "parent") {
								start := time.Now()
								s.call(way+"."+tool, arguments)
								spent[way] += time.Since(start)
							}
							s.transcript.Reset()
						}
						b.ReportMetric(float64(spent["direct"].Microseconds())/float64(b.N), "µs/direct")
						b.ReportMetric(float64(spent["parent"])/float64(spent["direct"]), "times")
					})
				}
				compare("read", "read", object{"id": fmt.Sprint(500_000 + 10*tenant)})
				compare("page", "find", object{"limit": 50})
				compare("newest", "find", object{"limit": 50, "sort": []object{{"property": "id", "direction": "desc"}}})
				compare("filtered", "find", object{"limit": 50, "rules": rules(where("cents", "geq", 1))})
				compare("one_order", "find", object{"rules": rules(where("order_id", "eq", 50_000+tenant))})
			}
		})
	}
}

func TestASoftDeleteThatCouldNotBeReadBackIsNotProposed(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("CREATE TABLE pages (tenant_id varchar(9), slug varchar(9), deleted varchar(9), version integer)")
		w.sql("INSERT INTO pages VALUES ('acme', 'a', 'old', 1), ('acme', 'a', NULL, 1), " +
			"('acme', 'b', NULL, 1), ('other', 'b', 'old', 1)")
		target := w.add("app.remove", "pages", "slug", "deleted")["target"].(object)
		target["primary_key"], target["where"] = "slug", object{"deleted": nil}
		refusal := w.serve().refuses(errKeyAmbiguous, "app.remove", object{"id": "a", "value": "now"})
		contains(w, text(refusal), "real primary key")
		w.applies(w.approved("app.remove", "b", "now"), statusApplied)
	})
}

func TestASetMovesRowsFromSeveralParents(t *testing.T) {
	onEngines(t, func(w *workspace) {
		move := w.addParcels()["shipment"]
		move["operation"], move["args"].(object)["id"] = object{"cardinality": "set", "max_rows": 5}, object{"type": "string_array"}
		move["conflict_guard"] = object{"column": "version"}
		w.sql("INSERT INTO shipments (id, invoice) VALUES (103, 'A'); UPDATE parcels SET version = 5 WHERE id = 102")
		w.applies(w.approvedCall("app.shipment", object{"id": list("101", "102"), "value": "103"}), statusApplied)
		w.wantRows("SELECT shipment, version FROM parcels WHERE id < 103 ORDER BY id", "103 2; 103 6")
	})
}
