//go:build !minimal

package main

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"time"
)

// This file has init's command line for a whole database, and for an administrator's URL.

var wholeDatabaseFlags = []flag{
	{"all", "", "make a read and a search for every table"},
	{"share", "TABLES...", "with --all, tables that every tenant may read whole; * is a wildcard"},
	{"exclude", "TABLES...", "with --all, tables to leave out; * is a wildcard"},
	{"link", "TABLE=COLUMN:PARENT...", "with --all, a foreign key that the database does not declare"},
	{"table-key", "TABLE=COLUMNS...", "with --all, the key of a table or view that declares none"},
}

// flagsWithAll are the others that mean something for a whole database. The writer's variable is merely harmless.
var flagsWithAll = strings.Fields(`tenant-key tenant-table tenant-via single-tenant-dev where allow-field namespace
	source-name read-url-env write-url-env tenant-env principal-env allow-write-credential output force store from-env
	from engine schema marker env-file json non-interactive yes inspection-json mode`)

func (inv *invocation) checkFlagsForAll() error {
	for _, f := range initFlags {
		_, needsAll := findFlag(wholeDatabaseFlags, f.name)
		switch {
		case !inv.has(f.name):
		case needsAll && !inv.has("all"):
			return errUsage.saying("--%s goes with --all", f.name)
		case !needsAll && inv.has("all") && !slices.Contains(flagsWithAll, f.name):
			return errUsage.saying("--%s is for one table, and --all makes only reads and searches", f.name).
				advising("Run --all first, and then `%s init --table TABLE` for each change.", productName)
		}
	}
	namesTenant := slices.ContainsFunc([]string{"tenant-key", "tenant-table", "tenant-via"}, inv.has)
	switch {
	case !inv.has("all"):
	case inv.value("mode", modeReadOnly) != modeReadOnly:
		return errUsage.saying("--all makes only reads and searches, so it takes no --mode")
	case namesTenant && inv.has("single-tenant-dev"):
		return errUsage.saying("--single-tenant-dev says that there are no tenants").
			advising("To let every tenant read some tables whole, name them with --share.")
	}
	return nil
}

// references reads a flag that names foreign keys. Its values hold commas of their own.
func (inv *invocation) references(name string) (choices []referenceChoice, err error) {
	for _, given := range inv.values[name] {
		choice, ok := parseReference(given)
		if !ok || choice.Table == "" && inv.has("all") {
			return nil, errUsage.saying("--%s takes TABLE=COLUMN, or TABLE=COLUMN:PARENT", name)
		}
		choices = append(choices, choice)
	}
	return choices, nil
}

func (inv *invocation) databaseChoices() (choices databaseChoices, err error) {
	choices = databaseChoices{
		scopeChoices:    scopeChoices{TenantKey: inv.value("tenant-key"), TenantTable: inv.value("tenant-table")},
		SingleTenantDev: inv.has("single-tenant-dev"),
		Share:           inv.list("share"),
		Exclude:         inv.list("exclude"),
		AllowFields:     inv.list("allow-field"),
		Where:           cells{},
		Keys:            map[string]nameList{},
		Namespace:       inv.value("namespace"),
		SourceName:      inv.value("source-name"),
		Replace:         inv.has("force"),
		TrustedContext: map[string]string{
			"tenant_id_env": inv.value("tenant-env"),
			"principal_env": inv.value("principal-env"),
		},
	}
	for _, given := range inv.values["where"] {
		column, value, ok := strings.Cut(given, "=")
		if !ok {
			return choices, errUsage.saying("--where takes COLUMN=VALUE, or TABLE.COLUMN=VALUE")
		}
		choices.Where[column] = parseFixed(value)
	}
	for _, given := range inv.values["table-key"] {
		table, columns, _ := cutName(given, "=")
		choices.Keys[table] = splitList(columns, ",")
		if choices.Keys[table] == nil {
			return choices, errUsage.saying("--table-key takes TABLE=COLUMNS")
		}
	}
	choices.Via, err = inv.references("tenant-via")
	if err != nil {
		return choices, err
	}
	choices.Links, err = inv.references("link")
	return choices, err
}

// initializeAll is initialize for every table.
func (inv *invocation) initializeAll() (*initResult, error) {
	choices, err := inv.databaseChoices()
	if err != nil {
		return nil, err
	}
	inv.note("Reading the catalog...")
	s, found, err := inv.startingPoint(nil, false)
	if err != nil {
		return nil, err
	}
	draft, err := openDraft(inv.value("output", defaultConfigPath))
	if err != nil {
		return nil, err
	}
	before := draft.cfg
	inspector := inv.chooseReader(s, before, found)
	choices.ReadURLEnv = s.ReadURLEnv
	outcomes, err := draft.addDatabase(choices, found, inv.progress("Making tools", "tables"))
	if err != nil {
		inv.asides().printOutcomes(outcomes)
		return nil, err
	}
	result := newInitResult(draft, found)
	result.Tables = outcomes
	ofAnyTable := &spec{TrustedContext: choices.TrustedContext}
	ofAnyTable.joinContext(draft.cfg)
	result.TenantVariable = ofAnyTable.tenantVariable()
	if err := inv.settleGrants(result, draft, before, found, inspector); err != nil {
		return nil, err
	}
	return result, inv.saveInit(result, draft)
}

// progress reports every hundredth step of a job that has many, and any step after a second of silence.
func (c *console) progress(job, unit string) func(done, total int) {
	const stride = 100
	var spoke time.Time
	return func(done, total int) {
		if done == 1 {
			spoke = time.Now()
		}
		isDue := done%stride == 0 || done == total || time.Since(spoke) > time.Second
		if isDue && total > mostListedTools {
			c.note("%s: %d of %d %s", job, done, total, unit)
			spoke = time.Now()
		}
	}
}

// inspectorURLEnv holds, for this process only, an administrator's URL that was given on the command line.
const inspectorURLEnv = "COUNTERSIGN_INSPECTOR_URL"

// chooseReader gives the spec the variable that its tools read through, and returns the one that has inspected.
// They differ where that was an administrator's, and there is a reader to take its place.
func (inv *invocation) chooseReader(s *spec, cfg *config, found *inspection) (inspector string) {
	inspector = s.source().ReadURLEnv
	if found == nil {
		s.ReadURLEnv = inv.value("read-url-env", s.ReadURLEnv)
		return s.source().ReadURLEnv
	}
	isOnCommandLine := inv.has("from") && found.inspectsOnly()
	if isOnCommandLine { // and so it has taken the place of whatever its variable held
		os.Setenv(inspectorURLEnv, inv.value("from"))
		os.Setenv(inspector, s.displacedURL)
	}
	reader := inv.value("read-url-env")
	isReplaceable := isOnCommandLine || !readsThrough(cfg, inspector)
	if reader == "" && isReplaceable && (found.inspectsOnly() || found.Engine == engineSQLite) {
		reader = readerOfDatabase(cfg, found, !inv.has("source-name"))
	}
	if reader == "" && isReplaceable && found.inspectsOnly() && inv.has("all") && !inv.has("allow-write-credential") {
		reader = defaultReadURLEnv
	}
	s.ReadURLEnv = cmp.Or(reader, inspector)
	if isOnCommandLine && reader != "" {
		return inspectorURLEnv
	}
	if isOnCommandLine {
		os.Setenv(inspector, inv.value("from"))
	}
	return inspector
}

// settleGrants refuses a reader that can write. After an administrator's inspection, it finds what the reader lacks.
func (inv *invocation) settleGrants(
	result *initResult, draft *configDraft, before *config, found *inspection, inspector string) error {
	if found == nil {
		return nil
	}
	isAllowed := inv.has("allow-write-credential")
	source := draft.cfg.Sources[draft.source]
	if source.ReadURLEnv == inspector {
		return inv.checkReader(draft, before, found, inspector)
	}
	missing := draft.findMissingGrants(inv.ctx, before, inspector)
	if missing.readerCanWrite != "" && !isAllowed {
		return errCanWrite.because("%s is no reader's URL: %s", source.ReadURLEnv, missing.readerCanWrite)
	}
	if found.access.public != nil {
		result.notices = append(result.notices, "doctor will fail while "+openToEveryone(found.access.public))
	}
	result.Grants = &missing
	result.inspector = inspector
	result.source = source
	return nil
}

func (inv *invocation) checkReader(draft *configDraft, before *config, found *inspection, variable string) error {
	if found.WriteAccess == "" || inv.has("allow-write-credential") {
		return nil
	}
	refusal := errCanWrite.because("%s", found.WriteAccess)
	if found.access.own == "" && found.access.public != nil { // another user would fare no better
		return refusal.advising("Have that run, or accept it with --allow-write-credential.")
	}
	inv.note("An administrator can make the two credentials with this:\n")
	for _, statement := range draft.findMissingGrants(inv.ctx, before, variable).SQL {
		inv.note("%s", statement)
	}
	inv.note("")
	return refusal.advising("%s To let this URL only inspect, name the reader's variable with --read-url-env.",
		refusal.next)
}

// printGrants tells an administrator what is left to do.
func (inv *invocation) printGrants(result *initResult) {
	const mostPrinted = 20
	grants := result.Grants
	inv.say("\nThat URL has only inspected. The tools read through %s, as %s.", result.source.ReadURLEnv, grants.Reader)
	inv.say("The SQL for what is still needed is in %s.", grants.file(result.Config).path)
	if len(grants.SQL) <= mostPrinted {
		inv.say("")
		for _, statement := range grants.SQL {
			inv.say("%s", statement)
		}
	}
}

// noteStepsToReader gives the commands that lead from an administrator's inspection to working tools.
func (inv *invocation) noteStepsToReader(result *initResult) {
	grants, source := result.Grants, result.source
	file := shellWord(grants.file(result.Config).path)
	client := "mysql -h HOST -u ADMINISTRATOR -p"
	if source.Engine == enginePostgres {
		client = `psql "$` + result.inspector + `"`
	}
	if result.inspector == inspectorURLEnv && source.Engine == enginePostgres {
		client = "psql ADMINISTRATORS_URL"
	}
	runGrants, passwords := grants.command(file, client)
	if grants.ReaderConnects {
		if passwords != "" {
			passwords = ", with " + passwords + " of your choice"
		}
		doctor := productName + " doctor" + inv.configOption()
		if inv.has("env-file") {
			doctor += " --env-file " + shellWord(inv.value("env-file"))
		}
		inv.note("\nNext%s:\n  %s\n  %s", passwords, runGrants, doctor)
		return
	}
	values := map[string]string{
		source.ReadURLEnv: source.Engine + "://" + grants.Reader + ":PASSWORD@HOST/DATABASE",
	}
	var lines []string
	for _, variable := range result.variables {
		usual := strings.TrimSuffix(strings.TrimPrefix(variable, "SYNAPSOR_"), "_ID")
		lines = append(lines, shellWord(variable+"="+cmp.Or(values[variable], usual)))
	}
	inv.note("\nNext, with %s of your choice, your HOST and DATABASE, and whom the agent acts for:", passwords)
	inv.note("  %s", runGrants)
	inv.note(`  printf '%%s\n' '' %s >> .env`, strings.Join(lines, " ")) // a last line may lack its end
	inv.note("  %s mcp config claude-code --write --destination .mcp.json%s", productName, inv.configOption())
	inv.note("`%s doctor%s --env-file .env` then checks it all.", productName, inv.configOption())
}

// configOption is what another command needs to find the config that init has written.
func (inv *invocation) configOption() string {
	if !inv.has("output") {
		return ""
	}
	return " --config " + shellWord(inv.value("output"))
}

// printOutcomes lists each table's scope, and then those that a person could still decide on.
func (c *console) printOutcomes(outcomes []tableOutcome) {
	scoped := [][]string{{"TABLE", "SCOPE", "KEPT FROM THE MODEL"}}
	open := [][]string{{"LEFT OUT", "WHY", "TO DECIDE, REPEAT THE COMMAND WITH"}}
	for _, o := range outcomes {
		name := o.Table
		if o.Schema != outcomes[0].Schema {
			name = o.Schema + "." + name
		}
		if o.Status == tableLeftOut {
			open = append(open, []string{name, o.Reason, cmp.Or(strings.Join(o.Flags, " or "), "-")})
		}
		if o.Status == tableKept {
			name += " (as it was)"
		}
		if o.Status != tableLeftOut {
			scoped = append(scoped, []string{name, o.summarizeScope(), cmp.Or(joinNames(o.Withheld), "-")})
		}
	}
	if len(scoped) > 1 {
		c.table(scoped)
	}
	if len(open) > 1 {
		c.say("")
		c.table(open)
	}
	if slices.ContainsFunc(outcomes, tableOutcome.mayOnlyBeShared) {
		c.say("Every tenant reads all of a table that you --share.")
	}
	c.out.Flush()
}

func (inv *invocation) printDatabase(result *initResult) {
	inv.printOutcomes(result.Tables)
	counts := map[string]int{}
	for _, o := range result.Tables {
		counts[o.Status]++
	}
	inv.say("\n%s: %s for %s; %d as they were, and %d left out.", result.Config, plural(len(result.Tools), "tool"),
		plural(counts[tableAdded], "table"), counts[tableKept], counts[tableLeftOut])
	if slices.ContainsFunc(result.Tables, func(o tableOutcome) bool { return o.TenantKey != "" }) {
		inv.say("Each scope ends in the column that must equal %s.", result.TenantVariable)
	}
	if slices.ContainsFunc(result.Tables, func(o tableOutcome) bool { return o.LacksKey }) {
		inv.say("A table with no key has a search only. For a read too, add --table-key TABLE=COLUMNS --force.")
	}
	inv.noteDeletedRows(result.Tables)
	inv.say("To show a column, repeat the command with --allow-field TABLE.COLUMN --force.")
	if result.ToolList == toolListCompact {
		inv.say("The tool list is compact: the model finds and calls these through a few tools.")
	}
}

func (c *console) noteDeletedRows(outcomes []tableOutcome) {
	tables := map[string]int{}
	for _, o := range outcomes {
		for _, filter := range o.ToHideDeleted {
			tables[filter]++
		}
	}
	for _, filter := range sortedKeys(tables) {
		c.say("Rows marked as deleted are shown and counted in %s. To hide them, add --where %s --force.",
			plural(tables[filter], "table"), shellWord(filter))
	}
}
