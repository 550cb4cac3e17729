package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
)

// This file holds the operator's commands on filters, objects and event lists. Each works in the scope that a server would have.

func (inv *invocation) openPlace(open func(string) (*ledger, error)) (at checkpointScope, err error) {
	cfg, err := loadConfig(inv.configPath())
	if err != nil {
		return at, err
	} else if len(checkpointKinds(cfg)) == 0 {
		return at, errSetup.saying("the config has no search, objects or event_lists").advising("docs/search.md says how to add them.")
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
	inv.cleanups = append(inv.cleanups, box.close, func() { store.close() })
	return box.scopeIn(cfg.environmentCaller(), context)
}

func runCheckpointsList(inv *invocation) error {
	at, err := inv.openPlace(openLedger)
	if err != nil {
		return err
	}
	all, err := at.outline()
	pins, unread := at.pins()
	if err = cmp.Or(err, unread); err != nil {
		return err
	}
	keptBy, isNeeded := map[string][]string{}, map[string]bool{}
	for _, p := range pins {
		keptBy[p.target] = append(keptBy[p.target], strings.TrimSuffix(p.name, ":"+p.target))
	}
	for _, c := range all {
		isNeeded[c.parent] = true
	}
	rows, listed := [][]string{{"ID", "KIND", "FOR", "DEPTH", "MADE", "KEPT AS"}}, jsonList()
	for _, c := range all {
		if inv.has("all") || !isNeeded[c.id] || keptBy[c.id] != nil {
			rows = append(rows, []string{c.id, c.kind, c.subject, fmt.Sprint(c.depth), shortTime(c.createdAt), joinNames(keptBy[c.id])})
			listed.items = append(listed.items, jsonRecord(append(checkpointHeading(&c, "id").items, textMember("kind", c.kind), textMember("for", c.subject), member("kept_as", append([]string{}, keptBy[c.id]...)))...))
		}
	}
	if inv.has("json") {
		inv.printJSON(jsonRecord(listed.named("checkpoints")))
	} else {
		inv.table(rows)
	}
	return nil
}

func runCheckpointsShow(inv *invocation) error {
	at, err := inv.openPlace(openLedger)
	if err != nil {
		return err
	}
	var v *loadedCheckpoint
	for _, kind := range checkpointKinds(at.cfg) {
		if v, err = at.find(kind, inv.operands[0]); !isAny(err, errCheckpoint) {
			break
		}
	}
	if isAny(err, errCheckpoint) {
		return errCheckpoint.because("%s, for this tenant and principal", quoteName(inv.operands[0]))
	} else if err != nil {
		return err
	}
	shown := jsonRecord(append(checkpointHeading(&v.checkpoint, "id").items, textMember("kind", v.kind), textMember("for", v.subject), v.content().named("content"))...)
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

func runCheckpointsExport(inv *invocation) error {
	at, err := inv.openPlace(openLedger)
	if err != nil {
		return err
	}
	return inv.export("linearDepth", func(out io.Writer) error { return at.exportTo(safeLog{out}) })
}

func runCheckpointsImport(inv *invocation) error {
	file, err := os.Open(inv.operands[0])
	if err != nil {
		return fileFault(err)
	}
	defer file.Close()
	at, err := inv.openPlace(createLedger)
	if err != nil {
		return err
	}
	added, err := at.importFrom(file)
	if err == nil && inv.has("json") {
		inv.printJSON(map[string]any{"ok": true, "imported": added})
	} else if err == nil {
		inv.say("imported %s", plural(added, "checkpoint"))
	}
	return err
}
