package main

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestSplitCommand(t *testing.T) {
	for line, want := range map[string]string{
		`a  "b c"d 'e "f"'`: `a|b cd|e "f"`, `a\ b 'c\'d' "" e\`: `a b|c'd||e\`, `$HOME; * $(x)`: `$HOME;|*|$(x)`,
		`a "b`: "never closed", " \t": "is empty",
	} {
		words, err := splitCommand(line)
		if err != nil {
			contains(t, err.Error(), want)
		} else {
			equal(t, line, strings.Join(words, "|"), want)
		}
	}
}

func FuzzSplitCommand(f *testing.F) {
	f.Add(`a "b`, `c' \`)
	f.Fuzz(func(t *testing.T, first, second string) {
		splitCommand(first + second)
		if first == "" || second == "" || !utf8.ValidString(first) || !utf8.ValidString(second) {
			return
		}
		quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace
		words, err := splitCommand(`"` + quote(first) + `" "` + quote(second) + `"`)
		equal(t, "words", err == nil && len(words) == 2 && words[0] == first && words[1] == second, true)
	})
}
