package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const levelPass, levelWarn, levelFail = "pass", "warn", "fail"

type doctorCheck struct {
	Name    string `json:"name"`
	OK      bool   `json:"ok"`
	Level   string `json:"level"`
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
}

type sourceState struct {
	Name  string `json:"name"`
	State string `json:"state"`
}

type doctorReport struct {
	OK         bool          `json:"ok"`
	Mode       string        `json:"mode"`
	ConfigPath string        `json:"config_path"`
	Checks     []doctorCheck `json:"checks"`
	Sources    []sourceState `json:"sources"`
	Tools      []string      `json:"tools"`
}

// doctor tries all that a first read, proposal and apply will need. It changes nothing.
type doctor struct {
	doctorReport
	ctx       context.Context
	cfg       *config
	storePath string
	// These turn two failures into warnings, for a disposable database.
	allowShared, allowWrite bool

	inspections map[string]*inspection // by the variable of the source's URL
	failures    int
	firstFault  *fault
}

func (d *doctor) add(name, level, message, fix string) {
	if level == levelFail {
		d.failures++
	}
	if !slices.ContainsFunc(d.Checks[max(len(d.Checks)-64, 0):], func(c doctorCheck) bool { return c.Name == name && c.Message == message }) {
		d.Checks = append(d.Checks, doctorCheck{name, level != levelFail, level, message, fix})
	}
}

// expect passes with the message, or fails with the error and its next step.
func (d *doctor) expect(name, message string, err error) bool {
	if err != nil {
		d.add(name, levelFail, asFault(err).Error(), asFault(err).next)
		d.firstFault = cmp.Or(d.firstFault, asFault(err))
	} else {
		d.add(name, levelPass, message, "")
	}
	return err == nil
}

func (d *doctor) failOrWarn(allowed bool, name, message, fix string) {
	d.add(name, choose(allowed, levelWarn, levelFail), message, fix)
}

// examine needs ConfigPath. storeFor says where the ledger is, once the config is known.
func (d *doctor) examine(storeFor func(*config) string) {
	d.Sources, d.Tools = []sourceState{}, []string{}
	defer func() { d.OK = d.failures == 0 }()
	var err error
	if d.cfg, err = loadConfig(d.ConfigPath); !d.expect("config-valid", "the config is valid", err) {
		return
	}
	d.Mode, d.storePath = d.cfg.Mode, storeFor(d.cfg)
	document, _ := readConfigDocument(d.ConfigPath)
	_, report := checkConfig(document)
	for _, warning := range report.Warnings {
		d.add("config-warning:"+warning.Code, levelWarn, warning.String(), "docs/config.md describes that key.")
	}
	d.trustedValues()
	d.validators()
	waiting := d.store()
	for _, name := range sortedKeys(d.cfg.Sources) {
		state := d.source(name)
		if state == "writeback_enabled" && waiting[name] {
			state = "proposal_ready"
		}
		d.Sources = append(d.Sources, sourceState{name, state})
	}
	d.tenantMeanings()
	d.runtime()
}

// inspectSource keeps a source's catalog for tenantMeanings. The blacklist must not hide a foreign key from that.
func (d *doctor) inspectSource(name string, reader *link, schemas []string) {
	if reader.engine != engineMySQL { // only there does "" mean a single schema
		schemas = []string{""}
	}
	all := &inspection{Engine: reader.engine, mayLackForeignKeys: reader.mariadb}
	for _, schema := range uniqueNames(schemas) {
		found, err := inspectThrough(d.ctx, reader, schema, nil, blacklist{})
		if err != nil {
			d.expect("source:"+name+":catalog", "", err)
			return
		}
		all.Tables = append(all.Tables, found.Tables...)
	}
	variable := d.cfg.Sources[name].ReadURLEnv
	if earlier := d.inspections[variable]; earlier != nil {
		all.Tables = append(all.Tables, earlier.Tables...)
	}
	put(&d.inspections, variable, all)
}

// tenantMeanings checks that each tenant value means one thing in all of the tools that get it.
func (d *doctor) tenantMeanings() {
	uses := tenantUsesOf(d.cfg, d.inspections)
	for _, use := range uses {
		name := "capability:" + use.tool + ":tenant"
		refusal := use.check(uses)
		if refusal == nil {
			d.add(name, levelPass, "it is "+use.meaning.String(), "")
			continue
		}
		if found := d.inspections[use.source]; found != nil && found.mayLackForeignKeys {
			refusal = refusal.advising("%s If foreign keys show that they mean the same, grant the reader REFERENCES "+
				"on both tables: MariaDB hides those keys from a user who has only column grants.", refusal.next)
		}
		d.expect(name, "", refusal)
		worseStates := []string{"credentials_missing", "connection_failed", "permission_error"}
		for i, source := range d.Sources {
			if source.Name == d.cfg.capability(use.tool).Source && !slices.Contains(worseStates, source.State) {
				d.Sources[i].State = "mapping_required"
			}
		}
	}
}

func (d *doctor) trustedValues() {
	seen := map[string]bool{}
	for i := range d.cfg.Capabilities {
		c := &d.cfg.Capabilities[i]
		if _, err := d.cfg.environmentCaller().identityFor(c); errors.Is(err, errNoProvider) {
			d.expect("capability:"+c.Name+":context", "", err)
			continue
		}
		for _, name := range c.trustedNames() {
			if value, label := d.cfg.contextFor(c).find(name); !seen[label] {
				seen[label] = true
				var err error
				if !usableBinding(value) {
					err = errNoBinding.saying("it is unset, blank or a placeholder").advising("Set %s to the %s that the agent acts for, or add --env-file.", label, strings.ReplaceAll(strings.TrimSuffix(name, "_id"), "_", " "))
				}
				d.expect("env:"+label, "it is set", err)
			}
		}
	}
}

// validators reads each schema, and has each validator that is a program judge a search with no rules or a sample proposal.
func (d *doctor) validators() {
	try := func(name, context string, written jsonValue, c *capability) {
		at, err := (&searchService{toolset: &toolset{cfg: d.cfg}}).scopeIn(d.cfg.environmentCaller(), context)
		if written.isNull() || err != nil {
			return
		} else if c == nil {
			_, err = at.schemaAt(d.ctx, written)
		} else if c.searches() {
			err = at.consult(d.ctx, c, jsonList().named("rules"))
		} else {
			err = at.consult(d.ctx, c, member("arguments", c.sampleArguments()))
		}
		if isAny(err, errNotValid) {
			err = nil
		}
		d.expect("validator:"+name, "it answers", err)
	}
	for i := range d.cfg.Capabilities {
		c := &d.cfg.Capabilities[i]
		try(c.Name, c.Context, c.Validator, c)
	}
	for _, types := range []map[string]draftType{d.cfg.Objects, d.cfg.EventLists} {
		for _, name := range sortedKeys(types) {
			try(name, types[name].Context, types[name].Schema, nil)
		}
	}
}

// store returns the sources that have a proposal waiting. It creates no ledger.
func (d *doctor) store() (waiting map[string]bool) {
	store, err := openLedger(d.storePath)
	if errors.Is(err, errNoStore) && sharedVariable(d.storePath) != "" {
		d.add("store", levelWarn, "its database answers, and holds no ledger yet", "Make the tables with `countersign store init`, as their owner.")
		return nil
	} else if errors.Is(err, errNoStore) {
		folder, _ := filepath.Abs(d.storePath)
		for _, missing := os.Stat(folder); errors.Is(missing, os.ErrNotExist); _, missing = os.Stat(folder) {
			folder = filepath.Dir(folder)
		}
		trial, _, err := newDraft(filepath.Join(folder, "ledger"))
		if d.expect("store", d.storePath+" will be created", err) {
			trial.Close()
			os.Remove(trial.Name())
		}
		return nil
	} else if err == nil {
		defer store.close()
		err = store.write(false, func(querier) error { return nil })
	}
	waiting = map[string]bool{}
	if d.expect("store", d.storePath+" can be written", err) {
		page, _ := store.listProposals(proposalFilter{state: string(statePending), mode: changeForReview, limit: 200})
		for _, p := range page.Proposals {
			waiting[p.Change.Source.SourceID] = true
		}
	}
	return waiting
}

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

// runtime starts the real server, on a ledger that is thrown away.
func (d *doctor) runtime() {
	dir, err := os.MkdirTemp("", "countersign-doctor-")
	defer os.RemoveAll(dir)
	var tools []jsonValue
	if err == nil {
		tools, err = listStdioTools(d.ctx, selfCommand("mcp", "serve", "--config", d.ConfigPath, "--store", filepath.Join(dir, "ledger.db")), childEnvironment(), 30*time.Second)
	}
	for _, tool := range tools {
		d.Tools = append(d.Tools, tool.get("name").text)
	}
	d.expect("mcp-runtime", "the server starts and lists "+plural(len(tools), "tool"), err)
	err = nil
	if !allPassed(checkBoundary(d.cfg)) {
		err = errCheckFailed.saying("the tool list fails a boundary check").advising("See which with `countersign tools preview`.")
	}
	d.expect("mcp-tool-boundary", "no tool offers SQL, approval, commit or a credential", err)
}
