package main

import (
	"cmp"
	"context"
	"errors"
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
