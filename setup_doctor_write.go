package main

import "context"

// writeback reports whether every executor has its variables.
func (d *doctor) writeback(name string, reader *link, capabilities []*capability) (configured bool) {
	prefix, configured := "source:"+name+":", true
	var bySQL []*capability
	for _, c := range capabilities {
		if executor := d.cfg.executorFor(c); executor.Type == executorSQL {
			bySQL = append(bySQL, c)
		} else if h, err := openHandler(executor); !d.expect("executor:"+c.Executor+":variables", "its variables are set", err) {
			configured = false
		} else if executor.Type == executorHTTP {
			d.expect("executor:"+c.Executor+":connectivity", "it accepts a connection; `countersign handler test` tries its reply", h.reach(d.ctx))
		}
	}
	if bySQL == nil {
		return configured
	}
	at, err := writeAddress(d.cfg, name, reader.engine)
	if !d.expect(prefix+"write-url-env", "the write URL is set", err) {
		return false
	}
	w := &writer{at: at, timeout: reader.timeout}
	l, err := openLink(d.ctx, at, w.timeout)
	if !d.expect(prefix+"write-connectivity", "the writer connects", err) {
		return configured
	}
	defer l.close()
	_, writerName, _ := l.whoami(d.ctx)
	_, readerName, _ := reader.whoami(d.ctx)
	d.transport(prefix+"write-tls", at)
	if at.engine != engineSQLite && writerName == readerName {
		d.failOrWarn(d.allowShared, prefix+"credential-separation", "the reader and the writer are the same user, "+readerName,
			"Make two with `countersign writeback grants --create-users`, or add --allow-shared-credential for a disposable database.")
	} else {
		d.add(prefix+"credential-separation", levelPass, "the MCP server does not hold the writer's login", "")
	}
	if !l.sharesDatabase(d.ctx, reader) {
		d.add(prefix+"same-database", levelFail, "the two URLs lead to different databases", "Correct one of them.")
	}
	for _, c := range bySQL {
		if d.writable(w, c); l.engine == enginePostgres {
			d.postgresHazards(reader, l, c)
		}
	}
	d.receipts(prefix, w, writtenSchemas(d.cfg, name))
	d.durability(prefix, w, bySQL, writtenSchemas(d.cfg, name))
	return configured
}

// durability only warns, since a development database may well give it up on purpose.
func (d *doctor) durability(prefix string, w *writer, targets []*capability, schemas []string) {
	name := prefix + "durability"
	risks, err := w.crashRisks(d.ctx, targets, schemas)
	for _, risk := range risks {
		d.add(name, levelWarn, risk.cause+", so a crash could lose a change that the ledger calls applied", risk.fix)
	}
	if err != nil {
		d.add(name, levelWarn, "not checked: "+err.Error(), asFault(err).next)
	} else if risks == nil {
		d.add(name, levelPass, "a committed change survives a crash", "")
	}
}

func (d *doctor) writable(w *writer, c *capability) {
	d.expect("capability:"+c.Name+":writable-target", "the writer can lock the row, and update its patched and version columns", grantAdvice(w.tryUpdate(d.ctx, c)))
}

func (d *doctor) receipts(prefix string, w *writer, schemas []string) {
	for _, schema := range schemas {
		table, err := w.tryReceipt(d.ctx, schema)
		d.expect(prefix+"receipts:"+schema, choose(table == "", "the first apply will create the table", "a receipt was inserted into "+table+", and rolled back"), grantAdvice(err))
	}
}

// postgresHazards looks for what stops an update only once it touches a row.
func (d *doctor) postgresHazards(reader, writer *link, c *capability) {
	prefix, table := "capability:"+c.Name+":", writer.name(c.Target.Schema)+"."+writer.name(c.Target.Table)
	seen, _ := reader.queryTexts(d.ctx, "SELECT 1 FROM "+table+" LIMIT 1")
	if rows, err := writer.queryTexts(d.ctx, "SELECT 1 FROM "+table+" LIMIT 1"); err == nil && len(rows) < len(seen) {
		d.add(prefix+"writer-sees-rows", levelFail, "the reader sees rows, and the writer sees none", "Give the writer a row policy that needs no session setting.")
	}
	for _, name := range writer.forbiddenChecks(d.ctx, table) {
		d.add(prefix+"constraints", levelFail, "a constraint calls "+name[0]+", which the writer may not run", "GRANT EXECUTE on that function to the writer.")
	}
	for _, name := range writer.invokerTriggers(d.ctx, table) {
		d.add(prefix+"triggers", levelWarn, "the trigger "+name[0]+" runs statements with the writer's rights, so an apply may be denied",
			"Grant the writer what it uses, or make its function SECURITY DEFINER. `countersign apply --dry-run` tries it.")
	}
}
