//go:build !minimal

package main

import (
	"cmp"
	"os"
	"slices"
	"strings"
)

func onboardCommands() []command {
	return []command{
		{
			name:    "onboard db",
			summary: "Go from a database to checked tools: inspect, init, doctor and preview",
			example: "onboard db --from-env DATABASE_URL --all --tenant-table organizations",
			risk:    writesLocally,
			flags:   initFlags,
			run:     runOnboard,
		},
		{
			name:    "init",
			summary: "Make the tools for a table or a whole database, or add them to a config",
			example: "init --from-env DATABASE_URL --table invoices --mode review --patch-fixed late_fee_cents=0",
			risk:    writesLocally,
			flags:   initFlags,
			run:     runInit,
		},
		{
			name:    "recipes list",
			summary: "List the built-in recipes and read-only starters",
			example: "recipes list",
			risk:    readsOnly,
			flags:   []flag{jsonFlag},
			run:     runRecipesList,
		},
		{
			name:     "recipes show",
			operands: "RECIPE",
			summary:  "Show a recipe, by its id or its file",
			example:  "recipes show billing.late_fee_waiver",
			risk:     readsOnly,
			flags:    []flag{jsonFlag},
			run:      runRecipesShow,
		},
		{
			name:     "recipes init",
			operands: "RECIPE",
			summary:  "Run init from a recipe",
			example:  "recipes init billing.late_fee_waiver --from-env DATABASE_URL",
			risk:     writesLocally,
			flags:    specFlags,
			run:      runRecipesInit,
		},
	}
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
	Tables   []tableOutcome `json:"tables,omitempty"` // with --all
	ToolList string         `json:"tool_list,omitempty"`
	Grants   *missingGrants `json:"grants,omitempty"` // after an administrator's inspection

	variables, notices []string
	inspector          string // the administrator's variable
	source             sourceConfig
}

func newInitResult(draft *configDraft, found *inspection) *initResult {
	result := &initResult{
		OK:        true,
		Config:    draft.path,
		Mode:      draft.cfg.Mode,
		Tools:     append([]string{}, draft.tools...),
		Withheld:  []string{},
		Warnings:  draft.warnings,
		ToolList:  draft.cfg.ToolList,
		variables: variablesToSet(draft.cfg),
	}
	if found != nil && found.access.notice() != "" {
		result.notices = append(result.notices, found.access.notice())
	}
	return result
}

// awaitsGrants reports whether an administrator must act before the tools work.
func (r *initResult) awaitsGrants() bool { return r.Grants != nil && r.Grants.SQL != nil }

func (inv *invocation) saveInit(result *initResult, draft *configDraft) (err error) {
	var further []plannedFile
	if result.awaitsGrants() {
		further = append(further, result.Grants.file(draft.path))
	}
	result.Written, err = draft.save(inv.storePath(draft.cfg), further...)
	return err
}

// initialize gathers the choices, from a recipe if one is given, and saves the config.
func (inv *invocation) initialize(from *recipe, showInspection bool) (*initResult, error) {
	if err := inv.checkFlagsForAll(); err != nil {
		return nil, err
	}
	if inv.has("all") {
		return inv.initializeAll()
	}
	asks := from == nil && inv.wantsWizard()
	s, found, err := inv.startingPoint(from, asks)
	if err != nil {
		return nil, err
	}
	printsInspection := found != nil && (showInspection || asks) && !inv.has("json")
	if printsInspection {
		inv.printInspection(found)
	}
	draft, err := openDraft(inv.value("output", defaultConfigPath))
	if err != nil {
		return nil, err
	}
	before := draft.cfg
	inspector := inv.chooseReader(s, before, found)
	s.readsElsewhere = inspector != s.source().ReadURLEnv
	t, err := inv.completeSpec(s, draft.cfg, found, asks)
	if err != nil {
		return nil, err
	}
	if err := draft.add(s, found, inv.has("force")); err != nil {
		return nil, err
	}
	result := newInitResult(draft, found)
	result.Withheld = withheldColumns(draft.cfg, draft.source, t)
	result.tableChoices = s.choices(found)
	if found != nil && !printsInspection {
		for _, odd := range found.Skipped {
			result.notices = append(result.notices, odd.String())
		}
	}
	if err := inv.settleGrants(result, draft, before, found, inspector); err != nil {
		return nil, err
	}
	if asks {
		inv.printTools(draft.cfg, draft.tools)
		inv.printChoices(result.tableChoices)
		if err := inv.confirm("Write " + draft.path + "?"); err != nil {
			return nil, err
		}
		if err := inv.offerEnrolment(draft, before); err != nil {
			return nil, err
		}
	}
	return result, inv.saveInit(result, draft)
}

// withheldColumns are those of the table, if there is one, that no tool shows.
func withheldColumns(cfg *config, source string, t *inspectedTable) []string {
	if t == nil {
		return []string{}
	}
	return slices.DeleteFunc(t.columnNames(), func(name string) bool {
		return slices.ContainsFunc(cfg.stepsOn(source), func(c *capability) bool {
			return c.Target.Schema == t.Schema && c.Target.Table == t.Name && c.shows(name)
		})
	})
}

func (inv *invocation) wantsWizard() bool {
	isScripted := slices.ContainsFunc([]string{"table", "spec", "starter", "non-interactive", "json"}, inv.has)
	return inv.has("wizard") || isTerminal(os.Stdin) && !isScripted
}

// completeSpec lays the flags and the wizard's answers over a spec, and suggests the rest.
// The table is nil when there is no database at hand.
func (inv *invocation) completeSpec(s *spec, cfg *config, found *inspection, asks bool) (*inspectedTable, error) {
	var t *inspectedTable
	err := inv.applyRenaming(s)
	if err != nil {
		return nil, err
	}
	if s.isTemplate {
		s.Schema = inv.value("schema", s.Schema)
		s.Table = inv.value("table", s.Table)
		if found != nil {
			t, err = s.findTable(found, inv.value("schema"))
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
	case found == nil && (s.via != nil || s.tenantTable != ""):
		return nil, errUsage.saying("--tenant-via and --tenant-table need a database, so add --from-env NAME")
	case found == nil:
		s.VisibleColumns = uniqueNames(s.VisibleColumns, s.allowedFields)
		return nil, s.completeSteps(cfg, nil)
	case asks:
		t, err = (&wizard{invocation: inv, spec: s, cfg: cfg, found: found}).run()
	case t == nil:
		t, err = found.table(s.Schema, s.Table)
	}
	if err != nil {
		return nil, err
	}
	if !asks { // the wizard has done this before its questions
		if err := s.takeAfterOthers(cfg, found, t); err != nil {
			return nil, err
		}
	}
	s.suggestFrom(cfg, found, t)
	if err := s.fitTo(t); err != nil {
		return nil, err
	}
	return t, s.completeSteps(cfg, found)
}

// startingPoint finds the spec to start from, and the database to check it against if there is one.
func (inv *invocation) startingPoint(from *recipe, asks bool) (s *spec, found *inspection, err error) {
	s, live, err := inv.firstSpec(from, asks)
	if err != nil {
		return nil, nil, err
	}
	s.displacedURL = os.Getenv(s.source().ReadURLEnv)
	s.ReadURLEnv, err = inv.readVariable(s.ReadURLEnv)
	if err != nil {
		return nil, nil, err
	}
	if asks && live && s.ReadURLEnv == "" {
		s.ReadURLEnv, err = (&wizard{invocation: inv}).askVariable()
		if err != nil {
			return nil, nil, err
		}
	}
	switch {
	case inv.has("inspection-json"):
		found, err = readInspection(inv.value("inspection-json"))
	case live:
		found, err = inv.inspect(cmp.Or(s.ReadURLEnv, defaultReadURLEnv))
	}
	if err != nil {
		return nil, nil, err
	}
	engine, err := inv.engine()
	if err != nil {
		return nil, nil, err
	}
	if found != nil {
		s.Engine = found.Engine
		return s, found, nil
	}
	if engine != "" && engine != s.Engine {
		s.Engine = engine
		s.Schema = usualSchema(engine, "app") // the old engine's would mean nothing
	}
	return s, nil, nil
}

// firstSpec also says whether there is a live database to connect to.
func (inv *invocation) firstSpec(from *recipe, asks bool) (s *spec, live bool, err error) {
	live = inv.has("from") || inv.has("from-env")
	switch {
	case from != nil:
		return from.spec, live, nil
	case inv.has("spec"):
		document, err := readJSONFile(inv.value("spec"))
		if err != nil {
			return nil, false, fileFault(err)
		}
		s, err = parseSpec(document)
		if err != nil {
			return nil, false, err
		}
		return s, live || os.Getenv(cmp.Or(s.ReadURLEnv, defaultReadURLEnv)) != "", nil
	case asks || inv.has("table") || inv.has("all"):
		return &spec{Search: true}, !inv.has("inspection-json"), nil
	case live || inv.has("inspection-json"):
		return nil, false, errUsage.saying("name a table with --table, or add --all or --wizard")
	case inv.command.name != "init":
		return nil, false, errUsage.saying("name the database with --from-env NAME, and add --table TABLE or --all")
	}
	inv.note("No table is named, so this is an example to edit. " +
		"To start from your own, add --from-env NAME --table TABLE.")
	starter, err := findRecipe("billing.late_fee_waiver")
	if err != nil {
		return nil, false, err
	}
	return starter.spec, false, nil
}

func readInspection(path string) (*inspection, error) {
	document, err := readJSONFile(path)
	if err != nil {
		return nil, fileFault(err)
	}
	found := new(inspection)
	if document.decodeInto(found) != nil || found.Tables == nil {
		return nil, errFile.because("%s is not the output of `inspect --json`", path)
	}
	return found, nil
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
	if result.Tables != nil {
		inv.say("")
		inv.printDatabase(result)
	} else {
		inv.say("\n%s, in %s mode: %s", result.Config, result.Mode, joinNames(result.Tools))
	}
	inv.printChoices(result.tableChoices)
	if len(result.Withheld) > 0 {
		inv.say("Kept from the model: %s. To show one, repeat the command with --allow-field NAME --force.",
			joinNames(result.Withheld))
	}
	for _, warning := range slices.Concat(summarizeWarnings(result.Warnings), result.notices) {
		inv.warn(warning)
	}
	if result.awaitsGrants() {
		inv.printGrants(result)
		inv.noteStepsToReader(result)
	}
}

const mostAlikeWarnings = 3

// summarizeWarnings gives only the first few of a warning that many tools have.
func summarizeWarnings(warnings []violation) (lines []string) {
	counts := map[string]int{}
	for _, v := range warnings {
		counts[v.Message]++
		if counts[v.Message] <= mostAlikeWarnings {
			lines = append(lines, v.String())
		}
	}
	for _, message := range sortedKeys(counts) {
		if counts[message] > mostAlikeWarnings {
			lines = append(lines, "and "+plural(counts[message]-mostAlikeWarnings, "more tool")+": "+message)
		}
	}
	return lines
}

// initFrom takes a recipe, or nil.
func (inv *invocation) initFrom(from *recipe) error {
	result, err := inv.initialize(from, false)
	if err != nil {
		return err
	}
	if inv.has("json") {
		inv.printJSON(result)
		return nil
	}
	inv.printInit(result)
	if result.awaitsGrants() {
		return nil
	}
	config := inv.configOption()
	inv.note("\nNext: put the values of %s in .env, as in .env.example, and run", joinNames(result.variables))
	inv.note("  %s doctor%s --env-file .env", productName, config)
	inv.note("  %s mcp config claude-desktop%s", productName, config)
	return nil
}

func runInit(inv *invocation) error { return inv.initFrom(nil) }

func runOnboard(inv *invocation) error {
	result, err := inv.initialize(nil, true)
	if err != nil {
		return err
	}
	if result.awaitsGrants() { // until then doctor could only fail
		if inv.has("json") {
			inv.printJSON(map[string]any{"ok": true, "init": result})
		} else {
			inv.printInit(result)
		}
		return nil
	}
	report := inv.examine(result.Config)
	if inv.has("json") {
		inv.printJSON(map[string]any{
			"ok":     report.OK,
			"init":   result,
			"doctor": report.doctorReport,
			"tools":  toolDefinitions(report.cfg, false),
		})
	} else {
		inv.printInit(result)
		inv.say("")
		if result.Tables == nil {
			inv.printTools(report.cfg, result.Tools)
		}
		inv.printDoctor(report)
	}
	if !report.OK {
		return reported{errCheckFailed.saying("the config is saved, but %s failed", plural(report.failures, "check")).
			advising("Follow each fix, and run `%s doctor`.", productName)}
	}
	if needsReview(report.cfg) && report.cfg.Reviewers == nil {
		inv.note("Approvals are not signed. To sign them, start with `%s reviewers keygen --passphrase`.", productName)
	}
	inv.note("Next: put %s in .env, and run `%s mcp config claude-desktop`, or name another client.",
		joinNames(result.variables), productName)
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
	}
	if inv.has("json") {
		inv.printJSON(r.document)
		return nil
	}
	inv.say("%s  %s\n%s\n", inv.paint(bold, r.ID), r.Title, r.Summary)
	var rows [][]string
	for _, field := range r.document.without("id", "title", "summary", "notes", "spec").items {
		label := strings.ReplaceAll(field.name, "_", " ")
		rows = append(rows, []string{"", label, cmp.Or(field.text, joinNames(field.texts()), "-")})
	}
	inv.table(rows)
	if r.spec.Steps != nil {
		if err := inv.printRecipeSteps(r.spec); err != nil {
			return err
		}
	}
	for _, note := range r.document.get("notes").texts() {
		inv.say("- %s", note)
	}
	return nil
}

func (c *console) printRecipeSteps(s *spec) error {
	if err := s.completeSteps(new(config), nil); err != nil {
		return err
	}
	for _, part := range s.parts() {
		step := part.changeStep()
		c.say("Step %s: %s.", part.StepName, summarizeChange(&step))
	}
	return nil
}

func runRecipesInit(inv *invocation) error {
	r, err := findRecipe(inv.operands[0])
	if err != nil {
		return err
	}
	return inv.initFrom(r)
}
