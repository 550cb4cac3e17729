package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"
)

// This file makes a server from a config, and a new one whenever the file changes. A call is answered under one
// config from start to end, and never looks at the file.

// configPollInterval is how often the file is read. A change counts once two readings agree, so that a file
// which is being written is not taken for a broken one.
const configPollInterval, configSettleTime = 500 * time.Millisecond, 50 * time.Millisecond

// retryInterval is how often a config that could not be used is tried again, since the fault may lie outside it:
// in a key file, an env file or the ledger.
const retryInterval = 2 * time.Second

// edition is all that follows from one version of the config.
type edition struct {
	*mcpServer
	caller         *caller    // on stdio
	gate           *tokenGate // over HTTP
	callsPerMinute int
	toolNames      map[string]string // each listed tool's name, under both spellings
	isStopped      bool              // the file is not valid, and the lists are those of the last that was

	life  context.Context // which ends when another edition takes over
	end   context.CancelFunc
	users atomic.Int32
}

// liveServer is what a transport serves: the edition of the moment, and what outlasts editions.
type liveServer struct {
	current          atomic.Pointer[edition]
	callers          callerTable
	reloads, refused atomic.Int64
}

func (l *liveServer) publish(next *edition) {
	next.life, next.end = context.WithCancel(context.Background())
	if previous := l.current.Swap(next); previous != nil {
		previous.end()
	}
}

// enter returns the current edition, whose connections stay open until it is left.
func (l *liveServer) enter() *edition {
	for {
		e := l.current.Load()
		e.users.Add(1)
		if l.current.Load() == e {
			return e
		}
		e.leave()
	}
}

func (e *edition) leave() { e.users.Add(-1) }

// serveOptions are what the command line says. They hold under every config.
type serveOptions struct {
	configPath, envFile string
	storePath           string // "" for the config's own
	task                string
	readOnly            bool
	underscores         bool
	overHTTP            bool
	sharedTokenEnv      string
	isExposed           bool // to other machines
}

// configServer keeps a liveServer true to the config's file.
type configServer struct {
	liveServer
	serveOptions
	watchesFile bool   // and not a pipe, which can be read only once
	text        []byte // of the file, as it was last acted on
	failure     string // why that could not be used, if it could not
	triedAt     time.Time

	ledgers map[string]*ledger // by path
	keys    *keyRing
	boxes   map[*edition]*toolbox // of the editions that are current, or still in use
}

func openConfigServer(options serveOptions) (*configServer, error) {
	s := &configServer{serveOptions: options, ledgers: map[string]*ledger{}, boxes: map[*edition]*toolbox{}}
	info, err := os.Stat(s.configPath)
	s.watchesFile = err == nil && info.Mode().IsRegular()
	if s.watchesFile {
		s.text, _ = readFile(s.configPath) // before it is loaded, so that no change is missed
	}
	first, err := s.load()
	if err != nil {
		return nil, err
	}
	s.publish(first)
	return s, nil
}

// load lists no resource: a record is reached through the link in a tool's result.
func (s *configServer) load() (*edition, error) {
	cfg, err := s.loadWithVariables()
	if err != nil {
		return nil, err
	}
	if s.readOnly {
		cfg.Mode = modeReadOnly
	}
	if clashes := builtinNameClashes(cfg); len(clashes) > 0 {
		return nil, errConfigInvalid.because("%s", joinViolations(clashes)).advising("Rename it.")
	}
	e := &edition{caller: cfg.environmentCaller(), toolNames: map[string]string{}}
	if s.task != "" {
		e.caller = cfg.taskCaller(s.task)
	}
	if s.overHTTP {
		e.gate, err = s.gateFor(cfg, e.caller)
		e.caller = nil
	}
	if err != nil {
		return nil, err
	}
	e.callsPerMinute = cfg.Limits.callRate(s.overHTTP && s.sharedTokenEnv == "")
	for _, tool := range toolDefinitions(cfg, false) {
		e.toolNames[tool.Name] = tool.Name
		e.toolNames[underscoreName(tool.Name)] = tool.Name
	}

	store, err := s.ledgerAt(storePathOf(cfg, s.storePath))
	if err != nil {
		return nil, err
	}
	s.boxes[e] = newToolbox(cfg, store)
	e.mcpServer = &mcpServer{
		service:      s.boxes[e],
		tools:        servedTools(cfg, s.underscores),
		resources:    []byte("[]"),
		templates:    marshal(resourceTemplates),
		offersStatus: offersStatus(cfg),
		toolsChange:  true,
	}
	return e, nil
}

// loadWithVariables takes only the server's own from the env file, which may be shared with apply.
func (s *configServer) loadWithVariables() (*config, error) {
	document, err := readConfigDocument(s.configPath)
	if err != nil {
		return nil, err
	}
	cfg, err := configOf(document, s.configPath)
	if err != nil || s.envFile == "" {
		return cfg, err
	}
	wanted := append(cfg.serverVariables(), sharedVariables(storePathOf(cfg, s.storePath))...)
	if s.overHTTP {
		wanted = slices.Concat(wanted, cfg.SessionAuth.variables(), []string{s.sharedTokenEnv})
	}
	if err := loadEnvFile(s.envFile, wanted); err != nil {
		return nil, err
	}
	return configOf(document, s.configPath) // only the URLs tell which sources are one database
}

func builtinNameClashes(cfg *config) []violation {
	clashes := []violation{}
	for _, builtin := range builtinDefinitions(cfg, false) {
		hasItsName := func(c capability) bool { return underscoreName(c.Name) == builtin.Name }
		if at := slices.IndexFunc(cfg.Capabilities, hasItsName); at >= 0 {
			path := fmt.Sprintf("$.capabilities[%d].name", at)
			message := "is the name of the built-in tool " + builtin.Name
			clashes = append(clashes, violation{Path: path, Code: "DUPLICATE_CAPABILITY_NAME", Message: message})
		}
	}
	return clashes
}

func (s *configServer) ledgerAt(path string) (*ledger, error) {
	if s.ledgers[path] == nil {
		store, err := createLedger(path)
		if err != nil {
			return nil, err
		}
		s.ledgers[path] = store
	}
	return s.ledgers[path], nil
}

var errNoWayToTell = errServeAuth.
	because("it needs session_auth and tools whose own context is http_claims, or else --auth-token-env")

// gateFor refuses a config that would leave the server open, or with no tool that a caller could use.
func (s *configServer) gateFor(cfg *config, ofProcess *caller) (*tokenGate, error) {
	if s.sharedTokenEnv != "" {
		token, err := sharedToken(cfg, s.sharedTokenEnv, s.isExposed)
		return sharedTokenGate(cfg, token, ofProcess), err
	}
	usesClaims, _ := cfg.usesContexts()
	if !usesClaims || cfg.SessionAuth.Provider == "" {
		return nil, errNoWayToTell
	}
	for variable := range identityVariables { // which a validator's env:NAME would take for every caller's
		os.Unsetenv(variable)
	}
	source, err := keySourceOf(cfg)
	if err != nil {
		return nil, err
	}
	if s.keys == nil || s.keys.source != source { // or else the keys outlast the edition, and are not fetched again
		keys, err := newKeyRing(source)
		if err != nil {
			return nil, err
		}
		s.keys = keys
	}
	return signedTokenGate(cfg, s.keys), nil
}

// watch keeps the config and the keys up to date, and returns a function that stops it and closes everything.
func (s *configServer) watch() (closeAll func() error) {
	ctx, stop := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for sleep(ctx, configPollInterval); ctx.Err() == nil; sleep(ctx, configPollInterval) {
			s.reloadIfChanged(ctx)
			s.closeUnused()
			if gate := s.current.Load().gate; gate != nil && gate.keys != nil {
				gate.keys.refreshIfDue(time.Now())
			}
		}
	}()
	return func() (err error) {
		stop()
		<-stopped
		for _, box := range s.boxes {
			box.close()
		}
		for _, store := range s.ledgers {
			err = errors.Join(err, store.close())
		}
		return err
	}
}

func (s *configServer) reloadIfChanged(ctx context.Context) {
	if !s.watchesFile {
		return
	}
	text, _ := readFile(s.configPath) // one that cannot be read counts as empty
	isRetry := bytes.Equal(text, s.text)
	if isRetry && (s.failure == "" || time.Since(s.triedAt) < retryInterval) {
		return
	}
	sleep(ctx, configSettleTime)
	if ctx.Err() != nil || !bytes.Equal(valueOf(readFile(s.configPath)), text) {
		return
	}
	s.text = text
	s.triedAt = time.Now()
	next, err := s.load()
	if err != nil {
		s.stopCalls(asFault(err))
		return
	}
	s.failure = ""
	s.reloads.Add(1)
	s.publish(next)
	serverLog.Print("the changed config is in use")
}

// stopCalls keeps the rules that were withdrawn from being served any longer.
func (s *configServer) stopCalls(cause *fault) {
	reason := cause.code + ": " + cause.Error() + ". " + cause.next
	if reason != s.failure {
		s.failure = reason
		s.refused.Add(1)
		serverLog.Print(escapeUnseen("calls are stopped until the config can be used: " + reason))
	}
	last := s.current.Load()
	if last.isStopped {
		return
	}
	s.publish(&edition{
		mcpServer: last.refusing(errServerStopped),
		caller:    last.caller,
		gate:      last.gate,
		toolNames: last.toolNames,
		isStopped: true,
	})
}

func (s *configServer) closeUnused() {
	for e, box := range s.boxes {
		if e != s.current.Load() && e.users.Load() == 0 {
			box.close()
			delete(s.boxes, e)
		}
	}
}
