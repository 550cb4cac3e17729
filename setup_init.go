//go:build !minimal

package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// configDraft is a config with changes that have been checked and not yet saved.
type configDraft struct {
	path        string
	opened      []byte // the file as it was
	document    jsonValue
	cfg         *config
	source      string
	tools       []string
	newSearches []string // those among the tools that the config lacked
	choices     []string // in words, for each table that was added
	warnings    []violation
	envFile     string         // for the clients' entries, in place of a .env beside the config
	grants      *missingGrants // after an administrator's inspection
}

// openDraft starts from the config at path, or from nothing.
func openDraft(path string) (d *configDraft, err error) {
	d = &configDraft{path: path, document: toJSON(map[string]int{"version": 1})}
	d.cfg, err = loadConfig(path)
	if errors.Is(err, errConfigMissing) {
		d.cfg = new(config)
		return d, nil
	}
	if err != nil {
		return d, err
	}
	return d, d.read()
}

func (d *configDraft) read() (err error) {
	d.opened, err = os.ReadFile(d.path)
	if err == nil {
		d.document, err = parseJSON(withoutBOM(d.opened))
	}
	if err != nil {
		return errConfigInvalid.because("%v", err)
	}
	return nil
}

// text is the file as it will be saved, which differs from the one that was opened only where the document does.
func (d *configDraft) text() []byte {
	if d.opened == nil {
		return readableJSON(d.document)
	}
	return editJSON(d.opened, d.document)
}

// add puts a spec's tools into the draft. All that is there stays as it is, but for a capability of the same name
// when replace is set. The inspection is nil when there is no database at hand.
func (d *configDraft) add(s *spec, found *inspection, replace bool) error {
	if _, err := d.put(s, replace); err != nil {
		return err
	}
	d.choices = append(d.choices, s.choices(found).Explained...)
	var relations map[*inspectedTable][]relation
	if found != nil {
		relations = found.relations()
	}
	return d.finish(found, s.source().ReadURLEnv, relations)
}

// put writes a spec's tools into the document, which is not checked until finish.
func (d *configDraft) put(s *spec, replace bool) (added []*capability, err error) {
	d.nameApart(s)
	tools, trusted, err := s.capabilities()
	if err != nil {
		return nil, err
	}
	if err := d.setMode(s, tools, replace); err != nil {
		return nil, err
	}
	if err := d.checkNoneStays(s, replace); err != nil {
		return nil, err
	}
	d.source, err = d.addSource(s)
	if err != nil {
		return nil, err
	}
	contextName, err := d.contextFor(s, trusted)
	if err != nil {
		return nil, err
	}
	for _, tool := range tools {
		tool.Source = d.source
		tool.Context = contextName
		if d.cfg.Reviewers != nil && s.Approval.RequiredRole == "" {
			tool.Approval.RequiredRole = ""
		}
		if err := d.addTool(s, tool, replace); err != nil {
			return nil, err
		}
		added = append(added, &tool)
	}
	return added, nil
}

// finish links the new searches, and checks the whole. found is the database that variable leads to, or nil.
func (d *configDraft) finish(found *inspection, variable string, relations map[*inspectedTable][]relation) error {
	if err := d.check(); err != nil {
		return err
	}
	if found != nil && d.newSearches != nil {
		d.link(found, relations)
		d.newSearches = nil
		if err := d.check(); err != nil {
			return err
		}
	}
	return checkTenants(tenantUsesOf(d.cfg, map[string]*inspection{variable: found}), d.tools)
}

// checkNoneStays refuses to replace a read tool while one that goes with it would go on showing its own columns.
func (d *configDraft) checkNoneStays(s *spec, replace bool) error {
	if !replace || s.hasReadTool {
		return nil
	}
	if other := d.proposalFor(s); s.Mode == modeReadOnly && other != nil {
		return errSetup.saying("%s would stay as it is, and go on showing its own columns", other.Name).
			advising("Repeat its mode and patch to replace both tools, or remove it from %s first.", d.path)
	}
	search := d.cfg.capability(s.searchName())
	if search != nil && !s.Search && len(withoutNames(search.columnsRead(), s.VisibleColumns)) > 0 {
		return errSetup.saying("%s would stay as it is, and go on showing its own columns", search.Name).
			advising("Replace the search too, or remove it from %s first.", d.path)
	}
	return nil
}

// proposalFor finds a proposal tool that goes with the read tool which the spec would replace.
func (d *configDraft) proposalFor(s *spec) *capability {
	if d.cfg.capability(s.readTool().Name) == nil {
		return nil
	}
	namespace, _ := s.names()
	for _, c := range toolsOn(d.cfg, s.Schema, s.Table) {
		if c.proposes() && strings.HasPrefix(c.Name, namespace+".") {
			return c
		}
	}
	return nil
}

// contextFor names a context that binds every wanted value, and adds one if need be. It cannot guess a claim.
func (d *configDraft) contextFor(s *spec, wanted contextConfig) (string, error) {
	name, joins := s.joinContext(d.cfg)
	if !joins {
		name, isFollowed := d.followedContext(s, wanted)
		if isFollowed {
			return name, nil
		}
		return d.addContext(wanted), nil
	}
	for _, value := range wanted.names() {
		context := d.cfg.contextNamed(name)
		if context.binds(value) {
			continue
		}
		refusal := errSetup.saying("the config's context gives no %s", value)
		if context.takesClaims() {
			refusal = errSetup.saying("the config's callers sign in, and no claim is bound to %s", value)
		}
		const advice = "Add %s to the values of their context in %s, and run this again."
		return "", refusal.advising(advice, context.bindingKey(value), d.path)
	}
	return name, nil
}

// followedContext is that of the tool that the spec follows, if it has every value and the spec asks for no other.
func (d *configDraft) followedContext(s *spec, wanted contextConfig) (name string, fits bool) {
	if s.followed == nil {
		return "", false
	}
	for key := range wanted.Values {
		variable, value := d.cfg.contextFor(s.followed).source(strings.TrimSuffix(key, "_env"))
		if variable+value == "" || s.TrustedContext[key] != "" && s.TrustedContext[key] != variable {
			return "", false
		}
	}
	return s.followed.Context, true
}

// setMode changes the mode, which is the whole config's, only if no other proposal tool depends on it.
func (d *configDraft) setMode(s *spec, tools []capability, replace bool) error {
	old := d.cfg.Mode
	fitsAlready := s.Mode == old || s.Mode == modeReadOnly && old != ""
	if fitsAlready {
		return nil
	}
	for _, c := range d.cfg.Capabilities {
		hasSuccessor := slices.ContainsFunc(tools, func(tool capability) bool { return tool.Name == c.Name })
		isReplaced := replace && !s.modeGuessed && hasSuccessor
		if c.proposes() && !isReplaced {
			return errSetup.saying("%s is in %s mode, and these tools are for %s", d.path, old, s.Mode).
				advising("Add --mode %s, or change the mode in that file yourself.", old)
		}
	}
	d.document.set("mode", toJSON(s.Mode))
	return nil
}

func (d *configDraft) addTool(s *spec, tool capability, replace bool) error {
	d.tools = append(d.tools, tool.Name)
	written := writtenForm(tool)
	list := d.document.ensure("capabilities", jsonArray)
	at := slices.IndexFunc(list.items, func(c jsonValue) bool { return c.get("name").text == tool.Name })
	if at < 0 {
		list.items = append(list.items, written)
		if tool.searches() {
			d.newSearches = append(d.newSearches, tool.Name)
		}
		return nil
	}
	existing := list.items[at]
	if includes := existing.member("include"); includes != nil {
		written.set("include", *includes)
	}
	if !replace {
		if sameJSON(existing.without("description"), written.without("description")) {
			return nil
		}
		return errSetup.saying("%s has a different %s already", d.path, tool.Name).
			advising("Choose another --tool-name or --namespace, or add --force to replace that one tool.")
	}
	if lost := limitsLost(existing, written); lost != nil {
		return errSetup.saying("replacing %s would drop its %s", tool.Name, joinNames(lost)).
			advising("Repeat the choices that it was made with. To drop a limit, edit %s.", d.path)
	}
	if variable, moves := d.movesTenant(s, tool); moves {
		return errSetup.saying("replacing %s would take its tenant from elsewhere", tool.Name).
			advising("Repeat --tenant-env %s, or name another variable with it.", cmp.Or(variable, "NAME"))
	}
	if widened := s.newlyShown(existing, tool); len(widened) > 0 {
		return errSetup.saying("replacing %s would also show %s", tool.Name, joinNames(widened)).
			advising("Name the columns with --visible-columns.")
	}
	list.items[at] = written
	d.dropBrokenIncludes(tool)
	return nil
}

// check brings cfg up to date with the document.
func (d *configDraft) check() (err error) {
	cfg, report := checkConfig(toJSON(d.document))
	d.cfg = cfg
	if !report.OK {
		return errSetup.saying("those choices would not make a valid config").
			because("%s", joinViolations(report.Errors))
	}
	d.warnings = report.Warnings
	d.cfg.dir, err = filepath.Abs(filepath.Dir(d.path))
	return err
}

// checkEdit is check for tools that were written into the document by hand, and not added from a spec.
// It consults the databases only about a tenant column that is new to the config.
func (d *configDraft) checkEdit(ctx context.Context) error {
	before := tenantUsesOf(d.cfg, nil)
	if err := d.check(); err != nil {
		return err
	}
	after := tenantUsesOf(d.cfg, nil)
	for _, use := range after {
		if slices.ContainsFunc(before, use.repeats) {
			continue
		}
		inspections := d.inspectSharers(ctx, use.origin, after)
		if err := checkTenants(tenantUsesOf(d.cfg, inspections), []string{use.tool}); err != nil {
			return inspections[use.source].adviseOnKeys(asFault(err))
		}
	}
	return nil
}

// inspectSharers inspects each database whose tools get the tenant value from origin. One that is out of reach
// is judged by names alone, as when init has no database, and the draft says so.
func (d *configDraft) inspectSharers(ctx context.Context, origin string, uses []tenantUse) map[string]*inspection {
	tools := map[string][]*capability{} // by the variable of their source's URL
	for _, use := range uses {
		if use.origin == origin {
			tools[use.source] = append(tools[use.source], d.cfg.capability(use.tool).steps()...)
		}
	}
	inspections := map[string]*inspection{}
	for _, variable := range sortedKeys(tools) {
		found, err := d.inspectTablesOf(ctx, tools[variable])
		if err != nil {
			d.choices = append(d.choices, "The database in "+variable+" could not be inspected, "+
				"so its tenant columns were compared by name only. Run `countersign doctor` once it can be.")
			continue
		}
		inspections[variable] = found
	}
	return inspections
}

// inspectTablesOf takes tools that read through the same variable.
func (d *configDraft) inspectTablesOf(ctx context.Context, tools []*capability) (*inspection, error) {
	source := d.cfg.Sources[tools[0].Source]
	at, err := readAddress(source, d.cfg.dir)
	if err != nil {
		return nil, err
	}
	reader, err := openLink(ctx, at, time.Minute)
	if err != nil {
		return nil, err
	}
	defer reader.close()
	return inspectForTenants(ctx, reader, schemasOf(tools))
}

// addSource reuses the source that reads the same variable.
func (d *configDraft) addSource(s *spec) (string, error) {
	wanted := s.source()
	name := cmp.Or(s.SourceName, "local_"+s.Engine)
	writerIsTaken := false
	for _, otherName := range sortedKeys(d.cfg.Sources) {
		other := d.cfg.Sources[otherName]
		if s.SourceName == "" && other.ReadURLEnv == wanted.ReadURLEnv {
			name = otherName
		}
		if wanted.WriteURLEnv != "" && other.WriteURLEnv == wanted.WriteURLEnv {
			writerIsTaken = true
		}
	}
	sources := d.document.ensure("sources", jsonObject)
	existing, exists := d.cfg.Sources[name]
	if !exists && writerIsTaken {
		return "", errSetup.saying("another source already writes with %s", wanted.WriteURLEnv).
			advising("Give this one its own --write-url-env.")
	}
	if !exists {
		sources.set(name, toJSON(wanted))
		return name, nil
	}
	sameReader := existing.Engine == wanted.Engine && existing.ReadURLEnv == wanted.ReadURLEnv
	otherWriter := s.WriteURLEnv != "" && existing.WriteURLEnv != "" && existing.WriteURLEnv != s.WriteURLEnv
	if !sameReader || otherWriter {
		return "", errSetup.saying("%s has a different source called %s", d.path, name).
			advising("Choose another --source-name.")
	}
	if existing.WriteURLEnv == "" && wanted.WriteURLEnv != "" {
		sources.member(name).set("write_url_env", toJSON(wanted.WriteURLEnv))
	}
	return name, nil
}

// addContext reuses a generated context only where that changes none of its values.
func (d *configDraft) addContext(wanted contextConfig) string {
	name := generatedContext
	for n := 2; ; n++ {
		existing, taken := d.cfg.Contexts[name]
		if !taken || contextsAgree(existing, wanted) {
			merged := contextConfig{Provider: wanted.Provider, Values: maps.Clone(wanted.Values)}
			maps.Copy(merged.Values, existing.Values)
			d.document.ensure("contexts", jsonObject).set(name, toJSON(merged))
			return name
		}
		name = fmt.Sprint(generatedContext, "_", n)
	}
}

func contextsAgree(existing, wanted contextConfig) bool {
	for key, wantedVariable := range wanted.Values {
		variable, _ := existing.source(strings.TrimSuffix(key, "_env"))
		if variable != "" && variable != wantedVariable.text {
			return false
		}
	}
	return existing.Provider == wanted.Provider
}

// save writes the config, its companions, and any further files.
func (d *configDraft) save(storePath string, further ...plannedFile) (written []string, err error) {
	companions, err := d.companions(storePath)
	if err != nil {
		return nil, err
	}
	return d.saveWith(append(companions, further...))
}

// companions are the names of the config's variables, any missing grants, and a snippet for each client. A snippet
// that is there keeps all but its command and arguments, and gets a backup.
// One that cannot be read is left alone.
func (d *configDraft) companions(storePath string) ([]plannedFile, error) {
	dir := filepath.Dir(d.path)
	examplePath := filepath.Join(dir, ".env.example")
	example, err := os.ReadFile(examplePath)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fileFault(err)
	}
	var files []plannedFile
	if extended := extendEnvExample(d.cfg, string(example)); !bytes.Equal(extended, example) {
		files = append(files, plannedFile{path: examplePath, data: extended})
	}
	if d.grants != nil && d.grants.SQL != nil {
		files = append(files, d.grants.file(d.path))
	}
	for _, client := range mcpClients {
		if client.snippetFile == "" || d.cfg.servesOnlyTokens() { // whose entries need a URL
			continue
		}
		path := filepath.Join(dir, ".synapsor", "mcp", client.snippetFile)
		existing, _ := readFile(path) // saving reports what is in the way
		snippet, err := client.merge(existing, serverEntryName, client.entry(d.path, storePath, d.envFile))
		if err == nil && !bytes.Equal(snippet, existing) {
			files = append(files, plannedFile{path: path, data: snippet, backUp: true})
		}
	}
	return files, nil
}

// saveWith writes the config and those files, unless the config has changed since it was opened.
func (d *configDraft) saveWith(others []plannedFile) (written []string, err error) {
	folder, err := lockFolder(filepath.Dir(d.path))
	if err != nil {
		return nil, fileFault(err)
	}
	defer folder.Close()
	if now, _ := os.ReadFile(d.path); !bytes.Equal(now, d.opened) {
		return nil, errSetup.saying("something else changed %s meanwhile, so nothing was written", d.path).
			advising("Run this again.")
	}
	text := d.text()
	if len(text) > maxMessageBytes {
		return nil, errSetup.saying("the config would be over its limit of 4 MiB, so nothing was written").
			advising("Take one --schema at a time with its own --output, or --exclude some tables.")
	}
	return saveFiles(append([]plannedFile{{path: d.path, data: text, backUp: true}}, others...))
}

// extendEnvExample appends the variables that the text does not set yet, with no values.
func extendEnvExample(cfg *config, text string) []byte {
	skipped := []string{""} // which is a source's writer where it has none
	for line := range strings.SplitSeq(text, "\n") {
		statement := strings.TrimPrefix(strings.Trim(line, "\uFEFF \t"), "export ")
		name, _, _ := strings.Cut(statement, "=")
		skipped = append(skipped, strings.TrimSpace(name))
	}
	section := func(comment string, variables []string) string {
		missing := withoutNames(uniqueNames(variables), skipped)
		if len(missing) == 0 {
			return ""
		}
		return "\n# " + comment + "\n" + strings.Join(missing, "=\n") + "=\n"
	}
	var writers []string
	for _, name := range sortedKeys(cfg.Sources) {
		writers = append(writers, cfg.Sources[name].WriteURLEnv)
	}
	added := section("For the MCP server: a read-only database URL, and whom the agent acts for.",
		variablesToSet(cfg))
	added += section("For apply only. Keep it where the agent cannot read it.", writers)
	if text == "" {
		added = strings.TrimPrefix(added, "\n")
	}
	return []byte(text + strings.ReplaceAll(added, "\n", lineEndingOf(text)))
}

// variablesToSet are the server's, without the optional secret, or the tenant's where the config needs none.
func variablesToSet(cfg *config) []string {
	unneeded := []string{tokenSecretEnv}
	if !cfg.needsTenant() {
		for i := range cfg.Capabilities {
			variable, _ := cfg.contextFor(&cfg.Capabilities[i]).source(tenantValue)
			unneeded = append(unneeded, variable)
		}
	}
	return withoutNames(cfg.serverVariables(), unneeded)
}
