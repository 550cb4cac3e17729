//go:build !minimal

package main

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

const (
	defaultReadURLEnv = "SYNAPSOR_DATABASE_READ_URL"
	generatedContext  = "local_operator"

	lacksGrant = "If it only lacks the grant, run this with an administrator's URL and --allow-write-credential, " +
		"then `countersign writeback grants`."
)

// spec is the choices for one table. Flags, the wizard, a file and a recipe all give one, and it becomes a config
// in one way.
type spec struct {
	Engine           string                     `json:"engine"`
	Mode             string                     `json:"mode"`
	SourceName       string                     `json:"source_name"`
	ReadURLEnv       string                     `json:"read_url_env"`
	DatabaseURLEnv   string                     `json:"database_url_env"` // the same
	WriteURLEnv      string                     `json:"write_url_env"`
	TimeoutMS        int                        `json:"statement_timeout_ms"`
	Schema           string                     `json:"schema"`
	Table            string                     `json:"table"`
	PrimaryKey       nameList                   `json:"primary_key"`
	TenantKey        string                     `json:"tenant_key"`
	SingleTenantDev  bool                       `json:"single_tenant_dev"`
	Scope            map[string]string          `json:"scope"`
	ConflictColumn   string                     `json:"conflict_column"`
	Namespace        string                     `json:"namespace"`
	ObjectName       string                     `json:"object_name"`
	ReadTool         string                     `json:"inspect_tool_name"`
	ProposalTool     string                     `json:"proposal_tool_name"`
	LookupArg        nameList                   `json:"lookup_arg"`
	VisibleColumns   []string                   `json:"visible_columns"`
	AllowedColumns   []string                   `json:"allowed_columns"`
	Patch            map[string]patchBinding    `json:"patch"`
	PatchArgs        map[string]argument        `json:"patch_args"`
	NumericBounds    map[string]bounds          `json:"numeric_bounds"`
	TransitionGuards map[string]transitionGuard `json:"transition_guards"`
	TrustedContext   map[string]string          `json:"trusted_context"`
	Approval         approvalConfig             `json:"approval"`

	allowedFields  []string // flagged columns that a person has named
	guessedColumns []string // which are visible though nobody has named them
	modeGuessed    bool     // nobody has named the mode
	noVersion      bool     // a person has declined every suggested version column
	isTemplate     bool     // a recipe chose the columns, and not a person who knows this config
	whyNoTenant    string   // why none was suggested, where a column looked like one
}

func parseSpec(document jsonValue) (*spec, error) {
	s := new(spec)
	if found := checkSchema("onboarding-spec.v1", &document); found != nil {
		return nil, errSetup.saying("the spec is not valid").because("%s", joinViolations(found))
	}
	if err := document.decodeInto(s); err != nil {
		return nil, errSetup.saying("the spec is not valid").because("%v", err)
	}
	s.ReadURLEnv = cmp.Or(s.ReadURLEnv, s.DatabaseURLEnv)
	return s, nil
}

// fitTo checks every name against the table, and gives each argument its column's type.
func (s *spec) fitTo(t *inspectedTable) error {
	s.VisibleColumns = uniqueNames(s.VisibleColumns, s.allowedFields)
	named := slices.Concat(s.PrimaryKey, []string{s.TenantKey, s.ConflictColumn},
		s.VisibleColumns, s.AllowedColumns, sortedKeys(s.Patch), sortedKeys(s.Scope))
	for _, name := range named {
		if name != "" && t.column(name) == nil {
			hint := suggestion(name, t.columnNames())
			return errSetup.saying("the credential sees no column %s in %s%s", quoteName(name), t.Name, hint).
				advising("It sees %s. %s", joinNames(t.columnNames()), lacksGrant)
		}
	}
	s.PatchArgs = maps.Collect(maps.All(s.PatchArgs)) // a copy that is never nil
	for name := range s.Patch {
		if err := s.fitPatch(t, t.column(name)); err != nil {
			return err
		}
	}
	if s.Mode == modeReview && !t.Writable {
		return errNoRollback.because("%s", t.Name)
	}
	return nil
}

func (s *spec) fitPatch(t *inspectedTable, c *inspectedColumn) error {
	if c.Generated || slices.Contains(t.Suggestions.Unsupported, c.Name) {
		return errSetup.saying("%s is generated, or of a type that cannot be written", c.Name)
	}
	argumentName := s.Patch[c.Name].FromArg
	_, object := s.names()
	isDefaultKey := s.LookupArg == nil && argumentName == object+"_id"
	if isDefaultKey || slices.Contains(s.LookupArg, argumentName) {
		return errSetup.saying("the argument %s is the row's key already", argumentName).
			advising("Give %s an argument of its own.", c.Name)
	}
	if _, chosen := s.PatchArgs[argumentName]; !chosen && c.Argument != nil {
		s.PatchArgs[argumentName] = *c.Argument
	}
	return s.fitValues(c)
}

// fitValues refuses a fixed value or a state that a patched column could never hold.
func (s *spec) fitValues(c *inspectedColumn) error {
	if c.described == nil {
		return nil
	}
	var values []scalar
	if binding := s.Patch[c.Name]; binding.FromArg == "" && binding.FromContext == "" {
		values = append(values, binding.Fixed)
	}
	guard := s.TransitionGuards[c.Name]
	for _, from := range sortedKeys(guard.Allowed) {
		if cmp.Or(guard.FromColumn, c.Name) == c.Name {
			values = append(values, stringScalar(from))
		}
		for _, to := range guard.Allowed[from] {
			values = append(values, stringScalar(to))
		}
	}
	for _, value := range values {
		if _, flaw := c.described.fit(value); flaw != "" {
			return errSetup.saying("%s cannot hold %s; it must be %s", c.Name, value, flaw).
				advising("Correct that value.")
		}
	}
	return nil
}

// trustedVariable is where a generated context looks for a value.
func trustedVariable(name string) string { return "SYNAPSOR_" + strings.ToUpper(name) }

func (s *spec) source() sourceConfig {
	source := sourceConfig{
		Engine:     s.Engine,
		ReadURLEnv: cmp.Or(s.ReadURLEnv, defaultReadURLEnv),
		TimeoutMS:  cmp.Or(s.TimeoutMS, 3000),
	}
	if s.Mode == modeReview {
		source.WriteURLEnv = cmp.Or(s.WriteURLEnv, defaultWriteURLEnv)
	}
	return source
}

// capabilities returns a read tool and, unless the mode is read_only, a proposal tool, with the context that they need.
func (s *spec) capabilities() ([]capability, contextConfig, error) {
	if err := s.checkComplete(); err != nil {
		return nil, contextConfig{}, err
	}
	if len(s.VisibleColumns) == 0 {
		s.VisibleColumns = s.PrimaryKey
	}
	read := s.readTool()
	tools := []capability{read}
	if s.Mode != modeReadOnly {
		tools = append(tools, s.proposalTool(read))
	}
	trusted := contextConfig{Provider: "environment", Values: cells{}}
	last := &tools[len(tools)-1] // which needs all that the first does
	for _, name := range uniqueNames(last.trustedNames(), slices.Collect(maps.Values(s.Scope))) {
		variable := cmp.Or(s.TrustedContext[name+"_env"], trustedVariable(name))
		trusted.Values[name+"_env"] = stringScalar(variable)
	}
	return tools, trusted, nil
}

// checkComplete refuses a spec that lacks a choice which is never guessed.
func (s *spec) checkComplete() error {
	lacksTenant := s.TenantKey == "" && !s.SingleTenantDev
	switch {
	case s.PrimaryKey == nil:
		return errSetup.saying("%s has no primary key", s.Table).advising("Name its unique columns with --primary-key.")
	case lacksTenant && s.whyNoTenant != "":
		return errSetup.saying("%s", s.whyNoTenant).
			advising("Name the tenant column with --tenant-key, or use a view that joins it in. " +
				"If every tenant may reach every row, add --single-tenant-dev.")
	case lacksTenant:
		return errSetup.saying("no column of %s looks like a tenant", s.Table).
			advising("Name one with --tenant-key, or add --single-tenant-dev to let the agent reach every row.")
	case s.Mode != modeReadOnly && len(s.Patch) == 0:
		return errSetup.saying("%s mode needs a change to propose, and none is ever guessed", s.Mode).
			advising("Add --patch-fixed COLUMN=VALUE or --patch-from-arg COLUMN=ARGUMENT, or use --mode read_only.")
	}
	return nil
}

func (s *spec) readTool() capability {
	namespace, object := s.names()
	read := capability{
		Name:           cmp.Or(s.ReadTool, namespace+".inspect_"+object),
		Kind:           "read",
		VisibleColumns: s.VisibleColumns,
		Args:           map[string]argument{},
	}
	target := &read.Target
	target.Schema = s.Schema
	target.Table = s.Table
	target.PrimaryKey = s.PrimaryKey
	target.TenantKey = s.TenantKey
	target.Scope = s.Scope
	target.SingleTenantDev = s.TenantKey == ""

	open := read.openKey()
	for place := range open {
		name := s.keyArgument(open, place)
		read.Lookup.IDFromArg = append(read.Lookup.IDFromArg, name)
		read.Args[name] = argument{Type: "string", MaxLength: 128}
	}
	if len(open) > 0 {
		return read
	}
	// The context gives the whole key, so the lookup takes the place of that column's scope.
	key := s.PrimaryKey[0]
	read.Lookup.IDFromContext = cmp.Or(s.Scope[key], tenantValue)
	target.Scope = maps.Clone(s.Scope)
	delete(target.Scope, key)
	if len(target.Scope) == 0 {
		target.Scope = nil
	}
	return read
}

// keyArgument names the argument for one of the key's columns that the model gives.
func (s *spec) keyArgument(open []string, place int) string {
	if place < len(s.LookupArg) {
		return s.LookupArg[place]
	}
	name := plainName(open[place])
	fallback := name + "_key"
	if len(open) == 1 {
		_, object := s.names()
		name = object + "_id"
		fallback = "id"
	}
	if reservedArgument(name) || name == "user_id" { // it would read as if the model chose whom it acts for
		return fallback
	}
	return name
}

func (s *spec) names() (namespace, object string) {
	return cmp.Or(s.Namespace, "source"), cmp.Or(s.ObjectName, plainName(singular(s.Table)))
}

func (s *spec) proposalName() string {
	namespace, object := s.names()
	return cmp.Or(s.ProposalTool, namespace+".propose_"+object+"_update")
}

func (s *spec) proposalTool(read capability) capability {
	c := read
	c.Name = s.proposalName()
	c.Kind = "proposal"
	c.Patch = s.Patch
	c.NumericBounds = s.NumericBounds
	c.TransitionGuards = s.TransitionGuards
	c.ConflictGuard.Column = s.ConflictColumn
	c.ConflictGuard.WeakGuardAck = s.ConflictColumn == ""
	c.Approval = approvalConfig{Mode: "human", RequiredRole: cmp.Or(s.Approval.RequiredRole, "local_reviewer")}
	c.AllowedColumns = s.AllowedColumns
	if c.AllowedColumns == nil {
		c.AllowedColumns = sortedKeys(s.Patch)
	}
	c.Args = maps.Clone(read.Args)
	for column, binding := range s.Patch {
		if _, declared := c.Args[binding.FromArg]; !declared && binding.FromArg != "" {
			c.Args[binding.FromArg] = s.patchArgument(column)
		}
	}
	return c
}

// patchArgument tells the model a column's guards as its argument's limits, so that it need not find them by trying.
func (s *spec) patchArgument(column string) argument {
	rules := s.PatchArgs[s.Patch[column].FromArg]
	if limits, bounded := s.NumericBounds[column]; bounded {
		return argument{Type: "number", Description: rules.Description, Required: rules.Required, bounds: limits}
	}
	if guard, guarded := s.TransitionGuards[column]; guarded {
		states := reachableStates(guard)
		return argument{Type: "string", Description: rules.Description, Required: rules.Required, Enum: states}
	}
	if rules.Type == "" {
		rules.Type = "string"
		rules.MaxLength = cmp.Or(rules.MaxLength, 500)
	}
	return rules
}

func reachableStates(guard transitionGuard) (states []scalar) {
	var names []string
	for _, next := range guard.Allowed {
		names = append(names, next...)
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		states = append(states, stringScalar(name))
	}
	return states
}

// parseFixed types a value from the command line: null, true, false and plain numbers are what they say.
func parseFixed(text string) scalar {
	_, isNumber := parseDecimal(text)
	switch {
	case isNumber && !strings.ContainsAny(text, "eE"):
		return numberScalar(text)
	case text == "true" || text == "false":
		return boolScalar(text == "true")
	case text == "null":
		return scalar{}
	}
	return stringScalar(text)
}

// parseBounds reads MIN:MAX, where either may be left out.
func parseBounds(text string) (bounds, bool) {
	low, high, hasColon := strings.Cut(text, ":")
	minimum, lowOK := parseBound(low)
	maximum, highOK := parseBound(high)
	b := bounds{Minimum: minimum, Maximum: maximum}
	return b, hasColon && lowOK && highOK && b != bounds{}
}

func parseBound(text string) (limit scalar, ok bool) {
	text = strings.TrimSpace(text)
	if _, isNumber := parseDecimal(text); isNumber {
		return numberScalar(text), true
	}
	return scalar{}, text == ""
}

// parseTransitions reads FROM:TO|TO;FROM:TO.
func parseTransitions(text string) (transitionGuard, bool) {
	guard := transitionGuard{Allowed: map[string][]string{}}
	for _, rule := range splitList(text, ";") {
		from, to, _ := strings.Cut(rule, ":")
		from = strings.TrimSpace(from)
		next := splitList(to, "|")
		if from == "" || next == nil {
			return guard, false
		}
		guard.Allowed[from] = uniqueNames(guard.Allowed[from], next)
	}
	return guard, len(guard.Allowed) > 0
}

// choose records one COLUMN=TEXT choice, of a flag or of the wizard.
func (s *spec) choose(kind, column, text string) (ok bool) {
	switch kind {
	case "patch-fixed":
		put(&s.Patch, column, patchBinding{Fixed: parseFixed(text)})
		return true
	case "patch-from-arg":
		put(&s.Patch, column, patchBinding{FromArg: text})
		return text != ""
	case "patch-from-context":
		put(&s.Patch, column, patchBinding{FromContext: text})
		return text != ""
	case "scope":
		put(&s.Scope, column, text)
		return text != ""
	case "numeric-bound":
		limits, ok := parseBounds(text)
		put(&s.NumericBounds, column, limits)
		return ok
	default:
		guard, ok := parseTransitions(text)
		put(&s.TransitionGuards, column, guard)
		return ok
	}
}

// recipe is a starting point: a spec, with notes on the table that it expects.
type recipe struct {
	ID      string   `json:"id"`
	Title   string   `json:"title"`
	Summary string   `json:"summary"`
	Tools   []string `json:"semantic_tools"`

	document jsonValue
	spec     *spec
}

func builtInRecipes() (recipes []*recipe) {
	entries, _ := fixtureFiles.ReadDir("fixtures/recipes")
	for _, entry := range entries {
		document, _ := parseJSON(fixture("recipes/" + entry.Name()))
		r, err := parseRecipe(document)
		if err != nil {
			panic(err)
		}
		recipes = append(recipes, r)
	}
	return recipes
}

func parseRecipe(document jsonValue) (*recipe, error) {
	if found := checkSchema("recipe.v1", &document); found != nil {
		return nil, errSetup.saying("the recipe is not valid").because("%s", joinViolations(found))
	}
	r := &recipe{document: document}
	if err := document.decodeInto(r); err != nil {
		return nil, err
	}
	s, err := parseSpec(document.get("spec"))
	if err != nil {
		return nil, err
	}
	s.isTemplate = true
	r.spec = s
	return r, nil
}

// findRecipe takes a built-in recipe's id, or the path of a file.
func findRecipe(name string) (*recipe, error) {
	if strings.HasSuffix(name, ".json") || strings.HasPrefix(name, ".") || strings.ContainsAny(name, `/\`) {
		document, err := readJSONFile(name)
		if err != nil {
			return nil, fileFault(err)
		}
		return parseRecipe(document)
	}
	var ids []string
	for _, r := range builtInRecipes() {
		if r.ID == name {
			return r, nil
		}
		ids = append(ids, r.ID)
	}
	return nil, errSetup.saying("there is no recipe %s%s", quoteName(name), suggestion(name, ids)).
		advising("List them with `countersign recipes list`.")
}

// adaptTo drops what a recipe only guessed and the real table lacks, so that the table's own
// suggestions take its place. Its visible columns are only ever narrowed, and its patch is never adapted.
func (s *spec) adaptTo(t *inspectedTable) {
	s.Schema = t.Schema
	s.Table = t.Name
	lacks := func(name string) bool { return t.column(name) == nil }
	if slices.ContainsFunc(s.PrimaryKey, lacks) {
		s.PrimaryKey = nil
	}
	if lacks(s.TenantKey) {
		s.TenantKey = ""
	}
	if lacks(s.ConflictColumn) {
		s.ConflictColumn = ""
	}
	s.VisibleColumns = slices.DeleteFunc(s.VisibleColumns, func(name string) bool {
		return !slices.Contains(t.Suggestions.Visible, name)
	})
}
