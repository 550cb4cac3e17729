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

	enginePostgres = "postgres"
	engineMySQL    = "mysql"
	engineSQLite   = "sqlite"

	executorSQL     = "sql_update"
	executorHTTP    = "http_handler"
	executorCommand = "command_handler"
)

type config struct {
	Mode    string `json:"mode,omitzero"`
	Storage struct {
		SQLitePath     string `json:"sqlite_path,omitzero"`
		PostgresURLEnv string `json:"postgres_url_env,omitzero"`
	} `json:"storage,omitzero"`
	Sources        map[string]sourceConfig   `json:"sources,omitzero"`
	TrustedContext contextConfig             `json:"trusted_context,omitzero"`
	Contexts       map[string]contextConfig  `json:"contexts,omitzero"`
	Executors      map[string]executorConfig `json:"executors,omitzero"`
	Capabilities   []capability              `json:"capabilities,omitzero"`
	Reviewers      []reviewer                `json:"reviewers,omitzero"`
	Runners        []runnerConfig            `json:"runners,omitzero"`
	Notify         executorConfig            `json:"notify,omitzero"`
	Blacklist      blacklist                 `json:"blacklist,omitzero"`
	Objects        map[string]draftType      `json:"objects,omitzero"`
	EventLists     map[string]draftType      `json:"event_lists,omitzero"`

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

// capability is one reviewed tool.
type capability struct {
	Name        string `json:"name,omitzero"`
	Kind        string `json:"kind,omitzero"`
	Description string `json:"description,omitzero"`
	Source      string `json:"source,omitzero"`
	Context     string `json:"context,omitzero"`
	Executor    string `json:"executor,omitzero"`
	Target      struct {
		Schema          string            `json:"schema,omitzero"`
		Table           string            `json:"table,omitzero"`
		PrimaryKey      nameList          `json:"primary_key,omitzero"`
		TenantKey       string            `json:"tenant_key,omitzero"`
		SingleTenantDev bool              `json:"single_tenant_dev,omitzero"`
		Scope           map[string]string `json:"scope,omitzero"` // further columns, each with the trusted value that it must hold
	} `json:"target,omitzero"`
	Args   map[string]argument `json:"args,omitzero"`
	Lookup struct {
		IDFromArg     nameList `json:"id_from_arg,omitzero"`
		IDFromContext string   `json:"id_from_context,omitzero"`
	} `json:"lookup,omitzero"`
	VisibleColumns   []string                   `json:"visible_columns,omitzero"`
	Patch            map[string]patchBinding    `json:"patch,omitzero"`
	AllowedColumns   []string                   `json:"allowed_columns,omitzero"`
	NumericBounds    map[string]bounds          `json:"numeric_bounds,omitzero"`
	TransitionGuards map[string]transitionGuard `json:"transition_guards,omitzero"`
	ConflictGuard    struct {
		Column       string `json:"column,omitzero"`
		Advance      *bool  `json:"advance,omitzero"`
		WeakGuardAck bool   `json:"weak_guard_ack,omitzero"`
	} `json:"conflict_guard,omitzero"`
	Approval      approvalConfig `json:"approval,omitzero"`
	AcceptsObject bool           `json:"accepts_object,omitzero"`
	Validator     jsonValue      `json:"validation_engine,omitzero"` // a JSON Schema, or a locator
	MaxRows       int            `json:"max_rows,omitzero"`
	hidden        blacklist      // the config's
	Translation   translation    `json:"translation,omitzero"`

	neighbours []*capability // all the tools on its table, itself too
	watched    []string      // the columns that it shows, and that a proposal on that table relies on
}

type argument struct {
	Type        string   `json:"type,omitzero"`
	Description string   `json:"description,omitzero"`
	Required    *bool    `json:"required,omitzero"`
	MaxLength   int      `json:"max_length,omitzero"`
	Enum        []scalar `json:"enum,omitzero"`
	bounds
}

// bounds are inclusive; null means none.
type bounds struct {
	Minimum scalar `json:"minimum,omitzero"`
	Maximum scalar `json:"maximum,omitzero"`
}

type patchBinding struct {
	Fixed       scalar `json:"fixed,omitzero"`
	FromArg     string `json:"from_arg,omitzero"`
	FromContext string `json:"from_context,omitzero"`
}

// MarshalJSON writes a fixed null too.
func (b patchBinding) MarshalJSON() ([]byte, error) {
	if b.FromArg != "" {
		return marshal(map[string]string{"from_arg": b.FromArg}), nil
	} else if b.FromContext != "" {
		return marshal(map[string]string{"from_context": b.FromContext}), nil
	}
	return marshal(cells{"fixed": b.Fixed}), nil
}

type transitionGuard struct {
	FromColumn string              `json:"from_column,omitzero"`
	Allowed    map[string][]string `json:"allowed,omitzero"`
}

func readConfigDocument(path string) (jsonValue, error) {
	document, err := readJSONFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return document, errConfigMissing.saying("there is no config at %s", path)
	} else if err != nil {
		return document, errConfigInvalid.because("%v", err).advising("Save the file as plain JSON in UTF-8, with no comments or trailing commas.")
	}
	return document, nil
}

// loadConfig returns a config only when it has no errors.
func loadConfig(path string) (*config, error) {
	document, err := readConfigDocument(path)
	if err != nil {
		return nil, err
	}
	cfg, report := checkConfig(document)
	if !report.OK {
		return nil, report.refusal(cfg).saying("%s is not valid", path)
	}
	cfg.dir, err = filepath.Abs(filepath.Dir(path))
	return cfg, err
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

// writtenBySQL names the capabilities whose changes the guarded writer makes in a source.
func (cfg *config) writtenBySQL(source string) []string {
	return cfg.proposing(func(c *capability) bool { return c.Source == source && cfg.executorFor(c).Type == executorSQL })
}

func (c *capability) proposes() bool { return c.Kind == "proposal" }

func (c *capability) advancesVersion() bool {
	return c.ConflictGuard.Advance == nil || *c.ConflictGuard.Advance
}

func (c *capability) shows(column string) bool { return slices.Contains(c.VisibleColumns, column) }

// guardedColumns are those whose values must not change between a proposal and
// its apply. With no version column, that is every column that was read.
func (c *capability) guardedColumns(patched []string) []string {
	columns := slices.Concat(c.testedColumns(patched), sortedKeys(c.Target.Scope))
	if c.ConflictGuard.Column == "" {
		return uniqueNames(c.VisibleColumns, columns)
	}
	return uniqueNames(columns, []string{c.ConflictGuard.Column})
}

// columnsRead starts with the visible columns.
func (c *capability) columnsRead() []string {
	if c.searches() {
		return c.Translation.columns()
	} else if !c.proposes() {
		return c.VisibleColumns
	}
	return uniqueNames(c.VisibleColumns, c.guardedColumns(sortedKeys(c.Patch)), c.neighbourKeys())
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
