package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
)

var databaseFlags = []flag{
	{"from-env", "NAME", "the variable that holds the read URL (also --database-url-env)"},
	{"from", "URL", "the URL itself, which your shell's history will keep"},
	{"engine", "ENGINE", "auto (default), postgres, mysql or sqlite"}, {"schema", "NAME", "only this schema"}, {"table", "NAME", "a table, or schema.table"},
	{"marker", "WORD...", "a further word that marks a column for review"}, envFileFlag, jsonFlag,
}

var specFlags = append([]flag{
	{"mode", "MODE", "read_only, shadow or review (default: shadow with a patch, else read_only)"},
	{"primary-key", "COLUMNS", "the key"}, {"tenant-key", "COLUMN", "the tenant column"}, {"single-tenant-dev", "", "accept a table with no tenant column"},
	{"scope", "COLUMN=NAME...", "a column that must hold a trusted value"},
	{"conflict-column", "COLUMN", "the version column, or none"},
	{"visible-columns", "COLUMNS", "all that the model sees (default: those not flagged)"}, {"allow-field", "COLUMNS...", "flagged columns to show as well"},
	{"patch-fixed", "COLUMN=VALUE...", "a proposal sets this value"}, {"patch-from-arg", "COLUMN=ARG...", "the model chooses this value"},
	{"patch-from-context", "COLUMN=NAME...", "a trusted value gives it"}, {"allowed-columns", "COLUMNS", "the writable columns (default: the patched ones)"},
	{"numeric-bound", "COLUMN=MIN:MAX...", "limits on a new value"}, {"transition-guard", "COLUMN=A:B|C;B:C...", "the states that each state may become"},
	{"namespace", "NAME", "the start of the tools' names (default source)"}, {"object-name", "NAME", "what a row is called"}, {"lookup-arg", "NAMES", "the key's argument"},
	{"source-name", "NAME", "the source's name in the config"}, {"write-url-env", "NAME", "the writer's variable (default " + defaultWriteURLEnv + ")"},
	{"tenant-env", "NAME", "the tenant's variable"}, {"principal-env", "NAME", "the principal's variable"}, {"approval-role", "ROLE", "who should approve"},
	{"allow-write-credential", "", "accept a read credential that can write, on a disposable database"},
	{"output", "FILE", "the config to make or add to (default synapsor.runner.json)"}, {"force", "", "replace tools of the same name, unless a limit would be lost"}, storeFlag,
}, databaseFlags...)

var initFlags = append([]flag{
	{"wizard", "", "ask questions (the default on a terminal, without --table)"}, {"spec", "FILE", "take the choices from a file"}, {"non-interactive", "", "never ask"}, {"yes", "", "save the wizard's answers without confirming"},
	{"inspection-json", "FILE", "use saved `inspect --json` output in place of the database"}, {"starter", "", "write an example to edit"},
}, specFlags...)

// applyFlags lays the command line's choices over a spec.
func (inv *invocation) applyFlags(s *spec) (err error) {
	for name, field := range map[string]*string{"schema": &s.Schema, "table": &s.Table, "tenant-key": &s.TenantKey, "conflict-column": &s.ConflictColumn, "namespace": &s.Namespace,
		"object-name": &s.ObjectName, "source-name": &s.SourceName, "write-url-env": &s.WriteURLEnv, "approval-role": &s.Approval.RequiredRole} {
		*field = inv.value(name, *field)
	}
	for name, field := range map[string]*[]string{"primary-key": (*[]string)(&s.PrimaryKey), "lookup-arg": (*[]string)(&s.LookupArg),
		"visible-columns": &s.VisibleColumns, "allowed-columns": &s.AllowedColumns, "allow-field": &s.allowedFields} {
		if inv.has(name) {
			*field = inv.list(name)
		}
	}
	if inv.has("namespace") || inv.has("object-name") {
		s.ReadTool, s.ProposalTool = "", ""
	}
	if inv.value("conflict-column") == "none" {
		s.ConflictColumn, s.noVersion = "", true
	}
	if inv.has("single-tenant-dev") {
		s.SingleTenantDev, s.TenantKey = true, inv.value("tenant-key")
	}
	put(&s.TrustedContext, "tenant_id_env", inv.value("tenant-env", s.TrustedContext["tenant_id_env"]))
	put(&s.TrustedContext, "principal_env", inv.value("principal-env", s.TrustedContext["principal_env"]))
	for _, name := range []string{"patch-fixed", "patch-from-arg", "patch-from-context", "numeric-bound", "transition-guard", "scope"} {
		for _, given := range inv.values[name] {
			column, text, ok := strings.Cut(given, "=")
			if !ok || !s.choose(name, strings.TrimSpace(column), text) {
				at := slices.IndexFunc(specFlags, func(f flag) bool { return f.name == name })
				return errUsage.saying("--%s takes %s", name, strings.TrimSuffix(specFlags[at].placeholder, "..."))
			}
		}
	}
	mode, err := inv.choice("mode", "", modeReadOnly, modeShadow, modeReview)
	if mode == modeReadOnly && slices.ContainsFunc([]string{"patch-fixed", "patch-from-arg", "patch-from-context"}, inv.has) {
		return errUsage.saying("--mode read_only takes no patch")
	}
	s.modeGuessed = mode+s.Mode == ""
	s.Mode = cmp.Or(mode, s.Mode, choose(len(s.Patch) > 0, modeShadow, modeReadOnly))
	return err
}

// initResult is what init did.
type initResult struct {
	OK       bool        `json:"ok"`
	Config   string      `json:"config_path"`
	Mode     string      `json:"mode"`
	Tools    []string    `json:"tools"`
	Withheld []string    `json:"withheld_columns"`
	Written  []string    `json:"written"`
	Warnings []violation `json:"warnings"`
	tableChoices

	variables []string
}

// initialize gathers the choices, from a recipe if one is given, and saves the config.
func (inv *invocation) initialize(from *recipe, showInspection bool) (*initResult, error) {
	s, found, asks, err := inv.startingPoint(from)
	if err != nil {
		return nil, err
	} else if found != nil && (showInspection || asks) && !inv.has("json") {
		inv.printInspection(found)
	}
	draft, err := openDraft(inv.value("output", defaultConfigPath))
	if err != nil {
		return nil, err
	}
	t, err := inv.completeSpec(s, draft.cfg, found, asks)
	if err == nil {
		err = draft.add(s, found, inv.has("force"))
	}
	if err != nil {
		return nil, err
	} else if found != nil && found.WriteAccess != "" && !inv.has("allow-write-credential") {
		inv.note("An administrator can make the two credentials with this:\n")
		for _, statement := range grantsSQL(draft.cfg, draft.source, defaultReader, defaultWriter, true) {
			inv.note("%s", statement)
		}
		inv.note("")
		return nil, errCanWrite.because("%s", found.WriteAccess)
	}
	result := &initResult{OK: true, Config: draft.path, Mode: draft.cfg.Mode, Tools: draft.tools, Withheld: []string{}, Warnings: draft.warnings, variables: draft.cfg.serverVariables()}
	result.tableChoices = s.choices(found)
	if t != nil {
		result.Withheld = slices.DeleteFunc(t.columnNames(), func(name string) bool {
			return slices.ContainsFunc(draft.cfg.Capabilities, func(c capability) bool {
				return c.Source == draft.source && c.Target.Schema == t.Schema && c.Target.Table == t.Name && c.shows(name)
			})
		})
	}
	if asks {
		inv.printTools(draft.cfg, draft.tools)
		inv.printChoices(result.tableChoices)
		if err := inv.confirm("Write " + draft.path + "?"); err != nil {
			return nil, err
		}
	}
	result.Written, err = draft.save(inv.storePath(draft.cfg))
	return result, err
}

// completeSpec lays the flags and the wizard's answers over a spec, and suggests the rest.
// The table is nil when there is no database at hand.
func (inv *invocation) completeSpec(s *spec, cfg *config, found *inspection, asks bool) (*inspectedTable, error) {
	var t *inspectedTable
	var err error
	if s.isTemplate {
		s.Schema, s.Table = inv.value("schema", s.Schema), inv.value("table", s.Table)
		if found != nil {
			t, err = found.table(inv.value("schema"), s.Table)
			if err != nil {
				return nil, err
			}
			s.adaptTo(t)
		}
		s.keepHidden(cfg)
	}
	if err := inv.applyFlags(s); err != nil {
		return nil, err
	}
	switch {
	case found == nil:
		s.VisibleColumns = uniqueNames(s.VisibleColumns, s.allowedFields)
		return nil, nil
	case asks:
		t, err = (&wizard{invocation: inv, spec: s, cfg: cfg, found: found}).run()
	case t == nil:
		t, err = found.table(s.Schema, s.Table)
	}
	if err != nil {
		return nil, err
	}
	s.suggestFrom(cfg, found, t)
	return t, s.fitTo(t)
}

// startingPoint finds the spec to start from, the database to check it against if there is one, and whether to ask.
func (inv *invocation) startingPoint(from *recipe) (s *spec, found *inspection, asks bool, err error) {
	live := inv.has("from") || inv.has("from-env")
	asks = from == nil && (inv.has("wizard") || isTerminal(os.Stdin) && !slices.ContainsFunc([]string{"table", "spec", "starter", "non-interactive", "json"}, inv.has))
	switch s = new(spec); {
	case from != nil:
		s = from.spec
	case inv.has("spec"):
		document, unread := readJSONFile(inv.value("spec"))
		if s, err = parseSpec(document); unread != nil || err != nil {
			return nil, nil, false, cmp.Or(fileFault(unread), err)
		}
		live = live || os.Getenv(cmp.Or(s.ReadURLEnv, defaultReadURLEnv)) != ""
	case asks || inv.has("table"):
		live = !inv.has("inspection-json")
	case live || inv.has("inspection-json"):
		return nil, nil, false, errUsage.saying("name a table with --table, or add --wizard")
	case inv.command.name != "init":
		return nil, nil, false, errUsage.saying("name the database with --from-env NAME, and a table with --table")
	default:
		inv.note("No table is named, so this is an example to edit. To start from your own, add --from-env NAME --table TABLE.")
		starter, _ := findRecipe("billing.late_fee_waiver")
		s = starter.spec
	}
	if s.ReadURLEnv, err = inv.readVariable(s.ReadURLEnv); err == nil && asks && live && s.ReadURLEnv == "" {
		s.ReadURLEnv, err = (&wizard{invocation: inv}).askVariable()
	}
	if err == nil && inv.has("inspection-json") {
		found = new(inspection)
		document, unread := readJSONFile(inv.value("inspection-json"))
		if err = fileFault(unread); err == nil && (document.decodeInto(found) != nil || found.Tables == nil) {
			err = errFile.because("%s is not the output of `inspect --json`", inv.value("inspection-json"))
		}
	} else if err == nil && live {
		found, err = inv.inspect(cmp.Or(s.ReadURLEnv, defaultReadURLEnv))
	}
	engine, unknown := inv.engine()
	if found != nil {
		s.Engine = found.Engine
	} else if engine != "" && engine != s.Engine { // the old engine's schema would mean nothing
		s.Engine, s.Schema = engine, usualSchema(engine, "app")
	}
	return s, found, asks, cmp.Or(err, unknown)
}

func (c *console) printChoices(chosen tableChoices) {
	for _, line := range chosen.Explained {
		c.say("%s", line)
	}
}

func (inv *invocation) printInit(result *initResult) {
	for _, path := range result.Written {
		inv.say("wrote %s", path)
	}
	inv.say("\n%s, in %s mode: %s", result.Config, result.Mode, joinNames(result.Tools))
	inv.printChoices(result.tableChoices)
	if len(result.Withheld) > 0 {
		inv.say("Kept from the model: %s. To show one, repeat the command with --allow-field NAME --force.", joinNames(result.Withheld))
	}
	for _, v := range result.Warnings {
		inv.note("%s %s", inv.paint(yellow, "warning:"), v)
	}
}

func (inv *invocation) finishInit(result *initResult, err error) error {
	if err == nil && inv.has("json") {
		inv.printJSON(result)
	} else if err == nil {
		inv.printInit(result)
		config := choose(inv.has("output"), " --config "+shellWord(result.Config), "")
		inv.note("\nNext: put the values of %s in .env, as in .env.example, and run\n  %s doctor%s --env-file .env\n  %[2]s mcp config claude-desktop%[3]s", joinNames(result.variables), productName, config)
	}
	return err
}

func runInit(inv *invocation) error { return inv.finishInit(inv.initialize(nil, false)) }

func runOnboard(inv *invocation) error {
	result, err := inv.initialize(nil, true)
	if err != nil {
		return err
	}
	report := inv.examine(result.Config)
	if inv.has("json") {
		inv.printJSON(map[string]any{"ok": report.OK, "init": result, "doctor": report.doctorReport, "tools": toolDefinitions(report.cfg, false)})
	} else {
		inv.printInit(result)
		inv.say("")
		inv.printTools(report.cfg, result.Tools)
		inv.printDoctor(report)
	}
	if !report.OK {
		return reported{errCheckFailed.saying("the config is saved, but %s", plural(report.failures, "check")+" failed").advising("Follow each fix, and run `%s doctor`.", productName)}
	}
	inv.note("Next: put %s in .env, and run `%s mcp config claude-desktop`, or name another client.", joinNames(result.variables), productName)
	return nil
}

func runRecipesList(inv *invocation) error {
	recipes := builtInRecipes()
	if inv.has("json") {
		inv.printJSON(map[string]any{"recipes": recipes})
		return nil
	}
	var rows [][]string
	for _, r := range recipes {
		rows = append(rows, []string{r.ID, r.spec.Mode, r.Summary})
	}
	inv.table(rows)
	return nil
}

func runRecipesShow(inv *invocation) error {
	r, err := findRecipe(inv.operands[0])
	if err != nil {
		return err
	} else if inv.has("json") {
		inv.printJSON(r.document)
		return nil
	}
	inv.say("%s  %s\n%s\n", inv.paint(bold, r.ID), r.Title, r.Summary)
	var rows [][]string
	for _, field := range r.document.without("id", "title", "summary", "notes", "spec").items {
		rows = append(rows, []string{"", strings.ReplaceAll(field.name, "_", " "), cmp.Or(field.text, joinNames(field.texts()), "-")})
	}
	inv.table(rows)
	for _, note := range r.document.get("notes").texts() {
		inv.say("%s", fmt.Sprint("- ", note))
	}
	return nil
}

func runRecipesInit(inv *invocation) error {
	r, err := findRecipe(inv.operands[0])
	if err != nil {
		return err
	}
	return inv.finishInit(inv.initialize(r, false))
}
