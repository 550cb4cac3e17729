package main

import (
	"database/sql/driver"
	"slices"
	"strconv"
	"strings"
)

// sqlPart is a statement or part of one, with a ? for each of its arguments. Text and arguments are built
// together, so that the two cannot drift apart. Every read goes through these functions, so each sizes its result
// first. Those that combine parts return arguments of their own, which the caller may change.
type sqlPart struct {
	text string
	args []driver.Value
}

// sqlOf is fixed text, such as a quoted name.
func sqlOf(text string) sqlPart { return sqlPart{text: text} }

func parameter(value driver.Value) sqlPart { return sqlPart{"?", []driver.Value{value}} }

// eachTaking is text in which every ? takes the one value.
func eachTaking(text string, value driver.Value) sqlPart {
	args := make([]driver.Value, countParameters(text))
	for i := range args {
		args[i] = value
	}
	return sqlPart{text, args}
}

// cutAtParameter is strings.Cut at the first ? that stands for a value. One in a quoted name or string does not.
// No string of ours escapes its quote with a backslash, and a doubled quote reads as two strings in a row.
func cutAtParameter(sql string) (before, after string, found bool) {
	var openQuote byte
	for i := range len(sql) {
		switch c := sql[i]; {
		case openQuote == 0 && c == '?':
			return sql[:i], sql[i+1:], true
		case openQuote == 0 && (c == '"' || c == '`' || c == '\''):
			openQuote = c
		case c == openQuote:
			openQuote = 0
		}
	}
	return sql, "", false
}

func countParameters(sql string) (count int) {
	for {
		_, after, found := cutAtParameter(sql)
		if !found {
			return count
		}
		count++
		sql = after
	}
}

// replaceParameters puts an expression in place of each ? that stands for a value.
func replaceParameters(sql, expression string) string {
	var text strings.Builder
	for {
		before, after, found := cutAtParameter(sql)
		text.WriteString(before)
		if !found {
			return text.String()
		}
		text.WriteString(expression)
		sql = after
	}
}

// fillSQL puts the parts in place of {0} to {9}, which may come in any order and more than once.
// A name may hold a brace, so it goes in a part and never in the template.
func fillSQL(template string, parts ...sqlPart) sqlPart {
	pieces := make([]sqlPart, 0, 16) // few enough to stay on the stack
	for {
		before, after, found := strings.Cut(template, "{")
		pieces = append(pieces, sqlOf(before))
		if !found {
			return concatSQL(pieces...)
		}
		pieces = append(pieces, parts[after[0]-'0'])
		template = after[len("0}"):]
	}
}

func joinSQL(parts []sqlPart, separator string) sqlPart {
	length, count := 0, 0
	for _, part := range parts {
		length += len(part.text) + len(separator)
		count += len(part.args)
	}
	var text strings.Builder
	text.Grow(length)
	args := make([]driver.Value, 0, count)
	for i, part := range parts {
		if i > 0 {
			text.WriteString(separator)
		}
		text.WriteString(part.text)
		args = append(args, part.args...)
	}
	return sqlPart{text.String(), args}
}

// concatSQL joins parts with nothing between them.
func concatSQL(parts ...sqlPart) sqlPart { return joinSQL(parts, "") }

// number gives a statement the dialect's placeholders.
func (d *dialect) number(sql string) string {
	count := strings.Count(sql, "?") // at most
	if !d.numbered || count == 0 {
		return sql
	}
	var text strings.Builder
	text.Grow(len(sql) + count*len(strconv.Itoa(count)))
	for ordinal := 1; ; ordinal++ {
		before, after, found := cutAtParameter(sql)
		text.WriteString(before)
		if !found {
			return text.String()
		}
		text.WriteByte('$')
		text.WriteString(strconv.Itoa(ordinal))
		sql = after
	}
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
	//lint:ignore U1000 only the extras read it
	spaced bool // see checkSaved
}

// name is a name without its quotes.
func (t sqlToken) name() string {
	if t.kind != tokenName {
		return ""
	}
	return t.unquoted()
}

func (t sqlToken) unquoted() string {
	if len(t.text) < 2 || !strings.ContainsAny(t.text[:1], "\"`['") {
		return t.text
	}
	quote, inner := t.text[:1], t.text[1:len(t.text)-1]
	if quote == "[" {
		return inner
	}
	return strings.ReplaceAll(inner, quote+quote, quote)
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
		afterE := tokenAt(tokens, len(tokens)-1).is("E") // which gives a PostgreSQL string its escapes
		token := d.firstToken(sql, afterE)
		tokens = append(tokens, token)
		sql = sql[len(token.text):]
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
		rest := strings.TrimLeftFunc(sql, func(r rune) bool { return r <= ' ' })
		return sqlToken{kind: tokenSpace, text: sql[:len(sql)-len(rest)]}
	case strings.HasPrefix(sql, "--") && (!isMySQL || len(sql) == 2 || sql[2] <= ' '), first == '#' && isMySQL:
		token := through(tokenComment, 1, "\n")
		token.unsure = strings.Contains(strings.TrimRight(token.text, "\r\n"), "\r")
		return token
	case strings.HasPrefix(sql, "/*"):
		token := through(tokenComment, 2, "*/")
		mayNest := strings.Contains(token.text[2:], "/*")
		mayRun := strings.HasPrefix(sql, "/*!") || strings.HasPrefix(sql, "/*M!")
		token.unsure = token.unsure || mayNest || mayRun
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
		quoteFollows := i+1 < len(sql) && sql[i+1] == sql[0]
		switch {
		case sql[i] == '\\':
			unsure = unsure || quoteFollows && kind == tokenLiteral
			if escapes {
				i++
			}
		case sql[i] == sql[0] && quoteFollows:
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

// parameters is a list of placeholders, one for each value.
func parameters(values []driver.Value) sqlPart {
	return sqlPart{strings.TrimSuffix(strings.Repeat("?, ", len(values)), ", "), values}
}
