package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// source runs a source's checks, and returns its setup state.
func (d *doctor) source(name string) (state string) {
	source, prefix := d.cfg.Sources[name], "source:"+name+":"
	var capabilities, writing []*capability
	var schemas []string
	for i := range d.cfg.Capabilities {
		if c := &d.cfg.Capabilities[i]; c.Source == name {
			if capabilities, schemas = append(capabilities, c), append(schemas, c.Target.Schema); c.proposes() && d.cfg.Mode == modeReview {
				writing = append(writing, c)
			}
		}
	}
	at, err := addressFromEnv(source.ReadURLEnv, source.Engine, d.cfg.dir)
	if !d.expect("env:"+source.ReadURLEnv, "it holds a "+source.Engine+" URL", err) {
		return choose(errors.Is(err, errNoCredential), "credentials_missing", "connection_failed")
	}
	reader, err := openLink(d.ctx, at, timeoutOf(source.TimeoutMS))
	for _, schema := range uniqueNames(schemas, []string{cmp.Or(append(schemas, "default")...)}) {
		d.expect(prefix+"read-connectivity:"+schema, "the reader connects", err)
	}
	if err != nil {
		return "connection_failed"
	}
	defer reader.close()
	d.transport(prefix+"tls", at)
	mark := d.failures
	failed := func() bool {
		more := d.failures > mark
		mark = d.failures
		return more
	}
	if access, err := reader.writeAccess(d.ctx); access != "" {
		d.failOrWarn(d.allowWrite || d.allowShared, prefix+"read-only-credential", "the read credential is not read-only: "+access,
			"Use a reader made with `countersign writeback grants --create-users`, or add --allow-write-credential for a disposable database.")
	} else {
		d.expect(prefix+"read-only-credential", "the reader cannot write", err)
	}
	denied := failed()
	for _, c := range capabilities {
		denied = errors.Is(d.mapping(reader, c), errDenied) || denied
	}
	d.inspectSource(name, reader, schemas)
	unmapped := failed() || capabilities == nil
	configured := writing == nil || d.writeback(name, reader, writing)
	switch {
	case denied:
		return "permission_error"
	case unmapped:
		return "mapping_required"
	case writing == nil:
		return "live_read_ready"
	case !configured:
		return "writeback_not_configured"
	case failed():
		return "writeback_dry_run_required"
	}
	return "writeback_enabled"
}

func (d *doctor) transport(name string, at *address) {
	switch {
	case at.tlsMode == "verify-full":
		d.add(name, levelPass, "TLS is verified", "")
	case at.engine == engineSQLite || isLocalHost(at.host):
		d.add(name, levelPass, "the connection stays on this machine", "")
	default:
		d.add(name, levelWarn, "the URL settles for sslmode "+at.tlsMode+", so another machine could pose as the database", "Remove it, and add sslrootcert=FILE if the authority is your own.")
	}
}

// mapping checks a capability against its table, as the reader sees it.
func (d *doctor) mapping(reader *link, c *capability) error {
	prefix := "capability:" + c.Name + ":"
	t, err := reader.describeTable(d.ctx, c.Target.Schema, c.Target.Table)
	if !d.expect(prefix+"target", c.Target.Schema+"."+c.Target.Table+" exists", err) {
		return err
	}
	who, unbound := d.cfg.environmentCaller().identityFor(c)
	scope, _ := c.scopeFor(who).split()
	names := uniqueNames(c.Target.PrimaryKey, scope, c.columnsRead(), c.AllowedColumns)
	for _, name := range names {
		column := t.column(name)
		if column == nil {
			d.expect(prefix+"column:"+name, "", errSchema.saying("the reader sees no such column%s", suggestion(name, t.columnNames())))
		} else {
			d.expect(prefix+"column:"+name, column.typeName, d.columnFits(reader, c, name, column, who, unbound == nil))
		}
	}
	if key := uniqueNames(c.Target.PrimaryKey, scope); t.isUniqueBy(key...) {
		d.add(prefix+"key-unique", levelPass, "a unique index covers the key", "")
	} else if t.isView {
		d.add(prefix+"key-unique", levelWarn, "a view has no index, so the key is not known to be unique", "A key that matches two rows is refused when it is used.")
	} else {
		d.add(prefix+"key-unique", levelFail, "no unique index covers the key", fmt.Sprintf("Correct primary_key, or add a unique index on (%s).", joinNames(key)))
	}
	if slices.ContainsFunc(names, func(name string) bool { return t.column(name) == nil }) {
		return nil
	}
	plan, err := reader.planFor(d.ctx, c, scope)
	if err == nil {
		err = reader.tryRead(d.ctx, plan)
	}
	if rules := d.cfg.unboundReferenceRules(c); err == nil && rules.mayMatter() {
		d.expect(prefix+"references", "the reader can check its foreign keys", reader.tryReferences(d.ctx, t.schema, t.name, rules))
	}
	if err == nil && c.searches() {
		d.expect(prefix+"properties", "the database can compute each property", reader.trySearch(d.ctx, plan, c))
	}
	if d.expect(prefix+"read-grants", "the reader can select its columns", grantAdvice(err)) && t.rowSecurity {
		d.add(prefix+"row-security", levelWarn, "row security applies, so policies decide which rows exist for the agent", "Try a real key with `countersign propose`.")
	}
	return err
}

// columnFits checks the values that the config and the context have settled already, and that an argument could ever fit.
func (d *doctor) columnFits(reader *link, c *capability, name string, column *column, who identity, bound bool) error {
	var values []scalar
	binding, patched := c.Patch[name]
	rules := c.Args[binding.FromArg]
	switch {
	case patched && (column.generated || column.opaque):
		return errSchema.saying("it is generated, or of a type that cannot be written").advising("Remove it from patch.")
	case binding.FromContext != "" && bound:
		values = []scalar{who.value(binding.FromContext)}
	case c.isScope(name) && bound:
		values = []scalar{who.value(cmp.Or(c.Target.Scope[name], tenantValue))}
	case patched && binding.FromArg+binding.FromContext == "":
		values = []scalar{binding.Fixed}
	case rules.Type == "boolean":
		values = []scalar{boolScalar(true)}
	case rules.Type == "number" && slices.Contains([]columnKind{kindTimestamp, kindDate, kindTime, kindUUID, kindBinary}, column.kind) && column.engine != engineSQLite:
		return errValueMisfit.saying("it is a %s, and its argument is a number", column.typeName).advising("Make %s a string.", binding.FromArg)
	default:
		values = rules.Enum
	}
	for _, value := range values {
		fitted, flaw := column.fit(value)
		var err error
		if flaw == "" && column.probe != "" && !fitted.isNull() {
			_, flaw, err = reader.probeValue(d.ctx, column, fitted)
		}
		if flaw != "" || err != nil {
			return cmp.Or(err, error(errValueMisfit.saying("its value from the config or the context must be %s", flaw).advising("Correct that value, or name another column.")))
		}
	}
	return nil
}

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
