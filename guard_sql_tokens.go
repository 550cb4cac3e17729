package main

import (
	"slices"
	"strings"
)

type tokenKind uint8

const (
	tokenMark tokenKind = iota // an operator or punctuation
	tokenSpace
	tokenComment
	tokenName
	tokenLiteral
	tokenParameter // :name
)

type sqlToken struct {
	kind tokenKind
	text string
	// unsure marks a token whose end depends on a session's settings, or that has none.
	unsure bool
	spaced bool // see checkSaved
}

// name is a name without its quotes.
func (t sqlToken) name() string {
	if t.kind != tokenName {
		return ""
	}
	return strings.Trim(t.text, "\"`[]")
}

func (t sqlToken) is(word string) bool { return strings.EqualFold(t.text, word) }

var (
	sqlWord     = lazyPattern(`^[\w$\x{80}-\x{10FFFF}]+`)
	sqlNumber   = lazyPattern(`^\.?\d(?:[eE][+-]\d|[\w.])*`)
	dollarQuote = lazyPattern(`^\$(?:[A-Za-z_\x{80}-\x{10FFFF}][\w\x{80}-\x{10FFFF}]*)?\$`)
)

// tokenize splits SQL as the engine would, far enough to tell names from literals and comments.
func (d *dialect) tokenize(sql string) (tokens []sqlToken) {
	for sql != "" {
		token := d.firstToken(sql, len(tokens) > 0 && tokens[len(tokens)-1].is("E"))
		tokens, sql = append(tokens, token), sql[len(token.text):]
	}
	return tokens
}

// says reports whether a statement has these words in a row, whatever space or comments
// lie between them, and not merely inside a string, a name or a comment.
func (d *dialect) says(sql, words string) bool {
	isBlank := func(t sqlToken) bool { return t.kind == tokenSpace || t.kind == tokenComment }
	same := func(a, b sqlToken) bool { return a.is(b.text) }
	tokens := slices.DeleteFunc(d.tokenize(sql), isBlank)
	wanted := slices.DeleteFunc(d.tokenize(words), isBlank)
	for ; len(tokens) >= len(wanted); tokens = tokens[1:] {
		if slices.EqualFunc(tokens[:len(wanted)], wanted, same) {
			return true
		}
	}
	return false
}

func (d *dialect) firstToken(sql string, afterE bool) sqlToken {
	through := func(kind tokenKind, from int, end string) sqlToken {
		if length := strings.Index(sql[from:], end); length >= 0 {
			return sqlToken{kind: kind, text: sql[:from+length+len(end)]}
		}
		return sqlToken{kind: kind, text: sql, unsure: end != "\n"}
	}
	isMySQL, isPostgres := d.engine == engineMySQL, d.engine == enginePostgres
	switch first := sql[0]; {
	case first <= ' ':
		return sqlToken{kind: tokenSpace, text: sql[:len(sql)-len(strings.TrimLeftFunc(sql, func(r rune) bool { return r <= ' ' }))]}
	case strings.HasPrefix(sql, "--") && (!isMySQL || len(sql) == 2 || sql[2] <= ' '), first == '#' && isMySQL:
		token := through(tokenComment, 1, "\n")
		token.unsure = strings.Contains(strings.TrimRight(token.text, "\r\n"), "\r")
		return token
	case strings.HasPrefix(sql, "/*"):
		token := through(tokenComment, 2, "*/")
		token.unsure = token.unsure || strings.Contains(token.text[2:], "/*") || strings.HasPrefix(sql, "/*!") || strings.HasPrefix(sql, "/*M!") // it nests, or it runs
		return token
	case first == '\'' || first == '"' && isMySQL:
		return quotedToken(tokenLiteral, sql, isMySQL || isPostgres && afterE)
	case first == '"' || first == '`' && !isPostgres:
		return quotedToken(tokenName, sql, false)
	case first == '[' && d.engine == engineSQLite:
		return through(tokenName, 1, "]")
	case first == '$' && isPostgres && dollarQuote().MatchString(sql):
		tag := dollarQuote().FindString(sql)
		return through(tokenLiteral, len(tag), tag)
	case strings.HasPrefix(sql, "::"):
		return sqlToken{text: "::"}
	case first == ':' && isIdentifier(sqlWord().FindString(sql[1:])):
		return sqlToken{kind: tokenParameter, text: ":" + sqlWord().FindString(sql[1:])}
	case sqlNumber().MatchString(sql):
		return sqlToken{kind: tokenLiteral, text: sqlNumber().FindString(sql)}
	case sqlWord().MatchString(sql):
		return sqlToken{kind: tokenName, text: sqlWord().FindString(sql)}
	}
	return sqlToken{text: sql[:1]}
}

func quotedToken(kind tokenKind, sql string, escapes bool) sqlToken {
	unsure := false
	for i := 1; i < len(sql); i++ {
		isDoubled := i+1 < len(sql) && sql[i+1] == sql[0]
		switch {
		case sql[i] == '\\':
			if unsure = unsure || isDoubled && kind == tokenLiteral; escapes {
				i++
			}
		case sql[i] == sql[0] && isDoubled:
			i++
		case sql[i] == sql[0]:
			return sqlToken{kind: kind, text: sql[:i+1], unsure: unsure}
		}
	}
	return sqlToken{kind: kind, text: sql, unsure: true}
}

// redact leaves of another session's statement only its shape: no literal, comment or hidden name.
func (d *dialect) redact(sql string, hidden []string) string {
	var out strings.Builder
	for _, token := range d.tokenize(sql) {
		switch {
		case token.unsure:
			return strings.TrimSpace(out.String() + "…")
		case token.kind == tokenLiteral || token.kind == tokenName && containsFold(hidden, token.name()):
			out.WriteString("?")
		case token.kind != tokenComment && token.kind != tokenSpace:
			out.WriteString(token.text)
		case !strings.HasSuffix(out.String(), " "):
			out.WriteString(" ")
		}
	}
	return strings.TrimSpace(out.String())
}
