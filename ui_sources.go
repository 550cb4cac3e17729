//go:build !minimal

package main

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// This file answers the sources page: the state of each source, the config's mode, and the test of a database.
// ui_import.go makes tools of what a test has found.

// sourcesMemory spares the databases a new look at each visit. The server's mu guards it.
type sourcesMemory struct {
	inspections map[string]*inspection // by their variable, markers and blacklist
	checkup     *checkup
	tests       []time.Time // the connection tests of the last minute
}

const testsPerMinute = 10

// countTest keeps a broken credential, or an impatient hand, from hammering a database.
func (r *uiRequest) countTest() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tests = slices.DeleteFunc(r.tests, func(at time.Time) bool { return time.Since(at) > time.Minute })
	if len(r.tests) >= testsPerMinute {
		return errRateLimited.saying("there have been too many connection tests")
	}
	r.tests = append(r.tests, time.Now())
	return nil
}

// asksAfresh is true when a person has pressed the button, and false when the page only needs the last answer.
func (r *uiRequest) asksAfresh() bool { return r.body.get("afresh").text == "true" }

// mayReuse takes the instant of an earlier answer.
func (r *uiRequest) mayReuse(answeredAt string) bool {
	const lasts = 10 * time.Minute
	return !r.asksAfresh() && answeredAt > formatInstant(time.Now().Add(-lasts))
}

// takeNewVariables spares a restart after a reader's URL has been added to the env file.
func (r *uiRequest) takeNewVariables(names ...string) error {
	if r.envFile == "" {
		return nil
	}
	wanted := slices.Concat([]string{defaultReadURLEnv}, names, r.cfg.serverVariables())
	for _, source := range r.cfg.Sources {
		wanted = append(wanted, source.WriteURLEnv)
	}
	return loadEnvFile(r.envFile, wanted)
}

func isCapitalName(name string) bool { return isIdentifier(name) && name == strings.ToUpper(name) }

type sourcesReply struct {
	Variables     map[string]string       `json:"variables"` // with the engine, which is all of a URL that leaves
	Sources       map[string]sourceConfig `json:"sources"`
	Mode          string                  `json:"mode"`
	ProposalTools []string                `json:"proposal_tools"`
	Writers       []string                `json:"writing_sources"` // those that have a proposal tool with no handler
	Templates     []jsonValue             `json:"templates"`
	Namespace     string                  `json:"namespace"`
	Provider      string                  `json:"provider"`
	TenantEnv     string                  `json:"tenant_env"`
	PrincipalEnv  string                  `json:"principal_env"`
	HasTenant     bool                    `json:"has_tenant"`
	Choices       string                  `json:"choices"` // see keepChoices
}

// sources also gives what the wizard's fields start from, which is the config's first tool.
func (r *uiRequest) sources() (any, error) {
	reply := sourcesReply{
		Variables:     map[string]string{},
		Sources:       r.cfg.Sources,
		Mode:          r.cfg.Mode,
		ProposalTools: proposalTools(r.cfg),
		Writers:       writingSources(r.cfg),
		HasTenant:     tenantUsesOf(r.cfg, nil) != nil,
		Choices:       string(valueOf(readFile(r.choicesPath()))),
	}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		if at, flaw := parseAddress(value, r.cfg.dir); flaw == "" && isCapitalName(name) {
			reply.Variables[name] = at.engine
		}
	}
	for _, recipe := range builtInRecipes() {
		if recipe.spec.isOneRowUpdate() { // the page's choices can hold no other change
			reply.Templates = append(reply.Templates, recipe.document)
		}
	}
	usual := r.cfg.contextNamed(r.cfg.usualContext())
	reply.Provider = cmp.Or(usual.Provider, "environment")
	if reply.Provider == "environment" { // with no variables named, new tools join a context of another kind
		reply.TenantEnv, _ = usual.source(tenantValue)
		reply.PrincipalEnv, _ = usual.source(principalValue)
	}
	if len(r.cfg.Capabilities) > 0 {
		reply.Namespace, _, _ = strings.Cut(r.cfg.Capabilities[0].Name, ".")
	}
	return reply, nil
}

func writingSources(cfg *config) []string {
	names := []string{}
	for i := range cfg.Capabilities {
		c := &cfg.Capabilities[i]
		if c.proposes() && cfg.writesBySQL(c.Executor) {
			names = uniqueNames(names, []string{c.Source})
		}
	}
	return names
}

func (r *uiRequest) choicesPath() string {
	return filepath.Join(filepath.Dir(r.configPath), ".synapsor", "unsaved-"+filepath.Base(r.configPath))
}

// keepChoices holds the wizard's unsaved choices in a file, as a server that is started again has another port,
// and so another storage in the browser. Only the page reads them. With none, the file goes.
func (r *uiRequest) keepChoices() (any, error) {
	r.saving.Lock()
	defer r.saving.Unlock()
	choices := r.body.get("choices").text
	if choices == "" {
		os.Remove(r.choicesPath())
		return true, nil
	}
	_, err := saveFiles([]plannedFile{{path: r.choicesPath(), data: []byte(choices)}})
	return true, err
}

// checkup is doctor's report on one state of the config.
type checkup struct {
	doctorReport
	CheckedAt string `json:"checked_at"`
	cfg       *config
}

func (r *uiRequest) doctor() (any, error) {
	r.mu.Lock()
	last := r.checkup
	r.mu.Unlock()
	if last != nil && last.cfg == r.cfg && r.mayReuse(last.CheckedAt) {
		return last, nil
	}
	if r.asksAfresh() {
		if err := r.countTest(); err != nil {
			return nil, err
		}
	}
	if err := r.takeNewVariables(); err != nil {
		return nil, err
	}
	d := &doctor{ctx: r.Context(), allowWrite: r.allowWrite, allowShared: r.allowWrite}
	d.ConfigPath = r.configPath
	d.examine(r.storeFor)
	if err := r.Context().Err(); err != nil { // the page stopped waiting, which is no fault of a source
		return nil, err
	}
	made := &checkup{d.doctorReport, nowInstant(), r.cfg}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.checkup = made
	return made, nil
}

// grants gives the SQL for a source's reader and writer.
func (r *uiRequest) grants() (any, error) {
	name := r.PathValue("source")
	if err := r.checkHasSource(name); err != nil {
		return nil, err
	}
	return grantsText(r.cfg, name), nil
}

func (r *uiRequest) checkHasSource(name string) error {
	if _, isKnown := r.cfg.Sources[name]; !isKnown {
		return errUsage.saying("the config has no source called %s", quoteName(name))
	}
	return nil
}

// changeMode previews or saves another mode. Its "writers" give sources that have no write variable one each.
func (r *uiRequest) changeMode() (any, error) {
	r.saving.Lock()
	defer r.saving.Unlock()
	if r.configErr != nil {
		return nil, r.configErr
	}
	draft, err := openDraft(r.configPath)
	if err != nil {
		return nil, err
	}
	draft.envFile = r.envFile
	draft.document.set("mode", toJSON(r.body.get("mode").text))
	for _, writer := range r.body.get("writers").items {
		source := draft.document.member("sources").member(writer.name)
		if source == nil || source.member("write_url_env") != nil {
			return nil, errConfigChanged.saying("the config's sources have changed").advising("Reload the page.")
		}
		source.set("write_url_env", toJSON(writer.text))
	}
	if err := draft.check(); err != nil {
		return nil, err
	}
	draft.tools = proposalTools(draft.cfg)
	draft.source = cmp.Or(slices.Concat(writingSources(draft.cfg), sortedKeys(draft.cfg.Sources))...)
	return r.previewOrSave(draft, nil)
}

// inspected gives the catalog behind a variable, with the columns that the request's "markers" flag.
func (r *uiRequest) inspected(variable string) (*inspection, error) {
	if !isCapitalName(variable) {
		return nil, errUsage.saying("give the variable's name, in capitals, and not its value")
	}
	if r.configErr != nil && !isAny(r.configErr, errConfigMissing) { // since its blacklist cannot be known
		return nil, r.configErr
	}
	markers := splitList(r.body.get("markers").text, ",")
	key := string(marshal([]any{variable, markers, r.cfg.Blacklist}))
	r.mu.Lock()
	found := r.inspections[key]
	r.mu.Unlock()
	if found != nil && r.mayReuse(found.InspectedAt) {
		return found, nil
	}
	if err := cmp.Or(r.countTest(), r.takeNewVariables(variable)); err != nil {
		return nil, err
	}
	at, err := readAddress(readerThrough(r.cfg, variable, ""), r.cfg.dir)
	if err != nil {
		return nil, err
	}
	found, err = inspectDatabase(r.Context(), at, "", markers, r.cfg.Blacklist)
	r.mu.Lock()
	defer r.mu.Unlock()
	put(&r.inspections, key, found)
	return found, err
}

type testReply struct {
	State        string                `json:"state"`
	Problem      error                 `json:"problem"`
	Inspection   *inspection           `json:"inspection"`
	Starts       map[string]tableStart `json:"starts"` // by schema.table
	InspectsOnly bool                  `json:"inspects_only"`
	Reader       string                `json:"reader"` // the variable for the tools, or "" if they need a new one
}

// testSource connects and inspects. A failure of the database is an answer too, with its setup state.
func (r *uiRequest) testSource() (any, error) {
	variable := r.body.get("variable").text
	found, err := r.inspected(variable)
	switch {
	case isAny(err, errUsage, errRateLimited) || err != nil && err == r.configErr:
		return nil, err
	case isAny(err, errNoCredential):
		advice := "Set it where `countersign ui` runs, or name a file with `--env-file`, and start it again."
		if r.envFile != "" {
			advice = "Add it to `" + r.envFile + "`, and test again."
		}
		return testReply{State: "credentials_missing", Problem: asFault(err).advising("%s", advice)}, nil
	case isAny(err, errDenied):
		return testReply{State: "permission_error", Problem: err}, nil
	case err != nil:
		return testReply{State: "connection_failed", Problem: asFault(err)}, nil
	}
	reply := testReply{State: "mapping_required", Inspection: found, Starts: tableStarts(r.cfg, found, variable)}
	reply.InspectsOnly = found.inspectsOnly() && !r.allowWrite
	switch {
	case reply.InspectsOnly:
		reply.Reader = readerOfDatabase(r.cfg, found, true)
	case found.Engine == engineSQLite && !readsThrough(r.cfg, variable):
		reply.Reader = cmp.Or(readerOfDatabase(r.cfg, found, false), variable)
	default:
		reply.Reader = variable
		reply.Problem = r.checkReadOnly(found.WriteAccess, variable)
	}
	if reply.Problem != nil {
		reply.State = "permission_error"
	}
	return reply, nil
}

// checkReadOnly takes what a reader could write, or "".
func (r *uiRequest) checkReadOnly(writeAccess, variable string) error {
	if writeAccess == "" || r.allowWrite {
		return nil
	}
	return errCanWrite.saying("%s is not read-only, so the tools cannot read through it", variable).
		because("%s", writeAccess).
		advising("Take that right away, or choose another variable for the reader.")
}

// tableStart is where the page's choices for a table begin.
type tableStart struct {
	KeyColumns    []string `json:"key"`
	Tenant        string   `json:"tenant_column"`
	WhyNoTenant   string   `json:"why_no_tenant"`
	Version       string   `json:"version_column"`
	HiddenEarlier []string `json:"hidden_earlier"`
	HasTools      bool     `json:"has_tools"`
	Present       *target  `json:"present"` // the rows that the table's first tool in this source reaches
}

// tableStarts makes init's suggestions for each table.
func tableStarts(cfg *config, found *inspection, variable string) map[string]tableStart {
	starts := map[string]tableStart{}
	s := &spec{ReadURLEnv: cmp.Or(readerOfDatabase(cfg, found, found.inspectsOnly()), variable)}
	put(&s.TrustedContext, tenantValue+"_env", valueOf(cfg.contextNamed(cfg.usualContext()).source(tenantValue)))
	earlier := earlierUses(cfg, s, found)
	for _, t := range found.tables() {
		start := tableStart{Version: s.likelyVersion(cfg, t), HasTools: toolsOn(cfg, t.Schema, t.Name) != nil}
		start.KeyColumns = append([]string{}, t.likelyKey()...)
		start.Tenant, start.WhyNoTenant = found.suggestTenant(t, t.Suggestions.Tenant, s.ReadURLEnv, earlier)
		start.HiddenEarlier = append([]string{}, hiddenEarlier(cfg, t.Schema, t.Name, t.columnNames())...)
		for _, c := range toolsOn(cfg, t.Schema, t.Name) {
			if start.Present == nil && cfg.Sources[c.Source].ReadURLEnv == s.ReadURLEnv {
				start.Present = &c.Target
			}
		}
		starts[t.Schema+"."+t.Name] = start
	}
	return starts
}
