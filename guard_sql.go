package main

import (
	"context"
	"database/sql/driver"
	"slices"
	"strconv"
	"strings"
)

// sqlText builds a statement and its arguments together, so that the two cannot drift apart.
type sqlText struct {
	*dialect
	text strings.Builder
	args []driver.Value
}

func (s *sqlText) write(parts ...string) {
	for _, part := range parts {
		s.text.WriteString(part)
	}
}

// bind writes a fragment in which every ? stands for the value.
func (s *sqlText) bind(fragment string, value driver.Value) {
	for {
		before, after, found := strings.Cut(fragment, "?")
		if s.write(before); !found {
			return
		}
		if s.args, fragment = append(s.args, value), after; s.numbered {
			s.write("$", strconv.Itoa(len(s.args)))
		} else {
			s.write("?")
		}
	}
}

// bindAll writes a list of placeholders.
func (s *sqlText) bindAll(placeholder string, values []driver.Value) {
	for i, value := range values {
		if i > 0 {
			s.write(", ")
		}
		s.bind(placeholder, value)
	}
}

// number gives a statement the dialect's placeholders.
func (d *dialect) number(sql string) string {
	s := &sqlText{dialect: d}
	s.bind(sql, nil)
	return s.text.String()
}

// sqlPart is part of a statement, with a ? for each of its arguments.
type sqlPart struct {
	text string
	args []driver.Value
}

func parameter(value driver.Value) sqlPart { return sqlPart{"?", []driver.Value{value}} }

// fillSQL puts the parts in place of {0}, {1} and {2}, which may come in any order and more than once.
func fillSQL(template string, parts ...sqlPart) (whole sqlPart) {
	var text strings.Builder
	for {
		before, after, found := strings.Cut(template, "{")
		if text.WriteString(before); !found {
			whole.text = text.String()
			return whole
		}
		part := parts[after[0]-'0']
		text.WriteString(part.text)
		whole.args, template = append(whole.args, part.args...), after[2:]
	}
}

func joinSQL(parts []sqlPart, separator string) (whole sqlPart) {
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i], whole.args = part.text, append(whole.args, part.args...)
	}
	whole.text = strings.Join(texts, separator)
	return whole
}

// sqlOf is fixed text, such as a quoted name.
func sqlOf(text string) sqlPart { return sqlPart{text: text} }

// eachTaking is text in which every ? takes the one value.
func eachTaking(text string, value driver.Value) sqlPart {
	return sqlPart{text, slices.Repeat([]driver.Value{value}, strings.Count(text, "?"))}
}

// concatSQL joins parts with nothing between them.
func concatSQL(parts ...sqlPart) sqlPart { return joinSQL(parts, "") }

func (l *link) queryPart(ctx context.Context, statement sqlPart) (resultSet, error) {
	return l.query(ctx, l.number(statement.text), statement.args...)
}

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

func tokenAt(tokens []sqlToken, i int) sqlToken {
	if i < 0 || i >= len(tokens) {
		return sqlToken{}
	}
	return tokens[i]
}

func (d *dialect) significantTokens(sql string) []sqlToken {
	return slices.DeleteFunc(d.tokenize(sql), func(token sqlToken) bool {
		return !token.unsure && (token.kind == tokenSpace || token.kind == tokenComment)
	})
}
