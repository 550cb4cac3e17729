//go:build !minimal

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"time"
)

const benchInFlight = 32

type speedOptions struct {
	Rounds          int `json:"rounds"`
	Calls           int `json:"calls"`
	Rows            int `json:"rows"`
	Columns         int `json:"columns"`
	RowBytes        int `json:"row_bytes"`
	Capabilities    int `json:"capabilities"`
	LedgerEvidence  int `json:"ledger_evidence"`
	LedgerProposals int `json:"ledger_proposals"`

	// With no shape, the read of one row is followed by proposals, applies and commands.
	Shape        string `json:"shape,omitzero"`
	RowSecurity  bool   `json:"row_security,omitzero"`
	SharedLedger bool   `json:"shared_ledger,omitzero"`

	databaseEnv, table string
	toolbox            string
	peers              [][]string
	peerTool, peerArg  string
	peerEnv            []string
	progress           func(string)
}

// speedFigures lists what is measured, in the order of the report.
var speedFigures = []struct{ key, label string }{
	{"startup_ms", "start-up to tools/list, ms"},
	{"read_p50_us", "read p50, µs"},
	{"read_p99_us", "read p99, µs"},
	{"reads_per_second", "reads/s, 32 in flight"},
	{"read_busy_p50_us", "read p50 with 32 in flight, µs"},
	{"read_busy_p99_us", "read p99 with 32 in flight, µs"},
	{"read_processor_us", "server's processor time a read, µs"},
	{"propose_p50_us", "propose p50, µs"},
	{"propose_p99_us", "propose p99, µs"},
	{"proposals_per_second", "proposals/s, 32 in flight"},
	{"applies_per_second", "applies/s, in one process"},
	{"set_100_rows_per_second", "rows/s, applied in sets of 100"},
	{"set_1000_rows_per_second", "rows/s, applied in sets of 1,000"},
	{"peak_memory_mb", "peak memory, MB"},
	{"list_ms", "proposals list, ms"},
	{"show_ms", "proposals show, ms"},
	{"replay_ms", "replay show, ms"},
	{"approve_ms", "proposals approve, ms"},
	{"dry_run_ms", "apply --dry-run, ms"},
}

type speedReport struct {
	Benchmark string         `json:"benchmark"`
	Engine    string         `json:"engine"`
	Machine   string         `json:"machine"`
	Options   *speedOptions  `json:"options"`
	Servers   []*benchServer `json:"servers"`
}

// benchServer is one contestant. Ours come first, and have a store.
type benchServer struct {
	Name    string               `json:"name"`
	Median  map[string]float64   `json:"median"`
	Ratios  map[string]float64   `json:"first_server_over_this,omitempty"`
	Samples map[string][]float64 `json:"rounds"`

	argv, env  []string
	tools      []string
	arg, store string
	keepsStore bool
}

func (s *benchServer) add(figure string, value float64) {
	s.Samples[figure] = append(s.Samples[figure], value)
}

func (s *benchServer) isPeer() bool { return s.store == "" }

// speedRun is the state of one benchmark.
type speedRun struct {
	*speedOptions
	ctx        context.Context
	scratch    *scratchTable
	configPath string
	cfg        *config
	proofs     []string
	tokens     []string // by tenant
	serial     int      // makes every proposal a new one
	applied    int
	// Sets have a config of their own, so that the other figures are for the same tools as ever.
	setConfigPath string
	setCfg        *config
	appliedInSets int
}

func measureSpeed(ctx context.Context, options *speedOptions) (report *speedReport, err error) {
	dir, err := os.MkdirTemp("", "countersign-bench-")
	if err != nil {
		return nil, fileFault(err)
	}
	defer os.RemoveAll(dir)
	r := &speedRun{speedOptions: options, ctx: ctx, scratch: &scratchTable{name: options.table}}
	r.scratch.manyTenants = r.Shape == shapeHTTP
	r.proofs = r.listProofs()
	defer func() { err = errors.Join(err, r.scratch.drop(context.WithoutCancel(ctx))) }()
	servers, err := r.prepare(dir)
	if err != nil {
		return nil, err
	}
	for round := range r.Rounds {
		for i := range servers {
			server := servers[(round+i)%len(servers)] // nobody always goes first
			r.progress(fmt.Sprintf("round %d of %d: %s", round+1, r.Rounds, server.Name))
			err := r.measure(server, uint64(round))
			if ctx.Err() != nil {
				return nil, errInterrupted
			}
			if err != nil {
				return nil, asFault(err).saying("%s failed in round %d", server.Name, round+1)
			}
		}
	}
	for _, server := range servers {
		server.summarize(servers[0])
	}
	machine := fmt.Sprintf("%s/%s, %s", runtime.GOOS, runtime.GOARCH, plural(runtime.NumCPU(), "core"))
	report = &speedReport{
		Benchmark: "speed",
		Engine:    r.scratch.at.engine,
		Machine:   machine,
		Options:   options,
		Servers:   servers,
	}
	return report, r.checkApplied()
}

func (s *benchServer) summarize(first *benchServer) {
	s.Median = map[string]float64{}
	s.Ratios = map[string]float64{}
	for figure, samples := range s.Samples {
		s.Median[figure] = percentile(samples, 0.5)
		if s != first && first.Median[figure] > 0 {
			s.Ratios[figure] = first.Median[figure] / s.Median[figure]
		}
	}
	// A peer proposes nothing, so our proposals are set against its reads.
	if s.isPeer() && first.Median["proposals_per_second"] > 0 {
		s.Ratios["proposals_per_second"] = first.Median["proposals_per_second"] / s.Median["reads_per_second"]
	}
}

// prepare makes the table, the config and any large ledger.
func (r *speedRun) prepare(dir string) (servers []*benchServer, err error) {
	if err := r.makeTable(dir); err != nil {
		return nil, err
	}
	var tools []string
	r.configPath, tools, err = r.scratch.saveConfig(dir, r.Capabilities)
	if err != nil {
		return nil, err
	}
	if err := r.fitConfigToShape(dir); err != nil {
		return nil, err
	}
	if r.searches() {
		tools = []string{benchFind}
	}
	r.cfg, err = loadConfig(r.configPath)
	if err != nil {
		return nil, err
	}
	r.setConfigPath, err = r.scratch.saveSetConfig(dir)
	if err != nil {
		return nil, err
	}
	r.setCfg, err = loadConfig(r.setConfigPath)
	if err != nil {
		return nil, err
	}
	servers = append(servers, r.ourServer(productName, filepath.Join(dir, "new"), tools))
	if r.LedgerEvidence+r.LedgerProposals > 0 {
		large := r.ourServer("large ledger", filepath.Join(dir, "large"), tools)
		large.keepsStore = true
		r.progress("filling the large ledger")
		if err := growLedger(r.ctx, large.store, r.cfg, r.LedgerEvidence, r.LedgerProposals); err != nil {
			return nil, err
		}
		servers = append(servers, large)
	}
	if r.toolbox != "" {
		peer, err := r.toolboxServer(dir, len(tools))
		if err != nil {
			return nil, err
		}
		servers = append(servers, peer)
	}
	for _, argv := range r.peers {
		servers = append(servers, &benchServer{
			Name:    filepath.Base(argv[0]),
			Samples: map[string][]float64{},
			argv:    argv,
			env:     childEnvironment(r.peerEnv...),
			tools:   []string{r.peerTool},
			arg:     r.peerArg,
		})
	}
	return servers, nil
}

// makeTable uses an embedded database unless the user has named one.
func (r *speedRun) makeTable(dir string) (err error) {
	url, variable := "sqlite://app.db", benchWriteEnv
	if r.databaseEnv != "" {
		url, variable = os.Getenv(r.databaseEnv), r.databaseEnv
	} else {
		err = writeFile(filepath.Join(dir, "app.db"), nil, 0o600)
	}
	if err != nil {
		return err
	}
	os.Setenv(benchReadEnv, url)
	os.Setenv(benchWriteEnv, url)
	r.scratch.at, err = addressFromEnv(variable, "", dir)
	if err != nil {
		return err
	}
	if r.scratch.at.engine != enginePostgres && (r.toolbox != "" || r.RowSecurity || r.SharedLedger) {
		return errUsage.saying("--toolbox, --row-security and --shared-ledger need PostgreSQL in --database-env")
	}
	if r.SharedLedger {
		if err := r.makeSharedLedger(url); err != nil {
			return err
		}
	}
	r.progress(fmt.Sprintf("filling %s with %s", r.table, plural(r.Rows, "row")))
	return r.scratch.admin(r.ctx, func(l *writeLink) error { return r.scratch.create(r.ctx, l, r.speedOptions) })
}

func (r *speedRun) ourServer(name, storeDir string, tools []string) *benchServer {
	store := filepath.Join(storeDir, "ledger.db")
	if r.SharedLedger {
		store = sharedStorePrefix + benchLedgerEnv
	}
	argv := selfCommand("mcp", "serve", "--config", r.configPath, "--store", store)
	if r.Shape == shapeHTTP {
		argv = append(argv, "--transport", "streamable-http")
	}
	return &benchServer{
		Name:       name,
		Samples:    map[string][]float64{},
		argv:       argv,
		env:        childEnvironment(benchReadEnv, benchLedgerEnv),
		tools:      tools,
		arg:        "invoice_id",
		store:      store,
		keepsStore: r.SharedLedger,
	}
}

const benchPrincipalEnv = "COUNTERSIGN_BENCH_PRINCIPAL"

// measure runs one round on a new process. In a round, every server gets the same keys.
func (r *speedRun) measure(s *benchServer, round uint64) error {
	if !s.isPeer() && !s.keepsStore {
		os.RemoveAll(filepath.Dir(s.store))
	}
	started := time.Now()
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	tooSlow := time.AfterFunc(30*time.Second, cancel)
	server, err := r.start(ctx, s, round)
	if err != nil {
		return err
	}
	defer server.close()
	tooSlow.Stop()
	if server.address == "" {
		s.add("startup_ms", time.Since(started).Seconds()*1000)
	} else {
		defer cancel() // it would not leave when its input ends
	}
	changes := !s.isPeer() && r.Shape == ""
	if changes {
		if err := r.measureCommands(s, server.mcpClient); err != nil {
			return err
		}
	}
	random := rand.New(rand.NewPCG(round, 0))
	read := func() benchCall { return r.readOf(s, random.IntN(r.Rows)) }
	if err := r.measureCalls(s, server, "read", "reads_per_second", read); err != nil {
		return err
	}
	if changes {
		propose := func() benchCall { return r.proposal(random.IntN(r.Rows)) }
		if err := r.measureCalls(s, server, "propose", "proposals_per_second", propose); err != nil {
			return err
		}
	}
	if memory := peakMemory(server.child.Process.Pid); memory > 0 {
		s.add("peak_memory_mb", memory/1e6)
	}
	if !changes {
		return nil
	}
	if err := r.measureApplies(s, server.mcpClient); err != nil {
		return err
	}
	return r.measureSets(s)
}

// runningServer has an address if it serves HTTP.
type runningServer struct {
	*mcpClient
	address string
}

func (r *speedRun) start(ctx context.Context, s *benchServer, round uint64) (server runningServer, err error) {
	// Each round has a new caller, since a ledger that is kept knows what an earlier one saw of rows that have changed.
	env := append([]string{fmt.Sprint(benchPrincipalEnv, "=agent_", round)}, s.env...)
	if r.Shape == shapeHTTP {
		server.mcpClient, server.address, err = startOverHTTP(ctx, s.argv, env)
		return server, err
	}
	server.mcpClient, err = startMCPClient(ctx, s.argv, env)
	if err != nil {
		return server, err
	}
	if _, err := server.request("tools/list", "{}"); err != nil {
		server.close()
		return server, err
	}
	return server, nil
}

func (r *speedRun) proposal(row int) benchCall {
	r.serial++
	reason := fmt.Sprintf("waiver number %d.", r.serial)
	return benchCall{
		tool:      benchPropose,
		arguments: fmt.Sprintf(`{"invoice_id":%q,"reason":%q}`, benchKey(row), reason),
		proofs:    []string{`"proposed":"` + reason},
	}
}

// measureCalls warms the server up, then times calls one at a time, then many at once.
func (r *speedRun) measureCalls(
	s *benchServer, server runningServer, kind, rateFigure string, next func() benchCall,
) error {
	drive := func(count, inFlight int) (latencies []float64, rate float64, err error) {
		calls := make([]benchCall, count)
		for i := range calls {
			calls[i] = next()
		}
		if server.address != "" {
			return driveOverHTTP(server.address, calls, inFlight)
		}
		return driveClient(server.mcpClient, calls, inFlight)
	}
	if _, _, err := drive(r.Calls/10, benchInFlight); err != nil {
		return err
	}
	latencies, _, err := drive(r.Calls/10, 1)
	if err != nil {
		return err
	}
	s.add(kind+"_p50_us", percentile(latencies, 0.5))
	s.add(kind+"_p99_us", percentile(latencies, 0.99))
	usedBefore := processorTime(server.child.Process.Pid)
	latencies, rate, err := drive(r.Calls, benchInFlight)
	if err != nil {
		return err
	}
	s.add(rateFigure, rate)
	s.add(kind+"_busy_p50_us", percentile(latencies, 0.5))
	s.add(kind+"_busy_p99_us", percentile(latencies, 0.99))
	if used := processorTime(server.child.Process.Pid) - usedBefore; used > 0 {
		s.add(kind+"_processor_us", used/float64(r.Calls))
	}
	return nil
}

func (r *speedRun) propose(client *mcpClient, row int) (string, error) {
	return proposalID(client, r.proposal(row))
}

func proposalID(client *mcpClient, call benchCall) (string, error) {
	result, err := client.callTool(call.tool, call.arguments)
	if err == nil && result.member("proposal_id") == nil {
		err = errServer.because("%s", result.get("message").text)
	}
	return result.get("proposal_id").text, err
}

// measureCommands times whole processes, while a new ledger holds a single proposal.
func (r *speedRun) measureCommands(s *benchServer, client *mcpClient) error {
	id, err := r.propose(client, 0)
	if err != nil {
		return err
	}
	for _, c := range []struct {
		figure string
		runs   int
		args   []string
	}{
		{"list_ms", 5, []string{"proposals", "list"}},
		{"show_ms", 5, []string{"proposals", "show", id}},
		{"replay_ms", 5, []string{"replay", "show", id}},
		{"approve_ms", 1, []string{"proposals", "approve", id, "--yes", "--actor", demoReviewer}},
		{"dry_run_ms", 3, []string{"apply", id, "--dry-run"}}, // a real one would leave its receipt in the real table
	} {
		argv := selfCommand(slices.Concat(c.args, []string{"--config", r.configPath, "--store", s.store})...)
		var times []float64
		for range c.runs {
			command := exec.CommandContext(r.ctx, argv[0], argv[1:]...)
			command.Env = childEnvironment(benchWriteEnv)
			started := time.Now()
			if output, err := command.CombinedOutput(); err != nil {
				return errServer.because("%s: %.300s", c.args[0], output)
			}
			times = append(times, time.Since(started).Seconds()*1000)
		}
		s.add(c.figure, percentile(times, 0.5))
	}
	return nil
}

func (r *speedRun) measureApplies(s *benchServer, client *mcpClient) (err error) {
	ids := make([]string, max(min(r.Calls/100, r.Rows), 1))
	for i := range ids {
		ids[i], err = r.propose(client, r.applied%r.Rows)
		if err != nil {
			return err
		}
		r.applied++
	}
	seconds, err := r.timeApplies(s, r.cfg, ids)
	s.add("applies_per_second", float64(len(ids))/seconds)
	return err
}

// measureSets applies as many rows in sets of each size. It leaves out a size that the table is too small for.
func (r *speedRun) measureSets(s *benchServer) error {
	argv := selfCommand("mcp", "serve", "--config", r.setConfigPath, "--store", s.store)
	client, err := startMCPClient(r.ctx, argv, s.env)
	if err != nil {
		return err
	}
	defer client.close()
	rows := min(max(r.Calls/2, maxSetRows), r.Rows)
	for _, size := range []int{100, maxSetRows} {
		if rows < size {
			continue
		}
		ids := make([]string, rows/size)
		for i := range ids {
			ids[i], err = proposalID(client, r.nextSet(size))
			if err != nil {
				return err
			}
		}
		seconds, err := r.timeApplies(s, r.setCfg, ids)
		if err != nil {
			return err
		}
		s.add(fmt.Sprintf("set_%d_rows_per_second", size), float64(len(ids)*size)/seconds)
	}
	return nil
}

func (r *speedRun) nextSet(size int) benchCall {
	keys := make([]string, size)
	for i := range keys {
		keys[i] = benchKey(r.appliedInSets % r.Rows)
		r.appliedInSets++
	}
	r.serial++
	arguments := fmt.Sprintf(`{"invoice_ids":%s,"status":"set %d"}`, marshal(keys), r.serial)
	return benchCall{tool: benchProposeSet, arguments: arguments}
}

// timeApplies approves the proposals, and then times the function behind `apply` on one connection.
func (r *speedRun) timeApplies(s *benchServer, cfg *config, ids []string) (seconds float64, err error) {
	store, err := openLedger(s.store)
	if err != nil {
		return 0, err
	}
	defer store.close()
	for _, id := range ids {
		p, err := store.proposal(id)
		if err != nil {
			return 0, err
		}
		_, err = approveProposal(cfg, store, verdict{id: id, hash: p.hash(), actor: demoReviewer})
		if err != nil {
			return 0, err
		}
	}
	a := &applier{cfg: cfg, store: store, runner: "bench", receipts: r.scratch.receipts()}
	defer a.close()
	started := time.Now()
	for _, id := range ids {
		if outcome := a.applyProposal(r.ctx, id); outcome.status != statusApplied {
			return 0, errInternal.because("an apply ended as %s: %v", outcome.status, outcome.fault)
		}
	}
	return time.Since(started).Seconds(), nil
}

// checkApplied asks the database whether the applies really happened.
func (r *speedRun) checkApplied() error {
	marks := map[string]int{"late_fee_cents = 0": r.applied, "status LIKE 'set %'": r.appliedInSets}
	return r.scratch.admin(r.ctx, func(l *writeLink) error {
		for mark, applied := range marks {
			counted, err := l.queryTexts(r.ctx, "SELECT count(*) FROM "+l.name(r.table)+" WHERE "+mark)
			if err != nil {
				return err
			}
			if counted[0][0] != fmt.Sprint(min(applied, r.Rows)) {
				return errInternal.because("%d changes were applied, but %s rows changed", applied, counted[0][0])
			}
		}
		return nil
	})
}
