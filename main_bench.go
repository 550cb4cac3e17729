//go:build !minimal

package main

import (
	"fmt"
	"strings"
)

func benchCommands() []command {
	return []command{
		{
			name:    "benchmark mcp-efficiency",
			summary: "Measure how much of a model's context the included fixture takes",
			example: "benchmark mcp-efficiency",
			risk:    readsOnly,
			flags:   []flag{jsonFlag},
			run:     runEfficiencyBenchmark,
		},
		{
			name:    "benchmark speed",
			summary: "Measure start-up, latency, throughput and memory, beside other servers",
			example: "benchmark speed --database-env BENCH_URL",
			risk:    writesToSource,
			flags: []flag{
				{
					"database-env", "NAME",
					"a variable with the URL of a database for the scratch table (default: an embedded one)",
				},
				{"table", "NAME", "the scratch table, which must not exist (default countersign_bench)"},
				{"shape", "NAME", "time only one kind of read: read, page, related or http"},
				{"row-security", "", "with a shape, put the table under a PostgreSQL policy"},
				{"shared-ledger", "", "with a shape, keep the ledger in a scratch schema of the PostgreSQL database"},
				{"toolbox", "PATH", "MCP Toolbox's program, to run beside this server on a config made for it"},
				{"rounds", "N", "interleaved rounds (default 5)"},
				{"calls", "N", "calls in each throughput phase (default 20000)"},
				{"rows", "N", "rows in the table (default 100000)"},
				{"columns", "N", "columns in a row (default 7)"},
				{"row-bytes", "N", "extra text in each row (default 0)"},
				{"capabilities", "N", "tools in the config (default 2)"},
				{"ledger-evidence", "N", "also run on a ledger with this much evidence"},
				{"ledger-proposals", "N", "and this many proposals"},
				{"peer", "COMMAND...", "another stdio MCP server that reads the same table"},
				{"peer-tool", "NAME", "its tool (default inspect_invoice)"},
				{"peer-arg", "NAME", "that tool's key argument (default invoice_id)"},
				{"peer-env", "NAME...", "a variable to pass to it"},
				jsonFlag,
			},
			run: runSpeedBenchmark,
		},
	}
}

func runEfficiencyBenchmark(inv *invocation) error {
	report, err := measureEfficiency(inv.ctx)
	if err != nil {
		return err
	}
	if inv.has("json") {
		inv.printJSON(report)
		return nil
	}
	inv.say("Fixture %s, tokenizer %s\n", report.Fixture, report.Tokenizer.Name)
	inv.table(report.rows())
	inv.say("\ngeneric:  %s", strings.Join(report.Plans.Generic, " > "))
	inv.say("semantic: %s\n", strings.Join(report.Plans.Semantic, " > "))
	for sentence := range strings.SplitAfterSeq(report.Note, ". ") {
		inv.say("%s", strings.TrimSpace(sentence))
	}
	return nil
}

func (inv *invocation) speedOptions() (*speedOptions, error) {
	options := &speedOptions{
		databaseEnv: inv.value("database-env"),
		table:       inv.value("table", "countersign_bench"),
		peerTool:    inv.value("peer-tool", "inspect_invoice"),
		peerArg:     inv.value("peer-arg", "invoice_id"),
		peerEnv:     inv.values["peer-env"],
		toolbox:     inv.value("toolbox"),
		progress:    func(step string) { inv.note("%s", step) },
	}
	for _, n := range []struct {
		name                  string
		into                  *int
		fallback, least, most int
	}{
		{"rounds", &options.Rounds, 5, 1, 100},
		{"calls", &options.Calls, 20000, 10, 1e6},
		{"rows", &options.Rows, 100000, 1, 9e6},
		{"columns", &options.Columns, benchBaseColumns, benchBaseColumns, 500},
		{"row-bytes", &options.RowBytes, 0, 0, 200_000},
		{"capabilities", &options.Capabilities, 2, 2, 2000},
		{"ledger-evidence", &options.LedgerEvidence, 0, 0, 2e7},
		{"ledger-proposals", &options.LedgerProposals, 0, 0, 2e6},
	} {
		number, err := inv.number(n.name, n.fallback, n.least, n.most)
		if err != nil {
			return nil, err
		}
		*n.into = number
	}
	if err := inv.chooseShape(options); err != nil {
		return nil, err
	}
	size := int64(options.RowBytes) * int64(options.Rows+3*options.Calls)
	switch {
	case size > 4e9:
		return nil, errUsage.saying(
			"the table and the ledger would take %s, over the limit of 4 GB; lower --rows and --calls", megabytes(size))
	case options.Columns*options.Capabilities > 100_000:
		return nil, errUsage.saying("--columns times --capabilities is over the limit of 100000")
	case !isIdentifier(options.table) || len(options.table) > 50:
		return nil, errUsage.saying("--table takes a plain name of at most 50 characters")
	case inv.has("database-env") && !isIdentifier(options.databaseEnv):
		return nil, errUsage.saying("--database-env takes the name of a variable, not its value")
	case inv.has("peer") && !inv.has("database-env"):
		return nil, errUsage.saying("--peer needs --database-env, since the peer must reach the same table")
	}
	for _, line := range inv.values["peer"] {
		argv, err := splitCommand(line)
		if err != nil {
			return nil, errUsage.saying("--peer %v", err)
		}
		options.peers = append(options.peers, argv)
	}
	return options, nil
}

func (inv *invocation) chooseShape(options *speedOptions) (err error) {
	options.RowSecurity = inv.has("row-security")
	options.SharedLedger = inv.has("shared-ledger")
	if inv.has("shape") {
		options.Shape, err = inv.choice("shape", shapeRead, shapePage, shapeRelated, shapeHTTP)
	}
	switch {
	case err != nil:
		return err
	case options.Shape == "" && (options.RowSecurity || options.SharedLedger):
		return errUsage.saying("--row-security and --shared-ledger need a --shape")
	case options.SharedLedger && options.LedgerEvidence+options.LedgerProposals > 0:
		return errUsage.saying("a large ledger is a file, and cannot go with --shared-ledger")
	case options.Shape == shapeHTTP && inv.has("peer"):
		return errUsage.saying("--peer is a server on stdio; over HTTP, use --toolbox")
	case options.searches() && options.RowBytes > 2000:
		return errUsage.saying("a page of %d rows has room for --row-bytes of 2000 at most", benchPageRows)
	}
	return nil
}

func runSpeedBenchmark(inv *invocation) error {
	options, err := inv.speedOptions()
	if err != nil {
		return err
	}
	report, err := measureSpeed(inv.ctx, options)
	if err != nil {
		return err
	}
	if inv.has("json") {
		inv.printJSON(report)
		return nil
	}
	inv.say("%s, %s of %d columns; %s; medians of %s\n",
		report.Engine, plural(options.Rows, "row"), options.Columns, report.Machine, plural(options.Rounds, "round"))
	rows := [][]string{{"", productName}}
	for _, server := range report.Servers[1:] {
		rows[0] = append(rows[0], server.Name, "ratio")
	}
	for _, figure := range speedFigures {
		if report.Servers[0].Median[figure.key] == 0 {
			continue
		}
		row := []string{figure.label}
		for i, server := range report.Servers {
			row = append(row, formatFigure(server.Median[figure.key], ""))
			if i > 0 {
				row = append(row, formatFigure(server.Ratios[figure.key], "x"))
			}
		}
		rows = append(rows, row)
	}
	inv.table(rows)
	if len(report.Servers) > 1 {
		inv.say("\nA ratio is the first column over the one beside it. Any proposals are set against a peer's reads.")
	}
	return nil
}

func formatFigure(value float64, unit string) string {
	switch {
	case value == 0:
		return "-"
	case value < 10:
		return fmt.Sprintf("%.2f%s", value, unit)
	case value < 100:
		return fmt.Sprintf("%.1f%s", value, unit)
	}
	return fmt.Sprintf("%.0f%s", value, unit)
}
