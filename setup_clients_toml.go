package main

import (
	"regexp"
	"strings"
	"sync"
)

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
