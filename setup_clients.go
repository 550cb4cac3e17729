package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
)

// serverEntryName is the name under which Synapsor Runner registers, so that ours replaces it.
const serverEntryName = "synapsor"

// clientFormat is how one MCP client lists its servers.
type clientFormat struct {
	name        string
	section     string // the key that holds the servers; "" if the file is one server
	typed       bool   // wants "type": "stdio"
	underscores bool   // its model's API rejects dots in tool names
	snippetFile string // what init saves
	usualPlace  string
}

var mcpClients = []clientFormat{
	{name: "generic"},
	{name: "generic-stdio", snippetFile: "generic-stdio.json"},
	{"claude-desktop", "mcpServers", false, true, "claude-desktop.json", "claude_desktop_config.json (Settings, Developer, Edit Config)"},
	{"claude-code", "mcpServers", true, true, "claude-code.json", ".mcp.json"},
	{"cursor", "mcpServers", false, true, "cursor.json", ".cursor/mcp.json"},
	{"vscode", "servers", true, true, "vscode.json", ".vscode/mcp.json"},
	{"codex", codexSection, false, true, "codex.toml", "~/.codex/config.toml"},
}

type serverEntry struct {
	Type    string   `json:"type,omitempty"`
	Command string   `json:"command"`
	Args    []string `json:"args"`
}

// entry uses absolute paths, since a desktop client starts servers in /. It holds no
// variable: those come from the named file, or from a .env beside the config if there is one.
func (c clientFormat) entry(configPath, storePath, envPath string) serverEntry {
	absolute := func(path string) string {
		path, _ = filepath.Abs(path)
		return path
	}
	if sharedVariable(storePath) == "" {
		storePath = absolute(storePath)
	}
	argv := selfCommand("mcp", "serve", "--config", absolute(configPath), "--store", storePath)
	if beside := filepath.Join(filepath.Dir(configPath), ".env"); envPath == "" {
		if _, err := os.Stat(beside); err == nil {
			envPath = beside
		}
	}
	if envPath != "" {
		argv = append(argv, "--env-file", absolute(envPath))
	}
	if c.underscores {
		argv = append(argv, "--tool-names", "underscore")
	}
	if isTemporaryBuild(argv[0]) {
		argv[0] = productName
	}
	return serverEntry{choose(c.typed, "stdio", ""), argv[0], argv[1:]}
}

// isTemporaryBuild recognises a binary that `go run` made, and may delete.
func isTemporaryBuild(path string) bool {
	return filepath.Base(path) == productName && strings.Contains(path, "go-build")
}

// merge sets the server's command and arguments in a client's file, and keeps all else. It refuses a file that it cannot read.
func (c clientFormat) merge(existing []byte, name string, entry serverEntry) ([]byte, error) {
	if c.section == codexSection {
		return mergeCodex(string(existing), name, entry)
	} else if len(bytes.TrimSpace(existing)) == 0 {
		existing = []byte("{}")
	}
	document, err := parseJSON(existing)
	if err != nil {
		return nil, errUnmergeable.because("%v", err)
	}
	place := &document
	for _, key := range []string{c.section, name}[:2*min(len(c.section), 1)] {
		if place.kind == jsonObject {
			place = place.ensure(key, jsonObject)
		}
	}
	if place.kind != jsonObject || place.member("url") != nil {
		return nil, errUnmergeable.because("it has something other than a stdio server where the entry belongs")
	}
	for _, member := range toJSON(entry).items {
		place.set(member.name, member)
	}
	return indentJSON(document), nil
}
