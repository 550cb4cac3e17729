package main

import (
	"bufio"
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"
)

// tenantSetting fails when nothing is bound, so a statement that forgets cannot pass for one that found no row.
const tenantSetting = "bound('app.tenant')"

func (w *workspace) bindCallers(scope object) {
	scope["mode"] = "postgres_rls"
	w.config["sources"].(object)["app"].(object)["database_scope"] = scope
	w.sql(`CREATE OR REPLACE FUNCTION bound(name text) RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN
		IF coalesce(current_setting(name, true), '') = '' THEN RAISE 'unbound'; END IF;
		RETURN current_setting(name); END $$`)
}

func (w *workspace) addPolicy(table, condition string) {
	w.sql("ALTER TABLE " + table + " ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON " + table + " USING (" + condition + ")")
}

func (w *workspace) newRole() string {
	role := "Role " + randomHex(5)
	w.sql(`CREATE ROLE "` + role + `"`)
	w.Cleanup(func() { w.db.Exec(`DROP OWNED BY "` + role + `"; DROP ROLE "` + role + `"`) })
	return role
}

// likeSupabase gives invoice A to ann and B to bob, both of acme, and Z to zoe. The policy is only for the role.
func (w *workspace) likeSupabase() (role string) {
	role = w.newRole()
	w.bindCallers(object{"claims_setting": "request.jwt.claims", "role": role})
	w.sql(strings.NewReplacer("ROLE", `"`+role+`"`, "LOGINS", readerName+", "+writerName).Replace(`
		CREATE SCHEMA auth; GRANT USAGE ON SCHEMA auth TO ROLE; GRANT ROLE TO LOGINS;
		CREATE FUNCTION auth.jwt() RETURNS jsonb STABLE LANGUAGE sql
			AS $$ SELECT nullif(current_setting('request.jwt.claims', true), '')::jsonb $$;
		CREATE FUNCTION auth.uid() RETURNS text STABLE LANGUAGE sql AS $$ SELECT auth.jwt() ->> 'sub' $$;
		ALTER TABLE invoices ADD owner text, ADD written_by text, ENABLE ROW LEVEL SECURITY;
		UPDATE invoices SET owner = CASE id WHEN 'A' THEN 'ann' WHEN 'B' THEN 'bob' ELSE 'zoe' END;
		CREATE POLICY own ON invoices USING (owner = auth.uid() AND current_user = '` + role + `'
			AND auth.jwt() #>> '{app_metadata,plan}' = 'pro');
		CREATE FUNCTION sign() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.written_by = auth.uid(); RETURN NEW; END $$;
		CREATE TRIGGER sign BEFORE UPDATE OF fee ON invoices FOR EACH ROW EXECUTE FUNCTION sign();
		GRANT SELECT, UPDATE ON invoices TO ROLE`))
	return role
}

func TestPoliciesSeeEachCallerFromTheReadToTheRevert(t *testing.T) {
	onEngines(t, func(w *workspace) {
		issuer, role := w.trustIssuer(), w.likeSupabase()
		w.addSearch("app.find", "invoices", "id", "fee")
		server := w.serveOverHTTP()
		upstream := issuer.token("elsewhere")
		tokenOf := func(tenant, user string) string {
			return issuer.token(tenant, object{"sub": user, "jti": "id-" + randomHex(4), "refresh_token": hiddenMarker,
				"app_metadata": object{"plan": "pro", "upstream": list(upstream)}, "name": `O'Neil \ é`})
		}
		users := map[string]webSession{
			"A": server.as(tokenOf("acme", "ann")), "B": server.as(tokenOf("acme", "bob")), "Z": server.as(tokenOf("other", "zoe")),
		}
		var callers sync.WaitGroup
		for seed := range uint64(9) {
			callers.Go(func() {
				random := rand.New(rand.NewPCG(20, seed))
				for range 15 {
					own, asked := "ABZ"[seed%3:][:1], "ABZ"[random.IntN(3):][:1]
					reply := users[own].try("app.read", object{"id": asked}).payload()
					got := reply.get("data").get("id").text + reply.get("code").text
					if got != choose(own == asked, own, errRowNotFound.code) {
						w.Errorf("the owner of %s asked for %s, and got %s", own, asked, text(reply))
					}
				}
			})
		}
		callers.Wait()
		ann, bob := users["A"], users["B"]
		equal(w, "bob's search", listIn(bob.call("app.find", object{}), "rows"), "B")
		evidence := ann.call("app.read", object{"id": "A"}).get("evidence_resource").text
		equal(w, "who sees ann's evidence", fmt.Sprint(ann.sees(evidence), bob.sees(evidence)), "true false")

		fee := object{"id": "A", "value": 1}
		bob.refuses(errRowNotFound, "app.fee", fee)
		id := ann.call("app.fee", fee).get("proposal_id").text
		equal(w, "a repeat with a new token", server.as(tokenOf("acme", "ann")).call("app.fee", fee).get("proposal_id").text, id)
		record := w.ok("proposals", "show", id, "--json").out
		contains(w, record, "app_metadata")
		lacks(w, record, upstream, hiddenMarker, "eyJ", "jti")
		contains(w, w.ok("proposals", "show", id).out, "unchanged since it was proposed")

		w.approve(id)
		job := w.exportJob(id)
		w.fails(errConfigChanged, "apply", "--job", job, "--store", "none.db", "--trust-job")
		w.sql("UPDATE invoices SET owner = 'bob' WHERE id = 'A'")
		w.fails(errDenied, "apply", id)
		w.sql("UPDATE invoices SET owner = 'ann' WHERE id = 'A'")
		w.ok("apply", id, "--dry-run")
		w.ok("apply", "--job", job)
		w.wantRows("SELECT fee, written_by FROM invoices WHERE id = 'A'", "1 ann")
		w.wantRows("SELECT has_table_privilege('"+role+"', '"+receiptsTableName+"', 'SELECT, INSERT')", "false")
		w.reverts(id)
		w.wantRows("SELECT fee, written_by FROM invoices WHERE id = 'A'", "55 ann")
	}, "postgres", "pgbouncer")
}

func TestEveryCarrierBindsTheProposer(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.bindCallers(object{"tenant_setting": "app.tenant", "principal_setting": "app.user"})
		w.addPolicy("invoices", "tenant_id = "+tenantSetting+" AND bound('app.user') = 'agent'")
		runner := w.plane("--allow-unsigned")
		for i, carry := range []func(){
			func() {
				w.ok("SYNAPSOR_TENANT_ID=other", "SYNAPSOR_PRINCIPAL=worker", "worker", "--once", "--allow-unsigned")
			},
			func() { w.ok(append(runner, "start", "--once")...) },
			func() { w.withoutConfig(append(runner, "start", "--once")...).succeeded() },
		} {
			w.approved("app.fee", "A", i)
			carry()
			w.wantFees(fmt.Sprint(i, "; 42; 99"))
		}
		w.reverts("latest")
		w.wantFees("1; 42; 99")
		w.commandHandler(saysApplied)
		w.applies(w.approved("app.fee", "A", 9), statusApplied)
	}, "pgbouncer")
}

func TestEveryKindOfChangeWorksUnderRolesWithThePrintedGrants(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addOrders()
		w.sql("ALTER TABLE orders ALTER desk SET DEFAULT ''") // a job on trust can have no scope but the tenant
		delete(w.config["capabilities"].([]object)[1]["steps"].([]any)[0].(object)["target"].(object), "scope")
		w.useNewUsers()
		w.sql("ALTER ROLE " + userOf(w.env["READ_URL"]) + " NOINHERIT; ALTER ROLE " + userOf(w.env["WRITE_URL"]) + " NOINHERIT")
		w.bindCallers(object{"tenant_setting": "app.tenant", "role": w.newRole(), "write_role": w.newRole()})
		for _, table := range list("invoices", "orders", "items", "tags") {
			w.addPolicy(table, "tenant_id = "+tenantSetting)
		}
		w.applyPrintedGrants()
		cfg := valueOf(loadConfig(w.path(defaultConfigPath)))
		source := cfg.Sources["app"]
		source.WriteURLEnv = w.export("WRITE_URL")
		cfg.Sources["app"] = source
		equal(w, "the reviewer's trial", writebackReady(w.Context(), cfg, cfg.capability("app.both"), false), nil)
		if fullBuild {
			contains(w, w.ok("doctor").out, "row-security:writer")
		}
		both := w.approvedCall("app.both", object{"invoice": "B"})
		w.ok("apply", "--job", w.exportJob(w.approvedCall("app.close", object{"ids": list("A", "B")})), "--store", "none.db", "--trust-job")
		w.ok("apply", "--job", w.exportJob(both), "--store", "none.db", "--trust-job") // which keeps its keys as the login
		w.applies(both, statusAlreadyApplied)
		w.wantRows("SELECT (SELECT count(*) FROM items), count(*) FROM invoices WHERE status = 'closed'", "1 2")
		server := w.serve()
		server.refuses(errNoReference, "app.order", object{"invoice": "Z"})
		server.refuses(errWouldCascade, "app.untag", object{"id": "2"})

		untag := w.approvedCall("app.untag", object{"id": "1"})
		w.sql("INSERT INTO follows (tag) VALUES (1)")
		w.addPolicy("follows", "false")
		server.refuses(errCannotTell, "app.untag", object{"id": "2"})
		w.fails(errCannotTell, "apply", untag)
		w.wantRows("SELECT count(*) FROM follows", "2")
	}, "postgres")
}

func userOf(url string) string { return strings.Split(strings.TrimPrefix(url, "postgres://"), ":")[0] }

func TestSearchesAndIncludesAreBoundInTheirOwnContext(t *testing.T) {
	onEngines(t, func(w *workspace) {
		_, lines := w.addLines()
		w.bindCallers(object{"tenant_setting": "app.tenant", "claims_setting": "app.claims"})
		w.addPolicy("invoices", "tenant_id = "+tenantSetting+" AND bound('app.claims')::jsonb ->> 'sub' = 'agent'")
		w.addPolicy("items", "id = 2 AND bound('app.claims')::jsonb ->> 'sub' = 'clerk'")
		w.config["contexts"] = object{"clerks": object{"provider": "environment", "values": object{"principal_env": "CLERK"}}}
		lines["context"], w.env["CLERK"] = "clerks", "clerk"
		w.sql("ALTER TABLE invoices ALTER note TYPE text; UPDATE invoices SET note = repeat('x', 300000) WHERE id = 'B'")
		s := w.serve()
		equal(w, "a search", strings.Join(s.lists("app.find", object{}, "lines"), " "), "A:2 B:")
		equal(w, "a read", listIn(s.call("app.read", object{"id": "A", "include": list("lines")}).get("data"), "lines"), "2")
		equal(w, "a summary", text(s.call("app.lines", object{"measures": list("count")}).get("rows")), `[{"count":1}]`)
		contains(w, s.call("app.read", object{"id": "B"}).get("data").get("note").text, "xxx")
		w.config["mode"] = "shadow"
		contains(w, text(w.serve().call("app.fee", object{"id": "A", "value": 1})), "shadow_proposal_created")
		if fullBuild {
			w.saveQuery(".dbcli/queries/mine.sql", "SELECT id FROM invoices ORDER BY id")
			equal(w, "a saved query", w.ok("q", "@mine", "--format", "csv").out, "id\nA\nB\n")
		}
	}, "postgres", "pgbouncer")
}

func TestNoStatementIsUnboundAndNoBindingOutlivesOne(t *testing.T) {
	onEngines(t, func(w *workspace) {
		role := w.likeSupabase()
		source := sourceConfig{Engine: enginePostgres, ReadURLEnv: w.export("READ_URL"), TimeoutMS: 20000}
		source.DatabaseScope = &databaseScope{TenantSetting: "app.tenant", Role: role}
		pool := newReadPool(source, w.dir)
		defer pool.close()
		ask := func(ctx context.Context, query string) (answer string, err error) {
			err = pool.with(ctx, func(l *link) error {
				rows, err := l.queryTexts(ctx, query)
				answer = fmt.Sprint(rows)
				return err
			})
			return answer, err
		}
		_, err := ask(w.Context(), "SELECT 1")
		equal(w, "a statement for no one", err, error(errUnbound))

		const who = "SELECT current_user, coalesce(current_setting('app.tenant', true), '')"
		const tenant = `a'; \ é`
		bound := forCaller(w.Context(), policyCaller{tenant: tenant})
		others, _ := sql.Open("postgres", w.env["READ_URL"]+"?sslmode=disable")
		defer others.Close()
		wantNothingLeft := func() {
			equal(w, "bound", valueOf(ask(bound, who)), "[["+role+" "+tenant+"]]")
			equal(w, "the same link", valueOf(ask(asLogin(bound), who)), "[["+readerName+" ]]")
			for range 4 { // the pooler takes its sessions in turn
				equal(w, "another client", queryText(w, others, who), readerName+" ")
			}
		}
		wantNothingLeft()
		_, err = ask(bound, "WITH u AS (UPDATE invoices SET note = '' RETURNING 1) SELECT * FROM u")
		contains(w, fmt.Sprint(err), "cannot write")
		wantNothingLeft()

		w.sql(`CREATE FUNCTION noisy() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RAISE WARNING 'hm'; RETURN 1; END $$`)
		equal(w, "a warning from the planner", fmt.Sprint(ask(bound, "SELECT noisy()")), "[[1]]<nil>")

		const naps = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"
		cancelled, cancel := context.WithCancel(bound)
		ended := make(chan error)
		go func() { _, err := ask(cancelled, "SELECT pg_sleep(60)"); ended <- err }()
		eventually(w, "it sleeps", func() bool { return w.rows(naps) == "1" })
		cancel()
		equal(w, "cancelled", errors.Is(<-ended, errInterrupted), true)
		wantNothingLeft()

		err = pool.with(bound, func(l *link) error {
			l.timeout, l.kill = 50*time.Millisecond, ""
			_, err := l.query(bound, "SELECT pg_sleep($1)", int64(60))
			return err
		})
		equal(w, "timed out", errors.Is(err, errTimeout), true)
		eventually(w, "both have stopped", func() bool { return w.rows(naps) == "0" })
		wantNothingLeft()

		// If the binding fails, the statement does not run, and the link stays in step with the server.
		err = pool.with(bound, func(l *link) error {
			source.DatabaseScope.Role = "postgres"
			_, plain := l.query(bound, who)
			_, withValues := l.query(bound, "SELECT $1::text", "x")
			equal(w, "refused", errors.Is(plain, errDenied) && errors.Is(withValues, errDenied), true)
			source.DatabaseScope.Role = role
			return nil
		})
		equal(w, "the link", err, nil)
		wantNothingLeft()
	}, "postgres", "pgbouncer")
}

func TestDoctorFailsWhereThePoliciesWouldNotApply(t *testing.T) {
	if !fullBuild {
		t.Skip("doctor is an extra")
	}
	onEngines(t, func(w *workspace) {
		reading, writing := w.newRole(), w.newRole()
		w.bindCallers(object{"tenant_setting": "app.tenant", "role": reading, "write_role": writing})
		w.sql("CREATE VIEW shown AS SELECT * FROM invoices")
		w.add("app.shown", "shown", "id", "")
		run := strings.NewReplacer("READING", `"`+reading+`"`, "WRITING", `"`+writing+`"`).Replace
		fails := func(parts ...string) {
			w.Helper()
			done := w.run("doctor")
			equal(w, "exit after "+done.out, done.exit, 1)
			contains(w, done.out, parts...)
		}
		fails("the reader cannot take the role")
		w.applyPrintedGrants()
		w.sql(run("GRANT SELECT ON invoices TO READING"))
		const reader, writer = "the reader would bypass row security: ", "the writer would bypass row security: "
		fails(reader+"invoices has it off", writer+"invoices has it off", reader+"the view shown reads as its owner")
		w.addPolicy("invoices", "md5(tenant_id)::uuid = "+tenantSetting+"::uuid AND fee = "+tenantSetting+"::integer")
		w.sql(run("ALTER VIEW shown SET (security_invoker); ALTER ROLE READING BYPASSRLS; ALTER TABLE invoices OWNER TO WRITING"))
		fails(reader+reading+" has BYPASSRLS", writer+writing+" owns invoices")
		w.sql(run("ALTER ROLE READING NOBYPASSRLS; ALTER TABLE invoices FORCE ROW LEVEL SECURITY"))
		w.ok("doctor")
		w.sql(run("ALTER TABLE invoices OWNER TO CURRENT_USER; DROP VIEW shown"))
		w.env["WRITE_URL"] = w.server.admin.JoinPath("..", w.rows("SELECT current_database()")).String()
		delete(w.config["sources"].(object)["app"].(object)["database_scope"].(object), "write_role")
		delete(w.config["sources"].(object)["app"].(object)["database_scope"].(object), "role")
		fails("is a superuser")
	}, "postgres")
}

func TestDatabaseScopeIsChecked(t *testing.T) {
	onEngines(t, func(w *workspace) {
		source := w.config["sources"].(object)["app"].(object)
		for _, c := range []struct{ engine, scope, want string }{
			{"mysql", `"tenant_setting": "app.tenant"`, "which mysql lacks"},
			{"postgres", `"tenant_setting": "search_path"`, "with a dot in it"},
			{"postgres", `"principal_setting": "app.user"`, "needs tenant_setting or claims_setting"},
			{"postgres", `"tenant_setting": "app.t", "principal_setting": "APP.T"`, "one setting twice"},
			{"postgres", `"tenant_setting": "app.t", "role": "none"`, "cannot be the name of a role"},
		} {
			source["engine"], source["database_scope"] = c.engine, mustParse(w, `{"mode": "postgres_rls", `+c.scope+`}`)
			_, err := loadConfig(w.save(defaultConfigPath, string(marshal(w.config))))
			contains(w, fmt.Sprint(err), c.want, "database_scope")
		}
	}, fileLedger)
}

// The driver must get what the server sent, from some point on, and all of it after an error.
func FuzzRepliesToABinding(f *testing.F) {
	for _, kinds := range list("12DC12TDCZ", "12DC12nCZ", "12EZ", "12DCEZ", "") {
		var replies []byte
		for _, kind := range []byte(kinds) {
			replies = appendMessage(replies, kind, []byte("body"))
		}
		f.Add(replies, true)
		f.Add(replies, false)
	}
	f.Fuzz(func(t *testing.T, replies []byte, rewritten bool) {
		socket := &bindingSocket{replies: bufio.NewReader(bytes.NewReader(replies)), owesSettings: true, owesRewrite: rewritten}
		passed, _ := io.ReadAll(socket)
		equal(t, "a suffix", bytes.HasSuffix(replies, passed), true)
		if len(replies) >= 5 && replies[0] == pgError {
			equal(t, "an error", string(passed), string(replies))
		}
	})
}
