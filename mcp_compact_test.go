package main

import (
	"fmt"
	"strings"
	"testing"
)

// addManyTools has a read and a search for each of so many tables, which need not exist.
func (w *workspace) addManyTools(tables int) {
	for i := range tables {
		table := fmt.Sprint("thing_", i)
		read := w.add("app.get_"+table, table, "id title parent_id created_at", "")
		search := w.addSearch("app.find_"+table, table, "id", "title", "parent_id", "created_at")
		for _, tool := range []object{read, search} {
			include(tool, "children", fmt.Sprint("app.find_thing_", (i+1)%tables), "parent_id=id")
		}
	}
}

func (s *session) found(query string) (names []string) {
	for _, tool := range s.call("find_tools", object{"query": query}).get("tools").items {
		names = append(names, tool.get("name").text)
	}
	return names
}

func TestACompactListLeadsToEveryTool(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, "sqlite")
	w.config["tool_list"] = "compact"
	w.addSearch("app.find_order_lines", "secret_table", "id", "sku=secret_column")
	w.addSearch("app.find_orders", "orders", "id", "shippedAt")["description"] = "What customers have bought. 订单列表"
	w.addInvoiceSearch()
	w.addManyTools(60)
	s := w.serve()
	var listed []string
	for _, tool := range s.request("tools/list", nil).get("result").get("tools").items {
		listed = append(listed, tool.get("name").text+" "+tool.get("annotations").get("readOnlyHint").text)
	}
	equal(t, "listed", joinNames(listed),
		"find_tools true, describe_tool true, call_read true, call_proposal false, proposal_status true")
	for query, want := range map[string]string{
		"order": "app.find_orders", "the OrderLine rows": "app.find_order_lines", "SKU": "app.find_order_lines",
		"customer": "app.find_orders", "ship": "app.find_orders", "订单": "app.find_orders",
		"find thing 57": "app.find_thing_57", "app.get_thing_5": "app.get_thing_5", "propose a fee": "app.fee",
	} {
		equal(t, query, s.found(query)[0], want)
	}
	equal(t, "what is not public", len(s.found("secret")), 0)
	all := map[string]bool{}
	for page := numberScalar("1"); !page.isNull(); {
		result := s.call("find_tools", object{"page": page.text, "query": ""})
		for _, tool := range result.get("tools").items {
			all[tool.get("name").text] = true
			described := s.call("describe_tool", object{"name": tool.get("name").text})
			equal(t, "call_with", described.get("call_with").text, tool.get("call_with").text)
			lacks(t, text(described), "secret", `"enum":["app.`)
		}
		page = result.get("next_page").scalar
	}
	equal(t, "all but filter_gc", len(all), 126+8)

	through := func(name string, arguments any) object { return object{"name": name, "arguments": arguments} }
	equal(t, "a read", s.call("call_read", through("app_read", `{"id": "A"}`)).get("data").get("fee").text, "55")
	equal(t, "a search", len(s.call("call_read", object{"name": "app.find"}).get("rows").items), 2)
	equal(t, "by name", s.call("app.read", object{"id": "B"}).get("data").get("fee").text, "42")
	proposal := through("app.fee", object{"id": "A", "value": 1})
	contains(t, text(s.refuses(errArgNotAllowed, "call_read", proposal)), "call_proposal")
	for _, name := range list("filter_init", "filter_gc", "call_proposal", "proposal_status") {
		s.refuses(errArgNotAllowed, "call_read", through(name, proposal))
	}
	s.refuses(errArgNotAllowed, "call_proposal", through("filter_gc", nil))
	contains(t, text(s.refuses(errArgNotAllowed, "describe_tool", object{"name": "app.raed"})), "app.read")
	s.refuses(errBindingForged, "call_read", through("app.read", object{"id": "Z", "tenant_id": "other"}))
	equal(t, "none so far", len(s.call("proposal_status", nil).get("proposals").items), 0)
	w.wantState(s.call("call_proposal", proposal).get("proposal_id").text, statePending)

	s = w.session("mcp", "serve", "--read-only")
	lacks(t, text(s.request("tools/list", nil))+joinNames(s.found("fee filter")), "proposal", "app.fee", "filter_")
	s.refuses(errProposalsOff, "call_read", proposal)
	contains(t, w.ok("tools", "preview").out, "call_read", "134 tools")
}

func TestToolSchemasSayWhatAModelNeeds(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, "sqlite")
	long := "billing.find_subscription_entitlement_feature_removals"
	w.addSearch(long+"_a", "invoices", "id")
	search := w.addSearch(long+"_b", "invoices", "id", "late=fee|gt(IT, 50)", "n=note.n")
	properties := search["translation"].(object)["properties"].(jsonValue)
	properties.member("id").set("type", toJSON("uuid"))
	w.note["patch"], w.note["args"] = object{"note": object{"fixed": "paid"}}, object{"id": object{"type": "string"}}
	w.sql(`UPDATE invoices SET note = '{"n": 5}' WHERE id = 'B'`)
	s := w.session("mcp", "serve", "--tool-names", "underscore")
	tools := s.request("tools/list", nil).get("result").get("tools")
	contains(t, text(tools), `Propose note \"paid\" for one invoice`, "id: uuid; late: boolean; n: json", "value_json")
	var checkTypes func(schema jsonValue)
	checkTypes = func(schema jsonValue) {
		kind := schema.get("type")
		equal(t, text(schema), kind.kind == jsonString && (kind.text != "object" || schema.member("properties") != nil), true)
		for _, inner := range schema.get("properties").items {
			checkTypes(inner)
		}
		if kind.text == "array" {
			checkTypes(schema.get("items"))
		}
	}
	for _, tool := range tools.items {
		checkTypes(tool.get("inputSchema"))
		equal(t, tool.get("name").text, len("mcp__synapsor__"+tool.get("name").text) <= 60, true)
	}
	name := tools.items[4].get("name").text
	equal(t, "the other", s.call(tools.items[3].get("name").text, nil).get("rows").items[0].member("late") == nil, true)
	s.call(strings.ReplaceAll(long, ".", "_")+"_b", nil)

	for _, sent := range list(
		`{"rules": "[{\"property\": \"id\", \"operator\": \"eq\", \"value\": \"B\"}]"}`,
		`{"rules": {"property": "id", "operator": "in", "value": "[\"B\", \"C\"]"}, "page_token": "", "filter_id": ""}`,
		`{"rules": ["{\"property\": \"id\", \"operator\": \"between\", \"value\": \"[\\\"B\\\", \\\"C\\\"]\"}"]}`,
		`{"rules": [{"property": "late", "operator": "eq", "value": "false", "combine": null, "rules": null}]}`,
		`{"rules": [{"property": "n", "operator": "is_not_null", "value": "", "combine": "AND", "rules": []}]}`,
		`{"rules": [{"property": "", "operator": null, "value": "", "combine": "OR",
			"rules": "[{\"property\": \"n\", \"operator\": \"gt\", \"value\": \"\", \"value_json\": \"4\"}]"}]}`,
		`{"sort": "[{\"property\": \"late\", \"direction\": null}]", "limit": "1", "rules": "", "group_by": []}`,
	) {
		rows := s.request("tools/call", object{"name": name, "arguments": mustParse(t, sent)}).
			get("result").get("structuredContent").get("rows").items
		equal(t, sent, len(rows) == 1 && rows[0].get("id").text == "B", true)
	}
	equal(t, `"" is a value`, s.column(name, "id", object{"rules": rules(where("id", "gt", ""))}), "A B")
	equal(t, "so is a list's text", s.column(name, "id", object{"rules": rules(where("id", "eq", `["A"]`))}), "")
	s.refuses(errRule, name, object{"rules": rules(object{"property": "id", "operator": "eq", "value": "A", "combine": "OR"})})
	s.call("proposal_status", object{"proposal_id": "", "wait_seconds": ""})
}

func BenchmarkStartWithAThousandTools(b *testing.B) {
	w := newWorkspace(b, "sqlite")
	w.addManyTools(500)
	written := marshal(w.config)
	for _, style := range list("compact", "full") {
		b.Run(style, func(b *testing.B) {
			for b.Loop() {
				cfg, report := checkConfig(valueOf(parseJSON(written)))
				equal(b, "valid", report.OK, true)
				cfg.ToolList = style
				newToolbox(cfg, nil)
				servedTools(cfg, true)
			}
		})
	}
}

func TestAWideSearchIsDescribedBriefly(t *testing.T) {
	equal(t, "wide", describeByProperties(strings.Split("abcdefghijklmn", "")), "Find rows by a, b, c, d, e, f, g, h, i, j, k, l and 2 more.")
}
