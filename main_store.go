package main

import (
	"fmt"
	"strings"
	"time"
)

func checkpointCommands() []command {
	return []command{
		{
			name:    "checkpoints list",
			summary: "List the latest and the kept filters, objects and event lists",
			example: "checkpoints list",
			risk:    readsOnly,
			flags:   ledgerFlags(contextFlag, flag{"all", "", "their ancestors too"}),
			run:     runCheckpointsList,
		},
		{
			name:     "checkpoints show",
			operands: "ID",
			summary:  "Show a checkpoint, and a filter's real SQL",
			example:  "checkpoints show main",
			risk:     readsOnly,
			flags:    ledgerFlags(contextFlag),
			run:      runCheckpointsShow,
		},
	}
}

func storeCommands() []command {
	return []command{
		{
			name:    "store stats",
			summary: "Show the ledger's size and what it holds",
			example: "store stats",
			risk:    readsOnly,
			flags:   ledgerFlags(),
			run:     runStoreStats,
		},
		{
			name:    "store init",
			summary: "Make an empty ledger, or bring one up to this version",
			example: "store init --store env:LEDGER_URL",
			risk:    writesLocally,
			flags:   ledgerFlags(),
			run:     runStoreInit,
		},
		{
			name:     "store copy",
			operands: "[STORE]",
			summary:  "Copy the whole ledger into an empty one, and verify it there",
			example:  "store copy --to env:LEDGER_URL",
			risk:     writesLocally,
			flags: ledgerFlags(
				flag{"to", "STORE", "env:NAME, or a file"},
				flag{"from", "STORE", "the same as --store"},
			),
			run: runStoreCopy,
		},
		{
			name:     "store backup",
			operands: "[FILE]",
			summary:  "Copy the ledger, even while it is in use",
			example:  "store backup --output backup.db",
			risk:     writesLocally,
			flags:    ledgerFlags(outputFlag),
			run:      runStoreBackup,
		},
		{
			name:    "store prune",
			summary: "Remove old evidence that no proposal cites",
			example: "store prune --older-than 90d",
			risk:    writesLocally,
			flags: ledgerFlags(
				flag{"older-than", "WHEN", "an age such as 90d, or a date (required)"},
				flag{"dry-run", "", "only count"},
				yesFlag,
			),
			run: runStorePrune,
		},
	}
}

func megabytes(bytes int64) string { return fmt.Sprintf("%.1f MB", float64(bytes)/1e6) }

func runStoreStats(inv *invocation) error {
	store, err := inv.openStoreAlone()
	if err != nil {
		return err
	}
	stats, err := store.stats()
	if err != nil {
		return err
	}
	if inv.has("json") {
		inv.printJSON(stats)
		return nil
	}
	evidence := plural(stats.Evidence, "read")
	if stats.Evidence > 0 {
		evidence += ", since " + shortTime(stats.OldestEvidence)
	}
	rows := [][]string{
		{"Store", fmt.Sprintf("%s (format %d)", stats.Path, stats.Format)},
		{"Size", megabytes(stats.Bytes) + ", of which " + megabytes(stats.FreeBytes) + " is free for reuse"},
		{"Evidence", evidence},
		{"Events", fmt.Sprint(stats.Events)},
		{"Proposals", fmt.Sprint(stats.Proposals)},
	}
	for _, state := range sortedKeys(stats.ByState) {
		rows = append(rows, []string{"  " + state, fmt.Sprint(stats.ByState[state])})
	}
	inv.table(rows)
	return nil
}

func runStoreInit(inv *invocation) error {
	cfg, err := inv.optionalConfig()
	if err != nil {
		return err
	}
	store, err := createLedger(inv.storePath(cfg))
	if err != nil {
		return err
	}
	store.close()
	return runStoreStats(inv)
}

func runStoreCopy(inv *invocation) error {
	if inv.has("to") == (len(inv.operands) == 1) {
		return errUsage.saying("give either a STORE or --to STORE")
	}
	if inv.has("from") {
		inv.set("store", inv.value("from"))
	}
	store, err := inv.openStoreAlone()
	if err != nil {
		return err
	}
	report, err := store.copyTo(inv.ctx, inv.value("to", inv.operand()))
	if err != nil {
		return err
	}
	if inv.has("json") {
		inv.printJSON(report)
		return nil
	}
	inv.say("copied %s and %s, which verify", plural(report.Proposals, "proposal"), plural(report.Events, "event"))
	inv.say("digest %s", report.Digest)
	inv.note("Point everything at the new ledger. What is written to the old one from now on is not copied.")
	return nil
}

func runStoreBackup(inv *invocation) error {
	if inv.has("output") == (len(inv.operands) == 1) {
		return errUsage.saying("give either a FILE or --output FILE")
	}
	store, err := inv.openStoreAlone()
	if err != nil {
		return err
	}
	path := inv.value("output", inv.operands...)
	if err := store.backup(inv.ctx, path); err != nil {
		return err
	}
	inv.printWritten(path)
	return nil
}

func runStorePrune(inv *invocation) error {
	before, err := inv.moment("older-than")
	if err != nil {
		return err
	}
	if before.After(time.Now()) {
		return errUsage.saying("--older-than is in the future, which would remove everything")
	}
	store, err := inv.openStoreAlone()
	if err != nil {
		return err
	}
	count, err := store.prunable(before)
	if err != nil {
		return err
	}
	dryRun := inv.has("dry-run")
	verb := "would remove"
	if !dryRun {
		verb = "removed"
		count, err = inv.pruneAndErase(store, before, count)
		if err != nil {
			return err
		}
	}
	if inv.has("json") {
		inv.printJSON(map[string]any{
			"ok":               true,
			"dry_run":          dryRun,
			"before":           formatInstant(before),
			"evidence_removed": count,
			"erased":           !dryRun && !store.shared(),
		})
		return nil
	}
	inv.say("%s the evidence of %s from before %s", verb, plural(int(count), "read"), shortTime(formatInstant(before)))
	if store.shared() {
		inv.note("That does not erase it: PostgreSQL keeps deleted rows in its files until it reuses their space, " +
			"and in its write-ahead log, replicas and backups.")
	}
	return nil
}

// pruneAndErase erases even when there is nothing to remove, since an earlier prune may have failed to.
func (inv *invocation) pruneAndErase(store *ledger, before time.Time, expected int64) (removed int64, err error) {
	if expected > 0 {
		if err := inv.confirm("Remove the evidence of " + plural(int(expected), "read") + " for good?"); err != nil {
			return 0, err
		}
	}
	removed, err = store.prune(inv.ctx, before)
	if err != nil || store.shared() {
		return removed, err
	}
	return removed, store.erase(inv.ctx)
}

// openPlace gives the scope that a server would have for its filters, objects and event lists.
func (inv *invocation) openPlace(open func(string) (*ledger, error)) (at checkpointScope, err error) {
	cfg, err := loadConfig(inv.configPath())
	if err != nil {
		return at, err
	}
	if len(checkpointKinds(cfg)) == 0 {
		return at, errSetup.saying("the config has no search, objects or event_lists").
			advising("docs/drafts.md says how to add them.")
	}
	context, err := inv.choice("context", uniqueNames(cfg.statefulContexts(), sortedKeys(cfg.Contexts))...)
	if err != nil {
		return at, err
	}
	store, err := open(inv.storePath(cfg))
	if err != nil {
		return at, err
	}
	box := newToolbox(cfg, store)
	inv.atExit(box.close)
	inv.atExit(func() { store.close() })
	return box.scopeIn(cfg.environmentCaller(), context)
}

func runCheckpointsList(inv *invocation) error {
	at, err := inv.openPlace(openLedger)
	if err != nil {
		return err
	}
	all, err := at.outline()
	if err != nil {
		return err
	}
	pins, err := at.pins()
	if err != nil {
		return err
	}
	keptAs := map[string][]string{}
	for _, p := range pins {
		keptAs[p.target] = append(keptAs[p.target], strings.TrimSuffix(p.name, ":"+p.target))
	}
	isAncestor := map[string]bool{}
	for _, c := range all {
		isAncestor[c.parent] = true
	}
	rows := [][]string{{"ID", "KIND", "FOR", "DEPTH", "MADE", "KEPT AS"}}
	listed := jsonList()
	for _, c := range all {
		names := append([]string{}, keptAs[c.id]...)
		if isAncestor[c.id] && len(names) == 0 && !inv.has("all") {
			continue
		}
		depth := fmt.Sprint(c.depth)
		rows = append(rows, []string{c.id, c.kind, c.subject, depth, shortTime(c.createdAt), joinNames(names)})
		listed.items = append(listed.items, describeCheckpoint(&c, member("kept_as", names)))
	}
	if inv.has("json") {
		inv.printJSON(jsonRecord(listed.named("checkpoints")))
	} else {
		inv.table(rows)
	}
	return nil
}

func describeCheckpoint(c *checkpoint, more jsonValue) jsonValue {
	members := append(checkpointHeading(c, "id").items, textMember("kind", c.kind), textMember("for", c.subject), more)
	return jsonRecord(members...)
}

// findOfAnyKind takes an id or an alias.
func findOfAnyKind(at checkpointScope, name string) (*loadedCheckpoint, error) {
	for _, kind := range checkpointKinds(at.cfg) {
		if found, err := at.find(kind, name); !isAny(err, errCheckpoint) {
			return found, err
		}
	}
	return nil, errCheckpoint.because("%s, for this tenant and principal", quoteName(name))
}

func runCheckpointsShow(inv *invocation) error {
	at, err := inv.openPlace(openLedger)
	if err != nil {
		return err
	}
	v, err := findOfAnyKind(at, inv.operands[0])
	if err != nil {
		return err
	}
	shown := describeCheckpoint(&v.checkpoint, v.content().named("content"))
	if t := at.tools[v.subject]; v.kind == kindFilter && t != nil && t.searches() {
		statements, err := at.statementsOf(inv.ctx, v)
		if err != nil {
			return err
		}
		sql := shown.ensure("sql", jsonArray)
		for _, s := range statements {
			sql.items = append(sql.items, jsonRecord(textMember("text", s.text), member("parameters", s.args)))
		}
	}
	if inv.has("json") {
		inv.printJSON(shown)
		return nil
	}
	inv.say("%s  %s for %s, made %s", inv.paint(bold, v.id), v.kind, v.subject, shortTime(v.createdAt))
	if v.kind != kindFilter {
		inv.printJSON(v.data)
		return nil
	}
	inv.say("%s", v.filter.String())
	for _, s := range shown.get("sql").items {
		inv.say("\n%s\n  with %s", s.get("text").text, string(marshal(s.get("parameters"))))
	}
	return nil
}
