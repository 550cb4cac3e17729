//go:build !minimal

// The bench family measures this program, and other MCP servers beside it, as child
// processes over real stdio, or HTTP on loopback. It works in a temporary folder, and in
// a database that the user names it touches only the scratch tables that it has made.

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// percentile returns the value at a rank from 0 to 1.
func percentile(samples []float64, rank float64) float64 {
	return slices.Sorted(slices.Values(samples))[int(rank*float64(len(samples)-1)+0.5)]
}

// peakMemory adds up the peak resident bytes of a process and its descendants. It is 0 off Linux.
func peakMemory(pid int) (bytes float64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if _, peak, found := strings.Cut(string(status), "VmHWM:"); found {
		fmt.Sscan(peak, &bytes)
		bytes *= 1024
	}
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for _, child := range strings.Fields(string(children)) {
			id, _ := strconv.Atoi(child)
			bytes += peakMemory(id)
		}
	}
	return bytes
}

// processorTime is what a process has used so far, in microseconds. It is 0 off Linux.
func processorTime(pid int) (micros float64) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	for _, thread := range threads {
		var nanos float64
		figures, _ := os.ReadFile(thread)
		fmt.Sscan(string(figures), &nanos)
		micros += nanos / 1e3
	}
	return micros
}

// fixtureToken is synapsor-fixture-tokenizer-v1. It is for repeatable comparison, and is no model's tokenizer.
var fixtureToken = regexp.MustCompile(`[A-Za-z0-9_]+|[^\s\v\p{Z}\x{FEFF}]`)

func countTokens(text string) (count int) {
	for _, token := range fixtureToken.FindAllString(text, -1) {
		count++
		if token[0] >= 0xf0 { // two UTF-16 units
			count++
		}
	}
	return count
}

type efficiencyReport struct {
	Benchmark string `json:"benchmark"`
	Fixture   string `json:"fixture"`
	Tokenizer struct {
		Name    string `json:"name"`
		Version int    `json:"version"`
		Method  string `json:"method"`
	} `json:"tokenizer"`
	Note  string                  `json:"note"`
	Paths bothPaths[pathMeasures] `json:"paths"`
	Plans bothPaths[[]string]     `json:"scripted_plans"`
}

type bothPaths[T any] struct {
	Generic  T `json:"generic_database_mcp_reference"`
	Semantic T `json:"synapsor_runner_semantic_path"`
}

type pathMeasures struct {
	Tools             int  `json:"exposed_tools"`
	ListBytes         int  `json:"serialized_tools_list_bytes"`
	ListTokens        int  `json:"serialized_tools_list_tokens"`
	SchemaBytes       int  `json:"schema_context_bytes"` // results that only describe the database
	SchemaTokens      int  `json:"schema_context_tokens"`
	ResultBytes       int  `json:"business_result_bytes"`
	ResultTokens      int  `json:"business_result_tokens"`
	Calls             int  `json:"scripted_tool_calls"`
	RawSQL            bool `json:"exposes_raw_sql"`
	WriteCredentials  bool `json:"exposes_write_credentials"` // the model's calls can write
	ApprovalSeparated bool `json:"approval_separated"`
	StaleRowChecked   bool `json:"stale_row_conflict_checked"`
}

func (m *pathMeasures) addTools(tools jsonValue) {
	list := `{"tools":` + string(marshal(tools)) + `}`
	m.Tools = len(tools.items)
	m.ListBytes = len(list)
	m.ListTokens = countTokens(list)
	m.RawSQL = slices.ContainsFunc(tools.items, func(tool jsonValue) bool {
		return tool.get("inputSchema").get("properties").member("sql") != nil
	})
}

func (m *pathMeasures) addResult(result string, describesSchema bool) {
	m.Calls++
	if describesSchema {
		m.SchemaBytes += len(result)
		m.SchemaTokens += countTokens(result)
	} else {
		m.ResultBytes += len(result)
		m.ResultTokens += countTokens(result)
	}
}

// measureEfficiency runs both paths on the demo's database.
func measureEfficiency(ctx context.Context) (*efficiencyReport, error) {
	report := &efficiencyReport{
		Benchmark: "mcp-efficiency",
		Fixture:   "late-fee-waiver",
		Note: "This compares one included fixture, and says nothing of other workloads or of a model's bill. " +
			"The semantic path is measured from this server's replies. " +
			"The generic server is made up; its SQL is run on the same database.",
	}
	report.Tokenizer.Name = "synapsor-fixture-tokenizer-v1"
	report.Tokenizer.Version = 1
	report.Tokenizer.Method = "In compact JSON, a run of ASCII letters, digits and underscores is one token, " +
		"and so is every other UTF-16 unit but white space."
	dir, err := os.MkdirTemp("", "countersign-bench-")
	if err != nil {
		return nil, fileFault(err)
	}
	defer os.RemoveAll(dir)
	if _, err := makeDemoDir(dir, fixture("demo/"+defaultConfigPath), false); err != nil {
		return nil, err
	}
	d := &demo{ctx: ctx, dir: dir}
	defer d.close()
	if err := d.start(); err != nil {
		return nil, err
	}
	if err := report.measureSemantic(d); err != nil {
		return nil, err
	}
	if err := report.measureGeneric(d); err != nil {
		return nil, err
	}
	_, unchecked := d.applyStale() // last, since it adds the receipts table
	report.Paths.Semantic.StaleRowChecked = unchecked == nil
	return report, nil
}

func (r *efficiencyReport) measureSemantic(d *demo) error {
	m := &r.Paths.Semantic
	listed, err := d.agent("tools/list", "{}")
	if err != nil {
		return err
	}
	m.addTools(listed.get("tools"))
	for _, call := range []benchCall{
		{tool: demoRead, arguments: `{"invoice_id":"INV-3001"}`},
		{tool: demoPropose, arguments: `{"invoice_id":"INV-3001","reason":"approved support waiver"}`},
	} {
		result, err := callTool(d.agent, call.tool, call.arguments)
		if err != nil || result.member("code") != nil {
			return errServer.because("%s failed: %v %s", call.tool, err, result.get("message").text)
		}
		m.addResult(string(marshal(result)), false)
		r.Plans.Semantic = append(r.Plans.Semantic, call.tool)
		d.pending = result.get("proposal_id").text
	}
	fee, err := d.fee("INV-3001")
	if err != nil {
		return err
	}
	m.WriteCredentials = fee == "0"
	m.ApprovalSeparated = isAny(d.applier.applyProposal(d.ctx, d.pending).fault, errNotApproved)
	return nil
}

func (r *efficiencyReport) measureGeneric(d *demo) error {
	m := &r.Paths.Generic
	server, _ := parseJSON(fixture("benchmark/generic-server.json"))
	m.addTools(server.get("tools"))
	for _, step := range server.get("steps").items {
		r.Plans.Generic = append(r.Plans.Generic, step.get("title").text)
		switch kind, sql := step.get("kind").text, step.get("sql").text; kind {
		case "schema", "read":
			rows, err := d.app.queryTexts(d.ctx, sql)
			if err != nil {
				return err
			}
			m.addResult(rows[0][0], kind == "schema")
		case "write": // the row goes stale first
			const stale = "UPDATE invoices SET status = 'disputed', updated_at = CURRENT_TIMESTAMP " +
				"WHERE id = 'INV-3001'; "
			written, err := d.app.exec(d.ctx, stale+sql)
			if err != nil {
				return err
			}
			m.addResult(fmt.Sprintf(`{"rows_affected":%d}`, written), false)
			m.WriteCredentials = written > 0
			m.ApprovalSeparated = written == 0
			m.StaleRowChecked = written == 0
		}
	}
	return nil
}

// rows lays the two paths side by side.
func (r *efficiencyReport) rows() [][]string {
	generic, semantic := r.Paths.Generic, r.Paths.Semantic
	rows := [][]string{{"", "generic", "semantic"}}
	other := toJSON(semantic)
	for _, measure := range toJSON(generic).items {
		label := strings.ReplaceAll(measure.name, "_", " ")
		rows = append(rows, []string{label, measure.text, other.get(measure.name).text})
	}
	total := func(m pathMeasures) string { return fmt.Sprint(m.ListTokens + m.SchemaTokens + m.ResultTokens) }
	return append(rows, []string{"tokens in all", total(generic), total(semantic)})
}
