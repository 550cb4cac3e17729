//go:build !minimal

package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	levelPass = "pass"
	levelWarn = "warn"
	levelFail = "fail"
)

// How far a source's set-up has got, from worst to best.
const (
	setupNoCredentials    = "credentials_missing"
	setupNoConnection     = "connection_failed"
	setupDenied           = "permission_error"
	setupUnmapped         = "mapping_required"
	setupReadReady        = "live_read_ready"
	setupNoWriteback      = "writeback_not_configured"
	setupWritebackFails   = "writeback_dry_run_required"
	setupWritebackEnabled = "writeback_enabled"
	setupProposalReady    = "proposal_ready"
)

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
	progress                func(done, total int) // of a source's tools; it may be nil
	planned                 plannedServer

	sample      *caller                // of the token that it was given to try, if that passed
	inspections map[string]*inspection // by the variable of the source's URL
	failures    int
	firstFault  *fault
}

// add leaves out a check that repeats a recent one.
func (d *doctor) add(name, level, message, fix string) {
	const remembered = 64
	if level == levelFail {
		d.failures++
	}
	for _, recent := range d.Checks[max(len(d.Checks)-remembered, 0):] {
		if recent.Name == name && recent.Message == message {
			return
		}
	}
	check := doctorCheck{Name: name, OK: level != levelFail, Level: level, Message: message, Fix: fix}
	d.Checks = append(d.Checks, check)
}

// expect passes with the message, or fails with the error.
func (d *doctor) expect(name, message string, err error) bool {
	if err != nil {
		d.fail(name, err)
		return false
	}
	d.add(name, levelPass, message, "")
	return true
}

// fail gives the error's next step as the fix.
func (d *doctor) fail(name string, err error) {
	f := asFault(err)
	d.add(name, levelFail, f.Error(), f.next)
	if d.firstFault == nil {
		d.firstFault = f
	}
}

func (d *doctor) failOrWarn(allowed bool, name, message, fix string) {
	level := levelFail
	if allowed {
		level = levelWarn
	}
	d.add(name, level, message, fix)
}

// examine needs ConfigPath. storeFor says where the ledger is, once the config is known.
func (d *doctor) examine(storeFor func(*config) string) {
	d.Sources = []sourceState{}
	d.Tools = []string{}
	defer func() { d.OK = d.failures == 0 }()
	var err error
	d.cfg, err = loadConfig(d.ConfigPath)
	if !d.expect("config-valid", "the config is valid", err) {
		return
	}
	d.Mode = d.cfg.Mode
	d.storePath = storeFor(d.cfg)
	d.configWarnings()
	d.trustedValues()
	d.httpServer()
	d.validators()
	waiting := d.store()
	for _, name := range sortedKeys(d.cfg.Sources) {
		state := d.source(name)
		if state == setupWritebackEnabled && waiting[name] {
			state = setupProposalReady
		}
		d.Sources = append(d.Sources, sourceState{Name: name, State: state})
	}
	d.tenantMeanings()
	d.runtime()
	d.boundary()
}

func (d *doctor) configWarnings() {
	document, _ := readConfigDocument(d.ConfigPath) // it has just been loaded
	_, report := checkConfig(document)
	for _, warning := range report.Warnings {
		d.add("config-warning:"+warning.Code, levelWarn, warning.String(), "docs/config.md describes that key.")
	}
}

func (d *doctor) trustedValues() {
	seen := map[string]bool{}
	for i := range d.cfg.Capabilities {
		c := &d.cfg.Capabilities[i]
		if d.cfg.contextFor(c).takesClaims() && d.planned.sharedTokenEnv == "" { // httpServer checks those
			continue
		}
		if _, err := d.cfg.environmentCaller().identityFor(c); errors.Is(err, errNoProvider) {
			d.fail("capability:"+c.Name+":context", err)
			continue
		}
		for _, name := range c.trustedNames() {
			value, label := d.cfg.contextFor(c).find(name)
			if seen[label] || name == tenantValue && !d.cfg.needsTenant() {
				continue
			}
			seen[label] = true
			if usableBinding(value) {
				d.add("env:"+label, levelPass, "it is set", "")
				continue
			}
			noun := strings.ReplaceAll(strings.TrimSuffix(name, "_id"), "_", " ")
			d.fail("env:"+label, errNoBinding.saying("it is unset, blank or a placeholder").
				advising("Set %s to the %s that the agent acts for, or add --env-file.", label, noun))
		}
	}
}

// validators reads each schema, and has each validator that is a program judge a search with no rules or a sample
// proposal.
func (d *doctor) validators() {
	for i := range d.cfg.Capabilities {
		c := &d.cfg.Capabilities[i]
		d.validator(c.Name, c.Context, c.Validator, c)
	}
	for _, types := range []map[string]draftType{d.cfg.Objects, d.cfg.EventLists} {
		for _, name := range sortedKeys(types) {
			d.validator(name, types[name].Context, types[name].Schema, nil)
		}
	}
}

// validator takes no capability for the schema of a draft. A refusal is an answer too.
func (d *doctor) validator(name, contextName string, written jsonValue, c *capability) {
	if written.isNull() {
		return
	}
	service := &searchService{toolset: &toolset{cfg: d.cfg}}
	at, err := service.scopeIn(d.callerIn(contextName), contextName)
	if err != nil {
		return // it cannot be asked without the trusted values
	}
	switch {
	case c == nil:
		_, err = at.schemaAt(d.ctx, written)
	case c.searches():
		err = at.consult(d.ctx, c, jsonList().named("rules"))
	default:
		err = at.consult(d.ctx, c, member("arguments", c.sampleArguments()))
	}
	if isAny(err, errNotValid) {
		err = nil
	}
	d.expect("validator:"+name, "it answers", err)
}

// store returns the sources that have a proposal waiting. It creates no ledger.
func (d *doctor) store() (waiting map[string]bool) {
	store, err := openLedger(d.storePath)
	if errors.Is(err, errNoStore) {
		d.missingStore()
		return nil
	}
	if err != nil {
		d.fail("store", err)
		return nil
	}
	defer store.close()
	err = store.write(false, func(querier) error { return nil })
	if !d.expect("store", d.storePath+" can be written", err) {
		return nil
	}
	// This only refines a source's state, which stays true without it.
	page, _ := store.listProposals(proposalFilter{state: string(statePending), mode: changeForReview, limit: 200})
	waiting = map[string]bool{}
	for _, p := range page.Proposals {
		waiting[p.Change.Source.SourceID] = true
	}
	return waiting
}

// missingStore tries a file in the nearest folder that exists.
func (d *doctor) missingStore() {
	if sharedVariable(d.storePath) != "" {
		d.add("store", levelWarn, "its database answers, and holds no ledger yet",
			"Make the tables with `countersign store init`, as their owner.")
		return
	}
	folder, _ := filepath.Abs(d.storePath)
	for isMissingPath(folder) {
		folder = filepath.Dir(folder)
	}
	trial, _, err := newDraft(filepath.Join(folder, "ledger"))
	if d.expect("store", d.storePath+" will be created", err) {
		trial.Close()
		os.Remove(trial.Name())
	}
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
		d.fail(name, d.inspections[use.source].adviseOnKeys(refusal))
		d.markUnmapped(d.cfg.capability(use.tool).Source)
	}
}

func (d *doctor) markUnmapped(sourceName string) {
	worseStates := []string{setupNoCredentials, setupNoConnection, setupDenied}
	for i, source := range d.Sources {
		if source.Name == sourceName && !slices.Contains(worseStates, source.State) {
			d.Sources[i].State = setupUnmapped
		}
	}
}

func (d *doctor) runtime() {
	tools, err := d.servedTools()
	for _, tool := range tools {
		d.Tools = append(d.Tools, tool.get("name").text)
	}
	d.expect("mcp-runtime", "the server starts and lists "+plural(len(tools), "tool"), err)
}

// servedTools starts the real server, on a ledger that is thrown away.
func (d *doctor) servedTools() ([]jsonValue, error) {
	dir, err := os.MkdirTemp("", "countersign-doctor-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	argv := selfCommand("mcp", "serve", "--config", d.ConfigPath, "--store", filepath.Join(dir, "ledger.db"))
	return listStdioTools(d.ctx, argv, childEnvironment(), 30*time.Second)
}

func (d *doctor) boundary() {
	var err error
	if !allPassed(checkBoundary(d.cfg)) {
		err = errCheckFailed.saying("the tool list fails a boundary check").
			advising("See which with `countersign tools preview`.")
	}
	d.expect("mcp-tool-boundary", "no tool offers SQL, approval, commit or a credential", err)
}
