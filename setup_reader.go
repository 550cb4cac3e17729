//go:build !minimal

package main

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// This file lets an administrator's URL inspect a database without ever becoming the agent's. The tools read through
// another variable, and the administrator gets the SQL for what that reader lacks.

// inspectsOnly reports whether a credential has rights of its own that no agent should have.
func (i *inspection) inspectsOnly() bool { return i.access.own != "" }

// readerOfDatabase gives the variable through which the config already reads the database that was inspected, or "".
// Unless byTables is set, the two URLs must show that it is the same one.
func readerOfDatabase(cfg *config, found *inspection, byTables bool) string {
	for _, name := range sortedKeys(cfg.Sources) {
		source := cfg.Sources[name]
		if source.Engine != found.Engine || found.at == nil {
			continue
		}
		at, err := addressFromEnv(source.ReadURLEnv, source.Engine, cfg.dir)
		if err == nil && isSameDatabase(at, found.at) {
			return source.ReadURLEnv
		}
		// A reader may go through a pooler or to a replica, or have no URL yet.
		mayBeTheSame := source.Engine != engineSQLite && (err != nil || at.database == found.at.database)
		if byTables && mayBeTheSame && found.hasTablesOf(cfg.stepsOn(name)) {
			return source.ReadURLEnv
		}
	}
	return ""
}

func isSameDatabase(a, b *address) bool {
	if a.engine == engineSQLite {
		return os.SameFile(valueOf(os.Stat(a.path)), valueOf(os.Stat(b.path)))
	}
	sameServer := a.port == b.port && (a.host == b.host || isLocalHost(a.host) && isLocalHost(b.host))
	return sameServer && (a.engine == engineMySQL || a.database == b.database) // a MySQL login reaches every database
}

// hasTablesOf passes over the schemas that were not inspected.
func (i *inspection) hasTablesOf(tools []*capability) (hasOne bool) {
	for _, c := range tools {
		if !slices.Contains(i.Schemas, c.Target.Schema) {
			continue
		}
		if i.tableAt(columnPath{schema: c.Target.Schema, table: c.Target.Table}) == nil {
			return false
		}
		hasOne = true
	}
	return hasOne
}

func readsThrough(cfg *config, variable string) bool {
	for _, source := range cfg.Sources {
		if source.ReadURLEnv == variable {
			return true
		}
	}
	return false
}

// missingGrants is what an administrator must run before a draft's tools work.
type missingGrants struct {
	SQL []string `json:"sql"`
	// Reader is the user's name. It is new, or has no working URL in its variable yet, unless ReaderConnects.
	Reader         string `json:"reader"`
	ReaderConnects bool   `json:"reader_connects"`

	readerCanWrite string
}

// findMissingGrants asks the draft's reader what it has. Of the writer, whose URL it leaves alone, it assumes what the
// config needed before. Where the reader cannot be asked, it gives all the SQL, which is safe to run twice.
// The catalog is read through the variable inspector.
func (d *configDraft) findMissingGrants(ctx context.Context, before *config, inspector string) missingGrants {
	source := d.cfg.Sources[d.source]
	userIn := func(variable, usual string) string {
		at, err := addressFromEnv(variable, source.Engine, d.cfg.dir)
		if err != nil || variable == inspector {
			return usual
		}
		return cmp.Or(at.user, usual)
	}
	missing := missingGrants{Reader: userIn(source.ReadURLEnv, defaultReader)}
	if source.Engine == engineSQLite {
		return missingGrants{ReaderConnects: true}
	}
	users := grantees{reader: missing.Reader, writer: userIn(source.WriteURLEnv, defaultWriter)}
	catalog := readerThrough(d.cfg, inspector, source.Engine)
	catalog.TimeoutMS = int(time.Minute.Milliseconds())
	plan := planGrants(d.cfg, d.source, users, catalog)
	d.revealTenantKeys(plan)
	var held grantList
	if source.ReadURLEnv != inspector {
		held = missing.askReader(ctx, source, d.cfg.dir, plan.reader)
	}
	if !missing.ReaderConnects {
		missing.SQL = slices.Concat(plan.userStatements(true, plan.receiptSchemas != nil), plan.statements())
		return missing
	}
	plan.needed = plan.needed.beyond(held)
	plan.forReverts = plan.forReverts.beyond(held)
	withAllOfWriters := slices.Concat(plan.userStatements(false, plan.receiptSchemas != nil), plan.statements())
	missing.SQL = statementsSince(plan, planGrants(before, d.source, users, catalog))
	replaced, _ := readFile(missing.file(d.path).path) // which may not have been run yet
	if missing.SQL != nil && bytes.Contains(replaced, []byte(plan.writer)) {
		missing.SQL = withAllOfWriters
	}
	return missing
}

// statementsSince takes the earlier plan as carried out, but for what the reader was asked about. It uses up the plan.
func statementsSince(plan, earlier *grantPlan) []string {
	wasAsked := func(g grant) bool { return g.to == plan.reader && (g.privilege == "SELECT" || g.privilege == "USAGE") }
	assumed := slices.DeleteFunc(earlier.needed, wasAsked)
	needsWriter := plan.receiptSchemas != nil && earlier.receiptSchemas == nil
	plan.needed = plan.needed.beyond(assumed)
	plan.forReverts = plan.forReverts.beyond(slices.Concat(assumed, earlier.forReverts))
	plan.forOtherDatabases = plan.forOtherDatabases.beyond(earlier.forOtherDatabases)
	plan.receiptSchemas = withoutNames(plan.receiptSchemas, earlier.receiptSchemas)
	return slices.Concat(plan.userStatements(false, needsWriter), plan.statements())
}

// askReader gives what the reader may select. Whatever goes wrong leaves ReaderConnects false, and doctor tells why.
func (m *missingGrants) askReader(ctx context.Context, source sourceConfig, dir, grantee string) (held grantList) {
	ctx = forNobody(ctx)
	pool := newReadPool(source, dir)
	defer pool.close()
	err := pool.with(ctx, func(l *link) error {
		access, err := l.writeAccess(ctx)
		if err != nil {
			return err
		}
		m.readerCanWrite = access.own
		held, err = l.heldReadGrants(ctx, grantee)
		return err
	})
	m.ReaderConnects = err == nil
	return held
}

// revealTenantKeys is for MariaDB, which hides foreign keys from a user who has only column grants. Doctor needs them
// where the names of the tenant columns do not show that they mean the same.
func (d *configDraft) revealTenantKeys(plan *grantPlan) {
	byNames := tenantUsesOf(d.cfg, nil)
	if plan.engine != engineMySQL || checkTenants(byNames, d.tools) == nil {
		return
	}
	for _, use := range byNames {
		if use.source == d.cfg.Sources[d.source].ReadURLEnv {
			plan.reveal(use.meaning.schema, use.meaning.table, plan.reader)
		}
	}
}

// command runs the SQL through a database's client. It has a word for each new user's password, which it also lists.
func (m missingGrants) command(file, client string) (command, passwords string) {
	var edits, words []string
	for _, mark := range [][2]string{{readerPasswordMark, "PASSWORD"}, {writerPasswordMark, "WRITER_SECRET"}} {
		if strings.Contains(strings.Join(m.SQL, "\n"), mark[0]) {
			edits = append(edits, "-e s/"+mark[0]+"/"+mark[1]+"/")
			words = append(words, "a "+mark[1])
		}
	}
	if edits == nil {
		return client + " < " + file, ""
	}
	return "sed " + strings.Join(edits, " ") + " " + file + " | " + client, strings.Join(words, " and ")
}

// file is where the SQL is saved, beside the config.
func (m missingGrants) file(configPath string) plannedFile {
	path := filepath.Join(filepath.Dir(configPath), ".synapsor", "grants.sql")
	return plannedFile{path: path, data: []byte(strings.Join(m.SQL, "\n") + "\n")}
}
