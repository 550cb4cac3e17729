package main

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// Each promise in docs/security.md has tests named for it, here or beside the code that keeps it.

func TestPromise1ModelHoldsNoAuthority(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := w.serve("WRITE_URL=not a URL, and never read")
		lacks(w, text(s.request("tools/list", nil)), "invoices", "tenant", "SELECT", "_URL")
		s.refuses(errBindingForged, "app.read", object{"id": "Z", "tenant_id": "other"})
		s.refuses(errBindingForged, "app.read", object{"id": "Z", "tenantId": nil})
		s.refuses(errArgUnknown, "app.fee", object{"id": "A", "value": 0, "status": "paid"})
		s.refuses(errRowNotFound, "app.read", object{"id": "Z' OR '1'='1"})
		id := s.call("app.note", object{"id": "A", "value": `'; UPDATE invoices SET fee = 0; -- \ ? $1`}).get("proposal_id").text
		w.fails(errNotApproved, "apply", id)
		w.applies(w.approve(id), statusApplied)
		w.wantRows("SELECT note FROM invoices ORDER BY id", `'; UPDATE invoices SET fee = 0; -- \ ? $1; NULL; NULL`)
		w.wantFees("55; 42; 99")
	})
}

func TestPromise2ScopeIsExact(t *testing.T) {
	onEngines(t, func(w *workspace) {
		if w.family() == "postgres" {
			w.sql("CREATE EXTENSION citext")
		}
		loose := w.pick("citext", "varchar(9)", "TEXT COLLATE NOCASE")
		w.sql(fmt.Sprintf(`CREATE TABLE loose (id %[1]s, tenant_id %[1]s, n integer, version integer);
			INSERT INTO loose VALUES ('k', 'ACME', 1, 0), ('K', 'acme', 2, 0), ('k', 'acme ', 3, 0), ('k', 'ácme', 4, 0), ('k', 'acme', 5, 0),
				('twice', 'acme', 6, 0), ('twice', 'acme', 7, 0), ('0', 'acme', 8, 0)`, loose))
		w.add("app.loose", "loose", "id n", "n")
		s := w.serve()
		for _, id := range []any{"k ", "ḱ", "00", "k\x00", "😀", ""} {
			s.refuses(errRowNotFound, "app.loose", object{"id": id, "value": 0})
		}
		s.refuses(errKeyAmbiguous, "app.loose", object{"id": "twice", "value": 0})
		w.applies(w.approved("app.loose", "k", 50), statusApplied)
		w.wantRows("SELECT n FROM loose ORDER BY n", "1; 2; 3; 4; 6; 7; 8; 50")

		absent := text(s.refuses(errRowNotFound, "app.read", object{"id": "Y"}))
		equal(w, "another tenant's row", text(s.try("app.read", object{"id": "Z"})), absent)
		for _, tenant := range []string{"", " ", "${TENANT}", "${env:TENANT}"} {
			w.serve("SYNAPSOR_TENANT_ID="+tenant).refuses(errNoBinding, "app.read", object{"id": "A"})
		}
	})
}

func TestPromise2NumbersAreNotCoerced(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE TABLE big (id bigint PRIMARY KEY, tenant_id integer, n integer, version integer);
			INSERT INTO big VALUES (9007199254740992, 7, 1, 0), (9007199254740993, 7, 2, 0), (3, 7, 3, 0), (0, 0, 4, 0)`)
		w.add("app.big", "big", "id n", "n")
		w.serve().refuses(errRowNotFound, "app.big", object{"id": 0, "value": 9}) // MySQL would take 'acme' for 0
		w.serve("SYNAPSOR_TENANT_ID=007").refuses(errRowNotFound, "app.big", object{"id": 3, "value": 9})
		w.env["SYNAPSOR_TENANT_ID"] = "7"
		s := w.serve()
		for _, id := range []string{"3abc", "03", " 3", "3.5", "99999999999999999999", "1e999999999"} {
			s.refuses(errRowNotFound, "app.big", object{"id": id, "value": 9})
		}
		s.refuses(errArgType, "app.big", object{"id": 9007199254740993, "value": 9})
		w.applies(w.approved("app.big", "9007199254740993", 9), statusApplied)
		w.applies(w.approved("app.big", 3, "8"), statusApplied)
		w.wantRows("SELECT n FROM big ORDER BY id", "4; 8; 1; 9")
	})
}

func TestPromise2RecordsAreTenantScoped(t *testing.T) {
	onEngines(t, func(w *workspace) {
		made := w.serve().call("app.fee", object{"id": "A", "value": 0})
		stranger := w.serve("SYNAPSOR_TENANT_ID=ACME")
		absent := text(stranger.request("resources/read", object{"uri": proposalURI + "wrp_0"}).get("error"))
		contains(w, absent, "-32002")
		for _, link := range []string{"evidence_resource", "proposal_resource", "replay_resource"} {
			equal(w, link, text(stranger.request("resources/read", object{"uri": made.get(link).text}).get("error")), absent)
		}
		equal(w, "latest", text(w.serve().request("resources/read", object{"uri": proposalURI + "latest"}).get("error")), absent)
	}, "sqlite")
}

func TestPromise3OnlyReviewedColumnsLeave(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.add("app.memo", "invoices", "status", "memo")
		s := w.serve()
		made := s.call("app.memo", object{"id": "A", "value": "new"})
		equal(w, "diff", text(made.get("diff")), `{"memo":{"proposed":"new"}}`)
		id := made.get("proposal_id").text
		contains(w, w.ok("proposals", "show", id).out, `- "HIDDEN-MARKER"`, `+ "new"`)
		w.applies(w.approve(id), statusApplied)
		equal(w, "evidence", text(s.resource(made.get("evidence_resource").text).get("data")), `{"status":"open"}`)
		equal(w, "state", s.resource(made.get("proposal_resource").text).get("state").text, "applied")
		equal(w, "events", len(s.resource(made.get("replay_resource").text).get("events").items), 4)
		s.close()
		hash := w.ok("proposals", "show", id, "--json").json().get("proposal").get("proposal_hash").text
		lacks(w, s.transcript.String()+s.stderr.String(), hiddenMarker, "920997", "acme", hash)
	})
}

func TestPromise4EditedJobIsRefused(t *testing.T) {
	onEngines(t, func(w *workspace) {
		id := w.approved("app.fee", "A", 0)
		w.ok("proposals", "writeback-job", id, "--output", "job.json")
		job := mustParse(w, w.load("job.json"))
		edits := 0
		var editEach func(v *jsonValue)
		editEach = func(v *jsonValue) {
			for i := range v.items {
				editEach(&v.items[i])
			}
			if original := v.text; v.kind < jsonArray {
				v.text = strings.Replace(original, "202", "212", 1)
				if v.text == original {
					v.text = choose(v.kind == jsonNumber, "7", original+"x")
				}
				w.save("edited.json", text(job))
				args := []string{"apply", "--job", "edited.json", "--json", "--trust-job"}
				if v.name == "proposal_id" { // then no ledger knows it
					args = args[:4]
				}
				equal(w, "with "+v.name+" edited", w.run(args...).json().get("status").text, statusNotApplied)
				v.text, edits = original, edits+1
			}
		}
		editEach(&job)
		equal(w, "fields edited", edits, 24)
		w.wantFees("55; 42; 99")
		w.ok("apply", "--job", "job.json")
		w.wantFees("0; 42; 99")
	}, "sqlite", "postgres")
}

func TestPromise4EditedLedgerIsRefused(t *testing.T) {
	onEngines(t, func(w *workspace) {
		edited := w.approved("app.fee", "A", 1)
		w.editLedger(`UPDATE proposals SET change_set = replace(change_set, '"patch":{"fee":1}', '"patch":{"fee":9}') WHERE id = ?`, edited)
		w.fails(errTampered, "apply", edited)

		promoted := w.propose("app.fee", "A", 2)
		w.editLedger(`UPDATE proposals SET state = 'approved' WHERE id = ?`, promoted)
		w.fails(errTampered, "apply", promoted)

		w.fails(errHashChanged, "proposals", "approve", w.propose("app.fee", "A", 3), "--yes", "--hash", "sha256:other")
		w.wantFees("55; 42; 99")
	}, "sqlite")
}

func TestPromise4TodaysConfigMustAllowIt(t *testing.T) {
	onEngines(t, func(w *workspace) {
		id := w.approved("app.fee", "A", 10)
		target := func(table, key, tenant string) object {
			return object{"schema": w.schema, "table": table, "primary_key": key, "tenant_key": tenant}
		}
		for _, change := range []object{
			{"name": "app.renamed"},
			{"numeric_bounds": object{"fee": object{"maximum": 9}}},
			{"args": object{"id": object{"type": "string"}, "value": object{"type": "number", "minimum": 11}}},
			{"patch": object{"fee": object{"fixed": 0}}},
			{"patch": object{"note": object{"from_arg": "value"}}, "allowed_columns": []string{"note"}},
			{"transition_guards": object{"fee": object{"from_column": "status", "allowed": object{"open": []string{"10"}}}}},
			{"conflict_guard": object{"weak_guard_ack": true}},
			{"target": target("other", "id", "tenant_id")}, {"target": target("invoices", "memo", "tenant_id")}, {"target": target("invoices", "id", "memo")},
		} {
			original := object{}
			for key, value := range change {
				original[key], w.fee[key] = w.fee[key], value
			}
			w.fails(errConfigChanged, "apply", id)
			for key, value := range original {
				if w.fee[key] = value; value == nil {
					delete(w.fee, key)
				}
			}
		}
		w.config["mode"] = "shadow"
		w.fails(errConfigChanged, "apply", id)
		w.config["mode"] = "review"
		w.applies(id, statusApplied)
	}, "sqlite")
}

func TestPromise4WriteIsReadBack(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(w.pick(`CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.fee = NEW.fee + 1; RETURN NEW; END';
			CREATE TRIGGER meddle BEFORE UPDATE ON invoices FOR EACH ROW EXECUTE FUNCTION meddle()`,
			"CREATE TRIGGER meddle BEFORE UPDATE ON invoices FOR EACH ROW SET NEW.fee = NEW.fee + 1",
			"CREATE TRIGGER meddle AFTER UPDATE ON invoices BEGIN UPDATE invoices SET fee = fee + 1 WHERE id = NEW.id; END"))
		id := w.approved("app.fee", "A", 0)
		w.fails(errReadBack, "apply", id)
		w.wantState(id, stateFailed)
		w.wantFees("55; 42; 99")
		w.wantRows("SELECT count(*) FROM "+receiptsTableName, "0")
	})
}

func TestPromise5NoLostUpdate(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.note["transition_guards"] = object{"note": object{"from_column": "status", "allowed": object{"open": []string{"x"}}}}
		w.add("app.weak", "invoices", "id note", "fee")["conflict_guard"] = object{"weak_guard_ack": true}
		for _, c := range []struct{ tool, value, meanwhile string }{
			{"app.fee", "0", "updated_at = '2026-06-20 14:31:08.920998'"},
			{"app.fee", "0", "fee = 56"},
			{"app.weak", "0", "note = ''"},
			{"app.note", "x", "status = 'OPEN'"},
		} {
			id := w.approved(c.tool, "A", c.value)
			w.sql("UPDATE invoices SET " + c.meanwhile + " WHERE id = 'A'")
			equal(w, c.meanwhile, w.fails(errVersionConflict, "apply", id, "--json").json().get("status").text, statusConflict)
			w.wantState(id, stateConflict)
		}
		first, second := w.approved("app.fee", "B", 1), w.approved("app.note", "B", "x")
		w.applies(first, statusApplied)
		w.fails(errVersionConflict, "apply", second)
		w.applies(w.approved("app.weak", "A", 7), statusApplied)
		w.wantRows("SELECT fee, note FROM invoices ORDER BY id", "7 ; 1 NULL; 99 NULL")

		gone := w.approved("app.fee", "B", 2)
		w.sql("UPDATE invoices SET tenant_id = 'other' WHERE id = 'B'")
		w.fails(errRowNotFound, "apply", gone)
	})
}

func TestPromise5RacingProposalsHaveOneWinner(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addCounters(1)
		var ids []string
		for n := range 5 {
			ids = append(ids, w.approved("app.count", 0, n+1))
		}
		exits := map[int]int{}
		for _, done := range w.race(ids...) {
			exits[done.exit]++
		}
		equal(w, "exit statuses", fmt.Sprint(exits), "map[0:1 3:4]")
		w.wantRows("SELECT version FROM counters", "1")
	})
}

func (w *workspace) race(ids ...string) (results []finished) {
	var waits []func() finished
	for _, id := range ids {
		_, wait := w.start("apply", id, "--json")
		waits = append(waits, wait)
	}
	for _, wait := range waits {
		results = append(results, wait())
	}
	return results
}

func TestPromise6RacingAppliesWriteOnce(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addCounters(3)
		for row := range 3 { // the first round also races to create the receipts table
			id, statuses := w.approved("app.count", row, 9), map[string]int{}
			for _, done := range w.race(id, id, id, id, id, id) {
				equal(w, done.err, done.exit, 0)
				statuses[done.json().get("status").text]++
			}
			equal(w, "statuses", fmt.Sprint(statuses), "map[already_applied:5 applied:1]")
			w.wantState(id, stateApplied)
		}
		w.wantRows("SELECT n, version FROM counters", "9 1; 9 1; 9 1")
		w.wantRows("SELECT count(*) FROM "+receiptsTableName, "3")
	})
}

func TestPromise7DryRunChangesNothing(t *testing.T) {
	onEngines(t, func(w *workspace) {
		id, stale := w.approved("app.fee", "A", 0), w.approved("app.fee", "B", 0)
		w.sql("UPDATE invoices SET fee = 43 WHERE id = 'B'")
		events := queryText(w, w.ledgerDB(), "SELECT * FROM events")
		equal(w, "dry run", w.ok("apply", id, "--dry-run", "--json").json().get("would_be").text, statusApplied)
		equal(w, "by variable", w.ok("SYNAPSOR_DRY_RUN=true", "apply", id, "--json").json().get("status").text, statusDryRun)
		contains(w, w.fails(errVersionConflict, "apply", stale, "--dry-run").out, "would be conflict")
		equal(w, "events", queryText(w, w.ledgerDB(), "SELECT * FROM events"), events)
		if _, err := w.db.Exec("SELECT 1 FROM " + receiptsTableName); err == nil {
			w.Error("a dry run created the receipts table")
		}
		w.wantFees("55; 43; 99")
		w.applies(id, statusApplied)
		w.ok("apply", w.approved("app.fee", "A", 1), "--dry-run")
		w.wantRows("SELECT count(*) FROM "+receiptsTableName, "1")
	})
}

func TestPromise7FaultBeforeTheWriteKeepsTheApproval(t *testing.T) {
	onEngines(t, func(w *workspace) {
		id := w.approved("app.fee", "A", 0)
		faults := map[string]*fault{"": errNoCredential, "http://elsewhere": errSourceURL, "sqlite://missing.db": errUnavailable}
		if w.server != nil {
			closed := newProxy(w, nil)
			closed.listener.Close()
			faults["sqlite://missing.db"], faults[w.env["READ_URL"]] = errSourceURL, errNoReceipts
			faults[closed.reroute(w.env["WRITE_URL"])] = errUnavailable
		}
		if w.engine != "sqlite" && w.engine != "pgbouncer" {
			faults[strings.Replace(w.env["WRITE_URL"], writerPassword, "wrong", 1)] = errLogin
		}
		for url, want := range faults {
			equal(w, "status", w.fails(want, "WRITE_URL="+url, "apply", id, "--json").json().get("status").text, statusNotApplied)
			w.fails(want, "WRITE_URL="+url, "apply", id, "--dry-run")
			w.wantState(id, stateApproved)
		}
		w.ok("WRITE_URL=", "SYNAPSOR_DATABASE_URL="+w.env["WRITE_URL"], "apply", id)
		w.wantFees("0; 42; 99")
	})
}

func TestPromise8AcknowledgedRecordsSurviveAKill(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addCounters(40)
		var sessions []*session
		for range 4 { // all four make the store at once
			sessions = append(sessions, w.serve())
		}
		for _, s := range sessions {
			for row := range 40 {
				s.sendCall("app.read", object{"id": "A"})
				s.sendCall("app.count", object{"id": row, "value": 1})
			}
		}
		var links []string
		for _, s := range sessions {
			for range 50 {
				payload := s.receive().get("result").get("structuredContent")
				links = append(links, payload.get("evidence_resource").text, payload.get("proposal_resource").text)
			}
			s.child.Process.Kill()
		}
		for _, suffix := range []string{"", "-wal", "-shm"} {
			info, err := os.Stat(w.path(defaultStorePath + suffix))
			equal(w, "mode of the store"+suffix, err == nil && info.Mode() == 0o600, w.shared == nil)
		}
		later := w.serve()
		for i, link := range links {
			if link != "" || i%2 == 0 {
				later.resource(link)
			}
		}
		equal(w, "repeats", queryText(w, w.ledgerDB(), "SELECT CAST(count(*) = count(DISTINCT object_id) AS INTEGER) FROM proposals"), "1")
	})
}

func TestPromise9ProposerCannotApprove(t *testing.T) {
	onEngines(t, func(w *workspace) {
		id := w.propose("app.fee", "A", 0)
		for _, actor := range []string{"agent", "AGENT", " agent ", "ag\u200bent"} {
			w.fails(errSelfApproval, "proposals", "approve", id, "--yes", "--actor", actor)
		}
		w.fails(errSelfApproval, "USER=agent", "proposals", "approve", id, "--yes")
		w.env["SYNAPSOR_PRINCIPAL"] = "dana"
		if w.propose("app.fee", "A", 0) == id {
			w.Error("a second proposer was handed the first one's proposal, which they could then approve")
		}
	}, "sqlite")
}

func TestPromise10ErrorsHoldNoSecret(t *testing.T) {
	onEngines(t, func(w *workspace) {
		id := w.approved("app.fee", "A", 0)
		for _, password := range []string{"Sup3r", "Sup3r%zz", "123/Sup3r", "123?Sup3r", "123#Sup3r", "a@127.0.0.1:1/Sup3r"} {
			s := w.serve("READ_URL=" + strings.Replace(w.env["READ_URL"], readerPassword, password, 1))
			equal(w, "refused", s.try("app.read", object{"id": "A"}).member("code") != nil, true)
			s.close()
			done := w.run("WRITE_URL="+strings.Replace(w.env["WRITE_URL"], writerPassword, password, 1), "apply", id, "--json")
			equal(w, "exit", done.exit, exitFailed)
			lacks(w, s.transcript.String()+s.stderr.String()+done.out+done.err, "Sup3r")
		}
	}, "postgres", "mysql", "mariadb")
}

func TestPromise10ErrorsHoldNoRowValue(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("CREATE UNIQUE INDEX one_note ON invoices (note, memo); UPDATE invoices SET note = 'TAKEN' WHERE id = 'Z'")
		done := w.fails(errRefusedValue, "apply", w.approved("app.note", "A", "TAKEN"), "--json")
		equal(w, "status", done.json().get("status").text, statusFailed)
		lacks(w, done.out+done.err, hiddenMarker, "TAKEN")
	})
}

func TestPromise10TextStaysText(t *testing.T) {
	onEngines(t, func(w *workspace) {
		const hostile = "\x1b[2J\r\n\u202e\u009b\U000e0041 Bearer abc postgres://u:password@h/d é"
		w.sql("UPDATE invoices SET id = 'A\x1b[1A' WHERE id = 'A'")
		w.env["SYNAPSOR_PRINCIPAL"] = "agent\x1b]0;x\a"
		id := w.propose("app.note", "A\x1b[1A", hostile)
		shown := w.ok("proposals", "approve", id, "--yes", "--actor", "dana\u202e", "--reason", hostile).err
		w.applies(id, statusApplied)
		for _, args := range [][]string{{"proposals", "list"}, {"proposals", "show", id}, {"replay", id}, {"replay", id, "--json"}, {"proposals", "show", hostile}} {
			done := w.run(args...)
			shown += done.out + done.err
		}
		lacks(w, shown, "\x1b", "\r", "\a", "\u202e", "\u009b", "\U000e0041")
		contains(w, shown, `+ "\u001b[2J\r\n\u202e\u009b\udb40\udc41 Bearer abc postgres://u:password@h/d é"`)
		w.wantRows("SELECT note FROM invoices WHERE fee = 55", hostile)
		equal(w, "JSON", w.ok("replay", id, "--json").json().get("proposal").get("change_set").get("patch").get("note").text, hostile)
	}, "sqlite")
}

// Several servers with several tools share two pooled sessions; every reply must be its own row.
func TestPromise11ConcurrentReadsGetTheirOwnRows(t *testing.T) {
	onEngines(t, func(w *workspace) {
		const calls = 600
		w.addCounters(200)
		w.sql("CREATE VIEW doubled AS SELECT id, tenant_id, n * 2 AS n FROM counters; UPDATE counters SET tenant_id = 'ACME' WHERE id = 7")
		w.add("app.single", "counters", "id n", "")
		w.add("app.double", "doubled", "n id", "")
		sessions := []*session{w.serve(), w.serve(), w.serve()}
		for i := range calls {
			for _, s := range sessions {
				s.sendCall([]string{"app.single", "app.double"}[i%3%2], object{"id": i * 7 % 210})
			}
		}
		for _, s := range sessions {
			for range calls {
				reply, i := s.receive(), 0
				fmt.Sscan(reply.get("id").text, &i)
				key, payload := (i-1)*7%210, reply.get("result").get("structuredContent")
				want := fmt.Sprint(key, " ", key*(1+(i-1)%3%2))
				if key >= 200 || key == 7 {
					want = " " + errRowNotFound.code
				}
				equal(w, text(reply), payload.get("data").get("id").text+" "+payload.get("data").get("n").text+payload.get("code").text, want)
			}
		}
		equal(w, "reads on record", queryText(w, w.ledgerDB(), "SELECT CAST(count(*) >= 1800 AS INTEGER) FROM evidence"), "1")
	})
}

func TestPromise11TLSIsVerified(t *testing.T) {
	onEngines(t, func(w *workspace) {
		if w.server.rootCert == "" {
			w.Skip("the suite did not start this server, so it does not know its certificate")
		}
		other, _ := selfSignedCertificate()
		good, wrong := "sslrootcert="+w.server.rootCert, "sslrootcert="+w.save("other.crt", other)
		byName := strings.Replace(w.env["READ_URL"], "127.0.0.1", "localhost", 1) // which the certificate does not list
		for url, want := range map[string]string{
			w.env["READ_URL"] + "?" + good:                    "",
			w.env["READ_URL"] + "?sslmode=require":            "",
			w.env["READ_URL"] + "?sslmode=verify-full":        errTLS.code,
			w.env["READ_URL"] + "?" + wrong:                   errTLS.code,
			w.env["READ_URL"] + "?sslrootcert=mistyped.crt":   errSourceURL.code,
			w.env["READ_URL"] + "?sslmode=verify-ca&" + wrong: errTLS.code,
			byName + "?" + good:                               errTLS.code,
			byName + "?sslmode=verify-ca&" + good:             "",
		} {
			s := w.serve("READ_URL="+url, "PGSSLMODE=disable", "PGCHANNELBINDING=require")
			equal(w, url, s.try("app.read", object{"id": "A"}).get("code").text, want)
		}
	}, "postgres", "mysql", "mariadb")
}
