//go:build !minimal

package main

import (
	"cmp"
	"slices"
	"strings"
)

// This file has the flags that make a spec's choices.

var databaseFlags = []flag{
	{"from-env", "NAME", "the variable that holds the read URL (also --database-url-env)"},
	{"from", "URL", "the URL itself, which your shell's history will keep"},
	{"engine", "ENGINE", "auto (default), postgres, mysql or sqlite"},
	{"schema", "NAME", "only this schema"},
	{"table", "NAME", "a table, or schema.table"},
	{"marker", "WORD...", "a further word that marks a column for review"},
	envFileFlag, jsonFlag,
}

var specFlags = append([]flag{
	{"mode", "MODE", "read_only, shadow or review (default: shadow with a change, else read_only)"},
	{"operation", "KIND", "what a proposal does: update (default), insert or delete"},
	{"max-rows", "N", "a proposal takes a set of up to this many rows"},
	{"primary-key", "COLUMNS", "the key"},
	{"tenant-key", "COLUMN", "the tenant column"},
	{"tenant-table", "TABLE", "the table whose rows are the tenants"},
	{"tenant-via", "[TABLE=]COLUMN[:PARENT]...", "the foreign key by which a table belongs to its tenant"},
	{"single-tenant-dev", "", "accept a table with no tenant column"},
	{"where", "COLUMN=VALUE...", "a value, or null, that a row must have"},
	{"scope", "COLUMN=NAME...", "a column that must hold a trusted value"},
	{"conflict-column", "COLUMN", "the version column, or none"},
	{"visible-columns", "COLUMNS", "all that the model sees (default: those not flagged)"},
	{"allow-field", "COLUMNS...", "flagged columns to show as well"},
	{"patch-fixed", "COLUMN=VALUE...", "a proposal sets this value"},
	{"patch-from-arg", "COLUMN=ARG...", "the model chooses this value"},
	{"patch-from-context", "COLUMN=NAME...", "a trusted value gives it"},
	{"patch-from-item", "COLUMN=FIELD...", "the model chooses it for each row of a set"},
	{"patch-add", "COLUMN=ARG...", "the model chooses an amount to add"},
	{"patch-subtract", "COLUMN=ARG...", "the model chooses an amount to subtract"},
	{"patch-generate", "COLUMN=uuid|now...", "a new UUID, or the time of apply"},
	{"clearable", "COLUMNS...", "columns of --patch-from-arg that the model may also set to null"},
	{"filled-by-trigger", "COLUMNS...", "required columns that an insert leaves to a PostgreSQL trigger"},
	{"allowed-columns", "COLUMNS", "the writable columns (default: the patched ones)"},
	{"numeric-bound", "COLUMN=MIN:MAX...", "limits on a new value"},
	{"arg-bound", "ARG=MIN:MAX...", "limits on an argument, such as an amount to add"},
	{"max-total", "COLUMN=[MEASURE:]MAX...", "a cap on the sum over all rows: before, after or absolute_delta"},
	{"transition-guard", "COLUMN=A:B|C;B:C...", "the states that each state may become"},
	{"namespace", "NAME", "the start of the tools' names (default source)"},
	{"object-name", "NAME", "what a row is called"},
	{"tool-name", "NAME", "the proposal tool's name, with or without the namespace"},
	{"rename", "OLD=NEW...", "your name, or none, for a TABLE, COLUMN or TABLE.COLUMN of a recipe or spec"},
	{"lookup-arg", "NAMES", "the key's argument"},
	{"source-name", "NAME", "the source's name in the config"},
	{"read-url-env", "NAME", "the reader's variable, where --from-env is an administrator's"},
	{"write-url-env", "NAME", "the writer's variable (default " + defaultWriteURLEnv + ")"},
	{"tenant-env", "NAME", "the tenant's variable"},
	{"principal-env", "NAME", "the principal's variable"},
	{"approval-role", "ROLE", "who should approve"},
	{"allow-write-credential", "", "accept a read credential that can write, on a disposable database"},
	{"output", "FILE", "the config to make or add to (default synapsor.runner.json)"},
	{"force", "", "replace tools of the same name, unless a limit would be lost"},
	storeFlag,
}, databaseFlags...)

var initFlags = slices.Concat(wholeDatabaseFlags, []flag{
	{"no-search", "", "make no search beside the read tool"},
	{"wizard", "", "ask questions (the default on a terminal, without --table)"},
	{"spec", "FILE", "take the choices from a file"},
	{"non-interactive", "", "never ask"},
	{"yes", "", "save the wizard's answers without confirming"},
	{"inspection-json", "FILE", "use saved `inspect --json` output in place of the database"},
	{"starter", "", "write an example to edit"},
}, specFlags)

// applyFlags lays the command line's choices over a spec.
func (inv *invocation) applyFlags(s *spec) error {
	if inv.has("tenant-key") || inv.has("single-tenant-dev") {
		s.releaseStepTenants()
		s.TenantVia = nil
	}
	s.Search = s.Search && !inv.has("no-search")
	s.tenantTable = inv.value("tenant-table")
	via, err := inv.references("tenant-via")
	if err != nil {
		return err
	}
	s.via = via
	inv.applyNames(s)
	inv.applyToolNames(s)
	if inv.value("conflict-column") == "none" {
		s.ConflictColumn = ""
		s.noVersion = true
	}
	if inv.has("single-tenant-dev") {
		s.SingleTenantDev = true
		s.TenantKey = inv.value("tenant-key")
	}
	put(&s.TrustedContext, "tenant_id_env", inv.value("tenant-env", s.TrustedContext["tenant_id_env"]))
	put(&s.TrustedContext, "principal_env", inv.value("principal-env", s.TrustedContext["principal_env"]))
	for _, apply := range []func(*spec) error{inv.applyOperation, inv.applyColumnRules, inv.applyColumnLists} {
		if err := apply(s); err != nil {
			return err
		}
	}
	return inv.applyMode(s)
}

func (inv *invocation) applyToolNames(s *spec) {
	_, action, _ := strings.Cut(s.ProposalTool, ".")
	if inv.has("namespace") || inv.has("object-name") {
		s.ReadTool = ""
		s.ProposalTool = ""
	}
	if s.Steps != nil && action != "" && s.ProposalTool == "" { // no generated name would say what the steps do
		s.ProposalTool = action
	}
	s.ProposalTool = inv.value("tool-name", s.ProposalTool)
}

func (inv *invocation) applyOperation(s *spec) (err error) {
	reshapes := inv.has("operation") || inv.has("max-rows")
	if reshapes && s.Steps != nil {
		return errUsage.saying("each step has its own operation, so --operation and --max-rows do not apply")
	}
	if reshapes && !inv.has("tool-name") { // a recipe's name is for the change that it came with
		s.ProposalTool = ""
	}
	s.followsOthers = (reshapes || inv.has("tool-name")) && !s.isTemplate && !inv.has("spec")
	kind, err := inv.choice("operation", "", opUpdate, opInsert, opDelete)
	if err != nil {
		return err
	}
	s.Operation.Kind = cmp.Or(kind, s.Operation.Kind)
	s.Operation.MaxRows, err = inv.number("max-rows", max(s.Operation.MaxRows, 1), 1, maxSetRows)
	return err
}

// applyRenaming comes before the other flags, which use the new names.
func (inv *invocation) applyRenaming(s *spec) error {
	if !inv.has("rename") {
		return nil
	}
	if !s.isTemplate && !inv.has("spec") {
		return errUsage.saying("--rename is for the names in a recipe or a spec")
	}
	names := map[string]string{}
	for _, given := range inv.list("rename") {
		old, own, _ := strings.Cut(given, "=")
		if old == "" || own == "" {
			return errUsage.saying("--rename takes OLD=NEW")
		}
		names[old] = own
	}
	return s.rename(names)
}

// applyNames takes the flags that simply replace a field.
func (inv *invocation) applyNames(s *spec) {
	s.Schema = inv.value("schema", s.Schema)
	s.Table = inv.value("table", s.Table)
	s.TenantKey = inv.value("tenant-key", s.TenantKey)
	s.ConflictColumn = inv.value("conflict-column", s.ConflictColumn)
	s.Namespace = inv.value("namespace", s.Namespace)
	s.ObjectName = inv.value("object-name", s.ObjectName)
	s.SourceName = inv.value("source-name", s.SourceName)
	s.WriteURLEnv = inv.value("write-url-env", s.WriteURLEnv)
	s.Approval.RequiredRole = inv.value("approval-role", s.Approval.RequiredRole)

	listOr := func(name string, fallback []string) []string {
		if inv.has(name) {
			return inv.list(name)
		}
		return fallback
	}
	s.PrimaryKey = listOr("primary-key", s.PrimaryKey)
	s.LookupArg = listOr("lookup-arg", s.LookupArg)
	s.VisibleColumns = listOr("visible-columns", s.VisibleColumns)
	s.AllowedColumns = listOr("allowed-columns", s.AllowedColumns)
	s.allowedFields = listOr("allow-field", s.allowedFields)
}

var (
	patchFlagNames = strings.Fields(`patch-fixed patch-from-arg patch-from-context patch-from-item patch-add
		patch-subtract patch-generate`)
	limitFlagNames  = strings.Fields("numeric-bound transition-guard max-total")
	toolFlagNames   = strings.Fields("scope where arg-bound") // which belong to no one step
	changeFlagNames = strings.Fields("operation max-rows max-total arg-bound tool-name")
)

// applyColumnRules takes the flags of the form COLUMN=TEXT.
func (inv *invocation) applyColumnRules(s *spec) error {
	patchedBy := map[string]string{}
	for _, name := range slices.Concat(patchFlagNames, limitFlagNames, toolFlagNames) {
		for _, given := range inv.values[name] {
			column, _, _ := cutName(given, "=")
			if other := patchedBy[column]; other != "" && slices.Contains(patchFlagNames, name) {
				return errUsage.saying("%s gets a value twice, from --%s and --%s", quoteName(column), other, name)
			}
			patchedBy[column] = name
			if err := applyColumnRule(s, name, given); err != nil {
				return err
			}
		}
	}
	return nil
}

func applyColumnRule(s *spec, name, given string) (err error) {
	column, text, ok := cutName(given, "=")
	if !strings.HasPrefix(given, `"`) {
		column = strings.TrimSpace(column)
	}
	part := s
	if ok && !slices.Contains(toolFlagNames, name) {
		part, column, err = s.partOf(column)
	}
	if err != nil {
		return err
	}
	if !ok || !part.takeChoice(name, column, text) {
		f, _ := findFlag(specFlags, name)
		return errUsage.saying("--%s takes %s", name, strings.TrimSuffix(f.placeholder, "..."))
	}
	return nil
}

// applyColumnLists takes the flags that say more of a column's value.
func (inv *invocation) applyColumnLists(s *spec) error {
	for _, name := range inv.list("clearable") {
		part, column, err := s.partOf(name)
		if err != nil {
			return err
		}
		binding := part.Patch[column]
		if binding.FromArg == "" {
			return errUsage.saying("--clearable %s goes with --patch-from-arg %[1]s=ARG", name)
		}
		binding.Clearable = true
		part.Patch[column] = binding
	}
	for _, name := range inv.list("filled-by-trigger") {
		part, column, err := s.partOf(name)
		if err != nil {
			return err
		}
		if part.operationKind() != opInsert {
			return errUsage.saying("--filled-by-trigger goes with --operation insert")
		}
		part.FilledByTrigger = append(part.FilledByTrigger, column)
	}
	return nil
}

func (inv *invocation) applyMode(s *spec) error {
	mode, err := inv.choice("mode", "", modeReadOnly, modeShadow, modeReview)
	if err != nil {
		return err
	}
	if mode == modeReadOnly && slices.ContainsFunc(patchFlagNames, inv.has) {
		return errUsage.saying("--mode read_only takes no patch")
	}
	guess := modeReadOnly
	if len(s.Patch) > 0 || !s.isOneRowUpdate() || slices.ContainsFunc(changeFlagNames, inv.has) {
		guess = modeShadow
	}
	s.modeGuessed = mode == "" && s.Mode == ""
	s.Mode = cmp.Or(mode, s.Mode, guess)
	if s.Mode == modeReadOnly && slices.ContainsFunc(changeFlagNames, inv.has) {
		return errUsage.saying("read_only mode makes no proposal tool, so it takes none of --%s",
			strings.Join(changeFlagNames, ", --")).advising("Use --mode shadow or --mode review.")
	}
	return nil
}
