package main

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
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

// Codex keeps its servers in TOML. This file knows TOML's syntax well enough to find
// where each statement begins and ends, so that two of them can be replaced and the rest left byte for byte.

const codexSection = "mcp_servers"

type tomlSyntax struct{ gap, key, part, scalar, lineEnd *regexp.Regexp }

var toml = sync.OnceValue(func() tomlSyntax {
	const (
		quoted = `"(?:\\.|[^"\\\n])*"|'[^'\n]*'`
		part   = `(?:[\w-]+|` + quoted + `)`
	)
	return tomlSyntax{
		gap:  regexp.MustCompile(`^(?:\s|#[^\n]*)*`),
		key:  regexp.MustCompile(`^[ \t]*` + part + `(?:[ \t]*\.[ \t]*` + part + `)*[ \t]*`),
		part: regexp.MustCompile(part),
		scalar: regexp.MustCompile(`^(?:(?s:"""(?:\\.|[^\\])*?"{3,5}|'''.*?'{3,5})|` + quoted +
			`|true|false|[+-]?(?:inf|nan)|\d{4}-\d\d-\d\d[T ]\d[\d:.Z+-]*|[+-]?\d[\w:.+-]*)`),
		lineEnd: regexp.MustCompile(`^[ \t]*(?:#[^\n]*)?\r?(?:\n|$)`),
	}
})

type tomlScanner struct {
	text string
	at   int
}

func (s *tomlScanner) take(pattern *regexp.Regexp) (string, bool) {
	span := pattern.FindStringIndex(s.text[s.at:])
	if span == nil {
		return "", false
	}
	s.at += span[1]
	return s.text[s.at-span[1] : s.at], true
}

func (s *tomlScanner) takeText(text string) bool {
	found := strings.HasPrefix(s.text[s.at:], text)
	if found {
		s.at += len(text)
	}
	return found
}

// key returns a dotted key with its quotes removed, each part followed by a line break.
func (s *tomlScanner) key() (path string, ok bool) {
	written, ok := s.take(toml().key)
	for _, part := range toml().part.FindAllString(written, -1) {
		path += strings.Trim(part, `"'`) + "\n"
	}
	return path, ok && !strings.Contains(written, `\u`)
}

func (s *tomlScanner) assignment(depth int) (string, bool) {
	path, ok := s.key()
	ok = ok && s.takeText("=")
	for s.takeText(" ") || s.takeText("\t") {
	}
	return path, ok && s.value(depth)
}

func (s *tomlScanner) value(depth int) bool {
	closer := "]"
	if s.takeText("{") {
		closer = "}"
	} else if !s.takeText("[") {
		_, ok := s.take(toml().scalar)
		return ok
	}
	for more := true; depth < maxNesting; more = s.takeText(",") {
		if s.take(toml().gap); s.takeText(closer) {
			return true
		}
		ok := more && closer == "]" && s.value(depth+1)
		if more && closer == "}" {
			_, ok = s.assignment(depth + 1)
		}
		if s.take(toml().gap); !ok {
			break
		}
	}
	return false
}

func mergeCodex(text, name string, entry serverEntry) ([]byte, error) {
	newline := "\n"
	if strings.Contains(text, "\r\n") {
		newline = "\r\n"
	}
	// A JSON string is a TOML string too, but for DEL.
	settings := strings.ReplaceAll("command = "+string(marshal(entry.Command))+newline+"args = "+string(marshal(entry.Args))+newline, "\x7f", `\u007f`)
	ours, s := codexSection+"\n"+name+"\n", &tomlScanner{text: text}
	var out strings.Builder
	table, placed := "", false
	for s.at < len(text) {
		gap, _ := s.take(toml().gap)
		if out.WriteString(gap); s.at == len(text) {
			break
		}
		start, path, ok := s.at, "", false
		isHeader := s.takeText("[")
		if isHeader {
			isList := s.takeText("[")
			table, ok = s.key()
			ok = ok && s.takeText("]") && (!isList || s.takeText("]") && !strings.HasPrefix(ours, table))
		} else {
			path, ok = s.assignment(0)
			// Where our table is written inline or with dotted keys, a header for it would be an error.
			ok = ok && (strings.HasPrefix(table, ours) || !strings.HasPrefix(ours, table+path) && !strings.HasPrefix(table+path, ours)) && table+path != ours+"url\n"
		}
		if _, ends := s.take(toml().lineEnd); !ok || !ends {
			return nil, errUnmergeable.because("%s is not TOML in a form that can be merged", position(text, start))
		}
		switch statement := text[start:s.at]; {
		case isHeader && table == ours:
			out.WriteString(strings.TrimRight(statement, "\r\n") + newline + settings)
			placed = true
		case table != ours || path != "command\n" && path != "args\n":
			out.WriteString(statement)
		}
	}
	if !placed && text != "" {
		out.WriteString(strings.Repeat(newline, 2-strings.Count(text[len(text)-1:], "\n")))
	}
	if !placed {
		out.WriteString("[" + codexSection + "." + name + "]" + newline + settings)
	}
	return []byte(out.String()), nil
}
