//go:build !minimal

package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// This file holds doctor's checks of one source: as the reader sees it, and then as the writer does.

// source runs a source's checks, and returns its setup state.
func (d *doctor) source(name string) (state string) {
	source := d.cfg.Sources[name]
	prefix := "source:" + name + ":"
	capabilities := d.cfg.stepsOn(name)
	schemas := schemasOf(capabilities)

	at, err := readAddress(source, d.cfg.dir)
	d.expect("env:"+source.ReadURLEnv, "it holds a "+source.Engine+" URL", err)
	if errors.Is(err, errNoCredential) {
		return setupNoCredentials
	}
	if err != nil {
		return setupNoConnection
	}
	if !d.passwordCommand(at) {
		return setupNoConnection
	}
	reader, err := openLink(d.ctx, at, timeoutOf(source.TimeoutMS))
	d.connectivity(prefix, schemas, err)
	if err != nil {
		return setupNoConnection
	}
	defer reader.close()
	d.transport(prefix+"tls", at)
	if !d.takesRole(prefix, "reader", reader) {
		return setupDenied
	}

	denied := d.failsIn(func() { d.readOnlyCredential(prefix, reader) })
	unmapped := d.failsIn(func() {
		reader.recent = describedAlready(d.inspectSource(name, reader, schemas))
		defer func() { reader.recent = nil }()
		for i, c := range capabilities {
			if err := d.mapping(reader, c); errors.Is(err, errDenied) {
				denied = true
			}
			if d.progress != nil {
				d.progress(i+1, len(capabilities))
			}
		}
	})
	state = d.writebackState(name, reader, capabilities)
	switch {
	case denied:
		return setupDenied
	case unmapped || capabilities == nil:
		return setupUnmapped
	}
	return state
}

// passwordCommand reports whether an address that takes its password from a command gets one.
func (d *doctor) passwordCommand(at *address) bool {
	if at.passwordFrom == nil {
		return true
	}
	_, err := at.passwordFrom.password(d.ctx, nil)
	return d.expect("env:"+at.passwordFrom.variable, "its command prints a password", err)
}

// failsIn runs some checks, and reports whether any of them failed.
func (d *doctor) failsIn(checks func()) bool {
	before := d.failures
	checks()
	return d.failures > before
}

func schemasOf(capabilities []*capability) (schemas []string) {
	for _, c := range capabilities {
		schemas = append(schemas, c.Target.Schema)
	}
	return uniqueNames(schemas)
}

// connectivity reports the one attempt to connect under each schema's name.
func (d *doctor) connectivity(prefix string, schemas []string, err error) {
	if len(schemas) == 0 {
		schemas = []string{"default"}
	}
	for _, schema := range schemas {
		d.expect(prefix+"read-connectivity:"+schema, "the reader connects", err)
	}
}

func (d *doctor) transport(name string, at *address) {
	switch {
	case at.tlsMode == "verify-full":
		d.add(name, levelPass, "TLS is verified", "")
	case at.engine == engineSQLite || !slices.ContainsFunc(at.endpoints(), endpoint.isRemote):
		d.add(name, levelPass, "the connection stays on this machine", "")
	default:
		d.add(name, levelWarn,
			"the URL settles for sslmode "+at.tlsMode+", so another machine could pose as the database",
			"Remove it, and add sslrootcert=FILE if the authority is your own.")
	}
}

func (d *doctor) readOnlyCredential(prefix string, reader *link) {
	name := prefix + "read-only-credential"
	access, err := reader.writeAccess(d.ctx)
	if notice := access.notice(); notice != "" {
		d.add(prefix+"extension-grants", levelWarn, notice, "If you cannot revoke them, keep the reader's URL private.")
	}
	if access.blocking() == "" {
		d.expect(name, "the reader cannot write", err)
		return
	}
	fix := "Use a reader made with `countersign writeback grants --create-users`, " +
		"or add --allow-write-credential for a disposable database."
	if role := reader.policies.role(); role != "" {
		fix = "If it is " + role + " that can write, keep that for write_role and give role one that only reads. " +
			"Or accept it with --allow-write-credential."
	}
	if access.own == "" {
		fix = "Have that run, or accept it with --allow-write-credential."
	}
	d.failOrWarn(d.allowWrite || d.allowShared, name, "the read credential is not read-only: "+access.blocking(), fix)
}

// inspectSource keeps a source's catalog for tenantMeanings.
func (d *doctor) inspectSource(name string, reader *link, schemas []string) (own []inspectedTable) {
	all, err := inspectForTenants(d.ctx, reader, schemas)
	if err != nil {
		d.fail("source:"+name+":catalog", err)
		return nil
	}
	own = all.Tables
	variable := d.cfg.Sources[name].ReadURLEnv
	if earlier := d.inspections[variable]; earlier != nil {
		all.Tables = append(all.Tables, earlier.Tables...)
	}
	put(&d.inspections, variable, all)
	return own
}

// describedAlready spares doctor from asking the catalog for each tool. It leaves out a table with a column
// that is only known in full when that table is asked about alone.
func describedAlready(tables []inspectedTable) *recentTables {
	known := &recentTables{byName: map[[2]string]*table{}, lasting: true}
	for _, t := range tables {
		if !slices.ContainsFunc(t.described.columns, func(c *column) bool { return c.compound || c.mayBeJSON }) {
			known.byName[[2]string{t.Schema, t.Name}] = t.described
		}
	}
	return known
}

// mapping checks a capability against its table, as the reader sees it.
func (d *doctor) mapping(reader *link, c *capability) error {
	prefix := checkName(c, "")
	t, err := reader.describeTable(d.ctx, c.Target.Schema, c.Target.Table)
	if !d.expect(prefix+"target", c.Target.Schema+"."+c.Target.Table+" exists", err) {
		return err
	}
	who, unbound := d.callerIn(c.Context).identityFor(c)
	scope := c.scopeColumns()
	hasEveryColumn := true
	for _, name := range uniqueNames(c.Target.PrimaryKey, scope, c.columnsRead(), c.AllowedColumns) {
		check := prefix + "column:" + name
		column := t.column(name)
		if column == nil {
			d.fail(check, errSchema.saying("the reader sees no such column%s", suggestion(name, t.columnNames())))
			hasEveryColumn = false
			continue
		}
		d.expect(check, column.typeName, d.columnFits(reader, c, name, column, who, unbound == nil))
	}
	d.uniqueKey(prefix+"key-unique", c, t, uniqueNames(c.Target.PrimaryKey, scope))
	if !hasEveryColumn {
		return nil
	}
	if err := d.parents(prefix, reader, c, t, who); err != nil {
		return err
	}
	return d.reading(prefix, reader, c, t, scope)
}

// parents checks each table of a capability's path, and that the last can hold the tenant, if there is one yet.
func (d *doctor) parents(prefix string, reader *link, c *capability, t *table, who identity) error {
	within := c.Target.reach()
	if within.TenantVia == nil {
		return nil
	}
	path, err := reader.planPath(d.ctx, t, within)
	if err == nil {
		err = grantAdvice(reader.tryParents(d.ctx, within))
	}
	if err == nil && who.tenant != "" {
		err = d.valueFits(reader, path.tenant, stringScalar(who.tenant))
	}
	if !d.expect(prefix+"tenant-via", within.describePath(), err) {
		return err
	}
	for _, hop := range path.hops {
		if !hop.table.isUniqueBy(hop.scopeNames()...) {
			d.add(prefix+"parent-key:"+hop.table.name, levelWarn,
				"no unique index covers the parent's key, so a row that names two parents belongs to nobody",
				fmt.Sprintf("Correct tenant_via, or add a unique index on (%s).", joinNames(hop.scopeNames())))
		}
	}
	return nil
}

func (d *doctor) uniqueKey(name string, c *capability, t *table, key []string) {
	switch {
	case t.isUniqueBy(key...):
		d.add(name, levelPass, "a unique index covers the key", "")
	case c.searches():
		d.add(name, levelWarn, "no unique index covers the key",
			"A page that would end between two rows with the same key is refused.")
	case t.isView:
		d.add(name, levelWarn, "a view has no index, so the key is not known to be unique",
			"A key that matches two rows is refused when it is used.")
	default:
		d.add(name, levelFail, "no unique index covers the key",
			fmt.Sprintf("Correct primary_key, or add a unique index on (%s).", joinNames(key)))
	}
}

// reading tries the queries that a call would make.
func (d *doctor) reading(prefix string, reader *link, c *capability, t *table, scope []string) error {
	plan, err := reader.planFor(d.ctx, c, scope)
	if err == nil {
		err = cmp.Or(reader.tryRead(d.ctx, plan), reader.tryReach(d.ctx, plan))
	}
	if err != nil {
		d.fail(prefix+"read-grants", grantAdvice(err))
		return err
	}
	if c.proposes() {
		d.proposable(reader, c, plan)
	}
	if c.searches() {
		d.expect(prefix+"properties", "the database can compute each property", reader.trySearch(d.ctx, plan, c))
	}
	d.add(prefix+"read-grants", levelPass, "the reader can select its columns", "")
	d.obeysPolicies("reader", reader, c)
	if t.rowSecurity && reader.policies == nil {
		d.add(prefix+"row-security", levelWarn,
			"row security applies, so policies decide which rows exist for the agent",
			"If they read a setting, give the source a database_scope. Try a real key with `countersign propose`.")
	}
	return nil
}

// columnFits checks the values that the config and the context have settled already, and that an argument could
// ever fit. Without bound, the context has no values yet.
func (d *doctor) columnFits(reader *link, c *capability, name string, column *column, who identity, bound bool) error {
	var values []scalar
	binding, patched := c.Patch[name]
	rules := c.argumentOf(name)
	switch {
	case patched && (column.generated || column.opaque):
		return errSchema.saying("it is generated, or of a type that cannot be written").
			advising("Remove it from patch.")
	case binding.FromContext != "" && bound:
		values = []scalar{who.value(binding.FromContext)}
	case c.isScope(name) && bound:
		values = []scalar{who.value(cmp.Or(c.Target.Scope[name], tenantValue))}
	case patched && binding.isFixed():
		values = []scalar{binding.Fixed}
	case rules.Type == "boolean":
		values = []scalar{boolScalar(true)}
	case rules.Type == "number" && takesNoNumber(column):
		return errValueMisfit.saying("it is a %s, and its argument is a number", column.typeName).
			advising("Make %s a string.", cmp.Or(binding.FromArg, binding.FromItem))
	default:
		values = rules.Enum
	}
	for _, value := range values {
		if err := d.valueFits(reader, column, value); err != nil {
			return err
		}
	}
	return nil
}

func takesNoNumber(c *column) bool {
	textual := []columnKind{kindTimestamp, kindDate, kindTime, kindUUID, kindBinary}
	return c.engine != engineSQLite && slices.Contains(textual, c.kind)
}

func (d *doctor) valueFits(reader *link, c *column, value scalar) (err error) {
	fitted, flaw := c.fit(value)
	if flaw == "" && c.probe != "" && !fitted.isNull() {
		_, flaw, err = reader.probeValue(d.ctx, c, fitted)
		if err != nil {
			return err
		}
	}
	if flaw != "" {
		return errValueMisfit.saying("its value from the config or the context must be %s", flaw).
			advising("Correct that value, or name another column.")
	}
	return nil
}

// writebackState checks all that would write a source's proposals.
func (d *doctor) writebackState(source string, reader *link, capabilities []*capability) string {
	writing := slices.DeleteFunc(slices.Clone(capabilities), func(c *capability) bool { return !c.proposes() })
	if d.cfg.Mode != modeReview || len(writing) == 0 {
		return setupReadReady
	}
	var configured bool
	failed := d.failsIn(func() { configured = d.writeback(source, reader, writing) })
	switch {
	case !configured:
		return setupNoWriteback
	case failed:
		return setupWritebackFails
	}
	return setupWritebackEnabled
}

// writeback reports whether every executor has its variables.
func (d *doctor) writeback(source string, reader *link, capabilities []*capability) (configured bool) {
	configured = true
	var bySQL []*capability
	for _, c := range capabilities {
		if d.cfg.executorFor(c).Type == executorSQL {
			bySQL = append(bySQL, c)
			continue
		}
		if !d.handler(c) {
			configured = false
		}
	}
	if bySQL == nil {
		return configured
	}
	at, err := writeAddress(d.cfg, source, reader.engine)
	if !d.expect("source:"+source+":write-url-env", "the write URL is set", err) {
		return false
	}
	if d.passwordCommand(at) {
		d.sqlWriter(source, reader, at, bySQL)
	}
	return configured
}

// handler reports whether a capability's handler has its variables.
func (d *doctor) handler(c *capability) (configured bool) {
	prefix := "executor:" + c.Executor + ":"
	executor := d.cfg.executorFor(c)
	h, err := openHandler(executor)
	if !d.expect(prefix+"variables", "its variables are set", err) {
		return false
	}
	if executor.Type == executorHTTP {
		d.expect(prefix+"connectivity", "it accepts a connection; `countersign handler test` tries its reply",
			h.reach(d.ctx))
	}
	return true
}

func (d *doctor) sqlWriter(source string, reader *link, at *address, capabilities []*capability) {
	prefix := "source:" + source + ":"
	w := &writer{at: at, timeout: reader.timeout}
	l, err := openLink(d.ctx, at, w.timeout)
	if !d.expect(prefix+"write-connectivity", "the writer connects", err) {
		return
	}
	defer l.close()
	d.transport(prefix+"write-tls", at)
	if !d.takesRole(prefix, "writer", l) {
		return
	}
	d.separation(prefix+"credential-separation", reader, l)
	if !l.sharesDatabase(d.ctx, reader) {
		d.add(prefix+"same-database", levelFail, "the two URLs lead to different databases", "Correct one of them.")
	}
	for _, c := range capabilities {
		d.writable(w, c)
		d.obeysPolicies("writer", l, c)
		if l.engine == enginePostgres {
			d.postgresHazards(reader, l, c)
		}
	}
	schemas := writtenSchemas(d.cfg, source)
	d.receipts(prefix, w, schemas)
	d.durability(prefix, w, capabilities, schemas)
}

func (d *doctor) separation(name string, reader, writer *link) {
	_, writerName, writerErr := writer.whoami(d.ctx)
	_, readerName, readerErr := reader.whoami(d.ctx)
	if err := cmp.Or(writerErr, readerErr); err != nil {
		d.fail(name, err)
		return
	}
	if writer.engine == engineSQLite || writerName != readerName {
		d.add(name, levelPass, "the MCP server does not hold the writer's login", "")
		return
	}
	d.failOrWarn(d.allowShared, name, "the reader and the writer are the same user, "+readerName,
		"Make two with `countersign writeback grants --create-users`, "+
			"or add --allow-shared-credential for a disposable database.")
}

func (d *doctor) receipts(prefix string, w *writer, schemas []string) {
	for _, schema := range schemas {
		table, err := w.tryReceipt(d.ctx, schema)
		message := "a receipt was inserted into " + table + ", and rolled back"
		if table == "" {
			message = "the first apply will create the table"
		}
		d.expect(prefix+"receipts:"+schema, message, grantAdvice(err))
	}
}

// durability only warns, since a development database may well give it up on purpose.
func (d *doctor) durability(prefix string, w *writer, targets []*capability, schemas []string) {
	name := prefix + "durability"
	risks, err := w.crashRisks(d.ctx, targets, schemas)
	for _, risk := range risks {
		d.add(name, levelWarn, risk.cause+", so a crash could lose a change that the ledger calls applied", risk.fix)
	}
	switch {
	case err != nil:
		d.add(name, levelWarn, "not checked: "+err.Error(), asFault(err).next)
	case risks == nil:
		d.add(name, levelPass, "a committed change survives a crash", "")
	}
}
