package main

import (
	"fmt"
	"testing"
)

// listed is all that a list shows or searches of a change.
func listed(c changeSet) string {
	if !c.isWellFormed() {
		return "damaged"
	}
	p := &proposal{Change: c}
	return fmt.Sprint(listRow(p), p.rowKeys(nil), p.hash(), *briefOf(new(config), &c))
}

func TestOutlineListsLikeTheWholeChange(t *testing.T) {
	onEngines(t, func(w *workspace) {
		s := newShop(w)
		w.addCounters(200)
		w.add("app.many", "counters", "id n", "n")["operation"] = object{"cardinality": "set", "max_rows": 200}
		many := w.config["capabilities"].([]object)
		many[len(many)-1]["args"].(object)["id"] = object{"type": "string_array"}
		var keys []string
		for row := range 200 {
			keys = append(keys, fmt.Sprint(row))
		}
		set := w.ok("propose", "app.many", "--json", string(marshal(object{"id": keys, "value": "-1"})))
		ids := list(w.propose("app.note", "A", `"},{"\`), s.agreed("buy", `{"purse": 1, "cents": 30}`))
		var p *proposal
		for _, id := range append(ids, set.json().get("proposal_id").text) {
			p = valueOf(w.store().proposal(id))
			equal(w, "as listed", listed(outlineOf(p.changeText)), listed(p.Change))
			equal(w, "cut short", listed(outlineOf(p.changeText[:len(p.changeText)/2])), "damaged")
		}
		whole := valueOf(w.store().listProposals(proposalFilter{object: "199", limit: 1})).Proposals[0]
		equal(w, "a list that was not asked for outlines", text(toJSON(whole.Change)), text(toJSON(p.Change)))
		outlined := valueOf(w.store().listProposals(proposalFilter{object: "199", limit: 1, outlines: true}))
		last := outlined.Proposals[0].Change.Operations[199]
		equal(w, "the last row's values are not read", last.Before["n"], p.Change.Operations[0].Before["n"])
	}, fileLedger)
}

func FuzzStoredParts(f *testing.F) {
	f.Add(`{"a":[1,{"b":"},\"\\"}],"operations":[{"kind":"update","primary_key":{}}],"c:":{}}`)
	f.Add(`["x",[],{"a":"\\"}]`)
	f.Add(`{"operations":[{"\`)
	f.Fuzz(func(t *testing.T, given string) {
		outlineOf(given)
		tree, err := parseJSON([]byte(given))
		if err != nil || tree.kind < jsonArray {
			return
		}
		count := 0
		for _, value := range storedParts(string(tree.appendTo(nil, false))) {
			equal(t, "a part", value, string(tree.items[count].appendTo(nil, false)))
			count++
		}
		equal(t, "parts", count, len(tree.items))
	})
}
