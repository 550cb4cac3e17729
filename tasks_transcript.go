package main

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
)

// markerLine allows for the Markdown that a model puts around one.
var markerLine = lazyPattern("(?im)^[ \t*_`]*SYMPHIFO_(STATUS|SUMMARY) *=(.*)$")

// transcript keeps the end of an agent's output, and the first status and summary wherever they came.
type transcript struct {
	limit           int
	tail, line      []byte
	status, summary string
	hasMarker       bool // even one whose status is not known
}

func (t *transcript) Write(data []byte) (int, error) {
	if t.tail = append(t.tail, data...); len(t.tail) > 2*t.limit {
		t.tail = append(t.tail[:0], t.tail[len(t.tail)-t.limit:]...)
	}
	for part := range bytes.Lines(data) {
		if t.line = append(t.line, part[:min(len(part), 2000-len(t.line))]...); part[len(part)-1] == '\n' {
			t.endLine()
		}
	}
	return len(data), nil
}

func (t *transcript) endLine() {
	line := t.line
	if t.line = t.line[:0]; bytes.IndexByte(line, '=') < 0 {
		return
	} else if marker := markerLine().FindStringSubmatch(printable(line)); marker != nil && strings.EqualFold(marker[1], "STATUS") {
		t.status, t.hasMarker = cmp.Or(t.status, turnStatus(cmp.Or(strings.Fields(spacedWords(marker[2]))...))), true
	} else if marker != nil {
		t.summary = cmp.Or(t.summary, strings.TrimSpace(marker[2]))
	}
}

func (t *transcript) text() string {
	t.endLine()
	return printable(t.tail[max(len(t.tail)-t.limit, 0):])
}

// printable gives text that a variable and the ledger can hold.
func printable(data []byte) string {
	return strings.ReplaceAll(strings.ToValidUTF8(string(data), "\uFFFD"), "\x00", "\uFFFD")
}

// turnStatus returns "" for any other word.
func turnStatus(word string) string {
	word = strings.ToLower(strings.TrimSpace(word))
	return choose(slices.Contains([]string{turnDone, turnContinue, turnBlocked, turnFailed}, word), word, "")
}
