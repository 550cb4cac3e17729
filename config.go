// The config family turns synapsor.runner.json into typed capabilities, and holds
// their rules for arguments and patches. It reads that file and the environment.

package main

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"time"
)

const (
	defaultConfigPath   = "synapsor.runner.json"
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
	Mode    string `json:"mode"`
	Storage struct {
		SQLitePath string `json:"sqlite_path"`
	} `json:"storage"`
	Sources        map[string]sourceConfig   `json:"sources"`
	TrustedContext contextConfig             `json:"trusted_context"`
	Contexts       map[string]contextConfig  `json:"contexts"`
	Executors      map[string]executorConfig `json:"executors"`
	Capabilities   []capability              `json:"capabilities"`
	Reviewers      []reviewer                `json:"reviewers"`

	dir string // relative paths resolve against it
}

type sourceConfig struct {
	Engine      string `json:"engine"`
	ReadURLEnv  string `json:"read_url_env"`
	WriteURLEnv string `json:"write_url_env"`
	TimeoutMS   int    `json:"statement_timeout_ms"`
}

type executorConfig struct {
	Type   string `json:"type"`
	URLEnv string `json:"url_env"`
	Method string `json:"method"`
	Auth   struct {
		TokenEnv string `json:"token_env"`
	} `json:"auth"`
	SigningSecretEnv string   `json:"signing_secret_env"`
	PassEnv          []string `json:"pass_env"`
	AcceptsReverts   bool     `json:"accepts_reverts"`
	CommandEnv       string   `json:"command_env"`
	TimeoutMS        int      `json:"timeout_ms"`
}

// capability is one reviewed tool.
type capability struct {
	Name        string `json:"name"`
	Kind        string `json:"kind"`
	Description string `json:"description"`
	Source      string `json:"source"`
	Context     string `json:"context"`
	Executor    string `json:"executor"`
	Target      struct {
		Schema          string            `json:"schema"`
		Table           string            `json:"table"`
		PrimaryKey      nameList          `json:"primary_key"`
		TenantKey       string            `json:"tenant_key"`
		SingleTenantDev bool              `json:"single_tenant_dev"`
		Scope           map[string]string `json:"scope"` // further columns, each with the trusted value that it must hold
	} `json:"target"`
	Args   map[string]argument `json:"args"`
	Lookup struct {
		IDFromArg     nameList `json:"id_from_arg"`
		IDFromContext string   `json:"id_from_context"`
	} `json:"lookup"`
	VisibleColumns   []string                   `json:"visible_columns"`
	Patch            map[string]patchBinding    `json:"patch"`
	AllowedColumns   []string                   `json:"allowed_columns"`
	NumericBounds    map[string]bounds          `json:"numeric_bounds"`
	TransitionGuards map[string]transitionGuard `json:"transition_guards"`
	ConflictGuard    struct {
		Column       string `json:"column"`
		Advance      *bool  `json:"advance"`
		WeakGuardAck bool   `json:"weak_guard_ack"`
	} `json:"conflict_guard"`
	Approval approvalConfig `json:"approval"`
}

// nameList is one name or a list of them.
type nameList []string

func (n *nameList) UnmarshalJSON(data []byte) error { return unmarshalOneOrMany(data, (*[]string)(n)) }

type argument struct {
	Type        string   `json:"type"`
	Description string   `json:"description"`
	Required    *bool    `json:"required"`
	MaxLength   int      `json:"max_length"`
	Enum        []scalar `json:"enum"`
	bounds
}

// bounds are inclusive; null means none.
type bounds struct {
	Minimum scalar `json:"minimum"`
	Maximum scalar `json:"maximum"`
}

type patchBinding struct {
	Fixed       scalar `json:"fixed"`
	FromArg     string `json:"from_arg"`
	FromContext string `json:"from_context"`
}

type transitionGuard struct {
	FromColumn string              `json:"from_column"`
	Allowed    map[string][]string `json:"allowed"`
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
		return nil, errConfigInvalid.saying("%s is not valid", path).because("%s", joinViolations(report.Errors))
	}
	cfg.dir, err = filepath.Abs(filepath.Dir(path))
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

func (c *capability) proposes() bool { return c.Kind == "proposal" }

func (c *capability) advancesVersion() bool {
	return c.ConflictGuard.Advance == nil || *c.ConflictGuard.Advance
}

func (c *capability) shows(column string) bool { return slices.Contains(c.VisibleColumns, column) }

// guardedColumns are those whose values must not change between a proposal and
// its apply. With no version column, that is every column that was read.
func (c *capability) guardedColumns(patched []string) []string {
	columns := slices.Concat(patched, sortedKeys(c.Target.Scope))
	for _, column := range patched {
		if guard, ok := c.TransitionGuards[column]; ok {
			columns = append(columns, cmp.Or(guard.FromColumn, column))
		}
	}
	if c.ConflictGuard.Column == "" {
		return uniqueNames(c.VisibleColumns, columns)
	}
	return uniqueNames(columns, []string{c.ConflictGuard.Column})
}

// columnsRead starts with the visible columns.
func (c *capability) columnsRead() []string {
	if !c.proposes() {
		return c.VisibleColumns
	}
	return uniqueNames(c.VisibleColumns, c.guardedColumns(sortedKeys(c.Patch)))
}

// uniqueNames joins lists, keeping each name's first place.
func uniqueNames(lists ...[]string) (names []string) {
	seen := map[string]bool{}
	for _, name := range slices.Concat(lists...) {
		if !seen[name] {
			names, seen[name] = append(names, name), true
		}
	}
	return names
}
