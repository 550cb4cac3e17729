package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

// exported gives the records between the first and the last.
func (w *workspace) exported(filter ...string) (records []jsonValue) {
	w.Helper()
	for line := range strings.Lines(w.ok(append(list("ledger", "export"), filter...)...).out) {
		records = append(records, mustParse(w, line))
	}
	equal(w, "the ends", records[0].get("record").text+" "+records[len(records)-1].get("record").text, "export end")
	return records[1 : len(records)-1]
}

func fieldOfEach(records []jsonValue, name string) string {
	var values []string
	for _, record := range records {
		values = append(values, record.get(name).text)
	}
	return strings.Join(values, " ")
}

// resealed gives an edited JSONL export the last record that goes with its lines.
func resealed(t testing.TB, lines []string) string {
	body := strings.Join(lines[:len(lines)-1], "")
	digest := mustParse(t, lines[len(lines)-1]).get("details").get("ledger_digest").text
	return body + exportSeal{len(lines) - 2, digest, hashBytes([]byte(body))}.line(exportJSONL)
}

func TestExportHoldsTheRecord(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.add("app.memo", "invoices", "id", "memo")
		w.addReviewers("dana:lead")
		w.ok("SYNAPSOR_TENANT_ID=other", "SYNAPSOR_PRINCIPAL=stranger", "propose", "app.fee", "--json", `{"id":"Z","value":1}`)
		applied := w.propose("app.memo", "A", "new")
		w.ok(signAs("dana", applied)...)
		w.applies(applied, statusApplied)
		between := nowInstant()
		rejected := w.propose("app.note", "B", "line\nbreak \u202e")
		w.ok("proposals", "reject", rejected, "--actor", "12345678901234567890", "--reason", "=1+1", "--yes")

		all := w.exported()
		equal(w, "records", fieldOfEach(all, "record"), "proposal proposal decision event receipt proposal decision read read read")
		contains(w, text(all[1]), `"state":"applied"`, `"rows":["A"]`, `"memo":"(hidden)"`, `"patch":{"memo":"new"}`)
		contains(w, text(all[2]), `"actor":"dana","identity":"signed"`)
		lacks(w, text(jsonList(all...)), hiddenMarker)
		for filter, want := range map[string]string{
			"--tenant other":        "proposal read",
			"--principal dana":      "decision",
			"--principal stranger":  "proposal read",
			"--capability app.note": "proposal decision read",
			"--object A":            "proposal decision event receipt read",
			"--row id=B":            "proposal decision read",
			"--table others":        "",
			"--since " + between:    "proposal decision read",
			"--until " + between:    "proposal proposal decision event receipt read read",
		} {
			equal(w, filter, fieldOfEach(w.exported(strings.Fields(filter)...), "record"), want)
		}

		digest := w.ok("ledger", "verify", "--json").json().get("digest").text
		equal(w, "digest", w.ok("ledger", "export", "--output", "all.csv", "--json").json().get("ledger_digest").text, digest)
		events := slices.DeleteFunc(slices.Clone(all), func(r jsonValue) bool { return r.member("event_id") == nil })
		slices.SortFunc(events, func(a, b jsonValue) int { return cmp.Compare(a.get("event_id").count(), b.get("event_id").count()) })
		hashes := strings.ReplaceAll(fieldOfEach(events, "hash"), " ", "\n") + "\n"
		equal(w, "the digest from the file alone", fmt.Sprint(len(events), ":", hashBytes([]byte(hashes))), digest)

		table, err := csv.NewReader(strings.NewReader(w.load("all.csv"))).ReadAll()
		equal(w, "reading the CSV", err, nil)
		equal(w, "its rows", len(table), len(all)+3)
		contains(w, strings.Join(table[8], "|"), "|'12345678901234567890|unverified|'=1+1|")
		lacks(w, w.load("all.csv"), "\u202e")
		w.ok("ledger", "export", "--output", "all.csv")
		w.fails(errFile, "ledger", "export", "--output", defaultConfigPath)

		w.ok("ledger", "export", "--output", "some.jsonl", "--tenant", "acme", "--row", "tenant_id=acme")
		w.ok(signAs("dana", w.propose("app.fee", "B", 1))...)
		w.ok("proposals", "cancel", all[0].get("id").text, "--yes")
		for _, file := range list("all.csv", "some.jsonl") {
			contains(w, w.ok("ledger", "verify", "--export", file).out, "is what the ledger holds", digest)
		}
		whole := w.load("some.jsonl")
		lines := slices.Collect(strings.Lines(whole))
		w.fails(errTampered, "ledger", "verify", "--file-only", "--export", w.save("cut", strings.Join(lines[:len(lines)-1], "")))
		for _, forged := range [][]string{
			slices.Collect(strings.Lines(strings.Replace(whole, `"actor":"dana"`, `"actor":"eli"`, 1))),
			slices.Collect(strings.Lines(strings.Replace(whole, `"fee":42`, `"fee":43`, -1))),
			slices.Delete(slices.Clone(lines), 6, 7),
		} {
			w.ok("ledger", "verify", "--file-only", "--export", w.save("forged", resealed(w, forged)))
			contains(w, w.fails(errTampered, "ledger", "verify", "--export", "forged").err, "is not what the ledger has")
		}

		contains(w, text(jsonList(w.exported("--capability", "app.note")...)), `"status":"open"`, `"note":null`)
		w.note["visible_columns"] = list("id", "fee", "updated_at")
		lacks(w, text(jsonList(w.exported("--capability", "app.note")...)), `"status":"open"`, `"note":null`)

		// The edit also takes the proposal out of the filter.
		w.editLedger("UPDATE proposals SET tenant_id = 'other' WHERE id = ?", rejected)
		lacks(w, w.fails(errTampered, "ledger", "export", "--tenant", "acme").out, `"record":"end"`)
		w.fails(errTampered, "ledger", "export", "--output", "some.jsonl")
		equal(w, "the earlier file", w.load("some.jsonl"), whole)
	}, "sqlite")
}

type writerFunc func(data []byte) error

func (f writerFunc) Write(data []byte) (int, error) { return len(data), f(data) }

func TestExportIsOneSnapshotAndHoldsUpNoWriter(t *testing.T) {
	onEngines(t, func(w *workspace) {
		id := w.propose("app.fee", "A", 0)
		store := w.store()
		old := time.Now().Add(-time.Hour)
		for i := range 3 {
			at := old.Add(time.Duration(i) * time.Minute)
			read := &evidence{ID: newEvidenceID(at), CreatedAt: formatInstant(at), Action: "gone", Data: `{"id":"A"}`}
			equal(w, "recording", store.record(read, nil), nil)
		}
		cfg := valueOf(loadConfig(w.path(defaultConfigPath)))
		a := valueOf(newAuditor(cfg, auditFilter{}))
		var file bytes.Buffer
		seal, err := a.export(w.Context(), store, exportJSONL, writerFunc(func(data []byte) error {
			if bytes.Contains(data, []byte(`"record":"proposal"`)) {
				w.applies(w.approve(id), statusApplied)
				w.propose("app.fee", "B", 0)
			}
			file.Write(data)
			return nil
		}))
		equal(w, "exporting", err, nil)
		equal(w, "records", seal.Records, 5)
		path := w.save("export.jsonl", file.String())
		equal(w, "checking", valueOf(checkExport(w.Context(), cfg, store, path)).MatchesLedger, true)

		lines := slices.Collect(strings.Lines(file.String()))
		_, err = checkExport(w.Context(), cfg, store, w.save("less", resealed(w, slices.Delete(slices.Clone(lines), 3, 4))))
		equal(w, "a read is left out", errors.Is(err, errTampered), true)
		store.prune(w.Context(), old.Add(30*time.Second))
		report, err := checkExport(w.Context(), cfg, store, path)
		equal(w, "after a prune", fmt.Sprint(report.Pruned, err), "1 <nil>")
		w.editLedger("DELETE FROM evidence WHERE id = ?", mustParse(w, lines[4]).get("id").text)
		_, err = checkExport(w.Context(), cfg, store, path)
		equal(w, "a read that no prune removed", errors.Is(err, errTampered), true)

		for _, stop := range list("interrupt", "full disk") {
			ctx, cancel := context.WithCancel(w.Context())
			_, err = a.export(ctx, store, exportCSV, writerFunc(func(data []byte) error {
				equal(w, "sealed", bytes.HasPrefix(data, []byte(recordEnd)), false)
				cancel()
				return choose(stop == "interrupt", nil, io.ErrShortWrite)
			}))
			equal(w, stop, errors.Is(err, choose(stop == "interrupt", errInterrupted, errFile)), true)
			cancel()
		}
	}, "sqlite")
}

func TestAnExportCannotHideWhatCameLast(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.approved("app.fee", "A", 0)
		store, now := w.store(), time.Now()
		cfg := valueOf(loadConfig(w.path(defaultConfigPath)))
		for _, age := range []time.Duration{time.Hour, time.Minute * 30} {
			read := &evidence{ID: newEvidenceID(now.Add(-age)), CreatedAt: formatInstant(now.Add(-age)), Data: `{"id":"A"}`}
			equal(w, "recording", store.record(read, nil), nil)
		}
		forge := func(takenAt time.Time, eventsLeftOut int64, readLeftOut int) string {
			var lines []string
			store.readHistory(func(h *history) error {
				scope := exportScope{TakenAt: formatInstant(takenAt), LastEvent: h.lastEvent - eventsLeftOut}
				lines = list(scope.opening(exportJSONL))
				reads := 0
				digest, err := valueOf(newAuditor(cfg, auditFilter{})).eachRecord(w.Context(), h, scope, func(r *auditRecord) error {
					reads += choose(r.Record == recordRead, 1, 0)
					if r.Record != recordRead || reads != readLeftOut {
						lines = append(lines, r.line(exportJSONL))
					}
					return nil
				})
				lines = append(lines, exportSeal{Digest: digest.String()}.line(exportJSONL))
				return err
			})
			return w.save("forged", resealed(w, lines))
		}
		verify := func(path string) []string { return list("ledger", "verify", "--export", path) }
		lacks(w, w.ok(verify(forge(now, 0, 0))...).out, "lacks")
		contains(w, w.fails(errTampered, verify(forge(now.Add(time.Hour), 1, 0))...).err, "stops short of 1 event")
		contains(w, w.ok(verify(forge(now, 1, 0))...).out, "lacks 1 record")
		contains(w, w.ok(verify(forge(now, 0, 3))...).out, "lacks 1 record")
		w.fails(errTampered, verify(forge(now.Add(-2*time.Hour), 0, 1))...)

		whole := w.ok("ledger", "export").out
		for cause, saved := range map[string]string{
			"line endings":    strings.ReplaceAll(whole, "\n", "\r\n"),
			"byte order mark": "\ufeff" + whole,
			"UTF-16":          "\xff\xfe" + strings.Join(strings.Split(whole, ""), "\x00"),
		} {
			contains(w, w.fails(errTampered, verify(w.save("saved", saved))...).err, cause)
		}
	}, "sqlite")
}

func TestARowIsFoundHoweverItsValueIsSpelt(t *testing.T) {
	for _, c := range [][3]string{
		{`"627.000000"`, "627", "maybe"}, {`"627.000000"`, "62", "no"}, {`"42"`, "42", "yes"},
		{`true`, "1", "maybe"}, {`true`, "0", "no"}, {`null`, "null", "yes"}, {`null`, "0", "no"},
		{`"2027-01-15T09:30:00Z"`, "2027-01-15 10:30:00+01", "maybe"}, {`"2027-01-15T09:30:00Z"`, "2027-01-15", "no"},
		{`"\\x123e4567e89b12d3a456426614174000"`, "123E4567-E89B-12D3-A456-426614174000", "maybe"}, {`"a"`, "A", "no"},
	} {
		row := tracedRow{known: cells{"c": mustParse(t, c[0]).scalar}}
		equal(t, c[0]+" for "+c[1], row.holds("c", c[1]).String(), c[2])
	}
}

func TestWhoReadThisRow(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql(`CREATE TABLE seats (tenant_id varchar(9), line varchar(9), seat bigint, invoice varchar(64),
				PRIMARY KEY (tenant_id, line, seat));
			INSERT INTO seats VALUES ('acme', 'k', 41, 'B'), ('acme', 'k', 42, 'A')`)
		seats := w.addSearch("app.seats", "seats", "line", "number=seat", "invoice")
		seats["target"].(object)["primary_key"] = list("tenant_id", "line", "seat")
		include(w.addSearch("app.find", "invoices", "invoice=id", "fee"), "seats", "app.seats", "invoice=id")
		w.addSearch("app.fees", "invoices", "fee")
		s := w.serve()
		names := map[string]string{}
		call := func(name, tool string, arguments object) jsonValue {
			result := s.call(tool, arguments)
			names[strings.TrimPrefix(result.get("evidence_resource").text, evidenceURI)] = name
			time.Sleep(2 * time.Millisecond) // ids are in order to the millisecond
			return result
		}
		feeIs := func(fee int) []object { return []object{{"property": "fee", "operator": "eq", "value": fee}} }
		call("readA", "app.read", object{"id": "A"})
		call("readB", "app.read", object{"id": "B"})
		s.refuses(errRowNotFound, "app.read", object{"id": "Z"})
		related := call("findA", "app.find", object{"rules": feeIs(55), "include": list("seats")}).get("included_evidence")
		names[strings.TrimPrefix(related.get("seats").text, evidenceURI)] = "related"
		call("keyless", "app.fees", object{"rules": feeIs(42)})
		call("summary", "app.find", object{"measures": list("count")})
		call("seats", "app.seats", object{})
		call("proposeA", "app.fee", object{"id": "A", "value": 1})
		finds := func(want string, filter ...string) {
			w.Helper()
			var found, after []string
			for {
				page := w.ok(slices.Concat(list("evidence", "list", "--json", "--limit", "3"), filter, after)...).json()
				for _, read := range page.get("reads").items {
					found = append(found, names[read.get("id").text]+choose(read.get("match").text == "maybe", "?", ""))
				}
				if page.member("next_after") == nil {
					break
				}
				after = list("--after", page.get("next_after").text)
			}
			equal(w, strings.Join(filter, " "), strings.Join(found, " "), want)
		}
		finds("proposeA summary? keyless? findA readA", "--table", "invoices", "--object", "A")
		finds("summary? keyless? readB", "--table", w.schema+".invoices", "--row", "id=B")
		finds("proposeA summary? findA readA", "--table", "invoices", "--row", "id=A", "--row", "fee=55")
		finds("seats related", "--table", "seats", "--object", `["k",42]`)
		finds("seats", "--table", "seats", "--object", `["acme","k","41"]`)
		finds("", "--table", "seats", "--row", "line=k", "--row", "seat=4")
		w.fails(errUsage, "evidence", "list", "--table", "seats", "--object", "42")
		contains(w, w.ok("evidence", "list", "--table", "seat", "--capability", "app.seat").err, `table "seat"`, `capability "app.seat"`)
		shown := w.ok("evidence", "list", "--object", "A")
		contains(w, shown.out+shown.err, "agent", "maybe: a summary of 1 group", "may have been pruned")

		w.ok("store", "prune", "--older-than", "0s", "--yes")
		finds("proposeA", "--object", "A")
	}, "sqlite", "postgres")
}

func TestExportNamesEachRowOfAChange(t *testing.T) {
	onBanks(t, func(b *bank) {
		b.does("move", transfer("a", "b", 5))
		records := b.exported("--table", "entries", "--object", "5")
		equal(b, "by a key that the apply gave", fieldOfEach(records, "record"), "proposal decision event receipt")
		contains(b, text(records[3]), `"rows":["a","b","5"`, `"after":{"balance":95}`)
		equal(b, "a step's read", fieldOfEach(b.exported("--table", "wallets", "--object", "b"), "record"), "proposal decision event receipt read")
		equal(b, "another table's key", len(b.exported("--table", "entries", "--object", "b")), 0)
		b.config["capabilities"] = []object{b.tools["forget"]}
		b.config["blacklist"] = object{"columns": object{"wallets": list("balance")}}
		lacks(b, text(jsonList(b.exported()...)), `"balance":95`, `"balance":100`)
	}, "sqlite")
}

func TestCellsStayText(t *testing.T) {
	for _, risky := range list("=1+1", "+1", "-1", "@A1", " =1", "\t=1", "＝1", "007", "1e5", "9007199254740993", "1-2", "TRUE", "MAR1", "Jan 5", "'x", "$5") {
		equal(t, risky, csvCell(risky)[:2], `"'`)
	}
	equal(t, "plain", csvCell(`Zürich "a", b`), `"Zürich ""a"", b"`)
	equal(t, "long", len(csvCell(strings.Repeat("é", 40_000))) < 32_767, true)
	random, alphabet := rand.New(rand.NewPCG(1, 2)), []rune("=+-@;,\"' \n\r\t1aé")
	for range 2000 {
		var given []rune
		for range 1 + random.IntN(6) {
			given = append(given, alphabet[random.IntN(len(alphabet))])
		}
		written := csvCell(string(given))
		read, err := csv.NewReader(strings.NewReader(written)).ReadAll()
		equal(t, written, fmt.Sprint(len(read), len(read[0]), err), "1 1 <nil>")
		restored := strings.ReplaceAll(strings.TrimPrefix(read[0][0], "'"), `\u003b`, ";")
		equal(t, "restored", restored, escapeUnseen(string(given)))
		for piece := range strings.SplitSeq(written, ";") {
			equal(t, written+" starts a formula", strings.IndexAny(strings.TrimLeft(piece, `" `), "=+-@") == 0, false)
		}
	}
}

// Only what was written passes for whole.
func FuzzCheckWhole(f *testing.F) {
	whole := map[string]bool{}
	for _, format := range list(exportJSONL, exportCSV) {
		body := exportScope{TakenAt: "2027-01-01T00:00:00.000000Z"}.opening(format) + (&auditRecord{Record: recordRead}).line(format)
		file := body + exportSeal{1, "", hashBytes([]byte(body))}.line(format)
		whole[file] = true
		for end := 0; end < len(file); end += 37 {
			f.Add(file[:end])
		}
		f.Add(file)
		f.Add(file + file)
		f.Add(strings.Replace(file, recordRead, "reed", 1))
	}
	f.Fuzz(func(t *testing.T, file string) {
		report, err := checkWhole(strings.NewReader(file))
		if report.Digest == "" { // which only a ledger can confirm
			equal(t, file, err == nil, whole[file])
		}
	})
}

func TestApplyAsksAboutAnUnsignedApproval(t *testing.T) {
	onEngines(t, func(w *workspace) {
		id := w.approved("app.fee", "A", 0)
		screen, err := w.onTerminal("no\n", "NO_COLOR=1 countersign apply latest")
		contains(w, screen, "- 55", "Nobody signed", "dana", errNotConfirmed.code)
		equal(w, "a refusal fails", err != nil, true)
		w.ok("proposals", "writeback-job", id, "--output", "job.json")
		screen, _ = w.onTerminal("", "countersign apply --job job.json")
		contains(w, screen, "Nobody signed", errNotConfirmed.code)
		w.wantFees("55; 42; 99")
		screen, err = w.onTerminal("yes\n", "countersign apply latest")
		equal(w, screen, err, nil)
		w.wantFees("0; 42; 99")

		isNotAsked := func(commandLine, want string) {
			w.Helper()
			screen, _ := w.onTerminal("", commandLine)
			lacks(w, screen, "Type yes")
			contains(w, screen, want)
		}
		isNotAsked("countersign apply latest", statusAlreadyApplied)
		for fee, ending := range list("--yes", "--json", "| cat", "< /dev/null") {
			w.approved("app.fee", "B", fee)
			isNotAsked("countersign apply latest "+ending, statusApplied)
			w.wantFees(fmt.Sprintf("0; %d; 99", fee))
		}
		w.addReviewers("eli:lead")
		id = w.propose("app.fee", "A", 7)
		isNotAsked("countersign apply latest", errNotApproved.code)
		w.ok(signAs("eli", id)...)
		isNotAsked("countersign apply latest", statusApplied)
		w.wantFees("7; 3; 99")
	}, fileLedger)
}

func TestAnExportIsNotCalledTamperedForWantOfItsConfig(t *testing.T) {
	w := newWorkspace(t, "sqlite")
	w.approved("app.fee", "A", 0)
	w.ok("ledger", "export", "--output", "all.csv")
	w.config = nil
	os.Remove(w.path(defaultConfigPath))
	w.fails(errConfigMissing, "ledger", "verify", "--export", "all.csv")

	w.ok("ledger", "export", "--output", "bare.csv")
	w.editLedger("UPDATE events SET actor = 'x' WHERE kind = ?", eventApproved)
	w.fails(errTampered, "ledger", "verify", "--export", "bare.csv")
}

func TestOnlyAReadPassesForAPrunedOne(t *testing.T) {
	old := time.Now().Add(-time.Hour)
	read := auditRecord{Record: recordRead, ID: newEvidenceID(old), Time: formatInstant(old), Tenant: "a\r\"b,"}
	later, decided := read, read
	later.Time = nowInstant()
	decided.Actor = "dana"
	for _, format := range list(exportJSONL, exportCSV) {
		equal(t, "a read", isOnlyARead(read.line(format), format), true)
		equal(t, "a later one", isOnlyARead(later.line(format), format), false)
		equal(t, "one with an actor", isOnlyARead(decided.line(format), format), false)
		equal(t, "two lines", isOnlyARead(strings.Replace(read.line(format), `\u000d`, "\r", 1)+"\r", format), false)
	}

	w := newWorkspace(t, fileLedger)
	w.propose("app.fee", "A", 0)
	lines := slices.Collect(strings.Lines(w.ok("ledger", "export").out))
	at := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, `{"record":"read"`) })
	with := func(line string) string {
		return w.save("more.jsonl", resealed(w, slices.Insert(slices.Clone(lines), at, line)))
	}
	contains(w, w.ok("ledger", "verify", "--export", with(read.line(exportJSONL))).out, "1 old read")
	disguised := strings.Replace(read.line(exportJSONL), `"time"`, `"record":"decision","time"`, 1)
	w.fails(errTampered, "ledger", "verify", "--export", with(disguised))
}
