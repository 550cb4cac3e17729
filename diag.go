//go:build !minimal

// The diag family tells an operator, or a coding agent at a shell, what state a source is in and what to
// do after a failure. It uses the read credential and reads the ledger. No MCP server can reach it.

package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const diagFolder = ".dbcli"

// diagnosis is the workspace, and the one source that a command is about.
type diagnosis struct {
	ctx       context.Context
	cfg       *config
	configErr error // then cfg is empty
	source    string
	storePath string
	isMariaDB bool
}

func (d *diagnosis) dialect() *dialect { return dialectFor(d.cfg.Sources[d.source].Engine) }

// flavour is the engine, with MariaDB told apart once its URL or its server has said so.
func (d *diagnosis) flavour() string {
	source := d.cfg.Sources[d.source]
	if source.Engine == engineMySQL && (d.isMariaDB || strings.HasPrefix(os.Getenv(source.ReadURLEnv), "mariadb")) {
		return "mariadb"
	}
	return source.Engine
}

func (d *diagnosis) address() (*address, error) {
	if d.configErr != nil {
		return nil, d.configErr
	}
	return readAddress(d.cfg.Sources[d.source], d.cfg.dir)
}

// connect takes the source's own timeout where none is given.
func (d *diagnosis) connect(ctx context.Context, timeout time.Duration) (*link, error) {
	at, err := d.address()
	if err != nil {
		return nil, err
	}
	l, err := openLink(ctx, at, cmp.Or(timeout, timeoutOf(d.cfg.Sources[d.source].TimeoutMS)))
	if err != nil {
		return nil, err
	}
	d.isMariaDB = l.mariadb
	l.standing = &binding{policyCaller{claims: "{}"}, bindsNobody} // blank, since a saved query does read rows
	operator := d.cfg.environmentCaller()
	if who, missing := operator.identityIn(d.cfg.usualContext()); missing == nil {
		l.standing = &binding{policyCaller: operator.seenByPolicies(l.policies, who)}
	}
	return l, nil
}

// saveLocal writes a private file under a folder that keeps itself out of git.
func saveLocal(dir, name string, value any) error {
	path := filepath.Join(dir, diagFolder, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return fileFault(err)
	}
	ignore := filepath.Join(dir, diagFolder, ".gitignore")
	if _, missing := os.Stat(ignore); missing != nil {
		if err := os.WriteFile(ignore, []byte("*\n"), 0o600); err != nil {
			return fileFault(err)
		}
	}
	return writeFile(path, indentJSON(value), 0o600)
}

type permission struct {
	Level       string `json:"level"`
	CanWrite    bool   `json:"canWrite"`
	CanDestruct bool   `json:"canDestruct"`
}

func permissionOf(cfg *config) permission {
	if cfg.Mode == modeReview {
		return permission{Level: "read-write", CanWrite: true}
	}
	return permission{Level: "query-only"}
}

func (d *diagnosis) system() scalar {
	return textOrNull(strings.Replace(d.flavour(), enginePostgres, "postgresql", 1))
}

func blacklistCounts(b blacklist) (tables, columns int) {
	return len(b.Tables), len(b.names()) - len(b.Tables)
}

// status touches no database.
func (d *diagnosis) status() jsonValue {
	tables, columns := blacklistCounts(d.cfg.Blacklist)
	return jsonRecord(
		member("permission", permissionOf(d.cfg).Level),
		member("system", d.system()),
		jsonRecord(member("tables", tables), member("columns", columns)).named("blacklist"),
		member("version", "1"),
	)
}

type intentCount struct {
	Intent string `json:"intent"`
	Count  int    `json:"count"`
}

type snapshot struct {
	SchemaVersion int    `json:"schemaVersion"`
	System        scalar `json:"system"`
	Connection    struct {
		Name     scalar `json:"name"`
		Database scalar `json:"database"`
		Version  scalar `json:"version"`
	} `json:"connection"`
	Permission permission `json:"permission"`
	Blacklist  struct {
		Tables  int `json:"tables"`
		Columns int `json:"columnRules"`
	} `json:"blacklist"`
	Objects struct {
		Kind        string   `json:"kind"`
		Count       *int     `json:"count,omitempty"`
		Sample      []string `json:"sample,omitzero"`
		Unavailable bool     `json:"unavailable,omitempty"`
		Reason      string   `json:"reason,omitempty"`
	} `json:"objects"`
	Cache struct {
		Available     bool   `json:"available"`
		Stale         *bool  `json:"stale,omitempty"`
		LastRefreshed string `json:"lastRefreshed,omitempty"`
		TotalTables   *int   `json:"totalTables,omitempty"`
	} `json:"schemaCache"`
	Snippets struct {
		Count   int           `json:"count"`
		Engines []string      `json:"engines"`
		Intents []intentCount `json:"intents"`
	} `json:"snippets"`
	Suggested []string `json:"suggestedCommands"`
	Warnings  []string `json:"warnings"`

	probeErr error
	drift    []drift
}

func (s *snapshot) hasUsableCache() bool { return s.Cache.Available && !*s.Cache.Stale }

// snapshot turns each failure into a warning. With no time for a probe, it does not connect.
func (d *diagnosis) snapshot(probe time.Duration, brief bool) *snapshot {
	s := &snapshot{SchemaVersion: 1, Permission: permissionOf(d.cfg), Warnings: []string{}}
	s.Blacklist.Tables, s.Blacklist.Columns = blacklistCounts(d.cfg.Blacklist)
	live := s.noteConnection(d, probe)
	s.noteObjects(live, brief)
	cached := d.cachedSchema()
	s.drift = d.driftBetween(cached, live)
	s.noteCache(cached)

	most := 5
	if brief {
		most = 3
	}
	s.countSnippets(d, most)
	suggested := s.nextCommands(d.configErr)
	for _, words := range suggested[:min(len(suggested), most)] {
		s.Suggested = append(s.Suggested, productName+" "+words)
	}
	return s
}

// noteConnection returns the live schema, if it has been read.
func (s *snapshot) noteConnection(d *diagnosis, probe time.Duration) (live *schemaPicture) {
	s.Connection.Name = textOrNull(d.source)
	at, err := d.address()
	if err == nil {
		s.Connection.Database = textOrNull(cmp.Or(at.database, strings.TrimPrefix(filepath.Base(at.path), ".")))
	}
	if err == nil && probe > 0 {
		live, err = d.probe(probe)
	}
	s.System = d.system() // which the probe may have found to be MariaDB
	s.probeErr = err
	if err != nil {
		s.Warnings = append(s.Warnings, describeFault(err))
	}
	return live
}

func (s *snapshot) noteObjects(live *schemaPicture, brief bool) {
	s.Objects.Kind = "tables"
	if live == nil {
		s.Objects.Unavailable = true
		s.Objects.Reason = cmp.Or(s.probeErr, errors.New("not connected")).Error()
		return
	}
	s.Connection.Version = stringScalar(live.Metadata.Version)
	s.Objects.Count = new(len(live.Tables))
	if !brief {
		s.Objects.Sample = live.names()[:min(len(live.Tables), 10)]
	}
}

func (s *snapshot) noteCache(cached *schemaPicture) {
	for _, found := range s.drift[:min(len(s.drift), 10)] {
		s.Warnings = append(s.Warnings, found.Message)
	}
	if cached == nil {
		return
	}
	isFromCache := func(found drift) bool { return found.Capability == "" }
	s.Cache.Available = true
	s.Cache.Stale = new(cached.isOld() || slices.ContainsFunc(s.drift, isFromCache))
	s.Cache.LastRefreshed = cached.Metadata.LastRefreshed
	s.Cache.TotalTables = new(len(cached.Tables))
}

func (s *snapshot) nextCommands(configErr error) (commands []string) {
	if isAny(configErr, errConfigMissing) {
		return []string{"init"}
	}
	if configErr != nil {
		return []string{"config validate"}
	}
	if !s.hasUsableCache() {
		commands = append(commands, "schema --refresh")
	}
	group := "perf"
	if len(s.Snippets.Intents) > 0 {
		group, _, _ = strings.Cut(s.Snippets.Intents[0].Intent, ".")
	}
	return append(commands,
		"list --format json",
		"queries suggest "+group+" --format json",
		"queries list --format json",
		"doctor --format json",
	)
}

func describeFault(err error) string {
	f := asFault(err)
	return f.Error() + " [" + f.recoveryCode() + "]. " + f.next
}

// probe gives up on time, even while a handshake hangs.
func (d *diagnosis) probe(limit time.Duration) (*schemaPicture, error) {
	ctx, cancel := context.WithTimeout(d.ctx, limit)
	defer cancel()
	live, err := d.liveSchema(ctx, limit)
	if isAny(err, errInterrupted) && d.ctx.Err() == nil {
		err = errTimeout
	}
	return live, err
}

func (s *snapshot) countSnippets(d *diagnosis, most int) {
	all := d.snippets()
	counts := map[string]int{}
	s.Snippets.Engines = []string{}
	for _, entry := range all.catalogue() {
		s.Snippets.Count++
		s.Snippets.Engines = uniqueNames(s.Snippets.Engines, entry.Engines)
		if entry.Intent != "" {
			counts[entry.Intent]++
		}
	}
	slices.Sort(s.Snippets.Engines)
	intents := []intentCount{}
	for _, intent := range sortedKeys(counts) {
		intents = append(intents, intentCount{intent, counts[intent]})
	}
	slices.SortStableFunc(intents, func(a, b intentCount) int { return b.Count - a.Count })
	s.Snippets.Intents = intents[:min(len(intents), most)]
	s.Warnings = append(s.Warnings, all.flaws()...)
}

// configVariables are those that the config names, for a step that checks the whole set-up.
func configVariables(cfg *config) []string {
	variables := append(cfg.serverVariables(), cfg.credentials()...)
	for _, executor := range cfg.Executors {
		variables = append(variables, executor.PassEnv...)
	}
	for _, source := range cfg.Sources {
		variables = append(variables, source.WritePasswordPassEnv...)
	}
	return variables
}

// readLeniently also takes a config whose only fault is that it breaks its own blacklist. It never returns a nil
// config.
func readLeniently(path string) (*config, jsonValue, error) {
	document, err := readConfigDocument(path)
	if err != nil {
		return new(config), document, err
	}
	cfg, report := checkConfig(toJSON(document))
	if slices.ContainsFunc(report.Errors, func(v violation) bool { return !isBlacklistViolation(v) }) {
		return cfg, document, report.refusal(cfg)
	}
	return cfg, document, nil
}

// changeBlacklist adds or removes TABLE, or TABLE.COLUMN. It adds nothing that would stop the config from loading.
func changeBlacklist(path string, isColumn, add bool, name string) error {
	folder, err := lockFolder(filepath.Dir(path))
	if err != nil {
		return fileFault(err)
	}
	defer folder.Close()
	_, document, err := readLeniently(path)
	if err != nil {
		return err
	}
	root := document.ensure("blacklist", jsonObject)
	list := root.ensure("tables", jsonArray)
	entry := name
	if isColumn {
		dot := strings.LastIndex(name, ".")
		if dot < 0 {
			return errUsage.saying("name the column as TABLE.COLUMN")
		}
		list = root.ensure("columns", jsonObject).ensure(name[:dot], jsonArray)
		entry = name[dot+1:]
	}
	const seeList = "See `countersign blacklist list`."
	switch isListed := containsFold(list.texts(), entry); {
	case add && isListed:
		return errSetup.saying("%s is already on the blacklist", name).advising(seeList)
	case !add && !isListed:
		return errSetup.saying("%s is not on the blacklist", name).advising(seeList)
	case add:
		list.items = append(list.items, textMember("", entry))
		if cfg, report := checkConfig(toJSON(document)); !report.OK {
			return report.refusal(cfg).saying("that would leave the config invalid, so nothing was changed").
				advising("Correct the name, or first take it out of those capabilities.")
		}
	default:
		isEntry := func(item jsonValue) bool { return strings.EqualFold(item.text, entry) }
		list.items = slices.DeleteFunc(list.items, isEntry)
		if isColumn && len(list.items) == 0 {
			root.set("columns", root.get("columns").without(list.name))
		}
	}
	text, err := readFile(path)
	if err != nil {
		return fileFault(err)
	}
	_, err = saveFiles([]plannedFile{{path: path, data: editJSON(text, document)}})
	return err
}

// hideInCaches may fail: a cache is filtered again whenever it is read.
func (d *diagnosis) hideInCaches() {
	for source := range d.cfg.Sources {
		d.source = source
		if cached := d.cachedSchema(); cached != nil {
			saveLocal(d.cfg.dir, d.cacheName(), cached)
		}
	}
}
