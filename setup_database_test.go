//go:build !minimal

package main

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
)

// shopTables has two organisations, 1 and 2. Each row's key starts with the digit of its owner.
const shopTables = `DROP TABLE invoices;
	CREATE TABLE orgs (id integer PRIMARY KEY, name varchar(9));
	CREATE TABLE countries (code varchar(2) PRIMARY KEY, name varchar(9));
	CREATE TABLE people (id integer PRIMARY KEY, org_id integer NOT NULL, boss_id integer, password_hash varchar(20),
		country varchar(2), deleted_at date, FOREIGN KEY (org_id) REFERENCES orgs (id),
		FOREIGN KEY (boss_id) REFERENCES people (id), FOREIGN KEY (country) REFERENCES countries (code));
	CREATE TABLE orders (id integer PRIMARY KEY, buyer_id integer NOT NULL, seller_id integer, status varchar(9),
		FOREIGN KEY (buyer_id) REFERENCES people (id), FOREIGN KEY (seller_id) REFERENCES people (id));
	CREATE TABLE "Order Lines" (order_id integer NOT NULL, "Line No" integer NOT NULL, "größe" integer,
		PRIMARY KEY (order_id, "Line No"), FOREIGN KEY (order_id) REFERENCES orders (id));
	CREATE TABLE order_lines (id integer PRIMARY KEY, order_id integer NOT NULL, line integer NOT NULL,
		FOREIGN KEY (order_id, line) REFERENCES "Order Lines" (order_id, "Line No"));
	CREATE TABLE too_deep (id integer PRIMARY KEY, line_id integer NOT NULL,
		FOREIGN KEY (line_id) REFERENCES order_lines (id));
	CREATE TABLE gifts (id integer PRIMARY KEY, giver_id integer NOT NULL, taker_id integer NOT NULL,
		FOREIGN KEY (giver_id) REFERENCES people (id), FOREIGN KEY (taker_id) REFERENCES people (id));
	CREATE TABLE gift_tags (id integer PRIMARY KEY, gift_id integer NOT NULL, FOREIGN KEY (gift_id) REFERENCES gifts (id));
	CREATE TABLE drafts (id integer PRIMARY KEY, order_id integer, FOREIGN KEY (order_id) REFERENCES orders (id));
	CREATE TABLE draft_tags (id integer PRIMARY KEY, draft_id integer NOT NULL, FOREIGN KEY (draft_id) REFERENCES drafts (id));
	CREATE TABLE imports (id integer PRIMARY KEY, org_id varchar(9));
	CREATE TABLE notes (id integer PRIMARY KEY, order_id integer NOT NULL);
	CREATE TABLE "订单" (org_id integer, word varchar(9));
	CREATE VIEW staff AS SELECT id, org_id FROM people;
	INSERT INTO orgs VALUES (1, 'one'), (2, 'two');
	INSERT INTO countries VALUES ('NO', 'Norway');
	INSERT INTO people VALUES (10, 1, NULL, 'HIDDEN-MARKER', 'NO', NULL), (11, 1, 10, 'HIDDEN-MARKER', NULL, '2026-01-01'),
		(20, 2, NULL, 'HIDDEN-MARKER', 'NO', NULL);
	INSERT INTO orders VALUES (100, 10, 20, 'open'), (200, 20, 10, 'open');
	INSERT INTO "Order Lines" VALUES (100, 1, 7), (100, 2, 8), (200, 1, 9);
	INSERT INTO order_lines VALUES (1000, 100, 1), (2000, 200, 1);
	INSERT INTO gifts VALUES (1, 10, 20), (2, 20, 10);
	INSERT INTO gift_tags VALUES (1, 1), (2, 2);
	INSERT INTO notes VALUES (1, 100), (2, 200);
	INSERT INTO "订单" VALUES (1, 'a'), (1, 'b'), (2, 'c')`

func allArgs(flags string) []string { return strings.Fields("init --from-env READ_URL --all " + flags) }

// outcomesOf gives each table's scope, or the flags that would decide it.
func outcomesOf(t testing.TB, done finished) map[string]string {
	var result initResult
	equal(t, "decoding", decodeJSON(done.out, &result), nil)
	outcomes := map[string]string{}
	for _, o := range result.Tables {
		outcomes[o.Table] = o.Status + " " + o.summarizeScope()
		if o.Status == tableLeftOut {
			outcomes[o.Table] = "out " + strings.Join(o.Flags, " ")
		}
	}
	return outcomes
}

func wantOutcomes(t testing.TB, done finished, wanted map[string]string) {
	t.Helper()
	outcomes := outcomesOf(t, done)
	for table, want := range wanted {
		equal(t, table, outcomes[table], want)
	}
}

func valuesIn(result jsonValue, name string) string {
	var values []string
	for _, row := range result.items {
		values = append(values, row.get(name).text)
	}
	return strings.Join(values, " ")
}

func TestAWholeDatabaseIsScopedLinkedAndNeverGuessed(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare(shopTables))
		w.sql(w.pick(`COMMENT ON TABLE orders IS 'What was bought. See postgres://a:Sup3r@x/y';
			COMMENT ON COLUMN orders.status IS 'Open or paid'`,
			`ALTER TABLE orders COMMENT 'What was bought. See postgres://a:Sup3r@x/y',
			MODIFY status varchar(9) COMMENT 'Open or paid'`, "SELECT 1"))
		w.env["SYNAPSOR_TENANT_ID"] = "1"
		wantOutcomes(w, w.ok(allArgs("--tenant-table orgs --where deleted_at=null --json")...), map[string]string{
			"orgs": "added id", "people": "added org_id, where deleted_at is null", "staff": "added org_id",
			"orders":      "added buyer_id > people.org_id",
			"order_lines": "added order_id,line > Order Lines.order_id > orders.buyer_id > people.org_id",
			"订单":          "added org_id, search only",
			"gifts":       "out --tenant-via gifts=giver_id --tenant-via gifts=taker_id",
			"gift_tags":   "out --tenant-via gifts=giver_id --tenant-via gifts=taker_id",
			"drafts":      "out --tenant-via drafts=order_id", "notes": "out --tenant-via notes=order_id:orders",
			"countries": "out --share countries", "too_deep": "out ",
		})
		equal(w, "a repeat writes", text(w.ok(allArgs("--json")...).json().get("written")), "[]")
		again := allArgs("--tenant-via gifts=giver_id --tenant-via notes=order_id:orders --share * --exclude too_*")
		wantOutcomes(w, w.ok(append(again, "--json")...), map[string]string{
			"people": "kept org_id, where deleted_at is null", "countries": "added shared: every row", "too_deep": "out ",
			"drafts": "out --tenant-via drafts=order_id", "draft_tags": "out --tenant-via drafts=order_id",
			"imports":   "out --tenant-via imports=org_id:orgs",
			"gift_tags": "added gift_id > gifts.giver_id > people.org_id",
		})
		w.ok("doctor")

		s := w.serve()
		for tool, want := range map[string]string{
			"orgs": "1", "people": "10", "orders": "100", "gifts": "1", "gift_tags": "1", "notes": "1", "staff": "10 11",
		} {
			equal(w, tool, valuesIn(s.call("source.find_"+tool, object{}).get("rows"), "id"), want)
		}
		equal(w, "with no key", valuesIn(s.call("source.find_"+portableName("订单"), object{}).get("rows"), "word"), "a b")
		order := s.call("source.inspect_order", object{"order_id": 100, "include": list("order_lines", "buyer", "seller", "notes")}).get("data")
		equal(w, "related rows", fmt.Sprint(valuesIn(order.get("order_lines"), "größe"), "|", valuesIn(order.get("buyer"), "id"), "|",
			valuesIn(order.get("seller"), "id"), "|", valuesIn(order.get("notes"), "id")), "7 8|10||1")
		equal(w, "includes", fmt.Sprint(sortedKeys(w.savedTool("source.find_people").Include)),
			"[boss country_row gifts_by_giver gifts_by_taker orders_by_buyer orders_by_seller org people_by_boss]")
		lacks(w, s.transcript.String()+w.load(defaultConfigPath), hiddenMarker, "password_hash", "Sup3r", `"proposal"`)
		if w.family() != engineSQLite {
			orders := w.savedTool("source.find_orders")
			contains(w, orders.Description+orders.Translation.Properties["status"].Description, "What was bought.", "Open or paid")
		}
	})
}

func TestAllSaysThatDeletedRowsCount(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare(shopTables))
		const remedy = "--where deleted_at=null --force"
		contains(w, w.ok(allArgs("--tenant-table orgs")...).out, "counted in 1 table", remedy)
		lacks(w, w.ok(allArgs("--tenant-table orgs "+remedy)...).out, "marked as deleted")
		equal(w, "filters", len(w.savedTool("source.find_people").Target.Where), 1)
	}, fileLedger)
}

func TestAllRefusesWhatItCannotMean(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare(shopTables))
		for flags, want := range map[string]string{
			"": "The commonest reference is org_id, in 4 tables", "--tenant-key orgid": `did you mean "org_id"`,
			"--tenant-key org_id --share people": "cannot be shared", "--tenant-key org_id --exclude gift": `did you mean "gifts"`,
			"--tenant-key org_id --where gone=1": "no table has the column", "--tenant-key org_id --where deleted_at=soon": "is never",
			"--tenant-key org_id --tenant-via notes=order_id": "Name the parent too", "--tenant-key org_id --exclude *": "no table is left",
			"--tenant-key org_id --single-tenant-dev": "--share", "--tenant-key org_id --patch-fixed status=x": "is for one table",
		} {
			contains(w, w.run(allArgs(flags)...).err, want)
		}
		equal(w, "nothing is saved", isMissingPath(w.path(defaultConfigPath)), true)

		// A table that has tools keeps their limits, and one tenant value keeps one meaning.
		w.ok(initArgs("people --no-search --visible-columns id,boss_id --scope boss_id=boss --namespace hr")...)
		w.fails(errTenantMeaning, allArgs("--tenant-table countries")...)
		w.ok(allArgs("--tenant-key org_id")...)
		search := w.savedTool("hr.find_people")
		equal(w, "its search", fmt.Sprint(search.shown(), search.Target.Scope), "[id boss_id] map[boss_id:boss]")
		w.ok(allArgs("--allow-field people.country --force")...)
		search = w.savedTool("hr.find_people")
		equal(w, "with a further column", fmt.Sprint(search.shown(), search.Target.Scope), "[id boss_id country] map[boss_id:boss]")
		equal(w, "a wider tool", w.savedTool("source.find_people"), nil)

		seen := w.save("seen.json", w.ok("inspect", "--from-env", "READ_URL", "--json").out)
		offline := w.ok("init", "--inspection-json", seen, "--all", "--tenant-table", "orgs", "--json", "--output", "b/c.json")
		wantOutcomes(w, offline, map[string]string{"orders": "added buyer_id > people.org_id"})

		w.forgetConfig()
		w.ok(allArgs("--tenant-key org_id --link notes=order_id:orders")...)
		equal(w, "an undeclared key", w.savedTool("source.find_orders").Include["notes"].Search, "source.find_notes")
		w.ok(allArgs("--allow-field people.password_hash --table-key 订单=word --tenant-via orders=seller_id --force")...)
		equal(w, "the new path", w.savedTool("source.find_orders").Target.TenantVia[0].Column[0], "seller_id")
		equal(w, "the new key", w.savedTool("source.inspect_" + portableName("订单")).Target.PrimaryKey[0], "word")
		contains(w, w.shownBy("source.inspect_people"), "password_hash")
		w.ok(initArgs("orders --visible-columns status --force")...)
		equal(w, "includes on hidden columns", len(w.savedTool("source.find_orders").Include), 0)
	}, fileLedger)
}

func TestInitScopesAChildAndFiltersItsRows(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare(shopTables))
		w.env["SYNAPSOR_TENANT_ID"] = "1"
		done := w.ok(initArgs("orders --where status=open --mode review --write-url-env WRITE_URL --patch-fixed status=paid")...)
		contains(w, done.out, "reached by orders.buyer_id > people.org_id,", `where status is "open"`)
		contains(w, w.fails(errSetup, initArgs("gifts")...).err, "--tenant-via gifts=giver_id or --tenant-via gifts=taker_id")
		w.ok(initArgs("gifts --tenant-via taker_id")...)
		w.ok(initArgs("notes --tenant-via order_id:orders")...)
		w.ok(initArgs("orders --tool-name propose_seller --patch-fixed seller_id=null")...)
		equal(w, "a further tool", text(toJSON(w.savedTool("source.propose_seller").Target)), text(toJSON(w.savedTool("source.find_orders").Target)))
		contains(w, w.fails(errSetup, initArgs("orders --force --mode review --patch-fixed status=paid")...).err, "drop its target.where.status")

		s := w.serve()
		equal(w, "gifts", valuesIn(s.call("source.find_gifts", object{}).get("rows"), "id"), "2")
		s.refuses(errRowNotFound, "source.propose_order_update", object{"order_id": 200})
		w.carriesOut("source.propose_order_update", `{"order_id": 100}`)
		equal(w, "open orders", valuesIn(s.call("source.find_orders", object{}).get("rows"), "id"), "")
	}, fileLedger, "postgres")
}

func TestWizardOffersThePathThroughAParent(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare(shopTables))
		command := w.command("init", "--from-env", "READ_URL", "--table", "orders", "--wizard", "--yes")
		command.Stdin = strings.NewReader(strings.Repeat("\n", 12))
		screen, err := command.CombinedOutput()
		equal(w, string(screen), err, nil)
		contains(w, string(screen), "Its tenant is buyer_id > people.org_id. Is that right?")
		equal(w, "the parent", w.savedTool("source.find_orders").Target.TenantVia[0].Table, "people")
	}, fileLedger)
}

func (w *workspace) administratorURL() string {
	at := valueOf(url.Parse(w.env["READ_URL"]))
	at.User = w.server.admin.User
	return at.String()
}

func TestAnAdministratorOnlyInspects(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare(shopTables + `; CREATE TABLE boards (id integer PRIMARY KEY, owner integer NOT NULL,
			FOREIGN KEY (owner) REFERENCES orgs (id))`))
		reader := "r_" + randomHex(6)
		w.env["ADMIN_URL"], w.env["SYNAPSOR_TENANT_ID"] = w.administratorURL(), "1"
		w.env[defaultReadURLEnv] = strings.Replace(w.env["READ_URL"], readerName+":"+readerPassword, reader+":"+readerPasswordMark, 1)
		w.ok("onboard", "db", "--from-env", "ADMIN_URL", "--all", "--tenant-table", "orgs", "--exclude", "people,staff")
		w.Cleanup(func() { w.db.Exec(w.pick("DROP OWNED BY "+reader+"; DROP ROLE ", "DROP USER ", "") + reader) })
		grants := w.load(".synapsor/grants.sql")
		lacks(w, grants, "password_hash", "boss_id")
		w.sql(grants)
		w.sql(grants)
		w.ok("doctor")
		equal(w, "through a parent with no tool", valuesIn(w.serve().call("source.find_orders", object{}).get("rows"), "id"), "100")

		// A second table, by either way of giving the URL, and under the hint that once saved the administrator.
		for table, from := range map[string][]string{
			"people": {"--from-env", "ADMIN_URL", "--source-name", "other", "--allow-write-credential"},
			"staff":  {"--from", w.env["ADMIN_URL"]},
		} {
			missing := w.ok(append(list("init", "--json", "--table", table), from...)...).json().get("grants").get("sql").texts()
			lacks(w, strings.Join(missing, "\n"), "CREATE", "USAGE", "orders", "password_hash")
			w.sql(strings.Join(missing, "\n"))
		}
		lacks(w, w.load(defaultConfigPath)+w.load(".env.example"), "ADMIN_URL", inspectorURLEnv)
		w.ok("doctor")
		contains(w, w.fails(errCanWrite, "init", "--from-env", "ADMIN_URL", "--read-url-env", "WRITE_URL", "--table", "people",
			"--output", "b/c.json").err, "WRITE_URL is no reader's URL")
	}, "postgres", "mysql", "mariadb")
}

func TestGrantsToEveryone(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare(`CREATE SCHEMA cron; CREATE TABLE cron.runs (id integer); GRANT SELECT, DELETE ON cron.runs TO PUBLIC;
			CREATE VIEW totals AS SELECT count(*) FROM invoices; GRANT ALL ON totals TO PUBLIC`))
		w.ok(initArgs("invoices")...)
		w.sql("CREATE SCHEMA net; CREATE TABLE net.queue (id integer); GRANT USAGE ON SCHEMA net TO PUBLIC; GRANT ALL ON net.queue TO PUBLIC")
		const revoke = "REVOKE INSERT, UPDATE, DELETE, TRUNCATE ON net.queue FROM PUBLIC;"
		for _, args := range [][]string{initArgs("invoices"), allArgs("")} {
			refusal := w.fails(errCanWrite, args...).err
			contains(w, refusal, revoke)
			lacks(w, refusal, "CREATE ROLE")
		}
		w.sql("ALTER EXTENSION plpgsql ADD TABLE net.queue")
		contains(w, w.ok(initArgs("invoices")...).err, revoke)
		contains(w, w.ok("doctor").out, revoke)
		w.sql("REVOKE DELETE ON net.queue FROM PUBLIC; GRANT DELETE ON net.queue TO " + readerName)
		contains(w, w.fails(errCanWrite, initArgs("invoices")...).err, "it can change net.queue")
	}, "postgres")
}

func TestPartitionsAndSchemas(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare(`CREATE SCHEMA archive; GRANT USAGE ON SCHEMA archive TO ` + readerName + `;
			CREATE TABLE archive.invoices (id integer, tenant_id text, PRIMARY KEY (tenant_id, id)) PARTITION BY LIST (tenant_id);
			CREATE TABLE archive.rest PARTITION OF archive.invoices DEFAULT;
			CREATE TABLE archive.marks (id integer PRIMARY KEY, invoice_id varchar(64) NOT NULL REFERENCES public.invoices);
			CREATE TABLE stamps (id integer PRIMARY KEY, mark_id integer NOT NULL REFERENCES archive.marks);
			INSERT INTO archive.invoices VALUES (1, 'acme'), (2, 'other'); INSERT INTO archive.marks VALUES (1, 'A'), (2, 'Z');
			INSERT INTO stamps VALUES (1, 1), (2, 2)`))
		lacks(w, w.ok(allArgs("--tenant-key tenant_id")...).out, "rest")
		s := w.serve()
		for tool, want := range map[string]string{"invoices": "A B", "archive_invoices": "1", "marks": "1", "stamps": "1"} {
			equal(w, tool, valuesIn(s.call("source.find_"+tool, object{}).get("rows"), "id"), want)
		}
	}, "postgres")
}

func TestOneOddObjectIsSkippedAndNamed(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare("CREATE TABLE gone (tenant_id integer);" + w.pick(
			"CREATE MATERIALIZED VIEW odd AS SELECT tenant_id FROM invoices WITH NO DATA",
			"CREATE VIEW odd AS SELECT tenant_id FROM gone", "CREATE VIEW odd AS SELECT tenant_id FROM gone") + "; DROP TABLE gone"))
		contains(w, w.ok("inspect", "--from-env", "READ_URL").err, "odd is skipped")
		contains(w, w.ok(initArgs("invoices")...).err, "odd is skipped")
		contains(w, w.fails(errSetup, initArgs("odd")...).err, "odd is skipped")
		wantOutcomes(w, w.ok(allArgs("--json")...), map[string]string{"odd": "out ", "invoices": "kept tenant_id"})
		w.ok("blacklist", "column", "add", "invoices.updated_by")
		w.ok("doctor")
		w.ok("schema")
	})
}

func TestManyTablesGetTheCompactListAndProgress(t *testing.T) {
	onEngines(t, func(w *workspace) {
		var tables strings.Builder
		for i := range 120 {
			fmt.Fprintf(&tables, "CREATE TABLE t%d (id integer PRIMARY KEY, invoice_id varchar(64) NOT NULL REFERENCES invoices);", i)
		}
		w.sql(w.bare(tables.String()))
		done := w.ok("onboard", "db", "--from-env", "READ_URL", "--all", "--single-tenant-dev")
		contains(w, done.err, "100 of 121 tables", "source.find_invoices target.single_tenant_dev", "and 239 more tools")
		contains(w, w.load(defaultConfigPath), `"tool_list": "compact"`)
		if lines := strings.Count(done.out+done.err, "\n"); lines > 121+60 {
			w.Errorf("%d lines for 121 tables", lines)
		}
	}, fileLedger)
}

// TestScopesAgreeWithEveryPathListed holds the planner to a search that lists all paths, in random schemas.
func TestScopesAgreeWithEveryPathListed(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 19))
		found := &inspection{Engine: enginePostgres, Tables: make([]inspectedTable, 9)}
		for n, table := range found.tables() {
			table.tableHeading = tableHeading{Schema: "s", Name: fmt.Sprint("t", n), Type: "table"}
			table.PrimaryKey, table.Columns = list("id"), []inspectedColumn{{Name: "id"}}
			if n == 0 || random.IntN(8) == 0 {
				table.Columns = append(table.Columns, inspectedColumn{Name: "tenant_id"})
			}
			for k := range random.IntN(3) {
				column := fmt.Sprint("c", k)
				table.Columns = append(table.Columns, inspectedColumn{Name: column, Nullable: random.IntN(5) == 0})
				table.ForeignKeys = append(table.ForeignKeys, foreignKey{Columns: list(column), ReferencedSchema: "s",
					ReferencedTable: fmt.Sprint("t", random.IntN(9)), ReferencedColumns: list("id")})
			}
		}
		var paths func(table *inspectedTable, length int) []string
		paths = func(table *inspectedTable, length int) (all []string) {
			if length == 0 && table.column("tenant_id") != nil {
				return list("tenant_id")
			}
			for _, key := range table.ForeignKeys {
				if length == 0 || table.column(key.Columns[0]).Nullable {
					continue
				}
				for _, rest := range paths(valueOf(found.table("", key.ReferencedTable)), length-1) {
					all = append(all, key.Columns[0]+" > "+key.ReferencedTable+"."+rest)
				}
			}
			return all
		}
		plan, _ := newScopePlan(found, scopeChoices{})
		equal(t, "finding the tenant", plan.findTenant(scopeChoices{TenantKey: "tenant_id"}, nil), nil)
		plan.decide(nil)
		for _, table := range found.tables() {
			var shortest []string
			for length := 0; length <= mostParents && shortest == nil; length++ {
				shortest = paths(table, length)
			}
			if len(shortest) != 1 {
				shortest = list("")
			}
			scope := plan.scopes[table]
			equal(t, fmt.Sprint("seed ", seed, ", ", table.Name), pathText(scope.TenantVia, scope.TenantKey), shortest[0])
			equal(t, "it has a reason or a scope", scope.Reason == "", shortest[0] != "")
		}
	}
}

func FuzzParseReference(f *testing.F) {
	for _, seed := range list("a=b", "b:c", `"a=b"=c,d:e.f`, "=", "a=:", ":") {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, written string) {
		choice, ok := parseReference(written)
		if ok && (len(choice.Columns) == 0 || slices.Contains(choice.Columns, "")) {
			t.Errorf("%q gives %v", written, choice)
		}
	})
}

func TestAllAsksWhereAPathMayLeadToAnotherTenant(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare(`DROP TABLE invoices;
		CREATE TABLE orgs (id integer PRIMARY KEY);
		CREATE TABLE users (id integer PRIMARY KEY, org_id integer NOT NULL, FOREIGN KEY (org_id) REFERENCES orgs (id));
		CREATE TABLE boards (id integer PRIMARY KEY, owner_id integer NOT NULL, created_by integer NOT NULL,
			FOREIGN KEY (owner_id) REFERENCES orgs (id), FOREIGN KEY (created_by) REFERENCES users (id));
		CREATE TABLE tickets (id integer PRIMARY KEY, board_id integer NOT NULL, FOREIGN KEY (board_id) REFERENCES boards (id));
		CREATE TABLE replies (id integer PRIMARY KEY, user_id integer NOT NULL, ticket_id integer NOT NULL,
			FOREIGN KEY (user_id) REFERENCES users (id), FOREIGN KEY (ticket_id) REFERENCES tickets (id));
		CREATE TABLE referrals (id integer PRIMARY KEY, partner_id integer NOT NULL, ticket_id integer NOT NULL,
			FOREIGN KEY (partner_id) REFERENCES orgs (id), FOREIGN KEY (ticket_id) REFERENCES tickets (id));
		CREATE TABLE avatars (id integer PRIMARY KEY, user_id integer NOT NULL, FOREIGN KEY (user_id) REFERENCES users (id));
		CREATE TABLE guests (id integer PRIMARY KEY, current_org_id integer NOT NULL,
			FOREIGN KEY (current_org_id) REFERENCES orgs (id));
		CREATE TABLE files (id integer PRIMARY KEY, record_type varchar(9), record_id integer);
		CREATE TABLE file_pages (id integer PRIMARY KEY, file_id integer);
		CREATE TABLE merges (id integer PRIMARY KEY, first_ticket_id integer);
		CREATE TABLE colours (id integer PRIMARY KEY);
		CREATE VIEW all_work AS SELECT id FROM tickets;
		INSERT INTO orgs VALUES (1), (2); INSERT INTO users VALUES (10, 1), (20, 2);
		INSERT INTO boards VALUES (10, 1, 10), (20, 2, 20); INSERT INTO tickets VALUES (10, 10), (20, 20);
		INSERT INTO replies VALUES (10, 20, 10), (20, 10, 20)`))
		wantOutcomes(w, w.ok(allArgs("--tenant-table orgs --share * --json")...), map[string]string{
			"boards": "added owner_id", "avatars": "added user_id > users.org_id", "colours": "added shared: every row",
			"replies":   "out --tenant-via replies=ticket_id --tenant-via replies=user_id",
			"referrals": "out --tenant-via referrals=ticket_id --tenant-via referrals=partner_id",
			"guests":    "out --tenant-via guests=current_org_id", "merges": "out --tenant-via merges=first_ticket_id:tickets",
			"files": "out --share files", "file_pages": "out --share files", "all_work": "out --share all_work",
		})
		again := allArgs("--tenant-via replies=ticket_id --tenant-via guests=current_org_id --share all_work --json")
		wantOutcomes(w, w.ok(again...), map[string]string{"guests": "added current_org_id", "all_work": "added shared: every row"})
		w.env["SYNAPSOR_TENANT_ID"] = "1"
		equal(w, "replies", valuesIn(w.serve().call("source.find_replies", object{}).get("rows"), "id"), "10")
	})
}

func TestAllOnASchemaWithPrefixesAndNoForeignKeys(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare(`DROP TABLE invoices;
		CREATE TABLE app_stores (id integer PRIMARY KEY);
		CREATE TABLE app_orders (id integer PRIMARY KEY, store_id integer);
		CREATE TABLE app_lines (id integer PRIMARY KEY, order_id integer);
		CREATE TABLE app_line_notes (id integer PRIMARY KEY, line_id integer);
		CREATE TABLE banners (id integer PRIMARY KEY, site integer);
		CREATE TABLE accounts (id integer PRIMARY KEY, account_id integer)`))
		w.env["SYNAPSOR_TENANT_ID"] = "1"
		const viaOrder = "out --tenant-via app_lines=order_id:app_orders"
		for flags, want := range map[string]map[string]string{
			"--tenant-table app_stores --share *": {"app_orders": "added store_id", "app_lines": viaOrder, "app_line_notes": viaOrder},
			"--tenant-key store_id --link app_lines=order_id:app_orders --tenant-via app_lines=order_id": {
				"app_stores": "added id", "app_lines": "added order_id > app_orders.store_id",
			},
			"--tenant-table app_stores --tenant-key site": {"banners": "added site > app_stores.id", "app_orders": "added store_id"},
			"--tenant-key account_id --share banners":     {"accounts": "out --tenant-table accounts"},
		} {
			os.Remove(w.path(defaultConfigPath))
			wantOutcomes(w, w.ok(allArgs(flags+" --json")...), want)
			w.ok("doctor")
		}
	})
}

func TestAWildcardSharesNoTableWhoseParentIsOutOfSight(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare(`CREATE TABLE orgs (id integer PRIMARY KEY);
			CREATE TABLE members (id integer PRIMARY KEY, org_id integer NOT NULL, FOREIGN KEY (org_id) REFERENCES orgs (id));
			CREATE TABLE jottings (id integer PRIMARY KEY, author integer NOT NULL, FOREIGN KEY (author) REFERENCES members (id))`))
		w.ok(initArgs("orgs --tenant-key id")...)
		w.ok("blacklist", "table", "add", "members")
		contains(w, w.ok(allArgs("--tenant-table orgs --share *")...).out, "cannot be followed from here")
		lacks(w, w.load(defaultConfigPath), "jottings")
	}, fileLedger, "postgres")
}

func TestNewUsersGetTwoPasswordsAndNoGrantIsForgotten(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.bare("CREATE TABLE fines (id integer PRIMARY KEY, tenant_id varchar(9), fee integer, version integer NOT NULL)"))
		w.env["ADMIN_URL"] = w.administratorURL()
		add := func(table, reader string) string {
			const flags = " --from-env ADMIN_URL --namespace app --mode review --patch-fixed fee=0 --read-url-env "
			return w.ok(strings.Fields("init --table " + table + flags + reader)...).err
		}
		contains(w, add("invoices", "NO_URL_YET"), "s/CHANGE_ME_READER/PASSWORD/ -e s/CHANGE_ME_WRITER/WRITER_SECRET/")
		w.forgetConfig()
		contains(w, add("invoices", "READ_URL"), "of your choice:\n  sed -e s/CHANGE_ME_WRITER/")
		add("fines", "READ_URL")
		contains(w, w.load(".synapsor/grants.sql"), writerPasswordMark, "invoices", "fines")
	}, "postgres", "mariadb")
}

func TestAGrantToWriteIsFoundWhateverItsNames(t *testing.T) {
	for grant, want := range map[string]string{
		"GRANT INSERT ON `my db`.`Order Lines` TO `r`@`%`":              "it has INSERT on `my db`.`Order Lines`",
		"GRANT SELECT (`a) ON x TO y`), UPDATE (`b`) ON `d`.`t` TO `r`": "it has UPDATE on `d`.`t`",
		"GRANT SELECT (`a), INSERT, (b`) ON `d`.`t` TO `r`":             "",
	} {
		equal(t, grant, writeAccessIn(grant), want)
	}
}
