package main

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// manualConfig is the demo's config, with the examples of docs/changes.md for its tools.
func manualConfig(t *testing.T) string {
	var tools []string
	manual := string(valueOf(os.ReadFile("docs/changes.md")))
	for _, block := range regexp.MustCompile("(?s)```json\n(.*?)```").FindAllStringSubmatch(manual, -1) {
		tools = append(tools, block[1])
	}
	equal(t, "examples", len(tools), 4)
	others := text(mustParse(t, demoConfig()).without("capabilities"))
	return strings.TrimSuffix(others, "}") + `, "capabilities": [` + strings.Join(tools, ",") + "]}"
}

func TestConfigErrorsInChanges(t *testing.T) {
	source := manualConfig(t)
	_, report := checkConfig(mustParse(t, source))
	equal(t, "errors in the examples", reportText(report.Errors), "")
	const transfer, insert, remove, set = "$.capabilities[0].", "$.capabilities[1].", "$.capabilities[2].", "$.capabilities[3]."
	for _, c := range [][3]string{ // replace the first of this, with this, and get this error
		{`"name": "taker"`, `"name": "giver"`, "INVALID_STEP " + transfer + "steps[1].name"},
		{`"from_step": "giver"`, `"from_step": "record"`, "INVALID_STEP " + transfer + "steps[2].patch.giver_id.from_step"},
		{`"steps": [`, `"visible_columns": ["id"], "steps": [`, "INVALID_STEP " + transfer + "visible_columns"},
		{`"table": "wallets", "primary_key": "id"`, `"table": "wallets", "primary_key": "code"`, "INVALID_STEP " + transfer + "steps[1].target"},
		{`["id", "credits"]`, `["id"]`, "RELATIVE_COLUMN_NOT_VISIBLE " + transfer + "steps[0].patch.credits"},
		{`"generate": "now"`, `"generate": "now", "fixed": 1`, "INVALID_PATCH_BINDING " + transfer + "steps[2].patch.made_at"},
		{`"generate": "now"`, `"generate": "now", "clearable": true`, "INVALID_PATCH_BINDING " + transfer + "steps[2].patch.made_at.clearable"},
		{`"from_arg": "cents"`, `"add_from_arg": "cents"`, "INVALID_PATCH_BINDING " + insert + "patch.cents"},
		{`["invoice_id", "cents"]`, `["invoice_id", "cents", "tenant_id"]`, "TENANT_KEY_WRITABLE " + insert + "allowed_columns[2]"},
		{`["invoice_id", "cents"]`, `["invoice_id", "cents"], "conflict_guard": {"column": "v"}`, "INVALID_OPERATION " + insert + "conflict_guard"},
		{`["id", "label"]`, `["id", "label"], "patch": {"label": {"fixed": ""}}`, "INVALID_OPERATION " + remove + "patch"},
		{`, "conflict_guard": { "weak_guard_ack": true }`, ``, "CONFLICT_GUARD_REQUIRED " + remove + "conflict_guard"},
		{`"tag": { "type": "string" }`, `"tag": { "type": "string_array" }`, remove + "lookup.id_from_arg"},
		{`"max_rows": 100, `, ``, "INVALID_MAX_ROWS " + set + "operation.max_rows"},
		{`"max_rows": 100`, `"max_rows": 1001`, set + "operation.max_rows"},
		{`"cardinality": "set", `, ``, "INVALID_SET " + set + "operation.cardinality"},
		{`"from_item": "cents"`, `"from_item": "cent"`, set + "patch.late_fee_cents.from_item"},
		{`"from_item": "cents"`, `"from_arg": "fees"`, "INVALID_PATCH_ARG " + set + "patch.late_fee_cents.from_arg"},
		{`"fields": { `, `"fields": { "tenantId": {"type": "string"}, `, "MODEL_CONTROLLED_RESERVED_ARG " + set + "args.fees.fields.tenantId"},
		{`["id", "late_fee_cents"]`, `["id"]`, "INVALID_AGGREGATE_BOUND " + set + "operation.aggregate_bounds"},
		{`"column": "late_fee_cents"`, `"column": "id"`, "could never fail"},
	} {
		_, report := checkConfig(mustParse(t, strings.Replace(source, c[0], c[1], 1)))
		contains(t, "with "+c[1]+": "+reportText(report.Errors), c[2])
	}
}
