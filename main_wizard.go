//go:build !minimal

package main

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"
)

// wizard asks for a spec on the terminal. Enter takes the suggestion, and no suggestion ever allows a write
// or shows a flagged column.
type wizard struct {
	*invocation
	*spec
	cfg   *config // as it is so far
	found *inspection
	err   error // once set, every further question takes its suggestion
}

// question asks until check, which returns what is wrong, is satisfied.
func (w *wizard) question(prompt, suggested string, check func(answer string) string) string {
	if suggested != "" {
		prompt += " [" + suggested + "]"
	}
	for w.err == nil {
		typed, err := w.ask(w.ctx, prompt+": ")
		if err != nil {
			w.err = err
			break
		}
		answer := cmp.Or(strings.TrimSpace(strings.ToValidUTF8(typed, "?")), suggested)
		flaw := check(answer)
		if flaw == "" {
			return answer
		}
		w.complain(flaw)
	}
	return suggested
}

func (w *wizard) complain(flaw string) {
	if w.err == nil {
		w.note("  %s", w.paint(red, flaw))
	}
}

func (w *wizard) name(prompt, suggested string) string {
	return w.question(prompt, suggested, func(answer string) string {
		return flawUnless(isIdentifier(answer), "Use letters, digits and _.")
	})
}

func (w *wizard) variable(prompt, suggested string) string {
	return w.question(prompt, suggested, func(answer string) string {
		isName := isIdentifier(answer) && answer == strings.ToUpper(answer)
		return flawUnless(isName, "Give the variable's name, in capitals, and not its value.")
	})
}

// some asks for between least and most of the options, separated by commas. "none" is an empty list.
func (w *wizard) some(prompt string, suggested, options []string, least, most int) []string {
	parse := func(answer string) []string {
		if answer == "none" {
			return nil
		}
		return uniqueNames(splitNames(answer))
	}
	check := func(answer string) string {
		chosen := parse(answer)
		for _, name := range chosen {
			if !slices.Contains(options, name) {
				return quoteName(name) + " is not among " + joinNames(options) + suggestion(name, options)
			}
		}
		if len(chosen) < least {
			return "Choose from " + joinNames(options) + "."
		}
		return flawUnless(len(chosen) <= most, "Choose one.")
	}
	usual := joinNames(suggested)
	if usual == "" && least == 0 {
		usual = "none"
	}
	return parse(w.question(prompt, usual, check))
}

func (w *wizard) one(prompt, suggested string, options ...string) string {
	return cmp.Or(w.some(prompt, splitList(suggested, ","), options, 1, 1)...)
}

func (w *wizard) agrees(prompt string) bool {
	return strings.HasPrefix(w.one(prompt, "no", "yes", "no", "y", "n"), "y")
}

func (w *wizard) askVariable() (string, error) {
	suggested := defaultReadURLEnv
	if os.Getenv(suggested) == "" && os.Getenv("DATABASE_URL") != "" {
		suggested = "DATABASE_URL"
	}
	variable := w.variable("Which environment variable holds the read-only database URL?", suggested)
	return variable, w.err
}

func (w *wizard) run() (*inspectedTable, error) {
	if len(w.found.Tables) == 0 {
		return nil, errSetup.saying("the credential can read no table")
	}
	if w.found.WriteAccess != "" && !w.has("allow-write-credential") && !w.readsElsewhere {
		w.note("So nothing will be saved. Answer anyway, and you get the SQL for a reader and a writer " +
			"with just the rights that your tools need.\n")
	}
	if w.Table == "" && len(w.found.Tables) > 1 {
		w.note("This sets up one table. For reads and searches on all of them at once, run it with --all.")
	}
	t, err := w.askTable()
	if err != nil {
		return nil, err
	}
	hasTools := len(w.toolsToFollow(w.cfg, t)) > 0
	if hasTools { // the answer decides whether their choices are the suggestions
		w.askOperation()
	}
	if err := w.takeAfterOthers(w.cfg, w.found, t); err != nil {
		return nil, err
	}
	w.suggestFrom(w.cfg, w.found, t)
	w.askScope(t)
	w.askVisible(t)
	w.askMode()
	if w.Mode != modeReadOnly && !hasTools {
		w.askOperation()
	}
	if w.Mode != modeReadOnly && w.Steps == nil {
		w.askPatch(t)
	}
	w.askNames()
	w.note("")
	return t, w.err
}

func (w *wizard) askMode() {
	w.note("read_only only reads. shadow records proposals that are never applied. " +
		"review applies what a person approves.")
	modes := []string{modeReadOnly, modeShadow, modeReview}
	if w.followsOthers {
		modes = modes[1:]
	}
	if !slices.Contains(modes, w.Mode) {
		w.Mode = modeShadow
	}
	w.Mode = w.one("Mode", w.Mode, modes...)
	w.modeGuessed = false
}

// askOperation asks only on a terminal. Piped answers go by their order, and flags can say this for them.
func (w *wizard) askOperation() {
	if !isTerminal(os.Stdin) || w.Steps != nil {
		return
	}
	w.Operation.Kind = w.one("What a proposal does: update, insert or delete", w.operationKind(),
		opUpdate, opInsert, opDelete)
	most := w.question("Most rows in one proposal", strconv.Itoa(w.Operation.MaxRows), func(answer string) string {
		rows, _ := strconv.Atoi(answer)
		return flawUnless(rows >= 1 && rows <= maxSetRows, "Give a number from 1 to "+strconv.Itoa(maxSetRows)+".")
	})
	w.Operation.MaxRows, _ = strconv.Atoi(most)
	w.followsOthers = w.followsOthers || !w.isOneRowUpdate()
}

func (w *wizard) askTable() (*inspectedTable, error) {
	suggested := w.Table
	if suggested == "" && len(w.found.Tables) == 1 {
		suggested = w.found.Tables[0].Name
	}
	var chosen *inspectedTable
	w.question("Table or view", suggested, func(answer string) string {
		t, err := w.found.table(w.Schema, answer)
		if err != nil {
			return err.Error()
		}
		chosen = t
		return ""
	})
	return chosen, w.err
}

func (w *wizard) askNames() {
	if w.followed != nil && w.followed.proposes() {
		return
	}
	if w.followed == nil {
		namespace, object := w.names()
		w.Namespace = w.name("Namespace of the tools", namespace)
		w.ObjectName = w.name("What one row is called", object)
		for _, name := range []string{tenantValue, principalValue} {
			prompt := "Variable that holds the " + strings.TrimSuffix(name, "_id")
			key := name + "_env"
			w.TrustedContext[key] = w.variable(prompt, cmp.Or(w.TrustedContext[key], trustedVariable(name)))
		}
	}
	if w.Mode == modeReview {
		w.WriteURLEnv = w.variable("Variable that holds the write URL", cmp.Or(w.WriteURLEnv, defaultWriteURLEnv))
		w.Approval.RequiredRole = w.name("Role that approves", cmp.Or(w.Approval.RequiredRole, "local_reviewer"))
	}
}

func (w *wizard) askScope(t *inspectedTable) {
	columns := t.columnNames()
	w.note("Its columns: %s", joinNames(columns))
	w.PrimaryKey = w.some("Key", w.PrimaryKey, columns, 1, len(columns))
	if w.TenantVia != nil {
		path := pathText(w.TenantVia, w.TenantKey)
		if strings.HasPrefix(w.one("Its tenant is "+path+". Is that right?", "yes", "yes", "no", "y", "n"), "y") {
			return
		}
		w.TenantKey, w.TenantVia = "", nil
	}
	if w.openScope.Flags != nil && !w.openScope.mayOnlyBeShared() {
		w.note("To scope it through a parent, run this again with %s.", strings.Join(w.openScope.Flags, " or "))
	}
	if w.whyNoTenant != "" {
		w.note("Take care: %s.", w.whyNoTenant)
	}
	const question = "Tenant column, which limits the agent to one tenant's rows"
	suggested := splitList(w.TenantKey, ",")
	for w.err == nil {
		w.TenantKey = cmp.Or(w.some(question, suggested, columns, 0, 1)...)
		w.SingleTenantDev = w.TenantKey == "" && w.agrees("Then the agent can reach every row. Is that right?")
		if w.SingleTenantDev || w.TenantKey != "" && w.acceptsTenant(t) {
			return
		}
	}
}

// acceptsTenant says at once what saving would say at the end.
func (w *wizard) acceptsTenant(t *inspectedTable) bool {
	use := w.found.useOf(t.pathOf(w.TenantKey))
	use.source = w.source().ReadURLEnv
	use.origin = w.tenantVariable()
	earlier := earlierUses(w.cfg, w.spec, w.found)
	if w.has("force") { // this table's tools may be the ones that are replaced
		earlier = slices.DeleteFunc(earlier, func(other tenantUse) bool { return other.meaning.table == t.Name })
	}
	refusal := use.check(earlier)
	if refusal != nil {
		w.note("  %s. %s", w.paint(red, refusal.Error()), refusal.next)
	}
	return refusal == nil
}

func (w *wizard) askVisible(t *inspectedTable) {
	if hidden := hiddenEarlier(w.cfg, t.Schema, t.Name, t.columnNames()); len(hidden) > 0 {
		w.note("Hidden by this table's other tools, and so unless you name them: %s", joinNames(hidden))
	}
	w.VisibleColumns = w.some("Columns that the model sees", w.VisibleColumns, t.columnNames(), 1, len(t.Columns))
	for _, name := range t.columnNames() {
		flagged := !slices.Contains(t.Suggestions.Visible, name) && !slices.Contains(t.Suggestions.Unsupported, name)
		isHidden := !slices.Contains(w.VisibleColumns, name)
		if flagged && isHidden && w.agrees(name+" is flagged for review. Show it too?") {
			w.VisibleColumns = append(slices.Clip(w.VisibleColumns), name)
		}
	}
}

func (w *wizard) askPatch(t *inspectedTable) {
	open := slices.DeleteFunc(t.columnNames(), func(name string) bool {
		isFixedKey := slices.Contains(w.PrimaryKey, name) && w.operationKind() != opInsert
		return name == w.ownTenantKey() || isFixedKey || slices.Contains(t.Suggestions.Unsupported, name)
	})
	prompt := "Columns that a proposal changes"
	suggested := sortedKeys(w.Patch)
	if w.operationKind() == opInsert {
		prompt = "Columns that a new row is given"
		suggested = uniqueNames(suggested, w.requiredAmong(t, open))
	} else {
		w.askVersion(open)
		open = withoutNames(open, []string{w.ConflictColumn})
	}
	if w.operationKind() == opDelete {
		return
	}
	open = slices.DeleteFunc(open, func(name string) bool { return t.column(name).Generated })
	earlier := w.Patch
	w.Patch = nil
	for _, name := range w.some(prompt, suggested, open, 1, len(open)) {
		if binding, fromFlag := earlier[name]; fromFlag {
			put(&w.Patch, name, binding)
		} else {
			w.askBinding(t.column(name))
		}
	}
}

// requiredAmong leaves out the columns that need no question.
func (w *wizard) requiredAmong(t *inspectedTable, open []string) []string {
	return slices.DeleteFunc(withoutNames(open, w.FilledByTrigger), func(name string) bool {
		_, isRoutine := t.routineValue(t.column(name))
		return isRoutine || !t.column(name).Required || w.Scope[name] != ""
	})
}

func (w *wizard) askVersion(open []string) {
	version := w.some("Version column, which changes on every update", splitList(w.ConflictColumn, ","), open, 0, 1)
	w.ConflictColumn = cmp.Or(version...)
	w.noVersion = w.ConflictColumn == ""
}

// originsOf lists where a column's value could come from.
func (w *wizard) originsOf(c *inspectedColumn) []string {
	switch {
	case c.holdsNumbers() && w.operationKind() == opUpdate:
		return []string{"model", "fixed", "add", "subtract"}
	case timeTypeName().MatchString(c.DataType):
		return []string{"model", "fixed", generateNow}
	case uuidTypeName().MatchString(c.DataType):
		return []string{"model", "fixed", generateUUID}
	}
	return []string{"model", "fixed"}
}

func (w *wizard) askBinding(c *inspectedColumn) {
	origins := w.originsOf(c)
	origin := w.one("Where the new "+c.Name+" comes from: "+joinNames(origins), "model", origins...)
	switch origin {
	case "fixed":
		value := w.question("  Its value", "", func(answer string) string {
			return flawUnless(answer != "", "Give a value, or null.")
		})
		w.takeChoice("patch-fixed", c.Name, value)
		return
	case generateNow, generateUUID:
		w.takeChoice("patch-generate", c.Name, origin)
		return
	case "add", "subtract":
		w.takeChoice("patch-"+origin, c.Name, portableName(c.Name)+"_to_"+origin)
	default:
		put(&w.Patch, c.Name, w.chosenValue(c.Name))
	}
	isStateWord := func(word string) bool { return word == "status" || word == "state" }
	switch {
	case numericTypeName().MatchString(c.DataType):
		w.askLimits(c, "numeric-bound", "0:10000")
	case w.operationKind() == opInsert:
	case slices.Contains(w.VisibleColumns, c.Name) && slices.ContainsFunc(nameWords(c.Name), isStateWord):
		w.askLimits(c, "transition-guard", "open:paid|void;paid:refunded")
	}
}

func (w *wizard) askLimits(c *inspectedColumn, kind, example string) {
	answer := w.question("  Limits, such as "+example, "none", func(answer string) string {
		parses := answer == "none" || new(spec).takeChoice(kind, c.Name, answer)
		return flawUnless(parses, "Write them as "+strconv.Quote(example)+", or none.")
	})
	if answer != "none" {
		w.takeChoice(kind, c.Name, answer)
	}
}
