//go:build !minimal

package main

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// yamlReader reads the YAML of front matter: block and flow maps and lists, plain, quoted and block
// strings, and comments. It refuses the rest, such as anchors and tags, with the line's number.
type yamlReader struct {
	text      string
	at, depth int
	firstLine int
	err       error
}

// frontMatter splits off the YAML between two fences, each of whose lines starts with the prefix.
// Blank lines may come first.
func frontMatter(text, prefix string) (header jsonValue, body string, err error) {
	const maxHeaderBytes = 256 << 10
	if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
		return header, "", errors.New("it is not UTF-8 text")
	}
	lines := strings.Split(text, "\n")
	opened := -1 // the line of the first fence
	size := 0
	for i, line := range lines {
		bare, isMarked := strings.CutPrefix(line, prefix)
		if prefix != "" {
			bare = strings.TrimPrefix(bare, " ")
		}
		lines[i] = bare
		if opened >= 0 {
			size += len(line)
		}
		isFence := isMarked && strings.TrimRight(bare, " \t") == "---"
		switch {
		case size > maxHeaderBytes:
			return header, "", fmt.Errorf("line %d: the header is over the limit of 256 KiB", i+1)
		case isFence && opened >= 0:
			header, err = parseYAML(strings.Join(lines[opened+1:i], "\n")+"\n", opened+2)
			afterFence := strings.SplitN(text+"\n", "\n", i+2)[i+1]
			return header, afterFence, err
		case isFence:
			opened = i
		case strings.TrimSpace(line) == "":
		case opened < 0:
			return header, text, nil
		case !isMarked:
			return header, "", fmt.Errorf("line %d: a line of the header must start with %s", i+1, prefix)
		}
	}
	if opened >= 0 {
		err = fmt.Errorf("line %d: the front matter has no closing ---", opened+1)
	}
	return header, text, err
}

func parseYAML(text string, firstLine int) (jsonValue, error) {
	r := &yamlReader{text: text, firstLine: firstLine}
	value := r.block(-1, false)
	r.skip()
	if r.at < len(r.text) {
		r.fail("this line does not fit the indentation before it")
	}
	return value, r.err
}

// fail also ends the input, so that every loop stops.
func (r *yamlReader) fail(format string, args ...any) {
	if r.err == nil {
		read := strings.TrimRight(r.text[:min(r.at+1, len(r.text))], "\n")
		r.err = fmt.Errorf("line %d: %s", r.firstLine+strings.Count(read, "\n"), fmt.Sprintf(format, args...))
	}
	r.at = len(r.text)
}

const (
	yamlDoubleQuoted = `"(?:[^"\\]|\\.)*"`
	yamlSingleQuoted = `'(?:[^']|'')*'`
	yamlPlainKey     = `[^\s"'\[\]{}#&*!|>%@` + "`" + `](?:[^\s:]|:\S|[ \t]+[^\s#:])*`
)

func (r *yamlReader) peek(ahead int) byte {
	if r.at+ahead >= len(r.text) {
		return 0
	}
	return r.text[r.at+ahead]
}

func isYAMLSpace(c byte) bool { return c == 0 || c == ' ' || c == '\t' || c == '\n' }

func (r *yamlReader) line() string {
	line, _, _ := strings.Cut(r.text[r.at:], "\n")
	return line
}

// skip passes over spaces and comments, and reports whether it reached a new line.
func (r *yamlReader) skip() (newLine bool) {
	for ; r.at < len(r.text); r.at++ {
		if r.peek(0) == '#' && (r.at == 0 || isYAMLSpace(r.text[r.at-1])) {
			r.at += len(r.line())
		}
		if !isYAMLSpace(r.peek(0)) {
			return newLine
		}
		newLine = newLine || r.peek(0) == '\n'
	}
	return true
}

// column is -1 at the end.
func (r *yamlReader) column() int {
	before := r.text[strings.LastIndexByte(r.text[:r.at], '\n')+1 : r.at]
	if strings.Contains(before, "\t") && strings.TrimSpace(before) == "" && r.at < len(r.text) {
		r.fail("a tab cannot indent")
	}
	if r.at >= len(r.text) {
		return -1
	}
	return len(before)
}

func (r *yamlReader) atItem() bool { return r.peek(0) == '-' && isYAMLSpace(r.peek(1)) }

var yamlKey = lazyPattern(
	`^(?:` + yamlDoubleQuoted + `|` + yamlSingleQuoted + `|` + yamlPlainKey + `)[ \t]*:(?:[ \t]|$)`)

func (r *yamlReader) nest() func() {
	r.depth++
	if r.depth > maxNesting/2 {
		r.fail("the nesting is over the limit of %d", maxNesting/2)
	}
	return func() { r.depth-- }
}

// block reads the value of a key, or of a list's item, that stands at the parent's column.
func (r *yamlReader) block(parent int, afterKey bool) jsonValue {
	defer r.nest()()
	onKeysLine := !r.skip() && afterKey
	column := r.column()
	// A key's list may stand at the key's own column.
	isInside := column > parent || column == parent && afterKey && r.atItem()
	if column < 0 || !isInside {
		return jsonValue{}
	}
	isList, isMap := r.atItem(), yamlKey().MatchString(r.line())
	if !isList && !isMap {
		value := r.value(parent, false)
		if !r.skip() {
			r.fail("something follows the value; put all of it in quotes")
		}
		return value
	}
	if onKeysLine {
		r.fail(`a value that holds ": " or starts with "- " needs quotes`)
	}
	if isList {
		return r.blockList(column)
	}
	return r.blockMap(column)
}

func (r *yamlReader) blockList(column int) jsonValue {
	list := jsonList()
	for r.column() == column && r.atItem() {
		r.at++
		list.items = append(list.items, r.block(column, false))
		r.skip()
	}
	return list
}

func (r *yamlReader) blockMap(column int) jsonValue {
	record := jsonRecord()
	seen := map[string]bool{}
	for r.column() == column && !r.atItem() {
		if !yamlKey().MatchString(r.line()) {
			r.fail("a key and a colon were expected")
			break
		}
		name := r.key(seen, false)
		record.items = append(record.items, r.block(column, true).named(name))
		r.skip()
	}
	return record
}

func (r *yamlReader) key(seen map[string]bool, inFlow bool) string {
	key := r.value(len(r.text), inFlow)
	r.skip()
	switch {
	case r.peek(0) != ':' || key.kind >= jsonArray || key.text == "<<":
		r.fail("a plain key and a colon were expected")
	case seen[key.text]:
		r.fail("the key %s appears twice", quoteName(key.text))
	default:
		r.at++
	}
	seen[key.text] = true
	return key.text
}

func (r *yamlReader) value(parent int, inFlow bool) jsonValue {
	switch first := r.peek(0); {
	case first == '[' || first == '{':
		return r.flow()
	case first == '"' || first == '\'':
		return textMember("", r.quoted())
	case (first == '|' || first == '>') && !inFlow:
		return textMember("", r.blockString(parent))
	case strings.IndexByte("&*!%@`|>]},\x00", first) >= 0 || first == '?' && isYAMLSpace(r.peek(1)):
		r.fail("a value cannot start with %q here; "+
			"anchors, aliases and tags are not supported, and other text needs quotes", first)
		return jsonValue{}
	}
	return jsonValue{scalar: yamlScalar(r.plain(parent, inFlow))}
}

// yamlScalar gives the meaning of text that has no quotes.
func yamlScalar(text string) scalar {
	if _, isNumber := parseDecimal(text); isNumber {
		return numberScalar(text)
	}
	switch strings.ToLower(text) {
	case "true":
		return boolScalar(true)
	case "false":
		return boolScalar(false)
	case "null", "~":
		return scalar{}
	}
	return stringScalar(text)
}

// plain folds the further lines that are indented beyond the parent.
func (r *yamlReader) plain(parent int, inFlow bool) string {
	var text strings.Builder
	for {
		start := r.at
		for !r.atPlainEnd(inFlow) {
			r.at++
		}
		end := r.at
		text.WriteString(strings.TrimRight(r.text[start:end], " \t"))
		hasNextLine := r.peek(0) == '\n' && !inFlow && r.skip()
		if !hasNextLine || r.column() <= parent || strings.Contains(r.text[end:r.at], "#") {
			if r.err == nil {
				r.at = end
			}
			return text.String()
		}
		text.WriteString(folded(r.text[end:r.at]))
	}
}

func (r *yamlReader) atPlainEnd(inFlow bool) bool {
	isFlowMark := func(c byte) bool { return inFlow && strings.IndexByte(",[]{}", c) >= 0 }
	c, next := r.peek(0), r.peek(1)
	endsKey := c == ':' && (isYAMLSpace(next) || isFlowMark(next))
	startsComment := isYAMLSpace(c) && next == '#'
	return c == 0 || c == '\n' || endsKey || startsComment || isFlowMark(c)
}

// folded is what the space between two lines of text stands for.
func folded(gap string) string { return cmp.Or(strings.Repeat("\n", strings.Count(gap, "\n")-1), " ") }

func (r *yamlReader) flow() jsonValue {
	defer r.nest()()
	opened := r.at
	collection, closer := jsonList(), byte(']')
	if r.peek(0) == '{' {
		collection, closer = jsonRecord(), '}'
	}
	seen := map[string]bool{}
	for r.at++; r.err == nil; r.at++ {
		r.skip()
		switch {
		case r.peek(0) == closer || r.peek(0) == 0:
		case collection.kind == jsonObject:
			collection.items = append(collection.items, r.flowMember(seen))
		default:
			collection.items = append(collection.items, r.value(0, true))
		}
		r.skip()
		if r.peek(0) == closer {
			r.at++
			return collection
		}
		if r.peek(0) != ',' {
			if r.peek(0) == 0 {
				r.at = opened
			}
			r.fail("a comma or %c was expected", closer)
		}
	}
	r.at = len(r.text)
	return collection
}

// flowMember takes a key with no value as null.
func (r *yamlReader) flowMember(seen map[string]bool) jsonValue {
	name := r.key(seen, true)
	r.skip()
	if r.peek(0) == ',' || r.peek(0) == '}' {
		return jsonValue{name: name}
	}
	return r.value(0, true).named(name)
}

func (r *yamlReader) quoted() string {
	var text strings.Builder
	quote, opened := r.peek(0), r.at
	for r.at++; r.at < len(r.text); {
		rest := r.text[r.at:]
		gap := rest[:len(rest)-len(strings.TrimLeft(rest, " \t\n"))]
		switch {
		case strings.Contains(gap, "\n"):
			text.WriteString(folded(gap))
			r.at += len(gap)
		case gap != "":
			text.WriteString(gap)
			r.at += len(gap)
		case quote == '\'' && strings.HasPrefix(rest, "''"),
			quote == '"' && (strings.HasPrefix(rest, `\/`) || strings.HasPrefix(rest, `\ `)):
			text.WriteByte(rest[1])
			r.at += 2
		case rest[0] == quote:
			r.at++
			return text.String()
		case quote == '"' && strings.HasPrefix(rest, "\\\n"):
			r.at += len(rest) - len(strings.TrimLeft(rest[2:], " \t"))
		case quote == '"' && rest[0] == '\\':
			char, _, tail, err := strconv.UnquoteChar(rest, '"')
			if err != nil || char == 0 || allDigits(rest[1:2]) {
				r.fail("that backslash is no escape; use single quotes, or write two")
				return ""
			}
			text.WriteRune(char)
			r.at = len(r.text) - len(tail)
		default:
			text.WriteByte(rest[0])
			r.at++
		}
	}
	r.at = opened
	r.fail("a quote is never closed")
	return ""
}

var blockHeader = lazyPattern(`^([|>])([+-]?)([1-9]?)([+-]?)(?:[ \t]+#.*|[ \t]*)$`)

// blockString stops at the end of its last line.
func (r *yamlReader) blockString(parent int) string {
	header := blockHeader().FindStringSubmatch(r.line())
	if header == nil {
		r.fail("only a comment may follow | or >")
		return ""
	}
	folds, indentDigit, chomping := header[1] == ">", header[3], header[2]+header[4]
	indent := 0 // until the first line sets it
	if indentDigit != "" {
		indent = max(parent, 0) + int(indentDigit[0]-'0')
	}
	var text strings.Builder
	var breaks int
	var wasIndented bool
	for r.at += len(r.line()); r.at+1 < len(r.text); r.at += len(r.line()) {
		r.at++
		line := r.line()
		spaces := len(line) - len(strings.TrimLeft(line, " "))
		if spaces == len(line) && (indent == 0 || spaces <= indent) {
			breaks++
			continue
		}
		indent = cmp.Or(indent, spaces)
		if spaces < indent || spaces <= parent {
			r.at--
			break
		}
		isIndented := isYAMLSpace(line[indent])
		gap := strings.Repeat("\n", breaks)
		if text.Len() > 0 && folds && !isIndented && !wasIndented {
			gap = folded(gap)
		}
		text.WriteString(gap)
		text.WriteString(line[indent:])
		breaks = 1
		wasIndented = isIndented
	}
	switch {
	case chomping == "+":
		text.WriteString(strings.Repeat("\n", breaks))
	case chomping == "" && text.Len() > 0:
		text.WriteByte('\n')
	}
	return text.String()
}
