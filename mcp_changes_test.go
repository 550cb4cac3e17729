package main

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"
)

// invoiceStep is a step whose row the argument of its own name finds.
func (w *workspace) invoiceStep(name, visible, column string, binding object) object {
	return object{
		"name": name, "lookup": object{"id_from_arg": name}, "visible_columns": strings.Fields(visible),
		"target": object{"schema": w.schema, "table": "invoices", "primary_key": "id", "tenant_key": "tenant_id"},
		"patch":  object{column: binding}, "allowed_columns": list(column),
		"conflict_guard": object{"column": "updated_at"},
	}
}

// addTwoInvoiceTool takes giver, taker and value.
func (w *workspace) addTwoInvoiceTool(name, visible, ofGiver, ofTaker string) object {
	c := object{
		"name": name, "kind": "proposal", "source": "app",
		"args": object{"giver": object{"type": "string"}, "taker": object{"type": "string"}, "value": object{"type": "number"}},
		"steps": []object{
			w.invoiceStep("giver", visible, "fee", object{ofGiver: "value"}),
			w.invoiceStep("taker", visible, "fee", object{ofTaker: "value"}),
		},
	}
	w.config["capabilities"] = append(w.config["capabilities"].([]object), c)
	return c
}

// asSetOfIDs turns a tool that takes id into one that takes ids.
func asSetOfIDs(c object) object {
	delete(c["args"].(object), "id")
	c["args"].(object)["ids"] = object{"type": "string_array"}
	c["lookup"] = object{"id_from_arg": "ids"}
	c["operation"] = object{"kind": "update", "cardinality": "set", "max_rows": maxSetRows}
	return c
}

func asDifference(c object, column string) object {
	c["args"].(object)["value"] = object{"type": "number"}
	c["patch"] = object{column: object{"add_from_arg": "value"}}
	return c
}

func (s *session) listed(name string) jsonValue {
	for _, tool := range s.request("tools/list", nil).get("result").get("tools").items {
		if tool.get("name").text == name {
			return tool
		}
	}
	s.Fatalf("%s is not listed", name)
	return jsonValue{}
}

// readAllOf reads everything that the model can learn of a proposal.
func (s *session) readAllOf(id string) string {
	proposal := s.resource(proposalURI + id)
	return text(proposal) + text(s.resource(replayURI+id)) + text(s.resource(proposal.get("evidence_resource").text)) +
		text(s.call(statusTool, object{"proposal_id": id}))
}

func TestTheModelsViewOfEachKindOfChange(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addTwoInvoiceTool("app.move", "id fee", "subtract_from_arg", "add_from_arg")
		w.addMemoWriter("app.memo", "id body")
		asSetOfIDs(w.add("app.notes", "invoices", "id note", "note"))
		w.sql("UPDATE invoices SET note = 'old'")
		w.note["patch"].(object)["note"].(object)["clearable"] = true
		remove := w.add("app.remove", "invoices", "id", "")
		remove["kind"], remove["operation"], remove["conflict_guard"] = "proposal", object{"kind": "delete"}, w.fee["conflict_guard"]
		s := w.serve()
		for _, c := range []struct {
			tool           string
			arguments      object
			listed, result string
		}{
			{"app.move", object{"giver": "A", "taker": "B", "value": 5},
				"Propose lowering fee by value for one invoice (giver), and raising fee by value for one invoice (taker)",
				`"steps":[{"diff":{"fee":{"before":55,"proposed":50,"add":"-5"}},"step":"giver"},`},
			{"app.memo", object{"value": "x"}, `"idempotentHint":false`,
				`"operation":"insert","diff":{"body":{"proposed":"x"}},"evidence`},
			{"app.notes", object{"ids": list("A", "B"), "value": "x"},
				`"ids":{"type":"array","items":{"type":"string"},"maxItems":1000}`, `"rows":2,"evidence`},
			{"app.note", object{"id": "A", "clear": list("value")},
				`"items":{"type":"string","enum":["value"]}}`, `{"note":{"before":"old","proposed":null}}`},
			{"app.remove", object{"id": "B"}, "Propose deleting one invoice", `"operation":"delete","evidence`},
		} {
			contains(w, text(s.listed(c.tool)), c.listed, `"rationale"`)
			made := s.call(c.tool, c.arguments)
			contains(w, text(made), c.result)
			c.arguments["rationale"] = "in other words"
			again := s.call(c.tool, c.arguments)
			equal(w, "repeated", again.get("repeated").text, "true")
			equal(w, "a repeat", text(again.without("repeated")), text(made))
			contains(w, s.readAllOf(made.get("proposal_id").text), c.result)
		}
		contains(w, text(s.refuses(errRowNotFound, "app.notes", object{"ids": list("A", "Z"), "value": "x"})), "ids[1]")
		contains(w, text(s.refuses(errRowNotFound, "app.move", object{"giver": "A", "taker": "Z", "value": 1})), "taker")
		lacks(w, s.transcript.String(), hiddenMarker)
	}, "sqlite", "postgres")
}

func TestNoRecordOfStepsShowsAColumnThatIsHiddenToday(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.sql("UPDATE invoices SET fee = 7770000")
		move := w.addTwoInvoiceTool("app.move", "id fee", "subtract_from_arg", "add_from_arg")
		both := w.addTwoInvoiceTool("app.both", "id", "from_arg", "from_arg")
		var ids []string
		for _, tool := range list("app.move", "app.both") {
			id := w.serve().proposeID(tool, object{"giver": "A", "taker": "B", "value": 1})
			w.applies(w.approve(id), statusApplied)
			revert := w.ok("revert", id, "--actor", "operator", "--json").json().get("proposal_id").text
			w.applies(w.approve(revert), statusApplied)
			ids = append(ids, id, revert)
		}
		contains(w, w.serve().readAllOf(ids[0]), "7770001")
		move["steps"] = both["steps"]
		s := w.serve()
		for _, id := range ids {
			lacks(w, s.readAllOf(id), "7770000", "7770001", "7769999", "proposal_hash")
		}
	}, "sqlite", "postgres")
}

func TestAValidatorJudgesListsAndSeesNoRationale(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.save("rules.json", `{"properties": {"ids": {"maxItems": 1}, "value": {}}, "additionalProperties": false}`)
		asSetOfIDs(w.note)["validation_engine"] = object{"_type": "file", "path": "rules.json"}
		s := w.serve()
		s.call("app.note", object{"ids": list("A"), "value": "x", "rationale": "why"})
		contains(w, s.try("app.note", object{"ids": list("A", "B"), "value": "x"}).get("message").text, "ids")
	}, fileLedger)
}

func TestRowChangedForStepsAndOwnDifferences(t *testing.T) {
	onEngines(t, func(w *workspace) {
		w.addTwoInvoiceTool("app.move", "id fee", "subtract_from_arg", "add_from_arg")
		w.addTwoInvoiceTool("app.both", "id fee", "from_arg", "from_arg")
		s, both := w.serve(), object{"giver": "A", "taker": "B", "value": 1}
		s.call("app.read", object{"id": "A"})
		s.call("app.read", object{"id": "B"})
		for _, move := range []object{{"giver": "A", "taker": "B", "value": 5}, {"giver": "B", "taker": "A", "value": 2}} {
			w.applies(w.approve(s.proposeID("app.move", move)), statusApplied)
		}
		s.call("app.both", both)

		w.sql("UPDATE invoices SET fee = 7 WHERE id = 'B'")
		s.call("app.move", both) // a difference holds for any value
		refusal := s.refuses(errRowChanged, "app.both", both)
		equal(w, "data", text(refusal.get("data")), `[{"step":"taker","item":0,"row":{"id":"B","fee":7}}]`)
		w.applies(w.approve(s.proposeID("app.both", both)), statusApplied)
		s.call("app.both", object{"giver": "B", "taker": "A", "value": 2})

		w.sql("UPDATE invoices SET fee = 8")
		equal(w, "rows", len(s.refuses(errRowChanged, "app.both", both).get("data").items), 2)
		s.call("app.fee", object{"id": "A", "value": 0})
		s.call("app.fee", object{"id": "B", "value": 0})
	})
}

func TestRowChangedForAThousandRowsAfterASearch(t *testing.T) {
	onEngines(t, func(w *workspace) {
		asSetOfIDs(w.addCounters(maxSetRows))["visible_columns"] = list("id", "n", "wide")
		w.sql("ALTER TABLE counters ADD COLUMN wide varchar(400); UPDATE counters SET wide = '" + strings.Repeat("x", 400) + "'")
		finder := w.addFinder("app.find", object{"id": object{}, "n": object{}})
		finder["target"].(object)["table"] = "counters"
		s := w.serve()
		search := func() {
			for page := s.call("app.find", nil); page.get("has_more").text == "true"; {
				page = s.call("app.find", object{"page_token": page.get("next_page_token").text})
			}
		}
		var ids []string
		for id := range maxSetRows {
			ids = append(ids, strconv.Itoa(id))
		}
		all := object{"ids": ids, "value": 5000}
		search()
		w.sql("UPDATE counters SET n = -1 WHERE id >= 40")
		refusal := s.refuses(errRowChanged, "app.count", all)
		contains(w, refusal.get("message").text, "960 rows")
		equal(w, "the first", refusal.get("data").items[0].get("item").text, "40")
		equal(w, "the last", text(refusal.get("data").items[959]), `{"item":999,"row":{"id":999,"n":-1}}`)

		began := time.Now()
		made := s.call("app.count", all)
		w.Log("a proposal of 1,000 rows took", time.Since(began))
		read := s.resource(made.get("evidence_resource").text).get("data").items[0]
		equal(w, "evidence", fmt.Sprint(len(read.get("rows").items), " ", read.get("rows_left_out").text), "500 500")

		w.applies(w.approve(made.get("proposal_id").text), statusApplied)
		began = time.Now()
		s.call("app.count", object{"ids": ids, "value": 5001})
		w.Log("one that follows its own took", time.Since(began))
	})
}

func TestAnUnknownFieldIsRefusedWithItsItem(t *testing.T) {
	items := map[string]argument{"items": {Type: typeObjects, Fields: map[string]argument{"n": {Type: "number"}}}}
	_, err := checkArguments(items, mustParse(t, `{"items": [{"n": 1}, {"m": 1}]}`), "", noTrustedNames)
	equal(t, "message", asFault(err).message, `items[1] has no field "m"; it takes n`)
}
