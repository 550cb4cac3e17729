//go:build !minimal

package main

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

// This file joins the extras' pages to the web app: the core names only uiExtras, extraPages and extraRoutes.

// uiExtras is what a server keeps for those pages.
type uiExtras struct {
	taskSettings func(*config) (*taskSettings, error)
	wake         chan struct{} // the scheduler's, if this process has one

	saving sync.Mutex // held from reading the config to writing it

	// The server's mu guards these.
	inspections map[string]*inspection // by variable
	tests       []time.Time            // the connection tests of the last minute
}

var extraPages = []string{"tasks", "sources", "workflow"}

func extraRoutes() jsonRoutes[*uiRequest] {
	routes := jsonRoutes[*uiRequest]{
		"GET /api/sources":         (*uiRequest).sources,
		"POST /api/sources/doctor": (*uiRequest).doctor,
		"POST /api/sources/test":   (*uiRequest).testSource,
		"POST /api/sources/import": (*uiRequest).importTables,
		"GET /api/workflows":       (*uiRequest).workflows,
		"POST /api/workflows":      (*uiRequest).saveWorkflow,
		"GET /docs":                (*uiRequest).openAPI,
	}
	for _, route := range taskRoutes() {
		routes[route.pattern] = route.serve
	}
	return routes
}

// What follows answers the sources page: the state of each source, and the wizard that adds tables.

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

func isCapitalName(name string) bool { return isIdentifier(name) && name == strings.ToUpper(name) }

// sources names the variables that hold a database URL. No part of a URL leaves but its engine.
func (r *uiRequest) sources() (any, error) {
	variables := map[string]string{}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		if at, flaw := parseAddress(value, r.cfg.dir); flaw == "" && isCapitalName(name) {
			variables[name] = at.engine
		}
	}
	var templates []jsonValue
	for _, recipe := range builtInRecipes() {
		if recipe.spec.isOneRowUpdate() { // the page's choices can hold no other change
			templates = append(templates, recipe.document)
		}
	}
	return map[string]any{
		"variables":          variables,
		"sources":            r.cfg.Sources,
		"templates":          templates,
		"has_proposal_tools": len(proposalTools(r.cfg)) > 0,
	}, nil
}

func (r *uiRequest) doctor() (any, error) {
	if err := r.countTest(); err != nil {
		return nil, err
	}
	d := &doctor{ctx: r.Context(), allowWrite: r.allowWrite, allowShared: r.allowWrite}
	d.ConfigPath = r.configPath
	d.examine(r.storeFor)
	return d.doctorReport, nil
}

// testSource connects and inspects. A failure is an answer too, with its setup state.
func (r *uiRequest) testSource() (any, error) {
	variable := r.body.get("variable").text
	if !isCapitalName(variable) {
		return nil, errUsage.saying("give the variable's name, in capitals, and not its value")
	}
	if r.configErr != nil && !isAny(r.configErr, errConfigMissing) { // since its blacklist cannot be known
		return nil, r.configErr
	}
	if err := r.countTest(); err != nil {
		return nil, err
	}
	found, problem := r.inspectSource(variable)
	r.mu.Lock()
	put(&r.inspections, variable, found)
	r.mu.Unlock()
	if problem == nil {
		problem = r.checkReadOnly(found)
	}
	state := "mapping_required"
	switch {
	case isAny(problem, errNoCredential):
		state = "credentials_missing"
		problem = asFault(problem).
			advising("Set it where `countersign ui` runs, or name a file with --env-file, and start it again.")
	case isAny(problem, errCanWrite, errDenied):
		state = "permission_error"
	case problem != nil:
		state = "connection_failed"
	}
	starts := tableStarts(r.cfg, found, variable)
	return map[string]any{"state": state, "problem": problem, "inspection": found, "starts": starts}, nil
}

func (r *uiRequest) inspectSource(variable string) (*inspection, error) {
	at, err := readAddress(readerThrough(r.cfg, variable, ""), r.cfg.dir)
	if err != nil {
		return nil, err
	}
	markers := splitList(r.body.get("markers").text, ",")
	return inspectDatabase(r.Context(), at, "", markers, r.cfg.Blacklist)
}

// tableStart is where the page's choices for a table begin.
type tableStart struct {
	Tenant        string   `json:"tenant_column"`
	WhyNoTenant   string   `json:"why_no_tenant"`
	Version       string   `json:"version_column"`
	HiddenEarlier []string `json:"hidden_earlier"`
}

// tableStarts makes init's suggestions for each table, by schema.table.
func tableStarts(cfg *config, found *inspection, variable string) map[string]tableStart {
	starts := map[string]tableStart{}
	if found == nil {
		return starts
	}
	s := &spec{ReadURLEnv: variable}
	earlier := earlierUses(cfg, s, found)
	for i := range found.Tables {
		t := &found.Tables[i]
		start := tableStart{Version: s.likelyVersion(cfg, t)}
		start.Tenant, start.WhyNoTenant = found.suggestTenant(t, t.Suggestions.Tenant, variable, earlier)
		start.HiddenEarlier = append([]string{}, hiddenEarlier(cfg, t.Schema, t.Name, t.columnNames())...)
		starts[t.Schema+"."+t.Name] = start
	}
	return starts
}

func (r *uiRequest) checkReadOnly(found *inspection) error {
	if found.WriteAccess == "" || r.allowWrite {
		return nil
	}
	return errCanWrite.saying("this credential is not read-only, so nothing can be imported with it").
		because("%s", found.WriteAccess).
		advising("Go on to the last step to get the SQL for a reader and a writer " +
			"with just the rights that your tools need.")
}

// importTables turns the wizard's specs into a draft, checked against the last test of their source.
func (r *uiRequest) importTables() (any, error) {
	r.saving.Lock()
	defer r.saving.Unlock()
	specs := r.body.get("specs").items
	draft, err := openDraft(r.configPath)
	if err != nil {
		return nil, err
	}
	if len(specs) == 0 || len(specs) > 200 {
		return nil, errUsage.saying("choose from 1 to 200 tables")
	}
	var blocked error
	for _, document := range specs {
		s, err := parseSpec(document)
		if err != nil {
			return nil, err
		}
		r.mu.Lock()
		found := r.inspections[s.ReadURLEnv]
		r.mu.Unlock()
		if found == nil {
			return nil, errSetup.saying("that source has not passed a test").advising("Test it first.")
		}
		if blocked == nil {
			blocked = r.checkReadOnly(found)
		}
		s.Engine = found.Engine
		s.Mode = cmp.Or(s.Mode, modeReadOnly)
		s.noVersion = true // the page has asked, so a missing version column is a choice
		if err := r.importTable(draft, s, found); err != nil {
			return nil, err
		}
	}
	return r.previewOrSave(draft, blocked)
}

// importTable shows a column that was hidden earlier only if the request's "reveal" names it, as
// schema.table.column. The page may have been opened before the column was hidden.
func (r *uiRequest) importTable(draft *configDraft, s *spec, found *inspection) error {
	t, err := found.table(s.Schema, s.Table)
	if err != nil {
		return err
	}
	s.suggestFrom(draft.cfg, found, t)
	revealed := r.body.get("reveal").texts()
	hidden := slices.DeleteFunc(hiddenEarlier(r.cfg, t.Schema, t.Name, s.VisibleColumns), func(name string) bool {
		return slices.Contains(revealed, t.Schema+"."+t.Name+"."+name)
	})
	s.VisibleColumns = withoutNames(s.VisibleColumns, hidden)
	if err := s.fitTo(t); err != nil {
		return err
	}
	s.isTemplate = true // nobody has seen the columns of a step on this page, so those hidden earlier stay so
	if err := s.completeSteps(draft.cfg, found); err != nil {
		return err
	}
	if len(hidden) > 0 {
		draft.choices = append(draft.choices, "Still hidden in "+t.Name+": "+joinNames(hidden)+".")
	}
	replace := r.body.get("replace").text == "true"
	return draft.add(s, found, replace)
}
