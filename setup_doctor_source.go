//go:build !minimal

package main

import (
	"cmp"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"time"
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
	rules := c.argumentFor(name)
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

// What follows holds doctor's checks of one step of a proposal: whether it could ever be proposed, and then written.

func checkName(c *capability, check string) string { return "capability:" + c.label() + ":" + check }

// proposable tries, as the reader, what a proposal checks besides the row itself.
func (d *doctor) proposable(reader *link, c *capability, plan *rowPlan) {
	for _, name := range sortedKeys(c.Patch) {
		if err := d.computedFits(reader, plan, name, c.Patch[name]); err != nil {
			d.fail(checkName(c, "computed:"+name), err)
		}
	}
	if rules := d.cfg.unboundReferenceRules(c); rules.mayMatter() {
		err := reader.tryReferences(d.ctx, plan.table, rules)
		d.expect(checkName(c, "references"), "the reader can check its foreign keys", err)
	}
	switch c.operationKind() {
	case opInsert:
		d.expect(checkName(c, "new-row"), "it gives all that a new row needs", d.newRowIsWhole(c, plan.table))
	case opDelete:
		err := reader.tryReferrers(d.ctx, plan.table)
		d.expect(checkName(c, "referrers"), "the reader can check what refers to a row", err)
		d.otherDatabases(reader, c, "reader")
	}
	if d.cfg.Mode == modeReview && isRevertedByDelete(d.cfg, c) {
		d.revertible(c, "reader", reader.tryReferrers(d.ctx, plan.table))
	}
}

// computedFits checks a column whose value is generated, or worked out from a difference.
func (d *doctor) computedFits(reader *link, plan *rowPlan, name string, binding patchBinding) error {
	column := plan.column(name)
	misfit := errValueMisfit.advising("Name another column, or give this one its value in another way.")
	switch {
	case binding.Generate == generateNow:
		if _, flaw := column.timeOfApply(time.Now()); flaw != "" {
			return misfit.saying("it is a %s, which cannot be set to now", column.typeName)
		}
	case binding.Generate == generateUUID:
		err := d.valueFits(reader, column, stringScalar(newUUID()))
		if isAny(err, errValueMisfit) {
			return misfit.saying("it is a %s, which cannot hold a UUID", column.typeName)
		}
		return err
	case binding.differenceArg() != "":
		holds, err := d.holdsNumbers(reader, plan, name)
		if err == nil && !holds {
			return misfit.saying("it is a %s, and holds no number to add to", column.typeName)
		}
		return err
	}
	return nil
}

// holdsNumbers goes by a few of the values where the type leaves it open, as text does.
func (d *doctor) holdsNumbers(reader *link, plan *rowPlan, name string) (bool, error) {
	column := plan.column(name)
	if !slices.Contains([]columnKind{kindText, kindAny, kindOther}, column.kind) {
		return slices.Contains([]columnKind{kindInteger, kindDecimal, kindFloat}, column.kind), nil
	}
	isNumber := func(value driver.Value) bool {
		_, parsed := column.decode(value).decimal()
		return parsed
	}
	samples, err := reader.sampleValues(d.ctx, plan, name, 100)
	return len(samples) == 0 || slices.ContainsFunc(samples, isNumber), err
}

// newRowIsWhole makes a proposal's own check, of a call that gives every argument.
func (d *doctor) newRowIsWhole(c *capability, t *table) error {
	op := c.newOperation(opInsert, c.keyFrom(nil, identity{}), identity{})
	op.Patch = c.blankPatch()
	for column := range c.Target.Scope {
		op.Patch[column] = scalar{}
	}
	pool := newReadPool(d.cfg.Sources[c.Source], d.cfg.dir)
	defer pool.close()
	return pool.checkInsert(forNobody(d.ctx), t, &op, c.isChosen)
}

// revertible only warns, since a team may well keep DELETE from its writer.
func (d *doctor) revertible(c *capability, user string, err error) {
	name := checkName(c, "revert:"+user)
	if err == nil {
		d.add(name, levelPass, "the "+user+" has what it takes to delete a new row again", "")
		return
	}
	f := asFault(err)
	d.add(name, levelWarn, "an insert could not be reverted: "+f.Error(), f.next)
}

// otherDatabases only warns, since most servers have no foreign key between databases.
func (d *doctor) otherDatabases(l *link, c *capability, user string) {
	if !l.seesOtherDatabases(d.ctx) {
		d.add(checkName(c, "other-databases:"+user), levelWarn,
			"the "+user+" would not see a foreign key from another database, by which a delete could cascade",
			"GRANT REFERENCES ON *.* to the "+user+", as `countersign writeback grants` prints. It shows no rows.")
	}
}

var writerCan = map[string]string{
	opUpdate: "the writer can lock the row, and update its patched and version columns",
	opInsert: "the writer can insert the row, and read it back",
	opDelete: "the writer can lock the row, check what refers to it, and delete it",
}

func (d *doctor) writable(w *writer, c *capability) {
	kind := c.operationKind()
	err := w.tryStep(d.ctx, c, kind, d.cfg.unboundReferenceRules(c))
	if !d.expect(checkName(c, "writable-target"), writerCan[kind], grantAdvice(err)) {
		return
	}
	if kind == opDelete {
		look := func(tx *transaction) error {
			d.otherDatabases(tx.link, c, "writer")
			return nil
		}
		w.rehearse(d.ctx, c.Target.Schema, look, func(*transaction) error { return nil })
	}
	if isRevertedByDelete(d.cfg, c) {
		d.revertible(c, "writer", grantAdvice(w.tryStep(d.ctx, c, opDelete, referenceRules{})))
	}
}

// postgresHazards looks for what stops a write only once it touches a row.
func (d *doctor) postgresHazards(reader, writer *link, c *capability) {
	table := writer.name(c.Target.Schema) + "." + writer.name(c.Target.Table)
	anyRow := "SELECT 1 FROM " + table + " LIMIT 1"
	readersRows, _ := reader.queryTexts(d.ctx, anyRow) // a missing grant has its own check
	writersRows, err := writer.queryTexts(d.ctx, anyRow)
	if err == nil && len(writersRows) < len(readersRows) && writer.policies == nil {
		d.add(checkName(c, "writer-sees-rows"), levelFail, "the reader sees rows, and the writer sees none",
			"Give the writer a row policy, and the source a database_scope if that reads a setting.")
	}
	kinds := []string{c.operationKind()}
	if isRevertedByDelete(d.cfg, c) {
		kinds = append(kinds, opDelete)
	}
	for _, trigger := range writer.invokerTriggers(d.ctx, table, kinds) {
		d.runsAsWriter(checkName(c, "triggers"), "the trigger "+trigger[0])
	}
	if c.operationKind() == opDelete {
		return
	}
	for _, function := range writer.forbiddenChecks(d.ctx, table) {
		d.add(checkName(c, "constraints"), levelFail,
			"a constraint calls "+function[0]+", which the writer may not run",
			"GRANT EXECUTE on that function to the writer.")
	}
	if c.operationKind() == opInsert {
		d.defaultHazards(writer, c)
	}
}

// defaultHazards reports no error, since writable has asked the same.
func (d *doctor) defaultHazards(writer *link, c *capability) {
	uses, _ := writer.usedByDefaults(d.ctx, &table{schema: c.Target.Schema, name: c.Target.Table}, c)
	for _, use := range uses {
		if use.runsStatements {
			d.runsAsWriter(checkName(c, "defaults"), "a default's "+use.object)
		}
	}
}

func (d *doctor) runsAsWriter(name, what string) {
	d.add(name, levelWarn, what+" runs statements with the writer's rights, so an apply may be denied",
		"Grant the writer what it uses, or make its function SECURITY DEFINER. `countersign apply --dry-run` tries it.")
}
