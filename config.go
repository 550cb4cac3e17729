// The config family turns synapsor.runner.json into typed capabilities, and holds
// their rules for arguments and patches. It reads that file and the environment.

package main

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

const (
	defaultConfigPath   = "synapsor.runner.json"
	defaultWriteURLEnv  = "SYNAPSOR_DATABASE_WRITE_URL"
	fallbackWriteURLEnv = "SYNAPSOR_DATABASE_URL"
	defaultTimeout      = 5 * time.Second

	modeReadOnly = "read_only"
	modeShadow   = "shadow"
	modeReview   = "review"

	toolListCompact = "compact"

	enginePostgres = "postgres"
	engineMySQL    = "mysql"
	engineSQLite   = "sqlite"

	executorSQL     = "sql_update"
	executorHTTP    = "http_handler"
	executorCommand = "command_handler"
)

type config struct {
	Mode     string `json:"mode,omitzero"`
	ToolList string `json:"tool_list,omitzero"`
	Storage  struct {
		SQLitePath     string `json:"sqlite_path,omitzero"`
		PostgresURLEnv string `json:"postgres_url_env,omitzero"`

		PasswordCommandEnv string   `json:"postgres_password_command_env,omitzero"`
		PasswordPassEnv    []string `json:"postgres_password_pass_env,omitzero"`
	} `json:"storage,omitzero"`
	Sources        map[string]sourceConfig   `json:"sources,omitzero"`
	TrustedContext contextConfig             `json:"trusted_context,omitzero"`
	Contexts       map[string]contextConfig  `json:"contexts,omitzero"`
	Executors      map[string]executorConfig `json:"executors,omitzero"`
	Capabilities   []capability              `json:"capabilities,omitzero"`
	Reviewers      []reviewer                `json:"reviewers,omitzero"`
	Runners        []runnerConfig            `json:"runners,omitzero"`
	Notify         executorConfig            `json:"notify,omitzero"`
	ReviewURL      string                    `json:"review_url,omitzero"`
	Blacklist      blacklist                 `json:"blacklist,omitzero"`
	Objects        map[string]draftType      `json:"objects,omitzero"`
	EventLists     map[string]draftType      `json:"event_lists,omitzero"`
	SessionAuth    sessionAuth               `json:"session_auth,omitzero"`
	Limits         callerLimits              `json:"limits,omitzero"`

	dir string // relative paths resolve against it
}

// runnerConfig admits one runner to the control plane.
type runnerConfig struct {
	Name      string `json:"name"`
	Source    string `json:"source"`
	TokenHash string `json:"token_hash"`
}

type sourceConfig struct {
	Engine      string `json:"engine,omitzero"`
	ReadURLEnv  string `json:"read_url_env,omitzero"`
	WriteURLEnv string `json:"write_url_env,omitzero"`
	TimeoutMS   int    `json:"statement_timeout_ms,omitzero"`

	DatabaseScope *databaseScope `json:"database_scope,omitzero"`

	// Each command prints a password, and gets the variables of its list.
	ReadPasswordCommandEnv  string   `json:"read_password_command_env,omitzero"`
	ReadPasswordPassEnv     []string `json:"read_password_pass_env,omitzero"`
	WritePasswordCommandEnv string   `json:"write_password_command_env,omitzero"`
	WritePasswordPassEnv    []string `json:"write_password_pass_env,omitzero"`
}

type executorConfig struct {
	Type   string `json:"type,omitzero"`
	URLEnv string `json:"url_env,omitzero"`
	Method string `json:"method,omitzero"`
	Auth   struct {
		TokenEnv string `json:"token_env,omitzero"`
	} `json:"auth,omitzero"`
	SigningSecretEnv string   `json:"signing_secret_env,omitzero"`
	PassEnv          []string `json:"pass_env,omitzero"`
	AcceptsReverts   bool     `json:"accepts_reverts,omitzero"`
	Idempotent       bool     `json:"idempotent,omitzero"`
	CommandEnv       string   `json:"command_env,omitzero"`
	TimeoutMS        int      `json:"timeout_ms,omitzero"`
}

// capability is one reviewed tool. Each step of a proposal is a capability too, which has
// the name, source, context, arguments, executor and approval of the whole.
type capability struct {
	Name        string              `json:"name,omitzero"`
	Kind        string              `json:"kind,omitzero"`
	Description string              `json:"description,omitzero"`
	Source      string              `json:"source,omitzero"`
	Context     string              `json:"context,omitzero"`
	Executor    string              `json:"executor,omitzero"`
	Target      target              `json:"target,omitzero"`
	Operation   operationConfig     `json:"operation,omitzero"`
	Args        map[string]argument `json:"args,omitzero"`
	Lookup      struct {
		IDFromArg     nameList `json:"id_from_arg,omitzero"`
		IDFromItem    nameList `json:"id_from_item,omitzero"`
		IDFromContext string   `json:"id_from_context,omitzero"`
	} `json:"lookup,omitzero"`
	VisibleColumns []string                `json:"visible_columns,omitzero"`
	Patch          map[string]patchBinding `json:"patch,omitzero"`
	AllowedColumns []string                `json:"allowed_columns,omitzero"`
	valueLimits
	ConflictGuard struct {
		Column       string `json:"column,omitzero"`
		Advance      *bool  `json:"advance,omitzero"`
		WeakGuardAck bool   `json:"weak_guard_ack,omitzero"`
	} `json:"conflict_guard,omitzero"`
	Steps         []capability         `json:"steps,omitzero"`
	Approval      approvalConfig       `json:"approval,omitzero"`
	AcceptsObject bool                 `json:"accepts_object,omitzero"`
	Validator     jsonValue            `json:"validation_engine,omitzero"` // a JSON Schema, or a locator
	MaxRows       int                  `json:"max_rows,omitzero"`
	Translation   translation          `json:"translation,omitzero"`
	Include       map[string]inclusion `json:"include,omitzero"`

	// Checking the config fills in these.
	stepName string              // "" unless it is one of Steps
	accepted map[string]argument // Args, and those that every proposal takes
	hidden   blacklist           // the config's
	toolLinks

	labels map[string]valueLabels // by column; a search has them on its properties
}

// inclusion gives each row a list of the rows that another search finds for it.
// On has that search's properties, each with the column of this table that it must equal.
type inclusion struct {
	Search      string            `json:"search"`
	On          map[string]string `json:"on"`
	Sort        []sortTerm        `json:"sort,omitzero"`
	Description string            `json:"description,omitzero"`
}

type target struct {
	Schema          string   `json:"schema,omitzero"`
	Table           string   `json:"table,omitzero"`
	PrimaryKey      nameList `json:"primary_key,omitzero"`
	TenantKey       string   `json:"tenant_key,omitzero"`
	SingleTenantDev bool     `json:"single_tenant_dev,omitzero"`
	// With TenantVia, TenantKey is a column of the path's last table.
	TenantVia tenantPath `json:"tenant_via,omitzero"`
	// Where has the fixed values, or null, without which a row does not exist for this tool.
	Where cells `json:"where,omitzero"`
	// Scope has further columns, each with the trusted value that it must hold.
	Scope map[string]string `json:"scope,omitzero"`
}

type operationConfig struct {
	Kind        string `json:"kind,omitzero"`
	Cardinality string `json:"cardinality,omitzero"`
	MaxRows     int    `json:"max_rows,omitzero"`
	Batch       struct {
		ItemsFromArg string `json:"items_from_arg,omitzero"`
	} `json:"batch,omitzero"`
	AggregateBounds totalLimits `json:"aggregate_bounds,omitzero"`
}

// bounds are inclusive; null means none.
type bounds struct {
	Minimum scalar `json:"minimum,omitzero"`
	Maximum scalar `json:"maximum,omitzero"`
}

// patchBinding says where a column's value comes from. With nothing else set, it is Fixed.
type patchBinding struct {
	Fixed           scalar `json:"fixed,omitzero"`
	FromArg         string `json:"from_arg,omitzero"`
	Clearable       bool   `json:"clearable,omitzero"`
	FromContext     string `json:"from_context,omitzero"`
	FromItem        string `json:"from_item,omitzero"`
	FromStep        string `json:"from_step,omitzero"`
	AddFromArg      string `json:"add_from_arg,omitzero"`
	SubtractFromArg string `json:"subtract_from_arg,omitzero"`
	Generate        string `json:"generate,omitzero"`
}

const generateUUID, generateNow = "uuid", "now"

func (b patchBinding) isFixed() bool { return b == patchBinding{Fixed: b.Fixed} }

// isChosen reports whether the model gives the value itself.
func (b patchBinding) isChosen() bool { return b.FromArg != "" || b.FromItem != "" }

// differenceArg names the argument of a relative change, or is "".
func (b patchBinding) differenceArg() string { return cmp.Or(b.AddFromArg, b.SubtractFromArg) }

// MarshalJSON writes a fixed null too.
func (b patchBinding) MarshalJSON() ([]byte, error) {
	type plain patchBinding
	if b.isFixed() {
		return marshal(cells{"fixed": b.Fixed}), nil
	}
	return marshal(plain(b)), nil
}

type transitionGuard struct {
	FromColumn string              `json:"from_column,omitzero"`
	Allowed    map[string][]string `json:"allowed,omitzero"`

	fromLabels, toLabels valueLabels // by which a refusal names the states
}

func readConfigDocument(path string) (jsonValue, error) {
	document, err := readJSONFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return document, errConfigMissing.saying("there is no config at %s", path)
	}
	if err != nil {
		return document, errConfigInvalid.because("%v", err).
			advising("Save the file as plain JSON in UTF-8, with no comments or trailing commas.")
	}
	return document, nil
}

// loadConfig returns a config only when it has no errors.
func loadConfig(path string) (*config, error) {
	document, err := readConfigDocument(path)
	if err != nil {
		return nil, err
	}
	return configOf(document, path)
}

func configOf(document jsonValue, path string) (*config, error) {
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, fileFault(err)
	}
	cfg, report := checkConfigIn(dir, document)
	if !report.OK {
		return nil, report.refusal(cfg).saying("%s is not valid", path)
	}
	return cfg, nil
}

// configFile gives a server the config as it is on the disk now, and checks it again only when its bytes have changed.
type configFile struct {
	path string
	last atomic.Pointer[checkedConfig]
}

type checkedConfig struct {
	text []byte
	cfg  *config
}

func (f *configFile) load() (*config, error) {
	text, unread := readFile(f.path)
	if last := f.last.Load(); unread == nil && last != nil && bytes.Equal(last.text, text) {
		return last.cfg, nil
	}
	cfg, err := loadConfig(f.path)
	if err == nil && bytes.Equal(valueOf(readFile(f.path)), text) {
		f.last.Store(&checkedConfig{text, cfg})
	}
	return cfg, err
}

func resolvePath(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

func timeoutOf(milliseconds int) time.Duration {
	return cmp.Or(time.Duration(milliseconds)*time.Millisecond, defaultTimeout)
}

func (c *config) capability(name string) *capability {
	for i := range c.Capabilities {
		if c.Capabilities[i].Name == name {
			return &c.Capabilities[i]
		}
	}
	return nil
}

// executorFor returns the capability's executor; the default is the guarded SQL writer.
func (c *config) executorFor(capability *capability) executorConfig {
	if executor, ok := c.Executors[capability.Executor]; ok {
		return executor
	}
	return executorConfig{Type: executorSQL}
}

// writesBySQL is for the executor that a change set names. One that the config no longer has is no SQL writer.
func (cfg *config) writesBySQL(executor string) bool {
	return executor == executorSQL || cfg.Executors[executor].Type == executorSQL
}

// writtenBySQL names the capabilities whose changes the guarded writer makes in a source.
func (cfg *config) writtenBySQL(source string) []string {
	return cfg.proposing(func(c *capability) bool {
		return c.Source == source && cfg.executorFor(c).Type == executorSQL
	})
}

func (c *capability) proposes() bool { return c.Kind == "proposal" }

func (c *capability) advancesVersion() bool {
	return c.ConflictGuard.Advance == nil || *c.ConflictGuard.Advance
}

func (c *capability) shows(column string) bool { return slices.Contains(c.VisibleColumns, column) }

// steps are the parts of a capability that each have a target: its Steps, or else itself.
func (c *capability) steps() []*capability {
	if c.Steps == nil {
		return []*capability{c}
	}
	steps := make([]*capability, len(c.Steps))
	for i := range c.Steps {
		steps[i] = &c.Steps[i]
	}
	return steps
}

// step returns nil if there is none of that name.
func (c *capability) step(name string) *capability {
	for _, step := range c.steps() {
		if step.stepName == name {
			return step
		}
	}
	return nil
}

// allSteps lists everything in the config that has a target.
func (cfg *config) allSteps() (steps []*capability) {
	for i := range cfg.Capabilities {
		steps = append(steps, cfg.Capabilities[i].steps()...)
	}
	return steps
}

// stepsOn is allSteps for one source.
func (cfg *config) stepsOn(source string) []*capability {
	return slices.DeleteFunc(cfg.allSteps(), func(step *capability) bool { return step.Source != source })
}

// label names a capability, or a step of one, for people.
func (c *capability) label() string { return strings.TrimSuffix(c.Name+"/"+c.stepName, "/") }

func (c *capability) operationKind() string { return cmp.Or(c.Operation.Kind, opUpdate) }

func (c *capability) isSet() bool { return c.Operation.Cardinality == "set" }

// findsOneRow reports whether a call reads just the row that its arguments name.
func (c *capability) findsOneRow() bool {
	return !c.searches() && !c.isSet() && c.operationKind() != opInsert && c.Steps == nil && c.stepName == ""
}

// guardedColumns are those whose values must not change between a proposal and its apply, given the columns
// that it assigns. With no version column, that is every column that was read.
func (c *capability) guardedColumns(assigned []string) []string {
	columns := c.reliedOn(assigned)
	if c.ConflictGuard.Column == "" {
		return uniqueNames(c.VisibleColumns, columns)
	}
	return uniqueNames(columns, []string{c.ConflictGuard.Column})
}

// reliedOn are the columns that the rules look at, whatever guards the rest of the row.
func (c *capability) reliedOn(assigned []string) []string {
	confining := slices.Concat(sortedKeys(c.Target.Scope), c.Target.reachColumns())
	return slices.Concat(c.testedColumns(assigned), confining, c.Operation.AggregateBounds.columns())
}

// guardsOf gives the columns whose old values an operation of this step keeps.
func (c *capability) guardsOf(op *operation) []string {
	switch {
	case op.Kind == opInsert:
		return nil
	case op.Kind == opDelete: // the reviewer sees the row; the patch is that of an insert which this undoes
		return uniqueNames(c.VisibleColumns, c.guardedColumns(sortedKeys(c.Patch)))
	case op.AnyVersion && c.ConflictGuard.Column == "":
		return uniqueNames(c.reliedOn(op.assigned()))
	}
	return c.guardedColumns(op.assigned())
}

// columnsRead starts with the visible columns.
func (c *capability) columnsRead() []string {
	switch {
	case c.searches():
		return uniqueNames(c.Translation.columns(), c.linkColumns(sortedKeys(c.Include)))
	case c.proposes():
		return uniqueNames(c.VisibleColumns, c.guardedColumns(sortedKeys(c.Patch)), c.neighbourKeys)
	}
	return uniqueNames(c.VisibleColumns, c.linkColumns(sortedKeys(c.Include)))
}

// proposing names the chosen proposal capabilities.
func (cfg *config) proposing(chosen func(*capability) bool) (names []string) {
	for i := range cfg.Capabilities {
		if c := &cfg.Capabilities[i]; c.proposes() && chosen(c) {
			names = append(names, c.Name)
		}
	}
	return names
}
