package main

import (
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"
)

// This file has the commands for an auditor.

var recordFlags = []flag{
	{"since", "WHEN", "only from this date or age on, such as 2027-01-15 or 12h"},
	{"until", "WHEN", "only before this date or age"},
	{"tenant", "ID", "only this tenant"},
	{"principal", "NAME", "only this agent or person"},
	{"capability", "NAME", "only this tool"},
	{"table", "TABLE", "only this table"},
	{"object", "KEY", `only the row with this key; one of several columns is a list, such as ["k",42]`},
	{"row", "COLUMN=VALUE...", "only the row with this value"},
}

func recordCommands() []command {
	return []command{
		{
			name:    "evidence list",
			summary: "List reads, newest first, such as all that showed one row",
			example: "evidence list --table invoices --object INV-3001",
			risk:    readsOnly,
			flags: slices.Concat(recordFlags, ledgerFlags(
				flag{"limit", "N", "reads on a page, up to 10000 (default 50)"},
				flag{"after", "ID", "the page after this read"},
			)),
			run: runEvidenceList,
		},
		{
			name:    "ledger export",
			summary: "Write proposals, decisions, receipts and reads for an auditor",
			example: "ledger export --since 2027-01-01 --until 2027-04-01 --output q1.csv",
			risk:    writesLocally,
			flags: slices.Concat(recordFlags, ledgerFlags(
				flag{"format", "FORMAT", "jsonl or csv (default: csv if the file is so named, and otherwise jsonl)"},
				outputFlag,
			)),
			run: runLedgerExport,
		},
		{
			name:    "ledger verify",
			summary: "Find edited, removed or reordered records, and print a digest",
			example: "ledger verify",
			risk:    readsOnly,
			flags: ledgerFlags(
				flag{"digest", "DIGEST", "an earlier digest, whose records must all still be there"},
				flag{"export", "FILE", "check that an export is whole, and is what the ledger holds"},
				flag{"file-only", "", "with --export, check only that it is whole, which needs no ledger"},
			),
			run: runLedgerVerify,
		},
	}
}

// instant is "" if the flag is not given.
func (inv *invocation) instant(name string) (string, error) {
	if !inv.has(name) {
		return "", nil
	}
	moment, err := inv.moment(name)
	return formatInstant(moment), err
}

func (inv *invocation) auditFilter() (f auditFilter, err error) {
	f.recordFilter = recordFilter{
		Tenant:    inv.value("tenant"),
		Principal: inv.value("principal"),
		Tool:      inv.value("capability"),
	}
	f.rowFilter = rowFilter{Table: inv.value("table"), Object: inv.value("object")}
	for _, given := range inv.values["row"] {
		column, value, ok := strings.Cut(given, "=")
		if _, isRepeated := f.Row[column]; !ok || column == "" || isRepeated {
			return f, errUsage.saying("--row takes COLUMN=VALUE, once for each column; a key alone goes with --object")
		}
		put(&f.Row, column, value)
	}
	f.Since, err = inv.instant("since")
	if err != nil {
		return f, err
	}
	f.Until, err = inv.instant("until")
	if err == nil && f.Until != "" && f.Until <= f.Since {
		return f, errUsage.saying("--until must be later than --since")
	}
	return f, err
}

// openAudit does not go on without a config that is broken, since that may be what hides a column.
func (inv *invocation) openAudit() (*auditor, *ledger, error) {
	filter, err := inv.auditFilter()
	if err != nil {
		return nil, nil, err
	}
	cfg, err := inv.optionalConfig()
	if err != nil {
		return nil, nil, err
	}
	store, err := inv.openStore(cfg)
	if err != nil {
		return nil, nil, err
	}
	inv.noteWhatConfigLacks(cfg, filter)
	a, err := newAuditor(cfg, filter)
	return a, store, err
}

// noteWhatConfigLacks keeps a misspelt name from passing for "nobody read it". It may also be that of an old tool.
func (c *console) noteWhatConfigLacks(cfg *config, filter auditFilter) {
	if cfg.Capabilities == nil {
		c.note("There is no config, so reads have no keys, no blacklist applies and no signature is checked.")
		return
	}
	isOnTable := func(step *capability) bool { return isAmongTables(filter.Table, recordedTable(step)) }
	if filter.Table != "" && !slices.ContainsFunc(cfg.allSteps(), isOnTable) {
		c.warn("no tool in the config is on a table " + quoteName(filter.Table))
	}
	if filter.Tool != "" && cfg.capability(filter.Tool) == nil {
		c.warn("the config has no capability " + quoteName(filter.Tool))
	}
}

func runLedgerExport(inv *invocation) error {
	formats := []string{exportJSONL, exportCSV}
	if strings.EqualFold(filepath.Ext(inv.value("output")), ".csv") {
		slices.Reverse(formats)
	}
	format, err := inv.choice("format", formats...)
	if err != nil {
		return err
	}
	a, store, err := inv.openAudit()
	if err != nil {
		return err
	}
	var seal exportSeal
	produce := func(out io.Writer) (err error) {
		seal, err = a.export(inv.ctx, store, format, out)
		return err
	}
	if !inv.has("output") {
		return produce(inv.out)
	}
	path := inv.value("output")
	if err := writeExport(path, exportVersion, produce); err != nil {
		return err
	}
	if inv.has("json") {
		inv.printJSON(struct {
			OK     bool   `json:"ok"`
			Output string `json:"output"`
			exportSeal
		}{true, path, seal})
		return nil
	}
	inv.say("wrote %s to %s", plural(seal.Records, "record"), path)
	inv.printSeal(seal)
	inv.note("To check it: %s", inv.again("ledger verify --export "+shellWord(path)))
	return nil
}

func (c *console) printSeal(seal exportSeal) { c.say("digest %s\nlines  %s", seal.Digest, seal.Hash) }

func runLedgerVerify(inv *invocation) error {
	if inv.has("file-only") && !inv.has("export") || inv.has("export") && inv.has("digest") {
		return errUsage.saying("--file-only goes with --export, and --digest does not")
	}
	if inv.has("export") {
		return inv.verifyExport()
	}
	return inv.verifyLedger()
}

func (inv *invocation) verifyLedger() error {
	var earlier *ledgerDigest
	if digest, ok := parseDigest(inv.value("digest")); ok {
		earlier = &digest
	} else if inv.has("digest") {
		return errUsage.saying("--digest takes what an earlier verify printed, such as 12:sha256:…")
	}
	cfg, store, err := inv.openWorkspace()
	if err != nil {
		return err
	}
	report, err := store.verify(earlier, func(p *proposal) []string { return flawsBeyondHashes(cfg, store, p) })
	switch {
	case err != nil:
		return err
	case inv.has("json"):
		inv.printJSON(report)
	case report.OK:
		proposals, events := plural(report.Proposals, "proposal"), plural(report.Events, "event")
		inv.say("%s  %s and %s verify\ndigest %s", inv.paint(green, "ok"), proposals, events, report.Digest)
		inv.note("Keep the digest where the agent cannot write, and check it later with --digest.")
	default:
		for _, problem := range report.Problems {
			inv.say("%s  %s", inv.mark(false), problem)
		}
	}
	if !report.OK {
		return reported{errTampered.because("%s", plural(len(report.Problems), "problem")).
			advising("Find out who edited the store, and compare it with a backup.")}
	}
	return nil
}

func (inv *invocation) verifyExport() (err error) {
	var cfg *config
	var store *ledger
	if !inv.has("file-only") {
		cfg, store, err = inv.openWorkspace()
	}
	if errors.Is(err, errNoStore) {
		return asFault(err).advising("Name the ledger with --store, or check the file alone with --file-only.")
	}
	if err != nil {
		return err
	}
	report, err := checkExport(inv.ctx, cfg, store, inv.value("export"))
	if err != nil {
		return err
	}
	if inv.has("json") {
		inv.printJSON(report)
		return nil
	}
	finding := "is whole, and is what the ledger holds"
	switch {
	case !report.MatchesLedger:
		finding = "is whole; it was not compared with a ledger"
	case report.Pruned > 0:
		finding += ", but for " + plural(report.Pruned, "old read") + " that the ledger lacks, as after a prune"
	}
	inv.say("%s  the export of %s %s", inv.paint(green, "ok"), plural(report.Records, "record"), finding)
	if report.Late > 0 {
		inv.say("It lacks %s from the last minute, which the ledger has. Export it again to have them.",
			plural(report.Late, "record"))
	}
	inv.say("taken  %s\nfilter %s", shortTime(report.TakenAt), string(marshal(report.Filter)))
	inv.printSeal(report.exportSeal)
	return nil
}

func runEvidenceList(inv *invocation) error {
	limit, err := inv.number("limit", 50, 1, 10000)
	if err != nil {
		return err
	}
	a, store, err := inv.openAudit()
	if err != nil {
		return err
	}
	page, err := a.listReads(inv.ctx, store, inv.value("after"), limit)
	if err != nil {
		return err
	}
	if inv.has("json") {
		inv.printJSON(page)
		return nil
	}
	inv.printReads(page.Reads)
	switch {
	case page.Next != "":
		inv.note("There are more. For the next page, add --after %s", page.Next)
	case page.KeptSince == "":
		inv.note("The ledger holds no reads but those that proposals cite. If there were others, they were pruned.")
	case a.filter.Since < page.KeptSince:
		inv.note("The ledger holds every read since %s. Any before that may have been pruned.",
			shortTime(page.KeptSince))
	}
	return nil
}

func (c *console) printReads(reads []*auditRecord) {
	if len(reads) == 0 {
		c.note("No reads match.")
		return
	}
	rows := [][]string{{"ID", "READ", "PRINCIPAL", "TENANT", "CAPABILITY", "TABLE", "ROWS"}}
	isInDoubt := false
	for _, read := range reads {
		shown := describeRowsRead(read)
		if read.Match == matchMaybe.String() {
			isInDoubt = true
			shown = "maybe: " + shown
		}
		rows = append(rows,
			[]string{read.ID, shortTime(read.Time), read.Principal, read.Tenant, read.Tool, read.Table, shown})
	}
	c.table(rows)
	if isInDoubt {
		c.note("A read marked maybe is a summary, lacks the columns that would tell, or spells the value otherwise.")
	}
}

func describeRowsRead(read *auditRecord) string {
	const mostNamed = 3
	count := read.Details.(readDetails).RowCount
	if read.Kind == readBySummary {
		return "a summary of " + plural(count, "group")
	}
	if count == 0 || count > mostNamed || len(read.Rows) != count {
		return plural(count, "row")
	}
	return joinNames(read.Rows)
}
