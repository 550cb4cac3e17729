package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// configDraft is a config with changes that have been checked and not yet saved.
type configDraft struct {
	path     string
	opened   []byte // the file as it was
	document jsonValue
	cfg      *config
	source   string
	tools    []string
	choices  []string // in words, for each table that was added
	warnings []violation
}

// openDraft starts from the config at path, or from nothing.
func openDraft(path string) (d *configDraft, err error) {
	d = &configDraft{path: path, document: toJSON(map[string]int{"version": 1})}
	d.opened, _ = readFile(path)
	if d.cfg, err = loadConfig(path); errors.Is(err, errConfigMissing) {
		d.cfg, err = new(config), nil
	} else if err == nil {
		d.document, err = readConfigDocument(path)
	}
	return d, err
}

// add puts a spec's tools into the draft. All that is there stays as it is, but for a capability of the same name when replace is set.
// The inspection is nil when there is no database at hand.
func (d *configDraft) add(s *spec, found *inspection, replace bool) error {
	tools, context, err := s.capabilities()
	if err != nil {
		return err
	}
	old, path := d.cfg, d.path
	kept := slices.DeleteFunc(slices.Clone(old.Capabilities), func(c capability) bool {
		return replace && !s.modeGuessed && slices.ContainsFunc(tools, func(tool capability) bool { return tool.Name == c.Name })
	})
	// The mode is the whole config's, so it may change only if no other proposal tool depends on it.
	if s.Mode != old.Mode && (s.Mode != modeReadOnly || old.Mode == "") {
		if slices.ContainsFunc(kept, func(c capability) bool { return c.proposes() }) {
			return errSetup.saying("%s is in %s mode, and these tools are for %s", path, old.Mode, s.Mode).advising("Add --mode %s, or change the mode in that file yourself.", old.Mode)
		}
		d.document.set("mode", toJSON(s.Mode))
	}
	if other := old.capability(s.proposalName()); replace && len(tools) == 1 && other != nil {
		return errSetup.saying("%s would stay as it is, and go on showing its own columns", other.Name).advising("Repeat its mode and patch to replace both tools, or remove it from %s first.", path)
	}
	if d.source, err = d.addSource(old, s); err != nil {
		return err
	}
	contextName := d.addContext(old, context)
	list := d.document.ensure("capabilities", jsonArray)
	for _, tool := range tools {
		tool.Source, tool.Context = d.source, contextName
		if old.Reviewers != nil && s.Approval.RequiredRole == "" {
			tool.Approval.RequiredRole = ""
		}
		at := slices.IndexFunc(list.items, func(c jsonValue) bool { return c.get("name").text == tool.Name })
		if d.tools = append(d.tools, tool.Name); at < 0 {
			list.items = append(list.items, toJSON(tool))
		} else if lost := limitsLost(list.items[at], toJSON(tool)); replace && lost != nil {
			return errSetup.saying("replacing %s would drop its %s", tool.Name, joinNames(lost)).advising("Repeat the choices that it was made with. To drop a limit, edit %s.", path)
		} else if widened := slices.DeleteFunc(slices.Clone(s.guessedColumns), func(name string) bool {
			return slices.Contains(list.items[at].get("visible_columns").texts(), name) || slices.Contains(s.allowedFields, name)
		}); replace && len(widened) > 0 {
			return errSetup.saying("replacing %s would also show %s", tool.Name, joinNames(widened)).advising("Name the columns with --visible-columns.")
		} else if replace {
			list.items[at] = toJSON(tool)
		} else if !sameJSON(list.items[at], toJSON(tool)) {
			return errSetup.saying("%s has a different %s already", path, tool.Name).advising("Choose another --namespace or --object-name, or add --force to replace that one tool.")
		}
	}
	if err := d.check(); err != nil {
		return err
	}
	d.choices = append(d.choices, s.choices(found).Explained...)
	return d.checkTenant(s, found, tools)
}

// limitsLost names what confines the old tool and is absent from its replacement.
func limitsLost(old, replacement jsonValue) (lost []string) {
	for _, path := range strings.Fields("target.tenant_key target.scope lookup.id_from_context conflict_guard.column numeric_bounds transition_guards approval.quorum approval.required_role approval.expires_after executor validation_engine conflict_guard.advance") {
		was, is := old, replacement
		for key := range strings.SplitSeq(path, ".") {
			was, is = was.get(key), is.get(key)
		}
		if was.text != "" && is.text == "" {
			lost = append(lost, path)
		}
		for _, limit := range was.items {
			if is.member(limit.name) == nil {
				lost = append(lost, path+"."+limit.name)
			}
		}
	}
	return lost
}

func (d *configDraft) check() (err error) {
	var report configReport
	if d.cfg, report = checkConfig(toJSON(d.document)); !report.OK {
		return errSetup.saying("those choices would not make a valid config").because("%s", joinViolations(report.Errors))
	}
	d.warnings = report.Warnings
	d.cfg.dir, err = filepath.Abs(filepath.Dir(d.path))
	return err
}

// addSource reuses the source that reads the same variable.
func (d *configDraft) addSource(old *config, s *spec) (string, error) {
	wanted, name := s.source(), cmp.Or(s.SourceName, "local_"+s.Engine)
	for _, existing := range sortedKeys(old.Sources) {
		if s.SourceName == "" && old.Sources[existing].ReadURLEnv == wanted.ReadURLEnv {
			name = existing
		}
	}
	sources := d.document.ensure("sources", jsonObject)
	switch existing, taken := old.Sources[name]; {
	case !taken && slices.ContainsFunc(slices.Collect(maps.Values(old.Sources)), func(other sourceConfig) bool {
		return wanted.WriteURLEnv != "" && other.WriteURLEnv == wanted.WriteURLEnv
	}):
		return "", errSetup.saying("another source already writes with %s", wanted.WriteURLEnv).advising("Give this one its own --write-url-env.")
	case !taken:
		sources.set(name, toJSON(wanted))
	case existing.Engine != wanted.Engine || existing.ReadURLEnv != wanted.ReadURLEnv || s.WriteURLEnv != "" && cmp.Or(existing.WriteURLEnv, s.WriteURLEnv) != s.WriteURLEnv:
		return "", errSetup.saying("%s has a different source called %s", d.path, name).advising("Choose another --source-name.")
	case existing.WriteURLEnv == "" && wanted.WriteURLEnv != "":
		sources.member(name).set("write_url_env", toJSON(wanted.WriteURLEnv))
	}
	return name, nil
}

// addContext reuses a generated context only where that changes none of its values.
func (d *configDraft) addContext(old *config, wanted contextConfig) string {
	name := generatedContext
	for n := 2; ; n++ {
		existing, taken := old.Contexts[name]
		merged := maps.Clone(wanted.Values)
		maps.Copy(merged, existing.Values)
		agrees := !slices.ContainsFunc(sortedKeys(wanted.Values), func(key string) bool {
			variable, _ := existing.source(strings.TrimSuffix(key, "_env"))
			return variable != "" && variable != wanted.Values[key].text
		})
		if !taken || agrees && existing.Provider == wanted.Provider {
			d.document.ensure("contexts", jsonObject).set(name, toJSON(contextConfig{wanted.Provider, merged}))
			return name
		}
		name = fmt.Sprint(generatedContext, "_", n)
	}
}

// save writes the config, the names of its variables, and a snippet for each client.
func (d *configDraft) save(storePath string) (written []string, err error) {
	folder, err := lockFolder(filepath.Dir(d.path))
	if err != nil {
		return nil, fileFault(err)
	}
	defer folder.Close()
	if now, _ := readFile(d.path); !bytes.Equal(now, d.opened) {
		return nil, errSetup.saying("something else changed %s meanwhile, so nothing was written", d.path).advising("Run this again.")
	}
	examplePath := filepath.Join(filepath.Dir(d.path), ".env.example")
	example, err := os.ReadFile(examplePath)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fileFault(err)
	}
	files := []plannedFile{{path: d.path, data: readableJSON(d.document), backUp: true}, {path: examplePath, data: extendEnvExample(d.cfg, string(example))}}
	for _, client := range mcpClients {
		if client.snippetFile != "" {
			snippet, _ := client.merge(nil, serverEntryName, client.entry(d.path, storePath, ""))
			files = append(files, plannedFile{path: filepath.Join(filepath.Dir(d.path), ".synapsor", "mcp", client.snippetFile), data: snippet})
		}
	}
	return saveFiles(files)
}

// extendEnvExample appends the variables that the text does not set yet, with no values.
func extendEnvExample(cfg *config, text string) []byte {
	var writers []string
	for _, name := range sortedKeys(cfg.Sources) {
		writers = append(writers, cfg.Sources[name].WriteURLEnv)
	}
	added := ""
	for _, group := range []struct {
		comment   string
		variables []string
	}{{"For the MCP server: a read-only database URL, and whom the agent acts for.", cfg.serverVariables()}, {"For apply only. Keep it where the agent cannot read it.", writers}} {
		missing := slices.DeleteFunc(uniqueNames(group.variables), func(name string) bool {
			return name == "" || slices.ContainsFunc(strings.Split(text, "\n"), func(line string) bool {
				set, _, _ := strings.Cut(strings.TrimPrefix(strings.Trim(line, "\uFEFF \t"), "export "), "=")
				return strings.TrimSpace(set) == name
			})
		})
		if len(missing) > 0 {
			added += "\n# " + group.comment + "\n" + strings.Join(missing, "=\n") + "=\n"
		}
	}
	if text == "" {
		added = strings.TrimPrefix(added, "\n")
	} else if strings.Contains(text, "\r\n") {
		added = strings.ReplaceAll(added, "\n", "\r\n")
	}
	return []byte(text + added)
}

// readableJSON keeps on one line whatever fits there, as a person would write it.
func readableJSON(v jsonValue) []byte {
	var write func(v jsonValue, indent string, room int) string
	write = func(v jsonValue, indent string, room int) string {
		if v.kind < jsonArray || len(v.items) == 0 {
			return escapeUnseen(string(v.appendTo(nil, false)))
		}
		parts, brackets := make([]string, len(v.items)), map[jsonKind][2]string{jsonArray: {"[", "]"}, jsonObject: {"{ ", " }"}}[v.kind]
		for i, item := range v.items {
			if v.kind == jsonObject {
				parts[i] = stringScalar(item.name).String() + ": "
			}
			parts[i] += write(item, indent+"  ", 116-len(indent)-len(parts[i]))
		}
		if line := brackets[0] + joinNames(parts) + brackets[1]; len(line) <= room && !strings.Contains(line, "\n") {
			return line
		}
		return brackets[0][:1] + "\n  " + indent + strings.Join(parts, ",\n  "+indent) + "\n" + indent + strings.TrimSpace(brackets[1])
	}
	return []byte(write(v, "", 0) + "\n")
}
