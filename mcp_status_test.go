package main

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func (s *session) proposeID(tool string, arguments object) string {
	s.Helper()
	return s.call(tool, arguments).get("proposal_id").text
}

func (s *session) receivePayload() jsonValue {
	return s.receive().get("result").get("structuredContent")
}

// awaitStatus returns once the call has been read.
func (s *session) awaitStatus(id string) int {
	call := s.sendCall(statusTool, object{"proposal_id": id, "wait_seconds": 3600})
	s.request("ping", nil)
	time.Sleep(2 * headPollInterval)
	return call
}

func (w *workspace) rejectFor(id, reason string) {
	w.Helper()
	w.ok("proposals", "reject", id, "--actor", "dana", "--reason", reason, "--yes")
}

// addMemoWriter makes a table whose key the database gives, and a tool that inserts into it.
func (w *workspace) addMemoWriter(name, visible string) object {
	w.sql("CREATE TABLE IF NOT EXISTS memos (id " +
		w.pick("integer GENERATED ALWAYS AS IDENTITY", "integer AUTO_INCREMENT", "integer") +
		" PRIMARY KEY, tenant_id varchar(9) NOT NULL, body varchar(99))")
	if w.family() == "postgres" {
		w.sql("GRANT INSERT, DELETE ON memos TO " + writerName)
	}
	c := w.add(name, "memos", visible, "body")
	c["operation"] = object{"kind": "insert"}
	delete(c["args"].(object), "id")
	delete(c, "lookup")
	delete(c, "conflict_guard")
	return c
}

func TestStatusAnswersWhenTheStateChanges(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.note["approval"] = object{"mode": "human", "expires_after": "2s"}
		s := w.serve()
		id := s.proposeID("app.fee", object{"id": "A", "value": 0})
		pending := `{"proposal_id":"` + id + `","action":"app.fee","state":"pending_review"}`
		equal(w, "a wait that runs out", text(s.call(statusTool, object{"proposal_id": id, "wait_seconds": 0.2})), pending)

		began := time.Now()
		s.awaitStatus(id)
		w.ok("proposals", "approve", id, "--actor", "dana", "--reason", "fine", "--yes")
		contains(w, text(s.receivePayload()), `"state":"approved","reason":"fine"`)
		s.awaitStatus(id)
		w.applies(id, statusApplied)
		equal(w, "state", s.receivePayload().get("state").text, "applied")
		s.call(statusTool, object{"proposal_id": id, "wait_seconds": 50}) // which is final

		expiring := s.proposeID("app.note", object{"id": "B", "value": "x"})
		contains(w, text(s.call(statusTool, object{"proposal_id": expiring, "wait_seconds": 50})), `"state":"expired"`)

		stale := w.approve(s.proposeID("app.fee", object{"id": "B", "value": 0}))
		s.sendCall(statusTool, object{"wait_seconds": 50})
		w.sql("UPDATE invoices SET fee = 1 WHERE id = 'B'")
		w.run("apply", stale)
		contains(w, text(s.receivePayload().get("proposals").items[0]), stale, `"state":"conflict","safe_error_code":`)
		equal(w, "a wait ran out", time.Since(began) > 45*time.Second, false)
	}, "sqlite")
}

func TestWaitingCallsStarveNoOthersAndEndWithTheServer(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := w.serve()
		id := s.proposeID("app.fee", object{"id": "A", "value": 0})
		began := time.Now()
		for range maxWaiting - 1 {
			s.sendCall(statusTool, object{"proposal_id": id, "wait_seconds": 50})
		}
		cancelled := s.awaitStatus(id)
		s.call("app.read", object{"id": "A"})
		s.call(statusTool, object{"proposal_id": id, "wait_seconds": 50}) // one too many

		s.write(fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%d}}`, cancelled))
		s.stdin.Close()
		answered := 0
		for line := range s.lines {
			contains(w, line, "pending_review")
			answered++
		}
		equal(w, "answers", answered, maxWaiting-1)
		equal(w, "exit", s.close(), 0)
		equal(w, "a wait ran out", time.Since(began) > 45*time.Second, false)
	}, "sqlite")
}

func TestStatusIsOnlyOfTheCallersProposals(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s, stranger := w.serve(), w.serve("SYNAPSOR_TENANT_ID=other")
		var ids []string
		for fee := range latestListed + 1 {
			ids = append(ids, s.proposeID("app.fee", object{"id": "A", "value": fee}))
		}
		missing := text(s.refuses(errProposalNotFound, statusTool, object{"proposal_id": "wrp_00000000000000000000"}))
		for _, id := range []string{ids[0], "latest", "wrp_", "a\x00"} {
			equal(w, id, text(stranger.try(statusTool, object{"proposal_id": id, "wait_seconds": 50})), missing)
		}
		stranger.proposeID("app.fee", object{"id": "Z", "value": 1})
		listed := s.call(statusTool, nil).get("proposals").items
		equal(w, "listed", len(listed), latestListed)
		equal(w, "the first", listed[0].get("proposal_id").text, ids[latestListed])
		equal(w, "a colleague's", text(w.serve("SYNAPSOR_PRINCIPAL=other").call(statusTool, nil)), `{"proposals":[]}`)
		w.serve("SYNAPSOR_TENANT_ID=").refuses(errNoBinding, statusTool, nil)

		lacks(w, text(w.session("mcp", "serve", "--read-only").request("tools/list", nil)), statusTool)
		w.note["name"] = "proposal.status"
		contains(w, w.fails(errConfigInvalid, "mcp", "serve").err, statusTool)
	}, "sqlite")
}

func TestStatusGivesOnlyVisibleKeys(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addMemoWriter("app.open", "id body")
		w.addMemoWriter("app.blind", "body")
		s := w.serve()
		for _, c := range [][2]string{{"app.open", "[1]"}, {"app.blind", "[null]"}} {
			id := s.proposeID(c[0], object{"value": "x"})
			w.applies(w.approve(id), statusApplied)
			equal(w, c[0], text(s.call(statusTool, object{"proposal_id": id}).get("keys")), c[1])
		}
	})
}

func TestProposingWhatWasRejectedTellsOfIt(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addMemoWriter("app.memo", "id")
		s, waive := w.serve(), object{"id": "A", "value": 0}
		first := w.approve(s.proposeID("app.fee", waive))
		w.rejectFor(first, "ask for proof")
		other := s.call("app.fee", object{"id": "A", "value": 1})
		lacks(w, text(other), "rejected")
		w.rejectFor(other.get("proposal_id").text, "nor that")
		w.sql("UPDATE invoices SET updated_at = '2026-07-01 00:00:00'")

		again := s.call("app.fee", waive)
		equal(w, "rejection", text(again.get("rejected_before")), `{"proposal_id":"`+first+`","reason":"ask for proof"}`)
		w.wantState(again.get("proposal_id").text, statePending)
		lacks(w, text(w.serve("SYNAPSOR_PRINCIPAL=other").call("app.fee", waive)), "rejected")

		w.rejectFor(s.proposeID("app.memo", object{"value": "x"}), "says nothing")
		contains(w, text(s.call("app.memo", object{"value": "x"})), "says nothing")
		lacks(w, text(s.call("app.memo", object{"value": "y"})), "rejected")
	}, "sqlite")
}

func TestACallersProposalsAreFoundByIndex(t *testing.T) {
	onEngines(t, func(w *workspace) {
		store, explain := w.store(), "EXPLAIN QUERY PLAN "
		if store.shared() {
			explain = "EXPLAIN "
		}
		for index, c := range map[string]struct {
			query string
			args  []string
		}{
			"proposals_by_proposer": {sqlLatestOfProposer, list("1", `'[["a"]]'`, "10")},
			"proposals_awaiting":    {sqlCountPending, list("1", "'2026'")},
			"proposals_rejected":    {sqlLatelyRejected, list("'A'", "'2026'", "'acme'", "'app.fee'")},
		} {
			query := store.sql(c.query)
			for _, arg := range c.args {
				query = strings.Replace(query, "?", arg, 1)
			}
			contains(w, queryText(w, store.db, explain+query), index)
		}
	}, "sqlite")
}

func TestAHostsGrantsOutlastTheMigration(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.ok("store", "init")
		w.shared.sql(`ALTER TABLE evidence DROP subject, DROP sighted, DROP unfiled; ALTER TABLE proposals DROP proposer; ALTER TABLE task_proposals DROP turn;
			DROP INDEX proposals_rejected, proposals_by_object, proposals_with_no_one_key; UPDATE countersign_format SET format = 2;
			GRANT INSERT (change_set) ON proposals TO ` + readerName)
		w.ok("store", "stats")
		w.shared.wantRows("SELECT has_column_privilege('"+readerName+"', 'proposals', 'proposer', 'INSERT')", "true")
	}, sharedLedger)
}

func TestARejectionIsRecalledForTheSameSetInAnotherOrder(t *testing.T) {
	onBanks(t, func(b *bank) {
		id := b.ask("close", `{"ids": ["b", "a"]}`)
		b.ok("proposals", "reject", id, "--reason", "too soon", "--yes", "--actor", "dana")
		again := b.agent().call("bank.close", object{"ids": list("a", "b")})
		equal(b, "reason", again.get("rejected_before").get("reason").text, "too soon")
	}, fileLedger)
}
