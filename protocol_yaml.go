package main

import (
	"cmp"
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

// frontMatter splits off the YAML between two fences, each of whose lines starts with the prefix. Blank lines may come first.
func frontMatter(text, prefix string) (header jsonValue, body string, err error) {
	lines, opened, size := strings.Split(text, "\n"), -1, 0
	if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
		return header, "", fmt.Errorf("it is not UTF-8 text")
	}
	for i, line := range lines {
		bare, isMarked := strings.CutPrefix(line, prefix)
		if lines[i] = bare; opened >= 0 {
			size += len(line)
		}
		if prefix != "" {
			lines[i] = strings.TrimPrefix(bare, " ")
		}
		switch isFence := isMarked && strings.TrimRight(lines[i], " \t") == "---"; {
		case size > 256<<10:
			return header, "", fmt.Errorf("line %d: the header is over the limit of 256 KiB", i+1)
		case isFence && opened >= 0:
			header, err = parseYAML(strings.Join(lines[opened+1:i], "\n")+"\n", opened+2)
			return header, strings.SplitN(text+"\n", "\n", i+2)[i+1], err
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
	if r.skip(); r.at < len(r.text) {
		r.fail("this line does not fit the indentation before it")
	}
	return value, r.err
}

// fail also ends the input, so that every loop stops.
func (r *yamlReader) fail(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf("line %d: %s", r.firstLine+strings.Count(strings.TrimRight(r.text[:min(r.at+1, len(r.text))], "\n"), "\n"), fmt.Sprintf(format, args...))
	}
	r.at = len(r.text)
}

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

var yamlKey = lazyPattern(`^(?:"(?:[^"\\]|\\.)*"|'(?:[^']|'')*'|[^\s"'\[\]{}#&*!|>%@` + "`" + `](?:[^\s:]|:\S|[ \t]+[^\s#:])*)[ \t]*:(?:[ \t]|$)`)

func (r *yamlReader) nest() func() {
	if r.depth++; r.depth > maxNesting/2 {
		r.fail("the nesting is over the limit of %d", maxNesting/2)
	}
	return func() { r.depth-- }
}

// block reads the value of a key, or of a list's item, that stands at the parent's column.
func (r *yamlReader) block(parent int, afterKey bool) jsonValue {
	defer r.nest()()
	sameLine := !r.skip() && afterKey
	column := r.column()
	if column < parent || column < 0 || column == parent && !(afterKey && r.atItem()) {
		return jsonValue{}
	}
	isList, isMap := r.atItem(), yamlKey().MatchString(r.line())
	if !isList && !isMap {
		value := r.value(parent, false)
		if !r.skip() {
			r.fail("something follows the value; put all of it in quotes")
		}
		return value
	} else if sameLine {
		r.fail(`a value that holds ": " or starts with "- " needs quotes`)
	}
	collection, seen := choose(isList, jsonList(), jsonRecord()), map[string]bool{}
	for ; r.column() == column && r.atItem() == isList; r.skip() {
		if isList {
			r.at++
			collection.items = append(collection.items, r.block(column, false))
		} else if !yamlKey().MatchString(r.line()) {
			r.fail("a key and a colon were expected")
		} else {
			name := r.key(seen, false)
			collection.items = append(collection.items, r.block(column, true).named(name))
		}
	}
	return collection
}

func (r *yamlReader) key(seen map[string]bool, inFlow bool) string {
	key := r.value(len(r.text), inFlow)
	if r.skip(); r.peek(0) != ':' || key.kind >= jsonArray || key.text == "<<" {
		r.fail("a plain key and a colon were expected")
	} else if seen[key.text] {
		r.fail("the key %s appears twice", quoteName(key.text))
	} else {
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
		r.fail("a value cannot start with %q here; anchors, aliases and tags are not supported, and other text needs quotes", first)
		return jsonValue{}
	}
	text := r.plain(parent, inFlow)
	if _, isNumber := parseDecimal(text); isNumber {
		return jsonValue{scalar: numberScalar(text)}
	} else if lower := strings.ToLower(text); lower == "true" || lower == "false" {
		return jsonValue{scalar: boolScalar(lower == "true")}
	} else if lower == "null" || text == "~" {
		return jsonValue{}
	}
	return textMember("", text)
}

// plain folds the further lines that are indented beyond the parent.
func (r *yamlReader) plain(parent int, inFlow bool) string {
	var text strings.Builder
	for {
		start := r.at
		for c := r.peek(0); c != 0 && c != '\n'; c = r.peek(0) {
			if c == ':' && (isYAMLSpace(r.peek(1)) || inFlow && strings.IndexByte(",[]{}", r.peek(1)) >= 0) || isYAMLSpace(c) && r.peek(1) == '#' || inFlow && strings.IndexByte(",[]{}", c) >= 0 {
				break
			}
			r.at++
		}
		text.WriteString(strings.TrimRight(r.text[start:r.at], " \t"))
		end := r.at
		if r.peek(0) != '\n' || inFlow || !r.skip() || r.column() <= parent || strings.Contains(r.text[end:r.at], "#") {
			if r.err == nil {
				r.at = end
			}
			return text.String()
		}
		text.WriteString(folded(r.text[end:r.at]))
	}
}

// folded is what the space between two lines of text stands for.
func folded(gap string) string { return cmp.Or(strings.Repeat("\n", strings.Count(gap, "\n")-1), " ") }

func (r *yamlReader) flow() jsonValue {
	defer r.nest()()
	collection, closer, seen, opened := jsonList(), byte(']'), map[string]bool{}, r.at
	if r.peek(0) == '{' {
		collection, closer = jsonRecord(), '}'
	}
	for r.at++; r.err == nil; r.at++ {
		if r.skip(); r.peek(0) != closer && r.peek(0) != 0 {
			item := jsonValue{}
			if closer == '}' {
				item.name = r.key(seen, true)
				r.skip()
			}
			if closer == ']' || r.peek(0) != ',' && r.peek(0) != closer {
				item = r.value(0, true).named(item.name)
			}
			collection.items = append(collection.items, item)
		}
		if r.skip(); r.peek(0) == closer {
			r.at++
			return collection
		} else if r.peek(0) != ',' {
			if r.peek(0) == 0 {
				r.at = opened
			}
			r.fail("a comma or %c was expected", closer)
		}
	}
	r.at = len(r.text)
	return collection
}

func (r *yamlReader) quoted() string {
	var text strings.Builder
	quote, opened := r.peek(0), r.at
	for r.at++; r.at < len(r.text); {
		rest := r.text[r.at:]
		switch gap := rest[:len(rest)-len(strings.TrimLeft(rest, " \t\n"))]; {
		case strings.Contains(gap, "\n"):
			text.WriteString(folded(gap))
			r.at += len(gap)
		case gap != "":
			text.WriteString(gap)
			r.at += len(gap)
		case quote == '\'' && strings.HasPrefix(rest, "''"), quote == '"' && (strings.HasPrefix(rest, `\/`) || strings.HasPrefix(rest, `\ `)):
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
	indent, breaks, wasIndented := 0, 0, false
	if header[3] != "" {
		indent = max(parent, 0) + int(header[3][0]-'0')
	}
	var text strings.Builder
	for r.at += len(r.line()); r.at+1 < len(r.text); r.at += len(r.line()) {
		r.at++
		line := r.line()
		spaces := len(line) - len(strings.TrimLeft(line, " "))
		if spaces == len(line) && (indent == 0 || spaces <= indent) {
			breaks++
			continue
		} else if indent = cmp.Or(indent, spaces); spaces < indent || spaces <= parent {
			r.at--
			break
		}
		isIndented := isYAMLSpace(line[indent])
		if text.Len() > 0 && header[1] == ">" && !isIndented && !wasIndented {
			text.WriteString(folded(strings.Repeat("\n", breaks)))
		} else {
			text.WriteString(strings.Repeat("\n", breaks))
		}
		text.WriteString(line[indent:])
		breaks, wasIndented = 1, isIndented
	}
	kept := map[string]int{"+": breaks, "": min(text.Len(), 1)}[header[2]+header[4]]
	return text.String() + strings.Repeat("\n", kept)
}
