//go:build !minimal

package main

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// serverEntryName is the name under which Synapsor Runner registers, so that ours replaces it.
const serverEntryName = "synapsor"

// clientFormat is how one MCP client lists its servers.
type clientFormat struct {
	name        string
	section     string // the key that holds the servers; "" if the file is one server
	typed       bool   // wants "type": "stdio" or "http"
	underscores bool   // its model's API rejects dots in tool names
	snippetFile string // what init saves
	usualPlace  string
	// tokenForm is how a header in its file refers to a token by name. It is "" where there are no headers.
	tokenForm string
	onlyStdio bool // its file cannot name a server over HTTP
}

// VS Code asks for an input when it first needs it, and keeps it with its other secrets.
const inputForm = "${input:NAME}"

var mcpClients = []clientFormat{
	{name: "generic", tokenForm: "${NAME}"},
	{name: "generic-stdio", snippetFile: "generic-stdio.json", onlyStdio: true},
	{
		name: "claude-desktop", section: "mcpServers", underscores: true, onlyStdio: true,
		snippetFile: "claude-desktop.json", usualPlace: "claude_desktop_config.json (Settings, Developer, Edit Config)",
	},
	{
		name: "claude-code", section: "mcpServers", typed: true, underscores: true,
		snippetFile: "claude-code.json", usualPlace: ".mcp.json", tokenForm: "${NAME}",
	},
	{
		name: "cursor", section: "mcpServers", underscores: true,
		snippetFile: "cursor.json", usualPlace: ".cursor/mcp.json", tokenForm: "${env:NAME}",
	},
	{
		name: "vscode", section: "servers", typed: true, underscores: true,
		snippetFile: "vscode.json", usualPlace: ".vscode/mcp.json", tokenForm: inputForm,
	},
	{
		name: "codex", section: codexSection, underscores: true,
		snippetFile: "codex.toml", usualPlace: "~/.codex/config.toml",
	},
}

// serverEntry has a command, or else a URL.
type serverEntry struct {
	Type    string   `json:"type,omitempty"`
	Command string   `json:"command,omitempty"`
	Args    []string `json:"args,omitempty"`
	URL     string   `json:"url,omitempty"`

	tokenName string // of the variable with the URL's token; with none, the client signs in by itself
}

// rivalKey is the key that shows an entry to be of the other transport.
func (e serverEntry) rivalKey() string {
	if e.URL != "" {
		return "command"
	}
	return "url"
}

var errOtherTransport = errUnmergeable.saying("the client's file has another kind of entry under that name").
	advising("Remove that entry, or choose another --name.")

func (c clientFormat) remoteEntry(address, tokenName string) serverEntry {
	entry := serverEntry{URL: address, tokenName: tokenName}
	if c.typed {
		entry.Type = "http"
	}
	return entry
}

// entry uses absolute paths, since a desktop client starts servers in /. It holds no
// variable: those come from the named file, or from a .env beside the config if there is one.
func (c clientFormat) entry(configPath, storePath, envPath string) serverEntry {
	if sharedVariable(storePath) == "" {
		storePath = absolute(storePath)
	}
	argv := selfCommand("mcp", "serve", "--config", absolute(configPath), "--store", storePath)
	if envPath == "" {
		beside := filepath.Join(filepath.Dir(configPath), ".env")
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
	entry := serverEntry{Command: argv[0], Args: argv[1:]}
	if isTemporaryBuild(entry.Command) {
		entry.Command = productName
	}
	if c.typed {
		entry.Type = "stdio"
	}
	return entry
}

// isTemporaryBuild recognises a binary that `go run` made, and may delete.
func isTemporaryBuild(path string) bool {
	return filepath.Base(path) == productName && strings.Contains(path, "go-build")
}

// merge sets the server's entry in a client's file, and keeps all else.
// It refuses a file that it cannot read.
func (c clientFormat) merge(existing []byte, name string, entry serverEntry) ([]byte, error) {
	if c.section == codexSection {
		return mergeCodex(string(existing), name, entry)
	}
	isNew := len(bytes.TrimSpace(existing)) == 0
	if len(bytes.TrimSpace(withoutComments(existing))) == 0 {
		existing = slices.Concat(existing, []byte(lineEndingOf(string(existing))+"{}"))
	}
	document, err := parseJSON(withoutComments(existing))
	if err != nil {
		return nil, errUnmergeable.because("%v", err)
	}
	var path []string
	if c.section != "" {
		path = []string{c.section, name}
	}
	place := &document
	for _, key := range path {
		if place.kind == jsonObject {
			place = place.ensure(key, jsonObject)
		}
	}
	if place.kind != jsonObject || place.member(entry.rivalKey()) != nil {
		return nil, errOtherTransport
	}
	for _, member := range toJSON(entry).items {
		place.set(member.name, member)
	}
	if entry.tokenName != "" && !c.referToToken(&document, place, entry.tokenName) {
		return nil, errUnmergeable.because("its headers or inputs are not in the client's form")
	}
	if isNew {
		return indentJSON(document), nil
	}
	return editJSON(existing, document), nil
}

// referToToken keeps the entry's other headers, and the document's other inputs.
func (c clientFormat) referToToken(document, entry *jsonValue, name string) (ok bool) {
	headers := entry.ensure("headers", jsonObject)
	if headers.kind != jsonObject {
		return false
	}
	headers.items = slices.DeleteFunc(headers.items, func(header jsonValue) bool {
		return header.name != "Authorization" && strings.EqualFold(header.name, "Authorization")
	})
	headers.set("Authorization", toJSON("Bearer "+strings.Replace(c.tokenForm, "NAME", name, 1)))
	if c.tokenForm != inputForm {
		return true
	}
	inputs := document.ensure("inputs", jsonArray)
	isOurs := func(input jsonValue) bool { return input.get("id").text == name }
	if !slices.ContainsFunc(inputs.items, isOurs) {
		inputs.items = append(inputs.items, jsonRecord(member("type", "promptString"), member("id", name),
			member("description", "Your token for "+productName), member("password", true)))
	}
	return inputs.kind == jsonArray
}

// Codex keeps its servers in TOML. The rest of this file knows TOML's syntax well enough to find where each statement
// begins and ends, so that ours can be replaced and the rest left byte for byte.

const codexSection = "mcp_servers"

type tomlSyntax struct{ gap, blanks, key, part, scalar, lineEnd *regexp.Regexp }

var toml = sync.OnceValue(func() tomlSyntax {
	const (
		quoted = `"(?:\\.|[^"\\\n])*"|'[^'\n]*'`
		part   = `(?:[\w-]+|` + quoted + `)`
	)
	return tomlSyntax{
		gap:    regexp.MustCompile(`^(?:\s|#[^\n]*)*`),
		blanks: regexp.MustCompile(`^[ \t]*`),
		key:    regexp.MustCompile(`^[ \t]*` + part + `(?:[ \t]*\.[ \t]*` + part + `)*[ \t]*`),
		part:   regexp.MustCompile(part),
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

func (s *tomlScanner) assignment(depth int) (path string, ok bool) {
	path, ok = s.key()
	if !ok || !s.takeText("=") {
		return path, false
	}
	s.take(toml().blanks)
	return path, s.value(depth)
}

func (s *tomlScanner) value(depth int) bool {
	switch {
	case s.takeText("{"):
		return depth < maxNesting && s.itemsUntil("}", func() bool {
			_, ok := s.assignment(depth + 1)
			return ok
		})
	case s.takeText("["):
		return depth < maxNesting && s.itemsUntil("]", func() bool { return s.value(depth + 1) })
	}
	_, ok := s.take(toml().scalar)
	return ok
}

// itemsUntil takes items with commas between them, and perhaps one after the last.
func (s *tomlScanner) itemsUntil(closer string, takeItem func() bool) bool {
	for {
		s.take(toml().gap)
		if s.takeText(closer) {
			return true
		}
		if !takeItem() {
			return false
		}
		s.take(toml().gap)
		if !s.takeText(",") {
			return s.takeText(closer)
		}
	}
}

// tomlStatement is a table's header or an assignment. Its names are in the form that key gives.
type tomlStatement struct {
	text  string // as written, with its line's end
	table string // that it opens, or that it stands in
	key   string // of an assignment

	isHeader, isList bool
}

// statement takes the next one, which stands in the given table unless it opens another.
func (s *tomlScanner) statement(table string) (found tomlStatement, ok bool) {
	start := s.at
	found.isHeader = s.takeText("[")
	if found.isHeader {
		found.isList = s.takeText("[")
		closer := "]"
		if found.isList {
			closer = "]]"
		}
		found.table, ok = s.key()
		ok = ok && s.takeText(closer)
	} else {
		found.table = table
		found.key, ok = s.assignment(0)
	}
	_, endsItsLine := s.take(toml().lineEnd)
	found.text = s.text[start:s.at]
	return found, ok && endsItsLine
}

// rulesOut reports whether the statement leaves no room for the header of our table.
func (t tomlStatement) rulesOut(ours string) bool {
	if t.isHeader {
		return t.isList && strings.HasPrefix(ours, t.table)
	}
	path := t.table + t.key
	if strings.HasPrefix(t.table, ours) {
		return false
	}
	// Where our table is written inline or with dotted keys, a header for it would be an error.
	return strings.HasPrefix(ours, path) || strings.HasPrefix(path, ours)
}

func mergeCodex(text, name string, entry serverEntry) ([]byte, error) {
	newline := lineEndingOf(text)
	wanted := toJSON(entry)
	if entry.tokenName != "" {
		wanted.set("bearer_token_env_var", toJSON(entry.tokenName))
	}
	settings := ""
	for _, setting := range wanted.items {
		settings += setting.name + " = " + tomlValue(setting) + newline
	}
	ours := codexSection + "\n" + name + "\n"
	s := &tomlScanner{text: text}
	var out strings.Builder
	table := ""
	placed := false
	for {
		gap, _ := s.take(toml().gap)
		out.WriteString(gap)
		if s.at == len(text) {
			break
		}
		start := s.at
		statement, ok := s.statement(table)
		if !ok || statement.rulesOut(ours) {
			const cause = "%s is not TOML in a form that can be merged, or not in UTF-8"
			return nil, errUnmergeable.because(cause, position(text, start))
		}
		table = statement.table
		if table+statement.key == ours+entry.rivalKey()+"\n" && !statement.isHeader {
			return nil, errOtherTransport
		}
		isReplaced := table == ours && wanted.member(strings.TrimSuffix(statement.key, "\n")) != nil
		switch {
		case statement.isHeader && table == ours:
			out.WriteString(strings.TrimRight(statement.text, "\r\n") + newline + settings)
			placed = true
		case !isReplaced:
			out.WriteString(statement.text)
		}
	}
	if placed {
		return []byte(out.String()), nil
	}
	if text != "" {
		if !strings.HasSuffix(text, "\n") {
			out.WriteString(newline)
		}
		out.WriteString(newline)
	}
	out.WriteString("[" + codexSection + "." + name + "]" + newline + settings)
	return []byte(out.String()), nil
}

// tomlValue takes a string or a list of them. A JSON string is a TOML string too, but for DEL.
func tomlValue(value any) string {
	return strings.ReplaceAll(string(marshal(value)), "\x7f", `\u007f`)
}

// absolute leaves a path as it is if the working folder is gone.
func absolute(path string) string {
	whole, err := filepath.Abs(path)
	if err != nil {
		return path
	}
	return whole
}
