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

func TestADecisionNamesWhatItsReviewerSaw(t *testing.T) {
	onEngines(t, func(w *workspace) {
		id := w.propose("app.fee", "A", 0)
		app, path := w.ui(), "proposals/"+id+"/"
		seen := func(which string) object {
			checks, body := app.api(200, path+"checks", nil), app.approval(id)
			body["confirm"], body["reason"] = which, "a reason"
			body["last_event"], body["staleness"] = checks.get("last_event").text, checks.get("staleness").text
			return body
		}
		early := seen("reject")
		for _, change := range list("status = 'paid'", "fee = 1") {
			approval := seen("approve")
			w.sql("UPDATE invoices SET " + change)
			app.refuses(errVersionConflict, path+"approve", approval)
		}
		app.api(200, path+"approve", seen("approve"))
		contains(w, text(app.api(409, path+"reject", early)), "since you looked, dana approved it")
		app.refuses(errState, path+"reject", object{"confirm": "reject", "reason": "blindly"})
		_, err := declineProposal(w.store(), verdict{id: id, lastEvent: early["last_event"].(string)}, eventRejected)
		equal(w, "under the ledger's lock", isAny(err, errState), true)
		w.wantState(id, stateApproved)
		app.api(200, path+"reject", seen("reject"))
	})
}

func (a *webApp) titles(query string) (titles []string) {
	a.Helper()
	for _, entry := range a.api(200, "queue?"+query, nil).get("entries").items {
		titles = append(titles, entry.get("title").text)
	}
	equal(a, "the total of "+query, a.api(200, "queue/total?"+query, nil).get("count").count(), len(titles))
	return titles
}

func TestQueueFindsAnyPartOfATitleInAnyCase(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addPurses(3)
		w.sql(`UPDATE invoices SET id = 'ÄRGER-Жук_5%' WHERE id = 'B'`)
		w.propose("app.fee", "A", 0)
		w.propose("app.note", "ÄRGER-Жук_5%", "delete purse")
		w.proposeJSON("app.top_up", `{"ids": ["1", "2"], "amount": "1"}`)
		w.proposeJSON("app.drop", `{"id": "3"}`)
		w.proposeJSON("app.pay", `{"id": "1", "amount": "1"}`)
		app := w.ui()
		finds := func(search string) []string { return app.titles("search=" + url.QueryEscape(search)) }
		for search, want := range map[string]string{
			"ärger-жУК": "[invoice ÄRGER-Жук_5%]", "delete PURSE": "[delete purse 3]", "object": "[]", "r_er": "[]",
			"2 Rows of": "[update 1 row of purses, insert 2 rows into slips update 2 rows of purses]", "fee invoice": "[invoice A]",
		} {
			equal(w, search, fmt.Sprint(finds(search)), want)
		}
		random := rand.New(rand.NewPCG(21, 1))
		for _, title := range app.titles("") {
			letters := []rune(choose(random.IntN(2) == 0, strings.ToUpper(title), title))
			for end := range letters { // as it is typed, and as any part of it is pasted
				for _, part := range list(string(letters[:end+1]), string(letters[random.IntN(end+1):end+1])) {
					equal(w, part+" finds "+title, slices.Contains(finds(part), title), true)
				}
			}
		}
	}, "sqlite")
}

func TestQueueNamesOpenProposalsForTheSameRow(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addPurses(4)
		w.add("app.label", "purses", "id label", "label")
		w.addCounters(2)
		ids := map[string]string{
			"set":   w.proposeJSON("app.top_up", `{"ids": ["1", "2", "4"], "amount": "1"}`),
			"steps": w.proposeJSON("app.pay", `{"id": "2", "amount": "1"}`),
			"one":   w.approved("app.label", "1", "x"),
			"apart": w.propose("app.label", "3", "x"),
			"table": w.propose("app.count", "1", "5"),
		}
		w.ok("proposals", "reject", w.propose("app.label", "3", "y"), "--reason", "no", "--yes")
		app := w.ui()
		for name, want := range map[string][]string{"set": {"one", "steps"}, "steps": {"set"}, "one": {"set"}, "apart": nil, "table": nil} {
			rivals := app.api(200, "queue/rivals?id="+ids[name], nil).get(ids[name])
			equal(w, "rivals of "+name, len(rivals.items), len(want))
			for _, other := range want {
				contains(w, text(rivals), ids[other])
			}
		}
	}, "sqlite")
}

func TestABrokenConfigLeadsToNoOtherLedger(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.config["storage"] = object{"sqlite_path": "own.db"}
		id := w.propose("app.fee", "A", 0)
		app, named := w.ui(), w.ui("--store", "own.db", "--env-file", w.save("vars.env", ""))
		w.save(defaultConfigPath, "{")
		app.api(409, "queue", nil)
		command := named.api(200, "proposals/"+id, nil).get("apply_command").text
		contains(w, command, "countersign apply "+id+" --store own.db --env-file ", "vars.env")
		os.Remove(w.path(defaultConfigPath))
		app.refuses(errConfigMissing, "queue", nil)
	}, fileLedger)
}

func TestDigestShowsTheOddOneOut(t *testing.T) {
	many := strings.Fields(`"9" "10" "-2.5" "4" "4" null "5" "6" "7"`)
	for want, values := range map[string][]string{
		`{"values":[{"value":"1","rows":2},{"value":"\"1\"","rows":1}]}`:                                                  {`"1"`, "1", "", "1"},
		`{"values":[{"value":"\"4\"","rows":2},{"value":"null","rows":1}],"others":6,"least":"\"-2.5\"","most":"\"10\""}`: many,
		`{"others":7}`: strings.Fields(`1 2 3 4 5 6 "x"`),
		`{"others":7,"least":"subtract 9","most":"add 10"}`: strings.Split("add 1,add 2,add 10,add 4,add 5,subtract 9,subtract 1", ","),
	} {
		equal(t, "spread", string(marshal(spreadOf(values))), want)
	}
}

// BenchmarkQueue asks what the review page asks, of 100,000 pending proposals whose newest 50 are sets of 1,000 rows.
func BenchmarkQueue(b *testing.B) {
	for _, engine := range list(fileLedger, sharedLedger) {
		w := newWorkspace(b, engine)
		w.addPurses(1000)
		w.propose("app.fee", "A", 0)
		w.editLedger(`WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 99949)
			INSERT INTO proposals (id, state, head, mode, tenant_id, action, object_id, evidence_id, expires_at, created_at,
				updated_at, change_set)
			SELECT 'wrp_copy' || i, state, head, mode, tenant_id, action, 'INV-' || i, evidence_id, expires_at, created_at,
				updated_at, replace(change_set, '"A"', '"INV-' || i || '"') FROM n, proposals`)
		agent, newest := w.serve(), url.Values{}
		for amount := range queuePage {
			arguments := object{"ids": mustParse(w, purseIDs(1000)), "amount": fmt.Sprint(amount + 1)}
			newest.Add("id", agent.call("app.top_up", arguments).get("proposal_id").text)
		}
		app := w.ui()
		b.Run(engine+"/first", func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				fresh := w.ui()
				b.StartTimer()
				fresh.send("/api/queue?status=pending_review", nil)
			}
		})
		for _, asked := range [][2]string{
			{"page", "queue?status=pending_review"},
			{"last", "queue?status=pending_review&after=wrp_copy60"},
			{"total", "queue/total?status=pending_review"},
			{"search", "queue?status=pending_review&search=invoice+inv-77777"},
			{"rivals", "queue/rivals?" + newest.Encode()},
			{"open", "proposals/" + newest.Get("id")},
		} {
			app.api(200, asked[1], nil)
			b.Run(engine+"/"+asked[0], func(b *testing.B) {
				for b.Loop() {
					app.send("/api/"+asked[1], nil)
				}
			})
		}
	}
}
