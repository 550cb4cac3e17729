//go:build !minimal

package main

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	defaultReadURLEnv = "SYNAPSOR_DATABASE_READ_URL"
	generatedContext  = "local_operator"

	lacksGrant = "If it only lacks the grant, run this with an administrator's URL, which only inspects."
)

// spec is the choices for one table. Flags, the wizard, a file and a recipe all give one, and it becomes a config
// in one way.
type spec struct {
	Engine          string                  `json:"engine"`
	Mode            string                  `json:"mode"`
	SourceName      string                  `json:"source_name"`
	ReadURLEnv      string                  `json:"read_url_env"`
	DatabaseURLEnv  string                  `json:"database_url_env"` // the same
	WriteURLEnv     string                  `json:"write_url_env"`
	TimeoutMS       int                     `json:"statement_timeout_ms"`
	Schema          string                  `json:"schema"`
	Table           string                  `json:"table"`
	PrimaryKey      nameList                `json:"primary_key"`
	TenantKey       string                  `json:"tenant_key"`
	TenantVia       tenantPath              `json:"tenant_via"`
	Where           cells                   `json:"where"`
	Search          bool                    `json:"search"` // whether to make one beside the read tool
	SingleTenantDev bool                    `json:"single_tenant_dev"`
	Scope           map[string]string       `json:"scope"`
	ConflictColumn  string                  `json:"conflict_column"`
	Namespace       string                  `json:"namespace"`
	ObjectName      string                  `json:"object_name"`
	ReadTool        string                  `json:"inspect_tool_name"`
	ProposalTool    string                  `json:"proposal_tool_name"`
	LookupArg       nameList                `json:"lookup_arg"`
	VisibleColumns  []string                `json:"visible_columns"`
	AllowedColumns  []string                `json:"allowed_columns"`
	Patch           map[string]patchBinding `json:"patch"`
	PatchArgs       map[string]argument     `json:"patch_args"`
	TrustedContext  map[string]string       `json:"trusted_context"`
	Approval        approvalConfig          `json:"approval"`
	Operation       operationConfig         `json:"operation"` // a set is one with MaxRows over 1
	FilledByTrigger []string                `json:"filled_by_trigger"`
	Steps           []spec                  `json:"steps"` // the change, in place of Operation and Patch
	StepName        string                  `json:"name"`
	valueLimits

	inspected      *inspectedTable // nil when there is no database at hand
	tenantTable    string          // these two are for a tenant that is reached through parents
	via            []referenceChoice
	displacedURL   string // what the read variable held before --from took its place
	readsElsewhere bool   // the tools read through another variable than the one that has inspected
	argumentBounds map[string]bounds
	followsOthers  bool          // the flags ask for a further tool, which takes after the table's present ones
	followed       *capability   // the one that it takes after
	siblings       []*capability // that one and the table's others, whose limits it takes too
	joinedTenant   string        // where the tenant comes from, if its tools join a context of the config's
	followedLookup []string      // that one's arguments for the key
	hasReadTool    bool          // the config has one for the table, which stays as it is

	allowedFields  []string   // flagged columns that a person has named
	guessedColumns []string   // which are visible though nobody has named them
	modeGuessed    bool       // nobody has named the mode
	noVersion      bool       // a person has declined every suggested version column
	isTemplate     bool       // a recipe chose the columns, and not a person who knows this config
	openScope      tableScope // why no path to the tenant was taken, where there are several
	whyNoTenant    string     // why none was suggested, where a column looked like one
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
	for _, key := range strings.Fields("operation patch allowed_columns numeric_bounds transition_guards") {
		if s.Steps != nil && document.member(key) != nil {
			return nil, errSetup.saying("the spec is not valid").because("%s belongs in each of the steps", key)
		}
	}
	return s, nil
}

// findTable looks for the spec's table in one schema, or in all for "".
func (s *spec) findTable(found *inspection, schema string) (*inspectedTable, error) {
	t, err := found.table(schema, s.Table)
	if err != nil && s.isTemplate {
		refusal := asFault(err)
		return nil, refusal.advising("If yours has another name, add --rename %s=YOURS. %s", s.Table, refusal.next)
	}
	return t, err
}

// fitTo checks every name against the table, completes an insert, and gives each argument its column's type.
func (s *spec) fitTo(t *inspectedTable) error {
	s.VisibleColumns = uniqueNames(s.VisibleColumns, s.allowedFields)
	if err := s.checkNames(t); err != nil {
		return err
	}
	if err := s.fitFilter(t); err != nil {
		return err
	}
	if s.Mode != modeReadOnly && s.operationKind() == opDelete && t.Type != "table" {
		return errSetup.saying("%s is a %s, so nothing shows what a delete would take along", t.Name, t.Type).
			advising("Delete from the table itself.")
	}
	if s.Mode != modeReadOnly && s.operationKind() == opInsert {
		if err := s.completeInsert(t); err != nil {
			return err
		}
	}
	s.PatchArgs = maps.Collect(maps.All(s.PatchArgs)) // a copy that is never nil
	for _, name := range sortedKeys(s.Patch) {
		if err := s.fitPatch(t, t.column(name)); err != nil {
			return err
		}
	}
	if s.Mode == modeReview && s.Steps == nil && !t.Writable {
		return errNoRollback.because("%s", t.Name)
	}
	return nil
}

func (s *spec) checkNames(t *inspectedTable) error {
	named := slices.Concat(s.PrimaryKey, []string{s.ownTenantKey(), s.ConflictColumn}, s.VisibleColumns,
		s.AllowedColumns, sortedKeys(s.Patch), sortedKeys(s.Scope), sortedKeys(s.Where), s.FilledByTrigger,
		s.Operation.AggregateBounds.columns())
	if s.TenantVia != nil {
		named = append(named, s.TenantVia[0].Column...)
	}
	for _, name := range named {
		if name == "" || t.column(name) != nil {
			continue
		}
		advice := lacksGrant
		if s.isTemplate {
			advice = "If yours has another name, add --rename " + name + "=YOURS. " + lacksGrant
		}
		hint := suggestion(name, t.columnNames())
		return errSetup.saying("the credential sees no column %s in %s%s", quoteName(name), t.Name, hint).
			advising("It sees %s. %s", joinNames(t.columnNames()), advice)
	}
	return nil
}

// ownTenantKey is "" where the tenant column is a parent's.
func (s *spec) ownTenantKey() string {
	if s.TenantVia != nil {
		return ""
	}
	return s.TenantKey
}

func (s *spec) filterBy(column string, value scalar) {
	if s.Where == nil {
		s.Where = cells{}
	}
	s.Where[column] = value
}

// fitFilter refuses a value that no row could have, which would leave the tools with nothing to find.
func (s *spec) fitFilter(t *inspectedTable) error {
	for _, name := range sortedKeys(s.Where) {
		c := t.column(name).described
		if c == nil {
			continue
		}
		if _, flaw := c.fit(s.Where[name]); flaw != "" {
			return errSetup.saying("%s.%s is never %s; it must be %s", t.Name, name, s.Where[name], flaw).
				advising("Correct that value.")
		}
	}
	return nil
}

func (s *spec) fitPatch(t *inspectedTable, c *inspectedColumn) error {
	binding := s.Patch[c.Name]
	switch {
	case c.Generated || slices.Contains(t.Suggestions.Unsupported, c.Name):
		return errSetup.saying("%s is generated, or of a type that cannot be written", c.Name)
	case binding.Clearable && !c.Nullable:
		return errSetup.saying("%s cannot be null, so it cannot be cleared", c.Name).
			advising("Take it out of --clearable.")
	case binding.differenceArg() != "" && !c.holdsNumbers():
		return errSetup.saying("%s is of type %s, so nothing can be added to it or taken from it", c.Name, c.DataType).
			advising("Use --patch-from-arg.")
	}
	name := inputOf(binding)
	if _, chosen := s.PatchArgs[name]; !chosen && c.Argument != nil {
		s.PatchArgs[name] = *c.Argument
	}
	return cmp.Or(c.fitGenerated(binding.Generate), s.fitValues(c))
}

var numericTypeName = lazyPattern(
	`(?i)^((tiny|small|medium|big)?int|numeric|decimal|real|float|double|money)(eger|\d)?\b`)

func (c *inspectedColumn) holdsNumbers() bool {
	if c.described != nil && c.described.kind == kindDecimal { // as a domain may be, under any name
		return true
	}
	return numericTypeName().MatchString(c.DataType) || c.Argument != nil && c.Argument.Type == "number"
}

func (c *inspectedColumn) fitGenerated(generate string) error {
	var flaw string
	switch {
	case c.described == nil:
	case generate == generateNow:
		_, flaw = c.described.timeOfApply(time.Now())
	case generate == generateUUID:
		_, flaw = c.described.fit(stringScalar(newUUID()))
	}
	if flaw == "" {
		return nil
	}
	return errSetup.saying("%s cannot be generated as %s; it must be %s", c.Name, generate, flaw).
		advising("Give it another value.")
}

// fitValues refuses a fixed value or a state that a patched column could never hold.
func (s *spec) fitValues(c *inspectedColumn) error {
	if c.described == nil {
		return nil
	}
	var values []scalar
	if binding := s.Patch[c.Name]; binding.isFixed() {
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

// capabilities returns a read tool, a search if one is wanted and, unless the mode is read_only, a proposal tool,
// with the context that they need.
func (s *spec) capabilities() ([]capability, contextConfig, error) {
	if err := s.checkComplete(); err != nil {
		return nil, contextConfig{}, err
	}
	var tools []capability
	if !s.hasReadTool {
		tools = append(tools, s.readTool())
	}
	if s.Search {
		tools = append(tools, s.searchTool())
	}
	if s.Mode != modeReadOnly {
		proposal, err := s.proposalTool()
		if err != nil {
			return nil, contextConfig{}, err
		}
		tools = append(tools, proposal)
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
	case len(s.PrimaryKey) == 0:
		return errSetup.saying("%s has no primary key", s.Table).advising("Name its unique columns with --primary-key.")
	case lacksTenant && s.openScope.Flags != nil && !s.openScope.mayOnlyBeShared():
		open := s.openScope
		open.Reason = strings.TrimPrefix(s.whyNoTenant+"; "+open.Reason, "; ")
		return open.refusal(s.Table)
	case lacksTenant && s.whyNoTenant != "":
		return errSetup.saying("%s", s.whyNoTenant).
			advising("Name the tenant column with --tenant-key, or the way to it with --tenant-via COLUMN:PARENT. " +
				"If every tenant may reach every row, add --single-tenant-dev.")
	case lacksTenant:
		return errSetup.saying("no column of %s looks like a tenant", s.Table).
			advising("Name one with --tenant-key, or a parent that has one with --tenant-via COLUMN:PARENT, " +
				"or add --single-tenant-dev to let the agent reach every row.")
	}
	return nil
}

func (s *spec) readTool() capability {
	namespace, object := s.names()
	read := capability{
		Name:           cmp.Or(s.ReadTool, namespace+".inspect_"+object),
		Kind:           "read",
		Description:    s.describe("Read one row of"),
		VisibleColumns: s.VisibleColumns,
		Args:           map[string]argument{},
	}
	if len(s.VisibleColumns) == 0 {
		read.VisibleColumns = s.PrimaryKey
	}
	target := &read.Target
	target.Schema = s.Schema
	target.Table = s.Table
	target.PrimaryKey = s.PrimaryKey
	target.TenantKey = s.TenantKey
	target.TenantVia = s.TenantVia
	target.Where = s.Where
	target.Scope = s.Scope
	target.SingleTenantDev = s.TenantKey == ""

	open := read.openKey()
	for place := range open {
		name := s.keyArgument(open, place)
		if _, isTaken := read.Args[name]; isTaken && s.LookupArg == nil { // as with "Line No" and line_no
			name += "_" + strconv.Itoa(place+1)
		}
		read.Lookup.IDFromArg = append(read.Lookup.IDFromArg, name)
		read.Args[name] = argument{Type: "string", MaxLength: 128}
	}
	if len(open) > 0 {
		return read
	}
	// The context gives the whole key, so the lookup takes the place of that column's scope.
	key := cmp.Or(s.PrimaryKey...)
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
	if len(s.followedLookup) == len(open) {
		return s.followedLookup[place]
	}
	name := portableName(open[place])
	fallback := name + "_key"
	if len(open) == 1 {
		_, object := s.names()
		name = object + "_id"
		fallback = "id"
	}
	code, _ := forbiddenKey(name)
	choosesCaller := name == "user_id" // or so it would read
	if reservedArgument(name) || choosesCaller || code != "" || name == "include" {
		return fallback
	}
	return name
}

func (s *spec) names() (namespace, object string) {
	return cmp.Or(s.Namespace, "source"), cmp.Or(s.ObjectName, portableName(singular(s.Table)))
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

// parseTotal reads MAX or MEASURE:MAX.
func parseTotal(column, text string) (totalLimit, bool) {
	measure, most, hasMeasure := strings.Cut(text, ":")
	if !hasMeasure {
		measure, most = "", text
	}
	maximum, _ := parseBound(most)
	isKnown := slices.Contains([]string{"", "before", "after", "absolute_delta"}, measure)
	return totalLimit{Column: column, Measure: measure, Maximum: maximum}, isKnown && !maximum.isNull()
}

// parseBinding reads the text of one of patchFlagNames.
func parseBinding(kind, text string) (binding patchBinding, ok bool) {
	switch kind {
	case "patch-fixed":
		return patchBinding{Fixed: parseFixed(text)}, true
	case "patch-generate":
		return patchBinding{Generate: text}, text == generateUUID || text == generateNow
	case "patch-from-arg":
		binding.FromArg = text
	case "patch-from-item":
		binding.FromItem = text
	case "patch-from-context":
		binding.FromContext = text
	case "patch-add":
		binding.AddFromArg = text
	case "patch-subtract":
		binding.SubtractFromArg = text
	}
	return binding, text != ""
}

// takeChoice records one COLUMN=TEXT choice, of a flag or of the wizard.
func (s *spec) takeChoice(kind, column, text string) (ok bool) {
	switch kind {
	case "where":
		s.filterBy(column, parseFixed(text))
		return true
	case "scope":
		put(&s.Scope, column, text)
		return text != ""
	case "numeric-bound":
		limits, ok := parseBounds(text)
		put(&s.NumericBounds, column, limits)
		return ok
	case "arg-bound":
		limits, ok := parseBounds(text)
		put(&s.argumentBounds, column, limits)
		return ok
	case "transition-guard":
		guard, ok := parseTransitions(text)
		put(&s.TransitionGuards, column, guard)
		return ok
	case "max-total":
		limit, ok := parseTotal(column, text)
		s.Operation.AggregateBounds = append(s.Operation.AggregateBounds, limit)
		return ok
	}
	binding, ok := parseBinding(kind, text)
	put(&s.Patch, column, binding)
	return ok
}

// releaseStepTenants lets the steps that repeat the spec's tenant column take the one that replaces it.
func (s *spec) releaseStepTenants() {
	for i := range s.Steps {
		if s.Steps[i].TenantKey == s.TenantKey {
			s.Steps[i].TenantKey = ""
		}
	}
}

// partOf reads a flag's COLUMN, which is STEP.COLUMN where there are steps.
func (s *spec) partOf(name string) (part *spec, column string, err error) {
	if s.Steps == nil {
		return s, name, nil
	}
	var steps []string
	for _, step := range s.parts() {
		if column, isIts := strings.CutPrefix(name, step.StepName+"."); isIts {
			return step, column, nil
		}
		steps = append(steps, step.StepName)
	}
	return nil, "", errUsage.saying("write %s as STEP.COLUMN; the steps are %s", quoteName(name), joinNames(steps))
}
