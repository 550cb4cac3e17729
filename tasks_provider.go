//go:build !minimal

package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// This file gives an agent its turn's MCP server, through the gateway, and no other.
//
// Left to themselves, codex and claude start every MCP server that the user's or the project's config names, and such a
// server may act for another tenant. So they are started with the turn's server alone. The rest of their config still
// holds, since a login can depend on it: its gateway, its key helper, or where its token is kept.

type provider struct {
	usualArgs []string // for a turn that has no command
	keys      []string // the variables that it logs in with
	endpoints []string // those that say where the keys belong
	settings  []string
	// confine returns the arguments that leave it only the server, which is nil if the turn has none.
	confine func(launch *agentLaunch, ctx context.Context, server *serverEntry) ([]string, error)
}

var providers = map[string]provider{
	"codex": {
		usualArgs: strings.Fields("exec --sandbox workspace-write --ephemeral"),
		keys:      strings.Fields("CODEX_API_KEY OPENAI_API_KEY"),
		endpoints: strings.Fields("OPENAI_BASE_URL OPENAI_ORGANIZATION OPENAI_PROJECT"),
		settings:  strings.Fields("CODEX_HOME"),
		confine:   (*agentLaunch).confineCodex,
	},
	"claude": {
		usualArgs: strings.Fields("-p --permission-mode acceptEdits --no-session-persistence --allowedTools mcp__" +
			serverEntryName),
		keys: strings.Fields("ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN CLAUDE_CODE_OAUTH_TOKEN"),
		endpoints: strings.Fields(`ANTHROPIC_BASE_URL ANTHROPIC_CUSTOM_HEADERS
			CLAUDE_CODE_USE_BEDROCK CLAUDE_CODE_USE_VERTEX CLAUDE_CODE_USE_FOUNDRY
			ANTHROPIC_BEDROCK_BASE_URL ANTHROPIC_VERTEX_BASE_URL ANTHROPIC_FOUNDRY_BASE_URL`),
		settings: strings.Fields(`CLAUDE_CONFIG_DIR CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC
			DISABLE_TELEMETRY DISABLE_ERROR_REPORTING DISABLE_AUTOUPDATER`),
		confine: (*agentLaunch).confineClaude,
	},
}

// agentVariables never names a key without its base URL, or the key and the rows would go to the default service.
func agentVariables(providerName string, passed []string) []string {
	own := providers[providerName]
	names := uniqueNames(passed, own.keys, own.settings)
	for _, p := range providers {
		if slices.ContainsFunc(p.keys, func(key string) bool { return slices.Contains(names, key) }) {
			names = uniqueNames(names, p.endpoints)
		}
	}
	return names
}

// usualCommand is "" for a provider that is not known here.
func usualCommand(providerName string) string {
	if _, known := providers[providerName]; !known {
		return ""
	}
	return shellWord(selfCommand()[0]) + " tasks agent " + providerName
}

func (s *taskSettings) wrappers() string { return filepath.Join(s.stateRoot(), "bin") }

// writeWrappers fills the folder that leads a turn's PATH, so that a user's own command goes through `tasks agent` too.
// It is outside the workspaces, since hooks have the same PATH and an agent may be another user.
func (s *taskSettings) writeWrappers() error {
	if err := os.MkdirAll(s.wrappers(), 0o700); err != nil {
		return err
	}
	for name := range providers {
		script := fmt.Appendf(nil, "#!/bin/sh\nexec \"$%sPROGRAM\" tasks agent -- %s \"$@\"\n", taskVariable, name)
		if err := writeFile(filepath.Join(s.wrappers(), name), script, 0o700); err != nil {
			return err
		}
	}
	return nil
}

// agentLaunch is a provider's program on its way to being run. It happens within the turn, as the agent's user.
type agentLaunch struct {
	program   string
	args, env []string
}

// agentProcess stays in the turn's process group, and so ends with it.
func agentProcess(ctx context.Context, program string, args []string) (*exec.Cmd, error) {
	p, known := providers[strings.TrimSuffix(filepath.Base(program), filepath.Ext(program))]
	if !known {
		return nil, errUsage.saying("the program must be one of %s", joinNames(sortedKeys(providers)))
	}
	isWrappers := func(folder string) bool { return folder == os.Getenv(taskVariable+"WRAPPERS") }
	folders := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), isWrappers)
	os.Setenv("PATH", strings.Join(folders, string(filepath.ListSeparator)))
	path, err := exec.LookPath(program)
	if err != nil {
		return nil, errNoAgent.because("%v", err)
	}
	server, err := turnServer()
	if err != nil {
		return nil, err
	}
	if len(args) == 0 {
		args = p.usualArgs
	}
	launch := &agentLaunch{program: path, args: args, env: os.Environ()}
	confined, err := p.confine(launch, ctx, server)
	if err != nil {
		return nil, err
	}
	process := exec.Command(path, confined...)
	process.Env = launch.env
	process.Stdin, process.Stdout, process.Stderr = os.Stdin, os.Stdout, os.Stderr
	return process, nil
}

// turnServer returns nil for a queue that has no config.
func turnServer() (*serverEntry, error) {
	path := os.Getenv(turnConfigEnv)
	if path == "" {
		return nil, nil
	}
	var server serverEntry
	document, err := readJSONFile(path)
	if err != nil || document.get("mcpServers").get(serverEntryName).decodeInto(&server) != nil {
		return nil, errTurnOver
	}
	return &server, nil
}

func (l *agentLaunch) confineClaude(_ context.Context, server *serverEntry) ([]string, error) {
	l.env = append(l.env, "CLAUDE_CODE_DISABLE_AUTO_MEMORY=1") // which every tenant's tasks would share
	// This flag goes last, since --mcp-config would take a prompt that followed it for another file.
	ours := []string{"--strict-mcp-config"}
	if server != nil {
		ours = append([]string{"--mcp-config", os.Getenv(turnConfigEnv)}, ours...)
	}
	return append(ours, l.args...), nil
}

// codexWithoutExtras turns off the other ways by which codex gets servers, and the memories that tasks would share.
var codexWithoutExtras = strings.Fields(`-c features.apps=false -c features.plugins=false
	-c features.skill_mcp_dependency_install=false -c features.memories=false`)

// confineCodex turns off each other server by name, since codex merges a flag's servers into those of its files.
func (l *agentLaunch) confineCodex(ctx context.Context, server *serverEntry) ([]string, error) {
	others, err := l.codexServers(ctx)
	if err != nil {
		return nil, err
	}
	var entries []string
	for _, name := range others {
		entries = append(entries, tomlValue(name)+"={enabled=false}")
	}
	if server != nil {
		name := serverEntryName
		for slices.Contains(others, name) { // whose other settings would be merged into ours
			name += "_turn"
		}
		const entry = `%s={command=%s,args=%s,required=true,default_tools_approval_mode="approve"}`
		entries = append(entries, fmt.Sprintf(entry, name, tomlValue(server.Command), tomlValue(server.Args)))
	}
	ours := slices.Concat(codexWithoutExtras, []string{"-c", "mcp_servers={" + strings.Join(entries, ",") + "}"})

	// codex exec reads a key only from CODEX_API_KEY, and a base URL from no variable.
	key := cmp.Or(os.Getenv("CODEX_API_KEY"), os.Getenv("OPENAI_API_KEY"))
	baseURL := os.Getenv("OPENAI_BASE_URL")
	if key != "" && baseURL != "" {
		l.env = append(l.env, "CODEX_API_KEY="+key)
		ours = append(ours, "-c", "openai_base_url="+tomlValue(baseURL))
	}

	const anyFolder = "--skip-git-repo-check"
	args := slices.Clone(l.args)
	subcommand := slices.IndexFunc(args, func(arg string) bool { return arg == "exec" || arg == "e" })
	if subcommand >= 0 && !slices.Contains(args, anyFolder) {
		args = slices.Insert(args, subcommand+1, anyFolder)
	}
	return append(ours, args...), nil
}

// codexServers asks codex itself, which alone knows all the files that it reads.
func (l *agentLaunch) codexServers(ctx context.Context) (names []string, err error) {
	if slices.Contains(l.args, "--ignore-user-config") { // and with it the trust that a project's config needs
		return nil, nil
	}
	argv := append([]string{l.program}, codexWithoutExtras...)
	if profile := l.option("--profile", "-p"); profile != "" {
		argv = append(argv, "--profile", profile)
	}
	var out bytes.Buffer
	complaints := &cappedBuffer{limit: 2000}
	ended := child{
		argv: append(argv, "mcp", "list", "--json"), env: l.env, dir: l.option("--cd", "-C"),
		stdout: &out, stderr: complaints, timeout: time.Minute,
	}.run(ctx)
	if err := failureOf("codex mcp list", ended); err != nil {
		return nil, errNoAgent.because("%v: %s", err, complaints.String())
	}
	listed, err := parseJSON(out.Bytes())
	if err != nil || listed.kind != jsonArray {
		return nil, errNoAgent.because("codex mcp list did not print a list of servers")
	}
	for _, entry := range listed.items {
		names = append(names, entry.get("name").text)
	}
	return names, nil
}

// option finds the value of one of the program's flags.
func (l *agentLaunch) option(long, short string) string {
	for i, arg := range l.args {
		name, value, isInline := strings.Cut(arg, "=")
		switch {
		case name != long && name != short:
		case isInline:
			return value
		case i+1 < len(l.args):
			return l.args[i+1]
		}
	}
	return ""
}

// gateway starts an `mcp serve` for each connection that shows a running turn's ticket. The agent's own
// `mcp serve --ticket` only relays to it, so the agent holds no database URL and cannot choose its tenant.
type gateway struct {
	listener  net.Listener
	argv, env []string
	unset     string   // a read URL's variable that has no value
	visitors  sync.Map // by the hash of a token
}

type visitor struct {
	ctx     context.Context
	task    *task
	servers sync.RWMutex // read-locked by each that is running
}

func openGateway(cfg *config, configPath, storePath string) (*gateway, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, errInternal.because("%v", err)
	}
	argv := selfCommand("mcp", "serve", "--config", configPath, "--store", storePath, "--tool-names", "underscore")
	g := &gateway{
		listener: listener,
		argv:     argv,
		env:      childEnvironment(append(cfg.serverVariables(), sharedVariable(storePath))...),
	}
	for _, c := range cfg.Capabilities {
		if variable := cfg.Sources[c.Source].ReadURLEnv; os.Getenv(variable) == "" {
			g.unset = variable
		}
	}
	go g.accept()
	return g, nil
}

func (g *gateway) accept() {
	for {
		conn, err := g.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil {
			go g.serve(conn)
		}
	}
}

// admit gives a ticket that holds until it is revoked. Revoking waits for its servers, so no proposal can come after
// it.
func (g *gateway) admit(ctx context.Context, t *task) (ticket relayTicket, revoke func()) {
	ctx, end := context.WithCancel(ctx)
	ticket = relayTicket{g.listener.Addr().String(), randomHex(relayTokenBytes / 2)}
	v := &visitor{ctx: ctx, task: t}
	g.visitors.Store(hashBytes([]byte(ticket.Token)), v)
	return ticket, func() {
		g.visitors.Delete(hashBytes([]byte(ticket.Token)))
		end()
		v.servers.Lock()
		defer v.servers.Unlock()
	}
}

func (g *gateway) serve(conn net.Conn) {
	defer conn.Close()
	token := make([]byte, relayTokenBytes)
	conn.SetReadDeadline(time.Now().Add(5 * time.Second))
	if _, err := io.ReadFull(conn, token); err != nil {
		return
	}
	found, known := g.visitors.Load(hashBytes(token))
	if !known {
		return
	}
	v := found.(*visitor)
	v.servers.RLock()
	defer v.servers.RUnlock()
	// The server reads a pipe of ours, so that its input ends if this process is killed.
	input, feed, err := os.Pipe()
	if err != nil {
		return
	}
	defer input.Close()
	conn.SetReadDeadline(time.Time{})
	conn.Write([]byte{relayAdmitted})
	go func() {
		io.Copy(feed, conn)
		feed.Close()
	}()
	defer context.AfterFunc(v.ctx, func() { conn.Close() })()
	env := append([]string{taskTenantEnv + "=" + v.task.Tenant, taskPrincipalEnv + "=" + v.task.Principal}, g.env...)
	server := child{
		argv:    slices.Concat(g.argv, []string{"--task=" + v.task.ID}),
		env:     env,
		stdin:   input,
		stdout:  conn,
		stderr:  os.Stderr,
		timeout: forever,
	}
	server.run(v.ctx)
}

func (g *gateway) clientConfig(ticketPath string) []byte {
	argv := selfCommand("mcp", "serve", "--ticket", ticketPath)
	servers := map[string]serverEntry{serverEntryName: {Command: argv[0], Args: argv[1:]}}
	return indentJSON(map[string]map[string]serverEntry{"mcpServers": servers})
}
