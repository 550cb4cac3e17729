//go:build !minimal

package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"math"
	"slices"
	"strings"
)

// This file writes JSON for people: a new file as they would lay it out, and a change to one of theirs in place.

const jsonLineWidth = 116

func lineEndingOf(text string) string {
	if strings.Contains(text, "\r\n") {
		return "\r\n"
	}
	return "\n"
}

// readableJSON keeps on one line whatever fits there, as a person would write it.
func readableJSON(v jsonValue) []byte { return []byte(layOutJSON(v, "", 0) + "\n") }

// layOutJSON spreads a value over lines if it is longer than room.
func layOutJSON(v jsonValue, indent string, room int) string {
	isContainer := v.kind == jsonArray || v.kind == jsonObject
	if !isContainer || len(v.items) == 0 {
		return escapeUnseen(string(v.appendTo(nil, false)))
	}
	opener, closer, padding := "[", "]", ""
	if v.kind == jsonObject {
		opener, closer, padding = "{", "}", " "
	}
	inner := indent + "  "
	var parts []string
	for _, item := range v.items {
		label := ""
		if v.kind == jsonObject {
			label = stringScalar(item.name).String() + ": "
		}
		parts = append(parts, label+layOutJSON(item, inner, jsonLineWidth-len(indent)-len(label)))
	}
	line := opener + padding + joinNames(parts) + padding + closer
	if len(line) <= room && !strings.Contains(line, "\n") {
		return line
	}
	return opener + "\n" + inner + strings.Join(parts, ",\n"+inner) + "\n" + indent + closer
}

// VS Code and Cursor write JSON with comments and trailing commas.
var (
	stringOrComment   = lazyPattern(`"(?:\\.|[^"\\])*"|//[^\r\n]*|/\*(?s:.*?)\*/`)
	stringOrLastComma = lazyPattern(`"(?:\\.|[^"\\])*"|[\[{,]\s*,|,\s*[\]}]`)
)

// withoutComments has spaces for the comments and the trailing commas, so that all else keeps its place.
func withoutComments(text []byte) []byte {
	if json.Valid(text) { // which is many times quicker to find out
		return text
	}
	text = stringOrComment().ReplaceAllFunc(text, func(found []byte) []byte {
		if found[0] == '"' {
			return found
		}
		blank := bytes.Clone(found)
		for i, c := range blank {
			if c != '\n' {
				blank[i] = ' '
			}
		}
		return blank
	})
	return stringOrLastComma().ReplaceAllFunc(text, func(found []byte) []byte {
		if found[0] != ',' || found[len(found)-1] == ',' { // a string, or a comma that follows no value
			return found
		}
		return append([]byte(" "), found[1:]...)
	})
}

// editJSON makes a sound file hold the wanted document. All that has the same value in both stays byte for byte,
// as do the order of keys, comments and a byte order mark. What is new gets the file's indent and line ends.
func editJSON(file []byte, wanted jsonValue) []byte {
	body := withoutBOM(file)
	e := jsonEditor{text: string(body), plain: string(withoutComments(body)), indent: "  "}
	e.newline = lineEndingOf(e.text)
	e.isOneLine = !strings.Contains(strings.TrimSpace(e.text), "\n")
	if found := firstIndent().FindStringSubmatch(e.plain); found != nil {
		e.indent = found[1]
	}
	root := readSpan(&jsonWalker{text: e.plain, room: math.MaxInt, nesting: storedNesting}, false)
	mark := string(file[:len(file)-len(body)])
	return []byte(mark + e.text[:root.start] + e.edited(root, wanted) + e.text[root.end:])
}

var firstIndent = lazyPattern(`(?m)^([ \t]+)"`)

type jsonEditor struct {
	text      string
	plain     string // the text without its comments
	newline   string
	indent    string // of one level
	isOneLine bool
}

// jsonSpan is a value and its place in the text.
type jsonSpan struct {
	value      jsonValue
	head       int // where its key starts, or else the value
	start, end int
	items      []jsonSpan
}

func readSpan(w *jsonWalker, hasKey bool) (span jsonSpan) {
	w.peek()
	span.head = w.at
	name := ""
	if hasKey {
		name = w.string()
	}
	opener := w.peek()
	span.start = w.at
	if opener != '{' && opener != '[' {
		span.value = w.value(1).named(name)
		span.end = w.at
		return span
	}
	span.value = jsonList().named(name)
	if opener == '{' {
		span.value.kind = jsonObject
	}
	w.at++
	for w.peek() != '}' && w.peek() != ']' {
		item := readSpan(w, opener == '{')
		span.items = append(span.items, item)
		span.value.items = append(span.value.items, item.value)
	}
	w.at++
	span.end = w.at
	return span
}

// edited gives the text that takes the place of a value.
func (e *jsonEditor) edited(old jsonSpan, wanted jsonValue) string {
	written := e.text[old.start:old.end]
	if sameJSON(old.value, wanted) {
		return written
	}
	hasComments := written != e.plain[old.start:old.end]
	staysAContainer := wanted.kind >= jsonArray && wanted.kind == old.value.kind
	hasALayout := len(old.items) > 0 || hasComments
	if !staysAContainer || !hasALayout || len(wanted.items) == 0 {
		return e.replaced(old, wanted)
	}
	items := pairItems(old, wanted)
	if hasComments && !keepsEveryItem(old, items) { // the comments beside an item would go with it
		return e.replaced(old, wanted)
	}
	text := e.joined(old, items)
	room := e.roomFor(old)
	fittedItsLine := !strings.Contains(written, "\n") && len(written) <= room
	if fittedItsLine && len(text) > room && !hasComments && len(items) > len(old.items) {
		return e.replaced(old, wanted)
	}
	return text
}

// replaced lays a value out afresh, after the comments that were inside the old one.
func (e *jsonEditor) replaced(old jsonSpan, wanted jsonValue) string {
	indent := e.indentAt(old.head)
	kept := ""
	for _, found := range stringOrComment().FindAllString(e.text[old.start:old.end], -1) {
		if found[0] != '"' {
			kept += found + e.newline + indent
		}
	}
	isWholeFile := strings.TrimSpace(e.plain[:old.start]) == ""
	if isWholeFile {
		return kept + e.laidOut(wanted, indent, 0)
	}
	return kept + e.laidOut(wanted, indent, e.roomFor(old))
}

// roomFor is how long a value may be, and still fit on the line that it starts in.
func (e *jsonEditor) roomFor(old jsonSpan) int {
	if e.isOneLine {
		return math.MaxInt
	}
	return jsonLineWidth - len(e.lineBefore(old.start))
}

func (e *jsonEditor) lineBefore(at int) string {
	return e.text[strings.LastIndexByte(e.text[:at], '\n')+1 : at]
}

func (e *jsonEditor) indentAt(at int) string {
	line := e.lineBefore(at)
	return line[:len(line)-len(strings.TrimLeft(line, " \t"))]
}

func (e *jsonEditor) laidOut(v jsonValue, indent string, room int) string {
	if e.isOneLine {
		return escapeUnseen(string(v.appendTo(nil, false)))
	}
	lines := strings.Split(layOutJSON(v, "", room), "\n")
	for i, line := range lines[1:] {
		content := strings.TrimLeft(line, " ")
		depth := (len(line) - len(content)) / 2
		lines[i+1] = indent + strings.Repeat(e.indent, depth) + content
	}
	return strings.Join(lines, e.newline)
}

// pairedItem is an item of the edited container, and the place of the old one that it continues.
type pairedItem struct {
	wanted jsonValue
	old    int // or isNewItem
}

const isNewItem = -1

func keepsEveryItem(old jsonSpan, items []pairedItem) bool {
	for i := range old.items {
		if i >= len(items) || items[i].old != i {
			return false
		}
	}
	return true
}

func pairItems(old jsonSpan, wanted jsonValue) []pairedItem {
	if wanted.kind == jsonObject {
		return pairMembers(old, wanted)
	}
	// An item of a list is known by its name, or else by its value, or else by its place.
	identity := func(v jsonValue) string { return cmp.Or(v.get("name").text, v.canonicalHash()) }
	places := map[string][]int{}
	for i, item := range old.items {
		key := identity(item.value)
		places[key] = append(places[key], i)
	}
	items := make([]pairedItem, len(wanted.items))
	isTaken := make([]bool, len(old.items))
	for i, item := range wanted.items {
		items[i] = pairedItem{item, isNewItem}
		key := identity(item)
		if free := places[key]; len(free) > 0 {
			items[i].old = free[0]
			isTaken[free[0]] = true
			places[key] = free[1:]
		}
	}
	for i := range min(len(items), len(old.items)) {
		if items[i].old == isNewItem && !isTaken[i] {
			items[i].old = i
		}
	}
	return items
}

// pairMembers keeps the old order, and puts new members last.
func pairMembers(old jsonSpan, wanted jsonValue) (items []pairedItem) {
	unplaced := wanted.byName()
	for i, member := range old.value.items {
		if successor, stays := unplaced[member.name]; stays {
			items = append(items, pairedItem{successor, i})
			delete(unplaced, member.name)
		}
	}
	for _, member := range wanted.items {
		if _, isNew := unplaced[member.name]; isNew {
			items = append(items, pairedItem{member, isNewItem})
		}
	}
	return items
}

// joined writes a container's items, each after what stood before it.
func (e *jsonEditor) joined(old jsonSpan, items []pairedItem) string {
	remarks, closing, hasLastComma := e.ending(old)
	space, indent := e.spacing(old, remarks != "")
	var out strings.Builder
	out.WriteByte(e.text[old.start])
	for i, item := range items {
		isPastTheOld := i >= len(old.items)
		switch {
		case i == 0 && len(old.items) > 0:
			out.WriteString(e.text[old.start+1 : old.items[0].head])
		case i == 0:
			out.WriteString(remarks + space)
		case item.old > 0:
			out.WriteString(e.text[old.items[item.old-1].end:old.items[item.old].head])
		case isPastTheOld && hasLastComma && remarks != "":
			out.WriteString(remarks + space)
		default:
			out.WriteString("," + remarks + space)
		}
		if isPastTheOld {
			remarks = ""
		}
		out.WriteString(e.itemText(old, item, indent))
	}
	if hasLastComma && remarks == "" {
		remarks = ","
	}
	return out.String() + remarks + closing
}

func (e *jsonEditor) itemText(container jsonSpan, item pairedItem, indent string) string {
	if item.old != isNewItem {
		old := container.items[item.old]
		return e.text[old.head:old.start] + e.edited(old, item.wanted)
	}
	label := ""
	if container.value.kind == jsonObject {
		label = stringScalar(item.wanted.name).String() + ": "
	}
	return label + e.laidOut(item.wanted, indent, jsonLineWidth-len(indent)-len(label))
}

// ending parts what follows a container's last item: its comments and trailing comma, and then its closer.
func (e *jsonEditor) ending(old jsonSpan) (remarks, closing string, hasComma bool) {
	from := old.start + 1
	if len(old.items) > 0 {
		from = old.items[len(old.items)-1].end
	}
	rest := e.text[from:old.end]
	length := 0
	for _, found := range commentOrComma().FindAllStringIndex(rest, -1) {
		length = found[1]
		hasComma = hasComma || rest[found[0]] == ','
	}
	return rest[:length], rest[length:], hasComma
}

var commentOrComma = lazyPattern(`,|//[^\r\n]*|/\*(?s:.*?)\*/`)

// spacing gives what goes before a new item, which is like what stands before the last one, and its line's indent.
func (e *jsonEditor) spacing(old jsonSpan, followsRemarks bool) (space, indent string) {
	indent = e.indentAt(old.head) + e.indent
	if len(old.items) == 0 {
		return e.newline + indent, indent
	}
	for _, item := range slices.Backward(old.items) {
		if before := e.lineBefore(item.head); strings.TrimSpace(before) == "" {
			indent = before
			break
		}
	}
	lastStartsALine := strings.TrimSpace(e.lineBefore(old.items[len(old.items)-1].head)) == ""
	if lastStartsALine || followsRemarks {
		return e.newline + indent, indent
	}
	return " ", e.indentAt(old.end)
}
